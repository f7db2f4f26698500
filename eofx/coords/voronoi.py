"""The areas of scattered points' Voronoi cells on the sphere.

A cell depends on its near neighbours alone, so each is cut out by itself, which is many times
quicker than a triangulation of the whole mesh.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from eofx.blocks.matrix import strips
from eofx.blocks.workspace import workspace
from eofx.coords.sphere import unit_vectors
from eofx.errors import InputError, argument

_SAME_POINT = 2e-6  # radians, about 13 m
_FEWEST_CELLS = 8
_NEIGHBOURS = (9, 16, 64)  # tried in turn, until no farther point can cut a cell
_PAIRS_AT_A_TIME = 50_000
_FARTHEST = 1e6  # stands for the end of a side that nothing cuts
# How far a cell's corners reach, in units of the distance to its fifth neighbour.
_INNER_REACH = 0.85
_EDGE_REACH = 2


class _Cells(NamedTuple):
    areas: np.ndarray
    reach: np.ndarray
    is_final: np.ndarray  # whether the neighbours that were looked at settle the cell


def voronoi_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The area nearer to each of the scattered points than to any other.

    Points that coincide share their cell. At a coast or the edge of a region a cell would reach
    far out, so it takes the area of the nearest inner cell.
    """
    vectors = unit_vectors(lat.astype(float), lon.astype(float)).reshape(-1, 3)
    tree = KDTree(vectors, balanced_tree=False)
    earlier, later = tree.query_pairs(_SAME_POINT, output_type="ndarray").T
    firsts = np.arange(len(vectors))
    np.minimum.at(firsts, later, earlier)
    kept, inverse, copies = np.unique(firsts, return_inverse=True, return_counts=True)
    points = vectors[kept]
    _check_spans_area(points)
    if len(points) < len(vectors):
        tree = KDTree(points, balanced_tree=False)

    areas, reach = _areas_and_reach(tree)
    inner = reach <= _INNER_REACH
    if reach.max() > _EDGE_REACH and inner.any():  # otherwise the mesh has no edge
        _, nearest = KDTree(points[inner], balanced_tree=False).query(points[~inner])
        areas[~inner] = areas[inner][nearest]
    return (areas / copies)[inverse].reshape(np.shape(lat))


def _check_spans_area(points: np.ndarray) -> None:
    if len(points) < _FEWEST_CELLS or np.linalg.matrix_rank(points - points[0], tol=1e-6) < 3:
        raise InputError(
            "The cells are too few, or lie on one line, so their centres do not give their areas. "
            "Pass the areas as ",
            argument("weights"),
            ", or ",
            argument("weights", None),
            ".",
        )


def _areas_and_reach(tree: KDTree) -> tuple[np.ndarray, np.ndarray]:
    areas = np.empty(tree.n)
    reach = np.empty(tree.n)
    open_cells = tree.indices  # in the tree's order, which keeps its search in cache
    with workspace() as work:
        for count in _NEIGHBOURS:
            count = min(count, tree.n - 1)
            parts = [open_cells[own] for own in strips(len(open_cells), _PAIRS_AT_A_TIME // count)]
            each = work.map(_cells, [tree] * len(parts), parts, [count] * len(parts))
            found = _Cells(*map(np.concatenate, zip(*each, strict=True)))
            areas[open_cells] = found.areas
            reach[open_cells] = found.reach
            open_cells = open_cells[~found.is_final]
            if not open_cells.size:
                break
    return areas, reach


def _cells(tree: KDTree, which: np.ndarray, n_neighbours: int) -> _Cells:
    """Seen from the sphere's centre, a cell is a polygon on the plane that touches its point."""
    points = tree.data[which]
    distances, nearest = tree.query(points, k=range(2, n_neighbours + 2))
    # The cell is where x * u + y * v <= 1 for each neighbour. Arrays are (neighbours, points).
    across = np.cross(points, np.eye(3)[np.abs(points).argmin(axis=1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    axes = np.stack([across, np.cross(points, across)], axis=-1)
    u, v = (tree.data[nearest] @ axes).T / (distances.T**2 / 2)
    squares = (u**2 + v**2).clip(_FARTHEST**-2)
    first, last = _ends_of_sides(*(np.ascontiguousarray(a, np.float32) for a in (u, v, squares)))

    is_side = last > first
    to_side = 1 / np.sqrt(squares)
    first = np.where(is_side, first, 0) * to_side
    last = np.where(is_side, last, 0) * to_side
    areas = np.sum(_right_triangle(to_side, last) - _right_triangle(to_side, first), axis=0)
    to_corner = np.where(is_side, np.hypot(to_side, np.maximum(-first, last)), 0).max(axis=0)
    angle = np.arctan(to_corner)
    is_final = 2 * np.sin(angle) <= distances[:, -1]
    return _Cells(areas, 2 * np.sin(angle / 2) / distances[:, 4], is_final)


def _ends_of_sides(u: np.ndarray, v: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where the others cut each neighbour's line, in units of its distance from the point."""
    first = np.full_like(u, -_FARTHEST)
    last = np.full_like(u, _FARTHEST)
    for number, (other_u, other_v) in enumerate(zip(u, v, strict=True)):
        slope = other_v * u - other_u * v
        room = squares - other_u * u - other_v * v
        with np.errstate(divide="ignore", invalid="ignore"):
            cut = room / slope
        cut[number] = np.nan
        side = np.copysign(np.inf, slope)
        np.fmin(last, np.maximum(cut, -side), out=last)
        np.fmax(first, np.minimum(cut, -side), out=first)
    return first, last


def _right_triangle(height: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The signed area on the sphere, for legs on the plane from its point and along a side."""
    to_foot = np.sqrt(1 + height**2)
    to_corner = np.sqrt(1 + height**2 + base**2)
    return 2 * np.arctan2(height * base, (1 + to_foot) * (to_foot + to_corner))
