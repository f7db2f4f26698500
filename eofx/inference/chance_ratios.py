"""The ratios that noise alone would give. Many PCs leave much to choose from, so these are high."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import as_slice, strips
from eofx.coords.labels import Samples
from eofx.coords.spans import in_steps, steps_apart
from eofx.inference.noise import COEFFICIENTS, matching_coefficients, red_noise
from eofx.preprocess.filters import Filter, band_weights, resolves
from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.steps import Baseline
from eofx.results.decomposition import Decomposition
from eofx.stats.autocorrelation import lag_one
from eofx.stats.ratios import (
    Forms,
    LagOne,
    LowFrequency,
    Persistence,
    SignalFraction,
    largest_ratios,
)

N_DRAWS = 199
_VALUES_AT_A_TIME = 2**19
_FEWEST_COLUMNS = 100  # red noise is made row by row, which is slow for fewer
_ENOUGH_ROWS = 2000  # the scatter of further members follows from the root of their number
_TRIAL_VALUES = 50_000  # for each coefficient, to tell what lag-1 autocorrelation it gives
_MOST_MEMORY = 1 - 1e-6  # as a correlation
_FEWEST_YEARS = 8  # for shifts by whole years to differ enough


class _RedNoise(NamedTuple):
    """AR(1) series at some of a fit's rows, through its filter, climatology and trend."""

    contiguous: np.ndarray  # of the steps that are drawn, which include those in short gaps
    places: np.ndarray  # of the rows among those
    weights: np.ndarray  # of the filter
    baseline: Pipeline

    @classmethod
    def at(cls, fit: Decomposition, rows: np.ndarray, reach: float) -> _RedNoise:
        """Memory lasts across gaps of up to `reach` steps."""
        weights = _filter_weights(fit)
        half = len(weights) // 2
        apart = steps_apart(fit.samples, rows)
        afresh = apart > reach
        places = np.cumsum(np.where(afresh, len(weights), apart), dtype=int) - half - 1
        contiguous = np.ones(places[-1] + half + 1, dtype=bool)
        contiguous[places[afresh] - half] = False
        baseline = fit.preprocessor.of_anomalies().at(fit.samples).only(Baseline)
        return cls(contiguous, places, weights, baseline.take(rows)[0])

    def draw(self, random: np.random.Generator, coefficients: np.ndarray) -> np.ndarray:
        noise = red_noise(random, self.contiguous, coefficients)
        if len(self.weights) == 1:
            return self.baseline.fit(noise[as_slice(self.places)])[0]
        complete = np.ones(len(self.places), dtype=bool)
        filtered = Filter(self.weights, self.places, complete, len(noise)).transform(noise, {})
        return self.baseline.fit(filtered)[0]


def of_red_noise(
    fit: Decomposition, n_pcs: int, criterion: LowFrequency | Persistence
) -> np.ndarray:
    """(draws, ranks), for any mixture of AR(1) series that has the PCs' memory at lag 1.

    PCs mix long and short memories, which a rotation parts again. So the memories are not those
    of the PCs, but of their combinations from the largest lag-1 autocorrelation to the smallest.
    """
    contiguous = fit.samples.contiguous(fit.valid)
    if contiguous.sum() <= n_pcs:  # too few neighbours to tell the memory from
        return np.full((N_DRAWS, n_pcs), np.nan)
    valid, share = _rows_to_draw(fit)
    rows = np.flatnonzero(valid)
    criterion = replace(criterion, valid=valid)
    lag = LagOne(contiguous & valid)
    source = _RedNoise.at(fit, rows, criterion.reach)
    random = np.random.default_rng(0)
    pcs = fit.series[:, :n_pcs] - np.nanmean(fit.series[:, :n_pcs], axis=0)
    observed = largest_ratios(*LagOne(contiguous).forms(pcs))[0]
    coefficients = _coefficients(observed, source, contiguous[rows], share, random)

    wanted = []
    memories = []
    width = max(_VALUES_AT_A_TIME // len(source.contiguous), _FEWEST_COLUMNS)
    for draws in strips(N_DRAWS, width // n_pcs + 1):
        n_draws = len(range(N_DRAWS)[draws])
        noise = source.draw(random, np.tile(coefficients, n_draws))
        series = np.zeros((n_draws, rows[-1] + 1, n_pcs), noise.dtype)
        series[:, rows] = noise.reshape(len(rows), n_draws, n_pcs).swapaxes(0, 1)
        wanted.append(criterion.forms(series))
        memories.append(lag.forms(series))
    return _given_memory(_ratios(wanted, share), _ratios(memories, share), observed)


def _ratios(parts: list[Forms], share: float) -> np.ndarray:
    forms = [np.concatenate(each) for each in zip(*parts, strict=True)]
    return largest_ratios(*(_with_less_scatter(form, share) for form in forms))[0]


def _given_memory(ratios: np.ndarray, memories: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """As if each draw had the observed lag-1 autocorrelations: each rank's, and their mean.

    Chance moves them and the ratios together. Without this regression it would count twice, in
    the coefficients and in the draws.
    """
    drawn = np.arctanh(memories.clip(-_MOST_MEMORY, _MOST_MEMORY))
    excess = drawn - np.arctanh(observed.clip(-_MOST_MEMORY, _MOST_MEMORY))
    adjusted = np.empty_like(ratios)
    for rank, ratio in enumerate(ratios.T):
        terms = np.column_stack([excess[:, rank], excess.mean(axis=1)])
        slopes = np.linalg.lstsq(terms - terms.mean(axis=0), ratio - ratio.mean())[0]
        adjusted[:, rank] = ratio - terms @ slopes
    return adjusted


def _filter_weights(fit: Decomposition) -> np.ndarray:
    """The fit's filter, as far as the samples resolve it: they may be means of finer steps."""

    def period(span: str | None) -> float | None:
        if span is None or not resolves(span, fit.samples):
            return None
        return in_steps(span, fit.samples)

    options = fit.preprocessor.options
    return band_weights(period(options.lowpass), period(options.highpass), fit.samples)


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
    observed: np.ndarray,
    source: _RedNoise,
    contiguous: np.ndarray,
    share: float,
    random: np.random.Generator,
) -> np.ndarray:
    """Filters, means and trends change the memory, and sampling scatters it. Trials undo both."""
    n_trials = _TRIAL_VALUES // len(contiguous) + 4
    noise = source.draw(random, np.repeat(COEFFICIENTS, n_trials))
    found = lag_one(noise - noise.mean(axis=0), contiguous).reshape(len(COEFFICIENTS), n_trials)
    # Each product of two series adds half as much scatter as that of one with itself.
    variances = share * found.var(axis=1, ddof=1) * (len(observed) + 1) / 2
    return matching_coefficients(observed, np.ones(len(observed)), found.mean(axis=1), variances)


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
