"""The `.eof` accessor: eofx's functions, with the data as their first argument."""

from __future__ import annotations

from types import MethodType
from typing import Any

import eofx

FUNCTIONS = (
    "fit",
    "anomalies",
    "matrix",
    "fill_gaps",
    "area_mean",
    "regrid",
    "regression_map",
    "correlation_map",
    "composite",
    "trend",
    "congruent_trend",
    "spectrum",
    "means_of",
    "index",
    "index_modes",
    "mca",
    "hilbert_mca",
    "cca",
    "rda",
    "ppca",
    "robust",
    "sparse",
    "extended",
    "hilbert",
)


class Accessor:
    """`field.eof.fit(...)` is `eofx.fit(field, ...)`, and so on; `plot` is `eofx.plot.field`.

    A function is imported when it is first used.
    """

    def __init__(self, field: Any) -> None:
        self._field = field

    def __getattr__(self, name: str) -> MethodType:
        if name == "plot":
            return MethodType(eofx.plot.field, self._field)
        if name not in FUNCTIONS:
            raise AttributeError(f"The accessor .eof has no {name!r}.", name=name, obj=self)
        return MethodType(getattr(eofx, name), self._field)

    def __dir__(self) -> list[str]:
        return [*FUNCTIONS, "plot"]
