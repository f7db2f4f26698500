"""How the values of further files come into the units of the first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eofx.coords.packing import packing_of, unpack
from eofx.coords.units import Conversion, conversion, is_called_anomaly, same_units
from eofx.io.fields.stores import Stored

_PROBED_ALONG_AXIS = 8
_NEAR_ZERO = 0.25  # of the offset between two scales: 68 K from Celsius, 4.4 K from Fahrenheit


def conversions(variables: Sequence[Stored]) -> list[Conversion | None]:
    """For each file; None if it needs none. Files in the same units are treated alike."""
    by_units: dict[str, list[Stored]] = {}
    for variable in variables:
        by_units.setdefault(_units(variable), []).append(variable)
    target = by_units[_units(variables[0])]
    found = {units: _conversion(source, target) for units, source in by_units.items()}
    return [found[_units(variable)] for variable in variables]


def _conversion(source: list[Stored], target: list[Stored]) -> Conversion | None:
    old = _units(source[0])
    new = _units(target[0])
    if source is target or same_units(old, new):
        return None
    found = conversion(old, new)
    assert found is not None  # the files were checked
    if not found.offset:
        return found
    if is_called_anomaly(source[0].attrs) or is_called_anomaly(target[0].attrs):
        return found.of_anomalies()
    # Temperatures cannot be near zero on both scales, but their anomalies are.
    levels = np.abs([found.factor * _level(source), _level(target)])
    if (levels < _NEAR_ZERO * abs(found.offset)).all():
        return found.of_anomalies()
    return found


def _units(variable: Stored) -> str:
    return str(variable.attrs.get("units", ""))


def _level(variables: list[Stored]) -> float:
    """The median of a few values of a few files; NaN if all are missing."""
    probes = [_probe(variables[index]) for index in _spread(len(variables))]
    values = np.concatenate(probes)
    values = values[np.isfinite(values)]
    return float(np.median(values.real)) if values.size else np.nan


def _probe(variable: Stored) -> np.ndarray:
    packing = packing_of(variable.dtype, variable.attrs)
    (raw,) = variable.read([tuple(map(_spread, variable.shape))])
    return unpack(raw, packing, packing.dtype).ravel()


def _spread(size: int) -> range:
    return range(0, size, size // _PROBED_ALONG_AXIS | 1)
