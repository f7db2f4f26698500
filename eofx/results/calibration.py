"""`Calibration`: a series regressed on the leading PCs, with its skill on years held out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import Size
from eofx.coords import align
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, only
from eofx.coords.years import years_of
from eofx.errors import InputError, NoOverlapError
from eofx.preprocess.conform import conform
from eofx.preprocess.forecasts import lead_dims
from eofx.preprocess.options import Missing
from eofx.results import protocol, summary
from eofx.results.decomposition import Decomposition
from eofx.results.protocol import Groups, Restore, Summary
from eofx.stats import folds, pcr, sample_size
from eofx.stats.folds import Fold
from eofx.stats.lattice import Lattice
from eofx.stats.pcr import Problem, Regressions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from eofx.plot.layout import AxesLike
    from eofx.results.modes import Modes

Period = tuple[int, int]


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """A series regressed on the leading PCs, from `Modes.calibrate`.

    Attributes:
        modes: The modes whose PCs are used.
        target: The target on the samples of the PCs; its coordinate `period` says how each served.
        n_modes: How many PCs the regression uses.
        level: The probability of the prediction intervals.
        skill: Each score, over `period` and every possible `n_modes`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> result = heights.eof.fit(8).calibrate(heights.sel(lat=65, lon=-20), 4)
        >>> list(result.skill)
        ['r', 're', 'ce', 'rmse', 'coverage']
    """

    modes: Modes
    target: xr.DataArray
    n_modes: int
    level: float
    skill: xr.Dataset
    _held_out: np.ndarray  # `pcr.SCORES` for the count used, chosen anew for each split
    _count_was_given: bool
    _regressions: Regressions

    _kind: ClassVar[str] = "calibration"

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    @property
    def r(self) -> float:
        """The correlation of prediction and target, in the years held out."""
        return float(self._held_out[0])

    @property
    def re(self) -> float:
        """The reduction of error against the calibration's mean, in the years held out."""
        return float(self._held_out[1])

    @property
    def ce(self) -> float:
        """The coefficient of efficiency against their own mean, in the years held out."""
        return float(self._held_out[2])

    @property
    def n_effective(self) -> float:
        """How many independent samples the intervals take the calibration to have."""
        n_samples = np.sum(self.target["period"].values == "calibration")
        return float(n_samples / self._regressions.inflation[self.n_modes])

    @property
    def coefficients(self) -> xr.DataArray:
        """The target's change per standard deviation of each PC used, the others being fixed."""
        numbers = {"mode": np.arange(1, self.n_modes + 1)}
        attrs = {**self.target.attrs, "per": "standard deviation"}
        slopes = self._regressions.slopes(self.n_modes)
        return xr.DataArray(slopes, numbers, "mode", "coefficients", attrs)

    def predict(
        self,
        field: Field | None = None,
        *,
        anomalies: bool = False,
        missing: Missing = None,
        max_memory: Size = None,
    ) -> xr.Dataset:
        """The target that the regression expects, with its interval.

        Args:
            field: Raw values, as for `Modes.project`. By default the fitted record.
            anomalies: The climatology and trend of `field` are already gone.
            missing: The codes for missing values in `field`. By default those of the fit.
            max_memory: As in `Modes.project`.

        Returns:
            `prediction`, `lower` and `upper`, in the target's units.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> result = heights[:50].eof.fit(8).calibrate(heights[:50].sel(lat=65, lon=-20))
            >>> result.predict(heights[50:]).prediction.shape
            (15,)
        """
        fit = self.modes._fit
        pcs = self.modes.pcs
        samples: Samples | None = fit.samples
        if field is not None:
            samples = None
            pcs = self.modes.project(
                field, anomalies=anomalies, missing=missing, max_memory=max_memory
            )
            if _has_seasons(fit) or (self._regressions.seasons != 1).any():
                samples = _samples_of(fit, field, pcs)
        design = _design(fit, samples, pcs.transpose(..., "mode").values.reshape(-1, fit.n_modes))
        middle, half = self._regressions.predict(design, _months(samples))[..., self.n_modes]

        like = pcs.isel(mode=0, drop=True).drop_attrs(deep=False).assign_attrs(self.target.attrs)
        found = {"prediction": middle, "lower": middle - half, "upper": middle + half}
        arrays = {name: like.copy(data=v.reshape(like.shape)) for name, v in found.items()}
        return xr.Dataset(arrays, attrs={"level": self.level, "n_modes": self.n_modes})

    def plot(self, *, ax: AxesLike | None = None, title: str | None = None) -> Figure:
        """The prediction beside the target, and the skill by number of PCs.

        Args:
            ax: Two axes to draw in.
            title: For the figure.

        Returns:
            The figure.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> figure = heights.eof.fit(8).calibrate(heights.sel(lat=65, lon=-20)).plot()
        """
        from eofx.plot.calibration import draw

        return draw(self.target, self.predict(), self.skill, ax, title)

    def _summary(self) -> Summary:
        years = _years(self.modes._fit.samples)
        period = self.target["period"].values

        def span(name: str) -> str:
            own = years[period == name]
            return f"{len(own)} samples, {own.min():g} to {own.max():g}"

        facts = {
            "PCs": str(self.n_modes),
            "calibration": span("calibration"),
            "verification": f"cross-validation in {folds.N_BLOCKS} blocks",
            "intervals": f"{100 * self.level:g} %, from {self.n_effective:.0f} effective samples",
        }
        if not self._count_was_given:
            facts["PCs"] += ", chosen by cross-validation"
        if "verification" in period:
            facts["verification"] = span("verification")

        in_sample = self.skill.sel(period="calibration", n_modes=self.n_modes).to_dataarray()
        r, re, ce, rmse, coverage = np.c_[in_sample, self._held_out]
        table = {
            "": self.skill["period"].values.tolist(),
            "r": summary.formatted(r, ".3f"),
            "RE": summary.formatted(re, ".3f"),
            "CE": summary.formatted(ce, ".3f"),
            "RMSE": summary.formatted(rmse, ".4g"),
            "% in interval": summary.formatted(100 * coverage, ".0f"),
        }
        title = f"{self.target.name or 'A series'} regressed on {self.modes._summary().title}"
        return Summary(title, facts, pd.DataFrame(table))

    def _to_groups(self) -> Groups:
        whiten, gains, spreads, inflation, seasons = self._regressions
        arrays = {
            "held_out": ("score", self._held_out),
            "whiten": (("term", "white_term"), whiten),
            "gains": ("white_term", gains),
            "spreads": ("count", spreads),
            "inflation": ("count", inflation),
            "seasons": (("month", "count"), seasons),
        }
        attrs = {
            "n_modes": self.n_modes,
            "n_modes_given": int(self._count_was_given),
            "level": self.level,
            "eofx_target": "" if self.target.name is None else str(self.target.name),
        }
        return {
            "/": protocol.described(self.skill.assign_attrs(attrs), self._summary()),
            "modes": self.modes.to_dataset(),
            "target": self.target.to_dataset(name="series"),
            "regression": xr.Dataset(arrays, {"score": list(pcr.SCORES)}),
        }

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        attrs = groups["/"].attrs
        numbers = groups["regression"]
        return cls(
            restore(groups["modes"]),
            groups["target"]["series"].rename(attrs["eofx_target"] or None),
            int(attrs["n_modes"]),
            float(attrs["level"]),
            groups["/"].drop_attrs(deep=False),
            numbers["held_out"].values,
            bool(attrs["n_modes_given"]),
            Regressions(*(numbers[name].values for name in Regressions._fields)),
        )


def calibrate(
    modes: Modes,
    fit: Decomposition,
    target: xr.DataArray,
    n_modes: int | None,
    calibration: Period | None,
    verification: Period | None,
    level: float,
    n_effective: float | None,
) -> Calibration:
    """Regress `target` on the first `n_modes` PCs; by default on as many as cross-validate best."""
    level = validation.probability("level", level, 0.95)
    n_effective = sample_size.given(n_effective)
    if n_modes is not None:
        n_modes = validation.leading_modes(n_modes, fit.n_modes)
    values = _target_values(fit, target)
    known = fit.valid & ~np.isnan(values)
    train, test = _split(_years(fit.samples), known, calibration, verification)
    if not np.ptp(values[train]) > 0:
        raise InputError("The target is constant in the calibration period. Give one that varies.")

    design = _design(fit, fit.samples, fit.series)
    lattice = Lattice.of(fit.samples, np.ones_like(known))
    inflation = None if n_effective is None else len(train) / n_effective
    years = years_of(fit.samples)
    if len(np.unique(years[train])) < folds.N_BLOCKS:  # too short to hold out whole years
        years = np.arange(len(years))
    problem = Problem(design, values, fit.n_modes, level, lattice, years, inflation)
    regressions = problem.fit(train)
    count = n_modes or problem.best_count(train)
    splits = [Fold(train, test, test)] if test.size else folds.blocks(years, train)
    unseen = np.concatenate([fold.test for fold in splits])
    held_out = problem.held_out(splits)

    # Each split makes its own choice, or the scores would be flattered by being the best of many.
    counts = [np.full(len(one.test), n_modes or problem.best_count(one.train)) for one in splits]
    columns = np.c_[np.zeros(len(unseen), dtype=int), np.concatenate(counts)]
    chosen = np.take_along_axis(held_out, columns[None], axis=2)
    if np.isnan(chosen).any():
        raise InputError(
            f"{len(train)} calibration samples are too few to fit and test "
            f"{summary.counted(count, 'PC')} beside the target's climatology. Lower n_modes=, or "
            "lengthen calibration=."
        )

    in_sample = problem.scores(train, problem.predict(regressions, train))
    table = np.stack([in_sample, problem.scores(unseen, held_out)], axis=1)
    periods = ["calibration", "verification" if test.size else "cross-validation"]
    skill = xr.Dataset(
        {name: (("period", "n_modes"), v) for name, v in zip(pcr.SCORES, table, strict=True)},
        {"period": periods, "n_modes": fit.numbers},
    )
    observed = _labelled(fit.samples, target, values, train, test)
    final = problem.scores(unseen, chosen)[:, 0]
    return Calibration(
        modes, observed, count, level, skill, final, n_modes is not None, regressions
    )


def _target_values(fit: Decomposition, target: xr.DataArray) -> np.ndarray:
    """The target for each sample of the PCs, NaN where it has none."""
    if len(fit.samples.dims) > 1 or np.iscomplexobj(fit.series):
        raise InputError(
            f"Calibration needs real PCs along one time axis, and these are {fit.series.dtype} "
            f"over {list(fit.samples.dims)}. Fit one record; predict then takes ensembles."
        )
    values = align.series_at(target, fit.samples, "The target")
    if np.iscomplexobj(values):
        raise InputError("The target must be one real series. Calibrate each part on its own.")
    return values


def _labelled(
    samples: Samples, target: xr.DataArray, values: np.ndarray, train: np.ndarray, test: np.ndarray
) -> xr.DataArray:
    period = np.full(len(values), "", dtype="U12")
    period[train] = "calibration"
    period[test] = "verification"
    observed = samples.label(values).rename(target.name).assign_coords(period=(samples.dim, period))
    return observed.assign_attrs(only(target.attrs, "long_name", "units"))


def _years(samples: Samples) -> np.ndarray:
    return samples.position if samples.timeline is None else samples.timeline.year


def _months(samples: Samples | None) -> np.ndarray | None:
    if samples is None or samples.timeline is None:
        return None
    return samples.tile(samples.timeline.month - 1)


def _has_seasons(fit: Decomposition) -> bool:
    return fit.preprocessor.sample_cycle.is_seasonal


def _samples_of(fit: Decomposition, field: Field, pcs: xr.DataArray) -> Samples | None:
    """None for forecasts, whose steps are not the times at which they are valid."""
    for dim in lead_dims(pcs):
        if not _has_seasons(fit):
            return None
        raise InputError(
            "The target's seasonal cycle depends on when a forecast is valid. "
            f"Predict each {dim!r} on its own, with its valid time as the time axis."
        )
    return conform(fit.preprocessor, field, fit.weights.used)[0].samples


def _design(fit: Decomposition, samples: Samples | None, pcs: np.ndarray) -> np.ndarray:
    """The terms of the target's own climatology, of the same kind as the fit's, then the PCs."""
    cycle = None
    if samples is not None and _has_seasons(fit):
        cycle = fit.preprocessor.sample_cycle.at(samples)
    if cycle is None:
        return np.c_[np.ones(len(pcs)), pcs]
    return np.c_[cycle.design, pcs]


def _split(
    years: np.ndarray, known: np.ndarray, calibration: Period | None, verification: Period | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows for calibration, by default all the rest, and those for verification."""
    if known.sum() < 3:
        raise NoOverlapError(
            f"The target and the PCs share {known.sum()} values. Give more overlap."
        )
    test = np.zeros_like(known)
    if verification is not None:
        test = _within("verification", verification, years, known)
    train = known & ~test
    if calibration is not None:
        train = _within("calibration", calibration, years, known)
    if (train & test).any() or not train.any():
        raise InputError(
            f"verification={verification} takes in years of the calibration, so it would be no "
            "test. Give periods that do not overlap."
        )
    return np.flatnonzero(train), np.flatnonzero(test)


def _within(name: str, period: Period, years: np.ndarray, known: np.ndarray) -> np.ndarray:
    start, end = validation.pair(name, period, "(first_year, last_year)")
    first = years[known].min()
    last = years[known].max()
    rows = known & (years >= start) & (years <= end)
    if start < first or end > last or rows.sum() < 3:
        raise InputError(
            f"{name}={period} must hold at least three samples and lie within the years that "
            f"the target and the PCs share, {first:g} to {last:g}."
        )
    return rows
