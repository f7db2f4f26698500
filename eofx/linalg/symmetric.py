"""Symmetric matrices: their distinct entries, their powers and their factors."""

from __future__ import annotations

import numpy as np


def symmetric_entries(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of a symmetric matrix's distinct entries, and the index to unpack."""
    i, j = np.triu_indices(size)
    square = np.empty((size, size), dtype=int)
    square[i, j] = square[j, i] = np.arange(len(i))
    return i, j, square


def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Itself symmetric, so that LAPACK's signs do not matter. A null space stays null."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-12 * values[-1]
    return vectors[:, kept] * values[kept] ** exponent @ vectors[:, kept].T


def gram_factor(gram: np.ndarray) -> np.ndarray:
    """A matrix R of as few columns as will do, with `R @ R^H = gram`: pivoted Cholesky."""
    from scipy.linalg import get_lapack_funcs

    factor, order, rank, _ = get_lapack_funcs("pstrf", [gram])(gram, lower=True)
    return np.tril(factor)[np.argsort(order), : max(rank, 1)]
