"""Saved files as CDO, the IOOS compliance checker and xarray read them."""

import json
import subprocess

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from programs import installed
from saved_cases import CASES, OTHER, TAS, levels

import eofx
from eofx.coords import roles
from eofx.io import saved

REAL = {
    "reanalysis/ncep_slp_djf_global_1949-2010": None,
    "wild/cesm_pop_levels_end_of_month": "NO3",
    "wild/cordex_tas_rotated_pole_daily": None,
    "wild/era5_five_cities_daily": "tas",
}


# The checker takes about a second for each file. Between them, these meet all that saving mends.
CHECKED = (
    "by_level",
    "curvilinear_lags",
    "depth_unknown",
    "mca_grids",
    "skill",
    "skill_lim",
    "pooled_season",
    "split",
    "stale",
    "stations_unsorted",
    "years",
)


def cdo(*arguments):
    """What it prints. Any warning fails the test."""
    ended = subprocess.run([installed("cdo"), *map(str, arguments)], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "warning" not in (ended.stdout + ended.stderr).lower(), ended.stderr
    return ended.stdout


def cf_errors(paths, folder):
    """No file names a `standard_name_vocabulary`, so the checker uses its own table, offline."""
    report = folder / "report.json"
    command = [installed("compliance-checker"), "-t", "cf:1.10", "-f", "json_new", "-o", report]
    ended = subprocess.run([*command, *paths], capture_output=True, text=True)
    assert "exceptions occurred" not in ended.stderr, ended.stderr
    reports = json.loads(report.read_text())
    assert len(reports) == len(paths)
    errors = []
    for path, found in reports.items():
        for check in found["cf:1.10"]["high_priorities"]:
            passed, possible = check["value"]
            if passed < possible:
                errors.append((path, check["msgs"]))
    return errors


@pytest.fixture(scope="module")
def result_and_file(tmp_path_factory):
    """Fits and saves each case once."""
    folder = tmp_path_factory.mktemp("saved")
    results = {}

    def get(kind):
        if kind not in results:
            results[kind] = CASES[kind]()
            results[kind].save(folder / f"{kind}.nc")
        return results[kind], folder / f"{kind}.nc"

    return get


def sets_of_modes(result):
    """By the prefix of their variables."""
    if isinstance(result, eofx.Coupled):
        return {"left_": result.left, "right_": result.right}
    if isinstance(result, eofx.Calibration | eofx.LinearInverseModel | eofx.Regimes):
        return {"modes_": result.modes}
    if isinstance(result, eofx.Skill):
        return {}  # its maps are its own
    return {"": result}


def patterns_of(result):
    """By their names in the file."""
    if isinstance(result, eofx.Skill):
        return {name: getattr(result, name) for name in ("correlation", "rmse", "rpss")}
    found = {}
    for prefix, modes in sets_of_modes(result).items():
        patterns = modes.patterns
        if isinstance(patterns, xr.Dataset):
            found |= {f"{prefix}{name}_patterns": array for name, array in patterns.items()}
        else:
            found[f"{prefix}patterns"] = patterns
    return found


def values_by_cdo(*arguments):
    return np.array(cdo("-s", "outputf,%.12g,1", *arguments).split(), float)


def copied_by_cdo(path):
    copy = path.with_suffix(".copy")
    cdo("-O", "copy", path, copy)
    return xr.load_dataset(copy, decode_times=False, decode_timedelta=False)


def assert_cdo_places(path, name, expected):
    """Every value of a map in its layer, at its latitude and longitude."""
    lat, lon = roles.positions(expected)
    if lat is None or lon is None or not (lat.ndim and lon.ndim):
        return
    expected = expected.transpose(..., *dict.fromkeys(lat.dims + lon.dims))
    table = cdo("-s", "outputtab,nohead,lat:14,lon:14,value:16", f"-selname,{name}", path)
    found = np.loadtxt(table.splitlines(), ndmin=2).T
    assert_allclose(found[0], lat.set_dims(dict(expected.sizes)).values.ravel(), atol=1e-3)
    turns = (found[1] - lon.set_dims(dict(expected.sizes)).values.ravel()) / 360
    assert_allclose(turns, turns.round(), atol=1e-5)
    assert_allclose(found[2], expected.values.ravel(), rtol=1e-5)


def as_cdo_names_it(name, array, copy):
    if np.iscomplexobj(array):
        return {f"{name}_real": array.real, f"{name}_imag": array.imag}
    return {name if name in copy else f"{name}_layers": array}


def in_cdo_order(array):
    return array.transpose("time", ..., "lat", "lon", missing_dims="ignore").values.ravel()


def assert_cdo_reads(result, path):
    copy = copied_by_cdo(path)
    if isinstance(result, eofx.Evaluation):
        assert_cdo_places(path, "observed", result.observed)
        assert_array_equal(copy["pattern_layers"].values.ravel(), in_cdo_order(result.pattern))
        return
    for name, patterns in patterns_of(result).items():
        for key, part in as_cdo_names_it(name, patterns, copy).items():
            assert_array_equal(copy[key].values.ravel(), in_cdo_order(part))
            assert_cdo_places(path, key, part)
    for prefix, modes in sets_of_modes(result).items():
        for key, part in as_cdo_names_it(f"{prefix}pcs", modes.pcs, copy).items():
            assert_array_equal(copy[key].values.ravel(), in_cdo_order(part))


@pytest.mark.parametrize("kind", CASES)
def test_loading_gives_back_exactly_what_was_saved(result_and_file, kind):
    result, path = result_and_file(kind)
    loaded = eofx.load(path)
    assert repr(loaded) == repr(result)
    groups = loaded._to_groups()
    for name, group in result._to_groups().items():
        xr.testing.assert_identical(groups[name], group)
        for key, variable in group.variables.items():
            assert groups[name][key].dtype == variable.dtype or variable.dtype.kind in "OU"


@pytest.mark.parametrize("kind", CASES)
def test_cdo_reads_every_pattern_and_pc_without_a_warning(result_and_file, kind):
    installed("cdo")
    assert_cdo_reads(*result_and_file(kind))


@pytest.mark.slow
def test_the_checker_finds_no_error(result_and_file, tmp_path):
    installed("compliance-checker")
    assert cf_errors([result_and_file(kind)[1] for kind in CHECKED], tmp_path) == []


def test_the_checker_does_find_errors_in_a_bare_file(tmp_path):
    TAS.to_netcdf(tmp_path / "bare.nc")
    assert cf_errors([tmp_path / "bare.nc"], tmp_path)


def test_fits_of_real_files(shared, tmp_path):
    paths = []
    for name, variable in REAL.items():
        modes = eofx.open(shared / f"{name}.nc", variable)[:24].eof.fit(2, climatology="mean")
        paths.append(tmp_path / f"{len(paths)}.nc")
        modes.save(paths[-1])
        assert_cdo_reads(modes, paths[-1])
    assert cf_errors(paths, tmp_path) == []


def test_cdo_reads_pooled_pcs_at_their_dates_and_knows_the_seasons(result_and_file):
    modes, path = result_and_file("pooled_season")
    second = values_by_cdo("-sellevel,2", "-selname,pcs", path)
    assert_allclose(second, modes.pcs.sel(mode=2).transpose("time", "member").values.ravel())
    dates = cdo("-s", "showdate", path).split()
    assert dates == modes.pcs.time.dt.strftime("%Y-%m-%d").values.tolist()
    assert "Bounds = true" in cdo("sinfon", path)
    with xr.open_dataset(path) as file:
        assert (file.time_bnds[:, 0] == modes.pcs.time_start).all()
        assert (file.time_bnds[:, 1] == modes.pcs.time_end).all()


def test_the_commands_of_the_manual(result_and_file, tmp_path):
    modes, path = result_and_file("plain")
    cdo("select,name=patterns,level=1", path, tmp_path / "first.nc")
    first = xr.load_dataarray(tmp_path / "first.nc")
    xr.testing.assert_equal(first, modes.patterns.sel(mode=[1]).reset_coords(drop=True))
    lines = cdo("-s", "outputts", "-select,name=pcs,level=1", path).splitlines()
    assert_allclose(np.loadtxt(lines, usecols=2), modes.pcs.sel(mode=1))


def test_cdo_weights_a_grid_that_crosses_greenwich(result_and_file):
    modes, path = result_and_file("wrapped")
    found = values_by_cdo("-zonmean", "-selname,patterns", path)
    assert_allclose(found, modes.patterns.mean("lon").values.ravel())
    areas = values_by_cdo("-gridarea", "-selname,patterns", path)
    assert_allclose(areas[:4], areas[0])


@pytest.mark.parametrize(("first", "region"), [(0, (-40, 30)), (-180, (150, -150)), (0, (30, 10))])
def test_cdo_weights_a_region_in_two_parts_of_the_axis(tmp_path, first, region):
    coords = {"time": TAS.time, "lat": np.arange(70, 20, -5), "lon": first + np.arange(0, 360, 10)}
    field = xr.DataArray(np.random.default_rng(0).normal(size=(TAS.time.size, 10, 36)), coords)
    modes = eofx.fit(field, 2, lon=region)
    expected = modes.patterns.weighted(np.cos(np.deg2rad(field.lat))).mean(["lat", "lon"])
    modes.save(tmp_path / "modes.nc")
    saved.export(tmp_path / "maps.nc", modes.patterns.rename("patterns"))
    for path in (tmp_path / "modes.nc", tmp_path / "maps.nc"):
        found = values_by_cdo("-fldmean", "-selname,patterns", path)
        assert_allclose(found, expected, atol=3e-4)  # CDO's cells are bounded by great circles
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "maps.nc"), modes.patterns)


@pytest.mark.parametrize("kind", ["plain", "by", "extended", "table", "pressure", "season", "ppca"])
def test_xarray_reads_what_to_dataset_gives(result_and_file, kind):
    result, path = result_and_file(kind)
    with xr.open_dataset(path) as file:
        for name, array in result.to_dataset().items():
            xr.testing.assert_equal(file[name].transpose(*array.dims), array)


def test_more_members_add_no_variable(tmp_path):
    """Which keeps the time of a save in proportion to their number."""
    names = []
    for count in (2, 6):
        eofx.fit(TAS.expand_dims(member=count), 2, by="member").save(tmp_path / "modes.nc")
        with netCDF4.Dataset(tmp_path / "modes.nc") as file:
            assert not file.groups
            names.append(list(file.variables))
    assert names[0] == names[1]


@pytest.mark.parametrize("kind", ["plain", "season", "months", "years"])
def test_an_exported_series_is_read_as_an_index(result_and_file, tmp_path, kind):
    pc = result_and_file(kind)[0].pcs.sel(mode=1, drop=True)
    saved.export(tmp_path / "pc.nc", pc)
    pc.drop_encoding().to_netcdf(tmp_path / "bare.nc")
    index = eofx.read_index(tmp_path / "pc.nc")
    assert_array_equal(index, pc)
    xr.testing.assert_equal(index, eofx.read_index(tmp_path / "bare.nc"))


def test_exported_maps_and_series(tmp_path):
    modes = eofx.fit(TAS, 2, season="DJF")
    arrays = {
        "regression": modes.regression_map(OTHER).rename("map"),
        "levels": modes.correlation_map(levels(units="hPa")).rename("map"),
        "projection": modes.project(levels().rename(level="member")),
    }
    paths = {name: tmp_path / f"{name}.nc" for name in arrays}
    for name, array in arrays.items():
        saved.export(paths[name], array)
        xr.testing.assert_equal(xr.load_dataarray(paths[name]).transpose(*array.dims), array)

    assert_cdo_places(paths["regression"], "map", arrays["regression"])
    assert_cdo_places(paths["regression"], "p_value", arrays["regression"].p_value)
    assert_cdo_places(paths["levels"], "map_layers", arrays["levels"])
    pcs = copied_by_cdo(paths["projection"]).pcs
    assert_array_equal(pcs.values.ravel(), in_cdo_order(arrays["projection"]))
    assert cf_errors(paths.values(), tmp_path) == []
