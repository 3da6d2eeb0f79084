"""Looks at the folder of a model: an output, a single bundle, or numbered exports."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ...base.errors import ConfigError
from ...bundle.manifest import MANIFEST, PROVENANCE, version_of
from ...formats.bundles import CURRENT, entrance
from ...runtime.remote import RemotePath

Place: TypeAlias = Path | RemotePath

_MAX_VERSION = 2**63 - 1  # the protocols' type is int64
_MODEL_FILE = re.compile(r"(?i).*\.(pb|onnx|keras|h5)|saved_model\.pbtxt")


class Offer(NamedTuple):
    """The versions that a folder has now."""

    places: Mapping[int, Place]
    current: int | None = None  # exports have none: the newest that passes is served
    are_exports: bool = False


def _names(folder: Place) -> list[str]:
    try:
        return sorted(child.name for child in folder.iterdir())
    except FileNotFoundError:
        return []


def _numbered(folder: Place, names: list[str]) -> dict[int, Place]:
    numbers = {int(name): name for name in names if re.fullmatch("[0-9]+", name)}
    return {number: folder / name for number, name in numbers.items() if number <= _MAX_VERSION}


def _converted(root: Any, only_current: bool) -> Offer | None:
    """The versions of an output, or the one of a bundle."""
    if (found := entrance(root)) is None:
        return None
    if found.current is not None:
        others = {} if only_current else _numbered(root / "versions", _names(root / "versions"))
        return Offer({**others, found.current: found.version}, found.current)
    number = 1
    if isinstance(root, Path):
        number = version_of(root) or 1
    elif (root / PROVENANCE).is_file():
        number = json.loads((root / PROVENANCE).read_bytes())["version"]
    return Offer({number: root}, number)


def look(root: Place, *, only_current: bool, had_exports: bool = False) -> Offer:
    """With `only_current` for an output, or `had_exports` for exports, this is one request."""
    if not had_exports and (offer := _converted(root, only_current)):
        return offer
    is_file = isinstance(root, Path) and root.is_file()
    names = [] if is_file else _names(root)
    if had_exports and (CURRENT in names or MANIFEST in names):
        return look(root, only_current=only_current)
    numbered = _numbered(root, names).items()
    if is_file or (not numbered and any(map(_MODEL_FILE.fullmatch, names))):
        raise ConfigError(
            f"{root}: is not an output or a folder of numbered exports. If it is a model, run "
            f"'cellmill convert {root} --output DIR' and serve DIR"
        )
    return Offer({n: p for n, p in numbered if isinstance(p, RemotePath) or p.is_dir()}, None, True)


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
