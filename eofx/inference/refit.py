"""One field in cross-validation: it is read once, and all that a fit learns is refitted per fold.

Unless cells are scaled or have gaps, every step acts on all cells alike. The folds then work on a
factor of the samples' Gram matrix, which has the same PCs and no more columns than rows. A short
record of scaled cells gets such a factor in each fold.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.derived import derived
from eofx.blocks.matrix import (
    Matrix,
    PanelResult,
    gram,
    keep_columns,
    rmatmul,
    sum_of_squares,
    sweep,
    to_array,
    zero_gaps,
)
from eofx.blocks.sources import from_array
from eofx.blocks.workspace import Workspace, workspace
from eofx.coords import align
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Sampling, Space, read_samples
from eofx.coords.spans import Spacing
from eofx.errors import InputError, argument
from eofx.linalg.cross import RIDGE
from eofx.linalg.prediction import Components
from eofx.linalg.regression import squares_and_gaps
from eofx.linalg.svd import GRAM_BYTES, descending_eigh, truncated_svd
from eofx.preprocess.conform import conform
from eofx.preprocess.data_matrix import DataMatrix
from eofx.preprocess.filters import Filter, known_filter
from eofx.preprocess.gaps import Coverage
from eofx.preprocess.options import Options
from eofx.preprocess.preprocessor import Anomalies, Pipeline, Preprocessor
from eofx.preprocess.screening import SIZES, check_finite, screened
from eofx.preprocess.select import Rows, Selection, choose_samples
from eofx.preprocess.steps import MAGNITUDE, PARAMETERS, Baseline, Parameters
from eofx.preprocess.weights import CellWeights, RawWeights, balanced, normalised
from eofx.results.decomposition import Decomposition
from eofx.results.projection import despite_gaps, overlaps
from eofx.stats import folds
from eofx.stats.folds import Fold

_LONGEST_GRAM = 2500  # rows of a record that is compressed
_FEW_ROWS = 128  # up to here, all PCs cost no more than the leading ones
_FAINTEST = 1e-10  # of the total variance: a PC below it is rounding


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
    weights = fit.weights
    return selection, RawWeights(weights.values, weights.used, weights.description)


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
class Record:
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
    def like(cls, fit: Decomposition, field: Field, work: Workspace) -> Record:
        """With the options of a fit."""
        selection, weights = selection_like(fit, field)
        check_steps_like(fit, selection)
        return cls.read(selection, weights, work)

    @classmethod
    def read(cls, selection: Selection, weights: RawWeights, work: Workspace) -> Record:
        _check_can_refit(selection)
        preprocessor, rows = Preprocessor.plan(selection)
        raw = selection.read(rows, work)
        preprocessor = preprocessor.settled(raw, rows, selection.wanted)
        matrix, gaps_by_step = _stored(raw, rows, selection)
        rows = rows._replace(reading=Sampling.of(np.arange(rows.record.n_steps)))

        n_cells = len(matrix.held)
        used = np.isin(np.arange(matrix.n_columns), matrix.held)
        grid = Columns(matrix, normalised(weights, used, selection.space), selection.space)
        filled_steps = gaps_by_step < n_cells
        valid = _samples_from(preprocessor.pipeline(rows), filled_steps)
        has_gaps = bool(gaps_by_step[filled_steps].any())
        return cls(selection, preprocessor, rows, grid, weights, valid, filled_steps, has_gaps)

    @property
    def samples(self) -> Samples:
        return self.rows.samples

    @cached_property
    def years(self) -> np.ndarray:
        """Of each sample."""
        return folds.years_of(self.samples)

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
        is_known = _samples_from(self.pipeline, ~self._hidden(fold))
        return fold._replace(train=fold.train[is_known[fold.train]])

    def refit(self, fold: Fold, on_grid: bool = False) -> Refit:
        """Fit to the training rows, which must be `narrowed` ones.

        With `on_grid`, the columns are the cells even where fewer would do.
        """
        self._check_trains(fold)
        recipe = self.recipe(fold)
        if self.has_gaps:
            return _refit_with_gaps(self, fold, recipe)
        if on_grid or not self._is_wide:
            return _refit(self, fold, recipe, self.grid)
        if not self.preprocessor.options.standardize:
            return _refit(self, fold, recipe, self._compressed)
        if len(self.grid.space.grids) == 1 and len(self.samples) <= _FEW_ROWS:
            return _refit_by_products(self, fold, recipe)
        return _refit(self, fold, recipe, self.grid)

    def recipe(self, fold: Fold) -> Recipe:
        if self.rows.sampling is None:
            return Recipe(self.pipeline, fold.train, None)
        return Recipe(self.pipeline, fold.train, self._hidden(fold))

    def _hidden(self, fold: Fold) -> np.ndarray:
        """The rows of a whole record that lie in years held out, or that a target is made from."""
        record = self.rows.record
        sampling = self.rows.sampling
        assert sampling is not None
        hidden = np.zeros(record.n_steps, dtype=bool)
        if not fold.test.size:
            return record.tile(hidden)
        years = folds.years_of(record, like=self.samples)[: record.n_steps]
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

    def _check_trains(self, fold: Fold) -> None:
        years = np.unique(self.years[fold.train])
        if len(years) < folds.FEWEST_YEARS:
            raise InputError(
                f"Beside the lag or the filter's window, a fold has only {len(years)} years to "
                "train on. Hold out fewer years, or give a longer record."
            )
        period = self.preprocessor.options.base_period
        if period and np.sum((years >= period[0]) & (years <= period[1])) < 3:
            raise InputError(
                f"A fold holds out nearly all of the base period {period[0]}-{period[1]}. Hold "
                "out fewer years, or fit with a wider ",
                argument("base_period"),
                ".",
            )

    @cached_property
    def _is_wide(self) -> bool:
        """Whether the products of the rows are fewer than the values, and small enough to hold."""
        matrix, _, space = self.grid
        n_rows = matrix.n_rows
        is_small = n_rows <= _LONGEST_GRAM and matrix.work.fits(GRAM_BYTES * n_rows**2)
        return is_small and n_rows * len(space.grids) < len(matrix.held)

    @cached_property
    def _compressed(self) -> Columns:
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
            squares, vectors = np.linalg.eigh(gram(values, own))
            factors.append(vectors * np.sqrt(squares.clip(0)))
        factor = np.hstack(factors)
        factor[~self.filled_steps] = np.nan
        grids = (xr.DataArray(np.zeros(n_rows)),) * len(factors)
        return Columns(from_array(factor, matrix.work), np.ones(factor.shape[1]), Space(grids))


class Recipe(NamedTuple):
    """How a fold preprocesses one panel. It travels to the workers, and holds no values."""

    pipeline: Pipeline  # for all samples
    train: np.ndarray
    hidden: np.ndarray | None  # rows of a whole record; None if the samples are the record
    fill: np.ndarray | None = None  # (training rows, rank): the left factor of the gaps' estimates

    def fit(self, panel: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """The anomalies of the training rows, with their gaps, and the parameters."""
        with np.errstate(invalid="ignore", divide="ignore"):
            if self.hidden is None:
                steps, rows = self.pipeline.take(self.train)
                return steps.fit(panel[rows], overwrite=True)
            known = panel.copy()
            known[self.hidden] = np.nan
            values, parameters = self.pipeline.fit(known, overwrite=True)
        return values[self.train], parameters

    def completed(self, panel: np.ndarray, right: np.ndarray | None = None) -> Training:
        """Filled and centred. `right` is the right factor of the gaps' estimates."""
        values, parameters = self.fit(panel)
        gaps = None
        if self.fill is not None and right is not None:
            gaps = np.isnan(values)
            np.copyto(values, (self.fill @ right).astype(values.dtype), where=gaps)
        if gaps is not None or self.hidden is not None:
            mean = values.mean(axis=0, dtype=float).astype(values.dtype)
            values -= mean
            parameters["mean"] = parameters["mean"] + mean
        return Training(values, gaps, parameters)

    def apply(self, panel: np.ndarray, rows: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The anomalies of any samples."""
        if not rows.size:
            return panel[:0]
        steps, needed = self.pipeline.take(rows)
        return steps.transform(panel[needed], parameters)


class Training(NamedTuple):
    """A panel's scaled, centred anomalies in the training rows."""

    values: np.ndarray
    gaps: np.ndarray | None  # where they were filled
    parameters: Parameters


class Forecast(NamedTuple):
    """Any linear forecast: its anomalies are `series @ solver @ (those of the training rows)`.

    That is the way back to the grid from any reduced space.
    """

    rows: np.ndarray  # the samples that are predicted
    series: np.ndarray  # (rows, k)
    solver: np.ndarray  # (k, train)
    train: np.ndarray


class Pcs(NamedTuple):
    """Leading PCs of a fold, with unit variance in the training rows. There may be too few."""

    fold: Fold
    train: np.ndarray  # (training rows, k)
    test: np.ndarray  # (test rows, k); NaN where gaps leave them open
    variances: np.ndarray  # (k,)

    @property
    def components(self) -> Components:
        return Components(self.train, self.variances)

    def forecast(self, rows: np.ndarray, predicted: np.ndarray) -> Forecast:
        """Of the field at these samples, from one of the leading PCs."""
        leading = self.train[:, : predicted.shape[1]]
        solver = leading.T / np.sum(leading**2, axis=0)[:, None]
        return Forecast(rows, predicted, solver, self.fold.train)


@dataclass(frozen=True, eq=False)
class Refit:
    """A field as one fold sees it."""

    record: Record
    fold: Fold
    recipe: Recipe
    matrix: Matrix  # the anomalies of the training rows
    held_out: np.ndarray  # those of the test rows, with their gaps
    weights: np.ndarray  # of the columns of both
    total: float  # the weighted sum of squares of `matrix`
    noise: float  # a squared singular value that rounding alone could make
    fill: np.ndarray  # (rank, cells): the right factor of the gaps' estimates; NaN in cells dropped

    @property
    def divisor(self) -> int:
        return len(self.fold.train) - 1

    def pcs(self, count: int) -> Pcs:
        """Of the training and the test rows, on the training rows' EOFs."""
        spectrum = self.spectrum(count)
        series = spectrum.series[:, :count]
        test = self.project(spectrum, series)
        return Pcs(self.fold, series, test, spectrum.variances[:count])

    def spectrum(self, count: int | None) -> Components:
        """At least `count` PCs, as far as they exist, and enough more for `inner`. None is all."""
        n_rows = self.matrix.n_rows
        n_columns = len(self.matrix.held)
        most = min(n_rows, n_columns)
        wanted = most if count is None else min(2 * count + 10, most)
        if n_rows <= _FEW_ROWS or (wanted > n_rows / 8 and n_rows <= 2 * n_columns):
            self.matrix.work.require(GRAM_BYTES * n_rows**2, "The products of a fold's samples")
            products = gram(self.matrix, self.weights, np.dtype(float))
            squares, vectors = descending_eigh(products)
        else:
            vectors, squares, *_ = truncated_svd(self.matrix, self.weights, wanted, self.total)
        rank = int(np.sum(squares > max(self.noise, _FAINTEST * self.total)))
        return Components(vectors[:, :rank] * self.divisor**0.5, squares[:rank] / self.divisor)

    def project(self, spectrum: Components, series: np.ndarray) -> np.ndarray:
        """The test rows' values of these combinations of the PCs; least squares bridges gaps."""
        filters, loadings, variances = self.maps(spectrum, series)
        gaps = np.isnan(self.held_out) & (self.weights > 0)
        found = overlaps(zero_gaps(self.held_out), gaps if gaps.any() else None, filters, loadings)
        return despite_gaps(found, variances).astype(float)

    def maps(self, spectrum: Components, series: np.ndarray) -> tuple[np.ndarray, ...]:
        """The filters that give these series, their loadings, and the variance of those."""
        on_pcs = series.T @ spectrum.series / self.divisor
        unwhitening = on_pcs / spectrum.variances @ spectrum.series.T / self.divisor
        both = np.vstack([unwhitening, np.linalg.pinv(series)])
        filters, loadings = np.split(np.nan_to_num(rmatmul(both, self.matrix, np.dtype(float))), 2)
        return filters * self.weights, loadings, loadings**2 @ self.weights

    def inner(self, spectrum: Components, inner_folds: list[Fold]) -> Iterator[Pcs]:
        """PCs for folds within the training rows, as `stats.folds.blocks` makes them.

        Climatology, trend and EOFs are fitted again, within the spectrum. Scale and gaps are not.
        """
        scores = spectrum.series * np.sqrt(spectrum.variances)
        design = self.record.design
        for fold in inner_folds:
            train = scores[np.searchsorted(self.fold.train, fold.train)]
            test = scores[np.searchsorted(self.fold.train, fold.test)]
            baseline = self.record.baseline_solver(fold.train) @ train
            train = train - design[fold.train] @ baseline
            test = test - design[fold.test] @ baseline
            squares, vectors = descending_eigh(train.T @ train)
            rank = int(np.sum(squares > _FAINTEST * self.total))
            variances = squares[:rank] / (len(train) - 1)
            filters = vectors[:, :rank] / np.sqrt(variances)
            yield Pcs(fold, train @ filters, test @ filters, variances)

    def on_grid(self, kernel: Callable[..., dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Gather what `kernel(raw panel, Training)` gives for each cell."""
        recipe = self.recipe

        def on_panel(panel: np.ndarray, fill: np.ndarray) -> PanelResult:
            kept = ~np.isnan(fill[0])
            if not kept.any():
                return PanelResult(kept=kept)
            if kept.all():
                return PanelResult(by_column=kernel(panel, recipe.completed(panel, fill)))
            panel = keep_columns(panel, kept)
            found = kernel(panel, recipe.completed(panel, fill[:, kept]))
            return PanelResult(by_column=found, kept=kept)

        return sweep(self.record.grid.matrix, on_panel, self.fill, label="Folds").by_column

    def decomposition(
        self, method: str, series: np.ndarray, loadings: np.ndarray, filters: np.ndarray | None
    ) -> Decomposition:
        """Series over the training rows and their maps, as modes. The refit must be on the grid."""
        record = self.record
        found = self.on_grid(lambda _, training: training.parameters)
        parameters = {name: found[name] for name in PARAMETERS if name in found}
        used = ~np.isnan(parameters["mean"][0])
        dtype = record.grid.matrix.dtype
        all_rows = np.full((len(record.samples), series.shape[1]), np.nan)
        all_rows[self.fold.train] = series
        maps = np.where(used, loadings, np.nan).astype(dtype)
        return Decomposition(
            replace(record.preprocessor, parameters=parameters),
            record.grid.space,
            CellWeights(self.weights, used, record.weights.description),
            Coverage(),
            lazy=False,
            method=method,
            series=all_rows,
            loadings=maps,
            patterns=maps,
            variances=np.nan_to_num(loadings) ** 2 @ self.weights,
            total_variance=self.total / self.divisor,
            filters=None if filters is None else filters.astype(dtype),
        )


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


def _samples_from(pipeline: Pipeline, steps: np.ndarray) -> np.ndarray:
    """The samples that can be made from these rows of the record."""
    ones = np.where(steps, 1.0, np.nan)[:, None]
    return ~np.isnan(pipeline.mixing().transform(ones, {})[:, 0])


def _refit(record: Record, fold: Fold, recipe: Recipe, columns: Columns) -> Refit:
    """The anomalies are kept if there is room, and are otherwise made anew for each product."""
    raw = columns.matrix
    row_bytes = raw.n_columns * raw.dtype.itemsize
    raw.work.require(2 * len(fold.test) * row_bytes, "The years held out")
    keeps = raw.work.fits(4 * raw.n_rows * row_bytes)

    def kernel(panel: np.ndarray) -> PanelResult:
        values, _, parameters = recipe.completed(panel)
        found = {
            "squares": sum_of_squares(values),
            "held_out": recipe.apply(panel, fold.test, parameters),
            "rounding": _rounding(parameters),
        }
        if keeps:
            found["values"] = values
        return PanelResult(by_column=found)

    def anomalies(panel: np.ndarray) -> np.ndarray:
        return recipe.completed(panel).values

    found = sweep(raw, kernel, label="Folds").by_column
    if keeps:
        values = found["values"]
        values[:, np.isnan(found["squares"])] = 0
        matrix = from_array(values, raw.work)
    else:
        matrix = derived(raw, [anomalies], len(fold.train), raw.dtype)
    squares = np.nan_to_num(found["squares"])
    weights = balanced(columns.weights, squares / (len(fold.train) - 1), columns.space)
    total = float(weights @ squares)
    _check_varies(total)
    noise = float(weights @ np.nan_to_num(found["rounding"]) ** 2)
    nothing_to_fill = np.zeros((1, record.grid.matrix.n_columns))
    held_out = found["held_out"]
    return Refit(record, fold, recipe, matrix, held_out, weights, total, noise, nothing_to_fill)


def _refit_by_products(record: Record, fold: Fold, recipe: Recipe) -> Refit:
    """Scaled cells need a sweep in each fold. It gives a triangular factor of the same rows."""
    raw = record.grid.matrix
    n_train = len(fold.train)

    def kernel(panel: np.ndarray, weights: np.ndarray) -> PanelResult:
        values, _, parameters = recipe.completed(panel)
        roots = np.sqrt(weights)
        train = values * roots  # in double precision
        test = recipe.apply(panel, fold.test, parameters) * roots
        return PanelResult((train @ train.T, train @ test.T, weights @ _rounding(parameters) ** 2))

    products, with_test, noise = sweep(raw, kernel, record.grid.weights, label="Folds").total
    total = float(np.trace(products))
    _check_varies(total)
    factor = np.linalg.cholesky(products + RIDGE * total * np.eye(n_train))
    matrix = from_array(factor, raw.work)
    held_out = np.linalg.solve(factor, with_test).T
    nothing_to_fill = np.zeros((1, raw.n_columns))
    weights = np.ones(n_train)
    return Refit(record, fold, recipe, matrix, held_out, weights, total, noise, nothing_to_fill)


def _check_varies(total: float) -> None:
    if not total > 0:
        raise InputError("The field does not vary in the years that train a fold. Check it.")


def _rounding(parameters: Parameters) -> np.ndarray:
    """The size of the raw values' rounding, in the scaled anomalies."""
    magnitude = parameters[MAGNITUDE]
    error = np.finfo(magnitude.dtype).eps * magnitude.astype(float)
    scale = parameters.get("scale")
    if scale is None:
        return error
    return error / np.fmin.reduce(np.where(scale > 0, scale, np.inf))


def _refit_with_gaps(record: Record, fold: Fold, recipe: Recipe) -> Refit:
    """As a fit treats a field in which all but the training rows are empty."""
    raw = record.grid.matrix
    shape = (len(record.samples), raw.n_columns)
    raw.work.require(4 * math.prod(shape) * raw.dtype.itemsize, "A fold of a field with gaps")

    def kernel(panel: np.ndarray) -> PanelResult:
        values, parameters = recipe.fit(panel)
        held_out = recipe.apply(panel, fold.test, parameters)
        return PanelResult(by_column={**parameters, "values": values, "held_out": held_out})

    found = sweep(raw, kernel, label="Folds").by_column
    values = np.full(shape, np.nan, raw.dtype)
    values[fold.train] = found.pop("values")
    parameters = {name: found[name] for name in PARAMETERS if name in found}
    preprocessor = replace(record.preprocessor, parameters=parameters)
    with workspace(raw.work.max_memory) as work:  # its panels end with the fold
        anomalies = _as_anomalies(values, preprocessor, found[MAGNITUDE], work)
        data = DataMatrix.of(anomalies, record.selection, record.weights)
        train = np.nan_to_num(to_array(data.matrix, "A fold's anomalies")[fold.train])

    held_out = found["held_out"] - (data.preprocessor.parameters["mean"] - parameters["mean"])
    left = np.zeros((len(fold.train), 1))
    right = np.zeros((1, raw.n_columns))
    if data.completion is not None and data.completion.left.size:
        left = (data.completion.left * data.completion.inflation)[fold.train]
        right = np.nan_to_num(data.completion.right)
    weights = data.weights.values
    return Refit(
        record,
        fold,
        recipe._replace(fill=left),
        from_array(train, raw.work),
        held_out.astype(raw.dtype),
        weights,
        total=float(weights @ data.squares),
        noise=data.noise,
        fill=np.where(data.weights.used, right, np.nan),
    )


def _as_anomalies(
    values: np.ndarray, preprocessor: Preprocessor, magnitude: np.ndarray, work: Workspace
) -> Anomalies:
    gaps = np.isnan(values)
    has_data = ~gaps.all(axis=0)

    def without_empty_cells(panel: np.ndarray, kept: np.ndarray) -> PanelResult:
        return PanelResult(panel=keep_columns(panel, kept), kept=kept)

    return Anomalies(
        preprocessor,
        sweep(from_array(values, work), without_empty_cells, has_data).matrix,
        squares=np.where(has_data, sum_of_squares(zero_gaps(values)), np.nan),
        magnitude=magnitude,
        gaps_by_cell=np.where(has_data, gaps.sum(axis=0), np.nan),
        gaps_by_row=gaps[:, has_data].sum(axis=1),
    )
