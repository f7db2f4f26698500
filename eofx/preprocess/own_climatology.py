"""A climatology and trend from another record than the fitted one, such as a model's own."""

from __future__ import annotations

import calendar
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from eofx.blocks.matrix import Matrix, PanelResult, sweep
from eofx.coords.labels import Samples
from eofx.coords.spans import Spacing
from eofx.errors import Advice, InputError
from eofx.linalg.regression import squares_and_gaps
from eofx.preprocess.options import Climatology, Options
from eofx.preprocess.preprocessor import Pipeline, Preprocessor
from eofx.preprocess.screening import check_finite, screened
from eofx.preprocess.select import Rows, Selection
from eofx.preprocess.steps import MAGNITUDE, Centre, Cycle, Parameters, Step

FEWEST_YEARS = 3  # the anomalies of two years are each other's opposite, whatever happened
OWN = Advice("climatology='own'", "--climatology own")
FROM_RECORD = Advice("climatology=record", "--climatology FILE")


@dataclass(frozen=True, eq=False)
class Refitted:
    """Steps that learn from the very values that they are given, and keep nothing."""

    steps: Pipeline

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        return self.transform(values, {}), {}

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self.steps.fit(values, overwrite=values.flags.writeable)[0]

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values  # what was removed is gone

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        steps, needed = self.steps.take(rows)
        return Refitted(steps), needed


def plan(fitted: Preprocessor, selection: Selection, rows: Rows) -> tuple[Preprocessor, Rows]:
    """The fitted steps but for the scale, still to be learned from these rows."""
    check_long_enough(selection.samples, fitted.options)
    fitted.ensemble_mean(selection.samples)  # refuses one run, with the fix that a projection has
    timeline = selection.samples.timeline
    period = None if timeline is None else covered_period(fitted.options, timeline.year)
    options = replace(
        selection.options,
        climatology=_kind(fitted, selection.samples),
        base_period=period,
        years=None,
        ensemble="auto" if selection.samples.n_members > 1 else "shared",
        standardize=False,
        center=fitted.options.center and period is None,
    )
    if rows.sampling is None:  # there is no filter, or the field has been through it
        options = replace(options, lowpass=None, highpass=None)
        return Preprocessor.plan(replace(selection, options=options))
    cycle = Cycle.of(options.climatology, rows.record)
    options = replace(options, climatology=cycle.kind)
    return Preprocessor(options, rows.samples, fitted.space, cycle, Spacing.of(rows.record)), rows


def fitting(planned: Preprocessor, rows: Rows) -> Pipeline:
    """The steps that learn the climatology. Gaps are never filled, so none waits for that."""
    *steps, centring = planned.pipeline(rows, fitting=True).steps
    assert isinstance(centring, Centre)
    return Pipeline((*steps, replace(centring, fills_gaps=False)))


def learned(pipeline: Pipeline, raw: Matrix, selection: Selection) -> Parameters:
    """The parameters that the steps find in the values."""

    def kernel(panel: np.ndarray) -> PanelResult:
        with np.errstate(invalid="ignore", over="ignore"):
            values, found = pipeline.fit(panel)
            squares, gaps = squares_and_gaps(values)
        check_finite(panel, squares, has_gaps=gaps is not None)
        found.pop(MAGNITUDE, None)
        return PanelResult(0.0, found)

    watched = screened(raw, selection.space, selection.options.missing)
    return sweep(watched, kernel, label="Climatology").by_column


def covered_period(options: Options, years: np.ndarray) -> tuple[int, int] | None:
    """The fitted base period, if the record has all of its years."""
    period = options.base_period
    if period is None or not np.isin(np.arange(period[0], period[1] + 1), years).all():
        return None
    return period


def fewest_years(options: Options) -> int:
    """For a climatology, and for the trend beside it."""
    is_series = isinstance(options.detrend, xr.DataArray)
    return FEWEST_YEARS + (1 if is_series else int(options.detrend))


def _kind(fitted: Preprocessor, samples: Samples) -> Climatology:
    """Modes of anomalies have no kind of their own, and other steps need another."""
    same_steps = Spacing.of(samples).step == Spacing.of(fitted.samples).step
    if fitted.cycle.kind is None or not same_steps:
        return "auto"
    return fitted.cycle.kind


def check_long_enough(samples: Samples, options: Options) -> None:
    timeline = samples.timeline
    count = samples.n_steps
    what = "steps"
    if timeline is not None:
        months, counts = np.unique(
            np.unique(timeline.year * 12 + timeline.month - 1) % 12, return_counts=True
        )
        count = counts.min()
        what = "years"
        if counts.max() > count:
            what += f" with {calendar.month_name[months[counts.argmin()] + 1]}"
    if count < fewest_years(options):
        raise InputError(
            f"The record is too short for a climatology of its own: that takes "
            f"{fewest_years(options)} {what}, and it has {count}. Give a longer record of the same "
            "source as ",
            FROM_RECORD,
            ".",
        )
