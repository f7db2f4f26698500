"""Empirical orthogonal functions: the SVD of the weighted anomalies."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, Unpack, overload

from eofx import validation
from eofx.coords.decode import Field
from eofx.inference import bootstrap, cross_validation, north, significance, split_test
from eofx.methods import lim, ratios, regimes, rotation
from eofx.preprocess.data_matrix import Needs, data_matrix
from eofx.preprocess.options import Options, Preprocessing, parse_options, takes_preprocessing
from eofx.results import modes
from eofx.results.by_label import ModesByLabel, fit_each
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes

M = TypeVar("M", bound=Modes)


@dataclass(frozen=True, eq=False, repr=False)
class EOFModes(Modes):
    """The result of `fit`: `Modes` that can be tested and rotated."""

    _kind = "eof"
    _word = "EOF"

    sampling_error = property(north.sampling_error)
    north = north.north
    significance = significance.significance
    bootstrap = bootstrap.bootstrap
    split_test = split_test.split_test
    rotate = rotation.rotate
    lim = lim.lim
    regimes = regimes.regimes
    cross_validate = cross_validation.of_modes
    low_frequency = ratios.low_frequency
    signal_to_noise = ratios.signal_to_noise
    persistent = ratios.persistent

    def _rotated(self, fit: Decomposition) -> Modes:
        return Modes(fit)


@dataclass(frozen=True, eq=False, repr=False)
class ComplexModes(Modes):
    """The result of `fit` on complex values, such as `u + 1j * v`."""

    _kind = "complex"
    _word = "EOF"

    sampling_error = property(north.sampling_error)
    north = north.north
    amplitude = property(modes.amplitude)
    phase = property(modes.phase)


@overload
def fit(
    field: Field, n_modes: float | None = None, *, by: None = None, **options: Unpack[Preprocessing]
) -> EOFModes: ...
@overload
def fit(
    field: Field, n_modes: float | None = None, *, by: str, **options: Unpack[Preprocessing]
) -> ModesByLabel: ...
@takes_preprocessing
def fit(
    field: Field,
    n_modes: float | None = None,
    *,
    by: Hashable = None,
    **options: Unpack[Preprocessing],
) -> Modes | ModesByLabel:
    """Find the leading area-weighted EOFs of a field's anomalies.

    The steps run in this order: region, climatology and trend, filter, months or season,
    ensemble mean, scale, gaps, centring, weights. The variables of a Dataset are analysed
    together, with equal total variance.

    Args:
        field: A DataArray or Dataset, in memory, on disk or dask-backed. It is not changed.
        n_modes: A count, or a fraction of variance such as 0.9. By default 10. Never more than
            the rank of the anomalies.
        by: Fit each label of this dimension on its own, and match the modes in sign and order.
        **options: The preprocessing, shared by every method:

            - `dim`: the sample dimension, or several to pool. By default the time axis.
            - `lat`, `lon`: `(south, north)` and `(west, east)`, ends included.
            - `mask`: a boolean DataArray of the cells to analyse.
            - `missing`: one or more codes that stand for missing values, such as -999. Codes that
              are not named are refused; `[]` says that there are none.
            - `years`: `(first, last)`. A season belongs to the year of its last month.
            - `months`: keep these months as samples, as `"DJFM"` or `[12, 1, 2, 3]`.
            - `season`: average these months to one sample a year.
            - `climatology`: `"auto"`, `"monthly"`, `"seasonal"`, `"harmonic"`, `"mean"` or None.
            - `base_period`: `(first_year, last_year)` for the climatology and the scale.
            - `ensemble`: pooled members have one climatology and trend if `"shared"`, and each
              its own if `"separate"`. `"auto"` separates them if their climates differ.
              `"internal"` also removes their mean at each step, and corrects the variance.
            - `center`: remove the anomalies' own mean. True by default.
            - `detrend`: True, a polynomial degree, or a series to regress out.
            - `lowpass`, `highpass`: keep periods longer, or shorter, than a span such as
              `"10 days"`. Both together make a band. Steps without a full window are missing.
            - `standardize`: True, or `"monthly"` for each calendar month.
            - `weights`: on variance: `"area"`, None, a DataArray, or `("area", w)`.
            - `gaps`: `"fill"` or `"drop"` the cells that are partly missing.
            - `min_coverage`: cells with a smaller share of data are dropped. By default 0.5, and
              it is an error if that drops most of them.
            - `max_memory`: such as `"4GB"`. By default half of what is free.

    Returns:
        `Modes` that also have `north`, `significance`, `bootstrap`, `split_test` and `rotate`;
        for complex values, `north`, `amplitude` and `phase`. With `by`, a `ModesByLabel`.

    Examples:
        >>> import eofx
        >>> modes = eofx.fit(eofx.datasets.sample(), n_modes=2)
        >>> modes.variance_fraction.round(2).values
        array([0.41, 0.18])

    References:
        Hannachi, Jolliffe and Stephenson (2007), Empirical orthogonal functions and related
        techniques in atmospheric science: a review, Int. J. Climatol. 27, 1119-1152. For the
        filters, Duchon (1979), Lanczos filtering in one and two dimensions, J. Appl. Meteor. 18,
        1016-1022.
    """
    n_modes = validation.count_or_fraction("n_modes", n_modes)
    return run(partial(_fit, n_modes), field, by, options)


def _fit(n_modes: float | None, field: Field, options: Options) -> Modes:
    with data_matrix(field, options, Needs(n_modes)) as data:
        svd = data.svd(n_modes)
        eofs = Decomposition.from_svd(data, "eof", svd)
    if eofs.loadings.dtype.kind == "c":
        return ComplexModes(eofs)
    return EOFModes(eofs)


def run(
    method: Callable[[Field, Options], M], field: Field, by: Hashable, arguments: Preprocessing
) -> M | ModesByLabel:
    """Fit the field with any method, or each label of its dimension `by`."""
    options = parse_options(arguments)
    if by is None:
        return method(field, options)
    return fit_each(field, by, lambda part: method(part, options), options.max_memory)
