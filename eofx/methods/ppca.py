"""Probabilistic PCA: a few Gaussian factors, and noise of one variance.

The model is of the weighted anomalies. Its variances have the divisor n, as the likelihood asks.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, Unpack

import numpy as np
import xarray as xr

from eofx.blocks.derived import derived
from eofx.blocks.matrix import PanelResult, sum_of_squares, sweep
from eofx.blocks.workspace import workspace
from eofx.coords.decode import Field
from eofx.errors import InputError
from eofx.linalg.fixed_point import fixed_point
from eofx.linalg.svd import descending_eigh
from eofx.linalg.symmetric import symmetric_entries
from eofx.methods import regimes, rotation
from eofx.methods.common import check_real, mode_count
from eofx.methods.eof import run
from eofx.preprocess import gaps
from eofx.preprocess.data_matrix import DataMatrix, Needs
from eofx.preprocess.options import Options, Preprocessing, takes_preprocessing
from eofx.preprocess.select import select
from eofx.results import projection
from eofx.results.by_label import ModesByLabel
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes
from eofx.results.projection import NewData

_COPIES = 24  # of each pattern at the peak of EM, counted in single precision
_TOLERANCE = 1e-7
_DONORS = 50  # samples whose residuals are tried in the gaps of all the others


def _noise_variance(self: Modes) -> float:
    """The variance of the noise in a cell of weight 1."""
    return float(self.details["noise_variance"])


def _log_likelihood(self: Modes) -> float:
    """The logarithm of the likelihood of all the weighted anomalies that are present."""
    return float(self.details["log_likelihood"])


@dataclass(frozen=True, eq=False, repr=False)
class ProbabilisticModes(Modes):
    """The result of `ppca`: `Modes` with a model of their noise."""

    _uncertainty: np.ndarray  # in the shape of the series

    _kind = "ppca"

    noise_variance = property(_noise_variance)
    log_likelihood = property(_log_likelihood)
    rotate = rotation.rotate
    regimes = regimes.regimes

    def __post_init__(self) -> None:
        self._uncertainty.flags.writeable = False

    @property
    def pc_uncertainty(self) -> xr.DataArray:
        """The standard error of each value of `pcs`."""
        fit = self._fit
        spread = fit.samples.label(self._uncertainty, "pc_uncertainty", mode=fit.numbers)
        return spread.assign_attrs(long_name="standard error of the PC", units="1")

    def _solve(self, data: NewData) -> np.ndarray:
        """The posterior mean: in the gaps, only the share of each mode that is signal."""
        fit = self._fit
        (pcs, unseen), valid = projection.overlaps_with(fit, data)
        if np.ndim(unseen):
            noise = self.noise_variance * fit.n_samples / fit.divisor
            visible = np.eye(fit.n_modes) - unseen * (1 - noise / fit.variances)
            pcs = np.linalg.solve(visible, pcs[..., None])[..., 0]
        return np.where(valid[:, None], pcs, np.nan)

    def _rotated(self, fit: Decomposition) -> Modes:
        return RotatedProbabilisticModes(fit)

    def _reordered(self, order: np.ndarray) -> Self:
        return replace(self, _uncertainty=self._uncertainty[:, order])

    def _own_variables(self) -> dict[str, xr.Variable]:
        return {"pc_uncertainty": self.pc_uncertainty.variable}

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        return (dataset["pc_uncertainty"].values.reshape(fit.series.shape),)


@dataclass(frozen=True, eq=False, repr=False)
class RotatedProbabilisticModes(Modes):
    """Rotation keeps the model, and so its noise and likelihood, but not the PCs' uncertainty."""

    _kind = "rotated ppca"

    noise_variance = property(_noise_variance)
    log_likelihood = property(_log_likelihood)


@takes_preprocessing
def ppca(
    field: Field,
    n_modes: int | None = None,
    *,
    by: Hashable = None,
    **options: Unpack[Preprocessing],
) -> ProbabilisticModes | ModesByLabel:
    """Fit modes and noise by maximum likelihood, to the values that are present.

    Without gaps, the patterns and PCs are those of `fit`.

    Args:
        field, by: As in `fit`; the values must be real.
        n_modes: A count. By default 10.
        **options: The preprocessing, as in `fit`. Gaps are not filled first.

    Returns:
        `Modes` that also have `noise_variance`, `log_likelihood`, `pc_uncertainty` and `rotate`.

    Examples:
        >>> import eofx
        >>> modes = eofx.ppca(eofx.datasets.sample(), 3)
        >>> bool((modes.pc_uncertainty < 0.1).all())
        True

    References:
        Tipping and Bishop (1999), Probabilistic principal component analysis, J. R. Stat. Soc. B
        61, 611-622.
    """
    check_real(field, "ppca")
    return run(partial(_fit, mode_count(n_modes)), field, by, options)


class _Posterior(NamedTuple):
    means: np.ndarray  # (samples, modes)
    covariances: np.ndarray  # (samples, modes, modes)
    log_likelihood: float


def _fit(n_modes: int | None, field: Field, options: Options) -> ProbabilisticModes:
    selection = select(field, options)
    with workspace(options.max_memory) as work:
        Needs(n_modes, _COPIES, kept=2).require(selection, work)
        data = DataMatrix.read(selection, work, treat_gaps=gaps.keep)
        # Cells that have no weight or never vary would count as evidence that there is no noise.
        weights = np.where(data.squares > 0, data.weights.values, 0)
        n_cells = int(np.count_nonzero(weights))
        start = _eofs_with_zeros_in_gaps(data, n_modes, min(data.max_rank, n_cells) - 1)

        n = data.n_samples
        variances = start.variances * data.divisor / n
        n_left = n_cells - start.n_modes
        noise = (data.total / n - variances.sum()) / n_left
        rounding = max(data.noise, 100 * float(np.finfo(data.matrix.dtype).eps) * data.total)
        floor = rounding / n / n_left
        if not noise > floor:
            raise _no_noise(start.n_modes)
        if data.coverage.filled_values:
            return _by_em(data, weights, start, noise, floor)

    log_determinant = np.log(variances).sum() + n_left * np.log(noise)
    likelihood = -n / 2 * (n_cells * np.log(2 * np.pi) + n_cells + log_determinant)
    spread = np.sqrt(noise / (variances - noise))
    fit = start.with_details(noise_variance=noise, log_likelihood=likelihood)
    return ProbabilisticModes(fit, np.where(data.valid[:, None], spread, np.nan))


def _eofs_with_zeros_in_gaps(data: DataMatrix, n_modes: int | None, most: int) -> Decomposition:
    if (n_modes or 1) > most:
        raise _no_noise(n_modes or 1)
    matrix = data.matrix
    if data.coverage.filled_values:
        matrix = derived(matrix, [np.nan_to_num], matrix.n_rows, matrix.dtype)
    zeroed = replace(data, matrix=matrix, max_rank=most)
    return Decomposition.from_svd(zeroed, "ppca", zeroed.svd(n_modes))


def _by_em(
    data: DataMatrix, weights: np.ndarray, start: Decomposition, noise: float, floor: float
) -> ProbabilisticModes:
    k = start.n_modes
    # The model is the factors' loadings and then the mean; these units make each row of order 1.
    sizes = np.sqrt(np.r_[start.variances, start.variances[-1]])[:, None]
    units = np.sqrt(np.where(weights > 0, weights, 1e-12 * weights.max())) / sizes

    def step(point: np.ndarray, noise: float) -> tuple[np.ndarray, float]:
        posterior = _expect(data, weights, point / units, noise)
        model, new_noise = _maximise(data, weights, posterior)
        if not new_noise > floor:
            raise _no_noise(k)
        return model * units, new_noise

    point = np.vstack([np.nan_to_num(start.loadings), np.zeros(len(weights))]) * units
    advice = "Ask for another n_modes, or raise min_coverage=."
    point, noise, iterations = fixed_point(step, point, noise, _TOLERANCE, advice)
    factors, mean = np.split(point / units, [k])
    return _as_modes(data, weights, factors, mean, noise, iterations)


def _as_modes(
    data: DataMatrix,
    weights: np.ndarray,
    factors: np.ndarray,
    mean: np.ndarray,
    noise: float,
    iterations: int,
) -> ProbabilisticModes:
    """On the axes and the scale of `fit`, whose modes these are when nothing is missing."""
    signal, axes = descending_eigh(factors * weights @ factors.T)
    factors = axes.T @ factors
    model = np.vstack([factors, mean])
    posterior = _expect(data, weights, model, noise)

    unbiased = data.n_samples / data.divisor
    stretch = np.sqrt(1 + noise / signal)
    series = posterior.means * stretch / unbiased**0.5
    errors = _error_variances(data, weights, model, noise, posterior)
    spread = np.sqrt(errors / unbiased) * stretch
    loadings = factors * stretch[:, None] * unbiased**0.5
    dtype = data.matrix.dtype

    def fill(panel: np.ndarray, loadings: np.ndarray, mean: np.ndarray) -> PanelResult:
        filled = np.where(np.isnan(panel), series @ loadings, panel - mean)
        return PanelResult(panel=filled.astype(dtype))

    data = replace(
        data,
        preprocessor=data.preprocessor.shifted_by(mean),
        matrix=sweep(data.matrix, fill, loadings, mean).matrix,
        coverage=data.coverage._replace(fill_rank=len(factors)),
    )
    loadings = np.where(data.weights.used, loadings, np.nan).astype(dtype)
    fit = Decomposition.of(
        data,
        "ppca",
        series=np.where(data.valid[:, None], series, np.nan),
        loadings=loadings,
        patterns=data.in_data_units(np.linalg.pinv(series), loadings),
        variances=(signal + noise) * unbiased,
        total_variance=float(signal.sum() + np.count_nonzero(weights) * noise) * unbiased,
        details={
            "noise_variance": noise,
            "log_likelihood": posterior.log_likelihood,
            "iterations": iterations,
        },
    )
    uncertainty = np.where(data.valid[:, None], spread, np.nan)
    return ProbabilisticModes(fit.with_default_signs(), uncertainty)


def _error_variances(
    data: DataMatrix, weights: np.ndarray, model: np.ndarray, noise: float, posterior: _Posterior
) -> np.ndarray:
    """Of each sample's factors: the posterior's, or more if the noise is correlated in space.

    Smooth residuals do not average out over a part of the field. So the residuals of the best
    observed samples are seen through each sample's gaps, to find how far they move its factors.
    """
    covariances = posterior.covariances
    variances = np.diagonal(covariances, 0, 1, 2)
    valid = data.valid
    donors = np.argsort(variances.sum(axis=1), kind="stable")[: min(_DONORS, valid.sum())]

    def kernel(panel: np.ndarray, model: np.ndarray, weights: np.ndarray) -> PanelResult:
        seen, values = _observed(panel - model[-1], valid)
        residuals = values[donors] - posterior.means[donors] @ model[:-1] * seen[donors]
        residuals /= np.sqrt(seen[donors].sum(axis=0).clip(1))
        images = [seen @ (residuals * factor).T for factor in model[:-1] * weights]
        return PanelResult(np.stack(images, axis=1))

    shifts = covariances @ sweep(data.matrix, kernel, model, weights).total / noise
    shrinkage = np.sum(covariances**2, axis=2)
    return np.maximum(variances, shrinkage + np.sum(shifts**2, axis=2))


def _expect(data: DataMatrix, weights: np.ndarray, model: np.ndarray, noise: float) -> _Posterior:
    """The factors of each sample, given the values that it has."""
    valid = data.valid
    k = len(model) - 1
    i, j, square = symmetric_entries(k)

    def kernel(panel: np.ndarray, model: np.ndarray, weights: np.ndarray) -> PanelResult:
        seen, values = _observed(panel - model[-1], valid)
        weighted = model[:-1] * weights
        images = values @ weighted.T
        overlaps = seen @ (weighted[i] * model[j]).T
        squares = sum_of_squares(values) @ weights
        return PanelResult((images, overlaps, squares, seen.sum(axis=0) @ (weights > 0)))

    images, overlaps, squares, count = sweep(data.matrix, kernel, model, weights).total
    precisions = np.eye(k) + overlaps[:, square] / noise
    covariances = np.linalg.inv(precisions)
    means = (covariances @ images[..., None])[..., 0] / noise
    logs = count * np.log(2 * np.pi * noise) + np.linalg.slogdet(precisions)[1].sum()
    likelihood = -(logs + (squares - np.vdot(means, images)) / noise) / 2
    return _Posterior(means, covariances, float(likelihood))


def _maximise(
    data: DataMatrix, weights: np.ndarray, posterior: _Posterior
) -> tuple[np.ndarray, float]:
    """Regress each cell on the factors where it is present. Gives the model and the noise."""
    valid = data.valid
    center = data.preprocessor.options.center
    k = posterior.means.shape[1]
    regressors = posterior.means
    if center:
        regressors = np.hstack([regressors, np.ones((len(valid), 1))])
    moments = regressors[:, :, None] * regressors[:, None]
    moments[:, :k, :k] += posterior.covariances
    i, j, square = symmetric_entries(regressors.shape[1])
    packed = moments[:, i, j]

    def kernel(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
        seen, values = _observed(panel.astype(float), valid)
        products = values.T @ regressors
        fitted = np.linalg.solve((seen.T @ packed)[:, square], products[..., None])[..., 0]
        misfit = (sum_of_squares(values) - np.vecdot(fitted, products)) @ weights
        return PanelResult((misfit, seen.sum(axis=0) @ (weights > 0)), {"model": fitted.T})

    (misfit, count), found, _ = sweep(data.matrix, kernel, weights)
    factors, intercept = np.split(np.nan_to_num(found["model"], copy=False), [k])
    # Parameter expansion: move the factors' own mean and covariance into the model. Plain EM
    # corrects them by only the share of noise in each step.
    offset = posterior.means[valid].mean(axis=0) if center else np.zeros(k)
    values, axes = np.linalg.eigh(moments[valid, :k, :k].mean(axis=0) - np.outer(offset, offset))
    mean = intercept.sum(axis=0) + offset @ factors
    return np.vstack([axes * np.sqrt(values) @ axes.T @ factors, mean]), float(misfit / count)


def _observed(values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ones where there are values, and the values with zeros elsewhere."""
    seen = ~np.isnan(values) & valid[:, None]
    return seen.astype(float), np.where(seen, values, 0)


def _no_noise(k: int) -> InputError:
    return InputError(
        f"With n_modes={k} nothing is left for the noise, so the likelihood has no maximum. Ask "
        "for fewer modes, or use `fit`."
    )
