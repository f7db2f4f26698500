"""The horizontal part of any grid: where its cells lie, and how far they reach."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import area, roles, sphere

_NEIGHBOURS = 8  # whose distance tells how dense the cells are
_SAME_RATIO = 1e-3


class Axis(NamedTuple):
    """Rows or columns, in degrees and in any order. One that repeats another has its edges."""

    centres: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return self.upper - self.lower


class Lattice(NamedTuple):
    """Rows of one latitude and columns of one longitude, of which a grid has all cells or some."""

    lat: Axis
    lon: Axis
    cells: np.ndarray  # for each cell of the grid, its number in (lat, lon)


class Surface(NamedTuple):
    """The centres of the cells in degrees, over `dims`; NaN where a cell has no position."""

    dims: tuple[Hashable, ...]
    lat: np.ndarray
    lon: np.ndarray
    lattice: Lattice | None
    are_stations: bool

    @classmethod
    def of(cls, grid: xr.DataArray, lat: xr.Variable, lon: xr.Variable) -> Surface:
        """Of a grid with these positions."""
        sizes = {dim: size for dim, size in grid.sizes.items() if dim in {*lat.dims, *lon.dims}}
        dims = tuple(sizes)
        y = lat.set_dims(sizes).values
        x = lon.set_dims(sizes).values
        if roles.is_rectilinear(lat, lon):
            return cls(dims, y, x, _rectilinear(grid, lat, lon, sizes), False)
        are_stations = len(dims) == 1 and area.are_stations(grid, dims[0])
        if not are_stations and area.is_lattice(y, x):
            return cls(dims, y, x, _lattice_under(y.ravel(), x.ravel()), False)
        if len(dims) > 1:
            y = np.where(area.are_placeholders(y, x), np.nan, y)
        return cls(dims, y, x, None, are_stations)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lat.shape

    @property
    def known(self) -> np.ndarray:
        """The flat numbers of the cells that have a position."""
        return np.flatnonzero(np.isfinite(self.lat + self.lon))

    def vectors(self) -> np.ndarray:
        """The centres, one in a row."""
        return sphere.unit_vectors(self.lat, self.lon).reshape(-1, 3)

    def areas(self) -> np.ndarray:
        """Of the cells, flat, on the unit sphere."""
        if self.lattice is None:
            return np.linalg.norm(np.cross(*self._sides()), axis=-1)
        lat, lon, cells = self.lattice
        bands = sine(lat.upper) - sine(lat.lower)
        return np.outer(bands, np.deg2rad(lon.widths)).ravel()[cells]

    def points_within(self, n: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A position in each cell, `n * n` times, each for an equal part of the cell."""
        shares = (np.arange(n) + 0.5) / n
        if self.lattice is None:
            centres = self.vectors()
            down, across = self._sides()
            for first in shares - 0.5:
                for second in shares - 0.5:
                    yield sphere.degrees(centres + first * down + second * across)
            return
        lat, lon, cells = self.lattice
        rows, columns = np.divmod(cells, len(lon.centres))
        for first in shares:
            sines = (1 - first) * sine(lat.lower) + first * sine(lat.upper)
            for second in shares:
                yield np.rad2deg(np.arcsin(sines))[rows], (lon.lower + second * lon.widths)[columns]

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Two vectors that span each cell. The cells of a mesh are taken for squares."""
        centres = self.vectors()
        if len(self.dims) == 2 and min(self.shape) > 1:
            points = centres.reshape(*self.shape, 3)
            down = sphere.tangents(points, axis=0)
            across = sphere.tangents(points, axis=1)
            if down is not None and across is not None:
                return np.nan_to_num(down).reshape(-1, 3), np.nan_to_num(across).reshape(-1, 3)
        east = sphere.unit_vectors(0, self.lon.ravel() + 90)
        side = np.zeros((len(centres), 1))
        side[self.known, 0] = _spacing(centres[self.known])
        return side * np.cross(centres, east), side * east


def sine(degrees: np.ndarray) -> np.ndarray:
    return np.sin(np.deg2rad(degrees))


def _spacing(points: np.ndarray) -> np.ndarray:
    """The side of a square as large as each point's share of the surface."""
    from scipy.spatial import KDTree

    k = min(_NEIGHBOURS, len(points) - 1)
    if not k:
        return np.zeros(1)
    distances, _ = KDTree(points).query(points, k=k + 1)
    # Over a disc that holds k points, their mean square distance is half the square of its radius.
    return np.sqrt(2 * np.pi * np.mean(distances[:, 1:] ** 2, axis=1) / (k + 1))


def _rectilinear(
    grid: xr.DataArray, lat: xr.Variable, lon: xr.Variable, sizes: dict[Hashable, int]
) -> Lattice:
    rows = xr.Variable(lat.dims, np.arange(lat.size).reshape(lat.shape))
    columns = xr.Variable(lon.dims, np.arange(lon.size).reshape(lon.shape))
    cells = (rows * lon.size + columns).set_dims(sizes).values.ravel()
    bands, widths = _stated_sizes(grid, lat, lon)
    return Lattice(_rows(lat.values.ravel(), bands), _columns(lon.values.ravel(), widths), cells)


def _lattice_under(lat: np.ndarray, lon: np.ndarray) -> Lattice:
    """Of cells that were stacked, gathered or broadcast."""
    lats, rows = np.unique(lat, return_inverse=True)
    lons, columns = np.unique(lon, return_inverse=True)
    return Lattice(_rows(lats, None), _columns(lons, None), rows * len(lons) + columns)


def _stated_sizes(
    grid: xr.DataArray, lat: xr.Variable, lon: xr.Variable
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The factors of the rows and columns in the grid's own areas, which carry its bounds."""
    name = area.area_name(grid)
    dims = (*lat.dims, *lon.dims)
    if name is None or len(dims) < 2 or not set(grid[name].dims) <= set(dims):
        return None, None
    areas = grid.coords.variables[name].set_dims({**lat.sizes, **lon.sizes}).values.astype(float)
    bands = areas.mean(axis=1)
    widths = areas.mean(axis=0)
    if not np.allclose(np.outer(bands, widths), areas * areas.mean(), _SAME_RATIO, atol=0):
        return None, None  # they hold more than geometry, such as the share of sea
    return bands, widths


def _rows(lat: np.ndarray, bands: np.ndarray | None) -> Axis:
    """`bands` are the areas of the rows up to a factor, if they are stated."""
    values, firsts, inverse = np.unique(lat, return_index=True, return_inverse=True)
    lower, upper = area.axis_edges(values)
    lower = lower.clip(-90, 90)
    upper = upper.clip(-90, 90)
    # An outer row that comes within half its width of a pole is that pole's.
    if lower[0] + 90 < (upper[0] - lower[0]) / 2 * (1 - _SAME_RATIO):
        lower[0] = -90
    if 90 - upper[-1] < (upper[-1] - lower[-1]) / 2 * (1 - _SAME_RATIO):
        upper[-1] = 90
    sizes = area.gaussian_weights(values) if bands is None else bands[firsts]
    if sizes is not None:
        is_global = lower[0] == -90 and upper[-1] == 90
        edges = _edges_for(sizes, sine(values), sine(lower), sine(upper), is_global)
        if edges is not None:
            edges = np.rad2deg(np.arcsin(edges.clip(-1, 1)))
            lower, upper = edges[:-1], edges[1:]
    return Axis(lat, lower[inverse], upper[inverse])


def _columns(lon: np.ndarray, widths: np.ndarray | None) -> Axis:
    """`widths` are those of the columns up to a factor, if they are stated."""
    _, firsts, inverse = np.unique(area.wrapped(lon), return_index=True, return_inverse=True)
    values = lon[firsts] - 360 * np.round((lon[firsts] - area.wrapped(lon[firsts])) / 360)
    # Count from the widest gap, which is the outside of a region.
    gaps = np.diff(values, prepend=values[-1] - 360)
    start = gaps.argmax()
    values = np.r_[values[start:], values[:start] + 360]
    places = (inverse - start) % len(values)
    lower, upper = area.axis_edges(values)
    outer_width = (upper[0] - lower[0] + upper[-1] - lower[-1]) / 2
    if len(values) > 1 and gaps[start] < 1.5 * outer_width:  # they go all the way round
        lower[0] = values[0] - gaps[start] / 2
        upper[-1] = lower[0] + 360
    if widths is not None:
        sizes = np.roll(widths[firsts], -start)
        edges = _edges_for(sizes, values, lower, upper, is_closed=False)
        if edges is not None:
            lower, upper = edges[:-1], edges[1:]
    return Axis(values[places], lower[places], upper[places])


def _edges_for(
    sizes: np.ndarray, centres: np.ndarray, lower: np.ndarray, upper: np.ndarray, is_closed: bool
) -> np.ndarray | None:
    """The edges of adjoining cells with these sizes, as near as may be to the edges guessed.

    None if those fit the sizes already, or the new ones would not enclose the centres.
    """
    guessed = upper - lower
    if len(sizes) < 3 or not (sizes > 0).all() or not np.allclose(upper[:-1], lower[1:]):
        return None
    if np.allclose(sizes / sizes.sum(), guessed / guessed.sum(), 1e-6, atol=0):
        return None
    edges = np.r_[0, np.cumsum(sizes)] * guessed.sum() / sizes.sum() + lower[0]
    if not is_closed:
        edges -= np.mean(edges - np.r_[lower, upper[-1]])
    slack = _SAME_RATIO * np.diff(edges)
    encloses = (edges[:-1] - slack <= centres) & (centres <= edges[1:] + slack)
    return edges if encloses.all() else None
