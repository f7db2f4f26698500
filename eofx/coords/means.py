"""Which finer steps make the mean of each day, month, season or other period."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from eofx.coords import calendars, leads, seasons, unbounded
from eofx.coords.calendars import DAY, LEAP_DAY, MONTH, YEAR
from eofx.coords.labels import Samples, Sampling, concatenated_ranges
from eofx.coords.timeline import Timeline
from eofx.errors import InputError, argument


def average_onto(fine: Timeline, periods: Timeline) -> tuple[Sampling, np.ndarray]:
    """Means of `fine` over those of the periods that it covers completely, and which these are."""
    order = np.argsort(fine.start)
    fine = fine.take(order)
    if periods.by_month and fine.step == "daily":  # a pentad is in the month of its middle
        fine = replace(fine, start=fine.middle, end=fine.middle + 1)
    first = np.searchsorted(fine.start, periods.start)
    last = np.maximum(np.searchsorted(fine.end, periods.end, side="right"), first)
    if fine.by_month:
        covered = np.r_[0, np.cumsum(fine.end - fine.start)]
        complete = covered[last] - covered[first] == periods.end - periods.start
    else:
        complete = _has_every_step(fine, periods, first, last)
    counts = (last - first)[complete]
    return Sampling(order[concatenated_ranges(first[complete], counts)], counts), complete


def _has_every_step(
    fine: Timeline, periods: Timeline, first: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """For days and shorter steps. A record without its leap days still counts as whole."""
    has_leap_days = fine.calendar != "360_day"
    common = "noleap" if has_leap_days else "360_day"
    longer_than_a_day = periods.end - periods.start > DAY
    end = periods.end
    if has_leap_days:  # a period that ends with 29 February is counted without it
        end = np.where(end % YEAR == (LEAP_DAY + 1) * DAY, end - DAY, end)
    length = calendars.seconds_between(periods.start, end, common)
    length = np.where(longer_than_a_day, length, periods.end - periods.start)

    counts = last - first
    if periods.by_month and fine.per_year and fine.per_year % 12 == 0:
        return counts >= (periods.end - periods.start) // MONTH * (fine.per_year // 12)
    if periods.by_month and fine.stride > periods.period_length:
        return np.zeros(len(periods), dtype=bool)
    if fine.per_year and fine.per_year == periods.per_year:
        return counts > 0
    if has_leap_days and fine.stride <= DAY:
        leap_steps = np.r_[0, np.cumsum(fine.stamps % YEAR // DAY == LEAP_DAY)]
        counts = counts - np.where(longer_than_a_day, leap_steps[last] - leap_steps[first], 0)
    return counts >= np.maximum(length // fine.stride, 1)


def seasonal_means(
    steps: Samples, season: tuple[int, ...], name: str = "field"
) -> tuple[Sampling, Samples]:
    """One sample for each complete season, stamped in the middle of its last month."""
    timeline = steps.require_dates(argument("season"))
    unbounded.check_same_months(timeline.scattered)
    timeline = unbounded.as_season(timeline, season, name)
    leads.check_same_lead(timeline.lead)
    years = np.arange(timeline.start.min() // YEAR, timeline.end.max() // YEAR + 1)
    start, end = seasons.season_periods(season, years)
    periods = Timeline("yearly", 12, timeline.calendar, mid_last_month(end), start, end, exact=True)
    if len(season) == 1:
        periods = replace(periods, step="monthly", stride=1)
    sampling, complete = average_onto(timeline, periods)
    if not complete.any():
        raise InputError(
            f"The record ({timeline.summary()}) holds no complete {seasons.months_name(season)} "
            "season. Choose another ",
            argument("season"),
            ", or give the monthly data.",
        )
    return sampling, steps.over(periods.take(complete))


def monthly_means(steps: Samples) -> tuple[Sampling, Samples]:
    """One sample for each complete month of days or shorter steps, stamped on the 15th."""
    timeline = steps.require_dates("A monthly mean")
    start = np.unique(timeline.start // MONTH) * MONTH
    end = start + MONTH
    periods = Timeline("monthly", 1, timeline.calendar, mid_last_month(end), start, end, exact=True)
    return _complete_means(steps, periods, "month")


def daily_means(steps: Samples) -> tuple[Sampling, Samples]:
    """One sample for each complete day of shorter steps."""
    timeline = steps.require_dates("A daily mean")
    start = np.unique(timeline.start // DAY) * DAY
    periods = Timeline("daily", DAY, timeline.calendar, start, start, start + DAY, exact=True)
    return _complete_means(steps, periods, "day")


def means_like(steps: Samples, like: Timeline) -> tuple[Sampling, Samples]:
    """Means of finer steps over periods of whole months, as long as those of `like` and in step."""
    timeline = steps.require_dates("A mean over periods")
    start = np.unique(timeline.start // MONTH) * MONTH
    start = start[(start - like.start[0]) % (like.stride * MONTH) == 0]
    end = start + like.period_length
    stamps = start
    if start.size:
        stamps = calendars.midpoints(start, end - 1, timeline.calendar) // DAY * DAY
    periods = replace(like, calendar=timeline.calendar, stamps=stamps, start=start, end=end)
    return _complete_means(steps, periods, f"{like.step} step")


def _complete_means(steps: Samples, periods: Timeline, name: str) -> tuple[Sampling, Samples]:
    timeline = steps.require_dates(f"A mean for each {name}")
    sampling, complete = average_onto(timeline, periods)
    if not complete.any():
        raise InputError(
            f"The record ({timeline.summary()}) has no complete {name}. Give data that cover at "
            "least one in full."
        )
    return sampling, steps.over(periods.take(complete))


def mid_last_month(end: np.ndarray) -> np.ndarray:
    """The 15th of the last month, where means of whole months are stamped."""
    return end - MONTH + 14 * DAY
