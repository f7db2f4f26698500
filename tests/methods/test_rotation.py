import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import eofx
from eofx.linalg import rotation
from eofx.results.modes import decomposition_of

METHODS = ["varimax", "promax"]


def two_centres(correlation, noise=0.02):
    """Two like bumps on the equator, and series with exactly this correlation."""
    random = np.random.default_rng(0)
    series = random.normal(size=(200, 2))
    series = np.linalg.qr(series - series.mean(axis=0))[0] * 199**0.5
    series = series @ np.linalg.cholesky([[1, correlation], [correlation, 1]]).T
    lat, lon = np.arange(-20, 21, 4.0), np.arange(0, 121, 4.0)
    bumps = np.array([np.exp(-(lat[:, None] ** 2 + (lon - x) ** 2) / 200) for x in (30, 90)])
    bumps[bumps < 0.02] = 0  # they share no cell
    values = np.tensordot(series, bumps, 1) + noise * random.normal(size=(200, 11, 31))
    coords = {"year": np.arange(1800, 2000), "lat": lat, "lon": lon}
    return xr.DataArray(values, coords), series, bumps


def west_first(modes):
    order = np.argsort(-modes.patterns.sel(lat=0, lon=28).values)
    return modes.patterns.values[order], modes.pcs.values[:, order]


@pytest.mark.parametrize("kaiser", [True, False])
def test_varimax_separates_what_eofs_mix(kaiser):
    field, series, bumps = two_centres(0.1)
    modes = field.eof.fit(2)
    assert (abs(modes.patterns.sel(lat=0, lon=[28, 92])) > 0.6).all()
    patterns, pcs = west_first(modes.rotate(kaiser=kaiser))
    assert_allclose(patterns, bumps, atol=0.08)
    assert (np.sum(pcs * series, axis=0) / 199 > 0.99).all()


def test_promax_recovers_correlated_series_from_a_stationary_start():
    field, series, bumps = two_centres(0.5, noise=0)
    rotated = field.eof.fit(2, weights=None).rotate("promax", power=8)
    patterns, pcs = west_first(rotated)
    assert_allclose(patterns, bumps, atol=1e-4)
    assert_allclose(pcs, series, atol=1e-3)
    assert_allclose(rotated.variance_fraction, 0.5)


@pytest.mark.parametrize(("method", "power"), [("varimax", 1), ("promax", 2), ("promax", 4)])
@pytest.mark.parametrize("k", [4, 10])
def test_agrees_with_xeofs(method, power, k):
    import xeofs

    # Without the pole, whose weight xeofs leaves at 1e-16 for Kaiser's scaling to blow up.
    field = eofx.datasets.sample().sel(lat=slice(20, 87.5)).reset_coords(drop=True).astype(float)
    field["lat"] = field.lat.astype(float)
    # xeofs gives every cell the same say in the criterion, as eofx does without weights.
    field = field * np.sqrt(np.cos(np.deg2rad(field.lat)))
    model = xeofs.single.EOF(k, solver="full").fit(field, "time")
    theirs = xeofs.single.EOFRotator(k, power=power, rtol=1e-15, max_iter=9999).fit(model)
    ours = field.eof.fit(12, weights=None).rotate(method, k, power=power)
    scores = theirs.scores().transpose("time", "mode").values
    pcs = scores / scores.std(axis=0, ddof=1)
    similarity = ours.pcs.values.T @ pcs / 64
    order = np.abs(similarity).argmax(axis=1)
    signs = np.sign(similarity[range(k), order])
    assert_allclose(ours.pcs, pcs[:, order] * signs, atol=1e-5)
    assert_allclose(ours.eofs, theirs.components().values[order] * signs[:, None, None], atol=1e-6)
    alone = (decomposition_of(ours).weighted_loadings() ** 2).sum(axis=1) / ours.total_variance
    assert_allclose(alone, theirs.explained_variance_ratio().values[order], rtol=1e-5)
    if method == "varimax":
        assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), rtol=1e-5)


@pytest.mark.parametrize("kaiser", [True, False])
def test_the_area_weighted_criterion_is_at_its_maximum(kaiser):
    field = oracle.field(lat=[0, 20, 40, 60, 80])
    modes = field.eof.fit(2)
    area = np.broadcast_to(oracle.coslat(field), field.shape[1:]).ravel()

    def criterion(loadings):
        squares = loadings**2
        if kaiser:
            squares = squares / squares.sum(axis=0)
        mean = np.average(squares, axis=1, weights=area, keepdims=True)
        return np.average((squares - mean) ** 2, axis=1, weights=area).sum()

    a, b = modes.patterns.values.reshape(2, -1)
    angles = np.linspace(0, np.pi / 2, 4001)
    turns = zip(np.cos(angles), np.sin(angles), strict=True)
    best = max(criterion(np.array([c * a + s * b, c * b - s * a])) for c, s in turns)
    found = criterion(modes.rotate(kaiser=kaiser).patterns.values.reshape(2, -1))
    assert best <= found == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kaiser", [True, False])
def test_splitting_a_cell_changes_nothing(method, kaiser):
    values = oracle.monthly_anomalies(oracle.field()).reshape(120, -1)
    parts = np.random.default_rng(0).integers(1, 6, values.shape[1])
    whole = xr.DataArray(values, dims=("time", "cell"))
    split = xr.DataArray(np.repeat(values, parts, axis=1), dims=("time", "cell"))
    weighted = whole.eof.fit(4, weights=xr.DataArray(parts, dims="cell"))
    expected = split.eof.fit(4).rotate(method, kaiser=kaiser)
    pcs = weighted.rotate(method, kaiser=kaiser).pcs
    signs = np.sign((pcs * expected.pcs).sum("time"))  # which go by the largest weighted cell
    assert_allclose(pcs * signs, expected.pcs, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_real_heights_rotate_alike_on_an_equal_area_grid(shared, method):
    heights = eofx.open(shared / "reanalysis/ncep_z500_monthly_global_1981-2024.nc")
    heights = heights.sel(lat=slice(90, 20)).load().astype(float)
    edges = np.linspace(np.sin(np.deg2rad(20)), 1, 61)
    latitudes = np.rad2deg(np.arcsin((edges[1:] + edges[:-1]) / 2))
    equal_area = heights.interp(lat=latitudes, method="cubic")
    a = heights.eof.fit(10, months="DJF").rotate(method).pcs
    b = equal_area.eof.fit(10, months="DJF", weights=None).rotate(method).pcs
    assert abs(np.corrcoef(a.T, b.T)[:10, 10:]).max(axis=1).min() > 0.95


@pytest.fixture(scope="module")
def awkward():
    """With a pole row, land, a constant cell and an empty month."""
    field = oracle.field(lat=[0, 20, 40, 60, 75, 90])
    field[:, 1, :2], field[:, 2, 0], field[7] = np.nan, 280, np.nan
    return field


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("standardize", [False, True, "monthly"])
def test_rotated_modes_are_whole(awkward, method, standardize, tmp_path):
    modes = awkward.eof.fit(6, standardize=standardize)
    rotated = modes.rotate(method, 4)
    assert (rotated.method, rotated.n_modes, rotated.sampling_error) == (method, 4, None)
    assert (np.diff(rotated.eigenvalues) < 0).all()
    assert_allclose(rotated.eigenvalues.sum(), modes.eigenvalues[:4].sum())
    assert_allclose(rotated.pcs.std("time", ddof=1), 1)
    assert_allclose(rotated.reconstruct(), modes.reconstruct(4), atol=1e-9)
    assert_allclose(rotated.project(awkward), rotated.pcs, atol=1e-7)
    eofs = rotated.eofs
    assert (eofs.max(["lat", "lon"]) > -eofs.min(["lat", "lon"])).all()

    live = np.arange(120) != 7
    anomalies = oracle.monthly_anomalies(awkward[live]).reshape(119, -1)
    joint = np.linalg.pinv(rotated.pcs.values[live]) @ anomalies
    assert_allclose(rotated.patterns.values.reshape(4, -1), joint, atol=1e-8)

    rotated.save(tmp_path / "rotated.nc")
    loaded = eofx.load(tmp_path / "rotated.nc")
    xr.testing.assert_allclose(loaded.patterns, rotated.patterns)
    assert_allclose(loaded.project(awkward), rotated.pcs, atol=1e-7)
    assert repr(loaded) == repr(rotated)


def test_regression_maps_are_patterns_times_the_correlations_of_the_pcs():
    field = oracle.field()
    for method in METHODS:
        rotated = field.eof.fit(4).rotate(method)
        correlations = np.corrcoef(rotated.pcs.values.T)
        assert np.allclose(correlations, np.eye(4)) == (method == "varimax")
        expected = np.tensordot(correlations, rotated.patterns.values, 1)
        assert_allclose(rotated.regression_map(field), expected, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_layout_does_not_matter(method):
    field = oracle.field(lat=np.arange(0, 91, 10), lon=np.arange(0, 360, 20))
    other = field.isel(lat=slice(None, None, -1)).roll(lon=5, roll_coords=True).transpose()
    seam = xr.concat([field, field.isel(lon=[0]).assign_coords(lon=[360])], "lon")
    expected = field.eof.fit(6).rotate(method).pcs
    for variant in (other, seam, field.sel(lat=slice(0, 80))):
        assert_allclose(variant.eof.fit(6).rotate(method).pcs, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 5000), (12, 40)], ids=["moments", "cells"])
def test_both_routes_to_the_gradient(shape):
    cells = np.random.default_rng(0).normal(size=shape)
    turn = np.linalg.qr(cells[:, : len(cells)])[0]
    assert_allclose(rotation._cubes(cells)(turn), (turn @ cells) ** 3 @ cells.T)


def test_refusals(monkeypatch):
    modes = oracle.field().eof.fit(4)
    for arguments, message in [
        ({"method": "oblimin"}, "not one of"),
        ({"n_modes": 1}, "from 2"),
        ({"n_modes": 5}, "from 2"),
        ({"method": "promax", "power": 0.5}, "power"),
    ]:
        with pytest.raises(ValueError, match=message):
            modes.rotate(**arguments)
    with pytest.raises(ValueError, match="already rotated"):
        modes.rotate().rotate("promax")
    monkeypatch.setattr(rotation, "_MAX_ITERATIONS", 2)
    with pytest.raises(eofx.ConvergenceError, match="n_modes"):
        modes.rotate()


def test_modes_of_other_methods():
    field = oracle.field()
    for modes in (eofx.extended(field, 4, lags=3), eofx.ppca(field, 4)):
        rotated = modes.rotate("promax", 3)
        assert rotated.details["rotated_from"] == modes.method
        assert not hasattr(rotated, "pc_uncertainty")
        assert_allclose(rotated.project(field), rotated.pcs, atol=1e-5)
    with pytest.raises(ValueError, match="Complex"):
        eofx.hilbert(field, 3).rotate()


@pytest.mark.parametrize("kaiser", [True, False])
def test_converges_from_clean_to_structureless_loadings(kaiser):
    random = np.random.default_rng(0)
    for _ in range(100):
        k, p = random.integers(2, 9), random.integers(9, 200)
        cells = np.eye(k)[:, np.arange(p) % k] * random.random((k, 1))
        cells += 10 ** random.uniform(-6, 1) * random.normal(size=(k, p))
        cells = np.linalg.svd(cells, full_matrices=False)[0].T @ cells
        cells /= np.linalg.norm(cells, axis=0) if kaiser else 1
        turned = rotation._varimax(cells, np.ones(p))[0] @ cells
        slopes = (turned**3 - turned * np.mean(turned**2, axis=1, keepdims=True)) @ turned.T
        assert_allclose(slopes, slopes.T, atol=1e-7 * slopes.max())
