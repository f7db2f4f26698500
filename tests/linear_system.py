"""An Ornstein-Uhlenbeck process on a grid, made with nothing from eofx.

It has an oscillation of period 20 that decays in 10 steps, driven by a mode that decays in 4.
"""

import numpy as np
import xarray as xr
from scipy.linalg import expm, solve_continuous_lyapunov

OPERATOR = np.array([[-0.1, -np.pi / 10, 0.8], [np.pi / 10, -0.1, 0], [0, 0, -0.25]])
NOISE = np.array([[0.5, 0.1, 0], [0.1, 0.5, 0], [0, 0, 0.8]])
STATIONARY = solve_continuous_lyapunov(OPERATOR, -NOISE)
GRID = {"lat": np.linspace(-75, 75, 6), "lon": np.arange(0, 360, 40.0)}
BASIS = np.random.default_rng(0).normal(size=(3, 54))


def ornstein_uhlenbeck(n_steps, seed=0):
    step = expm(OPERATOR)
    random = np.random.default_rng(seed)
    innovation = np.linalg.cholesky(STATIONARY - step @ STATIONARY @ step.T)
    states = random.normal(size=(n_steps, 3)) @ innovation.T
    states[0] = np.linalg.cholesky(STATIONARY) @ random.normal(size=3)
    for row in range(1, n_steps):
        states[row] += step @ states[row - 1]
    return states


def as_field(states, freq="MS", calendar="standard"):
    """Without `freq`, it has no dates."""
    values = (states @ BASIS).reshape(len(states), 6, 9)
    field = xr.DataArray(values, GRID, ("time", "lat", "lon"), "tas", {"units": "K"})
    if freq is None:
        return field
    time = xr.date_range("1980-01-01", periods=len(states), freq=freq, calendar=calendar)
    return field.assign_coords(time=time)
