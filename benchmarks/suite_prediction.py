"""Forecasts: cross-validated CCA, against a loop that fits xeofs in each fold; and POPs.

The loop gives predictions only. eofx also gives probabilities, from five more fits in each fold.
"""

import numpy as np
import peers
import xarray as xr
from fields import Spec, cached, make
from harness import Case

import eofx

N_PCS = (5, 4)
N_MODES = 3
LEAVE_OUT = 5
# One value a year, as seasonal forecasts have. Each field is cut into two halves.
SEASONAL = [
    (Spec(41, 33, 60), True),  # the size of CPT's example, standardised as there
    (Spec(41, 33, 60), False),
    (Spec(60, 181, 720), True),
    (Spec(60, 181, 720), False),
]
POP_SIZES = [Spec(900, 29, 144), Spec(1020, 91, 180)]
POP_PCS = 10


def yearly_halves(spec):
    def setup(folder):
        da = make(spec).assign_coords(time=1950 + np.arange(spec.n_times))
        return da[..., : spec.n_lon // 2].copy(), da[..., spec.n_lon // 2 :].copy()

    return setup


def with_eofx(fields, standardize):
    pairs = eofx.cca(*fields, N_MODES, n_pcs=N_PCS, standardize=standardize)
    skill = pairs.cross_validate(*fields, leave_out=LEAVE_OUT)
    return f"mean r {skill.correlation.mean():.2f}"


def by_xeofs(fields, train, test, standardize):
    import xeofs

    left, right = fields
    model = xeofs.cross.CCA(
        N_MODES, standardize=standardize, use_coslat=True, n_pca_modes=N_PCS, random_state=0
    )
    model.fit(left[train], right[train], "time")
    return model.inverse_transform(Y=model.predict(left[test]))


def loop_over_xeofs(fields, standardize, with_errors=False):
    """`with_errors` adds the five fits within each fold that the spread of a forecast needs."""
    right = fields[1]
    n_years = right.sizes["time"]
    predictions = []
    for year in range(n_years):
        window = np.arange(year - LEAVE_OUT // 2, year + LEAVE_OUT // 2 + 1) % n_years
        train = np.setdiff1d(np.arange(n_years), window)
        predictions.append(by_xeofs(fields, train, [year], standardize))
        for block in np.array_split(train, 5) if with_errors else []:
            by_xeofs(fields, np.setdiff1d(train, block), block, standardize)
    return f"mean r {xr.corr(xr.concat(predictions, 'time'), right, 'time').mean():.2f}"


def cross_validation_case(spec, standardize):
    title = f"Cross-validated CCA, two of {spec._replace(n_lon=spec.n_lon // 2)}"
    if standardize:
        title += ", standardised"
    contenders = {
        "eofx": lambda fields: with_eofx(fields, standardize),
        "xeofs in a loop": lambda fields: loop_over_xeofs(fields, standardize),
    }
    if spec.nbytes < 10**6:  # or it would outlast the cap
        contenders["with the errors too"] = lambda both: loop_over_xeofs(both, standardize, True)
    return Case(title, yearly_halves(spec), contenders, spec.nbytes)


def pops_with_eofx(da):
    pops = eofx.fit(da, POP_PCS).lim().pops
    pops.patterns, pops.pcs  # noqa: B018
    return f"longest decay {pops.decay_time.max():.3f}"


def pops_with_xeofs(da, **options):
    import xeofs

    model = xeofs.single.POP(POP_PCS, use_coslat=True, random_state=0, **options)
    model.fit(peers.anomalies(da), "time")
    model.components(), model.scores()
    return f"longest decay {model.damping_times().max():.3f}"


def cases():
    for spec in POP_SIZES:
        contenders = {
            "eofx": pops_with_eofx,
            "xeofs": lambda da: pops_with_xeofs(da, n_pca_modes=POP_PCS),
            "xeofs with its default PCs (other POPs)": pops_with_xeofs,
        }
        yield Case(f"POP of {POP_PCS} PCs, {spec}", cached(spec), contenders, spec.nbytes)
    for spec, standardize in SEASONAL:
        yield cross_validation_case(spec, standardize)
