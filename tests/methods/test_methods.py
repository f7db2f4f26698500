"""Each method against an independent implementation, and against planted truths."""

import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import eofx
from eofx.linalg import fixed_point
from eofx.methods import robust, sparse


def table(values):
    return xr.DataArray(values, dims=("time", "series"))


def with_gaps(da, share, seed=1):
    return da.where(np.random.default_rng(seed).random(da.shape) > share)


def alike(a, b):
    """The size of the correlation of each pair of columns."""
    a, b = (np.asarray(x) - np.asarray(x).mean(axis=0) for x in (a, b))
    return np.abs(np.vecdot(a.T, b.T)) / np.linalg.norm(a, axis=0) / np.linalg.norm(b, axis=0)


# Extended


def test_extended_agrees_with_xeofs():
    single = pytest.importorskip("xeofs").single
    da = oracle.field()
    theirs = single.ExtendedEOF(3, tau=2, embedding=3, use_coslat=True, solver="full")
    theirs.fit(da.copy(data=oracle.monthly_anomalies(da)), "time")
    ours = eofx.extended(da, 3, lags=[0, 2, 4])
    assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), rtol=1e-9)
    assert_allclose(alike(ours.pcs.dropna("time"), theirs.scores().dropna("time").T), 1)


@pytest.mark.parametrize("n_lon", [4, 30])  # by products, and by the Gram matrix
@pytest.mark.parametrize(("center", "imaginary"), [(True, 0), (False, 0), (True, 1j)])
def test_extended_is_the_svd_of_the_lagged_copy(n_lon, center, imaginary):
    u, v = (oracle.field(lon=np.arange(n_lon) * 360 / n_lon, seed=seed) for seed in (0, 1))
    modes = eofx.extended(u + imaginary * v, 3, lags=[-1, 0, 3], center=center)
    x = oracle.monthly_anomalies(u) + imaginary * oracle.monthly_anomalies(v)
    copy = np.stack([x[:-4], x[1:-3], x[4:]], axis=1)
    values, fractions, pcs, patterns = oracle.pca(copy, oracle.coslat(u), center=center)
    assert modes.patterns.dims == ("mode", "lag", "lat", "lon")
    assert_allclose(modes.eigenvalues, values, rtol=1e-9)
    assert_allclose(modes.variance_fraction, fractions, rtol=1e-9)
    found = np.einsum("tk,k...->t...", modes.pcs[1:-3], modes.patterns)
    assert_allclose(found, np.einsum("tk,k...->t...", pcs, patterns), atol=1e-5)
    assert modes.pcs[[0, -3, -2, -1]].isnull().all()


def test_lags_stay_within_winters_and_members():
    da = xr.concat([oracle.field(seed=seed) for seed in (0, 1)], "member")
    pooled = {"dim": ("member", "time"), "ensemble": "shared"}
    modes = eofx.extended(da, 3, lags=3, months="DJFM", weights=None, **pooled)
    x = oracle.deseasonalised(np.vstack(da.values), np.arange(240) % 12).reshape(2, 120, -1)
    starts = [t for t in range(118) if t % 12 in (11, 0)]
    copy = np.array([member[t : t + 3] for member in x for t in starts])
    assert_allclose(modes.eigenvalues, oracle.pca(copy)[0])
    with pytest.raises(ValueError, match="span 5 steps, and the data have at most 4"):
        eofx.extended(da[0], lags=5, months="DJFM")


def test_extended_finds_a_travelling_wave():
    da = oracle.wave()
    modes = eofx.extended(da, 3, lags=12)
    pair = (modes.pcs.sel(mode=1) + 1j * modes.pcs.sel(mode=2)).dropna("time")
    turn = np.polyfit(np.arange(len(pair)), np.unwrap(np.angle(pair)), 1)[0]
    assert 2 * np.pi / abs(turn) == pytest.approx(17.3, rel=0.005)
    crests = np.unwrap(np.angle(np.fft.rfft(modes.patterns.sel(mode=1).mean("lat"))[:, 2]))
    assert_allclose(np.diff(crests), -2 * np.pi / 17.3, rtol=0.05)  # eastward with lag
    errors = modes.reconstruct(2) - oracle.monthly_anomalies(da)
    assert errors.std() == pytest.approx(1, abs=0.05)  # only the noise is left


def test_all_extended_modes_reconstruct_every_step():
    da = xr.Dataset({"a": oracle.field(48), "b": oracle.field(48, seed=1).isel(lat=2, drop=True)})
    modes = eofx.extended(da, 1.0, lags=[-2, 0, 1], weights=None, standardize=True)
    xr.testing.assert_allclose(modes.reconstruct(anomalies=False), da)


# Probabilistic


def test_ppca_without_gaps_is_the_maximum_of_the_likelihood():
    from sklearn.decomposition import PCA

    da = oracle.field(240)
    weights = oracle.coslat(da)
    x = (oracle.monthly_anomalies(da) * np.sqrt(weights / weights.mean())).reshape(240, -1)
    modes, theirs = eofx.ppca(da, 3), PCA(3).fit(x)
    oracle.assert_matches(modes, oracle.pca(oracle.monthly_anomalies(da), weights))
    assert_allclose(modes.noise_variance, theirs.noise_variance_ * 239 / 240)
    normal = stats.multivariate_normal(cov=theirs.get_covariance() * 239 / 240)
    assert_allclose(modes.log_likelihood, normal.logpdf(x).sum())


@pytest.mark.parametrize("center", [True, False])
def test_ppca_with_gaps_agrees_with_a_general_optimiser(center):
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 2)) @ random.normal(size=(2, 5)) + 1
    da = with_gaps(table(x + 0.5 * random.normal(size=x.shape)), 0.2)
    weights = np.array([0.5, 1, 1.5, 1.2, 0.8])
    x, seen = da.values * np.sqrt(weights), da.notnull().values

    def covariance(point):
        factors = point[:10].reshape(2, 5)
        return factors.T @ factors + np.exp(point[-1]) * np.eye(5)

    def cost(point):
        blocks = np.where(seen[:, :, None] & seen[:, None], covariance(point), np.eye(5))
        rows = np.where(seen, x - point[10:15] * center, 0)[..., None]
        squares = np.sum(rows * np.linalg.solve(blocks, rows))
        return (squares + np.linalg.slogdet(blocks)[1].sum() + seen.sum() * np.log(2 * np.pi)) / 2

    best = optimize.minimize(cost, random.normal(size=16), jac="3-point")
    given = xr.DataArray(weights, dims="series")
    modes = eofx.ppca(da, 2, weights=given, climatology=None, center=center)
    values, vectors = np.linalg.eigh(covariance(best.x))
    assert_allclose(modes.log_likelihood, -best.fun, rtol=1e-9)
    assert_allclose(modes.noise_variance, np.exp(best.x[-1]), rtol=1e-5)
    assert_allclose(modes.eigenvalues * (60 - center) / 60, values[:2:-1], rtol=1e-5)
    assert_allclose(modes.total_variance * (60 - center) / 60, values.sum(), rtol=1e-5)
    assert_allclose(np.abs(modes.eofs), np.abs(vectors[:, :2:-1].T), atol=1e-5)


@pytest.mark.parametrize("gaps", [0, 0.35])
def test_ppca_recovers_the_noise_and_knows_its_errors(gaps):
    random = np.random.default_rng(0)
    pcs, patterns = random.normal(size=(2000, 2)), np.linalg.qr(random.normal(size=(30, 2)))[0]
    da = table(pcs * [8, 4] @ patterns.T + 1.5 * random.normal(size=(2000, 30)))
    modes = eofx.ppca(with_gaps(da, gaps), 2)
    assert modes.noise_variance == pytest.approx(1.5**2, rel=0.02)
    truth = pcs * np.sqrt(1 + 1.5**2 / np.array([8, 4]) ** 2)
    found = modes.pcs.values * np.sign(np.sum(modes.pcs.values * pcs, axis=0))
    assert_allclose(((found - truth) / modes.pc_uncertainty).std("time"), 1, atol=0.05)


def test_ppca_knows_its_errors_under_wide_gaps_in_a_smooth_field(shared):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")[-240:, ::3, ::4]
    west = xr.DataArray(np.random.default_rng(0).uniform(0, 360, 240), dims="time")
    hidden = ((slp.lon - west) % 360 < 100) & (slp.time.dt.month % 3 == 0)
    modes = eofx.ppca(slp.where(~hidden), 3)
    covered = abs(modes.pcs - modes.project(slp)) < 2 * modes.pc_uncertainty
    assert 0.88 < covered[hidden.any("lon")].mean() < 0.99


def test_constant_cells_do_not_dilute_the_noise():
    x = np.random.default_rng(0).normal(size=(50, 3))
    modes = eofx.ppca(table(np.c_[x, np.full(50, 7.0)]))
    assert_allclose(modes.noise_variance, np.linalg.eigvalsh(np.cov(x.T, ddof=0))[0])


# Robust


def spoiled(da, share=0.03, size=50):
    random = np.random.default_rng(5)
    errors = random.choice([-1, 1], da.shape) * random.uniform(size / 2, size, da.shape)
    return errors * (random.random(da.shape) < share)


def test_pursuit_reaches_the_optimum_of_the_textbook_iteration():
    da = oracle.field(40)
    x = (oracle.monthly_anomalies(da) / 3 + spoiled(da, size=10)).reshape(40, -1)
    sparse, dual, penalty, mu = 0 * x, 0 * x, 54**-0.5, 3
    for _ in range(1500):
        target = x - sparse + dual / mu
        mean = target.mean(axis=0)
        u, s, vt = np.linalg.svd(target - mean, full_matrices=False)
        low_rank = mean + u * (s - 1 / mu).clip(0) @ vt
        rest = x - low_rank + dual / mu
        sparse = np.sign(rest) * (np.abs(rest) - penalty / mu).clip(0)
        dual += mu * (x - low_rank - sparse)
    modes = eofx.robust(table(x), 3, threshold=0)
    assert_allclose(modes.outliers, sparse, atol=0.01)
    oracle.assert_matches(modes, oracle.pca(low_rank), rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "detrend": True}, {"season": "JJA"}, {"months": "DJFM"}]
)
def test_robust_recovers_the_modes_of_the_clean_field(options):
    da = oracle.field(240, lon=np.arange(0, 360, 15), rank=4)
    errors = da.copy(data=spoiled(da))
    clean, modes = eofx.fit(da, 3, **options), eofx.robust(da + errors, 3, **options)
    assert alike(eofx.fit(da + errors, 3, **options).pcs, clean.pcs).min() < 0.97
    assert alike(modes.pcs, clean.pcs).min() > 0.9999
    assert_allclose(modes.eigenvalues, clean.eigenvalues, rtol=0.005)
    assert_allclose(modes.to_dataset().climatology, clean.to_dataset().climatology, atol=0.1)
    expected = eofx.anomalies(
        errors, **{**options, "standardize": False, "detrend": False}, climatology=None
    )
    assert_array_equal(modes.outliers != 0, expected != 0)
    assert_allclose(modes.outliers, expected, atol=1)


def test_robust_cleans_the_months_that_only_the_climatology_reads():
    da = oracle.field(800, freq="D", rank=2)
    modes, clean = eofx.robust(da + spoiled(da), 2, months="JJA"), eofx.fit(da, 2, months="JJA")
    assert_allclose(modes.to_dataset().climatology, clean.to_dataset().climatology, atol=0.02)
    assert_array_equal(modes.outliers != 0, spoiled(da)[da.time.dt.season == "JJA"] != 0)


@pytest.mark.slow
@pytest.mark.parametrize("code", [-99, -9999, 1e20, np.inf])
def test_robust_takes_fill_values_for_outliers(code):
    da = oracle.field(240, lon=np.arange(0, 360, 15), rank=4, dtype="f4")
    wrong = spoiled(da) != 0
    modes = eofx.robust(with_gaps(da.where(~wrong, code), 0.02), 3)
    assert alike(modes.pcs, eofx.fit(da, 3).pcs).min() > 0.9999
    assert_array_equal(modes.outliers != 0, wrong & with_gaps(da, 0.02).notnull())


def test_a_step_of_nothing_but_fill_values_has_no_pcs():
    da = oracle.field()
    da[7] = 1e20
    modes = eofx.robust(da, 2)
    assert_array_equal(np.flatnonzero(modes.pcs.isnull().all("mode")), [7])
    assert_allclose(modes.outliers[7], 1e20)


@pytest.mark.slow
def test_robust_recovers_the_annular_mode(shared):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")[-240:, ::2, ::4]
    modes, clean = eofx.robust(slp + spoiled(slp, size=100), 1), eofx.fit(slp, 1)
    assert alike(modes.pcs, clean.pcs) > 0.999
    assert_allclose(modes.variance_fraction, clean.variance_fraction, rtol=0.02)


def test_robust_refuses_before_reading():
    def unreadable(block):
        raise AssertionError("The data were read.")

    da = oracle.field().chunk()
    da = da.copy(data=da.data.map_blocks(unreadable, meta=da.data._meta))
    with pytest.raises(MemoryError, match="max_memory"):
        eofx.robust(da, max_memory="100kB")


# Sparse


def blocks(noise=0.3):
    """Three overlapping patterns, with PCs that correlate."""
    random, patterns = np.random.default_rng(0), np.zeros((3, 80))
    patterns[0, :20], patterns[1, 15:35], patterns[2, 50:65] = 3, -2, 1.5
    pcs = random.normal(size=(300, 3)) @ [[1, 0.3, 0], [0, 1, 0.2], [0, 0, 1]]
    pcs /= pcs.std(axis=0, ddof=1)
    return table(pcs @ patterns + noise * random.normal(size=(300, 80))), pcs, patterns


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_sparse_finds_the_support_in_any_units(unit):
    da, pcs, patterns = blocks()
    modes = eofx.sparse((da * unit).astype("f4"), 3, penalty=0.3)
    assert_array_equal(modes.patterns != 0, patterns != 0)
    assert_allclose(modes.patterns / unit, np.abs(patterns) * np.sign(modes.patterns), atol=0.45)
    assert alike(modes.pcs, pcs).min() > 0.99


def test_sparse_is_as_good_as_scikit_learn():
    from sklearn.decomposition import SparsePCA
    from sklearn.linear_model import Lasso

    da = blocks()[0]
    x = (da - da.mean("time")).values
    alpha = 0.2 * np.sqrt(np.sum(x**2) / 80)
    modes = eofx.sparse(da, 3)
    theirs = SparsePCA(3, alpha=alpha, method="cd", tol=1e-12, random_state=0).fit(x)
    u = modes.pcs.values / np.sqrt(299)
    v = Lasso(alpha / 300, fit_intercept=False, tol=1e-12).fit(u, x).coef_.T
    objective = np.sum((x - u @ v) ** 2) / 2 + alpha * np.abs(v).sum()
    assert objective <= theirs.error_[-1] * (1 + 1e-12)
    assert_allclose(modes.details["objective"], objective / np.sum(x**2))
    assert_array_equal(modes.patterns != 0, theirs.components_ != 0)
    for cell, chosen in enumerate(v.T != 0):
        regression = np.linalg.lstsq(modes.pcs.values[:, chosen], x[:, cell])[0]
        assert_allclose(modes.patterns[chosen, cell], regression)


def test_sparse_variance_is_counted_once():
    da = oracle.field()
    modes, weights = eofx.sparse(da, 4), oracle.coslat(da)
    x = (oracle.monthly_anomalies(da) * np.sqrt(weights)).reshape(120, -1)
    axes = np.linalg.qr(modes.eofs.values.reshape(4, -1).T)[0]
    assert_allclose(modes.variance_fraction, np.sum((x @ axes) ** 2, axis=0) / np.sum(x**2))
    plain = oracle.pca(oracle.monthly_anomalies(da), weights)
    oracle.assert_matches(eofx.sparse(da, 3, penalty=0), plain)


def test_sparse_says_when_the_penalty_empties_modes():
    assert eofx.sparse(blocks()[0]).n_modes == 3
    with pytest.raises(ValueError, match="only 3 of the 6 modes"):
        eofx.sparse(blocks()[0], 6)


@pytest.mark.parametrize(
    ("method", "module", "limit"),
    [
        (eofx.ppca, fixed_point, "MAX_STEPS"),
        (eofx.sparse, sparse, "MAX_ROUNDS"),
        (eofx.robust, robust, "MAX_STEPS"),
    ],
)
def test_iterations_converge_or_raise(monkeypatch, method, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(eofx.ConvergenceError):
        method(with_gaps(oracle.field(), 0.1), 3)
