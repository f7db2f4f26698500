"""The truncated SVD of a matrix with weighted columns.

The leading singular vectors are eigenvectors of the Gram matrix. Block Lanczos finds them from
products with that matrix, each of which is one pass over the data, so it need not be formed.

The file reads from the top down: `truncated_svd`, the Gram matrix as an operator, the iteration
and when it stops, and last the Lanczos process. Vectors are rows throughout.

References:
    Golub, G. H. and Underwood, R. (1977). The block Lanczos method for computing eigenvalues.
    Mathematical Software III, 361-377.

    Wu, K. and Simon, H. (2000). Thick-restart Lanczos method for large symmetric eigenvalue
    problems. SIAM Journal on Matrix Analysis and Applications, 22, 602-616.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import (
    TINY,
    Matrix,
    PanelResult,
    adjoint,
    column_gram,
    double,
    gram,
    matmul,
    mixed_in_place,
    over_columns,
    over_rows,
    rmatmul,
    sweep,
)
from eofx.errors import ConvergenceError

MAX_PASSES = 500
# The residual is relative to the eigenvalue, whose own error goes as the square of it.
TOLERANCE = {4: 1e-4, 8: 1e-6}  # by the bytes of a real number
GRAM_BYTES = 48  # for each element of a Gram matrix that is formed and solved: six doubles

_STEEP = 1e-4  # single precision cannot resolve eigenvalues this far below the first
_ROUGH_TOLERANCE = 2e-3
_ROUGH_PASSES = 30
_FEW_VALUES = 10**6  # up to here double precision is nearly free
_FEW_COLUMNS = 256  # so few cannot average out the rounding of single precision


class Svd(NamedTuple):
    """The leading singular triplets, and how they were reached."""

    u: np.ndarray  # (n_rows, k), orthonormal columns
    squares: np.ndarray  # the singular values, squared
    products: np.ndarray  # u^H @ matrix, without weights: defined also where a weight is 0
    next_square: float  # the first one left out
    residual: float
    passes: int


def truncated_svd(matrix: Matrix, weights: np.ndarray, k: int, total: float) -> Svd:
    """The `k` leading triplets of `matrix * sqrt(weights)`, whose sum of squares is `total`."""
    unit_weights = np.nan_to_num(weights) / total  # the Gram matrix has trace 1 in any units
    operator = _gram_operator(matrix, unit_weights, _precision(matrix))
    ritz, residual, passes = _iterate(operator, k)

    is_single = operator.dtype != double(operator.dtype)
    if is_single and ritz.values[k - 1] < _STEEP * ritz.values[0]:
        operator = _gram_operator(matrix, unit_weights, double(operator.dtype))
        ritz, residual, more_passes = _iterate(operator, k, start=ritz.vectors())
        passes += more_passes

    # A last pass projects the data on the vectors. That gives the patterns, and from them
    # eigenvalues that are exact to rounding (Rayleigh-Ritz).
    basis = orthonormal(operator.to_samples(ritz.vectors()[: k + 1]))
    projections, small_gram = _project(operator, basis)
    eigenvalues, eigenvectors = descending_eigh(small_gram)
    squares = eigenvalues.clip(0) * total
    rotation = eigenvectors[:, :k]
    return Svd(
        u=basis.T @ rotation,
        squares=squares[:k],
        products=mixed_in_place(adjoint(rotation).astype(operator.dtype), projections),
        next_square=float(squares[k]) if len(squares) > k else 0.0,
        residual=residual,
        passes=passes + 1,
    )


def rough_svd(
    matrix: Matrix, weights: np.ndarray, k: int, total: float, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`squares` and `u.T` to a few digits, from more than `k` rows that nearly span the latter.

    That is enough for a resample, and takes a third of the passes.
    """
    operator = _SampleGram(matrix, np.nan_to_num(weights) / total, matrix.dtype)
    for ritz in islice(lanczos(operator.apply, guess), _ROUGH_PASSES):
        if ritz.values[k - 1] < _STEEP * ritz.values[0]:
            break
        if _relative_residual(ritz, k, 0) <= _ROUGH_TOLERANCE:
            return ritz.values[:k] * total, orthonormal(ritz.vectors()[:k])
    svd = truncated_svd(matrix, weights, k, total)
    return svd.squares, svd.u.T


def _precision(matrix: Matrix) -> np.dtype:
    """The type in which the products are taken."""
    n_columns = len(matrix.held)
    if matrix.n_rows * n_columns <= _FEW_VALUES or n_columns <= _FEW_COLUMNS:
        return double(matrix.dtype)
    return matrix.dtype


def _project(operator: _Gram, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`conj(basis) @ matrix`, and the weighted products of its rows with each other."""
    thin = basis.conj().astype(operator.dtype)

    def kernel(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
        projections = over_rows(thin, panel)
        weighted = projections * np.sqrt(weights)
        return PanelResult(weighted @ adjoint(weighted), {"projections": projections})

    swept = sweep(operator.matrix, kernel, operator.weights)
    return swept.by_column["projections"], swept.total


# The Gram matrix as an operator. Its costs are measured, in vectors that it could be applied to.

_MANY_CELLS = 4000  # from here on, the time goes into reading the data
_SAMPLES_PER_CELL = 8  # up to which one reading in place of two then pays for longer vectors


@dataclass(frozen=True)
class _SampleGram:
    """`X W X^H`, over the samples. Both of its products share one reading of each panel."""

    matrix: Matrix
    weights: np.ndarray
    dtype: np.dtype

    @property
    def size(self) -> int:
        return self.matrix.n_rows

    @property
    def cost_to_form(self) -> float:
        forming = self.size / 7  # a square product runs several times faster than a thin one
        solving = 8 * self.size / len(self.matrix.held)  # as a multiple of forming
        return forming * (1 + solving)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        dtype = self.dtype
        thin = rows.conj().astype(dtype)

        def kernel(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
            weighted = over_rows(thin, panel) * weights
            return PanelResult(over_columns(weighted.astype(dtype).conj(), panel))

        return np.ascontiguousarray(sweep(self.matrix, kernel, self.weights).total)

    def form(self) -> np.ndarray:
        return gram(self.matrix, self.weights, self.dtype)

    def from_samples(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def to_samples(self, rows: np.ndarray) -> np.ndarray:
        return rows


@dataclass(frozen=True)
class CellGram:
    """`sqrt(W) X^H X sqrt(W)`, over the cells that the panels hold."""

    matrix: Matrix
    weights: np.ndarray
    dtype: np.dtype

    @property
    def size(self) -> int:
        return len(self.matrix.held)

    @property
    def cost_to_form(self) -> float:
        forming = self.size / 5
        solving = 8 * self.size / self.matrix.n_rows  # as a multiple of forming
        return forming * (1 + solving)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return self.from_samples(self.to_samples(rows))

    def form(self) -> np.ndarray:
        roots = np.sqrt(self.weights[self.matrix.held])
        return column_gram(self.matrix, self.dtype) * roots * roots[:, None]

    def from_samples(self, rows: np.ndarray) -> np.ndarray:
        held = self.matrix.held
        products = rmatmul(rows.conj(), self.matrix, self.dtype)
        return products[:, held].conj() * np.sqrt(self.weights[held])

    def to_samples(self, rows: np.ndarray) -> np.ndarray:
        held = self.matrix.held
        thin = np.zeros((len(rows), self.matrix.n_columns), self.dtype)
        thin[:, held] = rows * np.sqrt(self.weights[held])
        return matmul(self.matrix, thin, self.dtype).T


_Gram = _SampleGram | CellGram


def _gram_operator(matrix: Matrix, weights: np.ndarray, dtype: np.dtype) -> _Gram:
    """Both Gram matrices have the same eigenvalues. This is the one that is quicker to apply."""
    n_cells = len(matrix.held)
    most_samples = n_cells
    if n_cells >= _MANY_CELLS:
        most_samples *= _SAMPLES_PER_CELL
    if matrix.n_rows <= most_samples:
        return _SampleGram(matrix, weights, dtype)
    return CellGram(matrix, weights, dtype)


# The iteration, and when it stops.

_USUAL_PASSES = {4: 5.5, 8: 8}  # to reach TOLERANCE on climate fields
_SETTLING_PASSES = 4  # before the rate of convergence says anything
_SLOWEST_RATE = 1.2  # the least factor by which a pass is expected to shrink the residual
_ACCELERATION = 0.6  # Lanczos speeds up, and needs this share of the passes that its rate implies
_ROUNDING = 8  # machine epsilons of the first eigenvalue that rounding leaves in any residual
_SMALL_GRAM = 500  # rows of a Gram matrix for which there is always room
_VECTOR_WIDTH = 8  # BLAS is fastest on multiples of so many vectors
_DENSE_STEPS = 16  # a dense eigensolver costs about one Lanczos step for every so many rows
_DENSE_FLOOR = 1e-6  # eigenvalues this far below the first need no accuracy of their own


def _iterate(operator: _Gram, k: int, start: np.ndarray | None = None) -> tuple[Ritz, float, int]:
    """Run Lanczos until `k` eigenpairs converge. Also gives the residual and the passes taken.

    Once forming the Gram matrix looks cheaper than the passes still to go, Lanczos starts again
    from that matrix's eigenvectors, and then has only to confirm them.
    """
    real_bytes = np.finfo(operator.matrix.dtype).dtype.itemsize
    tolerance = TOLERANCE[real_bytes]
    floor = _ROUNDING * np.finfo(operator.dtype).eps / tolerance
    width = min(_block_width(k), operator.size)
    passes_to_form = _passes_to_form(operator, width)
    passes_to_go = _USUAL_PASSES[real_bytes]
    if start is None:
        start = _random_start(operator, width)

    passes = 0
    previous_residual = np.inf
    steps = lanczos(operator.apply, start)
    while passes < MAX_PASSES:
        if passes_to_form < passes_to_go:
            start = leading_eigenvectors(operator.form(), start, k, tolerance / 100, operator.dtype)
            steps = lanczos(operator.apply, start)
            passes += 1
            passes_to_form = np.inf  # once only
        ritz = next(steps)
        passes += 1
        residual = _relative_residual(ritz, k, floor)
        if residual <= tolerance:
            return ritz, residual, passes
        if passes >= _SETTLING_PASSES:
            rate = max(previous_residual / residual, _SLOWEST_RATE)
            passes_to_go = _ACCELERATION * np.log(residual / tolerance) / np.log(rate)
        previous_residual = residual
    raise ConvergenceError(
        f"The SVD reached a residual of {previous_residual:.1e}, not {tolerance:.0e}, in {passes} "
        f"passes: the spectrum is nearly flat around mode {k}. Ask for another n_modes, or use a "
        "coarser grid."
    )


def _block_width(k: int) -> int:
    """Spare vectors widen the gap in the spectrum, on which the rate of convergence depends."""
    spare = max(5, k // 5)
    return math.ceil((k + spare) / _VECTOR_WIDTH) * _VECTOR_WIDTH


def _random_start(operator: _Gram, width: int) -> np.ndarray:
    """Drawn over the samples, which are in order of time, so the order of cells cannot matter."""
    shape = (width, operator.matrix.n_rows)
    noise = np.random.default_rng(0).random(shape, dtype=np.float32) - 0.5
    return operator.from_samples(noise).astype(double(operator.dtype))


def _passes_to_form(operator: _Gram, width: int) -> float:
    """The cost of forming and solving the Gram matrix, and of one pass to confirm the result."""
    n_bytes = GRAM_BYTES * operator.size**2
    if operator.size > _SMALL_GRAM and not operator.matrix.work.fits(n_bytes):
        return np.inf
    return operator.cost_to_form / width + 1


def _relative_residual(ritz: Ritz, k: int, floor: float) -> float:
    """The worst of the first `k`. No eigenvalue counts as less than `floor` times the first."""
    sizes = np.maximum(ritz.values[:k], floor * ritz.values[0])
    return float(np.max(ritz.residuals[:k] / sizes))


def leading_eigenvectors(
    hermitian: np.ndarray,
    start: np.ndarray,
    k: int,
    tolerance: float,
    precision: np.dtype | None = None,
) -> np.ndarray:
    """Of a matrix in memory: as rows, as many as `start` has, the first `k` to the tolerance.

    `precision` is that in which the matrix was formed, if that is less than its type's.
    """
    if len(hermitian) > _DENSE_STEPS * len(start):
        steps = lanczos(lambda rows: rows @ hermitian.T, start)
        for ritz in islice(steps, len(hermitian) // _DENSE_STEPS):
            if _relative_residual(ritz, k, _DENSE_FLOOR) <= tolerance:
                return ritz.vectors()
    if len(hermitian) <= _SMALL_GRAM:
        _, eigenvectors = descending_eigh(hermitian)
        return eigenvectors[:, : len(start)].T
    from scipy.linalg import eigh  # slow to import, but it can work in single precision

    rounded = hermitian.astype(precision or hermitian.dtype)
    _, eigenvectors = eigh(rounded, driver="evd", overwrite_a=True, check_finite=False)
    return eigenvectors[:, ::-1][:, : len(start)].T.astype(hermitian.dtype)


def descending_eigh(hermitian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues from the largest down, and eigenvectors as columns. Reads the lower triangle."""
    eigenvalues, eigenvectors = np.linalg.eigh(hermitian)
    return eigenvalues[::-1], eigenvectors[:, ::-1]


# The Lanczos process, for any Hermitian operator.

_LONGEST_BASIS = 10  # blocks; a restart keeps half as many
_NOISE = 1e-16  # of the first eigenvalue: no more than rounding adds
_NEGLIGIBLE = 1e-12  # of the first eigenvalue: too small to divide by


class Ritz(NamedTuple):
    """The best estimates so far of the leading eigenpairs, as many as the block is wide."""

    values: np.ndarray
    residuals: np.ndarray  # the norms of A v - value v, estimated on the safe side
    vectors: Callable[[], np.ndarray]  # as rows; made on demand


def lanczos(apply: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> Iterator[Ritz]:
    """Yield better estimates after each call of `apply`, which maps row vectors to row vectors.

    Ends only when the basis spans the whole space, and the estimates are exact.
    """
    width, size = start.shape
    random = np.random.default_rng(0)
    basis = [orthonormal(start)]  # in blocks
    projected = np.zeros((0, 0), start.dtype)  # the operator in that basis: its upper triangle
    while True:
        remainder = apply(basis[-1])
        overlaps = _orthogonalize(remainder, basis)
        projected = _bordered(projected, overlaps)
        values, eigenvectors = np.linalg.eigh(projected, UPLO="U")
        values = values[::-1]
        coefficients = eigenvectors[:, ::-1].T  # of each Ritz vector in the basis

        vectors = partial(_refined, values[:width], coefficients[:width], tuple(basis), remainder)
        n_unexplored = size - len(projected)
        if not n_unexplored:
            yield Ritz(values[:width], np.zeros(width), vectors)
            return
        residuals = _residuals(values[:width], coefficients[:width], remainder, overlaps)
        yield Ritz(values[:width], residuals, vectors)

        # A trace of noise keeps the next block independent when the operator's rank runs out.
        following = _NOISE * values[0] * random.random((min(len(remainder), n_unexplored), size))
        if len(following) == len(remainder):
            following = following + remainder
        following = orthonormal(following, basis)
        if len(projected) >= _LONGEST_BASIS * width and n_unexplored > 2 * width:
            n_kept = _LONGEST_BASIS // 2 * width
            basis = [_combine(coefficients[:n_kept], basis)]
            projected = np.diag(values[:n_kept]).astype(start.dtype)
        basis.append(following.astype(start.dtype, copy=False))


def _bordered(projected: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """The projected operator, with the columns of the newest block added."""
    n_new, n_all = overlaps.shape
    bordered = np.zeros((n_all, n_all), projected.dtype)
    bordered[:-n_new, :-n_new] = projected
    bordered[:, -n_new:] = overlaps.T
    return bordered


def _residuals(
    values: np.ndarray, coefficients: np.ndarray, remainder: np.ndarray, overlaps: np.ndarray
) -> np.ndarray:
    """The norms of the residuals that the vectors of `_refined` will have."""
    n_new, n_all = overlaps.shape
    in_newest = coefficients[:, -n_new:]
    remainder_gram = remainder @ adjoint(remainder)
    squares = np.vecdot(in_newest, in_newest @ remainder_gram).real
    residuals = np.sqrt(squares.clip(0))
    if n_all == n_new:  # the first block says nothing of the rest of the spectrum
        return residuals

    # Refining shrinks a residual by what is left of the operator, over the eigenvalue. The newest
    # block, which still held more of the leading modes than the next will, bounds what is left.
    diagonal_block = overlaps[:, -n_new:]
    image_gram = remainder_gram + diagonal_block @ adjoint(diagonal_block)
    left_over = np.linalg.eigvalsh(image_gram)[-1] ** 0.5
    shrinkage = left_over / np.maximum(values, max(left_over, TINY))
    return residuals * shrinkage


def _refined(
    values: np.ndarray, coefficients: np.ndarray, basis: Sequence[np.ndarray], remainder: np.ndarray
) -> np.ndarray:
    """A v = value v + residual is known without another product, and is one step better than v."""
    residuals = coefficients[:, -len(remainder) :] @ remainder
    divisors = np.maximum(values[:, None], _NEGLIGIBLE * values[0])
    return _combine(coefficients, basis) + residuals / divisors


def _combine(coefficients: np.ndarray, basis: Sequence[np.ndarray]) -> np.ndarray:
    """`coefficients @ vstack(basis)`, without a copy of the basis."""
    ends = np.cumsum([len(block) for block in basis])
    parts = np.split(coefficients, ends[:-1], axis=1)
    combined = parts[0] @ basis[0]
    for part, block in zip(parts[1:], basis[1:], strict=True):
        combined = combined + part @ block
    return combined


# These limits are on the smallest eigenvalue of the rows' Gram matrix.
_SAFE_FOR_CHOLESKY = 1e-10  # relative to the largest
_ONCE_IS_ENOUGH = 1e-5  # relative to the largest, or to 1 if that is more
_NEARLY_ORTHONORMAL = 0.25  # after an earlier round, which leaves them all near 1
_MAX_ROUNDS = 4


def orthonormal(rows: np.ndarray, against: list[np.ndarray] | None = None) -> np.ndarray:
    """Orthonormal rows that span the given ones, after taking out those of `against`.

    Rows that nearly depend on each other lose digits, and so go through another round.
    """
    rows = rows / np.abs(rows).max(axis=1, keepdims=True).clip(TINY)
    if against:
        rows = rows.astype(np.result_type(rows, against[0]), copy=False)
    for n_earlier_rounds in range(_MAX_ROUNDS):
        if against:
            _orthogonalize(rows, against)
        row_gram = rows @ adjoint(rows)
        eigenvalues = np.linalg.eigvalsh(row_gram)
        smallest = eigenvalues[0]
        largest = eigenvalues[-1]
        if smallest > _SAFE_FOR_CHOLESKY * largest:  # several times faster than QR
            rows = np.linalg.inv(np.linalg.cholesky(row_gram)) @ rows
        else:
            rows = np.linalg.qr(rows.T).Q.T
        enough = _NEARLY_ORTHONORMAL if n_earlier_rounds else _ONCE_IS_ENOUGH * max(largest, 1)
        if smallest > enough:
            break
    return rows


def _orthogonalize(rows: np.ndarray, basis: list[np.ndarray]) -> np.ndarray:
    """Take the directions of the basis out of `rows`, in place, and return the amount of each."""
    overlaps = []
    for block in basis:
        overlap = rows @ adjoint(block)
        rows -= overlap @ block
        overlaps.append(overlap)
    return np.hstack(overlaps)
