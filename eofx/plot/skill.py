"""The figure of a hindcast's skill."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from eofx.plot import groups, pages
from eofx.plot.options import Style


def page(maps: Sequence[xr.DataArray], title: str | None, style: Mapping[str, Any]) -> Figure:
    """Each score with a colour scale of its own, and a subplot for each lead if it has any."""
    checked = Style(**style)
    parts = [group for score in maps for group in groups.of_field(score, checked)]
    figure = pages.draw(parts, None, title)
    assert isinstance(figure, Figure)
    return figure
