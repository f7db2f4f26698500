"""A Monte Carlo selection rule: which modes explain more than the same modes of noise?"""

from __future__ import annotations

from typing import Literal, get_args

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import Size
from eofx.coords.decode import Field
from eofx.coords.labels import Space
from eofx.errors import InputError
from eofx.inference import isotropic, surrogates
from eofx.inference.monte_carlo import critical_value, p_value_of
from eofx.inference.record import Record, check_draws, fitted_record
from eofx.inference.report import ranks, report
from eofx.inference.surrogates import Null, Spectrum
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes, decomposition_of

NullName = Literal["white", "red", "isotropic"]


def significance(
    self: Modes,
    field: Field,
    null: NullName | None = None,
    *,
    alpha: float = 0.05,
    n_draws: int = 199,
    seed: int = 0,
    max_memory: Size = None,
) -> xr.Dataset:
    """Tell which modes explain more than those of noise that went through the same preprocessing.

    Args:
        field: The data that were fitted.
        null: "white" or "red" noise, independent between cells, or "isotropic": red noise with
            the data's correlation with distance. By default that on maps, and "red" on tables.
        alpha: The rate of false alarms for each mode.
        n_draws: How many surrogates to make.
        seed: For the surrogates; a call repeats exactly.
        max_memory: As in `fit`.

    Returns:
        Over `mode`: `significant`, `p_value`, `threshold` and `expected`; and `n_keep`.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> int(heights.eof.fit(3).significance(heights, "white", n_draws=39).n_keep)
        3

    References:
        Overland and Preisendorfer (1982), A significance test for principal components applied to
        a cyclone climatology, Mon. Wea. Rev. 110, 1-4.
    """
    validation.choice("null", null, (None, *get_args(NullName)))
    check_draws(n_draws, "alpha", alpha, 0.05)
    fit = decomposition_of(self)
    rank = ranks(fit)
    in_order = np.full(rank.max() + 1, fit.next_variance / fit.total_variance)
    in_order[rank] = fit.fractions
    with fitted_record(fit, field, "significance", max_memory, _needs(fit, null)) as record:
        null = null or _default_null(fit.space, record.weights)
        model = _null_model(null, record, in_order, seed)
        draws = list(record.draws(model.draw, n_draws, seed, "Surrogates", model.n_bytes))

    # A surrogate counts by its ratio to the data on the same cells, which may be a sample.
    noise = fit.fractions * np.array([_ratios(model.observed, draws, k) for k in rank]).T
    p_value = p_value_of(noise >= fit.fractions * (1 - 1e-6))
    threshold = critical_value(noise, alpha)
    significant = p_value <= alpha
    n_keep = np.cumprod(significant[np.argsort(rank)]).sum()
    return report(
        fit,
        "significance",
        threshold=(threshold, "variance fraction that noise exceeds with probability alpha"),
        expected=(np.median(noise, axis=0), "median variance fraction of noise"),
        p_value=(p_value, "probability that noise explains as much"),
        significant=(significant, f"explains more than {null} noise"),
        n_keep=(n_keep, "number of leading modes before the first that is not significant"),
        n_cells=(model.n_cells, "number of cells in a surrogate"),
    ).assign_attrs(null=null, alpha=alpha, n_draws=n_draws)


def _default_null(space: Space, weights: np.ndarray) -> NullName:
    return "isotropic" if isotropic.is_map(space, weights) else "red"


def _needs(fit: Decomposition, null: NullName | None) -> dict[str, int]:
    weights = fit.weights.values
    n_cells = int(np.count_nonzero(weights))
    if (null or _default_null(fit.space, weights)) == "isotropic":
        return {"A surrogate": isotropic.bytes_needed(fit.n_samples, n_cells)}
    return {"A surrogate's covariance": surrogates.bytes_needed(fit.n_samples, n_cells)}


def _null_model(null: NullName, record: Record, fractions: np.ndarray, seed: int) -> Null:
    if null != "isotropic":
        return surrogates.independent(record, fractions, red=null == "red")
    if not isotropic.is_map(record.fit.space, record.weights):
        raise InputError(
            "The isotropic null needs latitudes or longitudes for at least 20 places of each "
            "variable. Assign them as coordinates, or pass null='red'."
        )
    return isotropic.isotropic(record, len(fractions), seed)


def _ratios(observed: Spectrum, draws: list[Spectrum], k: int) -> np.ndarray:
    """Each surrogate's share in mode `k` over the data's, had it shown the data's traits.

    A null fitted to the data follows their chance features, and would then reject too seldom.
    So the part of the surrogates' scatter that their own traits explain is taken out.
    """
    shares = np.log(np.array([one.fractions[k] for one in (observed, *draws)]).clip(1e-12))
    excess = shares[1:] - shares[0]
    traits = np.array([draw.traits[k] for draw in draws]) - observed.traits[k]
    design = np.c_[np.ones(len(draws)), traits]
    coefficients, _, n_terms, _ = np.linalg.lstsq(design, excess, rcond=1e-5)
    scatter = excess - design @ coefficients
    return np.exp(coefficients[0] + scatter * np.sqrt((len(draws) - 1) / (len(draws) - n_terms)))
