"""`Evaluation`: the scores of models against observed modes."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from eofx.errors import Advice, InputError
from eofx.results import protocol
from eofx.results.by_method import by_method
from eofx.results.layout import DESCRIPTION
from eofx.results.protocol import Groups, Restore, Summary
from eofx.results.summary import counted

if TYPE_CHECKING:
    from eofx.plot import EvaluationPlot

SCORES = {
    "pattern_correlation": "centred pattern correlation",
    "rms_difference": "RMS difference of the patterns",
    "amplitude_ratio": "ratio of the standard deviations",
    "variance_fraction": "fraction of the model's variance",
    "spread_ratio": "ratio of the patterns' standard deviations in space",
}
RANGE_OF = "_range"  # after the name of a score, for its sampling range

_FULL_COVERAGE = 0.95  # coasts differ by less, and are not worth a line
# Each column of the summary: its method, its score, and the factor and form to print it with.
_COLUMNS = {
    "correlation": ("common basis", "pattern_correlation", 1, ".3f"),
    "RMS": ("common basis", "rms_difference", 1, "#.3g"),
    "amplitude": ("common basis", "amplitude_ratio", 1, ".2f"),
    "variance %": ("common basis", "variance_fraction", 100, ".1f"),
    "own correlation": ("own", "pattern_correlation", 1, ".3f"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How well models have the observed modes, and what a perfect model would score.

    The scores lie over `model`, `method` and `mode`. The method "common basis" projects a model on
    the observed pattern, and "own" takes the model's own mode that is most like it. If any model
    has members, `member` follows `model`, with NaN for those that a model lacks.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> scores = heights[:32].eof.fit(2).evaluate({"later": heights[32:]})
        >>> scores.pattern_correlation.sel(method="own").dims
        ('model', 'mode')
    """

    _dataset: xr.Dataset
    _series: Mapping[str, xr.DataArray]
    _errors: Mapping[str, InputError]
    _variable: str  # with its units
    _facts: Mapping[str, str]
    _level: float

    _kind: ClassVar[str] = "evaluation"

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    def __post_init__(self) -> None:
        for array in (*self._dataset.values(), *self._series.values()):
            array.values.flags.writeable = False

    @property
    def pattern_correlation(self) -> xr.DataArray:
        """Of the model's pattern with the observed one: centred, and weighted as the fit was."""
        return self._over_models("pattern_correlation")

    @property
    def rms_difference(self) -> xr.DataArray:
        """Between the two patterns, weighted as the fit was, in the observed units."""
        return self._over_models("rms_difference")

    @property
    def amplitude_ratio(self) -> xr.DataArray:
        """The standard deviation of the model's series over that of the observed PC."""
        return self._over_models("amplitude_ratio")

    @property
    def variance_fraction(self) -> xr.DataArray:
        """The share of the model's variance that its series explains."""
        return self._over_models("variance_fraction")

    @property
    def spread_ratio(self) -> xr.DataArray:
        """The pattern's standard deviation in space over the observed one's: a Taylor radius."""
        return self._over_models("spread_ratio")

    @property
    def match(self) -> xr.DataArray:
        """The rank, among the model's own modes, of the one that is most like each observed one."""
        return self._over_models("match")

    @property
    def n_samples(self) -> xr.DataArray:
        """The length of each model's record."""
        return self._over_models("n_samples")

    @property
    def coverage(self) -> xr.DataArray:
        """The share of the observed domain in which each model has data, and was scored."""
        return self._over_models("coverage")

    @property
    def pattern(self) -> xr.DataArray:
        """The regression of each model's anomalies on its series, on the observed grid."""
        return by_method(self._dataset["pattern"].copy(deep=False))

    @property
    def observed(self) -> xr.DataArray:
        """The observed patterns, with the coordinate `variance_fraction`."""
        fractions = self._dataset.variables["observed_variance_fraction"]
        return self._dataset["observed"].assign_coords(variance_fraction=fractions)

    @property
    def sampling_range(self) -> xr.Dataset:
        """The scores of a perfect model, with the probability in the attribute `level`.

        It would have this model's length and memory, and the observed record is finite too. The
        ranges of the correlation and of the RMS difference reach to 1 and to 0.
        """
        ranges = {name: self._over_models(name + RANGE_OF) for name in SCORES}
        return by_method(xr.Dataset(ranges, attrs={"level": self._level}))

    @property
    def series(self) -> dict[str, xr.DataArray]:
        """Each model's series along its own time axis, in the observed PC's deviations."""
        return {name: by_method(own.copy(deep=False)) for name, own in self._series.items()}

    @property
    def failed(self) -> dict[str, str]:
        """The models and members that could not be scored, and why."""
        return {name: str(error) for name, error in self._errors.items()}

    @property
    def plot(self) -> EvaluationPlot:
        """Call it for one page, or use its methods for each figure."""
        from eofx.plot import EvaluationPlot

        return EvaluationPlot(self)

    def to_dataset(self) -> xr.Dataset:
        """All but the series, which have a time axis each.

        Returns:
            The scores, their sampling ranges as `pattern_correlation_range` and so on, `match`,
            `n_samples`, `coverage`, `pattern`, `observed` and `observed_variance_fraction`.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> scores = heights[:32].eof.fit(1).evaluate(heights[32:])
            >>> scores.to_dataset().amplitude_ratio_range.bound.values.tolist()
            ['lower', 'upper']
        """
        return by_method(self._described())

    def _described(self) -> xr.Dataset:
        return protocol.described(self._dataset, self._summary()).assign_attrs(level=self._level)

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each run, method and mode.

        Returns:
            The columns `model`, `member`, `method` and `mode`; each score with its sampling range,
            as `pattern_correlation_lower` and so on; `match`, `n_samples` and `coverage`.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> scores = heights[:32].eof.fit(1).evaluate({"later": heights[32:]})
            >>> scores.to_dataframe()["method"].tolist()
            ['common basis', 'own']
        """
        variables = self._dataset.variables
        columns = {}
        for name in SCORES:
            columns[name] = variables[name]
            for place, bound in enumerate(variables["bound"].values):
                columns[f"{name}_{bound}"] = variables[name + RANGE_OF].isel(bound=place)
        columns |= {name: variables[name] for name in ("match", "n_samples", "coverage")}
        labels = {dim: variables[dim] for dim in variables["rms_difference"].dims}
        numbers = xr.Dataset(columns, labels)
        if "member" not in numbers.dims:
            numbers = numbers.expand_dims("member")
        table = numbers.to_dataframe(["model", "member", "method", "mode"]).reset_index()
        table = table.dropna(subset="n_samples").astype({"match": int, "n_samples": int})
        # Along `member`, the models share one set of labels. Here each has its own.
        members = [label for series in self._series.values() for label in _members(series)]
        table["member"] = np.repeat(members, numbers.sizes["method"] * numbers.sizes["mode"])
        return table.reset_index(drop=True)

    def report(
        self,
        path: str | os.PathLike,
        modes: int | Sequence[int] | None = None,
        *,
        title: str | None = None,
    ) -> None:
        """Write one HTML page with the scores, the figures, the failures and what was done.

        Args:
            path: The file to write. An earlier one is replaced.
            modes: A mode's number, or several. By default the first three.
            title: For the page.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> scores = heights[:32].eof.fit(1).evaluate({"later": heights[32:]})
            >>> scores.report("nao.html", title="The NAO")  # doctest: +SKIP
        """
        from eofx.results import report

        report.write(self, path, modes, title, report.Origin(self.failed))

    def _over_models(self, name: str) -> xr.DataArray:
        """Without the scalar coordinates of the grid."""
        return by_method(self._dataset[name].reset_coords(drop=True))

    def _summary(self) -> Summary:
        sizes = self._dataset.sizes
        models = counted(sizes["model"], "model")
        title = f"{models} against {counted(sizes['mode'], 'observed mode')} of {self._variable}"
        facts = dict(self._facts)
        coverage = self.coverage.min(set(self.coverage.dims) - {"model"}).to_series()
        partial = coverage[coverage < _FULL_COVERAGE]
        if len(partial):
            facts["coverage"] = ", ".join(f"{name} {share:.0%}" for name, share in partial.items())
        if self._errors:
            facts["failed"] = "; ".join(self._errors)
        facts["scores"] = (
            f"in the common basis; * is outside the {100 * self._level:g} % sampling range"
        )
        if "member" in sizes:
            facts["scores"] += " in most members; mean ± standard deviation of the members"
        return Summary(title, facts, self._table())

    def _table(self) -> pd.DataFrame:
        numbers = self._dataset.drop_vars(["pattern", "observed"])
        if "member" not in numbers.dims:
            numbers = numbers.expand_dims("member")
        numbers = numbers.transpose("mode", "model", "method", "bound", "member", ...)
        values = {name: variable.values for name, variable in numbers.data_vars.items()}
        methods = numbers["method"].values.tolist()

        rows = []
        for mode, model in np.ndindex(numbers.sizes["mode"], numbers.sizes["model"]):
            row = {"mode": str(mode + 1), "model": str(numbers["model"].values[model])}
            for column, (method, score, factor, form) in _COLUMNS.items():
                place = (mode, model, methods.index(method))
                bounds = values[score + RANGE_OF][place]
                row[column] = _cell(factor * values[score][place], factor * bounds, form)
            ranks = values["match"][mode, model]
            row["own mode"] = ", ".join(f"{rank:g}" for rank in np.unique(ranks[ranks > 0]))
            rows.append(row)
        return pd.DataFrame(rows)

    def _to_groups(self) -> Groups:
        description = {
            "variable": self._variable,
            "facts": dict(self._facts),
            "failed": {name: error.args for name, error in self._errors.items()},
        }
        groups = {"/": self._described().assign_attrs({DESCRIPTION: json.dumps(description)})}
        for number, series in enumerate(self._series.values(), 1):
            groups[f"model{number}"] = series.to_dataset()
        return groups

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        root = groups["/"]
        description = json.loads(root.attrs[DESCRIPTION])
        names = root["model"].values.tolist()
        series = {name: groups[f"model{n}"]["series"] for n, name in enumerate(names, 1)}
        errors = {name: _error(parts) for name, parts in description["failed"].items()}
        facts = (description["variable"], description["facts"], float(root.attrs["level"]))
        return cls(root.drop_attrs(deep=False), series, errors, *facts)


def errors_of(evaluation: Evaluation) -> dict[str, InputError]:
    """`failed` as errors, whose advice the command line spells in its own way."""
    return dict(evaluation._errors)


def _members(series: xr.DataArray) -> list[str]:
    if "member" not in series.dims:
        return [""]
    return [str(label) for label in series["member"].values]


def _error(parts: list[Any]) -> InputError:
    return InputError(*(part if isinstance(part, str) else Advice(*part) for part in parts))


def _cell(members: np.ndarray, bounds: np.ndarray, form: str) -> str:
    present = ~np.isnan(members)
    members = members[present]
    lower, upper = bounds[:, present]
    text = format(members.mean(), form)
    if len(members) > 1:
        text += f" ± {members.std(ddof=1):{form}}"
    is_outside = np.mean((members < lower) | (members > upper)) > 0.5
    return text + ("*" if is_outside else " ")
