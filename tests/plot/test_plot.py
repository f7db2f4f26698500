import inspect
import socket
from itertools import pairwise
from types import SimpleNamespace

import cartopy.crs as ccrs
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from matplotlib.text import Text

import eofx
from eofx.coords import decode, sphere
from eofx.errors import InputError
from eofx.plot import ModesPlot, colours, field, results

mpl.use("Agg")
LEVELS = np.arange(-1.25, 1.3, 0.5)  # -1, 0 and 1 lie in the middle of a band
CAP, GLOBE = np.arange(20, 90.1, 2.5), np.arange(-90, 90.1, 2.5)
CIRCLE = np.arange(0, 360, 2.5)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def bump(lat, lon, at):
    """1 within 14 degrees of a point, and -1 elsewhere."""
    return np.where(sphere.unit_vectors(lat, lon) @ sphere.unit_vectors(*at) > 0.97, 1.0, -1.0)


def grid(lat=GLOBE, lon=CIRCLE, at=(50, 0)):
    return xr.DataArray(bump(lat[:, None], lon, at), {"lat": lat, "lon": lon})


def on_points(lat, lon, dims, at):
    return xr.DataArray(bump(lat, lon, at), {"lat": (dims, lat), "lon": (dims, lon)}, dims)


def mesh(at, count=4000):
    k = np.arange(count)
    return on_points(
        np.rad2deg(np.arcsin(2 * (k + 0.5) / count - 1)), k * 137.508 % 360, "cell", at
    )


def rotated(at):
    x, y = np.meshgrid(np.arange(-28.0, 19), np.arange(-23.0, 22))
    points = ccrs.PlateCarree().transform_points(ccrs.RotatedPole(-162, 39.25), x, y)
    return on_points(points[..., 1], points[..., 0], ("y", "x"), at)


def fitted(patterns=None, time=None, word="EOF", **changes):
    """What ModesPlot reads of a fit, with four modes."""
    mode = {"mode": np.arange(1, 5)}
    time = pd.date_range("1990", periods=60, freq="MS") if time is None else time
    fraction = xr.DataArray([0.4, 0.2, 0.1, 0.05], mode)
    pcs = np.random.default_rng(0).normal(size=(len(time), 4))
    parts = {
        "patterns": (grid(CAP) if patterns is None else patterns).expand_dims(mode),
        "pcs": xr.DataArray(pcs, {"time": time, **mode}),
        "variance_fraction": fraction,
        "total_variance": 50.0,
        "sampling_error": 5 * fraction,
    }
    return ModesPlot(SimpleNamespace(**{**parts, **changes}), word)


def table(labels=("a", "b", "c")):
    return xr.DataArray([1.0, -2, 3], {"lake": list(labels)})


def bare(da, **options):
    """A map whose pixels show the data alone."""
    ax = field(da, levels=LEVELS, coastlines=False, colorbar=False, **options)
    tagged(ax, "graticule").remove()
    return ax


def tagged(ax, gid):
    (artist,) = ax.findobj(lambda artist: artist.get_gid() == gid)
    return artist


def bands(ax):
    return ax.findobj(ContourSet)[0]


def pixels(ax, lat, lon):
    ax.figure.canvas.draw()
    image = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3] / 255
    lon, lat = (np.array(a, float, ndmin=1) for a in np.broadcast_arrays(lon, lat))
    points = ax.projection.transform_points(ccrs.Geodetic(), lon, lat)[:, :2]
    x, y = ax.transData.transform(points).astype(int).T
    return image[y, x]


def shows(ax, lat, lon, value):
    return np.allclose(pixels(ax, lat, lon), bands(ax).to_rgba(value)[:3], atol=0.02)


def words(drawn):
    drawn.figure.canvas.draw()
    return [t.get_text().replace("\n", " ") for t in drawn.figure.findobj(Text) if t.get_visible()]


def colour_bars(drawn):
    return [ax for ax in drawn.figure.axes if ax.get_label() == "<colorbar>"]


@pytest.mark.parametrize(
    ("lat", "lon", "at", "away", "projection"),
    [
        (CAP, CIRCLE, (50, 0), (50, 180), ccrs.NorthPolarStereo),
        (-CAP, CIRCLE - 180, (-50, 180), (-50, 0), ccrs.SouthPolarStereo),
        (GLOBE[::-1], CIRCLE, (0, 180), (0, 90), ccrs.Robinson),
        (GLOBE, np.arange(360, -1, -2.5), (30, 90), (-30, 90), ccrs.Robinson),
        (GLOBE[24:49], np.r_[-180:-70:2, 124:180:2], (0, 180), (0, 260), ccrs.PlateCarree),
        (CAP[:-4], np.r_[0:41:2.5, 270:360:2.5], (50, 0), (40, -70), ccrs.LambertConformal),
        (-CAP[:-4], np.arange(150, 300, 2.5), (-50, 180), (-50, 270), ccrs.LambertConformal),
    ],
)
def test_projection_suits_the_domain_and_values_land_in_place(lat, lon, at, away, projection):
    ax = bare(grid(lat, lon, at))
    assert isinstance(ax.projection, projection)
    assert shows(ax, at[0], at[1] + np.linspace(-8, 8, 200), 1)  # no seam
    assert shows(ax, *away, -1)


def test_a_global_map_is_coloured_up_to_its_edges():
    ax = bare(grid(GLOBE[:-1] + 1.25, CIRCLE + 1.25, at=(0, 0)))
    assert shows(ax, 0, [2, 358], 1)
    assert shows(ax, [-84, 84], 100, -1)


def test_a_cap_is_round_and_has_no_hole_at_the_pole():
    ax = bare(grid(CAP[:-1] + 0.5, at=(90, 0)))
    assert shows(ax, 90, 0, 1)
    radius = np.hypot(*ax.spines["geo"].get_path().vertices.T)
    assert np.ptp(radius) < 0.01 * radius.mean()


@pytest.mark.parametrize(("missing", "centre"), [((190, 240), 0), ((0, 40), 200), ((0, 0), 180)])
def test_the_globe_is_cut_where_there_are_no_data(missing, centre):
    da = grid()
    ax = field(da.where((da.lon <= missing[0]) | (da.lon >= missing[1])))
    assert ax.projection.proj4_params["lon_0"] % 360 == centre


@pytest.mark.parametrize(
    ("make", "at", "away"), [(mesh, (0, 180), (0, 90)), (rotated, (55, 0), (40, 30))]
)
def test_irregular_grids(make, at, away):
    ax = bare(make(at))
    assert shows(ax, at[0], at[1] + np.linspace(-8, 8, 100), 1)
    assert shows(ax, *away, -1)


def test_a_mesh_in_radians_covers_the_globe_but_not_its_holes():
    da = mesh((0, 180))
    da = da[bump(da.lat.values, da.lon.values, (0, 90)) < 0]
    radians = {n: np.deg2rad(da[n]).assign_attrs(units="radian") for n in ("lat", "lon")}
    ax = bare(da.assign_coords(radians))
    assert np.allclose(pixels(ax, 0, 90), to_rgb(colours.MISSING), atol=0.01)
    assert shows(ax, np.linspace(-80, 80, 99), 270, -1)


def test_missing_cells_are_grey_and_do_not_eat_their_neighbours():
    da = grid(CAP, at=(-90, 0))
    ax = bare(da.where((da.lon < 90) | (da.lon > 120)))
    assert np.allclose(pixels(ax, 30, [90, 105, 120]), to_rgb(colours.MISSING), atol=0.01)
    assert shows(ax, 30, [87.5, 122.5], -1)


@pytest.mark.parametrize(
    "projection", [ccrs.Orthographic(0, 40), ccrs.Mollweide(), ccrs.PlateCarree(), ccrs.Mercator()]
)
def test_the_callers_projection(projection):
    ax = bare(grid(), projection=projection)
    assert shows(ax, 50, [-5, 0, 5], 1)
    assert shows(ax, 0, 20, -1)


def test_a_region_sets_the_view_and_the_scale():
    da = grid()
    ax = field(da.where(da.lat > 0, 100), lat=(20, 90))
    assert isinstance(ax.projection, ccrs.NorthPolarStereo)
    assert bands(ax).levels[-1] == pytest.approx(1)


@pytest.mark.parametrize("size", [1e-20, 1, 1e5])
def test_a_pattern_of_one_sign_has_round_symmetric_levels(size):
    pattern = ((grid(CAP) + 2.7) * size).assign_attrs(per="standard deviation")
    assert bands(field(pattern)).levels / size == pytest.approx(np.arange(-4, 4.1, 0.5))


def test_an_unsigned_field_has_a_sequential_scale():
    assert bands(field(grid(CAP) + 280)).levels[[0, -1]] == pytest.approx([279, 281])


@pytest.mark.parametrize(("second", "bars"), [(0.5, 1), (0.01, 2), (np.nan, 1)])
def test_subplots_share_a_colour_bar_unless_one_would_look_blank(second, bars):
    level = xr.DataArray([1, second], {"level": ("level", [850, 500], {"units": "hPa"})})
    figure = field(level * grid(CAP))
    assert len(colour_bars(figure)) == bars
    assert [ax.get_title() for ax in figure.axes[:2]] == ["(a) 850 hPa", "(b) 500 hPa"]


def test_the_lags_of_a_mode_share_its_colour_bar():
    sizes = xr.DataArray(np.outer([1, 0.01], [1, 0.1]), {"mode": [1, 2], "lag": [0, 1]})
    figure = field(sizes * grid(CAP))
    assert [bands(ax).levels[-1] for ax in figure.axes[:4]] == pytest.approx([1, 1, 0.01, 0.01])
    assert len(colour_bars(figure)) == 2


@pytest.mark.parametrize("da", [grid(at=(60, 180)), grid(CAP, at=(90, 0)), mesh((60, 180))])
def test_stipples_lie_evenly_where_the_field_is_significant(da):
    da = da.assign_coords(significant=da > 0)
    ax = field(da)
    dots = np.asarray(tagged(ax, "stipple").get_offsets())
    lon, lat = ccrs.Geodetic().transform_points(ax.projection, *dots.T)[:, :2].T
    centre = (90, 0) if da.lat.min() > 0 else (60, 180)
    assert len(dots) > 20
    assert (sphere.unit_vectors(lat, lon) @ sphere.unit_vectors(*centre)).min() > 0.955
    nearest = np.sort(np.linalg.norm(dots[:, None] - dots, axis=2))[:, 1]
    assert np.ptp(nearest) < 0.1 * nearest.mean()
    assert not field(da, stipple=False).findobj(lambda artist: artist.get_gid() == "stipple")


def test_coastlines_need_no_network_and_do_not_cross_the_map(monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("opened a socket"))
    ax = field(grid())
    ax.figure.canvas.draw()
    coast = tagged(ax, "coastline").get_xydata()
    assert np.nanmax(np.abs(np.diff(coast[:, 0]))) < 0.02 * np.ptp(ax.get_xlim())
    cape_horn = ax.projection.transform_point(-68, -55.5, ccrs.Geodetic())
    assert np.nanmin(np.hypot(*(coast - cape_horn).T)) < 1e5


def test_stations_are_markers():
    da = on_points(np.array([44.0, 45, 47]), np.array([-70.0, -72, -69]), "site", (44, -70))
    ax = field(da.assign_coords(significant=("site", [True, False, False])))
    assert not ax.findobj(ContourSet)
    assert len(ax.collections[0].get_offsets()) == 3
    assert np.allclose(tagged(ax, "stipple").get_offsets(), ax.collections[0].get_offsets()[:1])
    assert field(da[:1]).collections
    assert not field(da[:2].rename(site="cell")).findobj(ContourSet)


def test_sections_and_profiles_have_pressure_downward():
    level = ("lev", [1000, 500, 100, 10], {"units": "hPa"})
    da = xr.DataArray(np.outer(CAP - 50, [1, 2, 3, 4]), {"lat": CAP, "lev": level})
    ax = field(da.assign_coords(significant=da.lat > 60))
    assert ax.get_ylim() == (1000, 10)
    assert "60°N" in words(ax)
    assert tagged(ax, "stipple").get_offsets()[:, 0].min() > 60
    assert field(da.isel(lat=0)).get_ylim() == (1000, 10)


def test_users_text_is_literal():
    odd = r"$\bad_{$"
    named = grid(CAP).assign_attrs(long_name=odd, units="$", per=odd).expand_dims(run=[odd, "b"])
    assert {odd, f"(a) {odd}", f"{odd} ($ per {odd})"} <= set(words(field(named, title=odd)))
    plot = fitted(table([odd, "b", "c"]).rename(odd), time=[odd, "y", "z"])
    assert odd in words(plot())
    assert odd in words(plot.biplot())


def test_the_page_is_labelled_and_nothing_is_cut_off():
    before = dict(mpl.rcParams)
    figure = fitted(grid(CAP).assign_attrs(units="hPa", per="standard deviation"))()
    expected = {"(a) EOF 1 (40.0%)", "(f) PC 3 (10.0%)", "hPa per standard deviation"}
    assert expected <= set(words(figure))
    box = figure.get_tightbbox()
    assert (box.min >= 0).all()
    assert (box.max <= figure.get_size_inches()).all()
    assert dict(mpl.rcParams) == before


def test_tall_maps_shrink_to_fit_the_page():
    tall = grid(np.arange(8.0, 24), np.arange(102.0, 111), at=(15, 105))
    figure = fitted(tall * (1 + 1j))([1, 2])
    assert figure.get_figheight() <= 9.51


def with_modes(count):
    mode = {"mode": np.arange(1, count + 1)}
    time = pd.date_range("1990", periods=30, freq="YS")
    pcs = xr.DataArray(np.random.default_rng(0).normal(size=(30, count)), {"time": time, **mode})
    fit = SimpleNamespace(
        patterns=grid(CAP).expand_dims(mode), pcs=pcs, variance_fraction=0.5 ** pcs["mode"]
    )
    return ModesPlot(fit)


def sliver():
    """Four cells beside the pole, which are 57 times as tall as wide."""
    return xr.DataArray([[1.0, -1], [2, -2]], {"lat": [88.5, 89.5], "lon": [0.5, 1.5]})


def long_table():
    names = [f"site {number}" for number in range(100)]
    return xr.DataArray(np.sin(np.arange(100)), {"site": names})


TALL_FIGURES = {
    "narrow field": lambda: field(sliver()),
    "narrow region": lambda: field(grid(), lat=(-80, 80), lon=(0, 5), title="A title"),
    "narrow page": lambda: fitted(sliver())([1, 2]),
    "narrow mode": lambda: fitted(sliver())(1),
    "narrow complex": lambda: fitted(sliver() * 1j).patterns([1, 2]),
    "many maps": lambda: field(grid(CAP).expand_dims(member=20), coastlines=False),
    "table of maps": lambda: field(grid().expand_dims(mode=[1, 2], lag=9), coastlines=False),
    "many series": lambda: field(with_modes(12)._fit.pcs),
    "many pcs": lambda: with_modes(12).pcs(range(1, 13)),
    "many modes": lambda: with_modes(9)(range(1, 10), coastlines=False),
    "many bars": lambda: field(long_table()),
    "page of bars": lambda: fitted(long_table())(),
    "one mode of bars": lambda: fitted(long_table())(1),
}


@pytest.mark.filterwarnings("error")  # Matplotlib warns when it cannot lay a figure out
@pytest.mark.parametrize("name", TALL_FIGURES)
@pytest.mark.slow
def test_no_figure_is_larger_than_a_page(name):
    figure = TALL_FIGURES[name]().figure
    figure.canvas.draw()
    assert (figure.get_size_inches() <= (7.2, 9.5)).all()
    box = figure.get_tightbbox()
    assert (box.min >= 0).all()
    assert (box.max <= figure.get_size_inches()).all()
    for ax in figure.axes:
        if ax not in colour_bars(figure):
            assert ax.bbox.size.min() > 0.25 * figure.dpi


@pytest.mark.slow
def test_each_mode_of_a_long_table_stands_over_its_own_colour_bar():
    sizes = xr.DataArray([1, 0.01], {"mode": [1, 2]}).expand_dims(lag=11, axis=1)
    figure = field(sizes * grid(), coastlines=False)
    figure.canvas.draw()
    middle = figure.bbox.width / 2
    for ax in figure.axes[:22]:
        assert ("Mode 1" in ax.get_title()) == (ax.bbox.x1 < middle)
    first, second = colour_bars(figure)
    assert first.bbox.x1 < middle < second.bbox.x0


@pytest.mark.slow
def test_titles_in_narrow_columns_do_not_overlap():
    figure = with_modes(20)(range(1, 21), coastlines=False)
    figure.canvas.draw()
    boxes = [ax.title.get_window_extent() for ax in figure.axes[:20]]
    assert not any(left.overlaps(right) for left, right in pairwise(boxes))


@pytest.mark.slow
def test_the_labels_of_many_bars_do_not_overlap():
    figure = fitted(long_table())()
    figure.canvas.draw()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) > 30
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))


def test_axes_in_metres_make_a_section_even_if_named_like_a_map():
    metres = np.arange(0, 5000, 500.0)
    coords = {name: (name, metres, {"units": "m"}) for name in ("lat", "lon")}
    ax = field(xr.DataArray(np.outer(metres, metres), coords))
    assert ax.get_xlim() == (0, 4500)
    assert ax.get_xlabel() == "lon (m)"


def test_a_step_without_a_date_is_left_out():
    time = pd.to_datetime(["2000-01-01", "NaT", "2000-03-01"])
    line = field(xr.DataArray([1.0, 2, 3], {"time": time})).lines[0]
    assert line.get_ydata().tolist() == [1, 3]


@pytest.mark.parametrize(
    "call", [field, ModesPlot.__call__, ModesPlot.patterns, results.each_label]
)
def test_signatures_show_the_options(call):
    parameters = inspect.signature(call).parameters
    documented = {"ax", "projection", "lat", "lon", "levels", "cmap", "title", "colorbar"}
    assert documented <= set(parameters)
    assert parameters["stipple"].default is True
    assert parameters["coastlines"].default is True


def test_labels_of_a_map_do_not_meet_in_its_corner():
    ax = field(grid(np.arange(-20.0, 21, 2), np.arange(160.0, 241, 2), at=(0, 200)))
    ax.figure.canvas.draw()
    boxes = {label.get_text(): label.get_window_extent() for label in ax.texts}
    assert boxes["20°S"].y0 > boxes["160°E"].y1


def test_degrees_celsius_are_spelled_for_print():
    assert "°C per °C" in words(field(table().assign_attrs(units="degC", per="degrees_Celsius")))


def test_plain_axes_give_way_to_maps_and_map_axes_are_kept():
    figure, axes = plt.subplots(1, 3)
    assert fitted()(2, ax=axes) is figure
    assert axes[0] not in figure.axes
    assert [ax.get_title() for ax in figure.axes if hasattr(ax, "projection")] == ["EOF 2 (20.0%)"]
    ax = plt.figure().add_subplot(projection=ccrs.PlateCarree())
    ax.set_extent([-30, 30, 30, 70], ccrs.PlateCarree())
    assert bare(grid(), ax=ax) is ax
    assert ax.get_xlim() == pytest.approx((-30, 30))
    assert shows(ax, 50, 0, 1)


def test_a_biplot_names_cells_by_their_true_position():
    da = rotated((55, 0)).rename(lat="lat2d", lon="lon2d").rename(y="lat", x="lon")
    peak = da.copy(data=np.zeros(da.shape))
    peak[23, 28] = 1  # the origin of the rotated grid
    assert any(word.endswith("°N 18°E") for word in words(fitted(peak).biplot()))


def test_scree_shows_sampling_errors_in_percent():
    (bars,) = fitted().scree().collections
    assert bars.get_segments()[0][:, 1] == pytest.approx([36, 44])
    assert not fitted(sampling_error=None).scree().collections


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_series_are_not_joined_across_summers(calendar):
    time = xr.date_range("1990-12", periods=48, freq="MS", calendar=calendar)
    time = time[np.isin(time.month, [12, 1, 2])]
    pcs = fitted(time=time)._fit.pcs
    line = fitted(pcs=xr.concat([pcs, -pcs / 2], "member")).pcs(1).lines[0]
    assert np.isnan(line.get_ydata()).sum() == 3
    x, y = fitted(time=time).pcs(1).patches[0].get_xy().T
    assert np.diff(x)[y[1:] > 0].max() < np.ptp(x) / 30
    assert y.max() == pcs.sel(mode=1).max()


def test_complex_modes_are_amplitude_and_phase():
    wave = xr.ones_like(grid(CAP)) * np.exp(1j * np.deg2rad(grid(CAP).lon))
    plot = fitted(wave, pcs=fitted()._fit.pcs * 1j)
    assert {"Amplitude", "Phase (°)"} <= set(words(plot(1)))
    ax = plot.patterns(1, coastlines=False).axes[2]
    tagged(ax, "graticule").remove()
    around_the_wrap = pixels(ax, 40, np.r_[170:179:0.1, 181:190:0.1])
    assert len(np.unique(around_the_wrap, axis=0)) == 2


def test_variables_and_lags_get_subplots():
    both = xr.Dataset({"slp": grid(CAP), "ice": table()})
    assert {"slp", "ice", "(b) EOF 1 (40.0%)"} <= set(words(fitted(both).patterns(1)))
    lagged = fitted(table().expand_dims(lag=[0, 3]), word="Mode")
    assert "(d) Mode 2 (20.0%), lag 3" in words(lagged.patterns([1, 2]))


@pytest.mark.parametrize("pattern", [grid(CAP), table()])
def test_each_label_gets_a_subplot_with_its_own_share(pattern):
    share = xr.DataArray([[0.4, 0.2], [0.3, 0.1]], {"level": [850.0, 500.0], "mode": [1, 2]})
    patterns = (xr.ones_like(share) * pattern).assign_coords(variance_fraction=share)
    titles = [ax.get_title() for ax in results.each_label(patterns).axes[:2]]
    assert titles == ["(a) Mode 1 (40.0%), level 850", "(b) Mode 1 (30.0%), level 500"]


@pytest.mark.parametrize(
    ("draw", "advice"),
    [
        (lambda: field(grid().expand_dims(time=100)), r"isel\(time=0\)"),
        (lambda: field(grid() * np.nan), "missing"),
        (lambda: field(grid(), levels=[1, 0]), "rising"),
        (lambda: fitted().pcs(ax=plt.gca()), "3 subplots"),
        (lambda: fitted().patterns(0), "1 to 4"),
        (lambda: fitted().patterns(True), "1 to 4"),
        (lambda: field(grid(), levels=2.5), "whole number"),
        (lambda: field(grid(), lat=20), "south, north"),
        (lambda: field(xr.Dataset({"slp": grid()})), "one variable"),
        (lambda: field(table().astype(str)), "Only numbers"),
        (lambda: fitted().biplot([1, 2, 3]), "two modes"),
    ],
)
def test_errors_say_what_to_do(draw, advice):
    with pytest.raises(InputError, match=advice):
        draw()


@pytest.mark.parametrize("name", ["seam_ps", "icon_sal", "cesm_pop", "cordex", "sea_ice", "zonal"])
def test_real_grids_are_coloured(shared, name):
    with xr.open_dataset(next(shared.glob(f"wild/{name}*")), decode_times=False) as dataset:
        da = decode.variables(dataset, None)[0].isel(time=0)
        ax = field(da).figure.axes[0]
    assert sum(len(path) > 0 for path in bands(ax).get_paths()) > 5


def test_the_nam_has_a_blue_pole_and_red_azores(shared):
    slp = xr.load_dataset(next(shared.glob("reanalysis/ncep_slp_monthly*"))).slp
    modes = eofx.fit(slp.sel(time=slice("1958", "1999")), n_modes=3, months="DJFM")
    figure = modes.orient(negative_at={1: (90, 0)}).plot()
    assert "(a) EOF 1 (23.5%)" in words(figure)
    (pole, azores) = pixels(figure.axes[0], [85, 42], [20, -25])
    assert pole[2] > pole[0]
    assert azores[0] > azores[2]
