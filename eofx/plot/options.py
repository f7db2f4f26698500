"""The options that every figure of fields or patterns takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import xarray as xr

from eofx import validation
from eofx.errors import InputError
from eofx.plot import parts

if TYPE_CHECKING:
    import cartopy.crs as ccrs
    from matplotlib.colors import Colormap

    from eofx.plot.frames import Frame

Range = tuple[float, float]
Levels = int | Sequence[float] | np.ndarray | None
Titles = str | Sequence[str] | None  # for the figure, or one for each subplot

_CLOSEST_ARROWS = 0.05  # inches


class StyleOptions(TypedDict, total=False):
    """The keywords that make a `Style`. `eofx.plot.field` explains them."""

    projection: ccrs.Projection | None
    levels: Levels
    cmap: str | Colormap | None
    colorbar: bool
    stipple: bool
    coastlines: bool
    lat: Range | None
    lon: Range | None
    contours: xr.DataArray | None
    contour_interval: float | None
    contour_levels: Sequence[float] | np.ndarray | None
    vectors: tuple[xr.DataArray, xr.DataArray] | None
    vector_key: float | None
    vector_spacing: float | None


@dataclass
class Style:
    """How fields are drawn. Making one checks the options."""

    projection: ccrs.Projection | None = None
    levels: Levels = None
    cmap: str | Colormap | None = None
    colorbar: bool = True
    stipple: bool = True
    coastlines: bool = True
    lat: Range | None = None
    lon: Range | None = None
    contours: xr.DataArray | None = None
    contour_interval: float | None = None
    contour_levels: Sequence[float] | np.ndarray | None = None
    vectors: tuple[xr.DataArray, xr.DataArray] | None = None
    vector_key: float | None = None
    vector_spacing: float | None = None
    extents: Sequence[Frame] = ()  # not an option: what the caller's maps show, if all have it set
    small: bool = False  # not an option: maps of an inch or so, without labels

    def __post_init__(self) -> None:
        if self.levels is not None:
            self.levels = _checked_levels(self.levels)
        if self.lat is not None:
            self.lat = validation.pair("lat", self.lat, "(south, north)")
        if self.lon is not None:
            self.lon = validation.pair("lon", self.lon, "(west, east)")
        self._check_contours()
        self._check_vectors()

    @property
    def has_region(self) -> bool:
        return self.lat is not None or self.lon is not None

    @property
    def has_overlays(self) -> bool:
        return self.contours is not None or self.vectors is not None

    def _check_contours(self) -> None:
        if self.contours is None:
            self._refuse_without("contours", "contour_interval", "contour_levels")
            return
        self.contours = _overlay("contours=", self.contours)
        if self.contour_interval is not None and self.contour_levels is not None:
            raise InputError("Give contour_interval= or contour_levels=, not both.")
        if self.contour_interval is not None:
            self.contour_interval = _positive("contour_interval", self.contour_interval, 2)
        if self.contour_levels is not None:
            self.contour_levels = _checked_contour_levels(self.contour_levels)

    def _check_vectors(self) -> None:
        if self.vectors is None:
            self._refuse_without("vectors", "vector_key", "vector_spacing")
            return
        if not isinstance(self.vectors, tuple | list) or len(self.vectors) != 2:
            raise InputError("vectors= must be a pair of fields, (eastward, northward).")
        u, v = (_overlay("Each part of vectors=", part) for part in self.vectors)
        self.vectors = (u, v)
        if self.vector_key is not None:
            self.vector_key = _positive("vector_key", self.vector_key, 5)
        if self.vector_spacing is not None:
            inches = self.vector_spacing
            self.vector_spacing = validation.number("vector_spacing", inches, 0.2, _CLOSEST_ARROWS)

    def _refuse_without(self, overlay: str, *options: str) -> None:
        for option in options:
            if getattr(self, option) is not None:
                raise InputError(f"{option}= has no effect without {overlay}=. Give both or none.")


takes_style = validation.with_keywords(StyleOptions, Style())


def _overlay(subject: str, given: object) -> xr.DataArray:
    if isinstance(given, xr.Dataset):
        return parts.as_field(given)
    if not isinstance(given, xr.DataArray):
        raise InputError(
            f"{subject} must be a DataArray, whose coordinates say where it lies, not "
            f"{type(given).__name__}."
        )
    return given


def _positive(name: str, value: object, example: float) -> float:
    return validation.number(name, value, example, strict=True)


def _checked_contour_levels(levels: Sequence[float] | np.ndarray) -> np.ndarray:
    values = np.asarray(levels)
    is_numeric = values.ndim == 1 and values.size > 0 and values.dtype.kind in "fiu"
    if not is_numeric or not np.isfinite(values).all():
        raise InputError(
            f"contour_levels={levels!r} must be a list of numbers. For evenly spaced lines, give "
            "contour_interval=."
        )
    return np.unique(values.astype(float))


def _checked_levels(levels: int | Sequence[float] | np.ndarray) -> int | np.ndarray:
    """A count of colour bands, or their edges as an array."""
    if np.ndim(levels) == 0:
        return validation.count("levels", levels, least=2, why="Or list the edges of the bands.")
    edges = np.asarray(levels, dtype=float)
    if edges.size < 2 or not (np.diff(edges) > 0).all():
        raise InputError(f"levels={levels} must be a count, or two or more rising values.")
    return edges
