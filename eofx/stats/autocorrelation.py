"""Lag-1 autocorrelation in records with gaps."""

from __future__ import annotations

import numpy as np

from eofx.blocks.matrix import TINY, as_slice, double


def lag_one(series: np.ndarray, contiguous: np.ndarray) -> np.ndarray:
    """The lag-1 autocorrelation of each column of anomalies, from the rows that follow another."""
    later = np.flatnonzero(contiguous)
    products = series[as_slice(later)] * series[as_slice(later - 1)].conj()
    covariance = _mean_present(products)
    if series.dtype.kind == "c":
        covariance = np.abs(covariance)
    variance = _mean_present(np.abs(series) ** 2).clip(TINY)
    return (covariance / variance).clip(-1, 1)


def _mean_present(values: np.ndarray) -> np.ndarray:
    """Of each column; 0 in one without values."""
    sums = values.sum(axis=0, dtype=double(values.dtype))
    if not np.isnan(sums).any():
        return sums / max(len(values), 1)
    n_present = np.sum(~np.isnan(values), axis=0)
    return np.nansum(values, axis=0, dtype=sums.dtype) / np.maximum(n_present, 1)
