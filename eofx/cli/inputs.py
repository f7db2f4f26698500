"""Open the files that the arguments name."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import eofx
from eofx.cli import parsing, tables
from eofx.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    Field = xr.DataArray | xr.Dataset

_AREA_TIMES = "area,"
_LABELS_SHOWN = 20


def field(
    files: list[str],
    var: list[str] | None,
    sel: list[str] | None,
    years: tuple[int, int] | None,
    means_of: str | None,
    table: tables.Options | None = None,
) -> Field:
    """The field, or a Dataset if several variables are named."""
    data: Field
    if table and any(map(tables.is_table, files)):
        data = tables.read(files, var, table)
    else:
        if table:
            tables.check_unused(table)
        data = _opened(files, var)
    for choice in sel or []:
        data = selected(data, choice)
    period = parsing.months(means_of)
    if period:
        data = data.eof.means_of(period)
    if years:
        data = _in_years(data, *years)
    return data


def _opened(files: list[str], var: list[str] | None) -> Field:
    if var and len(var) > 1:
        return eofx.open(files, var)
    return eofx.open(files, var[0] if var else None)


def selected(data: Field, choice: str, flag: str = "--sel") -> Field:
    dim, _, wanted = choice.partition("=")
    if dim not in data.dims:
        raise InputError(
            f"{flag} {choice} matches nothing. The field has the dimensions {list(data.dims)}."
        )
    labels = data[dim].values
    for position, label in enumerate(labels):
        is_number = labels.dtype.kind in "fiu"
        if wanted == str(label) or (is_number and wanted == f"{label:g}"):
            return data.isel({dim: position})
    shown = ", ".join(str(label) for label in labels[:_LABELS_SHOWN])
    raise InputError(f"{flag} {choice} matches nothing. The field has {shown}.")


def _in_years(data: Field, first: int, last: int) -> Field:
    from eofx.coords.labels import read_samples
    from eofx.coords.roles import time_dims
    from eofx.preprocess.select import in_years

    dims = time_dims(data)
    if not dims:
        raise InputError("--years needs dates, and the field has none. Leave it out.")
    return data.isel({dims[0]: in_years(read_samples(data, (dims[0],)), (first, last))})


def index_options(
    column: str | None,
    season: str | None,
    missing: list[str] | None,
    dayfirst: bool | None,
    decimal: str | None,
    calendar: str | None,
    encoding: str | None,
) -> dict[str, Any]:
    """The arguments of `read_index` that were given."""
    options = {
        "column": column,
        "season": parsing.months(season),
        "missing": parsing.codes_and_words(missing),
        "dayfirst": dayfirst,
        "decimal": decimal,
        "calendar": calendar,
        "encoding": encoding,
    }
    return {name: value for name, value in options.items() if value is not None}


def check_unused(options: dict[str, Any], files: Sequence[str] = ()) -> None:
    """Without an index file, its options would be ignored, but for those that a table takes."""
    has_table = any(map(tables.is_table, files))
    for name in options:
        if has_table and name in tables.TEXT_OPTIONS:
            continue
        if name == "season":
            name = "index-season"
        raise InputError(f"--{name} describes an index file, and none is given. Leave it out.")


def index(text: str, reading: dict[str, Any]) -> xr.DataArray:
    """FILE, or FILE:COLUMN."""
    path, column = _path_and_name(text)
    return eofx.read_index(path, **{**reading, "column": column or None})


def weights(text: str) -> Literal["area"] | xr.DataArray | tuple[str, xr.DataArray] | None:
    """area, none, FILE[:VAR] or area,FILE[:VAR]."""
    if text.lower() == "area":
        return "area"
    if text.lower() == "none":
        return None
    given = static_field(text.removeprefix(_AREA_TIMES))
    if text.startswith(_AREA_TIMES):
        return ("area", given)
    return given


def static_field(text: str) -> xr.DataArray:
    """FILE, or FILE:VAR. Areas and masks are not fields to `eofx.open`, so xarray reads them."""
    import xarray as xr

    path, name = _path_and_name(text)
    with xr.open_dataset(path, engine="netcdf4", decode_coords="all") as dataset:
        names = [str(key) for key, variable in dataset.data_vars.items() if variable.ndim]
        if not name and len(names) == 1:
            name = names[0]
        if name not in dataset.variables:
            raise InputError(f"Name a variable of {path} as FILE:VAR. It has {', '.join(names)}.")
        return dataset[name].load()


def within(field: Field, path: str | None) -> Field:
    """With gaps wherever the first step of another field has no data."""
    if path is None:
        return field
    from eofx.coords import roles

    other = eofx.open(path)
    first = other.isel(dict.fromkeys(roles.time_dims(other), 0), drop=True)
    has_data = eofx.regrid(first, field).notnull()
    has_data = has_data.any([dim for dim in has_data.dims if dim not in field.dims])
    return field.where(has_data.variable.compute())


def paths(*texts: str | Path | None) -> list[Path]:
    """Every existing file that these arguments read."""
    found = []
    for text in filter(None, texts):
        path, _ = _path_and_name(str(text).removeprefix(_AREA_TIMES))
        found.append(path)
        found += map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return [path for path in found if path.exists()]


def _path_and_name(text: str) -> tuple[Path, str]:
    """A colon may be part of a file's name, too."""
    head, _, name = text.rpartition(":")
    path = Path(head).expanduser()
    if path.is_file() and not Path(text).exists():
        return path, name
    return Path(text).expanduser(), ""


def holds_result(path: Path) -> bool:
    """A NetCDF file that cannot be opened counts too: `load` says best what is wrong with it."""
    import netCDF4

    try:
        with netCDF4.Dataset(path.expanduser()) as file:
            return "eofx_format" in file.ncattrs()
    except OSError:
        return path.suffix == ".nc"


def modes(path: Path) -> eofx.Modes | eofx.ModesByLabel:
    """The saved modes of one field."""
    result = eofx.load(path)
    if isinstance(result, eofx.Modes | eofx.ModesByLabel):
        return result
    if isinstance(result, eofx.Coupled):
        raise InputError(
            f"{path} holds the modes of two fields. Save one side, .left or .right, on its own."
        )
    kind = "a calibration" if isinstance(result, eofx.Calibration) else "another kind of result"
    raise InputError(f"{path} holds {kind}. Give the file of the modes themselves.")
