"""Rotations of the leading PCs towards a ratio: of slow variance, of signal, or of persistence."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from eofx import validation
from eofx.coords.labels import Samples
from eofx.coords.spans import in_steps, parse_span, step_units
from eofx.errors import InputError, argument
from eofx.inference import chance_ratios
from eofx.preprocess.filters import lowpass_weights, resolves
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
    runs_of,
)

if TYPE_CHECKING:
    from eofx.plot import ModesPlot

_LEAST_IN_RUNS = 0.5  # the share of the samples that a filter must be able to run on
_LEAST_PAIRS = 0.25  # for each sample, at the last lag
_NO_SIGNAL = 1e-6  # a signal fraction that only rounding gives
_LEAST_VARIANCE = 1e-6  # of a combination of PCs, in the samples that count
_NOISE = {
    "noise_ratio": "median ratio of noise at this rank",
    "noise_threshold": "ratio that noise exceeds at this rank with probability 0.05",
}


@dataclass(frozen=True, eq=False, repr=False)
class RatioModes(Modes):
    """The result of `low_frequency`, `signal_to_noise` and `persistent`: largest `ratio` first."""

    _ratio: xr.DataArray  # with its attributes, and the ratios of noise as coordinates

    _kind = "ratio"

    @property
    def ratio(self) -> xr.DataArray:
        """What each series makes largest, among those uncorrelated with the ones before."""
        return self._ratio.reset_coords(drop=True).copy()

    @property
    def noise_ratio(self) -> xr.DataArray:
        """The median ratio that noise alone gives at each rank, from as many PCs and samples."""
        return self._ratio["noise_ratio"].reset_coords(drop=True).copy()

    @property
    def noise_threshold(self) -> xr.DataArray:
        """The ratio that noise alone exceeds at each rank, one time in twenty."""
        return self._ratio["noise_threshold"].reset_coords(drop=True).copy()

    @property
    def plot(self) -> ModesPlot:
        """Call it for one page of maps, series and ratios, or use its methods for each."""
        from eofx.plot.ratios import RatioPlot

        title = self._ratio.attrs["long_name"].capitalize()
        return RatioPlot(self, f"{self.method.capitalize()} mode", title)

    def _summary(self) -> Summary:
        title, facts, table = super()._summary()
        attrs = self._ratio.attrs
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
        ratio = self._ratio.isel(mode=order).assign_coords(mode=np.arange(1, len(order) + 1))
        return replace(self, _ratio=ratio)

    def _own_variables(self) -> dict[str, xr.Variable]:
        each = (self.ratio, self.noise_ratio, self.noise_threshold)
        return {str(values.name): values.variable for values in each}

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        ratio = dataset["ratio"]
        attrs = {name: ratio.attrs[name] for name in ("long_name", "units", "comment")}
        return (_labelled(fit, ratio.values, [dataset[name].values for name in _NOISE], attrs),)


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
    if period > fit.samples.n_steps:
        raise _runs_too_short(fit, f"A cut-off of {cutoff}", period)
    weights = lowpass_weights(period, fit.samples)

    def criterion_at(valid: np.ndarray) -> LowFrequency:
        # In a run shorter than the cut-off, fast changes cannot be told from slow ones.
        return LowFrequency(runs_of(fit.samples, valid, shortest=period), weights)

    criterion = criterion_at(fit.valid)
    n_used = sum(rows.size for rows in criterion.runs)
    if n_used < _LEAST_IN_RUNS * fit.n_samples:
        raise _runs_too_short(fit, f"A cut-off of {cutoff}", period)
    details: dict[str, Any] = {"cutoff": cutoff}
    if n_used < fit.n_samples:
        details["samples_in_long_runs"] = n_used
    rotated, ratios = _rotated(fit, n_pcs, criterion, "low-frequency", details)
    chance = chance_ratios.of_red_noise(fit, n_pcs, criterion_at)
    attrs = {"long_name": "low-frequency share of variance", "units": "1"}
    return _result(rotated, ratios, chance, attrs | {"comment": _red_noise_in_words(chance)})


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
    chance = chance_ratios.of_shifted_members(rotated.series, ratios, criterion, fit.samples)
    noise = "the same members, each shifted in time at random"
    attrs = {"long_name": "signal fraction", "units": "1", "comment": noise}
    return _result(rotated, ratios, chance, attrs)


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

    def criterion_at(valid: np.ndarray) -> Persistence:
        return Persistence(runs_of(fit.samples, valid), last_lag)

    criterion = criterion_at(fit.valid)
    if last_lag >= fit.samples.n_steps or criterion.n_pairs[-1] < _LEAST_PAIRS * fit.n_samples:
        raise _runs_too_short(fit, f"A lag of {max_lag}", last_lag)
    rotated, ratios = _rotated(fit, n_pcs, criterion, "persistent", {"max_lag": max_lag})
    chance = chance_ratios.of_red_noise(fit, n_pcs, criterion_at)
    attrs = {"long_name": "decorrelation time", "units": step_units(fit.samples)}
    return _result(rotated, ratios, chance, attrs | {"comment": _red_noise_in_words(chance)})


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


def _result(fit: Decomposition, ratios: np.ndarray, chance: np.ndarray, attrs: dict) -> RatioModes:
    noise = chance_ratios.median_and_threshold(chance)
    return RatioModes(fit, _labelled(fit, ratios, list(noise), attrs))


def _labelled(
    fit: Decomposition, ratios: np.ndarray, noise: list[np.ndarray], attrs: dict
) -> xr.DataArray:
    coords = {
        name: ("mode", values, {"long_name": meaning, "units": attrs["units"]})
        for (name, meaning), values in zip(_NOISE.items(), noise, strict=True)
    }
    return fit.over_modes(ratios, "ratio").assign_coords(coords).assign_attrs(attrs)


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


def _runs_too_short(fit: Decomposition, subject: str, n_steps: float) -> InputError:
    return InputError(
        f"{subject} is {n_steps:.4g} steps, and the samples have at most "
        f"{fit.samples.longest_run(fit.valid)} in a row, or few such runs: nothing reaches across "
        "gaps, summers or members. Give a shorter span or, to go from one winter to the next, "
        "fit their means with ",
        argument("season"),
        ".",
    )


def _red_noise_in_words(chance: np.ndarray) -> str:
    if np.isnan(chance).all():
        return "not known for filtered PCs"
    return "AR(1) series with the lag-1 autocorrelations of the PCs"
