"""The command `evaluate`: models against observed modes, as a report."""

import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

import eofx
from eofx.cli import arguments as arg
from eofx.cli import inputs, outputs, parsing
from eofx.cli.fitting import FitFlags
from eofx.cli.groups import with_groups
from eofx.errors import Advice, InputError

if TYPE_CHECKING:
    from eofx.io.fields.runs import Run

_SOME_FAILED = 3
_OF_INDEX = (
    *("var", "sel", "years", "means_of", "fill_value", "max_memory"),
    *("months", "season", "base_period"),
)
_OF_SAVED = ("max_memory",)
# Advice on a model would name the observations' flag.
_HAS_MODEL_FORM = re.compile(r"--(?=(var|sel|years|means-of|fill-value|detrend)( |$))")
_TRENDS = {"linear": True, "none": False}


@dataclass(frozen=True)
class ModelFlags:
    model_var: arg.ModelVar = None
    model_sel: arg.ModelSel = None
    model_years: arg.ModelYears = None
    model_means_of: arg.ModelMeansOf = None
    model_fill_value: arg.ModelFillValue = None
    model_detrend: arg.ModelDetrend = None

    def options(self) -> dict[str, Any]:
        """The arguments of `Modes.evaluate`."""
        trend: Any = self.model_detrend
        if trend is not None:
            trend = _TRENDS[trend] if trend in _TRENDS else inputs.index(trend, {})
        missing = parsing.codes(self.model_fill_value, "--model-fill-value")
        return {"years": self.model_years, "detrend": trend, "missing": missing}

    def open(self, run: "Run") -> "inputs.Field":
        if run.fault:
            raise run.fault
        try:
            field: inputs.Field = eofx.open(run.paths, run.variable)
        except InputError as error:
            if len(run.paths) == 1:
                raise
            raise InputError(*error.args, " Different runs need a NAME=FILES each.") from None
        for choice in self.model_sel or []:
            field = inputs.selected(field, choice, "--model-sel")
        period = parsing.months(self.model_means_of)
        return field.eof.means_of(period) if period else field


@with_groups
def evaluate(
    observed: arg.Observed,
    models: arg.Models,
    of_models: ModelFlags,
    flags: FitFlags,
    index: arg.Index = None,
    level: arg.Level = None,
    within: arg.Within = None,
    n_modes: arg.NObservedModes = None,
    mode: arg.ModesShown = None,
    title: arg.Title = None,
    output: arg.Report = Path("evaluation.html"),
    force: arg.Force = False,
) -> None:
    """Score models against observed modes, and write a report. Status 3: some models failed."""
    from eofx.io.fields import opening
    from eofx.io.fields.runs import find_runs
    from eofx.plot.results import choose_modes
    from eofx.results import report
    from eofx.results.evaluation import errors_of

    unnamed, named = _sorted_by_name(models)
    netcdf, csv = _beside(output)
    patterns = [*unnamed, *(pattern for own in named.values() for pattern in own)]
    read = inputs.paths(observed, *patterns, of_models.model_detrend, within) + flags.paths()
    opening.find(patterns)  # a glob that matches nothing is a slip, not a failed model
    outputs.check([output, netcdf, csv], read, force)
    options = of_models.options()

    modes = _observed_modes(observed, flags, index, level, n_modes, within)
    choose_modes(modes.variance_fraction, mode or None, default=None)
    variable = str(getattr(modes.patterns, "name", ""))
    runs = find_runs(unnamed, named, variable, of_models.model_var or ())
    try:
        with warnings.catch_warnings():  # they are given below, with the flags that mend them
            warnings.filterwarnings("ignore", "(?s).* was not scored: ")
            readers = _readers(runs, of_models)
            scores = modes.evaluate(readers, max_memory=flags.max_memory, **options)
    except InputError as error:
        raise _about_models(error) from None

    print(scores)
    errors = errors_of(scores)
    failed = {name: _about_models(error).for_command_line() for name, error in errors.items()}
    for name, reason in failed.items():
        outputs.complain("warning", f"{name} was not scored: {reason}")
    scores.save(netcdf)
    outputs.table(scores.to_dataframe(), csv)
    facts = {"observed file": observed}
    if index:
        facts["index"] = index
    origin = report.Origin(failed, facts, _sources(runs))
    report.write(scores, output, mode or None, title, origin)
    print(f"\nWrote {output}, {netcdf} and {csv}.")
    if failed:
        raise Exit(_SOME_FAILED)


def _sorted_by_name(models: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Those given as FILES, and as NAME=FILES. An equals sign may be part of a path, too."""
    unnamed = []
    named: dict[str, list[str]] = {}
    for text in models:
        name, _, pattern = text.partition("=")
        if name and pattern and not inputs.paths(text):
            named.setdefault(name, []).append(pattern)
        else:
            unnamed.append(text)
    return unnamed, named


def _beside(report: Path) -> tuple[Path, Path]:
    """The files of the scores. With the report's own stem, one might be that of the modes."""
    if report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report} is the report. End its name with .html.")
    stem = f"{report.stem}_scores"
    return report.with_name(f"{stem}.nc"), report.with_name(f"{stem}.csv")


def _observed_modes(
    observed: str,
    flags: FitFlags,
    index: str | None,
    level: float | None,
    n_modes: str | None,
    within: str | None,
) -> "eofx.Modes":
    path = Path(observed).expanduser()
    if not inputs.paths(observed) and observed.lower() in eofx.indices.catalogue().index:
        raise InputError(
            f"The index {observed} is found in observations. Give their file first, and then "
            f"--index {observed}."
        )
    if level is not None and not index:
        raise InputError("--level is that of an --index. Pick the field's own with --sel.")

    if within and index:
        raise InputError(
            f"The index {index} needs its whole region. For the mode within a model's cells, leave "
            "out --index, and give the region with --lat and --lon."
        )

    if path.is_file() and inputs.holds_result(path):
        modes = inputs.modes(path)
        _refuse_others(
            _OF_SAVED,
            "Saved modes are fitted already",
            flags,
            index=index,
            n=n_modes,
            within=within,
        )
    elif index:
        _refuse_others(_OF_INDEX, f"The index {index} has its own definition", flags, n=n_modes)
        modes = eofx.index_modes(
            inputs.field([observed], flags.var, flags.sel, flags.years, flags.means_of),
            index,
            months=parsing.months(flags.months),
            season=parsing.months(flags.season),
            base_period=flags.base_period,
            level=level,
            missing=parsing.codes(flags.fill_value, "--fill-value"),
        )
    else:
        modes = flags.fit([observed], n_modes or "1", within=within)
    if not isinstance(modes, eofx.Modes):
        raise InputError(f"{observed} gives several sets of modes. Give one observed record.")
    return modes


def _refuse_others(allowed: Collection[str], why: str, flags: FitFlags, **more: object) -> None:
    """They would be ignored."""
    given = [flag.name for flag in fields(flags) if getattr(flags, flag.name) != flag.default]
    given += [name for name, value in more.items() if value]
    for name in given:
        if name not in allowed:
            flag = {"n": "-n", "center": "--no-center"}.get(name, f"--{name.replace('_', '-')}")
            raise InputError(f"{why}. Leave out {flag}.")


def _readers(runs: "list[Run]", flags: ModelFlags) -> dict[str, Any]:
    """For each model a function that opens it, or one for each of its members."""
    members: dict[str, dict[str, Any]] = {}
    for run in runs:
        members.setdefault(run.model, {})[run.member] = partial(flags.open, run)
    return {name: own if len(own) > 1 else own.popitem()[1] for name, own in members.items()}


def _about_models(error: InputError) -> InputError:
    parts = list(error.args)
    for place, part in enumerate(parts):
        if isinstance(part, Advice):
            parts[place] = Advice(part.python, _HAS_MODEL_FORM.sub("--model-", part.command_line))
    return InputError(*parts)


def _sources(runs: "list[Run]") -> dict[str, str]:
    """The variable and the files of each run."""
    sources = {}
    for run in runs:
        name = ", ".join(filter(None, [run.model, run.member]))
        paths = "\n".join(map(_shortened, run.paths))
        sources[name] = f"{run.variable} in {paths}" if run.variable else paths
    return sources


def _shortened(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
