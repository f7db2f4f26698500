"""Results far smaller than the input: merged from its blocks, and left lazy where it was."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from eofx.blocks.matrix import strips
from eofx.blocks.sources import Chunks, Source, blocks_of, cut, pick
from eofx.blocks.workspace import Size, block_size, counted, workspace

Part = TypeVar("Part")
Place = tuple[slice, ...]  # of a block in the whole

_LEAST_WIDTH = 2**14  # cells of a block, so that its rows are read at full speed
_SMALL_CHUNK = 4 * 2**20  # bytes: below this it pays to join the chunks of several steps
_MERGED_AT_ONCE = 32


class Reduction(NamedTuple, Generic[Part]):
    """`finish(merge([of_block(block, place, *by_cell), ...]))`, with merges in any grouping."""

    of_block: Callable[..., Part]
    merge: Callable[[Sequence[Part]], Part]
    finish: Callable[[Part], np.ndarray]
    dtype: np.dtype


def reduced(
    reduction: Reduction, source: Source, by_cell: Sequence[np.ndarray], max_memory: Size
) -> Any:
    """A value for each sample, as a NumPy or a dask array. Each block is read once.

    The `by_cell` arrays broadcast against the picked values, and are cut to each block.
    """
    block_bytes = block_size(max_memory)
    if source.is_lazy:
        return _lazily(reduction, source, by_cell, block_bytes)

    def of_block(place: Place) -> Any:
        picks = [index[part] for index, part in zip(source.picks, place, strict=True)]
        own = [array[_broadcast(place, array)] for array in by_cell]
        return reduction.of_block(pick(source.values, picks), place, *own)

    places = blocks_of(_chunks_in_memory(source, block_bytes))
    if len(places) == 1:  # not worth starting a thread
        return reduction.finish(of_block(places[0]))
    with workspace() as work:
        parts = list(counted("Averaging", work.map(of_block, places), len(places)))
    return reduction.finish(reduction.merge(parts))


def _chunks_in_memory(source: Source, block_bytes: int) -> Chunks:
    """Each block has as many steps of its cells as its size allows."""
    n_values = block_bytes // source.values.itemsize
    width = max(n_values // source.sample_shape[-1], _LEAST_WIDTH)
    space = cut(tuple((size,) for size in source.space_shape), width)
    height = max(n_values // math.prod(map(max, space)), 1)
    return (*cut(tuple((size,) for size in source.sample_shape), height), *space)


def _lazily(
    reduction: Reduction, source: Source, by_cell: Sequence[np.ndarray], block_bytes: int
) -> Any:
    import dask
    import dask.array

    values = source.picked()
    if values.nbytes < _SMALL_CHUNK * values.npartitions:
        last_sample_axis = source.n_sample_axes - 1
        values = values.rechunk({last_sample_axis: "auto"}, block_size_limit=block_bytes // 2)
    of_block = dask.delayed(reduction.of_block)
    merge = dask.delayed(reduction.merge)
    pieces: dict[str, list] = {}  # of `by_cell`: the graph holds each once, not once for each step
    parts = []
    for place, block in zip(blocks_of(values.chunks), values.to_delayed().flat, strict=True):
        if any(part.start == part.stop for part in place):
            continue
        keys = [_broadcast(place, array) for array in by_cell]
        if str(keys) not in pieces:
            pieces[str(keys)] = list(map(dask.delayed, map(np.ndarray.__getitem__, by_cell, keys)))
        parts.append(of_block(block, place, *pieces[str(keys)]))
    while len(parts) > 1:
        parts = [merge(parts[group]) for group in strips(len(parts), _MERGED_AT_ONCE)]
    result = dask.delayed(reduction.finish)(parts[0])
    return dask.array.from_delayed(result, source.sample_shape, reduction.dtype)


def _broadcast(place: Place, array: np.ndarray) -> Place:
    """The place in an array that has the length 1 along some axes."""
    parts = zip(place, array.shape, strict=True)
    return tuple(slice(None) if size == 1 else part for part, size in parts)
