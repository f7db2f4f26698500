"""Dates of every CF calendar as plain integers.

A *key* counts seconds as if every month had 31 days. Keys therefore sort like dates, and the same
month or day has the same key in every calendar, so a model can meet observations by label.
"""

from __future__ import annotations

from collections.abc import Callable

import cftime
import numpy as np

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MONTH = 31 * DAY
YEAR = 12 * MONTH
SHORTEST_MONTHLY_STEP = 27 * DAY  # February, and a day of slack in the stamps
LEAP_DAY = 31 + 28  # the day of the year, from 0
GREGORIAN = "proleptic_gregorian"

_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_REFORM = (1582 * 12 + 9) * MONTH + 14 * DAY  # the standard calendar is Julian before this
_UNIX_MONTHS = 1970 * 12  # from year 0 to where datetime64 counts from


def calendar_of(dates: np.ndarray) -> str:
    return dates.flat[0].calendar if dates.dtype == object else GREGORIAN


def to_keys(dates: np.ndarray) -> np.ndarray:
    """Keys of datetime64 or cftime dates, to the second."""
    if dates.dtype == object:
        return np.array([_key_of(date) for date in dates], dtype=np.int64)
    # Times decoded from floats often fall a few nanoseconds short of the whole second.
    seconds = (dates + np.timedelta64(500, "ms")).astype("datetime64[s]")
    months = seconds.astype("datetime64[M]")
    return (months.astype(np.int64) + _UNIX_MONTHS) * MONTH + (seconds - months).astype(np.int64)


def to_dates(keys: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Dates of the type and calendar of `like`; numbers there stand for Gregorian dates."""
    if like.dtype.kind == "M":
        months, seconds = np.divmod(keys, MONTH)
        firsts = (months - _UNIX_MONTHS).astype("datetime64[M]")
        return (firsts + seconds.astype("timedelta64[s]")).astype(like.dtype)
    make_date: Callable[..., cftime.datetime] = cftime.DatetimeProlepticGregorian
    if like.dtype == object:
        make_date = type(like.flat[0])
    if make_date is cftime.datetime:
        make_date = like.flat[0].replace  # keeps its calendar
    return np.array([make_date(**_parts_of(key)) for key in keys.tolist()])


def elapsed(keys: np.ndarray, calendar: str) -> np.ndarray:
    """Seconds that have really passed, in this calendar, since the start of year 0."""
    months, seconds = np.divmod(keys, MONTH)
    if calendar == "360_day":
        return months * 30 * DAY + seconds
    year, month = np.divmod(months, 12)
    februaries = np.where(month < 2, year - 1, year)  # that have ended
    days = year * 365 + _DAYS_BEFORE[month] + _leap_days(februaries, keys, calendar)
    return days * DAY + seconds


def seconds_between(start: np.ndarray, end: np.ndarray, calendar: str) -> np.ndarray:
    return elapsed(end, calendar) - elapsed(start, calendar)


def add_seconds(keys: np.ndarray, seconds: np.ndarray | int, calendar: str) -> np.ndarray:
    """The keys of the dates that many real seconds later."""
    target = elapsed(keys, calendar) + seconds
    reach = int(np.abs(seconds).max()) // (28 * DAY) + 2  # in months, at most
    firsts = np.arange(keys.min() // MONTH - reach, keys.max() // MONTH + reach) * MONTH
    starts = elapsed(firsts, calendar)
    month = np.searchsorted(starts, target, side="right") - 1
    return firsts[month] + target - starts[month]


def midpoints(start: np.ndarray, end: np.ndarray, calendar: str) -> np.ndarray:
    return add_seconds(start, seconds_between(start, end, calendar) // 2, calendar)


def decimal_years(keys: np.ndarray, calendar: str) -> np.ndarray:
    year = keys // YEAR
    first = elapsed(year * YEAR, calendar)
    last = elapsed((year + 1) * YEAR, calendar)
    return year + (elapsed(keys, calendar) - first) / (last - first)


def mean_month(calendar: str) -> float:
    """In seconds."""
    return _DAYS_IN_YEAR.get(calendar, 365.2425) * DAY / 12


def describe(key: int, precision: int = MONTH) -> str:
    """A key as ISO text, down to the YEAR, MONTH, DAY or, for anything less, the minute."""
    parts = _parts_of(int(key))
    text = f"{parts['year']:04d}"
    if precision <= MONTH:
        text += f"-{parts['month']:02d}"
    if precision <= DAY:
        text += f"-{parts['day']:02d}"
    if precision < DAY:
        text += f" {parts['hour']:02d}:{parts['minute']:02d}"
    return text


def _key_of(date: cftime.datetime) -> int:
    days = date.year * YEAR + (date.month - 1) * MONTH + (date.day - 1) * DAY
    return days + date.hour * HOUR + date.minute * MINUTE + date.second


def _parts_of(key: int) -> dict[str, int]:
    return {
        "year": key // YEAR,
        "month": key % YEAR // MONTH + 1,
        "day": key % MONTH // DAY + 1,
        "hour": key % DAY // HOUR,
        "minute": key % HOUR // MINUTE,
        "second": key % MINUTE,
    }


def _leap_days(februaries: np.ndarray, keys: np.ndarray, calendar: str) -> np.ndarray | int:
    if calendar == "noleap":
        return 0
    if calendar == "all_leap":
        return februaries
    julian = februaries // 4
    if calendar == "julian":
        return julian
    # The 2 makes 15 October 1582 follow the Julian 4 October.
    gregorian = julian - februaries // 100 + februaries // 400 + 2
    if calendar == "standard":
        return np.where(keys < _REFORM, julian, gregorian)
    return gregorian
