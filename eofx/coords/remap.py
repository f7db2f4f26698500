"""The weights that take values from one grid to another, as one sparse matrix.

It has a row for each cell of the target. A row adds up to the share of that cell which the source
covers, so what is outside the source counts as gaps do.
"""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from eofx.coords import sphere
from eofx.coords.interpolate import Bilinear, Locator, Stencil, Triangulation
from eofx.coords.surface import Axis, Lattice, Surface, sine

Method = Literal["auto", "conservative", "bilinear"]
Weights: TypeAlias = sparse.csr_array

_SAME_DEGREES = 2e-4  # float32 longitudes are as exact as this
_SAME_WIDTH = 1e-3  # relative
_SLIVER = 1e-5  # a smaller weight comes from rounding
_MERIDIANS = np.arange(0.0, 360, 45)  # whose mean stands for a pole
_CELLS_TO_AVERAGE = 2  # of an irregular source, in a cell of the target
_POINTS_PER_STEP = 1.5  # of the source, where a cell is averaged over points
_FEWEST_POINTS = 3  # along each side of such a cell
_CELLS_COUNTED = 2000


def weights(source: Surface, target: Surface, method: Method) -> tuple[Weights, str]:
    """The matrix, and the name of the method that it took."""
    if source.lattice is not None and target.lattice is not None:
        matrix, name = _between_lattices(source.lattice, target.lattice, method)
        matrix = matrix[target.lattice.cells]
    else:
        matrix, name = _at_points(source, target, method)
    if source.lattice is not None:
        matrix = matrix[:, source.lattice.cells]
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix, name


def _between_lattices(source: Lattice, target: Lattice, method: Method) -> tuple[Weights, str]:
    """Each axis is averaged or interpolated by itself."""
    averages_rows = averages_columns = method == "conservative"
    if method == "auto":
        rows = _coarsening(source.lat, target.lat)
        columns = _coarsening(source.lon, target.lon)
        # An axis that keeps its spacing goes with the other.
        averages_rows = (rows or columns) > 0
        averages_columns = (columns or rows) > 0

    locator = Bilinear(source.lat.centres, source.lon.centres)
    n_rows = len(source.lat.centres)
    n_columns = len(source.lon.centres)
    if averages_columns and _has_widths(source.lon, target.lon):
        by_column = _overlaps_in_longitude(source.lon, target.lon)
    else:
        by_column = _matrix(locator.columns(target.lon.centres), n_columns)
    if averages_rows and _has_widths(source.lat, target.lat):
        by_row = _overlaps_in_latitude(source.lat, target.lat)
        matrix = sparse.kron(by_row, by_column, "csr")
    else:
        by_row = _matrix(locator.rows(target.lat.centres), n_rows)
        matrix = sparse.kron(by_row, by_column, "csr")
        lat = np.repeat(target.lat.centres, len(target.lon.centres))
        matrix = _with_poles(matrix, source, lat)

    names = ["conservative" if each else "bilinear" for each in (averages_rows, averages_columns)]
    if averages_rows == averages_columns:
        return matrix, names[0]
    return matrix, f"{names[0]} in latitude, {names[1]} in longitude"


def _has_widths(*axes: Axis) -> bool:
    """A lone row or column does not show how wide it is."""
    return all(axis.widths.all() for axis in axes)


def _coarsening(source: Axis, target: Axis) -> int:
    """1 if the target's cells are wider than the source's cells there, -1 if narrower, else 0."""
    is_within = (
        source.centres - target.lower.min()
    ) % 360 <= target.upper.max() - target.lower.min()
    if not is_within.any():
        return -1
    widths = source.widths[is_within]
    ratio = np.median(target.widths) / max(np.median(widths), _SAME_DEGREES)
    return 0 if abs(ratio - 1) < _SAME_WIDTH else int(np.sign(ratio - 1))


def _overlaps_in_latitude(source: Axis, target: Axis) -> Weights:
    lower = np.maximum.outer(target.lower, source.lower)
    upper = np.minimum.outer(target.upper, source.upper)
    shared = np.where(upper - lower > _SAME_DEGREES, sine(upper) - sine(lower), 0)
    return _shares(shared, source, sine(target.upper) - sine(target.lower))


def _overlaps_in_longitude(source: Axis, target: Axis) -> Weights:
    # Where each cell of the source begins, east of each cell of the target and a turn before.
    east = (source.lower - target.lower[:, None]) % 360
    shared = np.zeros(east.shape)
    for start in (east, east - 360):
        length = np.minimum(start + source.widths, target.widths[:, None]) - np.maximum(start, 0)
        shared += np.where(length > _SAME_DEGREES, length, 0)
    return _shares(shared, source, target.widths)


def _shares(shared: np.ndarray, source: Axis, sizes: np.ndarray) -> Weights:
    """A column that repeats another, as 360°E does 0°E, counts once."""
    is_first = np.zeros(len(source.lower), dtype=bool)
    is_first[np.unique(source.lower, return_index=True)[1]] = True
    return Weights(shared * is_first / sizes[:, None])


def _matrix(stencil: Stencil, n_cells: int) -> Weights:
    """Points beyond the edge of the outermost cells get nothing."""
    is_inside = stencil.weights.sum(axis=0) > 0.5 - _SLIVER
    corners, points = np.nonzero((stencil.weights > _SLIVER) & is_inside)
    entries = (stencil.weights[corners, points], (points, stencil.cells[corners, points]))
    return Weights(entries, shape=(len(is_inside), n_cells))


def _with_poles(matrix: Weights, source: Lattice, lat: np.ndarray) -> Weights:
    """Between the last row and a pole, values tend to the mean of that row: a pole has but one."""
    last = np.where(lat > 0, source.lat.centres.max(), source.lat.centres.min())
    goes_round = source.lon.upper.max() - source.lon.lower.min() > 360 - _SAME_DEGREES
    beyond = np.flatnonzero(np.sign(lat) * (lat - last) > _SAME_DEGREES)
    if not goes_round or not beyond.size:
        return matrix
    share = np.zeros(len(lat))
    share[beyond] = (lat - last)[beyond] / (np.copysign(90, lat) - last)[beyond]
    locator = Bilinear(source.lat.centres, source.lon.centres)
    around = [locator.locate(lat[beyond], np.full(beyond.size, lon)) for lon in _MERIDIANS]
    mean = sum(_matrix(stencil, matrix.shape[1]) for stencil in around) / len(around)
    return sparse.diags_array(1 - share) @ matrix + _placed(mean, beyond, share)


def _placed(rows: Weights, places: np.ndarray, factors: np.ndarray) -> Weights:
    """A matrix with a row for each factor, and `rows` times theirs at these places."""
    entries = (factors[places], (places, np.arange(len(places))))
    return Weights(entries, shape=(len(factors), len(places))) @ rows


def _at_points(source: Surface, target: Surface, method: Method) -> tuple[Weights, str]:
    """Where either grid is irregular, a cell's mean is taken over many points within it."""
    tree = KDTree(source.vectors()[source.known])
    n_points = 1
    if method != "bilinear" and not (source.are_stations or target.are_stations):
        counts = _cells_in_each(tree, target)
        if method == "conservative" or np.median(counts) >= _CELLS_TO_AVERAGE:
            n_steps = math.sqrt(np.quantile(counts, 0.75))
            n_points = max(math.ceil(_POINTS_PER_STEP * n_steps), _FEWEST_POINTS)

    known = target.known
    if n_points == 1:
        lat = target.lat.ravel()[known]
        lon = target.lon.ravel()[known]
        matrix = _interpolation(source, tree, lat, lon)
        name = "bilinear" if source.lattice else "linear in triangles"
    else:
        locator = _locator(source)
        parts = (
            locator.locate(lat[known], lon[known]) for lat, lon in target.points_within(n_points)
        )
        matrix = sum(_matrix(stencil, _n_cells(source)) for stencil in parts) / n_points**2
        name = f"mean of {n_points} x {n_points} points in each cell"
    return _placed(matrix, known, np.ones(target.lat.size)), name


def _cells_in_each(tree: KDTree, target: Surface) -> np.ndarray:
    """How many of the tree's points lie in a disc as large as a cell, for cells that have any."""
    some = target.known[:: len(target.known) // _CELLS_COUNTED | 1]
    radii = np.sqrt(target.areas()[some] / np.pi)
    counts = tree.query_ball_point(target.vectors()[some], radii, return_length=True)
    return counts[counts > 0] if counts.any() else np.ones(1)


def _interpolation(source: Surface, tree: KDTree, lat: np.ndarray, lon: np.ndarray) -> Weights:
    if source.lattice is not None:
        matrix = _matrix(_locator(source).locate(lat, lon), _n_cells(source))
        return _with_poles(matrix, source.lattice, lat)
    # A point at a cell's centre takes its value, even at the rim of the triangles.
    reach = np.deg2rad(_SAME_DEGREES)
    distance, nearest = tree.query(sphere.unit_vectors(lat, lon), distance_upper_bound=reach)
    is_centre = np.isfinite(distance)
    stencil = Stencil(np.zeros((3, len(lat)), dtype=int), np.zeros((3, len(lat))))
    stencil.cells[0, is_centre] = source.known[nearest[is_centre]]
    stencil.weights[0, is_centre] = 1
    if not is_centre.all():
        between = _locator(source).locate(lat[~is_centre], lon[~is_centre])
        stencil.cells[:, ~is_centre] = between.cells
        stencil.weights[:, ~is_centre] = between.weights
    return _matrix(stencil, _n_cells(source))


def _locator(source: Surface) -> Locator:
    if source.lattice is None:
        return Triangulation(source.lat, source.lon)
    return Bilinear(source.lattice.lat.centres, source.lattice.lon.centres)


def _n_cells(source: Surface) -> int:
    """Of the whole lattice, if the source is part of one."""
    if source.lattice is None:
        return source.lat.size
    return len(source.lattice.lat.centres) * len(source.lattice.lon.centres)
