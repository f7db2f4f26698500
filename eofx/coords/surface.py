"""The horizontal part of any grid: where its cells lie, and how far they reach."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from eofx.coords import area, roles, sphere

SAME_DEGREES = 2e-4  # longitudes that have been through single precision are as close as this

_SAME_RATIO = 1e-3
_ROUNDING = 1e-6  # relative
_NEIGHBOURS = 8  # whose distances tell how dense the cells of a mesh are
_ABRUPT = 1.5  # no cell of a mesh is so many times as wide as one nearby
_DEEPEST_HALO = 3  # rows or columns from the rim of an array, within which it repeats itself


class Axis(NamedTuple):
    """Distinct rows or columns, rising, in degrees."""

    centres: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return self.upper - self.lower

    def spans(self, degrees: np.ndarray) -> np.ndarray:
        """Which of these lie between its first edge and its last."""
        return (degrees - self.lower[0]) % 360 <= self.upper[-1] - self.lower[0]


class Lattice(NamedTuple):
    """Rows of one latitude and columns of one longitude, of which a grid has all cells or some."""

    lat: Axis
    lon: Axis
    cells: np.ndarray  # for each cell of the grid, its flat number in the lattice

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lat.centres), len(self.lon.centres)


class Sizes(NamedTuple):
    """Of each cell, flat, on the unit sphere."""

    areas: np.ndarray
    diagonals: np.ndarray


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
            return cls(dims, y, x, _rectilinear(grid, lat, lon, sizes), are_stations=False)
        if len(dims) == 1 and area.are_stations(grid, dims[0]):
            return cls(dims, y, x, None, are_stations=True)
        lattice = _lattice_under(y, x)
        if lattice is None and len(dims) > 1:
            y = np.where(area.are_placeholders(y, x), np.nan, y)
        return cls(dims, y, x, lattice, are_stations=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lat.shape

    @property
    def known(self) -> np.ndarray:
        """The flat numbers of the cells that have a position."""
        return np.flatnonzero(np.isfinite(self.lat + self.lon))

    @property
    def has_cells(self) -> bool:
        """Whether the points stand for areas, as stations and a single row do not."""
        return min(self.lattice.shape) > 1 if self.lattice else not self.are_stations

    def vectors(self) -> np.ndarray:
        """The centres, one in a row."""
        return sphere.unit_vectors(self.lat, self.lon).reshape(-1, 3)

    def digest(self) -> bytes:
        """The same for surfaces with the same centres and edges, whatever their names."""
        arrays = [self.lat, self.lon]
        if self.lattice is not None:
            arrays += [*self.lattice.lat, *self.lattice.lon]
        digest = hashlib.sha256(repr((self.shape, self.are_stations)).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array, float).data)
        return digest.digest()

    def coincides_with(self, other: Surface) -> bool:
        """Whether each cell lies where the other's does."""
        if self.shape != other.shape:
            return False
        slack = np.deg2rad(SAME_DEGREES)
        return np.allclose(self.vectors(), other.vectors(), rtol=0, atol=slack, equal_nan=True)

    def distinct_cells(self) -> np.ndarray:
        """As `known`, without the rim by which an ocean grid repeats itself: it may be masked."""
        if self.lattice is not None:
            return np.unique(self.lattice.cells, return_index=True)[1]
        known = self.known
        if len(self.shape) != 2 or min(self.shape) < 3:
            return known
        rows, columns = np.unravel_index(known, self.shape)
        depth = np.min([rows, self.shape[0] - 1 - rows, columns, self.shape[1] - 1 - columns], 0)
        vectors = self.vectors()
        rim = known[depth == 0]
        inner = KDTree(vectors[known[(depth > 0) & (depth <= _DEEPEST_HALO)]])
        distance, _ = inner.query(vectors[rim], distance_upper_bound=np.deg2rad(SAME_DEGREES))
        return np.setdiff1d(known, rim[np.isfinite(distance)], assume_unique=True)

    def sizes(self) -> Sizes:
        if self.lattice is None:
            down, across = self._sides()
            areas = np.linalg.norm(np.cross(down, across), axis=-1)
            return Sizes(areas, np.linalg.norm(np.hstack([down, across]), axis=-1))
        lat, lon, cells = self.lattice
        areas = np.outer(sine(lat.upper) - sine(lat.lower), np.deg2rad(lon.widths))
        widths = np.outer(np.cos(np.deg2rad(lat.centres)), lon.widths)
        diagonals = np.deg2rad(np.hypot(lat.widths[:, None], widths))
        return Sizes(areas.ravel()[cells], diagonals.ravel()[cells])

    def points_within(self, n: int) -> Iterator[np.ndarray]:
        """Unit vectors (cells, n, 3), `n` times. Each stands for an equal part of its cell."""
        shares = (np.arange(n) + 0.5) / n
        if self.lattice is None:
            down, across = self._sides()
            line = self.vectors()[:, None] + (shares[:, None] - 0.5) * across[:, None]
            for share in shares:
                points = line + (share - 0.5) * down[:, None]
                yield points / np.linalg.norm(points, axis=-1, keepdims=True)
            return
        lat, lon, cells = self.lattice
        lons = lon.lower[:, None] + shares * lon.widths[:, None]
        for share in shares:
            lats = np.rad2deg(np.arcsin((1 - share) * sine(lat.lower) + share * sine(lat.upper)))
            yield sphere.unit_vectors(lats[:, None, None], lons).reshape(-1, n, 3)[cells]

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Two vectors that span each cell. The cells of a mesh are taken for squares."""
        centres = self.vectors()
        if len(self.shape) == 2 and min(self.shape) > 1:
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
    k = min(_NEIGHBOURS, len(points) - 1)
    if not k:
        return np.zeros(1)
    distances, neighbours = KDTree(points).query(points, k=k + 1)
    # Over a disc that holds k points, their mean square distance is half the square of its radius.
    spacing = np.sqrt(2 * np.pi * np.mean(distances[:, 1:] ** 2, axis=1) / (k + 1))
    # The cells of a lake or an island are far from others, but no larger.
    return np.minimum(spacing, _ABRUPT * spacing[neighbours].min(axis=1))


def _rectilinear(
    grid: xr.DataArray, lat: xr.Variable, lon: xr.Variable, sizes: dict[Hashable, int]
) -> Lattice:
    bands, widths = _stated_sizes(grid, lat, lon)
    lats, rows = row_axis(lat.values.ravel(), bands)
    lons, columns = column_axis(lon.values.ravel(), widths)
    row = xr.Variable(lat.dims, rows.reshape(lat.shape))
    column = xr.Variable(lon.dims, columns.reshape(lon.shape))
    cells = row * len(lons.centres) + column
    return Lattice(lats, lons, cells.set_dims(sizes).values.ravel())


def _lattice_under(lat: np.ndarray, lon: np.ndarray) -> Lattice | None:
    """Of cells that were broadcast, stacked or gathered; None if they are not such."""
    if not np.isfinite(lat + lon).all():
        return None
    lats, rows = row_axis(lat.ravel(), None)
    lons, columns = column_axis(lon.ravel(), None)
    lattice = Lattice(lats, lons, rows * len(lons.centres) + columns)
    if not area.is_lattice(rows, columns):
        return None
    # Values that are merely dense run together into one.
    off_row = lat.ravel() - lats.centres[rows]
    off_column = (lon.ravel() - lons.centres[columns] + 180) % 360 - 180
    if np.hypot(off_row, off_column).max() > 2 * SAME_DEGREES:
        return None
    is_present = np.zeros(lattice.shape, dtype=bool)
    is_present.flat[lattice.cells] = True
    if lat.ndim > 1:
        return lattice if is_present.all() else None
    # Land leaves most cells their neighbours, and rows that are staggered do not.
    has_neighbours = is_present[1:, 1:] & is_present[:-1, 1:] & is_present[1:, :-1]
    return lattice if has_neighbours.sum() > is_present[1:, 1:].sum() / 3 else None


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


def _distinct(degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of one of each distinct value, rising, and the place of every value among those."""
    values, firsts, inverse = np.unique(degrees, return_index=True, return_inverse=True)
    is_new = np.diff(values, prepend=-np.inf) > SAME_DEGREES
    return firsts[is_new], (np.cumsum(is_new) - 1)[inverse]


def row_axis(lat: np.ndarray, bands: np.ndarray | None) -> tuple[Axis, np.ndarray]:
    """The axis and the row of each latitude. `bands` are their areas up to a factor, if stated."""
    firsts, rows = _distinct(lat)
    centres = lat[firsts]
    lower, upper = area.axis_edges(centres)
    # An outer row that comes within half its width of a pole reaches that pole.
    margins = (upper - lower) / 2 * (1 - _SAME_RATIO)
    if lower[0] - margins[0] < -90:
        lower[0] = -90
    if upper[-1] + margins[-1] > 90:
        upper[-1] = 90
    sizes = area.gaussian_weights(centres) if bands is None else bands[firsts]
    guess = Axis(sine(centres), sine(lower), sine(upper))
    edges = _edges_for(sizes, guess, whole=(-1, 1))
    if edges is None:
        return Axis(centres, lower, upper), rows
    edges = np.rad2deg(np.arcsin(edges.clip(-1, 1)))
    return Axis(centres, edges[:-1], edges[1:]), rows


def column_axis(lon: np.ndarray, widths: np.ndarray | None) -> tuple[Axis, np.ndarray]:
    """The axis and the column of each longitude. `widths` are theirs up to a factor, if stated."""
    lon = (lon + SAME_DEGREES) % 360 - SAME_DEGREES  # keeps 359.9999 beside 0
    firsts, columns = _distinct(lon)
    # The axis begins after its widest gap, which is the outside of a region.
    gaps = np.diff(lon[firsts], prepend=lon[firsts[-1]] - 360)
    start = gaps.argmax()
    centres = np.r_[lon[firsts[start:]], lon[firsts[:start]] + 360]
    columns = (columns - start) % len(centres)
    lower, upper = area.axis_edges(centres)
    outer_width = (upper[0] - lower[0] + upper[-1] - lower[-1]) / 2
    if gaps[start] < 1.5 * outer_width:  # the columns go all the way round
        lower[0] = centres[0] - gaps[start] / 2
        upper[-1] = lower[0] + 360
    sizes = None if widths is None else np.roll(widths[firsts], -start)
    edges = _edges_for(sizes, Axis(centres, lower, upper))
    if edges is None:
        return Axis(centres, lower, upper), columns
    return Axis(centres, edges[:-1], edges[1:]), columns


def _edges_for(
    sizes: np.ndarray | None, guess: Axis, whole: tuple[float, float] | None = None
) -> np.ndarray | None:
    """The edges of adjoining cells with these sizes: over the `whole`, or else near the guess.

    None if the guess fits the sizes already, or the new edges would not enclose the centres.
    """
    centres, lower, upper = guess
    if sizes is None or len(sizes) < 3 or not (sizes > 0).all():
        return None
    shares = sizes / sizes.sum()
    extent = guess.widths.sum()
    has_holes = not np.allclose(upper[:-1], lower[1:])
    if has_holes or np.allclose(shares * extent, guess.widths, _ROUNDING, atol=0):
        return None
    places = np.r_[0, np.cumsum(shares)]
    candidates = [places * extent + np.mean(np.r_[lower, upper[-1]] - places * extent)]
    if whole is not None:
        candidates.insert(0, whole[0] + places * (whole[1] - whole[0]))
    for edges in candidates:
        slack = _SAME_RATIO * np.diff(edges)
        if ((edges[:-1] - slack <= centres) & (centres <= edges[1:] + slack)).all():
            return edges
    return None
