"""Deal with codes for missing data in each block of a field, before a mean over cells hides them.

A block may be a single map, which shows too little. So one that raises a doubt is judged with a
survey: a few steps from all over the record, which are the same however it is chunked.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from eofx.blocks.averaging import Averaging
from eofx.blocks.readers import deferred
from eofx.blocks.sources import working_dtype
from eofx.coords import roles
from eofx.errors import InputError, concerning
from eofx.preprocess.codes.land import check_no_land_code, may_hold_land_code, suspect_values
from eofx.preprocess.recoding import Recoding
from eofx.preprocess.screening import Evidence, check_no_codes, evidence_in

_SURVEYED_STEPS = 16
_SURVEYED_LABELS = 3  # of levels, members and the like


def screened(
    averaging: Averaging, values: Any, field: xr.DataArray, codes: tuple[float, ...] | None
) -> Averaging:
    """The averaging of the field's values, with gaps for the codes named, and for no others."""
    gaps = _Gaps(codes or ())
    if codes == () or not averaging.is_mixing:
        return replace(averaging, prepare=gaps)
    time_axes = field.get_axis_num(roles.time_dims(field)[:1])
    key = [_spread(size, _SURVEYED_LABELS) for size in values.shape]
    for axis in time_axes:
        key[axis] = _spread(values.shape[axis], _SURVEYED_STEPS)
    surveyed = averaging.as_old(averaging.others(key, are_new=False), averaging.window())
    screen = _Screen(gaps, suspect_values(field), time_axes, deferred(values, surveyed))
    return replace(averaging, prepare=screen)


def _spread(size: int, most: int) -> slice:
    """An odd stride does not keep to one month."""
    return slice(None, None, math.ceil(size / most) | 1)


@dataclass(frozen=True)
class _Gaps:
    codes: tuple[float, ...]

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if np.ma.isMaskedArray(block):
            block = np.ma.filled(block.astype(working_dtype(block.dtype)), np.nan)
        return Recoding(self.codes).applied(block)


@dataclass(eq=False, repr=False)
class _Screen:
    gaps: _Gaps
    land_codes: np.ndarray  # the values that land might hold
    time_axes: tuple[int, ...]  # one, or none
    read_survey: Callable[[], np.ndarray]
    surveyed: list[Evidence] | None = None  # until a block raises a doubt

    def __call__(self, block: np.ndarray) -> np.ndarray:
        block = self.gaps(block)
        if not block.size:
            return block
        panel = self._panel(block)
        evidence = _evidence(panel)
        if may_hold_land_code(panel.real, self.land_codes) or self._is_doubtful(evidence):
            with concerning("In regrid, which comes before any other step"):
                self._check(evidence + self._survey())
        return block

    def _panel(self, block: np.ndarray) -> np.ndarray:
        steps = np.moveaxis(block, self.time_axes, 0) if self.time_axes else block[None]
        return steps.reshape(len(steps), -1)

    def _check(self, evidence: list[Evidence]) -> None:
        check_no_codes([evidence], self.gaps.codes, in_mean=True)

    def _is_doubtful(self, evidence: list[Evidence]) -> bool:
        try:
            self._check(evidence)
        except InputError:
            return True
        return False

    def _survey(self) -> list[Evidence]:
        """Refuses land that holds a code."""
        if self.surveyed is None:
            panel = self._panel(self.gaps(self.read_survey()))
            if panel.dtype.kind != "c":
                check_no_land_code(panel, self.land_codes, self.gaps.codes)
            self.surveyed = _evidence(panel)
        return self.surveyed


def _evidence(panel: np.ndarray) -> list[Evidence]:
    return evidence_in(panel, np.arange(panel.shape[1]), None)
