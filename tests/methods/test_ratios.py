"""`low_frequency`, `signal_to_noise` and `persistent`, against their papers' recipes in NumPy."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import xarray as xr
from scipy.linalg import eigh
from scipy.signal import lfilter

import eofx

POOLED = ("member", "time")


def red(random, n_members, n, memory, n_sites=30, freq="YS-JUL"):
    """Independent members, whose sites have falling variances."""
    shape = (n_members, n + 40, n_sites)
    values = lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=shape), axis=1)
    time = xr.date_range("1900", periods=n, freq=freq)
    values = values[:, 40:] * 0.93 ** np.arange(n_sites)
    return xr.DataArray(values, {"time": time}, (*POOLED, "site"), "tas")


def forced(n_members=4, n=100, strength=1.0, n_sites=30):
    """Also returns the planted pattern and its course in time."""
    random = np.random.default_rng(0)
    runs = red(random, n_members, n, 0.2, n_sites)
    pattern = random.normal(size=n_sites)
    pattern *= strength / np.linalg.norm(pattern)
    course = np.linspace(0, 1, n) ** 2
    course = (course - course.mean()) / course.std()
    return runs + np.outer(course, pattern), pattern, course


RUNS = forced()[0]
UNEQUAL = RUNS.where(RUNS.time.dt.year < xr.DataArray([2000, 1990, 1970, 1950], dims="member"))
UNEQUAL[0, 30:41] = np.nan
DAYS = red(np.random.default_rng(1), 1, 2200, 0.7, 8, "D")[0]


def correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


def unbroken(pcs, step_days=366):
    """Each run of each member, as (steps, modes)."""
    for member in pcs if "member" in pcs.dims else [pcs]:
        present = member.dropna("time")
        days = np.diff(present.time.values) / np.timedelta64(1, "D")
        yield from np.split(present.values, np.flatnonzero(days > step_days) + 1)


def lowpassed(run, period, half):
    lags = np.arange(-half, half + 1)
    weights = np.sinc(2 * lags / period) * np.sinc(lags / (half + 1))
    steps = np.arange(len(run))
    line = np.polynomial.polynomial.polyval(steps, np.polyfit(steps, run, 1)[::-1]).T
    padded = np.pad(run - line, ((half, half), (0, 0)), "symmetric")
    return line + np.array([np.convolve(x, weights / weights.sum(), "valid") for x in padded.T]).T


def assert_solves(modes, fit, numerator, denominator):
    ratios, vectors = eigh(numerator, denominator)
    np.testing.assert_allclose(modes.ratio, ratios[::-1], atol=1e-9)
    expected = fit.pcs.values.reshape(-1, fit.n_modes) @ vectors[:, ::-1]
    found = modes.pcs.values.reshape(expected.shape)
    valid = ~np.isnan(found[:, 0])
    products = np.sum(found[valid] * expected[valid], axis=0) / expected[valid].std(axis=0, ddof=1)
    np.testing.assert_allclose(np.abs(products), valid.sum() - 1, rtol=1e-6)


CASES = {
    "one record": (lambda: RUNS[0].eof.fit(6), "10 years", 10, 366),
    "unequal members": (lambda: UNEQUAL.eof.fit(6, dim=POOLED), "10 years", 10, 366),
    "winters": (lambda: DAYS.eof.fit(6, months="DJF"), "10 days", 30, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_low_frequency_filters_each_run_on_its_own(case):
    make, span, half, step = CASES[case]
    fit = make()
    runs = [run for run in unbroken(fit.pcs, step) if len(run) >= 10]
    slow = np.concatenate([lowpassed(run, 10, half) for run in runs])
    assert_solves(fit.low_frequency(span), fit, np.cov(slow.T), np.cov(np.concatenate(runs).T))


@pytest.mark.parametrize("case", CASES)
def test_persistent_pairs_steps_within_a_run(case):
    make, span, _, step = CASES[case]
    fit = make()
    runs = list(unbroken(fit.pcs, step))
    lagged = []
    for lag in range(11):
        earlier = np.concatenate([run[: max(len(run) - lag, 0)] for run in runs])
        later = np.concatenate([run[lag:] for run in runs])
        lagged.append((earlier.T @ later + later.T @ earlier) / 2 / (len(later) - 1))
    assert_solves(fit.persistent(span), fit, np.trapezoid(lagged, axis=0), lagged[0])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_persistent_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    run = RUNS[0].assign_coords(site=np.arange(30))
    theirs = xeofs.single.OPA(3, tau_max=10, n_pca_modes=8, solver="full").fit(run, "time")
    ours = run.eof.fit(8).persistent("10 years")
    np.testing.assert_allclose(ours.ratio[:3], theirs.decorrelation_time(), rtol=1e-6)
    for mode in (1, 2, 3):
        for a, b in ((ours.pcs, theirs.scores()), (ours.patterns, theirs.components())):
            assert abs(correlation(a.sel(mode=mode), b.sel(mode=mode))) > 1 - 1e-6


@pytest.mark.parametrize("runs", [RUNS, UNEQUAL], ids=["equal", "unequal"])
def test_signal_to_noise_counts_each_step_by_its_members(runs):
    fit = runs.eof.fit(6, dim=POOLED)
    pcs = fit.pcs.where(fit.pcs.count("member") > 1)
    pcs = pcs - pcs.mean(POOLED)
    means = pcs.mean("member").broadcast_like(pcs).where(pcs.notnull()).transpose(*pcs.dims)
    signal, whole = (values.fillna(0).values.reshape(-1, 6) for values in (means, pcs))
    assert_solves(fit.signal_to_noise("member"), fit, signal.T @ signal, whole.T @ whole)


def test_a_weak_forced_pattern_that_the_first_eof_misses_is_recovered():
    runs, pattern, course = forced(10, 150, strength=0.5)
    fit = runs.eof.fit(30, dim=POOLED)
    assert abs(correlation(fit.patterns[0], pattern)) < 0.5
    for modes in (fit.signal_to_noise(), fit.low_frequency("20 years"), fit.persistent("20 years")):
        assert abs(correlation(modes.patterns[0], pattern)) > 0.95
        assert abs(correlation(modes.pcs.mean("member")[:, 0], course)) > 0.95
        assert modes.ratio[0] > modes.noise_threshold[0] > modes.ratio[1]


@pytest.mark.parametrize("method", ["low_frequency", "signal_to_noise", "persistent"])
def test_the_result_does_what_modes_do(method, tmp_path):
    fit = UNEQUAL.eof.fit(dim=POOLED, standardize=True)
    argument = "member" if method == "signal_to_noise" else "10 years"
    modes = getattr(fit, method)(argument, 5)
    assert "5 of the 10 fitted" in repr(modes)
    np.testing.assert_allclose(modes.project(UNEQUAL), modes.pcs, atol=1e-6)
    np.testing.assert_allclose(modes.reconstruct(), fit.reconstruct(5), atol=1e-9)

    modes.save(tmp_path / "modes.nc")
    loaded = eofx.load(tmp_path / "modes.nc").orient(like={1: -modes.pcs.sel(mode=1)})
    np.testing.assert_allclose(loaded.project(UNEQUAL)[..., 0], -modes.pcs[..., 0], atol=1e-6)
    for name in ("ratio", "noise_ratio", "noise_threshold"):
        xr.testing.assert_identical(getattr(loaded, name), getattr(modes, name))
    ax = modes.plot.scree()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), modes.ratio)
    np.testing.assert_allclose(ax.lines[-2].get_ydata(), modes.noise_threshold)
    plt.close("all")


def test_patterns_are_regressions_and_the_variances_add_up():
    fit = RUNS.eof.fit(6, dim=POOLED)
    modes = fit.signal_to_noise()
    maps = modes.regression_map(RUNS)
    np.testing.assert_allclose(maps, modes.patterns, atol=1e-6)
    assert maps.p_value.isnull().all()
    assert modes.eigenvalues.sum() == pytest.approx(fit.eigenvalues.sum())


def test_the_order_of_steps_and_a_fit_for_each_member_change_nothing():
    expected = RUNS[1].eof.fit(5).low_frequency("10 years").ratio
    backwards = RUNS[1, ::-1].eof.fit(5).low_frequency("10 years").ratio
    np.testing.assert_allclose(backwards, expected, atol=1e-9)
    each = RUNS[:2].eof.fit(5, by="member").low_frequency("10 years")
    np.testing.assert_allclose(each.ratio[1], expected, atol=1e-9)


def gappy(case):
    """A fit, the month of each of its samples from the first, and its PCs."""
    months = red(np.random.default_rng(2), 1, 360, 0.8, 8, "MS")[0]
    if case == "winters":
        fit = months.eof.fit(4, months="DJF")
    else:
        fit = months.where(np.arange(360)[:, None] % 50 != 20 + np.zeros(8)).eof.fit(4)
    pcs = fit.pcs.dropna("time")
    places = (12 * pcs.time.dt.year + pcs.time.dt.month).values
    return fit, places - places[0], pcs.values


@pytest.mark.parametrize("case", ["winters", "missing months"])
def test_low_frequency_reaches_over_short_gaps(case):
    fit, places, pcs = gappy(case)
    line = np.polynomial.polynomial.polyval(places, np.polyfit(places, pcs, 1)[::-1]).T
    mirrored = np.r_[-1 - places, places, 2 * places[-1] + 1 - places]
    lags = places[:, None] - mirrored
    weights = np.sinc(2 * lags / 60) * np.sinc(lags / 61) * (np.abs(lags) <= 60)
    slow = line + weights @ np.tile(pcs - line, (3, 1)) / weights.sum(axis=1, keepdims=True)
    assert_solves(fit.low_frequency("5 years"), fit, np.cov(slow.T), np.cov(pcs.T))


@pytest.mark.parametrize("case", ["winters", "missing months"])
def test_persistent_pairs_steps_across_gaps(case):
    fit, places, pcs = gappy(case)
    lags, lagged = [], []
    for lag in range(25):
        later, earlier = np.nonzero(places[:, None] - places == lag)
        if later.size:
            products = pcs[earlier].T @ pcs[later]
            lags.append(lag)
            lagged.append((products + products.T) / 2 / (len(later) - 1))
    assert_solves(fit.persistent("2 years"), fit, np.trapezoid(lagged, lags, axis=0), lagged[0])


def test_a_lone_sample_between_gaps_does_not_count():
    months = red(np.random.default_rng(2), 1, 360, 0.8, 8, "MS")[0]
    months[100:119] = months[120:139] = np.nan
    modes = months.eof.fit(4).low_frequency("5 years")
    assert "samples in long runs 321" in " ".join(repr(modes).split())
    assert modes.ratio[0] < 0.7


def test_noise_is_drawn_only_when_asked_for(monkeypatch):
    from eofx.inference import chance_ratios

    fit = RUNS[0].eof.fit(3)
    expected = fit.persistent("10 years").noise_threshold
    with monkeypatch.context() as patch:
        patch.delattr(chance_ratios, "red_noise")
        modes = fit.persistent("10 years").orient(like={1: RUNS[0, :, 0]})
        assert modes.ratio[0] > 0
    xr.testing.assert_identical(pickle.loads(pickle.dumps(modes)).noise_threshold, expected)


def test_noise_is_filtered_as_the_fit_was():
    runs = red(np.random.default_rng(3), 9, 300, 0)
    each = [run.eof.fit(5, lowpass="5 years").low_frequency("10 years") for run in runs]
    found = np.median([modes.ratio for modes in each], axis=0)
    noise = np.median([modes.noise_ratio for modes in each], axis=0)
    np.testing.assert_allclose(noise, found, atol=0.04)


def test_noise_is_unknown_without_neighbouring_steps():
    modes = oracle.field(360).eof.fit(3, months=[1, 3, 6]).low_frequency("5 years")
    assert modes.noise_threshold.isnull().all()
    assert "noise 95 %" not in repr(modes)


def test_own_climatologies_of_different_years_do_not_pass_for_noise():
    runs = UNEQUAL + xr.DataArray([0, 5, -5, 0], dims="member")
    with pytest.raises(eofx.InputError, match="base_period="):
        runs.eof.fit(dim=POOLED).signal_to_noise()
    found = runs.eof.fit(30, dim=POOLED, base_period=(1900, 1929)).signal_to_noise()
    expected = UNEQUAL.eof.fit(30, dim=POOLED, ensemble="shared").signal_to_noise()
    np.testing.assert_allclose(found.ratio[0], expected.ratio[0], atol=0.02)


def test_a_fit_that_lost_its_signal_is_refused():
    lost = {
        "ensemble='auto'": RUNS.eof.fit(dim=POOLED, ensemble="internal"),
        "ensemble='shared'": RUNS.eof.fit(dim=POOLED, ensemble="separate", detrend=True),
        "as they were run": (RUNS - RUNS.mean("member")).eof.fit(dim=POOLED),
        r"dim=\('member', 'time'\)": RUNS[0].eof.fit(),
        "Lower n_modes=": RUNS[:2, :8].eof.fit(dim=POOLED),
    }
    for fix, fit in lost.items():
        with pytest.raises(eofx.InputError, match=fix):
            fit.signal_to_noise("member")
    curved = RUNS.eof.fit(20, dim=POOLED, ensemble="shared", detrend=True).signal_to_noise()
    assert curved.ratio[0] > curved.noise_threshold[0]
    with pytest.raises(eofx.InputError, match="Name one of"):
        RUNS.eof.fit(dim=POOLED).signal_to_noise("time")


def test_spans_that_the_record_cannot_hold_are_refused():
    months = oracle.field(360)
    winters = months.eof.fit(3, months="DJF")
    with pytest.raises(eofx.InputError, match=r"shorter stretches.*three whole years"):
        winters.low_frequency("1 year")
    with pytest.raises(eofx.InputError, match=r"under a quarter.*three whole years"):
        winters.persistent("6 months")
    for call in (winters.low_frequency, winters.persistent):
        assert call("3 years").ratio[0] > 0
        with pytest.raises(eofx.InputError, match="longer than the record"):
            call("40 years")
    means = months.eof.fit(3, season="DJF")
    assert means.persistent("5 years").ratio.units == "years"
    assert 0 < means.low_frequency("5 years").ratio[0] < 1
    with pytest.raises(eofx.InputError, match="more than two steps"):
        means.low_frequency("1 year")
    with pytest.raises(eofx.InputError, match="one step at least"):
        means.persistent("1 month")
    with pytest.raises(eofx.InputError, match=r"\.eof\.fit\(30\)"):
        means.low_frequency("5 years", 30)
    with pytest.raises(eofx.InputError, match="fit"):
        means.rotate().persistent("5 years")


def global_mean(field):
    return field.weighted(np.cos(np.deg2rad(field.lat))).mean(["lat", "lon"])


@pytest.mark.parametrize(
    ("region", "ratios", "with_mean"),
    [
        ({"lat": (-60, 60)}, [0.909, 0.824, 0.610], 0.889),
        ({"lat": (-45, 70), "lon": (120, -70)}, [0.862, 0.698, 0.488], 0.867),
    ],
    ids=["global", "pacific"],
)
def test_low_frequency_components_of_cobe(shared, region, ratios, with_mean):
    sst = eofx.open(shared / "sst/cobe2_sst_monthly_global_2deg_1950-2009.nc").load()
    modes = sst.eof.fit(30, **region).low_frequency("10 years")
    np.testing.assert_allclose(modes.ratio[:3], ratios, atol=1e-3)
    mean = global_mean(sst.eof.anomalies(lat=(-60, 60)))
    assert abs(correlation(modes.pcs[:, 0], mean)) == pytest.approx(with_mean, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "ratios", "with_mean"),
    [("all_forcings", [0.944, 0.656, 0.508], 0.989), ("natural", [0.832, 0.673, 0.470], 0.941)],
    ids=["all", "natural"],
)
def test_signal_to_noise_patterns_of_pcm(shared, name, ratios, with_mean):
    runs = eofx.open(shared / f"models/pcm_tas_annual_{name}_4members_1890-1999.nc").load()
    modes = runs.eof.fit(30, dim=POOLED).signal_to_noise("member")
    np.testing.assert_allclose(modes.ratio[:3], ratios, atol=1e-3)
    found = correlation(modes.pcs.mean("member")[:, 0], global_mean(runs).mean("member"))
    assert abs(found) == pytest.approx(with_mean, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "n_members", "memory"),
    [("signal_to_noise", 2, 0.7), ("signal_to_noise", 5, 0), ("low_frequency", 1, 0.6)],
)
def test_noise_exceeds_its_threshold_about_one_time_in_twenty(method, n_members, memory):
    random = np.random.default_rng(0)
    argument = "member" if n_members > 1 else "10 years"
    above = []
    for _ in range(60):
        fit = red(random, n_members, 80, memory).eof.fit(dim=POOLED)
        modes = getattr(fit, method)(argument)
        above.append(modes.ratio.values[0] > [modes.noise_ratio[0], modes.noise_threshold[0]])
    of_median, of_threshold = np.mean(above, axis=0)
    assert 0.25 < of_median < 0.7
    assert of_threshold < 0.12


@pytest.mark.slow
def test_a_mixture_of_long_and_short_memories_is_noise():
    random = np.random.default_rng(0)
    above = []
    for _ in range(30):
        sites = [red(random, 1, 100, memory, 1)[0] for memory in np.linspace(0, 0.9, 10)]
        modes = xr.concat(sites, "site").eof.fit(10).low_frequency("10 years")
        above.append(modes.ratio.values[0] > [modes.noise_ratio[0], modes.noise_threshold[0]])
    of_median, of_threshold = np.mean(above, axis=0)
    assert 0.2 < of_median < 0.8
    assert of_threshold < 0.15
