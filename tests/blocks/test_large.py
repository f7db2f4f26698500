"""Dask, scratch files, clusters and memory."""

import collections
import os
import shutil
import signal
import tempfile
import tracemalloc

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from oracle import field

import eofx
from eofx.blocks import workspace
from eofx.errors import InputError
from eofx.linalg import svd


@pytest.fixture(scope="module")
def da():
    return field(n=600, lat=np.linspace(-88, 88, 45), lon=np.arange(0, 360, 4), dtype="f4", rank=12)


@pytest.fixture(scope="module")
def expected(da):
    return da.eof.fit(5)


def assert_same(modes, expected):
    np.testing.assert_allclose(modes.eigenvalues, expected.eigenvalues, rtol=1e-6)
    np.testing.assert_allclose(modes.pcs, expected.pcs, atol=1e-4)
    np.testing.assert_allclose(modes.patterns, expected.patterns, atol=1e-4)


def counted(da, chunks):
    reads = collections.Counter()

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    lazy = da.chunk(chunks)
    return lazy.copy(data=lazy.data.map_blocks(read, meta=da.values[:0, :0, :0])), reads


@pytest.mark.parametrize("max_memory", [None, "4MB"])
@pytest.mark.parametrize(
    "chunks",
    [{"time": 1}, {"time": 77}, {"lat": 7, "lon": 11}, {"time": 250, "lat": 2, "lon": 50}, -1],
)
def test_any_chunking_is_computed_exactly_once(da, expected, chunks, max_memory):
    lazy, reads = counted(da, chunks)
    assert_same(lazy.eof.fit(5, max_memory=max_memory), expected)
    assert (len(reads), set(reads.values())) == (lazy.data.npartitions, {1})


def test_gaps_and_members_are_computed_once_too(da):
    small = da[:120, :10, :10]
    lazy, reads = counted(
        small.where(np.random.default_rng(0).random(small.shape) > 0.1), {"time": 50}
    )
    lazy.eof.fit(0.9, standardize=True, detrend=True)
    assert set(reads.values()) == {1}
    reads.clear()
    lazy.rename(lon="member").eof.fit(2, by="member")
    assert set(reads.values()) == {1}


def test_a_region_and_a_season_read_only_their_chunks(da):
    lazy, reads = counted(da, {"time": 1, "lat": 15})
    lazy.eof.fit(2, season="JJA", lat=(40, 90))
    assert set(reads) == {(step, 2, 0) for step in range(600) if step % 12 in (5, 6, 7)}


def test_results_as_large_as_the_input_stay_lazy(da, expected):
    lazy = da.chunk(time=100, lon=50)
    for found, eager in [
        (lazy.eof.anomalies(season="DJF"), da.eof.anomalies(season="DJF")),
        (lazy.eof.fit(5).reconstruct(anomalies=False), expected.reconstruct(anomalies=False)),
    ]:
        assert (found.chunks is None, eager.chunks is None) == (False, True)
        xr.testing.assert_allclose(found, eager, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_zarr_and_files_opened_without_dask(da, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("eofx.blocks.sources._SMALL", 2**20)
    da.to_netcdf(tmp_path / "field.nc")
    da.chunk(time=100, lat=20).to_zarr(tmp_path / "field.zarr")
    for path in tmp_path.iterdir():
        with xr.open_dataarray(path) as unread:
            assert_same(unread.eof.fit(5, max_memory="8MB"), expected)
            assert not unread.variable._in_memory


def test_the_multiprocessing_scheduler(da, expected):
    with dask.config.set(scheduler="processes"):
        assert_same(da.chunk(time=200).eof.fit(5), expected)


def peak(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_memory():
    random = np.random.default_rng(0)
    values = random.standard_normal((1200, 20), "f4") @ random.standard_normal((20, 36000), "f4")
    coords = {
        "time": xr.date_range("1900", periods=1200, freq="MS"),
        "lat": np.arange(100) * 0.9,
        "lon": np.arange(360),
    }
    big = xr.DataArray(values.reshape(1200, 100, 360), coords)
    assert peak(big.eof.fit) < 1.2 * big.nbytes
    lazy = big.chunk(time=30)
    assert peak(lambda: lazy.eof.fit(max_memory="60MB")) < 60e6
    big[:, :, :120] = np.nan
    assert peak(big.eof.fit) < 0.9 * big.nbytes


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_scratch_is_released_however_the_fit_ends(da, tmp_path, monkeypatch, error):
    def in_use():
        return [fd for fd in psutil.Process().open_files() if str(tmp_path) in fd.path] + [
            file for file in opened if not file.closed
        ]

    def fail(*arguments):
        assert in_use()
        raise error

    opened, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **k: opened.append(make(**k)) or opened[-1]
    )
    monkeypatch.setattr(svd, "lanczos", fail)
    with pytest.raises(error):
        da.chunk(time=100).eof.fit(max_memory="4MB")
    assert not in_use()
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_found_before_reading(da, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    lazy, reads = counted(da, {"time": 100})
    with pytest.raises(OSError, match=r"scratch.*TMPDIR.*max_memory=") as caught:
        lazy.eof.fit(max_memory="4MB")
    assert "--max-memory" in caught.value.for_command_line()
    assert not reads


@pytest.mark.parametrize("size", ["lots", 4, -1, True, float("nan"), float("inf"), [4], ""])
def test_an_unusable_budget(size):
    with pytest.raises(InputError, match=r"max_memory=.*'4GB'"), workspace.workspace(size):
        pass


def test_the_budget_that_a_refusal_names_is_enough():
    with (
        workspace.workspace("1MB") as work,
        pytest.raises(MemoryError, match=r"0\.01 GB") as caught,
    ):
        work.require(6e6, "The copy")
    assert "--max-memory" in caught.value.for_command_line()
    with workspace.workspace("0.01 GB") as work:
        assert work.fits(6e6)


@pytest.mark.parametrize(
    ("terminal", "patience", "shown"), [(True, 0, True), (False, 0, False), (True, 60, False)]
)
def test_progress_shows_on_long_work_in_a_terminal(capsys, monkeypatch, terminal, patience, shown):
    import sys
    import time

    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(workspace, "PATIENCE", patience)
    lazy = field().chunk(time=40)
    slow = lazy.copy(
        data=lazy.data.map_blocks(lambda block: time.sleep(0.15) or block, meta=lazy.data._meta)
    )
    slow.eof.fit(2)
    assert ("Reading" in capsys.readouterr().err) == shown


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.mark.slow
def test_on_a_cluster_only_thin_matrices_travel(cluster, da, expected, monkeypatch):
    from distributed import Client
    from distributed.sizeof import safe_sizeof

    with Client(cluster) as client:
        lazy = da.chunk(time=100).persist()
        received, gather = [], client.gather
        monkeypatch.setattr(
            client, "gather", lambda *a, **k: received.append(gather(*a, **k)) or received[-1]
        )
        modes = lazy.eof.fit(5)
        assert 0 < max(map(safe_sizeof, received)) < da.nbytes / 3
        assert_same(modes, expected)
        np.testing.assert_allclose(modes.project(lazy), modes.pcs, atol=1e-4)
        np.testing.assert_allclose(modes.regression_map(lazy), modes.patterns, atol=1e-4)
        with pytest.raises(ValueError, match="infinite"):
            (lazy / 0).eof.fit()


@pytest.mark.slow
def test_a_worker_is_killed_in_mid_fit(cluster, da, expected, monkeypatch):
    from distributed import Client

    lanczos, killed = svd.lanczos, []

    def after_a_death(*arguments):
        if not killed:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        return lanczos(*arguments)

    monkeypatch.setattr(svd, "lanczos", after_a_death)
    with Client(cluster) as client:
        assert_same(eofx.fit(da.chunk(time=100), 5), expected)
    assert killed
