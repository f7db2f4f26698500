"""Regressions of one field on another, from the PCs of both."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eofx.linalg.svd import descending_eigh


class Components(NamedTuple):
    """The leading PCs of one field in the training rows."""

    series: np.ndarray  # (rows, k): uncorrelated, with equal sums of squares
    variances: np.ndarray

    def first(self, count: int | None) -> Components:
        return Components(self.series[:, :count], self.variances[:count])


class Regression(NamedTuple):
    """The target's anomalies are expected to be `PCs @ weights @ solver @ (its training rows)`."""

    weights: np.ndarray  # (left PCs, modes): they make the predictors
    solver: np.ndarray  # (modes, rows)


Method = Callable[[Components, Components, int], Regression]  # at most so many modes


def pcr(left: Components, right: Components, n_modes: int) -> Regression:
    """Least squares on the leading PCs themselves."""
    weights = np.eye(len(left.variances))[:, :n_modes]
    return Regression(weights, _solver(left.series[:, :n_modes]))


def cca(left: Components, right: Components, n_modes: int) -> Regression:
    """Each canonical series predicts its partner, and that its part of the target."""
    weights, correlations, partners = np.linalg.svd(_correlations(left, right), full_matrices=False)
    solver = _solver(right.series @ partners[:n_modes].T)
    return Regression(weights[:, :n_modes], correlations[:n_modes, None] * solver)


def rda(left: Components, right: Components, n_modes: int) -> Regression:
    """Least squares on the combinations of PCs that explain most of the target."""
    explained = _correlations(left, right) * np.sqrt(right.variances)
    weights = _leading_vectors(explained, n_modes)
    return Regression(weights, _solver(left.series @ weights))


def mca(left: Components, right: Components, n_modes: int) -> Regression:
    """The left series predict the right ones together, and those go with the singular vectors."""
    left_sizes = np.sqrt(left.variances)[:, None]
    right_sizes = np.sqrt(right.variances)
    covariance = left_sizes * _correlations(left, right) * right_sizes
    weights = left_sizes * _leading_vectors(covariance, n_modes)
    weights /= np.linalg.norm(weights, axis=0)
    ours = left.series @ weights
    scores = right.series * right_sizes
    products = ours.T @ scores  # each row lies along a right singular vector
    sizes = np.linalg.norm(products, axis=1)[:, None]
    theirs = scores @ (products / sizes).T
    return Regression(weights, np.linalg.lstsq(ours, theirs)[0] @ (ours.T / sizes))


def _correlations(left: Components, right: Components) -> np.ndarray:
    return left.series.T @ right.series / (left.series[:, 0] @ left.series[:, 0])


def _solver(series: np.ndarray) -> np.ndarray:
    """Of least squares on uncorrelated series."""
    return series.T / np.sum(series**2, axis=0)[:, None]


def _leading_vectors(matrix: np.ndarray, count: int) -> np.ndarray:
    """Left singular vectors, up to the first that is only rounding."""
    squares, vectors = descending_eigh(matrix @ matrix.T)
    rank = int(np.sum(squares > 1e-13 * squares[0]))
    return vectors[:, : min(count, rank)]
