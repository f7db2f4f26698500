"""Interpolate any grid linearly to given points on the sphere.

A locator is built once for a grid. It turns points into a `Stencil`, which then serves every field
on that grid.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.spatial import Delaunay, KDTree

from eofx.coords import area, sphere

_HOLE = 3.5  # a step this many times longer than those around it is outside the grid
_DIAGONAL = 0.7  # a triangle's longest side is a diagonal, about 1 / 0.7 steps long
_FINEST = 100_000  # points closer than a mesh's width over this are one point
_FARTHEST_CELL = 0.03  # of a fine mesh's width; looking farther is slow


class Stencil(NamedTuple):
    """For each point (last axis), the flat indices of the cells around it and their weights."""

    cells: np.ndarray
    weights: np.ndarray

    def interpolate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at the points, and the share of their weight that fell on data."""
        around = values.ravel()[self.cells]
        valid = np.isfinite(around)
        coverage = (self.weights * valid).sum(axis=0)
        total = (self.weights * np.where(valid, around, 0)).sum(axis=0)
        return total / np.where(coverage > 0, coverage, 1), coverage

    def nearest(self, flags: np.ndarray) -> np.ndarray:
        """The flag of each point's nearest cell; False outside the grid."""
        heaviest = self.weights.argmax(axis=0)
        cells = self.cells[heaviest, np.arange(heaviest.size)]
        inside = self.weights.sum(axis=0) > 0.5
        return flags.ravel()[cells] & inside

    def crossed_with(self, columns: Stencil, row_length: int) -> Stencil:
        """The four cells around each point, from these rows and those columns."""
        cells = self.cells[:, None] * row_length + columns.cells
        weights = self.weights[:, None] * columns.weights
        return Stencil(cells.reshape(4, -1), weights.reshape(4, -1))


AxisLocator = Callable[[np.ndarray, np.ndarray], Stencil]


class Locator(Protocol):
    def locate(self, lat: np.ndarray, lon: np.ndarray) -> Stencil:
        """The cells around points, whose positions are 1-D and in degrees."""


class Bilinear(NamedTuple):
    """Locates points in values laid out as (lat, lon), each axis in any order."""

    lat: np.ndarray
    lon: np.ndarray

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> Stencil:
        rows = rows_around(self.lat, lat)
        return rows.crossed_with(columns_around(self.lon, lon), self.lon.size)


def rows_around(axis: np.ndarray, lat: np.ndarray) -> Stencil:
    """The rows on either side of each latitude."""
    nodes, rows = _up_to_the_poles(*np.unique(axis, return_index=True))
    return _linear(nodes, rows, lat)


def columns_around(axis: np.ndarray, lon: np.ndarray) -> Stencil:
    """The columns on either side of each longitude."""
    rounded, columns = np.unique(area.wrapped(axis), return_index=True)
    nodes = axis[columns] - 360 * np.round((axis[columns] - rounded) / 360)
    # A turn more on either side closes the seam.
    nodes = np.concatenate([nodes - 360, nodes, nodes + 360])
    return _linear(nodes, np.tile(columns, 3), lon % 360)


def _up_to_the_poles(lats: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Let a row that lies within one step of a pole stand for that pole too."""
    if 0 < 90 + lats[0] <= 1.01 * (lats[1] - lats[0]):
        lats = np.r_[-90, lats]
        rows = np.r_[rows[0], rows]
    if 0 < 90 - lats[-1] <= 1.01 * (lats[-1] - lats[-2]):
        lats = np.r_[lats, 90]
        rows = np.r_[rows, rows[-1]]
    return lats, rows


def _linear(nodes: np.ndarray, cells: np.ndarray, at: np.ndarray) -> Stencil:
    """Weights fade over one step beyond an end or into a hole, so that a cell keeps its width."""
    steps = np.diff(nodes)
    padded = np.pad(steps, 1, mode="reflect")
    beside = np.maximum(padded[:-2], padded[2:])
    reach = np.where(steps > _HOLE * beside, beside, steps)
    left = np.clip(np.searchsorted(nodes, at) - 1, 0, len(steps) - 1)
    pair = np.stack([left, left + 1])
    weights = 1 - np.abs(at - nodes[pair]) / reach[left]
    return Stencil(cells[pair], np.maximum(weights, 0))


def on_mesh(lat: np.ndarray, lon: np.ndarray, resolution: int) -> Locator:
    """For cells in any order. Beyond `resolution` of them across, triangles cost too much."""
    if lat.size > resolution**2:
        return Neighbours(lat, lon, resolution)
    return Triangulation(lat, lon)


class Triangulation:
    """Locates points in the triangles between cell centres, whatever their order.

    With the `diagonals` of the cells on the unit sphere, the smallest cell of a triangle tells
    whether that spans a hole, so that no island is joined to the mainland.
    """

    def __init__(
        self, lat: np.ndarray, lon: np.ndarray, diagonals: np.ndarray | None = None
    ) -> None:
        cells = np.flatnonzero(np.isfinite(lat + lon))
        points = sphere.unit_vectors(lat.ravel()[cells], lon.ravel()[cells])
        kept = _distinct(points)
        self._cells = cells[kept]
        self._points = points[kept]

        # The nudge gives a centre to a global mesh too, whose mean is zero.
        centre = self._points.mean(axis=0) + np.array([1e-4, 2e-4, 3e-4])
        self._centre = centre / np.linalg.norm(centre)
        self._mesh, self._triangles = self._triangulate()
        self._longest, spacing = _sizes(self._points, self._triangles)
        if diagonals is None:
            size = spacing[self._triangles].max(axis=1)
        else:
            size = np.maximum(spacing, diagonals.ravel()[self._cells])[self._triangles].min(axis=1)
        self._reach = _DIAGONAL * _HOLE * size
        if (self._points @ self._centre).min() > 0:  # a region, which the far corners are outside
            self._reach[(self._mesh.simplices >= len(self._points)).any(axis=1)] = 0

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> Stencil:
        vectors = sphere.unit_vectors(lat, lon)
        at = self._stereographic(vectors)
        found = self._mesh.find_simplex(at)
        weights = _barycentric(self._mesh.points[self._mesh.simplices[found]], at)
        corners = self._triangles[found]
        distance = np.linalg.norm(vectors - self._points[corners[:, 0]], axis=1)
        spans_no_hole = np.maximum(self._longest[found], distance) <= self._reach[found]
        inside = (found >= 0) & spans_no_hole
        return Stencil(self._cells[corners.T], np.where(inside, weights, 0))

    def _stereographic(self, vectors: np.ndarray) -> np.ndarray:
        """This view keeps circles, so its Delaunay triangles are those of the sphere."""
        _, _, axes = np.linalg.svd(self._centre[None])
        tangents = axes[1:].T
        depth = 1 + 1e-12 + vectors @ self._centre
        return vectors @ tangents / depth[:, None]

    def _triangulate(self) -> tuple[Delaunay, np.ndarray]:
        """The mesh in the plane, and the numbers of the points at its triangles' corners."""
        plane = self._stereographic(self._points)
        # Four far corners stand for the farthest point, and close the mesh behind the globe.
        far = 100 * np.abs(plane).max() * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
        mesh = Delaunay(np.concatenate([plane, far]))
        farthest = (self._points @ self._centre).argmin()
        return mesh, np.where(mesh.simplices < len(plane), mesh.simplices, farthest)


def _distinct(points: np.ndarray) -> np.ndarray:
    """The numbers of the points, without those that repeat an earlier one."""
    width = np.ptp(points, axis=0).max()
    bins = np.round((points - points.min(axis=0)) * _FINEST / width).astype(np.int64)
    keys = np.ravel_multi_index(tuple(bins.T), (_FINEST + 1,) * 3, order="F")
    _, first = np.unique(keys, return_index=True)
    return first


def _sizes(points: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each triangle's longest side, and for each point the shortest of those around it."""
    sides = points[triangles] - points[np.roll(triangles, 1, axis=1)]
    longest = np.linalg.norm(sides, axis=2).max(axis=1)
    proper = longest > 0
    spacing = np.full(len(points), 2.0)  # the diameter of the sphere
    np.minimum.at(spacing, triangles[proper], longest[proper, None])
    return longest, spacing


def _barycentric(corners: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Weights (3, n) of the corners (n, 3, 2) of triangles, for a point (n, 2) in each."""
    a, b, c = np.moveaxis(corners - at[:, None], 1, 0)
    areas = np.abs([_cross(b, c), _cross(c, a), _cross(a, b)])
    return areas / areas.sum(axis=0)


def _cross(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return p[:, 0] * q[:, 1] - p[:, 1] * q[:, 0]


class Neighbours:
    """Locates points among their nearest cells: for meshes too fine to be worth triangulating.

    A hole narrower than the mesh's width over `resolution` is closed.
    """

    def __init__(self, lat: np.ndarray, lon: np.ndarray, resolution: int) -> None:
        self._cells = np.flatnonzero(np.isfinite(lat + lon))
        points = sphere.unit_vectors(lat.ravel()[self._cells], lon.ravel()[self._cells])
        self._tree = KDTree(points, balanced_tree=False)
        self._width = np.max(self._tree.maxes - self._tree.mins)
        self._least_reach = self._width / resolution

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> Stencil:
        """Shepard's weights, which fall to 0 at the first cell that is left out."""
        tree = self._tree
        bound = _FARTHEST_CELL * self._width
        at = sphere.unit_vectors(lat, lon)
        distances, nearest = tree.query(at, 5, distance_upper_bound=bound, workers=-1)
        nearest = nearest.clip(max=tree.n - 1)
        closeness = 1 / distances.clip(1e-12)
        weights = (closeness[:, :-1] - 0.999 * closeness[:, -1:]) ** 2
        weights /= weights.sum(axis=1, keepdims=True).clip(1e-300)

        far = np.flatnonzero((distances[:, 0] > self._least_reach) & (distances[:, 0] < bound))
        cells, which = np.unique(nearest[far, 0], return_inverse=True)
        spacing, _ = tree.query(tree.data[cells], [7], workers=-1)
        weights[far[distances[far, 0] > spacing[which, 0]]] = 0
        return Stencil(self._cells[nearest[:, :-1].T], weights.T)
