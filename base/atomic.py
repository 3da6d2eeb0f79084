"""Replaces a file or folder atomically: it is written under a hidden name, synced, and renamed."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .files import sync, sync_tree


def move(source: Path, destination: Path) -> None:
    """A rename that survives a power cut. What is renamed must have been synced."""
    if not destination.parent.is_dir():
        destination.parent.mkdir(parents=True, exist_ok=True)
        sync(destination.parent.parent)
    source.replace(destination)
    sync(destination.parent)


class PendingFile:
    """A hidden file beside `path`, or in `scratch`, until `commit` or `discard` is called."""

    def __init__(self, path: Path, scratch: Path | None = None) -> None:
        self.path = path
        self.temporary = (scratch or path.parent) / f".cellmill-{os.urandom(16).hex()}.tmp"
        self.temporary.parent.mkdir(parents=True, exist_ok=True)
        self.file: BinaryIO = self.temporary.open("xb")

    def commit(self) -> None:
        self.file.close()
        sync(self.temporary)
        move(self.temporary, self.path)

    def discard(self) -> None:
        """Deletes the hidden file. It does nothing after `commit`."""
        self.temporary.unlink(missing_ok=True)
        # Closing writes what is buffered, and a full disk may be why we are here.
        with suppress(OSError):
            self.file.close()


@contextmanager
def writing(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """A file that appears at `path` if the block ends without an error."""
    pending = PendingFile(path, scratch)
    try:
        yield pending.file
        pending.commit()
    finally:
        pending.discard()


@contextmanager
def writing_folder(path: Path, prefix: str) -> Iterator[Path]:
    """An empty folder that takes the place of `path` if the block ends without an error.

    No rename replaces a full folder, so `path` is absent for an instant. The work is done in a
    folder beside it, whose name starts with `prefix`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        sync_tree(new)
        try:
            if path.exists():
                new.chmod(path.stat().st_mode)
                path.rename(old)
            move(new, path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
