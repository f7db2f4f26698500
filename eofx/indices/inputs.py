"""Is this the variable, the level and the area that an index is defined on?"""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from eofx.coords import region, roles, sphere
from eofx.coords.units import same_units
from eofx.errors import Advice, InputError, argument
from eofx.indices.definitions import Definition, Term, Variable, variable

_DEEPEST = 20  # metres: the top level of an ocean model stands for its surface
_HIGHEST_HPA = 1100  # larger pressures are in Pa
_PROBES = 60  # along each side of a box
_NEIGHBOURS = 9  # a cell and the eight around it
_FARTHEST = np.deg2rad(8)  # no cell speaks for a place farther off


def check_variable(field: xr.DataArray, entry: Definition) -> None:
    """Refuse a field whose units or standard name are those of another variable."""
    units = _attribute(field, "units")
    standard_name = _attribute(field, "standard_name")
    if any(_describes(allowed, units, standard_name) for allowed in entry.variables):
        return
    wanted = [f"{allowed.title} ({', '.join(allowed.units)})" for allowed in entry.variables]
    raise InputError(
        f"{entry.name} is an index of {' or '.join(wanted)}, but the field has units {units!r} and "
        f"standard_name {standard_name!r}. Give that variable or, if it is, correct the attributes."
    )


def _attribute(field: xr.DataArray, key: str) -> str:
    text = str(field.attrs.get(key, "")).strip()
    return "" if text == "unknown" else text  # as from GRIB


def _describes(allowed: Variable, units: str, standard_name: str) -> bool:
    if standard_name and not re.fullmatch(f"({allowed.standard_names})(_anomaly)?", standard_name):
        return False
    return any(same_units(units, known) for known in allowed.units)


def at_level(
    field: xr.DataArray, entry: Definition, level: float | None
) -> tuple[xr.DataArray, str]:
    """The field on the one level that is meant, and a name for that level if it has one."""
    axis = _vertical_axis(field)
    if level is not None and (axis is None or not entry.level):
        raise InputError(
            argument("level"),
            f" picks a pressure level of heights, and {entry.name} of this field has none to "
            "pick. Leave it out.",
        )
    if axis is None:
        return field, ""
    pressure = level or entry.level
    if variable("sst") in entry.variables:
        position, name = _sea_surface(axis, entry)
    elif pressure and _may_be_pressure(axis):
        position, name = _pressure_level(axis, entry, pressure)
    else:
        return field, ""
    return field.isel(dict.fromkeys(axis.dims, position)), name


def _vertical_axis(field: xr.DataArray) -> xr.DataArray | None:
    """The vertical dimension or, failing that, another vertical coordinate."""
    names = [
        name
        for name, coordinate in field.coords.variables.items()
        if coordinate.ndim <= 1
        and coordinate.dtype.kind in "fiu"
        and roles.plays(roles.VERTICAL, field, name)
    ]
    if not names:
        return None
    dims = [name for name in names if name in field.dims]
    return field[(dims or names)[0]]


def _may_be_pressure(axis: xr.DataArray) -> bool:
    """Not, for example, the height of 0 m that some files give sea-level pressure."""
    units = _attribute(axis, "units")
    return not units or same_units(units, "Pa") or same_units(units, "hPa")


def _sea_surface(axis: xr.DataArray, entry: Definition) -> tuple[int, str]:
    depths = np.abs(np.atleast_1d(axis.values).astype(float))
    if _attribute(axis, "units").startswith(("cm", "centim")):
        depths /= 100
    top = int(depths.argmin())
    if depths[top] > _DEEPEST:
        raise InputError(
            f"{entry.name} is an index of the sea surface, but {axis.name!r} starts at "
            f"{depths[top]:g}. Give the top level."
        )
    return top, f"{depths[top]:g} m"


def _pressure_level(axis: xr.DataArray, entry: Definition, wanted: float) -> tuple[int, str]:
    levels = np.atleast_1d(axis.values).astype(float)
    if _attribute(axis, "units").lower().startswith("pa") or levels.max() > _HIGHEST_HPA:
        levels /= 100
    nearest = int(np.abs(levels - wanted).argmin())
    if abs(levels[nearest] - wanted) > 0.01:
        raise InputError(
            f"{entry.name} needs {wanted:g} hPa, but the field has {levels.tolist()}. Give that "
            "level or, to use another on purpose, pass ",
            Advice(f"level={levels[nearest]:g}", f"--level {levels[nearest]:g}"),
            ".",
        )
    return nearest, f"{wanted:g} hPa"


def check_extent(grid: xr.DataArray, box: Term) -> None:
    """Refuse a latitude-longitude grid that lacks a row or a column of the box."""
    lat, lon = roles.require_position(grid, "An index")
    if not roles.is_rectilinear(lat, lon):
        return
    south, north = box.lat
    northward = lat.values.ravel() - south
    eastward = (lon.values.ravel() - box.lon[0]) % 360
    eastward = np.concatenate([eastward - 360, eastward, eastward + 360])
    if not (_spans(northward, north - south) and _spans(eastward, _width(box))):
        raise not_covered(box, f"it has {region.extent('lat', lat)}, {region.extent('lon', lon)}")


def _spans(offsets: np.ndarray, length: float) -> bool:
    """Whether grid lines reach from 0 to `length`, with none missing at an end or in between."""
    offsets = np.unique(offsets.round(3))
    inside = offsets[(offsets >= 0) & (offsets <= length)]
    steps = np.diff(inside if inside.size > 1 else offsets)
    if not inside.size or not steps.size:
        return False
    nearly = 0.999  # of a step, for rounded coordinates
    if inside[0] > nearly * steps[0] or length - inside[-1] > nearly * steps[-1]:
        return False
    # The spacing may change smoothly, as towards the equator of an ocean model.
    return inside.size == 1 or bool(steps.max() <= 5 * np.median(steps))


def check_data(present: xr.DataArray, box: Term) -> None:
    """Refuse cells, on any grid, that leave part of the box without data, or that include land."""
    share = _share_with_data(present, box)
    # Grids draw coasts differently, so a box with land in it is allowed more.
    tolerance = 0.95 if box.sea == 1 else 0.85
    if share < tolerance * box.sea:
        raise not_covered(
            box, f"it has data in {share:.0%} of it, and about {box.sea:.0%} is expected"
        )
    has_land = box.sea < 0.9
    if has_land and share > 0.98:
        raise InputError(
            f"The field has values over the land in {box}, and they would count as sea. Make them "
            "missing, for example with field.where(is_sea)."
        )


def _share_with_data(present: xr.DataArray, box: Term) -> float:
    """The share of points in the box whose nearest cell is close by and has data."""
    from scipy.spatial import KDTree

    axes = roles.require_position(present, "An index")
    lat, lon = (axis.set_dims(dict(present.sizes)).values.ravel() for axis in axes)
    placed = np.isfinite(lat) & np.isfinite(lon)
    has_data = present.values.ravel()[placed]
    cells = KDTree(sphere.unit_vectors(lat[placed], lon[placed]))
    distance, nearest = cells.query(_probes(box))

    # A cell reaches as far as its neighbours.
    to_neighbours, _ = cells.query(cells.data[nearest], k=[min(_NEIGHBOURS, cells.n)])
    reach = np.maximum(to_neighbours[:, 0], np.median(to_neighbours))
    reach = np.minimum(reach, _FARTHEST)
    return float(np.mean((distance <= reach) & has_data[nearest]))


def _probes(box: Term) -> np.ndarray:
    """Unit vectors of points that each stand for the same share of the box's area."""
    fractions = (np.arange(_PROBES) + 0.5) / _PROBES
    south, north = np.sin(np.deg2rad(box.lat))
    lat = np.rad2deg(np.arcsin(south + (north - south) * fractions))
    lon = box.lon[0] + _width(box) * fractions
    return sphere.unit_vectors(lat[:, None], lon).reshape(-1, 3)


def horizontal_dims(field: xr.DataArray) -> set[Hashable]:
    return {dim for axis in roles.require_position(field, "An index") for dim in axis.dims}


def not_covered(place: Term, found: str) -> InputError:
    return InputError(f"The field does not cover {place}: {found}. Give a field that does.")


def _width(box: Term) -> float:
    return (box.lon[1] - box.lon[0]) % 360 or 360
