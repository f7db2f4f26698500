"""Catch values that are not data: infinities, and codes for missing data that nothing declares.

A code is known by standing apart. Between it and the nearest datum lies a gap of several times the
*reach* of the data, which is the distance from their middle to their end on that side. It may do so
from the whole field, or from the series of one cell, if no other cell has values near it.

Two things look like a code and are not named as one. The *floor* of a field that was cut off at a
threshold is data. A code that was *diluted*, by a mean or an interpolation, has no one value.

A code makes its cell stand out in the sweep that is made anyway, so only a few cells of each panel
are read again. The verdict comes after the last panel, since one panel may be all land or desert.

This file holds what every field goes through, and `codes/` the tests that only a doubt calls for.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import Arguments, Kernel, Matrix, PanelResult, Panels
from eofx.coords.labels import Space
from eofx.errors import InputError
from eofx.preprocess.codes.dilution import show_shares_of_a_code
from eofx.preprocess.codes.floors import Floored, floored_cells, is_floor
from eofx.preprocess.codes.spelling import (
    ROUNDING,
    digits,
    dilution_refusal,
    is_nines,
    is_round,
    refusal,
)

# A kernel that gives `by_column[SIZES]` spares the screen from reading its whole panel. They are
# (measures, kept columns), and each grows with a cell's spread or with the size of its values.
SIZES = "sizes"
_EVIDENCE = "evidence"

_ABSURD = 1e29  # and beyond: a code, whatever else the field holds
_MOST_CODES = 8  # at one end of the data
_SMALL = 0.2  # of the data's largest size: such a value may be a bound, as 0 and -1.8 °C are
_NEAR_ZERO = 0.02  # likewise: amounts that come so low have zero for their bound
_NOISE = 1e-4  # of their largest value: so far below zero does packing take amounts
OVERSHOOT = 0.02  # of their span: so far beyond a bound may a model or an interpolation go
_OFTEN = 4  # times that a value occurs, for chance to be ruled out
_OFTEN_IN_TAIL = 10  # likewise in a long tail, where one storm may fill several cells

# The gap that makes a code, in reaches of the data.
_GAP_IF_REPEATED = 2
_GAP_IF_ROUND = 5
_GAP_IN_TAIL_IF_REPEATED = 4
_GAP_IN_TAIL_IF_ROUND = 50
_GAP_OF_ANY = 1000
_LEVELS_OF_A_CYCLE = 4  # but for rounding, as a short wave has: its crest is no code
FEW_LEVELS = 20  # with so many distinct values, or fewer, the gap must be at least twice that
# How far a cell's code must be from the values of all other cells, in reaches of the field.
_CLEAR_IF_REPEATED = 0.05
_CLEAR_IF_RARE = 0.25
_CLEAR_IF_SMALL = 2
_CLEAR_IF_ZERO = 0.75  # ice cover that is cut off at 15 % leaves a gap above 0 too

# A tail is long if it exceeds the other side by this factor: for amounts, and for any values.
_LONG_TAIL_OF_AMOUNTS = 4
_LONG_TAIL = 10

# Diluted codes. Cells are wild or calm by the span of their values.
_WILD = 20  # times the span of any calm cell
_WILD_TO_USUAL = 100  # times that of the median one
_ALIKE = 6  # times the median span: nearly all calm cells stay within it, as rivers do not
_BEYOND_CALM = 3  # times the range of all calm cells together
_FEWEST_CALM = 8
_WILD_CELLS = 12  # of a panel, that are read
_AS_WILD = 0.25  # of the widest span

_PROBED_ROWS = 16
_TYPICAL_CELLS = 64  # whose probed rows stand for the panel
_KEPT_AT_ENDS = 16  # distinct values, for the sample of a panel
_KEPT_BETWEEN = 128
_KEPT_OF_CELL = 256


class Levels(NamedTuple):
    """The distinct values of a sample, in rising order."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray) -> Levels:
        values, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
        return cls(values.astype(float), counts)

    def mirrored(self) -> Levels:
        return Levels(-self.values[::-1], self.counts[::-1])

    def take(self, wanted: slice | np.ndarray) -> Levels:
        return Levels(self.values[wanted], self.counts[wanted])

    def span(self) -> float:
        return float(self.values[-1] - self.values[0]) if self.values.size else 0.0

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        totals = np.cumsum(self.counts)
        return self.values[np.searchsorted(totals, shares * totals[-1])]

    def count_of(self, value: float) -> int:
        return int(self.counts[self.values == value].sum())

    def has_long_tail(self) -> bool:
        """Whether the values trail off upwards as rainfall does, whose records leave wide gaps."""
        if self.values[-1] <= 0:
            return False
        low, middle = self.quantiles(np.array([0.1, 0.5]))
        factor = _LONG_TAIL_OF_AMOUNTS if low >= 0 else _LONG_TAIL
        return bool(self.values[-1] - middle > factor * (middle - low))


class Evidence(NamedTuple):
    """What one panel shows."""

    sample: np.ndarray  # of its values, with the extreme ones
    varying: np.ndarray  # the extremes of cells that vary, as often as they occur there
    suspects: list[float]  # values that stand apart within one cell
    widest: list[Levels]  # of the cells whose values span most
    ranges: np.ndarray  # (lowest and highest, typical cells)
    floored: tuple[Floored, ...] = ()


def screened(matrix: Matrix, space: Space, missing: tuple[float, ...] | None) -> Matrix:
    """The matrix, for a sweep over raw values that ends in an error if they hold a code."""
    if missing == ():  # the user says that there are none
        return matrix
    firsts = [columns[0] for columns in matrix.columns]
    variables = space.variable_numbers[firsts].tolist()
    return replace(matrix, panels=_Screened(matrix.panels, variables, missing or ()))


def check_finite(
    raw: np.ndarray, squares: np.ndarray, has_gaps: bool, kept: np.ndarray | slice = slice(None)
) -> None:
    """`squares` are those of the anomalies, where an infinity leaves another, or a gap."""
    may_be_infinite = has_gaps or not np.isfinite(squares).all()
    if may_be_infinite and np.isinf(raw).any(axis=0)[kept].any():
        raise InputError(
            "The field holds infinite values. Find their cause, or make them gaps with "
            ".where(np.isfinite(field))."
        )


@dataclass
class _Screened:
    source: Panels
    variables: list[int]  # of each panel
    declared: tuple[float, ...]

    def run(self, kernel: Kernel, arguments: Arguments) -> Iterator[PanelResult]:
        found: dict[int, list[Evidence]] = {}
        results = self.source.run(partial(_with_evidence, kernel), arguments)
        for variable, result in zip(self.variables, results, strict=True):
            by_column: dict = dict(result.by_column)
            found.setdefault(variable, []).extend(by_column.pop(_EVIDENCE))
            yield result._replace(by_column=by_column)
        check_no_codes(found.values(), self.declared)


def check_no_codes(
    by_variable: Iterable[list[Evidence]], declared: tuple[float, ...], in_mean: bool = False
) -> None:
    """The verdict on all panels. Land that is always 0 does harm only `in_mean` over the cells."""
    codes: set[float] = set()
    for evidence in filter(None, by_variable):
        own = sorted(set(_codes(evidence, in_mean)))
        if len(own) > _MOST_CODES:
            raise dilution_refusal(max(own, key=abs))
        _check_not_diluted(evidence, own)
        codes.update(own)
    if codes:
        raise refusal(sorted(codes), declared)


# On each panel


def _with_evidence(kernel: Kernel, panel: np.ndarray, *arguments: np.ndarray) -> PanelResult:
    result = kernel(panel, *arguments)
    by_column: dict = dict(result.by_column)
    sizes = by_column.pop(SIZES, None)
    columns = np.arange(panel.shape[1])
    if result.kept is not None:
        columns = columns[result.kept]
    by_column[_EVIDENCE] = evidence_in(panel, columns, sizes)
    return result._replace(by_column=by_column)


def evidence_in(panel: np.ndarray, columns: np.ndarray, sizes: np.ndarray | None) -> list[Evidence]:
    """What these columns show; `sizes` are as under `SIZES`."""
    parts = [panel]
    if panel.dtype.kind == "c":  # whose gaps may have an imaginary part of 0
        parts = [panel.real, np.where(np.isnan(panel.real), np.nan, panel.imag)]
    return [_inspect(part, columns, sizes) for part in parts if columns.size]


def _inspect(panel: np.ndarray, columns: np.ndarray, sizes: np.ndarray | None) -> Evidence:
    probed = probed_rows(panel)
    some = slice(None, None, len(columns) // _TYPICAL_CELLS | 1)  # odd, so not on one meridian
    typical = probed[:, columns[some]].ravel()
    lowest, highest = extremes(panel if sizes is None else probed, columns)
    measures = [-lowest, highest, highest - lowest] if sizes is None else [-lowest, highest, *sizes]
    places = {_place_of_largest(measure) for measure in measures}
    one_map = panel[len(panel) // 2, columns]
    ranges = np.array([lowest[some], highest[some]])
    evidence = _evidence(panel, columns[sorted(places)], one_map, typical, ranges)
    if not (_may_hold_code(evidence) or _may_be_diluted(evidence)):
        return evidence

    # Other cells may hold other codes, or data that reach as far.
    lowest, highest = extremes(panel, columns)
    places.update(np.argsort(lowest - highest)[:_WILD_CELLS].tolist())
    for ends in (lowest, highest):
        _, firsts = np.unique(ends, return_index=True, equal_nan=True)
        places.update(firsts[:_MOST_CODES].tolist())
        places.update(firsts[-_MOST_CODES:].tolist())
    extreme = columns[sorted(places)]
    evidence = _evidence(panel, extreme, one_map, typical, ranges)
    cells = panel[:, np.union1d(extreme, columns[some])].T
    return evidence._replace(floored=floored_cells(cells, evidence.sample.min()))


def _may_hold_code(evidence: Evidence) -> bool:
    if not evidence.varying.size:
        return False
    if any(evidence.suspects):  # other than 0
        return True
    sample = evidence.sample
    if sample.min() != 0:
        return False
    return _is_clear_of(np.sort(sample[sample != 0]), 0, _CLEAR_IF_ZERO)


def _may_be_diluted(evidence: Evidence) -> bool:
    if not evidence.widest:
        return False
    widest = evidence.widest[-1]
    lowest, highest = evidence.ranges
    if widest.values[0] >= 0 and (lowest < _SMALL * highest).any():  # rainfall, or ice
        return False
    spans = highest - lowest
    n_calm = np.count_nonzero((spans > 0) & (spans < widest.span() / _WILD_TO_USUAL))
    return bool(n_calm > len(spans) / 4)


def probed_rows(panel: np.ndarray) -> np.ndarray:
    """An odd stride does not keep to one month."""
    return panel[:: len(panel) // _PROBED_ROWS | 1]


def extremes(
    rows: np.ndarray, columns: np.ndarray | slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    lowest = np.fmin.reduce(rows, axis=0)[columns].astype(float)
    highest = np.fmax.reduce(rows, axis=0)[columns].astype(float)
    return lowest, highest


def _place_of_largest(measure: np.ndarray) -> int:
    return int(np.fmax(measure, -np.inf).argmax())


def _evidence(
    panel: np.ndarray,
    columns: np.ndarray,
    one_map: np.ndarray,
    typical: np.ndarray,
    ranges: np.ndarray,
) -> Evidence:
    cells = panel[:, columns].T
    # Without the extreme cells, which would give the sample a tail that the field lacks.
    bulk = Levels.of(typical)
    between = np.empty(0)
    noise = 0.0  # as interpolation leaves on land that was 0
    if bulk.values.size:
        between = bulk.quantiles(np.arange(_KEPT_BETWEEN) / _KEPT_BETWEEN)
        noise = ROUNDING * abs(between[_KEPT_BETWEEN // 2])

    varying = [np.empty(0)]
    suspects = []
    widest = []
    for cell in cells:
        levels = Levels.of(cell)
        if levels.span() > noise:
            widest.append(_thinned(levels))
            varying.append(_ends(levels))
            suspects += _apart(levels, levels, in_tails=False)
    ends = _ends(Levels.of(np.concatenate([one_map, typical, *cells])))
    sample = np.concatenate([ends, between])
    widest = sorted(widest, key=Levels.span)[-_WILD_CELLS:]
    return Evidence(sample, np.concatenate(varying), suspects, widest, ranges)


def _thinned(levels: Levels) -> Levels:
    """So that the evidence does not grow with the length of the record."""
    if len(levels.values) <= _KEPT_OF_CELL:
        return levels
    is_kept = np.zeros(len(levels.values), dtype=bool)
    is_kept[:: len(is_kept) // _KEPT_OF_CELL + 1] = True
    is_kept[:_KEPT_AT_ENDS] = True
    is_kept[-_KEPT_AT_ENDS:] = True
    return levels.take(is_kept)


def _ends(levels: Levels) -> np.ndarray:
    """The lowest and the highest values, with enough of their repeats."""
    counts = np.minimum(levels.counts, _OFTEN_IN_TAIL)
    counts[_KEPT_AT_ENDS:-_KEPT_AT_ENDS] = 0
    return np.repeat(levels.values, counts)


# The verdict


def _codes(evidence: list[Evidence], in_mean: bool) -> list[float]:
    """Of one variable."""
    field = Levels.of(np.concatenate([own.sample for own in evidence]))
    varying = Levels.of(np.concatenate([own.varying for own in evidence]))
    codes = field.values[np.abs(field.values) >= _ABSURD].tolist()
    apart = _apart(field, varying, in_tails=True)
    suspects = {value for own in evidence for value in own.suspects}.union(apart)
    if not suspects:
        return codes
    data = field.take(~np.isin(field.values, [*codes, *suspects]))
    if not data.values.size:
        return [*codes, *suspects - {0}]

    floored = [cell for own in evidence for cell in own.floored]
    for value in suspects:
        count = varying.count_of(value)
        if value == 0 and not (count or in_mean):
            continue
        is_far = _is_far(value, data.values, value in apart, is_repeated=count >= _OFTEN)
        if is_far and not is_floor(value, data, floored):
            codes.append(value)
    return codes


def _is_far(value: float, data: np.ndarray, is_apart: bool, is_repeated: bool) -> bool:
    """Whether a suspect is far enough from the rising `data`. Near zero it may be their bound."""
    are_amounts = _are_amounts(data[0], data[-1])
    if 0 < abs(value) < ROUNDING * np.abs(data).max():  # noise about zero
        return False
    if 0 < abs(value) <= 1 and len(np.unique(np.round(data / value, 8))) <= _LEVELS_OF_A_CYCLE:
        return False
    if value == 0:
        return are_amounts and (is_apart or _is_clear_of(data, value, _CLEAR_IF_ZERO))
    if not (is_apart or is_repeated or is_round(value)):  # one spike in a quiet cell
        return False
    noise = _NOISE if is_round(value) else OVERSHOOT
    if np.abs(data - value).min() < noise * (data[-1] - data[0]):
        return False
    is_small = are_amounts and abs(value) < _SMALL * data[-1]
    is_impossible = value < -_NOISE * data[-1] and data[0] < _NEAR_ZERO * data[-1]
    if is_small and not (is_impossible or is_nines(value)):
        is_typed = value < 0 and len(digits(value)) == 1
        return (is_apart and is_typed) or _is_clear_of(data, value, _CLEAR_IF_SMALL)
    share = _CLEAR_IF_REPEATED if is_repeated else _CLEAR_IF_RARE
    return is_apart or _is_clear_of(data, value, share)


def _are_amounts(lowest: float, highest: float) -> bool:
    return bool(lowest >= -_NOISE * highest)


def _check_not_diluted(evidence: list[Evidence], codes: list[float]) -> None:
    """Diluted codes fill their own gap, but leave some cells wild among others that are calm."""
    cells = [cell for own in evidence for cell in own.widest]
    if codes:
        cells = [cell.take(~np.isin(cell.values, codes)) for cell in cells]
    if not cells:
        return
    widest = max(cells, key=Levels.span)
    lowest, highest = np.concatenate([own.ranges for own in evidence], axis=1)
    spans = highest - lowest
    is_calm = (spans > 0) & (spans < widest.span() / _WILD)
    if is_calm.sum() < _FEWEST_CALM:
        return
    usual, wide = np.quantile(spans[is_calm], [0.5, 0.95])
    if widest.span() < _WILD_TO_USUAL * usual:
        return

    # A cell that always holds the same share of a code is calm too, so the ends do not count.
    bottom = np.quantile(lowest[is_calm], 0.2)
    top = np.quantile(highest[is_calm], 0.8)
    falls = bottom - widest.values[0] > widest.values[-1] - top
    extreme = widest.values[0] if falls else widest.values[-1]
    margin = _BEYOND_CALM * (top - bottom)
    if extreme == 0 or bottom - margin < extreme < top + margin:  # 0 has been judged as a floor
        return
    if not falls and _start_at_zero(lowest[is_calm].min(), top):  # floods rise as far
        return
    wild = [cell for cell in cells if cell.span() > _AS_WILD * widest.span()]
    outward = [cell.mirrored() if falls else cell for cell in wild]
    if show_shares_of_a_code(outward, wide, are_others_alike=wide <= _ALIKE * usual):
        raise dilution_refusal(extreme)


def _start_at_zero(lowest: float, highest: float) -> bool:
    return _are_amounts(lowest, highest) and bool(lowest < _SMALL * highest)


def _is_clear_of(data: np.ndarray, value: float, share: float) -> bool:
    """Whether none of the rising `data` lies within this share of their reach from the value."""
    if not data.size:
        return True
    middle = data[len(data) // 2]
    reach = data[-1] - middle if value > middle else middle - data[0]
    return bool(np.abs(data - value).min() > share * reach)


def _apart(levels: Levels, varying: Levels, in_tails: bool) -> list[float]:
    """The values that stand apart at either end. Only repeats in cells that vary count as such.

    `in_tails` says whether to look beyond a long tail too. One cell shows too little of it.
    """
    low = _apart_above(levels.mirrored(), varying.mirrored(), in_tails)
    high = _apart_above(levels.take(slice(len(low), None)), varying, in_tails)
    return [-value for value in low] + high


def _apart_above(levels: Levels, varying: Levels, in_tails: bool) -> list[float]:
    # The fewest levels that will do as the data leave all codes above them.
    values = levels.values
    first = max(len(values) - _MOST_CODES, 2)
    # As a rule the highest values together span less than the narrowest gap.
    if first >= FEW_LEVELS and np.ptp(values[first - 1 :]) <= _reach(values[:first], values[-1]):
        return []
    for n_data in range(first, len(values)):
        value = float(values[n_data])
        gap = (value - values[n_data - 1]) / _reach(values[:n_data], value)
        if gap <= _GAP_IF_REPEATED:
            continue
        has_tail = value > 0 and levels.take(slice(n_data)).has_long_tail()
        if has_tail and not in_tails:
            # No storm comes again and again to the same round value, above others that are rare.
            if levels.counts[n_data] >= _OFTEN > levels.counts[n_data - 1] and is_round(value):
                return values[n_data:].tolist()
            continue
        if n_data < FEW_LEVELS and not is_round(value):  # so few show nothing by their spacing
            continue
        if gap > _least_gap(value, varying.count_of(value), has_tail):
            return values[n_data:].tolist()
    return []


def _reach(data: np.ndarray, value: float) -> float:
    """How far the rising `data` reach towards a value above them, and more if they are few."""
    n_levels = len(data)
    start = (n_levels - 1) // 2
    if value > 0 and _are_amounts(-data[-1], -data[0]) and n_levels >= FEW_LEVELS:
        # Amounts stop at zero, however large they get, so only their last tenth counts.
        start = n_levels - 1 - n_levels // 10
    return float(data[-1] - data[start]) * (1 + FEW_LEVELS / n_levels)


def _least_gap(value: float, count: int, has_tail: bool) -> float:
    if has_tail:
        if count >= _OFTEN_IN_TAIL:
            return _GAP_IN_TAIL_IF_REPEATED
        return _GAP_IN_TAIL_IF_ROUND if is_round(value) else np.inf
    if count >= _OFTEN:
        return _GAP_IF_REPEATED
    return _GAP_IF_ROUND if is_round(value) else _GAP_OF_ANY
