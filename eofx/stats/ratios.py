"""Ratios of two quadratic forms of some series, and the combinations that make them largest.

A criterion takes series as (..., rows, k), and gives a numerator and a denominator as (..., k, k).
It reads only the rows that hold data.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from eofx.blocks.matrix import as_slice
from eofx.coords.labels import Samples
from eofx.coords.spans import steps_apart

Forms = tuple[np.ndarray, np.ndarray]

_NO_VARIANCE = 1e-10  # of the largest, in the denominator
_LEAST_PAIRS = 0.25  # for each sample, for the covariance at a lag to count
_LEAST_COVER = 0.4  # the sum of a filter's weights on the steps present, over that of their sizes


class Criterion(Protocol):
    def forms(self, series: np.ndarray) -> Forms: ...


def largest_ratios(numerator: np.ndarray, denominator: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve `numerator @ v = ratio * denominator @ v`: the ratios, falling, and v as columns."""
    variances, axes = np.linalg.eigh(denominator.astype(float))
    variances = np.maximum(variances, _NO_VARIANCE * variances[..., -1:])
    whitening = axes / np.sqrt(variances)[..., None, :]
    ratios, vectors = np.linalg.eigh(whitening.mT @ numerator @ whitening)
    return ratios[..., ::-1], (whitening @ vectors)[..., ::-1]


class Runs(NamedTuple):
    """Stretches of a record that are alike in their length and their gaps."""

    rows: np.ndarray  # (runs, samples)
    present: np.ndarray  # for each step from the first sample to the last

    def spread(self, values: np.ndarray) -> np.ndarray:
        """(..., samples, k) as (..., steps, k), with zeros in the gaps."""
        if self.present.all():
            return values
        shape = (*values.shape[:-2], len(self.present), values.shape[-1])
        spread = np.zeros(shape, values.dtype)
        spread[..., self.present, :] = values
        return spread

    def gathered(self, values: np.ndarray) -> np.ndarray:
        """The reverse of `spread`."""
        return values if self.present.all() else values[..., self.present, :]


def runs_of(samples: Samples, valid: np.ndarray, reach: float) -> list[Runs]:
    """A run ends with its member, or where the next sample is more than `reach` steps away."""
    rows = np.flatnonzero(valid)
    apart = steps_apart(samples, rows)
    alike: dict[tuple, list[np.ndarray]] = {}
    for run in np.split(np.arange(len(rows)), np.flatnonzero(apart > reach)[1:]):
        alike.setdefault(tuple(apart[run[1:]]), []).append(rows[run])
    return [
        Runs(np.array(runs), np.bincount(np.cumsum([0, *distances], dtype=int)) > 0)
        for distances, runs in alike.items()
    ]


@dataclass(frozen=True, eq=False)
class LowFrequency:
    """The variance that passes a low-pass filter, over all of it (Wills et al. 2018).

    Each run keeps its line, and the rest is mirrored at both ends, so that no step is lost.
    Around a gap, the weights of the steps that are present are scaled to sum to 1.
    """

    samples: Samples
    valid: np.ndarray
    period: float  # of the cut-off, in steps
    weights: np.ndarray  # of the filter

    @property
    def reach(self) -> float:
        """Samples that lie further apart than this barely resolve the cut-off."""
        return max(self.period / 3, 1)

    @property
    def n_used(self) -> int:
        return sum(len(runs.rows) * int(self._covered(runs).sum()) for runs in self._runs)

    def forms(self, series: np.ndarray) -> Forms:
        whole = []
        slow = []
        for runs in self._runs:
            values = series[..., runs.rows, :]
            covered = as_slice(np.flatnonzero(self._covered(runs)))
            whole.append(values[..., covered, :])
            slow.append(self._slow(values, runs)[..., covered, :])
        return _covariance(slow), _covariance(whole)

    @cached_property
    def _runs(self) -> list[Runs]:
        """In a run shorter than the cut-off, fast changes cannot be told from slow ones."""
        every = runs_of(self.samples, self.valid, self.reach)
        return [runs for runs in every if len(runs.present) >= self.period]

    def _covered(self, runs: Runs) -> np.ndarray:
        """Not a lone sample between gaps, whose weights would cancel."""
        sizes = _total_weight(np.abs(self.weights), runs)
        return (_total_weight(self.weights, runs) > _LEAST_COVER * sizes).ravel()

    def _slow(self, values: np.ndarray, runs: Runs) -> np.ndarray:
        steps = np.flatnonzero(runs.present)[:, None]
        ramp = (steps - steps.mean()).astype(values.dtype)
        line = values.mean(axis=-2, keepdims=True) + ramp * (ramp.T @ values) / np.sum(ramp**2)
        sums = runs.gathered(_mirrored_sums(self.weights, runs.spread(values - line)))
        total = np.where(self._covered(runs)[:, None], _total_weight(self.weights, runs), 1)
        return line + sums / total.astype(values.dtype)


def _total_weight(weights: np.ndarray, runs: Runs) -> np.ndarray:
    """(samples, 1): of the steps that are present in each sample's window."""
    return runs.gathered(_mirrored_sums(weights, runs.present[:, None].astype(float)))


def _mirrored_sums(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Filter (..., steps, k). The cosine transform is that of the series mirrored at its ends."""
    from scipy.fft import dct, idct

    length = values.shape[-2]
    lags = np.arange(len(weights)) - len(weights) // 2
    wrapped = np.bincount(lags % (2 * length), weights, 2 * length)
    gain = np.fft.rfft(wrapped).real[:length, None].astype(values.dtype)
    return idct(dct(values, axis=-2) * gain, axis=-2)


@dataclass(frozen=True, eq=False)
class Persistence:
    """The integral of the autocorrelation from lag 0 to the last, in steps (DelSole 2001).

    It is interpolated over lags with few pairs, such as half a year in a record of winters.
    """

    samples: Samples
    valid: np.ndarray
    reach: int  # the last lag

    @property
    def has_last_lag(self) -> bool:
        return bool(self._enough_pairs[-1])

    def forms(self, series: np.ndarray) -> Forms:
        from scipy.signal import fftconvolve

        weights = self._weights.astype(series.dtype).reshape(*(1,) * (series.ndim - 1), -1, 1)
        whole = [series[..., runs.rows, :] for runs in self._runs]
        mean = _joined(whole).mean(axis=-2)[..., None, None, :]
        earlier = []
        for runs, values in zip(self._runs, whole, strict=True):
            sums = fftconvolve(runs.spread(values - mean), weights, axes=-2)
            earlier.append(runs.gathered(sums[..., : len(runs.present), :]))
        lagged = _centred(whole).mT @ _joined(earlier)
        return (lagged + lagged.mT) / 2, _covariance(whole)

    @cached_property
    def _runs(self) -> list[Runs]:
        return runs_of(self.samples, self.valid, self.reach)

    @cached_property
    def _n_pairs(self) -> np.ndarray:
        """At each lag from 0."""
        from scipy.signal import correlate

        counts = np.zeros(self.reach + 1)
        for runs in self._runs:
            present = runs.present.astype(float)
            counts += len(runs.rows) * correlate(np.pad(present, (0, self.reach)), present, "valid")
        return np.rint(counts)

    @property
    def _enough_pairs(self) -> np.ndarray:
        return self._n_pairs >= _LEAST_PAIRS * self._n_pairs[0]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Of one product at each lag, by the trapezoidal rule."""
        lags = np.union1d(np.flatnonzero(self._enough_pairs), [self.reach])
        halves = np.diff(lags) / 2
        widths = np.zeros(self.reach + 1)
        widths[lags[:-1]] += halves
        widths[lags[1:]] += halves
        return widths / np.maximum(self._n_pairs - 1, 1)


@dataclass(frozen=True, eq=False)
class LagOne:
    """The autocorrelation from one step to the next."""

    contiguous: np.ndarray  # whether each row follows the one before

    def forms(self, series: np.ndarray) -> Forms:
        later = np.flatnonzero(self.contiguous)
        before = series[..., as_slice(later - 1), :]
        after = series[..., as_slice(later), :]
        lagged = before.mT @ after
        squares = before.mT @ before + after.mT @ after
        return (lagged + lagged.mT) / len(later), squares / len(later)


@dataclass(frozen=True, eq=False)
class SignalFraction:
    """The variance of the ensemble mean, over that of the members (Wills et al. 2020).

    Each step counts by its members, and a step with only one does not count.
    """

    table: np.ndarray  # (members, steps): the rows
    present: np.ndarray  # likewise: whether they count

    @classmethod
    def of(cls, table: np.ndarray, valid: np.ndarray) -> SignalFraction:
        present = valid[table]
        shared = present.sum(axis=0) > 1
        return cls(table[:, shared], present[:, shared])

    @property
    def n_free(self) -> int:
        """The degrees of freedom of the departures from the ensemble mean."""
        return int(self.present.sum()) - self.present.shape[1]

    def by_member(self, series: np.ndarray) -> np.ndarray:
        """(..., members, steps, k), centred, and zero where a member is absent."""
        present = self.present[..., None]
        values = np.where(present, series[..., self.table, :], 0)
        mean = values.sum(axis=(-3, -2), keepdims=True) / self.present.sum()
        return (values - mean) * present

    def forms(self, series: np.ndarray) -> Forms:
        values = self.by_member(series)
        whole = _joined([values])
        return self.of_sums(values.sum(axis=-3)), whole.mT @ whole

    def of_sums(self, sums: np.ndarray) -> np.ndarray:
        """The numerator, from the sums over the members, (..., steps, k)."""
        return sums.mT @ (sums / self.present.sum(axis=0)[:, None])


def _joined(runs: list[np.ndarray]) -> np.ndarray:
    """Several (..., runs, length, k) as one (..., rows, k)."""
    parts = [values.reshape(*values.shape[:-3], -1, values.shape[-1]) for values in runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)


def _centred(runs: list[np.ndarray]) -> np.ndarray:
    values = _joined(runs)
    return values - values.mean(axis=-2, keepdims=True)


def _covariance(runs: list[np.ndarray]) -> np.ndarray:
    values = _centred(runs)
    return values.mT @ values / (values.shape[-2] - 1)
