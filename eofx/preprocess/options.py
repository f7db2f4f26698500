"""The preprocessing arguments that every method shares."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import Size
from eofx.coords.decode import Field
from eofx.coords.seasons import Months, parse_months, parse_season
from eofx.coords.spans import parse_span
from eofx.errors import Advice, InputError, argument

CycleName = Literal["auto", "monthly", "seasonal", "harmonic", "mean"]
Climatology = CycleName | None
Ensemble = Literal["auto", "shared", "separate", "internal"]
Missing = float | Sequence[float] | None
Weights = Literal["area"] | Field | tuple[Literal["area"], Field] | None

USUAL_COVERAGE = 0.5


class Preprocessing(TypedDict, total=False):
    """Keyword arguments of `fit` and of every other method. `fit` describes them."""

    dim: Hashable | Sequence[Hashable] | None
    lat: tuple[float, float] | None
    lon: tuple[float, float] | None
    mask: xr.DataArray | None
    missing: Missing
    years: tuple[int, int] | None
    months: Months | None
    season: Months | None
    climatology: Climatology
    base_period: tuple[int, int] | None
    ensemble: Ensemble
    center: bool
    detrend: bool | int | xr.DataArray
    lowpass: str | None
    highpass: str | None
    standardize: bool | Literal["monthly"]
    weights: Weights
    gaps: Literal["fill", "drop"]
    min_coverage: float | None
    max_memory: Size


@dataclass(frozen=True, eq=False)
class Options:
    """`Preprocessing`, checked and with its defaults."""

    dim: tuple[Hashable, ...] | None = None
    lat: tuple[float, float] | None = None
    lon: tuple[float, float] | None = None
    mask: xr.DataArray | None = None
    missing: tuple[float, ...] | None = None  # empty if the user says that there are no codes
    years: tuple[int, int] | None = None
    months: tuple[int, ...] | None = None
    season: tuple[int, ...] | None = None
    climatology: Climatology = "auto"
    base_period: tuple[int, int] | None = None
    ensemble: Ensemble = "auto"  # whose the climatology is; `internal` holds the fourth choice
    internal: bool = False  # whether the ensemble mean is removed at each step
    center: bool = True
    detrend: int | xr.DataArray = False  # a degree, or a series
    lowpass: str | None = None
    highpass: str | None = None
    standardize: bool | Literal["monthly"] = False
    weights: Weights = "area"
    gaps: Literal["fill", "drop"] = "fill"
    min_coverage: float | None = None
    max_memory: Size = None

    @property
    def least_coverage(self) -> float:
        """The share of the samples that a cell must have, if gaps are filled."""
        return self.min_coverage or USUAL_COVERAGE

    @property
    def detrends(self) -> bool:
        return isinstance(self.detrend, xr.DataArray) or self.detrend > 0

    @property
    def needs_neighbours(self) -> bool:
        """Whether a step makes each value from those around it, and so needs the whole record."""
        return self.lowpass is not None or self.highpass is not None

    @property
    def for_whole_record(self) -> Options:
        """Without the filter, and without what picks or removes from the record after it."""
        unfiltered = replace(self, lowpass=None, highpass=None, internal=False)
        return replace(unfiltered, years=None, months=None, season=None)

    @property
    def filter_in_words(self) -> str:
        if self.lowpass and self.highpass:
            return f"periods from {self.lowpass} to {self.highpass} kept (Lanczos)"
        if self.lowpass:
            return f"periods over {self.lowpass} kept (Lanczos)"
        return f"periods under {self.highpass} kept (Lanczos)" if self.highpass else ""


takes_preprocessing = validation.with_keywords(Preprocessing, Options())


def parse_options(arguments: Mapping[str, Any]) -> Options:
    """Check each argument, once, and give it its one spelling."""
    keywords = [name for name in arguments if name != "internal"]  # which parsed options have
    known = list(Preprocessing.__annotations__)
    validation.keywords(keywords, known, "The preprocessing arguments are")
    given: Any = Options(**arguments)
    ensemble = validation.choice("ensemble", given.ensemble, get_args(Ensemble))
    options = Options(
        dim=_dims(given.dim),
        lat=_latitudes(given.lat),
        lon=None if given.lon is None else validation.pair("lon", given.lon, "(west, east)"),
        mask=_mask(given.mask),
        missing=parse_codes(given.missing),
        years=years("years", given.years),
        months=None if given.months is None else parse_months(given.months),
        season=None if given.season is None else parse_season(given.season),
        climatology=validation.choice(
            "climatology", given.climatology, (*get_args(CycleName), None)
        ),
        base_period=years("base_period", given.base_period),
        ensemble="auto" if ensemble == "internal" else ensemble,
        internal=ensemble == "internal" or bool(given.internal),
        center=validation.choice("center", given.center, (True, False)),
        detrend=_trend(given.detrend),
        lowpass=None if given.lowpass is None else parse_span("lowpass", given.lowpass),
        highpass=None if given.highpass is None else parse_span("highpass", given.highpass),
        standardize=validation.choice("standardize", given.standardize, (False, True, "monthly")),
        weights=_weights(given.weights),
        gaps=validation.choice("gaps", given.gaps, ("fill", "drop")),
        min_coverage=_coverage(given.min_coverage),
        max_memory=given.max_memory,
    )
    _check_combination(options)
    return options


def years(name: str, value: Any) -> tuple[int, int] | None:
    if value is None:
        return None
    first, last = validation.pair(name, value, "(first_year, last_year)")
    return int(first), int(last)


def _dims(dim: Any) -> tuple[Hashable, ...] | None:
    if dim is None:
        return None
    if isinstance(dim, list | tuple):
        return tuple(dim)
    return (dim,)


def _latitudes(lat: Any) -> tuple[float, float] | None:
    if lat is None:
        return None
    ends = validation.pair("lat", lat, "(south, north)")
    if max(np.abs(ends)) > 90:
        raise InputError(
            f"{lat!r} goes beyond the poles. Give ", argument("lat"), " from -90 to 90."
        )
    return ends


def _mask(mask: Any) -> xr.DataArray | None:
    if mask is not None and not isinstance(mask, xr.DataArray):
        raise TypeError("mask must be a boolean DataArray with the field's coordinates.")
    return mask


def parse_codes(missing: Any) -> tuple[float, ...] | None:
    if missing is None:
        return None
    codes = np.ravel(np.array(missing, dtype=object)).tolist()
    for code in codes:
        if isinstance(code, bool) or not isinstance(code, Real) or not math.isfinite(code):
            raise InputError(
                Advice("missing=", "--fill-value"),
                f" must be a finite number or a list of them, such as -999, not {missing!r}.",
            )
    return tuple(float(code) for code in codes)


def _coverage(share: Any) -> float | None:
    if share is None:
        return None
    return validation.probability("min_coverage", share, USUAL_COVERAGE, certain=True)


def _trend(detrend: Any) -> int | xr.DataArray:
    if isinstance(detrend, xr.DataArray):
        return detrend.compute().copy()
    if not isinstance(detrend, Integral | np.bool_) or int(detrend) < 0:
        raise InputError(
            f"detrend={detrend!r} must be True, a polynomial degree, or a series (a DataArray) to "
            "regress out."
        )
    return int(detrend)


def _weights(weights: Any) -> Weights:
    match weights:
        case None | xr.DataArray() | xr.Dataset() | str("area"):
            return weights
        case (str("area"), xr.DataArray() | xr.Dataset() as given):
            return "area", given
    found = repr(weights) if isinstance(weights, str) else type(weights).__name__
    raise InputError(
        f"weights must be 'area', None, a DataArray, or ('area', DataArray), not {found}."
    )


def _check_combination(options: Options) -> None:
    chosen, base = options.years, options.base_period
    if chosen and base and not chosen[0] <= base[0] <= base[1] <= chosen[1]:
        raise InputError(
            f"The base period {base[0]}-{base[1]} is not within the years {chosen[0]}-{chosen[1]}. "
            "Give a ",
            argument("base_period"),
            " inside them, or fit the anomalies of the whole record with climatology=None.",
        )
    if options.season is None:
        return
    if options.months is not None:
        raise InputError(
            argument("months"),
            " keeps each month as a sample and ",
            argument("season"),
            " averages them. Give only one.",
        )
    if options.standardize == "monthly":
        raise InputError(
            "Seasonal means have no calendar month. Use ",
            Advice("standardize=True", "--standardize"),
            " with ",
            argument("season"),
            ".",
        )
