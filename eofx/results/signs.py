"""An EOF's sign is arbitrary. These rules choose it, and match one set of modes to another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import CELLS_AT_A_TIME, TINY, adjoint, strips
from eofx.coords import region
from eofx.coords.align import common_values
from eofx.coords.labels import Space
from eofx.coords.locate import AnotherGridError, check_same_grid, locate
from eofx.coords.units import conversion, same_units
from eofx.errors import InputError, NoOverlapError
from eofx.results.decomposition import Decomposition, phase_of
from eofx.results.projection import as_pcs

Point = tuple[float, float] | Mapping[str, Any] | str
Points = Point | Mapping[int, Point] | None
_LEAST_OVERLAP = 0.25  # of the cells of the smaller domain


class Match(NamedTuple):
    """For each mode of one set, its counterpart in another."""

    order: np.ndarray  # the counterpart's index; -1 if none is left
    signs: np.ndarray  # that align it
    likeness: np.ndarray


def chosen_signs(
    fit: Decomposition,
    positive_at: Points,
    negative_at: Points,
    like: xr.DataArray | Decomposition | Mapping[int, xr.DataArray] | None,
    default_labels: Mapping[str, Any],
) -> np.ndarray:
    """The factor for each mode. `default_labels` complete a point that leaves a dimension open."""
    if positive_at is None and negative_at is None and like is None:
        raise InputError("Say how to choose the signs: positive_at=, negative_at= or like=.")
    signs = np.ones(fit.n_modes, np.result_type(fit.loadings, float))
    if isinstance(like, Decomposition):
        order, phases, _ = match(like, fit)
        signs[order[order >= 0]] = phases[order >= 0]
        like = None

    evidence = []  # each mode's number, and a value that is to become positive
    for number, point in _by_mode(positive_at, fit).items():
        evidence.append((number, _value_at(fit, number, point, default_labels)))
    for number, point in _by_mode(negative_at, fit).items():
        evidence.append((number, -_value_at(fit, number, point, default_labels)))
    for number, series in _by_mode(like, fit).items():
        evidence.append((number, _covariance(fit, number, series)))

    ruled = [number for number, _ in evidence]
    for number, value in evidence:
        if ruled.count(number) > 1:
            raise InputError(f"Mode {number} was given two rules. Give each mode one.")
        signs[number - 1] = phase_of(np.asarray(value)).conj()
    return signs


def _by_mode(rules: Any, fit: Decomposition) -> Mapping[int, Any]:
    """A rule given without mode numbers holds for every mode."""
    numbers = fit.numbers.tolist()
    if rules is None:
        return {}
    if isinstance(rules, xr.DataArray) and "mode" in rules.dims:
        return {n: rules.sel(mode=n) for n in rules["mode"].values.tolist() if n in numbers}
    if not isinstance(rules, Mapping) or any(isinstance(key, str) for key in rules):
        return dict.fromkeys(numbers, rules)
    for number in rules:
        if number not in numbers:
            raise InputError(f"There is no mode {number}: the modes count from 1 to {fit.n_modes}.")
    return rules


def _value_at(
    fit: Decomposition, number: int, point: Point, default_labels: Mapping[str, Any]
) -> complex:
    labels = _labels_of(point)
    pattern = fit.space.label(fit.patterns[number - 1])
    if isinstance(pattern, xr.Dataset):
        pattern = pattern[labels.pop("variable", next(iter(pattern)))]
    largest = float(np.abs(pattern).max())

    for dim, label in default_labels.items():
        pattern = _at_label(pattern, dim, labels.pop(dim, label))
    if isinstance(point, str):
        labels = {str(dim): point for dim in pattern.dims[:1]}
    if "lat" in labels and "lon" in labels:
        pattern = pattern.isel(region.nearest(pattern, labels.pop("lat"), labels.pop("lon")))
    for dim, label in labels.items():
        pattern = _at_label(pattern, dim, label)

    if pattern.size > 1:
        raise InputError(
            f"The point {point} leaves {list(pattern.dims)} open. Give a mapping that names it "
            f"too, such as {{'lat': 60, 'lon': 0, {pattern.dims[0]!r}: ...}}."
        )
    value = pattern.item()
    if not abs(value) > 1e-6 * largest:
        state = "missing" if np.isnan(value) else "zero"
        raise InputError(
            f"Mode {number} is {state} at {point}, so it has no sign there. Choose a point near "
            "one of its centres."
        )
    return value


def _labels_of(point: Point) -> dict[str, Any]:
    if isinstance(point, Mapping):
        return dict(point)
    if isinstance(point, str):
        return {}
    if np.shape(point) != (2,):
        raise InputError(
            f"{point!r} is not a point. Give (lat, lon), or {{1: (lat, lon), 2: ...}}."
        )
    return {"lat": point[0], "lon": point[1]}


def _at_label(pattern: xr.DataArray, dim: str, label: Any) -> xr.DataArray:
    if dim in pattern.dims:
        if pattern[dim].dtype.kind == "f" and not isinstance(label, str):
            return pattern.sel({dim: label}, method="nearest")
        if label in pattern[dim].values.tolist():
            return pattern.sel({dim: label})
    raise InputError(
        f"The patterns, over {list(pattern.dims)}, have no {dim} {label!r}. Give (lat, lon), or a "
        "mapping from dimensions to their labels."
    )


def _covariance(fit: Decomposition, number: int, series: xr.DataArray) -> complex:
    if not isinstance(series, xr.DataArray):
        raise not_one_set(series)
    pc, other = common_values(as_pcs(fit.samples, fit.series).sel(mode=number), series)
    value = np.vdot(pc - pc.mean(), other - other.mean())
    if not abs(value) > 1e-9 * len(pc) * pc.std() * np.abs(other).max():
        raise InputError(
            f"The series does not correlate with mode {number}, so it cannot set its sign."
        )
    return complex(value) if fit.loadings.dtype.kind == "c" else float(value.real)


def not_one_set(other: object) -> TypeError:
    return TypeError(
        f"Expected one set of modes or one series, not {type(other).__name__}. Of modes fitted "
        "with by=, choose one with .sel(label)."
    )


def congruence(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted, uncentred correlation of each pair of rows, over the cells that both have."""
    shared = (weights > 0) & ~np.isnan(first[0] + second[0])
    indices = np.flatnonzero(shared)
    products = np.zeros((len(first), len(second)), np.result_type(first, second, float))
    first_squares = np.zeros(len(first))
    second_squares = np.zeros(len(second))
    for strip in strips(len(indices), CELLS_AT_A_TIME):
        cells = indices[strip]
        roots = np.sqrt(weights[cells])
        ours = first[:, cells] * roots
        theirs = second[:, cells] * roots
        products += ours @ adjoint(theirs)
        first_squares += np.vecdot(ours, ours).real
        second_squares += np.vecdot(theirs, theirs).real
    sizes = np.outer(np.sqrt(first_squares), np.sqrt(second_squares))
    return products / sizes.clip(TINY)


def _on_space(space: Space, other: Decomposition, regrid: bool) -> np.ndarray:
    """The other's loadings at the cells of this space; NaN at those that it lacks."""
    fields = other.space.label(other.loadings, ["mode"])
    parts = []
    for grid in space.grids:
        field = _variable(fields, grid)
        if regrid:
            from eofx.preprocess import regridding  # with SciPy's trees, which a fit does not need

            field = regridding.regrid(field, grid, missing=[])
        check_same_grid(grid, field, "The other set of modes")
        field, picks = locate(grid, field, "The other set of modes", partly=True)
        if set(field.dims) != {"mode", *grid.dims}:
            raise InputError(
                f"The two sets of modes have different dimensions: {grid.dims} and "
                f"{field.dims[1:]}."
            )
        values = field.variable.isel(picks).transpose("mode", *grid.dims)
        for dim in grid.dims:
            values = values.where(xr.Variable([dim], picks[dim] >= 0))
        if len(space.grids) > 1 and not other.preprocessor.options.standardize:
            values = values * _to_units_of(grid, field)  # or one variable would outweigh the rest
        parts.append(values.values.reshape(other.n_modes, -1))
    return np.hstack(parts)


def _to_units_of(grid: xr.DataArray, field: xr.DataArray) -> float:
    """The factor for anomalies; 1 if the two are different quantities."""
    units = [str(own.attrs.get("units", "")) for own in (field, grid)]
    found = None if same_units(*units) else conversion(*units)
    return found.factor if found else 1.0


def _variable(fields: xr.DataArray | xr.Dataset, grid: xr.DataArray) -> xr.DataArray:
    if isinstance(fields, xr.DataArray):
        return fields
    if grid.name in fields:
        return fields[grid.name]
    if len(fields) > 1:
        raise InputError(f"The other modes have no variable {grid.name!r}. Fit the same variables.")
    return next(iter(fields.values()))


def _similarity(first: Decomposition, second: Decomposition, regrid: bool = False) -> np.ndarray:
    theirs = _on_space(first.space, second, regrid)
    _check_overlap(first, second, theirs, regrid)
    return congruence(first.loadings, theirs, first.weights.values)


def _check_overlap(
    first: Decomposition, second: Decomposition, theirs: np.ndarray, regrid: bool
) -> None:
    """Patterns that meet only at their fringes would be matched by chance."""
    n_shared = _count_shared(first, theirs)
    n_ours = int(np.count_nonzero(first.weights.values > 0))
    n_theirs = int(np.count_nonzero(second.weights.values > 0))
    if regrid and n_shared < _LEAST_OVERLAP * n_ours:  # the other domain, in cells of this size
        n_covered = _count_shared(second, _on_space(second.space, first, regrid))
        n_theirs = round(n_theirs * n_shared / n_covered) if n_covered else n_ours
    n_smaller = min(n_ours, n_theirs)
    if n_shared < max(2, _LEAST_OVERLAP * n_smaller):
        raise NoOverlapError(
            f"The two sets of modes have {n_shared or 'no'} cells in common, of {n_smaller} in the "
            "smaller one. Fit domains that overlap. If their grids differ, bring one field to the "
            "other's with .eof.regrid(target), or pass regrid=True to compare."
        )


def _count_shared(fit: Decomposition, theirs: np.ndarray) -> int:
    return int(np.count_nonzero((fit.weights.values > 0) & ~np.isnan(theirs[0])))


def best_pairs(similarity: np.ndarray) -> Match:
    """Give each row a column of its own, so that the pairs are as alike as they can be."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(np.abs(similarity) ** 2, maximize=True)
    order = np.full(len(similarity), -1)
    order[rows] = columns
    values = np.full(len(similarity), np.nan, similarity.dtype)
    values[rows] = similarity[rows, columns]
    return Match(order, phase_of(np.nan_to_num(values)), np.abs(values))


def match(reference: Decomposition, other: Decomposition) -> Match:
    return best_pairs(_similarity(reference, other))


def compare(fit: Decomposition, other: Decomposition, regrid: bool = False) -> xr.Dataset:
    try:
        similarity = _similarity(fit, other, regrid)
    except AnotherGridError as error:
        if not regrid:
            error.args += (" To compare the patterns that you have, pass regrid=True.",)
        raise
    pairs = best_pairs(similarity)
    fraction = np.where(pairs.order >= 0, other.fractions[pairs.order], np.nan)
    by_mode = {
        "match": (pairs.order + 1, "number of the other mode, 0 if none is left"),
        "sign": (pairs.signs, "factor that aligns the other pattern"),
        "pattern_correlation": (pairs.likeness, "weighted and uncentred, after aligning"),
        "pc_correlation": (_pc_correlation(fit, other, pairs), "over shared times, after aligning"),
        "variance_fraction": (fit.fractions, "of these modes"),
        "other_variance_fraction": (fraction, "of their matches"),
    }
    variables: dict[str, tuple] = {
        name: ("mode", values, {"long_name": meaning})
        for name, (values, meaning) in by_mode.items()
    }
    meaning = {"long_name": "pattern correlation of all pairs"}
    variables["congruence"] = (("mode", "other_mode"), similarity, meaning)
    return xr.Dataset(variables, {"mode": fit.numbers, "other_mode": other.numbers})


def _pc_correlation(fit: Decomposition, other: Decomposition, pairs: Match) -> np.ndarray:
    """NaN where there is no shared time: two periods or two models can still share patterns."""
    correlation = np.full(fit.n_modes, np.nan)
    ours = as_pcs(fit.samples, fit.series)
    theirs = as_pcs(other.samples, other.series)
    for index in np.flatnonzero(pairs.order >= 0):
        try:
            own, matched = common_values(ours[..., index], theirs[..., pairs.order[index]])
        except NoOverlapError:
            continue
        correlation[index] = np.corrcoef(own, matched * pairs.signs[index].conj())[0, 1].real
    return correlation
