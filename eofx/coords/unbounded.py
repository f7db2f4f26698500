"""What steps without bounds are means of, as far as their stamps or another record show."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from eofx.coords import cadence, calendars, seasons
from eofx.coords.calendars import DAY, MONTH, YEAR
from eofx.coords.timeline import Timeline
from eofx.errors import InputError, stating_means_of

_MID_YEAR = 6 * 31 + 1  # 2 July


def looks_annual(timeline: Timeline) -> bool:
    """Stamped as annual means are: as plain years, or at the year's start, middle or end."""
    if timeline.step != "yearly":
        return False
    stamps = timeline.stamps
    day = stamps % YEAR // DAY
    last_day = YEAR // DAY - 1
    if timeline.calendar == "360_day":
        last_day -= 1
    if ((day == 0) | (day >= last_day)).all() or (day == _MID_YEAR).any():
        return True
    in_mid_year = np.isin(timeline.month, (6, 7)).all() and (stamps % MONTH).any()
    return bool(in_mid_year) and cadence.is_mean_of_months(stamps, 12, timeline.calendar)


def resolved(timeline: Timeline, other: Timeline, name: str) -> Timeline:
    """Settle, with the other record's help, what steps without bounds are means of."""
    if timeline.exact:
        return timeline
    alike = (timeline.step, timeline.stride) == (other.step, other.stride)
    if alike and not other.exact:
        if looks_annual(timeline) and looks_annual(other):
            return _as_periods(timeline, seasons.CALENDAR_YEAR)
        if timeline.step != "yearly" or timeline.season == other.season:
            return timeline
    elif timeline.step == "yearly" and other.step == "yearly":
        return as_season(timeline, other.season, name)
    elif timeline.step == "yearly":
        months = tuple(np.unique(other.month).tolist())
        # Beside a record of all months, a stamp could stand for its month, season or year.
        if len(months) < 12:
            return as_season(timeline, months, name)
    raise _unknown_period(timeline, name, "DJF")


def as_season(timeline: Timeline, months: tuple[int, ...], name: str) -> Timeline:
    """One step a year, stamped inside the season, is the season's mean."""
    if timeline.exact or not timeline.by_month:
        return timeline
    if len(seasons.first_months(months)) > 1:
        raise _unknown_period(timeline, name, "DJF")
    season = seasons.parse_season(months)
    if timeline.step != "yearly" or timeline.month[0] not in season:
        raise _unknown_period(timeline, name, seasons.months_name(season))
    could_be_annual = looks_annual(timeline) and season != seasons.CALENDAR_YEAR
    if could_be_annual or _is_mean_of_other_months(timeline, season):
        raise _unknown_period(timeline, name, seasons.months_name(season))
    return _as_periods(timeline, season)


def check_same_months(first: str, second: str = "") -> None:
    """Means of months with gaps among them go only with others of the same months."""
    if first != second:
        raise InputError(
            f"CDO averaged {first or second} of each calendar year, which are no one period: "
            "a winter's December belongs to the year before. Give the monthly data with season=, "
            "or average whole winters, as with cdo timselmean,3,11,9 from a January on."
        )


def _is_mean_of_other_months(timeline: Timeline, season: tuple[int, ...]) -> bool:
    """Whether the stamps were averaged over more or fewer months than the season has."""
    stamps = timeline.stamps
    if not (stamps % MONTH).any():
        return False
    likely = range(2, 13)
    if not (stamps % (DAY // 2)).any():  # anyone may choose noon or midnight, so suspect less
        if timeline.calendar == "360_day":
            return False
        likely = range(12, 13)
    counts = [n for n in likely if cadence.is_mean_of_months(stamps, n, timeline.calendar)]
    return bool(counts) and len(season) not in counts


def _as_periods(timeline: Timeline, season: tuple[int, ...]) -> Timeline:
    start, end = seasons.periods_of_stamps(season, timeline.start)
    return replace(timeline, start=start, end=end, exact=True)


def _unknown_period(timeline: Timeline, name: str, example: str) -> InputError:
    unclear = (
        f"The {name} has {timeline.step} steps without bounds, the first stamped "
        f"{calendars.describe(timeline.stamps.min(), DAY)}, so it is unclear what they are means "
        "of. "
    )
    subject = name.split()[0]  # "left field" is the argument `left`
    if timeline.step == "yearly":
        advice = stating_means_of(example, subject)
        others = ", or 'year' for annual means, or 'month'."
    elif timeline.step == "seasonal" and timeline.stride % 3 == 0:
        advice = stating_means_of("season", subject)
        others = " for DJF, MAM and so on, 'quarter' for JFM, AMJ and so on, or 'month'."
    elif timeline.step == "seasonal":
        advice = stating_means_of("month", subject)
        others = " if they are single months. Otherwise resample both to the same steps."
    else:
        return InputError(unclear, "Resample both to the same steps.")
    return InputError(unclear, "Say so with ", advice, others)
