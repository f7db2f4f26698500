"""The relative area of the cells of any grid."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from eofx.coords import roles, sphere
from eofx.errors import InputError, argument

_SAME_SPACING = 1e-3  # relative
FEW_POINTS = 200  # no model mesh is this small
_MANY_POINTS = 500  # from here on, unnamed points are more often a mesh than stations
_LATTICE_SPARSITY = 5  # a stacked grid keeps at least one point in so many of its lattice
_HOLE = 4  # a step this many times its neighbours is a gap in the grid
_GAUSSIAN_SLACK = 0.01  # degrees
_MOST_GAUSSIAN_ROWS = 4000
_MOST_SHARED_POSITIONS = 8  # more cells than this at one position are placeholders


def cell_areas(grid: xr.DataArray) -> tuple[xr.Variable, str]:
    """Areas, up to a factor, over the dimensions that they vary along; and where they come from."""
    name = area_name(grid)
    if name is not None:
        given = grid.coords.variables[name]
        return xr.Variable(given.dims, given.values.astype(float)), f"area, from {name}"
    lat = roles.latitude(grid)
    lon = roles.longitude(grid)
    rotated_lat = _axis(grid, roles.ROTATED_LATITUDE)
    rotated_lon = _axis(grid, roles.ROTATED_LONGITUDE)
    if rotated_lat is not None and rotated_lon is not None:
        return rectilinear(rotated_lat, rotated_lon), "area, from rotated latitude"
    if lat is None or not lat.ndim:
        return _without_latitude(grid, lon)
    if lat.ndim == 1 and are_named(grid, lat.dims[0]):
        return _equal(), "equal (stations)"
    if roles.is_rectilinear(lat, lon):
        return rectilinear(lat, lon), "area, from latitude and longitude"
    if lon is None:
        raise InputError(
            "The grid is curvilinear and has no longitude, so its areas are unknown. Assign "
            "longitude as a coordinate, or pass the cell areas as ",
            argument("weights"),
            ".",
        )
    return _irregular(grid, lat, lon.set_dims(lat.sizes).transpose(*lat.dims))


def are_stations(grid: xr.DataArray, dim: Hashable) -> bool:
    """Whether the points along `dim` are separate places, and not cells that tile a surface.

    Names settle it. Points without names are stations if they are a few hundred at most, and
    neither form a lattice nor show a sign of a mesh.
    """
    if are_named(grid, dim):
        return True
    lat, lon = roles.positions(grid)
    if lat is None or lon is None or lat.dims != (dim,) or lon.dims != (dim,):
        return False
    if is_lattice(lat.values, lon.values) or _is_mesh(grid, dim):
        return False
    return lat.size < _MANY_POINTS


def area_name(field: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The coordinate that holds the areas of the cells."""
    names = [
        name
        for name, variable in field.coords.variables.items()
        if variable.ndim and name not in field.dims and roles.plays(roles.AREA, field, name)
    ]
    if len(names) > 1:  # POP keeps TAREA beside TLAT, and UAREA beside ULAT
        initial = str(roles.position_name(roles.LATITUDE, field))[0].lower()
        names = [name for name in names if str(name)[0].lower() == initial] or names
    return names[0] if names else None


def with_own_positions(field: xr.DataArray) -> xr.DataArray:
    """Without those of a staggered grid's other points, which could be taken for its own later."""
    describing = [
        name
        for name, variable in field.coords.variables.items()
        if variable.ndim > 1 and roles.describes_cells(name, variable)
    ]
    if len(describing) <= 2:
        return field
    own = {
        roles.position_name(roles.LATITUDE, field),
        roles.position_name(roles.LONGITUDE, field),
        area_name(field),
    }
    return field.drop_vars([name for name in describing if name not in own])


def counted_once(grid: xr.DataArray) -> xr.Variable:
    """False where a column repeats another one, as 360°E does 0°E."""
    everywhere = xr.Variable((), True)
    lat = grid.coords.variables.get(roles.position_name(roles.LATITUDE, grid))
    lon = grid.coords.variables.get(roles.position_name(roles.LONGITUDE, grid))
    if lon is None or not lon.ndim or "m" in str(lon.attrs.get("units", "")):  # m or km
        return everywhere
    if roles.is_rectilinear(lat, lon):
        if are_named(grid, lon.dims[0]) or np.ptp(lon.values) > 2 * 360:
            return everywhere
        _, firsts = np.unique(wrapped(lon.values), return_index=True)
        once = np.zeros(lon.size, dtype=bool)
        once[firsts] = True
        return xr.Variable(lon.dims, once)
    if lat is None or lon.ndim != 2 or lat.dims != lon.dims:
        return everywhere
    return _outside_halo(lat, lon)


def longitude_widths(lon: np.ndarray) -> np.ndarray:
    """The widths of the columns, up to a factor."""
    values, inverse = np.unique(wrapped(lon), return_inverse=True)
    spacing = np.diff(np.r_[values, values[0] + 360])
    typical = np.median(spacing)
    odd = np.abs(spacing - typical) > _SAME_SPACING * max(typical, 1)
    # One odd spacing is the outside of a region, or where a global grid fails to close.
    if values.size < 3 or np.count_nonzero(odd) <= 1:
        return np.ones(lon.shape)
    around_the_globe = np.r_[spacing[-2:], spacing, spacing[:1]]
    return _widths(around_the_globe)[1:-1][inverse]


def axis_widths(centres: np.ndarray) -> np.ndarray:
    """The widths of the cells along a straight axis, in any order."""
    values, inverse = np.unique(centres.astype(float), return_inverse=True)
    if values.size < 2:
        return np.ones(centres.shape)
    spacing = np.diff(values)
    return _widths(np.r_[spacing[0], spacing, spacing[-1]])[inverse]


def axis_edges(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper edges of the cells around rising centres. A lone cell has no width."""
    if centres.size < 2:
        return centres.copy(), centres.copy()
    spacing = np.diff(centres)
    before, after = _steps_beside(np.r_[spacing[0], spacing, spacing[-1]])
    return centres - before / 2, centres + after / 2


def _equal() -> xr.Variable:
    return xr.Variable((), 1.0)


def _axis(grid: xr.DataArray, role: roles.Role) -> xr.Variable | None:
    name = roles.position_name(role, grid)
    if name not in grid.dims:
        return None
    return xr.Variable([name], grid[name].values.astype(float))


def _without_latitude(grid: xr.DataArray, lon: xr.Variable | None) -> tuple[xr.Variable, str]:
    _check_not_gathered(grid)
    _check_not_a_map(grid)
    if lon is None or lon.ndim != 1:
        return _equal(), "equal"
    if lon.dims[0] not in grid.xindexes or are_named(grid, lon.dims[0]):
        return _equal(), "equal"
    return rectilinear(None, lon), "equal per degree of longitude"


def _outside_halo(lat: xr.Variable, lon: xr.Variable) -> xr.Variable:
    """Ocean models close their grid by repeating its first one or two columns at its end."""
    counted = xr.Variable((), True)
    for dim, size in lon.sizes.items():
        for halo in (1, 2):
            if size <= 2 * halo:
                continue
            first = {dim: slice(halo)}
            last = {dim: slice(-halo, None)}
            head = sphere.unit_vectors(lat[first].values, lon[first].values)
            tail = sphere.unit_vectors(lat[last].values, lon[last].values)
            if np.allclose(head, tail, atol=1e-6):
                counted = counted & xr.Variable([dim], np.arange(size) < size - halo)
    return counted


def wrapped(lon: np.ndarray) -> np.ndarray:
    """From 0 up to 360, rounded so that float32 and float64 agree."""
    return np.round(np.asarray(lon, dtype=float) % 360, 4) % 360


def rectilinear(lat: xr.Variable | None, lon: xr.Variable | None) -> xr.Variable:
    """Areas, up to a factor, from axes of latitude and longitude."""
    areas = _equal()
    if lat is not None:
        areas = xr.Variable(lat.dims, _band_areas(lat.values))
    if lon is not None and lon.ndim:
        widths = longitude_widths(lon.values)
        if np.ptp(widths) > 0:
            areas = areas * xr.Variable(lon.dims, widths)
    return areas


def _band_areas(lat: np.ndarray) -> np.ndarray:
    values, inverse = np.unique(lat, return_inverse=True)
    at_pole = np.abs(values) > 90 - 1e-6
    cosine = np.where(at_pole, 0, np.cos(np.deg2rad(values)))
    spacing = np.diff(values)
    if values.size < 3 or np.ptp(spacing) < _SAME_SPACING * spacing.mean():
        return cosine[inverse]
    gaussian = gaussian_weights(values)
    if gaussian is not None:
        return gaussian[inverse]
    return (cosine * axis_widths(values))[inverse]


def gaussian_weights(lat: np.ndarray) -> np.ndarray | None:
    """The Gauss-Legendre weights, if the sorted latitudes are a full Gaussian grid."""
    if not abs(lat[0] + lat[-1]) < _GAUSSIAN_SLACK or lat.size > _MOST_GAUSSIAN_ROWS:
        return None

    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(lat.size)
    if not np.allclose(np.rad2deg(np.arcsin(nodes)), lat, atol=_GAUSSIAN_SLACK):
        return None
    return weights


def _widths(spacing: np.ndarray) -> np.ndarray:
    """Half the spacing on either side of each point, but not into a hole in the grid."""
    before, after = _steps_beside(spacing)
    return (before + after) / 2


def _steps_beside(spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spacing before and after each point; beside a hole, that of its other side."""
    padded = np.pad(spacing, 2)
    neighbours = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
    hole = spacing > _HOLE * neighbours
    before = spacing[:-1]
    after = spacing[1:]
    return np.where(hole[:-1], after, before), np.where(hole[1:] & ~hole[:-1], before, after)


def _irregular(grid: xr.DataArray, lat: xr.Variable, lon: xr.Variable) -> tuple[xr.Variable, str]:
    y = lat.values
    x = lon.values
    if is_lattice(y, x):
        areas = _band_areas(y.ravel()) * longitude_widths(x.ravel())
        return xr.Variable(lat.dims, areas.reshape(y.shape)), "area, from latitude and longitude"
    if lat.ndim == 1 and not _is_mesh(grid, lat.dims[0]):
        # A figure may guess, but weights change the numbers, so they need more certainty.
        if lat.size >= FEW_POINTS:
            raise _stations_or_mesh(lat.dims[0], lat.size)
        return _equal(), "equal (stations)"
    return xr.Variable(lat.dims, _areas_from_centres(y, x)), "area, from the spacing of the cells"


def _areas_from_centres(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    if lat.ndim == 2:
        lat = np.where(are_placeholders(lat, lon), np.nan, lat)
        smooth = sphere.curvilinear_areas(lat, lon)
        if smooth is not None:
            return smooth
    from eofx.coords.voronoi import voronoi_areas  # which imports SciPy's trees

    known = np.isfinite(lat + lon)
    areas = np.full(lat.shape, np.nan)
    areas[known] = voronoi_areas(lat[known], lon[known])
    return areas


def are_placeholders(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """NEMO gives all the land that it did not compute one position."""
    _, inverse, copies = np.unique(lat + 1j * lon, return_inverse=True, return_counts=True)
    shared = copies[inverse].reshape(lat.shape) > _MOST_SHARED_POSITIONS
    return shared & (np.abs(lat) < 90)


def is_lattice(lat: np.ndarray, lon: np.ndarray) -> bool:
    """Whether the points are a rectilinear grid that was stacked or broadcast."""
    rows = np.unique(lat).size
    columns = np.unique(lon).size
    if min(rows, columns) < 2 or lat.size <= _LATTICE_SPARSITY:
        return False
    return rows * columns <= _LATTICE_SPARSITY * lat.size and bool(np.isfinite(lat + lon).all())


def are_named(grid: xr.DataArray, dim: Hashable) -> bool:
    """Whether the dimension, its labels or a CF attribute say that the points are stations."""
    if roles.by_name(roles.STATION, dim):
        return True
    if dim in grid.coords and grid.get_index(dim).inferred_type == "string":
        return True
    return any(v.dims == (dim,) and "cf_role" in v.attrs for v in grid.coords.variables.values())


def _is_mesh(grid: xr.DataArray, dim: Hashable) -> bool:
    attrs = grid.coords.variables[roles.position_name(roles.LATITUDE, grid)].attrs
    in_radians = str(attrs.get("units", "")).startswith("rad")
    if roles.by_name(roles.MESH, dim) or "compress" in grid[dim].attrs:
        return True
    # A few points that were picked from a grid keep its attributes.
    may_be_cells = grid.sizes[dim] >= FEW_POINTS or area_name(grid) is not None
    return may_be_cells and (in_radians or "bounds" in attrs)


def _stations_or_mesh(dim: Hashable, size: int) -> InputError:
    return InputError(
        f"The {size} points along {dim!r} could be stations, which count equally, or the cells of "
        "a mesh, which count by area. For stations pass ",
        argument("weights", None),
        "; for a mesh pass its areas as ",
        argument("weights"),
        f", or .rename({dim}='cell').",
    )


def _check_not_gathered(grid: xr.DataArray) -> None:
    for dim, variable in grid.coords.variables.items():
        if variable.ndim and "compress" in variable.attrs:
            raise InputError(
                f"{dim!r} numbers the cells of a grid over {variable.attrs['compress']!r}, whose "
                "positions did not come along. Analyse the whole Dataset, or pass the areas as ",
                argument("weights"),
                " (",
                argument("weights", None),
                " if all are equal).",
            )


def _check_not_a_map(grid: xr.DataArray) -> None:
    not_horizontal = (roles.VERTICAL, roles.COMPONENT, roles.STATION)
    horizontal = [
        dim
        for dim, size in grid.sizes.items()
        if size > 1 and not any(roles.plays(role, grid, dim) for role in not_horizontal)
    ]
    if len(horizontal) > 1 or any(_is_named_as_map(dim) for dim in horizontal):
        raise InputError(
            f"The field looks like a map over {horizontal} but has no latitude, so the areas of "
            "its cells are unknown. Assign latitude and longitude as coordinates (eofx.open does, "
            "if the file has them, or a grid mapping and axes with units), or pass the areas as ",
            argument("weights"),
            " (",
            argument("weights", None),
            " if all are equal).",
        )


def _is_named_as_map(dim: Hashable) -> bool:
    if roles.by_name(roles.LATITUDE, dim) or roles.by_name(roles.ROTATED_LATITUDE, dim):
        return True
    # "ncol" and "nCells" are a model's; "cell" and "values" may be any table's.
    return roles.by_name(roles.MESH, dim) and str(dim).startswith("n")
