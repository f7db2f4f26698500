"""Reforecasts that are filed under a year and the date of the forecast that they go with."""

from __future__ import annotations

import numpy as np
import xarray as xr

from eofx.coords import calendars, roles
from eofx.coords.calendars import DAY, LEAP_DAY, YEAR
from eofx.coords.leads import Field
from eofx.coords.timeline import stamp_keys, with_plain_dates


def with_true_starts(field: Field) -> Field:
    """With one axis `init` for IRI's `hdate` and `S`: the day of `S` in the year of `hdate`."""
    if not {"hdate", "S"} <= set(field.coords) or set(field["hdate"].dims) & set(field["S"].dims):
        return field
    dated = with_plain_dates(field.coords.to_dataset())
    years = stamp_keys(xr.Variable("start", dated["hdate"].values.ravel()), "hdate")
    issued = dated["S"].variable
    if years is None or not roles.holds_dates(issued):
        return field
    days = calendars.to_keys(issued.values.ravel()) % YEAR
    days[days // DAY == LEAP_DAY] -= DAY  # ECMWF starts those on the 28th, in every year
    starts = calendars.to_dates(np.add.outer(years // YEAR * YEAR, days).ravel(), issued.values)

    dims = [*dated["hdate"].dims, *issued.dims]
    bare = field.drop_vars(["hdate", "S", roles.START, roles.END], errors="ignore")
    if not dims:
        return bare.assign_coords(init=starts[0])
    return bare.stack(init=dims, create_index=False).assign_coords(init=starts)
