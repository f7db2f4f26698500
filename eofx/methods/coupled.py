"""MCA, CCA and RDA: the SVD of a cross-covariance, with neither, both or one field whitened."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Unpack

import numpy as np

from eofx import validation
from eofx.blocks.matrix import double
from eofx.coords.decode import Field
from eofx.errors import InputError
from eofx.inference import cross_validation
from eofx.linalg.cross import RIDGE, Factor, cross_svd, squared_norm
from eofx.methods import coupled_rotation
from eofx.preprocess.data_matrix import DEFAULT_MODES, DataMatrix, Needs
from eofx.preprocess.options import Preprocessing, takes_preprocessing
from eofx.preprocess.two_fields import options_of_both, paired_matrices
from eofx.results import coupled
from eofx.results.coupled import Coupled, Pairs, Side, with_signs
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes
from eofx.stats.lattice import Lattice
from eofx.stats.pcr import MOST_PCS, default_count


@dataclass(frozen=True, eq=False, repr=False)
class MCAPairs(Coupled):
    """The result of `mca`: `Coupled` modes that can be tested and rotated."""

    _kind = "mca"

    significance = coupled.significance
    cross_validate = cross_validation.of_pairs
    rotate = coupled_rotation.rotate


@dataclass(frozen=True, eq=False, repr=False)
class WhitenedPairs(Coupled):
    """The result of `cca` and `rda`: `Coupled` modes that can be tested."""

    _kind = "whitened pairs"

    significance = coupled.significance
    cross_validate = cross_validation.of_pairs


@dataclass(frozen=True, eq=False)
class Reduced:
    """A field as it enters the cross-covariance."""

    data: DataMatrix
    factor: Factor
    pcs: np.ndarray  # the factor's leading principal components
    squares: np.ndarray | None  # the sums of squares that they had, if they were whitened
    # What was asked for, where the data chose the count: each fold must choose again.
    asked: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    @property
    def most_modes(self) -> int:
        return self.pcs.shape[1]

    def solver(self, series: np.ndarray) -> np.ndarray:
        """Rows whose product with the anomalies is their covariance with these series."""
        return series / self.data.divisor

    def as_side(self, fit: Decomposition, maps: np.ndarray) -> Side:
        pcs = np.where(self.data.valid[:, None], self.pcs, np.nan)
        return Side(Modes(fit), maps, deviations(self.data, self.data.squares), pcs)


_COPIES = 24  # of each mode's maps over both fields, at the peak, counted in single precision
_Reduce = Callable[[DataMatrix, int], Reduced]  # of a field and the number of modes wanted


@takes_preprocessing
def mca(
    left: Field,
    right: Field,
    n_modes: int | None = None,
    *,
    lag: int = 0,
    left_options: Preprocessing | None = None,
    right_options: Preprocessing | None = None,
    **options: Unpack[Preprocessing],
) -> MCAPairs:
    """Maximum covariance analysis: the pairs of patterns whose series covary most.

    The fields meet by period, the finer is averaged to the coarser, and each loses its own
    climatology over the samples that they share.

    Args:
        left, right: DataArrays or Datasets, in memory or dask-backed, on any two grids.
        n_modes: By default 10. Never more than the rank of the cross-covariance.
        lag: How much later the right field is, in steps of the coarser record; with `season=`,
            in months. `months=` and `season=` are the left field's, and the right's follow.
        left_options, right_options: What differs for one field, as `{"lat": (20, 90)}`.
        **options: The preprocessing of `fit`, for both fields.

    Returns:
        `Coupled` modes that also have `significance` and `rotate`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> west, east = {"lon": (-80, -30)}, {"lon": (-10, 40)}
        >>> pairs = eofx.mca(heights, heights, 2, left_options=west, right_options=east)
        >>> bool(pairs.correlation[0] > 0.7)
        True

    References:
        Bretherton, Smith and Wallace (1992), An intercomparison of methods for finding coupled
        patterns in climate data, J. Climate 5, 541-560.
    """
    own = (left_options, right_options)
    reduce = (_compressed, _compressed)
    return couple(MCAPairs, "mca", (left, right), reduce, n_modes, lag, options, own)


@takes_preprocessing
def cca(
    left: Field,
    right: Field,
    n_modes: int | None = None,
    *,
    n_pcs: float | tuple[float | None, float | None] | None = None,
    lag: int = 0,
    left_options: Preprocessing | None = None,
    right_options: Preprocessing | None = None,
    **options: Unpack[Preprocessing],
) -> WhitenedPairs:
    """Canonical correlation analysis of the leading PCs: the pairs of series that correlate most.

    Args:
        left, right, n_modes, lag, left_options, right_options: As in `mca`.
        n_pcs: The PCs to keep: a count or a fraction of variance, or a pair for left and right.
            By default one for each ten effective samples, from 2 to 20.
        **options: The preprocessing of `fit`, for both fields.

    Returns:
        The pairs of modes, whose `singular_values` are the canonical correlations.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> eofx.cca(heights, heights, 2, n_pcs=3).correlation.round(3).values
        array([1., 1.])

    References:
        Barnett and Preisendorfer (1987), Origins and levels of monthly and seasonal forecast skill
        for United States surface air temperatures determined by canonical correlation analysis,
        Mon. Wea. Rev. 115, 1825-1850.
    """
    counts = tuple(n_pcs) if isinstance(n_pcs, tuple | list) else (n_pcs, n_pcs)
    if len(counts) != 2:
        raise InputError(f"n_pcs={n_pcs!r} must be one number, or two for left and right.")
    reduce = (_whitening(counts[0]), _whitening(counts[1]))
    own = (left_options, right_options)
    return couple(WhitenedPairs, "cca", (left, right), reduce, n_modes, lag, options, own)


@takes_preprocessing
def rda(
    left: Field,
    right: Field,
    n_modes: int | None = None,
    *,
    n_pcs: float | None = None,
    lag: int = 0,
    left_options: Preprocessing | None = None,
    right_options: Preprocessing | None = None,
    **options: Unpack[Preprocessing],
) -> WhitenedPairs:
    """Redundancy analysis: the series of the left field that explain most of the right's variance.

    Args:
        left, right, n_modes, lag, left_options, right_options: As in `mca`.
        n_pcs: The left field's PCs to keep, as in `cca`.
        **options: The preprocessing of `fit`, for both fields.

    Returns:
        The pairs of modes, whose `singular_values` are the standard deviations explained.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> eofx.rda(heights, heights, 2, n_pcs=3).right.variance_fraction.round(2).values
        array([0.41, 0.18])

    References:
        van den Wollenberg (1977), Redundancy analysis: an alternative for canonical correlation
        analysis, Psychometrika 42, 207-219.
    """
    own = (left_options, right_options)
    reduce = (_whitening(n_pcs), _whole)
    return couple(WhitenedPairs, "rda", (left, right), reduce, n_modes, lag, options, own)


def couple(
    cls: type[Pairs],
    method: str,
    fields: tuple[Field, Field],
    reduce: tuple[_Reduce, _Reduce],
    n_modes: int | None,
    lag: int,
    shared: Preprocessing,
    own: tuple[Preprocessing | None, Preprocessing | None],
) -> Pairs:
    """Pair the fields, reduce each, and label the SVD of their cross-covariance."""
    if n_modes is not None:
        n_modes = validation.count("n_modes", n_modes)
    lag = validation.whole("lag", lag, "one whole number of steps")
    options = options_of_both(shared, own[0] or {}, own[1] or {}, lag)
    needs = Needs(n_modes, _COPIES)
    with paired_matrices(*fields, lag, options, needs) as (left_data, right_data):
        left = reduce[0](left_data, n_modes or DEFAULT_MODES)
        right = reduce[1](right_data, n_modes or DEFAULT_MODES)
        _check_degrees_of_freedom(left, right)
        left_series, right_series = _leading_pairs(left, right, _count(left, right, n_modes))
        divisor = left_data.divisor
        left_side = _side(method, left, left_series, right_series)
        right_side = _side(method, right, right_series, left_series)
        singular_values = np.vecdot(left_series, right_series).real / divisor
        total = squared_norm(left.factor, right.factor) / divisor**2
    pairs = cls(left_side, right_side, lag, singular_values, total)
    return with_signs(pairs, left_side.fit, left_side.fit.with_default_signs())


def _whole(data: DataMatrix, n_modes: int, compress: bool = False) -> Reduced:
    factor = Factor(data.matrix, data.weights.values)
    if compress:
        factor = factor.compressed()
    count = max(min(max(MOST_PCS, n_modes + 5), data.max_rank), 1)
    return Reduced(data, factor, factor.principal_components(count, data.total), None)


_compressed = partial(_whole, compress=True)


def _whitening(n_pcs: Any) -> _Reduce:
    n_pcs = validation.count_or_fraction("n_pcs", n_pcs)

    def whitened(data: DataMatrix, n_modes: int) -> Reduced:
        wanted = n_pcs or MOST_PCS
        if isinstance(wanted, int):
            wanted = min(wanted, max(data.max_rank, 1))
        svd = data.svd(wanted)
        count = len(svd.squares)
        if n_pcs is None:
            count = default_count(svd.u[data.valid], Lattice.of(data.samples, data.valid))
        pcs = svd.u[:, :count] * data.divisor**0.5
        factor = Factor.of(pcs, data.matrix.work)
        asked = {}
        if not isinstance(n_pcs, int):
            asked = {"n_pcs_asked": n_pcs or "default", "n_modes_asked": n_modes}
        return Reduced(data, factor, pcs, svd.squares[:count], asked=asked)

    return whitened


def _check_degrees_of_freedom(*sides: Reduced) -> None:
    counts = [len(side.squares) for side in sides if side.squares is not None]
    free = min(side.data.n_free for side in sides)
    most = free if len(counts) == 2 else free - 1
    if counts and sum(counts) > most:
        raise InputError(
            f"{' + '.join(map(str, counts))} PCs of anomalies with {free} degrees of freedom give "
            "a correlation of 1 from any data. Lower n_pcs=, or give a longer record."
        )


def _count(left: Reduced, right: Reduced, n_modes: int | None) -> int:
    """The number of modes to solve for."""
    most = min(left.most_modes, right.most_modes)
    if n_modes is None:
        return min(DEFAULT_MODES, most)
    if n_modes <= most:
        return n_modes
    if left.squares is None:
        raise InputError(
            f"n_modes={n_modes} is more than the fields can give. Ask for {most} at most."
        )
    raise InputError(
        f"n_modes={n_modes} is more than the fields and their PCs can give. Ask for {most} at "
        "most, or raise n_pcs=."
    )


def _leading_pairs(left: Reduced, right: Reduced, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The series of each side, as rows, up to the first pair that is only rounding."""
    ours, theirs = cross_svd(left.factor, right.factor, count)
    products = np.vecdot(ours, theirs).real
    largest = max(products[0], np.linalg.norm(ours[0]) * np.linalg.norm(theirs[0]))
    real = products > 1e-7 * largest
    real &= _above_rounding(left, ours) & _above_rounding(right, theirs)
    if not real[0]:
        raise InputError("The fields do not covary at all. Check the variables and the lag.")
    kept = np.logical_and.accumulate(real)
    return ours[kept], theirs[kept]


def _above_rounding(side: Reduced, series: np.ndarray) -> np.ndarray:
    noise = 0.0  # whitened PCs were cut above it
    if side.squares is None:
        noise = max(side.data.noise, 100 * RIDGE * side.data.total)
    return _squares(series) > noise


def _side(method: str, side: Reduced, series: np.ndarray, partner: np.ndarray) -> Side:
    """Label one field's modes. Each of its maps is some series times its anomalies."""
    data = side.data
    dtype = data.matrix.dtype
    if np.iscomplexobj(series):
        dtype = np.result_type(dtype, np.complex64)
    divisor = data.divisor
    own = series / np.sqrt(_squares(series) / divisor)[:, None]
    other = partner / np.sqrt(_squares(partner) / divisor)[:, None]

    if side.squares is None:
        homogeneous, heterogeneous = _products(side, _squares(series), own, other)
        # The singular vector lies along the regression on the other field's series.
        correlation = np.vecdot(own, other).real[:, None] / divisor
        solver = side.solver(other) / correlation
        loadings = heterogeneous * (1 / correlation)
        more: dict[str, Any] = {}
    else:
        unwhitening = own @ side.pcs / side.squares @ side.pcs.T
        homogeneous, heterogeneous, filters = _products(side, side.squares, own, other, unwhitening)
        solver = side.solver(own)
        loadings = homogeneous
        filters = np.nan_to_num(filters * data.weights.values).astype(dtype)
        more = {"filters": filters, "details": {"n_pcs": len(side.squares), **side.asked}}

    variances = np.nansum(np.abs(loadings) ** 2 * data.weights.values, axis=1)
    loadings = loadings.astype(dtype)
    empty = np.where(data.valid, 0, np.nan)[:, None]
    fit = Decomposition.of(
        data,
        method,
        series=own.T + empty,
        loadings=loadings,
        patterns=data.in_data_units(solver, loadings),
        variances=variances,
        **more,
    )
    return side.as_side(fit, np.stack([homogeneous, heterogeneous]).astype(dtype))


def deviations(data: DataMatrix, squares: np.ndarray) -> np.ndarray:
    """Of each cell, from its sum of squares; NaN in those that are not used."""
    values = np.where(data.weights.used, np.sqrt(squares / data.divisor), np.nan)
    return values.astype(data.matrix.dtype)


def _squares(series: np.ndarray) -> np.ndarray:
    return np.vecdot(series, series).real


def _products(side: Reduced, squares: np.ndarray, *series: np.ndarray) -> list[np.ndarray]:
    """The covariance of the anomalies with each set of series."""
    data = side.data
    dtype = data.matrix.dtype
    if squares.min() <= 1e-3 * data.total:  # the rounding of strong modes would drown a faint one
        dtype = np.dtype(float)
    products = data.regress(side.solver(np.vstack(series)), dtype)
    return np.split(products.astype(double(products.dtype), copy=False), len(series))
