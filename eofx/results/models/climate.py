"""A climate that the observations and a perfect model would share, in a few directions.

The observed field is not at hand. So the observed modes give the leading directions and their
variances, and the run's EOFs beside them give the shape of the variance that the modes leave.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.linalg.svd import Svd
from eofx.preprocess.data_matrix import DataMatrix
from eofx.results.decomposition import Decomposition
from eofx.results.models.observed import Observed, mean_variance
from eofx.stats import sample_size
from eofx.stats.lattice import Lattice

_LEAST_KEPT = 0.1  # of a variance, when the share of chance is taken out


class RecordSize(NamedTuple):
    """How well a record estimates covariances."""

    freedom: int  # its samples, less the terms of its climatology and trend
    divisor: int
    memory: np.ndarray  # along each direction: how many samples are worth one independent one

    @classmethod
    def of(cls, source: Decomposition | DataMatrix, series: np.ndarray) -> RecordSize:
        """`series` are its valid samples along some directions."""
        sizes = sample_size.for_variance(series, Lattice.of(source.samples, source.valid))
        freedom = max(source.n_samples - source.preprocessor.n_baseline_terms, 1)
        return cls(freedom, source.divisor, source.n_samples / sizes)

    @property
    def errors(self) -> np.ndarray:
        """The sampling variance of the correlation between any two directions, as for red noise."""
        lag_one = np.sqrt(np.clip((self.memory - 1) / (self.memory + 1), 0, None))
        shared = np.outer(lag_one, lag_one)
        return (1 + shared) / (1 - shared) / self.freedom


class Climate(NamedTuple):
    """Variances along orthonormal directions, of which the observed modes span the first."""

    directions: np.ndarray  # (directions, cells), weighted
    variances: np.ndarray
    rest: float  # spread over so many further directions that each holds next to none
    observations: RecordSize
    run: RecordSize


def shared_climate(data: DataMatrix, svd: Svd, observed: Observed) -> Climate:
    fit = observed.fit
    n_known = fit.n_modes
    uncorrelated = np.linalg.cholesky(observed.pc_correlation).T @ observed.loadings
    _, known_sizes, known = np.linalg.svd(uncorrelated, full_matrices=False)

    # The run's EOFs, less all that goes with its series along the observed modes.
    loadings = observed.weighted(svd.products) / data.divisor**0.5
    along = loadings @ known.T
    beside = np.linalg.svd(along)[0][:, n_known:]
    beyond_eofs = max(mean_variance(data) - np.sum(loadings**2), 0)
    loadings = beside.T @ loadings  # in their place, as the SVD makes several more copies
    rotation, further_sizes, further = np.linalg.svd(loadings, full_matrices=False)
    left_in_run = beyond_eofs + np.sum(further_sizes**2)

    run = RecordSize.of(data, svd.u[data.valid] @ np.hstack([along, beside @ rotation]))
    observations = RecordSize.of(fit, fit.series[fit.valid] @ (observed.loadings @ known.T))
    memory = np.concatenate([observations.memory, run.memory[n_known:]])
    observations = observations._replace(memory=memory)

    # No mode that the fit left out is larger than its next one.
    largest = known_sizes[-1] ** 2 if np.isnan(fit.next_variance) else observed.next_variance
    scaled = np.minimum(further_sizes**2 * observed.variance_left / left_in_run, largest)
    sampled = np.concatenate([known_sizes**2, scaled])
    total = np.sum(known_sizes**2) + observed.variance_left
    errors = np.concatenate([observations.errors[:n_known, -1], run.errors[n_known:, -1]])
    variances = _without_chance(sampled, total, errors)
    rest = max(total - variances.sum(), 0)
    return Climate(np.vstack([known, further]), variances, rest, observations, run)


def _without_chance(sampled: np.ndarray, total: float, errors: np.ndarray) -> np.ndarray:
    """An EOF of a short record gains variance by chance correlations with all smaller ones."""
    as_large = (sampled >= sampled[:, None]) @ sampled
    return np.maximum(sampled - errors * (total - as_large), _LEAST_KEPT * sampled)
