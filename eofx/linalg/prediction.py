"""Regressions of one field on another, from the PCs of both or from all their values."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eofx.linalg.cross import leading_left_vectors


class Components(NamedTuple):
    """One field in the training rows, whose products are those of `scores`.

    They are its leading PCs, which are uncorrelated and have unit variance. Only `mca`, and the
    targets of `pcr` and `rda`, also take a field that is `whole`.
    """

    series: np.ndarray  # (rows, k)
    variances: np.ndarray

    @classmethod
    def whole(cls, scores: np.ndarray) -> Components:
        """All of a field, in any basis: to find all its PCs would cost more than the regression."""
        return cls(scores, np.ones(scores.shape[1]))

    @property
    def scores(self) -> np.ndarray:
        if (self.variances == 1).all():  # a whole field is too large to copy
            return self.series
        return self.series * np.sqrt(self.variances)

    def first(self, count: int | None) -> Components:
        return Components(self.series[:, :count], self.variances[:count])

    def duals(self) -> np.ndarray:
        """Of the PCs themselves; see `Regression`."""
        return self.series / (self.variances * (len(self.series) - 1))


class Regression(NamedTuple):
    """The target's anomalies are expected to be `PCs @ weights @ solver @ (its training rows)`."""

    weights: np.ndarray  # (left PCs, modes): they make the predictors
    duals: np.ndarray  # (rows, modes): so do the filters `duals.T @ (the left training rows)`
    solver: np.ndarray  # (modes, rows)


Method = Callable[[Components, Components, int], Regression]  # at most so many modes


def pcr(left: Components, right: Components, n_modes: int) -> Regression:
    """Least squares on the leading PCs themselves."""
    weights = np.eye(len(left.variances))[:, :n_modes]
    return Regression(
        weights, left.duals() @ weights, uncorrelated_solver(left.series[:, :n_modes])
    )


def cca(left: Components, right: Components, n_modes: int) -> Regression:
    """Each canonical series predicts its partner, and that its part of the target."""
    all_correlations = left.series.T @ right.series / (len(left.series) - 1)
    weights, correlations, partners = np.linalg.svd(all_correlations, full_matrices=False)
    weights = weights[:, :n_modes]
    solver = uncorrelated_solver(right.series @ partners[:n_modes].T)
    return Regression(weights, left.duals() @ weights, correlations[:n_modes, None] * solver)


def rda(left: Components, right: Components, n_modes: int) -> Regression:
    """Least squares on the combinations of PCs that explain most of the target."""
    weights = leading_left_vectors(left.series, right.scores, n_modes)
    return Regression(weights, left.duals() @ weights, uncorrelated_solver(left.series @ weights))


def mca(left: Components, right: Components, n_modes: int) -> Regression:
    """The left series predict the right ones together, and those go with the singular vectors."""
    left_scores = left.scores
    right_scores = right.scores
    basis = leading_left_vectors(left_scores, right_scores, n_modes)
    products = (left_scores @ basis).T @ right_scores
    rotation, sizes, right_vectors = np.linalg.svd(products, full_matrices=False)
    left_vectors = basis @ rotation
    ours = left_scores @ left_vectors
    theirs = right_scores @ right_vectors.T

    # Each side's singular vectors are its products with the other's series, over the sizes.
    deviations = np.linalg.norm(ours, axis=0) / (len(ours) - 1) ** 0.5
    return Regression(
        weights=np.sqrt(left.variances)[:, None] * left_vectors / deviations,
        duals=theirs / sizes / deviations,
        solver=np.linalg.lstsq(ours / deviations, theirs)[0] @ (ours / sizes).T,
    )


def uncorrelated_solver(series: np.ndarray) -> np.ndarray:
    """Of least squares on uncorrelated series."""
    return series.T / np.sum(series**2, axis=0)[:, None]
