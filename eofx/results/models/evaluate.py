"""Score one run after another. A run that fails is noted, and the others go on."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import xarray as xr

from eofx.blocks.workspace import Workspace, gathering, progress, workspace
from eofx.errors import Advice, InputError
from eofx.preprocess.options import Options
from eofx.results.decomposition import Decomposition
from eofx.results.evaluation import Evaluation
from eofx.results.models import scores
from eofx.results.models.anomalies import anomalies_of
from eofx.results.models.observed import Observed
from eofx.results.models.options import Trends, trend_for
from eofx.results.models.runs import Models, Run, named_models, runs_of
from eofx.results.models.sampling import sampling_range
from eofx.results.models.side_by_side import Scored, doubtful, side_by_side

Reason = tuple[str | Advice, ...]

_COPIES = 14  # of each of a run's EOFs at the peak, counted in single precision
_KEPT = 4  # of each observed mode: a run's patterns by both methods, and their copy among all


def evaluate(
    fit: Decomposition,
    models: Models,
    dim: Hashable,
    options: Options,
    trends: Trends,
    level: float,
) -> Evaluation:
    variable = fit.space.grids[0].name
    sources = named_models(models, dim, variable)
    trend_of = {name: trend_for(name, fit.preprocessor.options, trends) for name in sources}
    scored: dict[str, list[Scored]] = {}
    failed: dict[str, Reason] = {}
    with workspace(options.max_memory) as work, progress("Models", len(sources)) as advance:
        _require_room(fit, len(sources), work)
        for name, source in sources.items():
            own = replace(options, detrend=trend_of[name])
            with _noted(failed, name):
                runs = runs_of(source, variable)
            if name not in failed:
                # Every model gets as many members as the one with the most.
                _require_room(fit, len(sources) * len(runs), work)
                with _noted(failed, name):
                    scored[name] = _score_runs(fit, name, runs, own, level, failed)
            advance()

    scored = {name: runs for name, runs in scored.items() if runs}
    if not scored:
        raise _none_scored(failed)
    for name, reason in failed.items():
        warnings.warn(f"{name} was not scored: {InputError(*reason)}", stacklevel=3)
    if doubts := doubtful(scored):
        warnings.warn(
            f"{doubts}, so those scores say little. Fit the observations to the shared cells.",
            stacklevel=3,
        )
    return side_by_side(fit, scored, failed, options, trends is not None, level)


def _require_room(fit: Decomposition, n_runs: int, work: Workspace) -> None:
    map_bytes = fit.loadings[0].nbytes
    n_bytes = _COPIES * (fit.n_modes + scores.FURTHER_MODES) * map_bytes
    with gathering(n_runs):
        work.require_maps(n_bytes, "The maps of a run", _KEPT * fit.n_modes * map_bytes)


def _none_scored(failed: dict[str, Reason]) -> InputError:
    """Forty models often fail for one reason, which is then given once."""
    names: dict[Reason, list[str]] = {}
    for name, reason in failed.items():
        names.setdefault(reason, []).append(name)
    parts: Reason = ("No model could be scored.",)
    for reason, own in names.items():
        parts += (f"\n{'; '.join(own)}: ", *reason)
    return InputError(*parts)


@contextmanager
def _noted(failed: dict[str, Reason], name: str) -> Iterator[None]:
    """Only the words are kept: the error itself would keep the run's arrays alive."""
    try:
        yield
    except InputError as error:
        failed[name] = error.args
    except Exception as error:  # readers, and the caller's functions, may raise anything
        failed[name] = (f"{type(error).__name__}: {error}",)


def _score_runs(
    fit: Decomposition,
    name: str,
    runs: list[Run],
    options: Options,
    level: float,
    failed: dict[str, Reason],
) -> list[Scored]:
    scored = []
    n_failed = len(failed)
    for run in runs:
        with _noted(failed, name if run.member is None else f"{name}, member {run.member}"):
            field = run.open()
            try:
                scored.append(_score_run(fit, run.member, field, options, level))
            except InputError:
                if not (run.may_be_padding and field.isnull().all()):
                    raise
    if not scored and len(failed) == n_failed:
        raise InputError("Every value is missing.")
    return scored


def _score_run(
    fit: Decomposition, member: Hashable, field: xr.DataArray, options: Options, level: float
) -> Scored:
    with workspace(options.max_memory) as work:
        data = anomalies_of(fit, field, options, work)
        observed = Observed.within(fit, data.weights.used)
        svd = scores.leading_modes(data, observed)
        found = scores.score(data, svd, observed)
        bounds = sampling_range(data, svd, observed, level)
    first, last = np.flatnonzero(data.valid)[[0, -1]]
    steps = np.arange(first, last + 1)
    found = found._replace(series=found.series[..., steps])
    samples = data.samples.take(steps)
    return Scored(
        member, found, bounds, samples, data.n_samples, observed.coverage, observed.mostly_outside
    )
