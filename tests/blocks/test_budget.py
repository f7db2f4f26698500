"""Every call keeps to `max_memory`, or says before it reads what it needs."""

import inspect
import re
import sys
import threading
import time
import tracemalloc
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import dask
import numpy as np
import pytest
import xarray as xr
from oracle import field

import eofx
from eofx.accessor import FUNCTIONS
from eofx.blocks import blockwise, workspace
from eofx.blocks.matrix import gram
from eofx.blocks.scratch import InScratch
from eofx.blocks.sources import from_array
from eofx.cli import main
from eofx.inference import isotropic
from eofx.linalg import completion, holdout, rotation


def peak_of(call):
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def unreadable(da):
    def fail(block):
        raise AssertionError("The values were read.")

    lazy = da.chunk(time=60)
    return lazy.copy(data=lazy.data.map_blocks(fail, meta=da.values[:0, :0, :0]))


@pytest.fixture(scope="module")
def slp():
    wide = field(n=360, lat=np.linspace(20, 90, 48), lon=np.arange(0, 360, 2.5), dtype="f4")
    return wide.assign_attrs(units="hPa")


@pytest.fixture(scope="module")
def small():
    return field(n=240, lat=np.linspace(-60, 60, 6), lon=np.arange(0, 360, 45))


def test_every_call_that_reads_a_field_takes_a_budget():
    calls = [getattr(eofx, name) for name in FUNCTIONS if name != "means_of"]
    results = [eofx.EOFModes, eofx.Coupled, eofx.Calibration, eofx.Skill, eofx.Regimes]
    for result in (*results, eofx.LinearInverseModel):
        for name, method in inspect.getmembers(result, inspect.isfunction):
            if name[0] != "_" and {"field", "models"} & set(inspect.signature(method).parameters):
                calls.append(method)
    assert [call for call in calls if "max_memory" not in inspect.signature(call).parameters] == []


def test_an_index_of_a_lazy_field_holds_a_part_of_it(slp):
    expected = slp.eof.index("ao")
    lazy = slp.chunk(time=12)
    lazy.eof.index("ao")  # the budget does not cover what this imports
    peak, found = peak_of(lambda: lazy.eof.index("ao", max_memory="4MB"))
    assert peak < 0.6 * slp.nbytes
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_index_command_takes_a_budget(tmp_path, capsys):
    path = tmp_path / "slp.nc"
    slp = field(lat=np.arange(20, 91, 5), lon=np.arange(0, 360, 5))
    slp.rename("slp").assign_attrs(units="hPa").to_netcdf(path)
    assert main(["index", "ao", str(path), "--max-memory", "much"]) == 1
    assert "--max-memory much is not a usable size" in capsys.readouterr().err


@pytest.mark.parametrize("chunks", [None, {"time": 12}], ids=["loaded", "lazy"])
def test_an_area_mean_under_a_budget_is_computed_in_small_blocks(slp, chunks):
    # Wide enough for the values to outweigh dask's graph.
    wide = slp.isel(lon=np.arange(576) // 4).assign_coords(lon=np.arange(576) * 0.625)
    given = wide.chunk(chunks) if chunks else wide
    expected = slp.weighted(np.cos(np.deg2rad(slp.lat))).mean(["lat", "lon"])
    given[:24].eof.area_mean(max_memory="16MB")  # the budget does not cover what this imports
    peak, found = peak_of(lambda: given.eof.area_mean(max_memory="16MB"))
    assert found.chunks is None
    assert peak < 16e6
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_later_calls_take_the_budget_of_the_fit(small, monkeypatch):
    modes = small.eof.fit(2, max_memory="3MB")
    budgets = set()
    fits = workspace.Workspace.fits
    monkeypatch.setattr(
        workspace.Workspace, "fits", lambda work, n: budgets.add(work.max_memory) or fits(work, n)
    )
    modes.project(small.chunk(time=120))
    modes.regression_map(small.chunk(time=120))
    assert budgets == {3_000_000}


def test_filling_gaps_holds_two_factors(monkeypatch):
    monkeypatch.setattr(holdout, "_MOST_COLUMNS", 128)
    wide = field(n=48, lat=np.linspace(-80, 80, 80), lon=np.arange(256), dtype="f4", rank=4)
    gappy = wide.where(np.random.default_rng(0).random(wide.shape) > 0.1)
    peaks = []
    as_rehearsed = completion._as_rehearsed

    def measured(*arguments):
        peak, estimate = peak_of(lambda: as_rehearsed(*arguments))
        peaks.append(peak)
        return estimate

    monkeypatch.setattr(completion, "_MAX_RANK", 12)
    monkeypatch.setattr(completion, "_as_rehearsed", measured)
    gappy.eof.fit(2, climatology="mean", max_memory="2MB")
    factor_bytes = 17 * wide[0].nbytes
    assert peaks[0] < 2.9 * factor_bytes


def test_the_bootstrap_puts_its_resamples_in_the_scratch_file(small):
    modes = small.eof.fit(8)
    expected = modes.bootstrap(small, n_draws=39)
    # The resamples' PCs take 300 kB, and there is no room for a reduced space either.
    found = modes.bootstrap(small, n_draws=39, max_memory="400kB")
    for name in ("eigenvalue_upper", "pattern_lower"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-4)


def test_surrogates_made_in_parts_are_the_same(small, monkeypatch):
    gappy = small.where(np.random.default_rng(0).random(small.shape) > 0.05)
    modes = gappy.eof.fit(2)
    expected = modes.significance(gappy, n_draws=39)
    monkeypatch.setattr(isotropic, "_VALUES_AT_A_TIME", 5000)
    xr.testing.assert_allclose(modes.significance(gappy, n_draws=39), expected, rtol=1e-4)


REFUSED = {
    "significance": lambda da, modes, size: modes.significance(da, n_draws=39, max_memory=size),
    "red": lambda da, modes, size: modes.significance(da, "red", n_draws=39, max_memory=size),
    "bootstrap": lambda da, modes, size: modes.bootstrap(da, n_draws=39, max_memory=size),
    "cross_validate": lambda da, modes, size: modes.cross_validate(
        da, da, block=7, max_memory=size
    ),
    "lim": lambda da, modes, size: modes.lim().cross_validate(da, [1], block=7, max_memory=size),
    "fit": lambda da, _, size: da.eof.fit(40, max_memory=size),
    "mca": lambda da, _, size: eofx.mca(da, da, 2, max_memory=size),
    "ppca": lambda da, _, size: da.eof.ppca(2, max_memory=size),
    "sparse": lambda da, _, size: da.eof.sparse(2, max_memory=size),
    "hilbert": lambda da, _, size: da.eof.hilbert(4, max_memory=size),
    "extended": lambda da, _, size: da.eof.extended(4, lags=2, max_memory=size),
    "filter": lambda da, _, size: da.chunk().eof.anomalies(lowpass="2 years", max_memory=size),
    "all modes": lambda da, _, size: da.eof.fit(1.0, max_memory=size),
    "evaluate": lambda da, modes, size: modes.evaluate({"a": da, "b": da}, max_memory=size),
    "maps": lambda da, modes, size: modes.regression_map(da, max_memory=size),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_comes_before_reading_and_names_enough(small, name, monkeypatch):
    monkeypatch.setattr(workspace, "_FEW_MAPS", 0)
    modes = small.eof.fit(2)
    with pytest.raises(MemoryError) as caught:
        REFUSED[name](unreadable(small), modes, "10kB")
    REFUSED[name](small, modes, re.search(r"budget of (\S+ GB)", str(caught.value))[1])


def needed(call):
    """The budget that the call's refusal names, in bytes."""
    with pytest.raises(MemoryError) as caught:
        call()
    return 1e9 * float(re.search(r"budget of (\S+) GB", str(caught.value))[1])


@pytest.fixture
def all_maps_count(monkeypatch):
    monkeypatch.setattr(workspace, "_FEW_MAPS", 0)


@pytest.fixture(scope="module")
def wide():
    return field(n=36, lat=np.linspace(-80, 80, 60), lon=np.arange(0, 360, 2.0), dtype="f4")


def members_of(da, count):
    return da.expand_dims(member=range(count))


GATHERED = {
    "by": lambda da, modes, n, size: members_of(da, n).eof.fit(2, by="member", max_memory=size),
    "lags": lambda da, modes, n, size: modes.regression_map(da, lag=range(n), max_memory=size),
    "seasons": lambda da, modes, n, size: modes.regression_map(
        da, season=["DJF", "MAM", "JJA", "SON"][:n], max_memory=size
    ),
    "models": lambda da, modes, n, size: modes.evaluate(
        dict.fromkeys("abcd"[:n], da), max_memory=size
    ),
}


@pytest.mark.usefixtures("all_maps_count")
@pytest.mark.parametrize("name", GATHERED)
def test_room_for_all_results_of_a_loop_is_asked_for_before_the_first(small, name):
    modes = small.eof.fit(2)
    call = partial(GATHERED[name], unreadable(small), modes)
    for_one = needed(lambda: call(1, "1kB"))
    assert needed(lambda: call(4, for_one)) > for_one


@pytest.mark.usefixtures("all_maps_count")
def test_the_members_of_a_model_count_before_any_is_read(small):
    modes = small.eof.fit(2)
    for_one = needed(lambda: modes.evaluate({"a": small}, max_memory="1kB"))
    runs = {"a": members_of(unreadable(small), 3)}
    assert needed(lambda: modes.evaluate(runs, max_memory=for_one)) > for_one


@pytest.mark.usefixtures("all_maps_count")
def test_fits_by_label_and_their_dataset_keep_to_the_budget_that_is_named(wide):
    runs = members_of(wide, 6)
    budget = needed(lambda: runs.eof.fit(by="member", max_memory="1MB"))
    members_of(wide[:, :2, :9], 2).eof.fit(2, by="member").to_dataset()  # imports do not count
    peak, _ = peak_of(lambda: runs.eof.fit(by="member", max_memory=budget).to_dataset())
    assert 0.5 * budget < peak < budget


@pytest.mark.usefixtures("all_maps_count")
def test_the_solver_counts_on_a_long_record():
    long = field(n=2400, lat=np.linspace(-60, 60, 20), lon=np.arange(0, 360, 9.0), dtype="f4")
    budget = needed(lambda: unreadable(long).eof.fit(30, max_memory="2MB"))
    long.eof.fit(30, max_memory=budget)  # the budget does not cover what this imports
    peak, _ = peak_of(lambda: long.eof.fit(30, max_memory=budget))
    assert 2e6 < peak < 1.1 * budget


@pytest.mark.usefixtures("all_maps_count")
def test_a_fraction_is_found_if_its_modes_have_room(wide):
    eigenvalues = wide.eof.fit(13).variance_fraction.values
    fraction = float(eigenvalues[:12].sum() + eigenvalues[12] / 2)
    budget = needed(lambda: wide.eof.fit(13, max_memory="1MB"))
    assert wide.eof.fit(fraction, max_memory=budget).n_modes == 13


ON_MODES = {
    "varimax": lambda modes: modes.rotate(),
    "promax": lambda modes: modes.rotate("promax"),
    "pops": lambda modes: modes.lim().pops,
}


@pytest.mark.usefixtures("all_maps_count")
@pytest.mark.parametrize("name", ON_MODES)
def test_calls_on_the_patterns_keep_to_the_budget_of_the_fit(wide, name, monkeypatch):
    monkeypatch.setattr(rotation, "_CELLS_IN_CACHE", 256)  # as small a part as of a large grid

    def fit(budget):
        return wide.eof.fit(6, climatology="mean", max_memory=budget)

    tight = fit(needed(lambda: fit("1MB")))
    budget = needed(lambda: ON_MODES[name](tight))
    modes = fit(budget)
    ON_MODES[name](modes)  # imports do not count
    peak, _ = peak_of(lambda: ON_MODES[name](modes))
    assert peak < budget


@pytest.mark.usefixtures("all_maps_count")
@pytest.mark.parametrize("name", ["project", "cross_validate"])
def test_gaps_without_room_are_refused_at_the_first_chunk_that_has_any(name):
    whole = field(n=30, lat=np.linspace(-60, 60, 20), lon=np.arange(0, 360, 9.0), freq="YS")
    whole[:, 0, 0] = np.nan  # land is no gap
    modes = whole.eof.fit(25)
    series = whole[:, 1, 1].drop_vars(["lat", "lon"])

    def call(da, size="560kB"):
        if name == "project":
            return modes.project(da, max_memory=size)
        return modes.cross_validate(da, series, n_modes=2, block=10, max_memory=size)

    call(whole.chunk(time=5))
    gappy = whole.copy()
    gappy[::5, 2, 2] = np.nan
    reads = []
    lazy = gappy.chunk(time=5)
    counted = lazy.data.map_blocks(lambda block: reads.append(1) or block, meta=lazy.values[:0])
    with dask.config.set(scheduler="synchronous"):
        budget = needed(lambda: call(lazy.copy(data=counted)))
    assert len(reads) == 1
    assert needed(lambda: call(gappy)) == budget
    call(lazy, budget)


def test_the_products_of_a_long_fold_are_refused_before_reading():
    long = field(n=480, lat=np.linspace(-60, 60, 20), lon=np.arange(0, 360, 9.0))
    pairs = eofx.mca(long, long[:, :1, :2], 1)
    with pytest.raises(MemoryError, match="products of a fold"):
        pairs.cross_validate(unreadable(long), long[:, :1, :2], block=10, max_memory="10MB")


@pytest.mark.parametrize("name", ["anomalies", "reconstruct"])
def test_many_threads_share_the_budget_for_a_lazy_result(slp, name, tmp_path):
    def result(da, **budget):
        if name == "anomalies":
            return da.eof.anomalies(**budget)
        return da.eof.fit(2, **budget).reconstruct()

    slp.rename("slp").to_netcdf(tmp_path / "slp.nc")
    with dask.config.set(num_workers=16):
        found = result(eofx.open(tmp_path / "slp.nc"), max_memory="300MB")
    assert 16 * 8 * found.data.blocks[0, 0, 0].nbytes <= 1.02 * 300e6  # chunks have whole steps
    np.testing.assert_allclose(found, result(slp), atol=1e-3)


def test_a_lazy_result_is_the_same_in_strips_of_cells(small, monkeypatch):
    gappy = small.where(np.random.default_rng(0).random(small.shape) > 0.05)
    options = {"detrend": True, "standardize": True}
    expected = gappy.eof.matrix(**options)
    monkeypatch.setattr(blockwise, "CELLS_AT_A_TIME", 7)
    xr.testing.assert_allclose(gappy.chunk(time=60).eof.matrix(**options), expected, atol=1e-6)


def test_small_chunks_may_come_from_large_ones_so_few_threads_read_them(small):
    threads = set()

    def read(block):
        threads.add(threading.get_ident())
        time.sleep(0.005)
        return block

    lazy = small.chunk(time=12)
    lazy = lazy.copy(data=lazy.data.map_blocks(read, meta=small.values[:0]))
    with dask.config.set(num_workers=16):
        lazy.eof.fit(2, max_memory="600MB")
    assert len(threads) <= 3


def test_a_tight_budget_gives_the_modes_of_numpy_on_real_pressure(shared):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")[:240, :, ::2]
    by_month = slp.values.astype(float).reshape(20, 12, -1)
    anomalies = (by_month - by_month.mean(axis=0)).reshape(240, -1)
    expected = np.linalg.eigvalsh(anomalies @ anomalies.T / 239)[::-1][:5]
    found = slp.chunk(time=24).eof.fit(5, weights=None, max_memory="1MB")
    np.testing.assert_allclose(found.eigenvalues, expected, rtol=1e-6)


def test_many_threads_form_a_gram_matrix_within_the_budget():
    values = np.random.default_rng(0).normal(size=(200, 2000))
    with workspace.workspace("3MB") as work, ThreadPoolExecutor(16) as pool:
        matrix = from_array(values, replace(work, pool=pool, n_threads=16))
        peak, found = peak_of(lambda: gram(matrix, np.ones(2000)))
    assert peak < 3e6
    np.testing.assert_allclose(found, values @ values.T, atol=1e-9)


def test_data_go_to_the_scratch_file_if_other_needs_take_their_room():
    with workspace.workspace("1MB") as work:
        shapes = [(100, 500)]
        assert isinstance(workspace.make_storage(shapes, np.dtype(float), work), workspace.InMemory)
        work.require(300_000, "Something")
        assert isinstance(workspace.make_storage(shapes, np.dtype(float), work), InScratch)


@pytest.mark.parametrize(("task_bytes", "most_begun"), [(0, 5), (400_000, 1)])
def test_few_tasks_run_ahead_of_their_results(task_bytes, most_begun):
    begun = []
    with workspace.workspace("1MB") as work:
        work = replace(work, n_threads=2)
        results = work.map(begun.append, range(100), task_bytes=task_bytes)
        next(results)
        time.sleep(0.02)
        assert len(begun) <= most_begun
        assert len(list(results)) == 99


def test_a_long_task_ends_with_the_work():
    has_begun = threading.Event()

    def task():
        has_begun.set()
        for _ in range(1000):
            work.check_running()
            time.sleep(0.01)

    with workspace.workspace() as work:
        running = work.pool.submit(task)
        has_begun.wait()
    assert isinstance(running.exception(), CancelledError)


LONG_LOOPS = {
    "Rotating": lambda da: da.eof.fit(3).rotate(),
    "Clustering": lambda da: da.eof.fit(2).regimes(2),
    "Folds": lambda da: da.eof.fit(2).cross_validate(da, da, block=7),
    "Finding outliers": lambda da: da[:48].eof.robust(2),
    "Sparse modes": lambda da: da.eof.sparse(2),
    "Regridding": lambda da: da.eof.regrid(da[:, ::2, ::2]),
    "Reading": lambda da: da.chunk(time=60).eof.area_mean(max_memory="1GB"),
}


@pytest.mark.parametrize("label", LONG_LOOPS)
def test_long_loops_show_their_progress(small, label, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(workspace, "PATIENCE", 0)
    monkeypatch.setattr(workspace, "_LEAST_DELAY", 0)
    LONG_LOOPS[label](small)
    assert label in capsys.readouterr().err
