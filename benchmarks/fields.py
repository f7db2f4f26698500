"""Generated fields: modes with a power-law spectrum, or with that of the real pressure."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.signal import lfilter

SLP = Path(__file__).parents[2] / "shared/data/reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc"


class Spec(NamedTuple):
    n_times: int
    n_lat: int
    n_lon: int
    slope: float = 1.0  # eigenvalue k falls as k**-slope
    dtype: str = "float32"
    land: float = 0.0  # share of the cells that are always missing
    gaps: float = 0.0  # share of the values missing at random
    daily: bool = False

    @property
    def nbytes(self):
        return self.n_times * self.n_lat * self.n_lon * np.dtype(self.dtype).itemsize

    def __str__(self):
        changed = [k for k, default in self._field_defaults.items() if getattr(self, k) != default]
        size = f"{self.n_times:,} × {self.n_lat * self.n_lon:,}"
        return ", ".join([size, *(f"{key} {getattr(self, key)}" for key in changed)])


class Driven(NamedTuple):
    """The patterns of the monthly sea-level pressure, each driven by red noise."""

    n_times: int
    n_lat: int = 29
    n_lon: int = 144
    daily: bool = True
    dtype: str = "float32"

    nbytes = Spec.nbytes

    def __str__(self):
        return f"{self.n_times:,} × {self.n_lat * self.n_lon:,}, real patterns"


def driven(spec):
    grouped = xr.open_dataset(SLP).slp.groupby("time.month")
    anomalies = (grouped - grouped.mean()).interp(
        lat=np.linspace(90, 20, spec.n_lat), lon=np.linspace(0, 357.5, spec.n_lon)
    )
    maps = anomalies.values.reshape(len(anomalies), -1).astype(spec.dtype)
    memory = 0.8 if spec.daily else 0.2
    noise = np.random.default_rng(0).standard_normal((spec.n_times, len(maps)))
    series = lfilter([((1 - memory**2) / len(maps)) ** 0.5], [1, -memory], noise, axis=0)
    return (series.astype(spec.dtype) @ maps + 1010).reshape(spec[:3])


def blocks(spec, height=120):
    """The values, some steps at a time, so that a field larger than memory can be written."""
    random = np.random.default_rng(spec.n_times + spec.n_lat)
    n_cells, rank = spec.n_lat * spec.n_lon, 200 if spec.n_lat < 500 else 40
    amplitudes = np.arange(1, rank + 1) ** (-spec.slope / 2)
    pcs = (
        lfilter([0.75**0.5], [1, -0.5], random.standard_normal((spec.n_times, rank)), axis=0)
        * amplitudes
    ).astype(spec.dtype)
    patterns = random.standard_normal((rank, n_cells), dtype=spec.dtype)
    swing = 10 * random.random(n_cells, dtype=spec.dtype)
    land = np.repeat(random.random(n_cells // 20 + 1) < spec.land, 20)[:n_cells]
    noise = 0.5 if spec.slope <= 2 else 0.01
    for first in range(0, spec.n_times, height):
        steps = np.arange(first, min(first + height, spec.n_times))
        values = pcs[steps] @ patterns
        values += noise * random.standard_normal(values.shape, dtype=spec.dtype)
        values += (
            280
            + np.cos(2 * np.pi * steps / (365.25 if spec.daily else 12)).astype(spec.dtype)[:, None]
            * swing
        )
        values[:, land] = np.nan
        if spec.gaps:
            values[random.random(values.shape, dtype="float32") < spec.gaps] = np.nan
        yield values.reshape(len(steps), spec.n_lat, spec.n_lon)


def labelled(spec, values, first=0):
    unit = "D" if spec.daily else "M"
    time = np.datetime64("1940-01", unit) + np.arange(first, first + len(values)).astype(
        f"m8[{unit}]"
    )
    lat = np.linspace(90, 20 if spec.n_lat < 50 else -90, spec.n_lat)
    coords = {
        "time": time.astype("datetime64[s]"),
        "lat": lat,
        "lon": np.arange(spec.n_lon) * 360 / spec.n_lon,
    }
    return xr.DataArray(values, coords, name="tas", attrs={"units": "K"})


def make(spec):
    if isinstance(spec, Driven):
        return labelled(spec, driven(spec))
    values = np.empty((spec.n_times, spec.n_lat, spec.n_lon), spec.dtype)
    for index, block in enumerate(blocks(spec)):
        values[index * 120 : index * 120 + len(block)] = block
    return labelled(spec, values)


def cached(spec):
    """A `Case.setup` that gives the field in memory, and makes it only once for each run."""

    def setup(folder):
        path = folder / f"{spec}.npy"
        if not path.exists():
            np.save(path, make(spec).values)
        return labelled(spec, np.load(path))

    return setup


def in_files(spec, compressed=True):
    """A `Case.setup` that gives the glob of the field's files, one for each year."""

    def setup(folder):
        folder = folder / f"files {spec}"
        if not folder.exists():
            folder.mkdir()
            height = 365 if spec.daily else 12
            packing = {"zlib": True, "complevel": 1, "chunksizes": (1, spec.n_lat, spec.n_lon)}
            for year, values in enumerate(blocks(spec, height)):
                part = labelled(spec, np.round(values * 256) / 256, year * height)
                part.to_netcdf(
                    folder / f"tas.{year:04d}.nc", encoding={"tas": packing if compressed else {}}
                )
        return str(folder / "tas.*.nc")

    return setup
