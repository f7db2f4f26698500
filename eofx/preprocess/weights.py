"""The weight of each cell's variance."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import area, roles
from eofx.coords.labels import Space, for_each_cell
from eofx.coords.locate import on_grid
from eofx.errors import InputError, argument, selecting_one
from eofx.preprocess.options import Weights
from eofx.preprocess.select import Selection, Variable

_SPATIAL = (
    roles.VERTICAL,
    roles.COMPONENT,
    roles.TIME,
    roles.LATITUDE,
    roles.LONGITUDE,
    roles.ROTATED_LATITUDE,
    roles.ROTATED_LONGITUDE,
)


class RawWeights(NamedTuple):
    """In any units, for every cell of the space."""

    values: np.ndarray
    counted: np.ndarray  # False in a column that repeats another one
    description: str


class CellWeights(NamedTuple):
    """As a fit uses them."""

    values: np.ndarray  # 0 in the cells that are not used
    used: np.ndarray  # a cell of weight 0, such as a pole, may be used: it has a pattern
    description: str

    def as_raw(self) -> RawWeights:
        """For data that are to be weighted as the fitted ones were."""
        return RawWeights(self.values, self.used, self.description)

    def take(self, cells: np.ndarray) -> CellWeights:
        return CellWeights(self.values[cells], self.used[cells], self.description)


def raw_weights(selection: Selection) -> RawWeights:
    """The areas, or the weights that were given, or their product."""
    each = []
    for variable, grid in zip(selection.variables, selection.space.grids, strict=True):
        _check_is_space(grid, selection.samples.dims)
        each.append(weights_of(variable, grid, selection.options.weights))
    description = "; ".join(dict.fromkeys(weights.description for weights in each))
    if selection.options.mask is not None:
        description += ", inside a mask"
    return RawWeights(
        np.concatenate([weights.values for weights in each]),
        np.concatenate([weights.counted for weights in each]),
        description,
    )


def weights_of(variable: Variable, grid: xr.DataArray, weights: Weights) -> RawWeights:
    """Of one variable, whose cropped grid this is."""
    by_area = isinstance(weights, str | tuple)
    values = xr.Variable((), 1.0)
    names = []
    if by_area:
        areas, name = area.cell_areas(variable.whole)
        values = areas.isel(variable.picks, missing_dims="ignore")
        names.append(name)

    given = _given_for(grid, weights)
    if given is not None and not (by_area and _is_thickness_of_other(grid, given)):
        values = values * on_grid(grid, given, "weights")
        names.append("given" if given.name is None else f"given ({given.name})")

    once = area.counted_once(variable.whole).isel(variable.picks, missing_dims="ignore")
    counted = for_each_cell(once, grid)
    cells = for_each_cell(values, grid).astype(float)
    cells[(cells < 0) & (cells > -1e-6 * np.fmax.reduce(cells))] = 0  # cos(90°) in float32
    return RawWeights(cells * counted, counted, " times ".join(names) or "none")


def _given_for(grid: xr.DataArray, weights: Weights) -> xr.DataArray | None:
    given = weights[1] if isinstance(weights, tuple) else weights
    if isinstance(given, xr.DataArray):
        return given
    if not isinstance(given, xr.Dataset):
        return None
    if grid.name not in given:
        raise InputError(
            f"weights has no variable {grid.name!r}. Give one for each variable analysed."
        )
    return given[grid.name]


def _is_thickness_of_other(grid: xr.DataArray, given: xr.DataArray) -> bool:
    """The thickness of layers says nothing about a surface variable beside them."""
    only_levels = all(roles.plays(roles.VERTICAL, given, dim) for dim in given.dims)
    has_levels = any(roles.plays(roles.VERTICAL, grid, dim) for dim in grid.dims)
    return only_levels and not has_levels


def normalised(weights: RawWeights, used: np.ndarray, space: Space) -> np.ndarray:
    """Mean 1 over the cells of each variable that are used, and 0 in the others."""
    values = np.where(used, weights.values, 0)
    for cells in space.slices:
        own = values[cells]
        check_weights(weights._replace(values=own), used[cells])
        own /= own[(used & weights.counted)[cells]].mean()
    return values


def check_weights(weights: RawWeights, used: np.ndarray) -> None:
    """Refuse weights of one variable that cannot serve for the cells that are used."""
    values = weights.values[used]
    wrong = ~np.isfinite(values) | (values < 0)
    if wrong.any():
        raise InputError(
            f"The weights ({weights.description}) are negative, missing or infinite in "
            f"{wrong.sum()} cells that hold data. Mend them there, or leave those cells out with ",
            argument("mask"),
            ".",
        )
    if not values.any():
        raise InputError(
            f"The weights ({weights.description}) are zero in every cell. Widen the region, "
            "or pass ",
            argument("weights", None),
            ".",
        )


def balanced(weights: np.ndarray, variance: np.ndarray, space: Space) -> np.ndarray:
    """With several variables, give each a weighted total variance of 1."""
    if len(space.grids) == 1:
        return weights
    totals = [np.nansum(weights[cells] * variance[cells]) or 1 for cells in space.slices]
    return weights / np.array(totals)[space.variable_numbers]


def _check_is_space(grid: xr.DataArray, sampled: tuple[Hashable, ...]) -> None:
    """Refuse to take an ensemble, or a dimension that may be one, for part of space."""
    horizontal = roles.position_dims(roles.LATITUDE, grid)
    horizontal |= roles.position_dims(roles.LONGITUDE, grid)
    for dim, size in grid.sizes.items():
        if size == 1 or dim in horizontal:
            continue
        if any(roles.plays(role, grid, dim) for role in (roles.ENSEMBLE, roles.LEAD)):
            found = "looks like an ensemble dimension"
        elif horizontal and not any(roles.plays(role, grid, dim) for role in _SPATIAL):
            found = "is neither time, position nor level"
        else:
            continue
        raise InputError(
            f"{dim!r} {found}. Pool it with ",
            argument("dim", (dim, *sampled)),
            ", fit each with ",
            argument("by", dim),
            ", or select one with ",
            selecting_one(dim),
            f". If it really is part of space, .rename({dim}='series').",
        )
