"""From PCs back to a field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofx import validation
from eofx.coords.decode import Field
from eofx.errors import InputError
from eofx.preprocess.placement import Placement, place_series
from eofx.preprocess.preprocessor import Preprocessor
from eofx.results.decomposition import Decomposition

ModeChoice = int | Sequence[int] | None


class Series(NamedTuple):
    """The PCs of some of the modes."""

    values: np.ndarray  # (rows, chosen)
    chosen: np.ndarray  # the indices of the modes
    placement: Placement


def fitted_series(fit: Decomposition, n_modes: ModeChoice) -> Series:
    chosen = _chosen(n_modes, fit.n_modes)
    return Series(fit.series[:, chosen], chosen, Placement.of(fit.samples))


def given_series(
    fit: Decomposition, preprocessor: Preprocessor, pcs: xr.DataArray, n_modes: ModeChoice
) -> Series:
    pcs = _with_mode_numbers(pcs, fit.n_modes)
    if n_modes is not None:
        wanted = _chosen(n_modes, fit.n_modes) + 1
        absent = np.setdiff1d(wanted, pcs["mode"])
        if absent.size:
            raise InputError(f"pcs lacks the modes {absent.tolist()}. Leave n_modes out.")
        pcs = pcs.sel(mode=wanted)
    if pcs.dtype.kind == "c" and fit.loadings.dtype.kind != "c":
        raise InputError("pcs is complex, and these modes are real. Give its real part, .real.")
    _check_names_are_free(fit, pcs)

    by_mode = [name for name, labels in pcs.coords.items() if "mode" in labels.dims]
    placement = place_series(preprocessor, pcs.drop_vars(by_mode).isel(mode=0))
    dims = [dim for dim in placement.samples.dims if dim in pcs.dims]
    values = pcs.transpose(*dims, "mode").values.reshape(len(placement.samples), -1)
    return Series(values, pcs["mode"].values.astype(int) - 1, placement)


def laid_out_like(pcs: xr.DataArray, series: Series, field: Field) -> Field:
    """With the dimensions of the PCs first, in their order."""
    added = [dim for dim in series.placement.samples.dims if dim not in pcs.dims]
    return field.squeeze(added).transpose(*(dim for dim in pcs.dims if dim != "mode"), ...)


def _with_mode_numbers(pcs: xr.DataArray, n_fitted: int) -> xr.DataArray:
    if not isinstance(pcs, xr.DataArray):
        raise TypeError(f"pcs must be a DataArray like modes.pcs, not {type(pcs).__name__}.")
    if not pcs.size:
        raise InputError("pcs has no values. Did a selection come out empty?")
    if "mode" not in pcs.coords:
        if pcs.sizes.get("mode") != n_fitted:
            raise InputError(
                "pcs does not say which modes it holds. Label it, as with .assign_coords(mode=1)."
            )
        return pcs.assign_coords(mode=np.arange(1, n_fitted + 1))
    if "mode" not in pcs.dims:
        pcs = pcs.expand_dims("mode")
    numbers = pcs["mode"].values.tolist()
    if len(set(numbers)) < len(numbers) or not set(numbers) <= set(range(1, n_fitted + 1)):
        raise InputError(
            f"pcs holds the modes {numbers}. Give numbers from 1 to {n_fitted}, each at most once."
        )
    return pcs


def _check_names_are_free(fit: Decomposition, pcs: xr.DataArray) -> None:
    for grid in fit.preprocessor.space.grids:
        for dim in set(grid.dims) & {*pcs.dims, *pcs.coords}:
            raise InputError(f"pcs has {dim!r}, which is a dimension of the field. Rename it.")


def _chosen(n_modes: ModeChoice, n_fitted: int) -> np.ndarray:
    """The indices of the leading modes, or of those that are listed."""
    if not np.ndim(n_modes):  # type: ignore[arg-type]
        return np.arange(validation.leading_modes(n_modes, n_fitted))
    if not np.size(n_modes):  # type: ignore[arg-type]
        raise InputError("n_modes=[] lists no mode. Give their numbers, such as [1, 2].")
    numbers = np.unique(n_modes).tolist()  # type: ignore[arg-type]
    return np.array([validation.leading_modes(number, n_fitted) for number in numbers]) - 1
