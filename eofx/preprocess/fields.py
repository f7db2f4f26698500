"""The steps before the SVD as labelled fields, which stay lazy where their input was."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import xarray as xr

from eofx.blocks.blockwise import blockwise, blockwise_with_overlap, lazy_chunk_bytes
from eofx.blocks.sources import working_dtype
from eofx.blocks.workspace import Workspace, workspace
from eofx.coords.labels import average, only
from eofx.coords.roles import F
from eofx.errors import InputError, argument
from eofx.preprocess.data_matrix import DataMatrix, RawFill
from eofx.preprocess.earlier import step_attrs
from eofx.preprocess.filters import as_filtered, filter_attrs, known_filter
from eofx.preprocess.options import Preprocessing, parse_options, takes_preprocessing
from eofx.preprocess.placement import Placement
from eofx.preprocess.preprocessor import Pipeline, Preprocessor
from eofx.preprocess.select import Selection, select
from eofx.preprocess.steps import Centre, Parameters

_WINDOWS_HELD = 14  # measured: blocks of three, as read, rechunked and filtered


@takes_preprocessing
def anomalies(field: F, **options: Unpack[Preprocessing]) -> F:
    """The field after the region, climatology, trend, filter, months or season and scale of `fit`.

    Gaps stay gaps, and nothing is centred or weighted. For dask input the climatology is computed
    at once, and the result stays lazy.

    Args:
        field: A DataArray or Dataset. It is not changed.
        **options: The preprocessing, as in `fit`.

    Returns:
        The anomalies, with the field's dimensions.

    Examples:
        >>> import eofx
        >>> heights = eofx.anomalies(eofx.datasets.sample(), standardize=True)
        >>> float(heights.std("time", ddof=1).mean().round(3))
        1.0
    """
    selection = select(field, parse_options(options))
    preprocessor, rows = Preprocessor.plan(selection)
    with workspace(selection.options.max_memory) as work:
        _require_windows(selection, work)
        raw = selection.read(rows, work)
        preprocessor = preprocessor.fit(raw, rows, selection.wanted, keep=False).preprocessor

    def kernel(block: Block, wanted: np.ndarray) -> np.ndarray:
        values = block.steps.without(Centre).transform(block.raw, block.parameters)
        values[:, ~wanted[0]] = np.nan
        return values

    filtered = filter_attrs(preprocessor.options)
    if isinstance(field, xr.DataArray):
        filtered = known_filter(field) | filtered

    def describe(attrs: dict) -> dict:
        name = attrs.get("long_name")
        units = {"units": "1"} if preprocessor.options.standardize else only(attrs, "units")
        named = {"long_name": f"{name} anomaly" if name else "anomaly"}
        return named | units | filtered | step_attrs(preprocessor.options, attrs)

    arrays = over_field(preprocessor, kernel, [], [selection.wanted[None]], selection)
    labelled = selection.space.label_field(arrays, selection.samples, describe)
    return as_filtered(_in_own_order(labelled, field))


@takes_preprocessing
def matrix(field: xr.DataArray | xr.Dataset, **options: Unpack[Preprocessing]) -> xr.DataArray:
    """The matrix whose SVD `fit` takes: complete, centred and times the root of the weights.

    Args:
        field: A DataArray or Dataset. It is not changed.
        **options: The preprocessing, as in `fit`.

    Returns:
        An array over the sample dimensions and `cell`, which holds the cells that are used.

    Examples:
        >>> import eofx
        >>> eofx.matrix(eofx.datasets.sample()).dims
        ('time', 'cell')
    """
    selection = select(field, parse_options(options))
    data = _read(selection)
    left, right = data.estimates()
    if data.completion is not None:
        left *= data.completion.inflation
    roots = np.sqrt(data.weights.values)[None]

    def kernel(block: Block, left: np.ndarray, right: np.ndarray, roots: np.ndarray) -> np.ndarray:
        values = block.steps.without(Centre).transform(block.raw, block.parameters)
        values = np.where(np.isnan(values), left @ right, values)
        return block.steps.only(Centre).transform(values, block.parameters) * roots

    raw = None
    if data.before_filter is not None:
        raw = _with_estimates(data.before_filter)
    arrays = over_field(data.preprocessor, kernel, [left], [right, roots], selection, raw=raw)
    samples = data.samples
    used = data.weights.used
    values = np.concatenate([array.reshape(*samples.shape, -1) for array in arrays], axis=-1)
    if not used.all():
        values = values[..., used]
    cells = {name: ("cell", labels[used]) for name, labels in data.space.cell_coordinates().items()}
    coords = samples.coords.assign_coords(cells).coords
    return xr.DataArray(values, coords, (*samples.dims, "cell"), "matrix")


@takes_preprocessing
def fill_gaps(field: F, **options: Unpack[Preprocessing]) -> F:
    """The field with its gaps filled from its own EOFs; the values present are unchanged.

    Empty time steps stay empty, and cells below `min_coverage` keep their gaps.

    Args:
        field: A DataArray or Dataset. It is not changed.
        **options: The preprocessing, as in `fit`.

    Returns:
        The raw values of the region and the months chosen, with estimates in their gaps.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample().copy()
        >>> heights[10, 5, 5] = float("nan")
        >>> int(eofx.fill_gaps(heights).isnull().sum())
        0

    References:
        Beckers and Rixen (2003), EOF calculations and data filling from incomplete oceanographic
        datasets, J. Atmos. Oceanic Technol. 20, 1839-1856.
    """
    selection = select(field, parse_options(options))
    if selection.options.needs_neighbours:
        raise InputError(
            "Filtered anomalies do not give back the raw values of a gap. Fill the gaps without "
            "the filter, and filter the result."
        )
    if selection.options.internal:
        raise InputError(
            "Departures from the ensemble mean do not give back the raw values of a gap. Fill the "
            "gaps with ",
            argument("ensemble", "auto"),
            ".",
        )
    arrays = _with_estimates(RawFill.of(_read(selection), selection))
    space = selection.space
    filled = space.label_field(arrays, selection.samples)
    for variable in selection.variables:
        own = filled[variable.field.name] if space.is_dataset else filled
        own.attrs = dict(variable.field.attrs)
    return _in_own_order(filled, field)


def _with_estimates(fill: RawFill) -> list[Any]:
    """The raw values of each variable, with estimates in their gaps."""

    def kernel(block: Block, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        estimate = block.steps.without(Centre).inverse(left @ right, block.parameters)
        return np.where(np.isnan(block.raw), estimate, block.raw)

    return over_field(fill.preprocessor, kernel, [fill.left], [fill.right], fill.selection)


def _read(selection: Selection) -> DataMatrix:
    with workspace(selection.options.max_memory) as work:
        _require_windows(selection, work)
        return DataMatrix.read(selection, work)


def _require_windows(selection: Selection, work: Workspace) -> None:
    """To filter a lazy field, dask holds the maps of several windows at a time."""
    if work.max_memory is None or not (selection.is_lazy and selection.options.needs_neighbours):
        return
    preprocessor, rows = Preprocessor.plan(selection)
    middle = np.array([len(selection.samples) // 2])
    _, window = preprocessor.pipeline(rows, fitting=True).mixing().take(middle)
    n_maps = min(_WINDOWS_HELD * len(window), 2 * len(rows.record))
    n_bytes = n_maps * len(selection.space) * selection.dtype.itemsize
    work.require_maps(n_bytes, "The windows of the filter")


def from_factors(
    preprocessor: Preprocessor,
    placement: Placement,
    series: np.ndarray,
    loadings: np.ndarray,
    anomalies: bool,
    lazy: bool,
) -> Any:
    """The field at these rows whose scaled, centred anomalies are `series @ loadings`."""
    filtered = filter_attrs(preprocessor.options)
    if anomalies:
        preprocessor = preprocessor.without_baseline()
    elif preprocessor.options.internal:
        raise InputError(
            "The modes do not keep the ensemble mean that was removed, so they cannot give raw "
            "values. Reconstruct the anomalies, and add the mean of the members to them."
        )
    is_complex = preprocessor.dtype.kind == "c"

    def kernel(block: Block, series: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        values = series @ loadings
        return block.steps.inverse(values if is_complex else values.real, block.parameters)

    def describe(attrs: dict) -> dict:
        kept = only(attrs, "units", "long_name") if anomalies else attrs
        return kept | filtered

    by_row = [series.astype(loadings.dtype)]
    arrays = over_field(preprocessor, kernel, by_row, [loadings], placement, lazy)
    return as_filtered(preprocessor.space.label_field(arrays, placement.samples, describe))


class Block(NamedTuple):
    """Some samples of some cells, and what preprocesses them."""

    raw: Any  # None, if there is no field to read
    steps: Pipeline
    parameters: Parameters


def over_field(
    preprocessor: Preprocessor,
    kernel: Callable[..., np.ndarray],
    by_row: Sequence[np.ndarray],
    by_cell: Sequence[np.ndarray],
    source: Selection | Placement,
    lazy: bool = False,
    raw: list[Any] | None = None,
) -> list[Any]:
    """For each variable, `kernel(block, *by_row, *by_cell)` over all samples and cells.

    `source` is the field to read or, failing one, just the rows. A filter runs on `raw`, if that
    is given, in place of the field's own record.
    """
    arrays = (*by_cell, *preprocessor.parameters.values())
    by_variable = list(zip(*(preprocessor.space.split(array) for array in arrays), strict=True))
    on_block = partial(_on_block, kernel, list(preprocessor.parameters))
    if isinstance(source, Selection) and preprocessor.options.needs_neighbours:
        return _from_whole_record(preprocessor, on_block, by_row, by_variable, source, raw)

    samples = source.samples
    placement = Placement.of(samples) if isinstance(source, Selection) else source
    pipeline = placement.pipeline(preprocessor)

    def on_rows(values: Any, numbers: np.ndarray, *factors: np.ndarray) -> np.ndarray:
        return on_block(pipeline.take(numbers[:, 0])[0], (), values, *factors)

    over_blocks = partial(blockwise, on_rows, max_memory=preprocessor.options.max_memory)
    numbers = np.arange(len(samples))[:, None]
    rows = [factor.reshape(*samples.shape, -1) for factor in (numbers, *by_row)]
    if not isinstance(source, Selection):
        dtype = preprocessor.dtype
        return [over_blocks(rows, columns, dtype, lazy=lazy) for columns in by_variable]
    raws = source.arrays(source.sampling.steps, lazy_chunk_bytes(source.options.max_memory))
    results = []
    for array, columns in zip(raws, by_variable, strict=True):
        dtype = working_dtype(array.dtype)
        if source.sampling.averages:
            array = average(array, source.sampling.counts, len(samples.dims) - 1)
        together = preprocessor.options.internal
        results.append(over_blocks(rows, columns, dtype, array, all_members=together))
    return results


def _from_whole_record(
    preprocessor: Preprocessor,
    on_block: Callable[..., np.ndarray],
    by_row: Sequence[np.ndarray],
    by_variable: list[tuple[np.ndarray, ...]],
    selection: Selection,
    arrays: list[Any] | None,
) -> list[Any]:
    rows = selection.rows(whole_record=True)
    if arrays is None:
        arrays = selection.arrays(rows.reading.steps)
    pipeline = preprocessor.pipeline(rows)
    samples = selection.samples

    def part(numbers: np.ndarray) -> tuple[Callable[..., np.ndarray], np.ndarray]:
        steps, needed = pipeline.take(numbers)
        return partial(on_block, steps, [factor[numbers] for factor in by_row]), needed

    results = []
    for array, columns in zip(arrays, by_variable, strict=True):
        space_shape = array.shape[len(samples.dims) :]
        raw = array.reshape(-1, *space_shape)
        result = blockwise_with_overlap(part, len(samples), columns, working_dtype(raw.dtype), raw)
        results.append(result.reshape(*samples.shape, *space_shape))
    return results


def _on_block(
    kernel: Callable[..., np.ndarray],
    names: list[str],
    steps: Pipeline,
    by_row: Sequence[np.ndarray],
    raw: Any,
    *factors: np.ndarray,
) -> np.ndarray:
    """The last of the factors are the parameters with these names."""
    parameters = dict(zip(names, factors[-len(names) :], strict=True))
    return kernel(Block(raw, steps, parameters), *by_row, *factors[: -len(names)])


def _in_own_order(result: Any, field: F) -> F:
    if isinstance(result, xr.DataArray):
        return result.transpose(*field.dims)  # type: ignore[return-value]
    ordered = {name: result[name].variable.transpose(*field[name].dims) for name in result}
    return result.assign(ordered)
