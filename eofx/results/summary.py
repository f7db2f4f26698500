"""A fit in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from eofx.coords.seasons import months_name
from eofx.preprocess.gaps import Coverage
from eofx.preprocess.options import Options
from eofx.results.decomposition import Decomposition
from eofx.results.protocol import Summary

_SPELLINGS = {
    "eof": "EOF",
    "ppca": "probabilistic",
    "hilbert": "Hilbert",
    "hilbert_mca": "Hilbert MCA",
}
_OF_THE_SOLVER = ("residual", "passes", "iterations")
_CLIMATOLOGIES = {
    "monthly": "monthly means removed",
    "seasonal": "seasonal means (DJF, MAM, JJA, SON) removed",
    "harmonic": "mean and three annual harmonics removed",
    "mean": "mean removed",
}


def summarise(fit: Decomposition) -> Summary:
    method = _SPELLINGS.get(fit.method, fit.method)
    title = f"{counted(fit.n_modes, f'{method} mode')} of {variable_names(fit)}"
    percent = 100 * fit.fractions
    table = {
        "mode": formatted(fit.numbers, "d"),
        "eigenvalue": [_eigenvalue(variance) for variance in fit.variances],
        "variance %": formatted(percent, ".2f"),
        "cumulative %": formatted(np.cumsum(percent), ".2f"),
    }
    return Summary(title, facts(fit), pd.DataFrame(table))


def facts(fit: Decomposition) -> dict[str, str]:
    """What was done, in the order in which it was done."""
    options = fit.preprocessor.options
    of_solver = {name: value for name, value in fit.details.items() if name in _OF_THE_SOLVER}
    of_method = {name: value for name, value in fit.details.items() if name not in of_solver}
    found = {
        "samples": _samples(fit),
        "cells": _cells(fit),
        "missing": ", ".join(f"{code:.8g}" for code in options.missing or ()),
        "climatology": _climatology(options),
        "ensemble": _ensemble(options, fit.samples.n_members),
        "trend": _trend(options.detrend),
        "filter": options.filter_in_words,
        "scale": _scale(options, len(fit.space.grids)),
        "gaps": _gaps(fit.coverage),
        "centring": "" if options.center else "none",
        "weights": fit.weights.description,
        "method": _listed(of_method, ".6g"),
        "solver": _listed(of_solver, ".3g"),
    }
    return {name: value for name, value in found.items() if value}


def variable_names(fit: Decomposition) -> str:
    names = []
    for grid in fit.space.grids:
        name = str(grid.name or "unnamed field")
        units = grid.attrs.get("units", "")
        names.append(f"{name} [{units}]" if units.strip() else name)
    return ", ".join(names)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def formatted(values: Iterable[float], form: str) -> list[str]:
    return [format(value, form) for value in values]


def _eigenvalue(variance: float) -> str:
    return f"{variance:,.0f}" if 1e4 <= variance < 1e12 else f"{variance:.5g}"


def _listed(details: Mapping[str, Any], digits: str) -> str:
    items = []
    for name, value in details.items():
        text = format(value, digits) if isinstance(value, float) else str(value)
        items.append(f"{name.replace('_', ' ')} {text}")
    return ", ".join(items)


def _samples(fit: Decomposition) -> str:
    samples = fit.samples
    parts = [f"{fit.n_samples} along {' and '.join(map(str, samples.dims))}"]
    if samples.timeline is not None:
        parts.append(samples.timeline.summary())
    months = fit.preprocessor.options.months
    if months:
        parts.append(f"months {months_name(months)}")
    return ", ".join(parts)


def _cells(fit: Decomposition) -> str:
    grids = [
        " × ".join(f"{size} {dim}" for dim, size in grid.sizes.items()) or "1"
        for grid in fit.space.grids
    ]
    parts = [f"{fit.weights.used.sum()} of {' + '.join(grids)}"]
    options = fit.preprocessor.options
    for name, ends in (("lat", options.lat), ("lon", options.lon)):
        if ends:
            parts.append(f"{name} {ends[0]:g} to {ends[1]:g}")
    if fit.coverage.constant_cells:
        parts.append(f"{fit.coverage.constant_cells} constant")
    return ", ".join(parts)


def _climatology(options: Options) -> str:
    if options.climatology is None:
        return "none removed"
    return _CLIMATOLOGIES[options.climatology] + _base_period(options)


def _ensemble(options: Options, n_members: int) -> str:
    baseline = "climatology and trend" if options.detrends else "climatology"
    if options.internal:
        own = f"; each has its own {baseline}" if options.ensemble == "separate" else ""
        return f"internal: the members' mean removed at each step, variance times n/(n-1){own}"
    if n_members == 1 or options.climatology is None:
        return ""
    if options.ensemble == "separate":
        return f"separate: each of the {n_members} members has its own {baseline}"
    return f"shared: one {baseline} for the {n_members} members"


def _base_period(options: Options) -> str:
    if options.base_period is None:
        return ""
    return ", base period {}-{}".format(*options.base_period)


def _trend(detrend: int | xr.DataArray) -> str:
    if isinstance(detrend, xr.DataArray):
        return f"{detrend.name or 'a series'} regressed out"
    return {0: "", 1: "linear trend removed"}.get(detrend, f"trend of degree {detrend} removed")


def _scale(options: Options, n_variables: int) -> str:
    parts = []
    if options.standardize == "monthly":
        parts.append("standardised for each calendar month" + _base_period(options))
    elif options.standardize:
        parts.append("standardised" + _base_period(options))
    if n_variables > 1:
        parts.append("variables balanced")
    return "; ".join(parts)


def _gaps(coverage: Coverage) -> str:
    fill = f"rank {coverage.fill_rank}"
    if coverage.fill_error is not None:
        fill += f", error {coverage.fill_error:.2f} of the climatology's"
    counts = {
        f"values filled ({fill})": coverage.filled_values,
        "cells dropped for their gaps": coverage.dropped_cells,
        "cells always missing": coverage.empty_cells,
        "samples empty": coverage.empty_samples,
    }
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)
