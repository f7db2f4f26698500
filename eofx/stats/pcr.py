"""Principal-component regression, and its skill on samples that it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from eofx.blocks.matrix import TINY
from eofx.errors import InputError
from eofx.stats import folds, sample_size
from eofx.stats.folds import Fold
from eofx.stats.lattice import Lattice

MOST_PCS = 20  # that CCA keeps by default, and for its test of significance
SAMPLES_PER_PC = 10  # effective ones; noise then gives canonical correlations near 0.6
_FEWEST_YEARS = 4  # of a calendar month, to tell its variance
_LEAST_VARIANCE = 1e-6  # of a month, over that of all: a constant month still has a logarithm
SCORES = ("r", "re", "ce", "rmse", "coverage")


class Regressions(NamedTuple):
    """Least squares on the climatology and 0, 1, 2, ... PCs, all from one QR factorisation."""

    whiten: np.ndarray  # makes the columns of the design orthonormal, each from those before it
    gains: np.ndarray  # of those columns
    spreads: np.ndarray  # by number of PCs: half an interval's width; NaN if the years are too few
    inflation: np.ndarray  # likewise: the samples that count as one
    seasons: np.ndarray  # (12, number of PCs): the factor on `spreads` in each calendar month

    def predict(self, design: np.ndarray, month: np.ndarray | None) -> np.ndarray:
        """(2, samples, number of PCs): the predictions, and half the widths of their intervals.

        `month` counts from 0. Without it, the intervals are those of all months together.
        """
        white = design @ self.whiten
        wanted = slice(-len(self.spreads), None)
        values = np.cumsum(white * self.gains, axis=1)[:, wanted]
        leverage = np.cumsum(white**2, axis=1)[:, wanted]
        half = self.spreads * np.sqrt(1 + self.inflation * leverage)
        if month is not None:
            half *= self.seasons[month]
        return np.array([np.where(np.isnan(half), np.nan, values), half])

    def slopes(self, count: int) -> np.ndarray:
        """The coefficients of the PCs, when the first `count` of them are used."""
        n_pcs = len(self.spreads) - 1
        used = slice(len(self.gains) - n_pcs + count)
        return (self.whiten[used, used] @ self.gains[used])[-count:]


class Problem(NamedTuple):
    design: np.ndarray  # the terms of the target's climatology, and then the PCs
    target: np.ndarray
    n_pcs: int
    level: float  # of the prediction intervals
    lattice: Lattice  # of all rows
    years: np.ndarray  # likewise: rows of the same year are held out together
    inflation: float | None  # in place of the estimate

    def fit(self, rows: np.ndarray) -> Regressions:
        from scipy.special import stdtrit

        design = self.design[rows]
        target = self.target[rows]
        n_rows, width = design.shape
        q, r = np.linalg.qr(design)
        independent = np.abs(np.diag(r)) > 1e-9 * np.linalg.norm(design, axis=0)[: len(r)]
        usable = max(min(int(np.cumprod(independent).sum()), n_rows - 1), 0)

        whiten = np.zeros((width, width))
        whiten[:usable, :usable] = np.linalg.inv(r[:usable, :usable])
        gains = np.zeros(width)
        gains[:usable] = target @ q[:, :usable]

        residuals = target[:, None] - np.cumsum(q[:, :usable] * gains[:usable], axis=1)
        inflation = np.ones(width)
        inflation[:usable] = self.inflation or self._inflation(rows, q[:, :usable], residuals)
        freedom = np.maximum(n_rows / inflation[:usable] - np.arange(1, usable + 1), 1)
        deviations = np.sqrt(np.sum(residuals**2, axis=0) / inflation[:usable] / freedom)
        spreads = np.full(width, np.nan)
        quantile = stdtrit(freedom, (1 + self.level) / 2)
        spreads[:usable] = quantile * deviations

        variance, doubt = _monthly_variance(residuals, self.lattice.take(rows))
        freedom_in_month = np.maximum(1 / (1 / freedom + doubt / 2), 1)
        seasons = np.ones((12, width))
        seasons[:, :usable] = stdtrit(freedom_in_month, (1 + self.level) / 2) / quantile
        seasons[:, :usable] *= np.sqrt(variance)
        wanted = slice(-self.n_pcs - 1, None)
        return Regressions(whiten, gains, spreads[wanted], inflation[wanted], seasons[:, wanted])

    def predict(self, regressions: Regressions, rows: np.ndarray) -> np.ndarray:
        return regressions.predict(self.design[rows], self.lattice.month[rows])

    def _inflation(self, rows: np.ndarray, terms: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """For each number of terms, the mean over those in use."""
        each = sample_size.inflation(terms, residuals, self.lattice.take(rows))
        n_terms = np.arange(1, len(each) + 1)
        return np.maximum(np.tril(each).sum(axis=1) / n_terms, 1)

    def held_out(self, splits: Sequence[Fold]) -> np.ndarray:
        """As `Regressions.predict`, for the rows of each split that its fit has not seen."""
        return np.hstack([self.predict(self.fit(fold.train), fold.test) for fold in splits])

    def best_count(self, rows: np.ndarray) -> int:
        """The number of PCs with the least cross-validated error within these rows."""
        splits = folds.blocks(self.years, rows)
        predictions = self._replace(inflation=1).held_out(splits)[0]  # needs no intervals
        errors = np.sum((predictions - self.target[rows, None]) ** 2, axis=0)
        return int(np.argmin(np.nan_to_num(errors[1:], nan=np.inf))) + 1

    def scores(self, rows: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """`SCORES` of each column after the first, which is the calibration's climatology alone."""
        values, half = predicted
        target = self.target[rows]
        misses = target[:, None] - values
        squares = np.sum(misses**2, axis=0)

        cycle = self.design[rows, : -self.n_pcs]
        both = np.c_[target, np.nan_to_num(values[:, 1:])]
        anomalies = both - cycle @ np.linalg.lstsq(cycle, both)[0]
        sizes = np.linalg.norm(anomalies, axis=0)
        if not sizes[0] > 1e-12 * np.linalg.norm(target):
            raise InputError(
                f"The target does not vary about its own climatology in the {len(rows)} samples of "
                "one period, so skill has no meaning there. Lengthen calibration= or verification=."
            )
        scores = [
            anomalies[:, 0] @ anomalies[:, 1:] / (sizes[0] * sizes[1:]).clip(1e-300),
            1 - squares[1:] / squares[0],
            1 - squares[1:] / sizes[0] ** 2,
            np.sqrt(squares[1:] / len(rows)),
            np.mean(np.abs(misses) <= half, axis=0)[1:],
        ]
        return np.where(np.isnan(squares[1:]), np.nan, scores)


def default_count(pcs: np.ndarray, lattice: Lattice) -> int:
    """Chance correlations arise with any of the PCs kept, so their mean persistence counts."""
    sizes = sample_size.for_variance(pcs, lattice)
    counts = np.arange(1, pcs.shape[1] + 1)
    n_effective = counts / np.cumsum(1 / sizes)
    return int(counts[counts * SAMPLES_PER_PC <= n_effective].max(initial=2))


def _monthly_variance(residuals: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """(12, columns): each calendar month's relative variance, and the variance of its logarithm.

    The logarithms shrink towards their mean by the share of their scatter that chance explains
    (James and Stein). Chance is judged between years, which allows for heavy tails and memory.
    """
    squares = pd.DataFrame(residuals**2 / np.mean(residuals**2, axis=0).clip(TINY))
    by_month = squares.groupby([lattice.month, lattice.year]).mean().groupby(level=0)
    n_years = by_month.size()
    months = n_years.index[n_years >= _FEWEST_YEARS]
    variance = np.ones((12, residuals.shape[1]))
    if len(months) < 2:
        return variance, np.zeros(residuals.shape[1])

    found = by_month.mean().loc[months].to_numpy().clip(_LEAST_VARIANCE)
    errors = by_month.sem().loc[months].to_numpy()
    chance = np.mean((errors / found) ** 2, axis=0)
    scatter = np.log(found).var(axis=0, ddof=1)
    real = np.maximum(1 - chance / scatter.clip(TINY), 0)
    shrunk = found**real
    variance[months] = shrunk / shrunk.mean(axis=0) * found.mean(axis=0) ** real
    return variance, real * chance
