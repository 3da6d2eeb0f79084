"""Files behind fsspec URLs, and the local cache through which they are read."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ..base.atomic import writing_folder
from ..base.digests import folder_digests
from ..base.errors import ConfigError, FormatError
from ..base.files import json_digest, read_json, write_json
from ..bundle.manifest import CURRENT, MANIFEST, PROVENANCE, Manifest, check_files, number_in

# A cached copy is dropped once another from the same place is used and it has lain idle this long.
_IDLE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class RemotePath:
    """A URL with the part of `pathlib.Path` that cellmill needs. Every failure is an OSError.

    `universal-pathlib` does not fit: its `is_file` answers False when a store refuses access, so
    a published version would look absent, and its `write_bytes` cannot create only if absent.
    """

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> RemotePath:
        return RemotePath(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.url.rpartition("/")[0])

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            system, path = fsspec.url_to_fs(self.url)
        except (ImportError, ValueError) as cause:
            raise ConfigError(f"{self.url}: cannot be opened: {cause}") from cause
        system.invalidate_cache()  # other machines write here too
        try:
            yield system, path
        except FileNotFoundError as cause:
            raise OSError(errno.ENOENT, "does not exist", self.url) from cause
        except FileExistsError as cause:
            raise OSError(errno.EEXIST, "exists already", self.url) from cause
        except Exception as cause:  # each storage client has exceptions of its own
            raise OSError(errno.EIO, f"cannot be reached: {cause}", self.url) from cause

    def _kind(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), self._opened() as (system, path):
            return str(system.info(path)["type"])
        return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def iterdir(self) -> list[RemotePath]:
        with self._opened() as (system, path):
            found = {name.rstrip("/") for name in system.ls(path, detail=False)} - {path}
        return [self / name.rpartition("/")[2] for name in sorted(found)]

    def sizes(self) -> dict[str, int]:
        """The size of every file below this folder, by its relative name."""
        with self._opened() as (system, path):
            found = system.find(path, detail=True)
        return {
            name.removeprefix(f"{path}/"): info["size"]
            for name, info in found.items()
            if info["type"] == "file" and not name.endswith("/")
        }

    def modified(self) -> float:
        with self._opened() as (system, path):
            return float(system.modified(path).timestamp())

    def revision(self) -> str:
        """A text that changes whenever the file does."""
        with self._opened() as (system, path):
            return str(system.ukey(path))

    def read_bytes(self) -> bytes:
        with self._opened() as (system, path):
            return bytes(system.cat_file(path))

    def write_bytes(self, data: bytes, *, only_if_absent: bool = False) -> None:
        with self._opened() as (system, path):
            _make_parents(system, path)
            system.pipe_file(path, data, mode="create" if only_if_absent else "overwrite")

    def upload(self, local: Path) -> None:
        with self._opened() as (system, path):
            _make_parents(system, path)
            system.put_file(str(local), path)

    def download(self, local: Path) -> None:
        local.parent.mkdir(parents=True, exist_ok=True)
        with self._opened() as (system, path):
            system.get_file(path, str(local))

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._opened() as (system, path):
            system.rm(path, recursive=True)


def _make_parents(system: Any, path: str) -> None:
    """Object stores have no folders, and asking one for a folder would create its bucket."""
    if not system.async_impl:
        system.makedirs(path.rpartition("/")[0], exist_ok=True)


def download_all(files: Mapping[str, RemotePath], folder: Path) -> None:
    for name, remote in files.items():
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise FormatError(f"{remote}: the name {name!r} leads outside its folder")
        remote.download(folder / name)


def cache_root() -> Path:
    if chosen := os.environ.get("CELLMILL_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cellmill"


def cached(place: str, revision: Any, fill: Callable[[Path], object]) -> Path:
    """The cache's folder for one revision of a place. `fill` makes it if absent or damaged."""
    cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
    home = cache_root() / "copies" / json_digest(place)[:32]
    home.mkdir(parents=True, exist_ok=True)
    entry = home / json_digest(revision)[:32]
    with (home / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for other in home.glob("*/"):
            is_idle = time.time() - other.stat().st_mtime > _IDLE_SECONDS
            if other.name.startswith("tmp") or (is_idle and other != entry):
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


def fetch(url: str) -> Path:
    """A local copy of the bundle at a URL, or of the current version of the output there."""
    try:
        version = _version_at(RemotePath(url.rstrip("/")))
        manifest = (version / MANIFEST).read_bytes()
        own = {MANIFEST: manifest}
        with contextlib.suppress(FileNotFoundError):
            own[PROVENANCE] = (version / PROVENANCE).read_bytes()

        def fill(folder: Path) -> None:
            for name, data in own.items():
                (folder / name).write_bytes(data)
            checked = Manifest.read(folder)
            download_all({name: version / name for name in checked.files}, folder)
            check_files(folder, checked)

        revision = [data.hex() for data in own.values()]
        # All versions of an output share a place, so that old copies are dropped.
        return cached(version.parent.url, revision, fill)
    except OSError as cause:
        raise FormatError(f"{cause.filename or url}: {cause.strerror or cause}") from cause
    except FormatError as cause:
        raise FormatError(f"{url}: {cause}") from cause


def _version_at(place: RemotePath) -> RemotePath:
    if (place / MANIFEST).is_file():
        return place
    if not (place / CURRENT).is_file():
        raise FormatError(f"has neither {MANIFEST} nor CURRENT. Give what 'cellmill convert' wrote")
    number = number_in((place / CURRENT).read_bytes())
    if number is None:
        raise FormatError("CURRENT names no version. Choose one with 'cellmill promote'")
    return place / "versions" / str(number)
