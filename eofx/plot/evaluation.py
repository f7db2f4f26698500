"""The figures of models against observations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eofx.errors import InputError
from eofx.plot import gallery, groups, pages, scorecard, taylor, text, views
from eofx.plot.layout import AxesLike
from eofx.plot.options import Style, StyleOptions, takes_style
from eofx.plot.results import choose_modes

Method = Literal["common basis", "own"]
Names = str | Sequence[str] | None
Runs = list[tuple[str, pd.DataFrame]]  # labels, each with the scores of the runs that it stands for

MOST_PATTERNS = groups.MOST_SUBPLOTS - 1  # on a page, beside the observed one
_MOST_LABELLED = 9  # more maps than this are too small for latitudes and longitudes


class Scores(Protocol):
    """What the figures read of an evaluation."""

    @property
    def observed(self) -> xr.DataArray: ...

    @property
    def pattern(self) -> xr.DataArray: ...

    @property
    def sampling_range(self) -> xr.Dataset: ...

    def to_dataframe(self) -> pd.DataFrame: ...


@dataclass(frozen=True)
class EvaluationPlot:
    """`scores.plot`: call it for the page of patterns, or take a figure from its methods.

    Examples:
        >>> import eofx
        >>> z500 = eofx.datasets.sample()
        >>> scores = z500[:35].eof.fit(1).evaluate({"later": z500[35:]})
        >>> page = scores.plot()
        >>> diagram = scores.plot.taylor()
    """

    _scores: Scores

    @takes_style
    def patterns(
        self,
        mode: int | None = None,
        method: Method = "common basis",
        *,
        models: Names = None,
        ax: AxesLike | None = None,
        title: str | None = None,
        **options: Unpack[StyleOptions],
    ) -> Figure:
        """Draw the observed pattern and then each model's, on one colour scale.

        Each member has a subplot, or each model the mean of its members if a page would not hold
        them all. The titles give the pattern correlation, the share of the variance and, where it
        is not the mode's number, the rank of the model's own EOF.

        Args:
            mode: The number of an observed mode. By default the first.
            method: "common basis", or "own" for each model's matching EOF.
            models: The names of those to show, in this order. By default all.
            ax: One axes for each subplot. A map takes the place of plain axes.
            title: For the figure.
            **options: The style of the patterns, as in `eofx.plot.field`.

        Returns:
            The figure.

        Examples:
            >>> import eofx
            >>> z500 = eofx.datasets.sample()
            >>> scores = z500[:35].eof.fit(1).evaluate({"later": z500[35:]})
            >>> scores.plot.patterns(1, "own").axes[1].get_title().splitlines()[0]
            '(b) later'
        """
        runs = labelled(chosen(self._scores, mode, method, models), MOST_PATTERNS)
        maps = patterns_of(self._scores, runs)
        style = pages.style_for(Style(**options), ax)
        is_gallery = ax is None and len(maps) > _MOST_LABELLED and not style.has_overlays
        is_gallery = is_gallery and bool(views.map_dims(maps))
        (group,) = groups.of_field(maps, replace(style, small=is_gallery), apart=["run"])
        titles = [_observed_title(self._scores, runs), *(_title(*run) for run in runs)]
        (group,) = pages.with_titles([group], titles)
        if is_gallery:
            return gallery.draw(group, title)
        return pages.draw([group], ax, title).figure.figure

    __call__ = patterns

    def taylor(
        self,
        mode: int | None = None,
        method: Method = "common basis",
        *,
        models: Names = None,
        ax: Axes | None = None,
        title: str | None = None,
    ) -> Axes:
        """Draw a Taylor diagram of the patterns, with a dot for each member.

        The angle is `pattern_correlation`, and the radius `spread_ratio`: the pattern's standard
        deviation in space over the observed one. The sampling range of the two is shaded.

        Args:
            mode: The number of an observed mode. By default the first.
            method: "common basis", or "own" for each model's matching EOF.
            models: The names of those to show, in this order. By default all.
            ax: The axes to draw on.
            title: For the diagram.

        Returns:
            The axes.

        Examples:
            >>> import eofx
            >>> z500 = eofx.datasets.sample()
            >>> scores = z500[:35].eof.fit(1).evaluate({"later": z500[35:]})
            >>> scores.plot.taylor().get_legend().get_texts()[-1].get_text()
            '1  later'

        References:
            Taylor, K. E. (2001). Summarizing multiple aspects of model performance in a single
            diagram. Journal of Geophysical Research, 106, 7183-7192.
        """
        table = chosen(self._scores, mode, method, models)
        points = [
            taylor.Model(
                name, own["pattern_correlation"].to_numpy(), own["spread_ratio"].to_numpy()
            )
            for name, own in table.groupby("model", sort=False)
        ]
        return taylor.draw(points, _sectors(table, level_of(self._scores)), ax, title)

    def table(
        self,
        mode: int | None = None,
        method: Method = "common basis",
        *,
        models: Names = None,
        ax: Axes | None = None,
        title: str | None = None,
    ) -> Axes:
        """Draw the scores beside their sampling ranges, and mark those that lie outside.

        Each member has a row, or each model the mean of its members if a page would not hold them
        all.

        Args:
            mode: The number of an observed mode. By default the first.
            method: "common basis", or "own" for each model's matching EOF.
            models: The names of those to show, in this order. By default all.
            ax: The axes to draw on.
            title: For the table.

        Returns:
            The axes.

        Examples:
            >>> import eofx
            >>> z500 = eofx.datasets.sample()
            >>> scores = z500[:35].eof.fit(1).evaluate({"later": z500[35:]})
            >>> scores.plot.table().texts[0].get_text()
            'Correlation'
        """
        runs = labelled(chosen(self._scores, mode, method, models), scorecard.MOST_ROWS)
        return scorecard.draw(card_of(self._scores, runs), note_on(self._scores, runs), ax, title)


def chosen(scores: Scores, mode: int | None, method: str, models: Names = None) -> pd.DataFrame:
    """A row for each run that was scored."""
    numbers = choose_modes(scores.observed, mode, default=1)
    if len(numbers) > 1:
        raise InputError(f"The figure shows one mode, not {numbers}. Draw one for each.")
    table = scores.to_dataframe()
    methods = table["method"].unique().tolist()
    if method not in methods:
        raise InputError(f"method={method!r} must be one of {methods}.")
    table = table[(table["mode"] == numbers[0]) & (table["method"] == method)]
    table = table.assign(place=table.groupby("model").cumcount())  # along the dimension `member`
    if models is None:
        return table
    names = list(dict.fromkeys([models] if isinstance(models, str) else models))
    known = table["model"].unique().tolist()
    if not names or not set(names) <= set(known):
        raise InputError(f"models={models!r} must be among those scored: {', '.join(known)}.")
    return pd.concat([table[table["model"] == name] for name in names])


def labelled(table: pd.DataFrame, most: int) -> Runs:
    """Each run by itself or, if they are more than `most`, each model's together."""
    n_models = table["model"].nunique()
    if n_models > most:
        raise InputError(
            f"A page holds {most} models, not {n_models}. Choose some with models=, or write a "
            "report, which has them all."
        )
    runs = []
    for name, own in table.groupby("model", sort=False):
        if len(own) == 1:
            runs.append((name, own))
        elif len(table) > most:
            runs.append((f"{name}, mean of {len(own)}", own))
        else:
            members = own.groupby("place")
            runs += [(f"{name}, {row['member'].item()}", row) for _, row in members]
    return runs


def patterns_of(scores: Scores, runs: Runs) -> xr.DataArray:
    """Along `run`: the observed pattern, then one for each label."""
    first = runs[0][1].iloc[0]
    observed = scores.observed.sel(mode=first["mode"], drop=True)
    pattern = scores.pattern.sel(first[["mode", "method"]].to_dict())
    maps = [observed.variable]
    for _, own in runs:
        one = pattern.sel(model=own["model"].iloc[0])
        if "member" in one.dims:
            one = one.isel(member=own["place"].tolist()).mean("member")
        maps.append(one.variable.transpose(*observed.dims))
    stacked = xr.DataArray(xr.Variable.concat(maps, "run"), observed.coords, name=observed.name)
    return stacked.assign_attrs(observed.attrs)


def card_of(scores: Scores, runs: Runs) -> scorecard.Card:
    units = text.units_of(scores.observed.assign_attrs(per=""))
    return scorecard.card(runs, units, with_match=_is_own(runs[0][1]))


def note_on(scores: Scores, runs: Runs) -> str:
    """What the marks of the table mean."""
    below, above = scorecard.MARKS.values()
    note = (
        f"{below} Below and {above} above the small numbers, which are the {level_of(scores)} "
        "range that sampling alone gives."
    )
    if any(len(own) > 1 for _, own in runs):
        note += " The marks count members, and a cell is shaded if most are on one side."
    return note


def level_of(scores: Scores) -> str:
    return f"{100 * scores.sampling_range.attrs['level']:g}%"


def _is_own(table: pd.DataFrame) -> bool:
    return table["method"].iloc[0] == "own"


def _observed_title(scores: Scores, runs: Runs) -> str:
    observed = scores.observed.sel(mode=runs[0][1]["mode"].iloc[0])
    return f"Observed\n{observed['variance_fraction'].item():.0%} of variance"


def _title(name: str, runs: pd.DataFrame) -> str:
    """Of several members, with the means of their scores."""
    correlation = text.fixed(runs["pattern_correlation"].mean(), 2)
    scores = f"r {correlation}, {runs['variance_fraction'].mean():.0%}"
    if _is_own(runs) and (runs["match"] != runs["mode"]).any():
        scores += f", EOF {'/'.join(map(str, np.unique(runs['match'])))}"
    return f"{name}\n{scores}"


def _sectors(table: pd.DataFrame, level: str) -> list[taylor.Sector]:
    """Each run has a range of its own, so this gives the widest and the narrowest."""
    scores = ("pattern_correlation", "spread_ratio")
    lower = table[[f"{score}_lower" for score in scores]]
    upper = table[[f"{score}_upper" for score in scores]]
    widest = np.column_stack([lower.min(), upper.max()])
    narrowest = np.column_stack([lower.max(), upper.min()])
    if np.isnan(widest).any():
        return []
    if np.allclose(widest, narrowest, atol=0.005):
        return [taylor.Sector(widest[0], widest[1], f"{level} sampling range")]
    return [
        taylor.Sector(widest[0], widest[1], f"{level} by sampling, widest"),
        taylor.Sector(narrowest[0], narrowest[1], f"{level} by sampling, narrowest"),
    ]
