"""The SVD of `A.T @ B`, for two matrices with the same rows, without forming that product.

For complex matrices, each transpose is the conjugate one.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import (
    TINY,
    Matrix,
    PanelResult,
    adjoint,
    double,
    gram,
    sum_of_squares,
    sweep,
)
from eofx.blocks.sources import from_array
from eofx.blocks.workspace import Workspace
from eofx.errors import ConvergenceError
from eofx.linalg.svd import (
    GRAM_BYTES,
    MAX_PASSES,
    CellGram,
    Ritz,
    descending_eigh,
    lanczos,
    leading_eigenvectors,
    orthonormal,
    truncated_svd,
)

RIDGE = 1e-13  # of the trace: lets a singular Gram matrix be factored

_TOLERANCE = 1e-7  # of a residual, relative to its eigenvalue
_FLOOR = 1e-8  # eigenvalues this far below the first need no accuracy of their own
_ROUNDING = 1e-13  # and this far below it they are rounding
_FEW_COLUMNS = 160  # up to here, all eigenvectors cost no more than the leading ones
_PC_TOLERANCE = 1e-3  # of the residuals of principal components that come from a Gram matrix
_PC_SPARE = 8  # vectors beyond those components, which speed up convergence
_LONGEST_GRAM = 2500  # samples: 50 MB
_STRIP = 2**22  # elements of a Gram matrix that are held at a time
_STRIP_BYTES = 200  # of the budget for each, as both factors' strips and their terms are held


class Factor(NamedTuple):
    """`matrix * sqrt(weights)`. Results depend only on the products of its rows with each other."""

    matrix: Matrix
    weights: np.ndarray
    products: np.ndarray | None = None  # those products, if they were formed

    @classmethod
    def of(cls, values: np.ndarray, work: Workspace) -> Factor:
        """An array in memory, with equal weights."""
        return cls(from_array(values, work), np.ones(values.shape[1]))

    @property
    def width(self) -> int:
        return len(self.matrix.held)

    @property
    def precision(self) -> np.dtype:
        """Double, because the operator holds the fourth power of the data."""
        return double(self.matrix.dtype)

    def to_cells(self, rows: np.ndarray) -> np.ndarray:
        """`rows @ conj(factor)`, over the cells that are held."""
        return CellGram(self.matrix, self.weights, self.precision).from_samples(rows)

    def to_samples(self, rows: np.ndarray) -> np.ndarray:
        """`rows @ factor.T`, for rows over the cells that are held."""
        return CellGram(self.matrix, self.weights, self.precision).to_samples(rows)

    def compressed(self) -> Factor:
        """An equivalent with as many columns as rows, where that is both narrower and small."""
        n_rows = self.matrix.n_rows
        work = self.matrix.work
        if n_rows > min(_LONGEST_GRAM, self.width) or not work.fits(GRAM_BYTES * n_rows**2):
            return self
        products = gram(self.matrix, self.weights, self.precision)
        square = Factor.of(triangular_factor(products), work)
        return square._replace(products=products)

    def principal_components(self, k: int, total: float) -> np.ndarray:
        """The first `k`, as columns. `total` is the factor's sum of squares."""
        if self.products is None:
            svd = truncated_svd(self.matrix, self.weights, k, total)
            return svd.u * np.sqrt(svd.squares)
        start = _noise(k + _PC_SPARE, len(self.products))
        eigenvectors = leading_eigenvectors(self.products, start, k, _PC_TOLERANCE)
        rows = orthonormal(eigenvectors[:k])
        squares = np.vecdot(rows @ self.products, rows)
        return rows.T * np.sqrt(squares)


def triangular_factor(products: np.ndarray) -> np.ndarray:
    """Cholesky's, of a Gram matrix that may be singular. The `RIDGE` is added in place."""
    products[np.diag_indices(len(products))] += RIDGE * np.trace(products)
    return np.linalg.cholesky(products)


def cross_svd(first: Factor, second: Factor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each factor times its `k` leading singular vectors, as rows over the samples."""
    if first.width < second.width:  # the Lanczos basis is kept on the narrower side
        second_series, first_series = cross_svd(second, first, k)
        return first_series, second_series

    second_series = second.to_samples(_right_singular_vectors(first, second, k))
    images = first.to_cells(second_series)
    left_vectors, _, rotation = np.linalg.svd(images.T, full_matrices=False)
    return first.to_samples(left_vectors.T), rotation.conj() @ second_series


def _right_singular_vectors(first: Factor, second: Factor, k: int) -> np.ndarray:
    """As rows: the leading eigenvectors of `C.T @ C`, where `C = first.T @ second`."""

    def apply(rows: np.ndarray) -> np.ndarray:
        images = first.to_cells(second.to_samples(rows))
        return second.to_cells(first.to_samples(images))

    width = _block_width(k, second.width)
    # Drawn over the samples, so the order of cells cannot matter.
    start = second.to_cells(_noise(width, second.matrix.n_rows))
    return orthonormal(_converged(apply, start, k).vectors()[:k])


def leading_left_vectors(first: np.ndarray, second: np.ndarray, k: int) -> np.ndarray:
    """Singular vectors of `first.T @ second`, as columns, up to the first that is only rounding.

    Both are real, and in memory.
    """

    def apply(rows: np.ndarray) -> np.ndarray:
        return rows @ first.T @ second @ second.T @ first

    size = first.shape[1]
    k = min(k, size, second.shape[1])
    if size <= _FEW_COLUMNS:
        product = first.T @ second
        squares, vectors = descending_eigh(product @ product.T)
    else:
        ritz = _converged(apply, _noise(_block_width(k, size), len(first)) @ first, k)
        squares = ritz.values
        vectors = orthonormal(ritz.vectors()[:k]).T
    rank = int(np.sum(squares > _ROUNDING * squares[0]))
    return vectors[:, : min(k, rank)]


def _block_width(k: int, size: int) -> int:
    if size <= 4 * (k + 6):  # the whole space at once costs no more than four passes
        return size
    return k + max(6, k // 5)  # spare vectors speed up convergence


def _converged(apply: Callable[[np.ndarray], np.ndarray], start: np.ndarray, k: int) -> Ritz:
    for ritz in islice(lanczos(apply, start), MAX_PASSES):
        sizes = np.maximum(ritz.values[:k], _FLOOR * ritz.values[0])
        if (ritz.residuals[:k] <= _TOLERANCE * sizes).all():
            return ritz
    raise ConvergenceError(
        f"The coupled modes did not converge in {MAX_PASSES} passes: the spectrum is nearly flat "
        f"around mode {k}. Ask for another n_modes."
    )


def _noise(n_vectors: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).random((n_vectors, length)) - 0.5


def squared_norm(first: Factor, second: Factor) -> float:
    """The sum of all squared singular values, exactly.

    It is both the sum of squares of `A.T @ B` and the inner product of `A @ A.T` with `B @ B.T`.
    Whichever costs less is taken, a strip at a time.
    """
    if first.products is not None and second.products is not None:
        return float(np.vdot(first.products, second.products))
    narrow, wide = sorted((first, second), key=lambda factor: factor.width)
    n_rows = first.matrix.n_rows
    cost_of_grams = n_rows * (narrow.width + wide.width) / 2  # they are symmetric
    cost_of_cross = narrow.width * wide.width
    if cost_of_cross <= cost_of_grams:
        return sum(_strip_of_cross(narrow, wide, columns) for columns in narrow.matrix.columns)
    n_elements = min(_STRIP, first.matrix.work.budget() // _STRIP_BYTES)
    height = max(n_elements // n_rows, 1)
    return sum(_strip_of_grams(first, second, top, height) for top in range(0, n_rows, height))


def _strip_of_grams(first: Factor, second: Factor, top: int, height: int) -> float:
    """The share of some rows in the inner product of both Gram matrices."""

    def kernel(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
        rows = panel[top : top + height] * weights
        unit = np.abs(rows).max(initial=TINY)  # in any units, single precision can hold the rest
        scaled = (rows / unit).astype(panel.dtype)
        return PanelResult((scaled.conj() @ panel[top:].T) * unit)

    first_strip = sweep(first.matrix, kernel, first.weights).total
    second_strip = sweep(second.matrix, kernel, second.weights).total
    # A strip starts at the diagonal. By symmetry, all but its first square counts twice.
    in_square = np.vdot(first_strip[:, :height], second_strip[:, :height])
    return float((2 * np.vdot(first_strip, second_strip) - in_square).real)


def _strip_of_cross(narrow: Factor, wide: Factor, columns: np.ndarray) -> float:
    """The share of the narrow factor's panel with these columns in the squares of the product."""

    def fetch(panel: np.ndarray, weights: np.ndarray, chosen: np.ndarray) -> PanelResult:
        if not chosen.any():
            return PanelResult()
        return PanelResult(panel * np.sqrt(weights))

    chosen = np.isin(np.arange(narrow.matrix.n_columns), columns)
    strip = sweep(narrow.matrix, fetch, narrow.weights, chosen).total
    unit = np.abs(strip).max()
    if not unit:
        return 0.0
    scaled = (strip / unit).astype(wide.matrix.dtype)

    def kernel(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
        return PanelResult(sum_of_squares(adjoint(scaled) @ panel) @ weights)

    return float(sweep(wide.matrix, kernel, wide.weights).total * unit**2)
