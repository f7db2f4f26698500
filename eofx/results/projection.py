"""From a field to its PCs, by the fitted preprocessor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import (
    CELLS_AT_A_TIME,
    Matrix,
    PanelResult,
    SweepResult,
    double,
    keep_columns,
    mixed_in_place,
    over_columns,
    strips,
    sweep,
)
from eofx.blocks.workspace import large_tasks, workspace
from eofx.coords.labels import Samples, Space
from eofx.errors import InputError, argument
from eofx.linalg.regression import squares_and_gaps
from eofx.preprocess.new_data import Prepared, ProjectionOptions, Steps
from eofx.preprocess.options import USUAL_COVERAGE
from eofx.preprocess.own_climatology import OWN
from eofx.preprocess.preprocessor import Pipeline, Preprocessor
from eofx.preprocess.screening import SIZES, check_finite, screened
from eofx.preprocess.select import Selection, Watch
from eofx.preprocess.steps import AS_ANOMALIES
from eofx.preprocess.weights import CellWeights
from eofx.results.decomposition import Decomposition

_N_PROBES = 25  # samples whose distance from the climatology is judged
_BYTES_PER_OVERLAP = 32  # of each sample and pair of modes, while gaps are bridged
_OVERLAPS = "With gaps, each sample's overlaps of all pairs of modes"
_LEAST_SEEN = 0.01  # of any combination of modes, for gaps to leave a sample's PCs determined
_LEAST_DEVIATIONS = 0.15  # of a field that was converted; ten times too small gives about 0.1
_MOST_APART = 20  # the factor between a field's own anomalies and the fitted ones
_LEAST_PRESENT = 0.1  # of the samples, for a cell to count as covered


class Overlaps(NamedTuple):
    """Of some samples with the modes, summed over the cells."""

    seen: np.ndarray  # (samples, modes): the PCs, were the gaps zero
    unseen: Any  # (samples, modes, modes): what of each mode lies in the gaps; 0 without any


class Domain(NamedTuple):
    """The cells of the field that a fit used, and their weighted variance."""

    weights: CellWeights
    variance: float
    in_sequence: bool = False  # whether a PC is made of a step and its neighbours


@dataclass(frozen=True, eq=False)
class NewData:
    """A field, ready to be read and projected."""

    preprocessor: Preprocessor  # the fitted one
    domain: Domain
    prepared: Prepared
    options: ProjectionOptions

    @property
    def samples(self) -> Samples:
        return self.prepared.samples

    def reduce(
        self, kernel: Callable[..., Any], *by_cell: np.ndarray, gap_bytes: int = 0
    ) -> tuple[Any, np.ndarray]:
        """The sum of `kernel(anomalies, gaps, *by_cell)` over the panels, and the valid samples.

        The anomalies are scaled and centred, with zeros in their gaps, which may be None. If there
        are any, the sum takes `gap_bytes`.
        """
        selection = self.prepared.selection
        if self.options.anomalies:
            selection = selection.of_anomalies()
        with workspace(self.options.max_memory) as work:
            guarded = kernel
            watch = None
            task_bytes = 0
            if not work.fits(work.need_of_maps(gap_bytes)):
                refusal = work.refusal(work.need_of_maps(gap_bytes), _OVERLAPS)
                guarded = partial(_unless_gaps, refusal, kernel)
                if self.prepared.rows.sampling is None:  # else not every step is used
                    watch = Watch(self.domain.weights.used, partial(_refuse_gaps, refusal))
            elif work.max_memory is not None:
                task_bytes = gap_bytes // 2  # each panel has as many overlaps as their sum
            raw = selection.read(self.prepared.rows, work, watch)
            steps = self.prepared.steps(raw)
            with large_tasks(task_bytes):
                found = self._sweep(raw, steps, guarded, by_cell)
        total, n_present, distances = found.total
        self._check_covers_domain(found.by_column["samples"], int(np.sum(n_present > 0)))
        variance = self.domain.variance
        if selection.zeros.any() and _is_misread(distances, variance):
            # Values near zero are differences, and those are the same in K as in degrees Celsius.
            prepared = self.prepared._replace(selection=selection.of_anomalies())
            return replace(self, prepared=prepared).reduce(kernel, *by_cell, gap_bytes=gap_bytes)
        if self.options.uses_own:
            _check_like_fitted(distances, variance, selection)
        _check_plausible(distances, variance, self.options.anomalies)
        _check_not_converted_twice(distances, variance, selection)
        return total, n_present > 0

    def _sweep(
        self, raw: Matrix, steps: Steps, kernel: Callable[..., Any], by_cell: tuple[np.ndarray, ...]
    ) -> SweepResult:
        # A kernel that named `self` would carry the field along.
        are_anomalies = self.options.anomalies
        pipeline = steps.pipeline
        probes = _probes(self.samples)
        reference = self._reference(steps, probes)
        names = list(steps.parameters)

        def on_panel(raw: np.ndarray, used: np.ndarray, *arrays: np.ndarray) -> PanelResult:
            if not used.all():
                raw = keep_columns(raw, used)
                arrays = tuple(array[..., used] for array in arrays)
            weights, zeros, *arrays_left = arrays
            parameters = dict(zip(names, arrays_left, strict=False))
            with np.errstate(invalid="ignore", over="ignore"):
                values = pipeline.transform(raw, parameters)
                squares, gaps = squares_and_gaps(values)
            check_finite(raw, squares, has_gaps=gaps is not None)
            origin = np.zeros((len(probes), len(zeros)))
            if reference is not None:
                origin = reference.transform(origin + zeros, parameters)
            distances = _distances(values[probes], origin, weights, are_anomalies)

            n_present = np.full(len(values), np.count_nonzero(weights))
            n_samples = np.full(len(weights), len(values))
            if gaps is not None:
                n_samples -= gaps.sum(axis=0)
                np.copyto(values, 0, where=gaps)
                n_present -= gaps[:, weights > 0].sum(axis=1)
            total = kernel(values, gaps, *arrays_left[len(names) :])
            by_cell = {"samples": n_samples, SIZES: squares[None]}
            return PanelResult((tuple(total), n_present, distances), by_cell, kept=used)

        weights = self.domain.weights
        zeros = self.prepared.selection.zeros
        arrays = (weights.used, weights.values, zeros, *steps.parameters.values(), *by_cell)
        raw = screened(raw, self.preprocessor.space, self.preprocessor.options.missing)
        return sweep(raw, on_panel, *arrays, label="Projecting")

    def _check_covers_domain(self, n_samples: np.ndarray, n_valid: int) -> None:
        """Least squares bridges gaps, but the PCs of one corner are not those of the whole."""
        least = min(self.preprocessor.options.least_coverage, USUAL_COVERAGE)
        covered = n_samples >= min(_LEAST_PRESENT, least) * n_valid - 1e-9
        share = _share(covered, self.domain.weights.values, self.preprocessor.space)
        if share < least - 1e-9:
            raise InputError(
                f"The field covers {share:.0%} of the domain of the modes, and is missing in the "
                "rest. Give the whole domain, or fit the modes to the part that it covers, with ",
                argument("mask"),
                ". To estimate the PCs from so small a part all the same, fit with a ",
                argument("min_coverage"),
                f" below {share:.2g}.",
            )

    def _reference(self, steps: Steps, probes: np.ndarray) -> Pipeline | None:
        """The steps for the probes, were they raw values. Anomalies need not have any dates."""
        if not self.options.anomalies:
            return None if steps.at_samples is None else steps.at_samples.take(probes)[0]
        fitted = self.preprocessor.samples
        pipeline = self.preprocessor.without_ensemble_mean().at(fitted)
        return pipeline.take(np.resize(_probes(fitted), len(probes)))[0]


def _refuse_gaps(refusal: Exception, values: np.ndarray) -> None:
    if np.isnan(values).any():
        raise refusal


def _unless_gaps(
    refusal: Exception,
    kernel: Callable[..., Any],
    values: np.ndarray,
    gaps: np.ndarray | None,
    *by_cell: np.ndarray,
) -> Any:
    if gaps is not None:
        raise refusal
    return kernel(values, gaps, *by_cell)


def as_pcs(samples: Samples, series: np.ndarray) -> xr.DataArray:
    pcs = samples.label(series, "pcs", mode=np.arange(1, series.shape[1] + 1))
    return pcs.assign_attrs(long_name="principal component", units="1")


def least_squares(fit: Decomposition, data: NewData) -> np.ndarray:
    """The PCs that best fit the values present; NaN where those do not determine them."""
    found, valid = overlaps_with(fit, data)
    return np.where(valid[:, None], despite_gaps(found, fit.variances), np.nan)


def overlaps_with(fit: Decomposition, data: NewData) -> tuple[Overlaps, np.ndarray]:
    """Also returns the samples that hold any data."""
    gap_bytes = _BYTES_PER_OVERLAP * len(data.samples) * fit.n_modes**2
    total, valid = data.reduce(overlaps, filters_of(fit), fit.loadings, gap_bytes=gap_bytes)
    return Overlaps(*total), valid


def overlaps(
    values: np.ndarray, gaps: np.ndarray | None, filters: np.ndarray, loadings: np.ndarray
) -> Overlaps:
    """The share of one panel."""
    dtype = np.result_type(values, np.complex64) if filters.dtype.kind == "c" else values.dtype
    seen = over_columns(filters.astype(dtype), values).T
    if gaps is None:
        return Overlaps(seen, 0.0)
    gappy = gaps.any(axis=0)
    n_modes = len(filters)
    pairs = (filters[:, None, gappy] * loadings[None, :, gappy]).reshape(n_modes**2, -1)
    unseen = gaps[:, gappy].astype(dtype) @ pairs.astype(dtype).T
    return Overlaps(seen, unseen.reshape(-1, n_modes, n_modes))


def despite_gaps(found: Overlaps, variances: np.ndarray) -> np.ndarray:
    """Missing values are taken to be what the PCs would make them: least squares on the rest."""
    if not np.ndim(found.unseen):
        return found.seen
    visible = np.eye(len(variances)) - found.unseen
    sizes = np.sqrt(variances)
    weakest = np.linalg.svd(visible * sizes[:, None] / sizes, compute_uv=False)[:, -1]
    known = weakest > _LEAST_SEEN
    pcs = np.full_like(found.seen, np.nan)
    pcs[known] = np.linalg.solve(visible[known], found.seen[known, :, None])[..., 0]
    return pcs


def filters_of(fit: Decomposition) -> np.ndarray:
    """(modes, cells): scaled, centred anomalies times its transpose are the PCs."""
    if fit.filters is not None:
        return fit.filters
    filters = np.empty(fit.loadings.shape, double(fit.loadings.dtype))
    products: Any = 0
    for cells in strips(len(fit.space), CELLS_AT_A_TIME):
        loadings = np.nan_to_num(fit.loadings[:, cells])
        filters[:, cells] = loadings.conj() * fit.weights.values[cells]
        products += filters[:, cells] @ loadings.T
    # Inverted as correlations, because the modes' variances may be orders of magnitude apart.
    sizes = np.sqrt(np.diag(products).real)
    scales = np.outer(sizes, sizes)
    return mixed_in_place(np.linalg.inv(products / scales) / scales, filters)


def _share(chosen: np.ndarray, weights: np.ndarray, space: Space) -> float:
    """Of the weights, with each variable counting alike."""
    shares = [
        np.average(chosen[cells], weights=weights[cells])
        for cells in space.slices
        if weights[cells].any()
    ]
    return float(np.mean(shares))


def _probes(samples: Samples) -> np.ndarray:
    return np.unique(np.linspace(0, len(samples) - 1, _N_PROBES).astype(int))


def _distances(
    anomalies: np.ndarray, origin: np.ndarray, weights: np.ndarray, given_as_such: bool
) -> np.ndarray:
    """Weighted sums of squares of each probe: as it was read, if read the other way, and `origin`.

    `origin` is the anomaly that raw values of zero would have.
    """
    if given_as_such:
        origin = np.broadcast_to(origin.mean(axis=0), origin.shape)
        other_reading = anomalies + origin
    else:
        other_reading = anomalies - origin
    present = ~np.isnan(other_reading)
    fields = (anomalies, other_reading, origin)
    return np.array([np.where(present, np.abs(f).astype(float) ** 2, 0) @ weights for f in fields])


def _typical(distances: np.ndarray) -> np.ndarray:
    has_data = distances[0] > 0
    if not has_data.any():
        return np.zeros(len(distances))
    return np.median(distances[:, has_data], axis=1)


def _is_misread(distances: np.ndarray, variance: float) -> bool:
    """Whether raw values seem to be anomalies, or anomalies raw values."""
    as_read, other_reading, _ = _typical(distances)
    return bool(np.sqrt(as_read / variance) > 3 and other_reading < as_read / 4)


def _check_not_converted_twice(distances: np.ndarray, variance: float, field: Selection) -> None:
    """xarray keeps the attribute `units` when values are divided, as from Pa to hPa."""
    shrinks = any(own.conversion and own.conversion.factor < 1 for own in field.variables)
    deviations = np.sqrt(_typical(distances)[0] / variance)
    if shrinks and 0 < deviations < _LEAST_DEVIATIONS:
        raise InputError(
            f"In the fitted units, the field's anomalies are {deviations:.2g} of the fitted ones. "
            "Its units attribute may have outlived a conversion. Give values in the fitted units, "
            "and say so with .assign_attrs(units=...)."
        )


def _check_like_fitted(distances: np.ndarray, variance: float, field: Selection) -> None:
    """Without its climatology, only the size of its anomalies can tell of a field's units."""
    deviations = np.sqrt(_typical(distances)[0] / variance)
    pairs = zip(field.variables, field.space.grids, strict=True)
    are_stated = all("units" in own.field.attrs and "units" in grid.attrs for own, grid in pairs)
    if deviations > _MOST_APART or (not are_stated and 0 < deviations < 1 / _MOST_APART):
        raise InputError(
            f"The field's own anomalies are {deviations:.2g} times the fitted ones, which is not "
            "plausible. Check that it is the same variable, and that both have the right units "
            "attribute."
        )


def _check_plausible(distances: np.ndarray, variance: float, given_as_anomalies: bool) -> None:
    as_read, _, climatology = _typical(distances)
    deviations = np.sqrt(as_read / variance)
    found = f"The field lies {deviations:.0f} standard deviations from "
    if _is_misread(distances, variance):
        if given_as_anomalies:
            raise InputError(
                found + "zero and near the fitted climatology, so it holds raw values. Leave ",
                AS_ANOMALIES,
                " out.",
            )
        raise InputError(
            found + "the fitted climatology and near zero. If it holds anomalies, pass ",
            AS_ANOMALIES,
            "; if it is in other units, set its units attribute to say so.",
        )
    if deviations > 50 or (deviations > 20 and as_read > climatology / 4):
        raise InputError(
            found + "the fitted climatology, which is not plausible. Check that it is the same "
            "variable in the same units. If its climate really is so different, pass ",
            OWN,
            ".",
        )
