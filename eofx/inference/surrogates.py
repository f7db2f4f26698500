"""Noise that resembles the data, and has no modes of its own.

Filled values are smoother than data, and would make modes. So the data get their gaps back, each
surrogate gets the same, and both are judged by the values present.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import TINY, PanelResult, strips, sum_of_squares, sweep, zero_gaps
from eofx.inference.noise import Noise, heaviest
from eofx.inference.record import Record, eigenpairs, shared_by_members, with_gaps
from eofx.stats.autocorrelation import lag_one

_LABEL = "Fitting the null"
_SERIES_AT_A_TIME = 1024
_RESIDUAL = 1e-3  # of an eigenvector; the error of its value goes as the square
_FEWEST_PER_MONTH = 5  # samples, to estimate a calendar month's amplitude from


class Spectrum(NamedTuple):
    """Of the data or of one surrogate."""

    fractions: np.ndarray  # of variance, in the leading modes
    traits: np.ndarray  # (modes, traits): what the null was fitted to, where it bears on each mode


class Null(NamedTuple):
    observed: Spectrum
    draw: Callable[[np.random.Generator], Spectrum]
    n_cells: int
    n_bytes: int  # that a draw takes


class Survey(NamedTuple):
    squares: np.ndarray  # of each cell
    autocorrelation: np.ndarray  # of each cell, at lag 1
    amplitude: np.ndarray  # (rows, 1): of each row's calendar month
    shared: np.ndarray  # of each cell: the correlation between pooled members


def independent(record: Record, fractions: np.ndarray, red: bool) -> Null:
    """Each cell has exactly its own variance and, if `red`, its own memory."""
    k = len(fractions)
    cells = np.flatnonzero(record.weights)
    survey = survey_of(record, cells)
    variances = record.weights[cells] * survey.squares
    shares = variances / variances.sum()
    noise = Noise(record, np.zeros(len(cells)))
    if red:
        chosen = cells[heaviest(shares)]
        sample = with_gaps(record.columns(chosen), record.gaps[:, chosen])
        noise = Noise.like(record, survey.autocorrelation, shares, sample)
    noise = noise._replace(shared=shares @ survey.shared)
    work = record.matrix.work

    def draw(random: np.random.Generator) -> Spectrum:
        autocorrelation = np.empty(len(cells))

        def blocks() -> Iterator[np.ndarray]:
            for own in strips(len(cells), _SERIES_AT_A_TIME):
                work.check_running()
                raw = noise.draw(random, own) * survey.amplitude
                values, _ = record.steps.fit(with_gaps(raw, record.gaps[:, cells[own]]))
                squares, autocorrelation[own] = _moments(values, record.contiguous, np.float32)
                scales = np.sqrt(shares[own] / squares).astype(values.dtype)
                yield closed(record, values) * scales

        return Spectrum(leading_fractions(short_gram(blocks()), k), traits(autocorrelation))

    def traits(autocorrelation: np.ndarray) -> np.ndarray:
        if not red:
            return np.empty((k, 0))
        # The mean autocorrelation, and how much chance covariance it allows between the cells.
        chance = np.log(shares**2 @ (1 / (1.001 - autocorrelation**2)))
        return np.tile([shares @ autocorrelation, chance], (k, 1))

    if record.has_gaps:
        fractions = leading_fractions(_gram_of_present(record, cells), k)
    observed = Spectrum(fractions, traits(survey.autocorrelation))
    return Null(observed, draw, len(cells), bytes_needed(len(record.rows), len(cells)))


def bytes_needed(n_rows: int, n_cells: int) -> int:
    """By one draw of `independent`: its Gram matrix, and the series that are being made."""
    return 32 * n_rows * max(min(n_rows, n_cells), min(n_cells, _SERIES_AT_A_TIME))


def closed(record: Record, values: np.ndarray) -> np.ndarray:
    """With 0 in the gaps, and the values present scaled so that each column keeps its variance."""
    if not record.has_gaps:
        return values
    return _zeroed(values, record.fit.preprocessor.options.center)


def _zeroed(values: np.ndarray, center: bool) -> np.ndarray:
    n_present = np.maximum(np.sum(~np.isnan(values), axis=0), 1)
    zeroed = zero_gaps(values)
    if center:
        zeroed = zero_gaps(values - zeroed.sum(axis=0) / n_present)
    return zeroed * np.sqrt(len(values) / n_present)


def _gram_of_present(record: Record, cells: np.ndarray) -> np.ndarray:
    """Of the weighted data without their filled values, over whichever side is shorter."""
    rows = record.rows
    center = record.fit.preprocessor.options.center
    roots = np.sqrt(record.weights)

    def weighted(values: np.ndarray, gaps: np.ndarray, roots: np.ndarray) -> np.ndarray:
        return _zeroed(with_gaps(values, gaps), center) * roots

    def kernel(panel: np.ndarray, gaps: np.ndarray, roots: np.ndarray) -> PanelResult:
        values = weighted(panel[rows], gaps, roots)
        return PanelResult(values @ values.T)

    if len(cells) < len(rows):
        return short_gram([weighted(record.columns(cells), record.gaps[:, cells], roots[cells])])
    return sweep(record.matrix, kernel, record.gaps, roots, label=_LABEL).total


def survey_of(record: Record, cells: np.ndarray) -> Survey:
    rows = record.rows
    contiguous = record.contiguous
    samples = record.fit.samples
    steps = rows % samples.n_steps

    def kernel(panel: np.ndarray, weights: np.ndarray, gaps: np.ndarray) -> PanelResult:
        values = with_gaps(panel[rows], gaps)
        squares = np.square(values, dtype=float)
        usual = ~np.isnan(values) @ (weights * np.nanmean(squares, axis=0))
        found = {
            "moments": _moments(values, contiguous),
            "shared": shared_by_members(values, steps),
        }
        return PanelResult((zero_gaps(squares) @ weights, usual), found)

    totals, found, _ = sweep(record.matrix, kernel, record.weights, record.gaps, label=_LABEL)
    energy, usual = totals  # of each row: what it has, and what its cells have on average
    squares, autocorrelation = found["moments"][:, cells]

    amplitude = np.ones(len(rows))
    if samples.timeline is not None:
        _, month = np.unique(samples.months[rows], return_inverse=True)
        if np.bincount(month).min() >= _FEWEST_PER_MONTH:
            usual = np.bincount(month, usual).clip(TINY)
            amplitude = np.sqrt(np.bincount(month, energy) / usual)[month]
    column = amplitude.astype(np.float32)[:, None]
    return Survey(squares, autocorrelation, column, found["shared"][cells])


def _moments(values: np.ndarray, contiguous: np.ndarray, precision: type = float) -> np.ndarray:
    """The sum of squares and the lag-1 autocorrelation of each column, about its own mean.

    Gaps count as if they varied like the values present. Single `precision` suits values near 1.
    """
    mean = values.mean(axis=0, dtype=float)
    if np.isnan(mean).any():
        centred = values - np.nanmean(values, axis=0, dtype=float)
        squares = sum_of_squares(_zeroed(centred, center=False))
    else:
        centred = values - mean.astype(precision)
        squares = sum_of_squares(centred)
    return np.array([squares, lag_one(centred, contiguous)])


def short_gram(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The Gram matrix of blocks side by side, over whichever side is shorter."""
    held: list[np.ndarray] = []
    over_rows: np.ndarray | None = None
    for block in blocks:
        held.append(block)
        if over_rows is None and sum(part.shape[1] for part in held) >= len(block):
            over_rows = np.zeros((len(block), len(block)))
        while over_rows is not None and held:
            part = held.pop(0)
            over_rows += part @ part.T
    if over_rows is not None:
        return over_rows
    whole = np.hstack(held)
    return (whole.T @ whole).astype(float)


def leading_fractions(gram: np.ndarray, k: int) -> np.ndarray:
    if len(gram) <= 500:  # all values without their vectors then cost less than a few with
        values = np.linalg.eigvalsh(gram)[::-1][:k]
    else:
        values, _ = eigenpairs(gram, k, _RESIDUAL)
    return np.pad(values / np.trace(gram), (0, k - len(values)))
