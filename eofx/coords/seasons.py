"""Months and seasons, as users spell them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from eofx.coords.calendars import MONTH, YEAR
from eofx.errors import InputError, argument

Months = str | int | Iterable[int]

_INITIALS = "JFMAMJJASOND"
# Not from the `calendar` module, whose names follow the locale.
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_ABBREVIATIONS = tuple(name[:3] for name in MONTH_NAMES)
CALENDAR_YEAR = tuple(range(1, 13))


def parse_months(months: Months) -> tuple[int, ...]:
    """Month numbers from initials such as "DJFM", a month's name, or numbers.

    >>> parse_months("DJFM"), parse_months("Jan"), parse_months([6, 7])
    ((12, 1, 2, 3), (1,), (6, 7))
    """
    if isinstance(months, str):
        numbers = _spelled(months.strip())
    elif isinstance(months, Iterable):
        numbers = list(months)
    else:
        numbers = [months]
    if not numbers or len(set(numbers)) < len(numbers) or not set(numbers) <= set(CALENDAR_YEAR):
        raise InputError(
            f"{months!r} does not name one set of months. Give the initials of consecutive "
            "months, such as 'DJFM', or distinct numbers from 1 to 12, such as [12, 1, 2, 3]."
        )
    return tuple(int(number) for number in numbers)


def _spelled(text: str) -> list[int]:
    if text.lower() in ("year", "annual"):
        return list(CALENDAR_YEAR)
    for number, name in enumerate(MONTH_NAMES, start=1):
        if text.lower() in (name, name[:3]):
            return [number]
    runs = runs_with_initials(text.upper())
    if len(runs) != 1:
        return []
    return list(runs[0])


def runs_with_initials(initials: str) -> list[tuple[int, ...]]:
    """The runs of months that are spelled so: one for "DJF", and three for "J"."""
    two_years = _INITIALS * 2
    firsts = [month for month in CALENDAR_YEAR if two_years.startswith(initials, month - 1)]
    return [run_of_months(first, len(initials)) for first in firsts]


def run_of_months(first: int, length: int) -> tuple[int, ...]:
    """Consecutive months, through the turn of the year."""
    return tuple((first - 1 + i) % 12 + 1 for i in range(length))


def parse_season(season: Months) -> tuple[int, ...]:
    """Consecutive months, first to last, in whichever order they were given."""
    months = parse_months(season)
    if _is_consecutive(months):
        return months
    firsts = first_months(months)
    if len(firsts) != 1:
        raise InputError(
            f"A season is a run of consecutive months, and {season!r} is not. To keep separate "
            "months as samples, pass them as ",
            argument("months"),
            ".",
        )
    return run_of_months(firsts[0], len(months))


def first_months(months: Sequence[int]) -> list[int]:
    """The months with which a run of consecutive ones begins; none if all twelve are there."""
    successors = {month % 12 + 1 for month in months}
    return [month for month in months if month not in successors]


def _is_consecutive(months: tuple[int, ...]) -> bool:
    return all(after == before % 12 + 1 for before, after in pairwise(months))


def months_name(months: tuple[int, ...]) -> str:
    if months == CALENDAR_YEAR:
        return "year"
    if len(months) > 1 and _is_consecutive(months):
        return "".join(_INITIALS[month - 1] for month in months)
    return ", ".join(MONTH_ABBREVIATIONS[month - 1].title() for month in months)


def season_periods(season: tuple[int, ...], years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Start and end keys of the season in each year, the year being that of its last month."""
    end = (years * 12 + season[-1]) * MONTH
    return end - len(season) * MONTH, end


def periods_of_stamps(season: tuple[int, ...], stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Start and end keys of the season that holds each stamp, or else ends in the stamp's year."""
    month = stamps // MONTH % 12 + 1
    year = stamps // YEAR
    ends_next_year = np.isin(month, season) & (month > season[-1])
    return season_periods(season, np.where(ends_next_year, year + 1, year))
