"""The `DataMatrix` that a method decomposes: anomalies without gaps, centred, with weights."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from eofx.blocks.matrix import Matrix, PanelResult, rmatmul, sweep
from eofx.blocks.sources import from_array
from eofx.blocks.workspace import Shape, Workspace, workspace
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Space
from eofx.errors import Advice, InputError, argument
from eofx.linalg import full_svd
from eofx.linalg.completion import Completion
from eofx.linalg.svd import Svd, truncated_svd
from eofx.preprocess import gaps
from eofx.preprocess.gaps import Completed, Cover, Coverage, Filled
from eofx.preprocess.options import USUAL_COVERAGE, Options
from eofx.preprocess.preprocessor import Anomalies, Preprocessor
from eofx.preprocess.select import Rows, Selection, select
from eofx.preprocess.steps import Centre, Scale
from eofx.preprocess.weights import CellWeights, RawWeights, balanced, normalised, raw_weights

DEFAULT_MODES = 10
_COPIES = 3  # of each pattern, on its way from the solver to the result
_SOLVER_COPIES = 26  # of each mode's series: Lanczos's basis, its restart, and products in transit
_JOINED_COPIES = 4  # of each pattern of one label of `by`, while all are matched or saved
_JOINED_STEPS = 40  # and the maps of its climatology, weights and the like
_SHARE_OF_MODES = 1 / 8  # of all modes, from which they are many
_SHARE_ON_TRIAL = 1 / 32  # likewise, where still more may turn out to be needed

TreatGaps = Callable[[Anomalies, Cover, np.ndarray], Completed]


class Needs(NamedTuple):
    """The memory that a method's modes take, in maps of real numbers."""

    n_modes: float | None  # a fraction starts with the default, and `_to_fraction` asks for more
    copies: int = _COPIES  # of each mode, at the peak
    kept: int = 1  # of each mode, in the result

    def require(self, selection: Selection, work: Workspace) -> None:
        n_rows = len(selection.samples)
        n_cells = len(selection.space)
        count = self.n_modes if isinstance(self.n_modes, int) else DEFAULT_MODES
        if isinstance(self.n_modes, float) and self.n_modes == 1:
            count = n_rows
        count = min(count, n_rows, self.kept * n_cells)
        copies = self.copies
        kept = self.kept
        if selection.options.standardize:  # the patterns are then not the loadings
            copies += 2 * kept
            kept *= 2
        n_maps = _maps_at_peak(count, copies, (n_rows, n_cells), selection.dtype)
        selection.require_maps(n_maps, _JOINED_COPIES * kept * count + _JOINED_STEPS, work)


def _maps_at_peak(count: int, copies: int, shape: Shape, dtype: np.dtype) -> float:
    """The patterns, and the solver's vectors counted as maps: on a long record they take more."""
    n_rows, n_cells = shape
    if count > max(DEFAULT_MODES, _SHARE_OF_MODES * min(shape)):
        copies += 1  # `full_svd` gives them in double precision
    n_vectors = min(_SOLVER_COPIES * count, 4 * min(shape))
    return copies * count + n_vectors * n_rows * 8 / (n_cells * dtype.itemsize)


@contextmanager
def data_matrix(field: Field, options: Options, needs: Needs) -> Iterator[DataMatrix]:
    """The matrix of a field. Its panels last as long as the `with` block."""
    selection = select(field, options)
    with workspace(options.max_memory) as work:
        needs.require(selection, work)
        yield DataMatrix.read(selection, work)


@dataclass(frozen=True, eq=False)
class DataMatrix:
    """The panels are not weighted: methods put the weights on their thin factors."""

    preprocessor: Preprocessor
    matrix: Matrix  # zero in the rows that are not valid
    valid: np.ndarray  # the samples that hold data
    weights: CellWeights
    squares: np.ndarray  # of each column; 0 in those that are not used
    lacking: np.ndarray  # the squares that each would have more, had its gaps not been filled
    total: float  # the weighted sum of both
    max_rank: int
    noise: float  # a squared singular value that rounding alone could make
    coverage: Coverage
    completion: Completion | None  # what filled the gaps, if there were any
    lazy: bool = False  # whether the field was, so that results of its size should be
    filled: Filled | None = None
    before_filter: RawFill | None = None  # what filled the gaps that a filter would have widened

    @classmethod
    def read(
        cls,
        selection: Selection,
        work: Workspace,
        treat_gaps: TreatGaps = gaps.fill,
        values: np.ndarray | None = None,
    ) -> DataMatrix:
        """Read the field, once, and preprocess it; or `values`, as in `read_anomalies`."""
        weights = raw_weights(selection)
        preprocessor, rows = Preprocessor.plan(selection)
        anomalies, fill = read_anomalies(selection, rows, weights, work, preprocessor.fit, values)
        data = cls.of(anomalies, selection, weights, treat_gaps)
        if fill is None:
            return data
        coverage = data.coverage._replace(
            filled_values=data.coverage.filled_values + fill.coverage.filled_values,
            fill_rank=fill.coverage.fill_rank,
            fill_error=fill.coverage.fill_error,
        )
        return replace(data, coverage=coverage, before_filter=fill)

    @classmethod
    def of(
        cls,
        anomalies: Anomalies,
        selection: Selection,
        given: RawWeights,
        treat_gaps: TreatGaps = gaps.fill,
    ) -> DataMatrix:
        """Take anomalies through the last steps: gaps, centring and weights."""
        options = selection.options
        space = selection.space
        cover = _cover(anomalies)
        weights = normalised(given, cover.used, space)
        squares = np.where(cover.varies, anomalies.squares, 0)
        if not weights @ squares > 0:
            raise _no_variance()

        done = Completed(anomalies.preprocessor, anomalies.matrix, squares, np.zeros(len(space)))
        if anomalies.gaps_by_row.any() or (anomalies.squares > squares).any():
            done = treat_gaps(anomalies, cover, weights)

        n_valid = int(cover.valid.sum())
        expected_squares = done.squares + done.lacking
        weights = balanced(weights, expected_squares / (n_valid - options.center), space)
        total = float(weights @ expected_squares)
        noise = _rounding_noise(anomalies, cover, np.where(done.squares > 0, weights, 0), total)
        if not total > noise:
            raise _no_variance()

        n_with_data = int(np.sum(~np.isnan(cover.gaps)))
        coverage = Coverage(
            empty_cells=int(selection.wanted.sum()) - n_with_data,
            dropped_cells=n_with_data - int(cover.used.sum()),
            empty_samples=len(cover.valid) - n_valid,
            filled_values=int(cover.gaps[cover.used].sum()),
            fill_rank=done.completion.rank if done.completion else 0,
            fill_error=done.completion.error if done.completion else None,
            constant_cells=int(cover.used.sum() - cover.varies.sum()),
        )
        spent = int(options.center)
        if not coverage.filled_values:
            spent = _terms_spent(done.preprocessor, cover.valid)
            spent = done.preprocessor.with_means_spent(spent, cover.valid)
        max_rank = min(n_valid - spent, int(np.sum(cover.varies & (weights > 0))))
        return cls(
            done.preprocessor,
            done.matrix,
            cover.valid,
            CellWeights(weights, cover.used, given.description),
            done.squares,
            done.lacking,
            total,
            max_rank,
            noise,
            coverage,
            done.completion,
            selection.is_lazy,
            gaps.filled(anomalies, cover, done) if coverage.filled_values else None,
        )

    @property
    def samples(self) -> Samples:
        return self.preprocessor.samples

    @property
    def space(self) -> Space:
        return self.preprocessor.space

    @property
    def n_samples(self) -> int:
        return int(self.valid.sum())

    @property
    def n_free(self) -> int:
        """The degrees of freedom of a cell's anomalies."""
        preprocessor = self.preprocessor
        spent = preprocessor.with_means_spent(preprocessor.n_baseline_terms, self.valid)
        return self.n_samples - spent

    @property
    def divisor(self) -> int:
        """Turns a sum of squares into a variance; without centring, into a mean square."""
        return self.n_samples - self.preprocessor.options.center

    def svd(self, n_modes: float | None) -> Svd:
        """The leading part of the SVD of the weighted matrix."""
        self.check_count(n_modes, self.max_rank)
        return leading_svd(
            self.matrix, self.weights.values, n_modes, self.total, self.max_rank, self.noise
        )

    def check_count(self, n_modes: float | None, max_rank: int, n_lags: int = 1) -> None:
        """Refuse more modes than there are samples or cells."""
        if max_rank < 1:
            raise InputError(
                f"{self.n_samples} samples are too few: the climatology and trend use them all "
                "up. Give a longer record."
            )
        if isinstance(n_modes, int) and n_modes > min(len(self.samples), n_lags * len(self.space)):
            raise InputError(
                argument("n_modes", n_modes),
                f" is more than {self.n_samples} samples of {self.weights.used.sum()} cells can "
                f"give. Ask for {max_rank} at most.",
            )

    def in_data_units(self, solver: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """`loadings = solver @ matrix`, as they would be had the anomalies not been scaled."""
        parameters = self.preprocessor.parameters
        if "scale" not in parameters:
            return loadings
        if self.preprocessor.options.standardize != "monthly":
            return (loadings * parameters["scale"]).astype(loadings.dtype)
        (step,) = self.preprocessor.at(self.samples).only(Scale).steps
        assert isinstance(step, Scale)
        patterns = np.zeros_like(loadings)
        for month, scale in enumerate(np.nan_to_num(parameters["scale"])):
            own = solver * (step.groups.groups == month)
            uncentred = self.regress(own) + own.sum(axis=1, keepdims=True) * parameters["mean"]
            patterns += uncentred * scale
        return patterns

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Two factors whose product estimates any anomaly: NaN in empty samples, unused cells."""
        left: Any = 0
        right: Any = 0
        if self.completion is not None:
            left = self.completion.left
            right = self.completion.right
        dtype = self.matrix.dtype
        left = np.where(self.valid[:, None], left, np.nan).astype(dtype)
        right = np.where(self.weights.used[None], right, np.nan).astype(dtype, copy=False)
        return left, right

    def regress(self, solver: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
        """`solver @ matrix`, for a real or complex `solver` of shape (k, samples)."""
        if solver.dtype.kind == "c" and self.matrix.dtype.kind != "c":
            return self.regress(solver.real, dtype) + 1j * self.regress(solver.imag, dtype)
        return rmatmul(solver, self.matrix, dtype)

    def take(self, valid: np.ndarray) -> DataMatrix:
        """With only these of the valid samples, and centred on them."""
        if (valid == self.valid).all():
            return self
        center = self.preprocessor.options.center
        used = self.weights.used
        matrix, squares, mean = gaps.finish(self.matrix, valid, used, used, None, center)
        share_left = (self.weights.values @ squares) / (self.weights.values @ self.squares)
        return replace(
            self,
            preprocessor=self.preprocessor.shifted_by(mean),
            matrix=matrix,
            valid=valid,
            squares=squares,
            total=float(self.total * share_left),
            max_rank=min(self.max_rank, int(valid.sum()) - center),
            coverage=self.coverage._replace(empty_samples=int(np.sum(~valid))),
        )


class RawFill(NamedTuple):
    """Estimates for the gaps in raw values: `left @ right`, with the steps undone."""

    selection: Selection  # whose samples are the rows of `left`
    preprocessor: Preprocessor
    left: np.ndarray
    right: np.ndarray
    coverage: Coverage

    @classmethod
    def of(cls, data: DataMatrix, selection: Selection) -> RawFill:
        return cls(selection, data.preprocessor, *data.estimates(), data.coverage)


def read_anomalies(
    selection: Selection,
    rows: Rows,
    weights: RawWeights,
    work: Workspace,
    preprocess: Callable[[Matrix, Rows, np.ndarray], Anomalies],
    values: np.ndarray | None = None,
) -> tuple[Anomalies, RawFill | None]:
    """A filter would widen each gap to its window, so before one the gaps are filled.

    Also returns what filled them, if anything. `values` stand in for those that would be read.
    """

    def read() -> Matrix:
        return selection.read(rows, work) if values is None else from_array(values, work)

    anomalies = preprocess(read(), rows, selection.wanted)
    options = selection.options
    if not options.needs_neighbours or options.gaps != "fill" or _lacks_only_whole_rows(anomalies):
        return anomalies, None

    del anomalies
    whole = replace(
        selection, options=options.for_whole_record, sampling=rows.reading, samples=rows.record
    )
    preprocessor, whole_rows = Preprocessor.plan(whole)
    unfiltered = preprocessor.fit(read(), whole_rows, whole.wanted)
    data = DataMatrix.of(unfiltered, whole, weights)
    if data.completion is None:  # all gaps are in cells that are left out
        return preprocess(read(), rows, selection.wanted), None
    fill = RawFill.of(data, whole)
    return preprocess(_filled(read(), fill), rows, selection.wanted), fill


def _lacks_only_whole_rows(anomalies: Anomalies) -> bool:
    by_row = anomalies.gaps_by_row
    n_cells = len(anomalies.matrix.held)
    return bool((by_row == 0).any() and np.isin(by_row, (0, n_cells)).all())


def _filled(raw: Matrix, fill: RawFill) -> Matrix:
    """The raw values with estimates in their gaps. That of a mean goes to each of its rows."""
    preprocessor = fill.preprocessor
    samples = fill.selection.samples
    counts = samples.tile(fill.selection.sampling.counts)
    steps = preprocessor.at(samples).without(Centre)
    names = list(preprocessor.parameters)
    left = fill.left  # a kernel that named `fill` would carry the field along

    def kernel(panel: np.ndarray, right: np.ndarray, *arrays: np.ndarray) -> PanelResult:
        estimate = steps.inverse(left @ right, dict(zip(names, arrays, strict=True)))
        estimate = np.repeat(estimate, counts, axis=0).astype(panel.dtype)
        return PanelResult(panel=np.where(np.isnan(panel), estimate, panel))

    parameters = preprocessor.parameters.values()
    return sweep(raw, kernel, fill.right, *parameters, label="Filling gaps").matrix


def leading_svd(
    matrix: Matrix,
    weights: np.ndarray,
    n_modes: float | None,
    total: float,
    max_rank: int,
    noise: float,
) -> Svd:
    """The SVD, cut at the count or the fraction of `total` asked for, and above the noise."""
    if isinstance(n_modes, float) and n_modes < 1:
        return _to_fraction(matrix, weights, n_modes, total, max_rank, noise)
    count = max_rank if isinstance(n_modes, float) else n_modes or DEFAULT_MODES
    count = min(count, max_rank)

    def n_real(squares: np.ndarray) -> int:
        return max(int(np.sum(squares[:count] > noise)), 1)

    svd = None
    if _are_many(count, matrix, _SHARE_OF_MODES):
        svd = full_svd.full_svd(matrix, weights, total, n_real)
    svd = svd or truncated_svd(matrix, weights, count, total)
    return _first(svd, n_real(svd.squares))


def _to_fraction(
    matrix: Matrix, weights: np.ndarray, fraction: float, total: float, max_rank: int, noise: float
) -> Svd:
    def n_needed(squares: np.ndarray) -> int:
        n_short = int(np.sum(np.cumsum(squares) / total < fraction))
        n_real = int(np.sum(squares > noise))
        return max(min(n_short + 1, n_real, max_rank), 1)

    def bytes_of(count: int) -> float:
        n_maps = _maps_at_peak(count, _COPIES, (matrix.n_rows, matrix.n_columns), matrix.dtype)
        return n_maps * matrix.n_columns * matrix.dtype.itemsize

    def lacks_room(count: int) -> bool:
        return not matrix.work.fits(matrix.work.need_of_maps(bytes_of(count)))

    def with_room(count: int) -> int:
        matrix.work.require_maps(bytes_of(count), f"The patterns of {count} modes or more")
        return count

    count = min(DEFAULT_MODES, max_rank)
    may_solve_all = True
    while True:
        if may_solve_all and _are_many(count, matrix, _SHARE_ON_TRIAL):
            if svd := full_svd.full_svd(
                matrix, weights, total, lambda squares: with_room(n_needed(squares))
            ):
                return svd
            may_solve_all = False
        svd = truncated_svd(matrix, weights, with_room(count), total)
        is_reached = svd.squares.sum() / total >= fraction
        if is_reached or svd.squares[-1] <= noise or count == max_rank:
            return _first(svd, n_needed(svd.squares))
        # No later mode explains more than the last, which bounds from below how many are missing.
        missing = (fraction * total - svd.squares.sum()) / svd.squares[-1]
        least = min(count + math.ceil(missing), max_rank)
        count = min(max(3 * count, count + int(2 * missing)), max_rank)
        if lacks_room(count):  # then as many as have room, if those can be enough
            count = max(bisect(range(count), False, key=lacks_room) - 1, least)


def _are_many(count: int, matrix: Matrix, share: float) -> bool:
    """Whether it is quicker to find all modes than so many."""
    if count <= DEFAULT_MODES or count < share * full_svd.shorter_side(matrix):
        return False
    return full_svd.has_room(matrix)


def _first(svd: Svd, count: int) -> Svd:
    if count == len(svd.squares):
        return svd
    return svd._replace(
        u=svd.u[:, :count],
        squares=svd.squares[:count],
        products=svd.products[:count].copy(),
        next_square=float(svd.squares[count]),
    )


def _cover(anomalies: Anomalies) -> Cover:
    """Which samples and cells have enough data to be used."""
    preprocessor = anomalies.preprocessor
    options = preprocessor.options
    valid = anomalies.gaps_by_row < len(anomalies.matrix.held)
    n_valid = int(valid.sum())
    if n_valid < 2:
        raise InputError(
            f"Only {n_valid} of the samples hold data, which is too few. Give a longer record."
        )
    n_gaps = anomalies.gaps_by_cell - (len(valid) - n_valid)
    allowed = 0.0
    if options.gaps == "fill":
        allowed = (1 - options.least_coverage) * n_valid + 1e-9
    used = (n_gaps <= allowed) & (n_gaps < n_valid)
    for grid, cells in zip(preprocessor.space.grids, preprocessor.space.slices, strict=True):
        if options.gaps == "fill" and options.min_coverage is None:
            _check_not_remnant(grid.name, used[cells], 1 - n_gaps[cells] / n_valid)
        if not used[cells].any():
            raise InputError(
                f"No cell of {grid.name or 'the field'} has enough data to be kept. Pass ",
                argument("gaps", "fill"),
                " with a lower ",
                argument("min_coverage"),
                ", or take a period with fewer gaps.",
            )
    varies = used
    if "scale" in preprocessor.parameters:
        varies = used & (preprocessor.parameters["scale"] != 0).any(axis=0)
    return Cover(valid, used, varies, n_gaps)


def _check_not_remnant(name: Hashable, used: np.ndarray, coverage: np.ndarray) -> None:
    """The modes of the few cells that clouds have spared would pass for those of the field."""
    coverage = coverage[coverage > 0]
    if 2 * used.sum() >= len(coverage):
        return
    enough = np.quantile(coverage, 0.05, method="lower")  # for nearly all cells
    unit = 10 ** np.floor(np.log10(enough) - 1)
    in_two_digits = float(f"{enough // unit * unit:.2g}")
    fixes: list[str | Advice] = [
        "Pass ",
        argument("min_coverage", in_two_digits),
        " to fill the gaps of the others too",
    ]
    if used.any():
        fixes += [", or ", argument("min_coverage", USUAL_COVERAGE), " to analyse only those"]
    raise InputError(
        f"Only {used.sum()} of the {len(coverage)} cells of {name or 'the field'} that have data "
        "have enough data to be kept: half of the samples. ",
        *fixes,
        ".",
    )


def _terms_spent(preprocessor: Preprocessor, valid: np.ndarray) -> int:
    """The degrees of freedom that the preprocessing certainly took from the samples."""
    spent = int(preprocessor.options.center)
    if preprocessor.whole_record:
        return max(spent, preprocessor.n_terms("sample_trend"))
    samples = preprocessor.samples
    owners = np.zeros(len(samples), dtype=int)  # of the baselines
    if preprocessor.options.ensemble == "separate":
        owners = np.arange(len(samples)) // samples.n_steps
    n_owners = len(np.unique(owners[valid]))
    cycle = preprocessor.cycle.at(samples)
    if cycle is not None and cycle.basis.shape[1] == 1:
        groups = owners * cycle.n_groups + cycle.groups
        spent = max(spent, len(np.unique(groups[valid])))
    n_trend_terms = preprocessor.n_terms("trend") // preprocessor.n_baselines
    if n_trend_terms and not preprocessor.options.base_period:
        return max(spent, n_owners) + n_owners * (n_trend_terms - 1)
    return max(spent, n_owners * n_trend_terms)


def _rounding_noise(anomalies: Anomalies, cover: Cover, weights: np.ndarray, total: float) -> float:
    """The largest squared singular value of the rounding errors, of the input and of our sums."""
    eps = float(np.finfo(anomalies.matrix.dtype).eps)
    n_rows = int(cover.valid.sum())
    n_cells = int(cover.used.sum())
    errors = eps * anomalies.magnitude.astype(float)
    scale = anomalies.preprocessor.parameters.get("scale")
    if scale is not None:
        errors /= np.fmin.reduce(np.where(scale > 0, scale, np.inf))
    variance = np.nansum(weights * errors**2) / n_cells
    of_input = variance * (n_rows**0.5 + n_cells**0.5) ** 2 / 4  # the edge of a random spectrum
    of_sums = total * max(eps**2 * (16 + n_rows / 8), 1e-14)
    return float(of_input + of_sums)


def _no_variance() -> InputError:
    return InputError(
        "The anomalies have no variance: the field is constant, or repeats its climatology "
        "exactly. Check the variable and the region, or pass ",
        argument("climatology", "mean"),
        " to keep the seasonal cycle.",
    )
