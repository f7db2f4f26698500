"""Make up a file for each download, to try the notebooks offline: `python stand_ins.py FOLDER`.

The files have the names, variables and periods of the real ones, on coarser grids. They hold
noise, so the notebooks' text does not describe what comes of them.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from eofx.datasets import models, tables

LAT = np.arange(90.0, -91, -5)
LON = np.arange(0.0, 360, 5)
LAKES = ["Auburn", "China", "Houghtons", "Kezar", "Moosehead", "Ponkapoag", "Sebec", "Swan"]
random = np.random.default_rng(0)


def noise(*shape: int, memory: float) -> np.ndarray:
    """Of unit variance, red along the first axis and smooth along the others."""
    values = gaussian_filter(random.normal(size=shape), (0, 3, 3)[: len(shape)], mode="wrap")
    values = lfilter([1], [1, -memory], values, axis=0)
    return (values / values.std()).astype("float32")


def monthly(first_year: str, mean: float, spread: float, units: str, memory: float) -> xr.DataArray:
    time = xr.date_range(first_year, "2024-12", freq="MS")
    values = mean + spread * noise(len(time), len(LAT), len(LON), memory=memory)
    return xr.DataArray(values, {"time": time, "lat": LAT, "lon": LON}, attrs={"units": units})


def write_observations(folder: Path) -> None:
    monthly("1948", 1012, 4, "hPa", 0.2).rename("slp").to_netcdf(folder / "slp.mon.mean.nc")
    monthly("1948", 10, 2, "degC", 0.3).rename("air").to_netcdf(folder / "air.mon.mean.nc")
    heights = monthly("1948", 5500, 40, "m", 0.2).expand_dims(level=[500], axis=1)
    heights.level.attrs["units"] = "hPa"
    heights.rename("hgt").to_netcdf(folder / "hgt.mon.mean.nc")
    sst = monthly("1854", 20, 0.6, "degC", 0.9)
    land = (sst.lat > 10) & (sst.lon < 110)
    sst.where(~land).rename("sst").to_netcdf(folder / "sst.mnmean.nc")


def write_models(folder: Path) -> None:
    for name in models.CMIP6:
        run = monthly("1981", 101200, 400, "Pa", 0.2).sel(time=slice("2010"))
        run[run.time.dt.month == 10].rename("psl").to_netcdf(folder / name)
    grid = {"lat": np.arange(-12.0, 3), "lon": np.arange(245.0, 285)}
    leads = [noise(64, 15, 40, memory=0.2) for _ in range(10)]
    labels = {"lead": range(1, 11), "init": range(1954, 2018), **grid}
    xr.DataArray(np.array(leads), labels, name="SST").to_netcdf(folder / models.HINDCAST)


def write_tables(folder: Path) -> None:
    days = (110 + 8 * noise(106, len(LAKES), memory=0)).round()
    days += random.integers(-3, 4, days.shape)
    ice = pd.DataFrame(days, range(1900, 2006), LAKES)
    ice.to_csv(folder / tables.FILES["iceout"], index_label="year")
    widths = 1 + 0.3 * noise(581, 70, memory=0.4) + random.normal(0, 0.1, (581, 70))
    rings = pd.DataFrame(widths, range(1400, 1981)).add_prefix("tree")
    rings.to_csv(folder / tables.FILES["treerings"], sep="\t", index_label="year")


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Name a folder that does not exist yet, so that no real data get mixed in.")
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True)
    write_observations(folder)
    write_models(folder)
    write_tables(folder)
    print(f"These data are made up. To use them, start Jupyter with EOFX_CACHE={folder}")
