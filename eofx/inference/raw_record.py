"""One field in cross-validation: it is read once, and nothing is learned from it yet."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.derived import derived
from eofx.blocks.matrix import (
    Matrix,
    PanelResult,
    gram,
    keep_columns,
    sweep,
    zero_gaps,
)
from eofx.blocks.sources import from_array
from eofx.blocks.workspace import Workspace
from eofx.coords import align
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Sampling, Space, read_samples
from eofx.coords.spans import Spacing
from eofx.coords.years import years_of
from eofx.errors import InputError, argument
from eofx.inference.fold_steps import FoldSteps
from eofx.linalg.regression import squares_and_gaps
from eofx.linalg.svd import GRAM_BYTES
from eofx.linalg.symmetric import gram_factor
from eofx.preprocess.conform import conform
from eofx.preprocess.filters import Filter, known_filter
from eofx.preprocess.options import Options
from eofx.preprocess.preprocessor import Pipeline, Preprocessor
from eofx.preprocess.screening import SIZES, check_finite, screened
from eofx.preprocess.select import Rows, Selection, Watch, choose_samples
from eofx.preprocess.steps import Baseline
from eofx.preprocess.weights import RawWeights, normalised
from eofx.results.decomposition import Decomposition
from eofx.stats.folds import Fold, without_overlap

_LONGEST_GRAM = 2500  # rows of a record that is compressed
_COPIES_WITH_GAPS = 4  # of the field, while a fold fills them
_FOLD_WITH_GAPS = "A fold of a field with gaps"


def selection_like(
    fit: Decomposition, field: Field, options: Options | None = None
) -> tuple[Selection, RawWeights]:
    """The fitted cells of a field with their weights, and the samples that the options choose."""
    options = options or fit.preprocessor.options
    members = fit.samples.dims[:-1]
    if isinstance(field, xr.DataArray | xr.Dataset) and set(members) <= set(field.dims):
        field = align.with_members_of(fit.samples, field, members)
    conformed = conform(fit.preprocessor, field, fit.weights.used)[0]
    if set(conformed.samples.dims[:-1]) != set(members):
        raise InputError(
            f"The fit has samples along {fit.samples.dims}, and the field along "
            f"{conformed.samples.dims}. Give the field that was fitted."
        )
    dims = (*members, conformed.samples.dim)
    steps = read_samples(conformed.variables[0].field, dims, fit.samples.timeline)
    sampling, samples = choose_samples(steps, options.months, options.season, options.years)
    selection = replace(conformed, options=options, steps=steps, sampling=sampling, samples=samples)
    return selection, fit.weights.as_raw()


def check_steps_like(fit: Decomposition, selection: Selection) -> None:
    """The options hold the kind of climatology that suited the fitted steps."""
    if fit.samples.timeline is None:
        return
    fitted = Spacing.of(fit.samples)
    given = Spacing.of(selection.samples)
    if given != fitted:
        raise InputError(
            f"The fit has {fitted.step} steps, and the field gives {given.step} ones or another "
            "spacing. Give the field that was fitted."
        )


class Columns(NamedTuple):
    """Raw values at the steps of the record: in the cells, or in combinations of them."""

    matrix: Matrix
    weights: np.ndarray
    space: Space


@dataclass(frozen=True, eq=False)
class RawRecord:
    """A field that has been read, and of which nothing has been learned yet."""

    selection: Selection
    preprocessor: Preprocessor
    rows: Rows
    grid: Columns
    weights: RawWeights
    valid: np.ndarray  # the samples that hold data
    filled_steps: np.ndarray  # likewise, of the record
    has_gaps: bool  # within those

    @classmethod
    def read(cls, selection: Selection, weights: RawWeights, work: Workspace) -> RawRecord:
        _check_can_refit(selection)
        preprocessor, rows = Preprocessor.plan(selection)
        gap_bytes = _COPIES_WITH_GAPS * len(selection.samples) * len(selection.space)
        gap_bytes *= selection.dtype.itemsize
        watch = None
        if not work.fits(gap_bytes):
            refusal = work.refusal(gap_bytes, _FOLD_WITH_GAPS)
            watch = Watch(selection.wanted, partial(_refuse_gaps, refusal))
        raw = selection.read(rows, work, watch)
        preprocessor = preprocessor.settled(raw, rows, selection.wanted)
        matrix, gaps_by_step = _stored(raw, rows, selection)
        rows = rows._replace(reading=Sampling.of(np.arange(rows.record.n_steps)))

        n_cells = len(matrix.held)
        used = np.isin(np.arange(matrix.n_columns), matrix.held)
        grid = Columns(matrix, normalised(weights, used, selection.space), selection.space)
        filled_steps = gaps_by_step < n_cells
        valid = preprocessor.pipeline(rows).made_from(filled_steps)
        has_gaps = bool(gaps_by_step[filled_steps].any())
        if has_gaps:
            work.require(gap_bytes, _FOLD_WITH_GAPS)
        return cls(selection, preprocessor, rows, grid, weights, valid, filled_steps, has_gaps)

    @property
    def samples(self) -> Samples:
        return self.rows.samples

    @cached_property
    def years(self) -> np.ndarray:
        """Of each sample."""
        return years_of(self.samples)

    @cached_property
    def pipeline(self) -> Pipeline:
        return self.preprocessor.pipeline(self.rows, fitting=True)

    @cached_property
    def design(self) -> np.ndarray:
        """(samples, terms): the mean, and the climatology and trend as far as the samples show."""
        mean = np.ones((len(self.samples), 1))
        steps = self.preprocessor.of_anomalies().at(self.samples).only(Baseline).steps
        designs = [step.design for step in steps if isinstance(step, Baseline) and step.design.size]
        vectors, sizes, _ = np.linalg.svd(np.hstack([mean, *designs]), full_matrices=False)
        return vectors[:, sizes > 1e-8 * sizes[0]]  # each step has the mean among its terms

    def baseline_solver(self, rows: np.ndarray) -> np.ndarray:
        """(terms, rows): least squares on the `design` at these samples."""
        design = self.design[rows]
        if design.shape[1] == 1:
            return design.T / np.sum(design**2)
        return np.linalg.pinv(design, 1e-8)

    def narrowed(self, fold: Fold) -> Fold:
        """Without the training rows that a filter's window would make from hidden steps."""
        if self.rows.sampling is None:
            return fold
        is_known = self.pipeline.made_from(~self._hidden(fold))
        return fold._replace(train=fold.train[is_known[fold.train]])

    def fold_steps(self, fold: Fold) -> FoldSteps:
        if self.rows.sampling is None:
            return FoldSteps(self.pipeline, fold.train, None)
        return FoldSteps(self.pipeline, fold.train, self._hidden(fold))

    def _hidden(self, fold: Fold) -> np.ndarray:
        """The rows of a whole record that lie in years held out, or that a target is made from."""
        record = self.rows.record
        sampling = self.rows.sampling
        assert sampling is not None
        hidden = np.zeros(record.n_steps, dtype=bool)
        if not fold.test.size:
            return record.tile(hidden)
        years = years_of(record, like=self.samples)[: record.n_steps]
        steps = sampling.take(np.unique(fold.held_out % self.samples.n_steps)).steps
        others = np.setdiff1d(np.flatnonzero(self.valid), fold.held_out)
        trained = sampling.take(np.unique(others % self.samples.n_steps)).steps
        hidden[np.isin(years, np.setdiff1d(years[steps], years[trained]))] = True
        hidden[steps] = True

        filters = [step for step in self.pipeline.steps if isinstance(step, Filter)]
        reach = sum(len(step.weights) // 2 for step in filters)
        tested = sampling.take(np.unique(fold.test % self.samples.n_steps)).steps
        hidden[max(tested.min() - reach, 0) : tested.max() + reach + 1] = True
        return record.tile(hidden)

    @cached_property
    def is_wide(self) -> bool:
        """Whether the products of the rows are fewer than the values, and small enough to hold."""
        matrix, _, space = self.grid
        n_rows = matrix.n_rows
        is_small = n_rows <= _LONGEST_GRAM and matrix.work.fits(GRAM_BYTES * n_rows**2)
        return is_small and n_rows * len(space.grids) < len(matrix.held)

    @cached_property
    def compressed(self) -> Columns:
        """For each variable, a factor of the products of its rows. It has the same PCs."""
        matrix, weights, space = self.grid
        n_rows = matrix.n_rows

        # Pressure is 1e5 Pa and its anomalies 1e2: take off what every fold would, before squaring.
        first = int(self.filled_steps.argmax())
        options = self.preprocessor.options
        loses_level = options.climatology is not None or options.detrends

        def shifted(panel: np.ndarray) -> np.ndarray:
            return zero_gaps(np.subtract(panel, panel[first] * loses_level, dtype=float))

        values = derived(matrix, [shifted], n_rows, np.dtype(float))
        factors = []
        for cells in space.slices:
            own = np.zeros_like(weights)
            own[cells] = weights[cells]
            factors.append(gram_factor(gram(values, own)))
        factor = np.hstack(factors)
        factor[~self.filled_steps] = np.nan
        grids = tuple(xr.DataArray(np.zeros(own.shape[1])) for own in factors)
        return Columns(from_array(factor, matrix.work), np.ones(factor.shape[1]), Space(grids))


def apart(fold: Fold, left: RawRecord, right: RawRecord) -> Fold:
    """No training row may hold any of the time that is predicted, in either field."""
    for record in (left, right):
        fold = without_overlap(fold, right.samples, record.samples)
    train = np.intersect1d(left.narrowed(fold).train, right.narrowed(fold).train)
    return fold._replace(train=train)


def _check_can_refit(selection: Selection) -> None:
    if not selection.options.center:
        raise InputError(
            "A forecast's errors and probabilities are those of departures from a mean. Fit with ",
            argument("center", True),
            ".",
        )
    for variable in selection.variables:
        if variable.field.dtype.kind == "c":
            raise InputError("Cross-validation needs real fields. Give u and v as two variables.")
        if known_filter(variable.field):
            raise InputError(
                "The field has been filtered, so its training years hold values of the years held "
                "out. Give the raw field, and fit it with ",
                argument("lowpass"),
                " or ",
                argument("highpass"),
                ".",
            )


def _refuse_gaps(refusal: Exception, values: np.ndarray) -> None:
    """Cells and steps without any data, such as land, are no gaps."""
    gaps = np.isnan(values)
    if gaps[~gaps.all(axis=1)][:, ~gaps.all(axis=0)].any():
        raise refusal


def _stored(raw: Matrix, rows: Rows, selection: Selection) -> tuple[Matrix, np.ndarray]:
    """The record in the cells that hold data, and the number of gaps in each of its rows."""
    counts = rows.record.tile(rows.reading.counts)
    means = Sampling(np.arange(counts.sum()), counts)

    def kernel(panel: np.ndarray, wanted: np.ndarray) -> PanelResult:
        kept = wanted & ~np.isnan(np.fmax.reduce(panel, axis=0))
        values = keep_columns(panel, kept)
        with np.errstate(invalid="ignore", over="ignore"):
            if means.averages:
                values = means.means(values).astype(panel.dtype)
            level = np.fmax.reduce(values, axis=0)
            squares, gaps = squares_and_gaps(values - level)
        check_finite(panel, squares, has_gaps=gaps is not None, kept=kept)
        gaps_by_row = np.zeros(len(values)) if gaps is None else gaps.sum(axis=1)
        return PanelResult(gaps_by_row, {SIZES: np.array([squares, np.abs(level)])}, values, kept)

    watched = screened(raw, selection.space, selection.options.missing)
    gaps_by_row, _, matrix = sweep(watched, kernel, selection.wanted, label="Reading")
    if not matrix.held.size:
        raise InputError("The field has no data in the region and months chosen.")
    return replace(matrix, n_rows=len(gaps_by_row), panels=raw.panels), gaps_by_row
