"""Filled values, long memory and members that repeat each other do not pass for evidence."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

from eofx.inference import surrogates, time_blocks
from eofx.inference.noise import Noise, red_noise
from eofx.inference.record import fitted_record, missing
from eofx.results.modes import decomposition_of

SHAPE = (120, 6, 8)
WAVE = np.cos(np.arange(8) * 2 * np.pi / 7) * np.cos(np.arange(6) * 2 * np.pi / 5)[:, None]


def smooth_noise(random):
    values = gaussian_filter(random.normal(size=(120, 16, 18)), (0, 1.2, 1.2))[:, 5:-5, 5:-5]
    coords = {
        "time": pd.date_range("1990", periods=120, freq="MS"),
        "lat": np.arange(-12.5, 15, 5),
        "lon": np.arange(0, 40, 5.0),
    }
    return xr.DataArray(values / values.std() + 0.3 * random.normal(size=SHAPE), coords, name="v")


def with_mode(random, size):
    return smooth_noise(random) + size * random.normal(size=(120, 1, 1)) * WAVE


def seen(kind, random):
    if kind == "clouds":
        clouds = gaussian_filter(random.normal(size=SHAPE), (0, 2, 2), mode="wrap")
        return clouds < np.quantile(clouds, 0.7)
    month, _, column = np.indices(SHAPE)
    return (month >= 50) | (column >= 4)


def record_of(field, **options):
    return fitted_record(decomposition_of(field.eof.fit(2, **options)), field, "test", None)


def test_the_record_knows_its_gaps():
    random = np.random.default_rng(0)
    gappy = smooth_noise(random).where(seen("clouds", random))
    gappy[7] = np.nan
    with record_of(gappy.chunk(lat=2)) as record:
        expected = gappy.dropna("time", how="all").isnull().values.reshape(-1, 48)
        np.testing.assert_array_equal(missing(record.gaps, len(expected)), expected)


@pytest.mark.parametrize("kind", ["hole", "clouds"])
@pytest.mark.parametrize("null", ["red", "isotropic"])
@pytest.mark.slow
def test_gaps_make_no_mode_and_hide_none(kind, null):
    random = np.random.default_rng(0)

    def p_value(field):
        gappy = field.where(seen(kind, random))
        return float(gappy.eof.fit(1).significance(gappy, null, n_draws=39).p_value[0])

    noises = [smooth_noise(random) for _ in range(6)]
    if null == "red":
        noises = [noise.copy(data=random.normal(size=SHAPE)) for noise in noises]
    assert np.mean([p_value(noise) for noise in noises]) > 0.25  # 0.5 ± 0.12 if the test is right
    assert p_value(with_mode(random, 2)) <= 0.05


def test_intervals_widen_where_values_were_filled():
    random = np.random.default_rng(0)
    whole = with_mode(random, 2)
    gappy = whole.where(seen("hole", random))
    complete, filled = (f.eof.fit(1).bootstrap(f, n_draws=99) for f in (whole, gappy))
    widths = [(b.pattern_upper - b.pattern_lower)[..., :4].mean() for b in (complete, filled)]
    assert widths[1] > 1.1 * widths[0]
    assert filled.eigenvalue_lower < complete.eigenvalue < filled.eigenvalue_upper


def test_the_split_test_leaves_out_what_one_half_lacks():
    random = np.random.default_rng(0)
    whole = with_mode(random, 2)
    gappy = whole.where(seen("hole", random))
    split = gappy.eof.fit(1).split_test(gappy, n_draws=39)
    assert split.n_cells == 24
    assert split.pattern[..., :4].isnull().all()
    east = whole[..., 4:]
    expected = east.eof.fit(1).split_test(east, n_draws=39, block=int(split.block))
    np.testing.assert_allclose(split.pattern_correlation, expected.pattern_correlation, atol=1e-4)


@pytest.mark.parametrize("shared", [0, 0.5])
def test_members_that_share_a_signal_are_drawn_together(shared):
    random = np.random.default_rng(0)
    common = np.sqrt(shared) * smooth_noise(random)
    members = [common + np.sqrt(1 - shared) * smooth_noise(random) for _ in range(4)]
    with record_of(xr.concat(members, "member"), dim=("member", "time")) as record:
        blocks = time_blocks.blocks_of(record, 6, np.ones(480, dtype=bool)).numbers
        assert blocks.max() + 1 == (20 if shared else 80)
        found = surrogates.survey_of(record, np.arange(48)).shared.mean()
        assert found == pytest.approx(shared, abs=0.06)
        noise = Noise(record, np.full(48, 0.5), shared).draw(random).reshape(4, -1)
        assert np.corrcoef(noise)[0, 1] == pytest.approx(shared, abs=0.06)


@pytest.mark.slow
def test_long_memory_makes_no_mode():
    random = np.random.default_rng(0)
    p_values = []
    for _ in range(6):
        slow = red_noise(random, np.arange(300) > 0, np.full(40, 0.95))
        values = 0.7 * slow + random.normal(size=slow.shape)
        table = xr.DataArray(values, {"year": np.arange(1700, 2000)}, ("year", "site"))
        p_values.append(table.eof.fit(1).significance(table, n_draws=39).p_value[0])
    assert np.mean(p_values) > 0.25  # AR(1) surrogates give 0.025 each time
