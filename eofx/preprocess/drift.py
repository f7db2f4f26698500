"""A forecast system's own climatology, which drifts with the lead."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from eofx.coords import calendars, roles
from eofx.coords.calendars import DAY, LEAP_DAY, MONTH, YEAR
from eofx.errors import Advice, InputError
from eofx.preprocess.forecasts import Forecast
from eofx.preprocess.options import Options
from eofx.preprocess.own_climatology import FEWEST_YEARS, covered_period, fewest_years
from eofx.preprocess.placement import periods_as_samples
from eofx.preprocess.steps import (
    N_HARMONICS,
    Cycle,
    Parameters,
    Step,
    polynomial_terms,
    series_terms,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FROM_HINDCAST = Advice("climatology=hindcast", "--climatology HINDCAST")
_WEAKEST = 1e-6  # harmonics seen in one season only are nearly dependent


@dataclass(frozen=True, eq=False)
class Drift:
    """Remove the mean of each group of rows, and the slopes of each lead on some terms."""

    groups: np.ndarray  # (rows,): one for each lead and time of year
    leads: np.ndarray  # (rows,)
    n_leads: int
    terms: np.ndarray  # (rows, k): of the trend, and any harmonics
    base: np.ndarray  # (rows,): those that the means are taken over

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        origin = np.fmax.reduce(values, axis=0)  # the bulk goes before any sum
        rest = values - origin
        gaps = np.isnan(rest)
        present = ~gaps if gaps.any() else np.ones((len(rest), 1), bool)
        found = {}
        if self.terms.size:
            found["drift_slopes"] = self._slopes(rest, present)
            rest -= self._design @ found["drift_slopes"]
        means = _means(self._in_base, rest, present)
        rest -= means[self.groups]
        return rest, {"drift": origin + means, **found}

    def _slopes(self, rest: np.ndarray, present: np.ndarray) -> np.ndarray:
        """(leads * k, cells), by least squares beside the means of the groups."""
        centred = rest - _means(self._in_group, rest, present)[self.groups]
        if present.all():
            inverse = self._inverse_without_gaps
        else:
            inverse = self._inverse(present)
            centred[~present] = 0
        products = (self._design.T @ centred).reshape(self.n_leads, self.terms.shape[1], -1)
        slopes = np.einsum("l...ij,lj...->li...", inverse, products)
        return slopes.reshape(-1, rest.shape[1]).astype(rest.dtype)

    def _inverse(self, present: np.ndarray) -> np.ndarray:
        """(leads, cells, k, k): of the normal matrices, once for each pattern of gaps."""
        patterns, pattern_of = np.unique(np.packbits(present, axis=0), axis=1, return_inverse=True)
        present = np.unpackbits(patterns, axis=0, count=len(present)).astype(bool)
        centred = []
        for term in self.terms.T:
            spread = np.broadcast_to(term[:, None], present.shape)
            means = _means(self._in_group, spread, present)
            centred.append(np.where(present, spread - means[self.groups], 0))
        in_lead = _sums(self.leads, np.ones(len(present)))
        normal = np.array([[in_lead @ (one * other) for one in centred] for other in centred])
        inverse = np.linalg.pinv(normal.transpose(2, 3, 0, 1), _WEAKEST, hermitian=True)
        return inverse[:, pattern_of.ravel()]

    @cached_property
    def _inverse_without_gaps(self) -> np.ndarray:
        return self._inverse(np.ones((len(self.groups), 1), bool))

    @cached_property
    def _in_group(self) -> csr_array:
        return _sums(self.groups, np.ones(len(self.groups)))

    @cached_property
    def _in_base(self) -> csr_array:
        return _sums(self.groups, self.base)

    @cached_property
    def _design(self) -> csr_array:
        """(rows, leads * k): each row's terms, in the columns of its lead."""
        from scipy.sparse import csr_array

        n_rows, k = self.terms.shape
        columns = k * self.leads[:, None] + np.arange(k)
        entries = (self.terms.ravel(), columns.ravel(), k * np.arange(n_rows + 1))
        return csr_array(entries, shape=(n_rows, self.n_leads * k))

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values - self._values(parameters)

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values + self._values(parameters)

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        by_row = {name: getattr(self, name)[rows] for name in ("groups", "leads", "terms", "base")}
        return Drift(n_leads=self.n_leads, **by_row), rows

    def _values(self, parameters: Parameters) -> np.ndarray:
        values = parameters["drift"][self.groups]
        if self.terms.size:
            values += self._design @ parameters["drift_slopes"]
        return values


def _sums(groups: np.ndarray, counted: np.ndarray) -> csr_array:
    """(groups, rows): times values, it gives the sum of those that count in each group."""
    from scipy.sparse import csr_array

    return csr_array((counted.astype(np.float32), (groups, np.arange(len(groups)))))


def _means(sums: csr_array, values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Of the values present in each group; NaN where there are none."""
    if not present.all():
        values = np.where(present, values, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return (sums @ values) / (sums @ present)


def base_period(options: Options, hindcast: Forecast) -> tuple[int, int] | None:
    """The fitted one, if the hindcast has all of its years at every lead."""
    years = hindcast.cases.periods.year[hindcast.cases.period]
    ahead = hindcast.ahead
    covered = all(covered_period(options, years[ahead == one]) for one in np.unique(ahead))
    return options.base_period if covered else None


def drifts(options: Options, hindcast: Forecast, forecast: Forecast) -> tuple[Drift, Drift]:
    """The step for the rows of the hindcast, which it learns from, and for the forecast's."""
    both = (hindcast, forecast)
    seasons, is_smooth = _times_of_year(hindcast, forecast)
    leads = _numbered([one.ahead for one in both])
    n_leads = leads[0].max() + 1
    groups = _numbered([seasons[0] * n_leads + leads[0], seasons[1] * n_leads + leads[1]])
    lacking = (leads[1] < 0) | (groups[1] < 0)
    if lacking.any():
        raise _not_covered(forecast, lacking)
    _check_enough_years(options, hindcast, groups)

    period = base_period(options, hindcast) or (-np.inf, np.inf)
    steps = []
    for one, own_groups, own_leads in zip(both, groups, leads, strict=True):
        samples = one.placement.samples
        system = _systems(hindcast, one)[:, None]
        years = one.cases.periods.year[one.cases.period]
        step = Drift(
            groups=(system * (groups[0].max() + 1) + own_groups).ravel(),
            leads=(system * n_leads + own_leads).ravel(),
            n_leads=(_systems(hindcast, hindcast).max() + 1) * n_leads,
            terms=samples.tile(_terms(options, hindcast, one, is_smooth)),
            base=samples.tile((years >= period[0]) & (years <= period[1])),
        )
        steps.append(step)
    return steps[0], steps[1]


def _numbered(keys: list[np.ndarray]) -> list[np.ndarray]:
    """Each key's place among the distinct ones of the first array; -1 if it is not there."""
    known = np.unique(keys[0])
    return [np.where(np.isin(own, known), np.searchsorted(known, own), -1) for own in keys]


def _times_of_year(hindcast: Forecast, forecast: Forecast) -> tuple[list[np.ndarray], bool]:
    """What the cases that share a mean have in common, and whether harmonics must stand in.

    That is the day of the start, if it recurs from year to year; or else its month.
    """
    starts = [one.starts[one.cases.start] for one in (hindcast, forecast)]
    days = [np.where(own % YEAR // DAY == LEAP_DAY, own - DAY, own) % YEAR for own in starts]
    distinct = np.unique(starts[0] // YEAR * YEAR + days[0])
    n_years = np.unique(distinct // YEAR).size
    rarest = np.unique(distinct % YEAR, return_counts=True)[1].min()
    if rarest >= min(max(n_years / 2, FEWEST_YEARS), n_years) and np.isin(days[1], days[0]).all():
        return _numbered(days), False
    if hindcast.cases.periods.by_month:
        return _numbered([own // MONTH for own in days]), False

    # Harmonics hold between the starts, and not beyond them.
    around = np.concatenate([np.unique(days[0]) + shift for shift in (-YEAR, 0, YEAR)])
    after = around[np.searchsorted(around, days[1])]
    before = around[np.searchsorted(around, days[1], side="right") - 1]
    return [np.zeros_like(days[0]), np.where(after - before > MONTH, -1, 0)], True


def _terms(options: Options, hindcast: Forecast, forecast: Forecast, is_smooth: bool) -> np.ndarray:
    """(cases, k)."""
    known = periods_as_samples(hindcast.cases.periods)
    wanted = periods_as_samples(forecast.cases.periods)
    terms: list[Any] = [np.empty((len(wanted), 0))]
    if isinstance(options.detrend, xr.DataArray):
        terms.append(series_terms(options.detrend, Cycle("mean"), known, wanted)[:, 1:])
    elif options.detrend:
        terms.append(polynomial_terms(options.detrend, known, wanted)[:, 1:])
    if is_smooth:
        angles = 2 * np.pi * np.outer(wanted.position % 1, 1 + np.arange(N_HARMONICS))
        terms += [np.cos(angles), np.sin(angles)]
    return np.hstack(terms)[forecast.cases.period]


def _systems(hindcast: Forecast, forecast: Forecast) -> np.ndarray:
    """Members share a drift. Each label of another dimension, such as a model, has its own."""
    known = hindcast.placement.samples
    given = forecast.placement.samples
    numbers = xr.Variable(given.dims[:-1], np.zeros(given.shape[:-1], dtype=int))
    for dim, size in known.member_sizes.items():
        if not roles.plays(roles.MEMBER, known.coords, dim):
            numbers = numbers * size + _places(hindcast, forecast, dim)
    return numbers.transpose(*given.dims[:-1]).values.ravel()


def _places(hindcast: Forecast, forecast: Forecast, dim: Hashable) -> xr.Variable:
    """Where the forecast's labels along `dim` are among those of the hindcast."""
    known, given = (one.selection.variables[0].field for one in (hindcast, forecast))
    if forecast is hindcast:
        return xr.Variable([dim], np.arange(known.sizes[dim]))
    if dim in given.dims or dim in given.coords:
        labels = given[dim].variable
        places = known.get_index(dim).get_indexer(labels.values.ravel())
        if places.min() >= 0:
            return xr.Variable(labels.dims, places.reshape(labels.shape))
    raise InputError(
        f"Each {dim!r} of the hindcast has its own drift, and the forecast is not labelled as one "
        f"of them. Select the one that it belongs to or, if they are members, rename {dim!r} to "
        "'member'."
    )


def _check_enough_years(options: Options, hindcast: Forecast, groups: list[np.ndarray]) -> None:
    years = hindcast.starts[hindcast.cases.start] // YEAR
    counts = np.bincount(np.unique(np.column_stack([groups[0], years]), axis=0)[:, 0])
    count = counts[groups[1]].min()
    if count < fewest_years(options):
        raise InputError(
            f"The drift of a lead takes {fewest_years(options)} years of starts at the same time "
            f"of year, and some have only {count}. Give the system's forecasts of earlier years "
            "as ",
            FROM_HINDCAST,
            ".",
        )


def _not_covered(forecast: Forecast, lacking: np.ndarray) -> InputError:
    case = lacking.argmax()
    start = calendars.describe(forecast.starts[forecast.cases.start[case]], DAY)
    period = forecast.cases.periods.take(forecast.cases.period[[case]]).describe()
    return InputError(
        f"The hindcast has nothing like the forecast from {start} of {period}. Give one that "
        "starts at that time of year and reaches as far, or leave such starts and leads out."
    )
