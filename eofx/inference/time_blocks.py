"""Cut a record into blocks of time that are long enough to be resampled as if independent."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx import validation
from eofx.errors import InputError
from eofx.inference.record import Record, shared_by_members
from eofx.inference.report import ranks
from eofx.stats.lattice import Lattice
from eofx.stats.sample_size import mean_lag

_FEWEST_BLOCKS = 8
_LEAST_SHARED = 0.1  # the variance that a common signal adds to a sum of members' squares, to count


class Blocks(NamedTuple):
    numbers: np.ndarray  # of each row's block, from 0
    length: int  # the steps of time that one spans


def blocks_of(record: Record, length: int | None, base: np.ndarray, n_parts: int = 1) -> Blocks:
    """Cut the record into blocks of time, and also at the ends of the base period.

    Each member has its own blocks, unless the members share a signal: then a block holds them all.
    Where the default block would hold a whole member, that is cut into `n_parts`.
    """
    samples = record.fit.samples
    together = _members_share_a_signal(record)
    n_records = 1 if together else samples.n_members
    gaps = np.abs(np.diff(samples.position))
    step = np.median(gaps) if gaps.any() else 1
    elapsed = np.cumsum(np.r_[0, np.rint(gaps / (step or 1)).clip(1)]).astype(int)
    if length is None:
        has_years = samples.timeline is not None and 0 < step < 0.9
        steps_per_year = round(1 / step) if has_years else 1
        length = _default_length(record, steps_per_year, (elapsed[-1] + 1) * n_records)
        if n_parts > 1 and length > elapsed[-1]:
            length = int(np.ceil((elapsed[-1] + 1) / n_parts))
    length = validation.count("block", length)

    # Counted from the end of the longest gap, a year holds one whole winter.
    origin = elapsed[gaps.argmax() + 1] if elapsed[-1] >= samples.n_steps else 0
    period = samples.tile((elapsed - origin) // length)[record.rows]
    member = record.rows // samples.n_steps
    starts = np.diff([period, member, base]).any(axis=0)
    numbers = np.cumsum(np.r_[0, starts])
    if together:
        _, numbers = np.unique(2 * period + base, return_inverse=True)
    if numbers.max() + 1 < _FEWEST_BLOCKS:
        raise too_short(numbers.max() + 1, length)
    return Blocks(numbers, length)


def _members_share_a_signal(record: Record) -> bool:
    samples = record.fit.samples
    has_steps = samples.n_steps >= _FEWEST_BLOCKS + 2  # enough to be resampled without the members
    if record.departures.steps:  # they sum to zero, which ties a few members closely
        return has_steps or samples.n_members < _FEWEST_BLOCKS + 2
    if not has_steps:
        return False
    shared = shared_by_members(record.fit.series[record.rows], record.rows % samples.n_steps)
    return bool((samples.n_members - 1) * shared.clip(0).max() ** 2 > _LEAST_SHARED)


def _default_length(record: Record, steps_per_year: int, span: int) -> int:
    """Twice the length that best estimates the variance of a mean of data with memory.

    Those data are here the squared PCs. Shorter blocks would make the intervals too narrow.
    """
    fit = record.fit
    leading = fit.series[record.rows][:, np.argsort(ranks(fit))[:3]]
    leading = leading - leading.mean(axis=0)
    memory = mean_lag(leading, Lattice.of(fit.samples, fit.valid)).max()
    length = int(np.ceil(2 * memory ** (2 / 3) * len(record.rows) ** (1 / 3)))
    if span >= 20 * steps_per_year:  # whole years keep the mix of seasons
        length = steps_per_year * max(round(length / steps_per_year), 1)
    return int(max(min(length, span // (_FEWEST_BLOCKS + 2)), 1))


def too_short(count: int, length: int) -> InputError:
    return InputError(
        f"The record, or its base period, is too short to resample: {count} blocks of {length} "
        "steps. Fit a longer one, or pass a smaller block=."
    )
