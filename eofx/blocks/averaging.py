"""Weighted means over some axes of an array, left lazy where the array was."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from eofx.blocks.readers import SelectiveReader, reader_of, split_key
from eofx.blocks.sources import cut, working_dtype
from eofx.blocks.workspace import workspace

_VALUES_IN_CACHE = 2**19
_BLOCK_BYTES = 32 * 2**20
_ROUNDING = 1e-4  # of a share: exactly half is half, whatever the longitude origin


@dataclass(frozen=True, eq=False)
class Averaging:
    """Takes the cells along `axes` to new ones, whose axes go where the first of those was.

    Gaps are left out of a mean, and it is a gap itself if less than `least_weight` remains.
    """

    weights: sparse.csr_array  # (new cells, old cells), both in C order
    axes: tuple[int, ...]  # rising
    old_shape: tuple[int, ...]
    new_shape: tuple[int, ...]
    least_weight: float
    prepare: Callable[[np.ndarray], np.ndarray]  # sees each block of values first

    @property
    def new_axes(self) -> tuple[int, ...]:
        return tuple(range(self.axes[0], self.axes[0] + len(self.new_shape)))

    def at(self, picks: Sequence[np.ndarray]) -> Averaging:
        """For only these indices along each new axis."""
        pairs = zip(picks, self.new_shape, strict=True)
        if all(np.array_equal(index, np.arange(size)) for index, size in pairs):
            return self
        cells = np.ravel_multi_index(np.ix_(*picks), self.new_shape)
        return replace(self, weights=self.weights[cells.ravel()], new_shape=cells.shape)

    def narrowed(self) -> tuple[list[slice], Averaging]:
        """The part of each old axis that has any weight, and the averaging of that part."""
        used = self.weights.indices if self.weights.nnz else np.zeros(1, dtype=int)
        places = np.unravel_index(used, self.old_shape)
        window = [slice(int(index.min()), int(index.max()) + 1) for index in places]
        cells = np.arange(math.prod(self.old_shape)).reshape(self.old_shape)[tuple(window)]
        if cells.shape == self.old_shape:
            return window, self
        return window, replace(self, weights=self.weights[:, cells.ravel()], old_shape=cells.shape)

    def others(self, by_axis: Sequence[Any], are_new: bool) -> list[Any]:
        """Of an item for each axis of the new or the old array, those that are not averaged."""
        averaged = self.new_axes if are_new else self.axes
        return [item for axis, item in enumerate(by_axis) if axis not in averaged]

    def as_old(self, others: Sequence[Any], own: Sequence[Any]) -> tuple[Any, ...]:
        """An item for each axis of the old array."""
        items = list(others)
        for axis, item in zip(self.axes, own, strict=True):
            items.insert(axis, item)
        return tuple(items)

    def as_new(self, others: Sequence[Any], own: Sequence[Any]) -> tuple[Any, ...]:
        """An item for each axis of the new array."""
        return (*others[: self.axes[0]], *own, *others[self.axes[0] :])

    def __call__(self, block: np.ndarray, map_tiles: Callable[..., Any] = map) -> np.ndarray:
        block = np.moveaxis(self.prepare(block), self.axes, range(-len(self.axes), 0))
        outer_shape = block.shape[: -len(self.axes)]
        maps = block.reshape(math.prod(outer_shape), math.prod(self.old_shape))
        means = np.empty((len(maps), self.weights.shape[0]), working_dtype(block.dtype))
        height = max(_VALUES_IN_CACHE // max(self.weights.shape), 4)

        def fill(first: int) -> None:
            rows = slice(first, first + height)
            means[rows] = self._means(maps[rows])

        list(map_tiles(fill, range(0, len(maps), height)))
        means = means.reshape(*outer_shape, *self.new_shape)
        return np.moveaxis(means, range(len(outer_shape), means.ndim), self.new_axes)

    def _means(self, maps: np.ndarray) -> np.ndarray:
        """Summed in double precision, so that a constant stays the same number."""
        values = np.array(maps.T, np.result_type(maps.dtype, np.float64), order="C")
        gaps = np.isnan(maps)
        if (gaps == gaps[0]).all():
            gaps = gaps[:1]
            values[gaps[0]] = 0
        else:
            np.copyto(values, 0, where=gaps.T)
        present = self.weights @ (~gaps).T
        least = max(self.least_weight - _ROUNDING, np.finfo(float).tiny)
        sums = self.weights @ values
        sums /= np.where(present >= least, present, np.nan)
        return sums.T


def averaged(values: Any, averaging: Averaging) -> Any:
    """Of a NumPy or a dask array. Only the cells that have any weight are read."""
    window, averaging = averaging.narrowed()
    n_others = values.ndim - len(window)
    key = averaging.as_old([slice(None)] * n_others, window)
    if isinstance(values, np.ndarray):
        with workspace() as work:
            return averaging(values[key], work.map)
    reader = reader_of(values)
    if reader is None:
        return _blockwise(values[key], averaging)
    picks = [np.arange(size)[part] for size, part in zip(values.shape, key, strict=True)]
    values = reader.select(picks)
    reader = reader_of(values)
    if reader is None:
        return _blockwise(values, averaging)
    others = _other_chunks(values, averaging)
    chunks = averaging.as_new(others, [(size,) for size in averaging.new_shape])
    return _Reader(_name(), chunks, working_dtype(values.dtype), reader, averaging).to_dask()


def _other_chunks(values: Any, averaging: Averaging) -> list[tuple[int, ...]]:
    """The chunks of the axes that stay, split if blocks of whole maps would be too large."""
    chunks = averaging.others(values.chunks, are_new=False)
    map_bytes = max(averaging.weights.shape) * working_dtype(values.dtype).itemsize
    return list(cut(tuple(chunks), max(_BLOCK_BYTES // map_bytes, 1)))


def _blockwise(values: Any, averaging: Averaging) -> Any:
    import dask.array

    others = _other_chunks(values, averaging)
    values = values.rechunk(averaging.as_old(others, averaging.old_shape))
    kept = [f"kept{i}" for i in range(len(others))]
    old = [f"old{i}" for i in range(len(averaging.old_shape))]
    new = {f"new{i}": size for i, size in enumerate(averaging.new_shape)}
    axes = averaging.as_new(kept, list(new))
    return dask.array.blockwise(
        averaging,
        axes,
        values,
        averaging.as_old(kept, old),
        new_axes=new,
        concatenate=True,
        meta=np.empty((0,) * len(axes), working_dtype(values.dtype)),
        name=_name(),
    )


@dataclass(frozen=True, eq=False, repr=False)
class _Reader(SelectiveReader):
    """Averages what another reads, so that a later selection still reaches the files."""

    name: str
    chunks: tuple[tuple[int, ...], ...]
    dtype: np.dtype
    reader: SelectiveReader
    averaging: Averaging

    def select(self, picks: Sequence[np.ndarray]) -> Any:
        averaging = self.averaging.at([picks[axis] for axis in self.averaging.new_axes])
        whole = [np.arange(size) for size in averaging.old_shape]
        others = averaging.others(picks, are_new=True)
        return averaged(self.reader.select(averaging.as_old(others, whole)), averaging)

    def __getitem__(self, key: Any) -> np.ndarray:
        box, within_box = split_key(key, [range(size) for size in self.shape])
        if not all(box):
            return np.empty([len(span) for span in box], self.dtype)[within_box]
        averaging = self.averaging.at([np.array(box[axis]) for axis in self.averaging.new_axes])
        window = [slice(None)] * len(averaging.axes)
        if averaging is not self.averaging:
            window, averaging = averaging.narrowed()
        spans = averaging.others(box, are_new=True)
        others = [slice(span.start, span.stop, span.step) for span in spans]
        return averaging(self.reader[averaging.as_old(others, window)])[within_box]


def _name() -> str:
    """Spares dask hashing the weights."""
    return f"regrid-{uuid.uuid4().hex}"
