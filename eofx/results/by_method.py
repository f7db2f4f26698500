"""Arrays with a dimension called `method`, which `sel` can pick from.

xarray's own `sel` takes `method="own"` for its way of looking labels up. Alone, that keyword then
selects nothing, without a word. These subclasses change only that.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar

import xarray as xr

_DIM = "method"
_LOOKUPS = (None, "nearest", "pad", "ffill", "backfill", "bfill")
_SPECIAL = re.compile(r"__(array_ufunc|getitem|[lg][te]|r?(add|sub|mul|truediv|pow|and|or))__")

T = TypeVar("T")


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


def _keeping_sel(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        return by_method(result) if type(result) in (xr.DataArray, xr.Dataset) else result

    return call


def _with_results_by_method(subclass: type[T]) -> type[T]:
    """Many methods, such as `where`, and all of NumPy's functions would return a plain array."""
    for name, method in inspect.getmembers_static(subclass.__mro__[1], inspect.isfunction):
        if name not in vars(subclass) and (not name.startswith("_") or _SPECIAL.fullmatch(name)):
            setattr(subclass, name, _keeping_sel(method))
    return subclass


@_with_results_by_method
class ArrayByMethod(xr.DataArray):
    __slots__ = ()

    sel = _sel


@_with_results_by_method
class DatasetByMethod(xr.Dataset):
    __slots__ = ()

    sel = _sel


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
