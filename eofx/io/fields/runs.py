"""Sort model files into runs: which model, which member, which variable.

The files of a run are joined in time. Whatever may tell two runs apart keeps them apart, unless
the caller names them as one.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from eofx.coords import roles
from eofx.errors import InputError, argument
from eofx.io.fields import opening

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_VARIANT = re.compile(r"(?<![a-z\d])r\d+i\d+p\d+(f\d+)?(?![a-z\d])", re.IGNORECASE)
# variable_table_model_experiment_variant, as CMIP5 and CMIP6 name their files.
_CMIP_NAME = re.compile(r"[^_]+_[^_]+_([^_]+)_([^_]+)_(?:s\d{4}-)?r\d+i\d+p\d+(f\d+)?(_.*)?")
_DATE = r"\d{4}(\d\d){0,5}(-\d\d(?!\d)){0,2}"
_PERIOD = re.compile(rf"[._-]{_DATE}(-{_DATE})?(?=$|[._])")
_SEPARATORS = "._- "

# What archives call the same quantity, in lower case.
_SYNONYMS = (
    {"psl", "slp", "msl", "mslp", "prmsl"},
    {"zg", "hgt", "z", "gh", "z3", "z500", "zg500"},
    {"tos", "sst", "ts"},
    {"tas", "air", "t2m", "trefht"},
    {"pr", "precip", "prate", "tp", "prect"},
)


class Run(NamedTuple):
    """One member of one model."""

    model: str
    member: str  # empty if the files name none
    paths: tuple[Path, ...]
    variable: str
    fault: Exception | None = None  # why it cannot be read


class _File(NamedTuple):
    """What a file says of itself."""

    path: Path
    source: str
    experiment: str
    member: str
    folder: str  # only where nothing but its name says whose file it is
    fields: tuple[str, ...]
    fault: Exception | None = None


def find_runs(
    unnamed: Iterable[str],
    named: Mapping[str, Sequence[str]],
    observed: str,
    variables: Sequence[str] = (),
) -> list[Run]:
    """The runs in some files, model by model.

    Args:
        unnamed: Paths and globs, whose files say which model they are of.
        named: Paths and globs for each name of a model.
        observed: The name of the observed variable.
        variables: What the models call it, if the usual synonyms do not tell.
    """
    models = _by_model(_described(unnamed))
    for name, patterns in named.items():
        if name in models:
            raise InputError(
                f"{name} is given as a name, and other files, such as {models[name][0].path}, say "
                f"that they are of this model too. Put {name}= before them all, or choose another "
                "name."
            )
        models[name] = _described(patterns)

    runs = []
    for model, files in models.items():
        members = _by_member(files, observed, variables)
        runs += [_run(model, member, own, observed, variables) for member, own in members.items()]
    return runs


def _described(patterns: Iterable[str]) -> list[_File]:
    """Each file once, however many patterns match it."""
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        for path in opening.find(pattern):
            paths.setdefault(path.resolve(), path)
    return [_describe(path) for path in paths.values()]


def _describe(path: Path) -> _File:
    try:
        attrs, fields = opening.peek(path)
    except (OSError, ValueError, RuntimeError) as error:
        return _identified(path, {})._replace(fault=error)
    return _identified(path, attrs)._replace(fields=tuple(fields))


def _identified(path: Path, attrs: Mapping[str, Any]) -> _File:
    """By the attributes of CMIP and CORDEX or, failing those, by the name."""
    source = _words(attrs, "source_id|model_id", "driving_source_id|driving_model_id")
    experiment = _words(attrs, "experiment_id|driving_experiment_id", "sub_experiment_id")
    cmip_name = _CMIP_NAME.fullmatch(path.stem)
    if cmip_name:
        source = source or cmip_name[1]
        experiment = experiment or cmip_name[2]
    folder = ""
    if not source:
        source = _VARIANT.sub("", _without_period(path)).strip(_SEPARATORS) or path.parent.name
        folder = str(path.parent)
    return _File(path, source, experiment, _member(path, attrs), folder, ())


def _words(attrs: Mapping[str, Any], *choices: str) -> str:
    """The first attribute of each choice that says anything."""
    words = []
    for choice in choices:
        values = [str(attrs.get(key, "")).strip() for key in choice.split("|")]
        words += [value for value in values if value not in ("", "none")][:1]
    return " ".join(words)


def _member(path: Path, attrs: Mapping[str, Any]) -> str:
    stated = _words(attrs, "variant_label|driving_variant_label|driving_model_ensemble_member")
    cmip5 = [attrs.get(key) for key in ("realization", "initialization_method", "physics_version")]
    if not stated and all(number is not None for number in cmip5):
        stated = "r{}i{}p{}".format(*cmip5)
    in_name = _VARIANT.search(path.stem)
    if in_name is None:
        return stated
    if stated in ("", in_name[0]):
        return in_name[0]
    return f"{in_name[0]} ({stated})"  # published files do disagree with their names


def _without_period(path: Path) -> str:
    return _PERIOD.sub("", path.stem)


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _by_model(files: list[_File]) -> dict[str, list[_File]]:
    """Each experiment of a model counts as a model."""
    groups = _grouped(files, lambda file: (file.source, file.experiment, file.folder))
    models = {}
    for source, keys in _grouped(groups, lambda key: key[0]).items():
        labels = _told_apart([key[1:] for key in keys])
        for key, label in zip(keys, labels, strict=True):
            name = f"{source} {label}".strip()
            if name in models:
                raise InputError(
                    f"Two different runs would both be called {name}. Name one as NAME=FILES."
                )
            models[name] = groups[key]
    return models


def _told_apart(keys: Sequence[tuple[str, ...]]) -> list[str]:
    """Labels made of the parts in which the keys differ. The last part is a folder."""
    *words, folders = zip(*keys, strict=True)
    parts = [*words, _shortened(folders)]
    telling = [part for part in parts if len(set(part)) > 1]
    return [" ".join(part[n] for part in telling if part[n]) for n in range(len(keys))]


def _shortened(folders: Sequence[str]) -> tuple[str, ...]:
    """Without the part that they share."""
    if not any(folders):
        return tuple(folders)
    shared = os.path.commonpath([folder for folder in folders if folder])
    return tuple(folder.removeprefix(shared).strip(os.sep) for folder in folders)


def _by_member(
    files: list[_File], observed: str, variables: Sequence[str]
) -> dict[str, list[_File]]:
    """The files of one model. Its experiments follow one another, as history and scenario do."""
    if not any(file.member for file in files):
        return _by_start(files, observed, variables)
    groups = _grouped(files, lambda file: (file.source, file.member, file.folder))
    if len(groups) == 1:
        return {files[0].member: files}
    labels = _told_apart(list(groups))
    return dict(sorted(zip(labels, groups.values(), strict=True), key=_in_counting_order))


def _by_start(
    files: list[_File], observed: str, variables: Sequence[str]
) -> dict[str, list[_File]]:
    """Files that name no member are parts of one run, unless they are of runs that start alike."""
    variable = _variable(files, observed, variables)
    wanted = [file for file in files if variable in file.fields or file.fault]
    groups = _grouped(wanted, lambda file: (file.source, file.folder))
    if len(groups) < 2:
        return {"": files}
    starts = [_start(own, variable) for own in groups.values()]
    known = {start for start in starts if start is not None}
    if len(known) > 1:
        return {"": files}
    labels = _told_apart(list(groups))
    return dict(sorted(zip(labels, groups.values(), strict=True), key=_in_counting_order))


def _start(files: list[_File], variable: str) -> str | None:
    try:
        field = opening.open([file.path for file in files], variable)
    except (OSError, ValueError, RuntimeError):
        return None  # reading the run will say why
    return " ".join(str(field[dim].values[0]) for dim in roles.time_dims(field))


def _in_counting_order(item: tuple[str, object]) -> list[str]:
    """r2 before r10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", item[0])]


def _run(
    model: str, member: str, files: list[_File], observed: str, variables: Sequence[str]
) -> Run:
    """Files of other variables are left out. A damaged file would leave a hole, so it is not."""
    variable = _variable(files, observed, variables)
    faults = [file.fault for file in files if file.fault]
    if not variable and not faults:
        faults.append(_no_variable(files, observed, variables))
    if faults:
        return Run(model, member, tuple(file.path for file in files), variable, faults[0])
    paths = tuple(file.path for file in files if variable in file.fields)
    return Run(model, member, paths, variable)


def _variable(files: list[_File], observed: str, variables: Sequence[str]) -> str:
    """The one field that stands for the observed variable, or nothing."""
    fields = _fields(files)
    if variables:
        return next((name for name in variables if name in fields), "")
    if observed in fields:
        return observed
    synonyms = _synonyms(observed)
    candidates = [name for name in fields if name.lower() in synonyms]
    if not candidates:
        is_known = bool(synonyms)
        candidates = [name for name in fields if not (is_known and _synonyms(name))]
    return candidates[0] if len(candidates) == 1 else ""


def _fields(files: list[_File]) -> list[str]:
    return list(dict.fromkeys(name for file in files for name in file.fields))


def _synonyms(name: str) -> set[str]:
    return next((names for names in _SYNONYMS if name.lower() in names), set())


def _no_variable(files: list[_File], observed: str, variables: Sequence[str]) -> InputError:
    held = ", ".join(_fields(files)) or "no field"
    wanted = " or ".join(variables) or f"one variable that clearly stands for {observed}"
    return InputError(
        f"Its files hold {held}, and not {wanted}. Name it with ", argument("var"), "."
    )
