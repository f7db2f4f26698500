"""The one scheme of cross-validation: which rows train a model, and which it then predicts.

Whole years are held out, so a winter is never split, and all members of a year go together.
Without dates, each step counts as a year.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx import validation
from eofx.coords.labels import Samples
from eofx.errors import InputError

N_BLOCKS = 5  # for choices and errors within a fold
FEWEST_YEARS = 5  # to train on: each block needs one
MOST_WINDOWS = 100  # by default: each is a fit, so the time would grow as the record squared


class Fold(NamedTuple):
    """Rows, in ascending order."""

    train: np.ndarray
    test: np.ndarray  # those to predict
    held_out: np.ndarray  # those, and their neighbours that must not train either

    @classmethod
    def on_all(cls, rows: np.ndarray) -> Fold:
        """For the model that makes new forecasts."""
        return cls(rows, rows[:0], rows[:0])


class Scheme(NamedTuple):
    """A window of years centred on each year in turn, or consecutive blocks of years."""

    length: int
    is_window: bool
    most_windows: int | None = None  # a record with more years has a run of them in each

    @classmethod
    def of(cls, leave_out: int | None, block: int | None) -> Scheme:
        """From the arguments of a public function. By default, a window of five years."""
        if block is not None:
            if leave_out is not None:
                raise InputError("leave_out= and block= are two ways to hold years out. Give one.")
            return cls(validation.count("block", block), is_window=False)
        if leave_out is None:
            return cls(5, is_window=True, most_windows=MOST_WINDOWS)
        length = validation.count("leave_out", leave_out)
        if length % 2 == 0:
            raise InputError(
                f"leave_out={length} has no middle year to predict. Give an odd number, or hold "
                f"out consecutive blocks with block={length}."
            )
        return cls(length, is_window=True)

    def folds(self, years: np.ndarray, rows: np.ndarray) -> list[Fold]:
        """Each of `rows` is predicted once. `years` has a value for every row of the record."""
        n_years = len(np.unique(years[rows]))
        if n_years - self.length < FEWEST_YEARS:
            name = "leave_out" if self.is_window else "block"
            raise InputError(
                f"{name}={self.length} leaves {max(n_years - self.length, 0)} of the {n_years} "
                f"years to train on, and {FEWEST_YEARS} are the least. Lower it, or give a longer "
                "record."
            )
        if self.is_window:
            n_folds = min(n_years, self.most_windows or n_years)
            return _windows(years, rows, self.length // 2, n_folds)
        since_first = years[rows] - years[rows].min()
        return _by_number(since_first // self.length, rows)

    def describe(self, samples: Samples, n_folds: int) -> str:
        unit = "step" if samples.timeline is None else "year"
        if n_folds == self.most_windows:
            return f"runs of {unit}s in turn, with {self.length // 2} more on each side"
        if self.length == 1:
            return f"each {unit} in turn"
        if self.is_window:
            return f"{self.length} {unit}s, centred on each in turn"
        return f"blocks of {self.length} {unit}s"


def blocks(years: np.ndarray, rows: np.ndarray) -> list[Fold]:
    """`N_BLOCKS` blocks of consecutive years, so that few rows have a neighbour in the fit."""
    distinct, rank = np.unique(years[rows], return_inverse=True)
    lengths = [len(part) for part in np.array_split(distinct, N_BLOCKS)]
    return _by_number(np.repeat(np.arange(N_BLOCKS), lengths)[rank], rows)


def without_overlap(fold: Fold, target: Samples, other: Samples) -> Fold:
    """Also hold out the rows at which `other` covers some of the time that is to be predicted.

    A predictor at a long lag does, and so do running means beside a window's edge.
    """
    if target.timeline is None or other.timeline is None:
        return fold
    steps = fold.test % target.n_steps
    after_start = other.timeline.end > target.timeline.start[steps].min()
    before_end = other.timeline.start < target.timeline.end[steps].max()
    overlaps = other.tile(after_start & before_end)[fold.train]
    if not overlaps.any():
        return fold
    held_out = np.union1d(fold.held_out, fold.train[overlaps])
    return Fold(fold.train[~overlaps], fold.test, held_out)


def _windows(years: np.ndarray, rows: np.ndarray, margin: int, n_folds: int) -> list[Fold]:
    """Windows wrap round the ends, as in CPT, so that every fold trains on equally many years."""
    distinct, rank = np.unique(years[rows], return_inverse=True)
    folds = []
    for run in np.array_split(np.arange(len(distinct)), n_folds):
        in_window = (rank - run[0] + margin) % len(distinct) < len(run) + 2 * margin
        folds.append(Fold(rows[~in_window], rows[np.isin(rank, run)], rows[in_window]))
    return folds


def _by_number(numbers: np.ndarray, rows: np.ndarray) -> list[Fold]:
    folds = []
    for number in np.unique(numbers):
        test = rows[numbers == number]
        folds.append(Fold(rows[numbers != number], test, test))
    return folds
