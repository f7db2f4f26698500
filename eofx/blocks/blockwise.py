"""Results as large as the input: made block by block, and left lazy where the input was."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eofx.blocks.matrix import CELLS_AT_A_TIME, as_slice, strips
from eofx.blocks.sources import cut
from eofx.blocks.workspace import Size, counted, workspace

Kernel = Callable[..., np.ndarray]

_VALUES_IN_CACHE = 2**18  # made at a time in memory, so that temporaries stay in cache
_FEWEST_ROWS = 64
_CHUNK = 32 * 2**20  # bytes
_LEAST_CHUNK = 2 * 2**20
_CHUNKS_PER_THREAD = 8  # that a budget must hold: as read, in the kernel, and waiting to be written


def blockwise(
    kernel: Kernel,
    by_row: Sequence[np.ndarray],
    by_column: Sequence[np.ndarray],
    dtype: np.dtype,
    values: Any = None,
    lazy: bool = False,
    all_members: bool = False,
    max_memory: Size = None,
) -> Any:
    """`kernel(block of values, *by_row, *by_column)`, each cut to a block of samples by cells.

    `by_row` arrays have the shape (*samples, q), `by_column` arrays (q, *space), and `values`,
    which may be None, (*samples, *space). The kernel sees them all as two-dimensional. With
    `all_members`, a block holds its steps for every label of the other sample axes.
    """
    samples = by_row[0].shape[:-1]
    space = by_column[0].shape[1:]
    n_by_row = len(by_row)

    def apply(block: np.ndarray | None, *factors: np.ndarray) -> np.ndarray:
        rows = [factor.reshape(-1, factor.shape[-1]) for factor in factors[:n_by_row]]
        columns = [factor.reshape(len(factor), -1) for factor in factors[n_by_row:]]
        if block is not None:
            block = block.reshape(len(rows[0]), -1)
        shape = factors[0].shape[:-1] + factors[n_by_row].shape[1:]
        n_cells = columns[0].shape[1]
        if n_cells <= CELLS_AT_A_TIME:
            return kernel(block, *rows, *columns).astype(dtype, copy=False).reshape(shape)

        # A kernel's copies of a wide grid's climatology would take far more than a few steps do.
        result = np.empty((len(rows[0]), n_cells), dtype)
        for cells in strips(n_cells, CELLS_AT_A_TIME):
            own = None if block is None else block[:, cells]
            result[:, cells] = kernel(own, *rows, *(factor[:, cells] for factor in columns))
        return result.reshape(shape)

    if lazy or not (values is None or isinstance(values, np.ndarray)):
        chunk_bytes = lazy_chunk_bytes(max_memory)
        if all_members:
            whole = dict.fromkeys(range(len(samples) - 1), -1)
            others = dict.fromkeys(range(len(samples) - 1, values.ndim), "auto")
            values = values.rechunk(whole | others, block_size_limit=chunk_bytes)
        return _lazily(apply, by_row, by_column, dtype, values, chunk_bytes)

    out = np.empty(samples + space, dtype)
    height = min(max(_VALUES_IN_CACHE // math.prod(space), _FEWEST_ROWS), samples[-1])

    def fill(rows: tuple, cells: tuple) -> None:
        out[rows + cells] = apply(
            None if values is None else values[rows + cells],
            *(factor[rows] for factor in by_row),
            *(factor[(slice(None), *cells)] for factor in by_column),
        )

    members: list[tuple] = list(np.ndindex(samples[:-1]))
    n_rows = height
    if all_members:
        members = [(slice(None),) * (len(samples) - 1)]
        n_rows *= math.prod(samples[:-1])
    tiles = [
        ((*member, slice(first, first + height)), cells)
        for member in members
        for first in range(0, samples[-1], height)
        for cells in _bands(space, n_rows)
    ]
    with workspace() as work:
        list(counted("Computing", work.map(fill, *zip(*tiles, strict=True)), len(tiles)))
    return out


def blockwise_with_overlap(
    part: Callable[[np.ndarray], tuple[Kernel, np.ndarray]],
    n_rows: int,
    by_column: Sequence[np.ndarray],
    dtype: np.dtype,
    values: Any,
) -> Any:
    """As `blockwise`, where a row of the result needs several of the values, (rows, *space).

    `part(rows)` gives `kernel(block, *by_column)` for some rows, and the rows that it needs.
    """
    space = values.shape[1:]
    if not isinstance(values, np.ndarray):
        return _lazily_with_overlap(part, n_rows, by_column, dtype, values)
    kernel, needed = part(np.arange(n_rows))
    out = np.empty((n_rows, *space), dtype)

    def fill(cells: tuple) -> None:
        where = (slice(None), *cells)
        factors = [factor[where] for factor in by_column]
        out[where] = _on_columns(kernel, dtype, values[where][as_slice(needed)], *factors)

    bands = _bands(space, len(values) // 8)
    with workspace() as work:
        list(counted("Computing", work.map(fill, bands), len(bands)))
    return out


def _bands(space: tuple[int, ...], height: int) -> list[tuple]:
    """Slices of the first axis of space, each of which stays in cache with so many rows."""
    if not space:
        return [()]
    depth = max(_VALUES_IN_CACHE // (max(height, 1) * math.prod(space[1:])), 1)
    return [(slice(first, first + depth),) for first in range(0, space[0], depth)]


def _on_columns(kernel: Kernel, dtype: np.dtype, *arrays: np.ndarray) -> np.ndarray:
    result = kernel(*(array.reshape(len(array), -1) for array in arrays))
    return result.astype(dtype, copy=False).reshape(-1, *arrays[0].shape[1:])


def lazy_chunk_bytes(max_memory: Size) -> int:
    """A lazy result is computed later, on all of dask's threads, which then share the budget."""
    if max_memory is None:
        return _CHUNK
    from eofx.blocks.process import dask_threads

    with workspace(max_memory) as work:
        share = work.budget() // (_CHUNKS_PER_THREAD * dask_threads())
    return min(max(share, _LEAST_CHUNK), _CHUNK)


def _lazily(
    apply: Kernel,
    by_row: Sequence[np.ndarray],
    by_column: Sequence[np.ndarray],
    dtype: np.dtype,
    values: Any,
    chunk_bytes: int,
) -> Any:
    import dask.array

    k = by_row[0].ndim - 1
    shape = by_row[0].shape[:-1] + by_column[0].shape[1:]
    axes = tuple(f"a{i}" for i in range(len(shape)))
    if values is None:
        one_member = (1,) * (k - 1) + ("auto",) * (len(shape) - k + 1)
        chunks = dask.array.core.normalize_chunks(one_member, shape, chunk_bytes, dtype)
        if chunk_bytes < _CHUNK:  # small tiles would take a file's writer many short strides
            whole = (*chunks[: k - 1], *((size,) for size in shape[k - 1 :]))
            chunks = cut(whole, chunk_bytes // dtype.itemsize)
        arguments: list[Any] = [None, None]
    else:
        values = dask.array.asarray(values)
        chunks = values.chunks
        arguments = [values, axes]
    for i, factor in enumerate(by_row):
        array = dask.array.from_array(factor, (*chunks[:k], -1), name=False)
        arguments += [array, (*axes[:k], f"r{i}")]
    for i, factor in enumerate(by_column):
        array = dask.array.from_array(factor, (-1, *chunks[k:]), name=False)
        arguments += [array, (f"c{i}", *axes[k:])]
    meta = np.empty((0,) * len(shape), dtype)
    on_lists = partial(_on_lists, apply)
    return dask.array.blockwise(on_lists, axes, *arguments, meta=meta, name=_name())


def _on_lists(apply: Kernel, block: np.ndarray | None, *factors: list[np.ndarray]) -> np.ndarray:
    """Each factor comes as a list of one piece. Dask's `concatenate` would copy it in each task."""
    return apply(block, *(pieces[0] for pieces in factors))


def _lazily_with_overlap(
    part: Callable[[np.ndarray], tuple[Kernel, np.ndarray]],
    n_rows: int,
    by_column: Sequence[np.ndarray],
    dtype: np.dtype,
    values: Any,
) -> Any:
    import dask.array

    # A block is no shorter than the rows that it needs beyond its own, or most work would repeat.
    reach = len(part(np.array([n_rows // 2]))[1])
    height = max(max(values.chunks[0]), 2 * reach)
    wanted = (min(height + reach, len(values)),) + ("auto",) * (values.ndim - 1)
    space_chunks = dask.array.core.normalize_chunks(
        wanted, values.shape, _CHUNK, dtype, values.chunks
    )[1:]
    factors = [dask.array.from_array(f, (-1, *space_chunks), name=False) for f in by_column]

    pieces = []
    for rows in np.array_split(np.arange(n_rows), max(len(values) // height, 1)):
        if not rows.size:
            continue
        kernel, needed = part(rows)
        block = values[as_slice(needed)].rechunk((-1, *space_chunks))
        pieces.append(
            dask.array.map_blocks(
                partial(_on_columns, kernel, dtype),
                block,
                *factors,
                chunks=((len(rows),), *space_chunks),
                meta=np.empty((0,) * values.ndim, dtype),
                name=_name(),
            )
        )
    return dask.array.concatenate(pieces)


def _name() -> str:
    """Spares dask hashing the arrays that the kernels hold."""
    return f"eofx-{uuid.uuid4().hex}"
