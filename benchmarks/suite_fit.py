"""The main job in memory: monthly anomalies, weights and ten modes."""

import peers
from fields import SLP, Driven, Spec, cached
from harness import Case

import eofx

SMALL, WIDE = Spec(900, 29, 144), Spec(1020, 181, 360)
SIZES = [SMALL, WIDE, Spec(27000, 29, 144), Spec(8000, 71, 360)]
REAL = [Driven(800, 30, 148, daily=False), Driven(2500, 57, 216, daily=False), Driven(25000, 33)]


def fit_case(spec, n_modes=10):
    contenders = {
        "eofx": lambda da: eofx.fit(da, n_modes),
        "by hand": lambda da: peers.by_hand(da, n_modes),
        "xeofs": lambda da: peers.with_xeofs(da, n_modes),
    }
    title = f"{spec}" + (f", {n_modes} modes" if n_modes != 10 else "")
    return Case(title, cached(spec), contenders, spec.nbytes)


def cases():
    return map(fit_case, SIZES + (REAL if SLP.exists() else []))
