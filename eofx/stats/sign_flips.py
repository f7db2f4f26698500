"""A test of coupled modes that keeps each field's spectrum, trend and seasonal variance.

The covariance of two records is a sum over their cosine transforms, with one term for each
frequency. If they are unrelated, each term is as likely to have the other sign.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from eofx.blocks.matrix import TINY
from eofx.blocks.workspace import counted
from eofx.coords.labels import Samples
from eofx.stats.lattice import Lattice
from eofx.stats.sample_size import relative_variance

_DRAWS_AT_A_TIME = 250
_SIGNS = (-1.0, 1.0)


def p_values(
    left: np.ndarray, right: np.ndarray, samples: Samples, k: int, n_draws: int, seed: int
) -> np.ndarray:
    """Of the `k` leading singular values of `left.T @ right`, whose empty rows are NaN.

    Each is compared with the largest that chance gives once the modes before it are taken out.
    """
    valid = ~np.isnan(left[:, 0])
    lattice = Lattice.of(samples, valid)
    u, observed, vt = np.linalg.svd(left[valid].T @ right[valid])
    left = left[valid] @ u
    right = right[valid] @ vt.T

    # A trend is one term. Spread over many frequencies, it would count as many that agree.
    ramp = _ramp(lattice)
    of_trends = np.outer(ramp @ left, ramp @ right)
    left -= np.outer(ramp, ramp @ left)
    right -= np.outer(ramp, ramp @ right)

    random = np.random.default_rng(seed)
    n_terms = len(np.unique(lattice.step))
    reached = np.zeros(k)
    batches = range(0, n_draws, _DRAWS_AT_A_TIME)
    for done in counted("Surrogates", batches, len(batches)):
        count = min(n_draws - done, _DRAWS_AT_A_TIME)
        signs = random.choice(_SIGNS, (count, n_terms))
        crosses = np.stack([signs @ terms for terms in _terms(left, right, lattice)], axis=2)
        crosses += random.choice(_SIGNS, (count, 1, 1)) * of_trends
        for mode in range(k):
            largest = np.linalg.norm(crosses[:, mode:, mode:], ord=2, axis=(1, 2))
            reached[mode] += np.sum(largest >= observed[mode] * (1 - 1e-9))
    return (reached + 1) / (n_draws + 1)


def _ramp(lattice: Lattice) -> np.ndarray:
    """Time, centred and of length 1; zero if the samples have no order."""
    time = (lattice.step - lattice.step.mean()) * lattice.ordered
    return time / max(np.linalg.norm(time), TINY)


def _terms(left: np.ndarray, right: np.ndarray, lattice: Lattice) -> Iterator[np.ndarray]:
    """For each right series, the terms of its products with the left, as (frequencies, left).

    A term is summed over the members, so that what they have in common stays so.
    """
    # Only a series of steady variance has independent frequencies, so the left takes the seasons.
    deviations = np.sqrt(relative_variance(right, lattice)).clip(TINY)
    steady = _transformed(right / deviations, lattice)
    steady *= _for_missing_steps(lattice)[:, None, None]
    for index, deviation in enumerate(deviations.T):
        weighed = _transformed(left * deviation[:, None], lattice)
        yield np.sum(weighed * steady[..., index, None], axis=0)


def _for_missing_steps(lattice: Lattice) -> np.ndarray:
    """A factor for each member: other signs move part of it into the steps that it lacks."""
    present = lattice.spread(np.ones((len(lattice), 1)))[:, np.unique(lattice.step), 0]
    overlap = present @ present.T / present.shape[1]
    factors = np.diag(overlap) ** -0.5  # enough for independent members
    return factors * np.sqrt(overlap.sum() / (factors @ overlap**2 @ factors))  # and for copies


def _transformed(values: np.ndarray, lattice: Lattice) -> np.ndarray:
    """(members, frequencies, columns), with the gaps closed. Without order, samples stay."""
    from scipy.fft import dct

    laid_out = lattice.spread(values)[:, np.unique(lattice.step)]
    return dct(laid_out, axis=1, norm="ortho") if lattice.ordered else laid_out
