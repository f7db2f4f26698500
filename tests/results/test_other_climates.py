"""Projection with another climatology, grid, step or time of year than the fitted one."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracle import field

import eofx

DA = field(lat=[10, 30, 50], lon=[0, 10, 20, 30])
DA = DA + 5 * np.cos(DA.time.dt.month * np.pi / 6) * np.cos(DA.lon)
FIRST = int(DA.time.dt.year[0])
BIAS = (40 + 9 * np.sin(DA.time.dt.month * np.pi / 6)) * np.sin(DA.lat)
WARMING = xr.DataArray(np.arange(120) / 20, dims="time") * np.cos(DA.lat)
OPTIONS = {
    "plain": {},
    "trend": {"detrend": True, "months": "DJF"},
    "season": {"season": "JJA", "detrend": 2, "standardize": True},
    "base": {"base_period": (FIRST + 2, FIRST + 6), "standardize": "monthly"},
    "filter": {"lowpass": "4 months", "months": "DJF"},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=list(OPTIONS))
def test_the_observations_with_another_climate_have_the_same_pcs(options):
    modes = DA.eof.fit(3, **options)
    model = DA + BIAS + WARMING * ("detrend" in options)
    xr.testing.assert_allclose(modes.project(model, climatology="own"), modes.pcs, atol=1e-8)
    xr.testing.assert_allclose(modes.project(model, climatology=model), modes.pcs, atol=1e-8)
    if "base_period" not in options:  # the scale is the fitted one
        twice = modes.project(2 * model, climatology="own")
        np.testing.assert_allclose(twice, 2 * modes.pcs, atol=1e-8)


def test_a_base_period_that_the_field_lacks_gives_way_to_its_whole_record():
    modes = DA.eof.fit(3, base_period=(FIRST, FIRST + 3))
    pcs = modes.project((DA + BIAS)[60:], climatology="own")
    np.testing.assert_allclose(pcs.groupby("time.month").mean(), 0, atol=1e-8)


def test_a_short_record_needs_a_longer_one_of_its_kind():
    modes = DA.eof.fit(3)
    model = DA + BIAS
    for short in (model[-24:], model[-1]):
        with pytest.raises(eofx.InputError, match=r"too short.*climatology=record"):
            modes.project(short, climatology="own")
    np.testing.assert_allclose(modes.project(model[-1], climatology=model), modes.pcs[-1])


def test_members_share_a_climatology_unless_their_climates_differ():
    modes = DA.eof.fit(2)
    models = xr.concat([DA + BIAS, DA - BIAS], "model")
    np.testing.assert_allclose(modes.project(models, climatology="own"), [modes.pcs] * 2, atol=1e-8)
    runs = xr.concat([DA, DA + 0.05 * modes.patterns.sel(mode=1, drop=True)], "member") + BIAS
    pcs = modes.project(runs, climatology="own")
    np.testing.assert_allclose(pcs.diff("member").sel(mode=1), 0.05)


def test_leads_at_their_valid_times_each_have_a_climatology():
    modes = DA.eof.fit(2)
    by_lead = xr.concat([DA + BIAS, DA + 1.01 * BIAS], "lead").assign_coords(lead=[1, 2])
    pcs = modes.project(by_lead.assign_coords(valid_time=DA.time), climatology="own")
    np.testing.assert_allclose(pcs, [modes.pcs] * 2, atol=1e-8)


@pytest.mark.parametrize("method", [eofx.hilbert, lambda da, n: eofx.extended(da, n, lags=3)])
def test_methods_that_need_neighbours(method):
    modes = method(DA, 2)
    found = modes.project(DA + BIAS, climatology="own")
    np.testing.assert_allclose(found, modes.project(DA), atol=1e-8)


def test_what_cannot_be_meant_is_refused():
    modes = DA.eof.fit(2)
    for options in ({"climatology": "monthly"}, {"months": "JJA"}, {"average": "no"}):
        with pytest.raises(eofx.InputError, match="is not one of"):
            modes.project(DA, **options)
    with pytest.raises(eofx.InputError, match="no climatology left"):
        modes.project(DA, anomalies=True, climatology="own")
    for factor in (100, 0.01):
        with pytest.raises(eofx.InputError, match="units"):
            modes.project((factor * DA).drop_attrs(), climatology="own")


def test_a_model_on_another_grid_with_another_coast(shared):
    slp = eofx.open(shared / "reanalysis" / "ncep_slp_monthly_20N-90N_1948-2025.nc")[-120:].load()
    modes = slp.where(slp.lon < 300).eof.fit(2, lat=(25, 80))
    model = (100 * slp + 700).assign_attrs(units="Pa").sortby("lat")
    model = model.interp(lat=np.arange(21, 89, 2.0), lon=np.arange(0, 357, 2.0))
    model = model.where(model.lon < 292)
    with pytest.raises(eofx.InputError, match="regrid=True"):
        modes.project(model, climatology="own")
    pcs = modes.project(model, regrid=True, climatology="own")
    assert float(abs(pcs - modes.pcs).max()) < 0.1


# Other months


@pytest.mark.parametrize("options", [{}, {"detrend": True}, {"base_period": (FIRST, FIRST + 4)}])
def test_all_months_on_a_winter_pattern(options):
    modes = DA.eof.fit(2, months="DJF", years=(FIRST, FIRST + 6), **options)
    pcs = modes.project(DA, months="year")
    xr.testing.assert_equal(pcs.time, DA.time)
    np.testing.assert_allclose(pcs.sel(time=modes.pcs.time), modes.pcs, atol=1e-8)
    if "detrend" not in options:
        base = DA[: 60 if options else 84].groupby("time.month").mean()
        anomalies = (DA.groupby("time.month") - base).drop_vars("month")
        np.testing.assert_allclose(pcs, modes.project(anomalies, anomalies=True, months="year"))


def test_the_months_of_a_season_average_to_its_pc():
    modes = DA.eof.fit(2, season="DJF")
    pcs = modes.project(DA, months="year")
    winters = pcs.values[11:-1].reshape(9, 12, 2)[:, :3].mean(axis=1)
    np.testing.assert_allclose(winters, modes.pcs, atol=1e-8)


def test_only_the_fitted_record_can_supply_the_other_months():
    modes = DA.eof.fit(2, months="DJF")
    for other, reason in (
        (DA[60:], "cover"),
        (DA[6], "cover"),
        (DA + BIAS / 30, "another climate"),
    ):
        with pytest.raises(eofx.InputError, match=f"{reason}.*climatology=record"):
            modes.project(other, months="year")
    july = modes.project(DA[6], months="year", climatology=DA)
    np.testing.assert_allclose(july, modes.project(DA, months="year")[6])
    with pytest.raises(eofx.InputError, match="standardize=True"):
        DA.eof.fit(2, months="DJF", standardize="monthly").project(DA, months="year")


# Shorter steps


@pytest.fixture(scope="module")
def days():
    """Weather, and the same on top of a large seasonal cycle."""
    time = pd.date_range("2001-01-01", "2012-12-31")
    values = np.random.default_rng(0).normal(size=(len(time), 2, 3))
    weather = xr.DataArray(values, {"time": time, "lat": [10, 40], "lon": [0, 10, 20]})
    cycle = 30 * np.cos(2 * np.pi * (weather.time.dt.dayofyear - 20) / 365.25)
    return weather, weather + 280 + cycle * np.cos(weather.lon)


@pytest.mark.parametrize(
    "options", [{}, {"months": "NDJFM"}, {"season": "SON"}], ids=["all", "months", "season"]
)
def test_days_lose_a_climatology_that_has_no_steps(days, options):
    weather, raw = days
    modes = raw.resample(time="MS").mean().eof.fit(6, **options)
    pcs = modes.project(raw, average=False)
    found = modes.reconstruct(pcs=pcs)
    # Monthly steps would leave errors of up to 8.
    assert float((found - weather).std()) < 0.25
    if "season" not in options:
        means = pcs.resample(time="MS").mean().dropna("time")
        assert float((means - modes.pcs).std()) < 0.25 * float(modes.pcs.std())
        np.testing.assert_allclose(modes.project(raw[40], average=False), pcs[40])


def test_days_of_all_months_on_a_winter_pattern(days):
    weather, raw = days
    monthly = raw.resample(time="MS").mean()
    modes = monthly.eof.fit(6, season="DJF")
    for climatology in ("fitted", "own", monthly):
        pcs = modes.project(raw, average=False, months="year", climatology=climatology)
        assert len(pcs) == len(raw)
        assert float((modes.reconstruct(pcs=pcs) - weather).std()) < 0.15


def test_a_cycle_that_nothing_tells_is_refused(days):
    raw = days[1]
    hours = raw[:1461].reindex(time=pd.date_range("2001", periods=2922, freq="12h"), method="ffill")
    monthly = raw.resample(time="MS").mean()
    with pytest.raises(eofx.InputError, match="climatology=record"):
        monthly.eof.fit(2, season="SON").project(raw[-365:], average=False)
    with pytest.raises(eofx.InputError, match="climatology='own'"):
        monthly.eof.fit(2).project(hours, average=False)
    found = monthly.eof.fit(2).project(
        hours + (hours.time.dt.hour > 0), average=False, climatology="own"
    )
    np.testing.assert_allclose(found[::2], found[1::2], atol=0.01)
    with pytest.raises(eofx.InputError, match="average=False"):
        monthly.eof.fit(2, lowpass="4 months").project(raw, average=False)


@pytest.mark.slow
def test_the_daily_nao_follows_that_of_cpc(shared):
    daily = eofx.open(shared / "daily" / "ncep_slp_daily_north_atlantic_2001-2010.nc")
    monthly = eofx.open(shared / "reanalysis" / "ncep_slp_monthly_20N-90N_1948-2025.nc")
    modes = monthly.eof.fit(1, lat=(30, 70), lon=(-70, 10), months="DJFM")
    pcs = modes.project(daily, average=False).sel(mode=1)
    cpc = eofx.read_index(shared / "daily" / "cpc_nao_daily.txt")
    assert abs(xr.corr(pcs, cpc.reindex(time=pcs.time))) > 0.75
