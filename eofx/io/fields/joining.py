"""Check that files belong together, and join their coordinates in time order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eofx.coords import calendars, roles, stored
from eofx.coords.calendars import GREGORIAN, MONTH, SHORTEST_MONTHLY_STEP, YEAR
from eofx.coords.stored import Coordinate, Coordinates
from eofx.coords.units import conversion, same_units
from eofx.errors import InputError
from eofx.io.fields.stores import Store, Stored

_FIRST_GREGORIAN_YEAR = 1583


def check_fields(first: Store, other: Store, names: Sequence[str], time: str) -> None:
    """The fields of a further file must have the shape of the first's, and units that convert."""
    for name in names:
        if name not in other.variables:
            raise _mismatch(first.path, other.path, f"only the first has {name!r}")
        one = first.variables[name]
        two = other.variables[name]
        grids = [_described_grid(variable, time) for variable in (one, two)]
        if grids[0] != grids[1]:
            raise _mismatch(first.path, other.path, f"their grids are {grids[0]} and {grids[1]}")
        cause = _other_units(name, one.attrs, two.attrs)
        if cause and not _converts(one.attrs, two.attrs):
            raise _mismatch(first.path, other.path, cause)


def _converts(one: Mapping[str, Any], two: Mapping[str, Any]) -> bool:
    units = [str(attrs.get("units", "")).strip() for attrs in (two, one)]
    has_flags = "flag_values" in two  # which would no longer be known by their values
    return all(units) and not has_flags and conversion(*units) is not None


def check_coordinates(
    first: Path,
    known: Coordinates,
    other: Path,
    found: Coordinates,
    wanted: Collection[str],
    time: str,
) -> None:
    """Of the `wanted` coordinates, only those of the steps may differ in a further file."""
    stamps = _stamps_name(known, time)
    if stamps in found and "bounds" in found[stamps].attrs and "bounds" not in known[stamps].attrs:
        raise _mismatch(first, other, "only the second has time bounds")
    for name, one in known.items():
        cause = None
        if name in found:
            cause = _difference(name, one, found[name], time)
        elif name in wanted and (name == stamps or not _is_optional(name, one, time)):
            cause = f"only the first has {name!r}"
        if cause:
            raise _mismatch(first, other, cause)


def of_steps(coordinates: Coordinates, time: str) -> Coordinates:
    """Those that describe a file's steps, and so are to be joined."""
    return {name: c for name, c in coordinates.items() if _describes_steps(name, c, time)}


def join(
    parts: Sequence[Coordinates], files: Sequence[Path], time: str
) -> tuple[Coordinates, np.ndarray | None]:
    """The coordinates of all files, and the order into which their steps were put."""
    stamps = _stamps_name(parts[0], time)
    if stamps is None:
        if len(files) == 1:
            return parts[0], None
        raise InputError(
            f"{files[0]} has no values for {time!r}, so the order of the files is unknown. Open "
            "them one by one and join them with xarray.concat."
        )
    axes = [part[stamps] for part in parts]
    counts = [axis.values.size for axis in axes]
    order = _time_order(axes, files)
    joined = {}
    for name, first in parts[0].items():
        values = [part[name].values for part in parts if name in part]
        if not _describes_steps(name, first, time):
            joined[name] = first
        elif len(values) < len(parts):
            continue
        elif time in first.dims:
            axis = first.dims.index(time)
            joined[name] = first._replace(values=np.concatenate(values, axis).take(order, axis))
        elif name == time or not all(_same(first.values, other) for other in values):
            of_each_step = np.repeat(values, counts, axis=0)[order]
            joined[name] = first._replace(dims=(time, *first.dims), values=of_each_step)
        else:
            joined[name] = first
    return joined, order


def _stamps_name(coordinates: Coordinates, time: str) -> str | None:
    """The coordinate that orders the steps: the axis itself, unless only another has dates."""
    dated = [name for name, c in coordinates.items() if c.calendar and c.dims == (time,)]
    if time in coordinates and (coordinates[time].calendar or not dated):
        return time
    named_as_time = [name for name in dated if roles.by_name(roles.TIME, name)]
    return min(named_as_time or dated, default=None)


def _describes_steps(name: str, coordinate: Coordinate, time: str) -> bool:
    """Scalars, and their bounds, do so in files of one step each. A level or member does not."""
    if time in coordinate.dims:
        return True
    is_dated = coordinate.calendar is not None
    if coordinate.dims:
        return is_dated and coordinate.values.shape == (2,) and name not in coordinate.dims
    return is_dated or name == "expver" or roles.by_name(roles.LEAD, name)


def _is_optional(name: str, coordinate: Coordinate, time: str) -> bool:
    """A scalar, or a note on each step, may be absent from some files. Bounds and axes may not."""
    if _describes_steps(name, coordinate, time):
        return coordinate.values.ndim <= 1
    return coordinate.values.ndim == 0


def _described_grid(variable: Stored, time: str) -> str:
    sizes = zip(variable.dims, variable.shape, strict=True)
    parts = [dim if dim == time else f"{dim}: {size}" for dim, size in sizes]
    return f"({', '.join(parts)})"


def _difference(name: str, one: Coordinate, two: Coordinate, time: str) -> str | None:
    if _effective_calendar(one) != _effective_calendar(two):
        return f"the calendars of {name!r} are {one.calendar} and {two.calendar}"
    if not one.calendar:
        cause = _other_units(name, one.attrs, two.attrs)
        if cause:
            return cause
    if _describes_steps(name, one, time):
        agree = one.values.ndim == two.values.ndim
    else:
        agree = _same(one.values, two.values)
    return None if agree else f"their grids differ in {name!r}"


def _other_units(name: str, one: Mapping[str, Any], two: Mapping[str, Any]) -> str | None:
    first = str(one.get("units", "")).strip()
    second = str(two.get("units", "")).strip()
    if first == second:
        return None
    is_position = roles.by_name(roles.LATITUDE, name) or roles.by_name(roles.LONGITUDE, name)
    if is_position and _is_angle(first) and _is_angle(second):
        return None  # degrees have many spellings, and the values are compared
    if first and second and same_units(first, second):
        return None
    return f"the units of {name!r} are {first!r} and {second!r}"


def _is_angle(units: str) -> bool:
    return not units or units.lower().startswith(("deg", "rad", "°"))


def _mismatch(first: Path, other: Path, cause: str) -> InputError:
    return InputError(
        f"{first} and {other} cannot be joined: {cause}. Pass the files of one data set only, or "
        "open them apart and convert one."
    )


def _time_order(axes: Sequence[Coordinate], files: Sequence[Path]) -> np.ndarray:
    """The steps that have a date; those of several files in time order."""
    dated = list(map(stored.dated_steps, axes, files))
    order = np.flatnonzero(np.concatenate(dated))
    if len(files) == 1:
        return order
    stamps = np.hstack([axis.values for axis in axes])
    file_of = np.repeat(np.arange(len(files)), [axis.values.size for axis in axes])
    are_dates = axes[0].calendar is not None
    # Two files may stamp the same month on different days.
    by_month = are_dates and _are_months_apart(stamps[order], file_of[order])
    order = order[np.argsort(stamps[order], kind="stable")]
    periods = stamps[order] // MONTH if by_month else stamps[order]
    repeats = np.flatnonzero(periods[1:] == periods[:-1])
    if repeats.size:
        one = order[repeats[0]]
        other = order[repeats[0] + 1]
        when = stamps[one]
        if are_dates:
            when = calendars.describe(when, MONTH if by_month else 1)
        raise InputError(
            f"{files[file_of[one]]} and {files[file_of[other]]} overlap: both hold the step "
            f"{when}. Pass the files of one run and one variable, each period once."
        )
    return order


def _are_months_apart(stamps: np.ndarray, file_of: np.ndarray) -> bool:
    within_files = np.abs(np.diff(stamps))[np.diff(file_of) == 0]
    # Steps of 30 days are as far apart, but some of them share a month.
    month_gaps = np.diff(stamps // MONTH)[np.diff(file_of) == 0]
    if not within_files.size or not month_gaps.all():
        return False
    return within_files.min() >= SHORTEST_MONTHLY_STEP


def _effective_calendar(coordinate: Coordinate) -> str | None:
    is_standard = coordinate.calendar == "standard"
    if is_standard and coordinate.values.min() >= _FIRST_GREGORIAN_YEAR * YEAR:
        return GREGORIAN
    return coordinate.calendar


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return False
    if np.array_equal(one, other):
        return True
    kinds = {one.dtype.kind, other.dtype.kind}
    if "f" not in kinds or not kinds <= set("fiu"):
        return False
    # One file may hold the grid as float32 and the next as float64.
    return np.allclose(one, other, rtol=2e-7, atol=1e-10, equal_nan=True)
