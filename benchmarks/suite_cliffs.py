"""Calls beside their yardsticks, on fields with a real spectrum."""

import io
from pathlib import Path

import numpy as np
import peers
import xarray as xr
from fields import SLP, Driven, cached
from harness import Case

import eofx

DAILY, MONTHLY = Driven(9000), Driven(929, daily=False)


def fitted(spec):
    def setup(folder):
        field = cached(spec)(folder)
        return field, eofx.fit(field)

    return setup


def mode_test(name, spec):
    contenders = {
        "eofx": lambda data: getattr(data[1], name)(data[0]),
        "its fit": lambda data: eofx.fit(data[0]),
    }
    return Case(f"{name}, {spec}", fitted(spec), contenders)


def with_and_without_gaps(folder):
    field = cached(Driven(12000))(folder)
    return field.where(np.random.default_rng(0).random(field.shape, "float32") > 0.1), field


def long_and_short(folder):
    return [eofx.fit(cached(Driven(n))(folder)) for n in (25000, 900)]


def as_png(result):
    result.plot().savefig(io.BytesIO())


def covariance_eigh(field):
    values = peers.weighted_matrix(field)
    return np.linalg.eigh(values.T @ values)


def mesh_and_grid(_folder):
    """60 months of the pressure, at 600,000 places of a Fibonacci sphere and of a regular grid."""
    slp = eofx.open(SLP)[:60].values

    def at(lat, lon):
        rows = np.rint((90 - abs(lat)) / 90 * (slp.shape[1] - 1)).astype(int)
        return slp[:, rows, (lon // 2.5).astype(int)]

    time = {"time": xr.date_range("2000", periods=60, freq="MS")}
    number = np.arange(600_000)
    lat = np.rad2deg(np.arcsin(1 - (2 * number + 1) / len(number)))
    lon = number * 180 * (3 - 5**0.5) % 360
    places = {"lat": ("ncells", lat), "lon": ("ncells", lon)}
    mesh = xr.DataArray(at(lat, lon), time | places, ("time", "ncells"))
    lat, lon = np.linspace(-89.8, 89.8, 548), np.arange(1095) * 360 / 1095
    return mesh, xr.DataArray(at(lat[:, None], lon), time | {"lat": lat, "lon": lon})


def fit_and_map(field):
    eofx.fit(field).patterns.sel(mode=1).eof.plot().figure.savefig(io.BytesIO())


def many_and_few_members(folder):
    field = cached(MONTHLY)(folder)[:, ::2, ::2]

    def fit(count):
        runs = [field[number : number + 120].values for number in range(count)]
        runs = field[:120].expand_dims(member=count).copy(data=np.array(runs))
        return eofx.fit(runs, by="member")

    return [(fit(count), Path(folder) / f"{count}.nc") for count in (100, 10)]


def twice(title, setup, call, yardstick):
    """The same call on the first and on the second of what `setup` gives."""
    contenders = {"eofx": lambda data: call(data[0]), yardstick: lambda data: call(data[1])}
    return Case(title, setup, contenders)


def cases():
    if not SLP.exists():
        return []
    fraction = {"eofx": lambda da: eofx.fit(da, 0.99), "eigh of the covariance": covariance_eigh}
    coarse = Driven(6000, n_lon=72, daily=False)
    return [
        mode_test("bootstrap", DAILY),
        mode_test("split_test", DAILY),
        mode_test("significance", DAILY),
        mode_test("significance", MONTHLY),
        twice("a tenth missing, 12,000 days", with_and_without_gaps, eofx.fit, "without gaps"),
        Case(f"fit(0.99), {coarse}", cached(coarse), fraction),
        twice("plot, 25,000 steps", long_and_short, as_png, "900 steps"),
        twice("fit and map, a mesh of 600,000 cells", mesh_and_grid, fit_and_map, "a regular grid"),
        twice("save, 100 members", many_and_few_members, lambda d: d[0].save(d[1]), "10 members"),
    ]
