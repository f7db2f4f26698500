"""Years that keep a winter together."""

from __future__ import annotations

import numpy as np

from eofx.coords.labels import Samples


def years_of(samples: Samples, like: Samples | None = None) -> np.ndarray:
    """The year of each row. It ends with the run of months that `like` holds, as in February.

    `like` is by default the samples themselves. With all twelve months, years are the calendar's.
    """
    timeline = samples.timeline
    if timeline is None:
        return samples.tile(np.argsort(samples.time_order))
    last_month = _last_month(samples if like is None else like)
    if timeline.step == "yearly" or len(timeline.season) > 1:
        return samples.tile(timeline.year)
    return samples.tile(timeline.year + (timeline.month > last_month))


def _last_month(samples: Samples) -> int:
    """The month before the longest run of months that the samples lack."""
    months = np.unique(samples.require_dates().month)
    gaps = np.diff(months, append=months[0] + 12)
    if gaps[-1] == gaps.max():
        return 12
    return int(months[gaps.argmax()])
