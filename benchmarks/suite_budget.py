"""The peak resident memory of every analysis of 2 GB of files, under a budget of 600 MB."""

from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr
from fields import Spec, in_files
from harness import Case

import eofx

MONTHLY = Spec(960, 361, 1440)
DAILY = Spec(14600, 131, 260, daily=True)
FEW = {"n_draws": 39}  # the peak is reached within one batch of draws


class Record:
    """The files of one field, and what the calls start from."""

    def __init__(self, spec, folder, max_memory="600MB"):
        self.spec = spec
        self.folder = Path(folder)
        self.budget = {"max_memory": max_memory}

    def opened(self, **changes):
        pattern = in_files(self.spec._replace(**changes), compressed=False)(self.folder)
        return eofx.open(pattern).assign_attrs(units="hPa")

    @cached_property
    def field(self):
        return self.opened()

    @cached_property
    def gappy(self):
        return self.opened(gaps=0.1)

    @cached_property
    def modes(self):
        return self.field.eof.fit(**self.budget)

    @cached_property
    def series(self):
        noise = np.random.default_rng(0).normal(size=self.spec.n_times)
        return xr.DataArray(noise, {"time": self.field.time})

    @property
    def halves(self):
        middle = self.spec.n_lat // 2
        return self.field[:, :middle], self.field[:, middle:]

    @property
    def members(self):
        """Two members, each with half of the longitudes."""
        even = self.field[..., : self.spec.n_lon // 2]
        odd = self.field[..., self.spec.n_lon // 2 :].assign_coords(lon=even.lon)
        return xr.concat([even, odd], "member").assign_coords(member=[1, 2])

    @property
    def coarse(self):
        return xr.Dataset(coords={"lat": np.arange(-87.5, 90, 5), "lon": np.arange(0, 360, 5.0)})

    def written(self, result):
        path = self.folder / "result.nc"
        result.to_netcdf(path)
        path.unlink()

    def saved(self, result):
        result.save(self.folder / "saved.nc")

    def index(self, name, units="hPa"):
        return eofx.index(self.field.assign_attrs(units=units), name, **self.budget)


CALLS = {
    "fit": lambda r: r.modes,
    "fit, 50 modes": lambda r: r.field.eof.fit(50, **r.budget),
    "fit, 50 modes, saved": lambda r: r.saved(r.field.eof.fit(50, **r.budget)),
    "fit, all modes": lambda r: r.field.eof.fit(1.0, **r.budget),
    "fit, 90 % of the variance": lambda r: r.field.eof.fit(0.9, **r.budget),
    "fit, filtered": lambda r: r.field.eof.fit(lowpass="1 year", detrend=True, **r.budget),
    "fit, by member": lambda r: r.members.eof.fit(by="member", **r.budget),
    "fit, internal": lambda r: r.members.eof.fit(
        dim=("member", "time"), ensemble="internal", **r.budget
    ),
    "fit, gaps": lambda r: r.gappy.eof.fit(**r.budget),
    "fill_gaps": lambda r: r.written(r.gappy.eof.fill_gaps(**r.budget)),
    "anomalies": lambda r: r.written(r.field.eof.anomalies(**r.budget)),
    "anomalies, filtered": lambda r: r.written(r.field.eof.anomalies(lowpass="1 year", **r.budget)),
    "matrix": lambda r: r.written(r.field.eof.matrix(**r.budget).reset_coords(drop=True)),
    "reconstruct": lambda r: r.written(r.modes.reconstruct()),
    "area_mean": lambda r: r.field.eof.area_mean(**r.budget).compute(),
    "regrid": lambda r: r.field.eof.regrid(r.coarse).eof.fit(**r.budget),
    "index ao": lambda r: r.index("ao"),
    "index nao": lambda r: r.index("nao"),
    "index pna": lambda r: r.index("pna", "m"),
    "index nino34": lambda r: r.index("nino34", "K"),
    "index_modes": lambda r: r.field.eof.index_modes("ao", **r.budget),
    "project": lambda r: r.modes.project(r.field, **r.budget),
    "project, gaps": lambda r: r.modes.project(r.gappy, **r.budget),
    "project, own climatology": lambda r: r.modes.project(r.field, climatology="own", **r.budget),
    "rotate": lambda r: r.modes.rotate(),
    "significance": lambda r: r.modes.significance(r.field, **FEW),
    "bootstrap": lambda r: r.modes.bootstrap(r.field, **FEW),
    "split_test": lambda r: r.modes.split_test(r.field, **FEW),
    "regression_map": lambda r: r.field.eof.regression_map(r.series, **r.budget),
    "regression_map, 3 lags": lambda r: r.field.eof.regression_map(
        r.series, lag=[0, 1, 2], **r.budget
    ),
    "maps of modes": lambda r: r.modes.correlation_map(r.field, **r.budget),
    "composite": lambda r: r.field.eof.composite(r.series, **r.budget),
    "trend": lambda r: r.field.eof.trend(**r.budget),
    "congruent_trend": lambda r: r.field.eof.congruent_trend(r.series, **r.budget),
    "mca": lambda r: eofx.mca(*r.halves, **r.budget),
    "mca, significance": lambda r: eofx.mca(*r.halves, **r.budget).significance(),
    "cca": lambda r: eofx.cca(*r.halves, **r.budget),
    "rda": lambda r: eofx.rda(*r.halves, **r.budget),
    "hilbert_mca": lambda r: eofx.hilbert_mca(*r.halves, **r.budget),
    "hilbert": lambda r: r.field.eof.hilbert(**r.budget),
    "extended": lambda r: r.field.eof.extended(4, lags=3, **r.budget),
    "sparse": lambda r: r.field.eof.sparse(**r.budget),
    "ppca": lambda r: r.gappy.eof.ppca(**r.budget),
    "robust": lambda r: r.field.eof.robust(**r.budget),
    "low_frequency": lambda r: r.modes.low_frequency("5 years"),
    "evaluate": lambda r: r.modes.evaluate({"run": r.field}, **r.budget),
    "cross_validate": lambda r: r.modes.cross_validate(r.field, r.series, block=2),
    "lim": lambda r: r.modes.lim().forecast(r.field, **r.budget),
    "lim, cross_validate": lambda r: r.modes.lim().cross_validate(r.field, block=8),
    "regimes": lambda r: r.modes.regimes(4).assign(r.field),
    "regimes, composite": lambda r: r.modes.regimes(4).composite(r.field),
}


def or_refusal(call):
    def contender(record):
        try:
            call(record)
        except MemoryError as refusal:
            return str(refusal)
        return None

    return contender


def with_files(spec):
    def setup(folder):
        for gaps in (0.0, 0.1):
            in_files(spec._replace(gaps=gaps), compressed=False)(folder)
        return Record(spec, folder)

    return setup


def cases():
    for spec in (MONTHLY, DAILY):
        for name, call in CALLS.items():
            yield Case(f"{name}, {spec}", with_files(spec), {"eofx": or_refusal(call)})
