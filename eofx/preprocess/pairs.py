"""A field beside one or more series: the samples that they share, and the anomalies of both."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import (
    Kernel,
    Matrix,
    PanelResult,
    SweepResult,
    as_slice,
    keep_columns,
    sweep,
)
from eofx.blocks.sources import from_array
from eofx.blocks.workspace import Workspace, workspace
from eofx.coords import align, roles
from eofx.coords.labels import Samples, Sampling, Space, sample_dims
from eofx.errors import InputError, NoOverlapError, argument
from eofx.linalg.regression import Regressors, squares_and_gaps
from eofx.preprocess.filters import is_internal, picked_after_filter, says_internal, still_to_filter
from eofx.preprocess.internal import check_has_members, ensemble_mean
from eofx.preprocess.options import Options
from eofx.preprocess.pairing import Pairing, in_time_order, names_cases
from eofx.preprocess.preprocessor import Pipeline, Preprocessor
from eofx.preprocess.screening import check_finite, screened
from eofx.preprocess.select import Rows, Selection, select
from eofx.preprocess.steps import MAGNITUDE, Average, Baseline, Centre, Cycle

_ROUNDING = 2e-7  # of values that were once single precision
_ALIKE = 1e-2  # of its length: what a series that was rounded for print keeps beside its original


class PanelAnomalies(NamedTuple):
    values: np.ndarray  # zero in the gaps
    squares: np.ndarray  # of each column
    magnitude: np.ndarray  # of each column's raw values
    gaps: np.ndarray | None


class SharedSteps(NamedTuple):
    """What a kernel needs to make anomalies at the pairs. It holds no field, so it can travel."""

    pipeline: Pipeline  # from the raw rows that are `needed`
    needed: slice | np.ndarray
    cycle: Regressors  # of the last step, which the series lose too
    slopes: np.ndarray  # likewise: the terms of the trend

    def of_series(self, series: np.ndarray) -> np.ndarray:
        return Pipeline(self.pipeline.steps[-1:]).fit(series)[0]

    def of_panel(self, raw: np.ndarray) -> PanelAnomalies:
        with np.errstate(invalid="ignore", over="ignore"):
            values, parameters = self.pipeline.fit(raw[self.needed])
            squares, gaps = squares_and_gaps(values)
            if gaps is not None:
                np.copyto(values, 0, where=gaps)
        check_finite(raw, squares, has_gaps=gaps is not None)
        return PanelAnomalies(values, squares, parameters[MAGNITUDE], gaps)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The samples at which the series have values."""

    selection: Selection
    rows: Rows
    steps: SharedSteps
    series: np.ndarray  # (samples, series), as given
    description: str
    shared: np.ndarray  # which rows of `selection.samples` these are, as a mask
    raw: Matrix | None = None  # the field's values, once they have been read

    @property
    def space(self) -> Space:
        return self.selection.space

    def with_series(self, series: np.ndarray) -> Pairs:
        """The same samples of the field, beside other (samples, series)."""
        return replace(self, series=series)

    def read(self, work: Workspace, earlier: Pairs | None = None) -> Pairs:
        """With the raw values: those of `earlier` pairs of this field, if they are the same."""
        if self.raw is not None:
            return self
        if earlier is not None and self._needs_values_of(earlier):
            return replace(self, raw=earlier.raw)
        return replace(self, raw=self.selection.read(self.rows, work))

    def _needs_values_of(self, other: Pairs) -> bool:
        ours = self.selection
        theirs = other.selection
        return (
            (ours.options.lat, ours.options.lon) == (theirs.options.lat, theirs.options.lon)
            and ours.steps.shape == theirs.steps.shape
            and ours.steps.coords.equals(theirs.steps.coords)
            and np.array_equal(self.rows.reading.steps, other.rows.reading.steps)
        )

    def sweep(
        self, work: Workspace, kernel: Kernel, *by_cell: np.ndarray, label: str
    ) -> SweepResult:
        """Run `kernel(raw, *by_cell)` on the cells of the region and the mask. Others get NaN."""
        raw = self.raw or self.selection.read(self.rows, work)
        raw = screened(raw, self.space, self.selection.options.missing)
        on_wanted = partial(_on_wanted, kernel)
        return sweep(raw, on_wanted, self.selection.wanted, *by_cell, label=label)


def _on_wanted(
    kernel: Kernel, raw: np.ndarray, wanted: np.ndarray, *by_cell: np.ndarray
) -> PanelResult:
    if wanted.all():
        return kernel(raw, *by_cell)
    result = kernel(keep_columns(raw, wanted), *(array[..., wanted] for array in by_cell))
    return result._replace(kept=wanted)


def pair_up(
    field: xr.DataArray,
    series: xr.DataArray,
    columns: list[Hashable],
    lag: int | str,
    options: Options,
    controls: Sequence[xr.DataArray] = (),
    fitted: Options | None = None,
) -> Pairs:
    """`columns` are the dimensions that tell several series apart; others are pooled.

    The `controls` are regressed out of both, beside the climatology and the trend. If the series
    come from a fit, `fitted` are its options, and the field gets a climatology like the fit's.
    """
    given = align.read_series(series.transpose(*columns, ...), "The series", keep=columns)
    own, values = in_time_order(given)
    pooled = own.dims[len(columns) : -1]
    if fitted is not None:
        options = _with_kind_of_fit(options, fitted, own)
    selection = _select_like(own, field, pooled, options)
    inherits = says_internal(series) and options.ensemble == "auto"
    internal = options.internal or (inherits and selection.steps.n_members > 1)
    filter_first = picked_after_filter(series) or picked_after_filter(field)
    pairing = Pairing.of(own, selection.steps, lag, options, filter_first)
    selection = _at_pairs(selection, field, pairing, internal)
    if fitted is not None and options.climatology in ("auto", fitted.climatology):
        selection = _with_period_of_fit(selection, options, fitted)

    samples = selection.samples
    paired = pairing.of_series(values, series)
    held = [pairing.of_control(control, pooled) for control in controls]
    if internal:
        paired = _departures(paired, series, samples)
        held = [_departures(*one, samples) for one in zip(held, controls, strict=True)]

    preprocessor, rows = Preprocessor.plan(selection)
    if preprocessor.options.ensemble == "auto":
        preprocessor = _settled(preprocessor, selection, rows, paired)
    has_values = ~np.isnan(np.hstack([paired, *held])).any(axis=1)
    pipeline, needed, valid = _steps_to_shared(preprocessor, rows, has_values)
    shared = np.flatnonzero(valid)
    baseline = pipeline.steps[-1]
    assert isinstance(baseline, Baseline)
    if held:
        baseline = _with_controls(baseline, np.hstack(held)[shared], paired[shared])
        pipeline = Pipeline((*pipeline.steps[:-1], baseline))
    assert baseline.cycle is not None
    slopes = baseline.slopes
    if slopes is None:
        slopes = np.empty((len(shared), 0))
    kind = preprocessor.cycle.kind
    _check_enough(baseline.cycle, slopes, kind)
    steps = SharedSteps(pipeline, as_slice(needed), baseline.cycle, slopes)
    description = _described(len(shared), samples, preprocessor.options)
    if controls:
        names = [str(control.name or "a series") for control in controls]
        description += f"; controlled for {', '.join(names)}"
    return Pairs(selection, rows, steps, paired[shared], description, valid)


def _at_pairs(
    selection: Selection, field: xr.DataArray, pairing: Pairing, internal: bool
) -> Selection:
    """With the pairs as its samples, and only the steps that the field has not been through."""
    options = still_to_filter(selection.options, field, selection.steps)
    options = replace(options, internal=internal and not is_internal(field))
    if pairing.harmonics_first:
        options = replace(options, months=pairing.options.months, years=pairing.options.years)
    _, sampling, samples = pairing.pairs
    return replace(
        selection,
        options=options,
        sampling=sampling,
        samples=samples,
        matches_coarser=sampling.averages and not pairing.filter_first,
    )


def _steps_to_shared(
    preprocessor: Preprocessor, rows: Rows, has_values: np.ndarray
) -> tuple[Pipeline, np.ndarray, np.ndarray]:
    """The steps that give the shared samples, the raw rows that they need, and those samples.

    The last step is a `Baseline` that is fitted to them, of the field and of the series alike.
    """
    options = preprocessor.options
    has_base = options.base_period is not None
    pipeline = preprocessor.pipeline(rows, fitting=has_base).without(Centre)
    valid = has_values
    if preprocessor.whole_record or options.internal or has_base:
        valid = has_values & pipeline.gives_values(rows)
        again = preprocessor.of_anomalies()
        if has_base:  # a second climatology would undo the first
            again = replace(again, cycle=Cycle("mean"))
        pipeline = Pipeline(pipeline.steps + again.at(rows.samples).only(Baseline).steps)
    shared = np.flatnonzero(valid)
    if not shared.size:
        raise NoOverlapError(
            "The series has no value at any time that the field has. Give records that overlap."
        )
    if has_base or (preprocessor.whole_record and (options.months or options.years)):
        every_row = np.arange(rows.record.n_members * len(rows.reading.steps))
        return _after_climatology(pipeline, shared), every_row, valid
    return *pipeline.take(shared), valid


def _departures(values: np.ndarray, series: xr.DataArray, samples: Samples) -> np.ndarray:
    """The values of a series without their ensemble mean, unless they have lost it already."""
    check_has_members(samples)
    if says_internal(series) or names_cases(series):
        return values
    return ensemble_mean(samples, samples).transform(values.copy(), {})


def _with_kind_of_fit(options: Options, fitted: Options, steps: Samples) -> Options:
    """With the kind of seasonal cycle that was chosen for the fit, whose `steps` these are.

    A fit without any may have been given anomalies, and says nothing about another field.
    """
    if options.climatology != "auto" or fitted.climatology in ("mean", None):
        return options
    if fitted.climatology == Cycle.of("auto", steps).kind:
        return options  # pairs with longer steps then still get their own kind
    return replace(options, climatology=fitted.climatology)


def _with_period_of_fit(selection: Selection, options: Options, fitted: Options) -> Selection:
    """The seasonal cycle comes from the same steps as the fit's, if the field has those."""
    paired = selection.samples.timeline
    if paired is None or paired.step == "yearly" or fitted.climatology in ("mean", None):
        return selection
    has_all_months = len(np.unique(selection.steps.require_dates().month)) == 12
    harmonics_first = fitted.climatology == "harmonic" and fitted.months and has_all_months
    if harmonics_first or (fitted.needs_neighbours and not selection.matches_coarser):
        years = options.years or fitted.years
        picks = replace(selection.options, months=options.months or fitted.months, years=years)
        matches_coarser = selection.matches_coarser and paired.by_month
        selection = replace(selection, options=picks, matches_coarser=matches_coarser)
    base = fitted.base_period
    if base is None or base[0] < paired.year.min() or base[1] > paired.year.max():
        return selection
    based = replace(selection, options=replace(selection.options, base_period=base))
    try:
        preprocessor, rows = Preprocessor.plan(based)
        preprocessor.pipeline(rows, fitting=True)
    except InputError:  # it has too little of the base period
        return selection
    return based


def _after_climatology(pipeline: Pipeline, shared: np.ndarray) -> Pipeline:
    """As `Pipeline.take`, but the first climatology is still fitted to all of its rows."""
    steps = pipeline.steps
    end = 1 + [isinstance(step, Baseline) for step in steps].index(True)
    later, needed = Pipeline(steps[end:]).take(shared)
    return Pipeline((*steps[:end], Average(Sampling.of(needed)), *later.steps))


def _with_controls(baseline: Baseline, controls: np.ndarray, series: np.ndarray) -> Baseline:
    """The step with the controls as further terms, which each must add something."""
    steps = Pipeline((baseline,))
    anomalies = steps.fit(controls)[0]
    sizes = np.linalg.norm(anomalies, axis=0)
    varies = sizes > _ROUNDING * np.linalg.norm(controls, axis=0)
    if not varies.all() or np.linalg.svd(anomalies / sizes, compute_uv=False)[-1] < _ALIKE:
        raise InputError(
            "A control is constant, is all seasonal cycle or trend, or repeats the others. Leave "
            "it out of ",
            argument("control"),
            ".",
        )
    trend = np.ones((len(controls), 1)) if baseline.trend is None else baseline.trend
    terms = anomalies / sizes * len(controls) ** 0.5
    controlled = replace(baseline, trend=np.hstack([trend, terms]))
    before = np.linalg.norm(steps.fit(series)[0], axis=0)
    after = np.linalg.norm(Pipeline((controlled,)).fit(series)[0], axis=0)
    if (after < _ALIKE * before).any():
        raise InputError(
            "The controls repeat the series, so nothing of it is left to map. Leave the series "
            "itself out of ",
            argument("control"),
            ".",
        )
    return controlled


def _settled(
    preprocessor: Preprocessor, selection: Selection, rows: Rows, series: np.ndarray
) -> Preprocessor:
    """Members have their own climatologies if those of the series or of the field differ."""
    n_series = series.shape[1]
    table = Space((xr.DataArray(np.zeros(n_series), dims="series"),))
    of_series = replace(preprocessor.of_anomalies(), space=table)
    with workspace(selection.options.max_memory) as work:
        values = from_array(series, work)
        found = of_series.settled(values, Rows.of(rows.samples), np.ones(n_series, dtype=bool))
        if found.options.ensemble == "separate":
            return preprocessor.with_ensemble("separate")
        return preprocessor.settled(selection.read(rows, work), rows, selection.wanted)


def _select_like(
    series: Samples, field: xr.DataArray, pooled: tuple[Hashable, ...], options: Options
) -> Selection:
    """All steps of the field, for the members that the series has."""
    absent = [dim for dim in pooled if dim not in field.dims]
    if absent:
        raise InputError(
            f"The series is pooled over {absent}, which the field lacks. Select one member of the "
            "series, or give all of the field's."
        )
    if series.dim in field.dims and not roles.time_dims(field):
        time = series.dim
    else:
        (time,) = sample_dims(field, None)
    options = replace(options, dim=(*pooled, time), climatology=options.climatology or "mean")
    options = replace(options, years=None, months=None, season=None)  # those pick from the series
    return select(align.with_members_of(series, field, pooled), options)


def _check_enough(cycle: Regressors, slopes: np.ndarray, kind: str | None) -> None:
    n_terms = len(np.unique(cycle.groups)) * cycle.basis.shape[1] + slopes.shape[1]
    if len(slopes) < n_terms + 3:
        raise NoOverlapError(
            f"The series and the field share {len(slopes)} samples, too few beside a {kind} "
            "climatology. Give records that overlap more, or pass ",
            argument("climatology", "mean"),
            ".",
        )


def _described(count: int, samples: Samples, options: Options) -> str:
    words = f"{count} samples"
    if samples.timeline is not None:
        words += f" ({samples.timeline.summary()})"
    words += f"; {options.climatology} climatology"
    if options.base_period:
        words += " of {}-{}".format(*options.base_period)
    if options.ensemble == "separate":
        words += " of each member"
    if options.detrends:
        words += " and trend"
    if options.internal:
        words += " and the ensemble mean"
    return "; ".join(filter(None, [words + " removed from both", options.filter_in_words]))
