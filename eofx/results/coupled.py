"""`Coupled`, the result of an analysis of two fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeVar, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import Size, workspace
from eofx.coords import align
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Space
from eofx.errors import InputError, NotApplicableError
from eofx.plot.options import StyleOptions, takes_style
from eofx.preprocess.conform import conform, with_steps_of
from eofx.preprocess.fields import from_factors
from eofx.preprocess.forecasts import lead_dims
from eofx.preprocess.options import Missing
from eofx.preprocess.placement import Placement
from eofx.results import layout, protocol, summary
from eofx.results.decomposition import Decomposition, phase_of
from eofx.results.modes import Modes, decomposition_of, rearranged, record_pcs
from eofx.results.protocol import Groups, Restore, Summary
from eofx.results.signs import Points
from eofx.stats import sign_flips
from eofx.stats.own_pcs import Slopes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kind = Literal["correlation", "regression"]
Pairs = TypeVar("Pairs", bound="Coupled")

_SIDES = ("left", "right")
_MAPS = ("homogeneous", "heterogeneous")
_WORDS = {  # each method's name, and what `covariance_fraction` is a share of
    "mca": ("MCA", "squared covariance"),
    "varimax": ("varimax MCA", "squared covariance"),
    "promax": ("promax MCA", "squared covariance"),
    "hilbert_mca": ("Hilbert MCA", "squared covariance"),
    "cca": ("CCA", "squared correlation"),
    "rda": ("RDA", "predictable variance"),
}
_WHERE_TO_FIND = {
    "significance": "It tests the singular values of a real cross-covariance. Call it on the "
    "result of mca, cca or rda, before any rotation",
    "rotate": "It needs the real, orthogonal singular vectors of both fields. Rotate the result "
    "of mca",
    "cross_validate": "Each fold repeats the analysis, which mca, cca and rda can. Call it on "
    "their result, before any rotation",
    **dict.fromkeys(
        ("probability", "probabilities", "predict_proba"),
        "Those need the errors of a cross-validation. Call "
        "cross_validate(left, right).predict(field), and take its .probability",
    ),
}


class Pair(NamedTuple):
    """A map on each field's grid."""

    left: Field
    right: Field


class Side(NamedTuple):
    """All that is kept of one field."""

    modes: Modes
    maps: np.ndarray  # (2, modes, cells): scaled anomalies regressed on its series, and the other's
    deviation: np.ndarray  # of the scaled anomalies in each cell
    pcs: np.ndarray  # (samples, some): those that entered the cross-covariance; none without a test

    @property
    def fit(self) -> Decomposition:
        return decomposition_of(self.modes)

    def slopes(self, index: int) -> np.ndarray:
        """One of the `maps`, in the data's units as far as one scale for each cell gives them."""
        preprocessor = self.fit.preprocessor
        values = self.maps[index]
        if preprocessor.options.standardize is True:
            return (values * preprocessor.parameters["scale"]).astype(values.dtype)
        return values

    def beside(self, other: Side) -> Modes:
        """Its modes, which can tell both of the fields that had a part in choosing them."""
        ours = Slopes(self.fit.space, self.slopes(_MAPS.index("homogeneous")))
        theirs = Slopes(other.fit.space, other.slopes(_MAPS.index("heterogeneous")))
        return replace(self.modes, _coupled=(ours, theirs))

    def turned(self, signs: np.ndarray) -> Side:
        modes = rearranged(self.modes, np.arange(len(signs)), signs)
        return self._replace(modes=modes, maps=self.maps * signs.astype(self.maps.dtype)[:, None])


@dataclass(frozen=True, eq=False, repr=False)
class Coupled:
    """Pairs of modes of two fields, with the preprocessing of each. It never holds the input.

    Each method returns them with the members that only it can give, such as `significance` from
    `mca`, `cca` and `rda`, and `rotate` from `mca`.

    Attributes:
        lag: How much later the right field is.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> pairs = eofx.mca(heights.sel(lon=slice(None, -20)), heights.sel(lon=slice(0, None)), 2)
        >>> pairs.left.pcs.dims, bool(pairs.correlation[0] > 0.5)
        (('time', 'mode'), True)
    """

    _left: Side
    _right: Side
    lag: int
    _singular_values: np.ndarray
    _total: float  # the sum of the squares of all singular values, also of the modes left out

    _kind: ClassVar[str] = "coupled"

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    def __post_init__(self) -> None:
        for array in (self._singular_values, *self._left[1:], *self._right[1:]):
            array.flags.writeable = False

    @property
    def left(self) -> Modes:
        """The left field's modes."""
        return self._left.beside(self._right)

    @property
    def right(self) -> Modes:
        """The right field's modes. Their PCs carry its own dates, which are later by the lag."""
        return self._right.beside(self._left)

    @property
    def method(self) -> str:
        """The name of the method, such as "mca", "cca" or "varimax"."""
        return self.left.method

    @property
    def n_modes(self) -> int:
        """How many pairs of modes there are."""
        return self.left.n_modes

    @property
    def singular_values(self) -> xr.DataArray:
        """Covariances in MCA, correlations in CCA, explained standard deviations in RDA."""
        return self._left.fit.over_modes(self._singular_values, "singular_values")

    @property
    def correlation(self) -> xr.DataArray:
        """The correlation between each mode's left and right PC."""
        left = self._left.fit
        # In one order, so that the sum rounds alike before and after saving.
        products = np.multiply(left.series.conj(), self._right.fit.series, order="C").real
        return left.over_modes(np.nansum(products, axis=0) / left.divisor, "correlation")

    @property
    def covariance_fraction(self) -> xr.DataArray:
        """Each mode's share of the squared covariance; in CCA and RDA, of that after whitening."""
        fraction = self._left.fit.over_modes(self._fractions(), "covariance_fraction")
        return fraction.assign_attrs(long_name=f"fraction of the {self._shared}")

    def homogeneous(self, kind: Kind = "correlation") -> Pair:
        """Maps of each field on its own PCs.

        Args:
            kind: "correlation", or "regression" in the data's units per standard deviation.

        Returns:
            The maps of the `left` and of the `right` field, over `mode`.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> eofx.mca(heights, heights, 2, lag=1).homogeneous().left.attrs["units"]
            '1'
        """
        return Pair(_map(self._left, 0, kind), _map(self._right, 0, kind))

    def heterogeneous(self, kind: Kind = "correlation") -> Pair:
        """Maps of each field on the other field's PCs.

        Args:
            kind: "correlation", or "regression" in the data's units per standard deviation.

        Returns:
            The maps of the `left` and of the `right` field, over `mode`.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> pairs = eofx.mca(heights, heights, 2, lag=1)
            >>> pairs.heterogeneous("regression").right.attrs["per"]
            'standard deviation'
        """
        return Pair(_map(self._left, 1, kind), _map(self._right, 1, kind))

    def predict(
        self,
        field: Field,
        n_modes: int | None = None,
        *,
        anomalies: bool = True,
        from_anomalies: bool = False,
        missing: Missing = None,
        max_memory: Size = None,
    ) -> Field:
        """The right field that least squares expects from a left one.

        For tercile probabilities too, call `cross_validate(left, right).predict(field)`.

        Args:
            field: Raw values like the left field's, as for `Modes.project`.
            n_modes: Use only so many of the leading modes.
            anomalies: Give anomalies. With False, the climatology and trend are added.
            from_anomalies: The climatology and trend of `field` are already gone.
            missing: The codes for missing values in `field`. By default those of the fit.
            max_memory: As in `fit`.

        Returns:
            A field on the right grid, in its units, dated `lag` later.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> pairs = eofx.cca(heights, heights, 2, lag=1)
            >>> int(pairs.predict(heights[-1]).time.dt.year - heights.time[-1].dt.year)
            1
        """
        self._check_predicts()
        count = validation.leading_modes(n_modes, self.n_modes)
        left = self._left.fit
        right = self._right.fit
        samples = later_samples(left, right, self.lag, field, max_memory, copies=2)
        pcs = record_pcs(self.left, field, from_anomalies, missing, max_memory)
        # In MCA the left series correlate with each other, so all of them enter one regression.
        valid = left.valid
        slopes = np.linalg.lstsq(left.series[valid, :count], right.series[valid, :count])[0]
        series = pcs.values.reshape(len(samples), -1)[:, :count] @ slopes
        loadings = right.loadings[:count]
        rows = Placement.of(samples)
        result = from_factors(right.preprocessor, rows, series, loadings, anomalies, lazy=False)
        return with_steps_of(field, samples, result)

    def orient(
        self,
        like: xr.DataArray | Modes | Mapping[int, xr.DataArray] | None = None,
        *,
        positive_at: Points = None,
        negative_at: Points = None,
        side: Literal["left", "right"] = "left",
    ) -> Self:
        """Choose the signs of one side; the other turns with it.

        Args:
            like, positive_at, negative_at: As in `Modes.orient`.
            side: The side to which these rules apply.

        Returns:
            The same pairs, some of them turned over.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> pairs = eofx.mca(heights, heights, 1).orient(negative_at=(65, -30))
            >>> bool(pairs.right.patterns.sel(mode=1, lat=65, lon=-30) < 0)
            True
        """
        modes = getattr(self, validation.choice("side", side, _SIDES))
        turned = modes.orient(like, positive_at=positive_at, negative_at=negative_at)
        return with_signs(self, decomposition_of(modes), decomposition_of(turned))

    @takes_style
    def plot(
        self,
        modes: int | Sequence[int] | None = None,
        *,
        title: str | None = None,
        **style: Unpack[StyleOptions],
    ) -> Figure:
        """Both patterns and both PCs of some modes, and the spectrum, on one page.

        Args:
            modes: A mode number or several. By default the first two, or the first if complex.
            title: For the figure.
            **style: For the patterns, as in `eofx.plot.field`.

        Returns:
            The figure.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> figure = eofx.mca(heights, heights, 2, lag=1).plot(1)
        """
        from eofx.plot.pairs import page

        sides = (self.left, self.right)
        fraction = self.covariance_fraction
        return page(sides, self.correlation, fraction, self._shared, modes, title, style)

    def to_dataset(self) -> xr.Dataset:
        """The numbers that belong to both sides.

        Returns:
            What `save` writes beside the variables of the two sides.

        Examples:
            >>> import eofx
            >>> heights = eofx.datasets.sample()
            >>> eofx.mca(heights, heights, 2, lag=1).to_dataset().attrs["lag"]
            1
        """
        arrays = (self.singular_values, self.correlation, self.covariance_fraction)
        variables = {array.name: array for array in arrays}
        attrs = {"eofx_coupled": self.method, "lag": self.lag}
        dataset = xr.Dataset({**variables, "sum_of_squares": self._total}, attrs=attrs)
        return protocol.described(dataset, self._summary())

    if not TYPE_CHECKING:  # a type checker should still report a name that is misspelt

        def __getattr__(self, name: str) -> Any:
            if name not in _WHERE_TO_FIND:
                raise AttributeError(f"Pairs have no attribute {name!r}.", name=name, obj=self)
            reason = _WHERE_TO_FIND[name]
            raise NotApplicableError(f"These {self._name} modes have no {name}. {reason}.")

    @property
    def _name(self) -> str:
        return _WORDS[self.method][0]

    @property
    def _shared(self) -> str:
        return _WORDS[self.method][1]

    def _summary(self) -> Summary:
        left = self._left.fit
        right = self._right.fit
        modes = summary.counted(self.n_modes, f"{self._name} mode")
        title = f"{modes} of {summary.variable_names(left)} and {summary.variable_names(right)}"

        facts = {"lag": _lag_in_words(left, self.lag)} if self.lag else {}
        ours = _facts(left)
        theirs = _facts(right)
        for name in ours | theirs:
            if ours.get(name) == theirs.get(name):
                facts[name] = ours[name]
                continue
            for side, own in zip(_SIDES, (ours, theirs), strict=True):
                if name in own:
                    facts[f"{side} {name}"] = own[name]

        shares = 100 * self.covariance_fraction.values
        table = {
            "mode": summary.formatted(left.numbers, "d"),
            "singular value": summary.formatted(self._singular_values, ".5g"),
            f"{self._shared} %": summary.formatted(shares, ".2f"),
            "correlation": summary.formatted(self.correlation.values, ".3f"),
            "left variance %": summary.formatted(100 * left.fractions, ".2f"),
            "right variance %": summary.formatted(100 * right.fractions, ".2f"),
        }
        return Summary(title, facts, pd.DataFrame(table))

    def _to_groups(self) -> Groups:
        groups = {"/": self.to_dataset()}
        for name, side in zip(_SIDES, (self._left, self._right), strict=True):
            coupling = coupling_variables(side.fit.space, side.maps, side.deviation, side.pcs)
            groups[name] = layout.with_variables(side.modes.to_dataset(), coupling)
        return groups

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        sides = [_read_side(restore(groups[name]), groups[name]) for name in _SIDES]
        root = groups["/"]
        singular_values = root["singular_values"].values
        total = float(root["sum_of_squares"])
        lag = int(root.attrs["lag"])
        return cls(sides[0], sides[1], lag, singular_values, total, *cls._read_own(root))

    # What a subclass may do otherwise

    def _fractions(self) -> np.ndarray:
        return self._singular_values**2 / self._total

    def _check_predicts(self) -> None:
        """Raise if `predict` would mislead."""

    @classmethod
    def _read_own(cls, root: xr.Dataset) -> tuple:
        """The subclass's own fields, from what `to_dataset` gave."""
        return ()


def significance(
    self: Coupled, n_permutations: int = 999, *, alpha: float = 0.05, seed: int = 0
) -> xr.Dataset:
    """How often unrelated fields would couple as strongly.

    Each frequency of one field gets a random sign, which keeps its spectrum and seasons.
    A trend in both fields is therefore no evidence.

    Args:
        n_permutations: How many such surrogates to make.
        alpha: The rate of false alarms that `significant` allows.
        seed: For the signs; a call repeats exactly.

    Returns:
        `p_value` and `significant`, over `mode`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> bool(eofx.mca(heights, heights, 1).significance(99).significant[0])
        True
    """
    alpha = validation.probability("alpha", alpha, 0.05)
    n_permutations = validation.count("n_permutations", n_permutations, 19, validation.MOST_DRAWS)
    fit = self._left.fit
    p_value = sign_flips.p_values(
        self._left.pcs, self._right.pcs, fit.samples, self.n_modes, n_permutations, seed
    )
    return xr.Dataset(
        {"p_value": ("mode", p_value), "significant": ("mode", p_value <= alpha)},
        {"mode": fit.numbers},
        {"n_permutations": n_permutations, "alpha": alpha, "seed": seed},
    )


def later_samples(
    left: Decomposition, right: Decomposition, lag: int, field: Field, max_memory: Size, copies: int
) -> Samples:
    """Those that a left field predicts. So many `copies` of the right field there must fit."""
    given = conform(left.preprocessor, field, left.weights.used)[0].samples
    for dim in set(lead_dims(field)) & set(given.dims[:-1]):
        raise InputError(f"Predict each {dim!r} on its own, with its valid time as the time axis.")
    samples = align.partners(given, left.samples.timeline, right.samples.timeline, lag)
    with workspace(left.budget(max_memory)) as work:
        work.require(copies * len(samples) * right.loadings[0].nbytes, "The prediction")
    return samples


def with_signs(pairs: Pairs, before: Decomposition, after: Decomposition) -> Pairs:
    """Both sides turned as one of them was, from `before` to `after`."""
    signs = phase_of(np.nansum(before.series * after.series.conj(), axis=0))
    return replace(pairs, _left=pairs._left.turned(signs), _right=pairs._right.turned(signs))


def coupling_variables(
    space: Space, maps: np.ndarray, deviation: np.ndarray, pcs: np.ndarray
) -> dict[str, xr.Variable]:
    """What a `Side` saves beside its modes."""
    variables: dict[str, xr.Variable] = {}
    for name, values in zip(_MAPS, maps, strict=True):
        meaning = f"{name} regression of the scaled anomalies"
        variables |= layout.over_cells(space, name, values, "mode", meaning)
    meaning = "standard deviation of the scaled anomalies"
    variables |= layout.over_cells(space, "standard_deviation", deviation, None, meaning)
    if pcs.size:
        attrs = {"long_name": "leading PCs, as they entered the cross-covariance"}
        variables["leading_pcs"] = xr.Variable(("leading_sample", "leading_pc"), pcs, attrs)
    return variables


def _read_side(modes: Modes, group: xr.Dataset) -> Side:
    space = decomposition_of(modes).space
    maps = np.stack([layout.require_cells(space, name, group) for name in _MAPS])
    deviation = layout.require_cells(space, "standard_deviation", group)
    return Side(modes, maps, deviation, np.array(group.get("leading_pcs", [])))


def _map(side: Side, index: int, kind: Kind) -> Field:
    kind = validation.choice("kind", kind, ("correlation", "regression"))
    fit = side.fit
    values = side.maps[index]
    standardize = fit.preprocessor.options.standardize
    if kind == "correlation":
        with np.errstate(invalid="ignore"):  # complex division warns of NaN
            values = values / np.where(side.deviation > 0, side.deviation, np.nan)
            values /= np.fmax(np.abs(values), 1)  # rounding can take the size beyond 1
    else:
        values = side.slopes(index)

    def describe(attrs: dict) -> dict:
        name = ", ".join(filter(None, [attrs.get("long_name"), f"{_MAPS[index]} {kind}"]))
        if kind == "correlation":
            return {"long_name": name, "units": "1"}
        units = "1" if standardize == "monthly" else attrs.get("units", "")
        return {"long_name": name, "units": units, "per": "standard deviation"}

    return fit.space.label(values, ["mode"], {"mode": fit.numbers}, describe)


def _facts(fit: Decomposition) -> dict[str, str]:
    details = {name: value for name, value in fit.details.items() if not name.endswith("_asked")}
    n_pcs = details.pop("n_pcs", None)
    facts = summary.facts(replace(fit, details=details))
    if n_pcs:
        facts["PCs kept"] = str(n_pcs)
    return facts


def _lag_in_words(left: Decomposition, lag: int) -> str:
    timeline = left.samples.timeline
    if left.preprocessor.options.season or (timeline and timeline.step == "monthly"):
        unit = "month"
    elif timeline:
        unit = f"{timeline.step} step"
    else:
        unit = "step"
    direction = "later" if lag > 0 else "earlier"
    return f"right {summary.counted(abs(lag), unit)} {direction}"
