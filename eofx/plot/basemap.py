"""What every map has: a frame, coastlines and a labelled graticule.

Cartopy's `gridlines` is not used. It takes longer than all the rest of a map, leaves most of a
sector's frame without labels, and writes into the title of a polar map.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

import numpy as np
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.lines import Line2D
from matplotlib.path import Path

from eofx.plot import frames, text
from eofx.plot.domain import Domain
from eofx.plot.frames import Frame
from eofx.plot.options import Range

Coordinate = Literal["lat", "lon"]

_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 90, 180)  # degrees
_UNLABELLED_STEP = {"lat": 30, "lon": 60}
_MOST_STEPS = 7.5  # along a side
_MOST_LINES = 18  # of the graticule, in each direction
_MOST_CIRCLES = 3.6  # of latitude, inside a ring
_LABEL_SPACING = {"lat": 0.22, "lon": 0.46}  # inches, at least
_RING_SPACING = 0.75
_RING_WOBBLE = 2  # degrees of latitude, within which a caller's boundary is a parallel
_CROWDED = {"lat": 0.11, "lon": 0.33}  # inches between labels that touch


class _Tick(NamedTuple):
    """Where a parallel or a meridian meets the frame."""

    degrees: float
    point: tuple[float, float]  # in the projection
    outward: np.ndarray  # the unit normal of the frame, on the page
    at_end: bool  # of its side
    at_bottom: bool


@cache
def coastline() -> tuple[np.ndarray, np.ndarray]:
    """Latitudes and longitudes of Natural Earth's 110 m coastline, with NaN between its lines."""
    with files(__package__).joinpath("coastline.npz").open("rb") as file, np.load(file) as packed:
        points = np.insert(packed["centidegrees"] / 100, packed["lengths"].cumsum(), np.nan, axis=0)
    # Shorter segments leave no visible gap where a line is broken at the edge of a map.
    fine = np.linspace(points[:-1], points[1:], 3, endpoint=False, axis=1)
    fine[:, 0] = points[:-1]
    lon, lat = fine.reshape(-1, 2).T
    return lat, lon


def draw(ax: GeoAxes, frame: Frame, width: float, coastlines: bool, faint: bool) -> None:
    """Furnish a map that is about `width` inches wide. `faint` coasts do not pass for contours."""
    draw_bare(ax, frame, coastlines, grey="0.45" if faint else "0.15", linewidth=0.45)
    lat_step = _label_side(ax, frame, "lat", width)
    lon_step = _label_side(ax, frame, "lon", width)
    if frame.is_round and frame.lon_side is not None:
        edge, _ = frames.unproject(frame.projection, frame.lon_side)
        lat_step = _round_step((90 - abs(np.nanmean(edge))) / _MOST_CIRCLES)
    # A side that runs along a meridian or a parallel has labels far finer than the map needs.
    lat, lon = frames.unproject(frame.projection, frame.outline)
    if np.isfinite(lat).all():
        lat_step = max(lat_step, _round_step(np.ptp(lat) / _MOST_LINES))
        lon_step = max(lon_step, _round_step(np.ptp(np.unwrap(lon, period=360)) / _MOST_LINES))
    _draw_graticule(ax, frame, lat_step, lon_step)


def draw_bare(
    ax: GeoAxes, frame: Frame, coastlines: bool, grey: str = "0.25", linewidth: float = 0.25
) -> None:
    """The frame and the coasts, which are all that a small map has room for."""
    if ax.get_autoscale_on():
        _set_frame(ax, frame)
    ax.spines["geo"].set(linewidth=0.6, zorder=5)
    if coastlines:
        x, y = frames.project_line(frame.projection, *coastline()).T
        ax.add_line(Line2D(x, y, color=grey, linewidth=linewidth, zorder=3, gid="coastline"))


def own_frame(ax: GeoAxes) -> Frame:
    """The frame of axes whose extent, and perhaps whose boundary, the caller has set."""
    projection = ax.projection
    box = frames.rectangle(projection, np.column_stack([ax.get_xlim(), ax.get_ylim()]))
    spine = ax.spines["geo"]
    spine.get_window_extent()  # cuts its path to the extent
    to_projection = spine.get_transform() - ax.transData
    edge = Frame(projection, to_projection.transform(spine.get_path().vertices))
    if abs(edge.area) > 0.99 * box.area:
        return box
    if abs(edge.area) > 0.99 * projection.domain.area:
        return frames.around(Domain(-90, 90, -180, 180), projection)
    lat, _ = frames.unproject(projection, edge.outline)
    if np.ptp(lat) < _RING_WOBBLE:
        south, north = sorted([lat.mean(), 90 * np.sign(lat.mean())])
        return frames.around(Domain(south, north, -180, 180), projection)
    return edge


def _set_frame(ax: GeoAxes, frame: Frame) -> None:
    left, bottom = frame.outline.min(axis=0)
    right, top = frame.outline.max(axis=0)
    loop = np.concatenate([frame.outline, frame.outline[:1]])
    ax.set_boundary(Path(loop, closed=True), ax.transData)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect=frame.stretch)


def _draw_graticule(ax: GeoAxes, frame: Frame, lat_step: float, lon_step: float) -> None:
    lats, lons = _window(frame)
    gap = np.full((1, 2), np.nan)
    pieces = [gap]
    for lat in _multiples(lat_step, *lats):
        pieces += [frames.project_line(frame.projection, lat, np.linspace(*lons, 361)), gap]
    for lon in _multiples(lon_step, *lons):
        pieces += [frames.project_line(frame.projection, np.linspace(*lats, 181), lon), gap]
    x, y = np.concatenate(pieces).T
    ax.add_line(Line2D(x, y, color="0.3", alpha=0.3, linewidth=0.35, zorder=2.5, gid="graticule"))


def _window(frame: Frame) -> tuple[Range, Range]:
    """Latitudes and longitudes that surely hold the map."""
    lat, lon = frames.unproject(frame.projection, frame.outline)
    lon = np.unwrap(lon, period=360)
    if np.isnan(lon).any() or np.ptp(lon) >= 300:  # a pole or the globe's edge may be in view
        return (-90, 90), (-180, 179.9)
    return (lat.min(), lat.max()), (lon.min(), lon.max())


def _round_step(least: float) -> float:
    return next((step for step in _STEPS if step >= least), _STEPS[-1])


def _multiples(step: float, low: float, high: float) -> np.ndarray:
    first = np.ceil(low / step - 1e-3)
    last = np.floor(high / step + 1e-3)
    return step * np.arange(first, last + 1)


def _label_side(ax: GeoAxes, frame: Frame, coordinate: Coordinate, width: float) -> float:
    """Label the latitudes or the longitudes along their side of the frame, and give their step."""
    step, ticks = _ticks(frame, coordinate, width)
    spell = text.latitude if coordinate == "lat" else text.longitude
    for tick in ticks:
        placement = _along_ring(tick) if frame.is_round else _beside_frame(tick, coordinate)
        if placement is not None:
            ax.annotate(
                spell(tick.degrees),
                tick.point,
                textcoords="offset points",
                fontsize=text.SMALL,
                color="0.2",
                annotation_clip=False,
                **placement,
            )
    return step


def _ticks(frame: Frame, coordinate: Coordinate, width: float) -> tuple[float, list[_Tick]]:
    """The finest round step that leaves room for the labels, and the ticks at its multiples."""
    side, degrees = _side(frame, coordinate)
    if len(side) < 2:
        return _UNLABELLED_STEP[coordinate], []
    inches = side * [1, frame.stretch] * width / np.ptp(frame.outline[:, 0])
    tangents = np.gradient(inches, axis=0)
    normals = tangents[:, ::-1] * [1, -1] * np.sign(frame.area)
    spacing = _RING_SPACING if frame.is_round else _LABEL_SPACING[coordinate]
    room = np.hypot(*tangents.T).sum() / spacing
    step = _round_step(np.ptp(degrees) / min(room, _MOST_STEPS))

    values = _multiples(step, degrees.min(), degrees.max())
    if frame.is_round:  # a ring ends where it began
        values = values[values < degrees.min() + 359.9]
    if coordinate == "lat":
        values = values[np.abs(values) < 90]
    numbers = np.arange(len(side))
    order = np.argsort(degrees)
    ticks = []
    last = np.full(2, np.inf)
    for value, at in zip(values, np.interp(values, degrees[order], order), strict=True):
        nearest = round(at)
        if np.hypot(*(inches[nearest] - last)) < _CROWDED[coordinate]:
            continue
        last = inches[nearest]
        tick = _Tick(
            degrees=value,
            point=(np.interp(at, numbers, side[:, 0]), np.interp(at, numbers, side[:, 1])),
            outward=normals[nearest] / np.hypot(*normals[nearest]),
            at_end=min(at, numbers[-1] - at) < 0.02 * len(side),
            at_bottom=inches[nearest, 1] - inches[:, 1].min() < 0.03,
        )
        ticks.append(tick)
    return step, ticks


def _one_way(degrees: np.ndarray) -> np.ndarray:
    """The numbers of the longest run that only rises or only falls.

    A straight side that passes a pole meets the same parallels twice.
    """
    rises = np.diff(degrees) > 0
    turns = np.flatnonzero(rises[1:] != rises[:-1]) + 2
    return max(np.split(np.arange(len(degrees)), turns), key=len)


def _side(frame: Frame, coordinate: Coordinate) -> tuple[np.ndarray, np.ndarray]:
    """The points of a labelled side that can take labels, and the coordinate at each."""
    side = frame.lat_side if coordinate == "lat" else frame.lon_side
    if side is None:
        return np.empty((0, 2)), np.empty(0)
    lat, lon = frames.unproject(frame.projection, side)
    degrees = lat if coordinate == "lat" else lon
    on_globe = np.isfinite(degrees)
    degrees = np.unwrap(degrees[on_globe], period=360)
    run = _one_way(degrees)
    return side[on_globe][run], degrees[run]


def _along_ring(tick: _Tick) -> dict[str, Any] | None:
    """Labels take least room if they follow the ring. The top is left to the title."""
    dx, dy = tick.outward
    if dy > 0.99:
        return None
    rotation = np.rad2deg(np.arctan2(dy, dx)) % 180 - 90
    if abs(dy) <= 1e-3:  # at either side, rounding must not decide which way the text runs
        rotation = -90 * dx
    return {"xytext": (6 * dx, 6 * dy), "ha": "center", "va": "center", "rotation": rotation}


def _beside_frame(tick: _Tick, coordinate: Coordinate) -> dict[str, Any] | None:
    """Level labels outside the frame. The corners of a fan are too crowded for any."""
    dx, dy = tick.outward
    is_sloping = min(abs(dx), abs(dy)) > 0.1
    if is_sloping and tick.at_end:
        return None
    if coordinate == "lat" and dx < -0.4:  # level with its parallel, and clear of a sloping side
        offset = (-3 - 3.5 * abs(dy / dx), 0)
        vertical = "baseline" if tick.at_bottom else "center_baseline"
        return {"xytext": offset, "ha": "right", "va": vertical}
    return {
        "xytext": (3 * dx, 2.5 * dy),
        "ha": _alignment(dx, "right", "center", "left"),
        "va": _alignment(dy, "top", "center_baseline", "bottom"),
    }


def _alignment(direction: float, backward: str, across: str, forward: str) -> str:
    if abs(direction) <= 0.45:
        return across
    return forward if direction > 0 else backward
