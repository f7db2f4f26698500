"""The scores of one run, as PCMDI's metrics package defines them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import matmul
from eofx.errors import InputError
from eofx.linalg.rotation import rotated_variances
from eofx.linalg.svd import Svd
from eofx.preprocess.data_matrix import DataMatrix, leading_svd
from eofx.results.models import patterns
from eofx.results.models.observed import Observed, mean_variance

FURTHER_MODES = 10  # beyond the number of observed ones, among which a match is looked for


class Found(NamedTuple):
    """The observed modes in a run, by one method."""

    series: np.ndarray  # (samples, modes), of unit variance
    amplitude: np.ndarray  # their size, as a multiple of the observed PCs'
    mixing: np.ndarray  # from the regressions on each series alone to the patterns


class Scores(NamedTuple):
    """Of one run. The arrays are over (method, mode, ...)."""

    values: dict[str, np.ndarray]
    pattern: np.ndarray
    series: np.ndarray
    match: np.ndarray  # (mode,), from 1


def leading_modes(data: DataMatrix, observed: Observed) -> Svd:
    """Enough of the run's EOFs to hold the observed modes, wherever they rank in it."""
    n_modes = observed.fit.n_modes
    count = n_modes + FURTHER_MODES
    svd = leading_svd(
        data.matrix, data.weights.values, count, data.total, data.max_rank, data.noise
    )
    if len(svd.squares) < n_modes:
        raise InputError(
            f"Its {data.n_samples} samples give only {len(svd.squares)} EOFs, too few to match "
            f"{n_modes} observed ones. Give a longer record, or fit fewer modes."
        )
    return svd


def score(data: DataMatrix, svd: Svd, observed: Observed) -> Scores:
    own, match = _own_modes(data, svd, observed)
    each = [_scored(data, found, observed) for found in (_common_basis(data, observed), own)]
    values, maps, series = zip(*each, strict=True)
    stacked = {name: np.array([one[name] for one in values]) for name in values[0]}
    return Scores(stacked, np.array(maps), np.array(series), match)


def _common_basis(data: DataMatrix, observed: Observed) -> Found:
    """The run's anomalies, projected on the observed patterns."""
    filters = np.linalg.pinv(observed.loadings).T
    series = matmul(data.matrix, observed.on_all_cells(filters * observed.roots))
    deviations = np.sqrt(np.sum(series**2, axis=0) / data.divisor)
    return Found(series / deviations, deviations, np.linalg.inv(observed.pc_correlation))


def _own_modes(data: DataMatrix, svd: Svd, observed: Observed) -> tuple[Found, np.ndarray]:
    """Also returns their ranks in the run."""
    fit = observed.fit
    root = data.divisor**0.5
    series = svd.u * root
    loadings = svd.products / root
    maps = data.in_data_units(svd.u.T / root, loadings)
    if fit.is_rotated:
        count = fit.n_modes
        rotation = patterns.rotation_like(fit, loadings[:count, observed.cells], observed.roots**2)
        rotation = rotation[np.argsort(-rotated_variances(rotation, np.diag(svd.squares[:count])))]
        series = series[:, :count] @ np.linalg.inv(rotation)
        loadings = rotation @ loadings[:count]
        maps = rotation @ maps[:count]

    chosen = patterns.matching(observed.patterns, observed.weighted(maps), observed.roots)
    series = series @ chosen.T
    sizes = np.linalg.norm(chosen @ observed.weighted(loadings), axis=1)
    amplitude = sizes / np.linalg.norm(observed.loadings, axis=1)
    mixing = np.linalg.inv(series.T @ series / data.divisor)
    return Found(series, amplitude, mixing), np.abs(chosen).argmax(axis=1) + 1


def _scored(
    data: DataMatrix, found: Found, observed: Observed
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The scores, the patterns and the series of one method."""
    solver = found.series.T / data.divisor
    regressions = data.regress(solver)
    loadings = found.mixing @ regressions
    maps = data.in_data_units(found.mixing @ solver, loadings)
    explained = np.vecdot(observed.weighted(loadings), observed.weighted(regressions))

    values = patterns.likeness(observed.patterns, observed.weighted(maps), observed.roots)
    values["amplitude_ratio"] = found.amplitude
    values["variance_fraction"] = explained / mean_variance(data)
    maps = np.where(data.weights.used, maps, np.nan).astype(observed.fit.patterns.dtype)
    series = np.where(data.valid, (found.series * found.amplitude).T, np.nan)
    return values, maps, series
