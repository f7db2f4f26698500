"""The scheme of folds, and the terciles."""

import numpy as np
import oracle
import pytest
import xarray as xr

from eofx.coords.labels import read_samples
from eofx.coords.years import years_of
from eofx.stats import folds
from eofx.stats.skill import Terciles


def test_windows_wrap_round_the_ends_and_predict_each_year_once():
    years = np.arange(1980, 1992)
    found = folds.Scheme.of(5, None).folds(years, np.arange(12))
    assert found[0].held_out.tolist() == [0, 1, 2, 10, 11]
    assert [fold.test.tolist() for fold in found] == [[row] for row in range(12)]
    assert {len(fold.train) for fold in found} == {7}


def test_centuries_get_a_hundred_windows_unless_each_year_is_asked_for():
    rows = np.arange(250)
    found = folds.Scheme.of(None, None).folds(rows, rows)
    assert len(found) == 100
    assert np.concatenate([fold.test for fold in found]).tolist() == rows.tolist()
    assert found[0].held_out.tolist() == [0, 1, 2, 3, 4, 248, 249]
    for fold in found:
        assert np.abs(fold.train[:, None] - fold.test).min() == 3
    assert len(folds.Scheme.of(5, None).folds(rows, rows)) == 250


def test_blocks_count_calendar_years_across_a_gap():
    rows = np.r_[0:8, 12:25]
    found = folds.Scheme.of(None, 10).folds(1950 + np.arange(25), rows)
    assert [len(fold.test) for fold in found] == [8, 8, 5]


@pytest.mark.parametrize("freq", ["MS", "D"])
def test_a_winter_and_all_its_members_are_one_year(freq):
    field = oracle.field(800, lat=[0], lon=[0], freq=freq, start="1980-11-01")
    winters = field[field.time.dt.month.isin([11, 12, 1, 2]).values]
    samples = read_samples(xr.concat([winters] * 2, "member"), ("member", "time"))
    expected = winters.time.dt.year + (winters.time.dt.month > 6)
    assert (years_of(samples).reshape(2, -1) == expected.values).all()


@pytest.mark.parametrize("n_years", [29, 30, 31])
def test_terciles_are_numpys_also_with_gaps(n_years):
    values = np.random.default_rng(0).gamma(2, size=(n_years, 5))
    for climate in (values, np.where(values > 4, np.nan, values)):
        expected = np.nanquantile(climate, [1 / 3, 2 / 3], axis=0, method="weibull")
        np.testing.assert_allclose(Terciles.of(climate).bounds, expected, atol=1e-3)
