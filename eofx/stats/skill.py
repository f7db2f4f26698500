"""Scores of forecasts. Arrays have the samples first and the cells last, and NaN in their gaps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import TINY, strips, sum_of_squares, zero_gaps
from eofx.coords.labels import Samples

CATEGORIES = ("below", "normal", "above")
_THIRDS = np.array([[1], [2]]) / 3
_RAREST = 0.01  # a category that no year has shown is not impossible
_SORTED_VALUES = 2**14  # at a time, so that they stay in cache
_TIE = 1e-4  # of the range: values so close to a tercile are equal to it but for rounding


class Terciles(NamedTuple):
    """Of a climate. A value that equals one of them is normal."""

    bounds: np.ndarray  # (2, cells); NaN where the climate does not vary
    shares: np.ndarray  # (2, cells): of the climate below each; thirds, unless values tie
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, climate: np.ndarray) -> Terciles:
        """At the ranks (n + 1) / 3 and 2 (n + 1) / 3, so that a new value is as likely in each."""
        ordered = _sorted(climate)
        counts: np.ndarray | int = len(climate)
        present = climate
        if np.isnan(ordered[-1]).any():
            counts = np.count_nonzero(~np.isnan(climate), axis=0)
            present = zero_gaps(climate)

        def at(rank: np.ndarray | int) -> np.ndarray:
            rank = np.maximum(np.minimum(rank, counts - 1), 0)
            if not np.ndim(rank):
                return ordered[rank].copy()
            return np.take_along_axis(ordered, rank[None], axis=0)[0]

        extent = at(counts) - ordered[0]
        bounds = []
        shares = []
        for thirds, margin in ((1, -_TIE), (2, _TIE)):
            rank, remainder = np.divmod((counts + 1) * thirds, 3)
            bound = at(rank - 1)
            bound += (at(rank) - bound) * np.asarray(remainder / 3, bound.dtype) + margin * extent
            bound = np.where((extent > 0) & (counts > 2), bound, np.nan)
            # In a desert most years tie at no rain, and none is below normal.
            share = np.full(len(bound), thirds / 3)
            tied = np.flatnonzero((at(rank - 2) > bound) | (at(rank + 1) < bound))
            if tied.size:
                own = ordered[:, tied]
                share[tied] = np.mean(own < bound[tied], axis=0, where=~np.isnan(own))
            bounds.append(bound)
            shares.append(share)

        mean = _ratio(present.sum(axis=0), counts)
        variance = _ratio(sum_of_squares(present), counts) - mean**2
        return cls(np.array(bounds), np.array(shares), mean, np.sqrt(variance.clip(0)))


class Odds(NamedTuple):
    """What turns expected anomalies into probabilities, for normal errors. Each is over cells."""

    gain: np.ndarray  # the share of a forecast that comes true; the rest is the regression's noise
    spread: np.ndarray  # the standard deviation of the errors
    lower: np.ndarray  # the thresholds of the categories
    upper: np.ndarray

    @classmethod
    def of(cls, terciles: Terciles, expected: np.ndarray, observed: np.ndarray) -> Odds:
        """From forecasts of samples that they had not seen.

        Sampling and skewness move the terciles from where a normal climate has them. A forecast
        that knew nothing else would profit from that, by a skill score of 0.4 / years. So they move
        back by the share of the variance that is not predicted. No skill then gives equal odds.
        """
        from scipy.special import ndtri

        count: np.ndarray | int = len(observed)
        observed_squares = sum_of_squares(observed)
        if np.isnan(observed_squares).any():
            gaps = np.isnan(observed)
            count = count - gaps.sum(axis=0)
            expected = np.where(gaps, 0, expected)
            observed = zero_gaps(observed)
            observed_squares = sum_of_squares(observed)
        squares = sum_of_squares(expected)
        products = np.einsum("ij,ij->j", expected, observed)
        gain = np.clip(products / squares.clip(TINY), 0, 1)
        missed = observed_squares - gain * (2 * products - gain * squares)
        spread = np.sqrt(_ratio(missed.clip(0), count))

        quantiles = np.broadcast_to(ndtri(_THIRDS), terciles.shares.shape).copy()
        tied = terciles.shares != _THIRDS
        quantiles[tied] = ndtri(terciles.shares[tied].clip(_RAREST, 1 - _RAREST))
        deviation = np.maximum(terciles.deviation, spread)
        if_normal = terciles.mean + deviation * quantiles
        not_predicted = _ratio(spread, deviation) ** 2
        lower, upper = terciles.bounds + not_predicted * (if_normal - terciles.bounds)
        return cls(*np.array([gain, spread, lower, upper], observed.dtype))

    def probabilities(self, expected: np.ndarray) -> np.ndarray:
        """(3, samples, cells): of each category."""
        from scipy.special import ndtr

        centre = self.gain * expected
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect model has no spread
            below = ndtr((self.lower - centre) / self.spread)
            not_above = ndtr((self.upper - centre) / self.spread)
        return np.array([below, not_above - below, 1 - not_above])


def seasons_of(samples: Samples) -> np.ndarray:
    """Rows with the same number share their terciles: the calendar month, or 0 without any."""
    timeline = samples.timeline
    if timeline is None or timeline.step == "yearly":
        return np.zeros(len(samples), dtype=int)
    return samples.months


def categories(observed: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """-1 below normal, 0 normal and 1 above."""
    category = (observed > bounds[1]).astype(observed.dtype) - (observed < bounds[0])
    return np.where(np.isnan(observed + bounds[0]), np.nan, category)


def ranked_probability_score(cumulative: Iterable[np.ndarray], category: np.ndarray) -> np.ndarray:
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


def _sorted(values: np.ndarray) -> np.ndarray:
    """Each column, with NaN last. Values that lie together sort faster, and so do few at a time."""
    by_cell = np.empty(values.shape[::-1], values.dtype)
    for cells in strips(len(by_cell), _SORTED_VALUES // len(values) + 1):
        by_cell[cells] = values[:, cells].T
        by_cell[cells].sort()
    return by_cell.T


def _centred(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    values = np.where(present, values, 0).astype(float)
    return (values - values.sum(axis=0) / np.maximum(present.sum(axis=0), 1)) * present


def _ratio(numerator: np.ndarray, denominator: np.ndarray | int) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
