"""The tau test: does a linear inverse model hold at other lags than the one it was fitted at?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import as_slice
from eofx.blocks.workspace import counted
from eofx.coords.spans import step_units
from eofx.inference.monte_carlo import p_value_of
from eofx.linalg.dynamics import Dynamics, Simulator, check_pairs, regress
from eofx.preprocess.steps import Scale
from eofx.results.decomposition import Decomposition
from eofx.stats.lattice import Lattice

_N_REFITS = 20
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
    usual_misfit: np.ndarray  # what sampling alone gives, up to a factor that all records share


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

    lattice = Lattice.of(fit.samples, valid)  # a run goes on, unseen, through gaps and summers

    def record(simulator: Simulator, random: np.random.Generator) -> np.ndarray:
        runs = [simulator.draw(random, lattice.n_steps) for _ in range(lattice.n_members)]
        states = np.full(fit.series.shape, np.nan)
        states[valid] = lattice.gather(np.array(runs))
        states[rows] = baseline.fit(states[rows], overwrite=True)[0]
        return states

    # A fitted model has less memory than the true one. Fits to its own runs tell by how much.
    random = np.random.default_rng(seed)
    first_guess = model.simulator()
    pairs = fit.samples.windows(0, 1, valid)
    trials = (record(first_guess, random) for _ in range(_N_REFITS))
    refits = [regress(states[pairs], states[pairs + 1]) for states in trials]
    simulator = first_guess.without(np.mean(refits, axis=0) - first_guess.propagator)

    found = _compare(fit.series, starts, lags, model)
    generators = counted("Simulations", random.spawn(n_draws), n_draws)
    each = [_compare(record(simulator, own), starts, lags, model) for own in generators]
    chance = _Comparison(*np.moveaxis(np.array(each), 1, 0))

    # With Weibull's positions, a further draw falls below a quantile with just that probability.
    tails = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = np.quantile(
        chance.autocorrelation - chance.predicted, tails, 0, method="weibull"
    )
    # The misfit grows with memory, which is uncertain. So each is measured against what is usual
    # for its own fit.
    misfits = chance.misfit / chance.usual_misfit * found.usual_misfit
    p_value = p_value_of(misfits >= found.misfit)
    values = {
        "autocorrelation": found.autocorrelation,
        "predicted": found.predicted,
        "lower": found.predicted + lower,
        "upper": found.predicted + upper,
        "misfit": found.misfit,
        "threshold": np.quantile(misfits, level, 0, method="weibull"),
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

    def pairs(lag: int) -> tuple[np.ndarray, np.ndarray]:
        return scaled[as_slice(starts[lag])], scaled[as_slice(starts[lag] + lag)]

    own = pairs(model.lag)
    propagator = regress(*own)
    usual = _usual_excess(*own, propagator, max(lags) // model.lag)
    rows = []
    for lag in lags:
        power = lag // model.lag
        earlier, later = pairs(lag)
        products = earlier.T @ earlier
        direct = regress(earlier, later)
        powered = np.linalg.matrix_power(propagator, power)
        difference = direct - powered
        error = np.vdot(later, later) - np.trace(direct @ products @ direct.T)
        misfit = np.trace(difference @ products @ difference.T) / error
        shares = products / np.trace(products)
        autocorrelation = np.trace(direct @ shares)
        predicted = np.trace(powered @ shares)
        rows.append([autocorrelation, predicted, misfit, usual[power] / error])
    return _Comparison(*np.transpose(rows))


def _usual_excess(
    earlier: np.ndarray, later: np.ndarray, propagator: np.ndarray, highest: int
) -> np.ndarray:
    """By power, from 0: how far its squared errors exceed a direct fit's in a long linear record.

    The two fits differ by the chance products of the innovations within the longer lag. A pair of
    innovations counts by what the later one adds to the target, and the earlier one to the states.
    """
    from scipy.signal import convolve

    errors = later - earlier @ propagator.T
    innovation = errors.T @ errors / len(errors)
    precision = np.linalg.inv(earlier.T @ earlier / len(earlier))
    powers = [np.eye(len(propagator))]
    for _ in range(highest - 2):
        powers.append(propagator @ powers[-1])
    responses = np.array(powers)
    noise = responses @ innovation
    in_target = np.tensordot(noise, responses, axes=([1, 2], [1, 2]))
    in_states = np.tensordot(precision @ noise, responses, axes=([1, 2], [1, 2]))
    added = convolve(in_target, in_states).diagonal()[: highest - 1]
    return np.r_[0, 0, added.cumsum()]
