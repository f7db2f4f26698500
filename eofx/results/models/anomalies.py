"""A run's anomalies, made as the observed ones were, but about its own climate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import xarray as xr

from eofx.blocks.workspace import Workspace
from eofx.coords import roles
from eofx.coords.locate import at_labels_of
from eofx.coords.seasons import months_name
from eofx.errors import InputError, argument, selecting_one
from eofx.preprocess.area_means import area_mean
from eofx.preprocess.conform import conform, regridded
from eofx.preprocess.data_matrix import DataMatrix, read_anomalies
from eofx.preprocess.earlier import STANDARDIZED, steps_before
from eofx.preprocess.filters import still_to_filter
from eofx.preprocess.options import Options
from eofx.preprocess.own_climatology import covered_period
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.recoding import without_codes
from eofx.preprocess.select import Rows, Selection, in_years
from eofx.preprocess.weights import RawWeights
from eofx.results.decomposition import Decomposition
from eofx.results.models.land import without_filled_land
from eofx.results.models.observed import mean_variance

LESS_MEAN = "less_mean_over_lat"  # a detail of modes whose field lost that mean at every step

_NEAR_EDGE = 10  # degrees of latitude
_SECTORS = 8  # of longitude, in each of which a global grid has cells
# How many times larger or smaller than observed a run's anomalies may be. Geopotential is 9.8
# times its height, so without units on both sides there is less room.
_MOST_WITH_UNITS = 30
_MOST_WITHOUT_UNITS = 6


def anomalies_of(
    fit: Decomposition, field: xr.DataArray, options: Options, work: Workspace
) -> DataMatrix:
    """On the observed grid, in the observed units and with the observed weights."""
    if isinstance(options.detrend, xr.DataArray):
        options = replace(options, detrend=at_labels_of(field, options.detrend))
    _check_scaled_alike(fit, field)
    are_maps = _is_map(fit.space.grids[0]) and _is_map(field)  # tables and sections meet by label
    if are_maps and options.missing != ():
        field = without_filled_land(fit, field)
    if LESS_MEAN in fit.details:
        field = _less_mean(without_codes(field, options.missing), fit.details[LESS_MEAN], work)
    like_fit = replace(fit.preprocessor, options=options)
    if are_maps:
        field = regridded(like_fit, field)  # type: ignore[assignment]
    selection, rows = conform(like_fit, field, fit.weights.used)
    _check_is_one_run(selection)
    if options.years:
        chosen = np.flatnonzero(in_years(selection.samples, options.years))
        selection = selection.take(chosen)
        rows = rows.take(chosen)

    options = still_to_filter(options, field, selection.steps)
    if not _covers_base_period(selection, rows):
        options = replace(options, base_period=None)
    selection = replace(selection, options=options)
    preprocessor, planned = Preprocessor.plan(selection)
    if not options.needs_neighbours:  # a filter runs on steps like the fitted ones
        rows = planned
    weights = RawWeights(fit.weights.values, fit.weights.values > 0, fit.weights.description)
    anomalies, _ = read_anomalies(selection, rows, weights, work, preprocessor.fit)
    data = DataMatrix.of(anomalies, selection, weights)
    _check_has_months(fit, data)
    _check_plausible(fit, data, field)
    return data


def _is_map(field: xr.DataArray) -> bool:
    return all(axis is not None and axis.ndim for axis in roles.positions(field))


def _check_scaled_alike(fit: Decomposition, field: xr.DataArray) -> None:
    came_scaled = steps_before(fit.space.grids[0].attrs).get(STANDARDIZED) == "yes"
    if came_scaled and STANDARDIZED not in field.attrs and field.attrs.get("units") != "1":
        raise InputError(
            "The observations were standardized before the fit, and this field was not. Fit "
            "their raw values with ",
            argument("standardize", True),
            ".",
        )


def _less_mean(field: xr.DataArray, band: list[float], work: Workspace) -> xr.DataArray:
    """As the PDO's field lost the global mean. The climatology of that mean goes later."""
    lat, lon = (axis.values for axis in roles.require_position(field, "The global mean"))
    reaches = np.nanmin(lat) < band[0] + _NEAR_EDGE and np.nanmax(lat) > band[1] - _NEAR_EDGE
    sectors = np.unique(lon[np.isfinite(lon)] % 360 // (360 / _SECTORS))
    if not reaches or len(sectors) < _SECTORS:
        raise InputError(
            f"The observed field lost its mean from {band[0]:g} to {band[1]:g} degrees north, "
            "and this one does not cover that band. Give the global field."
        )
    if work.fits(3 * field.nbytes):  # read once for the mean and the modes
        field = field.compute()
    mean = area_mean(field, lat=(band[0], band[1]), missing=())
    return field.copy(deep=False, data=(field - mean.astype(field.dtype)).data)


def _check_is_one_run(selection: Selection) -> None:
    others = [dim for dim, size in selection.samples.member_sizes.items() if size > 1]
    if others:
        raise InputError(
            f"{others[0]!r} is neither time, a member nor part of the observed grid. Select one "
            "label with ",
            selecting_one(others[0]),
            ", or average over it as the observations were.",
        )


def _covers_base_period(selection: Selection, rows: Rows) -> bool:
    """With data, and not with the NaN that pad a short run in an array of longer ones."""
    timeline = selection.samples.timeline
    period = None if timeline is None else covered_period(selection.options, timeline.year)
    if period is None:
        return False
    inside = np.flatnonzero(in_years(selection.samples, period))
    ends = inside[[0, -1]]
    if rows.sampling is not None:
        ends = rows.sampling.take(ends).steps
    (maps,) = selection.arrays(rows.reading.take(ends).steps[[0, -1]])
    return bool((~np.isnan(np.asarray(maps))).reshape(2, -1).any(axis=1).all())


def _check_has_months(fit: Decomposition, data: DataMatrix) -> None:
    """A model's Octobers say nothing about a mode of the whole year."""
    if fit.samples.timeline is None or data.samples.timeline is None:
        return
    if fit.samples.timeline.step == "yearly":
        return
    observed = fit.samples.months[fit.valid]
    absent = np.setdiff1d(observed, data.samples.timeline.month[data.valid])
    if absent.size:
        raise InputError(
            f"It has no step in {months_name(tuple(absent.tolist()))}, which the observed modes "
            "include. Give those too, or fit the observations to its ",
            argument("months"),
            ".",
        )


def _check_plausible(fit: Decomposition, data: DataMatrix, field: xr.DataArray) -> None:
    """No model is so far off, but a units attribute may be, or be absent."""
    scale = fit.preprocessor.parameters.get("scale")
    if scale is None:
        ratio = np.sqrt(mean_variance(data) / mean_variance(fit))
    else:
        ratio = np.nanmean(data.preprocessor.parameters["scale"]) / np.nanmean(scale)
    units = [str(own.attrs.get("units", "")).strip() for own in (fit.space.grids[0], field)]
    most = _MOST_WITH_UNITS if all(units) else _MOST_WITHOUT_UNITS
    if not 1 / most < ratio < most:
        raise InputError(
            f"Its anomalies are {ratio:.3g} times the observed ones, with the units {units[1]!r} "
            f"here and {units[0]!r} there. Check that it is the same variable, and set the units "
            "attribute of both to what their values are in."
        )
