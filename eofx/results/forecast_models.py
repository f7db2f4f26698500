"""The models that a `Skill` keeps: trained on all years, they make new forecasts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.workspace import Size, workspace
from eofx.coords import roles
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Space, only
from eofx.errors import InputError
from eofx.preprocess import ahead
from eofx.preprocess.conform import with_steps_of
from eofx.preprocess.options import Missing
from eofx.preprocess.placement import Placement, place_series
from eofx.results import layout, reconstruction
from eofx.results.coupled import later_samples
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes, decomposition_of, record_pcs
from eofx.results.protocol import Groups, Restore
from eofx.stats import skill

CATEGORY = "category"
_COPIES = 8  # of a new prediction: itself, its probabilities, and those to work in
_ODDS = {  # as they are saved
    "gain": "share of a forecast that comes true",
    "spread": "standard deviation of the errors of the scaled anomalies",
    "lower_threshold": "scaled anomaly under which is below normal",
    "upper_threshold": "scaled anomaly over which is above normal",
}


class Prediction(NamedTuple):
    """A new forecast."""

    prediction: Field
    probability: Field


class Outlook(NamedTuple):
    """What turns expected anomalies into probabilities, in the units of the scaled anomalies."""

    seasons: np.ndarray  # as `stats.skill.seasons_of` numbers them
    odds: np.ndarray  # (seasons, the fields of `stats.skill.Odds`, cells)


class Model(NamedTuple):
    """The regression on all years. The target's loadings are its response to each predictor."""

    predictor: Modes
    target: Modes
    lag: int
    outlook: Outlook

    def predict(
        self, field: Field, from_anomalies: bool, missing: Missing, max_memory: Size
    ) -> Prediction:
        fit = decomposition_of(self.target)
        source = decomposition_of(self.predictor)
        samples = later_samples(source, fit, self.lag, field, max_memory, _COPIES)
        pcs = record_pcs(self.predictor, field, from_anomalies, missing, max_memory)
        placement = Placement.of(samples)
        expected = _response(fit, pcs.values.reshape(len(samples), -1))
        probability = _probabilities(expected, _seasons(placement, self.outlook), self.outlook)
        both = _in_own_units(fit, placement, expected, probability)
        return Prediction(*(with_steps_of(field, samples, one) for one in both))

    def to_groups(self) -> Groups:
        target = _with_outlook(self.target, self.outlook)
        return {"predictor": self.predictor.to_dataset(), "target": target}

    @classmethod
    def from_groups(cls, groups: Groups, restore: Restore, lag: int) -> Model:
        target = restore(groups["target"])
        outlook = _read_outlook(target, groups["target"])
        return cls(restore(groups["predictor"]), target, lag, outlook)


class InverseModel(NamedTuple):
    """As `Model`, but the target responds to the PCs once they are carried over each lead."""

    predictor: Modes
    target: Modes
    leads: list[int]
    propagators: np.ndarray  # (leads, modes, modes)
    outlooks: list[Outlook]  # of each lead, all with the same seasons

    def predict(
        self, field: Field, from_anomalies: bool, missing: Missing, max_memory: Size
    ) -> Prediction:
        ahead.check_not_forecast(field)
        fit = decomposition_of(self.target)
        starts = record_pcs(self.predictor, field, from_anomalies, missing, max_memory)
        fitted = decomposition_of(self.predictor).samples
        pcs = ahead.propagated(starts, self.propagators, self.leads, fitted)
        with workspace(decomposition_of(self.predictor).budget(max_memory)) as work:
            work.require(_COPIES * pcs[..., 0].size * fit.loadings[0].nbytes, "The prediction")
        _check_can_place(fit, pcs)
        pcs = _within_seasons(fit, pcs, self.outlooks[0])
        series = reconstruction.given_series(fit, fit.preprocessor, pcs, None)
        samples = series.placement.samples
        sizes = dict(zip(samples.dims, samples.shape, strict=True))
        leads = pcs["lead"].variable.set_dims(sizes).values.ravel()
        seasons = _seasons(series.placement, self.outlooks[0])

        expected = _response(fit, series.values)
        chances = np.empty((3, *expected.shape), expected.dtype)
        for lead, outlook in zip(self.leads, self.outlooks, strict=True):
            rows = leads == lead
            chances[:, rows] = _probabilities(expected[rows], seasons[rows], outlook)
        both = _in_own_units(fit, series.placement, expected, chances)
        prediction, probability = (reconstruction.laid_out_like(pcs, series, one) for one in both)
        return Prediction(prediction, probability.transpose(CATEGORY, ...))

    def to_groups(self) -> Groups:
        joined = Outlook(*map(np.concatenate, zip(*self.outlooks, strict=True)))
        leads = np.repeat(self.leads, len(self.outlooks[0].seasons))
        labels = xr.Variable("tercile_group", leads, {"long_name": "lead of the forecast"})
        target = layout.with_variables(_with_outlook(self.target, joined), {"tercile_lead": labels})
        attrs = {"long_name": "propagator of the predictor's PCs over each lead"}
        propagator = xr.Variable(("horizon", "to_pc", "from_pc"), self.propagators, attrs)
        return {
            "predictor": self.predictor.to_dataset(),
            "target": target,
            "dynamics": xr.Dataset({"propagator": propagator}),
        }

    @classmethod
    def from_groups(cls, groups: Groups, restore: Restore, leads: list[int]) -> InverseModel:
        target = restore(groups["target"])
        seasons, odds = _read_outlook(target, groups["target"])
        by_lead = [groups["target"]["tercile_lead"].values == lead for lead in leads]
        outlooks = [Outlook(seasons[own], odds[own]) for own in by_lead]
        propagators = groups["dynamics"]["propagator"].values
        return cls(restore(groups["predictor"]), target, leads, propagators, outlooks)


def labelled_forecast(
    space: Space, samples: Samples, values: np.ndarray, probability: np.ndarray
) -> Prediction:
    """Of arrays over (samples, cells) and (categories, samples, cells)."""
    coords = samples.coords.assign_coords({CATEGORY: list(skill.CATEGORIES)}).coords
    attrs = {"long_name": "probability of the tercile", "units": "1"}
    chances = probability.reshape(3, *samples.shape, -1)
    return Prediction(
        space.label_field(values, samples, lambda own: only(own, "units", "long_name")),
        space.label(chances, (CATEGORY, *samples.dims), coords, lambda _: attrs),
    )


def _response(fit: Decomposition, series: np.ndarray) -> np.ndarray:
    """The scaled anomalies that the target is expected to have."""
    return series.astype(fit.loadings.dtype) @ fit.loadings


def _in_own_units(
    fit: Decomposition, placement: Placement, expected: np.ndarray, probability: np.ndarray
) -> Prediction:
    preprocessor = fit.preprocessor.without_ensemble_mean()  # which cannot be put back
    values = placement.pipeline(preprocessor).inverse(expected, dict(preprocessor.parameters))
    return labelled_forecast(fit.space, placement.samples, values, probability)


def _check_can_place(fit: Decomposition, pcs: xr.DataArray) -> None:
    if fit.preprocessor.depends_on_dates and roles.VALID_TIME not in pcs.coords:
        raise InputError(
            "A forecast takes the climatology and trend of its valid time, which needs dates. "
            "Assign them to the field, and to the record that is fitted."
        )


def _within_seasons(fit: Decomposition, pcs: xr.DataArray, outlook: Outlook) -> xr.DataArray:
    """A model of winters has no terciles for a lead that ends in spring, so that is missing."""
    placement = place_series(fit.preprocessor, pcs.isel(mode=0, drop=True))
    is_known = np.isin(_seasons(placement, outlook), outlook.seasons)
    if is_known.all() or not is_known.any():  # the latter is refused with the probabilities
        return pcs
    samples = placement.samples
    return pcs.where(xr.DataArray(is_known.reshape(samples.shape), dims=samples.dims))


def _seasons(placement: Placement, outlook: Outlook) -> np.ndarray:
    """Of each row, as the outlook numbers them."""
    if not outlook.seasons.any():
        return np.zeros(len(placement.period_of), dtype=int)
    return skill.seasons_of(placement.periods)[placement.period_of]


def _probabilities(expected: np.ndarray, seasons: np.ndarray, outlook: Outlook) -> np.ndarray:
    unknown = np.setdiff1d(seasons, outlook.seasons)
    if unknown.size:
        raise InputError(
            f"The model has terciles for the months {outlook.seasons.tolist()} only. Give a "
            "predictor with dates that lead to those."
        )
    probability = np.empty((3, *expected.shape), expected.dtype)
    for season, odds in zip(*outlook, strict=True):
        rows = seasons == season
        probability[:, rows] = skill.Odds(*odds).probabilities(expected[rows])
    return probability


def _with_outlook(target: Modes, outlook: Outlook) -> xr.Dataset:
    space = decomposition_of(target).space
    attrs = {"long_name": "calendar month of the terciles, or 0 for all"}
    variables = {"tercile_month": xr.Variable("tercile_group", outlook.seasons, attrs)}
    for (name, meaning), values in zip(_ODDS.items(), outlook.odds.swapaxes(0, 1), strict=True):
        variables |= layout.over_cells(space, name, values, "tercile_group", meaning)
    return layout.with_variables(target.to_dataset(), variables)


def _read_outlook(target: Modes, group: xr.Dataset) -> Outlook:
    space = decomposition_of(target).space
    odds = np.stack([layout.require_cells(space, name, group) for name in _ODDS], axis=1)
    return Outlook(group["tercile_month"].values, odds)
