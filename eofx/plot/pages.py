"""Put groups of subplots on a figure: alone, on the caller's axes, or beside PCs and a scree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.gridspec import GridSpec

from eofx.errors import InputError
from eofx.plot import basemap, layout, sizing
from eofx.plot.groups import WIDE, Group, count_subplots
from eofx.plot.layout import PAGE_HEIGHT, PAGE_WIDTH, AxesLike, Size
from eofx.plot.options import Style, Titles
from eofx.plot.sizing import Grid

# In inches.
_GUTTER = 0.3  # between subplots
_PC_HEIGHT = 1.1
_SCREE_HEIGHT = 1.6  # under the PCs
_LOWEST_SCREE = 1.9  # beside them
_TALLEST_PATTERN = 5.0  # beside its own PC

_MOST_ROWS = 5  # of PCs on an overview
_TOO_FLAT = 4  # the aspect from which a map needs the whole width of the page


class Overview(NamedTuple):
    """The axes of a page of modes."""

    patterns: list[Axes]
    pcs: list[Axes]
    scree: Axes

    @property
    def axes(self) -> list[Axes]:
        return [*self.patterns, *self.pcs, self.scree]


def style_for(style: Style, ax: AxesLike | None) -> Style:
    """The style, with the projection and the extents of the caller's axes if they have any."""
    axes = [] if ax is None else layout.flatten(ax)
    maps = [one for one in axes if isinstance(one, GeoAxes)]
    if not maps:
        return style
    style = replace(style, projection=maps[0].projection)
    if any(one.get_autoscale_on() for one in maps):
        return style
    frames = map(basemap.own_frame, maps)
    distinct = {(frame.projection, frame.outline.tobytes()): frame for frame in frames}
    return replace(style, extents=list(distinct.values()))


def draw(groups: Sequence[Group], ax: AxesLike | None, title: Titles) -> Axes | Figure:
    """Draw groups on the caller's axes, or on a figure of their own."""
    count = count_subplots(groups)
    if ax is not None:
        groups = [_in_shape_of(layout.require_axes(ax, count), group) for group in groups]
    titles, title = layout.split_title(title, count)
    if titles is not None:
        groups = with_titles(groups, titles)

    if ax is None:
        headline = sizing.TITLE if title else 0
        grids = sizing.alone(groups, PAGE_HEIGHT - headline)
        figure = layout.new_figure(grids[0].width, sizing.total_height(grids) + headline)
        axes = _stack(figure, groups, grids)
        layout.finish(axes)
    else:
        axes = on_axes(groups, layout.require_axes(ax, count))
    layout.set_figure_title(layout.figure_of(axes[0]), title)
    return layout.axes_or_figure(axes)


def on_axes(groups: Sequence[Group], axes: Sequence[Axes]) -> list[Axes]:
    """Draw on the caller's axes, one for each subplot. Maps take the place of plain ones."""
    drawn: list[Axes] = []
    for group in groups:
        start = len(drawn)
        own = list(axes[start : start + len(group.subplots)])
        room = layout.size_of(own[0])
        if group.frame is not None:
            own = [layout.as_map(ax, group.frame.projection) for ax in own]
        elif any(isinstance(ax, GeoAxes) for ax in own):
            raise InputError(
                "ax= has a map projection, but the field has no latitude and longitude to be "
                "drawn as a map. Pass plain axes."
            )
        _draw_group(own, group, room, room.width)
        drawn += own
    return drawn


def with_room_below(
    groups: Sequence[Group], width: float, room: float
) -> tuple[list[Axes], SubFigure]:
    """Draw groups on a new figure. Gives their axes, and `room` inches left empty under them."""
    grids = sizing.within(groups, width, PAGE_HEIGHT - room)
    heights = [sizing.total_height(grids), room]
    figure = layout.new_figure(width, sum(heights))
    above, below = _rows(figure, heights)
    return _stack(above, groups, grids), below


def overview(groups: Sequence[Group], n_modes: int) -> Overview:
    """Draw the patterns of modes on a new page, with empty axes for their PCs and the scree."""
    if _go_beside_pcs(groups, n_modes):
        return _patterns_beside_pcs(groups[0], n_modes)
    return _patterns_above_pcs(groups, n_modes)


def overview_in_twos(groups: Sequence[Group], n_modes: int) -> Overview:
    """As `overview`, with every second group beside the one before, as phase beside amplitude."""
    room = _room_for_pcs(n_modes)
    grids = sizing.within(groups[::2], PAGE_WIDTH / 2, PAGE_HEIGHT - room)
    heights = [*(grid.height for grid in grids), room]
    *rows, below = _rows(layout.new_figure(PAGE_WIDTH, sum(heights)), heights)
    halves = [half for row in rows for half in _halves(row)]
    patterns = []
    for number, (half, group) in enumerate(zip(halves, groups, strict=True)):
        patterns += _draw_on_grid(half, group, grids[number // 2])
    return _with_pcs(patterns, below, n_modes)


def add_in_columns(figure: Figure | SubFigure, cells: GridSpec, count: int) -> list[Axes]:
    """Axes in the first `count` cells of a grid, column after column."""
    rows = cells.nrows
    return [figure.add_subplot(cells[number % rows, number // rows]) for number in range(count)]


def _go_beside_pcs(groups: Sequence[Group], n_modes: int) -> bool:
    """A lone pattern does, and so do a few wide maps, one for each mode."""
    first = groups[0]
    if count_subplots(groups) != n_modes or first.aspect >= _TOO_FLAT or n_modes > _MOST_ROWS:
        return False
    return n_modes == 1 or (first.kind == "map" and first.aspect > WIDE)


def _patterns_beside_pcs(group: Group, n_modes: int) -> Overview:
    share = float(np.clip(0.45 * group.aspect, 0.3, 0.55))  # of the width, for the patterns
    grid = sizing.arrange(group, share * PAGE_WIDTH, columns=1)
    tallest = PAGE_HEIGHT
    if group.kind == "map":
        tallest = min(n_modes * _TALLEST_PATTERN, PAGE_HEIGHT)
    (grid,) = sizing.shrink([group], [grid], tallest)
    figure = layout.new_figure(PAGE_WIDTH, max(grid.height, n_modes * _PC_HEIGHT + _SCREE_HEIGHT))
    halves = figure.add_gridspec(1, 2, width_ratios=[share, 1 - share])
    left = figure.add_subfigure(halves[0])
    right = figure.add_subfigure(halves[1])
    patterns = _stack(left, [group], [grid])
    cells = right.add_gridspec(n_modes + 1, height_ratios=[1] * n_modes + [1.2])
    pcs = add_in_columns(right, cells, n_modes)
    return Overview(patterns, pcs, right.add_subplot(cells[-1]))


def _patterns_above_pcs(groups: Sequence[Group], n_modes: int) -> Overview:
    patterns, below = with_room_below(groups, PAGE_WIDTH, _room_for_pcs(n_modes))
    return _with_pcs(patterns, below, n_modes)


def _grid_of_pcs(n_modes: int) -> tuple[int, int]:
    """Rows and columns."""
    columns = ceil(n_modes / _MOST_ROWS)
    return ceil(n_modes / columns), columns


def _room_for_pcs(n_modes: int) -> float:
    rows, _ = _grid_of_pcs(n_modes)
    return float(np.clip(rows * _PC_HEIGHT, _LOWEST_SCREE, PAGE_HEIGHT / 2))


def _with_pcs(patterns: list[Axes], below: SubFigure, n_modes: int) -> Overview:
    rows, columns = _grid_of_pcs(n_modes)
    cells = below.add_gridspec(rows, columns + 1, width_ratios=[2.3 / columns] * columns + [1])
    pcs = add_in_columns(below, cells, n_modes)
    return Overview(patterns, pcs, below.add_subplot(cells[:, -1]))


def _in_shape_of(axes: Sequence[Axes], group: Group) -> Group:
    """A table with its first dimension down the caller's axes, unless only the other way fits."""
    if group.row_length is None:
        return group
    if group.transposed:
        group = group.turned()
    turned = group.turned()
    columns = layout.count_columns(axes)
    if columns != group.row_length and columns == turned.row_length:
        return turned
    return group


def with_titles(groups: Sequence[Group], titles: Sequence[str]) -> list[Group]:
    remaining = iter(titles)
    retitled = []
    for group in groups:
        subplots = [subplot._replace(title=next(remaining)) for subplot in group.subplots]
        retitled.append(group._replace(subplots=subplots))
    return retitled


def _rows(figure: Figure | SubFigure, heights: Sequence[float]) -> list[SubFigure]:
    cells = figure.add_gridspec(len(heights), height_ratios=heights)
    return [figure.add_subfigure(cells[row]) for row in range(len(heights))]


def _halves(figure: SubFigure) -> list[SubFigure]:
    cells = figure.add_gridspec(1, 2)
    return [figure.add_subfigure(cells[0]), figure.add_subfigure(cells[1])]


def _stack(
    figure: Figure | SubFigure, groups: Sequence[Group], grids: Sequence[Grid]
) -> list[Axes]:
    """Draw groups one under another."""
    if len(groups) == 1:
        return _draw_on_grid(figure, groups[0], grids[0])
    rows = _rows(figure, [grid.height for grid in grids])
    axes = []
    for row, group, grid in zip(rows, groups, grids, strict=True):
        axes += _draw_on_grid(row, group, grid)
    return axes


def _draw_on_grid(figure: Figure | SubFigure, group: Group, grid: Grid) -> list[Axes]:
    cells = figure.add_gridspec(grid.rows, grid.columns)
    projection = None if group.frame is None else group.frame.projection
    places = sizing.positions(group, grid)
    axes = [figure.add_subplot(cells[place], projection=projection) for place in places]
    _draw_group(axes, group, grid.subplot, grid.width / grid.columns - _GUTTER)
    if group.kind != "map":
        _name_axes_once(axes, grid.columns)
    return [axes[number] for number in np.argsort(places)]  # in reading order, for their letters


def _name_axes_once(axes: Sequence[Axes], columns: int) -> None:
    """The subplots of a group show the same things, so only the outer ones name their axes."""
    for above in axes[:-columns]:
        above.set_xlabel("")
    for number, ax in enumerate(axes):
        if number % columns:
            ax.set_ylabel("")
            ax.tick_params(labelleft=ax.get_ylim() != axes[0].get_ylim())


def _draw_group(axes: Sequence[Axes], group: Group, size: Size, column_width: float) -> None:
    """Draw subplots of this size, with their titles and colour bars."""
    clears_labels = group.frame is not None and group.frame.labelled_on_top
    title_pad = 13 if clears_labels else 4
    title_width = column_width - _GUTTER  # with its letter, a title must not reach the next
    for ax, subplot in zip(axes, group.subplots, strict=True):
        subplot.draw(ax, size)
        layout.set_title(ax, subplot.title, title_width, title_pad)
    for numbers in group.sharing():
        served = [axes[number] for number in numbers]
        last = group.subplots[numbers[-1]]
        assert last.scale is not None
        width = layout.count_columns(served) * (column_width + _GUTTER) - _GUTTER
        if group.colorbar:
            layout.add_colour_bar(served, last.scale, group.quantity, last.notes, width)
        else:
            layout.add_notes(served[-1], last.notes, column_width)
