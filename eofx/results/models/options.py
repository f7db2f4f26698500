"""What a model takes over from the fit, and what belongs to the observed record alone."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from eofx.blocks.workspace import Size
from eofx.coords.spans import Spacing
from eofx.errors import Advice, InputError, NotApplicableError
from eofx.preprocess.earlier import DETRENDED, steps_before
from eofx.preprocess.options import Climatology, Missing, Options, parse_options
from eofx.results.decomposition import Decomposition

Trend = bool | int | xr.DataArray
Trends = Trend | Mapping[str, Trend] | None

_OWN_TREND = Advice("detrend=", "--detrend")
_SEASONAL_SHARE = 0.05  # of the modes' variance, which a change of climate may leave in anomalies


def check_can_be_evaluated(fit: Decomposition) -> None:
    """A model's own modes are its EOFs, rotated if need be, so the observed ones must be too."""
    if len(fit.space.grids) > 1:
        raise NotApplicableError(
            "Patterns in different units have no one correlation or RMS difference. Fit and "
            "evaluate one variable at a time."
        )
    if not _are_eofs(fit):
        raise NotApplicableError(
            "Models are scored against the real EOFs of one field, rotated or not, and these "
            f"{fit.method} modes are none. Evaluate the result of fit, or project each model."
        )


def _are_eofs(fit: Decomposition) -> bool:
    is_of_field = fit.space.grids[0].dims == fit.preprocessor.space.grids[0].dims
    if np.iscomplexobj(fit.loadings) or fit.filters is not None or not is_of_field:
        return False
    # Only the SVD of one field leaves a residual, and only EOFs have a next eigenvalue.
    return "residual" in fit.details and (fit.is_rotated or not np.isnan(fit.next_variance))


def with_earlier_steps(fit: Decomposition) -> Decomposition:
    """As if the fit itself had taken the trend and the filter that `anomalies` took before it."""
    earlier = steps_before(fit.space.grids[0].attrs)
    if earlier.get("may_be_filtered"):
        warnings.warn(
            "The observations were computed from filtered values, and the models are not filtered "
            "to match. Filter them in the same way, or give the filter to fit.",
            stacklevel=3,
        )
    preprocessor = fit.preprocessor
    options = preprocessor.options
    if earlier.get("internal"):
        options = replace(options, internal=True)
    if DETRENDED in earlier:
        options = replace(options, detrend=_with_trend(options.detrend, earlier[DETRENDED]))
    if "spacing" in earlier:
        lowpass = options.lowpass or earlier.get("lowpass")
        highpass = options.highpass or earlier.get("highpass")
        options = replace(options, lowpass=lowpass, highpass=highpass)
        # That filter ran through all months, whichever of them the fit then saw.
        cycle = preprocessor.cycle._replace(months=())
        preprocessor = replace(preprocessor, cycle=cycle, record=Spacing(*earlier["spacing"]))
    return replace(fit, preprocessor=replace(preprocessor, options=options))


def _with_trend(fitted: int | xr.DataArray, earlier: str) -> int | xr.DataArray:
    """Of a series only the name is left, which is all that is needed to ask for a model's."""
    if isinstance(fitted, xr.DataArray):
        return fitted
    if degree := re.fullmatch(r"degree (\d+)", earlier):
        return max(fitted, int(degree[1]))
    if earlier.startswith("by "):
        return xr.DataArray(name=earlier.removeprefix("by "))
    return fitted  # another program's attribute


def options_for_models(
    fit: Decomposition, years: tuple[int, int] | None, missing: Missing, max_memory: Size
) -> Options:
    """The fit's `years` picked from the observed record, and say nothing about a model's.

    Nor does it follow from observations without codes that the models have none.
    """
    fitted = fit.preprocessor.options
    given = parse_options({"years": years, "missing": missing})
    return replace(
        fitted,
        years=given.years,
        missing=(fitted.missing or None) if missing is None else given.missing,
        months=fitted.months or _months_picked_before(fit),
        climatology=_climatology(fit),
        ensemble="shared",
        internal=False,
        max_memory=max_memory,
    )


def trend_for(name: str, options: Options, trends: Trends) -> int | xr.DataArray:
    """A model has its own weather and warming, which an observed series does not describe."""
    fitted = options.detrend
    if trends is None and options.internal:
        raise InputError(
            "The fit removed the ensemble mean, and a run scored on its own keeps its forced "
            "change. Pass ",
            _OWN_TREND,
            " to remove that, or False if it is gone already.",
        )
    if trends is None and isinstance(fitted, xr.DataArray):
        raise InputError(
            f"The fit regressed out {fitted.name or 'a series'}, and a model has its own. Pass ",
            _OWN_TREND,
            " with a series for each model's name, with one series that holds for all, such as a "
            "forcing, or with True for a line.",
        )
    if trends is None:
        return fitted
    if isinstance(trends, Mapping):
        by_name = {str(key): trend for key, trend in trends.items()}
        if name not in by_name:
            raise InputError(_OWN_TREND, f" has nothing for {name!r}. Give every model's.")
        trends = by_name[name]
    return parse_options({"detrend": trends}).detrend


def _months_picked_before(fit: Decomposition) -> tuple[int, ...] | None:
    """Observations that hold only winters are compared with a model's winters."""
    timeline = fit.samples.timeline
    if timeline is None or timeline.step not in ("monthly", "daily", "sub-daily"):
        return None
    if timeline.by_month and len(timeline.season) > 1:
        return None
    months = tuple(np.unique(timeline.month).tolist())
    return months if len(months) < 12 else None


def _climatology(fit: Decomposition) -> Climatology:
    """Observations that came as anomalies needed none. A model's raw values still do."""
    if fit.preprocessor.cycle.is_seasonal or _keeps_climate(fit):
        return fit.preprocessor.options.climatology
    return "auto"


def _keeps_climate(fit: Decomposition) -> bool:
    """Whether the modes describe the mean state or the seasonal cycle, rather than anomalies."""
    series = fit.series[fit.valid] * np.sqrt(fit.variances / fit.variances.sum())
    if np.sum(series.mean(axis=0) ** 2) > 0.5:
        return True
    if fit.samples.timeline is None:
        return False
    series -= series.mean(axis=0)
    month = fit.samples.months[fit.valid]
    groups = [series[month == number] for number in np.unique(month)]
    seasonal = sum(len(group) * np.sum(group.mean(axis=0) ** 2) for group in groups) / len(series)
    by_chance = (len(groups) - 1) / len(series)
    return bool(seasonal > _SEASONAL_SHARE + 3 * by_chance)
