"""Regimes: k-means of the leading PCs, with how often each occurs, how long and what follows."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import workspace
from eofx.coords import roles, spans
from eofx.coords.decode import Field
from eofx.coords.labels import only
from eofx.errors import InputError
from eofx.inference import clustering
from eofx.linalg import kmeans
from eofx.preprocess.pairing import CASES
from eofx.results import protocol, summary
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes, decomposition_of
from eofx.results.protocol import Groups, Restore, Summary
from eofx.stats import composites, maps, spells
from eofx.stats.maps import MapOptions, takes_map_options
from eofx.validation import Function

if TYPE_CHECKING:
    from eofx.plot.regimes import RegimesPlot


def _takes_options_of_project(method: Function) -> Function:
    """Show `**options` in the signature as the keyword arguments of `Modes.project`."""
    signature = inspect.signature(method)
    *own, _ = signature.parameters.values()
    of_project = inspect.signature(Modes.project).parameters.values()
    options = [option for option in of_project if option.kind is option.KEYWORD_ONLY]
    method.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return method


@dataclass(frozen=True, eq=False, repr=False)
class Regimes:
    """Clusters of the leading PCs, from `EOFModes.regimes`. Regime 1 is the most frequent.

    Attributes:
        modes: The modes whose PCs were clustered.

    Examples:
        >>> import eofx
        >>> regimes = eofx.datasets.sample().eof.fit(4).regimes(3)
        >>> regimes.labels.dims, regimes.patterns.dims[0], regimes.transitions.dims
        (('time',), 'regime', ('regime', 'next_regime'))
    """

    modes: Modes
    _centroids: np.ndarray  # (regimes, leading modes), on the scale of `scores`

    _kind: ClassVar[str] = "regimes"

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    @property
    def n_regimes(self) -> int:
        """How many regimes there are."""
        return len(self._centroids)

    @property
    def n_modes(self) -> int:
        """How many leading PCs were clustered."""
        return self._centroids.shape[1]

    @property
    def labels(self) -> xr.DataArray:
        """The regime of each sample, from 1. NaN where there are no PCs."""
        return self._labels_of(self.modes.pcs)

    @property
    def centroids(self) -> xr.DataArray:
        """Each regime's mean of the leading `scores`."""
        coords = {"regime": self._numbers, "mode": self._fit.numbers[: self.n_modes]}
        attrs = {"long_name": "mean of the scores"}
        return xr.DataArray(self._centroids.copy(), coords, ("regime", "mode"), "centroids", attrs)

    @property
    def patterns(self) -> Field:
        """The centroids as maps of anomalies, in the data's units.

        They hold the leading `n_modes` modes only. `composite` gives the whole mean anomaly.
        """
        fit = self._fit
        values = (self._centroids / self._deviations) @ fit.patterns[: self.n_modes]
        coords = {"regime": self._numbers, "frequency": ("regime", self.frequency.values)}
        return fit.space.label(values, ["regime"], coords, _of_anomalies)

    @property
    def frequency(self) -> xr.DataArray:
        """Each regime's share of the samples that have PCs."""
        counts = self._sequence.counts()
        return self._over_regimes(counts / counts.sum(), "frequency", "share of the samples", "1")

    @property
    def duration(self) -> xr.DataArray:
        """The mean length of each regime's spells, in the record's steps, which `units` names.

        A spell ends at a gap, at the end of a season and at the end of a member. One that is cut
        so counts with the length that was seen.
        """
        sequence = self._sequence
        lengths = sequence.counts() / sequence.n_spells()
        units = spans.step_units(self._fit.samples)
        return self._over_regimes(lengths, "duration", "mean length of a spell", units)

    @property
    def transitions(self) -> xr.DataArray:
        """The probability of each `next_regime`, one step after each `regime`.

        No pair of steps crosses a gap, a summer between winters or two members. A regime that no
        step follows has NaN.
        """
        pairs = self._sequence.pairs()
        totals = pairs.sum(axis=1, keepdims=True)
        shares = pairs / np.where(totals > 0, totals, np.nan)
        coords = {"regime": self._numbers, "next_regime": self._numbers}
        attrs = {"long_name": "probability of the next step's regime", "units": "1"}
        return xr.DataArray(shares, coords, tuple(coords), "transitions", attrs)

    @property
    def explained(self) -> float:
        """The share of the clustered PCs' variance that lies between the regimes."""
        scores = _scores(self._fit, self.n_modes)
        nearest = self._centroids[kmeans.nearest(scores, self._centroids)]
        return float(1 - np.sum((scores - nearest) ** 2) / np.sum((scores - scores.mean(0)) ** 2))

    @property
    def plot(self) -> RegimesPlot:
        """Call it for one page of maps, occurrence and transitions, or use its methods for each."""
        from eofx.plot.regimes import RegimesPlot

        return RegimesPlot(self, self._fit.samples)

    @_takes_options_of_project
    def assign(self, field: Field, **options: Any) -> xr.DataArray:
        """The nearest regime for each step of other data.

        Args:
            field: Whatever `Modes.project` takes: a record, one map, an ensemble or a forecast.
            **options: Those of `Modes.project`.

        Returns:
            Labels from 1, over the dimensions of the PCs but `mode`. NaN where there are no PCs.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> regimes = heights.eof.fit(4).regimes(3)
            >>> int(regimes.assign(heights[-1])) == int(regimes.labels[-1])
            True
        """
        return self._labels_of(self.modes.project(field, **options))

    @_takes_options_of_project
    def probability(
        self, field: Field, over: Hashable | Sequence[Hashable] = None, **options: Any
    ) -> xr.DataArray:
        """The share of an ensemble's members in each regime.

        Args:
            field: As for `assign`.
            over: The dimension to count along, or several. By default that of the members.
            **options: Those of `Modes.project`.

        Returns:
            Shares of the members that have PCs, over `regime` and the other dimensions. NaN where
            none has.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> regimes = heights.eof.fit(4).regimes(3)
            >>> regimes.probability(heights.expand_dims(member=2)).dims
            ('time', 'regime')
        """
        labels = self.assign(field, **options)
        dims = _counted_dims(labels, over)
        n_present = labels.count(dims)
        numbers = xr.DataArray(self._numbers, {"regime": self._numbers})
        shares = (labels == numbers).sum(dims) / n_present.where(n_present > 0)
        shares.attrs = {"long_name": "probability of the regime", "units": "1"}
        return shares.rename("probability")

    @takes_map_options
    def composite(
        self,
        field: Field,
        *,
        alpha: float = 0.05,
        n_effective: float | None = None,
        **options: Unpack[MapOptions],
    ) -> xr.DataArray:
        """A field's mean anomaly in each regime.

        Args:
            field: Any field with a time axis, on any grid. A step that is longer than the fitted
                ones counts for the regime that fills more than half of it.
            alpha, n_effective: As in `eofx.composite`.
            **options: As in `Modes.regression_map`.

        Returns:
            A map for each `regime`, with the coordinates of `eofx.composite`. The fitted field
            itself has no valid test: its `p_value` is NaN.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> int(heights.eof.fit(4).regimes(3).composite(heights)["count"].sum())
            65
        """
        series = self._cases_and_pcs()
        make = composites.of_cases(0.5, "positive", False, alpha, n_effective, of_fit=True)
        fitted = self._fit.preprocessor.options
        found = maps.maps_on(field, series, make, options, ["mode"], fitted).drop_vars("phase")
        found.attrs.pop("threshold")

        result = found.isel(mode=slice(self.n_regimes)).rename(mode="regime")
        if "comment" not in found.attrs:
            return result
        of_pcs = found["p_value"].variable.isel(mode=slice(self.n_regimes, None))
        tested = of_pcs.notnull().all("mode")
        return result.assign_coords(
            p_value=result["p_value"].variable.where(tested),
            significant=result["significant"].variable & tested,
        )

    def significance(self, *, alpha: float = 0.05, n_draws: int = 199, seed: int = 0) -> xr.Dataset:
        """Tell whether the PCs cluster more tightly than one Gaussian cloud with their memory.

        k-means finds clusters in any cloud. The surrogates are red noise with the PCs' covariance
        in each calendar month, their memory and trend, and their breaks in time. Data and
        surrogates get the same short search.

        Args:
            alpha: The rate of false alarms.
            n_draws: How many surrogates to make.
            seed: For the surrogates; a call repeats exactly.

        Returns:
            `significant`, `p_value`, the share of variance `explained` by the clusters, its
            `threshold` and `expected` value in noise, and that of all `surrogates`.

        Examples:
            >>> import eofx
            >>> regimes = eofx.datasets.sample().eof.fit(4).regimes(3)
            >>> bool(regimes.significance(n_draws=39).significant)
            False

        References:
            Straus, Corti and Molteni (2007), Circulation regimes: chaotic variability versus
            SST-forced predictability, J. Climate 20, 2251-2272.
        """
        return clustering.against_cloud(
            self._fit, self.n_modes, self.n_regimes, alpha, n_draws, seed
        )

    @property
    def _fit(self) -> Decomposition:
        return decomposition_of(self.modes)

    @property
    def _numbers(self) -> np.ndarray:
        return np.arange(1, self.n_regimes + 1)

    @property
    def _deviations(self) -> np.ndarray:
        return np.sqrt(self._fit.variances[: self.n_modes])

    @property
    def _sequence(self) -> spells.Sequence:
        return spells.Sequence.of(self.labels.values.ravel(), self._fit.samples, self.n_regimes)

    def _labels_of(self, pcs: xr.DataArray) -> xr.DataArray:
        leading = pcs.transpose(..., "mode").values[..., : self.n_modes]
        scores = leading.reshape(-1, self.n_modes) * self._deviations
        valid = ~np.isnan(scores).any(axis=1)
        labels = 1 + kmeans.nearest(np.nan_to_num(scores), self._centroids).astype(int)
        if not valid.all():
            labels = np.where(valid, labels, np.nan)
        like = pcs.isel(mode=0, drop=True).drop_attrs(deep=False).rename("regime")
        return like.copy(data=labels.reshape(like.shape)).assign_attrs(long_name="regime")

    def _cases_and_pcs(self) -> xr.DataArray:
        """Over `mode`: 1 where each regime holds and 0 where it does not, and then the PCs.

        Those go along under negative numbers, as only they show if a field is the fitted one.
        """
        pcs = self.modes.pcs.isel(mode=slice(self.n_modes))
        labels = self.labels.values[..., None]
        holds = np.where(np.isnan(labels), np.nan, labels == self._numbers)
        numbers = np.r_[self._numbers, -pcs["mode"].values]
        series = pcs.reindex(mode=numbers).copy(data=np.concatenate([holds, pcs], axis=-1))
        return series.assign_attrs({CASES: 1})

    def _over_regimes(
        self, values: np.ndarray, name: str, meaning: str, units: str
    ) -> xr.DataArray:
        attrs = {"long_name": meaning, "units": units}
        return xr.DataArray(values, {"regime": self._numbers}, "regime", name, attrs)

    def _summary(self) -> Summary:
        fit = self._fit
        kept = fit.fractions[: self.n_modes].sum()
        facts = {
            **only(summary.facts(fit), "samples"),
            "PCs": f"{self.n_modes}, with {100 * kept:.1f} % of the variance",
            "k-means": f"{100 * self.explained:.1f} % of their variance is between regimes",
        }
        duration = self.duration
        table = {
            "regime": summary.formatted(self._numbers, "d"),
            "frequency %": summary.formatted(100 * self.frequency.values, ".2f"),
            f"duration ({duration.units})": summary.formatted(duration.values, ".2f"),
            "spells": summary.formatted(self._sequence.n_spells(), "d"),
        }
        title = f"{self.n_regimes} regimes of {summary.variable_names(fit)}"
        return Summary(title, facts, pd.DataFrame(table))

    def _to_groups(self) -> Groups:
        patterns = self.patterns.drop_vars("frequency")
        if isinstance(patterns, xr.Dataset):
            patterns = patterns.rename({name: f"{name}_patterns" for name in patterns})
        else:
            patterns = patterns.to_dataset(name="patterns")
        # CDO takes `regime` for the levels of the patterns, and so not for the rows of a table.
        rows = {"regime": "this_regime"}
        root = patterns.assign(
            labels=self.labels,
            centroids=self.centroids.rename(rows).rename(mode="leading_mode"),
            frequency=self.frequency,
            duration=self.duration,
            transitions=self.transitions.rename(rows),
        )
        return {"/": protocol.described(root, self._summary()), "modes": self.modes.to_dataset()}

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        return cls(restore(groups["modes"]), groups["/"]["centroids"].values)


def regimes(self: Modes, k: int, n_modes: int | None = None, *, seed: int = 0) -> Regimes:
    """Sort the samples into `k` regimes, by k-means of the leading PCs.

    The PCs keep their own variance, as in `scores`, so that the distance between two samples is
    the weighted distance between their maps.

    Args:
        k: How many regimes.
        n_modes: How many leading PCs to cluster. By default all.
        seed: For the starts of the search; a call repeats exactly.

    Returns:
        The regimes in order of frequency, and those of equal frequency as they first occur.

    Examples:
        >>> import eofx
        >>> regimes = eofx.datasets.sample().eof.fit(4).regimes(3)
        >>> float(regimes.frequency.sum().round(6))
        1.0

    References:
        Michelangeli, Vautard and Legras (1995), Weather regimes: recurrence and quasi
        stationarity, J. Atmos. Sci. 52, 1237-1256.
    """
    fit = decomposition_of(self)
    scores = _scores(fit, validation.leading_modes(n_modes, fit.n_modes))
    n_distinct = len(np.unique(scores, axis=0))
    k = validation.count("k", k, 2, n_distinct, f"The PCs have {n_distinct} distinct samples.")
    random = np.random.default_rng(validation.count("seed", seed, 0))
    with workspace():  # BLAS on one thread: its sums repeat, and such thin products are faster
        centroids = kmeans.best_centroids(scores, k, random)
    unsorted = Regimes(self, centroids)
    return Regimes(self, centroids[unsorted._sequence.by_frequency()])


def _scores(fit: Decomposition, n_modes: int) -> np.ndarray:
    """(samples that have PCs, leading modes)."""
    return fit.series[fit.valid, :n_modes].astype(float) * np.sqrt(fit.variances[:n_modes])


def _of_anomalies(attrs: dict) -> dict:
    return only(attrs, "long_name", "units")


def _counted_dims(labels: xr.DataArray, over: Hashable | Sequence[Hashable]) -> list[Hashable]:
    dims: list[Hashable] = [over]
    if over is None:
        dims = [dim for dim in labels.dims if roles.plays(roles.ENSEMBLE, labels, dim)]
    elif isinstance(over, list | tuple):
        dims = list(over)
    if not dims or not set(dims) <= set(labels.dims):
        found = "Found no members" if over is None else f"over={over!r} is not"
        raise InputError(
            f"{found} among the dimensions {list(labels.dims)}. Name those to count along with "
            "over=, or use assign() for the regime of each step."
        )
    return dims
