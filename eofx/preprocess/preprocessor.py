"""The `Preprocessor`: the steps from raw values to anomalies, in order, and what they learned.

It is fitted in one sweep over the data. Projection applies it to other samples, reconstruction
and prediction undo it, and maps and resampling fit its steps again on other rows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import Matrix, PanelResult, keep_columns, sweep
from eofx.coords import roles
from eofx.coords.labels import Samples, Sampling, Space
from eofx.coords.spans import Spacing, subdivided
from eofx.errors import InputError, argument
from eofx.linalg.regression import Regressors, squares_and_gaps
from eofx.preprocess.ensembles import Survey, check_not_stacked, holds_runs
from eofx.preprocess.filters import Filter, is_internal, with_spans_in_time
from eofx.preprocess.internal import EnsembleMean, check_has_members, ensemble_mean
from eofx.preprocess.member_baselines import MemberBaselines
from eofx.preprocess.options import Ensemble, Missing, Options, parse_codes
from eofx.preprocess.screening import SIZES, check_finite, screened
from eofx.preprocess.select import Rows, Selection
from eofx.preprocess.steps import (
    MAGNITUDE,
    PARAMETERS,
    Average,
    Baseline,
    Centre,
    Cycle,
    Parameters,
    Scale,
    Step,
    in_base_period,
    polynomial_terms,
    series_terms,
)


class Pipeline(NamedTuple):
    """Steps that run one after another on a panel. The panel that is given stays as it is."""

    steps: tuple[Step, ...]

    def fit(self, raw: np.ndarray, overwrite: bool = False) -> tuple[np.ndarray, Parameters]:
        """The values after all steps, in the type of `raw`, and the parameters of all."""
        values = raw if overwrite else _read_only(raw)
        parameters: Parameters = {}
        for step in self.steps:
            values, found = step.fit(values, parameters)
            parameters |= {name: _as_precise(array, raw.dtype) for name, array in found.items()}
        return np.require(values, raw.dtype, ["C", "W"]), parameters

    def transform(self, raw: np.ndarray, parameters: Parameters) -> np.ndarray:
        values = _read_only(raw)
        for step in self.steps:
            values = step.transform(values, parameters)
        return np.require(values, requirements=["W"])

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        """Undo the steps, last first. This one may overwrite the values."""
        for step in reversed(self.steps):
            values = step.inverse(values, parameters)
        return values

    def take(self, rows: np.ndarray) -> tuple[Pipeline, np.ndarray]:
        """The pipeline that gives only these rows, and the raw rows that it needs.

        Parameters that it fits on them apply to any other rows of this pipeline.
        """
        steps = []
        for step in reversed(self.steps):
            narrowed, rows = step.take(rows)
            steps.append(narrowed)
        return Pipeline(tuple(reversed(steps))), rows

    def gives_values(self, rows: Rows) -> np.ndarray:
        """The samples that complete data would leave complete: a window may not fit at all."""
        return self.made_from(np.ones(rows.record.n_members * len(rows.reading.steps), bool))

    def made_from(self, present: np.ndarray) -> np.ndarray:
        """The samples that need no other raw rows than those present."""
        ones = np.where(present, 1.0, np.nan)[:, None]
        return ~np.isnan(self.mixing().transform(ones, {})[:, 0])

    def mixing(self) -> Pipeline:
        """The steps that make rows from a member's other rows. They have no parameters."""
        return self.without(Baseline, EnsembleMean, Scale, Centre)

    def only(self, *kinds: type) -> Pipeline:
        return Pipeline(tuple(step for step in self.steps if isinstance(step, kinds)))

    def without(self, *kinds: type) -> Pipeline:
        return Pipeline(tuple(step for step in self.steps if not isinstance(step, kinds)))


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Parameters have a column for each cell of `space`, with NaN in those that have no data."""

    options: Options  # without the mask and the weights, which act across cells
    samples: Samples  # those that were fitted
    space: Space
    cycle: Cycle
    record: Spacing | None  # of the whole record, if the climatology was fitted to that
    parameters: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for array in self.parameters.values():
            array.flags.writeable = False

    def pipeline(self, rows: Rows, fitting: bool = False) -> Pipeline:
        """The steps in their documented order, for these rows.

        The region comes before them, in `select`. Gaps and weights work across cells and come
        after, in `DataMatrix`, which also centres the cells whose gaps it fills.
        """
        steps = [
            self._finer_steps_averaged(rows),
            self._climatology_and_trend(rows, fitting),
            self._filter(rows),
            self._months_or_season(rows),
            self._trend_of_samples(rows.samples),
            self.ensemble_mean(rows.samples),
            self._scale(rows.samples, fitting),
            self._centring(),
        ]
        return Pipeline(tuple(step for step in steps if step is not None))

    def at(self, samples: Samples) -> Pipeline:
        """The steps for values that are at these samples already, as results are."""
        return self.pipeline(Rows.of(samples))

    @classmethod
    def plan(cls, selection: Selection) -> tuple[Preprocessor, Rows]:
        """A preprocessor that has learned nothing yet, and the rows to fit it on."""
        options = replace(selection.options, mask=None, weights=None)
        if options.internal:
            _check_can_be_internal(selection)
        rows = selection.rows(whole_record=options.needs_neighbours)
        cycle = Cycle.of(options.climatology, rows.record)
        if cycle.kind == "harmonic" and options.months and rows.sampling is None:
            rows = selection.rows(whole_record=True)  # harmonics need every time of year
            cycle = Cycle.of(options.climatology, rows.record)
        record = None if rows.sampling is None else Spacing.of(rows.record)
        ensemble = _planned_ensemble(options, rows.record)
        options = replace(options, climatology=cycle.kind, ensemble=ensemble)
        if options.needs_neighbours:
            options = with_spans_in_time(options, rows.record)
        return cls(options, selection.samples, selection.space, cycle, record), rows

    def fit(self, raw: Matrix, rows: Rows, wanted: np.ndarray, keep: bool = True) -> Anomalies:
        """Fit and apply all steps to the `wanted` cells, in one sweep over the raw values.

        Without `keep`, only the steps before the centring are of use, and the anomalies take no
        space. A filter then runs only if a later step learns from it.
        """
        settled = self.settled(raw, rows, wanted)
        pipeline = settled.pipeline(rows, fitting=True)
        learns_after_filter = self.options.standardize or self.options.detrends
        if self.options.needs_neighbours and not keep and not learns_after_filter:
            pipeline = Pipeline((*pipeline.without(Filter, Centre).steps, Centre(needed=False)))
        found = _sweep_anomalies(settled, raw, wanted, pipeline.fit, {}, keep)
        parameters = dict(found.preprocessor.parameters)
        if "scale" in parameters:
            parameters["scale"] = _without_rounding_noise(parameters["scale"], found, raw.dtype)
        return found._replace(preprocessor=replace(settled, parameters=parameters))

    def settled(self, raw: Matrix, rows: Rows, wanted: np.ndarray) -> Preprocessor:
        """With `ensemble="auto"` turned into what these values need."""
        if self.options.ensemble != "auto":
            return self
        average = self._finer_steps_averaged(rows)
        shared = self._baseline(rows.record, fitting=True)
        survey = Survey.of(average, shared, rows.record, bool(self.options.standardize))
        differ = survey.finds_difference(raw, self.space, wanted)
        if differ and self.options.internal:
            survey.check_same_steps(raw)
        return self.with_ensemble("separate" if differ else "shared")

    def with_ensemble(self, ensemble: Ensemble) -> Preprocessor:
        return replace(self, options=replace(self.options, ensemble=ensemble))

    def with_codes(self, missing: Missing) -> Preprocessor:
        """For other data, whose codes are the fitted field's unless they are given."""
        if missing is None:
            return self
        return replace(self, options=replace(self.options, missing=parse_codes(missing)))

    def apply(self, raw: Matrix, rows: Rows, wanted: np.ndarray) -> Anomalies:
        """As `fit`, with the parameters that are known. Only the centring is done anew."""
        pipeline = self.pipeline(rows)
        uncentred = pipeline.without(Centre)

        def process(panel: np.ndarray, _: bool, **known: np.ndarray) -> tuple:
            values = uncentred.transform(panel, known).astype(panel.dtype, copy=False)
            values, found = pipeline.only(Centre).fit(values, overwrite=True)
            return values, {**known, **found, MAGNITUDE: np.nan_to_num(np.abs(panel[0]))}

        return _sweep_anomalies(self, raw, wanted, process, self.parameters, keep=True)

    def without_baseline(self) -> Preprocessor:
        """For values whose climatology and trend are gone already, or are to stay out."""
        options = replace(self.options, climatology=None, detrend=0, ensemble="shared")
        return replace(self, options=options, cycle=Cycle(None)).without_ensemble_mean()

    def without_ensemble_mean(self) -> Preprocessor:
        """For values that have lost it already."""
        if not self.options.internal:
            return self
        return replace(self, options=replace(self.options, internal=False))

    def of_anomalies(self) -> Preprocessor:
        """For fitting the steps again to anomalies at the samples, as resampling does."""
        if self.options.internal:
            return self.without_ensemble_mean().of_anomalies()
        if not self.whole_record:
            return self
        # The cycle was fitted to the whole year. Within the samples, that leaves its level.
        cycle = Cycle(self.cycle.kind and "mean")
        options = self.options
        if self._regresses_series_first:
            options = replace(options, detrend=0)
        return replace(self, options=options, cycle=cycle, record=None)

    def shifted_by(self, mean: np.ndarray) -> Preprocessor:
        """After a further mean, one for each cell, was removed."""
        total = (self.parameters["mean"] + mean).astype(self.dtype)
        return replace(self, parameters={**self.parameters, "mean": total})

    @property
    def whole_record(self) -> bool:
        return self.record is not None

    @property
    def depends_on_dates(self) -> bool:
        """Whether the steps treat a value according to its date."""
        options = self.options
        return self.cycle.is_seasonal or options.detrends or options.standardize == "monthly"

    @property
    def dtype(self) -> np.dtype:
        return self.parameters["mean"].dtype

    @property
    def sample_cycle(self) -> Cycle:
        """The same kind of climatology, for another series at the samples."""
        if not self.whole_record:
            return self.cycle
        return Cycle.of(self.cycle.kind, self.samples)

    @property
    def n_baseline_terms(self) -> int:
        """The degrees of freedom of the climatology, or at least the mean, and the trend."""
        n_trend_terms = max(self.n_terms("trend"), self.n_terms("sample_trend"))
        n_slopes = max(n_trend_terms - self.n_baselines, 0)
        return max(self._n_cycle_terms, 1) + n_slopes

    @property
    def _n_cycle_terms(self) -> int:
        """Those that the samples pay for: summers lose one mean, if twelve months were fitted."""
        n_fitted = self.n_terms("climatology")
        timeline = self.samples.timeline
        if not self.whole_record or timeline is None:
            return n_fitted
        if self.cycle.kind == "harmonic" and not timeline.by_month:
            return n_fitted
        return min(n_fitted, self.n_baselines * len(np.unique(timeline.month)))

    @property
    def n_baselines(self) -> int:
        return self.samples.n_members if self.options.ensemble == "separate" else 1

    def n_terms(self, name: str) -> int:
        return len(self.parameters.get(name, ()))

    def ensemble_mean(self, samples: Samples) -> EnsembleMean | None:
        """After the filter and the season, so that a sample has one count of members."""
        if not self.options.internal:
            return None
        return ensemble_mean(self.samples, samples)

    def with_means_spent(self, n_terms: int, valid: np.ndarray) -> int:
        """The degrees of freedom that `n_terms` of the baseline and any ensemble means take."""
        if not self.options.internal:
            return n_terms
        means = ensemble_mean(self.samples, self.samples)
        # The means hold what the members' baselines have in common.
        n_members = int(valid.reshape(-1, self.samples.n_steps).any(axis=1).sum())
        n_ensembles = self.samples.n_members // len(means.table)
        if self.n_baselines == 1:
            return means.terms_spent(valid)
        return means.terms_spent(valid) + n_terms * max(n_members - n_ensembles, 0) // n_members

    def _finer_steps_averaged(self, rows: Rows) -> Average | None:
        if not rows.reading.averages:
            return None
        counts = rows.record.tile(rows.reading.counts)
        return Average(Sampling(np.arange(counts.sum()), counts))

    def _climatology_and_trend(self, rows: Rows, fitting: bool) -> Baseline:
        finer = None
        if self.record is not None and rows.sampling is None:
            first_second = 60 * min(self.cycle.minutes, default=0)
            finer = subdivided(rows.samples, self.record, first_second)
        if finer is None:
            baseline = self._baseline(rows.record, fitting)
            return self._for_members(self._beside_line(baseline, rows), rows.record)
        # The samples are means of the steps that were fitted, and so is their baseline.
        steps, counts = finer
        averaged = self._baseline(steps, fitting).averaged(rows.samples.tile(counts))
        return self._for_members(averaged, rows.samples)

    def _beside_line(self, baseline: Baseline, rows: Rows) -> Baseline:
        """A high-pass takes a trend out, but not the sawtooth that it leaves in a climatology.

        So the climatology is fitted beside a line, which is not kept.
        """
        is_fitted = bool(self.parameters)
        if is_fitted or rows.sampling is None or self.options.highpass is None:
            return baseline
        if baseline.trend is not None or not self.cycle.is_seasonal:
            return baseline
        return Baseline(baseline.cycle, polynomial_terms(1, rows.record, rows.record), "line")

    def _for_members(self, shared: Baseline, samples: Samples) -> Baseline:
        if self.options.ensemble != "separate":
            return shared
        return MemberBaselines.of(shared, self.samples, samples)

    def _baseline(self, record: Samples, fitting: bool) -> Baseline:
        cycle = self.cycle.at(record)
        if fitting and cycle is not None:
            purpose = f"a {self.cycle.kind} climatology"
            period = self.options.base_period
            is_seasonal = cycle.n_terms > 1
            if self.options.ensemble == "separate":
                _check_each_member(self.cycle, record, period)
            cycle = in_base_period(cycle, record, period, purpose, is_seasonal)
        is_series = isinstance(self.options.detrend, xr.DataArray)
        if is_series and self.whole_record and not self._regresses_series_first:
            return Baseline(cycle, None)  # the series need only cover the months that are picked
        return Baseline(cycle, self._trend_terms(record))

    def _filter(self, rows: Rows) -> Filter | None:
        if rows.sampling is None or not self.options.needs_neighbours:
            return None
        return Filter.over(rows.record, self.options.lowpass, self.options.highpass)

    def _months_or_season(self, rows: Rows) -> Average | None:
        if rows.sampling is None:
            return None
        return Average(rows.record.for_all_members(rows.sampling))

    def _trend_of_samples(self, samples: Samples) -> Baseline | None:
        """Winter has its own trend, and so has what a filter leaves of the record."""
        if not self.whole_record or not self.options.detrends or self._regresses_series_first:
            return None
        trend = Baseline(None, self._trend_terms(samples), "sample_trend")
        return self._for_members(trend, samples)

    def _scale(self, samples: Samples, fitting: bool) -> Scale | None:
        if not self.options.standardize:
            return None
        groups = Regressors.mean(len(samples))
        if self.options.standardize == "monthly":
            fitted = self.samples.require_dates("standardize='monthly'")
            groups = Cycle.over("monthly", fitted).at(samples) or groups
        if fitting:
            period = self.options.base_period
            groups = in_base_period(groups, samples, period, "a standard deviation")
        return Scale(groups)

    def _centring(self) -> Centre:
        options = self.options
        takes_means = self.cycle.kind in ("monthly", "seasonal", "mean")
        centred = options.detrends or (takes_means and not options.base_period)
        if options.standardize == "monthly" or self.whole_record:
            centred = False
        return Centre(needed=options.center and not centred)

    @property
    def _regresses_series_first(self) -> bool:
        """Once a step has mixed neighbours, the field no longer follows the series as given."""
        return self.options.needs_neighbours and isinstance(self.options.detrend, xr.DataArray)

    def _trend_terms(self, samples: Samples) -> np.ndarray | None:
        detrend = self.options.detrend
        if isinstance(detrend, xr.DataArray):
            cycle = Cycle("mean") if self._regresses_series_first else self.cycle
            return series_terms(detrend, cycle, self.samples, samples)
        if detrend:
            return polynomial_terms(detrend, self.samples, samples)
        return None


def _check_can_be_internal(selection: Selection) -> None:
    check_has_members(selection.samples)
    if any(is_internal(variable.field) for variable in selection.variables):
        raise InputError(
            "The field has lost its ensemble mean already, and its variance would be corrected "
            "twice. Give the raw members, or pass ",
            argument("ensemble", "shared"),
            ".",
        )


def _planned_ensemble(options: Options, record: Samples) -> Ensemble:
    """The choice is left to the values only where they can settle it."""
    may_differ = options.ensemble == "auto" and options.climatology is not None
    if record.timeline is None and (may_differ or options.ensemble == "separate"):
        check_not_stacked(record)
    if record.n_members == 1:
        return "shared"
    if options.ensemble == "separate" and options.climatology is None:
        raise InputError(
            argument("ensemble", "separate"),
            " gives each member its own climatology, and none is to be removed. For their means "
            "alone, pass ",
            argument("climatology", "mean"),
            ".",
        )
    if options.ensemble == "auto" and (options.climatology is None or not holds_runs(record)):
        return "shared"
    return options.ensemble


def _check_each_member(cycle: Cycle, record: Samples, period: tuple[int, int] | None) -> None:
    """Pooled members may have enough samples for one climatology, and too few for their own."""
    one = replace(record, dims=record.dims[-1:], shape=record.shape[-1:])
    own = cycle.at(one)
    assert own is not None
    purpose = f"each member's own {cycle.kind} climatology"
    in_base_period(own, one, period, purpose, own.n_terms > 1, can_share=True)


class Anomalies(NamedTuple):
    """Scaled anomalies that still have their gaps. Cells without any data are left out."""

    preprocessor: Preprocessor
    matrix: Matrix
    squares: np.ndarray  # of each cell
    magnitude: np.ndarray  # of each cell's raw values
    gaps_by_cell: np.ndarray
    gaps_by_row: np.ndarray


def _sweep_anomalies(
    preprocessor: Preprocessor,
    raw: Matrix,
    wanted: np.ndarray,
    process: Callable[..., tuple[np.ndarray, Parameters]],
    known: Mapping[str, np.ndarray],
    keep: bool,
) -> Anomalies:
    """Run `process(panel, may_overwrite, **known)` on every panel, and take stock of the result."""
    names = list(known)

    def kernel(panel: np.ndarray, wanted: np.ndarray, *arrays: np.ndarray) -> PanelResult:
        # Land is dropped here, so that it takes neither memory nor time later.
        kept = wanted.copy()
        if np.isnan(panel[0][kept]).any():
            kept &= ~np.isnan(np.fmax.reduce(panel, axis=0))
        is_copy = not kept.all()
        own = keep_columns(panel, kept) if is_copy else panel
        given = {name: array[:, kept] for name, array in zip(names, arrays, strict=True)}

        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            values, found = process(own, is_copy, **given)
            squares, gaps = squares_and_gaps(values)
            unscaled = squares
            if "scale" in found:
                unscaled = squares * np.fmax.reduce(found["scale"]).astype(float) ** 2
        check_finite(panel, squares, has_gaps=gaps is not None, kept=kept)

        gaps_by_row = np.zeros(len(values), dtype=int)
        gaps_by_cell = np.zeros(values.shape[1])
        if gaps is not None:
            gaps_by_row = gaps.sum(axis=1)
            gaps_by_cell = gaps.sum(axis=0, dtype=float)
        by_cell = {**found, "squares": squares, "gaps": gaps_by_cell}
        by_cell[SIZES] = np.array([unscaled, found[MAGNITUDE]])
        return PanelResult(
            gaps_by_row, by_cell, values if keep else None, kept if is_copy else None
        )

    watched = screened(raw, preprocessor.space, preprocessor.options.missing)
    gaps_by_row, found, matrix = sweep(watched, kernel, wanted, *known.values(), label="Anomalies")
    if not matrix.held.size:
        raise InputError(
            "The field has no data in the region and months chosen: every value is missing."
        )
    parameters = {name: found[name] for name in PARAMETERS if name in found}
    return Anomalies(
        replace(preprocessor, parameters=parameters),
        replace(matrix, n_rows=len(gaps_by_row), panels=raw.panels),
        found["squares"],
        found[MAGNITUDE],
        found["gaps"],
        gaps_by_row,
    )


def _without_rounding_noise(scale: np.ndarray, found: Anomalies, dtype: np.dtype) -> np.ndarray:
    """The scale 0 also for cells whose noise shows as such only beside the rest of their map."""
    scale = scale.copy()
    space = found.preprocessor.space
    for grid, cells in zip(space.grids, space.slices, strict=True):
        deviation = np.fmax.reduce(scale[:, cells])
        magnitude = found.magnitude[cells]
        largest = np.fmax.reduce(deviation)
        # Data that were once single precision keep its rounding.
        noise = deviation <= 4 * np.finfo(np.float32).eps * magnitude
        noise &= deviation < 1e-4 * largest
        if grid.ndim > 1 and roles.position_name(roles.LATITUDE, grid) is not None:
            rounding = 4 * np.finfo(dtype).eps * np.fmax.reduce(magnitude + deviation)
            noise |= (deviation <= rounding) & (deviation < 1e-5 * largest)
        scale[:, cells][:, noise] = 0
    return scale


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


def _as_precise(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In the precision of the data. A real array, such as the scale, stays real."""
    if array.dtype.kind != "c":
        dtype = np.finfo(dtype).dtype
    return array.astype(dtype, copy=False)
