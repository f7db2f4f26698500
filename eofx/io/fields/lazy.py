"""One variable, spread over any number of files, as a dask array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from eofx.blocks.readers import SelectiveReader, split_key
from eofx.blocks.sources import take
from eofx.coords.packing import Packing, packing_of, unpack
from eofx.coords.units import Conversion
from eofx.io.fields.converting import conversions
from eofx.io.fields.stores import Box, Read, Stored

BLOCK_BYTES = 16 * 2**20  # of a dask chunk


class _File(NamedTuple):
    """The variable in one file, with the axis of the steps added if the file lacks it."""

    read: Read
    packing: Packing
    conversion: Conversion | None  # to the units of the first file
    shape: tuple[int, ...]
    chunk: tuple[int, ...]  # on disk; a contiguous variable counts as chunks of one value


def lazy_array(
    stored: Sequence[Stored], axis: int | None, order: np.ndarray | None, token: str
) -> Any:
    """Join the variables along `axis` (None: a new first one) and put the steps in `order`."""
    stacked = axis is None
    if axis is None:
        axis = 0
    pairs = zip(stored, conversions(stored), strict=True)
    files = [_file(variable, conversion, stacked) for variable, conversion in pairs]
    counts = [file.shape[axis] for file in files]
    file_of_step = np.repeat(np.arange(len(files), dtype=np.int32), counts)
    place_of_step = np.concatenate([np.arange(count, dtype=np.int32) for count in counts])
    if order is not None:
        file_of_step = file_of_step[order]
        place_of_step = place_of_step[order]

    dtype = np.result_type(*{file.packing.dtype for file in files})
    shape = list(files[0].shape)
    shape[axis] = len(file_of_step)
    block = _block_shape(files, shape, dtype)
    starts = [list(range(0, size, length)) for size, length in zip(shape, block, strict=True)]
    starts[axis] = _possible_starts(files, axis, file_of_step, place_of_step, block[axis])
    return Joined(
        name=f"open-{token}",
        chunks=tuple(map(_lengths, starts, shape, block)),
        dtype=dtype,
        files=tuple(files),
        axis=axis,
        stacked=stacked,
        file_of_step=file_of_step,
        place_of_step=place_of_step,
        window=tuple(range(size) for size in shape),
    ).to_dask()


def _file(variable: Stored, conversion: Conversion | None, stacked: bool) -> _File:
    shape = variable.shape
    chunk = variable.chunk or (1,) * len(shape)
    if stacked:
        shape = (1, *shape)
        chunk = (1, *chunk)
    return _File(
        variable.read, packing_of(variable.dtype, variable.attrs), conversion, shape, chunk
    )


def _block_shape(files: Sequence[_File], shape: Sequence[int], dtype: np.dtype) -> list[int]:
    """Blocks grow from one disk chunk, along the last axis first, and never split a chunk."""
    largest_chunk = np.max([file.chunk for file in files], axis=0)
    largest_file = np.max([file.shape for file in files], axis=0)
    block = np.minimum(largest_chunk, largest_file).tolist()
    for axis in reversed(range(len(shape))):
        factor = max(BLOCK_BYTES // (prod(block) * dtype.itemsize), 1)
        block[axis] = max(min(block[axis] * factor, shape[axis]), 1)
    return block


def _possible_starts(
    files: Sequence[_File],
    axis: int,
    file_of_step: np.ndarray,
    place_of_step: np.ndarray,
    longest: int,
) -> list[int]:
    """The steps at which a block may begin: with a disk chunk or, if files are small, a file."""
    steps_in_chunk = np.array([file.chunk[axis] for file in files])[file_of_step]
    steps_in_file = np.array([file.shape[axis] for file in files])[file_of_step]
    begins_chunk = place_of_step % steps_in_chunk == 0
    begins_file = place_of_step == 0
    changes_file = np.diff(file_of_step, prepend=0) != 0
    may_start = np.where(steps_in_file <= longest, begins_file, begins_chunk)
    return np.flatnonzero(may_start | changes_file).tolist()


def _lengths(starts: list[int], total: int, longest: int) -> tuple[int, ...]:
    """Lengths of blocks that begin at some of `starts` and, where they can, keep to `longest`."""
    edges = [0]
    previous = 0
    for start in [*starts, total]:
        if start - edges[-1] > longest and previous > edges[-1]:
            edges.append(previous)
        previous = start
    return tuple(np.diff([*edges, total]).tolist())


@dataclass(frozen=True, eq=False, repr=False)
class Joined(SelectiveReader):
    """An array that reads what is indexed. Dask hands it a slice in place of a whole block."""

    name: str
    chunks: tuple[tuple[int, ...], ...]
    dtype: np.dtype
    files: tuple[_File, ...]
    axis: int  # of the steps, along which the files are joined
    stacked: bool  # the files lack that axis: each is one step
    file_of_step: np.ndarray
    place_of_step: np.ndarray  # within its file
    window: Box  # what the other axes show of the files

    def select(self, picks: Sequence[np.ndarray]) -> Any:
        """Reads no other step, and along the other axes only from the first pick to the last."""
        from dask.base import tokenize

        steps = picks[self.axis]
        spans = [np.arange(index.min(), index.max() + 1) for index in picks]
        spans[self.axis] = steps
        window = [
            shown[span[0] : span[-1] + 1] for shown, span in zip(self.window, spans, strict=True)
        ]
        narrower = replace(
            self,
            name=f"open-{tokenize(self.name, spans)}",
            chunks=tuple(map(_lengths_within, self.chunks, spans)),
            file_of_step=self.file_of_step[steps],
            place_of_step=self.place_of_step[steps],
            window=tuple(window),
        )
        array = narrower.to_dask()
        for axis, (index, span) in enumerate(zip(picks, spans, strict=True)):
            if not np.array_equal(index, span):
                array = take(array, index - span[0], axis)
        return array

    def __getitem__(self, key: Any) -> np.ndarray:
        axes = list(self.window)
        axes[self.axis] = range(len(self.file_of_step))
        box, within_box = split_key(key, axes)
        if not all(box):
            return np.empty([len(span) for span in box], self.dtype)[within_box]
        blocks = []
        for file, runs in self._runs(box[self.axis]):
            blocks += self._read(file, runs, box)
        if len(blocks) == 1:  # concatenate would copy it
            return blocks[0][within_box]
        return np.concatenate(blocks, self.axis)[within_box]

    def _runs(self, steps: range) -> Iterator[tuple[_File, list[np.ndarray]]]:
        """For each file, runs of places that one read gives without decoding a chunk in vain."""
        chosen = slice(steps.start, steps.stop, steps.step)
        numbers = self.file_of_step[chosen]
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
        by_file = np.split(self.place_of_step[chosen], firsts[1:])
        for number, places in zip(numbers[firsts], by_file, strict=True):
            file = self.files[number]
            if len(_covering(places)) == len(places):
                yield file, [places]
                continue
            skips_chunk = np.abs(np.diff(places)) > file.chunk[self.axis]
            yield file, np.split(places, np.flatnonzero(skips_chunk) + 1)

    def _read(self, file: _File, runs: list[np.ndarray], box: Box) -> list[np.ndarray]:
        """Runs of steps of one file, which is opened once: that costs more than a winter does."""
        if self.stacked:
            each = [raw[None] for raw in file.read([box[1:]] * len(runs))]
        else:
            before = box[: self.axis]
            after = box[self.axis + 1 :]
            each = file.read([(*before, _covering(places), *after) for places in runs])
        return [self._physical(file, raw, places) for raw, places in zip(each, runs, strict=True)]

    def _physical(self, file: _File, raw: np.ndarray, places: np.ndarray) -> np.ndarray:
        span = _covering(places)
        if not np.array_equal(span, places):
            raw = raw.take(places - span.start, self.axis)
        values = unpack(raw, file.packing, self.dtype)
        if file.conversion is None:
            return values
        return file.conversion.applied(values)


def _lengths_within(sizes: tuple[int, ...], index: np.ndarray) -> tuple[int, ...]:
    """The lengths of the runs of `index` that fall in one block, of blocks with these sizes."""
    block = np.searchsorted(np.cumsum(sizes), index, side="right")
    edges = np.flatnonzero(np.diff(block, prepend=-1, append=-1))
    return tuple(np.diff(edges).tolist())


def _covering(places: np.ndarray) -> range:
    """From the least to the greatest, in their own stride if they rise evenly."""
    gaps = np.diff(places)
    rise_evenly = gaps.size and gaps[0] > 0 and (gaps == gaps[0]).all()
    stride = gaps[0] if rise_evenly else 1
    return range(places.min(), places.max() + 1, stride)
