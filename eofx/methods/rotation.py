"""Varimax and promax: other axes, with more local patterns, in the space of the leading modes."""

from __future__ import annotations

from typing import Literal, Protocol

import numpy as np

from eofx import validation
from eofx.errors import InputError
from eofx.linalg.rotation import rotated_variances, simple_structure
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes


class Rotatable(Protocol):
    """A class of modes takes `rotate` as its method, and says what the result is."""

    @property
    def _fit(self) -> Decomposition: ...

    def _rotated(self, fit: Decomposition) -> Modes: ...


def rotate(
    self: Rotatable,
    method: Literal["varimax", "promax"] = "varimax",
    n_modes: int | None = None,
    *,
    kaiser: bool = True,
    power: float = 4,
) -> Modes:
    """Rotate the leading modes towards local patterns, and sort them again by variance.

    Args:
        method: "varimax" keeps the PCs uncorrelated; "promax" lets them correlate.
        n_modes: How many of the leading modes to rotate; the others are dropped. By default all.
        kaiser: Scale each cell's loadings to length 1, so that it counts by its weight alone.
        power: The exponent of promax.

    Returns:
        Modes that describe the same part of the field, with their default signs.

    Examples:
        >>> import eofx
        >>> modes = eofx.datasets.sample().eof.fit(4)
        >>> rotated = modes.rotate()
        >>> bool(abs(rotated.variance_fraction.sum() - modes.variance_fraction.sum()) < 1e-6)
        True

    References:
        Kaiser (1958), The varimax criterion for analytic rotation in factor analysis,
        Psychometrika 23, 187-200. Hendrickson and White (1964), Promax: a quick method for
        rotation to oblique simple structure, Br. J. Stat. Psychol. 17, 65-70.
    """
    fit = self._fit
    count = validation.leading_modes(n_modes, fit.n_modes, least=2)
    require_room(fit, count, method)
    weighted = fit.weighted_loadings(slice(count))
    products = weighted @ weighted.T
    _check_rotatable(fit, products)
    rotation, found = simple_structure(weighted, cell_shares(fit), method, kaiser, power)
    details = {**fit.details, "rotated_from": fit.method, **found}
    rotation = rotation[np.argsort(-_variances(rotation, products), kind="stable")]
    return self._rotated(rotated(fit, rotation, products, method, details).with_default_signs())


def require_room(fit: Decomposition, count: int, method: str, n_fields: int = 1) -> None:
    """A rotation works on copies of the patterns in double precision."""
    copies = 12 if method == "promax" else 6
    purpose = f"Under the budget of the fit, the rotation of {count} modes"
    fit.require_maps(n_fields * copies * count, purpose, n_kept=3 * count)


def cell_shares(fit: Decomposition) -> np.ndarray:
    """The weights, of sum 1 in each variable: between variables they only make up for units."""
    weights = fit.weights.values
    return np.concatenate([weights[own] / weights[own].sum() for own in fit.space.slices])


def _variances(rotation: np.ndarray, products: np.ndarray) -> np.ndarray:
    variances = rotated_variances(rotation, products)
    if not (variances > 0).all():
        raise InputError(
            "The rotation made the modes so alike that they cancel each other. Lower n_modes= or, "
            "with promax, power=."
        )
    return variances


def rotated(
    fit: Decomposition, rotation: np.ndarray, products: np.ndarray, method: str, details: dict
) -> Decomposition:
    """The maps are multiplied by `rotation`, and the PCs by its inverse."""
    count = len(rotation)
    return fit.with_maps(
        lambda maps: rotation.astype(maps.dtype) @ maps[:count],
        method=method,
        series=fit.series[:, :count] @ np.linalg.inv(rotation),
        variances=_variances(rotation, products),
        next_variance=np.nan,
        details=details,
    )


def _check_rotatable(fit: Decomposition, products: np.ndarray) -> None:
    """The algebra needs real, uncorrelated PCs, and patterns that carry their variances."""
    if fit.is_rotated:
        raise InputError(f"The modes are already rotated ({fit.method}). Rotate the fit itself.")
    if np.iscomplexobj(products):
        raise InputError("Complex modes cannot be rotated. Rotate the result of fit or extended.")
    series = fit.series[fit.valid, : len(products)]
    if not np.allclose(series.T @ series / fit.divisor, np.eye(len(products)), atol=1e-3):
        raise InputError(
            f"These {fit.method} modes do not split the variance into uncorrelated parts, as "
            "rotation requires. Rotate the result of fit."
        )
