"""Digests, syncing and deterministic JSON."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from .errors import FormatError

_SYNCS_AT_ONCE = 8


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def files_under(folder: Path) -> dict[str, Path]:
    """Every file below a folder by its relative POSIX name, sorted."""
    found = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return dict(sorted(found.items()))


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    """Syncs a folder and all below it. The disk serves several waits with one flush."""
    from concurrent.futures import ThreadPoolExecutor  # the runtime imports this module

    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(sync, [*folder.rglob("*"), folder]))


def json_bytes(value: Any) -> bytes:
    """A value as indented ASCII JSON, for people to read."""
    return json.dumps(value, indent=1).encode("ascii") + b"\n"


def write_json(path: Path, value: Any, *, compact: bool = False) -> None:
    """Writes a JSON file, making its folder if need be. `compact` is for deep, large values."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        json.dumps(value, separators=(",", ":")).encode() if compact else json_bytes(value)
    )


def read_json(path: Path) -> Any:
    """Reads a JSON file that cellmill wrote."""
    try:
        return json.loads(path.read_bytes())
    except OSError as cause:
        raise FormatError(f"{path}: cannot be read: {cause.strerror}") from cause
    except (ValueError, RecursionError) as cause:
        raise FormatError(f"{path}: is damaged, not valid JSON: {cause}") from cause
