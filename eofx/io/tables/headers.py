"""The names of a table's columns, and those among them that stand for a time."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eofx.io.tables.cells import is_date, is_word
from eofx.io.tables.rows import SPACES, Row
from eofx.io.tables.times import middle_month, period_named

TIME = r"(?:valid_)?time(?:stamp)?|dates?|datetime|period|init|yyyymm(?:dd)?"
YEAR = "years?|yr|yyyy"
MONTH = "months?|mon|mo|mm"
DAY = "day|dd|doy"
SEASON = "seas(?:on)?"
SITE = r"(?:site|station|stn|lake|proxy|core|location)(?:[ _.]?(?:name|id|code|no))?|name|id|code"
YEAR_OR_TIME = f"{YEAR}|{TIME}"
_ANY_TIME = "|".join((TIME, YEAR, MONTH, SEASON))
YEAR_AND_MONTHS = 13  # columns
_GAPS_BETWEEN_NAMES = (
    r"(?<![.\s])\s+(?![\s(\[])",  # not after an abbreviation or before units: Expl. Var. (%)
    r"(?<!date)(?<!\s)\s+|(?<=date)\s+(?!\s|time\b)",  # a date and its time of day are one cell
    r"\s{2,}|(?<=year) |(?<=yyyy) ",  # not a single space: Nino 3.4
)


def is_named(pattern: str, name: str) -> bool:
    """In either case, and with or without a remark in brackets."""
    return re.fullmatch(rf"({pattern})(\s*[(\[].*)?", name, re.I) is not None


def period_columns(names: Sequence[str]) -> list[int]:
    """The columns that go round the year at even steps, in order of time; or none.

    They are months, means of two or more months that overlap, or four seasons.
    """
    by_length: dict[int, dict[int, int]] = {}
    for i, name in enumerate(names):
        period = period_named(name)
        if period:
            by_length.setdefault(len(period), {}).setdefault(middle_month(period), i)
    for length, by_month in sorted(by_length.items()):
        months = sorted(by_month)
        adjoining = length <= 3 and months == list(range(months[0], months[0] + 12, length))
        if len(months) == 12 or adjoining:
            return [by_month[month] for month in months]
    return []


def periods_in_notes(notes: Sequence[Row]) -> list[str]:
    """The twelve columns that a note lists, as "Row values are (YEAR DJ JF ... ND)"; or none."""
    for note in notes:
        words = re.findall("[A-Za-z]+", note.text)
        columns = period_columns(words)
        if len(columns) == 12:
            return [words[i] for i in sorted(columns)]
    return []


def is_header(row: Row) -> bool:
    """Whether a row that is not data names a time, or the periods of a year."""
    names = _plain_names(row.cells)
    if any(is_date(name) for name in names):
        return False
    names_time = any(is_named(_ANY_TIME, name.rstrip(",")) for name in names)
    return names_time or bool(period_columns(names)) or is_named(_ANY_TIME, _listed(row)[0])


def starts_table(row: Row, following: Row, delimiter: str) -> bool:
    """Whether a row among the data is a header for those that follow."""
    return is_header(row) and bool(column_names(row, [following], delimiter))


def find_header(
    above: Sequence[Row], body: Sequence[Row], delimiter: str
) -> tuple[Row | None, list[str]]:
    """The row above the data that names the columns, and the names."""
    # A row of units may follow the header, so one that names a time is preferred to the nearest.
    candidates = [row for row in reversed(above) if is_header(row)]
    for row in [*candidates, *above[-1:]]:
        names = column_names(row, body, delimiter)
        if names:
            return row, names
    return None, []


def column_names(row: Row, body: Sequence[Row], delimiter: str) -> list[str]:
    """The names that a row gives to the columns, or none if it does not suit them."""
    names = _plain_names(row.cells)
    if delimiter == SPACES:
        names = [name.rstrip(",") for name in names if name]
    if period_columns(names):
        return _with_periods(names, body, delimiter)

    width = len(body[0].cells)
    if len(names) == width - 1 and _has_row_names(body):
        return ["", *names]
    if delimiter != SPACES:
        fits = is_header(row) or len(names) >= width
    elif is_header(row) and len(names) != width:
        return _regrouped(row, body[0])
    else:
        # A title in as many words as there are columns cannot be told from a header.
        fits = len(names) == width and (is_header(row) or width != YEAR_AND_MONTHS)
    if fits and len(names) > 1:
        return names
    return []


def _with_periods(names: list[str], body: Sequence[Row], delimiter: str) -> list[str]:
    """A header of months may leave out the year, and may end in words such as "Annual mean"."""
    if min(period_columns(names)) == 0 and not any(is_named(YEAR, name) for name in names):
        names = ["year", *names]
    if _has_row_names(body) and len(body[0].cells) == len(names) + 1:
        return ["", *names]
    width = max(len(row.cells) for row in body)
    if delimiter == SPACES and max(period_columns(names)) < width:
        return names[:width]
    return names


def _regrouped(header: Row, first: Row) -> list[str]:
    """Names of several words, or names in a list, if they then match the columns; or none."""
    width = len(first.cells)
    text = header.text.lstrip("# ").strip()
    for gap in _GAPS_BETWEEN_NAMES:
        names = re.split(gap, text, flags=re.I)
        if len(names) == width:
            return names
    names = _listed(header)
    unnamed = first.cells[len(names) :]
    if 1 < len(names) <= width and all(map(is_word, unnamed)):
        return names + [""] * len(unnamed)
    return []


def _listed(row: Row) -> list[str]:
    """The first sentence, split at its commas: "year, month, day, RMM1. Missing value = 999"."""
    sentence = row.text.split(". ")[0].rstrip(". ")
    return _plain_names([name.strip() for name in sentence.split(",")])


def _plain_names(cells: Sequence[str]) -> list[str]:
    """A header may be a comment. Further on, # belongs to a name."""
    return [cells[0].lstrip("# "), *cells[1:]]


def _has_row_names(body: Sequence[Row]) -> bool:
    """R numbers its rows, and gives that column no name."""
    return all(row.cells[0] == str(number) for number, row in enumerate(body, start=1))
