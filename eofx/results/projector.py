"""Take a record or a forecast the right way to its PCs, and label them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from eofx.coords import leads, roles
from eofx.coords.decode import Field
from eofx.coords.labels import Samples
from eofx.coords.locate import AnotherGridError
from eofx.coords.timeline import Timeline
from eofx.errors import Advice, InputError, argument
from eofx.preprocess import forecasts
from eofx.preprocess.conform import UNAVERAGED, conform, regridded, with_steps_of
from eofx.preprocess.filters import as_filtered, filter_attrs, is_internal
from eofx.preprocess.forecasts import Axes, Forecast
from eofx.preprocess.new_data import Prepared, ProjectionOptions, prepare_forecast, prepare_record
from eofx.preprocess.own_climatology import FROM_RECORD, OWN
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.steps import AS_ANOMALIES
from eofx.results.decomposition import Decomposition
from eofx.results.projection import Domain, NewData, as_pcs

_SAME_CLIMATE = 0.1  # standard deviations between the mean PCs of two copies of a record


@dataclass(frozen=True, eq=False)
class Projector:
    """One set of modes, as projection sees them."""

    fit: Decomposition
    domain: Domain
    solve: Callable[[NewData], np.ndarray]  # gives the PCs of prepared data

    def project(self, field: Field, options: ProjectionOptions) -> xr.DataArray:
        fitted = self._fitted(options)
        _check_applicable(fitted, options)
        if fitted.options.internal and is_internal(field):
            options = replace(options, anomalies=True, climatology="fitted")
        if options.regrid:
            field = regridded(fitted, field)
        if options.regrid and options.reference is not None:
            options = replace(options, climatology=regridded(fitted, options.reference))

        try:
            pcs = self._by_kind(field, options)
        except AnotherGridError as error:
            if not options.regrid:
                error.args += (" Or pass ", Advice("regrid=True", "--regrid"), ".")
            raise
        attrs = {"long_name": "principal component", "units": "1", **filter_attrs(fitted.options)}
        if not options.uses_fitted:
            attrs["climatology"] = "own" if options.uses_own else "of another record"
        pcs = pcs.assign_coords(mode=self.fit.numbers).rename("pcs")
        return as_filtered(pcs.assign_attrs(attrs))

    def _by_kind(self, field: Field, options: ProjectionOptions) -> xr.DataArray:
        fitted = self._fitted(options)
        dating = fitted.without_baseline() if options.anomalies else fitted
        _check_has_leads(field, options)
        field = forecasts.with_valid_time(dating, field)
        if _has_hindcast(options):
            field = forecasts.along_lead(field)
        axes = forecasts.axes_of(fitted, field)
        if axes is not None and not self._needs_record(options):
            has_leads = axes.lead_dim in field.dims or _has_hindcast(options)
            if has_leads or forecasts.lead_tells_period(fitted, field, axes):
                return self._forecast(field, axes, options)
        elif axes is not None and {axes.start_dim, axes.lead_dim} <= set(field.dims):
            return self._records(field, axes, options)
        if not options.uses_fitted and axes is None:
            for dim in forecasts.lead_dims(field):  # undated ones have a climatology each too
                return self._each(field, dim, options)
        if _lacks_other_months(fitted, options):
            return self._all_months(field, options)
        return self._record(field, options)

    def _record(self, field: Field, options: ProjectionOptions) -> xr.DataArray:
        prepared = prepare_record(self._fitted(options), field, self._used, options)
        pcs = as_pcs(prepared.samples, self._values(prepared, options))
        return with_steps_of(field, prepared.samples, pcs)

    def _forecast(self, field: Field, axes: Axes, options: ProjectionOptions) -> xr.DataArray:
        fitted = self._fitted(options)
        if _lacks_other_months(fitted, options):
            raise _no_other_months("and a forecast cannot supply it")
        if fitted.options.internal and not options.anomalies:
            raise InputError(
                "The modes are of departures from an ensemble mean. Subtract that of the "
                "forecast's members, and pass ",
                AS_ANOMALIES,
                ".",
            )
        forecast = Forecast.of(fitted, field, axes, self._used, options.like(fitted))
        prepared = prepare_forecast(fitted, forecast, self._used, options)
        return forecast.label(self._values(prepared, options))

    def _needs_record(self, options: ProjectionOptions) -> bool:
        uses_neighbours = self.domain.in_sequence or self.fit.preprocessor.options.needs_neighbours
        return uses_neighbours or options.as_record

    def _records(self, field: Field, axes: Axes, options: ProjectionOptions) -> xr.DataArray:
        """Each lead is a record over the starts, or each start is one over the leads."""
        dim = forecasts.dim_of_records(self._fitted(options), field, axes)
        if dim == axes.start_dim and not options.uses_fitted:
            raise InputError(
                "These modes take each start as a record of its own, which does not show the "
                "drift. Subtract the mean over the starts from the forecasts, and pass ",
                AS_ANOMALIES,
                ".",
            )
        pcs = self._each(field, dim, options)
        others = [name for name in field.dims if name in pcs.dims and name != axes.start_dim]
        return pcs.transpose(*others, ..., "mode")

    def _each(self, field: Field, dim: Hashable, options: ProjectionOptions) -> xr.DataArray:
        """One record for each label of `dim`."""
        reference = options.reference
        each = []
        for number, label in enumerate(field[dim].values):
            if reference is not None and dim in reference.dims:
                options = replace(options, climatology=reference.sel({dim: label}))
            pcs = self._record(field.isel({dim: number}), options)
            each.append(pcs.drop_vars([dim], errors="ignore"))
        labels = field[dim].reset_coords(drop=True)
        joined = xr.concat(each, labels, coords="different", compat="equals", join="outer")
        if roles.START in joined.coords and joined[roles.START].ndim > 1:
            joined = joined.drop_vars([roles.START, roles.END])
        time = each[0].dims[-2:-1]
        others = [name for name in field.dims if name in joined.dims and name not in time]
        return joined.transpose(*others, ...)

    def _all_months(self, field: Field, options: ProjectionOptions) -> xr.DataArray:
        """The climatology of the other months is the field's, over the years of the fitted one.

        That is right only for the fitted record, which shows in its PCs of the fitted months.
        """
        fitted = self._fitted(options)
        period = fitted.samples.require_dates()
        steps = conform(fitted, field, self._used, options.like(fitted))[0].steps.require_dates()
        if not np.isin(self._climatology_steps()[0].year, steps.year).all():
            raise self._not_covered()
        samples = conform(fitted, field, self._used)[0].samples
        known = self._record(field, replace(options, months=None, average=True))
        self._check_is_fitted_record(samples, known.values)

        within = (steps.start >= period.start.min()) & (steps.end <= period.end.max())
        if fitted.options.needs_neighbours:  # the fit took its climatology before the months
            within[:] = True
        reference = field.isel({samples.dim: within} if not within.all() else {})
        options = replace(options, climatology=reference)
        prepared = prepare_record(fitted, field, self._used, options)
        values = self._values(prepared, options).reshape(*prepared.samples.shape, -1)

        # The fitted months have a trend of their own.
        own, theirs = _same_periods(prepared.samples, samples)
        if not self.domain.in_sequence:
            values[..., own, :] = known.values[..., theirs, :]
        return as_pcs(prepared.samples, values.reshape(len(prepared.samples), -1))

    def _climatology_steps(self) -> tuple[Timeline, np.ndarray]:
        """The fitted steps that the climatology and trend came from, and their PCs by member."""
        fit = self.fit
        options = fit.preprocessor.options
        timeline = fit.samples.require_dates()
        used = fit.valid.reshape(-1, len(timeline)).any(axis=0)
        if options.base_period and not options.detrends:
            used &= timeline.in_years(options.base_period)
        series = fit.series.reshape(-1, len(timeline), fit.n_modes)
        return timeline.take(np.flatnonzero(used)), series[:, used]

    def _check_is_fitted_record(self, samples: Samples, pcs: np.ndarray) -> None:
        wanted, series = self._climatology_steps()
        given = samples.require_dates()
        if not np.isin(wanted.start, given.start).all():
            raise self._not_covered()
        pcs = pcs.reshape(-1, len(given), self.fit.n_modes)[:, np.isin(given.start, wanted.start)]
        apart = np.abs(np.nanmean(pcs, axis=(0, 1)) - np.nanmean(series, axis=(0, 1)))
        if apart.max() > _SAME_CLIMATE:
            raise _no_other_months(
                f"and the field has another climate than the fitted one: the mean of its PC "
                f"{self.fit.numbers[apart.argmax()]} is {apart.max():.2g} off"
            )

    def _not_covered(self) -> InputError:
        years = self._climatology_steps()[0].describe()
        return _no_other_months(f"and the field does not cover its years, {years}")

    def _values(self, prepared: Prepared, options: ProjectionOptions) -> np.ndarray:
        return self.solve(NewData(self._fitted(options), self.domain, prepared, options))

    def _fitted(self, options: ProjectionOptions) -> Preprocessor:
        return self.fit.preprocessor.with_codes(options.missing)

    @property
    def _used(self) -> np.ndarray:
        return self.domain.weights.used


def _has_hindcast(options: ProjectionOptions) -> bool:
    return options.reference is not None and bool(forecasts.lead_dims(options.reference))


def _check_has_leads(field: Field, options: ProjectionOptions) -> None:
    """The source of a drift must tell its leads apart."""
    source = field if options.uses_own else options.reference
    if not isinstance(source, xr.DataArray | xr.Dataset):
        return
    dim = leads.valid_dim(source)
    if dim is not None and source.sizes[leads.start_name(source)] > 1:
        raise InputError(
            f"The drift is that of each lead, and the forecasts lie along {dim!r}. Give them along "
            "their leads, as cfgrib does with time_dims=('time', 'forecastMonth')."
        )


def _same_periods(first: Samples, second: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The steps of each that stand for the same period."""
    one = first.require_dates()
    other = second.require_dates()
    _, own, theirs = np.intersect1d(one.start, other.start, return_indices=True)
    same = one.end[own] == other.end[theirs]
    return own[same], theirs[same]


def _has_all_months(fitted: Preprocessor) -> bool:
    timeline = fitted.samples.require_dates(argument("months", "year"))
    return timeline.step == "seasonal" or np.unique(timeline.month).size == 12


def _lacks_other_months(fitted: Preprocessor, options: ProjectionOptions) -> bool:
    """Whether months are asked for whose climatology or trend the fit does not know."""
    if options.months is None or options.anomalies or not options.uses_fitted:
        return False
    knows_cycle = fitted.cycle.kind is None or len(fitted.cycle.months) == 12
    return not _has_all_months(fitted) and (fitted.options.detrends or not knows_cycle)


def _no_other_months(reason: str) -> InputError:
    return InputError(
        f"The fit has no climatology for the other months, {reason}. Give all months of the "
        "fitted record as ",
        FROM_RECORD,
        ", or pass ",
        OWN,
        ".",
    )


def _check_applicable(fitted: Preprocessor, options: ProjectionOptions) -> None:
    by_month = fitted.options.standardize == "monthly"
    if options.months and not _has_all_months(fitted) and by_month:
        raise InputError(
            "Each fitted month was divided by its own standard deviation, and the fit has none "
            "for the other months. Fit with ",
            Advice("standardize=True", "--standardize"),
            ".",
        )
    if not options.average and fitted.options.needs_neighbours:
        raise InputError(
            "The modes were fitted to filtered data, and the filter is one of the fitted steps. "
            "Leave ",
            UNAVERAGED,
            " out, or fit without the filter.",
        )
