"""Records drawn from a climate, each as its covariance matrix and its modes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.linalg.rotation import rotated_variances
from eofx.results.models import patterns
from eofx.results.models.climate import Climate, RecordSize
from eofx.results.models.observed import Observed

_ROTATED_CELLS = 600  # enough to find the same rotation as all would


class Draws(NamedTuple):
    """The first axis of each array runs over the records."""

    covariance: np.ndarray  # along the climate's directions
    total: np.ndarray  # (draws, 1): the variance
    noise: np.ndarray  # (draws, 1): what chance gives any pattern outside those directions
    loadings: np.ndarray  # (draws, modes, directions)
    variances: np.ndarray  # (draws, modes)

    def take(self, draws: np.ndarray) -> Draws:
        return Draws(*(array[draws] for array in self))

    def with_modes(self, chosen: np.ndarray) -> Draws:
        """`chosen` holds a sign for one of the old modes in the row of each new one."""
        variances = np.vecdot(np.abs(chosen), self.variances[:, None])
        return self._replace(loadings=chosen @ self.loadings, variances=variances)


def draw(climate: Climate, record: RecordSize, count: int, random: np.random.Generator) -> Draws:
    """With their EOFs, largest first."""
    kept = record.freedom / record.divisor  # the climatology and trend take the remainder
    errors = record.errors
    factors = _wishart_factors(errors, count, random) * np.sqrt(kept * climate.variances)[:, None]
    covariance = factors @ factors.mT

    variances, vectors = np.linalg.eigh(covariance)
    variances = variances[:, ::-1].clip(0)
    loadings = vectors.mT[:, ::-1] * np.sqrt(variances)[..., None]
    total = variances.sum(axis=1, keepdims=True) + kept * climate.rest
    noise = np.full_like(total, kept * climate.rest * errors[0, -1])
    return Draws(covariance, total, noise, loadings, variances)


def _wishart_factors(errors: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Triangular L whose `L @ L.T` scatter about the identity, each entry by its own error.

    With equal errors of 1 / n, it is Bartlett's decomposition of a Wishart matrix.
    """
    # In a short record, the earlier directions may explain all of a later one.
    explained = np.cumsum(errors, axis=1).clip(max=1)
    shares = np.tril(np.diff(explained, axis=1, prepend=0), -1)
    factors = random.standard_normal((count, *errors.shape)) * np.sqrt(shares)

    own_errors = np.diag(errors)
    freedom = (1 - shares.sum(axis=1)).clip(1e-9) / own_errors
    squares = random.chisquare(freedom, (count, len(errors))) * own_errors
    return factors + np.sqrt(squares)[..., None] * np.eye(len(errors))


def rotated(draws: Draws, climate: Climate, observed: Observed) -> Draws:
    """With their leading EOFs rotated as the observed ones were."""
    fit = observed.fit
    cells = np.random.default_rng(0).permutation(len(observed.cells))[:_ROTATED_CELLS]
    roots = observed.roots[cells]
    maps = climate.directions[:, cells] / roots
    leading = draws.loadings[:, : fit.n_modes]
    rotations = np.array([patterns.rotation_like(fit, one @ maps, roots**2) for one in leading])
    variances = rotated_variances(rotations, leading @ leading.mT)
    return draws._replace(loadings=rotations @ leading, variances=variances)
