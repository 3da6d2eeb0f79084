"""Unpacks a model from a zip or tar archive, within limits. Importing this is cheap."""

from __future__ import annotations

import bz2
import errno
import gzip
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from ..base.errors import FormatError, listed
from .files import NotFoundError, located
from .recognise import explain_foreign

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_MEMBERS = 100_000
# Weights shrink by a tenth and graphs in text by about 30 times. Small models of zeros get the
# free allowance.
MAX_GROWTH = 100
FREE_BYTES = 256 * 2**20

_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_COPY_BYTES = 2**20
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,  # zipfile's word for a password or an unknown compression
    ValueError,
)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    is_file: bool
    open: Callable[[], Any]


def unpack(archive: Path, folder: Path) -> Path:
    """Unpacks into a new or empty folder. Returns the innermost folder that holds everything."""
    if not archive.is_file():
        raise NotFoundError(f"{archive}: is missing")
    if foreign := explain_foreign(archive):
        raise FormatError(foreign)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise FormatError(f"{folder}: is not empty, so {archive} is not unpacked there")
    try:
        with located(archive):
            _unpack(archive, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    while len(entries := list(folder.iterdir())) == 1 and entries[0].is_dir():
        folder = entries[0]
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    limit = FREE_BYTES + MAX_GROWTH * archive.stat().st_size
    with archive.open("rb") as file:
        head = file.read(8)
    openers = [opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)]
    try:
        if head.startswith(b"PK"):
            _unpack_zip(archive, folder, limit)
        elif openers:
            # Reading to the end verifies the checksum, which tarfile would never reach, and keeps
            # oversized tar headers within the limit too.
            with openers[0](archive) as packed, tempfile.TemporaryFile(dir=folder) as plain:
                while chunk := packed.read(_COPY_BYTES):
                    plain.write(chunk)
                    _check_size(plain.tell(), limit)
                plain.seek(0)
                _unpack_tar(plain, folder, limit)
        else:
            with archive.open("rb") as plain:
                _unpack_tar(plain, folder, limit)
    except FormatError:
        raise
    except (*_DAMAGE, OSError) as cause:
        # Damage shows as an OSError without a number, or as a seek to an impossible place.
        if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
            raise
        raise FormatError(f"is damaged, cut short or not a zip or tar archive: {cause}") from cause


def _unpack_zip(archive: Path, folder: Path, limit: int) -> None:
    with zipfile.ZipFile(archive) as source:
        members = [
            _Member(
                info.filename,
                info.file_size,
                not stat.S_ISLNK(info.external_attr >> 16),
                partial(source.open, info),
            )
            for info in source.infolist()
            if not info.filename.endswith(("/", "\\"))
        ]
        _extract(members, folder, limit)


def _unpack_tar(file: IO[bytes], folder: Path, limit: int) -> None:
    with tarfile.open(fileobj=file, mode="r:") as source:
        members: list[_Member] = []
        for count, info in enumerate(source):
            _check_count(count + 1)
            if not info.isdir():
                opener = partial(source.extractfile, info)
                members.append(_Member(info.name, info.size, info.isreg(), opener))
        _extract(members, folder, limit)


def _check_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise FormatError(f"has more than the limit of {MAX_MEMBERS:,} members")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise FormatError(
            f"unpacks to more than {limit:,} bytes, the limit for an archive of its size "
            f"({MAX_GROWTH} times, plus {FREE_BYTES >> 20} MiB). Unpack it yourself to go on"
        )


def _extract(members: Sequence[_Member], folder: Path, limit: int) -> None:
    # Both libraries stop a member at its declared size.
    _check_count(len(members))
    _check_size(sum(max(member.size, 0) for member in members), limit)
    if problems := [f"{m.name!r} {problem}" for m in members if (problem := _problem(m))]:
        raise FormatError(listed("may hold only ordinary files, inside itself:", problems))
    for member in members:
        path = _relative(member.name)
        # macOS adds these for each file's attributes.
        if "__MACOSX" in path.parts or path.name.startswith(("._", ".DS_Store")):
            continue
        try:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            target = (folder / path).open("xb")
        except (FileExistsError, NotADirectoryError) as cause:
            raise FormatError(f"has two members with the path of {member.name!r}") from cause
        except OSError as cause:
            if cause.errno not in (errno.ENAMETOOLONG, errno.EILSEQ):
                raise
            raise FormatError(f"{member.name!r} cannot be unpacked: {cause.strerror}") from cause
        with target, member.open() as source:
            shutil.copyfileobj(source, target, _COPY_BYTES)


def _relative(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))  # some Windows tools write backslashes


def _problem(member: _Member) -> str | None:
    path = _relative(member.name)
    if path.is_absolute() or ".." in path.parts or PureWindowsPath(member.name).is_absolute():
        return "leads outside the archive"
    if not member.is_file:
        return "is a link or a device; pack the file itself (tar --dereference --hard-dereference)"
    return None
