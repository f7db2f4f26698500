import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

import eofx
from eofx.results.modes import rearranged

SPLIT = {"calibration": (1940, 1979), "verification": (1900, 1939)}


@pytest.fixture(scope="module")
def proxies():
    values = np.random.default_rng(0).normal(size=(180, 40)) * 0.93 ** np.arange(40)
    return xr.DataArray(values, {"year": np.arange(1800, 1980)}, ("year", "site"))


@pytest.fixture(scope="module")
def modes(proxies):
    return proxies.eof.fit(30)


def planted(modes, seed=1, first=1900):
    """10 + 2 PC1 - PC2 + PC3, and noise of variance 1."""
    signal = 10 + modes.pcs[:, :3].values @ [2, -1, 1]
    values = signal + np.random.default_rng(seed).normal(size=len(signal))
    target = modes.pcs.isel(mode=0, drop=True).copy(data=values).sel(year=slice(first, None))
    return target.rename("temperature").drop_attrs().assign_attrs(units="degC")


@pytest.mark.parametrize("rotate", [False, True], ids=["eof", "promax"])
def test_agrees_with_scikit_learn(modes, rotate):
    target = planted(modes)
    modes = modes.rotate("promax", 6) if rotate else modes
    found = modes.calibrate(target[::-1], 4, **SPLIT)
    x, y = modes.pcs.values[:, :4], target.values
    model = LinearRegression().fit(x[140:], y[40:])
    assert_allclose(found.coefficients, model.coef_)
    assert_allclose(found.predict().prediction, model.predict(x))
    held, truth = model.predict(x[100:140]), y[:40]
    re = 1 - np.sum((truth - held) ** 2) / np.sum((truth - y[40:].mean()) ** 2)
    expected = [stats.pearsonr(held, truth)[0], re, r2_score(truth, held)]
    assert_allclose([found.r, found.re, found.ce], expected)
    assert_allclose(found.skill.ce.sel(n_modes=4), [model.score(x[140:], y[40:]), expected[2]])


def test_intervals_are_the_textbook_ones(modes):
    target = planted(modes)
    found = modes.calibrate(target, 1, level=0.9, n_effective=80).predict()
    pc = modes.pcs.values[:, 0]
    x, line = pc[100:], stats.linregress(pc[100:], target)
    spread = np.sum((x - x.mean()) ** 2)
    variance = line.stderr**2 * spread * (1 + 1 / 80 + (pc - x.mean()) ** 2 / spread)
    lower, upper = stats.t.interval(0.9, 78, line.intercept + line.slope * pc, np.sqrt(variance))
    assert_allclose([found.lower, found.upper], [lower, upper])


@pytest.mark.slow
def test_intervals_cover_at_their_rate(modes):
    rates = [
        modes.calibrate(planted(modes, seed), 10, level=0.9, **SPLIT).skill.coverage[1, 9]
        for seed in range(150)
    ]
    assert np.mean(rates) == pytest.approx(0.9, abs=0.015)


@pytest.mark.slow
def test_intervals_allow_for_memory(tmp_path):
    white = np.random.default_rng(0).normal(size=(280, 110))
    red = signal.lfilter([1], [1, -0.8], white, axis=0)[100:]
    red = xr.DataArray(red, {"year": np.arange(1800, 1980)}, ("year", "site"))
    modes = red[:, :10].eof.fit(4)
    periods = {"calibration": (1900, 1979), "verification": (1800, 1899)}

    def misses(**given):
        found = (modes.calibrate(red[:, k], 4, **periods, **given) for k in range(10, 110))
        return 1 - np.mean([one.skill.coverage[1, 3] for one in found])

    assert 0.03 < misses() < 0.07
    assert misses(n_effective=80) > 0.1
    modes.calibrate(red[:, 10], 4, n_effective=25).save(tmp_path / "result.nc")
    assert eofx.load(tmp_path / "result.nc").n_effective == pytest.approx(25)


@pytest.mark.parametrize("climatology", ["monthly", "mean"])
def test_intervals_hold_in_wet_and_dry_months(tmp_path, climatology):
    random = np.random.default_rng(0)
    time = {"time": xr.date_range("1700", periods=3600, freq="MS")}
    field = xr.DataArray(random.normal(size=(3600, 4)), time, ("time", "site"))
    size = np.tile([5, 5, 5, 2, 1, 0.3, 0.3, 0.3, 0.3, 1, 1, 2], 300)
    target = field.sum("site") / 10 + size * random.normal(size=3600)
    result = field[:720].eof.fit(4, climatology=climatology).calibrate(target[:720], 4)
    found = result.predict(field[725:])
    missed = (target < found.lower) | (target > found.upper)
    by_month = missed.groupby("time.month").mean()
    assert by_month.min() > 0.005
    assert by_month.max() < 0.12
    assert 0.03 < missed.mean() < 0.07

    result.save(tmp_path / "calibration.nc")
    xr.testing.assert_allclose(eofx.load(tmp_path / "calibration.nc").predict(field[725:]), found)


def test_too_many_pcs_improve_calibration_and_spoil_verification(modes):
    found = modes.calibrate(planted(modes), **SPLIT)
    fitted, verified = found.skill.re.sel(period=["calibration", "verification"])
    assert (np.diff(fitted) > 0).all()
    assert fitted.sel(n_modes=30) > 0.95
    assert verified.sel(n_modes=3) > 0.75
    assert verified.sel(n_modes=30) < 0.5
    choices = [modes.calibrate(planted(modes, seed), **SPLIT).n_modes for seed in range(30)]
    assert (min(choices), stats.mode(choices).mode) == (3, 3)


def test_verification_years_do_not_touch_the_regression(modes):
    target = planted(modes)
    spoilt = target.where(target.year >= 1940, planted(modes, 5) ** 2)
    a, b = (modes.calibrate(t, verification=(1900, 1939)) for t in (target, spoilt))
    xr.testing.assert_identical(a.predict(), b.predict())


def test_cross_validation_is_in_blocks_and_nested(modes):
    target = planted(modes)
    x, y = modes.pcs.values[100:], target.values

    def blocked(x, y, k):
        return cross_val_predict(LinearRegression(), x[:, :k], y, cv=KFold(5))

    def best(x, y):
        return 1 + np.argmax([r2_score(y, blocked(x, y, k)) for k in range(1, 7)])

    assert modes.calibrate(target, 5).ce == pytest.approx(r2_score(y, blocked(x, y, 5)))
    nested = np.empty(80)
    for seen, out in KFold(5).split(x):
        k = best(x[seen], y[seen])
        nested[out] = LinearRegression().fit(x[seen, :k], y[seen]).predict(x[out, :k])
    found = rearranged(modes, range(6), np.ones(6)).calibrate(target)
    assert (found.n_modes, found.ce) == (best(x, y), pytest.approx(r2_score(y, nested)))


def test_a_seasonal_cycle_is_predicted_but_earns_no_skill():
    field = oracle.field(240)
    modes = field.eof.fit(3)
    cycle = 20 * np.cos(field.time.dt.month)
    noise = np.random.default_rng(3).normal(size=240)
    assert modes.calibrate(cycle + noise, 3).re < 0.02
    target = cycle + 2 * modes.pcs.sel(mode=2, drop=True)
    found = modes.calibrate(target.where(noise < 1.5), 2, verification=(1980, 1985))
    assert_allclose([found.r, found.re, found.ce], 1)
    assert_allclose(found.predict().prediction, target)
    assert_allclose(found.predict(field[17]).prediction, target[17])
    members = field[5:9].expand_dims(member=2)
    assert_allclose(found.predict(members).prediction, [target[5:9]] * 2)


def test_a_monthly_target_meets_seasonal_pcs():
    field = oracle.field(360)
    modes = field.eof.fit(8, season="DJF")
    found = modes.calibrate(field[:, 2, 3], 8)
    winters = field[:, 2, 3].rolling(time=3).mean()[13::12]
    assert_allclose(found.target, winters)
    assert found.ce > 0.95
    xr.testing.assert_allclose(found.predict(field), found.predict())


def test_summary_and_figure(modes):
    import matplotlib.pyplot as plt

    found = modes.calibrate(planted(modes), **SPLIT)
    for words in ("chosen by cross-validation", "40 samples, 1900 to 1939", f"{found.ce:.3f}"):
        assert words in repr(found)
    with pytest.raises(AttributeError):
        found.n_modes = 2
    figure = found.plot()
    assert_allclose(figure.axes[0].lines[0].get_ydata(), found.predict().prediction)
    assert_allclose(figure.axes[1].lines[1].get_ydata(), found.skill.re[1])
    plt.close(figure)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"calibration": (1930, 1979), "verification": (1900, 1939)}, "do not overlap"),
        ({"verification": (1850, 1939)}, "1900 to 1979"),
        ({"calibration": 1950}, "two numbers"),
        ({"n_modes": 31}, "up to the 30"),
        ({"n_modes": 30, "calibration": (1950, 1979)}, "too few"),
        ({"level": 95}, "probability"),
    ],
)
def test_refusals(modes, arguments, message):
    with pytest.raises(ValueError, match=message):
        modes.calibrate(planted(modes), **arguments)


def test_targets_that_cannot_be_calibrated(modes):
    with pytest.raises(ValueError, match="constant"):
        modes.calibrate(0 * planted(modes))
    field = oracle.field()
    annual = eofx.anomalies(field[:, 0, 0], season="year")
    with pytest.raises(ValueError, match="longer steps"):
        field.eof.fit(2).calibrate(annual)


def test_extended_modes_predict_from_a_field():
    field = oracle.field(240)
    found = eofx.extended(field, 4, lags=3).calibrate(field[:, 2, 3], 4)
    xr.testing.assert_allclose(found.predict(field), found.predict(), atol=1e-4)
