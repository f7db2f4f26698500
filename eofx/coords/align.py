"""Align two records in time: by period, at a lag, member by member, the finer one averaged.

`align` pairs two sets of samples, and `series_at` brings a series to given ones. Both rest on
`means.average_onto`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import leads, roles, seasons, unbounded
from eofx.coords.calendars import DAY, MONTH, YEAR
from eofx.coords.labels import Samples, Sampling, read_samples
from eofx.coords.means import average_onto, mid_last_month
from eofx.coords.timeline import Timeline
from eofx.errors import InputError, NoOverlapError, argument

Names = tuple[str, str]  # what to call two records in an error


class Alignment(NamedTuple):
    """How the steps of each record turn into the pairs."""

    first: Sampling
    second: Sampling
    samples: Samples  # the pairs, labelled as the second record sees them


class Series(NamedTuple):
    samples: Samples
    values: np.ndarray  # in the shape of the samples, so with time last


class LongerStepsError(InputError):
    """A series has longer steps than the samples for which its values are wanted."""


# Two records


def align(
    first: Samples, second: Samples, lag: int = 0, names: Names = ("series", "field")
) -> Alignment:
    """Pair the steps of two records, those of the second being `lag` steps later.

    Records with dates meet by period: the finer is averaged to the coarser, whose steps `lag`
    counts. Records without dates meet by label.
    """
    if first.timeline is not None and second.timeline is not None:
        leads.check_same_lead(first.timeline.lead, second.timeline.lead)
        unbounded.check_same_months(first.timeline.scattered, second.timeline.scattered)
        if _are_thinned_counters(first.timeline, second.timeline):
            return _by_label(first, second, lag)
        return _by_period(first.timeline, second.timeline, second, lag, names)
    # Numbers that merely look like years are a counter beside a record that has no dates.
    if any(one.timeline is not None and not one.timeline.guessed for one in (first, second)):
        raise InputError(
            "The two cannot be paired in time: one has dates and the other has none. Assign dates "
            "to both, for example with .assign_coords(time=other.time)."
        )
    return _by_label(first, second, lag)


def _are_thinned_counters(first: Timeline, second: Timeline) -> bool:
    """Every other number of a counter is no mean over two years."""
    both_years = first.step == second.step == "yearly"
    return first.guessed and second.guessed and both_years and first.stride != second.stride


def _by_period(
    first: Timeline, second: Timeline, second_steps: Samples, lag: int, names: Names
) -> Alignment:
    first_periods = unbounded.resolved(first, second, names[0])
    second_periods = unbounded.resolved(second, first, names[1])
    _check_days_compare(first, second)

    if _coarseness(first_periods) >= _coarseness(second_periods):
        order = np.argsort(first_periods.start)
        wanted = first_periods.take(order).shift(lag, second_periods)
        averaged, complete = average_onto(second_periods, wanted)
        own, theirs = Sampling.of(order[complete]), averaged
    else:
        order = np.argsort(second_periods.start)
        wanted = second_periods.take(order).shift(-lag, first_periods)
        averaged, complete = average_onto(first_periods, wanted)
        own, theirs = averaged, Sampling.of(order[complete])

    if not complete.any():
        at_lag = f" at lag {lag}" if lag else ""
        raise NoOverlapError(
            f"The {names[0]} ({first_periods.summary()}) and the {names[1]} "
            f"({second_periods.summary()}) have no whole period in common{at_lag}. Give records "
            "that overlap and that are means of the same months, or give one of them month by "
            "month."
        )
    if theirs.averages:
        return Alignment(own, theirs, second_steps.over(wanted.take(complete)))
    return Alignment(own, theirs, second_steps.take(theirs.steps))


def _by_label(first: Samples, second: Samples, lag: int) -> Alignment:
    labels = first.coords.indexes.get(first.dim)
    others = second.coords.indexes.get(second.dim)
    order = first.time_order
    cannot = f"The two cannot be paired in time: {first.dim!r} and {second.dim!r}"
    if labels is None and others is None and first.n_steps == second.n_steps:
        found = order
    elif labels is None or others is None or not others.is_unique:
        raise InputError(
            f"{cannot} need unique labels to match by. Assign the same coordinate to both."
        )
    else:
        found = others.get_indexer(labels[order])

    their_order = second.time_order
    rank = np.argsort(their_order)[found] + lag
    shared = (found >= 0) & (rank >= 0) & (rank < second.n_steps)
    if not shared.any():
        raise NoOverlapError(f"{cannot} have no label in common. Give records that overlap.")
    steps = their_order[rank[shared]]
    return Alignment(Sampling.of(order[shared]), Sampling.of(steps), second.take(steps))


def align_seasons(first: Timeline, second: Timeline, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The seasonal means of each record that pair, the second's ending `lag` months later."""
    apart = (second.season[-1] - first.season[-1]) % 12
    if apart != lag % 12:
        raise InputError(
            f"{seasons.months_name(second.season)} does not end {lag} months after "
            f"{seasons.months_name(first.season)}. Pass lag={apart} for the right season after "
            f"the left's, or lag={apart - 12} for the one before."
        )
    shared, own, theirs = np.intersect1d(first.end + lag * MONTH, second.end, return_indices=True)
    if not shared.size:
        raise NoOverlapError(
            f"The left field ({first.summary()}) and the right ({second.summary()}) have no "
            f"season in common at lag {lag}. Give records that overlap."
        )
    return own, theirs


def partners(
    samples: Samples, first: Timeline | None, second: Timeline | None, lag: int
) -> Samples:
    """The periods of a second record that go with these of a first, as its earliest pair does."""
    given = samples.timeline
    if given is None or first is None or second is None:
        return samples
    if not lag and first.season == second.season:
        return samples
    if not given.by_month:
        return restamped(samples, given.shift(lag))

    if first.step == "yearly":
        since = (given.year - first.year[0]) * YEAR
    else:
        since = given.start - first.start[0]
    periods = replace(second, start=second.start[0] + since, end=second.end[0] + since)
    if second.exact and not _has_movable_stamps(second):
        return restamped(samples, periods)
    later = samples.over(replace(periods, stamps=second.stamps[0] + since))
    if second.exact:
        return later
    return replace(later, coords=later.coords.drop_vars([roles.START, roles.END]))


def _has_movable_stamps(timeline: Timeline) -> bool:
    """Whether each lies at the same place in its period, on a day that every month has."""
    places = timeline.stamps - timeline.start
    return bool(np.ptp(places) == 0 and timeline.stamps[0] % MONTH < 28 * DAY)


def restamped(samples: Samples, periods: Timeline) -> Samples:
    """Labels for the periods, stamped as seasons are: a stamp moved by months may be no date."""
    if periods.by_month:
        stamps = mid_last_month(periods.end)
        if periods.period_length > periods.stride * MONTH:  # running means go by their middle
            stamps = periods.middle // MONTH * MONTH + 14 * DAY
        periods = replace(periods, stamps=stamps)
    return samples.over(periods)


def with_members_of(samples: Samples, field: Any, dims: Sequence[Hashable]) -> Any:
    """The field at the members that the samples have along `dims`, in the same order."""
    for dim in dims:
        wanted = samples.coords.indexes.get(dim)
        given = field.indexes.get(dim)
        size = samples.shape[samples.dims.index(dim)]
        if wanted is None and given is None and field.sizes[dim] == size:
            continue
        if wanted is None and given is not None and given.tolist() == list(range(size)):
            continue
        if wanted is not None and wanted.equals(field.get_index(dim)):
            continue
        if wanted is None or given is None or not wanted.isin(given).all():
            raise InputError(
                f"The field lacks some of the other's labels along {dim!r}. Select the same "
                "members of both."
            )
        field = field.sel({dim: wanted.values})
    return field


def _coarseness(timeline: Timeline) -> tuple[int, int]:
    stride = timeline.stride * MONTH if timeline.by_month else timeline.stride
    return timeline.period_length, stride


def _check_days_compare(first: Timeline, second: Timeline) -> None:
    if first.by_month or second.by_month:
        return
    if (first.calendar == "360_day") != (second.calendar == "360_day"):
        raise InputError(
            "Days of a 360-day calendar cannot be paired with those of another calendar. Use "
            "monthly means, or convert one axis with .convert_calendar."
        )


# Series


def read_series(series: xr.DataArray, what: str, keep: Sequence[Hashable] = ()) -> Series:
    """A series with time last. Dimensions of length 1 are dropped, unless they are in `keep`."""
    if not isinstance(series, xr.DataArray) or not series.ndim:
        raise TypeError(
            f"{what} must be a DataArray with a time axis, so that it can be paired by date."
        )
    time = series_time(series, keep)
    lone = [dim for dim in series.dims if series.sizes[dim] == 1 and dim not in (time, *keep)]
    series = series.squeeze(lone).transpose(..., time)
    others = list(series.dims[:-1])
    for role in (roles.LATITUDE, roles.LONGITUDE):
        if any(roles.plays(role, series, dim) for dim in others):
            raise InputError(f"{what} is a map over {others}. Average it, or select a point.")
    values = np.asarray(series.values, np.result_type(series.dtype, float))
    if np.isinf(values).any():
        raise InputError(
            f"{what} holds infinite values. Make them gaps with .where(np.isfinite(series))."
        )
    return Series(read_samples(series, series.dims), values)


def series_time(series: xr.DataArray, columns: Sequence[Hashable] = ()) -> Hashable:
    """The time axis of a series: failing dates or the name, its last dimension."""
    dims = [dim for dim in series.dims if dim not in columns and dim != "mode"]
    if not dims:
        raise InputError(
            "The series has no time axis. Give a DataArray with one value for each step."
        )
    return next((dim for dim in roles.time_dims(series) if dim in dims), dims[-1])


def series_at(series: xr.DataArray, samples: Samples, what: str) -> np.ndarray:
    """One series' value for each step of the samples, NaN where it has none."""
    steps, values = read_series(series, what)
    if len(steps.dims) > 1:
        raise InputError(
            f"{what} must be one series, not an array over {list(steps.dims)}. Select or "
            "average it."
        )
    own, theirs, _ = align(steps, samples)
    if theirs.averages:
        raise LongerStepsError(
            f"{what} has longer steps than the samples. Give one with steps as short as theirs, "
            "or fit means over the same periods, for example with ",
            argument("season", "DJF"),
            " or ",
            argument("season", "year"),
            ".",
        )
    found = np.full(samples.n_steps, np.nan, values.dtype)
    found[theirs.steps] = own.means(values)
    return found


def common_values(first: xr.DataArray, second: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The values of two series at the times that both have; members meet by label."""
    times = {series_time(first), series_time(second)}
    first, second = xr.align(first, second, exclude=times)
    if not (first.size and second.size):
        raise NoOverlapError("The two series have no member in common. Select the same ones.")
    first, second = xr.broadcast(first, second, exclude=times)
    one = read_series(first, "The series")
    other = read_series(second, "The series")
    pairs = align(one.samples, other.samples, names=("modes", "series"))
    ours = pairs.first.means(one.values, one.values.ndim - 1).ravel()
    theirs = pairs.second.means(other.values, other.values.ndim - 1).ravel()
    both = ~np.isnan(ours + theirs)
    if both.sum() < 3:
        raise NoOverlapError(
            f"The two series share only {both.sum()} values. Give records that overlap."
        )
    return ours[both], theirs[both]
