"""The figures of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Protocol, Unpack, runtime_checkable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eofx.coords import roles
from eofx.coords.labels import arrays_of
from eofx.errors import InputError
from eofx.plot import biplot, charts, groups, layout, pages, series, text
from eofx.plot.groups import Group
from eofx.plot.layout import PAGE_WIDTH, AxesLike
from eofx.plot.options import Style, StyleOptions, Titles, takes_style
from eofx.validation import is_whole

Choice = int | Sequence[int] | None  # mode numbers

PC_LABEL = "Std. dev."
_DEFAULT_MODES = 3
_SCREE_MODES = 10  # on an overview, at least
_LAG_SUBPLOTS = 12  # extended modes show evenly spaced lags, in about so many subplots
_MOST_PC_ROWS = 10


class Fit(Protocol):
    """What the figures read of a result. They also use its `sampling_error` and `lags`, if any."""

    @property
    def patterns(self) -> xr.DataArray | xr.Dataset: ...

    @property
    def pcs(self) -> xr.DataArray: ...

    @property
    def variance_fraction(self) -> xr.DataArray: ...

    @property
    def total_variance(self) -> float: ...


@runtime_checkable
class Oscillating(Protocol):
    """Modes whose maps are headed by their time scales."""

    @property
    def period(self) -> xr.DataArray: ...

    @property
    def decay_time(self) -> xr.DataArray: ...


@dataclass(frozen=True)
class ModesPlot:
    """`modes.plot`: call it for an overview, or take one figure from its methods.

    Examples:
        >>> import eofx
        >>> modes = eofx.datasets.sample().eof.fit(4)
        >>> page = modes.plot()
        >>> scree = modes.plot.scree()
    """

    _fit: Fit
    _word: str = "Mode"  # in titles, as in "EOF 1"
    _scree_title: str = "Explained variance"
    _index: str = ""  # the name of a lone mode that is an index, which stands for word and number

    @takes_style
    def __call__(
        self,
        modes: Choice = None,
        *,
        ax: AxesLike | None = None,
        title: str | None = None,
        **options: Unpack[StyleOptions],
    ) -> Figure:
        """Draw patterns, PCs and the scree on one page.

        Args:
            modes: A mode's number, or several. By default the first three.
            ax: Axes for the patterns, the PCs and the scree, in that order.
            title: For the figure.
            **options: The style of the patterns, as in `eofx.plot.field`.

        Returns:
            The figure.

        Examples:
            >>> import eofx
            >>> modes = eofx.datasets.sample().eof.fit(4)
            >>> figure = modes.plot(1, title="The NAO", cmap="PuOr_r")
            >>> figure.get_suptitle()
            'The NAO'
        """
        chosen = choose_modes(self._fit.variance_fraction, modes, _DEFAULT_MODES)
        style = pages.style_for(Style(**options), ax)
        patterns = self._pattern_groups(chosen, style)
        if ax is None:
            page = pages.overview(patterns, len(chosen))
        else:
            count = groups.count_subplots(patterns)
            axes = layout.require_axes(ax, count + len(chosen) + 1)
            page = pages.Overview(pages.on_axes(patterns, axes[:count]), axes[count:-1], axes[-1])

        self._draw_pcs(page.pcs, chosen)
        for above in page.pcs[:-1]:
            above.set_xlabel("")
        self._draw_scree(page.scree, leading(self._fit.variance_fraction, chosen), chosen)
        layout.set_title(page.scree, self._scree_title)
        if ax is None:
            layout.finish(page.axes)
        figure = layout.figure_of(page.scree)
        layout.set_figure_title(figure, title)
        return figure

    @takes_style
    def patterns(
        self,
        modes: Choice = None,
        *,
        ax: AxesLike | None = None,
        title: Titles = None,
        **options: Unpack[StyleOptions],
    ) -> Axes | Figure:
        """Draw the patterns, with their share of the variance in the titles.

        Args:
            modes: A mode's number, or several. By default the first three.
            ax: One axes for each subplot. A map takes the place of plain axes.
            title: For the figure, or a sequence with one for each subplot.
            **options: Their style, as in `eofx.plot.field`.

        Returns:
            The axes of a lone subplot, and otherwise the figure.

        Examples:
            >>> import eofx
            >>> modes = eofx.datasets.sample().eof.fit(4)
            >>> modes.plot.patterns(2, levels=10).get_title()  # doctest: +ELLIPSIS
            'EOF 2 (...%)'
        """
        chosen = choose_modes(self._fit.variance_fraction, modes, _DEFAULT_MODES)
        style = pages.style_for(Style(**options), ax)
        return pages.draw(self._pattern_groups(chosen, style), ax, title)

    def pcs(self, modes: Choice = None, *, ax: AxesLike | None = None) -> Axes | Figure:
        """Draw the standardised PCs. Pooled members are grey, and their mean is black.

        Args:
            modes: A mode's number, or several. By default the first three.
            ax: One axes for each mode.

        Returns:
            The axes of a lone PC, and otherwise the figure.

        Examples:
            >>> import eofx
            >>> modes = eofx.datasets.sample().eof.fit(4)
            >>> len(modes.plot.pcs([1, 2]).axes)
            2
        """
        chosen = choose_modes(self._fit.variance_fraction, modes, _DEFAULT_MODES)
        if ax is None:
            axes = _new_pc_axes(len(chosen))
            self._draw_pcs(axes, chosen)
            layout.finish(axes)
        else:
            axes = layout.require_axes(ax, len(chosen))
            self._draw_pcs(axes, chosen)
        return layout.axes_or_figure(axes)

    def scree(self, modes: Choice = None, *, ax: Axes | None = None) -> Axes:
        """Draw each mode's share of the variance, ± one standard error where North's rule applies.

        Args:
            modes: A mode's number, or several. By default all.
            ax: The axes to draw on.

        Returns:
            The axes.

        Examples:
            >>> import eofx
            >>> modes = eofx.datasets.sample().eof.fit(4)
            >>> modes.plot.scree().get_ylabel()
            'Variance (%)'
        """
        chosen = choose_modes(self._fit.variance_fraction, modes, default=None)
        if ax is None:
            ax = layout.new_figure(3.5, 2.5).add_subplot()
        self._draw_scree(ax, self._fit.variance_fraction.sel(mode=chosen), chosen)
        return ax

    def biplot(self, modes: Sequence[int] = (1, 2), *, ax: Axes | None = None) -> Axes:
        """Draw samples as points and variables as arrows, in the plane of two modes.

        Beyond 30 variables or cells, only the longest arrow in each of eight directions is drawn.

        Args:
            modes: The numbers of the modes along x and y.
            ax: The axes to draw on.

        Returns:
            The axes.

        Examples:
            >>> import eofx
            >>> modes = eofx.datasets.sample().eof.fit(4)
            >>> modes.plot.biplot((1, 3)).get_ylabel()  # doctest: +ELLIPSIS
            'PC 3 (...%)'

        References:
            Gabriel, K. R. (1971). The biplot graphic display of matrices with application to
            principal component analysis. Biometrika, 58, 453-467.
        """
        chosen = choose_modes(self._fit.variance_fraction, modes, default=2)
        if len(chosen) != 2:
            raise InputError(f"A biplot shows two modes, such as modes=(1, 2), not {modes}.")
        pcs = self._fit.pcs.sel(mode=chosen)
        if pcs.dtype.kind == "c":
            raise InputError("Complex modes have no biplot. Use .plot.patterns() and .plot.pcs().")
        if ax is None:
            ax = layout.new_figure(4.6, 4.6).add_subplot()
        biplot.draw(ax, pcs, arrays_of(self._fit.patterns.sel(mode=chosen)))
        ax.set_xlabel(self._pc_name(chosen[0]), **text.LABEL)
        ax.set_ylabel(self._pc_name(chosen[1]), **text.LABEL)
        return ax

    def _pattern_groups(self, chosen: list[int], style: Style) -> list[Group]:
        patterns = pattern_groups(self._fit, chosen, style, self._word)
        if self._index:
            return pages.with_titles(patterns, [self._pc_name(mode) for mode in chosen])
        return patterns

    def _pc_name(self, mode: int) -> str:
        name = self._index or f"PC {mode}"
        fraction = self._fit.variance_fraction.sel(mode=mode).item()
        return f"{name} ({text.percent(fraction)})"

    def _draw_pcs(self, axes: Sequence[Axes], chosen: list[int]) -> None:
        pcs = self._fit.pcs
        sample_dims = [dim for dim in pcs.dims if dim != "mode"]
        times = [dim for dim in roles.time_dims(pcs) if dim in sample_dims]
        along = times[0] if times else sample_dims[-1]
        for mode, ax in zip(chosen, axes, strict=True):
            series.draw(ax, pcs.sel(mode=mode), along, PC_LABEL)
            layout.set_title(ax, self._pc_name(mode))

    def _draw_scree(self, ax: Axes, fraction: xr.DataArray, filled: list[int]) -> None:
        error = getattr(self._fit, "sampling_error", None)
        if error is not None:
            error = 100 * error.sel(mode=fraction["mode"].values) / self._fit.total_variance
        charts.scree(ax, 100 * fraction, filled, error)


@takes_style
def each_label(
    patterns: xr.DataArray | xr.Dataset,
    modes: Choice = None,
    *,
    ax: AxesLike | None = None,
    title: Titles = None,
    **options: Unpack[StyleOptions],
) -> Figure:
    """Draw the patterns of every label of a fit with `by=`, on one page.

    Args:
        patterns: Over the labels, `mode` and space, with the coordinate `variance_fraction` over
            the labels and `mode`.
        modes: A mode's number, or several. By default the first.
        ax: One axes for each subplot. A map takes the place of plain axes.
        title: For the figure, or a sequence with one for each subplot.
        **options: Their style, as in `eofx.plot.field`.

    Returns:
        The figure.

    Examples:
        >>> import eofx
        >>> import xarray as xr
        >>> z500 = eofx.datasets.sample()
        >>> both = xr.concat([z500, z500 / 2], "member").assign_coords(member=["a", "b"])
        >>> figure = each_label(both.eof.fit(2, by="member").patterns)
        >>> figure.axes[1].get_title()  # doctest: +ELLIPSIS
        '(b) Mode 1 (...%), b'
    """
    chosen = choose_modes(patterns, modes, default=1)
    style = pages.style_for(Style(**options), ax)
    apart = patterns["variance_fraction"].dims
    parts = []
    for variable in arrays_of(patterns.sel(mode=chosen)):
        parts += groups.of_field(variable, style, apart=apart)
    return pages.draw(parts, ax, title).figure.figure


def choose_modes(
    over_modes: xr.DataArray | xr.Dataset, modes: Choice, default: int | None
) -> list[int]:
    """The numbers of the modes to draw. None stands for the first `default`, or else for all."""
    fitted = over_modes["mode"].values.tolist()
    if modes is None:
        return fitted[:default]
    chosen = np.atleast_1d(modes).tolist()
    if not chosen or not all(is_whole(mode) and mode in fitted for mode in chosen):
        raise InputError(f"modes={modes} must be among those fitted, {fitted[0]} to {fitted[-1]}.")
    return chosen


def leading(fraction: xr.DataArray, chosen: list[int]) -> xr.DataArray:
    """The part of a spectrum that an overview of the `chosen` modes shows."""
    return fraction.isel(mode=slice(max(_SCREE_MODES, *chosen)))


def pattern_groups(fit: Fit, chosen: list[int], style: Style, word: str) -> list[Group]:
    """The subplots of the chosen patterns, variable by variable."""
    patterns = fit.patterns.assign_coords(variance_fraction=fit.variance_fraction.variable)
    if isinstance(fit, Oscillating):
        patterns = patterns.assign_coords(period=fit.period, decay_time=fit.decay_time)
    patterns = patterns.sel(mode=chosen)
    lags = getattr(fit, "lags", ())
    if len(lags):
        n_shown = max(_LAG_SUBPLOTS // len(chosen), 2)
        patterns = patterns.isel(lag=slice(None, None, ceil(len(lags) / n_shown)))
    parts = []
    for variable in arrays_of(patterns):
        parts += groups.of_field(variable, style, word)
    return parts


def _new_pc_axes(count: int) -> list[Axes]:
    columns = ceil(count / _MOST_PC_ROWS)
    rows = ceil(count / columns)
    figure = layout.new_figure(PAGE_WIDTH, 0.3 + 1.3 * rows)
    return pages.add_in_columns(figure, figure.add_gridspec(rows, columns), count)
