"""The two ends of drawing a map: the cells of a grid, and the part of a projection in view."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.path import Path
from scipy import ndimage

from eofx.coords import area, interpolate, roles
from eofx.plot import frames
from eofx.plot.frames import Frame

_RASTER_POINTS = (130_000, 300_000)  # as many as the grid has cells, within these limits
_SMALL_RASTER = 22_000  # for a map of an inch or so
_MESH_RESOLUTION = 300  # more cells than this across a mesh cost time and do not show
_OUTLINE_POINTS = 360  # enough to tell what lies inside a frame


def map_dims(da: xr.DataArray) -> tuple[Hashable, ...]:
    """The horizontal dimensions, latitude first; none if the field is not a map."""
    lat, lon = roles.positions(da)
    if lat is None or lon is None or lat.ndim == 0 or lon.ndim == 0:
        return ()
    return tuple(dict.fromkeys(lat.dims + lon.dims))


class Cells:
    """The positions of a grid, a mesh or stations, and the way from them to other points."""

    def __init__(self, da: xr.DataArray) -> None:
        self.dims = map_dims(da)
        sizes = {dim: da.sizes[dim] for dim in self.dims}
        lat, lon = roles.require_position(da, "A map")
        self.lat = lat.set_dims(sizes).values
        self.lon = lon.set_dims(sizes).values
        self.is_rectilinear = roles.is_rectilinear(lat, lon)
        self.are_apart = _are_apart(da, self.dims)

    def values_of(self, da: xr.DataArray) -> np.ndarray:
        """In the shape of `lat` and `lon`."""
        return da.transpose(*self.dims).values

    @cached_property
    def locator(self) -> interpolate.Locator:
        if self.is_rectilinear:
            return interpolate.Bilinear(self.lat[:, 0], self.lon[0])
        positions = np.array([self.lat, self.lon])
        return _mesh_locator(positions.tobytes(), positions.dtype, positions.shape)


@lru_cache(maxsize=2)
def _mesh_locator(positions: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> interpolate.Locator:
    """Triangles cost more than the rest of a map, and the next map is mostly of the same grid."""
    lat, lon = np.frombuffer(positions, dtype).reshape(shape)
    return interpolate.on_mesh(lat, lon, _MESH_RESOLUTION)


class Points(NamedTuple):
    """Places on a map."""

    xy: np.ndarray  # (n, 2), in the projection
    lat: np.ndarray
    lon: np.ndarray


class View:
    """What a map shows, with an even raster over it. All subplots of one frame share it."""

    def __init__(self, frame: Frame, n_cells: int, small: bool = False) -> None:
        self.frame = frame
        left, bottom = frame.outline.min(axis=0)
        right, top = frame.outline.max(axis=0)
        side = np.sqrt(_SMALL_RASTER if small else np.clip(n_cells, *_RASTER_POINTS))
        self.x = np.linspace(left, right, round(side * np.sqrt(frame.aspect)))
        self.y = np.linspace(bottom, top, round(side / np.sqrt(frame.aspect)))
        self.shape = (len(self.y), len(self.x))
        self._stencils: dict[Cells, interpolate.Stencil] = {}

    def stencil(self, cells: Cells) -> interpolate.Stencil:
        """The cells around each point of the raster."""
        if cells not in self._stencils:
            self._stencils[cells] = cells.locator.locate(self._raster.lat, self._raster.lon)
        return self._stencils[cells]

    @cached_property
    def visible(self) -> np.ndarray:
        """Where the raster is inside the frame, or so near that a line must go on to reach it."""
        inside = encloses(self.frame, self._raster.xy).reshape(self.shape)
        return ndimage.binary_dilation(inside, iterations=3)

    @cached_property
    def _raster(self) -> Points:
        xy = np.stack(np.meshgrid(self.x, self.y), axis=-1).reshape(-1, 2)
        lat, lon = frames.unproject(self.frame.projection, xy)
        # Points off the globe borrow from its edge, so that the colour runs up to the frame.
        source = nearest_valid(np.isnan(lat).reshape(self.shape))
        return Points(xy, lat[source], lon[source])


def points_in(frame: Frame, fractions: np.ndarray) -> Points:
    """Those of the (n, 2) fractions of a map's width and height that show a place on the globe."""
    xy = frame.outline.min(axis=0) + fractions * np.ptp(frame.outline, axis=0)
    lat, lon = frames.unproject(frame.projection, xy)
    shown = np.isfinite(lat) & encloses(frame, xy)
    return Points(xy[shown], lat[shown], lon[shown])


def encloses(frame: Frame, xy: np.ndarray) -> np.ndarray:
    stride = max(len(frame.outline) // _OUTLINE_POINTS, 1)
    return Path(frame.outline[::stride]).contains_points(xy)


def nearest_valid(missing: np.ndarray) -> np.ndarray:
    """For each point of a raster, the flat index of the nearest that is not missing."""
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return np.ravel_multi_index(tuple(nearest), missing.shape, mode="clip").ravel()


def _are_apart(da: xr.DataArray, dims: tuple[Hashable, ...]) -> bool:
    """Nothing is drawn between stations, nor between cells too few to make a triangle."""
    if len(dims) > 1:
        return False
    return area.are_stations(da, dims[0]) or da.sizes[dims[0]] < 3
