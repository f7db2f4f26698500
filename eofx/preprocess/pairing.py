"""Which steps of a series go with which of a field, and the values of any series at those pairs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from eofx.coords import align, lags
from eofx.coords.labels import Samples, Sampling
from eofx.coords.lags import Lag
from eofx.coords.means import monthly_means
from eofx.errors import InputError, argument, concerning
from eofx.preprocess.fields import anomalies
from eofx.preprocess.filters import still_to_filter
from eofx.preprocess.options import Options
from eofx.preprocess.select import choose_samples, in_years

CASES = "eofx_cases"  # marks a series that names cases, if it has gaps and so cannot be boolean


@dataclass(frozen=True, eq=False)
class Pairing:
    """The years, months or season are those of the series, and the field is `lag` later."""

    options: Options
    lag: Lag
    steps: Samples  # all of the series', in order of time
    picks: tuple[Sampling, ...]  # from those to `picked`, one after the other
    picked: Samples
    pairs: align.Alignment  # of `picked` and the field's steps
    filter_first: bool  # on the whole of each record, and not on the pairs
    harmonics_first: bool  # likewise

    @classmethod
    def of(
        cls, steps: Samples, field: Samples, lag: int | str, options: Options, filter_first: bool
    ) -> Pairing:
        """`filter_first` says that one of the two was filtered before its months were picked."""
        _check_lag_has_unit(steps, field, lag, options)
        of_field = _names_fields_season(steps, options.season)
        season = None if of_field else options.season
        with concerning("For the series"):
            pick, picked = choose_samples(steps, options.months, season, name="series")
        offset = lags.between(picked, field, lag)
        picks: tuple[Sampling, ...] = (pick,)
        if offset.months and not picked.require_dates().by_month:
            monthly, picked = monthly_means(picked)
            picks = (pick, monthly)

        with concerning(f"At a lag of {lag}") if offset.months else nullcontext():
            if of_field and options.season:
                pairs = align.align(lags.as_later_season(picked, options.season, offset), field)
            else:
                pairs = align.align(lags.later(picked, offset.months), field, offset.steps)
        both_have_other_months = season is not None and pick.averages and pairs.second.averages
        filter_first = filter_first or both_have_other_months or options.months is not None
        harmonics = _fits_harmonics_first(steps, field, options)
        pairing = cls(options, offset, steps, picks, picked, pairs, filter_first, harmonics)
        return pairing if options.years is None else pairing._in_years(options.years)

    def _in_years(self, years: tuple[int, int]) -> Pairing:
        """Of the pairs, since a winter's year is known only once its months are averaged."""
        chosen = np.flatnonzero(in_years(self._periods, years))
        first, second, samples = self.pairs
        pairs = align.Alignment(first.take(chosen), second.take(chosen), samples.take(chosen))
        return replace(self, pairs=pairs)

    def of_series(self, values: np.ndarray, series: xr.DataArray) -> np.ndarray:
        """(pairs, series), of its values in the shape of `steps`."""
        picks = (*self.picks, self.pairs.first)

        def to_pairs(values: np.ndarray) -> np.ndarray:
            for pick in picks:
                values = pick.means(values, values.ndim - 1)
            return values

        if names_cases(series):
            values = to_pairs(values)
        else:
            averages = any(pick.averages for pick in picks)
            values = self._prepared(series, self.steps, values, to_pairs, averages)
        return values.reshape(-1, len(self.pairs.samples)).T

    def of_control(self, control: xr.DataArray, pooled: tuple[Hashable, ...]) -> np.ndarray:
        """(pairs, controls): taken at the times of the series, and NaN where it has no value."""
        laid_out = self._with_members(control, pooled)
        given = align.read_series(laid_out, "The control", keep=laid_out.dims[:-1])
        steps, values = in_time_order(given)
        is_dated = steps.timeline is not None
        wanted = self._periods if is_dated else self.steps
        own, theirs, _ = align.align(steps, wanted, names=("control", "series"))
        if theirs.averages:
            raise InputError(
                "The control has longer steps than the series and the field. Give one with steps "
                "as short as theirs, or map means over the same periods with ",
                argument("season"),
                ".",
            )

        def to_pairs(values: np.ndarray) -> np.ndarray:
            found = np.full((*values.shape[:-1], wanted.n_steps), np.nan)
            found[..., theirs.steps] = own.means(values, values.ndim - 1)
            return found

        found = self._prepared(control, steps, values, to_pairs, own.averages)
        if not is_dated:
            found = found[..., self.picks[0].steps[self.pairs.first.steps]]
        return found.reshape(-1, len(self.pairs.samples)).T

    def _prepared(
        self,
        series: xr.DataArray,
        steps: Samples,
        values: np.ndarray,
        to_pairs: Callable[[np.ndarray], np.ndarray],
        averages: bool,
    ) -> np.ndarray:
        """The values at the pairs, and filtered. Means go through the filter as the field's do."""
        options = still_to_filter(self.options, series, steps)
        if averages and not self.filter_first:
            return _filtered(to_pairs(values), self._periods, options)
        return to_pairs(self._before_picking(values, steps, options))

    def _before_picking(self, values: np.ndarray, steps: Samples, options: Options) -> np.ndarray:
        if options.needs_neighbours or not (self.harmonics_first and _has_all_days(steps)):
            return _filtered(values, steps, options)
        base_period = None
        if options.years:
            years = steps.require_dates().year[in_years(steps, options.years)]
            base_period = (years.min(), years.max())
        return _as_anomalies(values, steps, base_period=base_period)

    @cached_property
    def _periods(self) -> Samples:
        """The pairs, at the times of the series."""
        if not self.pairs.first.averages:
            return self.picked.take(self.pairs.first.steps)
        periods = lags.later(self.pairs.samples, -self.lag.months)
        if not self.lag.steps:
            return periods
        return align.align(periods, self.picked, -self.lag.steps).samples

    def _with_members(self, control: xr.DataArray, pooled: tuple[Hashable, ...]) -> xr.DataArray:
        """With the pooled dimensions before time. One series may serve every member."""
        if not isinstance(control, xr.DataArray) or control.dtype.kind == "c":
            raise InputError("control= takes real series, each a DataArray with a time axis.")
        time = align.series_time(control, pooled)
        own = [dim for dim in pooled if dim in control.dims]
        control = align.with_members_of(self.steps, control, own)
        sizes = dict(zip(self.steps.dims, self.steps.shape, strict=True))
        control = control.expand_dims({dim: sizes[dim] for dim in pooled if dim not in own})
        return control.transpose(..., *pooled, time)


def names_cases(series: xr.DataArray) -> bool:
    """Whether it says which samples count, and so is taken as it is and never as anomalies."""
    return series.dtype == bool or CASES in series.attrs


def in_time_order(series: align.Series) -> align.Series:
    order = series.samples.time_order
    return align.Series(series.samples.take(order), series.values[..., order])


def _filtered(values: np.ndarray, steps: Samples, options: Options) -> np.ndarray:
    """Values whose last axis runs over the steps, as filtered anomalies if there is a filter."""
    if not options.needs_neighbours:
        return values
    return _as_anomalies(
        values,
        steps,
        climatology=options.climatology,
        detrend=options.detrend,
        lowpass=options.lowpass,
        highpass=options.highpass,
    )


def _as_anomalies(values: np.ndarray, steps: Samples, **options: Any) -> np.ndarray:
    table = values.reshape(-1, steps.n_steps).T
    others = [dim for dim in steps.coords.dims if dim != steps.dim]
    coords = steps.coords.drop_dims(others)
    one = replace(steps, coords=coords, dims=(steps.dim,), shape=(steps.n_steps,))
    labelled = one.label(table, _series=np.arange(table.shape[1]))
    with concerning("For the series"):
        found = anomalies(labelled, dim=steps.dim, missing=[], **options)
    return found.values.T.reshape(values.shape)


def _fits_harmonics_first(steps: Samples, field: Samples, options: Options) -> bool:
    """As in a fit. Within a few months, harmonics would take the weather for the climate."""
    is_harmonic = options.climatology in ("auto", "harmonic")
    return is_harmonic and bool(options.months) and _has_all_days(steps) and _has_all_days(field)


def _has_all_days(steps: Samples) -> bool:
    timeline = steps.timeline
    return timeline is not None and not timeline.by_month and len(np.unique(timeline.month)) == 12


def _names_fields_season(steps: Samples, season: tuple[int, ...] | None) -> bool:
    """A series that holds the means of one season cannot give another."""
    timeline = steps.timeline
    if season is None or timeline is None:
        return False
    return timeline.step == "yearly" and timeline.exact and timeline.season != season


def _check_lag_has_unit(steps: Samples, field: Samples, lag: int | str, options: Options) -> None:
    if isinstance(lag, str) or not lag or options.season is None:
        return
    timelines = [record.require_dates(argument("season")) for record in (steps, field)]
    if all(timeline.step != "yearly" for timeline in timelines):
        raise InputError(
            "Beside ",
            argument("season"),
            f", a lag of {lag} could count months or years. Say which, with ",
            argument("lag", lags.parse_lag(f"{lag} months")),
            " or ",
            argument("lag", lags.parse_lag(f"{lag} years")),
            ".",
        )
