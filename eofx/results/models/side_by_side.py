"""Label the scores of all runs, as one `Evaluation`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import roles
from eofx.coords.labels import Samples, only
from eofx.errors import Advice, InputError
from eofx.preprocess.options import Options
from eofx.results import layout, summary
from eofx.results.decomposition import Decomposition, per_deviation
from eofx.results.evaluation import RANGE_OF, SCORES, Evaluation
from eofx.results.models.scores import Scores

_METHODS = ["common basis", "own"]
_SHARED_FACTS = ("cells", "filter", "scale", "weights", "method")


class Scored(NamedTuple):
    """One run."""

    member: Hashable  # None if the model has no members
    scores: Scores
    bounds: dict[str, np.ndarray]  # of each score, over (method, mode, bound)
    samples: Samples
    n_samples: int
    coverage: float
    mostly_outside: list[int]  # the observed modes of which it covers less than half


def side_by_side(
    fit: Decomposition,
    scored: Mapping[str, list[Scored]],
    failed: Mapping[str, tuple[str | Advice, ...]],
    options: Options,
    has_own_trends: bool,
    level: float,
) -> Evaluation:
    grid = fit.space.grids[0]
    members = _member_labels(list(scored.values()))

    def variable(dims: tuple, pick: Callable[[Scored], Any], **attrs: str) -> xr.Variable:
        values = _padded([[pick(run) for run in runs] for runs in scored.values()])
        both = xr.Variable(("model", "member", *dims), values, attrs)
        return both if members else both.squeeze("member")

    by_mode = ("method", "mode")

    def with_range(name: str) -> dict[str, xr.Variable]:
        units = only(grid.attrs, "units") if name == "rms_difference" else {"units": "1"}
        score = variable(by_mode, lambda run: run.scores.values[name], **units)
        bounds = variable((*by_mode, "bound"), lambda run: run.bounds[name], **units)
        score.attrs["long_name"] = SCORES[name]
        bounds.attrs["long_name"] = f"sampling range of the {SCORES[name]}"
        return {name: score, name + RANGE_OF: bounds}

    variables: dict[str, xr.Variable] = {}
    for name in SCORES:
        variables |= with_range(name)
    described = per_deviation(grid.attrs)
    variables |= {
        "match": variable(("mode",), lambda run: run.scores.match, long_name="rank of own mode"),
        "n_samples": variable((), lambda run: run.n_samples, long_name="samples"),
        "coverage": variable((), lambda run: run.coverage, long_name="share of the domain"),
        "pattern": variable(
            (*by_mode, *grid.dims), lambda run: fit.space.split(run.scores.pattern)[0], **described
        ),
        "observed": xr.Variable(("mode", *grid.dims), fit.space.split(fit.patterns)[0], described),
        "observed_variance_fraction": xr.Variable(
            "mode", fit.fractions, {"long_name": "observed fraction of the total variance"}
        ),
    }
    coords = {"model": list(scored), "method": _METHODS, "mode": fit.numbers}
    coords["bound"] = ["lower", "upper"]
    if members:
        coords["member"] = members
    # If the observations are one run, its labels are not those of the models.
    labels = _without_run_labels(grid).coords.to_dataset()
    dataset = layout.with_variables(labels, variables).assign_coords(coords)

    series = {name: _series(runs, fit.numbers) for name, runs in scored.items()}
    reasons = {name: InputError(*reason) for name, reason in failed.items()}
    facts = _facts(fit, options, has_own_trends)
    if doubts := doubtful(scored):
        facts["doubtful"] = doubts
    return Evaluation(dataset, series, reasons, summary.variable_names(fit), facts, level)


def doubtful(scored: Mapping[str, list[Scored]]) -> str:
    """Without the heart of a mode, even the observations would score as if they were biased."""
    each = []
    for name, runs in scored.items():
        if numbers := sorted({number for run in runs for number in run.mostly_outside}):
            each.append(f"{name} covers under half of mode {', '.join(map(str, numbers))}")
    return "; ".join(each)


def _member_labels(models: list[list[Scored]]) -> list:
    """Those of the largest ensemble if the others' start alike, and otherwise numbers from 1."""
    each = [[run.member for run in runs] for runs in models if runs[0].member is not None]
    if not each:
        return []
    longest = max(each, key=len)
    if all(labels == longest[: len(labels)] for labels in each):
        return longest
    return list(range(1, len(longest) + 1))


def _padded(models: list[list[Any]]) -> np.ndarray:
    """(model, member, ...), with NaN for the members that a model lacks."""
    counts = [len(runs) for runs in models]
    if min(counts) == max(counts):
        return np.array(models)
    first = np.asarray(models[0][0])
    shape = (len(models), max(counts), *first.shape)
    values = np.full(shape, np.nan, np.result_type(first, np.float32))
    for row, runs in zip(values, models, strict=True):
        row[: len(runs)] = runs
    return values


def _series(runs: list[Scored], modes: np.ndarray) -> xr.DataArray:
    each = []
    for run in runs:
        values = np.moveaxis(run.scores.series, -1, 0)
        series = run.samples.label(values, "series", method=_METHODS, mode=modes)
        series = series.squeeze(run.samples.dims[:-1], drop=True).transpose("method", "mode", ...)
        each.append(series.assign_attrs(long_name="series, in observed deviations", units="1"))
    if runs[0].member is None:
        return each[0]
    if not _share_an_axis([run.samples for run in runs]):
        each = [_by_step(series) for series in each]
    own_labels = [_without_run_labels(one).coords.to_dataset().reset_coords() for one in each]
    labels = reduce(xr.Dataset.combine_first, own_labels)
    members = xr.DataArray([run.member for run in runs], dims="member", name="member")
    bare = [series.reset_coords(drop=True) for series in each]
    return xr.concat(bare, members, join="outer").assign_coords(labels.variables)


def _without_run_labels(array: xr.DataArray) -> xr.DataArray:
    of_run = [name for name in array.coords if roles.plays(roles.ENSEMBLE, array, name)]
    return array.drop_vars(of_run)


def _share_an_axis(members: list[Samples]) -> bool:
    """Whether their steps have labels of one kind, by which they can be aligned."""
    kinds = set()
    for samples in members:
        index = samples.coords.indexes.get(samples.dim)
        if index is None:
            return False
        kinds.add((samples.dim, type(index[0])))
    return len(kinds) == 1


def _by_step(series: xr.DataArray) -> xr.DataArray:
    coords = {dim: series[dim].values for dim in series.dims[:-1]}
    coords["step"] = np.arange(series.shape[-1])
    return xr.DataArray(series.values, coords, name=series.name, attrs=series.attrs)


def _facts(fit: Decomposition, options: Options, has_own_trends: bool) -> dict[str, str]:
    """What was done to the observations and to the models alike."""
    of_fit = summary.facts(replace(fit, details={}))
    facts = {"observed": of_fit["samples"]}
    facts |= {name: of_fit[name] for name in _SHARED_FACTS if name in of_fit}
    if options.years:
        facts["years"] = "{}-{} of each model".format(*options.years)
    facts["climatology"] = "each run's own" if options.climatology else "none removed"
    if options.base_period:
        facts["climatology"] += ", of {}-{} if it has those years".format(*options.base_period)
    if has_own_trends:
        facts["trend"] = "as given for the models"
    elif "trend" in of_fit:
        facts["trend"] = of_fit["trend"]
    return facts
