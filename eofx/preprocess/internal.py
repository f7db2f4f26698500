"""Internal variability: what each member of an ensemble has beyond their mean at the same step."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from eofx.blocks.matrix import as_slice, double
from eofx.coords import roles
from eofx.coords.labels import Samples
from eofx.errors import InputError, argument
from eofx.preprocess.steps import AS_ANOMALIES, Parameters, Step


@dataclass(frozen=True, eq=False)
class EnsembleMean:
    """Remove the mean of the n members present, and restore the variance by n / (n - 1).

    Each cell counts its own members at each step. One member alone tells nothing, and becomes NaN.
    The mean is as large as a member, so it is not kept: any data lose their own.
    """

    table: np.ndarray  # (members, steps): every row of the input, once
    chosen: np.ndarray | None = None  # the rows of the result, unless it has them all

    @classmethod
    def over(cls, samples: Samples, dim: Hashable) -> EnsembleMean:
        return cls(rows_by_member(samples, dim))

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        return self.transform(values, {}), {}

    @np.errstate(invalid="ignore", divide="ignore")
    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        dtype = np.result_type(values, np.float32)
        out = np.require(values, dtype, "W")
        members = [as_slice(rows) for rows in self.table]
        total = np.zeros((self.table.shape[1], out.shape[1]), double(dtype))
        absent = np.zeros(total.shape, np.int32)
        for rows in members:
            own = out[rows]
            gaps = np.isnan(own)
            if gaps.any():
                absent += gaps
                own = np.where(gaps, 0, own)
            total += own

        count = len(members) - absent
        mean = (total / count).astype(dtype)
        factor = np.where(count > 1, np.sqrt(count / (count - 1)), np.nan)
        factor = factor.astype(np.finfo(dtype).dtype)
        for rows in members:
            out[rows] -= mean
            out[rows] *= factor
        return out if self.chosen is None else out[self.chosen]

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values  # the mean is gone

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        if self.chosen is not None:
            rows = self.chosen[rows]
        table = self.table[:, np.isin(self.table, rows).any(axis=0)]
        needed = np.sort(table, axis=None)
        chosen = None if np.array_equal(needed, rows) else np.searchsorted(needed, rows)
        return EnsembleMean(np.searchsorted(needed, table), chosen), needed

    def terms_spent(self, valid: np.ndarray) -> int:
        """The degrees of freedom that the means take from the valid rows."""
        return int(valid[self.table].any(axis=0).sum())


def rows_by_member(samples: Samples, dim: Hashable) -> np.ndarray:
    """(members, steps): the rows of each label of `dim`. Other pooled labels count as steps."""
    rows = np.arange(len(samples)).reshape(samples.shape)
    axis = samples.dims.index(dim)
    return np.moveaxis(rows, axis, 0).reshape(samples.shape[axis], -1)


def members_dim(samples: Samples) -> Hashable | None:
    """The pooled dimension whose labels share a forcing; None if none does, or several might."""
    pooled = _pooled(samples)
    if len(pooled) > 1:
        pooled = [dim for dim in pooled if roles.plays(roles.MEMBER, samples.coords, dim)]
    return pooled[0] if len(pooled) == 1 else None


def check_has_members(samples: Samples) -> None:
    """For a fit, or a map, with `ensemble="internal"`."""
    pooled = _pooled(samples)
    if not pooled:
        raise InputError(
            argument("ensemble", "internal"),
            " removes the mean of two or more pooled members, and these samples hold one record. "
            "Pool the members, as with ",
            argument("dim", ("member", str(samples.dim))),
            ".",
        )
    if members_dim(samples) is None:
        raise InputError(
            argument("ensemble", "internal"),
            f" removes the mean of runs that share a forcing, and the names {pooled} do not tell "
            "which dimension holds those. Call that one 'member', and no other like it.",
        )


def ensemble_mean(fitted: Samples, samples: Samples) -> EnsembleMean:
    """The step of a fit, for any samples. Their members need not be those that were fitted."""
    pooled = _pooled(samples)
    dim = members_dim(fitted)
    if dim not in pooled:
        runs = [name for name in pooled if roles.plays(roles.MEMBER, samples.coords, name)]
        if len(runs) != 1:
            raise InputError(
                "The modes are of each member's departure from the ensemble mean, and the field "
                f"has no two members along {dim!r} to take a mean of. Give an ensemble, or remove "
                "the forced part yourself, as with run - runs.mean('member') or "
                ".eof.anomalies(detrend=True), and pass ",
                AS_ANOMALIES,
                ".",
            )
        (dim,) = runs
    return EnsembleMean.over(samples, dim)


def _pooled(samples: Samples) -> list[Hashable]:
    return [dim for dim, size in samples.member_sizes.items() if size > 1]
