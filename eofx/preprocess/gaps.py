"""What becomes of missing values: they are filled, or their cells and samples are left out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import (
    Matrix,
    PanelResult,
    double,
    keep_columns,
    over_columns,
    sum_of_squares,
    sweep,
)
from eofx.coords import roles
from eofx.coords.labels import Samples
from eofx.linalg.completion import Completion, complete, with_estimates
from eofx.linalg.holdout import Order
from eofx.preprocess.preprocessor import Anomalies, Preprocessor
from eofx.preprocess.steps import Baseline
from eofx.preprocess.weights import balanced

_MOST_REFITTED_TERMS = 24  # beyond that, as with hourly harmonics, they would cost too much
_LABEL = "Filling gaps"


class Coverage(NamedTuple):
    """For the summary."""

    empty_cells: int = 0  # never have data
    dropped_cells: int = 0  # have some, but too little
    empty_samples: int = 0
    filled_values: int = 0
    fill_rank: int = 0
    constant_cells: int = 0  # under standardize
    fill_error: float | None = None  # in the values held out, relative to the climatology's


class Filled(NamedTuple):
    """What a fit keeps of each cell, if there were gaps."""

    present: np.ndarray  # the sum of squares of the values present
    doubt: np.ndarray  # the variance that the gaps leave open, over that which the cell has


class Cover(NamedTuple):
    """Where there are data."""

    valid: np.ndarray  # the samples that have any
    used: np.ndarray  # the cells that have enough
    varies: np.ndarray  # those of them that are not constant
    gaps: np.ndarray  # of each cell, among the valid samples; NaN if it has no data


class Completed(NamedTuple):
    preprocessor: Preprocessor  # with the mean that was removed at last
    matrix: Matrix
    squares: np.ndarray  # of each column; 0 in those that are not used
    lacking: np.ndarray  # the sum of squares that each column would have more without its gaps
    completion: Completion | None = None


def fill(anomalies: Anomalies, cover: Cover, weights: np.ndarray) -> Completed:
    """Fill the gaps from the EOFs, and centre."""
    preprocessor = anomalies.preprocessor
    center = preprocessor.options.center
    none_lacking = np.zeros(len(weights))
    if not cover.gaps[cover.used].any():
        return _completed(anomalies, cover, none_lacking, None, center)

    variance = _variance(anomalies, cover)
    weights = np.nan_to_num(balanced(weights * cover.varies, variance, preprocessor.space))
    order = _canonical_order(anomalies, cover, weights)
    fixed = _refitted_terms(preprocessor)
    completion = complete(anomalies.matrix, weights, variance, fixed, order)
    done = _completed(anomalies, cover, none_lacking, completion, center)
    return done._replace(lacking=_lacking(anomalies, cover, weights, done.squares, completion))


def keep(anomalies: Anomalies, cover: Cover, weights: np.ndarray) -> Completed:
    """Leave the gaps NaN, for a method that can do without; the centring is then left to it."""
    if not cover.gaps[cover.used].any():
        return fill(anomalies, cover, weights)
    lacking = np.where(cover.varies, _variance(anomalies, cover) * cover.gaps, 0)
    return _completed(anomalies, cover, lacking, None, center=False)


def filled(anomalies: Anomalies, cover: Cover, done: Completed) -> Filled:
    """The doubt is what the fill lacks, and all of a calendar month that the cell never has.

    Nothing shows how much such a month varies: the polar night varies more than the summer.
    """
    doubt = np.zeros(len(done.squares))
    if done.completion is not None:
        doubt = done.lacking / np.where(done.squares > 0, done.squares, np.inf)
        climatology = anomalies.preprocessor.parameters.get("climatology")
        if climatology is not None:
            doubt += np.isnan(climatology).mean(axis=0) * cover.varies
    return Filled(np.where(cover.varies, anomalies.squares, np.nan), doubt)


def _variance(anomalies: Anomalies, cover: Cover) -> np.ndarray:
    n_present = np.maximum(cover.valid.sum() - cover.gaps, 1)
    return np.where(cover.varies, anomalies.squares / n_present, 0)


def _canonical_order(anomalies: Anomalies, cover: Cover, weights: np.ndarray) -> Order:
    """Sort by time and by content, so that the same data are filled alike in any layout."""

    def kernel(panel: np.ndarray, roots: np.ndarray) -> PanelResult:
        magnitudes = np.abs(panel)
        np.fmax(magnitudes, 0, out=magnitudes)  # 0 in the gaps
        counted = np.isnan(panel)
        counted &= roots > 0
        by_row = (over_columns(roots[None], magnitudes)[0], counted.any(axis=1))
        return PanelResult(by_row, {"size": magnitudes.sum(axis=0, dtype=float) * roots})

    swept = sweep(anomalies.matrix, kernel, np.sqrt(weights), label=_LABEL)
    row_sizes, is_gappy = swept.total
    rows = _in_sequence(anomalies.preprocessor.samples, row_sizes)
    rows = rows[cover.valid[rows]]
    column_sizes = swept.by_column["size"]
    columns = np.argsort(-column_sizes)
    columns = columns[column_sizes[columns] > 0]
    return Order(rows, columns, rows[is_gappy[rows] > 0], columns[cover.gaps[columns] > 0])


def _in_sequence(samples: Samples, sizes: np.ndarray) -> np.ndarray:
    """The rows, member by member. What has no order of its own goes by its size."""
    sizes = sizes.reshape(samples.n_members, samples.n_steps)
    members = np.argsort(sizes.sum(axis=1))
    steps = np.argsort(sizes.sum(axis=0))
    if samples.timeline is not None or roles.plays(roles.TIME, samples.coords, samples.dim):
        steps = samples.time_order
    return np.add.outer(members * samples.n_steps, steps).ravel()


def _lacking(
    anomalies: Anomalies,
    cover: Cover,
    weights: np.ndarray,
    filled_squares: np.ndarray,
    completion: Completion,
) -> np.ndarray:
    """The sum of squares that each column's filled values lack, as a share for each variable.

    The hidden values show that share, unless they were crowded in among real gaps and so were
    harder to fill. But then the gaps are all over the record, and vary as the values present do.
    That is also the best guess as far as the fill fails to show what the gaps held.
    """
    preprocessor = anomalies.preprocessor
    n_terms = 1 if preprocessor.options.standardize else preprocessor.n_baseline_terms
    freedom = np.maximum(cover.valid.sum() - cover.gaps - n_terms, 1)
    present = np.where(cover.varies, anomalies.squares, 0)
    in_gaps = np.where(cover.varies, present / freedom * cover.gaps, 0)
    shares = np.ones(len(weights))
    for cells in preprocessor.space.slices:
        own = weights[cells]
        hidden = own @ completion.hidden_squares[cells]
        expected = own @ in_gaps[cells]
        if not expected:
            continue
        restored = own @ (filled_squares - present)[cells] / expected
        if hidden:
            rehearsed = own @ completion.estimated_squares[cells] / hidden
            doubt = (completion.error or 0) ** 2
            if restored > rehearsed:
                doubt = max(doubt, completion.crowding)
            restored = rehearsed + doubt * (restored - rehearsed)
        shares[cells] = np.clip(1 - restored, 0, 1)
    return shares * in_gaps


def _refitted_terms(preprocessor: Preprocessor) -> np.ndarray:
    """The mean and the baseline's terms: gaps bias them, so the fill fits them with its modes."""
    samples = preprocessor.samples
    mean = np.ones((len(samples), 1))
    if preprocessor.options.needs_neighbours:  # the samples no longer hold those terms
        return mean
    baseline = preprocessor.at(samples).only(Baseline).steps[0]
    assert isinstance(baseline, Baseline)
    if not 0 < baseline.design.shape[1] <= _MOST_REFITTED_TERMS:
        return mean
    return np.hstack([mean, baseline.design])


def _completed(
    anomalies: Anomalies,
    cover: Cover,
    lacking: np.ndarray,
    completion: Completion | None,
    center: bool,
) -> Completed:
    matrix, squares, mean = finish(
        anomalies.matrix, cover.valid, cover.used, cover.varies, completion, center
    )
    # A constant cell has become 0, whatever was taken from its rounding noise before.
    noise = np.where(cover.varies, 0, anomalies.preprocessor.parameters["mean"])
    preprocessor = anomalies.preprocessor.shifted_by(mean - noise)
    return Completed(preprocessor, matrix, squares, lacking, completion)


def finish(
    matrix: Matrix,
    valid: np.ndarray,
    used: np.ndarray,
    varies: np.ndarray,
    completion: Completion | None,
    center: bool,
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """Put the estimates in, drop the cells not used, zero the empty samples, and centre.

    Also returns each column's sum of squares, and the mean that it lost.
    """
    dtype = matrix.dtype
    left = None
    right = np.zeros((0, matrix.n_columns), dtype)
    if completion is not None:
        left = (completion.left * completion.inflation).astype(dtype)
        right = completion.right

    def kernel(
        panel: np.ndarray, right: np.ndarray, kept: np.ndarray, varies: np.ndarray
    ) -> PanelResult:
        if left is None or not kept.all():
            panel = keep_columns(panel, kept)
        if left is not None:
            panel = with_estimates(panel, left, right[:, kept])
        panel[:, ~varies[kept]] = 0
        panel[~valid] = 0
        mean = np.zeros(panel.shape[1], dtype)
        if center:
            mean[:] = panel.sum(axis=0, dtype=double(dtype)) / valid.sum()
            panel -= mean
            panel[~valid] = 0
        squares = sum_of_squares(panel)
        if np.isnan(squares).any():
            squares = sum_of_squares(np.nan_to_num(panel))
        return PanelResult(0.0, {"squares": squares, "mean": mean}, panel, kept)

    _, found, matrix = sweep(matrix, kernel, right, used, varies, label=_LABEL)
    return matrix, np.nan_to_num(found["squares"]), found["mean"]
