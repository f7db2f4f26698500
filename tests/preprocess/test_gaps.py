"""Missing, constant, packed and integer values."""

import re

import numpy as np
import pytest
import xarray as xr
from oracle import assert_matches, coslat, field, monthly_anomalies, pca
from scipy.ndimage import gaussian_filter

import eofx
from eofx.linalg import completion, holdout
from eofx.linalg.regression import Regressors, regress_out


def test_cells_that_are_always_missing_stay_missing():
    da = field().where(lambda d: (d.lat < 0) | (d.lon > 100))
    modes = da.eof.fit(3)
    assert_matches(modes, pca(monthly_anomalies(da), coslat(da)))
    assert "9 cells always missing" in repr(modes)


def test_empty_steps_get_missing_pcs():
    da = field()
    da[[0, 40]] = np.nan
    modes, without = (
        da.eof.fit(3, detrend=True, gaps="drop"),
        da.dropna("time").eof.fit(3, detrend=True),
    )
    assert modes.pcs[[0, 40]].isnull().all()
    xr.testing.assert_allclose(modes.pcs.dropna("time"), without.pcs, atol=1e-8)
    xr.testing.assert_allclose(modes.patterns, without.patterns, atol=1e-8)


def test_dropping_and_coverage():
    da = field()
    da[:3, 0, 0], da[:70, 1, 1] = np.nan, np.nan
    dropped = da.eof.fit(3, gaps="drop")
    assert_matches(dropped, pca(monthly_anomalies(da.where(da.notnull().all("time"))), coslat(da)))
    assert "3 values filled" in repr(da.eof.fit(3))
    assert "1 cells dropped" in repr(da.eof.fit(3))
    assert "73 values filled" in repr(da.eof.fit(3, min_coverage=0.4))


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"detrend": True}])
@pytest.mark.parametrize("freq", ["MS", "D"])
def test_filling_recovers_planted_values(freq, options):
    da = field(
        n=240 if freq == "MS" else 800, freq=freq, lon=np.arange(0, 360, 10), dtype="f4", rank=4
    )
    gappy = da.where(np.random.default_rng(1).random(da.shape) > 0.25)
    filled = gappy.chunk(time=100).eof.fill_gaps(**options)
    xr.testing.assert_equal(filled.where(gappy.notnull()), gappy)
    assert filled.notnull().all()
    assert (
        float((filled - da).where(gappy.isnull()).std()) < 0.15
    )  # the noise is 0.1, the anomalies 4


def test_gaps_do_not_inflate_the_variance_fraction():
    da = field(n=360, lon=np.arange(0, 360, 5))
    da += 4 * np.random.default_rng(1).normal(size=da.shape)
    whole, gappy = (
        da.eof.fit(2),
        da.where(np.random.default_rng(2).random(da.shape) > 0.3).eof.fit(2),
    )
    np.testing.assert_allclose(gappy.variance_fraction, whole.variance_fraction, atol=0.01)


@pytest.mark.parametrize("standardize", [True, "monthly"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("level", [271.35, 0.0])
def test_constant_cells_add_no_variance(level, dtype, standardize):
    da = field(dtype="f4")
    jitter = np.random.default_rng(0).integers(-1, 2, size=(120, 9)) * (3e-5 if level else 1e-17)
    da[:, -1] = np.float32(level) + jitter
    modes = da.astype(dtype).eof.fit(3, standardize=standardize, weights=None)
    without = da[:, :-1].eof.fit(3, standardize=standardize, weights=None)
    np.testing.assert_allclose(modes.variance_fraction, without.variance_fraction, rtol=1e-5)
    assert (modes.patterns[:, -1] == 0).all()
    np.testing.assert_allclose(modes.project(da), modes.pcs, atol=1e-4)


def test_a_table_may_mix_huge_and_tiny_units():
    table = field(dtype="f4")[:, 0].drop_vars(["lat", "lon"]).rename(lon="series")
    mixed = table * np.float32(10.0) ** np.arange(-20, 7, 3, dtype="f4")
    np.testing.assert_allclose(
        mixed.eof.fit(3, standardize=True).eigenvalues,
        table.eof.fit(3, standardize=True).eigenvalues,
        rtol=1e-4,
    )


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int64", ">f4"])
def test_integers_and_byte_orders(dtype):
    da = (field() * 50).round().astype(dtype)
    assert_matches(da.eof.fit(3), pca(monthly_anomalies(da), coslat(da)), rtol=1e-6, atol=1e-4)


def test_packing_that_was_left_undecoded_is_applied(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.002, "add_offset": 280.0, "_FillValue": -32767}
    field().where(lambda d: d.lon > 0).to_netcdf(tmp_path / "packed.nc", encoding={"tas": packing})
    decoded, raw = (
        xr.load_dataarray(tmp_path / "packed.nc", mask_and_scale=flag) for flag in (True, False)
    )
    single = decoded.astype("f4")  # which holds 16 bits, as in eofx.open
    xr.testing.assert_allclose(raw.eof.fit(3).patterns, single.eof.fit(3).patterns)


def test_a_large_grid_is_rehearsed_on_a_sample_of_cells():
    da = field(lat=np.arange(-60, 61, 2), lon=np.arange(0, 360, 4), dtype="f4", rank=4)
    gappy = da.where(np.random.default_rng(1).random(da.shape) > 0.2)
    filled = gappy.eof.fill_gaps()
    assert float((filled - da).where(gappy.isnull()).std()) < 0.15
    turned = gappy.isel(lat=slice(None, None, -1)).chunk(lon=30).eof.fill_gaps()
    np.testing.assert_allclose(turned.sortby("lat"), filled, atol=0.01)


def holes(kind, shape):
    """Where values are missing, on (months, latitudes, longitudes)."""
    random = np.random.default_rng(0)
    month, _, column = np.indices(shape)
    clouds = gaussian_filter(random.normal(size=shape), (0.5, 2, 2), mode="wrap")
    return {
        "early": (month < 0.4 * shape[0]) & (column < 0.5 * shape[2]),
        "wide": (month < 0.45 * shape[0]) & (column < 0.8 * shape[2]),
        "clouds": clouds > np.quantile(clouds, 0.7),
        "late stations": month < random.uniform(-0.2, 0.45, shape[1:]) * shape[0],
    }[kind]


@pytest.fixture(scope="module")
def pressure(shared):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")
    return slp.sel(time=slice("1985", "2024"))[:, 1::2, ::4].load()


@pytest.mark.parametrize(
    ("kind", "most"), [("early", 0.85), ("wide", 0.95), ("clouds", 0.6), ("late stations", 0.35)]
)
def test_holes_in_real_pressure(pressure, kind, most):
    gappy = pressure.where(~holes(kind, pressure.shape))
    area = np.cos(np.deg2rad(pressure.lat))
    climatology = gappy.groupby("time.month").mean().sel(month=gappy.time.dt.month)
    fill, without = (
        float(((guess - pressure) ** 2 * area).where(gappy.isnull()).mean()) ** 0.5
        for guess in (gappy.eof.fill_gaps(), climatology)
    )
    assert fill / without < most

    modes = gappy.eof.fit(1)
    whole = pressure.eof.fit(1)
    reported = float(re.search(r"error (\S+) of the climatology", repr(modes))[1])
    assert reported == pytest.approx(fill / without, rel=0.12)
    assert modes.total_variance == pytest.approx(whole.total_variance, rel=0.03)
    np.testing.assert_allclose(modes.eigenvalues, whole.eigenvalues, rtol=0.1)


@pytest.mark.parametrize("kind", ["wide", "clouds", "late stations"])
def test_holes_leave_weak_modes_their_variance(kind):
    da = field(n=360, lon=np.arange(0, 360, 10), dtype="f4")
    da += 6 * np.random.default_rng(1).normal(size=da.shape)
    whole = da.eof.fit(2)
    gappy = da.where(~holes(kind, da.shape)).eof.fit(2)
    np.testing.assert_allclose(gappy.variance_fraction, whole.variance_fraction, rtol=0.12)


def test_noise_is_filled_no_worse_than_by_its_climatology():
    noise = field(n=240).copy()
    noise[:] = np.random.default_rng(0).normal(size=noise.shape)
    gappy = noise.where(~holes("wide", noise.shape))
    assert float((gappy.eof.fill_gaps() - noise).where(gappy.isnull()).std()) < 1.1


def test_a_large_matrix_gets_few_sweeps(pressure, monkeypatch):
    gappy = pressure.where(np.random.default_rng(0).random(pressure.shape) > 0.1)
    monkeypatch.setattr(holdout, "_MOST_ROWS", 400)
    sweeps = []
    step = completion._step

    def counted(problem, *arguments):
        sweeps[-1] += problem.matrix.n_rows == len(gappy)
        return step(problem, *arguments)

    monkeypatch.setattr(completion, "_step", counted)
    errors = []
    for large in (np.inf, 1):
        monkeypatch.setattr(completion, "_LARGE", large)
        sweeps.append(0)
        errors.append(float((gappy.eof.fill_gaps() - pressure).std()))
    assert sweeps[1] < 0.75 * sweeps[0]
    assert errors[1] < 1.05 * errors[0]


def test_a_wide_hole_among_scattered_gaps_gets_all_sweeps(shared, monkeypatch):
    sst = eofx.open(shared / "sst/cobe2_sst_monthly_global_2deg_1950-2009.nc")[
        240:, ::3, ::3
    ].load()
    step = xr.DataArray(np.arange(len(sst)), dims="time")
    hole = (abs(step - 216) < 12) & (abs(sst.lat) < 27) & (abs(sst.lon - 216) < 36)
    gappy = sst.where(~hole & (np.random.default_rng(0).random(sst.shape) > 0.1))
    errors = []
    for large in (np.inf, 0):
        monkeypatch.setattr(completion, "_LARGE", large)
        errors.append(float(((gappy.eof.fill_gaps() - sst) ** 2).where(hole).mean()))
    assert errors[1] < 1.05 * errors[0]


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_harmonics_of_complex_values_with_gaps(dtype):
    random = np.random.default_rng(0)
    angle = np.arange(400) * 2 * np.pi / 365
    basis = np.c_[np.ones(400), np.cos(angle), np.sin(angle)]
    values = (random.normal(size=(400, 5, 2)) @ [1, 1j] + 3j * basis[:, 1:2]).astype(dtype)
    values[random.random(values.shape) < 0.2] = np.nan
    found = regress_out(Regressors.on(basis), values, np.empty_like(values))
    for column, coefficients in zip(values.T, found.T, strict=True):
        present = ~np.isnan(column)
        expected = np.linalg.lstsq(basis[present], column[present])[0]
        np.testing.assert_allclose(coefficients, expected, atol=1e-5)


def test_what_the_mask_leaves_out_is_not_screened():
    da = field()
    spoiled = da.where(da.lat > 0, np.inf).where(da.lon > 0, -999)
    spoiled[3, -1, -1] = np.nan
    assert spoiled.eof.fit(2, mask=(da.lat > 0) & (da.lon > 0)).eofs.count() == 2 * 24


def test_filled_values_are_no_evidence_in_norths_rule(shared, tmp_path):
    pressure = eofx.open(next(shared.glob("*/ncep_slp_monthly*")))[-360:, 1::3, ::8].load()
    in_winter = pressure.time.dt.month.isin([11, 12, 1, 2, 3])
    gappy = pressure.where(~in_winter | (pressure.lat < pressure.lat[3]))
    whole = pressure.eof.fit(1).north()
    modes = gappy.eof.fit(1)
    found = modes.north()
    assert found.n_effective < whole.n_effective / 2
    assert abs(found.eigenvalue - whole.eigenvalue) < 2.5 * found.sampling_error
    assert modes.bootstrap(gappy, n_draws=100).eigenvalue_upper > whole.eigenvalue
    modes.save(tmp_path / "modes.nc")
    xr.testing.assert_allclose(eofx.load(tmp_path / "modes.nc").north(), found)


def test_norths_error_widens_for_a_hole_but_not_for_gaps_that_are_filled_well():
    heights = eofx.datasets.sample()
    scattered = heights.where(np.random.default_rng(0).random(heights.shape) > 0.1)
    holed = heights.where((heights.time > heights.time[30]) | (heights.lat < 25))
    whole, *gappy = (da.eof.fit(1).n_effective.item() for da in (heights, scattered, holed))
    assert gappy[0] == pytest.approx(whole, rel=0.02)
    assert gappy[1] < 0.8 * whole
