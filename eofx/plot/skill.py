"""The figure of a hindcast's skill."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eofx.plot import colours, groups, layout, pages, text
from eofx.plot.options import Style

_SCORES = ("Correlation", "RMSE", "RPSS")
_N_SCORES = len(_SCORES)  # side by side, unless the maps are wide
_CHART_HEIGHT = 2.3  # inches
_MARGINS = 0.7  # inches, for the titles and the colour bars


def page(maps: Sequence[xr.DataArray], title: str | None, style: Mapping[str, Any]) -> Figure:
    """Each score with a colour scale of its own, and a subplot for each lead if it has any."""
    checked = Style(**style)
    if len({score.name for score in maps}) > 1:
        maps = [one.assign_attrs(long_name=f"{one.name}, {one.long_name}") for one in maps]
    parts = [
        _headed(group, heading)
        for score, heading in zip(maps, _headings(maps), strict=True)
        for group in groups.of_field(score, checked)
    ]
    axes = None
    if groups.count_subplots(parts) == _N_SCORES and parts[0].aspect < groups.WIDE:
        height = layout.PAGE_WIDTH / _N_SCORES / max(parts[0].aspect, 0.7) + _MARGINS
        axes = layout.new_figure(layout.PAGE_WIDTH, height).subplots(1, _N_SCORES)
    figure = pages.draw(parts, axes, title)
    assert isinstance(figure, Figure)
    return figure


def by_lead(
    scores: Sequence[xr.DataArray], persistence: Sequence[xr.DataArray], title: str | None
) -> Figure:
    """Three scores of each series, score after score; the first two beside persistence's."""
    n_series = len(scores) // _N_SCORES
    figure = layout.new_figure(layout.PAGE_WIDTH, _CHART_HEIGHT * n_series)
    axes = figure.subplots(n_series, _N_SCORES, squeeze=False)
    panels = zip_longest(axes.T.ravel(), scores, persistence, _headings(scores))
    for ax, score, yardstick, heading in panels:
        ours = score.sortby("lead")
        ax.plot(ours["lead"], ours, ".-", color=colours.NEGATIVE, linewidth=1, label="Model")
        if yardstick is not None:
            theirs = yardstick.sortby("lead")
            ax.plot(theirs["lead"], theirs, ".--", color="0.4", linewidth=1, label="Persistence")
        ax.axhline(0, color="0.6", linewidth=0.5)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        ax.set_xlabel(text.quantity(score["lead"]), **text.LABEL)
        ax.set_ylabel(text.quantity(score), **text.LABEL)
        layout.style_axes(ax)
        layout.set_title(ax, heading)
    axes[0, 0].legend(fontsize=text.SMALL, frameon=False)
    layout.finish(layout.flatten(axes))
    layout.set_figure_title(figure, title)
    return figure


def _headings(scores: Sequence[xr.DataArray]) -> list[str]:
    """The name of each score, and of its variable if there are several."""
    names = [score.name for score in scores[: len(scores) // _N_SCORES]]
    if len(names) == 1:
        return list(_SCORES)
    return [f"{heading}, {name}" for heading in _SCORES for name in names]


def _headed(group: groups.Group, heading: str) -> groups.Group:
    """The heading goes before what tells the subplots apart, such as their lead."""
    subplots = [
        subplot._replace(title=", ".join(filter(None, [heading, subplot.title])))
        for subplot in group.subplots
    ]
    return group._replace(subplots=subplots)
