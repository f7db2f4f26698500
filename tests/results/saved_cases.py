"""Results of every kind, on every kind of grid, to be saved."""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import eofx

sys.path.insert(0, str(Path(__file__).parents[1] / "formats"))
import frozen

FROZEN = frozen.cases(frozen.make_inputs())
TAS = FROZEN["plain"][1]
RUNS = FROZEN["by"][1]
DAYS_360 = FROZEN["months"][1]
OTHER = RUNS.sel(member="b", drop=True)
SPOILED = RUNS + xr.DataArray([200, 0], dims="member") * (TAS.max().item() - 2 < TAS)


def levels(name="level", labels=(850, 500), **attrs):
    return RUNS.rename(member=name).assign_coords({name: (name, list(labels), attrs)})


def curvilinear():
    lat, lon = xr.broadcast(TAS.lat, TAS.lon)
    grid = TAS.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    return grid.assign_coords(
        nav_lat=(("y", "x"), (lat + lon / 30).values), nav_lon=(("y", "x"), (lon + lat / 10).values)
    )


def stations(labels):
    cells = TAS.stack(station=("lat", "lon")).reset_index("station")
    return cells.assign_coords(station=list(labels), elevation=("station", np.arange(12.0)))


def in_radians():
    cells = TAS.stack(ncells=("lat", "lon")).reset_index("ncells")
    radians = {
        name: np.deg2rad(cells[name]).assign_attrs(units="radian") for name in ("lat", "lon")
    }
    return cells.assign_coords(radians)


def stale():
    lat = {"actual_range": np.float32([-90, 90]), "bounds": "lat_bnds", "standard_name": "Latitude"}
    field = TAS.assign_coords(lat=TAS.lat.assign_attrs(lat), height=((), 2.0, {"units": "m"}))
    return field.assign_attrs(units="gpm")


def forecasts(field):
    """Each lead is valid at other times, so that each has other starts in a season."""
    starts = field.time.values[:-2]
    valid = np.stack([field.time.values[1:-1], field.time.values[2:]])
    values = np.stack([field.values[1:-1], field.values[2:]])
    coords = {"lead": [1, 2], "time": starts, "lat": field.lat, "lon": field.lon}
    forecast = xr.DataArray(values, coords, name="tas")
    return forecast.assign_coords(valid_time=(("lead", "time"), valid))


def as_years(field):
    return field[:12].assign_coords(time=xr.date_range("1950", periods=12, freq="YS"))


def hindcast(left, right):
    return eofx.cca(left, right, n_pcs=2).cross_validate(left, right, block=6)


def lim_hindcast(field):
    years = field.assign_coords(time=xr.date_range("1950", periods=len(field), freq="YS"))
    return eofx.fit(years, 2).lim().cross_validate(years, [1, 2], block=15)


# The other frozen kinds are laid out as one of these.
LAYOUTS = ["plain", "months", "season", "regressed", "table", "by", "pooled", "dataset"]
LAYOUTS += ["varimax", "hilbert", "extended", "ppca", "robust", "mca"]

CASES = {name: FROZEN[name][0] for name in LAYOUTS} | {
    "lowpass": lambda: eofx.fit(TAS, 2, lowpass="6 months"),
    "calibration": lambda: eofx.fit(TAS, 3).calibrate(OTHER.mean(["lat", "lon"]), 2),
    "calibration_levels": lambda: eofx.fit(levels(), 3, months="DJF").calibrate(OTHER[:, 0, 0]),
    "lim": lambda: eofx.fit(TAS, 2, lowpass="6 months").lim(),
    "pops": lambda: eofx.fit(TAS, 3).lim().pops,
    "regimes": lambda: eofx.fit(TAS, 3, months="DJF").regimes(2),
    "skill": lambda: hindcast(as_years(TAS), as_years(OTHER)),
    "skill_stations": lambda: hindcast(as_years(TAS), as_years(stations(range(12)))),
    "skill_lim": lambda: lim_hindcast(TAS),
    "curvilinear": lambda: eofx.fit(curvilinear(), 2),
    "curvilinear_lags": lambda: eofx.extended(curvilinear(), 2, lags=2),
    "stations": lambda: eofx.fit(stations(f"é {i}" for i in range(12)), 2),
    "stations_unsorted": lambda: eofx.hilbert(stations([5, 3, 9, *range(10, 19)]), 2),
    "stacked": lambda: eofx.fit(TAS.stack(cell=("lat", "lon")), 2),
    "radians": lambda: eofx.fit(in_radians(), 2),
    "pressure": lambda: eofx.fit(levels(units="mb"), 2),
    "depth": lambda: eofx.fit(levels("depth", (5, 50), units="m"), 2),
    "depth_unknown": lambda: eofx.fit(levels("depth", (5, 50)), 2),
    "section": lambda: eofx.fit(levels(units="hPa").mean("lon"), 2),
    "section_shuffled": lambda: eofx.fit(TAS.mean("lon").isel(lat=[1, 0, 2]), 2),
    "latitudes_only": lambda: eofx.fit(stations(range(12)).drop_vars("lon"), 2, weights=None),
    "one_row": lambda: eofx.fit(TAS.isel(lat=[1]), 1),
    "areas": lambda: eofx.fit(curvilinear().assign_coords(area=1 + curvilinear().nav_lat), 2),
    "ensemble_levels": lambda: eofx.fit(xr.concat([levels(), 2 * levels()], "run"), 2, by="run"),
    "profile": lambda: eofx.fit(levels(units="hPa").mean(["lat", "lon"]), 2),
    "transposed": lambda: eofx.fit(TAS.transpose("lon", "time", "lat"), 2),
    "wrapped": lambda: eofx.fit(TAS.assign_coords(lon=[300.0, 330.0, 0.0, 30.0]), 2),
    "split": lambda: eofx.fit(TAS.assign_coords(lon=[0.0, 10.0, 340.0, 350.0]), 2),
    "shuffled": lambda: eofx.fit(TAS.isel(lat=[1, 0, 2]), 2),
    "stale": lambda: eofx.fit(stale(), 2),
    "years": lambda: eofx.fit(TAS.assign_coords(time=np.arange(1900, 1960)), 2),
    "no_labels": lambda: eofx.fit(TAS.drop_vars(["time", "lat", "lon"]), 2, weights=None),
    "two_grids": lambda: eofx.fit(
        xr.Dataset({"tas": TAS, "ts": OTHER.rename(lat="lat_2", lon="lon_2")[:, :2]}), 2
    ),
    "no_outliers": lambda: eofx.robust(TAS, 2, threshold=1000),
    "pooled_season": lambda: eofx.fit(RUNS, 2, dim=("member", "time"), season="DJF"),
    "mca_seasons": lambda: eofx.mca(TAS, levels(), 2, season="JJA"),
    "mca_grids": lambda: eofx.mca(curvilinear(), stations(range(12)), 2),
    "mca_promax": lambda: eofx.mca(TAS, levels(), 3, standardize=True).rotate("promax"),
    "mca_hilbert": lambda: eofx.hilbert_mca(TAS, curvilinear() ** 2, 2, lag=-1),
    "by_level": lambda: eofx.fit(levels(units="hPa"), 2, by="level", season="DJF"),
    "by_latitude": lambda: eofx.fit(TAS, 2, by="lat"),
    "by_unsorted": lambda: eofx.fit(
        TAS.drop_vars("lon").assign_coords(lon=[3, 1, 2, 0]), 2, by="lon"
    ),
    "by_hilbert": lambda: eofx.hilbert(
        RUNS.assign_coords(model=("member", ["x", "yy"])), 2, by="member"
    ),
    "by_extended": lambda: eofx.extended(RUNS, 2, lags=2, by="member"),
    "by_robust": lambda: eofx.robust(SPOILED, 2, by="member"),
    "by_start": lambda: eofx.fit(levels("init", TAS.time.values[:2]), 2, dim="time", by="init"),
    "by_duration": lambda: eofx.fit(levels("window", np.array([1, 2], "m8[D]")), 2, by="window"),
    "by_pooled": lambda: eofx.fit(
        xr.concat([RUNS, 2 * RUNS], "model"), 2, dim=("member", "time"), by="model"
    ),
    "internal": lambda: eofx.fit(RUNS, 2, dim=("member", "time"), ensemble="internal"),
    "persistent": lambda: eofx.fit(TAS, 3).persistent("3 months"),
    "evaluation": lambda: eofx.fit(TAS, 2).evaluate({"one": OTHER, "360 days": DAYS_360}),
    "evaluation_members": lambda: eofx.fit(TAS, 1).evaluate({"one": OTHER, "runs": RUNS}),
    "separate": lambda: eofx.fit(RUNS, 2, dim=("member", "time"), ensemble="separate"),
    "rolled": lambda: eofx.fit(TAS.isel(time=np.roll(np.arange(60), 12)), 2, season="JJA"),
    "equator": lambda: eofx.fit(TAS.isel(lat=0), 2),
    "zonal_mean": lambda: eofx.fit(TAS.mean("lon"), 2),
    "flagged": lambda: eofx.fit(TAS.assign_coords(land=TAS[0].drop_vars("time") > 285), 2),
    "by_lead": lambda: eofx.fit(forecasts(TAS), 2, by="lead", months="DJF"),
    "by_lead_360_day": lambda: eofx.fit(forecasts(DAYS_360), 2, by="lead", months="DJF"),
}
