"""The words on a figure."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from cartopy.mpl.ticker import LatitudeFormatter, LongitudeFormatter

from eofx.coords import calendars, roles

# Sizes in points, for a figure printed at its own size.
SMALL = 7
NORMAL = 8
LARGE = 9
POINT = 1 / 72  # inches
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$" in a name is not TeX
LABEL: dict[str, Any] = {"fontsize": NORMAL, **LITERAL}

_LETTER_WIDTH = 0.55  # on average, as a share of the font's size
_SHORTEST_LINE = 12  # letters
_DECIMALS = 4  # of a degree; more would show the rounding errors of a projection
_BETWEEN_PHRASES = re.compile(r"(?<=,) | (?=\()")
_CELSIUS = re.compile(r"\bdeg(rees?)?[ _]?C(elsius)?\b")


def wrap(words: str, inches: float, size: float = NORMAL) -> str:
    """Break lines that would be longer than `inches`."""
    letters = int(inches / width_of(1, size))
    width = max(letters, _SHORTEST_LINE)
    return "\n".join(_fill(line, width) for line in words.splitlines())


def width_of(letters: int, size: float) -> float:
    """Of so many letters, in inches."""
    return letters * _LETTER_WIDTH * size * POINT


def _fill(line: str, width: int) -> str:
    """Break after a comma or before a bracket, unless that takes more lines."""
    anywhere = textwrap.wrap(line, width)
    by_phrase: list[str] = []
    for phrase in _BETWEEN_PHRASES.split(line):
        if by_phrase and len(by_phrase[-1]) + 1 + len(phrase) <= width:
            by_phrase[-1] += f" {phrase}"
        else:
            by_phrase += textwrap.wrap(phrase, width)
    if len(by_phrase) > len(anywhere):
        return "\n".join(anywhere)
    return "\n".join(by_phrase)


def units_of(da: xr.DataArray) -> str:
    """As in "hPa per standard deviation"; empty for a pure number."""
    units = _attribute(da, "units")
    if units == "1":
        units = ""
    per = _attribute(da, "per")
    if per:
        units = f"{units} per {per}".strip()
    return _CELSIUS.sub("°C", units)


def name_of(da: xr.DataArray) -> str:
    fallback = "" if da.name is None else str(da.name)
    return _attribute(da, "long_name") or fallback


def quantity(da: xr.DataArray) -> str:
    """The label of an axis or a colour bar: the name, then the units in brackets."""
    name = name_of(da)
    units = units_of(da)
    if name and units:
        return f"{name} ({units})"
    return name or units


def value(label: Any) -> str:
    """One coordinate value, as briefly as it can be told."""
    if isinstance(label, tuple):
        return ", ".join(value(part) for part in label)
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    array = np.atleast_1d(label)
    if roles.holds_dates(xr.Variable("time", array)):
        return _date(array)
    if array.dtype.kind == "f":
        return f"{label:g}"
    return str(label)


def number(value: float) -> str:
    """With a true minus sign, as on axes."""
    return f"{value:.8g}".replace("-", "\N{MINUS SIGN}")


def fixed(value: float, decimals: int) -> str:
    """As `number`, with so many decimals."""
    return f"{value:.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def duration(steps: float, units: str) -> str:
    """As in "5.2 days", or "5.2 × 6 hours"."""
    times = " ×" if units[0].isdigit() else ""
    return f"{steps:.1f}{times} {units}"


def shortened(labels: Sequence[str], most: int = 8) -> str:
    if len(labels) > most:
        labels = [*labels[: most - 1], "...", labels[-1]]
    return ", ".join(labels)


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}%"


def heading(da: xr.DataArray, dims: Iterable[Hashable], word: str = "Mode") -> str:
    """What sets `da` apart: its place along `dims`, which are scalar coordinates by now.

    `word` is what a mode is called, as in "EOF 1 (23.5%), 500 hPa".
    """
    places = [_place(da, dim, word) for dim in dims]
    counts = [_count(da, f"count_{phase}") for phase in ("positive", "negative")]
    if all(counts):
        places.append(f"positive \N{MINUS SIGN} negative (n = {' and '.join(counts)})")
    return ", ".join(places)


def latitude(degrees: float, _position: object = None) -> str:
    """As in "30°N". It also serves as the formatter of an axis."""
    return LatitudeFormatter()(round(degrees, _DECIMALS))


def longitude(degrees: float, _position: object = None) -> str:
    """As in "160°W". It also serves as the formatter of an axis."""
    return LongitudeFormatter()(round(degrees, _DECIMALS))


def _attribute(da: xr.DataArray, key: str) -> str:
    return str(da.attrs.get(key) or "").strip()


def _date(stamp: np.ndarray) -> str:
    """The day, and the time unless it is midnight."""
    (key,) = calendars.to_keys(stamp)
    at_midnight = key % calendars.DAY == 0
    return calendars.describe(key, calendars.DAY if at_midnight else 1)


def _count(da: xr.DataArray, name: str) -> str:
    """The number of a composite's cases; empty if the field does not give one."""
    count = da.coords.get(name)
    return "" if count is None or count.ndim else str(count.item())


def _time_scales(period: xr.DataArray, decay_time: xr.DataArray) -> str:
    decay = f"decay {decay_time.item():.1f} {decay_time.units}"
    return f"period {period.item():.1f}, {decay}" if np.isfinite(period) else decay


def _place(da: xr.DataArray, dim: Hashable, word: str) -> str:
    label = value(da[dim].values[()])
    if dim == "mode" and {"period", "decay_time"} <= set(da.coords):
        return f"{word} {label} ({_time_scales(da['period'], da['decay_time'])})"
    if dim == "mode":
        fraction = da.coords.get("variance_fraction")
        if fraction is None or fraction.ndim:
            return f"{word} {label}"
        return f"{word} {label} ({percent(fraction.item())})"
    if dim == "phase" and _count(da, "count"):
        return f"{label} (n = {_count(da, 'count')})"
    units = units_of(da[dim])
    if units and roles.plays(roles.VERTICAL, da, dim):
        return f"{label} {units}"
    if da[dim].dtype.kind in "fiu" or dim == "lag":
        return f"{dim} {label} {units}".strip()
    return label
