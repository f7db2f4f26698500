"""Raw values as a fit means them: with gaps for the codes that were named, and in its units."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.blocks.matrix import Arguments, Kernel, Matrix, PanelResult, Panels
from eofx.blocks.sources import array_of, working_dtype
from eofx.coords.labels import Space
from eofx.coords.units import Conversion

_REPLACED = "replaced"
_ROUNDING = 2**-23  # a code may have passed through single precision


class Recoding(NamedTuple):
    """For one variable. Codes are in the units that the values come in."""

    codes: tuple[float, ...] = ()
    conversion: Conversion | None = None

    def applied(self, values: Any) -> Any:
        """To a NumPy or a dask array, which stays as it is."""
        values = values.astype(working_dtype(values.dtype), copy=False)
        for code in self.codes:
            is_code = _equals(values.real, code)
            if values.dtype.kind == "c":
                is_code |= _equals(values.imag, code)
            values = np.where(is_code, np.nan, values)
        if self.conversion is not None:
            values = self.conversion.applied(values)
        return values


def without_codes(field: xr.DataArray, codes: tuple[float, ...] | None) -> xr.DataArray:
    """With gaps in their place. A field backed by dask stays so, and a large file is not read."""
    if not codes:
        return field
    return field.copy(deep=False, data=Recoding(codes).applied(array_of(field.variable)))


def _equals(values: Any, code: float) -> Any:
    margin = abs(code) * _ROUNDING
    if abs(code) + margin > float(np.finfo(values.dtype).max):  # as float32's own largest
        return np.sign(code) * values >= np.float64(abs(code) - margin)
    return (values >= code - margin) & (values <= code + margin)


def recoded(matrix: Matrix, space: Space, recodings: Sequence[Recoding]) -> Matrix:
    """Each panel is recoded when a kernel gets it, so the field is never copied as a whole."""
    variables = space.variable_numbers
    by_panel = [recodings[variables[columns[0]]] for columns in matrix.columns]
    return replace(matrix, panels=_Recoded(matrix.panels, by_panel))


@dataclass
class _Recoded:
    source: Panels
    recodings: list[Recoding]  # of each panel, until a kernel replaces its raw values

    def run(self, kernel: Kernel, arguments: Arguments) -> Iterator[PanelResult]:
        pairs = zip(self.recodings, arguments, strict=True)
        extended = [partial(_with_first, recoding, own) for recoding, own in pairs]
        for index, result in enumerate(self.source.run(partial(_on_recoded, kernel), extended)):
            by_column = dict(result.by_column)
            if by_column.pop(_REPLACED):
                self.recodings[index] = Recoding()
            yield result._replace(by_column=by_column)


def _with_first(recoding: Recoding, arguments: Callable[[], list]) -> list:
    return [recoding, *arguments()]


def _on_recoded(
    kernel: Kernel, panel: np.ndarray, recoding: Recoding, *arguments: np.ndarray
) -> PanelResult:
    result = kernel(recoding.applied(panel), *arguments)
    is_replaced = np.array(result.panel is not None)
    return result._replace(by_column={**result.by_column, _REPLACED: is_replaced})
