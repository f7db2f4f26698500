"""Stable linear dynamics driven by white noise, dx/dt = L x + noise, as estimated from a record.

States are the rows of an array, and matrices act on columns: `later = earlier @ propagator.T`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eofx.errors import InputError, argument
from eofx.linalg.symmetric import power

_PAIRS_PER_MODE = 2  # with fewer, the regression is little but noise
_SINGULAR = 1e-10  # of the largest eigenvalue of a covariance matrix
_FORGOTTEN = 1e-17  # an entry of a propagator that no longer changes a state
_ROUNDING = 1e-9  # an undamped oscillation's eigenvalue may fall short of 1 by this much


class Oscillations(NamedTuple):
    """The eigenmodes, one of each conjugate pair: a state is `Re(vectors @ duals @ state)`."""

    eigenvalues: np.ndarray  # of the propagator; no imaginary part is negative
    vectors: np.ndarray  # (state, modes)
    duals: np.ndarray  # (modes, state): give coefficients of unit variance


class Optimal(NamedTuple):
    """The state that grows most, and what it becomes."""

    growth: float  # of the squared norm
    initial: np.ndarray  # at one standard deviation of the states' projection on it
    evolved: np.ndarray


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The model is its propagator over `lag` steps, and the covariance that the noise keeps up."""

    propagator: np.ndarray
    lag: int
    covariance: np.ndarray
    sizes: np.ndarray  # the norm of a state is that of `sizes * state`

    def __post_init__(self) -> None:
        for array in (self.propagator, self.covariance, self.sizes):
            array.flags.writeable = False

    @classmethod
    def fit(
        cls, states: np.ndarray, starts: np.ndarray, lag: int, sizes: np.ndarray, divisor: int
    ) -> Dynamics:
        """From the pairs of rows `starts` and `starts + lag`. Rows without a state are NaN."""
        check_pairs(states, starts, lag)
        present = states[~np.isnan(states[:, 0])]
        propagator = regress(states[starts], states[starts + lag])
        return cls(propagator, lag, present.T @ present / divisor, sizes)

    def checked(self) -> Dynamics:
        """The same, if it is stable."""
        _check_stable(self.propagator, self.lag)
        return self

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        return np.linalg.eigvals(self.propagator).astype(complex)

    @property
    def has_operator(self) -> bool:
        return not is_unresolved(self.eigenvalues).any()

    def require_operator(self) -> None:
        if not self.has_operator:
            raise _nyquist_error(self.eigenvalues, self.lag)

    @cached_property
    def operator(self) -> np.ndarray:
        """L, for each step: the logarithm of the propagator."""
        from scipy.linalg import logm

        self.require_operator()
        return logm(self.propagator).real / self.lag

    def over(self, lead: int) -> np.ndarray:
        """The propagator over any number of steps. Whole lags need no logarithm."""
        from scipy.linalg import expm

        n_lags, rest = divmod(lead, self.lag)
        if rest:
            return expm(self.operator * lead)
        return np.linalg.matrix_power(self.propagator, n_lags)

    def nearest_over(self, lead: int) -> np.ndarray:
        """As `over`, but never refused: an unresolved mode follows a cosine from lag to lag."""
        from scipy.linalg import fractional_matrix_power

        if self.has_operator or lead % self.lag == 0:
            return self.over(lead)
        return fractional_matrix_power(self.propagator, lead / self.lag).real

    def noise_balance(self) -> np.ndarray:
        """Q, from the fluctuation-dissipation relation L C + C L^T + Q = 0, as it comes."""
        loss = self.operator @ self.covariance
        return -(loss + loss.T)

    def error_covariance(self, lead: int) -> np.ndarray:
        """What the noise adds in so many steps: C - G C G^T."""
        propagator = self.over(lead)
        return self.as_covariance(self.covariance - propagator @ self.covariance @ propagator.T)

    def variances_of(self, matrix: np.ndarray) -> np.ndarray:
        """The eigenvalues of a symmetric matrix in the norm's own axes, largest first."""
        return np.linalg.eigvalsh(matrix * np.outer(self.sizes, self.sizes))[::-1]

    def as_covariance(self, matrix: np.ndarray) -> np.ndarray:
        """With negative `variances_of` set to zero, and the rest scaled to keep their sum."""
        scales = np.outer(self.sizes, self.sizes)
        variances, axes = np.linalg.eigh(matrix * scales)
        if variances[0] >= 0:
            return matrix
        kept = variances.clip(0)
        if variances.sum() > 0:
            kept *= variances.sum() / kept.sum()
        return axes * kept @ axes.T / scales

    def oscillations(self) -> Oscillations:
        """The least damped comes first."""
        eigenvalues, vectors = np.linalg.eig(self.propagator)
        order = np.argsort(-np.abs(eigenvalues), kind="stable")
        order = order[eigenvalues[order].imag >= 0]
        duals = np.linalg.inv(vectors)[order].astype(complex)
        is_pair = eigenvalues[order].imag > 0
        duals.imag[~is_pair] = 0  # it is rounding
        deviations = np.sqrt(np.vecdot(duals, duals @ self.covariance).real)
        # A mode and its conjugate add up to twice the real part of either.
        vectors = vectors[:, order] * deviations * np.where(is_pair, 2, 1)
        return Oscillations(
            eigenvalues[order].astype(complex), vectors.astype(complex), duals / deviations[:, None]
        )

    def optimal(self, lead: int) -> Optimal:
        """The leading singular vectors of the propagator, in the norm's own axes."""
        propagator = self.over(lead)
        left, singular, right = np.linalg.svd(self.sizes[:, None] * propagator / self.sizes)
        sign = np.sign(left[np.abs(left[:, 0]).argmax(), 0])
        projection = right[0] * self.sizes
        deviation = np.sqrt(projection @ self.covariance @ projection)
        initial = sign * deviation * right[0] / self.sizes
        return Optimal(float(singular[0] ** 2), initial, propagator @ initial)

    def simulator(self) -> Simulator:
        """Its climate has the `covariance`, unless the innovation had negative eigenvalues."""
        return Simulator.of(self.over(1), self.error_covariance(1))


class Simulator(NamedTuple):
    """The exact form of the dynamics at whole steps: x[t] = G x[t - 1] + innovation[t]."""

    propagator: np.ndarray
    innovation_root: np.ndarray
    stationary_root: np.ndarray

    @classmethod
    def of(cls, propagator: np.ndarray, innovation: np.ndarray) -> Simulator:
        from scipy.linalg import solve_discrete_lyapunov

        stationary = solve_discrete_lyapunov(propagator, innovation)
        return cls(propagator, power(innovation, 0.5), power(stationary, 0.5))

    def without(self, bias: np.ndarray) -> Simulator:
        """With as much of a bias taken from the propagator as leaves it stable (Kilian 1998)."""
        for share in np.linspace(1, 0.1, 10):
            propagator = self.propagator - share * bias
            if np.abs(np.linalg.eigvals(propagator)).max() < 1 - _ROUNDING:
                return Simulator.of(propagator, self.innovation_root @ self.innovation_root)
        return self

    def draw(self, random: np.random.Generator, n_steps: int) -> np.ndarray:
        """(steps, state), stationary from the first step on."""
        white = random.standard_normal((n_steps, len(self.propagator)))
        states = white @ self.innovation_root
        states[0] = white[0] @ self.stationary_root
        # Each pass doubles the number of earlier innovations that a state has received.
        reach = 1
        propagator = self.propagator
        while reach < n_steps and np.abs(propagator).max() > _FORGOTTEN:
            states[reach:] += states[:-reach] @ propagator.T
            propagator = propagator @ propagator
            reach *= 2
        return states


def regress(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The propagator that leads from one to the other with the least squared error."""
    return np.linalg.solve(earlier.T @ earlier, earlier.T @ later).T


def is_unresolved(eigenvalues: np.ndarray) -> np.ndarray:
    """Nyquist modes change sign at each lag, which no real equation in continuous time gives."""
    return (eigenvalues.imag == 0) & (eigenvalues.real <= 0)


def decay_times(eigenvalues: np.ndarray, lag: int) -> np.ndarray:
    """In steps, until an amplitude has fallen to 1/e."""
    with np.errstate(divide="ignore"):
        return -lag / np.log(np.abs(eigenvalues))


def periods(eigenvalues: np.ndarray, lag: int) -> np.ndarray:
    """In steps: infinite for a mode that only decays, and NaN for one that is unresolved."""
    with np.errstate(divide="ignore"):
        found = 2 * np.pi * lag / np.abs(np.angle(eigenvalues))
    return np.where(is_unresolved(eigenvalues), np.nan, found)


def check_pairs(states: np.ndarray, starts: np.ndarray, lag: int) -> None:
    """Refuse pairs that do not determine a propagator."""
    n_modes = states.shape[1]
    if len(starts) < _PAIRS_PER_MODE * n_modes:
        raise InputError(
            f"The record has {len(starts)} unbroken pairs of steps that are {lag} apart, and "
            f"{n_modes} PCs need at least {_PAIRS_PER_MODE * n_modes}. No pair crosses a gap, the "
            "months left out, or two members. Give a shorter lag, fewer n_modes= or a longer "
            "unbroken record."
        )
    earlier = states[starts]
    variances = np.linalg.eigvalsh(earlier.T @ earlier)
    if variances[0] <= _SINGULAR * variances[-1]:
        raise InputError(
            f"The steps that have a successor do not span {n_modes} PCs. Lower n_modes=."
        )


def _check_stable(propagator: np.ndarray, lag: int) -> None:
    largest = np.abs(np.linalg.eigvals(propagator)).max()
    if largest < 1 - _ROUNDING:
        return
    raise InputError(
        f"The propagator is unstable: at lag {lag}, one of its modes is multiplied by "
        f"{largest:.4f}, and so never decays. If the field has a trend, fit the modes with ",
        argument("detrend", True),
        " or a higher degree; if it has a regular cycle, remove that. Otherwise the record is too "
        f"short for {len(propagator)} PCs: lower n_modes=.",
    )


def _nyquist_error(eigenvalues: np.ndarray, lag: int) -> InputError:
    worst = eigenvalues[is_unresolved(eigenvalues)].real.min()
    fix = "Lower n_modes=, or give data with shorter steps."
    if lag > 1:
        fix = "Give a shorter lag=, or lower n_modes=."
    return InputError(
        f"The propagator at lag {lag} has the eigenvalue {worst:.3g}: a mode is too fast for that "
        "lag, and changes sign within it (the Nyquist problem). So the model has no operator or "
        f"noise covariance, and holds only at whole multiples of the lag. {fix}"
    )
