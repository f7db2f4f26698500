"""k-means: Lloyd's iteration, from enough starts to find the best partition."""

from __future__ import annotations

from itertools import count, permutations
from typing import NamedTuple

import numpy as np

from eofx.blocks.workspace import counted

_FEWEST_STARTS = 100
_MOST_STARTS = 900
_ROWS_IN_ALL_STARTS = 10**6
_STARTS_PER_FINALIST = 15
_BORDERS_IN_ALL_PERTURBATIONS = 10**4
_ROUGH = 3e-6  # the change in mean distance, over the cloud's radius, at which a start is judged
_PERTURBATIONS = (0.3, 1, 3)  # in standard errors of a centroid
_LARGEST_GROUP = 30
_ROUNDING = 1e-13

_N_QUICK_STARTS = 5
_QUICK = 3e-5


class Partition(NamedTuple):
    unexplained: float  # the mean squared distance to the nearest centroid
    centroids: np.ndarray


def nearest(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """The index of each point's centroid."""
    from scipy.cluster.vq import vq

    return vq(points, centroids)[0]


def best_centroids(points: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """(k, dimensions). At least `k` of the points must be distinct."""
    radius = _radius(points)
    # In this order the starts depend neither on the order of the rows nor on the columns' signs.
    points = np.asfortranarray(points[np.argsort(np.vecdot(points, points))] / radius)
    # More clusters have more optima, and a short record can afford to look for them.
    n_starts = max(min(4 * k**3, _ROWS_IN_ALL_STARTS // len(points)), _FEWEST_STARTS)
    n_starts = min(n_starts, _MOST_STARTS)
    patience = min(n_starts // 3, 1 + _BORDERS_IN_ALL_PERTURBATIONS // (k * (k - 1)))
    starts = counted("Clustering", range(n_starts), n_starts)
    rough = [_lloyd(points, _start(points, k, random), _ROUGH) for _ in starts]
    rough.sort(key=_unexplained)
    chosen = rough[: n_starts // _STARTS_PER_FINALIST]
    finalists = [
        _descend(points, one.centroids) for one in counted("Refining", chosen, len(chosen))
    ]
    best = min(finalists, key=_unexplained)
    return radius * _iterated_local_search(points, best, patience, random).centroids


def quickly_explained(points: np.ndarray, k: int, random: np.random.Generator) -> float:
    """The share of the variance between clusters, after a short search of fixed effort."""
    points = np.asfortranarray((points - points.mean(axis=0)) / _radius(points))
    found = [_lloyd(points, _start(points, k, random), _QUICK) for _ in range(_N_QUICK_STARTS)]
    return 1 - min(map(_unexplained, found))


def _radius(points: np.ndarray) -> float:
    return float(np.sqrt(points.var(axis=0).sum()))


def _unexplained(partition: Partition) -> float:
    return partition.unexplained


def _start(points: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """k-means++: each point is chosen in proportion to its squared distance from those before."""
    from scipy.spatial.distance import cdist

    chosen = [int(random.integers(len(points)))]
    squares = np.full(len(points), np.inf)
    while len(chosen) < k:
        squares = np.minimum(squares, cdist(points[chosen[-1:]], points, "sqeuclidean")[0])
        chosen.append(random.choice(len(points), p=squares / squares.sum()))
    return points[chosen]


def _lloyd(points: np.ndarray, start: np.ndarray, tolerance: float) -> Partition:
    """Until the mean distance changes by no more than `tolerance`, as in SciPy's `kmeans`.

    With the points in Fortran order every operation runs along them, which is much faster.
    """
    lengths = np.einsum("ij,ij->i", points, points)
    centroids = start
    previous = np.inf
    change = np.inf
    while True:
        members, squares = _assigned(points, lengths, centroids)
        if change <= tolerance:
            return Partition(float(squares.mean()), centroids)
        counts = members.sum(axis=1, keepdims=True)
        if not counts.all():
            return Partition(np.inf, start)
        centroids = members @ points / counts
        distance = np.sqrt(squares).mean()
        change = abs(distance - previous)
        previous = distance


def _assigned(
    points: np.ndarray, lengths: np.ndarray, centroids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(k, points) with 1 for each point's centroid, and its squared distance from that.

    `lengths` are the points' own, squared.
    """
    excess = -2 * centroids @ points.T
    excess += np.vecdot(centroids, centroids)[:, None]
    least = excess.min(axis=0)
    is_nearest = excess == least
    if np.count_nonzero(is_nearest) > len(points):  # a tie goes to the first
        is_nearest &= is_nearest.cumsum(axis=0) == 1
    return is_nearest.astype(points.dtype), np.maximum(lengths + least, 0)


def _descend(points: np.ndarray, start: np.ndarray) -> Partition:
    """Lloyd's iteration to its end, and on from there for as long as a transfer helps."""
    found = _lloyd(points, start, 0)
    while np.isfinite(found.unexplained):
        trial = _lloyd(points, _after_transfer(points, found.centroids), 0)
        if not _is_better(trial, found):
            break
        found = trial
    return found


def _after_transfer(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """The centroids once the best group of points on a border has changed sides.

    Lloyd's iteration overlooks that both centroids then move. For one point this is the rule of
    Hartigan and Wong (1979).
    """
    from scipy.spatial.distance import cdist

    squares = cdist(centroids, points, "sqeuclidean")
    labels = squares.argmin(axis=0)
    members = [np.flatnonzero(labels == label) for label in range(len(centroids))]
    best_gain = 0.0
    best = centroids
    for source, target in permutations(range(len(centroids)), 2):
        rows = members[source]
        costs = squares[target, rows] - squares[source, rows]
        n_most = min(_LARGEST_GROUP, len(rows) - 1)
        if n_most < 1:
            continue
        border = np.argpartition(costs, n_most)[:n_most]
        border = border[np.argsort(costs[border])]
        group = points[rows[border]]
        n_moved = np.arange(1, n_most + 1)
        lost = np.cumsum(group - centroids[source], axis=0)
        won = np.cumsum(group - centroids[target], axis=0)
        n_source = len(rows) - n_moved
        n_target = len(members[target]) + n_moved
        gains = np.vecdot(lost, lost) / n_source + np.vecdot(won, won) / n_target
        gains -= np.cumsum(costs[border])
        last = gains.argmax()
        if gains[last] > best_gain:
            best_gain = gains[last]
            best = centroids.copy()
            best[source] -= lost[last] / n_source[last]
            best[target] += won[last] / n_target[last]
    return best


def _is_better(trial: Partition, best: Partition) -> bool:
    return trial.unexplained < best.unexplained * (1 - _ROUNDING)


def _iterated_local_search(
    points: np.ndarray, best: Partition, patience: int, random: np.random.Generator
) -> Partition:
    """Near the optimum lie many fixed points that differ in a few labels. Walk to the lowest.

    It ends when `patience` perturbations in a row have found nothing better.
    """
    k = len(best.centroids)
    centred = points - points.mean(axis=0)
    failures = 0
    for _ in counted("Refining", count()):
        if failures >= patience:
            break
        # The mean of n points with random signs moves by a standard error.
        size = _PERTURBATIONS[failures % len(_PERTURBATIONS)] * np.sqrt(k) / len(points)
        perturbation = size * random.choice([-1.0, 1.0], (k, len(points))) @ centred
        trial = _descend(points, best.centroids + perturbation)
        if _is_better(trial, best):
            best = trial
            failures = 0
        else:
            failures += 1
    return best
