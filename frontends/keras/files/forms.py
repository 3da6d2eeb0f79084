"""Tells the forms of Keras files apart, by content before name. Importing this is cheap."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Literal

from ....base.errors import FormatError, SourceNotReadyError, printable
from ....formats.recognise import explain_pointer

Form = Literal["archive", "folder", "hdf5", "json", "shards"]

SUFFIXES = (".keras", ".h5", ".hdf5")
CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
INDEX_SUFFIX = ".weights.json"  # of the index of sharded weights
_MAX_INDEX_BYTES = 1 << 26
_HDF5, _ZIP = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"
_LOOKALIKES = {
    b"<": "an HTML or XML page, as a failed download leaves",
    b"\x1f\x8b": "compressed with gzip",
    b"\x80": "a Python pickle, which cellmill never loads",
}


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(256)
    except OSError as error:
        raise FormatError(f"{path}: cannot be read: {error.strerror}") from error


def _holds_config(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {CONFIG, METADATA} <= set(archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return False


def is_keras(path: Path) -> bool:
    """Whether a path is meant as a Keras file, whole or not."""
    if path.is_dir():
        present = [name for name in (CONFIG, METADATA, WEIGHTS) if (path / name).is_file()]
        return CONFIG in present and (WEIGHTS in present or _has_version(path / METADATA))
    if not path.is_file():
        return False
    head = _head(path)
    return (
        path.name.lower().endswith((*SUFFIXES, INDEX_SUFFIX))
        or head.startswith(_HDF5)
        or (head.startswith(_ZIP) and _holds_config(path))
        or _is_architecture(head)
    )


def _has_version(metadata: Path) -> bool:
    return metadata.is_file() and b'"keras_version"' in _head(metadata)


def _is_architecture(head: bytes) -> bool:
    """Whether these are the first bytes of what `model.to_json()` gives."""
    return head.lstrip().startswith(b"{") and b'"class_name"' in head


def form_of(path: Path) -> Form:
    if path.is_dir():
        return "folder"
    head = _head(path)
    if head.startswith(_HDF5):
        return "hdf5"
    if head.startswith(_ZIP):
        return "archive"
    if _is_architecture(head):
        return "json"
    if path.name.lower().endswith(INDEX_SUFFIX) and head.lstrip().startswith(b"{"):
        return "shards"
    if pointer := explain_pointer(path):
        raise FormatError(pointer)
    if not head:
        raise FormatError(f"{path}: is empty")
    if _HDF5.startswith(head) or _ZIP.startswith(head):
        raise FormatError(f"{path}: is truncated: it has only {len(head)} bytes")
    guesses = [what for start, what in _LOOKALIKES.items() if head.lstrip().startswith(start)]
    guesses += ["a TensorFlow Lite model"] if head[4:8] == b"TFL3" else []
    raise FormatError(
        f"{path}: is no Keras file: it is neither a zip archive nor HDF5"
        + "".join(f". It seems to be {guess}" for guess in guesses)
    )


def shards_of(index: Path) -> list[Path]:
    """The HDF5 files that an index of sharded weights lists. They lie beside it."""
    try:
        with index.open("rb") as file:
            listed = json.loads(file.read(_MAX_INDEX_BYTES))["weight_map"].values()
        names = {name for each in listed for name in ([each] if isinstance(each, str) else each)}
        shards = [index.with_name(name) for name in sorted(names)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"{index}: is no whole index of sharded weights ({type(error).__name__}: {error})"
        raise FormatError(printable(problem)) from error
    if absent := [shard.name for shard in shards if not shard.is_file()]:
        raise SourceNotReadyError(printable(f"{index}: its shard {absent[0]} is not beside it"))
    return shards
