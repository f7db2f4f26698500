"""Series at the record's rows with the data's memory: the raw material of surrogates."""

from __future__ import annotations

import math
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import TINY, strips, zero_gaps
from eofx.inference.record import Record
from eofx.preprocess.steps import Scale
from eofx.stats.autocorrelation import lag_one

_SLOW_SHARES = (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8)  # those that are tried
COEFFICIENTS = np.tanh(np.linspace(-1.5, 3, 16))  # likewise
_LAGS = 0.25  # of the record, over which memories are compared
_EVIDENT = 2  # standard errors, for the data to have more memory than AR(1) noise
_TRIAL_VALUES = 200_000
_FORGOTTEN = 1e-10  # smaller powers of a coefficient would only make slow, denormal numbers


class _Slow(NamedTuple):
    share: float = 0  # of the variance
    coefficient: float = 0


class Noise(NamedTuple):
    """AR(1) series of variance 1, with a slow part in addition if the data remember longer."""

    record: Record
    coefficients: np.ndarray  # one for each series
    shared: float = 0  # the share of the variance that pooled members have in common
    slow: _Slow = _Slow()

    @classmethod
    def like(
        cls, record: Record, observed: np.ndarray, weights: np.ndarray, sample: np.ndarray
    ) -> Noise:
        """With the `observed` lag-1 autocorrelations, and as much memory in all as the data.

        `sample` holds the series of the largest `weights`, in the order of `heaviest`.
        """
        chosen = heaviest(weights)
        shares = weights[chosen] / weights[chosen].sum()

        def matched(slow: _Slow) -> Noise:
            return cls(record, _ar1_coefficients(record, observed, weights, slow), slow=slow)

        def persistence_of(noise: Noise) -> float:
            n_copies = _TRIAL_VALUES // sample.size + 1
            copies = noise._replace(coefficients=np.tile(noise.coefficients[chosen], n_copies))
            found = _autocorrelations(copies.anomalies())
            return _persistence(found, np.tile(shares, n_copies) / n_copies)

        noise = matched(_Slow())
        if record.mixing.steps or not record.contiguous.any():  # a filter leaves its own memory
            return noise
        autocorrelations = _autocorrelations(sample)
        wanted = _persistence(autocorrelations, shares)
        reached = persistence_of(noise)
        chance = 2 * reached * np.sqrt(reached * (shares @ shares) / len(sample))
        if wanted <= reached + _EVIDENT * chance:
            return noise

        coefficient = _slow_coefficient(record, autocorrelations @ shares)
        for share in _SLOW_SHARES:
            following = matched(_Slow(share, coefficient))
            beyond = persistence_of(following)
            if beyond >= wanted:
                between = np.interp(wanted, [reached, beyond], [noise.slow.share, share])
                return matched(_Slow(float(between), coefficient))
            noise = following
            reached = beyond
        return noise

    def draw(self, random: np.random.Generator, series: slice = slice(None)) -> np.ndarray:
        """(rows, series), filtered as the data were."""
        record = self.record
        coefficients = self.coefficients[series]
        steps = record.source_steps
        noise = self._over(random, steps, record.source_contiguous, coefficients)
        if self.shared > 0 and not record.departures.steps:
            distinct, first, step = np.unique(steps, return_index=True, return_inverse=True)
            contiguous = record.source_contiguous[first]
            contiguous[0] = False
            common = self._over(random, distinct, contiguous, coefficients)
            noise = _blend(noise, common[step], min(self.shared, 1))
        if record.mixing.steps:
            noise = _filtered(record, noise, coefficients)
        if record.departures.steps:
            every_row = np.full((record.matrix.n_rows, noise.shape[1]), np.nan, noise.dtype)
            every_row[record.rows] = noise
            return np.nan_to_num(record.departures.transform(every_row, {})[record.rows])
        return noise

    def _over(
        self,
        random: np.random.Generator,
        steps: np.ndarray,
        contiguous: np.ndarray,
        coefficients: np.ndarray,
    ) -> np.ndarray:
        noise = red_noise(random, contiguous, coefficients)
        if not self.slow.share:
            return noise
        in_one_member = np.r_[False, np.diff(steps) > 0]  # it lasts from one winter to the next
        lasting = np.full(len(coefficients), self.slow.coefficient)
        return _blend(noise, red_noise(random, in_one_member, lasting), self.slow.share)

    def anomalies(self) -> np.ndarray:
        """One draw, after the fit's climatology and trend."""
        return self.record.steps.without(Scale).fit(self.draw(np.random.default_rng(0)))[0]


def heaviest(weights: np.ndarray, most: int = 400) -> np.ndarray:
    return np.argsort(-weights, kind="stable")[:most]


def red_noise(
    random: np.random.Generator, contiguous: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """AR(1) columns of variance 1, which start afresh after every break in time."""
    n_rows = len(contiguous)
    # The recursion runs in all stretches at once, and then each is joined to the one before.
    length = math.isqrt(n_rows) + 1
    noise = np.zeros((length * length, len(coefficients)), np.float32)
    _fill_with_normal(random, noise[:n_rows].reshape(-1))
    if not coefficients.any():
        return noise[:n_rows]

    coefficients = coefficients.astype(np.float32)
    stretches = noise.reshape(length, length, -1)
    follows = np.pad(contiguous, (0, len(noise) - n_rows), constant_values=True)
    fresh = noise[~follows]
    noise *= np.sqrt(1 - coefficients**2)
    noise[~follows] = fresh
    follows = follows.reshape(length, length, 1)
    for row in range(1, length):
        stretches[:, row] += follows[:, row] * coefficients * stretches[:, row - 1]

    powers = coefficients ** np.arange(1, length + 1)[:, None]
    powers = np.where(np.abs(powers) > _FORGOTTEN, powers, 0).astype(np.float32)
    n_unbroken = np.cumprod(follows, axis=1).sum(axis=(1, 2))
    for number in range(1, length):
        rows = slice(n_unbroken[number])
        stretches[number, rows] += powers[rows] * stretches[number - 1, -1]
    return noise[:n_rows]


def _fill_with_normal(random: np.random.Generator, out: np.ndarray) -> None:
    """From 65,536 equally likely values, several times faster than NumPy draws exact ones."""
    for part in strips(len(out), _TRIAL_VALUES):
        count = len(out[part])
        numbers = random.integers(2**64, size=count // 4 + 1, dtype=np.uint64).view(np.uint16)
        _normal_quantiles().take(numbers[:count], out=out[part], mode="wrap")


@cache
def _normal_quantiles() -> np.ndarray:
    from scipy.special import ndtri

    return ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def _blend(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """`second` gives that share of the variance."""
    return np.float32(np.sqrt(1 - share)) * first + np.float32(np.sqrt(share)) * second


def _autocorrelations(series: np.ndarray) -> np.ndarray:
    """(lags from 0, series), from the values present."""
    from scipy.fft import irfft, next_fast_len, rfft

    n_lags = int(_LAGS * len(series)) + 2
    length = next_fast_len(len(series) + n_lags, real=True)

    def lagged_products(values: np.ndarray) -> np.ndarray:
        return irfft(np.abs(rfft(values, length, axis=0)) ** 2, length, axis=0)[:n_lags]

    covariances = np.empty((n_lags, series.shape[1]))
    for columns in strips(series.shape[1], _TRIAL_VALUES // len(series) + 1):
        own = series[:, columns]
        products = lagged_products(zero_gaps(own - np.nanmean(own, axis=0)))
        counts = lagged_products(np.isfinite(own).astype(float))
        covariances[:, columns] = products / counts.clip(1)
    return covariances / covariances[0].clip(TINY)


def _persistence(autocorrelations: np.ndarray, shares: np.ndarray) -> float:
    """The factor by which memory raises the chance covariance of two of the series, on average.

    It is the sum over all lags of the products of their autocorrelations (Bartlett 1935).
    """
    weighted = autocorrelations[1:] * shares
    of_pairs = weighted.sum(axis=1) ** 2 - np.sum(weighted**2, axis=1)
    return max(1 + 2 * of_pairs.sum() / max(1 - shares @ shares, TINY), 1)


def _slow_coefficient(record: Record, autocorrelation: np.ndarray) -> float:
    """The slower of the two AR(1) processes whose sum best gives this autocorrelation."""
    from scipy.optimize import nnls

    n_trials = _TRIAL_VALUES // len(record.rows) // 4 + 1
    noise = Noise(record, np.repeat(COEFFICIENTS, n_trials)).anomalies()
    shapes = _autocorrelations(noise).reshape(-1, len(COEFFICIENTS), n_trials).mean(axis=2)
    pairs = combinations(range(len(COEFFICIENTS)), 2)
    _, slower = min(pairs, key=lambda pair: nnls(shapes[:, pair], autocorrelation)[1])
    return COEFFICIENTS[slower]


def _filtered(record: Record, noise: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Through the steps that mix neighbours, and back to variance 1."""
    # One row's weights on its neighbours, and the variance that they leave of each AR(1) series.
    one_row, needed = record.mixing.take(np.array([len(record.rows) // 2]))
    window = one_row.transform(np.eye(len(needed)), {})[0]
    overlaps = np.correlate(window, window, "full")
    lags = np.abs(np.arange(len(overlaps)) - len(window) + 1)
    variance = coefficients[:, None] ** lags @ overlaps
    return (record.mixing.transform(noise, {}) / np.sqrt(variance)).astype(np.float32)


def _ar1_coefficients(
    record: Record, observed: np.ndarray, weights: np.ndarray, slow: _Slow
) -> np.ndarray:
    """The AR(1) coefficients that would give these lag-1 autocorrelations after the fit's steps.

    Removing means and trends lowers the estimates, and sampling scatters them. With many cells
    the test is sharp enough to mistake either for a mode, so both are measured and undone.
    """
    contiguous = record.contiguous
    if not contiguous.any():
        return np.zeros(len(observed))
    grid = COEFFICIENTS
    n_trials = max(20_000 // len(contiguous), 4)
    truth = np.repeat(grid, n_trials)
    noise = Noise(record, truth, slow=slow).draw(np.random.default_rng(0))
    anomalies, _ = record.steps.without(Scale).fit(noise)
    centred = anomalies - anomalies.mean(axis=0, dtype=float)
    found = lag_one(centred, contiguous).reshape(len(grid), n_trials)

    expected = found.mean(axis=1)
    if not record.mixing.steps:
        # Zero on average, and most of each estimate's chance error.
        later = np.flatnonzero(contiguous)
        memory = (1 - slow.share) * truth + slow.share * slow.coefficient
        chance = np.mean(noise[later - 1] * (noise[later] - memory * noise[later - 1]), axis=0)
        expected -= chance.reshape(found.shape).mean(axis=1)
    return matching_coefficients(observed, weights, expected, found.var(axis=1, ddof=1))


def matching_coefficients(
    observed: np.ndarray, weights: np.ndarray, expected: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """The AR(1) coefficients behind lag-1 autocorrelations, without their scatter by chance.

    `expected` and `variances` are those of the estimate, for each of `COEFFICIENTS`.
    """
    expected = np.maximum.accumulate(expected)
    mean = np.average(observed, weights=weights)
    spread = np.average((observed - mean) ** 2, weights=weights)
    scatter = np.average(np.interp(observed, expected, variances), weights=weights)
    real_share = np.sqrt(1 - scatter / spread) if spread > scatter else 0
    return np.interp(mean + real_share * (observed - mean), expected, COEFFICIENTS)
