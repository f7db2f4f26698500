"""Hilbert EOFs: the complex EOFs of the anomalies' analytic signal, x + iH(x)."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.derived import derived, stored_if_room
from eofx.blocks.matrix import Matrix, PanelResult, adjoint, double, gram, sum_of_squares, sweep
from eofx.blocks.sources import from_array
from eofx.coords.decode import Field
from eofx.coords.labels import Samples
from eofx.errors import InputError, argument
from eofx.linalg.hilbert import HilbertTransform, Runs, fit_autoregression
from eofx.linalg.svd import GRAM_BYTES
from eofx.linalg.symmetric import gram_factor
from eofx.methods.common import check_real, real_span
from eofx.methods.eof import run
from eofx.preprocess.data_matrix import DataMatrix, Needs, data_matrix, leading_svd
from eofx.preprocess.options import Options, Preprocessing, takes_preprocessing
from eofx.results import modes, projection
from eofx.results.by_label import ModesByLabel
from eofx.results.decomposition import Decomposition, spectrum
from eofx.results.modes import Modes
from eofx.results.projection import Domain, NewData

_SHORTEST_RUN = 3
_LEAST_RESOLVED = 0.75  # of the variance
_COPIES = 8  # of each pattern at the peak: a complex one counts twice
_MOST_GRAM_ROWS = 4000  # beyond which transforming the field in each pass is quicker


@dataclass(frozen=True, eq=False, repr=False)
class HilbertModes(Modes):
    """The result of `hilbert`: complex `Modes`, with their `amplitude` and `phase`."""

    _autoregression: np.ndarray  # empty if the runs are periodic

    _kind = "hilbert"

    amplitude = property(modes.amplitude)
    phase = property(modes.phase)

    def __post_init__(self) -> None:
        self._autoregression.flags.writeable = False

    def _domain(self) -> Domain:
        # The analytic signal has twice the variance of the data.
        return Domain(self._fit.weights, self._fit.total_variance / 2, in_sequence=True)

    def _solve(self, data: NewData) -> np.ndarray:
        """The Hilbert transform commutes with projection, so it is taken of a few series only.

        They are those of real patterns that span the complex ones, which also bridges any gaps.
        """
        fit = self._fit
        real = real_span(fit)
        series = projection.least_squares(real, data)

        shortest = max(_SHORTEST_RUN, len(self._autoregression))
        runs = _runs(data.samples, ~np.isnan(series[:, 0]), shortest)
        transform = HilbertTransform.of(runs, self._autoregression)
        analytic = _analytic_signal(transform, series)
        return analytic @ (real.loadings @ projection.filters_of(fit).T)

    def _own_variables(self) -> dict[str, xr.Variable]:
        if not self._autoregression.size:
            return {}
        attrs = {"long_name": "coefficients of lags 1, 2, ... that continue the record"}
        return {"autoregression": xr.Variable("order", self._autoregression, attrs)}

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        return (np.array(dataset.get("autoregression", []), float),)


@takes_preprocessing
def hilbert(
    field: Field,
    n_modes: float | None = None,
    *,
    periodic: bool = False,
    by: Hashable = None,
    **options: Unpack[Preprocessing],
) -> HilbertModes | ModesByLabel:
    """Find propagating modes.

    A mode's anomalies are the real part of its PC times its pattern. The PC's phase grows with
    time, so a wave travels towards lower `phase`. Each unbroken run of steps is transformed on its
    own, after an autoregressive forecast has continued it at both ends. Runs that are too short
    for the field's time scales, such as three monthly means a winter, are refused.

    Args:
        field, n_modes, by: As in `fit`; the values must be real.
        periodic: Join each run's end to its start, as for a mean annual cycle.
        **options: The preprocessing, as in `fit`.

    Returns:
        Complex `Modes`, with maps of `amplitude` and `phase`.

    Examples:
        >>> import eofx
        >>> eofx.hilbert(eofx.datasets.sample(), 2).phase.attrs["units"]
        'degrees'

    References:
        Horel (1984), Complex principal component analysis: theory and examples, J. Climate Appl.
        Meteor. 23, 1660-1673.
    """
    n_modes = validation.count_or_fraction("n_modes", n_modes)
    check_real(field, "hilbert")
    return run(partial(_fit, n_modes, bool(periodic)), field, by, options)


class Analytic(NamedTuple):
    """The analytic signal of a field, or of fewer columns that have the same PCs."""

    matrix: Matrix
    weights: np.ndarray
    total: float  # its weighted sum of squares
    max_rank: int
    transform: HilbertTransform
    autoregression: np.ndarray  # empty if the runs are periodic

    @classmethod
    def of(cls, data: DataMatrix, periodic: bool) -> Analytic:
        runs = _runs(data.samples, data.valid, _SHORTEST_RUN)
        matrix, weights = _narrowest(data)
        autoregression = np.zeros(0) if periodic else fit_autoregression(matrix, weights, runs)
        transform = HilbertTransform.of(runs, autoregression)
        dtype = np.result_type(matrix.dtype, np.complex64)
        signal = derived(matrix, [partial(_analytic_signal, transform)], matrix.n_rows, dtype)
        signal = stored_if_room(signal)

        real_total, imaginary_total = sweep(signal, _squares_of_parts, weights).total
        if not periodic:
            _check_resolved(runs, imaginary_total / real_total)
        total = float(real_total + imaginary_total)
        max_rank = min(data.max_rank, _n_frequencies(runs))
        return cls(signal, weights, total, max_rank, transform, autoregression)

    def solver(self, series: np.ndarray) -> np.ndarray:
        """Rows that make of the real field what `adjoint(series)` makes of its analytic signal.

        The transform is moved over to the few series, so the field need not go through it.
        """
        return adjoint(series - 1j * self.transform.apply_transpose(series))

    def as_modes(self, fit: Decomposition) -> HilbertModes:
        n_runs = sum(map(len, self.transform.runs))
        return HilbertModes(fit.with_details(runs=n_runs), self.autoregression)


def _fit(n_modes: float | None, periodic: bool, field: Field, options: Options) -> HilbertModes:
    with data_matrix(field, options, Needs(n_modes, _COPIES, kept=2)) as data:
        signal = Analytic.of(data, periodic)
        data.check_count(n_modes, signal.max_rank)
        svd = leading_svd(
            signal.matrix, signal.weights, n_modes, signal.total, signal.max_rank, 4 * data.noise
        )
        root = data.divisor**0.5
        solver = signal.solver(svd.u) / root
        loadings = data.regress(solver)
        patterns = data.in_data_units(solver, loadings)
    fit = Decomposition.of(
        data,
        "hilbert",
        series=np.where(data.valid[:, None], svd.u * root, np.nan),
        loadings=loadings,
        patterns=patterns,
        total_variance=signal.total / data.divisor,
        **spectrum(svd, data.divisor),
    )
    return signal.as_modes(fit.with_default_signs())


def _narrowest(data: DataMatrix) -> tuple[Matrix, np.ndarray]:
    """Weighted columns that have the field's covariances between steps, and so its PCs."""
    matrix = data.matrix
    few_rows = matrix.n_rows <= min(_MOST_GRAM_ROWS, len(matrix.held))
    if not (few_rows and matrix.work.fits(GRAM_BYTES * matrix.n_rows**2)):
        return matrix, data.weights.values
    root = gram_factor(gram(matrix, data.weights.values, double(matrix.dtype)))
    return from_array(root, matrix.work), np.ones(root.shape[1])


def _analytic_signal(transform: HilbertTransform, values: np.ndarray) -> np.ndarray:
    signal = values.astype(np.result_type(values, np.complex64))
    signal.imag = transform.apply(values)
    return signal


def _squares_of_parts(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
    squares = np.array([sum_of_squares(panel.real), sum_of_squares(panel.imag)])
    return PanelResult(squares @ weights)


def _runs(samples: Samples, valid: np.ndarray, shortest: int) -> Runs:
    rows = np.flatnonzero(valid)
    firsts = np.flatnonzero(~samples.contiguous(valid)[rows])
    lengths = np.diff(firsts, append=len(rows))
    if lengths.max(initial=0) < shortest:
        raise InputError(
            f"The Hilbert transform runs along time, and the data never have {shortest} steps in "
            "a row. Give a longer unbroken record, or more months of each year."
        )
    return [rows[firsts[lengths == n, None] + np.arange(n)] for n in np.unique(lengths)]


def _check_resolved(runs: Runs, resolved: float) -> None:
    """The transform of an endless record keeps the variance, so what it loses is its error."""
    longest = max(rows.shape[1] for rows in runs)
    mostly_unbroken = 3 * longest >= sum(rows.size for rows in runs)
    if mostly_unbroken or resolved >= _LEAST_RESOLVED:
        return
    raise InputError(
        f"The record is broken into runs of at most {longest} steps, and {1 - resolved:.0%} of "
        "its variance is too slow to show a phase within them. Fit all the months, with ",
        argument("months", None),
        ", and select from the PCs afterwards; or take the slow part out with detrend= or "
        "highpass=.",
    )


def _n_frequencies(runs: Runs) -> int:
    """Those that are not negative: further modes would describe only the ends of the runs."""
    return sum(len(rows) * (rows.shape[1] // 2 + 1) for rows in runs)
