"""Regridding, against CDO, smooth functions of position and sums taken by hand."""

import itertools
import pickle
import subprocess

import dask
import numpy as np
import pytest
import xarray as xr
from programs import installed
from scipy.special import roots_legendre

import eofx
from eofx import InputError, NoOverlapError
from eofx.blocks import averaging, workspace
from eofx.coords import roles
from eofx.io.fields.lazy import Joined


def grid(lat, lon):
    lat = ("lat", np.array(lat, float), {"units": "degrees_north"})
    lon = ("lon", np.array(lon, float), {"units": "degrees_east"})
    return xr.Dataset(coords={"lat": lat, "lon": lon})


def centred(step):
    return grid(np.arange(step / 2 - 90, 90, step), np.arange(step / 2, 360, step))


def with_poles(step):
    return grid(np.arange(90, -90.1, -step), np.arange(-180, 180, step))


def gaussian(n):
    return grid(np.rad2deg(np.arcsin(roots_legendre(n)[0])), np.arange(2 * n) * 180 / n)


def rotated(step, west=-180, east=180, south=-90, north=90):
    """A lattice whose pole lies at 50°N, with nothing but 2-D positions."""
    x, y = np.deg2rad(np.meshgrid(np.arange(west, east, step), np.arange(south, north, step)))
    y += np.deg2rad(step / 2)
    tilt = np.deg2rad(40)
    up = np.sin(y) * np.cos(tilt) + np.cos(y) * np.cos(x) * np.sin(tilt)
    out = np.cos(y) * np.cos(x) * np.cos(tilt) - np.sin(y) * np.sin(tilt)
    lat, lon = np.rad2deg([np.arcsin(up), np.arctan2(np.cos(y) * np.sin(x), out)])
    return xr.Dataset(coords={"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)})


def mesh(n):
    lat = np.rad2deg(np.arcsin(np.linspace(-1, 1, n + 2)[1:-1]))
    return xr.Dataset(coords={"lat": ("cell", lat), "lon": ("cell", np.arange(n) * 137.5078 % 360)})


def stations(**places):
    lat, lon = np.array(list(places.values()), float).T
    return xr.Dataset(coords={"site": list(places), "lat": ("site", lat), "lon": ("site", lon)})


def smooth(on):
    lat, lon = (np.deg2rad(position) for position in roles.positions(on))
    values = np.sin(lat) + np.cos(lat) * np.cos(lon) + np.cos(lat) ** 2 * np.sin(2 * lon)
    names = [roles.position_name(role, on) for role in (roles.LATITUDE, roles.LONGITUDE)]
    return xr.DataArray(values, {name: on[name] for name in names}, name="f")


def noise(on, n=4, dtype=float):
    time = xr.DataArray(xr.date_range("2000", periods=n, freq="MS"), dims="time")
    like = smooth(on).expand_dims(time=time)
    return like.copy(data=np.random.default_rng(0).normal(280, 5, like.shape).astype(dtype))


GRIDS = {
    "centred": centred(4),
    "poles": with_poles(5),
    "gaussian": gaussian(32),
    "cyclic": grid(np.arange(-87.5, 90, 5), np.arange(0, 361, 3)),
    "rotated": rotated(5),
    "mesh": mesh(2000),
}


@pytest.mark.parametrize("new", ["poles", "gaussian", "rotated", "mesh"])
@pytest.mark.parametrize("old", GRIDS)
def test_a_smooth_field_is_found_again_everywhere_on_any_grid(old, new):
    result = smooth(GRIDS[old]).eof.regrid(GRIDS[new])
    error = abs(result - smooth(GRIDS[new]))
    assert error.notnull().all()
    assert error.max() < 0.05  # a cell at a pole reaches to one side only
    assert error.mean() < 0.008


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("method", ["auto", "conservative", "bilinear"])
def test_the_same_cells_keep_their_values_exactly(name, method):
    field = noise(GRIDS[name])
    xr.testing.assert_identical(field.eof.regrid(field, method=method), field)
    if method != "conservative" or "lat" in field.dims:
        part = field.isel({dim: slice(-3, 2, -1) for dim in field.dims[1:]})
        single = part.assign_coords(lat=part.lat.astype("f4"), lon=(part.lon - 360).astype("f4"))
        np.testing.assert_array_equal(field.eof.regrid(single, method=method), part)


def test_a_part_of_a_grid_of_narrow_cells_keeps_its_values():
    field = noise(rotated(1, -40, 40, -8, 8)).isel(x=slice(None, None, 5))
    part = field[:, 2:-2, 2:-2]
    xr.testing.assert_equal(field.eof.regrid(part), part)


def area_mean_by_hand(field, lat_edges):
    bands = np.abs(np.diff(np.sin(np.deg2rad(lat_edges))))
    return field.mean("lon").values @ bands / 2


def test_the_area_mean_is_kept():
    field = noise(centred(2))
    expected = area_mean_by_hand(field, np.arange(-90, 91, 2))
    coarse = field.eof.regrid(with_poles(5))
    assert coarse.regridded == "conservative, from 90 x 180 cells"
    found = area_mean_by_hand(coarse, np.arange(-92.5, 93, 5).clip(-90, 90))
    np.testing.assert_allclose(found, expected, 1e-13)
    for target in (gaussian(16), gaussian(128)):
        result = field.eof.regrid(target, method="conservative")
        weights = roots_legendre(target.sizes["lat"])[1]
        np.testing.assert_allclose(result.mean("lon").values @ weights / 2, expected, 1e-9)


def test_the_bounds_of_a_dataset_are_the_edges():
    edges = np.array([-90, -50, -45, 0, 5, 60, 90.0])
    uneven = grid([-80, -47, -10, 2, 50, 70], np.arange(0, 360, 30))
    uneven["lat_bnds"] = (("lat", "bnds"), np.c_[edges[:-1], edges[1:]])
    uneven.lat.attrs["bounds"] = "lat_bnds"
    field = noise(centred(5))
    result = field.eof.regrid(uneven)
    expected = area_mean_by_hand(field, np.arange(-90, 91, 5))
    np.testing.assert_allclose(area_mean_by_hand(result, edges), expected, 1e-12)
    np.testing.assert_allclose(result[:, 3].mean("lon"), field.sel(lat=2.5).mean("lon"))
    back = uneven.assign(f=result.drop_vars("cell_area")).eof.regrid(field, method="conservative")
    np.testing.assert_allclose(area_mean_by_hand(back.f, np.arange(-90, 91, 5)), expected, 1e-12)


@pytest.mark.parametrize(
    ("target", "method"),
    [
        (centred(6), "conservative"),
        (centred(2), "bilinear"),
        (with_poles(4), "bilinear"),
        (grid(np.arange(-88, 90, 4), np.arange(0, 360, 6)), "conservative"),
        (grid(np.arange(-85, 90, 10), np.arange(360)), "conservative in latitude, bilinear in"),
    ],
)
def test_auto_averages_along_the_axes_that_get_coarser(target, method):
    assert smooth(centred(4)).eof.regrid(target).regridded.startswith(method)


@pytest.mark.parametrize("fine", [rotated(3), mesh(5000)], ids=["curvilinear", "mesh"])
def test_a_fine_irregular_grid_is_averaged_and_not_sampled(fine):
    field = noise(fine, 2)
    coarse = field.eof.regrid(centred(30))
    assert coarse.sel(lat=slice(-50, 50)).std() < 5 / 7  # of about 100 cells each
    np.testing.assert_allclose(
        coarse.eof.area_mean(), field.eof.area_mean(), atol=0.02
    )  # a third of its noise
    assert noise(centred(3), 2).eof.regrid(rotated(30)).std() < 5 / 5


def with_gaussian_bounds(field):
    """Without bounds, CDO puts the edges of Gaussian rows halfway between them."""
    if np.ptp(np.diff(field.lat)) == 0:
        return field
    sines = np.r_[0, np.cumsum(roots_legendre(field.lat.size)[1])] - 1
    edges = np.rad2deg(np.arcsin(sines.clip(-1, 1)))
    dataset = field.to_dataset().assign(lat_bnds=(("lat", "bnds"), np.c_[edges[:-1], edges[1:]]))
    return dataset.assign_coords(lat=field.lat.assign_attrs(bounds="lat_bnds"))


def cdo(folder, operator, field, target):
    with_gaussian_bounds(field).to_netcdf(folder / "field.nc")
    with_gaussian_bounds(smooth(target)).to_netcdf(folder / "target.nc")
    words = [installed("cdo"), "-s", f"{operator},target.nc", "field.nc", "out.nc"]
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return xr.load_dataset(folder / "out.nc").f.values


@pytest.mark.parametrize(
    ("old", "new"),
    [(centred(3), with_poles(5)), (gaussian(48), centred(6)), (with_poles(2.5), gaussian(32))],
)
def test_cdo_agrees(old, new, tmp_path):
    field = noise(old, 2)
    sea = field.where(smooth(old) < 1)
    found = sea.eof.regrid(new, min_area=0)
    np.testing.assert_allclose(found, cdo(tmp_path, "remapcon", sea, new), atol=1e-4)
    inner = abs(new.lat.values) <= abs(old.lat.values).max()  # beyond, CDO takes near points
    found = sea.eof.regrid(new, method="bilinear", min_area=1)[:, inner]
    expected = cdo(tmp_path, "remapbil", sea, new)[:, inner]
    known = np.isfinite(expected)
    np.testing.assert_allclose(found.values[known], expected[known], atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_complex_values_are_regridded_as_their_parts():
    sea = noise(centred(6)).where(smooth(centred(6)) < 1)
    expected = sea.eof.regrid(centred(10)) * (1 + 2j)
    xr.testing.assert_allclose((sea * (1 + 2j)).eof.regrid(centred(10)), expected)


def test_a_pole_has_one_value():
    poles = smooth(centred(4)).eof.regrid(with_poles(2)).isel(lat=[0, -1])
    np.testing.assert_allclose(poles.std("lon"), 0, atol=1e-14)
    np.testing.assert_allclose(poles.mean("lon"), [1, -1], atol=1e-3)


@pytest.mark.parametrize("step", [2, 10])
def test_order_and_origin_do_not_matter(step):
    field = noise(centred(4)).where(smooth(centred(4)) < 1)
    expected = field.eof.regrid(with_poles(step))
    turned = field.assign_coords(lon=(field.lon + 100) % 360 - 100).sortby("lon")[:, ::-1]
    turned = turned.transpose("lon", "time", "lat").rename(lat="y", lon="x")
    for name, kind in (("y", "latitude"), ("x", "longitude")):
        turned[name] = (
            name,
            np.deg2rad(turned[name].values),
            {"standard_name": kind, "units": "radians"},
        )
    for variant in (turned, turned.chunk(x=20), field.stack(k=("lat", "lon")).dropna("k")):
        found = variant.eof.regrid(with_poles(step))
        xr.testing.assert_allclose(found.transpose(*expected.dims), expected, rtol=1e-12)
    stacked = expected.stack(k=("lat", "lon"))
    xr.testing.assert_allclose(field.eof.regrid(stacked), stacked, rtol=1e-12)


@pytest.mark.parametrize("step", [1, 6])
def test_a_region_across_the_date_line_ends_at_its_edges(step):
    region = smooth(grid(np.arange(-29, 30, 2), np.r_[151:180:2, -179:-120:2]))
    result = region.eof.regrid(centred(step))
    inside = (abs(result.lat) < 30) & (result.lon > 150) & (result.lon < 240)
    xr.testing.assert_equal(result.notnull(), inside)
    assert abs(result - smooth(result)).max() < 0.02


@pytest.mark.parametrize("step", [1, 5])
def test_nothing_is_invented_around_an_irregular_region_or_an_island(step):
    cells = smooth(rotated(2, -20, 20, -20, 20))
    island = xr.DataArray([0.0], {"lat": ("cell", [-20.0]), "lon": ("cell", [0.0])}, "cell")
    listed = cells.stack(cell=("y", "x")).drop_vars(["cell", "y", "x"])
    for field in (cells, xr.concat([listed, island], "cell")):
        result = field.eof.regrid(centred(step)).stack(k=("lat", "lon")).dropna("k")
        east = (result.lon.values[:, None] - field.lon.values.ravel() + 180) % 360 - 180
        east *= np.cos(np.deg2rad(result.lat.values[:, None]))
        north = result.lat.values[:, None] - field.lat.values.ravel()
        assert np.hypot(east, north).min(axis=1).max() < 3
        area = np.cos(np.deg2rad(result.lat)).sum() * step**2
        assert 0.85 < area / 40**2 < 1.1


def test_stations_reach_1200_km_and_keep_their_own_values():
    sites = stations(a=(0, 0), b=(0, 60), c=(40, 30), d=(15, 30))
    field = smooth(sites)
    result = field.eof.regrid(grid([-5, 0, 2, 20], [0, 5, 15, 60]))
    assert result.sel(lat=0, lon=60) == field[1]
    assert result.sel(lat=2, lon=5).notnull()
    assert result.sel(lat=2, lon=15).isnull()
    assert result.sel(lat=-5).isnull().all()
    at_sites = noise(centred(4)).eof.regrid(stations(a=(2, 2), b=(30.5, 77)))
    expected = noise(centred(4)).interp(lat=at_sites.lat, lon=at_sites.lon)
    np.testing.assert_allclose(at_sites, expected)


def test_the_masked_halo_of_an_ocean_grid_leaves_no_seam():
    field = smooth(rotated(5)).pad(x=1, mode="wrap")
    field[:, [0, -1]] = np.nan
    for step in (2, 10):
        assert field.eof.regrid(centred(step)).notnull().all()


@pytest.mark.parametrize("target", [centred(2), centred(12), rotated(12)])
def test_gaps_that_move_never_leak_in(target):
    base = smooth(centred(4))
    level = xr.DataArray([0.0, 0.5, 0.5, 1.0], dims="step")
    field = xr.full_like(base * level, 271.35, "f4").where(base < level).transpose("step", ...)
    result = field.eof.regrid(target)
    assert result.dtype == "f4"
    assert np.unique(result.fillna(271.35)).tolist() == [np.float32(271.35)]
    for step in range(4):
        xr.testing.assert_identical(result[step], field[step].eof.regrid(target))
    depth = level - smooth(target)
    assert result.notnull().where(depth > 0.15, True).all()
    assert result.isnull().where(depth < -0.15, True).all()


@pytest.mark.parametrize("code", [-999, 1e20, 0])
@pytest.mark.parametrize("chunks", [None, {"time": 6}])
def test_a_code_is_refused_before_it_is_smeared(code, chunks):
    sea = noise(centred(6), 12, "f4").where(smooth(centred(6)) < 1)
    coded = sea.fillna(code).chunk(chunks) if chunks else sea.fillna(code)
    with pytest.raises(InputError, match=r"In regrid.*missing=\["):
        coded.eof.regrid(centred(10)).compute()
    expected = sea.eof.regrid(centred(10))
    xr.testing.assert_identical(coded.eof.regrid(centred(10), missing=code), expected)
    declared = coded.assign_attrs(valid_range=[200.0, 350.0])
    xr.testing.assert_identical(declared.eof.regrid(centred(10)), expected)
    assert coded.eof.regrid(centred(10), missing=[]).notnull().all()


@pytest.mark.parametrize("code", [0, -9.99])
def test_land_that_holds_a_code_among_the_data_is_refused(code):
    sea = (noise(centred(6), 12, "f4") - 280).where(smooth(centred(6)) < 1)
    with pytest.raises(InputError, match=rf"missing=\[{code}\]"):
        sea.fillna(code).eof.regrid(centred(10))
    found = sea.fillna(code).eof.regrid(centred(10), missing=code)
    xr.testing.assert_identical(found, sea.eof.regrid(centred(10)))
    assert sea.clip(code).fillna(code).eof.regrid(centred(10)).notnull().all()  # a bound


@pytest.mark.parametrize("code", [0, 99.9, -9.99])
@pytest.mark.parametrize("layout", ["steps", "tiles", "files", "one map", "regridded before"])
def test_land_is_found_whatever_the_chunks(code, layout, tmp_path):
    sea = (noise(centred(6), 4, "f4") - 275).where(smooth(centred(6)) < 1)
    coded = sea.fillna(code)
    if layout == "files":
        for step in range(4):
            coded[[step]].to_netcdf(tmp_path / f"{step}.nc")
        coded = eofx.open(str(tmp_path / "*.nc"))
    elif layout == "one map":
        coded = coded[0]
        sea = sea[0]
    elif layout == "regridded before":
        coded = coded.chunk(time=1).eof.regrid(coded.isel(lon=slice(None, None, -1)))
    else:
        coded = coded.chunk({"time": 1} if layout == "steps" else {"time": 2, "lat": 10})
    with pytest.raises(InputError, match=rf"missing=\[{code}\]"):
        coded.eof.regrid(centred(10)).compute()
    found = coded.eof.regrid(centred(10), missing=code)
    np.testing.assert_allclose(found, sea.eof.regrid(centred(10)), atol=1e-5)


def test_the_land_of_a_single_map_of_salinity_is_found(shared):
    salinity = eofx.open(shared / "wild/icon_salinity_unstructured_radians.nc")
    with pytest.raises(InputError, match=r"missing=\[0\]"):
        salinity.eof.regrid(centred(20)).compute()
    assert salinity.eof.regrid(centred(20), missing=0).min() > 19


def test_a_single_map_may_be_rounded_bounded_or_cut_off():
    values = noise(centred(3), 1)[0] - 280
    for field in (values.round(), values.clip(0), values.where(values > 3, 0), values.clip(0, 9.9)):
        assert field.eof.regrid(centred(10)).notnull().all()


def test_weights_are_built_once_for_the_same_centres_and_edges(monkeypatch):
    field = noise(rotated(9), 2)
    expected = field.eof.regrid(centred(20))
    with monkeypatch.context() as patch:
        patch.delattr("eofx.coords.remap._with_irregular")
        xr.testing.assert_equal(field.copy(deep=True).eof.regrid(centred(20)), expected)

    field = noise(centred(5), 2)
    rows = grid([-60, 0, 60], np.arange(0, 360, 30))
    for edge in (20, 40):
        edges = np.array([-90, -edge, edge, 90.0])
        rows["lat_bnds"] = (("lat", "bnds"), np.c_[edges[:-1], edges[1:]])
        rows.lat.attrs["bounds"] = "lat_bnds"
        found = area_mean_by_hand(field.eof.regrid(rows), edges)
        np.testing.assert_allclose(found, area_mean_by_hand(field, np.arange(-90, 91, 5)), 1e-12)


def test_rain_is_no_code():
    field = noise(centred(6), 20)
    random = np.random.default_rng(1)
    rain = random.gamma(0.4, 12, field.shape).round(1) * (random.random(field.shape) < 0.4)
    assert field.copy(data=rain).chunk(time=1).eof.regrid(centred(10)).min() >= 0


def test_a_few_cells_at_the_ice_edge_are_no_codes(shared):
    ice = eofx.open(shared / "wild/sea_ice_fraction_days_no_epoch.nc")
    lazy = ice.eof.regrid(with_poles(3))[0]
    for column in range(0, 120, 6):
        lazy[8:11, column : column + 3].compute()


ICE_ANOMALIES = {
    "from the mean": lambda ice: ice - ice.mean("time"),
    "detrended": lambda ice: ice.eof.anomalies(climatology="mean", detrend=True).chunk(time=40),
    "one map": lambda ice: ice[5] - ice[17],
    "patterns": lambda ice: ice.eof.fit(2, climatology="mean").patterns,
}


@pytest.mark.parametrize("kind", ICE_ANOMALIES)
def test_open_water_is_data_in_anomalies_of_sea_ice(shared, kind):
    ice = eofx.open(shared / "wild/sea_ice_fraction_days_no_epoch.nc").load()
    anomalies = ICE_ANOMALIES[kind](ice)
    found = anomalies.eof.regrid(centred(10))
    xr.testing.assert_identical(found, anomalies.eof.regrid(centred(10), missing=[]))
    if kind in ("from the mean", "one map"):
        expected = ICE_ANOMALIES[kind](ice.eof.regrid(centred(10)))
        np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("name", "attrs", "code", "is_data"),
    [
        ("siconc", {}, 0, True),
        ("sd", {"long_name": "Snow depth"}, 0, True),
        (None, {"standard_name": "sea_ice_area_fraction"}, 0, True),
        ("siconc", {}, 9.99, False),
        ("sst", {"long_name": "Anomaly, outside the ice cover"}, 0, False),
        ("sitemptop", {"standard_name": "sea_ice_surface_temperature"}, 0, False),
    ],
)
def test_only_in_an_amount_of_ice_or_snow_is_a_constant_zero_data(name, attrs, code, is_data):
    field = (noise(centred(6), 4, "f4") - 280).where(smooth(centred(6)) < 1, code)
    field = field.rename(name).drop_attrs(deep=False).assign_attrs(attrs)
    if is_data:
        assert field.eof.regrid(centred(10)).notnull().all()
    else:
        with pytest.raises(InputError, match=rf"missing=\[{code}\]"):
            field.eof.regrid(centred(10))


def test_a_section_changes_only_the_axis_that_it_has():
    field = noise(centred(4))
    whole = field.eof.regrid(centred(10))
    xr.testing.assert_allclose(field.mean("lon").eof.regrid(whole), whole.mean("lon"))
    xr.testing.assert_allclose(field.eof.regrid(whole.mean("lon")).mean("lon"), whole.mean("lon"))
    row = field.sel(lat=4)
    xr.testing.assert_allclose(row.eof.regrid(whole).mean("lon"), row.mean("lon"))
    point = field.eof.regrid(grid([5], [7]).squeeze())
    xr.testing.assert_allclose(point, field.interp(lat=5.0, lon=7.0))


def test_a_dataset_keeps_what_is_still_true(tmp_path):
    field = noise(centred(6), 24).assign_attrs(units="K", cell_measures="area: areacella")
    starts = xr.date_range("1999-12", periods=25, freq="MS")
    dataset = field.to_dataset().assign_attrs(source_id="M", nominal_resolution="500 km")
    dataset["time_bnds"] = (("time", "bnds"), np.c_[starts[:-1], starts[1:]])
    dataset.time.attrs["bounds"] = "time_bnds"
    dataset["areacella"] = 4e11 * np.cos(np.deg2rad(field.lat)) * xr.ones_like(field.lon)
    dataset.areacella.attrs = {"units": "m2"}
    dataset["orography"] = smooth(field)
    dataset["u"] = field.rename(lon="lon_u").assign_coords(lon_u=field.lon.values + 3)
    dataset.f.encoding = {"dtype": "int16", "scale_factor": 0.5, "chunksizes": (1, 30, 60)}
    result = dataset.eof.regrid(centred(10))
    times = ("time", "time_start", "time_end")
    assert set(result.variables) == {"f", "u", "orography", "lat", "lon", *times}
    assert result.attrs == {"source_id": "M"}
    assert set(result.f.attrs) == {"units", "regridded"}
    assert result.u.shape == result.f.shape
    assert result.f.eof.fit(1, months=[12]).pcs.time.dt.year.values.tolist() == [1999, 2000]
    result.to_netcdf(tmp_path / "saved.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "saved.nc").f, result.f)


@pytest.fixture
def reads(monkeypatch):
    """The shape of each block that is read from files."""
    shapes = []
    read = Joined.__getitem__

    def noting(self, key):
        values = read(self, key)
        shapes.append(values.shape)
        return values

    monkeypatch.setattr(Joined, "__getitem__", noting)
    return shapes


@pytest.mark.parametrize("attrs", [{}, {"valid_range": [0.0, 400.0]}])
def test_only_what_is_needed_is_read_and_only_once(attrs, reads, tmp_path):
    field = noise(centred(2), 36, "f4").assign_attrs(attrs)
    field.to_netcdf(tmp_path / "field.nc")
    opened = eofx.open(tmp_path / "field.nc")
    lazy = pickle.loads(pickle.dumps(opened.eof.regrid(centred(10).sel(lat=slice(0, 90)))))
    expected = field.eof.regrid(lazy)
    assert not reads
    xr.testing.assert_equal(lazy[7, :, 3:5], expected[7, :, 3:5])
    assert set(reads) == {(1, 45, 32)}
    reads.clear()
    options = {"months": "DJF", "lat": (20, 90)}
    found = lazy.eof.fit(2, **options)
    assert reads == [(9, 35, 180)]
    xr.testing.assert_allclose(found.patterns, expected.eof.fit(2, **options).patterns, atol=1e-4)


def test_a_file_in_tiles_is_regridded_in_bands(reads, monkeypatch, tmp_path):
    monkeypatch.setattr(workspace, "_BLOCK_BYTES", 20_000)
    monkeypatch.setattr(averaging, "_FEWEST_CELLS", 1)
    monkeypatch.setattr("eofx.io.fields.lazy.BLOCK_BYTES", 20_000)
    field = noise(centred(5), 36, "f4")
    field.to_netcdf(tmp_path / "field.nc", encoding={"f": {"chunksizes": (36, 2, 36)}})
    for target in (centred(10), mesh(100)):
        expected = field.eof.regrid(target)
        xr.testing.assert_equal(field.chunk(lat=2, lon=36).eof.regrid(target), expected)
        reads.clear()
        xr.testing.assert_equal(
            eofx.open(tmp_path / "field.nc").eof.regrid(target).compute(), expected
        )
        assert max(np.prod(shape) for shape in reads) <= field.size / 4
    reads.clear()
    eofx.open(tmp_path / "field.nc").eof.regrid(centred(10)).compute()
    assert sum(np.prod(shape) for shape in reads) == field.size


def test_a_dask_array_computes_only_the_chunks_selected():
    computed = []

    def noting(block):
        computed.append(block.shape)
        return block

    field = noise(centred(10), 12).expand_dims(member=2, level=3).chunk(time=3, member=1)
    field = field.copy(data=field.data.map_blocks(noting, meta=np.empty((0,) * 5)))
    with dask.config.set(scheduler="synchronous"):
        lazy = field.eof.regrid(field.isel(lon=slice(None, None, 2)))
        assert not computed
        lazy.isel(time=4, member=0).compute()
    assert len(computed) == 1


def test_bad_input_is_refused():
    field = noise(centred(10))
    with pytest.raises(NoOverlapError, match="overlap"):
        field.sel(lat=slice(0, 90)).eof.regrid(field.sel(lat=slice(-90, -30)))
    with pytest.raises(InputError, match="needs latitude and longitude"):
        field.eof.regrid(field.drop_vars(["lat", "lon"]))
    with pytest.raises(InputError, match="no axis"):
        field[:, 0, 0].eof.regrid(field)
    with pytest.raises(InputError, match="rename"):
        field.rename(time="cell").eof.regrid(mesh(300))
    with pytest.raises(InputError, match="conservative"):
        field.eof.regrid(field, method="nearest")
    with pytest.raises(InputError, match="min_area"):
        field.eof.regrid(field, min_area=50)
    with pytest.raises(TypeError, match="patterns"):
        field.eof.regrid(field.eof.fit(1, climatology=None))


def test_modes_on_two_grids_are_compared():
    heights = eofx.datasets.sample()
    modes = heights.eof.fit(3)
    target = grid(np.arange(22, 80, 4), np.arange(283, 398, 5))
    other = heights.eof.regrid(target).eof.fit(3)
    with pytest.raises(InputError, match="regrid=True"):
        modes.compare(other)
    for found in (modes.compare(other, regrid=True), other.compare(modes, regrid=True)):
        assert found.match.values.tolist() == [1, 2, 3]
        assert found.pattern_correlation.min() > 0.99
    small = heights.eof.regrid(grid(np.arange(50, 70), np.arange(-40, -10))).eof.fit(1)
    at_small = modes.patterns.sel(lat=slice(50, 69), lon=slice(-40, -11))
    theirs = small.patterns[0].interp_like(at_small).drop_vars("mode")
    weights = np.cos(np.deg2rad(at_small.lat))
    sums = [
        (a * b * weights).sum(("lat", "lon"))
        for a, b in itertools.combinations_with_replacement((at_small, theirs), 2)
    ]
    expected = sums[1] / np.sqrt(sums[0] * sums[2])
    np.testing.assert_allclose(
        modes.compare(small, regrid=True).congruence[:, 0], expected, atol=0.06
    )
    fringe = other.patterns.assign_coords(lon=other.patterns.lon + 105).rename(mode="time")
    with pytest.raises(NoOverlapError, match="in common"):
        modes.compare(fringe.drop_vars("time").eof.fit(1), regrid=True)


@pytest.mark.parametrize(
    "name",
    [
        "models/access_tos_tripolar_monthly_2000-2014.nc",
        pytest.param("wild/icon_salinity_unstructured_radians.nc", marks=pytest.mark.slow),
        pytest.param("wild/seam_ps_cubed_sphere_unset_time.nc", marks=pytest.mark.slow),
        "wild/pop_sst_curvilinear_integer_years.nc",
        "wild/cordex_tas_rotated_pole_daily.nc",
        "reported/ukcp18_climatological_bounds.nc",
    ],
)
def test_real_grids_serve_as_source_and_as_target(name, shared):
    field = eofx.open(shared / name)
    there = smooth(centred(2)).eof.regrid(field, method="bilinear")
    assert abs(there - smooth(there)).max() < 1.5e-3  # h² / 8 times the curvature
    back = there.eof.regrid(centred(2))
    assert back.count() > 5
    assert abs(back - smooth(back)).median() < 0.05
    result = field.eof.regrid(centred(4), missing=[])  # ICON's land is 0
    assert result.chunks
    assert result.dtype == field.dtype
    assert set(result.coords) & {"cell_area", "TAREA", "rlat", "i"} == set()
    first = dict.fromkeys(set(result.dims) - {"lat", "lon"}, 0)
    assert field[first].min() <= result[first].min() <= result[first].max() <= field[first].max()


@pytest.mark.parametrize(
    "name",
    ["wild/canesm5_tas_gaussian_noleap.nc", "sst/cobe2_sst_monthly_global_2deg_1950-2009.nc"],
)
def test_cdo_agrees_on_real_files(name, shared, tmp_path):
    words = [
        installed("cdo"),
        "-s",
        "-b",
        "F32",
        "remapcon,r72x36",
        "-seltimestep,1",
        shared / name,
    ]
    subprocess.run([*words, tmp_path / "out.nc"], check=True, capture_output=True)
    expected = eofx.open(tmp_path / "out.nc")
    found = eofx.open(shared / name).eof.regrid(expected, min_area=0)[:1]
    np.testing.assert_allclose(found, expected, atol=2e-3)
