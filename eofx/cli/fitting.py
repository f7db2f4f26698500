"""The flags of a fit, which `fit` and `evaluate` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import eofx
from eofx.cli import arguments as arg
from eofx.cli import inputs, parsing, tables
from eofx.cli.field_flags import FieldFlags
from eofx.errors import InputError


@dataclass(frozen=True)
class FitFlags(FieldFlags):
    months: arg.Months = None
    season: arg.Season = None
    dim: arg.Dim = None
    ensemble: arg.Ensemble = "auto"
    lat: arg.Lat = None
    lon: arg.Lon = None
    mask: arg.Mask = None
    weights: arg.Weights = "area"
    gaps: arg.Gaps = "fill"
    min_coverage: arg.MinCoverage = None
    climatology: arg.Climatology = "auto"
    base_period: arg.BasePeriod = None
    center: arg.Center = True
    detrend: arg.Detrend = False
    detrend_degree: arg.DetrendDegree = None
    detrend_series: arg.DetrendSeries = None
    column: arg.Column = None
    index_season: arg.IndexSeason = None
    lowpass: arg.Lowpass = None
    highpass: arg.Highpass = None
    standardize: arg.Standardize = False
    standardize_monthly: arg.StandardizeMonthly = False
    positive_at: arg.PositiveAt = None
    negative_at: arg.NegativeAt = None

    def paths(self) -> list[Path]:
        """The files that the flags read."""
        return inputs.paths(self.sites, self.mask, self.weights, self.detrend_series)

    def fit(
        self,
        files: list[str],
        n_modes: str | None,
        by: str | None = None,
        within: str | None = None,
    ) -> "eofx.Modes | eofx.ModesByLabel":
        if self.detrend_series and (self.detrend or self.detrend_degree):
            raise InputError("Give either --detrend-series or a polynomial trend, not both.")
        positive = parsing.points(self.positive_at)
        negative = parsing.points(self.negative_at)
        count = parsing.count_or_fraction(n_modes)
        options = self._options()
        options["by"] = by
        reading = self.reading(self.column, self.index_season)
        if self.detrend_series:
            options["detrend"] = eofx.read_index(self.detrend_series, **reading)
        else:
            inputs.check_unused(reading, files)

        table = tables.Options(self.sites, self.site, self.site_column, reading)
        field = inputs.field(files, self.var, self.sel, None, self.means_of, table)
        modes = eofx.fit(inputs.within(field, within), count, **options)
        if positive or negative:
            modes = modes.orient(positive_at=positive, negative_at=negative)
        return modes

    def _options(self) -> dict[str, Any]:
        return {
            "dim": self.dim or None,
            "lat": self.lat,
            "lon": self.lon,
            "mask": inputs.static_field(self.mask) if self.mask else None,
            "missing": parsing.codes(self.fill_value, "--fill-value"),
            "years": self.years,
            "months": parsing.months(self.months),
            "season": parsing.months(self.season),
            "climatology": parsing.or_none(self.climatology),
            "base_period": self.base_period,
            "ensemble": self.ensemble,
            "center": self.center,
            "detrend": self.detrend_degree or self.detrend,
            "lowpass": self.lowpass and parsing.or_none(self.lowpass),
            "highpass": self.highpass and parsing.or_none(self.highpass),
            "standardize": "monthly" if self.standardize_monthly else self.standardize,
            "weights": inputs.weights(self.weights),
            "gaps": self.gaps,
            "min_coverage": self.min_coverage,
            "max_memory": self.max_memory,
        }
