"""The commands. They read arguments, forward to eofx's functions and write the results."""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Exit, Option, Typer

import eofx
from eofx.cli import arguments as arg
from eofx.cli import evaluate, figures, inputs, maps, outputs, parsing
from eofx.cli.field_flags import FieldFlags
from eofx.cli.fitting import FitFlags
from eofx.cli.groups import with_groups

app = Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback(invoke_without_command=True)
def eofx_(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """EOF analysis of climate grids in NetCDF files."""
    if version:
        from importlib import metadata

        print("eofx", metadata.version("eofx"))
        raise Exit


@app.command()
def demo(
    folder: Annotated[
        Path | None, Argument(help="Where to write; by default a new folder eofx-demo.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="The same as FOLDER.")] = None,
    force: arg.Force = False,
) -> None:
    """Find the NAO in the packaged winter heights, and write the modes and figures."""
    from eofx.cli.demo import run

    run(folder or output, force)


@app.command()
@with_groups
def fit(
    files: arg.FilesOrTable,
    flags: FitFlags,
    by: arg.By = None,
    n_modes: arg.NModes = None,
    output: arg.Output = None,
    pcs: arg.Pcs = None,
    plot: arg.Figure = None,
    force: arg.Force = False,
) -> None:
    """Find the leading area-weighted EOFs of a field's anomalies."""
    outputs.check([output, pcs], inputs.paths(*files) + flags.paths(), force, plot)
    modes = flags.fit(files, n_modes, by)
    print(modes)
    if output:
        modes.save(output)
    if pcs:
        outputs.series(modes.pcs, pcs)
    if plot:
        outputs.figure(figures.of_result(modes), plot)


app.command()(maps.regress)
app.command()(maps.composite)
app.command()(maps.trend)
app.command()(evaluate.evaluate)


@app.command()
@with_groups
def project(
    modes: arg.ModesFile,
    files: arg.FilesOrTable,
    flags: FieldFlags,
    anomalies: Annotated[
        bool, Option("--anomalies", help="The files hold anomalies already.")
    ] = False,
    climatology: Annotated[
        str,
        Option(
            metavar="fitted|own|FILE",
            help="Whose climatology to remove. FILE, or a pattern in quotes, is a hindcast or a "
            "longer record.",
        ),
    ] = "fitted",
    regrid: Annotated[bool, Option("--regrid", help="Regrid to the grid of the modes.")] = False,
    average: Annotated[
        bool, Option(" /--no-average", show_default=False, help="Keep days on a monthly pattern.")
    ] = True,
    months: Annotated[
        str | None, Option(help="Give all months, on a pattern of some.", metavar="year")
    ] = None,
    output: arg.Output = None,
    force: arg.Force = False,
) -> None:
    """Write the PCs of other data or of forecasts, as CSV or, for an output in .nc, as NetCDF."""
    record = None if climatology in ("fitted", "own") else climatology
    outputs.check([output], inputs.paths(modes, *files, flags.sites, record), force)
    fitted = inputs.modes(modes)
    inputs.check_unused(flags.reading(), files)
    field = flags.field(files, flags.years)
    source: Any = climatology
    if record:
        source = flags.field([record])
    pcs = fitted.project(
        field,
        anomalies=anomalies,
        climatology=source,
        regrid=regrid,
        average=average,
        months=cast("Any", months),  # older versions of typer take no Literal
        missing=parsing.codes(flags.fill_value, "--fill-value"),
        max_memory=flags.max_memory,
    )
    outputs.series(pcs, output)


@app.command()
def index(
    name: Annotated[str, Argument(help="Such as nao or nino34; eofx indices lists them.")],
    files: arg.Files,
    var: arg.Var = None,
    sel: arg.Sel = None,
    years: arg.Years = None,
    means_of: arg.MeansOf = None,
    fill_value: arg.FillValue = None,
    max_memory: arg.MaxMemory = None,
    months: arg.Months = None,
    season: arg.Season = None,
    base_period: arg.BasePeriod = None,
    level: Annotated[
        float | None, Option(help="A level in hPa other than the defined one.")
    ] = None,
    output: arg.Output = None,
    plot: arg.Figure = None,
    force: arg.Force = False,
) -> None:
    """Compute a named climate index, as CSV or, if the output ends in .nc, as NetCDF."""
    outputs.check([output], inputs.paths(*files), force, plot)
    field = inputs.field(files, var, sel, years, means_of)
    series = eofx.index(
        field,
        name,
        months=parsing.months(months),
        season=parsing.months(season),
        base_period=base_period,
        level=level,
        missing=parsing.codes(fill_value, "--fill-value"),
        max_memory=max_memory,
    )
    outputs.series(series, output)
    if output:
        for key, value in series.attrs.items():
            print(f"{key}: {value}")
    if plot:
        outputs.figure(eofx.plot.field(series), plot)


@app.command()
def indices() -> None:
    """List the named indices."""
    print(eofx.indices.catalogue()[["title", "variable"]].to_string())


@app.command()
def plot(
    file: Annotated[Path, Argument(help="A file of modes, or of maps that eofx wrote.")],
    output: Annotated[Path, Option("-o", "--output", help="The figure: .png, .pdf or .svg.")],
    kind: Annotated[
        str, Option(help="page, patterns, pcs, scree, biplot; of scores, taylor or table.")
    ] = "page",
    mode: Annotated[list[int] | None, Option(help="A mode to show; repeat it for several.")] = None,
    contours: Annotated[str | None, Option(help="Maps to draw as lines: FILE[:VAR].")] = None,
    vectors: Annotated[
        tuple[str, str] | None, Option(help="Eastward and northward maps to draw as arrows.")
    ] = None,
    force: arg.Force = False,
) -> None:
    """Draw saved modes or maps."""
    outputs.check([], inputs.paths(file, contours, *vectors or ()), force, output)
    overlays = figures.read_overlays(contours, vectors)
    if inputs.holds_result(file):
        drawn = figures.of_result(eofx.load(file), kind, mode, **overlays)
    else:
        drawn = figures.of_maps(inputs.static_field(str(file)), mode, **overlays)
    outputs.figure(drawn, output)
