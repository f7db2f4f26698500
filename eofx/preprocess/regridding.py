"""Bring a field to another grid, lazily."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, get_args

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.averaging import Averaging, averaged
from eofx.blocks.sources import array_of
from eofx.blocks.workspace import Size, block_size
from eofx.coords import cells, contents, decode, remap, roles
from eofx.coords.decode import Field
from eofx.coords.remap import Method
from eofx.coords.roles import F
from eofx.coords.surface import Surface
from eofx.errors import InputError, NoOverlapError, concerning
from eofx.preprocess.block_screen import screened
from eofx.preprocess.options import Missing, parse_codes

_REGRIDDED = "regridded"  # an attribute: how, and from what
_STAND_IN = "<target>"  # names a variable without values on the target grid
# Attributes and encodings that hold only for the old grid, or for the way its values were stored.
_OF_OLD_GRID = frozenset(
    {"cell_measures", "coordinates", "grid_mapping", "actual_range", "mesh", "location"}
    | {"grid", "grid_label", "nominal_resolution"}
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
    max_memory: Size = None,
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
        max_memory: As in `fit`. It limits the blocks that are read.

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
    regridded = partial(
        _regridded,
        target=target,
        method=method,
        min_area=min_area,
        codes=codes,
        block_bytes=block_size(max_memory),
    )
    if not isinstance(field, xr.Dataset):
        (array,) = decode.variables(field, None)
        return regridded(array)

    arrays = decode.variables(field, None, _map_names(field))
    has_maps = any(_has_positions(array) for array in arrays)
    results = {array.name: array for array in arrays}
    for array in arrays:
        if _has_positions(array) or not has_maps:  # series beside maps stay as they are
            with concerning(f"For {array.name}"):
                results[array.name] = regridded(array)
    return xr.Dataset(results, attrs=_still_true(field.attrs))


def _regridded(
    field: xr.DataArray,
    target: Field,
    method: Method,
    min_area: float,
    codes: tuple[float, ...] | None,
    block_bytes: int,
) -> xr.DataArray:
    old_grid, new_grid = _with_same_axes(_grid_of(field), _target_grid(target, field.name))
    if not codes and _are_identical(old_grid, new_grid):
        return field
    old = _surface(old_grid)
    new = _surface(new_grid)
    _check_names_are_free(field, old, new)
    weights, method_taken = remap.weights(old, new, method)
    if not weights.nnz:
        raise NoOverlapError(
            f"The field ({_extent(old)}) covers no cell of the target ({_extent(new)}). Give "
            "a field and a target that overlap."
        )

    values = array_of(field.variable)
    axes = field.get_axis_num(old.dims)
    averaging = Averaging(weights, axes, old.shape, new.shape, min_area, block_bytes)
    averaging = screened(averaging, values, field, codes)

    dims = averaging.as_new(averaging.others(field.dims, are_new=False), new.dims)
    coords = _coordinates(field, old_grid, new_grid)
    attrs = _still_true(field.attrs)
    attrs[_REGRIDDED] = f"{method_taken}, from {' x '.join(map(str, old.shape))} cells"
    result = xr.DataArray(averaged(values, averaging), coords, dims, field.name, attrs)
    result.encoding = _still_true(field.encoding)
    return result


# The two grids


def _map_names(dataset: xr.Dataset) -> list[Hashable]:
    """The variables that `fit` would take, and maps without time such as the orography."""
    in_time = contents.field_names(dataset)
    others = [name for name in contents.field_names(dataset, ()) if name not in in_time]
    return in_time + [
        name for name in others if _has_positions(cells.with_positions(dataset, name))
    ]


def _has_positions(field: xr.DataArray) -> bool:
    return any(position is not None and position.ndim for position in roles.positions(field))


def _target_grid(target: Field, name: Hashable) -> xr.DataArray:
    """Of several grids in a Dataset, that of the variable with this name. No value is read."""
    if not isinstance(target, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"The target must be a DataArray or Dataset, not {type(target).__name__}. Pass a field "
            "on the grid that you want, such as modes.patterns."
        )
    if isinstance(target, xr.DataArray):
        name = _STAND_IN
        target = target.to_dataset(name=name)
    else:
        names = contents.field_names(target) or contents.field_names(target, ())
        if name not in names:
            name = max(names, key=lambda each: target[each].ndim, default=None)
    like = _on_all_positions(target) if name is None else target.variables[name]
    links = {key: " ".join(contents.named_by(like, key)) for key in ("coordinates", "grid_mapping")}
    if areas := contents.measured_area_name(like):
        links["cell_measures"] = f"area: {areas}"
    stand_in = xr.Variable(like.dims, np.broadcast_to(0.0, like.shape), encoding=links)
    dataset = target.assign({_STAND_IN: stand_in})
    times = [dim for dim in roles.time_dims(dataset) if dataset.sizes[dim]]
    dataset = dataset.isel(dict.fromkeys(times, 0), drop=True)
    with concerning("For the target"):
        return _grid_of(decode.field_of(dataset, _STAND_IN))


def _on_all_positions(dataset: xr.Dataset) -> xr.Variable:
    """A variable on the grid that a Dataset only describes."""
    bounds = {name for v in dataset.variables.values() for name in contents.named_by(v, "bounds")}
    sizes: dict[Hashable, int] = {}
    for name, variable in dataset.variables.items():
        is_position = name in dataset.dims or contents.describes_cells(dataset, name, ())
        if is_position and name not in bounds:
            sizes |= variable.sizes
    return xr.Variable(tuple(sizes), np.broadcast_to(0.0, tuple(sizes.values())))


def _grid_of(field: xr.DataArray) -> xr.DataArray:
    """Without its values, and without what latitude and longitude do not vary along."""
    field = roles.with_fixed_cells(field, roles.time_dims(field))
    positions = [roles.latitude(field), roles.longitude(field)]
    if all(position is None for position in positions):
        roles.require_position(field, "Regridding")
    dims = {dim for position in positions if position is not None for dim in position.dims}
    grid = decode.grid_of(field, tuple(dim for dim in field.dims if dim not in dims))
    unrelated = [
        name
        for name, v in grid.coords.variables.items()
        if not (v.ndim or roles.describes_cells(name, v) or contents.is_grid_mapping(v))
    ]
    return grid.drop_vars(unrelated)


def _with_same_axes(old: xr.DataArray, new: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Where either is a section, such as zonal means, only the axis that both have changes."""
    for role in (roles.LATITUDE, roles.LONGITUDE):
        own = roles.position_name(role, old)
        if own is None or not old[own].ndim or roles.position_name(role, new) is None:
            old = _without_axis(old, role)
            new = _without_axis(new, role)
    if not old.ndim:
        raise InputError(
            "The field has no axis of latitude or longitude that the target has too. Give a field "
            "and a target that are both maps."
        )
    return old, new


def _without_axis(grid: xr.DataArray, role: roles.Role) -> xr.DataArray:
    name = roles.position_name(role, grid)
    if name is None:
        return grid
    if not roles.is_rectilinear(*roles.positions(grid)):
        raise InputError(
            "One of the grids lacks latitude or longitude, and the other does not have them as "
            "axes. Assign both as coordinates, or give a target with rows and columns."
        )
    return decode.grid_of(grid, grid[name].dims).drop_vars([name], errors="ignore")


def _surface(grid: xr.DataArray) -> Surface:
    anywhere = xr.Variable((), 0.0)  # along the axis that a section lacks
    lat, lon = (anywhere if position is None else position for position in roles.positions(grid))
    return Surface.of(grid, lat, lon)


def _are_identical(old: xr.DataArray, new: xr.DataArray) -> bool:
    """The same positions under the same names, in whichever order the dimensions come."""
    if dict(old.sizes) != dict(new.sizes):
        return False
    new = new.transpose(*old.dims)
    names = {roles.position_name(role, new) for role in (roles.LATITUDE, roles.LONGITUDE)}
    names = (names - {None}) | set(new.xindexes)
    return all(
        name in old.coords and old[name].variable.equals(new[name].variable) for name in names
    )


def _extent(surface: Surface) -> str:
    lat = surface.lat
    lon = surface.lon
    return (
        f"lat {np.nanmin(lat):g} to {np.nanmax(lat):g}, "
        f"lon {np.nanmin(lon):g} to {np.nanmax(lon):g}"
    )


# The result


def _check_names_are_free(field: xr.DataArray, old: Surface, new: Surface) -> None:
    for dim in new.dims:
        if dim in field.dims and dim not in old.dims:
            raise InputError(
                f"The target's cells lie along {dim!r}, which in the field is another dimension. "
                f"Give the field's another name with .rename({dim}=...)."
            )


def _coordinates(field: xr.DataArray, old: xr.DataArray, new: xr.DataArray) -> xr.Coordinates:
    """The field's, with those of the new grid for those of the old."""
    stale = [
        name
        for name, variable in field.coords.variables.items()
        if name in old.coords or set(variable.dims) & set(old.dims)
    ]
    return field.coords.to_dataset().drop_vars(stale).assign_coords(new.coords).coords


def _still_true(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    return {key: value for key, value in attrs.items() if key not in _OF_OLD_GRID}
