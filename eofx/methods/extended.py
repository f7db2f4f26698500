"""Extended EOFs: the EOFs of the anomalies at several lags, side by side."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.derived import derived
from eofx.blocks.matrix import PanelResult, adjoint, as_slice, double, gram, sweep
from eofx.blocks.sources import from_array
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Space
from eofx.errors import InputError
from eofx.linalg.svd import Svd
from eofx.linalg.symmetric import gram_factor
from eofx.methods import rotation
from eofx.methods.eof import run
from eofx.preprocess.data_matrix import DataMatrix, Needs, data_matrix, leading_svd
from eofx.preprocess.options import Options, Preprocessing, takes_preprocessing
from eofx.results import layout, modes, projection
from eofx.results.by_label import ModesByLabel
from eofx.results.decomposition import Decomposition, spectrum
from eofx.results.modes import Modes
from eofx.results.projection import Domain, NewData, Overlaps
from eofx.results.protocol import Summary
from eofx.results.reconstruction import Series

_COPIES = 5  # of each pattern at the peak, with the weights and means of its lag
_GRAM_ROWS_PER_LAG = 400  # up to so many samples, the Gram matrix is cheaper than passes


class Windows(NamedTuple):
    """Where the lagged matrix finds its values in the field's."""

    rows: np.ndarray  # the samples from which every lag is reached without a break
    shifted: np.ndarray  # (lags, rows): those rows at each lag
    columns: np.ndarray  # (lags, cells): where each of the field's cells lies among the lagged


@dataclass(frozen=True, eq=False, repr=False)
class ExtendedModes(Modes):
    """The result of `extended`: `Modes` whose patterns have the dimension `lag`."""

    _lag_means: np.ndarray  # (lagged cells,): each lag is centred on its own

    _kind = "extended"

    rotate = rotation.rotate
    amplitude = property(modes.amplitude)  # for complex values
    phase = property(modes.phase)

    def __post_init__(self) -> None:
        self._lag_means.flags.writeable = False

    @property
    def lags(self) -> tuple[int, ...]:
        """The lags, in steps."""
        return tuple(self._fit.space.grids[0]["lag"].values.tolist())

    @property
    def _columns(self) -> np.ndarray:
        return _lag_columns(self._fit.space, len(self.lags))

    def _rotated(self, fit: Decomposition) -> Modes:
        return replace(self, _fit=fit)

    def _summary(self) -> Summary:
        summary = super()._summary()
        facts = {**summary.facts, "lags": ", ".join(map(str, self.lags))}
        return summary._replace(facts=facts)

    def _labels(self) -> Mapping[str, Any]:
        return {"lag": min(self.lags, key=abs)}

    def _domain(self) -> Domain:
        fit = self._fit
        weights = fit.weights.take(self._columns[0])
        return Domain(weights, fit.total_variance / len(self.lags), in_sequence=True)

    def _solve(self, data: NewData) -> np.ndarray:
        fit = self._fit
        columns = self._columns
        by_lag = (
            projection.filters_of(fit)[:, columns].swapaxes(0, 1),
            fit.loadings[:, columns].swapaxes(0, 1),
            self._lag_means[columns],
        )
        at_lags, valid = data.reduce(_overlaps_at_lags, *by_lag)
        pcs = np.full((len(valid), fit.n_modes), np.nan, at_lags[0][0].dtype)
        if not valid.any():
            return pcs
        rows, shifted = _window_rows(data.samples, valid, self.lags)
        seen = unseen = 0
        for (own_seen, own_unseen), own_rows in zip(at_lags, shifted, strict=True):
            seen += own_seen[own_rows]
            if np.ndim(own_unseen):
                unseen += own_unseen[own_rows]
        pcs[rows] = projection.despite_gaps(Overlaps(np.asarray(seen), unseen), fit.variances)
        return pcs

    def _factors(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Each step is the mean over the windows that hold it."""
        given, loadings = super()._factors(series)
        rows = _window_rows(series.placement.samples, None, self.lags)[0]
        values = np.full((len(given), given.shape[1] + 1), np.nan, np.result_type(given, float))
        values[rows] = np.hstack([given[rows], np.ones((len(rows), 1))])
        loadings = np.vstack([loadings, self._lag_means])
        shifted = np.stack([np.roll(values, lag, axis=0) for lag in self.lags], axis=-1)
        held = ~np.isnan(shifted[:, :1])
        counts = held.sum(axis=-1, keepdims=True)
        shares = np.where(held, shifted, 0) / np.where(counts, counts, np.nan)
        return shares.reshape(len(values), -1), np.concatenate(loadings[:, self._columns])

    def _own_variables(self) -> dict[str, xr.Variable]:
        meaning = "mean of the centred anomalies at each lag"
        return layout.over_cells(self._fit.space, "lag_mean", self._lag_means, None, meaning)

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        return (layout.require_cells(fit.space, "lag_mean", dataset),)


@takes_preprocessing
def extended(
    field: Field,
    n_modes: float | None = None,
    *,
    lags: int | Sequence[int],
    by: Hashable = None,
    **options: Unpack[Preprocessing],
) -> ExtendedModes | ModesByLabel:
    """Find modes that are sequences of maps; also known as multichannel singular spectrum analysis.

    The pattern at `lag` L is the regression of the anomalies L steps after the PC. PCs are NaN
    where the lags would leave the record, or cross a gap, a season or a member.

    Args:
        field, n_modes, by: As in `fit`.
        lags: A count, such as 12 for lags 0 to 11, or the lags in steps, as `range(-6, 7, 3)`.
        **options: The preprocessing, as in `fit`.

    Returns:
        `Modes` whose patterns have the dimension `lag`. They can be rotated.

    Examples:
        >>> import eofx
        >>> eofx.extended(eofx.datasets.sample(), 2, lags=3).patterns.dims[:2]
        ('mode', 'lag')

    References:
        Weare and Nasstrom (1982), Examples of extended empirical orthogonal function analyses,
        Mon. Wea. Rev. 110, 481-485.
    """
    n_modes = validation.count_or_fraction("n_modes", n_modes)
    if "lag" in (*getattr(field, "dims", ()), *getattr(field, "coords", ())):
        raise InputError("The field has a coordinate 'lag', which the patterns need. Rename it.")
    return run(partial(_fit, n_modes, _parse_lags(lags, field)), field, by, options)


def _parse_lags(lags: Any, field: Field) -> tuple[int, ...]:
    listed = range(lags) if validation.is_whole(lags) else lags
    longest = max(getattr(field, "sizes", {}).values(), default=np.inf)
    if isinstance(listed, range) and len(listed) > longest:  # before any array is made of them
        raise InputError(
            f"The lags span {abs(listed[-1] - listed[0]) + 1} steps, which is more than the field "
            "has. Give shorter lags, or a longer unbroken record."
        )
    steps = np.unique(listed)
    if len(steps) < 2 or steps.dtype.kind not in "iu":
        raise InputError(
            f"lags={lags!r} must be a count from 2, or several whole numbers of steps such as "
            "[0, 3, 6]."
        )
    return tuple(steps.tolist())


def _fit(n_modes: float | None, lags: tuple[int, ...], field: Field, options: Options) -> Any:
    needs = Needs(n_modes, len(lags) * _COPIES, kept=len(lags))
    with data_matrix(field, options, needs) as data:
        grids = tuple(grid.expand_dims(lag=list(lags)) for grid in data.space.grids)
        space = Space(grids, data.space.is_dataset)
        windows = Windows(
            *_window_rows(data.samples, data.valid, lags), _lag_columns(space, len(lags))
        )
        n_windows = len(windows.rows)
        divisor = n_windows - options.center
        if divisor < 1:
            raise InputError("Only one sample has all the lags. Give shorter lags, or more data.")
        weights = data.weights.take(np.argsort(windows.columns.ravel()) % len(data.space))

        averaging = np.full((1, n_windows), options.center / n_windows)
        means = _at_each_lag(averaging, windows, len(data.valid), data.regress)[0]
        by_row = sweep(data.matrix, _row_squares, data.weights.values).total
        mean_squares = np.nansum(weights.values * np.abs(means) ** 2)
        total = float(by_row[windows.shifted].sum() - n_windows * mean_squares)
        svd = _lagged_svd(data, windows, weights.values, n_modes, total)

        root = divisor**0.5
        loadings = svd.products.astype(data.matrix.dtype, copy=False) / root
        patterns = _in_data_units(data, windows, adjoint(svd.u) / root, loadings)
    series = np.full((len(data.valid), len(svd.squares)), np.nan, svd.u.dtype)
    series[windows.rows] = svd.u * root
    fit = Decomposition.of(
        data,
        "extended",
        series=series,
        loadings=loadings,
        patterns=patterns,
        total_variance=total / divisor,
        **spectrum(svd, divisor),
    )
    coverage = fit.coverage._replace(empty_samples=len(series) - n_windows)
    fit = replace(fit, space=space, weights=weights, coverage=coverage)
    return ExtendedModes(fit.with_default_signs(), means)


def _window_rows(
    samples: Samples, valid: np.ndarray | None, lags: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    first = min(0, *lags)
    last = max(0, *lags)
    rows = samples.windows(first, last, valid)
    if not rows.size:
        raise InputError(
            f"The lags span {last - first + 1} steps, and the data have at most "
            f"{samples.longest_run(valid)} in a row: lags do not cross gaps, seasons or members. "
            "Give shorter lags, or a longer unbroken record."
        )
    return rows, rows + np.array(lags)[:, None]


def _lag_columns(lagged: Space, n_lags: int) -> np.ndarray:
    each = [np.arange(cells.start, cells.stop).reshape(n_lags, -1) for cells in lagged.slices]
    return np.hstack(each)


def _lagged_svd(
    data: DataMatrix, windows: Windows, weights: np.ndarray, n_modes: float | None, total: float
) -> Svd:
    """The lagged matrix is never built: its panels are views, or its Gram matrix is a sum."""
    matrix = data.matrix
    n_lags, n_windows = windows.shifted.shape
    center = data.preprocessor.options.center
    max_rank = min(n_windows - center, n_lags * int(np.sum(data.squares > 0)))
    noise = n_lags * data.noise
    data.check_count(n_modes, max_rank, n_lags)

    few_rows = matrix.n_rows <= min(_GRAM_ROWS_PER_LAG * n_lags, len(matrix.held))
    if few_rows and matrix.work.fits(32 * matrix.n_rows**2):
        root = _window(slice(None), center, _root_of_gram(data, windows))
        rank = root.shape[1]
        small = from_array(root, matrix.work)
        svd = leading_svd(small, np.ones(rank), n_modes, total, min(max_rank, rank), noise)
        products = _at_each_lag(adjoint(svd.u), windows, matrix.n_rows, data.regress)
        return svd._replace(products=products)

    transforms = [partial(_window, as_slice(rows), center) for rows in windows.shifted]
    lagged = derived(matrix, transforms, n_windows, matrix.dtype, windows.columns)
    return leading_svd(lagged, weights, n_modes, total, max_rank, noise)


def _root_of_gram(data: DataMatrix, windows: Windows) -> np.ndarray:
    """Each lag's Gram matrix is a block of the field's.

    Any square root of their sum has the lagged matrix's singular values and left vectors.
    """
    whole = gram(data.matrix, data.weights.values, double(data.matrix.dtype))
    blocks = (whole[rows][:, rows] for rows in map(as_slice, windows.shifted))
    return gram_factor(np.asarray(sum(blocks)))


def _window(rows: slice | np.ndarray, center: bool, panel: np.ndarray) -> np.ndarray:
    values = panel[rows]
    return values - values.mean(axis=0) if center else values


def _row_squares(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
    return PanelResult(np.einsum("ij,ij,j->i", panel, panel.conj(), weights).real)


def _at_each_lag(
    thin: np.ndarray, windows: Windows, n_rows: int, product: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`thin @` the lagged matrix, before centring, from one `product` with the field's."""
    n_lags = len(windows.shifted)
    spread = np.zeros((len(thin), n_lags, n_rows), thin.dtype)
    spread[:, np.arange(n_lags)[:, None], windows.shifted] = thin[:, None]
    found = product(spread.reshape(-1, n_rows)).reshape(len(thin), -1)
    return found[:, np.argsort(windows.columns.ravel())]


def _in_data_units(
    data: DataMatrix, windows: Windows, solver: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    if not data.preprocessor.options.standardize:
        return loadings
    by_lag = loadings[:, windows.columns].reshape(-1, len(data.space))
    return _at_each_lag(
        solver, windows, len(data.valid), lambda rows: data.in_data_units(rows, by_lag)
    )


def _overlaps_at_lags(
    values: np.ndarray,
    gaps: np.ndarray | None,
    filters: np.ndarray,
    loadings: np.ndarray,
    means: np.ndarray,
) -> list[tuple]:
    """Those of every step with the patterns at each lag, whose own mean is taken off."""
    found = []
    for own_filters, own_loadings, mean in zip(filters, loadings, means, strict=True):
        seen, unseen = projection.overlaps(values, gaps, own_filters, own_loadings)
        offsets = own_filters * mean
        seen = seen - offsets.sum(axis=1)
        if gaps is not None:
            seen += gaps @ offsets.T
        found.append((seen, unseen))
    return found
