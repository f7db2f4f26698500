"""How a decomposition is laid out as one Dataset. docs/format.md describes the result."""

from __future__ import annotations

import json
from collections.abc import Hashable
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from eofx.coords.labels import Samples, Space, read_samples
from eofx.coords.spans import Spacing
from eofx.errors import InputError
from eofx.preprocess.gaps import Coverage, Filled
from eofx.preprocess.options import Options, parse_options
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.steps import PARAMETERS, Cycle
from eofx.preprocess.weights import CellWeights
from eofx.results.decomposition import Decomposition, per_deviation
from eofx.results.projection import as_pcs

DESCRIPTION = "eofx_recipe"  # the attribute that holds, as JSON, all that is not an array
_SERIES = "detrend_"  # before the names of a series that was regressed out, and of its coordinates
_FILLED = {
    "present_squares": "sum of squares of the scaled anomalies that were not missing",
    "gap_doubt": "variance that the gaps leave open, over that of the filled cell",
}
# Every other option is saved as it is.
_NOT_PLAIN = ("dim", "mask", "weights", "detrend", "max_memory")


def to_dataset(fit: Decomposition, extras: dict[str, xr.Variable]) -> xr.Dataset:
    """`extras` are a method's own variables."""
    variables = {
        "pcs": as_pcs(fit.samples, fit.series).variable,
        "eigenvalues": _named("mode", fit.variances, "variance of each mode"),
        "variance_fraction": _named("mode", fit.fractions, "fraction of the total variance"),
        "total_variance": _named((), fit.total_variance, "total variance"),
        "next_eigenvalue": _named((), fit.next_variance, "variance of the first mode left out"),
        **extras,
        **_maps(fit),
    }
    labels = [grid.coords.to_dataset() for grid in fit.space.grids] + [fit.samples.coords]
    coords = xr.merge(labels, compat="minimal", join="outer").assign_coords(mode=fit.numbers).coords
    dataset = with_variables(xr.Dataset(coords=coords), variables)

    detrend: Any = fit.preprocessor.options.detrend
    if isinstance(detrend, xr.DataArray):
        series = _without_scalars(detrend.squeeze(drop=True))
        names = {name: f"{_SERIES}{name}" for name in {*series.dims, *series.coords}}
        dataset[_SERIES + "series"] = series.rename(names)
        detrend = {"name": series.name}
    description = {**_description(fit, set(coords)), "detrend": detrend}
    return dataset.assign_attrs({DESCRIPTION: json.dumps(description, default=_as_json)})


def with_variables(dataset: xr.Dataset, variables: dict[str, xr.Variable]) -> xr.Dataset:
    """The dataset with further variables, none of which may replace a coordinate."""
    for name in variables:
        if name in dataset.coords:
            raise InputError(
                f"The coordinate {name!r} has a name that the saved file needs. Rename it, and "
                "fit again."
            )
    return dataset.assign(variables)


def unit_vectors(fit: Decomposition) -> np.ndarray:
    """The EOFs of the weighted problem, NaN in the cells not used."""
    vectors = np.empty_like(fit.loadings)
    for mode in range(fit.n_modes):  # all at once would take five times the memory
        weighted = fit.weighted_loadings(mode)
        vectors[mode] = np.where(fit.weights.used, weighted / np.linalg.norm(weighted), np.nan)
    return vectors


def over_cells(
    space: Space, name: str, values: np.ndarray, dim: str | None, meaning: str | Any
) -> dict[str, xr.Variable]:
    """One variable for each grid. `meaning` is a long name, or makes attributes from the grid's."""
    variables = {}
    for grid, array in zip(space.grids, space.split(values), strict=True):
        attrs = {"long_name": meaning} if isinstance(meaning, str) else meaning(grid.attrs)
        dims = grid.dims if dim is None else (dim, *grid.dims)
        variables[_prefix(space, grid.name) + name] = xr.Variable(dims, array, attrs)
    return variables


def read_cells(space: Space, name: str, dataset: xr.Dataset) -> Any:
    """Undo `over_cells`; None if the file has no such variable."""
    parts = []
    for grid in space.grids:
        variable = dataset.variables.get(_prefix(space, grid.name) + name)
        if variable is None:
            return None
        leading = variable.shape[: variable.ndim - grid.ndim]
        parts.append(variable.values.reshape(*leading, -1))
    return np.concatenate(parts, axis=-1)


def require_cells(space: Space, name: str, dataset: xr.Dataset) -> np.ndarray:
    """As `read_cells`, for a variable that every file of its kind has."""
    values = read_cells(space, name, dataset)
    if values is None:
        raise KeyError(name)
    return values


def _named(dims: Any, values: Any, long_name: str) -> xr.Variable:
    return xr.Variable(dims, values, {"long_name": long_name})


def _maps(fit: Decomposition) -> dict[str, xr.Variable]:
    space = fit.space
    weights = np.where(fit.weights.used, fit.weights.values, np.nan)
    eof = {"long_name": "EOF", "units": "1"}
    maps = over_cells(space, "patterns", fit.patterns, "mode", per_deviation)
    maps |= over_cells(space, "eofs", unit_vectors(fit), "mode", lambda _: eof)
    maps |= over_cells(space, "weights", weights, None, "weight on variance")
    if fit.loadings is not fit.patterns:
        meaning = "regression of the scaled anomalies on each PC"
        maps |= over_cells(space, "loadings", fit.loadings, "mode", meaning)
    if fit.filters is not None:
        meaning = "weights that turn scaled, centred anomalies into each PC"
        maps |= over_cells(space, "filters", fit.filters, "mode", meaning)
    if fit.filled is not None:
        for (name, meaning), values in zip(_FILLED.items(), fit.filled, strict=True):
            maps |= over_cells(fit.preprocessor.space, name, values, None, meaning)
    for name, values in fit.preprocessor.parameters.items():
        dim, meaning = PARAMETERS[name]
        maps |= over_cells(fit.preprocessor.space, name, values if dim else values[0], dim, meaning)
    return maps


def _description(fit: Decomposition, coords: set[Hashable]) -> dict[str, Any]:
    preprocessor = fit.preprocessor
    plain = [field.name for field in fields(Options) if field.name not in _NOT_PLAIN]
    grids = [
        {"name": grid.name, "attrs": grid.attrs, "coords": [c for c in grid.coords if c in coords]}
        for grid in fit.space.grids
    ]
    return {
        "method": fit.method,
        "details": dict(fit.details),
        "options": {name: getattr(preprocessor.options, name) for name in plain},
        "cycle": preprocessor.cycle,
        "record": preprocessor.record,
        "sample_dims": fit.samples.dims,
        "sample_coords": list(fit.samples.coords.coords),
        "is_dataset": fit.space.is_dataset,
        "grids": grids,
        "weighting": fit.weights.description,
        "coverage": fit.coverage._asdict(),
        "lazy": fit.lazy,
    }


def from_dataset(dataset: xr.Dataset) -> Decomposition:
    description = json.loads(dataset.attrs[DESCRIPTION])
    space = read_space(dataset, description, like="weights")
    preprocessor = _read_preprocessor(dataset, description)
    weights = read_cells(space, "weights", dataset)
    patterns = require_cells(space, "patterns", dataset)
    loadings = read_cells(space, "loadings", dataset)
    present, doubt = (read_cells(preprocessor.space, name, dataset) for name in _FILLED)
    return Decomposition(
        preprocessor,
        space,
        CellWeights(np.nan_to_num(weights), ~np.isnan(weights), description["weighting"]),
        Coverage(**description["coverage"]),
        description["lazy"],
        description["method"],
        series=dataset["pcs"].values.reshape(len(preprocessor.samples), -1),
        loadings=patterns if loadings is None else loadings,
        patterns=patterns,
        variances=dataset["eigenvalues"].values,
        total_variance=float(dataset["total_variance"]),
        next_variance=float(dataset["next_eigenvalue"]),
        filters=read_cells(space, "filters", dataset),
        details=description["details"],
        filled=None if present is None else Filled(present, doubt),
    )


def read_space(dataset: xr.Dataset, description: dict[str, Any], like: str) -> Space:
    """The grids over which the variables called `like` lie."""
    named = Space((), description["is_dataset"])
    grids = []
    for grid in description["grids"]:
        variable = dataset.variables[_prefix(named, grid["name"]) + like]
        own = [name for name in grid["coords"] if set(dataset[name].dims) <= set(variable.dims)]
        nothing = np.broadcast_to(False, variable.shape)
        coords = _only(dataset, own).coords
        grids.append(xr.DataArray(nothing, coords, variable.dims, grid["name"], grid["attrs"]))
    return Space(tuple(grids), named.is_dataset)


def read_sample_labels(dataset: xr.Dataset, description: dict[str, Any]) -> Samples:
    coords = _only(dataset, description["sample_coords"]).coords
    first_pc = xr.DataArray(dataset.variables["pcs"][..., 0], coords)
    return read_samples(first_pc, tuple(description["sample_dims"]))


def _read_preprocessor(dataset: xr.Dataset, description: dict[str, Any]) -> Preprocessor:
    samples = read_sample_labels(dataset, description)
    space = read_space(dataset, description, like="mean")
    detrend = description["detrend"]
    if isinstance(detrend, dict):
        series = _without_scalars(dataset[_SERIES + "series"])
        names = {name: str(name).removeprefix(_SERIES) for name in {*series.dims, *series.coords}}
        detrend = series.rename(names).rename(detrend["name"])
    arguments = {**description["options"], "dim": samples.dims, "detrend": detrend, "weights": None}

    parameters = {}
    for name in PARAMETERS:
        values = read_cells(space, name, dataset)
        if values is not None:
            parameters[name] = np.atleast_2d(values)
    cycle = Cycle.restored(description["cycle"])
    options = parse_options(arguments)
    record = description["record"] and Spacing(*description["record"])
    return Preprocessor(options, samples, space, cycle, record, parameters)


def _only(dataset: xr.Dataset, names: list[str]) -> xr.Dataset:
    """These coordinates, in this order."""
    others = [name for name in dataset.coords if name not in names]
    return dataset[names].drop_vars(others, errors="ignore")


def _without_scalars(series: xr.DataArray) -> xr.DataArray:
    return series.drop_vars([name for name, coord in series.coords.items() if not coord.ndim])


def _prefix(space: Space, variable: Hashable) -> str:
    return f"{variable}_".replace("/", "_") if space.is_dataset else ""


def _as_json(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)
