"""The labels of the data matrix: `Samples` for its rows, and `Space` for its columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.workspace import uninterrupted
from eofx.coords import bounds, calendars, grib, leads, roles
from eofx.coords.decode import Field
from eofx.coords.timeline import (
    Timeline,
    bounds_coordinates,
    read_timeline,
    spacing_in_months,
    with_plain_dates,
)
from eofx.errors import InputError, argument

Describe = Callable[[dict], dict]  # makes a result's attributes from those of its field


class Sampling(NamedTuple):
    """Which steps make the samples: sample i is the mean of the next `counts[i]` of `steps`."""

    steps: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, steps: np.ndarray) -> Sampling:
        """Each of these steps is a sample."""
        return cls(steps, np.ones(len(steps), dtype=int))

    @property
    def averages(self) -> bool:
        return len(self.steps) > len(self.counts)

    def take(self, samples: np.ndarray) -> Sampling:
        firsts = np.cumsum(self.counts) - self.counts
        counts = self.counts[samples]
        return Sampling(self.steps[concatenated_ranges(firsts[samples], counts)], counts)

    def means(self, values: Any, axis: int = 0) -> Any:
        """The samples, of values whose `axis` runs over all steps."""
        return average(np.take(values, self.steps, axis), self.counts, axis)


def concatenated_ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`first, first + 1, ...`, `count` numbers each time, one run after another."""
    starts_in_result = np.cumsum(counts) - counts
    return np.arange(counts.sum()) + np.repeat(firsts - starts_in_result, counts)


def average(values: Any, counts: np.ndarray, axis: int = 0) -> Any:
    """Means, in double precision, of consecutive runs of steps. NumPy or dask."""
    dtype = np.result_type(values.dtype, float)
    if isinstance(values, np.ndarray) and (counts == counts[0]).all():
        shape = (*values.shape[:axis], len(counts), counts[0], *values.shape[axis + 1 :])
        return values.reshape(shape).mean(axis=axis + 1, dtype=dtype)
    earlier_axes = (slice(None),) * axis
    edges = itertools.accumulate(counts.tolist(), initial=0)
    runs = [values[(*earlier_axes, slice(*pair))] for pair in itertools.pairwise(edges)]
    return np.stack([run.mean(axis=axis, dtype=dtype) for run in runs], axis=axis)


@dataclass(frozen=True, eq=False)
class Samples:
    """Labels for rows. Time is the last of the dimensions; any others are pooled with it."""

    coords: xr.Dataset  # coordinates only
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    timeline: Timeline | None

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def dim(self) -> Hashable:
        return self.dims[-1]

    @property
    def n_steps(self) -> int:
        return self.shape[-1]

    @property
    def n_members(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def member_sizes(self) -> dict[Hashable, int]:
        """Of the dimensions that are pooled with time."""
        return dict(zip(self.dims[:-1], self.shape[:-1], strict=True))

    @property
    def months(self) -> np.ndarray:
        """The calendar month of each row."""
        return self.tile(self.require_dates("A calendar month").month)

    @property
    def position(self) -> np.ndarray:
        """Where each step lies on the axis that a trend runs along."""
        if self.timeline is not None:
            return self.timeline.decimal_year
        labels = self.coords.variables.get(self.dim)
        if labels is not None and labels.dtype.kind in "fium":
            return labels.values.astype(float)
        return np.arange(self.n_steps, dtype=float)

    @property
    def time_order(self) -> np.ndarray:
        """The steps from first to last; as they are, if the dimension is not time."""
        if self.timeline is not None:
            return np.argsort(self.timeline.start)
        if roles.plays(roles.TIME, self.coords, self.dim):
            return np.argsort(self.position)
        return np.arange(self.n_steps)

    def contiguous(self, valid: np.ndarray | None = None) -> np.ndarray:
        """Whether each row comes straight after the one before, both being `valid`.

        No row does across a gap, a summer between winters, or two members.
        """
        if self.timeline is not None:
            by_step = self.timeline.contiguous
        else:
            by_step = np.zeros(self.n_steps, dtype=bool)
            gaps = np.abs(np.diff(self.position))
            if gaps.size:
                by_step[1:] = gaps < 1.5 * np.median(gaps)
        by_row = self.tile(by_step)
        if valid is None:
            return by_row
        return by_row & valid & np.roll(valid, 1)

    def windows(self, first: int, last: int, valid: np.ndarray | None = None) -> np.ndarray:
        """The rows that have an unbroken run from `first` <= 0 to `last` >= 0 steps after them."""
        run = np.cumsum(~self.contiguous(valid))
        rows = np.arange(-first, len(self) - last)
        if valid is not None:
            rows = rows[valid[rows]]
        return rows[run[rows + first] == run[rows + last]]

    def longest_run(self, valid: np.ndarray | None = None) -> int:
        return int(np.bincount(np.cumsum(~self.contiguous(valid))).max())

    def require_dates(self, *purpose: Any) -> Timeline:
        """The timeline. `purpose` names what needs it, for the error."""
        if self.timeline is None:
            raise InputError(
                *purpose,
                f" needs dates, and {self.dim!r} has none. Open the file with eofx.open, assign "
                "dates to the dimension or, if its labels are years, rename it 'year'.",
            )
        return self.timeline

    def tile(self, per_step: np.ndarray) -> np.ndarray:
        """Repeat values given for each step for every pooled member."""
        if self.n_members == 1:
            return per_step
        return np.concatenate([per_step] * self.n_members)

    def for_all_members(self, sampling: Sampling) -> Sampling:
        """A sampling of the steps as one of the rows."""
        first_rows = self.n_steps * np.arange(self.n_members)
        rows = np.add.outer(first_rows, sampling.steps).ravel()
        return Sampling(rows, self.tile(sampling.counts))

    def take(self, steps: np.ndarray) -> Samples:
        if len(steps) == self.n_steps and (np.diff(steps) == 1).all():
            return self
        coords = self.coords
        if self.dim not in coords.dims:
            coords = coords.assign_coords({self.dim: np.arange(self.n_steps)})
        coords = coords.isel({self.dim: steps})
        shape = (*self.shape[:-1], len(steps))
        if self.timeline is None:
            return Samples(coords, self.dims, shape, None)
        timeline = self.timeline.take(steps)
        if timeline.step == "monthly" and months_apart(timeline) > 1:
            # Without bounds, Januaries alone would pass for annual means.
            coords = _with_bounds(coords, self.dim, timeline)
        elif timeline.bounded:
            coords = _with_present_spacing(coords, timeline)
        return Samples(coords, self.dims, shape, timeline)

    def over(self, periods: Timeline) -> Samples:
        """Labels for means over other periods."""
        name = roles.time_coordinate(self.coords, self.dim)
        old = self.coords.variables[name]
        stamps = periods.year
        if roles.holds_dates(old) or np.unique(stamps).size < stamps.size:
            stamps = calendars.to_dates(periods.stamps, old.values)
        coords = self.coords.drop_dims([self.dim]).assign_coords({name: (self.dim, stamps)})
        shape = (*self.shape[:-1], len(periods))
        return Samples(_with_bounds(coords, self.dim, periods), self.dims, shape, periods)

    def label(self, values: np.ndarray, name: str | None = None, **trailing: Any) -> xr.DataArray:
        """Rows as a DataArray; `trailing` gives the labels of any further axes."""
        data = values.reshape(self.shape + values.shape[1:])
        coords = self.coords.assign_coords(trailing).coords
        return _as_bounded(xr.DataArray(data, coords, (*self.dims, *trailing), name))


def months_apart(timeline: Timeline) -> int:
    """The spacing of steps that are whole months: 12 for Januaries alone, 0 for a lone step."""
    return spacing_in_months(timeline.start, timeline.end)


def _as_bounded(result: xr.DataArray) -> xr.DataArray:
    if roles.START in result.coords:
        result.encoding[roles.AS_BOUNDED] = True
    return result


def _with_bounds(coords: xr.Dataset, dim: Hashable, periods: Timeline) -> xr.Dataset:
    like = coords.variables[roles.time_coordinate(coords, dim)].values
    return coords.assign_coords(bounds_coordinates((dim,), periods.start, periods.end, like))


def _with_present_spacing(coords: xr.Dataset, timeline: Timeline) -> xr.Dataset:
    """Bounds that are known to hold for these steps say so, also in a saved result."""
    start = coords.variables.get(roles.START)
    if start is None or not timeline.by_month:
        return coords
    apart = months_apart(timeline)
    if start.attrs.get(roles.MONTHS_APART, apart) == apart:
        return coords
    attrs = start.attrs | {roles.MONTHS_APART: apart}
    return coords.assign_coords({roles.START: (start.dims, start.values, attrs)})


@uninterrupted()
def sample_dims(field: Field, dim: tuple[Hashable, ...] | None) -> tuple[Hashable, ...]:
    """The dimensions to sample along, time last."""
    candidates = roles.time_dims(field)
    if dim is not None:
        if not dim or len(set(dim)) < len(dim) or not set(dim) <= set(field.dims):
            raise InputError(
                argument("dim", dim), f" must name distinct dimensions among {list(field.dims)}."
            )
        if not set(candidates[:1]) & set(dim):  # members are never the steps
            return tuple(sorted(dim, key=lambda name: not roles.plays(roles.ENSEMBLE, field, name)))
        return tuple(sorted(dim, key=lambda name: name in candidates[:1]))
    if len(candidates) == 1:
        return (candidates[0],)
    found = "Found no"
    if candidates:
        found = f"Both {candidates[0]!r} and {candidates[1]!r} look like a"
    raise InputError(
        f"{found} time axis among the dimensions {list(field.dims)}. Name the dimension that "
        "holds the samples with ",
        argument("dim"),
        ".",
    )


@uninterrupted()
def read_samples(
    field: Field, dims: tuple[Hashable, ...], fitted: Timeline | EllipsisType | None = ...
) -> Samples:
    """Every step of the field, in its own order.

    For data that go with a fit, `fitted` is its timeline, or None if it has no dates. It lends its
    step to a lone stamp, and settles whether bare numbers are years or a counter.
    """
    shape = tuple(field.sizes[dim] for dim in dims)
    if not all(shape):
        raise InputError(
            f"The field has no steps along {list(dims)}. Did a selection come out empty?"
        )
    time = dims[-1]
    coords, lead = _sample_coordinates(field, dims)
    timeline = None
    if time in coords.dims:
        assume = fitted if isinstance(fitted, Timeline) else None
        timeline = read_timeline(coords, time, assume, roles.AS_BOUNDED in field.encoding)
    if timeline is None or (timeline.guessed and fitted is None):
        _check_steps_are_distinct(coords, time)
        return Samples(coords, dims, shape, None)
    if timeline.bounded:
        coords = _with_present_spacing(coords, timeline)
    elif roles.START in coords.variables:
        coords = coords.drop_vars([roles.START, roles.END], errors="ignore")
    if lead:
        timeline = replace(timeline, lead=lead)
    return Samples(coords, dims, shape, timeline)


def _sample_coordinates(field: Field, dims: tuple[Hashable, ...]) -> tuple[xr.Dataset, str]:
    """The coordinates along `dims`, and the lead that their dates leave out, if any."""
    coords = field.coords.to_dataset()
    if roles.has_stale_valid_time(coords, dims[-1]):
        coords = coords.drop_vars(roles.VALID_TIME)
    lead = ""
    if roles.lead_names(coords):
        coords = _at_valid_time(coords, dims[-1], field.attrs)
        lead = leads.unplaced(coords, dims[-1])
    wanted = [name for name, v in coords.variables.items() if v.ndim and set(v.dims) <= set(dims)]
    if lead or _is_told_by_lead(coords, dims[-1]):  # results must not pass for ones without it
        wanted += [name for name in roles.lead_names(coords) if not coords[name].ndim]
    coords = with_plain_dates(coords.drop_vars(coords.variables.keys() - wanted))
    if coords.chunks:
        coords = coords.compute()
    return coords, lead


def _is_told_by_lead(coords: xr.Dataset, time: Hashable) -> bool:
    """Whether only the lead shows that `valid_time` is a copy of the axis, or that it is none."""
    valid = coords.variables.get(roles.VALID_TIME)
    if valid is None or time == roles.VALID_TIME or time not in coords.variables:
        return False
    without_lead = coords.drop_vars(roles.lead_names(coords))
    return valid.equals(coords.variables[time]) or roles.has_stale_valid_time(without_lead, time)


def _at_valid_time(coords: xr.Dataset, time: Hashable, attrs: dict) -> xr.Dataset:
    """A forecast's coordinates, with its valid time and periods if they vary along `time` alone."""
    dated = leads.with_valid_time(with_plain_dates(coords))
    if leads.unplaced(dated, time):
        return coords
    periods = grib.mean_periods(dated, time, attrs)
    if periods is None:
        return dated
    return bounds.assign_periods(dated, roles.VALID_TIME, *periods)


def _check_steps_are_distinct(coords: xr.Dataset, time: Hashable) -> None:
    index = coords.indexes.get(time)
    if index is not None and not index.is_unique and roles.plays(roles.TIME, coords, time):
        raise InputError(
            f"{time!r} repeats its steps. Keep each once with .drop_duplicates({time!r}) or, if "
            f"the labels mean nothing, remove them with .drop_vars({time!r})."
        )


@dataclass(frozen=True, eq=False)
class Space:
    """The grids of the variables, whose cells lie side by side in C order."""

    grids: tuple[xr.DataArray, ...]  # coordinates, name and units; the values mean nothing
    is_dataset: bool = False

    def __len__(self) -> int:
        return sum(grid.size for grid in self.grids)

    @property
    def slices(self) -> list[slice]:
        """The columns of each variable."""
        edges = itertools.accumulate((grid.size for grid in self.grids), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    @property
    def variable_numbers(self) -> np.ndarray:
        """For each cell, the index of its grid."""
        return np.repeat(np.arange(len(self.grids)), [grid.size for grid in self.grids])

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Values with the cells last, in the shape of each grid."""
        return [
            values[..., cells].reshape(values.shape[:-1] + grid.shape)
            for grid, cells in zip(self.grids, self.slices, strict=True)
        ]

    def label(
        self,
        values: np.ndarray | list[Any],
        dims: Sequence[Hashable] = (),
        coords: Any = None,
        describe: Describe = dict,
    ) -> Any:
        """Values (or one array for each grid) as a DataArray, or a Dataset if the input was one.

        `dims` and `coords` are those of the leading axes.
        """
        arrays = values if isinstance(values, list) else self.split(values)
        fields = []
        for grid, array in zip(self.grids, arrays, strict=True):
            labels = grid.coords.to_dataset().assign_coords(coords or {}).coords
            attrs = describe(grid.attrs)
            field = xr.DataArray(array, labels, (*dims, *grid.dims), grid.name, attrs)
            fields.append(_as_bounded(field))
        if not self.is_dataset:
            return fields[0]
        named = [field.to_dataset() for field in fields]
        return xr.merge(named, compat="minimal", join="outer").drop_attrs(deep=False)

    def label_field(
        self, values: np.ndarray | list[Any], samples: Samples, describe: Describe = dict
    ) -> Any:
        """As `label`, for a value at each of the samples in each cell."""
        if not isinstance(values, list):
            values = values.reshape(*samples.shape, -1)
        return self.label(values, samples.dims, samples.coords.coords, describe)

    def cell_coordinates(self) -> dict[Hashable, np.ndarray]:
        """Each cell's labels, as far as all variables have them, and its variable."""
        tables = []
        for grid in self.grids:
            table = {
                name: for_each_cell(variable, grid)
                for name, variable in grid.coords.variables.items()
                if variable.ndim and name != "cell"
            }
            if self.is_dataset:
                table["variable"] = np.full(grid.size, str(grid.name))
            tables.append(table)
        shared = [name for name in tables[0] if all(name in table for table in tables)]
        return {name: np.concatenate([table[name] for table in tables]) for name in shared}


def arrays_of(field: Field) -> list[xr.DataArray]:
    """The variables of a Dataset, or the one array, as they are."""
    if isinstance(field, xr.Dataset):
        return list(field.data_vars.values())
    return [field]


def for_each_cell(variable: xr.Variable, grid: xr.DataArray) -> np.ndarray:
    """Values over some of the grid's dimensions as one for each cell."""
    return variable.set_dims(dict(grid.sizes)).values.ravel()


def only(attrs: dict, *keys: str) -> dict:
    """Those of the attributes that are named."""
    return {key: attrs[key] for key in keys if key in attrs}
