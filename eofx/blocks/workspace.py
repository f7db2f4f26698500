"""What one computation may use: threads, a budget of memory, storage for panels, a progress bar."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from types import FrameType
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from eofx.errors import InputError, argument

T = TypeVar("T")
Size = int | float | str | None
Shape = tuple[int, int]

_SMALL = 64 * 2**20  # so little always fits, and is not worth asking the system about
_HELD_SHARE = 0.6  # of the budget; the rest is for panels in transit and for results
_BLOCK_BYTES = 32 * 2**20  # many steps of each cell, so that the work for each cell weighs little
_BLOCKS_PER_THREAD = 16  # that a budget must hold: a kernel makes several copies, some wider
_AHEAD = 2  # tasks for each thread, so that none waits while results are taken in order
_FEW_MAPS = 128 * 2**20  # bytes: less than the interpreter takes, and so never refused
_LEAST_BUDGET = 1000  # bytes; a smaller number was surely meant in other units

_N_RESULTS = ContextVar("n_results", default=1)
_TASK_BYTES = ContextVar("task_bytes", default=0)


class MemoryBudgetError(InputError, MemoryError):
    """Something that cannot go to the scratch file is larger than the budget allows."""


@dataclass(frozen=True)
class Workspace:
    """Made by `workspace`, and of use until that block ends."""

    pool: ThreadPoolExecutor
    n_threads: int
    max_memory: int | None
    cleanup: ExitStack  # closes scratch files when the work ends, however it ends
    started: float  # by time.monotonic
    has_ended: threading.Event
    n_shares: int = 1  # `max_memory` is one of so many equal shares of what the user gave
    required: list[float] = field(default_factory=list)  # so far, as shares of `max_memory`

    def budget(self) -> int:
        """Bytes that the work may take: by default, half of what is free."""
        if self.max_memory is None:
            return free_memory() // 2
        return self.max_memory

    def fits(self, n_bytes: float) -> bool:
        """Whether so much can be held while leaving room for panels in transit and for results."""
        if self.max_memory is None and n_bytes < _SMALL:
            return True
        return n_bytes <= _HELD_SHARE * self.budget()

    def fits_beside_needs(self, n_bytes: float) -> bool:
        """As `fits`, together with the most that has been required."""
        return self.fits(n_bytes + max(self.required, default=0) * (self.max_memory or 0))

    def require(self, n_bytes: float, purpose: str) -> None:
        """Refuse what does not fit. `purpose` is the subject of the error's sentence."""
        if not self.fits(n_bytes):
            raise self.refusal(n_bytes, purpose)
        if self.max_memory is not None:
            self.required.append(n_bytes / self.max_memory)

    def refusal(self, n_bytes: float, purpose: str) -> MemoryBudgetError:
        """The error of `require`."""
        needed = gigabytes(_rounded_up(self.n_shares * n_bytes / _HELD_SHARE))
        return MemoryBudgetError(
            f"{purpose} must be held in memory, so the call needs a budget of {needed}, "
            f"but has {gigabytes(self.n_shares * self.budget())}. Raise ",
            argument("max_memory"),
            ", or take a smaller region, a season or a coarser grid.",
        )

    def require_maps(self, n_bytes: float, purpose: str, result_bytes: float = 0) -> None:
        """As `require`, for arrays over all cells.

        Within `gathering`, each of the other results takes `result_bytes` more.
        """
        n_results = _N_RESULTS.get()
        if result_bytes and n_results > 1:
            n_bytes += (n_results - 1) * result_bytes
            purpose = f"{purpose.removesuffix(',')}, with all {n_results} results,"
        self.require(self.need_of_maps(n_bytes), purpose)

    def need_of_maps(self, n_bytes: float) -> float:
        """They count only against a budget that is given, and may fill it: results are such."""
        if self.max_memory is None or n_bytes <= _FEW_MAPS:
            return 0
        return _HELD_SHARE * n_bytes

    def require_each(self, needs: Mapping[str, float]) -> None:
        """The largest first, so that the budget that a refusal names is enough for all."""
        for purpose, n_bytes in sorted(needs.items(), key=lambda need: -need[1]):
            self.require(n_bytes, purpose)

    def halved(self) -> Workspace:
        """The share of each of two things that are held at once."""
        if self.max_memory is None:
            return self
        return replace(self, max_memory=self.max_memory // 2, n_shares=2 * self.n_shares)

    def map(
        self, function: Callable[..., T], *arguments: Iterable, task_bytes: int = 0
    ) -> Iterator[T]:
        """As the built-in `map`, on the threads. Few results wait at a time to be taken.

        Tasks that take `task_bytes` each run only as many at once as fit.
        """
        task_bytes = max(task_bytes, _TASK_BYTES.get())
        most_tasks = _AHEAD * self.n_threads + 1
        if not self.fits(self.n_threads * task_bytes):
            most_tasks = int(_HELD_SHARE * self.budget() // task_bytes)
        waiting: deque[Future[T]] = deque()
        for own in zip(*arguments, strict=True):
            waiting.append(self.pool.submit(function, *own))
            if len(waiting) >= most_tasks:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def check_running(self) -> None:
        """For a long task to call now and then, as Ctrl-C waits for the tasks under way."""
        if self.has_ended.is_set():
            raise CancelledError

    @contextmanager
    def threaded_blas(self) -> Iterator[None]:
        """Lend the threads to BLAS, for one large call between sweeps."""
        libraries = blas().lib_controllers
        try:
            _set_counts_from_afar(dict.fromkeys(libraries, self.n_threads))
            yield
        finally:
            with uninterrupted():
                _set_counts_from_afar(dict.fromkeys(libraries, 1))


@contextmanager
def workspace(max_memory: Size = None) -> Iterator[Workspace]:
    """Start the threads of a computation, and give back all that it took when the block ends."""
    limit = _parse_size(max_memory)
    with ExitStack() as cleanup:
        with uninterrupted():
            n_threads = _SERIAL_BLAS.hold(cleanup)
            # Some builds of BLAS keep a count for each thread, which only that thread can set.
            per_thread = dict.fromkeys(_threaded_libraries(), 1)
            if per_thread:
                cleanup.enter_context(blas().limit(limits=1))
        pool = ThreadPoolExecutor(n_threads, "eofx", initializer=partial(_set_counts, per_thread))
        has_ended = threading.Event()
        try:
            yield Workspace(pool, n_threads, limit, cleanup, time.monotonic(), has_ended)
        finally:
            has_ended.set()
            pool.shutdown(cancel_futures=True)


@contextmanager
def gathering(n_results: int) -> Iterator[None]:
    """For a loop that keeps each step's result, so that its first step asks for room for all."""
    token = _N_RESULTS.set(_N_RESULTS.get() * n_results)
    try:
        yield
    finally:
        _N_RESULTS.reset(token)


@contextmanager
def large_tasks(task_bytes: int) -> Iterator[None]:
    """For a sweep whose kernel takes so much, however narrow its panel: see `Workspace.map`."""
    token = _TASK_BYTES.set(task_bytes)
    try:
        yield
    finally:
        _TASK_BYTES.reset(token)


# Threads.


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block ends, so that it cannot leave a lock held or a setting made.

    A second Ctrl-C acts at once.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # no KeyboardInterrupt can arise here
        return
    is_pending = False

    def put_off(number: int, frame: FrameType | None) -> None:
        nonlocal is_pending
        if is_pending:
            is_pending = False
            handler(number, frame)
        else:
            is_pending = True

    signal.signal(signal.SIGINT, put_off)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if is_pending:
            handler(signal.SIGINT, None)


class SharedSetting(Generic[T]):
    """A setting of the whole process, which the first user makes and the last undoes.

    Computations that overlap in threads would otherwise restore each other's changed values.
    """

    _value: T

    def __init__(self, setting: Callable[[], AbstractContextManager[T]]) -> None:
        self._setting = setting
        self._lock = threading.Lock()
        self._users: set[ExitStack] = set()
        self._undo = ExitStack()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._forget_users,
            )

    def hold(self, user: ExitStack) -> T:
        """Keep the setting until `user` closes. Returns what the setting's context yielded."""
        user.callback(self._release, user)
        with uninterrupted(), self._lock:
            if not self._users:
                self._value = self._undo.enter_context(self._setting())
            self._users.add(user)
            return self._value

    def _release(self, user: ExitStack) -> None:
        with uninterrupted(), self._lock:
            self._users.discard(user)
            if not self._users:
                self._undo.close()

    def _forget_users(self) -> None:
        """Their threads do not exist in a forked child."""
        self._lock.release()
        self._users.clear()
        self._undo.close()


@cache
def blas() -> ThreadpoolController:
    """The BLAS libraries of the process."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _serial_blas() -> Iterator[int]:
    """Take away the threads that BLAS keeps for the whole process, and yield their number.

    As many threads of our own take their place, and also share the work between the products.
    """
    counts = {library: library.num_threads for library in blas().lib_controllers}
    threaded = _threaded_libraries()
    _set_counts_from_afar(dict.fromkeys(threaded, 1))
    changed = {library: counts[library] for library in threaded if library.num_threads == 1}
    try:
        yield max(counts.values(), default=os.cpu_count() or 1)
    finally:
        _set_counts_from_afar(changed)


_SERIAL_BLAS = SharedSetting(_serial_blas)


def _threaded_libraries() -> list[LibController]:
    """Those that would start threads if this thread called them."""
    return [library for library in blas().lib_controllers if library.num_threads > 1]


def _set_counts(counts: dict[LibController, int]) -> None:
    for library, n_threads in counts.items():
        library.set_num_threads(n_threads)


def _set_counts_from_afar(counts: dict[LibController, int]) -> None:
    """Set them in a thread that then ends.

    While the thread that last set OpenBLAS's count lives, threadpoolctl ignores all others, and the
    last computation to end is often not in the thread of the first.
    """
    if counts:
        thread = threading.Thread(target=_set_counts, args=(counts,))
        thread.start()
        thread.join()


# Memory.


class _Hierarchy(NamedTuple):
    """How one version of Linux's control groups, of which containers are made, reports memory."""

    controller: str  # its name in the list of a process's groups, and its folder
    limit_files: tuple[str, ...]
    limit_statistics: tuple[str, ...]  # lines of memory.stat that are limits too
    held_statistics: tuple[str, ...]  # and those for memory that cannot be freed, as a cache can


_CGROUP = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_HIERARCHIES = (
    _Hierarchy("", ("memory.max", "memory.high"), (), ("anon", "shmem")),
    _Hierarchy(
        "memory",
        ("memory.limit_in_bytes",),
        ("hierarchical_memory_limit",),
        ("total_rss", "total_shmem"),
    ),
)


def free_memory() -> int:
    """Bytes that this process can still take, within every container or batch job around it."""
    import psutil

    free = psutil.virtual_memory().available
    for hierarchy in _HIERARCHIES:
        for folder in _enclosing_groups(hierarchy):
            free = min([free, *_room_in_group(folder, hierarchy)])
    return max(free, 0)


def _enclosing_groups(hierarchy: _Hierarchy) -> list[Path]:
    """The folders of the process's own group and of all above it."""
    root = _CGROUP / hierarchy.controller
    names: tuple[str, ...] = ()
    for line in _lines(_OWN_CGROUPS):
        _, controllers, path = line.split(":", maxsplit=2)
        if hierarchy.controller in controllers.split(","):
            names = PurePosixPath(path).parts[1:]
    # A container may be told its path on the host, while it sees only the end of that path.
    while names and not os.path.isdir(root.joinpath(*names)):  # noqa: PTH112 (never raises)
        names = names[1:]
    return [root.joinpath(*names[:depth]) for depth in range(len(names) + 1)]


def _room_in_group(folder: Path, hierarchy: _Hierarchy) -> list[int]:
    """The bytes that each of the group's limits leaves."""
    statistics = dict(line.split(maxsplit=1) for line in _lines(folder / "memory.stat"))
    held = sum(int(statistics.get(name, 0)) for name in hierarchy.held_statistics)
    limits = [statistics.get(name, "max") for name in hierarchy.limit_statistics]
    for name in hierarchy.limit_files:
        limits += _lines(folder / name)
    return [int(limit) - held for limit in limits if limit.isdigit()]


def _lines(path: Path) -> list[str]:
    """No lines if the system lacks the file or hides it."""
    try:
        return path.read_text().splitlines()
    except OSError:
        return []


def _parse_size(size: Size) -> int | None:
    if size is None:
        return None
    from dask.utils import parse_bytes

    unusable = InputError(
        argument("max_memory", size), " is not a usable size. Give one such as '4GB'."
    )
    try:
        n_bytes = parse_bytes(size)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise unusable from None
    if n_bytes < _LEAST_BUDGET:
        raise unusable
    return n_bytes


def block_size(max_memory: Size) -> int:
    """The bytes of a block of steps, of which each thread works on one."""
    if max_memory is None:
        return _BLOCK_BYTES
    with workspace(max_memory) as work:
        return min(_BLOCK_BYTES, work.budget() // (_BLOCKS_PER_THREAD * work.n_threads) + 1)


def _rounded_up(n_bytes: float) -> float:
    """To the three digits of `gigabytes`, so that a budget that is named is enough."""
    unit = 10 ** (math.floor(math.log10(n_bytes)) - 2)
    return math.ceil(n_bytes / unit) * unit


def gigabytes(n_bytes: float) -> str:
    """A size as messages give it."""
    return f"{n_bytes / 1e9:.3g} GB"


# Storage.


class Storage(Protocol):
    """Holds a matrix's panels by their number. Threads may share it."""

    def get(self, index: int) -> np.ndarray:
        """The panel, not to be changed."""

    def put(self, index: int, panel: np.ndarray) -> None:
        """Hold a whole panel, which is no larger than the one that it replaces."""

    def put_rows(self, index: int, first: int, rows: np.ndarray) -> None:
        """Write part of a panel, from the row `first` on."""

    def close(self) -> None:
        """Give back the space."""


def make_storage(shapes: list[Shape], dtype: np.dtype, work: Workspace) -> Storage:
    """Room for panels of these shapes: in memory if they fit, otherwise in a scratch file."""
    n_values = sum(n_rows * n_columns for n_rows, n_columns in shapes)
    storage: Storage
    if work.fits_beside_needs(n_values * dtype.itemsize):
        storage = InMemory(shapes, dtype)
    else:
        from eofx.blocks.scratch import InScratch

        storage = InScratch(shapes, dtype)
    work.cleanup.callback(storage.close)
    return storage


class InMemory:
    """A panel that replaces another takes over its memory, which the allocator might not reuse."""

    def __init__(self, shapes: list[Shape], dtype: np.dtype) -> None:
        self._shapes = shapes
        self._dtype = dtype
        self._panels: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    def get(self, index: int) -> np.ndarray:
        return self._panels[index]

    def put(self, index: int, panel: np.ndarray) -> None:
        if index in self._panels:
            slot = self._panels[index].reshape(-1)[: panel.size].reshape(panel.shape)
            slot[:] = panel
            panel = slot
        self._panels[index] = panel

    def put_rows(self, index: int, first: int, rows: np.ndarray) -> None:
        with self._lock:
            if not self._panels:
                self._allocate()
        self._panels[index][first : first + len(rows)] = rows

    def close(self) -> None:
        self._panels.clear()

    def _allocate(self) -> None:
        """All panels in one piece, which goes back to the system in one piece."""
        ends = np.cumsum([n_rows * n_columns for n_rows, n_columns in self._shapes])
        slots = np.split(np.empty(ends[-1], self._dtype), ends[:-1])
        for index, slot in enumerate(slots):
            self._panels[index] = slot.reshape(self._shapes[index])


# Progress.

PATIENCE = 2.0  # seconds of work before a bar appears
_LEAST_DELAY = 0.05  # seconds, so that the brief stages of a long job do not flicker


@contextmanager
def progress(
    label: str, total: int | None, since: float | None = None
) -> Iterator[Callable[..., object]]:
    """Yield a function to call after each step. `since` is when the whole job began (monotonic)."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    in_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not (in_notebook or in_terminal):
        yield lambda steps=1: None
        return

    from tqdm import tqdm

    waited = 0.0 if since is None else time.monotonic() - since
    delay = max(PATIENCE - waited, _LEAST_DELAY)
    with tqdm(desc=label, total=total, delay=delay, leave=False, file=sys.stderr) as bar:
        yield bar.update


def counted(
    label: str, steps: Iterable[T], total: int | None = None, since: float | None = None
) -> Iterator[T]:
    """The steps of a loop, with its progress. `total` is None if that is not known."""
    with progress(label, total, since) as advance:
        for step in steps:
            yield step
            advance()
