"""What must not matter, and what must come back, whatever the options."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import field

import eofx

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)

options = st.fixed_dictionaries(
    {},
    optional={
        "lat": st.just((-50, 80)),
        "lon": st.just((-130, 90)),
        "detrend": st.sampled_from([True, 2]),
        "base_period": st.just((1982, 1988)),
        "center": st.just(False),
        "climatology": st.sampled_from(["mean", "seasonal", "harmonic"]),
    },
).flatmap(
    lambda common: st.sampled_from(
        [
            {},
            {"months": "DJFM"},
            {"months": [1]},
            {"season": [2]},
            {"season": "NDJ"},
            {"standardize": True},
            {"standardize": "monthly"},
        ]
    ).map(lambda extra: common | extra)
)


@st.composite
def fields(draw):
    da = field(
        seed=draw(st.integers(0, 99)),
        calendar=draw(st.sampled_from(["standard", "noleap", "360_day"])),
    )
    return da.where((da.lat < 40) | (da.lon != 40)) if draw(st.booleans()) else da


def shuffled(da, dim):
    return da.isel({dim: np.random.default_rng(0).permutation(da.sizes[dim])})


CHANGES = {
    "flip": lambda da: da.isel(lat=slice(None, None, -1)),
    "roll": lambda da: da.roll(lon=4, roll_coords=True),
    "origin": lambda da: da.assign_coords(lon=(da.lon + 180) % 360 - 180),
    "transpose": lambda da: da.transpose("lon", "time", "lat"),
    "time last": lambda da: da.transpose("lat", "lon", "time").copy(),
    "shuffle time": lambda da: shuffled(da, "time"),
    "shuffle space": lambda da: shuffled(shuffled(da, "lat"), "lon"),
    "chunk": lambda da: da.chunk(time=17, lat=4, lon=2),
}
NAMES = {"lat": "Latitude", "lon": "LONG", "time": "valid_time"}
changes = st.lists(st.sampled_from(sorted(CHANGES)), min_size=1, max_size=4, unique=True)


def changed(da, names):
    for name in names:
        da = CHANGES[name](da)
    return da


def canonical(patterns):
    return (
        patterns.assign_coords(lon=patterns.lon % 360)
        .sortby(["lat", "lon"])
        .transpose(..., "lat", "lon")
    )


@pytest.mark.slow
@quick
@given(fields(), options, changes, st.sampled_from([1, 1e-12, 100]), st.booleans())
def test_layout_names_and_units_leave_modes_and_signs_alone(da, options, names, factor, gaps):
    if gaps:
        da = da.where(np.random.default_rng(0).random(da.shape) > 0.01)
    expected = da.eof.fit(3, **options)
    found = (changed(da, names) * factor).rename(NAMES).eof.fit(3, **options)
    patterns = found.patterns.rename(Latitude="lat", LONG="lon") / factor
    np.testing.assert_allclose(canonical(patterns), canonical(expected.patterns), atol=1e-6)
    np.testing.assert_allclose(found.pcs, expected.pcs, atol=1e-6)


@quick
@given(fields(), options, changes)
def test_projecting_the_training_data_returns_the_pcs(da, options, names):
    modes = da.eof.fit(3, **options)
    xr.testing.assert_allclose(modes.project(changed(da, names)), modes.pcs, atol=1e-7)


@quick
@given(fields(), options)
def test_all_modes_reconstruct_the_input(da, options):
    modes = da.eof.fit(1.0, **options)
    raw = da.eof.anomalies(
        **options | {"climatology": None, "detrend": False, "standardize": False}
    )
    xr.testing.assert_allclose(modes.reconstruct(anomalies=False), raw, atol=1e-6)
    xr.testing.assert_allclose(
        modes.reconstruct(), da.eof.anomalies(**options | {"standardize": False}), atol=1e-6
    )


@quick
@given(fields(), options)
def test_save_and_load_change_nothing(tmp_path_factory, da, options):
    path = tmp_path_factory.mktemp("saved") / "modes.nc"
    modes = da.eof.fit(3, **options)
    modes.save(path)
    loaded = eofx.load(path)
    assert repr(loaded) == repr(modes)
    xr.testing.assert_identical(loaded.to_dataset(), modes.to_dataset())
    xr.testing.assert_identical(loaded.project(da), modes.project(da))
    xr.testing.assert_identical(
        loaded.reconstruct(anomalies=False), modes.reconstruct(anomalies=False)
    )
