"""Varimax and promax of weighted loadings, without labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from eofx import validation
from eofx.blocks.workspace import counted
from eofx.errors import ConvergenceError
from eofx.linalg.symmetric import symmetric_entries

_TOLERANCE = 1e-10  # of one step, in radians
_MAX_ITERATIONS = 20_000
_CELLS_IN_CACHE = 2048
_MOST_MODES_BY_MOMENTS = 60  # their fourth moments then take 27 MB


def simple_structure(
    weighted: np.ndarray, shares: np.ndarray, method: str, kaiser: bool, power: float
) -> tuple[np.ndarray, dict[str, Any]]:
    """The matrix that rotates these weighted loadings, and the details for the summary."""
    validation.choice("method", method, ("varimax", "promax"))
    validation.number("power", power, 4, least=1)
    lengths = np.sqrt(np.einsum("ij,ij->j", weighted, weighted))
    # Kaiser's scaling would give a full say to cells that hold only rounding, or have no weight.
    has_say = lengths > 1e-6 * lengths.max()
    cells = np.compress(has_say, weighted, axis=1)
    shares = shares[has_say]
    cells /= lengths[has_say] if kaiser else np.sqrt(shares) * np.linalg.norm(lengths)
    rotation, iterations = _varimax(cells, shares)
    details: dict[str, Any] = {"kaiser": bool(kaiser), "rotation_iterations": iterations}
    if method == "promax":
        rotation = _promax(rotation @ cells, shares, power) @ rotation
        details["power"] = power
    return rotation, details


def rotated_variances(rotation: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The covariance of each mode's term with their sum: these add up even if the PCs correlate.

    `products` are those of the weighted loadings before the rotation. Leading axes are broadcast.
    """
    return np.vecdot(rotation @ products, np.linalg.inv(rotation).mT)


def _varimax(cells: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, int]:
    """The orthogonal R that maximises the weighted variance of each row of `(R @ cells) ** 2`."""
    k = len(cells)
    weights = weights / weights.sum()
    cubes = _cubes(cells * weights**0.25)
    second_moments = cells * weights @ cells.T
    # The sum and difference of two like centres are a stationary point, so start beside the EOFs.
    nudge = np.triu(np.sin(np.arange(k * k)).reshape(k, k), 1)
    rotation = start = nearest_orthogonal(np.eye(k) + 1e-4 * (nudge - nudge.T))
    steps_with_momentum = 0
    for iteration in counted("Rotating", range(1, _MAX_ITERATIONS + 1)):
        spread = start @ second_moments
        gradient = cubes(start) - spread * np.vecdot(spread, start)[:, None]
        # Undamped, the steps swing for ever about a very clean solution; with momentum, more so.
        damping = 0.6 if steps_with_momentum else 0.1
        gradient += damping * np.vecdot(gradient, start)[:, None] * start

        previous = rotation
        rotation = nearest_orthogonal(gradient)
        step = rotation - start
        size = np.abs(step).max()
        if size < _TOLERANCE:
            return rotation, iteration

        # Momentum shortens the slow end. Used sooner, it could carry over to another maximum.
        drift = rotation - previous
        if size < 1e-3 and np.vdot(step, drift) > 0:
            steps_with_momentum += 1
            momentum = steps_with_momentum / (steps_with_momentum + 3)
            start = nearest_orthogonal(rotation + momentum * drift)
        else:
            steps_with_momentum = 0
            start = rotation
    raise ConvergenceError(
        f"Varimax did not converge in {_MAX_ITERATIONS} iterations: these {k} modes have no "
        "clearly simplest rotation. Rotate another number of them with n_modes=."
    )


def _cubes(cells: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """`(R @ cells) ** 3 @ cells.T`, as a function of R."""
    k, n_cells = cells.shape
    firsts = range(0, n_cells, _CELLS_IN_CACHE)
    tiles = [cells[:, first : first + _CELLS_IN_CACHE] for first in firsts]

    def from_cells(rotation: np.ndarray) -> np.ndarray:
        total = np.zeros((k, k))
        for tile in tiles:
            rotated = rotation @ tile
            total += rotated * rotated * rotated @ tile.T
        return total

    if k**3 > 8 * n_cells or k > _MOST_MODES_BY_MOMENTS:
        return from_cells

    # It depends only on the fourth moments: one pass gathers them, and no iteration needs the grid.
    i, j, square = symmetric_entries(k)
    moments = sum(pairs @ pairs.T for pairs in (tile[i] * tile[j] for tile in tiles))
    copies = np.where(i == j, 1.0, 2.0)

    def from_moments(rotation: np.ndarray) -> np.ndarray:
        contracted = rotation[:, i] * rotation[:, j] * copies @ moments
        return np.vecdot(contracted[:, square], rotation[:, None])

    return from_moments


def nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _promax(cells: np.ndarray, weights: np.ndarray, power: float) -> np.ndarray:
    """The mix of varimax rows that best fits their own power, scaled for PCs of unit variance."""
    target = cells / np.abs(cells).max(axis=1, keepdims=True)
    target *= np.abs(target) ** (power - 1)
    weighted = cells * weights
    mixing = np.linalg.solve(weighted @ cells.T, weighted @ target.T).T
    return mixing * np.linalg.norm(np.linalg.inv(mixing), axis=0)[:, None]
