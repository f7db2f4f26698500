"""Dates from stamps that are not datetime64 or cftime: other indexes of pandas, and numbers."""

from __future__ import annotations

import datetime
from collections.abc import Hashable

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from eofx.coords import dates, roles
from eofx.coords.calendars import MONTH, YEAR
from eofx.coords.dates import UnclearTimeError
from eofx.coords.roles import F

_YEAR_WORDS = ("year", "years", "yr", "yyyy")
_MONTH_WORDS = ("month", "months", "mon", "mo", "mm")
_EVIDENT_YEARS = (1500, 2500)  # bare numbers are years only if all of them lie in here
_LARGEST_YEAR = 1e6
_DIGIT_RANGES = {"YYYYMM": (1000_01, 3000_12), "YYYYMMDD": (1000_01_01, 3000_12_31)}


# Indexes


def dated_by_levels(field: F, dim: Hashable, index: pd.MultiIndex) -> F:
    """An index of years and months, or of days too, as dates."""
    levels = {_part_name(name): index.get_level_values(name).to_numpy() for name in index.names}
    within_year = [name for name in levels if roles.by_name(roles.TIME_OF_YEAR, name)]
    if "year" not in levels or not within_year:
        return field
    found = dates.from_parts(levels)
    if found is None or not levels.keys() <= {"year", "month", "day", "hour"}:
        raise UnclearTimeError(
            f"The levels {list(levels)} of {dim!r} do not give one date for each step, so the "
            f"seasonal cycle is unknown. Assign dates: .reset_index({dim!r})"
            f".assign_coords({dim}=dates)."
        )
    return field.reset_index([dim]).assign_coords({dim: dates.as_dates(found)})


def _part_name(level: Hashable) -> str:
    name = str(level).lower()
    if name in _YEAR_WORDS:
        return "year"
    return "month" if name in _MONTH_WORDS else name


def dated_by_parts(field: F) -> F:
    """Dates for steps that have none, from coordinates `year` and `month` along them."""
    dims = field["year"].dims
    along = {str(name): v for name, v in field.coords.variables.items() if v.dims == dims}
    if len(dims) != 1 or any(roles.is_dated(name, v) for name, v in along.items()):
        return field
    found = dates.from_parts({name: v.values for name, v in along.items()})
    if found is None or np.unique(found.keys).size < found.keys.size:
        return field
    name = "date" if dims[0] in field.coords else dims[0]
    return field.assign_coords({name: (dims, dates.as_dates(found))})


def plain_index(index: pd.Index, dim: Hashable) -> pd.Index | np.ndarray | None:
    """Periods, zoned dates, mixed calendars and `datetime.date` as plain dates; else None."""
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return _without_zone(index)
    if _mixes_calendars(index):
        return _in_one_calendar(index, dim)
    if isinstance(index[0], datetime.date) and roles.by_name(roles.TIME, dim):
        parsed = pd.to_datetime(index.astype(str), format="ISO8601", utc=True, errors="coerce")
        return None if parsed.hasnans else parsed.tz_convert(None)
    return None


def _mixes_calendars(index: pd.Index) -> bool:
    kinds = set(map(type, index)) if index.dtype == object else set()
    are_dates = all(issubclass(kind, cftime.datetime | datetime.datetime) for kind in kinds)
    return len(kinds) > 1 and are_dates


def _in_one_calendar(index: pd.Index, dim: Hashable) -> np.ndarray:
    found = dates.in_one_calendar(index.to_numpy())
    if found is None:
        raise UnclearTimeError(
            f"{dim!r} joins calendars whose days differ. Bring the parts to one calendar with "
            ".convert_calendar before joining them."
        )
    return dates.as_dates(found)


def _without_zone(index: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Days and months keep their local dates: in UTC, January in Berlin begins in December."""
    local = index.tz_localize(None)
    utc = index.tz_convert(None)
    are_local_days = (local - local.normalize()).nunique() == 1 and not utc.is_normalized
    return local if are_local_days else utc


# Numbers


def number_keys(stamps: xr.Variable, name: Hashable) -> np.ndarray | None:
    """Keys of numbers that plainly are years, YYYYMM or YYYYMMDD."""
    values = stamps.values
    if values.dtype.kind not in "fiu" or not values.size or not np.isfinite(values).all():
        return None
    units = str(stamps.attrs.get("units", "")).lower()
    if "since" not in units:
        keys = _digit_keys(values, units, name)
        if keys is not None:
            return keys
    if is_called_year(stamps, name):
        are_years = np.abs(values).max() < _LARGEST_YEAR
    else:
        # Every value must pass, so that no slice of a longer counter turns on its last one.
        are_years = not units and _all_within(values, *_EVIDENT_YEARS)
    return _year_keys(values) if are_years else None


def counter_keys(counter: xr.Variable, years: np.ndarray) -> np.ndarray | None:
    """A counter as years, if a part of it was taken for these `years`."""
    values = counter.values
    if values.dtype.kind not in "fiu" or "units" in counter.attrs or (values % 1 != 0).any():
        return None
    if np.abs(values).max() >= _LARGEST_YEAR or not np.isin(years, values).any():
        return None
    return _year_keys(values)


def is_called_year(stamps: xr.Variable, name: Hashable) -> bool:
    units = str(stamps.attrs.get("units", ""))
    return units.lower() in _YEAR_WORDS or str(name).lower() in _YEAR_WORDS


def _all_within(values: np.ndarray, low: float, high: float) -> bool:
    return low <= values.min() and values.max() <= high


def _digit_keys(values: np.ndarray, units: str, name: Hashable) -> np.ndarray | None:
    if (values % 1).any():
        return None
    if _all_within(values, *_DIGIT_RANGES["YYYYMM"]):
        found = dates.from_digits(values, "YYYYMM")
        return None if found is None else found.keys
    if units or not _all_within(values, *_DIGIT_RANGES["YYYYMMDD"]):
        return None
    found = dates.from_digits(values, "YYYYMMDD")
    if found is not None:
        return found.keys
    if dates.from_digits(values // 100, "YYYYMM") and _all_within(values % 100, 1, 31):
        # Taken for a counter, these would silently keep their seasonal cycle.
        raise UnclearTimeError(
            f"{name!r} looks like YYYYMMDD, but not all of its values are Gregorian dates. Correct "
            "them, or give the coordinate an attribute such as calendar='360_day'."
        )
    return None


def _year_keys(years: np.ndarray) -> np.ndarray | None:
    """Keys of whole years, or of decimal years that each name another month."""
    if (years % 1 == years[0] % 1).all():
        return np.floor(years).astype(np.int64) * YEAR
    months = np.floor(years.astype(float) * 12 + 0.1).astype(np.int64)  # 1950.083 is February
    if np.unique(months).size < months.size:
        return None
    return months * MONTH
