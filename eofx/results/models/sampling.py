"""What a perfect model would score, since its record and the observed one are both finite.

The observed field is not at hand, so the climate that both would sample is put together from the
observed modes and, for the rest of the variance, the model's EOFs beside them. Pairs of records
are drawn from it, as covariance matrices in those few directions, and scored as real ones are.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.linalg.svd import Svd
from eofx.preprocess.data_matrix import DataMatrix
from eofx.results.models import patterns
from eofx.results.models.observed import Observed
from eofx.stats import sample_size
from eofx.stats.lattice import Lattice

_DRAWS = 400
_PAIRINGS = 4  # of each drawn observed record with drawn runs
_ROTATED_DRAWS = 80  # each has to be rotated on the grid
_ROTATED_CELLS = 600
_BEST = {"pattern_correlation": 1.0, "rms_difference": 0.0}


class Climate(NamedTuple):
    """Variances along orthonormal directions, of which the observed modes span the first."""

    directions: np.ndarray  # (directions, cells), weighted
    variances: np.ndarray
    rest: float  # spread over so many further directions that each holds next to none
    series: np.ndarray  # (samples, directions): the run along each, for its memory


class Record(NamedTuple):
    """How well a record estimates covariances."""

    freedom: float  # its samples, less the terms of its climatology and trend
    divisor: int
    memory: np.ndarray  # along each direction: the samples that are worth one independent one


class Draws(NamedTuple):
    """Records from one climate. The first axis runs over them."""

    covariance: np.ndarray  # along the directions
    total: np.ndarray  # variance
    noise: np.ndarray  # the variance that chance gives any pattern outside the directions
    modes: np.ndarray  # (draws, modes, directions): loadings, largest first
    variances: np.ndarray  # of the modes


def sampling_range(
    data: DataMatrix, svd: Svd, observed: Observed, level: float
) -> dict[str, np.ndarray]:
    """For each score, its bounds over (method, mode, bound)."""
    fit = observed.fit
    climate = _climate(data, svd, observed)
    count = _ROTATED_DRAWS if fit.is_rotated else _DRAWS
    random = np.random.default_rng(0)
    of_observed, of_run = _records(data, observed, climate)
    observations = _draw(climate, of_observed, count, random)
    runs = _draw(climate, of_run, count, random)
    if fit.is_rotated:
        observations = _rotated(observations, climate, observed)
        runs = _rotated(runs, climate, observed)
    scores = _scores(observations, runs, climate, observed)
    return {name: _bounds(name, values, level) for name, values in scores.items()}


def _climate(data: DataMatrix, svd: Svd, observed: Observed) -> Climate:
    fit = observed.fit
    root = data.divisor**0.5
    uncorrelated = np.linalg.cholesky(observed.pc_correlation).T @ observed.loadings
    _, sizes, known = np.linalg.svd(uncorrelated, full_matrices=False)

    # The run's EOFs, less the part that goes with its series along the observed modes.
    loadings = observed.weighted(svd.products) / root
    along = loadings @ known.T
    beside = np.linalg.svd(along)[0][:, fit.n_modes :]
    turn, other_sizes, others = np.linalg.svd(beside.T @ loadings, full_matrices=False)
    series = svd.u[data.valid] @ np.hstack([along, beside @ turn])

    in_run = data.total / data.divisor / data.weights.values.sum()
    left_in_run = in_run - np.sum(loadings**2) + np.sum(other_sizes**2)
    left = observed.mean_variance * (1 - fit.fractions.sum())
    further = other_sizes**2 * left / left_in_run
    largest = fit.next_variance / fit.weights.values.sum()
    further = np.minimum(further, largest if np.isfinite(largest) else sizes[-1] ** 2)
    variances = np.concatenate([sizes**2, further])
    return Climate(np.vstack([known, others]), variances, max(left - further.sum(), 0), series)


def _records(data: DataMatrix, observed: Observed, climate: Climate) -> tuple[Record, Record]:
    """The observed record and the run's."""
    fit = observed.fit
    lattice = Lattice.of(data.samples, data.valid)
    memory = data.n_samples / sample_size.for_variance(climate.series, lattice)
    of_run = Record(data.n_samples - data.preprocessor.n_baseline_terms, data.divisor, memory)

    along = fit.series[fit.valid] @ observed.loadings @ climate.directions[: fit.n_modes].T
    known = fit.n_samples / sample_size.for_variance(along, Lattice.of(fit.samples, fit.valid))
    memory = np.concatenate([known, memory[fit.n_modes :]])
    return Record(fit.n_samples - fit.preprocessor.n_baseline_terms, fit.divisor, memory), of_run


def _draw(climate: Climate, record: Record, count: int, random: np.random.Generator) -> Draws:
    """Wishart matrices by Bartlett's factors, each entry with its own effective sample size."""
    size = len(climate.variances)
    lag_one = np.sqrt(np.clip((record.memory - 1) / (record.memory + 1), 0, None))
    shared = np.outer(lag_one, lag_one)
    errors = (1 + shared) / (1 - shared) / max(record.freedom, 1)
    # Once the earlier directions explain all of a later one, it has no part of its own.
    used_up = np.cumsum(errors, axis=1).clip(max=1)
    shares = np.tril(np.diff(used_up, axis=1, prepend=0), -1)
    freedom = (1 - shares.sum(axis=1)).clip(1e-9) / np.diag(errors)

    factors = random.standard_normal((count, size, size)) * np.sqrt(shares)
    diagonal = np.arange(size)
    factors[:, diagonal, diagonal] = np.sqrt(
        random.chisquare(freedom, (count, size)) * np.diag(errors)
    )
    kept = max(record.freedom, 1) / record.divisor
    factors *= np.sqrt(kept * climate.variances)[:, None]
    covariance = factors @ factors.mT

    variances, vectors = np.linalg.eigh(covariance)
    variances = variances[:, ::-1].clip(0)
    modes = vectors.mT[:, ::-1] * np.sqrt(variances)[..., None]
    rest = kept * climate.rest
    noise = np.full(count, rest * errors[0, -1])
    return Draws(covariance, variances.sum(axis=1) + rest, noise, modes, variances)


def _rotated(draws: Draws, climate: Climate, observed: Observed) -> Draws:
    fit = observed.fit
    cells = np.random.default_rng(0).permutation(len(observed.cells))[:_ROTATED_CELLS]
    roots = observed.roots[cells]
    maps = climate.directions[:, cells] / roots
    leading = draws.modes[:, : fit.n_modes]
    turns = np.array(
        [patterns.rotation_like(fit.method, fit.details, one @ maps, roots**2) for one in leading]
    )
    products = turns * draws.variances[:, None, : fit.n_modes] @ np.linalg.inv(turns)
    return draws._replace(modes=turns @ leading, variances=products.diagonal(axis1=1, axis2=2))


def _scores(
    observations: Draws, runs: Draws, climate: Climate, observed: Observed
) -> dict[str, np.ndarray]:
    """Each over (pairs, method, mode)."""
    fit = observed.fit
    size = len(climate.variances)
    in_units = climate.directions * observed.scale
    basis, to_units = np.linalg.qr(in_units.T)
    uniform = np.append(observed.roots @ basis, [0, 0])
    noise_scale = np.linalg.norm(observed.roots * observed.scale)

    def as_patterns(loadings: np.ndarray, noise: np.ndarray, place: int) -> np.ndarray:
        maps = np.zeros((*loadings.shape[:-1], size + 2))
        maps[..., :size] = loadings @ to_units.T
        maps[..., size + place] = np.sqrt(noise)[:, None] * noise_scale
        return maps

    true = observed.loadings @ climate.directions.T
    if fit.is_rotated:
        chosen = np.abs(patterns.matching(true, observations.modes, np.zeros(size)))
    else:
        order = np.argsort(-climate.variances, kind="stable")
        ranks = np.flatnonzero(order < fit.n_modes)
        chosen = np.eye(size)[ranks]
    count = len(runs.total)
    first = np.tile(np.arange(count), _PAIRINGS)
    second = (first + np.arange(len(first)) // count) % count
    targets = (chosen @ observations.modes)[first]
    target_noise = observations.noise[first]
    target_variances = (chosen @ observations.variances[..., None])[first, :, 0]
    target_fractions = (target_variances + target_noise[:, None]) / observations.total[first, None]
    target_patterns = as_patterns(targets, target_noise, 0)
    runs = Draws(*(array[second] for array in runs))
    noise = runs.noise[:, None]

    products = targets @ targets.mT + target_noise[:, None, None] * np.eye(fit.n_modes)
    filters = np.linalg.solve(products, targets)
    covariances = filters @ runs.covariance
    deviations = np.sqrt(np.vecdot(covariances, filters))
    regressions = covariances / deviations[..., None]
    exact = np.linalg.pinv(targets).mT
    loadings = np.linalg.solve(exact @ observations.covariance[first] @ exact.mT, regressions)
    common = patterns.likeness(target_patterns, as_patterns(loadings, runs.noise, 1), uniform)
    common["amplitude_ratio"] = deviations
    common["variance_fraction"] = np.vecdot(loadings, regressions) + noise

    candidates = as_patterns(runs.modes, runs.noise, 1)
    matches = patterns.matching(target_patterns, candidates, uniform)
    own = patterns.likeness(target_patterns, matches @ candidates, uniform)
    squares = np.sum((matches @ runs.modes) ** 2, axis=-1) + noise
    own["amplitude_ratio"] = np.sqrt(squares / products.diagonal(axis1=1, axis2=2))
    own["variance_fraction"] = (np.abs(matches) @ runs.variances[..., None])[..., 0] + noise

    total = climate.variances.sum() + climate.rest
    fractions = np.vecdot(true, observed.pc_correlation @ true) / total
    for scores in (common, own):
        ratio = scores["variance_fraction"] / runs.total[:, None] / target_fractions
        scores["variance_fraction"] = np.minimum(fractions * ratio, 1)
    return {name: np.stack([common[name], own[name]], axis=1) for name in own}


def _bounds(name: str, draws: np.ndarray, level: float) -> np.ndarray:
    """No pattern is too like the observed one, so those ranges reach to the best score."""
    best = _BEST.get(name)
    if best is None:
        return np.moveaxis(np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0), 0, -1)
    worst = np.quantile(draws, 1 - level if best else level, axis=0)
    return np.sort(np.stack([worst, np.full_like(worst, best)], axis=-1))
