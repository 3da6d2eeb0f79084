"""A file or folder behind an fsspec URL."""

from __future__ import annotations

import contextlib
import errno
import logging
import random
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ...base.errors import ConfigError
from ...base.failures import missing_package
from ...base.urls import redacted
from .faults import UNAVAILABLE, as_os_error
from .revisions import coarse_time, revision_in, written_at

T = TypeVar("T")

_log = logging.getLogger("cellmill")
_PAUSES_SECONDS = (0.5, 1.0, 2.0, 4.0)  # before each further try
_SILENCE_SECONDS = 30  # a web server that sends nothing for this long is unavailable
_TICK_SECONDS = 1.1  # of a file time in whole seconds
# s3fs holds ten parts of an upload in memory, by default of 50 MiB each.
_PART_BYTES, _MOST_PARTS = 6 << 20, 10_000
_MODULES = {"s3": "s3fs", "s3a": "s3fs", "http": "aiohttp", "https": "aiohttp"}


@dataclass(frozen=True, repr=False)
class RemotePath:
    """A URL with the part of `pathlib.Path` that cellmill needs. Every failure is an OSError.

    `universal-pathlib` does not fit: its `is_file` answers False when a store refuses access, so
    a published version would look absent, and its `write_bytes` cannot create only if absent.
    """

    url: str  # to open, and never to show: it may hold a password or a signature

    def __repr__(self) -> str:
        """The URL without its secrets, which `str` gives too."""
        return redacted(self._without_query)

    def __fspath__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> RemotePath:
        return self._with_query(f"{self._without_query}/{name}")

    def _with_query(self, url: str) -> RemotePath:
        return RemotePath(url + self.url.removeprefix(self._without_query))

    @property
    def is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def _without_query(self) -> str:
        return self.url.partition("?")[0] if self.is_web else self.url

    @property
    def name(self) -> str:
        return self._without_query.rpartition("/")[2]

    @property
    def parent(self) -> RemotePath:
        return self._with_query(self._without_query.rpartition("/")[0])

    def file_system(self) -> tuple[Any, str]:
        """fsspec's file system for this URL, and the path in it."""
        protocol = self.url.partition(":")[0]
        try:
            import fsspec

            options = _web_options(protocol) if self.is_web else {}
            system, path = fsspec.url_to_fs(self.url, **options)
        except (ImportError, ValueError) as cause:
            module = _MODULES.get(protocol) if isinstance(cause, ImportError) else None
            problem = missing_package(module) if module else f"cannot be opened: {cause}"
            raise ConfigError(f"{self}: {problem}") from _shown(cause)
        system.invalidate_cache()  # other machines write here too
        return system, path

    def _ask(self, request: Callable[[Any, str], T]) -> T:
        """Makes a request of the file system, and again after a pause while that is unavailable."""
        pauses = iter(_PAUSES_SECONDS)
        while True:
            try:
                return request(*self.file_system())
            except ConfigError:
                raise
            except Exception as cause:  # each storage client has exceptions of its own
                error = as_os_error(cause, str(self))
                if error.errno != UNAVAILABLE or (pause := next(pauses, None)) is None:
                    raise error from _shown(cause)
            _log.info("%s: is unavailable; trying again", self)
            time.sleep(pause * random.uniform(0.75, 1.25))  # so that rivals fall out of step

    def _info(self) -> dict[str, Any]:
        return self._ask(lambda system, path: dict(system.info(path)))

    def _kind(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return str(self._info()["type"])
        return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def _entries(self) -> dict[str, dict[str, Any]]:
        def listing(system: Any, path: str) -> dict[str, dict[str, Any]]:
            found = {info["name"].rstrip("/"): info for info in system.ls(path, detail=True)}
            return {name.rpartition("/")[2]: info for name, info in found.items() if name != path}

        entries = self._ask(listing)
        return {name: entries[name] for name in sorted(entries.keys() - {".", ".."})}

    def iterdir(self) -> list[RemotePath]:
        return [self / name for name in self._entries()]

    def _files(self) -> dict[str, dict[str, Any]]:
        """The description of every file below this folder, by its relative name.

        fsspec's `find` would leave out, without a word, a folder that it fails to list.
        """
        try:
            entries = self._entries()
        except FileNotFoundError:
            return {}
        files: dict[str, dict[str, Any]] = {}
        for name, info in entries.items():
            if info["type"] == "directory":
                files |= {f"{name}/{inner}": each for inner, each in (self / name)._files().items()}
            elif info["type"] == "file":
                files[name] = info
        return files

    def sizes(self) -> dict[str, int]:
        """The size of every file below this folder, by its relative name."""
        return {name: info["size"] for name, info in self._files().items()}

    def revisions(self) -> dict[str, str | int]:
        """The same with each file's revision, or its size where the listing has no more."""
        return {name: revision_in(info) or info["size"] for name, info in self._files().items()}

    def modified(self) -> float:
        if written := written_at(self._info()):
            return written
        if self.is_web:
            raise OSError(errno.ENOTSUP, "has no age: the server sends no Last-Modified", str(self))
        return self._ask(lambda system, path: float(system.modified(path).timestamp()))

    def revision(self) -> str | None:
        """A text that changes whenever the file does, or None if only its bytes can tell."""
        info = self._info()
        # A second write within the same second would leave the revision as it is.
        if (written := coarse_time(info)) and (wait := written + _TICK_SECONDS - time.time()) > 0:
            if wait > 2 * _TICK_SECONDS:  # the clocks disagree
                return None
            time.sleep(wait)
            info = self._info()
            if coarse_time(info) != written:
                return None
        return revision_in(info)

    def read_bytes(self) -> bytes:
        return self._ask(lambda system, path: bytes(system.cat_file(path)))

    def write_bytes(self, data: bytes, *, only_if_absent: bool = False) -> None:
        def write(system: Any, path: str) -> None:
            _make_parents(system, path)
            system.pipe_file(path, data, mode="create" if only_if_absent else "overwrite")

        self._ask(write)

    def create(self, data: bytes) -> bool:
        """Writes the file if it is absent, and says whether it now holds `data`.

        A write whose reply is lost is sent again, and then finds its own file in the way. Only the
        contents tell that from a rival's file, so rivals must write different ones.
        """
        try:
            self.write_bytes(data, only_if_absent=True)
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError):
                return self.read_bytes() == data
            return False
        return True

    def upload(self, local: Path) -> None:
        def put(system: Any, path: str) -> None:
            _make_parents(system, path)
            part = max(_PART_BYTES, local.stat().st_size // _MOST_PARTS + 1)
            options = {"chunksize": part} if "s3" in system.protocol else {}
            system.put_file(str(local), path, **options)

        self._ask(put)

    def download(self, local: Path) -> None:
        local.parent.mkdir(parents=True, exist_ok=True)
        self._ask(lambda system, path: system.get_file(path, str(local)))

    def unlink(self) -> None:
        """Removes a file, if it is there. s3fs's `rm` would not say that it was refused."""
        with contextlib.suppress(FileNotFoundError):
            self._ask(lambda system, path: system.rm_file(path))


def _shown(cause: Exception) -> Exception | None:
    """A storage client's exception, unless its traceback would show a URL's secret."""
    text = "".join(traceback.format_exception(cause))
    return cause if redacted(text) == text else None


def _web_options(protocol: str) -> dict[str, Any]:
    """By default a download fails after five minutes, however well it goes, and no sooner."""
    import fsspec
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    chosen = {**fsspec.config.conf.get("http", {}), **fsspec.config.conf.get(protocol, {})}
    return {"client_kwargs": {"timeout": timeout, **chosen.get("client_kwargs", {})}}


def _make_parents(system: Any, path: str) -> None:
    """Object stores have no folders, and asking one for a folder would create its bucket."""
    if not system.async_impl:
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
