"""Find the table in a text file: where titles end, where notes begin, and what they declare."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest
from statistics import mode
from typing import NamedTuple

from eofx.errors import InputError
from eofx.io.tables import headers
from eofx.io.tables.cells import Cell, is_blank, is_date, is_number, is_stamp, is_word, plain_number
from eofx.io.tables.rows import SPACES, Row, split_rows

_DECLARED_CODE = re.compile(
    r"""
    (?: missing | fill | undef )
    (?: [ _]? (?: value | code | flag ) [ ]* [:=] [ ]*      # Missing value: 0
      | [a-z _]{0,20} [ :=(]* (?= - | 99 | [\d.]+e ) )      # not "missing for 3 months"
    ( [-+]? \d+ \.? \d* (?: e [-+]? \d+ )? )
    """,
    re.I | re.X,
)
_MONTH_NUMBERS = [str(month) for month in range(1, 13)]
_YEAR_OR_DATE = re.compile(r"[0-2]\d{3,7}([.,]\d*)?|\d{1,3}(?<!99)")


class Column(NamedTuple):
    name: str  # empty if the table gives it none
    cells: list[Cell]


class Table(NamedTuple):
    title: str  # what tells it from the file's other tables
    columns: list[Column]
    delimiter: str
    codes: list[float]  # the missing-value codes that the file declares

    @property
    def has_header(self) -> bool:
        return any(column.name for column in self.columns)


class _Shape(NamedTuple):
    """What the rows of a table have in common, and titles and notes lack."""

    delimiter: str
    time_column: int
    width: int
    n_words: int  # only counted between spaces, where they tell a sentence from a row

    @classmethod
    def of(cls, rows: Sequence[Row], delimiter: str) -> _Shape:
        data = [row for row in rows if row.holds_data]
        if not data:
            raise _no_table()
        corner = data[0].cells[0]
        if len(data) > 1 and is_stamp(data[1].cells[0]) and (is_word(corner) or not corner):
            data = data[1:]  # a header of numbers, as in "year,1,2,3"
        width = mode(len(row.cells) for row in data)
        n_words = 0
        if delimiter == SPACES:
            n_words = mode(_count_words(row.cells) for row in data)
        return cls(delimiter, _time_column(rows, data, width), width, n_words)

    def may_be_row(self, row: Row) -> bool:
        """A faulty date or value counts: it must be reported, not passed over as a note."""
        time = row.cell(self.time_column).text
        faulty_time = time[:1].isdecimal() and len(time.split()) < 3
        if time.startswith("-") and time[1:].isdecimal():  # a year BC, unless it is a lone code
            faulty_time = len(row.cells) > 1
        if row.is_comment or not (is_stamp(time) or faulty_time):
            return False
        if self.delimiter != SPACES:
            return True
        # Split at its spaces, a sentence may start with a year too.
        extra_words = _count_words(row.cells[: self.width]) - self.n_words
        if len(row.cells) > self.width:
            return extra_words <= 0
        return extra_words <= 1

    def may_be_first_row(self, row: Row) -> bool:
        if not self.may_be_row(row) or row.cells == _MONTH_NUMBERS:
            return False
        if self.delimiter == SPACES and len(row.cells) != self.width:
            return self.time_column == 0 and row.holds_data
        return is_stamp(row.cell(self.time_column).text) or any(map(is_number, row.cells))


class _Section(NamedTuple):
    """A run of rows, and what stands above it."""

    titles: list[str]
    names: list[str]
    body: list[Row]


def find_tables(text: str) -> list[Table]:
    """The tables of a file: one, unless a header comes again under another title."""
    rows, delimiter = split_rows(text, lambda row: row.holds_data)
    shape = _Shape.of(rows, delimiter)
    content, codes = _without_psl_frame(rows, shape)
    sections = _joined_pages(_sections(content, shape))
    if not sections:
        raise _no_table()

    body_lines = {row.line for section in sections for row in section.body}
    notes = [row for row in rows if row.line not in body_lines]
    for note in notes:
        codes += [float(code) for code in _DECLARED_CODE.findall(" ".join(note.cells))]
    tables = []
    for section in sections:
        names = section.names or _names_from_notes(notes, section.body)
        columns = columns_of(names, section.body, delimiter)
        tables.append(Table(_own_title(section, sections), columns, delimiter, codes))
    return tables


def _no_table() -> InputError:
    return InputError("it has no rows of a date or year with a value. Is it an index or a table?")


def _count_words(cells: Sequence[str]) -> int:
    return sum(is_word(text) for text in cells)


def _time_column(rows: Sequence[Row], data: Sequence[Row], width: int) -> int:
    """The first column of dates, or the one that is named a time, or the fullest of stamps."""
    columns = list(zip_longest(*(row.cells for row in data), fillvalue=""))[:width]
    majority = len(data) / 2
    for i, texts in enumerate(columns):
        if sum(map(is_date, texts)) > majority:
            return i
    counts = [sum(map(is_stamp, texts)) for texts in columns]
    for i in _named_as_time(rows, data[0], width):
        if counts[i] > majority:
            return i
    return counts.index(max(counts))


def _named_as_time(rows: Sequence[Row], first: Row, width: int) -> list[int]:
    above = [row for row in rows if row.line < first.line and len(row.cells) == width]
    pattern = headers.YEAR_OR_TIME
    return [
        i for row in above for i, name in enumerate(row.cells) if headers.is_named(pattern, name)
    ]


def _without_psl_frame(rows: list[Row], shape: _Shape) -> tuple[list[Row], list[float]]:
    """NOAA PSL puts the first and last year above the data, and a missing-value code below."""
    starts = [i for i, row in enumerate(rows) if shape.may_be_first_row(row)]
    if not starts:
        raise _no_table()
    has_range = len(starts) > 1 and _is_year_range(rows[starts[0]], rows[starts[1]])
    if shape.delimiter != SPACES and any(map(headers.is_header, rows[: starts[0]])):
        has_range = False  # but a year and the value of the first column
    # Below the range and the code, anything may follow. Otherwise the code must follow all data.
    last_data = starts[1] if has_range else starts[-1]
    end = len(rows)
    codes = []
    for i in range(last_data, len(rows)):
        code = _lone_code(rows[i])
        if code is not None:
            end = i
            codes.append(code)
            break
    if has_range:
        return rows[: starts[0]] + rows[starts[0] + 1 : end], codes
    return rows[:end], codes


def _is_year_range(row: Row, following: Row) -> bool:
    if not re.fullmatch(r"\d{4} \d{4}", " ".join(row.cells)):
        return False
    return following.cells[0] == row.cells[0] or len(following.cells) >= headers.YEAR_AND_MONTHS


def _lone_code(row: Row) -> float | None:
    """A number alone on its line, unless it is a year or a date that lacks its value."""
    if len(row.cells) > 1 or _YEAR_OR_DATE.fullmatch(row.cells[0]):
        return None
    return plain_number(row.cells[0])


def _sections(rows: list[Row], shape: _Shape) -> list[_Section]:
    """The runs of rows, each with the header and the titles above it."""
    sections = []
    titles: list[Row] = []
    runs = _runs(rows, shape)
    for above, body in runs:
        above = titles + above
        header, names = headers.find_header(above, body, shape.delimiter)
        # A title may start with a date. Then it stands alone above the header.
        is_title = header is None and len(body) == 1 and len(runs) > 1
        if is_title or not any(row.holds_data for row in body):
            titles = above + body
            continue
        titles = []
        texts = [" ".join(" ".join(row.cells).split()) for row in above if row is not header]
        if header:
            body = _faulty_first_rows(above, header, shape) + body
        sections.append(_Section(texts, names, body))
    return sections


def _runs(rows: list[Row], shape: _Shape) -> list[tuple[list[Row], list[Row]]]:
    """A header starts a new run. Other text among the rows stays, and is reported when read."""
    runs: list[tuple[list[Row], list[Row]]] = []
    text: list[Row] = []  # since the last row of data
    for row in rows:
        is_data = shape.may_be_row(row) if runs else shape.may_be_first_row(row)
        if not is_data:
            text.append(row)
            continue
        stray = [other for other in text if not other.is_comment]
        if not runs or any(headers.starts_table(other, row, shape.delimiter) for other in stray):
            runs.append((text, [row]))
        else:
            _, body = runs[-1]
            body += [*stray, row]
        text = []
    return runs


def _faulty_first_rows(above: list[Row], header: Row, shape: _Shape) -> list[Row]:
    """Below the header, a row with numbers is data whose time is faulty, and not a title."""
    below_header = [row for row in above if row.line > header.line and not row.is_comment]
    whole = [row for row in below_header if len(row.cells) == shape.width]
    return [row for row in whole if any(map(is_number, row.cells))]


def _joined_pages(sections: list[_Section]) -> list[_Section]:
    """A table goes on where its header is repeated without a new title."""
    joined: list[_Section] = []
    for section in sections:
        if joined and _continues(joined[-1], section):
            joined[-1].body.extend(section.body)
        else:
            joined.append(section)
    return joined


def _continues(first: _Section, second: _Section) -> bool:
    return first.names == second.names and set(second.titles) <= set(first.titles)


def _own_title(section: _Section, sections: list[_Section]) -> str:
    """The nearest line above a table that the others do not have."""
    shared = {title for other in sections if other is not section for title in other.titles}
    own = [title for title in section.titles if title not in shared]
    return own[-1].lstrip("# ") if own else ""


def _names_from_notes(notes: list[Row], body: list[Row]) -> list[str]:
    periods = headers.periods_in_notes(notes)
    if periods and len(body[0].cells) == headers.YEAR_AND_MONTHS:
        return ["year", *periods]
    return []


def columns_of(names: list[str], body: Sequence[Row], delimiter: str) -> list[Column]:
    """The columns that have a name or an entry."""
    width = max(len(names), *(len(row.cells) for row in body))
    if names:
        _check_all_named(body, len(names))
    if delimiter == SPACES:
        _check_no_gaps(body, width)
    columns = [
        Column(name, [row.cell(i) for row in body]) for i, name in enumerate(names or [""] * width)
    ]
    if not names and width == headers.YEAR_AND_MONTHS:  # a month without values is still a month
        return columns
    return [column for column in columns if column.name or any(c.text for c in column.cells)]


def _check_all_named(body: Sequence[Row], n_names: int) -> None:
    for row in body:
        if len(row.cells) > n_names:
            raise Cell(row.line, row.text.strip()).error(
                f"has more entries than the header's {n_names}. Quote values that hold a comma, "
                "or complete the header."
            )


def _check_no_gaps(body: Sequence[Row], width: int) -> None:
    """Without delimiters a gap cannot be placed, except at the end of the record."""
    for row in body[:-1]:
        if 1 < len(row.cells) < width:
            raise Cell(row.line, row.text.strip()).error(
                f"has {len(row.cells)} entries where the header or other rows have {width}. "
                f"Write NaN in gaps, or put # before the line."
            )


def mostly(suits: Callable[[str], object], column: Column) -> bool:
    """A faulty entry must be reported, so it must not change the column's job."""
    counts = Counter(cell.text for cell in column.cells)
    filled = {text: count for text, count in counts.items() if not is_blank(text)}
    return 2 * sum(count for text, count in filled.items() if suits(text)) > sum(filled.values())


def without(columns: Sequence[Column], taken: Sequence[Column]) -> list[Column]:
    identities = set(map(id, taken))
    return [column for column in columns if id(column) not in identities]
