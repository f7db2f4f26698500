"""Linear trends, which are regressions on time, and the part of one that follows an index."""

from __future__ import annotations

from functools import partial
from typing import Any, TypedDict, Unpack, cast

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.matrix import PanelResult, over_rows
from eofx.blocks.workspace import Size, Workspace
from eofx.coords import spans
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, only, read_samples, sample_dims
from eofx.coords.seasons import Months
from eofx.errors import InputError, argument
from eofx.linalg.regression import residual_squares
from eofx.preprocess.filters import says_internal
from eofx.preprocess.options import Climatology, Ensemble, Missing, parse_options
from eofx.preprocess.pairs import Pairs, SharedSteps
from eofx.preprocess.select import choose_samples, one_variable
from eofx.preprocess.steps import Cycle
from eofx.stats import maps, sample_size
from eofx.stats.correlation import links, no_cell_has_enough, series_anomalies
from eofx.stats.maps import MapOptions
from eofx.stats.own_pcs import Lead

_PARTS = ("total", "congruent", "residual")
_LONG_UNITS = {"decade": "10 years", "century": "100 years"}
_FEWEST_YEARS = 1.1  # of days: some of the seasonal cycle must come round again
_LEAST_SHARE = 1e-6  # of a series' variance: what must be left beside its trend


class TrendOptions(TypedDict, total=False):
    """Those keyword arguments of the maps that leave a trend in the field."""

    control: xr.DataArray | list[xr.DataArray] | None
    lat: tuple[float, float] | None
    lon: tuple[float, float] | None
    mask: xr.DataArray | None
    years: tuple[int, int] | None
    months: Months | None
    season: Months | list[str] | None
    missing: Missing
    climatology: Climatology
    max_memory: Size


class CongruentOptions(TrendOptions, total=False):
    """Likewise, beside a series."""

    lag: int | str | list[int | str]
    ensemble: Ensemble


@validation.with_keywords(TrendOptions, maps.DEFAULTS)
def trend(
    field: Field,
    *,
    per: str = "decade",
    alpha: float = 0.05,
    n_effective: float | None = None,
    **options: Unpack[TrendOptions],
) -> xr.DataArray:
    """The linear trend of each cell, fitted by least squares together with its seasonal cycle.

    The test allows for the memory of the residuals about the line. A cell with gaps uses its own
    samples, and each member of an ensemble has its own trend.

    Args:
        field: Any field or series with dates.
        per: `"century"`, `"decade"`, `"year"`, `"month"`, `"day"`, or a span such as `"30 years"`.
        alpha: The false discovery rate that `significant` holds within each map.
        n_effective: The number of independent samples to test with, in place of the estimate.
        **options: As in `regression_map`. With `control`, it is the trend that those series leave.

    Returns:
        The trend, with the coordinates `p_value` (two-sided), `n_effective` and `significant`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> rising = heights + 2.0 * heights.time.dt.year
        >>> float((eofx.trend(rising) - eofx.trend(heights)).mean().round(3))
        20.0

    References:
        Santer et al. (2000), Statistical significance of trends and trend differences in
        layer-average atmospheric temperature time series, J. Geophys. Res. 105, 7337-7356.
    """
    validation.keywords(options, list(TrendOptions.__annotations__), "A trend takes")
    span = _span(per)
    alpha = validation.probability("alpha", alpha, 0.05)
    n_effective = sample_size.given(n_effective)
    field = one_variable(field)
    steps = read_samples(field, sample_dims(field, None))
    _check_samples(steps, options)

    def make(pairs: Pairs, template: xr.DataArray, lead: Lead, work: Workspace) -> xr.DataArray:
        found = links(pairs.with_series(_time_of(pairs, span)), work, n_effective, lead)
        result = maps.labelled(pairs, template, found.slope, _attributes(pairs, per))
        return maps.with_tests(result, found.p_value, found.n_effective, found.own, alpha)

    time = steps.label(spans.elapsed(steps, span))
    result = maps.maps_on(field, time, make, cast("MapOptions", options))
    if "samples" in result.attrs:
        result.attrs["samples"] = result.attrs["samples"].replace(" from both", "")
    return result


@validation.with_keywords(CongruentOptions, maps.DEFAULTS)
def congruent_trend(
    field: Field, series: xr.DataArray, *, per: str = "decade", **options: Unpack[CongruentOptions]
) -> xr.Dataset:
    """Split a field's trend into the part that is linearly congruent with a series, and the rest.

    The congruent part is the slope of the detrended field on the detrended series, times the trend
    of the series. All three are taken over the samples that the series and the cell share.

    Args:
        field: Any field with dates.
        series: An index or a PC that still has its trend, or several, as in `regression_map`.
        per: As in `trend`.
        **options: As in `regression_map`.

    Returns:
        The maps `total`, `congruent` and `residual`, and the coordinate `series_trend`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> parts = eofx.congruent_trend(heights, heights.sel(lat=65, lon=-20, drop=True))
        >>> bool(abs(parts.residual.sel(lat=65, lon=-20)) < 1e-3)
        True

    References:
        Thompson, Wallace and Hegerl (2000), Annular modes in the extratropical circulation.
        Part II: Trends, J. Climate 13, 1018-1036.
    """
    validation.keywords(options, list(CongruentOptions.__annotations__), "A trend takes")
    span = _span(per)

    def make(pairs: Pairs, template: xr.DataArray, lead: Lead, work: Workspace) -> xr.DataArray:
        parts, series_trend = _split(pairs, span, work)
        by_part = template.expand_dims(part=list(_PARTS))
        result = maps.labelled(pairs, by_part, parts, _attributes(pairs, per))
        attrs = {"long_name": "trend of the series", **only(template.attrs, "units"), "per": per}
        own_trend = (template.dims, series_trend.reshape(template.shape), attrs)
        return result.assign_coords(series_trend=own_trend)

    if isinstance(series, xr.DataArray) and says_internal(series):
        # The field would lose its ensemble mean too, and with it the trend that is to be split.
        series = series.assign_attrs(ensemble="")
    whole = maps.maps_on(field, series, make, cast("MapOptions", options))
    subject = whole.attrs["long_name"].removesuffix(", trend")
    dataset = whole.to_dataset("part")
    for part in _PARTS:
        dataset[part].attrs = whole.attrs | {"long_name": f"{subject}, {part} trend"}
    return dataset


def _span(per: Any) -> str:
    if not isinstance(per, str):
        return spans.parse_span("per", per)  # which refuses it
    if per in spans.UNITS:
        return f"1 {per}"
    return spans.parse_span("per", _LONG_UNITS.get(per, per))


def _check_samples(steps: Samples, given: TrendOptions) -> None:
    """Before the pairing does, whose errors would speak of a series."""
    steps.require_dates("A trend")
    picks = only(dict(given), "months", "years", "climatology")
    season = given.get("season")
    for one in cast("list", season) if maps.are_seasons(season) else [season]:
        options = parse_options({**picks, "season": one})
        _, samples = choose_samples(steps, options.months, options.season, options.years)
        cycle = Cycle.of(options.climatology, samples).at(samples)
        fewest = (cycle.n_terms if cycle else 1) + 3
        if len(samples) < fewest:
            raise InputError(
                f"A trend of such steps needs {fewest} samples, and there are {len(samples)} "
                f"({samples.require_dates().summary()}). Give a longer record, or wider ",
                argument("years"),
                ".",
            )


def _time_of(pairs: Pairs, span: str) -> np.ndarray:
    """(samples, 1), in units of the span."""
    samples = pairs.selection.samples
    has_harmonics = pairs.steps.cycle.basis.shape[1] > 1
    if has_harmonics and np.ptp(samples.position) < _FEWEST_YEARS:
        raise InputError(
            "Within about a year, a trend cannot be told from the seasonal cycle. Give a longer "
            "record, or count the seasons' change as a trend with ",
            argument("climatology", "mean"),
            ".",
        )
    if pairs.rows.sampling is None:
        return samples.tile(spans.elapsed(samples, span))[pairs.shared, None]
    record = pairs.rows.record  # whose seasonal cycle the field has lost, and so must time
    return pairs.steps.of_panel(record.tile(spans.elapsed(record, span))[:, None]).values


def _attributes(pairs: Pairs, per: str) -> dict:
    grid = pairs.space.grids[0]
    return {**only(grid.attrs, "units"), "long_name": f"{maps.subject(grid)}, trend", "per": per}


def _split(pairs: Pairs, span: str, work: Workspace) -> tuple[np.ndarray, np.ndarray]:
    """The parts, as (parts, series, cells), and the trend of each series."""
    if pairs.series.dtype.kind == "c":
        raise InputError("A congruent trend needs a real series. Give its real or imaginary part.")
    time = series_anomalies(pairs.with_series(_time_of(pairs, span)))
    series = series_anomalies(pairs)
    length = float(np.linalg.norm(time))
    series_trend = time[:, 0] @ series / length**2
    terms = np.hstack([time / length, series / np.linalg.norm(series, axis=0)])
    if (1 - (terms[:, 0] @ terms[:, 1:]) ** 2 < _LEAST_SHARE).any():
        raise InputError(
            "The series is a straight line, so nothing tells its part of a trend from the rest. "
            "Give one that varies about its trend."
        )
    kernel = partial(_split_panel, pairs.steps, terms, length)
    parts = pairs.sweep(work, kernel, label="Fitting trends").by_column["parts"]
    if np.isnan(parts).all():
        raise no_cell_has_enough()
    return parts, series_trend


@np.errstate(invalid="ignore", divide="ignore")  # cells without enough data become NaN
def _split_panel(
    steps: SharedSteps, terms: np.ndarray, length: float, raw: np.ndarray
) -> PanelResult:
    """With y a cell, t the time and x a series, `ty` is the sum of t times y, and so on."""
    field = steps.of_panel(raw)
    products = over_rows(terms.T.astype(raw.dtype, order="C"), field.values)
    ty = products[:1]
    xy = products[1:]
    tt, xx, tx = _products_where_present(steps, terms, field.gaps)

    total = ty / tt
    series_trend = tx / tt
    detrended_squares = xx - series_trend * tx
    slope = (xy - series_trend * ty) / detrended_squares
    congruent = slope * series_trend
    parts = np.stack(np.broadcast_arrays(total, congruent, total - congruent))
    parts = np.where(detrended_squares > _LEAST_SHARE * xx, parts / length, np.nan)
    by_cell = parts.reshape(len(_PARTS) * len(xy), raw.shape[1])
    return PanelResult(by_column={"parts": by_cell.astype(raw.dtype)})


def _products_where_present(
    steps: SharedSteps, terms: np.ndarray, gaps: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`tt`, `xx` and `tx`, of the anomalies over each cell's own samples."""
    time, series = np.hsplit(terms, [1])
    columns = np.hstack([time, series, time + series])
    squares = np.sum(columns**2, axis=0)[:, None]
    if gaps is not None:
        squares = np.repeat(squares, gaps.shape[1], axis=1)
        n_present = len(gaps) - gaps.sum(axis=0)
        squares[:, n_present == 0] = np.nan
        gappy = np.flatnonzero((n_present > 0) & (n_present < len(gaps)))
        if gappy.size:
            own, spent = residual_squares(steps.cycle, steps.slopes, columns, ~gaps[:, gappy])
            squares[:, gappy] = np.where(n_present[gappy] >= spent + 3, own, np.nan)
    tt, xx, of_sum = np.vsplit(squares, [1, 1 + series.shape[1]])
    return tt, xx, (of_sum - tt - xx) / 2
