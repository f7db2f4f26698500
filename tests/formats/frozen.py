"""One small result of every kind, and the numbers that it gives.

`python tests/formats/frozen.py FOLDER` saves, with the eofx at hand, the kinds that the folder
lacks. Do that at each release; `test_frozen.py` then holds every later eofx to those files.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np
import xarray as xr

import eofx

INPUTS = "inputs.npz"
NUMBERS = "numbers.npz"


def make_inputs():
    """Values for 60 months and for 800 days, with a level, a trend, a seasonal cycle and modes."""
    random = np.random.default_rng(0)
    inputs = {}
    for name, n, year in (("months", 60, 12), ("other", 60, 12), ("days", 800, 365)):
        years = np.arange(n)[:, None] / year
        values = random.normal(size=(n, 4)) * [4, 3, 2, 1] @ random.normal(size=(4, 12))
        values += 280 + years * random.random(12) + 5 * np.cos(2 * np.pi * years)
        values += 0.3 * random.normal(size=values.shape)
        inputs[name] = values.reshape(n, 3, 4).round(2)
    inputs["holes"] = random.random((60, 3, 4)) < 0.05
    return inputs


def cases(inputs):
    """For each kind: a function that fits it, and the field that was fitted."""

    def field(values, freq, **calendar):
        time = xr.date_range("1990-01-01", periods=len(values), freq=freq, **calendar)
        coords = {"time": time, "lat": [10.0, 40.0, 70.0], "lon": [0.0, 30.0, 60.0, 90.0]}
        return xr.DataArray(values, coords, name="tas", attrs={"units": "K"})

    tas = field(inputs["months"], "MS")
    other = field(inputs["other"], "MS").rename("ts")
    days = field(inputs["days"], "D")
    model = field(inputs["months"], "MS", calendar="360_day", use_cftime=True).astype("f4")
    gappy = tas.where(~inputs["holes"])
    spoiled = tas + 200 * inputs["holes"]
    runs = xr.concat([tas, other.rename("tas")], "member").assign_coords(member=["a", "b"])
    both = xr.Dataset({"tas": tas, "ts": other})
    wind = (tas + 1j * other.values).rename("wind")
    table = tas.isel(lat=0, drop=True).rename(lon="site").assign_coords(site=list("abcd"))
    series = other.mean(["lat", "lon"])
    left, right = (field(inputs[name], "YS").eof.means_of("year") for name in ("months", "other"))
    pooled = {"dim": ("member", "time")}
    return {
        "plain": (lambda: eofx.fit(tas, 3), tas),
        "months": (lambda: eofx.fit(model, 2, months="DJF", base_period=(1990, 1993)), model),
        "season": (lambda: eofx.fit(tas, 2, season="JJA", lat=(0, 50)), tas),
        "detrended": (lambda: eofx.fit(tas, 3, detrend=2, standardize=True), tas),
        "regressed": (lambda: eofx.fit(tas, 3, detrend=series, standardize="monthly"), tas),
        "daily": (lambda: eofx.fit(days, 2, months="JJA", detrend=True), days),
        "gaps": (lambda: eofx.fit(gappy, 3), gappy),
        "table": (lambda: eofx.fit(table, 2, center=False), table),
        "by": (lambda: eofx.fit(runs, 2, by="member"), runs),
        "pooled": (lambda: eofx.fit(runs, 2, **pooled), runs),
        "dataset": (lambda: eofx.fit(both, 3), both),
        "complex": (lambda: eofx.fit(wind, 2), wind),
        "varimax": (lambda: eofx.fit(tas, 3).rotate(), tas),
        "promax": (lambda: eofx.fit(tas, 3).rotate("promax"), tas),
        "hilbert": (lambda: eofx.hilbert(tas, 2), tas),
        "extended": (lambda: eofx.extended(both, 2, lags=[-1, 0, 2]), both),
        "extended_varimax": (lambda: eofx.extended(tas, 3, lags=2).rotate(), tas),
        "ppca": (lambda: eofx.ppca(gappy, 3), gappy),
        "ppca_varimax": (lambda: eofx.ppca(tas, 3).rotate(), tas),
        "robust": (lambda: eofx.robust(spoiled, 2), tas),
        "robust_varimax": (lambda: eofx.robust(spoiled, 2).rotate(), tas),
        "sparse": (lambda: eofx.sparse(tas, 3), tas),
        "mca": (lambda: eofx.mca(tas, other, 2, lag=1, detrend=True), tas),
        "cca": (lambda: eofx.cca(tas, other, 2, n_pcs=3, standardize=True), tas),
        "rda": (lambda: eofx.rda(tas, other, 2, n_pcs=3), tas),
        # Since format 2.
        "band": (
            lambda: eofx.fit(days, 2, months="JJA", lowpass="3 days", highpass="9 days"),
            days,
        ),
        "separate": (lambda: eofx.fit(runs, 2, ensemble="separate", **pooled), runs),
        "mca_varimax": (lambda: eofx.mca(tas, other, 2).rotate(), tas),
        "hilbert_mca": (lambda: eofx.hilbert_mca(tas, other, 2), tas),
        "calibration": (lambda: eofx.fit(tas, 2).calibrate(series, 2), tas),
        "internal": (lambda: eofx.fit(runs, 2, ensemble="internal", **pooled), runs),
        "persistent": (lambda: eofx.fit(tas, 3).persistent("3 months"), tas),
        "lim": (lambda: eofx.fit(tas, 3, lowpass="6 months").lim(), tas),
        "pops": (lambda: eofx.fit(tas, 3, lowpass="6 months").lim().pops, tas),
        "regimes": (lambda: eofx.fit(tas, 3).regimes(2), tas),
        "evaluation": (lambda: eofx.fit(tas, 2).evaluate({"one": model, "runs": runs}), tas),
        "skill": (lambda: eofx.cca(left, right, 2, n_pcs=3).cross_validate(left, right), left),
    }


def members(result, names):
    return {name: getattr(result, name) for name in names.split()}


def numbers_of(result, field):
    """All that a result tells, as plain arrays by name."""
    if isinstance(result, eofx.Coupled):
        found = {
            "singular_values": result.singular_values,
            "correlation": result.correlation,
            "covariance_fraction": result.covariance_fraction,
            "homogeneous": result.homogeneous().left,
            "heterogeneous": result.heterogeneous("regression").right,
            "prediction": result.predict(field, anomalies=False),
            "left_projection": result.left.project(field),
            "right_patterns": result.right.patterns,
            "right_pcs": result.right.pcs,
        }
    elif isinstance(result, eofx.Calibration):
        found = {"coefficients": result.coefficients, **result.skill, **result.predict(field)}
    elif isinstance(result, eofx.LinearInverseModel):
        found = members(result, "lag n_pairs propagator operator noise_covariance")
        found |= members(result.pops, "period decay_time patterns")
        found |= {"forecast": result.forecast(field, [2]), "growth": result.growth([1, 2])}
    elif isinstance(result, eofx.Regimes):
        found = members(result, "labels centroids patterns frequency duration transitions")
        found |= members(result, "explained n_modes") | {"assigned": result.assign(field)}
    elif isinstance(result, eofx.Evaluation):
        found = members(result, "pattern_correlation rms_difference amplitude_ratio match pattern")
        found |= members(result, "variance_fraction spread_ratio observed sampling_range")
        found |= result.series
    elif isinstance(result, eofx.Skill):
        found = members(result, "prediction probability category correlation rmse rpss n_modes")
        found |= {f"new {name}": new for name, new in result.predict(field)._asdict().items()}
    else:
        names = ["patterns", "eofs", "pcs", "scores", "eigenvalues", "variance_fraction"]
        names += ["total_variance", "amplitude", "phase", "outliers"]
        names += ["noise_variance", "log_likelihood", "pc_uncertainty"]
        names += ["ratio", "noise_threshold", "period", "decay_time"]
        found = {name: getattr(result, name) for name in names if hasattr(result, name)}
        found["projection"] = result.project(field)
        with contextlib.suppress(eofx.InputError):  # internal modes lack the ensemble mean
            found["reconstruction"] = result.reconstruct(anomalies=False)
        found["anomalies"] = result.reconstruct(1)
    return {
        name: np.asarray(value.to_dataarray() if isinstance(value, xr.Dataset) else value)
        for name, value in found.items()
    }


def freeze(folder):
    if not folder.exists():
        folder.mkdir()
        np.savez_compressed(folder / INPUTS, **make_inputs())
        np.savez_compressed(folder / NUMBERS)
    numbers = dict(np.load(folder / NUMBERS))
    for kind, (fit, field) in cases(dict(np.load(folder / INPUTS))).items():
        if (folder / f"{kind}.nc").exists():
            continue
        result = fit()
        result.save(folder / f"{kind}.nc")
        numbers |= {f"{kind}/{name}": v for name, v in numbers_of(result, field).items()}
    np.savez_compressed(folder / NUMBERS, **numbers)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
