"""Spans of time as users write them, such as "10 days", and how many steps of a record they are."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from eofx import validation
from eofx.coords import calendars
from eofx.coords.calendars import DAY, HOUR, MINUTE, MONTH
from eofx.coords.labels import Samples, concatenated_ranges, months_apart
from eofx.coords.timeline import Timeline
from eofx.errors import InputError, argument

_SPAN = re.compile(r"\s*(\d+\.?\d*|\.\d+)[\s-]*(minute|hour|day|week|month|year|step)s?\s*", re.I)
_SECONDS = {"minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY}
_MONTHS = {"month": 1, "year": 12}

UNITS = (*_SECONDS, *_MONTHS, "step")


class Spacing(NamedTuple):
    """How far apart the steps of a record are."""

    step: str  # as `Timeline.step`, or "undated"
    stride: int  # seconds for days and less, and otherwise months

    @classmethod
    def of(cls, samples: Samples) -> Spacing:
        timeline = samples.timeline
        if timeline is None:
            return cls("undated", 1)
        if timeline.by_month:
            return cls(timeline.step, months_apart(timeline) or timeline.stride)
        return cls(timeline.step, timeline.stride)

    @property
    def in_seconds(self) -> bool:
        return self.step in ("sub-daily", "daily")


def parse_span(name: str, span: Any) -> str:
    """The span in its one spelling.

    >>> parse_span("lowpass", "10-Day"), parse_span("lowpass", "1 years")
    ('10 days', '1 year')
    """
    found = _SPAN.fullmatch(span) if isinstance(span, str) else None
    if found is None or not float(found[1]):
        raise InputError(
            argument(name, span),
            " must be a span of time with its unit, such as '10 days', '6 months' or '10 years'.",
        )
    number = float(found[1])
    unit = found[2].lower()
    return f"1 {unit}" if number == 1 else f"{number:.10g} {unit}s"


def in_steps(span: str, samples: Samples) -> float:
    """The number of the record's steps in a span that `parse_span` gave."""
    text, plural = span.split()
    number = float(text)
    unit = plural.removesuffix("s")
    if unit == "step":
        return number
    timeline = samples.timeline
    if timeline is None:
        raise InputError(
            f"A span of {span} needs dates, and {samples.dim!r} has none. Assign them, or count "
            "in steps, as in '10 steps'."
        )
    spacing = Spacing.of(samples)
    month = (30 if timeline.calendar == "360_day" else 365.25 / 12) * DAY
    seconds = _SECONDS.get(unit) or _MONTHS[unit] * month
    step = spacing.stride if spacing.in_seconds else spacing.stride * month
    return round(number * seconds / step, 9)


def step_of(samples: Samples) -> tuple[int, str]:
    """The record's step, as a number of the largest unit that divides it."""
    spacing = Spacing.of(samples)
    if samples.timeline is None:
        return 1, "step"
    sizes = {"year": 12, "month": 1}
    if spacing.in_seconds:
        sizes = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
    unit = next(unit for unit, size in sizes.items() if spacing.stride % size == 0)
    return spacing.stride // sizes[unit], unit


def step_units(samples: Samples) -> str:
    """The units of a number of the record's steps, as "months" or "5 days"."""
    count, unit = step_of(samples)
    return f"{unit}s" if count == 1 else f"{count} {unit}s"


def whole_steps(name: str, value: Any, samples: Samples, least: int = 1) -> int:
    """The argument `name`, a number of the record's steps or a span of time, as the former."""
    if not isinstance(value, str):
        why = "It counts the record's steps, and may also be a span such as '6 months'."
        return validation.count(name, value, least, why=why)
    n_steps = in_steps(parse_span(name, value), samples)
    if n_steps % 1 or n_steps < least:
        raise InputError(
            f"{name}={value!r} is {n_steps:.4g} of the record's steps ({step_units(samples)}). "
            f"Give a whole number of those, from {least}."
        )
    return int(n_steps)


def elapsed(samples: Samples, span: str) -> np.ndarray:
    """The time of each step since the earliest, in units of a span that `parse_span` gave.

    Steps of whole months are evenly spaced. Beside days, a year is the calendar's mean one.
    """
    timeline = samples.require_dates("A rate of change")
    month = calendars.mean_month(timeline.calendar)
    if timeline.by_month:
        seconds = timeline.middle / MONTH * month
    else:
        seconds = calendars.elapsed(timeline.middle, timeline.calendar).astype(float)
    text, plural = str(in_time(span, samples)).split()
    unit = plural.removesuffix("s")
    length = float(text) * (_SECONDS.get(unit) or _MONTHS[unit] * month)
    return (seconds - seconds.min()) / length


def steps_apart(samples: Samples, rows: np.ndarray) -> np.ndarray:
    """How many steps each of these rows lies after the one before; inf for a member's first."""
    if samples.timeline is None:
        distances = np.abs(np.diff(samples.position))
        distances = distances / np.median(distances)
    else:
        distances = np.abs(np.diff(elapsed(samples, "1 step")))
    follows = samples.contiguous()[1 : samples.n_steps]
    numbers = np.r_[0, np.cumsum(np.where(follows, 1, np.rint(distances).clip(1)))]
    members, steps = np.divmod(rows, samples.n_steps)
    return np.r_[np.inf, np.where(np.diff(members), np.inf, np.diff(numbers[steps]))]


def in_time(span: str | None, samples: Samples) -> str | None:
    """A span of the record's steps as one of months, days or hours."""
    if span is None or "step" not in span or samples.timeline is None:
        return span
    spacing = Spacing.of(samples)
    length = in_steps(span, samples) * spacing.stride
    if not spacing.in_seconds:
        return f"{length:.10g} months"
    if spacing.step == "daily":
        return f"{length / DAY:.10g} days"
    return f"{length / _SECONDS['hour']:.10g} hours"


def same_span(span: str, other: Any, samples: Samples) -> bool:
    """Whether `other`, which may be anything that an attribute holds, is as long."""
    if not isinstance(other, str) or not _SPAN.fullmatch(other):
        return False
    if samples.timeline is None:
        return span == other
    return in_steps(span, samples) == in_steps(parse_span("span", other), samples)


def subdivided(
    samples: Samples, spacing: Spacing, first_second: int
) -> tuple[Samples, np.ndarray] | None:
    """The finer steps of which each sample is the mean, and their number; None if it is one.

    Steps within a day begin `first_second` after midnight.
    """
    periods = samples.timeline
    if periods is None or spacing.step == "undated":
        return None
    calendar = periods.calendar
    if spacing.in_seconds:
        counts = calendars.seconds_between(periods.start, periods.end, calendar) // spacing.stride
    else:
        counts = (periods.end - periods.start) // MONTH // spacing.stride
    if counts.max() <= 1:
        return None

    firsts = np.repeat(periods.start, counts)
    offsets = concatenated_ranges(np.zeros_like(counts), counts) * spacing.stride
    if spacing.in_seconds:
        start = calendars.add_seconds(firsts, offsets + first_second, calendar)
        end = start + (DAY if spacing.step == "daily" else 1)
    else:
        start = firsts + offsets * MONTH
        end = start + spacing.stride * MONTH
    step: Any = spacing.step
    return samples.over(Timeline(step, spacing.stride, calendar, start, start, end, True)), counts
