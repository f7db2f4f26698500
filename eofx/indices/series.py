"""From a field and a catalogue entry to the index, or to the mode behind it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import xarray as xr

from eofx.blocks.workspace import Size, counted, gathering
from eofx.coords import roles
from eofx.coords.decode import Field
from eofx.coords.labels import sample_dims
from eofx.coords.seasons import Months, months_name, parse_season
from eofx.coords.timeline import Timeline
from eofx.errors import InputError, argument, selecting_one
from eofx.indices import inputs, periods
from eofx.indices.definitions import Definition, Period, look_up, names_made_by
from eofx.indices.formulas import FORMULAS, Request
from eofx.indices.patterns import pattern_of
from eofx.indices.places import timeline_of
from eofx.preprocess.fields import anomalies
from eofx.preprocess.options import Missing, Options, parse_options
from eofx.preprocess.recoding import without_codes
from eofx.preprocess.select import one_variable
from eofx.results.by_label import ModesByLabel
from eofx.results.modes import Modes
from eofx.stats.own_pcs import origin_of, with_origin


def index(
    field: Field,
    name: str,
    *,
    months: Months | None = None,
    season: Months | None = None,
    base_period: Period | None = None,
    level: float | None = None,
    missing: Missing = None,
    max_memory: Size = None,
) -> xr.DataArray:
    """Compute a published index, with its conventional sign.

    Args:
        field: Raw values or anomalies on any grid that covers the domain. Each member of an
            ensemble gets its own index.
        name: One of `eofx.indices.catalogue()`, such as "nao" or "nino34".
        months: Keep these months, as `"DJFM"` or `[12, 1, 2, 3]`.
        season: Average these months to one value a year.
        base_period: `(first_year, last_year)` of the climatology, the pattern and the scale.
        level: The pressure level of heights, in hPa, if not that of the definition.
        missing: The field's codes for missing values, as in `fit`.
        max_memory: As in `fit`.

    Returns:
        The series. Its attributes give the definition, the base period and the source.

    Examples:
        >>> import eofx, numpy as np, xarray as xr
        >>> time = xr.date_range("1991", periods=360, freq="MS")
        >>> coords = {"time": time, "lat": np.arange(-5, 6), "lon": np.arange(190, 241)}
        >>> sst = xr.DataArray(np.random.default_rng(0).normal(size=(360, 11, 51)), coords)
        >>> eofx.index(sst, "nino34").attrs["base_period"]
        '1991-2020'
    """
    times = {"months": months, "season": season, "base_period": base_period}
    options = parse_options({**times, "missing": missing, "max_memory": max_memory})
    entry = look_up(name, months_name(options.season or ()))
    surface, variable = _surface(field, entry, level, options)
    return _of_each_member(surface, entry, options).assign_attrs(variable=variable)


def index_modes(
    field: Field,
    name: str,
    *,
    months: Months | None = None,
    season: Months | None = None,
    base_period: Period | None = None,
    level: float | None = None,
    missing: Missing = None,
    max_memory: Size = None,
) -> Modes | ModesByLabel:
    """The mode behind an EOF index, for its pattern and its share of the variance.

    Args:
        field: As in `index`.
        name: An index that is an EOF, such as "nao", "pdo" or "psa1".
        months: As in `index`, if the index has a pattern for each season.
        season: Likewise.
        base_period: `(first_year, last_year)` of the samples that are fitted.
        level: The pressure level of heights, in hPa, if not that of the definition.
        missing: The field's codes for missing values, as in `fit`.
        max_memory: As in `fit`.

    Returns:
        `Modes` with the one mode, signed as the index. Its PC is the index over the base period,
        and `details["eof"]` is its place among the EOFs. For an ensemble, a `ModesByLabel`.

    Examples:
        >>> import eofx, numpy as np, xarray as xr
        >>> time = xr.date_range("1991", periods=120, freq="MS")
        >>> coords = {"time": time, "lat": np.arange(20, 85, 5), "lon": np.arange(-90, 45, 5)}
        >>> slp = xr.DataArray(np.random.default_rng(0).normal(size=(120, 13, 27)), coords)
        >>> nao = eofx.index_modes(slp, "nao", season="DJF")
        >>> np.allclose(nao.pcs.sel(mode=1), eofx.index(slp, "nao", season="DJF"))
        True
    """
    times = {"months": months, "season": season, "base_period": base_period}
    options = parse_options({**times, "missing": missing, "max_memory": max_memory})
    entry = look_up(name, months_name(options.season or ()))
    _check_has_modes(entry, options)
    surface, _ = _surface(field, entry, level, options)
    surface, ensembles = _with_ensembles(surface)
    if not ensembles:
        return _modes_of_one_member(surface, entry, options)
    dim, *others = ensembles
    if others:
        raise InputError(
            f"Modes can be given for each label of one dimension, not of all of {ensembles}. "
            "Select one with ",
            selecting_one(dim),
            ".",
        )
    members = counted(str(dim), surface.transpose(dim, ...), surface.sizes[dim])
    with gathering(surface.sizes[dim]):
        each = [_modes_of_one_member(member, entry, options) for member in members]
    return ModesByLabel(dim, surface[dim].values, tuple(each))


def _surface(
    field: Field, entry: Definition, level: float | None, options: Options
) -> tuple[xr.DataArray, str]:
    """The variable at the level that the index is defined on, and a name for that."""
    array = one_variable(field)
    inputs.check_variable(array, entry)
    surface, level_name = inputs.at_level(array, entry, level)
    surface = without_codes(surface, options.missing)  # before anything is averaged
    return surface, " at ".join(filter(None, [str(array.name or "unnamed"), level_name]))


def _with_ensembles(field: xr.DataArray) -> tuple[xr.DataArray, list[Hashable]]:
    """The field without idle dimensions, and those that are left beside time and position."""
    known = {*sample_dims(field, None), *inputs.horizontal_dims(field)}
    field = field.squeeze([dim for dim in field.dims if dim not in known and field.sizes[dim] == 1])
    others = [dim for dim in field.dims if dim not in known]
    for dim in others:
        _check_is_ensemble(field, dim)
    return field, others


def _of_each_member(field: xr.DataArray, entry: Definition, options: Options) -> xr.DataArray:
    field, ensembles = _with_ensembles(field)
    if not ensembles:
        return _of_one_member(field, entry, options)
    dim = ensembles[0]
    members = counted(str(dim), field.transpose(dim, ...), field.sizes[dim])
    each = [_of_each_member(member, entry, options) for member in members]
    return xr.concat(each, field[dim].reset_coords(drop=True), combine_attrs="drop_conflicts")


def _request(field: xr.DataArray, entry: Definition, options: Options) -> tuple[Request, str]:
    """With the entry's defaults as far as the record allows, and the base period in words."""
    timeline = timeline_of(field)
    long_steps = _has_long_steps(timeline)
    if long_steps and FORMULAS[entry.method].needs_months:
        raise InputError(f"{entry.name} needs monthly or daily steps, not {timeline.summary()}.")
    if entry.season and not (options.months or options.season or long_steps):
        options = replace(options, season=parse_season(entry.season))
    _check_base_period(timeline, options.base_period)
    period, period_in_words = periods.usable(timeline, options.base_period or entry.base_period)

    early: dict[str, Any] = {"base_period": period, "missing": options.missing}
    early["max_memory"] = options.max_memory
    if entry.by_season:
        early |= {"months": options.months, "season": options.season}
    return Request(field, entry, options, early), period_in_words


def _has_long_steps(timeline: Timeline) -> bool:
    return timeline.by_month and (timeline.step != "monthly" or len(timeline.season) > 1)


def _modes_of_one_member(field: xr.DataArray, entry: Definition, options: Options) -> Modes:
    request, _ = _request(field, entry, options)
    return pattern_of(field, entry, request.early).mode


def _of_one_member(field: xr.DataArray, entry: Definition, options: Options) -> xr.DataArray:
    formula = FORMULAS[entry.method]
    timeline = timeline_of(field)
    request, period_in_words = _request(field, entry, options)
    chosen: dict[str, Any] = {"months": request.options.months, "season": request.options.season}
    series, own_attrs = formula.compute(request)
    origin = origin_of(series)
    if not (entry.by_season or formula.picks_months):
        series = anomalies(series, climatology=None, **chosen)

    attrs = {
        "long_name": entry.title,
        "units": formula.units,
        "definition": entry.definition,
        "domain": entry.places,
        "base_period": period_in_words,
        "input": timeline.summary(),
        **{key: months_name(value) for key, value in chosen.items() if value},
        "sign": entry.sign,
        "reference": entry.reference,
    }
    if _has_long_steps(timeline):
        attrs["definition"] += " Here the input's longer steps stand in for months."
    scalars = [key for key, coordinate in series.coords.items() if not coordinate.ndim]
    series = series.drop_vars(scalars).drop_attrs(deep=False).astype(float)
    return with_origin(series.rename(entry.name).assign_attrs(attrs | own_attrs), origin)


def _check_has_modes(entry: Definition, options: Options) -> None:
    if entry.method != "eof":
        raise InputError(
            f"{entry.name} is not an EOF, so it has no modes. For its pattern, give the index to "
            f"regression_map. The EOF indices are {', '.join(names_made_by('eof'))}."
        )
    if not entry.by_season and (options.months or options.season):
        raise InputError(
            f"{entry.name} has one pattern for all months, so no mode has a season's values as its "
            "PC. Leave ",
            argument("season" if options.season else "months"),
            " out or, for that season's pattern, give the seasonal index to regression_map.",
        )


def _check_is_ensemble(field: xr.DataArray, dim: Hashable) -> None:
    if not roles.plays(roles.ENSEMBLE, field, dim):
        raise InputError(
            f"{dim!r} is neither time, position, a known level nor an ensemble. Select one with ",
            selecting_one(dim),
            f", or .rename({dim}='member') for an index of each.",
        )


def _check_base_period(timeline: Timeline, period: Period | None) -> None:
    if period and not periods.covers(timeline, period):
        raise InputError(
            f"The record ({timeline.describe()}) does not cover all of ",
            argument("base_period"),
            f" {period[0]} to {period[1]}. Give years that it holds in full.",
        )
