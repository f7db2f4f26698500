"""The fitted anomalies once more, and the fit's steps for other data to be put through."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from eofx import validation
from eofx.blocks.matrix import TINY, Matrix, PanelResult, as_slice, sum_of_squares, take_columns
from eofx.blocks.workspace import Size, counted, workspace
from eofx.coords.decode import Field
from eofx.errors import InputError
from eofx.linalg.svd import leading_eigenvectors
from eofx.preprocess.conform import conform
from eofx.preprocess.data_matrix import DataMatrix, read_anomalies
from eofx.preprocess.internal import EnsembleMean
from eofx.preprocess.preprocessor import Anomalies, Pipeline
from eofx.preprocess.select import Rows, in_years
from eofx.results.decomposition import Decomposition

T = TypeVar("T")
_SAME = 1e-3  # of a pattern's size: above rounding and the tolerance of the gap filling
_FEWEST_DRAWS = 39
_COPIES = 16  # of each pattern at the peak of resampling, counted in single precision
_OTHER_MAPS = 70  # the spare modes, a climatology and the like


@dataclass(frozen=True, eq=False)
class Record:
    """The anomalies that were decomposed. All but `matrix` leaves the empty samples out."""

    fit: Decomposition
    matrix: Matrix
    rows: np.ndarray  # of the matrix
    contiguous: np.ndarray
    steps: Pipeline  # to be fitted again, to values at those rows
    weights: np.ndarray  # zero in the cells that do not count
    squares: np.ndarray  # of each cell
    mixing: Pipeline  # from the whole record to those rows, if a step mixes neighbours
    source_contiguous: np.ndarray  # of the rows that this starts from
    source_steps: np.ndarray  # of those rows; members that are pooled have the same
    gaps: np.ndarray  # (bytes, cells): a bit for each row that was filled; no bytes if none was
    lacking: np.ndarray  # of each cell: the variance that its filled values lack, over what it has
    doubt: np.ndarray  # of each cell, as in `Filled`
    departures: Pipeline  # removes the ensemble mean from the matrix's rows, if the fit did

    @property
    def has_gaps(self) -> bool:
        return bool(len(self.gaps))

    def columns(self, cells: np.ndarray) -> np.ndarray:
        """The anomalies of these cells, in memory."""
        return take_columns(self.matrix, cells)[as_slice(self.rows)].astype(float)

    def draws(
        self,
        draw: Callable[[np.random.Generator], T],
        count: int,
        seed: int,
        label: str,
        n_bytes: int | None,
    ) -> Iterator[T]:
        """Each draw has its own random numbers, so the threads' order cannot matter.

        `n_bytes` is the memory of one, or None if it sweeps the matrix and so takes all threads.
        """
        work = self.matrix.work
        generators = np.random.default_rng(seed).spawn(count)
        each: Iterator[T] = map(draw, generators)
        if n_bytes is not None:
            each = work.map(draw, generators, task_bytes=n_bytes)
        return counted(label, each, count, work.started)


def missing(gaps: np.ndarray, n_rows: int) -> np.ndarray:
    """(rows, cells): where values were filled, from some columns of `Record.gaps`."""
    if not len(gaps):
        return np.zeros((n_rows, gaps.shape[1]), dtype=bool)
    return np.unpackbits(gaps, axis=0, count=n_rows).view(bool)


def with_gaps(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Values at the record's rows, with NaN where these columns of `Record.gaps` were filled."""
    if not len(gaps):
        return values
    return np.where(missing(gaps, len(values)), np.nan, values)


def shared_by_members(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The correlation between pooled members, in each column; 0 if there is only one."""
    _, step, counts = np.unique(steps, return_inverse=True, return_counts=True)
    n_pairs = counts @ (counts - 1)
    if not n_pairs:
        return np.zeros(values.shape[1])
    centred = np.nan_to_num(values - np.nanmean(values, axis=0))
    sums = np.add.reduceat(centred[np.argsort(step)], np.cumsum(counts) - counts)
    squares = sum_of_squares(centred).clip(TINY)
    return (sum_of_squares(sums) / squares - 1) * len(values) / n_pairs


@contextmanager
def fitted_record(
    fit: Decomposition,
    field: Field,
    test: str,
    max_memory: Size,
    needs: Mapping[str, float] = {},
    resamples: bool = False,
) -> Iterator[Record]:
    """Preprocess the field as the fit did, and make sure that it is the one that was fitted.

    `needs` are the bytes of what the test must hold. They are asked for before anything is read,
    as is room for the patterns of a test that `resamples`.
    """
    preprocessor = fit.preprocessor
    samples = fit.samples
    if len(samples.dims) > 2:
        field = field.transpose(*samples.dims, ..., missing_dims="ignore")
    used = fit.weights.used
    selection, rows = conform(preprocessor, field, used)
    if preprocessor.options.years:
        chosen = np.flatnonzero(in_years(selection.samples, preprocessor.options.years))
        selection = selection.take(chosen)
        rows = rows.take(chosen)
    if selection.samples.shape != samples.shape:
        found = dict(zip(selection.samples.dims, selection.samples.shape, strict=True))
        fitted = dict(zip(samples.dims, samples.shape, strict=True))
        raise _other_field(test, f"it gives the samples {found}, where the fit had {fitted}")

    with workspace(fit.budget(max_memory)) as work:
        if fit.coverage.filled_values:
            needs = {**needs, "A map of the gaps": len(samples) * len(used) // 8}
        if resamples:
            n_bytes = (_COPIES * fit.n_modes + _OTHER_MAPS) * fit.loadings[0].nbytes
            needs = {**needs, "The patterns of the resamples": work.need_of_maps(n_bytes)}
        work.require_each(needs)
        weights = fit.weights.as_raw()
        anomalies, _ = read_anomalies(selection, rows, weights, work, preprocessor.apply)
        valid = np.flatnonzero(fit.valid)
        gaps = _packed_gaps(anomalies, valid, used)
        data = DataMatrix.of(anomalies, selection, weights)
        if not _gives(fit, data):
            raise _other_field(test, "its values do not give these modes")
        steps = preprocessor.of_anomalies().pipeline(Rows.of(samples), fitting=True)
        contiguous = source_contiguous = samples.contiguous(data.valid)[valid]
        source_steps = valid % samples.n_steps
        mixing = Pipeline(())
        if rows.sampling is not None:
            unaveraged = rows._replace(reading=Rows.of(rows.record).reading)
            mixing, needed = preprocessor.pipeline(unaveraged).mixing().take(valid)
            source_contiguous = rows.record.contiguous()[needed]
            source_contiguous[0] = False
            source_steps = needed % rows.record.n_steps
        yield Record(
            fit,
            data.matrix,
            valid,
            contiguous,
            steps.take(valid)[0],
            np.where(data.squares > 0, fit.weights.values, 0),
            data.squares,
            mixing,
            source_contiguous,
            source_steps,
            gaps,
            data.lacking / np.where(data.squares > 0, data.squares, np.inf),
            np.zeros(len(used)) if data.filled is None else data.filled.doubt,
            preprocessor.at(samples).only(EnsembleMean),
        )


def _packed_gaps(anomalies: Anomalies, rows: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Where the gaps are, before the filling hides that."""
    matrix = anomalies.matrix
    n_empty = matrix.n_rows - len(rows)
    if not (anomalies.gaps_by_cell[used] > n_empty).any():
        return np.zeros((0, matrix.n_columns), np.uint8)

    def kernel(panel: np.ndarray) -> PanelResult:
        return PanelResult(np.packbits(np.isnan(panel)[rows], axis=0))

    n_bytes = (len(rows) + 7) // 8
    gaps = np.zeros((n_bytes, matrix.n_columns), np.uint8)
    results = matrix.panels.run(kernel, [list] * len(matrix.places))
    for place, result in zip(matrix.places, results, strict=True):
        gaps[:, place] = result.total
    return gaps


def _gives(fit: Decomposition, data: DataMatrix) -> bool:
    if (data.valid != fit.valid).any():
        return False
    loadings = data.regress(np.nan_to_num(fit.series.T) / fit.divisor)
    misfit = np.nan_to_num(loadings - fit.loadings) ** 2 @ fit.weights.values
    # The weights were normalised again, by a factor that is no sign of other data.
    factor = fit.weights.values.sum() / data.weights.values.sum()
    total = data.total * factor / fit.divisor
    same_patterns = misfit.max() <= _SAME**2 * fit.variances.max()
    return bool(same_patterns and abs(total / fit.total_variance - 1) <= _SAME)


def _other_field(test: str, reason: str) -> InputError:
    return InputError(
        f"{test}() needs the field that was fitted, and this is another: {reason}. Pass what was "
        "given to fit(), over the same period, or fit this field first."
    )


def eigenpairs(gram: np.ndarray, k: int, tolerance: float = 1e-5) -> tuple[np.ndarray, np.ndarray]:
    """The `k` largest eigenvalues, or all if there are fewer, and their vectors as rows."""
    start = np.random.default_rng(0).random((k + 5, len(gram))) - 0.5
    vectors = leading_eigenvectors(gram, start, k, tolerance)[:k]
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.vecdot(vectors @ gram, vectors).clip(0), vectors


def check_draws(n_draws: Any, name: str, probability: Any, example: float) -> None:
    """A probability, and enough draws to resolve it."""
    probability = validation.probability(name, probability, example)
    least = max(round(1 / min(probability, 1 - probability)) - 1, _FEWEST_DRAWS)
    why = f"Fewer cannot resolve {name}={probability}."
    validation.count("n_draws", n_draws, least, validation.MOST_DRAWS, why)
