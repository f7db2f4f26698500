"""The effective sample size: how many independent samples would tell as much as a record does.

A sum of products of two unrelated series x and y has the variance `y' R y`, where `R` holds the
correlations of x between all pairs of samples (Bartlett 1935). `Memory` estimates `R` at every lag,
within members and between them. All sizes follow from it:

- `for_slope`: of a link between two series. `correlation.links` applies it to a whole field.
- `inflation`: of the coefficients of a regression on several terms.
- `for_variance`: of one series' variance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eofx import validation
from eofx.blocks.matrix import TINY, strips
from eofx.stats.lattice import Lattice, transform

FEWEST = 3  # samples: a correlation then has one degree of freedom
_IN_CACHE = 2**17  # values that are transformed at a time
_LEAST_COLUMNS = 16  # a line of the cache, in single precision
_N_DRIFTS = 3  # up to a cubic; the lags resolve faster swings
_EVIDENT = 3  # standard errors, for an autocorrelation to be more than chance
_BEYOND_CHANCE = 3  # times what chance adds to a mean lag, for more than that to count
_MOST_PERSISTENT = 0.99  # a squared autocorrelation
_REACH_BEYOND_EVIDENT = 8  # so that the taper spares the lags that are evident, and their tail
# Estimates of memory fall short by a term in its length over that of the record. The sizes of that
# term are fitted to filtered, smoothed and first-order noise with 4 to 40 independent samples.
_HIDDEN_FROM_SLOPE = 45
_HIDDEN_FROM_VARIANCE = 9


class Sums(NamedTuple):
    """(series, columns): each column's squares, as each series weighs them."""

    lagged: np.ndarray  # y' R y
    seasonal: np.ndarray  # the sum of y² times the series' relative variance at that sample


@dataclass(frozen=True, eq=False)
class Memory:
    """How the samples of each of some series depend on each other."""

    lattice: Lattice
    own: np.ndarray  # (lags, series): the correlation within a member, beyond `shared`
    shared: np.ndarray  # (lags, series): the correlation between any two members
    variance: np.ndarray  # (samples, series): that of the sample's month and member, of mean 1
    drifts: np.ndarray  # (samples, drifts): the slowest shapes, orthonormal
    excess: np.ndarray  # (series, drifts): how much more of each there is than the lags allow for

    @classmethod
    def of(cls, series: np.ndarray, lattice: Lattice) -> Memory:
        """From anomalies, as (samples, series)."""
        own, shared = _correlations(series, lattice)
        own = own * _taper(lattice, lattice.reach(lattice.n_members))
        shared = shared * _taper(lattice, lattice.reach(1))
        variance = relative_variance(series, lattice)
        drifts = _drifts(lattice)
        no_excess = np.zeros((series.shape[1], drifts.shape[1]))
        memory = cls(lattice, own, shared, variance, drifts, no_excess)
        # The taper blurs a trend, or a swing as long as the record, into faster changes.
        found = (
            np.abs(series.T @ drifts) ** 2
            / np.mean(np.abs(series) ** 2, axis=0).clip(TINY)[:, None]
        )
        return replace(memory, excess=np.maximum(found - memory.sums(drifts).lagged, 0))

    def take(self, index: int) -> Memory:
        """Of one of the series."""
        one = slice(index, index + 1)
        by_series = {name: getattr(self, name)[:, one] for name in ("own", "shared", "variance")}
        return replace(self, excess=self.excess[one], **by_series)

    def independent_share(self, series: np.ndarray) -> np.ndarray:
        """(series, 1): the degrees of freedom of `y' R y`, for each sample of white residuals y.

        That is Satterthwaite's tr(R)² / tr(R²). `series` are the predictors, of length 1.
        """
        within, between = self.lattice.pairs
        squares = within * np.abs(self.own + self.shared) ** 2 + between * np.abs(self.shared) ** 2
        of_lags = squares.sum(axis=0) * np.mean(self.variance**2, axis=0)
        left = 1 - np.abs(series.T @ self.drifts) ** 2  # of each drift, in the residuals
        with_excess = self.sums(self.drifts).lagged * left
        without = with_excess - self.excess * left
        trace = len(series) + np.sum(with_excess - without, axis=1)
        trace_of_square = of_lags + np.sum(with_excess**2 - without**2, axis=1)
        return (trace / trace_of_square)[:, None]

    def over(self, span: float) -> Memory:
        """With the lags of a record that is only this share as long."""

        def shortening(reach: float) -> np.ndarray:
            return _taper(self.lattice, span * reach) / _taper(self.lattice, reach).clip(TINY)

        own = self.own * shortening(self.lattice.reach(self.lattice.n_members))
        return replace(self, own=own, shared=self.shared * shortening(self.lattice.reach(1)))

    def repeats(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(series, columns): tr(R²) and the sum of `R` without drifts, for each sample present.

        A sample among scattered gaps has fewer neighbours to repeat, so it counts for more.
        """
        within = (self.own + self.shared) ** 2 - self.shared**2
        squared_and_plain = replace(
            self,
            own=np.hstack([within, self.own]),
            shared=np.hstack([self.shared**2, self.shared]),
            variance=np.tile(self.variance, 2),
            excess=np.tile(0 * self.excess, (2, 1)),
        )
        sums = squared_and_plain.sums(present.astype(np.float32)).lagged / present.sum(axis=0)
        squared, plain = np.vsplit(sums, 2)
        return squared, plain

    def times(self, series: np.ndarray) -> np.ndarray:
        """`R x`, for each real series with its own `R`."""
        from scipy.fft import irfft

        spectra = transform(self.lattice.spread(series))
        own, shared = (spectrum[: spectra.shape[1]] for spectrum in self._spectra)
        filtered = own * spectra + shared * spectra.sum(axis=0)
        lagged = self.lattice.gather(irfft(filtered, self.lattice.length, axis=1))
        return lagged + self.drifts @ (self.excess.T * (self.drifts.T @ series))

    def sums(
        self,
        values: np.ndarray,
        factors: np.ndarray | None = None,
        along_drifts: np.ndarray | None = None,
    ) -> Sums:
        """Of (samples, columns) with zeros in the gaps, each column times its factor.

        `along_drifts` are the products of the drifts with those, if they are known.
        """
        lattice = self.lattice
        n_columns = values.shape[1]
        real = np.finfo(values.dtype).dtype
        own, shared = (self._weights(spectrum, values.dtype) for spectrum in self._spectra)
        variance = self._as_rows(self.variance, real)
        if factors is None:
            factors = np.ones(n_columns)
        factors = factors.clip(max=np.finfo(real).max).astype(real)
        if along_drifts is None:
            along_drifts = self.drifts.T.astype(real) @ values * factors
        found = Sums(self.excess @ np.abs(along_drifts) ** 2, np.empty((len(own), n_columns)))

        width = _IN_CACHE // (lattice.n_members * lattice.length)
        width = max(width - width % _LEAST_COLUMNS, _LEAST_COLUMNS)
        strip = None
        for columns in strips(n_columns, width):
            reusable = strip if columns.stop <= n_columns else None
            strip = lattice.spread(values[:, columns], factors[columns], reusable)
            spectra = transform(strip)
            if lattice.n_members > 1:
                found.lagged[:, columns] += _weighted_squares(shared, spectra.sum(axis=0))
            found.lagged[:, columns] += _weighted_squares(own, spectra).sum(axis=0)
            rows = strip.reshape(-1, strip.shape[2])
            found.seasonal[:, columns] = _weighted_squares(variance, rows)
        return found

    def _as_rows(self, columns: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """(samples, k) as (k, all places of the lattice)."""
        n_places = self.lattice.n_members * self.lattice.length
        return np.ascontiguousarray(self.lattice.spread(columns).reshape(n_places, -1).T, dtype)

    @cached_property
    def _spectra(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.fft import fft

        return fft(self.own, axis=0).real, fft(self.shared, axis=0).real

    def _weights(self, spectrum: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """(series, frequencies): what the power at each frequency adds to `y' R y`."""
        length = self.lattice.length
        if dtype.kind != "c":  # each frequency stands for its negative too
            folded = np.zeros((length // 2 + 1, spectrum.shape[1]))
            folded += spectrum[: len(folded)]
            folded[1 : (length + 1) // 2] += spectrum[: length // 2 : -1]
            spectrum = folded
        return np.ascontiguousarray(spectrum.T / length, np.finfo(dtype).dtype)


def given(n_effective: float | None) -> float | None:
    """The argument that takes the place of the estimate."""
    if n_effective is None:
        return None
    return validation.number("n_effective", n_effective, 30, least=FEWEST)


def for_slope(
    explained: np.ndarray, inflation: np.ndarray, n_free: np.ndarray, freedom: np.ndarray
) -> np.ndarray:
    """The size with which Student's t tests a correlation whose square is `explained`.

    Args:
        explained: The share of the variance that the slope explains.
        inflation: The slope's variance, over that from independent residuals.
        n_free: The degrees of freedom of the residuals, were they independent.
        freedom: Those of the estimate of `inflation`: few, if the series is slow.
    """
    explained = explained.clip(1e-12, 1 - 1e-12)
    t_squared = n_free / inflation * explained / (1 - explained)
    # t with f degrees of freedom is as rare as a normal deviate whose square is
    # (f - 1/2) log(1 + t²/f). Find the size that gives the correlation that same deviate.
    deviate_squared = (freedom - 0.5) * np.log1p(t_squared / freedom)
    size = 2.5 + deviate_squared / -np.log1p(-explained)
    return np.maximum(np.minimum(size, n_free + 2), FEWEST)


def hidden_memory(lagged: np.ndarray, n_free: np.ndarray, spent: np.ndarray) -> np.ndarray:
    """The factor by which residuals understate a slope's variance, and overstate its freedom.

    The mean, the trend and the slope take the slowest swings out of the residuals, and the taper
    blurs the rest. What white residuals lose that way is known, but slow ones lose more. The
    factor is 1 unless both they and the series have only a few swings.

    Args:
        lagged: The slope's variance, over that from residuals without memory.
        n_free: The degrees of freedom of the residuals, were they independent.
        spent: How many of those the series' memory adds to the cost of the mean and the trend.
    """
    of_residuals = np.fmax(lagged - 1, 0) / n_free
    of_series = spent / n_free
    return 1 + _HIDDEN_FROM_SLOPE * of_residuals * of_series


def for_variance(series: np.ndarray, lattice: Lattice) -> np.ndarray:
    """The size that would estimate the variance of each column of anomalies as well."""
    within, between = lattice.pairs
    own, shared = _correlations(series, lattice)
    own_taper = _evident_taper(own, shared, lattice)
    shared_taper = np.minimum(own_taper, _taper(lattice, lattice.reach(1))) * (between > 0)
    squares = own_taper * within * np.abs(own + shared) ** 2
    squares += shared_taper * between * np.abs(shared) ** 2
    # Chance adds to the square of each estimate, in proportion to the whole sum.
    of_shared = shared_taper * _chance_between_members(shared[0].real, lattice.n_members)
    n_estimates = np.sum(own_taper * (within > 0) + of_shared, axis=0) - 1
    of_memory = np.maximum(squares.sum(axis=0) / (len(lattice) + n_estimates), 1)
    # A record of few swings loses the slowest with its mean, and the taper cuts the rest short.
    of_memory *= 1 + _HIDDEN_FROM_VARIANCE * (of_memory - 1) / len(lattice)
    return len(lattice) / of_memory / _seasonal_inflation(series, lattice)


def inflation(terms: np.ndarray, residuals: np.ndarray, lattice: Lattice) -> np.ndarray:
    """(residuals, terms): the variance of each coefficient, over that if they had no memory.

    Both are (samples, some), and the terms of the regression are orthonormal.
    """
    if not residuals.size:
        return np.empty((0, terms.shape[1]))
    return Memory.of(residuals, lattice).sums(terms).lagged


def relative_variance(series: np.ndarray, lattice: Lattice) -> np.ndarray:
    """(samples, series): the variance of each sample's month and member, with the mean 1."""
    squares = np.abs(series) ** 2
    squares /= squares.mean(axis=0).clip(TINY)
    variance = _group_means(squares, lattice.month) * _group_means(squares, lattice.member)
    return variance / variance.mean(axis=0).clip(TINY)


def mean_lag(series: np.ndarray, lattice: Lattice) -> np.ndarray:
    """How far the memory of each squared series reaches, on average.

    It is that of AR(1) noise, unless the later lags hold clearly more than chance would give them.
    Far lags count most, so one chance correlation among them would otherwise decide.
    """
    own, shared = _correlations(series, lattice)
    half = lattice.length // 2
    squares = (own + shared)[:half] ** 2
    taper = _evident_taper(own, shared, lattice)[:half] ** 2
    r = squares[1].clip(max=_MOST_PERSISTENT)
    of_ar1 = 2 * r / (1 - r**2)

    pairs = lattice.pairs[0][:half] / redundancy(shared[0], lattice.n_members)
    chance = np.where(pairs > 0, (1 + r) / (1 - r) / pairs.clip(1), 0)  # Bartlett (1946)
    weights = 2 * lattice.lags[:half] * taper / (2 * np.sum(squares * taper, axis=0) - 1)
    found = np.sum(weights * squares, axis=0)
    by_chance = np.sum(weights * chance, axis=0)
    return np.where(found > of_ar1 + _BEYOND_CHANCE * by_chance, found, of_ar1)


def _correlations(series: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """`Memory.own` and `Memory.shared`, before any taper."""
    variance = np.mean(np.abs(series) ** 2, axis=0).clip(TINY)
    within, between = (
        np.where(pairs > 0, products / np.maximum(pairs, 1), 0) / variance
        for products, pairs in zip(lattice.lagged_products(series), lattice.pairs, strict=True)
    )
    within[0] = 1
    return within - between, between


def _taper(lattice: Lattice, reach: float | np.ndarray) -> np.ndarray:
    """The Tukey-Hanning lag window."""
    return np.cos(np.pi / 2 * np.minimum(lattice.lags / reach, 1)) ** 2


def _evident_taper(own: np.ndarray, shared: np.ndarray, lattice: Lattice) -> np.ndarray:
    """A window no longer than each series' memory needs: further lags would add only noise."""
    longest = lattice.reach(lattice.n_members)
    pairs = lattice.pairs[0] / redundancy(shared[0].real, lattice.n_members)
    # Bartlett's standard error of a correlation, if memory ended at the lag before it.
    half = lattice.length // 2
    squares = np.abs(own + shared)[:half] ** 2
    chance = (2 * (np.cumsum(squares, axis=0) - squares) - 1) / np.maximum(pairs[:half], 1)
    lags = lattice.lags[:half]
    evident = (squares > _EVIDENT**2 * chance) & (lags < longest)
    last = np.max(lags * evident, axis=0)
    return _taper(lattice, np.minimum(_REACH_BEYOND_EVIDENT * (last + 1), longest))


def redundancy(likeness: np.ndarray, n_members: float) -> np.ndarray:
    """How many members that correlate by `likeness` tell as much of a variance as one alone."""
    return 1 + (n_members - 1) * likeness**2


def _chance_between_members(likeness: np.ndarray, n_members: int) -> np.ndarray:
    """What chance adds to the squared correlations between members, over that within them."""
    others = n_members - 1
    squares = others * (1 + others * likeness) ** 2 + (1 - likeness) ** 2
    return squares / n_members / redundancy(likeness, n_members)


def _drifts(lattice: Lattice) -> np.ndarray:
    """Polynomials in time, which all members share."""
    n_distinct = len(np.unique(lattice.step))
    degree = min(_N_DRIFTS, n_distinct - 1) if lattice.ordered else 0
    time = 2 * lattice.step / lattice.n_steps - 1
    return np.linalg.qr(np.vander(time, degree + 1, increasing=True))[0][:, 1:]


def _group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the mean of its group."""
    sums = np.stack([np.bincount(groups, column) for column in values.T], axis=1)
    return sums[groups] / np.bincount(groups)[groups, None]


def _seasonal_inflation(series: np.ndarray, lattice: Lattice) -> np.ndarray:
    """The mean square of the months' relative variances.

    It multiplies those of odd years with those of even years, so that chance adds nothing.
    """
    squares = np.abs(series) ** 2
    groups = (lattice.year % 2 * 12 + lattice.month)[:, None] == np.arange(24)
    counts = groups.sum(axis=0).reshape(2, 12)
    in_both = counts.all(axis=0)
    if not in_both.any():
        return np.ones(series.shape[1])
    sums = (groups.T @ squares).reshape(2, 12, -1)
    even, odd = sums[:, in_both] / counts[:, in_both, None]
    share = counts.sum(axis=0)[in_both] / counts[:, in_both].sum()
    return np.maximum(share @ (even * odd) / ((share @ even) * (share @ odd)).clip(TINY), 1)


def _weighted_squares(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`weights @ |values|²`. It overwrites the values."""
    if values.dtype.kind != "c":
        return weights @ np.square(values, out=values)
    parts = _weighted_squares(weights, np.ascontiguousarray(values).view(weights.dtype))
    return parts[..., ::2] + parts[..., 1::2]
