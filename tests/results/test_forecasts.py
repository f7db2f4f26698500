"""Forecasts over starts, leads and members, under the names that they come with."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracle import field

import eofx
from eofx.cli import main

CYCLE = 5 * np.cos(np.arange(120) * np.pi / 6)[:, None, None]
DA = field(lat=[10, 30, 50], lon=[0, 10, 20, 30]) + CYCLE
CONVENTIONS = ["cf", "cfgrib", "cfgrib months", "iri", "climpred"]


def hindcast(observed, firsts, n_leads, drift=0.0, units="months"):
    """Perfect but for a drift, which grows with the lead. It has two equal members."""
    steps = xr.DataArray(np.add.outer(firsts, np.arange(n_leads)), dims=("init", "lead"))
    starts = observed.time.values[firsts]
    values = observed.drop_vars("time").isel(time=steps)
    values = values.assign_coords(init=starts, lead=("lead", range(n_leads), {"units": units}))
    bias = drift * (1 + values.lead) * (2 + np.cos(values.init.dt.month)) * np.sin(values.lat)
    members = xr.concat([values + bias.astype(values.dtype).drop_attrs(deep=False)] * 2, "member")
    return members.assign_coords(member=[1, 2]).transpose("init", "member", "lead", ...)


def named(forecast, convention):
    """The forecast as others write it, and the names of its start, member and lead."""
    leads = forecast.lead.values
    starts = forecast.indexes["init"]
    if convention == "climpred":
        return forecast, ("init", "member", "lead")
    if convention == "iri":
        since = {"units": "months since 1960-01-01", "calendar": "360"}
        forecast = forecast.assign_coords(
            init=("init", (starts.year - 1960) * 12.0 + starts.month - 1, since),
            lead=("lead", leads + 0.5, {"units": "months", "pointwidth": 1.0}),
        )
        names = ("S", "M", "L")
    elif convention == "cf":
        forecast = forecast.assign_coords(lead=("lead", leads, {"units": "months"}))
        names = ("forecast_reference_time", "realization", "forecast_period")
    elif convention == "cfgrib months":
        forecast = forecast.assign_coords(lead=leads + 1)
        names = ("indexing_time", "number", "forecastMonth")
    else:  # each start has the steps to the ends of its own months, and NaN at all others
        each = []
        for start in starts:
            ends = pd.date_range(start, periods=len(leads) + 1, freq="MS")[1:]
            each.append(forecast.sel(init=[start]).assign_coords(lead=ends - start))
        forecast = xr.concat(each, "init", join="outer").assign_attrs(GRIB_dataType="fcmean")
        forecast = forecast.assign_coords(valid_time=forecast.init + forecast.lead)
        names = ("time", "number", "step")
    return forecast.rename(dict(zip(("init", "member", "lead"), names, strict=True))), names


def project(modes, forecast, **options):
    """The PCs, with their dimensions in the order of the forecast's."""
    pcs = modes.project(forecast, **options)
    return pcs.transpose(*(dim for dim in forecast.dims if dim in pcs.dims), ...)


def present(pcs, lead):
    """(starts, leads, modes) of the first member, without the leads that a start lacks."""
    values = pcs[:, 0].transpose(..., lead, "mode").values
    return values[~np.isnan(values[..., 0])].reshape(len(values), -1, values.shape[-1])


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_perfect_hindcast_that_drifts_gives_the_observed_pcs(shared, convention):
    slp = eofx.open(shared / "reanalysis" / "ncep_slp_monthly_20N-90N_1948-2025.nc")
    slp = slp.sel(time=slice("1993-11", "2005-04"))[:, ::3, ::6].load()
    forecast, names = named(hindcast(slp, np.arange(0, 133, 12), 6, drift=2), convention)

    for options in ({"season": "DJF", "detrend": True}, {"months": [11, 12, 1, 2, 3, 4]}):
        modes = slp.eof.fit(3, **options)
        pcs = project(modes, forecast, climatology="own")
        np.testing.assert_allclose(present(pcs, names[2]).reshape(-1, 3), modes.pcs, atol=1e-3)
    assert modes.project(forecast).dims == (*names[1:], names[0], "mode")
    assert pcs[names[2]].identical(forecast[names[2]].reset_coords(drop=True))
    assert abs(present(project(modes, forecast), names[2]).reshape(-1, 3) - modes.pcs).max() > 0.5


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_starts_of_every_month_on_a_fit_of_some(convention):
    modes = DA.eof.fit(3, months="DJF", detrend=True, standardize="monthly")
    forecast, _ = named(hindcast(DA, np.arange(14), 3), convention)
    pcs = project(modes, forecast)[:, 0]
    steps = np.add.outer(np.arange(14), np.arange(3))
    expected = modes.pcs.reindex(time=DA.time).values[steps]
    np.testing.assert_allclose(pcs.values[pcs.notnull()], expected[~np.isnan(expected)], atol=1e-8)
    assert set(pcs.valid_time.dt.month.values[pcs[..., 0].notnull()]) == {12, 1, 2}


def test_months_that_are_counted_in_days():
    modes = DA.eof.fit(12, months="DJFM")
    novembers = np.arange(10, 108, 12)
    forecast = hindcast(DA, novembers, 5)
    for days in ([0, 30, 61, 92, 120], [0, 30, 60, 90, 120], [15, 45, 76, 106, 135]):
        pcs = project(modes, forecast.assign_coords(lead=pd.to_timedelta(days, "D")))
        np.testing.assert_allclose(pcs[:, 0, 1:].values.reshape(-1, 12), modes.pcs[3:-1], atol=1e-8)
    restored = modes.reconstruct(pcs=pcs, anomalies=False)
    assert restored[:, :, 0].isnull().all()
    np.testing.assert_allclose(restored[:, :, 1:], forecast[:, :, 1:])


def test_leads_that_are_means_of_three_months():
    modes = DA.eof.fit(2, season="DJF")
    forecast = hindcast(DA, np.arange(10, 108, 12), 5, drift=1).rolling(lead=3).mean()[:, :, 2:]
    lead = ("lead", [1.5, 2.5, 3.5], {"units": "months", "pointwidth": 3.0})
    pcs = project(modes, forecast.assign_coords(lead=lead), climatology="own")[:, 0]
    np.testing.assert_allclose(pcs.dropna("lead").squeeze("lead"), modes.pcs, atol=1e-8)


def test_a_season_lies_at_the_lead_of_its_last_month():
    modes = DA.eof.fit(2, season="JJA")
    pcs = project(modes, hindcast(DA, np.arange(24), 5).sortby("lead", ascending=False))[:, 0]
    assert sorted(pcs.lead.values) == [2, 3, 4]
    assert pcs.lead.units == "months"
    for start, lead in (("06", 2), ("05", 3), ("04", 4)):
        one = pcs.sel(init=f"{DA.time.dt.year.values[12]}-{start}", lead=lead).squeeze()
        np.testing.assert_allclose(one, modes.pcs.sel(time=one.valid_time))
    assert int(pcs.count()) == 2 * 3 * 2
    with pytest.raises(eofx.InputError, match="Give more leads"):
        project(modes, hindcast(DA, np.array([4]), 3))


def test_members_keep_their_spread_and_models_lose_their_own_drift():
    modes = DA.eof.fit(2)
    forecast = hindcast(DA, np.arange(108), 4, drift=1)
    forecast = forecast + xr.DataArray([-1, 1], dims="member") * modes.patterns.sel(mode=1)
    models = xr.concat([forecast, forecast + 3 * modes.patterns.sel(mode=2)], "model")
    pcs = project(modes, models.assign_coords(model=["a", "b"]), climatology="own")
    np.testing.assert_allclose(pcs.diff("member").sel(mode=1), 2)
    np.testing.assert_allclose(pcs[0], pcs[1], atol=1e-8)
    by_month = pcs.mean("member").groupby("init.month").mean()
    np.testing.assert_allclose(by_month, 0, atol=1e-8)


@pytest.mark.parametrize("options", [{"detrend": True}, {"season": "DJF"}], ids=["months", "DJF"])
def test_a_lone_forecast_takes_the_drift_of_its_hindcast(options):
    modes = DA.eof.fit(3, **options)
    past = hindcast(DA, np.arange(108), 5, drift=1)
    latest = past.isel(init=106)
    with pytest.raises(eofx.InputError, match="climatology=hindcast"):
        project(modes, latest, climatology="own")
    expected = project(modes, past, climatology="own").isel(init=106)
    found = project(modes, latest, climatology=past)
    np.testing.assert_allclose(found, expected.sel(lead=found.lead), atol=1e-8)
    assert found.init == latest.init
    with pytest.raises(eofx.InputError, match="nothing like the forecast"):
        project(modes, latest, climatology=past.isel(init=slice(9, None, 12)))


def test_missing_members_and_cells_leave_the_drift_right():
    modes = DA[:108].eof.fit(12, detrend=True)
    forecast = hindcast(DA, np.arange(108), 3, drift=1).copy()
    forecast[:30, 1] = np.nan
    pcs = project(modes, forecast, climatology="own")
    assert pcs[:30, 1].isnull().all()
    values = forecast.isel(lead=0, lat=1, lon=2)
    months = np.eye(12)[np.arange(108) % 12]
    design = np.repeat(np.c_[months, np.arange(108)], 2, axis=0)
    known = values.notnull().values.ravel()
    slopes = np.linalg.lstsq(design[known], values.values.ravel()[known])[0]
    expected = values.values.ravel() - design @ slopes
    found = modes.reconstruct(pcs=pcs).isel(lead=0, lat=1, lon=2)
    np.testing.assert_allclose(found.values.ravel(), expected, atol=1e-8)


@pytest.fixture(scope="module")
def daily():
    days = pd.date_range("2001-01-01", "2008-12-31")
    values = np.random.default_rng(0).normal(size=(len(days), 2, 3))
    values += 280 + 9 * np.cos(2 * np.pi * days.day_of_year.values / 365.25)[:, None, None]
    return xr.DataArray(values, {"time": days, "lat": [10, 40], "lon": [0, 10, 20]})


def test_daily_leads_make_monthly_means(daily):
    modes = daily.resample(time="MS").mean().eof.fit(2)
    forecast = hindcast(daily, np.flatnonzero(daily.time.dt.day == 1)[:6], 61, units="days")
    pcs = project(modes, forecast)[:, 0]
    assert (pcs.lead.values.tolist(), pcs.lead.units) == ([0, 1], "months")
    np.testing.assert_allclose(pcs[:, 0], modes.pcs[:6], atol=1e-8)
    np.testing.assert_allclose(pcs[:, 1], modes.pcs[1:7], atol=1e-8)
    with pytest.raises(eofx.InputError, match="average=False"):
        project(modes, hindcast(daily, np.arange(0, 70, 7), 10, units="days"))
    days = project(modes, forecast, average=False)[0, 0]
    np.testing.assert_allclose(days, project(modes, daily, average=False)[:61], atol=1e-8)


def test_the_drift_of_starts_within_the_month(daily):
    modes = daily.eof.fit(2)
    twice_a_month = np.flatnonzero(daily.time.dt.day.isin([1, 15]))[:-24]
    pcs = project(modes, hindcast(daily, twice_a_month, 4, 1, "days"), climatology="own")
    np.testing.assert_allclose(pcs.values.reshape(7, -1).mean(axis=0), 0, atol=1e-8)

    # Wednesdays fall on other days each year, so harmonics stand in for the means.
    weekly = hindcast(daily, np.arange(2, 2900, 7), 4, units="days")
    pcs = project(modes, weekly + weekly.lead * np.sin(weekly.lat), climatology="own")
    assert float(abs(pcs - project(modes, weekly)).mean()) < 0.15


def test_the_data_are_read_once():
    reads = []

    def read(block):
        reads.append(block.size)
        return block

    forecast = hindcast(DA, np.arange(108), 5, drift=1)
    lazy = forecast.chunk(init=54)
    lazy = lazy.copy(data=lazy.data.map_blocks(read, meta=np.empty((0,) * 5)))
    with dask.config.set(scheduler="sync"):
        DA.eof.fit(2).project(lazy, climatology="own")
    assert sum(reads) == forecast.size


def test_decadal_forecasts_from_plain_years(shared):
    sst = eofx.open(shared / "wild" / "cesm_dple_sst_init_lead.nc").load()
    years = (sst.init.values + 1).astype(int)
    first = sst.isel(lead=0, drop=True).rename(init="year").assign_coords(year=years)
    modes = first.eof.fit(2, detrend=True)
    pcs = project(modes, sst, climatology="own")
    assert pcs.dims == ("init", "lead", "mode")
    assert int(pcs.valid_time.sel(init=1960, lead=3).dt.year) == 1963
    np.testing.assert_allclose(pcs.sel(lead=1), modes.pcs, atol=1e-3)


def test_methods_that_need_neighbours_take_each_lead_of_monthly_starts():
    modes = eofx.extended(DA, 2, lags=2)
    pcs = modes.project(hindcast(DA, np.arange(8), 3))
    assert pcs.dims == ("member", "lead", "init", "mode")
    np.testing.assert_allclose(pcs[0, 2, :7], modes.pcs[2:9])


def test_methods_that_need_neighbours_take_each_of_yearly_starts():
    modes = eofx.extended(DA, 2, lags=2)
    forecast = hindcast(DA, np.arange(0, 108, 12), 12)
    pcs = modes.project(forecast)
    assert pcs.dims == ("member", "lead", "init", "mode")
    np.testing.assert_allclose(pcs[0, :11, 1], modes.pcs[12:23])
    np.testing.assert_array_equal(pcs.valid_time.isel(init=1), DA.time[12:24])

    with pytest.raises(eofx.InputError, match="anomalies=True"):
        modes.project(forecast, climatology="own")
    modes = eofx.extended(DA[:108], 2, lags=2)
    pcs = modes.project(forecast - forecast.mean("init"), anomalies=True)
    np.testing.assert_allclose(pcs[0, :11, 1], modes.pcs[12:23], atol=1e-8)


def test_modes_of_internal_variability_take_departures_from_the_ensemble_mean():
    runs = xr.concat([DA, DA.copy(data=DA.values[::-1])], "member")
    modes = runs.eof.fit(2, dim=("member", "time"), ensemble="internal")
    with pytest.raises(eofx.InputError, match="anomalies=True"):
        project(modes, hindcast(DA, np.arange(3), 2))
    departures = hindcast(modes.reconstruct()[0].drop_attrs(), np.arange(3), 2)
    np.testing.assert_allclose(project(modes, departures, anomalies=True)[0, 0], modes.pcs[0, :2])


@pytest.mark.parametrize("convention", ["cfgrib", "iri"])
def test_the_command_takes_forecast_files(convention, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    modes = DA.eof.fit(2)
    modes.save("modes.nc")
    past, names = named(hindcast(DA, np.arange(10, 108, 12), 3, drift=1).rename("t"), convention)
    past.to_netcdf("past.nc")
    past[-1].to_netcdf("latest.nc")
    expected = project(modes, past, climatology="own")

    assert not main(["project", "modes.nc", "past.nc", "--climatology", "own", "-o", "pcs.nc"])
    written = xr.load_dataarray("pcs.nc", decode_timedelta=True)
    np.testing.assert_allclose(written.transpose(*names, "mode"), expected)
    np.testing.assert_array_equal(written[names[2]], past[names[2]])
    assert written.valid_time.dt.month.values.tolist() == [[11, 12, 1]] * 9

    assert not main(["project", "modes.nc", "latest.nc", "--climatology", "past.nc", "-o", "a.csv"])
    table = pd.read_csv("a.csv")
    assert list(table) == [*names, "valid_time", "PC1", "PC2"]
    np.testing.assert_allclose(table.PC2, expected[-1, ..., 1].values.ravel(), rtol=1e-6)


def test_other_results_project_forecasts_too():
    forecast = hindcast(DA[:108], np.arange(108), 1, drift=1)
    for modes in (eofx.ppca(DA[:108], 2), eofx.mca(DA[:108], DA[:108] ** 2, 2).left):
        found = project(modes, forecast, climatology="own")
        np.testing.assert_allclose(found[:, 0, 0], modes.pcs, atol=1e-6)
    each = DA[:108].expand_dims(member=[1, 2]).eof.fit(2, by="member")
    np.testing.assert_allclose(each.project(forecast, climatology="own")[:, 0], each.pcs)


NOVEMBERS = np.arange(10, 108, 12)


def test_grib_means_that_lost_their_attributes():
    modes = DA.eof.fit(2)
    forecast, _ = named(hindcast(DA, NOVEMBERS, 3), "cfgrib")
    expected = modes.pcs.values[np.add.outer(NOVEMBERS, np.arange(3))]
    bare = forecast.drop_attrs()
    with pytest.raises(eofx.InputError, match="GRIB_dataType='fcmean'"):
        modes.project(bare)
    np.testing.assert_allclose(
        project(modes, bare.assign_attrs(GRIB_dataType="fcmean"))[:, 0], expected
    )
    in_months = bare.assign_coords(step=("step", [1, 2, 3], {"units": "months"}))
    np.testing.assert_array_equal(project(modes, in_months).valid_time, bare.valid_time)

    step = bare.step.assign_attrs(long_name="time since forecast_reference_time")
    as_cfgrib = bare.assign_coords(step=step.variable)
    np.testing.assert_allclose(project(modes, as_cfgrib)[:, 0], expected)
    np.testing.assert_allclose(project(modes, as_cfgrib.isel(step=1))[:, 0], expected[:, 1])
    mended = as_cfgrib.isel(number=0, step=0).assign_coords(valid_time=bare.time)
    np.testing.assert_allclose(modes.project(mended.eof.means_of("month")), expected[:, 0])


@pytest.mark.parametrize("day", [0, 14])
def test_grib_means_whose_valid_time_was_mended_by_hand(day):
    modes = DA.eof.fit(2)
    forecast, _ = named(hindcast(DA, NOVEMBERS, 2), "cfgrib")
    steps = np.add.outer(NOVEMBERS, np.arange(2))
    valid = DA.time.values[steps] + np.timedelta64(day, "D")
    forecast = forecast.assign_coords(valid_time=(("time", "step"), valid))
    np.testing.assert_allclose(project(modes, forecast)[:, 0], modes.pcs.values[steps])
    np.testing.assert_allclose(project(modes, forecast[:, 0, 1]), modes.pcs[NOVEMBERS + 1])


@pytest.mark.parametrize("names", [("time", "verifying_time"), ("initial_time", "target")])
def test_valid_times_in_place_of_leads(names):
    modes = DA.eof.fit(2)
    each = [
        DA[first : first + 3].rename(time=names[1]).expand_dims({names[0]: DA.time.values[[first]]})
        for first in (10, 11)
    ]
    forecast = xr.concat(each, names[0], join="outer")
    np.testing.assert_allclose(modes.project(forecast)[1, 1:], modes.pcs[11:14])
    with pytest.raises(eofx.InputError, match="along their leads"):
        modes.project(forecast, climatology="own")


def test_plain_years_do_not_tell_the_month_of_the_start():
    modes = DA.eof.fit(2)
    forecast = hindcast(DA, np.arange(0, 108, 12), 3)
    years = forecast.init.dt.year.values
    with pytest.raises(eofx.InputError, match="make them dates"):
        modes.project(forecast.assign_coords(init=years))
    januaries = forecast.assign_coords(init=100 * years + 1)
    np.testing.assert_allclose(project(modes, januaries)[:, 0, 2], modes.pcs[2:108:12])


def test_one_lead_tells_what_it_is_the_mean_of():
    modes = DA.eof.fit(2)
    january = hindcast(DA, NOVEMBERS, 3).isel(member=0, lead=2)
    np.testing.assert_allclose(modes.project(january), modes.pcs[NOVEMBERS + 2])

    winters = DA.eof.fit(2, season="DJF")
    means = hindcast(DA, np.arange(108), 4).isel(member=0, lead=[1, 2, 3]).mean("lead")
    means = means.assign_coords(lead=((), 2.5, {"units": "months", "pointwidth": 3.0}))
    np.testing.assert_allclose(winters.project(means).dropna("init"), winters.pcs, atol=1e-8)

    seasons = means[:1].assign_coords(lead=((), 0, {"units": "seasons"}))
    with pytest.raises(eofx.InputError, match="seasonal ones"):
        modes.project(seasons)


def test_a_forecast_along_its_valid_times_takes_the_drift_of_its_hindcast():
    modes = DA.eof.fit(2)
    past = hindcast(DA, NOVEMBERS, 3, drift=1)
    latest = (
        past[-1, 0].assign_coords(time=("lead", DA.time.values[106:109])).swap_dims(lead="time")
    )
    expected = project(modes, past, climatology="own")[-1, 0]
    np.testing.assert_allclose(modes.project(latest, climatology=past), expected, atol=1e-8)


def test_weekly_leads_stay_weeks(daily):
    modes = daily.resample(time="MS").mean().eof.fit(2)
    forecast = hindcast(daily, np.arange(0, 700, 7), 43, units="days")[:, :, ::7]
    days = modes.project(daily, average=False)
    np.testing.assert_allclose(project(modes, forecast, average=False)[1, 0], days[7:50:7])
    np.testing.assert_allclose(modes.project(daily[::7], average=False), days[::7])


def test_reforecasts_start_in_the_year_of_their_hdate(daily, tmp_path):
    modes = daily.eof.fit(2, detrend=True)
    firsts = np.flatnonzero((daily.time.dt.month == 2) & daily.time.dt.day.isin([21, 28]))
    plain = hindcast(daily, firsts, 4, units="days")[:, 0]
    hdate = ("hdate", np.arange(41, 49) * 12.0 + 6, {"units": "months since 1960-01-01"})
    coords = {"hdate": hdate, "S": pd.to_datetime(["2016-02-21", "2016-02-29"])}
    filed = xr.DataArray(plain.values.reshape(8, 2, 4, 2, 3), dims=("hdate", "S", *plain.dims[1:]))
    filed = filed.assign_coords(coords).assign_coords(plain[0].drop_vars("init").coords)
    filed.rename("t").to_netcdf(tmp_path / "a.nc")

    for climatology in ("fitted", "own"):
        expected = modes.project(plain, climatology=climatology)
        for data in (filed, eofx.open(tmp_path / "a.nc")):
            found = modes.project(data, climatology=climatology)
            np.testing.assert_allclose(found, expected, atol=1e-8)
    np.testing.assert_array_equal(found.init, plain.init)
    np.testing.assert_allclose(modes.project(filed[3, 1]), modes.project(plain[7]))
