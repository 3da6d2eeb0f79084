"""The folder on this machine that holds checked copies of remote files and unpacked archives."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ...base.atomic import writing_folder
from ...base.digests import folder_digests
from ...base.errors import FormatError
from ...base.files import json_digest, read_json, write_json
from .path import RemotePath

# A cached copy is dropped once another from the same place is used and it has lain idle this long.
_IDLE_SECONDS = 24 * 3600


def download_all(files: Mapping[str, RemotePath], folder: Path) -> None:
    for name, remote in files.items():
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise FormatError(f"{remote}: the name {name!r} leads outside its folder")
        remote.download(folder / name)


def cache_root() -> Path:
    if chosen := os.environ.get("CELLMILL_CACHE"):
        return Path(chosen).expanduser().absolute()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "cellmill").absolute()


def cached(place: str, revision: Any, fill: Callable[[Path], object]) -> Path:
    """The cache's folder for one revision of a place. `fill` makes it if absent or damaged.

    If the revision is None, `fill` is always called, and what it writes is the revision.
    """
    cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
    home = cache_root() / "copies" / json_digest(place)[:32]
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for debris in home.glob("tmp*/"):
            shutil.rmtree(debris, ignore_errors=True)
        if revision is not None:
            return _entry(home, revision, fill)
        with tempfile.TemporaryDirectory(prefix="tmp", dir=home) as scratch:
            fresh = Path(scratch, "files")
            fresh.mkdir()
            fill(fresh)
            return _entry(home, folder_digests(fresh), fresh.replace)


def _entry(home: Path, revision: Any, fill: Callable[[Path], object]) -> Path:
    entry = home / json_digest(revision)[:32]
    for other in home.glob("*/"):
        if other != entry and time.time() - other.stat().st_mtime > _IDLE_SECONDS:
            shutil.rmtree(other, ignore_errors=True)
    if not _is_intact(entry):
        with writing_folder(entry, "tmp") as fresh:
            (fresh / "files").mkdir()
            fill(fresh / "files")
            write_json(fresh / "digests.json", folder_digests(fresh / "files"))
    os.utime(entry)
    return entry / "files"


def _is_intact(entry: Path) -> bool:
    try:
        return bool(read_json(entry / "digests.json") == folder_digests(entry / "files"))
    except (FormatError, OSError):
        return False
