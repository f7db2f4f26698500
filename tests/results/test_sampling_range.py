"""A perfect model falls inside the sampling range at its stated rate, and a biased one outside."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import eofx
from eofx.results.models.draws import _wishart_factors

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from sampling_ranges import fitting, inside, parts, planted, records, shuffled

FALLING = 1 / np.arange(1, 101)


def range_of(observed, model, score, **arguments):
    ranges = eofx.fit(observed, 1).evaluate(model, **arguments).sampling_range
    return ranges[score].sel(method="common basis").values.ravel()


@pytest.mark.parametrize("n_samples", [3, 20])
def test_the_draws_have_the_moments_of_sample_covariances(n_samples):
    factors = _wishart_factors(np.full((5, 5), 1 / n_samples), 20_000, np.random.default_rng(0))
    covariances = factors @ factors.mT
    assert_allclose(covariances.mean(axis=0), np.eye(5), atol=0.02)
    assert_allclose(covariances.var(axis=0) * n_samples, 1 + np.eye(5), rtol=0.1)


def test_the_amplitude_of_a_lone_mode_has_the_range_of_an_f_test():
    ((observed, model),) = planted(1, (20, 60), np.array([1, 1e-3, 1e-3, 1e-3]))
    expected = np.sqrt(stats.f.ppf([0.05, 0.95], 708, 228) * (708 / 719) / (228 / 239))
    assert_allclose(range_of(observed, model, "amplitude_ratio", level=0.9), expected, atol=0.02)


def test_the_range_widens_with_a_shorter_record_or_more_memory():
    ((observed, model),) = planted(1, (50, 50), FALLING)
    ((_, slow),) = planted(1, (50, 50), FALLING, memory=0.9)
    usual = range_of(observed, model, "rms_difference")[1]
    # The variance of a difference of two regressions goes as the sum of their inverse sizes.
    for pair in ((observed, model[:120]), (observed[:120], model)):
        assert range_of(*pair, "rms_difference")[1] / usual == pytest.approx(3**0.5, rel=0.2)
    assert np.ptp(range_of(observed, slow, "amplitude_ratio")) > 1.8 * np.ptp(
        range_of(observed, model, "amplitude_ratio")
    )


def test_standardising_takes_the_scatter_out_of_the_amplitude_of_a_lone_mode():
    ((observed, model),) = planted(1, (20, 60), np.array([1, 1e-3, 1e-3, 1e-3]))
    ranges = eofx.fit(observed, 1, standardize=True).evaluate(model).sampling_range
    raw = range_of(observed, model, "amplitude_ratio")
    assert np.ptp(ranges.amplitude_ratio.values) < 0.3 * np.ptp(raw)


def test_a_bias_falls_outside():
    assert not inside(planted(1, (30, 100), FALLING, amplitude=0.8), fitting(1))[..., 2].any()
    assert not inside(planted(1, (30, 100), FALLING, turn=20), fitting(1))[..., :2].any()


@pytest.mark.slow
def test_the_rate_with_planted_modes():
    found = inside(planted(60, (40, 20), FALLING, memory=0.7), fitting())
    assert 0.91 < found.mean() < 0.985
    assert found.mean(axis=(0, 2)).min() > 0.86


@pytest.mark.slow
def test_the_rate_on_real_records(shared):
    found = []
    for name, (field, options, length) in records().items():
        if "standardised" not in name:
            found += [inside(parts(field), fitting(**options))]
            found += [inside(shuffled(field, length, 6), fitting(**options))]
    assert 0.91 < np.concatenate(found).mean() < 0.99
