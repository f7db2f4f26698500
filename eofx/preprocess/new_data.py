"""From other data to the scaled, centred anomalies that modes are projected on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.matrix import Matrix
from eofx.blocks.workspace import Size, workspace
from eofx.coords.decode import Field
from eofx.coords.labels import Samples
from eofx.errors import InputError, argument, concerning
from eofx.preprocess import drift, finer_steps, forecasts, own_climatology
from eofx.preprocess.conform import Like, conform
from eofx.preprocess.forecasts import Forecast
from eofx.preprocess.options import Missing
from eofx.preprocess.own_climatology import Refitted
from eofx.preprocess.placement import Placement
from eofx.preprocess.preprocessor import Pipeline, Preprocessor
from eofx.preprocess.select import Rows, Selection
from eofx.preprocess.steps import AS_ANOMALIES, Centre, Parameters, Scale

Source = Literal["fitted", "own"] | Field
_REFERENCE = "For the climatology"


@dataclass(frozen=True, eq=False)
class ProjectionOptions:
    """The arguments of `Modes.project`, checked."""

    anomalies: bool = False
    climatology: Any = "fitted"
    regrid: bool = False
    average: bool = True
    months: Literal["year"] | None = None
    missing: Missing = None
    max_memory: Size = None
    as_record: bool = False  # the steps of a forecast are a record, and not leads to be kept

    def __post_init__(self) -> None:
        for name in ("regrid", "average"):
            validation.choice(name, getattr(self, name), (True, False))
        validation.choice("months", self.months, ("year", None))
        if self.reference is None:
            validation.choice("climatology", self.climatology, ("fitted", "own"))
        if self.anomalies and not self.uses_fitted:
            raise InputError(
                AS_ANOMALIES,
                " says that there is no climatology left to remove. Leave out that, or ",
                argument("climatology"),
                ".",
            )

    @property
    def reference(self) -> Field | None:
        """The field whose climatology is to be removed, if one is given."""
        is_field = isinstance(self.climatology, xr.DataArray | xr.Dataset)
        return self.climatology if is_field else None

    @property
    def uses_own(self) -> bool:
        return self.reference is None and self.climatology == "own"

    @property
    def uses_fitted(self) -> bool:
        return self.reference is None and self.climatology == "fitted"

    def like(self, fitted: Preprocessor) -> Like:
        return Like.of(fitted, self.average, all_months=self.months is not None)


class Steps(NamedTuple):
    """From the rows that are read to the anomalies at the samples."""

    pipeline: Pipeline
    parameters: Mapping[str, np.ndarray]
    at_samples: Pipeline | None = None  # for raw values that are at the samples; None if own


class Prepared(NamedTuple):
    """A field, laid out as the fitted one was, and not yet read."""

    selection: Selection
    rows: Rows
    samples: Samples
    steps: Callable[[Matrix], Steps]  # may look at the raw values


def prepare_record(
    fitted: Preprocessor, field: Field, used: np.ndarray, options: ProjectionOptions
) -> Prepared:
    selection, rows = conform(fitted, field, used, options.like(fitted))
    samples = selection.samples
    placement = Placement.of(samples)
    if options.uses_own:
        planned, own_rows = own_climatology.plan(fitted, selection, rows)
        scaling = _scaling(fitted, placement, planned.options.base_period)

        def own_steps(raw: Matrix) -> Steps:
            own = own_climatology.fitting(planned.settled(raw, own_rows, used), own_rows)
            return Steps(Pipeline((Refitted(own), *scaling.steps)), fitted.parameters)

        return Prepared(selection, own_rows, samples, own_steps)

    if options.uses_fitted and not options.anomalies and _lacks_cycle_within(fitted, samples):
        steps = _within_season(fitted, selection, rows)
    else:
        steps = _known_steps(fitted, placement, rows, used, options)
    return Prepared(selection, rows, samples, lambda raw: steps)


def prepare_forecast(
    fitted: Preprocessor, forecast: Forecast, used: np.ndarray, options: ProjectionOptions
) -> Prepared:
    placement = forecast.placement
    selection = forecast.selection
    hindcast = forecast if options.uses_own else _hindcast(fitted, used, options)
    if hindcast is None:
        steps = _known_steps(fitted, placement, None, used, options)
    else:
        learning, applying = drift.drifts(fitted.options, hindcast, forecast)
        scaling = _scaling(fitted, placement, drift.base_period(fitted.options, hindcast))
        if hindcast is forecast:
            own = Refitted(Pipeline((learning,)))
            steps = Steps(Pipeline((own, *scaling.steps)), fitted.parameters)
        else:
            pipeline = Pipeline((applying, *scaling.steps))
            learned = _learned_drift(hindcast, learning, options.max_memory)
            steps = Steps(pipeline, {**fitted.parameters, **learned}, pipeline)
    steps = steps._replace(pipeline=Pipeline((forecast.average, *steps.pipeline.steps)))
    return Prepared(selection, forecast.rows, placement.samples, lambda raw: steps)


def _known_steps(
    fitted: Preprocessor,
    placement: Placement,
    rows: Rows | None,
    used: np.ndarray,
    options: ProjectionOptions,
) -> Steps:
    """With the climatology of the fit or of the reference. Without `rows`, from the samples on."""
    source = fitted.without_baseline() if options.anomalies else fitted
    if options.reference is not None:
        with concerning(_REFERENCE):
            source = _learned(fitted, options.reference, used, options)
    source = finer_steps.for_steps(source, placement.periods)
    at_samples = placement.pipeline(source.without_ensemble_mean())
    pipeline = at_samples if rows is None else source.pipeline(rows)
    if options.reference is None:
        return Steps(pipeline, source.parameters, at_samples)

    period = source.options.base_period
    scaling = _scaling(fitted, placement, period)
    parameters = {**fitted.parameters, **source.parameters}
    if period is not None:
        parameters["mean"] = fitted.parameters["mean"]
        pipeline = pipeline.without(Centre)
        at_samples = at_samples.without(Centre)
    return Steps(
        Pipeline(pipeline.steps + scaling.steps),
        parameters,
        Pipeline(at_samples.steps + scaling.steps),
    )


def _scaling(fitted: Preprocessor, placement: Placement, base_period: Any) -> Pipeline:
    """What the fit adds to another climatology: its scale, so that amplitudes compare.

    Anomalies from its base period also get its centring, which puts that period at the same level.
    """
    steps = placement.pipeline(fitted.without_baseline())
    return steps.only(Scale) if base_period is None else steps.only(Scale, Centre)


def _learned(
    fitted: Preprocessor, reference: Field, used: np.ndarray, options: ProjectionOptions
) -> Preprocessor:
    if forecasts.lead_dims(reference):
        raise InputError(
            "The climatology is to come from forecasts, and the field has no lead and valid time "
            "to choose among them by. Assign these, or select one lead of the hindcast."
        )
    selection, rows = conform(fitted, reference, used, options.like(fitted))
    planned, rows = own_climatology.plan(fitted, selection, rows)
    with workspace(options.max_memory) as work:
        raw = selection.read(rows, work)
        settled = planned.settled(raw, rows, used)
        found = own_climatology.learned(own_climatology.fitting(settled, rows), raw, selection)
    return replace(settled, parameters=found)


def _hindcast(
    fitted: Preprocessor, used: np.ndarray, options: ProjectionOptions
) -> Forecast | None:
    """The reference, if it is one of forecasts."""
    if options.reference is None:
        return None
    like = options.like(fitted)
    reference = forecasts.with_valid_time(fitted, options.reference)
    axes = forecasts.axes_of(fitted, reference)
    if axes is None or forecasts.is_analysis(reference, axes):
        return None
    with concerning(_REFERENCE):
        return Forecast.of(fitted, reference, axes, used, like)


def _learned_drift(hindcast: Forecast, step: drift.Drift, max_memory: Size) -> Parameters:
    selection = hindcast.selection
    with workspace(max_memory) as work:
        raw = selection.read(hindcast.rows, work)
        return own_climatology.learned(Pipeline((hindcast.average, step)), raw, selection)


def _lacks_cycle_within(fitted: Preprocessor, samples: Samples) -> bool:
    """Whether the fit knows only the mean of the season in which these shorter steps lie."""
    if fitted.cycle.kind != "mean" or not finer_steps.are_finer(samples, fitted.samples):
        return False
    return fitted.samples.require_dates().step == "yearly"


def _within_season(fitted: Preprocessor, selection: Selection, rows: Rows) -> Steps:
    """The level is the fit's, and the course through the season is the field's own."""
    samples = selection.samples
    own_climatology.check_long_enough(samples, replace(fitted.options, detrend=0))
    cycle = finer_steps.WithinSeason.over(samples, fitted.samples.require_dates().season)
    pipeline = Pipeline((cycle, *fitted.pipeline(rows).steps))
    return Steps(pipeline, fitted.parameters, fitted.without_ensemble_mean().at(samples))
