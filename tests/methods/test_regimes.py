"""Regimes, against scikit-learn, planted states, counts by hand and published regimes."""

import inspect
import itertools

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import xarray as xr
from scipy import signal

import eofx
from eofx.inference.gaussian import Cloud
from eofx.linalg import kmeans
from eofx.results.modes import decomposition_of

DAYS = xr.date_range("2000-03-01", "2004-11-30", freq="D")
WINTER = DAYS.month.isin([12, 1, 2])
LAT = np.array([0.0, 30, 60, 80])
MAPS = 4 * np.random.default_rng(1).normal(size=(3, 4, 5))


def planted(seed=0):
    """Days in three states, and the states."""
    random = np.random.default_rng(seed)
    spell = np.cumsum(random.random(len(DAYS)) < 0.15)
    states = random.choice(3, spell[-1] + 1, p=[0.55, 0.3, 0.15])[spell]
    values = 500 + MAPS[states] + random.normal(size=(len(DAYS), 4, 5))
    coords = {"time": DAYS, "lat": LAT, "lon": np.arange(0.0, 50, 10)}
    return xr.DataArray(values, coords, name="z", attrs={"units": "m"}), states


FIELD, STATES = planted()


def fitted(field, n_modes=4, **options):
    return eofx.fit(field, n_modes, months="DJF", climatology="mean", **options)


def table(values, freq="D"):
    time = xr.date_range("2000-03-01", periods=len(values), freq=freq)
    return xr.DataArray(values, {"time": time}, ("time", "pc"))


def red(random, n, n_series=3, polynomial=(1, -0.8)):
    return signal.lfilter([1], polynomial, random.normal(size=(n + 99, n_series)), axis=0)[99:]


@pytest.fixture(scope="module")
def regimes():
    return fitted(FIELD).regimes(3)


@pytest.fixture(scope="module")
def pooled():
    """Two members, each with a day missing."""
    runs = xr.concat([FIELD, planted(1)[0]], "member").assign_coords(member=["a", "b"])
    runs.loc[{"time": "2002-01-15"}] = np.nan
    return runs, fitted(runs, dim=("member", "time"), ensemble="shared").regimes(3)


def test_planted_states_are_found_in_order_of_frequency(regimes):
    states = STATES[WINTER]
    order = np.argsort(-np.bincount(states))
    assert np.array_equal(order[regimes.labels - 1], states)
    np.testing.assert_allclose(regimes.frequency, np.bincount(states)[order] / len(states))
    np.testing.assert_allclose(
        regimes.patterns.diff("regime"), np.diff(MAPS[order], axis=0), atol=1
    )
    assert regimes.patterns.units == "m"


def test_with_all_modes_it_is_k_means_of_the_weighted_maps():
    from sklearn.cluster import KMeans

    field = oracle.field(60, lat=LAT, lon=np.array([0.0, 10]))
    found = eofx.fit(field, 8, climatology="mean").regimes(3)
    anomalies = field - field.mean("time")
    weights = decomposition_of(found.modes).weights.values
    points = anomalies.values.reshape(60, -1) * np.sqrt(weights)
    peer = KMeans(3, n_init=100, tol=0, random_state=0).fit(points)
    assert len(set(zip(peer.labels_, found.labels.values, strict=True))) == 3
    assert found.explained == pytest.approx(1 - peer.inertia_ / np.sum(points**2))
    np.testing.assert_allclose(found.patterns, anomalies.groupby(found.labels).mean(), atol=1e-9)


def test_points_that_are_equally_near_two_centroids_count_once():
    points = np.repeat(np.arange(-2.0, 3), 4)[:, None]
    centroids = kmeans.best_centroids(points, 2, np.random.default_rng(0))
    assert np.sum(np.min((points - centroids.T) ** 2, axis=1)) == pytest.approx(10)


def test_the_search_finds_the_best_of_all_partitions():
    points = np.random.default_rng(3).normal(size=(12, 3))
    sides = np.array(list(itertools.product([0, 1], repeat=12)))[1:-1]
    sums = sides @ (points - points.mean(axis=0))
    best = sides[np.argmax(np.sum(sums**2, axis=1) / sides.sum(1) / (12 - sides.sum(1)))]
    found = kmeans.nearest(points, kmeans.best_centroids(points, 2, np.random.default_rng(0)))
    assert np.array_equal(found == found[0], best == best[0])


def test_spells_and_transitions_cross_no_gap_summer_or_member(pooled):
    _, regimes = pooled
    labels = regimes.labels
    assert labels.sel(time="2002-01-15").isnull().all()
    lengths = {1: [], 2: [], 3: []}
    pairs = np.zeros((3, 3))
    for run in labels.reindex(time=DAYS).fillna(0).values.astype(int):
        for label, spell in itertools.groupby(run):
            lengths.get(label, []).append(len(list(spell)))
        for first, second in itertools.pairwise(run):
            pairs[first - 1, second - 1] += bool(first and second)
    np.testing.assert_allclose(regimes.duration, [np.mean(own) for own in lengths.values()])
    np.testing.assert_allclose(regimes.transitions, pairs / pairs.sum(axis=1, keepdims=True))
    assert regimes.duration.units == "days"


def test_the_order_of_the_rows_and_the_signs_do_not_matter(regimes):
    shuffled = FIELD.isel(time=np.random.default_rng(0).permutation(len(DAYS)))
    other = fitted(-shuffled).regimes(3, seed=5)
    assert np.array_equal(other.labels.sortby("time"), regimes.labels)
    xr.testing.assert_allclose(other.duration, regimes.duration)
    xr.testing.assert_allclose(other.transitions, regimes.transitions)


@pytest.mark.parametrize("sign", [1, -1])
def test_of_equally_frequent_regimes_the_earlier_comes_first(sign):
    values = sign * np.repeat([[5.0, 0], [-5, 1]], 10, axis=0)
    backwards = table(values + 0.1 * red(np.random.default_rng(0), 20, 2))[::-1]
    labels = eofx.fit(backwards, climatology=None).regimes(2).labels
    assert labels.sortby("time").values.tolist() == [1] * 10 + [2] * 10


def test_assign_takes_what_project_takes(regimes):
    xr.testing.assert_equal(regimes.assign(FIELD), regimes.labels)
    day = regimes.labels[40]
    assert regimes.assign(FIELD.sel(time=day.time)).item() == day.item()
    anomalies = FIELD - FIELD.mean("time")
    assert np.array_equal(regimes.assign(anomalies, anomalies=True), regimes.labels)
    of_project = inspect.signature(regimes.modes.project).parameters
    assert list(inspect.signature(regimes.assign).parameters) == list(of_project)


def test_assign_uses_only_the_leading_pcs():
    regimes = fitted(FIELD).regimes(3, 1)
    assert np.array_equal(regimes.assign(FIELD), regimes.labels)
    scores = regimes.modes.scores.sel(mode=[1])
    np.testing.assert_allclose(scores.groupby(regimes.labels).mean(), regimes.centroids)


def test_probabilities_count_the_members_that_have_pcs(regimes):
    labels = regimes.labels
    days = [FIELD.sel(time=labels.time[labels == number][0], drop=True) for number in (1, 1, 1, 3)]
    members = xr.concat([*days, np.nan * days[0]], "member")
    ensemble = xr.concat([members, np.nan * members], labels.time[:2])
    found = regimes.probability(ensemble).transpose("time", "regime")
    np.testing.assert_array_equal(found, [[0.75, 0, 0.25], [np.nan] * 3])
    with pytest.raises(eofx.InputError, match="over="):
        regimes.probability(FIELD)
    np.testing.assert_allclose(regimes.probability(FIELD, over="time"), regimes.frequency)


def test_composites_are_whole_means_and_the_fitted_field_has_no_test(regimes):
    own = regimes.composite(FIELD, climatology="mean")
    winters = FIELD[WINTER]
    expected = (winters - winters.mean("time")).groupby(regimes.labels).mean()
    np.testing.assert_allclose(own, expected, atol=1e-9)
    assert own.p_value.isnull().all()
    assert not own.significant.any()
    other = FIELD.copy(data=MAPS[STATES, ::-1] + np.random.default_rng(9).normal(size=FIELD.shape))
    assert regimes.composite(other.rename("t")).significant.mean() > 0.5


def test_winter_composites_are_means_of_the_anomalies_of_the_whole_year():
    regimes = eofx.fit(FIELD, 4, months="DJF").regimes(3)
    winters = eofx.anomalies(FIELD)[WINTER]
    expected = (winters - winters.mean("time")).groupby(regimes.labels).mean()
    np.testing.assert_allclose(regimes.composite(FIELD), expected, atol=1e-9)


def test_options_of_a_composite_leave_the_labels_as_they_are():
    regimes = eofx.fit(FIELD, 4).regimes(3)
    labels = regimes.labels.values
    winter = regimes.composite(FIELD, months="DJF")
    assert np.array_equal(winter["count"], np.bincount(labels[WINTER])[1:])
    smooth = regimes.composite(FIELD, lowpass="10 days")
    assert np.array_equal(smooth["count"], np.bincount(labels[30:-30])[1:])


def test_ppca_finds_the_planted_states_through_gaps(tmp_path):
    gappy = FIELD[:300].where(np.random.default_rng(0).random((300, 4, 5)) > 0.1)
    regimes = eofx.ppca(gappy, 2, climatology="mean").regimes(3)
    assert len(set(zip(regimes.labels.values, STATES, strict=False))) == 3
    regimes.save(tmp_path / "regimes.nc")
    xr.testing.assert_equal(eofx.load(tmp_path / "regimes.nc").assign(gappy), regimes.labels)


def test_composites_of_pooled_members_with_gaps(pooled):
    runs, regimes = pooled
    found = regimes.composite(runs, climatology="mean", ensemble="shared")
    winters = runs[:, WINTER]
    expected = (winters - winters.mean(["member", "time"])).groupby(regimes.labels).mean()
    np.testing.assert_allclose(found, expected.transpose(*found.dims), atol=1e-9)


def test_a_loaded_result_is_the_same(pooled, tmp_path):
    both = xr.Dataset({"z": FIELD, "u": FIELD[:, :2].rename(lat="lat_2")}).astype("f4")
    for field, regimes in (pooled, (both, fitted(both).regimes(2, 3))):
        regimes.save(tmp_path / "regimes.nc")
        loaded = eofx.load(tmp_path / "regimes.nc")
        for name in ("labels", "patterns", "duration", "transitions"):
            xr.testing.assert_equal(getattr(loaded, name), getattr(regimes, name))
        xr.testing.assert_equal(loaded.assign(field), regimes.assign(field))


def test_figures_count_winters_whole_and_share_a_scale(regimes):
    bars = regimes.plot.frequency().containers[0]
    assert [round(bar.get_center()[0]) for bar in bars] == [2001, 2002, 2003, 2004]
    first = regimes.labels.sel(time=slice("2000-12", "2001-02"))
    assert bars[0].get_height() == pytest.approx(100 * float((first == 1).mean()))
    marks = regimes.plot.labels().collections
    assert sum(len(row.get_segments()) for row in marks) == regimes.labels.size
    of_table = eofx.fit(table(red(np.random.default_rng(0), 30)), climatology=None).regimes(2)
    assert len({ax.get_xlim() for ax in of_table.plot.patterns().axes}) == 1
    plt.close("all")


def test_bad_arguments_are_refused(regimes):
    modes = regimes.modes
    for k in (1, 2.5, True, 10**4):
        with pytest.raises(eofx.InputError, match="k="):
            modes.regimes(k)
    with pytest.raises(eofx.InputError, match="n_modes=5"):
        modes.regimes(3, 5)
    with pytest.raises(eofx.InputError, match="rotation would not change"):
        modes.rotate().regimes(3)
    with pytest.raises(eofx.InputError, match="n_draws"):
        regimes.significance(n_draws=5)
    short = eofx.fit(oracle.field(24), 10, climatology="mean")
    with pytest.raises(eofx.InputError, match="Lower n_modes="):
        short.regimes(2).significance()
    assert 0 < short.regimes(2, 8).significance(n_draws=39).p_value <= 1


def test_planted_regimes_are_significant(regimes):
    found = regimes.significance(n_draws=39)
    assert found.p_value == 1 / 40
    assert found.explained == pytest.approx(regimes.explained)
    assert "p = 0.025" in found.eof.plot().get_title()
    plt.close("all")


def test_surrogates_keep_covariance_memory_and_breaks():
    random = np.random.default_rng(0)
    values = red(random, 365 * 30, 2, (1, -1.4, 0.55))
    values[1:, 1] += values[:-1, 0]  # so that one leads the other
    days = table(values)
    days[days.time.dt.month == 1] *= 1.3
    fit = decomposition_of(eofx.fit(days, months="DJF", climatology=None))
    cloud = Cloud.like(fit.series, fit.samples)
    draws = np.array([cloud.draw(random) for _ in range(20)])

    def lagged(series, rows, lag):
        return np.mean(series[..., rows, :, None] * series[..., rows - lag, None, :], axis=-3)

    january = np.flatnonzero(fit.samples.timeline.month == 1)
    departures = np.array([draws[0], fit.series]) - cloud.mean
    np.testing.assert_allclose(*lagged(departures, january, 0))
    for lag in (1, 3, 6):
        rows = fit.samples.windows(-lag, 0)
        expected = lagged(fit.series, rows, lag)
        np.testing.assert_allclose(lagged(draws, rows, lag).mean(axis=0), expected, atol=0.05)
    after_summer = np.flatnonzero(~fit.samples.contiguous())[1:]
    assert np.abs(lagged(draws, after_summer, 1).mean(axis=0)).max() < 0.15


def test_surrogates_of_members_have_the_covariance_of_their_mean():
    random = np.random.default_rng(0)
    common = red(random, 180)
    runs = xr.concat([table(common + red(random, 180)) for _ in range(4)], "member")
    fit = decomposition_of(eofx.fit(runs, dim=("member", "time"), climatology=None))
    cloud = Cloud.like(fit.series, fit.samples)
    departures = np.array([cloud.draw(random), fit.series]) - cloud.mean
    means = departures.reshape(2, 4, 180, 3).mean(axis=1)
    np.testing.assert_allclose(*(means.mT @ means), atol=1e-8)
    np.testing.assert_allclose(*(departures.mT @ departures), atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["red", "seasons", "trend"])
def test_gaussian_clouds_seldom_pass_for_regimes(kind):
    p_values = []
    for seed in range(20):
        values = red(np.random.default_rng(seed), 730, 2)
        if kind == "seasons":
            values[:, 0] += 4 * np.cos(2 * np.pi * np.arange(730) / 365)
            values[:, 1] *= 1 + 0.6 * np.sin(2 * np.pi * np.arange(730) / 365)
        if kind == "trend":
            values[:, 0] += np.linspace(0, 15, 730)
        regimes = eofx.fit(table(values), climatology=None).regimes(2)
        p_values.append(regimes.significance(n_draws=39, seed=seed).p_value.item())
    assert np.sum(np.array(p_values) <= 0.05) <= 3
    assert 0.3 < np.mean(p_values) < 0.7


@pytest.mark.slow
def test_winter_days_of_atlantic_pressure(shared):
    slp = eofx.open(shared / "daily/ncep_slp_daily_north_atlantic_2001-2010.nc")
    modes = eofx.fit(slp, 10, months="DJF")
    regimes = modes.regimes(4)
    np.testing.assert_allclose(100 * regimes.frequency, [32.37, 25.72, 22.39, 19.51], atol=0.005)
    assert np.array_equal(modes.regimes(4, seed=1).labels, regimes.labels)
    nao = eofx.read_index(shared / "daily/cpc_nao_daily.txt")
    nao = nao.assign_coords(time=nao.time.dt.floor("D")).reindex(time=regimes.labels.time)
    means = nao.groupby(regimes.labels).mean()
    np.testing.assert_allclose(means, [-0.03, 0.09, 0.82, -0.88], atol=0.006)


def test_the_published_regimes_of_era20c_from_a_table_of_pcs(shared):
    published = xr.load_dataset(shared / "daily/era20c_regimes_k4_days.nc").ccr_k_4
    pcs = eofx.open(shared / "daily/era20c_z500_djf_daily_pcs_1900-2010.nc")
    pcs = pcs.sel(time=published.time.values).isel(pc=slice(4))
    regimes = eofx.fit(pcs, climatology=None).regimes(4)
    np.testing.assert_allclose(100 * regimes.frequency, [30.46, 24.49, 24.36, 20.68], atol=0.02)
    agree = np.array([2, 0, 3, 1])[regimes.labels - 1] == published.values
    assert agree.mean() > 0.999


def test_a_forecast_keeps_its_starts_and_leads(regimes):
    starts = xr.DataArray(regimes.labels.time.values[[3, 100]], dims="init")
    leads = xr.DataArray(np.array([1, 2, 3], "m8[D]").astype("m8[ns]"), dims="lead")
    forecast = FIELD.sel(time=starts + leads).drop_vars("time")
    forecast = forecast.assign_coords(init=starts, lead=leads).expand_dims(member=2)
    expected = regimes.labels.sel(time=starts + leads).values
    found = regimes.probability(forecast).idxmax("regime").transpose("init", "lead")
    assert np.array_equal(found, expected)
