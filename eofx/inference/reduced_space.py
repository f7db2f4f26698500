"""A few columns that have the products of rows of a whole record, exactly or nearly."""

from __future__ import annotations

import numpy as np

from eofx.blocks.matrix import (
    TINY,
    Matrix,
    gram,
    matmul,
    strips,
)
from eofx.inference.record import Record
from eofx.inference.report import ranks
from eofx.linalg.svd import truncated_svd
from eofx.linalg.symmetric import gram_factor

_SPARE_MODES = 3  # beyond those kept, with which the last ones may change places
_SPARE_VECTORS = 11  # beyond those again, which speed up the solver
_WORTH_SKETCHING = 400  # rows and cells
_PCS_PER_MODE = 4
_FEWEST_MIXTURES = 32
_BYTES_PER_VALUE = 32  # of a reduced space, while it is made, and in each resample
_BYTES_PER_PRODUCT = 64  # of two samples, while all their eigenvectors are found
_BYTES_PER_SIGN = 16  # of the budget, for each of those that make mixtures at a time
_MIXTURE_SIZE = 0.1  # of the variance of the last mode fitted

# Each variable's columns in that space, and the roots of their weights.
Pieces = list[tuple[np.ndarray, np.ndarray]]


def n_solved(record: Record) -> int:
    """The modes to find in a resample."""
    return ranks(record.fit).max() + 1 + _SPARE_MODES


def n_bytes(pieces: Pieces) -> int:
    """Of one refit."""
    return _BYTES_PER_VALUE * sum(part.size for part, _ in pieces)


def guess_of(record: Record) -> np.ndarray | None:
    """The record's own PCs, which are nearly those of a resample; None if that saves too little."""
    size = min(len(record.rows), int(np.count_nonzero(record.weights)))
    count = n_solved(record) + _SPARE_VECTORS
    if size < max(_WORTH_SKETCHING, 10 * count):
        return None
    total = float(record.weights @ record.squares)
    return truncated_svd(record.matrix, record.weights, count, total).u[record.rows]


def pieces_of(record: Record, rescaled: bool) -> Pieces | None:
    """None if they would save nothing, or the budget has no room for them.

    `rescaled` says that each cell gets a new scale in each resample.
    """
    n_rows = len(record.rows)
    if rescaled and np.count_nonzero(record.weights) >= min(n_rows, _WORTH_SKETCHING):
        return None
    work = record.matrix.work
    pieces = []
    for cells in record.fit.space.slices:
        weights = np.zeros(len(record.weights))
        weights[cells] = record.weights[cells]
        counted = np.flatnonzero(weights)
        sketch = None if rescaled else _sketch(record, weights)
        if sketch is not None:
            pieces.append((sketch, np.ones(sketch.shape[1], sketch.dtype)))
        elif len(counted) >= n_rows:
            if not work.fits(_BYTES_PER_PRODUCT * n_rows**2):
                return None
            products = gram(record.matrix, weights, np.dtype(float))
            factor = gram_factor(products[np.ix_(record.rows, record.rows)])
            pieces.append((factor, np.ones(factor.shape[1])))
        elif len(counted):
            if not work.fits(_BYTES_PER_VALUE * n_rows * len(counted)):
                return None
            pieces.append((record.columns(counted), np.sqrt(weights[counted])))
    return pieces


def _sketch(record: Record, weights: np.ndarray) -> np.ndarray | None:
    """The leading PCs, and random mixtures of all the rest; None if that saves too little.

    Modes that are far smaller than the fitted ones act on those only through their summed variance
    and their memory, which the mixtures keep (Johnson and Lindenstrauss 1984).
    """
    fit = record.fit
    matrix = record.matrix
    widest = min(len(record.rows), int(np.count_nonzero(weights))) // 2
    n_leading = _PCS_PER_MODE * n_solved(record)
    if 2 * widest < _WORTH_SKETCHING or n_leading > widest:
        return None
    total = float(weights @ record.squares)
    u, squares = truncated_svd(matrix, weights, n_leading, total)[:2]
    rest = max(total - squares.sum(), 0)
    largest_mixture = _MIXTURE_SIZE * fit.variances.min() * fit.divisor
    n_mixtures = max(int(rest / largest_mixture), _FEWEST_MIXTURES)
    width = n_leading + n_mixtures
    if width > widest or not matrix.work.fits(_BYTES_PER_VALUE * matrix.n_rows * width):
        return None

    mixtures = _random_mixtures(matrix, weights, n_mixtures)
    mixtures -= u @ (u.T @ mixtures)
    mixtures *= np.sqrt(rest / max(np.vdot(mixtures, mixtures), TINY))
    return np.hstack([u * np.sqrt(squares), mixtures], dtype=matrix.dtype)[record.rows]


def _random_mixtures(matrix: Matrix, weights: np.ndarray, count: int) -> np.ndarray:
    """Sums of the weighted columns with random signs, in as few sweeps as the budget allows."""
    random = np.random.default_rng(0)
    roots = np.sqrt(weights, dtype=np.float32)
    mixtures = np.empty((matrix.n_rows, count))
    at_a_time = matrix.work.budget() // (_BYTES_PER_SIGN * len(roots)) + 1
    for columns in strips(count, at_a_time):
        thin = np.tile(roots, (mixtures[:, columns].shape[1], 1))
        for row in thin:
            row *= random.choice([-1, 1], len(row))
        mixtures[:, columns] = matmul(matrix, thin)
    return mixtures
