"""The SVD from all eigenpairs of the Gram matrix, which is quickest where many modes are wanted."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eofx.blocks.matrix import Matrix, adjoint, column_gram, double, gram, matmul, rmatmul
from eofx.linalg.svd import GRAM_BYTES, Svd, descending_eigh

_STEEPEST = 1e-7  # of the first eigenvalue: smaller ones lose too many digits in a Gram matrix

Count = Callable[[np.ndarray], int]  # how many to keep, of these squared singular values


def has_room(matrix: Matrix) -> bool:
    """Whether the Gram matrix of the shorter side can be solved within the budget."""
    return matrix.work.fits(GRAM_BYTES * shorter_side(matrix) ** 2)


def shorter_side(matrix: Matrix) -> int:
    return min(matrix.n_rows, len(matrix.held))


def full_svd(matrix: Matrix, weights: np.ndarray, total: float, count: Count) -> Svd | None:
    """As `truncated_svd`; None if the modes that `count` keeps are too unequal for this way."""
    dtype = double(matrix.dtype)
    weights = np.nan_to_num(weights) / total
    held = matrix.held
    roots = np.sqrt(weights[held])
    if matrix.n_rows <= len(held):
        cross_products = None
        weighted = gram(matrix, weights, dtype)
    else:
        cross_products = column_gram(matrix, dtype)
        weighted = cross_products * roots * roots[:, None]

    with matrix.work.threaded_blas():
        values, vectors = descending_eigh(weighted)
    values = values.clip(0)
    squares = values * total
    k = count(squares)
    if values[k - 1] < _STEEPEST * values[0]:
        return None
    vectors = np.ascontiguousarray(vectors[:, :k])

    if cross_products is None:
        u = vectors
        products = rmatmul(adjoint(u), matrix, dtype)
    else:
        filters = vectors * roots[:, None] / np.sqrt(values[:k])  # the held columns to u
        thin = np.zeros((k, matrix.n_columns), dtype)
        thin[:, held] = filters.T
        u = matmul(matrix, thin, dtype)
        products = np.full_like(thin, np.nan)
        products[:, held] = adjoint(filters) @ cross_products
    rounding = np.finfo(dtype).eps * values[0] / values[k - 1]
    next_square = squares[k] if k < len(squares) else 0.0
    return Svd(u, squares[:k], products, float(next_square), float(rounding), passes=2)
