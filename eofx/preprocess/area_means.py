"""The weighted mean over a box or a mask, on any grid. The indices' boxes are taken here too."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import double, strips, zero_gaps
from eofx.blocks.reduction import Place, Reduction, reduced
from eofx.blocks.sources import Source, computed, source_of
from eofx.blocks.workspace import Size
from eofx.coords import area, contents, decode, roles
from eofx.coords.labels import only, sample_dims
from eofx.coords.roles import F
from eofx.errors import InputError, argument
from eofx.preprocess.filters import as_filtered, known_filter
from eofx.preprocess.options import Missing, Options, Weights, parse_options
from eofx.preprocess.recoding import Recoding
from eofx.preprocess.screening import Evidence, check_finite, check_no_codes, evidence_in
from eofx.preprocess.select import Variable, choose_cells
from eofx.preprocess.weights import RawWeights, check_weights, weights_of

_POSITIONS = (roles.LATITUDE, roles.LONGITUDE, roles.ROTATED_LATITUDE, roles.ROTATED_LONGITUDE)
_NOT_HORIZONTAL = (
    roles.TIME,
    roles.TIME_OF_YEAR,
    roles.INITIALISATION,
    roles.LEAD,
    roles.ENSEMBLE,
    roles.VERTICAL,
)
_KEPT_ATTRS = ("units", "long_name", "standard_name", "per")
_IN_CACHE = 2**19  # values that are widened to double precision at a time
_LEAST_ROWS = 16  # with fewer, the work for each column outweighs that for the values


def area_mean(
    field: F,
    *,
    lat: tuple[float, float] | None = None,
    lon: tuple[float, float] | None = None,
    mask: xr.DataArray | None = None,
    weights: Weights = "area",
    missing: Missing = None,
    min_coverage: float | None = None,
    dim: Hashable | Sequence[Hashable] | None = None,
    max_memory: Size = None,
) -> F:
    """Average a field over a box or a mask, with the cells and the weights that `fit` would take.

    Each step is the mean of the cells that have a value in it. Where gaps come and go, average
    `anomalies` and not raw values, or the mean will follow the climate of the cells that are seen.

    Args:
        field: A DataArray or Dataset on any grid, with or without time. It is not changed.
        lat: `(south, north)` of the cells' centres, ends included.
        lon: `(west, east)`, likewise, in either convention and across any meridian.
        mask: A boolean DataArray of the cells to average.
        weights: `"area"`, None, a DataArray, or `("area", w)`, such as a share of land.
        missing: The field's codes for missing values, as in `fit`.
        min_coverage: A step is NaN if it has data in less than this share of the area that has
            data at any step. Land does not count, and each level and member has its own area.
            By default 0.5. With 0, one cell is enough.
        dim: The sample dimension, if it is not the time axis. It is kept.
        max_memory: As in `fit`. With a budget, the mean of a lazy field is computed at once.

    Returns:
        The mean in double precision, over all but the horizontal dimensions, with the field's
        units and time bounds. It is lazy if the field is backed by dask and no budget is given,
        and errors in the values then arise when it is computed.

    Examples:
        >>> import eofx
        >>> iceland = eofx.area_mean(eofx.datasets.sample(), lat=(60, 70), lon=(-30, -10))
        >>> iceland.dims
        ('time',)
    """
    given: Any = {"lat": lat, "lon": lon, "mask": mask, "weights": weights, "missing": missing}
    given |= {"dim": dim, "min_coverage": min_coverage or None, "max_memory": max_memory}
    options = parse_options(given)
    least_coverage = 0 if min_coverage == 0 else options.least_coverage
    time = _time_dims(field, options.dim)
    arrays = decode.variables(field, time)
    # Beside maps, a model's output holds profiles and the like.
    arrays = [array for array in arrays if _placed_dims(array) - set(time)] or arrays
    means = [_mean_of(array, time, options, least_coverage) for array in arrays]
    if isinstance(field, xr.DataArray):
        return means[0]
    return xr.merge(means, compat="minimal", join="outer").drop_attrs(deep=False)


def _time_dims(field: decode.Field, dim: tuple[Hashable, ...] | None) -> tuple[Hashable, ...]:
    """Those that were named, time last, or else the time axis, or none for a single map."""
    if not isinstance(field, xr.DataArray | xr.Dataset):  # the decoder's to refuse
        return ()
    if dim is None:
        return tuple(roles.time_dims(field)[:1])
    if any(roles.by_name(role, name) for role in _POSITIONS for name in dim):
        raise InputError(
            argument("dim"),
            " names the samples, which are kept, and not what is averaged. Leave it out.",
        )
    return sample_dims(field, dim)


def _mean_of(
    field: xr.DataArray, time: tuple[Hashable, ...], options: Options, min_coverage: float
) -> xr.DataArray:
    if not field.size:
        raise InputError(
            f"The field is empty, with sizes {dict(field.sizes)}. Did a selection come out empty? "
            "For a box, pass the whole field, with lat=(south, north) and lon=(west, east)."
        )
    space = _horizontal_dims(field, time)
    kept = [dim for dim in field.dims if dim not in space]
    others = [dim for dim in kept if dim not in time[-1:]]

    # Levels and members share one grid, unless a mask or a weight varies along them.
    varying = _dims_of_weights(field, options) - set(time)
    whole = decode.grid_of(field, tuple(dim for dim in kept if dim not in varying))
    grid, picks, wanted = choose_cells(whole, options)
    weights = weights_of(Variable(field, whole, picks), grid, options.weights)

    dims = (*others, *time[-1:])
    source = source_of(field, (*dims, *space), len(dims), picks)
    if not time:
        source = source.with_sample_axis()

    def laid_out(cells: np.ndarray) -> np.ndarray:
        """With the axes of the source, of length 1 where the grid has none."""
        variable = xr.Variable(grid.dims, cells.reshape(grid.shape))
        return np.expand_dims(variable.set_dims((*others, *space)).values, len(others))

    weights = weights._replace(values=laid_out(weights.values))
    values = _averaged(source, weights, laid_out(wanted), options, min_coverage)
    if field.chunks is None or options.max_memory is not None:
        values = computed(values, options.max_memory)  # a large file is read through dask too
    if not time:
        values = values[..., 0]
    return _labelled(xr.Variable(dims, values).transpose(*kept), field)


def _horizontal_dims(field: xr.DataArray, time: tuple[Hashable, ...]) -> list[Hashable]:
    """Those of the positions or, in a table without any, all that are not known as others."""
    candidates = [
        dim
        for dim in field.dims
        if dim not in (*time, "mode")
        and not any(roles.plays(role, field, dim) for role in _NOT_HORIZONTAL)
    ]
    if not candidates:
        raise InputError(
            f"None of the dimensions {list(field.dims)} is horizontal, so there is no area to "
            "average over. Give a field on a grid or at stations."
        )
    placed = _placed_dims(field)
    return [dim for dim in candidates if dim in placed] or candidates


def _placed_dims(field: xr.DataArray) -> set[Hashable]:
    placed: set[Hashable] = set()
    for role in _POSITIONS:
        placed.update(dim for dim in field.dims if roles.by_name(role, dim))
        placed |= roles.position_dims(role, field)
    return placed


def _dims_of_weights(field: xr.DataArray, options: Options) -> set[Hashable]:
    given = options.weights[1] if isinstance(options.weights, tuple) else options.weights
    areas = field.coords.variables.get(area.area_name(field))
    return {dim for array in (options.mask, given, areas) for dim in getattr(array, "dims", ())}


def _labelled(mean: xr.Variable, field: xr.DataArray) -> xr.DataArray:
    """With the coordinates and the attributes that still hold."""
    of_space = [
        name
        for name, variable in field.coords.variables.items()
        if not set(variable.dims) <= set(mean.dims)
        or contents.MAPPING_ATTRS & variable.attrs.keys()
    ]
    attrs = only(field.attrs, *_KEPT_ATTRS) | known_filter(field)
    attrs["cell_methods"] = f"{field.attrs.get('cell_methods', '')} area: mean".strip()
    coords = field.coords.to_dataset().drop_vars(of_space).coords
    result = xr.DataArray(mean.data, coords, mean.dims, field.name, attrs)
    result.encoding = only(field.encoding, roles.AS_BOUNDED)
    return as_filtered(result)


# The arithmetic. Axes are (*others, time, *space), and "others" are such as member and level.


class _Sums(NamedTuple):
    """Of some blocks."""

    by_step: list[tuple[Place, np.ndarray, np.ndarray]]  # the weighted sum, and the weight present
    has_data: dict[tuple, np.ndarray]  # at any step; by the block's ends along all axes but time
    evidence: list[Evidence]  # of codes


def _averaged(
    source: Source,
    weights: RawWeights,
    wanted: np.ndarray,
    options: Options,
    min_coverage: float,
) -> Any:
    missing = options.missing
    n_others = source.n_sample_axes - 1
    shape = source.sample_shape + source.space_shape
    reduction = Reduction(
        of_block=partial(_sums, n_others, missing),
        merge=_merged,
        finish=partial(_means, shape, n_others, weights, missing, min_coverage),
        dtype=double(source.values.dtype),
    )
    return reduced(reduction, source, [weights.values, wanted], options.max_memory)


def _sums(
    n_others: int,
    missing: tuple[float, ...] | None,
    block: np.ndarray,
    place: Place,
    weights: np.ndarray,
    wanted: np.ndarray,
) -> _Sums:
    values = Recoding(missing or ()).applied(block)
    if np.ma.isMaskedArray(values):
        values = values.filled(np.nan)
    steps = values.shape[: n_others + 1]
    cells = (*steps[:-1], 1, *values.shape[n_others + 1 :])
    # Wrong weights are refused at the end, and only where there are data.
    weights = np.broadcast_to(np.where(wanted & np.isfinite(weights), weights, 0), cells)
    wanted = np.broadcast_to(wanted, cells)

    total = np.empty(steps, double(values.dtype))
    present = np.empty(steps)
    has_data = np.empty(cells, dtype=bool)
    evidence = []
    for label in np.ndindex(steps[:-1]):
        panel = values[label].reshape(steps[-1], -1)
        inside = wanted[label].ravel()
        scan = _scan(panel, weights[label].ravel())
        if not np.isfinite(scan.total).all():
            check_finite(panel, scan.total, has_gaps=True, kept=inside)
            # Outside the region, an infinity times the weight 0 is no number.
            scan = _scan(np.where(inside, panel, np.nan), weights[label].ravel())
        used = inside & ~np.isnan(scan.highest)
        if missing != ():
            sizes = np.array([-scan.lowest.real[used], scan.highest.real[used]])
            evidence += evidence_in(panel, np.flatnonzero(used), sizes)
        total[label] = scan.total
        present[label] = scan.present
        has_data[label] = used.reshape(cells[n_others:])
    ends = tuple((part.start, part.stop) for part in place[:n_others] + place[n_others + 1 :])
    return _Sums([(place[: n_others + 1], total, present)], {ends: has_data}, evidence)


class _Scan(NamedTuple):
    total: np.ndarray  # for each row, the weighted sum of the values present
    present: np.ndarray  # and their weight
    lowest: np.ndarray  # of each column
    highest: np.ndarray


@np.errstate(invalid="ignore")
def _scan(panel: np.ndarray, weights: np.ndarray) -> _Scan:
    """One pass, which does all its work on some rows while they are in cache."""
    total = np.empty(len(panel), double(panel.dtype))
    present = np.empty(len(panel))
    lowest = panel[0].copy()
    highest = panel[0].copy()
    # Land is as a rule all that is missing. It needs no more than the weight 0 and any number.
    is_land = np.isnan(panel[0])
    has_land = is_land.any()
    at_sea = np.where(is_land, 0, weights)
    sea_area = at_sea.sum()
    any_number = np.where(is_land, 0, -np.inf).astype(panel.dtype)

    for rows in strips(len(panel), max(_IN_CACHE // len(weights), _LEAST_ROWS)):
        tile = panel[rows]
        low = np.minimum.reduce(tile)  # NaN in a column with any gap
        high = np.fmax.reduce(tile)  # and in one with nothing else
        if (np.isnan(low) == is_land).all() and (np.isnan(high) == is_land).all():
            numbers = np.fmax(tile, any_number) if has_land else tile
            total[rows] = numbers.astype(total.dtype, copy=False) @ at_sea
            present[rows] = sea_area
        else:
            low = np.fmin.reduce(tile)
            total[rows] = zero_gaps(tile).astype(total.dtype, copy=False) @ weights
            present[rows] = (~np.isnan(tile)).astype(float) @ weights
        np.fmin(lowest, low, out=lowest)
        np.fmax(highest, high, out=highest)
    return _Scan(total, present, lowest, highest)


def _merged(parts: Sequence[_Sums]) -> _Sums:
    merged = _Sums([], {}, [])
    for part in parts:
        merged.by_step.extend(part.by_step)
        merged.evidence.extend(part.evidence)
        for ends, has_data in part.has_data.items():
            merged.has_data[ends] = has_data | merged.has_data.get(ends, False)
    return merged


def _means(
    shape: tuple[int, ...],
    n_others: int,
    weights: RawWeights,
    missing: tuple[float, ...] | None,
    min_coverage: float,
    sums: _Sums,
) -> np.ndarray:
    check_no_codes([sums.evidence], missing or (), in_mean=True)
    steps = shape[: n_others + 1]
    cells = (*steps[:-1], 1, *shape[n_others + 1 :])
    space_axes = tuple(range(n_others + 1, len(shape)))

    total = np.zeros(steps, sums.by_step[0][1].dtype)
    present = np.zeros(steps)
    for place, own_total, own_present in sums.by_step:
        total[place] += own_total
        present[place] += own_present

    has_data = np.zeros(cells, dtype=bool)
    for ends, own in sums.has_data.items():
        has_data.squeeze(n_others)[tuple(slice(*pair) for pair in ends)] = own.squeeze(n_others)
    _check_weights(weights, has_data)
    usual = np.broadcast_to(weights.values, cells).sum(axis=space_axes, where=has_data)

    is_covered = (present > 0) & (present >= (min_coverage - 1e-9) * usual)
    return np.divide(total, present, out=np.full_like(total, np.nan), where=is_covered)


def _check_weights(weights: RawWeights, has_data: np.ndarray) -> None:
    if not has_data.any():
        raise InputError(
            "The field has no data in the region chosen: every value is missing. Choose a region "
            "that has some."
        )
    shared = tuple(axis for axis, size in enumerate(weights.values.shape) if size == 1)
    check_weights(weights, np.asarray(has_data.any(axis=shared, keepdims=True)))
