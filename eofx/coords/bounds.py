"""Time bounds: the period that each step is a mean of, as a Dataset or the user states it.

A DataArray cannot hold CF bounds, which have a dimension of their own. They are carried instead
as the coordinates `time_start` and `time_end`, which survive slicing.
"""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from eofx.blocks.workspace import uninterrupted
from eofx.coords import calendars, contents, leads, roles, seasons, stored, written
from eofx.coords.calendars import DAY, MONTH, SHORTEST_MONTHLY_STEP, YEAR
from eofx.coords.roles import F
from eofx.coords.timeline import (
    BOUNDS_SLACK,
    bounds_coordinates,
    holds_stamps,
    nearest_month,
    stamp_keys,
    with_plain_dates,
)
from eofx.errors import InputError

_SHORT_PERIODS = ("month", "previous month", "season", "quarter")


@uninterrupted()
def means_of(field: F, period: seasons.Months) -> F:
    """State what the time steps are means of, where their stamps leave it open.

    A step is the mean of the period that holds its stamp. A plain year, or a stamp outside the
    season, names the year in which the season ends. That is an error where the stamp may be the
    first or last day of twelve months that hold another year's season. A forecast that has only
    its start is one of the next such season.

    Args:
        field: A DataArray or Dataset with dates or years.
        period: A season such as "DJF" or `[12, 1, 2]`; "year"; "season" for DJF, MAM, JJA and SON
            in turn; "quarter" for JFM, AMJ, JAS and OND; "month"; or "previous month" for means
            that are stamped at their end.

    Returns:
        The same values, with each step's period in the coordinates `time_start` and `time_end`.
        If any date lies outside its period, all dates move to the middle of theirs.

    Examples:
        >>> import eofx
        >>> stamps = xr.date_range("2001-01-01", periods=3, freq="YS")
        >>> index = xr.DataArray([0.3, -1.2, 0.8], {"time": stamps})
        >>> winters = eofx.means_of(index, "DJF")
        >>> winters.time_start.dt.strftime("%Y-%m").values.tolist()
        ['2000-12', '2001-12', '2002-12']
    """
    field = leads.with_valid_time(with_plain_dates(field))
    dims = roles.time_dims(field)
    if not dims:
        for scalar, variable in field.coords.variables.items():
            if not variable.ndim and roles.plays(roles.TIME, field, scalar):
                return means_of(field.expand_dims([scalar]), period).squeeze([scalar])
        raise _needs_dates()
    name = roles.time_coordinate(field, dims[0])
    if name is None:
        raise _needs_dates()
    keys = stamp_keys(field[name].variable, name)
    if keys is None:
        raise _needs_dates()
    is_season = not isinstance(period, str) or period not in _SHORT_PERIODS
    if is_season and roles.plays(roles.INITIALISATION, field, name):
        return _forecasts_of(field, name, keys, seasons.parse_season(period))
    if is_season and roles.holds_dates(field[name].variable):
        _check_year_is_clear(keys, seasons.parse_season(period), name)
    return assign_periods(field, name, *_stated_periods(keys, period))


def with_periods(dataset: xr.Dataset, field: xr.DataArray) -> xr.DataArray:
    """The field with the periods of its steps, as far as its Dataset shows them."""
    dims = roles.time_dims(field)
    if not dims or roles.START in field.coords:
        return field
    name = roles.time_coordinate(field, dims[0])
    if name is None:
        return field
    steps = _written_steps(dataset, name)
    if steps is None:
        return _with_model_periods(dataset, field, name)
    scattered = written.scattered_months(steps, dataset.attrs)
    if scattered:
        stamps = _unlinked(field.coords.variables[name])
        stamps.attrs[roles.SCATTERED] = scattered
        return field.assign_coords({name: stamps})
    meant = written.meant(steps, dataset.attrs)
    if meant is None:
        return _by_stamps(field, name)
    steps, kept = meant
    if not (steps.touch_stamps or _are_named_by_their_year(steps)):
        return _with_contradicting(dataset, field, name, steps, kept)
    if not kept.all():  # a model may open a file of means with its initial state
        field = field.isel({dims[0]: kept})
    return assign_periods(field, name, *_without_part_months(steps))


def assign_periods(field: F, name: Hashable, start: np.ndarray, end: np.ndarray) -> F:
    """The field with these periods for the steps that the coordinate `name` stamps."""
    stamps = field.coords.variables[name]
    coords = bounds_coordinates(stamps.dims, start, end, stamps.values)
    coords[name] = _inside_periods(stamps, name, start, end)
    axis = field.coords.variables.get(stamps.dims[0])
    if name == roles.VALID_TIME and axis is not None and axis.equals(stamps):
        # Moved alone, the copy would pass for a stale one.
        coords[stamps.dims[0]] = _inside_periods(axis, name, start, end)
    bounded = field.assign_coords(coords)
    arrays = bounded.data_vars.values() if isinstance(bounded, xr.Dataset) else [bounded]
    for array in arrays:
        array.encoding[roles.AS_BOUNDED] = True
    return bounded


def _forecasts_of(field: F, name: Hashable, starts: np.ndarray, season: tuple[int, ...]) -> F:
    """Each forecast is of the first such season that begins in the month of its start or later."""
    stamps = field.coords.variables[name]
    if leads.unplaced(field, stamps.dims[0]) or not roles.holds_dates(stamps):
        raise InputError(
            f"{name!r} holds the starts of forecasts, and these do not say which year's season "
            "each is of. Select one lead, and assign its dates as a coordinate valid_time."
        )
    months = starts // MONTH
    start = (months + (season[0] - 1 - months) % 12) * MONTH
    end = start + len(season) * MONTH
    middle = calendars.midpoints(start, end, calendars.calendar_of(stamps.values))
    valid = (stamps.dims, calendars.to_dates(middle, stamps.values))
    dated = field.assign_coords({roles.VALID_TIME: valid})
    return assign_periods(dated, roles.VALID_TIME, start, end)


def _needs_dates() -> InputError:
    return InputError(
        "means_of needs dates or years. Assign them as the time coordinate, and give years the "
        "attribute units='year'."
    )


def _check_year_is_clear(stamps: np.ndarray, season: tuple[int, ...], name: Hashable) -> None:
    """`.resample` stamps a year from July to June with its first or last day, not its season's."""
    month = stamps // MONTH % 12 + 1
    outside = ~np.isin(month, season)
    # On the day after the season, a stamp is more likely its end.
    opens_a_year = (stamps % MONTH == 0) & (month > season[-1] + 1)
    closes_a_year = (stamps % MONTH >= 27 * DAY) & (month < season[-1])
    for other_year, change in ((opens_a_year, "+ 1"), (closes_a_year, "- 1")):
        if (outside & other_year).all():
            raise InputError(
                f"A stamp such as {calendars.describe(stamps[0], DAY)} may stand for the "
                f"{seasons.months_name(season)} before it or after it. Label the steps with the "
                f"year in which the season ends: .assign_coords({name}=field.{name}.dt.year "
                f"{change}) after .resample, or without the {change} if that is the stamp's year."
            )


def _stated_periods(keys: np.ndarray, period: seasons.Months) -> tuple[np.ndarray, np.ndarray]:
    months = keys // MONTH
    word = period if isinstance(period, str) else None
    if word == "month":
        return months * MONTH, (months + 1) * MONTH
    if word == "previous month":
        return (months - 1) * MONTH, months * MONTH
    if word == "season":
        first = months - (months + 1) % 3  # December, March, June or September
        return first * MONTH, (first + 3) * MONTH
    if word == "quarter":
        first = months - months % 3
        return first * MONTH, (first + 3) * MONTH
    return seasons.periods_of_stamps(seasons.parse_season(period), keys)


def _written_steps(dataset: xr.Dataset, name: Hashable) -> written.Steps | None:
    """The stamps and bounds of the coordinate `name`, if any step has bounds with a length."""
    bounds = contents.bounds_of(dataset, name)
    if bounds is None or not bounds.size or not roles.holds_dates(bounds):
        return None
    axis = dataset.variables[name]
    stamps = stamp_keys(axis, name)
    known = bounds.notnull().values.all(axis=1)
    if stamps is None or not known.any():
        return None
    edges = np.zeros(bounds.shape, dtype=np.int64)
    edges[known] = calendars.to_keys(bounds.values[known].ravel()).reshape(-1, bounds.shape[1])
    start = edges.min(axis=1)
    end = edges.max(axis=1)
    if not (end > start).any():
        return None
    return written.Steps(stamps, start, end, calendars.calendar_of(axis.values))


def _are_named_by_their_year(steps: written.Steps) -> bool:
    """Summer means may well be stamped 1 January."""
    years = steps.stamps // YEAR
    in_own_year = (years == (steps.end - 1) // YEAR).all()
    return steps.are_whole_months and in_own_year and np.unique(years).size == years.size


def _by_stamps(field: xr.DataArray, name: Hashable) -> xr.DataArray:
    """The field without the name of bounds that have been judged, so that nothing misses them."""
    return field.assign_coords({name: _unlinked(field.coords.variables[name])})


def _with_contradicting(
    dataset: xr.Dataset, field: xr.DataArray, name: Hashable, steps: written.Steps, kept: np.ndarray
) -> xr.DataArray:
    """Bounds away from their stamps are leftovers, unless the file names them and they look sound.

    Then either may be right. They come along as they are, and the analysis asks.
    """
    is_linked = bool(contents.named_by(dataset.variables[name], "bounds"))
    adjoin = steps.gaps.size > 0 and np.median(steps.gaps) == 0
    if not (is_linked and kept.all() and (steps.are_whole_months or adjoin)):
        return _by_stamps(field, name)
    axis = field.coords.variables[name]
    coords = bounds_coordinates(axis.dims, steps.start, steps.end, axis.values)
    del coords[roles.START].attrs[roles.MONTHS_APART]
    return field.assign_coords(coords)


def _without_part_months(steps: written.Steps) -> tuple[np.ndarray, np.ndarray]:
    """A record of seasons that begins or ends within a month lacks that month."""
    start = steps.start.copy()
    end = steps.end.copy()
    late = np.abs(start - nearest_month(start)) > BOUNDS_SLACK
    early = np.abs(end - nearest_month(end)) > BOUNDS_SLACK
    inner = (late & (start > start.min())) | (early & (end < end.max()))
    if steps.months < 2 or len(start) < 3 or inner.any():
        return start, end
    start[late] = np.minimum(start // MONTH * MONTH + MONTH, nearest_month(end) - MONTH)[late]
    end[early] = np.maximum(end // MONTH * MONTH, nearest_month(start) + MONTH)[early]
    return start, end


def _with_model_periods(dataset: xr.Dataset, field: xr.DataArray, name: Hashable) -> xr.DataArray:
    """NCAR's models stamp a mean with their clock as they write it, at the end of its month."""
    on_history_tape = str(field.attrs.get("t_op", "")).strip() == "average"
    is_mean = re.search(r"time: *mean", str(field.attrs.get("cell_methods")))
    stamps = field.coords.variables[name]
    if not (on_history_tape or is_mean) or not roles.holds_dates(stamps):
        return field
    axis = stored.Coordinate.of(stamps)
    if (axis.values % MONTH).any():
        return field
    if _equals_model_clock(dataset, axis):
        if MONTH in np.diff(np.sort(axis.values)):
            return means_of(field, "previous month")
    elif not on_history_tape:
        return field
    # Likely, but not shown. Naming bounds that are absent makes the analysis ask.
    return field.assign_coords({name: field[name].assign_attrs(bounds=f"{name}_bnds")})


def _equals_model_clock(dataset: xr.Dataset, axis: stored.Coordinate) -> bool:
    date = dataset.variables.get("date")
    if date is None or not str(date.attrs.get("long_name")).startswith("current date"):
        return False
    parts = {
        name: stored.Coordinate.of(dataset.variables[name])
        for name in ("date", "datesec")
        if name in dataset.variables
    }
    clock = stored.clock_dates(parts, "date", axis.calendar)
    return clock is not None and np.array_equal(clock.keys, axis.values)


def _inside_periods(
    stamps: xr.Variable, name: Hashable, start: np.ndarray, end: np.ndarray
) -> xr.Variable:
    """Stamps at the end of their period would mislead xarray's own .sel and .groupby as well."""
    keys = stamp_keys(stamps, name)
    if keys is None or (not roles.holds_dates(stamps) and not (keys % YEAR).any()):
        return _unlinked(stamps)  # plain years
    if holds_stamps(start, end, keys) and not _are_running_means_of_days(start, end):
        return _unlinked(stamps)
    middle = calendars.midpoints(start, end, calendars.calendar_of(stamps.values))
    attrs = _unlinked(stamps).attrs if roles.holds_dates(stamps) else {}
    return xr.Variable(stamps.dims, calendars.to_dates(middle, stamps.values), attrs)


def _are_running_means_of_days(start: np.ndarray, end: np.ndarray) -> bool:
    """These are read by their stamps, which must then be their middles."""
    if len(start) < 2:
        return False
    spacing = np.median(np.diff(np.sort(start)))
    return bool(spacing < SHORTEST_MONTHLY_STEP and 2 * spacing <= np.median(end - start))


def _unlinked(stamps: xr.Variable) -> xr.Variable:
    attrs = {
        key: value for key, value in stamps.attrs.items() if key not in ("bounds", roles.SCATTERED)
    }
    return xr.Variable(stamps.dims, stamps.values, attrs)
