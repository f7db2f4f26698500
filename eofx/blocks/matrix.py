"""A samples-by-cells matrix, held as panels of whole columns, and the arithmetic on it.

All preprocessing works along time, cell by cell, and both products with a thin matrix split by
columns. So every step is a *kernel*, a function of one panel, and `sweep` runs it over them all.

The file goes from the whole to the part: the matrix and `sweep`, then products of the whole matrix,
which are sweeps, and last the arithmetic on one panel of which kernels are made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from eofx.blocks.workspace import Storage, Workspace, blas, large_tasks, progress

TINY = 1e-300  # stands in for 0 as a divisor
CELLS_AT_A_TIME = 2**14  # of a stack of maps, so that its temporaries stay small on any grid


class PanelResult(NamedTuple):
    """What a kernel makes of one panel."""

    total: Any = 0.0  # added up over the panels
    by_column: Mapping[str, np.ndarray] = {}  # kept columns last; gathered to the full width
    panel: np.ndarray | None = None  # takes the place of the panel
    kept: np.ndarray | None = None  # which columns remain, if not all


class SweepResult(NamedTuple):
    """What a kernel makes of the whole matrix."""

    total: Any
    by_column: dict[str, np.ndarray]  # NaN in the columns that no panel holds
    matrix: Matrix


Kernel = Callable[..., PanelResult]
Arguments = Sequence[Callable[[], list]]  # for each panel, what gives the kernel's other arguments


class Panels(Protocol):
    """The values of a matrix: in this process, on a cluster, or derived from other panels."""

    def run(self, kernel: Kernel, arguments: Arguments) -> Iterator[PanelResult]:
        """Apply the kernel to each panel, keep any replacement, and yield the rest in order."""


@dataclass
class LocalPanels:
    """Panels that the threads of this process work on."""

    readers: list[Callable[[], np.ndarray]]
    storage: Callable[[], Storage]  # made on first use: reading alone needs no space
    work: Workspace

    def run(self, kernel: Kernel, arguments: Arguments) -> Iterator[PanelResult]:
        run_one = partial(self._run_one, kernel)
        if len(arguments) == 1:  # not worth starting a thread
            return iter([run_one(0, arguments[0])])
        return self.work.map(run_one, range(len(arguments)), arguments)

    def _run_one(self, kernel: Kernel, index: int, arguments: Callable[[], list]) -> PanelResult:
        panel = self.readers[index]()
        result = kernel(panel, *arguments())
        if result.panel is not None:
            storage = self.storage()
            storage.put(index, result.panel)
            self.readers[index] = partial(storage.get, index)
        return result._replace(panel=None)


@dataclass(frozen=True)
class Matrix:
    """It can be used for as long as its workspace is open."""

    n_rows: int
    n_columns: int  # the full width; the panels may leave columns out
    dtype: np.dtype
    columns: tuple[np.ndarray, ...]  # the columns that each panel holds
    panels: Panels
    work: Workspace

    @cached_property
    def held(self) -> np.ndarray:
        """The columns that any panel holds, in order."""
        return np.sort(np.concatenate(self.columns))

    @cached_property
    def places(self) -> list[slice | np.ndarray]:
        """`columns`, as slices where they can be."""
        return [as_slice(columns) for columns in self.columns]


def sweep(
    matrix: Matrix,
    kernel: Kernel,
    *by_column: np.ndarray,
    label: str = "Solving",
    into: Mapping[str, np.ndarray] = {},
) -> SweepResult:
    """Call `kernel(panel, *its columns of by_column)` on every panel.

    Sums run in panel order and double precision, so they do not depend on which thread ends
    first. If the kernel replaces panels, only the matrix that is returned may be used further.
    Results by column are gathered `into` the arrays given for them, which may be among `by_column`.
    """
    total: Any = 0.0
    gathered = dict(into)
    columns = list(matrix.columns)
    narrowed = False
    with progress(label, len(columns), matrix.work.started) as advance:
        results = matrix.panels.run(kernel, _arguments(matrix, by_column))
        for index, result in enumerate(results):
            place = matrix.places[index]
            if result.kept is not None:
                columns[index] = columns[index][result.kept]
                place = columns[index]
                narrowed = True
            total = add(total, result.total)
            for name, values in result.by_column.items():
                if name not in gathered:
                    gathered[name] = _all_missing(values, matrix.n_columns)
                gathered[name][..., place] = values
            advance()
    if narrowed:
        matrix = replace(matrix, columns=tuple(columns))
    return SweepResult(total, gathered, matrix)


def _arguments(matrix: Matrix, by_column: Sequence[np.ndarray]) -> Arguments:
    """Each panel's columns of the arrays, cut out only when its turn comes."""

    def cut(place: slice | np.ndarray) -> list[np.ndarray]:
        return [array[..., place] for array in by_column]

    return [partial(cut, place) for place in matrix.places]


def _all_missing(like: np.ndarray, n_columns: int) -> np.ndarray:
    shape = (*like.shape[:-1], n_columns)
    return np.full(shape, np.nan, np.result_type(like, np.float32))


def add(total: Any, term: Any) -> Any:
    """Add numbers, arrays or tuples of them, in double precision and in place where possible."""
    if isinstance(term, tuple):
        if not isinstance(total, tuple):
            total = (total,) * len(term)
        return tuple(map(add, total, term))
    if isinstance(total, np.ndarray) and total.ndim:
        total += term
        return total
    return np.add(total, term, dtype=np.result_type(total, term, np.float64))


# Products and copies of the whole matrix. `dtype` is the precision of a product within a panel.

_GRAMS_PER_TASK = 4  # a sum, its next term, and those that wait to be added up
_GRAM_STRIP = 1024  # columns that are weighted at a time
_GRAM_BLOCK = 256  # columns that are multiplied with all others at a time
_GRAM_BLOCK_VALUES = 2**22  # and the most values in them


def matmul(matrix: Matrix, thin: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """`matrix @ thin.T`, for `thin` of shape (k, n_columns)."""
    precision = matrix.dtype if dtype is None else dtype

    def kernel(panel: np.ndarray, rows: np.ndarray) -> PanelResult:
        return PanelResult(over_columns(rows.astype(precision), panel))

    return sweep(matrix, kernel, thin).total.T


def rmatmul(thin: np.ndarray, matrix: Matrix, dtype: np.dtype | None = None) -> np.ndarray:
    """`thin @ matrix`, for `thin` of shape (k, n_rows); NaN in the columns that are left out."""
    precision = matrix.dtype if dtype is None else dtype
    left = np.ascontiguousarray(thin, precision)

    def kernel(panel: np.ndarray) -> PanelResult:
        return PanelResult(by_column={"product": over_rows(left, panel)})

    return sweep(matrix, kernel).by_column["product"]


def gram(matrix: Matrix, weights: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """The weighted products of all rows with each other: `matrix @ diag(weights) @ matrix^H`."""
    precision = matrix.dtype if dtype is None else dtype

    def kernel(panel: np.ndarray, roots: np.ndarray) -> PanelResult:
        return PanelResult(panel_gram(panel, roots, precision))

    with large_tasks(_GRAMS_PER_TASK * matrix.n_rows**2 * np.dtype(precision).itemsize):
        return sweep(matrix, kernel, np.sqrt(weights)).total


def panel_gram(panel: np.ndarray, roots: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """One panel's part of `gram`, from the roots of its weights."""
    n_rows, n_columns = panel.shape
    roots = roots.astype(np.finfo(dtype).dtype)
    total = np.zeros((n_rows, n_rows), dtype)
    for strip in strips(n_columns, _GRAM_STRIP):
        weighted = np.multiply(panel[:, strip], roots[strip], dtype=dtype)
        total += weighted @ adjoint(weighted)
    return total


def column_gram(matrix: Matrix, dtype: np.dtype) -> np.ndarray:
    """The products of all columns that are held with each other: `matrix^H @ matrix`."""
    held = matrix.held
    numbers = np.arange(matrix.n_columns)

    def kernel(
        thin: np.ndarray, first: int, panel: np.ndarray, own_numbers: np.ndarray
    ) -> PanelResult:
        if not (own_numbers >= first).any():  # below the diagonal, which is known by symmetry
            return PanelResult()
        return PanelResult(by_column={"product": over_rows(thin, panel)})

    upper = np.empty((len(held), len(held)), double(dtype))
    width = min(_GRAM_BLOCK, _GRAM_BLOCK_VALUES // matrix.n_rows + 1)
    for strip in strips(len(held), width):
        thin = adjoint(take_columns(matrix, held[strip])).astype(dtype, copy=False)
        swept = sweep(matrix, partial(kernel, thin, held[strip][0]), numbers)
        upper[strip] = swept.by_column["product"][:, held]
    return np.triu(upper) + adjoint(np.triu(upper, 1))


def to_array(matrix: Matrix, purpose: str) -> np.ndarray:
    """The whole matrix in memory, NaN in the columns that are left out."""
    matrix.work.require(matrix.n_rows * matrix.n_columns * matrix.dtype.itemsize, purpose)

    def kernel(panel: np.ndarray) -> PanelResult:
        return PanelResult(by_column={"values": panel})

    return sweep(matrix, kernel).by_column["values"]


def take_columns(matrix: Matrix, wanted: np.ndarray) -> np.ndarray:
    """These columns, which the panels must hold, in memory and in this order."""
    destinations = np.full(matrix.n_columns, -1)
    destinations[wanted] = np.arange(len(wanted))

    def kernel(panel: np.ndarray, destination: np.ndarray) -> PanelResult:
        is_wanted = destination >= 0
        values = np.compress(is_wanted, panel, axis=1)
        return PanelResult(by_column={"values": values, "destination": destination[is_wanted]})

    taken = np.empty((matrix.n_rows, len(wanted)), matrix.dtype)
    for result in matrix.panels.run(kernel, _arguments(matrix, [destinations])):
        taken[:, as_slice(result.by_column["destination"])] = result.by_column["values"]
    return taken


# Arithmetic on one panel.

_IN_CACHE = 2**16  # values of a temporary array that stays in the processor's cache
_STRIP_VALUES = 2**18  # of the rows that BLAS is given at a time
_LEAST_STRIP_ROWS = 512
_LEAST_CONVERTED_ROWS = 48  # with fewer, the calls cost more than the cache saves
_SUMMED_ROWS = 128  # so many squares add up in single precision without a loss
_UNDERFLOWING = 1e-25  # a smaller sum may have lost squares that single precision cannot hold
_TILE_PRODUCTS = 960_000  # rows x columns x vectors: OpenBLAS's small kernels go up to a million
_TILE_STEP = 8  # rows; those kernels are fastest on multiples of it
_LEAST_TILE_ROWS = 16
_TILE_ROWS_PER_VECTOR = 6  # with fewer, adding up the tiles' products costs what the tiles save
_AVX_512 = {"SkylakeX", "Cooperlake", "SapphireRapids"}  # as OpenBLAS names its kernels


def over_rows(thin: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """`thin @ panel`, in the precision of `thin`."""
    if thin.dtype != panel.dtype:
        product = np.zeros((len(thin), panel.shape[1]), thin.dtype)
        for rows, tile in _converted(panel, thin.dtype):
            product += thin[:, rows] @ tile
        return product

    k = len(thin)
    height = _tile_height(panel, k, least=_TILE_ROWS_PER_VECTOR * k)
    if height is None:
        return thin @ panel
    tiles, rest = _tiled(panel, height)
    n_tiled = len(panel) - len(rest)
    thin_tiles = thin[:, :n_tiled].reshape(k, -1, height).transpose(1, 0, 2)
    return (thin_tiles @ tiles).sum(axis=0) + thin[:, n_tiled:] @ rest


def over_columns(thin: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """`thin @ panel.T`, in the precision of `thin`."""
    if thin.dtype != panel.dtype:
        return np.hstack([thin @ tile.T for _, tile in _converted(panel, thin.dtype)])
    k = len(thin)
    if not _has_small_kernels():
        product = np.empty((k, len(panel)), panel.dtype)
        for rows in row_strips(panel):
            np.matmul(thin, panel[rows].T, out=product[:, rows])
        return product

    vectors = np.ascontiguousarray(thin.T)
    height = _tile_height(panel, k, least=_LEAST_TILE_ROWS)
    if height is None:
        return (panel @ vectors).T
    tiles, rest = _tiled(panel, height)
    n_tiled = len(panel) - len(rest)
    product = np.empty((len(panel), k), panel.dtype)
    np.matmul(tiles, vectors, out=product[:n_tiled].reshape(-1, height, k))
    product[n_tiled:] = rest @ vectors
    return product.T


def row_strips(panel: np.ndarray) -> Iterator[slice]:
    """Some rows at a time. Given all, BLAS goes down the panel several times, past the cache."""
    return strips(len(panel), max(_STRIP_VALUES // max(panel.shape[1], 1), _LEAST_STRIP_ROWS))


@cache
def _has_small_kernels() -> bool:
    """With AVX-512, OpenBLAS multiplies small tiles in place, where it would repack a large one."""
    architectures = {getattr(library, "architecture", "") for library in blas().lib_controllers}
    return bool(architectures & _AVX_512)


def _tile_height(panel: np.ndarray, k: int, least: int) -> int | None:
    """The rows of a tile for the small kernels to multiply by `k` vectors; None if none gains."""
    if panel.dtype.kind != "f" or not _has_small_kernels():
        return None
    height = _TILE_PRODUCTS // max(k * panel.shape[1], 1)
    height -= height % _TILE_STEP
    if height and least <= height < len(panel):
        return height
    return None


def _tiled(panel: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """The panel as a stack of tiles of so many rows, and the rows left over."""
    n_tiles = len(panel) // height
    n_tiled = n_tiles * height
    return panel[:n_tiled].reshape(n_tiles, height, panel.shape[1]), panel[n_tiled:]


def _converted(panel: np.ndarray, dtype: np.dtype) -> Iterator[tuple[slice, np.ndarray]]:
    """Some rows at a time in another type, so that the wider copy stays in cache."""
    height = max(_IN_CACHE // max(panel.shape[1], 1), _LEAST_CONVERTED_ROWS)
    for rows in strips(len(panel), height):
        yield rows, panel[rows].astype(dtype)


def sum_of_squares(panel: np.ndarray) -> np.ndarray:
    """Of each column, good to single precision's last digits at any length and magnitude."""
    if panel.dtype.kind == "c":
        return sum_of_squares(panel.real) + sum_of_squares(panel.imag)
    tiles, rest = _tiled(panel, _SUMMED_ROWS)
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.einsum("bij,bij->bj", tiles, tiles).sum(axis=0, dtype=float)
        squares += np.einsum("ij,ij->j", rest, rest)
        out_of_range = (squares < _UNDERFLOWING) | (squares == np.inf)
        if panel.dtype == np.float32 and out_of_range.any():
            extreme = panel[:, out_of_range]
            squares[out_of_range] = np.einsum("ij,ij->j", extreme, extreme, dtype=float)
    return squares


def mixed_in_place(mixing: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`mixing @ rows`, written over the first of them: on a large grid they fill much memory."""
    mixed = rows[: len(mixing)]
    for strip in strips(rows.shape[1], CELLS_AT_A_TIME):
        mixed[:, strip] = mixing @ rows[:, strip]
    return mixed


def keep_columns(panel: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A copy of some columns. `np.compress` would first copy all of a panel that is a view."""
    index = np.flatnonzero(kept)
    narrowed = np.empty((len(panel), len(index)), panel.dtype)
    for rows in strips(len(panel), _IN_CACHE // len(kept) + 1):
        # The indices are in range; "clip" spares NumPy a buffer.
        np.take(panel[rows], index, axis=1, out=narrowed[rows], mode="clip")
    return narrowed


def zero_gaps(values: np.ndarray) -> np.ndarray:
    """A copy with 0 for NaN. It does not branch, and so is several times faster than `np.where`."""
    if values.dtype.kind == "c":
        return np.where(np.isnan(values), 0, values)
    zeroed = np.fmax(values, 0)
    zeroed += np.fmin(values, 0)
    return zeroed


def adjoint(array: np.ndarray) -> np.ndarray:
    """The conjugate transpose, which is a view for real numbers."""
    return array.conj().T if array.dtype.kind == "c" else array.T


def double(dtype: np.dtype) -> np.dtype:
    """The real or complex type in double precision."""
    return np.result_type(dtype, np.float64)


def strips(length: int, width: int) -> Iterator[slice]:
    """Consecutive slices of `width` that cover `length`."""
    for first in range(0, length, width):
        yield slice(first, first + width)


def as_slice(index: np.ndarray) -> slice | np.ndarray:
    """A slice for evenly spaced indices, because it gives a view where they would give a copy."""
    if not len(index):
        return index
    step = int(index[1] - index[0]) if len(index) > 1 else 1
    if not step or (np.diff(index) != step).any():
        return index
    first = int(index[0])
    last = int(index[-1])
    if step > 0:
        return slice(first, last + 1, step)
    if last == 0:  # a stop of -1 would count from the end
        return slice(first, None, step)
    return slice(first, last - 1, step)
