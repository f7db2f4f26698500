"""The figures of regimes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eofx.coords.labels import Samples, arrays_of
from eofx.coords.years import years_of
from eofx.plot import colours, groups, layout, pages, series, text
from eofx.plot.groups import Group, Subplot
from eofx.plot.layout import PAGE_WIDTH, AxesLike, Size
from eofx.plot.options import Style, StyleOptions, Titles, takes_style

if TYPE_CHECKING:
    from eofx.methods.regimes import Regimes

# Okabe and Ito's, which the colour-blind can tell apart.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#333333"]
_CHART_HEIGHT = 2.3  # inches
_MOST_WRITTEN = 8  # regimes, for the transitions to be written out
_LEGEND_COLUMNS = 8
_FEWEST_YEARS = 3  # for frequencies by year


@dataclass(frozen=True)
class RegimesPlot:
    """`regimes.plot`: call it for an overview, or take one figure from its methods.

    Examples:
        >>> import eofx
        >>> regimes = eofx.datasets.sample().eof.fit(4).regimes(3)
        >>> page = regimes.plot()
        >>> ax = regimes.plot.transitions()
    """

    _regimes: Regimes
    _samples: Samples

    @takes_style
    def __call__(self, *, title: str | None = None, **options: Unpack[StyleOptions]) -> Figure:
        """Draw the patterns, when the regimes occur, and their transitions on one page.

        Args:
            title: For the figure.
            **options: The style of the patterns, as in `eofx.plot.field`.

        Returns:
            The figure.
        """
        patterns = self._groups(Style(**options))
        maps, below = pages.with_room_below(patterns, PAGE_WIDTH, _CHART_HEIGHT)
        left, right = layout.flatten(below.subplots(1, 2, width_ratios=[2.6, 1]))
        if self._has_years_to_count():
            self.frequency(ax=left)
        else:
            self.labels(ax=left)
        self.transitions(ax=right)
        layout.finish([*maps, left, right])
        figure = layout.figure_of(left)
        layout.set_figure_title(figure, title)
        return figure

    @takes_style
    def patterns(
        self, *, ax: AxesLike | None = None, title: Titles = None, **options: Unpack[StyleOptions]
    ) -> Axes | Figure:
        """Draw the patterns on one colour scale, with frequency and duration in the titles.

        Args:
            ax: One axes for each subplot. A map takes the place of plain axes.
            title: For the figure, or a sequence with one for each subplot.
            **options: Their style, as in `eofx.plot.field`.

        Returns:
            The figure.
        """
        return pages.draw(self._groups(pages.style_for(Style(**options), ax)), ax, title)

    def labels(self, *, ax: Axes | None = None) -> Axes:
        """Draw a mark at each step, in the row of its regime. Pooled members lie within the row.

        Args:
            ax: The axes to draw on.

        Returns:
            The axes.
        """
        ax = ax or _new_axes(PAGE_WIDTH)
        labels = self._regimes.labels
        steps = series.set_time_axis(ax.xaxis, labels, self._samples.dim)
        by_member = labels.values.reshape(self._samples.n_members, -1)
        height = 0.8 / len(by_member)
        for number, colour in enumerate(self._colours(), start=1):
            member, step = np.nonzero(by_member == number)
            top = number - 0.4 + height * member
            width = np.clip(200 / self._samples.n_steps, 0.3, 3)
            ax.vlines(steps.at[step], top, top + height, colors=[colour], linewidth=width)
        n_regimes = self._regimes.n_regimes
        ax.set_ylim(n_regimes + 0.6, 0.4)
        ax.set_yticks(range(1, n_regimes + 1))
        ax.set_ylabel("Regime", **text.LABEL)
        layout.style_axes(ax)
        layout.set_title(ax, "Regime of each step")
        return ax

    def frequency(self, *, ax: Axes | None = None) -> Axes:
        """Draw each regime's share of each year. A winter belongs to the year of its last month.

        Args:
            ax: The axes to draw on.

        Returns:
            The axes.
        """
        timeline = self._samples.require_dates("A figure of frequencies by year")
        ax = ax or _new_axes(PAGE_WIDTH)
        season_years = years_of(self._samples)
        years, year = np.unique(season_years, return_inverse=True)
        labels = self._regimes.labels.values.ravel()
        totals = np.bincount(year, ~np.isnan(labels)).clip(1)
        bottom = np.zeros(len(years))
        for number, colour in enumerate(self._colours(), start=1):
            percent = 100 * np.bincount(year, labels == number) / totals
            width = 0.85 if len(years) < 50 else 1
            ax.bar(years, percent, width, bottom, color=colour, linewidth=0, label=str(number))
            bottom = bottom + percent
        ax.set_xlim(years[0] - 0.6, years[-1] + 0.6)
        ax.set_ylim(0, 100)
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=colours.ROUND_STEPS, integer=True))
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.set_ylabel("Frequency (%)", **text.LABEL)
        _legend_below(ax, 0.12)
        layout.style_axes(ax)
        crosses_new_year = (season_years != self._samples.tile(timeline.year)).any()
        period = "season, in the year of its end" if crosses_new_year else "year"
        layout.set_title(ax, f"Regimes by {period}")
        return ax

    def transitions(self, *, ax: Axes | None = None) -> Axes:
        """Draw the probability of each regime one step after each, in per cent.

        Args:
            ax: The axes to draw on.

        Returns:
            The axes.
        """
        ax = ax or _new_axes(_CHART_HEIGHT + 0.2)
        percent = 100 * self._regimes.transitions.values
        numbers = np.arange(1, len(percent) + 1)
        # Staying is by far the likeliest, and roots keep the other shades apart.
        ax.pcolormesh(numbers, numbers, np.sqrt(percent), cmap="Greys", vmin=0, vmax=20)
        if len(percent) <= _MOST_WRITTEN:
            for row, column in np.argwhere(~np.isnan(percent)):
                words = f"{percent[row, column]:.0f}"
                ax.text(column + 1, row + 1, words, size=text.SMALL, ha="center", va="center")
        ax.set(xticks=numbers, yticks=numbers, ylim=(len(percent) + 0.5, 0.5))
        ax.set_xlabel("Next regime", **text.LABEL)
        ax.set_ylabel("Regime", **text.LABEL)
        layout.style_axes(ax, boxed=True)
        layout.set_title(ax, "Transitions (%)")
        return ax

    def _groups(self, style: Style) -> list[Group]:
        regimes = self._regimes
        duration = regimes.duration
        titles = [
            f"Regime {number} ({text.percent(share)}, {text.duration(steps, duration.units)})"
            for number, share, steps in zip(
                duration["regime"].values, regimes.frequency.values, duration.values, strict=True
            )
        ]
        patterns = regimes.patterns.assign_coords(regime=titles)
        return [
            _on_one_scale(*groups.of_field(variable, style)) for variable in arrays_of(patterns)
        ]

    def _colours(self) -> list:
        count = self._regimes.n_regimes
        if count <= len(_COLOURS):
            return _COLOURS[:count]
        return [tuple(colour) for colour in colormaps["turbo"](np.linspace(0, 1, count))]

    def _has_years_to_count(self) -> bool:
        timeline = self._samples.timeline
        if timeline is None:
            return False
        n_years = len(np.unique(timeline.year))
        return n_years >= _FEWEST_YEARS and len(self._samples) >= 2 * n_years


def draw_test(result: xr.Dataset, ax: AxesLike | None, title: Titles) -> Axes:
    """The result of `Regimes.significance`: the data's share of variance among the surrogates'."""
    (axes,) = [_new_axes(3.8)] if ax is None else layout.require_axes(ax, 1)
    axes.hist(100 * result["surrogates"].values, "auto", color="0.75", label="Gaussian noise")
    percentile = f"Their {100 * (1 - result.attrs['alpha']):g}th percentile"
    axes.axvline(100 * result["threshold"].item(), color="0.2", linestyle=":", label=percentile)
    axes.axvline(100 * result["explained"].item(), color=colours.POSITIVE, label="Data")
    axes.set_xlabel("Variance between regimes (%)", **text.LABEL)
    axes.set_ylabel("Surrogates", **text.LABEL)
    _legend_below(axes, 0.25)
    layout.style_axes(axes)
    if not isinstance(title, str):
        title = f"{result.attrs['k']} regimes, p = {result['p_value'].item():.2g}"
    layout.set_title(axes, title)
    return axes


def _on_one_scale(group: Group) -> Group:
    """Maps share their colours anyway. Bars and lines share their axes."""
    if group.is_coloured:
        return group
    drawn: list[Axes] = []

    def draw(subplot: Subplot, ax: Axes, size: Size) -> None:
        subplot.draw(ax, size)
        drawn.append(ax)
        limits = {
            "xlim": _widest([one.get_xlim() for one in drawn]),
            "ylim": _widest([one.get_ylim() for one in drawn]),
        }
        for one in drawn:
            one.set(**limits)

    subplots = [subplot._replace(draw=partial(draw, subplot)) for subplot in group.subplots]
    return group._replace(subplots=subplots)


def _widest(limits: list[tuple[float, float]]) -> tuple[float, float]:
    """In the direction of the first."""
    low = float(np.min(limits))
    high = float(np.max(limits))
    first, last = limits[0]
    return (low, high) if first < last else (high, low)


def _new_axes(width: float) -> Axes:
    return layout.new_figure(width, _CHART_HEIGHT).add_subplot()


def _legend_below(ax: Axes, distance: float) -> None:
    """`distance` is a share of the axes' height."""
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, -distance),
        ncols=_LEGEND_COLUMNS,
        frameon=False,
        fontsize=text.SMALL,
        borderaxespad=0,
    )
