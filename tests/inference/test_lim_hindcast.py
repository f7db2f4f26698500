"""Cross-validation of linear inverse models."""

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import xarray as xr
from linear_system import as_field, ornstein_uhlenbeck
from numpy.testing import assert_allclose

import eofx

TREND = xr.DataArray(np.arange(240) / 100, dims="time")
FIELD = oracle.field(240, rank=0) + as_field(ornstein_uhlenbeck(240)) + TREND
BOX = {"lat": (0, 50), "lon": (0, 130)}


def by_hand(field, train, lag, lead):
    """From every start: the forecast of 3 PCs and of persistence, for the step `lead` later."""
    values = field.values.reshape(len(field), -1)
    design = np.c_[np.eye(12)[field.time.dt.month - 1], np.arange(len(field))]
    climate = design @ np.linalg.lstsq(design[train], values[train], rcond=None)[0]
    anomalies = values - climate
    roots = np.sqrt(oracle.coslat(field).ravel())
    eofs = np.linalg.svd(anomalies[train] * roots, full_matrices=False)[2][:3]
    pcs = anomalies * roots @ eofs.T
    starts = np.array([row for row in range(len(field) - lag) if train[row : row + lag + 1].all()])
    step = np.linalg.lstsq(pcs[starts], pcs[starts + lag], rcond=None)[0]
    forecast = pcs @ np.linalg.matrix_power(step, lead // lag) @ eofs / roots
    return [np.roll(each, lead, axis=0) + climate for each in (forecast, anomalies)]


def test_each_fold_is_a_whole_analysis_of_the_other_years(tmp_path):
    modes = FIELD.eof.fit(3, detrend=True)
    skill = modes.lim(2).cross_validate(FIELD, [2, "4 months"], block=5)
    expected = np.full((2, 240, 54), np.nan)
    for first in range(0, 240, 60):
        train = np.arange(240) // 60 != first // 60
        rows = slice(first + 4, first + 60)
        expected[:, rows] = np.array(by_hand(FIELD, train, 2, 4))[:, rows]
    ours, persisted = expected.reshape(2, *FIELD.shape)
    assert_allclose(skill.prediction.sel(lead=4), ours, atol=1e-6)

    observed = FIELD.eof.anomalies(detrend=True)
    for scores, predicted in ((skill, ours), (skill.persistence, persisted)):
        errors = predicted - FIELD
        assert_allclose(scores.rmse.sel(lead=4), np.sqrt((errors**2).mean("time")), rtol=1e-6)
        correlation = xr.corr(observed + errors, observed, "time")
        assert_allclose(scores.correlation.sel(lead=4), correlation, atol=1e-6)
    assert (skill.rmse < skill.persistence.rmse).mean() > 0.9

    box = modes.lim(2).cross_validate(FIELD, 4, target=FIELD.eof.area_mean(**BOX), block=5)
    assert_allclose(box.prediction[0], skill.prediction[1].eof.area_mean(**BOX), atol=1e-6)
    # The hindcast's time is that for which it is valid.
    pcs = modes.project(skill.prediction[:, 4:60]).sel(lead=4)
    assert_allclose(pcs, modes.project(FIELD.copy(data=ours)[4:60]), atol=1e-6)

    skill.save(tmp_path / "skill.nc")
    loaded = eofx.load(tmp_path / "skill.nc")
    assert repr(loaded) == repr(skill)
    xr.testing.assert_identical(loaded.persistence.rmse, skill.persistence.rmse)
    titles = [ax.get_title() for ax in box.plot().axes]
    assert titles == ["(a) Correlation", "(b) RMSE", "(c) RPSS"]
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "scheme", "has_gaps"),
    [
        ({"detrend": True}, {"leave_out": 3}, False),
        ({"standardize": "monthly", "months": "ONDJFM"}, {"block": 4}, False),
        ({}, {"block": 5}, True),
    ],
    ids=["windows", "scaled winters", "gaps"],
)
def test_changing_a_target_changes_nothing_in_its_forecast(options, scheme, has_gaps):
    field = FIELD[:144, ::2, ::3]
    if has_gaps:
        field = field.where(np.random.default_rng(0).random(field.shape) > 0.02)
    changed = field.copy()
    changed.loc["1987-01":"1987-03"] += 20 * field.lat / 75  # all that follows the start
    before, after = (
        one.eof.fit(3, **options).lim().cross_validate(one, 3, **scheme).probability
        for one in (field, changed)
    )
    same = {"time": slice("1987-01", "1987-03")}
    assert before.sel(same).notnull().all()
    assert_allclose(after.sel(same), before.sel(same), atol=1e-7)
    assert abs(after - before).max() > 0.1


def test_members_are_held_out_together_and_probabilities_are_reliable():
    runs = [as_field(ornstein_uhlenbeck(360, seed))[:, 2, :4] for seed in range(6)]
    runs = xr.concat(runs, "member")
    lim = runs.eof.fit(3, dim=("member", "time"), ensemble="shared").lim()
    skill = lim.cross_validate(runs, 4, block=6)
    assert (skill.prediction.count("time") == 360 - 5 * 4).all()
    chance = skill.probability.sel(category="above").values
    happened = skill.category.values == 1
    for lowest in (0, 0.25, 0.5, 0.75):
        chosen = (chance >= lowest) & (chance < lowest + 0.25)
        assert happened[chosen].mean() == pytest.approx(chance[chosen].mean(), abs=0.04)
    assert skill.rpss.mean() > 0.2


def test_noise_has_no_skill():
    noise = FIELD.copy(data=np.random.default_rng(0).normal(size=FIELD.shape))
    skill = noise.eof.fit(10).lim().cross_validate(noise, 1, block=4)
    assert skill.correlation.mean() < 0.02
    assert skill.rpss.mean() < 0.01


def test_refusals():
    with pytest.raises(eofx.InputError, match="already know its target"):
        FIELD.eof.fit(3, lowpass="6 months").lim().cross_validate(FIELD)
    lim = FIELD.eof.fit(3, detrend=True).lim()
    with pytest.raises(eofx.InputError, match="target 12 steps later"):
        lim.cross_validate(FIELD, [3, 12], leave_out=1)
    with pytest.raises(eofx.InputError, match=r"months \[11, 12\] too"):
        lim.cross_validate(FIELD, target=FIELD[:, 0, 0].where(FIELD.time.dt.month < 11))


def test_a_seasonal_target_is_sent_to_the_regression_on_pcs():
    modes = FIELD.eof.fit(3, detrend=True)
    winters = FIELD[:, 2, 2].eof.anomalies(season="DJF")
    with pytest.raises(eofx.InputError, match=r"For the target.*monthly ones.*modes\.cross_val"):
        modes.lim().cross_validate(FIELD, target=winters)
    assert modes.cross_validate(FIELD, winters, lag=0, block=5).correlation > 0.5


@pytest.mark.parametrize(
    ("options", "is_series"),
    [({"detrend": True}, False), ({"standardize": "monthly", "months": "ONDJFM"}, True)],
    ids=["field", "series of scaled winters"],
)
def test_a_new_forecast_is_that_of_the_fold_with_the_same_years(options, is_series, tmp_path):
    def hindcast(field):
        target = field.eof.area_mean(**BOX) if is_series else None
        lim = field.eof.fit(3, **options).lim()
        return lim.cross_validate(field, [3, 1], target=target, block=5)

    record = FIELD[9:-3] if is_series else FIELD  # of whole winters
    whole = hindcast(record)
    last = int(whole.counts.fold[-1])
    split = np.flatnonzero(record.time.dt.year == last)[0] - 6 * is_series
    hindcast(record[:split]).save(tmp_path / "skill.nc")
    model = eofx.load(tmp_path / "skill.nc")
    new = model.predict(record[split:])
    assert new.probability.dims[:3] == ("category", "init", "lead")
    for ours, theirs in zip(new, (whole.prediction, whole.probability), strict=True):
        for lead in (3, 1):
            own = ours.sel(lead=lead).swap_dims(init="valid_time")
            held_out = theirs.sel(lead=lead, time=slice(record.time[split], None))
            held_out = held_out.dropna("time", how="all")
            assert held_out.time.size > 10
            assert_allclose(own.sel(valid_time=held_out.time.values), held_out, atol=1e-6)

    january = record[split:].sel(time=f"{last + 1}-01")[0]
    for single, many in zip(model.predict(january), new, strict=True):
        xr.testing.assert_allclose(single, many.sel(init=january.time.values))
    assert bool(single.sel(lead=3).isnull().all()) == is_series  # April is no winter month


def test_a_new_forecast_of_internal_variability_is_that_of_each_lead_alone():
    runs = [as_field(ornstein_uhlenbeck(144, seed))[:, 2, :4] for seed in range(3)]
    runs = xr.concat(runs, "member")
    lim = runs.eof.fit(2, dim=("member", "time"), ensemble="internal").lim()
    both, alone = (lim.cross_validate(runs, leads, block=4).predict(runs) for leads in ([1, 2], 2))
    for ours, theirs in zip(both, alone, strict=True):
        xr.testing.assert_allclose(ours.sel(lead=[2]), theirs)


def test_what_a_new_forecast_refuses():
    skill = FIELD.eof.fit(3, months="ONDJFM", detrend=True).lim().cross_validate(FIELD, 1, block=5)
    with pytest.raises(
        eofx.InputError, match=r"terciles for the months \[1, 2, 3, 10, 11, 12\] only"
    ):
        skill.predict(FIELD[14])
    with pytest.raises(eofx.InputError, match="leads of its own"):
        skill.predict(skill.prediction)
    undated = FIELD.drop_vars("time")
    skill = undated.eof.fit(3, dim="time", detrend=True).lim().cross_validate(undated, block=60)
    with pytest.raises(eofx.InputError, match="needs dates"):
        skill.predict(undated)


def test_nino_34(shared):
    sst = eofx.open(shared / "sst/cobe2_sst_monthly_global_2deg_1950-2009.nc")
    sst = sst.sel(lat=slice(20, -20), lon=slice(30, 290)).load()

    nino = {"lat": (-5, 5), "lon": (190, 240)}

    # The reference takes its climatology and trend from all years, and so is a loop by hand.
    anomalies = sst.eof.anomalies(detrend=True)
    decades = np.arange(720).reshape(6, 120)
    forecasts = []
    for decade in decades:
        modes = anomalies.drop_isel(time=decade).eof.fit(20, climatology=None, center=False)
        pcs = modes.lim().forecast(anomalies[decade], 6)
        forecasts.append(pcs.values[:-6, 0] @ modes.patterns.eof.area_mean(**nino).values)
    index = anomalies.eof.area_mean(**nino).values[decades]
    observed = index[:, 6:].ravel()
    for predicted, r, rmse in ((forecasts, 0.615, 0.655), (index[:, :-6], 0.419, 0.881)):
        assert np.corrcoef(np.ravel(predicted), observed)[0, 1] == pytest.approx(r, abs=0.001)
        assert np.mean((np.ravel(predicted) - observed) ** 2) ** 0.5 == pytest.approx(
            rmse, abs=0.001
        )

    lim = sst.eof.fit(20, detrend=True).lim()
    strict = lim.cross_validate(sst, 6, target=sst.eof.area_mean(**nino), block=10)
    assert strict.prediction.count() == 684
    assert strict.persistence.correlation[0] + 0.15 < strict.correlation[0] < 0.615


def test_a_new_forecast_of_real_sst_is_that_of_numpy(shared):
    sst = eofx.open(shared / "sst/cobe2_sst_monthly_global_2deg_1950-2009.nc")
    sst = sst.sel(lat=slice(20, -20, 2), lon=slice(120, 290, 2)).load()
    train = np.arange(720) < 564  # until 1996
    skill = sst[train].eof.fit(3, detrend=True).lim().cross_validate(sst[train], [3, 6], block=12)
    new = skill.predict(sst[~train])
    for lead in (3, 6):
        expected = by_hand(sst.fillna(0).astype(float), train, 1, lead)[0].reshape(sst.shape)
        expected = np.where(sst.notnull(), expected, np.nan)[564 + lead :]
        ours = new.prediction.sel(lead=lead)[:-lead]
        assert (ours.valid_time.values == sst.time.values[564 + lead :]).all()
        assert_allclose(ours, expected, atol=1e-3)

    # By August 1997 the El Niño was under way.
    november = new.probability.sel(init="1997-08", lead=3, category="above")
    assert november.eof.area_mean(lat=(-5, 5), lon=(190, 240)) > 0.9


def test_leads_between_lags_need_an_operator_of_the_model_but_not_of_each_fold():
    # The last mode has almost no memory at the lag, so chance decides the sign of its eigenvalue.
    states = ornstein_uhlenbeck(240)
    for seed in range(4):
        states[:, 2] = np.random.default_rng(seed).normal(size=240)
        field = as_field(states)
        lim = field.eof.fit(3).lim(2)
        if lim.pops.period.isnull().any():
            with pytest.raises(eofx.InputError, match=r"^The propagator.*Nyquist"):
                lim.cross_validate(field, 3, block=5)
            continue
        between = lim.cross_validate(field, 3, block=5)
        whole = field.eof.fit(3).lim(1).cross_validate(field, 3, block=5)
        assert_allclose(between.rmse.mean(), whole.rmse.mean(), rtol=0.03)
