"""Arrays with a dimension called `method`, which `sel` can pick from.

xarray's own `sel` takes `method="own"` for its way of looking labels up. Alone, that keyword then
selects nothing, without a word. These subclasses change only that.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import xarray as xr

_DIM = "method"
_LOOKUPS = (None, "nearest", "pad", "ffill", "backfill", "bfill")


def _sel(
    self: Any,
    indexers: Mapping[Any, Any] | None = None,
    method: Any = None,
    tolerance: Any = None,
    drop: bool = False,
    **labels: Any,
) -> Any:
    """As xarray's `sel`, but `method` may also be a label, or a list of them."""
    labels = {**(indexers or {}), **labels}
    if not (isinstance(method, str | None) and method in _LOOKUPS):
        labels[_DIM] = method
        method = None
    return by_method(_plain(self).sel(labels, method, tolerance, drop))


class ArrayByMethod(xr.DataArray):
    __slots__ = ()

    sel = _sel


class DatasetByMethod(xr.Dataset):
    __slots__ = ()

    sel = _sel

    def __getitem__(self, key: Any) -> Any:
        return by_method(super().__getitem__(key))


def by_method(values: Any) -> Any:
    """A DataArray or Dataset; it stays a plain one if it lacks the dimension."""
    if _DIM not in values.dims:
        return values
    if isinstance(values, xr.Dataset):
        return DatasetByMethod(values.data_vars.variables, values.coords, values.attrs)
    return ArrayByMethod(values)


def _plain(values: Any) -> Any:
    if isinstance(values, xr.Dataset):
        return xr.Dataset(values.data_vars.variables, values.coords, values.attrs)
    return xr.DataArray(values)
