"""The members of a `.keras` file, zipped or not."""

from __future__ import annotations

import io
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from ....base.errors import FormatError, printable
from ....base.files import files_under
from ....formats.recognise import explain_pointer

MAX_TEXT_BYTES = 1 << 28
# Weights hardly compress, so an archive that claims more than this is no model.
MAX_EXPANSION = 200
_SMALL_TEXT_BYTES = 1 << 23
_BLOCK = 1 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Window(io.RawIOBase):
    """A stored member, read in place. Seeking in `zipfile`'s own reader reads all that it skips."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size, self._place = file, start, size, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._place)
        data = self._file.read(max(0, min(len(buffer), self._size - self._place)))
        memoryview(buffer)[: len(data)] = data
        self._place += len(data)
        return len(data)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.sizes = {name: file.stat().st_size for name, file in files_under(path).items()}

    def read(self, name: str) -> bytes:
        _check_size(self, name)
        return self.seekable(name).read_bytes()

    def seekable(self, name: str) -> Path:
        if pointer := explain_pointer(self.path / name):
            raise FormatError(pointer)
        return self.path / name

    def check(self, name: str) -> None:
        """A folder has no checksums."""


class Archive:
    """Its open files belong to `resources`."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.path, self._resources = path, resources
        with self._reading():
            self._zip = resources.enter_context(zipfile.ZipFile(path))
        self.sizes = {m.filename: m.file_size for m in self._zip.infolist() if not m.is_dir()}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            problem = f"{self.path}: is a truncated or damaged zip archive ({error})"
            raise FormatError(printable(problem)) from error

    def _check_expansion(self, name: str, harmless_size: int) -> None:
        member = self._zip.getinfo(name)
        if member.file_size > max(harmless_size, MAX_EXPANSION * member.compress_size):
            problem = f"{self.path}: {name} expands more than {MAX_EXPANSION} times"
            raise FormatError(printable(problem))

    def read(self, name: str) -> bytes:
        _check_size(self, name)
        self._check_expansion(name, _SMALL_TEXT_BYTES)
        with self._reading():
            return self._zip.read(name)

    def seekable(self, name: str) -> IO[bytes]:
        member, keep = self._zip.getinfo(name), self._resources.enter_context
        with self._reading(), self._zip.open(member) as packed:
            if member.compress_type == zipfile.ZIP_STORED:
                file = keep(self.path.open("rb"))
                file.seek(member.header_offset)
                skipped = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
                return cast(IO[bytes], _Window(file, file.tell() + skipped, member.file_size))
            self._check_expansion(name, MAX_TEXT_BYTES)
            copy = keep(tempfile.TemporaryFile(prefix="cellmill-"))  # noqa: SIM115
            shutil.copyfileobj(packed, copy, _BLOCK)
            return copy

    def check(self, name: str) -> None:
        """Raises unless a member matches its checksum."""
        with self._reading(), self._zip.open(name) as member:
            while member.read(_BLOCK):
                pass


def _check_size(members: Folder | Archive, name: str) -> None:
    if members.sizes[name] > MAX_TEXT_BYTES:
        problem = f"{members.path}: {name} is larger than the limit of {MAX_TEXT_BYTES:,} bytes"
        raise FormatError(printable(problem))
