"""A floor stands for all values below a threshold, as 0 does for calms. It is data, and no code."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from eofx.preprocess.codes.spelling import is_nines, is_round

if TYPE_CHECKING:
    from eofx.preprocess.screening import Levels

_DEEPEST_FLOOR = 10  # spans of the data below them, as the logarithm of a small number may be
_SHALLOW_FLOOR = 3
_LEAST_ON_FLOOR = 0.05  # of the values in the cells that come to it
_LEAST_CLOSE = 0.3  # of those cells; others may leap past the threshold, as ice cover does
_LOW_RANK = 3  # the value that shows where a cell ends; the very lowest is too much by chance
_AT_THRESHOLD = 0.1  # of the way from the data's lower end to a cell's mean
_NEXT_TO_FLOOR = 0.85  # likewise, for the values before and after a floor that is not shallow


class Floored(NamedTuple):
    """A cell that is now at the lowest value of its panel, and now above it."""

    floor: float
    n_on_floor: int
    n_above: int
    low: float  # of the values above, the one at `_LOW_RANK`
    mean: float  # of the values above
    adjoining: float  # the mean of those just before and after a floor


def floored_cells(cells: np.ndarray, floor: float) -> tuple[Floored, ...]:
    found = []
    for cell in cells:
        on_floor = cell == floor
        is_above = cell > floor
        adjoins = is_above & (np.roll(on_floor, 1) | np.roll(on_floor, -1))
        if adjoins.any():
            above = np.sort(cell[is_above]).astype(float)
            low = above[:_LOW_RANK][-1]
            adjoining = cell[adjoins].mean(dtype=float)
            found.append(Floored(floor, on_floor.sum(), above.size, low, above.mean(), adjoining))
    return tuple(found)


def is_floor(value: float, data: Levels, floored: list[Floored]) -> bool:
    """Whether the value stands for all below a threshold, as in `wind.where(wind > 8, 0)`."""
    cells = [cell for cell in floored if cell.floor == value]
    if not cells or value > data.values[0]:
        return False
    _, n_on_floor, n_above, low, mean, adjoining = np.array(cells).T
    share = n_on_floor.sum() / (n_on_floor + n_above).sum()
    is_most = bool(share > 0.5)
    if value == 0 and is_most:
        return True
    if value != 0 and not _may_be_logarithm(value, data, is_most):
        return False
    threshold = data.values[0]
    is_deep = threshold - value > _SHALLOW_FLOOR * data.span()
    sinks = np.sum(adjoining - threshold) < _NEXT_TO_FLOOR * np.sum(mean - threshold)
    if value == 0 and is_deep and not sinks:  # a code strikes at any level
        return False
    # Cells that cross a threshold come close to it, the closer the more values they have.
    leeway = (_AT_THRESHOLD + _LOW_RANK / n_above) * (mean - threshold)
    share_close = np.mean(low - threshold <= leeway)
    return bool(share >= _LEAST_ON_FLOOR and share_close > _LEAST_CLOSE)


def _may_be_logarithm(floor: float, data: Levels, is_most: bool) -> bool:
    """As that of dry days is. Codes are put in below a threshold too, but are round or far off."""
    if data.has_long_tail() or is_nines(floor):
        return False
    depth = data.values[0] - floor
    if is_round(floor):
        return is_most and bool(depth < _SHALLOW_FLOOR * data.span())
    return bool(depth < _DEEPEST_FLOOR * data.span())
