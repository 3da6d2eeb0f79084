"""Where an output's versions are kept: a local folder, or object storage."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...base.atomic import move
from ...base.errors import FormatError
from ...base.files import files_under, json_bytes, json_digest, sync, sync_tree
from ...bundle.manifest import MANIFEST, PROVENANCE, Manifest, check_files, version_of
from ...runtime.remote import RemotePath, cache_root, fetch
from ..locations import is_url
from ..workspace import Workspace

READ_ONLY = 0o444
_LOCK_POLL_SECONDS = 0.1
_ABANDONED_LOCK_SECONDS = 60
_ABANDONED_UPLOAD_SECONDS = 24 * 3600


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

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the lock, an object created only if absent. One held too long is broken."""
        lock, token = self.root / ".cellmill" / "lock", os.urandom(16).hex().encode()
        owner, since = b"", time.monotonic()
        while not _create(lock, token):
            with contextlib.suppress(FileNotFoundError):
                if (seen := lock.read_bytes()) != owner:
                    owner, since = seen, time.monotonic()
                elif time.monotonic() - since > _ABANDONED_LOCK_SECONDS:
                    lock.remove()
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            with contextlib.suppress(FileNotFoundError):
                if lock.read_bytes() == token:
                    lock.remove()

    def write(self, name: str, data: bytes) -> None:
        (self.root / name).write_bytes(data)

    def remove(self, name: str) -> None:
        (self.root / name / MANIFEST).remove()  # first, so that the rest is no longer a version
        (self.root / name).remove()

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
        number = next_number()
        while not _create(
            self._version(number) / PROVENANCE, json_bytes({"version": number, **provenance})
        ):
            number += 1
        version = self._version(number)
        try:
            for name, path in files_under(bundle).items():
                if name != MANIFEST:
                    (version / name).upload(path)
        except BaseException:
            with contextlib.suppress(OSError):
                version.remove()
            raise
        with self.locked():
            if not (twin := find_twin()):
                manifest = (bundle / MANIFEST).read_bytes()
                (version / MANIFEST).write_bytes(manifest, only_if_absent=True)
                return number
        version.remove()
        return twin

    def is_abandoned(self, number: int) -> bool:
        """Whether an upload that has no manifest began too long ago to be still running."""
        claim = self._version(number) / PROVENANCE
        return claim.is_file() and time.time() - claim.modified() > _ABANDONED_UPLOAD_SECONDS


def _create(path: RemotePath, data: bytes) -> bool:
    try:
        path.write_bytes(data, only_if_absent=True)
    except FileExistsError:
        return False
    return True


def open_store(output: str) -> LocalStore | RemoteStore:
    return RemoteStore(RemotePath(output)) if is_url(output) else LocalStore(Path(output))
