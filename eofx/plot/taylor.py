"""The Taylor diagram: a pattern's correlation as an angle, and its spread as a radius.

The distance from the observed point is then the centred RMS difference (Taylor 2001, Journal of
Geophysical Research, 106, 7183-7192).
"""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Wedge
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from eofx.plot import layout, text
from eofx.plot.layout import PAGE_HEIGHT, PAGE_WIDTH

_CORRELATIONS = (0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_LEAST_RADIUS = 1.25
_RIM = 1.08  # the radius of the labels around the diagram, as a share of its own
_GRID: dict[str, Any] = {"color": "0.85", "linewidth": 0.5, "zorder": 1}
_DISTANCE_COLOUR = "#8a9a7b"
_RANGE_COLOUR = "#f0d890"
_PALETTE = mpl.color_sequences["tab10"]

# In inches.
_LEFT = 0.45
_TOP = 0.25
_BOTTOM = 0.5
_LOWEST = 3.0
_WIDTH_BESIDE = 5.2  # of a diagram beside its legend
_HANDLE = 0.4  # of an entry of the legend, with its gaps
_ENTRY = 0.14  # the height of one
_LABEL_SIZE = np.array([0.135, 0.1])  # of a model's number
_MARKER = 0.03  # the radius that labels keep clear
_REACHES = np.arange(0.1, 1.5, 0.045)  # from a point to its label
_BESIDE = 0.15  # a label any farther needs a line to its point

_DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)
_ROWS_BESIDE = 24  # of the legend


class Model(NamedTuple):
    """Each array has a value for each member."""

    name: str
    correlation: np.ndarray
    spread: np.ndarray  # the pattern's standard deviation over the observed one

    @property
    def points(self) -> np.ndarray:
        return position(self.correlation, self.spread)


class Sector(NamedTuple):
    """What sampling alone gives."""

    correlation: np.ndarray  # (lower, upper)
    spread: np.ndarray
    label: str


def position(correlation: Any, spread: Any) -> np.ndarray:
    """As x + iy."""
    return spread * np.exp(1j * np.arccos(np.clip(correlation, -1, 1)))


def draw(
    models: Sequence[Model], sectors: Sequence[Sector], ax: Axes | None, title: str | None
) -> Axes:
    """A quarter circle or, if a correlation is negative, a half circle."""
    is_half = any((model.correlation < 0).any() for model in models)
    spreads = [spread for model in models for spread in model.spread]
    spreads += [sector.spread[1] for sector in sectors]
    reach = max(1.04 * np.nanmax(spreads), _LEAST_RADIUS)
    ticks = np.array(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(0, reach))
    labels = [f"00  {model.name}" for model in models] + [sector.label for sector in sectors]
    entry_width = _HANDLE + text.width_of(max(map(len, labels)), text.SMALL)
    beside = not is_half and len(models) <= _ROWS_BESIDE and entry_width < PAGE_WIDTH / 3
    columns = 1 if beside else max(int(PAGE_WIDTH / entry_width), 1)
    if ax is None and beside:
        ax = _new_axes(is_half, min(PAGE_WIDTH - entry_width, _WIDTH_BESIDE), below=0)
    elif ax is None:
        rows = ceil((len(labels) + 2) / columns)
        ax = _new_axes(is_half, PAGE_WIDTH - _LEFT, _ENTRY * rows)

    rim = _draw_frame(ax, ticks, is_half)
    _draw_distances(ax, ticks, rim)
    handles = [_draw_observed(ax), *_draw_sectors(ax, sectors)]
    handles.append(Line2D([], [], color=_DISTANCE_COLOUR, ls="--", lw=0.6, label="Centred RMS"))
    handles += [_draw_model(ax, model, number) for number, model in enumerate(models, 1)]
    _draw_numbers(ax, models, _inches_per_unit(ax))
    _add_legend(ax, handles, beside, columns)
    if title:
        layout.set_title(ax, title)
    return ax


def _new_axes(is_half: bool, width: float, below: float) -> Axes:
    """A diagram at most `width` inches wide, over `below` inches for the legend."""
    aspect = 2 if is_half else 1
    room = PAGE_HEIGHT - _TOP - _BOTTOM - below
    tall = max(min((width - _LEFT) / aspect, room), _LOWEST)
    wide = aspect * tall
    height = _TOP + tall + _BOTTOM + below
    figure = layout.new_figure(PAGE_WIDTH, height)
    figure.set(layout_engine="none", figheight=height)
    left = (PAGE_WIDTH - wide) / 2 if below else _LEFT
    bottom = _BOTTOM + below
    return figure.add_axes((left / PAGE_WIDTH, bottom / height, wide / PAGE_WIDTH, tall / height))


def _draw_frame(ax: Axes, ticks: np.ndarray, is_half: bool) -> Wedge:
    """The rim, circles of equal spread and rays of equal correlation."""
    radius = ticks[-1]
    widest = 180 if is_half else 90
    rim = Wedge((0, 0), radius, 0, widest, fill=False, linewidth=0.6, zorder=3, clip_on=False)
    ax.add_patch(rim)
    arc = np.exp(1j * np.linspace(0, np.deg2rad(widest), 181))
    for spread in ticks[1:-1]:
        ax.plot(spread * arc.real, spread * arc.imag, **_GRID)
    ax.plot(arc.real, arc.imag, color="0.3", linewidth=0.6, zorder=2)

    correlations = [0, *_CORRELATIONS]
    if is_half:
        correlations += [-correlation for correlation in _CORRELATIONS]
    for correlation in correlations:
        end = position(correlation, radius)
        ray = np.array([0, end])
        ax.plot(ray.real, ray.imag, **_GRID)
        _label_rim(ax, end, text.number(correlation), 9, text.SMALL)
    where = position(np.sqrt(0.5), radius)
    _label_rim(ax, where, "Pattern correlation", 21, text.NORMAL)

    layout.style_axes(ax)
    ax.spines[:].set_visible(False)
    ax.set_facecolor("none")
    along = np.concatenate([-ticks[:0:-1], ticks]) if is_half else ticks
    ax.set_xticks(along, [f"{abs(tick):g}" for tick in along])
    ax.set_yticks([] if is_half else ticks, [] if is_half else [f"{tick:g}" for tick in ticks])
    reach = _RIM * radius
    ax.set(xlim=(-reach if is_half else 0, reach), ylim=(0, reach), aspect="equal")
    ax.set_xlabel("Standard deviation of the pattern, over the observed", **text.LABEL)
    return rim


def _label_rim(ax: Axes, point: Any, words: str, points_out: float, size: float) -> None:
    outward = points_out * point / abs(point)
    ax.annotate(
        words,
        (point.real, point.imag),
        xytext=(outward.real, outward.imag),
        textcoords="offset points",
        ha="center",
        va="center",
        rotation=np.angle(point, deg=True) - 90,
        fontsize=size,
        annotation_clip=False,
    )


def _draw_distances(ax: Axes, ticks: np.ndarray, rim: Wedge) -> None:
    """Circles of equal centred RMS difference, about the observed point."""
    arc = np.exp(1j * np.linspace(0, np.pi, 181))
    for distance in ticks[1:]:
        circle = 1 + distance * arc
        (line,) = ax.plot(circle.real, circle.imag, "--", color=_DISTANCE_COLOUR, lw=0.5, zorder=2)
        line.set_clip_path(rim)
        label = 1 + distance * np.exp(1j * np.deg2rad(168))  # where models are rare
        is_inside = np.angle(label, deg=True) < rim.theta2 - 10 and abs(label) < 0.97 * ticks[-1]
        if is_inside:
            style: dict[str, Any] = {"color": _DISTANCE_COLOUR, "fontsize": text.SMALL}
            ax.text(label.real, label.imag, f" {distance:g}", va="top", **style)


def _draw_observed(ax: Axes) -> Line2D:
    return ax.plot(1, 0, "k*", markersize=9, clip_on=False, zorder=6, label="Observed")[0]


def _draw_sectors(ax: Axes, sectors: Sequence[Sector]) -> list[Patch]:
    """Each is darker than the one before."""
    patches = []
    for number, sector in enumerate(sectors, 1):
        widest, narrowest = np.rad2deg(np.arccos(np.clip(sector.correlation, -1, 1)))
        inner, outer = sector.spread
        wedge = Wedge((0, 0), outer, narrowest, widest, width=outer - inner, gid="sampling")
        wedge.set(facecolor=_RANGE_COLOUR, alpha=0.45 * number, label=sector.label, zorder=0)
        patches.append(ax.add_patch(wedge))
    return patches


def _colour(number: int) -> Any:
    return _PALETTE[(number - 1) % len(_PALETTE)]


def _draw_model(ax: Axes, model: Model, number: int) -> Line2D:
    """A dot for each member. Lines join the members at their centre, where the number goes."""
    points = model.points
    colour = _colour(number)
    for point in points:
        spoke = np.array([points.mean(), point])
        ax.plot(spoke.real, spoke.imag, color=colour, linewidth=0.4, alpha=0.6, zorder=4)
    (dots,) = ax.plot(points.real, points.imag, "o", color=colour, zorder=5, clip_on=False)
    dots.set(markersize=4.5 if len(points) == 1 else 3, markeredgecolor="w", markeredgewidth=0.3)
    dots.set(label=f"{number}  {model.name}", gid="model")
    return dots


def _inches_per_unit(ax: Axes) -> float:
    room = layout.size_of(ax)
    return min(room.width / np.ptp(ax.get_xlim()), room.height / np.ptp(ax.get_ylim()))


def _draw_numbers(ax: Axes, models: Sequence[Model], scale: float) -> None:
    centres = np.array([model.points.mean() for model in models])
    dots = np.concatenate([[1], *(model.points for model in models)])
    offsets = _free_places(scale * centres, scale * dots) - scale * centres
    for number, (centre, offset) in enumerate(zip(centres, offsets, strict=True), 1):
        colour = _colour(number)
        label = centre + offset / scale
        ax.text(
            label.real,
            label.imag,
            str(number),
            color=0.8 * np.array(mpl.colors.to_rgb(colour)),
            fontsize=text.SMALL,
            ha="center",
            va="center_baseline",
            zorder=7,
            gid="number",
        )
        if abs(offset) > _BESIDE:
            leader = centre + np.array([0, 1 - 0.07 / abs(offset)]) * offset / scale
            ax.plot(leader.real, leader.imag, ":", color=colour, linewidth=0.5, zorder=4)


def _free_places(centres: np.ndarray, dots: np.ndarray) -> np.ndarray:
    """For each centre, the nearest place where a label covers no dot and no other label."""
    offsets = np.outer(_REACHES, _DIRECTIONS).ravel()
    crowding = (abs(centres[:, None] - dots) < 3 * _BESIDE).sum(axis=1)
    places = np.zeros_like(centres)
    taken = np.empty(0, complex)
    for number in np.argsort(-crowding, kind="stable"):
        candidates = centres[number] + offsets
        clashes = _overlaps(candidates, dots, _LABEL_SIZE / 2 + _MARKER)
        clashes += 10 * _overlaps(candidates, taken, _LABEL_SIZE)
        clashes += 100 * (candidates.imag < _LABEL_SIZE[1])  # on the axis
        places[number] = candidates[clashes.argmin()]
        taken = np.append(taken, places[number])
    return places


def _overlaps(candidates: np.ndarray, others: np.ndarray, clearance: np.ndarray) -> np.ndarray:
    gaps = candidates[:, None] - others
    return ((abs(gaps.real) < clearance[0]) & (abs(gaps.imag) < clearance[1])).sum(axis=1)


def _add_legend(ax: Axes, handles: Sequence[Any], beside: bool, columns: int) -> None:
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if not beside:
        down = ScaledTranslation(0, 0.1 - _BOTTOM, layout.figure_of(ax).dpi_scale_trans)
        centre = ax.transAxes + down
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": centre}
    legend = ax.legend(
        handles=handles,
        ncols=columns,
        frameon=False,
        fontsize=text.SMALL,
        labelspacing=0.35,
        handlelength=1.4,
        handletextpad=0.4,
        columnspacing=1,
        **place,
    )
    for entry in legend.get_texts():
        entry.set(**text.LITERAL)
