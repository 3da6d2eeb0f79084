"""Opening the files of a model, and naming the file in errors about it."""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from ..base.errors import FormatError

PathLike: TypeAlias = str | os.PathLike[str]


class NotFoundError(FormatError, FileNotFoundError):
    """Nothing of the expected kind is at a path."""


def user_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def map_file(path: Path) -> memoryview:
    """A read-only view of a whole file, which lasts as long as any slice of it."""
    try:
        status = path.stat()
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{path}: is not an ordinary file")
        if status.st_size == 0:
            return memoryview(b"")
        with path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except FileNotFoundError as cause:
        raise NotFoundError(f"{path}: is missing") from cause
    except OSError as cause:
        raise FormatError(f"{path}: cannot be read: {cause.strerror}") from cause


def release(view: memoryview) -> None:
    """Takes a mapped file out of resident memory. Its views stay valid, and page in again."""
    if isinstance(view.obj, mmap.mmap):
        view.obj.madvise(mmap.MADV_DONTNEED)


class MappedFiles:
    """Files that are each mapped once."""

    def __init__(self) -> None:
        self._views: dict[Path, memoryview] = {}

    def open(self, path: Path) -> memoryview:
        if path not in self._views:
            self._views[path] = map_file(path)
        return self._views[path]

    def release(self) -> None:
        for view in list(self._views.values()):
            release(view)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a place, such as a file or a tensor, before the message of a FormatError."""
    try:
        yield
    except FormatError as error:
        error.args = (f"{place}: {error}",)
        raise


@contextmanager
def reading(place: object, damage: tuple[type[Exception], ...]) -> Iterator[None]:
    """Like `located`, and turns the errors in which a library reports damage into ours."""
    with located(place):
        try:
            yield
        except FormatError:
            raise
        except damage as cause:
            raise FormatError(f"is damaged or unsupported: {cause}") from cause
