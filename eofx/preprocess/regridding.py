"""Bring a field to another grid, lazily."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TypeVar, get_args

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.averaging import Averaging, averaged
from eofx.blocks.sources import source_of, working_dtype
from eofx.coords import contents, decode, remap, roles
from eofx.coords.decode import Field
from eofx.coords.remap import Method
from eofx.coords.surface import Surface
from eofx.errors import NoOverlapError
from eofx.preprocess.options import Missing, parse_codes
from eofx.preprocess.recoding import Recoding
from eofx.preprocess.screening import check_no_codes, evidence_in

F = TypeVar("F", xr.DataArray, xr.Dataset)

REGRIDDED = "regridded"  # an attribute: how, and from what
# Attributes and encodings that hold only for the old grid, or for the way its values were stored.
_OF_OLD_GRID = frozenset(
    {"cell_measures", "coordinates", "grid_mapping", "actual_range", "mesh", "location"}
    | {"grid_type", "CDI_grid_type", "CDI_grid_num_LPE", "number_of_grid_in_reference"}
    | {"chunksizes", "preferred_chunks", "chunks", "shards", "contiguous", "original_shape"}
    | {"dtype", *roles.PACKING_ATTRS}
)


def regrid(
    field: F,
    target: Field,
    *,
    method: Method = "auto",
    min_area: float = 0.5,
    missing: Missing = None,
) -> F:
    """The field on the horizontal grid of `target`. It stays lazy if it was.

    Gaps such as land are left out of every mean, step by step, and never count as values.

    Args:
        field: A DataArray or Dataset, on any grid with latitude and longitude. It is not changed.
        target: A DataArray or Dataset on the grid that is wanted. Only its coordinates are used.
        method: "conservative" gives the mean over each new cell, and "bilinear" the value at its
            centre. "auto" takes the mean where the new cells are larger than the old.
        min_area: A new cell is a gap if less than this share of it, or of its weights, has data.
        missing: Codes for missing data that the file does not declare, as in `fit`.

    Returns:
        The field with the target's horizontal dimensions and coordinates in place of its own.
        The attribute `regridded` names the method. A field that is on that grid already keeps
        its values.

    Examples:
        >>> import eofx
        >>> grid = xr.Dataset(coords={"lat": [30.0, 45.0, 60.0], "lon": [-40.0, -20.0]})
        >>> heights = eofx.regrid(eofx.datasets.sample(), grid)
        >>> heights.shape[1:], heights.attrs["regridded"].split(",")[0]
        ((3, 2), 'conservative')

    References:
        Jones (1999), First- and second-order conservative remapping schemes for grids in
        spherical coordinates, Mon. Wea. Rev. 127, 2204-2210.
    """
    method = validation.choice("method", method, get_args(Method))
    if min_area != 0:
        min_area = validation.probability("min_area", min_area, 0.5, certain=True)
    codes = parse_codes(missing)
    arrays = decode.variables(field, None)
    regridded = [_regridded(a, _grid_of(target, a.name), method, min_area, codes) for a in arrays]
    if isinstance(field, xr.DataArray):
        return regridded[0]
    return xr.Dataset({array.name: array for array in regridded}, attrs=field.attrs)


def _grid_of(target: Field, name: Hashable) -> xr.DataArray:
    """The target's grid; of several in a Dataset, that of the variable with this name."""
    if isinstance(target, xr.Dataset):
        target = _variable_of(target, name)
    elif isinstance(target, xr.DataArray):
        target = target.copy(deep=False, data=np.broadcast_to(0.0, target.shape))
    else:
        raise TypeError(
            f"The target must be a DataArray or Dataset, not {type(target).__name__}. Pass a field "
            "on the grid that you want, such as modes.patterns."
        )
    (target,) = decode.variables(target, None)
    return _horizontal_grid(target)


def _variable_of(dataset: xr.Dataset, name: Hashable) -> xr.DataArray:
    """A stand-in without values, with the positions and areas that the Dataset holds."""
    names = contents.field_names(dataset) or contents.field_names(dataset, ())
    if names:
        name = name if name in names else max(names, key=lambda each: dataset[each].ndim)
        like = dataset.variables[name]
    else:
        dims = [v.dims for n, v in dataset.variables.items() if _is_position(dataset, n)]
        sizes = {dim: dataset.sizes[dim] for own in dims for dim in own}
        name = "grid"
        like = xr.Variable(tuple(sizes), np.broadcast_to(0.0, tuple(sizes.values())))
    stand_in = like.copy(deep=False, data=np.broadcast_to(0.0, like.shape))
    return decode.field_of(dataset.assign({name: stand_in}), name)


def _is_position(dataset: xr.Dataset, name: Hashable) -> bool:
    is_bounds = any(name in contents.named_by(v, "bounds") for v in dataset.variables.values())
    return not is_bounds and (name in dataset.dims or contents.describes_cells(dataset, name, ()))


def _horizontal_grid(field: xr.DataArray) -> xr.DataArray:
    """Without its values, or any dimension that latitude and longitude do not vary along."""
    field = roles.with_fixed_cells(field, roles.time_dims(field))
    lat, lon = roles.require_position(field, "Regridding")
    others = tuple(dim for dim in field.dims if dim not in (*lat.dims, *lon.dims))
    grid = decode.grid_of(field, others)
    variables = grid.coords.variables.items()
    return grid.drop_vars([name for name, v in variables if not _belongs_to_grid(name, v)])


def _belongs_to_grid(name: Hashable, variable: xr.Variable) -> bool:
    if variable.ndim:
        return True
    return roles.describes_cells(name, variable) or contents.is_grid_mapping(variable)


def _surface(grid: xr.DataArray) -> Surface:
    return Surface.of(grid, *roles.require_position(grid, "Regridding"))


def _regridded(
    field: xr.DataArray,
    grid: xr.DataArray,
    method: Method,
    min_area: float,
    codes: tuple[float, ...] | None,
) -> xr.DataArray:
    own_grid = _horizontal_grid(field)
    old = _surface(own_grid)
    new = _surface(grid)
    if _are_identical(old, new) and not codes:
        return field
    weights, name = remap.weights(old, new, method)
    if not weights.nnz:
        raise NoOverlapError("The field covers no cell of the target grid.")

    axes = field.get_axis_num(old.dims)
    time_axes = field.get_axis_num(roles.time_dims(field)[:1])
    prepare = partial(_without_codes, codes, time_axes[0] if time_axes else None)
    averaging = Averaging(weights, axes, old.shape, new.shape, min_area, prepare)
    values = field.data if field.chunks else source_of(field, field.dims, 0, {}).values
    dims = averaging.as_new(averaging.others(field.dims, are_new=False), new.dims)

    variables = field.coords.variables.items()
    stale = [n for n, v in variables if set(v.dims) & set(old.dims) or n in own_grid.coords]
    coords = field.coords.to_dataset().drop_vars(stale).assign_coords(grid.coords).coords
    result = xr.DataArray(averaged(values, averaging), coords, dims, field.name)
    result.attrs = {key: value for key, value in field.attrs.items() if key not in _OF_OLD_GRID}
    result.attrs[REGRIDDED] = f"{name}, from {' x '.join(map(str, old.shape))} cells"
    result.encoding = {key: v for key, v in field.encoding.items() if key not in _OF_OLD_GRID}
    return result


def _are_identical(old: Surface, new: Surface) -> bool:
    return (
        old.dims == new.dims
        and np.array_equal(old.lat, new.lat, equal_nan=True)
        and np.array_equal(old.lon, new.lon, equal_nan=True)
    )


def _without_codes(
    codes: tuple[float, ...] | None, time_axis: int | None, block: np.ndarray
) -> np.ndarray:
    """Codes that were named become gaps. Others are refused now, as a mean would hide them."""
    if np.ma.isMaskedArray(block):
        block = np.ma.filled(block.astype(working_dtype(block.dtype)), np.nan)
    block = Recoding(codes or ()).applied(block)
    if codes == () or not block.size:
        return block
    steps = block[None] if time_axis is None else np.moveaxis(block, time_axis, 0)
    panel = steps.reshape(len(steps), -1)
    evidence = evidence_in(panel, np.arange(panel.shape[1]), None)
    check_no_codes([evidence], codes or (), in_mean=True)
    return block
