"""Weighted means over some axes of an array, left lazy where the array was."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from eofx.blocks.readers import DerivedReader, reader_of, split_key
from eofx.blocks.sources import Chunks, cut, merged, working_dtype
from eofx.blocks.workspace import Workspace, counted, workspace

_VALUES_AT_ONCE = 2**20  # maps are summed side by side, which is fastest with 8 to 32
_JOINED_BLOCKS = 4  # so much larger may a block be, rather than be read twice
_FEWEST_CELLS = 1024  # that are read: among fewer, ordinary values would look like codes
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
    block_bytes: int  # of the values that are read at a time, unless a chunk is larger
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray  # sees each block of values first

    @property
    def new_axes(self) -> tuple[int, ...]:
        return tuple(range(self.axes[0], self.axes[0] + len(self.new_shape)))

    @property
    def is_mixing(self) -> bool:
        """Whether any new cell takes more than one old one."""
        return bool((np.diff(self.weights.indptr) > 1).any())

    def at(self, picks: Sequence[np.ndarray]) -> Averaging:
        """For only these indices along each new axis."""
        pairs = zip(picks, self.new_shape, strict=True)
        if all(np.array_equal(index, np.arange(size)) for index, size in pairs):
            return self
        cells = np.ravel_multi_index(np.ix_(*picks), self.new_shape)
        return replace(self, weights=self.weights[cells.ravel()], new_shape=cells.shape)

    def in_bands(self, lengths: Sequence[int]) -> list[Averaging]:
        """For each piece of the first new axis."""
        later = [np.arange(size) for size in self.new_shape[1:]]
        edges = np.cumsum([0, *lengths])
        return [self.at([np.arange(start, stop), *later]) for start, stop in pairwise(edges)]

    def window(self) -> list[slice]:
        """The part of each old axis that has any weight."""
        used = self.weights.indices if self.weights.nnz else np.zeros(1, dtype=int)
        places = np.unravel_index(used, self.old_shape)
        least = math.ceil(_FEWEST_CELLS ** (1 / len(places)))
        pairs = zip(places, self.old_shape, strict=True)
        return [_span(index, least, size) for index, size in pairs]

    def narrowed(self) -> tuple[list[slice], Averaging]:
        """The window, and the averaging of that part."""
        window = self.window()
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
        height = max(_VALUES_AT_ONCE // max(self.weights.shape), 1)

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
        with np.errstate(invalid="ignore"):  # as a complex number over NaN is
            sums /= np.where(present >= least, present, np.nan)
        return sums.T


def _span(index: np.ndarray, least: int, size: int) -> slice:
    """From the first index to the last, widened to a least length within an axis of this size."""
    length = int(index.max() - index.min()) + 1
    margin = max(least - length, 0)
    start = max(min(int(index.min()) - margin // 2, size - length - margin), 0)
    return slice(start, min(start + length + margin, size))


def averaged(values: Any, averaging: Averaging) -> Any:
    """Of a NumPy or a dask array. Only the cells that have any weight are read."""
    window, averaging = averaging.narrowed()
    part = values[averaging.as_old([slice(None)] * (values.ndim - len(window)), window)]
    if isinstance(values, np.ndarray):
        with workspace() as work:
            return averaging(part, partial(_with_progress, work))

    others, bands = _chunks(part, averaging)
    reader = reader_of(values)
    if reader is None:
        return _blockwise(part, averaging, others, bands)
    others = _fewer_reads(others, averaging, part.dtype)
    whole = [(size,) for size in averaging.new_shape]
    chunks = averaging.as_new(others, [bands, *whole[1:]] if whole else [])
    spans = tuple(range(own.start, own.stop) for own in window)
    return _Reader(_name(), chunks, working_dtype(values.dtype), reader, spans, averaging).to_dask()


def _with_progress(work: Workspace, fill: Callable[[int], None], tiles: range) -> Iterator[None]:
    return counted("Regridding", work.map(fill, tiles), len(tiles))


def _chunks(values: Any, averaging: Averaging) -> tuple[Chunks, tuple[int, ...]]:
    """For the axes that stay, and for the first new one. The old chunks stay whole if they can.

    Where those are tiles of a long record, the new cells come in bands that each need few tiles.
    Failing that, a block has fewer steps than a chunk, and files are read more than once.
    """
    others = tuple(averaging.others(values.chunks, are_new=False))
    itemsize = working_dtype(values.dtype).itemsize
    most_values = max(averaging.block_bytes // itemsize, math.prod(values.chunksize))
    n_maps = math.prod(max(sizes) for sizes in others)
    n_new, n_old = averaging.weights.shape
    bands = averaging.new_shape[:1]
    if n_maps * n_old > _JOINED_BLOCKS * most_values and bands:
        n_bands = min(math.ceil(n_maps * n_old / most_values / 2), bands[0])
        narrow = tuple(len(rows) for rows in np.array_split(range(bands[0]), n_bands))
        widest = max(band.narrowed()[1].weights.shape[1] for band in averaging.in_bands(narrow))
        if widest <= n_old / 2:
            n_new = n_new // bands[0] * narrow[0]
            n_old = widest
            bands = narrow
    most_maps = min(most_values // n_new, _JOINED_BLOCKS * most_values // n_old)
    if n_maps <= most_maps:
        return others, bands
    return cut(others, max(most_maps, 1)), bands


def _fewer_reads(others: Chunks, averaging: Averaging, dtype: np.dtype) -> Chunks:
    """A region or a season leaves little of each chunk, and every read opens its file anew."""
    if not others:
        return others
    first, *later = others
    step_values = math.prod(map(max, later)) * max(averaging.weights.shape)
    longest = averaging.block_bytes // 2 // (step_values * working_dtype(dtype).itemsize)
    return (merged(first, longest), *later)


def _blockwise(values: Any, averaging: Averaging, others: Chunks, bands: tuple[int, ...]) -> Any:
    import dask.array

    if len(bands) > 1:
        parts = []
        for band in averaging.in_bands(bands):
            window, band = band.narrowed()
            part = values[band.as_old([slice(None)] * len(others), window)]
            parts.append(_blockwise(part, band, others, ()))
        return dask.array.concatenate(parts, averaging.axes[0])

    kept = [f"kept{i}" for i in range(len(others))]
    old = [f"old{i}" for i in range(len(averaging.old_shape))]
    new = {f"new{i}": size for i, size in enumerate(averaging.new_shape)}
    axes = averaging.as_new(kept, list(new))
    return dask.array.blockwise(
        averaging,
        axes,
        values.rechunk(averaging.as_old(others, averaging.old_shape)),
        averaging.as_old(kept, old),
        new_axes=new,
        concatenate=True,
        meta=np.empty((0,) * len(axes), working_dtype(values.dtype)),
        name=_name(),
    )


@dataclass(frozen=True, eq=False, repr=False)
class _Reader(DerivedReader):
    """Averages what another reads."""

    window: tuple[range, ...]  # of the reader's averaged axes: the old cells
    averaging: Averaging

    def select(self, picks: Sequence[np.ndarray]) -> Any:
        window, averaging = self._at(picks)
        others = averaging.others(picks, are_new=True)
        old_picks = averaging.as_old(others, [np.array(span) for span in window])
        return averaged(self.reader.select(old_picks), averaging)

    def __getitem__(self, key: Any) -> np.ndarray:
        box, within_box = split_key(key, [range(size) for size in self.shape])
        if not all(box):
            return np.empty([len(span) for span in box], self.dtype)[within_box]
        window, averaging = self._at(box)
        old_box = averaging.as_old(averaging.others(box, are_new=True), window)
        values = self.reader[tuple(slice(span.start, span.stop, span.step) for span in old_box)]
        return averaging(values)[within_box]

    def _at(self, picks: Sequence[Any]) -> tuple[Sequence[range], Averaging]:
        """The old cells that these indices of every axis need, and their averaging."""
        averaging = self.averaging.at([np.array(picks[axis]) for axis in self.averaging.new_axes])
        if averaging is self.averaging:
            return self.window, averaging
        parts, averaging = averaging.narrowed()
        return [span[part] for span, part in zip(self.window, parts, strict=True)], averaging


def _name() -> str:
    """Spares dask hashing the weights."""
    return f"regrid-{uuid.uuid4().hex}"
