"""A climatology for steps that are shorter than the fitted ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from eofx.coords import calendars, seasons
from eofx.coords.calendars import MONTH
from eofx.coords.labels import Samples
from eofx.coords.means import seasonal_means
from eofx.coords.timeline import Timeline
from eofx.errors import InputError
from eofx.linalg.regression import Regressors, regress_out
from eofx.preprocess.own_climatology import FROM_RECORD, OWN
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.steps import Cycle, Parameters, Step


def are_finer(samples: Samples, than: Samples) -> bool:
    if samples.timeline is None or than.timeline is None:
        return False
    return samples.timeline.period_length < than.timeline.period_length


def for_steps(preprocessor: Preprocessor, samples: Samples) -> Preprocessor:
    """With a climatology that suits these steps, if they are shorter than its own."""
    kind = preprocessor.cycle.kind
    if kind is None or not are_finer(samples, preprocessor.samples):
        return preprocessor
    known = preprocessor.samples.require_dates()
    given = samples.require_dates()
    if given.step == "sub-daily" or known.step not in ("monthly", "daily") or kind == "seasonal":
        raise InputError(
            f"The climatology is of {known.step} steps, and says nothing of the cycle within them "
            f"that {given.step} ones have. Pass ",
            OWN,
            ", or give years of such steps as ",
            FROM_RECORD,
            ".",
        )
    if kind != "monthly":
        return preprocessor
    return replace(preprocessor, cycle=SmoothCycle(*preprocessor.cycle))


class SmoothCycle(Cycle):
    """Monthly means, joined by a curve that has no steps and keeps each of them."""

    def at(self, samples: Samples) -> Regressors | None:
        by_month = super().at(samples)  # which refuses the months that are not known
        timeline = samples.require_dates()
        if timeline.by_month:
            return by_month
        return Regressors.on(samples.tile(_shares_of_months(self.months, timeline)))


def _shares_of_months(months: tuple[int, ...], days: Timeline) -> np.ndarray:
    """(days, months): the slope of a cubic spline through the running sum of the monthly means."""
    from scipy.interpolate import CubicSpline

    first = days.middle // MONTH * MONTH
    ends = [calendars.elapsed(keys, days.calendar) for keys in (first, first + MONTH)]
    within_month = (days.middle - first) / (ends[1] - ends[0])

    shares = np.zeros((len(days), len(months)))
    for run in _runs(months):
        sums = np.cumsum(np.equal.outer([0, *run], months), axis=0)
        slope = CubicSpline(np.arange(len(sums)), sums).derivative()
        place = {month: number for number, month in enumerate(run[:24])}  # of 36, the middle year
        inside = np.isin(days.month, run)
        whole_months = np.array([place[month] for month in days.month[inside]])
        shares[inside] = slope(whole_months + within_month[inside])
    return shares


def _runs(months: tuple[int, ...]) -> list[list[int]]:
    """Each run of consecutive months. The whole year has no ends, and is given three times."""
    if len(months) == 12:
        return [list(months) * 3]
    runs = [[first] for first in seasons.first_months(months)]
    for run in runs:
        while run[-1] % 12 + 1 in months:
            run.append(run[-1] % 12 + 1)
    return runs


@dataclass(frozen=True, eq=False)
class WithinSeason:
    """Remove the values' own cycle within the season, and leave the season's mean as it is."""

    cycle: Regressors
    of_season: np.ndarray  # (terms,): the mean of the regressors over whole seasons

    @classmethod
    def over(cls, samples: Samples, season: tuple[int, ...]) -> WithinSeason:
        cycle = Cycle.of("auto", samples).at(samples)
        assert cycle is not None
        whole = seasonal_means(samples, season)[0].steps
        return cls(cycle, cycle.take(whole).design.mean(axis=0))

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        return self.transform(values, {}), {}

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        out = np.empty_like(values)
        coefficients = regress_out(self.cycle, values, out)
        out += self.of_season @ coefficients
        return out

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values  # what was removed is gone

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        return replace(self, cycle=self.cycle.take(rows)), rows
