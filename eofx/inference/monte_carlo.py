"""The verdict of a Monte Carlo test. The draws lie along the first axis."""

from __future__ import annotations

import numpy as np


def p_value_of(as_extreme: np.ndarray) -> np.ndarray:
    """From which draws are as extreme as the data. The data count as one more draw."""
    return (1 + np.sum(as_extreme, axis=0)) / (1 + len(as_extreme))


def critical_value(draws: np.ndarray, alpha: float) -> np.ndarray:
    """The draw that the data must exceed for a p-value of at most `alpha`."""
    n_beyond = int(alpha * (1 + len(draws)) + 1e-9)
    return np.sort(draws, axis=0)[-n_beyond]
