"""What follows a fit: maps, projection, reconstruction, gap filling and figures; and start-up."""

import io
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import peers
import xarray as xr
from fields import Spec, cached
from harness import Case
from scipy import stats
from suite_fit import SMALL, WIDE

import eofx

DAILY = (Spec(3652, 17, 33, daily=True), Spec(7305, 29, 144, daily=True))


def fitted(spec, lazy=False):
    def setup(folder):
        da = cached(spec)(folder)
        modes = eofx.fit(da)
        peer = cache(lambda: peers.with_xeofs(da))  # made in the first run; the best run counts
        return da.chunk(time=120) if lazy else da, modes, peer

    return setup


def with_series(spec):
    def setup(folder):
        da = cached(spec)(folder)
        return da, da[:, 0, 0].reset_coords(drop=True)

    return setup


def daily_corr_by_hand(da, series):
    grouped = da.groupby("time.dayofyear")
    return xr.corr(grouped - grouped.mean(), series, "time")


def corr_by_hand(da, series):
    return xr.corr(peers.anomalies(da), series, "time").compute()


def with_two_series(spec):
    def setup(folder):
        da = cached(spec)(folder)
        return da, *(da[:, 0, column].reset_coords(drop=True) for column in (0, 1))

    return setup


def effective_share(anomalies):
    """Of the samples, from the lag-1 autocorrelation."""
    r = xr.corr(anomalies, anomalies.shift(time=1), "time")
    return (1 - r) / (1 + r)


def composite_by_hand(da, series, _, memory=True):
    anomalies = peers.anomalies(da)
    index = peers.anomalies(series)
    share = effective_share(anomalies) if memory else 1
    moments = []
    for cases in (index > index.std(), index < -index.std()):
        chosen = anomalies.isel(time=cases)
        moments += [chosen.mean("time"), chosen.std("time"), len(chosen) * share]
    return moments[0] - moments[3], stats.ttest_ind_from_stats(*map(np.asarray, moments)).pvalue


def trend_by_hand(da):
    """With the test of Santer et al. (2000)."""
    slope, residuals = detrended(peers.anomalies(da))
    freedom = len(da) * effective_share(residuals) - 2
    error = residuals.std("time") / float(da.time.astype(float).std()) / np.sqrt(freedom)
    return slope, 2 * stats.t.sf(abs(slope / error), freedom)


def congruent_by_hand(da, series, _):
    field_trend, field = detrended(peers.anomalies(da))
    index_trend, index = detrended(peers.anomalies(series))
    congruent = xr.cov(field, index, "time") / index.var(ddof=1) * index_trend
    return field_trend, congruent, field_trend - congruent


def detrended(da):
    line = da.polyfit("time", 1).polyfit_coefficients
    return line.sel(degree=1), da - xr.polyval(da.time, line)


def partial_by_hand(da, series, control):
    control = peers.anomalies(control)

    def residual(anomalies):
        return anomalies - control * xr.cov(anomalies, control, "time") / control.var(ddof=1)

    return xr.corr(residual(peers.anomalies(da)), residual(peers.anomalies(series)), "time")


def filter_by_hand(da, half, shortest, longest=None):
    """Lanczos weights that keep the periods between the two, in steps."""
    lags = np.arange(-half, half + 1)

    def lowpass(period):
        weights = np.sinc(2 * lags / period) * np.sinc(lags / (half + 1))
        return weights / weights.sum()

    weights = lowpass(shortest) - (lowpass(longest) if longest else 0)
    grouped = da.groupby("time.dayofyear" if da.time.dt.day.max() > 28 else "time.month")
    windows = (grouped - grouped.mean()).rolling(time=len(lags), center=True).construct("window")
    return windows.dot(xr.DataArray(weights.astype(da.dtype), dims="window"))


def teleconnections(spec):
    """The calls of a paper on them."""
    rows = {
        "composite difference": {
            "eofx": lambda d: eofx.composite(d[0], d[1], difference=True),
            "groupby, lag-1 test": lambda d: composite_by_hand(*d),
            "groupby, test without memory": lambda d: composite_by_hand(*d, memory=False),
        },
        "trend": {
            "eofx": lambda d: eofx.trend(d[0]),
            "polyfit, lag-1 test": lambda d: trend_by_hand(d[0]),
            "polyfit, no test": lambda d: peers.anomalies(d[0]).polyfit("time", 1),
        },
        "congruent trend": {
            "eofx": lambda d: eofx.congruent_trend(d[0], d[1]),
            "polyfit": lambda d: congruent_by_hand(*d),
        },
        "partial correlation": {
            "eofx": lambda d: eofx.correlation_map(d[0], d[1], control=d[2]),
            "xr.corr, no test": lambda d: partial_by_hand(*d),
        },
        "low-pass of 2 years": {
            "eofx": lambda d: eofx.anomalies(d[0], lowpass="2 years"),
            "rolling.construct": lambda d: filter_by_hand(d[0], 24, 24),
        },
        "low-pass of 10 years": {
            "eofx": lambda d: eofx.anomalies(d[0], lowpass="10 years"),
            "rolling.construct": lambda d: filter_by_hand(d[0], 120, 120),
        },
    }
    if spec.daily:
        rows = {
            "band of 2.5 to 6 days": {
                "eofx": lambda d: eofx.anomalies(d[0], lowpass="2.5 days", highpass="6 days"),
                "rolling.construct": lambda d: filter_by_hand(d[0], 30, 2.5, 6),
            }
        }
    for name, contenders in rows.items():
        title = f"teleconnections: {name}, {spec}"
        yield Case(title, with_two_series(spec), contenders, spec.nbytes)


def project_by_hand(da, modes):
    eofs = modes.eofs.values.reshape(modes.n_modes, -1)
    return peers.weighted_matrix(da) @ eofs.T


def with_hindcast(spec, n_members=10, n_leads=6):
    """Starts in each month of twenty years."""

    def setup(folder):
        da = cached(spec)(folder)
        steps = xr.DataArray(np.arange(240)[:, None] + np.arange(n_leads), dims=("init", "lead"))
        lead = ("lead", np.arange(n_leads), {"units": "months"})
        run = da.drop_vars("time").isel(time=steps)
        run = run.assign_coords(init=da.time.values[:240], lead=lead)
        return xr.concat([run] * n_members, "member"), eofx.fit(da)

    return setup


def hindcast_by_hand(hindcast, modes):
    drift = hindcast.mean("member").groupby("init.month").mean()
    weighted = modes.eofs * np.sqrt(np.cos(np.deg2rad(hindcast.lat))).astype("f4")
    return xr.dot(hindcast.groupby("init.month") - drift, weighted, dim=["lat", "lon"])


def fill_by_hand(da, rank=20, sweeps=10):
    """A fixed rank and a fixed number of sweeps, with no cross-validation."""
    from sklearn.utils.extmath import randomized_svd

    values = peers.anomalies(da).values.reshape(len(da), -1)
    gaps = np.isnan(values)
    values[gaps] = 0
    for _ in range(sweeps):
        u, s, vt = randomized_svd(values, rank, random_state=0)
        np.copyto(values, u * s @ vt, where=gaps)


def png(figure):
    import matplotlib.pyplot as plt

    figure.savefig(io.BytesIO(), format="png", dpi=100)
    plt.close(figure)


def map_by_hand(pattern):
    import cartopy.crs as ccrs
    import matplotlib.pyplot as plt

    ax = plt.figure().add_subplot(projection=ccrs.Robinson(180))
    pattern.plot.contourf(ax=ax, transform=ccrs.PlateCarree(), levels=15)
    png(ax.figure)


def command(*words):
    return lambda _: subprocess.run(words, check=True, capture_output=True)


def cases():
    yield Case(
        f"hindcast of 240 starts, 10 members and 6 leads less its drift, {SMALL}",
        with_hindcast(SMALL),
        {
            "eofx": lambda d: d[1].project(d[0], climatology="own"),
            "by hand": lambda d: hindcast_by_hand(*d),
        },
    )
    for spec in (SMALL, WIDE):
        for lazy in (False, True):
            title, setup = f"{spec}{', dask' * lazy}", fitted(spec, lazy)
            yield Case(
                f"correlation map on one series, {title}",
                setup,
                {
                    "eofx": lambda d: eofx.correlation_map(d[0], d[1].pcs.sel(mode=1)),
                    "xr.corr": lambda d: corr_by_hand(d[0], d[1].pcs.sel(mode=1).astype("f4")),
                },
            )
            yield Case(
                f"projection, {title}",
                setup,
                {
                    "eofx": lambda d: d[1].project(d[0]),
                    "by hand": lambda d: project_by_hand(d[0], d[1]),
                    "xeofs": lambda d: d[2]().transform(peers.anomalies(d[0])).compute(),
                },
            )
        yield Case(
            f"regression maps on 3 PCs, {spec}",
            fitted(spec),
            {
                "eofx": lambda d: eofx.regression_map(d[0], d[1].pcs[:, :3]),
                "xr.corr": lambda d: corr_by_hand(d[0], d[1].pcs[:, :3].astype("f4")),
            },
        )
        yield Case(
            f"reconstruction, {spec}",
            fitted(spec),
            {
                "eofx": lambda d: d[1].reconstruct(),
                "xeofs": lambda d: d[2]().inverse_transform(d[2]().scores()),
            },
        )
        yield Case(
            f"anomalies, {spec}", cached(spec), {"eofx": eofx.anomalies, "groupby": peers.anomalies}
        )
        gappy = spec._replace(gaps=0.1)
        yield Case(
            f"gap filling, {gappy}",
            cached(gappy),
            {"eofx": eofx.fill_gaps, "by hand": fill_by_hand},
        )
        yield Case(
            f"one map as PNG, {spec}",
            lambda folder, spec=spec: (
                cached(spec)(folder)[0].rolling(lat=9, lon=9, min_periods=1).mean() - 285
            ),
            {"eofx": lambda p: png(p.eof.plot().figure), "contourf": map_by_hand},
        )
        yield from teleconnections(spec)
    for spec in DAILY:
        yield from teleconnections(spec)
        yield Case(
            f"correlation map on one series, {spec}",
            with_series(spec),
            {
                "eofx": lambda d: eofx.correlation_map(*d),
                "xr.corr": lambda d: daily_corr_by_hand(*d),
            },
        )
    python, script = sys.executable, str(Path(sys.executable).with_name("eofx"))
    yield Case(
        "import, ready to fit",
        Path,
        {
            "eofx": command(python, "-c", "import eofx; eofx.fit"),
            "xeofs": command(python, "-c", "import xeofs"),
        },
    )
    yield Case("eofx --help", Path, {"eofx": command(script, "--help")})
