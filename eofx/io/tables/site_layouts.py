"""The job of each column in a table of sites: a part of the time, a name, a position or values."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from eofx.errors import Advice, InputError, argument
from eofx.io.tables import headers, layouts, positions, reading, site_times
from eofx.io.tables.cells import Cell, is_date, is_word, whole_number
from eofx.io.tables.structure import Column, Table, mostly, without
from eofx.io.tables.times import DateFormat, Times

WHY_TIMES_REPEAT = (
    " If a column tells such rows apart, call it month or day or, if it names the sites, pass ",
    argument("site_column"),
    ".",
)
_VALUES = Advice("column=", "--var")
_ROW_NUMBER = r"|id|index|row|no\.?|x|\.\.\.1|unnamed: 0"
_LIKE_A_NUMBER = re.compile(r"[-+<>~(]?\s*[.,]?\d\S*( \S+)?")  # <0.1, 12a, 3.5 mm
_YEAR_NAME = re.compile(r"X?[12]\d{3}")  # R puts an X before a name that is a number


class Records(NamedTuple):
    """Every value of a table, still as text, with its site and its time."""

    name: str
    cells: list[Cell]
    sites: list[str]
    site_of_cell: np.ndarray  # places in `sites`
    times: Times  # in any order, and perhaps with repeats
    time_of_cell: np.ndarray  # places in `times`
    positions: tuple[Column, Column, Column] | None = None  # names, latitudes and longitudes


def records(
    table: Table, form: DateFormat, column: str | int | None, site_column: str | int | None
) -> Records:
    """The values of a wide or a long table."""
    _check_has_a_time_in_each_row(table)
    columns = table.columns
    site = None
    if site_column is not None:
        names = [other.name for other in columns]
        site = columns[reading.position(site_column, names, argument("site_column"), "column")]
    if table.has_header and columns[0] is not site and _numbers_the_rows(columns):
        columns = columns[1:]
    site = site or _site_column(columns)
    if site:
        return _long(table._replace(columns=without(columns, [site])), site, form, column)
    if column is not None:
        raise InputError(
            "it has a column for each site, and ",
            _VALUES,
            " chooses among the values of a long table. Pick sites with ",
            Advice(".sel(site=[...])", "--site NAME"),
            ".",
        )
    return _wide(table._replace(columns=columns), form)


def _wide(table: Table, form: DateFormat) -> Records:
    when = site_times.columns_of(table, form)
    sites = _value_columns(without(table.columns, when))
    names = [site.name for site in sites]
    if table.has_header:
        _check_names(sites)
    else:
        names = [str(number) for number in range(1, len(sites) + 1)]
    times, time_of_row = site_times.row_times(table._replace(columns=when), form)
    site_times.check_could_be_years(when[0], times)
    cells = [cell for site in sites for cell in site.cells]
    site_of_cell = np.repeat(np.arange(len(sites)), time_of_row.size)
    return Records("", cells, names, site_of_cell, times, np.tile(time_of_row, len(sites)))


def _long(table: Table, site: Column, form: DateFormat, column: str | int | None) -> Records:
    for cell in site.cells:
        if not cell.text:
            raise InputError(f"line {cell.line} names no site. Write the name in every row.")
    site_of_row, names = pd.factorize(np.array([cell.text for cell in site.cells], dtype=object))
    place = positions.columns_among(table.columns)
    located = (site, *place) if place else None
    columns = without(table.columns, place or [])
    when = site_times.columns_of(table._replace(columns=columns), form, site)
    others = without(columns, when)
    candidates = _value_columns([other for other in others if not layouts.holds_dates(other)])

    across = None
    if column is None and len(when) == 1:
        across = layouts.series_across(table._replace(columns=when + candidates), form)
    if across:  # a site, a year and its months in each row
        site_of_cell = np.repeat(site_of_row, len(across.cells) // site_of_row.size)
        each = np.arange(site_of_cell.size)
        return Records("", across.cells, list(names), site_of_cell, across.times, each, located)
    chosen = candidates[reading.position(column, [other.name for other in candidates], _VALUES)]
    times, time_of_row = site_times.row_times(table._replace(columns=when), form)
    return Records(chosen.name, chosen.cells, list(names), site_of_row, times, time_of_row, located)


def _site_column(columns: list[Column]) -> Column | None:
    """The column that names the site of each row; none in a wide table."""
    named = [column for column in columns if headers.is_named(headers.SITE, column.name)]
    worded = [column for column in named if mostly(is_word, column)]
    when = site_times.named_columns(without(columns, named))
    if not layouts.repeats(*when):
        return worded[0] if worded else None
    texts = [
        column
        for column in without(columns, when)
        if mostly(is_word, column) and all(cell.text for cell in column.cells)
    ]
    # A station's number and its name serve alike. Its state does not, and nor does a row's number.
    candidates = [column for column in named + texts if layouts.repeats(column)]
    telling = [column for column in candidates if not layouts.repeats(column, *when)]
    return next(iter(telling + candidates + worded), None)


def _value_columns(columns: list[Column]) -> list[Column]:
    """All but remarks. Numbers that are badly spelled stay, to be reported."""
    found = [column for column in columns if not _holds_remarks(column)]
    if not found:
        raise InputError("it has no column of values beside its times. Is it a table of sites?")
    return found


def _holds_remarks(column: Column) -> bool:
    if not layouts.holds_text(column):
        return False
    return not mostly(lambda text: _LIKE_A_NUMBER.fullmatch(text) or is_date(text), column)


def _numbers_the_rows(columns: list[Column]) -> bool:
    """The first column that pandas, R and databases write, unless it holds the years."""
    first, *others = columns
    if not first.name:
        return layouts.numbers_the_rows(first, others)
    numbers = [whole_number(cell.text, most=10**9) for cell in first.cells]
    counts = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return counts and headers.is_named(_ROW_NUMBER, first.name)


def _check_names(sites: list[Column]) -> None:
    counts = Counter(site.name for site in sites)
    for site in sites:
        if not site.name:
            cell = next(cell for cell in site.cells if cell.text)
            raise cell.error("is in a column that has no name. Name its site in the header.")
        if counts[site.name] > 1:
            raise InputError(f"its header repeats {site.name!r}. Give each site its own name.")


def _check_has_a_time_in_each_row(table: Table) -> None:
    """Else the values of a table that has its times in the header might be taken for years."""
    names = [column.name for column in table.columns]
    if table.has_header:
        n_times = sum(bool(_YEAR_NAME.fullmatch(name)) or is_date(name) for name in names)
        names_time = any(headers.is_named(headers.YEAR_OR_TIME, name) for name in names)
        is_dated = any(map(layouts.holds_dates, table.columns))
        is_clear = names_time or is_dated or n_times < len(names) / 2
    else:
        is_clear = not table.title and not any(map(_holds_remarks, table.columns))
    if not is_clear:
        raise InputError(
            "it needs a header with one name for each column, and a column called year or date. "
            "Quote names that hold the separator. Transpose a table whose times run across."
        )
