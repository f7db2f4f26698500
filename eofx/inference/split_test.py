"""The split test: do the two halves of the record have the same modes?"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import xarray as xr

from eofx.blocks.matrix import strips
from eofx.blocks.workspace import Size
from eofx.coords.decode import Field
from eofx.coords.labels import Samples
from eofx.inference.monte_carlo import critical_value, p_value_of
from eofx.inference.record import Record, check_draws, fitted_record, missing
from eofx.inference.report import pattern_variables, report
from eofx.inference.resampling import Refit, Refitter, patterns_of
from eofx.inference.time_blocks import blocks_of, too_short
from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.steps import Centre
from eofx.results.modes import Modes, decomposition_of

_CELLS_AT_A_TIME = 1024
_MOST_UNEVEN = 0.02  # of a cell's variance: what filled values may lack more in one half
_BY_CHANCE = 2  # standard deviations of random halves
_EVENEST = 0.1  # the share of the cells that is compared in any case


def split_test(
    self: Modes,
    field: Field,
    *,
    alpha: float = 0.05,
    block: int | None = None,
    n_draws: int = 199,
    seed: int = 0,
    max_memory: Size = None,
) -> xr.Dataset:
    """Tell how alike the modes of the record's two halves are, beside halves of random blocks.

    Args:
        field: The data that were fitted.
        alpha: The rate at which an unchanged mode is called `changed`.
        block: The steps of time that a block spans, as in `bootstrap`.
        n_draws: How many random divisions to make.
        seed: For those; a call repeats exactly.
        max_memory: As in `fit`.

    Returns:
        Over `mode`: the halves' `pattern_correlation`, what is `expected`, the `threshold`, the
        `p_value` and whether the mode has `changed`. Over `half` too: their `pattern`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> bool(heights.eof.fit(1).split_test(heights, n_draws=39).pattern_correlation[0] > 0.8)
        True

    References:
        Cheng, Nitsche and Wallace (1995), Robustness of low-frequency circulation patterns derived
        from EOF and rotated EOF analyses, J. Climate 8, 1709-1713.
    """
    check_draws(n_draws, "alpha", alpha, 0.05)
    fit = decomposition_of(self)
    with fitted_record(fit, field, "split_test", max_memory, resamples=True) as record:
        n_rows = len(record.rows)
        blocks, length = blocks_of(record, block, np.ones(n_rows, dtype=bool), n_parts=2)
        step = record.rows % fit.samples.n_steps
        early = np.bincount(blocks, step) / np.bincount(blocks) <= np.median(step)
        if early.all():
            raise too_short(1, length)
        uneven = _unevenly_filled(record, blocks, early)
        compared = replace(record, weights=np.where(uneven, 0, record.weights))
        reduced = Refitter.reduced(compared, fine=True)
        centring = Pipeline((Centre(needed=fit.preprocessor.options.center),))

        def halves_of(refitter: Refitter, chosen: np.ndarray) -> list[Refit]:
            return [
                refitter.refit(centring, half[blocks].astype(int)) for half in (chosen, ~chosen)
            ]

        def draw(random: np.random.Generator) -> np.ndarray:
            return _likeness(*halves_of(reduced, random.permutation(early)))

        halves = halves_of(Refitter(compared), early)
        chance = np.nan_to_num(list(record.draws(draw, n_draws, seed, "Splits", reduced.n_bytes)))
        solvers = np.array([half.solver for half in halves]).reshape(-1, 1, n_rows)
        patterns = patterns_of(record, solvers, lambda values: values[:, 0])

    found = _likeness(*halves)
    known = np.where(np.isnan(found), np.nan, 1)
    p_value = known * p_value_of(chance <= found + 1e-6)
    threshold = -critical_value(-chance, alpha)
    periods = [_period(fit.samples, np.unique(step[half[blocks]])) for half in (early, ~early)]
    result = report(
        fit,
        "split_test",
        pattern_correlation=(found, "likeness of the two halves' patterns"),
        expected=(known * np.median(chance, axis=0), "median likeness of random halves"),
        threshold=(known * threshold, "likeness that random halves miss with probability alpha"),
        p_value=(p_value, "probability that random halves are as unlike"),
        changed=(p_value <= alpha, "the halves differ by more than sampling explains"),
        n_cells=(np.count_nonzero(record.weights[~uneven]), "number of cells compared"),
        block=(length, "steps of time in a block"),
    ).assign_coords(half=["first", "second"], period=("half", periods))
    fractions = known * [half.fractions for half in halves]
    result["half_variance_fraction"] = ("half", "mode"), fractions
    patterns = patterns.reshape(2, fit.n_modes, -1) * known[:, None]
    patterns[..., uneven] = np.nan
    maps = pattern_variables(fit, ["half", "mode"], pattern=patterns)
    return result.assign(maps).assign_attrs(alpha=alpha, n_draws=n_draws)


def _unevenly_filled(record: Record, blocks: np.ndarray, early: np.ndarray) -> np.ndarray:
    """The cells whose gaps lie in one half. Filled values are weak, and would pass for a change."""
    if not record.has_gaps:
        return np.zeros(len(record.weights), dtype=bool)
    sizes = np.bincount(blocks)
    contrast = np.where(early, 1 / sizes[early].sum(), -1 / sizes[~early].sum())
    order = np.argsort(blocks)
    imbalance = np.zeros(len(record.weights))
    for cells in strips(len(imbalance), _CELLS_AT_A_TIME):
        gaps = missing(record.gaps[:, cells], len(blocks))
        counts = np.add.reduceat(gaps[order], np.cumsum(sizes) - sizes, dtype=int)
        shares = counts.sum(axis=0) / len(blocks)
        difference = np.abs(contrast @ counts)
        by_chance = np.linalg.norm(contrast) * np.std(counts - np.outer(sizes, shares), axis=0)
        difference[difference <= _BY_CHANCE * by_chance] = 0
        lacking = record.lacking[cells] / (1 + record.lacking[cells])
        imbalance[cells] = difference * lacking / shares.clip(1 / len(blocks))
    # What weakens all cells alike leaves the patterns their shape.
    usual = np.quantile(imbalance[record.weights > 0], _EVENEST)
    return imbalance > usual + _MOST_UNEVEN


def _likeness(first: Refit, second: Refit) -> np.ndarray:
    return np.abs(np.vecdot(first.eofs, second.eofs, dtype=float))


def _period(samples: Samples, steps: np.ndarray) -> str:
    if samples.timeline is None:
        return f"steps {steps[0]} to {steps[-1]}"
    return samples.timeline.take(steps).describe()
