"""Turn dask arrays of any chunking into the panels of a `Matrix`, computing each chunk once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from eofx.blocks.cluster import CLUSTER_PANEL_BYTES, active_client, distribute
from eofx.blocks.matrix import LocalPanels, Matrix, Panels
from eofx.blocks.process import dask_threads, netcdf_lock
from eofx.blocks.sources import (
    PANEL_BYTES,
    Block,
    Layout,
    Source,
    cut,
    layout_of,
    merged,
    panel_width,
    pick,
    working_dtype,
)
from eofx.blocks.workspace import (
    SharedSetting,
    Size,
    Storage,
    Workspace,
    block_size,
    progress,
    workspace,
)

_EFFICIENT_WRITE = 2**15  # values that a chunk should give to each panel that it crosses
_LARGE_INPUT = 256 * 2**20  # bytes from which the caches of open files add up
_COPIES_PER_THREAD = 8  # of a chunk, while it is decoded and dealt out
_BUDGET_PER_THREAD = 12  # chunks: those copies, and a margin
_USUAL_CHUNK = 16 * 2**20  # bytes; the small chunks of a mean or a coarser grid hide their sources
_PERCENT = 100
_WITHOUT_THREADS = ("sync", "synchronous", "single-threaded", dask.get)  # dask's names for it


def staged_matrix(sources: Sequence[Source], work: Workspace) -> Matrix:
    """As `read_matrix`, on the workers of a cluster if one is active, and else in local storage."""
    client = active_client([source.values for source in sources])
    panel_bytes = PANEL_BYTES if client is None else CLUSTER_PANEL_BYTES
    width = panel_width(sources, work, panel_bytes)
    largest = block_size(work.max_memory)
    arrays = [_without_small_chunks(source, width, largest) for source in sources]
    n_sample_axes = sources[0].n_sample_axes
    cuts = [cut(array.chunks[n_sample_axes:], width) for array in arrays]
    layout = layout_of(sources, cuts)

    panels: Panels
    if client is None:
        with ExitStack() as reading:
            if any(source.values.nbytes > _LARGE_INPUT for source in sources):
                _FEW_OPEN_FILES.hold(reading)
            panels = _store(arrays, layout, work)
    else:
        panels = distribute(client, arrays, cuts, layout.n_rows, layout.dtype, work)
    return Matrix(layout.n_rows, layout.n_columns, layout.dtype, layout.columns, panels, work)


def compute(array: dask.array.Array, max_memory: Size) -> np.ndarray:
    """On a cluster if one is active, and else on as many threads as the budget allows."""
    if active_client([array]) is not None:
        return array.compute()
    with workspace(max_memory) as work, ExitStack() as reading:
        scheduler = reading.enter_context(_local_scheduler([array], work))
        advance = reading.enter_context(progress("Reading", _PERCENT, work.started))
        return array.compute(scheduler=scheduler, callbacks=[_reporting_to(advance)])


def _reporting_to(advance: Callable[[float], object]) -> tuple:
    """Dask's five hooks: at the start, once the tasks are known, before and after each, at the end.

    They are given to one computation, where a `Callback` would also see those of other threads.
    """

    def after_task(key: Any, result: Any, graph: Any, state: dict, worker: Any) -> None:
        n_tasks = sum(len(state[stage]) for stage in ("waiting", "ready", "running", "finished"))
        n_done = len(state["finished"])
        advance(_PERCENT * n_done // n_tasks - _PERCENT * (n_done - 1) // n_tasks)

    return (None, None, None, after_task, None)


@contextmanager
def _few_open_files() -> Iterator[None]:
    """Keep xarray from holding many files open, as netCDF has a cache of chunks for each."""
    with netcdf_lock():  # xarray closes the surplus files at once, and takes no lock for it
        options = xr.set_options(file_cache_maxsize=2 * dask_threads())
    with options:
        yield


_FEW_OPEN_FILES = SharedSetting(_few_open_files)


def _without_small_chunks(source: Source, width: int, largest: int) -> dask.array.Array:
    """The picked values, in chunks too large to make slivers of panels that are `width` wide.

    A chunk that is made of smaller ones has `largest` bytes at most.
    """
    array = pick(dask.array.asarray(source.values), source.picks)
    chunks = [tuple(size for size in sizes if size) for sizes in array.chunks]

    space_axes = range(source.n_sample_axes, array.ndim)
    for axis in reversed(space_axes):
        cells_per_step = math.prod(max(chunks[other]) for other in space_axes if other != axis)
        chunks[axis] = merged(chunks[axis], width // 2 // cells_per_step)

    time_axis = source.n_sample_axes - 1
    other_axes = [axis for axis in range(array.ndim) if axis != time_axis]
    step_bytes = math.prod(max(chunks[axis]) for axis in other_axes) * array.itemsize
    n_steps = min(_EFFICIENT_WRITE // width, largest // step_bytes)
    chunks[time_axis] = merged(chunks[time_axis], n_steps)
    return array.rechunk(tuple(chunks), method="tasks")


def _store(arrays: list[dask.array.Array], layout: Layout, work: Workspace) -> LocalPanels:
    """Compute the arrays, once, into new storage."""
    storage = layout.storage(work)
    n_chunks = sum(array.npartitions for array in arrays)
    with progress("Reading", n_chunks, work.started) as advance:
        targets = []
        first_panel = 0
        for array, blocks in zip(arrays, layout.blocks, strict=True):
            targets.append(_PanelWriter(array.shape, blocks, first_panel, storage, advance))
            first_panel += len(blocks)
        with _local_scheduler(arrays, work) as scheduler:
            dask.array.store(arrays, targets, lock=False, scheduler=scheduler)  # type: ignore[arg-type]
    readers: list[Callable[[], np.ndarray]] = [
        partial(storage.get, index) for index in range(len(layout.columns))
    ]
    return LocalPanels(readers, lambda: storage, work)


@contextmanager
def _local_scheduler(
    arrays: list[dask.array.Array], work: Workspace
) -> Iterator[ThreadPoolExecutor | str]:
    """Threads of this process, as no other can reach the storage, and as many as the budget allows.

    They are not dask's shared ones, which this very fit may be running on, and they have all ended
    before an error or Ctrl-C closes the storage.
    """
    if dask.config.get("scheduler", None) in _WITHOUT_THREADS:
        yield "synchronous"
        return
    n_threads = dask_threads()
    largest = max(math.prod(array.chunksize) * array.itemsize for array in arrays)
    chunk_bytes = max(int(largest), _USUAL_CHUNK)
    if not work.fits(_COPIES_PER_THREAD * chunk_bytes * n_threads):
        n_threads = max(work.budget() // (_BUDGET_PER_THREAD * chunk_bytes), 1)
    with ThreadPoolExecutor(n_threads, "eofx-reading") as pool:
        yield pool


class _PanelWriter:
    """A target for `dask.array.store` that deals each chunk out to the panels that it crosses.

    The cells of a panel always lie within one chunk.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        blocks: list[Block],
        first_panel: int,
        storage: Storage,
        advance: Callable[[], object],
    ) -> None:
        self._n_sample_axes = len(shape) - len(blocks[0])
        sample_shape = shape[: self._n_sample_axes]
        self._row_numbers = np.arange(math.prod(sample_shape)).reshape(sample_shape)
        self._blocks = blocks
        self._corners = np.array([[part.start for part in block] for block in blocks])
        self._first_panel = first_panel
        self._storage = storage
        self._advance = advance

    def __dask_tokenize__(self) -> int:
        return id(self)

    def __setitem__(self, where: tuple[slice, ...], chunk: np.ndarray) -> None:
        if np.ma.isMaskedArray(chunk):
            chunk = np.ma.filled(chunk.astype(working_dtype(chunk.dtype)), np.nan)
        samples = where[: self._n_sample_axes]
        space = where[self._n_sample_axes :]
        starts = [part.start for part in space]
        stops = [part.stop for part in space]
        is_crossed = ((self._corners >= starts) & (self._corners < stops)).all(axis=1)
        first_rows = self._row_numbers[samples][..., 0]  # one for each member

        for index in np.flatnonzero(is_crossed).tolist():
            cells = _relative_to(starts, self._blocks[index])
            for member, first_row in np.ndenumerate(first_rows):
                piece = chunk[(*member, slice(None), *cells)]
                rows = piece.reshape(len(piece), -1)
                self._storage.put_rows(self._first_panel + index, int(first_row), rows)
        self._advance()


def _relative_to(origin: Sequence[int], block: Block) -> Block:
    return tuple(
        slice(part.start - offset, part.stop - offset)
        for part, offset in zip(block, origin, strict=True)
    )
