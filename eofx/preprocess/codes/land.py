"""Land that holds a code within the range of the data, such as 0 among temperatures in °C."""

from __future__ import annotations

import numpy as np

from eofx.preprocess.codes.spelling import refusal
from eofx.preprocess.screening import FEW_LEVELS, OVERSHOOT, Levels, extremes, probed_rows

_FEWEST_STEPS = 3
_LEAST_LAND = 0.02  # of the cells
_NINES = [(10**digits - 1) / 10**places for digits in range(2, 8) for places in range(digits + 1)]
_LAND_CODES = np.array([0, *_NINES, *np.negative(_NINES)], np.float32)  # 0.99, 9.9, 99 and so on
_THIN_TAIL = 0.25  # of the data's span, that holds only their lowest few
_PILE = 5  # times as often as any value near it
_BY_CHANCE = 1e-3  # of the other cells' values: rounding gives as many, and a bound far more


def check_no_land_code(panel: np.ndarray, declared: tuple[float, ...]) -> None:
    """Refuse a 0 or a 99.9 that many cells always hold and others do not take, as land may.

    It can lie among the data. A fit takes no harm from constant cells, but a mean over cells does.
    """
    lowest, highest = extremes(panel)
    varying = panel[:, lowest < highest]
    held = _typed_constants(lowest, highest)
    for value in held.values[held.counts > _LEAST_LAND * panel.shape[1]].tolist():
        if len(panel) < _FEWEST_STEPS or not varying.size:
            if _piles_up(Levels.of(panel), value):
                raise refusal([value], declared, "in many cells, far more than the values near it")
        elif np.mean(varying == value) < _BY_CHANCE:
            raise refusal([value], declared, "at every step in many cells, and hardly elsewhere")


def may_hold_land_code(panel: np.ndarray) -> bool:
    """Of any part of a record: whether some cell holds a 0 or a 99.9 throughout."""
    return bool(_typed_constants(*extremes(probed_rows(panel))).values.size)


def _typed_constants(lowest: np.ndarray, highest: np.ndarray) -> Levels:
    """The zeros and nines of the cells that do not vary."""
    constants = Levels.of(lowest[lowest == highest])
    return constants.take(np.isin(constants.values.astype(np.float32), _LAND_CODES))


def _piles_up(levels: Levels, value: float) -> bool:
    """What a map alone can show: a pile that is not the bound of the data, as no rain is."""
    others = levels.take(levels.values != value)
    if len(others.values) <= FEW_LEVELS:
        return False
    nearest = np.argsort(np.abs(others.values - value))[:FEW_LEVELS]
    if levels.count_of(value) < _PILE * others.counts[nearest].max():
        return False
    margin = OVERSHOOT * others.span()
    if np.abs(others.values[[0, -1]] - value).min() < margin:
        return False
    if value != 0:
        return True
    low, high = others.quantiles(np.array([_LEAST_LAND, 1 - _LEAST_LAND]))
    if others.values[0] < 0:  # not if only a few overshoot, or lie below sea level
        return bool(low < -margin and high > margin)
    # Data that were cut off at a threshold are dense up to it, and have 0 for the rest.
    return bool(low - others.values[0] > _THIN_TAIL * others.span())
