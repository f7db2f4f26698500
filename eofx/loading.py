"""Read back whatever `.save` wrote."""

from __future__ import annotations

import os
from typing import Any

import xarray as xr

from eofx.errors import InputError
from eofx.io import saved
from eofx.methods.coupled import MCAPairs, WhitenedPairs
from eofx.methods.coupled_rotation import RotatedPairs
from eofx.methods.eof import ComplexModes, EOFModes
from eofx.methods.extended import ExtendedModes
from eofx.methods.hilbert import HilbertModes
from eofx.methods.hilbert_mca import HilbertPairs
from eofx.methods.lim import LinearInverseModel
from eofx.methods.pops import POPModes
from eofx.methods.ppca import ProbabilisticModes, RotatedProbabilisticModes
from eofx.methods.ratios import RatioModes
from eofx.methods.regimes import Regimes
from eofx.methods.robust import RobustModes
from eofx.results.by_label import ModesByLabel
from eofx.results.calibration import Calibration
from eofx.results.coupled import Coupled
from eofx.results.evaluation import Evaluation
from eofx.results.migrations import migrated
from eofx.results.modes import Modes
from eofx.results.protocol import KIND, Groups, Result
from eofx.results.skill import Skill

_CLASSES: tuple[type[Result], ...] = (
    Modes,
    EOFModes,
    ComplexModes,
    HilbertModes,
    ExtendedModes,
    ProbabilisticModes,
    RotatedProbabilisticModes,
    RobustModes,
    RatioModes,
    ModesByLabel,
    Coupled,
    MCAPairs,
    WhitenedPairs,
    RotatedPairs,
    HilbertPairs,
    LinearInverseModel,
    POPModes,
    Calibration,
    Skill,
    Evaluation,
    Regimes,
)
_BY_KIND = {cls._kind: cls for cls in _CLASSES}


def load(
    path: str | os.PathLike,
) -> (
    Modes | ModesByLabel | Coupled | LinearInverseModel | Calibration | Skill | Evaluation | Regimes
):
    """Read a result that this or any earlier release of eofx saved.

    Args:
        path: A file that `.save` wrote.

    Returns:
        The result, which can do all that a fresh one can.

    Examples:
        >>> import tempfile, eofx
        >>> heights = eofx.datasets.sample()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     heights.eof.fit(2).save(f"{folder}/modes.nc")
        ...     modes = eofx.load(f"{folder}/modes.nc")
        >>> modes.project(heights[-1]).shape
        (2,)
    """
    try:
        groups = saved.read(path)
        return _restored(migrated(groups, int(groups["/"].attrs[saved.VERSION])))
    except (KeyError, AttributeError, TypeError) as error:
        raise InputError(
            f"{path} has lost part of what eofx saved in it ({error}). Use it as it was saved."
        ) from error


def _restored(groups: Groups) -> Any:
    cls = _BY_KIND[groups["/"].attrs[KIND]]
    return cls._from_groups(groups, _modes_in)


def _modes_in(group: xr.Dataset) -> Modes:
    return _restored({"/": group})
