"""What the methods beside `fit` have in common."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from eofx import validation
from eofx.coords.decode import Field
from eofx.coords.labels import arrays_of
from eofx.results.decomposition import Decomposition


def mode_count(n_modes: Any) -> int | None:
    """`n_modes` of a method whose modes depend on how many there are, so that it needs a count."""
    if n_modes is None:
        return None
    why = (
        "It must be a count, because this method's modes depend on how many there are. `fit` can "
        "show how many reach a fraction of the variance."
    )
    return validation.count("n_modes", n_modes, why=why)


def check_real(field: Field, method: str) -> None:
    arrays = arrays_of(field)
    if any(isinstance(array, xr.DataArray) and array.dtype.kind == "c" for array in arrays):
        raise TypeError(
            f"`{method}` takes real values. Give the two parts as the variables of a Dataset, or "
            "use `fit`, which takes complex ones."
        )


def real_span(fit: Decomposition) -> Decomposition:
    """Real, orthogonal loadings that span both parts of complex ones, to project real data on."""
    parts = np.nan_to_num(np.vstack([fit.loadings.real, fit.loadings.imag])).astype(float)
    variances, axes = np.linalg.eigh(parts * fit.weights.values @ parts.T)
    kept = variances > 1e-14 * variances[-1]
    return replace(fit, loadings=axes[:, kept].T @ parts, variances=variances[kept], filters=None)
