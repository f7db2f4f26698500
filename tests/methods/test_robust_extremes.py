"""Robust PCA keeps the extremes of bounded and skewed fields, and finds errors among them."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import eofx


@pytest.fixture(scope="module")
def fields(shared):
    ice = xr.load_dataset(shared / "wild/sea_ice_fraction_days_no_epoch.nc", decode_times=False)
    cities = xr.load_dataset(shared / "wild/era5_five_cities_daily.nc")
    return {
        "ice": ice.fice[:, :, ::4],
        "monthly rain": eofx.open(shared / "forecast/gpcp_pr_monthly_australia_1982-2010.nc"),
        "daily rain": cities.pr * 86400,
        "daily snow": cities.prsn * 86400,
    }


def assert_same_modes(modes, clean, rtol):
    assert abs(xr.corr(modes.patterns[0], clean.patterns[0])) > 0.995
    assert_allclose(modes.eigenvalues, clean.eigenvalues, rtol=rtol)
    assert_allclose(modes.total_variance, clean.total_variance, rtol=rtol)


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["ice", "monthly rain", "daily rain", "daily snow"])
def test_clean_fields_keep_their_modes(fields, name, standardize):
    da = fields[name]
    modes = eofx.robust(da, 2, standardize=standardize)
    assert (abs(modes.outliers) > 0).mean() < (3e-3 if standardize else 2e-4)
    clean = eofx.fit(da, 2, standardize=standardize)
    assert_same_modes(modes, clean, rtol=0.05 if standardize else 0.005)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.001, 0.015])
@pytest.mark.parametrize(
    ("name", "size"), [("ice", 3), ("monthly rain", 40), ("daily rain", 150), ("daily snow", 150)]
)
def test_errors_are_found_among_the_extremes(fields, name, size, share):
    da = fields[name]
    random = np.random.default_rng(0)
    wrong = random.random(da.shape) < share
    modes = eofx.robust(da + wrong * random.uniform(size, 3 * size, da.shape), 2)
    found = abs(modes.outliers.transpose(*da.dims).values) > 0
    assert found[wrong].mean() > 0.99
    assert found[~wrong].mean() < 3e-4
    assert_same_modes(modes, eofx.fit(da, 2), rtol=0.05)


def test_ice_in_open_water_is_an_error_though_it_is_within_bounds(fields):
    ice = fields["ice"]
    wrong = (np.random.default_rng(0).random(ice.shape) < 0.005) & (ice.max("time") == 0).values
    found = abs(eofx.robust(ice.where(~wrong, 0.6), 1).outliers.values) > 0
    assert found[wrong].mean() > 0.98
    assert found[~wrong].mean() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("drizzle", "filled"), [(0, 0.05), (1e-3, 0.05), (0, 0.13)])
def test_rain_in_a_desert_is_real_and_fill_values_are_not(drizzle, filled):
    random = np.random.default_rng(0)
    weather = ndimage.gaussian_filter(random.normal(size=(800, 8, 10)), (0.5, 1, 1))
    weather /= weather.std()
    wetness = (stats.norm.cdf(weather) - 0.88).clip(0) / 0.12
    rain = 10 * stats.gamma.ppf(wetness, 0.6) + drizzle * np.exp(2 * weather)
    da = xr.DataArray(rain, dims=("time", "row", "column"))
    assert not eofx.robust(da, 1, weights=None).outliers.any()
    wrong = random.random(da.shape) < filled
    assert_array_equal(eofx.robust(da.where(~wrong, 1e20), 1, weights=None).outliers != 0, wrong)


def test_each_variable_has_its_own_fence(fields):
    both = xr.Dataset({"rain": fields["daily rain"], "snow": fields["daily snow"] / 1e5})
    both["snow"][1, 20] += 300 / 1e5
    outliers = eofx.robust(both, 1).outliers
    assert not outliers.rain.any()
    assert (outliers.snow != 0).sum() == 1
    assert_allclose(outliers.snow.max(), 300 / 1e5, rtol=0.1)
