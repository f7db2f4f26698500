"""The examples in the README and the manual run, on made-up stand-ins for the files they name."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from oracle import field

import eofx
from eofx.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Stand-in files in the working folder, and the names that the pages take as given."""
    monkeypatch.chdir(tmp_path)
    grid = {"n": 180, "start": "2000", "lat": np.arange(90, -1, -10), "lon": np.arange(0, 360, 10)}
    slp = (field(**grid) + 730).rename("slp").assign_attrs(units="hPa")
    t2m = field(**grid, seed=1).rename("air")
    slp[:96].to_netcdf("slp.1.nc")
    slp[96:].to_netcdf("slp.2.nc")
    t2m.to_netcdf("air.mon.mean.nc")
    Path("cmip6").mkdir(exist_ok=True)
    slp[:96].rename("psl").to_netcdf("cmip6/psl_MIROC6.nc")
    xr.Dataset({"t2m": t2m, "u": slp, "v": -slp}).to_netcdf("era5.nc")
    Path("ao.data").write_text(
        "2000 2001\n" + "".join(f"{y}{' 0.5 -0.5' * 6}\n" for y in (2000, 2001))
    )
    Path("nao_station_djfm.txt").write_text("2000 1.5\n2001 -0.5\n2002 0.3\n")
    Path("tele_index.nh").write_text("yyyy mm NAO PNA\n2000 1 0.5 1.5\n2000 2 0.1 -0.3\n")
    Path("soi").write_text("date,ANOMALY,STANDARDIZED\n2000-01,0.8,0.5\n2000-02,0.2,0.1\n")
    Path("ice.csv").write_text(
        "year,Auburn,China,Kezar\n2000,97,95,101\n2001,118,117,122\n2002,94,90,104\n"
    )
    Path("lakes.csv").write_text(
        "name,lat,lon\nAuburn,44.1,-70.3\nChina,44.4,-69.5\nKezar,44.2,-70.9\n"
    )
    files = {"slp": "slp.*.nc", "air": "air.mon.mean.nc"}
    monkeypatch.setattr(eofx.datasets, "fetch", lambda name: eofx.open(files[name]))
    yield {"eofx": eofx, "modes": slp.eof.fit(3), "t2m": t2m}
    plt.close("all")


def run(page, names):
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.filterwarnings("ignore:More than 20 figures")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
@pytest.mark.slow
def test_python_examples_run(page, names):
    Path("pcs.csv").write_text("time,PC1,PC2\n2000-01-01,1,2\n2000-02-01,3,4\n")
    run(page, names)


@pytest.mark.slow
def test_command_line_examples_run(names):
    (session,) = blocks(ROOT / "docs/cli.md", "console")
    for line in session.splitlines():
        words = shlex.split(line.removeprefix("$ eofx "))
        assert main(words) == 0, line
        assert Path(words[-1]).stat().st_size


@pytest.mark.filterwarnings("ignore")
def test_each_line_of_the_translation_table(names):
    page = ROOT / "docs/translation.md"
    run(page, names)
    rows = re.findall(
        r"^\| `(.+?)` \|(.*?)\|(.*?)\|", page.read_text(encoding="utf-8"), re.MULTILINE
    )
    assert len(rows) == page.read_text(encoding="utf-8").count("\n| `")
    for ours, *theirs in rows:
        expected = xr.DataArray(eval(ours, names))
        for call in filter(None, (cell.strip(" `") for cell in theirs)):
            found = xr.DataArray(eval(call, names))
            found = found.sortby("lat", ascending=False) if "lat" in found.dims else found
            found, ours_ = found.variable.transpose(*expected.dims), expected.variable
            if "mode" in found.dims and found.ndim > 1:
                found = found * np.sign((found * ours_).sum(set(found.dims) - {"mode"}))
            np.testing.assert_allclose(found, ours_, rtol=1e-6, atol=1e-7, err_msg=call)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
