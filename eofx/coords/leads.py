"""When a forecast is valid: at its `valid_time`, or at its start plus its lead."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from eofx.coords import calendars, dates, roles
from eofx.coords.calendars import DAY, HOUR, MONTH, YEAR
from eofx.coords.roles import F
from eofx.coords.timeline import stamp_keys
from eofx.errors import InputError

Field = xr.DataArray | xr.Dataset

_LATEST_YEAR = 9999  # above it, numbers are YYYYMM
_FORECAST_MONTH = roles.Role("forecast_?month")
_VALID = roles.Role(r"(valid(ity)?|verif(ication|ying)?|target)(_?(time|date|month))?")


def start_name(field: Field) -> Hashable | None:
    """The coordinate that holds, or may hold, the dates on which the forecasts start."""
    candidates = [
        name
        for name, variable in field.coords.variables.items()
        if variable.ndim <= 1
        and name not in (roles.START, roles.END)
        and not roles.by_name(_VALID, name)
        and _may_hold_starts(field, name)
    ]

    def rank(name: Hashable) -> tuple[bool, bool, bool]:
        is_start = roles.plays(roles.INITIALISATION, field, name)
        return is_start, name in field.dims, roles.plays(roles.TIME, field, name)

    return max(candidates, key=rank, default=None)


def valid_name(field: Field) -> Hashable | None:
    """The coordinate that says outright when each value is valid."""
    variables = field.coords.variables
    if roles.VALID_TIME in variables and roles.holds_dates(variables[roles.VALID_TIME]):
        return roles.VALID_TIME
    start = start_name(field)
    lead_dims = {dim for lead in roles.lead_names(field) for dim in variables[lead].dims}
    for name, variable in variables.items():
        if name in (start, roles.START, roles.END) or not roles.holds_dates(variable):
            continue
        is_named = _is_dated_time(field, name) or roles.by_name(_VALID, name)
        if is_named or lead_dims & set(variable.dims):
            return name
    return None


def valid_dim(field: Field) -> Hashable | None:
    """A dimension of valid times that stands in for the leads, beside one of starts."""
    start = start_name(field)
    if start not in field.dims:
        return None
    for dim in field.dims:
        if roles.by_name(_VALID, dim) and roles.holds_dates(field[dim].variable):
            return dim
    return None


def with_valid_time(field: F, in_years: bool = False) -> F:
    """The field with a coordinate `valid_time`, if it lacks one and its start and lead give it.

    `in_years` says that the steps must be years, so that starts which are plain years need no
    units on their leads.
    """
    lead = _pending_lead(field)
    start = start_name(field)
    if lead is None or start is None:
        return field
    stated = valid_name(field)
    if stated is not None:
        return _as_valid_time(field, stated)
    starts = field.coords.variables[start]
    leads = field.coords.variables[lead]
    # An axis called `time` may hold either date, unless durations run along another one.
    is_plain_lead = leads.dtype.kind == "m" or roles.by_name(_FORECAST_MONTH, lead)
    runs_across = is_plain_lead and not set(leads.dims) <= set(starts.dims)
    if not roles.plays(roles.INITIALISATION, field, start) and not runs_across:
        return field
    if _are_years(starts, start):
        if in_years and leads.dtype.kind in "fiu":
            leads = xr.Variable(leads.dims, leads.values, {"units": "years"} | leads.attrs)
        if not _count_years(leads, lead):
            return field  # nothing says in which month these forecasts start
    valid = later(starts, start, leads, lead)
    if valid is None:
        return field
    # Bounds beside the starts would be those of the starts.
    bare = field.drop_vars([roles.START, roles.END], errors="ignore")
    return bare.assign_coords({roles.VALID_TIME: valid})


def unplaced(field: Field, dim: Hashable | None) -> str:
    """The lead that the dates along `dim` leave out, as "lead = [4]"; empty if there is none."""
    lead = _pending_lead(field)
    if lead is None:
        return ""
    valid = valid_name(field)
    if valid is not None and set(field.coords.variables[valid].dims) <= {dim}:
        return ""
    return f"{lead} = {_in_words(field.coords.variables[lead])}"


def check_same_lead(first: str, second: str = "") -> None:
    """Forecasts that are dated by their starts go only with others of the same lead."""
    if first != second:
        raise InputError(
            f"The forecast has {first or second}, so its dates may not be those for which it is "
            "valid. Take one lead at a time. Assign a coordinate valid_time, or call the starts "
            "'init', make them dates, and give the lead an attribute such as units='months', "
            "counting the month of the start as 0. If the dates are the valid ones, drop the lead "
            "with .drop_vars."
        )


def is_duration(lead: xr.Variable) -> bool:
    """Whether the lead is a fixed time, as against a count of months."""
    return in_seconds(lead) is not None


def months_averaged(lead: xr.Variable, name: Hashable) -> tuple[int, int]:
    """How many months a step is the mean of, and how many lie before its stamp's; 0 if unknown."""
    size = _months_in_unit(lead, name)
    if size is None:
        return 0, 0
    if "pointwidth" in lead.attrs and size == 1:  # IRI's leads are the middle of their means
        width = max(round(float(lead.attrs["pointwidth"])), 1)
        return width, width // 2
    return int(size), 0


def _are_years(starts: xr.Variable, name: Hashable) -> bool:
    keys = stamp_keys(xr.Variable("start", starts.values.ravel(), starts.attrs), name)
    if keys is None or roles.holds_dates(starts):
        return False
    return not (keys % YEAR).any() and starts.values.max() <= _LATEST_YEAR


def _count_years(leads: xr.Variable, name: Hashable) -> bool:
    if _months_in_unit(leads, name) == 12:
        return True
    months = _months(leads, name)
    return months is not None and not (months % 12).any()


def _may_hold_starts(field: Field, name: Hashable) -> bool:
    if roles.plays(roles.INITIALISATION, field, name):
        return True
    is_time_axis = name in field.dims and roles.plays(roles.TIME, field, name)
    return is_time_axis or roles.is_dated(name, field.coords.variables[name])


def _as_valid_time(field: F, stated: Hashable) -> F:
    """Valid times under another name, such as `target`, must outrank the axis that they lie on."""
    valid = field.coords.variables[stated]
    if valid.ndim != 1 or roles.time_coordinate(field, valid.dims[0]) == stated:
        return field
    if roles.VALID_TIME in field.coords:
        return field
    return field.assign_coords({roles.VALID_TIME: valid.to_base_variable()})


def _in_words(lead: xr.Variable) -> str:
    """The values, as "[4]" or "[92] days"."""
    seconds = in_seconds(lead)
    if seconds is None:
        return str(np.unique(lead.values))
    unit, size = ("hours", HOUR) if (seconds % DAY).any() else ("days", DAY)
    amounts = np.array2string(np.unique(seconds) / size, formatter={"all": "{:g}".format})
    return f"{amounts} {unit}"


def _is_dated_time(field: Field, name: Hashable) -> bool:
    if roles.plays(roles.INITIALISATION, field, name) or name in (roles.START, roles.END):
        return False
    return roles.holds_dates(field.coords.variables[name]) and roles.plays(roles.TIME, field, name)


def _pending_lead(field: Field) -> Hashable | None:
    """The lead, unless it is zero or the field's dates are known to be valid times."""
    start = start_name(field)
    if start is None:
        return None
    starts = field.coords.variables[start]
    for name in roles.lead_names(field):
        lead = field.coords.variables[name]
        is_zero = lead.dtype.kind in "fium" and not lead.values.astype(float).any()
        if is_zero and lead.attrs.get("units") != "seasons":  # which tells of a mean all the same
            continue
        if roles.plays(roles.INITIALISATION, field, start) or valid_name(field) is not None:
            return name
        is_cf = (
            roles.by_attributes(roles.LEAD, lead) and starts.attrs.get("standard_name") == "time"
        )
        counts_steps = name == "step" and lead.dims == starts.dims and in_seconds(lead) is None
        if not is_cf and not counts_steps:
            return name
    return None


def in_seconds(lead: xr.Variable) -> np.ndarray | None:
    """None unless the lead is a duration."""
    if lead.dtype.kind == "m":
        return lead.values / np.timedelta64(1, "s")
    units = str(lead.attrs.get("units", ""))
    size = 5 * DAY if units == "pentads" else dates.seconds_in(units)
    if size is None or lead.dtype.kind not in "fiu":
        return None
    return lead.values.astype(float) * size


def _months(lead: xr.Variable, name: Hashable) -> np.ndarray | None:
    size = _months_in_unit(lead, name)
    if size is None:
        return None
    if roles.by_name(_FORECAST_MONTH, name):
        return lead.values - 1.0  # ECMWF counts the month of the start as the first
    return lead.values.astype(float) * size


def _months_in_unit(lead: xr.Variable, name: Hashable) -> float | None:
    if lead.dtype.kind not in "fiu":
        return None
    if roles.by_name(_FORECAST_MONTH, name):
        return 1
    units = str(lead.attrs.get("units", ""))
    return 3 if units == "seasons" else dates.months_in(units)  # as climpred has them


def later(
    starts: xr.Variable, start: Hashable, leads: xr.Variable, lead: Hashable
) -> xr.Variable | None:
    """Each start plus each lead; None unless these are dates and durations."""
    sizes = dict(starts.sizes) | dict(leads.sizes)
    starts = starts.to_base_variable().set_dims(sizes)
    leads = leads.to_base_variable().set_dims(sizes)
    keys = stamp_keys(xr.Variable("start", starts.values.ravel(), starts.attrs), start)
    months = _months(leads, lead)
    amount = in_seconds(leads) if months is None else months
    if keys is None or amount is None or not np.isfinite(amount).all():
        return None
    calendar = calendars.calendar_of(starts.values)
    if months is None:
        keys = calendars.add_seconds(keys, np.rint(amount).astype(np.int64).ravel(), calendar)
    else:
        # A lead of 0.5 is the middle of the first month.
        firsts = (keys // MONTH + np.floor(amount).astype(np.int64).ravel()) * MONTH
        keys = firsts + np.minimum(keys % MONTH, dates.month_length(firsts, calendar) - DAY)
    values = dates.as_dates(dates.Dates(keys, calendar))
    return xr.Variable(starts.dims, values.reshape(starts.shape))
