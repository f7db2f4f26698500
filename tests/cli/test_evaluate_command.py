"""`eofx evaluate` gives what Python gives, and a page that stands alone."""

import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import eofx
from eofx.cli import main
from eofx.results import report

GRID = {"lat": np.arange(20, 91, 10), "lon": np.arange(0, 360, 15)}
OBSERVED = oracle.field(120, **GRID).rename("slp").assign_attrs(units="hPa")
MODEL = oracle.field(120, seed=1, **GRID).rename("psl").assign_attrs(units="hPa")
MARKUP = '=1+<img src=x onerror="alert(1)">$^$'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OBSERVED.to_netcdf("obs.nc")
    MODEL.to_netcdf("model.nc")


@pytest.fixture
def no_figures(monkeypatch):
    """They take most of the time."""
    monkeypatch.setattr(report, "_pictures", lambda *_: [])


def run(arguments):
    return main(["evaluate", *shlex.split(arguments)])


def assert_scores(expected):
    found = pd.read_csv("evaluation_scores.csv")
    for score in ("pattern_correlation", "rms_difference", "amplitude_ratio"):
        values = getattr(expected, score).values.ravel()
        assert_allclose(found[score], values, rtol=1e-5)
        assert_allclose(getattr(eofx.load("evaluation_scores.nc"), score).values.ravel(), values)


def test_the_page_stands_alone_and_names_stay_text(capsys):
    MODEL.to_dataset().assign_attrs(source_id=MARKUP).to_netcdf("odd.nc")
    Path("<script>.nc").write_text("not NetCDF")
    assert run("obs.nc odd.nc '<script>.nc' --title '<script>'") == 3
    assert capsys.readouterr().err.count("<script> was not scored") == 1

    page = Page("evaluation.html")
    assert MARKUP in page.text
    assert "Not scored\n\n<script>" in page.text
    assert "script" not in dict(page.tags)
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert sum(link.startswith("data:image/png;base64,iVBOR") for link in links) == 4
    assert pd.read_csv("evaluation_scores.csv")["model"][0] == f"'{MARKUP}"
    assert_scores(OBSERVED.eof.fit(1).evaluate(MODEL))
    assert main(shlex.split("plot evaluation_scores.nc --kind table -o table.png")) == 0


@pytest.mark.usefixtures("no_figures")
class TestWithoutFigures:
    def test_a_fit_with_members_in_several_files(self):
        members = {"r1i1p1f1": MODEL, "r2i1p1f1": 2 * MODEL[:96]}
        for label, field in members.items():
            field[:60].to_netcdf(f"M_{label}_1980-1984.nc")
            field[60:].to_netcdf(f"M_{label}_1985-1989.nc")
        assert run("obs.nc 'M_*' --months DJFM --lat 30 80 --detrend -n 2") == 0
        modes = OBSERVED.eof.fit(2, months="DJFM", lat=(30, 80), detrend=True)
        assert_scores(modes.evaluate({"M": members}))
        assert "M, r2i1p1f1" in Page("evaluation.html").text

    def test_an_index(self, capsys):
        assert run("nam obs.nc model.nc") == 1
        assert "--index nam" in capsys.readouterr().err
        assert run("obs.nc mine=model.nc --index nam --months DJF") == 0
        assert_scores(OBSERVED.eof.index_modes("nam", months="DJF").evaluate(MODEL))

    def test_saved_modes(self):
        modes = OBSERVED.eof.fit(2)
        modes.save("modes.nc")
        assert run("modes.nc model.nc --model-years 1982 1988 --model-detrend linear --mode 2") == 0
        assert_scores(modes.evaluate(MODEL, years=(1982, 1988), detrend=True))
        assert "Mode 1" not in Page("evaluation.html").text

    @pytest.mark.parametrize(
        ("model", "fix"),
        [
            (MODEL.rename("tas"), "--model-var tas"),
            (xr.concat([2 * MODEL, MODEL], "band"), "--model-sel band=1"),
        ],
        ids=["variable", "dimension"],
    )
    def test_advice_names_the_flag_of_the_models(self, model, fix, capsys):
        model.to_netcdf("model.nc")
        assert run("obs.nc model.nc") == 1
        assert fix.split()[0] in capsys.readouterr().err
        assert run(f"obs.nc model.nc {fix}") == 0
        assert_scores(OBSERVED.eof.fit(1).evaluate(MODEL))

    def test_two_runs_with_one_identity_fail_and_are_not_merged(self, capsys):
        for name in ("a", "b"):
            MODEL.to_dataset().assign_attrs(source_id="M").to_netcdf(f"{name}.nc")
        assert run("obs.nc a.nc b.nc model.nc") == 3
        assert "overlap" in capsys.readouterr().err
        assert run("obs.nc A=a.nc B=b.nc -f") == 0

    def test_python_writes_the_report_in_one_call(self):
        with pytest.warns(UserWarning, match="not scored"):
            scores = OBSERVED.eof.fit(1).evaluate({"good": MODEL, "absent": "none.nc"})
        scores.report("page.html")
        assert scores.failed["absent"] in Page("page.html").text

    @pytest.mark.slow
    def test_real_models_get_the_reference_scores(self, shared):
        observed = shared / "reanalysis/ncep_z500_monthly_global_1981-2024.nc"
        models = shared / "models/cmip6_october"
        fit = "--months 10 --years 1981 2010 --lat -17.5 47.5 --lon -7.5 107.5"
        assert run(f"{observed} {models}/*ACCESS* {models}/*MIROC6* {fit}") == 0
        found = pd.read_csv("evaluation_scores.csv").query("method == 'common basis'")
        assert found["model"].tolist() == ["ACCESS-CM2", "MIROC6"]
        assert_allclose(found["pattern_correlation"], [0.915, 0.868], atol=0.005)


def test_the_nam_within_a_model_that_has_only_land(shared, no_figures, capsys):
    observed = shared / "reanalysis/ncep_slp_monthly_20N-90N_1948-2025.nc"
    model = shared / "models/canesm2_psl_monthly_land_1951-2005.nc"
    arguments = f"{observed} {model} --season DJF --years 1952 2005"
    assert run(f"{arguments} --index nam") == 1
    assert "--within" in capsys.readouterr().err
    assert run(f"{arguments} --within {model}") == 0
    found = pd.read_csv("evaluation_scores.csv")
    assert_allclose(found["pattern_correlation"], [0.876, 0.832], atol=0.005)
    assert_allclose(found["amplitude_ratio"], [0.781, 0.909], atol=0.005)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("obs.nc model.nc -o old.html", "exists"),
        ("obs.nc model.nc 'M=old_*.nc' -o old.html --force", "is an input"),
        ("obs.nc model.nc -o scores.nc", "End its name with .html"),
        ("obs.nc model.nc -o nowhere/a.html", "does not exist"),
        ("obs.nc model.nc 'slip*.nc'", "No file matches"),
        ("obs.nc model.nc --index nam --lat 20 60", "Leave out --lat"),
        ("obs.nc model.nc --index nam --within model.nc", "leave out --index"),
        ("obs.nc model.nc --level 500", "--index"),
        ("old_scores.nc model.nc --season DJF", "Leave out --season"),
        ("old_scores.nc model.nc --mode 2", "among those fitted"),
    ],
)
def test_faults_are_found_before_any_model_is_read(arguments, words, capsys, monkeypatch):
    OBSERVED.eof.fit(1).save("old_scores.nc")
    monkeypatch.delattr(eofx.Modes, "evaluate")
    before = set(Path().iterdir())
    assert run(arguments) == 1
    assert words in capsys.readouterr().err
    assert set(Path().iterdir()) == before
