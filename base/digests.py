"""File digests computed once, so that gigabytes of weights are not hashed at every step."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from pathlib import Path

from blake3 import blake3

from .files import file_digest, files_under

Stamp = tuple[int, int, int, int, int]

# File times come from a coarse clock, so a second write within one tick leaves them unchanged.
# A digest is therefore remembered only if hashing began after the tick of the last change.
_TICK_NS = 20_000_000
_WHOLE_SECOND_TICK_NS = 2_000_000_000
_WORTH_A_WAIT_BYTES = 16 << 20
_MOST_REMEMBERED = 100_000

_remembered: dict[Stamp, dict[bool, str]] = {}  # by whether the digest is the quick one


def stamp(path: Path) -> Stamp:
    """A file's identity, size and times. Any write changes it, as ctime cannot be set back."""
    info = path.stat()
    return info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def _blake3(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, blake3).hexdigest()  # type: ignore[type-var]


def remembered_digest(path: Path, *, quick: bool = False) -> str:
    """The SHA-256 of a file, which this process reads again only if it has changed.

    `quick` gives its BLAKE3, which takes a sixth of the time on a processor without SHA
    instructions.
    """
    before = stamp(path)
    if known := _remembered.get(before, {}).get(quick):
        return known
    _, _, size, _, changed = before
    tick = _TICK_NS if changed % 1_000_000_000 else _WHOLE_SECOND_TICK_NS
    if size >= _WORTH_A_WAIT_BYTES and time.time_ns() < changed + tick:
        time.sleep(tick / 1e9)
    settled = time.time_ns() >= changed + tick
    digest = _blake3(path) if quick else file_digest(path)
    if settled and stamp(path) == before:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered.setdefault(before, {})[quick] = digest
    return digest


def folder_digests(folder: Path) -> dict[str, str]:
    """The digest of every file below a folder, by its relative name."""
    return {name: remembered_digest(path) for name, path in files_under(folder).items()}


def link_file(source: Path, destination: Path) -> None:
    """Gives a finished file a second name, or copies it where the file system has no hard links."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    before = stamp(source)
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)
        return
    after = stamp(source)  # linking moves ctime, and nothing else
    if before in _remembered and before[:-1] == after[:-1]:
        _remembered[after] = _remembered.pop(before)
