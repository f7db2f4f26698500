"""The isotropic null: red noise whose correlation depends on distance alone, as the data's does.

It is made from the eigenvectors of that correlation, each with the autocorrelation that the data
have along it, because large patterns outlast small ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import strips, sum_of_squares
from eofx.coords import roles, sphere
from eofx.coords.labels import Space, for_each_cell
from eofx.inference.noise import Noise, heaviest
from eofx.inference.record import Record, missing, with_gaps
from eofx.inference.surrogates import Null, Spectrum, closed, leading_fractions, survey_of
from eofx.stats.autocorrelation import lag_one

_MOST_CELLS = 800  # the cost goes as their square
_BYTES_PER_VALUE = 14  # of those cells: once in double precision, and a part in single
_VALUES_AT_A_TIME = 2**20
_BINS_PER_KNOT = 256
_FEWEST_PLACES = 20  # with fewer, a correlation by distance is little but the data's own matrix
_LEAST_MEMORY_SEEN = 0.1  # through the gaps; undoing a greater loss would only magnify noise
_FEWEST_VECTORS = 40  # of the null, on which a surrogate's traits are measured
_STEADY = 0.5  # of the last mode's variance: so much, in the smallest patterns, is not drawn anew


class _Gauge(NamedTuple):
    """Measures the traits that the null was fitted to, alike in the data and in surrogates."""

    by_distance: Callable[[np.ndarray], np.ndarray]
    vectors: np.ndarray  # the leading ones of the null, as rows
    roots: np.ndarray  # of each cell's share of the variance
    emphasis: np.ndarray  # of each vector, in the chance covariance of cells
    contiguous: np.ndarray
    n_modes: int

    def traits(self, products: np.ndarray, along: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`products` of the centred cells are overwritten; `along` sums the cells with weights."""
        lengths = np.sqrt(np.diag(products))
        products *= 1 / lengths
        products *= 1 / lengths[:, None]
        correlation = self.by_distance(products)

        # The leading spectrum of a null fitted to these anomalies, from the known eigenvectors.
        weighted = lengths * self.roots
        leading = (self.vectors * weighted / np.sqrt(np.mean(weighted**2))).astype(products.dtype)
        of_null = np.linalg.eigvalsh(leading @ correlation @ leading.T)[::-1].clip(1e-9)
        before = np.maximum(np.arange(self.n_modes) - 1, 0)
        neighbours = (before[:, None] + np.arange(3)) % len(of_null)

        probes = (self.vectors * self.roots / lengths).astype(products.dtype)
        autocorrelation = lag_one(along(probes.T), self.contiguous) @ self.emphasis
        return np.c_[np.log(of_null[neighbours]), np.full(self.n_modes, autocorrelation)]

    def spectrum(self, anomalies: np.ndarray) -> Spectrum:
        """Of cells that each have the data's variance if their own is 1. They are overwritten."""
        mean = anomalies.mean(axis=0)
        centred = np.subtract(anomalies, mean, out=anomalies)
        products = centred.T @ centred
        uncentred = products + len(anomalies) * np.outer(mean, mean)
        fractions = leading_fractions(uncentred * np.outer(self.roots, self.roots), self.n_modes)
        return Spectrum(fractions, self.traits(products, centred.__matmul__))


def isotropic(record: Record, k: int, seed: int) -> Null:
    """The null for the `k` leading modes."""
    cells = np.flatnonzero(record.weights)
    survey = survey_of(record, cells)
    thinned, shares = _thinned(record.weights[cells] * survey.squares, np.random.default_rng(seed))
    cells = cells[thinned]
    gaps = record.gaps[:, cells]
    overlap, lagged_overlap = _overlaps(record, gaps)
    data = record.columns(cells)
    parts = _parts(*data.shape)
    for part in parts:
        data[:, part] = closed(record, with_gaps(data[:, part], gaps[:, part]))
    roots = np.sqrt(shares)
    points, layers = _places(record.fit.space)
    by_distance = _correlogram(points[cells], layers[cells], overlap)

    mean = data.mean(axis=0)
    unit = np.subtract(data, mean, out=data)  # a long record has room for one copy
    lengths = np.sqrt(sum_of_squares(unit))
    unit /= lengths
    correlation = by_distance(unit.T @ unit)
    values, vectors = _eigenvectors(correlation, roots)
    probes = vectors * roots
    emphasis = values**2 / np.sum(values**2)
    each = [
        lag_one(unit @ probes[part].T, record.contiguous) for part in _parts(len(unit), len(probes))
    ]
    along_vectors = np.concatenate(each)
    if record.has_gaps:  # those that move break the memory of a sum over cells
        lagged = np.vecdot(probes @ (correlation * lagged_overlap), probes)
        seen = lagged / np.vecdot(probes @ (correlation * overlap), probes)
        along_vectors = (along_vectors / seen.clip(_LEAST_MEMORY_SEEN, 1)).clip(-1, 1)
    noise = Noise.like(record, along_vectors, emphasis, unit @ probes[heaviest(emphasis)].T)
    noise = noise._replace(shared=shares @ survey.shared[thinned])

    leading = slice(max(2 * k, _FEWEST_VECTORS))
    gauge = _Gauge(by_distance, vectors[leading], roots, emphasis[leading], record.contiguous, k)
    data *= lengths
    data += mean
    data /= np.sqrt(survey.squares[thinned])
    observed = gauge.spectrum(data)
    n_bytes = bytes_needed(*data.shape)
    del data, unit
    # Variances are left to chance: in smooth data they rise and fall with the correlations.
    mixing = (np.sqrt(values)[:, None] * vectors / roots).astype(np.float32)
    if not (record.has_gaps or record.fit.preprocessor.options.standardize):
        of_pcs = _drawn_as_pcs(noise, survey.amplitude, values, mixing, gauge)
        return Null(observed, of_pcs, len(cells), n_bytes)

    def draw(random: np.random.Generator) -> Spectrum:
        values = noise.draw(random) @ mixing
        for part in parts:
            raw = with_gaps(values[:, part] * survey.amplitude, gaps[:, part])
            values[:, part] = closed(record, record.steps.fit(raw)[0])
        return gauge.spectrum(values.astype(np.float32, copy=False))

    return Null(observed, draw, len(cells), n_bytes)


def bytes_needed(n_rows: int, n_cells: int) -> int:
    """To fit the null, and likewise by one draw."""
    return _BYTES_PER_VALUE * n_rows * min(n_cells, _MOST_CELLS)


def _parts(n_rows: int, n_columns: int) -> list[slice]:
    """Of the columns, so that the temporary copies of a long record stay small."""
    return list(strips(n_columns, _VALUES_AT_A_TIME // n_rows + 1))


def _drawn_as_pcs(
    noise: Noise, amplitude: np.ndarray, values: np.ndarray, mixing: np.ndarray, gauge: _Gauge
) -> Callable[[np.random.Generator], Spectrum]:
    """Steps that treat all cells alike can run on the null's PCs, and no field need be made."""
    k = gauge.n_modes

    def pcs(random: np.random.Generator, which: slice) -> np.ndarray:
        return noise.record.steps.fit(noise.draw(random, which) * amplitude, overwrite=True)[0]

    beyond = np.cumsum(values[::-1])[::-1]  # the variance from each pattern on
    n_large = np.count_nonzero(beyond > _STEADY * values[:k].min())
    drawn = slice(max(n_large, len(gauge.vectors)))
    steady = slice(drawn.stop, None)
    once = pcs(np.random.default_rng(0), steady)
    steady_variance = sum_of_squares(once) @ values[steady]
    steady_products = mixing[steady].T * (len(once) * once.var(axis=0)) @ mixing[steady]
    deviations = np.sqrt(values[drawn])

    def draw(random: np.random.Generator) -> Spectrum:
        series = pcs(random, drawn)
        mean = series.mean(axis=0)
        centred = series - mean
        of_pcs = centred.T @ centred
        products = mixing[drawn].T @ (of_pcs @ mixing[drawn])
        products += steady_products
        traits = gauge.traits(products, lambda probes: centred @ (mixing[drawn] @ probes))

        gram = (of_pcs + len(series) * np.outer(mean, mean)) * np.outer(deviations, deviations)
        share = np.trace(gram) / (np.trace(gram) + steady_variance)
        return Spectrum(share * leading_fractions(gram, k), traits)

    return draw


def is_map(space: Space, weights: np.ndarray) -> bool:
    """Whether every variable has enough positions to give a correlation with distance."""
    points, _ = _places(space)
    for cells in space.slices:
        own = points[cells][weights[cells] > 0]
        if np.isnan(own).any() or not _are_enough(own):
            return False
    return True


def _are_enough(points: np.ndarray) -> bool:
    """A few of a large grid's points settle it, without sorting them all."""
    tried = (points[:: len(points) // _MOST_CELLS + 1], points)
    return any(len(np.unique(some, axis=0)) >= _FEWEST_PLACES for some in tried)


def _places(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's point on the sphere, and a number for its variable and level."""
    points, layers = [], []
    n_layers = 0
    for grid in space.grids:
        axes = roles.positions(grid)
        lat, lon = (np.zeros(grid.size) if a is None else for_each_cell(a, grid) for a in axes)
        points.append(sphere.unit_vectors(lat.astype(float), lon.astype(float)))

        horizontal = {dim for axis in axes if axis is not None for dim in axis.dims}
        shape = [1 if dim in horizontal else size for dim, size in grid.sizes.items()]
        numbers = n_layers + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        layers.append(np.broadcast_to(numbers, grid.shape).ravel())
        n_layers += numbers.size
    return np.vstack(points), np.concatenate(layers)


def _overlaps(record: Record, gaps: np.ndarray) -> np.ndarray:
    """The share of their correlation that gaps leave each two cells, at the lags 0 and 1."""
    if not record.has_gaps:
        return np.ones((2, gaps.shape[1], gaps.shape[1]))
    present = (~missing(gaps, len(record.rows))).astype(np.float32)
    present /= np.linalg.norm(present, axis=0)
    later = np.flatnonzero(record.contiguous)
    lagged = present[later].T @ present[later - 1] * len(present) / max(len(later), 1)
    return np.array([present.T @ present, lagged], dtype=float)


def _correlogram(
    points: np.ndarray, layers: np.ndarray, overlap: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Correlation as a broken line over distance, one for each pair of layers.

    The function fits it to a matrix of correlations, and gives its value for every pair of cells.
    Each pair counts by the `overlap` of its records.
    """
    from scipy.sparse import csr_array, eye_array
    from scipy.sparse.linalg import splu
    from scipy.spatial.distance import pdist, squareform

    present, layers = np.unique(layers, return_inverse=True)
    n_knots = int(np.clip(len(points) / len(present) / 2, 4, 40))
    first, second = np.triu_indices(len(points), 1)
    distance = pdist(points)
    # The knots are closer at short distances, where the line is steep.
    knots = np.linspace(0, 1, n_knots) ** 1.5 * max(distance.max(), 1e-9)
    place = np.interp(distance, knots, np.arange(n_knots))
    lower = np.minimum(layers[first], layers[second])
    upper = np.maximum(layers[first], layers[second])
    place += (lower * len(present) + upper) * n_knots

    # Pairs at nearly the same place share a bin, so that a fit reads each pair only once.
    places, bins = np.unique((place * _BINS_PER_KNOT).astype(int), return_inverse=True)
    knot, beyond = np.divmod(places / _BINS_PER_KNOT, 1)
    columns = np.c_[knot, knot + 1].astype(int).ravel()
    hats = csr_array((np.c_[1 - beyond, beyond].ravel(), columns, 2 * np.arange(len(places) + 1)))
    weighted = hats.multiply(np.bincount(bins, overlap[first, second])[:, None])
    normal = splu((hats.T @ weighted + 1e-8 * eye_array(hats.shape[1])).tocsc())
    pairs = (first * len(points) + second).astype(np.int32)
    ones = np.ones(len(pairs), np.float32)
    sums = csr_array((ones, (bins.astype(np.int32), pairs)), (len(places), len(points) ** 2))
    bin_of_pair = squareform(bins)

    def fitted(correlation: np.ndarray) -> np.ndarray:
        line = normal.solve(hats.T @ (sums @ correlation.ravel()))
        smooth = (hats @ line).astype(correlation.dtype).take(bin_of_pair, mode="wrap")
        # A cell with itself has a term of its own, which leaves room for noise that is not smooth.
        np.fill_diagonal(smooth, 1)
        return smooth

    return fitted


def _eigenvectors(correlation: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the weighted correlation, as rows, with those that carry no variance left out."""
    # A fixed nudge settles signs and equal pairs, which rounding would otherwise choose.
    nudge = np.random.default_rng(0).random(len(roots)) - 0.5
    roots = roots * (1 + 0.01 * nudge)
    values, vectors = np.linalg.eigh(correlation * np.outer(roots, roots))
    kept = np.flatnonzero(values > 1e-7)[::-1]
    return values[kept], (vectors * np.sign(nudge @ vectors)).T[kept]


def _thinned(variance: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Cells that stand for all, spread evenly over the variance, and the share of each."""
    shares = variance / variance.sum()
    if len(shares) <= _MOST_CELLS:
        return np.arange(len(shares)), shares
    marks = (np.arange(_MOST_CELLS) + random.random(_MOST_CELLS)) / _MOST_CELLS
    cells, counts = np.unique(np.searchsorted(np.cumsum(shares)[:-1], marks), return_counts=True)
    return cells, counts / _MOST_CELLS
