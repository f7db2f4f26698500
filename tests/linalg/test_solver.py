"""The truncated SVD on hard spectra, against LAPACK in float64."""

import numpy as np
import pytest
import xarray as xr
from oracle import assert_matches, coslat, field, monthly_anomalies, pca

import eofx
from eofx.linalg import svd


def planted(n, p, values, dtype, seed=0):
    random = np.random.default_rng(seed)

    def basis(size):
        draws = random.normal(size=(size, len(values)))
        if np.dtype(dtype).kind == "c":
            draws = draws + 1j * random.normal(size=draws.shape)
        return np.linalg.qr(draws - draws.mean(axis=0))[0]

    return xr.DataArray(
        (basis(n) * np.sqrt(values) @ basis(p).T).astype(dtype), dims=("time", "site")
    )


RANKS = np.arange(1, 301.0)
SPECTRA = {
    "red": 1 / RANKS,
    "steep": RANKS**-6,
    "flat": 1 - RANKS / 3000,
    "equal": np.r_[[4.0] * 4, [1.0] * 8, 0.3 / RANKS],
    "all equal": np.ones(300),
}


@pytest.mark.parametrize("shape", [(700, 1600), (1600, 700), (320, 3300)])
@pytest.mark.parametrize("dtype", ["f4", "f8", pytest.param("c8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SPECTRA)
def test_eigenvalues_and_vectors(name, dtype, shape):
    da = planted(*shape, SPECTRA[name], dtype)
    x = da.values.astype(np.result_type(dtype, float))
    x -= x.mean(axis=0)
    short = x @ x.conj().T if shape[0] < shape[1] else x.conj().T @ x
    exact = (
        np.linalg.svd(x, compute_uv=False) ** 2
        if name == "steep"
        else np.linalg.eigvalsh(short)[::-1]
    )
    modes = da.eof.fit(10)
    np.testing.assert_allclose(modes.eigenvalues, exact[:10] / (shape[0] - 1), rtol=1e-6)
    pcs = modes.pcs.values / np.sqrt(shape[0] - 1)
    np.testing.assert_allclose(pcs.conj().T @ pcs, np.eye(10), atol=1e-9)
    true_residual = np.linalg.norm(x @ (x.conj().T @ pcs) - pcs * exact[:10], axis=0) / exact[:10]
    assert modes.residual <= 1e-4
    assert true_residual.max() <= (1e-4 if name != "steep" else 1e-3)
    assert modes.patterns.dtype == dtype


@pytest.mark.parametrize("name", ["red", "flat"])
def test_restarts_when_the_gram_matrix_has_no_room(name):
    da = planted(700, 1600, SPECTRA[name], "f4")
    np.testing.assert_allclose(
        da.eof.fit(10, max_memory="15MB").eigenvalues, SPECTRA[name][:10] / 699, rtol=1e-6
    )


@pytest.mark.parametrize("shape", [(900, 1500), (1500, 900), (40, 30)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_low_rank(shape, dtype):
    modes = (planted(*shape, [9e6, 4e6, 1e6], dtype) + 280).eof.fit()
    np.testing.assert_allclose(modes.variance_fraction, np.array([9, 4, 1]) / 14, rtol=1e-6)


@pytest.mark.parametrize("shape", [(600, 2000), (2000, 600)])
def test_many_modes(shape):
    modes = planted(*shape, SPECTRA["red"], "f4").eof.fit(150)
    np.testing.assert_allclose(modes.eigenvalues, SPECTRA["red"][:150] / (shape[0] - 1), rtol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(100, 1e5), (1e-20, 0), (1e17, 0)])
def test_float32_at_any_magnitude(scale, offset):
    da = field(n=720, lat=np.linspace(-80, 80, 30), lon=np.arange(0, 360, 6), rank=12)
    da = ((da - 280) * scale + offset).astype("f4")
    assert_matches(da.eof.fit(), pca(monthly_anomalies(da), coslat(da), 10), rtol=1e-6, atol=1e-3)


def test_complex_input():
    u, v = field(), field(seed=1)
    expected = pca(monthly_anomalies(u) + 1j * monthly_anomalies(v), coslat(u))
    modes = (u + 1j * v).eof.fit(3)
    assert_matches(modes, expected)
    np.testing.assert_allclose(modes.project(u + 1j * v), modes.pcs, atol=1e-8)


def test_two_runs_give_the_same_bits():
    da = planted(700, 3000, SPECTRA["red"], "f4")
    xr.testing.assert_identical(da.eof.fit().to_dataset(), da.eof.fit().to_dataset())


def test_no_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr(svd, "MAX_PASSES", 2)
    with pytest.raises(eofx.ConvergenceError, match="residual"):
        planted(700, 1600, SPECTRA["flat"], "f4").eof.fit()


def test_blas_threads_are_given_back():
    from threadpoolctl import threadpool_info

    before = [library["num_threads"] for library in threadpool_info()]
    with pytest.raises(ValueError, match="infinite"):
        (field() * np.inf).eof.fit()
    assert [library["num_threads"] for library in threadpool_info()][: len(before)] == before


@pytest.mark.parametrize("shape", [(400, 900), (900, 400)])
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_a_fraction_that_takes_many_modes(shape, dtype):
    da = planted(*shape, SPECTRA["red"], dtype)
    weights = xr.DataArray(np.r_[0, np.linspace(0.5, 2, shape[1] - 1)], dims="site")
    x = da.values.astype(np.result_type(dtype, float))
    u, s, _ = np.linalg.svd(x * np.sqrt(weights / weights.mean()).values, full_matrices=False)
    count = np.sum(np.cumsum(s**2) / np.sum(s**2) < 0.95) + 1
    modes = da.eof.fit(0.95, weights=weights)
    assert modes.n_modes == count > 200
    np.testing.assert_allclose(modes.eigenvalues, s[:count] ** 2 / (shape[0] - 1), rtol=1e-6)
    pcs = modes.pcs.values / np.sqrt(shape[0] - 1)
    np.testing.assert_allclose(abs(np.sum(pcs.conj() * u[:, :count], axis=0)), 1, atol=1e-6)
    np.testing.assert_allclose(modes.patterns, pcs.conj().T @ x / np.sqrt(shape[0] - 1), atol=1e-8)


@pytest.mark.parametrize("rank", [3, 10])
def test_a_mode_that_lies_in_one_cell_is_found(rank):
    da = planted(1500, 4200, np.r_[SPECTRA["red"][:40], 1], "f4")
    series = np.linalg.svd(da.values[:, :100].astype(float), full_matrices=False).U[:, :41]
    smooth = np.linalg.qr(np.random.default_rng(1).normal(size=(4199, 40))).Q
    values = np.insert(series[:, :40] * SPECTRA["red"][:40] ** 0.5 @ smooth.T, 3, 0, axis=1)
    variance = 1.05 / rank
    values[:, 3] = series[:, 40] * variance**0.5
    modes = da.copy(data=values.astype("f4")).eof.fit(10)
    exact = np.sort(np.r_[SPECTRA["red"][:40], variance])[::-1]
    np.testing.assert_allclose(modes.eigenvalues, exact[:10] / 1499, rtol=1e-6)
