"""A Monte Carlo test of clusters: do the PCs form tighter ones than a Gaussian cloud does?"""

from __future__ import annotations

import numpy as np
import xarray as xr

from eofx import validation
from eofx.blocks.workspace import counted, workspace
from eofx.errors import InputError
from eofx.inference.gaussian import Cloud
from eofx.inference.monte_carlo import critical_value, p_value_of
from eofx.inference.record import check_draws
from eofx.linalg.kmeans import quickly_explained
from eofx.results.decomposition import Decomposition

_SAMPLES_PER_PC = 3  # with fewer, the covariance that surrogates share leaves them no freedom
_FEWEST_SAMPLES = 20


def against_cloud(
    fit: Decomposition, n_modes: int, k: int, alpha: float, n_draws: int, seed: int
) -> xr.Dataset:
    """The variance that `k` clusters of the leading PCs explain, in the data and in surrogates."""
    check_draws(n_draws, "alpha", alpha, 0.05)
    random = np.random.default_rng(validation.count("seed", seed, 0))
    needed = max(_SAMPLES_PER_PC * n_modes, _FEWEST_SAMPLES)
    if fit.n_samples < needed:
        raise InputError(
            f"A test of regimes needs {_FEWEST_SAMPLES} samples, and {_SAMPLES_PER_PC} for each "
            f"PC; there are {fit.n_samples} for {n_modes}. Lower n_modes=, or fit a longer record."
        )
    pcs = fit.series[:, :n_modes].astype(float)
    deviations = np.sqrt(fit.variances[:n_modes])

    with workspace(fit.preprocessor.options.max_memory) as work:
        cloud = Cloud.like(pcs, fit.samples)

        def in_surrogate(own: np.random.Generator) -> float:
            return quickly_explained(cloud.draw(own) * deviations, k, own)

        # A longer search for the data alone would find more in them than in their like.
        explained = quickly_explained(pcs[fit.valid] * deviations, k, random)
        draws = work.map(in_surrogate, random.spawn(n_draws))
        surrogates = list(counted("Surrogates", draws, n_draws, work.started))

    noise = np.array(surrogates)
    p_value = p_value_of(noise >= explained)
    threshold = critical_value(noise, alpha)
    results = {
        "significant": ((), p_value <= alpha, "the clusters are tighter than those of noise"),
        "p_value": ((), p_value, "probability that the clusters of noise explain as much"),
        "explained": ((), explained, "share of the PCs' variance between the clusters"),
        "threshold": ((), threshold, "share that noise exceeds with probability alpha"),
        "expected": ((), np.median(noise), "median share in noise"),
        "surrogates": ("draw", noise, "share in each surrogate"),
    }
    variables = {
        name: (dims, values, {"long_name": meaning})
        for name, (dims, values, meaning) in results.items()
    }
    attrs = {"eofx_test": "regimes", "k": k, "alpha": alpha, "n_draws": n_draws}
    return xr.Dataset(variables, attrs=attrs | {"autoregression_order": cloud.order})
