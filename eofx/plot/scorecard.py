"""A table of scores that marks what lies outside the sampling range: its words, and its figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from eofx.plot import layout, text
from eofx.plot.layout import PAGE_WIDTH

Side = Literal["below", "above", ""]

MOST_ROWS = 56  # on a page
MARKS = {"below": "▼", "above": "▲"}
SHADES = {"below": "#cfe2f3", "above": "#f6d3cc"}

_ROW_HEIGHTS = (0.145, 0.19)  # inches: of a full page, and of a short table
_SCORE_WIDTH = 1.15  # inches
_COUNT_WIDTH = 0.5
_NAME_WIDTHS = (1.0, 1.9)  # longer names get smaller letters


class Cell(NamedTuple):
    value: str
    marks: str = ""
    range: str = ""
    side: Side = ""  # of the range, on which the score lies; of several members, most of them


class Card(NamedTuple):
    """The scores of one mode by one method."""

    headings: list[str]
    rows: list[tuple[str, list[Cell]]]


class _Column(NamedTuple):
    heading: str
    factor: int
    decimals: int


def card(runs: Sequence[tuple[str, pd.DataFrame]], units: str, with_match: bool) -> Card:
    """A row for each name. One that stands for several runs gets their mean."""
    scores = {
        "pattern_correlation": _Column("Correlation", 1, 2),
        "rms_difference": _Column(f"RMS ({units})" if units else "RMS", 1, _decimals(runs)),
        "amplitude_ratio": _Column("Amplitude ratio", 1, 2),
        "variance_fraction": _Column("Variance (%)", 100, 1),
    }
    counts = {"n_samples": "Samples"}
    if with_match:
        counts["match"] = "EOF"
    rows = []
    for name, own in runs:
        cells = [_score(own, score, column) for score, column in scores.items()]
        cells += [Cell(_counts(own[count])) for count in counts]
        rows.append((name, cells))
    headings = [column.heading for column in scores.values()]
    return Card(headings + list(counts.values()), rows)


def _decimals(runs: Sequence[tuple[str, pd.DataFrame]]) -> int:
    """Enough for three digits of the largest RMS difference."""
    largest = max(own[["rms_difference", "rms_difference_upper"]].max(axis=None) for _, own in runs)
    if not largest > 0:
        return 2
    return max(2 - int(np.floor(np.log10(largest))), 0)


def _score(runs: pd.DataFrame, score: str, column: _Column) -> Cell:
    def written(values: pd.Series) -> str:
        return text.fixed(column.factor * values.mean(), column.decimals)

    values = runs[score]
    lower = runs[f"{score}_lower"]
    upper = runs[f"{score}_upper"]
    if values.isna().all():
        return Cell("–")
    outside: dict[Side, int] = {"below": (values < lower).sum(), "above": (values > upper).sum()}
    marks = ""
    side: Side = ""
    for name, count in outside.items():
        if count:
            marks += MARKS[name] + (str(count) if len(runs) > 1 else "")
        if count > len(runs) / 2:
            side = name
    limits = "" if lower.isna().all() else f"{written(lower)} to {written(upper)}"
    return Cell(written(values), marks, limits, side)


def _counts(values: pd.Series) -> str:
    if values.isna().all():
        return "–"
    return "–".join(dict.fromkeys(f"{end:.0f}" for end in (values.min(), values.max())))


def draw(table: Card, note: str, ax: Axes | None, title: str | None) -> Axes:
    """x runs in inches of a full page, and y counts the rows downward."""
    n_rows = len(table.rows) + 1
    if ax is None:
        row_height = np.interp(n_rows, (10, MOST_ROWS), _ROW_HEIGHTS[::-1])
        ax = layout.new_figure(PAGE_WIDTH, n_rows * row_height + 0.6).add_subplot()
    is_score = [any(cells[n].range for _, cells in table.rows) for n in range(len(table.headings))]
    widths = np.where(is_score, _SCORE_WIDTH, _COUNT_WIDTH)
    needed = text.width_of(max(len(name) for name, _ in table.rows) + 2, text.SMALL)
    name_width = np.clip(needed, *_NAME_WIDTHS)
    name_size = text.SMALL * min(name_width / needed, 1)
    lefts = name_width + np.cumsum(widths) - widths
    ax.set(xlim=(0, lefts[-1] + widths[-1]), ylim=(n_rows - 0.5, -0.5))
    ax.set_axis_off()

    for heading, left, width in zip(table.headings, lefts, widths, strict=True):
        _write(ax, left + width / 2, 0, heading, ha="center", weight="bold")
    for row, (name, cells) in enumerate(table.rows, 1):
        _write(ax, 0, row, name, fontsize=name_size)
        for cell, left, width in zip(cells, lefts, widths, strict=True):
            _draw_cell(ax, cell, row, left, width)
    rules = np.arange(n_rows) + 0.5
    ax.hlines(rules, *ax.get_xlim(), colors=["0.2"] + ["0.88"] * len(table.rows), linewidth=0.5)
    ax.annotate(
        text.wrap(note, PAGE_WIDTH, text.SMALL),
        (0, 0),
        xycoords="axes fraction",
        xytext=(0, -5),
        textcoords="offset points",
        va="top",
        fontsize=text.SMALL,
        color="0.3",
    )
    if title:
        layout.set_title(ax, title)
    return ax


def _draw_cell(ax: Axes, cell: Cell, row: int, left: float, width: float) -> None:
    if not cell.range:
        _write(ax, left + width / 2, row, cell.value, ha="center")
        return
    if cell.side:
        shade = SHADES[cell.side]
        ax.add_patch(Rectangle((left, row - 0.5), 0.98 * width, 1, color=shade, lw=0, zorder=0))
    _write(ax, left + 0.29 * width, row, cell.value, ha="right")
    _write(ax, left + 0.3 * width, row, cell.marks, fontsize=text.SMALL - 2, gid="marks")
    _write(ax, left + 0.45 * width, row, cell.range, color="0.4", fontsize=5.5)


def _write(ax: Axes, x: float, row: int, words: str, **style: Any) -> None:
    style = {"fontsize": text.SMALL, "va": "center_baseline", **text.LITERAL, **style}
    if words:
        ax.text(x, row, words, **style)
