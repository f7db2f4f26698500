"""Linear inverse models: the leading PCs as a stable linear system that white noise drives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import Size
from eofx.coords import roles
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, only
from eofx.coords.roles import F
from eofx.coords.spans import step_units, whole_steps
from eofx.errors import InputError
from eofx.inference import lim_hindcast, tau_test
from eofx.inference.record import check_draws
from eofx.inference.report import pattern_variables
from eofx.linalg import dynamics
from eofx.linalg.dynamics import Dynamics
from eofx.methods.pops import POPModes, pops_of, timescales
from eofx.preprocess import ahead
from eofx.preprocess.new_data import Source
from eofx.preprocess.options import Missing
from eofx.results import protocol, summary
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes, decomposition_of, rearranged
from eofx.results.protocol import Groups, Restore, Summary
from eofx.results.skill import Skill
from eofx.stats.folds import Scheme

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Span = int | str  # a number of the record's steps, or a span of time such as "6 months"
Spans = Span | Sequence[Span]

_DECAY_TIMES_SHOWN = 3  # of the least damped mode, over which growth is followed
_MOST_LEADS = 500  # of that curve
_TESTED_LAGS = 12  # in multiples of the fitted one


@dataclass(frozen=True, eq=False, repr=False)
class LinearInverseModel:
    """dx/dt = L x + white noise, where x holds the PCs. From `modes.lim`.

    Its matrices act on the PCs, which have unit variance, and lie over `mode` and `from_mode`.
    Times are in the record's steps, which `units` names.

    Attributes:
        modes: The EOFs whose PCs are the state.

    Examples:
        >>> import eofx
        >>> eofx.datasets.sample().eof.fit(3).lim().propagator.dims
        ('mode', 'from_mode')
    """

    modes: Modes
    _model: Dynamics

    _kind: ClassVar[str] = "lim"

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    @property
    def lag(self) -> int:
        """The steps between the two states of a pair."""
        return self._model.lag

    @property
    def units(self) -> str:
        """What the record's steps are, such as "months"."""
        return step_units(self._fit.samples)

    @property
    def n_pairs(self) -> int:
        """How many pairs of states the propagator was fitted to."""
        return len(self._fit.samples.windows(0, self.lag, self._fit.valid))

    @property
    def propagator(self) -> xr.DataArray:
        """G: the regression of each PC on all the PCs `lag` steps before."""
        return self._matrix(self._model.propagator, "propagator", "propagator over one lag")

    @property
    def operator(self) -> xr.DataArray:
        """L = log(G) / lag, per step. It is an error if G has a negative eigenvalue."""
        return self._matrix(self._model.operator, "operator", "linear operator, per step")

    @property
    def noise_covariance(self) -> xr.DataArray:
        """Q = -(L C + C Lᵀ), per step, where C is the covariance of the PCs.

        Negative `noise_eigenvalues` are set to zero, and the others scaled to keep their sum.
        """
        noise = self._model.as_covariance(self._model.noise_balance())
        return self._matrix(noise, "noise_covariance", "covariance of the noise, per step")

    @property
    def noise_eigenvalues(self) -> xr.DataArray:
        """The variance per step of each pattern of noise, before negative ones are set to zero.

        They are in the units of `modes.eigenvalues`. Large negative ones speak against the model.
        """
        values = self._model.variances_of(self._model.noise_balance())
        numbers = {"noise_mode": self._fit.numbers}
        return xr.DataArray(values, numbers, "noise_mode", "noise_eigenvalues")

    @property
    def pops(self) -> POPModes:
        """The principal oscillation patterns: the eigenmodes, one of each conjugate pair."""
        return self._pops

    def forecast(
        self,
        field: Field | None = None,
        leads: Spans | None = None,
        *,
        anomalies: bool = False,
        climatology: Source = "fitted",
        regrid: bool = False,
        missing: Missing = None,
        max_memory: Size = None,
    ) -> xr.DataArray:
        """The PCs that the model expects some steps after each step of a field.

        Args:
            field: A record or a single map, as for `Modes.project`. By default the fitted record.
            leads: One or several, as steps or spans such as "6 months". By default the lag.
            anomalies, climatology, regrid, missing, max_memory: As in `Modes.project`.

        Returns:
            PCs over `init`, `lead` and `mode`, for `modes.reconstruct(pcs=...)`. The coordinate
            `valid_time` says when each is valid, and `spread` is the standard deviation of its
            error. For a single map, `init` is a scalar.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> heights.eof.fit(3).lim().forecast(heights[-5:], leads=[1, 2]).sizes
            Frozen({'init': 5, 'lead': 2, 'mode': 3})
        """
        steps = self._steps("leads", leads, least=0)
        propagators = np.array([self._model.over(lead) for lead in steps])
        pcs = self.modes.pcs
        if field is not None:
            ahead.check_not_forecast(field)
            pcs = self.modes.project(
                field,
                anomalies=anomalies,
                climatology=climatology,
                regrid=regrid,
                missing=missing,
                max_memory=max_memory,
            )
        later = ahead.propagated(pcs, propagators, steps, self._fit.samples)
        return later.assign_coords(spread=self.spread(steps).variable)

    def spread(self, leads: Spans | None = None, patterns: F | None = None) -> F | xr.DataArray:
        """The standard deviation of a forecast's error, if the model holds.

        The errors of the PCs correlate, so their spreads do not add up to that of a cell or a
        box. Variance outside the modes, and the error of the propagator itself, are left out.

        Args:
            leads: As in `forecast`.
            patterns: `modes.patterns`, or anything linear in them, such as their `area_mean` over
                a box. Without them, the spread is that of the PCs.

        Returns:
            The spread over `lead` and the patterns' other dimensions, in their units.

        Examples:
            >>> import eofx
            >>> modes = eofx.datasets.sample().eof.fit(3)
            >>> iceland = modes.patterns.eof.area_mean(lat=(60, 70), lon=(-30, -10))
            >>> modes.lim().spread([1, 2], iceland).dims
            ('lead',)
        """
        steps = self._steps("leads", leads, least=0)
        covariances = np.array([self._model.error_covariance(lead) for lead in steps])
        lead = ahead.lead_coordinate(steps, self._fit.samples)
        if patterns is None:
            spread = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(0))
            attrs = {"long_name": "standard deviation of the forecast's error", "units": "1"}
            coords = {"lead": lead, "mode": self._fit.numbers}
            return xr.DataArray(spread, coords, ("lead", "mode"), "spread", attrs)
        chosen = _of_modes(patterns, self._fit.numbers)
        if isinstance(chosen, xr.Dataset):
            return chosen.map(_spread_of, args=(covariances, lead), keep_attrs=False)
        return _spread_of(chosen, covariances, lead)

    def cross_validate(
        self,
        field: Field,
        leads: Spans | None = None,
        *,
        target: Field | None = None,
        leave_out: int | None = None,
        block: int | None = None,
        max_memory: Size = None,
    ) -> Skill:
        """Forecast years that are held out, and score the forecasts beside persistence.

        Each fold fits the climatology, trend, scale, gap fill, EOFs and propagator again. A
        forecast counts only if its start and its target are both held out.

        Args:
            field: The raw field that was fitted.
            leads: As in `forecast`.
            target: Raw values to score in place of the field, such as its `area_mean` over a box.
                Each fold regresses their anomalies on the PCs of the same step.
            leave_out: Hold out a window of so many years, centred on each in turn. By default 5,
                and in a record of over 100 years, 100 runs of years with two more on each side.
            block: Instead, hold out consecutive blocks of so many years, and predict all of each.
            max_memory: As in `fit`. By default that of the fit.

        Returns:
            The hindcast over `lead` and the time for which it is valid, with tercile
            probabilities, `correlation`, `rmse`, `rpss`, and the scores of `persistence`. Its
            `predict` makes new forecasts at the same leads.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> iceland = heights.eof.area_mean(lat=(60, 70), lon=(-30, -10))
            >>> lim = heights.eof.fit(3).lim()
            >>> lim.cross_validate(heights, [1, 2], target=iceland, block=13).correlation.dims
            ('lead',)
        """
        scheme = Scheme.of(leave_out, block)
        steps = self._steps("leads", leads)
        if any(lead % self.lag for lead in steps):
            self._model.require_operator()
        return lim_hindcast.cross_validate(
            self._fit, self.lag, field, target, steps, scheme, max_memory
        )

    def growth(self, leads: Spans | None = None) -> xr.DataArray:
        """The most that a state's area-weighted variance can grow, without noise, in each lead.

        Args:
            leads: As in `forecast`. By default from 0 to three of the longest decay times.

        Returns:
            The factor over `lead`. Above 1, the POPs interfere so that a pattern grows for a time.

        Examples:
            >>> import eofx
            >>> bool(eofx.datasets.sample().eof.fit(3).lim().growth([1]) < 1)
            True
        """
        if leads is None:
            leads = self._leads_until_decayed()
        steps = self._steps("leads", leads, least=0)
        factors = [self._model.optimal(lead).growth for lead in steps]
        coords = {"lead": ahead.lead_coordinate(steps, self._fit.samples)}
        attrs = {"long_name": "largest growth of variance", "units": "1"}
        return xr.DataArray(factors, coords, "lead", "growth", attrs)

    def optimal(self, lead: Span | None = None) -> xr.Dataset:
        """The pattern whose area-weighted variance grows most, and what it grows into.

        Args:
            lead: Steps, or a span of time. By default that of the largest `growth`.

        Returns:
            The maps `initial` and `evolved`, their PCs `initial_pcs` and `evolved_pcs`, and the
            `growth` of variance. The size is one standard deviation of the record's projection on
            the initial pattern, and the evolved one's strongest EOF is positive. With several
            variables, each map's name starts with the variable's.

        Examples:
            >>> import eofx
            >>> eofx.datasets.sample().eof.fit(3).lim().optimal(1).evolved.dims
            ('lat', 'lon')

        References:
            Penland and Sardeshmukh (1995), The optimal growth of tropical sea surface temperature
            anomalies, J. Climate 8, 1999-2024.
        """
        fit = self._fit
        if lead is None:
            lead = int(self.growth()[1:].idxmax("lead"))
        steps = whole_steps("lead", lead, fit.samples)
        growth, initial, evolved = self._model.optimal(steps)
        maps = {"initial": initial @ fit.patterns, "evolved": evolved @ fit.patterns}
        variables = {
            **pattern_variables(fit, [], **maps),
            "initial_pcs": fit.over_modes(initial, "initial_pcs"),
            "evolved_pcs": fit.over_modes(evolved, "evolved_pcs"),
            "growth": ((), growth, {"long_name": "growth of variance", "units": "1"}),
        }
        return xr.Dataset(variables, attrs={"lead": steps, "lead_units": self.units})

    def tau_test(
        self, lags: Spans | None = None, *, level: float = 0.95, n_draws: int = 199, seed: int = 0
    ) -> xr.Dataset:
        """Test linearity: the propagator fitted at a longer lag should be a power of this one.

        The sampling range comes from simulations of the model, with the record's length and gaps,
        each of which is fitted anew.

        Args:
            lags: Multiples of the model's lag. By default 2 to 12 times it, as far as the record
                keeps half of its pairs.
            level: The probability of the sampling range, at each lag on its own.
            n_draws: How many records to simulate.
            seed: For those; a call repeats exactly.

        Returns:
            Over `lag`: the `misfit` of the two propagators with its `threshold`, `p_value` and
            whether it is `consistent`; and the PCs' `autocorrelation` beside the `predicted` one,
            which has the range `lower` to `upper`. `.eof.plot()` draws both.

        Examples:
            >>> import eofx
            >>> test = eofx.datasets.sample().eof.fit(3).lim().tau_test([2, 3], n_draws=99)
            >>> test.consistent.values
            array([ True,  True])

        References:
            Penland and Sardeshmukh (1995), as in `optimal`.
        """
        check_draws(n_draws, "level", level, 0.95)
        if lags is None:
            lags = self._lags_with_pairs()
        steps = self._steps("lags", lags)
        if any(lag % self.lag or lag == self.lag for lag in steps):
            raise InputError(
                f"lags={lags!r} must be whole multiples of the model's lag, and longer than it, "
                f"such as {[2 * self.lag, 3 * self.lag]}."
            )
        return tau_test.tau_test(self._fit, self._model, steps, level, n_draws, seed)

    def simulate(
        self, n_steps: Span | None = None, *, n_members: int | None = None, seed: int = 0
    ) -> xr.DataArray:
        """Run the model with random noise, from a state drawn from its own climate.

        Each step is exact, so nothing depends on a step of integration and nothing need spin up.

        Args:
            n_steps: A number, or a span such as "1000 years". By default as many as were fitted.
            n_members: How many independent runs to make, along a dimension `member`.
            seed: A call repeats exactly, and more steps or members leave the earlier ones be.

        Returns:
            PCs over `time` and `mode`, for `modes.reconstruct(pcs=...)`. Time runs on from the
            record's first date. It is a count if the fit took several `months`.

        Examples:
            >>> import eofx
            >>> eofx.datasets.sample().eof.fit(3).lim().simulate(100, n_members=2).sizes
            Frozen({'member': 2, 'time': 100, 'mode': 3})
        """
        fit = self._fit
        length = fit.samples.n_steps
        if n_steps is not None:
            length = whole_steps("n_steps", n_steps, fit.samples)
        count = 1 if n_members is None else validation.count("n_members", n_members)
        simulator = self._model.simulator()
        generators = np.random.default_rng(seed).spawn(count)
        runs = np.array([simulator.draw(random, length) for random in generators])

        time = np.arange(length)
        if len(fit.preprocessor.options.months or ()) <= 1:
            time = ahead.unbroken_steps(fit.samples, length)
        coords = {"member": np.arange(count), "time": time, "mode": fit.numbers}
        attrs = {"long_name": "simulated principal component", "units": "1"}
        pcs = xr.DataArray(runs, coords, tuple(coords), "pcs", attrs)
        if n_members is None:
            return pcs.squeeze("member", drop=True)
        return pcs

    def plot(self, lead: Span | None = None, *, title: str | None = None) -> Figure:
        """Draw the optimal pattern and what it grows into, over the POPs, the growth and the noise.

        Args:
            lead: As in `optimal`.
            title: For the figure.

        Returns:
            The figure.

        Examples:
            >>> import eofx
            >>> figure = eofx.datasets.sample().eof.fit(3).lim().plot()
        """
        from eofx.plot.lim import page

        noise = self.noise_eigenvalues if self._model.has_operator else None
        pops = self.pops
        return page(self.optimal(lead), pops.period, pops.decay_time, self.growth(), noise, title)

    @property
    def _fit(self) -> Decomposition:
        return decomposition_of(self.modes)

    @cached_property
    def _pops(self) -> POPModes:
        return pops_of(self._fit, self._model)

    def _steps(self, name: str, spans: Spans | None, least: int = 1) -> list[int]:
        """Each once, in the order given. None stands for the lag."""
        if spans is None:
            return [self.lag]
        listed: Any = spans if np.ndim(spans) else [spans]
        if not len(listed):
            raise InputError(f"{name}=[] is empty. Give steps or spans, as in [3, '6 months'].")
        if isinstance(listed, xr.DataArray):
            listed = listed.values
        return list(dict.fromkeys(whole_steps(name, s, self._fit.samples, least) for s in listed))

    def _leads_until_decayed(self) -> list[int]:
        """A long curve is thinned, but not at its start, where fast modes may give the peak."""
        stride = 1 if self._model.has_operator else self.lag
        longest = dynamics.decay_times(self._model.eigenvalues, self.lag).max()
        last = max(_DECAY_TIMES_SHOWN * longest, 2 * self.lag) / stride
        counts = np.r_[np.linspace(0, last, _MOST_LEADS), np.geomspace(1, last, _MOST_LEADS)]
        return (stride * np.unique(counts.round().astype(int))).tolist()

    def _lags_with_pairs(self) -> list[int]:
        fit = self._fit
        lags = [count * self.lag for count in range(2, _TESTED_LAGS + 1)]
        enough = [2 * len(fit.samples.windows(0, lag, fit.valid)) >= self.n_pairs for lag in lags]
        return lags[: max(sum(enough), 1)]

    def _matrix(self, values: np.ndarray, name: str, long_name: str) -> xr.DataArray:
        coords = {"mode": self._fit.numbers, "from_mode": self._fit.numbers}
        return xr.DataArray(values.copy(), coords, tuple(coords), name, {"long_name": long_name})

    def _summary(self) -> Summary:
        fit = self._fit
        growth = self.growth()[1:]
        facts = summary.facts(fit)
        facts.pop("solver", None)
        facts |= {
            "state": f"{summary.counted(fit.n_modes, 'PC')}, {fit.fractions.sum():.1%} of variance",
            "lag": f"{self.lag} ({self.units}), {self.n_pairs} pairs",
            "growth": f"at most {growth.max():.3g} times, at lead {growth.idxmax('lead'):.0f}",
            "noise": self._noise_in_words(),
        }
        eigenvalues = self._model.oscillations().eigenvalues
        periods = dynamics.periods(eigenvalues, self.lag)
        table = timescales(periods, dynamics.decay_times(eigenvalues, self.lag), self.units)
        return Summary(f"Linear inverse model of {summary.variable_names(fit)}", facts, table)

    def _noise_in_words(self) -> str:
        if not self._model.has_operator:
            return "unknown, as a mode is too fast for the lag"
        variances = self.noise_eigenvalues.values
        negative = variances[variances < 0]
        if not negative.size:
            return "no negative eigenvalue"
        share = -negative.sum() / np.abs(variances).sum()
        found = summary.counted(negative.size, "negative eigenvalue")
        return f"{found} set to zero, {share:.2%} of the sum of all sizes"

    def _to_groups(self) -> Groups:
        covariance = self._matrix(self._model.covariance, "covariance", "covariance of the PCs")
        matrices = [self.propagator, covariance]
        if self._model.has_operator:  # for other tools
            matrices += [self.operator, self.noise_covariance]
        root = xr.Dataset({matrix.name: matrix for matrix in matrices})
        root = root.assign_attrs(lag=self.lag, step_units=self.units)
        return {"/": protocol.described(root, self._summary()), "modes": self.modes.to_dataset()}

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        root = groups["/"]
        modes = restore(groups["modes"])
        sizes = _sizes(decomposition_of(modes))
        lag = int(root.attrs["lag"])
        model = Dynamics(root["propagator"].values, lag, root["covariance"].values, sizes)
        return cls(modes, model)


def lim(self: Modes, lag: Span = 1, n_modes: int | None = None) -> LinearInverseModel:
    """Fit a linear inverse model: regress the PCs on themselves, `lag` steps before.

    No pair of steps crosses a gap, the summer between two winters, or two members.

    Args:
        lag: A number of the record's steps, or a span of time such as "3 months".
        n_modes: How many leading PCs make the state. By default all.

    Returns:
        The model, with its `propagator` and `pops`, `forecast`, `optimal` and `simulate`.

    Examples:
        >>> import eofx
        >>> eofx.datasets.sample().eof.fit(3).lim(lag="1 year").n_pairs
        64

    References:
        Penland and Sardeshmukh (1995), The optimal growth of tropical sea surface temperature
        anomalies, J. Climate 8, 1999-2024.
    """
    modes = self
    count = validation.leading_modes(n_modes, self.n_modes)
    if count < self.n_modes:
        modes = rearranged(self, np.arange(count))
    fit = decomposition_of(modes)
    _check_runs_in_time(fit.samples)
    steps = whole_steps("lag", lag, fit.samples)
    starts = fit.samples.windows(0, steps, fit.valid)
    states = fit.series.astype(float)
    model = Dynamics.fit(states, starts, steps, _sizes(fit), fit.divisor)
    return LinearInverseModel(modes, model.checked())


def _sizes(fit: Decomposition) -> np.ndarray:
    """The EOFs are orthogonal, so PCs times these have the weighted norm of their field."""
    return np.sqrt(fit.variances.astype(float))


def _check_runs_in_time(samples: Samples) -> None:
    if samples.timeline is None and roles.plays(roles.ENSEMBLE, samples.coords, samples.dim):
        raise InputError(
            f"An inverse model runs along time, and the samples lie along {samples.dim!r}. Fit "
            "the modes along time, or pool it with the members."
        )


def _of_modes(patterns: F, numbers: np.ndarray) -> F:
    is_labelled = isinstance(patterns, xr.DataArray | xr.Dataset) and "mode" in patterns.indexes
    if not is_labelled or not np.isin(numbers, patterns["mode"]).all():
        raise InputError(
            f"patterns= needs a value for each mode from 1 to {len(numbers)}. Give modes.patterns, "
            "or their mean over a box."
        )
    return patterns.sel(mode=numbers)


def _spread_of(patterns: xr.DataArray, covariances: np.ndarray, lead: xr.Variable) -> xr.DataArray:
    """sqrt(pᵀ E p) for each cell's p and each lead's E."""
    if patterns.dtype.kind == "c":
        raise InputError("patterns= must be real: those of the EOFs, not of the POPs.")
    by_cell = patterns.transpose(..., "mode").values.astype(float)
    variances = np.array([np.vecdot(by_cell @ errors, by_cell) for errors in covariances])
    grid = patterns.drop_vars([n for n, c in patterns.coords.items() if "mode" in c.dims])
    grid = grid.isel(mode=0)
    attrs = {**only(patterns.attrs, "units"), "long_name": "standard deviation of the error"}
    coords = grid.coords.to_dataset().assign_coords(lead=lead).coords
    spread = np.sqrt(variances.clip(0))
    return xr.DataArray(spread, coords, ("lead", *grid.dims), patterns.name, attrs)
