"""The weights that take values from one grid to another, as one sparse matrix.

It has a row for each cell of the target. A row adds up to the share of that cell which the source
covers, so what is outside the source counts as gaps do.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from eofx.coords import interpolate, sphere
from eofx.coords.interpolate import Stencil, Triangulation
from eofx.coords.locate import find
from eofx.coords.surface import SAME_DEGREES, Axis, Lattice, Sizes, Surface, sine

Method = Literal["auto", "conservative", "bilinear"]
Weights: TypeAlias = sparse.csr_array

_REMEMBERED = 4  # matrices: the members of a model, or the staggered grids of a Dataset
_ROUNDED_DEGREES = 2e-3  # an axis is another's if all its values are as close as this
_SAME_WIDTH = 1e-3  # relative
_SLIVER = 1e-5  # a smaller weight comes from rounding
_MERIDIANS = np.arange(0.0, 360, 45)  # whose mean stands for a pole
_STATION_REACH = 1200 / 6371  # km, over the Earth's radius: as in Hansen and Lebedeff (1987)
_FARTHEST = 2  # diagonals of the largest cell: no point of a triangle is farther from its corners
_CHART_OVERLAP = 0.5  # the sine of the latitude to which a hemisphere's triangles go on
_QUICK_TO_TRIANGULATE = 20_000  # cells
_NEAR_POINT = 64  # cells around each point, that stand for more if the points are few

# A mean over points, where either grid is irregular.
_CELLS_TO_AVERAGE = 2  # of the source in a cell of the target, from which "auto" takes one
_POINTS_PER_STEP = 2  # of the source
_POINTS_PER_SIDE = (8, 40)  # of a cell: the fewest and the most
_CELL_REACH = 0.65  # of its diagonal: a triangle's corners are farther out than a square's


def weights(source: Surface, target: Surface, method: Method) -> tuple[Weights, str]:
    """The matrix, and the name of the method that it took. Calls share it, so leave it as it is."""
    return _weights(_Grids(source.digest() + target.digest(), source, target), method)


@dataclass(frozen=True)
class _Grids:
    """Two surfaces as a key."""

    digest: bytes
    source: Surface = field(compare=False)
    target: Surface = field(compare=False)


@lru_cache(maxsize=_REMEMBERED)
def _weights(grids: _Grids, method: Method) -> tuple[Weights, str]:
    source = grids.source
    target = grids.target
    if source.lattice is not None and target.lattice is not None:
        matrix, name = _between_lattices(source.lattice, target.lattice, method)
        matrix = matrix[target.lattice.cells] @ _from_cells(source.lattice)
    elif source.coincides_with(target):
        matrix = sparse.eye_array(source.lat.size, format="csr")
        name = "bilinear"
    else:
        matrix, name = _with_irregular(source, target, method)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix, name


def _from_cells(lattice: Lattice) -> Weights:
    """Takes a grid's values to its lattice. Of cells at one place, as 0° and 360°E, one counts."""
    places, firsts = np.unique(lattice.cells, return_index=True)
    shape = (math.prod(lattice.shape), len(lattice.cells))
    return Weights((np.ones(len(places)), (places, firsts)), shape=shape)


def _matrix(stencil: Stencil, n_cells: int) -> Weights:
    """Points beyond the edge of the outermost cells get nothing."""
    is_inside = stencil.weights.sum(axis=0) > 0.5 - _SLIVER
    corners, points = np.nonzero((stencil.weights > _SLIVER) & is_inside)
    entries = (stencil.weights[corners, points], (points, stencil.cells[corners, points]))
    return Weights(entries, shape=(len(is_inside), n_cells))


def _placed(rows: Weights, places: np.ndarray, factors: np.ndarray) -> Weights:
    """A matrix with a row for each factor, and `rows` times theirs at these places."""
    entries = (factors[places], (places, np.arange(len(places))))
    return Weights(entries, shape=(len(factors), len(places))) @ rows


# Between rows and columns


def _between_lattices(source: Lattice, target: Lattice, method: Method) -> tuple[Weights, str]:
    """Each axis is averaged or interpolated by itself."""
    averages_rows = averages_columns = method == "conservative"
    if method == "auto":
        rows = _coarsening(source.lat, target.lat)
        columns = _coarsening(source.lon, target.lon)
        # An axis that keeps its spacing goes with the other.
        averages_rows = (rows or columns) > 0
        averages_columns = (columns or rows) > 0

    n_rows, n_columns = source.shape
    if averages_columns and _can_average(source.lon, target.lon):
        by_column = _overlaps_in_longitude(source.lon, target.lon)
    else:
        by_column = _matrix(_columns_around(source, target.lon.centres), n_columns)
    if averages_rows and _can_average(source.lat, target.lat):
        by_row = _overlaps_in_latitude(source.lat, target.lat)
        matrix = sparse.kron(by_row, by_column, "csr")
    else:
        by_row = _matrix(_rows_around(source, target.lat.centres), n_rows)
        lat = np.repeat(target.lat.centres, len(target.lon.centres))
        matrix = _with_poles(sparse.kron(by_row, by_column, "csr"), source, lat)

    names = ["conservative" if each else "bilinear" for each in (averages_rows, averages_columns)]
    if averages_rows == averages_columns:
        return matrix, names[0]
    return matrix, f"{names[0]} in latitude, {names[1]} in longitude"


def _coarsening(source: Axis, target: Axis) -> int:
    """Where the two meet: 1 if the target's cells are the wider, -1 if the narrower, else 0."""
    old = source.widths[target.spans(source.centres)]
    new = target.widths[source.spans(target.centres)]
    if not (source.widths.all() and target.widths.all()):
        return 0
    if not old.size or not new.size:
        return 1 if old.size else -1
    ratio = np.median(new) / np.median(old)
    return 0 if abs(ratio - 1) < _SAME_WIDTH else int(np.sign(ratio - 1))


def _can_average(source: Axis, target: Axis) -> bool:
    """A lone row does not show how wide it is. Rows of the source need no averaging."""
    if not (source.widths.all() and target.widths.all()):
        return False
    same = _same_places(source, target.centres)
    is_part = (same >= 0).all() and np.allclose(
        source.widths[same], target.widths, 10 * _SAME_WIDTH
    )
    return not is_part


def _overlaps_in_latitude(source: Axis, target: Axis) -> Weights:
    lower = np.maximum.outer(target.lower, source.lower)
    upper = np.minimum.outer(target.upper, source.upper)
    shared = np.where(upper - lower > SAME_DEGREES, sine(upper) - sine(lower), 0)
    return Weights(shared / (sine(target.upper) - sine(target.lower))[:, None])


def _overlaps_in_longitude(source: Axis, target: Axis) -> Weights:
    # Where each cell of the source begins, east of each cell of the target and a turn before.
    east = (source.lower - target.lower[:, None]) % 360
    shared = np.zeros(east.shape)
    for start in (east, east - 360):
        length = np.minimum(start + source.widths, target.widths[:, None]) - np.maximum(start, 0)
        shared += np.where(length > SAME_DEGREES, length, 0)
    return Weights(shared / target.widths[:, None])


def _same_places(axis: Axis, at: np.ndarray) -> np.ndarray:
    """The row or column that lies at each position, or -1."""
    is_fine = 0 < axis.widths.min() < 10 * _ROUNDED_DEGREES
    places = find(at, axis.centres, SAME_DEGREES if is_fine else _ROUNDED_DEGREES, 360)
    if (places >= 0).all():
        return places
    return find(at, axis.centres, SAME_DEGREES, 360)


def _rows_around(source: Lattice, lat: np.ndarray) -> Stencil:
    return _around(source.lat, lat, interpolate.rows_around)


def _columns_around(source: Lattice, lon: np.ndarray) -> Stencil:
    return _around(source.lon, lon, interpolate.columns_around)


def _around(axis: Axis, at: np.ndarray, locate: interpolate.AxisLocator) -> Stencil:
    """A position that the axis has takes that row or column alone, so that its values are exact."""
    stencil = Stencil(np.zeros((2, len(at)), dtype=int), np.zeros((2, len(at))))
    if len(axis.centres) > 1:
        stencil = locate(axis.centres, at)
    return _with_exact(stencil, _same_places(axis, at))


def _with_exact(stencil: Stencil, cells: np.ndarray) -> Stencil:
    """Each point takes its one of these cells alone, unless that is -1."""
    alone = np.eye(len(stencil.weights), 1)
    is_exact = cells >= 0
    return Stencil(
        np.where(is_exact, cells, stencil.cells), np.where(is_exact, alone, stencil.weights)
    )


def _bilinear(source: Lattice, lat: np.ndarray, lon: np.ndarray) -> Weights:
    rows = _rows_around(source, lat)
    columns = _columns_around(source, lon)
    return _matrix(rows.crossed_with(columns, source.shape[1]), math.prod(source.shape))


def _with_poles(matrix: Weights, source: Lattice, lat: np.ndarray) -> Weights:
    """Between the last row and a pole, values tend to the mean of that row: a pole has but one."""
    last = np.where(lat > 0, source.lat.centres.max(), source.lat.centres.min())
    goes_round = source.lon.widths.sum() > 360 - _ROUNDED_DEGREES
    beyond = np.flatnonzero(np.sign(lat) * (lat - last) > _ROUNDED_DEGREES)
    if not goes_round or not beyond.size:
        return matrix
    share = np.zeros(len(lat))
    share[beyond] = (lat - last)[beyond] / (np.copysign(90, lat) - last)[beyond]
    around = [_bilinear(source, lat[beyond], np.full(beyond.size, lon)) for lon in _MERIDIANS]
    mean = sum(around) / len(around)
    return Weights(sparse.diags_array(1 - share) @ matrix + _placed(mean, beyond, share))


# Where either grid is irregular


class _Cells(NamedTuple):
    """The distinct cells of a source, in the order of their tree."""

    tree: KDTree
    numbers: np.ndarray  # in the flat grid
    n_in_grid: int
    lat: np.ndarray
    lon: np.ndarray
    sizes: Sizes | None  # stations have none

    @classmethod
    def of(cls, source: Surface) -> _Cells:
        numbers = source.distinct_cells()
        tree = KDTree(source.vectors()[numbers], balanced_tree=False)
        sizes = None
        if source.has_cells:
            sizes = Sizes(*(values[numbers] for values in source.sizes()))
        lat = source.lat.ravel()[numbers]
        lon = source.lon.ravel()[numbers]
        return cls(tree, numbers, source.lat.size, lat, lon, sizes)

    def nearest(self, points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The distance to the nearest cell, infinite beyond the reach, and that cell's index."""
        distance, index = self.tree.query(points, distance_upper_bound=reach)
        return distance, index.clip(max=self.tree.n - 1)


def _with_irregular(source: Surface, target: Surface, method: Method) -> tuple[Weights, str]:
    cells = _Cells.of(source)
    known = target.known
    lat = target.lat.ravel()[known]
    lon = target.lon.ravel()[known]
    n_points = _points_per_side(cells, target, method)
    if n_points > 1:
        matrix = _mean_over_points(cells, target, n_points)
        name = f"conservative, by {n_points} x {n_points} points in each cell"
    elif source.lattice is not None:
        matrix = _with_poles(_bilinear(source.lattice, lat, lon), source.lattice, lat)
        matrix = matrix @ _from_cells(source.lattice)
        name = "bilinear"
    else:
        matrix = _in_triangles(cells, lat, lon)
        name = "linear in triangles"
    return _placed(matrix, known, np.ones(target.lat.size)), name


def _points_per_side(cells: _Cells, target: Surface, method: Method) -> int:
    """Of each cell of the target: enough to meet every cell of the source, or 1 to interpolate."""
    if method == "bilinear" or cells.sizes is None or not target.has_cells:
        return 1
    areas, diagonals = (values[target.known] for values in target.sizes())
    reach = diagonals.max() + cells.sizes.diagonals.max()
    distance, nearest = cells.nearest(target.vectors()[target.known], reach)
    old_areas = cells.sizes.areas[nearest]
    meets = (distance <= (diagonals + cells.sizes.diagonals[nearest]) / 2) & (old_areas > 0)
    counts = areas[meets] / old_areas[meets] if meets.any() else np.ones(1)
    if method == "auto" and np.median(counts) < _CELLS_TO_AVERAGE:
        return 1
    n_steps = math.sqrt(np.quantile(counts, 0.75))
    return int(np.clip(math.ceil(_POINTS_PER_STEP * n_steps), *_POINTS_PER_SIDE))


def _mean_over_points(cells: _Cells, target: Surface, n_points: int) -> Weights:
    """Each point takes the cell that it lies in, so the weights tend to the shared areas."""
    assert cells.sizes is not None
    reach = _CELL_REACH * cells.sizes.diagonals
    known = target.known
    total = Weights((len(known), cells.n_in_grid))
    for points in target.points_within(n_points):
        distance, nearest = cells.nearest(points[known], reach.max())
        is_inside = distance <= reach[nearest]
        rows, _ = np.nonzero(is_inside)
        columns = cells.numbers[nearest[is_inside]]
        total += Weights((np.ones(len(rows)), (rows, columns)), shape=total.shape)
    return total / n_points**2


def _in_triangles(cells: _Cells, lat: np.ndarray, lon: np.ndarray) -> Weights:
    """A point in no triangle, as at the rim of a region, takes the cell that it lies in."""
    points = sphere.unit_vectors(lat, lon)
    diagonals = None if cells.sizes is None else cells.sizes.diagonals
    farthest = _STATION_REACH if diagonals is None else _FARTHEST * diagonals.max()
    rounding = np.deg2rad(_ROUNDED_DEGREES)
    distance, nearest = cells.nearest(points, max(farthest, rounding))
    if distance.max() > rounding:  # the points are not all the source's own
        rounding = np.deg2rad(SAME_DEGREES)
    between = np.flatnonzero(np.isfinite(distance) & (distance > rounding))

    stencil = Stencil(np.zeros((3, len(lat)), dtype=int), np.zeros((3, len(lat))))
    for chosen, around in _charts(cells.tree, points[between]):
        at = between[chosen]
        sizes = None if diagonals is None else diagonals[around]
        mesh = Triangulation(cells.lat[around], cells.lon[around], diagonals=sizes)
        found = mesh.locate(lat[at], lon[at])
        stencil.cells[:, at] = cells.numbers[around[found.cells]]
        stencil.weights[:, at] = found.weights

    radius = 0 if diagonals is None else diagonals[nearest] / 2
    is_in_cell = ~stencil.weights.any(axis=0) & (distance <= np.maximum(radius, rounding))
    own = np.where(is_in_cell, cells.numbers[nearest], -1)
    return _matrix(_with_exact(stencil, own), cells.n_in_grid)


def _charts(tree: KDTree, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of the points, and the cells of the tree that are triangulated for them.

    A plane view of the whole globe would distort the triangles that lie behind it.
    """
    around = np.arange(tree.n)
    if tree.n > max(_QUICK_TO_TRIANGULATE, _NEAR_POINT * len(points) / 4) and len(points):
        around = np.unique(tree.query(points, k=_NEAR_POINT)[1])
    centres = tree.data[around]
    charts = [(np.ones(len(points), dtype=bool), around)]
    if (centres @ centres.mean(axis=0)).min() <= 0:
        is_north = points[:, 2] >= 0
        charts = [
            (is_north, around[centres[:, 2] > -_CHART_OVERLAP]),
            (~is_north, around[centres[:, 2] < _CHART_OVERLAP]),
        ]
    for chosen, own in charts:
        if chosen.any() and len(own) > 2:
            yield chosen, own
