"""The notebooks run, and what is committed of them is complete, clean and small."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell["outputs"]]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def complaints(notebook):
    return [
        o for o in outputs(notebook) if o["output_type"] == "error" or o.get("name") == "stderr"
    ]


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache") / "made-up"
    subprocess.run([sys.executable, FOLDER / "stand_ins.py", folder], check=True)
    return folder


@pytest.mark.notebooks
@each_notebook
def test_it_runs_without_warnings(path, request, tmp_path, monkeypatch):
    """On the real data if EOFX_DATA names them, and otherwise on stand-ins for the downloads."""
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    figures = count_figures(notebook)
    if real := os.environ.get("EOFX_DATA"):
        monkeypatch.setenv("EOFX_DATA", str(Path(real).resolve()))
    else:
        monkeypatch.setenv("EOFX_CACHE", str(request.getfixturevalue("stand_ins")))
    monkeypatch.setenv("EOFX_DATA_URL", "offline:")  # any download fails before it connects
    monkeypatch.setenv("TQDM_DISABLE", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel then shows figures inline
    nbclient.execute(notebook, cwd=tmp_path, timeout=180)
    assert not complaints(notebook)
    assert count_figures(notebook) == figures


@each_notebook
def test_it_is_committed_executed_clean_and_small(path):
    text = path.read_text(encoding="utf-8")
    notebook = json.loads(text)
    cells = code_cells(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("execution" in cell["metadata"] for cell in cells)
    assert count_figures(notebook)
    assert not complaints(notebook)
    assert not re.search(r"""[ "'(]/(home|tmp|usr|var|work|Users)/""", text)
    assert path.stat().st_size < 400_000
    assert f"({path.name})" in path.with_name("README.md").read_text(encoding="utf-8")
