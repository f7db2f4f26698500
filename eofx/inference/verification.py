"""Take each fold's forecast back to the grid, give it probabilities, and score it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import PanelResult, as_slice, sweep, zero_gaps
from eofx.coords.labels import only
from eofx.inference.fold_steps import FoldSteps, Training
from eofx.inference.fold_view import FoldView, Forecast
from eofx.inference.raw_record import RawRecord
from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.select import Selection
from eofx.preprocess.steps import Scale
from eofx.results import summary
from eofx.results.forecast_models import Outlook, labelled_forecast
from eofx.results.skill import Persistence, Scores, Skill
from eofx.stats import skill
from eofx.stats.folds import Fold, Scheme
from eofx.stats.skill import Odds, Terciles

_ARRAYS_HELD = 8  # of the target's size: the result's five, the errors, and two to work in


def hindcast_needs(target: Selection, n_leads: int | None = None) -> dict[str, int]:
    """What a `Verification` holds, or one for each of so many leads."""
    n_bytes = len(target.samples) * len(target.space) * target.dtype.itemsize
    if n_leads is None:
        return {"The hindcast with its probabilities": _ARRAYS_HELD * n_bytes}
    # Joining the leads copies the result's five arrays.
    return {f"The hindcasts at {n_leads} leads": (_ARRAYS_HELD + 6) * n_leads * n_bytes}


class Verification:
    """Collects the forecasts of one field, fold by fold."""

    def __init__(self, record: RawRecord) -> None:
        matrix = record.grid.matrix
        shape = (len(record.samples), matrix.n_columns)
        self._record = record
        self._at_samples = record.preprocessor.at(record.samples)
        self._seasons = skill.seasons_of(record.samples)
        self._prediction = np.full(shape, np.nan, matrix.dtype)
        self._errors = np.full(shape, np.nan, matrix.dtype)
        self._category = np.full(shape, np.nan, matrix.dtype)
        self._probability = np.full((3, *shape), np.nan, matrix.dtype)
        self._ranked_scores = np.zeros((2, matrix.n_columns))  # the forecasts', and the climate's
        self._persistence_errors: np.ndarray | None = None

    @classmethod
    def with_persistence(cls, record: RawRecord, count: int) -> list[Verification]:
        """One for each of so many leads, each of which also takes `add_persistence`."""
        each = [cls(record) for _ in range(count)]
        for one in each:
            one._persistence_errors = np.full_like(one._errors, np.nan)
        return each

    def add_persistence(self, view: FoldView, starts: np.ndarray, rows: np.ndarray) -> None:
        """The yardstick: each row is forecast to have the (scaled) anomalies of its start."""
        assert self._persistence_errors is not None
        if not rows.size:
            return
        fold_steps = view.fold_steps
        scale = self._at_samples.only(Scale).take(rows)[0]

        def kernel(panel: np.ndarray, training: Training) -> dict[str, np.ndarray]:
            parameters = training.parameters
            errors = fold_steps.apply(panel, starts, parameters) - fold_steps.apply(
                panel, rows, parameters
            )
            return {"errors": scale.inverse(errors, parameters)}

        self._persistence_errors[rows] = view.on_grid(kernel)["errors"]

    def add(self, view: FoldView, forecast: Forecast, trials: Sequence[Forecast]) -> None:
        """`trials` forecast training rows from other training rows: their errors set the spread."""
        rows = forecast.rows
        if not rows.size:
            return
        climate = Climate.of(view, trials)
        back = self._at_samples.take(rows)[0]
        kernel = partial(_verified, view.fold_steps, forecast, climate, self._seasons[rows], back)
        found = view.on_grid(kernel)
        self._prediction[rows] = found["prediction"]
        self._errors[rows] = found["errors"]
        self._category[rows] = found["category"]
        self._probability[:, rows] = found["probability"]
        self._ranked_scores += zero_gaps(found["ranked_scores"])

    def skill(self, title: str, facts: Mapping[str, str], counts: xr.Dataset) -> Skill:
        """`counts` are the numbers of modes, over `fold`."""
        record = self._record
        space = record.grid.space
        samples = record.samples
        correlation, rmse = self._correlation_and_rmse(self._errors)
        rpss = skill.skill_score(*self._ranked_scores)

        def in_own_units(attrs: dict) -> dict:
            return {**only(attrs, "units"), "long_name": "root-mean-square error"}

        def named(name: str) -> dict:
            return {"long_name": name, "units": "1"}

        observed = named("tercile observed: -1 below normal, 0 normal, 1 above")
        scores = Scores(
            *labelled_forecast(space, samples, self._prediction, self._probability),
            category=space.label_field(self._category, samples, lambda _: observed),
            correlation=space.label(correlation, describe=lambda _: named("correlation")),
            rmse=space.label(rmse, describe=in_own_units),
            rpss=space.label(rpss, describe=lambda _: named("ranked probability skill score")),
            weights=space.label(record.grid.weights, describe=lambda _: named("weight in means")),
        )
        persistence = None
        if self._persistence_errors is not None:
            correlation, rmse = self._correlation_and_rmse(self._persistence_errors)
            persistence = Persistence(
                space.label(correlation, describe=lambda _: named("correlation of persistence")),
                space.label(rmse, describe=in_own_units),
            )
        return Skill(scores, counts, title, dict(facts), _persistence=persistence)

    def _correlation_and_rmse(self, all_errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both series lose one climatology and trend, of all years, so that neither is skill.

        Were each fold's own taken from both, its error would be common to them and pass for skill.
        """
        record = self._record
        rows = np.flatnonzero(record.valid)
        fold_steps = record.fold_steps(Fold.on_all(rows))
        scale = self._at_samples.only(Scale).take(rows)[0]

        def kernel(panel: np.ndarray, errors: np.ndarray) -> PanelResult:
            observed = scale.inverse(*fold_steps.fit(panel))
            correlation = skill.correlation(observed + errors[rows], observed)
            return PanelResult(by_column={"correlation": correlation, "rmse": skill.rms(errors)})

        found = sweep(record.grid.matrix, kernel, all_errors, label="Scoring").by_column
        return found["correlation"], found["rmse"]


def names_of(record: RawRecord) -> str:
    return ", ".join(str(grid.name or "unnamed field") for grid in record.grid.space.grids)


def facts_of(scheme: Scheme, target: RawRecord, n_folds: int) -> dict[str, str]:
    samples = target.samples
    facts = {
        "samples": summary.counted(len(samples), "sample"),
        "held out": f"{scheme.describe(samples, n_folds)}: {n_folds} folds",
    }
    if samples.timeline is not None:
        facts["samples"] = f"{len(samples)}, {samples.timeline.summary()}"
    if target.preprocessor.options.detrends:
        facts["trend"] = "refitted in each fold, and not counted as skill"
    return facts


def count_table(record: RawRecord, folds: Sequence[Fold], **counts: Sequence[int]) -> xr.Dataset:
    """Numbers of modes over `fold`, which is labelled by the first year that each predicts."""
    years = [record.years[fold.test].min() for fold in folds]
    variables = {
        name: ("fold", np.array(values), {"long_name": f"{name} in each fold"})
        for name, values in counts.items()
    }
    return xr.Dataset(variables, {"fold": ("fold", years, {"long_name": "first year predicted"})})


def outlook(
    view: FoldView, solver: np.ndarray, trials: Sequence[Forecast]
) -> tuple[np.ndarray, Outlook]:
    """The maps `solver @ anomalies`, and what turns a new forecast into probabilities."""
    climate = Climate.of(view, trials)
    seasons = np.unique(climate.seasons)

    def kernel(_: np.ndarray, training: Training) -> dict[str, np.ndarray]:
        each = climate.by_season(training, seasons)
        return {
            "maps": solver.astype(training.values.dtype) @ training.values,
            "odds": np.array([season.odds for season in each]),
        }

    found = view.on_grid(kernel)
    return found["maps"], Outlook(seasons, found["odds"])


class Season(NamedTuple):
    """The climate of one time of year in the training rows, and how its forecasts fared."""

    terciles: Terciles
    odds: Odds

    @classmethod
    def of(cls, values: np.ndarray, expected: np.ndarray, observed: np.ndarray) -> Season:
        if not len(values):  # a month that only the years held out have
            values = expected = observed = np.full((1, values.shape[1]), np.nan, values.dtype)
        terciles = Terciles.of(values)
        return cls(terciles, Odds.of(terciles, expected, observed))


class Climate(NamedTuple):
    """How a fold's training rows give the terciles, and the errors to expect.

    The trials lie side by side, as factors over the training rows, so that all take one product.
    """

    seasons: np.ndarray  # of the training rows
    tried: np.ndarray  # those that a trial has forecast
    forecasts: Factors
    baselines: Factors  # each trial's own climatology and trend, whose errors count too

    @classmethod
    def of(cls, view: FoldView, trials: Sequence[Forecast]) -> Climate:
        record = view.record
        train = view.fold.train
        tried = np.zeros(len(train), dtype=bool)
        baselines = []
        for trial in trials:
            tried[np.searchsorted(train, trial.rows)] = ~np.isnan(trial.series).any(axis=1)
            solver = record.baseline_solver(trial.train)
            baselines.append(trial._replace(series=record.design[trial.rows], solver=solver))
        seasons = skill.seasons_of(record.samples)[train]
        return cls(seasons, tried, _joined(trials, train), _joined(baselines, train))

    def by_season(self, training: Training, wanted: np.ndarray) -> list[Season]:
        """From the values present."""
        values, gaps, _ = training
        present = values if gaps is None else np.where(gaps, np.nan, values)
        dtype = values.dtype
        forecast_maps = self.forecasts.solver.astype(dtype) @ values
        baseline_maps = self.baselines.solver.astype(dtype) @ values

        found = []
        for season in wanted:
            in_season = self.seasons == season
            rows = as_slice(np.flatnonzero(in_season & self.tried))
            expected = self.forecasts.series[rows].astype(dtype) @ forecast_maps
            observed = self.baselines.series[rows].astype(dtype) @ baseline_maps
            np.subtract(present[rows], observed, out=observed)
            climate = present[as_slice(np.flatnonzero(in_season))]
            found.append(Season.of(climate, expected, observed))
        return found


class Factors(NamedTuple):
    series: np.ndarray  # (rows, k)
    solver: np.ndarray  # (k, rows)


def _joined(forecasts: Sequence[Forecast], rows: np.ndarray) -> Factors:
    """Forecasts of different ones of the rows, as one."""
    width = sum(len(forecast.solver) for forecast in forecasts)
    series = np.zeros((len(rows), width))
    solver = np.zeros((width, len(rows)))
    first = 0
    for forecast in forecasts:
        own = slice(first, first + len(forecast.solver))
        series[np.searchsorted(rows, forecast.rows), own] = forecast.series
        solver[own, np.searchsorted(rows, forecast.train)] = forecast.solver
        first = own.stop
    return Factors(series, solver)


def _product(series: np.ndarray, solver: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.linalg.multi_dot([series.astype(values.dtype), solver.astype(values.dtype), values])


def _verified(
    fold_steps: FoldSteps,
    forecast: Forecast,
    climate: Climate,
    seasons: np.ndarray,
    back: Pipeline,
    panel: np.ndarray,
    training: Training,
) -> dict[str, np.ndarray]:
    """One fold's forecast in one panel. `seasons` and `back` are those of the rows predicted."""
    values, _, parameters = training
    dtype = values.dtype
    expected = _product(forecast.series, forecast.solver, values)
    observed = fold_steps.apply(panel, forecast.rows, parameters)

    probability = np.empty((3, *expected.shape), dtype)
    category = np.empty_like(expected)
    ranked_scores = np.zeros((2, panel.shape[1]))
    wanted = np.unique(seasons)
    for number, season in zip(wanted, climate.by_season(training, wanted), strict=True):
        rows = seasons == number
        chances = season.odds.probabilities(expected[rows])
        happened = skill.categories(observed[rows], season.terciles.bounds)
        below, _, above = chances
        ours = skill.ranked_probability_score((below, 1 - above), happened)
        reference = skill.ranked_probability_score(season.terciles.shares, happened)
        is_scored = ~np.isnan(ours)
        ranked_scores[0] += ours.sum(axis=0, where=is_scored)
        ranked_scores[1] += reference.sum(axis=0, where=is_scored)
        probability[:, rows] = chances
        category[rows] = happened
    return {
        "errors": back.only(Scale).inverse(expected - observed, parameters),
        "prediction": back.inverse(expected, parameters),
        "probability": probability,
        "category": category,
        "ranked_scores": ranked_scores,
    }
