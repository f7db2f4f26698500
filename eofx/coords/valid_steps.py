"""What period each lead of each start stands for."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import calendars, grib, leads
from eofx.coords.calendars import MONTH
from eofx.coords.means import mid_last_month
from eofx.coords.timeline import (
    BOUNDS_SLACK,
    Timeline,
    nearest_month,
    read_timeline,
    stamp_keys,
    step_of,
)
from eofx.errors import InputError


class ValidSteps(NamedTuple):
    timeline: Timeline  # every step of any start, once, in order
    places: np.ndarray  # (starts, leads), in it; -1 for no step
    stamps: np.ndarray  # (starts, leads): keys that lie inside the steps


def valid_steps(
    valid: np.ndarray,
    lead: xr.Variable,
    name: Hashable,
    are_ends: bool,
    like: Timeline | None,
) -> ValidSteps:
    """From dates over starts and leads, which may be the ends of means.

    `like` lends its step where a lone lead shows none.
    """
    keys = stamp_keys(xr.Variable("step", valid.ravel()), "valid_time")
    assert keys is not None
    keys = keys.reshape(valid.shape)
    calendar = calendars.calendar_of(valid)
    if np.unique(keys[0]).size < lead.size:
        raise InputError(
            f"Several labels of {name!r} are valid at the same time. Keep each once, or state "
            "their units in days."
        )

    if are_ends and grib.are_months_long(lead):
        # Where months differ in length, cfgrib gives each start the leads of all the others too.
        is_step = keys % MONTH == 0
        if is_step.any():
            stamps = np.where(is_step, mid_last_month(keys), keys)
            distinct, index = _distinct(stamps, is_step)
            return ValidSteps(_months(distinct, 1, 0, calendar), index, stamps)
    length = grib.even_spacing(lead) if are_ends else 0
    if length:
        keys = calendars.add_seconds(keys, -length // 2, calendar)
    elif leads.is_duration(lead) and _are_near_turns_of_months(keys):
        keys = nearest_month(keys)  # no one number of days is a month for every start

    distinct, index = _distinct(keys, np.ones(keys.shape, dtype=bool))
    months, earlier = leads.months_averaged(lead, name)
    if months and (lead.size > 1 or months > 1 or (like and like.step == "monthly")):
        return ValidSteps(_months(distinct, months, earlier, calendar), index, keys)
    record = keys[0] if lead.size > 1 else distinct
    coords = xr.Dataset(coords={"time": calendars.to_dates(record, valid)})
    timeline = read_timeline(coords, "time", like)
    assert timeline is not None
    if timeline.by_month and not np.diff(keys // MONTH).all():
        raise InputError(
            f"The labels of {name!r} are about a month apart, and for some starts two of them fall "
            "in one month. Count the leads in months, with the attribute units='months'."
        )
    return ValidSteps(timeline.at(distinct), index, keys)


def _are_near_turns_of_months(keys: np.ndarray) -> bool:
    """Whether the leads of each start lie at the beginnings of successive months, but for days."""
    turns = nearest_month(keys)
    are_successive = keys.shape[1] > 1 and (np.abs(np.diff(turns)) == MONTH).all()
    from_first = (keys[:, 0] % MONTH).max() < MONTH // 2  # and not stamped on their last days
    return bool(are_successive and from_first and np.abs(keys - turns).max() <= BOUNDS_SLACK)


def _distinct(keys: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct = np.unique(keys[present])
    return distinct, np.where(present, np.searchsorted(distinct, keys), -1)


def _months(stamps: np.ndarray, length: int, earlier: int, calendar: str) -> Timeline:
    """Means of so many months, which begin so many before that of the stamp."""
    start = (stamps // MONTH - earlier) * MONTH
    return Timeline(step_of(length), length, calendar, stamps, start, start + length * MONTH, True)
