"""Linear inverse models, against planted Ornstein-Uhlenbeck processes, other code and real data."""

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import xarray as xr
from linear_system import BASIS, NOISE, OPERATOR, STATIONARY, as_field, ornstein_uhlenbeck
from numpy.testing import assert_allclose
from scipy.linalg import expm

import eofx

FIELD = as_field(ornstein_uhlenbeck(360))
MODES = FIELD.eof.fit(3, climatology="monthly")
LIM = MODES.lim()
WEIGHTS = oracle.coslat(FIELD).ravel()
PACIFIC = {"lat": (-20, 20), "lon": (120, 290)}
NINO = {"lat": (-5, 5), "lon": (190, 240)}


@pytest.fixture(scope="module")
def long():
    """The modes of a long record, and the matrix that turns their PCs into the planted state."""
    modes = as_field(ornstein_uhlenbeck(60_000), freq=None).eof.fit(3)
    return modes, (modes.patterns.values.reshape(3, -1) @ np.linalg.pinv(BASIS)).T


def regressed(earlier, later):
    return np.linalg.lstsq(earlier, later, rcond=None)[0].T


def table(values):
    return xr.DataArray(values, dims=("time", "site"))


# The fit


@pytest.mark.parametrize("lag", [1, 3])
def test_the_planted_operator_and_noise_are_found(long, lag):
    modes, to_state = long
    lim = modes.lim(lag)
    assert_allclose(to_state @ lim.operator.values @ np.linalg.inv(to_state), OPERATOR, atol=0.015)
    assert_allclose(to_state @ lim.noise_covariance.values @ to_state.T, NOISE, atol=0.04)
    assert_allclose(lim.pops.period, [20, np.inf], rtol=0.02)
    assert_allclose(lim.pops.decay_time, [10, 4], rtol=0.04)


def test_the_propagator_is_that_of_statsmodels():
    from statsmodels.tsa.vector_ar.var_model import VAR

    theirs = VAR(MODES.pcs.values).fit(1, trend="n")
    assert_allclose(LIM.propagator, theirs.coefs[0], atol=1e-12)
    expected = theirs.forecast(MODES.pcs.values[-1:], 6)[[2, 5]]
    assert_allclose(LIM.forecast(FIELD[-1], [3, 6]), expected, atol=1e-9)


def test_no_pair_crosses_a_summer_a_gap_or_two_members():
    runs = xr.concat([FIELD, as_field(ornstein_uhlenbeck(360, seed=1))], "member")
    runs = runs.drop_isel(time=[13, 100]).copy()
    runs[0, 48] = np.nan
    modes = runs.eof.fit(3, dim=("member", "time"), months="NDJFM")
    pcs = modes.pcs.values
    month = (12 * modes.pcs.time.dt.year + modes.pcs.time.dt.month).values
    pairs = [
        (run[step], run[step + 2])
        for run in pcs
        for step in range(len(month) - 2)
        if month[step + 2] - month[step] == 2 and not np.isnan(run[step : step + 3]).any()
    ]
    lim = modes.lim(2)
    assert lim.n_pairs == len(pairs) < 2 * 30 * 3
    assert_allclose(lim.propagator, regressed(*np.swapaxes(pairs, 0, 1)), atol=1e-12)


def test_lags_may_be_spans_and_the_state_fewer_pcs():
    xr.testing.assert_identical(MODES.lim("3 months").propagator, MODES.lim(3).propagator)
    assert_allclose(MODES.lim(n_modes=2).propagator, FIELD.eof.fit(2).lim().propagator, atol=1e-7)
    pentads = as_field(ornstein_uhlenbeck(360), "5D").eof.fit(3, climatology="mean")
    assert (pentads.lim("10 days").lag, pentads.lim().pops.period.units) == (2, "5 days")
    reverse = FIELD[::-1].eof.fit(3).lim()
    assert_allclose(reverse.propagator, LIM.propagator, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODES.lim(0), "whole number from 1"),
        (lambda: MODES.lim(1.5), "whole number from 1"),
        (lambda: MODES.lim("10 days"), "0.3285 of the record's steps"),
        (lambda: MODES.lim(n_modes=4), "up to the 3 modes"),
        (lambda: FIELD.eof.fit(3, months="DJF").lim(3), "0 unbroken pairs"),
        (lambda: table(FIELD[:, 0].values).rename(time="run").eof.fit(2, dim="run").lim(), "time"),
        (lambda: MODES.rotate().lim(), "the same for any rotation"),
        (lambda: LIM.forecast(FIELD, [-1]), "whole number from 0"),
        (lambda: LIM.forecast(FIELD, []), "is empty"),
        (lambda: LIM.forecast(FIELD.expand_dims(lead=[1, 2])), "leads of its own"),
        (lambda: LIM.spread(3, MODES.patterns[:2]), "each mode from 1 to 3"),
        (lambda: LIM.spread(3, 1j * MODES.patterns), "must be real"),
        (lambda: MODES.lim(2).tau_test([3]), "whole multiples"),
        (lambda: LIM.tau_test([359]), "1 unbroken pairs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(eofx.InputError, match=message):
        call()


def test_an_unstable_propagator_is_refused_and_the_advice_mends_it():
    warming = FIELD + 30 * xr.DataArray(np.linspace(0, 1, 360) ** 3, dims="time")
    with pytest.raises(eofx.InputError, match=r"unstable.*detrend=True or a higher degree"):
        warming.eof.fit(4, climatology="mean").lim()
    mended = warming.eof.fit(3, climatology="mean", detrend=3).lim()
    expected = FIELD.eof.fit(3, climatology="mean", detrend=3).lim()
    assert_allclose(mended.propagator, expected.propagator, atol=1e-6)


def test_a_mode_too_fast_for_the_lag_stops_only_what_needs_a_logarithm(tmp_path):
    from scipy.signal import lfilter

    white = np.random.default_rng(0).normal(size=(2, 2000))
    values = np.c_[lfilter([1], [1, -0.8], white[0]), lfilter([1], [1, 0.7], white[1])]
    modes = table(values).eof.fit(2)
    lim = modes.lim(3)
    needing = (lambda: lim.operator, lambda: lim.noise_covariance, lambda: lim.forecast(leads=4))
    for call in (*needing, lim.simulate, lim.tau_test, lambda: lim.spread(1)):
        with pytest.raises(eofx.InputError, match=r"Nyquist.*shorter lag"):
            call()
    assert_allclose(lim.pops.period, [np.inf, np.nan])
    assert_allclose(lim.pops.decay_time, -1 / np.log([0.8, 0.7]), rtol=0.15)
    twice = modes.pcs.values @ (lim.propagator.values @ lim.propagator.values).T
    assert_allclose(lim.forecast(leads=6)[:, 0], twice, atol=1e-12)
    assert "too fast" in repr(lim)
    assert lim.plot().axes
    plt.close("all")
    lim.save(tmp_path / "lim.nc")
    assert repr(eofx.load(tmp_path / "lim.nc")) == repr(lim)
    # At lag 1, every step is a whole lag.
    run = modes.lim(1).simulate(5000).values
    assert_allclose(np.diag(regressed(run[:-1], run[1:])), [0.8, -0.7], atol=0.05)


def test_negative_noise_is_shown_and_set_to_zero():
    """The second site repeats the first a step later, so no noise can enter it."""
    series = FIELD.values[:, 0, 0]
    modes = table(np.c_[series[1:], series[:-1]]).eof.fit(2)
    lim = modes.lim()
    operator = lim.operator.values
    sizes = np.sqrt(modes.eigenvalues.values)
    variances, axes = np.linalg.eigh(-(operator + operator.T) * np.outer(sizes, sizes))
    assert variances[0] < 0
    assert_allclose(lim.noise_eigenvalues, variances[::-1], atol=1e-8)
    kept = variances.clip(0) * variances.sum() / variances.clip(0).sum()
    assert_allclose(lim.noise_covariance * np.outer(sizes, sizes), axes * kept @ axes.T, atol=1e-8)
    assert "1 negative eigenvalue set to zero" in repr(lim)
    assert np.isfinite(lim.simulate()).all()


# POPs


def test_pops_are_eigenmodes_that_add_up_to_the_field():
    pops = LIM.pops
    assert_allclose(pops.reconstruct(), MODES.reconstruct(), atol=1e-10)
    assert_allclose((abs(pops.pcs) ** 2).sum("time") / 359, 1)
    own = pops.reconstruct([1]).values.reshape(360, -1).var(axis=0, ddof=1)
    assert_allclose(pops.eigenvalues[0], own @ WEIGHTS / WEIGHTS.mean())
    # Left alone for 5 steps, each PC turns forward and shrinks.
    later = MODES.reconstruct(pcs=LIM.forecast(FIELD[7], 5)[0]).reset_coords(drop=True)
    factors = np.exp(5 * (2j * np.pi / pops.period - 1 / pops.decay_time))
    assert_allclose(pops.project(later, anomalies=True), pops.pcs[7] * factors, atol=1e-9)


def test_pops_project_despite_gaps_and_after_loading(tmp_path):
    LIM.pops.save(tmp_path / "pops.nc")
    pops = eofx.load(tmp_path / "pops.nc")
    holed = FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.2)
    assert_allclose(pops.project(holed), LIM.pops.pcs, atol=1e-8)
    xr.testing.assert_identical(pops.period, LIM.pops.period)
    turned = pops.orient(negative_at=(15, 80))
    assert_allclose(turned.project(holed), turned.pcs, atol=1e-8)
    assert_allclose(turned.reconstruct(), MODES.reconstruct(), atol=1e-10)


def test_a_wave_travels_towards_lower_phase_and_the_phase_is_fixed():
    wave = oracle.wave()
    pops = wave.eof.fit(2).lim().pops
    assert_allclose(pops.period, [17.3], rtol=0.005)
    eastward = np.diff(np.unwrap(pops.phase[0, 2].values, period=360))
    assert_allclose(eastward, -30, atol=5)
    weighted = pops.eofs.values.ravel()
    assert abs(np.angle(weighted[abs(weighted).argmax()])) < 1e-9
    other = wave[:, ::-1].roll(lon=5, roll_coords=True).eof.fit(2).orient(negative_at=(15, 0))
    assert_allclose(other.lim().pops.patterns.sel(lat=wave.lat, lon=wave.lon), pops.patterns, 1e-5)
    assert "POP 1 (period 17.3, decay" in pops.plot.patterns().axes[0].get_title()
    plt.close("all")


def test_pops_agree_with_xeofs():
    import xeofs

    anomalies = FIELD.copy(data=oracle.monthly_anomalies(FIELD))
    theirs = xeofs.single.POP(n_modes=3, n_pca_modes=3, use_coslat=True).fit(anomalies, "time")
    order = np.argsort(-theirs.damping_times().values, kind="stable")
    order = order[theirs.periods().values[order] > 0]
    assert_allclose(LIM.pops.period, theirs.periods()[order], rtol=1e-6)
    assert_allclose(LIM.pops.decay_time, theirs.damping_times()[order], rtol=1e-6)
    patterns = theirs.components().transpose("mode", "lat", "lon").values[order].reshape(2, -1)
    likeness = np.vecdot(patterns, LIM.pops.eofs.values.reshape(2, -1))
    assert_allclose(abs(likeness) / np.linalg.norm(patterns, axis=1), 1, rtol=1e-6)


# Forecasts


def test_a_forecast_becomes_a_field_with_the_climate_of_its_valid_time():
    raw = oracle.field(360, rank=0) + FIELD + xr.DataArray(np.arange(360) / 100, dims="time")
    modes = raw.eof.fit(3, detrend=True)
    forecast = modes.lim(n_modes=2).forecast(raw[:-6], [3, "6 months"])
    assert (forecast.dims, forecast.lead.units) == (("init", "lead", "mode"), "months")
    climate = modes.reconstruct(pcs=forecast, anomalies=False) - modes.reconstruct(pcs=forecast)
    expected = (raw - raw.eof.anomalies(detrend=True)).values
    assert_allclose(climate.sel(lead=3), expected[3:-3], atol=1e-8)
    assert_allclose(climate.sel(lead=6), expected[6:], atol=1e-8)
    one = modes.lim(n_modes=2).forecast(raw[10], [3, 6])
    xr.testing.assert_allclose(one, forecast[10])
    assert_allclose(modes.reconstruct(pcs=one), modes.reconstruct(pcs=forecast)[10], atol=1e-10)


def stamped_after_their_end():
    ends = FIELD.assign_coords(time=xr.date_range("1980-02-01", periods=360, freq="MS"))
    return ends.eof.means_of("previous month")


STATES = ornstein_uhlenbeck(360)
RECORDS = {
    "month ends": lambda: (as_field(STATES, "ME"), {}),
    "previous month": lambda: (stamped_after_their_end(), {}),
    "360 days": lambda: (as_field(STATES, "D", "360_day"), {"climatology": "mean"}),
    "6 hours": lambda: (as_field(STATES, "6h"), {"climatology": "mean"}),
    "winters": lambda: (FIELD, {"season": "DJF"}),
    "januaries": lambda: (FIELD, {"months": [1]}),
    "years": lambda: (FIELD.assign_coords(time=np.arange(1600, 1960)), {}),
}


@pytest.mark.parametrize("name", RECORDS)
def test_valid_times_and_simulated_times_are_those_of_the_record(name):
    field, options = RECORDS[name]()
    modes = field.eof.fit(2, detrend=True, **options)
    lim = modes.lim()
    times = modes.pcs.time.values
    climate = (modes.reconstruct(anomalies=False) - modes.reconstruct()).values
    assert (lim.forecast(field, [2]).valid_time.values[:-2, 0] == times[2:]).all()
    still = modes.reconstruct(pcs=0 * lim.simulate(), anomalies=False)
    assert_allclose(still, climate, atol=1e-8)
    # From a single step, the record cannot show what the stamp will be.
    start = modes.reconstruct(anomalies=False)[5]
    zero = 0 * lim.forecast(start, [1, 2, 3])
    assert_allclose(modes.reconstruct(pcs=zero, anomalies=False), climate[6:9], atol=1e-8)
    assert (zero.valid_time.values == times[6:9]).all()


def test_forecasts_keep_members_and_need_no_dates():
    runs = xr.concat([FIELD, FIELD], "member").assign_coords(member=["a", "b"])
    forecast = LIM.forecast(runs.transpose("time", ...), [0, 2])
    assert forecast.dims == ("member", "init", "lead", "mode")
    assert_allclose(forecast.sel(member="b", lead=0), MODES.pcs, atol=1e-9)
    bare = LIM.forecast(MODES.reconstruct()[3].drop_vars("time"), 2, anomalies=True)
    assert_allclose(bare, forecast[0, 3, 1:], atol=1e-9)
    assert "valid_time" not in bare.coords


def test_the_spread_is_that_of_the_errors_for_pcs_cells_and_boxes(long):
    modes, _ = long
    lim = modes.lim(2)
    forecast = lim.forecast(leads=5)[:, 0]
    errors = modes.pcs[5:].drop_vars("time", errors="ignore") - forecast.values[:-5]
    assert_allclose(forecast.spread, errors.std("time"), rtol=0.01)
    by_cell = xr.dot(errors, modes.patterns, dim="mode")
    assert_allclose(lim.spread(5, modes.patterns)[0], by_cell.std("time"), rtol=0.01)
    box = {"lat": (0, 50), "lon": (0, 130)}
    spread = lim.spread(5, modes.patterns.eof.area_mean(**box))
    assert_allclose(spread, by_cell.eof.area_mean(**box).std(), rtol=0.01)
    assert spread.units == "K"


# Growth, simulation and the tau test


def test_the_optimal_pattern_grows_most_in_area_weighted_variance(long):
    modes, _ = long
    lim = modes.lim()
    root = np.linalg.cholesky(BASIS * WEIGHTS @ BASIS.T).T
    planted = [root @ expm(OPERATOR * lead) @ np.linalg.inv(root) for lead in range(13)]
    growth = np.linalg.norm(planted, 2, axis=(1, 2)) ** 2
    assert growth.max() > 2
    assert_allclose(lim.growth(range(13)), growth, rtol=0.05)

    best = lim.optimal()
    assert best.lead == growth.argmax()
    initial, evolved = best.initial.values.ravel(), best.evolved.values.ravel()
    assert_allclose(evolved**2 @ WEIGHTS / (initial**2 @ WEIGHTS), best.growth)
    forecast = lim.forecast(best.initial, best.lead, anomalies=True)
    assert_allclose(forecast[0], best.evolved_pcs, atol=1e-4)
    amplitude = modes.reconstruct().values.reshape(-1, WEIGHTS.size) @ (initial * WEIGHTS)
    assert_allclose(amplitude.std() / (initial**2 @ WEIGHTS), 1, rtol=1e-4)


def test_several_variables():
    both = xr.Dataset({"tas": FIELD, "ps": 100 * FIELD.isel(lat=0, drop=True) ** 2})
    modes = both.eof.fit(3, standardize=True)
    lim = modes.lim()
    best = lim.optimal(2)
    assert_allclose(best.ps_evolved, modes.reconstruct(pcs=best.evolved_pcs).ps, atol=1e-8)
    assert_allclose(
        lim.spread(999, modes.patterns).ps[0], modes.reconstruct().ps.std("time", ddof=1)
    )
    assert len(lim.plot().axes) >= 7
    plt.close("all")


def test_simulation_is_exact_stationary_and_repeatable(long):
    modes, to_state = long
    lim = modes.lim(3)
    run = lim.simulate(100_000, seed=1).values @ to_state.T
    assert_allclose(regressed(run[:-1], run[1:]), expm(OPERATOR), atol=0.015)
    scales = np.sqrt(np.outer(np.diag(STATIONARY), np.diag(STATIONARY)))
    assert_allclose(np.cov(run.T) / scales, STATIONARY / scales, atol=0.05)
    first = LIM.simulate(2, n_members=3000).values
    for step in (0, 1):
        assert_allclose(np.cov(first[:, step].T), np.eye(3), atol=0.08)
    assert_allclose(LIM.simulate(9, n_members=2)[:, :2], first[:2], atol=1e-12)
    assert not np.allclose(LIM.simulate(2, seed=1), first[0])


def test_a_simulation_becomes_a_field_beyond_the_range_of_nanoseconds():
    field = MODES.reconstruct(pcs=LIM.simulate("400 years"), anomalies=False)
    assert field.time.dt.year[-1] == 2379
    assert_allclose(field.eof.fit(3).lim().pops.period[0], LIM.pops.period[0], rtol=0.05)


def test_the_largest_growth_may_lie_between_lags_or_long_before_the_slowest_decay(long):
    modes, _ = long
    peak = modes.lim().optimal()
    assert peak.lead % 3
    assert modes.lim(3).optimal().lead == peak.lead
    drift = 30 * np.cos(np.linspace(0, 3.5 * np.pi, 60_000))
    slow = table(np.c_[modes.scores.values, drift]).eof.fit(4).lim()
    assert slow.pops.decay_time[0] > 10_000
    assert slow.optimal().lead == peak.lead


def test_a_forecast_can_start_from_another_grid_and_climate():
    other = FIELD.interp(lon=np.arange(0, 321, 20.0)) + 5
    forecast = LIM.forecast(other, 2, regrid=True, climatology="own")
    pcs = MODES.project(other.eof.regrid(FIELD).eof.anomalies(), anomalies=True)
    assert_allclose(
        forecast[:, 0], pcs.values @ LIM.propagator.values.T @ LIM.propagator.values.T, atol=1e-4
    )


def test_the_tau_test_passes_a_linear_system_and_fails_a_part_of_it():
    test = LIM.tau_test(n_draws=39)
    assert test.lag.values.tolist() == list(range(2, 13))
    assert test.consistent.all()
    assert ((test.lower < test.autocorrelation) & (test.autocorrelation < test.upper)).all()
    scores = MODES.scores.values
    expected = np.sum(scores[:-4] * scores[4:]) / np.sum(scores[:-4] ** 2)
    assert_allclose(test.autocorrelation.sel(lag=4), expected)
    earlier, later = scores[:-4], scores[4:]
    powered = np.linalg.matrix_power(regressed(scores[:-1], scores[1:]), 4)
    ours, direct = (
        np.sum((later - earlier @ g.T) ** 2) for g in (powered, regressed(earlier, later))
    )
    assert_allclose(test.misfit.sel(lag=4), ours / direct - 1)
    half = MODES.lim(n_modes=1).tau_test([4, 8], n_draws=39)
    assert not half.consistent.any()
    assert (half.autocorrelation < half.lower).all()
    assert len(half.eof.plot().axes) == 2
    plt.close("all")


@pytest.mark.slow
def test_the_tau_test_holds_its_level():
    rejected = []
    for seed in range(150):
        lim = as_field(ornstein_uhlenbeck(480, seed)).eof.fit(3, detrend=True).lim()
        test = lim.tau_test([2, 6], level=0.9, n_draws=39, seed=seed)
        outside = (test.autocorrelation < test.lower) | (test.autocorrelation > test.upper)
        rejected.append([~test.consistent.values, outside.values])
    assert_allclose(np.mean(rejected, axis=0), 0.1, atol=0.06)


@pytest.mark.slow
def test_the_tau_test_holds_its_level_with_many_pcs_in_a_short_record():
    from scipy.signal import lfilter

    p_values = []
    for seed in range(40):
        white = np.random.default_rng(seed).normal(size=(340, 20))
        lim = table(lfilter([1], [1, -0.85], white, axis=0)[100:]).eof.fit(20).lim()
        p_values.append(lim.tau_test(8, n_draws=39, seed=seed).p_value.item())
    assert np.mean(p_values) == pytest.approx(0.5, abs=0.12)


def test_a_loaded_model_is_the_fresh_one(tmp_path):
    lim = MODES.lim(2, 2)
    lim.save(tmp_path / "lim.nc")
    loaded = eofx.load(tmp_path / "lim.nc")
    xr.testing.assert_identical(loaded.forecast(FIELD, [1, 4]), lim.forecast(FIELD, [1, 4]))
    xr.testing.assert_identical(loaded.simulate(), lim.simulate())
    xr.testing.assert_identical(loaded.optimal(), lim.optimal())
    lim.propagator.values[:] = 0
    xr.testing.assert_identical(loaded.propagator, lim.propagator)


# Real data


@pytest.fixture(scope="module")
def sst(shared):
    field = eofx.open(shared / "sst/cobe2_sst_monthly_global_2deg_1950-2009.nc")
    return field.sel(lat=slice(20, -20)).load()


def test_the_enso_pop(sst):
    modes = sst.eof.fit(10, **PACIFIC, detrend=True)
    pops = modes.lim(n_modes=5).pops
    assert np.r_[pops.period[1], pops.decay_time[1]].round(1).tolist() == [52.8, 9.8]
    # The reference takes the trend out after the climatology, not together with it.
    in_turn = sst.eof.anomalies(**PACIFIC).eof.fit(5, climatology="mean", detrend=True).lim().pops
    assert_allclose(in_turn.period, [np.inf, 52.80, np.inf, np.inf], atol=0.005)
    assert_allclose(in_turn.decay_time, [11.83, 9.77, 9.30, 7.77], atol=0.005)
    nino = sst.eof.anomalies(**NINO, detrend=True).eof.area_mean().values
    parts = np.c_[pops.pcs[:, 1].real, pops.pcs[:, 1].imag]
    assert round(np.corrcoef(parts @ regressed(parts, nino), nino)[0, 1], 2) == 0.90
    for lag, expected in ((1, [64.2, 9.5]), (3, [61.3, 11.1])):
        pops = modes.lim(lag).pops
        assert expected in np.c_[pops.period, pops.decay_time].round(1).tolist()


def test_a_forecast_of_thirty_years_not_fitted(sst):
    modes = sst.eof.fit(10, **PACIFIC, years=(1950, 1979))
    later = sst.sel(time=slice("1980", None))
    forecast = modes.reconstruct(pcs=modes.lim().forecast(later, 6)).eof.area_mean(**NINO)
    anomalies = sst.eof.anomalies(**NINO, base_period=(1950, 1979))
    nino = anomalies.eof.area_mean().values[360:]
    for predicted, r, rmse in ((forecast.values[:-6, 0], 0.388, 0.844), (nino[:-6], 0.411, 0.924)):
        assert np.corrcoef(predicted, nino[6:])[0, 1] == pytest.approx(r, abs=0.001)
        assert np.sqrt(np.mean((predicted - nino[6:]) ** 2)) == pytest.approx(rmse, abs=0.001)


def test_the_pop_of_the_madden_julian_oscillation(shared):
    rows = np.loadtxt(shared / "daily/bom_rmm_daily.txt", usecols=range(5))
    rows = rows[(rows[:, 0] >= 1979) & (rows[:, 0] <= 2001)]
    rmm = table(rows[:, 3:]).assign_coords(time=xr.date_range("1979-01-01", "2001-12-31"))
    modes = rmm.eof.fit(2, climatology="mean")
    for lag, expected in (("5 days", [52.2, 22.7]), (1, [55.1, 50.9])):
        pops = modes.lim(lag).pops
        assert np.r_[pops.period, pops.decay_time].round(1).tolist() == expected
    # RMM1 leads RMM2 by a quarter of a period.
    assert (pops.phase[0, 0] - pops.phase[0, 1]) % 360 == pytest.approx(90, abs=3)
    assert pops.period.units == "days"
