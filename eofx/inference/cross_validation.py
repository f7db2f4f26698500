"""Cross-validated forecasts of one field from another: CCA, MCA, RDA and regression on PCs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eofx import validation
from eofx.blocks.workspace import Size, counted, workspace
from eofx.coords import align
from eofx.coords.decode import Field
from eofx.coords.spans import Spacing
from eofx.errors import InputError, concerning
from eofx.inference.fold_view import PRODUCTS, FoldView, Forecast, Pcs, spectrum_bytes, whole_bytes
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
from eofx.linalg import prediction
from eofx.linalg.prediction import Components, Regression
from eofx.preprocess import two_fields
from eofx.preprocess.options import Preprocessing, parse_options
from eofx.preprocess.select import Selection, select
from eofx.preprocess.two_fields import LEFT, RIGHT
from eofx.preprocess.weights import RawWeights, raw_weights
from eofx.results.coupled import Coupled
from eofx.results.decomposition import Decomposition
from eofx.results.forecast_models import Model
from eofx.results.modes import Modes, decomposition_of
from eofx.results.skill import Skill
from eofx.stats import folds, pcr
from eofx.stats.folds import Fold, Scheme
from eofx.stats.lattice import Lattice

_METHODS = {"cca": prediction.cca, "mca": prediction.mca, "rda": prediction.rda}
# What a target takes from the predictor's fit, unless it is given its own.
_INHERITED = ("base_period", "center", "detrend", "lowpass", "highpass")

Chosen = tuple[Selection, RawWeights]
# How many PCs a field keeps: a count, a fraction of its variance, "default" or "all".
Truncation = int | float | str


class Counts(NamedTuple):
    """None stands for all PCs."""

    n_modes: int
    left_pcs: int | None
    right_pcs: int | None


class Plan(NamedTuple):
    """What was asked of a method, as opposed to what the whole record made of it."""

    name: str
    method: prediction.Method
    n_modes: int
    left: Truncation
    right: Truncation
    chooses: bool  # among all counts up to those


class Trained(NamedTuple):
    """The regression of one fold."""

    counts: Counts
    series: np.ndarray  # (training rows, modes): the predictors
    duals: np.ndarray  # as in a `Regression`
    solver: np.ndarray  # (modes, training rows)
    trials: list[Forecast]  # of training rows, each from the others


def of_pairs(
    self: Coupled,
    left: Field,
    right: Field,
    *,
    leave_out: int | None = None,
    block: int | None = None,
    choose: bool = False,
    max_memory: Size = None,
) -> Skill:
    """Predict the right field from the left in years that are held out, and score the forecasts.

    Each fold repeats the whole analysis, with its options, on the training years: climatology,
    trend, scale, gap fill, EOFs, the default or fractional `n_pcs`, and the coupled modes.

    Args:
        left, right: The raw fields that were analysed.
        leave_out: Hold out a window of so many years, centred on each year in turn. By default 5,
            and in a record of over 100 years, 100 runs of years with two more on each side.
        block: Instead, hold out consecutive blocks of so many years, and predict all of each.
        choose: Choose the numbers of modes and PCs, up to those of the analysis, by another
            cross-validation within each fold's training years.
        max_memory: As in `fit`. By default that of the analysis.

    Returns:
        The hindcast with its tercile probabilities and maps of skill. Its `predict` makes new
        forecasts in the same way.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> west, east = heights.sel(lon=slice(None, -20)), heights.sel(lon=slice(0, None))
        >>> skill = eofx.cca(west, east, n_pcs=4).cross_validate(west, east, block=13)
        >>> skill.correlation.dims, skill.n_modes.values.tolist()
        (('lat', 'lon'), [4, 4, 4, 4, 4])

    References:
        Barnston and van den Dool (1993), A degeneracy in cross-validated skill in regression-based
        forecasts, J. Climate 6, 963-977.
    """
    scheme = Scheme.of(leave_out, block)
    choose = validation.choice("choose", choose, (False, True))
    ours = decomposition_of(self.left)
    theirs = decomposition_of(self.right)
    with concerning(LEFT):
        first, left_weights = selection_like(ours, left)
    with concerning(RIGHT):
        second, right_weights = selection_like(theirs, right)
    first, second = two_fields.paired(first, second, self.lag)
    check_steps_like(ours, first)
    check_steps_like(theirs, second)

    n_modes = {**ours.details, **theirs.details}.get("n_modes_asked", self.n_modes)
    method = _METHODS[self.method]
    name = self.method.upper()
    plan = Plan(name, method, n_modes, _truncation(ours), _truncation(theirs), choose)
    max_memory = max_memory or ours.preprocessor.options.max_memory
    both = ((first, left_weights), (second, right_weights))
    return _cross_validate(*both, self.lag, plan, scheme, max_memory)


def of_modes(
    self: Modes,
    field: Field,
    target: Field,
    n_modes: int | None = None,
    *,
    lag: int = 0,
    leave_out: int | None = None,
    block: int | None = None,
    target_options: Preprocessing | None = None,
    max_memory: Size = None,
) -> Skill:
    """Regress each cell of a target on the leading PCs, and score it on years that are held out.

    Each fold fits the climatology, trend, scale, gap fill, EOFs and regression again.

    Args:
        field: The raw field that was fitted.
        target: A field on any grid, or a table of stations.
        n_modes: How many leading PCs to use. By default each fold chooses, up to the number
            fitted, by another cross-validation within its training years.
        lag: How much later the target is, as in `mca`.
        leave_out, block: As in `cross_validate` of coupled modes.
        target_options: The target's preprocessing, as `{"lat": (5, 35), "season": "JJAS"}`. By
            default it has the fit's base period, trend and filter, and its season `lag` later.
        max_memory: As in `fit`. By default that of the fit.

    Returns:
        The hindcast with its tercile probabilities and maps of skill. Its `predict` makes new
        forecasts in the same way.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> west, east = heights.sel(lon=slice(None, -20)), heights.sel(lon=slice(0, None))
        >>> skill = west.eof.fit(6).cross_validate(west, east, block=13)
        >>> skill.predict(west[-1]).prediction.dims
        ('lat', 'lon')
    """
    scheme = Scheme.of(leave_out, block)
    lag = validation.whole("lag", lag, "one whole number of steps")
    fit = decomposition_of(self)
    count = validation.leading_modes(n_modes, fit.n_modes)
    first, weights = selection_like(fit, field)
    check_steps_like(fit, first)
    with concerning("For the target"):
        second = _target_selection(first, target, lag, target_options or {})
    if second.options.season and not first.options.season:
        season = two_fields.with_season_of(first.options, second.options, -lag)
        first = selection_like(fit, field, season)[0]
    first, second = two_fields.paired(first, second, lag)
    if Spacing.of(first.samples) != Spacing.of(fit.samples) and first.options.climatology:
        # Pairing has averaged the predictor, and the means need a climatology of their own kind.
        first = replace(first, options=replace(first.options, climatology="auto"))

    plan = Plan("regression on PCs", prediction.pcr, count, count, "all", n_modes is None)
    max_memory = max_memory or fit.preprocessor.options.max_memory
    both = ((first, weights), (second, raw_weights(second)))
    return _cross_validate(*both, lag, plan, scheme, max_memory)


def _target_selection(first: Selection, target: Field, lag: int, own: Preprocessing) -> Selection:
    members = first.samples.dims[:-1]
    arguments = {name: getattr(first.options, name) for name in _INHERITED}
    if lacking := [dim for dim in members if dim not in target.dims]:
        raise InputError(
            f"The fit pools members along {lacking[0]!r}, which the target lacks. Give each member "
            f"its own target, or fit their mean, field.mean({lacking[0]!r})."
        )
    if members:
        arguments["dim"] = first.samples.dims
    if first.options.internal:
        arguments["ensemble"] = "internal"
    options = two_fields.with_season_of(parse_options({**arguments, **own}), first.options, lag)
    second = select(target, options)
    if members:
        return select(align.with_members_of(first.samples, target, members), options)
    if second.samples.dims[:-1]:
        raise InputError("The target pools members, and the fit does not. Pool the same ones.")
    return second


def _truncation(fit: Decomposition) -> Truncation:
    """A count is saved as the outcome alone, and so is any request in a file of format 1."""
    return fit.details.get("n_pcs_asked", fit.details.get("n_pcs", "all"))


def _cross_validate(
    predictor: Chosen, target: Chosen, lag: int, plan: Plan, scheme: Scheme, max_memory: Size
) -> Skill:
    with workspace(max_memory) as work:
        half = work.halved()
        needs = fold_needs(predictor[0], scheme) | hindcast_needs(target[0])
        n_bytes = max(_reducing(predictor[0], plan.left), _reducing(target[0], plan.right))
        half.require_each(needs | {PRODUCTS: n_bytes})
        with concerning(LEFT):
            left = RawRecord.read(*predictor, half)
        with concerning(RIGHT):
            right = RawRecord.read(*target, half)
        rows = np.flatnonzero(left.valid & right.valid)
        all_folds = [apart(fold, left, right) for fold in scheme.folds(right.years, rows)]

        verification = Verification(right)
        chosen = []
        for fold in counted("Folds", all_folds, len(all_folds), work.started):
            ours = refit(left, fold)
            theirs = refit(right, fold)
            trained = _train(plan, ours, theirs)
            series = ours.project(trained.series, trained.duals)
            forecast = Forecast(fold.test, series, trained.solver, fold.train)
            verification.add(theirs, forecast, trained.trials)
            chosen.append(trained.counts)

        counts = _used_counts(plan, chosen)
        title = f"Cross-validated {plan.name} of {names_of(right)} from {names_of(left)}"
        facts = facts_of(scheme, right, len(all_folds))
        if plan.chooses:
            facts["choice"] = f"by {folds.N_BLOCKS} blocks within each fold"
        skill = verification.skill(title, facts, count_table(right, all_folds, **counts))
        return replace(skill, _model=_model(plan, left, right, rows, lag))


def _model(plan: Plan, left: RawRecord, right: RawRecord, rows: np.ndarray, lag: int) -> Model:
    ours = refit(left, Fold.on_all(rows), on_grid=True)
    theirs = refit(right, Fold.on_all(rows), on_grid=True)
    trained = _train(plan, ours, theirs)
    responses, chances = outlook(theirs, trained.solver, trained.trials)
    predictor = ours.as_predictor(trained.series, trained.duals)
    target = theirs.as_response(trained.series, responses)
    return Model(Modes(predictor), Modes(target), lag, chances)


def _train(plan: Plan, left: FoldView, right: FoldView) -> Trained:
    """Nothing here sees a row that is held out."""
    ours, left_count = _reduced(left, plan.left)
    theirs, right_count = _reduced(right, plan.right)
    counts = Counts(plan.n_modes, left_count, right_count)
    inner_folds = folds.blocks(right.record.years, right.fold.train)
    left_inner = _inner(left, ours, left_count, inner_folds)
    right_inner = _inner(right, theirs, right_count, inner_folds)
    inner = list(zip(left_inner, right_inner, strict=True))
    if plan.chooses:
        counts = _best_counts(plan, counts, inner)
    _check_degrees_of_freedom(counts, left, right)

    weights, duals, solver = _regression(plan, counts, ours, theirs)
    series = ours.series[:, : len(weights)] @ weights
    trials = [_trial(plan, counts, *both) for both in inner]
    return Trained(counts._replace(n_modes=len(solver)), series, duals, solver, trials)


def _reduced(view: FoldView, wanted: Truncation) -> tuple[Components, int | None]:
    """A field's PCs in this fold, and how many of them it keeps."""
    if isinstance(wanted, int):
        spectrum = view.spectrum(wanted)
        return spectrum, min(wanted, len(spectrum.variances))
    if wanted == "default":
        spectrum = view.spectrum(pcr.MOST_PCS)
        is_training = np.isin(np.arange(len(view.record.samples)), view.fold.train)
        lattice = Lattice.of(view.record.samples, is_training)
        count = pcr.default_count(spectrum.series[:, : pcr.MOST_PCS], lattice)
        return spectrum, min(count, len(spectrum.variances))
    if isinstance(wanted, str):
        return view.whole(), None
    spectrum = view.spectrum(None)
    reached = np.cumsum(spectrum.variances) * view.divisor / view.total >= wanted
    return spectrum, min(int(np.sum(~reached)) + 1, len(reached))


def _reducing(selection: Selection, wanted: Truncation) -> int:
    """The bytes that `_reduced` holds, in the largest fold: the model is fitted to all rows."""
    shape = selection.shape
    if isinstance(wanted, int):
        return spectrum_bytes(shape, wanted)
    if wanted == "default":
        return spectrum_bytes(shape, pcr.MOST_PCS)
    if isinstance(wanted, str):
        return whole_bytes(shape)
    return spectrum_bytes(shape, None)


def _inner(
    view: FoldView, components: Components, count: int | None, inner_folds: list[Fold]
) -> Iterator[Pcs]:
    if count is None:
        return view.inner_whole(components, inner_folds)
    return view.inner(components, inner_folds)


def _best_counts(plan: Plan, most: Counts, inner: list[tuple[Pcs, Pcs]]) -> Counts:
    """Those with the least error in the inner folds. The simplest wins a tie."""
    errors = {}
    for counts in _truncations(plan, most):
        by_modes = np.sum([_errors(plan, counts, *both) for both in inner], axis=0)
        for n_modes, error in enumerate(by_modes, 1):
            errors[counts._replace(n_modes=n_modes)] = error
    best = min(errors, key=errors.__getitem__)
    if plan.method is prediction.pcr:
        return best._replace(left_pcs=best.n_modes)
    return best


def _truncations(plan: Plan, most: Counts) -> Iterator[Counts]:
    """Each choice of PCs, from the fewest up, with the most modes that it allows."""
    if plan.method is prediction.pcr:  # the PCs are the modes
        yield most._replace(n_modes=most.left_pcs or 1)
        return
    left = [None] if most.left_pcs is None else range(1, most.left_pcs + 1)
    right = [None] if most.right_pcs is None else range(1, most.right_pcs + 1)
    for left_pcs, right_pcs in itertools.product(left, right):
        most_modes = min(count for count in (most.n_modes, left_pcs, right_pcs) if count)
        yield Counts(most_modes, left_pcs, right_pcs)


def _regression(plan: Plan, counts: Counts, left: Components, right: Components) -> Regression:
    return plan.method(left.first(counts.left_pcs), right.first(counts.right_pcs), counts.n_modes)


def _trial(plan: Plan, counts: Counts, left: Pcs, right: Pcs) -> Forecast:
    weights, _, solver = _regression(plan, counts, left.components, right.components)
    return Forecast(left.fold.test, left.test[:, : len(weights)] @ weights, solver, left.fold.train)


def _errors(plan: Plan, counts: Counts, left: Pcs, right: Pcs) -> np.ndarray:
    """What 1, 2, ... modes add to the weighted sum of squared errors of one inner fold."""
    if plan.method is prediction.mca:  # a further mode changes what the earlier ones predict
        each = [counts._replace(n_modes=count) for count in range(1, counts.n_modes + 1)]
        return np.array(
            [_added_errors(_trial(plan, own, left, right), right).sum() for own in each]
        )
    added = _added_errors(_trial(plan, counts, left, right), right)
    n_lacking = counts.n_modes - len(added)  # the fold may have fewer modes
    return np.cumsum(np.r_[added, np.zeros(n_lacking)])


def _added_errors(trial: Forecast, target: Pcs) -> np.ndarray:
    """Each mode's part in forecast² - 2 forecast observed, when it joins those before it."""
    maps = trial.solver @ target.train
    weighted = maps * target.variances
    overlaps = (trial.series.T @ trial.series) * (weighted @ maps.T)
    with_earlier = np.tril(overlaps, -1).sum(axis=1)
    with_observed = np.vecdot(trial.series.T @ target.test, weighted)
    return overlaps.diagonal() + 2 * (with_earlier - with_observed)


def _check_degrees_of_freedom(counts: Counts, left: FoldView, right: FoldView) -> None:
    n_pcs = (counts.left_pcs or 0) + (counts.right_pcs or 0)
    n_terms = max(left.record.design.shape[1], right.record.design.shape[1])
    free = len(left.fold.train) - n_terms
    most = free - 1 if counts.right_pcs is None else free
    if n_pcs > most:
        raise InputError(
            f"A fold has {free} degrees of freedom, too few for {n_pcs} PCs: they would fit any "
            "data. Use fewer PCs, hold out fewer years, or give a longer record."
        )


def _used_counts(plan: Plan, chosen: list[Counts]) -> dict[str, list[int]]:
    by_name = {name: [getattr(counts, name) for counts in chosen] for name in Counts._fields}
    if plan.method is prediction.pcr:
        del by_name["left_pcs"]  # they are the modes
    return {name: counts for name, counts in by_name.items() if None not in counts}
