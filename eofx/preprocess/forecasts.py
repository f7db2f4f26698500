"""Forecasts over starts and leads: each value at its valid time, and means along the lead."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import calendars, grib, leads, roles, seasons, unbounded
from eofx.coords.calendars import DAY, MONTH
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Sampling
from eofx.coords.means import average_onto
from eofx.coords.reforecasts import with_true_starts
from eofx.coords.timeline import Timeline, bounds_coordinates, stamp_keys, with_plain_dates
from eofx.coords.valid_steps import valid_steps
from eofx.errors import InputError
from eofx.preprocess.conform import UNAVERAGED, Like, on_fitted_cells, with_member_labels
from eofx.preprocess.placement import Placement, labelled_rows, periods_as_samples
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.select import Rows, Selection
from eofx.preprocess.steps import Average

_CASE = "forecast case"


def lead_dims(field: Field) -> list[Hashable]:
    labelled = roles.lead_names(field)
    unlabelled = [dim for dim in field.dims if dim not in field.coords]
    named = [dim for dim in unlabelled if roles.by_name(roles.LEAD, dim)]
    return [dim for dim in field.dims if dim in labelled or dim in named]


def with_valid_time(preprocessor: Preprocessor, field: Any) -> Field:
    """The field with its `valid_time`, if it is a forecast and that can be told.

    If it cannot, the steps must not depend on it.
    """
    fitted = preprocessor.samples.timeline
    if not isinstance(field, xr.DataArray | xr.Dataset) or fitted is None:
        return field
    field = with_true_starts(field)
    if not roles.lead_names(field) and _says_it_is_a_forecast(field):
        field = field.assign_coords({dim: range(field.sizes[dim]) for dim in lead_dims(field)})
    if not roles.lead_names(field) and not fitted.lead:
        return field

    dated = leads.with_valid_time(with_plain_dates(field), in_years=_is_annual(fitted))
    name = leads.valid_name(dated)
    if name is None or fitted.lead:
        if _depends_on_dates(preprocessor):
            leads.check_same_lead(leads.unplaced(field, None), fitted.lead)
        return field
    if dated[name].ndim > 1 and axes_of(preprocessor, dated) is None:
        if _depends_on_dates(preprocessor):
            leads.check_same_lead(leads.unplaced(dated, None))
        return field
    return dated


class Axes(NamedTuple):
    """The names of a forecast's coordinates, and the dimensions that they have or are given."""

    valid: Hashable
    lead: Hashable
    start_dim: Hashable
    lead_dim: Hashable


def axes_of(preprocessor: Preprocessor, field: Field) -> Axes | None:
    """None unless the field has leads, and a valid time for each of them and each start."""
    fitted = preprocessor.samples.timeline
    if not isinstance(field, xr.DataArray | xr.Dataset) or fitted is None or fitted.lead:
        return None
    names = [name for name in roles.lead_names(field) if field[name].ndim <= 1]
    valid = leads.valid_name(field) if names else None
    if valid is None:
        return None
    lead = max(names, key=lambda name: name in field.dims)
    (lead_dim,) = field[lead].dims or (lead,)
    others = [dim for dim in field[valid].dims if dim != lead_dim]
    if len(others) > 1 or (field[lead].ndim and lead_dim not in field[valid].dims):
        return None
    if not others and lead_dim in field.dims and lead_dim not in lead_dims(field):
        return None  # a record, which only notes the lead of each step
    return Axes(valid, lead, others[0] if others else "forecast start", lead_dim)


def is_analysis(field: Field, axes: Axes) -> bool:
    """cfgrib gives a reanalysis one lead, of zero."""
    lead = field[axes.lead]
    return not lead.ndim and leads.is_duration(lead.variable) and not lead.values.astype(float)


def lead_tells_period(preprocessor: Preprocessor, field: Field, axes: Axes) -> bool:
    """Whether one lead says what its steps are means of, where the spacing of starts would not."""
    if roles.START in field.coords:
        return False
    months, _ = leads.months_averaged(field[axes.lead].variable, axes.lead)
    if months != 1:
        return 1 < months < 12
    valid = calendars.to_keys(field[axes.valid].values.ravel())
    are_years_apart = valid.size > 1 and np.ptp(valid // MONTH % 12) == 0
    return bool(are_years_apart and preprocessor.samples.require_dates().step == "monthly")


def dim_of_records(preprocessor: Preprocessor, field: Field, axes: Axes) -> Hashable:
    """That of leads if the starts are as close together as the fitted steps, or else of starts."""
    first_lead = field[axes.valid].isel({axes.lead_dim: 0})
    starts = np.sort(calendars.to_keys(first_lead.values))
    fitted = np.sort(preprocessor.samples.require_dates().stamps)
    if starts.size > 1 and np.median(np.diff(starts)) < 1.5 * np.median(np.diff(fitted)):
        return axes.lead_dim
    return axes.start_dim


def along_lead(field: Field) -> Field:
    """One forecast that lies along its valid times, as CF has it, with its leads as the axis."""
    names = [name for name in roles.lead_names(field) if field[name].ndim == 1]
    start = leads.start_name(field)
    if not names or lead_dims(field) or start is None or field[start].ndim:
        return field
    return field.swap_dims({field[names[0]].dims[0]: names[0]})


class Cases(NamedTuple):
    """The samples that one member has: a forecast from one start, of one period."""

    start: np.ndarray  # the index of each one's start
    period: np.ndarray  # and that of its period
    leads: Sampling  # the indices of the leads that it is the mean of
    periods: Timeline


@dataclass(frozen=True, eq=False)
class Forecast:
    """A forecast, laid out as the fitted field was, and not yet read."""

    axes: Axes
    labels: xr.Dataset  # as they came in
    dims: tuple[Hashable, ...]  # likewise, without those of space
    selection: Selection  # over any other dimensions, the starts and the leads
    valid: np.ndarray  # (starts, leads), as keys
    starts: np.ndarray  # as keys
    cases: Cases

    @classmethod
    def of(
        cls, preprocessor: Preprocessor, field: Field, axes: Axes, used: np.ndarray, like: Like
    ) -> Forecast:
        last = (axes.start_dim, axes.lead_dim)
        variables, given = on_fitted_cells(preprocessor.space, field)
        first = variables[0].field
        added = [dim for dim in last if dim not in given]
        variables = [one._replace(field=one.field.expand_dims(added)) for one in variables]
        samples = labelled_rows(variables[0].field, (*(d for d in given if d not in last), *last))
        if not len(samples):
            raise InputError("The forecast has no values. Did a selection come out empty?")
        samples = with_member_labels(samples, preprocessor.samples, first)

        sizes = dict(zip(last, samples.shape[-2:], strict=True))
        stamps = first[axes.valid].variable.to_base_variable().set_dims(sizes).values
        lead = first[axes.lead].variable
        steps = valid_steps(stamps, lead, axes.lead, _are_ends(first), like.of_lone_step)
        cases = _cases(like, steps.timeline, steps.places)

        reading = Sampling.of(np.unique(cases.leads.steps))
        space = preprocessor.space
        selection = Selection(
            preprocessor.options, variables, space, used, samples, reading, samples
        )
        starts = _starts(first, axes, steps.stamps)
        labels = _labels(first, given)
        return cls(axes, labels, tuple(given), selection, steps.stamps, starts, cases)

    @property
    def rows(self) -> Rows:
        """What is read: only the leads that some case needs."""
        return self.selection.rows(whole_record=False)

    @property
    def average(self) -> Average:
        """From the rows that are read to the cases of each member."""
        cases = self.cases
        read = self.selection.sampling.steps
        steps = np.repeat(cases.start, cases.leads.counts) * len(read)
        steps += np.searchsorted(read, cases.leads.steps)
        *members, n_starts, _ = self.selection.samples.shape
        raw = replace(self.selection.samples, shape=(*members, n_starts * len(read)))
        return Average(raw.for_all_members(Sampling(steps, cases.leads.counts)))

    @property
    def placement(self) -> Placement:
        whole = self.selection.samples
        coords = whole.coords.drop_dims(whole.dims[-2:], errors="ignore")
        shape = (*whole.shape[:-2], len(self.cases.start))
        samples = Samples(coords, (*whole.dims[:-2], _CASE), shape, None)
        return Placement.on(samples, self.cases.periods, self.cases.period)

    @property
    def ahead(self) -> np.ndarray:
        """From the start of each case to its period: months to the last one, or else seconds."""
        periods = self.cases.periods.take(self.cases.period)
        starts = self.starts[self.cases.start]
        if periods.by_month:
            return (periods.end - 1) // MONTH - starts // MONTH
        calendar = periods.calendar
        return calendars.elapsed(periods.stamps, calendar) - calendars.elapsed(starts, calendar)

    def label(self, values: np.ndarray) -> xr.DataArray:
        """(rows, modes) over the forecast's own dimensions; NaN where there is no case."""
        whole = self.selection.samples
        labels, places, valid = self._leads()
        spread = np.full((*whole.shape[:-2], *valid.shape, values.shape[1]), np.nan, values.dtype)
        spread[..., self.cases.start, places, :] = values.reshape(*self.placement.samples.shape, -1)

        like = self.labels[self.axes.valid].values
        stamps = calendars.to_dates(valid.ravel(), like).reshape(valid.shape)
        coords = {roles.VALID_TIME: (whole.dims[-2:], stamps)}
        result = xr.DataArray(spread, coords, (*whole.dims, "mode"))
        result = result.squeeze([dim for dim in whole.dims if dim not in self.dims])
        labels = labels.drop_vars([self.axes.valid, roles.VALID_TIME], errors="ignore")
        result = result.assign_coords(labels.coords).transpose(*self.dims, "mode")
        if result[roles.VALID_TIME].ndim == 1 and len(places) == valid.size:
            result = self._with_bounds(result, places)
        return self._like_a_record(result, valid)

    def _like_a_record(self, result: xr.DataArray, valid: np.ndarray) -> xr.DataArray:
        """With time in order, as the last of the samples: the starts, or the leads of only one."""
        time = self.axes.start_dim
        keys = self.starts
        if time not in self.dims:
            time = self.axes.lead_dim
            keys = valid[0]
        if time not in self.dims:
            return result
        return result.isel({time: np.argsort(keys, kind="stable")}).transpose(..., time, "mode")

    def _leads(self) -> tuple[xr.Dataset, np.ndarray, np.ndarray]:
        """The labels of the result, each case's place among its leads, and its valid times."""
        cases = self.cases
        dim = self.axes.lead_dim
        last = cases.leads.steps[np.cumsum(cases.leads.counts) - 1]
        if not cases.leads.averages:
            return self.labels, last, self.valid
        lead = self.labels[self.axes.lead].variable
        if leads.is_duration(lead) or np.ptp(self.valid[0, :2] // MONTH) == 0:
            labels, places, valid = self._counted_leads()
        else:
            kept, places = np.unique(last, return_inverse=True)
            labels = self.labels.isel({dim: kept})
            valid = self.valid[:, kept]
        valid[cases.start, places] = cases.periods.stamps[cases.period]
        return labels, places, valid

    def _counted_leads(self) -> tuple[xr.Dataset, np.ndarray, np.ndarray]:
        """In months or days: the day on which a month ends differs from one start to the next."""
        periods = self.cases.periods
        if periods.by_month:
            units = "months"
            counts, places = np.unique(self.ahead, return_inverse=True)
            valid = np.add.outer(self.starts // MONTH, counts) * MONTH + 14 * DAY
        else:
            units = "days"
            counts, places = np.unique(-(-self.ahead // DAY), return_inverse=True)
            midnights = (self.starts // DAY * DAY)[:, None]
            valid = calendars.add_seconds(midnights, counts * DAY, periods.calendar)
        dim = self.axes.lead_dim
        labels = self.labels.drop_dims([dim]).assign_coords({dim: (dim, counts, {"units": units})})
        return labels, places, valid

    def _with_bounds(self, result: xr.DataArray, places: np.ndarray) -> xr.DataArray:
        """One start or one lead is a record, which may be paired with others by its periods."""
        cases = self.cases
        periods = cases.periods.take(cases.period[np.lexsort((places, cases.start))])
        if not (periods.by_month and periods.exact):
            return result
        stamps = result[roles.VALID_TIME]
        bounds = bounds_coordinates(stamps.dims, periods.start, periods.end, stamps.values)
        result = result.assign_coords(bounds)
        result.encoding[roles.AS_BOUNDED] = True
        return result


def _are_ends(field: xr.DataArray) -> bool:
    """Whether the valid times are the ends of means."""
    if grib.ends_its_means(field, field.attrs):
        return True
    if grib.may_end_months(field, field.attrs):
        raise InputError(
            "The steps lead to the first days of months, and may stand for those or, as in GRIB's "
            "monthly means, for the months before. For GRIB's, set the attribute "
            "GRIB_dataType='fcmean', which arithmetic may have dropped. Otherwise count the steps "
            "in months, with the attribute units='months'."
        )
    return False


def _cases(like: Like, steps: Timeline, index: np.ndarray) -> Cases:
    """`index`, over starts and leads, picks from the steps; it is -1 where there is none."""
    is_averaged = like.average and steps.step in ("sub-daily", "daily", "monthly")
    if like.season and is_averaged and not np.isin(like.season, steps.month).all():
        raise _no_whole_mean(seasons.months_name(like.season))
    sampling, samples = like.samples(periods_as_samples(steps))
    periods = samples.require_dates()
    if not sampling.averages:
        period_of = np.full(len(steps) + 1, -1)
        period_of[sampling.steps] = np.arange(len(periods))
        start, lead = np.nonzero(period_of[index] >= 0)
        return Cases(start, period_of[index[start, lead]], Sampling.of(lead), periods)

    found = []
    for number, own in enumerate(index):
        present = np.flatnonzero(own >= 0)
        run = steps.take(own[present])
        ends = (run.start.min(initial=steps.end.max()), run.end.max(initial=steps.start.min()))
        near = np.flatnonzero((periods.end > ends[0]) & (periods.start < ends[1]))
        if near.size:
            means, complete = average_onto(run, periods.take(near))
            starts = np.full(complete.sum(), number)
            found.append((starts, near[complete], present[means.steps], means.counts))
    start, period, lead, counts = (np.concatenate(column) for column in zip(*found, strict=True))
    if not start.size:
        raise _no_whole_mean(periods.summary())
    return Cases(start, period, Sampling(lead, counts), periods)


def _no_whole_mean(periods: str) -> InputError:
    return InputError(
        f"The modes were fitted to means ({periods}), and no start has leads that cover one of "
        "them in full. Give more leads, or pass ",
        UNAVERAGED,
        ".",
    )


def _starts(field: xr.DataArray, axes: Axes, valid: np.ndarray) -> np.ndarray:
    """As keys. Where they are not given, the first valid time stands in."""
    name = leads.start_name(field)
    keys = None
    if name not in (None, axes.valid) and set(field[name].dims) <= {axes.start_dim}:
        starts = field[name].variable.to_base_variable()
        keys = stamp_keys(xr.Variable("start", starts.values.ravel(), starts.attrs), name)
    if keys is None:
        return valid.min(axis=1)
    return np.broadcast_to(keys, len(valid))


def _labels(field: xr.DataArray, dims: list[Hashable]) -> xr.Dataset:
    """The coordinates along these dimensions, and a start or a lead that is a scalar."""
    variables = field.coords.variables
    dating = [leads.start_name(field), leads.valid_name(field), *roles.lead_names(field)]
    along = [name for name, v in variables.items() if v.ndim and set(v.dims) <= set(dims)]
    others = variables.keys() - {*along, *dating}
    labels = field.coords.to_dataset().drop_vars([*others, roles.START, roles.END], errors="ignore")
    return labels.compute()


def _says_it_is_a_forecast(field: Field) -> bool:
    """Without a sign of starts, a dimension of leads that has no labels leaves the dates be."""
    has_starts = any(roles.plays(roles.INITIALISATION, field, name) for name in field.coords)
    return has_starts or any(
        roles.holds_dates(v) and v.ndim > 1 for v in field.coords.variables.values()
    )


def _is_annual(fitted: Timeline) -> bool:
    if fitted.exact:
        return fitted.step == "yearly" and len(fitted.season) == 12
    return unbounded.looks_annual(fitted)


def _depends_on_dates(preprocessor: Preprocessor) -> bool:
    options = preprocessor.options
    return bool(preprocessor.depends_on_dates or options.season or options.months)
