"""Dask arrays of values that are still in files, made so that only what is wanted is read."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from eofx.blocks.sources import cut


class SelectiveReader(ABC):
    """An array in files that can read chosen indices alone, such as the winter months.

    Dask would read whole chunks and pick from them. A reader is found again in the graph of its
    `to_dask()`, so it survives pickling, and is passed over once anything changes the values.
    """

    name: str  # unique to the values
    chunks: tuple[tuple[int, ...], ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(sum(sizes) for sizes in self.chunks)

    @property
    def ndim(self) -> int:
        return len(self.chunks)

    @abstractmethod
    def __getitem__(self, key: Any) -> np.ndarray:
        """Read what a NumPy index selects."""

    @abstractmethod
    def select(self, picks: Sequence[np.ndarray]) -> Any:
        """The dask array of these indices along each axis."""

    def to_dask(self) -> Any:
        """The whole as a dask array, which bears the reader's name."""
        import dask.array

        # Not fancy=False: dask then stops passing slices on to the reader.
        meta = np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, self.chunks, name=self.name, meta=meta)


@dataclass(frozen=True, eq=False, repr=False)
class DerivedReader(SelectiveReader):
    """Changes what another reads, so that a later selection still reaches the files."""

    name: str
    chunks: tuple[tuple[int, ...], ...]
    dtype: np.dtype
    reader: SelectiveReader


def reader_of(array: Any) -> SelectiveReader | None:
    """The reader whose unchanged values the array is, if there is one."""
    from dask.highlevelgraph import HighLevelGraph

    graph = getattr(array, "dask", None)
    if not isinstance(graph, HighLevelGraph):
        return None
    for layer in graph.layers.values():
        if not layer.is_materialized():  # it holds no data, and to list its tasks takes time
            continue
        for value in layer.values():
            if isinstance(value, SelectiveReader) and value.name == array.name:
                return value
    return None


def narrowed(array: Any, picks: list[np.ndarray]) -> tuple[Any, list[np.ndarray]]:
    """Let the array's reader do the picking, if it has one. Also gives the picks that remain."""
    reader = reader_of(array)
    if reader is None:
        return array, picks
    return reader.select(picks), [np.arange(len(index)) for index in picks]


def with_shorter_chunks(array: Any, chunk_bytes: int) -> Any:
    """The array of a reader, split along its first axis. Any other would read its chunks whole."""
    import dask.array

    reader = reader_of(array)
    if reader is None:
        return array
    step_bytes = math.prod(array.chunksize[1:]) * array.itemsize
    (steps,) = cut(array.chunks[:1], chunk_bytes // step_bytes)
    meta = np.empty((0,) * array.ndim, array.dtype)
    return dask.array.from_array(reader, (steps, *array.chunks[1:]), name=False, meta=meta)


def deferred(array: Any, key: tuple[slice, ...]) -> Callable[[], np.ndarray]:
    """Reads this part of a NumPy or a dask array when called, even from within a task."""
    source = array if isinstance(array, np.ndarray) else reader_of(array)
    if source is not None:
        return partial(_part_of, source, key)
    distributed = sys.modules.get("distributed")
    if distributed and distributed.futures_of(array):  # which a task could not wait for
        return partial(np.asanyarray, array[key].compute())

    import dask

    (part,) = dask.optimize(array[key])  # without the other chunks, as it travels with each task
    return partial(part.compute, scheduler="synchronous")


def _part_of(source: Any, key: tuple[slice, ...]) -> np.ndarray:
    return source[key]


def split_key(key: Any, axes: Sequence[range]) -> tuple[tuple[range, ...], tuple]:
    """A NumPy index as a box to read, forwards and with every axis kept, and an index into that."""
    items = list(key) if isinstance(key, tuple) else [key]
    n_indexed = sum(1 for item in items if item is not None)
    items += [slice(None)] * (len(axes) - n_indexed)
    box: list[range] = []
    within_box: list[Any] = []
    for item in items:
        if item is None:  # a new axis
            within_box.append(None)
        else:
            span, within_span = _split_item(item, axes[len(box)])
            box.append(span)
            within_box.append(within_span)
    return tuple(box), tuple(within_box)


def _split_item(item: Any, axis: range) -> tuple[range, Any]:
    """As `split_key`, for a slice, an integer or an array of integers along one axis."""
    if isinstance(item, slice):
        span = axis[item]
        if span.step < 0:
            return span[::-1], slice(None, None, -1)
        return span, slice(None)
    if not np.ndim(item):
        return range(axis[item], axis[item] + 1), 0
    index = np.array(axis)[item]
    if not index.size:
        return range(0), index
    return range(index.min(), index.max() + 1), index - index.min()


def chunked(variable: xr.Variable, chunk_bytes: int) -> xr.Variable:
    """A variable that xarray has not read, backed by dask in multiples of its stored chunks."""
    from dask.array.core import normalize_chunks

    contiguous = {**variable.sizes, variable.dims[0]: 1}  # such a file is read step by step
    stored = contiguous | variable.encoding.get("preferred_chunks", {})
    unit = tuple(min(stored[dim], size) for dim, size in variable.sizes.items())
    chunks = normalize_chunks("auto", variable.shape, chunk_bytes, variable.dtype, unit)
    by_dim = dict(zip(variable.dims, chunks, strict=True))
    # name=False spares dask from hashing the variable.
    return variable.chunk(by_dim, name=False)  # type: ignore[arg-type]
