"""GRIB's forecast means, which are stamped at the end of their periods."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from eofx.coords import calendars, leads, roles
from eofx.coords.calendars import DAY, MONTH
from eofx.coords.leads import Field

_SHORTEST_MONTH = 28 * DAY
_CFGRIB_STEP = "time since forecast_reference_time"  # the long name, which outlives arithmetic


def ends_its_means(field: Field, attrs: Mapping[Any, Any]) -> bool:
    """Whether the values are GRIB's means, which are valid at the end of their periods."""
    if _was_moved_back(field):
        return False
    if attrs.get("GRIB_dataType") in ("fcmean", "hcmean") or attrs.get("GRIB_stream") == "msmm":
        return True
    if may_end_months(field, attrs):
        return field["step"].attrs.get("long_name") == _CFGRIB_STEP
    return attrs.get("GRIB_stepType") == "avg"


def may_end_months(field: Field, attrs: Mapping[Any, Any]) -> bool:
    """Whether these look like GRIB's monthly means, after arithmetic took their attributes."""
    if "GRIB_dataType" in attrs or "GRIB_stepType" in attrs:
        return False
    if "step" not in roles.lead_names(field) or leads.valid_name(field) != roles.VALID_TIME:
        return False
    step = field["step"].variable
    if not are_months_long(step) or _was_moved_back(field) or _is_valid_at_start(field):
        return False
    seconds = np.asarray(leads.in_seconds(step))
    month = calendars.mean_month("standard")
    are_whole_months = np.abs(seconds - np.rint(seconds / month) * month).max() < 3 * DAY
    valid = calendars.to_keys(field[roles.VALID_TIME].values.ravel())
    return bool(are_whole_months and (valid % MONTH == 0).any())


def are_months_long(lead: xr.Variable) -> bool:
    """Whether even the shortest lead has a whole month before it."""
    seconds = leads.in_seconds(lead)
    return seconds is not None and seconds.min() >= _SHORTEST_MONTH


def even_spacing(lead: xr.Variable) -> int:
    """The seconds from each lead to the next, if they are alike and none is zero; or else 0."""
    seconds = leads.in_seconds(lead)
    if seconds is None or lead.size < 2 or seconds.min() <= 0:
        return 0
    gaps = np.diff(np.sort(seconds))
    return 0 if np.ptp(gaps) else int(gaps[0])


def mean_periods(
    field: Field, dim: Hashable, attrs: Mapping[Any, Any]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Start and end keys of GRIB's forecast means along `dim`."""
    if roles.START in field.coords or roles.time_coordinate(field, dim) != roles.VALID_TIME:
        return None
    names = roles.lead_names(field)
    valid = field.coords.variables[roles.VALID_TIME]
    if not names or not roles.holds_dates(valid) or not ends_its_means(field, attrs):
        return None
    lead = field.coords.variables[names[0]]
    end = calendars.to_keys(valid.values)
    if are_months_long(lead) and not (end % MONTH).any():
        return end - MONTH, end
    length = even_spacing(lead)
    if lead.dims != (dim,) or not length:
        return None
    return calendars.add_seconds(end, -length, calendars.calendar_of(valid.values)), end


def _was_moved_back(field: Field) -> bool:
    """Whether `valid_time` has been put inside its period by hand, and is before start + step."""
    variables = field.coords.variables
    start = leads.start_name(field)
    if "step" not in variables or leads.valid_name(field) != roles.VALID_TIME:
        return False
    if start in (None, "indexing_time"):  # a nominal start, from which the steps do not count
        return False
    valid = variables[roles.VALID_TIME].to_base_variable()
    if _is_valid_at_start(field):  # it may be the starts that were labelled anew
        return False
    ends = leads.later(variables[start], start, variables["step"], "step")
    if ends is None or set(ends.dims) != set(valid.dims):
        return False
    stated = calendars.to_keys(valid.transpose(*ends.dims).values.ravel())
    return bool((stated < calendars.to_keys(ends.values.ravel())).any())


def _is_valid_at_start(field: Field) -> bool:
    variables = field.coords.variables
    start = leads.start_name(field)
    return start is not None and variables[roles.VALID_TIME].equals(variables[start])
