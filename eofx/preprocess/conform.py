"""Lay new data out as the fitted data were: the same cells, and samples of the same kind."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.workspace import uninterrupted
from eofx.coords import decode, leads, roles, seasons, unbounded
from eofx.coords.calendars import DAY
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Sampling, Space, read_samples
from eofx.coords.locate import locate
from eofx.coords.means import daily_means, means_like, monthly_means, seasonal_means
from eofx.coords.spans import Spacing
from eofx.coords.timeline import Timeline
from eofx.coords.units import Conversion, conversion, is_called_anomaly, same_units
from eofx.errors import Advice, InputError, stating_means_of
from eofx.preprocess.filters import still_to_filter
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.select import Rows, Selection, Variable, choose_samples

_SINGLE = "_single_step"  # stands in for the sample dimension of one bare map
UNAVERAGED = Advice("average=False", "--no-average")


class Like(NamedTuple):
    """The kind of samples to make of a field's steps."""

    timeline: Timeline | None  # the fitted one, or one that stands in for it
    months: tuple[int, ...] | None
    season: tuple[int, ...] | None
    average: bool = True  # False keeps steps that are shorter than those

    @classmethod
    def of(cls, fitted: Preprocessor, average: bool = True, all_months: bool = False) -> Like:
        timeline = fitted.samples.timeline
        if not all_months:
            return cls(timeline, fitted.options.months, fitted.options.season, average)
        if timeline is not None and timeline.step == "yearly":
            timeline = replace(timeline, step="monthly", stride=1, exact=True).at(timeline.stamps)
        return cls(timeline, None, None, average)

    @property
    def of_lone_step(self) -> Timeline | None:
        """What one stamp without bounds is taken for: a fitted step, or else a day."""
        fitted = self.timeline
        if fitted is None or self.average or not fitted.by_month:
            return fitted
        return replace(fitted, step="daily", stride=DAY).at(fitted.stamps)

    def samples(self, steps: Samples) -> tuple[Sampling, Samples]:
        _check_lone_step(self, steps)
        fitted = self.timeline
        given = steps.timeline
        if fitted is None or given is None or self.average or not fitted.exact:
            return _samples_like(self, steps)
        may_be_longer = given.by_month and not given.exact
        if may_be_longer or given.period_length >= fitted.period_length:
            return _samples_like(self, steps)
        months = fitted.season if fitted.step == "yearly" else self.months
        return choose_samples(steps, months, None)


def conform(
    preprocessor: Preprocessor, field: Field, used: np.ndarray, like: Like | None = None
) -> tuple[Selection, Rows]:
    """Select from a field what was fitted. Dimensions that the fitted grid lacks hold samples."""
    like = like or Like.of(preprocessor)
    space = preprocessor.space
    variables, extras = on_fitted_cells(space, field)
    arrays = [one.field for one in variables]
    time = time_dim(preprocessor.samples.dim, arrays[0], extras)
    if time not in extras:
        variables = [one._replace(field=with_step_axis(one.field, time)) for one in variables]
    dims = (*(dim for dim in extras if dim != time), time)

    steps = read_samples(variables[0].field, dims, like.of_lone_step)
    steps = with_member_labels(steps, preprocessor.samples, variables[0].field)
    options = replace(preprocessor.options, months=like.months, season=like.season)
    if any(still_to_filter(options, array, steps).needs_neighbours for array in arrays):
        reading, record = _record_like(preprocessor, steps)
        sampling, samples = like.samples(record)
        rows = Rows(reading, record, sampling, samples)
        return Selection(options, variables, space, used, record, sampling, samples), rows
    sampling, samples = like.samples(steps)
    selection = Selection(options, variables, space, used, steps, sampling, samples)
    return selection, selection.rows(whole_record=False)


def on_fitted_cells(space: Space, field: Field) -> tuple[list[Variable], list[Hashable]]:
    """Each fitted variable of the field, and the dimensions that they have beside the grid's."""
    arrays = _fitted_variables(space, field)
    variables = [_on_grid(grid, array) for grid, array in zip(space.grids, arrays, strict=True)]
    return variables, _sample_dims(space, variables)


def regridded(preprocessor: Preprocessor, field: Field) -> Field:
    """The fitted variables of the field, each on its fitted grid."""
    from eofx.preprocess.regridding import regrid

    space = preprocessor.space
    pairs = zip(_fitted_variables(space, field), space.grids, strict=True)
    arrays = [regrid(array, grid, missing=preprocessor.options.missing) for array, grid in pairs]
    if len(arrays) == 1:
        return arrays[0]
    return xr.Dataset({array.name: array for array in arrays})


def with_steps_of(field: Field, samples: Samples, result: Any) -> Any:
    """A result over the samples, without their time axis if the field was a single step."""
    time = samples.dim
    if time in field.dims:
        return result
    return result.squeeze(time, drop=time == _SINGLE)


def _fitted_variables(space: Space, field: Field) -> list[xr.DataArray]:
    names = [grid.name for grid in space.grids]
    if isinstance(field, xr.Dataset) and set(names) <= set(field):
        return decode.variables(field, None, names)
    arrays = decode.variables(field, None)
    if len(arrays) == len(names) == 1:
        return arrays
    raise InputError(
        f"The modes were fitted to {names}, but the data hold {[a.name for a in arrays]}. Give "
        "those variables."
    )


def _on_grid(grid: xr.DataArray, field: xr.DataArray) -> Variable:
    to_fitted_units = _conversion(grid, field)
    for role in (roles.VERTICAL, roles.LATITUDE, roles.LONGITUDE):
        field = _at_fitted_label(grid, field, role)
    squeezed = [
        dim
        for dim, size in grid.sizes.items()
        if size == 1 and dim not in field.dims and not roles.plays(roles.LATITUDE, grid, dim)
    ]
    if squeezed:
        field = field.expand_dims(squeezed)
    field, picks = locate(grid, field, "The field")
    absent = [dim for dim in grid.dims if dim not in field.dims]
    if absent:
        raise InputError(
            f"The field is on another grid: it lacks the dimensions {absent}. Regrid it to the "
            "fitted coordinates."
        )
    return Variable(field, grid, picks, to_fitted_units)


def _conversion(grid: xr.DataArray, field: xr.DataArray) -> Conversion | None:
    """To the fitted units; None if the field is in them."""
    fitted_units = str(grid.attrs.get("units", ""))
    units = str(field.attrs.get("units", ""))
    if same_units(fitted_units, units):
        return None
    found = conversion(units, fitted_units)
    if found is None:
        raise InputError(
            f"The modes were fitted to data in {fitted_units!r}, but the field is in {units!r}, "
            "which cannot be converted to that. Give the same quantity or, if it is, convert its "
            "values and set its units attribute to match."
        )
    if is_called_anomaly(grid.attrs) or is_called_anomaly(field.attrs):
        return found.of_anomalies()
    return found


def with_member_labels(steps: Samples, fitted: Samples, field: xr.DataArray) -> Samples:
    """One member that was selected from an ensemble is known by its scalar label."""
    scalars = {name: label for name, label in field.coords.variables.items() if not label.ndim}
    labels = {dim: scalars[dim] for dim in fitted.dims[:-1] if dim in scalars}
    if not labels:
        return steps
    return replace(steps, coords=steps.coords.assign_coords(labels))


@uninterrupted()
def _at_fitted_label(grid: xr.DataArray, field: xr.DataArray, role: roles.Role) -> xr.DataArray:
    """The one level, latitude or longitude that was fitted, from a scalar or from an axis."""
    fitted = _numeric_coordinates(grid, role, most_dims=0)
    given = _numeric_coordinates(field, role, most_dims=1)
    if len(fitted) != 1 or not given or any(roles.plays(role, grid, dim) for dim in grid.dims):
        return field
    name = fitted[0] if fitted[0] in given else given[0]
    label = grid[fitted[0]].item()
    labels = np.atleast_1d(field[name].values).astype(float)
    same = np.isclose(labels, label, rtol=1e-5)
    if role is roles.VERTICAL and name != fitted[0]:  # Pa beside hPa
        same |= np.isclose(labels, label * 100) | np.isclose(labels * 100, label)
    if role is roles.LONGITUDE:
        same |= np.isclose(np.abs(labels - label), 360)
    if not same.any():
        raise InputError(
            f"The modes were fitted at {fitted[0]} = {label}, which the field lacks. Give that one "
            "or, to project another on purpose, select it with drop=True."
        )
    return field.isel(dict.fromkeys(field[name].dims, int(same.argmax())))


def _numeric_coordinates(field: xr.DataArray, role: roles.Role, most_dims: int) -> list[Hashable]:
    return [
        name
        for name, variable in field.coords.variables.items()
        if variable.ndim <= most_dims
        and variable.dtype.kind in "fiu"
        and roles.plays(role, field, name)
    ]


def _sample_dims(space: Space, variables: list[Variable]) -> list[Hashable]:
    each = [
        [dim for dim in variable.field.dims if dim not in grid.dims]
        for variable, grid in zip(variables, space.grids, strict=True)
    ]
    if any(set(dims) != set(each[0]) for dims in each):
        raise InputError(
            f"The variables have different sample dimensions, {each}. Broadcast them to the same "
            "ones."
        )
    return each[0]


def time_dim(fitted: Hashable, field: xr.DataArray, extras: list[Hashable]) -> Hashable:
    """The field's time axis or, for a single step, the scalar that stamps it."""
    for dim in (leads.valid_dim(field), fitted, *roles.time_dims(field)):
        if dim in extras:
            return dim
    stamps = [
        name
        for name, variable in field.coords.variables.items()
        if not variable.ndim and (name == fitted or roles.plays(roles.TIME, field, name))
    ]
    if "valid_time" in stamps:  # a forecast's own time is that for which it is valid
        return "valid_time"
    return stamps[0] if stamps else _SINGLE


def with_step_axis(field: xr.DataArray, time: Hashable) -> xr.DataArray:
    bounds = {
        name: field[name].variable.set_dims([time])
        for name in (roles.START, roles.END)
        if name in field.coords
    }
    return field.expand_dims([time]).assign_coords(bounds)


def _record_like(preprocessor: Preprocessor, steps: Samples) -> tuple[Sampling, Samples]:
    """The whole record in steps like the fitted ones, on which a window means the same."""
    fitted = preprocessor.record
    assert fitted is not None
    if steps.n_steps == 1:
        raise InputError(
            "The modes were fitted to filtered data, and one step cannot be filtered. Give an "
            "unbroken record around it, and select from the PCs."
        )
    given = Spacing.of(steps)
    if given == fitted:
        months = preprocessor.cycle.months
        some_months = 0 < len(months) < 12 and preprocessor.options.months
        return choose_samples(steps, months if some_months else None, None)
    if fitted.step in ("seasonal", "yearly") and fitted == Spacing.of(preprocessor.samples):
        return Like.of(preprocessor).samples(steps)
    if given.in_seconds and fitted == ("monthly", 1):
        return monthly_means(steps)
    if given.step == "sub-daily" and fitted == ("daily", DAY):
        return daily_means(steps)
    raise InputError(
        f"The modes were fitted to a whole record of {fitted.step} steps, each taken with its "
        f"neighbours, and the field has {given.step} steps at another spacing. Give steps like "
        "the fitted ones, for all months."
    )


def _check_lone_step(like: Like, steps: Samples) -> None:
    """Where the fit made the seasons, the latest step of its raw field is not one of them."""
    given = steps.timeline
    if like.season is None or given is None or steps.n_steps > 1:
        return
    if given.step == "yearly" and not given.exact:
        name = seasons.months_name(like.season)
        raise InputError(
            f"The fit is of {name} means, and one step without bounds may be a month or a day. "
            "Give all steps of the season or, if this is their mean, say so with ",
            stating_means_of(name),
            ".",
        )


def _samples_like(like: Like, steps: Samples) -> tuple[Sampling, Samples]:
    fitted = like.timeline
    given = steps.timeline
    if fitted is None or given is None or like.season:
        return choose_samples(steps, like.months, like.season)
    if fitted.step == "yearly":
        return _years_like(fitted, given, steps)
    if given.step == fitted.step == "sub-daily":
        return choose_samples(steps, like.months, None)

    if fitted.exact and given.period_length < fitted.period_length:
        sampling, means = _means_like(fitted, given, steps)
        wanted = np.isin(means.require_dates().month, like.months or seasons.CALENDAR_YEAR)
        if not wanted.any():
            raise _other_steps(fitted, given, "Give data that cover at least one such step in full")
        chosen = np.flatnonzero(wanted)
        return sampling.take(chosen), means.take(chosen)

    annual = not given.exact and unbounded.looks_annual(given)
    longer = given.period_length > fitted.period_length
    if annual or longer or given.by_month != fitted.by_month:
        raise _other_steps(
            fitted,
            given,
            "Give steps as short as those (if they are single months, say so with ",
            stating_means_of("month"),
            ")",
        )
    return choose_samples(steps, like.months, None)


def _years_like(fitted: Timeline, given: Timeline, steps: Samples) -> tuple[Sampling, Samples]:
    if fitted.exact:
        sampling, means = seasonal_means(steps, fitted.season)
        return sampling, means if sampling.averages else steps.take(sampling.steps)
    both_annual = unbounded.looks_annual(given) and unbounded.looks_annual(fitted)
    if given.step == "yearly" and (given.month[0] == fitted.month[0] or both_annual):
        return choose_samples(steps, None, None)
    raise _other_steps(
        fitted,
        given,
        "Fit again after saying what the fitted steps are means of, as with ",
        stating_means_of("DJF"),
    )


def _means_like(fitted: Timeline, given: Timeline, steps: Samples) -> tuple[Sampling, Samples]:
    if fitted.by_month:
        return means_like(steps, fitted)
    if fitted.period_length == DAY:
        return daily_means(steps)
    raise _other_steps(fitted, given, "Resample the field to those")


def _other_steps(fitted: Timeline, given: Timeline, *fix: str | Advice) -> InputError:
    return InputError(
        f"The modes were fitted to {fitted.step} steps ({fitted.describe()}), and the field has "
        f"{given.step} ones ({given.describe()}) that do not match them. ",
        *fix,
        ".",
    )
