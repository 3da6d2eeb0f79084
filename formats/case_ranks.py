"""The ranks of the inputs in case files, from their headers alone. This imports no NumPy."""

from __future__ import annotations

import contextlib
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

_HEADER_BYTES = 512
_SHAPE = re.compile(rb"'shape': *\(([^)]*)\)")


def case_ranks(paths: Iterable[Path]) -> tuple[tuple[str, str, int], ...]:
    """Each (signature, input, rank). A file not named `<signature>.<number>.npz` gives ""."""
    found = set()
    for path in (path for path in paths if path.suffix.lower() == ".npz"):
        import zipfile

        stem, _, number = path.stem.rpartition(".")
        # Verification reads the whole file, and reports any damage.
        damage = (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError)
        with contextlib.suppress(*damage), zipfile.ZipFile(path) as archive:
            for member in (name for name in archive.namelist() if name.startswith("in/")):
                with archive.open(member) as file:
                    shape = _SHAPE.search(file.read(_HEADER_BYTES))
                name = member.removeprefix("in/").removesuffix(".npy")
                if shape:
                    rank = len(re.findall(rb"\d+", shape[1]))
                    found.add((stem if number.isdecimal() else "", name, rank))
    return tuple(sorted(found))
