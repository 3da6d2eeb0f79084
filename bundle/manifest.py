"""Finds a bundle, and checks it against its manifest."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Any

from ..base.digests import remembered_digest
from ..base.errors import FormatError, listed
from ..base.files import json_digest, read_json
from ..base.text import encoding_of

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PROVENANCE = "provenance.json"
CURRENT = "CURRENT"


def is_bundle(path: Path) -> bool:
    """Whether `path` is a version folder, or an output folder that has versions."""
    return (path / MANIFEST).is_file() or (path / CURRENT).is_file() or (path / "versions").is_dir()


def number_in(current: bytes) -> int | None:
    """The version that the contents of CURRENT name, however an editor or a shell saved them."""
    text = current.decode(encoding_of(current), "replace").strip()
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


def version_folder(path: Path) -> Path:
    """`path` if it is a bundle, or the current version of an output folder."""
    if (path / MANIFEST).is_file():
        return path
    if path.name == MANIFEST and path.is_file():
        return path.parent
    pointer = path / CURRENT
    if pointer.is_file():
        folder = path / "versions" / str(number_in(pointer.read_bytes()))
        if not folder.is_dir():
            raise FormatError(f"{pointer}: names no version. Choose one with 'cellmill promote'")
        return folder
    if (path / "versions").is_dir() or (path / "stages").is_dir():
        raise FormatError(f"{path}: has no current version. Convert a model, or promote a version")
    problem = f"has neither {MANIFEST} nor CURRENT" if path.exists() else "does not exist"
    raise FormatError(f"{path}: {problem}. Give a folder that 'cellmill convert' wrote")


def sealed(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest with the checksum of its own contents."""
    body = {key: value for key, value in manifest.items() if key != "checksum"}
    return {**body, "checksum": json_digest(body)}


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    manifest = read_json(path)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise FormatError(f"{path}: is not the manifest of a cellmill bundle")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{path}: has bundle format version {version}, and this cellmill reads up to version "
            f"{FORMAT_VERSION}. Upgrade cellmill"
        )
    checked = sealed(manifest)
    if checked != manifest:
        raise FormatError(f"{path}: is damaged: it does not match its own checksum")
    return checked


def check_files(folder: Path, manifest: dict[str, Any]) -> None:
    """Refuses a bundle with any file missing or changed."""
    problems = []
    for name, digest in manifest["files"].items():
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            problems.append(f"{name} lies outside the bundle")
            continue
        try:
            if remembered_digest(folder / name) != digest:
                problems.append(f"{name} does not match its checksum")
        except OSError as error:
            problems.append(f"{name} cannot be read: {error.strerror}")
    if problems:
        heading = f"{folder}: the bundle is damaged. Copy or convert it again:"
        raise FormatError(listed(heading, problems))


def version_of(folder: Path) -> int | None:
    """The number that the bundle was published under, wherever it has been moved since."""
    if not (folder / PROVENANCE).exists():
        return None
    provenance = read_json(folder / PROVENANCE)
    version = provenance.get("version") if isinstance(provenance, dict) else None
    if not isinstance(version, int):
        raise FormatError(f"{folder / PROVENANCE}: is damaged: it holds no version number")
    return version
