"""The commands `regress`, `composite` and `trend`, and the flags that they share."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import eofx
from eofx.cli import arguments as arg
from eofx.cli import figures, inputs, outputs, parsing, tables
from eofx.cli.field_flags import FieldFlags
from eofx.cli.groups import with_groups
from eofx.errors import InputError, concerning

if TYPE_CHECKING:
    import xarray as xr

_MOST_DATES_SHOWN = 30


@dataclass(frozen=True)
class MapFlags(FieldFlags):
    """Those of every map."""

    column: arg.Column = None
    months: arg.Months = None
    lat: arg.Lat = None
    lon: arg.Lon = None
    mask: arg.Mask = None
    climatology: arg.MapClimatology = None
    control: arg.Control = None
    control_season: arg.ControlSeason = None
    alpha: arg.Alpha = None
    n_effective: arg.NEffective = None
    output: arg.Output = None
    plot: arg.Figure = None
    force: arg.Force = False

    def check_outputs(self, *read: str | Path | None) -> None:
        if not (self.output or self.plot):
            raise InputError("Say where the maps go, with -o maps.nc or --plot maps.png.")
        sources = inputs.paths(*read, self.sites, self.mask, *(self.control or []))
        outputs.check([self.output], sources, self.force, self.plot)

    def check_unused(self, files: list[str], season: str | None) -> None:
        """For a command that reads no index but its controls."""
        reading = self.reading(self.column, season)
        if self.control:
            reading = {name: reading[name] for name in reading if name not in tables.TEXT_OPTIONS}
        inputs.check_unused(reading, files)

    def options(self, seasons: list[str] | None) -> dict[str, Any]:
        """What is not given is left to the maps."""
        options: dict[str, Any] = {
            "missing": parsing.codes(self.fill_value, "--fill-value"),
            "max_memory": self.max_memory,
            "years": self.years,
            "months": parsing.months(self.months),
            "season": parsing.seasons(seasons),
            "lat": self.lat,
            "lon": self.lon,
            "mask": inputs.static_field(self.mask) if self.mask else None,
            "control": self._controls(),
            "alpha": self.alpha,
            "n_effective": self.n_effective,
        }
        options = {name: value for name, value in options.items() if value is not None}
        if self.climatology:
            options["climatology"] = parsing.or_none(self.climatology)
        return options

    def write(self, maps: "xr.DataArray") -> None:
        for name in ("samples", "comment"):
            if name in maps.attrs:
                print(maps.attrs[name])
        if self.output:
            outputs.maps(maps, self.output)
        if self.plot:
            outputs.figure(figures.of_maps(maps), self.plot)

    def _controls(self) -> "list[xr.DataArray] | None":
        if self.control:
            reading = self.reading(self.column, self.control_season)
            return [inputs.index(text, reading) for text in self.control]
        if self.control_season:
            raise InputError("--control-season describes --control. Give that, or leave it out.")
        return None


@dataclass(frozen=True)
class PairFlags:
    """Those of a map on a series."""

    lag: arg.Lag = None
    ensemble: arg.Ensemble = "auto"
    detrend: arg.Detrend = False
    lowpass: arg.Lowpass = None
    highpass: arg.Highpass = None

    def options(self) -> dict[str, Any]:
        """What is not given is left to the maps, which may take it from the modes."""
        options: dict[str, Any] = {"lag": parsing.lags(self.lag), "ensemble": self.ensemble}
        if self.detrend:
            options["detrend"] = True
        if self.lowpass:
            options["lowpass"] = parsing.or_none(self.lowpass)
        if self.highpass:
            options["highpass"] = parsing.or_none(self.highpass)
        return options


@with_groups
def regress(
    series: arg.SeriesFile,
    files: arg.FilesOrTable,
    flags: MapFlags,
    pairing: PairFlags,
    index_season: arg.SeasonOfSeries = None,
    map_season: arg.MapSeasonOnly = None,
    correlation: arg.Correlation = False,
) -> None:
    """Regress a field on modes or on an index, with significance."""
    flags.check_outputs(series, *files)
    field = flags.field(files)
    options = flags.options(map_season) | pairing.options()
    reminder = "With --season for the index file (that of the maps is --map-season)"
    with concerning(reminder) if index_season else nullcontext():
        source = _modes_or_index(series, files, flags, index_season)
    name = "correlation_map" if correlation else "regression_map"
    flags.write(_maps_on(source, name, field, options))


@with_groups
def composite(
    series: arg.SeriesFile,
    files: arg.FilesOrTable,
    flags: MapFlags,
    pairing: PairFlags,
    index_season: arg.IndexSeason = None,
    season: arg.MapSeason = None,
    threshold: arg.Threshold = 1.0,
    phase: arg.Phase = None,
    difference: arg.Difference = False,
) -> None:
    """Average a field where modes or an index are high and low, with significance."""
    flags.check_outputs(series, *files)
    field = flags.field(files)
    options = flags.options(season) | pairing.options()
    options |= {"threshold": threshold, "phase": phase, "difference": difference}
    source = _modes_or_index(series, files, flags, index_season)
    maps = _maps_on(source, "composite", field, options)
    flags.write(maps)
    _print_cases(maps)


@with_groups
def trend(
    files: arg.FilesOrTable,
    flags: MapFlags,
    season: arg.MapSeason = None,
    per: arg.Per = "decade",
    congruent_with: arg.CongruentWith = None,
    index_season: arg.IndexSeason = None,
) -> None:
    """Map a field's linear trend with significance, or the part that follows an index."""
    flags.check_outputs(congruent_with, *files)
    field = flags.field(files)
    options = flags.options(season)
    if congruent_with is None:
        flags.check_unused(files, index_season)
        flags.write(eofx.trend(field, per=per, **options))
        return
    if options.keys() & {"alpha", "n_effective"}:
        raise InputError("The parts of a trend have no test. Leave out --alpha and --n-effective.")
    source = _modes_or_index(congruent_with, files, flags, index_season)
    series = source.pcs if isinstance(source, eofx.Modes | eofx.ModesByLabel) else source
    parts = eofx.congruent_trend(field, series, per=per, **options)
    flags.write(parts.to_dataarray("part", name="trend"))


def _modes_or_index(path: Path, files: list[str], flags: MapFlags, season: str | None) -> Any:
    if inputs.holds_result(path):
        flags.check_unused(files, season)
        return inputs.modes(path)
    return eofx.read_index(path, **flags.reading(flags.column, season))


def _maps_on(source: Any, name: str, field: Any, options: dict[str, Any]) -> "xr.DataArray":
    """Modes have each kind of map as a method, which knows how they were fitted."""
    if isinstance(source, eofx.Modes | eofx.ModesByLabel):
        return getattr(source, name)(field, **options)
    return getattr(eofx, name)(field, source, **options)


def _print_cases(maps: "xr.DataArray") -> None:
    """A line for each composite, with its dates if they are few."""
    import numpy as np

    for name in ("dates", "dates_positive", "dates_negative"):
        if name not in maps.coords:
            continue
        dates = maps[name]
        for place in np.ndindex(dates.shape):
            one = dates[place]
            words = [f"{dim} {one[dim].item()}" for dim in dates.dims]
            words += name.split("_")[1:]
            cases = one.item().split()
            line = ", ".join([*words, f"{len(cases)} cases"])
            if 0 < len(cases) <= _MOST_DATES_SHOWN:
                line += f": {one.item()}"
            print(line)
