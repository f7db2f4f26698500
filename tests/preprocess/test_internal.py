"""`ensemble="internal"`, against departures from the ensemble mean that xarray works out."""

import numpy as np
import oracle
import pytest
import xarray as xr
from scipy.signal import lfilter

import eofx

POOLED = ("member", "time")
INTERNAL = {"dim": POOLED, "ensemble": "internal"}


def ensemble(n_members=4, n=96, seed=0):
    """One climate, a strong forced change that is no line, and the same modes in every member."""
    like = oracle.field(n)
    random = np.random.default_rng(seed)
    patterns = np.random.default_rng(99).normal(size=(4, *like.shape[1:]))
    pcs = random.normal(size=(n_members, n, 3)) * [3, 2, 1]
    values = np.tensordot(pcs, patterns[:3], 1)
    values += 0.1 * random.normal(size=values.shape)
    values += 280 + 30 * np.multiply.outer(np.linspace(0, 1, n) ** 2, patterns[3])
    return like.expand_dims(member=np.arange(n_members)).copy(data=values)


def departures(runs, dim="member"):
    count = runs.count(dim).where(lambda n: n > 1)
    return ((runs - runs.mean(dim)) * np.sqrt(count / (count - 1))).transpose(*runs.dims)


def assert_modes_of(modes, anomalies):
    rows = anomalies.values.reshape(-1, 54)
    rows = rows[~np.isnan(rows).all(axis=1)]
    weights = np.repeat(np.cos(np.deg2rad(anomalies.lat.values)), 9)
    matrix = (rows - rows.mean(axis=0)) * np.sqrt(weights / weights.mean())
    expected = np.linalg.svd(matrix, compute_uv=False)[: modes.n_modes] ** 2 / (len(rows) - 1)
    np.testing.assert_allclose(modes.eigenvalues, expected, rtol=1e-7)


RUNS = ensemble()
UNEQUAL = RUNS.where(RUNS.time.dt.year < xr.DataArray([1988, 1987, 1985, 1983], dims="member"))
BIAS = 5 * xr.DataArray(np.random.default_rng(1).normal(size=(4, 6)), dims=("member", "lat"))


@pytest.mark.parametrize("runs", [RUNS, UNEQUAL], ids=["equal", "unequal"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"climatology": None},
        {"detrend": True, "base_period": (1980, 1982)},
        {"months": "DJF"},
        {"season": "JJA"},
        {"lowpass": "6 months", "months": "JJA"},
    ],
    ids=str,
)
def test_the_modes_are_those_of_the_corrected_departures(runs, options):
    expected = departures(runs.eof.anomalies(dim=POOLED, ensemble="shared", **options))
    modes = runs.eof.fit(3, **INTERNAL, **options)
    assert_modes_of(modes, expected)
    np.testing.assert_allclose(modes.project(runs), modes.pcs, atol=1e-6)
    np.testing.assert_allclose(runs.eof.anomalies(**INTERNAL, **options), expected, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"lowpass": "6 months"}, {"season": "JJA"}], ids=str)
def test_chunks_and_a_budget_change_nothing(options):
    lazy = UNEQUAL.chunk(member=1, time=40).transpose("time", ...)
    anomalies = lazy.eof.anomalies(**INTERNAL, **options)
    assert anomalies.chunks
    expected = UNEQUAL.eof.anomalies(**INTERNAL, **options)
    np.testing.assert_allclose(anomalies.transpose(*expected.dims), expected, atol=1e-9)
    assert_modes_of(lazy.eof.fit(3, **INTERNAL, **options, max_memory="64MB"), expected)


def test_each_cell_counts_its_own_members_and_the_scale_comes_after():
    gappy = RUNS.where(np.random.default_rng(0).random(RUNS.shape) > 0.1)
    expected = departures(gappy)
    found = gappy.eof.anomalies(**INTERNAL, standardize=True)
    np.testing.assert_allclose(found, expected / expected.std(POOLED, ddof=1), atol=1e-9)
    whole = RUNS.eof.fit(2, **INTERNAL)
    filled = gappy.eof.fit(2, **INTERNAL)
    np.testing.assert_allclose(filled.eigenvalues, whole.eigenvalues, rtol=0.05)
    matrix = gappy.eof.matrix(**INTERNAL).values.reshape(-1, 54)
    squares = np.linalg.svd(matrix, compute_uv=False)[:2] ** 2
    np.testing.assert_allclose(filled.eigenvalues, squares / 383, rtol=1e-6)


def test_the_means_cost_their_degrees_of_freedom():
    pair = RUNS[:2, :12]
    assert pair.eof.fit(1.0, **INTERNAL, climatology="mean").n_modes == 12
    with pytest.raises(eofx.InputError, match="12 degrees of freedom"):
        eofx.cca(pair, pair + ensemble(2, 12, 1), 2, n_pcs=7, **INTERNAL, climatology="mean")
    for n_members in (2, 4):
        sizes = ensemble(n_members, 240).eof.fit(3, **INTERNAL).north().n_effective
        assert sizes.mean() == pytest.approx(240 * (n_members - 1), rel=0.12)


def test_members_with_climates_of_their_own_lose_those_too():
    biased = RUNS + BIAS
    modes = biased.eof.fit(3, **INTERNAL)
    assert "each has its own climatology" in repr(modes)
    assert_modes_of(modes, departures(biased.eof.anomalies(dim=POOLED, ensemble="separate")))

    biased = UNEQUAL + BIAS
    with pytest.raises(eofx.InputError, match="base_period="):
        biased.eof.fit(3, **INTERNAL)
    options = {"base_period": (1980, 1982), "climatology": "mean"}
    expected = departures(biased - biased[:, :36].mean("time"))
    assert_modes_of(biased.eof.fit(3, **INTERNAL, **options), expected)


def test_a_short_member_under_a_forced_change_has_no_climate_of_its_own():
    assert "shared" in repr(UNEQUAL.eof.fit(1, dim=POOLED))


def test_each_scenario_loses_its_own_mean():
    both = xr.concat([RUNS, ensemble(seed=1)], "scenario")
    options = {"dim": ("scenario", *POOLED), "ensemble": "internal", "climatology": None}
    assert_modes_of(both.eof.fit(3, **options), departures(both))
    np.testing.assert_allclose(both.eof.anomalies(**options), departures(both), atol=1e-9)
    with pytest.raises(eofx.InputError, match="Call that one 'member'"):
        both.rename(member="x").eof.fit(**options | {"dim": ("scenario", "x", "time")})


def test_projection_removes_the_mean_of_the_members_given_and_only_once(tmp_path):
    RUNS.eof.fit(3, **INTERNAL).save(tmp_path / "modes.nc")
    modes = eofx.load(tmp_path / "modes.nc")
    assert "internal" in repr(modes)
    other = ensemble(3, seed=1).rename(member="run")
    expected = modes.project(departures(other, "run"), anomalies=True)
    np.testing.assert_allclose(modes.project(other), expected, atol=1e-9)
    for internal in (RUNS.eof.anomalies(**INTERNAL), modes.reconstruct()):
        np.testing.assert_allclose(modes.project(internal), modes.pcs, atol=1e-6)

    for climatology in ("fitted", "own"):
        with pytest.raises(eofx.InputError, match="anomalies=True"):
            modes.project(RUNS[0], climatology=climatology)
    alone = modes.project(RUNS[0] - RUNS.mean("member"), anomalies=True)
    np.testing.assert_allclose(alone, modes.pcs[0] * np.sqrt(3 / 4), atol=1e-6)


@pytest.mark.parametrize("runs", [RUNS, UNEQUAL], ids=["equal", "unequal"])
def test_maps_on_internal_pcs_remove_the_forced_part_of_the_field(runs):
    modes = runs.eof.fit(2, **INTERNAL)
    for found in (
        modes.regression_map(runs),
        modes.regression_map(runs.eof.anomalies(**INTERNAL)),
        -eofx.regression_map(runs, -modes.pcs),
    ):
        np.testing.assert_allclose(found, modes.patterns, atol=1e-6)
        assert found.p_value.isnull().all()
    index = runs.isel(lat=2, lon=3, drop=True)
    x, y = departures(index), departures(runs)
    expected = (x * y).sum(POOLED) / (x * x).sum()
    found = eofx.regression_map(runs, index, ensemble="internal")
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_coupled_modes_are_those_of_both_departures():
    right = RUNS**2 / 560
    found = eofx.mca(RUNS, right, 2, **INTERNAL)
    expected = eofx.mca(departures(RUNS), departures(right), 2, dim=POOLED, ensemble="shared")
    np.testing.assert_allclose(found.left.patterns, expected.left.patterns, atol=1e-6)


def test_cross_validation_removes_the_forced_part_of_the_target_too():
    runs = ensemble(3, 180, seed=2)
    target = runs + ensemble(3, 180, seed=3)
    both = (departures(runs), departures(target))
    found = runs.eof.fit(3, **INTERNAL).cross_validate(runs, target, 2, block=5)
    fit = both[0].eof.fit(3, dim=POOLED, ensemble="shared")
    expected = fit.cross_validate(*both, 2, block=5, target_options={"ensemble": "shared"})
    np.testing.assert_allclose(found.correlation, expected.correlation, atol=1e-6)


def test_internal_pcs_explain_none_of_the_forced_trend():
    parts = RUNS.eof.congruent_trend(RUNS.eof.fit(1, **INTERNAL).pcs)
    np.testing.assert_allclose(parts.total[0], RUNS.mean("member").eof.trend(), atol=1e-6)
    np.testing.assert_allclose(parts.congruent, 0, atol=1e-6)


def test_two_members_are_resampled_as_the_one_record_that_they_are():
    pair = ensemble(2, 240)
    modes = pair.eof.fit(2, **INTERNAL)
    intervals = modes.bootstrap(pair, n_draws=99)
    spread = np.log(intervals.eigenvalue_upper / intervals.eigenvalue).mean()
    assert spread == pytest.approx(1.96 * np.sqrt(2 / 240), rel=0.25)
    assert not modes.split_test(pair, n_draws=39).changed.any()
    assert modes.significance(pair, "red", n_draws=39).significant.all()


def test_what_cannot_be_done_names_a_fix():
    with pytest.raises(eofx.InputError, match=r"dim=\('member', 'time'\)"):
        RUNS[0].eof.fit(ensemble="internal")
    with pytest.raises(eofx.InputError, match="add the mean of the members"):
        RUNS.eof.fit(3, **INTERNAL).reconstruct(anomalies=False)
    with pytest.raises(eofx.InputError, match="ensemble='auto'"):
        RUNS.eof.fill_gaps(**INTERNAL)
    xr.testing.assert_allclose(RUNS.eof.fill_gaps(dim=POOLED, ensemble="auto"), RUNS)
    internal = RUNS.eof.anomalies(**INTERNAL)
    with pytest.raises(eofx.InputError, match="ensemble='shared'"):
        internal.eof.fit(**INTERNAL)
    assert_modes_of(internal.eof.fit(3, dim=POOLED, ensemble="shared"), departures(RUNS))


def test_real_members_lose_their_warming(shared):
    runs = eofx.open(shared / "models/pcm_tas_annual_all_forcings_4members_1890-1999.nc")
    runs = runs.isel(lat=slice(None, None, 3), lon=slice(None, None, 3))
    modes = runs.eof.fit(3, **INTERNAL)
    expected = departures(runs).eof.fit(3, dim=POOLED, climatology=None)
    np.testing.assert_allclose(modes.eigenvalues, expected.eigenvalues, rtol=1e-4)


def red_members(random, n_members, n_cells, n=120):
    noise = lfilter([1], [1, -0.5], random.normal(size=(n_members, n + 20, n_cells)), axis=1)
    forced = np.linspace(0, 5, n)[:, None] ** 2
    time = xr.date_range("2000", periods=n, freq="D")
    return xr.DataArray(noise[:, 20:] + forced, {"time": time}, (*POOLED, "site"))


@pytest.mark.slow
@pytest.mark.parametrize("n_members", [2, 5])
def test_the_tests_hold_their_rates_on_departures(n_members):
    random = np.random.default_rng(0)
    options = {"ensemble": "internal", "climatology": "mean"}
    maps, modes = [], []
    for _ in range(15):
        field = red_members(random, n_members, 100)
        index = red_members(random, n_members, 1).isel(site=0)
        maps.append((eofx.correlation_map(field, index, **options).p_value < 0.05).mean())
        fit = field.eof.fit(1, dim=POOLED, **options)
        modes.append(fit.significance(field, "red", n_draws=39).p_value.item())
    assert 0.025 < np.mean(maps) < 0.075
    assert 0.3 < np.mean(modes) < 0.75
