"""Find the cells of one grid in another by their coordinates, never by position in the array."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from eofx.coords import area, roles, sphere
from eofx.errors import Advice, InputError

Picks = dict[Hashable, np.ndarray]
_SAME_DEGREES = 2e-3
_SAME_LABEL = 1e-6  # of the largest label: float32 and float64 agree to this
_BETWEEN = 0.75  # of a grid's spacing: a point so near to one of its cells lies among them
_FEW_STRAYS = 0.1  # of the shared cells: at their edges, parts of an irregular mesh may interlock


class AnotherGridError(InputError):
    """A field lacks cells of the grid that it should be on."""


def locate(
    grid: xr.DataArray, field: xr.DataArray, what: str, partly: bool = False
) -> tuple[xr.DataArray, Picks]:
    """`field` with the dimension names of `grid`, and the indices that put it on that grid.

    The field may cover more, run the other way or start at another longitude. With `partly` it may
    also cover less, and the index is then -1. Dimensions of the grid that it lacks are left for
    the caller to judge.
    """
    time_dims = [dim for dim in roles.time_dims(field) if dim not in grid.dims]
    field = roles.with_fixed_cells(field, time_dims)
    picks: Picks = {}
    names: dict[Hashable, Hashable] = {}
    ours = roles.positions(grid)  # axes in metres are matched as labels, further down
    theirs = roles.positions(field)
    if roles.is_rectilinear(*ours) and roles.is_rectilinear(*theirs):
        for own, other, period in zip(ours, theirs, (None, 360), strict=True):
            if own is not None and other is not None and own.ndim and other.ndim:
                names[other.dims[0]] = own.dims[0]
                picks[own.dims[0]] = find(own.values, other.values, _SAME_DEGREES, period)
    elif all(axis is not None for axis in (*ours, *theirs)):
        field, picks = _locate_points(grid, field, what, partly)
    field = _renamed(field, names | _level_names(grid, field))
    for dim in grid.dims:
        if dim in field.dims and dim not in picks:
            picks[dim] = _locate_labels(grid, field, dim, what)
    for dim, index in picks.items():
        absent = index < 0
        if absent.any() and not partly:
            lacking = f"{absent.sum()} of the {absent.size} values of {dim!r}"
            raise _another_grid(what, f"{lacking}, such as {grid[dim].values[absent][0]}")
    return field, picks


def check_same_grid(grid: xr.DataArray, field: xr.DataArray, what: str) -> None:
    """Refuse a field whose cells lie between those of the grid, even if some coincide.

    Two regions of one grid pass, and so does a grid whose cells are all among another's.
    """
    by_axis = all(roles.is_rectilinear(*roles.positions(each)) for each in (grid, field))
    theirs = _horizontal_points(field, by_axis)
    for kind, ours in _horizontal_points(grid, by_axis).items():
        if kind not in theirs or np.array_equal(ours, theirs[kind]):
            continue
        n_lacking = _count_strays(ours, theirs[kind])
        if n_lacking and _count_strays(theirs[kind], ours):
            raise _another_grid(what, f"{n_lacking} of the {len(ours)} {kind}")


def _horizontal_points(field: xr.DataArray, by_axis: bool) -> dict[str, np.ndarray]:
    """The points of each axis, or else of the whole grid, as rows of Cartesian coordinates."""
    lat, lon = roles.positions(field)
    if lat is None and lon is None:
        return {
            f"values of {dim!r}": field[dim].values[:, None].astype(float)
            for dim in field.dims
            if field[dim].dtype.kind == "f" and not roles.plays(roles.VERTICAL, field, dim)
        }
    if lat is None or lon is None or by_axis:
        axes = {"latitudes": lat, "longitudes": lon}
        return {kind: _on_circle(axis.values) for kind, axis in axes.items() if axis is not None}
    if lat.ndim == 1 and lat.dims == lon.dims and area.are_stations(field, lat.dims[0]):
        return {}
    points = _points(field)[0].reshape(-1, 3)
    return {"cells": points[np.isfinite(points).all(axis=1)]}


def _on_circle(degrees: np.ndarray) -> np.ndarray:
    angles = np.deg2rad(np.ravel(degrees))
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _count_strays(points: np.ndarray, others: np.ndarray) -> int:
    """How many of the points lie between the others; 0 if they are only a few."""
    from scipy.spatial import KDTree

    if len(others) < 2:
        return 0
    tree = KDTree(others)
    distance, nearest = tree.query(points)
    spacing = tree.query(others[nearest], k=[2])[0][:, 0]
    shared = distance <= np.maximum(np.deg2rad(_SAME_DEGREES), _SAME_LABEL * np.abs(others).max())
    n_strays = int(np.count_nonzero(~shared & (distance < _BETWEEN * spacing)))
    return n_strays if n_strays > _FEW_STRAYS * np.count_nonzero(shared) else 0


def on_grid(grid: xr.DataArray, field: xr.DataArray, what: str) -> xr.Variable:
    """The values of a mask or a weight at the cells of `grid`."""
    field, picks = locate(grid, at_labels_of(grid, field), what)
    field = field.squeeze([d for d in field.dims if d not in grid.dims and field.sizes[d] == 1])
    extra = [dim for dim in field.dims if dim not in grid.dims]
    if extra:
        raise InputError(
            f"{what} has the dimensions {extra}, which the grid {list(grid.dims)} lacks. Give one "
            "value for each cell, with the field's coordinates."
        )
    return field.variable.isel(picks).compute()


def at_labels_of(part: xr.DataArray, whole: xr.DataArray) -> xr.DataArray:
    """`whole` at the member or level to which `part` has been narrowed."""
    scalars = {n: v.values for n, v in part.coords.variables.items() if not v.ndim}
    labels = {n: v for n, v in scalars.items() if n in whole.indexes and v in whole[n].values}
    return whole.sel(labels, drop=True)


def numbered(grid: xr.DataArray, dim: Hashable) -> xr.Variable:
    """Labels for an axis that has none, so that a crop of it can be found again."""
    return xr.Variable([dim], np.arange(grid.sizes[dim]), {"uncropped_size": grid.sizes[dim]})


def _level_names(grid: xr.DataArray, field: xr.DataArray) -> dict[Hashable, Hashable]:
    """The field's name for the vertical axis and the grid's, if each has just one."""
    ours = [dim for dim in grid.dims if roles.plays(roles.VERTICAL, grid, dim)]
    theirs = [dim for dim in field.dims if roles.plays(roles.VERTICAL, field, dim)]
    if len(ours) == 1 and len(theirs) == 1:
        return {theirs[0]: ours[0]}
    return {}


def _renamed(field: xr.DataArray, names: dict[Hashable, Hashable]) -> xr.DataArray:
    changes = {old: new for old, new in names.items() if old != new}
    if not changes:
        return field
    return field.drop_vars(list(changes.values()), errors="ignore").rename(changes)


def find(
    wanted: np.ndarray, found: np.ndarray, slack: float, period: float | None = None
) -> np.ndarray:
    """The index in `found` of each wanted value, or -1."""
    if wanted.shape == found.shape and np.abs(wanted - found).max() <= slack:
        return np.arange(wanted.size)
    if period is not None:
        # The shift keeps 359.999 and 0 on the same side of the seam.
        wanted = (wanted + 2 * slack) % period
        found = (found + 2 * slack) % period
    order = np.argsort(found, kind="stable")
    place = np.searchsorted(found[order], wanted - slack)
    index = order[np.minimum(place, found.size - 1)]
    return np.where(np.abs(found[index] - wanted) <= slack, index, -1)


def _locate_labels(grid: xr.DataArray, field: xr.DataArray, dim: Hashable, what: str) -> np.ndarray:
    if dim not in grid.coords or dim not in field.coords:
        if grid[dim].attrs.get("uncropped_size") == field.sizes[dim]:
            return grid[dim].values
        if grid.sizes[dim] != field.sizes[dim]:
            raise _another_grid(what, f"labels for the {grid.sizes[dim]} values of {dim!r}")
        return np.arange(grid.sizes[dim])
    wanted = grid.get_index(dim)
    found = field.get_index(dim)
    if wanted.equals(found):
        return np.arange(len(wanted))
    if wanted.dtype.kind == "f" and found.dtype.kind in "fiu":
        return find(wanted.to_numpy(), found.to_numpy(), _SAME_LABEL * np.abs(wanted).max())
    if not found.is_unique:
        raise _another_grid(what, f"unique labels along {dim!r}")
    return found.get_indexer(wanted)


def _points(field: xr.DataArray) -> tuple[np.ndarray, dict[Hashable, int]]:
    lat, lon = roles.cell_positions(field, "Matching grids")
    return sphere.unit_vectors(lat.values, lon.values), dict(lat.sizes)


def _locate_points(
    grid: xr.DataArray, field: xr.DataArray, what: str, partly: bool
) -> tuple[xr.DataArray, Picks]:
    """`locate` for curvilinear grids, meshes and stations."""
    wanted, sizes = _points(grid)
    found, their_sizes = _points(field)
    slack = np.deg2rad(_SAME_DEGREES)
    in_order: Picks = {dim: np.arange(size) for dim, size in sizes.items()}
    same_layout = list(sizes.items()) == list(their_sizes.items())
    if same_layout and np.allclose(wanted, found, atol=slack, equal_nan=True):
        return field, in_order
    if all(_has_names(grid, dim) and dim in field.coords for dim in sizes):
        return field, {}  # two stations may share a position, or lack one

    from scipy.spatial import KDTree

    tree = KDTree(np.nan_to_num(found.reshape(-1, 3)))
    distance, nearest = tree.query(np.nan_to_num(wanted))
    absent = (distance > slack) & np.isfinite(wanted[..., 0])
    if absent.any() and not partly:
        raise _another_grid(what, f"{absent.sum()} of the {absent.size} cells")
    index = np.unravel_index(nearest, tuple(their_sizes.values()))
    spatial = [name for name, v in field.coords.variables.items() if set(v.dims) & set(their_sizes)]
    points = {dim: xr.Variable(tuple(sizes), i) for dim, i in zip(their_sizes, index, strict=True)}
    field = field.drop_vars(spatial).isel(points)
    if absent.any():
        field = field.where(xr.Variable(tuple(sizes), ~absent))
    return field, in_order


def _has_names(grid: xr.DataArray, dim: Hashable) -> bool:
    return dim in grid.coords and grid[dim].dtype.kind in "OUT"


def _another_grid(what: str, lacking: str) -> AnotherGridError:
    return AnotherGridError(
        f"{what} is on another grid: it lacks {lacking}. Regrid it to the same cells first, with ",
        Advice(".eof.regrid(target)", "cdo remapcon"),
        ".",
    )
