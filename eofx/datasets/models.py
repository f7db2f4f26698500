"""Small cuts of public model output, from copies on GitHub that are fixed by their commits."""

from __future__ import annotations

from pathlib import Path

from eofx.datasets.downloads import from_github

HINDCAST = "CESM-DP-LE.SST.eastern_pacific.nc"
_HINDCAST_SOURCE = "pangeo-data/climpred-data/14ee1046dc9e"
_HINDCAST_SHA256 = "eed4e77c47c374d7e26ff274bfe23b8d7c115b75757fcf05356fef58a1d3d59f"

_CMIP6_SOURCE = (
    "TrueMichato/sub-seasonal-cmip-analysis/ca5268ca1e7e8e531b3d968f66af8da030b5a490/Data/CMIP6/SLP"
)
CMIP6 = {  # with their SHA-256
    "psl_Amon_ACCESS-CM2_historical_r1i1p1f1_gn_19811016-20101016_v20191108.nc": (
        "36e2bd5c1901871fb44a263aefdb17abb575dfb55350df75883282d151a863fe"
    ),
    "psl_Amon_CanESM5-CanOE_historical_r1i1p2f1_gn_19811016-20101016_v20190429.nc": (
        "dc2d2c4f01e6c449861b8aad1abc47e07ccae6ebd850ef06d4cb5d18d598e6bb"
    ),
    "psl_Amon_HadGEM3-GC31-LL_historical_r1i1p1f3_gn_19811016-20101016_v20190624.nc": (
        "22fb1b9f9b04f14ebc4954a1bc44daba7c2a1d1739768f1ee000fab95fdb9fe8"
    ),
    "psl_Amon_IITM-ESM_historical_r1i1p1f1_gn_19811016-20101016_v20191226.nc": (
        "808cdf68a840c3ab76ee61afc05e8b806853bb7a998441c3fa6173122565b237"
    ),
    "psl_Amon_MCM-UA-1-0_historical_r1i1p1f2_gn_19811017-20101017_v20190731.nc": (
        "8f3a197f375b848a3017e96bfefa8f5fe1640ee39b3593b382e05273a15f4713"
    ),
    "psl_Amon_MIROC6_historical_r1i1p1f1_gn_19811016-20101016_v20181212.nc": (
        "10b2cd4b7e75e4afbd76bcf0743878c7eb4115339149b8ed83b44540f44ffafb"
    ),
}


def hindcast(folder: Path) -> Path:
    return from_github(f"{_HINDCAST_SOURCE}/{HINDCAST}", folder / HINDCAST, _HINDCAST_SHA256)


def cmip6(folder: Path) -> dict[str, Path]:
    """The file of each model, by the model's name."""
    return {
        name.split("_")[2]: from_github(f"{_CMIP6_SOURCE}/{name}", folder / name, sha256)
        for name, sha256 in CMIP6.items()
    }
