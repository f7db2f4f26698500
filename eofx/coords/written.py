"""Time bounds as tools write them, and the periods that they mean."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eofx.coords import calendars
from eofx.coords.calendars import DAY, HOUR, MONTH, SHORTEST_MONTHLY_STEP, YEAR
from eofx.coords.seasons import CALENDAR_YEAR, runs_with_initials
from eofx.coords.timeline import BOUNDS_SLACK, nearest_month

_STATISTIC = "(?:mean|avg|sum|min|max|range|std1?|var1?|pctl)"
_CDO_STATISTIC = re.compile(
    rf"\b(ymon|y?seas|year(?:mon)?|mon|y?day|hour|timsel|run){_STATISTIC}\b(?:,(\d+))?"
)
_CDO_SELECTION = re.compile(
    r"\b(?:(delete),\S*?(?:month|season)=|sel(?:mon(?:th)?|seas(?:on)?),|month=|season=)"
    r"([\dA-Z,/]+)"
)
_SEASONS = [(12, 1, 2), (3, 4, 5), (6, 7, 8), (9, 10, 11)]


class Steps(NamedTuple):
    """The stamps of a time axis and their bounds, as keys."""

    stamps: np.ndarray
    start: np.ndarray
    end: np.ndarray
    calendar: str

    def take(self, index: np.ndarray) -> Steps:
        return Steps(self.stamps[index], self.start[index], self.end[index], self.calendar)

    @property
    def lengths(self) -> np.ndarray:
        """In seconds."""
        return calendars.seconds_between(self.start, self.end, self.calendar)

    @property
    def gaps(self) -> np.ndarray:
        """The seconds from each end to the next start; negative where periods overlap."""
        ends = np.sort(self.end)[:-1]
        next_starts = np.sort(self.start)[1:]
        return calendars.seconds_between(ends, next_starts, self.calendar)

    @property
    def months(self) -> int:
        """The usual length, to the nearest month."""
        return round(np.median(self.lengths) / calendars.mean_month(self.calendar))

    @property
    def are_whole_months(self) -> bool:
        return not (self.start % MONTH).any() and not (self.end % MONTH).any()

    @property
    def touch_stamps(self) -> bool:
        slack = np.minimum(self.lengths // 4, DAY)
        return bool(((self.start - slack <= self.stamps) & (self.stamps <= self.end + slack)).all())


def meant(steps: Steps, attrs: Mapping[Any, Any]) -> tuple[Steps, np.ndarray] | None:
    """The steps that are means, with their periods, and which of all steps these are.

    None if the bounds say nothing of the periods. `attrs` are those of the file.
    """
    if _are_half_way(steps):
        return None
    whole = _with_last_step(steps, attrs)
    if whole is None:
        return None
    steps, kept = _with_unwritten(whole)
    if np.median(steps.lengths) > 366 * DAY:
        within_year = _within_a_year(steps)
        if within_year is None:
            return None
        steps = within_year
    return steps, kept


def scattered_months(steps: Steps, attrs: Mapping[Any, Any]) -> str:
    """The months that CDO averaged, if they do not follow one another; otherwise empty.

    `yearmean -selseas,DJF` joins January and February with the next December, and its bounds
    span the whole year.
    """
    if not _span_whole_months(steps) or not _may_be_averaged(steps, attrs):
        return ""
    asked_for = _months_asked_for(_commands(attrs))
    first_months = steps.start // MONTH % 12 + 1
    for months in asked_for:
        span = (months[-1] - months[0]) % 12 + 1
        if span > len(months) and span - steps.months in (0, 1) and months[0] in first_months:
            return f"the months {list(months)}"
    # Without the commands, a stamp far from the middle is the only sign.
    lopsided = np.median(np.abs(2 * steps.stamps - steps.start - steps.end)) > 4 * MONTH
    inside = np.median(np.minimum(steps.stamps - steps.start, steps.end - MONTH - steps.stamps))
    is_yearly = attrs.get("frequency") == "year" and steps.months <= 12
    if is_yearly and not asked_for and lopsided and inside >= MONTH // 2:
        return "some months"
    return ""


def _are_half_way(steps: Steps) -> bool:
    """Bounds that were made up from stamps on the first of the month, which name their periods."""
    if len(steps.stamps) < 3 or (steps.stamps % MONTH).any() or not (steps.end % MONTH).any():
        return False
    middles = calendars.midpoints(steps.stamps[:-1], steps.stamps[1:], steps.calendar)
    return bool(np.median(np.abs(steps.end[:-1] - middles)) <= DAY)


# From the first stamp to the last


def _with_last_step(steps: Steps, attrs: Mapping[Any, Any]) -> Steps | None:
    """CDO bounds a mean of steps that had no bounds by the first and the last of their stamps."""
    commands = _commands(attrs)
    averaged = _may_be_averaged(steps, attrs)

    if _span_whole_months(steps):
        lacks_a_month = _lacks_a_month(steps, commands, averaged)
        if lacks_a_month is None:
            return None
        if lacks_a_month:
            start = steps.start // MONTH * MONTH
            return steps._replace(start=start, end=(steps.end // MONTH + 1) * MONTH)
        return steps

    gaps = steps.gaps
    gap = int(np.median(gaps)) if gaps.size else 0
    if gap <= 0 or gap > DAY or np.median(steps.lengths % gap):
        return steps
    if gap == DAY:  # the end names the last day
        start = steps.start // DAY * DAY
        end = calendars.add_seconds(steps.end // DAY * DAY, DAY, steps.calendar)
        return steps._replace(start=start, end=end)
    if averaged:
        return steps._replace(end=calendars.add_seconds(steps.end, gap, steps.calendar))
    return steps


def _span_whole_months(steps: Steps) -> bool:
    """Whether the bounds keep to about one point of the month, as monthly stamps do."""
    usual = np.median(steps.start % MONTH)
    starts_off = np.median(np.abs(steps.start % MONTH - usual))
    ends_off = np.median(np.abs(steps.end % MONTH - usual))
    return steps.months > 0 and bool(max(starts_off, ends_off) <= BOUNDS_SLACK)


def _lacks_a_month(steps: Steps, commands: str, averaged: bool) -> bool | None:
    """Whether the end is the stamp of the last month, and not its end. None if that is unclear.

    1 June to 1 September is JJA by true bounds, and JJAS by first and last stamp.
    """
    if _are_stamped_as_bounded(steps):
        return False
    if averaged:
        lengths = {length % 12 for length in _lengths_asked_for(commands)}
        as_bounds = steps.months % 12 in lengths
        as_stamps = (steps.months + 1) % 12 in lengths
        if as_bounds != as_stamps:
            return as_stamps
    gaps = steps.gaps
    adjoin = gaps.size and abs(np.median(gaps)) <= BOUNDS_SLACK
    if adjoin:
        return False
    in_the_middle = _are_stamped_in_the_middle(steps)
    leave_out_one = gaps.size and abs(np.median(gaps) - 30 * DAY) <= BOUNDS_SLACK
    if leave_out_one and steps.months > 1 and 12 % (steps.months + 1) == 0:
        return averaged or in_the_middle
    return None if averaged and in_the_middle else False


def _commands(attrs: Mapping[Any, Any]) -> str:
    """CDO's commands. Both the lines and the operators in each run from the last to the first."""
    return " ".join(re.findall(r"\bcdo\b.*", str(attrs.get("history", ""))))


def _may_be_averaged(steps: Steps, attrs: Mapping[Any, Any]) -> bool:
    """Whether CDO may have made the bounds. With --no_history, the commands are older ones."""
    commands = _commands(attrs)
    if _CDO_STATISTIC.search(commands):
        return True
    on_the_first = steps.months > 1 and not (steps.stamps % MONTH).any()
    return "CDO" in attrs and (not commands or attrs.get("frequency") == "year" or on_the_first)


def _lengths_asked_for(commands: str) -> set[int]:
    """The numbers of months that CDO's commands may have averaged."""
    lengths = {len(months) for months in _months_asked_for(commands)}
    for period, count in _CDO_STATISTIC.findall(commands):
        if period in ("mon", "ymon"):
            lengths.add(1)
        elif count:
            lengths.add(int(count))
    return lengths


def _months_asked_for(commands: str) -> list[tuple[int, ...]]:
    """The months that each mean over a year or a season was left with."""
    found = []
    for statistic in _CDO_STATISTIC.finditer(commands):
        period = statistic[1]
        if not period.startswith("year") and not period.endswith("seas"):
            continue
        selected = _selected(commands[statistic.end() :])
        for whole in _SEASONS if period.endswith("seas") else [CALENDAR_YEAR]:
            found.append(tuple(month for month in whole if month in selected))
    return list(filter(None, found))


def _selected(commands: str) -> set[int]:
    """The months that pass all selections."""
    months = set(CALENDAR_YEAR)
    for deletes, text in _CDO_SELECTION.findall(commands):
        if deletes:
            months -= _listed(text)
        else:
            months &= _listed(text)
    return months


def _listed(text: str) -> set[int]:
    """The months in "6,7,8", "6/8" or "JJA"."""
    months: set[int] = set()
    for part in filter(None, text.split(",")):
        run = re.fullmatch(r"(\d+)/(\d+)(?:/([1-9]\d*))?", part)
        if run:
            months.update(range(int(run[1]), int(run[2]) + 1, int(run[3] or 1)))
        elif part.isdigit():
            months.add(int(part))
        elif spelled := runs_with_initials(part):
            months.update(spelled[0])
        else:  # such as ANN
            months.update(CALENDAR_YEAR)
    return months


def _are_stamped_as_bounded(steps: Steps) -> bool:
    """As CDO stamps a mean of months that had bounds, and were stamped on their first day."""
    last_months = steps._replace(end=steps.end - MONTH)
    return steps.are_whole_months and steps.months > 1 and _are_stamped_in_the_middle(last_months)


def _are_stamped_in_the_middle(steps: Steps) -> bool:
    """As CDO would stamp them: with the middle one of the monthly stamps, or between two."""
    months = steps.end // MONTH - steps.start // MONTH
    before = steps.start + months // 2 * MONTH
    after = steps.start + (months + 1) // 2 * MONTH
    middles = calendars.midpoints(before, after, steps.calendar)
    # Only stamps on the first of the month are known to the hour from the bounds.
    slack = BOUNDS_SLACK if (steps.start % MONTH).any() else HOUR
    return bool(np.median(np.abs(steps.stamps - middles)) <= slack)


# Bounds without a length


def _with_unwritten(steps: Steps) -> tuple[Steps, np.ndarray]:
    """Steps without a length get periods like the others', unless they are an initial state."""
    written = steps.end > steps.start
    if written.all():
        return steps, written
    like = steps.take(written)
    at_own_stamp = ~written & (steps.start == steps.stamps)
    comes_first = steps.stamps < like.stamps.min()
    opens_the_record = comes_first & (np.count_nonzero(comes_first) == 1)
    initial = at_own_stamp & (opens_the_record | np.isin(steps.stamps, like.start))

    start = np.where(written, steps.start, _edges_like(like.start, like, steps.stamps))
    end = np.where(written, steps.end, _edges_like(like.end, like, steps.stamps))
    return steps._replace(start=start, end=end).take(~initial), ~initial


def _edges_like(edges: np.ndarray, like: Steps, stamps: np.ndarray) -> np.ndarray:
    """Edges that lie as far from the stamps as those of `like` do from theirs."""
    if like.months:
        months = np.median(nearest_month(edges) // MONTH - like.stamps // MONTH)
        return (stamps // MONTH + int(months)) * MONTH
    seconds = calendars.seconds_between(like.stamps, edges, like.calendar)
    return calendars.add_seconds(stamps, int(np.median(seconds)), like.calendar)


# Climatological bounds


def _within_a_year(steps: Steps) -> Steps | None:
    """December 2009 to January 2039 bounds a mean of Decembers: that of the stamp stands for all.

    Means over whole years stay as they are. None for the climatology of a day or an hour.
    """
    spacing = np.diff(np.sort(steps.stamps))
    if spacing.size and np.median(spacing) < SHORTEST_MONTHLY_STEP:
        return None
    first = nearest_month(steps.start)
    length = (nearest_month(steps.end) - first) % YEAR
    start = first + (steps.stamps - first) // YEAR * YEAR
    if (steps.stamps < start + length).all():
        return steps._replace(start=start, end=start + length)
    return steps
