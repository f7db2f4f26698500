"""Maps of grids, meshes and stations.

A field is interpolated to a raster in the plane of the map, and contoured there. Seams, poles and
the order of the cells then never reach the contouring, and no polygon has to be projected.
"""

from __future__ import annotations

from collections.abc import Sequence

import cartopy.crs as ccrs
import numpy as np
import xarray as xr
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from scipy import ndimage

from eofx.coords import interpolate
from eofx.plot import basemap, colours, domain, frames, shading, views
from eofx.plot.colours import ColourScale
from eofx.plot.frames import Frame
from eofx.plot.layout import Size
from eofx.plot.options import Style
from eofx.plot.overlays import Overlay
from eofx.plot.views import Cells, View


class MapPainter:
    """Draws fields of one grid. What depends on the grid alone is worked out once for them all."""

    def __init__(self, shown: xr.DataArray, style: Style) -> None:
        """`shown` is missing wherever the frame need not reach."""
        cells = Cells(shown)
        others = [dim for dim in shown.dims if dim not in cells.dims]
        valid = cells.values_of(shown.notnull().any(others)) & np.isfinite(cells.lat + cells.lon)
        self._cells = cells
        self._style = style
        self._lat = cells.lat[valid]
        self._lon = cells.lon[valid]
        box = domain.covered(self._lat, self._lon, margin=0.15 if cells.are_apart else 0)
        self._box = _with_region(box, style)
        self._views: dict[tuple[ccrs.Projection, bytes], View] = {}
        self.frame = self._frame_in(style.projection or domain.projection_for(self._box))

    def draw(
        self,
        ax: GeoAxes,
        size: Size,
        da: xr.DataArray,
        scale: ColourScale,
        overlays: Sequence[Overlay],
    ) -> None:
        """Draw a map, as large as fits into `size`."""
        view = self._view_of(ax)
        frame = view.frame
        width = min(size.width, size.height * frame.aspect)
        size = Size(width, width / frame.aspect)
        if self._style.small:
            basemap.draw_bare(ax, frame, self._style.coastlines)
        else:
            basemap.draw(ax, frame, width, self._style.coastlines, faint=bool(overlays))
        cells = self._cells
        da = da.transpose(*cells.dims)
        flags = shading.significant(da)
        if cells.are_apart:
            points = frames.project(ax.projection, cells.lat, cells.lon)
            _draw_markers(ax, points, da.values, flags, scale)
        else:
            _shade(ax, view, view.stencil(cells), da.values, scale)
            if flags is not None:
                dots = views.points_in(frame, shading.lattice(size))
                flagged = cells.locator.locate(dots.lat, dots.lon).nearest(flags)
                shading.stipple(ax, dots.xy[flagged], faint=bool(overlays))
        for overlay in overlays:
            overlay.draw(ax, size, view)

    def _view_of(self, ax: GeoAxes) -> View:
        """The caller's axes may each have a projection and an extent of their own."""
        if not ax.get_autoscale_on():
            frame = basemap.own_frame(ax)
        elif ax.projection == self.frame.projection:
            frame = self.frame
        else:
            frame = self._frame_in(ax.projection)
        key = (ax.projection, frame.outline.tobytes())
        return self._views.setdefault(key, View(frame, self._cells.lat.size, self._style.small))

    def _frame_in(self, projection: ccrs.Projection) -> Frame:
        """The frame around the cells that hold data, or around the region asked for."""
        frame = frames.around(self._box, projection)
        follows_graticule = self._style.has_region or self._cells.is_rectilinear
        if self._box.closed or frame.is_round or follows_graticule:
            return frame
        if len(self._lat) < 3:
            return frames.rectangle(projection, frame.outline)
        # Such points need not follow parallels, and may leave a fan half empty.
        points = frames.project(projection, self._lat, self._lon)
        if self._cells.are_apart:
            pad = 0.1 * np.ptp(points, axis=0).max()
            return frames.rectangle(projection, np.concatenate([points - pad, points + pad]))
        upright = frames.rectangle(projection, points)
        return upright if upright.area < abs(frame.area) else frame


def _with_region(box: domain.Domain, style: Style) -> domain.Domain:
    if style.lat is not None:
        box = box._replace(south=min(style.lat), north=max(style.lat))
    if style.lon is not None:
        west, east = style.lon
        span = (east - west) % 360 or 360
        box = box._replace(west=west, east=west + span)
    return box


def _shade(
    ax: GeoAxes, view: View, stencil: interpolate.Stencil, values: np.ndarray, scale: ColourScale
) -> None:
    if scale.kind == "cyclic":
        values, coverage = _interpolate_phase(stencil, values, scale.levels)
    else:
        values, coverage = stencil.interpolate(values)
    coverage = coverage.reshape(view.shape)
    # The gaps are coloured too, and then covered in grey. That gives them a smooth edge.
    values = values[views.nearest_valid(coverage == 0)].reshape(coverage.shape)
    shading.fill(ax, view.x, view.y, values, scale)
    if coverage.min() < 0.5:
        coverage = ndimage.gaussian_filter(coverage, 0.7)
        grey = [colours.MISSING]
        edges = [-1, 0.45]
        Axes.contourf(ax, view.x, view.y, coverage, edges, colors=grey, antialiased=True, zorder=2)


def _interpolate_phase(
    stencil: interpolate.Stencil, phase: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate on the unit circle, where the two ends of `levels` are one angle."""
    start = levels[0]
    turn = np.ptp(levels)
    circle, coverage = stencil.interpolate(np.exp(2j * np.pi * (phase - start) / turn))
    share_of_turn = np.angle(circle) / (2 * np.pi) % 1
    return start + share_of_turn * turn, coverage


def _draw_markers(
    ax: GeoAxes,
    points: np.ndarray,
    values: np.ndarray,
    flags: np.ndarray | None,
    scale: ColourScale,
) -> None:
    """A coloured disc at each point, with a dot in it where it is significant."""
    x, y = points.T
    disc = float(np.clip(2500 / len(points), 6, 55))  # square points; the more, the smaller
    Axes.scatter(
        ax,
        x,
        y,
        s=disc,
        c=values,
        cmap=scale.cmap,
        norm=scale.norm,
        edgecolors="0.15",
        linewidths=0.4,
        zorder=4,
        transform=ax.transData,
    )
    if flags is not None:
        rgba = scale.cmap(scale.norm(values[flags]))
        is_dark = rgba[:, :3].mean(axis=1) < 0.4
        dots = shading.stipple(ax, points[flags])
        dots.set(sizes=[disc / 7], zorder=4.5, facecolor=np.where(is_dark, "w", "k"))
