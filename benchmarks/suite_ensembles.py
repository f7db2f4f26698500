"""Fifty members pooled under a memory budget, and the three rotations from the raw field."""

import numpy as np
import peers
import xarray as xr
from fields import Spec, cached, make
from harness import Case
from scipy.linalg import eigh
from scipy.signal import fftconvolve

import eofx  # noqa: F401 (registers the .eof accessor)

POOLED = ("member", "time")
N_PCS = 30
STEPS = 120  # months: the cut-off, and twice the last lag


def member(spec, one, number):
    """The same patterns at other times, and a common warming."""
    values = np.roll(one.values, 12 * number, axis=0)
    values += np.random.default_rng(number).random(values.shape, dtype="float32")
    values += np.linspace(0, 1, spec.n_times, dtype="float32")[:, None, None] ** 2
    return one.copy(data=values).expand_dims(member=[number])


def members_in_files(spec, n_members):
    def setup(folder):
        folder = folder / f"{n_members} members {spec}"
        if not folder.exists():
            folder.mkdir()
            one = make(spec)
            for number in range(n_members):
                member(spec, one, number).to_netcdf(folder / f"{number:02}.nc")
        return sorted(folder.glob("*.nc"))

    return setup


def opened(paths):
    return xr.open_mfdataset(paths, combine="nested", concat_dim="member").tas


def internal(max_memory):
    def contender(paths):
        modes = opened(paths).eof.fit(dim=POOLED, ensemble="internal", max_memory=max_memory)
        return f"first eigenvalue {100 * modes.variance_fraction.values[0]:.3f} %"

    return contender


def internal_with_xeofs(paths):
    import xeofs

    runs = opened(paths).load()
    model = xeofs.single.EOF(10, use_coslat=True, random_state=0)
    model.fit(runs - runs.mean("member"), POOLED)
    return f"first eigenvalue {100 * model.explained_variance_ratio().values[0]:.3f} %"


def pcs_by_hand(matrix):
    from sklearn.utils.extmath import randomized_svd

    u, s, vt = randomized_svd(matrix, N_PCS, random_state=0)
    return u.astype(float), s[:, None] * vt


def solved(numerator, pcs, loadings):
    ratios, vectors = eigh(numerator, pcs.T @ pcs)
    vectors.T @ loadings, pcs @ vectors  # the patterns and the series
    return note(ratios[-1])


def note(ratio):
    return f"first ratio {float(ratio):.3f}"


def low_frequency_by_hand(field):
    pcs, loadings = pcs_by_hand(peers.weighted_matrix(field))
    design = np.vander(np.arange(len(pcs)), 2)
    line = design @ np.linalg.lstsq(design, pcs)[0]
    lags = np.arange(-STEPS, STEPS + 1)
    weights = np.sinc(2 * lags / STEPS) * np.sinc(lags / (STEPS + 1))
    padded = np.pad(pcs - line, ((STEPS, STEPS), (0, 0)), "symmetric")
    slow = line + fftconvolve(padded, weights[:, None] / weights.sum(), "valid", axes=0)
    return solved(slow.T @ slow, pcs, loadings)


def persistent_by_hand(field):
    pcs, loadings = pcs_by_hand(peers.weighted_matrix(field))
    n = len(pcs)
    lagged = [pcs[: n - lag].T @ pcs[lag:] / (n - lag - 1) for lag in range(STEPS // 2 + 1)]
    integral = np.trapezoid(lagged, axis=0) * (n - 1)
    return solved((integral + integral.T) / 2, pcs, loadings)


def persistent_with_xeofs(field):
    import xeofs

    model = xeofs.single.OPA(N_PCS, STEPS // 2, n_pca_modes=N_PCS, use_coslat=True, random_state=0)
    return note(model.fit(peers.anomalies(field), "time").decorrelation_time()[0])


def signal_by_hand(runs):
    climatology = runs.groupby("time.month").mean(POOLED)
    values = (runs.groupby("time.month") - climatology).transpose(*POOLED, ...).values
    values *= np.sqrt(np.cos(np.deg2rad(runs.lat.values)).clip(0)).astype(values.dtype)[:, None]
    pcs, loadings = pcs_by_hand(values.reshape(-1, values[0, 0].size))
    mean = pcs.reshape(len(runs), -1, N_PCS).mean(axis=0)
    return solved(len(runs) * mean.T @ mean, pcs, loadings)


def rotation(method, argument, **options):
    def contender(field):
        return note(getattr(field.eof.fit(N_PCS, **options), method)(argument).ratio[0])

    return contender


def cases():
    spec = Spec(1020, 73, 144)
    size = f"{50 * spec.nbytes / 1e9:.1f} GB"
    yield Case(
        f"internal, 50 members of {spec} ({size}), max_memory 1 GB",
        members_in_files(spec, 50),
        {"eofx": internal("1GB"), "in memory": internal("12GB"), "xeofs": internal_with_xeofs},
    )
    wide = Spec(1020, 181, 360)
    yield Case(
        f"low_frequency of {N_PCS} PCs, {wide}",
        cached(wide),
        {"eofx": rotation("low_frequency", "10 years"), "by hand": low_frequency_by_hand},
    )
    yield Case(
        f"persistent of {N_PCS} PCs, {wide}",
        cached(wide),
        {
            "eofx": rotation("persistent", "5 years"),
            "by hand": persistent_by_hand,
            "xeofs": persistent_with_xeofs,
        },
    )
    yield Case(
        f"signal_to_noise of {N_PCS} PCs, 10 members of {spec}",
        lambda folder: opened(members_in_files(spec, 10)(folder)).load(),
        {"eofx": rotation("signal_to_noise", "member", dim=POOLED), "by hand": signal_by_hand},
    )
