"""`lowpass=` and `highpass=`, against a plain convolution, in every method and map."""

import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import eofx

FIELD = oracle.field(240)
LOW = {"lowpass": "12 months"}


def lanczos(half, period):
    lags = np.arange(-half, half + 1)
    weights = 2 / period * np.sinc(2 * lags / period) * np.sinc(lags / (half + 1))
    return weights / weights.sum()


def convolved(values, weights):
    half = len(weights) // 2
    inside = np.apply_along_axis(np.convolve, 0, values, weights, "valid")
    return np.pad(inside, [(half, half)] + [(0, 0)] * (values.ndim - 1), constant_values=np.nan)


def without_line(field):
    """Less the monthly means that are fitted beside a line in time."""
    steps = np.arange(len(field))
    design = np.c_[np.eye(12)[steps % 12], steps]
    slopes = np.linalg.lstsq(design, field.values.reshape(len(field), -1))[0]
    return field.values - (design @ slopes).reshape(field.shape)


def smooth(field):
    return convolved(oracle.monthly_anomalies(field), lanczos(12, 12))


@pytest.mark.parametrize("chunks", [None, {"time": 7}, {"lat": 2}])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"lowpass": "1 year"}, lanczos(12, 12)),
        ({"highpass": "24 months"}, np.eye(49)[24] - lanczos(24, 24)),
        ({"lowpass": "6 months", "highpass": "2 years"}, lanczos(24, 6) - lanczos(24, 24)),
    ],
    ids=["low", "high", "band"],
)
def test_anomalies_are_a_convolution(options, weights, chunks):
    found = (FIELD if chunks is None else FIELD.chunk(chunks)).eof.anomalies(**options)
    assert (found.chunks is None) == (chunks is None)
    before = without_line(FIELD) if "highpass" in options else oracle.monthly_anomalies(FIELD)
    assert_allclose(found, convolved(before, weights), atol=1e-10)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize(("period", "gain"), [(2.1, 0), (2.5, 0.5), (4, 1), (6, 0.5), (20, 0)])
def test_a_band_passes_its_periods(period, gain, calendar):
    field = oracle.field(400, freq="D", calendar=calendar)[:, 0, 0]
    wave = field.copy(data=np.cos(2 * np.pi * np.arange(400) / period))
    band = wave.eof.anomalies(climatology=None, lowpass="2.5 days", highpass="6 days")
    assert_allclose(band[30:-30], gain * wave[30:-30], atol=0.02)


def test_no_window_crosses_a_break_a_gap_or_a_member():
    broken = FIELD.drop_isel(time=range(96, 108))
    broken[170, 1, 1] = np.nan
    runs = xr.concat([broken, broken], "member")
    missing = runs.eof.anomalies(dim=("member", "time"), **LOW).isnull().values
    expected = np.ones(runs.shape, dtype=bool)
    expected[:, np.r_[12:84, 108:216]] = False
    expected[:, 158:183, 1, 1] = True
    assert (missing == expected).all()


@pytest.mark.parametrize("lazy", [False, True])
def test_the_filter_runs_before_months_are_picked(lazy):
    field = FIELD.chunk(time=50) if lazy else FIELD
    winter = FIELD.time.dt.month.isin([12, 1, 2]).values
    expected = smooth(FIELD)
    assert_allclose(field.eof.anomalies(months="DJF", **LOW), expected[winter], atol=1e-10)
    summers = expected.reshape(20, 12, 6, 9)[:, 5:8].mean(axis=1)
    assert_allclose(field.eof.anomalies(season="JJA", **LOW), summers, atol=1e-10)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_fit_is_the_svd_of_the_filtered_steps(dtype):
    field = FIELD.astype(dtype)
    modes = field.eof.fit(3, **LOW)
    eigenvalues, _, pcs, _ = oracle.pca(smooth(field)[12:-12], oracle.coslat(field))
    assert_allclose(modes.eigenvalues, eigenvalues, rtol=1e-6)
    assert_allclose(abs(modes.pcs[12:-12]), abs(pcs), atol=1e-4)
    assert modes.pcs[np.r_[:12, -12:0]].isnull().all()
    assert "periods over 12 months kept" in repr(modes)
    singular_values = np.linalg.svd(field.eof.matrix(**LOW).dropna("time"), compute_uv=False)
    assert_allclose(singular_values[:3] ** 2 / 215, eigenvalues, rtol=1e-5)


METHODS = {
    "fit": eofx.fit,
    "rotated": lambda *arguments, **options: eofx.fit(*arguments, **options).rotate(),
    "ppca": eofx.ppca,
    "sparse": eofx.sparse,
    "robust": lambda *arguments, **options: eofx.robust(*arguments, threshold=1e6, **options),
    "hilbert": eofx.hilbert,
    "extended": lambda *arguments, **options: eofx.extended(*arguments, lags=3, **options),
    "mca": lambda field, n, **options: eofx.mca(field, field, n, lag=2, **options).left,
    "cca": lambda field, n, **options: eofx.cca(field, field, n, n_pcs=3, lag=2, **options).left,
}


@pytest.mark.parametrize("name", METHODS)
def test_every_method_filters_projects_and_saves(name, tmp_path):
    modes = METHODS[name](FIELD, 3, **LOW)
    by_hand = METHODS[name](FIELD.copy(data=smooth(FIELD)), 3, climatology="mean")
    assert_allclose(modes.patterns, by_hand.patterns, atol=1e-4)
    modes.save(tmp_path / "modes.nc")
    projected = eofx.load(tmp_path / "modes.nc").project(FIELD)
    if name in ("mca", "cca"):  # the left field has more steps than pairs
        projected = projected[:-2].where(modes.pcs.notnull())
    assert_allclose(projected, modes.pcs, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"months": "DJF", "detrend": True, "standardize": "monthly"},
        {"season": "DJF", "detrend": True, "standardize": True, "base_period": (1985, 1995)},
        {"months": "JJA", "detrend": oracle.field(240, seed=1).mean(["lat", "lon"])},
        {"season": "JJA", "detrend": oracle.field(240, seed=1).mean(["lat", "lon"])},
    ],
)
def test_with_the_other_steps(options, tmp_path):
    FIELD.eof.fit(3, **options, **LOW).save(tmp_path / "modes.nc")
    modes = eofx.load(tmp_path / "modes.nc")
    assert_allclose(modes.project(FIELD), modes.pcs, atol=1e-6)
    assert modes.split_test(FIELD, block=1, n_draws=39).pattern_correlation.notnull().all()


@pytest.mark.parametrize(("freq", "n"), [("MS", 240), ("D", 2200), ("6h", 5900)])
def test_reconstruction_adds_the_climatology_that_the_filter_never_saw(freq, n):
    field = oracle.field(n, lat=[0, 10], lon=[0, 10], freq=freq)
    span = "6 months" if freq == "MS" else "10 days"
    modes = field.eof.fit(2, season="JJA", lowpass=span)
    climatology = field - field.eof.anomalies()
    summers = climatology[field.time.dt.season == "JJA"].groupby("time.year").mean()
    found = modes.reconstruct(anomalies=False) - modes.reconstruct()
    assert_allclose(found, summers[: len(found)].where(found.notnull().values), atol=1e-8)


def test_days_are_averaged_to_the_fitted_months_before_the_filter():
    days = oracle.field(3653, lat=[0, 10], lon=[0, 10], freq="D")
    modes = days.resample(time="MS").mean().eof.fit(2, months="DJF", **LOW)
    assert_allclose(modes.project(days), modes.pcs, atol=1e-8)


def test_maps_filter_the_field_and_the_series():
    series = oracle.field(240, seed=1)[:, 0, 0].reset_coords(drop=True)
    x, y = smooth(series)[12:-12], smooth(FIELD)[12:-12].reshape(216, -1)
    expected = np.corrcoef(x, y.T)[0, 1:]
    assert_allclose(FIELD.eof.correlation_map(series, **LOW).values.ravel(), expected, atol=1e-8)


def test_maps_on_filtered_pcs_filter_the_field_alone():
    modes = FIELD.eof.fit(3, months="DJF", **LOW)
    assert_allclose(modes.regression_map(FIELD), modes.patterns, atol=1e-8)
    unfiltered = modes.regression_map(FIELD, lowpass=None)
    assert abs(unfiltered - modes.patterns).max() > 1e-3
    high = smooth(FIELD)[FIELD.time.dt.month.isin([12, 1, 2])]
    high = (high - np.nanmean(high, axis=0))[modes.pcs.sel(mode=1) > 1].mean(axis=0)
    assert_allclose(modes.composite(FIELD).sel(mode=1, phase="positive"), high, atol=1e-8)


@pytest.mark.parametrize("null", ["white", "red"])
def test_filtered_noise_is_judged_against_filtered_noise(null):
    random = np.random.default_rng(0)
    p_values = []
    for _ in range(20):
        noise = FIELD.copy(data=random.normal(size=FIELD.shape))[:, 0]
        modes = noise.eof.fit(1, lowpass="6 months", highpass="12 months")
        p_values.append(modes.significance(noise, null, n_draws=39).p_value.item())
    assert 0.3 < np.mean(p_values) < 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lowpass": 10}, "with its unit"),
        ({"lowpass": "10 days"}, "two steps or less"),
        ({"highpass": "2 months"}, "two steps or less"),
        ({"lowpass": "2 years", "highpass": "6 months"}, "shorter span as lowpass"),
        ({"lowpass": "1000000000 years"}, "at most 240 in a row"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(eofx.InputError, match=message):
        FIELD.eof.fit(2, **options)


def test_a_field_that_cannot_be_filtered_is_not_projected():
    modes = FIELD.eof.fit(2, season="DJF", **LOW)
    with pytest.raises(eofx.InputError, match="steps like the fitted ones"):
        modes.project(FIELD.eof.anomalies(season="DJF", climatology=None))
    with pytest.raises(eofx.InputError, match="in a row"):
        modes.project(FIELD[:20])


def test_reference_row_37(shared):
    slp = (
        eofx.open(shared / "daily/ncep_slp_daily_north_atlantic_2001-2010.nc").load().astype(float)
    )
    slp = slp / (100 if slp.max() > 2000 else 1)
    weights = np.cos(np.deg2rad(slp.lat))
    raw = slp.eof.anomalies(months="DJF")
    rows = [
        ({"lowpass": "2.5 days", "highpass": "6 days"}, 6.400, (50, 305), 12.4),
        ({"lowpass": "10 days"}, 15.822, (60, 347.5), 72.0),
    ]
    for options, peak, (lat, lon), percent in rows:
        filtered = slp.eof.anomalies(months="DJF", **options).dropna("time")
        deviation = filtered.std("time", ddof=1)
        place = deviation.isel(deviation.argmax(...))
        assert (len(filtered), place.lat, place.lon % 360) == (842, lat, lon)
        assert place == pytest.approx(peak, abs=2e-3)
        before = raw.sel(time=filtered.time).var("time", ddof=1).weighted(weights).mean()
        share = (deviation**2).weighted(weights).mean() / before
        assert 100 * share == pytest.approx(percent, abs=0.05)
    modes = slp.eof.fit(3, months="DJF", lowpass="10 days")
    assert_allclose(100 * modes.variance_fraction, [34.83, 24.59, 15.72], atol=0.005)


# Records with other steps, and data that are filtered already

LONG = oracle.field(720)
POINT = {"lat": LONG.lat[1], "lon": LONG.lon[2]}
WINTERS = LONG.eof.anomalies(season="DJF", climatology=None)


@pytest.mark.parametrize("options", [{"lowpass": "10 years"}, {"highpass": "10 steps"}])
@pytest.mark.parametrize("lag", [0, 2])
def test_the_finer_record_is_averaged_before_both_are_filtered(options, lag):
    winters, months = WINTERS.sel(POINT, drop=True), LONG.sel(POINT, drop=True)
    expected = WINTERS.eof.regression_map(winters, lag=lag, **options)
    assert_allclose(LONG.eof.regression_map(winters, lag=lag, **options), expected, atol=1e-9)
    assert_allclose(WINTERS.eof.regression_map(months, lag=lag, **options), expected, atol=1e-9)
    assert lag or expected.sel(POINT) == pytest.approx(1)


def test_modes_of_filtered_winters_take_months():
    modes = WINTERS.eof.fit(2, lowpass="3 years")
    assert_allclose(modes.regression_map(LONG), modes.patterns, atol=1e-9)
    assert_allclose(modes.project(LONG), modes.pcs, atol=1e-9)


@pytest.mark.parametrize("season", [None, "DJF"])
def test_coupled_fields_are_filtered_on_the_same_steps(season):
    pairs = eofx.mca(WINTERS, LONG, 2, season=season, lowpass="10 years")
    assert_allclose(pairs.correlation, 1)
    assert_allclose(pairs.right.project(LONG), pairs.right.pcs, atol=1e-8)


@pytest.mark.parametrize("picked", [{}, {"months": "DJF"}, {"season": "DJF"}])
@pytest.mark.parametrize("options", [LOW, {"lowpass": "6 months", "highpass": "2 years"}])
def test_nothing_is_filtered_twice(options, picked):
    modes = FIELD.eof.fit(3, **options, **picked)
    filtered = FIELD.eof.anomalies(**options, **picked)
    assert_allclose(modes.project(filtered, anomalies=True), modes.pcs, atol=1e-8)
    assert_allclose(modes.project(modes.reconstruct(), anomalies=True), modes.pcs, atol=1e-8)
    assert_allclose(modes.project(modes.reconstruct(anomalies=False)), modes.pcs, atol=1e-8)
    assert_allclose(FIELD.eof.regression_map(modes.pcs, **options), modes.patterns, atol=1e-8)
    assert_allclose(modes.regression_map(FIELD), modes.patterns, atol=1e-8)
    assert_allclose(modes.regression_map(filtered, climatology="mean"), modes.patterns, atol=1e-8)


def test_spans_count_by_their_length():
    modes = LONG.eof.fit(2, lowpass="48 steps")
    assert_allclose(modes.regression_map(LONG, lowpass="4 years"), modes.patterns, atol=1e-8)
    years = LONG.eof.anomalies(season="year")
    assert modes.regression_map(years).identical(modes.regression_map(years, lowpass="48 months"))


def test_filtered_pcs_have_no_trend_left():
    modes = LONG.eof.fit(3, lowpass="10 years", detrend=True)
    pcs = modes.pcs.dropna("time")
    assert_allclose(np.corrcoef(np.arange(len(pcs)), pcs.T)[0, 1:], 0, atol=1e-4)
    assert_allclose(modes.regression_map(LONG), modes.patterns, atol=1e-8)


def test_a_high_pass_leaves_no_sawtooth_of_a_trend():
    rising = FIELD + xr.DataArray(np.arange(240.0), dims="time")
    expected = FIELD.eof.anomalies(highpass="5 years")
    assert_allclose(rising.eof.anomalies(highpass="5 years"), expected, atol=0.01)
    modes = rising.eof.fit(3, highpass="5 years")
    assert_allclose(modes.project(rising), modes.pcs, atol=0.01)


def test_a_fit_of_winter_days_projects_whole_years():
    days = oracle.field(2200, lat=[0, 10], lon=[0, 10], freq="D")
    winters = days[days.time.dt.month.isin([12, 1, 2])]
    modes = winters.eof.fit(2, months="DJF", lowpass="5 days")
    assert_allclose(modes.project(days), modes.pcs, atol=1e-8)


def test_dropped_leap_days_do_not_break_the_record():
    days = oracle.field(2200, lat=[0], lon=[0], freq="D")
    dropped = days[days.time.dt.strftime("%m-%d") != "02-29"]
    found = dropped.eof.anomalies(climatology=None, lowpass="10 days")
    assert_allclose(found, convolved(dropped.values, lanczos(30, 10)))


@pytest.mark.parametrize("options", [{}, {"season": "DJF", "standardize": True}])
@pytest.mark.parametrize("chunks", [None, {"time": 50}])
def test_a_fit_fills_scattered_gaps_before_it_filters(options, chunks):
    holed = FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.05)
    holed = holed.chunk(chunks) if chunks else holed
    modes = holed.eof.fit(3, **options, **LOW)
    whole = FIELD.eof.fit(3, **options, **LOW)
    assert modes.patterns.notnull().all()
    assert_allclose(modes.eigenvalues, whole.eigenvalues, rtol=0.02)
    assert_allclose(modes.pcs, whole.pcs, atol=0.1)
    assert f"{int(holed.isnull().sum())} values" in repr(modes)
    assert modes.significance(holed, n_draws=39).p_value.notnull().all()
    singular_values = np.linalg.svd(holed.eof.matrix(**options, **LOW).dropna("time"))[1]
    assert_allclose(
        singular_values[:3] ** 2 / (len(modes.pcs.dropna("time")) - 1), modes.eigenvalues, rtol=1e-5
    )


def test_robust_modes_fill_scattered_gaps_before_they_filter():
    whole = FIELD[:, ::2, ::2]
    holed = whole.where(np.random.default_rng(0).random(whole.shape) > 0.05)
    expected = whole.eof.fit(2, **LOW).eigenvalues
    assert_allclose(holed.eof.robust(2, **LOW).eigenvalues, expected, rtol=0.03)


def test_the_filtered_matrix_of_a_region_has_the_weights_of_the_fit():
    uneven = oracle.field(240, lat=[0, 5, 10, 30, 35, 70])
    options = {"lat": (8, 40), **LOW}
    matrix = uneven.eof.matrix(**options).dropna("time")
    squares = np.linalg.svd(matrix, compute_uv=False)[:3] ** 2
    assert_allclose(squares / (len(matrix) - 1), uneven.eof.fit(3, **options).eigenvalues, 1e-7)


def test_scores_are_filtered_no_more_often_than_pcs():
    modes = FIELD.eof.fit(1, **LOW)
    other = FIELD.copy(data=np.random.default_rng(0).normal(size=FIELD.shape))
    of_scores = other.eof.correlation_map(modes.scores, **LOW)
    assert_allclose(of_scores, other.eof.correlation_map(modes.pcs, **LOW), atol=1e-10)


def test_a_sum_with_filtered_values_is_not_taken_for_filtered(tmp_path):
    series = FIELD[:, 0, 0].reset_coords(drop=True)
    filtered = FIELD.eof.anomalies(**LOW)
    with xr.set_options(keep_attrs=True):
        mixed = filtered.fillna(0) + FIELD
    assert "lowpass" in mixed.attrs
    expected = mixed.drop_attrs(deep=False).eof.regression_map(series, **LOW)
    assert_allclose(mixed.eof.regression_map(series, **LOW), expected)
    assert_allclose(mixed.eof.anomalies().eof.regression_map(series, **LOW), expected)

    filtered.to_netcdf(tmp_path / "filtered.nc")
    modes = FIELD.eof.fit(2, **LOW)
    projected = modes.project(eofx.open(tmp_path / "filtered.nc"), anomalies=True)
    assert_allclose(projected, modes.pcs, atol=1e-8)
