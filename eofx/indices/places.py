"""The anomalies in a box, at a point or on a lattice of points, read once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import as_slice
from eofx.blocks.readers import chunked
from eofx.blocks.sources import array_of, computed
from eofx.blocks.workspace import Size, block_size, workspace
from eofx.coords import interpolate, region, roles, sphere
from eofx.coords.labels import average, read_samples, sample_dims
from eofx.coords.means import monthly_means
from eofx.coords.timeline import Timeline
from eofx.errors import NoOverlapError
from eofx.indices import inputs
from eofx.indices.definitions import Term
from eofx.preprocess.area_means import area_mean
from eofx.preprocess.fields import anomalies
from eofx.preprocess.options import Options
from eofx.preprocess.select import select
from eofx.preprocess.weights import raw_weights

_NEAR = np.deg2rad(4)  # a 5° grid always has a cell so near
_COPIES = 6  # of a box's values, that its anomalies and their means may take
_MESH_RESOLUTION = 560  # cells across, beyond which the nearest ones are as good as a triangle


class Area(NamedTuple):
    values: xr.DataArray  # time first
    weights: xr.DataArray  # zero outside the box and in cells without data

    def mean(self, max_memory: Size) -> xr.DataArray:
        """Codes were looked for in the raw values."""
        mean = area_mean(self.values, weights=self.weights, missing=(), max_memory=max_memory)
        return mean.compute()


def in_box(field: xr.DataArray, box: Term, daily: bool = False, **options: Any) -> Area:
    """`daily` keeps steps shorter than a month; `options` are those of the anomalies."""
    inputs.check_extent(field, box)
    try:
        selection = select(field, Options(lat=box.lat, lon=box.lon))
    except NoOverlapError as error:
        raise inputs.not_covered(box, "it has no cell there") from error
    (variable,) = selection.variables
    (grid,) = selection.space.grids

    part = field.isel({dim: as_slice(index) for dim, index in variable.picks.items()})
    if not daily:
        part = monthly(part)
    budget = options.get("max_memory")
    values = anomalies(_held(part, budget), lat=box.lat, lon=box.lon, **options)
    values = values.transpose(..., *grid.dims)
    present = _read(values.notnull().any(values.dims[:1]), budget)
    inputs.check_data(present, box)
    areas = raw_weights(selection).values.reshape(grid.shape)
    return Area(values, present.copy(data=np.where(present, areas, 0)).rename("area"))


def at_point(field: xr.DataArray, point: Term, **options: Any) -> tuple[xr.DataArray, Term]:
    """The anomalies of the nearest cell, and where that is."""
    assert point.at is not None
    try:
        cell = field.isel(region.nearest(field, *point.at))
    except NoOverlapError as error:
        raise inputs.not_covered(point, "the point lies outside the grid") from error
    lat, lon = (float(axis) for axis in roles.require_position(cell, "An index"))
    found = point._replace(at=(round(lat, 2), round((lon + 180) % 360 - 180, 2)))
    if np.linalg.norm(sphere.unit_vectors(lat, lon) - sphere.unit_vectors(*point.at)) > _NEAR:
        raise inputs.not_covered(point, f"the nearest cell is at {found}")
    cell = _read(cell, options.get("max_memory"))
    if cell.isnull().all():
        raise inputs.not_covered(point, f"the nearest cell, at {found}, has no data")
    return anomalies(monthly(cell), **options), found


def on_lattice(field: xr.DataArray, lattice: xr.DataArray, **options: Any) -> xr.DataArray:
    """Monthly anomalies (time, point), interpolated to the lattice's points, row by row.

    A point with no data around it is NaN. Only the cells around the points are held in memory.
    """
    lat, lon = np.meshgrid(lattice["lat"], lattice["lon"], indexing="ij")
    locator, sizes = _locator(field)
    stencil = locator.locate(lat.ravel(), lon.ravel())
    cells, positions = np.unique(stencil.cells, return_inverse=True)
    stencil = stencil._replace(cells=positions.reshape(stencil.cells.shape))

    indices = np.unravel_index(cells, tuple(sizes.values()))
    picks = {dim: xr.Variable("point", index) for dim, index in zip(sizes, indices, strict=True)}
    field = field.copy(deep=False, data=array_of(field.variable))  # a large file, in pieces
    around = _read(monthly(_without_cell_labels(field.isel(picks))), options.get("max_memory"))
    around = anomalies(around, **options).transpose(..., "point")

    values = np.empty((len(around), lat.size))
    for step, row in enumerate(around.values):
        interpolated, coverage = stencil.interpolate(row)
        values[step] = np.where(coverage > 0, interpolated, np.nan)
    return xr.DataArray(values, around.coords, around.dims)


def _locator(field: xr.DataArray) -> tuple[interpolate.Locator, dict[Hashable, int]]:
    """With the sizes of the dimensions, in the order in which it numbers their cells."""
    lat, lon = roles.require_position(field, "An index")
    sizes = {**lat.sizes, **lon.sizes}
    if roles.is_rectilinear(lat, lon):
        return interpolate.Bilinear(lat.values, lon.values), sizes
    lats, lons = (axis.set_dims(sizes).values for axis in (lat, lon))
    return interpolate.on_mesh(lats, lons, _MESH_RESOLUTION), sizes


def _without_cell_labels(field: xr.DataArray) -> xr.DataArray:
    return field.drop_vars([name for name, coord in field.coords.items() if "point" in coord.dims])


def along_time(field: xr.DataArray, values: np.ndarray) -> xr.DataArray:
    """A value for each step of a field whose first dimension is time, with its labels."""
    return field.isel(dict.fromkeys(field.dims[1:], 0), drop=True).copy(data=values)


def timeline_of(field: xr.DataArray) -> Timeline:
    return read_samples(field, sample_dims(field, None)).require_dates("An index")


def monthly(field: xr.DataArray) -> xr.DataArray:
    """Steps shorter than a month as the means of their complete months; others as they are."""
    if timeline_of(field).by_month:
        return field
    selection = select(field, Options())
    sampling, months = monthly_means(selection.steps)
    (source,) = selection.sources(sampling.steps)
    return selection.space.label_field([average(source.picked(), sampling.counts)], months)


def _held(field: xr.DataArray, max_memory: Size) -> xr.DataArray:
    """In memory if there is room for it and its anomalies: it is gone over several times."""
    with workspace(max_memory) as work:
        has_room = work.fits(_COPIES * field.nbytes)
    if has_room:
        return _read(field, max_memory)
    if field.chunks is not None:
        return field
    return field.copy(deep=False, data=chunked(field.variable, block_size(max_memory)).data)


def _read(field: xr.DataArray, max_memory: Size) -> xr.DataArray:
    return field.copy(deep=False, data=computed(field.data, max_memory))
