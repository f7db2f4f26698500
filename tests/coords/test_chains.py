"""Random chains of ordinary xarray operations, between `eofx.open` and a fit or a map.

The answer must be plain NumPy's on the same values, or an `InputError`. What the steps and cells
stand for is tracked beside the field, with nothing from eofx. For a long run, which prints how
often each analysis refuses: `PYTHONPATH=tests python tests/coords/test_chains.py 3000`.
"""

import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracle import deseasonalised, field, pca

import eofx
from eofx.errors import InputError

N_MONTHS = 288
FIRST_YEAR = 1980
LAT_EDGES = np.array([-70, -55, -43, -33, -24, -16, -8, 0, 7, 15, 25, 38, 55.0])
LON_EDGES = np.arange(0, 361, 45.0)
SOURCES = [
    (calendar, stamped)
    for calendar in ("standard", "noleap", "360_day")
    for stamped in ("first", "middle", "end")
]


@dataclass(frozen=True)
class Chain:
    data: xr.DataArray
    shares: xr.DataArray  # (time, month): the part that each month of the source has in a step
    centres: xr.DataArray  # (time): in months, for the place of a step in the year
    areas: xr.DataArray | None  # (lat), while the cells are those of the file
    folder: Path
    window: int = 1  # of a running mean, in steps

    def in_time(self, operation):
        """An operation that moves or merges steps with their labels."""
        return replace(
            self,
            data=operation(self.data),
            shares=operation(self.shares),
            centres=operation(self.centres),
        )

    def in_space(self, operation):
        """An operation that moves or drops cells with their labels."""
        data = operation(self.data)
        lon = np.sort(data.lon.values % 360)
        gaps = np.sort(np.diff(lon, append=lon[0] + 360))
        if lon.size < 4 or np.ptp(gaps[:-1]):  # all columns are to be equally wide
            return None
        return replace(self, data=data)

    @property
    def weights(self):
        """Of each row. A new cell reaches half-way to its neighbours."""
        lat = self.data.lat.values
        if self.areas is not None:
            return self.areas.sel(lat=lat).values
        heights = np.gradient(np.sort(lat))[lat.argsort().argsort()]
        return np.cos(np.deg2rad(lat)) * heights

    @property
    def spacing(self):
        """The months from one step to the next; 0 unless they ascend evenly."""
        gaps = np.diff(self.centres)
        return round(gaps[0]) if gaps[0] > 0 and np.allclose(gaps, gaps[0]) else 0


def month_numbers(time):
    return ((time.dt.year - FIRST_YEAR) * 12 + time.dt.month - 1).reset_coords(drop=True)


def single_months(chain, data):
    """The chain at data whose steps are the months of their stamps."""
    centres = month_numbers(data.time)
    shares = centres == xr.DataArray(np.arange(N_MONTHS), dims="month")
    return replace(chain, data=data, shares=shares * 1.0, centres=centres * 1.0, window=1)


def write_source(path, calendar, stamped, values):
    edges = xr.date_range(str(FIRST_YEAR), periods=N_MONTHS + 1, freq="MS", calendar=calendar)
    start = edges[:-1].values
    end = edges[1:].values
    stamps = {"first": start, "middle": start + (end - start) / 2, "end": end}
    lat_bounds = np.c_[LAT_EDGES[:-1], LAT_EDGES[1:]]
    lon_bounds = np.c_[LON_EDGES[:-1], LON_EDGES[1:]]
    data = field(N_MONTHS, lat_bounds.mean(axis=1), lon_bounds.mean(axis=1))
    dataset = data.copy(data=values).assign_coords(time=stamps[stamped]).to_dataset()
    bounds = {"time": np.c_[start, end], "lat": lat_bounds, "lon": lon_bounds}
    for dim, values in bounds.items():
        dataset[f"{dim}_bnds"] = ((dim, "nv"), values)
        dataset[dim].attrs["bounds"] = f"{dim}_bnds"
    dataset.time.encoding = {"units": "hours since 1900-01-01", "calendar": calendar}
    dataset.to_netcdf(path)


def started(data, folder):
    heights = xr.DataArray(np.diff(np.sin(np.deg2rad(LAT_EDGES))), {"lat": data.lat.values})
    return single_months(Chain(data, None, None, heights, folder), data)


# Operations in time. One that makes no sense for the steps at hand returns None.


def slice_time(chain, random):
    steps = slice(random.integers(8), -random.integers(1, 8))
    return chain.in_time(lambda x: x.isel(time=steps))


def thin_time(chain, random):
    stride = random.choice([2, 3, 4, 6, 12])
    steps = slice(random.integers(stride), None, stride)
    if chain.window > 1:  # apart from its neighbours, a running mean stands for its whole window
        if not chain.spacing:
            return None
        shares = chain.shares.rolling(time=chain.window, center=True, min_periods=1).mean()
        chain = replace(chain, shares=shares, window=1)
    return chain.in_time(lambda x: x.isel(time=steps))


def select_months(chain, random):
    months = (random.integers(12) + np.arange(random.integers(2, 7))) % 12
    if chain.spacing != 1:
        return None
    return chain.in_time(lambda x: x.isel(time=np.isin(chain.centres % 12, months)))


def sort_time(chain, random):
    ascending = random.random() < 0.5
    return chain.in_time(lambda x: x.sortby("time", ascending=ascending))


def roll_time(chain, random):
    steps = random.integers(1, 14)
    if random.random() < 0.5:
        return replace(chain, data=chain.data.roll(time=steps))
    return chain.in_time(lambda x: x.roll(time=steps, roll_coords=True))


def shift_time(chain, random):
    return replace(chain, data=chain.data.shift(time=random.choice([-2, -1, 1, 3])))


def relabel_time(chain, random):
    if chain.spacing != 1 or chain.window > 1:
        return None
    dates = chain.data.indexes["time"].floor("D").shift(1, "MS")
    later = dates.shift(int(random.choice([-13, -2, -1, 0, 11])), "MS")
    return single_months(chain, chain.data.assign_coords(time=later))


def resample_time(chain, random):
    freq = random.choice(["MS", "ME", "QS-DEC", "QS", "QE", "YS", "YE", "YS-JUL"])
    months = {"M": 1, "Q": 3, "Y": 12}[freq[0]]
    if not chain.data.indexes["time"].is_monotonic_increasing:
        return None
    if np.diff(chain.centres).min() > months or chain.centres[0] % 1:
        return None
    if chain.spacing == 12:  # calendar years cannot be averaged to years from July
        return None
    coarser = chain.in_time(lambda x: x.resample(time=freq).mean())
    window = chain.window if months == 1 else 1
    return replace(coarser, centres=month_numbers(coarser.data.time) * 1.0, window=window)


def coarsen_time(chain, random):
    count = random.choice([2, 3, 4, 6, 12])
    if not chain.spacing:
        return None
    return replace(chain.in_time(lambda x: x.coarsen(time=count, boundary="trim").mean()), window=1)


def rolling_time(chain, random):
    window = random.choice([3, 5])
    if not chain.spacing:
        return None
    data = chain.data.rolling(time=window, center=True).mean()
    return replace(chain, data=data, window=window)


def interp_time(chain, random):
    time = chain.data.indexes["time"]
    calendar = chain.data.time.dt.calendar
    firsts = xr.date_range(time.min(), time.max(), freq="MS", calendar=calendar, normalize=True)
    stamps = firsts[1:-1] + pd.Timedelta(days=random.choice([0, 14]))
    return single_months(chain, chain.data.interp(time=stamps))


def concat_time(chain, random):
    cut = chain.data.sizes["time"] // 2
    parts = [slice(cut), slice(cut + random.choice([0, 0, 1, 5]), None)]
    if random.random() < 0.3:
        parts.reverse()
    return chain.in_time(lambda x: xr.concat([x.isel(time=part) for part in parts], "time"))


# Operations in space


def some_dim(random):
    return str(random.choice(["lat", "lon"]))


def slice_space(chain, random):
    cells = {some_dim(random): slice(random.integers(2), -random.integers(1, 3))}
    return chain.in_space(lambda x: x.isel(cells))


def sort_space(chain, random):
    dim = some_dim(random)
    ascending = random.random() < 0.5
    return chain.in_space(lambda x: x.sortby(dim, ascending=ascending))


def recentre(chain, random):
    return chain.in_space(lambda x: x.assign_coords(lon=(x.lon + 180) % 360 - 180).sortby("lon"))


def roll_space(chain, random):
    if random.random() < 0.5:
        return replace(chain, data=chain.data.roll(lon=2))
    return chain.in_space(lambda x: x.roll(lon=2, roll_coords=True))


def shift_space(chain, random):
    return replace(chain, data=chain.data.shift({some_dim(random): random.choice([-1, 1])}))


def rolling_space(chain, random):
    window = {some_dim(random): 3}
    return replace(chain, data=chain.data.rolling(window, center=True, min_periods=1).mean())


def concat_space(chain, random):
    dim = some_dim(random)
    parts = [slice(2), slice(2, None)]
    return chain.in_space(lambda x: xr.concat([x.isel({dim: part}) for part in parts], dim))


def coarsen_space(chain, random):
    dim = some_dim(random)
    if dim == "lon" and np.ptp(np.diff(chain.data.lon)):  # across the end of the longitudes
        return None
    return replace(chain, data=chain.data.coarsen({dim: 2}, boundary="trim").mean(), areas=None)


def interp_space(chain, random):
    lat = np.linspace(chain.data.lat.min().item() + 1, chain.data.lat.max().item() - 1, 9)
    return replace(chain, data=chain.data.interp(lat=lat), areas=None)


# Others


def round_trip(chain, random):
    path = chain.folder / f"{random.integers(10**9)}.nc"
    chain.data.to_netcdf(path)
    read = eofx.open if random.random() < 0.5 else xr.open_dataarray
    with read(path) as opened:
        data = opened.load()
    path.unlink()
    # Dates that were computed are stored to less than the nanosecond.
    relabelled = chain.in_time(lambda x: x.assign_coords(time=data.time.values))
    return replace(relabelled, data=data)


def arithmetic(chain, random):
    return replace(chain, data=2 * chain.data - 273.15)


def anomalies(chain, random):
    if chain.spacing != 1:
        return None
    months = chain.data.groupby("time.month")
    return replace(chain, data=months - months.mean())


def transpose(chain, random):
    return replace(chain, data=chain.data.transpose(*map(str, random.permutation(chain.data.dims))))


def chunk(chain, random):
    return replace(chain, data=chain.data.chunk(time=150))


OPERATIONS = [
    *(slice_time, thin_time, select_months, sort_time, roll_time, shift_time, relabel_time),
    *(resample_time, coarsen_time, rolling_time, interp_time, concat_time),
    *(slice_space, sort_space, recentre, roll_space, shift_space, rolling_space, concat_space),
    *(coarsen_space, interp_space, round_trip, round_trip, arithmetic, anomalies, transpose, chunk),
]


def random_chain(chain, random):
    """The chain after one to five operations, and their names."""
    names = []
    length = random.integers(1, 6)
    while len(names) < length:
        operation = OPERATIONS[random.integers(len(OPERATIONS))]
        after = operation(chain, random)
        if after is None or after.data.sizes["time"] < 18 or min(after.data.shape) < 4:
            continue
        chain = after
        names.append(operation.__name__)
    return chain, names


# Analyses, each against NumPy


def rows_with_data(chain):
    """The values, shares and centres of the steps that are not wholly missing."""
    values = chain.data.transpose("time", "lat", "lon").values
    present = ~np.isnan(values).all(axis=(1, 2))
    shares = chain.shares.transpose("time", "month").values
    return values[present], shares[present], chain.centres.values[present]


def assert_variances(modes, anomalies, chain):
    _, fractions, _, _ = pca(anomalies, chain.weights[:, None], k=2)
    assert_allclose(modes.variance_fraction, fractions, rtol=1e-6)


def assert_correlations(found, series, values, centres):
    series = deseasonalised(series, centres % 12)
    values = deseasonalised(values, centres % 12)
    expected = np.tensordot(series, values, 1) / np.linalg.norm(series)
    expected /= np.linalg.norm(values, axis=0)
    assert_allclose(found.transpose("lat", "lon"), expected, atol=1e-6)


def plain_fit(chain, index, random):
    modes = chain.data.eof.fit(2)
    values, _, centres = rows_with_data(chain)
    assert_variances(modes, deseasonalised(values, centres % 12), chain)


def seasonal_fit(chain, index, random):
    season, first = [("DJF", -1), ("JJA", 5)][random.integers(2)]
    modes = chain.data.eof.fit(2, season=season)
    values, shares, centres = rows_with_data(chain)
    means = []
    for year in range(-1, N_MONTHS // 12 + 2):
        months = 12 * year + first + np.arange(3)
        if chain.data.sizes["time"] <= N_MONTHS // 12 + 1:  # one a year is the season named
            steps = np.isin(np.floor(centres), months)
            whole = steps.any()
        elif ((shares > 0).sum(axis=1) <= 1).all():
            steps = np.isin(centres, months)
            whole = steps.sum() == 3
        else:
            within = np.isin(np.arange(N_MONTHS), months)
            steps = shares[:, within].sum(axis=1) > 0.999
            whole = np.count_nonzero(shares[steps].sum(axis=0)) == 3
        if whole:
            means.append(values[steps].mean(axis=0))
    assert len(means) == modes.pcs.sel(mode=1).count()
    assert_variances(modes, np.array(means), chain)


def map_on_monthly_index(chain, index, random):
    found = chain.data.eof.correlation_map(index)
    values, shares, centres = rows_with_data(chain)
    paired = shares.any(axis=1)
    series = shares @ index.values
    assert_correlations(found, series[paired], values[paired], centres[paired])


def lagged_map_on_own_mean(chain, index, random):
    lag = 1 if chain.spacing else 0
    series = chain.data.mean(["lat", "lon"])
    found = chain.data.eof.correlation_map(series, lag=lag)
    values, _, centres = rows_with_data(chain)
    _, earlier, later = np.intersect1d(centres + chain.spacing, centres, return_indices=True)
    means = np.nanmean(values, axis=(1, 2))
    assert_correlations(found, means[earlier], values[later], centres[later])


ANALYSES = [plain_fit, seasonal_fit, map_on_monthly_index, lagged_map_on_own_mean]


def stated_period(chain):
    """What a user would tell `means_of`; None if the steps are no periods that it can name."""
    shares = chain.shares.transpose("time", "month").values
    counts = (shares > 0).sum(axis=1)
    length = counts[0]
    firsts = (shares > 0).argmax(axis=1)
    if np.ptp(counts) or not length or firsts.max() + length > N_MONTHS:
        return None
    windows = np.take_along_axis(shares, firsts[:, None] + np.arange(length), axis=1)
    if not np.allclose(windows, 1 / length):
        return None
    if length == 1 and (firsts == month_numbers(chain.data.time)).all():
        return "month"
    if 1 < length <= 12 and not np.ptp(firsts % 12):
        return ((firsts[0] + np.arange(length)) % 12 + 1).tolist()
    if length == 3 and not np.ptp(firsts % 3):
        return ["quarter", None, "season"][firsts[0] % 3]
    return None


def outcome(analysis, chain, index, seed):
    """Whether the answer is right at once, right after the advice, or refused."""
    try:
        analysis(chain, index, np.random.default_rng(seed))
    except InputError as error:
        period = stated_period(chain)
        if "means_of" not in str(error) or period is None:
            return "refused"
        with suppress(InputError):
            stated = replace(chain, data=chain.data.eof.means_of(period))
            analysis(stated, index, np.random.default_rng(seed))
            return "right after means_of"
        return "refused"
    return "right"


def opened_sources(folder, values=None):
    sources = []
    for calendar, stamped in SOURCES:
        path = folder / f"{calendar}-{stamped}.nc"
        write_source(path, calendar, stamped, values)
        sources.append(started(eofx.open(path).load(), folder))
    return sources


def count_outcomes(seeds, sources):
    counts = {analysis.__name__: Counter() for analysis in ANALYSES}
    for seed in seeds:
        source = sources[seed % len(sources)]
        index = source.data[:, 3, 3].reset_coords(drop=True)
        chain, names = random_chain(source, np.random.default_rng(seed))
        for analysis in ANALYSES:
            try:
                counts[analysis.__name__][outcome(analysis, chain, index, seed)] += 1
            except Exception as error:
                error.add_note(f"Seed {seed}: {analysis.__name__} after {', '.join(names)}")
                raise
    return counts


def test_random_chains_give_the_answer_of_numpy_or_refuse(tmp_path):
    counts = count_outcomes(range(36), opened_sources(tmp_path))
    assert counts["plain_fit"]["right"] == 36
    assert min(count["right"] for count in counts.values()) >= 18


@pytest.mark.slow
def test_random_chains_on_real_pressures(shared, tmp_path):
    path = shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc"
    values = xr.load_dataset(path).slp.values[:N_MONTHS, 4:28:2, ::18].astype(float)
    counts = count_outcomes(range(36, 54), opened_sources(tmp_path, values))
    assert min(count["right"] for count in counts.values()) >= 9


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = count_outcomes(range(int(sys.argv[1])), opened_sources(Path(scratch)))
    print(pd.DataFrame(found).fillna(0).astype(int).T)
