"""The arguments of the commands, and their help."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

# The headings under which the help lists the options.
_INPUT = "Input"
_INDEX = "Index file"
_TABLE = "Table of sites"
_TEXT = "Index file or table"
_SAMPLES = "Samples"
_CELLS = "Cells"
_STEPS = "Preprocessing"
_MAPS = "Maps"
_MODELS = "Models"
_OUTPUT = "Output"


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> object:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


Files = Annotated[list[str], Argument(help="NetCDF files, quoted globs, or a Zarr store.")]
FilesOrTable = Annotated[
    list[str], Argument(help="NetCDF files, quoted globs, a Zarr store, or a text table of sites.")
]
SeriesFile = Annotated[Path, Argument(help="A file of modes, or of an index.")]
ModesFile = Annotated[Path, Argument(help="A file of modes, as written by eofx fit.")]

Var = Annotated[
    list[str] | None, _option(_INPUT, "The variable; repeat it to take several.", metavar="NAME")
]
Sel = Annotated[
    list[str] | None, _option(_INPUT, "Select one label, such as level=500.", metavar="DIM=LABEL")
]
Years = Annotated[
    tuple[int, int] | None, _option(_INPUT, "Use these years only.", metavar="FIRST LAST")
]
MeansOf = Annotated[
    str | None,
    _option(
        _INPUT,
        "What the steps are means of, if unclear: DJF, year, month, 'previous month'.",
        metavar="PERIOD",
    ),
]
FillValue = Annotated[
    list[str] | None,
    _option(_INPUT, "A code for gaps in the field, or none; repeat it for more.", metavar="CODE"),
]
MaxMemory = Annotated[
    str | None, _option(_INPUT, "The memory budget, such as 4GB.", metavar="SIZE")
]

Sites = Annotated[
    Path | None, _option(_TABLE, "A table of the sites' names, lat and lon.", metavar="FILE")
]
Site = Annotated[
    list[str] | None,
    _option(_TABLE, "Use these sites only: repeat it, or list them with commas.", metavar="NAME"),
]
SiteColumn = Annotated[
    str | None, _option(_TABLE, "The column of a long table that names the sites.", metavar="NAME")
]

Column = Annotated[
    str | None, _option(_INDEX, "The series, by name or counting from 1.", metavar="NAME")
]
_MEANS_OF_INDEX = "What yearly values are means of: DJFM, year."
IndexSeason = Annotated[str | None, _option(_INDEX, _MEANS_OF_INDEX, metavar="MONTHS")]
SeasonOfSeries = Annotated[
    str | None, _option(_INDEX, _MEANS_OF_INDEX, "--index-season", "--season", metavar="MONTHS")
]
Missing = Annotated[
    list[str] | None,
    _option(_TEXT, "A missing-value code, or none; repeat it for several.", metavar="CODE"),
]
Dayfirst = Annotated[bool | None, _option(_TEXT, "Whether 01/02/2000 is in February.")]
Decimal = Annotated[str | None, _option(_TEXT, "The decimal mark: . or ,", metavar="MARK")]
Calendar = Annotated[
    str | None, _option(_TEXT, "The calendar of model dates, such as 360_day.", metavar="NAME")
]
Encoding = Annotated[
    str | None, _option(_TEXT, "If not UTF-8: cp1252, utf-16 and so on.", metavar="NAME")
]

Dim = Annotated[
    list[str] | None,
    _option(_SAMPLES, "The sample dimension; repeat it to pool several.", metavar="NAME"),
]
By = Annotated[str | None, _option(_SAMPLES, "Fit each label of this dimension.", metavar="NAME")]
Ensemble = Annotated[
    str,
    _option(
        _SAMPLES,
        "Members' climatology: auto (the default), shared, separate. "
        "Or internal, to remove their mean at each step.",
        metavar="HOW",
    ),
]
Months = Annotated[
    str | None,
    _option(_SAMPLES, "Keep these months as samples: DJFM, or 12,1,2,3.", metavar="MONTHS"),
]
Season = Annotated[
    str | None, _option(_SAMPLES, "Average these months to one sample a year.", metavar="MONTHS")
]
_SEASON_OF_MAPS = "Map the means of these months; repeat it for several seasons."
MapSeason = Annotated[
    list[str] | None,
    _option(_SAMPLES, _SEASON_OF_MAPS, "--season", "--map-season", metavar="MONTHS"),
]
MapSeasonOnly = Annotated[list[str] | None, _option(_SAMPLES, _SEASON_OF_MAPS, metavar="MONTHS")]

Lat = Annotated[
    tuple[float, float] | None, _option(_CELLS, "Latitudes, ends included.", metavar="SOUTH NORTH")
]
Lon = Annotated[
    tuple[float, float] | None,
    _option(_CELLS, "Longitudes, across the seam too.", metavar="WEST EAST"),
]
Mask = Annotated[
    str | None, _option(_CELLS, "A field that is 1 in the cells to analyse.", metavar="FILE[:VAR]")
]
Weights = Annotated[
    str,
    _option(_CELLS, "area (the default), none, FILE[:VAR], or area,FILE[:VAR].", metavar="WEIGHTS"),
]
Gaps = Annotated[
    str, _option(_CELLS, "fill (the default) or drop cells that are partly missing.", metavar="HOW")
]
MinCoverage = Annotated[
    float | None,
    _option(_CELLS, "Drop cells with a smaller share of data than this (0.5).", metavar="SHARE"),
]

Climatology = Annotated[
    str,
    _option(
        _STEPS, "auto (the default), monthly, seasonal, harmonic, mean or none.", metavar="KIND"
    ),
]
MapClimatology = Annotated[
    str | None, _option(_STEPS, "The seasonal cycle to remove, as in fit.", metavar="KIND")
]
BasePeriod = Annotated[
    tuple[int, int] | None,
    _option(_STEPS, "The years of the climatology and the scale.", metavar="FIRST LAST"),
]
Center = Annotated[bool, _option(_STEPS, "Remove the anomalies' own mean (the default).")]
Detrend = Annotated[bool, _option(_STEPS, "Remove a linear trend.", "--detrend")]
DetrendDegree = Annotated[int | None, _option(_STEPS, "Remove a polynomial trend.", metavar="N")]
DetrendSeries = Annotated[
    Path | None, _option(_STEPS, "Regress out the index in this file.", metavar="FILE")
]
Lowpass = Annotated[
    str | None, _option(_STEPS, "Keep periods longer than this: '10 days'.", metavar="SPAN")
]
Highpass = Annotated[
    str | None, _option(_STEPS, "Keep periods shorter than this: '8 years'.", metavar="SPAN")
]
Standardize = Annotated[
    bool, _option(_STEPS, "Divide each cell by its standard deviation.", "--standardize")
]
StandardizeMonthly = Annotated[
    bool, _option(_STEPS, "The same, for each calendar month.", "--standardize-monthly")
]

Lag = Annotated[
    list[str] | None,
    _option(
        _MAPS,
        "How much later the field is: steps, or '6 months'. Repeat it for several.",
        metavar="SPAN",
    ),
]
Control = Annotated[
    list[str] | None,
    _option(_MAPS, "An index to regress out; repeat it for several.", metavar="FILE[:COLUMN]"),
]
ControlSeason = Annotated[
    str | None, _option(_MAPS, "What yearly controls are means of.", metavar="MONTHS")
]
Alpha = Annotated[float | None, _option(_MAPS, "The false discovery rate (0.05).", metavar="RATE")]
NEffective = Annotated[
    float | None,
    _option(_MAPS, "Independent samples to test with, in place of the estimate.", metavar="N"),
]
Correlation = Annotated[bool, _option(_MAPS, "Map correlations, not slopes.", "--correlation")]
Threshold = Annotated[
    float, _option(_MAPS, "Cases lie beyond so many standard deviations (1).", metavar="NUMBER")
]
Phase = Annotated[
    str | None, _option(_MAPS, "positive or negative, for that composite alone.", metavar="SIGN")
]
Difference = Annotated[bool, _option(_MAPS, "Map positive minus negative.", "--difference")]
Per = Annotated[
    str, _option(_MAPS, "decade (the default), century, year, or '30 years'.", metavar="SPAN")
]
CongruentWith = Annotated[
    Path | None,
    _option(_MAPS, "Split the trend by this index, or by these modes.", metavar="FILE"),
]

Observed = Annotated[
    str, Argument(help="The observations: a file or a quoted glob. Or modes that eofx fit wrote.")
]
Models = Annotated[
    list[str], Argument(help="Files or quoted globs of models. NAME=GLOB says whose they are.")
]
Index = Annotated[
    str | None, _option(_INPUT, "Take the mode of this index, such as nao or pdo.", metavar="NAME")
]
Within = Annotated[
    str | None,
    _option(_CELLS, "Analyse only the cells in which this model has data.", metavar="FILE"),
]
Level = Annotated[
    float | None, _option(_INPUT, "A level other than that of the index.", metavar="HPA")
]
ModelVar = Annotated[
    list[str] | None,
    _option(_MODELS, "Their variable, if unclear; repeat it for other names.", metavar="NAME"),
]
ModelSel = Annotated[
    list[str] | None, _option(_MODELS, "Select one label, such as plev=50000.", metavar="DIM=LABEL")
]
ModelYears = Annotated[
    tuple[int, int] | None, _option(_MODELS, "Use these years only.", metavar="FIRST LAST")
]
ModelMeansOf = Annotated[
    str | None, _option(_MODELS, "What their steps are means of, if unclear.", metavar="PERIOD")
]
ModelFillValue = Annotated[
    list[str] | None, _option(_MODELS, "A code for gaps in them, or none.", metavar="CODE")
]
ModelDetrend = Annotated[
    str | None,
    _option(_MODELS, "linear, none, or an index file, in place of the fit's trend.", metavar="HOW"),
]
NObservedModes = Annotated[
    str | None, _option(_OUTPUT, "The modes to fit and score (1).", "-n", "--n-modes", metavar="N")
]
ModesShown = Annotated[
    list[int] | None,
    _option(_OUTPUT, "A mode to show (the first three); repeat it for several.", metavar="N"),
]
Title = Annotated[str | None, _option(_OUTPUT, "The heading of the report.", metavar="TEXT")]
Report = Annotated[
    Path,
    _option(
        _OUTPUT,
        "The report (evaluation.html). NAME_scores.nc and NAME_scores.csv go beside it.",
        "-o",
        "--output",
        metavar="NAME.html",
    ),
]

NModes = Annotated[
    str | None,
    _option(
        _OUTPUT,
        "A count (10), or a fraction of variance such as 0.9.",
        "-n",
        "--n-modes",
        metavar="N",
    ),
]
PositiveAt = Annotated[
    list[str] | None, _option(_OUTPUT, "Make a mode positive at a point.", metavar="MODE:LAT,LON")
]
NegativeAt = Annotated[
    list[str] | None,
    _option(_OUTPUT, "Make it negative there; the NAM is 1:90,0.", metavar="MODE:LAT,LON"),
]
Output = Annotated[
    Path | None, _option(_OUTPUT, "The file to write.", "-o", "--output", metavar="FILE")
]
Figure = Annotated[
    Path | None, _option(_OUTPUT, "Draw a figure: .png, .pdf or .svg.", "--plot", metavar="FILE")
]
Pcs = Annotated[
    Path | None, _option(_OUTPUT, "Write the PCs as CSV.", "--pcs", "--csv", metavar="FILE")
]
Force = Annotated[
    bool, _option(_OUTPUT, "Replace output files that exist.", "--force", "--overwrite", "-f")
]
