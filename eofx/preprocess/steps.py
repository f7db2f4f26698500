"""The steps from raw values to anomalies, as they run on one panel of cells.

A step knows its rows: their months, their place in time, which of them make a mean. What it learns
about each cell is not in the step but in `Parameters`, so one step serves every panel. A step may
overwrite the values that it is given, unless they are read-only.
"""

from __future__ import annotations

import calendar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import xarray as xr

from eofx.blocks.matrix import as_slice
from eofx.coords import align, roles
from eofx.coords.calendars import DAY
from eofx.coords.labels import Samples, Sampling, average
from eofx.coords.timeline import Timeline
from eofx.errors import Advice, InputError, argument
from eofx.linalg.regression import Regressors, Slopes, fitted_values, regress_out, squares_and_gaps
from eofx.preprocess.options import Climatology

Parameters = dict[str, np.ndarray]  # by name; each is (terms, cells)

# The parameters that a fit keeps and saves: the dimension of their terms, and what they are.
PARAMETERS = {
    "climatology": ("climatology_term", "coefficients of the climatology"),
    "trend": ("trend_term", "coefficients of the trend"),
    "sample_trend": ("trend_term", "coefficients of the trend that was left in the months chosen"),
    "scale": ("scale_group", "standard deviation by which the anomalies were divided"),
    "mean": (None, "mean of the scaled anomalies, removed by centring"),
}
MAGNITUDE = "magnitude"  # also found by a fit: the size of the raw values, which sets the rounding
_ROUNDING = 8  # machine epsilons of the values, up to which their mean counts as zero
_PROBED_ROWS = 32  # that tell the size of those values

_DETREND_SERIES = Advice("detrend=", "--detrend-series")
AS_ANOMALIES = Advice("anomalies=True", "--anomalies")

N_HARMONICS = 3

# How far a trend is carried beyond the period that was fitted. Its highest term is 1 at the ends of
# that period, and a line reaches 4 after one and a half times its length.
_LARGEST_TERM = 4
_MOST_YEARS = 100


class Step(Protocol):
    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        """The values after this step, and its parameters. `earlier` are those found so far."""

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The values after this step, with parameters that were fitted elsewhere."""

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The values before this step, as far as it can be undone."""

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        """The step that gives only these rows, and the rows of its input that it needs."""


@dataclass(frozen=True, eq=False)
class Average:
    """Pick rows, and average runs of them: months out of a record, or days to a season."""

    sampling: Sampling

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        return self.transform(values, {}), {}

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        values = values[as_slice(self.sampling.steps)]
        if self.sampling.averages:
            return average(values, self.sampling.counts)
        return values

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values  # a mean stays a mean

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        needed, counts = self.sampling.take(rows)
        return Average(Sampling(np.arange(len(needed)), counts)), needed


@dataclass(frozen=True, eq=False)
class Baseline:
    """Remove the climatology and the trend, as one regression.

    One after the other, monthly means would turn a trend into a staircase, and taking a line from
    that would leave an annual sawtooth.
    """

    cycle: Regressors | None
    trend: np.ndarray | None  # (rows, terms); the first term is 1
    trend_name: str = "trend"

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        out = _writable_like(values)
        found: Parameters = {}
        if self.trend is not None:
            found = self._fit_with_trend(values, out)
            magnitude = np.sum([_largest(terms) for terms in found.values()], axis=0)
        elif self.cycle is not None:
            found["climatology"] = regress_out(self.cycle, values, out)
            magnitude = _largest(found["climatology"])
        else:
            out[:] = values
            magnitude = _largest(out)
        return out, {**found, MAGNITUDE: earlier.get(MAGNITUDE, magnitude)}

    def _fit_with_trend(self, values: np.ndarray, out: np.ndarray) -> Parameters:
        """The trend is fitted to all rows, and the climatology to the base period without it."""
        levels = regress_out(self._slopes.regressors, values, out)
        slopes, correction = self._slopes.regress_out(out)
        levels += correction
        if self.cycle is None:
            return {self.trend_name: np.vstack([levels, slopes])}
        intercept = np.zeros_like(slopes[:1])
        if not self.cycle.base.all():
            levels += regress_out(self.cycle, out, out)
            intercept = regress_out(Regressors.mean(len(out)), out, out)
        return {"climatology": levels, self.trend_name: np.vstack([intercept, slopes])}

    @cached_property
    def _slopes(self) -> Slopes:
        assert self.trend is not None
        levels = self.cycle or Regressors.mean(len(self.trend))
        return Slopes.beside(levels.on_all_rows, self.trend[:, 1:])

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        if not self.design.shape[1]:
            return values
        baseline = self._values(parameters)
        if not np.can_cast(values.dtype, baseline.dtype):
            return values - baseline
        return np.subtract(values, baseline, out=baseline)

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        if self.design.shape[1]:
            values = _writable(values)
            values += self._values(parameters)
        return values

    def take(self, rows: np.ndarray) -> tuple[Baseline, np.ndarray]:
        cycle = None if self.cycle is None else self.cycle.take(rows)
        trend = None if self.trend is None else self.trend[rows]
        return replace(self, cycle=cycle, trend=trend), rows

    def averaged(self, counts: np.ndarray) -> Baseline:
        """For means of runs of the rows. It transforms and inverts, and is not to be fitted."""
        cycle = None if self.cycle is None else Regressors.on(average(self.cycle.design, counts))
        trend = None if self.trend is None else average(self.trend, counts)
        return replace(self, cycle=cycle, trend=trend)

    def transposed(self, series: np.ndarray) -> np.ndarray:
        """What has with the raw values the products that these columns have with the residuals."""
        series = series.copy()
        if self.cycle is not None and not self.cycle.base.all():
            for group in self.cycle.by_group:
                series[group.rows] -= group.solver.T @ (group.basis.T @ series[group.rows])
        # Least squares on all rows is an orthogonal projection, and so its own transpose.
        cycle = None if self.cycle is None else self.cycle.on_all_rows
        return replace(self, cycle=cycle).fit(series, {})[0]

    @property
    def slopes(self) -> np.ndarray | None:
        """(rows, terms): those of the trend that have coefficients beside the climatology's."""
        return None if self.trend is None else self.trend[:, 1:]

    @cached_property
    def design(self) -> np.ndarray:
        """(rows, terms): those of the climatology, and then those of the trend."""
        parts = []
        if self.cycle is not None:
            parts.append(self.cycle.design)
        if self.trend is not None:
            parts.append(self.trend)
        return np.hstack(parts) if parts else np.empty((0, 0))

    def _values(self, parameters: Parameters) -> np.ndarray:
        coefficients = []
        if self.cycle is not None:
            coefficients.append(parameters["climatology"])
        if self.trend is not None:
            coefficients.append(parameters[self.trend_name])
        return fitted_values(self.design, np.vstack(coefficients))


@dataclass(frozen=True, eq=False)
class Scale:
    """Divide by the standard deviation: of all rows, or of each calendar month.

    A cell that varies by no more than its rounding gets the scale 0, and becomes 0.
    """

    groups: Regressors

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        magnitude = earlier[MAGNITUDE]
        rounding = 4 * np.finfo(magnitude.dtype).eps * magnitude
        scale = np.full((self.groups.n_groups, values.shape[1]), np.nan)
        for number, group in enumerate(self.groups.by_group):
            if group.base.any():
                scale[number] = _standard_deviation(values[group.rows][group.base])
        scale[scale <= rounding] = 0
        parameters = {"scale": scale}
        return self.transform(values, parameters), parameters

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        scale = parameters["scale"]
        reciprocal = np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0)
        return self._times(values, reciprocal)

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self._times(values, parameters["scale"])

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        return Scale(self.groups.take(rows)), rows

    def _times(self, values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        factors = factors.astype(np.finfo(values.dtype).dtype)
        if len(factors) > 1:
            factors = factors[self.groups.groups]
        return np.multiply(values, factors, out=_writable_like(values))


@dataclass(frozen=True)
class Centre:
    """Remove the mean. A cell with gaps keeps it until they are filled."""

    needed: bool = True  # False where the steps before leave a mean of zero anyway
    fills_gaps: bool = True  # False where they stay, so that the mean is that of the rest

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        mean = np.zeros((1, values.shape[1]), values.dtype)
        if not self.needed:
            return values, {"mean": mean}
        rough_mean = np.full(len(values), 1 / len(values), values.dtype) @ values
        rounding = _ROUNDING * np.finfo(values.dtype).eps * _largest(values[:_PROBED_ROWS])
        is_centred = (np.abs(rough_mean) <= rounding).all()  # as harmonics mostly leave it
        if not is_centred:
            values = _writable(values)
            waits = np.isnan(rough_mean) & self.fills_gaps
            complete = as_slice(np.flatnonzero(~waits))
            block = values[:, complete]
            mean[:, complete] = regress_out(Regressors.mean(len(block)), block, block)
            values[:, complete] = block
        return values, {"mean": mean}

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self._plus(values, -parameters["mean"])

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self._plus(values, parameters["mean"])

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        return self, rows

    @staticmethod
    def _plus(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
        if not (np.abs(mean) > 0).any():
            return values
        if not np.can_cast(mean.dtype, values.dtype, "same_kind"):  # a complex mean
            return values + mean
        return np.add(values, mean, out=_writable_like(values))


def _writable(values: np.ndarray) -> np.ndarray:
    return values if values.flags.writeable else values.copy()


def _writable_like(values: np.ndarray) -> np.ndarray:
    """Where to write a result of the same shape: over the values, if that is allowed."""
    return values if values.flags.writeable else np.empty(values.shape, values.dtype)


def _largest(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(np.abs(values), axis=0)


def _standard_deviation(block: np.ndarray) -> np.ndarray:
    """Of each column of a copy, which is overwritten."""
    regress_out(Regressors.mean(len(block)), block, block)
    squares, gaps = squares_and_gaps(block)
    count = np.full(block.shape[1], len(block))
    if gaps is not None:
        count -= gaps.sum(axis=0)
    return np.where(count > 1, np.sqrt(squares / np.maximum(count - 1, 1)), np.nan)


# What the steps know about their rows


class Cycle(NamedTuple):
    """A kind of climatology, and the times of year and of day that it was fitted to."""

    kind: Climatology
    months: tuple[int, ...] = ()
    minutes: tuple[int, ...] = ()  # of the day, where harmonics are fitted to steps within a day

    @classmethod
    def of(cls, kind: Climatology, samples: Samples) -> Cycle:
        """For these samples, which also decide what "auto" means."""
        kind = _resolved(kind, samples)
        if kind in ("mean", None):
            return cls(kind)
        return cls.over(kind, samples.require_dates(f"A {kind} climatology"))

    @classmethod
    def over(cls, kind: Climatology, timeline: Timeline) -> Cycle:
        months = tuple(np.unique(timeline.month).tolist())
        if kind == "harmonic" and timeline.step == "sub-daily":
            return cls(kind, months, tuple(np.unique(_minutes(timeline)).tolist()))
        return cls(kind, months)

    @classmethod
    def restored(cls, saved: list) -> Cycle:
        """From its fields as JSON gives them back."""
        kind, months, minutes = saved
        return cls(kind, tuple(months), tuple(minutes))

    @property
    def is_seasonal(self) -> bool:
        return self.kind not in ("mean", None)

    def at(self, samples: Samples) -> Regressors | None:
        """The regressors of the climatology for any samples."""
        if self.kind is None:
            return None
        if self.kind == "mean":
            return Regressors.mean(len(samples))
        timeline = samples.require_dates(f"A {self.kind} climatology")
        known = np.array(self.months)
        labels = timeline.month
        if self.kind == "seasonal":
            known = np.unique(known % 12 // 3)
            labels = labels % 12 // 3
        _check_known(known, labels, "months")

        basis = np.ones((len(timeline), 1))
        if self.kind == "harmonic":
            angles = 2 * np.pi * np.outer(timeline.decimal_year % 1, 1 + np.arange(N_HARMONICS))
            basis = np.hstack([basis, np.cos(angles), np.sin(angles)])
            # Each time of day has its own annual cycle, so the daily cycle may change with it.
            known = np.array(self.minutes or (0,))
            labels = _minutes(timeline) if self.minutes else np.zeros_like(labels)
            _check_known(known, labels, "minutes of the day")
        groups = samples.tile(np.searchsorted(known, labels))
        everywhere = np.ones(len(samples), dtype=bool)
        return Regressors(groups, len(known), samples.tile(basis), everywhere)


def _minutes(timeline: Timeline) -> np.ndarray:
    return timeline.stamps % DAY // 60


def _check_known(known: np.ndarray, labels: np.ndarray, what: str) -> None:
    unseen = np.setdiff1d(labels, known)
    if unseen.size:
        raise InputError(
            f"The fit has no climatology for the {what} {unseen.tolist()}. Leave those steps out, "
            "or fit data that include them."
        )


def _resolved(kind: Climatology, samples: Samples) -> Climatology:
    if kind in ("mean", None):
        return kind
    _check_members_share_seasons(samples)
    if samples.timeline is None and kind == "auto":
        _check_has_no_seasons(samples)
        return "mean"
    timeline = samples.timeline or samples.require_dates(argument("climatology", kind))
    one_month = timeline.by_month and np.ptp(timeline.month) == 0
    if timeline.step == "yearly" or (one_month and kind == "harmonic"):
        return "mean"
    if kind != "auto":
        return kind
    return "monthly" if timeline.by_month else "harmonic"


def _check_members_share_seasons(samples: Samples) -> None:
    within_year = samples.timeline is not None and samples.timeline.step != "yearly"
    for dim in samples.dims[:-1]:
        is_lead = roles.by_name(roles.LEAD, dim) or dim in roles.lead_names(samples.coords)
        if roles.by_name(roles.TIME_OF_YEAR, dim) or (within_year and is_lead):
            raise InputError(
                f"The time of year changes along {dim!r}, so its labels cannot share a "
                f"climatology. Remove each one's own with .eof.anomalies(dim={samples.dim!r}), and "
                "pool the result with ",
                argument("climatology", "mean"),
                ".",
            )


def _check_has_no_seasons(samples: Samples) -> None:
    """Time in numbers that could not be read as dates may still have a seasonal cycle."""
    labels = samples.coords.variables.get(samples.dim)
    if labels is None or not roles.plays(roles.TIME, samples.coords, samples.dim):
        return
    units = labels.attrs.get("units")
    position = samples.position
    if not units and (position % 1).any() and 1500 < position.max() < 2500:
        units = "years"
    if units:
        raise InputError(
            f"{samples.dim!r} holds numbers in {units!r}, not dates, so the seasonal cycle is "
            "unknown. Open the file with eofx.open, assign dates, or pass ",
            argument("climatology", "mean"),
            ".",
        )


def polynomial_terms(degree: int, fitted: Samples, samples: Samples) -> np.ndarray:
    """Legendre polynomials over the period that was fitted, at any samples."""
    known = fitted.position
    if len(known) < degree + 2:
        raise InputError(
            f"{len(known)} steps are too few for a trend of degree {degree}. Lower ",
            Advice("detrend=", "--detrend-degree"),
            ".",
        )
    if not _on_one_axis(fitted, samples):
        raise InputError(
            "The fitted trend cannot be placed in time: that needs the same kind of time labels on "
            "the fitted data and on these. Assign them to both."
        )
    scaled = (2 * samples.position - known.max() - known.min()) / np.ptp(known)
    terms = np.polynomial.legendre.legvander(scaled, degree)
    _check_within_reach(terms, fitted, samples)
    return samples.tile(terms)


def _check_within_reach(terms: np.ndarray, fitted: Samples, samples: Samples) -> None:
    """The error of a trend grows with the distance, until it is all that the anomalies show."""
    known = fitted.position
    beyond = max(known.min() - samples.position.min(), samples.position.max() - known.max())
    is_dated = fitted.timeline is not None
    for_centuries = is_dated and beyond > max(_MOST_YEARS, np.ptp(known) / 10)
    if for_centuries or np.abs(terms).max() > _LARGEST_TERM:
        unit = " years" if is_dated else ""
        raise InputError(
            f"The trend was fitted over {np.ptp(known):.4g}{unit}, and these data lie up to "
            f"{beyond:.4g}{unit} beyond that, too far to carry it. Remove their own climatology "
            "and trend with .eof.anomalies(detrend=True) and pass ",
            AS_ANOMALIES,
            ", or fit without ",
            argument("detrend"),
            ".",
        )


def _on_one_axis(first: Samples, second: Samples) -> bool:
    if first.timeline is not None or second.timeline is not None:
        return first.timeline is not None and second.timeline is not None
    labelled = [samples.dim in samples.coords.variables for samples in (first, second)]
    if any(labelled):
        return all(labelled)
    return first.n_steps == second.n_steps


def series_terms(
    series: xr.DataArray, cycle: Cycle, fitted: Samples, samples: Samples
) -> np.ndarray:
    """1 and the series' standardised anomalies: its seasonal cycle would enter the field's."""
    known = _series_at(series, fitted)
    own_cycle = cycle.at(fitted) or Regressors.mean(len(fitted))
    anomalies = np.empty_like(known)
    coefficients = regress_out(own_cycle, known, anomalies)
    if anomalies.std() <= 1e-7 * np.abs(known).max():
        raise InputError(
            "The series to detrend by has no anomalies to regress out. Give another as ",
            _DETREND_SERIES,
            ".",
        )
    design = (cycle.at(samples) or Regressors.mean(len(samples))).design
    wanted = (_series_at(series, samples) - design @ coefficients) / anomalies.std()
    return np.hstack([np.ones_like(wanted), wanted])


def _series_at(series: xr.DataArray, samples: Samples) -> np.ndarray:
    values = align.series_at(series, samples, "The series to detrend by")
    absent = np.isnan(values)
    if absent.any():
        raise InputError(
            f"The series to detrend by has no value for {absent.sum()} of the {absent.size} "
            "steps. Fit with one that covers them all as ",
            _DETREND_SERIES,
            ".",
        )
    return samples.tile(values)[:, None]


def in_base_period(
    regressors: Regressors,
    samples: Samples,
    period: tuple[int, int] | None,
    purpose: str,
    is_seasonal: bool = False,
    can_share: bool = False,
) -> Regressors:
    """The same regressors, fitted to the base period only, which must hold enough for them.

    `is_seasonal` says that the user could do without their seasonal cycle, and `can_share` that
    pooled members could have them in common.
    """
    base = np.ones(samples.n_steps, dtype=bool)
    if period is not None:
        base = samples.require_dates(argument("base_period")).in_years(period)

    alternatives = {}
    if is_seasonal:
        alternatives["climatology"] = "mean"
    if can_share:
        alternatives["ensemble"] = "shared"

    timeline = samples.timeline
    width = regressors.basis.shape[1]
    counts = np.bincount(regressors.groups[samples.tile(base)], minlength=regressors.n_groups)
    if counts.min() < 2 * width:
        month = None
        if timeline is not None and regressors.n_groups > 1 and width == 1:
            month = samples.months[regressors.groups == counts.argmin()][0]
        raise _too_few(period, purpose, str(counts.min()), alternatives, month)
    if width > 1 and timeline is not None and not _spans_the_year(timeline, base):
        raise _too_few(period, purpose, "less than a year", alternatives)
    return replace(regressors, base=samples.tile(base))


def _too_few(
    period: tuple[int, int] | None,
    purpose: str,
    found: str,
    alternatives: dict[str, str],
    month: int | None = None,
) -> InputError:
    where = "The record"
    fixes: list[str | Advice] = ["Give a longer record"]
    if period is not None:
        where = f"The base period {period[0]}-{period[1]}"
        fixes = ["Widen ", argument("base_period")]
    if month is not None:
        found += f" for {calendar.month_name[month]}"
        fixes += [", leave that month out with ", argument("months")]
    for name, value in alternatives.items():
        fixes += [", or pass ", argument(name, value)]
    return InputError(f"{where} has too few samples for {purpose}: {found}. ", *fixes, ".")


def _spans_the_year(timeline: Timeline, base: np.ndarray) -> bool:
    long_enough = np.ptp(timeline.decimal_year[base]) >= 0.97
    return bool(long_enough and np.isin(timeline.month, timeline.month[base]).all())
