"""The command line, as a user drives it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracle import field

import eofx
from eofx.cli import main


@pytest.fixture
def da(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    da = field()
    da[:60].to_netcdf("tas.1.nc")
    da[60:].to_netcdf("tas.2.nc")
    (da[0].drop_vars("time") > 281).astype("i1").rename("ocean").to_netcdf("mask.nc")
    return da


def run(command):
    assert main(command.split()) == 0


def test_demo_runs_twice_and_keeps_the_first_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run("demo")
    run("demo")
    assert "variance %" in capsys.readouterr().out
    assert len(list(tmp_path.glob("eofx-demo*/*.png"))) == 4
    nao = eofx.load("eofx-demo/modes.nc").patterns.sel(mode=1).squeeze()
    assert nao.values[-11, 24] < 0 < nao.values[8, 22]  # Iceland and the Azores


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            "--months DJFM --lat -50 80 --lon -90 90",
            {"months": "DJFM", "lat": (-50, 80), "lon": (-90, 90)},
        ),
        (
            "--season 6,7,8 --detrend --weights none",
            {"season": "JJA", "detrend": True, "weights": None},
        ),
        (
            "--base-period 1981 1985 --no-center --standardize",
            {"base_period": (1981, 1985), "center": False, "standardize": True},
        ),
        (
            "--climatology none --detrend-degree 2 --standardize-monthly",
            {"climatology": None, "detrend": 2, "standardize": "monthly"},
        ),
        ("--gaps drop --min-coverage 0.9 --max-memory 20kB --dim time", {}),
        ("--mask mask.nc:ocean", {"mask": field()[0] > 281}),
        ("--weights area,mask.nc", {"weights": ("area", (field()[0] > 281) * 1)}),
    ],
)
def test_fit_gives_what_python_gives(da, flags, options):
    run(f"fit tas.*.nc -n 3 -o modes.nc {flags}")
    xr.testing.assert_allclose(eofx.load("modes.nc").pcs, da.eof.fit(3, **options).pcs, atol=1e-7)


@pytest.mark.parametrize(
    "spans",
    [
        {"lowpass": "4 months"},
        {"highpass": "1 year"},
        {"lowpass": "4 months", "highpass": "1 year"},
    ],
)
def test_filters_give_what_python_gives(da, spans):
    flags = [word for name, span in spans.items() for word in (f"--{name}", span)]
    assert main(["fit", "tas.*.nc", "-n", "3", "-o", "modes.nc", *flags]) == 0
    pcs = eofx.load("modes.nc").pcs
    xr.testing.assert_allclose(pcs, da.eof.fit(3, **spans).pcs, atol=1e-7)
    assert pcs[0].isnull().all()  # the first step has no full window

    series = da[:, 2, 3].reset_coords(drop=True)
    series.to_series().to_csv("index.csv")
    assert main(["regress", "index.csv", "tas.*.nc", "-o", "maps.nc", *flags]) == 0
    expected = eofx.regression_map(da, series, **spans)
    np.testing.assert_allclose(xr.load_dataarray("maps.nc"), expected, atol=1e-7)
    assert not np.allclose(expected, eofx.regression_map(da, series), atol=1e-3)


@pytest.mark.slow
def test_from_fit_to_figures(da, capsys):
    run(
        "fit tas.1.nc tas.2.nc --season DJF -n 2 --negative-at 1:45,-40 -o m.nc --pcs pcs.csv "
        "--plot m.png"
    )
    modes = da.eof.fit(2, season="DJF").orient(negative_at={1: (45, -40)})
    np.testing.assert_allclose(pd.read_csv("pcs.csv")[["PC1", "PC2"]], modes.pcs, atol=1e-7)

    run("regress m.nc tas.*.nc -o maps.nc --plot maps.png")
    np.testing.assert_allclose(xr.load_dataarray("maps.nc"), modes.patterns, atol=1e-7)
    assert "No test" in capsys.readouterr().out
    run("regress m.nc tas.*.nc --lag 1 --n-effective 7 -o given.nc")
    assert (xr.load_dataarray("given.nc").n_effective == 7).all()
    run("regress pcs.csv tas.*.nc --column PC2 --correlation -o r.nc")
    np.testing.assert_allclose(
        xr.load_dataarray("r.nc"), modes.correlation_map(da).sel(mode=2), atol=1e-6
    )

    capsys.readouterr()
    run("project m.nc tas.*.nc --years 1985 1989")
    assert capsys.readouterr().out.splitlines()[1].startswith("1986-02-15,1985-12-01,1986-03-01,")
    for name, flags in {"a.png": "m.nc --kind scree", "b.pdf": "maps.nc --mode 2"}.items():
        run(f"plot {flags} -o {name}")
        with open(name, "rb") as file:  # noqa: PTH123
            assert name[2:].upper().encode() in file.read(4)


def test_labels_stay_text_in_csv(da):
    xr.concat([da, da * 2], "member").assign_coords(member=["=1+1", "b,c"]).to_netcdf("both.nc")
    run("fit both.nc --by member -n 1 --pcs pcs.csv --plot each.png")
    assert pd.read_csv("pcs.csv").member.unique().tolist() == ["'=1+1", "b,c"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.nc", "No file matches"),
        ("fit tas.1.nc --var psl", "no field 'psl'"),
        ("fit tas.1.nc --lat 80 85", "empty"),
        ("fit tas.1.nc --lat 80", "2 arguments"),
        ("fit tas.1.nc -n many", "count"),
        ("fit tas.1.nc --sel level=500", "matches nothing"),
        ("fit tas.1.nc --colour red", "No such option"),
        ("fit tas.*.nc -o tas.2.nc --force", "is an input"),
        ("fit tas.1.nc --mask mask.nc:ocean -o ./mask.nc --force", "is an input"),
        ("fit tas.1.nc -o tas.2.nc", "--force"),
        ("fit tas.1.nc -o a.nc --pcs a.nc", "two outputs"),
        ("fit tas.1.nc -o a.nc --plot a.doc", "kind of figure"),
        ("fit tas.1.nc -o nowhere/a.nc", "does not exist"),
        ("project tas.1.nc tas.2.nc", "not a file of modes"),
    ],
)
def test_errors_are_one_line_and_change_nothing(da, tmp_path, capsys, command, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(command.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_imports_nothing_heavy():
    code = "from eofx.cli import main, sys; main(['fit', '-h']); assert 'numpy' not in sys.modules"
    assert (
        "--season"
        in subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True
        ).stdout
    )
