"""The geometry of scattered cells, against SciPy's and against smooth functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import SphericalVoronoi

from eofx.coords import sphere, voronoi
from eofx.coords.interpolate import Neighbours


def fibonacci(n):
    number = np.arange(n)
    return np.rad2deg(np.arcsin(1 - (2 * number + 1) / n)), number * 180 * (3 - 5**0.5) % 360


def scattered(n):
    random = np.random.default_rng(n)
    return np.rad2deg(np.arcsin(random.uniform(-1, 1, n))), random.uniform(0, 360, n)


@pytest.mark.parametrize("mesh", [fibonacci, scattered])
@pytest.mark.parametrize("n", [12, 50, 3000])
def test_voronoi_areas_are_scipys(mesh, n, monkeypatch):
    monkeypatch.setattr(voronoi, "_EDGE_REACH", np.inf)
    lat, lon = mesh(n)
    expected = SphericalVoronoi(sphere.unit_vectors(lat, lon)).calculate_areas()
    assert_allclose(voronoi.voronoi_areas(lat, lon), expected, rtol=1e-5)


def test_a_fine_mesh_is_drawn_with_its_values_and_its_holes():
    lat, lon = fibonacci(40_000)
    kept = (abs(lat - 30) > 10) | (abs(lon - 180) > 20)
    values = sphere.unit_vectors(lat, lon)[kept, 0]
    at_lat, at_lon = scattered(5000)
    stencil = Neighbours(lat[kept], lon[kept], 300).locate(at_lat, at_lon)
    found, coverage = stencil.interpolate(values)
    in_hole = (abs(at_lat - 30) < 7) & (abs(at_lon - 180) < 17)
    outside = (abs(at_lat - 30) > 10) | (abs(at_lon - 180) > 20)
    assert in_hole.any()
    assert_allclose(coverage[in_hole], 0)
    assert_allclose(coverage[outside], 1)
    assert_allclose(found[outside], sphere.unit_vectors(at_lat, at_lon)[outside, 0], atol=0.02)
