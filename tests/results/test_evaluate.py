"""Models against observed modes: the scores, and the many ways in which models differ."""

import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import eofx
from eofx.results.models import sampling

SCORES = ["pattern_correlation", "rms_difference", "amplitude_ratio", "variance_fraction"]
RECORD = oracle.field(480, start="1950")
OBSERVED = RECORD[:240]
MODEL = RECORD[240:]
MODES = OBSERVED.eof.fit(2)


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    """The range has tests of its own."""
    for name in ("_DRAWS", "_ROTATED_DRAWS", "_PAIRS"):
        monkeypatch.setattr(sampling, name, 4)


def table(scores, **labels):
    """(..., score)"""
    chosen = scores.to_dataset()[SCORES].sel(**labels)
    return chosen.to_dataarray().transpose(..., "variable").squeeze().values


def assert_perfect(scores, modes, atol=1e-5):
    assert_allclose(scores.pattern_correlation, 1, atol=atol)
    assert_allclose(scores.amplitude_ratio, 1, atol=atol)
    assert_allclose(scores.variance_fraction / modes.variance_fraction, 1, atol=atol)
    assert_allclose(scores.rms_difference / modes.patterns.std(), 0, atol=atol**0.5)


def failure(modes, model, **arguments):
    with pytest.raises(eofx.InputError, match="No model could be scored") as caught:
        modes.evaluate({"it": model}, **arguments)
    return str(caught.value)


def test_the_scores_follow_their_definitions():
    weights = oracle.coslat(OBSERVED).ravel()
    weights /= weights.sum()
    anomalies = oracle.monthly_anomalies(MODEL).reshape(240, -1)
    eigenvalues, _, pcs, _ = oracle.pca(anomalies, weights, k=2)
    scores = MODES.evaluate(MODEL)
    for index, target in enumerate(MODES.patterns.values.reshape(2, -1)):
        size = np.sqrt(weights @ target**2)
        common = anomalies @ (weights * target) / size
        own = pcs[:, index] * np.sqrt(eigenvalues[index] / weights.size)
        own *= np.sign(own @ common)
        for method, series in (("common basis", common), ("own", own)):
            pattern = series @ anomalies / series.std(ddof=1) / 239
            covariance = np.cov(pattern, target, aweights=weights)
            expected = [
                covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]),
                np.sqrt(weights @ (pattern - target) ** 2),
                series.std(ddof=1) / size,
                weights @ pattern**2 / (weights @ anomalies.var(axis=0, ddof=1)),
            ]
            at = {"method": method, "mode": index + 1}
            assert_allclose(table(scores, **at), expected, rtol=1e-5)
            assert_allclose(scores.pattern.sel(**at).values.ravel(), pattern, atol=1e-5)
            assert_allclose(scores.series["model"].sel(**at), series / size, atol=1e-5)


def test_the_own_mode_is_found_by_pattern_and_only_once():
    modes = OBSERVED.eof.fit(3)
    factors = xr.DataArray([-0.2, 1, 1], dims="mode")
    scores = modes.evaluate(xr.dot(modes.pcs * factors, modes.patterns).drop_attrs())
    assert scores.match.values.tolist() == [[3, 1, 2]]
    assert_allclose(scores.pattern_correlation, 1)
    assert_allclose(scores.amplitude_ratio[0], [[0.2, 1, 1]] * 2, rtol=1e-5)
    assert scores.sampling_range.to_dataarray().notnull().all()

    # One mode that mixes the first two can stand for only one of them.
    mixed = modes.pcs.sel(mode=1) * (modes.patterns / modes.patterns.std(["lat", "lon"]))[:2].sum(
        "mode"
    )
    model = 5 * mixed + 0.1 * oracle.field(240, start="1950", seed=1)
    matches = MODES.evaluate(model.assign_attrs(units="K")).match
    assert np.count_nonzero(matches == 1) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"season": "DJF", "lat": (-50, 80), "lon": (-130, 130), "detrend": True},
        {"months": "JJA", "standardize": "monthly", "base_period": (1955, 1962)},
        {"lowpass": "6 months", "months": "DJF", "mask": OBSERVED[0].drop_vars("time") > 280},
        {"weights": None, "climatology": "mean"},
        {"climatology": None, "center": False},
    ],
    ids=lambda options: "+".join(options),
)
def test_a_model_is_treated_as_the_observations_were(options, tmp_path):
    field = OBSERVED + 0.01 * xr.DataArray(np.arange(240), dims="time") * OBSERVED.lat / 50
    field.eof.fit(2, **options).save(tmp_path / "modes.nc")
    modes = eofx.load(tmp_path / "modes.nc")
    assert_perfect(modes.evaluate(field), modes)


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_rotated_modes_meet_the_models_rotated_ones(method):
    modes = OBSERVED.eof.fit(3).rotate(method)
    assert_perfect(modes.evaluate(OBSERVED), modes)
    theirs = MODEL.eof.fit(3).rotate(method)
    scores = modes.evaluate(MODEL)
    expected = theirs.patterns.sel(mode=scores.match.values[0])
    assert_allclose(abs(scores.pattern.sel(method="own")[0]), abs(expected), atol=1e-4)


def test_observations_that_were_prepared_by_hand():
    anomalies = oracle.monthly_anomalies(OBSERVED)
    winters = OBSERVED.copy(data=anomalies)[np.isin(OBSERVED.time.dt.month, [12, 1, 2])]
    for field in (winters, OBSERVED.eof.anomalies(season="DJF")):
        modes = field.eof.fit(2, climatology=None)
        assert_perfect(modes.evaluate(OBSERVED), modes)


@pytest.mark.parametrize(
    ("before", "in_fit"),
    [
        ({"lowpass": "6 months", "detrend": 2}, {}),
        ({"lowpass": "6 months"}, {"months": "DJF"}),
        ({"highpass": "2 years"}, {"season": "DJF"}),
        ({"lowpass": "6 months", "season": "DJF"}, {}),
        ({"lowpass": "6 months", "months": [1]}, {}),
    ],
    ids=lambda options: "+".join(options),
)
def test_what_anomalies_did_before_the_fit_is_repeated(before, in_fit, tmp_path):
    field = OBSERVED + 0.01 * xr.DataArray(np.arange(240), dims="time") * OBSERVED.lat / 50
    prepared = field.eof.anomalies(**before)
    prepared.eof.fit(2, **in_fit).save(tmp_path / "modes.nc")
    modes = eofx.load(tmp_path / "modes.nc")
    assert_perfect(modes.evaluate({"raw": field, "prepared": prepared}), modes, atol=0.01)


def test_earlier_steps_that_cannot_be_repeated_are_named():
    scaled = OBSERVED.eof.anomalies(standardize=True)
    modes = scaled.eof.fit(2)
    assert "standardize=True" in failure(modes, OBSERVED.drop_attrs())
    assert_perfect(modes.evaluate(scaled), modes)

    warming = OBSERVED.mean(["lat", "lon"]).rename("warming")
    modes = OBSERVED.eof.anomalies(detrend=warming).eof.fit(2)
    with pytest.raises(eofx.InputError, match="regressed out warming"):
        modes.evaluate(OBSERVED)
    assert_perfect(modes.evaluate(OBSERVED, detrend=warming), modes)

    computed_on = OBSERVED.eof.anomalies(lowpass="6 months").drop_encoding()
    with pytest.warns(UserWarning, match="models are not filtered"):
        computed_on.eof.fit(1).evaluate(OBSERVED)


@pytest.mark.parametrize("constant", [0, 271.35, -999])
def test_a_constant_is_land_only_where_nothing_was_observed(constant):
    land = (MODEL.lat > 0) & (MODEL.lon < 60)
    modes = OBSERVED.where(~land).eof.fit(2, missing=[])  # as in the modes of an index
    sea = MODEL.where(~land).assign_coords(lon=MODEL.lon + 10)
    assert_allclose(table(modes.evaluate(sea.fillna(constant))), table(modes.evaluate(sea)))
    frozen = MODEL.where(~land).where(MODEL.lat > MODEL.lat.min(), 271.35)
    assert modes.evaluate(frozen).coverage == 1


def test_a_daily_model_is_averaged_and_needs_every_observed_month():
    days = OBSERVED[:61].resample(time="D").ffill()[:-1]
    modes = OBSERVED[:60].eof.fit(2)
    assert_perfect(modes.evaluate(days), modes)
    octobers = MODEL[9::12].eof.means_of("month")
    assert "months=" in failure(MODES, octobers)
    assert OBSERVED.eof.fit(2, months=[10]).evaluate(octobers).n_samples == 20


def test_years_and_a_base_period_that_belong_to_the_observations():
    modes = RECORD.eof.fit(2, years=(1950, 1969), base_period=(1950, 1959))
    assert modes.evaluate(RECORD).n_samples == 480
    assert_perfect(modes.evaluate(RECORD, years=(1950, 1969)), modes)
    expected = table(modes.evaluate(MODEL))
    assert_allclose(table(modes.evaluate(RECORD.where(RECORD.time >= MODEL.time[0]))), expected)


def test_a_model_needs_its_own_series_to_detrend_by():
    warming = OBSERVED.mean(["lat", "lon"]).rename("warming")
    modes = OBSERVED.eof.fit(2, detrend=warming)
    with pytest.raises(eofx.InputError, match=r"regressed out warming.*detrend="):
        modes.evaluate(OBSERVED)
    with pytest.raises(eofx.InputError, match="nothing for 'b'"):
        modes.evaluate({"a": OBSERVED, "b": MODEL}, detrend={"a": warming})
    assert_perfect(modes.evaluate({"a": OBSERVED}, detrend={"a": warming}), modes)

    runs = xr.concat([OBSERVED, MODEL.assign_coords(time=OBSERVED.time)], "member")
    internal = runs.eof.fit(1, dim=("member", "time"), ensemble="internal")
    with pytest.raises(eofx.InputError, match="removed the ensemble mean"):
        internal.evaluate(MODEL)
    assert internal.evaluate(MODEL, detrend=True).pattern_correlation.min() > 0.98


def test_another_coast_is_left_out_and_a_corner_refused():
    island = (MODEL.lat > 0) & (MODEL.lon < 60)
    scores = MODES.evaluate(OBSERVED.where(~island))
    assert_allclose(scores.coverage, 8 / 9)
    assert scores.pattern.isnull().any(["model", "method", "mode"]).equals(island)
    assert scores.pattern_correlation.min() > 0.99
    assert "89%" in repr(scores)

    corner = MODEL.sel(lon=slice(0, 120))
    assert "covers 44%" in failure(MODES, corner)
    within = OBSERVED.where(corner.isel(time=0).eof.regrid(OBSERVED).notnull())
    assert within.eof.fit(2).evaluate(corner).coverage == 1


def test_a_mode_whose_centre_the_model_lacks_is_named():
    pcs = MODES.pcs * xr.DataArray([3, 1], dims="mode")
    is_west = OBSERVED.lon < 60
    centres = xr.concat([~is_west, is_west], "mode") * (2 + np.sin(OBSERVED.lat)) + 0.1
    field = xr.dot(pcs, centres).drop_attrs()
    with pytest.warns(UserWarning, match="model covers under half of mode 2"):
        scores = field.eof.fit(2).evaluate(field.where(~is_west) + 0.01 * OBSERVED.variable)
    assert "doubtful" in repr(scores)


def test_units_levels_and_codes():
    expected = table(MODES.evaluate(MODEL))
    assert_allclose(table(MODES.evaluate((MODEL * 1000).assign_attrs(units="mK"))), expected)
    assert "times the observed" in failure(MODES, (MODEL * 9.8).drop_attrs())
    assert "cannot be converted" in failure(MODES, MODEL.assign_attrs(units="m"))

    levels = xr.concat([2 * MODEL, MODEL], "plev").assign_coords(plev=[85000, 50000])
    assert ".isel(plev=0)" in failure(MODES, levels)
    assert_allclose(table(MODES.evaluate(levels.isel(plev=[1]))), expected)
    at_500 = OBSERVED.assign_coords(level=500).eof.fit(2)
    assert_allclose(table(at_500.evaluate(levels)), expected)

    land = (MODEL.lat > 40) & (MODEL.lon < 60)
    coded = MODEL.where(~land, -999)
    assert "missing=" in failure(MODES, coded)
    assert_allclose(
        table(MODES.evaluate(coded, missing=-999)), table(MODES.evaluate(MODEL.where(~land)))
    )


@pytest.mark.parametrize("name", ["member", "realization"])
def test_members_are_scored_against_modes_that_pool_members(name, tmp_path):
    both = [OBSERVED, MODEL.assign_coords(time=OBSERVED.time)]
    runs = xr.concat(both, name).assign_coords({name: [3, 4]})
    runs.eof.fit(1, dim=(name, "time")).evaluate({"a": runs}).save(tmp_path / "scores.nc")
    series = eofx.load(tmp_path / "scores.nc").series["a"]
    assert series["member"].values.tolist() == [3, 4]
    assert "realization" not in series.coords


def test_an_array_of_models_with_members_and_years_of_unequal_length():
    runs = {"a": [RECORD[:240], RECORD[120:]], "b": [RECORD[300:]]}
    ensembles = [xr.concat(each, "run", join="outer") for each in runs.values()]
    ensembles = [one.assign_coords(run=np.arange(len(one))) for one in ensembles]
    array = xr.concat(ensembles, "source_id", join="outer").assign_coords(source_id=list(runs))
    modes = OBSERVED.eof.fit(2, season="DJF", detrend=True)
    scores = modes.evaluate(array.chunk())

    assert not scores.failed
    assert_allclose(scores.n_samples, [[19, 29], [14, np.nan]])
    assert scores.series["b"].sizes["time"] == 14
    for name, members in runs.items():
        for number, run in enumerate(members):
            alone = table(modes.evaluate(run))
            assert_allclose(table(scores, model=name, member=number), alone, atol=1e-5)
    assert "±" in repr(scores)
    renamed = array.isel(run=0).rename(source_id="which")
    assert modes.evaluate(renamed, dim="which").match.model.values.tolist() == ["a", "b"]


def test_one_bad_model_does_not_lose_the_others(tmp_path):
    MODEL[:120].to_netcdf(tmp_path / "good.1.nc")
    MODEL[120:].to_netcdf(tmp_path / "good.2.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "good.1.nc").read_bytes()[:9000])
    models = {
        "cut": tmp_path / "cut.nc",
        "files": f"{tmp_path}/good.*.nc",
        "empty": MODEL * np.nan,
        "short": MODEL[:3],
        "members": {
            "r1": lambda: MODEL,
            "r2": lambda: 1 / 0,
            "r3": OBSERVED.convert_calendar("noleap"),
        },
    }
    with pytest.warns(UserWarning, match="was not scored") as caught:
        scores = MODES.evaluate(models)
    assert list(scores.failed) == ["cut", "empty", "short", "members, member r2"]
    assert len(caught) == 4
    assert caught[0].filename == __file__
    assert_allclose(table(scores, model="files", member="r1"), table(MODES.evaluate(MODEL)))

    scores.save(tmp_path / "scores.nc")
    loaded = eofx.load(tmp_path / "scores.nc")
    assert (loaded.failed, repr(loaded)) == (scores.failed, repr(scores))
    xr.testing.assert_identical(loaded.to_dataset(), scores.to_dataset())
    xr.testing.assert_identical(loaded.series["members"], scores.series["members"])


def test_a_table_of_series_meets_by_label():
    series = RECORD.stack(series=("lat", "lon")).drop_vars(["series", "lat", "lon"])
    series = series.assign_coords(series=[f"s{number}" for number in range(54)])
    modes = series.eof.fit(2)
    assert_perfect(modes.evaluate(series[:, ::-1]), modes)


def test_modes_that_are_no_eofs_are_refused():
    pair = xr.Dataset({"a": OBSERVED, "b": OBSERVED})
    others = [
        pair.eof.fit(2),
        eofx.mca(OBSERVED, OBSERVED.roll(lat=1), 1).left,
        OBSERVED.eof.hilbert(2),
        OBSERVED.eof.extended(2, lags=2),
        OBSERVED.eof.fit(4).low_frequency("2 years"),
    ]
    for modes in others:
        with pytest.raises(eofx.InputError, match=r"one variable|real EOFs"):
            modes.evaluate(MODEL)


def test_sel_picks_the_method_and_nothing_can_be_changed():
    scores = MODES.evaluate(MODEL)
    assert scores.sampling_range.rms_difference.sel(mode=1).sel(method="own").shape == (1, 2)
    own = scores.pattern_correlation
    plain = xr.DataArray(2.0)
    follow_ups = [own.where(own > 0), np.abs(own), own.fillna(0), own.clip(0), plain * own]
    follow_ups += [own.astype("f4"), own.isnull(), own.to_dataset(), scores.to_dataset().where(own)]
    for result in follow_ups:
        assert "method" not in result.sel(method="own").dims
    assert scores.pattern.sel(lat=14, method="nearest").lat == 15
    with pytest.raises(ValueError, match="read-only"):
        scores.pattern_correlation.values[0] = 0


# Real models, against figures from NumPy and SciPy


def observed(shared, name):
    return eofx.open(next(shared.glob(f"*/{name}*")))


def assert_row(scores, model, common, own=None):
    for method, row in (("common basis", common), ("own", own)):
        if row:
            assert_allclose(table(scores, model=model, method=method), row, rtol=0.01)


def test_cmip6_in_october(shared):
    def evaluated(name, variable, south, models):
        fit = {"lat": (south, 47.5), "lon": (-7.5, 107.5), "months": [10], "years": (1981, 2010)}
        files = {one: f"{shared}/models/cmip6_october/{variable}_Amon_{one}_*" for one in models}
        return observed(shared, name).eof.fit(1, **fit).evaluate(files)

    scores = evaluated(
        "ncep_slp_monthly", "psl", 20, ["CanESM5-CanOE", "HadGEM3-GC31-LL", "MCM-UA-1-0"]
    )
    assert_row(
        scores, "HadGEM3-GC31-LL", [0.872, 0.538, 1.017, 0.4381], [0.821, 0.648, 1.176, 0.4597]
    )
    assert_row(scores, "MCM-UA-1-0", [0.928, 0.636, 1.378, 0.4377], [0.912, 0.674, 1.477, 0.4433])
    # Its first EOF is another mode, and correlates 0.124.
    assert_row(scores, "CanESM5-CanOE", [0.928, 0.371, 1.005, 0.2305])
    assert scores.match.values.ravel().tolist() == [2, 1, 1]
    assert scores.pattern_correlation.sel(model="CanESM5-CanOE", method="own") > 0.9

    scores = evaluated("ncep_z500", "zg", -17.5, ["ACCESS-CM2", "MIROC6"])
    assert_row(scores, "ACCESS-CM2", [0.915, 3.408, 1.033, 0.2645], [0.832, 5.154, 1.150, 0.2789])
    assert_row(scores, "MIROC6", [0.868, 3.834, 0.865, 0.2095])
    assert scores.match.sel(model="MIROC6") > 1


def test_the_nam_over_land(shared):
    slp = observed(shared, "ncep_slp_monthly")
    model = observed(shared, "canesm2_psl")
    land = model[0].eof.regrid(slp).notnull().compute()
    scores = slp.eof.fit(1, season="DJF", years=(1952, 2005), mask=land).evaluate(model)
    assert_row(scores, "model", [0.876, 0.776, 0.781, 0.3366], [0.832, 0.911, 0.909, 0.3530])


def test_the_pdo_of_an_ocean_model_and_of_an_index(shared):
    cobe = observed(shared, "cobe2").load()
    model = eofx.open(f"{shared}/models/access_tos*").load()
    sst = cobe.eof.regrid(model, method="bilinear", min_area=1).where(model[0].notnull())
    weights = np.cos(np.deg2rad(sst.latitude))
    modes = sst.eof.fit(1, lat=(20, 70), lon=(110, -100), detrend=True, weights=weights)
    scores = modes.evaluate(model)
    assert_row(scores, "model", [0.885, 0.153, 0.978, 0.1719], [0.645, 0.285, 1.226, 0.2114])

    cobe = cobe[:360, ::2, ::2]
    second = cobe.eof.index_modes("npgo")  # which has lost the global mean
    scores = second.evaluate(cobe)
    assert_perfect(scores, second, atol=1e-3)
    assert scores.match == second.details["eof"]
    assert "global field" in failure(second, cobe.sel(lat=slice(75, 15)))


@pytest.mark.parametrize("step", [1.4, 3.0])
def test_the_observations_in_disguise(shared, step):
    slp = observed(shared, "ncep_slp_monthly")[:240].load()
    around = xr.concat([slp, slp[..., :1].assign_coords(lon=[360.0])], "lon")
    lon = np.arange(-179.5, 180, step)
    model = around.interp(lat=np.linspace(20, 90, int(70 / step) + 1), lon=lon % 360)
    time = xr.date_range("0401", periods=240, freq="MS", calendar="360_day", use_cftime=True)
    climate = 700 * np.cos(np.arange(240) * np.pi / 6)[:, None, None] * np.cos(np.deg2rad(lon))
    model = (100 * model + climate).assign_coords(lon=lon, time=time).assign_attrs(units="Pa")
    model = model.rename("psl").rename(lat="latitude", lon="longitude").transpose()

    scores = slp.eof.fit(3, months="DJFM", detrend=True).evaluate(model)
    assert scores.pattern_correlation.min() > 0.995
    assert_allclose(scores.amplitude_ratio, 1, atol=0.02)
