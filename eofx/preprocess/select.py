"""Which samples and cells of a field are analysed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import Matrix, as_slice
from eofx.blocks.sources import Source, read_matrix, source_of, working_dtype
from eofx.blocks.workspace import Workspace
from eofx.coords import decode, region, unbounded
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Sampling, Space, for_each_cell, read_samples, sample_dims
from eofx.coords.locate import Picks, at_labels_of, numbered, on_grid
from eofx.coords.means import seasonal_means
from eofx.coords.seasons import months_name
from eofx.coords.units import Conversion
from eofx.errors import InputError, NoOverlapError, argument
from eofx.preprocess.options import Options
from eofx.preprocess.recoding import Recoding, recoded


class Rows(NamedTuple):
    """The way from a field's steps to the samples, through the record.

    The record is where the climatology is fitted. Mostly it is the samples themselves, but some
    steps need every month of the year.
    """

    reading: Sampling  # from the field's steps to the record
    record: Samples
    sampling: Sampling | None  # from the record to the samples, unless they are the same
    samples: Samples

    @classmethod
    def of(cls, samples: Samples) -> Rows:
        """For values that are at the samples already."""
        return cls(Sampling.of(np.arange(samples.n_steps)), samples, None, samples)

    def take(self, chosen: np.ndarray) -> Rows:
        """Only these of the samples, of each member."""
        samples = self.samples.take(chosen)
        if self.sampling is None:
            return Rows(self.reading.take(chosen), samples, None, samples)
        return Rows(self.reading, self.record, self.sampling.take(chosen), samples)


_STEP_ATTRS = {"lowpass", "highpass", "detrended", "standardized", "ensemble"}
_MAPS_OF_STEPS = 30  # a climatology, weights, sums of squares and the like


class Watch(NamedTuple):
    """Lets a refusal of gaps come with the first chunk that has any, and not after all."""

    cells: np.ndarray  # those that count
    check: Callable[[np.ndarray], None]  # takes a chunk's values in them, as (steps, cells)


class Variable(NamedTuple):
    """One variable of the field, and the part of its grid that is analysed."""

    field: xr.DataArray
    whole: xr.DataArray  # its grid before cropping: a cell's area depends on its neighbours
    picks: Picks
    conversion: Conversion | None = None  # to the units of a fit, if they are others


@dataclass(frozen=True, eq=False)
class Selection:
    """The part of a field that is analysed; nothing has been read yet."""

    options: Options
    variables: list[Variable]
    space: Space
    wanted: np.ndarray  # the cells of the space that are inside the region and the mask
    steps: Samples  # all of the field's
    sampling: Sampling  # from those to the samples
    samples: Samples
    # The samples are means that match a coarser record. A filter runs on them, as on that record.
    matches_coarser: bool = False

    def take(self, samples: np.ndarray) -> Selection:
        """Only these of the samples, of each member."""
        return replace(
            self, sampling=self.sampling.take(samples), samples=self.samples.take(samples)
        )

    @property
    def is_lazy(self) -> bool:
        return any(variable.field.chunks is not None for variable in self.variables)

    @property
    def shape(self) -> tuple[int, int]:
        """The samples, and the cells that are wanted. Some may turn out to be empty."""
        return len(self.samples), int(self.wanted.sum())

    @property
    def dtype(self) -> np.dtype:
        """In which the values are worked on."""
        return working_dtype(*(variable.field.dtype for variable in self.variables))

    def require_maps(self, n_maps: float, n_kept: int, work: Workspace) -> None:
        """Refuse, before anything is read, a grid on which so many maps exceed the budget.

        A result that is joined with others takes `n_kept`.
        """
        n_cells = len(self.space)
        map_bytes = n_cells * self.dtype.itemsize
        purpose = f"The maps of this analysis, of {n_cells} cells each,"
        work.require_maps((n_maps + _MAPS_OF_STEPS) * map_bytes, purpose, n_kept * map_bytes)

    def rows(self, whole_record: bool) -> Rows:
        if not whole_record:
            return Rows(self.sampling, self.samples, None, self.samples)
        if self.matches_coarser:
            every = Sampling.of(np.arange(self.samples.n_steps))
            return Rows(self.sampling, self.samples, every, self.samples)
        order = self.steps.time_order
        if self.options.years and not self.options.needs_neighbours:
            wanted = in_years(self.steps, self.options.years)
            wanted[self.sampling.steps] = True
            order = order[wanted[order]]
        places = np.empty(self.steps.n_steps, dtype=int)
        places[order] = np.arange(len(order))
        sampling = Sampling(places[self.sampling.steps], self.sampling.counts)
        return Rows(Sampling.of(order), self.steps.take(order), sampling, self.samples)

    def sources(self, steps: np.ndarray, chunk_bytes: int | None = None) -> list[Source]:
        """Each variable at these steps, with the sample dimensions first."""
        dims = self.samples.dims
        return [
            source_of(
                own.field,
                (*dims, *grid.dims),
                len(dims),
                {**own.picks, dims[-1]: steps},
                chunk_bytes,
            )
            for own, grid in zip(self.variables, self.space.grids, strict=True)
        ]

    def read(self, rows: Rows, work: Workspace, watch: Watch | None = None) -> Matrix:
        """The raw values that the rows are made from. `watch` sees each chunk of a lazy field."""
        sources = self.sources(rows.reading.steps)
        if watch is not None and not rows.reading.averages:  # a mean may bridge a gap
            pairs = zip(sources, self.space.split(watch.cells), strict=True)
            sources = [source.watched(watch.check, cells) for source, cells in pairs]
        matrix = read_matrix(sources, work)
        if self._needs_recoding:
            return recoded(matrix, self.space, self._recodings)
        return matrix

    def arrays(self, steps: np.ndarray, chunk_bytes: int | None = None) -> list[Any]:
        """The raw values at these steps, as a NumPy or a dask array for each variable."""
        arrays = [source.picked() for source in self.sources(steps, chunk_bytes)]
        if self._needs_recoding:
            return [own.applied(array) for own, array in zip(self._recodings, arrays, strict=True)]
        return arrays

    def of_anomalies(self) -> Selection:
        """For a field of differences, to which the offset between two units does not apply."""
        variables = []
        for variable in self.variables:
            conversion = variable.conversion and variable.conversion.of_anomalies()
            variables.append(variable._replace(conversion=conversion))
        return replace(self, variables=variables)

    @property
    def zeros(self) -> np.ndarray:
        """For each cell, the zero of the field's own units in those of the fit."""
        offsets = [own.conversion.offset if own.conversion else 0.0 for own in self.variables]
        return np.array(offsets)[self.space.variable_numbers]

    @property
    def _needs_recoding(self) -> bool:
        return bool(self.options.missing) or any(own.conversion for own in self.variables)

    @property
    def _recodings(self) -> list[Recoding]:
        return [Recoding(self.options.missing or (), own.conversion) for own in self.variables]


def select(field: Field, options: Options) -> Selection:
    """Find the samples and the cells that the options ask for."""
    dims: tuple[Hashable, ...] = ()
    if isinstance(field, xr.DataArray | xr.Dataset):  # anything else is the decoder's to refuse
        dims = sample_dims(field, options.dim)
    arrays = decode.variables(field, dims)

    steps = read_samples(arrays[0], dims)
    sampling, samples = choose_samples(steps, options.months, options.season, options.years)
    _check_months_occur(samples, options.months)
    _check_base_period(steps, options.base_period)

    variables, grids, wanted = [], [], []
    for array in arrays:
        whole = decode.grid_of(array, dims)
        grid, picks, inside = choose_cells(whole, options)
        variables.append(Variable(array, whole, picks))
        grids.append(_with_earlier_steps(grid, array, steps))
        wanted.append(inside)
    space = Space(tuple(grids), isinstance(field, xr.Dataset))

    options = replace(options, dim=dims)
    if isinstance(options.detrend, xr.DataArray):
        options = replace(options, detrend=at_labels_of(arrays[0], options.detrend))
    return Selection(options, variables, space, np.concatenate(wanted), steps, sampling, samples)


def _with_earlier_steps(grid: xr.DataArray, field: xr.DataArray, steps: Samples) -> xr.DataArray:
    if not field.attrs.keys() & _STEP_ATTRS:
        return grid
    from eofx.preprocess.earlier import noted

    return grid.assign_attrs(noted(field, steps))


def one_variable(field: Field) -> xr.DataArray:
    """The field, decoded, where a Dataset may hold only one."""
    arrays = decode.variables(field, None)
    if len(arrays) > 1:
        raise InputError(f"Give one variable at a time, not all of {[a.name for a in arrays]}.")
    return arrays[0]


def choose_samples(
    steps: Samples,
    months: tuple[int, ...] | None,
    season: tuple[int, ...] | None,
    years: tuple[int, int] | None = None,
    name: str = "field",
) -> tuple[Sampling, Samples]:
    """How the steps, which may be in any order, turn into samples in order of time."""
    if season is not None:
        sampling, samples = seasonal_means(steps, season, name)
    else:
        order = steps.time_order
        if months is not None:
            order = order[_in_months(steps, months)[order]]
        sampling, samples = Sampling.of(order), steps.take(order)
    if years is None:
        return sampling, samples
    chosen = np.flatnonzero(in_years(samples, years))
    return sampling.take(chosen), samples.take(chosen)


def in_years(samples: Samples, years: tuple[int, int]) -> np.ndarray:
    """Which steps lie in these years. A season belongs to the year of its last month."""
    timeline = samples.require_dates(argument("years"))
    chosen = timeline.in_years(years)
    if not chosen.any():
        raise NoOverlapError(
            f"The record ({timeline.describe()}) has no sample from {years[0]} to {years[1]}. "
            "Give ",
            argument("years"),
            " that it covers.",
        )
    return chosen


def _in_months(steps: Samples, months: tuple[int, ...]) -> np.ndarray:
    timeline = steps.require_dates(argument("months"))
    if timeline.by_month:
        annual = not timeline.exact and unbounded.looks_annual(timeline) and months != (1,)
        if annual or len(timeline.season) > 1:
            raise InputError(
                argument("months"),
                f" picks single months, but the steps are {timeline.step} means. Use ",
                argument("season"),
                ", or leave ",
                argument("months"),
                " out.",
            )
    chosen = np.isin(timeline.month, months)
    if not chosen.any():
        raise InputError(
            f"The record ({timeline.describe()}) has no step in {months_name(months)}. Give data, "
            "or ",
            argument("months"),
            ", for which there are some.",
        )
    return chosen


def _check_months_occur(samples: Samples, months: tuple[int, ...] | None) -> None:
    if months is None:
        return
    absent = set(months) - set(samples.require_dates(argument("months")).month)
    if absent:
        raise InputError(
            f"The record has no step in {months_name(tuple(sorted(absent)))}. Leave that out of ",
            argument("months"),
            ".",
        )


def _check_base_period(steps: Samples, period: tuple[int, int] | None) -> None:
    if period is None:
        return
    timeline = steps.require_dates(argument("base_period"))
    if not timeline.year.min() <= period[0] <= period[1] <= timeline.year.max():
        raise InputError(
            f"The base period {period[0]}-{period[1]} is not within the record "
            f"({timeline.describe()}). Give a ",
            argument("base_period"),
            " inside it.",
        )


def choose_cells(grid: xr.DataArray, options: Options) -> tuple[xr.DataArray, Picks, np.ndarray]:
    """The grid cropped to the region, the indices that crop it, and the cells wanted."""
    wanted = xr.Variable((), True)
    picks: Picks = {}
    if options.lat or options.lon:
        wanted = region.inside(grid, options.lat, options.lon)
        picks = region.crop(wanted)
        unlabelled = {dim: numbered(grid, dim) for dim in picks if dim not in grid.coords}
        keys = {dim: as_slice(index) for dim, index in picks.items()}
        grid = grid.assign_coords(unlabelled).isel(keys)
        wanted = wanted.isel(keys)
    if options.mask is not None:
        mask = on_grid(grid, options.mask, "The mask")
        if not np.isin(mask.fillna(0).values, (0, 1)).all():
            raise InputError(
                "The mask must be boolean. Make it so with a comparison, such as basin == 2."
            )
        wanted = wanted & (mask == 1)
        if not wanted.values.any():
            raise InputError(
                "The mask leaves the region empty. It should be True in the cells to analyse."
            )
    return grid, picks, for_each_cell(wanted, grid)
