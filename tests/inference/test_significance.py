"""North's rule, the selection rule, the bootstrap and the split test."""

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import trials
import xarray as xr
from numpy.testing import assert_allclose

import eofx
from eofx.inference import isotropic, reduced_space, resampling, time_blocks
from eofx.inference.noise import red_noise
from eofx.inference.record import fitted_record
from eofx.results.modes import decomposition_of, rearranged

TESTS = ["significance", "bootstrap", "split_test"]
FIELD = oracle.field(n=240)


def run(modes, test, field, **options):
    return getattr(modes, test)(field, n_draws=39, **options)


def with_spectrum(variances, n=200):
    """A table without a time axis whose covariance is exactly diagonal."""
    noise = np.random.default_rng(0).normal(size=(n, len(variances)))
    columns = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(np.array(variances) * (n - 1))
    return xr.DataArray(columns, dims=("case", "series"))


@pytest.fixture(scope="module")
def winters(shared):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")
    slp = slp.sel(time=slice("1958", "1999")).load()
    return slp, slp.eof.fit(3, months="DJFM")


def test_winter_pressure_has_a_distinct_first_mode_and_no_distinct_third(winters):
    slp, modes = winters
    assert modes.north().distinct.values.tolist() == [True, True, False]
    test = run(modes, "significance", slp)
    assert (test.attrs["null"], bool(test.significant[0]), bool(test.significant[2])) == (
        "isotropic",
        True,
        False,
    )


def test_north_compares_the_last_mode_with_the_next():
    table = with_spectrum([10, 5, 4.8, 1])
    north = table.eof.fit(2, dim="case").north()
    assert north.distinct.values.tolist() == [True, False]
    assert_allclose(north.sampling_error, np.array([10, 5]) * np.sqrt(2 / 200), rtol=0.02)
    assert table.eof.fit(4, dim="case").north().distinct.values.tolist() == [
        True,
        False,
        False,
        True,
    ]


def test_norths_error_is_the_scatter_of_the_eigenvalue_of_red_noise():
    random = np.random.default_rng(0)
    series = trials.red(random, 600, 4000, 0.7)
    table = xr.DataArray(series[:, :60], {"year": 1000 + np.arange(600)}, ("year", "site"))
    errors = [table.isel(site=[i]).eof.fit(1).north().sampling_error.item() for i in range(60)]
    assert np.mean(errors) == pytest.approx(series.var(axis=0).std(), rel=0.06)


@pytest.mark.parametrize("test", ["north", *TESTS])
def test_results_follow_modes_that_are_out_of_order(test):
    table = with_spectrum([10, 5, 4.8, 1, 0.1])
    modes, order = table.eof.fit(4, dim="case"), [1, 3, 0, 2]
    both = modes, rearranged(modes, order, np.ones(4))
    plain, shuffled = (m.north() if test == "north" else run(m, test, table) for m in both)
    xr.testing.assert_allclose(plain.isel(mode=order).drop_vars("mode"), shuffled.drop_vars("mode"))


def test_the_white_threshold_is_rule_n():
    random = np.random.default_rng(0)
    table = xr.DataArray(random.normal(size=(50, 12)), dims=("case", "series"))
    test = table.eof.fit(3, dim="case", standardize=True).significance(table, "white", n_draws=999)
    spectra = [np.linalg.eigvalsh(np.corrcoef(random.normal(size=(12, 50)))) for _ in range(3000)]
    assert_allclose(test.threshold, np.quantile(spectra, 0.95, axis=0)[:-4:-1] / 12, rtol=0.02)
    assert ((test.variance_fraction > test.threshold) == test.significant).all()


@pytest.mark.parametrize("most_cells", [800, 100], ids=["all cells", "a sample of cells"])
def test_a_pattern_planted_in_smooth_noise_is_kept(most_cells, monkeypatch):
    monkeypatch.setattr(isotropic, "_MOST_CELLS", most_cells)
    random = np.random.default_rng(0)
    field = trials.noise_map(random, n=240)
    wave = 2.5 * np.cos(4 * trials.PHI + 6 * trials.LAM)
    field += trials.as_map(trials.red(random, 240, 1, 0.5) * wave)
    test = run(field.eof.fit(3), "significance", field)
    assert (int(test.n_keep), int(test.n_cells) <= most_cells) == (1, True)


def record_of(modes, field):
    return fitted_record(decomposition_of(modes), field, "test", None)


def test_surrogates_have_no_memory_across_gaps():
    field = FIELD.where(FIELD.time != FIELD.time[13])
    with record_of(field.eof.fit(2, months="DJFM"), field) as record:
        noise = red_noise(np.random.default_rng(0), record.contiguous, np.full(5000, 0.9))
    # January to March, then December, January, (no February), March, December.
    lags = np.mean(noise[1:7] * noise[:6], axis=1)
    assert_allclose(lags, [0.9, 0.9, 0, 0.9, 0, 0], atol=0.06)


def test_blocks_hold_whole_winters_of_one_member():
    field = xr.concat([oracle.field(n=240, seed=s) for s in (0, 1)], "member")
    modes = field.eof.fit(2, dim=("member", "time"), months="DJFM")
    with record_of(modes, field) as record:
        blocks, length = time_blocks.blocks_of(record, None, np.ones(160, dtype=bool))
    assert (length, np.bincount(blocks).tolist()) == (12, 2 * [3, *[4] * 19, 1])


@pytest.mark.parametrize(("slow", "blocks"), [(0, {12}), (1, {48})])
def test_blocks_follow_lasting_memory_and_not_chance(slow, blocks):
    field = oracle.field(480, np.linspace(0, 60, 2), np.linspace(0, 90, 2))
    random = np.random.default_rng(0)
    found = set()
    for _ in range(8):
        fast, lasting = (red_noise(random, np.arange(480) > 0, np.full(4, r)) for r in (0.3, 0.97))
        noise = field.copy(data=(fast + slow * lasting).reshape(field.shape))
        with record_of(noise.eof.fit(3), noise) as record:
            found.add(time_blocks.blocks_of(record, None, np.ones(480, dtype=bool)).length)
    assert found == blocks


def test_tree_rings_under_each_centring(shared):
    table = np.loadtxt(shared / "series/mbh98_noamer_treerings_1400-1980.txt", skiprows=1)
    rings = xr.DataArray(table[:, 2:], {"year": table[:, 1].astype(int)}, ("year", "site"))
    short, centred = (
        run(rings.eof.fit(1, standardize=True, **options), "significance", rings)
        for options in ({"base_period": (1902, 1980), "center": False}, {})
    )
    assert short.attrs["null"] == "red"
    assert (short.significant.item(), centred.significant.item()) == (True, True)
    # Short-centring alone makes a leading mode out of noise.
    assert short.expected.item() > 1.5 * centred.expected.item()


# With 40 trials at a true 5 %, more than 6 rejections have a probability of 0.3 %.
@pytest.mark.parametrize("name", ["red null, short-centred", "isotropic null, gaussian"])
@pytest.mark.slow
def test_noise_is_seldom_significant(name):
    assert trials.rate(name, 40) <= 6 / 40


@pytest.mark.parametrize("name", ["white null, red table", "red null, smooth map"])
def test_too_simple_a_null_is_beaten_by_noise(name):
    assert trials.rate(name, 5) >= 0.8


@pytest.mark.slow
def test_intervals_cover_a_planted_truth():
    eigenvalues, fractions, patterns = trials.rate("bootstrap, red", 25).mean(axis=1)
    assert min(eigenvalues, fractions) >= 0.86
    assert 0.91 <= patterns <= 0.98


@pytest.mark.parametrize("shape", [(3, 4), (12, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True}, {"base_period": (1990, 1999), "center": False}, {"detrend": True}],
    ids=["plain", "standardised", "short-centred", "detrended"],
)
def test_a_resample_in_the_reduced_space_equals_a_plain_one(shape, options):
    field = oracle.field(240, np.linspace(0, 90, shape[0]), np.linspace(0, 300, shape[1]))
    modes = field.eof.fit(3, **options)
    counts = np.repeat(np.random.default_rng(1).integers(0, 3, 20), 12)
    rows = np.repeat(np.arange(240), counts)
    with record_of(modes, field) as record:
        refitter = resampling.Refitter.reduced(record, options.get("standardize"))
        found = refitter.refit(record.steps, counts)
        patterns = resampling.patterns_of(record, found.solver[:, None], lambda v: v[:, 0])

    values, time = field.values.reshape(240, -1), field.time.dt
    base = time.year.values >= options.get("base_period", [0])[0]

    def anomalies(values, rows):
        x = oracle.deseasonalised(values[rows], time.month[rows], base[rows])
        if options.get("detrend"):
            trend = oracle.deseasonalised(rows[:, None], time.month[rows])
            x -= trend @ np.linalg.lstsq(trend, x)[0]
        return x

    x = anomalies(anomalies(values, np.arange(240)), rows)
    scale = x.std(axis=0, ddof=1) if options.get("standardize") else 1
    expected = oracle.pca(x / scale, oracle.coslat(field).ravel(), 3, options.get("center", True))
    assert_allclose(found.variances, expected[0], rtol=1e-5)
    assert_allclose(found.fractions, expected[1], rtol=1e-5)
    signs = np.sign(np.vecdot(expected[3], modes.patterns.values.reshape(3, -1)))[:, None]
    assert_allclose(patterns, expected[3] * scale * signs, atol=1e-3)
    root = np.sqrt(oracle.coslat(field).ravel()) / np.ravel(modes.to_dataset().get("scale", 1))
    a, b = patterns * root, modes.patterns.values.reshape(3, -1) * root
    cosines = np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))
    assert_allclose(found.likeness, cosines, rtol=1e-5)


def test_the_halves_are_those_of_two_plain_fits():
    test = run(FIELD.eof.fit(2), "split_test", FIELD)
    x, w = oracle.monthly_anomalies(FIELD), oracle.coslat(FIELD)
    a, b = (oracle.pca(half, w, 2) for half in (x[:120], x[120:]))
    assert test.period.values.tolist() == ["1980-01 to 1989-12", "1990-01 to 1999-12"]
    assert_allclose(test.half_variance_fraction, [a[1], b[1]], rtol=1e-6)
    assert_allclose(abs(test.pattern), np.abs([a[3], b[3]]), atol=1e-4)
    products = [
        np.sum(p * q * w, axis=(1, 2)) for p, q in ((a[3], b[3]), (a[3], a[3]), (b[3], b[3]))
    ]
    assert_allclose(
        test.pattern_correlation, abs(products[0]) / np.sqrt(products[1] * products[2]), rtol=1e-5
    )


def test_a_pattern_that_moves_has_changed():
    field = trials.planted(np.random.default_rng(0))
    assert not run(field.eof.fit(1), "split_test", field).changed.item()
    field[180:] = field[180:].roll(lon=2).values
    assert run(field.eof.fit(1), "split_test", field).changed.item()


def gappy():
    field = FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.1)
    field[7], field[:200, 0, 0] = np.nan, np.nan
    return field


WIDE = oracle.field(240, np.linspace(-90, 90, 19), np.arange(0, 360, 24), dtype="f4")
CASES = {
    "season": (FIELD, {"season": "DJF", "lat": (-50, 80), "lon": (-130, 130)}),
    "months": (WIDE, {"months": "DJFM", "standardize": "monthly"}),
    "gaps": (gappy(), {"detrend": True}),
    "mask": (FIELD, {"mask": FIELD.lon > 50, "weights": ("area", FIELD.lat + 100)}),
    "members": (
        xr.concat([FIELD, oracle.field(240, seed=1)], "member"),
        {"dim": ("member", "time")},
    ),
    "variables": (
        xr.Dataset(
            {"a": FIELD, "b": oracle.field(240, seed=1).rename(lat="latitude", lon="longitude") * 9}
        ),
        {},
    ),
    "short-centred": (FIELD, {"base_period": (1990, 1999), "center": False, "standardize": True}),
    "daily": (oracle.field(1200, freq="D"), {"months": "JJA"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_on_dask_data_gives_the_same(case, tmp_path):
    field, options = CASES[case]
    modes = field.eof.fit(2, **options)
    modes.save(tmp_path / "modes.nc")
    loaded, lazy = eofx.load(tmp_path / "modes.nc"), field.chunk(time=100, lat=4)
    for test in TESTS:
        result = run(modes, test, field)
        xr.testing.assert_allclose(result, run(loaded, test, lazy), rtol=2e-3, atol=1e-4)
        assert not any(v.isnull().any() for v in result.values() if v.ndim < 2)
        if test == "bootstrap" and case != "variables":
            assert_allclose(result.pattern, modes.patterns, rtol=1e-6)
            assert (result.pattern_upper.isnull() == modes.patterns.isnull()).all()


def test_each_member_is_tested_on_its_own():
    field = CASES["members"][0]
    modes = field.eof.fit(2, by="member")
    for test in TESTS:
        own = run(modes.sel(1), test, field.isel(member=1))
        xr.testing.assert_allclose(run(modes, test, field).sel(member=1, drop=True), own)


@pytest.mark.parametrize("test", TESTS)
def test_the_seed_decides(test):
    modes = FIELD.eof.fit(2)
    first, again, other = (run(modes, test, FIELD, seed=seed) for seed in (1, 1, 2))
    assert (first.identical(again), first.equals(other)) == (True, False)


@pytest.mark.parametrize("test", TESTS)
def test_refusals(test):
    modes = FIELD.eof.fit(2)
    for other in (FIELD[:120], oracle.field(240, seed=1), FIELD * 1.01, FIELD.roll(time=12)):
        with pytest.raises(ValueError, match="needs the field that was fitted"):
            run(modes, test, other)
    with pytest.raises(ValueError, match="no meaning for varimax"):
        run(modes.rotate(), test, FIELD)
    with pytest.raises(ValueError, match=r"n_draws=5 .* cannot resolve"):
        getattr(modes, test)(FIELD, n_draws=5)


def test_what_cannot_be_done_says_why():
    table = with_spectrum([3, 2, 1])
    modes = table.eof.fit(2, dim="case")
    with pytest.raises(ValueError, match="pass null='red'"):
        modes.significance(table, "isotropic")
    with pytest.raises(ValueError, match="too short to resample: 4 blocks"):
        modes.bootstrap(table, block=50)


def test_figures():
    modes = FIELD.eof.fit(2)
    north, test = modes.north(), run(modes, "significance", FIELD)
    bars = north.eof.plot().containers[0].lines[2][0].get_segments()
    assert_allclose(np.ptp(bars, axis=1)[:, 1], 200 * north.sampling_error / modes.total_variance)
    lines = {line.get_label(): line.get_ydata() for line in test.eof.plot().lines}
    assert_allclose(lines["95th percentile of noise"], 100 * test.threshold)
    for name, n_panels in (("bootstrap", 3), ("split_test", 5)):
        result = run(modes, name, FIELD)
        assert sum(bool(ax.get_title()) for ax in result.eof.plot().axes) == n_panels
        assert result.eof.plot(ax=(ax := plt.figure().add_subplot())) is ax
    plt.close("all")


def test_red_noise_follows_its_recursion_across_stretches_and_breaks():
    contiguous = np.random.default_rng(1).random(203) > 0.05
    contiguous[0] = False
    coefficients = np.array([-0.5, 0, 0.1, 0.99])
    expected = red_noise(np.random.default_rng(0), contiguous, np.zeros(4)).astype(float)
    for row in np.flatnonzero(contiguous):
        fresh = np.sqrt(1 - coefficients**2) * expected[row]
        expected[row] = coefficients * expected[row - 1] + fresh
    found = red_noise(np.random.default_rng(0), contiguous, coefficients)
    assert_allclose(found, expected, atol=1e-5)


def test_a_sketch_gives_the_intervals_of_all_cells(shared, monkeypatch):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")
    slp = slp[:480, ::2, ::3].load()
    modes = slp.eof.fit(4)
    sketched = modes.bootstrap(slp, n_draws=39)
    monkeypatch.setattr(reduced_space, "_WORTH_SKETCHING", 10**6)
    exact = modes.bootstrap(slp, n_draws=39)
    for name in ("eigenvalue", "variance_fraction", "pattern"):
        ratio = (sketched[f"{name}_upper"] - exact[name]) / (exact[f"{name}_upper"] - exact[name])
        assert 1e-6 < abs(ratio - 1).mean() < 0.02


@pytest.mark.parametrize(
    ("options", "skewness", "least", "most"),
    [
        ({"standardize": True, "base_period": (1950, 1979)}, 0, 0.0005, 0.05),
        ({"standardize": True}, 1.5, 0, 0.005),  # the sketch is found out
        ({"standardize": "monthly"}, 0, 0, 0.005),
    ],
    ids=["sketched", "local extremes", "monthly"],
)
def test_standardised_resamples_give_the_intervals_of_plain_fits(
    options, skewness, least, most, shared, monkeypatch
):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")
    slp = slp[:480, ::2, ::4].load()
    if skewness:
        slp = np.exp(skewness * slp.eof.anomalies(standardize=True))
    modes = slp.eof.fit(3, **options)
    quick = modes.bootstrap(slp, n_draws=39)
    monkeypatch.setattr(reduced_space, "_WORTH_SKETCHING", 10**6)
    exact = modes.bootstrap(slp, n_draws=39)
    for name in ("eigenvalue", "variance_fraction"):
        ratio = (quick[f"{name}_upper"] - exact[name]) / (exact[f"{name}_upper"] - exact[name])
        assert least < abs(ratio - 1).max() < most
    ratio = (quick.pattern_upper - exact.pattern) / (exact.pattern_upper - exact.pattern)
    assert abs(ratio - 1).mean() < most


@pytest.mark.slow
def test_random_halves_are_as_alike_as_on_all_cells_above_a_flat_floor(monkeypatch):
    field = oracle.field(600, np.linspace(-30, 30, 20), np.linspace(0, 60, 30))
    random = np.random.default_rng(0)
    modes = random.normal(size=(600, 2)) * [0.5, 0.22] @ random.normal(size=(2, 600))
    field = field.copy(data=(modes + random.normal(size=modes.shape)).reshape(field.shape))
    modes = field.eof.fit(2)
    found = run(modes, "split_test", field)
    monkeypatch.setattr(reduced_space, "_WORTH_SKETCHING", 10**6)
    assert_allclose(1 - found.expected, 1 - run(modes, "split_test", field).expected, rtol=0.03)


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True, "base_period": (1990, 2040), "detrend": True, "center": False}],
    ids=["plain", "standardised"],
)
def test_pattern_intervals_are_the_same_in_the_bases_of_the_blocks(options, monkeypatch):
    field = oracle.field(960, np.linspace(0, 90, 3), np.linspace(0, 300, 4))
    modes = field.eof.fit(2, **options)
    with record_of(modes, field) as record:
        pieces = resampling.Refitter.reduced(record).pieces
        assert reduced_space.BlockBases.of(record, pieces, np.arange(960) // 84).rows
    found = run(modes, "bootstrap", field, block=84)
    monkeypatch.setattr(reduced_space.BlockBases, "of", lambda *_: reduced_space.BlockBases())
    xr.testing.assert_allclose(found, run(modes, "bootstrap", field, block=84), atol=1e-5)


def test_white_noise_is_normal_and_independent():
    from scipy.stats import kstest

    noise = red_noise(np.random.default_rng(0), np.arange(50_001) > 0, np.zeros(5))
    assert kstest(noise.ravel(), "norm").pvalue > 0.01
    assert_allclose(np.cov(np.c_[noise[1:], noise[:-1]].T), np.eye(10), atol=0.02)


def test_members_are_split_in_time_though_their_memory_asks_for_longer_blocks(monkeypatch):
    field = oracle.field(60, np.linspace(0, 90, 3), np.linspace(0, 300, 4))
    noise = np.random.default_rng(0).standard_normal((12, *field.shape))
    runs = field.expand_dims(member=12).copy(data=noise)
    modes = runs.eof.fit(2, dim=("member", "time"))
    monkeypatch.setattr(time_blocks, "_default_length", lambda *_: 72)
    found = modes.split_test(runs, n_draws=39)
    assert found.block == 30
    assert found.equals(modes.split_test(runs, n_draws=39, block=30))


def test_isotropic_surrogates_need_not_draw_their_smallest_patterns_anew(shared, monkeypatch):
    slp = eofx.open(shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc")
    slp = slp[:240, ::3, ::8].load()
    modes = slp.eof.fit(3)
    draw = isotropic.Noise.draw

    def same_numbers(noise, random, series=slice(None)):
        return draw(noise, random)[:, series]

    monkeypatch.setattr(isotropic.Noise, "draw", same_numbers)
    quick = modes.significance(slp, n_draws=99)
    monkeypatch.setattr(isotropic, "_STEADY", 0)
    assert_allclose(quick.expected, modes.significance(slp, n_draws=99).expected, rtol=0.02)
