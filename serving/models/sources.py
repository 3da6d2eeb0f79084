"""Looks at the folder of a model: an output, a single bundle, or numbered exports."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ...base.errors import ConfigError, FormatError
from ...bundle.manifest import CURRENT, MANIFEST, PROVENANCE, number_in, version_of
from ...formats.recognise import SAVED_MODEL_NAMES
from ...runtime.remote import RemotePath, holds_bundle

Place: TypeAlias = Path | RemotePath


class Offer(NamedTuple):
    """The versions that a folder has now."""

    places: Mapping[int, Place]
    current: int | None = None  # exports have none: the newest that passes is served
    are_exports: bool = False


def place_of(location: str) -> Place:
    return RemotePath(location) if "://" in location else Path(location)


def _numbered(folder: Place) -> dict[int, Place]:
    try:
        names = sorted(child.name for child in folder.iterdir())
    except FileNotFoundError:
        return {}
    return {int(name): folder / name for name in names if re.fullmatch("[0-9]{1,18}", name)}


def check_location(location: str) -> None:
    """Refuses a place at which no version could ever appear."""
    root = place_of(location)
    if isinstance(root, RemotePath) and holds_bundle(root):
        return  # to ask about a folder takes credentials that may list
    if not root.exists():
        raise ConfigError(f"{root}: does not exist")
    is_saved_model = root.is_dir() and any((root / name).is_file() for name in SAVED_MODEL_NAMES)
    if is_saved_model or not root.is_dir():
        raise ConfigError(
            f"{root}: is not an output or a folder of numbered exports. If it is a model, run "
            f"'cellmill convert {root} --output DIR' and serve DIR"
        )


def _is_output(root: Place) -> bool:
    try:
        return (root / CURRENT).is_file()
    except PermissionError:  # what S3 says of an absent object, to those who may not list
        if (root / MANIFEST).is_file():
            return False
        raise


def look(root: Place, *, only_current: bool) -> Offer:
    """With `only_current`, an output's other versions are not listed, which saves a request."""
    if _is_output(root):
        current = number_in((root / CURRENT).read_bytes())
        if current is None:
            raise FormatError(
                f"{root / CURRENT}: names no version. Choose one with 'cellmill promote'"
            )
        others = {} if only_current else _numbered(root / "versions")
        return Offer({**others, current: root / "versions" / str(current)}, current)
    if (root / MANIFEST).is_file():
        number = 1
        if isinstance(root, Path):
            number = version_of(root) or 1
        elif (root / PROVENANCE).is_file():
            number = json.loads((root / PROVENANCE).read_bytes())["version"]
        return Offer({number: root}, number)
    return Offer({n: place for n, place in _numbered(root).items() if place.is_dir()}, None, True)


def _file_stamp(file: Path) -> Hashable:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def stamp_of(place: Place, *, whole: bool) -> Hashable:
    """Something that changes when a bundle's manifest does, or with `whole`, any file."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(place, RemotePath):
            return frozenset(place.revisions().items()) if whole else (place / MANIFEST).revision()
        if not whole:
            return _file_stamp(place / MANIFEST)
        files = [Path(top, name) for top, _, names in os.walk(place) for name in names]
        return frozenset((file, _file_stamp(file)) for file in files if file.exists())
    return None
