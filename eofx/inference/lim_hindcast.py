"""Cross-validated forecasts of a linear inverse model, beside those of persistence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from eofx.blocks.workspace import Size, Workspace, counted, workspace
from eofx.coords import align
from eofx.coords.decode import Field
from eofx.coords.labels import Samples
from eofx.coords.spans import Spacing
from eofx.errors import InputError, concerning
from eofx.inference.fold_view import PRODUCTS, FoldView, Forecast, Pcs, spectrum_bytes
from eofx.inference.raw_record import RawRecord, apart, check_steps_like, selection_like
from eofx.inference.refit import fold_needs, refit
from eofx.inference.verification import (
    Verification,
    count_table,
    facts_of,
    hindcast_needs,
    names_of,
    outlook,
)
from eofx.linalg.dynamics import Dynamics
from eofx.linalg.prediction import Components
from eofx.preprocess import ahead, two_fields
from eofx.preprocess.select import Selection, select
from eofx.preprocess.weights import raw_weights
from eofx.results.decomposition import Decomposition
from eofx.results.forecast_models import InverseModel
from eofx.results.modes import Modes
from eofx.results.skill import Skill, stacked
from eofx.stats import folds
from eofx.stats.folds import Fold, Scheme

_TARGET = "For the target"


def cross_validate(
    fit: Decomposition,
    lag: int,
    field: Field,
    target: Field | None,
    leads: Sequence[int],
    scheme: Scheme,
    max_memory: Size,
) -> Skill:
    """Forecast the field, or the target through its regression on the PCs of the same step."""
    _check_unfiltered(fit)
    with workspace(max_memory or fit.preprocessor.options.max_memory) as work:
        state, judged = _records(fit, field, target, len(leads), scheme, work)
        samples = state.samples
        rows = np.flatnonzero(state.valid & judged.valid)
        _check_same_months(fit, samples, rows)
        all_folds = scheme.folds(state.years, rows)
        by_fold = [[_targets(samples, fold, lead) for lead in leads] for fold in all_folds]
        _check_leads(leads, by_fold)

        verifications = Verification.with_persistence(judged, len(leads))
        counts = []
        each_fold = counted("Folds", all_folds, len(all_folds), work.started)
        for fold, targets in zip(each_fold, by_fold, strict=True):
            starts = [own - lead for own, lead in zip(targets, leads, strict=True)]
            with_starts = fold._replace(test=np.unique(np.concatenate([fold.test, *starts])))
            ours = refit(state, apart(with_starts, state, judged))
            theirs = ours if judged is state else refit(judged, ours.fold)
            all_pcs = _pcs(ours, ours.spectrum(fit.n_modes), fit.n_modes)
            with concerning(f"Without the fold of {state.years[fold.test].min()}"):
                _verify(theirs, all_pcs, lag, dict(zip(leads, targets, strict=True)), verifications)
            counts.append(len(all_pcs[0].variances))

        title = f"Cross-validated inverse model of {names_of(state)}"
        if target is not None:
            title += f", scored on {names_of(judged)}"
        facts = facts_of(scheme, judged, len(all_folds))
        labels = ahead.lead_coordinate(leads, samples)
        facts["lag"] = f"{lag} ({labels.attrs['units']})"
        table = count_table(state, all_folds, n_modes=counts)
        skills = [verification.skill(title, facts, table) for verification in verifications]
        model = _model(state, judged, rows, fit.n_modes, lag, leads)
    return replace(stacked(skills, xr.DataArray(labels, name="lead")), _model=model)


def _model(
    state: RawRecord,
    judged: RawRecord,
    rows: np.ndarray,
    count: int,
    lag: int,
    leads: Sequence[int],
) -> InverseModel:
    """Trained on all years, as each fold's is on its own."""
    ours = refit(state, Fold.on_all(rows), on_grid=True)
    theirs = ours if judged is state else refit(judged, ours.fold, on_grid=True)
    spectrum = ours.spectrum(count)
    own, *inner = _pcs(ours, spectrum, count)
    dynamics = _dynamics(state.samples, own, lag).checked()
    inner_models = [_dynamics(state.samples, pcs, lag) for pcs in inner]
    outlooks = []
    for lead in leads:
        trials = _trials(state.samples, inner, inner_models, lead)
        responses, chances = outlook(theirs, own.solver, trials)
        outlooks.append(chances)

    predictor = ours.as_predictor(own.train, own.components.duals())
    target = theirs.as_response(own.train, responses)
    propagators = np.array([dynamics.nearest_over(lead) for lead in leads])
    return InverseModel(Modes(predictor), Modes(target), list(leads), propagators, outlooks)


def _verify(
    judged: FoldView,
    all_pcs: list[Pcs],
    lag: int,
    targets: dict[int, np.ndarray],
    verifications: Sequence[Verification],
) -> None:
    """Fit one fold's model, and add its forecasts of the `targets` of each lead."""
    samples = judged.record.samples
    own, *inner = all_pcs
    model = _dynamics(samples, own, lag).checked()
    inner_models = [_dynamics(samples, pcs, lag) for pcs in inner]
    for (lead, rows), verification in zip(targets.items(), verifications, strict=True):
        forecast = _forecast(own, model, rows, lead)
        verification.add(judged, forecast, _trials(samples, inner, inner_models, lead))
        made = rows[~np.isnan(forecast.series[:, 0])]
        verification.add_persistence(judged, made - lead, made)


def _trials(
    samples: Samples, inner: list[Pcs], models: list[Dynamics], lead: int
) -> list[Forecast]:
    """Forecasts of blocks of the training years, each from the others."""
    trials = [
        _forecast(pcs, model, _targets(samples, pcs.fold, lead), lead)
        for pcs, model in zip(inner, models, strict=True)
    ]
    return [trial for trial in trials if trial.rows.size]


def _records(
    fit: Decomposition,
    field: Field,
    target: Field | None,
    n_leads: int,
    scheme: Scheme,
    work: Workspace,
) -> tuple[RawRecord, RawRecord]:
    """The field that gives the state, and that which is scored, at the same samples."""
    first, weights = selection_like(fit, field)
    check_steps_like(fit, first)
    products = {PRODUCTS: spectrum_bytes(first.shape, fit.n_modes)}
    if target is None:
        work.require_each(products | hindcast_needs(first, n_leads))
        record = RawRecord.read(first, weights, work)
        return record, record
    with concerning(_TARGET):
        first, second = two_fields.paired(first, _target_like(first, target), 0)
        _check_not_coarser(fit, first.samples)
    half = work.halved()
    half.require_each(products | fold_needs(first, scheme) | hindcast_needs(second, n_leads))
    state = RawRecord.read(first, weights, half)
    with concerning(_TARGET):
        return state, RawRecord.read(second, raw_weights(second), half)


def _target_like(state: Selection, target: Field) -> Selection:
    """With the state's samples and kind of baseline, and cells of its own."""
    members = state.samples.dims[:-1]
    if members:
        target = align.with_members_of(state.samples, target, members)
    dim = state.samples.dims if members or state.samples.timeline is None else None
    options = replace(state.options, dim=dim, lat=None, lon=None, missing=None, weights="area")
    return select(target, options)


def _targets(samples: Samples, fold: Fold, lead: int) -> np.ndarray:
    """The rows to predict whose start, and every step since, is held out too."""
    return np.intersect1d(fold.test, samples.windows(-lead, 0, _marked(samples, fold.held_out)))


def _pcs(view: FoldView, spectrum: Components, count: int) -> list[Pcs]:
    """The leading PCs of the fold, then of blocks of its training years, which give the spread."""
    leading = spectrum.first(count)
    held_out = view.project(leading.series, leading.duals())
    found = [Pcs(view.fold, leading.series, held_out, leading.variances)]
    inner_folds = folds.blocks(view.record.years, view.fold.train)
    for fold, train, test, variances in view.inner(spectrum, inner_folds):
        found.append(Pcs(fold, train[:, :count], test[:, :count], variances[:count]))
    return found


def _dynamics(samples: Samples, pcs: Pcs, lag: int) -> Dynamics:
    """No pair reaches into the years held out."""
    train = pcs.fold.train
    states = np.full((len(samples), len(pcs.variances)), np.nan)
    states[train] = pcs.train
    starts = samples.windows(0, lag, _marked(samples, train))
    return Dynamics.fit(states, starts, lag, np.sqrt(pcs.variances), len(train) - 1)


def _forecast(pcs: Pcs, model: Dynamics, rows: np.ndarray, lead: int) -> Forecast:
    initial = pcs.test[np.searchsorted(pcs.fold.test, rows - lead)]
    # With fewer years, chance can push a mode that dies within the lag just below zero.
    return pcs.forecast(rows, initial @ model.nearest_over(lead).T)


def _marked(samples: Samples, rows: np.ndarray) -> np.ndarray:
    marked = np.zeros(len(samples), dtype=bool)
    marked[rows] = True
    return marked


def _check_unfiltered(fit: Decomposition) -> None:
    if fit.preprocessor.options.needs_neighbours:
        raise InputError(
            "The filter mixes later steps into each start, so a forecast would already know its "
            "target. Fit the modes without lowpass= and highpass=."
        )


def _check_not_coarser(fit: Decomposition, shared: Samples) -> None:
    """The field has the fitted steps, so any others come from pairing it with the target."""
    if fit.samples.timeline is None or Spacing.of(shared) == Spacing.of(fit.samples):
        return
    raise InputError(
        f"Its steps are further apart than the model's {Spacing.of(fit.samples).step} ones. Give "
        "it at each of the model's steps or, to forecast its means, regress them on the PCs with "
        "modes.cross_validate(field, target, lag=...)."
    )


def _check_same_months(fit: Decomposition, samples: Samples, rows: np.ndarray) -> None:
    """Pairs from some months alone would make another model than the one to be judged."""
    fitted = fit.samples
    if fitted.timeline is None or samples.timeline is None:
        return
    months = samples.months[rows]
    absent = np.setdiff1d(fitted.months[fit.valid], months)
    if absent.size:
        raise InputError(
            f"The model was fitted to the months {absent.tolist()} too, which the field or the "
            "target lacks. Give them, and select from the hindcast afterwards."
        )


def _check_leads(leads: Sequence[int], by_fold: list[list[np.ndarray]]) -> None:
    for lead, targets in zip(leads, zip(*by_fold, strict=True), strict=True):
        if not any(rows.size for rows in targets):
            raise InputError(
                f"No years that are held out together have an unbroken run from a start to a "
                f"target {lead} steps later. Give shorter leads, or hold out more years with "
                "leave_out= or block=."
            )
