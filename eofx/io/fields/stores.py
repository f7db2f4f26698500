"""What a NetCDF file or a Zarr store holds, as stored: nothing is decoded, no file stays open."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.io.fields import classic, inflate
from eofx.io.fields.zarr_changes import Snapshot, snapshot
from eofx.io.netcdf_library import HDF5, reading

Box = tuple[range, ...]  # the indices to read along each axis, rising
# Reads several boxes in one opening of the file, into arrays that the caller may overwrite.
Read = Callable[[Sequence[Box]], list[np.ndarray]]

_SIGNATURE_BYTES = 4


class Stored(NamedTuple):
    """A variable, and how to read it."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    chunk: tuple[int, ...] | None  # None: contiguous
    read: Read


class Store(NamedTuple):
    """A file or a Zarr store."""

    path: Path
    attrs: dict[str, Any]
    variables: dict[str, Stored]
    values: dict[str, np.ndarray]  # of the variables that were asked for


def scan(path: Path, load: Collection[str] = (), only: Collection[str] | None = None) -> Store:
    """Describe the variables (all, or at least those in `only`) and read those in `load`."""
    if path.is_dir():
        return _scan_zarr(path, load)
    return _scan_netcdf(path, load, only)


def is_netcdf(path: Path) -> bool:
    """Whether the file begins as one of any NetCDF format does."""
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES) in (HDF5, *classic.SIGNATURES)


def version_of(path: Path) -> tuple[int, int]:
    """What changes when a file is written again."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _scan_netcdf(path: Path, load: Collection[str], only: Collection[str] | None) -> Store:
    version = version_of(path)
    _check_whole(path)
    variables = {}
    values = {}
    with _netcdf(path) as file:
        for name, variable in file.variables.items():
            if only is not None and name not in only:
                continue
            variables[name] = _netcdf_variable(path, version, name, variable)
            if name in load:
                values[name] = _native(variable[...])
        return Store(path, file.__dict__, variables, values)


def _netcdf_variable(path: Path, version: object, name: str, variable: Any) -> Stored:
    shape = variable.shape
    chunking = variable.chunking()  # None or "contiguous" if there are no chunks
    is_chunked = isinstance(chunking, list)
    return Stored(
        dims=variable.dimensions,
        shape=shape,
        dtype=_native_dtype(np.dtype(variable.dtype)),
        attrs=variable.__dict__,
        chunk=tuple(chunking) if is_chunked else None,
        read=partial(_read_netcdf, path, version, name, shape, is_chunked),
    )


def _read_netcdf(
    path: Path,
    version: object,
    name: str,
    shape: tuple[int, ...],
    is_chunked: bool,
    boxes: Sequence[Box],
) -> list[np.ndarray]:
    with _unchanged(path, partial(_has_version, path, version)):
        if is_chunked:
            inflated = [inflate.read_chunks(path, version, name, shape, box) for box in boxes]
            each = [raw for raw in inflated if raw is not None]
            if len(each) == len(boxes):
                return each
        with _netcdf(path) as file:
            each = [file[name][_slices(box)] for box in boxes]
    return [_native(raw) for raw in each]


def _has_version(path: Path, version: object) -> bool:
    return path.is_file() and version_of(path) == version


@contextmanager
def _unchanged(path: Path, is_current: Callable[[], bool]) -> Iterator[None]:
    """Refuse a read if the data were written to before or during it, however the read ended."""
    changed = OSError(f"{path} has changed, or was removed, since it was opened. Open it again.")
    if not is_current():
        raise changed
    try:
        yield
    finally:
        if not is_current():
            raise changed


def _check_whole(path: Path) -> None:
    """Refuse a truncated NetCDF3 file. HDF5 checks its files itself."""
    with path.open("rb") as file:
        if file.read(_SIGNATURE_BYTES) not in classic.SIGNATURES:
            return
        try:
            is_whole = classic.promised_size(file) <= path.stat().st_size
        except (EOFError, LookupError, OverflowError, ValueError, OSError):  # a broken header
            is_whole = False
    if not is_whole:
        raise _damaged(path, "it is shorter than its header says")


@contextmanager
def _netcdf(path: Path) -> Iterator[Any]:
    """The open file, which gives values as they are stored, with its errors in plain words."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(reading(path))
        except OSError as error:
            raise _unopened(path, error) from None
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        try:
            yield file
        except RuntimeError as error:  # netCDF4 has this one type for both causes, and no code
            raise OSError(
                f"{path} is truncated or damaged, or compressed with a filter that netCDF4 lacks "
                f"here ({error}). Download or copy it again or, for a filter, install that and set "
                "HDF5_PLUGIN_PATH."
            ) from None


def _unopened(path: Path, error: OSError) -> OSError:
    if isinstance(error, BlockingIOError):
        return OSError(f"{path} is open for writing. Close it there, and open it again.")
    if is_netcdf(path):
        return _damaged(path, f"{error.strerror}; or a program is still writing it")
    return OSError(
        f"{path} is not a NetCDF file. Unzip or convert it, or, for a format such as GRIB, open it "
        "with xarray and use that array. eofx.read_table reads a text table of sites."
    )


def _damaged(path: Path, cause: object) -> OSError:
    return OSError(f"{path} is truncated or damaged ({cause}). Download or copy it again.")


def _scan_zarr(path: Path, load: Collection[str]) -> Store:
    if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
        raise OSError(
            f"{path} is a folder, but not a Zarr store. For the files in it, pass '{path}/*.nc'."
        )
    if find_spec("zarr") is None:
        raise OSError(f"{path} is a Zarr store. To read it: pip install zarr")
    dataset = xr.open_dataset(path, engine="zarr", decode_cf=False, consolidated=False, cache=False)
    variables = {}
    values = {}
    for name, variable in dataset.variables.items():
        variables[str(name)] = _zarr_variable(path, snapshot(path / str(name)), variable)
        if name in load:
            values[str(name)] = _native(variable.values)
    return Store(path, dataset.attrs, variables, values)


def _zarr_variable(path: Path, opened: Snapshot, variable: xr.Variable) -> Stored:
    return Stored(
        dims=tuple(map(str, variable.dims)),
        shape=variable.shape,
        dtype=_native_dtype(variable.dtype),
        attrs=variable.attrs,
        chunk=variable.encoding.get("chunks"),
        read=partial(_read_zarr, path, opened, variable),
    )


def _read_zarr(
    path: Path, opened: Snapshot, variable: xr.Variable, boxes: Sequence[Box]
) -> list[np.ndarray]:
    each = []
    for box in boxes:
        with _unchanged(path, partial(opened.is_current, box)):
            each.append(_native(variable[_slices(box)].values))
    return each


def _slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(span.start, span.stop, span.step) for span in box)


def _native(values: Any) -> np.ndarray:
    """Contiguous, writable and in this machine's byte order."""
    values = np.asarray(values)
    return np.require(values, _native_dtype(values.dtype), ["C", "W"])


def _native_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")
