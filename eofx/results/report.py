"""An evaluation as one HTML page, which needs no other file, no network and no script."""

from __future__ import annotations

import base64
import gc
import io
import os
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from importlib.resources import files
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure

from eofx.blocks.workspace import progress
from eofx.io.atomic import atomic
from eofx.plot import colours, scorecard
from eofx.plot import evaluation as figures
from eofx.plot.options import Style
from eofx.plot.results import Choice, choose_modes

if TYPE_CHECKING:
    from eofx.results.evaluation import Evaluation

_DEFAULT_MODES = 3
_MANY_CELLS = 100_000
_DOTS_PER_INCH = 180
_HEADINGS: dict[figures.Method, str] = {
    "common basis": "In the common basis",
    "own": "Each model's own mode",
}


class Origin(NamedTuple):
    """What the caller knows of the inputs, and the evaluation does not."""

    failed: Mapping[str, str]
    facts: Mapping[str, str] = {}
    sources: Mapping[str, str] = {}  # the files of each run


class _Picture(NamedTuple):
    caption: str
    png: str  # in base 64


class _Part(NamedTuple):
    """One mode by one method."""

    heading: str
    card: scorecard.Card
    note: str
    figures: list[_Picture]


class _Mode(NamedTuple):
    number: int
    heading: str
    parts: list[_Part]


def write(
    scores: Evaluation, path: str | os.PathLike, modes: Choice, title: str | None, origin: Origin
) -> None:
    numbers = choose_modes(scores.observed, modes, _DEFAULT_MODES)
    summary = scores._summary()
    facts = {name: fact for name, fact in summary.facts.items() if name not in ("scores", "failed")}
    # Every name and reason is escaped as it enters the page.
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    with atomic(path) as draft:
        page = template.render(
            title=title or summary.title,
            modes=list(_modes(scores, numbers)),
            failed=origin.failed,
            facts={**origin.facts, **facts},
            sources=origin.sources,
            level=figures.level_of(scores),
            rest=f"{100 * (1 - scores.sampling_range.attrs['level']):.3g}%",
            shades=scorecard.SHADES,
            version=version("eofx"),
        )
        draft.write_text(page, encoding="utf-8", errors="replace")


def _modes(scores: Evaluation, numbers: list[int]) -> Iterator[_Mode]:
    with progress("Figures", len(numbers) * len(_HEADINGS)) as advance:
        for number in numbers:
            levels = _levels(scores, number)
            parts = []
            for method in _HEADINGS:
                parts.append(_part(scores, number, method, levels))
                if scores.observed.size > _MANY_CELLS * scores.observed.sizes["mode"]:
                    gc.collect()  # closed figures are cycles, and their contours would pile up
                advance()
            fraction = scores.observed["variance_fraction"].sel(mode=number).item()
            yield _Mode(
                number, f"Mode {number}, with {fraction:.1%} of the observed variance", parts
            )


def _levels(scores: Evaluation, mode: int) -> np.ndarray:
    """One colour scale for both methods and all pages."""
    observed = scores.observed.sel(mode=mode)
    everything = [observed, scores.pattern.sel(mode=mode)]
    pooled = np.concatenate([maps.values.ravel() for maps in everything])
    (scale,) = colours.choose(observed, [xr.DataArray(pooled)], Style())
    return scale.levels


def _part(scores: Evaluation, mode: int, method: figures.Method, levels: np.ndarray) -> _Part:
    table = figures.chosen(scores, mode, method)
    runs = figures.labelled(table, most=len(table))
    card = figures.card_of(scores, runs)
    note = figures.note_on(scores, runs)
    return _Part(_HEADINGS[method], card, note, _pictures(scores, mode, method, levels))


def _pictures(
    scores: Evaluation, mode: int, method: figures.Method, levels: np.ndarray
) -> list[_Picture]:
    subject = f"mode {mode}, {_HEADINGS[method].lower()}"
    diagram = scores.plot.taylor(mode, method).figure.figure
    pictures = [_Picture(f"Taylor diagram of {subject}.", _encoded(diagram))]
    for models in _pages(scores):
        page = scores.plot.patterns(mode, method, models=models, levels=levels)
        caption = f"Patterns of {subject}, with their correlation (r) and share of the variance."
        pictures.append(_Picture(caption, _encoded(page)))
    return pictures


def _pages(scores: Evaluation) -> list[list[str]]:
    """The models of each page of patterns."""
    names = scores.pattern["model"].values
    count = ceil(len(names) / figures.MOST_PATTERNS)
    return [page.tolist() for page in np.array_split(names, count)]


def _encoded(figure: Figure) -> str:
    png = io.BytesIO()
    try:
        figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    finally:
        pyplot.close(figure)
    return base64.b64encode(png.getvalue()).decode()
