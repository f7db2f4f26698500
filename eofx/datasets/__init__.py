"""Real data to start from: a small sample in the package, and more on demand.

Downloads are kept in the user's cache, or in the folder that the environment variable EOFX_CACHE
names. EOFX_DATA_URL names a mirror.
"""

from __future__ import annotations

import os
from functools import partial
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from eofx.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["fetch", "fetch_hindcast", "fetch_models", "fetch_table", "sample"]

_BASE_URL = "https://downloads.psl.noaa.gov/Datasets"
_FILES = {  # by the name of their variable
    "slp": "ncep.reanalysis/Monthlies/surface/slp.mon.mean.nc",
    "air": "ncep.reanalysis/Monthlies/surface/air.mon.mean.nc",
    "hgt": "ncep.reanalysis/Monthlies/pressure/hgt.mon.mean.nc",
    "sst": "noaa.ersst.v5/sst.mnmean.nc",
}


def __dir__() -> list[str]:
    return __all__


def sample() -> xr.DataArray:
    """Winter (DJF) mean 500 hPa height over the North Atlantic, 1948-2012, in metres.

    From the NCEP/NCAR Reanalysis 1, by NOAA PSL: 20-90N, 80W-40E, every 2.5 degrees. It comes
    with the package, so nothing is downloaded.

    Returns:
        The heights over `time`, `lat` and `lon`, in memory. `time_start` and `time_end` hold the
        period of each winter.

    Examples:
        >>> import eofx
        >>> heights = eofx.datasets.sample()
        >>> dict(heights.sizes)
        {'time': 65, 'lat': 29, 'lon': 49}

    References:
        Kalnay et al. (1996), The NCEP/NCAR 40-Year Reanalysis Project, Bull. Amer. Meteor. Soc.
        77, 437-471.
    """
    import xarray as xr

    from eofx.coords.decode import field_of

    with resources.as_file(resources.files(__name__) / "z500_djf.nc") as path:
        return field_of(xr.load_dataset(path, engine="netcdf4"), "z500").drop_encoding()


def fetch(
    name: Literal["slp", "air", "hgt", "sst"], folder: str | os.PathLike[str] | None = None
) -> xr.DataArray:
    """Download a monthly field from NOAA PSL, unless it is in `folder` already, and open it.

    Args:
        name: "slp", "air" or "hgt" for the sea-level pressure, surface air temperature or
            geopotential heights of the NCEP/NCAR Reanalysis 1, or "sst" for ERSST v5.
        folder: Where the file is kept; by default in EOFX_CACHE, or else the user's cache.

    Returns:
        The field as `eofx.open` gives it, with its values not yet read.

    Raises:
        OSError: If the download fails. No part of the file is kept.

    Examples:
        A file that is in the folder already is not downloaded:

        >>> import tempfile, eofx
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     eofx.datasets.sample().rename("hgt").to_netcdf(f"{folder}/hgt.mon.mean.nc")
        ...     eofx.datasets.fetch("hgt", folder).dims
        ('time', 'lat', 'lon')
    """
    from eofx.datasets import downloads
    from eofx.io.fields import opening

    if name not in _FILES:
        raise InputError(f"There is no data set {name!r}. Choose from: {', '.join(_FILES)}.")
    path = downloads.cache_folder(folder) / Path(_FILES[name]).name
    if not path.exists():
        url = downloads.address(_BASE_URL, _FILES[name])
        downloads.download(url, path, partial(_check_whole, name), progress=True)
    return opening.open(path, name)


def fetch_table(
    name: Literal["iceout", "iceout_sites", "treerings"],
    folder: str | os.PathLike[str] | None = None,
) -> Path:
    """Download a table of sites for `eofx.read_table`, unless it is in `folder` already.

    Args:
        name: "iceout" for the day of ice-out at 29 New England lakes, 1807-2005, "iceout_sites"
            for their positions, or "treerings" for 70 North American chronologies, 1400-1980.
        folder: Where the file is kept; by default in EOFX_CACHE, or else the user's cache.

    Returns:
        The path of the file.

    Raises:
        OSError: If the download fails. No part of the table is kept.

    Examples:
        A file that is in the folder already is not downloaded:

        >>> import pathlib, tempfile, eofx
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     own = pathlib.Path(folder, "usgs_iceout_new_england.csv")
        ...     _ = own.write_text("year,Auburn,China\\n2003,116,111\\n2004,105,105\\n")
        ...     eofx.read_table(eofx.datasets.fetch_table("iceout", folder)).dims
        ('time', 'site')

    References:
        Hodgkins and James (2002), Historical ice-out dates for 29 lakes in New England, USGS
        Open-File Report 02-34. The tree rings are by contributors to the International Tree-Ring
        Data Bank: the network of Mann, Bradley and Hughes (1998), as tabulated by McIntyre and
        McKitrick (2005).
    """
    from eofx.datasets import downloads, tables

    if name not in tables.FILES:
        raise InputError(f"There is no table {name!r}. Choose from: {', '.join(tables.FILES)}.")
    return tables.cached(name, downloads.cache_folder(folder))


def fetch_models(folder: str | os.PathLike[str] | None = None) -> dict[str, Path]:
    """Download the October sea-level pressure of six CMIP6 models, unless it is in `folder`.

    Each file holds 1981-2010 of one historical run, over 20S-50N and 10W-110E, on the model's own
    grid and calendar. The data are licensed CC BY-SA 4.0.

    Args:
        folder: Where the files are kept; by default in EOFX_CACHE, or else the user's cache.

    Returns:
        The path of each model's file by the model's name, as `modes.evaluate` takes them.

    Raises:
        OSError: If a download fails. No part of that file is kept.

    Examples:
        >>> models = eofx.datasets.fetch_models()  # doctest: +SKIP
        >>> slp = eofx.open(models["MIROC6"])  # doctest: +SKIP
    """
    from eofx.datasets import downloads, models

    return models.cmip6(downloads.cache_folder(folder))


def fetch_hindcast(folder: str | os.PathLike[str] | None = None) -> xr.DataArray:
    """Download a decadal hindcast, unless it is in `folder` already, and open it.

    It holds annual anomalies of sea-surface temperature in the eastern Pacific, from NCAR's CESM
    Decadal Prediction Large Ensemble, as cut out for the climpred project.

    Args:
        folder: Where the file is kept; by default in EOFX_CACHE, or else the user's cache.

    Returns:
        The anomalies over 64 starts `init`, ten years of `lead` and the ocean model's grid.

    Raises:
        OSError: If the download fails. No part of the file is kept.

    Examples:
        >>> first_year = eofx.datasets.fetch_hindcast().sel(lead=1)  # doctest: +SKIP
    """
    from eofx.datasets import downloads, models
    from eofx.io.fields import opening

    return opening.open(models.hindcast(downloads.cache_folder(folder)), "SST")


def _check_whole(name: str, path: Path) -> None:
    """NOAA extends its files, so there is no hash to check."""
    from eofx.io.fields import opening

    try:
        opening.open(path, name)
    except (OSError, InputError):
        raise OSError("what arrived is not the whole NetCDF file") from None
