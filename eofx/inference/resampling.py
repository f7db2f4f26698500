"""The modes of any selection of a record's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eofx.blocks.derived import derived, stored_if_room
from eofx.blocks.matrix import (
    TINY,
    PanelResult,
    rmatmul,
    sum_of_squares,
    sweep,
)
from eofx.inference import reduced_space
from eofx.inference.record import Record, eigenpairs
from eofx.inference.reduced_space import BlockBases, Piece
from eofx.inference.report import ranks
from eofx.linalg.svd import rough_svd, truncated_svd
from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.steps import Baseline, Centre, Scale
from eofx.preprocess.weights import balanced
from eofx.results.signs import best_pairs

_CELLS_AT_A_TIME = 256
_ALL_ROWS = BlockBases()
_MOST_STRAY = 0.1  # of an eigenvalue's error; its interval then moves by a few percent at most


class Refit(NamedTuple):
    """The modes of some rows, in the order and with the signs of the fitted ones."""

    variances: np.ndarray
    fractions: np.ndarray
    solver: np.ndarray  # (modes, rows): times the anomalies, it gives the patterns
    eofs: np.ndarray  # unit vectors in the reduced space; NaN if the rows have too few modes
    likeness: np.ndarray  # to the fitted patterns
    in_place: np.ndarray  # whether a mode has kept its rank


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

    def weighted(self, piece: Piece) -> np.ndarray:
        """The anomalies of a piece of the reduced space, with the weights of its cells."""
        values = piece.columns[self.rows]
        if piece.cells is None:
            anomalies = self.anomalies(values)
            anomalies *= piece.roots
            return anomalies
        anomalies = self._replace(steps=self.steps.without(Scale)).anomalies(values)
        covariance = reduced_space.base_covariance(self.steps, anomalies, self.counts)
        piece.cells.rescale(anomalies, covariance)
        return anomalies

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
    pieces: list[Piece] | None = None  # None for all cells
    guess: np.ndarray | None = None  # (rows, vectors): PCs from which to start, on all cells

    @classmethod
    def reduced(cls, record: Record, rescaled: bool = False, fine: bool = False) -> Refitter:
        """The options are those of `pieces_of`."""
        pieces = reduced_space.pieces_of(record, rescaled, fine)
        if pieces is None:
            return cls(record, guess=reduced_space.guess_of(record))
        return cls(record, pieces)

    def checked(self, trials: Iterable[np.ndarray]) -> Refitter:
        """Itself, or one from all cells if its eigenvalues stray in resamples of these counts.

        A sketch knows each cell's new scale only roughly, and rare, local extremes can undo that.
        """
        if all(piece.cells is None for piece in self.pieces or ()):
            return self
        record = self.record
        exact = Refitter(record, guess=reduced_space.guess_of(record))
        all_counts = [np.ones(len(record.rows), dtype=int), *trials]
        expected, found = (own._errors(all_counts) for own in (exact, self))
        allowed = _MOST_STRAY * np.linalg.norm(expected, axis=0)
        is_close = np.linalg.norm(found - expected, axis=0) <= allowed
        return self if is_close.all() else exact

    def _errors(self, all_counts: list[np.ndarray]) -> np.ndarray:
        """(resamples, modes): the eigenvalues of each, in order, relative to the first's."""
        fit = self.record.fit
        center = fit.preprocessor.options.center
        resamples = (_Resample.of(self.record.steps, counts, center) for counts in all_counts)
        variances = np.array([self._solve(own)[0][ranks(fit)] / own.divisor for own in resamples])
        return variances[1:] / variances[0] - 1

    @property
    def n_bytes(self) -> int | None:
        """Of one refit, as `Record.draws` takes it."""
        if self.pieces is None:
            return None
        return reduced_space.n_bytes(self.pieces)

    def refit(self, steps: Pipeline, counts: np.ndarray) -> Refit:
        """The modes with each row taken `counts` times, and put through the steps again."""
        fit = self.record.fit
        rank = ranks(fit)
        resample = _Resample.of(steps, counts, fit.preprocessor.options.center)
        squares, vectors, total = self._solve(resample)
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
            parts = [solver.astype(part.dtype) @ part * roots for part, roots, _ in self.pieces]
            weighted = np.hstack(parts, dtype=float)
        weighted /= np.sqrt(np.vecdot(weighted, weighted))[:, None]
        return weighted

    def _solve(self, resample: _Resample) -> tuple[np.ndarray, np.ndarray, float]:
        """The leading squared singular values, their vectors over the rows, and the sum of all."""
        solve = self._from_all_cells if self.pieces is None else self._in_reduced_space
        return solve(resample, reduced_space.n_solved(self.record))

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
        if self.guess is not None:
            guess = self.guess[resample.distinct].T * np.sqrt(resample.counts)
            return *rough_svd(matrix, weights, k, total, guess), total
        svd = truncated_svd(matrix, weights, min(k, n_rows, int(np.count_nonzero(weights))), total)
        return svd.squares, svd.u.T, total

    def _in_reduced_space(
        self, resample: _Resample, k: int
    ) -> tuple[np.ndarray, np.ndarray, float]:
        assert self.pieces is not None
        parts = [resample.weighted(piece) for piece in self.pieces]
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


def patterns_of(
    record: Record,
    solvers: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray],
    bases: BlockBases = _ALL_ROWS,
) -> np.ndarray:
    """For each (draws, rows) of `solvers`, a statistic over the draws of each cell's pattern.

    The rows are those that the `bases` give.
    """
    preprocessor = record.fit.preprocessor
    # Only a scale that changes with the month makes the mean matter to a pattern.
    undone = (Scale, Centre) if preprocessor.options.standardize == "monthly" else (Scale,)
    steps = record.steps.only(*undone)
    rows = record.rows
    names = list(preprocessor.parameters)

    def kernel(panel: np.ndarray, *arrays: np.ndarray) -> PanelResult:
        parameters = dict(zip(names, map(np.nan_to_num, arrays), strict=True))
        cells = bases.shortened(steps.inverse(panel[rows], parameters)).T
        parts = np.array_split(cells, len(cells) // _CELLS_AT_A_TIME + 1)
        found = [np.hstack([statistic(part @ own.T) for part in parts]) for own in solvers]
        return PanelResult(by_column={"found": np.array(found)})

    arrays = preprocessor.parameters.values()
    return sweep(record.matrix, kernel, *arrays, label="Patterns").by_column["found"]
