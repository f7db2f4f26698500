"""Regridding to 2.5°, against xarray's linear `interp`, which leaves the date line open."""

import numpy as np
import xarray as xr
from fields import Spec, cached, in_files
from harness import Case

import eofx

MODEL = Spec(1800, 181, 360)
GRID = xr.Dataset(coords={"lat": np.arange(90, -91, -2.5), "lon": np.arange(0, 360, 2.5)})
WINTER = {"months": "DJF", "lat": (20, 90)}


def interpolated(pattern):
    with xr.open_mfdataset(pattern) as dataset:
        return dataset.tas.interp_like(GRID).compute()


def winter_modes(pattern):
    with xr.open_mfdataset(pattern) as dataset:
        return dataset.tas.interp_like(GRID).eof.fit(3, **WINTER)


def cases():
    yield Case(
        f"regrid in memory, {MODEL}",
        cached(MODEL),
        {
            "eofx": lambda field: field.eof.regrid(GRID),
            "bilinear": lambda field: field.eof.regrid(GRID, method="bilinear"),
            "interp": lambda field: field.interp_like(GRID),
        },
    )
    yield Case(
        f"regrid from files, {MODEL}",
        in_files(MODEL),
        {
            "eofx": lambda pattern: eofx.open(pattern).eof.regrid(GRID).compute(),
            "reading alone": lambda pattern: eofx.open(pattern).compute(),
            "interp": interpolated,
        },
    )
    yield Case(
        f"regrid from files and fit northern winters, {MODEL}",
        in_files(MODEL),
        {
            "eofx": lambda pattern: eofx.open(pattern).eof.regrid(GRID).eof.fit(3, **WINTER),
            "interp, then eofx": winter_modes,
        },
    )
