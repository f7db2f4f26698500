"""Scores of forecasts. Arrays have the samples first and the cells last, and NaN in their gaps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import sum_of_squares, zero_gaps
from eofx.coords.labels import Samples

CATEGORIES = ("below", "normal", "above")
_THIRDS = (1 / 3, 2 / 3)
_RAREST = 0.01  # a category that no year has shown is not impossible
_TIE = 1e-4  # of the range: values so close to a tercile are equal to it but for rounding


class Terciles(NamedTuple):
    """Of a climate. A value that equals one of them is normal."""

    bounds: np.ndarray  # (2, cells); NaN where the climate does not vary
    shares: np.ndarray  # (2, cells): of the climate below each; thirds, unless values tie

    @classmethod
    def of(cls, climate: np.ndarray) -> Terciles:
        """At the ranks (n + 1) / 3 and 2 (n + 1) / 3, so that a new value is as likely in each."""
        ordered = climate.T.copy()  # each cell's values lie together, which sorts far faster
        ordered.sort()  # NaN goes last
        counts = np.full(len(ordered), len(climate))
        if np.isnan(ordered[:, -1]).any():
            counts -= np.isnan(ordered).sum(axis=1)
        last = np.maximum(counts - 1, 0)

        def at(rank: np.ndarray) -> np.ndarray:
            return ordered[np.arange(len(ordered)), np.clip(rank, 0, last)]

        bounds = np.empty((2, len(ordered)), climate.dtype)
        for bound, third in zip(bounds, _THIRDS, strict=True):
            place = (counts + 1) * third - 1
            below = np.floor(place + 1e-9).astype(int)
            lower = at(below)
            bound[:] = lower + (place - below) * (at(below + 1) - lower)
        extent = at(last) - ordered[:, 0]
        bounds[0] -= _TIE * extent
        bounds[1] += _TIE * extent
        bounds[:, ~(extent > 0) | (counts < 3)] = np.nan

        # In a desert most years tie at no rain, and none is below normal.
        found = np.array([np.count_nonzero(climate < bound, axis=0) for bound in bounds])
        thirds = np.array(_THIRDS)[:, None]
        has_ties = np.abs(found - thirds * counts) > 1.5
        return cls(bounds, np.where(has_ties, found / np.maximum(counts, 1), thirds))


def thresholds(climate: np.ndarray, terciles: Terciles, spread: np.ndarray) -> np.ndarray:
    """The terciles as a normal forecast with this spread should see them.

    Sampling and skewness move the terciles from where a normal climate has them. A forecast that
    knew nothing else could profit from that, by a skill score of 0.4 / years. So they move back by
    the share of the variance that is not predicted: without skill, the climate's shares are given.
    """
    from scipy.special import ndtri

    count = np.count_nonzero(~np.isnan(climate), axis=0)
    mean = _ratio(zero_gaps(climate).sum(axis=0), count).astype(climate.dtype)
    deviation = np.maximum(rms(climate - mean), spread)
    if_normal = mean + deviation * ndtri(terciles.shares.clip(_RAREST, 1 - _RAREST))
    not_predicted = _ratio(spread, deviation) ** 2
    return terciles.bounds + not_predicted * (if_normal - terciles.bounds)


def seasons_of(samples: Samples) -> np.ndarray:
    """Rows with the same number share their terciles: the calendar month, or 0 without any."""
    timeline = samples.timeline
    if timeline is None or timeline.step == "yearly":
        return np.zeros(len(samples), dtype=int)
    return samples.tile(timeline.month)


def probabilities(expected: np.ndarray, spread: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """(3, samples, cells): of each category between the `thresholds`, for normal errors."""
    from scipy.special import ndtr

    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect model has no spread
        below = ndtr((limits[0] - expected) / spread)
        not_above = ndtr((limits[1] - expected) / spread)
    return np.array([below, not_above - below, 1 - not_above])


def categories(observed: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """-1 below normal, 0 normal and 1 above."""
    category = (observed > bounds[1]).astype(observed.dtype) - (observed < bounds[0])
    return np.where(np.isnan(observed + bounds[0]), np.nan, category)


def ranked_probability_score(cumulative: np.ndarray, category: np.ndarray) -> np.ndarray:
    """The squared errors of the probabilities of lying below each tercile (Epstein 1969)."""
    below, not_above = cumulative
    score = (below - (category < 0)) ** 2 + (not_above - (category <= 0)) ** 2
    return np.where(np.isnan(category), np.nan, score)


def skill_score(score: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """1 for a perfect forecast, and 0 for one as good as the reference."""
    return 1 - _ratio(score, reference)


def rms(errors: np.ndarray) -> np.ndarray:
    count = np.count_nonzero(~np.isnan(errors), axis=0)
    return np.sqrt(_ratio(sum_of_squares(zero_gaps(errors)), count))


def correlation(predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Pearson's, over the samples that both have."""
    present = ~np.isnan(predicted + observed)
    first = _centred(predicted, present)
    second = _centred(observed, present)
    sizes = np.sqrt(np.sum(first**2, axis=0)) * np.sqrt(np.sum(second**2, axis=0))
    return _ratio(np.sum(first * second, axis=0), sizes).clip(-1, 1)


def _centred(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    values = np.where(present, values, 0).astype(float)
    return (values - values.sum(axis=0) / np.maximum(present.sum(axis=0), 1)) * present


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
