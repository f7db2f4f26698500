"""Rotations of the leading PCs towards a ratio: of slow variance, of signal, or of persistence."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from eofx import validation
from eofx.coords.labels import Samples
from eofx.coords.spans import in_steps, parse_span, step_units, steps_apart
from eofx.errors import InputError, argument
from eofx.inference import chance_ratios
from eofx.preprocess.ensembles import check_same_steps
from eofx.preprocess.filters import band_weights, resolves
from eofx.preprocess.internal import members_dim, rows_by_member
from eofx.results import summary
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes, decomposition_of
from eofx.results.protocol import Summary
from eofx.stats.ratios import (
    Criterion,
    LowFrequency,
    Persistence,
    SignalFraction,
    largest_ratios,
)

if TYPE_CHECKING:
    from eofx.plot import ModesPlot

_LEAST_IN_RUNS = 0.5  # the share of the samples that a filter must be able to run on
_NO_SIGNAL = 1e-6  # a signal fraction that only rounding gives
_LEAST_VARIANCE = 1e-6  # of a combination of PCs, in the samples that count
_RED_NOISE = "a mixture of AR(1) series with the lag-1 memory of the PCs"


@dataclass(frozen=True, eq=False)
class _Noise:
    """The draws can cost more than the fit, so they wait until they are asked for."""

    draw: Callable[[], np.ndarray]  # gives (draws, ranks)

    @cached_property
    def levels(self) -> np.ndarray:
        return chance_ratios.median_and_threshold(self.draw())


@dataclass(frozen=True, eq=False, repr=False)
class RatioModes(Modes):
    """The result of `low_frequency`, `signal_to_noise` and `persistent`: largest `ratio` first."""

    _ratios: np.ndarray  # by rank
    _attrs: dict[str, str]  # of the ratio; the comment tells what the noise is
    _noise: _Noise | np.ndarray  # or its levels, from a file
    _ranks: np.ndarray  # of each mode

    _kind = "ratio"

    @property
    def ratio(self) -> xr.DataArray:
        """What each series makes largest, among those uncorrelated with the ones before."""
        return self._fit.over_modes(self._ratios[self._ranks], "ratio").assign_attrs(self._attrs)

    @property
    def noise_ratio(self) -> xr.DataArray:
        """The median ratio that noise alone gives at each rank, from as many PCs and samples."""
        return self._noise_level(0, "noise_ratio", "median ratio of noise at this rank")

    @property
    def noise_threshold(self) -> xr.DataArray:
        """The ratio that noise alone exceeds at each rank, one time in twenty."""
        meaning = "ratio that noise exceeds at this rank with probability 0.05"
        return self._noise_level(1, "noise_threshold", meaning)

    def _noise_level(self, which: int, name: str, meaning: str) -> xr.DataArray:
        levels = self._noise.levels if isinstance(self._noise, _Noise) else self._noise
        level = self._fit.over_modes(levels[which, self._ranks], name)
        return level.assign_attrs(long_name=meaning, units=self._attrs["units"])

    @property
    def plot(self) -> ModesPlot:
        """Call it for one page of maps, series and ratios, or use its methods for each."""
        from eofx.plot.ratios import RatioPlot

        title = self._attrs["long_name"].capitalize()
        return RatioPlot(self, f"{self.method.capitalize()} mode", title)

    def _summary(self) -> Summary:
        title, facts, table = super()._summary()
        attrs = self._attrs
        units = "" if attrs["units"] == "1" else f", in {attrs['units']}"
        facts = facts | {"ratio": attrs["long_name"] + units, "noise": attrs["comment"]}
        columns = {
            "ratio": self.ratio,
            "noise": self.noise_ratio,
            "noise 95 %": self.noise_threshold,
        }
        for place, (name, values) in enumerate(columns.items(), start=1):
            if values.notnull().any():
                table.insert(place, name, summary.formatted(values.values, ".3f"))
        return Summary(title, facts, table.drop(columns="eigenvalue"))

    def _reordered(self, order: np.ndarray) -> Self:
        return replace(self, _ranks=self._ranks[order])

    def _own_variables(self) -> dict[str, xr.Variable]:
        each = (self.ratio, self.noise_ratio, self.noise_threshold)
        return {str(values.name): values.variable for values in each}

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        ratio = dataset["ratio"]
        attrs = {name: ratio.attrs[name] for name in ("long_name", "units", "comment")}
        levels = np.array([dataset["noise_ratio"].values, dataset["noise_threshold"].values])
        return ratio.values, attrs, levels, np.arange(fit.n_modes)


def low_frequency(self: Modes, cutoff: str, n_modes: int | None = None) -> RatioModes:
    """Find the combinations of the leading PCs with the largest share of slow variance.

    Args:
        cutoff: The shortest period that counts as slow, such as `"10 years"`.
        n_modes: How many of the leading PCs to combine. By default all that were fitted.

    Returns:
        As many modes, with unfiltered series. `ratio` is the share of each series' variance that
        passes the filter; `noise_ratio` and `noise_threshold` are those of red noise.

    Examples:
        >>> import eofx
        >>> slow = eofx.datasets.sample().eof.fit(5).low_frequency("10 years")
        >>> bool(1 > slow.ratio[0] > slow.ratio[1] > 0)
        True

    References:
        Wills, Schneider, Wallace, Battisti and Hartmann (2018), Disentangling global warming,
        multidecadal variability, and El Niño in Pacific temperatures, Geophys. Res. Lett. 45,
        2487-2496.
    """
    fit = decomposition_of(self)
    n_pcs = _leading(fit, n_modes)
    cutoff = parse_span("cutoff", cutoff)
    period = in_steps(cutoff, fit.samples)
    if not resolves(cutoff, fit.samples):
        raise InputError(
            f"cutoff={cutoff!r} is {period:.3g} of the record's steps, so all that they resolve "
            "is slow. Give a span of more than two steps."
        )
    if period > _longest_record(fit):
        raise _runs_too_short(f"A cut-off of {cutoff}", period, "longer than the record")
    weights = band_weights(period, None, fit.samples)
    criterion = LowFrequency(fit.samples, fit.valid, period, weights)
    if criterion.n_used < _LEAST_IN_RUNS * fit.n_samples:
        why = "and most samples lie in shorter stretches, between gaps of over a third of that"
        raise _runs_too_short(f"A cut-off of {cutoff}", period, why)
    details: dict[str, Any] = {"cutoff": cutoff}
    if criterion.n_used < fit.n_samples:
        details["samples_in_long_runs"] = criterion.n_used
    rotated, ratios = _rotated(fit, n_pcs, criterion, "low-frequency", details)
    attrs = {"long_name": "low-frequency share of variance", "units": "1", "comment": _RED_NOISE}
    noise = _Noise(partial(chance_ratios.of_red_noise, fit, n_pcs, criterion))
    return RatioModes(rotated, ratios, attrs, noise, np.arange(n_pcs))


def signal_to_noise(self: Modes, dim: Hashable = None, n_modes: int | None = None) -> RatioModes:
    """Find the combinations of the leading PCs on which the members of an ensemble agree best.

    Args:
        dim: The pooled dimension that holds the members. By default the only one that could.
        n_modes: How many of the leading PCs to combine. By default all that were fitted.

    Returns:
        As many modes, with a series for each member. `ratio` is the signal fraction: the share of
        each series' variance that is in the ensemble mean. `noise_ratio` and `noise_threshold`
        are those of members that share nothing.

    Examples:
        >>> import eofx, xarray as xr
        >>> heights = eofx.datasets.sample()
        >>> runs = xr.concat([heights, heights.roll(time=20)], "member")
        >>> forced = runs.eof.fit(5, dim=("member", "time")).signal_to_noise("member")
        >>> forced.pcs.dims, bool(forced.noise_ratio[0] > 1 / 2)
        (('member', 'time', 'mode'), True)

    References:
        Wills, Battisti, Armour, Schneider and Deser (2020), Pattern recognition methods to separate
        forced responses from internal variability in climate model ensembles and observations,
        J. Climate 33, 8693-8719.
    """
    fit = decomposition_of(self)
    dim = _members(fit.samples, dim)
    n_pcs = _leading(fit, n_modes)
    _check_keeps_signal(fit)
    criterion = SignalFraction.of(rows_by_member(fit.samples, dim), fit.valid)
    if criterion.n_free <= n_pcs:
        raise InputError(
            f"The members differ by {criterion.n_free} degrees of freedom at the steps that they "
            f"share, so {n_pcs} PCs give a signal fraction of 1 from any data. Lower n_modes=, or "
            "give members that overlap more."
        )
    details = {"mean_over": str(dim)}
    rotated, ratios = _rotated(fit, n_pcs, criterion, "signal-to-noise", details)
    if ratios[0] < _NO_SIGNAL:
        raise InputError(
            "The mean of the members is zero at every step: it was removed before the fit. Fit "
            "the members as they were run."
        )
    comment = "the same members, each shifted in time at random"
    attrs = {"long_name": "signal fraction", "units": "1", "comment": comment}
    draw = partial(chance_ratios.of_shifted_members, rotated.series, ratios, criterion, fit.samples)
    return RatioModes(rotated, ratios, attrs, _Noise(draw), np.arange(n_pcs))


def persistent(self: Modes, max_lag: str, n_modes: int | None = None) -> RatioModes:
    """Find the combinations of the leading PCs with the longest decorrelation time.

    Args:
        max_lag: How far to integrate the autocorrelation, such as `"5 years"`.
        n_modes: How many of the leading PCs to combine. By default all that were fitted.

    Returns:
        As many modes. `ratio` is the integral of each series' autocorrelation from 0 to `max_lag`,
        in steps; `noise_ratio` and `noise_threshold` are those of red noise.

    Examples:
        >>> import eofx
        >>> eofx.datasets.sample().eof.fit(5).persistent("5 years").ratio.attrs["units"]
        'years'

    References:
        DelSole (2001), Optimally persistent patterns in time-varying fields, J. Atmos. Sci. 58,
        1341-1356.
    """
    fit = decomposition_of(self)
    n_pcs = _leading(fit, n_modes)
    max_lag = parse_span("max_lag", max_lag)
    steps = in_steps(max_lag, fit.samples)
    if steps < 1:
        raise InputError(
            f"max_lag={max_lag!r} is {steps:.3g} of the record's steps. Give one step at least."
        )
    last_lag = round(steps)
    if last_lag >= _longest_record(fit):
        raise _runs_too_short(f"A lag of {max_lag}", last_lag, "longer than the record")
    criterion = Persistence(fit.samples, fit.valid, last_lag)
    if not criterion.has_last_lag:
        why = "and under a quarter of the samples have another that much later"
        raise _runs_too_short(f"A lag of {max_lag}", last_lag, why)
    rotated, ratios = _rotated(fit, n_pcs, criterion, "persistent", {"max_lag": max_lag})
    units = step_units(fit.samples)
    attrs = {"long_name": "decorrelation time", "units": units, "comment": _RED_NOISE}
    noise = _Noise(partial(chance_ratios.of_red_noise, fit, n_pcs, criterion))
    return RatioModes(rotated, ratios, attrs, noise, np.arange(n_pcs))


def _rotated(
    fit: Decomposition, n_pcs: int, criterion: Criterion, method: str, details: dict[str, Any]
) -> tuple[Decomposition, np.ndarray]:
    """The modes, with series of unit variance and their default signs, and their ratios."""
    pcs = fit.series[:, :n_pcs].astype(float)
    numerator, denominator = criterion.forms(pcs)
    variances = np.linalg.eigvalsh(denominator)
    if variances[0] < _LEAST_VARIANCE * variances[-1]:
        raise InputError(
            f"The samples that count are too few to tell {n_pcs} PCs apart. Lower n_modes=, or "
            "give a longer record."
        )
    ratios, vectors = largest_ratios(numerator, denominator)
    vectors = vectors / np.linalg.norm(vectors, axis=0)  # the PCs are orthonormal
    rotation = np.linalg.inv(vectors)
    covered = f"{100 * fit.fractions[:n_pcs].sum():.1f} % of the variance"
    in_use = f"{n_pcs} of the {fit.n_modes} fitted ({covered})"
    rotated = fit.with_maps(
        lambda maps: rotation.astype(maps.dtype) @ maps[:n_pcs],
        method=method,
        series=pcs @ vectors,
        variances=rotation**2 @ fit.variances[:n_pcs],
        next_variance=np.nan,
        details={**fit.details, **details, "PCs_in_use": in_use},
    )
    return rotated.with_default_signs(), ratios


def _leading(fit: Decomposition, n_modes: int | None) -> int:
    if validation.is_whole(n_modes) and n_modes is not None and n_modes > fit.n_modes:
        raise InputError(
            f"n_modes={n_modes} is more than the {fit.n_modes} modes fitted. Fit that many first, "
            f"with .eof.fit({n_modes})."
        )
    return validation.leading_modes(n_modes, fit.n_modes)


def _members(samples: Samples, dim: Hashable) -> Hashable:
    if samples.n_members == 1:
        raise InputError(
            "A signal is what several members share, and the fit has one record. Pool the "
            "members, as with ",
            argument("dim", ("member", str(samples.dim))),
            ".",
        )
    pooled = samples.dims[:-1]
    if dim is None:
        dim = members_dim(samples)
    if dim not in pooled:
        raise InputError(
            f"signal_to_noise needs the dimension that holds the members. Name one of {pooled}."
        )
    return dim


def _check_keeps_signal(fit: Decomposition) -> None:
    options = fit.preprocessor.options
    if options.internal:
        raise InputError(
            "The fit removed the ensemble mean, which is the signal. Fit again with ",
            argument("ensemble", "auto"),
            ".",
        )
    if options.ensemble == "separate" and options.detrends:
        raise InputError(
            "The fit removed each member's own trend, and with it both signal and noise. Fit "
            "again without ",
            argument("detrend"),
            ", or with ",
            argument("ensemble", "shared"),
            " to remove only the common trend.",
        )
    if options.ensemble == "separate":
        present = fit.valid.reshape(-1, fit.samples.n_steps)
        present = present[present.any(axis=1)]
        if options.base_period is not None:
            timeline = fit.samples.require_dates(argument("base_period"))
            present = present[:, timeline.in_years(options.base_period)]
        check_same_steps(present)


def _longest_record(fit: Decomposition) -> float:
    """In steps, with those that have no sample."""
    return 1 + steps_apart(fit.samples, np.arange(fit.samples.n_steps))[1:].sum()


def _runs_too_short(subject: str, n_steps: float, why: str) -> InputError:
    return InputError(
        f"{subject} is {n_steps:.4g} steps, {why}. Give a shorter span. In a record of some "
        "months of each year, give one that lies well within a season, or three whole years or "
        "more."
    )
