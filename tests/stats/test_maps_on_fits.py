"""A map on a fit's own series has anomalies like the fit's."""

import numpy as np
import pytest
import xarray as xr

import eofx


def field_of(time):
    random = np.random.default_rng(0)
    cycle = np.cos(2 * np.pi * time.day_of_year.values / 365)[:, None] * random.normal(size=12)
    values = 3 * cycle + random.normal(size=(len(time), 12)) @ random.normal(size=(12, 12))
    coords = {"time": time, "lat": [0.0, 20, 40], "lon": [0.0, 10, 20, 30]}
    return xr.DataArray(values.reshape(-1, 3, 4), coords, name="z")


DAILY = field_of(xr.date_range("2001", "2005-12-31", freq="D"))
MONTHLY = field_of(xr.date_range("1991", "2010-12", freq="MS"))
FITS = [
    (DAILY, {}),
    (DAILY, {"years": (2002, 2004), "detrend": True}),
    (DAILY, {"base_period": (2002, 2003)}),
    (DAILY, {"climatology": "monthly"}),
    (DAILY, {"lowpass": "10 days", "years": (2002, 2004)}),
    (MONTHLY, {"base_period": (1996, 2000)}),
    (MONTHLY, {"climatology": "seasonal"}),
    (MONTHLY, {"climatology": "harmonic"}),
]


@pytest.mark.parametrize("months", [None, "DJF"])
@pytest.mark.parametrize(("field", "options"), FITS)
def test_the_fitted_field_gives_the_patterns_and_no_test(field, options, months):
    modes = eofx.fit(field, 2, months=months, **options)
    slopes = modes.regression_map(field)
    np.testing.assert_allclose(slopes, modes.patterns, atol=1e-5)
    assert slopes.p_value.isnull().all()


def test_finer_steps_lose_the_harmonics_of_the_whole_year():
    modes = eofx.fit(DAILY, 2, months="DJF")
    twice = DAILY.reindex(time=xr.date_range("2001", "2005-12-31T12", freq="12h"), method="ffill")
    np.testing.assert_allclose(modes.regression_map(twice), modes.patterns, atol=1e-3)


def test_a_field_without_the_base_period_has_the_climatology_of_the_shared_samples():
    modes = eofx.fit(MONTHLY, 1, base_period=(1991, 1992))
    for late in (MONTHLY[11:], MONTHLY[60:]):
        expected = eofx.regression_map(late, modes.pcs)
        np.testing.assert_allclose(modes.regression_map(late), expected, atol=1e-9)


def test_pcs_of_anomalies_leave_no_seasonal_cycle_in_another_field():
    modes = eofx.fit(eofx.anomalies(MONTHLY), 2, climatology="mean")
    expected = eofx.fit(MONTHLY, 2).correlation_map(MONTHLY)
    np.testing.assert_allclose(modes.correlation_map(MONTHLY), expected, atol=1e-5)
