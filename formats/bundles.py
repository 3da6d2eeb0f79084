"""Tells a bundle from an output, local or remote, finds the bundle and reads its manifest."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from ..base.errors import FormatError
from ..base.files import json_digest, read_json
from ..base.text import encoding_of

# Version 2 adds primitives, host functions and keys to version 1, and changes none.
FORMAT_VERSION = 2
MANIFEST = "manifest.json"
CURRENT = "CURRENT"


class _Place(Protocol):
    def __truediv__(self, name: str, /) -> Self: ...
    def is_file(self) -> bool: ...
    def read_bytes(self) -> bytes: ...


Place = TypeVar("Place", bound=_Place)


class Entrance(NamedTuple, Generic[Place]):
    """The bundle that a folder stands for."""

    version: Place  # the folder itself, or an output's current version
    current: int | None  # the number in an output's CURRENT; None for a bundle


def number_in(current: bytes) -> int | None:
    """The version that the contents of CURRENT name, however an editor or a shell saved them."""
    text = current.decode(encoding_of(current), "replace").strip()
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


def entrance(place: Place) -> Entrance[Place] | None:
    """What a folder is, or None if it is neither a bundle nor an output with a current version.

    It lists nothing, so credentials that may only get objects are enough.
    """
    try:
        number = number_in((place / CURRENT).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        if (place / MANIFEST).is_file():
            return Entrance(place, None)
        if isinstance(error, PermissionError):  # which S3 also says of an absent object
            raise
        return None
    if number is None:
        raise FormatError(
            f"{place / CURRENT}: names no version. Choose one with 'cellmill promote'"
        )
    return Entrance(place / "versions" / str(number), number)


def is_bundle(path: Path) -> bool:
    """Whether a path is a bundle, or an output that has versions, current or not."""
    return (path / "versions").is_dir() or entrance(path) is not None


def version_folder(path: Path) -> Path:
    """The folder of the bundle that a path means: itself, or an output's current version."""
    if found := entrance(path.parent if path.name == MANIFEST and path.is_file() else path):
        if found.version.is_dir():
            return found.version
        raise FormatError(f"{path / CURRENT}: names no version. Choose one with 'cellmill promote'")
    if (path / "versions").is_dir() or (path / "stages").is_dir():
        raise FormatError(f"{path}: has no current version. Convert a model, or promote a version")
    problem = f"has neither {MANIFEST} nor CURRENT" if path.exists() else "does not exist"
    raise FormatError(f"{path}: {problem}. Give a folder that 'cellmill convert' wrote")


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a version folder as JSON, after checking its format and its own checksum."""
    path = folder / MANIFEST
    data = read_json(path)
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise FormatError(f"{path}: is not the manifest of a cellmill bundle")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{path}: has bundle format version {version}, and this cellmill reads up to version "
            f"{FORMAT_VERSION}. Upgrade cellmill"
        )
    checked = sealed(data)
    if checked != data:
        raise FormatError(f"{path}: is damaged: it does not match its own checksum")
    return checked


def sealed(data: dict[str, Any]) -> dict[str, Any]:
    """A manifest's JSON, with the checksum of its own contents."""
    body = {key: value for key, value in data.items() if key != "checksum"}
    return {**body, "checksum": json_digest(body)}
