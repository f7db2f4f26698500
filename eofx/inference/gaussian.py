"""Gaussian surrogates of a few series: one cloud, with the data's memory, seasons and trend."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.coords.labels import Samples
from eofx.inference.record import shared_by_members
from eofx.linalg import symmetric
from eofx.stats.lattice import Lattice

_TREND_DEGREE = 3
_HIGHEST_ORDER = 8
_N_REFITS = 10
_ROWS_PER_TERM = 3  # at least, in a regression or a covariance


class _Autoregression(NamedTuple):
    """x[t] = Σ x[t − 1 − j] @ coefficients[j] + noise."""

    coefficients: np.ndarray  # (order, series, series)
    noise: np.ndarray  # its covariance


class Cloud(NamedTuple):
    """A vector autoregression about a moving mean.

    About that mean, each draw has exactly the data's covariance in each season. That of the data
    is known, so to let it scatter would only blunt a test. For pooled members this holds of the
    ensemble mean and of the departures from it apart, as a strong mean looks like clusters.
    """

    mean: np.ndarray  # (rows, series), for the rows that have data
    lattice: Lattice
    terms: np.ndarray  # (rows, terms), orthonormal: the seasons' means and the trend
    seasons: list[np.ndarray]  # the rows of each
    roots: list[list[np.ndarray]]  # of the sums of products in each season's `_parts`
    response: np.ndarray  # (frequencies, series, series): from white noise to the series
    shared: np.ndarray  # (series,): the share of the variance that pooled members have in common
    order: int

    @classmethod
    def like(cls, series: np.ndarray, samples: Samples) -> Cloud:
        """`series` are (samples, series) in order of time, of like size, and NaN in gaps."""
        valid = ~np.isnan(series[:, 0])
        present = series[valid]
        lattice = Lattice.of(samples, valid)
        seasons = _seasons(lattice.month, series.shape[1])
        terms = _terms(samples, valid, seasons, lattice.ordered)
        departures = _without(terms, present)
        mean = present - departures
        parts = [_parts(departures[rows], lattice.step[rows]) for rows in seasons]
        roots = [[symmetric.power(part.T @ part, 0.5) for part in own] for own in parts]
        shared = shared_by_members(departures, lattice.step).clip(0, 1)

        def cloud_of(model: _Autoregression) -> Cloud:
            response = _response(model, lattice.length)
            order = len(model.coefficients)
            return cls(mean, lattice, terms, seasons, roots, response, shared, order)

        windows = {}
        if lattice.ordered:
            windows = _windows(samples, valid, lattice.month, series.shape[1])
        if not windows:
            white = np.eye(series.shape[1])
            return cloud_of(_Autoregression(np.zeros((0, *white.shape)), white))
        lagged = windows[_best_order(departures, windows)]
        model = _autoregression(departures, lagged)

        # A short record, less its means and trend, seems to have too little memory, and so would
        # pass for clustered. The same fit to noise tells by how much.
        first_guess = cloud_of(model)
        random = np.random.default_rng(0)
        trials = [first_guess._noise(random) for _ in range(_N_REFITS)]
        if max(map(len, parts)) > 1:  # to match an ensemble mean, with its few rows, costs more
            trials = [first_guess._with_covariance(noise) for noise in trials]
        refits = [_autoregression(noise, lagged) for noise in trials]
        bias = np.mean([refit.coefficients for refit in refits], axis=0) - model.coefficients
        return cloud_of(model._replace(coefficients=model.coefficients - bias))

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """(rows, series)."""
        return self.mean + self._with_covariance(self._noise(random))

    def _with_covariance(self, noise: np.ndarray) -> np.ndarray:
        """Overwrite the noise, so that it has the data's."""
        for rows, roots in zip(self.seasons, self.roots, strict=True):
            parts = _parts(noise[rows], self.lattice.step[rows])
            noise[rows] = sum(map(_matched, parts, roots))
        return noise

    def _noise(self, random: np.random.Generator) -> np.ndarray:
        """It runs on through gaps, is seen where the data are, and loses what they lost."""
        lattice = self.lattice
        noise = lattice.gather(self._runs(random, lattice.n_members))
        if self.shared.any():
            common = self._runs(random, 1)[0, lattice.step]
            noise = np.sqrt(1 - self.shared) * noise + np.sqrt(self.shared) * common
        return _without(self.terms, noise)

    def _runs(self, random: np.random.Generator, count: int) -> np.ndarray:
        """(count, steps, series), independent of each other."""
        from scipy import fft

        length = self.lattice.length
        white = random.standard_normal((count, length, self.mean.shape[1]))
        spectra = self.response @ fft.rfft(white, axis=1)[..., None]
        return fft.irfft(spectra[..., 0], length, axis=1)


def _seasons(month: np.ndarray, n_series: int) -> list[np.ndarray]:
    """The rows of each calendar month, or of as many months together as a covariance needs."""
    from_november = (month + 2) % 12  # so that halves are winter and summer
    from_december = (month + 1) % 12
    for season in (month, from_december // 3, from_november // 6):
        groups = [np.flatnonzero(season == one) for one in np.unique(season)]
        if min(map(len, groups)) >= _ROWS_PER_TERM * n_series:
            return groups
    return [np.arange(len(month))]


def _parts(series: np.ndarray, step: np.ndarray) -> list[np.ndarray]:
    """The ensemble mean and the rest, or the whole if either has too few rows for a covariance."""
    _, which, counts = np.unique(step, return_inverse=True, return_counts=True)
    if min(len(counts), len(step) - len(counts)) < _ROWS_PER_TERM * series.shape[1]:
        return [series]
    sums = np.transpose([np.bincount(which, column) for column in series.T])
    means = (sums / counts[:, None])[which]
    return [means, series - means]


def _matched(series: np.ndarray, root: np.ndarray) -> np.ndarray:
    """With the sums of products whose root is given."""
    return series @ (symmetric.power(series.T @ series, -0.5) @ root)


def _terms(
    samples: Samples, valid: np.ndarray, seasons: list[np.ndarray], ordered: bool
) -> np.ndarray:
    from scipy.linalg import orth

    design = np.zeros((valid.sum(), len(seasons)))
    for column, rows in enumerate(seasons):
        design[rows, column] = 1
    time = samples.tile(samples.position)[valid]
    if ordered and np.ptp(time) > 0:
        scaled = 2 * (time - time.min()) / np.ptp(time) - 1
        design = np.c_[design, np.polynomial.legendre.legvander(scaled, _TREND_DEGREE)]
    return orth(design)


def _without(terms: np.ndarray, series: np.ndarray) -> np.ndarray:
    return series - terms @ (terms.T @ series)


def _windows(
    samples: Samples, valid: np.ndarray, month: np.ndarray, n_series: int
) -> dict[int, np.ndarray]:
    """For each order that the record allows: (windows, lags from 0), among the valid rows."""
    place = np.cumsum(valid) - 1
    windows = {}
    for order in range(1, _HIGHEST_ORDER + 1):
        rows = place[samples.windows(-order, 0, valid)]
        # Monthly means leave a step between months, which would hide how smooth days are.
        in_one_month = month[rows] == month[rows - order]
        if 2 * in_one_month.sum() > len(rows):
            rows = rows[in_one_month]
        if len(rows) >= _ROWS_PER_TERM * order * n_series:
            windows[order] = rows[:, None] - np.arange(order + 1)
    return windows


def _best_order(series: np.ndarray, windows: dict[int, np.ndarray]) -> int:
    """By Akaike's criterion, on the windows that all orders have."""
    common = windows[max(windows)]

    def criterion(order: int) -> float:
        noise = _autoregression(series, common[:, : order + 1]).noise
        return len(common) * np.linalg.slogdet(noise)[1] + 2 * order * noise.size

    return min(windows, key=criterion)


def _autoregression(series: np.ndarray, windows: np.ndarray) -> _Autoregression:
    n_series = series.shape[1]
    now = series[windows[:, 0]]
    past = series[windows[:, 1:]].reshape(len(windows), -1)
    coefficients = np.linalg.lstsq(past, now)[0]
    noise = now - past @ coefficients
    return _Autoregression(coefficients.reshape(-1, n_series, n_series), noise.T @ noise / len(now))


def _response(model: _Autoregression, length: int) -> np.ndarray:
    """By frequency, a draw needs no spin-up and cannot grow without bound."""
    polynomial = np.concatenate([np.eye(len(model.noise))[None], -model.coefficients])
    transfer = np.fft.rfft(polynomial, length, axis=0)
    return np.linalg.inv(transfer).mT @ symmetric.power(model.noise, 0.5)
