"""Slopes and correlations of a field's cells on some series, and their significance."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import PanelResult, adjoint, over_rows, zero_gaps
from eofx.blocks.workspace import Workspace
from eofx.errors import Advice, InputError, NoOverlapError, argument
from eofx.linalg.regression import residual_squares
from eofx.preprocess.pairs import Pairs, PanelAnomalies, SharedSteps
from eofx.preprocess.screening import SIZES
from eofx.stats import own_pcs, sample_size
from eofx.stats.lattice import Lattice
from eofx.stats.own_pcs import Lead
from eofx.stats.sample_size import Memory

_MAPS_PER_SERIES = 14  # the links, their tests and what tells a field's own PCs
_KEPT_PER_SERIES = 9  # a map with its test, and their copy among others
_LEAST_INFLATION = 1e-3  # rounding, or chance, can take the estimate below zero
_ROUNDING = 30  # times the precision: what a perfect fit may leave of the variance

# Gives further (values, cells) from the anomalies that are at hand.
Summariser = Callable[[PanelAnomalies], np.ndarray]


class Links(NamedTuple):
    """The first four are (series, cells), and NaN where a cell has too few data."""

    slope: np.ndarray
    correlation: np.ndarray
    n_effective: np.ndarray
    p_value: np.ndarray  # also NaN throughout for a series that is `own`
    own: np.ndarray  # (series,): whether it is one of the field's own PCs
    summary: np.ndarray  # what the `Summariser` gave


class _Predictors(NamedTuple):
    series: np.ndarray  # (samples, series): their anomalies, of length 1
    sizes: np.ndarray  # (series, 1): the length that they had
    memory: Memory
    weighed: np.ndarray  # (sums, samples, series): times a cell, they give its `Sums` with each
    n_spent: int  # on the climatology and the trend
    slow_cost: np.ndarray  # (series, 1): the samples that the mean and trend cost, beyond one each
    trend_cost: np.ndarray  # (series, 1): the trend's part of that
    share: np.ndarray  # (series, 1): `Memory.independent_share`


class _Counts(NamedTuple):
    """For each cell, over the samples that it has."""

    samples: np.ndarray
    spent: np.ndarray  # on the climatology and the trend
    series_squares: np.ndarray  # (series, cells): of the series' anomalies
    gappy: np.ndarray  # the cells that have some of the samples, but not all


class _Residuals(NamedTuple):
    """(series, cells): what each series leaves of each cell, whose length was 1."""

    lagged: np.ndarray  # as in `Sums`
    seasonal: np.ndarray
    slope_cost: np.ndarray  # the samples that the slope has cost
    slow_cost: np.ndarray  # as in `_Predictors`, with the cell's gaps
    of_drifts: np.ndarray  # what `Memory.excess` adds to `lagged` of white noise
    share: np.ndarray  # `Memory.independent_share`, with the cell's gaps


def _no_summary(field: PanelAnomalies) -> np.ndarray:
    return field.values[:0].copy()


def links(
    pairs: Pairs,
    work: Workspace,
    n_effective: float | None,
    lead: Lead,
    summarise: Summariser = _no_summary,
) -> Links:
    """Regress every cell on each series, in one sweep.

    `n_effective` takes the place of the estimate. `lead` tells where the series came from.
    """
    n_series = pairs.series.shape[1]
    pairs.selection.require_maps(_MAPS_PER_SERIES * n_series, _KEPT_PER_SERIES * n_series, work)
    predictors = _predictors(pairs)
    suspect = own_pcs.Suspect.of(pairs.space, lead)
    kernel = partial(_links_of_panel, pairs.steps, predictors, n_effective, summarise)
    pairs = pairs.read(work)  # a second look may want the values too
    swept = pairs.sweep(work, kernel, suspect.weights, suspect.filters, label="Regressing")
    residual = swept.by_column.pop("residual")
    to_unit = swept.by_column.pop("to_unit")
    found = swept.by_column
    found.pop(SIZES, None)  # left over if no codes were looked for
    if np.isnan(found["n_effective"]).all():
        raise no_cell_has_enough()
    anomalies = predictors.series * predictors.sizes.T
    own, in_doubt = suspect.is_own(anomalies, found["slope"], residual, to_unit, swept.total)
    if in_doubt and lead.second_look:
        own[lead.second_look(pairs, work)] = True
    found["p_value"][own] = np.nan
    return Links(**found, own=own)


def no_cell_has_enough() -> NoOverlapError:
    return NoOverlapError(
        "No cell of the field has enough data at the times of the series. Give records that "
        "overlap more."
    )


def series_anomalies(pairs: Pairs) -> np.ndarray:
    """(samples, series). Each must have some."""
    series = pairs.steps.of_series(pairs.series)
    sizes = np.linalg.norm(series, axis=0)
    if (sizes <= 2e-7 * np.linalg.norm(pairs.series, axis=0)).any():
        raise InputError(
            "The series has no anomalies: it is constant, or all seasonal cycle or trend. Give "
            "another, or keep those with ",
            argument("climatology", "mean"),
            " or ",
            Advice("detrend=False", "no --detrend"),
            ".",
        )
    return series


def _predictors(pairs: Pairs) -> _Predictors:
    steps = pairs.steps
    series = series_anomalies(pairs)
    sizes = np.linalg.norm(series, axis=0)
    series /= sizes
    memory = Memory.of(series, Lattice.of(pairs.selection.samples, pairs.shared))
    weighed = np.stack([memory.times(series.real), memory.variance * series.real])
    n_spent = steps.cycle.rank + steps.slopes.shape[1]
    slow_cost = _slow_cost(memory, steps.slopes)
    trend_cost = slow_cost - _slow_cost(memory, steps.slopes[:, :0])
    share = memory.independent_share(series)
    return _Predictors(
        series, sizes[:, None], memory, weighed, n_spent, slow_cost, trend_cost, share
    )


def _slow_cost(memory: Memory, trend: np.ndarray) -> np.ndarray:
    """What the mean and the trend take out of `Sums.lagged` of white residuals, beyond one each."""
    terms = np.linalg.qr(np.c_[np.ones(len(trend)), trend])[0]
    return np.sum(memory.sums(terms).lagged - 1, axis=1, keepdims=True).clip(0)


@np.errstate(invalid="ignore", divide="ignore")  # cells without enough data become NaN
def _links_of_panel(
    steps: SharedSteps,
    predictors: _Predictors,
    given_size: float | None,
    summarise: Summariser,
    raw: np.ndarray,
    weights: np.ndarray,
    filters: np.ndarray,
) -> PanelResult:
    field = steps.of_panel(raw)
    series = predictors.series
    counts = _counts(steps, series, predictors.n_spent, field)
    enough = (counts.samples >= counts.spent + 3) & (counts.series_squares > 1e-9)
    series_squares = np.where(enough, counts.series_squares, np.nan)

    values = field.values
    real = np.finfo(values.dtype)
    rounding = 4 * real.eps * field.magnitude.astype(float)
    varies = field.squares > counts.samples * rounding**2
    norm = np.sqrt(np.where(varies, field.squares, 0))
    to_unit = np.where(varies, 1 / norm, 0)

    dtype = np.result_type(values, np.complex64) if series.dtype.kind == "c" else values.dtype
    products = over_rows(adjoint(series).astype(dtype, order="C"), values) * varies
    slope = products / series_squares / predictors.sizes
    correlation = np.where(varies, products * to_unit / np.sqrt(series_squares), np.nan)

    if given_size is not None:
        n_effective = np.full(slope.shape, given_size)
    elif dtype.kind == "c":
        n_effective = _size_if_unrelated(predictors.memory, values, to_unit, counts)
    else:
        left = _residuals(predictors, values, to_unit, correlation)
        for span, cells in _by_span(predictors.memory.lattice, field, counts.gappy):
            _redo_gappy(left, steps, predictors, field, to_unit, correlation, cells, span)
        n_effective = _size_from_residuals(left, correlation, counts)
    n_effective[~enough] = np.nan

    n_complex = [series.dtype.kind, values.dtype.kind].count("c")
    found = {
        "slope": slope.astype(dtype),
        "correlation": correlation.astype(dtype),
        "n_effective": n_effective.astype(real.dtype),
        "p_value": p_values(correlation, n_effective, n_complex),
        "summary": summarise(field),
    }
    unexplained = 1 - np.abs(correlation) ** 2
    residual = np.where(unexplained > _ROUNDING * real.eps, norm * np.sqrt(unexplained), 0)
    combined = own_pcs.combinations(values, slope, to_unit, weights, filters)
    sizes = np.array([field.squares, field.magnitude])
    return PanelResult(combined, {**found, "residual": residual, "to_unit": to_unit, SIZES: sizes})


def _counts(steps: SharedSteps, series: np.ndarray, n_spent: int, field: PanelAnomalies) -> _Counts:
    n_rows, n_cells = field.values.shape
    samples = np.full(n_cells, n_rows)
    spent = np.full(n_cells, n_spent)
    series_squares = np.ones((series.shape[1], n_cells))
    gappy = np.empty(0, dtype=int)
    if field.gaps is not None:
        samples -= field.gaps.sum(axis=0)
        gappy = np.flatnonzero((samples > 0) & (samples < n_rows))
        if gappy.size:
            present = ~field.gaps[:, gappy]
            found = residual_squares(steps.cycle, steps.slopes, series, present)
            series_squares[:, gappy], spent[gappy] = found
    return _Counts(samples, spent, series_squares, gappy)


def _residuals(
    predictors: _Predictors, values: np.ndarray, to_unit: np.ndarray, correlation: np.ndarray
) -> _Residuals:
    """For cells without gaps. The sums are quadratic, so one transform serves every series."""
    memory = predictors.memory
    # One product, since reading the values takes longer than multiplying them by a few rows.
    rows = np.concatenate([memory.drifts.T, *predictors.weighed.mT])
    products = over_rows(rows.astype(values.dtype, order="C"), values) * to_unit
    along_drifts, mixed = np.split(products, [memory.drifts.shape[1]])
    of_cells = np.array(memory.sums(values, to_unit, along_drifts))
    of_series = np.sum(predictors.weighed * predictors.series, axis=1)[..., None]
    mixed = mixed.reshape(of_cells.shape)
    lagged, seasonal = of_cells - 2 * correlation * mixed + correlation**2 * of_series
    of_drifts = memory.excess.sum(axis=1, keepdims=True)
    by_series = (of_series[0], predictors.slow_cost, of_drifts, predictors.share)
    return _Residuals(lagged, seasonal, *np.repeat(by_series, values.shape[1], axis=2))


def _by_span(
    lattice: Lattice, field: PanelAnomalies, gappy: np.ndarray
) -> list[tuple[float, np.ndarray]]:
    if field.gaps is None:
        return []
    spans = lattice.spans(~field.gaps[:, gappy])
    return [(span, gappy[spans == span]) for span in np.unique(spans)]


def _redo_gappy(
    left: _Residuals,
    steps: SharedSteps,
    predictors: _Predictors,
    field: PanelAnomalies,
    to_unit: np.ndarray,
    correlation: np.ndarray,
    gappy: np.ndarray,
    span: float,
) -> None:
    """Correct `left` in place: a cell with gaps sees its own version of each series.

    These cells spread over the share `span` of the record.
    """
    assert field.gaps is not None
    dtype = field.values.dtype
    unit = field.values[:, gappy] * to_unit[gappy].astype(dtype)
    present = ~field.gaps[:, gappy]
    shortened = predictors.memory.over(span)
    repeats, of_mean = shortened.repeats(present)
    left.share[:, gappy] *= predictors.memory.repeats(np.ones_like(present[:, :1]))[0] / repeats
    trend_cost = predictors.trend_cost * present.mean(axis=0)
    left.slow_cost[:, gappy] = (of_mean - 1).clip(0) + trend_cost
    drifts = shortened.drifts.T.astype(dtype)
    about_mean = drifts**2 @ present - (drifts @ present) ** 2 / present.sum(axis=0)
    left.of_drifts[:, gappy] = shortened.excess @ about_mean
    holes = np.where(present, dtype.type(0), dtype.type(np.nan))
    mean_variance = predictors.memory.variance.T.astype(dtype) @ present / present.sum(axis=0)
    for index, series in enumerate(predictors.series.T.astype(dtype)):
        memory = shortened.take(index)
        seen = zero_gaps(steps.of_series(series[:, None] + holes))
        seen /= np.linalg.norm(seen, axis=0)
        sums = memory.sums(unit - seen * correlation[index, gappy].astype(dtype))
        left.lagged[index, gappy] = sums.lagged[0]
        left.seasonal[index, gappy] = sums.seasonal[0] / mean_variance[index]
        left.slope_cost[index, gappy] = memory.sums(seen).lagged[0]


def _size_from_residuals(left: _Residuals, correlation: np.ndarray, counts: _Counts) -> np.ndarray:
    """The memory is that of the residuals, or a strong link would count against itself."""
    explained = np.nan_to_num(correlation**2)
    unexplained = (1 - explained).clip(1e-12)
    n_free = counts.samples - counts.spent - 1
    # Fitting a slow term takes more than one sample's worth out of the residuals' slow part.
    cost = counts.spent + left.slow_cost + left.slope_cost
    n_left = np.maximum(counts.samples + left.of_drifts - cost, 1)
    lagged = left.lagged / unexplained * n_free / n_left
    seasonal = left.seasonal / unexplained
    inflation = np.fmax(lagged, _LEAST_INFLATION) * np.fmax(seasonal, _LEAST_INFLATION)
    hidden = sample_size.hidden_memory(lagged, n_free, left.slow_cost)
    freedom = np.maximum(n_left * left.share / hidden, 1)
    return sample_size.for_slope(explained, inflation * hidden, n_free, freedom)


def _size_if_unrelated(
    memory: Memory, values: np.ndarray, to_unit: np.ndarray, counts: _Counts
) -> np.ndarray:
    """For complex data, from the memory of the cells as they are."""
    sums = memory.sums(values, to_unit)
    inflation = np.fmax(sums.lagged * sums.seasonal, 1)
    return np.maximum((counts.samples - counts.spent + 1) / inflation, sample_size.FEWEST)


def p_values(correlation: np.ndarray, n: np.ndarray, n_complex: int = 0) -> np.ndarray:
    """Two-sided, from Student's t with n - 2 degrees of freedom, or its like for complex series."""
    from scipy.special import betainc

    explained = np.abs(correlation) ** 2
    if n_complex == 1:  # a regression on two real series, each holding half of the variance
        return (1 - np.minimum(2 * explained, 1)) ** ((n - 3) / 2)
    unexplained = 1 - np.minimum(explained, 1)
    if n_complex == 2:
        return unexplained ** (n - 2)
    return betainc((n - 2) / 2, 0.5, unexplained)


def false_discoveries(p: np.ndarray, alpha: float) -> np.ndarray:
    """Benjamini and Hochberg's rule: the most cells, with a share `alpha` of them false."""
    candidates = np.sort(p[p <= alpha])
    limits = alpha * np.arange(1, candidates.size + 1) / np.sum(~np.isnan(p))
    passed = candidates[candidates <= limits]
    return p <= passed.max(initial=-1)
