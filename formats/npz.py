"""NumPy's .npz files, a member at a time. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..base.atomic import writing
from ..base.errors import FormatError
from .dtypes import Array
from .files import NotFoundError, reading
from .recognise import explain_pointer

# What zipfile and NumPy raise for a damaged file.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


def open_npz(path: Path) -> zipfile.ZipFile:
    if not path.is_file():
        raise NotFoundError(f"{path}: is missing")
    if not zipfile.is_zipfile(path):
        advice = "is cut short, or not an .npz file; write it with numpy.savez, under the names"
        raise FormatError(explain_pointer(path) or f"{path}: {advice} of its tensors")
    with reading(path, DAMAGE):
        return zipfile.ZipFile(path)


def read_member(archive: zipfile.ZipFile, member: str) -> Array:
    place = f"{archive.filename}: tensor {member.removesuffix('.npy')!r}"
    with reading(place, DAMAGE), archive.open(member) as file:
        try:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
        except ValueError as cause:
            if "allow_pickle" not in str(cause):
                raise
            raise FormatError("holds Python objects. Store strings with dtype S or U") from cause


@contextmanager
def writing_npz(path: Path) -> Iterator[zipfile.ZipFile]:
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        yield archive


def write_member(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    """Adds an array. numpy.savez would take the names `file` and `allow_pickle` as arguments."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)
