"""Catch values that are not data: infinities, and codes for missing data that nothing declares.

A code is known by standing apart. Between it and the nearest datum lies a gap of several times the
*reach* of the data, which is the distance from their middle to their end on that side. It may do so
from the whole field, or from the series of one cell, if no other cell has values near it.

Two things look like a code and are not named as one. The *floor* of a field that was cut off at a
threshold is data. A code that was *diluted*, by a mean or an interpolation, has no one value.

A code makes its cell stand out in the sweep that is made anyway, so only a few cells of each panel
are read again. The verdict comes after the last panel, since one panel may be all land or desert.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from eofx.blocks.matrix import Arguments, Kernel, Matrix, PanelResult, Panels
from eofx.coords.labels import Space
from eofx.errors import Advice, InputError, argument

# A kernel that gives `by_column[SIZES]` spares the screen from reading its whole panel. They are
# (measures, kept columns), and each grows with a cell's spread or with the size of its values.
SIZES = "sizes"
_EVIDENCE = "evidence"

_ABSURD = 1e29  # and beyond: a code, whatever else the field holds
_LIMIT_OF_INTEGERS = 2**31 - 128  # as single precision may round it
_ROUNDING = 2**-24
_MOST_CODES = 8  # at one end of the data
_SMALL = 0.2  # of the data's largest size: such a value may be a bound, as 0 and -1.8 °C are
_NEAR_ZERO = 0.02  # likewise: amounts that come so low have zero for their bound
_NOISE = 1e-4  # of their largest value: so far below zero does packing take amounts
_OVERSHOOT = 0.02  # of their span: so far beyond a bound may a model or an interpolation go
_OFTEN = 4  # times that a value occurs, for chance to be ruled out
_OFTEN_IN_TAIL = 10  # likewise in a long tail, where one storm may fill several cells

# The gap that makes a code, in reaches of the data.
_GAP_IF_REPEATED = 2
_GAP_IF_ROUND = 5
_GAP_IN_TAIL_IF_REPEATED = 4
_GAP_IN_TAIL_IF_ROUND = 50
_GAP_OF_ANY = 1000
_LEVELS_OF_A_CYCLE = 4  # but for rounding, as a short wave has: its crest is no code
_FEW_LEVELS = 20  # with so many distinct values, or fewer, the gap must be at least twice that
# How far a cell's code must be from the values of all other cells, in reaches of the field.
_CLEAR_IF_REPEATED = 0.05
_CLEAR_IF_RARE = 0.25
_CLEAR_IF_SMALL = 2
_CLEAR_IF_ZERO = 0.75  # ice cover that is cut off at 15 % leaves a gap above 0 too

# A tail is long if it exceeds the other side by this factor: for amounts, and for any values.
_LONG_TAIL_OF_AMOUNTS = 4
_LONG_TAIL = 10

# A floor.
_DEEPEST_FLOOR = 10  # spans of the data below them, as the logarithm of a small number may be
_SHALLOW_FLOOR = 3
_LEAST_ON_FLOOR = 0.05  # of the values in the cells that come to it
_LEAST_CLOSE = 0.3  # of those cells; others may leap past the threshold, as ice cover does
_LOW_RANK = 3  # the value that shows where a cell ends; the very lowest is too much by chance
_AT_THRESHOLD = 0.1  # of the way from the data's lower end to a cell's mean
_NEXT_TO_FLOOR = 0.85  # likewise, for the values before and after a floor that is not shallow

# Diluted codes. Cells are wild or calm by the span of their values.
_WILD = 20  # times the span of any calm cell
_WILD_TO_USUAL = 100  # times that of the median one
_ALIKE = 6  # times the median span: nearly all calm cells stay within it, as rivers do not
_BEYOND_CALM = 3  # times the range of all calm cells together
_FEWEST_CALM = 8
_WILD_CELLS = 12  # of a panel, that are read
_AS_WILD = 0.25  # of the widest span
_MOST_JUMPS = 24  # between the clumps of a cell's values: anomalies have two for each month
_IN_JUMPS = 0.95  # of its span
_IN_VOID = 0.8  # likewise, in the one jump to a clump at its end
_OUTER = 0.4  # likewise, from its inner end to where clumps count
_CLOSE = 0.07  # of the mean distance between values: by chance a fifth have a neighbour so near

# Land that holds a code within the range of the data.
_FEWEST_STEPS = 3
_LEAST_LAND = 0.02  # of the cells
_NINES = [(10**digits - 1) / 10**places for digits in range(2, 8) for places in range(digits + 1)]
_LAND_CODES = np.array([0, *_NINES, *np.negative(_NINES)], np.float32)  # 0.99, 9.9, 99 and so on
_THIN_TAIL = 0.25  # of the data's span, that holds only their lowest few
_PILE = 5  # times as often as any value near it
_BY_CHANCE = 1e-3  # of the other cells' values: rounding gives as many, and a bound far more

_PROBED_ROWS = 16
_TYPICAL_CELLS = 64  # whose probed rows stand for the panel
_KEPT_AT_ENDS = 16  # distinct values, for the sample of a panel
_KEPT_BETWEEN = 128
_KEPT_OF_CELL = 256


class _Levels(NamedTuple):
    """The distinct values of a sample, in rising order."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray) -> _Levels:
        values, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
        return cls(values.astype(float), counts)

    def mirrored(self) -> _Levels:
        return _Levels(-self.values[::-1], self.counts[::-1])

    def take(self, wanted: slice | np.ndarray) -> _Levels:
        return _Levels(self.values[wanted], self.counts[wanted])

    def span(self) -> float:
        return float(self.values[-1] - self.values[0]) if self.values.size else 0.0

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        totals = np.cumsum(self.counts)
        return self.values[np.searchsorted(totals, shares * totals[-1])]


class _Floored(NamedTuple):
    """A cell that is now at the lowest value of its panel, and now above it."""

    floor: float
    n_on_floor: int
    n_above: int
    low: float  # of the values above, the one at `_LOW_RANK`
    mean: float  # of the values above
    adjoining: float  # the mean of those just before and after a floor


class Evidence(NamedTuple):
    """What one panel shows."""

    sample: np.ndarray  # of its values, with the extreme ones
    varying: np.ndarray  # the extremes of cells that vary, as often as they occur there
    suspects: list[float]  # values that stand apart within one cell
    widest: list[_Levels]  # of the cells whose values span most
    ranges: np.ndarray  # (lowest and highest, typical cells)
    floored: tuple[_Floored, ...] = ()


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
            raise _dilution_refusal(max(own, key=abs))
        _check_not_diluted(evidence, own)
        codes.update(own)
    if codes:
        raise _refusal(sorted(codes), declared)


def check_no_land_code(panel: np.ndarray, declared: tuple[float, ...]) -> None:
    """Refuse a 0 or a 99.9 that many cells always hold and others do not take, as land may.

    It can lie among the data. A fit takes no harm from constant cells, but a mean over cells does.
    """
    lowest, highest = _extremes(panel, np.arange(panel.shape[1]))
    varying = panel[:, lowest < highest]
    held = _typed_constants(lowest, highest)
    for value in held.values[held.counts > _LEAST_LAND * panel.shape[1]].tolist():
        if len(panel) < _FEWEST_STEPS or not varying.size:
            if _piles_up(_Levels.of(panel), value):
                raise _refusal([value], declared, "in many cells, far more than the values near it")
        elif np.mean(varying == value) < _BY_CHANCE:
            raise _refusal([value], declared, "at every step in many cells, and hardly elsewhere")


def may_hold_land_code(panel: np.ndarray) -> bool:
    """Of any part of a record: whether some cell holds a 0 or a 99.9 throughout."""
    probed = panel[:: len(panel) // _PROBED_ROWS | 1]
    return bool(_typed_constants(*_extremes(probed, np.arange(panel.shape[1]))).values.size)


def _typed_constants(lowest: np.ndarray, highest: np.ndarray) -> _Levels:
    """The zeros and nines of the cells that do not vary."""
    constants = _Levels.of(lowest[lowest == highest])
    return constants.take(np.isin(constants.values.astype(np.float32), _LAND_CODES))


def _piles_up(levels: _Levels, value: float) -> bool:
    """What a map alone can show: a pile that is not the bound of the data, as no rain is."""
    others = levels.take(levels.values != value)
    if len(others.values) <= _FEW_LEVELS:
        return False
    nearest = np.argsort(np.abs(others.values - value))[:_FEW_LEVELS]
    if _count(levels, value) < _PILE * others.counts[nearest].max():
        return False
    margin = _OVERSHOOT * others.span()
    if np.abs(others.values[[0, -1]] - value).min() < margin:
        return False
    if value != 0:
        return True
    low, high = others.quantiles(np.array([_LEAST_LAND, 1 - _LEAST_LAND]))
    if others.values[0] < 0:  # not if only a few overshoot, or lie below sea level
        return bool(low < -margin and high > margin)
    # Data that were cut off at a threshold are dense up to it, and have 0 for the rest.
    return bool(low - others.values[0] > _THIN_TAIL * others.span())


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
    # An odd stride does not keep to one month, or to one meridian.
    probed = panel[:: len(panel) // _PROBED_ROWS | 1]
    some = slice(None, None, len(columns) // _TYPICAL_CELLS | 1)
    typical = probed[:, columns[some]].ravel()
    lowest, highest = _extremes(panel if sizes is None else probed, columns)
    measures = [-lowest, highest, highest - lowest] if sizes is None else [-lowest, highest, *sizes]
    places = {_place_of_largest(measure) for measure in measures}
    one_map = panel[len(panel) // 2, columns]
    ranges = np.array([lowest[some], highest[some]])
    evidence = _evidence(panel, columns[sorted(places)], one_map, typical, ranges)
    if not (_may_hold_code(evidence) or _may_be_diluted(evidence)):
        return evidence

    # Other cells may hold other codes, or data that reach as far.
    lowest, highest = _extremes(panel, columns)
    places.update(np.argsort(lowest - highest)[:_WILD_CELLS].tolist())
    for ends in (lowest, highest):
        _, firsts = np.unique(ends, return_index=True, equal_nan=True)
        places.update(firsts[:_MOST_CODES].tolist())
        places.update(firsts[-_MOST_CODES:].tolist())
    extreme = columns[sorted(places)]
    evidence = _evidence(panel, extreme, one_map, typical, ranges)
    cells = panel[:, np.union1d(extreme, columns[some])].T
    return evidence._replace(floored=_floored(cells, evidence.sample.min()))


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


def _floored(cells: np.ndarray, floor: float) -> tuple[_Floored, ...]:
    found = []
    for cell in cells:
        on_floor = cell == floor
        is_above = cell > floor
        adjoins = is_above & (np.roll(on_floor, 1) | np.roll(on_floor, -1))
        if adjoins.any():
            above = np.sort(cell[is_above]).astype(float)
            low = above[:_LOW_RANK][-1]
            adjoining = cell[adjoins].mean(dtype=float)
            found.append(_Floored(floor, on_floor.sum(), above.size, low, above.mean(), adjoining))
    return tuple(found)


def _extremes(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    bulk = _Levels.of(typical)
    between = np.empty(0)
    noise = 0.0  # as interpolation leaves on land that was 0
    if bulk.values.size:
        between = bulk.quantiles(np.arange(_KEPT_BETWEEN) / _KEPT_BETWEEN)
        noise = _ROUNDING * abs(between[_KEPT_BETWEEN // 2])

    varying = [np.empty(0)]
    suspects = []
    widest = []
    for cell in cells:
        levels = _Levels.of(cell)
        if levels.span() > noise:
            widest.append(_thinned(levels))
            varying.append(_ends(levels))
            suspects += _apart(levels, levels, in_tails=False)
    ends = _ends(_Levels.of(np.concatenate([one_map, typical, *cells])))
    sample = np.concatenate([ends, between])
    widest = sorted(widest, key=_Levels.span)[-_WILD_CELLS:]
    return Evidence(sample, np.concatenate(varying), suspects, widest, ranges)


def _thinned(levels: _Levels) -> _Levels:
    """So that the evidence does not grow with the length of the record."""
    if len(levels.values) <= _KEPT_OF_CELL:
        return levels
    is_kept = np.zeros(len(levels.values), dtype=bool)
    is_kept[:: len(is_kept) // _KEPT_OF_CELL + 1] = True
    is_kept[:_KEPT_AT_ENDS] = True
    is_kept[-_KEPT_AT_ENDS:] = True
    return levels.take(is_kept)


def _ends(levels: _Levels) -> np.ndarray:
    """The lowest and the highest values, with enough of their repeats."""
    counts = np.minimum(levels.counts, _OFTEN_IN_TAIL)
    counts[_KEPT_AT_ENDS:-_KEPT_AT_ENDS] = 0
    return np.repeat(levels.values, counts)


# The verdict


def _codes(evidence: list[Evidence], in_mean: bool) -> list[float]:
    """Of one variable."""
    field = _Levels.of(np.concatenate([own.sample for own in evidence]))
    varying = _Levels.of(np.concatenate([own.varying for own in evidence]))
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
        count = _count(varying, value)
        if value == 0 and not (count or in_mean):
            continue
        is_far = _is_far(value, data.values, value in apart, is_repeated=count >= _OFTEN)
        if is_far and not _is_floor(value, data, floored):
            codes.append(value)
    return codes


def _is_far(value: float, data: np.ndarray, is_apart: bool, is_repeated: bool) -> bool:
    """Whether a suspect is far enough from the rising `data`. Near zero it may be their bound."""
    are_amounts = _are_amounts(data[0], data[-1])
    if 0 < abs(value) < _ROUNDING * np.abs(data).max():  # noise about zero
        return False
    if 0 < abs(value) <= 1 and len(np.unique(np.round(data / value, 8))) <= _LEVELS_OF_A_CYCLE:
        return False
    if value == 0:
        return are_amounts and (is_apart or _is_clear_of(data, value, _CLEAR_IF_ZERO))
    if not (is_apart or is_repeated or _is_round(value)):  # one spike in a quiet cell
        return False
    noise = _NOISE if _is_round(value) else _OVERSHOOT
    if np.abs(data - value).min() < noise * (data[-1] - data[0]):
        return False
    is_small = are_amounts and abs(value) < _SMALL * data[-1]
    is_impossible = value < -_NOISE * data[-1] and data[0] < _NEAR_ZERO * data[-1]
    if is_small and not (is_impossible or _is_nines(value)):
        is_typed = value < 0 and len(_digits(value)) == 1
        return (is_apart and is_typed) or _is_clear_of(data, value, _CLEAR_IF_SMALL)
    share = _CLEAR_IF_REPEATED if is_repeated else _CLEAR_IF_RARE
    return is_apart or _is_clear_of(data, value, share)


def _are_amounts(lowest: float, highest: float) -> bool:
    return bool(lowest >= -_NOISE * highest)


def _is_floor(value: float, data: _Levels, floored: list[_Floored]) -> bool:
    """Whether the value stands for all below a threshold, as in `wind.where(wind > 8, 0)`."""
    cells = [cell for cell in floored if cell.floor == value]
    if not cells or value > data.values[0]:
        return False
    _, n_on_floor, n_above, low, mean, adjoining = np.array(cells).T
    share = n_on_floor.sum() / (n_on_floor + n_above).sum()
    is_most = bool(share > 0.5)
    if value == 0 and is_most:
        return True
    if value != 0 and not _may_be_logarithm(value, data, is_most):
        return False
    threshold = data.values[0]
    is_deep = threshold - value > _SHALLOW_FLOOR * data.span()
    sinks = np.sum(adjoining - threshold) < _NEXT_TO_FLOOR * np.sum(mean - threshold)
    if value == 0 and is_deep and not sinks:  # a code strikes at any level
        return False
    # Cells that cross a threshold come close to it, the closer the more values they have.
    leeway = (_AT_THRESHOLD + _LOW_RANK / n_above) * (mean - threshold)
    share_close = np.mean(low - threshold <= leeway)
    return bool(share >= _LEAST_ON_FLOOR and share_close > _LEAST_CLOSE)


def _may_be_logarithm(floor: float, data: _Levels, is_most: bool) -> bool:
    """As that of dry days is. Codes are put in below a threshold too, but are round or far off."""
    if _has_long_tail(data) or _is_nines(floor):
        return False
    depth = data.values[0] - floor
    if _is_round(floor):
        return is_most and bool(depth < _SHALLOW_FLOOR * data.span())
    return bool(depth < _DEEPEST_FLOOR * data.span())


def _check_not_diluted(evidence: list[Evidence], codes: list[float]) -> None:
    """Diluted codes fill their own gap, but leave some cells wild among others that are calm."""
    cells = [cell for own in evidence for cell in own.widest]
    if codes:
        cells = [cell.take(~np.isin(cell.values, codes)) for cell in cells]
    if not cells:
        return
    widest = max(cells, key=_Levels.span)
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
    if _show_shares_of_a_code(outward, wide, are_others_alike=wide <= _ALIKE * usual):
        raise _dilution_refusal(extreme)


def _start_at_zero(lowest: float, highest: float) -> bool:
    return _are_amounts(lowest, highest) and bool(lowest < _SMALL * highest)


def _show_shares_of_a_code(wild: list[_Levels], calm_span: float, are_others_alike: bool) -> bool:
    """Of cells that are wild upwards."""
    jumping = [cell for cell in wild if _moves_in_jumps(cell, calm_span)]
    if len(jumping) <= len(wild) / 2:
        return False
    if any(_ends_in_clump(cell, calm_span) for cell in jumping):
        return True
    if not are_others_alike:
        return False
    # A rare code shows only in that several cells jump to one level.
    pooled = _Levels.of(np.unique(np.concatenate([cell.values for cell in jumping])))
    return _are_clumped(jumping, calm_span) or _are_clumped([pooled], calm_span)


def _moves_in_jumps(cell: _Levels, calm_span: float) -> bool:
    """Each share of a code makes a level, about which the cell is as calm as others."""
    gaps = np.sort(np.diff(cell.values))[::-1]
    return bool(gaps[-1] < calm_span and gaps[:_MOST_JUMPS].sum() > _IN_JUMPS * cell.span())


def _are_clumped(cells: list[_Levels], calm_span: float) -> bool:
    """Whether most high values have a close neighbour. Floods, and other quantities, scatter."""
    n_outer = 0
    n_clumped = 0
    for cell in cells:
        outer = cell.take(cell.values > cell.values[0] + _OUTER * cell.span())
        values = np.repeat(outer.values, outer.counts)
        if len(values) > 1:
            is_close = np.diff(values) <= min(calm_span, _CLOSE * cell.span() / len(values))
            n_outer += len(values)
            n_clumped += int(np.sum(np.append(is_close, False) | np.append(False, is_close)))
    return n_clumped >= _OFTEN and n_clumped > n_outer / 2


def _ends_in_clump(cell: _Levels, calm_span: float) -> bool:
    """Whether several values lie together beyond a void, as no floods do."""
    gaps = np.diff(cell.values)
    void = int(gaps.argmax())
    beyond = gaps[void + 1 :]
    is_clump = len(beyond) >= 2 and beyond.min() < calm_span
    return bool(is_clump and gaps[void] > _IN_VOID * cell.span())


def _is_clear_of(data: np.ndarray, value: float, share: float) -> bool:
    """Whether none of the rising `data` lies within this share of their reach from the value."""
    if not data.size:
        return True
    middle = data[len(data) // 2]
    reach = data[-1] - middle if value > middle else middle - data[0]
    return bool(np.abs(data - value).min() > share * reach)


def _apart(levels: _Levels, varying: _Levels, in_tails: bool) -> list[float]:
    """The values that stand apart at either end. Only repeats in cells that vary count as such.

    `in_tails` says whether to look beyond a long tail too. One cell shows too little of it.
    """
    low = _apart_above(levels.mirrored(), varying.mirrored(), in_tails)
    high = _apart_above(levels.take(slice(len(low), None)), varying, in_tails)
    return [-value for value in low] + high


def _apart_above(levels: _Levels, varying: _Levels, in_tails: bool) -> list[float]:
    # The fewest levels that will do as the data leave all codes above them.
    values = levels.values
    first = max(len(values) - _MOST_CODES, 2)
    # As a rule the highest values together span less than the narrowest gap.
    if first >= _FEW_LEVELS and np.ptp(values[first - 1 :]) <= _reach(values[:first], values[-1]):
        return []
    for n_data in range(first, len(values)):
        value = float(values[n_data])
        gap = (value - values[n_data - 1]) / _reach(values[:n_data], value)
        if gap <= _GAP_IF_REPEATED:
            continue
        has_tail = value > 0 and _has_long_tail(levels.take(slice(n_data)))
        if has_tail and not in_tails:
            # No storm comes again and again to the same round value, above others that are rare.
            if levels.counts[n_data] >= _OFTEN > levels.counts[n_data - 1] and _is_round(value):
                return values[n_data:].tolist()
            continue
        if n_data < _FEW_LEVELS and not _is_round(value):  # so few show nothing by their spacing
            continue
        if gap > _least_gap(value, _count(varying, value), has_tail):
            return values[n_data:].tolist()
    return []


def _reach(data: np.ndarray, value: float) -> float:
    """How far the rising `data` reach towards a value above them, and more if they are few."""
    n_levels = len(data)
    start = (n_levels - 1) // 2
    if value > 0 and _are_amounts(-data[-1], -data[0]) and n_levels >= _FEW_LEVELS:
        # Amounts stop at zero, however large they get, so only their last tenth counts.
        start = n_levels - 1 - n_levels // 10
    return float(data[-1] - data[start]) * (1 + _FEW_LEVELS / n_levels)


def _has_long_tail(levels: _Levels) -> bool:
    """Whether the values trail off upwards as rainfall does, whose records leave wide gaps."""
    if levels.values[-1] <= 0:
        return False
    low, middle = levels.quantiles(np.array([0.1, 0.5]))
    factor = _LONG_TAIL_OF_AMOUNTS if low >= 0 else _LONG_TAIL
    return bool(levels.values[-1] - middle > factor * (middle - low))


def _least_gap(value: float, count: int, has_tail: bool) -> float:
    if has_tail:
        if count >= _OFTEN_IN_TAIL:
            return _GAP_IN_TAIL_IF_REPEATED
        return _GAP_IN_TAIL_IF_ROUND if _is_round(value) else np.inf
    if count >= _OFTEN:
        return _GAP_IF_REPEATED
    return _GAP_IF_ROUND if _is_round(value) else _GAP_OF_ANY


def _is_round(value: float) -> bool:
    """Whether a person might have typed it, as -999.9, or it may be the limit of a type."""
    digits = _digits(value)
    if abs(value) >= _LIMIT_OF_INTEGERS or _is_nines(value) or len(digits) <= 3:
        return True
    return len(digits) <= 5 and math.isclose(value, round(value, 2), rel_tol=_ROUNDING)


def _is_nines(value: float) -> bool:
    return set(_digits(value)) == {"9"}


def _digits(value: float) -> str:
    return f"{abs(value):.6e}".partition("e")[0].replace(".", "").rstrip("0")


def _count(levels: _Levels, value: float) -> int:
    return int(levels.counts[levels.values == value].sum())


def _refusal(
    codes: list[float], declared: tuple[float, ...], sign: str = "far from its other values"
) -> InputError:
    spelled = [_spelled(code) for code in codes]
    all_codes = [_spelled(code) for code in declared] + spelled
    flags = " ".join(f"--fill-value={code}" for code in all_codes)
    naming = Advice(f"missing=[{', '.join(all_codes)}]", flags)
    # With every digit, because xarray compares exactly.
    masking = Advice(f", or mask the field first with .where(~field.isin({codes}))", "")
    return InputError(
        f"The field holds {' and '.join(spelled)}, {sign}, like a fill value "
        "that was not decoded. To make that a gap, pass ",
        naming,
        masking,
        ". If it is data, say that there are no codes with ",
        Advice("missing=[]", "--fill-value none"),
        ".",
    )


def _dilution_refusal(extreme: float) -> InputError:
    return InputError(
        f"Some cells jump far from the field's other values, to {extreme:.4g}, as if a fill value "
        "had gone into means, anomalies or an interpolation. No list of codes undoes that. "
        "Make the code a gap in the source, with ",
        Advice("source.where(source != code)", "cdo setctomiss,CODE"),
        ", and derive the field again, or leave those cells out with ",
        argument("mask"),
        ". If they are data, say that there are no codes with ",
        Advice("missing=[]", "--fill-value none"),
        ".",
    )


def _spelled(code: float) -> str:
    """In the fewest digits that single precision tells apart."""
    for digits in range(6, 9):
        text = f"{code:.{digits}g}"
        if abs(float(text) - code) <= abs(code) * _ROUNDING:
            return text
    return f"{code:.9g}"
