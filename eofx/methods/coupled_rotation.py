"""Rotated MCA: one rotation of the singular vectors of both fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from eofx import validation
from eofx.linalg.rotation import nearest_orthogonal, simple_structure
from eofx.methods.rotation import cell_shares, require_room, rotated
from eofx.results.coupled import Coupled, Side, with_signs
from eofx.results.decomposition import Decomposition
from eofx.results.modes import Modes


@dataclass(frozen=True, eq=False, repr=False)
class RotatedPairs(Coupled):
    """The result of `mca(...).rotate()`.

    Its `singular_values` and `covariance_fraction` add up to those of the modes that were rotated.
    """

    _parts: np.ndarray  # of the squared covariance; the singular values no longer give them

    _kind = "rotated mca"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._parts.flags.writeable = False

    def _fractions(self) -> np.ndarray:
        return self._parts

    @classmethod
    def _read_own(cls, root: xr.Dataset) -> tuple:
        return (root["covariance_fraction"].values,)


def rotate(
    self: Coupled,
    method: Literal["varimax", "promax"] = "varimax",
    n_modes: int | None = None,
    *,
    kaiser: bool = True,
    power: float = 4,
) -> RotatedPairs:
    """Rotate the leading pairs towards local patterns, and sort them again by squared covariance.

    The singular vectors of both fields, times the roots of the singular values, are rotated as one
    set of loadings. Each field has the same say, and within it each cell counts by its weight.

    Args:
        method: With "varimax", each PC still correlates with only its own partner among the other
            field's. "promax" lets it correlate with the rest.
        n_modes: How many of the leading pairs to rotate; the others are dropped. By default all.
        kaiser: Scale each cell's loadings to length 1, so that it counts by its weight alone.
        power: The exponent of promax.

    Returns:
        Pairs that describe the same part of the cross-covariance, with their default signs.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> pairs = eofx.mca(heights.sel(lon=slice(None, -20)), heights.sel(lon=slice(0, None)), 3)
        >>> rotated = pairs.rotate()
        >>> bool(abs(rotated.covariance_fraction.sum() - pairs.covariance_fraction.sum()) < 1e-9)
        True

    References:
        Cheng and Dunkerton (1995), Orthogonal rotation of spatial patterns derived from singular
        value decomposition analysis, J. Climate 8, 2631-2643.
    """
    count = validation.leading_modes(n_modes, self.n_modes, least=2)
    singular_values = self._singular_values[:count]
    fractions = self._fractions()[:count]
    fits = (self._left.fit, self._right.fit)
    require_room(max(fits, key=lambda fit: len(fit.space)), count, method, n_fields=2)

    # These take each field's loadings to its singular vectors, times the roots of their values.
    scales = [np.sqrt(singular_values / fit.variances[:count]) for fit in fits]
    weighted = [
        fit.weighted_loadings(slice(count)) * scale[:, None]
        for fit, scale in zip(fits, scales, strict=True)
    ]
    shares = [cell_shares(fit) / len(fit.space.grids) for fit in fits]
    rotation, found = simple_structure(
        np.hstack(weighted), np.concatenate(shares), method, kaiser, power
    )
    rotation = rotation[np.argsort(-_shared_out(fractions, rotation), kind="stable")]

    details = {"rotated_from": self.method, **found}
    of_left = _for_unit_pcs(rotation * scales[0], fits[0])
    of_right = _for_unit_pcs(rotation * scales[1], fits[1])
    left = _rotated_side(self._left, of_left, of_right, method, details)
    right = _rotated_side(self._right, of_right, of_left, method, details)
    covariances = _shared_out(singular_values, rotation)
    parts = _shared_out(fractions, rotation)
    pairs = RotatedPairs(left, right, self.lag, covariances, self._total, parts)
    return with_signs(pairs, left.fit, left.fit.with_default_signs())


def _shared_out(values: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Each rotated pair's part of their sum. Promax pairs overlap, and could have negative parts.

    So they get those of the nearest orthogonal rotation, which for varimax is the rotation itself.
    """
    return nearest_orthogonal(rotation) ** 2 @ values


def _correlations(fit: Decomposition, count: int) -> np.ndarray:
    """Between the leading PCs of one field."""
    series = fit.series[fit.valid, :count]
    return series.T @ series / fit.divisor


def _for_unit_pcs(rotation: np.ndarray, fit: Decomposition) -> np.ndarray:
    """With its rows scaled so that its inverse gives PCs of unit variance."""
    inverse = np.linalg.inv(rotation)
    variances = np.diag(inverse.T @ _correlations(fit, len(rotation)) @ inverse)
    return rotation * np.sqrt(variances)[:, None]


def _rotated_side(
    side: Side, own: np.ndarray, other: np.ndarray, method: str, details: dict
) -> Side:
    """`own` rotates the loadings of this field, and `other` those of its partner."""
    fit = side.fit
    count = len(own)
    # The singular vectors are orthogonal, so their products are the variances alone.
    products = fit.variances[:count, None] * _correlations(fit, count)
    modes = Modes(rotated(fit, own, products, method, details))
    # A regression on a PC changes as that PC does.
    of_pcs = np.linalg.inv([own, other]).mT
    maps = of_pcs.astype(side.maps.dtype) @ side.maps[:, :count]
    return Side(modes, maps, side.deviation, pcs=np.empty(0))
