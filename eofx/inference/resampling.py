"""Blocks of the record, and the modes of any selection of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eofx import validation
from eofx.blocks.derived import derived, stored_if_room
from eofx.blocks.matrix import (
    TINY,
    Matrix,
    PanelResult,
    gram,
    matmul,
    rmatmul,
    strips,
    sum_of_squares,
    sweep,
)
from eofx.errors import InputError
from eofx.inference.record import Record, eigenpairs, shared_by_members
from eofx.inference.report import ranks
from eofx.linalg.svd import truncated_svd
from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.steps import Baseline, Centre, Scale
from eofx.preprocess.weights import balanced
from eofx.results.signs import best_pairs
from eofx.stats.autocorrelation import lag_one
from eofx.stats.lattice import Lattice
from eofx.stats.sample_size import evident_autocorrelation

_SPARE_MODES = 3  # beyond those kept, with which the last ones may change places
_FEWEST_BLOCKS = 8
_LEAST_SHARED = 0.1  # the variance that a common signal adds to a sum of members' squares, to count
_CELLS_AT_A_TIME = 256
_WORTH_SKETCHING = 400  # rows and cells
_PCS_PER_MODE = 4
_FEWEST_MIXTURES = 32
_BYTES_PER_VALUE = 32  # of a reduced space, while it is made, and in each resample
_BYTES_PER_PRODUCT = 64  # of two samples, while all their eigenvectors are found
_BYTES_PER_SIGN = 16  # of the budget, for each of those that make mixtures at a time
_MIXTURE_SIZE = 0.1  # of the variance of the last mode fitted


class Blocks(NamedTuple):
    numbers: np.ndarray  # of each row's block, from 0
    length: int  # the steps of time that one spans


class Refit(NamedTuple):
    """The modes of some rows, in the order and with the signs of the fitted ones."""

    variances: np.ndarray
    fractions: np.ndarray
    solver: np.ndarray  # (modes, rows): times the anomalies, it gives the patterns
    eofs: np.ndarray  # unit vectors in the reduced space; NaN if the rows have too few modes
    likeness: np.ndarray  # to the fitted patterns
    in_place: np.ndarray  # whether a mode has kept its rank


def blocks_of(record: Record, length: int | None, base: np.ndarray) -> Blocks:
    """Cut the record into blocks of time, and also at the ends of the base period.

    Each member has its own blocks, unless the members share a signal: then a block holds them all.
    """
    samples = record.fit.samples
    together = _members_share_a_signal(record)
    n_records = 1 if together else samples.n_members
    gaps = np.abs(np.diff(samples.position))
    step = np.median(gaps) if gaps.any() else 1
    elapsed = np.cumsum(np.r_[0, np.rint(gaps / (step or 1)).clip(1)]).astype(int)
    if length is None:
        has_years = samples.timeline is not None and 0 < step < 0.9
        steps_per_year = round(1 / step) if has_years else 1
        length = _default_length(record, steps_per_year, (elapsed[-1] + 1) * n_records)
    length = validation.count("block", length)

    # Counted from the end of the longest gap, a year holds one whole winter.
    origin = elapsed[gaps.argmax() + 1] if elapsed[-1] >= samples.n_steps else 0
    period = samples.tile((elapsed - origin) // length)[record.rows]
    member = record.rows // samples.n_steps
    starts = np.diff([period, member, base]).any(axis=0)
    numbers = np.cumsum(np.r_[0, starts])
    if together:
        _, numbers = np.unique(2 * period + base, return_inverse=True)
    if numbers.max() + 1 < _FEWEST_BLOCKS:
        raise too_short(numbers.max() + 1, length)
    return Blocks(numbers, length)


def _members_share_a_signal(record: Record) -> bool:
    samples = record.fit.samples
    has_steps = samples.n_steps >= _FEWEST_BLOCKS + 2  # enough to be resampled without the members
    if record.departures.steps:  # they sum to zero, which ties a few members closely
        return has_steps or samples.n_members < _FEWEST_BLOCKS + 2
    if not has_steps:
        return False
    shared = shared_by_members(record.fit.series[record.rows], record.rows % samples.n_steps)
    return bool((samples.n_members - 1) * shared.clip(0).max() ** 2 > _LEAST_SHARED)


def _default_length(record: Record, steps_per_year: int, span: int) -> int:
    """Twice the length that best estimates the variance of a mean of data with memory.

    Those data are here the squared PCs. Shorter blocks would make the intervals too narrow.
    """
    fit = record.fit
    leading = fit.series[record.rows][:, np.argsort(ranks(fit))[:3]]
    leading = leading - leading.mean(axis=0)
    # The mean lag of the memory: as it is for AR(1), or as the later lags show it to be.
    r = min(np.max(lag_one(leading, record.contiguous) ** 2), 0.99)
    squares = evident_autocorrelation(leading, Lattice.of(fit.samples, fit.valid)) ** 2
    evident = 2 * np.arange(len(squares)) @ squares / (2 * squares.sum(axis=0) - 1)
    mean_lag = max(2 * r / (1 - r * r), evident.max())
    length = int(np.ceil(2 * mean_lag ** (2 / 3) * len(record.rows) ** (1 / 3)))
    if span >= 20 * steps_per_year:  # whole years keep the mix of seasons
        length = steps_per_year * max(round(length / steps_per_year), 1)
    return int(max(min(length, span // (_FEWEST_BLOCKS + 2)), 1))


def too_short(count: int, length: int) -> InputError:
    return InputError(
        f"The record, or its base period, is too short to resample: {count} blocks of {length} "
        "steps. Fit a longer one, or pass a smaller block=."
    )


class _Resample(NamedTuple):
    """Some rows, each taken some times. Repeats stay equal, so the first stands for them all."""

    steps: Pipeline  # for the rows with their repeats
    rows: np.ndarray  # likewise
    distinct: np.ndarray
    counts: np.ndarray
    firsts: np.ndarray  # where each distinct row is among `rows`
    divisor: int

    @classmethod
    def of(cls, steps: Pipeline, counts: np.ndarray, center: bool) -> _Resample:
        distinct = np.flatnonzero(counts)
        counts = counts[distinct]
        rows = np.repeat(distinct, counts)
        firsts = np.cumsum(counts) - counts
        return cls(steps.take(rows)[0], rows, distinct, counts, firsts, len(rows) - center)

    def anomalies(self, values: np.ndarray) -> np.ndarray:
        """Of the distinct rows, weighted by their counts; `values` are a copy at all `rows`."""
        anomalies, _ = self.steps.fit(values, overwrite=True)
        distinct = anomalies[self.firsts]
        distinct *= np.sqrt(self.counts)[:, None].astype(values.dtype)
        return distinct

    def solver(self, vectors: np.ndarray, n_rows: int) -> np.ndarray:
        """What gives on the record's rows the products that `vectors` give on those anomalies."""
        series = np.repeat(vectors.T / np.sqrt(self.counts)[:, None], self.counts, axis=0)
        for step in self.steps.only(Baseline).steps:
            assert isinstance(step, Baseline)
            series = step.transposed(series)
        solver = np.zeros((n_rows, len(vectors)))
        solver[self.distinct] = series[self.firsts] * (self.counts / self.divisor**0.5)[:, None]
        return solver.T


@dataclass(frozen=True, eq=False)
class Refitter:
    """Repeats the fit on resamples: from all cells, or in a narrower space that stands for them.

    Steps that treat all cells alike see only the products of rows, which that space keeps.
    """

    record: Record
    # Each variable's columns in that space, and the roots of their weights. None for all cells.
    pieces: list[tuple[np.ndarray, np.ndarray]] | None = None

    @classmethod
    def reduced(cls, record: Record, rescaled: bool = False) -> Refitter:
        """`rescaled` says that each cell gets a new scale in each resample."""
        n_cells = int(np.count_nonzero(record.weights))
        if rescaled and n_cells >= min(len(record.rows), _WORTH_SKETCHING):
            return cls(record)
        return cls(record, _pieces(record, rescaled))

    @property
    def n_bytes(self) -> int | None:
        """Of one refit, as `Record.draws` takes it."""
        if self.pieces is None:
            return None
        return _BYTES_PER_VALUE * sum(part.size for part, _ in self.pieces)

    def refit(self, steps: Pipeline, counts: np.ndarray) -> Refit:
        """The modes with each row taken `counts` times, and put through the steps again."""
        fit = self.record.fit
        rank = ranks(fit)
        resample = _Resample.of(steps, counts, fit.preprocessor.options.center)
        solve = self._from_all_cells if self.pieces is None else self._in_reduced_space
        squares, vectors, total = solve(resample, rank.max() + 1 + _SPARE_MODES)
        real = squares > 1e-12 * squares[0]
        solver = resample.solver(vectors[real], len(counts))

        eofs = self._directions(solver)
        order, signs, likeness = best_pairs(self._fitted_directions @ eofs.T)
        found = order >= 0
        squares = np.where(found, squares[real][order], 0)
        return Refit(
            squares / resample.divisor,
            squares / total,
            np.where(found[:, None], solver[order] * signs[:, None], 0).astype(np.float32),
            np.where(found[:, None], eofs[order] * signs[:, None], np.nan).astype(np.float32),
            np.nan_to_num(likeness),
            order == rank,
        )

    @cached_property
    def _fitted_directions(self) -> np.ndarray:
        return self._directions(self.record.fit.series[self.record.rows].T)

    def _directions(self, solver: np.ndarray) -> np.ndarray:
        record = self.record
        if self.pieces is None:
            on_all_rows = np.zeros((len(solver), record.matrix.n_rows))
            on_all_rows[:, record.rows] = solver
            products = np.nan_to_num(rmatmul(on_all_rows, record.matrix), copy=False)
            weighted = products * np.sqrt(record.weights)
        else:
            parts = [solver.astype(part.dtype) @ part * roots for part, roots in self.pieces]
            weighted = np.hstack(parts, dtype=float)
        weighted /= np.sqrt(np.vecdot(weighted, weighted))[:, None]
        return weighted

    def _from_all_cells(self, resample: _Resample, k: int) -> tuple[np.ndarray, np.ndarray, float]:
        record = self.record
        rows = record.rows[resample.rows]

        def of_resample(panel: np.ndarray) -> np.ndarray:
            return resample.anomalies(panel[rows])

        def measure(panel: np.ndarray) -> PanelResult:
            return PanelResult(by_column={"squares": sum_of_squares(panel)})

        n_rows = len(resample.distinct)
        matrix = stored_if_room(derived(record.matrix, [of_resample], n_rows, record.matrix.dtype))
        squares = np.nan_to_num(sweep(matrix, measure, label="Refit").by_column["squares"])
        weights = balanced(record.weights, squares / resample.divisor, record.fit.space)
        total = float(weights @ squares)
        svd = truncated_svd(matrix, weights, min(k, n_rows, int(np.count_nonzero(weights))), total)
        return svd.squares, svd.u.T, total

    def _in_reduced_space(
        self, resample: _Resample, k: int
    ) -> tuple[np.ndarray, np.ndarray, float]:
        assert self.pieces is not None
        parts = [resample.anomalies(part[resample.rows]) for part, _ in self.pieces]
        for part, (_, roots) in zip(parts, self.pieces, strict=True):
            part *= roots
        whole = parts[0]
        if len(parts) > 1:  # variables are given equal variance
            scales = [np.sqrt(resample.divisor / sum_of_squares(part).sum()) for part in parts]
            whole = np.hstack([part * scale for part, scale in zip(parts, scales, strict=True)])
        if len(whole) <= whole.shape[1]:
            products = (whole @ whole.T).astype(float)
            return *eigenpairs(products, k), np.trace(products)
        products = (whole.T @ whole).astype(float)
        squares, vectors = eigenpairs(products, k)
        over_rows = vectors.astype(whole.dtype) @ whole.T
        return squares, over_rows / np.sqrt(squares.clip(TINY))[:, None], np.trace(products)


def _pieces(record: Record, rescaled: bool) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """None if the budget has no room for them."""
    work = record.matrix.work
    pieces = []
    n_rows = len(record.rows)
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
            values, vectors = np.linalg.eigh(products[np.ix_(record.rows, record.rows)])
            pieces.append((vectors * np.sqrt(values.clip(0)), np.ones(n_rows)))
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
    n_leading = _PCS_PER_MODE * (ranks(fit).max() + 1 + _SPARE_MODES)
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


def patterns_of(
    record: Record, solvers: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """For each (draws, rows) of `solvers`, a statistic over the draws of each cell's pattern."""
    preprocessor = record.fit.preprocessor
    # Only a scale that changes with the month makes the mean matter to a pattern.
    undone = (Scale, Centre) if preprocessor.options.standardize == "monthly" else (Scale,)
    steps = record.steps.only(*undone)
    rows = record.rows
    names = list(preprocessor.parameters)

    def kernel(panel: np.ndarray, *arrays: np.ndarray) -> PanelResult:
        parameters = dict(zip(names, map(np.nan_to_num, arrays), strict=True))
        cells = steps.inverse(panel[rows], parameters).T
        parts = np.array_split(cells, len(cells) // _CELLS_AT_A_TIME + 1)
        found = [np.hstack([statistic(part @ own.T) for part in parts]) for own in solvers]
        return PanelResult(by_column={"found": np.array(found)})

    arrays = preprocessor.parameters.values()
    return sweep(record.matrix, kernel, *arrays, label="Patterns").by_column["found"]
