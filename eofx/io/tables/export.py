"""PCs and indices as CSV that spreadsheets and `read_index` read, and maps as tables."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from eofx.coords import calendars, leads, roles
from eofx.coords.calendars import DAY, MONTH

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(series: xr.DataArray) -> str:
    """One row for each sample: its labels, then a column for each mode."""
    sizes = {dim: size for dim, size in series.sizes.items() if dim != "mode"}
    table = {}
    for name, label in _labels(series, list(sizes)).items():
        table[_as_text(name)] = _label_cells(label.set_dims(sizes).values.ravel())
    for name, column in _value_columns(series).items():
        table[name] = column.transpose(*sizes).values.ravel()
    return _written(table)


def to_long_csv(array: xr.DataArray) -> str:
    """One row for each value: its labels, the value, then its other coordinates."""
    coords = {name: label for name, label in array.coords.variables.items() if label.ndim}
    labels = {dim: array[dim].variable for dim in array.dims}
    columns = {**labels, array.name or "value": array.variable, **coords}
    table = {}
    for name, column in columns.items():
        table[_as_text(name)] = _label_cells(column.set_dims(array.sizes).values.ravel())
    return _written(table)


def table_to_csv(table: pd.DataFrame) -> str:
    """Its rows as they are, without the index."""
    return _written({_as_text(name): _label_cells(table[name].to_numpy()) for name in table})


def _written(table: dict[str, np.ndarray]) -> str:
    return pd.DataFrame(table).to_csv(index=False, float_format="%.8g", lineterminator="\n")


def _labels(series: xr.DataArray, dims: list[Hashable]) -> dict[Hashable, xr.Variable]:
    labels = {dim: series[roles.time_coordinate(series, dim) or dim].variable for dim in dims}
    if roles.VALID_TIME in series.coords and roles.lead_names(series):
        labels = _of_forecast(series, dims)
    elif not dims:  # a single sample keeps its time as a scalar
        times = [name for name in series.coords if roles.plays(roles.TIME, series, name)]
        labels = {name: series[name].variable for name in times}
    if _has_long_periods(series):  # a stamp alone would not say that a row is a season's mean
        labels[roles.START] = series[roles.START].variable
        labels[roles.END] = series[roles.END].variable
    return labels


def _of_forecast(series: xr.DataArray, dims: list[Hashable]) -> dict[Hashable, xr.Variable]:
    """Its start and its lead, even if there is only one, and the time for which it is valid."""
    dating = [leads.start_name(series), *roles.lead_names(series)]
    scalars = [name for name in dating if name is not None and not series[name].ndim]
    names = [*scalars, *dims, roles.VALID_TIME]
    return {name: series[name].variable for name in names}


def _has_long_periods(series: xr.DataArray) -> bool:
    if roles.START not in series.coords:
        return False
    start = calendars.to_keys(series[roles.START].values.ravel())
    end = calendars.to_keys(series[roles.END].values.ravel())
    return bool((end - start > MONTH).any())


def _value_columns(series: xr.DataArray) -> dict[str, xr.DataArray]:
    if "mode" in series.dims:
        return {f"PC{int(mode)}": series.sel(mode=mode) for mode in series["mode"]}
    return {_as_text(series.name or "value"): series}


def _label_cells(labels: np.ndarray) -> np.ndarray:
    if roles.holds_dates(xr.Variable("row", labels)):
        keys = calendars.to_keys(labels)
        has_clock = (keys % DAY).any()
        precision = 1 if has_clock else DAY
        return np.array([calendars.describe(key, precision) for key in keys])
    if labels.dtype.kind == "m":
        return np.array([f"{days:g} days" for days in labels / np.timedelta64(1, "D")])
    if labels.dtype.kind in "fiub":
        return labels
    return np.array([_as_text(label) for label in labels])


def _as_text(label: object) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    text = str(label)
    if text.startswith(_FORMULA_STARTS):
        return f"'{text}"
    return text
