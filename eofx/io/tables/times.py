"""The times of a table's rows, from dates as text, from years, months and days, or from numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from eofx.coords import calendars, roles, seasons
from eofx.coords.calendars import DAY, MONTH, YEAR
from eofx.coords.dates import Dates, as_dates, from_digits, month_length
from eofx.coords.timeline import stamp_keys
from eofx.errors import Advice, argument
from eofx.io.tables.cells import (
    DATE,
    MONTH_NAME,
    Cell,
    is_date,
    month_number,
    plain_number,
    whole_number,
)

_LAST_YEAR = 9999
_FIRST_YYYYMM = 1000_01
_FIRST_YYYYMMDD = 100_00_00
_OR_COMMENT = "or put # before the line."
_RUNS = [seasons.run_of_months(first, length) for first in range(1, 13) for length in range(2, 13)]
_SEASONS = {seasons.months_name(run).upper(): run for run in _RUNS}
_SEASONS["ANNUAL"] = seasons.CALENDAR_YEAR
_RUNS_BY_ENDS: dict[object, tuple[int, ...]] = {(run[0], run[-1]): run for run in _RUNS}
_FIRST_AND_LAST_MONTH = re.compile(rf"({MONTH_NAME})[-/_ ]?({MONTH_NAME})", re.I)


class DateFormat(NamedTuple):
    """What the user says about a file's dates."""

    calendar: str
    dayfirst: bool | None


class Times(NamedTuple):
    """A time for each value of a series."""

    cells: Sequence[Cell]  # where each is written
    stamps: np.ndarray  # keys (see `calendars`) or, without a calendar, plain years
    calendar: str | None
    periods: Dates | None = None  # keys of shape (2, n): the start and the end

    def coordinates(self) -> dict[str, xr.Variable]:
        """`time` and, for means, `time_start` and `time_end`."""
        self._check_distinct()
        coords = {"time": xr.Variable("time", self.stamps, {"units": "year"})}
        keys = {}
        calendar = self.calendar
        if calendar:
            keys["time"] = self.stamps
        if self.periods:
            keys[roles.START], keys[roles.END] = self.periods.keys
            calendar = self.periods.calendar
        if calendar:
            # Converted together, so that all get one type of date.
            dates = as_dates(Dates(np.array(list(keys.values())), calendar))
            for name, row in zip(keys, dates, strict=True):
                coords[name] = xr.Variable("time", row)
        return coords

    def distinct(self) -> tuple[Times, np.ndarray]:
        """Each time once and in order, and the place of each of these among them."""
        stamps, firsts, places = np.unique(self.stamps, return_index=True, return_inverse=True)
        periods = self.periods
        if periods:
            periods = Dates(periods.keys[:, firsts], periods.calendar)
        return Times([self.cells[i] for i in firsts], stamps, self.calendar, periods), places

    def _check_distinct(self) -> None:
        first_lines: dict[int, int] = {}
        for stamp, cell in zip(self.stamps.tolist(), self.cells, strict=True):
            if stamp in first_lines:
                raise cell.error(
                    f"repeats the time of line {first_lines[stamp]}. Keep one row for each."
                )
            first_lines[stamp] = cell.line


class _WrittenDate(NamedTuple):
    year: int
    month: int
    day: int
    seconds: int
    utc_offset: int
    may_be_swapped: bool  # 01/02/2000, which is held here as 2 January


def from_dates(cells: Sequence[Cell], form: DateFormat) -> Times:
    """Dates as text, all read in one order of day and month."""
    written = np.array([_parse_date(cell) for cell in cells])
    year, month, day, seconds, utc_offset, may_be_swapped = written.T
    open_rows = np.flatnonzero(may_be_swapped)
    dayfirst = form.dayfirst
    if dayfirst is None and open_rows.size:
        open_cells = [cells[row] for row in open_rows.tolist()]
        dayfirst = _day_is_first(open_cells, year[open_rows], month[open_rows], day[open_rows])
    if dayfirst:
        month[open_rows], day[open_rows] = day[open_rows], month[open_rows]
    keys = _day_keys(cells, year, month, day, form.calendar) + seconds
    # Fields are in UTC. But one local time on every row only names days, which must stay theirs.
    if utc_offset.any() and np.ptp(seconds) > 0:
        keys = calendars.add_seconds(keys, -utc_offset, form.calendar)
    return Times(cells, keys, form.calendar)


def _parse_date(cell: Cell) -> _WrittenDate:
    match = DATE.fullmatch(cell.text)
    if not match or not is_date(cell.text):
        raise cell.error(f"is not a date like the others. Write it as YYYY-MM-DD, {_OR_COMMENT}")
    numbers = re.findall(r"\d+", match["day"])
    years = [number for number in numbers if len(number) == 4]
    if len(years) != 1:
        raise cell.error(f"has no single four-digit year. Write it as YYYY-MM-DD, {_OR_COMMENT}")
    others = [int(number) for number in numbers if len(number) != 4]
    month_name = re.search("[a-z]{3,}", match["day"], re.I)

    may_be_swapped = False
    if month_name:
        others.insert(0, month_number(month_name[0]) or 0)
    elif len(others) == 2 and numbers[0] != years[0]:
        if "." in match["day"]:  # nobody writes month.day.year
            others.reverse()
        else:
            may_be_swapped = True
    day = others[1] if len(others) > 1 else 1

    seconds = _seconds(match["clock"] or f"{match['hour'] or 0}:00")
    if seconds is None:
        raise cell.error("has no valid time of day. Write it as HH:MM.")
    return _WrittenDate(
        int(years[0]), others[0], day, seconds, _offset(match["zone"]), may_be_swapped
    )


def _offset(zone: str | None) -> int:
    """The seconds by which a zone such as +05:30 is ahead of UTC."""
    if not zone:
        return 0
    seconds = int(zone[1:3]) * 3600 + int(zone[-2:]) * 60
    return -seconds if zone.startswith("-") else seconds


@lru_cache(maxsize=256)
def _seconds(clock: str) -> int | None:
    time = pd.to_datetime(f"2000-01-01 {clock}", format="mixed", errors="coerce")
    if pd.isna(time):
        return None
    return int((time - time.normalize()).total_seconds())


def _day_is_first(
    cells: Sequence[Cell], year: np.ndarray, first: np.ndarray, second: np.ndarray
) -> bool:
    """The order that the dates themselves prove."""
    differing = np.flatnonzero(first != second)
    if first.max() > 12 or not differing.size:
        return True
    if second.max() > 12:
        return False
    # One day of every month, across a new year, and not the first twelve days of each January.
    n_firsts = np.unique(first).size
    n_seconds = np.unique(second).size
    if np.ptp(year) > 0 and {n_firsts, n_seconds} == {1, 12}:
        return n_firsts == 1
    raise cells[differing[0]].error(
        "may have the day or the month first. Pass ",
        Advice("dayfirst=True", "--dayfirst"),
        " or ",
        Advice("dayfirst=False", "--no-dayfirst"),
        ".",
    )


def from_parts(
    years: Sequence[Cell], months: Sequence[Cell], days: Sequence[Cell] | None, calendar: str
) -> Times:
    """Columns of years, months and perhaps days."""
    year = _whole_numbers(years, "year", _LAST_YEAR)
    month = np.array([month_number(cell.text) or 0 for cell in months])
    day = np.ones_like(year)
    parts = [years, months]
    if days is not None:
        day = _whole_numbers(days, "day", 31)
        parts.append(days)
    cells = joined(parts)
    return Times(cells, _day_keys(cells, year, month, day, calendar), calendar)


def from_days_of_year(years: Sequence[Cell], days: Sequence[Cell], calendar: str) -> Times:
    """Columns of years and of days from 1 to 366."""
    year = _whole_numbers(years, "year", _LAST_YEAR)
    day = _whole_numbers(days, "day of the year", 366)
    keys = calendars.add_seconds(year * YEAR, (day - 1) * DAY, calendar)
    cells = joined([years, days])
    outside = np.flatnonzero(keys // YEAR != year)
    if outside.size:
        raise cells[outside[0]].error(f"is not a day of that year. Correct it, {_OR_COMMENT}")
    return Times(cells, keys, calendar)


def joined(columns: Sequence[Sequence[Cell]]) -> list[Cell]:
    """Several columns as one."""
    rows = zip(*columns, strict=True)
    return [Cell(row[0].line, " ".join(cell.text for cell in row)) for row in rows]


def _day_keys(
    cells: Sequence[Cell], year: np.ndarray, month: np.ndarray, day: np.ndarray, calendar: str
) -> np.ndarray:
    firsts = (year * 12 + month - 1) * MONTH
    valid = (month >= 1) & (month <= 12) & (day >= 1)
    valid &= day * DAY <= month_length(firsts, calendar)
    if not valid.all():
        raise cells[int(valid.argmin())].error(
            "is not a date. Correct it or, for model dates, pass a calendar such as ",
            argument("calendar", "360_day"),
            ".",
        )
    return firsts + (day - 1) * DAY


def _whole_numbers(cells: Sequence[Cell], what: str, most: int) -> np.ndarray:
    numbers = [whole_number(cell.text, most) for cell in cells]
    if None in numbers:
        raise cells[numbers.index(None)].error(f"is not a {what}. Correct it, {_OR_COMMENT}")
    return np.array(numbers)


def period_named(text: str) -> tuple[int, ...] | None:
    """The months of "Jan", "DJF", "DECJAN" or "Dec-Feb"."""
    month = month_number(text)
    if month:
        return (month,)
    ends = _FIRST_AND_LAST_MONTH.fullmatch(text)
    if ends:
        return _RUNS_BY_ENDS.get((month_number(ends[1]), month_number(ends[2])))
    return _SEASONS.get(text.upper())


def middle_month(period: tuple[int, ...]) -> int:
    """The month whose year a table gives: DJF 1950 starts in 1949, and NDJ 1950 ends in 1951."""
    return period[len(period) // 2]


def from_periods(years: Sequence[Cell], names: Sequence[Cell], calendar: str) -> Times:
    """Years, each with the name of a month or of a run of months."""
    periods = []
    for name in names:
        period = period_named(name.text)
        if period is None:
            raise name.error("is not a season. Write its initials, such as DJF.")
        periods.append(period)
    length = np.array([len(period) for period in periods])
    month = np.array([middle_month(period) for period in periods])
    middle = (_whole_numbers(years, "year", _LAST_YEAR) * 12 + month - 1) * MONTH
    if (length == 1).all():
        return Times(years, middle, calendar)
    start = middle - length // 2 * MONTH
    end = start + length * MONTH
    # The midpoints of December-January and January-February would both lie in January.
    stamps = np.where(length == 2, middle, calendars.midpoints(start, end, calendar))
    return Times(years, stamps, calendar, Dates(np.array([start, end]), calendar))


def from_numbers(cells: Sequence[Cell], calendar: str) -> Times:
    """Years, decimal years, YYYYMM or YYYYMMDD."""
    parsed = [plain_number(cell.text) for cell in cells]
    for cell, number in zip(cells, parsed, strict=True):
        if number is None or not 0 <= number < 1e10:
            raise cell.error(f"is not a year or a date. Correct it, {_OR_COMMENT}")
    numbers = np.array(parsed)
    if numbers.max() >= _LAST_YEAR + 1:
        return Times(cells, _digit_keys(cells, numbers, calendar), calendar)
    if np.ptp(numbers % 1) == 0:
        return Times(cells, numbers.astype(np.int64), None)
    return Times(cells, _decimal_year_keys(cells, numbers), calendar)


def _digit_keys(cells: Sequence[Cell], numbers: np.ndarray, calendar: str) -> np.ndarray:
    dates = None
    if numbers.min() >= _FIRST_YYYYMMDD:
        dates = from_digits(numbers, "", calendar)
    elif numbers.min() >= _FIRST_YYYYMM:
        dates = from_digits(numbers, "YYYYMM", calendar)
    if dates is None:
        raise cells[int(numbers.argmax())].error(
            "and the other stamps are not all years, YYYYMM or YYYYMMDD. If they are a "
            "spreadsheet's day numbers, save them as YYYY-MM-DD. For model dates, pass a calendar "
            "such as ",
            argument("calendar", "360_day"),
            ".",
        )
    return dates.keys


def _decimal_year_keys(cells: Sequence[Cell], numbers: np.ndarray) -> np.ndarray:
    fractions = numbers % 1
    keys = stamp_keys(xr.Variable("year", numbers, {"units": "year"}), "year")
    numbers_months = fractions.max() < 0.125  # 1950.01 to 1950.12 are not fractions
    in_order = np.unique(np.sign(np.diff(numbers))).size == 1  # or they are values, not times
    if keys is None or numbers_months or not in_order:
        raise cells[int(fractions.argmax())].error(
            "does not name one month as a decimal year. Save the dates as YYYY-MM-DD."
        )
    return keys
