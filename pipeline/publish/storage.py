"""Where an output's versions are kept: a local folder, or object storage."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...base.atomic import move
from ...base.errors import ConfigError, FormatError
from ...base.files import files_under, json_bytes, json_digest, sync, sync_tree
from ...base.urls import is_url
from ...bundle.manifest import MANIFEST, PROVENANCE, Manifest, check_files, version_of
from ...runtime.remote import RemotePath, cache_root, fetch
from ..workspace import Workspace
from .lease import Lease

_log = logging.getLogger("cellmill")
READ_ONLY = 0o444
_ABANDONED_UPLOAD_SECONDS = 24 * 3600
_ATOMIC = {"s3", "gs", "abfs"}  # their clients leave the condition to the server

# The lock that this thread holds. A store is opened anew wherever one is needed.
_leases: ContextVar[Lease] = ContextVar("lease")


def work_folder(output: str, chosen: Path | None = None) -> Path:
    """The local folder of an output's stage directories. Compilers need local files."""
    if not is_url(output):
        return Path(output)
    return chosen or cache_root() / "work" / json_digest(output)[:32]


class LocalStore:
    """An output in a local folder, where a version appears by one rename."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._workspace = Workspace(root)

    def require_atomic(self) -> None:
        """A local folder needs no check: it has `flock`."""

    def locked(self) -> contextlib.AbstractContextManager[None]:
        return self._workspace.locked()

    def write(self, name: str, data: bytes) -> None:
        """Replaces a small file in one step. The caller has the lock."""
        self._workspace.replace_file(self.root / name, data)

    def remove(self, name: str) -> None:
        """Removes a file or a version in one step. The caller has the lock."""
        self._workspace.discard(self.root / name)

    def local_copy(self, number: int) -> Path:
        return self.root / "versions" / str(number)

    def check(self, number: int) -> None:
        """Refuses a damaged version."""
        folder = self.local_copy(number)
        check_files(folder, Manifest.read(folder))
        if version_of(folder) != number:
            raise FormatError(f"{folder / PROVENANCE}: is missing, or names another version")

    def add(
        self,
        bundle: Path,
        provenance: dict[str, Any],
        next_number: Callable[[], int],
        find_twin: Callable[[], int | None],
    ) -> int:
        """Takes over a folder as a new version, unless an equal one has appeared meanwhile."""
        sync_tree(bundle)
        with self.locked():
            if twin := find_twin():
                return twin
            number = next_number()
            (bundle / PROVENANCE).write_bytes(json_bytes({"version": number, **provenance}))
            (bundle / PROVENANCE).chmod(READ_ONLY)
            sync(bundle / PROVENANCE)
            sync(bundle)
            move(bundle, self.local_copy(number))
        return number

    def is_abandoned(self, number: int) -> bool:
        """Always False: a local folder without a manifest is not cellmill's, so it is kept."""
        return False


class RemoteStore:
    """An output in object storage, which has no rename.

    Creating a version's provenance file claims its number, and its manifest commits it.
    """

    def __init__(self, root: RemotePath) -> None:
        self.root = root

    def _version(self, number: int) -> RemotePath:
        return self.root / "versions" / str(number)

    def require_atomic(self) -> None:
        """Refuses a file system whose "create if absent" looks first and then writes.

        That is fsspec's default. It passes the probe below, yet lets two runs take one number.
        """
        protocols = self.root.file_system()[0].protocol
        if not _ATOMIC & ({protocols} if isinstance(protocols, str) else {*protocols}):
            raise ConfigError(
                f"{self.root}: this kind of store cannot create an object only if absent in one "
                "atomic step, so two runs could take one version number. Publish to a folder, or "
                "to s3://, gs:// or abfs://"
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        _require_exclusive_create(self.root)
        with Lease(self.root / ".cellmill" / "locks") as lease:
            held = _leases.set(lease)
            try:
                yield
            finally:
                _leases.reset(held)

    def write(self, name: str, data: bytes) -> None:
        _leases.get().confirm()
        (self.root / name).write_bytes(data)

    def remove(self, name: str) -> None:
        _leases.get().confirm()
        place = self.root / name
        if place.is_dir():
            _remove_version(place)
        else:
            place.unlink()

    def local_copy(self, number: int) -> Path:
        return fetch(self._version(number).url)

    def check(self, number: int) -> None:
        """Refuses a version that lacks a file. Whoever fetches it checks the contents."""
        version = self._version(number)
        try:
            names = {*json.loads((version / MANIFEST).read_bytes())["files"], PROVENANCE}
        except (FileNotFoundError, ValueError, KeyError, TypeError) as cause:
            raise FormatError(f"{version / MANIFEST}: is missing or damaged") from cause
        if missing := names - version.sizes().keys():
            raise FormatError(f"{version}: is damaged: it lacks {', '.join(sorted(missing))}")

    def add(
        self,
        bundle: Path,
        provenance: dict[str, Any],
        next_number: Callable[[], int],
        find_twin: Callable[[], int | None],
    ) -> int:
        _require_exclusive_create(self.root)
        # Equal runs in the same second would otherwise take each other's claim for their own.
        provenance = {**provenance, "upload": os.urandom(16).hex()}
        for number in itertools.count(next_number()):
            version = self._version(number)
            if (version / PROVENANCE).create(json_bytes({"version": number, **provenance})):
                break
        try:
            for name, path in files_under(bundle).items():
                if name != MANIFEST:
                    (version / name).upload(path)
        except BaseException:
            _withdraw(version)
            raise
        with self.locked():
            if not (twin := find_twin()):
                _leases.get().confirm()
                if not (version / MANIFEST).create((bundle / MANIFEST).read_bytes()):
                    raise FormatError(f"{version}: another program wrote here during the upload")
                return number
        _withdraw(version)
        return twin

    def is_abandoned(self, number: int) -> bool:
        """Whether an upload that has no manifest began too long ago to be still running."""
        claim = self._version(number) / PROVENANCE
        return claim.is_file() and time.time() - claim.modified() > _ABANDONED_UPLOAD_SECONDS


@functools.cache
def _require_exclusive_create(root: RemotePath) -> None:
    """Proves that a second create is refused. Some stores and clients drop the condition.

    It is asked once in each process, since another machine may have another client.
    """
    RemoteStore(root).require_atomic()
    for _ in range(2):
        try:
            (root / ".cellmill" / "probe").write_bytes(b"", only_if_absent=True)
        except FileExistsError:
            return
    raise ConfigError(
        f"{root}: overwrote an object that was to be created only if absent, so one run could "
        "overwrite another's version. Upgrade the storage's packages, such as s3fs and botocore, "
        "or use a store that has conditional writes"
    )


def _remove_version(version: RemotePath) -> None:
    """Deletes the manifest first, so that the rest is no version, and the provenance last."""
    for name in (MANIFEST, *(version.sizes().keys() - {MANIFEST, PROVENANCE}), PROVENANCE):
        (version / name).unlink()


def _withdraw(upload: RemotePath) -> None:
    try:
        _remove_version(upload)
    except OSError as error:
        _log.warning("%s: this unused upload is left for prune: %s", upload, error.strerror)


def open_store(output: str) -> LocalStore | RemoteStore:
    return RemoteStore(RemotePath(output)) if is_url(output) else LocalStore(Path(output))
