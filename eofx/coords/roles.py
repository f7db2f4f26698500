"""Recognise axes by their CF attributes and by the names that they usually have."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

import cftime
import numpy as np
import xarray as xr

from eofx.errors import InputError, argument

F = TypeVar("F", xr.DataArray, xr.Dataset)

# Time bounds and areas, as coordinates that a DataArray can hold.
START = "time_start"
END = "time_end"
CELL_AREA = "cell_area"
VALID_TIME = "valid_time"
# What tells whether bounds still hold. An attribute of START has the months between the periods
# when they were found. A key in the field's encoding, which xarray keeps when it selects and drops
# when it computes, shows that the values are still those that the bounds were found for.
MONTHS_APART = "months_apart"
AS_BOUNDED = "as_bounded"
SCATTERED = "averaged_over"  # an attribute of stamps whose steps are means of no one period

PACKING_ATTRS = frozenset(
    {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}
)
DATE_DIGITS = re.compile(
    r"yy(?:yy)?-?m[mo]-?(?P<day>dd)?(?P<hour>hh)?|%Y%m(?P<percent_day>%d)?", re.IGNORECASE
)
_EPOCH = re.compile(r"\ssince\s|^\s*\w+\s+(after|from)\s+-?\d{1,4}(?!\d)", re.IGNORECASE)
_DATED_EPOCH = re.compile(r"\s(since|after|from)\s+-?(\d{1,4}[-/]\d|\d{4})", re.IGNORECASE)
_LENGTH = re.compile(r"k?m|(kilo)?met(er|re)s?", re.IGNORECASE)
_LARGEST_LATITUDE = 90.001
_LARGEST_LONGITUDE = 1080  # ocean models count on past 360


class NotInDegreesError(InputError):
    """A coordinate is called latitude or longitude, but holds something else."""


class Role(NamedTuple):
    """How one kind of axis shows itself. Patterns match whole words, in any letter case."""

    names: str
    standard_names: str = "(?!)"
    units: str = "(?!)"
    axis: str = "(?!)"


_SUFFIX = r"(_?(\d+|2d|[a-z]|rho|psi|cell|vertex|edge|fv))?"
TIME = Role(
    r"t|(valid_|ocean_|x)?time(s|_?\d+|_counter)?|dates?|datetime|years?|yr|juld", "time", axis="t"
)
DATE = Role("date|yyyymm(dd)?(hh)?")  # a variable beside the time axis, with dates as digits
LATITUDE = Role(
    rf"(nav_|geo|grid_|[tuvxchg])?lat(itude)?s?{_SUFFIX}", "latitude", r"degrees?[_ ]?n(orth)?"
)
LONGITUDE = Role(
    rf"(nav_|geo|grid_|[tuvxchg])?lon(g|gitude)?s?{_SUFFIX}", "longitude", r"degrees?[_ ]?e(ast)?"
)
ROTATED_LATITUDE = Role("rlat|grid_latitude", "grid_latitude")
ROTATED_LONGITUDE = Role("rlon|grid_longitude", "grid_longitude")
VERTICAL = Role(
    r"z|z_\w+|[a-z]?lev(el)?s?(_?\d+)?|\w+_level|depth\w*|height\w*|alt(itude)?|p|pres(sure)?"
    r"|isobaric\w*|sigma|s_rho|layer|st_ocean|nvertlevels(p1)?|pfull|phalf"
    r"|(bottom_top|\w+_layers)(_stag)?|s_w|sw_ocean|z[ilw]|k(_[lu]|p1|_p1)"
    r"|n?(z|lev)p1|nz1|sig(lev|lay|ma_w)|lev(grnd|soi)",
    r"air_pressure|depth|height|altitude|model_level_number|\w+_coordinate_z",
    r"h?pa|mb|mbar|millibars?",
    "z",
)
_FORECAST = "(forecast|fcst|fc|f|prediction|pred)_?"
_SPAN = "(h|hr|hour|day|week|mon|month)s?"
LEAD = Role(
    rf"({_FORECAST})?(lead|horizon)s?(_?times?)?(_?({_SPAN}|years?|index))?|step"
    rf"|{_FORECAST}({_SPAN}|period|step|range|time(delta)?)",
    "forecast_period",
)
DURATION = Role("(?!)", units=r"[dhs]|(sec(ond)?|min(ute)?|hr|hour|day|week|mon(th)?|yr|year)s?")
# Durations that move no date: a lag, a place in the day, or how long something lasts.
NO_LEAD = Role(
    r"(\w*_)?(lag|period|window|(time)?scale|duration|interval|length|age|dt|time_?step)s?(_\w*)?"
    r"|hours?|days?|minutes?|\w+_?of_?(day|year)|(local|solar)_\w+|lst"
)
INITIALISATION = Role(
    r"(forecast_)?(init(ial(i[sz]ation)?)?|start|issue)s?(_?(time|date))?|[sh]date|(?-i:S)"
    r"|(forecast_)?(ref(erence)?|base|indexing)_?(time|date)",
    "forecast_reference_time",
)
_MEMBERS = (
    r"(ens(emble)?_?)?(members?|mem)(_id)?|ens(emble)?|number|reali[sz]ations?|runs?(_id)?|sims?"
    r"|simulations?|variant(_label)?|ripf"
)
# Runs of one model under one forcing, as against models and scenarios.
MEMBER = Role(rf"{_MEMBERS}|(?-i:M)", "realization")
ENSEMBLE = Role(
    rf"{_MEMBERS}|scen(arios?)?|exp(eriments?)?(_id)?|expver"
    r"|(models?|[ao]{0,2}gcms?|rcms?|esms?)(_?(id|name))?|(source|institution)_id"
    r"|reanalys[ie]s|datasets?|products?|ssps?|rcps?",
    "realization",
    axis="e",
)
TIME_OF_YEAR = Role("months?|seasons?|day_?of_?year|doy|pentad|week")
COMPONENT = Role(r"variables?|vars?|components?|features?|series|lag")
STATION = Role(
    r"n?(stations?|stns?|sites?|locations?|loc|lakes?|cit(y|ies)|gauges?|buoys?|prox(y|ies))"
    r"(_?(id|name))?"
)
MESH = Role(r"n?_?(cells?|cols?|nodes?|faces?|elements?|nod2|gridcells?|lndgrid|rgrid)|values")
AREA = Role(r"cell_?area|area(cell[ao]?)?|[tu]area|area_[tu]", "cell_area")


def by_name(role: Role, name: Hashable) -> bool:
    return re.fullmatch(role.names, str(name), re.IGNORECASE) is not None


def by_attributes(role: Role, variable: xr.Variable) -> bool:
    rules = {"standard_name": role.standard_names, "units": role.units, "axis": role.axis}
    return any(
        re.fullmatch(pattern, str(variable.attrs[key]).strip(), re.IGNORECASE)
        for key, pattern in rules.items()
        if key in variable.attrs
    )


def recognised(role: Role, name: Hashable, variable: xr.Variable) -> bool:
    return by_name(role, name) or by_attributes(role, variable)


def plays(role: Role, field: xr.DataArray | xr.Dataset, name: Hashable) -> bool:
    """Whether the dimension or coordinate `name` is an axis of this kind."""
    variable = field.coords.variables.get(name)
    if variable is None:
        return by_name(role, name)
    if role is VERTICAL and "positive" in variable.attrs:
        return True
    return recognised(role, name, variable)


def holds_dates(variable: xr.Variable) -> bool:
    """Whether the values are datetime64 or cftime dates."""
    if variable.dtype == object:
        return variable.size > 0 and isinstance(variable.values.flat[0], cftime.datetime)
    return variable.dtype.kind == "M"


def states_dates(attrs: Mapping[Any, Any]) -> bool:
    """Whether the units promise dates, even if by an epoch that cannot be read."""
    units = str(attrs.get("units", ""))
    return bool(_EPOCH.search(units) or DATE_DIGITS.search(units))


def encodes_dates(variable: xr.Variable) -> bool:
    """Whether numbers are in units such as "days since 2000-01-01", not "days since rain"."""
    units = str(variable.attrs.get("units", ""))
    return bool(_DATED_EPOCH.search(units) or DATE_DIGITS.search(units))


def is_dated(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a coordinate has dates, decoded or not. `date` only ever helps a time axis."""
    if variable.dtype.kind in "fiu":
        return encodes_dates(variable) and not by_name(DATE, name)
    return holds_dates(variable)


def is_encoded(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a variable shows a sign of packing, or of dates that are still numbers or text."""
    if variable.dtype.kind in "SUO":
        return by_name(TIME, name) and not holds_dates(variable)
    if variable.dtype.kind not in "fiuc":
        return False
    attrs = variable.attrs
    if not PACKING_ATTRS.isdisjoint(attrs) or states_dates(attrs):
        return True
    if by_name(DATE, name) and name not in variable.dims:
        return True
    return by_name(TIME, name) and ("time_origin" in attrs or "calendar" in attrs)


def time_dims(field: xr.DataArray | xr.Dataset) -> list[Hashable]:
    """The dimensions that could be time: those that have dates, failing that the name."""
    with_dates = {
        name: variable.dims[0]
        for name, variable in field.coords.variables.items()
        if variable.ndim == 1 and is_dated(name, variable)
    }
    if isinstance(field, xr.Dataset):
        with_dates |= {name: field.variables[name].dims[0] for name in dates_among_data(field)}
    named = [dim for dim in field.dims if plays(TIME, field, dim)]
    dated = [dim for dim in field.dims if dim in with_dates]
    named_and_dated = [dim for dim in named if dim in dated]
    dated_by_another = list(dict.fromkeys(with_dates.values()))
    starts = [dim for dim in field.dims if plays(INITIALISATION, field, dim)]
    return named_and_dated or dated or named or dated_by_another or starts


def dates_among_data(dataset: xr.Dataset) -> list[Hashable]:
    """The data variables that date the steps, such as Argo's JULD, where no coordinate does."""
    coords = dataset.coords.variables
    dated = {v.dims for name, v in coords.items() if is_dated(name, v)}
    found: list[Hashable] = []
    for name, variable in dataset.data_vars.variables.items():
        if not is_dated(name, variable) or name in (START, END):
            continue
        if name == VALID_TIME and variable.ndim:
            found.append(name)
        elif variable.ndim == 1 and variable.dims not in dated:
            is_time = recognised(TIME, name, variable) or by_name(TIME, variable.dims[0])
            if is_time:
                found.append(name)
    return found


def lead_names(field: xr.DataArray | xr.Dataset) -> list[Hashable]:
    """The coordinates that hold a forecast's lead, scalar or not."""
    variables = field.coords.variables
    undated = {name: v for name, v in variables.items() if not is_dated(name, v)}
    named = [name for name, v in undated.items() if recognised(LEAD, name, v)]
    return named or [name for name in undated if _is_unnamed_lead(field, name)]


def _is_unnamed_lead(field: xr.DataArray | xr.Dataset, name: Hashable) -> bool:
    """A duration beside dates, unless it tells something of each step or of each place."""
    variables = field.coords.variables
    variable = variables[name]
    is_duration = variable.dtype.kind == "m" or by_attributes(DURATION, variable)
    if not is_duration and name != "L":
        return False
    if any(by_name(role, name) for role in (TIME, TIME_OF_YEAR, NO_LEAD)):
        return False
    if not all(dim == name or plays(INITIALISATION, field, dim) for dim in variable.dims):
        return False
    if any(plays(INITIALISATION, field, other) for other in variables):
        return True
    return is_duration and any(is_dated(other, v) for other, v in variables.items())


def time_coordinate(field: xr.DataArray | xr.Dataset, dim: Hashable) -> Hashable | None:
    """The name of the coordinate that stamps the steps of `dim`."""
    along = {name: v for name, v in field.coords.variables.items() if v.dims == (dim,)}
    dated = [name for name, v in along.items() if holds_dates(v) and name not in (START, END)]
    if VALID_TIME in dated:  # a forecast's own time is not that of its start
        return dim if dim in dated and has_stale_valid_time(field, dim) else VALID_TIME
    if dim in dated and len(dated) > 1 and plays(INITIALISATION, field, dim):
        valid = [name for name in dated if name != dim and plays(TIME, field, name)]
        return (valid or [dim])[0]
    if dated and dim not in dated:
        named = [name for name in dated if plays(TIME, field, name)]
        return (named or dated)[0]
    return dim if dim in along else None


def has_stale_valid_time(field: xr.DataArray | xr.Dataset, dim: Hashable) -> bool:
    """Whether `dim` has been labelled anew, and a `valid_time` that repeated it was left behind."""
    variables = field.coords.variables
    if dim == VALID_TIME or by_name(INITIALISATION, dim) or not {dim, VALID_TIME} <= set(variables):
        return False
    axis = variables[dim]
    valid = variables[VALID_TIME]
    if valid.dims != axis.dims or not (axis.size and holds_dates(axis) and holds_dates(valid)):
        return False
    leads = [variables[name].values for name in lead_names(field)]
    if any(lead.dtype.kind not in "fium" or lead.astype(float).any() for lead in leads):
        return False
    if type(axis.values.flat[0]) is not type(valid.values.flat[0]):  # another calendar
        return True
    if any(lead.dtype.kind == "m" for lead in leads):
        return bool((valid.values != axis.values).any())
    # The lead may have been dropped, or count from the next month. But no forecast is of the past.
    return bool((valid.values < axis.values).any())


def position_name(role: Role, field: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The coordinate that best serves as true latitude or longitude, or as a rotated one."""
    # A staggered model attaches several; the variable's own attribute says which is meant.
    meant = str(field.encoding.get("coordinates", field.attrs.get("coordinates", ""))).split()
    rotated = (ROTATED_LATITUDE, ROTATED_LONGITUDE)
    ranks = {}
    for name, variable in field.coords.variables.items():
        if variable.dtype.kind not in "fiu" or not recognised(role, name, variable):
            continue
        if role not in rotated and any(recognised(other, name, variable) for other in rotated):
            continue
        ranks[name] = (by_attributes(role, variable), variable.ndim, name in meant, -len(str(name)))
    return max(sorted(ranks, key=str), key=ranks.__getitem__, default=None)


def position_dims(role: Role, field: xr.DataArray | xr.Dataset) -> set[Hashable]:
    """Those of the coordinate that `position_name` finds."""
    name = position_name(role, field)
    return set() if name is None else set(field.coords.variables[name].dims)


def in_degrees(variable: xr.Variable, units: str) -> np.ndarray:
    values = np.asarray(variable.values, dtype=float)
    return np.rad2deg(values) if units.lower().startswith("rad") else values


def describes_cells(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a coordinate is a latitude, a longitude or a cell area."""
    return any(recognised(role, name, variable) for role in (LATITUDE, LONGITUDE, AREA))


def with_fixed_cells(field: F, dims: Collection[Hashable]) -> F:
    """Positions and areas that a model repeats along `dims`, such as time, given once."""
    fixed = {}
    for name, variable in field.coords.variables.items():
        repeated_along = [dim for dim in variable.dims if dim in dims]
        if 0 < len(repeated_along) < variable.ndim and describes_cells(name, variable):
            fixed[name] = variable.isel(dict.fromkeys(repeated_along, 0))
    return field.assign_coords(fixed) if fixed else field


def latitude(field: xr.DataArray | xr.Dataset) -> xr.Variable | None:
    """True latitude in degrees, with the dimensions that it varies along."""
    return _position(LATITUDE, field)


def longitude(field: xr.DataArray | xr.Dataset) -> xr.Variable | None:
    """True longitude in degrees, in the field's own range."""
    return _position(LONGITUDE, field)


def positions(field: xr.DataArray | xr.Dataset) -> tuple[xr.Variable | None, xr.Variable | None]:
    """Latitude and longitude, with None for an axis that is absent or not in degrees."""
    return _position_if_in_degrees(LATITUDE, field), _position_if_in_degrees(LONGITUDE, field)


def require_position(field: xr.DataArray, purpose: str) -> tuple[xr.Variable, xr.Variable]:
    """Latitude and longitude, or an error that says what they are needed for."""
    lat = latitude(field)
    lon = longitude(field)
    if lat is None or lon is None:
        raise InputError(
            f"{purpose} needs latitude and longitude, but the coordinates are "
            f"{list(field.coords)}. Assign them as coordinates named 'lat' and 'lon'."
        )
    return lat, lon


def cell_positions(field: xr.DataArray, purpose: str) -> tuple[xr.Variable, xr.Variable]:
    """As `require_position`, with both over all horizontal dimensions."""
    lat, lon = require_position(field, purpose)
    sizes = {**lat.sizes, **lon.sizes}
    return lat.set_dims(sizes), lon.set_dims(sizes)


def is_rectilinear(lat: xr.Variable | None, lon: xr.Variable | None) -> bool:
    """Whether latitude and longitude, as far as they are there, each have an axis of their own."""
    axes = [axis for axis in (lat, lon) if axis is not None]
    if any(axis.ndim > 1 for axis in axes):
        return False
    dims = [dim for axis in axes for dim in axis.dims]
    return len(set(dims)) == len(dims)


def _position(role: Role, field: xr.DataArray | xr.Dataset) -> xr.Variable | None:
    name = position_name(role, field)
    if name is None:
        return None
    variable = field.coords.variables[name]
    units = str(variable.attrs.get("units", "")).strip()
    degrees = in_degrees(variable, units or _implied_units(field, variable))
    limit = _LARGEST_LATITUDE if role is LATITUDE else _LARGEST_LONGITUDE
    if _LENGTH.fullmatch(units) or (np.abs(degrees) > limit).any():
        raise NotInDegreesError(
            f"{name!r} runs from {np.nanmin(degrees):g} to {np.nanmax(degrees):g} {units}, which "
            "is not a position in degrees. Assign the true latitude and longitude as coordinates, "
            "or pass the cell areas as ",
            argument("weights"),
            " (",
            argument("weights", None),
            " if all cells are equal).",
        )
    return xr.Variable(variable.dims, degrees)


def _position_if_in_degrees(role: Role, field: xr.DataArray | xr.Dataset) -> xr.Variable | None:
    try:
        return _position(role, field)
    except NotInDegreesError:
        return None


def _implied_units(field: xr.DataArray | xr.Dataset, position: xr.Variable) -> str:
    """MPAS leaves its radians unstated. No mesh is so small that they could be degrees."""
    if position.ndim != 1 or not by_name(MESH, position.dims[0]):
        return ""
    for role, largest_radians in ((LATITUDE, 1.571), (LONGITUDE, 6.284)):
        name = position_name(role, field)
        if name is None or np.nanmax(np.abs(field.coords.variables[name].values)) > largest_radians:
            return ""
    return "radians"
