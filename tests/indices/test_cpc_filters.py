import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import eofx
from eofx.indices import filters
from eofx.indices.definitions import look_up

ROOT = Path(__file__).resolve().parents[2]
script = SimpleNamespace(**runpy.run_path(str(ROOT / "data/make_cpc_filters.py")))


@pytest.fixture(scope="module")
def z500(shared):
    return eofx.open(shared / "reanalysis/ncep_z500_monthly_global_1981-2024.nc").compute()


@pytest.fixture(scope="module")
def table(shared, z500):
    return script.read_table(shared / "indices/cpc_teleconnections_monthly.txt", z500)


@pytest.fixture(scope="module")
def heights():
    """Noise on a grid that has every point of the filters."""
    field = oracle.field(72, np.arange(17.5, 90, 5), np.arange(0, 360, 5), "MS", "1990-01")
    return field.rename("z").assign_attrs(units="m")


@pytest.mark.slow
def test_agreement_on_held_out_years_is_as_the_docs_state(z500, table):
    table = table[["pna_cpc", "nao_cpc", "epnp_cpc"]]  # the last is the weakest of the rest
    found = script.cross_validate(z500, table)
    assert found["all months"].min() > 0.9
    assert found["worst month"].min() > 0.8
    page = (ROOT / "docs/indices.md").read_text("utf-8")
    for name in table:
        (row,) = re.findall(rf"^\| `{name}` \|.*", page, re.MULTILINE)
        stated = [float(number) for number in re.findall(r"0\.\d+", row)]
        assert_allclose(found.loc[name].to_numpy().ravel(), stated, atol=6e-4)


def test_held_out_years_do_not_reach_the_fit(z500, table):
    points = script.at_points(z500).values
    pna = table[["pna_cpc"]]
    fold = script.fit_folds(points, pna)[2]
    held_out = pna.index.year.isin(fold.years)
    other_points = np.where(held_out[:, None], 3 * points[::-1], points)
    other_pna = pna.copy()
    other_pna[held_out] = 9.0
    xr.testing.assert_identical(script.fit_folds(other_points, other_pna)[2].weights, fold.weights)


def test_the_script_makes_the_shipped_filters(z500, table):
    made = script.fit_filters(script.at_points(z500).values, table)
    xr.testing.assert_allclose(made, filters.shipped(), atol=1)  # a weight may round either way


@pytest.mark.parametrize("name", script.COLUMNS)
def test_the_values_and_months_are_those_of_cpc(z500, table, name):
    theirs = table[name][:"2023-05"]
    ours = eofx.index(z500, name)[: len(theirs)]
    assert_array_equal(ours.notnull(), theirs.notna())
    assert set(theirs.dropna().index.month) == set(look_up(name).months)
    assert np.sqrt(np.nanmean((ours.values - theirs.to_numpy()) ** 2)) < 0.15


def test_the_index_is_the_standardised_weighted_sum(heights):
    weights = filters.shipped()["pna_cpc"].astype(float).sel(month=heights.time.dt.month)
    sums = (weights * heights).sum(["lat", "lon"]).values.reshape(-1, 12)
    expected = (sums - sums[:4].mean(axis=0)) / sums[:4].std(axis=0, ddof=1)
    found = eofx.index(heights, "pna_cpc", base_period=(1990, 1993))
    assert_allclose(found, expected.ravel(), atol=1e-8)


def test_units_layout_and_storage_do_not_matter(heights, tmp_path):
    expected = eofx.index(heights, "nao_cpc")
    geopotential = (9.80665 * heights).assign_attrs(units="m2 s-2")
    turned = heights.assign_coords(lon=(heights.lon + 180) % 360 - 180).sortby("lon")
    mesh = heights.stack(cell=["lon", "lat"]).reset_index("cell")
    heights.to_netcdf(tmp_path / "z.nc")
    for other in [
        geopotential,
        turned.isel(lat=slice(None, None, -1)).transpose().chunk(time=30),
        heights.convert_calendar("noleap"),
        heights.reindex(time=days_of(heights), method="ffill"),
        mesh,
        eofx.open(tmp_path / "z.nc"),
    ]:
        assert_allclose(eofx.index(other, "nao_cpc"), expected, atol=1e-5)
    members = xr.concat([heights, -heights], "member")
    assert_allclose(eofx.index(members, "nao_cpc"), [expected, -expected])


def days_of(field):
    years = field.time.dt.year.values
    return xr.date_range(f"{years[0]}-01-01", f"{years[-1]}-12-31")


def test_months_and_seasons(heights):
    tnh = eofx.index(heights, "tnh_cpc")
    is_winter = heights.time.dt.month.isin([12, 1, 2])
    assert_array_equal(tnh.notnull(), is_winter)
    assert_allclose(eofx.index(heights[is_winter], "tnh_cpc"), tnh[is_winter])
    winters = eofx.index(heights, "tnh_cpc", season="DJF")
    assert_allclose(winters, tnh.rolling(time=3).mean()[13::12])
    for field, name, options in [
        (heights, "epnp_cpc", {"season": "DJF"}),
        (heights, "tnh_cpc", {"months": "JJA"}),
        (heights[~is_winter], "tnh_cpc", {}),
    ]:
        with pytest.raises(ValueError, match="is defined only in"):
            eofx.index(field, name, **options)


def test_gaps(heights):
    aleutians = (abs(heights.lat - 47) < 11) & (abs(heights.lon - 190) < 26)
    gappy = heights.where(~aleutians | (heights.time != heights.time[12]))
    assert np.flatnonzero(eofx.index(gappy, "pna_cpc").isnull()).tolist() == [12]
    one_cell_less = heights.where((heights.lat != 32.5) | (heights.lon != 85))
    whole = eofx.index(heights, "pna_cpc")
    assert oracle.correlation(eofx.index(one_cell_less, "pna_cpc"), whole) > 0.999


def test_part_of_the_hemisphere_is_refused(heights):
    pacific = heights.sel(lon=slice(120, 300))
    mesh = pacific.stack(cell=["lon", "lat"]).reset_index("cell")
    for part in [pacific, mesh, heights.sel(lat=slice(30, 90)), heights.where(heights.lon > 180)]:
        with pytest.raises(ValueError, match="does not cover"):
            eofx.index(part, "pna_cpc")
