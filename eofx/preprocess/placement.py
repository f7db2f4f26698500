"""Where rows lie in time, when they are no one record: forecasts, or any PCs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import calendars, dates, leads, roles
from eofx.coords.calendars import MONTH, YEAR
from eofx.coords.labels import Samples
from eofx.coords.timeline import Timeline, stamp_keys, uncut, with_plain_dates
from eofx.errors import InputError
from eofx.preprocess.conform import time_dim
from eofx.preprocess.preprocessor import Pipeline, Preprocessor

_PERIOD = "valid period"


class Placement(NamedTuple):
    """Rows, and the period for which each is valid."""

    samples: Samples  # the labels of the rows
    periods: Samples  # for each member, every period once
    period_of: np.ndarray  # each row, among the periods

    @classmethod
    def of(cls, samples: Samples) -> Placement:
        """For a record, whose samples are its periods."""
        return cls(samples, samples, np.arange(len(samples)))

    @classmethod
    def on(cls, samples: Samples, timeline: Timeline, index: np.ndarray) -> Placement:
        """`index` picks from the timeline, over the last dimensions of the samples."""
        dims = samples.dims[: -index.ndim]
        shape = samples.shape[: -index.ndim]
        labels = samples.coords.drop_dims(samples.dims[-index.ndim :], errors="ignore")
        periods = periods_as_samples(timeline)
        coords = labels.assign_coords(periods.coords.coords)
        periods = Samples(coords, (*dims, _PERIOD), (*shape, len(timeline)), timeline)
        first_rows = len(timeline) * np.arange(periods.n_members)
        return cls(samples, periods, np.add.outer(first_rows, index).ravel())

    def pipeline(self, preprocessor: Preprocessor) -> Pipeline:
        """The fitted steps, for values that are at these rows."""
        has_no_axis = self.periods.dim == _PERIOD and self.periods.timeline is None
        if has_no_axis and preprocessor.depends_on_dates and preprocessor.samples.timeline:
            raise InputError(
                "The fit's climatology, trend or monthly scale needs dates, and the PCs have none. "
                "Give them a time coordinate, as with "
                ".assign_coords(time=np.datetime64('2000-01-15'))."
            )
        return preprocessor.at(self.periods).take(self.period_of)[0]


def periods_as_samples(timeline: Timeline) -> Samples:
    stamps = dates.as_dates(dates.Dates(timeline.stamps, timeline.calendar))
    return Samples(xr.Dataset(coords={_PERIOD: stamps}), (_PERIOD,), (len(timeline),), timeline)


def labelled_rows(array: xr.DataArray, dims: tuple[Hashable, ...]) -> Samples:
    """Rows over these dimensions, with their labels as they are."""
    coords = array.coords.to_dataset().drop_dims(set(array.dims) - set(dims), errors="ignore")
    return Samples(coords, dims, tuple(array.sizes[dim] for dim in dims), None)


def place_series(preprocessor: Preprocessor, series: xr.DataArray) -> Placement:
    """Each value is in the period, of those like the fitted ones, that holds its valid time.

    A dimension of length 1 is added if the series has none for time.
    """
    fitted = preprocessor.samples
    dated = leads.with_valid_time(with_plain_dates(series))
    name = _stamp_name(fitted, dated)
    along = dated[name].dims if name in dated.coords else ()
    if not along:
        along = (name if name in series.dims else _PERIOD,)
    dims = (*(dim for dim in series.dims if dim not in along), *along)
    if along == (_PERIOD,):
        series = series.expand_dims(_PERIOD)
    samples = labelled_rows(series, dims)
    if fitted.timeline is None or name not in dated.coords:
        return Placement.of(samples)

    if preprocessor.depends_on_dates and name != leads.valid_name(dated):
        leads.check_same_lead(leads.unplaced(dated, None), fitted.timeline.lead)
    stamps = dated[name].variable
    keys = stamp_keys(xr.Variable("row", stamps.values.ravel(), stamps.attrs), name)
    if keys is None:
        return Placement.of(samples)
    calendar = calendars.calendar_of(stamps.values)
    are_years = not roles.holds_dates(stamps) and not (keys % YEAR).any()
    if len(along) == 1:
        samples = replace(samples, timeline=_holding(fitted.timeline, keys, calendar, are_years))

    # A lead outside the fitted months has no value, and needs no climatology.
    has_value = series.notnull().transpose(*dims).values.reshape(-1, len(keys)).any(axis=0)
    keys = np.where(has_value, keys, keys[has_value.argmax()])
    distinct, index = np.unique(keys, return_inverse=True)
    timeline = _holding(fitted.timeline, distinct, calendar, are_years)
    if preprocessor.depends_on_dates and timeline.exact and not are_years:
        _check_inside(timeline)
    return Placement.on(samples, timeline, index.reshape(samples.shape[-len(along) :]))


def _stamp_name(fitted: Samples, series: xr.DataArray) -> Hashable:
    valid = leads.valid_name(series) if roles.lead_names(series) else None
    if valid is not None and not (fitted.timeline and fitted.timeline.lead):
        return valid
    time = time_dim(fitted.dim, series, list(series.dims))
    return roles.time_coordinate(series, time) or time


def _holding(fitted: Timeline, stamps: np.ndarray, calendar: str, are_years: bool) -> Timeline:
    """For each stamp, the period in step with the fitted ones that begins last before it."""
    like = replace(fitted, stamps=stamps, calendar=calendar)
    if not fitted.by_month:
        return like.at(stamps)
    first = uncut(fitted.start, fitted.end)[0][0]
    length = fitted.period_length
    stride = fitted.stride * MONTH
    if fitted.step == "yearly" and (are_years or not fitted.exact):
        start = first + (stamps // YEAR - fitted.year[0]) * YEAR
    elif length > stride:  # running means go by their middle
        start = stamps // MONTH * MONTH - (fitted.stamps[0] // MONTH * MONTH - first)
    else:
        start = first + (stamps - first) // stride * stride
    return replace(like, start=start, end=start + length)


def _check_inside(periods: Timeline) -> None:
    outside = periods.stamps[periods.stamps >= periods.end]
    if outside.size:
        raise InputError(
            f"The fit has no climatology for {calendars.describe(outside[0])}, which is outside "
            "its season. Leave such steps out, or ask for anomalies."
        )
