"""The figures of an evaluation show its numbers."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import eofx
from eofx.plot import evaluation, scorecard, taylor

ODD = r"_a $\nonsense^$ <b>"
OBSERVED = oracle.field(120)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def scores():
    others = [oracle.field(120, seed=seed) for seed in (1, 2, 3)]
    noise = [0.3 * (field - field.mean("time")) for field in others]
    members = {"r1": OBSERVED + noise[0], "r2": OBSERVED + noise[1]}
    models = {"strong": 3 * OBSERVED, ODD: members, "other": {"r7": OBSERVED + noise[2]}}
    return OBSERVED.eof.fit(2).evaluate(models)


def with_id(ax, gid):
    return ax.findobj(lambda artist: artist.get_gid() == gid)


def test_the_distance_on_a_taylor_diagram_is_the_centred_rms_difference(scores):
    ax = scores.plot.taylor(2, "own")
    ax.figure.canvas.draw()
    x, y = np.vstack([dots.get_xydata() for dots in with_id(ax, "model")]).T

    weights = np.cos(np.deg2rad(OBSERVED.lat))
    space = ("lat", "lon")
    observed = scores.observed.sel(mode=2)
    pattern = scores.pattern.sel({"mode": 2, "method": "own"})
    unit = observed.weighted(weights).std(space).item()
    for found, maps in [(np.hypot(x, y), pattern), (np.hypot(x - 1, y), pattern - observed)]:
        expected = maps.weighted(weights).std(space).values.ravel() / unit
        assert_allclose(found, expected[np.isfinite(expected)], rtol=2e-3)
    assert ax.get_aspect() == 1
    assert ax.get_legend().get_texts()[-2].get_text() == f"2  {ODD}"

    widest = with_id(ax, "sampling")[0]
    bounds = scores.sampling_range.sel({"mode": 2, "method": "own"})
    assert_allclose(np.cos(np.deg2rad(widest.theta2)), bounds.pattern_correlation.min())
    assert_allclose(widest.r, bounds.spread_ratio.max())


def test_a_negative_correlation_opens_the_left_half():
    ax = taylor.draw([taylor.Model("a", np.array([-0.6]), np.array([2.0]))], [], None, None)
    assert_allclose(with_id(ax, "model")[0].get_xydata(), [[-1.2, 1.6]])
    assert ax.get_xlim()[0] < -2


def test_forty_close_models_have_labels_that_do_not_touch():
    random = np.random.default_rng(0)
    points = zip(random.uniform(0.9, 0.96, (40, 1)), random.normal(1, 0.05, (40, 1)), strict=True)
    models = [taylor.Model(f"HadGEM3-GC31-{n}", *point) for n, point in enumerate(points)]
    ax = taylor.draw(models, [], None, None)
    boxes = [label.get_window_extent().padded(-1) for label in with_id(ax, "number")]
    assert len(boxes) == 40
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert ax.figure.bbox.count_contains(ax.get_legend().get_window_extent().corners()) == 4


def test_each_map_is_that_of_its_title(scores):
    runs = evaluation.labelled(evaluation.chosen(scores, 2, "own", ["other", ODD]), most=9)
    assert [name for name, _ in runs] == ["other", f"{ODD}, r1", f"{ODD}, r2"]
    maps = evaluation.patterns_of(scores, runs)
    pattern = scores.pattern.sel({"mode": 2, "method": "own"})
    assert_allclose(maps[0], scores.observed.sel(mode=2))
    assert_allclose(maps[1], pattern.sel(model="other")[0])
    assert_allclose(maps[3], pattern.sel(model=ODD)[1])


def test_members_that_would_not_fit_give_their_mean(scores):
    runs = evaluation.labelled(evaluation.chosen(scores, 1, "own"), most=3)
    assert runs[1][0] == f"{ODD}, mean of 2"
    pattern = scores.pattern.sel({"mode": 1, "method": "own", "model": ODD})
    assert_allclose(evaluation.patterns_of(scores, runs)[2], pattern.mean("member"))


def test_a_gallery_has_one_scale_and_the_observed_first(scores, monkeypatch):
    monkeypatch.setattr(evaluation, "_MOST_LABELLED", 2)
    figure = scores.plot(title=ODD)
    figure.canvas.draw()
    *maps, bar = figure.axes
    assert [ax.get_title().split()[0] for ax in maps] == ["Observed", "strong", "_a", "_a", "other"]
    assert len({tuple(ax.collections[0].levels) for ax in maps}) == 1
    boxes = [ax.get_tightbbox() for ax in (*maps, bar)]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_the_table_marks_what_is_outside_the_range(scores):
    table = evaluation.chosen(scores, 1, "common basis")
    card = evaluation.card_of(scores, evaluation.labelled(table, most=9))
    correlation, rms, amplitude, fraction, samples = card.rows[0][1]
    assert (amplitude.value, amplitude.marks, amplitude.side) == ("3.00", "▲", "above")
    assert (correlation.side, rms.side, fraction.side, samples.value) == ("", "above", "", "120")

    table = table.assign(amplitude_ratio=[1, 0.1, 1, 1])
    means = scorecard.card(evaluation.labelled(table, most=3), "", with_match=False)
    assert means.rows[1][1][2][:2] == ("0.55", "▼1")
    ax = scores.plot.table()
    ax.figure.canvas.draw()
    assert len(with_id(ax, "marks")) == len(ax.patches) >= 2


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"mode": 3}, "among those fitted"),
        ({"mode": [1, 2]}, "shows one mode"),
        ({"method": "cbf"}, "common basis"),
        ({"models": ["weak"]}, "among those scored"),
    ],
)
def test_a_faulty_choice_is_named(scores, choice, words):
    with pytest.raises(eofx.InputError, match=words):
        scores.plot.table(**choice)
