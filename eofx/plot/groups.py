"""Split a field into subplots, and choose how each is drawn."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from eofx.coords import decode, region, roles
from eofx.errors import InputError, selecting_one
from eofx.plot import charts, colours, maps, overlays, series, text, views
from eofx.plot.colours import ColourScale
from eofx.plot.frames import Frame
from eofx.plot.layout import Size
from eofx.plot.options import Style
from eofx.plot.overlays import Overlay
from eofx.plot.parts import PART

WIDE = 1.6  # the aspect from which subplots go under one another more readily than side by side
LONGEST_ROW = 5  # of a table of subplots
CHART_WIDTH = 2.0  # inches: the width for which a chart's aspect is stated

_KINDS_OF_MAP = ("mode", "season", "lag", "phase", "regime", PART)  # never an axis in a subplot
_Y = roles.Role("y|northing", "projection_y_coordinate", axis="y")
MOST_SUBPLOTS = 48
_SECTION_ASPECT = 1.5
_SERIES_ASPECT = 3.6
_UPRIGHT_ASPECT = 0.8
_MOST_BARS = 80  # that a chart grows for; more of them get thinner


class Subplot(NamedTuple):
    title: str
    draw: Callable[[Axes, Size], None]
    scale: ColourScale | None = None  # subplots that share a colour bar hold the same object
    notes: tuple[str, ...] = ()  # on its overlays; the same for all that share a colour scale


class Group(NamedTuple):
    """The subplots of one real quantity."""

    kind: Literal["map", "section", "series", "chart"]
    subplots: list[Subplot]
    aspect: float  # of each: width over height
    quantity: str  # the label of the colour bars
    colorbar: bool = False
    frame: Frame | None = None  # of maps
    row_length: int | None = None  # where two dimensions make a table of the subplots
    transposed: bool = False  # whether the table's columns, not its rows, belong together

    @property
    def is_coloured(self) -> bool:
        return self.kind in ("map", "section")

    def sharing(self) -> list[list[int]]:
        """The numbers of the subplots of each colour scale."""
        if not self.is_coloured:
            return []
        return _sharing([subplot.scale for subplot in self.subplots])

    def turned(self) -> Group:
        """The table with its rows as columns."""
        assert self.row_length is not None
        n_rows = len(self.subplots) // self.row_length
        order = np.arange(len(self.subplots)).reshape(n_rows, self.row_length).T.ravel()
        subplots = [self.subplots[number] for number in order]
        return self._replace(subplots=subplots, row_length=n_rows, transposed=not self.transposed)


def count_subplots(groups: Sequence[Group]) -> int:
    return sum(len(group.subplots) for group in groups)


def of_field(
    da: xr.DataArray, style: Style, word: str = "Mode", apart: Sequence[Hashable] = ()
) -> list[Group]:
    """One group, or one each for the amplitude and the phase of a complex field.

    `word` is what the titles call a mode. The dimensions `apart` give subplots whatever they are.
    """
    if da.dtype.kind not in "biufc":
        raise InputError(f"Only numbers can be drawn, but the field holds {da.dtype}.")
    da = decode.for_drawing(da)
    if da.size > 1:
        single = [dim for dim in da.dims if da.sizes[dim] == 1 and dim not in ("mode", *apart)]
        da = da.squeeze(single)
    if not style.stipple:
        da = da.drop_vars("significant", errors="ignore")

    one = da.isel(dict.fromkeys(apart, 0))
    if one.ndim == 0:
        raise InputError("A single number makes no figure. Keep at least one dimension.")
    inner = views.map_dims(one) or _chart_dims(one)
    outer = _outer_dims(da, inner)
    numbered = {dim: da[dim] for dim in outer if dim not in da.coords}
    da = da.compute().assign_coords(numbered).transpose(*outer, *inner)
    if da.dtype.kind != "c":
        return [_group(da.astype(float), outer, style, word)]
    phase_style = replace(style, levels=None, cmap=None)
    return [
        _group(_amplitude(da), outer, style, word),
        _group(_phase(da), outer, phase_style, word),
    ]


def _chart_dims(da: xr.DataArray) -> tuple[Hashable, ...]:
    """The dimensions within a subplot: (y, x) of a section, or the one of a line or of bars."""
    candidates = [dim for dim in da.dims if not _tells_fields_apart(da, dim)]
    if not candidates:
        candidates = [_longest(da, [dim for dim in da.dims if dim != "mode"] or ["mode"])]
    times = roles.time_dims(da)
    continuous = [dim for dim in candidates if charts.is_continuous(da, dim)]
    # The first runs up the page: height or depth if there is any, failing that time, and then y.
    continuous.sort(key=lambda dim: not roles.plays(_Y, da, dim))
    continuous.sort(key=lambda dim: (not roles.plays(roles.VERTICAL, da, dim), dim not in times))
    if len(continuous) > 2:
        continuous = [dim for dim in continuous if dim not in times]
    if len(continuous) > 1:
        return continuous[0], continuous[-1]
    if continuous:
        return (continuous[0],)
    is_bare_image = len(candidates) > 1 and not any(dim in da.coords for dim in candidates)
    if is_bare_image:
        return tuple(candidates[-2:])
    return (_longest(da, candidates),)


def _tells_fields_apart(da: xr.DataArray, dim: Hashable) -> bool:
    return dim in _KINDS_OF_MAP or roles.plays(roles.ENSEMBLE, da, dim)


def _longest(da: xr.DataArray, dims: Sequence[Hashable]) -> Hashable:
    return max(dims, key=lambda dim: da.sizes[dim])


def _outer_dims(da: xr.DataArray, inner: Sequence[Hashable]) -> list[Hashable]:
    """The dimensions that give subplots: modes, then all that may have scales of their own."""
    outer = [dim for dim in da.dims if dim not in inner]
    outer.sort(key=lambda dim: (dim != "mode", not _may_rescale(da, dim)))
    count = prod(da.sizes[dim] for dim in outer)
    if count > MOST_SUBPLOTS:
        raise InputError(
            f"The dimensions {outer} would make {count} subplots. Select or average first, for "
            "example with ",
            selecting_one(_longest(da, outer)),
            ".",
        )
    return outer


def _may_rescale(da: xr.DataArray, dim: Hashable) -> bool:
    """Lags, members and phases are there to be compared, so they always share a colour scale."""
    if dim == "mode":
        return True
    if dim == "lag":
        return False
    return roles.plays(roles.VERTICAL, da, dim) or roles.plays(roles.COMPONENT, da, dim)


def _amplitude(da: xr.DataArray) -> xr.DataArray:
    name = text.name_of(da)
    long_name = f"{name}, amplitude" if name else "Amplitude"
    return da.copy(data=np.abs(da.values)).assign_attrs(long_name=long_name)


def _phase(da: xr.DataArray) -> xr.DataArray:
    phase = da.copy(data=np.angle(da.values, deg=True)).rename("phase")
    phase.attrs = {"long_name": "Phase", "units": "°"}
    return phase


def _group(da: xr.DataArray, outer: list[Hashable], style: Style, word: str) -> Group:
    """The subplots of a real field, whose dimensions start with `outer`."""
    da = da.where(np.isfinite(da.values))
    is_map = bool(views.map_dims(_split(da, len(outer))[0]))
    shown = da
    if style.has_region:
        inside = region.inside(da, style.lat, style.lon)
        if is_map:  # the cells beyond the region still colour its edge
            shown = da.where(inside)
        else:
            da = da.isel(region.crop(inside))
            shown = da
    if shown.isnull().all():
        raise InputError("Every value of the field is missing, so there is nothing to draw.")

    fields = _split(da, len(outer))
    chosen = [name for name in _KINDS_OF_MAP if name in da.coords and da[name].ndim == 0]
    named = sorted([*chosen, *outer], key=lambda dim: dim != "mode")
    titles = [text.heading(field, named, word) for field in fields]
    if is_map:
        painter = maps.MapPainter(shown, style)
        group = _maps(fields, titles, _scales(shown, outer, style), painter, style)
    elif fields[0].ndim == 2:
        group = _sections(fields, titles, _scales(shown, outer, style), style)
    else:
        overlays.refuse(style)
        group = _lines_or_bars(fields, titles)
    if group.is_coloured:
        group = group._replace(colorbar=style.colorbar)
    if len(outer) > 1 and da.shape[0] > 1:
        group = _as_table(group, da.sizes[outer[-1]])
    return group


def _split(da: xr.DataArray, n_dims: int) -> list[xr.DataArray]:
    """The parts of a field along its first `n_dims` dimensions."""
    return [da[index] for index in np.ndindex(da.shape[:n_dims])]


def _scales(shown: xr.DataArray, outer: list[Hashable], style: Style) -> list[ColourScale]:
    """The colour scale of each subplot."""
    rescaled = [dim for dim in outer if _may_rescale(shown, dim)]
    scales = colours.choose(shown, _split(shown, len(rescaled)), style)
    n_sharing = prod(shown.sizes[dim] for dim in outer if dim not in rescaled)
    return [scale for scale in scales for _ in range(n_sharing)]


def _sharing(scales: Sequence[ColourScale | None]) -> list[list[int]]:
    numbers: dict[int, list[int]] = {}
    for number, scale in enumerate(scales):
        numbers.setdefault(id(scale), []).append(number)
    return list(numbers.values())


def _maps(
    fields: list[xr.DataArray],
    titles: list[str],
    scales: list[ColourScale],
    painter: maps.MapPainter,
    style: Style,
) -> Group:
    frame = painter.frame
    over = overlays.on_maps(fields, frame, _sharing(scales), style)
    subplots = _shaded(painter.draw, fields, titles, scales, over)
    return Group("map", subplots, frame.aspect, text.quantity(fields[0]), frame=frame)


def _sections(
    fields: list[xr.DataArray], titles: list[str], scales: list[ColourScale], style: Style
) -> Group:
    over = overlays.on_sections(fields, _sharing(scales), style)
    subplots = _shaded(_draw_section, fields, titles, scales, over)
    aspect = charts.plane_aspect(fields[0]) or _SECTION_ASPECT
    return Group("section", subplots, aspect, text.quantity(fields[0]))


def _shaded(
    draw: Callable[..., None],
    fields: list[xr.DataArray],
    titles: list[str],
    scales: list[ColourScale],
    over: list[list[Overlay]],
) -> list[Subplot]:
    subplots = []
    for field, title, scale, own in zip(fields, titles, scales, over, strict=True):
        notes = tuple(overlay.note for overlay in own if overlay.note)
        draw_own = partial(draw, da=field, scale=scale, overlays=own)
        subplots.append(Subplot(title, draw_own, scale, notes))
    return subplots


def _draw_section(
    ax: Axes, size: Size, da: xr.DataArray, scale: ColourScale, overlays: Sequence[Overlay]
) -> None:
    charts.section(ax, size, da, scale)
    for overlay in overlays:
        overlay.draw(ax)


def _lines_or_bars(fields: list[xr.DataArray], titles: list[str]) -> Group:
    first = fields[0]
    (dim,) = first.dims
    is_series = dim in roles.time_dims(first)
    if is_series:
        draw = _draw_series
        aspect = _SERIES_ASPECT
    elif charts.is_continuous(first, dim):
        draw = charts.profile
        aspect = _UPRIGHT_ASPECT if roles.plays(roles.VERTICAL, first, dim) else _SECTION_ASPECT
    else:
        draw = charts.bars
        inches = 0.4 + 0.125 * min(first.size, _MOST_BARS)
        aspect = CHART_WIDTH / inches
    subplots = [
        Subplot(title, partial(draw, da=field)) for field, title in zip(fields, titles, strict=True)
    ]
    return Group("series" if is_series else "chart", subplots, aspect, text.quantity(first))


def _draw_series(ax: Axes, size: Size, da: xr.DataArray) -> None:
    series.draw(ax, da, da.dims[0], text.wrap(text.quantity(da), size.height))


def _as_table(group: Group, row_length: int) -> Group:
    """Rows of this length. A table of wide maps, or long rows of them, runs down the page."""
    n_rows = len(group.subplots) // row_length
    fits_across = group.aspect < WIDE and row_length <= LONGEST_ROW
    rows_fit_across = n_rows <= row_length and n_rows < LONGEST_ROW
    table = group._replace(row_length=row_length)
    if group.kind != "map" or fits_across or not rows_fit_across:
        return table
    return table.turned()
