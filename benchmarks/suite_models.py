"""Forty models of 150 years against the observed NAM and its two successors, from files."""

import functools
import os

import numpy as np
import peers
import xarray as xr
from harness import Case
from scipy.signal import lfilter

import eofx

N_MODES = 3
N_MONTHS = 1800
OBSERVED = (73, 144)
GRIDS = [(90, 180), (96, 144), (144, 192), (128, 256), (180, 360)]  # from 2° to 1°
RANK = 60


def pressure(shape, n_months, seed, poles=False):
    """A seasonal cycle, the same smooth modes on any grid, and noise."""
    n_lat, n_lon = shape
    lat = np.linspace(-90, 90, n_lat) if poles else (np.arange(n_lat) + 0.5) * 180 / n_lat - 90
    lon = np.arange(n_lon) * 360 / n_lon
    waves = np.random.default_rng(0).random((4, RANK, 1, 1))
    north, east = np.deg2rad(lat)[:, None], np.deg2rad(lon)
    patterns = np.cos(12 * waves[0] * north + 7 * waves[1]) * np.cos(north)
    patterns = patterns * np.cos(np.floor(7 * waves[2]) * east + 7 * waves[3])
    patterns = patterns.reshape(RANK, -1).astype("float32")

    random = np.random.default_rng(seed)
    pcs = lfilter([300], [1, -0.3], random.standard_normal((n_months, RANK)), axis=0)
    values = (pcs / np.arange(1, RANK + 1) ** 0.6).astype("float32") @ patterns
    values += 30 * random.random(values.shape, dtype="float32")
    values += (101_000 + 500 * np.cos(np.arange(n_months) * np.pi / 6)).astype("float32")[:, None]
    time = xr.date_range("1865", periods=n_months, freq="MS", calendar="noleap", use_cftime=True)
    coords = {"time": time, "lat": lat, "lon": lon}
    return xr.DataArray(values.reshape(-1, *shape), coords, name="psl", attrs={"units": "Pa"})


def in_files(n_models, compressed):
    """A `Case.setup`. There is one file for each grid, and the models are links to those."""

    def setup(folder):
        folder = folder / f"models {compressed}"
        folder.mkdir(exist_ok=True)
        paths = {}
        for number in range(n_models):
            shape = GRIDS[number % len(GRIDS)]
            shared = folder / "{} x {}.nc".format(*shape)
            if not shared.exists():
                packing = {"zlib": True, "complevel": 1, "chunksizes": (1, *shape)}
                field = pressure(shape, N_MONTHS, seed=number + 1)
                field.to_netcdf(shared, encoding={"psl": packing if compressed else {}})
            path = folder / f"model {number}.nc"
            if not path.exists():
                os.link(shared, path)
            paths[path.stem] = path
        return pressure(OBSERVED, 900, seed=99, poles=True), paths

    return setup


def with_eofx(data, **options):
    observed, paths = data
    scores = eofx.fit(observed, N_MODES, lat=(20, 90), **options).evaluate(paths)
    return note(scores.pattern_correlation.sel(method="common basis", mode=1))


def by_hand(data, winters=False):
    """The common-basis correlation and the model's own EOFs, without any sampling range."""
    import xeofs

    def anomalies(field):
        if not winters:
            return peers.anomalies(field)
        means = field.resample(time="QS-DEC").mean()[::4][1:-1]
        return means - means.mean("time")

    def eofs(field):
        return xeofs.single.EOF(n_modes=N_MODES, use_coslat=True, random_state=0).fit(field, "time")

    observed, paths = data
    observed = observed.sel(lat=slice(20, 89))
    modes = eofs(anomalies(observed))
    weights = np.cos(np.deg2rad(observed.lat))
    target = modes.components() / np.sqrt(weights)
    correlations = []
    for path in paths.values():
        with xr.open_dataarray(path) as model:
            field = model.sel(lat=slice(15, 90)).interp(lat=observed.lat, lon=observed.lon)
        field = anomalies(field.fillna(0))
        series = modes.transform(field)
        pattern = xr.dot(field, series / series.std("time"), dim="time") / len(field)
        eofs(field).components()
        correlations.append(xr.corr(pattern, target, ["lat", "lon"], weights).sel(mode=1))
    return note(correlations)


def note(correlations):
    return f"mean correlation {np.mean(correlations):.3f}"


def cases():
    for n_models, compressed in ((40, False), (10, True)):
        files = in_files(n_models, compressed)
        title = f"{n_models} models of 150 years, 1-2°, {'compressed' if compressed else 'plain'}"
        yield Case(f"{title}, all months", files, {"eofx": with_eofx, "by hand": by_hand})
        yield Case(
            f"{title}, DJF means",
            files,
            {
                "eofx": functools.partial(with_eofx, season="DJF"),
                "by hand": functools.partial(by_hand, winters=True),
            },
        )
