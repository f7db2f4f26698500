"""Run an alternating method, such as EM, to its fixed point.

References:
    O'Donoghue, B. and Candès, E. (2015). Adaptive restart for accelerated gradient schemes.
    Foundations of Computational Mathematics, 15, 715-732.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from eofx.blocks.workspace import counted
from eofx.errors import ConvergenceError

T = TypeVar("T")
MAX_STEPS = 5000


def fixed_point(
    step: Callable[[np.ndarray, T], tuple[np.ndarray, T]],
    point: np.ndarray,
    rest: T,
    tolerance: float,
    advice: str,
) -> tuple[np.ndarray, T, int]:
    """Repeat `step(point, rest)` until it moves the point less than `tolerance`; count the steps.

    Nesterov's momentum, dropped whenever a step turns against it, takes about the square root of
    the number of steps that plain repetition would. `rest` is whatever else the steps pass on.
    """
    extrapolated = point
    since_restart = 0
    for n_steps in counted("Iterating", range(1, MAX_STEPS + 1)):
        new, rest = step(extrapolated, rest)
        correction = new - extrapolated
        change = np.linalg.norm(correction)
        if change <= tolerance:
            return new, rest, n_steps

        velocity = new - point
        if np.vdot(correction, velocity) > 0:
            since_restart += 1
        else:
            since_restart = 1
        momentum = (since_restart - 1) / (since_restart + 2)
        extrapolated = new + momentum * velocity
        point = new
        del correction, velocity  # on a large grid, the next step needs their room
    raise ConvergenceError(
        f"After {MAX_STEPS} iterations the modes still change by {change:.1e}, not "
        f"{tolerance:.0e}. {advice}"
    )
