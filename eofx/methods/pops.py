"""Principal oscillation patterns: the eigenmodes of a linear inverse model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr

from eofx.coords.spans import step_units
from eofx.linalg import dynamics
from eofx.linalg.dynamics import Dynamics
from eofx.methods.common import real_span
from eofx.results import modes, projection, summary
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes
from eofx.results.projection import NewData
from eofx.results.protocol import Summary

if TYPE_CHECKING:
    from eofx.plot import ModesPlot

_COPIES = 9  # of each EOF at the peak, counted in single precision


@dataclass(frozen=True, eq=False, repr=False)
class POPModes(Modes):
    """`lim.pops`: complex `Modes`, the least damped first, each with its period and decay time.

    A mode's anomalies are the real part of its PC times its pattern. The PC's phase grows with
    time, so the field runs through the pattern's real part, minus its imaginary part, minus its
    real part and its imaginary part, and a wave travels towards lower `phase`. The pattern is real
    and positive where its weighted amplitude is largest.

    POPs are not orthogonal. `variance_fraction` is the variance of each one's own anomalies, and
    where they cancel each other, the fractions add up to more than the EOFs have.

    Examples:
        >>> import eofx
        >>> pops = eofx.datasets.sample().eof.fit(3).lim().pops
        >>> pops.patterns.dtype.kind, pops.decay_time.units
        ('c', 'years')

    References:
        von Storch, Bürger, Schnur and von Storch (1995), Principal oscillation patterns: a review,
        J. Climate 8, 377-400.
    """

    _periods: np.ndarray
    _decay_times: np.ndarray

    _kind = "pop"
    _word = "POP"

    amplitude = property(modes.amplitude)
    phase = property(modes.phase)

    def __post_init__(self) -> None:
        self._periods.flags.writeable = False
        self._decay_times.flags.writeable = False

    @property
    def period(self) -> xr.DataArray:
        """In the record's steps. Infinite if a mode only decays; NaN if too fast for the lag."""
        return self._in_steps(self._periods, "period", "period")

    @property
    def decay_time(self) -> xr.DataArray:
        """The record's steps in which a mode's amplitude, left alone, falls to 1/e."""
        return self._in_steps(self._decay_times, "decay_time", "decay time")

    @property
    def plot(self) -> ModesPlot:
        """As for other `Modes`, with the period and the decay time over each map."""
        from eofx.plot import ModesPlot

        return ModesPlot(self, self._word, "Own variance")

    def _in_steps(self, values: np.ndarray, name: str, long_name: str) -> xr.DataArray:
        units = step_units(self._fit.samples)
        return self._fit.over_modes(values, name).assign_attrs(long_name=long_name, units=units)

    def _summary(self) -> Summary:
        fit = self._fit
        title = f"{summary.counted(fit.n_modes, 'POP')} of {summary.variable_names(fit)}"
        table = timescales(self._periods, self._decay_times, step_units(fit.samples))
        table["variance %"] = summary.formatted(100 * fit.fractions, ".2f")
        return Summary(title, summary.facts(fit), table)

    def _solve(self, data: NewData) -> np.ndarray:
        """The data are real, so gaps are bridged by the real patterns that the POPs span."""
        real = real_span(self._fit)
        series = projection.least_squares(real, data)
        return series @ (real.loadings @ projection.filters_of(self._fit).T)

    def _reordered(self, order: np.ndarray) -> Self:
        return replace(self, _periods=self._periods[order], _decay_times=self._decay_times[order])

    def _own_variables(self) -> dict[str, xr.Variable]:
        return {"period": self.period.variable, "decay_time": self.decay_time.variable}

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        return dataset["period"].values, dataset["decay_time"].values


def pops_of(eofs: Decomposition, model: Dynamics) -> POPModes:
    """The eigenmodes of dynamics whose states are the PCs of these EOFs."""
    eofs.require_maps(_COPIES * eofs.n_modes, "Under the budget of the fit, the POPs")
    eigenvalues, vectors, duals = model.oscillations()
    dtype = np.result_type(eofs.loadings, np.complex64)
    fit = eofs.with_maps(
        lambda maps: (vectors.T @ maps).astype(dtype),
        method="pop",
        series=eofs.series @ duals.T,
        filters=duals @ projection.filters_of(eofs),
        variances=_own_variances(vectors, duals, model),
        next_variance=np.nan,
        details={"lag": model.lag, "EOFs": eofs.n_modes},
    )
    # Adding zero turns -0j into 0j, so that a negative real value has the phase 180, never -180.
    fit = fit.with_default_signs().with_maps(lambda maps: maps + 0j)
    periods = dynamics.periods(eigenvalues, model.lag)
    return POPModes(fit, periods, dynamics.decay_times(eigenvalues, model.lag))


def timescales(periods: np.ndarray, decay_times: np.ndarray, units: str) -> pd.DataFrame:
    """For a summary."""
    words = {"inf": "none", "nan": "too fast"}
    table = {
        "POP": summary.formatted(np.arange(len(periods)) + 1, "d"),
        f"period ({units})": [words.get(text, text) for text in summary.formatted(periods, ".2f")],
        f"decay time ({units})": summary.formatted(decay_times, ".2f"),
    }
    return pd.DataFrame(table)


def _own_variances(vectors: np.ndarray, duals: np.ndarray, model: Dynamics) -> np.ndarray:
    """Of each mode's part of the state, in the weighted norm."""
    variances = []
    for vector, dual in zip(vectors.T, duals, strict=True):
        part = np.outer(model.sizes * vector, dual).real
        variances.append(np.trace(part @ model.covariance @ part.T))
    return np.array(variances)
