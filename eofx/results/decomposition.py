"""The numbers that every method returns. Users meet them as `Modes`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from eofx.blocks.matrix import adjoint
from eofx.blocks.workspace import Size, workspace
from eofx.coords.labels import Describe, Samples, Space, only
from eofx.linalg.svd import Svd
from eofx.preprocess.data_matrix import DataMatrix
from eofx.preprocess.gaps import Coverage, Filled
from eofx.preprocess.preprocessor import Preprocessor
from eofx.preprocess.weights import CellWeights

_TIE = 1e-4  # loadings this close in size count as equal when a sign is chosen
_OTHER_MAPS = 20  # that a fit holds beside its patterns: a climatology, weights and the like


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """Scaled, centred anomalies ≈ `series @ loadings`."""

    preprocessor: Preprocessor
    space: Space  # of the patterns: the field's, unless a method adds a dimension
    weights: CellWeights
    coverage: Coverage
    lazy: bool  # whether the data were, so that results of their size should be
    method: str  # a label; no code depends on it
    series: np.ndarray  # (samples, modes), unit variance; NaN in empty samples
    loadings: np.ndarray  # (modes, cells), unweighted; NaN in the cells not used
    patterns: np.ndarray  # the loadings in the data's units: the same array, if nothing was scaled
    variances: np.ndarray  # (modes,)
    total_variance: float
    next_variance: float = np.nan  # of the first mode left out
    filters: np.ndarray | None = None  # anomalies @ filters.T = series, if not by least squares
    details: Mapping[str, Any] = field(default_factory=dict)  # numbers and text for the summary
    filled: Filled | None = None  # over the field's cells

    def __post_init__(self) -> None:
        for array in (*vars(self).values(), *self.weights):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    @classmethod
    def of(cls, data: DataMatrix, method: str, **numbers: Any) -> Decomposition:
        """Modes of this matrix; `numbers` are the fields from `series` on."""
        numbers.setdefault("total_variance", data.total / data.divisor)
        origin = (data.preprocessor, data.space, data.weights, data.coverage, data.lazy)
        return cls(*origin, method, filled=data.filled, **numbers)

    @classmethod
    def from_svd(cls, data: DataMatrix, method: str, svd: Svd) -> Decomposition:
        """The EOFs of this matrix, with their default signs."""
        root = data.divisor**0.5
        loadings = svd.products.astype(data.matrix.dtype, copy=False) / root
        return cls.of(
            data,
            method,
            series=np.where(data.valid[:, None], svd.u * root, np.nan),
            loadings=loadings,
            patterns=data.in_data_units(adjoint(svd.u) / root, loadings),
            **spectrum(svd, data.divisor),
        ).with_default_signs()

    @property
    def is_rotated(self) -> bool:
        return "rotation_iterations" in self.details

    @property
    def samples(self) -> Samples:
        return self.preprocessor.samples

    @property
    def valid(self) -> np.ndarray:
        """The samples that have PCs."""
        return ~np.isnan(self.series[:, 0])

    @property
    def n_samples(self) -> int:
        return int(self.valid.sum())

    @property
    def divisor(self) -> int:
        return self.n_samples - self.preprocessor.options.center

    @property
    def n_modes(self) -> int:
        return len(self.variances)

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(1, self.n_modes + 1)

    @property
    def fractions(self) -> np.ndarray:
        return self.variances / self.total_variance

    def budget(self, max_memory: Size = None) -> Size:
        """For a later call: the one that it was given, or else that of the fit."""
        return self.preprocessor.options.max_memory if max_memory is None else max_memory

    def require_maps(self, n_maps: int, purpose: str, n_kept: int = 0) -> None:
        """Refuse a call on the modes if so many maps, beside theirs, exceed the fit's budget."""
        if self.budget() is None:
            return
        map_bytes = self.loadings[0].nbytes
        n_bytes = (n_maps + self.n_modes + _OTHER_MAPS) * map_bytes
        with workspace(self.budget()) as work:
            work.require_maps(n_bytes, purpose, n_kept * map_bytes)

    def weighted_loadings(self, modes: int | slice = slice(None)) -> np.ndarray:
        """In double precision, and zero in the cells not used."""
        weighted = self.loadings[modes] * np.sqrt(self.weights.values)
        weighted[np.isnan(weighted)] = 0
        return weighted

    def doubts(self) -> np.ndarray:
        """The variance of each mode that the gaps leave open, over that which it has."""
        if self.filled is None or len(self.filled.doubt) != len(self.space):
            return np.zeros(self.n_modes)
        each = (np.abs(self.weighted_loadings(mode)) ** 2 for mode in range(self.n_modes))
        return np.array([squares @ self.filled.doubt / squares.sum() for squares in each])

    def over_modes(self, values: np.ndarray, name: str) -> xr.DataArray:
        return xr.DataArray(values, {"mode": self.numbers}, "mode", name)

    def over_space(self, values: np.ndarray, describe: Describe) -> Any:
        coords = {"mode": self.numbers, "variance_fraction": ("mode", self.fractions)}
        return self.space.label(values, ["mode"], coords, describe)

    def with_details(self, **details: Any) -> Decomposition:
        return replace(self, details={**details, **self.details})

    def with_maps(self, change: Callable[[np.ndarray], np.ndarray], **fields: Any) -> Decomposition:
        """With the same change made to the loadings and the patterns, and other fields replaced."""
        loadings = change(self.loadings)
        patterns = loadings if self.patterns is self.loadings else change(self.patterns)
        return replace(self, loadings=loadings, patterns=patterns, **fields)

    def rearranged(self, order: np.ndarray, signs: np.ndarray | None = None) -> Decomposition:
        """The modes in this order, each pattern times its sign (or, if complex, its phase)."""
        factors = np.ones(len(order)) if signs is None else signs

        def turned(maps: np.ndarray, factors: np.ndarray = factors) -> np.ndarray:
            chosen = maps[order]
            chosen *= factors.astype(maps.dtype)[:, None]
            return chosen

        left_out = [self.next_variance, *np.delete(self.variances, order)]
        return self.with_maps(
            turned,
            series=self.series[:, order] * factors.conj(),
            variances=self.variances[order],
            next_variance=float(np.fmax.reduce(left_out)),
            filters=None if self.filters is None else turned(self.filters, factors.conj()),
        )

    def with_default_signs(self) -> Decomposition:
        """The largest weighted loading is positive; if two of opposite sign tie, the largest PC."""
        roots = np.sqrt(self.weights.values).astype(np.finfo(self.loadings.dtype).dtype)
        signs = []
        for loading, series in zip(self.loadings, self.series.T, strict=True):
            phases = _phases_of_largest(loading * roots)
            if np.abs(phases - phases[0]).max() > 1e-3:
                signs.append(_phases_of_largest(series)[0])
            else:
                signs.append(phases[0].conj())
        return self.rearranged(np.arange(self.n_modes), np.array(signs))


def spectrum(svd: Svd, divisor: int) -> dict[str, Any]:
    """The fields of a `Decomposition` that tell an SVD's variances and how it was solved."""
    return {
        "variances": svd.squares / divisor,
        "next_variance": svd.next_square / divisor,
        "details": {"residual": svd.residual, "passes": svd.passes},
    }


def per_deviation(attrs: dict) -> dict:
    """The attributes of a pattern, from those of its field."""
    return {**only(attrs, "long_name", "units"), "per": "standard deviation"}


def phase_of(values: np.ndarray) -> np.ndarray:
    """The sign of real values, and the point on the unit circle of complex ones; 1 for zero."""
    return np.where(values == 0, 1, np.sign(values.astype(np.result_type(values, float))))


def _phases_of_largest(values: np.ndarray) -> np.ndarray:
    size = np.abs(values)
    return phase_of(values[size >= (1 - _TIE) * np.fmax.reduce(size)])
