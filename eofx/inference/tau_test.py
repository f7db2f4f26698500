"""The tau test: does a linear inverse model hold at other lags than the one it was fitted at?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.coords.spans import step_units
from eofx.linalg.dynamics import Dynamics, check_pairs, regress
from eofx.preprocess.steps import Scale
from eofx.results.decomposition import Decomposition

_LONG_NAMES = {
    "autocorrelation": "autocorrelation of the PCs, weighted by their variance",
    "predicted": "autocorrelation that the model gives",
    "lower": "lower end of the autocorrelation's sampling range, if the model holds",
    "upper": "upper end of the autocorrelation's sampling range, if the model holds",
    "misfit": "share by which the error variance exceeds that of a fit at this lag",
    "threshold": "misfit that sampling stays below, if the model holds",
    "p_value": "chance of so large a misfit, if the model holds",
    "consistent": "whether the misfit is within sampling",
}


class _Comparison(NamedTuple):
    """One value for each lag."""

    autocorrelation: np.ndarray
    predicted: np.ndarray
    misfit: np.ndarray


def tau_test(
    fit: Decomposition, model: Dynamics, lags: Sequence[int], level: float, n_draws: int, seed: int
) -> xr.Dataset:
    """Compare the record with simulations of the model, each of which is fitted as it was.

    `lags` are whole multiples of the model's, so that no fit needs a logarithm.
    """
    valid = fit.valid
    starts = {lag: fit.samples.windows(0, lag, valid) for lag in (model.lag, *lags)}
    for lag in lags:
        check_pairs(fit.series, starts[lag], lag)
    # Removing a climatology and a trend changes the covariances, most at lags of whole years.
    steps = fit.preprocessor.of_anomalies().at(fit.samples).without(Scale)
    baseline, rows = steps.take(np.flatnonzero(valid))

    simulator = model.simulator()

    def draw(random: np.random.Generator) -> _Comparison:
        states = simulator.draw(random, len(valid))
        states[rows] = baseline.fit(states[rows], overwrite=True)[0]
        return _compare(states, starts, lags, model)

    found = _compare(fit.series, starts, lags, model)
    each = [draw(random) for random in np.random.default_rng(seed).spawn(n_draws)]
    chance = _Comparison(*np.moveaxis(np.array(each), 1, 0))

    # With Weibull's positions, a further draw falls below a quantile with just that probability.
    tails = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = np.quantile(
        chance.autocorrelation - chance.predicted, tails, 0, method="weibull"
    )
    p_value = (1 + np.sum(chance.misfit >= found.misfit, axis=0)) / (1 + n_draws)
    values = {
        "autocorrelation": found.autocorrelation,
        "predicted": found.predicted,
        "lower": found.predicted + lower,
        "upper": found.predicted + upper,
        "misfit": found.misfit,
        "threshold": np.quantile(chance.misfit, level, 0, method="weibull"),
        "p_value": p_value,
        "consistent": p_value > round(1 - level, 12),
    }
    variables = {name: ("lag", values[name], {"long_name": v}) for name, v in _LONG_NAMES.items()}
    coords = {"lag": ("lag", list(lags), {"units": step_units(fit.samples)})}
    attrs = {"eofx_test": "tau", "fitted_lag": model.lag, "level": level, "n_draws": n_draws}
    return xr.Dataset(variables, coords, attrs)


def _compare(
    states: np.ndarray, starts: dict[int, np.ndarray], lags: Sequence[int], model: Dynamics
) -> _Comparison:
    """Powers of the propagator at the model's lag, beside the propagators fitted at each lag."""
    scaled = states * model.sizes
    own = starts[model.lag]
    propagator = regress(scaled[own], scaled[own + model.lag])
    rows = []
    for lag in lags:
        earlier = scaled[starts[lag]]
        later = scaled[starts[lag] + lag]
        products = earlier.T @ earlier
        direct = regress(earlier, later)
        powered = np.linalg.matrix_power(propagator, lag // model.lag)
        difference = direct - powered
        error = np.vdot(later, later) - np.trace(direct @ products @ direct.T)
        misfit = np.trace(difference @ products @ difference.T) / error
        shares = products / np.trace(products)
        rows.append([np.trace(direct @ shares), np.trace(powered @ shares), misfit])
    return _Comparison(*np.transpose(rows))
