"""Make a Dataset follow the CF conventions, in a way that can be undone.

Coordinates come with whatever attributes their first file had, or with none. Here they gain those
that CF asks for, and lose those that a selection or a fit has made untrue.
"""

from __future__ import annotations

import json
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from eofx.coords import roles
from eofx.io.netcdf_types import as_numbers, is_dated, with_variables

NAME = "CF-1.10"
COPY_OF = "eofx_copy_of"  # marks a variable that repeats others, for other tools

_ADDED = "eofx_added"  # lists the attributes that a variable did not have
_GIVEN = "eofx_given_"  # before the name of an attribute, or of a coordinate, as it was given
_RENAMED = "eofx_renamed"  # the dimensions that had other names, as JSON

# These name other variables, describe values as they once were, or are stated anew below.
_SET_ASIDE = re.compile(
    r"bounds|climatology|edges|grid_mapping|coordinates|cell_measures|cell_methods|formula_terms"
    r"|ancillary_variables|compress|cf_role|actual_range|valid_(range|min|max)|flag_\w+"
    r"|missing_value|scale_factor|add_offset|dtype|axis|positive|standard_name|calendar|cdi"
    r"|CDI_grid_type"
)
_KEPT_STANDARD_NAMES = ("realization", "projection_x_coordinate", "projection_y_coordinate")
# Spellings that are common in climate data and unknown to UDUNITS, in lower case without spaces.
_RESPELLED = {
    "m": "gpm",
    "1": "fraction dimensionless unitless none (0-1) 0-1 level layer sigma_level",
    "1e-3": "psu",
    "hPa": "mb hpa",
    "degC": "degc degreec degreesc degreecelsius degreescelsius",
    "K": "degk degreek degreesk",
}
_UDUNITS = {word: units for units, words in _RESPELLED.items() for word in words.split()}
_PRESSURE = re.compile(r"[hk]?Pa|[md]?bars?|(milli|deci)bars?")
_LENGTH = re.compile(r"[ck]?m|(centi|kilo)?met(er|re)s?")
_POSITIVE = {"depth": "down", "height": "up", "altitude": "up"}

_POSITIONS = (
    (roles.LATITUDE, {"standard_name": "latitude", "units": "degrees_north"}),
    (roles.LONGITUDE, {"standard_name": "longitude", "units": "degrees_east"}),
)
_ROTATED = (roles.ROTATED_LATITUDE, roles.ROTATED_LONGITUDE)
# Tools take a dimension of one of these names for an axis, whose coordinate must say so too.
_AXES = {
    "time": "time",
    "lat": "latitude",
    "latitude": "latitude",
    "lon": "longitude",
    "longitude": "longitude",
    "depth": "depth",
    "height": "height",
    "altitude": "altitude",
    "pressure": "air_pressure",
}


def conforming(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset, which holds only numbers, dates and text, as CF would have it."""
    positions = _positions(dataset)
    variables = {}
    given = {}
    for name, variable in dataset.variables.items():
        attrs = _true_attributes(name, variable)
        values = variable.values
        if name in positions:
            attrs |= positions[name].attrs
            if not np.array_equal(values, positions[name].values, equal_nan=True):
                meaning = {"long_name": f"{name} as it was given"}
                given[f"{_GIVEN}{name}"] = xr.Variable(variable.dims, values, meaning)
                values = positions[name].values
        elif name in dataset.coords:
            attrs |= _axis_attributes(name, variable, attrs.get("units", ""))
        variables[name] = xr.Variable(variable.dims, values, _noted(variable.attrs, attrs))
    dataset = with_variables(dataset, variables).assign_coords(given)
    return _with_cell_bounds(_with_time_bounds(dataset))


def without_false_axes(dataset: xr.Dataset) -> xr.Dataset:
    """Labels that CF would not accept as an axis, as auxiliary ones along `<name>_index`."""
    new_dims = {}
    for dim in dataset.dims:
        if not _is_valid_axis(dim, dataset.variables.get(dim)):
            new_dims[dim] = f"{dim}_index"
    if not new_dims:
        return dataset
    variables = {}
    for name, variable in dataset.variables.items():
        dims = [new_dims.get(dim, dim) for dim in variable.dims]
        variables[name] = xr.Variable(dims, variable.values, variable.attrs)
    old_dims = {new: old for old, new in new_dims.items()}
    return with_variables(dataset, variables).assign_attrs({_RENAMED: json.dumps(old_dims)})


def as_given(dataset: xr.Dataset) -> xr.Dataset:
    """Undo `conforming` and `without_false_axes`."""
    attrs = dict(dataset.attrs)
    old_dims = json.loads(attrs.pop(_RENAMED, "{}"))
    variables = {}
    for name, variable in dataset.variables.items():
        if COPY_OF in variable.attrs or str(name).startswith(_GIVEN):
            continue
        values = dataset.variables.get(f"{_GIVEN}{name}", variable).values
        dims = [old_dims.get(dim, dim) for dim in variable.dims]
        variables[name] = xr.Variable(dims, values, _given_attributes(variable.attrs))
    return with_variables(dataset, variables).drop_attrs(deep=False).assign_attrs(attrs)


def _true_attributes(name: Hashable, variable: xr.Variable) -> dict[str, Any]:
    attrs = {key: value for key, value in variable.attrs.items() if not _SET_ASIDE.fullmatch(key)}
    attrs["long_name"] = str(attrs.get("long_name") or str(name).replace("_", " "))
    units = str(attrs.pop("units", "")).strip()
    if units and variable.dtype.kind in "fiuc":  # dates get theirs as they are written
        attrs["units"] = _UDUNITS.get(units.lower().replace(" ", ""), units)
    return attrs


def _positions(dataset: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """The latitude and longitude of every grid, in degrees."""
    found = {}
    grids = {variable.dims: name for name, variable in dataset.data_vars.variables.items()}
    for field in (dataset[name] for name in grids.values()):
        for (role, attrs), degrees in zip(_POSITIONS, roles.positions(field), strict=True):
            if degrees is None:
                continue
            name = roles.position_name(role, field)
            values = degrees.values
            if role is roles.LONGITUDE and degrees.dims == (name,):
                values = _unwrapped(values)
            found[name] = xr.Variable(degrees.dims, values, attrs)
    return found


def _unwrapped(longitudes: np.ndarray) -> np.ndarray:
    """350, 0, 10 as 350, 360, 370."""
    unwrapped = np.unwrap(longitudes, period=360)
    if _is_monotonic(longitudes) or not _is_monotonic(unwrapped):
        return longitudes
    return unwrapped


def _axis_attributes(name: Hashable, variable: xr.Variable, units: str) -> dict[str, str]:
    """What a coordinate other than latitude and longitude can be said to be."""
    if is_dated(variable):
        return {"standard_name": "time"} if variable.dims == (name,) else {}
    if variable.dtype.kind not in "fiu":
        return {}
    for role in _ROTATED:
        if roles.recognised(role, name, variable):
            return {"standard_name": role.standard_names, "units": "degrees"}
    if _PRESSURE.fullmatch(units) and roles.recognised(roles.VERTICAL, name, variable):
        is_sea = "dbar" in units or "decibar" in units
        return {"positive": "down"} if is_sea else {"standard_name": "air_pressure"}

    stated = str(variable.attrs.get("standard_name", name))
    positive = str(variable.attrs.get("positive", "")).lower()
    if stated in _POSITIVE and positive in ("", _POSITIVE[stated]) and _LENGTH.fullmatch(units):
        return {"standard_name": stated, "positive": _POSITIVE[stated]}
    if units and positive in ("up", "down"):
        return {"positive": positive}
    if units and stated in _KEPT_STANDARD_NAMES:
        return {"standard_name": stated}
    return {}


def _noted(given: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
    """`attrs`, with what it takes to get the `given` ones back."""
    notes = {}
    for key, value in given.items():
        is_kept = key in attrs and (attrs[key] is value or np.array_equal(attrs[key], value))
        if not is_kept:
            notes[_GIVEN + key] = value
    added = [key for key in attrs if key not in given]
    if added:
        notes[_ADDED] = " ".join(added)
    return attrs | notes


def _given_attributes(attrs: dict[str, Any]) -> dict[str, Any]:
    """Undo `_noted`."""
    added = [_ADDED, *attrs.get(_ADDED, "").split()]
    given = {key: value for key, value in attrs.items() if key not in added}
    for key in attrs:
        if key.startswith(_GIVEN):
            given[key.removeprefix(_GIVEN)] = given.pop(key)
    return given


def _is_valid_axis(dim: Hashable, labels: xr.Variable | None) -> bool:
    expected = _AXES.get(str(dim))
    if labels is None:
        return expected is None
    if labels.dims != (dim,):
        return False
    if expected and labels.attrs.get("standard_name") != expected:
        return False
    return labels.dtype.kind in "US" or _is_monotonic(labels.values)


def _is_monotonic(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _with_time_bounds(dataset: xr.Dataset) -> xr.Dataset:
    """The period of each step as CF states it."""
    start = dataset.variables.get(roles.START)
    end = dataset.variables.get(roles.END)
    if start is None or end is None or start.ndim != 1 or start.dims != end.dims:
        return dataset
    dim = start.dims[0]
    time = dataset.variables.get(dim)
    if time is None or not all(is_dated(variable) for variable in (time, start, end)):
        return dataset

    edges = xr.Variable((dim, "start_end"), np.stack([start.values, end.values], axis=-1))
    numbers = as_numbers(edges, **as_numbers(time).attrs, dtype=np.dtype(float))
    return _with_bounds(dataset, dim, numbers.values, f"{roles.START} {roles.END}")


def _with_cell_bounds(dataset: xr.Dataset) -> xr.Dataset:
    """For a region in two parts, as 0-30 and 320-350: CDO would let them meet half-way."""
    for lat, lon in _axes_of_split_regions(dataset):
        from eofx.coords import surface  # which imports SciPy's trees

        for dim, axis_of in ((lat, surface.row_axis), (lon, surface.column_axis)):
            centres = dataset.variables[dim].values.astype(float)
            axis, places = axis_of(centres, None)
            offsets = np.column_stack([axis.lower, axis.upper]) - axis.centres[:, None]
            if centres[0] > centres[-1]:  # CF has bounds run as their axis does
                offsets = offsets[:, ::-1]
            dataset = _with_bounds(dataset, dim, centres[:, None] + offsets[places], str(dim))
    return dataset


def _axes_of_split_regions(dataset: xr.Dataset) -> set[tuple[Hashable, Hashable]]:
    """The latitude and longitude axes of the grids whose outside lies between their columns."""
    axes = {
        dim: variable.attrs.get("standard_name")
        for dim, variable in dataset.variables.items()
        if variable.dims == (dim,) and variable.size > 1
    }
    found = set()
    for variable in dataset.data_vars.variables.values():
        own = {axes.get(dim): dim for dim in variable.dims}
        if "latitude" in own and "longitude" in own:
            found.add((own["latitude"], own["longitude"]))
    return {
        (lat, lon)
        for lat, lon in found
        if _is_monotonic(dataset[lat].values) and _is_split(dataset[lon].values)
    }


def _is_split(longitudes: np.ndarray) -> bool:
    steps = np.abs(np.diff(longitudes.astype(float)))
    across_the_seam = 360 - np.ptp(longitudes)
    return _is_monotonic(longitudes) and steps.max() > 1.5 * max(steps.min(), across_the_seam)


def _with_bounds(dataset: xr.Dataset, dim: Hashable, edges: np.ndarray, source: str) -> xr.Dataset:
    """An axis with its bounds, which follow from the variables that `source` names."""
    name = f"{dim}_bnds"
    axis = dataset.variables[dim]
    bounds = xr.Variable((dim, "start_end"), edges, {COPY_OF: source})
    linked = _noted(_given_attributes(axis.attrs), _without_notes(axis.attrs) | {"bounds": name})
    return dataset.assign_coords({dim: (dim, axis.values, linked), name: bounds})


def _without_notes(attrs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if not key.startswith((_ADDED, _GIVEN))}
