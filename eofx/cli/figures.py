"""Choose the figure for a result or for maps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import eofx
from eofx.cli import inputs
from eofx.errors import InputError

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    Result = (
        eofx.Modes
        | eofx.ModesByLabel
        | eofx.Coupled
        | eofx.LinearInverseModel
        | eofx.Calibration
        | eofx.Evaluation
        | eofx.Regimes
        | eofx.Skill
    )

_KINDS = ("page", "patterns", "pcs", "scree", "biplot")
_KINDS_OF_SCORES = ("page", "patterns", "taylor", "table")
_MODES_SHOWN = 3


def read_overlays(contours: str | None, vectors: tuple[str, str] | None) -> dict[str, Any]:
    """The arguments for those that are given, each as FILE or FILE:VAR."""
    overlays: dict[str, Any] = {}
    if contours:
        overlays["contours"] = inputs.static_field(contours)
    if vectors:
        overlays["vectors"] = tuple(map(inputs.static_field, vectors))
    return overlays


def of_result(
    result: Result, kind: str = "page", modes: list[int] | None = None, **overlays: Any
) -> Axes | Figure:
    if isinstance(result, eofx.Evaluation):
        return _of_scores(result, kind, modes, **overlays)
    if kind not in _KINDS:
        raise InputError(f"--kind {kind} is not one of {', '.join(_KINDS)}.")
    if isinstance(result, eofx.LinearInverseModel) and (modes or overlays):
        raise InputError("An inverse model has one figure. Leave out --mode and any overlays.")
    if isinstance(result, eofx.ModesByLabel) and kind == "patterns":
        kind = "page"  # which shows nothing else
    if isinstance(result, eofx.Calibration) and modes:
        raise InputError("The figure of a calibration shows no modes. Leave out --mode.")
    if isinstance(result, eofx.Skill) and modes:
        raise InputError("The maps of skill show no modes. Leave out --mode.")
    if isinstance(result, eofx.Regimes) and modes:
        raise InputError("The figure of regimes shows no modes. Leave out --mode.")
    if overlays and (isinstance(result, eofx.Calibration) or kind not in ("page", "patterns")):
        raise InputError("This figure has no patterns. Leave out --contours and --vectors.")
    draw: Callable[..., Axes | Figure] = result.plot
    if kind != "page":
        if not isinstance(result, eofx.Modes):
            raise InputError(f"--kind {kind} draws the modes of a single fit. Leave it out.")
        draw = getattr(result.plot, kind)
    return draw(modes, **overlays) if modes else draw(**overlays)


def _of_scores(
    scores: eofx.Evaluation, kind: str, modes: list[int] | None, **overlays: Any
) -> Axes | Figure:
    if kind not in _KINDS_OF_SCORES:
        raise InputError(f"--kind {kind} is not one of {', '.join(_KINDS_OF_SCORES)}.")
    if overlays and kind not in ("page", "patterns"):
        raise InputError("This figure has no patterns. Leave out --contours and --vectors.")
    draw = getattr(scores.plot, "patterns" if kind == "page" else kind)
    return draw(modes or None, **overlays)


def of_maps(
    maps: xr.DataArray | xr.Dataset, modes: list[int] | None = None, **overlays: Any
) -> Axes | Figure:
    if "mode" in maps.dims:
        known = maps["mode"].values.tolist()
        if not set(modes or []) <= set(known):
            raise InputError(f"--mode must be among {known}.")
        maps = maps.sel(mode=modes or known[:_MODES_SHOWN])
    return eofx.plot.field(maps, **overlays)
