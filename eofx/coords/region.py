"""Find the cells of a region, or the cell at a point, on any grid."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from eofx.coords import roles, sphere
from eofx.errors import Advice, InputError, NoOverlapError, argument

Range = tuple[float, float]
_SLACK = 1e-4  # degrees: the ends count as inside even when stored as float32
_NEIGHBOURS = 6  # of a cell in a mesh


def inside(grid: xr.DataArray, lat: Range | None, lon: Range | None) -> xr.Variable:
    """Whether each cell lies from south to north, and from west eastward to east."""
    selected = xr.Variable((), True)
    extents = []
    if lat is not None:
        y = _required(roles.latitude(grid), "lat", grid)
        selected = selected & xr.Variable(y.dims, _between_latitudes(y.values, lat))
        extents.append(extent("lat", y))
    if lon is not None:
        x = _required(roles.longitude(grid), "lon", grid)
        selected = selected & xr.Variable(x.dims, _between_longitudes(x.values, lon))
        extents.append(extent("lon", x))
    if not selected.values.any():
        raise NoOverlapError(
            f"The region lat={lat}, lon={lon} is empty: the grid covers {', '.join(extents)}. "
            "Give ",
            Advice("lat=(south, north) and lon=(west, east)", "--lat S N and --lon W E"),
            " in degrees, overlapping the grid.",
        )
    return selected


def crop(selected: xr.Variable) -> dict[Hashable, np.ndarray]:
    """The rows and columns that hold any selected cell."""
    picks = {}
    for axis, dim in enumerate(selected.dims):
        others = tuple(other for other in range(selected.ndim) if other != axis)
        picks[dim] = np.flatnonzero(selected.values.any(axis=others))
    return picks


def nearest(field: xr.DataArray, lat: float, lon: float) -> dict[Hashable, int]:
    """The index of the cell at a point. A point beyond the edge of the grid is an error."""
    y, x = roles.cell_positions(field, "Finding a point")
    cells = sphere.unit_vectors(y.values, x.values)
    distance = np.linalg.norm(cells - sphere.unit_vectors(lat, lon), axis=-1)
    index = tuple(map(int, np.unravel_index(np.nanargmin(distance), np.shape(distance))))
    if abs(lat) > 90 or not distance[index] <= _cell_size(cells, index) + 1e-6:
        raise NoOverlapError(
            f"The point (lat {lat:g}, lon {lon:g}) lies outside the grid, which covers "
            f"{extent('lat', y)} and {extent('lon', x)}. Give (latitude, longitude) inside it."
        )
    return dict(zip(y.dims, index, strict=True))


def _required(position: xr.Variable | None, name: str, grid: xr.DataArray) -> xr.Variable:
    if position is None:
        raise InputError(
            argument(name),
            f" was given, but none of the coordinates {list(grid.coords)} is that axis. Assign it "
            f"as a coordinate named {name!r}, or leave the option out.",
        )
    return position


def _between_latitudes(values: np.ndarray, limits: Range) -> np.ndarray:
    return (values >= min(limits) - _SLACK) & (values <= max(limits) + _SLACK)


def _between_longitudes(values: np.ndarray, limits: Range) -> np.ndarray:
    west, east = limits
    span = 360 if abs(east - west) >= 360 else (east - west) % 360
    return (values - west + _SLACK) % 360 <= span + 2 * _SLACK


def extent(name: str, position: xr.Variable) -> str:
    return f"{name} {np.nanmin(position.values):g} to {np.nanmax(position.values):g}"


def _cell_size(cells: np.ndarray, index: tuple[int, ...]) -> float:
    """The distance from one cell to the farthest of its neighbours."""
    if len(index) == 2:
        around = tuple(slice(max(i - 1, 0), i + 2) for i in index)
        return np.nanmax(np.linalg.norm(cells[around] - cells[index], axis=-1))
    distances = np.linalg.norm(cells.reshape(-1, 3) - cells[index], axis=-1)
    return np.sort(distances)[: _NEIGHBOURS + 1][-1]
