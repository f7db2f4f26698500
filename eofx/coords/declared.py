"""The values that a variable declares not to be data: its flags, and all beyond its valid range.

Such attributes outlive the values that they were written for: anomalies and converted units often
keep the range of their source. So they are held against the values, and mask only what is not
part of the data's own distribution.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from eofx.blocks.readers import DerivedReader, SelectiveReader, chunked, reader_of
from eofx.blocks.sources import is_in_memory, working_dtype
from eofx.coords import packing

_SURVEYED = 2**24  # values, at most
_GLANCED = 2**16  # values that suffice to tell a range of other data
_SURVEYED_RUNS = 16  # into which they are split, where there are more
_BLOCK_BYTES = 64 * 2**20  # a larger array is masked block by block, as it is read
_ROUNDING = 1e-6  # relative; float32 and float64 agree to this
_NEIGHBOURS = 10  # the distinct values that show how the data end
_STANDING_OUT = 3  # by this factor, a gap or a count is not one of the data's own
_WIDE_GAP = 0.2  # of the data's span: so wide a gap stands out from any tail
_FAR = 0.5  # of the data's span: 200 is a code among percentages
_PACKING_ERROR = 2**-8  # of the data's span: a step of the coarsest packing
_NOISE = 1e-5  # of the data's span: less than a step of 16 bits
_MOST_CODES = 8
_LARGEST_STATE = 100  # codes among measurements are negative, or lie beyond the percentages
_STRAYS = 0.1  # a range that leaves out a greater share of the distinct values is of other data

Interval = tuple[float, float]


class Invalid(NamedTuple):
    """What is not data, in physical units."""

    ranges: tuple[Interval, ...]  # all outside any of these
    flags: tuple[Interval, ...]  # all inside any of these

    def may_be_in(self, values: np.ndarray) -> bool:
        """A quick look, which spares most fields any further work."""
        if not values.size:
            return False
        least = float(np.fmin.reduce(values, axis=None))
        most = float(np.fmax.reduce(values, axis=None))
        beyond = any(least < low or most > high for low, high in self.ranges)
        return beyond or any(least <= high and most >= low for low, high in self.flags)

    def calls_for_survey(self, values: np.ndarray) -> bool:
        """Flags always do, since they may have been converted along with the data."""
        return bool(self.flags) or self.may_be_in(values)

    def where(self, values: np.ndarray) -> np.ndarray:
        found = np.zeros(np.shape(values), dtype=bool)
        for low, high in np.array(self.ranges, dtype=float):
            found |= (values < low) | (values > high)
        for low, high in np.array(self.flags, dtype=float):
            found |= (values >= low) & (values <= high)
        return found

    def masked(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(working_dtype(values.dtype), copy=False)
        if not self.may_be_in(values):
            return values
        return np.where(self.where(values), np.nan, values)


def is_flag_variable(attrs: Mapping[str, Any], dtype: np.dtype) -> bool:
    """Whether the flags are all that a variable holds, and not codes among its measurements."""
    if "flag_values" not in attrs and "flag_masks" not in attrs:
        return False
    if str(attrs.get("standard_name", "")).endswith("flag"):
        return True
    units = str(attrs.get("units", "")).strip().lower()
    is_scaled = packing.scale_and_offset(attrs) != (1, 0)
    if is_scaled or units not in ("", "1", "-", "none", "n/a", "flag"):
        return False
    if "flag_masks" in attrs:
        return True
    flags = _stored_numbers(attrs, "flag_values")
    ranges = _stored_ranges(attrs)
    if any(((flags < low) | (flags > high)).all() for low, high in ranges) or (flags % 1).any():
        return False
    if units or ranges or dtype.kind == "f":
        return bool(np.isin(flags, (0, 1)).any())
    return not flags.size or bool(((flags >= 0) & (flags <= _LARGEST_STATE)).any())


def masked(data: xr.DataArray) -> xr.DataArray:
    """An unpacked field with NaN for what it declares invalid, and without the declaration."""
    attrs = packing.stored_attrs(data.variable)
    if data.dtype.kind not in "fiu" or is_flag_variable(attrs, data.dtype):
        return data
    values = _masked_values(data.variable, _declared(attrs))
    result = data.copy(deep=False, data=values)
    spent = packing.DECLARING_ATTRS | {"flag_meanings"}
    result.attrs = {key: value for key, value in data.attrs.items() if key not in spent}
    result.encoding = {key: value for key, value in data.encoding.items() if key != packing.STORED}
    return result


def _masked_values(variable: xr.Variable, declared: Invalid) -> Any:
    if variable.chunks is None and variable.nbytes > _BLOCK_BYTES and not is_in_memory(variable):
        variable = chunked(variable, _BLOCK_BYTES)
    if variable.chunks is None:
        values = variable.values
        if not declared.calls_for_survey(values):
            return values
        return _confirmed(declared, values).masked(values)
    reader = reader_of(variable.data)
    if reader is not None:
        return _MaskingReader.of(reader, declared).to_dask()
    invalid = _confirmed(declared, variable.data)
    return variable.data.map_blocks(invalid.masked, dtype=working_dtype(variable.dtype))


@dataclass(frozen=True, eq=False, repr=False)
class _MaskingReader(DerivedReader):
    """Reads as another does. The record is surveyed only once a block may hold invalid values."""

    declared: Invalid
    confirmed: list[Invalid] = field(default_factory=list)  # empty until the survey

    @classmethod
    def of(cls, reader: SelectiveReader, declared: Invalid) -> _MaskingReader:
        from dask.base import tokenize

        name = f"valid-{tokenize(reader.name, declared)}"
        return cls(name, reader.chunks, reader.dtype, reader, declared)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._masked(self.reader[key])

    def select(self, picks: Sequence[np.ndarray]) -> Any:
        from dask.base import tokenize

        array = self.reader.select(picks)
        name = f"valid-{tokenize(self.name, array.name)}"
        meta = np.empty((0,) * self.ndim, self.dtype)
        return array.map_blocks(self._masked, name=name, meta=meta)

    def _masked(self, values: np.ndarray) -> np.ndarray:
        if not self.declared.calls_for_survey(values):
            return values
        if not self.confirmed:
            self.confirmed.append(_confirmed(self.declared, self.reader))
        return self.confirmed[0].masked(values)


# What the attributes say


def _declared(attrs: Mapping[str, Any]) -> Invalid:
    """Files give a range in packed or unpacked units, whatever its type, so both are tried."""
    scale, offset = packing.scale_and_offset(attrs)
    ranges = set()
    for low, high in _stored_ranges(attrs):
        if not _spans_its_type(low, high):
            ranges.add(_widened(low, high, 0))
            ranges.add(_widened(low * scale + offset, high * scale + offset, offset))
    stored = _stored_numbers(attrs, "flag_values")
    flags = {_widened(flag, flag, offset) for flag in stored * scale + offset}
    if (stored % 1).any():  # packed values are whole
        flags = {_widened(flag, flag, 0) for flag in stored}
    return Invalid(tuple(sorted(ranges)), tuple(sorted(flags)))


def _stored_ranges(attrs: Mapping[str, Any]) -> list[Interval]:
    ranges = []
    both = _stored_numbers(attrs, "valid_range")
    if both.size == 2:
        ranges.append((both.min(), both.max()))
    lows = _stored_numbers(attrs, "valid_min")
    highs = _stored_numbers(attrs, "valid_max")
    if lows.size or highs.size:
        ranges.append((max(lows, default=-np.inf), min(highs, default=np.inf)))
    return ranges


def _stored_numbers(attrs: Mapping[str, Any], key: str) -> np.ndarray:
    """The numbers of an attribute, which some files give as text. None, if it holds words."""
    values = np.ravel(attrs.get(key, []))
    values = values.astype(packing.stored_dtype(values.dtype, attrs))
    if values.dtype.kind in "fiu":
        return values.astype(float)
    words = " ".join(values.astype(str)).replace(",", " ").split()
    numbers = np.asarray(pd.to_numeric(words, errors="coerce"), dtype=float)
    return numbers[~np.isnan(numbers)]


def _spans_its_type(low: float, high: float) -> bool:
    """Such a range tells how one file was packed, and does not hold for the next file."""
    short = np.iinfo(np.int16)
    return abs(low - short.min) <= _MOST_CODES and abs(high - short.max) <= _MOST_CODES


def _widened(one: float, other: float, offset: float) -> Interval:
    """The interval between two values, with room for the rounding of their unpacking."""
    low = min(one, other)
    high = max(one, other)
    return low - _ROUNDING * (abs(low) + abs(offset)), high + _ROUNDING * (abs(high) + abs(offset))


# What the values show


class _Histogram(NamedTuple):
    """The distinct values, rising, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray

    def take(self, which: np.ndarray | slice) -> _Histogram:
        return _Histogram(self.values[which], self.counts[which])

    def mirrored(self) -> _Histogram:
        return _Histogram(-self.values[::-1], self.counts[::-1])


def _confirmed(declared: Invalid, array: Any) -> Invalid:
    """As much of the declaration as the values bear out."""
    glanced = _survey(array, _GLANCED).values
    ranges = tuple(limits for limits in declared.ranges if not _misses_most(limits, glanced))
    if not ranges and not declared.flags:
        return Invalid((), ())
    seen = _survey(array, _SURVEYED)
    unflagged = seen.take(~Invalid((), declared.flags).where(seen.values))
    flags = tuple(flag for flag in declared.flags if _is_code(flag, seen, unflagged))
    if unflagged.values.size == seen.values.size:
        flags += _converted_flags(seen, len(declared.flags))
    data = seen.take(~Invalid((), flags).where(seen.values))
    return Invalid(tuple(_borne_out(limits, data) for limits in ranges), flags)


def _misses_most(limits: Interval, distinct: np.ndarray) -> bool:
    n_inside = int(np.count_nonzero((distinct >= limits[0]) & (distinct <= limits[1])))
    return distinct.size - n_inside > max(_MOST_CODES, n_inside)


def _survey(array: Any, most: int) -> _Histogram:
    """Of all values or, in a large array, of runs that are spread evenly along its first axis."""
    length = array.shape[0]
    affordable = most * length // max(np.prod(array.shape), 1)
    runs = [slice(None)]
    if affordable < length:
        count = int(np.clip(affordable, 1, _SURVEYED_RUNS))
        run = max(affordable // count, 1)
        starts = np.linspace(0, length - run, count).astype(int).tolist()
        runs = [slice(start, start + run) for start in starts]
    values = np.asarray(np.concatenate([array[run] for run in runs]))
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    return _Histogram(distinct.astype(float), counts)


def _is_code(flag: Interval, seen: _Histogram, unflagged: _Histogram) -> bool:
    """Not if it lies among the data, and is about as frequent as the values beside it."""
    place = int(np.searchsorted(unflagged.values, flag[0]))
    if place in (0, unflagged.values.size):
        return True
    beside = unflagged.counts[place - 1 : place + 1]
    count = seen.counts[Invalid((), (flag,)).where(seen.values)].sum()
    return bool(count > _STANDING_OUT * beside.max())


def _converted_flags(seen: _Histogram, n_flags: int) -> tuple[Interval, ...]:
    """Where the flags have gone, if the values were scaled since: into piles far from the data."""
    above = _far_piles(seen, n_flags)
    below = -_far_piles(seen.mirrored(), n_flags)
    return tuple(_widened(flag, flag, 0) for flag in (*below, *above))


def _far_piles(seen: _Histogram, most: int) -> np.ndarray:
    """The largest values, if they are few, frequent, and far from all the others."""
    for n_piles in range(min(most, seen.values.size - _NEIGHBOURS), 0, -1):
        data = seen.values[:-n_piles]
        piles = seen.take(slice(-n_piles, None))
        is_far = piles.values[0] - data[-1] > _FAR * np.ptp(data)
        if is_far and piles.counts.max() > _NEIGHBOURS:
            return piles.values
    return np.empty(0)


def _borne_out(limits: Interval, data: _Histogram) -> Interval:
    low, high = limits
    n_inside = np.count_nonzero((data.values >= low) & (data.values <= high))
    n_outside = data.values.size - n_inside
    if n_inside < 2 or n_outside > max(_MOST_CODES, _STRAYS * n_inside):
        return -np.inf, np.inf
    lowest = -_upper_limit(-low, data.take(data.values <= high).mirrored())
    highest = _upper_limit(high, data.take(data.values >= low))
    return lowest, highest


def _upper_limit(limit: float, data: _Histogram) -> float:
    """The value beyond which all is invalid; infinity if the data simply run on past the limit."""
    limit = _past_noise(limit, data.values)
    inside = data.take(data.values <= limit)
    outside = data.take(data.values > limit)
    tail = inside.take(slice(-_NEIGHBOURS, None))
    if _are_codes(outside, tail, limit):
        return limit
    gap = min(_STANDING_OUT * np.ptp(tail.values), _WIDE_GAP * np.ptp(inside.values))
    # Counts have few levels, and run on in steps that are wide for their span.
    step = np.median(np.diff(tail.values))
    threshold = max(limit, tail.values[-1] + max(gap, _STANDING_OUT * step))
    if (outside.values <= threshold).any():
        return np.inf
    return threshold


def _past_noise(limit: float, values: np.ndarray) -> float:
    """Packing moves a value at the limit, as no rain is, by part of a step. A code lies further."""
    inside = values[values <= limit]
    outside = values[values > limit]
    span = np.ptp(inside)
    step = np.diff(inside[-_NEIGHBOURS:]).min()
    excess = outside - limit
    is_rounded = excess < min(0.9 * step, _PACKING_ERROR * span)
    is_noise = (excess < _NOISE * span) & (outside % 1 != 0)
    return float(outside[is_rounded | is_noise].max(initial=limit))


def _are_codes(outside: _Histogram, tail: _Histogram, limit: float) -> bool:
    """A tail thins out, but codes pile up, even if they follow the data without a gap.

    Data that saturate pile up too, so a pile further out counts only if they do so at the limit.
    """
    if not 0 < outside.values.size <= _MOST_CODES:
        return False
    pile = _STANDING_OUT * max(np.median(tail.counts), _STANDING_OUT)
    reaches_limit = np.isclose(tail.values[-1], limit, rtol=10 * _ROUNDING)
    if reaches_limit and tail.counts[-1] > pile:
        return bool(outside.counts.max() > pile)
    return bool(outside.counts[0] > pile)
