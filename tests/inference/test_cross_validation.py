"""Cross-validated forecasts: against fits by hand, for leaks, on noise, and beside CPT."""

import re

import numpy as np
import oracle
import pytest
import xarray as xr

import eofx
from eofx.errors import NotApplicableError

YEARS = 18
MONTHLY = oracle.field(12 * YEARS, lon=np.arange(0, 360, 8.0))  # more cells than samples
LEFT = MONTHLY.rename("sst")
RIGHT = (oracle.field(12 * YEARS, seed=1) + 0.5 * MONTHLY[..., ::5].values).rename("pr")
DAILY = oracle.field(365 * 12, lat=[0, 30], lon=[0, 30, 60], freq="D")
FORCING = LEFT[:, 0, 0].drop_vars(["lat", "lon"]).copy(data=np.linspace(0, 1, len(LEFT)) ** 2)


def table(values):
    return xr.DataArray(values, {"year": 1950 + np.arange(len(values))}, ("year", "site"), "x")


def with_gaps(field, seed=0):
    return field.where(np.random.default_rng(seed).random(field.shape) > 0.03)


def members(field):
    both = [field, field + 1 + oracle.field(len(field), field.lat, field.lon, seed=5) / 9]
    return xr.concat(both, "member").assign_coords(member=["a", "b"])


def two_variables(field):
    return xr.Dataset({"u": field, "v": 30 * field[:, ::-1].values + 0 * field + field**2 / 50})


def in_years(field, first, last):
    return (field.time.dt.year >= first) & (field.time.dt.year <= last)


def cca(left, right, **options):
    return eofx.cca(left, right, **{"n_modes": 2, "n_pcs": (4, 3), **options})


def mca(left, right, **options):
    return eofx.mca(left, right, 3, **options)


def rda(left, right, **options):
    return eofx.rda(left, right, 2, n_pcs=4, **options)


# A fold is the whole analysis

BY_HAND = {
    "cca": (cca, LEFT, RIGHT, {}),
    "mca": (mca, LEFT, RIGHT, {"detrend": True}),
    "rda": (rda, LEFT, RIGHT, {"standardize": True}),
    "scaled mca": (mca, LEFT, RIGHT, {"standardize": True}),
    "default counts": (eofx.cca, LEFT, RIGHT, {}),
    "fraction": (cca, LEFT, RIGHT, {"n_pcs": 0.9, "n_modes": None}),
    "season and lag": (cca, LEFT, RIGHT, {"season": "MAM", "lag": 3, "detrend": True}),
    "months": (rda, LEFT, RIGHT, {"months": "JJA", "standardize": "monthly"}),
    "two variables": (mca, two_variables(LEFT), two_variables(RIGHT), {"lat": (0, 90)}),
    "members": (cca, members(LEFT), members(RIGHT), {"dim": ("member", "time")}),
    "scaled": (cca, LEFT[::12], RIGHT[::12], {"standardize": True}),
    "float32": (cca, LEFT.astype("f4") + 1e4, RIGHT.astype("f4"), {"months": [1]}),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_a_fold_is_the_analysis_of_its_training_years(name):
    method, left, right, options = BY_HAND[name]
    skill = method(left, right, **options).cross_validate(left, right, block=6)

    held_out = in_years(left, 1986, 1991)
    trained = method(left.sel(time=~held_out), right.sel(time=~held_out), **options)
    expected = trained.predict(left.sel(time=held_out), anomalies=False)
    found = skill.prediction.sel(time=expected.time)
    xr.testing.assert_allclose(found, expected, rtol=0, atol=2e-3 if name == "float32" else 1e-4)
    assert skill.n_modes.sel(fold=1986) == trained.n_modes


def test_gaps_are_filled_from_the_training_years():
    left = with_gaps(LEFT[6::12, :, ::5])
    right = with_gaps(RIGHT[6::12], seed=1)
    skill = cca(left, right).cross_validate(left, right, block=9)
    expected = cca(left[:9], right[:9]).predict(left[9:], anomalies=False)
    np.testing.assert_allclose(skill.prediction[9:], expected, rtol=0, atol=1e-4)
    assert (skill.category.isnull() == right.isnull()).all()
    assert skill.rpss.notnull().all()


def test_regression_on_pcs_is_least_squares():
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 30)) + 50
    y = x[:, :4] + random.normal(size=(20, 4))
    skill = eofx.fit(table(x), 5, weights=None).cross_validate(
        table(x), table(y), 3, leave_out=3, target_options={"weights": None}
    )
    expected = np.empty_like(y)
    for year in range(20):
        train = np.setdiff1d(np.arange(20), np.arange(year - 1, year + 2) % 20)
        anomalies = x - x[train].mean(axis=0)
        design = np.c_[np.ones(20), anomalies @ np.linalg.svd(anomalies[train])[2][:3].T]
        expected[year] = design[year] @ np.linalg.lstsq(design[train], y[train])[0]
    np.testing.assert_allclose(skill.prediction, expected, rtol=1e-9)
    np.testing.assert_allclose(skill.rmse, np.sqrt(np.mean((expected - y) ** 2, axis=0)))
    np.testing.assert_allclose(skill.correlation, np.diag(np.corrcoef(expected.T, y.T), 4))


def test_a_new_forecast_is_made_as_a_fold_makes_it_also_after_saving(tmp_path):
    options = {"months": "JJA", "lag": 1, "standardize": True, "detrend": True}
    whole = cca(LEFT, RIGHT, **options).cross_validate(LEFT, RIGHT, block=6, choose=True)
    early = (LEFT[:144], RIGHT[:144])
    cca(*early, **options).cross_validate(*early, block=6, choose=True).save(tmp_path / "a.nc")

    forecast = eofx.load(tmp_path / "a.nc").predict(LEFT[144:])
    np.testing.assert_allclose(forecast.prediction, whole.prediction[-18:], rtol=1e-9)
    np.testing.assert_allclose(forecast.probability, whole.probability[:, -18:], atol=1e-8)
    np.testing.assert_allclose(forecast.probability.sum("category"), 1)
    assert (forecast.probability.time_start.values == whole.prediction.time[-18:].values).all()


def test_chunks_order_and_little_memory_change_nothing():
    left = oracle.field(YEARS, lon=np.arange(0, 360, 0.25), freq="YS")
    right = RIGHT[::12]
    pairs = cca(left, right, standardize=True)
    expected = pairs.cross_validate(left, right, block=9)
    reads = []

    def read(block):
        reads.append(block.size)
        return block

    lazy = left[::-1, ::-1].chunk(time=5)
    lazy = lazy.copy(data=lazy.data.map_blocks(read, meta=np.array(())))
    found = pairs.cross_validate(lazy, right.transpose(), block=9, max_memory="8MB")
    xr.testing.assert_allclose(found.probability, expected.probability)
    assert sum(reads) == left.size


# No leak

LEAKS = {
    "plain": (cca, LEFT, RIGHT, {}),
    "scale and trend": (mca, LEFT, RIGHT, {"standardize": True, "detrend": 2, "season": "JJA"}),
    "winters": (rda, LEFT, RIGHT, {"months": "DJF", "base_period": (1982, 1995)}),
    "default counts": (eofx.cca, LEFT, RIGHT, {"months": "JJA", "detrend": FORCING}),
    "filter": (cca, LEFT, RIGHT, {"lowpass": "6 months", "detrend": True}),
    "high-pass": (cca, LEFT, RIGHT, {"highpass": "12 months", "season": "JJA", "n_pcs": 2}),
    "harmonics": (cca, DAILY, DAILY**2, {"months": "JJA", "n_pcs": 2}),
    "gaps": (cca, LEFT[6::12], with_gaps(RIGHT[6::12]), {}),
    "members": (cca, members(LEFT), members(RIGHT), {"dim": ("member", "time"), "season": "JJA"}),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_target_that_is_held_out_changes_nothing_in_its_forecast(name):
    method, left, right, options = LEAKS[name]
    # From the December before to November: the winter of 1987, and all of its summer.
    year = right.time.dt.year + (right.time.dt.month == 12) * (name == "winters")
    noise = np.random.default_rng(0).normal(size=right.shape)
    changed = right + (year == 1987) * right.copy(data=noise) * right.std()
    before, after = (
        method(left, target, **options).cross_validate(left, target, block=6, choose=True)
        for target in (right, changed)
    )
    when = before.prediction.time.dt.year == 1987
    for ours, theirs in [
        (before.prediction, after.prediction),
        (before.probability, after.probability),
    ]:
        assert ours.sel(time=when).notnull().all()
        np.testing.assert_allclose(ours.sel(time=when), theirs.sel(time=when), 1e-9, 1e-9)
        assert abs(ours - theirs).max() > 1e-3


def test_a_field_that_predicts_itself_does_not_train_on_its_target():
    field = LEFT[::12]
    changed = field + 5 * (field.time.dt.year == 1990) * field[0].drop_vars("time") / 280
    before, after = (
        cca(one, one, lag=1).cross_validate(one, one, leave_out=1).probability.sel(time="1990")
        for one in (field, changed)
    )
    np.testing.assert_allclose(before, after, atol=1e-9)


# Noise and planted skill


def unrelated(random, n_years, trend=0.0):
    rise = trend * np.arange(n_years)[:, None]
    return (table(random.normal(size=(n_years, width)) + rise) for width in (60, 400))


@pytest.mark.parametrize(("choose", "trend"), [(False, 0), (True, 0), (True, 0.3)])
def test_noise_has_no_skill_and_nor_has_a_trend_that_was_removed(choose, trend):
    left, right = unrelated(np.random.default_rng(0), 24, trend)
    pairs = eofx.cca(left, right, n_pcs=3, weights=None, detrend=bool(trend))
    skill = pairs.cross_validate(left, right, choose=choose)
    assert skill.correlation.mean() < -0.1  # the bias of leaving years out, which is not hidden
    assert skill.rpss.mean() < 0.004
    assert skill.rmse.mean() > 1


def test_a_desert_gives_no_skill():
    left, right = unrelated(np.random.default_rng(0), 30)
    rain = (right - 0.3).clip(0).where(right.site > 0, 0)
    skill = eofx.cca(left, rain, n_pcs=2, weights=None).cross_validate(left, rain, block=3)
    assert skill.rpss.mean() < 0.01
    assert skill.probability.sel(category="below").mean() < 0.05
    assert skill.probability[..., 0].isnull().all()


def planted(random, n_years=40, n_sites=60, strength=1.0):
    signal = random.normal(size=(n_years, 2))
    left = 2 * signal @ random.normal(size=(2, 40)) + random.normal(size=(n_years, 40))
    right = signal @ random.normal(size=(2, n_sites)) * strength
    return table(left), table(right + random.normal(size=(n_years, n_sites)))


def reliability(skills):
    """In each fifth of the probabilities of an outer tercile: their mean, and how often it came."""
    said = np.concatenate([one.probability[::2].values.ravel() for one in skills])
    came = np.concatenate([np.ravel([one.category == -1, one.category == 1]) for one in skills])
    bins = (said * 5).astype(int).clip(max=4)
    return np.bincount(bins, said) / np.bincount(bins), np.bincount(bins, came) / np.bincount(bins)


def test_planted_modes_are_found_and_their_probabilities_are_reliable():
    left, right = planted(np.random.default_rng(0), n_sites=400)
    pairs = eofx.cca(left, right, n_pcs=4, weights=None)
    skill = pairs.cross_validate(left, right, block=4, choose=True)
    assert skill.n_modes.median() == 2
    assert skill.rpss.mean() > 0.25
    np.testing.assert_allclose(*reliability([skill]), atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("strength", [0.5, 2])
def test_probabilities_are_reliable_over_many_records(strength):
    random = np.random.default_rng(1)
    skills = []
    for _ in range(10):
        left, right = planted(random, n_sites=200, strength=strength)
        skills.append(
            eofx.cca(left, right, n_pcs=3, weights=None).cross_validate(left, right, block=2)
        )
    np.testing.assert_allclose(*reliability(skills), atol=0.04)


def test_the_results_of_cpt(shared):
    hindcast, observed, theirs = (
        eofx.open(shared / "forecast" / f"cpt_india_{name}.nc")
        for name in ("hindcast", "observed", "skill")
    )
    options = {"n_pcs": (5, 4), "standardize": True}
    canonical = eofx.cca(hindcast, observed, **options).correlation
    np.testing.assert_allclose(canonical, [0.673513, 0.501840, 0.292512, 0.094636], atol=2e-6)
    skill = eofx.cca(hindcast, observed, 3, **options).cross_validate(hindcast, observed)
    assert xr.corr(skill.correlation, theirs) > 0.998
    assert skill.correlation.mean() == pytest.approx(0.0580, abs=1e-4)


# Errors

ANNUAL = (LEFT[::12], RIGHT[::12])


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"leave_out": 4}, "block=4"),
        ({"center": False}, {}, "center=True"),
        ({}, {"leave_out": 5, "block": 5}, "Give one"),
        ({}, {"leave_out": 15}, "leaves 3 of the 18 years"),
        ({"n_pcs": 6}, {"block": 9}, "too few for 12 PCs"),
    ],
)
def test_errors_name_the_cause(options, arguments, message):
    with pytest.raises(eofx.InputError, match=message):
        cca(*ANNUAL, **options).cross_validate(*ANNUAL, **arguments)


def test_a_field_that_was_filtered_before_is_refused():
    smooth = eofx.anomalies(RIGHT, lowpass="6 months")
    with pytest.raises(eofx.InputError, match="has been filtered"):
        cca(LEFT, smooth).cross_validate(LEFT, smooth)  # the fix is the case "filter" of the leaks


def test_a_wider_base_period_leaves_years_to_train_on():
    with pytest.raises(eofx.InputError, match="wider base_period"):
        cca(*ANNUAL, base_period=(1980, 1985)).cross_validate(*ANNUAL, block=6)
    skill = cca(*ANNUAL, base_period=(1980, 1997)).cross_validate(*ANNUAL, block=6)
    xr.testing.assert_allclose(skill.rmse, cca(*ANNUAL).cross_validate(*ANNUAL, block=6).rmse)


def test_other_steps_than_the_fitted_ones_are_refused():
    with pytest.raises(eofx.InputError, match="Give the field that was fitted"):
        cca(LEFT, RIGHT).cross_validate(members(LEFT), RIGHT)
    with pytest.raises(eofx.InputError, match="before any rotation"):
        mca(*ANNUAL).rotate().cross_validate(*ANNUAL)


def test_the_budget_that_an_error_asks_for_is_enough():
    wide = oracle.field(YEARS, lon=np.arange(0, 360, 0.25), freq="YS")
    pairs = cca(ANNUAL[0], wide)
    with pytest.raises(eofx.InputError, match="The hindcast") as caught:
        pairs.cross_validate(ANNUAL[0], wide, block=9, max_memory="8MB")
    needed = float(re.search(r"budget of ([\d.]+) GB", str(caught.value))[1])
    skill = pairs.cross_validate(ANNUAL[0], wide, block=9, max_memory=f"{1.01 * needed}GB")
    assert skill.rmse.notnull().all()


# New forecasts


def test_one_month_does_not_pass_for_the_season():
    skill = cca(LEFT, RIGHT, season="SON", lag=3).cross_validate(LEFT, RIGHT, block=6)
    autumn = LEFT[-4:-1]
    with pytest.raises(eofx.InputError, match="may be a month"):
        skill.predict(autumn[-1])

    mean = autumn.mean("time").assign_coords(time=autumn.time[-1]).eof.means_of("SON")
    expected = skill.predict(autumn).prediction
    np.testing.assert_allclose(skill.predict(mean).prediction, expected[0])


@pytest.mark.parametrize("day", [1, 16])
def test_a_forecast_has_the_stamps_of_its_target(day):
    stamps = RIGHT.time.values.astype("M8[M]").astype("M8[ns]") + np.timedelta64(day - 1, "D")
    right = RIGHT.assign_coords(time=stamps)
    pairs = cca(LEFT, right, lag=2)
    skill = pairs.cross_validate(LEFT, right, block=6)
    np.testing.assert_array_equal(pairs.predict(LEFT[-14:-2]).time, stamps[-12:])
    np.testing.assert_array_equal(skill.predict(LEFT[-14:-2]).probability.time, stamps[-12:])


def test_pairs_say_where_the_probabilities_are():
    with pytest.raises(NotApplicableError, match=r"cross_validate\(left, right\).predict"):
        cca(LEFT, RIGHT).probability  # noqa: B018


@pytest.mark.parametrize("months", [{"season": "JJA"}, {"months": [7]}])
def test_filtered_summers_lose_one_mean_and_not_twelve(months):
    options = {"lowpass": "6 months", **months}
    n_samples = cca(LEFT, RIGHT, **options).left.pcs.dropna("time").sizes["time"]
    with pytest.raises(eofx.InputError, match=f"with {n_samples - 1} degrees of freedom"):
        cca(LEFT, RIGHT, n_pcs=9, **options)


def test_pooled_members_need_a_target_for_each():
    pooled = members(LEFT)
    modes = eofx.fit(pooled, 3, dim=("member", "time"))
    with pytest.raises(eofx.InputError, match=r"the target lacks.*field\.mean\('member'\)"):
        modes.cross_validate(pooled, RIGHT, block=9)
    mean = pooled.mean("member")
    assert eofx.fit(mean, 3).cross_validate(mean, RIGHT, block=9).correlation.mean() > 0.1
