"""The ratios that noise alone would give. Many PCs leave much to choose from, so these are high."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eofx.blocks.matrix import as_slice, strips
from eofx.coords.labels import Samples
from eofx.inference.noise import red_noise
from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.steps import Baseline
from eofx.results.decomposition import Decomposition
from eofx.stats.autocorrelation import lag_one
from eofx.stats.ratios import Criterion, SignalFraction, largest_ratios

N_DRAWS = 199
_VALUES_AT_A_TIME = 2**19
_FEWEST_COLUMNS = 100  # red noise is made row by row, which is slow for fewer
_ENOUGH_ROWS = 2000  # the scatter of further members follows from the root of their number
_LONGEST_MEMORY = 0.995  # of AR(1) noise, as its coefficient
_FEWEST_YEARS = 8  # for shifts by whole years to differ enough


def of_red_noise(
    fit: Decomposition, n_pcs: int, criterion_at: Callable[[np.ndarray], Criterion]
) -> np.ndarray:
    """(draws, ranks), for independent AR(1) series with the lag-1 autocorrelations of the PCs.

    `criterion_at` takes the rows that are valid. Filtered PCs are no such noise, and get NaN.
    """
    if fit.preprocessor.options.needs_neighbours:
        return np.full((N_DRAWS, n_pcs), np.nan)
    valid, share = _rows_to_draw(fit)
    rows = np.flatnonzero(valid)
    contiguous = fit.samples.contiguous(valid)[rows]
    steps = fit.preprocessor.of_anomalies().at(fit.samples).only(Baseline).take(rows)[0]
    criterion = criterion_at(valid)
    random = np.random.default_rng(0)
    coefficients = _coefficients(fit, n_pcs, steps, contiguous, random)

    parts = []
    width = max(_VALUES_AT_A_TIME // len(rows), _FEWEST_COLUMNS)
    for draws in strips(N_DRAWS, width // n_pcs + 1):
        n_draws = len(range(N_DRAWS)[draws])
        noise, _ = steps.fit(red_noise(random, contiguous, np.tile(coefficients, n_draws)))
        series = np.zeros((n_draws, rows[-1] + 1, n_pcs), noise.dtype)
        series[:, rows] = noise.reshape(len(rows), n_draws, n_pcs).swapaxes(0, 1)
        parts.append(criterion.forms(series))
    forms = [np.concatenate(each) for each in zip(*parts, strict=True)]
    return largest_ratios(*(_with_less_scatter(form, share) for form in forms))[0]


def _rows_to_draw(fit: Decomposition) -> tuple[np.ndarray, float]:
    """Those of the first few members, and their share of the independent rows."""
    n_independent = fit.n_samples - fit.preprocessor.with_means_spent(0, fit.valid)
    by_member = fit.valid.reshape(-1, fit.samples.n_steps).copy()
    so_far = np.cumsum(by_member.sum(axis=1))
    last = np.searchsorted(so_far, min(_ENOUGH_ROWS, n_independent))
    by_member[last + 1 :] = False
    return by_member.ravel(), so_far[last] / n_independent


def _with_less_scatter(forms: np.ndarray, share: float) -> np.ndarray:
    """As if the rows that were drawn were only this share of all. Unrelated series average 0."""
    expected = np.diag(np.diag(forms.mean(axis=0)))
    return expected + (forms - expected) * np.sqrt(share)


def _coefficients(
    fit: Decomposition,
    n_pcs: int,
    steps: Pipeline,
    contiguous: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Means and trends take some memory with them, which a trial measures and restores."""
    pcs = fit.series[:, :n_pcs] - np.nanmean(fit.series[:, :n_pcs], axis=0)
    observed = lag_one(pcs, fit.samples.contiguous(fit.valid))
    observed = observed.clip(-_LONGEST_MEMORY, _LONGEST_MEMORY)
    n_trials = _VALUES_AT_A_TIME // (len(contiguous) * n_pcs) + 10
    noise, _ = steps.fit(red_noise(random, contiguous, np.tile(observed, n_trials)))
    found = lag_one(noise - noise.mean(axis=0), contiguous).reshape(n_trials, n_pcs).mean(axis=0)
    return (2 * observed - found).clip(-_LONGEST_MEMORY, _LONGEST_MEMORY)


def of_shifted_members(
    series: np.ndarray, ratios: np.ndarray, criterion: SignalFraction, samples: Samples
) -> np.ndarray:
    """(draws, ranks), with each member shifted round its own record by a random time.

    That keeps the memory of all series, and their links, and takes away what the members share.
    `series` are those of the `ratios`. A shifted trend would pass for memory and hide weaker
    signals, so those that beat the first rank of noise are shrunk to its size, and all is repeated.
    """
    values = criterion.by_member(series)
    present = criterion.present
    mean = values.sum(axis=0) / present.sum(axis=0)[:, None]
    by_chance = present.shape[1] / present.sum()
    kept = np.sqrt(_odds(by_chance) / _odds(ratios)).clip(max=1)
    is_signal = np.zeros(len(ratios), dtype=bool)
    while True:
        shrunk = values - is_signal * (1 - kept) * mean * present[..., None]
        chance = _shifted(shrunk, criterion, _steps_per_year(samples))
        found = ratios > median_and_threshold(chance)[1, 0]
        if not (found & ~is_signal).any():
            return chance
        is_signal |= found


def median_and_threshold(chance: np.ndarray) -> np.ndarray:
    """(2, ranks): noise exceeds the second one time in twenty."""
    return np.quantile(chance, [0.5, 0.95], axis=0, method="weibull")


def _odds(share: float | np.ndarray) -> np.ndarray:
    share = np.clip(share, 1e-12, 1 - 1e-12)
    return share / (1 - share)


def _shifted(values: np.ndarray, criterion: SignalFraction, year: int) -> np.ndarray:
    """The ratios of (members, steps, k), for each draw."""
    whole = values.reshape(-1, values.shape[-1])

    random = np.random.default_rng(0)
    sums = np.zeros((N_DRAWS, *values.shape[1:]), np.float32)
    for member, has in zip(values, criterion.present, strict=True):
        steps = np.flatnonzero(has)
        twice = np.tile(member[steps].astype(np.float32), (2, 1))
        unit = year if len(steps) >= _FEWEST_YEARS * year else 1
        shifts = unit * random.integers(max(len(steps) // unit, 1), size=N_DRAWS)
        where = as_slice(steps)
        for total, shift in zip(sums, shifts, strict=True):
            total[where] += twice[shift : shift + len(steps)]
    numerators = np.array([criterion.of_sums(total) for total in sums])
    return largest_ratios(numerators, whole.T @ whole)[0]


def _steps_per_year(samples: Samples) -> int:
    """Shifts by whole years keep the months that vary most together."""
    if samples.timeline is None:
        return 1
    counts = np.unique(samples.timeline.year, return_counts=True)[1]
    return int(np.median(counts))
