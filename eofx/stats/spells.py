"""A sequence of states: how often each occurs, in how many spells, and what follows it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.coords.labels import Samples


class Sequence(NamedTuple):
    """The steps that have a state, member after member and in order of time."""

    states: np.ndarray  # from 0
    contiguous: np.ndarray  # whether a step comes straight after the one before
    n_states: int

    @classmethod
    def of(cls, labels: np.ndarray, samples: Samples, n_states: int) -> Sequence:
        """`labels` count from 1, and are NaN in the rows that have none."""
        valid = ~np.isnan(labels)
        return cls(labels[valid].astype(int) - 1, samples.contiguous(valid)[valid], n_states)

    def counts(self) -> np.ndarray:
        return np.bincount(self.states, minlength=self.n_states)

    def pairs(self) -> np.ndarray:
        """(state, next state): how often one follows the other."""
        later = np.flatnonzero(self.contiguous)
        pairs = np.zeros((self.n_states, self.n_states), dtype=int)
        np.add.at(pairs, (self.states[later - 1], self.states[later]), 1)
        return pairs

    def n_spells(self) -> np.ndarray:
        """Each step starts a spell, unless it follows one of its own state."""
        return self.counts() - np.diag(self.pairs())

    def by_frequency(self) -> np.ndarray:
        """The states from the most frequent down; equals in the order in which they first occur."""
        _, first = np.unique(self.states, return_index=True)
        return np.lexsort([first, -self.counts()])
