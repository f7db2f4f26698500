"""Labels for steps that lie ahead of a record's: those of forecasts, and of simulations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from eofx.coords import calendars, roles
from eofx.coords.calendars import MONTH, YEAR
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, read_samples
from eofx.coords.spans import Spacing, step_units
from eofx.coords.timeline import Timeline, stamp_keys
from eofx.errors import InputError
from eofx.preprocess.conform import time_dim, with_step_axis
from eofx.preprocess.forecasts import lead_dims

_INIT = "init"  # as climpred calls it
_LAST_DAY = 27 * calendars.DAY  # that every month has
_NANOSECONDS_END = 2262 * YEAR  # where datetime64[ns] would wrap round


def lead_coordinate(leads: Sequence[int], fitted: Samples) -> xr.Variable:
    """For leads in the steps of the `fitted` record."""
    return xr.Variable("lead", list(leads), {"long_name": "lead", "units": step_units(fitted)})


def check_not_forecast(field: Field) -> None:
    if isinstance(field, xr.DataArray | xr.Dataset) and lead_dims(field):
        (dim, *_) = lead_dims(field)
        raise InputError(
            f"The field has leads of its own, along {dim!r}. Select the one to start from."
        )


def propagated(
    pcs: xr.DataArray, propagators: np.ndarray, leads: Sequence[int], fitted: Samples
) -> xr.DataArray:
    """The PCs after each lead, over `init`, `lead` and `mode`. Each lead has its propagator."""
    values = np.tensordot(pcs.values, propagators, axes=(-1, -1))
    starts = _as_starts(pcs.isel(mode=0, drop=True), leads, fitted)
    coords = starts.coords.to_dataset().assign_coords(mode=pcs["mode"].values).coords
    attrs = {"long_name": "forecast principal component", "units": "1"}
    return xr.DataArray(values, coords, (*starts.dims, "mode"), "pcs", attrs)


def _as_starts(series: xr.DataArray, leads: Sequence[int], fitted: Samples) -> xr.DataArray:
    """The labels of forecasts from each step of a series: `init`, `lead` and `valid_time`.

    The time axis is renamed, so that xarray cannot pair a forecast with the truth at its start.
    """
    time = time_dim(fitted.dim, series, list(series.dims))
    record = series if time in series.dims else with_step_axis(series, time)
    starts = read_samples(record, (time,), fitted.timeline)
    stale = [name for name in record.coords if time in record[name].dims]
    labels = record.drop_vars([*stale, *roles.lead_names(record)], errors="ignore")
    labels = labels.rename({time: _INIT}).expand_dims(lead=len(leads), axis=-1)
    labels = labels.assign_coords(lead=lead_coordinate(leads, fitted))
    name = roles.time_coordinate(starts.coords, time)
    if name is not None:
        labels = labels.assign_coords({_INIT: starts.coords[name].values})
    if starts.timeline is not None and fitted.timeline is not None:
        valid = xr.Variable((_INIT, "lead"), _valid_times(starts, leads, fitted))
        labels = labels.assign_coords({roles.VALID_TIME: valid})
    return labels if time in series.dims else labels.squeeze(_INIT)


def _valid_times(starts: Samples, leads: Sequence[int], fitted: Samples) -> np.ndarray:
    """(starts, leads): the stamps so many `fitted` steps later.

    Where the starts include that step, it has their stamp, so that `.sel` finds it.
    """
    timeline = replace(starts.require_dates(), stride=Spacing.of(fitted).stride)
    like, stamps = _stamps(starts)
    timeline = replace(timeline, stamps=stamps, per_year=fitted.require_dates().per_year)
    known = dict(zip(timeline.start.tolist(), stamps.tolist(), strict=True))
    keys = []
    for lead in leads:
        later = timeline.shift(lead, beside=fitted.timeline)
        pairs = zip(later.start.tolist(), _as_stamped(later, timeline).tolist(), strict=True)
        keys.append([known.get(start, stamp) for start, stamp in pairs])
    return _like(np.transpose(keys), like, timeline)


def unbroken_steps(fitted: Samples, n_steps: int) -> np.ndarray:
    """Stamps from the record's first on, at its spacing; a count if it has no even dates."""
    timeline = fitted.timeline
    if timeline is None or timeline.per_year:
        return np.arange(n_steps)
    like, stamps = _stamps(fitted)
    first = stamps.min()
    offsets = np.arange(n_steps) * Spacing.of(fitted).stride
    if timeline.by_month:
        first -= max(first % MONTH - _LAST_DAY, 0)
        return _like(first + offsets * MONTH, like, timeline)
    keys = calendars.add_seconds(np.full(n_steps, first), offsets, timeline.calendar)
    return _like(keys, like, timeline)


def _stamps(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The stamps as the user gave them, and their keys: a timeline's lie amid its bounds."""
    name = roles.time_coordinate(samples.coords, samples.dim)
    axis = samples.coords.variables[name]
    keys = stamp_keys(axis, name)
    timeline = samples.require_dates()
    if keys is None or (roles.holds_dates(axis) and (keys >= timeline.end).any()):
        return axis.values, timeline.stamps  # without its bounds, such a stamp means the next step
    return axis.values, keys


def _as_stamped(later: Timeline, earlier: Timeline) -> np.ndarray:
    """Months that were stamped in their very middle, or on their last day, still are."""
    if not earlier.by_month:
        return later.stamps
    calendar = earlier.calendar
    if (earlier.stamps == calendars.midpoints(earlier.start, earlier.end, calendar)).all():
        return calendars.midpoints(later.start, later.end, calendar)
    next_days = calendars.add_seconds(earlier.stamps, calendars.DAY, calendar)
    ends_month = next_days // MONTH > earlier.stamps // MONTH
    next_months = (later.stamps // MONTH + 1) * MONTH + later.stamps % calendars.DAY
    last_days = calendars.add_seconds(next_months, -calendars.DAY, calendar)
    return np.where(ends_month, last_days, later.stamps)


def _like(keys: np.ndarray, like: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Years where the stamps are plain years, and otherwise dates."""
    if like.dtype.kind in "fiu" and timeline.step == "yearly" and not (keys % YEAR).any():
        return keys // YEAR
    if like.dtype.kind == "M" and keys.max() >= _NANOSECONDS_END:
        like = like.astype("datetime64[s]")
    return calendars.to_dates(keys.ravel(), like).reshape(keys.shape)
