"""Find, scan and join NetCDF files and Zarr stores. What they mean is the decoder's to say."""

from __future__ import annotations

import glob
import os
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import xarray as xr

from eofx.coords import contents, decode, packing, roles, stored
from eofx.coords.stored import Coordinate, Coordinates
from eofx.errors import InputError, argument, concerning
from eofx.io.fields import joining, stores
from eofx.io.fields.lazy import lazy_array
from eofx.io.fields.stores import Store

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


class _Record(NamedTuple):
    """Files that were scanned and joined."""

    stores: list[Store]
    coordinates: Coordinates
    order: np.ndarray | None  # of the steps of all files, in time
    time: str | None
    stacked: bool  # each file is one step, and lacks the time dimension


@overload
def open(paths: Paths, var: str | None = None) -> xr.DataArray: ...
@overload
def open(paths: Paths, var: list[str] | tuple[str, ...]) -> xr.Dataset: ...
def open(paths: Paths, var: str | Sequence[str] | None = None) -> xr.DataArray | xr.Dataset:
    """Open NetCDF files or a Zarr store, without reading the field yet.

    Args:
        paths: A path, a glob or a list of either. Several files are joined in time order.
        var: The name of the variable, or a list of names. It can be left out if the files hold
            only one field.

    Returns:
        A DataArray backed by dask or, for a list of names, a Dataset. Values are unpacked, with
        NaN for the missing. Time bounds and cell areas come along as the coordinates `time_start`,
        `time_end` and `cell_area`.

    Raises:
        InputError: If the variable is unclear, or the files do not belong together.
        OSError: If a file is absent, damaged or not NetCDF.

    Examples:
        >>> import tempfile
        >>> import eofx
        >>> z500 = eofx.datasets.sample()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     z500[:30].to_netcdf(f"{folder}/early.nc")
        ...     z500[30:].to_netcdf(f"{folder}/late.nc")
        ...     eofx.open(f"{folder}/*.nc").sizes["time"]
        65
    """
    files = find(paths)
    first = stores.scan(files[0])
    outline = _outline(first)
    names = _chosen_names(first.path, outline, var)
    dataset = _read(files, first, outline, names)
    fields = [decode.field_of(dataset, name) for name in names]
    if var is None or isinstance(var, str):
        return fields[0]
    return _merged(fields)


def peek(path: Path) -> tuple[dict[str, Any], list[str]]:
    """A file's attributes, and the names of its fields."""
    store = stores.scan(path)
    return store.attrs, [str(name) for name in contents.field_names(_outline(store))]


def find(paths: Paths) -> list[Path]:
    """The files that paths and globs name."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    found = [path for given in paths for path in _matches(os.fspath(given))]
    if not found:
        raise InputError("The list of files is empty. Pass a path, a glob or a list of paths.")
    return sorted(found)


def _matches(pattern: str) -> list[Path]:
    if "://" in pattern:
        raise InputError(f"{pattern} is not a local path. Download it, or open it with xarray.")
    path = Path(pattern).expanduser()
    if path.exists():
        return [path.absolute()]
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not matches:
        raise FileNotFoundError(
            f"No file matches {pattern!r}. Check the path, which starts from {Path.cwd()}."
        )
    return [Path(match).absolute() for match in matches]


def _outline(store: Store) -> xr.Dataset:
    """The file with stand-ins for its values, for the rules that recognise axes and fields."""
    variables = {}
    coords = set(str(store.attrs.get("coordinates", "")).split())
    for name, described in store.variables.items():
        if len(set(described.dims)) < len(described.dims):  # xarray cannot hold these
            continue
        variables[name] = _stand_in(name, described)
        coords.update(str(described.attrs.get("coordinates", "")).split())
        named_as_time = roles.by_name(roles.TIME, name) or roles.by_name(roles.DATE, name)
        if named_as_time and variables[name].ndim <= 1:
            coords.add(name)
    for name in ("t", "T"):  # a field may well be called so
        if name in variables and not roles.states_dates(variables[name].attrs):
            coords.discard(name)
    outline = xr.Dataset(variables).set_coords(coords & set(variables))
    return outline.set_coords(roles.dates_among_data(outline))


def _stand_in(name: str, described: stores.Stored) -> xr.Variable:
    dims = described.dims
    if described.dtype == "S1":
        dims = dims[:-1]  # the last one counts characters
    shape = described.shape[: len(dims)]
    if described.dtype.kind not in "fiuc":
        values = np.broadcast_to("", shape)
    elif len(dims) > 1 and all(shape) and contents.has_doubtful_name(name):
        values = lazy_array([described], 0, None, uuid.uuid4().hex)
    else:
        values = np.broadcast_to(np.zeros((), described.dtype), shape)
    return xr.Variable(dims, values, described.attrs)


def _chosen_names(path: Path, outline: xr.Dataset, var: str | Sequence[str] | None) -> list[str]:
    fields = [str(name) for name in contents.field_names(outline)]
    if var is None and len(fields) == 1:
        return fields
    numeric = {str(name): v for name, v in outline.data_vars.variables.items() if _is_numeric(v)}
    usable = [name for name, variable in numeric.items() if variable.ndim]
    if not usable:
        raise InputError(
            f"{path} has no numeric field. If it keeps them in groups, open it with xarray and "
            "its group=."
        )
    choice = (" Choose with ", argument("var"), f" from: {', '.join(fields or usable)}.")
    if var is None or not len(var):
        raise InputError(f"{path} holds {len(fields)} fields.", *choice)
    names = [var] if isinstance(var, str) else list(dict.fromkeys(var))
    for name in names:
        variable = outline.variables.get(name)
        if variable is None or name in outline.dims or not _is_numeric(variable):
            raise InputError(f"{path} has no field {name!r}.", *choice)
        if not variable.ndim or not variable.size:
            raise InputError(f"{name!r} in {path} is empty or a single number.", *choice)
    return names


def _is_numeric(variable: xr.Variable) -> bool:
    return variable.dtype.kind in "fiuc" and not roles.encodes_dates(variable)


def _time_name(fields: xr.Dataset, n_files: int) -> str | None:
    """The time dimension or, for files of one step each, the scalar that becomes it."""
    dims = roles.time_dims(fields)
    if dims:
        return str(dims[0])
    if n_files == 1:
        return None
    scalars = {
        name: variable
        for name, variable in fields.coords.variables.items()
        if not variable.ndim and roles.is_dated(name, variable)
    }
    if not scalars:
        raise InputError(
            f"The {n_files} files have no time axis to be joined along. Open them one by one and "
            "join them with xarray.concat."
        )
    return str(max(scalars, key=lambda name: roles.by_attributes(roles.TIME, scalars[name])))


def _read(files: list[Path], first: Store, outline: xr.Dataset, names: list[str]) -> xr.Dataset:
    """The files as one Dataset: lazy fields, and in memory all that describes them."""
    time = _time_name(outline[names], len(files))
    companions = contents.companions(outline, names, time)
    record = _scan(files, first, outline, names, time, companions)
    variables = {name: found.to_variable() for name, found in record.coordinates.items()}
    token = _token(files)
    for name in names:
        variables[name] = _lazy_field(record, name, f"{name}-{token}")
    coords = companions.coordinates & record.coordinates.keys()
    if time in record.coordinates and record.coordinates[time].calendar:
        # `date` has done its work, and would contradict stamps that are moved into their period.
        coords = {name for name in coords if name == time or not roles.by_name(roles.DATE, name)}
    return xr.Dataset(variables, attrs=first.attrs).set_coords(coords)


def _scan(
    files: list[Path],
    first: Store,
    outline: xr.Dataset,
    names: list[str],
    time: str | None,
    companions: contents.Companions,
) -> _Record:
    opening, known = _scan_one(files[0], companions.coordinates | companions.others, names, time)
    if time is None:
        return _Record([opening], known, None, None, False)
    stacked = time not in outline.dims
    # Bounds and areas of the grid are large, and follow from coordinates that are compared.
    wanted = set(companions.coordinates)
    for name in companions.others:
        if time in outline[name].dims or (stacked and outline[name].size == 2):
            wanted.add(name)
    scanned = [opening]
    parts = [known]
    for path in files[1:]:
        store, found = _scan_one(path, wanted, names, time)
        joining.check_fields(first, store, names, time)
        joining.check_coordinates(first.path, known, path, found, wanted, time)
        scanned.append(store)
        parts.append(joining.of_steps(found, time))
    coordinates, order = joining.join(parts, files, time)
    return _Record(scanned, coordinates, order, time, stacked)


def _scan_one(
    path: Path, load: set[str], names: list[str], time: str | None
) -> tuple[Store, Coordinates]:
    """A file's description, and those of its variables in `load`, decoded."""
    store = stores.scan(path, load, load | set(names))
    raw = {
        name: Coordinate(store.variables[name].dims, values, store.variables[name].attrs)
        for name, values in store.values.items()
    }
    with concerning(str(path)):
        coordinates = stored.decode_coordinates(raw, store.attrs, time)
    return store._replace(values={}, attrs={}), coordinates


def _token(files: list[Path]) -> str:
    """The same for the same files, so that dask can share their blocks."""
    from dask.base import tokenize

    if not files[0].is_file():  # a Zarr store can change without its folder doing so
        return uuid.uuid4().hex
    return tokenize([(str(path), stores.version_of(path)) for path in files])


def _lazy_field(record: _Record, name: str, token: str) -> xr.Variable:
    pieces = [store.variables[name] for store in record.stores]
    dims = pieces[0].dims
    if record.stacked:
        dims = (str(record.time), *dims)
        values = lazy_array(pieces, None, record.order, token)
    elif record.time in dims:
        values = lazy_array(pieces, dims.index(record.time), record.order, token)
    else:
        values = lazy_array(pieces[:1], 0, None, token)
    attrs = packing.without_storage(pieces[0].attrs)
    if len(pieces) > 1:
        attrs.pop("actual_range", None)
    encoding = packing.kept_encoding(pieces[0].attrs) | {"source": str(record.stores[0].path)}
    return xr.Variable(dims, values, attrs, encoding)


def _merged(fields: list[xr.DataArray]) -> xr.Dataset:
    areas = [field[roles.CELL_AREA].variable for field in fields if roles.CELL_AREA in field.coords]
    if any(not area.equals(areas[0]) for area in areas):
        fields = [_with_own_area(field) for field in fields]
    try:
        dataset = xr.merge(fields, join="exact", compat="equals", combine_attrs="override")
    except ValueError:  # older versions of xarray have no narrower type
        raise InputError(
            f"{[field.name for field in fields]} do not stand for the same periods: some are "
            "means and some are not. Open them one by one."
        ) from None
    dataset.attrs = {}
    return dataset


def _with_own_area(field: xr.DataArray) -> xr.DataArray:
    """In a Dataset with several grids, the areas of each need a name of their own."""
    if roles.CELL_AREA not in field.coords:
        return field
    name = f"{field.name}_{roles.CELL_AREA}"
    area = field[roles.CELL_AREA].assign_attrs(standard_name="cell_area").variable
    field = field.drop_vars(roles.CELL_AREA).assign_coords({name: area})
    return field.assign_attrs(cell_measures=f"area: {name}")
