"""Symmetric matrices, held as their distinct entries."""

from __future__ import annotations

import numpy as np


def symmetric_entries(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of a symmetric matrix's distinct entries, and the index to unpack."""
    i, j = np.triu_indices(size)
    square = np.empty((size, size), dtype=int)
    square[i, j] = square[j, i] = np.arange(len(i))
    return i, j, square
