"""Geometry on the unit sphere."""

from __future__ import annotations

import numpy as np

from eofx.errors import InputError, argument

_MOST_REVERSALS = 0.04  # of the steps along a row; a fold or a seam gives fewer
_SAME_POINT = 2e-6  # radians, about 13 m
_FEWEST_CELLS = 8
# How far a Voronoi cell's corners reach, in units of the distance to its fifth neighbour.
_INNER_REACH = 0.85
_EDGE_REACH = 2


def unit_vectors(lat: np.ndarray | float, lon: np.ndarray | float) -> np.ndarray:
    """Positions in degrees as vectors, with x, y and z along a new last axis."""
    phi, lam = np.broadcast_arrays(np.deg2rad(lat), np.deg2rad(lon))
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def polygon_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Areas of polygons whose corners, in order, lie along the last axis."""
    corners = unit_vectors(lat, lon)
    a = corners[..., :1, :]
    b = corners[..., 1:-1, :]
    c = corners[..., 2:, :]
    # The spherical excess of each triangle of a fan; a corner repeated as padding adds none.
    volume = np.vecdot(a, np.cross(b - a, c - a))
    excess = 2 * np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return np.abs(excess.sum(axis=-1))


def curvilinear_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray | None:
    """Areas from the spacing of 2-D centres; None if the array's rows do not run smoothly."""
    if min(lat.shape) < 2:
        return None
    points = unit_vectors(lat, lon)
    along_rows = tangents(points, axis=0)
    along_columns = tangents(points, axis=1)
    if along_rows is None or along_columns is None:
        return None
    areas = np.linalg.norm(np.cross(along_rows, along_columns), axis=-1)
    isolated = np.isnan(areas) & np.isfinite(lat + lon)
    return np.where(isolated, np.nanmedian(areas), areas)


def tangents(points: np.ndarray, axis: int) -> np.ndarray | None:
    """The mean step from each point to its two neighbours; None if the steps often turn back."""
    steps = np.diff(points, axis=axis, prepend=np.nan, append=np.nan)
    steps = np.moveaxis(steps, axis, 0)
    before = steps[:-1]
    after = steps[1:]
    if np.mean(np.vecdot(before, after) < -1e-12) > _MOST_REVERSALS:
        return None
    # One-sided at the edge of the array, and beside cells that have no position.
    mean = np.select([np.isnan(before), np.isnan(after)], [after, before], (before + after) / 2)
    return np.moveaxis(mean, 0, axis)


def voronoi_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The area nearer to each of the scattered points than to any other.

    Points that coincide share their cell. At a coast or the edge of a region a cell would reach
    far out, so it takes the area of the nearest inner cell.
    """
    from scipy.spatial import KDTree, SphericalVoronoi

    vectors = unit_vectors(lat, lon).reshape(-1, 3)
    coinciding = KDTree(vectors).query_ball_point(vectors, _SAME_POINT, return_sorted=True)
    firsts = [group[0] for group in coinciding]
    kept, inverse, copies = np.unique(firsts, return_inverse=True, return_counts=True)
    points = vectors[kept]
    if len(points) < _FEWEST_CELLS or np.linalg.matrix_rank(points - points[0], tol=1e-6) < 3:
        raise InputError(
            "The cells are too few, or lie on one line, so their centres do not give their areas. "
            "Pass the areas as ",
            argument("weights"),
            ", or ",
            argument("weights", None),
            ".",
        )
    diagram = SphericalVoronoi(points)
    areas = diagram.calculate_areas()
    farthest_corner = [
        np.linalg.norm(diagram.vertices[region] - point, axis=1).max()
        for point, region in zip(points, diagram.regions, strict=True)
    ]
    spacing, _ = KDTree(points).query(points, k=[6])  # the nearest is the point itself
    reach = np.array(farthest_corner) / spacing[:, 0]
    inner = reach <= _INNER_REACH
    if reach.max() > _EDGE_REACH and inner.any():  # otherwise the mesh has no edge
        _, nearest_inner = KDTree(points[inner]).query(points)
        areas = areas[inner][nearest_inner]
    return (areas / copies)[inverse].reshape(np.shape(lat))
