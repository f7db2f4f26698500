"""`Skill`: a cross-validated hindcast with its scores."""

from __future__ import annotations

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, Unpack

import pandas as pd
import xarray as xr

from eofx.blocks.workspace import Size
from eofx.coords import roles
from eofx.coords.decode import Field
from eofx.plot.options import StyleOptions, takes_style
from eofx.preprocess.options import Missing
from eofx.results import protocol
from eofx.results.forecast_models import CATEGORY, InverseModel, Model, Prediction
from eofx.results.protocol import Groups, Restore, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DESCRIPTION = "eofx_skill"  # the attribute that holds, as JSON, all that is not an array
_OF_PERSISTENCE = ("persistence_correlation", "persistence_rmse")  # in a saved file
_MAPS = {"correlation": "correlation", "rmse": "RMSE", "rpss": "RPSS"}


class Scores(NamedTuple):
    """The fields of a `Skill`, on the target's grid."""

    prediction: Field
    probability: Field
    category: Field
    correlation: Field
    rmse: Field
    rpss: Field
    weights: Field


class Persistence(NamedTuple):
    """The scores of forecasting that the anomalies at the start will last."""

    correlation: Field
    rmse: Field


@dataclass(frozen=True, eq=False, repr=False)
class Skill:
    """Forecasts of years that were held out, and how good they were, from `cross_validate`.

    Attributes:
        counts: The numbers of modes and PCs that each `fold` used.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> west, east = heights.sel(lon=slice(None, -20)), heights.sel(lon=slice(0, None))
        >>> skill = eofx.cca(west, east, n_pcs=4).cross_validate(west, east, block=13)
        >>> skill.probability.dims
        ('category', 'time', 'lat', 'lon')
    """

    _scores: Scores
    counts: xr.Dataset
    _title: str
    _facts: dict[str, str]
    _model: Model | InverseModel | None = None  # None only while the hindcast is put together
    _persistence: Persistence | None = None

    _kind: ClassVar[str] = "skill"

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    @property
    def prediction(self) -> Field:
        """Each sample's forecast, in the target's units, with its fold's climatology and trend."""
        return self._scores.prediction

    @property
    def probability(self) -> Field:
        """Of each `category`: "below", "normal" and "above" the training years' terciles."""
        return self._scores.probability

    @property
    def category(self) -> Field:
        """What was observed, by the same terciles: -1 below normal, 0 normal and 1 above."""
        return self._scores.category

    @property
    def correlation(self) -> Field:
        """Of forecast and target, both less one climatology and, if it was fitted, trend."""
        return self._scores.correlation

    @property
    def rmse(self) -> Field:
        """The root-mean-square error, in the target's units."""
        return self._scores.rmse

    @property
    def rpss(self) -> Field:
        """The ranked probability skill score: 1 is perfect, and 0 no better than climatology."""
        return self._scores.rpss

    @property
    def persistence(self) -> Persistence | None:
        """For an inverse model, the `correlation` and `rmse` of keeping the start's anomalies."""
        return self._persistence

    @property
    def n_modes(self) -> xr.DataArray:
        """How many modes each `fold` used."""
        return self.counts["n_modes"]

    def predict(
        self,
        field: Field,
        *,
        from_anomalies: bool = False,
        missing: Missing = None,
        max_memory: Size = None,
    ) -> Prediction:
        """A new forecast, by the model that is trained on all years as each fold's was on its own.

        Args:
            field: Raw values like the predictor's: a record or a single step.
            from_anomalies, missing, max_memory: As in `Coupled.predict`.

        Returns:
            `prediction`, in the target's units with its climatology and trend, and `probability`.
            An inverse model's lie over `init` and `lead`, with `valid_time`, as its `forecast`.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> skill = eofx.cca(heights, heights, lag=1).cross_validate(heights, heights, block=13)
            >>> skill.predict(heights[-1]).probability.dims
            ('category', 'lat', 'lon')
        """
        assert self._model is not None
        return self._model.predict(field, from_anomalies, missing, max_memory)

    @takes_style
    def plot(self, *, title: str | None = None, **style: Unpack[StyleOptions]) -> Figure:
        """Maps of the correlation, the RMSE and the ranked probability skill score.

        Args:
            title: For the figure.
            **style: As in `eofx.plot.field`.

        Returns:
            The figure.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> pairs = eofx.cca(heights, heights, lag=1)
            >>> figure = pairs.cross_validate(heights, heights, block=13).plot()
        """
        from eofx.plot.skill import by_lead, page

        maps = [array for name in _MAPS for array in _variables(getattr(self, name)).values()]
        if self._persistence is not None and all(array.dims == ("lead",) for array in maps):
            yardsticks = [one for score in self._persistence for one in _variables(score).values()]
            return by_lead(maps, yardsticks, title)
        return page(maps, title, style)

    def _summary(self) -> Summary:
        facts = dict(self._facts)
        for name, counts in self.counts.items():
            least = int(counts.min())
            most = int(counts.max())
            words = str(name).removeprefix("n_").replace("_", " ").replace("pcs", "PCs")
            facts[words] = str(least) if least == most else f"{least} to {most}, by fold"

        scores = {heading: getattr(self, name) for name, heading in _MAPS.items()}
        if self._persistence is not None:
            scores["r, persistence"] = self._persistence.correlation
            scores["RMSE, persistence"] = self._persistence.rmse
        tables = []
        for variable, weights in _variables(self._scores.weights).items():
            means = {}
            for heading, score in scores.items():
                values = _variables(score)[variable].reset_coords(drop=True)
                mean = values.weighted(weights.reset_coords(drop=True)).mean(weights.dims)
                means[f"mean {heading}"] = mean.expand_dims(target=[variable or "unnamed"])
            tables.append(xr.Dataset(means).to_dataframe().map("{:.3g}".format).reset_index())
        return Summary(self._title, facts, pd.concat(tables).astype(str))

    def _to_groups(self) -> Groups:
        variables = _variables(self.correlation)
        is_dataset = isinstance(self.correlation, xr.Dataset)
        arrays = {}
        fields = self._scores._asdict()
        if self._persistence is not None:
            fields |= dict(zip(_OF_PERSISTENCE, self._persistence, strict=True))
        for name, field in fields.items():
            for variable, array in _variables(field).items():
                arrays[_saved_name(name, variable, is_dataset)] = array
        description = {
            "title": self._title,
            "facts": self._facts,
            "variables": list(variables),
            "is_dataset": is_dataset,
            "has_persistence": self._persistence is not None,
            "lag": self._model.lag if isinstance(self._model, Model) else None,
            "leads": self._model.leads if isinstance(self._model, InverseModel) else None,
        }
        root = xr.Dataset(arrays, attrs={_DESCRIPTION: json.dumps(description)})
        groups = {"/": protocol.described(root, self._summary()), "folds": self.counts}
        if self._model is not None:
            groups |= self._model.to_groups()
        return groups

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        root = groups["/"]
        description = json.loads(root.attrs[_DESCRIPTION])
        is_dataset = description["is_dataset"]

        def read(name: str) -> Any:
            arrays = {
                variable: root[_saved_name(name, variable, is_dataset)].rename(variable)
                for variable in description["variables"]
            }
            return xr.Dataset(arrays) if is_dataset else next(iter(arrays.values()))

        scores = Scores(*map(read, Scores._fields))
        persistence = None
        if description["has_persistence"]:
            persistence = Persistence(*map(read, _OF_PERSISTENCE))
        model: Model | InverseModel
        if description["lag"] is not None:
            model = Model.from_groups(groups, restore, description["lag"])
        else:
            model = InverseModel.from_groups(groups, restore, description["leads"])
        title = description["title"]
        return cls(scores, groups["folds"], title, description["facts"], model, persistence)


def stacked(skills: Sequence[Skill], labels: xr.DataArray) -> Skill:
    """Hindcasts from the same folds, along the dimension of `labels`, such as `lead`."""
    first = skills[0]
    fields = {
        name: _as_valid(xr.concat([getattr(one, name) for one in skills], labels, join="exact"))
        for name in Scores._fields
        if name != "weights"
    }
    joined = replace(first, _scores=first._scores._replace(**fields), _model=None)
    if first._persistence is None:
        return joined
    by_score = zip(*(one._persistence or () for one in skills), strict=True)
    persistence = Persistence(*(xr.concat(each, labels, join="exact") for each in by_score))
    return replace(joined, _persistence=persistence)


def _as_valid(field: Field) -> Field:
    """Beside a lead, a time axis could otherwise be taken for the starts."""
    for dim in roles.time_dims(field)[:1]:
        if roles.holds_dates(field[dim].variable) and roles.VALID_TIME not in field.coords:
            return field.assign_coords({roles.VALID_TIME: (dim, field[dim].values)})
    return field


def _variables(field: Field) -> dict[Hashable, xr.DataArray]:
    if isinstance(field, xr.Dataset):
        return dict(field.data_vars)
    return {field.name: field}


def _saved_name(name: str, variable: Hashable, is_dataset: bool) -> str:
    if name == CATEGORY:  # that is the dimension of the probabilities
        name = "observed_category"
    return f"{name}_{variable}".replace("/", "_") if is_dataset else name
