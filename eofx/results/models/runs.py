"""From the ways in which models can be given to their runs, none of which is read yet."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from eofx import validation
from eofx.coords import decode, roles
from eofx.coords.decode import Field
from eofx.errors import InputError
from eofx.io.fields import opening
from eofx.preprocess.select import one_variable

Source = Field | str | os.PathLike | Sequence[str | os.PathLike] | Callable[[], Field]
Models = Source | Mapping[Any, Source | Mapping[Any, Source]]

_MODEL = roles.Role(r"(models?|[ao]{0,2}gcms?|rcms?|esms?)(_?(id|name))?|source_id")


class Run(NamedTuple):
    """One member of a model."""

    member: Hashable  # None if the model has no members
    open: Callable[[], xr.DataArray]
    may_be_padding: bool = False  # an array holds NaN for the members that a model lacks


def named_models(models: Models, dim: Hashable, variable: Hashable) -> dict[str, Any]:
    """Each model's source, by its name."""
    if isinstance(models, Mapping) and not isinstance(models, xr.Dataset):
        if dim is not None:
            raise InputError(f"dim={dim!r} is for one array of all models. Leave it out.")
        return _by_name(list(models), list(models.values()))
    if isinstance(models, list | tuple) and not _are_paths(models):
        raise TypeError("Give each model a name, as in {'MIROC6': first, 'CESM2': second}.")

    field = _opened(models, variable)
    dim = _model_dim(field, dim)
    if dim is None:
        return {_name_of(models, field): field}
    parts = [field.isel({dim: number}) for number in range(field.sizes[dim])]
    return _by_name(field[dim].values.tolist(), parts)


def runs_of(source: Any, variable: Hashable) -> list[Run]:
    """The members of one model. This opens its files, unless it names its members."""
    if isinstance(source, Mapping) and not isinstance(source, xr.Dataset):
        if not source:
            raise InputError("The mapping of members is empty.")
        members = zip(_member_labels(list(source)), source.values(), strict=True)
        return [Run(label, partial(_opened, own, variable)) for label, own in members]

    field = _opened(source, variable)
    dims = [dim for dim in field.dims if roles.plays(roles.ENSEMBLE, field, dim)]
    several = [dim for dim in dims if field.sizes[dim] > 1]
    field = field.squeeze([dim for dim in dims if dim not in several])
    if not several:
        return [Run(None, lambda: field)]
    if len(several) > 1:
        raise InputError(
            f"Its runs lie along all of {several}. Select one label of all but one of them."
        )
    (dim,) = several
    return [
        Run(label, partial(field.isel, {dim: number}), may_be_padding=True)
        for number, label in enumerate(_member_labels(field[dim].values.tolist()))
    ]


def _member_labels(labels: list) -> list:
    """Whole numbers or text, which a file can hold. Labels that repeat give way to numbers."""
    if len(set(labels)) < len(labels):
        return list(range(1, len(labels) + 1))
    if all(validation.is_whole(label) for label in labels):
        return labels
    return [_as_text(label) for label in labels]


def _as_text(label: Hashable) -> str:
    if isinstance(label, tuple):
        return " ".join(map(_as_text, label))
    return label.decode() if isinstance(label, bytes) else str(label)


def _by_name(labels: list, sources: list) -> dict[str, Any]:
    names = [_as_text(label) for label in labels]
    if not names:
        raise InputError("There are no models to evaluate. Give at least one.")
    repeated = sorted({name for name in names if names.count(name) > 1})
    if repeated:
        raise InputError(f"The names {repeated} repeat. Give each model its own.")
    return dict(zip(names, sources, strict=True))


def _are_paths(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _opened(source: Any, variable: Hashable) -> xr.DataArray:
    """The one field of a source or, of several, the one named as the observed one is."""
    if _are_paths(source):
        _, names = opening.peek(opening.find(source)[0])
        return opening.open(source, str(variable) if variable in names else None)
    if callable(source):
        return _opened(source(), variable)
    if isinstance(source, xr.Dataset) and variable in source.data_vars:
        return decode.field_of(source, variable)
    return one_variable(source)


def _model_dim(field: xr.DataArray, dim: Hashable) -> Hashable:
    if dim is None:
        return next((name for name in field.dims if roles.by_name(_MODEL, name)), None)
    if dim not in field.dims:
        raise InputError(f"dim={dim!r} must name one of the dimensions {list(field.dims)}.")
    return dim


def _name_of(source: Any, field: xr.DataArray) -> str:
    """Of a lone model."""
    for name, label in field.coords.items():
        if not label.ndim and roles.by_name(_MODEL, name):
            return str(label.item())
    if isinstance(source, str | os.PathLike):
        return Path(source).stem
    return "model"
