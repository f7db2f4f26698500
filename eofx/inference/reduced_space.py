"""A few columns that have the products of rows of a whole record, exactly or nearly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import (
    TINY,
    Matrix,
    as_slice,
    gram,
    matmul,
    strips,
)
from eofx.inference.record import Record
from eofx.inference.report import ranks
from eofx.linalg.regression import Regressors
from eofx.linalg.svd import truncated_svd
from eofx.linalg.symmetric import gram_factor, power
from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.steps import Baseline, Scale
from eofx.results.decomposition import Decomposition

_SPARE_MODES = 3  # beyond those kept, with which the last ones may change places
_SPARE_VECTORS = 11  # beyond those again, which speed up the solver
_WORTH_SKETCHING = 400  # rows and cells
_PCS_PER_MODE = 4
_FEWEST_TO_RESCALE = 80  # PCs, for a cell's variance to follow from them
_FEWEST_MIXTURES = 32
_BYTES_PER_VALUE = 32  # of a reduced space, while it is made, and in each resample
_COPIES_OF_LOADINGS = 3
_BYTES_PER_PRODUCT = 64  # of two samples, while all their eigenvectors are found
_BYTES_PER_SIGN = 16  # of the budget, for each of those that make mixtures at a time
_MIXTURE_SIZE = 0.1  # of the variance of the last mode fitted
_MOST_BIAS = 0.1  # of the scatter in the likeness of two halves' patterns
_LEAST_SCATTER = 3  # of that likeness, times the samples
_GRAM_ROWS_PER_FIT = 1000  # beyond so many, a Gram matrix costs more than Lanczos on all cells


class Cells(NamedTuple):
    """How a sketch makes up each cell, so that each can get a new scale in a resample."""

    loadings: np.ndarray  # (leading PCs, cells)
    rest: np.ndarray  # what each cell has beside those, as a share of the mixtures' variance
    weights: np.ndarray  # times the variance that the sketch gives the cell in the record

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        """Of the cells, if the sketch's columns have this covariance."""
        count = len(self.loadings)
        leading = covariance[:count, :count].astype(self.loadings.dtype) @ self.loadings
        explained = np.einsum("ij,ij->j", leading, self.loadings)
        return (explained + self.rest * np.trace(covariance[count:, count:])).clip(TINY)

    def rescale(self, sketch: np.ndarray, covariance: np.ndarray) -> None:
        """Give some rows the products that they have once each cell has its old variance again."""
        count = len(self.loadings)
        weights = self.weights / self.variances(covariance)
        weighted = self.loadings * np.sqrt(weights, dtype=self.loadings.dtype)
        products = (weighted @ weighted.T).astype(float)
        sketch[:, :count] = sketch[:, :count] @ power(products, 0.5).astype(sketch.dtype)
        sketch[:, count:] *= np.sqrt(self.rest @ weights)


class Piece(NamedTuple):
    """One variable's part of the space."""

    columns: np.ndarray
    roots: np.ndarray | float = 1.0  # of their weights
    cells: Cells | None = None  # if the columns are a sketch of cells that get new scales


class BlockBases(NamedTuple):
    """For each block of rows, orthonormal vectors that span what any resample gives it."""

    rows: Sequence[np.ndarray] = ()  # none, if they would be nearly as many as the rows
    vectors: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, record: Record, pieces: list[Piece] | None, blocks: np.ndarray) -> BlockBases:
        """A resample's PCs mix the pieces and the terms of their climatology and trend."""
        if pieces is None or not _has_one_scale(record):
            return cls()
        designs = [step.design for step in record.steps.steps if isinstance(step, Baseline)]
        parts = [piece.columns for piece in pieces] + [part for part in designs if part.size]
        width = 1 + sum(part.shape[1] for part in parts)
        if 2 * width * (blocks.max() + 1) > len(blocks):
            return cls()
        rows = [np.flatnonzero(blocks == number) for number in range(blocks.max() + 1)]
        spans = (np.hstack([np.ones((len(own), 1)), *(p[own] for p in parts)]) for own in rows)
        return cls(rows, [np.linalg.qr(span).Q.T.astype(np.float32) for span in spans])

    def shortened(self, values: np.ndarray) -> np.ndarray:
        """Fewer rows, whose products with those of a resample's PCs stay the same."""
        if not self.rows:
            return values
        each = zip(self.rows, self.vectors, strict=True)
        return np.vstack([vectors @ values[as_slice(rows)] for rows, vectors in each])


def n_solved(record: Record) -> int:
    """The modes to find in a resample."""
    return ranks(record.fit).max() + 1 + _SPARE_MODES


def n_bytes(pieces: list[Piece]) -> int:
    """Of one refit."""
    loadings = sum(piece.cells.loadings.nbytes for piece in pieces if piece.cells is not None)
    n_values = sum(piece.columns.size for piece in pieces)
    return _BYTES_PER_VALUE * n_values + _COPIES_OF_LOADINGS * loadings


def guess_of(record: Record) -> np.ndarray | None:
    """The record's own PCs, which are nearly those of a resample; None if that saves too little."""
    size = min(len(record.rows), int(np.count_nonzero(record.weights)))
    count = n_solved(record) + _SPARE_VECTORS
    if size < max(_WORTH_SKETCHING, 10 * count):
        return None
    total = float(record.weights @ record.squares)
    return truncated_svd(record.matrix, record.weights, count, total).u[record.rows]


def pieces_of(record: Record, rescaled: bool, fine: bool) -> list[Piece] | None:
    """None if they would save nothing, or the budget has no room for them.

    `rescaled` says that each cell gets a new scale in each resample, and `fine` that the likeness
    of patterns is to be compared with one from all cells.
    """
    n_rows = len(record.rows)
    work = record.matrix.work
    can_sketch = not rescaled or _has_one_scale(record)
    pieces = []
    for cells in record.fit.space.slices:
        weights = np.zeros(len(record.weights))
        weights[cells] = record.weights[cells]
        counted = np.flatnonzero(weights)
        sketch = _sketch(record, weights, rescaled, fine) if can_sketch else None
        if sketch is not None:
            pieces.append(sketch)
        elif _needs_all_cells(n_rows, len(counted), rescaled):
            return None
        elif len(counted) >= n_rows:
            if not work.fits(_BYTES_PER_PRODUCT * n_rows**2):
                return None
            products = gram(record.matrix, weights, np.dtype(float))
            pieces.append(Piece(gram_factor(products[np.ix_(record.rows, record.rows)])))
        elif len(counted):
            if not work.fits(_BYTES_PER_VALUE * n_rows * len(counted)):
                return None
            pieces.append(Piece(record.columns(counted), np.sqrt(weights[counted])))
    return pieces


def _needs_all_cells(n_rows: int, n_cells: int, rescaled: bool) -> bool:
    """Whether, without a sketch, no exact space is narrow enough to be quicker."""
    if rescaled:
        return n_cells >= min(n_rows, _WORTH_SKETCHING)
    return min(n_rows, n_cells) ** 2 > _GRAM_ROWS_PER_FIT * n_cells


def scale_groups(steps: Pipeline) -> Regressors | None:
    """The rows that share a scale, if the steps standardise."""
    return next((step.groups for step in steps.steps if isinstance(step, Scale)), None)


def _has_one_scale(record: Record) -> bool:
    groups = scale_groups(record.steps)
    return groups is None or groups.n_groups == 1


def _sketch(record: Record, weights: np.ndarray, rescaled: bool, fine: bool) -> Piece | None:
    """The leading PCs, and random mixtures of all the rest; None if that saves too little.

    Modes that are far smaller than the fitted ones act on those only through their summed variance
    and their memory, which the mixtures keep (Johnson and Lindenstrauss 1984).
    """
    fit = record.fit
    matrix = record.matrix
    n_cells = int(np.count_nonzero(weights))
    widest = min(len(record.rows), n_cells) // 2
    n_leading = _PCS_PER_MODE * n_solved(record)
    if rescaled:
        n_leading = max(n_leading, _FEWEST_TO_RESCALE)
    if 2 * widest < _WORTH_SKETCHING or n_leading > widest:
        return None
    total = float(weights @ record.squares)
    u, squares, products = truncated_svd(matrix, weights, n_leading, total)[:3]
    loadings = _loadings(products, squares, weights > 0) if rescaled else np.empty(0)
    del products
    rest = max(total - squares.sum(), 0)
    n_mixtures = _n_mixtures(fit, rest / fit.divisor, fine)
    width = n_leading + n_mixtures
    n_bytes = _BYTES_PER_VALUE * matrix.n_rows * width + _COPIES_OF_LOADINGS * loadings.nbytes
    if width > widest or not matrix.work.fits(n_bytes):
        return None

    mixtures = _random_mixtures(matrix, weights, n_mixtures)
    mixtures -= u @ (u.T @ mixtures)
    mixtures *= np.sqrt(rest / max(np.vdot(mixtures, mixtures), TINY))
    columns = np.hstack([u * np.sqrt(squares), mixtures], dtype=matrix.dtype)[record.rows]
    if not rescaled:
        return Piece(columns)
    left = (record.squares[weights > 0] - squares @ loadings**2).clip(0)
    cells = Cells(loadings, left / max(left @ weights[weights > 0], TINY), weights[weights > 0])
    variances = cells.variances(base_covariance(record.steps, columns, np.ones(len(columns))))
    return Piece(columns, cells=cells._replace(weights=cells.weights * variances))


def _n_mixtures(fit: Decomposition, rest: float, fine: bool) -> int:
    """For the modes beyond the leading ones, which together have the variance `rest`."""
    variances = fit.variances
    count = max(rest / (_MIXTURE_SIZE * variances.min()), _FEWEST_MIXTURES)
    if not fine:
        return int(count)
    # Few strong mixtures turn a pattern further than many weak modes do. That bias must be small
    # beside the scatter that the mode's neighbours cause (North et al. 1982).
    others = np.r_[variances, fit.next_variance]
    gaps = np.abs(variances[:, None] - others).clip(1e-6 * variances[:, None])
    mixing = variances[:, None] * others / gaps**2
    np.fill_diagonal(mixing, 0)
    scatter = np.linalg.norm(mixing, axis=1).clip(_LEAST_SCATTER)
    return int(max(count, np.max((rest / variances) ** 2 / (_MOST_BIAS * scatter))))


def _loadings(products: np.ndarray, squares: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """On PCs that have their modes' variance; 0 on those beyond the data's rank."""
    lengths = np.sqrt(np.where(squares > 1e-12 * squares[0], squares, np.inf))
    return np.divide(products[:, cells], lengths[:, None], dtype=np.float32)


def base_covariance(steps: Pipeline, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Over the rows that set the scale. Each of `values` is weighted by the root of its count."""
    groups = scale_groups(steps)
    assert groups is not None
    base = groups.base[np.cumsum(counts, dtype=int) - 1]
    roots = np.sqrt(counts[base], dtype=values.dtype)
    chosen = values[base]
    sums = roots @ chosen
    n_rows = counts[base].sum()
    return (chosen.T @ chosen - np.outer(sums, sums) / n_rows) / (n_rows - 1)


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
