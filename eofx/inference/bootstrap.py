"""The block bootstrap: how much the modes depend on the sample."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import xarray as xr

from eofx.blocks.workspace import Size, make_storage
from eofx.coords.decode import Field
from eofx.inference.record import Record, check_draws, fitted_record
from eofx.inference.reduced_space import BlockBases
from eofx.inference.report import pattern_variables, report
from eofx.inference.resampling import Refit, Refitter, patterns_of
from eofx.inference.time_blocks import Blocks, blocks_of, too_short
from eofx.linalg.regression import Regressors
from eofx.preprocess.steps import Baseline, Scale
from eofx.results.modes import Modes, decomposition_of

_FEWEST_IN_BASE = 4  # blocks
_N_TRIALS = 12  # resamples on which a sketch with new scales is checked
_MOST_TRIES = 100  # for a resample that holds every month


def bootstrap(
    self: Modes,
    field: Field,
    *,
    level: float = 0.95,
    block: int | None = None,
    n_draws: int = 1000,
    seed: int = 0,
    max_memory: Size = None,
) -> xr.Dataset:
    """Find intervals for the eigenvalues, fractions and patterns, from resampled blocks of time.

    Args:
        field: The data that were fitted.
        level: The probability of the intervals.
        block: The steps of time that a block spans. By default, enough for the PCs' persistence.
        n_draws: How many resamples to make.
        seed: For the resamples; a call repeats exactly.
        max_memory: As in `fit`.

    Returns:
        `eigenvalue`, `variance_fraction` and `pattern`, each with its `_lower` and `_upper` end;
        and how like the fitted modes the resampled ones are.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> intervals = heights.eof.fit(2).bootstrap(heights, n_draws=99)
        >>> bool((intervals.eigenvalue_lower < intervals.eigenvalue).all())
        True

    References:
        Künsch (1989), The jackknife and the bootstrap for general stationary observations,
        Ann. Statist. 17, 1217-1241.
    """
    from scipy.special import expit, logit

    check_draws(n_draws, "level", level, 0.95)
    fit = decomposition_of(self)
    needs = {"One mode's PCs in every resample": 4 * n_draws * fit.n_samples}
    with fitted_record(fit, field, "bootstrap", max_memory, needs, resamples=True) as record:
        n_rows = len(record.rows)
        groups = _fitted_in_groups(record)
        base = groups[0].base if groups else np.ones(n_rows, dtype=bool)
        blocks = blocks_of(record, block, base)
        strata = _strata(blocks, base)
        refitter = Refitter.reduced(record, rescaled=bool(fit.preprocessor.options.standardize))
        pilot = np.random.default_rng(0)
        trials = (_draw_counts(pilot, blocks, strata, groups) for _ in range(_N_TRIALS))
        refitter = refitter.checked(trials)

        def draw(random: np.random.Generator) -> Refit:
            counts = _draw_counts(random, blocks, strata, groups)
            return refitter.refit(record.steps, counts)._replace(eofs=np.empty(0))

        whole = refitter.refit(record.steps, np.ones(n_rows, dtype=int))
        bases = BlockBases.of(record, refitter.pieces, blocks.numbers)
        shapes = [(n_draws, len(bases.shortened(whole.solver.T)))] * fit.n_modes
        errors_by_mode = make_storage(shapes, whole.solver.dtype, record.matrix.work.halved())
        each: list[Refit] = []
        for refit in record.draws(draw, n_draws, seed, "Resampling", refitter.n_bytes):
            errors = bases.shortened((refit.solver - whole.solver).T)
            for mode, error in enumerate(errors.T):
                errors_by_mode.put_rows(mode, len(each), error[None])
            each.append(refit._replace(solver=np.empty(0)))
        draws = Refit(*map(np.array, zip(*each, strict=True)))
        half_width = _half_width(level, n_draws, strata)
        solvers = (errors_by_mode.get(mode)[None] for mode in range(fit.n_modes))
        margin = np.vstack([patterns_of(record, own, half_width, bases) for own in solvers])

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        factor = np.exp(half_width(np.log(draws.variances / whole.variances).T))
        errors = logit(draws.fractions.clip(0, 1)) - logit(whole.fractions.clip(0, 1))
        odds = half_width(np.nan_to_num(errors).T)
    centre = logit(fit.fractions.clip(0, 1))
    likeness = np.median(draws.likeness, axis=0)
    same_rank = draws.in_place.mean(axis=0)
    # What the gaps leave open may belong to a mode or not, and the intervals allow for both.
    lacking = fit.weighted_loadings() ** 2 @ record.doubt / fit.variances
    fullest = logit((fit.fractions * (1 + lacking)).clip(0, 1))
    lower = fit.patterns - margin
    upper = fit.patterns + margin
    result = report(
        fit,
        "bootstrap",
        eigenvalue_lower=(fit.variances / factor, "lower end of the interval"),
        eigenvalue_upper=(fit.variances * (1 + lacking) * factor, "upper end of the interval"),
        variance_fraction_lower=(expit(centre - odds), "lower end of the interval"),
        variance_fraction_upper=(expit(fullest + odds), "upper end of the interval"),
        pattern_correlation=(likeness, "median likeness to the fitted pattern"),
        same_rank=(same_rank, "share of resamples in which the mode keeps its rank"),
        block=(blocks.length, "steps of time in a block"),
    )
    patterns = pattern_variables(
        fit,
        ["mode"],
        pattern=fit.patterns,
        pattern_lower=np.minimum(lower, lower * (1 + record.doubt)),
        pattern_upper=np.maximum(upper, upper * (1 + record.doubt)),
    )
    return result.assign(patterns).assign_attrs(level=level, n_draws=n_draws)


def _fitted_in_groups(record: Record) -> list[Regressors]:
    """The regressors of the climatology and the scale, which need some rows in each group."""
    found = []
    for step in record.steps.steps:
        if isinstance(step, Baseline) and step.cycle is not None:
            found.append(step.cycle)
        elif isinstance(step, Scale):
            found.append(step.groups)
    return found


def _strata(blocks: Blocks, base: np.ndarray) -> list[np.ndarray]:
    """The blocks inside the base period, and any outside it. Each are drawn among themselves."""
    inside = np.bincount(blocks.numbers, base) > 0
    if inside.sum() < _FEWEST_IN_BASE:
        raise too_short(int(inside.sum()), blocks.length)
    return [np.flatnonzero(part) for part in (inside, ~inside) if part.any()]


def _draw_counts(
    random: np.random.Generator, blocks: Blocks, strata: list[np.ndarray], groups: list[Regressors]
) -> np.ndarray:
    """How often each row is taken. Every month needs two different samples of the base period."""
    n_blocks = sum(map(len, strata))
    for _ in range(_MOST_TRIES):
        picked = np.concatenate([random.choice(stratum, len(stratum)) for stratum in strata])
        counts = np.bincount(picked, minlength=n_blocks)[blocks.numbers]
        seen = (np.bincount(own.groups, own.base & (counts > 0))[own.groups] for own in groups)
        if all(number.min() >= 2 for number in seen):
            return counts
    raise too_short(len(strata[0]), blocks.length)


def _half_width(
    level: float, n_draws: int, strata: list[np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    """Half the width of a symmetric interval, from errors whose last axis runs over the draws."""
    from scipy.special import ndtri, stdtrit

    # Resamples of few blocks scatter too little; this is Student's correction for that.
    n_blocks = sum(map(len, strata))
    freedom = n_blocks - len(strata)
    tail = (1 + level) / 2
    widening = np.sqrt(n_blocks / freedom) * stdtrit(freedom, tail) / ndtri(tail)
    place = min(int(np.ceil(level * (n_draws + 1))), n_draws) - 1
    return lambda errors: widening * np.partition(np.abs(errors), place, axis=-1)[..., place]
