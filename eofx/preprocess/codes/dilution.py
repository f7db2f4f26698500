"""Whether cells that are far wilder than the rest hold shares of a code, or floods and the like."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from eofx.preprocess.screening import Levels

_MOST_JUMPS = 24  # between the clumps of a cell's values: anomalies have two for each month
_IN_JUMPS = 0.95  # of its span
_IN_VOID = 0.8  # likewise, in the one jump to a clump at its end
_OUTER = 0.4  # likewise, from its inner end to where clumps count
_CLOSE = 0.07  # of the mean distance between values: by chance a fifth have a neighbour so near
_FEWEST_CLUMPED = 4  # values, for chance to be ruled out


def show_shares_of_a_code(wild: list[Levels], calm_span: float, are_others_alike: bool) -> bool:
    """Of cells that are wild upwards."""
    jumping = [cell for cell in wild if _moves_in_jumps(cell, calm_span)]
    if len(jumping) <= len(wild) / 2:
        return False
    if any(_ends_in_clump(cell, calm_span) for cell in jumping):
        return True
    if not are_others_alike:
        return False
    if _are_clumped([np.repeat(cell.values, cell.counts) for cell in jumping], calm_span):
        return True
    # A rare code shows only in that several cells jump to one level.
    pooled = np.unique(np.concatenate([cell.values for cell in jumping]))
    return _are_clumped([pooled], calm_span)


def _moves_in_jumps(cell: Levels, calm_span: float) -> bool:
    """Each share of a code makes a level, about which the cell is as calm as others."""
    gaps = np.sort(np.diff(cell.values))[::-1]
    return bool(gaps[-1] < calm_span and gaps[:_MOST_JUMPS].sum() > _IN_JUMPS * cell.span())


def _are_clumped(cells: list[np.ndarray], calm_span: float) -> bool:
    """Whether most high ones of the rising values have a close neighbour. Floods scatter."""
    n_outer = 0
    n_clumped = 0
    for cell in cells:
        span = np.ptp(cell)
        values = cell[cell > cell[0] + _OUTER * span]
        if len(values) > 1:
            is_close = np.diff(values) <= min(calm_span, _CLOSE * span / len(values))
            n_outer += len(values)
            n_clumped += int(np.sum(np.append(is_close, False) | np.append(False, is_close)))
    return n_clumped >= _FEWEST_CLUMPED and n_clumped > n_outer / 2


def _ends_in_clump(cell: Levels, calm_span: float) -> bool:
    """Whether several values lie together beyond a void, as no floods do."""
    gaps = np.diff(cell.values)
    void = int(gaps.argmax())
    beyond = gaps[void + 1 :]
    is_clump = len(beyond) >= 2 and beyond.min() < calm_span
    return bool(is_clump and gaps[void] > _IN_VOID * cell.span())
