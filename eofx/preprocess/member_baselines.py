"""A climatology and a trend for each pooled member, as a step of the preprocessor."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import as_slice
from eofx.coords.labels import Samples
from eofx.errors import InputError, argument
from eofx.linalg.regression import Regressors
from eofx.preprocess.steps import AS_ANOMALIES, MAGNITUDE, Baseline, Parameters

_MOST_DESIGN_TERMS = 256


@dataclass(frozen=True, eq=False, kw_only=True)
class MemberBaselines(Baseline):
    """Remove each member's own climatology and trend. Their coefficients go member by member."""

    cycle: Regressors  # with groups of its own for each member
    members: np.ndarray  # of each row
    n_members: int  # that were fitted
    has_cycle: bool  # False for a trend alone

    @classmethod
    def of(cls, shared: Baseline, fitted: Samples, samples: Samples) -> MemberBaselines:
        members = np.repeat(member_numbers(fitted, samples), samples.n_steps)
        cycle = shared.cycle or Regressors.mean(len(samples))
        groups = members * cycle.n_groups + cycle.groups
        return cls(
            cycle=replace(cycle, groups=groups, n_groups=fitted.n_members * cycle.n_groups),
            trend=shared.trend,
            trend_name=shared.trend_name,
            members=members,
            n_members=fitted.n_members,
            has_cycle=shared.cycle is not None,
        )

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        out = values if values.flags.writeable else values.copy()
        found: Parameters = {}
        magnitudes = []
        for member, rows, baseline in self._parts:
            out[rows], own = baseline.fit(out[rows], {})
            magnitudes.append(own.pop(MAGNITUDE))
            for name, terms in own.items():
                if name not in found:
                    found[name] = np.full((self.n_members, *terms.shape), np.nan, terms.dtype)
                found[name][member] = terms
        stacked = {name: np.concatenate(terms) for name, terms in found.items()}
        magnitude: np.ndarray = np.fmax.reduce(np.array(magnitudes))
        return out, {**stacked, MAGNITUDE: earlier.get(MAGNITUDE, magnitude)}

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values - self._values(parameters)

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values + self._values(parameters)

    def take(self, rows: np.ndarray) -> tuple[Baseline, np.ndarray]:
        trend = None if self.trend is None else self.trend[rows]
        cycle = self.cycle.take(rows)
        return replace(self, cycle=cycle, trend=trend, members=self.members[rows]), rows

    def transposed(self, series: np.ndarray) -> np.ndarray:
        series = series.copy()
        for _, rows, baseline in self._parts:
            series[rows] = baseline.transposed(series[rows])
        return series

    @cached_property
    def design(self) -> np.ndarray:
        """Empty for a large ensemble, whose terms together would outgrow the data."""
        n_terms = self._parts[0].baseline.design.shape[1]
        if self.n_members * n_terms > _MOST_DESIGN_TERMS:
            return np.empty((len(self.members), 0))
        parts = [self.cycle.design] if self.has_cycle else []
        if self.trend is not None:
            parts.append(self._for_each_member(self.trend))
        return np.hstack(parts)

    @property
    def slopes(self) -> np.ndarray | None:
        return None if self.trend is None else self._for_each_member(self.trend[:, 1:])

    def _for_each_member(self, terms: np.ndarray) -> np.ndarray:
        return Regressors(self.members, self.n_members, terms, self.cycle.base).design

    @cached_property
    def _parts(self) -> list[_Part]:
        n_groups = self.cycle.n_groups // self.n_members
        shared = replace(self.cycle, groups=self.cycle.groups % n_groups, n_groups=n_groups)
        whole = Baseline(shared if self.has_cycle else None, self.trend, self.trend_name)
        parts = []
        for member in np.unique(self.members).tolist():
            rows = np.flatnonzero(self.members == member)
            parts.append(_Part(member, as_slice(rows), whole.take(rows)[0]))
        return parts

    def _values(self, parameters: Parameters) -> np.ndarray:
        names = [name for name in ("climatology", self.trend_name) if name in parameters]
        like = parameters[names[0]]
        values = np.empty((len(self.members), like.shape[1]), like.dtype)
        each = {name: np.split(parameters[name], self.n_members) for name in names}
        for member, rows, baseline in self._parts:
            values[rows] = baseline._values({name: each[name][member] for name in names})
        return values


class _Part(NamedTuple):
    member: int
    rows: slice | np.ndarray
    baseline: Baseline


def member_numbers(fitted: Samples, samples: Samples) -> np.ndarray:
    """Which of the fitted members each of the samples' members is."""
    places = []
    for dim in fitted.dims[:-1]:
        shape = [size if own == dim else 1 for own, size in samples.member_sizes.items()]
        along = _places_along(dim, fitted, samples).reshape(shape)
        places.append(np.broadcast_to(along, samples.shape[:-1]).ravel())
    return np.ravel_multi_index(places, fitted.shape[:-1])


def _places_along(dim: Hashable, fitted: Samples, samples: Samples) -> np.ndarray:
    known = _labels(fitted, dim)
    size = samples.member_sizes.get(dim)
    if len(known) == 1 and size in (None, 1) and dim not in samples.coords.variables:
        return np.array([0])
    if dim not in samples.coords.variables:  # only the whole ensemble is known by its order
        if size == len(known):
            return np.arange(size)
        raise _unknown_member(f"the field does not say which {dim!r} it is")
    given = _labels(samples, dim)
    if given == known:
        return np.arange(len(known))
    for label in given:
        if known.count(label) != 1:
            raise _unknown_member(f"{dim} {label!r} is not one of them")
    return np.array([known.index(label) for label in given])


def _labels(samples: Samples, dim: Hashable) -> list:
    if dim in samples.coords.variables:
        return np.atleast_1d(samples.coords.variables[dim].values).tolist()
    return list(range(samples.member_sizes[dim]))


def _unknown_member(reason: str) -> InputError:
    return InputError(
        f"Each pooled member has its own climatology, and {reason}. Label it as the member whose "
        "climate it has, or remove its own with .eof.anomalies() and pass ",
        AS_ANOMALIES,
        ". For one climatology, fit with ",
        argument("ensemble", "shared"),
        ".",
    )
