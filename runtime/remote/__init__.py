"""Bundles behind fsspec URLs, which are read through a local cache.

Nothing here lists a folder, so credentials that may only get objects are enough. To those, S3
answers "forbidden" for an object that is absent.
"""

from __future__ import annotations

from pathlib import Path

from ...base.errors import FormatError
from ...bundle.manifest import MANIFEST, PROVENANCE, Manifest, check_files
from ...formats.bundles import entrance
from .cache import cache_root, cached, download_all
from .path import RemotePath

__all__ = ["RemotePath", "cache_root", "cached", "download_all", "fetch", "holds_bundle"]


def fetch(url: str) -> Path:
    """A local copy of the bundle at a URL, or of the current version of the output there."""
    try:
        if (found := entrance(RemotePath(url.rstrip("/")))) is None:
            raise FormatError(
                f"has neither {MANIFEST} nor CURRENT. Give what 'cellmill convert' wrote"
            )
        version = found.version
        own = {MANIFEST: (version / MANIFEST).read_bytes()}
        try:
            own[PROVENANCE] = (version / PROVENANCE).read_bytes()
        except (FileNotFoundError, PermissionError) as error:
            if isinstance(error, PermissionError) and found.current:  # a version has one
                raise

        def fill(folder: Path) -> None:
            for name, data in own.items():
                (folder / name).write_bytes(data)
            checked = Manifest.read(folder)
            download_all({name: version / name for name in checked.files}, folder)
            check_files(folder, checked)

        revision = [data.hex() for data in own.values()]
        # All versions of an output share a place, so that old copies are dropped.
        return cached(str(version.parent), revision, fill)
    except OSError as cause:
        raise FormatError(f"{cause.filename or url}: {cause.strerror or cause}") from cause
    except FormatError as cause:
        raise FormatError(f"{url}: {cause}") from cause


def holds_bundle(place: RemotePath) -> bool:
    """Whether there is a bundle or an output to be read at a place."""
    try:
        return entrance(place) is not None
    except PermissionError:
        return False
