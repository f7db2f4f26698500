"""The figure of a field."""

from __future__ import annotations

from typing import Unpack

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eofx.plot import groups, lim, overlays, pages, parts, regimes, significance, spectra
from eofx.plot.layout import AxesLike
from eofx.plot.options import Style, StyleOptions, Titles, takes_style


@takes_style
def field(
    da: xr.DataArray | xr.Dataset,
    *,
    ax: AxesLike | None = None,
    title: Titles = None,
    **options: Unpack[StyleOptions],
) -> Axes | Figure:
    """Draw a field as a map, section, profile, bar chart or time series.

    Each leftover dimension, such as mode, season or lag, gives subplots.

    Args:
        da: The field. The result of `north`, `significance`, `bootstrap`, `split_test`,
            `tau_test` or `spectrum` gets a figure of its own, and that of `congruent_trend` a
            subplot for each part.
        ax: One axes for each subplot. A map takes the place of plain axes.
        title: For the figure, or a sequence with one for each subplot.
        projection: A cartopy projection, in place of the one that suits the domain.
        levels: The edges of the colour bands, or the most bands to use.
        cmap: A Matplotlib colour map, or its name.
        colorbar: Whether to draw colour bars.
        stipple: Whether to mark where the coordinate `significant` is true.
        coastlines: Whether to draw coastlines.
        lat: Show only (south, north), in degrees. The colour scale follows the region.
        lon: Show only (west, east), in degrees.
        contours: A field to draw as lines over a map or a section, on any grid. Along a dimension
            that gives subplots, each takes the part with its own label.
        contour_interval: The step between the lines, in place of a round one that suits.
        contour_levels: The values of the lines, in place of an interval.
        vectors: The eastward and the northward part of a field to draw as arrows over a map.
        vector_key: The size of the arrow in the key, in the field's units. It fixes the scale.
        vector_spacing: The distance between arrows, in inches.

    Returns:
        The axes of a lone subplot, and otherwise the figure. `.figure.savefig(...)` works on both.

    Examples:
        >>> import eofx
        >>> mean = eofx.datasets.sample().mean("time", keep_attrs=True)
        >>> ax = eofx.plot.field(mean, lat=(30, 80), title="Winter mean")
        >>> ax.get_title()
        'Winter mean'
    """
    style = pages.style_for(Style(**options), ax)
    if isinstance(da, xr.Dataset):
        test = da.attrs.get("eofx_test")
        one_title = title if isinstance(title, str) else None
        if significance.is_test(da):
            return significance.draw(da, style, ax, one_title)
        if test in ("spectrum", "tau", "regimes"):
            overlays.refuse(style)
        if test == "spectrum":
            return spectra.draw(da, ax, title)
        if test == "tau":
            return lim.tau_test(da, ax, one_title)
        if test == "regimes":
            return regimes.draw_test(da, ax, title)
        da = parts.as_field(da)
    return pages.draw(groups.of_field(da, style), ax, title)
