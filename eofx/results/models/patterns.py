"""How alike patterns are, and which of a model's modes stands for an observed one.

Patterns are rows in any orthonormal coordinates: the cells times the roots of weights that sum to
1, or a few directions among those. `uniform` is the field that is 1 everywhere, in the same
coordinates. Leading axes are broadcast, so that many draws are scored at once.
"""

from __future__ import annotations

import numpy as np

from eofx.blocks.matrix import TINY
from eofx.linalg.rotation import simple_structure
from eofx.results.decomposition import Decomposition


def correlations(first: np.ndarray, second: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """(..., first, second): of each pair of rows, about their means over the area."""
    means = first @ uniform
    other_means = second @ uniform
    covariances = first @ second.mT - means[..., :, None] * other_means[..., None, :]
    variances = np.vecdot(first, first) - means**2
    other_variances = np.vecdot(second, second) - other_means**2
    sizes = np.sqrt(np.maximum(variances[..., :, None] * other_variances[..., None, :], TINY))
    return np.clip(covariances / sizes, -1, 1)


def likeness(
    observed: np.ndarray, modelled: np.ndarray, uniform: np.ndarray
) -> dict[str, np.ndarray]:
    """The scores of each modelled pattern against its observed one."""
    pairs = correlations(observed[..., None, :], modelled[..., None, :], uniform)
    return {
        "pattern_correlation": pairs[..., 0, 0],
        "rms_difference": np.linalg.norm(modelled - observed, axis=-1),
        "spread_ratio": _spread(modelled, uniform) / _spread(observed, uniform),
    }


def _spread(maps: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The standard deviation over the area."""
    return np.sqrt(np.maximum(np.vecdot(maps, maps) - (maps @ uniform) ** 2, TINY))


def matching(observed: np.ndarray, candidates: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """(..., observed, candidates): the sign of each observed mode's match, and 0 elsewhere.

    No two share a match. The centred correlation alone would judge a mode of one sign by its
    ripples, so the uncentred one counts as much.
    """
    from scipy.optimize import linear_sum_assignment

    centred = correlations(observed, candidates, uniform)
    similarity = (centred + correlations(observed, candidates, 0 * uniform)) ** 2
    chosen = np.zeros_like(centred)
    for draw in np.ndindex(chosen.shape[:-2]):
        chosen[draw][linear_sum_assignment(similarity[draw], maximize=True)] = 1
    return np.where(centred < 0, -chosen, chosen)


def rotation_like(fit: Decomposition, loadings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The matrix that rotates these loadings, over cells, as the fitted ones were."""
    shares = weights / weights.sum()
    weighted = loadings * np.sqrt(shares)
    kind = "promax" if "power" in fit.details else "varimax"
    power = fit.details.get("power", 1)
    return simple_structure(weighted, shares, kind, fit.details["kaiser"], power)[0]
