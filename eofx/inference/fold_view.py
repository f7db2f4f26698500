"""A field as one fold sees it: its anomalies, their PCs, and the way back to the grid."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import (
    Matrix,
    PanelResult,
    gram,
    keep_columns,
    rmatmul,
    sweep,
    take_columns,
    zero_gaps,
)
from eofx.blocks.workspace import Shape
from eofx.inference.fold_steps import FoldSteps
from eofx.inference.raw_record import RawRecord
from eofx.linalg.cross import triangular_factor
from eofx.linalg.prediction import Components, uncorrelated_solver
from eofx.linalg.regression import subtract_product
from eofx.linalg.svd import GRAM_BYTES, descending_eigh, truncated_svd
from eofx.preprocess.gaps import Coverage
from eofx.preprocess.steps import PARAMETERS
from eofx.preprocess.weights import CellWeights
from eofx.results.decomposition import Decomposition
from eofx.results.projection import despite_gaps, overlaps
from eofx.stats.folds import Fold

PRODUCTS = "The products of a fold's samples"
FEW_ROWS = 128  # up to here, all PCs cost no more than the leading ones
_FAINTEST = 1e-10  # of the total variance: a PC below it is rounding


class Forecast(NamedTuple):
    """Any linear forecast: its anomalies are `series @ solver @ (those of the training rows)`.

    That is the way back to the grid from any reduced space.
    """

    rows: np.ndarray  # the samples that are predicted
    series: np.ndarray  # (rows, k)
    solver: np.ndarray  # (k, train)
    train: np.ndarray


class Pcs(NamedTuple):
    """`Components` of a fold, with their values in its test rows. There may be too few."""

    fold: Fold
    train: np.ndarray  # (training rows, k)
    test: np.ndarray  # (test rows, k); NaN where gaps leave them open
    variances: np.ndarray  # (k,)

    @property
    def components(self) -> Components:
        return Components(self.train, self.variances)

    @property
    def solver(self) -> np.ndarray:
        """(k, training rows): regresses values on the PCs."""
        return uncorrelated_solver(self.train)

    def forecast(self, rows: np.ndarray, predicted: np.ndarray) -> Forecast:
        """Of the field at these samples, from one of the leading PCs."""
        return Forecast(rows, predicted, self.solver[: predicted.shape[1]], self.fold.train)


@dataclass(frozen=True, eq=False)
class FoldView:
    """A field as one fold sees it."""

    record: RawRecord
    fold: Fold
    fold_steps: FoldSteps
    matrix: Matrix  # the anomalies of the training rows
    held_out: np.ndarray  # those of the test rows, with their gaps
    weights: np.ndarray  # of the columns of both
    total: float  # the weighted sum of squares of `matrix`
    noise: float  # a squared singular value that rounding alone could make
    fill: np.ndarray  # (rank, cells): the right factor of the gaps' estimates; NaN in cells dropped

    @property
    def divisor(self) -> int:
        return len(self.fold.train) - 1

    def spectrum(self, count: int | None) -> Components:
        """At least `count` PCs, as far as they exist, and enough more for `inner`. None is all."""
        shape = (self.matrix.n_rows, len(self.matrix.held))
        wanted = _n_solved(shape, count)
        if _forms_products(shape, wanted):
            squares, vectors = descending_eigh(self._products())
        else:
            vectors, squares, *_ = truncated_svd(self.matrix, self.weights, wanted, self.total)
        rank = int(np.sum(squares > max(self.noise, _FAINTEST * self.total)))
        return Components(vectors[:, :rank] * self.divisor**0.5, squares[:rank] / self.divisor)

    def whole(self) -> Components:
        """The weighted anomalies, or as many columns as rows that have the same products."""
        held = self.matrix.held
        if self.matrix.n_rows <= FEW_ROWS:  # the rank may be less than the modes asked for
            return self.spectrum(None)
        if len(held) > 2 * self.matrix.n_rows:
            return Components.whole(triangular_factor(self._products()))
        return Components.whole(take_columns(self.matrix, held) * np.sqrt(self.weights[held]))

    def _products(self) -> np.ndarray:
        return gram(self.matrix, self.weights, np.dtype(float))

    def project(self, series: np.ndarray, duals: np.ndarray) -> np.ndarray:
        """The test rows' values of these series; least squares bridges gaps."""
        filters, loadings, variances = self.maps(series, duals)
        gaps = np.isnan(self.held_out) & (self.weights > 0)
        found = overlaps(zero_gaps(self.held_out), gaps if gaps.any() else None, filters, loadings)
        return despite_gaps(found, variances).astype(float)

    def maps(self, series: np.ndarray, duals: np.ndarray) -> tuple[np.ndarray, ...]:
        """The filters that give these series, their loadings, and the variance of those.

        `duals` are as in a `Regression`.
        """
        both = np.vstack([duals.T, np.linalg.pinv(series)])
        filters, loadings = np.split(np.nan_to_num(rmatmul(both, self.matrix, np.dtype(float))), 2)
        return filters * self.weights, loadings, loadings**2 @ self.weights

    def inner(self, spectrum: Components, inner_folds: list[Fold]) -> Iterator[Pcs]:
        """PCs for folds within the training rows, as `stats.folds.blocks` makes them.

        Climatology, trend and EOFs are fitted again, within the spectrum. Scale and gaps are not.
        """
        for fold, train, test, _ in self.inner_whole(spectrum, inner_folds):
            squares, vectors = descending_eigh(train.T @ train)
            rank = int(np.sum(squares > _FAINTEST * self.total))
            variances = squares[:rank] / (len(train) - 1)
            filters = vectors[:, :rank] / np.sqrt(variances)
            yield Pcs(fold, train @ filters, test @ filters, variances)

    def inner_whole(self, components: Components, inner_folds: list[Fold]) -> Iterator[Pcs]:
        """As `inner`, but each is `Components.whole`."""
        scores = components.scores
        design = self.record.design
        for fold in inner_folds:
            train = scores[np.searchsorted(self.fold.train, fold.train)]
            test = scores[np.searchsorted(self.fold.train, fold.test)]
            baseline = self.record.baseline_solver(fold.train) @ train
            subtract_product(train, design[fold.train], baseline)
            subtract_product(test, design[fold.test], baseline)
            yield Pcs(fold, train, test, np.ones(scores.shape[1]))

    def on_grid(self, kernel: Callable[..., dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Gather what `kernel(raw panel, Training)` gives for each cell."""
        fold_steps = self.fold_steps

        def on_panel(panel: np.ndarray, fill: np.ndarray) -> PanelResult:
            kept = ~np.isnan(fill[0])
            if not kept.any():
                return PanelResult(kept=kept)
            if kept.all():
                return PanelResult(by_column=kernel(panel, fold_steps.completed(panel, fill)))
            panel = keep_columns(panel, kept)
            found = kernel(panel, fold_steps.completed(panel, fill[:, kept]))
            return PanelResult(by_column=found, kept=kept)

        return sweep(self.record.grid.matrix, on_panel, self.fill, label="Folds").by_column

    def as_predictor(self, series: np.ndarray, duals: np.ndarray) -> Decomposition:
        """Modes that give these series from any field. The arguments are as in `maps`."""
        filters, loadings, _ = self.maps(series, duals)
        return self._decomposition("predictor", series, loadings, filters)

    def as_response(self, series: np.ndarray, responses: np.ndarray) -> Decomposition:
        """Modes whose maps are this field's responses to the series of a predictor."""
        return self._decomposition("response", series, responses, None)

    def _decomposition(
        self, method: str, series: np.ndarray, loadings: np.ndarray, filters: np.ndarray | None
    ) -> Decomposition:
        """Series over the training rows and their maps, as modes. The view must be on the grid."""
        record = self.record
        found = self.on_grid(lambda _, training: training.parameters)
        parameters = {name: found[name] for name in PARAMETERS if name in found}
        used = ~np.isnan(parameters["mean"][0])
        dtype = record.grid.matrix.dtype
        all_rows = np.full((len(record.samples), series.shape[1]), np.nan)
        all_rows[self.fold.train] = series
        maps = np.where(used, loadings, np.nan).astype(dtype)
        return Decomposition(
            replace(record.preprocessor, parameters=parameters),
            record.grid.space,
            CellWeights(self.weights, used, record.weights.description),
            Coverage(),
            lazy=False,
            method=method,
            series=all_rows,
            loadings=maps,
            patterns=maps,
            variances=np.nan_to_num(loadings) ** 2 @ self.weights,
            total_variance=self.total / self.divisor,
            filters=None if filters is None else filters.astype(dtype),
        )


def spectrum_bytes(shape: Shape, count: int | None) -> int:
    """What `FoldView.spectrum` holds, for a fold of so many rows and columns."""
    if _forms_products(shape, _n_solved(shape, count)):
        return GRAM_BYTES * shape[0] ** 2
    return 0


def whole_bytes(shape: Shape) -> int:
    """What `FoldView.whole` holds."""
    n_rows, n_columns = shape
    if n_rows <= FEW_ROWS or n_columns > 2 * n_rows:
        return GRAM_BYTES * n_rows**2
    return GRAM_BYTES * n_rows * n_columns


def _n_solved(shape: Shape, count: int | None) -> int:
    if count is None:
        return min(shape)
    return min(2 * count + 10, *shape)


def _forms_products(shape: Shape, n_solved: int) -> bool:
    n_rows, n_columns = shape
    return n_rows <= FEW_ROWS or (n_solved > n_rows / 8 and n_rows <= 2 * n_columns)
