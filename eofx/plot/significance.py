"""The figures of the tests: `north`, `significance`, `bootstrap` and `split_test`."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eofx.errors import InputError, selecting_one
from eofx.plot import charts, groups, layout, overlays, pages, series, text
from eofx.plot.groups import Group
from eofx.plot.layout import PAGE_WIDTH, AxesLike
from eofx.plot.options import Style

_CHANCE_COLOUR = "#2166ac"
_MAPPED_MODES = 3  # whose patterns are drawn
# In inches.
_CHART_HEIGHT = 2.2  # under patterns
_TWO_COLUMNS = 4.6


def draw(result: xr.Dataset, style: Style, ax: AxesLike | None, title: str | None) -> Axes | Figure:
    """A chart over the modes, under the leading patterns if the test has any.

    One axes alone gets the chart only.
    """
    _check(result)
    if "mode" not in result.dims:
        result = result.expand_dims("mode")
    patterns = []
    for pattern in _patterns(result):
        patterns += groups.of_field(pattern, style, "EOF")
    if not patterns:
        overlays.refuse(style)
    if ax is None:
        width = _TWO_COLUMNS if "half" in result.dims else PAGE_WIDTH
        axes = _on_new_figure(patterns, width)
    else:
        axes = _on_axes(patterns, ax)

    draw_chart = _CHARTS[result.attrs["eofx_test"]]
    draw_chart(axes[-1], result)
    if title and len(axes) == 1:
        layout.set_title(axes[0], title)
        title = None
    if ax is None:
        layout.finish(axes)
    layout.set_figure_title(layout.figure_of(axes[0]), title)
    return layout.axes_or_figure(axes)


def is_test(result: xr.Dataset) -> bool:
    return result.attrs.get("eofx_test") in _CHARTS


def _check(result: xr.Dataset) -> None:
    for dim in result["eigenvalue"].dims:
        if dim != "mode":
            raise InputError(
                f"The result has a test for each {dim!r}. Choose one, as with ",
                selecting_one(dim),
                ".",
            )


def _patterns(result: xr.Dataset) -> list[xr.DataArray]:
    """Each variable's leading patterns; stippled where an interval, if any, leaves out zero."""
    result = result.set_coords("variance_fraction").isel(mode=slice(_MAPPED_MODES))
    patterns = []
    for name in map(str, result):
        if not name.endswith("pattern"):
            continue
        variable = name.removesuffix("pattern").rstrip("_")
        pattern = result[name].rename(variable or None)
        if "half" in pattern.dims:
            pattern = pattern.assign_coords(half=pattern["period"].values)
            pattern = pattern.drop_vars(["period", "variance_fraction"])
        else:
            excludes_zero = (result[f"{name}_lower"] > 0) | (result[f"{name}_upper"] < 0)
            pattern = pattern.assign_coords(significant=excludes_zero.variable)
        patterns.append(pattern)
    return patterns


def _on_new_figure(patterns: list[Group], width: float) -> list[Axes]:
    """Draw the patterns. Gives their axes, then empty ones for the chart."""
    if not patterns:
        return [layout.new_figure(*layout.LONE_CHART).add_subplot()]
    drawn, below = pages.with_room_below(patterns, width, _CHART_HEIGHT)
    return [*drawn, below.add_subplot()]


def _on_axes(patterns: list[Group], ax: AxesLike) -> list[Axes]:
    """The same on the caller's axes."""
    axes = layout.flatten(ax)
    if len(axes) == 1:
        return axes
    *for_patterns, chart = layout.require_axes(ax, groups.count_subplots(patterns) + 1)
    return [*pages.on_axes(patterns, for_patterns), chart]


def _north(ax: Axes, result: xr.Dataset) -> None:
    percent = 100 * result["variance_fraction"]
    error = percent * result["sampling_error"] / result["eigenvalue"]
    charts.scree(ax, percent, _modes_where(result["distinct"]), error)
    layout.set_title(ax, "North's rule (filled: distinct)")


def _significance(ax: Axes, result: xr.Dataset) -> None:
    charts.scree(ax, 100 * result["variance_fraction"], _modes_where(result["significant"]))
    label = f"{100 * (1 - result.attrs['alpha']):g}th percentile of noise"
    _draw_chance(ax, 100 * result["threshold"], 100 * result["expected"], label)
    ax.set_ylim(0, series.HEADROOM * np.nanmax(ax.dataLim.intervaly))
    layout.set_title(ax, f"Against {result.attrs['null']} noise (filled: significant)")


def _bootstrap(ax: Axes, result: xr.Dataset) -> None:
    fraction = result["variance_fraction"]
    ends = xr.concat([result["variance_fraction_lower"], result["variance_fraction_upper"]], "end")
    charts.scree(ax, 100 * fraction, fraction["mode"].values.tolist(), 100 * abs(ends - fraction))
    layout.set_title(ax, f"{100 * result.attrs['level']:g}% bootstrap intervals")


def _split_test(ax: Axes, result: xr.Dataset) -> None:
    unchanged = _modes_where(~result["changed"])
    charts.scree(ax, result["pattern_correlation"], unchanged, label="Pattern correlation")
    label = f"{100 * result.attrs['alpha']:g}th percentile of random halves"
    _draw_chance(ax, result["threshold"], result["expected"], label)
    ax.set_ylim(0, 1.05)
    layout.set_title(ax, "First half against second (hollow: changed)")


def _draw_chance(ax: Axes, threshold: xr.DataArray, median: xr.DataArray, label: str) -> None:
    """What the null hypothesis gives for each mode."""
    line: dict[str, Any] = {"color": _CHANCE_COLOUR, "linewidth": 0.9, "marker": "_", "zorder": 1}
    ax.plot(threshold["mode"], threshold, label=label, **line)
    ax.plot(median["mode"], median, ":", label="median", **line)
    ax.legend(fontsize=text.SMALL, frameon=False)


def _modes_where(flags: xr.DataArray) -> list[int]:
    return flags["mode"].values[flags.values].tolist()


_CHARTS = {
    "north": _north,
    "significance": _significance,
    "bootstrap": _bootstrap,
    "split_test": _split_test,
}
