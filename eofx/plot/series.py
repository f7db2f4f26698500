"""Time series, in any calendar."""

from __future__ import annotations

from collections.abc import Hashable
from math import ceil
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from eofx.coords import calendars, roles
from eofx.coords.dates import UnclearTimeError
from eofx.coords.timeline import Timeline, read_timeline
from eofx.errors import InputError
from eofx.plot import colours, layout, text

HEADROOM = 1.06  # an axis reaches this far, relative to the largest value
_SPELLED_TICKS = 4  # at most, where each tick has a label of its own
_FEW_YEARS = 3  # a shorter record is labelled with dates
_LOPSIDED = 2.5  # a series that reaches so much farther to one side gets no symmetric axis
_SEPARATE_BARS = 150  # more bars than this touch, as their gaps would not show
_FINEST_BARS = 3000  # across an axis: more than a printed page resolves


class Steps(NamedTuple):
    """Time steps on an axis."""

    at: np.ndarray  # their positions, in the order of the data
    width: float  # of one step

    def with_gaps(self, values: np.ndarray) -> np.ndarray:
        """`values` with NaN wherever steps are left out, so that no line joins across."""
        gaps = np.flatnonzero(np.diff(self.at) > 1.5 * self.width) + 1
        return np.insert(values.astype(float), gaps, np.nan, axis=0)


def set_time_axis(axis: Axis, da: xr.DataArray, dim: Hashable) -> Steps:
    """Set up a time axis. NumPy dates stay dates; other calendars become decimal years."""
    stamps = da[roles.time_coordinate(da, dim) or dim]
    try:
        timeline = read_timeline(da, dim)
    except UnclearTimeError:  # stamps too doubtful to analyse can still be drawn in their order
        timeline = None
    is_yearly = timeline is not None and timeline.step == "yearly"
    if stamps.dtype.kind == "M" and not is_yearly:
        return _date_axis(axis, stamps.values)
    axis.set_major_locator(MaxNLocator("auto", steps=colours.ROUND_STEPS, integer=True))
    axis.set_major_formatter(ScalarFormatter(useOffset=False))
    if timeline is None:
        return _undated_axis(axis, stamps)
    if is_yearly:
        return _steps(timeline.year)
    return _decimal_year_axis(axis, timeline)


def positions(da: xr.DataArray, dim: Hashable, under: xr.DataArray) -> np.ndarray:
    """Where the steps of `da` stand on the time axis of the field `under` it."""
    own, other = (ax.xaxis for ax in Figure().subplots(2))
    steps = set_time_axis(own, da, dim)
    set_time_axis(other, under, dim)
    if own.have_units() != other.have_units():  # one counts days, and the other years
        raise InputError(
            "Its calendar or its time step is not the field's. Give both with the same."
        )
    return steps.at


def draw(ax: Axes, da: xr.DataArray, dim: Hashable, label: str) -> None:
    """An index as red and blue bars; anything else, and members, as lines."""
    steps = set_time_axis(ax.xaxis, da, dim)
    order = np.argsort(steps.at)
    order = order[np.isfinite(steps.at[order])]  # a step without a date has no place
    steps = Steps(steps.at[order], steps.width)
    values = da.transpose(dim, ...).values[order].reshape(len(order), -1)
    if np.iscomplexobj(values):
        _draw_complex(ax, steps, values)
        label = "Amplitude"
    elif (values < 0).any() and (values > 0).any():
        _draw_signed(ax, steps, values)
    else:
        draw_lines(ax, steps, values)
    ax.set_xlim(steps.at[0] - steps.width, steps.at[-1] + steps.width)
    ax.set_ylabel(label, **text.LABEL)
    layout.style_axes(ax)


def draw_lines(ax: Axes, steps: Steps, values: np.ndarray, linewidth: float = 0.8) -> None:
    """Values over (time, member): one black line, or grey ones and their mean."""
    x = steps.with_gaps(steps.at)
    y = steps.with_gaps(values)
    if y.shape[1] == 1:
        ax.plot(x, y, color="0.1", linewidth=linewidth)
    else:
        ax.plot(x, y, color="0.65", linewidth=0.4)
        mean = np.ma.masked_invalid(y).mean(axis=1).filled(np.nan)
        ax.plot(x, mean, color="0.1", linewidth=0.9)
    step, member = np.nonzero(isolated(y))
    ax.plot(x[step], y[step, member], ".", color="0.3", markersize=2)


def isolated(values: np.ndarray) -> np.ndarray:
    """The values between two gaps along the first axis, which a line would not show."""
    valid = np.isfinite(values)
    alone = valid.copy()
    alone[1:] &= ~valid[:-1]
    alone[:-1] &= ~valid[1:]
    return alone


def _date_axis(axis: Axis, stamps: np.ndarray) -> Steps:
    axis.axis_date()
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return _steps(dates.date2num(stamps))


def _decimal_year_axis(axis: Axis, timeline: Timeline) -> Steps:
    at = timeline.decimal_year
    if np.ptp(at) < _FEW_YEARS:
        unit = calendars.MONTH if timeline.by_month else calendars.DAY
        ticked = _a_few(np.argsort(at))
        labels = [calendars.describe(key, unit) for key in timeline.stamps[ticked]]
        axis.set_ticks(at[ticked], labels)
    return _steps(at)


def _undated_axis(axis: Axis, stamps: xr.DataArray) -> Steps:
    """Distinct numbers stand at their values, and other labels in their order."""
    axis.set_label_text(text.quantity(stamps), **text.LABEL)
    labels = stamps.values
    if labels.dtype.kind in "fiu" and np.unique(labels).size == labels.size:
        return _steps(labels)
    ticked = _a_few(np.arange(labels.size))
    axis.set_ticks(ticked, [text.value(label) for label in labels[ticked]], **text.LITERAL)
    return _steps(np.arange(labels.size))


def _steps(at: np.ndarray) -> Steps:
    spacings = np.diff(np.unique(at[np.isfinite(at)]))
    # The lower quartile passes over the gaps between seasons.
    width = float(np.quantile(spacings, 0.25)) if spacings.size else 1.0
    return Steps(at.astype(float), width)


def _a_few(steps: np.ndarray) -> np.ndarray:
    return steps[:: ceil(len(steps) / _SPELLED_TICKS)]


def _draw_complex(ax: Axes, steps: Steps, values: np.ndarray) -> None:
    """The amplitude as a line, and the phase as dots against an axis on the right."""
    phase = ax.twinx()
    dot = np.clip(30 / np.sqrt(values.size), 1.5, 4)
    angles = np.angle(values, deg=True)
    phase.plot(steps.at, angles, ".", color=colours.NEGATIVE, markersize=dot, markeredgewidth=0)
    phase.set(ylim=(-180, 180), yticks=[-180, 0, 180])
    phase.set_ylabel("Phase (°)", color=colours.NEGATIVE, **text.LABEL)
    layout.style_axes(phase, boxed=True)
    draw_lines(ax, steps, np.abs(values))
    ax.set_ylim(bottom=0)


def _draw_signed(ax: Axes, steps: Steps, values: np.ndarray) -> None:
    if values.shape[1] == 1:
        _draw_bars(ax, steps, values[:, 0])
    else:
        draw_lines(ax, steps, values)
    ax.axhline(0, color="0.15", linewidth=0.5)
    depth = -np.nanmin(values)
    height = np.nanmax(values)
    if max(depth, height) < _LOPSIDED * min(depth, height):
        depth = height = max(depth, height)
    ax.set_ylim(-HEADROOM * depth, HEADROOM * height)
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=colours.ROUND_STEPS))


def _draw_bars(ax: Axes, steps: Steps, values: np.ndarray) -> None:
    """Bars as one outline for each sign: quick for any length, and empty across gaps."""
    at, width = steps
    filled = 0.8 if np.ptp(at) < _SEPARATE_BARS * width else 1.0
    left = at - filled * width / 2
    right = at + filled * width / 2
    touching = np.abs(left[1:] - right[:-1]) < 0.15 * width  # months differ in length
    right[:-1][touching] = left[1:][touching]

    # Bars too thin to be seen apart become one, as tall as the tallest.
    bins = (at - at[0]) // max(np.ptp(at) / _FINEST_BARS, width / 2)
    firsts = np.flatnonzero(np.r_[True, (np.diff(bins) > 0) | ~touching])
    left = left[firsts]
    right = np.maximum.reduceat(right, firsts)
    x = np.column_stack([left, left, right, right]).ravel()
    zero = np.zeros(len(firsts))
    for colour, extreme in ((colours.POSITIVE, np.fmax), (colours.NEGATIVE, np.fmin)):
        height = extreme.reduceat(extreme(values, 0), firsts)
        y = np.column_stack([zero, height, height, zero]).ravel()
        # `ax.fill` would find the limits by a loop over the corners.
        ax.add_artist(Polygon(np.column_stack([x, y]), color=colour, linewidth=0.15, snap=False))
