"""What a perfect model would score, since its record and the observed one are both finite.

Pairs of records, as long as those two and with their memory, are drawn from one climate and scored
as the real pair is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import CELLS_AT_A_TIME, strips
from eofx.linalg.svd import Svd
from eofx.preprocess.data_matrix import DataMatrix
from eofx.results.models import patterns
from eofx.results.models.climate import Climate, RecordSize, shared_climate
from eofx.results.models.draws import Draws, draw, rotated
from eofx.results.models.observed import Observed

_DRAWS = 300  # of each record
_ROTATED_DRAWS = 80  # each of which has to be rotated on the grid
_PAIRS = 900
_BEST = {"pattern_correlation": 1.0, "rms_difference": 0.0}

Scores = dict[str, np.ndarray]  # each over (pairs, modes)


class Units(NamedTuple):
    """From loadings along a climate's directions to patterns in the data's units.

    Two further coordinates hold what chance adds outside the directions: one for each record.
    """

    matrix: np.ndarray
    noise_scale: float
    uniform: np.ndarray

    @classmethod
    def of(cls, climate: Climate, observed: Observed) -> Units:
        # A QR, some cells at a time. The last column is the uniform map in its basis.
        size = len(climate.directions)
        triangle = np.empty((0, size + 1))
        for cells in strips(len(observed.roots), CELLS_AT_A_TIME):
            maps = [climate.directions[:, cells] * observed.scale[cells], observed.roots[cells]]
            triangle = np.linalg.qr(np.vstack([triangle, np.vstack(maps).T])).R
        triangle = triangle[:size]
        noise_scale = float(np.linalg.norm(observed.roots * observed.scale))
        return cls(triangle[:, :-1].T, noise_scale, np.append(triangle[:, -1], [0, 0]))

    def observed(self, draws: Draws) -> np.ndarray:
        return self._patterns(draws, place=-2)

    def modelled(self, draws: Draws) -> np.ndarray:
        return self._patterns(draws, place=-1)

    def _patterns(self, draws: Draws, place: int) -> np.ndarray:
        maps = np.zeros((*draws.loadings.shape[:-1], len(self.uniform)))
        maps[..., :-2] = draws.loadings @ self.matrix
        maps[..., place] = np.sqrt(draws.noise) * self.noise_scale
        return maps


def sampling_range(
    data: DataMatrix, svd: Svd, observed: Observed, level: float
) -> dict[str, np.ndarray]:
    """For each score, its bounds over (method, mode, bound)."""
    climate = shared_climate(data, svd, observed)
    observations, runs = _pairs(climate, observed)
    units = Units.of(climate, observed)
    each = [_common_basis(observations, runs, units), _own(observations, runs, units)]

    # A drawn fraction counts as a multiple of that in the drawn observations.
    drawn = (observations.variances + observations.noise) / observations.total
    for scores in each:
        if observed.is_standardized:
            _standardize(scores, observations, runs, climate, observed)
        multiple = scores["variance_fraction"] / drawn
        scores["variance_fraction"] = np.minimum(multiple * observed.fractions, 1)
    return {name: np.array([_bounds(name, one[name], level) for one in each]) for name in each[0]}


def _pairs(climate: Climate, observed: Observed) -> tuple[Draws, Draws]:
    """Observations with only the modes that stand for the real ones, and runs with all theirs."""
    fit = observed.fit
    count = _ROTATED_DRAWS if fit.is_rotated else _DRAWS
    random = np.random.default_rng(0)
    observations = draw(climate, climate.observations, count, random)
    runs = draw(climate, climate.run, count, random)
    size = len(climate.variances)
    if fit.is_rotated:
        observations = rotated(observations, climate, observed)
        runs = rotated(runs, climate, observed)
        real = observed.loadings @ climate.directions.T
        chosen = patterns.matching(real, observations.loadings, np.zeros(size))
    else:  # by rank, where the mode of an index need not be the first
        ranks = np.argsort(np.argsort(-climate.variances, kind="stable"))
        by_size = np.argsort(np.argsort(-np.linalg.norm(observed.loadings, axis=1)))
        chosen = np.eye(size)[ranks[by_size]]

    shift, first = np.divmod(np.arange(_PAIRS), count)
    return observations.with_modes(chosen).take(first), runs.take((first + shift) % count)


def _common_basis(observations: Draws, runs: Draws, units: Units) -> Scores:
    targets = observations.loadings
    products = targets @ targets.mT
    noise = observations.noise[..., None] * np.eye(products.shape[-1])
    filters = np.linalg.solve(products + noise, targets)
    covariances = filters @ runs.covariance
    deviations = np.sqrt(np.vecdot(covariances, filters))
    regressions = covariances / deviations[..., None]

    own_filters = np.linalg.solve(products, targets)
    pc_correlation = own_filters @ observations.covariance @ own_filters.mT
    found = runs._replace(loadings=np.linalg.solve(pc_correlation, regressions))
    scores = patterns.likeness(units.observed(observations), units.modelled(found), units.uniform)
    scores["amplitude_ratio"] = deviations
    scores["variance_fraction"] = (np.vecdot(found.loadings, regressions) + runs.noise) / runs.total
    return scores


def _own(observations: Draws, runs: Draws, units: Units) -> Scores:
    targets = units.observed(observations)
    found = runs.with_modes(patterns.matching(targets, units.modelled(runs), units.uniform))
    scores = patterns.likeness(targets, units.modelled(found), units.uniform)
    scores["amplitude_ratio"] = _sizes(found) / _sizes(observations)
    scores["variance_fraction"] = (found.variances + found.noise) / found.total
    return scores


def _standardize(
    scores: Scores, observations: Draws, runs: Draws, climate: Climate, observed: Observed
) -> None:
    """Each record is divided by its own deviations, which takes out much of a mode's scatter."""
    gains = _local_variance(runs, climate, climate.run, observed)
    gains /= _local_variance(observations, climate, climate.observations, observed)
    scores["amplitude_ratio"] /= np.sqrt(gains)
    scores["variance_fraction"] *= runs.total / observations.total / gains


def _local_variance(
    draws: Draws, climate: Climate, record: RecordSize, observed: Observed
) -> np.ndarray:
    """(draws, modes): of the cells over the climate's, weighted by a mode's squares."""
    squares = observed.loadings**2 / np.sum(observed.loadings**2, axis=1, keepdims=True)
    maps = climate.directions / observed.roots
    overlaps = (maps * squares[:, None]) @ maps.T
    kept = record.freedom / record.divisor
    departures = draws.covariance - kept * np.diag(climate.variances)
    return kept + np.tensordot(departures, overlaps, ([1, 2], [1, 2]))


def _sizes(draws: Draws) -> np.ndarray:
    return np.sqrt(np.vecdot(draws.loadings, draws.loadings) + draws.noise)


def _bounds(name: str, scores: np.ndarray, level: float) -> np.ndarray:
    """(modes, 2). No pattern is too like the observed one, so those ranges reach to the best."""
    best = _BEST.get(name)
    if best is None:
        return np.quantile(scores, [(1 - level) / 2, (1 + level) / 2], axis=0).T
    worst = np.quantile(scores, 1 - level if best else level, axis=0)
    return np.sort(np.column_stack([worst, np.full_like(worst, best)]))
