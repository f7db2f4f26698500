"""Indices that are later EOFs, and the modes behind any EOF index."""

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import eofx
from eofx.cli.commands import app

FILES = {
    "slp": "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc",
    "z500": "reanalysis/ncep_z500_monthly_global_1981-2024.nc",
    "cobe": "sst/cobe2_sst_monthly_global_2deg_1950-2009.nc",
}
SOUTH = {"lat": slice(-20, -90)}
# The domain, the place of the EOF, and the point at which CVDP makes the pattern negative.
LATER = {
    "npo": ("slp", {"lat": slice(85, 20), "lon": slice(120, 240)}, 2, (65, 185)),
    "psa1": ("z500", SOUTH, 2, (-62.5, 210)),
    "psa2": ("z500", SOUTH, 3, (-60, 280)),
}


@pytest.fixture(scope="module")
def real(shared):
    return {key: eofx.open(shared / path).compute() for key, path in FILES.items()}


def numpy_pcs(field, n_modes):
    """With unit variance, and the variance fractions."""
    weighted = oracle.monthly_anomalies(field) * np.sqrt(oracle.coslat(field))
    matrix = weighted.reshape(len(field), -1)
    squares, vectors = np.linalg.eigh(matrix @ matrix.T)
    pcs = vectors[:, ::-1][:, :n_modes] * np.sqrt(len(field) - 1)
    return pcs.T, squares[::-1] / squares.sum()


def in_360_days(field):
    start = f"{field.time.dt.year.values[0]}-01-01"
    time = xr.date_range(start, periods=len(field), freq="MS", calendar="360_day", use_cftime=True)
    return field.assign_coords(time=time)


@pytest.mark.parametrize("name", LATER)
def test_later_eofs_equal_numpy_with_the_signs_of_cvdp(real, name):
    key, domain, number, (lat, lon) = LATER[name]
    field = real[key]
    pcs, fractions = numpy_pcs(field.sel(domain), number)
    at_point = oracle.monthly_anomalies(field.sel(lat=[lat], lon=[lon])).ravel()
    expected = -np.sign(pcs[-1] @ at_point) * pcs[-1]
    for form in (field, in_360_days(field).chunk(time=200)):
        found = eofx.index(form, name)
        assert_allclose(found, expected, atol=3e-3)
        assert found.attrs["eof"] == number
        assert found.variance_fraction == pytest.approx(fractions[number - 1], rel=1e-5)


def test_npo_resembles_the_west_pacific_pattern(real, shared):
    west_pacific = eofx.read_index(shared / "indices/cpc_teleconnections_monthly.txt", "WP")
    npo = eofx.index(real["slp"], "npo", months="DJF")
    assert oracle.correlation(npo, west_pacific) == pytest.approx(0.793, abs=6e-4)


def test_psa1_is_negative_in_el_nino(real, shared):
    nino34 = eofx.read_index(shared / "indices/cpc_nino34_anom_monthly.txt")
    r = oracle.correlation(eofx.index(real["z500"], "psa1"), nino34)
    assert r == pytest.approx(-0.364, abs=6e-4)


@pytest.mark.parametrize(
    ("name", "key"), [("npo", "slp"), ("psa1", "z500"), ("psa2", "z500"), ("npgo", "cobe")]
)
def test_mode_and_sign_hold_for_other_periods_and_grids(real, name, key):
    field = real[key]
    whole = eofx.index(field, name)
    for first in range(0, len(field) - 240, 120):
        part = field[first : first + 240, ::-2, ::2]
        r = xr.corr(eofx.index(part, name), whole)
        assert r > 0.6  # two patterns that mix evenly give 0.7 at most


def test_an_eof_that_has_changed_places_is_followed(real):
    springs = real["slp"].sel(time=slice("1988", "2017"))
    found = eofx.index(springs, "npo", season="MAM")
    usual = eofx.anomalies(eofx.index(real["slp"], "npo"), season="MAM")
    second = springs.eof.fit(2, season="MAM", lat=(20, 85), lon=(120, 240)).pcs.sel(mode=2)
    assert found.attrs["eof"] == 1
    assert xr.corr(found, usual) == pytest.approx(0.86, abs=0.006)
    assert abs(xr.corr(second, usual)) == pytest.approx(0.10, abs=0.006)


@pytest.mark.parametrize("ratio", [0.95, 1.05])
@pytest.mark.parametrize("sign", [1, -1])
def test_planted_patterns_of_nearly_equal_variance(real, ratio, sign):
    modes = eofx.fit(real["z500"][:, ::2, ::2], 4, lat=(-90, -20))
    modes = modes.orient(negative_at={2: (-60, 240), 3: (-60, 280)})
    sizes = xr.DataArray([2, sign * ratio, 1, 0.5], dims="mode") / np.sqrt(modes.eigenvalues)
    field = xr.dot(modes.pcs * sizes, modes.patterns).astype(float).drop_attrs()
    assert_allclose(eofx.index(field, "psa1"), sign * modes.pcs.sel(mode=2), atol=0.01)
    assert_allclose(eofx.index(field, "psa2"), modes.pcs.sel(mode=3), atol=0.01)


@pytest.mark.parametrize(
    ("name", "key", "options"),
    [
        ("nao", "slp", {"season": "DJF"}),
        ("nao", "slp", {"months": "DJFM", "base_period": (1961, 1990)}),
        ("nam", "slp", {}),
        ("ao", "slp", {}),
        ("npo", "slp", {"season": "DJF"}),
        ("psa2", "z500", {}),
        ("npgo", "cobe", {}),
    ],
)
def test_the_pc_is_the_index(real, name, key, options, tmp_path):
    field = real[key]
    index = eofx.index(field, name, **options)
    modes = field.eof.index_modes(name, **options)
    pc = modes.pcs.sel(mode=1)
    assert_allclose(pc, index.sel(time=pc.time), atol=2e-3)
    assert modes.variance_fraction.item() == index.variance_fraction
    assert modes.patterns.attrs.get("units") == field.attrs.get("units")
    modes.save(tmp_path / "modes.nc")
    assert eofx.load(tmp_path / "modes.nc").details["index"] == name
    if key == "cobe":  # the modes are those of anomalies, less the global mean
        with pytest.raises(eofx.InputError, match="fitted climatology"):
            modes.project(field)
    else:
        if "months" in options:
            field = field.sel(time=index.time)
        projected = modes.project(field).sel(mode=1, time=index.time)
        assert_allclose(projected, index, atol=2e-3)


def test_the_pattern_is_the_regression_on_the_index(real):
    slp = real["slp"]
    nao = eofx.index_modes(slp, "nao", season="DJF")
    slopes = slp.eof.regression_map(eofx.index(slp, "nao", season="DJF"))
    pattern = nao.patterns.sel(mode=1)
    assert_allclose(pattern, slopes.sel(lat=pattern.lat, lon=pattern.lon), atol=1e-3)
    assert pattern.sel(lat=65, lon=340) < 0
    assert nao.sampling_error.item() > 0
    with pytest.raises(AttributeError, match="no north"):
        eofx.index_modes(slp, "npo", season="DJF").north()


def test_each_member_has_its_modes(real):
    slp = real["slp"][:240, ::2, ::2]
    runs = xr.concat([slp, 2030 - slp], "member").assign_coords(member=["a", "b"])
    modes = eofx.index_modes(runs, "npo")
    assert_allclose(modes.pcs.sel(mode=1), eofx.index(runs, "npo"), atol=2e-3)
    assert_allclose(modes.patterns.sel(member="a"), modes.patterns.sel(member="b"), atol=2e-3)
    with pytest.raises(eofx.InputError, match="Select one"):
        eofx.index_modes(runs.expand_dims(model=2), "npo")


def test_refusals(real):
    with pytest.raises(eofx.InputError, match=r"not an EOF.*regression_map.*npo"):
        eofx.index_modes(real["cobe"], "nino34")
    with pytest.raises(eofx.InputError, match="one pattern for all months"):
        eofx.index_modes(real["slp"], "ao", season="DJF")
    with pytest.raises(eofx.InputError, match="longer record"):
        eofx.index(real["z500"][:36], "psa2", season="JJA")


@pytest.mark.parametrize(("name", "key"), [("npo", "slp"), ("dmi", "cobe")])
def test_command_line(real, shared, name, key, tmp_path):
    output = tmp_path / "index.csv"
    arguments = ["index", name, str(shared / FILES[key]), "--season", "SON", "-o", str(output)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert_allclose(eofx.read_index(output), eofx.index(real[key], name, season="SON"), atol=2e-3)


def test_figures_name_the_index_and_not_the_first_eof(tmp_path):
    time = xr.date_range("1991", periods=48, freq="MS")
    coords = {"time": time, "lat": np.arange(20, 90, 5), "lon": np.arange(120, 245, 5)}
    slp = xr.DataArray(np.random.default_rng(0).normal(size=(48, 14, 25)), coords)
    eofx.index_modes(slp, "npo").save(tmp_path / "npo.nc")
    npo = eofx.load(tmp_path / "npo.nc")
    name = f"NPO ({npo.variance_fraction.item():.1%})"
    titles = [ax.get_title() for ax in npo.plot().axes]
    assert sum(title.endswith(name) for title in titles) == 2  # the map and the series
    assert eofx.index_modes(slp.expand_dims(member=2), "npo").plot().get_suptitle() == "NPO"
    plt.close("all")
