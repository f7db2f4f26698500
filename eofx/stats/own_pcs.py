"""Tell whether a series is one of a field's own PCs, for which no cell's test is valid.

A PC is made of the cells, and chosen to correlate with them. Names and units prove nothing either
way, so the numbers decide. Any one of three signs will do:

- The series is an eigenvector of the field's covariance. This needs no knowledge of the fit.
- The slopes are the fit's pattern, on the cells that the two share. This holds for any region.
- The fit's filters make the series out of the field. This holds for any part of the years.

Coupled modes are chosen to correlate with the other field too, which the second sign tells.

The signs are exact only if the field is prepared as it was for the fit. So where a map is made
otherwise and merely resembles the pattern, a second look under the fit's own options decides.
Filled gaps blur every sign, but there the variances of the values present give the field away.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from eofx.blocks.matrix import TINY, over_columns
from eofx.blocks.workspace import Workspace
from eofx.coords import roles
from eofx.coords.labels import Space, for_each_cell
from eofx.preprocess.pairs import Pairs
from eofx.preprocess.preprocessor import Preprocessor

_ENCODING_KEY = "eofx_origin"

# Mismatches, as shares of what chance would leave between two variables.
_CANCELLED = 0.01  # for an eigenvector
_EXACT = 0.002
_NEAR = 0.1  # as the user's own detrending or rounding leaves
_CLOSE = 0.3  # as another base period leaves
_ALIKE = 2  # as other months or another filter leave

_MANY_CELLS = 100  # in fewer, two variables' patterns can be close by chance
_WIDE = 0.1  # likewise in a smaller share of the fitted cells
_FEWEST_CELLS = 4  # fewer can be proportional to a pattern by chance
_FEWEST_FOR_MEAN = 20  # to allow for a global mean that was removed before the fit, as for the PDO
_MOST_CELLS = 2000  # are compared with a pattern
_ROUNDING = 1e-4  # of a cell's length
_UNEXPLAINED = 1e-3  # of a series' length, by the filters


class Slopes(NamedTuple):
    """Of a field that had a part in choosing some PCs, on each of them."""

    space: Space
    values: np.ndarray  # (modes, cells), in the data's units


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """The fit that some PCs came from. But for `coupled`, the fields are its `Decomposition`'s."""

    space: Space
    series: np.ndarray
    patterns: np.ndarray
    loadings: np.ndarray
    weights: np.ndarray
    filters: np.ndarray | None
    coupled: tuple[Slopes, ...]  # of both fields, if the fit was of two
    preprocessor: Preprocessor
    has_gaps: bool
    present: np.ndarray | None  # as in `Filled`

    def __deepcopy__(self, _: dict) -> Origin:
        return self  # nothing in it changes

    @property
    def is_exact(self) -> bool:
        """Whether a map of the fitted field can give the slopes or the `lengths` to rounding."""
        if self.preprocessor.options.base_period is not None or np.iscomplexobj(self.series):
            return False
        return not self.has_gaps or self.lengths() is not None

    def lengths(self) -> np.ndarray | None:
        """Of the anomalies present in each cell and in the data's units, if there were gaps."""
        standardize = self.preprocessor.options.standardize
        if self.present is None or standardize == "monthly":
            return None
        if standardize:
            return np.sqrt(self.present) * self.preprocessor.parameters["scale"][0]
        return np.sqrt(self.present)

    def slopes(self) -> Slopes:
        """The simple regression on each PC, which for correlated PCs is not the pattern."""
        series = self.series[~np.isnan(self.series[:, 0])]
        products = series.conj().T @ series
        return Slopes(self.space, products / np.diag(products)[:, None] @ self.patterns)

    def spanning(self) -> np.ndarray:
        """Weights for anomalies in the data's units, whose sums span the PCs."""
        filters = self.loadings.conj() * self.weights if self.filters is None else self.filters
        with np.errstate(invalid="ignore", divide="ignore"):
            scales = np.abs(self.patterns).sum(axis=0) / np.abs(self.loadings).sum(axis=0)
            return np.nan_to_num(filters / scales)


def with_origin(series: xr.DataArray, origin: Origin | None) -> xr.DataArray:
    """Note the origin in encodings, which comparisons and files leave out.

    Arithmetic drops the series' own encoding, but keeps that of its samples' labels. It does no
    harm if other values come by those labels, since the numbers decide.
    """
    if origin is None:
        return series
    series = series.copy(deep=False)
    for name, labels in series.coords.variables.items():
        if labels.ndim and name != "mode":
            labels.encoding = {**labels.encoding, _ENCODING_KEY: origin}
    series.encoding = {**series.encoding, _ENCODING_KEY: origin}
    return series


def origin_of(series: xr.DataArray) -> Origin | None:
    for variable in (series.variable, *series.coords.variables.values()):
        if _ENCODING_KEY in variable.encoding:
            return variable.encoding[_ENCODING_KEY]
    return None


class Lead(NamedTuple):
    """What a map has to go on."""

    origin: Origin | None
    # The indices of the series that are own under the fit's options. None if those are the map's.
    second_look: Callable[[Pairs, Workspace], np.ndarray] | None = None
    are_pcs: bool = False  # whether the series are known to be the fit's, at the field's times


class Suspect(NamedTuple):
    """What is known of a fit to this field, with the field's cells last."""

    weights: np.ndarray  # (kinds, cells): those that a fit is likely to have used
    filters: np.ndarray  # (modes, cells); none unless the field has all of the fit's cells
    slopes: np.ndarray  # (patterns, cells), NaN in the cells that the fit lacks
    wide: np.ndarray  # (patterns,): the number of cells in which a close match is proof
    close: float  # the mismatch that counts as that
    lengths: np.ndarray  # (variables, cells): `Origin.lengths`, if they would settle the matter

    @classmethod
    def of(cls, space: Space, lead: Lead) -> Suspect:
        origin = lead.origin
        (grid,) = space.grids
        nothing = np.empty((0, grid.size))
        if origin is None:
            return cls(_usual_weights(grid), nothing, nothing, np.empty(0), 0, nothing)
        filters = nothing
        slopes = [nothing]
        wide = []
        own = origin.slopes()
        for known in (own, *origin.coupled):
            for fitted, cells in zip(known.space.grids, known.space.slices, strict=True):
                places = _same_cells(grid, fitted)
                if (places < 0).all():
                    continue
                slopes.append(_at(known.values[:, cells], places, np.nan))
                wide += [_wide(known.values[0, cells], origin.is_exact)] * len(slopes[-1])
                has_all = places.shape[0] == 1 and np.sum(places >= 0) == len(origin.space)
                if has_all and known is own:
                    filters = _at(origin.spanning(), places, 0)
        lengths = [nothing]
        if lead.are_pcs and (fitted_lengths := origin.lengths()) is not None:
            whole = origin.preprocessor.space
            for fitted, cells in zip(whole.grids, whole.slices, strict=True):
                lengths.append(_at(fitted_lengths[None, cells], _same_cells(grid, fitted), np.nan))
        return cls(
            nothing,
            filters,
            np.concatenate(slopes),
            np.array(wide),
            _NEAR if origin.is_exact else _CLOSE,
            np.concatenate(lengths),
        )

    def is_own(
        self,
        series: np.ndarray,
        slope: np.ndarray,
        residual: np.ndarray,
        to_unit: np.ndarray,
        combined: np.ndarray,
    ) -> tuple[np.ndarray, bool]:
        """For each of the series; and whether any other is so like a PC as to be in doubt.

        Args:
            series: (samples, series), their anomalies.
            slope: (series, cells).
            residual: Likewise, the length of what the slope leaves.
            to_unit: (cells,), the factor that gives each the length 1.
            combined: The sum of `combinations` over the field.
        """
        if any(_are_all_alike(ratios) for ratios in self.lengths * to_unit):
            return np.ones(series.shape[1], dtype=bool), False

        lengths = np.linalg.norm(series, axis=0)
        series = series / lengths
        error = residual / lengths[:, None] / np.sqrt(len(series))
        n_samples, n_series = series.shape
        filtered, echoes = np.split(combined, [len(self.filters)])
        own = _spanned(series, filtered.T)
        echoes = echoes.reshape(-1, n_series, n_samples)
        for weights, echo in zip(_and_standardised(self.weights, to_unit), echoes, strict=True):
            own |= _are_eigenvectors(series, echo.T, weights * np.abs(slope) * residual)
        likeness = np.zeros(n_series, dtype=int)
        for index in np.flatnonzero(~own):
            likeness[index] = _likeness(
                slope[index], error[index], self.slopes, self.wide, self.close
            )
        own |= likeness == _Likeness.SAME
        return own, bool((likeness == _Likeness.SOME).any())


class _Likeness(IntEnum):
    NONE = 0
    SOME = 1
    SAME = 2


def _wide(pattern: np.ndarray, is_exact: bool) -> float:
    n_fitted = np.sum(~np.isnan(pattern))
    wide = max(_WIDE * n_fitted, _MANY_CELLS)
    if is_exact:
        return wide
    return min(wide, n_fitted / 2)  # a close match is all that the fitted field can give


def combinations(
    anomalies: np.ndarray,
    slope: np.ndarray,
    to_unit: np.ndarray,
    weights: np.ndarray,
    filters: np.ndarray,
) -> np.ndarray:
    """(filters + weights × series, samples): one panel's share of some sums over the cells."""
    echoes = _and_standardised(weights, to_unit)[:, None] * np.nan_to_num(slope.conj())
    vectors = np.concatenate([filters, *echoes])
    if not len(vectors):
        return np.empty((0, len(anomalies)))
    # Products of two very small or large numbers would leave single precision's range.
    sizes = np.abs(vectors).max(axis=1, keepdims=True, initial=TINY).astype(float).clip(TINY)
    dtype = np.result_type(anomalies, np.complex64 if vectors.dtype.kind == "c" else np.float32)
    return over_columns((vectors / sizes).astype(dtype), anomalies) * sizes


def _and_standardised(weights: np.ndarray, to_unit: np.ndarray) -> np.ndarray:
    """The weights, and the last of them as a fit with `standardize=True` has them."""
    return np.concatenate([weights, weights[-1:] * to_unit.astype(float) ** 2])


def _usual_weights(grid: xr.DataArray) -> np.ndarray:
    """Equal ones, and areas as far as the coordinates tell them."""
    weights = [np.ones(grid.size)]
    for name, variable in grid.coords.variables.items():
        if variable.ndim and name == roles.CELL_AREA:
            weights.append(for_each_cell(variable, grid))
        elif variable.ndim and _is(roles.LATITUDE, name, variable):
            weights.append(np.cos(np.deg2rad(for_each_cell(variable, grid).astype(float))))
    return np.nan_to_num(np.array(weights, dtype=float))


def _is(role: roles.Role, name: Hashable, variable: xr.Variable) -> bool:
    return roles.recognised(role, name, variable) and variable.dtype.kind in "fiu"


def _cell_labels(grid: xr.DataArray) -> dict[object, np.ndarray]:
    """What tells the cells apart, in a form that does not depend on the file's conventions."""
    labels: dict[object, np.ndarray] = {}
    for name, variable in grid.coords.variables.items():
        if not variable.ndim:
            continue
        if _is(roles.LATITUDE, name, variable):
            labels[roles.LATITUDE] = for_each_cell(variable, grid).astype(float).round(3)
        elif _is(roles.LONGITUDE, name, variable):
            labels[roles.LONGITUDE] = (for_each_cell(variable, grid).astype(float) % 360).round(3)
        elif name in grid.dims:
            labels[name] = for_each_cell(variable, grid)
    return labels


def _same_cells(grid: xr.DataArray, fitted: xr.DataArray) -> np.ndarray:
    """(layers, cells): where each cell lies in the fitted grid, or -1.

    That has several layers if it has labels that the field lacks, such as extended EOFs' lags.
    """
    if (
        grid.sizes == fitted.sizes
        and grid.dims == fitted.dims
        and grid.coords.equals(fitted.coords)
    ):
        return np.arange(grid.size)[None]
    ours = _cell_labels(grid)
    theirs = _cell_labels(fitted)
    shared = [name for name in ours if name in theirs]
    if not shared:
        return np.full((1, grid.size), -1)
    table = pd.DataFrame({i: np.r_[ours[name], theirs[name]] for i, name in enumerate(shared)})
    codes = table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()
    own_codes, their_codes = np.split(codes, [grid.size])
    layers = pd.Series(their_codes).groupby(their_codes).cumcount().to_numpy()
    places = np.full((layers.max() + 1, codes.max() + 1), -1)
    places[layers, their_codes] = np.arange(fitted.size)
    return places[:, own_codes]


def _at(maps: np.ndarray, places: np.ndarray, missing: float) -> np.ndarray:
    """(maps × layers, cells)."""
    return np.where(places >= 0, maps[:, places], missing).reshape(-1, places.shape[1])


def _are_all_alike(ratios: np.ndarray) -> bool:
    ratios = ratios[ratios > 0]
    return len(ratios) > 2 and _typical(ratios / np.median(ratios) - 1) < _ROUNDING


def _spanned(series: np.ndarray, basis: np.ndarray) -> np.ndarray:
    n_samples, n_vectors = basis.shape
    if not 0 < n_vectors <= n_samples / 2 or not np.isfinite(basis).all():
        return np.zeros(series.shape[1], dtype=bool)
    basis = basis / np.abs(basis).max(axis=0).clip(TINY)
    left = series - basis @ np.linalg.lstsq(basis, series)[0]
    return np.linalg.norm(left, axis=0) < _UNEXPLAINED


def _are_eigenvectors(series: np.ndarray, echo: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """`echo` is the covariance times each series, which is a weighted sum of the cells.

    For an eigenvector the cells' residuals, whose lengths in that sum are `terms`, cancel.
    """
    left = echo - series * np.sum(series.conj() * echo, axis=0)
    by_chance = np.sqrt(np.nansum(terms**2, axis=1))
    return (by_chance > 0) & (np.linalg.norm(left, axis=0) < _CANCELLED * by_chance)


def _likeness(
    slope: np.ndarray, error: np.ndarray, patterns: np.ndarray, wide: np.ndarray, close: float
) -> _Likeness:
    """Of the slopes, in units of their errors, to a multiple of any of the patterns."""
    usable = np.flatnonzero((error > 0) & ~np.isnan(patterns).all(axis=0))
    stride = len(usable) // _MOST_CELLS + 1
    usable = usable[::stride]
    likeness = _Likeness.NONE
    for pattern, n_needed in zip(patterns[:, usable] / error[usable], wide / stride, strict=True):
        known = ~np.isnan(pattern)
        expected = pattern[known]
        found = (slope[usable] / error[usable])[known]
        if len(found) < _FEWEST_CELLS or not expected.any():
            continue
        terms = expected[:, None]
        if len(found) >= _FEWEST_FOR_MEAN:
            terms = np.c_[expected, 1 / error[usable][known]]
        terms = terms / np.abs(terms).max(axis=0)
        fitted = terms @ np.linalg.lstsq(terms, found)[0]
        mismatch = _typical(found - fitted)
        # Slopes that are all small, or all alike, would fit a pattern by chance.
        contrast = min(_typical(found - found.mean()), 1)
        tolerance = close if len(found) >= n_needed else _EXACT
        if mismatch < tolerance * contrast:
            return _Likeness.SAME
        size = _typical(fitted)
        if mismatch < min(_ALIKE, 2 * size) or mismatch < _CLOSE * size:
            likeness = _Likeness.SOME
    return likeness


def _typical(mismatch: np.ndarray) -> float:
    return float(np.mean(np.abs(mismatch)))
