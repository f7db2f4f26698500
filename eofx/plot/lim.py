"""The figures of a linear inverse model, and of its tau test."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eofx.plot import colours, groups, layout, pages, text
from eofx.plot.groups import Group
from eofx.plot.layout import PAGE_WIDTH, AxesLike
from eofx.plot.options import Style
from eofx.plot.parts import PART

_CHART_HEIGHT = 2.2  # inches
_NUMBERED_POPS = 10
_INK = "0.1"


def page(
    optimal: xr.Dataset,
    period: xr.DataArray,
    decay_time: xr.DataArray,
    growth: xr.DataArray,
    noise: xr.DataArray | None,
    title: str | None,
) -> Figure:
    """The optimal pattern and what it becomes, over charts of the POPs, growth and any noise."""
    maps, below = pages.with_room_below(_optimal_groups(optimal), PAGE_WIDTH, _CHART_HEIGHT)
    charts = layout.flatten(below.subplots(1, 2 if noise is None else 3))
    _draw_pops(charts[0], period, decay_time)
    _draw_growth(charts[1], growth, optimal)
    if noise is not None:
        _draw_noise(charts[2], noise)
    layout.finish([*maps, *charts])
    figure = layout.figure_of(charts[0])
    layout.set_figure_title(figure, title)
    return figure


def tau_test(result: xr.Dataset, ax: AxesLike | None, title: str | None) -> Figure:
    """The autocorrelation and the misfit by lag, each with its sampling range."""
    if ax is None:
        axes = layout.flatten(layout.new_figure(PAGE_WIDTH, 2.6).subplots(1, 2))
    else:
        axes = layout.require_axes(ax, 2)
    left, right = axes
    lags = result["lag"].values
    chance = f"{result.attrs['level']:.0%} range, if it holds"

    left.plot(lags, result["autocorrelation"], "o", color=_INK, markersize=3, label="Record")
    left.plot(lags, result["predicted"], "_-", color=colours.NEGATIVE, linewidth=0.9, label="Model")
    _draw_range(left, lags, result["lower"].values, result["upper"].values, chance)
    _annotate(left, "Autocorrelation", f"Lag ({result['lag'].units})", "Weighted by variance")

    percent = 100 * result["misfit"].values
    fails = ~result["consistent"].values
    right.plot(lags[~fails], percent[~fails], "o", color=_INK, markersize=3)
    right.plot(lags[fails], percent[fails], "o", color=colours.POSITIVE, markersize=3)
    _draw_range(right, lags, np.zeros(len(lags)), 100 * result["threshold"].values, chance)
    right.set_ylim(bottom=0)
    words = "Misfit (red: beyond sampling)"
    _annotate(right, words, f"Lag ({result['lag'].units})", "Extra error variance (%)")

    left.legend(fontsize=text.SMALL, frameon=False)
    for one in axes:
        one.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if ax is None:
        layout.finish(axes)
    figure = layout.figure_of(left)
    layout.set_figure_title(figure, title)
    return figure


def _optimal_groups(optimal: xr.Dataset) -> list[Group]:
    """For each variable, both maps on one colour scale."""
    labels = ["Optimal pattern", f"At lead {optimal.lead} ({optimal.lead_units})"]
    prefixes = [
        name.removesuffix("initial") for name in map(str, optimal) if name.endswith("initial")
    ]
    found = []
    for prefix in prefixes:
        initial = optimal[f"{prefix}initial"]
        both = xr.concat([initial, optimal[f"{prefix}evolved"]], PART).assign_coords({PART: labels})
        found += groups.of_field(both.rename(prefix.rstrip("_") or None), Style())
    return found


def _draw_pops(ax: Axes, period: xr.DataArray, decay_time: xr.DataArray) -> None:
    frequency = 1 / period.values
    ax.plot(decay_time, frequency, "o", color=_INK, markersize=3, clip_on=False)
    shown = zip(range(1, _NUMBERED_POPS + 1), decay_time.values, frequency, strict=False)
    for number, x, y in shown:
        ax.annotate(str(number), (x, y), (2, 3), textcoords="offset points", fontsize=text.SMALL)
    ax.set_xlim(0, 1.12 * float(decay_time.max()))
    ax.set_ylim(0, 1.15 * np.nan_to_num(frequency).max() or 0.5)
    units = decay_time.units
    _annotate(ax, "POPs", f"Decay time ({units})", "Cycles per step")


def _draw_growth(ax: Axes, growth: xr.DataArray, optimal: xr.Dataset) -> None:
    ax.axhline(1, color="0.6", linewidth=0.5)
    ax.plot(growth["lead"], growth, color=_INK, linewidth=1)
    ax.plot(optimal.lead, optimal["growth"], "o", color=colours.POSITIVE, markersize=3.5)
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    _annotate(ax, "Largest growth", f"Lead ({growth['lead'].units})", "Factor of variance")


def _draw_noise(ax: Axes, noise: xr.DataArray) -> None:
    numbers = noise["noise_mode"].values
    percent = 100 * noise.values / np.abs(noise.values).sum()
    negative = percent < 0
    ax.axhline(0, color="0.6", linewidth=0.5)
    ax.plot(numbers[~negative], percent[~negative], "o", color=_INK, markersize=3)
    ax.plot(numbers[negative], percent[negative], "o", color=colours.POSITIVE, markersize=3)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    words = "Noise (red: set to zero)" if negative.any() else "Noise"
    _annotate(ax, words, "Eigenvalue", "Variance (%)")


def _draw_range(ax: Axes, x: np.ndarray, lower: np.ndarray, upper: np.ndarray, label: str) -> None:
    ax.vlines(x, lower, upper, colours.NEGATIVE, alpha=0.25, linewidth=6, label=label, zorder=0)


def _annotate(ax: Axes, title: str, x_label: str, y_label: str) -> None:
    layout.style_axes(ax)
    layout.set_title(ax, title)
    ax.set_xlabel(x_label, **text.LABEL)
    ax.set_ylabel(y_label, **text.LABEL)
