"""Lanczos filters along time (Duchon 1979), as a step of the preprocessor."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from eofx.blocks.matrix import zero_gaps
from eofx.coords.labels import Samples, arrays_of, only
from eofx.coords.roles import F
from eofx.coords.spans import in_steps, in_time, same_span
from eofx.errors import InputError, argument
from eofx.preprocess.options import Options
from eofx.preprocess.steps import Parameters, Step

_NYQUIST = 2  # steps: the shortest period that a record holds
_ROWS_AT_A_TIME = 32  # more would multiply by more zeros, and fewer slow the product down
_FILTERED = "filtered"
_AS_FILTERED = "as_filtered"  # in the encoding, which xarray keeps only when it selects


@dataclass(frozen=True, eq=False)
class Filter:
    """Replace each value by a weighted sum over its window; NaN where any of that is missing."""

    weights: np.ndarray
    centres: np.ndarray  # for each row of the result, the row in the middle of its window
    complete: np.ndarray  # and whether that window lies in one unbroken run of steps
    n_rows: int  # of the input

    @classmethod
    def over(cls, record: Samples, lowpass: str | None, highpass: str | None) -> Filter:
        shortest = _cut_off("lowpass", lowpass, record)
        longest = _cut_off("highpass", highpass, record)
        if shortest is not None and longest is not None and shortest >= longest:
            raise InputError(
                argument("lowpass", lowpass),
                " keeps longer periods than that, and ",
                argument("highpass", highpass),
                " shorter ones, so nothing is left. For a band, give the shorter span as ",
                argument("lowpass"),
                ".",
            )
        half = _half_width(shortest, longest, record)
        _check_fits(half, record)
        weights = band_weights(shortest, longest, record)
        complete = np.zeros(len(record), dtype=bool)
        complete[record.windows(-half, half)] = True
        return cls(weights, np.arange(len(record)), complete, len(record))

    def fit(self, values: np.ndarray, earlier: Parameters) -> tuple[np.ndarray, Parameters]:
        return self.transform(values, {}), {}

    def transform(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        dtype = np.result_type(values, np.float32)
        out = np.empty((len(self.centres), values.shape[1]), dtype)
        out[~self.complete] = np.nan
        gappy = np.flatnonzero(np.isnan(values.sum(axis=0)))
        gaps = np.isnan(values[:, gappy])
        if gappy.size:  # in a product, one gap would spoil the rows beyond its windows too
            values = zero_gaps(values)

        band = self._band.astype(np.finfo(dtype).dtype)
        for rows, window in self._tiles:
            height = rows.stop - rows.start
            np.matmul(band[:height, : window.stop - window.start], values[window], out=out[rows])
        if gappy.size:
            out[:, gappy] = np.where(self._holds_gap(gaps), np.nan, out[:, gappy])
        return out

    def inverse(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return values  # what was filtered out is gone

    def take(self, rows: np.ndarray) -> tuple[Step, np.ndarray]:
        centres = self.centres[rows]
        first = max(centres.min() - self._half, 0)
        last = min(centres.max() + self._half, self.n_rows - 1)
        narrowed = Filter(self.weights, centres - first, self.complete[rows], last - first + 1)
        return narrowed, np.arange(first, last + 1)

    @property
    def _half(self) -> int:
        return len(self.weights) // 2

    @cached_property
    def _band(self) -> np.ndarray:
        """The weights once for each of some rows, so that the sums are one matrix product."""
        band = np.zeros((_ROWS_AT_A_TIME, _ROWS_AT_A_TIME + 2 * self._half))
        for row in range(_ROWS_AT_A_TIME):
            band[row, row : row + len(self.weights)] = self.weights
        return band

    @cached_property
    def _tiles(self) -> list[tuple[slice, slice]]:
        """Consecutive rows of the result that have windows, and the rows that those span."""
        rows = np.flatnonzero(self.complete)
        breaks = (np.diff(rows) != 1) | (np.diff(self.centres[rows]) != 1)
        tiles = []
        for run in np.split(rows, np.flatnonzero(breaks) + 1):
            for start in range(0, len(run), _ROWS_AT_A_TIME):
                first, last = run[start : start + _ROWS_AT_A_TIME][[0, -1]]
                window = slice(
                    self.centres[first] - self._half, self.centres[last] + self._half + 1
                )
                tiles.append((slice(first, last + 1), window))
        return tiles

    def _holds_gap(self, gaps: np.ndarray) -> np.ndarray:
        before = np.zeros((len(gaps) + 1, gaps.shape[1]), np.int32)
        np.cumsum(gaps, axis=0, out=before[1:])
        first = (self.centres - self._half).clip(0)
        stop = (self.centres + self._half + 1).clip(max=len(gaps))
        return before[stop] > before[first]


def with_spans_in_time(options: Options, record: Samples) -> Options:
    """So that they mean the same for data with other steps."""
    lowpass = in_time(options.lowpass, record)
    highpass = in_time(options.highpass, record)
    return replace(options, lowpass=lowpass, highpass=highpass)


def filter_attrs(options: Options) -> dict[str, str]:
    """What filtered values say of themselves, so that they are not filtered again."""
    spans = {"lowpass": options.lowpass, "highpass": options.highpass}
    attrs = {name: span for name, span in spans.items() if span is not None}
    if attrs and (options.months or options.season):
        attrs[_FILTERED] = "before the months were picked"
    if options.internal:  # a filter across the members, which would rescale them a second time
        attrs["ensemble"] = "internal"
    return attrs


def as_filtered(result: F) -> F:
    """The result, marked in place as one whose attributes are true of its values."""
    for array in arrays_of(result):
        if "lowpass" in array.attrs or "highpass" in array.attrs or says_internal(array):
            array.encoding[_AS_FILTERED] = True
    return result


def known_filter(array: xr.DataArray) -> dict[str, str]:
    """The attributes of a filter, unless the values were computed on since: sums keep them."""
    if _AS_FILTERED not in array.encoding and "source" not in array.encoding:
        return {}
    return only(array.attrs, "lowpass", "highpass", _FILTERED, "ensemble")


def says_internal(array: xr.DataArray) -> bool:
    """Whether these values, or those that they were computed from, lost their ensemble mean."""
    return str(array.attrs.get("ensemble")) == "internal"


def is_internal(field: xr.DataArray | xr.Dataset) -> bool:
    """Whether these very values have lost their ensemble mean."""
    arrays = arrays_of(field)
    return any(says_internal(array) and "ensemble" in known_filter(array) for array in arrays)


def still_to_filter(options: Options, array: xr.DataArray, samples: Samples) -> Options:
    """The options without the cut-offs that the array has been through."""
    attrs = known_filter(array)
    if options.lowpass and same_span(options.lowpass, attrs.get("lowpass"), samples):
        options = replace(options, lowpass=None)
    if options.highpass and same_span(options.highpass, attrs.get("highpass"), samples):
        options = replace(options, highpass=None)
    return options


def picked_after_filter(array: xr.DataArray) -> bool:
    """Whether these values are some months of a filtered record, and so hold the other months."""
    return _FILTERED in known_filter(array)


def resolves(span: str, record: Samples) -> bool:
    """Whether the record's steps are short enough to hold a period of this length."""
    return in_steps(span, record) > _NYQUIST


def band_weights(shortest: float | None, longest: float | None, record: Samples) -> np.ndarray:
    """Those that keep the periods between these, in steps. None leaves that side open."""
    if shortest is None and longest is None:
        return np.ones(1)
    half = _half_width(shortest, longest, record)
    weights = _lanczos(shortest, half)
    if longest is not None:
        weights -= _lanczos(longest, half)
    return weights


def _cut_off(name: str, span: str | None, record: Samples) -> float | None:
    """The period, in steps."""
    if span is None:
        return None
    if not resolves(span, record):
        raise InputError(
            argument(name, span),
            f" is {in_steps(span, record):.3g} of the record's steps, and no period of two steps "
            "or less is resolved. Give a longer span or shorter steps, or pass ",
            argument(name, None),
            ".",
        )
    return in_steps(span, record)


def _half_width(shortest: float | None, longest: float | None, record: Samples) -> int:
    """The steps on either side: a longer window cuts more sharply, and loses more at the ends."""
    period = max(cut_off for cut_off in (shortest, longest) if cut_off is not None)
    half = period
    if record.timeline is not None:  # a month is little to lose, beside cut-offs of days
        half = max(half, min(in_steps("30 days", record), 5 * period))
    if shortest is not None and longest is not None:
        # Duchon's least width at which the middle of a band passes in full.
        half = max(half, 1.3 / (1 / shortest - 1 / longest))
    return math.ceil(half)


def _lanczos(period: float | None, half: int) -> np.ndarray:
    """The weights that keep periods longer than this one; without one, all of them."""
    lags = np.arange(-half, half + 1)
    if period is None:
        return (lags == 0).astype(float)
    weights = np.sinc(2 * lags / period) * np.sinc(lags / (half + 1))
    return weights / weights.sum()


def _check_fits(half: int, record: Samples) -> None:
    longest = record.longest_run()
    if 2 * half + 1 > longest:
        raise InputError(
            f"The filter's window is {2 * half + 1} steps, and the data have at most {longest} in "
            "a row: it does not cross gaps, seasons or members. Give a longer unbroken record, "
            "with all months, or a shorter span."
        )
