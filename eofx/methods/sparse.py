"""Sparse PCA: a low-rank fit whose patterns are exactly zero in most cells."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Unpack

import numpy as np

from eofx import validation
from eofx.blocks.matrix import Matrix, matmul, rmatmul
from eofx.blocks.workspace import counted
from eofx.coords.decode import Field
from eofx.errors import ConvergenceError, InputError
from eofx.linalg.fixed_point import fixed_point
from eofx.linalg.svd import Svd
from eofx.methods.common import check_real, mode_count
from eofx.methods.eof import run
from eofx.preprocess.data_matrix import DataMatrix, Needs, data_matrix
from eofx.preprocess.options import Options, Preprocessing, takes_preprocessing
from eofx.results.by_label import ModesByLabel
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes

MAX_ROUNDS = 300
_TOLERANCE = {4: 1e-5, 8: 1e-8}  # on a step of the series, by the bytes of a number
_COPIES = 20  # of each pattern at the peak, counted in single precision
_ADVICE = "Ask for fewer modes, or raise penalty=."
_VALUES_AT_A_TIME = 10**6


@takes_preprocessing
def sparse(
    field: Field,
    n_modes: int | None = None,
    *,
    penalty: float = 0.2,
    by: Hashable = None,
    **options: Unpack[Preprocessing],
) -> Modes | ModesByLabel:
    """Find modes whose patterns are exactly zero where they are weak.

    In each cell a lasso chooses among the PCs, and the patterns are the regression on those
    chosen. The PCs may correlate, so each mode's variance is what it adds to those before it.

    Args:
        field, by: As in `fit`; the values must be real.
        n_modes: A count. By default up to 10: those that the penalty leaves.
        penalty: About the weakest pattern value that is kept, as a share of the field's root mean
            square anomaly. Higher is sparser, and 0 gives EOFs.
        **options: The preprocessing, as in `fit`.

    Returns:
        `Modes`, whose `details` give the share of zeros and the objective.

    Examples:
        >>> import eofx
        >>> modes = eofx.sparse(eofx.datasets.sample(), 4, penalty=0.3)
        >>> bool((modes.patterns == 0).mean() > 0.5)
        True

    References:
        Shen and Huang (2008), Sparse principal component analysis via regularized low rank matrix
        approximation, J. Multivariate Anal. 99, 1015-1034.
    """
    penalty = validation.number("penalty", penalty, 0.2)
    check_real(field, "sparse")
    return run(partial(_fit, mode_count(n_modes), penalty), field, by, options)


def _fit(n_modes: int | None, penalty: float, field: Field, options: Options) -> Modes:
    with data_matrix(field, options, Needs(n_modes, _COPIES, kept=2)) as data:
        weights = data.weights.values
        cuts = penalty * _typical_norms(data)
        u, v, iterations = _factorise(data.matrix, weights, cuts, data.svd(n_modes))
        survives = np.abs(v) @ weights > 0
        if not survives.any() or (n_modes is not None and not survives.all()):
            raise InputError(
                f"penalty={penalty} leaves only {survives.sum()} of the {len(v)} modes any cells. "
                "Lower it, or ask for fewer modes."
            )
        v = v[survives].astype(float)
        u, filters = _linear_in_the_data(data, u[:, survives], v)

        root = data.divisor**0.5
        products = np.nan_to_num(data.regress(u.T))
        misfit = np.sum((u.T @ u @ v / 2 - products) * v + cuts * np.abs(v), axis=0) @ weights
        on_chosen = partial(_regression, u.T @ u, v != 0, data.weights.used)
        simple = products / root
        loadings = patterns = on_chosen(simple)
        if options.standardize:
            patterns = on_chosen(data.in_data_units(u.T / root, simple))
        order, gains = _adjusted(data.matrix, weights, np.nan_to_num(loadings))
    fit = Decomposition.of(
        data,
        "sparse",
        series=np.where(data.valid[:, None], u * root, np.nan),
        loadings=loadings,
        patterns=patterns,
        variances=gains / data.divisor,
        filters=filters * root,
        details={
            "penalty": penalty,
            "zeros": float(np.mean(v[:, data.weights.used] == 0)),
            "objective": float(0.5 + misfit / data.total),
            "iterations": iterations,
        },
    )
    return Modes(fit.rearranged(order).with_default_signs())


def _typical_norms(data: DataMatrix) -> np.ndarray:
    """For each cell, the root of its variable's weighted mean sum of squares."""
    weights = data.weights.values
    norms = np.empty(len(weights))
    for cells in data.space.slices:
        norms[cells] = np.average(data.squares[cells], weights=weights[cells]) ** 0.5
    return norms


def _linear_in_the_data(
    data: DataMatrix, u: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The unit series as exact products of the anomalies with some filters, and those filters.

    At the optimum, the data's images under the patterns are mixtures of u.
    """
    weighted = v * data.weights.values
    images = matmul(data.matrix, weighted, np.dtype(float))
    unmixing = np.linalg.solve(u.T @ images, u.T @ u)
    series = images @ unmixing
    norms = np.linalg.norm(series, axis=0)
    return series / norms, unmixing.T @ weighted / norms[:, None]


def _regression(
    overlaps: np.ndarray, chosen: np.ndarray, used: np.ndarray, products: np.ndarray
) -> np.ndarray:
    """Of each cell on its chosen PCs: the lasso's own values are all too small by the penalty."""
    values = np.full_like(products, np.nan)
    n_parts = 1 + chosen.size * len(chosen) // _VALUES_AT_A_TIME
    for cells in np.array_split(np.flatnonzero(used), n_parts):
        own = chosen[:, cells].T[..., None]
        normal = np.where(own & own.mT, overlaps, np.eye(len(chosen)))
        values[:, cells] = np.linalg.solve(normal, products[:, cells].T[..., None] * own)[..., 0].T
    return values


def _adjusted(
    matrix: Matrix, weights: np.ndarray, patterns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The modes, best first, and what each adds to the sum of squares in the patterns' span."""
    patterns = patterns / np.sqrt(patterns.astype(float) ** 2 @ weights)[:, None]
    images = matmul(matrix, patterns * weights)
    order: list[int] = []
    gains = np.zeros(len(patterns))
    while len(order) < len(gains):
        sizes = patterns**2 @ weights
        offers = np.sum(images**2, axis=0) / sizes.clip(1e-10)
        offers[order] = -1
        best = int(offers.argmax())
        order.append(best)
        gains[best] = offers[best]
        shares = patterns @ (patterns[best] * weights) / sizes[best]
        patterns = patterns - np.outer(shares, patterns[best])
        images = images - np.outer(images[:, best], shares)
    return np.array(order), gains


def _factorise(
    matrix: Matrix, weights: np.ndarray, cuts: np.ndarray, start: Svd
) -> tuple[np.ndarray, np.ndarray, int]:
    """The u, of unit columns, and v that minimise Σ w (|x - u v|² / 2 + cut |v|); and the steps.

    Descent takes hundreds of steps, most of which only turn u within its own span. So they are
    taken in a small subspace, and the data are read only to bring new directions into it.
    """
    dtype = matrix.dtype
    tolerance = _TOLERANCE[dtype.itemsize]
    unit = start.squares[0] ** 0.5  # keeps single precision in range
    weights = weights / weights.max()
    cuts = (cuts / unit).astype(dtype)
    basis = u = start.u
    reduced = v = np.nan_to_num(start.products / unit).astype(dtype)
    outside = 0.1
    steps = 0
    for _ in counted("Sparse modes", range(MAX_ROUNDS), since=matrix.work.started):
        previous = u
        inner_tolerance = max(tolerance, outside / 1000)
        step = partial(_descend, reduced, weights.astype(dtype), cuts)
        coordinates, v, count = fixed_point(step, basis.T @ u, v, inner_tolerance, _ADVICE)
        u = basis @ coordinates
        steps += count

        # Where the data would take u, beyond the subspace.
        sizes = (v.astype(float) ** 2 @ weights).clip(1e-300)
        pull = matmul(matrix, v * weights) / unit / sizes
        pull -= basis @ (basis.T @ pull)
        outside = float(np.linalg.norm(pull))
        if inner_tolerance == tolerance and outside <= 10 * tolerance:
            return u, v * unit, steps
        basis = np.linalg.qr(np.hstack([u, pull, previous]))[0]
        reduced = np.nan_to_num(rmatmul(basis.T / unit, matrix), copy=False)
    raise ConvergenceError(
        f"After {MAX_ROUNDS} rounds the sparse modes still change by {outside:.1e}, not "
        f"{10 * tolerance:.0e}. {_ADVICE}"
    )


def _descend(
    x: np.ndarray, weights: np.ndarray, cuts: np.ndarray, u: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One round of coordinate descent: each row of v, and then each column of u."""
    u = u / np.linalg.norm(u, axis=0)
    overlaps = (u.T @ u - np.eye(len(v))).astype(x.dtype)
    v = v.copy()
    lower = -cuts
    for row, product, overlap in zip(v, u.T.astype(x.dtype) @ x, overlaps, strict=True):
        product -= overlap @ v
        np.subtract(product, np.minimum(np.maximum(product, lower), cuts), out=row)

    weighted = v * weights
    images = weighted @ x.T
    squares = (weighted @ v.T).astype(float)
    np.fill_diagonal(squares, 0)
    for mode, (image, square) in enumerate(zip(images, squares, strict=True)):
        column = image - u @ square
        size = (column @ column) ** 0.5
        if size:
            u[:, mode] = column / size
    return u, v
