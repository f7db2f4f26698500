"""Regression and correlation maps of a field on some series, and the frame of all such maps."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, TypedDict, Unpack

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import Size, Workspace, counted, gathering, workspace
from eofx.coords.align import series_time
from eofx.coords.decode import Field
from eofx.coords.labels import only, read_samples, sample_dims
from eofx.coords.lags import parse_lag
from eofx.coords.seasons import Months
from eofx.errors import InputError
from eofx.preprocess.filters import as_filtered, filter_attrs, known_filter, resolves
from eofx.preprocess.options import Climatology, Ensemble, Missing, Options, parse_options
from eofx.preprocess.pairs import Pairs, pair_up
from eofx.preprocess.select import one_variable
from eofx.stats import own_pcs, sample_size
from eofx.stats.correlation import false_discoveries, links
from eofx.stats.own_pcs import Lead, Origin

_REPEATS = 0.99  # the correlation of a series with the PC that it stands for
_ANY_SIZE = 30.0  # saves estimating the effective sample size where no test is wanted

# Makes one map for each series. The template has their labels, name and attributes.
Maker = Callable[[Pairs, xr.DataArray, Lead, Workspace], xr.DataArray]

# The coordinates that differ from map to map.
PER_MAP = (
    *("p_value", "n_effective", "significant", "series_trend"),
    *("count", "count_positive", "count_negative", "dates", "dates_positive", "dates_negative"),
)
_OWN_PCS = "No test where the series is a PC that was fitted to this field: p_value is NaN there."


class MapOptions(TypedDict, total=False):
    """Keyword arguments of the maps. `regression_map` describes them."""

    lag: int | str | Sequence[int | str]
    control: xr.DataArray | Sequence[xr.DataArray] | None
    lat: tuple[float, float] | None
    lon: tuple[float, float] | None
    mask: xr.DataArray | None
    years: tuple[int, int] | None
    months: Months | None
    season: Months | Sequence[str] | None
    missing: Missing
    climatology: Climatology
    ensemble: Ensemble
    detrend: bool | int | xr.DataArray
    lowpass: str | None
    highpass: str | None
    max_memory: Size


DEFAULTS = SimpleNamespace(lag=0, control=None, **vars(Options()))
takes_map_options = validation.with_keywords(MapOptions, DEFAULTS)


@takes_map_options
def regression_map(
    field: Field,
    series: xr.DataArray,
    *,
    alpha: float = 0.05,
    n_effective: float | None = None,
    **options: Unpack[MapOptions],
) -> xr.DataArray:
    """The slope of a field's anomalies on those of a series, per unit of the series.

    The two meet by period, and the finer is averaged to the coarser. Both lose their seasonal
    cycle over the samples that they share.

    Args:
        field: Any field with a time axis.
        series: One series, or several along other dimensions. A dimension that the field has
            too, such as `member`, is pooled.
        alpha: The false discovery rate that `significant` holds within each map.
        n_effective: The number of independent samples to test with. By default it is estimated
            for each cell, from the memory of the cell and of the series.
        **options: These, which are as in `fit` unless described:

            - `lag`: how much later the field is, as a span such as `"6 months"`, or in steps of
              the coarser record. A list adds the dimension `lag`.
            - `control`: series to regress out of both, for a partial regression.
            - `years`, `months`, `season`: the samples of the series; the field follows by `lag`.
              A list of seasons adds the dimension `season`.
            - `lat`, `lon`, `mask`, `missing`: for the field.
            - `climatology`, `ensemble`, `detrend`, `lowpass`, `highpass`, `max_memory`: for both.

    Returns:
        A map for each series, with the coordinates `p_value` (two-sided), `n_effective` and
        `significant`. A field's own PC has no valid test: `p_value` is NaN, and no cell is
        `significant`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> slope = eofx.regression_map(heights, heights.sel(lat=65, lon=-20, drop=True))
        >>> float(slope.sel(lat=65, lon=-20).round(3))
        1.0

    References:
        Wilks (2016), "The stippling shows statistically significant grid points", Bull. Amer.
        Meteor. Soc. 97, 2263-2273.
    """
    return maps_on(field, series, regression(alpha, n_effective), options)


@takes_map_options
def correlation_map(
    field: Field,
    series: xr.DataArray,
    *,
    alpha: float = 0.05,
    n_effective: float | None = None,
    **options: Unpack[MapOptions],
) -> xr.DataArray:
    """The correlation of a field's anomalies with those of a series.

    Args:
        field, series, alpha, n_effective: As in `regression_map`.
        **options: Likewise.

    Returns:
        A map for each series, with the coordinates `p_value`, `n_effective` and `significant`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> r = eofx.correlation_map(heights, heights.sel(lat=65, lon=-20, drop=True))
        >>> bool(r.sel(lat=40, lon=-10) < -0.3)
        True
    """
    return maps_on(field, series, correlation(alpha, n_effective), options)


def maps_on(
    field: Field,
    series: xr.DataArray,
    make: Maker,
    given: MapOptions,
    columns: list[Hashable] | None = None,
    fitted: Options | None = None,
) -> xr.DataArray:
    """Pair the two at each lag, and have `make` draw the maps.

    `columns` tell several series apart. For PCs, `fitted` is how their field was preprocessed.
    """
    validation.keywords(given, list(MapOptions.__annotations__), "Maps take")
    arguments: dict[str, Any] = dict(given)
    if are_seasons(arguments.get("season")):
        names = list(arguments["season"])
        each: list[MapOptions] = [{**given, "season": name} for name in names]
        with gathering(len(each)):
            parts = [maps_on(field, series, make, own, columns, fitted) for own in each]
        return _joined(parts, xr.DataArray(names, dims="season", name="season"))

    lag = arguments.pop("lag", 0)
    controls = _controls(arguments.pop("control", None))
    field = one_variable(field)
    if fitted is not None:
        arguments = _as_fitted(fitted, field) | arguments
    options = parse_options(arguments)

    if not isinstance(series, xr.DataArray):
        raise TypeError(
            "The series must be a DataArray with a time axis, so that it can be paired by date."
        )
    if columns is None:
        time = series_time(series)
        columns = [dim for dim in series.dims if dim != time and dim not in field.dims]

    at_lag = partial(_at_lag, field, series, columns, make, options, controls, fitted)
    if isinstance(lag, str) or not np.ndim(lag) or not len(lag):
        return at_lag(lag)
    if len(lag) > 2 * max(field.shape):
        raise InputError(f"{len(lag)} lags are more than the field's steps allow. Give fewer.")
    each_lag = np.asarray(lag, dtype=object).tolist()
    with gathering(len(each_lag)):
        parts = [
            at_lag(one).drop_vars("lag", errors="ignore")
            for one in counted("Lags", each_lag, len(each_lag))
        ]
    lags = xr.DataArray(np.asarray(lag), dims="lag", name="lag")
    return _joined(parts, lags).transpose(*columns, "lag", ...)


def are_seasons(season: Any) -> bool:
    is_list = isinstance(season, list | tuple) and len(season) > 0
    return is_list and all(isinstance(name, str) for name in season)


def _controls(control: Any) -> list[xr.DataArray]:
    if control is None:
        return []
    return list(control) if isinstance(control, list | tuple) else [control]


def _as_fitted(fitted: Options, field: xr.DataArray) -> dict[str, Any]:
    """What a field takes over from the fit whose PCs it is regressed on."""
    lowpass = fitted.lowpass
    if lowpass and not resolves(lowpass, read_samples(field, sample_dims(field, None))):
        lowpass = None  # means over such long steps are smoother already
    steps = {"detrend": fitted.detrend, "lowpass": lowpass, "highpass": fitted.highpass}
    return {**steps, "max_memory": fitted.max_memory}


def _at_lag(
    field: xr.DataArray,
    series: xr.DataArray,
    columns: list[Hashable],
    make: Maker,
    options: Options,
    controls: list[xr.DataArray],
    fitted: Options | None,
    lag: Any,
) -> xr.DataArray:
    lag = parse_lag(lag)
    if columns and _gaps_differ(series, columns):  # each series keeps all of its own samples
        first, *rest = columns
        each = [series.isel({first: index}) for index in range(series.sizes[first])]
        with gathering(len(each)):
            parts = [
                _at_lag(field, one, rest, make, options, controls, fitted, lag)
                for one in counted(str(first), each, len(each))
            ]
        return _joined(parts, series[first])

    pairs = pair_up(field, series, columns, lag, options, controls, fitted)
    sampled = dict.fromkeys(set(series.dims) - set(columns), 0)
    template = series.transpose(*columns, ...).isel(sampled, drop=True)
    lead = _lead(field, series, columns, lag, options, controls)
    with workspace(options.max_memory) as work:
        result = make(pairs, template, lead, work)
    result.attrs["samples"] = pairs.description
    if lag:
        result.attrs["lag"] = lag
    return result


def _lead(
    field: xr.DataArray,
    series: xr.DataArray,
    columns: list[Hashable],
    lag: int | str,
    options: Options,
    controls: list[xr.DataArray],
) -> Lead:
    """The fit that the series came from, and a second look unless the map is made as that was."""
    origin = own_pcs.origin_of(series)
    if origin is None:
        return Lead(None)
    then = origin.preprocessor.options
    samples = origin.preprocessor.samples
    wanted = _as_fitted(then, field)
    wanted |= {"years": None, "months": None, "season": None, "max_memory": options.max_memory}
    if not origin.is_exact:  # a close match is proof only over much of the fitted region
        wanted |= {"lat": then.lat, "lon": then.lon, "mask": None}
    same_options = all(_same(value, getattr(options, name)) for name, value in wanted.items())
    same_steps = series.sizes.get(samples.dim) == samples.n_steps
    filtered_twice = options.needs_neighbours and not known_filter(series)
    if same_options and same_steps and not (filtered_twice or controls or origin.has_gaps):
        return Lead(origin)
    fitted = replace(options, **wanted)
    return Lead(origin, partial(_second_look, field, series, columns, lag, fitted, origin))


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, xr.DataArray) or isinstance(second, xr.DataArray):
        return first is second
    return first == second


def _second_look(
    field: xr.DataArray,
    series: xr.DataArray,
    columns: list[Hashable],
    lag: int | str,
    fitted: Options,
    origin: Origin,
    mapped: Pairs,
    work: Workspace,
) -> np.ndarray:
    """Which of the series repeat a PC that, as it was fitted, proves to be the field's own."""
    samples = origin.preprocessor.samples
    pcs = samples.label(origin.series, mode=np.arange(origin.series.shape[1]))
    pcs = as_filtered(pcs.assign_attrs(filter_attrs(origin.preprocessor.options)))
    plain = Options(climatology=fitted.climatology, missing=())
    try:
        with_pcs = pair_up(pcs.rename(mode="pc"), series, columns, 0, plain)
        repeats = np.abs(links(with_pcs, work, _ANY_SIZE, Lead(None)).correlation) > _REPEATS
        modes = np.flatnonzero(repeats.any(axis=0))
        if not modes.size:
            return modes
        pairs = pair_up(field, pcs.isel(mode=modes), ["mode"], lag, fitted).read(work, mapped)
        own = links(pairs, work, _ANY_SIZE, Lead(origin, are_pcs=not lag)).own
        return np.flatnonzero(repeats[:, modes] @ own)
    except InputError:  # what cannot be prepared like the fitted field is not that field
        return np.empty(0, dtype=int)


def _gaps_differ(series: xr.DataArray, columns: list[Hashable]) -> bool:
    missing = series.variable.isnull()
    return bool(missing.any()) and bool((missing.any(columns) != missing.all(columns)).any())


def _joined(parts: list[xr.DataArray], along: xr.DataArray) -> xr.DataArray:
    varying = [name for name in PER_MAP if name in parts[0].coords]
    joined = xr.concat(
        parts, along, coords=varying, compat="override", combine_attrs="drop_conflicts"
    )
    joined.attrs.pop(str(along.name), None)  # a lag that only some of the parts state
    return joined


def regression(alpha: float, n_effective: float | None) -> Maker:
    alpha = validation.probability("alpha", alpha, 0.05)
    n_effective = sample_size.given(n_effective)

    def make(pairs: Pairs, template: xr.DataArray, lead: Lead, work: Workspace) -> xr.DataArray:
        found = links(pairs, work, n_effective, lead)
        grid = pairs.space.grids[0]
        attrs = {**only(grid.attrs, "units"), "long_name": subject(grid), "per": _unit(template)}
        result = labelled(pairs, template, found.slope, attrs)
        return with_tests(result, found.p_value, found.n_effective, found.own, alpha)

    return make


def correlation(alpha: float, n_effective: float | None) -> Maker:
    alpha = validation.probability("alpha", alpha, 0.05)
    n_effective = sample_size.given(n_effective)

    def make(pairs: Pairs, template: xr.DataArray, lead: Lead, work: Workspace) -> xr.DataArray:
        found = links(pairs, work, n_effective, lead)
        attrs = {"long_name": _correlation_name(pairs.space.grids[0], template), "units": "1"}
        result = labelled(pairs, template, found.correlation, attrs)
        return with_tests(result, found.p_value, found.n_effective, found.own, alpha)

    return make


def subject(grid: xr.DataArray) -> str:
    """What the field is called."""
    return str(grid.attrs.get("long_name", grid.name or "field"))


def _correlation_name(grid: xr.DataArray, series: xr.DataArray) -> str:
    """The titles of a PC's maps name the mode, so their label need not."""
    if "mode" in series.coords:
        return f"Correlation with {subject(grid)}"
    index = series.attrs.get("long_name", series.name) or "the series"
    return f"Correlation of {subject(grid)} with {index}"


def _unit(series: xr.DataArray) -> str:
    """What a slope is per."""
    if series.attrs.get("per"):
        return series.attrs["per"]
    units = str(series.attrs.get("units", "1"))
    if units != "1":
        return units
    return f"unit of {series.attrs.get('long_name', series.name) or 'the series'}"


def labelled(pairs: Pairs, template: xr.DataArray, values: np.ndarray, attrs: dict) -> xr.DataArray:
    """Values with the cells last, as one map for each element of the template."""
    coords = template.coords.variables
    own = {name: variable for name, variable in coords.items() if variable.ndim or name == "mode"}
    values = values.reshape(*template.shape, -1)
    return pairs.space.label(values, template.dims, own, lambda _: attrs)


def with_tests(
    result: xr.DataArray,
    p_value: np.ndarray,
    n_effective: np.ndarray,
    own: np.ndarray,
    alpha: float,
) -> xr.DataArray:
    """The tests are (maps, cells). `own` marks the series that are the field's own PCs."""
    tests = {
        "p_value": p_value,
        "n_effective": n_effective,
        "significant": np.array([false_discoveries(p, alpha) for p in p_value]),
    }
    if own.any():
        result.attrs["comment"] = _OWN_PCS
    return result.assign_coords(
        {name: (result.dims, values.reshape(result.shape)) for name, values in tests.items()}
    )
