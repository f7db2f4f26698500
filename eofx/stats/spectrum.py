"""The power spectrum of a series, against red noise."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.matrix import PanelResult, sweep
from eofx.blocks.workspace import Size, workspace
from eofx.coords import roles
from eofx.coords.labels import Samples, only
from eofx.coords.seasons import Months, months_name
from eofx.coords.spans import in_steps, parse_span, step_of, step_units
from eofx.errors import InputError, argument, concerning
from eofx.preprocess.filters import resolves
from eofx.preprocess.options import Climatology, Ensemble, Missing, Options, parse_options
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.select import Selection, one_variable, select
from eofx.preprocess.steps import polynomial_terms
from eofx.stats import welch
from eofx.stats.lattice import Lattice
from eofx.stats.welch import SHORTEST_SEGMENT, RedNoise, Segments

_JITTER = 0.25  # of a step: dekads waver by a fifth
_MOST_UNEVEN = 0.05  # the share of the steps that may waver more
_LONGER_STEPS = {"sub-daily": "D", "daily": "MS", "yearly": "10YS"}
_FILTERED = "No test: a filtered series cannot be red noise. Test the series before its filter."
_OVERLAPPING = "No test: means that overlap cannot be red noise. Test the steps that they are of."
_LONG_NAMES = {
    "power": "power",
    "red_noise": "power of the fitted red noise",
    "threshold": "power that red noise exceeds with probability alpha",
    "significant": "whether the power is above the threshold",
    "degrees_of_freedom": "degrees of freedom of the power",
    "lag_one": "lag-1 correlation of the fitted red noise",
    "n_samples": "number of samples in the runs that were used",
}


class SpectrumOptions(TypedDict, total=False):
    """Keyword arguments of `spectrum`. `fit` describes them."""

    dim: Hashable | Sequence[Hashable] | None
    missing: Missing
    years: tuple[int, int] | None
    months: Months | None
    season: Months | None
    climatology: Climatology
    base_period: tuple[int, int] | None
    ensemble: Ensemble
    detrend: bool | int | xr.DataArray
    standardize: bool | Literal["monthly"]
    max_memory: Size


@validation.with_keywords(SpectrumOptions, Options())
def spectrum(
    series: xr.DataArray,
    *,
    segment: str | None = None,
    alpha: float = 0.05,
    **options: Unpack[SpectrumOptions],
) -> xr.Dataset:
    """The power spectrum of a series' anomalies, with a test against red noise.

    Welch's method averages over tapered segments. None of them crosses a gap, the summer between
    two winters, or the end of a member.

    Args:
        series: An index or a PC, or several along dimensions such as `mode`, `member` or `site`.
        segment: The longest period to resolve, such as `"20 years"`. A shorter one gives a
            smoother spectrum. By default it is a quarter of the record, or a typical unbroken run
            if that is shorter.
        alpha: How often red noise exceeds the threshold, at each frequency.
        **options: The time options of `fit`. `dim=("member", "time")` gives one spectrum for all
            members.

    Returns:
        `power`, `red_noise`, `threshold`, `significant` and `degrees_of_freedom` over `frequency`,
        in cycles per step, with the coordinate `period`; and `lag_one` and `n_samples`.
        `power.integrate("frequency")` is the variance. A filtered series has no test: its
        `red_noise` and `threshold` are NaN. `.eof.plot()` draws the result.

    Examples:
        >>> import eofx
        >>> pc = eofx.fit(eofx.datasets.sample(), 1).pcs.sel(mode=1)
        >>> found = eofx.spectrum(pc, segment="20 years")
        >>> float(found.power.integrate("frequency").round(3)), found.period.units
        (1.0, 'years')

    References:
        Welch (1967), The use of fast Fourier transform for the estimation of power spectra, IEEE
        Trans. Audio Electroacoust. 15, 70-73. Sykulski et al. (2019), The debiased Whittle
        likelihood, Biometrika 106, 251-266.
    """
    validation.keywords(options, list(SpectrumOptions.__annotations__), "A spectrum takes")
    alpha = validation.probability("alpha", alpha, 0.05)
    span = None if segment is None else parse_span("segment", segment)
    series = one_variable(series)
    selection = select(series, parse_options(options))
    _check_is_series(selection)
    samples = selection.samples
    _check_steps(samples)

    preprocessor, records = _records(selection)
    length = _segment_length(span, records, samples)
    why_no_test = _why_no_test(series.attrs, samples)
    estimates = [
        _estimate(record.values, noise, None if why_no_test else alpha)
        for record, noise in zip(records, _noises(records, length, preprocessor), strict=True)
    ]

    result = _labelled(estimates, selection.space.grids[0], samples, length)
    result.attrs |= {"alpha": alpha, **only(series.attrs, "lowpass", "highpass")}
    if why_no_test:
        result.attrs["comment"] = why_no_test
    return result


class Record(NamedTuple):
    """The anomalies of one series."""

    values: np.ndarray  # those that are present, centred
    valid: np.ndarray  # which of the samples they are
    runs: np.ndarray  # the length of each unbroken run of them
    label: str  # empty for a lone series


def _records(selection: Selection) -> tuple[Preprocessor, list[Record]]:
    preprocessor, rows = Preprocessor.plan(selection)
    with workspace(selection.options.max_memory) as work:
        found = preprocessor.fit(selection.read(rows, work), rows, selection.wanted)
        gathered = sweep(found.matrix, lambda panel: PanelResult(by_column={"values": panel}))
    anomalies = gathered.by_column["values"]
    rounding = 4 * np.finfo(anomalies.dtype).eps * found.magnitude
    if selection.options.standardize:  # which has turned rounding noise to zeros
        rounding = np.zeros_like(rounding)

    records = []
    for column, label in enumerate(_labels(selection.space.grids[0])):
        valid = ~np.isnan(anomalies[:, column])
        values = anomalies[valid, column].astype(float)
        with _about(label):
            _check_varies(values, rounding[column])
        runs = welch.run_lengths(selection.samples.contiguous(valid)[valid])
        records.append(Record(values - values.mean(), valid, runs, label))
    return found.preprocessor, records


def _segment_length(span: str | None, records: list[Record], samples: Samples) -> int:
    """In steps. All series get the same, so that they share their frequencies."""
    if span is None:
        lengths = [welch.usual_segment(record.runs) for record in records]
        shortest = records[int(np.argmin(lengths))]
        if min(lengths) < SHORTEST_SEGMENT:
            with _about(shortest.label):
                raise _too_short(shortest.runs, samples)
        return min(lengths)

    steps = in_steps(span, samples)
    if round(steps) < SHORTEST_SEGMENT:
        raise InputError(
            argument("segment", span),
            f" is {steps:.3g} of the record's steps, and a spectrum needs {SHORTEST_SEGMENT}. "
            "Give a longer span.",
        )
    for record in records:
        longest = record.runs.max()
        with _about(record.label):
            if longest < SHORTEST_SEGMENT:
                raise _too_short(record.runs, samples)
            if longest < round(steps):
                raise InputError(
                    argument("segment", span),
                    f" is {round(steps)} steps, and the series has at most {longest} in a row. "
                    "Give at most ",
                    argument("segment", f"{longest} steps"),
                    ".",
                )
    return round(steps)


def _noises(records: list[Record], length: int, preprocessor: Preprocessor) -> Iterator[RedNoise]:
    """The null hypothesis for each record. Neighbours with the same gaps share theirs."""
    samples = preprocessor.samples
    options = preprocessor.options
    degree = 0 if isinstance(options.detrend, xr.DataArray) else options.detrend
    terms = polynomial_terms(degree, samples, samples)
    separate = options.ensemble == "separate"
    valid = np.empty(0, dtype=bool)
    for record in records:
        if not np.array_equal(record.valid, valid):
            valid = record.valid
            segments = Segments.of(record.runs, length)
            noise = RedNoise.of(segments, Lattice.of(samples, valid), terms[valid], separate)
        yield noise


def _estimate(values: np.ndarray, noise: RedNoise, alpha: float | None) -> dict[str, Any]:
    """The variables of the result for one series. Without `alpha` there is no test."""
    segments = noise.segments
    power = segments.power(values)
    # Tapers weigh the steps unequally, so the integral is the variance only on average.
    scale = np.var(values, ddof=1) / np.trapezoid(power, dx=1 / segments.length)
    lag_one = np.nan
    red_noise = np.full_like(power, np.nan)
    threshold = red_noise
    if alpha is not None:
        fitted = noise.fit(values)
        lag_one = fitted.lag_one
        red_noise = fitted.power
        threshold = fitted.threshold(alpha)
    return {
        "power": scale * power,
        "red_noise": scale * red_noise,
        "threshold": scale * threshold,
        "significant": power > threshold,
        "degrees_of_freedom": 2 / (segments.scatter * noise.inflation(values)),
        "lag_one": lag_one,
        "n_samples": segments.n_rows,
    }


def _why_no_test(attrs: Mapping, samples: Samples) -> str:
    lowpass = attrs.get("lowpass")
    timeline = samples.timeline
    if attrs.get("highpass"):
        return _FILTERED
    # Means over steps that are too long to resolve a low-pass have lost nothing to it.
    if lowpass and (timeline is None or resolves(parse_span("lowpass", lowpass), samples)):
        return _FILTERED
    if timeline is not None and timeline.by_month:
        return _OVERLAPPING if (timeline.end[:-1] > timeline.start[1:]).any() else ""
    return ""


# Labels


def _labelled(
    estimates: list[dict[str, Any]], grid: xr.DataArray, samples: Samples, length: int
) -> xr.Dataset:
    count, unit = step_of(samples)
    step = unit if count == 1 else f"({count} {unit}s)"
    steps = step_units(samples)
    frequency = welch.frequencies(length)
    period = np.r_[np.inf, 1 / frequency[1:]]
    result = grid.coords.to_dataset().assign_coords(
        frequency=("frequency", frequency, {"long_name": "frequency", "units": f"{step}-1"}),
        period=("frequency", period, {"long_name": "period", "units": steps}),
    )
    for name, long_name in _LONG_NAMES.items():
        values = np.array([estimate[name] for estimate in estimates])
        dims = (*grid.dims, "frequency")[: grid.ndim + values.ndim - 1]
        values = values.reshape(grid.shape + values.shape[1:])
        result[name] = (dims, values, {"long_name": long_name})

    units = grid.attrs.get("units")
    for name in ("power", "red_noise", "threshold"):
        if units is not None:
            result[name].attrs["units"] = _density_units(units, step)
    return result.assign_attrs(
        eofx_test="spectrum",
        series=str(grid.attrs.get("long_name", grid.name or "")),
        step=f"{count} {unit}",
        segment=f"{length * count} {unit}s",
    )


def _density_units(units: str, step: str) -> str:
    if units in ("", "1"):
        return step
    squared = f"{units}^2" if units.isalpha() else f"({units})^2"
    return f"{squared} {step}"


def _labels(grid: xr.DataArray) -> list[str]:
    """What to call each series in an error."""
    labels = {dim: grid[dim].values for dim in grid.dims}
    return [
        ", ".join(f"{dim} {labels[dim][i]}" for dim, i in zip(grid.dims, index, strict=True))
        for index in np.ndindex(grid.shape)
    ]


def _about(label: str) -> AbstractContextManager:
    return concerning(f"For {label}") if label else nullcontext()


# Errors


def _check_is_series(selection: Selection) -> None:
    grid = selection.space.grids[0]
    spatial: set[Hashable] = {dim for dim in grid.dims if dim in ("x", "y")}
    for role in (roles.LATITUDE, roles.LONGITUDE, roles.ROTATED_LATITUDE, roles.ROTATED_LONGITUDE):
        spatial |= {dim for dim in grid.dims if roles.plays(role, grid, dim)}
        spatial |= roles.position_dims(role, grid)
    spatial = {dim for dim in spatial if grid.sizes[dim] > 1}
    if len(spatial) > 1 or any(roles.by_name(roles.MESH, dim) for dim in spatial):
        raise InputError(
            f"A spectrum is of a series, and this is a map over {sorted(map(str, spatial))}. Take "
            "its PCs with .eof.fit().pcs, or its mean with .eof.area_mean()."
        )
    if selection.variables[0].field.dtype.kind == "c":
        raise InputError("A spectrum needs real values. Of a complex PC, give .real.")


def _check_steps(samples: Samples) -> None:
    if samples.n_steps < SHORTEST_SEGMENT:
        raise _too_short(welch.run_lengths(samples.contiguous()), samples)
    if not Lattice.of(samples, np.ones(len(samples), dtype=bool)).ordered:
        raise InputError(
            f"The labels of {samples.dim!r} have no order in time. Name the time axis with ",
            argument("dim"),
            ".",
        )
    distances = np.abs(np.diff(samples.position))
    following = distances[samples.contiguous()[1 : samples.n_steps]]
    if not following.size:
        return
    steps = distances / np.median(following)
    # Summers and other long gaps need not be whole steps.
    uneven = (np.abs(steps - np.maximum(np.rint(steps), 1)) > _JITTER) & (steps < SHORTEST_SEGMENT)
    if uneven.mean() > _MOST_UNEVEN:
        raise InputError(
            f"The steps of {samples.dim!r} are unevenly spaced, and a spectrum needs even ones. "
            f"{_averaging(samples)}"
        )


def _check_varies(values: np.ndarray, rounding: float) -> None:
    if not values.size:
        raise InputError("The series has no values. Leave it out, or choose other years.")
    if values.std() <= rounding:
        raise InputError(
            "The series is constant once its climatology and trend are removed, so it has no "
            "spectrum. Leave it out or, to keep a seasonal cycle, pass ",
            argument("climatology", "mean"),
            ".",
        )


def _too_short(runs: np.ndarray, samples: Samples) -> InputError:
    if runs.sum() < SHORTEST_SEGMENT or len(runs) == samples.n_members:
        return InputError(
            f"The series is too short: a spectrum needs {SHORTEST_SEGMENT} steps in a row, and it "
            f"has {runs.max()}. Give a longer record, or shorter steps."
        )
    cause = (
        f"Most of the series lies in unbroken runs no longer than {welch.usual_segment(runs)}, "
        f"and a spectrum needs {SHORTEST_SEGMENT} steps: it does not join runs across gaps or "
        "seasons. "
    )
    timeline = samples.timeline
    if timeline is not None and timeline.step == "monthly":
        months = set(timeline.month.tolist())
        if len(months) < 12:
            return InputError(
                cause + "For the spectrum from year to year, average each year's months with ",
                argument("season", _as_season(months)),
                " in place of any ",
                argument("months"),
                ". For periods within a season, give daily data.",
            )
    return InputError(cause + _averaging(samples))


def _as_season(months: set[int]) -> str:
    """The longest stretch of consecutive months, spelled as `season=` takes it."""
    stretches = []
    for first in months:
        stretch = [first]
        while stretch[-1] % 12 + 1 in months:
            stretch.append(stretch[-1] % 12 + 1)
        stretches.append(tuple(stretch))
    return months_name(max(stretches, key=len))


def _averaging(samples: Samples) -> str:
    dim = samples.dim
    call = f".groupby(series[{dim!r}] // 10 * 10).mean()"
    labels = samples.coords.variables.get(dim)
    if samples.timeline is not None and labels is not None and roles.holds_dates(labels):
        longer = _LONGER_STEPS.get(samples.timeline.step, "YS")
        call = f".eof.anomalies().resample({dim}={longer!r}).mean()"
    return f"Average it to longer, even steps, as with {call}."
