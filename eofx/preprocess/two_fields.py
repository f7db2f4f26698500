"""Two fields as data matrices on the same samples, the right one some steps later."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from eofx.blocks.workspace import workspace
from eofx.coords import align, seasons
from eofx.coords.calendars import YEAR
from eofx.coords.decode import Field
from eofx.coords.labels import Samples, Sampling
from eofx.errors import InputError, NoOverlapError, argument, concerning
from eofx.preprocess.data_matrix import DataMatrix, Needs
from eofx.preprocess.options import Options, Preprocessing, parse_options
from eofx.preprocess.select import Selection, select
from eofx.preprocess.steps import Cycle

LEFT = "For the left field"
RIGHT = "For the right field"
_NAMES = ("left field", "right field")


def options_of_both(
    shared: Preprocessing, left: Preprocessing, right: Preprocessing, lag: int
) -> tuple[Options, Options]:
    """The right field's months follow the left's, unless it has its own."""
    for name in ("center", "max_memory"):
        if name in left or name in right:
            raise InputError(f"{name}= holds for both fields. Pass it as an argument of its own.")
    with concerning(LEFT):
        ours = parse_options({**shared, **left})
    with concerning(RIGHT):
        theirs = parse_options({**shared, "months": None, "season": None, **right})
    return with_season_of(ours, theirs, -lag), with_season_of(theirs, ours, lag)


def with_season_of(options: Options, other: Options, lag: int) -> Options:
    """With the other field's season, `lag` months later, for want of its own."""
    if options.season or not other.season:
        return options
    season = tuple((month + lag - 1) % 12 + 1 for month in other.season)
    return parse_options({**vars(options), "season": season})


@contextmanager
def paired_matrices(
    left: Field, right: Field, lag: int, options: tuple[Options, Options], needs: Needs
) -> Iterator[tuple[DataMatrix, DataMatrix]]:
    """The rows of the two matrices are paired, and the same ones are empty in both."""
    first, second = paired(*_select_both(left, right, options), lag)
    with workspace(first.options.max_memory) as work:
        half = work.halved()
        needs.require(max(first, second, key=lambda selection: len(selection.space)), work)
        both = []
        for subject, selection in ((LEFT, first), (RIGHT, second)):
            with concerning(subject):
                _check_base_period(selection)
                both.append(DataMatrix.read(selection, half))
        valid = both[0].valid & both[1].valid
        if valid.sum() < 4:
            raise NoOverlapError(
                f"Only {valid.sum()} samples have data in both fields. Give records that overlap."
            )
        yield both[0].take(valid), both[1].take(valid)


def paired(first: Selection, second: Selection, lag: int) -> tuple[Selection, Selection]:
    """Each with only the samples that have a partner in the other, in the same order."""
    if first.options.season:
        return _by_season(first, second, lag)
    return _by_step(first, second, lag)


def _select_both(
    left: Field, right: Field, options: tuple[Options, Options]
) -> tuple[Selection, Selection]:
    with concerning(LEFT):
        first = select(left, options[0])
    with concerning(RIGHT):
        second = select(right, options[1])
    members = first.samples.dims[:-1]
    if members != second.samples.dims[:-1]:
        raise InputError(
            f"The fields have samples along {first.samples.dims} and {second.samples.dims}. Pool "
            "the same dimensions; .broadcast_like repeats one field for each member."
        )
    if first.samples.shape[:-1] != second.samples.shape[:-1]:
        raise InputError(
            f"The fields' labels along {list(members)} differ. Select the same members of both."
        )
    if members:
        with concerning(RIGHT):
            second = select(align.with_members_of(first.samples, right, members), options[1])
    if any(variable.field.dtype.kind == "c" for variable in first.variables + second.variables):
        raise TypeError("Coupled modes need real fields. Give u and v as variables of a Dataset.")
    return first, second


def _by_season(first: Selection, second: Selection, lag: int) -> tuple[Selection, Selection]:
    """The lag runs from the last month of one season to the last month of the other."""
    ours = first.samples.require_dates(argument("season"))
    theirs = second.samples.require_dates(argument("season"))
    own_rows, their_rows = align.align_seasons(ours, theirs, lag)
    return _beside(first.take(own_rows), second), _beside(second.take(their_rows), first)


def _beside(selection: Selection, other: Selection) -> Selection:
    """Beside a record that holds only its seasons, the other months must not reach a filter."""
    coarser = selection.sampling.averages and not other.sampling.averages
    return replace(selection, matches_coarser=coarser and selection.options.needs_neighbours)


def _by_step(first: Selection, second: Selection, lag: int) -> tuple[Selection, Selection]:
    own, theirs, their_samples = align.align(first.samples, second.samples, lag, _NAMES)
    if own.averages:
        own_samples = align.align(second.samples, first.samples, -lag).samples
    else:
        own_samples = first.samples.take(own.steps)
    left = _narrowed(first, own, own_samples, second.options)
    right = _narrowed(second, theirs, their_samples, first.options)
    return left, right


def _narrowed(
    selection: Selection, chosen: Sampling, samples: Samples, other: Options
) -> Selection:
    """Its options name the months that remain, so that `project` takes the same ones."""
    months = _months_left(selection.options, chosen, samples)
    if chosen.averages:
        samples = align.restamped(samples, samples.require_dates())
    return replace(
        selection,
        options=replace(selection.options, months=months),
        sampling=Sampling(selection.sampling.steps[chosen.steps], chosen.counts),
        samples=samples,
        matches_coarser=chosen.averages and not (selection.options.months or other.months),
    )


def _months_left(options: Options, chosen: Sampling, samples: Samples) -> tuple[int, ...] | None:
    timeline = samples.timeline
    if timeline is None or timeline.step in ("seasonal", "yearly") or len(timeline.season) > 1:
        return None
    # Harmonics are fitted to all of the steps where months are named, and not to their means.
    if chosen.averages and Cycle.of(options.climatology, samples).kind == "harmonic":
        return None
    present = np.unique(timeline.month).tolist()
    if len(present) == 12:
        return None
    first = min(seasons.first_months(present))
    return tuple(sorted(present, key=lambda month: (month - first) % 12))


def _check_base_period(selection: Selection) -> None:
    period = selection.options.base_period
    if period is None:
        return
    timeline = selection.samples.require_dates(argument("base_period"))
    if period[0] < timeline.start.min() // YEAR or period[1] > timeline.year.max():
        raise InputError(
            f"base_period={period} is not within the time that the fields share "
            f"({timeline.describe()}). Give (first_year, last_year) inside it."
        )
