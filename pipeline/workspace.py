"""A local folder that several processes share, any of which may be killed at any moment.

Work in progress lives in `.cellmill/tmp/NAME/`, whose owner keeps `NAME.lock` locked. The system
drops that lock when the owner dies, which is how debris is told from running work.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..base.atomic import writing

# The open lock files of this process. They are kept here so that a scratch folder is a plain path,
# which can be handed to a spawned worker.
_held: dict[Path, IO[str]] = {}


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def stages(self) -> Path:
        return self.root / "stages"

    @property
    def _temporary(self) -> Path:
        return self.root / ".cellmill" / "tmp"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder's one lock, for renames and small updates. It is not re-entrant."""
        self._temporary.mkdir(parents=True, exist_ok=True)
        with (self.root / ".cellmill" / "lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, after a fork

    def hold(self, purpose: str) -> Path:
        """A new scratch folder, which lasts until `release` or the death of this process."""
        folder = self._temporary / f"{purpose}-{os.urandom(8).hex()}"
        with self.locked():
            _held[folder] = folder.with_suffix(".lock").open("w")
            fcntl.flock(_held[folder], fcntl.LOCK_EX)
            folder.mkdir()
        return folder

    @staticmethod
    def release(folder: Path) -> None:
        """Removes a scratch folder. Any process may do so."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.with_suffix(".lock").unlink(missing_ok=True)
        if file := _held.pop(folder, None):
            file.close()

    @contextlib.contextmanager
    def scratch(self, purpose: str) -> Iterator[Path]:
        folder = self.hold(purpose)
        try:
            yield folder
        finally:
            self.release(folder)

    def running(self) -> set[str]:
        """The purposes of the scratch folders whose owners live. The caller has the lock."""
        locks = self._temporary.glob("*.lock")
        return {lock.stem.rpartition("-")[0] for lock in locks if _is_locked(lock)}

    def sweep(self) -> None:
        """Removes what dead processes left. It writes nothing if nothing is there."""
        if not any(self._temporary.glob("*")):
            return
        with self.locked():
            for path in list(self._temporary.iterdir()):
                if not _is_locked(path.with_suffix(".lock")):
                    self.release(path)
                    if path.is_file():
                        path.unlink()

    def replace_file(self, path: Path, data: bytes) -> None:
        """Replaces a file atomically, leaving any debris to `sweep`. The caller has the lock."""
        with writing(path, self._temporary) as file:
            file.write(data)

    def discard(self, folder: Path) -> None:
        """Renames a folder out of sight, for `sweep` to delete. The caller has the lock."""
        with contextlib.suppress(FileNotFoundError):
            folder.rename(self._temporary / f"discarded-{os.urandom(8).hex()}")


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
