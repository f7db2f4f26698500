"""Ratios of two quadratic forms of some series, and the combinations that make them largest.

A criterion takes series as (..., rows, k), and gives a numerator and a denominator as (..., k, k).
It reads only the rows that hold data.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from eofx.coords.labels import Samples

Forms = tuple[np.ndarray, np.ndarray]
Runs = list[np.ndarray]  # the rows of all unbroken runs of one length, as (runs, length)

_NO_VARIANCE = 1e-10  # of the largest, in the denominator


class Criterion(Protocol):
    def forms(self, series: np.ndarray) -> Forms: ...


def largest_ratios(numerator: np.ndarray, denominator: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve `numerator @ v = ratio * denominator @ v`: the ratios, falling, and v as columns."""
    variances, axes = np.linalg.eigh(denominator.astype(float))
    variances = np.maximum(variances, _NO_VARIANCE * variances[..., -1:])
    whitening = axes / np.sqrt(variances)[..., None, :]
    ratios, vectors = np.linalg.eigh(whitening.mT @ numerator @ whitening)
    return ratios[..., ::-1], (whitening @ vectors)[..., ::-1]


def runs_of(samples: Samples, valid: np.ndarray, shortest: float = 1) -> Runs:
    """No run crosses a gap, a summer between winters, or the end of a member."""
    rows = np.flatnonzero(valid)
    starts = np.flatnonzero(~samples.contiguous(valid)[rows])
    lengths = np.diff(starts, append=len(rows))
    kept = np.unique(lengths[lengths >= shortest])
    return [rows[starts[lengths == length], None] + np.arange(length) for length in kept]


@dataclass(frozen=True, eq=False)
class LowFrequency:
    """The variance that passes a low-pass filter, over all of it (Wills et al. 2018).

    Each run keeps its line, and the rest is mirrored at both ends, so that no step is lost.
    """

    runs: Runs
    weights: np.ndarray  # of the filter

    def forms(self, series: np.ndarray) -> Forms:
        whole = [series[..., rows, :] for rows in self.runs]
        slow = [self._filtered(values) for values in whole]
        return _covariance(slow), _covariance(whole)

    def _filtered(self, values: np.ndarray) -> np.ndarray:
        from scipy.fft import dct, idct

        length = values.shape[-2]
        ramp = np.linspace(-1, 1, length, dtype=values.dtype)[:, None]
        line = ramp * (ramp.T @ values) / np.sum(ramp**2)
        # The cosine transform is that of the mirrored series, where a filter is a gain.
        lags = np.arange(len(self.weights)) - len(self.weights) // 2
        wrapped = np.bincount(lags % (2 * length), self.weights, 2 * length)
        gain = np.fft.rfft(wrapped).real[:length, None].astype(values.dtype)
        return idct(dct(values - line, axis=-2) * gain, axis=-2) + line


@dataclass(frozen=True, eq=False)
class Persistence:
    """The integral of the autocorrelation from lag 0 to the last, in steps (DelSole 2001)."""

    runs: Runs
    last_lag: int

    @property
    def n_pairs(self) -> np.ndarray:
        """Of rows that lie in one run, at each lag from 0."""
        lags = np.arange(self.last_lag + 1)
        return np.sum([len(rows) * (rows.shape[1] - lags).clip(0) for rows in self.runs], axis=0)

    def forms(self, series: np.ndarray) -> Forms:
        from scipy.signal import fftconvolve

        trapezoid = np.ones(self.last_lag + 1)
        trapezoid[[0, -1]] = 0.5
        weights = trapezoid / np.maximum(self.n_pairs - 1, 1)
        weights = weights.astype(series.dtype).reshape(*(1,) * (series.ndim - 1), -1, 1)

        whole = [series[..., rows, :] for rows in self.runs]
        now = _centred(whole)
        mean = _joined(whole).mean(axis=-2)[..., None, None, :]
        earlier = [
            fftconvolve(values - mean, weights, axes=-2)[..., : values.shape[-2], :]
            for values in whole
        ]
        lagged = now.mT @ _joined(earlier)
        return (lagged + lagged.mT) / 2, _covariance(whole)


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
