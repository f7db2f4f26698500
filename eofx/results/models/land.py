"""Land that a model fills with a constant, which must not be mixed into its coasts."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from eofx.coords import roles
from eofx.preprocess.codes.land import FEWEST_STEPS, constant_values
from eofx.preprocess.regridding import regrid
from eofx.preprocess.screening import Levels
from eofx.results.decomposition import Decomposition

_PROBED_STEPS = 24
_LEAST_ON_LAND = 0.5


def without_filled_land(fit: Decomposition, field: xr.DataArray) -> xr.DataArray:
    """With gaps in the cells that always hold one value, if most lie where none was observed.

    A constant that lies mostly in observed cells is data, as under sea ice or in a desert.
    """
    times = roles.time_dims(field)
    if fit.weights.used.all() or not times:
        return field
    is_filled = _commonest_constant(field, times[0])
    if not is_filled.any():
        return field
    grid = fit.space.grids[0]
    shares = regrid(is_filled.astype(float), grid, missing=())
    is_empty = xr.Variable(grid.dims, fit.space.split(~fit.weights.used)[0])
    if not set(grid.dims) <= set(shares.dims):
        return field
    on_land = shares.variable.where(is_empty).sum()
    if not on_land > _LEAST_ON_LAND * shares.variable.sum():
        return field
    return field.copy(deep=False, data=field.variable.where(~is_filled.variable).data)


def _commonest_constant(field: xr.DataArray, time: Hashable) -> xr.DataArray:
    """The cells that hold it. The steps are drawn at random, so as not to keep to one month."""
    order = np.random.default_rng(0).permutation(field.sizes[time])
    probed = field.isel({time: np.sort(order[:_PROBED_STEPS])}).transpose(time, ...)
    panel = probed.values.reshape(len(probed), -1)
    constants = constant_values(panel)
    constants[np.sum(~np.isnan(panel), axis=0) < FEWEST_STEPS] = np.nan
    values, counts = Levels.of(constants)
    commonest = values[counts.argmax()] if values.size else np.nan
    one_map = probed.isel({time: 0}, drop=True).drop_attrs(deep=False)
    return one_map.copy(data=(constants == commonest).reshape(one_map.shape)).drop_encoding()
