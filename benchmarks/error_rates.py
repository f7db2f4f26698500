"""False-alarm rates and power: `python benchmarks/error_rates.py [--only PATTERN] [--write]`.

Prints the table of docs/error-rates.md. Each of `ROWS` is a title and a function that gives the
row's cells. Real fields are paired with real indices of other years, which cannot be related to
them, so whatever is found is a false alarm. For the power, a link is planted in the same field.
"""

import argparse
import contextlib
import re
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import signal

import eofx

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
import trials  # noqa: E402

DATA = ROOT.parent / "shared" / "data"
PAGE = ROOT / "docs" / "error-rates.md"
HEADER = (
    "| Test and data | False alarms, % | Maps stippled, % | Power, % | Notes |\n"
    "|---|---|---|---|---|"
)
ALPHA = 0.05
N_MAPS = 180  # for each row of real data
N_PLANTED = 12  # of those, for the power
N_TRIALS = 200  # for each row of made-up data
N_DRAWS = 39  # of each test that resamples
MOST_CELLS = 300
INDICES = {
    "atmosphere": ("cpc_nao_monthly", "cpc_pna_monthly", "hurrell_nao_station_monthly"),
    "ocean": ("cpc_nino34_anom", "ncei_pdo", "psl_amo", "henley_tpi"),
}


class Row(NamedTuple):
    """The cells of one row, as shares. None leaves a cell empty."""

    false_alarms: float | None = None
    stippled: float | None = None  # of unrelated maps
    power: float | None = None
    note: str = ""


# Data


def path_of(name):
    return next(DATA.glob(f"*/{name}*"))


@cache
def field(name, first=None, last=None):
    """A real field in whole years, on a thinned grid."""
    whole = eofx.open(path_of(name)).sel(time=slice(first, last))
    space = [dim for dim in whole.dims if dim not in ("time", "member")]
    stride = int(np.ceil(np.sqrt(np.prod([whole.sizes[dim] for dim in space]) / MOST_CELLS)))
    return whole.isel(dict.fromkeys(space, slice(1, None, stride))).load()


@cache
def index(name):
    """A published index in whole years, as (years, steps of a year)."""
    series = eofx.read_index(path_of(name)).interpolate_na("time").dropna("time")
    series = series.convert_calendar("noleap")
    years = [part.values for _, part in series.groupby("time.year")]
    length = max(map(len, years))
    first = next(year for year, part in series.groupby("time.year") if len(part) == length)
    return first, np.array([year for year in years if len(year) == length])


def of_other_years(names, like, least_apart=8):
    """Indices on the time axis of `like`, each moved by whole years: one for each map."""
    years, year_of = np.unique(like.time.dt.year, return_inverse=True)
    moved = []
    for name in names:
        first, table = index(name)
        n_years, per_year = table.shape
        within = like.time.dt.month if per_year == 12 else like.time.dt.dayofyear
        within = np.minimum(within.values, per_year) - 1
        shifts = np.linspace(least_apart, n_years - least_apart, N_MAPS // len(names)).astype(int)
        for shift in np.unique(shifts):
            moved.append(table[(years[year_of] - first + shift) % n_years, within])
    return xr.DataArray(np.array(moved), {"time": like.time}, ("draw", "time"))


def sectors(data, count):
    """Ranges of longitude, side by side."""
    columns = np.array_split(np.arange(data.sizes["lon"]), count)
    return [data.isel(lon=part) for part in columns if len(part)]


def red(random, memory, shape):
    """First-order noise of variance 1 along the first axis."""
    noise = random.normal(size=(shape[0] + 200, *shape[1:])) * np.sqrt(1 - memory**2)
    return signal.lfilter([1], [1, -memory], noise, axis=0)[200:]


def monthly(values, *dims):
    time = xr.date_range("1950", periods=len(values), freq="MS")
    return xr.DataArray(values, {"time": time}, ("time", *dims))


def smoothed(data, window):
    return data.eof.anomalies().rolling(time=window, center=True).mean().dropna("time", how="all")


# Maps


def rates(data, series, planted, **options):
    """`series` are unrelated to `data`. `planted` is the correlation to be found."""
    found = data.eof.correlation_map(series, **options)
    cells = [dim for dim in found.dims if dim != "draw"]
    false_alarms = (found.p_value < ALPHA).sum() / found.p_value.count()
    stippled = found.significant.any(cells).mean()

    filters = {name: options[name] for name in ("lowpass", "highpass") if name in options}
    gain = planted / np.sqrt(1 - planted**2) * deviation(data, series, filters)
    hits = []
    for draw in np.linspace(0, series.sizes["draw"] - 1, N_PLANTED).astype(int):
        one = series.isel(draw=draw)
        unit = (one / deviation(one, series, filters)).reindex(time=data.time).fillna(0)
        p_value = (data + gain * unit).eof.correlation_map(one, **options).p_value
        hits.append((p_value < ALPHA).sum() / p_value.count())
    note = f"r = {planted}; n_effective {float(found.n_effective.median()):.0f}"
    return Row(float(false_alarms), float(stippled), float(np.mean(hits)), note)


def deviation(data, series, filters):
    """Of the anomalies, at the times of the series."""
    pooled = [dim for dim in ("member", "time") if dim in data.dims]
    anomalies = data.eof.anomalies(dim=pooled, **filters)
    return anomalies.reindex(time=series.time).std(pooled).drop_attrs()


def pressure():
    return field("ncep_slp_monthly", "1950", "2009")


def sst():
    return field("cobe2")


def daily_pressure():
    return field("ncep_slp_daily")


def rain():
    return field("gpcp")


def real(data, kind, planted, **options):
    names = INDICES.get(kind, [kind])
    return rates(data(), of_other_years(names, data()), planted, **options)


def winters(data, kind, planted, months=(12, 1, 2, 3)):
    series = of_other_years(INDICES.get(kind, [kind]), data())
    return rates(data(), series.sel(time=series.time.dt.month.isin(months)), planted)


def winter_means(data, kind, planted):
    series = of_other_years(INDICES[kind], data())
    means = [x.eof.anomalies(season="DJF").reset_coords(drop=True) for x in (data(), series)]
    return rates(*means, planted)


def smoothed_index(data, kind, planted, window):
    series = smoothed(of_other_years(INDICES[kind], data()), window)
    return rates(data(), series, planted)


def both_smoothed(data, kind, planted, window):
    series = smoothed(of_other_years(INDICES[kind], data()), window)
    return rates(smoothed(data(), window), series, planted)


def with_gaps(data):
    """A third of the values are missing at random, and the west has no first half."""
    whole = data()
    values = whole.values.copy()
    values[np.random.default_rng(0).random(values.shape) < 1 / 3] = np.nan
    values[: len(values) // 2, :, : values.shape[2] // 2] = np.nan
    return whole.copy(data=values)


def pooled_model(planted):
    """Four runs that share their response to volcanoes and the sun, and their own other years."""
    runs = field("pcm_tas_annual_natural")
    anomalies = runs.eof.anomalies(dim=("member", "time"), detrend=True)
    bands = [anomalies.isel(lat=row).mean("lon") for row in (2, 5, 8)]
    shifts = np.linspace(10, runs.sizes["time"] - 10, N_MAPS // len(bands)).astype(int)
    moved = [band.reset_coords(drop=True).roll(time=k) for band in bands for k in shifts]
    return rates(runs, xr.concat(moved, "draw"), planted)


def pooled_noise(planted):
    random = np.random.default_rng(0)

    def ensemble(dim, count):
        values = red(random, 0.5, (240, 1, count)) + red(random, 0.5, (240, 10, count))
        return monthly(values, "member", dim).assign_coords(member=range(10))

    return rates(ensemble("site", 100), ensemble("draw", N_MAPS), planted)


def red_noise(memory, n_steps, planted):
    random = np.random.default_rng(0)
    data = monthly(red(random, memory, (n_steps, MOST_CELLS)), "site")
    return rates(data, monthly(red(random, memory, (n_steps, 200)), "draw"), planted)


def slow_noise(n_years, planted, window=1, **options):
    """White noise that is smoothed or filtered, until only a few swings are left."""
    random = np.random.default_rng(0)
    data = monthly(random.normal(size=(12 * n_years, MOST_CELLS)), "site")
    series = monthly(random.normal(size=(12 * n_years, N_TRIALS)), "draw")
    return rates(smoothed(data, window), smoothed(series, window), planted, **options)


def last_years(data, n_years):
    return data()[-12 * n_years :]


def controlled(data, kind, planted, control, **options):
    """Beside an index of the same years, which does belong to the field."""
    index = eofx.read_index(path_of(control))
    return real(data, kind, planted, control=index, **options)


# Composites


def composites(data, kind, planted, **options):
    """`planted` is the correlation with the series, whose cases are to show it."""
    whole = data()
    series = of_other_years(INDICES.get(kind, [kind]), whole)
    found = []
    for draw in series:
        with contextlib.suppress(eofx.InputError):  # it has too few cases
            found.append(whole.eof.composite(draw, **options))
    cells = [dim for dim in whole.dims if dim != "time"]

    gain = planted / np.sqrt(1 - planted**2) * deviation(whole, series, {})
    hits = []
    for draw in series[:: len(series) // N_PLANTED]:
        with contextlib.suppress(eofx.InputError):
            linked = whole + gain * draw / deviation(draw, series, {})
            hits.append(linked.eof.composite(draw, **options))
    cases = np.median([one["count"] for one in found])
    stippled = np.mean([one.significant.any(cells) for one in found])
    return Row(rejected(found), stippled, rejected(hits), f"r = {planted}; {cases:.0f} cases")


def rejected(maps):
    """The share of the cells with a test in which it rejects."""
    return np.mean([(one.p_value < ALPHA).sum() / one.p_value.count() for one in maps])


# Trends


def trends(records, rise, **options):
    """The `records` have no trend. `rise` is the one to be found, in standard deviations."""
    found, planted = [], []
    for record in records:
        found.append(record.eof.trend(**options))
        if len(planted) < N_PLANTED:
            line = record.time.copy(data=np.linspace(0, rise, record.sizes["time"]))
            rising = record + line * deviation(record, record, {})
            planted.append(rising.eof.trend(**options))
    stippled = np.mean([one.significant.any() for one in found])
    return Row(rejected(found), stippled, rejected(planted), f"a rise of {rise} s.d.")


def trend_in_noise(memory, n_years, rise):
    time = xr.date_range("1900", periods=n_years, freq="YS")
    values = red(np.random.default_rng(0), memory, (n_years, N_TRIALS, 100))
    noise = xr.DataArray(values, {"time": time}, ("time", "draw", "site"))
    return trends(noise.transpose("draw", ...), rise)


def trend_in_months(memory, n_years, rise, window=1, first=0):
    """Running means keep their empty ends. The values before the step `first` are missing."""
    values = red(np.random.default_rng(0), memory, (12 * n_years, N_TRIALS, 50))
    values[:first] = np.nan
    noise = monthly(values, "draw", "site").rolling(time=window, center=True).mean()
    return trends(noise.transpose("draw", ...), rise)


def trend_in_shuffled(data, n_years, rise, **options):
    """A real field, with blocks of so many whole years in random order."""
    whole = data()
    length = n_years * whole.sizes["time"] // len(np.unique(whole.time.dt.year))
    whole = whole[: len(whole) // length * length]
    blocks = whole.values.reshape(-1, length, *whole.shape[1:])
    random = np.random.default_rng(0)
    shuffled = (random.permutation(blocks).reshape(whole.shape) for _ in range(N_MAPS))
    return trends((whole.copy(data=values) for values in shuffled), rise, **options)


# North's rule


def north_on_noise(make, **options):
    """How often an eigenvalue is further than 1.96 errors from the mean of many records."""
    random = np.random.default_rng(0)
    fits = [make(random).expand_dims(site=1).eof.fit(1, **options) for _ in range(N_TRIALS)]
    logs, errors = log_eigenvalues(fits)
    return north_row((logs - logs.mean()) / errors)


def north_on_parts(data, n_years, **options):
    """The same for the first eigenvalue of a sector, between consecutive parts of a record."""
    whole = data()
    years = whole.time.dt.year
    starts = range(int(years.min()), int(years.max()) + 2 - n_years, n_years)
    deviates = []
    for sector in sectors(whole, 12):
        parts = [sector.sel(time=slice(str(y), str(y + n_years - 1))) for y in starts]
        logs, errors = log_eigenvalues([part.eof.fit(1, **options) for part in parts])
        deviates.extend(np.diff(logs) / np.hypot(errors[1:], errors[:-1]))
    return north_row(np.array(deviates))


def log_eigenvalues(fits):
    """And their standard errors."""
    values = np.array([fit.eigenvalues.item() for fit in fits])
    errors = np.array([fit.sampling_error.item() for fit in fits])
    return np.log(values), errors / values


def north_row(deviates):
    scatter = np.sqrt(np.mean(deviates**2))
    note = f"scatter {scatter:.2f} errors; {len(deviates)} trials"
    return Row(np.mean(np.abs(deviates) > 1.96), note=note)


def red_series(memory, random):
    return monthly(red(random, memory, (480,)))


def running_means(window, random):
    return smoothed(red_series(0.0, random), window)


def seasonal_series(random):
    series = red_series(0.3, random)
    return series * (1 + 0.8 * np.cos(2 * np.pi * series.time.dt.month / 12))


def forced_members(random):
    return monthly(red(random, 0.5, (240, 1)) + red(random, 0.5, (240, 10)), "member")


# Calibration


def calibration(modes, targets, **periods):
    """The share of held-out values outside their 95 % intervals."""
    found = [modes.calibrate(target, modes.n_modes, **periods) for target in targets]
    covered = np.mean([one.skill.coverage[1, -1] for one in found])
    size = np.median([one.n_effective for one in found])
    return Row(1 - covered, note=f"n_effective {size:.0f}; {len(found)} trials")


def calibration_on_real(data, kind, window=1, **options):
    targets = of_other_years(INDICES[kind], data())[::3]
    if window > 1:
        targets = smoothed(targets, window)
    return calibration(data().eof.fit(5, **options), targets, verification=(1990, 2006))


def calibration_on_noise(memory):
    values = red(np.random.default_rng(0), memory, (180, 10 + N_TRIALS))
    series = xr.DataArray(values, {"year": np.arange(1800, 1980)}, ("year", "site"))
    return calibration(series[:, :10].eof.fit(4), series[:, 10:].T, verification=(1800, 1899))


# Coupled modes


def is_coupled(method, left, right, seed, **options):
    test = method(left, right, 1, **options).significance(N_DRAWS, seed=seed)
    return test.significant.item()


def coupled_on_real(method, **options):
    """Sectors of pressure against the tropical Pacific's SST: of other years, and of the same."""
    ocean = field("kaplan", "1856", "2013")
    parts = sectors(pressure(), 6)
    starts = [year for year in range(1856, 1943, 3) for _ in parts]
    alarms = []
    for seed, start in enumerate(starts):
        other = ocean.sel(time=slice(str(start), str(start + 59)))
        other = other.drop_vars(["time_start", "time_end"], errors="ignore")
        other = other.assign_coords(time=pressure().time)
        alarms.append(is_coupled(method, parts[seed % len(parts)], other, seed, **options))
    hits = [is_coupled(method, part, ocean, 0, **options) for part in parts]
    note = f"power: 6 sectors, same years; {len(alarms)} trials"
    return Row(np.mean(alarms), power=np.mean(hits), note=note)


def coupled_on_noise(method, memory, planted):
    """30 series, the k-th with the variance 1/k, whose size changes fivefold over the year."""
    random = np.random.default_rng(0)
    seasons = 3 + 2 * np.cos(2 * np.pi * np.arange(480) / 12)
    sizes = seasons[:, None] / np.sqrt(np.arange(1, 31))

    def trial(seed, link):
        left, right = red(random, memory, (480, 2, 30)).swapaxes(0, 1)
        right[:, 0] = link * left[:, 0] + np.sqrt(1 - link**2) * right[:, 0]
        return is_coupled(method, *(monthly(x * sizes, "site") for x in (left, right)), seed)

    alarms = [trial(seed, 0) for seed in range(N_TRIALS)]
    hits = [trial(seed, planted) for seed in range(N_PLANTED)]
    return Row(np.mean(alarms), power=np.mean(hits), note=f"r = {planted}; {N_TRIALS} trials")


# Spectra


def spectrum_rates(series, period, share, **options):
    """Of red noise along `draw`, and of a cycle added to it that has this share of its variance."""
    found = series.eof.spectrum(**options)
    steps = xr.DataArray(np.arange(series.sizes["time"]), dims="time")
    per_step = 12 if "season" in options else 1
    phase = xr.DataArray(np.linspace(0, 2 * np.pi, series.sizes["draw"]), dims="draw")
    cycle = np.sqrt(2 * share) * np.cos(2 * np.pi * steps / (period * per_step) + phase)
    planted = (series + series.std().item() * cycle).eof.spectrum(**options)
    power = planted.significant.sel(frequency=1 / period, method="nearest").mean()
    note = (
        f"{period} {found.period.units}, {share:.0%} of the variance; segments of {found.segment}"
    )
    return Row(float(found.significant.mean()), power=float(power), note=note.replace("%", " %"))


def spectrum_of_noise(memory, n_steps, freq, period, share, gaps=0.0, **options):
    random = np.random.default_rng(0)
    values = red(random, memory, (n_steps, N_TRIALS))
    values[random.random(values.shape) < gaps] = np.nan
    time = xr.date_range("1900", periods=n_steps, freq=freq)
    series = xr.DataArray(values, {"time": time}, ("time", "draw"))
    return spectrum_rates(series, period, share, **options)


def spectrum_of_members(period, share):
    random = np.random.default_rng(0)
    values = red(random, 0.5, (240, 1, N_TRIALS)) + red(random, 0.5, (240, 10, N_TRIALS))
    series = monthly(values, "member", "draw")
    return spectrum_rates(series, period, share, dim=("member", "time"))


def spectrum_of_surrogates(name, make, period, share, **options):
    """Red noise with the dates, the gaps and the lag-1 correlation of a real index."""
    series = eofx.read_index(path_of(name)).eof.anomalies(detrend=True)
    memory = float(xr.corr(series, series.shift(time=1)))
    values = make(np.random.default_rng(0), series.fillna(0).values, memory)
    surrogates = xr.DataArray(values, {"time": series.time}, ("time", "draw"))
    return spectrum_rates(surrogates.where(series.notnull()), period, share, **options)


def random_phases(random, values, memory):
    """Cut from a longer record: within one period, fixed amplitudes would fix the spectrum too."""
    frequency = np.fft.rfftfreq(8 * len(values))[:, None]
    amplitude = 1 / np.abs(1 - memory * np.exp(2j * np.pi * frequency))
    phases = np.exp(2j * np.pi * random.random((len(frequency), N_TRIALS)))
    return np.fft.irfft(amplitude * phases, axis=0)[: len(values)]


def random_signs(random, values, memory):
    """The real shocks keep their sizes, and so their seasons, their tails and their clusters."""
    shocks = signal.lfilter([1, -memory], [1], values)[:, None]
    signs = random.choice([-1, 1], (len(values), N_TRIALS))
    return signal.lfilter([1], [1, -memory], shocks * signs, axis=0)


# Tests of modes, from tests/trials.py


def selection(name, planted=None):
    power = None
    if planted:
        power = trials.rate(planted, N_PLANTED, N_DRAWS).item()
    alarms = trials.rate(name, N_TRIALS, N_DRAWS).mean()
    return Row(alarms, power=power, note=f"{N_TRIALS} trials")


def bootstrap(name):
    """The false alarms are eigenvalues outside their 95 % intervals."""
    count = N_TRIALS // 2  # each has two modes
    values, fractions, cells = 1 - trials.rate(name, count, N_DRAWS).mean(axis=1)
    note = f"fractions {percent(fractions)} %, cells {percent(cells)} %; {2 * count} modes"
    return Row(values, note=note)


DAILY = "cpc_nao_daily"
ENSO_BAND = {"lowpass": "2 years", "highpass": "7 years"}
STORM_BAND = {"lowpass": "2.5 days", "highpass": "6 days"}


# Regimes


REGIME_SIZES = np.sqrt([23, 17, 16, 10])  # of the daily PCs of Euro-Atlantic heights
N_REGIME_TRIALS = 60  # for the power, and for long records


def days_of(values, months=None):
    """A table of days from 1 March, so that its winters are whole."""
    time = xr.date_range("1950-03-01", periods=values.shape[-2], freq="D")
    table = xr.DataArray(values, {"time": time}, ("member", "time", "pc")[-values.ndim :])
    return table.sel(time=table.time.dt.month.isin(months or range(1, 13)))


def gaussian_days(random, n_years=10, polynomial=(1, -0.85)):
    noise = random.normal(size=(365 * n_years + 200, len(REGIME_SIZES)))
    series = signal.lfilter([1], polynomial, noise, axis=0)[200:]
    return series / series.std() * REGIME_SIZES


def gaussian_winters(random, **how):
    return days_of(gaussian_days(random, **how), (12, 1, 2))


def winters_with_holes(random):
    table = gaussian_winters(random)
    return table.where(xr.DataArray(random.random(len(table)) > 0.2, dims="time"))


def seasonal_days(random):
    """The leading PC is three times as strong in winter as in summer, and the second in summer."""
    table = days_of(gaussian_days(random, 4))
    winter = np.cos(2 * np.pi * table.time.dt.dayofyear / 365)
    return table * (1 + winter * xr.DataArray([0.5, -0.5, 0.2, 0], dims="pc"))


def warming_winters(random):
    values = gaussian_days(random)
    values[:, 0] += 6 * REGIME_SIZES[0] * np.linspace(0, 1, len(values)) ** 2
    return days_of(values, (12, 1, 2))


def winters_of_members(random):
    shared = gaussian_days(random, 3)
    return days_of(np.array([shared + gaussian_days(random, 3) for _ in range(4)]), (12, 1, 2))


def white_years(random):
    time = xr.date_range("1950", periods=65, freq="YS")
    return xr.DataArray(random.normal(size=(65, 4)) * REGIME_SIZES, {"time": time}, ("time", "pc"))


@cache
def real_daily_pcs():
    return eofx.open(path_of("ncep_slp_daily")).eof.fit(10).scores.values


def winters_of_random_phases(random):
    """The same turn for all PCs keeps their cross-spectra."""
    spectra = np.fft.rfft(real_daily_pcs(), axis=0)
    turns = np.exp(2j * np.pi * random.random((len(spectra), 1)))
    return days_of(np.fft.irfft(spectra * turns, axis=0), (12, 1, 2))


def with_regimes(table, random, distance):
    """Four states at the corners of a tetrahedron, with spells of about a week."""
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(8)
    spell = np.cumsum(random.random(table.sizes["time"]) < 0.2)
    states = random.integers(4, size=spell[-1] + 1)[spell]
    shifts = np.zeros((len(states), table.sizes["pc"]))
    shifts[:, :3] = distance * corners[states]
    return table + shifts * table.std("time").values


def regimes_in(make, distance=None, n_trials=N_TRIALS, **options):
    """`distance` lies between the planted states, in standard deviations of the noise."""

    def is_significant(table, seed):
        modes = table.eof.fit(climatology=None, dim=table.dims[:-1], **options)
        return bool(modes.regimes(4).significance(n_draws=N_DRAWS, seed=seed).significant)

    generators = np.random.default_rng(0).spawn(n_trials)
    alarms = [is_significant(make(random), seed) for seed, random in enumerate(generators)]
    if distance is None:
        return Row(np.mean(alarms), note=f"{n_trials} trials")
    hits = [
        is_significant(with_regimes(make(random), random, distance), seed)
        for seed, random in enumerate(generators[:N_REGIME_TRIALS])
    ]
    note = f"{n_trials} trials; states {distance} standard deviations apart"
    return Row(np.mean(alarms), power=np.mean(hits), note=note)


REGIME_ROWS = {
    "Regimes: AR(1), 10 winters": partial(regimes_in, gaussian_winters, 2),
    "Regimes: AR(2), 10 winters": partial(
        regimes_in, partial(gaussian_winters, polynomial=(1, -1.4, 0.55)), 2
    ),
    "Regimes: 10 PCs of daily pressure, random phases, 10 winters": partial(
        regimes_in, winters_of_random_phases, 2.5
    ),
    "Regimes: AR(1), 40 winters": partial(
        regimes_in, partial(gaussian_winters, n_years=40), 1.5, N_REGIME_TRIALS
    ),
    "Regimes: AR(1), seasonal variance": partial(regimes_in, seasonal_days),
    "Regimes: AR(1), a curved trend of 6 standard deviations": partial(regimes_in, warming_winters),
    "Regimes: AR(1), 20 % of days missing": partial(regimes_in, winters_with_holes),
    "Regimes: AR(1), beyond 10 days": partial(
        regimes_in, lambda random: days_of(gaussian_days(random)), lowpass="10 days", months="DJF"
    ),
    "Regimes: AR(1), 4 members with a shared signal": partial(regimes_in, winters_of_members),
    "Regimes: white noise, 65 years": partial(regimes_in, white_years),
}


ROWS = {
    "Map: monthly pressure, atmospheric indices": partial(real, pressure, "atmosphere", 0.15),
    "Map: monthly pressure, ocean indices": partial(real, pressure, "ocean", 0.15),
    "Map: monthly SST, atmospheric indices": partial(real, sst, "atmosphere", 0.15),
    "Map: monthly SST, ocean indices": partial(real, sst, "ocean", 0.4),
    "Map: monthly SST, ocean indices, detrended": partial(real, sst, "ocean", 0.4, detrend=True),
    "Map: monthly rainfall, ocean indices": partial(real, rain, "ocean", 0.2),
    "Map: pressure in DJFM, atmospheric indices": partial(winters, pressure, "atmosphere", 0.2),
    "Map: SST in DJFM, ocean indices": partial(winters, sst, "ocean", 0.4),
    "Map: DJF means of pressure, ocean indices": partial(winter_means, pressure, "ocean", 0.4),
    "Map: daily pressure, NAO": partial(real, daily_pressure, DAILY, 0.15),
    "Map: daily pressure in DJFM, NAO": partial(winters, daily_pressure, DAILY, 0.2),
    "Map: daily pressure, NAO, 2.5 to 6 days": partial(
        real, daily_pressure, DAILY, 0.1, **STORM_BAND
    ),
    "Map: pressure, 61-month means of atmospheric indices": partial(
        smoothed_index, pressure, "atmosphere", 0.15, 61
    ),
    "Map: 13-month means of SST and of ocean indices": partial(
        both_smoothed, sst, "ocean", 0.5, 13
    ),
    "Map: pressure, atmospheric indices, beyond 7 years": partial(
        real, pressure, "atmosphere", 0.7, lowpass="7 years"
    ),
    "Map: SST, ocean indices, 2 to 7 years": partial(real, sst, "ocean", 0.5, **ENSO_BAND),
    "Map: pressure with gaps, atmospheric indices": partial(
        real, partial(with_gaps, pressure), "atmosphere", 0.2
    ),
    "Map: SST with gaps, ocean indices, detrended": partial(
        real, partial(with_gaps, sst), "ocean", 0.4, detrend=True
    ),
    "Map: 4 pooled model runs, their zonal means": partial(pooled_model, 0.2),
    "Map: noise, 10 members with a shared signal": partial(pooled_noise, 0.2),
    "Map: noise, white, 60 months": partial(red_noise, 0.0, 60, 0.4),
    "Map: noise, lag-1 correlation 0.9, 600 months": partial(red_noise, 0.9, 600, 0.4),
    "Map: noise, 30 years, beyond 8 years": partial(slow_noise, 30, 0.9, lowpass="8 years"),
    "Map: noise, 60 years, beyond 10 years": partial(slow_noise, 60, 0.8, lowpass="10 years"),
    "Map: noise, 40 years, 121-month means": partial(slow_noise, 40, 0.8, 121),
    "Map: noise, 60 years, 121-month means": partial(slow_noise, 60, 0.8, 121),
    "Map: 30 years of SST, ocean indices, beyond 8 years": partial(
        real, partial(last_years, sst, 30), "ocean", 0.9, lowpass="8 years"
    ),
    "Map: 121-month means of SST and of ocean indices": partial(
        both_smoothed, sst, "ocean", 0.8, 121
    ),
    "Map: SST, 121-month means of ocean indices": partial(smoothed_index, sst, "ocean", 0.5, 121),
    "Map: monthly SST, AMO": partial(real, sst, "psl_amo", 0.4),
    "Map: monthly SST, AMO, detrended": partial(real, sst, "psl_amo", 0.4, detrend=True),
    "Partial map: pressure, ocean indices, beside the AO": partial(
        controlled, pressure, "ocean", 0.15, "cpc_ao_monthly"
    ),
    "Partial map: SST, atmospheric indices, beside Niño 3.4": partial(
        controlled, sst, "atmosphere", 0.15, "cpc_nino34_anom"
    ),
    "Partial map: SST in DJFM, ocean indices, beside the PDO": partial(
        controlled, sst, "ocean", 0.4, "ncei_pdo", months="DJFM"
    ),
    "Partial map: DJF means of pressure, ocean indices, beside the AO": partial(
        controlled, pressure, "ocean", 0.2, "cpc_ao_monthly", season="DJF"
    ),
    "Composite: monthly pressure, atmospheric indices": partial(
        composites, pressure, "atmosphere", 0.2
    ),
    "Composite: monthly SST, ocean indices": partial(composites, sst, "ocean", 0.5),
    "Composite: monthly rainfall, ocean indices": partial(composites, rain, "ocean", 0.3),
    "Composite: DJF means of pressure, ocean indices": partial(
        composites, pressure, "ocean", 0.3, season="DJF"
    ),
    "Composite: DJF means of rainfall, ocean indices": partial(
        composites, rain, "ocean", 0.4, season="DJF"
    ),
    "Composite: daily pressure in DJFM, NAO": partial(
        composites, daily_pressure, DAILY, 0.3, months="DJFM"
    ),
    "Composite difference: DJF means of SST, ocean indices": partial(
        composites, sst, "ocean", 0.4, season="DJF", threshold=0.5, difference=True
    ),
    "Composite difference: pressure with gaps, ocean indices": partial(
        composites, partial(with_gaps, pressure), "ocean", 0.3, difference=True
    ),
    "Trend: monthly pressure, in 3-year blocks": partial(trend_in_shuffled, pressure, 3, 0.7),
    "Trend: DJF means of pressure, in 3-year blocks": partial(
        trend_in_shuffled, pressure, 3, 1, season="DJF"
    ),
    "Trend: monthly SST, in 3-year blocks": partial(trend_in_shuffled, sst, 3, 1.5),
    "Trend: SST with gaps, in 3-year blocks": partial(
        trend_in_shuffled, partial(with_gaps, sst), 3, 2
    ),
    "Trend: monthly rainfall, in 1-year blocks": partial(trend_in_shuffled, rain, 1, 1),
    "Trend: noise, white, 40 years": partial(trend_in_noise, 0.0, 40, 2),
    "Trend: noise, lag-1 correlation 0.5, 100 years": partial(trend_in_noise, 0.5, 100, 2),
    "Trend: noise, lag-1 correlation 0.8, 60 years": partial(trend_in_noise, 0.8, 60, 4),
    "Trend: noise, lag-1 correlation 0.98, 360 months": partial(trend_in_months, 0.98, 30, 6),
    "Trend: noise, 40 years, 121-month means": partial(trend_in_months, 0.0, 40, 12, 121),
    "Trend: noise, 0.9, the last 240 of 480 months": partial(
        trend_in_months, 0.9, 40, 8, first=240
    ),
    "North: pressure, 10-year parts": partial(north_on_parts, pressure, 10),
    "North: SST, 10-year parts, detrended": partial(north_on_parts, sst, 10, detrend=True),
    "North: daily pressure, 2-year parts": partial(north_on_parts, daily_pressure, 2),
    "North: noise, white": partial(north_on_noise, partial(red_series, 0.0)),
    "North: noise, lag-1 correlation 0.8": partial(north_on_noise, partial(red_series, 0.8)),
    "North: noise, 2 to 7 years": partial(north_on_noise, partial(red_series, 0.0), **ENSO_BAND),
    "North: noise, beyond 7 years": partial(
        north_on_noise, partial(red_series, 0.0), lowpass="7 years"
    ),
    "North: noise, 61-month means": partial(north_on_noise, partial(running_means, 61)),
    "North: noise, seasonal variance": partial(north_on_noise, seasonal_series),
    "North: noise, 10 members with a shared signal": partial(
        north_on_noise, forced_members, dim=("member", "time")
    ),
    "Calibration: pressure, atmospheric indices": partial(
        calibration_on_real, pressure, "atmosphere"
    ),
    "Calibration: SST, ocean indices": partial(calibration_on_real, sst, "ocean"),
    "Calibration: DJF means of SST, ocean indices": partial(
        calibration_on_real, sst, "ocean", season="DJF"
    ),
    "Calibration: SST, 61-month means of ocean indices": partial(
        calibration_on_real, sst, "ocean", 61
    ),
    "Calibration: noise, white": partial(calibration_on_noise, 0.0),
    "Calibration: noise, lag-1 correlation 0.8": partial(calibration_on_noise, 0.8),
    "MCA: monthly pressure and SST": partial(coupled_on_real, eofx.mca),
    "MCA: monthly pressure and SST, detrended": partial(coupled_on_real, eofx.mca, detrend=True),
    "CCA: pressure and SST in DJFM": partial(coupled_on_real, eofx.cca, months="DJFM"),
    "RDA: pressure and SST beyond 2 years": partial(coupled_on_real, eofx.rda, lowpass="2 years"),
    "MCA: noise, lag-1 correlation 0.95": partial(coupled_on_noise, eofx.mca, 0.95, 0.8),
    "CCA: noise, lag-1 correlation 0.8": partial(coupled_on_noise, eofx.cca, 0.8, 0.8),
    "Spectrum: noise, white, 30 years": partial(spectrum_of_noise, 0.0, 30, "YS", 5, 0.5),
    "Spectrum: noise, 0.5, 70 years, detrended": partial(
        spectrum_of_noise, 0.5, 70, "YS", 8, 0.5, detrend=True
    ),
    "Spectrum: noise, 0.5, 120 months": partial(spectrum_of_noise, 0.5, 120, "MS", 8, 0.2),
    "Spectrum: noise, 0.9, 600 months": partial(spectrum_of_noise, 0.9, 600, "MS", 50, 0.2),
    "Spectrum: noise, 0.98, 600 months, one segment": partial(
        spectrum_of_noise, 0.98, 600, "MS", 50, 0.2, segment="50 years"
    ),
    "Spectrum: noise, 0.9, DJF means of 70 years": partial(
        spectrum_of_noise, 0.9, 840, "MS", 8, 0.3, season="DJF"
    ),
    "Spectrum: noise, 0.5, DJF days of 10 years": partial(
        spectrum_of_noise, 0.5, 3652, "D", 15, 0.1, months="DJF"
    ),
    "Spectrum: noise, 0.9, DJF days of 10 years": partial(
        spectrum_of_noise, 0.9, 3652, "D", 15, 0.05, months="DJF"
    ),
    "Spectrum: noise, 0.9, January days of 10 years": partial(
        spectrum_of_noise, 0.9, 3652, "D", 8, 0.05, months="Jan"
    ),
    "Spectrum: noise, 0.5, 600 months, 5 % missing": partial(
        spectrum_of_noise, 0.5, 600, "MS", 8, 0.1, gaps=0.05
    ),
    "Spectrum: noise, 0.9, 600 months, 5 % missing": partial(
        spectrum_of_noise, 0.9, 600, "MS", 8, 0.05, gaps=0.05
    ),
    "Spectrum: noise, 0.98, 600 months, 5 % missing": partial(
        spectrum_of_noise, 0.98, 600, "MS", 8, 0.01, gaps=0.05
    ),
    "Spectrum: noise, 10 members with a shared signal": partial(spectrum_of_members, 30, 0.1),
    "Spectrum: Niño 3.4's fit, random phases": partial(
        spectrum_of_surrogates, "cpc_nino34_anom", random_phases, 45, 0.2
    ),
    "Spectrum: Niño 3.4's fit, random signs": partial(
        spectrum_of_surrogates, "cpc_nino34_anom", random_signs, 45, 0.2
    ),
    "Spectrum: station NAO's fit, random signs": partial(
        spectrum_of_surrogates, "cru_nao", random_signs, 90, 0.02
    ),
    "Spectrum: daily NAO's fit in DJF, random phases": partial(
        spectrum_of_surrogates, DAILY, random_phases, 15, 0.01, months="DJF"
    ),
    "Spectrum: daily NAO's fit in DJF, random signs": partial(
        spectrum_of_surrogates, DAILY, random_signs, 15, 0.01, months="DJF"
    ),
    "Selection: white null, white table": partial(selection, "white null, white table"),
    "Selection: red null, red table": partial(selection, "red null, red table", "red null, mode"),
    "Selection: red null, short-centred": partial(selection, "red null, short-centred"),
    "Selection: isotropic null, smooth map": partial(
        selection, "isotropic null, exponential", "isotropic null, mode"
    ),
    "Selection: isotropic null, winters": partial(selection, "isotropic null, winters"),
    "Selection: isotropic null, a long hole": partial(selection, "isotropic null, hole"),
    **REGIME_ROWS,
    "Split test: two steady modes": partial(selection, "split, red"),
    "Bootstrap: lag-1 correlation 0.5": partial(bootstrap, "bootstrap, red"),
    "Bootstrap: lag-1 correlation 0.8": partial(bootstrap, "bootstrap, very red"),
}


def percent(share):
    return "" if share is None else f"{100 * share:.1f}"


def flagged(share, least, most):
    """In bold, if it misses the target."""
    text = percent(share)
    return f"**{text}**" if text and not least <= float(text) <= most else text


def write(lines):
    """Put these rows into the page, and keep those that were not run."""
    before, rest = PAGE.read_text().split(HEADER)
    table, _, after = rest.partition("\n\n")
    known = {line.split(" | ")[0][2:]: line for line in table.splitlines() + lines}
    rows = "".join(f"\n{known[title]}" for title in ROWS if title in known)
    PAGE.write_text(f"{before}{HEADER}{rows}\n\n{after}")


def main():
    global DATA
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose title matches this pattern")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of real data")
    parser.add_argument("--write", action="store_true", help=f"put the rows into {PAGE.name}")
    arguments = parser.parse_args()
    DATA = arguments.data

    print(HEADER)
    for title, measure in ROWS.items():
        if re.search(arguments.only, title):
            alarms, stippled, power, note = measure()
            cells = [flagged(alarms, 3, 7), flagged(stippled, 0, 10), percent(power), note]
            line = f"| {title} | {' | '.join(cells)} |"
            print(line, flush=True)
            if arguments.write:
                write([line])


if __name__ == "__main__":
    main()
