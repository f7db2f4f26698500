"""One entry of a text table, and the kinds of entry: blank, number, month and date."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from eofx.coords.seasons import MONTH_NAMES
from eofx.errors import Advice, InputError

_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(MONTH_NAMES, start=1)
    for length in range(3, len(name) + 1)
}
MONTH_NAME = rf"(?:{'|'.join(sorted(_MONTH_NUMBERS, key=len, reverse=True))})\.?"

_BLANK = re.compile(r"|nan?|n/a|n\.a\.|#n/a|null|none|missing|[-—*?]+|\.", re.I)
_NUMBER = re.compile(
    r"""
    (?! \d+ \. \d\d? \. \d+ $)            # 31.01.2000 is a date
    [-+]?
    (?: \d{1,3} (?:[ ]\d{3})+ [\d.,]*     # spaces between the thousands
      | [.,]? \d [\d.,]* )
    (?: [ed] [-+]? \d+ )?                 # Fortran writes 1.5D0
    """,
    re.I | re.X,
)
DATE = re.compile(
    rf"""
    (?P<day>
        \d{{1,4}} [-/.M] \d{{1,4}} (?: [-/.] \d{{1,4}} )?                     # 2000-01-31
      | \d{{4}} : \d\d? : \d\d?                                              # 2000:1:31
      | (?: \d{{1,4}} [-/. ]* )? {MONTH_NAME} (?: [-/., ]* \d{{1,4}} ){{1,2}} # 31 Jan 2000
      | \d{{4}} [-/. ]* {MONTH_NAME}                                          # 2000 Jan
    )
    (?: (?: T | ,?[ ]+ )
        (?P<clock> \d\d? : \d\d [\d:.]* (?: [ ]? [ap]m )? )
        [ ]? (?: Z | UTC | (?P<zone> [-+] \d\d :? \d\d ) )?
      | : (?P<hour> \d\d? )                                                   # 2000:1:31:12
    )?
    """,
    re.I | re.X,
)
# Each entry is asked about many times, and a table repeats its names, times and values.
_remembered = lru_cache(maxsize=2**15)


class Cell(NamedTuple):
    line: int
    text: str

    def error(self, *problem: str | Advice) -> InputError:
        return InputError(f"line {self.line}: {self.text!r} ", *problem)


@_remembered
def is_blank(text: str) -> bool:
    return _BLANK.fullmatch(text) is not None


@_remembered
def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


@_remembered
def is_date(text: str) -> bool:
    return DATE.fullmatch(text) is not None and not is_number(text)


@_remembered
def is_word(text: str) -> bool:
    return not (is_number(text) or is_date(text) or is_blank(text))


@_remembered
def is_stamp(text: str) -> bool:
    """Whether this could be a time: a date, or a number without a sign."""
    return is_date(text) or (text[:1].isdecimal() and is_number(text))


def plain_number(text: str) -> float | None:
    """A number without thousands marks, such as a year. A comma is a decimal mark."""
    if re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", text, re.I):
        return float(text.replace(",", "."))
    return None


def whole_number(text: str, most: int) -> int | None:
    """A whole number from 0 to `most`, also if it is written as 12.0 or 1.2e+01."""
    number = plain_number(text)
    if number is not None and number.is_integer() and 0 <= number <= most:
        return int(number)
    return None


def month_number(text: str) -> int | None:
    """From 1 to 12, for a month's number or its English name, whole or shortened."""
    name = text.lower().removesuffix(".")
    return _MONTH_NUMBERS.get(name) or whole_number(text, most=12) or None
