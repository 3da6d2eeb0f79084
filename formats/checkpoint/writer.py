"""Writes V1 and V2 checkpoints."""

from __future__ import annotations

import weakref
from typing import Any, Self

from ...base.errors import FormatError
from ..dtypes import as_tensor
from ..files import PathLike, located, user_path
from ..recognise import is_checkpoint_file
from .location import index_file
from .slices import is_unicode
from .v1 import V1Writer
from .v2 import V2Writer


class CheckpointWriter:
    """Streams tensors to a checkpoint, which appears at `path` only on `finish()`.

    `path` is the file for version 1 and the prefix for version 2. As a context manager, the writer
    finishes if the block ends without an error, and otherwise leaves nothing behind.
    """

    def __init__(self, path: PathLike, version: int = 2) -> None:
        self.path = user_path(path)
        self.version = version
        if version not in (1, 2):
            raise FormatError(f"{self.path}: the version must be 1 or 2, not {version!r}")
        if self.path.is_dir():
            raise FormatError(f"{self.path}: is a folder; give a name in it, such as model.ckpt")
        # Readers would pick one of the two, and it might be the stale one.
        other = index_file(self.path) if version == 1 else self.path
        if is_checkpoint_file(other):
            raise FormatError(f"{other}: is a checkpoint of the other version; use another name")
        self._writer = V1Writer(self.path) if version == 1 else V2Writer(self.path)
        self._discard = weakref.finalize(self, self._writer.discard)
        self._names: set[str] = set()
        self._is_finished = False

    def add(self, name: str, array: Any, type_name: str | None = None) -> None:
        """Writes one tensor. `type_name` selects a quantized type, such as "qint8".

        A tensor that is refused leaves the writer as it was.
        """
        self._check_open()
        with located(f"{self.path}: tensor {name!r}"):
            if not isinstance(name, str) or not name:
                raise FormatError("its name must be a str that is not empty")
            if not is_unicode(name):
                raise FormatError("its name must be valid Unicode")
            if name in self._names:
                raise FormatError("is a duplicate: that name was already added")
            values, kind = as_tensor(array, type_name)
            self._writer.check(name, values, kind)
        try:
            self._writer.add(name, values, kind)
        except BaseException:
            self.abort()
            raise
        self._names.add(name)

    def finish(self) -> None:
        """Makes the checkpoint appear, in place of any earlier one."""
        if self._is_finished:
            return
        self._check_open()
        try:
            self._writer.finish()
        finally:
            self._discard()
        self._is_finished = True

    def abort(self) -> None:
        """Deletes what was written, unless the checkpoint is finished."""
        self._discard()

    def _check_open(self) -> None:
        if not self._discard.alive:
            state = "finished" if self._is_finished else "aborted"
            raise FormatError(f"{self.path}: the writer was already {state}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None and self._discard.alive:
            self.finish()
        self.abort()
