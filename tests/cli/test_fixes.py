"""Tables of errors and their fixes, each followed to the number that NumPy gives.

A `Case` runs in Python and on the command line. Every option that its fix changes must be named
in the error, in the spelling of that interface. test_advice.py does the same for files.
"""

import ast
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracle import coslat, deseasonalised, field, monthly_anomalies, pca

import eofx
from eofx.cli import main
from eofx.errors import InputError

F = field(144, lat=[-40, -15, 10, 35, 60], lon=[0, 30, 60, 90, 120])
TIME = F.indexes["time"]
COS = coslat(F)
ANOMALIES = F.copy(data=monthly_anomalies(F))
INDEX = F[:, 1, 1].reset_coords(drop=True)
WINTERS = F[11:-1].coarsen(time=3).mean()[::4].assign_coords(time=TIME[12::12])
QUARTERS = F.resample(time="QS").mean()
RUNS = xr.concat([F, field(144, F.lat, F.lon, seed=1)], pd.Index([1, 2], name="member"))
DAYS = field(1096, F.lat, F.lon, freq="D")
UNDATED = F.drop_vars("time")
NORTH = (F.lat > 0) & (F.lon >= 0)
AREAS = xr.DataArray(COS, F[0].drop_vars("time").coords)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# What NumPy gives


def anomalies_of(data, groups=None):
    if groups is None:
        groups = data.time.dt.month.values
    return deseasonalised(data, np.broadcast_to(groups, len(data)))


def fractions(data=F, groups=None, weights=None):
    """Of the first two modes."""
    if weights is None:
        weights = coslat(data)
    return pca(anomalies_of(data, groups), weights, k=2)[1]


def correlations(data=F, series=INDEX, groups=None):
    values = anomalies_of(data, groups).reshape(len(data), -1)
    if groups is None:
        groups = data.time.dt.month.values
    return np.corrcoef(anomalies_of(series, groups), values.T)[0, 1:]


def pcs(data=F, groups=None):
    """Without their signs."""
    return np.abs(pca(anomalies_of(data, groups), coslat(data), k=2)[2])


def without(series, data=F):
    """The data less their regression on the series and the calendar months."""
    months = data.time.dt.month.values[:, None] == np.arange(1, 13)
    design = np.c_[months, series]
    values = data.values.reshape(len(data), -1)
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    return data.copy(data=residuals.reshape(data.shape))


def in_months(*months, data=F):
    return data[np.isin(data.time.dt.month, months)]


def filtered(**spans):
    """test_filters.py holds these to a convolution."""
    return F.eof.anomalies(**spans).dropna("time")


# One call, in Python or on the command line


def fit(data, means_of=None, n_modes=2, **options):
    if means_of:
        data = data.eof.means_of(means_of)
    return data.eof.fit(n_modes, **options).variance_fraction[..., :2]


def regress(data, series, means_of=None, index_season=None, **options):
    if means_of:
        data = data.eof.means_of(means_of)
    if index_season:
        series = series.eof.means_of(index_season)
    return data.eof.correlation_map(series, **options)


def project(data, modes, means_of=None, **options):
    if means_of:
        data = data.eof.means_of(means_of)
    return abs(modes().project(data, **options))


def saved(data, name):
    path = f"{name}.nc"
    data.rename(name).to_netcdf(path)
    return path


def flag_of(name, value):
    if name == "detrend" and isinstance(value, xr.DataArray):
        return "--detrend-series"
    if name == "detrend" and value is not True:
        return "--detrend-degree"
    if name == "standardize" and value == "monthly":
        return "--standardize-monthly"
    return "--" + name.replace("_", "-")


def words_of(name, value):
    flag = flag_of(name, value)
    if isinstance(value, xr.DataArray):
        return [flag, saved(value, name)]
    if value is True or flag == "--standardize-monthly":
        return [flag]
    if name == "dim" and isinstance(value, tuple):
        return [word for dim in value for word in (flag, dim)]
    if isinstance(value, tuple):
        return [flag, *map(str, value)]
    return [flag, str(value).replace("None", "none")]


def on_command_line(command, arguments):
    """The numbers that the command writes; None if it fails."""
    options = dict(arguments)
    words = [saved(options.pop("data"), "data")]
    if command is regress:
        words = [saved(options.pop("series"), "series"), *words, "--correlation"]
    elif command is project:
        options.pop("modes")().save("modes.nc")
        words = ["modes.nc", *words]
    else:
        options.setdefault("n_modes", 2)
    for name, value in options.items():
        words += words_of(name, value)
    if main([command.__name__, *words, "-o", "out.nc", "--force"]):
        return None
    if command is fit:
        return eofx.load("out.nc").variance_fraction[..., :2]
    found = xr.load_dataarray("out.nc")
    return abs(found) if command is project else found


OUT = object()  # as the value of an option: leave it out
INPUTS = ("data", "series", "modes")


class Case(NamedTuple):
    command: Any
    says: str
    faulty: dict
    fix: dict
    expected: Any  # a function, so that collecting the tests computes nothing

    @property
    def arguments(self):
        defaults = {fit: {}, regress: {"series": INDEX}, project: {"modes": lambda: F.eof.fit(2)}}
        return {"data": F, **defaults[self.command], **self.faulty}

    @property
    def mended(self):
        merged = self.arguments | self.fix
        return {name: value for name, value in merged.items() if value is not OUT}

    @property
    def options(self):
        """Those that the fix changes, with a value of each."""
        changed = {name: value for name, value in self.fix.items() if name not in INPUTS}
        return {name: self.mended.get(name, self.faulty.get(name)) for name in changed}


def shifted(data, days):
    return data.assign_coords(time=data.indexes["time"] + pd.Timedelta(days=days))


def on_points(count):
    """Cells of F as unnamed points: stations, or a mesh?"""
    random = np.random.default_rng(0)
    values = F.values.reshape(144, -1)[:, random.integers(25, size=count)]
    lat = ("n", random.uniform(-60, 60, count))
    lon = ("n", random.uniform(0, 360, count))
    return xr.DataArray(values, {"time": TIME, "lat": lat, "lon": lon}, ("time", "n"))


PLANE = F.rename(lat="y", lon="x").drop_vars(["y", "x"])
PLANE_AREAS = xr.DataArray(COS, dims=("y", "x"))
IN_METRES = F.assign_coords(lat=F.lat * 1e5, lon=F.lon * 1e5)
CURVED = PLANE.assign_coords(lat=PLANE_AREAS * 50)
CELLS = on_points(5).rename(n="cell").assign_coords(lat=("cell", np.zeros(5)))
CYCLE = F.copy(data=np.tile(F.values[:12], (12, 1, 1)))
RAMP = INDEX.copy(data=np.arange(144.0))
CESM = F.assign_coords(time=("time", TIME.shift(1), {"bounds": "time_bnds"}))
BY_MONTH = xr.DataArray(
    F.values.reshape(12, 12, 5, 5),
    {"year": np.arange(1980, 1992), "month": np.arange(1, 13), "lat": F.lat, "lon": F.lon},
)
SINCE_SPIN_UP = F.assign_coords(time=("time", np.arange(144) * 30.0, {"units": "days"}))
YEARS = F.resample(time="YS").mean()
DAYS_360 = field(1080, F.lat, F.lon, freq="D", calendar="360_day")
# Every cell lacks one step, each another.
PATCHY = F.where(np.arange(144)[:, None, None] != np.arange(25).reshape(5, 5))
SEASONS = F[2:-1].resample(time="QS-DEC").mean()


def mean_only(data=F, weights=COS):
    return fractions(data, 0, weights)


def winter_fit():
    return fractions(WINTERS)


# fmt: off
CASES = [
    # Samples
    Case(fit, "no time axis", {"data": UNDATED.rename(time="n")}, {"dim": "n"}, mean_only),
    Case(fit, "distinct dimensions", {"dim": "date"}, {"dim": "time"}, fractions),
    Case(fit, "Pool it", {"data": RUNS}, {"data": F}, fractions),
    Case(fit, "one of the dimensions", {"by": "run"}, {"by": OUT}, fractions),
    Case(fit, "Pool it", {"data": RUNS}, {"by": "member"},
         lambda: [fractions(run) for run in RUNS]),
    Case(fit, "Pool it", {"data": RUNS, "climatology": None},
         {"dim": ("member", "time")},
         lambda: mean_only(xr.concat(list(RUNS.drop_vars("member")), "time"))),
    Case(fit, "needs dates", {"data": UNDATED, "season": "DJF"}, {"data": F}, winter_fit),
    Case(fit, "needs dates", {"data": UNDATED, "months": "JJA"}, {"data": F},
         lambda: fractions(in_months(6, 7, 8))),
    Case(fit, "needs dates", {"data": UNDATED, "climatology": "monthly"}, {"data": F}, fractions),
    Case(fit, "needs dates", {"data": UNDATED, "base_period": (1980, 1991)}, {"data": F},
         fractions),
    Case(fit, "not dates", {"data": SINCE_SPIN_UP}, {"climatology": "mean"}, mean_only),
    Case(fit, "as in CESM", {"data": CESM, "season": "DJF"}, {"means_of": "previous month"},
         winter_fit),
    Case(fit, "as in CESM", {"data": CESM, "months": "JJA"}, {"means_of": "month"},
         lambda: fractions(in_months(5, 6, 7))),
    Case(fit, "unclear", {"data": WINTERS, "season": "DJF"}, {"means_of": "DJF"}, winter_fit),
    Case(fit, "Give only one", {"months": "DJF", "season": "DJF"}, {"months": OUT}, winter_fit),
    Case(fit, "run of consecutive", {"season": "1,7"}, {"season": OUT, "months": "1,7"},
         lambda: fractions(in_months(1, 7))),
    Case(fit, "no complete DJF", {"data": in_months(6, 7, 8), "season": "DJF"}, {"season": "JJA"},
         lambda: fractions(SEASONS[1::4])),
    Case(fit, "no step in", {"data": in_months(6, 7), "months": "DJF"}, {"months": "6,7"},
         lambda: fractions(in_months(6, 7))),
    Case(fit, "Leave that out", {"data": in_months(6, 7), "months": "JJA"}, {"months": "6,7"},
         lambda: fractions(in_months(6, 7))),
    Case(fit, "picks single months", {"data": WINTERS.eof.means_of("DJF"), "months": "DJF"},
         {"months": OUT, "season": "DJF"}, winter_fit),
    # Climatology, trend and filter
    Case(fit, "not within the record", {"base_period": (1961, 1990)},
         {"base_period": (1980, 1991)}, fractions),
    Case(fit, "Widen", {"base_period": (1980, 1980)}, {"base_period": (1980, 1991)}, fractions),
    Case(fit, "longer record", {"data": F[:18]}, {"climatology": "mean"},
         lambda: mean_only(F[:18])),
    Case(fit, "for December", {"data": F[:23]}, {"months": "1,2,3,4,5,6,7,8,9,10,11"},
         lambda: fractions(F[:23].drop_isel(time=11))),
    Case(fit, "no variance", {"data": CYCLE}, {"climatology": "mean"}, lambda: mean_only(CYCLE)),
    Case(fit, "no calendar month", {"season": "DJF", "standardize": "monthly"},
         {"standardize": True}, lambda: fractions(WINTERS / WINTERS.std("time"))),
    Case(fit, "too few for a trend", {"data": WINTERS, "detrend": 10}, {"detrend": 2},
         lambda: fractions(without(np.vander(np.arange(11), 3), WINTERS))),
    Case(fit, "no anomalies to regress", {"detrend": INDEX * 0 + 1}, {"detrend": INDEX},
         lambda: fractions(without(INDEX))),
    Case(fit, "covers them all", {"detrend": INDEX[:100]}, {"detrend": INDEX},
         lambda: fractions(without(INDEX))),
    Case(fit, "longer steps", {"detrend": WINTERS[:, 1, 1].eof.means_of("DJF")}, {"season": "DJF"},
         lambda: fractions(without(WINTERS[:, 1, 1], WINTERS))),
    Case(fit, "with its unit", {"lowpass": "10"}, {"lowpass": "6 months"},
         lambda: mean_only(filtered(lowpass="6 months"))),
    Case(fit, "no period of two steps", {"lowpass": "10 days"}, {"lowpass": OUT}, fractions),
    Case(fit, "nothing is left", {"lowpass": "12 months", "highpass": "4 months"},
         {"lowpass": "3 months"},
         lambda: mean_only(filtered(lowpass="3 months", highpass="4 months"))),
    Case(fit, "none is to be removed",
         {"data": RUNS, "dim": ("member", "time"), "ensemble": "separate", "climatology": None},
         {"climatology": "mean"},
         lambda: mean_only(xr.concat([run - run.mean("time") for run in RUNS], "time"))),
    Case(fit, "at most", {"n_modes": 30}, {"n_modes": 25}, fractions),
    Case(fit, "whole number from 1", {"n_modes": 0}, {"n_modes": 2}, fractions),
    Case(fit, "is not one of", {"gaps": "skip"}, {"gaps": "drop"}, fractions),
    Case(fit, "between 0 and 1", {"min_coverage": 50.0}, {"min_coverage": 0.5}, fractions),
    Case(fit, "usable size", {"max_memory": "much"}, {"max_memory": "4GB"}, fractions),
    # Cells
    Case(fit, "is empty", {"lat": (70, 80)}, {"lat": (0, 80)}, lambda: fractions(F[:, 2:])),
    Case(fit, "is empty", {"lon": (200, 300)}, {"lon": (0, 60)}, lambda: fractions(F[..., :3])),
    Case(fit, "beyond the poles", {"lat": (0, 100)}, {"lat": (0, 90)}, lambda: fractions(F[:, 2:])),
    Case(fit, "is that axis", {"data": PLANE, "weights": None, "lat": (0, 90)}, {"lat": OUT},
         lambda: fractions(weights=1)),
    Case(fit, "has no latitude", {"data": PLANE}, {"weights": PLANE_AREAS}, fractions),
    Case(fit, "has no latitude", {"data": PLANE}, {"weights": None}, lambda: fractions(weights=1)),
    Case(fit, "has no longitude", {"data": CURVED}, {"weights": PLANE_AREAS}, fractions),
    Case(fit, "not a position", {"data": IN_METRES}, {"weights": None},
         lambda: fractions(weights=1)),
    Case(fit, "could be stations", {"data": on_points(250)}, {"weights": None},
         lambda: fractions(on_points(250), weights=1)),
    Case(fit, "lie on one line", {"data": CELLS}, {"weights": None},
         lambda: fractions(CELLS, weights=1)),
    Case(fit, "negative, missing", {"weights": AREAS.where(NORTH)}, {"mask": NORTH},
         lambda: fractions(F[:, 2:])),
    Case(fit, "zero in every cell", {"weights": AREAS * 0}, {"weights": None},
         lambda: fractions(weights=1)),
    Case(fit, "enough data", {"data": PATCHY, "gaps": "drop"}, {"data": F}, fractions),
    # Maps
    Case(regress, "unclear", {"series": WINTERS[:, 1, 1]}, {"index_season": "DJF"},
         lambda: correlations(WINTERS, WINTERS[:, 1, 1])),
    Case(regress, "unclear", {"data": WINTERS}, {"means_of": "DJF"},
         lambda: correlations(WINTERS, WINTERS[:, 1, 1])),
    Case(regress, "'year' for annual", {"series": YEARS[:, 1, 1]}, {"index_season": "year"},
         lambda: correlations(YEARS, YEARS[:, 1, 1])),
    Case(regress, "season", {"series": SEASONS[:, 1, 1]}, {"index_season": "season"},
         lambda: correlations(SEASONS, SEASONS[:, 1, 1])),
    Case(regress, "'quarter'", {"data": QUARTERS}, {"means_of": "quarter"},
         lambda: correlations(QUARTERS, QUARTERS[:, 1, 1])),
    Case(regress, "single months", {"data": F[::2]}, {"means_of": "month"},
         lambda: correlations(F[::2], INDEX[::2])),
    Case(regress, "no anomalies", {"series": CYCLE[:, 1, 1]}, {"climatology": "mean"},
         lambda: correlations(F, CYCLE[:, 1, 1], 0)),
    Case(regress, "no anomalies", {"series": RAMP, "detrend": True}, {"detrend": OUT},
         lambda: correlations(F, RAMP)),
    Case(regress, "too few beside", {"series": INDEX[:14]}, {"climatology": "mean"},
         lambda: correlations(F[:14], INDEX[:14], 0)),
    Case(regress, "records that overlap", {"series": shifted(INDEX, 365 * 40)}, {"series": INDEX},
         correlations),
    Case(regress, "360-day", {"data": DAYS_360, "series": DAYS[:, 1, 1]},
         {"data": DAYS_360.resample(time="MS").mean()},
         lambda: correlations(*(x.resample(time="MS").mean() for x in (DAYS_360, DAYS[:, 1, 1])))),
    # Projections
    Case(project, "near zero", {"data": ANOMALIES}, {"anomalies": True}, pcs),
    Case(project, "raw values", {"anomalies": True}, {"anomalies": OUT}, pcs),
    Case(project, "not plausible", {"data": F + 900}, {"climatology": "own"}, pcs),
    Case(project, "no climatology left", {"anomalies": True, "climatology": "own"},
         {"anomalies": OUT}, pcs),
    Case(project, "too short", {"data": F[:12] + 900, "climatology": "own"},
         {"climatology": F + 900}, lambda: pcs()[:12]),
    Case(project, "do not match", {"data": F[::12]}, {"means_of": "month"}, lambda: pcs()[::12]),
    Case(project, "do not match them", {"modes": lambda: WINTERS.eof.fit(2)},
         {"modes": lambda: WINTERS.eof.means_of("DJF").eof.fit(2)}, lambda: pcs(WINTERS)),
    Case(project, "Regrid it", {"data": F.assign_coords(lon=F.lon + 1)}, {"data": F}, pcs),
]
# fmt: on


def case_id(case):
    return f"{case.command.__name__}: {case.says}: {', '.join(case.fix)}"


def as_python(arguments):
    """Lists of months are text on the command line."""
    lists = {
        name: [int(month) for month in value.split(",")]
        for name, value in arguments.items()
        if name in ("months", "season") and "," in value
    }
    return arguments | lists


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_in_python(case):
    with pytest.raises(InputError, match=case.says) as refusal:
        case.command(**as_python(case.arguments))
    for name in case.options:
        spelling = "means_of(" if name in ("means_of", "index_season") else f"{name}="
        assert spelling in str(refusal.value) or case.fix[name] is OUT
    found = case.command(**as_python(case.mended))
    assert_allclose(np.ravel(found), np.ravel(case.expected()), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_on_the_command_line(case, capsys):
    assert on_command_line(case.command, case.arguments) is None
    message = capsys.readouterr().err
    assert re.search(case.says, message)
    for name, value in case.options.items():
        assert flag_of(name, value) in message or case.fix[name] is OUT
    found = on_command_line(case.command, case.mended)
    assert found is not None, capsys.readouterr().err
    assert_allclose(np.ravel(found), np.ravel(case.expected()), atol=1e-6)


# Fixes that change the data, or that concern what only Python offers


def modes():
    return F.eof.fit(2)


def covariances(left, right, groups=None):
    """The shares of squared covariance of the first two coupled modes."""
    sides = [anomalies_of(side, groups) * np.sqrt(coslat(side)) for side in (left, right)]
    first, second = (side.reshape(len(side), -1) for side in sides)
    squares = np.linalg.svd(first.T @ second, compute_uv=False) ** 2
    return squares[:2] / squares.sum()


def mca(left, right, **options):
    return eofx.mca(left, right, 2, **options).covariance_fraction


def with_levels(**levels):
    index = pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
    return UNDATED.assign_coords(xr.Coordinates.from_pandas_multiindex(index, "time"))


def first_pc(data):
    return pca(anomalies_of(data), COS)[2][:, 0]


def composites():
    pc = first_pc(F)
    return abs(ANOMALIES[pc > 1].mean("time") - ANOMALIES[pc < -1].mean("time"))


def two_lags():
    return pca(np.stack([ANOMALIES[:-1], ANOMALIES[1:]], axis=1), COS, k=2)[1]


def nino34():
    box = SST.sel(lat=slice(-5, 5), lon=slice(190, 240))
    weights = coslat(box)
    return np.tensordot(monthly_anomalies(box), weights / weights.sum())


def written(data):
    """A new file each time, since the last one may still be open."""
    path = f"{len(list(Path().iterdir()))}.nc"
    data.to_netcdf(path)
    return path


def with_a_word():
    Path("index.csv").write_text("2000-01,1.5\n2000-02,lost\n2000-03,2.5\n2000-04,0.5\n")
    return "index.csv"


def at_pole(result):
    return result.patterns.sel(lat=60, lon=0) > 0


G = RUNS.sel(member=2, drop=True)
TWICE = xr.concat([F[:80], F[70:]], "time")
TWICE_RESTAMPED = xr.concat([F[:80], shifted(F[70:], 14)], "time")
TWICE_BESIDE = TWICE.rename(time="date").swap_dims(date="record")
COUNTED_TWICE = TWICE.assign_coords(time=np.r_[:80, 70:144])
WITH_NAT = F.assign_coords(time=TIME.where(np.arange(144) != 5))
BY_NAME = with_levels(year=TIME.year, month=TIME.strftime("%b"))
DIGITS = DAYS_360.assign_coords(time=DAYS_360.time.dt.strftime("%Y%m%d").astype(int).values)
SOME_DAYS = DAYS[np.sort(np.random.default_rng(0).choice(1096, 200, replace=False))]
SOME_MONTHS = SOME_DAYS.resample(time="MS").mean()
WEEKS = DAYS.resample(time="7D").mean()
LATER_DAYS = DAYS[731:].convert_calendar("noleap")
IN_360_DAYS = LATER_DAYS.convert_calendar("360_day", align_on="year")
SAME_NAMES = RUNS.assign_coords(member=["a", "a"])
FROM_JULY = in_months(12, 1, 2, data=F[6:-6]).resample(time="YS-JUL").mean()
TO_MAY = in_months(6, 7, 8).resample(time="YE-MAY").mean()
SST = field(60, np.arange(-9, 10, 2), np.arange(181, 250, 4)).rename("sst")
HEIGHTS = field(48, np.arange(15, 91, 5), np.arange(0, 360, 5)).assign_attrs(units="m")
TWINS = xr.concat([F, F], pd.Index([1, 2], name="member"))
STACKED = TWINS.stack(sample=("member", "time"))
INFINITE = INDEX.where(INDEX.time != TIME[0], np.inf)
LEVELS = xr.concat([F, G], pd.Index([500.0, 850.0], name="level"))
FORECAST = F[3:].assign_coords(time=TIME[:-3], lead=((), 3, {"units": "months"}))
STARTS = WINTERS.assign_coords(time=TIME[10:-2:12], lead=1).rename(time="init")
HALF_EMPTY = xr.Dataset({"a": INDEX * np.nan, "b": INDEX})
BOTH = xr.Dataset({"a": F, "b": G})
MISLABELLED = F.assign_coords(time_start=("time", TIME.shift(5)), time_end=("time", TIME.shift(6)))
WINTER_INDEX = WINTERS[:, 1, 1].eof.means_of("DJF")

# fmt: off
STEPS = [
    # Time
    (".drop_duplicates('time')", lambda: fit(TWICE),
     lambda: fit(TWICE.drop_duplicates("time")), fractions),
    (".sortby('time').resample(time='MS').first()", lambda: fit(TWICE_RESTAMPED),
     lambda: fit(TWICE_RESTAMPED.sortby("time").resample(time="MS").first()), fractions),
    (".swap_dims(record='date').drop_duplicates('date')", lambda: fit(TWICE_BESIDE),
     lambda: fit(TWICE_BESIDE.swap_dims(record="date").drop_duplicates("date")), fractions),
    (".drop_duplicates('time')", lambda: fit(COUNTED_TWICE),
     lambda: fit(COUNTED_TWICE.drop_duplicates("time")), mean_only),
    (".drop_vars('time')", lambda: fit(COUNTED_TWICE),
     lambda: fit(COUNTED_TWICE.drop_vars("time")), lambda: mean_only(TWICE)),
    (".isel(time=field.time.notnull())", lambda: fit(WITH_NAT),
     lambda: fit(WITH_NAT.isel(time=WITH_NAT.time.notnull())),
     lambda: fractions(F.drop_isel(time=5))),
    (".reset_index('time').assign_coords(time=dates)", lambda: fit(BY_NAME),
     lambda: fit(BY_NAME.reset_index("time").assign_coords(time=TIME)), fractions),
    (".unstack('sample')", lambda: fit(STACKED, dim="sample"),
     lambda: fit(STACKED.unstack("sample"), dim=("member", "time")), fractions),
    ("calendar='360_day'", lambda: fit(DIGITS),
     lambda: fit(DIGITS.assign_coords(time=DIGITS.time.assign_attrs(calendar="360_day")),
                 climatology="monthly"),
     lambda: fractions(DAYS_360)),
    (".convert_calendar", lambda: fit(xr.concat([DAYS_360[:720], LATER_DAYS], "time")),
     lambda: fit(xr.concat([DAYS_360[:720], IN_360_DAYS], "time"), climatology="mean"),
     lambda: mean_only(xr.concat([DAYS_360[:720], IN_360_DAYS], "time"))),
    (".drop_vars", lambda: fit(MISLABELLED),
     lambda: fit(MISLABELLED.drop_vars(["time_start", "time_end"])), fractions),
    (".eof.means_of('month')", lambda: fit(MISLABELLED),
     lambda: fit(MISLABELLED.eof.means_of("month")), fractions),
    (".resample(time='MS').mean()", lambda: regress(SOME_DAYS, SOME_DAYS[:, 1, 1], lag=1),
     lambda: regress(SOME_MONTHS, SOME_MONTHS[:, 1, 1], lag=1),
     lambda: correlations(SOME_MONTHS[1:], SOME_MONTHS[:-1, 1, 1])),
    ("Resample both", lambda: regress(DAYS.resample(time="7D").mean(), DAYS[:, 1, 1]),
     lambda: regress(WEEKS, WEEKS[:, 1, 1], climatology="mean"),
     lambda: correlations(WEEKS, WEEKS[:, 1, 1], 0)),
    ("units='year'", lambda: WINTERS.assign_coords(time=range(11)).eof.means_of("DJF"),
     lambda: fit(WINTERS.assign_coords(time=("time", range(1, 12), {"units": "year"})), "DJF"),
     winter_fit),
    ("rename it 'year'", lambda: fit(WINTERS.assign_coords(time=range(1, 12)), base_period=(1, 11)),
     lambda: fit(WINTERS.assign_coords(time=range(1, 12)).rename(time="year"), base_period=(1, 11)),
     winter_fit),
    ("'10 steps'", lambda: fit(ANOMALIES.drop_vars("time"), lowpass="6 months"),
     lambda: fit(ANOMALIES.drop_vars("time"), lowpass="6 steps"),
     lambda: mean_only(filtered(lowpass="6 months"))),
    ("such as 'DJFM'", lambda: fit(F, months="winter"), lambda: fit(F, months="DJFM"),
     lambda: fractions(in_months(12, 1, 2, 3))),
    (".eof.anomalies(dim='year')", lambda: fit(BY_MONTH, dim=("month", "year")),
     lambda: fit(BY_MONTH.eof.anomalies(dim="year"), dim=("month", "year"), climatology="mean"),
     fractions),
    (".assign_coords(time=field.time.dt.year + 1)", lambda: FROM_JULY.eof.means_of("DJF"),
     lambda: regress(FROM_JULY.assign_coords(time=FROM_JULY.time.dt.year + 1), INDEX, "DJF"),
     lambda: correlations(WINTERS, WINTERS[:, 1, 1])),
    (".assign_coords(time=field.time.dt.year - 1)", lambda: TO_MAY.eof.means_of("JJA"),
     lambda: regress(TO_MAY.assign_coords(time=TO_MAY.time.dt.year - 1), INDEX, "JJA"),
     lambda: correlations(SEASONS[1::4], SEASONS[1::4, 1, 1])),
    # Forecasts
    ("coordinate valid_time", lambda: regress(FORECAST, INDEX),
     lambda: regress(FORECAST.assign_coords(valid_time=("time", TIME[3:])), INDEX),
     lambda: correlations(F[3:], INDEX[3:])),
    ("call the starts 'init'", lambda: regress(FORECAST, INDEX),
     lambda: regress(FORECAST.rename(time="init"), INDEX), lambda: correlations(F[3:], INDEX[3:])),
    ("coordinate valid_time", lambda: STARTS.eof.means_of("DJF"),
     lambda: regress(STARTS.assign_coords(valid_time=("init", TIME[12::12])), INDEX, "DJF"),
     lambda: correlations(WINTERS, WINTERS[:, 1, 1])),
    # Fields
    ("xr.DataArray(table, dims=('time', 'series'))", lambda: eofx.fit(F.values[:, 0]),
     lambda: fit(xr.DataArray(F.values[:, 0], dims=("time", "series"))),
     lambda: mean_only(F[:, 0], 1)),
    (".astype(float)", lambda: fit(F.astype(object)), lambda: fit(F.astype(object).astype(float)),
     fractions),
    ("lat=(south, north)", lambda: fit(F.sel(lat=slice(90, 0))), lambda: fit(F, lat=(0, 90)),
     lambda: fractions(F[:, 2:])),
    (".where(np.isfinite(field))", lambda: fit(F.where(NORTH, np.inf)),
     lambda: fit(F.where(NORTH, np.inf).pipe(lambda x: x.where(np.isfinite(x)))),
     lambda: fractions(F[:, 2:])),
    (".isel(member=0)", lambda: fit(RUNS), lambda: fit(RUNS.isel(member=0)), fractions),
    (".rename(member='series')", lambda: fit(RUNS), lambda: fit(RUNS.rename(member="series")),
     lambda: fractions(RUNS.transpose("time", ...))),
    ("basin == 2", lambda: fit(F, mask=NORTH * 2), lambda: fit(F, mask=NORTH * 2 == 2),
     lambda: fractions(F[:, 2:])),
    ("boolean DataArray", lambda: fit(F, mask=NORTH.values), lambda: fit(F, mask=NORTH),
     lambda: fractions(F[:, 2:])),
    ("True in the cells", lambda: fit(F, mask=NORTH, lat=(-90, 0)),
     lambda: fit(F, mask=~NORTH, lat=(-90, 0)), lambda: fractions(F[:, :2])),
    (".eof.regrid", lambda: fit(F, weights=AREAS.assign_coords(lon=[-1, 31, 61, 91, 121])),
     lambda: fit(F, weights=AREAS.assign_coords(lon=[-1, 31, 61, 91, 121]).eof.regrid(F)),
     fractions),
    ("one value for each cell", lambda: fit(F, weights=AREAS.expand_dims(level=2)),
     lambda: fit(F, weights=AREAS), fractions),
    ("a DataArray", lambda: fit(F, weights=COS), lambda: fit(F, weights=AREAS), fractions),
    ("(a DataArray)", lambda: fit(F, detrend=INDEX.values), lambda: fit(F, detrend=INDEX),
     lambda: fractions(without(INDEX))),
    (".reset_index('member', drop=True)", lambda: fit(SAME_NAMES, by="member"),
     lambda: fit(SAME_NAMES.reset_index("member", drop=True), by="member"),
     lambda: [fractions(F), fractions(G)]),
    # Series
    (".assign_coords(time=other.time)", lambda: regress(F, INDEX.drop_vars("time")),
     lambda: regress(F, INDEX.drop_vars("time").assign_coords(time=F.time)), correlations),
    ("same coordinate", lambda: regress(UNDATED, INDEX.assign_coords(time=range(144))),
     lambda: regress(*(x.assign_coords(time=range(144)) for x in (F, INDEX))),
     lambda: correlations(groups=0)),
    ("DataArray with a time axis", lambda: regress(F, INDEX.values), lambda: regress(F, INDEX),
     correlations),
    ("select a point", lambda: regress(F, F), lambda: regress(F, F[:, 1, 1]), correlations),
    (".where(np.isfinite(series))", lambda: regress(F, INFINITE),
     lambda: regress(F, INFINITE.where(np.isfinite(INFINITE))),
     lambda: correlations(F[1:], INDEX[1:])),
    ("Select or average", lambda: fit(F, detrend=RUNS[:, :, 1, 1]),
     lambda: fit(F, detrend=RUNS[0, :, 1, 1]), lambda: fractions(without(INDEX))),
    ("Select one member", lambda: TWINS.eof.fit(1, dim=("member", "time")).correlation_map(F),
     lambda: abs(regress(F, TWINS.eof.fit(1, dim=("member", "time")).pcs.sel(member=1))),
     lambda: abs(correlations(F, pca(ANOMALIES.values, COS)[2][:, 0]))),
    ("month by month", lambda: regress(SEASONS[1::4].eof.means_of("JJA"), WINTER_INDEX),
     lambda: regress(F, WINTER_INDEX), lambda: correlations(WINTERS, WINTER_INDEX)),
    ("lag='1 month'", lambda: regress(F, INDEX, lag="30 days"),
     lambda: regress(F, INDEX, lag="1 month"), lambda: correlations(F[1:], INDEX[:-1])),
    ("lag='30 days'", lambda: regress(DAYS, DAYS[:, 1, 1], lag="1 month"),
     lambda: regress(DAYS, DAYS[:, 1, 1], lag="30 days", climatology="mean"),
     lambda: correlations(DAYS[30:], DAYS[:-30, 1, 1], 0)),
    ("whole number of those", lambda: regress(F, INDEX, lag="1.5 months"),
     lambda: regress(F, INDEX, lag="2 months"), lambda: correlations(F[2:], INDEX[:-2])),
    ("lag='6 months' for the JJA", lambda: regress(F, WINTER_INDEX, season="JJA"),
     lambda: regress(F, WINTER_INDEX, season="JJA", lag="6 months"),
     lambda: correlations(SEASONS[5::4], WINTER_INDEX)),
    ("lag='1 year'", lambda: regress(F, INDEX, season="DJF", lag=1),
     lambda: regress(F, INDEX, season="DJF", lag="1 year"),
     lambda: correlations(WINTERS[1:], WINTER_INDEX[:-1])),
    ("same periods with season=", lambda: regress(F, G[:, 0, 0], control=[WINTER_INDEX]),
     lambda: regress(F[:, 2:], G[:, 0, 0], control=[WINTER_INDEX], season="DJF"),
     lambda: correlations(*(without(WINTER_INDEX, x[11:-1].coarsen(time=3).mean()[::4])
                            for x in (F[:, 2:], G[:, 0, 0])))),
    ("Leave it out of control=", lambda: regress(F, INDEX, control=[RAMP, 2 * RAMP]),
     lambda: regress(F, INDEX, control=[RAMP]),
     lambda: correlations(without(RAMP), without(RAMP, INDEX))),
    ("itself out of control=", lambda: regress(F, INDEX, control=[RAMP, INDEX]),
     lambda: regress(F, INDEX, control=[RAMP]),
     lambda: correlations(without(RAMP), without(RAMP, INDEX))),
    ("years= that it covers", lambda: fit(F, years=(1950, 1960)),
     lambda: fit(F, years=(1980, 1985)), lambda: fractions(F[:72])),
    ("wider years=", lambda: F.eof.trend(season="DJF", years=(1981, 1982)),
     lambda: F.eof.trend(season="DJF", years=(1981, 1991), per="year"),
     lambda: np.polyfit(range(11), WINTERS.values.reshape(11, -1), 1)[0]),
    # Projections
    ("Give those variables", lambda: BOTH.eof.fit(2).project(BOTH.rename(b="c")),
     lambda: abs(BOTH[["a"]].eof.fit(2).project(BOTH)), pcs),
    ("set its units attribute", lambda: modes().project(F.assign_attrs(units="m")),
     lambda: abs(modes().project(F.assign_attrs(units="K"))), pcs),
    ("drop=True", lambda: F.assign_coords(level=850.0).eof.fit(2).project(LEVELS.sel(level=500)),
     lambda: abs(F.assign_coords(level=850.0).eof.fit(2).project(LEVELS.sel(level=500, drop=True))),
     pcs),
    ("Leave those steps out", lambda: in_months(6, 7).eof.fit(2).project(F),
     lambda: abs(in_months(6, 7).eof.fit(2).project(in_months(6, 7))),
     lambda: pcs(in_months(6, 7))),
    (".sel(label)", lambda: RUNS.eof.fit(2, by="member").project(RUNS[:1]),
     lambda: abs(RUNS.eof.fit(2, by="member").sel(1).project(RUNS[0])), pcs),
    # Signs
    ("positive_at=", lambda: modes().orient(),
     lambda: at_pole(modes().orient(positive_at=(60, 0))), lambda: [1, 1]),
    ("Give (lat, lon)", lambda: modes().orient(positive_at=60),
     lambda: at_pole(modes().orient(negative_at=(60, 0))), lambda: [0, 0]),
    ("inside it", lambda: modes().orient(positive_at=(0, 250)),
     lambda: at_pole(modes().orient(positive_at=(60, 0))), lambda: [1, 1]),
    ("Give each mode one", lambda: modes().orient(positive_at=(60, 0), negative_at={2: (60, 0)}),
     lambda: at_pole(modes().orient(positive_at={1: (60, 0)}, negative_at={2: (60, 0)})),
     lambda: [1, 0]),
    ("names it too", lambda: LEVELS.eof.fit(2).orient(positive_at=(60, 0)),
     lambda: at_pole(LEVELS.eof.fit(2).orient(positive_at={"lat": 60, "lon": 0, "level": 500}))
     .sel(level=500), lambda: [1, 1]),
    (".sel(label)", lambda: modes().compare(RUNS.eof.fit(2, by="member")),
     lambda: abs(modes().compare(RUNS.eof.fit(2, by="member").sel(1)).pattern_correlation),
     lambda: [1, 1]),
    # Two fields
    ("lag=6", lambda: mca(F, G, left_options={"season": "DJF"}, right_options={"season": "JJA"}),
     lambda: mca(F, G, left_options={"season": "DJF"}, right_options={"season": "JJA"}, lag=6),
     lambda: covariances(WINTERS, G[17:-1].coarsen(time=3).mean()[::4], 0)),
    ("left.eof.means_of('DJF')", lambda: mca(WINTERS, G),
     lambda: mca(WINTERS.eof.means_of("DJF"), G),
     lambda: covariances(WINTERS, G[11:-1].coarsen(time=3).mean()[::4], 0)),
    ("argument of its own", lambda: mca(F, G, left_options={"max_memory": "1GB"}),
     lambda: mca(F, G, max_memory="1GB"), lambda: covariances(F, G)),
    ("base_period= inside it", lambda: mca(F, G[24:], base_period=(1980, 1991)),
     lambda: mca(F, G[24:], base_period=(1982, 1991)), lambda: covariances(F[24:], G[24:])),
    ("(first_year, last_year)", lambda: mca(F, G, lag=24, base_period=(1980, 1991)),
     lambda: mca(F, G, lag=24, left_options={"base_period": (1980, 1989)},
                 right_options={"base_period": (1982, 1991)}),
     lambda: covariances(F[:-24], G[24:])),
    (".broadcast_like", lambda: mca(TWINS, G, left_options={"dim": ("member", "time")}),
     lambda: mca(TWINS, G.broadcast_like(TWINS), dim=("member", "time")),
     lambda: covariances(F, G)),
    ("same members", lambda: mca(RUNS, RUNS.assign_coords(member=[1, 3]), dim=("member", "time")),
     lambda: mca(RUNS[:1], RUNS[:1], dim=("member", "time")), lambda: covariances(F, F)),
    ("records that overlap", lambda: mca(F[:60], G[70:]), lambda: mca(F[:60], G),
     lambda: covariances(F[:60], G[:60])),
    ("Ask for 25 at most", lambda: eofx.mca(F, G, 30),
     lambda: eofx.mca(F, G, 25).covariance_fraction[:2], lambda: covariances(F, G)),
    ("Lower n_pcs=", lambda: eofx.cca(WINTERS, WINTERS**2, 1, n_pcs=8),
     lambda: eofx.cca(WINTERS, WINTERS**2, 1, n_pcs=1).correlation,
     lambda: abs(np.corrcoef(first_pc(WINTERS), first_pc(WINTERS**2))[0, 1])),
    ("variables of a Dataset", lambda: mca(F + 1j * G, G), lambda: mca(BOTH[["a"]], G),
     lambda: covariances(F, G)),
    # Other methods
    ("Rename it", lambda: F.assign_coords(lag=0).eof.extended(2, lags=2),
     lambda: F.assign_coords(lag=0).rename(lag="l").eof.extended(2, lags=2).variance_fraction,
     two_lags),
    ("shorter lags", lambda: F.eof.extended(2, lags=200),
     lambda: F.eof.extended(2, lags=2).variance_fraction, two_lags),
    ("Rotate the result of fit", lambda: modes().rotate().rotate(),
     lambda: modes().rotate().variance_fraction.sum(), lambda: fractions().sum()),
    ("such as [1, 2]", lambda: modes().reconstruct([]),
     lambda: fit(modes().reconstruct([1, 2])), lambda: fractions() / fractions().sum()),
    ("2 modes fitted", lambda: modes().reconstruct(3),
     lambda: fit(modes().reconstruct(2)), lambda: fractions() / fractions().sum()),
    ("whole number", lambda: regress(F, INDEX, lag=0.5), lambda: regress(F, INDEX, lag=1),
     lambda: correlations(F[1:], INDEX[:-1])),
    ("whole number from", lambda: eofx.cca(WINTERS, WINTERS**2, 0, n_pcs=1),
     lambda: eofx.cca(WINTERS, WINTERS**2, 1, n_pcs=1).correlation,
     lambda: abs(np.corrcoef(first_pc(WINTERS), first_pc(WINTERS**2))[0, 1])),
    ("must be a number", lambda: modes().composite(F, threshold=-1),
     lambda: abs(modes().composite(F, threshold=1).sel(mode=1).diff("phase")), composites),
    ("two numbers", lambda: fit(F, lat=10), lambda: fit(F, lat=(10, 90)),
     lambda: fractions(F[:, 2:])),
    ("(True, False)", lambda: fit(F, center="yes"), lambda: fit(F, center=True), fractions),
    ("finite number", lambda: fit(F, missing="none"), lambda: fit(F, missing=[]), fractions),
    ("Leave it out", lambda: F.eof.area_mean(dim=("lat", "lon")), lambda: F.eof.area_mean(),
     lambda: np.tensordot(F, COS / COS.sum())),
    # Indices
    (".isel(band=0)", lambda: eofx.index(SST.expand_dims(band=2), "nino34"),
     lambda: eofx.index(SST.expand_dims(band=2).isel(band=0), "nino34"), nino34),
    (".rename(band='member')", lambda: eofx.index(SST.expand_dims(band=2), "nino34"),
     lambda: eofx.index(SST.expand_dims(band=2).rename(band="member"), "nino34").isel(member=1),
     nino34),
    ("base_period=", lambda: eofx.index(SST, "nino34", base_period=(1971, 2000)),
     lambda: eofx.index(SST, "nino34", base_period=(1980, 1984)), nino34),
    ("correct the attributes", lambda: eofx.index(SST.assign_attrs(units="m"), "nino34"),
     lambda: eofx.index(SST.assign_attrs(units="K"), "nino34"), nino34),
    ("season= within those", lambda: eofx.index(HEIGHTS, "tnh_cpc", season="JJA"),
     lambda: eofx.index(HEIGHTS, "tnh_cpc", season="DJF"),
     lambda: eofx.index(HEIGHTS, "tnh_cpc").rolling(time=3).mean()[13::12]),
    ("months= among those", lambda: eofx.index(HEIGHTS, "tnh_cpc", months="JJA"),
     lambda: eofx.index(HEIGHTS, "tnh_cpc", months=[1]),
     lambda: eofx.index(HEIGHTS, "tnh_cpc")[::12]),
    # Files
    ("var= from: a, b", lambda: eofx.open(written(BOTH)),
     lambda: fit(eofx.open(written(BOTH), var="b")), lambda: fractions(G)),
    ("a list of them", lambda: eofx.read_index(written(INDEX), missing=[None]),
     lambda: eofx.read_index(written(INDEX), missing=[]), lambda: INDEX),
    ("missing='lost'", lambda: eofx.read_index(with_a_word()),
     lambda: eofx.read_index(with_a_word(), missing="lost"), lambda: [1.5, np.nan, 2.5, 0.5]),
    ("column=", lambda: eofx.read_index(written(HALF_EMPTY), "a"),
     lambda: eofx.read_index(written(HALF_EMPTY), "b"), lambda: INDEX),
]
# fmt: on


@pytest.mark.parametrize(
    ("advice", "faulty", "mended", "expected"), STEPS, ids=[step[0] for step in STEPS]
)
def test_a_step_in_python(advice, faulty, mended, expected):
    with pytest.raises((InputError, TypeError), match=re.escape(advice)):
        faulty()
    assert_allclose(np.ravel(mended()), np.ravel(expected()), atol=1e-6)


def test_uneven_steps_are_averaged_with_cdo(capsys):
    if shutil.which("cdo") is None:
        pytest.skip("needs cdo on the PATH; conda-forge has it")
    arguments = {"data": SOME_DAYS, "series": SOME_DAYS[:, 1, 1].reset_coords(drop=True), "lag": 1}
    assert on_command_line(regress, arguments) is None
    assert "cdo monmean" in capsys.readouterr().err
    for name in ("data", "series"):
        subprocess.run(["cdo", "monmean", f"{name}.nc", f"monthly_{name}.nc"], check=True)
        arguments[name] = eofx.open(f"monthly_{name}.nc", name).load()
    expected = correlations(SOME_MONTHS[1:], SOME_MONTHS[:-1, 1, 1])
    assert_allclose(np.ravel(on_command_line(regress, arguments)), expected, atol=1e-6)


def test_one_label_of_many_is_drawn():
    tests = xr.concat([modes().significance(F, n_draws=39)] * 2, "run")
    for result, dim in ((F, "time"), (tests, "run")):
        with pytest.raises(InputError, match=re.escape(f".isel({dim}=0)")):
            result.eof.plot()
        assert result.isel({dim: 0}).eof.plot().has_data()
        plt.close("all")


# Advice that no table here follows, by the function that gives it, and the file that tests it.
ELSEWHERE = {
    "blocks/test_large.py": ["scratch._no_space", "workspace.refusal"],
    "cli/test_advice.py": [
        *("reading.read_text", "index_files._choose_series", "index_files._as_means"),
        *("times._day_is_first", "times._day_keys", "times._digit_keys", "values._decimal_mark"),
        *(
            "values._may_be_code",
            "index_files._from_netcdf",
            "inputs.at_level",
            "inputs._pressure_level",
        ),
    ],
    "cli/test_evaluate_command.py": ["evaluate._about_models", "runs._no_variable"],
    "cli/test_fixes.py": ["groups._outer_dims", "significance._check"],
    "coords/test_areas.py": ["area._check_not_gathered"],
    "indices/test_index_modes.py": ["series.index_modes", "series._check_has_modes"],
    "inference/test_cross_validation.py": [
        "refit._check_trains",
        "raw_record._check_can_refit",
        "conform._check_lone_step",
    ],
    "io/test_read_table.py": ["site_layouts.records"],
    "methods/test_hilbert.py": ["hilbert._check_resolved"],
    "methods/test_lim.py": ["dynamics._check_stable"],
    "methods/test_ratios.py": [
        *("ratios._members", "ratios._check_keeps_signal"),
    ],
    "plot/test_overlays.py": ["overlays._position"],
    "preprocess/test_codes.py": ["spelling.refusal", "data_matrix._check_not_remnant"],
    "preprocess/test_internal.py": [
        *("internal.check_has_members", "internal.ensemble_mean", "ensembles.check_same_steps"),
        *("preprocessor._check_can_be_internal", "fields.fill_gaps"),
    ],
    "preprocess/test_members.py": [
        "member_baselines._unknown_member",
        "ensembles.check_not_stacked",
    ],
    "preprocess/test_real_values.py": ["spelling.dilution_refusal"],
    "results/test_forecasts.py": [
        *("drift._check_enough_years", "forecasts._no_whole_mean", "projector._forecast"),
        "projector._records",
    ],
    "results/test_other_climates.py": [
        *("finer_steps.for_steps", "projector._no_other_months", "projector._check_applicable"),
        *("projector._has_all_months", "projector.project"),
    ],
    "results/test_evaluate.py": [
        *("anomalies._check_is_one_run", "anomalies._check_has_months", "observed.within"),
        "anomalies._check_scaled_alike",
        "evaluation._error",  # restores the advice of a saved failure
    ],
    "results/test_new_data.py": ["steps._check_within_reach", "projection._check_covers_domain"],
    "stats/test_composites.py": ["composites._too_few"],
    "stats/test_trends.py": ["trends._time_of"],
    "stats/test_spectrum.py": [
        "spectra.draw",
        "spectrum._check_steps",
        "spectrum._check_varies",
        "spectrum._segment_length",
        "spectrum._too_short",
    ],
}
ADVISERS = {"Advice", "argument", "selecting_one", "stating_means_of", "AS_ANOMALIES"}
ADVISERS |= {"OWN", "FROM_RECORD", "FROM_HINDCAST", "UNAVERAGED"}


def functions_with_advice():
    found = set()
    for path in Path(eofx.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and path.stem != "errors":
                names = {getattr(part, "id", "") for line in node.body for part in ast.walk(line)}
                if names & ADVISERS:
                    found.add(f"{path.stem}.{node.name}")
    return found


def test_all_advice_is_followed(monkeypatch):
    """New advice needs a row above, or a test of its own and a place in `ELSEWHERE`."""
    followed = {name for names in ELSEWHERE.values() for name in names}

    def note_the_callers(error, *parts):
        ValueError.__init__(error, *parts)
        for frame in (sys._getframe(1), sys._getframe(2)):
            followed.add(f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_name}")

    monkeypatch.setattr(InputError, "__init__", note_the_callers)
    calls = [partial(case.command, **as_python(case.arguments)) for case in CASES]
    for faulty in calls + [step[1] for step in STEPS]:
        with pytest.raises((InputError, TypeError)):
            faulty()
    assert ", ".join(sorted(functions_with_advice() - followed)) == ""
