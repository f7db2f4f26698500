"""Dates from the many ways in which data spell time. Durations, such as leads, stay numbers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd

from eofx.coords import calendars, roles
from eofx.coords.calendars import DAY, GREGORIAN, HOUR, MINUTE, MONTH, YEAR
from eofx.coords.seasons import MONTH_ABBREVIATIONS
from eofx.errors import InputError

_CALENDARS = {
    "proleptic": GREGORIAN,
    "standard|gregorian": "standard",
    "julian": "julian",
    r"no.?leap|365(?!\.)": "noleap",
    "all.?leap|366": "all_leap",
    "360|thirty": "360_day",
}
_SECONDS = {
    "d|days?": DAY,
    "h|hrs?|hours?": HOUR,
    "mins?|minutes?": MINUTE,
    "s|secs?|seconds?": 1,
    "weeks?": 7 * DAY,
    "ms|milliseconds?": 1e-3,
    "us|microseconds?": 1e-6,
    "ns|nanoseconds?": 1e-9,
}
_MONTHS = {"mons?|months?": 1, "yrs?|(common_)?years?": 12}
_SINCE = re.compile(
    r"\s*(\w+)\s+(?:since|after|from)\s+(-?\d{1,4})(?:[-/](\d\d?))?(?:[-/](\d\d?))?(?!\d)(.*)",
    re.IGNORECASE,
)
_SINCE_DIGITS = re.compile(
    r"\s*(\w+)\s+(?:since|after|from)\s+(\d{4})(\d\d)(\d\d)(.*)", re.IGNORECASE
)
_CLOCK = re.compile(
    r"[\sT_:,]*(?:(?P<hour>\d\d?)(?::?(?P<minute>\d\d?))?(?::?(?P<second>\d\d?(?:\.\d*)?))?)?"
    r"\s*(?P<half>[AP]M)?\s*(?:Z|UTC?|GMT)?"
    r"\s*(?:(?P<sign>[-+]?)(?P<zone_hour>\d\d??)(?::?(?P<zone_minute>\d\d))?)?\D*",
    re.IGNORECASE,
)
_FERRET_ORIGIN = re.compile(r"\s*(\d\d?)-([a-z]{3})-(\d{4})[: ]?(.*)", re.IGNORECASE)
_MODEL_TEXT = re.compile(r"(\d{4})-(\d\d)-(\d\d)[_T ](\d\d):(\d\d):(\d\d)")
_ISO_START = re.compile(r"\d{4}-\d\d(-\d\d|$)")
_PART_DIGITS = {"year": "YYYY", "month": "MM", "day": "DD", "hour": "HH"}
_FIRST_BARE_MONTH = 150001  # smaller numbers without units are counters, as far as a file shows
_LARGEST_EXACT_FLOAT32 = 2**24
_NANOSECOND_YEARS = (1678, 2261)  # what datetime64[ns] can hold


class UnreadableDatesError(InputError):
    """Attributes promise dates, but do not say which. The message is a clause, for a caller's."""


class UnclearTimeError(InputError):
    """The steps have dates, but these do not settle which period each stands for."""


class Dates(NamedTuple):
    keys: np.ndarray  # see `calendars`
    calendar: str


class _Epoch(NamedTuple):
    """The parts of "days since 2000-01-01 12:00"."""

    unit: str
    year: int
    month: int
    day: int
    clock: str


def calendar_named(text: object) -> str:
    """The CF calendar that a spelling such as "365_days" stands for."""
    for pattern, name in _CALENDARS.items():
        if re.search(pattern, str(text), re.IGNORECASE):
            return name
    raise UnreadableDatesError(f"the calendar {text!r} is not one of CF's")


def decode(values: np.ndarray, attrs: Mapping[str, Any], is_time: bool) -> Dates | None:
    """The dates that finite `values` stand for, or None if nothing shows that they are dates.

    `is_time` admits the weaker signs, which would be misread on a lead or any other axis.
    """
    if values.dtype.kind not in "fiu" or not values.size:
        return None
    units = str(attrs.get("units", "")).strip()
    calendar = attrs.get("calendar", attrs.get("calendar_type"))
    if roles.states_dates(attrs):
        return _from_units(values, units, calendar)
    if not is_time:
        return None
    epoch = _ferret_epoch(units, str(attrs.get("time_origin", "")))
    if epoch and (calendar or _size_of(epoch.unit, _MONTHS)):
        return _counted(values, epoch, calendar)
    if epoch:
        return _in_evident_calendar(values, epoch)
    if not units and values.min() >= _FIRST_BARE_MONTH:
        return from_digits(values, str(attrs.get("long_name", "")), calendar)
    return None


def from_digits(values: np.ndarray, hint: str, calendar: object = None) -> Dates | None:
    """Dates written as YYYYMM, YYYYMMDD or YYYYMMDDHH, where `hint` or the values say which.

    A fraction is one of the last day or month. None if any number is not a date of the calendar.
    """
    digits = np.floor(values).astype(np.int64)
    fraction = values - digits
    layout = _digit_layout(digits, hint)
    if layout is None:
        return None
    has_day, has_hour = layout
    if has_day and values.dtype == np.float32 and digits.max() > _LARGEST_EXACT_FLOAT32:
        return None  # the day is rounded away
    hour = np.zeros_like(digits)
    day = np.ones_like(digits)
    if has_hour:
        digits, hour = np.divmod(digits, 100)
    if has_day:
        digits, day = np.divmod(digits, 100)
    year, month = np.divmod(digits, 100)
    name = calendar_named(calendar) if calendar else GREGORIAN
    firsts = (year * 12 + month - 1) * MONTH
    length = month_length(firsts, name)
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day * DAY <= length) & (hour <= 23)
    if not valid.all():
        return None
    last_unit = DAY if has_day else length
    seconds = np.rint(fraction * last_unit / MINUTE) * MINUTE
    seconds = np.minimum(seconds, length - 1).astype(np.int64)
    start = firsts + (day - 1) * DAY + hour * HOUR
    return Dates(calendars.add_seconds(start, seconds, name), name)


def from_text(values: np.ndarray) -> Dates | None:
    """Dates in ISO form, or as WRF and MPAS write them: 2000-01-31_06:00:00."""
    if values.dtype.kind != "U" or not values.size or not _ISO_START.match(values[0]):
        return None
    matches = [_MODEL_TEXT.fullmatch(text) for text in values.tolist()]
    if all(matches):  # these may be of years that pandas cannot hold
        parts = np.array([match.groups() for match in matches if match], dtype=np.int64)
        days = from_digits(parts[:, :3] @ [10000, 100, 1], "YYYYMMDD")
        if days is None:
            return None
        return days._replace(keys=days.keys + parts[:, 3:] @ [HOUR, MINUTE, 1])
    parsed = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")
    if parsed.hasnans:
        return None
    return Dates(calendars.to_keys(parsed.tz_convert(None).to_numpy()), GREGORIAN)


def as_dates(dates: Dates) -> np.ndarray:
    """As xarray has them: datetime64[ns] where that can hold them, otherwise cftime."""
    keys, calendar = dates
    first, last = _NANOSECOND_YEARS
    in_range = keys.min() // YEAR >= first and keys.max() // YEAR <= last
    if calendar in ("standard", GREGORIAN) and in_range:
        like = np.empty(1, "datetime64[ns]")
    else:
        like = cftime.num2date([0], "days since 2000-01-01", calendar)
    return calendars.to_dates(keys.ravel(), like).reshape(keys.shape)


def month_length(firsts: np.ndarray, calendar: str) -> np.ndarray:
    """In seconds, for the keys of the months' first days."""
    return calendars.seconds_between(firsts, firsts + MONTH, calendar)


def seconds_in(unit: str) -> float | None:
    """The length of a unit such as "hours"; None for months, years and all else."""
    return _size_of(unit.strip(), _SECONDS)


def months_in(unit: str) -> float | None:
    """1 for months and 12 for years; None for all else."""
    return _size_of(unit.strip(), _MONTHS)


def from_parts(parts: Mapping[str, np.ndarray]) -> Dates | None:
    """Gregorian dates from a year with a month and perhaps a day and an hour, if they are such."""
    names = list(itertools.takewhile(parts.__contains__, _PART_DIGITS))
    if len(names) < 2 or any(parts[name].dtype.kind not in "fiu" for name in names):
        return None
    digits = np.zeros(len(parts["year"]))
    for name in names:
        digits = digits * 100 + parts[name]
    if not np.isfinite(digits).all():
        return None
    return from_digits(digits, "".join(_PART_DIGITS[name] for name in names))


def in_one_calendar(values: np.ndarray) -> Dates | None:
    """Dates of several calendars, in the first that has them all."""
    keys = calendars.to_keys(values)
    own = dict.fromkeys(getattr(date, "calendar", GREGORIAN) for date in values)
    into_month = keys % MONTH
    for calendar in own:
        if (into_month < month_length(keys - into_month, calendar)).all():
            return Dates(keys, calendar)
    return None


def _from_units(values: np.ndarray, units: str, calendar: object) -> Dates:
    match = _SINCE.match(units) or _SINCE_DIGITS.match(units)
    if match:
        unit, year, month, day, clock = match.groups(default="1")
        # Old models write their first instant as 0000-00-00.
        epoch = _Epoch(unit, int(year), max(int(month), 1), max(int(day), 1), clock)
        return _counted(values, epoch, calendar)
    if not roles.DATE_DIGITS.search(units):
        raise UnreadableDatesError(f"the units {units!r} do not name a start as year-month-day")
    found = from_digits(values, units, calendar)
    if found is None:
        raise UnreadableDatesError(f"its values, from {values.flat[0]}, are not dates in {units!r}")
    return found


def _digit_layout(digits: np.ndarray, hint: str) -> tuple[bool, bool] | None:
    """Whether the numbers go on to a day and to an hour; None if that is unclear."""
    stated = roles.DATE_DIGITS.search(hint)
    if stated:
        return bool(stated["day"] or stated["percent_day"]), bool(stated["hour"])
    has_day = digits.min() >= 10**7
    has_hour = digits.min() >= 10**9
    middle = digits // 100 % 100
    # 200101, 200201: two Januaries, or two months of a model's year 20?
    if not has_day and np.ptp(digits % 100) == 0 and ((middle >= 1) & (middle <= 12)).all():
        return None
    return has_day, has_hour


def _ferret_epoch(unit: str, origin: str) -> _Epoch | None:
    """The epoch of units such as "days" with a `time_origin` such as "01-JAN-1979 00:00"."""
    match = _FERRET_ORIGIN.match(origin)
    if match is None or not _size_of(unit, _SECONDS | _MONTHS):
        return None
    day, month, year, clock = match.groups()
    if month.lower() not in MONTH_ABBREVIATIONS:
        return None
    month_number = MONTH_ABBREVIATIONS.index(month.lower()) + 1
    return _Epoch(unit, int(year), month_number, int(day), f" {clock}")


def _size_of(unit: str, sizes: Mapping[str, float]) -> float | None:
    for pattern, size in sizes.items():
        if re.fullmatch(pattern, unit, re.IGNORECASE):
            return size
    return None


def _counted(values: np.ndarray, epoch: _Epoch, stated_calendar: object) -> Dates:
    calendar = calendar_named(stated_calendar) if stated_calendar else "standard"
    months = _size_of(epoch.unit, _MONTHS)
    if months:
        if calendar == "standard":
            calendar = GREGORIAN  # this one has a year 0
        return Dates(_add_months(epoch, values.astype(float) * months, calendar), calendar)
    seconds = _size_of(epoch.unit, _SECONDS)
    if not seconds:
        raise UnreadableDatesError(f"{epoch.unit!r} is not a unit of time")
    if epoch.year != 0 or calendar not in ("standard", "julian"):
        return Dates(_add_seconds(epoch, values.astype(float) * seconds, calendar), calendar)
    evident = None if stated_calendar else _in_evident_calendar(values, epoch)
    if evident is None:
        raise UnreadableDatesError(f"they start in year 0, which the {calendar} calendar lacks")
    return evident


def _add_seconds(epoch: _Epoch, seconds: np.ndarray, calendar: str) -> np.ndarray:
    units = f"seconds since {epoch.year:04d}-{epoch.month:02d}-{epoch.day:02d}"
    seconds = seconds + _time_of_day(epoch.clock)
    try:
        found = cftime.num2date(np.rint(seconds.ravel()).astype(np.int64), units, calendar)
    except (ValueError, OverflowError) as error:
        raise UnreadableDatesError(str(error)) from None
    return calendars.to_keys(found).reshape(seconds.shape)


def _add_months(epoch: _Epoch, months: np.ndarray, calendar: str) -> np.ndarray:
    """Calendar months, as the makers of such files mean, and not twelfths of a mean year."""
    halves = np.rint(months * 2) / 2
    if np.abs(months - halves).max() < 0.05:  # 1950.083 is February
        months = halves
    whole = np.floor(months + 1e-6).astype(np.int64)
    firsts = (epoch.year * 12 + epoch.month - 1 + whole) * MONTH
    length = month_length(firsts, calendar)
    day = np.minimum((epoch.day - 1) * DAY, length - DAY)  # not every month has a 31st
    fraction = np.rint((months - whole).clip(0) * length)
    seconds = day + fraction + _time_of_day(epoch.clock)
    return calendars.add_seconds(firsts, seconds.astype(np.int64), calendar)


def _time_of_day(clock: str) -> float:
    """The seconds from midnight UTC in "12:00:00", "T120000" or "14 +02:00".

    cftime would skip what it cannot read of these.
    """
    match = _CLOCK.fullmatch(clock)
    if match is None:
        raise UnreadableDatesError(f"{clock.strip()!r} is not a time of day")
    parts = match.groupdict(default="0")
    hour = int(parts["hour"])
    if match["half"]:
        hour %= 12
    if parts["half"].upper() == "PM":
        hour += 12
    zone = int(parts["zone_hour"]) * HOUR + int(parts["zone_minute"]) * MINUTE
    if parts["sign"] == "-":
        zone = -zone
    return hour * HOUR + int(parts["minute"]) * MINUTE + float(parts["second"]) - zone


def _in_evident_calendar(values: np.ndarray, epoch: _Epoch) -> Dates | None:
    """Uneven steps that hit the start, or the middle, of every month prove their calendar."""
    if values.ndim != 1 or values.size < 12 or np.ptp(np.diff(values)) == 0:
        return None
    for calendar in (GREGORIAN, "noleap", "all_leap"):
        dates = _counted(values, epoch, calendar)
        into_month = dates.keys % MONTH
        length = month_length(dates.keys - into_month, calendar)
        if np.ptp(into_month) == 0 or (2 * into_month == length).all():
            return dates
    return None
