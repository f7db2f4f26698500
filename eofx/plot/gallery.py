"""Many small maps on one page.

Their places are worked out here. Matplotlib's layout would take longer than the maps themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from matplotlib.figure import Figure

from eofx.plot import layout, text
from eofx.plot.groups import Group
from eofx.plot.layout import LINE, PAGE_HEIGHT, PAGE_WIDTH, Size

# In inches.
_GAP = 0.08
_BAR = Size(3.6, 0.1)
_UNDER_BAR = 0.4
_HEADLINE = 0.3
_WIDEST_MAP = 1.8

_MOST_COLUMNS = 8
_TITLE_SIZE = 6.5  # points; they are wrapped as small print, which allows for capitals


def draw(group: Group, title: str | None) -> Figure:
    """Draw maps that share one colour scale."""
    top = _HEADLINE if title else _GAP
    bottom = _GAP
    if group.colorbar:
        bottom += _BAR.height + _UNDER_BAR
    room = PAGE_HEIGHT - top - bottom
    choices = range(1, _MOST_COLUMNS + 1)
    columns = max(choices, key=lambda n: (round(_map_size(group, n, room).width, 2), n))
    size = _map_size(group, columns, room)
    titles = _titles(group, columns)
    row_height = size.height + _title_height(titles)
    height = top + ceil(len(titles) / columns) * row_height + bottom

    figure = layout.new_figure(PAGE_WIDTH, height)
    figure.set_layout_engine("none")
    assert group.frame is not None
    for number, subplot in enumerate(group.subplots):
        row, column = divmod(number, columns)
        middle = (column + 0.5) * PAGE_WIDTH / columns
        place = _place(figure, middle, height - top - (row + 1) * row_height, size)
        ax = figure.add_axes(place, projection=group.frame.projection)
        subplot.draw(ax, size)
        ax.set_title(titles[number], y=1, pad=2.5, fontsize=_TITLE_SIZE, **text.LITERAL)
    scale = group.subplots[0].scale
    if group.colorbar and scale is not None:
        cax = figure.add_axes(_place(figure, PAGE_WIDTH / 2, _UNDER_BAR - _GAP / 2, _BAR))
        layout.colour_bar(figure, scale, group.quantity, _BAR.width, cax=cax)
    layout.set_figure_title(figure, title, y=1 - _GAP / height)
    return figure


def _titles(group: Group, columns: int) -> list[str]:
    width = PAGE_WIDTH / columns - _GAP
    return [text.wrap(subplot.title, width, text.SMALL) for subplot in group.subplots]


def _title_height(titles: Sequence[str]) -> float:
    return _GAP + LINE * max(title.count("\n") + 1 for title in titles)


def _map_size(group: Group, columns: int, room: float) -> Size:
    """The largest with which so many columns fit into a height of `room`."""
    rows = ceil(len(group.subplots) / columns)
    tallest = room / rows - _title_height(_titles(group, columns))
    width = min(PAGE_WIDTH / columns - _GAP, tallest * group.aspect, _WIDEST_MAP)
    return Size(width, width / group.aspect)


def _place(
    figure: Figure, middle: float, bottom: float, size: Size
) -> tuple[float, float, float, float]:
    """From inches to shares of the figure."""
    width, height = figure.get_size_inches()
    left = middle - size.width / 2
    return left / width, bottom / height, size.width / width, size.height / height
