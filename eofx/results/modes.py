"""`Modes`: what every method's result can do. A method adds its own in a subclass."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, Unpack

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import Size, workspace
from eofx.coords.decode import Field
from eofx.errors import NotApplicableError
from eofx.preprocess.fields import from_factors
from eofx.preprocess.filters import as_filtered, filter_attrs
from eofx.preprocess.new_data import ProjectionOptions, Source
from eofx.preprocess.options import Missing
from eofx.results import layout, projection, protocol, reconstruction, signs, summary
from eofx.results.calibration import Calibration, calibrate
from eofx.results.decomposition import Decomposition, per_deviation
from eofx.results.evaluation import Evaluation
from eofx.results.models.evaluate import evaluate
from eofx.results.models.options import (
    Trends,
    check_can_be_evaluated,
    options_for_models,
    with_earlier_steps,
)
from eofx.results.models.runs import Models
from eofx.results.projection import Domain, NewData
from eofx.results.projector import Projector
from eofx.results.protocol import Groups, Restore, Summary
from eofx.results.reconstruction import Series
from eofx.results.signs import Points
from eofx.stats import composites, maps, own_pcs, sample_size
from eofx.stats.lattice import Lattice
from eofx.stats.maps import MapOptions, takes_map_options
from eofx.stats.own_pcs import Origin, Slopes

if TYPE_CHECKING:
    from eofx.plot import ModesPlot

_FOR_EOFS = (
    "It judges the eigenvalues of a covariance matrix, and so has no meaning for {method} modes. "
    "Call it on the modes that fit() returns"
)
_FOR_REAL_EOFS = f"{_FOR_EOFS} for real data; the parts of complex data can be two variables"
_FOR_RATIOS = "It combines real, uncorrelated PCs. Call it on the modes that fit() returns"
_FOR_COMPLEX = "It comes from hilbert, or from fit on complex values such as u + 1j * v"
_WHERE_TO_FIND = {
    "north": _FOR_EOFS,
    "significance": _FOR_REAL_EOFS,
    "bootstrap": _FOR_REAL_EOFS,
    "split_test": _FOR_REAL_EOFS,
    "rotate": "Modes that are already rotated do not split the variance as rotation needs, and "
    "nor do sparse ones or one side of a pair. Complex ones have no real axes. Rotate the "
    "result of fit, extended or mca",
    "lim": "An inverse model is the same for any rotation of its PCs, and needs real ones. Call it "
    "on the modes that fit() returns",
    "low_frequency": _FOR_RATIOS,
    "signal_to_noise": _FOR_RATIOS,
    "persistent": _FOR_RATIOS,
    "ratio": "It comes from low_frequency, signal_to_noise and persistent",
    "regimes": "Regimes need real PCs whose distances are those between the maps. Call it on "
    "the modes that fit() or ppca() returns for real data; rotation would not change them",
    "amplitude": _FOR_COMPLEX,
    "phase": _FOR_COMPLEX,
    "noise_variance": "It comes from ppca",
    "log_likelihood": "It comes from ppca",
    "pc_uncertainty": "It comes from ppca, and does not survive rotation",
    "cross_validate": "Each fold fits plain EOFs again. Call it on the modes that fit() returns "
    "for real data",
    "outliers": "It comes from robust",
}


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """Patterns, PCs and variances, with the preprocessing that led to them.

    Modes are immutable, and never hold their input. Each method returns them with the members
    that only it can give, such as `north` from `fit` and `outliers` from `robust`.

    Examples:
        >>> import eofx
        >>> modes = eofx.datasets.sample().eof.fit(2)
        >>> isinstance(modes, eofx.Modes), modes.patterns.dims[0], modes.pcs.dims
        (True, 'mode', ('time', 'mode'))
    """

    _fit: Decomposition
    _coupled: tuple[Slopes, ...] = dataclasses.field(default=(), kw_only=True)  # of both fields

    _kind: ClassVar[str] = "modes"
    _word: ClassVar[str] = "Mode"  # in the titles of figures

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    @property
    def patterns(self) -> Field:
        """The regression of the unweighted anomalies on each PC, in the data's units.

        Where PCs correlate, as after promax, it is the multiple regression on them all.
        """
        return self._fit.over_space(self._fit.patterns, per_deviation)

    @property
    def eofs(self) -> Field:
        """The unit vectors of the weighted problem; orthogonal unless the modes were rotated."""
        vectors = layout.unit_vectors(self._fit)
        return self._fit.over_space(vectors, lambda _: {"long_name": "EOF", "units": "1"})

    @property
    def pcs(self) -> xr.DataArray:
        """The principal components, with unit variance."""
        return self._as_fitted(projection.as_pcs(self._fit.samples, self._fit.series))

    @property
    def scores(self) -> xr.DataArray:
        """The principal components with the eigenvalue as their variance."""
        fit = self._fit
        values = fit.series * np.sqrt(fit.variances)
        return self._as_fitted(fit.samples.label(values, "scores", mode=fit.numbers))

    @property
    def eigenvalues(self) -> xr.DataArray:
        """Each mode's variance, summed over the cells with weights of mean 1."""
        return self._fit.over_modes(self._fit.variances, "eigenvalues")

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the whole variance, not of the modes kept."""
        return self._fit.over_modes(self._fit.fractions, "variance_fraction")

    @property
    def total_variance(self) -> float:
        """The variance of the scaled anomalies, summed over the cells with weights of mean 1."""
        return self._fit.total_variance

    @property
    def n_modes(self) -> int:
        """How many modes there are."""
        return self._fit.n_modes

    @property
    def method(self) -> str:
        """The name of the method, such as "eof", "varimax" or "mca"."""
        return self._fit.method

    @property
    def details(self) -> dict[str, Any]:
        """The method's own arguments, and what its solver reported."""
        return dict(self._fit.details)

    @property
    def residual(self) -> float:
        """The largest relative residual that the solver left in an eigenpair."""
        return float(self._fit.details.get("residual", np.nan))

    @property
    def n_effective(self) -> xr.DataArray:
        """How many independent samples would estimate each mode's variance as well.

        What filled gaps leave open of that variance counts as a further error.
        """
        fit = self._fit
        sizes = sample_size.for_variance(fit.series[fit.valid], Lattice.of(fit.samples, fit.valid))
        # The square of a variance's relative error is 2 / size.
        sizes = sizes / (1 + sizes * fit.doubts() ** 2 / 2)
        return fit.over_modes(sizes, "n_effective")

    @property
    def sampling_error(self) -> xr.DataArray | None:
        """The standard error of each eigenvalue by North's rule; None where that does not apply."""
        return None

    @property
    def plot(self) -> ModesPlot:
        """Call it for one page of maps, PCs and scree, or use its methods for each."""
        from eofx.plot import ModesPlot

        return ModesPlot(self, self._word, _index=self.details.get("index", "").upper())

    def orient(
        self,
        like: xr.DataArray | Modes | Mapping[int, xr.DataArray] | None = None,
        *,
        positive_at: Points = None,
        negative_at: Points = None,
    ) -> Self:
        """Choose the signs. Each rule is a mapping from mode numbers, or one value for all modes.

        Args:
            like: A series that the PC should correlate positively with, or other modes whose
                patterns these should resemble.
            positive_at: Where the pattern should be positive: `(lat, lon)`, a table's label, or
                a mapping such as `{"lat": 60, "lon": 0, "level": 500, "variable": "u"}`.
            negative_at: Where it should be negative.

        Returns:
            The same modes, some with their pattern and PC turned over.

        Examples:
            >>> import eofx
            >>> nao = eofx.datasets.sample().eof.fit(1).orient(negative_at=(65, -30))
            >>> bool(nao.patterns.sel(mode=1, lat=65, lon=-30) < 0)
            True
        """
        model = like._fit if isinstance(like, Modes) else like
        factors = signs.chosen_signs(self._fit, positive_at, negative_at, model, self._labels())
        return rearranged(self, np.arange(self.n_modes), factors)

    def compare(self, other: Modes, *, regrid: bool = False) -> xr.Dataset:
        """For each mode, the best match among other modes, judged on the cells that both cover.

        Args:
            other: Modes on the same grid, or on one that overlaps it.
            regrid: Bring the other patterns to this grid first, as `eofx.regrid` does.

        Returns:
            Over `mode`: the `match` and its `sign`, `pattern_correlation`, `pc_correlation` (NaN
            without shared times) and both variance fractions; and the `congruence` of all pairs.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> heights[:32].eof.fit(2).compare(heights[32:].eof.fit(2)).match.values
            array([1, 2])
        """
        return signs.compare(self._fit, decomposition_of(other), regrid)

    def project(
        self,
        field: Field,
        *,
        anomalies: bool = False,
        climatology: Source = "fitted",
        regrid: bool = False,
        average: bool = True,
        months: Literal["year"] | None = None,
        missing: Missing = None,
        max_memory: Size = None,
    ) -> xr.DataArray:
        """The PCs of other data, by the fitted preprocessing and weights.

        Args:
            field: Raw values on a grid that includes the fitted one: a record, a single step or
                forecasts, with any further dimensions. Finer steps are averaged as the fitted ones
                were; those of a forecast along its lead.
            anomalies: The climatology and trend are already gone.
            climatology: Whose climatology and trend are removed: the "fitted" ones; the field's
                "own", which for forecasts are those of each lead and start month; or those of
                another field, such as the hindcast of a forecast. The scale stays the fitted one.
            regrid: Bring the field to the fitted grid first, as `eofx.regrid` does.
            average: With False, steps stay as short as they are: days on a monthly pattern.
            months: "year" gives all months, on a pattern that was fitted to some.
            missing: The codes for missing values in `field`. By default those of the fit.
            max_memory: As in `fit`. By default that of the fit.

        Returns:
            The PCs, on the scale of `pcs`, over the field's samples and `mode`. Forecasts keep
            their start, lead and member, and have a `valid_time`.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> modes = heights[:50].eof.fit(2)
            >>> modes.project(heights[50:]).shape
            (15, 2)
            >>> model = heights[:, ::2, ::2] + 80
            >>> modes.project(model, regrid=True, climatology="own").shape
            (65, 2)
        """
        max_memory = self._fit.budget(max_memory)
        options = ProjectionOptions(
            anomalies, climatology, regrid, average, months, missing, max_memory
        )
        return self._project(field, options)

    def evaluate(
        self,
        models: Models,
        *,
        dim: Hashable = None,
        years: tuple[int, int] | None = None,
        detrend: Trends = None,
        level: float = 0.95,
        missing: Missing = None,
        max_memory: Size = None,
    ) -> Evaluation:
        """Score models against these modes, in a common basis and by their own matching modes.

        Each run is regridded and converted, gets the fit's season, region, detrending, filter and
        scaling, and loses its own climatology. One that fails is named in a warning and in
        `failed`, and the others go on.

        Args:
            models: A mapping from names to fields, an array with a dimension such as `model` or
                `source_id`, or one field. In place of a field: a path, a glob, a list of paths, a
                function that returns one, or a mapping from members to any of these.
            dim: The dimension of the models, if its name does not tell.
            years: `(first, last)` of every model. By default all that each has.
            detrend: As in `fit`, or a mapping from the models' names to that. By default the
                fit's, unless that regressed out a series: a model needs its own.
            level: The probability of the sampling range.
            missing: The codes for missing values in the models. By default those of the fit.
            max_memory: As in `project`. One run is held at a time.

        Returns:
            The scores, patterns and series, with the range that sampling alone would give.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> scores = heights[:32].eof.fit(1).evaluate({"later": heights[32:]})
            >>> bool(scores.pattern_correlation.sel(method="common basis") > 0.9)
            True

        References:
            The scores are those of PCMDI's metrics package, https://github.com/PCMDI/pcmdi_metrics,
            without its removal of the domain's mean.
        """
        check_can_be_evaluated(self._fit)
        fit = with_earlier_steps(self._fit)
        level = validation.probability("level", level, 0.95)
        options = options_for_models(fit, years, missing, fit.budget(max_memory))
        return evaluate(fit, models, dim, options, detrend, level)

    def reconstruct(
        self,
        n_modes: int | Sequence[int] | None = None,
        *,
        pcs: xr.DataArray | None = None,
        anomalies: bool = True,
    ) -> Field:
        """The field that some of the modes describe: the fitted one, or that of other PCs.

        Args:
            n_modes: How many of the leading modes, or a list of their numbers. By default all.
            pcs: Values on the scale of `pcs`, as from `project`, with any other dimensions. Their
                coordinate `mode` says which of the modes they are.
            anomalies: With False, the climatology and trend are added back: those of the valid
                time, for a forecast.

        Returns:
            A field in the data's units. It is lazy if it would exceed the memory budget or,
            without `pcs`, if the data were.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> modes = heights[:50].eof.fit(5)
            >>> modes.reconstruct([1, 2]).shape == heights[:50].shape
            True
            >>> modes.reconstruct(pcs=modes.project(heights)).shape == heights.shape
            True
        """
        fit = self._fit
        preprocessor = fit.preprocessor.without_baseline() if anomalies else fit.preprocessor
        if pcs is None:
            series = reconstruction.fitted_series(fit, n_modes)
        else:
            series = reconstruction.given_series(fit, preprocessor, pcs, n_modes)
        values, loadings = self._factors(series)
        with workspace(preprocessor.options.max_memory) as work:
            lazy = (fit.lazy and pcs is None) or not work.fits(len(values) * loadings[0].nbytes)
        field = from_factors(fit.preprocessor, series.placement, values, loadings, anomalies, lazy)
        return field if pcs is None else reconstruction.laid_out_like(pcs, series, field)

    @takes_map_options
    def regression_map(
        self,
        field: Field,
        *,
        alpha: float = 0.05,
        n_effective: float | None = None,
        **options: Unpack[MapOptions],
    ) -> xr.DataArray:
        """A field's anomalies per standard deviation of each PC.

        Args:
            field: Any field with a time axis, on any grid.
            alpha: The false discovery rate that `significant` holds within each map.
            n_effective: The number of independent samples to test with, in place of the estimate.
            **options: As in `eofx.regression_map`. By default the field loses its seasonal
                cycle and trend, and is filtered, as the fitted one.

        Returns:
            A map for each mode, with the coordinates `p_value`, `n_effective` and `significant`.
            The fitted field itself has no valid test: its `p_value` is NaN.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> heights.eof.fit(2).regression_map(heights).attrs["per"]
            'standard deviation'
        """
        return self._maps(field, maps.regression(alpha, n_effective), options)

    @takes_map_options
    def correlation_map(
        self,
        field: Field,
        *,
        alpha: float = 0.05,
        n_effective: float | None = None,
        **options: Unpack[MapOptions],
    ) -> xr.DataArray:
        """The correlation of a field's anomalies with each PC.

        Args:
            field: Any field with a time axis, on any grid.
            alpha: The false discovery rate that `significant` holds within each map.
            n_effective: The number of independent samples to test with, in place of the estimate.
            **options: As in `regression_map`.

        Returns:
            A map for each mode, with the coordinates `p_value`, `n_effective` and `significant`.
            The fitted field itself has no valid test: its `p_value` is NaN.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> bool(abs(heights.eof.fit(1).correlation_map(heights)).max() > 0.9)
            True
        """
        return self._maps(field, maps.correlation(alpha, n_effective), options)

    @takes_map_options
    def composite(
        self,
        field: Field,
        *,
        threshold: float = 1.0,
        phase: composites.Phase | None = None,
        difference: bool = False,
        alpha: float = 0.05,
        n_effective: float | None = None,
        **options: Unpack[MapOptions],
    ) -> xr.DataArray:
        """A field's mean anomaly where each PC is high, and where it is low.

        Args:
            field: Any field with a time axis, on any grid.
            threshold: The PC must lie above this, or below minus this. It is taken as it is,
                in the standard deviations of the fit.
            phase, difference, alpha, n_effective: As in `eofx.composite`.
            **options: As in `regression_map`.

        Returns:
            A map for each `mode` and `phase`, with the coordinates of `eofx.composite`. A map
            without cases is NaN. One with fewer than three has no test, and nor has the fitted
            field itself.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> heights.eof.fit(1).composite(heights).phase.values.tolist()
            ['positive', 'negative']
        """
        make = composites.of_cases(threshold, phase, difference, alpha, n_effective, of_fit=True)
        return self._maps(field, make, options)

    def calibrate(
        self,
        target: xr.DataArray,
        n_modes: int | None = None,
        *,
        calibration: tuple[int, int] | None = None,
        verification: tuple[int, int] | None = None,
        level: float = 0.95,
        n_effective: float | None = None,
    ) -> Calibration:
        """Regress a series on the leading PCs, and verify the regression on years held out.

        Args:
            target: One series, paired with the PCs by period.
            n_modes: How many leading PCs to use. By default as many as cross-validate best.
            calibration: `(first_year, last_year)` to fit on.
            verification: `(first_year, last_year)` to score on; without it, cross-validation.
            level: The probability of the prediction intervals.
            n_effective: The number of independent samples in the calibration, for the intervals.
                By default it is estimated from the memory of the PCs and of the residuals.

        Returns:
            The regression, with its scores `r`, `re` and `ce`, and `predict`.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> iceland = heights.sel(lat=65, lon=-20)
            >>> heights.eof.fit(8).calibrate(iceland).r > 0.9
            True

        References:
            Cook, Briffa and Jones (1994), Spatial regression methods in dendroclimatology: a
            review and comparison of two techniques, Int. J. Climatol. 14, 379-402.
        """
        return calibrate(
            self, self._fit, target, n_modes, calibration, verification, level, n_effective
        )

    def to_dataset(self) -> xr.Dataset:
        """Everything that `save` writes.

        Returns:
            The variables and attributes that the manual's page on the saved format lists.

        Examples:
            >>> import eofx
            >>> "climatology" in eofx.datasets.sample().eof.fit(2).to_dataset()
            True
        """
        dataset = layout.to_dataset(self._fit, self._own_variables())
        return protocol.described(dataset, self._summary()).assign_attrs(
            {protocol.KIND: self._kind}
        )

    def _project(self, field: Field, options: ProjectionOptions) -> xr.DataArray:
        projector = Projector(self._fit, self._domain(), self._solve)
        return self._with_origin(projector.project(field, options))

    def _as_fitted(self, series: xr.DataArray) -> xr.DataArray:
        """Series of the fit, which say what filter they have been through."""
        series = series.assign_attrs(filter_attrs(self._fit.preprocessor.options))
        return self._with_origin(as_filtered(series))

    def _with_origin(self, series: xr.DataArray) -> xr.DataArray:
        """So that maps can tell when they regress the fitted field on its own PCs."""
        fit = self._fit
        origin = Origin(
            fit.space,
            fit.series,
            fit.patterns,
            fit.loadings,
            fit.weights.values,
            fit.filters,
            self._coupled,
            fit.preprocessor,
            fit.coverage.filled_values > 0,
            None if fit.filled is None else fit.filled.present,
        )
        return own_pcs.with_origin(series, origin)

    def _maps(self, field: Field, make: maps.Maker, options: MapOptions) -> xr.DataArray:
        series = self.pcs.assign_attrs(per="standard deviation")
        return maps.maps_on(field, series, make, options, ["mode"], self._fit.preprocessor.options)

    def _to_groups(self) -> Groups:
        return {"/": self.to_dataset()}

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        fit = layout.from_dataset(groups["/"])
        return cls(fit, *cls._read_own(fit, groups["/"]))

    if not TYPE_CHECKING:  # a type checker should still report a name that is misspelt

        def __getattr__(self, name: str) -> Any:
            if name not in _WHERE_TO_FIND:
                raise AttributeError(f"Modes have no attribute {name!r}.", name=name, obj=self)
            reason = _WHERE_TO_FIND[name].format(method=self.method)
            raise NotApplicableError(f"These {self.method} modes have no {name}. {reason}.")

    # What a subclass may do otherwise

    def _summary(self) -> Summary:
        return summary.summarise(self._fit)

    def _domain(self) -> Domain:
        """The cells of the field, for projection."""
        return Domain(self._fit.weights, self._fit.total_variance)

    def _solve(self, data: NewData) -> np.ndarray:
        """The PCs of new data."""
        return projection.least_squares(self._fit, data)

    def _factors(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Series and loadings whose product is the part of the anomalies in these modes."""
        return series.values, self._fit.loadings[series.chosen]

    def _labels(self) -> Mapping[str, Any]:
        """Where to look along the method's own dimensions, if a point does not say."""
        return {}

    def _reordered(self, order: np.ndarray) -> Self:
        """With the subclass's own fields in the order of the modes."""
        return self

    def _own_variables(self) -> dict[str, xr.Variable]:
        """The subclass's own fields, for the saved file."""
        return {}

    @classmethod
    def _read_own(cls, fit: Decomposition, dataset: xr.Dataset) -> tuple:
        """Undo `_own_variables`."""
        return ()


def decomposition_of(modes: Modes) -> Decomposition:
    """The numbers behind one set of modes, for the layers that build on them."""
    if not isinstance(modes, Modes):
        raise signs.not_one_set(modes)
    return modes._fit


def record_pcs(
    modes: Modes, field: Field, anomalies: bool, missing: Missing, max_memory: Size
) -> xr.DataArray:
    """As `project`, with a row for each of the samples that `conform` finds in the field."""
    max_memory = modes._fit.budget(max_memory)
    options = ProjectionOptions(anomalies, missing=missing, max_memory=max_memory, as_record=True)
    return modes._project(field, options)


def rearranged(modes: Any, order: np.ndarray, factors: np.ndarray | None = None) -> Any:
    """The modes in this order, each times its sign."""
    return replace(modes._reordered(order), _fit=modes._fit.rearranged(order, factors))


def amplitude(self: Modes) -> Field:
    """The size of complex patterns, in the data's units."""

    def describe(attrs: dict) -> dict:
        return {**per_deviation(attrs), "long_name": "amplitude"}

    return self._fit.over_space(np.abs(self._fit.patterns), describe)


def phase(self: Modes) -> Field:
    """The angle of complex patterns, in degrees from -180 to 180."""
    degrees = np.angle(self._fit.patterns, deg=True)
    return self._fit.over_space(degrees, lambda _: {"long_name": "phase", "units": "degrees"})
