"""The figure of a hindcast's skill."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from eofx.plot import groups, layout, pages
from eofx.plot.options import Style

_N_SCORES = 3  # side by side, unless the maps are wide
_MARGINS = 0.7  # inches, for the titles and the colour bars


def page(maps: Sequence[xr.DataArray], title: str | None, style: Mapping[str, Any]) -> Figure:
    """Each score with a colour scale of its own, and a subplot for each lead if it has any."""
    checked = Style(**style)
    parts = [group for score in maps for group in groups.of_field(score, checked)]
    axes = None
    if groups.count_subplots(parts) == _N_SCORES and parts[0].aspect < groups.WIDE:
        height = layout.PAGE_WIDTH / _N_SCORES / max(parts[0].aspect, 0.7) + _MARGINS
        axes = layout.new_figure(layout.PAGE_WIDTH, height).subplots(1, _N_SCORES)
    figure = pages.draw(parts, axes, title)
    assert isinstance(figure, Figure)
    return figure
