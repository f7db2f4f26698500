"""Refit in a fold all that a fit learns of a field, in the fewest columns that are exact.

Unless cells are scaled or have gaps, every step acts on all cells alike. The folds then work on a
factor of the samples' Gram matrix, which has the same PCs and no more columns than rows. A short
record of scaled cells gets such a factor in each fold.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from eofx.blocks.derived import derived
from eofx.blocks.matrix import (
    PanelResult,
    keep_columns,
    panel_gram,
    sum_of_squares,
    sweep,
    to_array,
    zero_gaps,
)
from eofx.blocks.sources import from_array
from eofx.blocks.workspace import Workspace, workspace
from eofx.coords.years import years_of
from eofx.errors import InputError, argument
from eofx.inference.fold_steps import FoldSteps
from eofx.inference.fold_view import FEW_ROWS, FoldView
from eofx.inference.raw_record import Columns, RawRecord
from eofx.linalg.cross import triangular_factor
from eofx.preprocess.data_matrix import DataMatrix
from eofx.preprocess.preprocessor import Anomalies, Preprocessor
from eofx.preprocess.select import Selection
from eofx.preprocess.steps import MAGNITUDE, PARAMETERS, Parameters
from eofx.preprocess.weights import balanced
from eofx.stats import folds
from eofx.stats.folds import Fold, Scheme


def fold_needs(selection: Selection, scheme: Scheme) -> dict[str, int]:
    """What a fold holds of a field that has no gaps, as far as its labels tell."""
    years = years_of(selection.samples)
    n_test = max(len(fold.test) for fold in scheme.folds(years, np.arange(len(years))))
    return {"The years held out": 2 * n_test * len(selection.space) * selection.dtype.itemsize}


def refit(record: RawRecord, fold: Fold, on_grid: bool = False) -> FoldView:
    """Fit to the training rows, which must be `narrowed` ones.

    With `on_grid`, the columns are the cells even where fewer would do.
    """
    _check_trains(record, fold)
    fold_steps = record.fold_steps(fold)
    if record.has_gaps:
        return _refit_with_gaps(record, fold, fold_steps)
    if on_grid or not record.is_wide:
        return _refit(record, fold, fold_steps, record.grid)
    if not record.preprocessor.options.standardize:
        return _refit(record, fold, fold_steps, record.compressed)
    if len(record.grid.space.grids) == 1 and len(record.samples) <= FEW_ROWS:
        return _refit_by_products(record, fold, fold_steps)
    return _refit(record, fold, fold_steps, record.grid)


def _check_trains(record: RawRecord, fold: Fold) -> None:
    years = np.unique(record.years[fold.train])
    if len(years) < folds.FEWEST_YEARS:
        raise InputError(
            f"Beside the lag or the filter's window, a fold has only {len(years)} years to "
            "train on. Hold out fewer years, or give a longer record."
        )
    period = record.preprocessor.options.base_period
    if period and np.sum((years >= period[0]) & (years <= period[1])) < 3:
        raise InputError(
            f"A fold holds out nearly all of the base period {period[0]}-{period[1]}. Hold "
            "out fewer years, or fit with a wider ",
            argument("base_period"),
            ".",
        )


def _refit(record: RawRecord, fold: Fold, fold_steps: FoldSteps, columns: Columns) -> FoldView:
    """The anomalies are kept if there is room, and are otherwise made anew for each product."""
    raw = columns.matrix
    row_bytes = raw.n_columns * raw.dtype.itemsize
    raw.work.require(2 * len(fold.test) * row_bytes, "The years held out")
    keeps = raw.work.fits(4 * raw.n_rows * row_bytes)

    def kernel(panel: np.ndarray) -> PanelResult:
        values, _, parameters = fold_steps.completed(panel)
        found = {
            "squares": sum_of_squares(values),
            "held_out": fold_steps.apply(panel, fold.test, parameters),
            "rounding": _rounding(parameters),
        }
        if keeps:
            found["values"] = values
        return PanelResult(by_column=found)

    def anomalies(panel: np.ndarray) -> np.ndarray:
        return fold_steps.completed(panel).values

    found = sweep(raw, kernel, label="Folds").by_column
    if keeps:
        values = found["values"]
        values[:, np.isnan(found["squares"])] = 0
        matrix = from_array(values, raw.work)
    else:
        matrix = derived(raw, [anomalies], len(fold.train), raw.dtype)
    squares = np.nan_to_num(found["squares"])
    weights = balanced(columns.weights, squares / (len(fold.train) - 1), columns.space)
    total = float(weights @ squares)
    _check_varies(total)
    noise = float(weights @ np.nan_to_num(found["rounding"]) ** 2)
    nothing_to_fill = np.zeros((1, record.grid.matrix.n_columns))
    held_out = found["held_out"]
    return FoldView(
        record, fold, fold_steps, matrix, held_out, weights, total, noise, nothing_to_fill
    )


def _refit_by_products(record: RawRecord, fold: Fold, fold_steps: FoldSteps) -> FoldView:
    """Scaled cells need a sweep in each fold. It gives a triangular factor of the same rows."""
    raw = record.grid.matrix
    n_train = len(fold.train)

    def kernel(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
        values, _, parameters = fold_steps.completed(panel)
        both = np.vstack([values, fold_steps.apply(panel, fold.test, parameters)])
        products = panel_gram(both, np.sqrt(weights), np.dtype(float))
        return PanelResult((products[:n_train], weights @ _rounding(parameters) ** 2))

    with_all, noise = sweep(raw, kernel, record.grid.weights, label="Folds").total
    products = with_all[:, :n_train]
    with_test = with_all[:, n_train:]
    total = float(np.trace(products))
    _check_varies(total)
    factor = triangular_factor(products)
    matrix = from_array(factor, raw.work)
    held_out = np.linalg.solve(factor, with_test).T
    nothing_to_fill = np.zeros((1, raw.n_columns))
    weights = np.ones(n_train)
    return FoldView(
        record, fold, fold_steps, matrix, held_out, weights, total, noise, nothing_to_fill
    )


def _check_varies(total: float) -> None:
    if not total > 0:
        raise InputError("The field does not vary in the years that train a fold. Check it.")


def _rounding(parameters: Parameters) -> np.ndarray:
    """The size of the raw values' rounding, in the scaled anomalies."""
    magnitude = parameters[MAGNITUDE]
    error = np.finfo(magnitude.dtype).eps * magnitude.astype(float)
    scale = parameters.get("scale")
    if scale is None:
        return error
    return error / np.fmin.reduce(np.where(scale > 0, scale, np.inf))


def _refit_with_gaps(record: RawRecord, fold: Fold, fold_steps: FoldSteps) -> FoldView:
    """As a fit treats a field in which all but the training rows are empty."""
    raw = record.grid.matrix
    shape = (len(record.samples), raw.n_columns)

    def kernel(panel: np.ndarray) -> PanelResult:
        values, parameters = fold_steps.fit(panel)
        held_out = fold_steps.apply(panel, fold.test, parameters)
        return PanelResult(by_column={**parameters, "values": values, "held_out": held_out})

    found = sweep(raw, kernel, label="Folds").by_column
    values = np.full(shape, np.nan, raw.dtype)
    values[fold.train] = found.pop("values")
    parameters = {name: found[name] for name in PARAMETERS if name in found}
    preprocessor = replace(record.preprocessor, parameters=parameters)
    with workspace(raw.work.max_memory) as work:  # its panels end with the fold
        anomalies = _as_anomalies(values, preprocessor, found[MAGNITUDE], work)
        data = DataMatrix.of(anomalies, record.selection, record.weights)
        train = np.nan_to_num(to_array(data.matrix, "A fold's anomalies")[fold.train])

    held_out = found["held_out"] - (data.preprocessor.parameters["mean"] - parameters["mean"])
    left = np.zeros((len(fold.train), 1))
    right = np.zeros((1, raw.n_columns))
    if data.completion is not None and data.completion.left.size:
        left = (data.completion.left * data.completion.inflation)[fold.train]
        right = np.nan_to_num(data.completion.right)
    weights = data.weights.values
    return FoldView(
        record,
        fold,
        fold_steps._replace(fill=left),
        from_array(train, raw.work),
        held_out.astype(raw.dtype),
        weights,
        total=float(weights @ data.squares),
        noise=data.noise,
        fill=np.where(data.weights.used, right, np.nan),
    )


def _as_anomalies(
    values: np.ndarray, preprocessor: Preprocessor, magnitude: np.ndarray, work: Workspace
) -> Anomalies:
    gaps = np.isnan(values)
    has_data = ~gaps.all(axis=0)

    def without_empty_cells(panel: np.ndarray, kept: np.ndarray) -> PanelResult:
        return PanelResult(panel=keep_columns(panel, kept), kept=kept)

    return Anomalies(
        preprocessor,
        sweep(from_array(values, work), without_empty_cells, has_data).matrix,
        squares=np.where(has_data, sum_of_squares(zero_gaps(values)), np.nan),
        magnitude=magnitude,
        gaps_by_cell=np.where(has_data, gaps.sum(axis=0), np.nan),
        gaps_by_row=gaps[:, has_data].sum(axis=1),
    )
