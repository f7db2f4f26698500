"""Fill the gaps of a matrix by iterative EOF reconstruction, under a ridge that falls by steps.

The scheme is DINEOF's, but each mode is shrunk by how far it stands above the ridge, so that a gap
tends to the ridge regression on the values present in its row. Run on without end, it would fit
noise into a wide hole. So it is rehearsed on a sample with some values hidden, and the whole
matrix gets just the sweeps that filled those best. The panels keep their NaN: the estimate is held
as two thin factors.

References:
    Beckers, J.-M. and Rixen, M. (2003). EOF calculations and data filling from incomplete
    oceanographic datasets. Journal of Atmospheric and Oceanic Technology, 20, 1839-1856.

    Schneider, T. (2001). Analysis of incomplete climate data: estimation of mean values and
    covariance matrices and imputation of missing values. Journal of Climate, 14, 853-871.
"""

from __future__ import annotations

from collections import Counter
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import (
    TINY,
    Matrix,
    PanelResult,
    adjoint,
    double,
    mixed_in_place,
    over_columns,
    row_strips,
    sum_of_squares,
    sweep,
)
from eofx.blocks.sources import from_array
from eofx.blocks.workspace import counted
from eofx.linalg.holdout import Fold, Order, Sample, folds_of, sample_of
from eofx.linalg.inflation import Inflation, inflation
from eofx.linalg.svd import descending_eigh, orthonormal

_MAX_RANK = 64
_SPARE = 4  # vectors beyond the rank, from which further modes grow
_RIDGES = 3.0 ** -np.arange(1, 26)  # as shares of the total variance
_CUT = 0.3  # of the ridge: a mode with less variance is left out
_LEAST_GAIN = 0.01  # the share of the error that another ridge, or another sweep, must remove
_RIDGES_WITHOUT_GAIN = 2  # end the search
_REFITTING_SWEEPS = 4
_INERTIA = 2  # sweeps, after which the momentum is a half
_MOST_SWEEPS = 50  # for each ridge
_LARGE = 4  # times the sample: such a matrix is worth the search for fewer sweeps
_MOST_EXCESS = 0.25  # the share of a mode, beyond the usual, that scattered gaps hide in one row
_SHORTCUTS = (1, 2)  # the most sweeps at each ridge
_CLOSING_SWEEPS = 3  # and up to so many more at the last
_SHORTCUT_LOSS = 0.05  # the share by which fewer sweeps may raise the squared error
_INDEPENDENT = 1e-6  # a singular value of the regressors, relative to their first
_TRACE = 1e-12  # of the largest: keeps a direction from vanishing altogether


class Completion(NamedTuple):
    """`left @ right` is the best estimate for a gap; `(left * inflation) @ right` suits a fit."""

    left: np.ndarray
    right: np.ndarray
    inflation: np.ndarray
    rank: int
    error: float | None  # in the hidden values, if any, over that without modes
    # In each column, the sums of squares of the values that were hidden and of their fill.
    hidden_squares: np.ndarray
    estimated_squares: np.ndarray
    crowding: float  # the share of the hidden values whose rows had gaps already


class _Problem(NamedTuple):
    matrix: Matrix
    weights: np.ndarray  # scaled so that eigenvalues are shares of the total variance
    fixed: np.ndarray  # orthonormal rows that are always part of the estimate, such as the mean
    rows: np.ndarray  # those that have data, in their canonical order
    max_rank: int  # of what the fixed rows leave


class _Estimate(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    basis: np.ndarray  # rows: the best guess at the leading directions over the samples
    eigenvalues: np.ndarray  # of the modes that are used

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)


class _State(NamedTuple):
    """Of the iteration."""

    estimate: _Estimate
    previous: _Estimate
    ridges: tuple[float, ...]  # of each sweep so far


class _Rehearsal(NamedTuple):
    """The iteration in each fold, and how well it has filled the hidden values."""

    states: list[_State]
    error: float  # their weighted sum of squares
    estimated_squares: np.ndarray


def complete(
    matrix: Matrix, weights: np.ndarray, variance: np.ndarray, fixed: np.ndarray, order: Order
) -> Completion:
    """`fixed` (n_rows, q) are regressors that every column is fitted on, without a ridge."""
    sample = sample_of(matrix, order)
    columns = sample.columns
    folds = folds_of(sample.values)
    small = _problem(
        matrix,
        weights[columns],
        variance[columns],
        fixed[sample.rows],
        np.arange(len(sample.rows)),
    )
    problems = [small._replace(matrix=from_array(fold.values, matrix.work)) for fold in folds]
    without_modes = _without_modes(problems, folds)
    best = _lower_ridge(problems, folds, without_modes)
    is_large = matrix.n_rows * len(order.columns) > _LARGE * sample.values.size
    if is_large and _are_scattered(np.isnan(sample.values), small, best.states[0].estimate):
        best = _shortened(problems, folds, without_modes, best)
    error = None
    if without_modes.error:
        error = float(np.sqrt(best.error / without_modes.error))

    problem = _problem(matrix, weights, variance, fixed, order.rows)
    n_maps = 2 * (len(problem.fixed) + len(best.states[0].estimate.basis))
    n_bytes = n_maps * matrix.n_columns * matrix.dtype.itemsize
    matrix.work.require_maps(n_bytes, "The patterns that fill the gaps")
    estimate = _as_rehearsed(problem, best.states[0].ridges)
    inflated = _inflation(problem, estimate, sample, error or 0)

    hidden_squares = np.zeros(matrix.n_columns)
    hidden_squares[columns] = sum(sum_of_squares(fold.truth) for fold in folds)
    estimated_squares = np.zeros(matrix.n_columns)
    estimated_squares[columns] = best.estimated_squares * inflated.gain
    crowding = float(np.mean([fold.crowding for fold in folds]))
    return Completion(
        estimate.left,
        estimate.right,
        inflated.factors,
        estimate.rank,
        error,
        hidden_squares,
        estimated_squares,
        crowding,
    )


def _as_rehearsed(problem: _Problem, ridges: tuple[float, ...]) -> _Estimate:
    """Each sweep writes its factor over the last but one, as they are large on a large grid."""
    matrix = problem.matrix
    shape = (len(problem.fixed) + _MAX_RANK + _SPARE, matrix.n_columns)
    rooms = cycle([np.zeros(shape, matrix.dtype), np.zeros(shape, matrix.dtype)])
    state = _first_state(problem)
    for ridge in counted("Filling gaps", ridges, len(ridges), matrix.work.started):
        state = _advance(problem, state, ridge, next(rooms))
    return state.estimate


def _inflation(problem: _Problem, estimate: _Estimate, sample: Sample, error: float) -> Inflation:
    """Found on the sample. The fixed rows have the factor 1."""
    n_fixed = len(problem.fixed)
    dtype = sample.values.dtype
    roots = np.sqrt(problem.weights[sample.columns])
    left = estimate.left[sample.rows].astype(dtype)
    right = (estimate.right[:, sample.columns] * roots).astype(dtype)
    anomalies = (sample.values * roots).astype(dtype) - left[:, :n_fixed] @ right[:n_fixed]
    factors, gain = inflation(anomalies, left[:, n_fixed:], right[n_fixed:], error)
    return Inflation(np.r_[np.ones(n_fixed), factors], gain)


def _problem(
    matrix: Matrix, weights: np.ndarray, variance: np.ndarray, fixed: np.ndarray, rows: np.ndarray
) -> _Problem:
    vectors, singular_values, _ = np.linalg.svd(fixed[rows], full_matrices=False)
    independent = singular_values > _INDEPENDENT * singular_values[0]
    directions = np.zeros((independent.sum(), len(fixed)), vectors.dtype)
    directions[:, rows] = vectors[:, independent].T

    total = len(rows) * np.nansum(weights * variance)
    n_varying = int(np.sum(weights * variance > 0))
    max_rank = min(len(rows) - len(directions), n_varying)
    return _Problem(matrix, np.nan_to_num(weights) / total, directions, rows, max_rank)


# The rehearsal.


def _without_modes(problems: list[_Problem], folds: list[Fold]) -> _Rehearsal:
    """The climatology as a fill."""
    start = _Rehearsal([_refitted_state(problem) for problem in problems], np.inf, np.zeros(0))
    return _sweep_folds(problems, folds, start, np.inf)


def _lower_ridge(problems: list[_Problem], folds: list[Fold], start: _Rehearsal) -> _Rehearsal:
    """Lower the ridge while that fills the hidden values better."""
    best = start
    latest = start
    n_without_gain = 0
    for ridge in counted("Rehearsing the fill", _RIDGES, since=problems[0].matrix.work.started):
        latest = _sweep_while_gaining(problems, folds, latest, ridge, start.error)
        eigenvalues = latest.states[0].estimate.eigenvalues
        if _gains(latest, best, start.error):
            best = latest
            n_without_gain = 0
        elif (eigenvalues > ridge).any():  # until then the modes have had no chance
            n_without_gain += 1
        if n_without_gain == _RIDGES_WITHOUT_GAIN:
            break
    return best


def _are_scattered(gaps: np.ndarray, problem: _Problem, estimate: _Estimate) -> bool:
    """Whether no row's gaps hide much more of a mode than gaps usually do.

    A sweep leaves as much of a mode's error in a row as the gaps hide of it. So a wide hole needs
    all the sweeps, though it may be too small a part of the hidden values to show in their error.
    """
    squares = np.abs(estimate.right[len(problem.fixed) :]) ** 2 * problem.weights
    shares = squares / (squares.sum(axis=1, keepdims=True) + TINY)
    hidden = gaps.astype(np.float32) @ shares.T.astype(np.float32)
    return bool((hidden - hidden.mean(axis=0) <= _MOST_EXCESS).all())


def _shortened(
    problems: list[_Problem], folds: list[Fold], start: _Rehearsal, best: _Rehearsal
) -> _Rehearsal:
    """Down the same ridges in fewer sweeps, if that fills as well. Scattered gaps need few."""
    rehearsed = best.states[0].ridges
    counts = Counter(rehearsed[1:])
    for most in _SHORTCUTS:
        ridges = [ridge for ridge, count in counts.items() for _ in range(min(count, most))]
        ridges += ridges[-1:] * _CLOSING_SWEEPS
        short = start
        for ridge in ridges[: len(rehearsed) - 2]:
            short = _sweep_folds(problems, folds, short, ridge)
            if ridge == rehearsed[-1] and short.error <= (1 + _SHORTCUT_LOSS) * best.error:
                return short
    return best


def _refitted_state(problem: _Problem) -> _State:
    """The anomalies' baseline has seen the hidden values, which would flatter it as a fill."""
    without_modes = problem._replace(max_rank=0)
    state = _first_state(problem)
    for _ in range(_REFITTING_SWEEPS):
        state = _advance(without_modes, state, np.inf)
    return state._replace(ridges=())


def _sweep_while_gaining(
    problems: list[_Problem], folds: list[Fold], start: _Rehearsal, ridge: float, worst: float
) -> _Rehearsal:
    latest = _sweep_folds(problems, folds, start, ridge)
    for _ in range(_MOST_SWEEPS - 1):
        following = _sweep_folds(problems, folds, latest, ridge)
        if not _gains(following, latest, worst):
            break
        latest = following
    return latest


def _gains(new: _Rehearsal, old: _Rehearsal, worst: float) -> bool:
    """Where most of the error is noise that no fill removes, a gain counts by the gains so far."""
    yardstick = min(old.error, max(worst - old.error, _LEAST_GAIN * worst))
    return old.error - new.error > _LEAST_GAIN * yardstick


def _sweep_folds(
    problems: list[_Problem], folds: list[Fold], latest: _Rehearsal, ridge: float
) -> _Rehearsal:
    states = []
    error = 0.0
    estimated_squares = np.zeros(len(problems[0].weights))
    for problem, fold, state in zip(problems, folds, latest.states, strict=True):
        state = _advance(problem, state, ridge)
        guess = state.estimate.left[fold.rows].astype(fold.truth.dtype) @ state.estimate.right
        guess *= fold.hidden
        error += sum_of_squares(fold.truth - guess) @ problem.weights
        estimated_squares += sum_of_squares(guess)
        states.append(state)
    return _Rehearsal(states, error, estimated_squares)


# The iteration.


def _first_state(problem: _Problem) -> _State:
    matrix = problem.matrix
    zero = _Estimate(
        left=np.zeros((matrix.n_rows, 0)),
        right=np.zeros((0, matrix.n_columns), matrix.dtype),
        basis=np.zeros((0, matrix.n_rows)),
        eigenvalues=np.zeros(0),
    )
    return _State(zero, zero, ())


def _advance(
    problem: _Problem, state: _State, ridge: float, room: np.ndarray | None = None
) -> _State:
    """One sweep. Nesterov's momentum, which wide holes need, builds up while the ridge stays."""
    n_earlier = state.ridges.count(ridge)
    momentum = n_earlier / (n_earlier + _INERTIA)
    terms = [state.estimate._replace(left=(1 + momentum) * state.estimate.left)]
    if momentum:
        terms.append(state.previous._replace(left=-momentum * state.previous.left))
    return _State(_step(problem, terms, ridge, room), state.estimate, (*state.ridges, ridge))


def _step(
    problem: _Problem, terms: list[_Estimate], ridge: float, room: np.ndarray | None
) -> _Estimate:
    """Fill the gaps from a sum of estimates, and make the next by one step of subspace iteration.

    Its right factor goes into `room`, which is zero in the columns that no panel holds.
    """
    dtype = problem.matrix.dtype
    n_fixed = len(problem.fixed)
    basis = _basis(problem, terms[0])
    directions = np.vstack([problem.fixed, basis]).conj().astype(dtype)
    if room is None:
        room = np.zeros((len(directions), problem.matrix.n_columns), dtype)
    projections = room[: len(directions)]
    left = np.hstack([term.left for term in terms]).astype(dtype)
    kernel = partial(_fill_and_project, left, directions, n_fixed)
    by_column = [problem.weights, *(term.right for term in terms)]
    into = {"projections": projections}
    image = sweep(problem.matrix, kernel, *by_column, label="Filling gaps", into=into).total

    eigenvalues, eigenvectors = descending_eigh(basis.conj() @ image.T)
    shares = _signal_shares(eigenvalues[:_MAX_RANK], ridge)
    leading = eigenvectors[:, : len(shares)]
    loadings = mixed_in_place(adjoint(leading * shares).astype(dtype), projections[n_fixed:])
    shift = _TRACE * eigenvalues[:1].sum() + TINY  # the basis may be empty
    return _Estimate(
        left=np.hstack([problem.fixed.T, basis.T @ leading]),
        right=projections[: n_fixed + len(loadings)],
        basis=eigenvectors.T @ (image + shift * basis),
        eigenvalues=eigenvalues[: len(shares)],
    )


def _basis(problem: _Problem, estimate: _Estimate) -> np.ndarray:
    """The estimate's directions, orthonormal, with random ones added so that its rank can grow."""
    width = min(2 * (estimate.rank + _SPARE), _MAX_RANK + _SPARE, problem.max_rank)
    basis = estimate.basis[:width].astype(double(problem.matrix.dtype))
    if len(basis) < width:
        new = np.zeros((width - len(basis), problem.matrix.n_rows))
        random = np.random.default_rng(len(basis))
        new[:, problem.rows] = random.standard_normal((len(new), len(problem.rows)))
        basis = np.vstack([basis, new])
    return orthonormal(basis, [problem.fixed]) if width else basis


def _fill_and_project(
    left: np.ndarray,
    directions: np.ndarray,
    n_fixed: int,
    panel: np.ndarray,
    weights: np.ndarray,
    *rights: np.ndarray,
) -> PanelResult:
    """The kernel of `_step`."""
    filled = with_estimates(panel, left, np.vstack(rights))
    projections = directions @ filled
    weighted = (projections[n_fixed:] * weights).astype(left.dtype)
    image = over_columns(weighted.conj(), filled)  # the Gram matrix times the basis
    return PanelResult(image, {"projections": projections})


def with_estimates(panel: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A copy of the panel that has the values of `left @ right` in its gaps."""
    filled = np.empty(panel.shape, panel.dtype)
    for rows in row_strips(panel):
        strip = np.matmul(left[rows], right, out=filled[rows])
        # Both ignore NaN, so together they copy the values present, much faster than a mask would.
        np.fmin(strip, panel[rows], out=strip)
        np.fmax(strip, panel[rows], out=strip)
    return filled


def _signal_shares(eigenvalues: np.ndarray, ridge: float) -> np.ndarray:
    """The share that is kept of each mode above the cut. It falls to 0 there without a jump."""
    above = eigenvalues[eigenvalues > _CUT * ridge] - _CUT * ridge
    return above / (above + ridge)
