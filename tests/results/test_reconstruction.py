"""Any PCs, turned back into a field."""

import numpy as np
import pytest
import xarray as xr
from oracle import field

import eofx

DA = field(lat=[10, 40], lon=[0, 10, 20])
DA = DA + 5 * np.cos(DA.time.dt.month) + xr.DataArray(np.arange(120) / 50, dims="time")


@pytest.mark.parametrize(
    "options",
    [{}, {"detrend": True, "standardize": "monthly"}, {"season": "JJA", "detrend": True}],
    ids=["plain", "scaled", "summers"],
)
def test_the_pcs_of_all_modes_give_back_other_years(options):
    modes = DA[:96].eof.fit(1.0, **options)
    expected = DA[96:].values
    if "season" in options:
        expected = expected.reshape(2, 12, 2, 3)[:, 5:8].mean(axis=1)
    pcs = modes.project(DA[96:])
    np.testing.assert_allclose(modes.reconstruct(pcs=pcs, anomalies=False), expected)
    np.testing.assert_allclose(modes.reconstruct(pcs=pcs[1], anomalies=False), expected[1])


def test_forecasts_get_the_climatology_and_trend_of_their_valid_time():
    modes = DA.eof.fit(6, detrend=True)
    steps = xr.DataArray(np.arange(0, 30, 5)[:, None] + np.arange(8), dims=("init", "lead"))
    pcs = modes.pcs.drop_vars("time").isel(time=steps).expand_dims(member=2, axis=1)
    lead = ("lead", range(8), {"units": "months"})
    pcs = pcs.assign_coords(init=DA.time.values[:30:5], lead=lead)
    found = modes.reconstruct(pcs=pcs, anomalies=False)
    assert found.dims == ("init", "member", "lead", "lat", "lon")
    np.testing.assert_allclose(found[:, 1], DA.values[steps])
    pcs.lead.attrs = {}
    with pytest.raises(eofx.InputError, match="valid_time"):
        modes.reconstruct(pcs=pcs, anomalies=False)
    np.testing.assert_allclose(modes.reconstruct(pcs=pcs)[:, 0], modes.reconstruct().values[steps])


def test_modes_are_taken_by_label_and_need_no_time():
    modes = DA.eof.fit(4)
    for chosen in (3, [4, 2]):
        found = modes.reconstruct(pcs=modes.pcs.sel(mode=chosen))
        xr.testing.assert_allclose(found, modes.reconstruct(np.atleast_1d(chosen).tolist()))
    one = xr.DataArray(2.0, {"mode": 3})
    np.testing.assert_allclose(modes.reconstruct(pcs=one), 2 * modes.patterns.sel(mode=3))
    for wrong in (one.assign_coords(mode=5), one.drop_vars("mode"), one * 1j):
        with pytest.raises(eofx.InputError, match="pcs"):
            modes.reconstruct(pcs=wrong)
    with pytest.raises(eofx.InputError, match="needs dates"):
        modes.reconstruct(pcs=one, anomalies=False)


def test_a_monthly_scale_asks_for_the_date_of_the_pcs():
    modes = DA.eof.fit(6, standardize="monthly")
    undated = modes.pcs.isel(time=0, drop=True)
    with pytest.raises(eofx.InputError, match="the PCs have none"):
        modes.reconstruct(pcs=undated)
    january = undated.assign_coords(time=np.datetime64("2000-01-15"))
    np.testing.assert_allclose(modes.reconstruct(pcs=january), DA.eof.anomalies()[0])


def test_a_large_field_is_lazy():
    modes = DA.eof.fit(2, max_memory="20MB")
    assert modes.reconstruct(pcs=modes.pcs.expand_dims(draw=4000)).chunks is not None


def test_each_member_gets_its_own_climatology():
    runs = xr.concat([DA, DA[::-1].assign_coords(time=DA.time) + 9], "member")
    runs = runs.assign_coords(member=["a", "b"])
    modes = runs.eof.fit(6, dim=("member", "time"), ensemble="separate")
    found = modes.reconstruct(pcs=modes.pcs.sel(member="b"), anomalies=False)
    np.testing.assert_allclose(found, runs.sel(member="b"))


def test_lags_do_not_cross_members():
    modes = eofx.extended(DA, 3, lags=3)
    found = modes.reconstruct(pcs=modes.pcs.fillna(0).expand_dims(member=2))
    np.testing.assert_allclose(found[1], modes.reconstruct())
