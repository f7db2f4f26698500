"""Land that holds a code within the range of the data, such as 0 among temperatures in °C."""

from __future__ import annotations

import re

import numpy as np
import xarray as xr

from eofx.preprocess.codes.spelling import refusal
from eofx.preprocess.screening import FEW_LEVELS, OVERSHOOT, Levels, extremes, probed_rows

FEWEST_STEPS = 3  # to show that a cell is constant
_LEAST_LAND = 0.02  # of the cells
_NINES = [(10**digits - 1) / 10**places for digits in range(2, 8) for places in range(digits + 1)]
_SIGNED_NINES = np.array([*_NINES, *np.negative(_NINES)], np.float32)  # 0.99, 9.9, 99 and so on
_THIN_TAIL = 0.25  # of the data's span, that holds only their lowest few
_PILE = 5  # times as often as any value near it
_BY_CHANCE = 1e-3  # of the other cells' values: rounding gives as many, and a bound far more

# Amounts of ice or snow, in words or as archives abbreviate them.
_ICE_OR_SNOW = re.compile(
    r"\b(sea)?(ice|snow)[ -]?(area|amount|conc|cover|depth|extent|frac|mass|thick|vol|water)"
    r"|\b(siconca?|sithick|sivol|simass|si[ct]|[af]ice|icec|seaice|sn[cdw]|snowc|swe)\b"
)
_OF_WATER = re.compile(r"\b(temp|sst|tos\b|salin)")


def suspect_values(field: xr.DataArray) -> np.ndarray:
    """Those that land might hold. Where ice or snow never comes, a 0 is data, also as an anomaly.

    Only the labels can tell: polar temperature anomalies with 0 on land have the same shape.
    """
    labels = [field.name, field.attrs.get("standard_name"), field.attrs.get("long_name")]
    words = " ".join(map(str, labels)).lower().replace("_", " ")
    if _ICE_OR_SNOW.search(words) and not _OF_WATER.search(words):
        return _SIGNED_NINES
    return np.append(_SIGNED_NINES, np.float32(0))


def check_no_land_code(
    panel: np.ndarray, suspects: np.ndarray, declared: tuple[float, ...]
) -> None:
    """Refuse a 0 or a 99.9 that many cells always hold and others do not take, as land may.

    It can lie among the data. A fit takes no harm from constant cells, but a mean over cells does.
    """
    constants = constant_values(panel)
    varying = panel[:, np.isnan(constants) & ~np.isnan(panel).all(axis=0)]
    held = Levels.of(constants[_is_among(suspects, constants)])
    for value in held.values[held.counts > _LEAST_LAND * panel.shape[1]].tolist():
        if len(panel) < FEWEST_STEPS or not varying.size:
            if _piles_up(Levels.of(panel), value):
                raise refusal([value], declared, "in many cells, far more than the values near it")
        elif np.mean(varying == value) < _BY_CHANCE:
            raise refusal([value], declared, "at every step in many cells, and hardly elsewhere")


def may_hold_land_code(panel: np.ndarray, suspects: np.ndarray) -> bool:
    """Of any part of a record: whether some cell holds a suspect value throughout."""
    return bool(_is_among(suspects, constant_values(probed_rows(panel))).any())


def constant_values(panel: np.ndarray) -> np.ndarray:
    """The one value of each cell that does not vary, and NaN for the others."""
    lowest, highest = extremes(panel)
    return np.where(lowest == highest, lowest, np.nan)


def _is_among(suspects: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.isin(values.astype(np.float32), suspects)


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
