"""Time every public call with its default arguments, as a multiple of the fit of the same field.

    python benchmarks/calls.py [--source memory|dask|files|cli] [--sizes usual steps ...]

Times are CPU times on one thread. Each call is the expression that is printed, over the names in
`INPUTS`, which are made before the clock starts. Only the downloads are left out.
"""

import argparse
import contextlib
import inspect
import io
import os
import re
import shlex
import signal
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}

import dask
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from fields import Driven, make

import eofx
import eofx.cli


class Shape(NamedTuple):
    n_steps: int
    n_lat: int = 29
    n_lon: int = 72
    n_members: int = 1
    daily: bool = False
    curvilinear: bool = False


TENFOLD = {
    "steps": Shape(4800),
    "cells": Shape(480, n_lon=720),
    "members": Shape(480, n_members=10),
}
SIZES = {
    "usual": Shape(480),
    **TENFOLD,
    "daily": Shape(25_000, n_lon=24, daily=True),
    "quarter-degree": Shape(132, n_lat=281, n_lon=1440),
    "curvilinear": Shape(132, n_lat=150, n_lon=360, curvilinear=True),
}
FASTER_THAN_DATA = 15  # times the time, for ten times the data
NOTICEABLE = 0.1  # seconds
LEAST_CAP_FOR_INPUTS = 5  # seconds
POOLED = ("member", "time")

INPUTS = {
    "field": "served(values)",
    "other": "served(values.copy(data=np.roll(values.values, 1, -3)).rename('other'))",
    "gappy": "served(values.where(np.random.default_rng(0).random(values.shape) > 0.1))",
    "noleap": "served(values.convert_calendar('noleap', use_cftime=True))",
    "pressure": "served(values.rename('slp').assign_attrs(units='hPa'))",
    "runs": "served(as_members(values, 4) if values.ndim == 3 else values)",
    "labelled": "served(as_levels(values, 24))",
    "one_run": "values if values.ndim == 3 else values.isel(member=0, drop=True)",
    "coarse": "one_run[0, ::2, ::2]",
    "series": "one_run[:, 12, 5].reset_coords(drop=True) - one_run[:, 12, 5].mean()",
    "modes": "eofx.fit(field)",
    "noleap_modes": "eofx.fit(noleap)",
    "scaled": "eofx.fit(field, standardize=True)",
    "gappy_modes": "eofx.fit(gappy)",
    "fifty": "eofx.fit(field, 50)",
    "pooled": "eofx.fit(runs, dim=POOLED)",
    "by_level": "eofx.fit(labelled, by='level')",
    "waves": "eofx.hilbert(field)",
    "pairs": "eofx.mca(field, other)",
    "pair_skill": "pairs.cross_validate(field, other, block=n_years // 3)",
    "calibration": "modes.calibrate(series)",
    "lim": "modes.lim()",
    "regimes": "modes.regimes(4)",
    "scores": "modes.evaluate({'model': other})",
    "saved": "written(modes.save, 'modes.nc')",
    "saved_by_level": "written(by_level.save, 'levels.nc')",
    "field_file": "written(values.to_netcdf, 'field.nc')",
    "other_file": "written(other.to_netcdf, 'other.nc')",
    "pressure_file": "written(pressure.to_netcdf, 'pressure.nc')",
    "series_file": "written(series.to_pandas().to_csv, 'series.csv')",
    "table_file": "written(one_run[:, 10].to_pandas().add_prefix('site ').to_csv, 'table.csv')",
}

CALLS = """
eofx.open(field_file)
eofx.read_index(series_file)
eofx.read_table(table_file)
eofx.load(saved)
eofx.load(saved_by_level)
eofx.means_of(field, 'year')
eofx.fit(gappy)
eofx.fit(noleap)
eofx.fit(field, season='DJF', detrend=True)
eofx.fit(field, lowpass='2 years')
eofx.fit(labelled, by='level')
eofx.mca(field, other)
eofx.hilbert_mca(field, other)
eofx.cca(field, other)
eofx.rda(field, other)
eofx.ppca(field)
eofx.ppca(gappy)
eofx.robust(field)
eofx.sparse(field)
eofx.extended(field, lags=12)
eofx.hilbert(field)
eofx.anomalies(field)
eofx.anomalies(noleap)
eofx.matrix(field)
eofx.fill_gaps(gappy)
eofx.area_mean(field)
eofx.regrid(field, coarse)
eofx.regression_map(field, series)
eofx.regression_map(gappy, series)
eofx.regression_map(field, series, lag=range(-10, 11))
eofx.correlation_map(field, series)
eofx.composite(field, series / series.std())
eofx.trend(field)
eofx.congruent_trend(field, series)
eofx.spectrum(series)
eofx.spectrum(modes.pcs)
eofx.index(pressure, 'ao')
eofx.index(pressure, 'nao')
eofx.index_modes(pressure, 'ao')
eofx.plot.field(one_run[0])
modes.north()
modes.significance(field)
modes.significance(field, 'red')
modes.significance(field, 'white')
modes.bootstrap(field)
scaled.bootstrap(field)
gappy_modes.bootstrap(gappy)
modes.split_test(field)
modes.rotate()
modes.rotate('promax')
fifty.rotate()
modes.project(field)
modes.project(gappy)
noleap_modes.project(noleap)
modes.reconstruct()
modes.compare(scaled)
modes.orient(like=scaled)
modes.regression_map(other)
modes.correlation_map(other)
modes.composite(other)
modes.calibrate(series)
modes.cross_validate(field, series)
modes.cross_validate(field, other)
gappy_modes.cross_validate(gappy, series)
modes.evaluate({'model': other})
modes.low_frequency('10 years')
modes.persistent('2 years')
pooled.signal_to_noise()
modes.lim()
modes.regimes(4)
modes.to_dataset()
modes.save(out)
noleap_modes.save(out)
modes.plot()
modes.plot.patterns()
modes.plot.pcs()
modes.plot.scree()
modes.plot.biplot()
noleap_modes.plot.pcs()
waves.plot()
by_level.project(labelled)
by_level.save(out)
by_level.plot()
pairs.significance()
pairs.rotate()
pairs.homogeneous()
pairs.heterogeneous()
pairs.predict(field)
pairs.cross_validate(field, other)
pairs.save(out)
pairs.plot()
pair_skill.predict(field)
repr(pair_skill)
pair_skill.save(out)
pair_skill.plot()
calibration.predict(field)
calibration.save(out)
calibration.plot()
lim.forecast(field)
lim.growth()
lim.optimal()
lim.spread()
lim.simulate()
lim.tau_test()
lim.cross_validate(field)
lim.save(out)
lim.plot()
regimes.assign(field)
regimes.probability(runs)
regimes.composite(other)
regimes.significance()
regimes.save(out)
regimes.plot()
scores.to_dataframe()
scores.save(out)
scores.report(page)
scores.plot.patterns(1)
scores.plot.taylor(1)
scores.plot.table()
"""

COMMANDS = """
command('fit', field_file, *pooling, '-o', out)
command('fit', field_file, *pooling, '--plot', picture)
command('project', saved, field_file, '-o', table)
command('regress', saved, other_file, '-o', out)
command('composite', saved, other_file, '-o', out)
command('trend', field_file, '-o', out)
command('index', 'ao', pressure_file, '-o', table)
command('evaluate', saved, other_file, '-o', page)
command('plot', saved, '-o', picture)
"""


class Timing(NamedTuple):
    seconds: float
    capped: bool = False
    error: str = ""


class OutOfTime(BaseException):
    """Not an `Exception`, so that no call can catch it."""


class Pooling:
    """Stands for eofx, and pools the members in each function that would refuse to guess."""

    def __getattr__(self, name):
        found = getattr(eofx, name)
        if callable(found) and "center" in inspect.signature(found).parameters:
            return partial(found, dim=POOLED)
        return found


class Inputs(dict):
    """The names that calls use, each made when it is first needed."""

    def __init__(self, size, source, folder):
        n_steps, n_lat, n_lon, n_members, daily, curvilinear = SIZES[size]
        values = make(Driven(n_steps * n_members, n_lat, n_lon, daily))
        values["lat"] = np.linspace(90, 20, n_lat)
        if curvilinear:
            values = as_curvilinear(values)
        if n_members > 1:
            values = as_members(values, n_members)
        super().__init__(
            values=values,
            n_years=len(np.unique(values.time.dt.year)),
            pooling=["--dim", "member", "--dim", "time"] if n_members > 1 else [],
            served=self.served,
            written=self.written,
            out=folder / "out.nc",
            table=folder / "out.csv",
            page=folder / "out.html",
            picture=folder / "out.png",
        )
        if n_members > 1:
            self["eofx"] = Pooling()
        self.too_slow = set()
        self.source = source
        self.folder = folder

    def __missing__(self, name):
        self[name] = self.value_of(INPUTS[name])
        return self[name]

    def value_of(self, expression):
        return eval(expression, globals(), self)

    def prepare(self, call, cap):
        """Make what the call uses. What takes too long is tried only once."""
        for name in re.findall(r"(?<![.\w])\w+", call):
            if name in INPUTS and name not in self.too_slow:
                signal.setitimer(signal.ITIMER_PROF, max(cap, LEAST_CAP_FOR_INPUTS))
                try:
                    self[name]
                except OutOfTime:
                    self.too_slow.add(name)
            if name in self.too_slow:
                raise TimeoutError(f"{name} took too long to make")

    def served(self, values):
        if self.source == "dask":
            return values.chunk(time=120)
        if self.source == "files":
            return eofx.open(self.written(values.to_netcdf, f"served_{len(self)}.nc"))
        return values

    def written(self, write, name):
        write(self.folder / name)
        return self.folder / name


def as_members(field, count):
    """The record, cut into so many members of equal length."""
    first = field[: len(field) // count]
    members = first.expand_dims(member=np.arange(count))
    return members.copy(data=field.values[: count * len(first)].reshape(members.shape))


def as_curvilinear(field):
    """On a twisted grid, with a latitude and a longitude for each cell."""
    lat, lon = xr.broadcast(field.lat, field.lon)
    return xr.DataArray(
        field.values,
        {
            "time": field.time,
            "lat": (("y", "x"), lat.values - 2 + np.sin(np.radians(lon.values))),
            "lon": (("y", "x"), (lon + lat / 5).values % 360),
        },
        ("time", "y", "x"),
        field.name,
        field.attrs,
    )


def as_levels(field, count):
    """The same values as so many levels, each on a coarser grid."""
    levels = [field[..., first::count] for first in range(count)]
    joined = xr.concat(levels, "level", coords="minimal", compat="override", join="override")
    return joined.assign_coords(level=range(count))


def command(*arguments):
    """In this process, so without the second or so that Python takes to start."""
    arguments = [str(argument) for argument in arguments]
    with contextlib.redirect_stdout(io.StringIO()):
        if eofx.cli.main([*arguments, "--force"]):
            raise RuntimeError(f"eofx {shlex.join(arguments)} failed")


def finish(result):
    """Do the work that a lazy array or a figure has put off."""
    if isinstance(result, xr.DataArray | xr.Dataset):
        result.load()
    elif hasattr(result, "figure"):
        result.figure.savefig(io.BytesIO())
        plt.close("all")


def cpu_time():
    """With that of the processes that have read files for this one."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def stop(*_):
    raise OutOfTime


def timed(call, inputs, cap):
    """The best of up to three runs; slow calls run once."""
    runs = []
    try:
        inputs.prepare(call, cap)
        while len(runs) < 3 and sum(runs) < NOTICEABLE:
            started = cpu_time()
            signal.setitimer(signal.ITIMER_PROF, cap)
            finish(inputs.value_of(call))
            runs.append(cpu_time() - started)
    except OutOfTime:
        return Timing(cap, capped=True)
    except Exception as error:
        return Timing(np.nan, error=f"{type(error).__name__}: {error}")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return Timing(min(runs))


def warm_up(calls):
    """Load what the first call that needs it would otherwise pay for."""
    import scipy.stats  # noqa: F401

    modes = eofx.fit(eofx.datasets.sample(), 2)
    if any("plot" in call for call in calls):
        finish(modes.plot.patterns(1))


def described(timing, unit):
    if timing.error:
        return timing.error[:150]
    over = "over " if timing.capped else ""
    return f"{over}{timing.seconds / unit:.1f}× ({timing.seconds:.2f} s)"


def time_all(calls, size, source, cap):
    """The time of the fit, and the timing of each call."""
    timings = {}
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(size, source, Path(folder))
        fit = min(timed("eofx.fit(field)", inputs, cap).seconds for _ in range(2))
        print(f"\n{size}, {source}: {dict(inputs['values'].sizes)}; the fit takes {fit:.3f} s\n")
        print("| Call | Fits |\n|---|---|")
        for call in calls:
            timings[call] = timed(call, inputs, cap)
            print(f"| `{call}` | {described(timings[call], fit)} |", flush=True)
    return fit, timings


def print_slowest(fits, timings, count=10):
    found = [
        (timing.seconds / fits[size], call, size)
        for size in timings
        for call, timing in timings[size].items()
        if not timing.error
    ]
    worst = {call: (ratio, size) for ratio, call, size in sorted(found)}
    print("\n| Slowest call | At its worst size | Fits |\n|---|---|---|")
    for call in sorted(worst, key=worst.get, reverse=True)[:count]:
        _, size = worst[call]
        print(f"| `{call}` | {size} | {described(timings[size][call], fits[size])} |")


def print_growth(timings):
    print("\n| Grows faster than its data | Ten times the | Times the time |\n|---|---|---|")
    for size in TENFOLD:
        for call, timing in timings.get(size, {}).items():
            growth = timing.seconds / timings["usual"][call].seconds
            if growth > FASTER_THAN_DATA and timing.seconds > NOTICEABLE:
                print(f"| `{call}` | {size} | {'over ' * timing.capped}{growth:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="memory", choices=["memory", "dask", "files", "cli"])
    parser.add_argument("--sizes", nargs="+", default=["usual", *TENFOLD], choices=SIZES)
    parser.add_argument("--only", default="", help="time the calls that match this pattern")
    parser.add_argument("--skip", default="^$", help="leave out the calls that match this one")
    parser.add_argument("--cap", type=float, default=60, help="seconds of CPU for each call")
    arguments = parser.parse_args()

    listed = COMMANDS if arguments.source == "cli" else CALLS
    calls = [
        call
        for call in listed.strip().splitlines()
        if re.search(arguments.only, call) and not re.search(arguments.skip, call)
    ]
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    dask.config.set(scheduler="synchronous")
    signal.signal(signal.SIGPROF, stop)
    warm_up(calls)

    fits, timings = {}, {}
    for size in arguments.sizes:
        fits[size], timings[size] = time_all(calls, size, arguments.source, arguments.cap)
    print_slowest(fits, timings)
    if "usual" in timings:
        print_growth(timings)


if __name__ == "__main__":
    main()
