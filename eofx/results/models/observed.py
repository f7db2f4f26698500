"""The observed modes, on the cells that a run shares with them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eofx.errors import Advice, InputError
from eofx.preprocess.data_matrix import DataMatrix
from eofx.preprocess.options import USUAL_COVERAGE
from eofx.results.decomposition import Decomposition

_WITHIN = Advice("observed.where(model.isel(time=0).eof.regrid(observed).notnull())", "--within")


@dataclass(frozen=True, eq=False)
class Observed:
    """Its maps are weighted, so that the square of a row's length is a mean over the area."""

    fit: Decomposition
    cells: np.ndarray  # the indices of those that are shared

    @classmethod
    def within(cls, fit: Decomposition, used: np.ndarray) -> Observed:
        """Scores of one corner would pass for those of the whole, so it is refused."""
        observed = cls(fit, np.flatnonzero(used & (fit.weights.values > 0)))
        squares = np.sum(fit.weighted_loadings() ** 2, axis=0)
        of_modes = squares[observed.cells].sum() / squares.sum()
        if min(observed.coverage, of_modes) < USUAL_COVERAGE:
            raise InputError(
                f"It covers {observed.coverage:.0%} of the observed domain, with {of_modes:.0%} of "
                "the modes' variance, and half of each is needed. Give the whole domain, or fit "
                "the observations to the part that it covers, with ",
                _WITHIN,
                ".",
            )
        return observed

    @property
    def coverage(self) -> float:
        """The share of the observed weights that the cells have."""
        weights = self.fit.weights.values
        return float(weights[self.cells].sum() / weights.sum())

    @property
    def mostly_outside(self) -> list[int]:
        """The numbers of the modes that have under half of their variance in the cells."""
        squares = self.fit.weighted_loadings() ** 2
        shares = squares[:, self.cells].sum(axis=1) / squares.sum(axis=1)
        return self.fit.numbers[shares < USUAL_COVERAGE].tolist()

    @cached_property
    def roots(self) -> np.ndarray:
        """Of weights that sum to 1."""
        weights = self.fit.weights.values[self.cells]
        return np.sqrt(weights / weights.sum())

    @cached_property
    def loadings(self) -> np.ndarray:
        return self.weighted(self.fit.loadings)

    @cached_property
    def patterns(self) -> np.ndarray:
        return self.weighted(self.fit.patterns)

    @cached_property
    def pc_correlation(self) -> np.ndarray:
        """The identity, except after promax."""
        series = self.fit.series[self.fit.valid]
        return series.T @ series / self.fit.divisor

    @property
    def is_standardized(self) -> bool:
        return "scale" in self.fit.preprocessor.parameters

    @cached_property
    def scale(self) -> np.ndarray:
        """By which each cell's anomalies were divided."""
        scale = self.fit.preprocessor.parameters.get("scale")
        if scale is None:
            return np.ones(len(self.cells))
        return np.sqrt(np.nanmean(scale[:, self.cells].astype(float) ** 2, axis=0))

    @property
    def variance_left(self) -> float:
        """By the modes, averaged over the area. It is taken to be alike in any part of that."""
        return mean_variance(self.fit) * max(1 - self.fit.fractions.sum(), 0)

    @property
    def next_variance(self) -> float:
        return self.fit.next_variance / self.fit.weights.values.sum()

    @property
    def fractions(self) -> np.ndarray:
        """Of the variance in these cells."""
        variances = np.vecdot(self.loadings, self.pc_correlation @ self.loadings)
        return variances / (variances.sum() + self.variance_left)

    def weighted(self, maps: np.ndarray) -> np.ndarray:
        """Any maps on the observed grid, on these cells."""
        return maps[..., self.cells] * self.roots

    def on_all_cells(self, values: np.ndarray) -> np.ndarray:
        """With zeros in those that are not shared."""
        maps = np.zeros((len(values), len(self.fit.space)))
        maps[:, self.cells] = values
        return maps


def mean_variance(source: Decomposition | DataMatrix) -> float:
    """Of the scaled anomalies, averaged over the area."""
    if isinstance(source, Decomposition):
        return source.total_variance / source.weights.values.sum()
    return source.total / source.divisor / source.weights.values.sum()
