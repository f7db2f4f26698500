"""The ways in which the catalogue's indices are made: from boxes, points, EOFs or filters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.coords import calendars, roles
from eofx.coords.calendars import MONTH
from eofx.coords.seasons import CALENDAR_YEAR, months_name
from eofx.coords.timeline import Timeline
from eofx.errors import InputError, argument
from eofx.indices import filters, inputs, periods
from eofx.indices.definitions import MOVING_BASE, Definition, Period, years
from eofx.indices.patterns import pattern_of
from eofx.indices.places import at_point, in_box, on_lattice, timeline_of
from eofx.preprocess.fields import anomalies
from eofx.preprocess.options import Options

_CLIMATE_YEARS = 30


class Request(NamedTuple):
    field: xr.DataArray  # one level of one member
    entry: Definition
    options: Options  # the user's months, season and base period
    early: dict[str, Any]  # the preprocessing that comes before the analysis


class Series(NamedTuple):
    values: xr.DataArray
    attrs: dict[str, Any]  # what the formula has to add


class Formula(NamedTuple):
    compute: Callable[[Request], Series]
    units: str
    needs_months: bool = False  # longer steps cannot stand in for them
    picks_months: bool = False  # it applies months= and season= itself


def _boxes(request: Request) -> Series:
    field, entry, _, early = request
    means = [
        box.weight * in_box(field, box, **early).mean(early["max_memory"]) for box in entry.terms
    ]
    return Series(_sum(means), {})


def _points(request: Request) -> Series:
    field, entry, _, early = request
    is_yearly = early.get("season") or timeline_of(field).step == "yearly"
    standardize = True if is_yearly else "monthly"
    found = [at_point(field, point, standardize=standardize, **early) for point in entry.terms]
    cells = ", ".join(str(cell) for _, cell in found)
    series = _sum([cell.weight * values for values, cell in found])
    if not entry.scale_months:
        return Series(series, {"cells": cells})
    scale, months = _scale(series, entry.scale_months, early["base_period"])
    return Series(series / scale, {"cells": cells, "scale_months": months})


def _scale(series: xr.DataArray, months: list[int], period: Period | None) -> tuple[float, str]:
    """The base period's standard deviation in these months, or in all if it has none of them."""
    base = periods.in_years(series, period)
    wanted = np.isin(timeline_of(base).month, months)
    if not wanted.any():
        return float(base.std(ddof=1)), f"all, for lack of {months_name(tuple(months))}"
    return float(base[wanted].std(ddof=1)), months_name(tuple(months))


def _running(request: Request) -> Series:
    """Three-month means of anomalies from a base period that follows the climate."""
    options = request.options
    series, attrs = _boxes(request)
    timeline = timeline_of(series)
    if not options.base_period:
        series, attrs["base_period"] = _on_moving_base(series, timeline)
    if options.season:
        return Series(anomalies(series, climatology=None, season=options.season), attrs)

    (time,) = series.dims
    stamps = series[time].values
    bounds = {
        roles.START: (time, calendars.to_dates(timeline.start - MONTH, stamps)),
        roles.END: (time, calendars.to_dates(timeline.end + MONTH, stamps)),
    }
    means = (series.shift({time: 1}) + series + series.shift({time: -1})) / 3
    has_neighbours = timeline.contiguous & np.roll(timeline.contiguous, -1)
    wanted = np.isin(timeline.month, options.months or CALENDAR_YEAR)
    return Series(means.assign_coords(bounds)[has_neighbours & wanted], attrs)


def _on_moving_base(series: xr.DataArray, timeline: Timeline) -> tuple[xr.DataArray, str]:
    """1951-55 is measured against 1936-65, and so on; the ends, against the nearest such period."""
    candidates = [(year, year + _CLIMATE_YEARS - 1) for year in np.unique(timeline.year).tolist()]
    bases = [base for base in candidates if base[0] % 5 == 1 and periods.covers(timeline, base)]
    if not bases:
        return series, periods.usable(timeline, None)[1] + f", too short for {MOVING_BASE}"
    middles = np.array([first + 17 for first, _ in bases])  # of the five years that each serves
    nearest = np.abs(timeline.year[:, None] - middles).argmin(axis=1)
    values = np.empty(len(series))
    for number, base in enumerate(bases):
        values[nearest == number] = anomalies(series, base_period=base)[nearest == number]
    return series.copy(data=values), f"{MOVING_BASE}, within {years((bases[0][0], bases[-1][1]))}"


def _eof(request: Request) -> Series:
    pattern = pattern_of(request.field, request.entry, request.early)
    attrs = {"variance_fraction": pattern.leading.variance_fraction[-1].item()}
    if request.entry.mode > 1:
        attrs["eof"] = pattern.leading.n_modes
    return Series(pattern.series(), attrs)


def _fitted(request: Request) -> Series:
    field, entry, options, early = request
    assert entry.domain is not None
    _check_defined(entry, options, timeline_of(field))
    inputs.check_extent(field, entry.domain)
    weights = filters.shipped()[entry.name]
    series = filters.apply(weights, on_lattice(field, weights, **early), early["base_period"])
    if series.isnull().all():
        raise inputs.not_covered(
            entry.domain, "gaps hide too much of the pattern in the base period"
        )
    return Series(series, {})


def _check_defined(entry: Definition, options: Options, timeline: Timeline) -> None:
    """Refuse a request that would have no value at all."""
    defined = f"{entry.name} is defined only in {months_name(tuple(entry.months))}"
    if options.season and not set(options.season) <= set(entry.months):
        raise InputError(f"{defined}. Give a ", argument("season"), " within those months.")
    if options.months and set(options.months).isdisjoint(entry.months):
        raise InputError(f"{defined}. Give ", argument("months"), " among those.")
    if not np.isin(timeline.month, entry.months).any():
        raise InputError(f"{defined}. Give a record that has those months.")


FORMULAS = {
    "boxes": Formula(_boxes, "degC"),
    "points": Formula(_points, "1"),
    "running": Formula(_running, "degC", needs_months=True, picks_months=True),
    "eof": Formula(_eof, "1"),
    "fitted": Formula(_fitted, "1", needs_months=True),
}


def _sum(terms: list[xr.DataArray]) -> xr.DataArray:
    return terms[0].copy(data=np.sum(terms, axis=0))
