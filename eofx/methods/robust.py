"""Robust PCA: find the outliers by principal component pursuit, and the EOFs without them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from eofx import validation
from eofx.blocks.matrix import to_array
from eofx.blocks.workspace import counted, workspace
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Space, only
from eofx.errors import ConvergenceError
from eofx.linalg.regression import Regressors, regress_out
from eofx.methods import fences, rotation
from eofx.methods.common import check_real
from eofx.methods.eof import run
from eofx.preprocess.data_matrix import DataMatrix
from eofx.preprocess.options import Options, Preprocessing, takes_preprocessing
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.select import Selection, select
from eofx.preprocess.steps import Average, Cycle
from eofx.preprocess.weights import raw_weights
from eofx.results.by_label import ModesByLabel
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes

MAX_STEPS = 2000
_TOLERANCE = 1e-4
_RELAXATION = 1.6
_EARLY_STEPS = 200
_ROUNDING = 1e-8  # of a Gram matrix in single precision, relative to its trace
_BYTES_PER_VALUE = 100  # held at the peak
_ABSURD = 100  # typical deviations; values beyond this have no say in the fit
_THRESHOLD = 10.0  # the default, at which the fences stand where the data put them
_UPPER_QUARTILE = 1.15  # of the size of a standard normal value
_PURPOSE = "The data for robust PCA"
_MEANINGS = {
    "sample": "index from 0 into the flattened sample dimensions",
    "cell": "index from 0 into the flattened grids, one variable after another",
    "value": "by how much the value was wrong",
}


class SparseArray(NamedTuple):
    """The values of a samples-by-cells matrix that are not zero."""

    sample: np.ndarray
    cell: np.ndarray
    value: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class RobustModes(Modes):
    """The result of `robust`: `Modes` with the `outliers` that were taken out."""

    _errors: SparseArray

    _kind = "robust"

    rotate = rotation.rotate

    def __post_init__(self) -> None:
        for array in self._errors:
            array.flags.writeable = False

    @property
    def outliers(self) -> Field:
        """By how much each value was wrong, in the data's units; 0 if it was not."""
        fit = self._fit
        sample, cell, value = self._errors
        values = np.zeros((len(fit.samples), len(fit.space)), value.dtype)
        values[sample, cell] = value
        values[:, ~fit.weights.used] = np.nan
        return fit.space.label_field(
            values, fit.samples, lambda attrs: {"long_name": "outliers", **only(attrs, "units")}
        )

    def _rotated(self, fit: Decomposition) -> Modes:
        return replace(self, _fit=fit)

    def _own_variables(self) -> dict[str, xr.Variable]:
        if not self._errors.value.size:  # NetCDF takes a dimension of no length for time's
            return {}
        return {
            f"outlier_{name}": xr.Variable("outlier", values, {"long_name": _MEANINGS[name]})
            for name, values in self._errors._asdict().items()
        }

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        if "outlier" not in dataset.dims:
            return (SparseArray(np.empty(0, int), np.empty(0, int), np.empty(0)),)
        return (SparseArray(*(dataset[f"outlier_{name}"].values for name in _MEANINGS)),)


@takes_preprocessing
def robust(
    field: Field,
    n_modes: float | None = None,
    *,
    penalty: float = 1.0,
    threshold: float = _THRESHOLD,
    by: Hashable = None,
    **options: Unpack[Preprocessing],
) -> RobustModes | ModesByLabel:
    """Find the modes of a field in which some values are grossly wrong.

    The raw values are split into a low-rank and a sparse part, and outliers give way to the
    low-rank part before any climatology, trend or scale is taken. The data are held in memory.

    Args:
        field, n_modes, by: As in `fit`; the values must be real.
        penalty: On the sparse part, in units of the usual 1 / sqrt(max(samples, cells)). Higher
            finds fewer outliers.
        threshold: The sparse part also collects real variability, which is left in the data up to
            this many of its standard deviations, and up to `threshold` / 10 times the size at which
            the field's own extremes end. 0 gives the modes of the low-rank part alone.
        **options: The preprocessing, as in `fit`.

    Returns:
        `Modes` that also have `outliers` and `rotate`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()[:, ::2, ::2].copy()
        >>> heights[10, 5, 5] += 2000
        >>> float(eofx.robust(heights, 2).outliers[10, 5, 5].round(-2))
        2000.0

    References:
        Candès, Li, Ma and Wright (2011), Robust principal component analysis?, J. ACM 58, 11.
    """
    n_modes = validation.count_or_fraction("n_modes", n_modes)
    penalty = validation.number("penalty", penalty, 1, strict=True)
    threshold = validation.number("threshold", threshold, 10)
    check_real(field, "robust")
    return run(partial(_fit, n_modes, penalty, threshold), field, by, options)


def _fit(
    n_modes: float | None, penalty: float, threshold: float, field: Field, options: Options
) -> RobustModes:
    selection = select(field, options)
    raw_weights(selection)  # faulty ones are refused before the pursuit
    preprocessor, rows = Preprocessor.plan(selection)
    steps = selection.steps.take(rows.reading.steps)
    with workspace(options.max_memory) as work:
        work.require(_BYTES_PER_VALUE * len(steps) * len(selection.space), _PURPOSE)
        raw = to_array(selection.read(rows, work), _PURPOSE)
    # Outside a workspace, the large dense products have all of BLAS's threads.
    clean, errors, iterations = _cleaned(raw, selection, steps, penalty, threshold)
    with workspace(options.max_memory) as work:
        data = DataMatrix.read(selection, work, values=clean)
        fit = Decomposition.from_svd(data, "robust", data.svd(n_modes))

    errors = preprocessor.pipeline(rows).only(Average).transform(errors, {})
    sample, cell = np.nonzero(np.where(fit.weights.used, errors, 0))
    fit = fit.with_details(
        outliers=len(sample), penalty=penalty, threshold=threshold, iterations=iterations
    )
    return RobustModes(fit, SparseArray(sample, cell, errors[sample, cell].astype(raw.dtype)))


def _cleaned(
    raw: np.ndarray, selection: Selection, steps: Samples, penalty: float, threshold: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """The values with outliers replaced by estimates, how far off they were, and the iterations."""
    clean = raw.copy()
    errors = np.zeros(raw.shape)
    cells = np.flatnonzero(selection.wanted & np.isfinite(raw).any(axis=0))
    if not cells.size:
        return clean, errors, 0
    variables = selection.space.variable_numbers[cells]
    given = raw[:, cells]
    values = np.where(np.isfinite(given), given, np.nan).astype(float)
    low, median, high = _quantile(values, np.array([[0.1], [0.5], [0.9]]))
    # Values that pile up at a bound, as dry days and open water do, tell nothing of the spread.
    free = (values != low) & (values != median) & (values != high)
    free &= ~_traces(values, np.abs(low) <= high / 10, variables)
    values -= median
    absurd = _absurd(np.abs(values), free, variables) | np.isinf(given)
    values[absurd] = np.nan

    # Outliers leak into this climatology, but the pursuit is free to correct it.
    options = selection.options
    cycle = Cycle.of(options.climatology, steps).at(steps) or Regressors.mean(len(steps))
    climatology = np.nan_to_num(regress_out(cycle, values, values))
    scale = _typical(values, np.arange(len(cells)) if options.standardize else variables)
    if options.standardize:  # a cell that is mostly at a bound has a typical size of next to 0
        scale = np.fmax(scale, _quantile(np.abs(values), 1) / _ABSURD)
    scale = np.where(scale > 0, scale, 1)
    values /= scale
    low_rank, iterations = _pursue(values, cycle.design, penalty / max(values.shape) ** 0.5)

    misses = np.abs(values - low_rank)
    noise = _quantile(misses, 0.75) / _UPPER_QUARTILE
    noise = np.fmax(noise, max(np.nanmedian(noise), 10 * _TOLERANCE))
    noise = np.fmax(noise, _limits(misses, free, cells, selection.space) / _THRESHOLD)
    wrong = absurd | (misses > threshold * noise)
    estimates = low_rank * scale + cycle.design @ climatology + median
    errors[:, cells] = np.where(wrong, given - estimates, 0)
    clean[:, cells] = np.where(wrong, estimates, given)
    clean[np.isnan(values).all(axis=1)] = np.nan  # nothing was left to estimate these from
    return clean, errors, iterations


def _traces(values: np.ndarray, from_zero: np.ndarray, variables: np.ndarray) -> np.ndarray:
    """Which values are as good as 0, in the cells whose values start from there."""
    traces = np.zeros(values.shape, bool)
    for variable in np.unique(variables[from_zero]):
        own = from_zero & (variables == variable)
        traces[:, own] = np.abs(values[:, own]) < fences.trace(values[:, own])
    return traces


def _absurd(sizes: np.ndarray, free: np.ndarray, variables: np.ndarray) -> np.ndarray:
    """Which deviations from the median are too large to be let into the pursuit."""
    usual = np.fmax(_quantile(sizes, 0.5), _typical(sizes, variables))
    absurd = sizes > _ABSURD * usual
    for variable in np.unique(variables[absurd.any(axis=0)]):
        own = variables == variable
        distinct = np.unique(sizes[free & own])  # so that a fill value counts once
        absurd[:, own] &= sizes[:, own] > 2 * fences.fence(distinct)  # close calls are left to it
    return absurd


def _limits(misses: np.ndarray, free: np.ndarray, cells: np.ndarray, space: Space) -> np.ndarray:
    """The most that each real value may miss by, found on each variable's own grid."""
    everywhere = np.full((len(misses), len(space)), np.nan)
    everywhere[:, cells] = misses
    counted = np.zeros(everywhere.shape, bool)
    counted[:, cells] = free & ~np.isnan(misses)
    each = map(fences.limits, space.split(everywhere), space.split(counted))
    return np.hstack([own.reshape(len(misses), -1) for own in each])[:, cells]


def _typical(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each column, a size of the values in its group that outliers cannot inflate, or NaN."""
    sizes = pd.Series(_quantile(np.abs(values), 0.75))
    return sizes.where(sizes > 0).groupby(groups).transform("median").to_numpy()


def _quantile(values: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """Of what is present in each column; NumPy's nanquantile would loop over them."""
    ranks = (share * (np.sum(~np.isnan(values), axis=0) - 1)).astype(int)
    return np.sort(values, axis=0)[ranks, np.arange(values.shape[1])]


def _pursue(values: np.ndarray, fixed: np.ndarray, penalty: float) -> tuple[np.ndarray, int]:
    """The `fixed @ B + L` that leaves S of the values, with |L|_* + penalty |S|_1 least.

    The values are of order 1, and may have gaps. It is found by alternating directions, and the
    number of steps is returned too.
    """
    from scipy.linalg import orth

    fixed = orth(fixed)
    values = np.ascontiguousarray(values)  # as the products are: sums across layouts are slow
    gaps = np.isnan(values)
    values = np.where(gaps, 0, values)
    cut = 0.5
    state = np.zeros_like(values)  # S, plus the multiplier, which is what lies within the cut
    sparse = np.zeros_like(values)
    multiplier = np.zeros_like(values)
    precision: type = np.float32
    for count in counted("Finding outliers", range(1, MAX_STEPS + 1)):
        target = values + multiplier
        target -= sparse
        target -= fixed @ (fixed.T @ target)
        target = target.astype(precision, copy=False)
        target = _clip_singular_values(target, cut / penalty)  # what L and B leave
        target = target - multiplier  # values - fixed @ B - L - S
        state += _RELAXATION * target
        multiplier = state.clip(-cut, cut)
        multiplier[gaps] = 0
        previous = sparse
        sparse = state - multiplier

        primal = np.linalg.norm(target) / values.size**0.5
        dual = np.linalg.norm(sparse - previous) / values.size**0.5 / cut
        residual = max(primal, dual)
        if residual <= _TOLERANCE and precision is float:
            return values - sparse, count
        # Single precision serves until its rounding could show, and never for the last steps.
        rounding = _ROUNDING * values.size * (penalty / cut) ** 2
        if residual <= max(rounding, 1.2 * _TOLERANCE) or count >= _EARLY_STEPS:
            precision = float
        # Keep the two residuals alike, early on; a cut that kept changing might never converge.
        unbalanced = not 1 / 3 < primal / max(dual, 1e-300) < 3
        if unbalanced and count % 5 == 0 and count <= _EARLY_STEPS:
            factor = 0.5 if primal > dual else 2
            cut *= factor
            multiplier *= factor
            state = sparse + multiplier
    raise ConvergenceError(
        f"Principal component pursuit reached a residual of {residual:.1e}, not "
        f"{_TOLERANCE:.0e}, in {MAX_STEPS} iterations. Try standardize=True, or another penalty=."
    )


def _clip_singular_values(values: np.ndarray, most: float) -> np.ndarray:
    """From the Gram matrix of the shorter side, which is several times faster than an SVD."""
    is_tall = len(values) > values.shape[1]
    short = values.T if is_tall else values
    squares, vectors = np.linalg.eigh(short @ short.T)
    roots = vectors * (most**2 / squares.clip(most**2)) ** 0.25
    shrinking = roots @ roots.T
    return values @ shrinking if is_tall else shrinking @ values
