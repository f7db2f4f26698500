"""Figures, their axes, titles and colour bars."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

import cartopy.crs as ccrs
import matplotlib.pyplot as plt
import numpy as np
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import ScalarFormatter

from eofx.errors import InputError
from eofx.plot import text
from eofx.plot.colours import ColourScale
from eofx.plot.options import Titles

AxesLike = Axes | Sequence[Axes] | np.ndarray

# Inches: the printed part of a journal's page.
PAGE_WIDTH = 7.2
PAGE_HEIGHT = 9.5
LINE = 0.125  # of small print

_TICKS: dict[str, Any] = {"labelsize": text.SMALL, "width": 0.6, "length": 2.5, "pad": 2}
_TITLE_OVERHANG = 0.4  # inches by which a title may be wider than its subplot
_BAR_THICKNESS = 0.1  # inches
_BAR_LENGTH = 2.8  # inches, where the subplots are neither much narrower nor much wider


class Size(NamedTuple):
    """In inches."""

    width: float
    height: float


LONE_CHART = Size(3.8, 2.7)


def new_figure(width: float, height: float) -> Figure:
    """An empty figure, no taller than a page."""
    engine = ConstrainedLayoutEngine(w_pad=0.05, h_pad=0.05, wspace=0, hspace=0)
    return plt.figure(figsize=(width, min(height, PAGE_HEIGHT)), dpi=150, layout=engine)


def figure_of(ax: Axes) -> Figure:
    """The whole figure, also for axes in a subfigure."""
    return ax.figure.figure


def finish(axes: Sequence[Axes]) -> None:
    """Letter the subplots of a new figure, and let its layout settle."""
    if 1 < len(axes) <= len(ascii_lowercase):
        for letter, ax in zip(ascii_lowercase, axes, strict=False):
            ax.title.set_text(f"({letter}) {ax.get_title()}".strip())
    # The layout converges slowly for axes of a fixed shape, and cuts labels off on the way. So does
    # the "compressed" layout. It stays sound if it starts from the margins that free axes need.
    figure = figure_of(axes[0])
    engine = figure.get_layout_engine()
    assert engine is not None
    aspects = [ax.get_aspect() for ax in axes]
    for ax in axes:
        ax.set_aspect("auto")
    engine.execute(figure)
    for ax, aspect in zip(axes, aspects, strict=True):
        ax.set_aspect(aspect)


def flatten(ax: AxesLike) -> list[Axes]:
    axes = list(np.asarray(ax, dtype=object).ravel())
    for one in axes:
        if not isinstance(one, Axes):
            raise InputError(f"ax= must be axes, or a list of them, not {type(one).__name__}.")
        if one.figure is None:
            raise InputError(
                "ax= is no longer on its figure. A map takes the place of plain axes, so go on "
                "with the axes that the earlier call returned."
            )
    return axes


def require_axes(ax: AxesLike, count: int) -> list[Axes]:
    """The caller's axes, which must be `count` in number."""
    axes = flatten(ax)
    if len(axes) != count:
        raise InputError(
            f"The figure has {count} subplots, but ax= holds {len(axes)} axes. Pass one axes for "
            "each subplot, or select fewer subplots."
        )
    return axes


def as_map(ax: Axes, projection: ccrs.Projection) -> GeoAxes:
    """A map in the place of plain axes, which cannot take a projection afterwards."""
    if isinstance(ax, GeoAxes):
        return ax
    parent: Any = ax.figure
    spec = ax.get_subplotspec()
    if spec is None:
        replacement = parent.add_axes(ax.get_position().bounds, projection=projection)
    else:
        replacement = parent.add_subplot(spec, projection=projection)
    ax.remove()
    return replacement


def size_of(ax: Axes) -> Size:
    """The room that axes have to themselves."""
    share = ax.get_position(original=True)
    parent = ax.figure
    width = share.width * parent.bbox.width / parent.dpi
    height = share.height * parent.bbox.height / parent.dpi
    return Size(width, height)


def axes_or_figure(axes: Sequence[Axes]) -> Axes | Figure:
    """The axes of a lone subplot, or else the figure. Both have `.figure`."""
    return axes[0] if len(axes) == 1 else figure_of(axes[0])


def style_axes(ax: Axes, boxed: bool = False) -> None:
    """Small ticks and thin spines: on the left and below, or all round if `boxed`."""
    ax.tick_params(**_TICKS)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(text.SMALL)
    for side, spine in ax.spines.items():
        spine.set(linewidth=0.6, visible=boxed or side in ("left", "bottom"))


def set_title(ax: Axes, words: str, width: float = PAGE_WIDTH, pad: float = 4) -> None:
    """A title, `pad` points above axes that are `width` inches wide."""
    words = text.wrap(words, width + _TITLE_OVERHANG, text.LARGE)
    # A fixed y keeps the titles of a row level, whatever labels are under them.
    ax.set_title(words, loc="center", y=1, pad=pad, fontsize=text.LARGE, **text.LITERAL)


def split_title(title: Titles, count: int) -> tuple[Sequence[str] | None, str | None]:
    """One for each of so many subplots, or else one for the figure. A lone subplot takes a text."""
    if title is None or (isinstance(title, str) and count != 1):
        return None, title
    titles = [title] if isinstance(title, str) else title
    if len(titles) != count:
        raise InputError(
            f"The figure has {count} subplots, but title= has {len(titles)} titles. Give one for "
            "each, or one text for the whole figure."
        )
    return titles, None


def set_figure_title(figure: Figure, words: str | None, y: float | None = None) -> None:
    if words:
        size = text.LARGE + 1
        words = text.wrap(words, figure.get_figwidth(), size)
        figure.suptitle(words, y=y, fontsize=size, **text.LITERAL)


def count_rows(axes: Sequence[Axes]) -> int:
    return len({round(ax.get_position(original=True).y0, 3) for ax in axes})


def count_columns(axes: Sequence[Axes]) -> int:
    return len({round(ax.get_position(original=True).x0, 3) for ax in axes})


def add_colour_bar(
    axes: Sequence[Axes], scale: ColourScale, label: str, notes: Sequence[str], width: float
) -> None:
    """A bar, with notes under it, under axes that are together `width` inches wide."""
    label = text.wrap(label, width)
    length = float(np.clip(_BAR_LENGTH, 0.55 * width, 0.9 * width))
    bar = colour_bar(
        axes[0].figure,
        scale,
        label,
        length,
        ax=list(axes),
        shrink=length / width,
        aspect=length / _BAR_THICKNESS,
        panchor=False,
        **_room_for_bar(axes, label.count("\n") + count_lines(notes, width)),
    )
    add_notes(bar, notes, width)


def colour_bar(
    figure: Figure | SubFigure, scale: ColourScale, label: str, length: float, **place: Any
) -> Axes:
    """A level bar, `length` inches long. `place` says where, as Matplotlib takes it."""
    formatter = ScalarFormatter(useOffset=False)
    formatter.set_powerlimits((-3, 6))
    bar = figure.colorbar(
        ScalarMappable(scale.norm, scale.cmap),
        location="bottom",
        extend=scale.extend,
        ticks=scale.ticks(_most_ticks(scale, length)),
        format=formatter,
        **place,
    )
    bar.minorticks_off()
    bar.set_label(label, **text.LABEL)
    bar.ax.tick_params(**_TICKS)
    bar.ax.xaxis.get_offset_text().set_fontsize(text.SMALL)
    bar.ax.spines["outline"].set_linewidth(0.6)
    return bar.ax


def _room_for_bar(axes: Sequence[Axes], more_lines: int) -> dict[str, Any]:
    """The gap over a bar and its own share of the height, which must hold the text around it.

    Only constrained layout makes room for text by itself.
    """
    rows = count_rows(axes)
    if isinstance(figure_of(axes[0]).get_layout_engine(), ConstrainedLayoutEngine):
        return {"pad": 0.03 / rows}
    height = rows * size_of(axes[0]).height
    labels = 0.38 if axes[-1].get_xlabel() else 0.24
    bar = 0.35 + more_lines * LINE
    return {"pad": min(labels / height, 0.25), "fraction": min(bar / height, 0.4)}


def count_lines(notes: Sequence[str], width: float) -> int:
    return len(text.wrap("\n".join(notes), width, text.SMALL).splitlines())


def add_notes(ax: Axes, notes: Sequence[str], width: float) -> None:
    """Small print, at most `width` inches wide, under axes and their labels."""
    if not notes:
        return
    is_map = isinstance(ax, GeoAxes)
    ax.annotate(
        text.wrap("\n".join(notes), width, text.SMALL),
        (0.5, 0),
        xycoords="axes fraction" if is_map else ("axes fraction", ax.xaxis.label),
        xytext=(0, -14 if is_map else -3),
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize=text.SMALL,
        annotation_clip=False,
        **text.LITERAL,
    )


def _most_ticks(scale: ColourScale, length: float) -> int:
    """How many numbers fit along a bar of `length` inches."""
    digits = max(len(f"{level:g}") for level in scale.levels)
    digits = min(digits, 6)  # longer numbers share a power of ten
    gap = 0.12
    digit_width = 0.055
    return max(int(length / (gap + digit_width * digits)), 3)
