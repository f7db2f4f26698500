"""From stored numbers to physical values: missing-value codes, scale and offset."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.coords.roles import PACKING_ATTRS

_RANGE_ATTRS = frozenset({"valid_range", "valid_min", "valid_max"})
DECLARING_ATTRS = _RANGE_ATTRS | {"flag_values"}
STORED = "stored_attrs"  # in the encoding: a declaration, and the packing that it refers to
_SCALING_ATTRS = frozenset({"scale_factor", "add_offset", "_Unsigned"})
_STORAGE_ATTRS = PACKING_ATTRS | {"_Encoding", "_ChunkSizes", "dtype", "coordinates"}
_SLAB = 2**17  # values at a time, so that the temporaries stay in cache
_EAGER_BYTES = 64 * 2**20  # a larger array is unpacked block by block, as it is read


class Packing(NamedTuple):
    stored: np.dtype
    codes: tuple[Any, ...]
    scale: float
    offset: float
    single: bool  # the file asks for float32 arithmetic
    dtype: np.dtype  # the smallest float that keeps every stored value

    @property
    def rescales(self) -> bool:
        return self.scale != 1 or self.offset != 0


def packing_of(dtype: np.dtype, attrs: Mapping[str, Any]) -> Packing:
    """How a variable of this type, with these attributes, is to be unpacked."""
    stored = stored_dtype(dtype, attrs)
    codes = tuple(np.array(_codes(dtype, stored, attrs), stored))
    scale, offset = scale_and_offset(attrs)
    given = [np.asarray(attrs[key]) for key in ("scale_factor", "add_offset") if key in attrs]
    single = all(value.dtype == np.float32 for value in given)
    return Packing(stored, codes, scale, offset, single, _unpacked_type(stored, scale, offset))


def stored_dtype(dtype: np.dtype, attrs: Mapping[str, Any]) -> np.dtype:
    """NetCDF3 has no unsigned types, so an attribute says when its integers are meant as such."""
    if dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true":
        return np.dtype(f"u{dtype.itemsize}")
    return dtype


def scale_and_offset(attrs: Mapping[str, Any]) -> tuple[float, float]:
    scale = np.ravel(attrs.get("scale_factor", 1))[0]
    offset = np.ravel(attrs.get("add_offset", 0))[0]
    return float(scale), float(offset)


def unpack(raw: np.ndarray, packing: Packing, dtype: np.dtype) -> np.ndarray:
    """Physical values with NaN for the missing, in the memory of `raw` where the type allows."""
    flat = raw.reshape(-1).view(packing.stored)
    out = flat if flat.dtype == dtype else np.empty(flat.size, dtype)
    precision = dtype if packing.single else np.promote_types(dtype, np.float64)
    for start in range(0, flat.size, _SLAB):
        source = flat[start : start + _SLAB]
        target = out[start : start + _SLAB]
        matches = (source == code for code in packing.codes)
        missing = [mask for mask in matches if mask.any()]
        if packing.rescales:
            with np.errstate(over="ignore"):  # of the codes
                values = np.multiply(source, packing.scale, dtype=precision)
                np.add(values, packing.offset, out=target)
        elif out is not flat:
            target[...] = source
        for mask in missing:
            np.copyto(target, np.nan, where=mask)
    return out.reshape(raw.shape)


def unpacked(field: xr.DataArray) -> xr.DataArray:
    """A field in physical values, if it was opened with mask_and_scale=False."""
    if PACKING_ATTRS.isdisjoint(field.attrs) or field.dtype.kind not in "fiuc":
        return field
    packing = packing_of(field.dtype.newbyteorder("="), field.attrs)
    variable = field.variable
    if variable.chunks is None and variable.nbytes > _EAGER_BYTES:
        variable = variable.chunk("auto", name=f"packed-{uuid.uuid4().hex}")
    if variable.chunks is None:
        values = _unpack_copy(variable.values, packing)
    else:
        values = variable.data.map_blocks(_unpack_copy, packing, dtype=packing.dtype)
    result = field.copy(deep=False, data=values)
    result.attrs = without_storage(field.attrs)
    result.encoding = kept_encoding(field.encoding | field.attrs)
    return result


def unpack_coordinate(raw: np.ndarray, attrs: Mapping[str, Any]) -> np.ndarray:
    """As `unpack`, but integers stay integers if they can, and characters become text."""
    if raw.dtype == "S1" and raw.ndim:
        raw = np.ascontiguousarray(raw).view(f"S{raw.shape[-1]}")[..., 0]
    if raw.dtype.kind == "S":
        return np.asarray(np.strings.strip(np.strings.decode(raw, "utf-8", "replace")))
    if raw.dtype == object and all(isinstance(item, str | bytes) for item in raw.flat):
        return raw.astype(str)
    if raw.dtype.kind not in "fiu":
        return raw
    raw = raw.astype(raw.dtype.newbyteorder("="), copy=False)
    packing = packing_of(raw.dtype, attrs)
    stored = raw.view(packing.stored)
    if packing.rescales or any((stored == code).any() for code in packing.codes):
        return _unpack_copy(raw, packing)
    return stored


def without_storage(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Without what described the stored numbers, which xarray would apply again on saving."""
    spent = _STORAGE_ATTRS
    if not _SCALING_ATTRS.isdisjoint(attrs):
        spent |= _RANGE_ATTRS
    return {key: value for key, value in attrs.items() if key not in spent}


def kept_encoding(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """What the decoder needs of a variable after unpacking, where xarray would keep it."""
    # `coordinates` tells the points of a staggered grid apart.
    encoding = {key: value for key, value in attrs.items() if key == "coordinates"}
    if not DECLARING_ATTRS.isdisjoint(attrs):
        kept = DECLARING_ATTRS | _SCALING_ATTRS
        encoding[STORED] = {key: value for key, value in attrs.items() if key in kept}
    return encoding


def stored_attrs(variable: xr.Variable) -> dict[str, Any]:
    """The attributes as they were before eofx or xarray unpacked the values."""
    scaling = {key: value for key, value in variable.encoding.items() if key in _SCALING_ATTRS}
    return scaling | variable.encoding.get(STORED, {}) | variable.attrs


def _unpack_copy(raw: np.ndarray, packing: Packing) -> np.ndarray:
    copy = np.array(raw, raw.dtype.newbyteorder("="), order="C")
    return unpack(copy, packing, packing.dtype)


def _unpacked_type(stored: np.dtype, scale: float, offset: float) -> np.dtype:
    if stored.kind in "iu":
        largest = abs(offset) + abs(scale) * np.iinfo(stored).max
        rounding = largest * float(np.finfo(np.float32).eps)
        if rounding > abs(scale) / 4:  # float32 would blur neighbouring integers
            return np.dtype(np.float64)
    return np.promote_types(stored, np.float32)


def _codes(dtype: np.dtype, stored: np.dtype, attrs: Mapping[str, Any]) -> list[Any]:
    """The stored numbers that mean "missing", as far as the type can hold them."""
    from netCDF4 import default_fillvals

    codes = _declared_codes(attrs)
    # What was never written. Among bytes, and beside a declared fill, that number can be data.
    if dtype.kind == "f" or (dtype.itemsize > 1 and "_FillValue" not in attrs):
        codes.append(default_fillvals.get(dtype.str[1:], np.nan))
    if dtype.kind in "fc":
        largest = float(np.finfo(dtype).max)
        return list({dtype.type(code) for code in codes if abs(code) <= largest})
    low = np.iinfo(dtype).min
    high = np.iinfo(stored).max
    whole = {int(code) for code in codes if low <= code <= high and code % 1 == 0}
    if stored.kind == "u":
        return [code % (high + 1) for code in whole]
    return list(whole)


def _declared_codes(attrs: Mapping[str, Any]) -> list[Any]:
    codes: list[Any] = []
    for key in ("_FillValue", "missing_value"):
        for value in np.ravel(attrs.get(key, [])):
            if isinstance(value, np.integer):
                codes.append(int(value))
                continue
            with suppress(TypeError, ValueError):  # None, or text that is no number
                codes.append(float(value))
            if isinstance(value, np.float32):
                # On float64 data, the code may have been widened by its digits, not its bits.
                codes.append(float(str(value)))
    return codes
