"""What period each step of a time axis stands for."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from eofx.coords import cadence, calendars, odd_stamps, roles, stored
from eofx.coords.calendars import DAY, HOUR, MINUTE, MONTH, SHORTEST_MONTHLY_STEP, YEAR
from eofx.coords.dates import UnclearTimeError
from eofx.coords.roles import F
from eofx.coords.seasons import months_name
from eofx.errors import Advice, InputError, argument, stating_means_of

Step = Literal["sub-daily", "daily", "monthly", "seasonal", "yearly"]
_PRECISION = {"sub-daily": 1, "daily": DAY, "monthly": MONTH, "seasonal": MONTH, "yearly": MONTH}
BOUNDS_SLACK = 4 * DAY  # bounds often miss the turn of the month by hours, or name its last day
_FEWEST_EVEN_GAPS = 4  # fewer months in a row may be equally long by chance
_MOST_EVEN = 0.9  # of the gaps, for a lag to count steps
_EVEN_YEARS = ("360_day", "noleap", "all_leap")


class _Bounds(NamedTuple):
    start: np.ndarray
    end: np.ndarray
    months_apart: int | None  # when they were found to hold the stamps; None if they never were


@dataclass(frozen=True)
class Timeline:
    """The periods of a time axis, as keys (see `calendars`), in the axis's own order."""

    step: Step
    stride: int  # from one step to the next: months if `by_month`, otherwise seconds
    calendar: str
    stamps: np.ndarray
    start: np.ndarray
    end: np.ndarray  # for days and less, one past the last second, even if that is "29 February"
    exact: bool  # False: only the stamp is known, and the period is the month or day around it
    guessed: bool = False  # the dates are bare numbers, which may be part of a counter after all
    bounded: bool = False  # the periods are those of the field's bounds
    per_year: int = 0  # for steps such as dekads, which start afresh each year
    lead: str = ""  # of a forecast whose dates are those of its starts
    scattered: str = ""  # the months that each step is a mean of, if there are gaps among them

    def __len__(self) -> int:
        return len(self.stamps)

    def take(self, index: np.ndarray) -> Timeline:
        return replace(
            self, stamps=self.stamps[index], start=self.start[index], end=self.end[index]
        )

    def at(self, stamps: np.ndarray) -> Timeline:
        """Steps of this kind at other stamps, each the month, day or instant around its own."""
        if not self.by_month:
            return _in_days(self.step, self.stride, self.calendar, stamps)
        start = stamps // MONTH * MONTH
        return replace(self, stamps=stamps, start=start, end=start + MONTH)

    @property
    def by_month(self) -> bool:
        return self.step not in ("sub-daily", "daily")

    @property
    def middle(self) -> np.ndarray:
        """A key in the middle of each period that does not depend on how it was stamped."""
        if self.step == "daily":
            return self.stamps // DAY * DAY + DAY // 2
        if self.by_month:
            start, end = uncut(self.start, self.end)
            return (start + end) // 2
        return self.stamps

    @property
    def month(self) -> np.ndarray:
        return self.middle // MONTH % 12 + 1

    @property
    def year(self) -> np.ndarray:
        """A season belongs to the year of its last month."""
        if self.by_month:
            return (self.end - 1) // YEAR
        return self.stamps // YEAR

    @property
    def decimal_year(self) -> np.ndarray:
        middle = self.middle
        if self.by_month:
            return middle / YEAR
        return calendars.decimal_years(middle, self.calendar)

    @property
    def contiguous(self) -> np.ndarray:
        """Whether each step comes straight after the one before it, with no gap.

        In a record of Januaries alone, that is the January a year before.
        """
        if self.by_month:
            gaps = np.diff(uncut(self.start, self.end)[0] // MONTH)
            return np.r_[False, gaps == np.gcd.reduce(gaps)]
        calendar = self.calendar
        if calendar != "360_day" and self.stride <= DAY:
            leap_days = self.middle % YEAR // DAY == calendars.LEAP_DAY
            if not leap_days.any():  # they were dropped, as is usual, and that is no break
                calendar = "noleap"
        gaps = np.diff(calendars.elapsed(self.middle, calendar))
        return np.r_[False, np.abs(gaps - self.stride) < self.stride / 2]

    def in_years(self, period: tuple[int, int]) -> np.ndarray:
        """Which steps lie from the first year to the last, both included."""
        return (self.year >= period[0]) & (self.year <= period[1])

    @property
    def season(self) -> tuple[int, ...]:
        """The months of the first period."""
        start, end = uncut(self.start, self.end)
        return tuple(m % 12 + 1 for m in range(start[0] // MONTH, end[0] // MONTH))

    @property
    def period_length(self) -> int:
        """Of the first period, as a difference of keys."""
        if self.by_month:
            start, end = uncut(self.start, self.end)
            return int(end[0] - start[0])
        if self.bounded:
            return self.stride
        return int(self.end[0] - self.start[0])

    def shift(self, steps: int, beside: Timeline | None = None) -> Timeline:
        """The periods that many steps later. `beside` may show when uneven steps begin."""
        if steps and self.per_year:
            return self._in_later_slots(steps, beside)
        if steps and not self.by_month:
            self._check_even()
        stamps = self.stamps
        if self.by_month:
            # Not every month, and not every calendar, has the day of a month-end stamp.
            past_the_28th = (stamps % MONTH - 27 * DAY).clip(0)
            stamps = stamps - past_the_28th
        return replace(
            self,
            stamps=self._moved(stamps, steps),
            start=self._moved(self.start, steps),
            end=self._moved(self.end - 1, steps) + 1,
        )

    def describe(self) -> str:
        """The span of the record, as "1979-01 to 2020-12"."""
        precision = _PRECISION[self.step]
        if self.step == "yearly" and not self.exact:
            precision = YEAR
        first = calendars.describe(self.start.min(), precision)
        last = calendars.describe(self.end.max() - 1, precision)
        return f"{first} to {last}"

    def summary(self) -> str:
        """The kind of step and the span, as "DJF means, 1979-12 to 2020-02"."""
        if self.step != "yearly" or not self.exact:
            return f"{self.step}, {self.describe()}"
        period = "annual" if len(self.season) == 12 else months_name(self.season)
        return f"{period} means, {self.describe()}"

    def _moved(self, keys: np.ndarray, steps: int) -> np.ndarray:
        if self.by_month:
            return keys + steps * self.stride * MONTH
        return calendars.add_seconds(keys, steps * self.stride, self.calendar)

    def _in_later_slots(self, steps: int, beside: Timeline | None) -> Timeline:
        known = [self]
        if beside is not None and beside.per_year == self.per_year:
            known.append(beside)
        later = {}
        for name in ("stamps", "start", "end"):
            keys = [getattr(timeline, name) for timeline in known]
            later[name], shown = cadence.moved(
                keys[0], steps, self.per_year, np.concatenate(keys), self.calendar
            )
            if self.exact and len(known) == 1 and not shown.all():
                raise self._uneven()
        return replace(self, stamps=later["stamps"], start=later["start"], end=later["end"])

    def _check_even(self) -> None:
        gaps = np.diff(calendars.elapsed(np.sort(self.start), self.calendar))
        if gaps.size and np.mean(gaps % self.stride == 0) < _MOST_EVEN:
            raise self._uneven()

    def _uneven(self) -> InputError:
        return InputError(
            f"The steps ({self.describe()}) are unevenly spaced, so a lag of some steps is no "
            "fixed time. Average both records to even steps, as with ",
            Advice(".resample(time='MS').mean()", "cdo monmean"),
            ".",
        )


def read_timeline(
    field: xr.DataArray | xr.Dataset,
    dim: Hashable,
    assume: Timeline | None = None,
    as_bounded: bool = False,
) -> Timeline | None:
    """The timeline of `dim`, or None if it has no dates.

    Bounds count only while they still describe the steps. `as_bounded` says that no value has been
    computed since they were found. `assume` lends its step to a lone stamp without bounds.
    """
    name = roles.time_coordinate(field, dim)
    if name is None:
        return None
    axis = field.coords.variables[name]
    stamps = stamp_keys(axis, name)
    if stamps is None and assume and assume.guessed and assume.step == "yearly":
        stamps = odd_stamps.counter_keys(axis, assume.year)
    if stamps is None:
        return None
    calendar = calendars.calendar_of(axis.values)
    bounds = _read_bounds(field, dim)
    timeline = None
    if bounds is not None and _describe_stamps(bounds, stamps, axis):
        timeline = _from_bounds(bounds, calendar, as_bounded)
    if timeline is None:
        _check_not_end_stamped(axis, stamps, calendar)
        timeline = _from_stamps(stamps, calendar, assume)
        if axis.dtype.kind in "fiu" and not odd_stamps.is_called_year(axis, name):
            timeline = replace(timeline, guessed=True)
        if roles.SCATTERED in axis.attrs:
            timeline = replace(timeline, scattered=str(axis.attrs[roles.SCATTERED]))
    _check_no_repeats(timeline, field, name, dim)
    return timeline


def uncut(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Periods of whole months, with those that the ends of the record cut short made whole."""
    lengths = end - start
    short = lengths < lengths.max()
    if not short.any():
        return start, end
    first = short & (start == start.min())
    last = short & (end == end.max())
    if (short & ~first & ~last).any():
        return start, end
    return np.where(first, end - lengths.max(), start), np.where(last, start + lengths.max(), end)


def nearest_month(keys: np.ndarray) -> np.ndarray:
    return (keys + MONTH // 2) // MONTH * MONTH


def spacing_in_months(start: np.ndarray, end: np.ndarray) -> int:
    """The spacing of periods that are whole months: 12 for Januaries alone, 0 for a lone one."""
    firsts, _ = uncut(nearest_month(start), nearest_month(end))
    return int(np.gcd.reduce(np.diff(firsts // MONTH)))


def holds_stamps(start: np.ndarray, end: np.ndarray, stamps: np.ndarray) -> bool:
    """Whether each stamp lies in its period; for running means of months, in the middle of it."""
    if ((stamps < start) | (stamps >= end)).any():
        return False
    if (end - start).max() < 2 * MONTH:
        return True
    apart = spacing_in_months(start, end)
    first = nearest_month(start) // MONTH
    after = nearest_month(end) // MONTH
    if not 0 < apart < (after - first).min():
        return True
    half_months_off = np.abs(2 * (stamps // MONTH) + 1 - first - after)
    return bool(half_months_off.max() <= apart)


def bounds_coordinates(
    dims: tuple[Hashable, ...], start: np.ndarray, end: np.ndarray, like: np.ndarray
) -> dict[Hashable, xr.Variable]:
    """`time_start` and `time_end` for periods that hold their stamps, in dates like those."""
    attrs = {"long_name": "start of period", roles.MONTHS_APART: spacing_in_months(start, end)}
    # Adding no time turns a key such as 29 February into a date that exists.
    end = calendars.add_seconds(end, 0, calendars.calendar_of(like))
    return {
        roles.START: xr.Variable(dims, calendars.to_dates(start, like), attrs),
        roles.END: xr.Variable(dims, calendars.to_dates(end, like), {"long_name": "end of period"}),
    }


def with_plain_dates(field: F) -> F:
    """The field with datetime64 or cftime dates, in whichever other form it had them."""
    for dim, index in field.indexes.items():
        if dim not in field.dims or _is_plain(index):
            continue
        if isinstance(index, pd.MultiIndex):
            field = odd_stamps.dated_by_levels(field, dim, index)
        elif len(index):
            plain = odd_stamps.plain_index(index, dim)
            if plain is not None:
                field = field.assign_coords({dim: plain})
    if "year" in field.coords and "month" in field.coords:
        field = odd_stamps.dated_by_parts(field)
    if not any(roles.is_encoded(name, v) for name, v in field.coords.variables.items()):
        return field
    coords = field.coords.to_dataset()
    decoded = stored.with_decoded_coordinates(coords)
    for dim, size in decoded.sizes.items():
        if size < coords.sizes[dim]:
            raise _missing_dates(dim)
    return field.drop_vars(list(coords.coords)).assign_coords(decoded.coords)


def _is_plain(index: pd.Index) -> bool:
    """Whether it holds numbers, or dates without a time zone in one calendar."""
    if index.dtype == object:
        kinds = set(map(type, index))
        return len(kinds) == 1 and issubclass(kinds.pop(), cftime.datetime)
    return isinstance(index.dtype, np.dtype)


def stamp_keys(stamps: xr.Variable, name: Hashable) -> np.ndarray | None:
    """Keys of dates, or of numbers that plainly are years, YYYYMM or YYYYMMDD."""
    values = stamps.values
    if roles.holds_dates(stamps):
        if values.dtype.kind == "M" and np.isnat(values).any():
            raise _missing_dates(name)
        return calendars.to_keys(values)
    return odd_stamps.number_keys(stamps, name)


# Periods from bounds


def _read_bounds(field: xr.DataArray | xr.Dataset, dim: Hashable) -> _Bounds | None:
    start = field.coords.variables.get(roles.START)
    end = field.coords.variables.get(roles.END)
    if start is None or end is None or start.dims != (dim,) or end.dims != (dim,):
        return None
    if not (_are_all_dates(start.values) and _are_all_dates(end.values)):
        return None
    apart = start.attrs.get(roles.MONTHS_APART)
    return _Bounds(calendars.to_keys(start.values), calendars.to_keys(end.values), apart)


def _are_all_dates(values: np.ndarray) -> bool:
    """Joining and reindexing leave gaps among bounds, or turn them into other objects."""
    if values.dtype == object:
        return all(issubclass(kind, cftime.datetime) for kind in set(map(type, values)))
    return values.dtype.kind == "M" and not np.isnat(values).any()


def _describe_stamps(bounds: _Bounds, stamps: np.ndarray, axis: xr.Variable) -> bool:
    """False if the steps have been labelled anew, or repeated to make finer ones."""
    start, end, _ = bounds
    if not roles.holds_dates(axis) and not (stamps % YEAR).any():
        return bool(((end - 1) // YEAR == stamps // YEAR).all())
    if 2 * np.unique(start).size < start.size:
        return False
    if holds_stamps(start, end, stamps):
        return True
    if bounds.months_apart is not None:  # they did hold the stamps once
        return False
    if (stamps == end).all():
        return True
    raise UnclearTimeError(
        f"The stamps, from {calendars.describe(stamps[0], DAY)}, do not match their time bounds, "
        f"from {calendars.describe(start[0], DAY)}: was one changed without the other? To go by "
        "the stamps, say what the steps are means of, as with ",
        stating_means_of("month"),
        f", or drop the bounds ({roles.START!r} and {roles.END!r}, or the file's) with .drop_vars.",
    )


def _from_bounds(bounds: _Bounds, calendar: str, as_bounded: bool) -> Timeline | None:
    """None if the bounds are not those of such steps, as after .coarsen or .interp."""
    start = nearest_month(bounds.start)
    end = nearest_month(bounds.end)
    misses = np.maximum(np.abs(start - bounds.start), np.abs(end - bounds.end))
    if misses.max() > BOUNDS_SLACK or (end <= start).any():
        return _from_bounds_in_days(bounds, calendar)

    apart = spacing_in_months(start, end)
    length = int((end - start).max() // MONTH)
    before = bounds.months_apart
    if before and 0 < apart < min(before, length):  # interpolated
        return None
    is_sharp = not misses.any() or np.median(misses) <= MINUTE
    if before and apart > before and not (as_bounded and is_sharp):
        return None  # selected steps, or what is left of running or coarser means?
    if before and apart > before and _averages_are_sharp(before, calendar):
        return None
    if length == 1 and apart > 1 and not is_sharp:
        return None

    stamps = calendars.midpoints(*uncut(start, end), calendar)
    stride = 1 if length == 1 else apart or length
    return Timeline(step_of(stride), stride, calendar, stamps, start, end, exact=True, bounded=True)


def _averages_are_sharp(months: int, calendar: str) -> bool:
    """Whether all such steps are equally long: the mean of three bounds is then the middle one."""
    return calendar == "360_day" or (calendar in _EVEN_YEARS and months % 12 == 0)


def _from_bounds_in_days(bounds: _Bounds, calendar: str) -> Timeline | None:
    """Bounds that are not whole months count if they fill the time from one step to the next."""
    start, end, _ = bounds
    stamps = calendars.midpoints(start, end, calendar)
    lengths = calendars.seconds_between(start, end, calendar)
    if np.ptp(stamps) == 0:  # a lone step is as long as its bounds
        step, stride = _spacing(np.r_[start, end], calendar, None)
    else:
        step, stride = _spacing(start, calendar, None)
    if step not in ("sub-daily", "daily") or not stride:
        return None
    if stride == DAY and lengths.max() <= 1.1 * DAY:
        return replace(_in_days(step, stride, calendar, stamps), bounded=True)
    if stride == DAY or abs(np.median(lengths) - stride) > 0.1 * stride:
        return None
    if stride > SHORTEST_MONTHLY_STEP and bounds.months_apart and (start % HOUR).any():
        return None  # months, interpolated
    end = calendars.add_seconds(end, -1, calendar) + 1
    per_year = _steps_per_year(start, stride, calendar)
    return Timeline(
        step, stride, calendar, stamps, start, end, exact=True, bounded=True, per_year=per_year
    )


# Periods from stamps


def _from_stamps(stamps: np.ndarray, calendar: str, assume: Timeline | None) -> Timeline:
    if _may_waver(stamps):
        stamps = cadence.in_their_months(stamps, calendar)
    step, stride = _spacing(stamps, calendar, assume)
    if step in ("sub-daily", "daily"):
        return _in_days(step, stride, calendar, stamps)
    start = stamps // MONTH * MONTH
    return Timeline(step, stride, calendar, stamps, start, start + MONTH, exact=step == "monthly")


def _may_waver(stamps: np.ndarray) -> bool:
    """Whether stamps may fall on either side of the turn of a month, and mean the same.

    Monthly ones do only if they were computed: others may join files stamped on the 1st and 31st.
    """
    if stamps.size < 2:
        return False
    shortest = np.diff(np.sort(stamps)).min()
    are_computed = (stamps % (DAY // 2)).any()
    return bool(shortest > 1.5 * MONTH or (are_computed and shortest >= SHORTEST_MONTHLY_STEP))


def _spacing(stamps: np.ndarray, calendar: str, assume: Timeline | None) -> tuple[Step, int]:
    """The kind of step, and its stride."""
    distinct = np.unique(stamps)
    if distinct.size < 2:
        if assume:
            return assume.step, assume.stride
        return "monthly", 1
    gaps = np.diff(calendars.elapsed(distinct, calendar))
    typical = int(np.sort(gaps)[(gaps.size - 1) // 2])  # the lower median
    if typical < 0.9 * DAY:
        return "sub-daily", typical
    months = np.diff(distinct // MONTH)
    if typical < SHORTEST_MONTHLY_STEP or _count_days(gaps, typical, months, calendar):
        return "daily", round(typical / DAY) * DAY
    stride = max(int(np.gcd.reduce(months)), 1)
    return step_of(stride), stride


def _count_days(gaps: np.ndarray, typical: int, months: np.ndarray, calendar: str) -> bool:
    """Whether stamps that are weeks apart are days, and not means of months."""
    is_even = gaps.size >= _FEWEST_EVEN_GAPS and not (gaps % typical).any()
    if is_even:  # every 30 days, say, unless that is a month or a year of this calendar
        in_months = typical / calendars.mean_month(calendar)
        drifts = abs(in_months - round(in_months)) > 0.005 * in_months
        has_drifted = bool(np.gcd.reduce(months) < round(in_months))
        return (drifts or has_drifted) and typical % DAY == 0
    if months.all():
        return False
    # Two stamps in a month are chosen days, or else files that overlap.
    return typical > 32 * DAY or not cadence.are_mostly_months(gaps, calendar)


def step_of(months: int) -> Step:
    if months == 1:
        return "monthly"
    return "seasonal" if months % 12 else "yearly"


def _in_days(step: Step, stride: int, calendar: str, stamps: np.ndarray) -> Timeline:
    if step == "sub-daily":
        return Timeline(step, stride, calendar, stamps, stamps, stamps + 1, exact=stride <= DAY)
    start = stamps // DAY * DAY
    per_year = _steps_per_year(start, stride, calendar)
    return Timeline(
        step, stride, calendar, stamps, start, start + DAY, exact=stride <= DAY, per_year=per_year
    )


def _steps_per_year(start: np.ndarray, stride: int, calendar: str) -> int:
    """0 for steps that keep their stride."""
    if stride <= DAY or not (np.diff(calendars.elapsed(start, calendar)) % stride).any():
        return 0
    return cadence.steps_per_year(start, stride, calendar)


# Errors


def _missing_dates(name: Hashable) -> UnclearTimeError:
    return UnclearTimeError(
        f"{name!r} has missing dates. Drop those steps: .isel({name}=field.{name}.notnull())."
    )


def _check_no_repeats(
    timeline: Timeline, field: xr.DataArray | xr.Dataset, name: Hashable, dim: Hashable
) -> None:
    ordered = np.sort(timeline.start)
    repeats = ordered[1:][np.diff(ordered) == 0]
    if not repeats.size:
        return
    index = field.indexes.get(dim)
    if isinstance(index, pd.MultiIndex):
        raise UnclearTimeError(
            f"{dim!r} stacks {list(index.names)}, so its dates repeat. Undo that with "
            f".unstack({dim!r}), and pool them with ",
            argument("dim", tuple(index.names)),
            ".",
        )
    first = calendars.describe(repeats[0], _PRECISION[timeline.step])
    fix = _keeping_each_once(timeline, field.coords.variables[name], name)
    raise UnclearTimeError(
        f"{name!r} repeats {repeats.size} of its {timeline.step} steps, first {first}: do "
        f"files overlap? Keep each step once, for example with xarray's {fix}."
    )


def _keeping_each_once(timeline: Timeline, stamps: xr.Variable, name: Hashable) -> str:
    as_index = "" if stamps.dims == (name,) else f".swap_dims({stamps.dims[0]}={name!r})"
    if np.unique(stamps.values).size == np.unique(timeline.start).size:
        return f"{as_index}.drop_duplicates({name!r})"
    freq = "MS" if timeline.by_month else "D"
    return f"{as_index}.sortby({name!r}).resample({name}={freq!r}).first()"


def _check_not_end_stamped(axis: xr.Variable, stamps: np.ndarray, calendar: str) -> None:
    """CESM stamps January's mean on 1 February, NCEP on 1 January; only the bounds tell."""
    bounds = axis.attrs.get("bounds", axis.encoding.get("bounds"))
    if bounds is None or (stamps % MONTH).any():
        return
    february_to_january = stamps.min() % YEAR == MONTH and stamps.max() % YEAR == 0
    if february_to_january or calendar == "noleap":
        raise UnclearTimeError(
            "The steps are stamped on the first of the month and their bounds "
            f"({bounds!r}) are gone, so each may be the mean of the month before, as in CESM. "
            "Open the file with eofx.open, which keeps the bounds, or say which it is: ",
            stating_means_of("previous month"),
            " or ",
            stating_means_of("month"),
            ".",
        )
