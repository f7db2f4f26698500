"""Areas count only while they describe the cells, and come from wherever CF keeps them."""

import shutil
import subprocess

import numpy as np
import pyproj
import pytest
import xarray as xr
from oracle import assert_matches, coslat, field, monthly_anomalies, pca

import eofx
from eofx.cli import main
from eofx.errors import InputError
from eofx.preprocess.select import one_variable

EDGES = 85 * np.sin(np.linspace(-0.4, 1.3, 25))  # of a stretched grid
LAT = EDGES[:-1] + 0.4 * np.diff(EDGES)
LON = np.arange(0, 120, 5.0)
BANDS = np.diff(np.sin(np.deg2rad(EDGES)))[:, None]
PLAIN = field(n=48, lat=LAT, lon=LON)
UNEVEN = np.r_[-25:20:9, 20:40:1.5, 40:75:7]


def assert_weighted(modes, da, weights):
    assert_matches(modes, pca(monthly_anomalies(da), weights), rtol=1e-7)


def with_bounds():
    return PLAIN.to_dataset().assign(
        lat_bnds=(("lat", "nv"), np.c_[EDGES[:-1], EDGES[1:]]),
        lon_bnds=(("lon", "nv"), np.c_[LON - 2.5, LON + 2.5]),
    )


def with_model_area(share=1.0):
    areas = 3.5e12 * BANDS * np.ones(LON.size) * share
    return PLAIN.assign_coords(areacello=(("lat", "lon"), areas, {"units": "m2"}))


def opened(data, folder):
    data.to_netcdf(folder / "in.nc")
    return eofx.open(folder / "in.nc").load()


def picked(data, dim):
    return data.isel(lat=xr.Variable(dim, [1, 9, 20, 23]), lon=xr.Variable(dim, [3, 0, 9, 5]))


SOURCES = {
    "opened bounds": lambda folder: opened(with_bounds(), folder),
    "opened area": lambda folder: opened(with_model_area(), folder),
    "bare area": lambda folder: with_model_area(),
    "dataset with bounds": lambda folder: with_bounds(),
    "dataset with area": lambda folder: with_model_area().to_dataset().reset_coords(),
}
MOVES = {
    "interp": lambda d: d.interp(lat=UNEVEN),
    "interp evenly": lambda d: d.interp(lat=np.arange(-25, 75, 4.0)),
    "interp in longitude": lambda d: d.interp(lon=np.r_[0:30:2, 30:115:10.0]),
    "relabel": lambda d: d.assign_coords(lat=d.lat - 40),
    "turn over": lambda d: d.assign_coords(lat=d.lat.values[::-1]),
    "pick stations": lambda d: picked(d, "station"),
    "pick points": lambda d: picked(d, "points"),
}


def bare(data):
    da = data["tas"] if isinstance(data, xr.Dataset) else data
    return da.drop_vars(["cell_area", "areacello"], errors="ignore")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("move", MOVES)
def test_areas_do_not_outlive_their_positions(source, move, tmp_path):
    moved = MOVES[move](SOURCES[source](tmp_path))
    np.testing.assert_allclose(moved.eof.fit(3).eigenvalues, bare(moved).eof.fit(3).eigenvalues)


def test_the_record_survives_a_file(tmp_path):
    (tmp_path / "again").mkdir()
    coarse = opened(with_bounds(), tmp_path).coarsen(lat=5, boundary="pad").mean()
    modes = opened(coarse, tmp_path / "again").eof.fit(3)
    np.testing.assert_allclose(modes.eigenvalues, bare(coarse).eof.fit(3).eigenvalues)
    assert "cell_area" not in modes.patterns.coords


KEEPS = {
    "nothing": lambda d: d,
    "slice": lambda d: d.isel(lat=slice(3, 20), lon=slice(2, 9)),
    "stride": lambda d: d.isel(lat=slice(None, None, 2)),
    "reverse": lambda d: d.sortby("lat", ascending=False),
    "other longitudes": lambda d: d.assign_coords(lon=d.lon - 360),
    "round": lambda d: d.assign_coords(lat=d.lat.round(2)),
    "rolling": lambda d: d.rolling(lat=3, center=True, min_periods=1).mean(),
    "stack": lambda d: d.stack(k=("lat", "lon")),
    "one column": lambda d: d.isel(lon=3),
}


@pytest.mark.parametrize("source", ["opened bounds", "opened area", "bare area"])
@pytest.mark.parametrize("keep", KEEPS)
def test_cells_keep_their_areas(source, keep, tmp_path):
    kept = KEEPS[keep](SOURCES[source](tmp_path))
    truth = KEEPS[keep](with_model_area())
    assert_weighted(kept.eof.fit(3), kept, truth.areacello.values)


def test_rows_that_are_dropped_count_as_rows_that_are_masked(tmp_path):
    da = opened(with_bounds(), tmp_path)
    rows = [0, 1, 2, 5, 6, 9, 15, 16, 17, 19, 23]
    assert_weighted(da.isel(lat=rows).eof.fit(3), da.isel(lat=rows), BANDS[rows])


def test_areas_with_a_share_of_sea_are_used_until_they_are_interpolated(tmp_path):
    da = with_model_area(np.random.default_rng(0).uniform(0.2, 1, (24, 24)))
    for data in (da, opened(da, tmp_path)):
        part = data.isel(lon=slice(4, 15))
        assert_weighted(part.eof.fit(3), part, part.areacello.values)
        moved = data.interp(lat=UNEVEN)
        np.testing.assert_allclose(moved.eof.fit(3).eigenvalues, bare(moved).eof.fit(3).eigenvalues)


def test_zonal_means_keep_the_area_of_their_sea():
    sea = 3.5e12 * np.random.default_rng(0).uniform(0.2, 1, 6)
    da = field(n=48).mean("lon").assign_coords(areacello=("lat", sea, {"units": "m2"}))
    assert_weighted(da.eof.fit(3), da, sea)


@pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")
@pytest.mark.parametrize("operator", ["remapbil,r72x36", "gridboxmean,3,3", "invertlat"])
def test_areas_after_cdo_are_those_of_cdo(operator, shared, tmp_path):
    source = shared / "wild/canesm5_tas_gaussian_noleap.nc"
    for arguments in ([operator, source, "a.nc"], ["gridarea", "a.nc", "areas.nc"]):
        subprocess.run(["cdo", "-s", *arguments], cwd=tmp_path, check=True, capture_output=True)
    da = eofx.open(tmp_path / "a.nc")
    areas = xr.load_dataset(tmp_path / "areas.nc").cell_area.values
    values = da.values.astype(float)
    truth = pca(values - values.mean(axis=0), areas)
    # CDO joins the corners by great circles, not by parallels.
    np.testing.assert_allclose(da.eof.fit(3, climatology="mean").eigenvalues, truth[0], rtol=5e-3)


def test_catchments_keep_their_own_area():
    da = picked(PLAIN, "station")
    da = da.assign_coords(area=("station", [5.0, 1, 20, 3]))
    assert_weighted(da.eof.fit(3), da, da.area.values)


def test_a_curvilinear_models_area(shared):
    da = eofx.open(shared / "wild/pop_sst_curvilinear_integer_years.nc").load()
    da = da.assign_coords(nlat=np.arange(37), nlon=np.arange(26))
    moved = da.interp(nlat=np.r_[0:10:0.5, 10:36:3])
    expected = moved.drop_vars("TAREA").eof.fit(3).eigenvalues
    np.testing.assert_allclose(moved.eof.fit(3).eigenvalues, expected)
    assert "TAREA" in da.isel(nlat=slice(None, None, 3)).eof.fit(1).patterns.coords


def test_bounds_that_are_repeated_along_time(tmp_path):
    ds = with_bounds()
    ds["lat_bnds"] = ds.lat_bnds.expand_dims(time=ds.time)
    ds.isel(time=slice(24)).to_netcdf(tmp_path / "a.nc")
    ds.isel(time=slice(24, None)).to_netcdf(tmp_path / "b.nc")
    for data in (ds, eofx.open(tmp_path / "*.nc")):
        assert_matches(first(data), expected(BANDS))


def first(data):
    """The modes of the one field, whether it is in a Dataset or not."""
    return one_variable(data).eof.fit(3)


def expected(weights):
    return pca(monthly_anomalies(PLAIN), weights)


OPENERS = {
    "eofx": eofx.open,
    "dataset": xr.load_dataset,
    "undecoded": lambda path: xr.load_dataset(path, decode_cf=False),
    "linked array": lambda path: xr.load_dataset(path, decode_coords="all").tas,
}


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("measures", ["volume: vol area: ar", "area: ar volume: vol"])
def test_cell_measures_by_name(measures, opener, tmp_path):
    areas, volumes = np.random.default_rng(0).uniform(1, 9, (2, 24, 24))
    dims = ("lat", "lon")
    da = PLAIN.assign_attrs(cell_measures=measures)
    xr.Dataset({"tas": da, "ar": (dims, areas), "vol": (dims, volumes)}).to_netcdf(
        tmp_path / "a.nc"
    )
    assert_matches(first(OPENERS[opener](tmp_path / "a.nc")), expected(areas))


def test_a_volume_is_no_area():
    volumes = np.random.default_rng(0).uniform(1, 9, (24, 24))
    da = field(n=48).assign_attrs(cell_measures="volume: vol")
    ds = xr.Dataset({"tas": da, "vol": (("lat", "lon"), volumes[:6, :9])})
    assert_weighted(first(ds), da, coslat(da))


def gathered(start=0):
    cells = np.r_[np.sort(np.random.default_rng(0).choice(575, 60, replace=False)), 575]
    values = PLAIN.values.reshape(48, -1)[:, cells]
    ds = with_bounds().assign(tas=(("time", "land"), values))
    ds = ds.assign_coords(land=("land", cells + start, {"compress": "lat lon"}))
    return ds, cells


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("opener", ["eofx", "dataset", "undecoded"])
def test_a_gathered_grid(opener, start, tmp_path):
    ds, cells = gathered(start)
    ds.to_netcdf(tmp_path / "in.nc")
    data = OPENERS[opener](tmp_path / "in.nc")
    modes = first(data)
    assert_weighted(modes, ds.tas, BANDS[cells // 24, 0])
    np.testing.assert_array_equal(modes.patterns.lon, LON[cells % 24])
    np.testing.assert_allclose(modes.project(data), modes.pcs, atol=1e-8)
    np.testing.assert_allclose(data.eof.fit(3).eigenvalues, modes.eigenvalues)
    modes.save(tmp_path / "modes.nc")
    np.testing.assert_allclose(eofx.load(tmp_path / "modes.nc").project(data), modes.pcs, atol=1e-8)


def test_a_gathered_array_without_its_grid(tmp_path, capsys):
    ds, cells = gathered()
    areas = xr.DataArray(BANDS[cells // 24, 0], dims="land")
    with pytest.raises(InputError, match=r"whole Dataset.*weights=.*weights=None"):
        ds.tas.eof.fit(3)
    assert_weighted(first(ds), ds.tas, areas.values)
    assert_weighted(ds.tas.eof.fit(3, weights=areas), ds.tas, areas.values)
    assert_weighted(ds.tas.eof.fit(3, weights=None), ds.tas, 1)

    ds.tas.to_netcdf(tmp_path / "in.nc")
    areas.rename("w").to_netcdf(tmp_path / "w.nc")
    command = ["fit", f"{tmp_path}/in.nc", "-n", "3", "-o", f"{tmp_path}/modes.nc"]
    assert main(command) == 1
    assert "--weights none" in capsys.readouterr().err
    assert main([*command, "--weights", f"{tmp_path}/w.nc"]) == 0
    assert_weighted(eofx.load(tmp_path / "modes.nc"), ds.tas, areas.values)


X = np.linspace(-3e6, 2.5e6, 24)
Y = np.linspace(3e6, -2e6, 24)
POLAR = pyproj.CRS.from_epsg(3413)


def projected(crs=POLAR, x=X, y=Y, units=None):
    attrs = {"units": units} if units else {}
    da = PLAIN.rename(lat="y", lon="x").assign_coords(x=("x", x, attrs), y=("y", y, attrs))
    return da.assign_coords(spatial_ref=((), 0, crs.to_cf()))


def geodesic_areas(crs, x, y):
    """Of a small square about each centre, on the ellipsoid."""
    to_degrees = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform
    east = 500 * np.array([-1, 1, 1, -1])
    north = 500 * np.array([-1, -1, 1, 1])
    area_of = crs.get_geod().polygon_area_perimeter
    return np.array([[area_of(*to_degrees(i + east, j + north))[0] for i in x] for j in y])


def assert_on_map(modes, da, crs=POLAR):
    areas = geodesic_areas(crs, da.x.values, da.y.values)
    assert_matches(modes, pca(monthly_anomalies(da), areas), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("code", [3413, 6931, 3031, 3035])
def test_projections(code):
    crs = pyproj.CRS.from_epsg(code)
    da = projected(crs)
    assert_on_map(da.eof.fit(3), da, crs)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize(("units", "metres"), [("m", 1), ("km", 1000)])
def test_a_mapping_in_a_file(units, metres, opener, tmp_path):
    ds = projected(x=X / metres, y=Y / metres, units=units).to_dataset().reset_coords()
    ds.tas.attrs["grid_mapping"] = "spatial_ref"
    ds.to_netcdf(tmp_path / "in.nc")
    data = OPENERS[opener](tmp_path / "in.nc")
    modes = first(data)
    assert_on_map(modes, projected())
    modes.save(tmp_path / "modes.nc")
    np.testing.assert_allclose(eofx.load(tmp_path / "modes.nc").project(data), modes.pcs, atol=1e-8)


@pytest.mark.parametrize("false_easting", [400, 400_000])
def test_a_false_origin_in_kilometres_or_metres(false_easting):
    mapping = {
        "grid_mapping_name": "transverse_mercator",
        "longitude_of_central_meridian": -2.0,
        "latitude_of_projection_origin": 49.0,
        "scale_factor_at_central_meridian": 1.0,
        "false_easting": false_easting,
    }
    da = projected(x=400 + 10 * np.arange(24), y=10 * np.arange(24), units="km")
    patterns = da.assign_coords(spatial_ref=((), 0, mapping)).eof.fit(1).patterns
    np.testing.assert_allclose([patterns.lat[0, 0], patterns.lon[0, 0]], [49, -2])


CONE = pyproj.CRS("+proj=lcc +lat_1=50 +lat_2=50 +lat_0=50 +lon_0=-107 +R=6371229")
CONE_ATTRS = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": 50.0,
    "longitude_of_central_meridian": -107.0,
    "latitude_of_projection_origin": 50.0,
    "earth_radius": 6371229.0,
}
DIALECTS = {
    "cf": (CONE, CONE_ATTRS),
    "radius in kilometres": (CONE, CONE_ATTRS | {"earth_radius": 6371.229}),
    "numbers as text": (CONE, {key: str(value) for key, value in CONE_ATTRS.items()}),
    "proj4": (CONE, {"proj4": CONE.srs}),
    "incomplete": (CONE, {"grid_mapping_name": "lambert_conformal_conic", "proj4text": CONE.srs}),
    "epsg": (POLAR, {"epsg_code": "EPSG:3413"}),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_of_a_mapping(dialect):
    crs, attrs = DIALECTS[dialect]
    da = projected().assign_coords(spatial_ref=((), 0, attrs))
    modes = da.eof.fit(3)
    assert_on_map(modes, da, crs)
    lon, _ = pyproj.Proj(crs)(*np.meshgrid(X, Y), inverse=True)
    np.testing.assert_allclose(modes.patterns.lon, lon)


def test_kilometres_without_units_are_not_taken_for_metres(tmp_path):
    ds = projected(x=X / 1000, y=Y / 1000).to_dataset().reset_coords()
    ds.tas.attrs["grid_mapping"] = "spatial_ref"
    da = opened(ds, tmp_path)
    with pytest.raises(InputError, match="axes with units"):
        da.eof.fit(3)
    da.x.attrs["units"] = da.y.attrs["units"] = "km"
    assert_on_map(da.eof.fit(3), projected())


def test_a_projected_grid_that_is_stacked(tmp_path):
    stacked = opened(projected(), tmp_path).stack(k=("y", "x"))
    truth = pca(monthly_anomalies(stacked), geodesic_areas(POLAR, X, Y).ravel())
    assert_matches(stacked.eof.fit(3), truth, rtol=1e-5, atol=1e-4)


def test_a_rotated_pole_gives_the_positions_that_the_model_wrote(shared):
    ds = xr.load_dataset(shared / "wild/cordex_tas_rotated_pole_daily.nc")
    modes = first(ds.drop_vars(["lat", "lon"]))
    np.testing.assert_allclose(modes.patterns.lat, ds.lat, atol=1e-3)
    np.testing.assert_allclose((modes.patterns.lon - ds.lon.values + 180) % 360, 180, atol=1e-3)


def test_positions_follow_x_and_y(tmp_path):
    coarse = opened(projected(), tmp_path).coarsen(x=2, y=3).mean()
    modes = coarse.eof.fit(3)
    assert_on_map(modes, coarse)
    lon, _ = pyproj.Proj(POLAR)(*np.meshgrid(coarse.x, coarse.y), inverse=True)
    np.testing.assert_allclose(modes.patterns.lon, lon)


def test_a_geographic_mapping():
    da = projected(pyproj.CRS.from_epsg(4326), LON, np.linspace(70, 1, 24))
    modes = da.eof.fit(3, lat=(20, 90))
    north = da.sel(y=slice(90, 20))
    assert_weighted(modes, north, np.cos(np.deg2rad(north.y.values))[:, None])


def test_a_mask_and_weights_on_a_projected_grid():
    da = projected()
    west = (da.x < 0) & (da.y < 9e9)
    assert_on_map(da.eof.fit(3, mask=west), da.where(west))
    assert_weighted(da.eof.fit(3, weights=1.0 + west), da, 1.0 + west.T.values)


def test_a_mapping_among_the_global_attributes(shared):
    ds = xr.load_dataset(shared / "reported/nsidc_sea_ice_flags_stereographic.nc")
    ice = xr.concat([ds, ds * 0.5, ds * 0.2], "k").squeeze("time", drop=True)
    patterns = ice.assign_attrs(ds.attrs).eof.fit(1, dim="k").patterns
    lon, _ = pyproj.Proj("EPSG:3411")(*np.meshgrid(ds.xgrid, ds.ygrid), inverse=True)
    np.testing.assert_allclose(patterns.lon, lon, atol=1e-3)


def test_an_unreadable_mapping_leaves_the_areas_unknown():
    da = projected().assign_coords(spatial_ref=((), 0, {"grid_mapping_name": "of my own"}))
    with pytest.raises(InputError, match=r"no latitude.*weights=None"):
        da.eof.fit(3)
    assert_weighted(da.eof.fit(3, weights=None), da, 1)


FINE = field(n=48, lat=np.arange(0, 61, 2.5), lon=np.arange(0, 61, 2.5))


@pytest.mark.parametrize(
    "grid",
    [
        {"lat": np.linspace(0, 60, 20)},
        {"lat": np.arange(0, 61, 2.0)},
        {"lon": np.arange(0, 61, 3.75)},
        {"lat": np.r_[0:31:2.5, 32:60:3.1]},
        {"lat": np.arange(0, 61, 2.0), "lon": np.arange(0, 61, 2.0)},
    ],
)
def test_other_grids_are_not_compared_on_stray_cells(grid):
    other = FINE.interp(grid)
    modes = other.eof.fit(3)
    with pytest.raises(InputError, match="regrid=True"):
        modes.compare(FINE.eof.fit(3))
    with pytest.raises(InputError, match=r"eof\.regrid"):
        FINE.eof.fit(3).orient(like=modes)
    regridded = FINE.eof.regrid(other, method="bilinear").eof.fit(3)
    np.testing.assert_allclose(modes.compare(regridded).pattern_correlation, 1)


def test_other_layouts_are_not_compared_on_stray_cells():
    stacked = FINE.interp(lon=np.arange(0, 61, 3.75)).stack(k=("lat", "lon"))
    with pytest.raises(InputError, match="another grid"):
        FINE.eof.fit(3).compare(stacked.eof.fit(3))
    da = projected()
    with pytest.raises(InputError, match="another grid"):
        da[:, ::2, ::2].eof.fit(3).compare(da[:, ::3, ::3].eof.fit(3))
    same = FINE.eof.fit(3).compare(FINE.stack(k=("lat", "lon")).eof.fit(3))
    np.testing.assert_allclose(same.pattern_correlation, 1)


@pytest.mark.parametrize("levels", ["bottom_top_stag", "s_w", "ilev", "zi", "Zp1", "siglev"])
def test_staggered_levels_are_levels(levels):
    da = xr.concat([PLAIN, PLAIN.roll(time=5)], levels).transpose("time", ...)
    found = da.eof.fit(3).eigenvalues
    np.testing.assert_allclose(found, da.rename({levels: "level"}).eof.fit(3).eigenvalues)


@pytest.mark.parametrize(("name", "lat"), [("W", "XLAT"), ("U", "XLAT_U"), ("V", "XLAT_V")])
def test_wrf_variables_have_their_own_positions(name, lat, shared):
    path = shared / "reported/wrf_staggered_levels.nc"
    modes = eofx.open(path, name).eof.fit(1, climatology="mean")
    with xr.open_dataset(path) as ds:
        np.testing.assert_array_equal(modes.patterns[lat], ds[lat].squeeze())
        values = ds[name].values.astype(float)
    unweighted = pca(values - values.mean(axis=0), 1)  # the cells are of nearly one size
    np.testing.assert_allclose(modes.eigenvalues, unweighted[0][:1], rtol=1e-3)


def test_domains_that_only_touch_are_not_compared():
    with pytest.raises(InputError, match="in common"):
        FINE.eof.fit(3, lon=(0, 30)).compare(FINE.eof.fit(3, lon=(27, 60)))
    halves = xr.concat([FINE.where(FINE.lon <= 30), FINE.where(FINE.lon >= 30)], "member")
    with pytest.raises(InputError, match="in common"):
        halves.eof.fit(3, by="member")


@pytest.mark.parametrize("region", [{"lat": (20, 30), "lon": (10, 20)}, {"lat": (30, 30)}])
def test_a_region_is_compared_with_the_whole(region):
    whole = FINE.eof.fit(1)
    part = FINE.eof.fit(1, **region)
    roots = np.sqrt(np.cos(np.deg2rad(part.patterns.lat)))
    a = (part.patterns * roots).values.ravel()
    b = (whole.patterns * roots).sel(lon=part.patterns.lon).values.ravel()
    correlation = abs(a @ b) / np.sqrt(a @ a * (b @ b))
    np.testing.assert_allclose(part.compare(whole).pattern_correlation, correlation)
    np.testing.assert_allclose(whole.compare(part).pattern_correlation, correlation)
