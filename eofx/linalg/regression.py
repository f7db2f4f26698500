"""Least squares along the rows of a panel, each column on its own, with or without gaps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import as_slice, double, over_rows, sum_of_squares, zero_gaps
from eofx.linalg.symmetric import symmetric_entries

_ROWS_IN_CACHE = 256
# Harmonics seen in one season only are nearly dependent. Directions weaker than this are dropped.
_WEAKEST = 1e-3


class Group(NamedTuple):
    """The regression within one group of rows."""

    rows: slice | np.ndarray
    basis: np.ndarray  # (rows, b)
    base: np.ndarray  # (rows,)
    solver: np.ndarray  # (b, rows): values to coefficients


@dataclass(frozen=True, eq=False)
class Regressors:
    """Each group of rows has its own coefficients on a basis whose first column is 1.

    Monthly means are twelve groups on that column alone; harmonics are one group on seven.
    """

    groups: np.ndarray  # (n,), from 0
    n_groups: int
    basis: np.ndarray  # (n, b)
    base: np.ndarray  # (n,), the rows that the coefficients are fitted to

    @classmethod
    def mean(cls, n_rows: int) -> Regressors:
        return cls.on(np.ones((n_rows, 1)))

    @classmethod
    def on(cls, basis: np.ndarray) -> Regressors:
        n_rows = len(basis)
        return cls(np.zeros(n_rows, dtype=int), 1, basis, np.ones(n_rows, dtype=bool))

    @property
    def n_terms(self) -> int:
        return self.n_groups * self.basis.shape[1]

    @property
    def rank(self) -> int:
        """The degrees of freedom that a fit takes from the rows."""
        return round(sum(np.trace(group.solver @ group.basis) for group in self.by_group))

    @property
    def design(self) -> np.ndarray:
        """(n, n_terms): times the coefficients, it gives the fitted values."""
        n_rows, width = self.basis.shape
        design = np.zeros((n_rows, self.n_groups, width))
        design[np.arange(n_rows), self.groups] = self.basis
        return design.reshape(n_rows, -1)

    @cached_property
    def by_group(self) -> list[Group]:
        found = []
        for number in range(self.n_groups):
            rows = np.flatnonzero(self.groups == number)
            basis = self.basis[rows]
            base = self.base[rows]
            counted = basis * base[:, None]
            if basis.shape[1] == 1:
                solver = counted.T / max(base.sum(), 1)
            else:
                solver = np.linalg.pinv(counted, _WEAKEST)
            found.append(Group(as_slice(rows), basis, base, solver))
        return found

    @cached_property
    def on_all_rows(self) -> Regressors:
        """The same regressors, fitted beyond the base period too."""
        if self.base.all():
            return self
        return replace(self, base=np.ones(len(self.base), dtype=bool))

    def take(self, rows: np.ndarray) -> Regressors:
        """For these rows, which may repeat. The groups keep their numbers."""
        return Regressors(self.groups[rows], self.n_groups, self.basis[rows], self.base[rows])


def regress_out(regressors: Regressors, values: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write the residuals to `out`, which may be `values`, and return the coefficients.

    Gaps are left out of the fit and stay gaps. A group without data has NaN coefficients.
    """
    shape = (regressors.n_groups, regressors.basis.shape[1], values.shape[1])
    coefficients = np.full(shape, np.nan, out.dtype)
    for number, group in enumerate(regressors.by_group):
        if not len(group.basis):
            continue
        block = values[group.rows]
        if isinstance(group.rows, slice):
            coefficients[number] = _regress_group(group, block, out[group.rows])
        else:  # indexing has made a copy to work in
            coefficients[number] = _regress_group(group, block, block)
            out[group.rows] = block
    return coefficients.reshape(regressors.n_terms, values.shape[1])


def _regress_group(group: Group, values: np.ndarray, out: np.ndarray) -> np.ndarray:
    # Pressure is 1e5 Pa and its anomalies 1e2: take the bulk off, exactly, before any sum.
    origin = values[0].copy()
    unknown = np.isnan(origin)
    if unknown.any():
        origin[unknown] = np.fmax.reduce(values[:, unknown], axis=0)
    np.subtract(values, origin, out=out)

    coefficients = group.solver.astype(np.finfo(out.dtype).dtype) @ out
    gappy = np.isnan(coefficients[0])
    if gappy.any():
        base_rows = out[as_slice(np.flatnonzero(group.base))]
        coefficients[:, gappy] = _fit_with_gaps(
            group.basis[group.base], np.compress(gappy, base_rows, axis=1)
        )
    if group.basis.shape[1] == 1:
        out -= coefficients
    else:
        subtract_product(out, group.basis, coefficients)
    coefficients[0] += origin
    return coefficients


def subtract_product(values: np.ndarray, design: np.ndarray, coefficients: np.ndarray) -> None:
    """`values -= design @ coefficients`, a few rows at a time, so that they stay in cache."""
    design = design.astype(np.finfo(values.dtype).dtype)
    for first in range(0, len(values), _ROWS_IN_CACHE):
        rows = slice(first, first + _ROWS_IN_CACHE)
        values[rows] -= design[rows] @ coefficients


def _fit_with_gaps(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    present = ~np.isnan(values)
    counts = present.sum(axis=0)
    values = zero_gaps(values)
    if basis.shape[1] == 1:
        sums = values.sum(axis=0, keepdims=True, dtype=np.result_type(values, float))
        fitted = sums / np.maximum(counts, 1)
    else:
        inverse = _inverse(_normal_matrices(basis, present))
        products = over_rows(basis.T.astype(double(values.dtype)), values)
        fitted = (inverse @ products.T[..., None])[..., 0].T
    return np.where(counts >= basis.shape[1], fitted, np.nan)


def _products(left: np.ndarray, right: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(columns, a, b): `left.T @ right` over the rows that are present in each column."""
    pairs = left[:, :, None] * right[:, None, :]
    sums = over_rows(pairs.reshape(len(left), left.shape[1] * right.shape[1]).T, present)
    return sums.T.reshape(present.shape[1], left.shape[1], right.shape[1])


def _normal_matrices(basis: np.ndarray, present: np.ndarray) -> np.ndarray:
    """As `_products` of the basis with itself, at half the cost."""
    i, j, square = symmetric_entries(basis.shape[1])
    return over_rows((basis[:, i] * basis[:, j]).T, present).T[:, square]


def _inverse(normal: np.ndarray) -> np.ndarray:
    """The pseudo-inverse of each of a stack of normal matrices."""
    if normal.shape[1] == 1:
        return np.divide(1, normal, out=np.zeros_like(normal), where=normal > 1e-9)
    return np.linalg.pinv(normal, _WEAKEST**2, hermitian=True)


class _Explained(NamedTuple):
    """Some series regressed on the regressors, over the rows that are present in each column."""

    products: np.ndarray  # (columns, terms, series)
    coefficients: np.ndarray  # likewise
    rank: np.ndarray  # (columns,)


def _explained(regressors: Regressors, series: np.ndarray, present: np.ndarray) -> _Explained:
    products, coefficients = [], []
    rank = np.zeros(present.shape[1])
    for group in regressors.by_group:
        seen = present[group.rows]
        normal = _normal_matrices(group.basis, seen)
        inverse = _inverse(normal)
        products.append(_products(group.basis, series[group.rows], seen))
        coefficients.append(inverse @ products[-1])
        rank += np.einsum("cij,cji->c", inverse, normal)
    return _Explained(np.concatenate(products, 1), np.concatenate(coefficients, 1), np.rint(rank))


class Slopes(NamedTuple):
    """Further regressors that all groups share, such as a trend beside monthly means.

    By Frisch and Waugh's theorem their coefficients in the joint regression are those of the
    residuals on `free`, which is what the first regressors leave of the terms.
    """

    regressors: Regressors
    terms: np.ndarray  # (n, d)
    free: np.ndarray  # (n, d)
    explained: np.ndarray  # (n_terms, d): the terms' coefficients on the regressors
    solver: np.ndarray  # (d, n)

    @classmethod
    def beside(cls, regressors: Regressors, terms: np.ndarray) -> Slopes:
        free = np.empty_like(terms)
        explained = np.nan_to_num(regress_out(regressors, terms, free))
        return cls(regressors, terms, free, explained, np.linalg.pinv(free, _WEAKEST))

    def regress_out(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Make the regressors' residuals those of the joint regression, in place.

        Returns the slopes, and what to add to the regressors' coefficients.
        """
        slopes = self.solver.astype(np.finfo(residuals.dtype).dtype) @ residuals
        gappy = np.flatnonzero(np.isnan(slopes[0]))
        slopes[:, gappy] = 0
        subtract_product(residuals, self.free, slopes)
        correction = -self.explained @ slopes
        if gappy.size:
            values = residuals[:, gappy]
            slopes[:, gappy], correction[:, gappy] = self._with_gaps(values)
            residuals[:, gappy] = values
        return slopes, correction

    def _with_gaps(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `regress_out`: each column has its own rows, and so its own free terms."""
        present = ~np.isnan(residuals)
        products, explained, _ = _explained(self.regressors, self.terms, present)
        normal = _normal_matrices(self.terms, present) - products.mT @ explained
        slopes = _inverse(normal) @ (zero_gaps(residuals).T @ self.terms)[..., None]
        correction = -(explained @ slopes)[..., 0].T
        slopes = slopes[..., 0].T
        residuals -= self.terms @ slopes + self.regressors.design @ correction
        return slopes, correction


def residual_squares(
    regressors: Regressors, slopes: np.ndarray, series: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the regressors and the slopes leave of each series, where each column is present.

    Returns the sums of squares, as (series, columns), and the degrees of freedom spent.
    """
    degree = slopes.shape[1]
    both = np.hstack([slopes, series])
    products, coefficients, rank = _explained(regressors, both, present)
    explained = np.sum(products.conj() * coefficients, axis=1).real
    squares = present.T.astype(float) @ np.abs(series) ** 2 - explained[:, degree:]
    if degree:
        # The products of the slopes with everything, once the regressors are out of both.
        left = _products(slopes, both, present) - products[:, :, :degree].mT @ coefficients
        normal, cross = left[:, :, :degree].real, left[:, :, degree:]
        squares -= np.sum(cross.conj() * (_inverse(normal) @ cross), axis=1).real
    return squares.T, rank + degree


def fitted_values(design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """`design @ coefficients`, where an unknown coefficient spoils only the rows that use it."""
    least = np.complex64 if design.dtype.kind == "c" else np.float32
    design = design.astype(np.result_type(coefficients, least))
    values = design @ coefficients
    unknown = np.isnan(coefficients)
    partly = unknown.any(axis=0) & ~unknown.all(axis=0)
    if partly.any():
        known = design @ np.nan_to_num(coefficients[:, partly])
        values[:, partly] = np.where((design != 0) @ unknown[:, partly], np.nan, known)
    return values


def squares_and_gaps(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Each column's sum of squares, and where the gaps are, if there are any."""
    squares = sum_of_squares(values)
    if not np.isnan(squares).any():
        return squares, None
    return sum_of_squares(zero_gaps(values)), np.isnan(values)
