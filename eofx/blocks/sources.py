"""From the values of a field to a `Matrix`: pick what is wanted, and cut it into panels.

Arrays in memory are cut here, without a copy. Those that are not go to `staging`.
"""

from __future__ import annotations

import itertools
import math
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import LocalPanels, Matrix, as_slice
from eofx.blocks.workspace import Size, Storage, Workspace, make_storage, uninterrupted

Chunks = tuple[tuple[int, ...], ...]  # the lengths of the pieces along each axis, as in dask
Block = tuple[slice, ...]  # the cells of one panel, along each axis of space

PANEL_BYTES = 8 * 2**20  # stays in the last-level cache between the steps of a kernel

_SMALL = 32 * 2**20  # bytes of a variable on disk that are read in one piece
_EFFICIENT_WIDTH = 256  # columns; BLAS slows down below this
_ROOMY_WIDTH = 4096  # columns, from which the work for each panel and each row no longer shows
_ROOMY_BYTES = 64 * 2**20  # at most, since the copies that a kernel makes grow with the panel
_ROOMY_PANELS = 4  # for each thread, at least, for the same reason
_LEAST_WIDTH = 16  # columns, however long the record and small the budget
_LARGEST_PANEL = 128 * 2**20  # bytes
_PANELS_PER_THREAD = 16  # that the budget must hold: a kernel makes several copies, some wider
_WORTH_SHARING = 2 * 2**20  # bytes of a matrix from which threads gain time


class Source(NamedTuple):
    """An array with its sample axes first, and the indices wanted along each axis."""

    values: Any  # a NumPy or a dask array
    picks: tuple[np.ndarray, ...]
    n_sample_axes: int

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(len(index) for index in self.picks[: self.n_sample_axes])

    @property
    def space_shape(self) -> tuple[int, ...]:
        return tuple(len(index) for index in self.picks[self.n_sample_axes :])

    @property
    def is_lazy(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    def picked(self) -> Any:
        return pick(self.values, self.picks)

    def watched(self, check: Callable[[np.ndarray], None], cells: np.ndarray) -> Source:
        """A lazy source that hands `check` each chunk that is read, as rows of these cells."""
        if not (self.is_lazy and self.space_shape):
            return self
        import dask.array

        def checked(chunk: np.ndarray, own_cells: np.ndarray) -> np.ndarray:
            check(chunk[..., own_cells].reshape(math.prod(chunk.shape[:n_axes]), own_cells.sum()))
            return chunk

        n_axes = self.n_sample_axes
        values = self.picked()
        by_chunk = dask.array.from_array(cells, values.chunks[n_axes:])
        meta = np.empty((0,) * values.ndim, values.dtype)
        values = dask.array.map_blocks(checked, values, by_chunk, meta=meta)
        return Source(values, tuple(np.arange(size) for size in values.shape), n_axes)

    def with_sample_axis(self) -> Source:
        """With one more sample axis, last and of length 1."""
        n = self.n_sample_axes
        picks = (*self.picks[:n], np.arange(1), *self.picks[n:])
        return Source(np.expand_dims(self.values, n), picks, n + 1)


def source_of(
    field: xr.DataArray,
    dims: Sequence[Hashable],
    n_sample_axes: int,
    picks: dict[Hashable, np.ndarray],
    chunk_bytes: int | None = None,
) -> Source:
    """The field's numbers with their axes in the order `dims`, not yet read or copied.

    Files are read `chunk_bytes` at a time, unless their chunks are the user's choice.
    """
    values = array_of(field.variable, chunk_bytes)
    indices = [picks.get(dim, np.arange(size)) for dim, size in field.sizes.items()]
    if not isinstance(values, np.ndarray):
        from eofx.blocks.readers import narrowed, with_shorter_chunks

        values, indices = narrowed(values, indices)
        if chunk_bytes and chunk_bytes < _SMALL:
            values = with_shorter_chunks(values, chunk_bytes)
    axes = [field.dims.index(dim) for dim in dims]
    return Source(values.transpose(axes), tuple(indices[axis] for axis in axes), n_sample_axes)


def array_of(variable: xr.Variable, chunk_bytes: int | None = None) -> Any:
    """A NumPy array, or a dask array for what is lazy already or too large to read at once."""
    if variable.chunks is not None:
        return variable.data
    with uninterrupted():  # netCDF4 can swallow Ctrl-C, and xarray be left with its lock held
        if variable.nbytes <= _SMALL:
            return variable.compute().data  # leaves the user's array unread, if it is
        if is_in_memory(variable):
            return variable.data
    from eofx.blocks.readers import chunked

    return chunked(variable, chunk_bytes or _SMALL).data


def computed(values: Any, max_memory: Size) -> np.ndarray:
    """A NumPy array as it is, or a dask array that is small but may be made from large ones."""
    if isinstance(values, np.ndarray):
        return values
    from eofx.blocks.staging import compute

    return compute(values, max_memory)


def is_in_memory(variable: xr.Variable) -> bool:
    """Whether the values are a NumPy array already, found without reading any.

    Slices of an array in memory are views of one base, while each read of a file makes a new one.
    """
    if not variable.ndim:
        return False
    first = empty_slice(variable)
    second = empty_slice(variable)
    return isinstance(first, np.ndarray) and first.base is not None and first.base is second.base


def empty_slice(variable: xr.Variable) -> Any:
    """An array of the kind that holds the values, without reading any, or None."""
    try:
        return variable[(slice(0),) * variable.ndim].data
    except ValueError:  # as older versions of xarray raise, for a transposed variable in its file
        return None


def pick(values: Any, picks: Sequence[np.ndarray | slice]) -> Any:
    """Outer indexing that copies only what remains after every slice has been taken."""
    spans = []
    scattered = {}  # by axis: indices within its span
    for axis, wanted in enumerate(picks):
        key = wanted if isinstance(wanted, slice) else as_slice(wanted)
        if isinstance(key, slice):
            spans.append(key)
        else:
            first = int(key.min())
            spans.append(slice(first, int(key.max()) + 1))
            scattered[axis] = key - first
    values = values[tuple(spans)]
    for axis, index in scattered.items():
        values = take(values, index, axis)
    return values


def take(values: Any, index: np.ndarray, axis: int) -> Any:
    """These indices along one axis of a NumPy or a dask array."""
    earlier_axes = (slice(None),) * axis
    return values[(*earlier_axes, index)]


def working_dtype(*dtypes: np.dtype) -> np.dtype:
    """The smallest floating type that holds the values: float32 stays float32."""
    return np.result_type(*dtypes, np.float32)


def read_matrix(sources: Sequence[Source], work: Workspace) -> Matrix:
    """The sources side by side, each with its sample axes as rows and the rest as columns."""
    sources = [_with_space_axis(source) for source in sources]
    if any(source.is_lazy for source in sources):
        from eofx.blocks.staging import staged_matrix

        return staged_matrix(sources, work)

    sources = [_flattened(source) for source in sources]
    width = panel_width(sources, work, PANEL_BYTES)
    cuts = []
    for source in sources:
        one_chunk = tuple((size,) for size in source.space_shape)
        cuts.append(cut(one_chunk, width))
    layout = layout_of(sources, cuts)

    readers: list[Callable[[], np.ndarray]] = []
    for source, blocks in zip(sources, layout.blocks, strict=True):
        readers += [partial(_read_panel, source, block, layout.dtype) for block in blocks]
    storage = _once(partial(layout.storage, work))
    panels = LocalPanels(readers, storage, work)
    return Matrix(layout.n_rows, layout.n_columns, layout.dtype, layout.columns, panels, work)


def from_array(values: np.ndarray, work: Workspace) -> Matrix:
    """An array in memory, with its first axis as rows."""
    everything = tuple(np.arange(size) for size in values.shape)
    return read_matrix([Source(values, everything, n_sample_axes=1)], work)


def _with_space_axis(source: Source) -> Source:
    """A lone series is a field of one cell."""
    if source.space_shape:
        return source
    return source._replace(values=source.values[..., None], picks=(*source.picks, np.arange(1)))


def _flattened(source: Source) -> Source:
    """One space axis in place of several where that needs no copy, so that panels can be even."""
    n_axes = source.n_sample_axes
    region = [as_slice(index) for index in source.picks[n_axes:]]
    if not all(isinstance(key, slice) for key in region):
        return source
    values = source.values[(..., *region)]
    first_sample = values[(0,) * n_axes]
    if not first_sample.flags.c_contiguous:
        return source
    values = values.reshape(*values.shape[:n_axes], -1)
    return Source(values, (*source.picks[:n_axes], np.arange(first_sample.size)), n_axes)


def _read_panel(source: Source, block: Block, dtype: np.dtype) -> np.ndarray:
    """A view where BLAS can use one, and otherwise a copy."""
    samples = source.picks[: source.n_sample_axes]
    space = source.picks[source.n_sample_axes :]
    cells = [index[part] for index, part in zip(space, block, strict=True)]
    panel = pick(source.values, [*samples, *cells]).reshape(math.prod(source.sample_shape), -1)
    row_stride, column_stride = panel.strides
    if panel.dtype == dtype and column_stride == dtype.itemsize and row_stride > 0:
        return panel
    return np.ascontiguousarray(panel, dtype)


def _once(make: Callable[[], Storage]) -> Callable[[], Storage]:
    """Whichever thread asks first makes the storage, and the others get the same."""
    lock = threading.Lock()
    cached = cache(make)

    def get() -> Storage:
        with lock:
            return cached()

    return get


# Which cells go to which panel.


class Layout(NamedTuple):
    """A matrix without its values."""

    n_rows: int
    n_columns: int
    dtype: np.dtype
    blocks: list[list[Block]]  # for each source, the cells of each of its panels
    columns: tuple[np.ndarray, ...]  # for each panel, its columns in the matrix

    def storage(self, work: Workspace) -> Storage:
        shapes = [(self.n_rows, len(columns)) for columns in self.columns]
        return make_storage(shapes, self.dtype, work)


def layout_of(sources: Sequence[Source], cuts: Sequence[Chunks]) -> Layout:
    """The panels that result when the space of each source is cut in this way."""
    blocks = [blocks_of(chunks) for chunks in cuts]
    columns: list[np.ndarray] = []
    n_columns = 0
    for source, own_blocks in zip(sources, blocks, strict=True):
        n_cells = math.prod(source.space_shape)
        numbers = np.arange(n_columns, n_columns + n_cells).reshape(source.space_shape)
        columns += [numbers[block].ravel() for block in own_blocks]
        n_columns += n_cells
    n_rows = math.prod(sources[0].sample_shape)
    return Layout(n_rows, n_columns, _common_dtype(sources), blocks, tuple(columns))


def _common_dtype(sources: Sequence[Source]) -> np.dtype:
    return working_dtype(*(source.values.dtype for source in sources))


def panel_width(sources: Sequence[Source], work: Workspace, panel_bytes: int) -> int:
    """The columns of a panel of about `panel_bytes`, as far as BLAS and the budget allow."""
    column_bytes = math.prod(sources[0].sample_shape) * _common_dtype(sources).itemsize
    n_columns = sum(math.prod(source.space_shape) for source in sources)
    most_bytes = _LARGEST_PANEL
    if work.max_memory is not None:
        most_bytes = min(most_bytes, work.max_memory // (_PANELS_PER_THREAD * work.n_threads))
    share = math.ceil(n_columns / (_ROOMY_PANELS * work.n_threads))
    roomy = min(_ROOMY_WIDTH, _ROOMY_BYTES // column_bytes, share)
    preferred = max(panel_bytes // column_bytes, _EFFICIENT_WIDTH, roomy)
    allowed = max(most_bytes // column_bytes, _LEAST_WIDTH)

    n_panels = math.ceil(n_columns / min(preferred, allowed))
    if column_bytes * n_columns > _WORTH_SHARING:  # the same number for each thread
        n_panels = math.ceil(n_panels / work.n_threads) * work.n_threads
    return math.ceil(n_columns / n_panels)


def cut(chunks: Chunks, width: int) -> Chunks:
    """Split chunks, first axis first, until a block has about `width` cells at most."""
    pieces = []
    for axis, sizes in enumerate(chunks):
        cells_per_step = math.prod(max(later) for later in chunks[axis + 1 :])
        longest = max(round(width / cells_per_step), 1)
        pieces.append(_split_evenly(sizes, longest))
        if longest > 1:  # the blocks are small enough with the later axes left whole
            width = sys.maxsize
    return tuple(pieces)


def merged(sizes: tuple[int, ...], longest: int) -> tuple[int, ...]:
    """Neighbouring chunks joined, for as long as they keep within `longest`."""
    joined = [sizes[0]]
    for size in sizes[1:]:
        if joined[-1] + size <= longest:
            joined[-1] += size
        else:
            joined.append(size)
    return tuple(joined)


def _split_evenly(sizes: tuple[int, ...], longest: int) -> tuple[int, ...]:
    lengths = []
    for size in sizes:
        n_parts = math.ceil(size / longest)
        length, n_longer = divmod(size, n_parts)
        lengths += [length + 1] * n_longer
        lengths += [length] * (n_parts - n_longer)
    return tuple(lengths)


def blocks_of(chunks: Chunks) -> list[Block]:
    """Every combination of one piece from each axis, in C order."""
    along_axes = []
    for sizes in chunks:
        edges = itertools.accumulate(sizes, initial=0)
        along_axes.append([slice(start, stop) for start, stop in itertools.pairwise(edges)])
    return list(itertools.product(*along_axes))
