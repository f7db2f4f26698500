"""Which columns of a table of sites give the time, and the time of each row."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from eofx.coords import calendars, roles
from eofx.coords.calendars import DAY, MONTH, YEAR
from eofx.errors import InputError
from eofx.io.tables import headers, layouts
from eofx.io.tables.cells import is_date, is_word, plain_number, whole_number
from eofx.io.tables.structure import Column, Table, mostly, without
from eofx.io.tables.times import DateFormat, Times, period_named

_ALSO_A_SITE = "mo|mon|mm|day|dd"  # Missouri, molybdenum, millimetres, Day Lake
_COUNTS_BACK = re.compile(r"(?<![a-z])(bp|b2k|bce?|ky?a|kyr|age|depth)(?![a-z])|[a-z]bp$", re.I)


def columns_of(table: Table, form: DateFormat, site: Column | None = None) -> list[Column]:
    """The columns that give the time, the main one first. `site` is that of a long table."""
    when = named_columns(table.columns, site)
    for part in reversed(when[1:]):  # days before months, and from right to left
        if _holds_values(part, when, table, form, site):
            when = without(when, [part])
    # A day may have counted only beside a month that has turned out to be a site.
    return named_columns(when, site)


def named_columns(columns: list[Column], site: Column | None = None) -> list[Column]:
    """Those whose names and entries both suit a time. A day of the year may be that of ice-out."""
    time = _main_time(columns)
    _check_counts_forward(time)

    def named(pattern: str, suits: Callable[[str], object]) -> list[Column]:
        return [
            column
            for column in without(columns, [time])
            if headers.is_named(pattern, column.name) and mostly(suits, column)
        ]

    parts = named(headers.YEAR, lambda text: whole_number(text, most=9999) is not None)
    parts += named(f"{roles.START}|{roles.END}|{headers.TIME}", is_date)
    parts += named(headers.SEASON, is_word)
    parts += [column for column in columns if layouts.holds_clock(column)]
    months = named(headers.MONTH, period_named)
    is_dated = layouts.holds_dates(time)
    if months or is_dated or layouts.repeats(*filter(None, [site, time])):
        parts += named(headers.DAY, lambda text: whole_number(text, most=366))
    return [time, *months, *parts]


def _main_time(columns: list[Column]) -> Column:
    """Beside years that tell the rows apart, dates under another name are a site's values."""
    time = layouts.time_column(columns)
    years = [column for column in columns if headers.is_named(headers.YEAR, column.name)]
    if years and not layouts.repeats(years[0]) and not headers.is_named(headers.TIME, time.name):
        return years[0]
    return time


def _holds_values(
    part: Column, when: list[Column], table: Table, form: DateFormat, site: Column | None
) -> bool:
    """Whether numbers under a name such as Day or Mo are data, and no part of the time."""
    if not headers.is_named(_ALSO_A_SITE, part.name) or mostly(is_word, part):
        return False
    others = without(when, [part])
    if layouts.repeats(*filter(None, [site, *others])):  # only it tells the rows apart
        return False

    numbers = np.array([plain_number(cell.text) for cell in part.cells], dtype=float)
    is_month = headers.is_named(headers.MONTH, part.name)
    if layouts.holds_dates(when[0]):
        times, time_of_row = row_times(table._replace(columns=when[:1]), form)
        stamps = times.stamps[time_of_row]
        if is_month:
            return not _follow_months(numbers, stamps)
        return not _follow_days(numbers, stamps, form.calendar)

    if not ((numbers >= 1) & (numbers <= (12 if is_month else 31))).all():
        return True
    if np.ptp(numbers) == 0:  # the same month of every year, or day of every month
        return False
    if _stands_apart(part, others, table):
        return True
    if not is_month:
        return False
    if any(headers.is_named(headers.MONTH, other.name) for other in others):
        return True
    if any(headers.is_named(headers.DAY, other.name) for other in others):
        return False
    raise InputError(
        f"its column {part.name!r} may hold months or values. Call it month or, if it holds "
        "values, give it a longer name."
    )


def _follow_months(numbers: np.ndarray, stamps: np.ndarray) -> bool:
    """Whether most are the months of the dates, counted from January or from any other."""
    _, counts = np.unique((numbers - stamps // MONTH) % 12, return_counts=True, equal_nan=False)
    return 2 * counts.max() > numbers.size


def _follow_days(numbers: np.ndarray, stamps: np.ndarray, calendar: str) -> bool:
    """Whether most are the dates' days of the month or the year, or count on as the days pass."""
    days = calendars.elapsed(stamps, calendar) // DAY
    of_month = stamps % MONTH // DAY + 1
    of_year = calendars.seconds_between(stamps // YEAR * YEAR, stamps, calendar) // DAY + 1
    order = np.argsort(days)
    count_on = np.diff(numbers[order]) == np.diff(days[order])
    signs = (numbers == of_month, numbers == of_year, count_on)
    return any(2 * sign.sum() > sign.size for sign in signs)


def _stands_apart(part: Column, others: list[Column], table: Table) -> bool:
    """Whether none of the other columns of the time is beside it."""
    place = {id(column): number for number, column in enumerate(table.columns)}
    return all(abs(place[id(other)] - place[id(part)]) > 1 for other in others)


def row_times(table: Table, form: DateFormat) -> tuple[Times, np.ndarray]:
    """The times that are written, each read once, and the place of each row's among them."""
    spellings = list(
        zip(*([c.text for c in column.cells] for column in table.columns), strict=True)
    )
    first_rows: dict[tuple[str, ...], int] = {}
    for row, spelling in enumerate(spellings):
        first_rows.setdefault(spelling, row)
    rows = list(first_rows.values())
    if len(rows) < len(spellings):  # sites start at different times, and decimal years need order
        rows.sort(key=lambda row: plain_number(spellings[row][0]) or 0)
    columns = [Column(column.name, [column.cells[row] for row in rows]) for column in table.columns]
    places = {spellings[row]: place for place, row in enumerate(rows)}
    times = layouts.times_of(table._replace(columns=columns), form)
    return times, np.array([places[spelling] for spelling in spellings])


def check_could_be_years(time: Column, times: Times) -> None:
    """In a table without times, the first site's values would pass for years."""
    is_in_order = np.unique(np.sign(np.diff(times.stamps))).size <= 1
    if not (times.calendar or is_in_order or headers.is_named(headers.YEAR_OR_TIME, time.name)):
        raise InputError(
            "its first column of numbers is not in order, and no column is called year. Add a "
            "column of years or dates, or give it that name."
        )


def _check_counts_forward(time: Column) -> None:
    if _COUNTS_BACK.search(time.name) and not layouts.holds_dates(time):
        raise InputError(
            f"its column {time.name!r} is not calendar years, and may run backwards. Convert it, "
            "and call it year."
        )
