"""A field gets no test against its own PCs, and every other pair keeps its test."""

import itertools
import pickle

import numpy as np
import pytest
import xarray as xr
from oracle import field

import eofx
from eofx.stats.own_pcs import origin_of

FIELD = field(n=240)
WEST = {"lon": slice(None, FIELD.sizes["lon"] // 2)}
NOISE = FIELD.copy(data=np.random.default_rng(5).normal(size=FIELD.shape))
GAPPY = FIELD.where(np.random.default_rng(6).random(FIELD.shape) > 0.1)


def untested(found):
    return bool(found.p_value.isnull().all() and not found.significant.any())


def is_tested(found):
    return bool(found.p_value.notnull().all())


@pytest.mark.parametrize(
    "changed",
    [
        FIELD,
        FIELD.astype("f4").chunk(lon=3),
        (FIELD * 1.8 - 459.67).rename("fahrenheit"),
        100 * FIELD.isel(WEST),
        FIELD[:, ::-2, 1::2].transpose("lon", "time", "lat"),
        FIELD.rename(lat="latitude").assign_coords(lon=FIELD.lon - 360),
        xr.concat([FIELD, NOISE.assign_coords(lon=NOISE.lon + 1)], "lon"),
        FIELD[60:],
    ],
    ids=["same", "dask", "units", "narrower", "thinned", "renamed", "wider", "fewer years"],
)
def test_the_fitted_field_in_any_form(changed):
    modes = FIELD.eof.fit(3)
    assert untested(modes.regression_map(changed))
    assert untested(changed.eof.correlation_map(modes.pcs.sel(mode=2)))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: FIELD.eof.fit(2, season="DJF", detrend=True),
        lambda: FIELD.eof.fit(2, standardize=True, months="DJF"),
        lambda: FIELD.eof.fit(2, base_period=(1980, 1989)),
        lambda: FIELD.eof.fit(2, lowpass="1 year"),
        lambda: FIELD.eof.fit(3).rotate(),
        lambda: FIELD.eof.fit(3).rotate(method="promax"),
        lambda: xr.Dataset({"a": FIELD, "b": NOISE}).eof.fit(2),
        lambda: FIELD.eof.ppca(2),
        lambda: FIELD.eof.sparse(2),
        lambda: FIELD.eof.robust(2),
        lambda: FIELD.eof.hilbert(2),
        lambda: FIELD.eof.extended(2, lags=2),
        lambda: eofx.mca(FIELD, field(n=240, seed=1), 2).left,
        lambda: eofx.cca(FIELD, field(n=240, seed=1), 2).left,
    ],
)
def test_any_kind_of_modes(fit):
    modes = fit()
    assert untested(modes.regression_map(FIELD))
    assert is_tested(modes.regression_map(FIELD / 3 + field(n=240, seed=2)))


@pytest.mark.parametrize("method", [eofx.mca, eofx.cca, eofx.rda])
@pytest.mark.parametrize("lag", [0, 2])
def test_coupled_pcs_were_chosen_for_the_other_field_too(method, lag):
    other = NOISE.roll(time=60).isel(WEST)
    pairs = method(NOISE, other, 2, lag=lag, standardize=True)
    assert untested(pairs.left.regression_map(other, lag=lag))
    assert untested(NOISE.eof.correlation_map(pairs.right.pcs, lag=-lag))
    assert is_tested(pairs.left.regression_map(FIELD))


def test_the_map_says_why_it_has_no_test():
    modes = FIELD.eof.fit(1)
    assert "No test" in modes.regression_map(FIELD).attrs["comment"]
    assert "comment" not in modes.regression_map(NOISE).attrs


def test_filled_gaps():
    assert untested(GAPPY.eof.fit(2).regression_map(GAPPY))


@pytest.mark.parametrize("standardize", [False, True])
def test_filled_gaps_in_a_small_region_of_a_smooth_field(standardize, tmp_path):
    heights = eofx.datasets.sample()[:, 10:16, 10:16]
    gappy = heights.where(np.random.default_rng(0).random(heights.shape) > 0.15)
    gappy.eof.fit(2, standardize=standardize).save(tmp_path / "modes.nc")
    modes = eofx.load(tmp_path / "modes.nc")
    assert untested(modes.regression_map(gappy))
    assert untested((gappy[:, :3, :3] / 10).eof.correlation_map(-modes.pcs))
    assert is_tested(modes.regression_map(gappy + heights.roll(time=1) / 5))


def test_a_field_without_codes():
    assert is_tested(FIELD.eof.correlation_map(NOISE[:, 0, 0], missing=[]))


def test_projected_pcs():
    assert untested(NOISE.eof.regression_map(NOISE.isel(WEST).eof.fit(2).project(NOISE)))


def test_loaded_modes(tmp_path):
    NOISE.eof.fit(2).save(tmp_path / "modes.nc")
    assert untested(eofx.load(tmp_path / "modes.nc").regression_map(NOISE.isel(WEST)))


@pytest.mark.parametrize(
    "options", [{}, {"weights": None}, {"months": "DJF"}, {"standardize": True}]
)
def test_a_pc_that_has_lost_its_origin(options, tmp_path):
    NOISE.eof.fit(2, **options).pcs.to_netcdf(tmp_path / "pcs.nc")
    pcs = xr.load_dataarray(tmp_path / "pcs.nc")
    assert untested(NOISE.eof.regression_map(1 - 3 * pcs))


def test_lags_other_years_and_other_variables_keep_their_tests():
    modes = FIELD.eof.fit(2)
    lags = modes.regression_map(FIELD, lag=[0, 1])
    assert untested(lags.sel(lag=0))
    assert is_tested(lags.sel(lag=1))
    assert is_tested(FIELD.eof.regression_map(modes.pcs.roll(time=24)))
    assert is_tested(modes.regression_map(field(n=240, seed=1)))
    assert is_tested(modes.regression_map(NOISE.isel(WEST)))
    assert is_tested(FIELD.eof.regression_map(FIELD[:, 0, 0]))


def test_a_small_region_of_another_variable_keeps_its_test():
    pc = FIELD.eof.fit(1).pcs
    for years in range(1, 16):
        coherent = (NOISE[:, 0, 0].drop_vars(["lat", "lon"]) + NOISE / 20).roll(time=12 * years)
        assert is_tested((1000 * coherent[:, :2, :3]).eof.regression_map(pc))


def test_a_strong_link_is_not_taken_for_a_pc():
    series = NOISE[:, 0, 0].roll(time=12)
    assert (NOISE + 100 * series).eof.regression_map(series).significant.all()


@pytest.mark.parametrize(
    "options",
    [
        {"detrend": True},
        {"base_period": (1981, 1986)},
        {"standardize": "monthly"},
        {"lowpass": "6 months"},
        {"lon": (float(FIELD.lon[0]), float(FIELD.lon[5]))},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_rescaled_pc_on_a_map_with_other_options(options):
    pc = NOISE.eof.fit(1, **options).pcs.sel(mode=1, drop=True)
    corner = {"lat": sorted(FIELD.lat.values[[0, 2]]), "lon": FIELD.lon.values[[0, 2]].tolist()}
    for chosen in ({}, corner, {"months": "DJF", **corner}, {"lowpass": "6 months"}):
        assert untested(NOISE.eof.correlation_map(-pc / pc.std(), **chosen))
    assert untested(NOISE.eof.composite(-pc, months="DJFM"))
    assert is_tested(FIELD.eof.correlation_map(-pc, months="DJF"))


def test_a_second_look_at_the_same_steps_reads_nothing_again():
    reads = []

    def read(block):
        reads.append(block.shape)
        return block

    lazy = GAPPY.chunk(time=120)
    lazy = lazy.copy(data=lazy.data.map_blocks(read, meta=GAPPY.values[:0, :0, :0]))
    assert untested(GAPPY.eof.fit(2).regression_map(lazy))
    assert len(reads) == 2


def test_rotated_and_coupled_pcs_with_another_sign():
    assert untested(NOISE.eof.correlation_map(-NOISE.eof.fit(4).rotate().pcs))
    assert untested(FIELD.eof.correlation_map(-eofx.mca(NOISE, FIELD, 2).left.pcs))


def test_other_values_with_a_pcs_labels_keep_their_test():
    pc = FIELD.eof.fit(1).pcs.sel(mode=1)
    box = 0 * pc + FIELD[:, :2, :2].mean(["lat", "lon"])
    assert is_tested(FIELD.eof.correlation_map(box, months="DJF"))


def test_the_origin_is_out_of_sight(tmp_path):
    modes = NOISE.eof.fit(2)
    pcs = -modes.pcs
    bare = pcs.drop_encoding()
    xr.testing.assert_identical(pcs, bare)
    xr.testing.assert_identical(xr.concat([pcs[:9], bare[9:]], "time"), bare)
    pcs.to_netcdf(tmp_path / "pcs.nc")
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "pcs.nc"), bare)
    assert untested(NOISE.isel(WEST).eof.regression_map(pickle.loads(pickle.dumps(pcs))))
    assert origin_of(NOISE) is None
    assert origin_of(modes.reconstruct()) is None
    assert origin_of(NOISE.eof.regression_map(pcs)) is None


@pytest.mark.parametrize("name", ["nao", "ao", "pdo"])
@pytest.mark.parametrize("season", [None, "DJF"])
def test_an_eof_index_on_its_own_field(name, season):
    coords = {
        "time": xr.date_range("1971", periods=360, freq="MS"),
        "lat": np.arange(-85.0, 90, 10),
        "lon": np.arange(0.0, 360, 10),
    }
    own, other = np.random.default_rng(0).normal(size=(2, 360, 18, 36))
    own = xr.DataArray(own, coords)
    if name == "pdo":
        own = own.where((own.lat < 20) | ((own.lon > 140) & (own.lon < 240)))
    index = own.eof.index(name, season=season, base_period=(1976, 1995))
    assert untested(own.eof.correlation_map(-index))
    assert (own + other).eof.correlation_map(index).p_value.notnull().any()


@pytest.mark.parametrize("unit", [1, 0.1])
def test_a_closely_related_variable_keeps_its_test_in_small_regions(unit):
    heights = eofx.datasets.sample()
    related = unit * (heights + heights.roll(lon=1) / 5)
    modes = heights.eof.fit(3)
    for size, row, column in itertools.product([2, 5, 9], [15], [5, 30]):
        box = related.isel(lat=slice(row, row + size), lon=slice(column, column + size))
        assert is_tested(modes.correlation_map(box))
