"""What a computation borrows from the process: BLAS's threads, Ctrl-C, memory and disk."""

import errno
import io
import multiprocessing
import os
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from types import SimpleNamespace

import dask
import numpy as np
import programs
import pytest
import xarray as xr
from oracle import field

from eofx.blocks import staging, workspace

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")


def blas_counts():
    return {library.num_threads for library in workspace.blas().lib_controllers}


@pytest.fixture
def three_blas_threads():
    """As the environment would set them: by no thread that is still alive."""
    libraries = workspace.blas().lib_controllers
    if any(getattr(library, "threading_layer", "") != "pthreads" for library in libraries):
        pytest.skip("this BLAS keeps no count for the whole process")

    def set_counts(counts):
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(lambda library, n: library.set_num_threads(n), libraries, counts))

    before = [library.num_threads for library in libraries]
    set_counts([3] * len(libraries))
    yield
    set_counts(before)


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_is_as_it_was_when_the_first_to_begin_is_not_the_last_to_end():
    first = ExitStack()
    second = ExitStack()
    with ThreadPoolExecutor(1) as other_thread:
        first.enter_context(workspace.workspace())
        work = other_thread.submit(second.enter_context, workspace.workspace()).result()
        first.close()
        assert (work.n_threads, blas_counts()) == (3, {1})
        other_thread.submit(second.close).result()
        assert blas_counts() == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_the_users_own_limit_is_followed_and_kept():
    with workspace.blas().limit(limits=2):
        with workspace.workspace() as work:
            assert (work.n_threads, blas_counts()) == (2, {1})
        assert blas_counts() == {2}
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda seed: field(seed=seed).eof.fit(2), range(6)))
        assert blas_counts() == {2}
    assert blas_counts() == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_ctrl_c_in_a_fit_leaves_no_thread_and_blas_as_it_was(ctrl_c):
    def interrupt(block, block_id=None):
        if block_id[0] == 1:
            ctrl_c()
        return block

    lazy = field().chunk(time=40)
    lazy = lazy.copy(data=lazy.data.map_blocks(interrupt, meta=field().values[:0, :0, :0]))
    with pytest.raises(KeyboardInterrupt):
        lazy.eof.fit(2)
    assert blas_counts() == {3}
    # A thread that was being started is unknown to its pool, and ends by itself if it ever runs.
    ours = [thread for thread in threading.enumerate() if thread.name.startswith("eofx")]
    for thread in filter(threading.Thread.is_alive, ours):
        thread.join(5)
    assert not any(thread.is_alive() for thread in ours)


@pytest.mark.parametrize(("presses", "finishes"), [(1, True), (2, False)])
def test_one_ctrl_c_is_put_off_and_a_second_is_not(ctrl_c, presses, finishes):
    finished = []

    def work():
        with workspace.uninterrupted():
            for _ in range(presses):
                ctrl_c()
            finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        work()
    assert bool(finished) == finishes


def test_concurrent_fits_give_the_same_bits_and_leave_xarrays_options(monkeypatch):
    monkeypatch.setattr(staging, "_LARGE_INPUT", 0)
    before = dict(xr.get_options())
    lazy = field().chunk(time=20)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: lazy.eof.fit(2).pcs, range(8)))
    assert dict(xr.get_options()) == before
    for pcs in found:
        np.testing.assert_array_equal(pcs, found[0])


def test_a_fit_inside_a_task_on_dasks_only_thread():
    task = dask.delayed(lambda: field().chunk(time=20).eof.fit(2).eigenvalues.values)()
    with ThreadPoolExecutor(1) as pool, dask.config.set(pool=pool):
        found = task.compute()
    np.testing.assert_allclose(found, field().eof.fit(2).eigenvalues)


@pytest.mark.slow
def test_a_fit_inside_a_task_on_a_clusters_only_thread(tmp_path):
    code = """
        from distributed import Client

        def fit(persist):
            lazy = eofx.datasets.sample().chunk(time=20)
            return (lazy.persist() if persist else lazy).eof.fit(3).eigenvalues.values

        expected = eofx.datasets.sample().eof.fit(3).eigenvalues
        local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
        with Client(n_workers=1, threads_per_worker=1, processes=False, **local) as client:
            for found in client.gather(client.map(fit, [False, True])):
                print(np.allclose(found, expected, rtol=1e-5))
    """
    assert programs.run(code, tmp_path).split() == ["True", "True"]


@needs_fork
@pytest.mark.slow
def test_forked_pools_after_a_fit_and_while_others_run(tmp_path):
    code = """
        import multiprocessing
        from eofx.blocks.workspace import blas

        def counts():
            return [library.num_threads for library in blas().lib_controllers]

        def job(_=None):
            modes = opened.eof.fit(3)
            modes.reconstruct().compute()  # on dask's own threads
            return modes.eigenvalues.values, counts()

        def keep_fitting():
            while not done.is_set():
                eofx.open("z.nc").eof.fit(3)

        eofx.datasets.sample().to_netcdf("z.nc")
        opened = eofx.open("z.nc")
        expected, before = job()
        done = threading.Event()
        for attempt in range(6):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                found, in_child = pool.apply_async(job).get(30)
            assert np.array_equal(found, expected) and in_child == before
            if not attempt:
                thread = threading.Thread(target=keep_fitting, daemon=True)
                thread.start()
        done.set()
        thread.join()
        print(counts() == before)
    """
    assert programs.run(code, tmp_path) == "True"


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("three_blas_threads")
def test_a_child_that_is_forked_while_another_thread_computes_a_cached_property():
    class Slow:
        @cached_property
        def value(self):
            if os.getpid() == parent:
                begun.set()
                forked.wait()
            return blas_counts()

    def compute():
        with workspace.workspace():
            return Slow().value

    parent = os.getpid()
    begun = threading.Event()
    forked = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        in_parent = thread.submit(compute)
        begun.wait()
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(max(Slow().value)), daemon=True
        )
        child.start()
        child.join(20)
        forked.set()
    assert (in_parent.result(), child.exitcode) == ({1}, 3)


def test_a_disk_that_fills_up_during_a_fit(monkeypatch):
    class Filling(io.FileIO):
        def write(self, content):
            if self.tell() > 10_000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(content[:1000])

    def filling(**options):
        with make(**options) as file:
            opened.append(Filling(os.dup(file.fileno()), "r+"))
        return opened[-1]

    opened = []
    make = tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", filling)
    for data in (field(), field().chunk(time=40)):
        with pytest.raises(OSError, match=r"scratch.*No space left.*TMPDIR"):
            data.eof.fit(2, max_memory="20kB")
    assert [file.closed for file in opened] == [True, True]


def group_2(limit, anon=0, shmem=0, high="max"):
    statistics = f"anon {anon}\nfile 777\nshmem {shmem}"
    return {"memory.max": limit, "memory.high": high, "memory.stat": statistics}


def group_1(limit, rss=0, inherited=2**63 - 4096):
    statistics = f"total_cache 777\nhierarchical_memory_limit {inherited}\ntotal_rss {rss}"
    return {"memory.limit_in_bytes": limit, "memory.stat": statistics}


CONTAINERS = {
    "2: one container": ("0::/", {"": group_2(3000, anon=1000)}, 2000),
    "2: the limit is on the job, not its step": (
        "0::/job/step",
        {"job": group_2(5000, anon=1000, shmem=500), "job/step": group_2("max", anon=10)},
        3500,
    ),
    "2: neighbours have used the outer limit": (
        "0::/pod/box",
        {"pod": group_2(9000, anon=8000), "pod/box": group_2(4000), "pod/other": group_2(5)},
        1000,
    ),
    "2: a limit that throttles": ("0::/a", {"a": group_2(9000, high=6000)}, 6000),
    "2: already over": ("0::/a", {"a": group_2(100, anon=200)}, 0),
    "2: no limit": ("0::/a", {"a": group_2("max")}, 10**6),
    "1: nested": (
        "5:cpu,cpuacct:/elsewhere\n4:memory:/job/step\n0::/",
        {"memory/job": group_1(5000, rss=1000), "memory/job/step": group_1(2**63 - 4096)},
        4000,
    ),
    "1: told its path on the host": (
        "4:blkio,memory:/docker/abc/inner",
        {"memory": group_1(9000), "memory/inner": group_1(3000, rss=500)},
        2500,
    ),
    "1: a limit above what can be seen": (
        "4:memory:/pod/box",
        {"memory": group_1(2**63 - 4096, rss=100, inherited=7000)},
        6900,
    ),
    "no statistics": ("0::/", {"": {"memory.max": 3000}}, 3000),
    "no control groups": (None, {}, 10**6),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_free_memory_is_what_the_tightest_container_leaves(name, tmp_path, monkeypatch):
    own, groups, expected = CONTAINERS[name]
    for group, files in groups.items():
        (tmp_path / "groups" / group).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (tmp_path / "groups" / group / file).write_text(f"{content}\n")
    if own is not None:
        (tmp_path / "own").write_text(f"{own}\n")
    monkeypatch.setattr(workspace, "_CGROUP", tmp_path / "groups")
    monkeypatch.setattr(workspace, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    assert workspace.free_memory() == expected
