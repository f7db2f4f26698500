"""Geometry on the unit sphere."""

from __future__ import annotations

import numpy as np

_MOST_REVERSALS = 0.04  # of the steps along a row; a fold or a seam gives fewer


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
