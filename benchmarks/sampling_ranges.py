"""How often a perfect model falls inside the sampling range of `evaluate`, and a biased one out.

Run as `python benchmarks/sampling_ranges.py [TRIALS] [TEXT]`. It prints the tables of
docs/models.md, or only the rows whose title holds the text.
"""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import eofx

DATA = Path(__file__).resolve().parents[2] / "shared/data"
SCORES = ["pattern_correlation", "rms_difference", "amplitude_ratio", "variance_fraction"]
N_MODES = 2

Pairs = Iterable[tuple[xr.DataArray, xr.DataArray]]  # observations, and a model


def read(name: str) -> xr.DataArray:
    return eofx.open(next(DATA.glob(f"*/{name}*"))).load()


def records() -> dict[str, tuple[xr.DataArray, dict, int]]:
    """Each thinned, with the arguments of its fit and the years that its memory lasts."""
    slp = read("ncep_slp_monthly")[:, ::2, ::3]
    z500 = read("ncep_z500").sel(lat=slice(-20, -90))[:, ::2, ::3]
    cobe = read("cobe2").sel(lat=slice(70, 20), lon=slice(110, 260))[:, ::2, ::2]
    return {
        "SLP, all months": (slp, {}, 1),
        "SLP, DJF means": (slp, {"season": "DJF"}, 1),
        "SLP, standardised": (slp, {"standardize": "monthly"}, 1),
        "Z500, 20-90S": (z500, {}, 1),
        "COBE, North Pacific": (cobe, {"detrend": True}, 5),
        "Kaplan, tropical Pacific": (read("kaplan"), {"detrend": True}, 8),
    }


def years_from_july(field: xr.DataArray) -> np.ndarray:
    """Counted from 0, so that no winter is cut in two."""
    return (np.arange(len(field)) + 6) // 12


def parts(field: xr.DataArray) -> Pairs:
    """Each half against the other, and each third against each other third."""
    years = years_from_july(field)
    for count in (2, 3):
        part = years * count // (years[-1] + 1)
        for first, second in itertools.permutations(range(count), 2):
            yield field[part == first], field[part == second]


def shuffled(field: xr.DataArray, length: int, trials: int) -> Pairs:
    """Blocks of years, dealt at random to the two, so that no slow change tells them apart."""
    random = np.random.default_rng(0)
    for trial in range(trials):
        blocks = (years_from_july(field) + random.integers(length)) // length
        share = (1 / 2, 1 / 3, 2 / 3)[trial % 3]
        observed = random.permutation(blocks[-1] + 1)[blocks] < share * (blocks[-1] + 1)
        yield field[observed], field[~observed]


def planted(
    trials: int,
    years: tuple[int, int],
    variances: np.ndarray,
    memory: float = 0.0,
    amplitude: float = 1.0,
    turn: float = 0.0,
) -> Pairs:
    """Monthly fields. The model's first mode may be larger, or turned by degrees to a weak one."""
    random = np.random.default_rng(0)
    lat = np.linspace(-10, 10, 15)
    lon = np.arange(20) * 2.0
    patterns = np.linalg.qr(random.normal(size=(lat.size * lon.size, len(variances))))[0].T
    biased = patterns.copy()
    angle = np.deg2rad(turn)
    biased[0] = amplitude * (np.cos(angle) * patterns[0] + np.sin(angle) * patterns[-1])

    def record(n_years: int, patterns: np.ndarray) -> xr.DataArray:
        shocks = random.normal(size=(12 * n_years + 120, len(variances)))
        series = lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)[120:]
        values = series * np.sqrt(variances) @ patterns
        time = xr.date_range("1900", periods=len(values), freq="MS")
        return xr.DataArray(values.reshape(-1, 15, 20), {"time": time, "lat": lat, "lon": lon})

    for _ in range(trials):
        yield record(years[0], patterns), record(years[1], biased)


def inside(pairs: Pairs, fit: Callable[[xr.DataArray], eofx.Modes]) -> np.ndarray:
    """(pairs, method, mode, score): whether each score lies in its range."""
    found = []
    for observed, model in pairs:
        scores = fit(observed).evaluate(model)
        values = scores.to_dataset()[SCORES].to_dataarray().squeeze("model")
        bounds = scores.sampling_range[SCORES].to_dataarray().squeeze("model")
        within = (bounds.sel(bound="lower") <= values) & (values <= bounds.sel(bound="upper"))
        found.append(within.transpose("method", "mode", "variable").values)
    return np.array(found)


def fitting(n_modes: int = N_MODES, **options: object) -> Callable[[xr.DataArray], eofx.Modes]:
    return lambda field: eofx.fit(field, n_modes, **options)


def perfect_models(trials: int) -> Iterator[tuple[str, Pairs, Callable]]:
    real = records()
    for name, (field, options, length) in real.items():
        yield f"{name}: random years", shuffled(field, length, trials), fitting(**options)
    slp = real["SLP, all months"][0]
    yield "SLP, 4 varimax", shuffled(slp, 1, trials // 3), lambda f: eofx.fit(f, 4).rotate()
    for name, (field, options, _) in real.items():
        yield f"{name}: halves and thirds", parts(field), fitting(**options)

    falling = 1 / np.arange(1, 101)
    tied = np.array([1, 0.9, 0.8, *falling[3:]])
    in_noise = np.array([1, 0.5, *[0.02] * 280])
    yield "Planted, 30 and 100 years", planted(trials, (30, 100), falling), fitting()
    yield "Planted, lag-one 0.9", planted(trials, (60, 30), falling, 0.9), fitting()
    yield "Planted, three nearly tied", planted(trials, (20, 20), tied), fitting()
    yield "Planted, 30 Julys in noise", planted(trials, (30, 30), in_noise), fitting(months=[7])


def biased_models(trials: int) -> Iterator[tuple[str, Pairs, Callable]]:
    falling = 1 / np.arange(1, 101)
    biases = {
        "Biased: 20 % too strong": {"amplitude": 1.2},
        "Biased: 20 % too weak": {"amplitude": 0.8},
        "Biased: turned by 20°": {"turn": 20},
    }
    for title, bias in biases.items():
        yield title, planted(trials, (30, 100), falling, **bias), fitting(1)


def main(trials: int = 150, only: str = "") -> None:
    print("| Inside the 95 % range, common basis / own | Pairs |", " | ".join(SCORES), "|")
    print("|---" * (2 + len(SCORES)) + "|")
    for title, pairs, fit in itertools.chain(perfect_models(trials), biased_models(trials)):
        if only in title:
            found = inside(pairs, fit)
            rates = 100 * found.mean(axis=(0, 2))
            cells = [f"{common:.0f} / {own:.0f}" for common, own in rates.T]
            print(f"| {title} | {len(found)} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:3])
