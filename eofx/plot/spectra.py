"""The figure of `spectrum`."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from eofx.errors import InputError, selecting_one
from eofx.plot import colours, layout, text
from eofx.plot.layout import PAGE_WIDTH, AxesLike
from eofx.plot.options import Titles

_ROW_HEIGHT = 2.0  # inches
_HEADROOM = 1.2  # over the highest curve, for the legend
_MOST_SUBPLOTS = 12
_DENSE = 300  # frequencies, from which dots and thick lines would run together
# A longer unit, and how many of the shorter it holds. It serves if the periods reach three of it.
_LONGER_UNITS = {
    "second": ("minute", 60),
    "minute": ("hour", 60),
    "hour": ("day", 24),
    "month": ("year", 12),
}


def draw(result: xr.Dataset, ax: AxesLike | None, title: Titles) -> Axes | Figure:
    """A chart of power against period for each series."""
    dims = [dim for dim in result["power"].dims if dim != "frequency"]
    indices = list(np.ndindex(*(result.sizes[dim] for dim in dims)))
    if ax is None and len(indices) > _MOST_SUBPLOTS:
        raise InputError(
            f"A page holds {_MOST_SUBPLOTS} spectra, not {len(indices)}. Choose some, as with ",
            selecting_one(dims[0]),
            ".",
        )
    result = result.assign_coords({dim: result[dim] for dim in dims})  # numbers, if no labels
    spectra = [result.isel(dict(zip(dims, index, strict=True))) for index in indices]
    titles, title = layout.split_title(title, len(spectra))
    if titles is None:
        titles = [_heading(one, dims) for one in spectra]

    axes = _new_axes(len(spectra)) if ax is None else layout.require_axes(ax, len(spectra))
    for own, spectrum, words in zip(axes, spectra, titles, strict=True):
        _chart(own, spectrum)
        layout.set_title(own, words, layout.size_of(own).width)
    if result["threshold"].notnull().any():
        axes[0].legend(fontsize=text.SMALL, frameon=False, handlelength=1.8, labelspacing=0.3)
    if ax is None:
        layout.finish(axes)
    layout.set_figure_title(layout.figure_of(axes[0]), title)
    return layout.axes_or_figure(axes)


def _heading(spectrum: xr.Dataset, dims: list[Hashable]) -> str:
    if not dims and "mode" in spectrum.coords:
        dims = ["mode"]
    return text.heading(spectrum["power"], dims, "PC") or spectrum.attrs["series"]


def _new_axes(count: int) -> list[Axes]:
    if count == 1:
        return [layout.new_figure(*layout.LONE_CHART).add_subplot()]
    columns = 2 if count in (2, 4) else 3
    rows = math.ceil(count / columns)
    figure = layout.new_figure(PAGE_WIDTH, rows * _ROW_HEIGHT + 0.3)
    return [figure.add_subplot(rows, columns, 1 + number) for number in range(count)]


def _chart(ax: Axes, spectrum: xr.Dataset) -> None:
    spectrum = spectrum.isel(frequency=spectrum["frequency"].values > 0)
    period, unit = _periods(spectrum)
    power = spectrum["power"].values
    ax.plot(period, power, color="0.1", linewidth=1.0 if period.size < _DENSE else 0.5)
    if spectrum["threshold"].notnull().any():
        threshold = spectrum["threshold"].values
        red: dict[str, Any] = {"color": colours.POSITIVE, "linewidth": 0.9}
        level = f"{100 * (1 - spectrum.attrs['alpha']):g}% level"
        ax.plot(period, spectrum["red_noise"].values, label="Red noise", **red)
        ax.plot(period, threshold, "--", label=level, **red)
        if period.size < _DENSE:
            above = spectrum["significant"].values
            ax.plot(period[above], power[above], "o", color="0.1", markersize=2, gid="significant")

    # Long periods on the left, as on an axis of frequency.
    ax.set(xscale="log", xlim=(period.max(), period.min()))
    # Left to autoscale, so that the caller may make the axis logarithmic.
    ax.set_ylim(0, _HEADROOM * ax.dataLim.ymax, auto=True)
    decades = math.log10(period.max() / period.min())
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlabel(f"Period ({unit}s)", **text.LABEL)
    units = text.units_of(spectrum["power"]).replace("^2", "²")
    if units and "²" not in units:
        units = f"variance × {units}"
    ax.set_ylabel(f"Power ({units})" if units else "Power", **text.LABEL)
    layout.style_axes(ax)
    ax.tick_params(which="minor", labelsize=text.SMALL, width=0.4, length=1.5)


def _periods(spectrum: xr.Dataset) -> tuple[np.ndarray, str]:
    """In the unit that a reader would use."""
    count, unit = spectrum.attrs["step"].split()
    period = float(count) / spectrum["frequency"].values
    while unit in _LONGER_UNITS and period.max() >= 3 * _LONGER_UNITS[unit][1]:
        unit, size = _LONGER_UNITS[unit]
        period = period / size
    return period, unit
