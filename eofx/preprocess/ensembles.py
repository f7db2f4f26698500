"""Pooled members: whether they are runs through time, and whether their climates differ."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import Matrix, PanelResult, as_slice, sum_of_squares, sweep, zero_gaps
from eofx.coords import roles
from eofx.coords.labels import Samples, Space
from eofx.errors import InputError, argument
from eofx.preprocess.steps import Average, Baseline

_MOST_PERIODS = 10
_FEWEST_FOR_CHANCE = 4  # periods of whole years, whose scatter tells what chance can do
_FEWEST_TO_SKIP = 6  # periods, from which neighbours are not compared: memory joins them
_NEGLIGIBLE = 1e-3  # of the variance
_UNMISTAKABLE = 0.9  # likeness between periods that needs no test
_STANDARD_ERRORS = 3
_OF_SAMPLING = 1  # times the sampling variance of a mean: slow variability alone comes near that
_SAME_STEPS = 0.95  # the share of the steps that each member has, if they are of one length
_NOT_TIME = (roles.ENSEMBLE, roles.LATITUDE, roles.LONGITUDE, roles.VERTICAL, roles.STATION)
_WITHIN_YEAR = roles.Role(rf"{roles.TIME_OF_YEAR.names}|days?|hours?|dekad")


def holds_runs(samples: Samples) -> bool:
    """Whether what is pooled are runs through time, and not places or the days of each year."""
    pooled = samples.dims[:-1]
    if any(roles.by_name(roles.TIME_OF_YEAR, dim) for dim in pooled):
        return False
    if samples.timeline is not None or roles.plays(roles.TIME, samples.coords, samples.dim):
        return True
    has_members = any(roles.plays(roles.ENSEMBLE, samples.coords, dim) for dim in pooled)
    return has_members and not any(roles.plays(no, samples.coords, samples.dim) for no in _NOT_TIME)


def check_not_stacked(samples: Samples) -> None:
    """Refuse members that share a dimension with undated steps. Dates would show by repeating."""
    dim = samples.dim
    labels = {
        name: variable
        for name, variable in samples.coords.variables.items()
        if variable.dims == (dim,) and name != dim
    }
    repeated = [name for name, v in labels.items() if 1 < len(set(v.values)) < v.size]
    steps = [name for name in repeated if roles.plays(roles.TIME, samples.coords, name)]
    members = [name for name in repeated if roles.plays(roles.ENSEMBLE, samples.coords, name)]
    levels = list(getattr(samples.coords.indexes.get(dim), "names", []))
    if steps and not members:
        others = [name for name in repeated if name in levels and name not in steps]
        members = [name for name in others if not roles.by_name(_WITHIN_YEAR, name)]
    if not members:
        return
    fix = f".unstack({dim!r})"
    if len(levels) < 2:
        levels = [*members, *(steps or [name for name in repeated if name not in members])]
        fix = f".set_index({dim}={levels}){fix}"
    pooled: tuple = (f"Undo that with {fix}, and pool them with ", argument("dim", tuple(levels)))
    if len(levels) < 2:
        pooled = ("Give them a dimension of their own, and pool it with ", argument("dim"))
    raise InputError(
        f"{dim!r} stacks several {members[0]!r}, so a difference between their climates would "
        "come out as a mode. ",
        *pooled,
        ". If they have one climate, pass ",
        argument("ensemble", "shared"),
        ".",
    )


def check_same_steps(present: np.ndarray) -> None:
    """`present` is (members, steps), over those that each one's own baseline is fitted to."""
    present = present[:, present.any(axis=0)]
    if present.size and present.mean(axis=1).min() < _SAME_STEPS:
        raise InputError(
            "The members differ in climate and in length, so their own climatologies or trends "
            "would hold different parts of the forced change. Fit with years that all members "
            "cover as ",
            argument("base_period"),
            ", and no ",
            argument("detrend"),
            ". If they have one climate, pass ",
            argument("climatology", None),
            ".",
        )


class Survey(NamedTuple):
    """Compares the members' climatologies in several periods of the record.

    A difference of climate is the same in all of them, and one by chance is not. So the products
    of the differences in two periods estimate its variance, whatever the noise is like.
    """

    average: Average | None  # from the raw rows to the record
    baseline: Baseline  # that the members would share
    n_members: int
    periods: list[np.ndarray]  # the steps of each
    projectors: list[np.ndarray]  # (terms, those steps): on the mean, then on the seasonal cycle
    whole_years: bool
    standardize: bool

    @classmethod
    def of(
        cls, average: Average | None, baseline: Baseline, record: Samples, standardize: bool
    ) -> Survey:
        assert baseline.cycle is not None
        steps = np.flatnonzero(baseline.cycle.base[: record.n_steps])
        basis = _orthonormal(baseline.cycle.take(steps).design)
        numbers, whole_years = _periods(record, steps)
        periods, projectors = [], []
        for number in np.unique(numbers):
            inside = numbers == number
            periods.append(steps[inside])
            projectors.append(basis[inside].T / inside.mean())
        return cls(
            average, baseline, record.n_members, periods, projectors, whole_years, standardize
        )

    def check_same_steps(self, raw: Matrix) -> None:
        """Members' own climatologies of different years would differ by the forced change."""
        average = self.average

        def kernel(panel: np.ndarray) -> PanelResult:
            values = panel if average is None else average.transform(panel, {})
            return PanelResult(np.sum(~np.isnan(values), axis=1))

        present = sweep(raw, kernel, label="Comparing members").total > 0
        present = present.reshape(self.n_members, -1)
        present = present[present.any(axis=1)]
        if self.baseline.trend is None:
            present = present[:, np.concatenate(self.periods)]
        check_same_steps(present)

    def finds_difference(self, raw: Matrix, space: Space, wanted: np.ndarray) -> bool:
        """In any variable. The values are in memory or in scratch, so no file is read again."""
        n_variables = len(space.grids)

        def kernel(panel: np.ndarray, wanted: np.ndarray, variable: np.ndarray) -> PanelResult:
            is_own = np.arange(n_variables) == variable[0]
            return PanelResult(tuple(_in_place(sums, is_own) for sums in self.sums(panel, wanted)))

        totals = sweep(raw, kernel, wanted, space.variable_numbers, label="Comparing members").total
        return any(self.shows_difference(*sums) for sums in zip(*totals, strict=True))

    @np.errstate(invalid="ignore", over="ignore")  # what is not data is refused later
    def sums(self, panel: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        """The products between periods of the means and of the cycles, and the sum of squares."""
        values = panel.view()
        values.flags.writeable = False
        if self.average is not None:
            values = self.average.transform(values, {})
        values, _ = self.baseline.fit(values, {})
        squares = sum_of_squares(values)
        if np.isnan(squares).any():
            squares = sum_of_squares(zero_gaps(values))
            values = _without_gaps(values, self.n_members)
        scale = np.where(wanted & (squares > 0), 1.0, np.inf)
        if self.standardize:
            scale *= np.sqrt(np.where(squares > 0, squares, 1))

        by_member = values.reshape(self.n_members, -1, values.shape[1])
        precision = np.finfo(values.dtype).dtype
        each = []
        for steps, projector in zip(self.periods, self.projectors, strict=True):
            terms = projector.astype(precision) @ by_member[:, as_slice(steps)]
            each.append((terms - terms.mean(axis=0)) / scale)
        differences = np.array(each)  # (periods, members, terms, cells)
        share_of_steps = sum(map(len, self.periods)) / by_member.shape[1]
        total = share_of_steps * np.sum(squares / scale**2)
        return _products(differences[:, :, :1]), _products(differences[:, :, 1:]), total

    def shows_difference(self, of_means: np.ndarray, of_cycles: np.ndarray, total: float) -> bool:
        in_means = self._persists(of_means, total, _OF_SAMPLING)
        return in_means or self._persists(of_cycles, total, 0)

    def _persists(self, products: np.ndarray, total: float, of_sampling: float) -> bool:
        n_periods = len(products)
        if n_periods < 2 or not np.isfinite(products).all():
            return False
        pairs = products[np.triu_indices(n_periods, 2 if n_periods >= _FEWEST_TO_SKIP else 1)]
        lasting = pairs.mean()
        within = np.diag(products).mean()
        if not lasting > _NEGLIGIBLE * total:
            return False
        if lasting > _UNMISTAKABLE * within:
            return True
        if not self.whole_years or n_periods < _FEWEST_FOR_CHANCE:
            return bool(self.whole_years and lasting > within / 2)
        sampling = (within - lasting) / n_periods
        standard_error = pairs.std(ddof=1) / np.sqrt(len(pairs))
        return bool(lasting > max(_STANDARD_ERRORS * standard_error, of_sampling * sampling))


def _without_gaps(values: np.ndarray, n_members: int) -> np.ndarray:
    """An absent member is like the others: a zero would differ from them by the forced change."""
    by_member = values.reshape(n_members, -1, values.shape[1])
    gaps = np.isnan(by_member)
    count = np.maximum(n_members - gaps.sum(axis=0), 1)
    mean = (np.where(gaps, 0, by_member).sum(axis=0) / count).astype(values.dtype)
    return np.where(gaps, mean, by_member).reshape(values.shape)


def _in_place(sums: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """With a first axis over the variables, and zeros for all but one."""
    placed = np.zeros((len(is_own), *np.shape(sums)))
    placed[is_own] = sums
    return placed


def _products(differences: np.ndarray) -> np.ndarray:
    by_period = differences.reshape(len(differences), -1)
    return (by_period.conj() @ by_period.T).real


def _orthonormal(design: np.ndarray) -> np.ndarray:
    """Columns that span the design, the constant first."""
    constant = np.full((len(design), 1), len(design) ** -0.5)
    vectors, sizes, _ = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
    return np.hstack([constant, vectors[:, sizes > 1e-6 * len(design) ** 0.5]])


def _periods(record: Samples, steps: np.ndarray) -> tuple[np.ndarray, bool]:
    """The period of each step, and whether they are made of whole years, or of undated steps."""
    units = np.arange(len(steps))
    whole_years = True
    if record.timeline is not None:
        time = record.timeline.decimal_year[steps]
        # Years begin a little before the first step, which wanders with the leap years.
        _, years, counts = np.unique(
            np.floor(time - time.min() + 0.002), return_inverse=True, return_counts=True
        )
        n_years = len(counts) if counts[-1] > counts.max() / 2 else len(counts) - 1
        whole_years = n_years >= 2
        if whole_years:
            units = np.minimum(years, n_years - 1)
    n_units = units.max() + 1
    return units * min(n_units, _MOST_PERIODS) // n_units, whole_years
