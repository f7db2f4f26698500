"""Write results without harming any file that is already there."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from eofx.errors import InputError
from eofx.io.atomic import atomic, check_writable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 200
_FIGURES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")


def check(
    outputs: Sequence[Path | None], inputs: Sequence[Path], force: bool, figure: Path | None = None
) -> None:
    """Refuse, before any work, outputs that would replace something or cannot be written."""
    if figure and figure.suffix.lower() not in _FIGURES:
        raise InputError(
            f"{figure} is not a kind of figure. End its name with one of {', '.join(_FIGURES)}."
        )
    targets = [path.expanduser().resolve() for path in (*outputs, figure) if path]
    for target in targets:
        if any(_is_part_of(target, source) for source in inputs):
            raise InputError(f"{target} is an input. Choose another name for the output.")
        if targets.count(target) > 1:
            raise InputError(f"{target} is named for two outputs. Give each its own name.")
        check_writable(target)
        if target.exists() and not force:
            raise FileExistsError(
                f"{target} exists. Choose another name, or pass --force to replace it."
            )


def _is_part_of(target: Path, source: Path) -> bool:
    """The same file under any name, or a file inside a Zarr store."""
    if target.exists() and target.samefile(source):
        return True
    return target.is_relative_to(source.resolve())


def complain(kind: str, message: object) -> None:
    """One line on standard error."""
    line = " ".join(str(message).split())
    print(f"eofx: {kind}: {line}", file=sys.stderr)


def figure(drawn: Axes | Figure, path: Path) -> None:
    from matplotlib import pyplot

    page = cast("Figure", drawn.figure)
    with atomic(path) as draft:
        page.savefig(draft, dpi=_DOTS_PER_INCH)
    pyplot.close(page)


def netcdf(array: xr.DataArray, path: Path) -> None:
    from eofx.io import saved

    saved.export(path, array)


def maps(array: xr.DataArray, path: Path) -> None:
    """As CSV if the name says so, otherwise as NetCDF."""
    from eofx.io.tables.export import to_long_csv

    if path.suffix.lower() == ".csv":
        _csv(to_long_csv(array), path)
    else:
        netcdf(array, path)


def table(rows: pd.DataFrame, path: Path) -> None:
    from eofx.io.tables.export import table_to_csv

    _csv(table_to_csv(rows), path)


def series(array: xr.DataArray, path: Path | None) -> None:
    """As NetCDF if the name says so, otherwise as CSV; with no name, to standard output."""
    from eofx.io.tables.export import to_csv

    if path is None:
        sys.stdout.write(to_csv(array))
    elif path.suffix == ".nc":
        netcdf(array, path)
    else:
        _csv(to_csv(array), path)


def _csv(text: str, path: Path) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")
