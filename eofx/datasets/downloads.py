"""Download a file into the cache, whole or not at all."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

with warnings.catch_warnings():
    # In a notebook without widgets, the progress bar is text. That needs no warning.
    warnings.filterwarnings("ignore", "IProgress not found")
    import pooch

GITHUB = "https://raw.githubusercontent.com"


def cache_folder(folder: str | os.PathLike[str] | None) -> Path:
    if folder is None:
        folder = os.environ.get("EOFX_CACHE") or pooch.os_cache("eofx")
    return Path(folder).expanduser()


def address(server: str, path: str) -> str:
    """On the mirror that EOFX_DATA_URL names, if any."""
    server = os.environ.get("EOFX_DATA_URL") or server
    return f"{server.rstrip('/')}/{path}"


def download(url: str, path: Path, check: Callable[[Path], None], progress: bool) -> None:
    """`check` raises OSError for a cut-off download or an error page, which is then not kept."""

    def checked_download(url: str, draft: str, _: object) -> None:
        pooch.HTTPDownloader(progressbar=progress, chunk_size=2**16, timeout=60)(url, draft, None)
        check(Path(draft))

    cache = pooch.create(path.parent, "", registry={path.name: None}, urls={path.name: url})
    try:
        cache.fetch(path.name, downloader=checked_download)
    except OSError as error:
        raise OSError(
            f"Could not download {url}: {error}. Try again, or save that file as {path}."
        ) from None


def from_github(source: str, path: Path, sha256: str) -> Path:
    """Return `path`, after downloading it if it is not there."""
    if not path.exists():
        download(address(GITHUB, source), path, partial(_check_hash, sha256), progress=False)
    return path


def _check_hash(expected: str, path: Path) -> None:
    if hashlib.sha256(path.read_bytes()).hexdigest() != expected:
        raise OSError("what arrived is not the whole file")
