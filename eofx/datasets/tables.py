"""The public tables of sites, from copies on GitHub that are fixed by their commits."""

from __future__ import annotations

import re
from pathlib import Path

import pandas as pd

from eofx.datasets.downloads import GITHUB, address, download, from_github
from eofx.io.atomic import atomic

FILES = {
    "iceout": "usgs_iceout_new_england.csv",
    "iceout_sites": "usgs_iceout_sites.csv",
    "treerings": "mbh98_noamer_treerings_1400-1980.txt",
}
_ICEOUT = "BigelowLab/iceout/887f7438f80152e1135c74248e43a4f23b570e10/build/extdata"
_SOURCES = {
    "iceout_sites": f"{_ICEOUT}/iceout_sites.csv",
    "treerings": "rbroberg/rhinohide.org/5d8495096fc2c8dc8632107506997493c4cba7ee/climate/"
    "other_peoples_code/caerbannog/WahlAmman2007/2004GL021750-NOAMER.1400.txt",
}
_SHA256 = {
    "iceout_sites": "446d012a585aab028a2a32d1ee6242f4ec6be7ead50d2a97446212dae0314558",
    "treerings": "f2cfe1f2dd669f58a80c9a710082d80d02d44f17d01bcab32f6e7769aea06ace",
}
# Other rows are blank, or say NCIC: no complete ice cover.
_YEAR_AND_DAY = re.compile(rb"^(\d{4})[ \t]+(\d+)\s*$", re.M)


def cached(name: str, folder: Path) -> Path:
    """The table's file, downloaded if it is not in the folder."""
    path = folder / FILES[name]
    if name in _SOURCES:
        return from_github(_SOURCES[name], path, _SHA256[name])
    if not path.exists():
        _join_lakes(path)
    return path


def _join_lakes(path: Path) -> None:
    """The USGS publishes a file for each lake."""
    days = {}
    for lake in pd.read_csv(cached("iceout_sites", path.parent))["name"]:
        own = path.parent / "usgs_iceout" / f"Data.{lake}.txt"
        if not own.exists():
            download(address(GITHUB, f"{_ICEOUT}/{own.name}"), own, _check_lake, progress=False)
        days[lake] = _days_by_year(own)
    table = pd.DataFrame(days, dtype="Int64")
    table = table.reindex(range(table.index.min(), table.index.max() + 1))
    with atomic(path) as draft:
        table.to_csv(draft, index_label="year", lineterminator="\n")


def _days_by_year(path: Path) -> dict[int, int]:
    return {int(year): int(day) for year, day in _YEAR_AND_DAY.findall(path.read_bytes())}


def _check_lake(path: Path) -> None:
    if not _days_by_year(path):
        raise OSError("what arrived is not a list of ice-out dates")
