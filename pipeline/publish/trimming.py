"""Frees the space of stages' big files once a version holds the result, and brings them back.

A version is a copy, so that damage to a stage cannot reach it, and a link would undo that. Each big
file of the stage is therefore replaced by a short notice. Its digest stays in `stage.json`, so keys
do not change. Such a stage is complete only while a version made from it is intact.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...backends.table import COMPILERS
from ...base.digests import remembered_digest
from ...base.errors import FormatError
from ...base.files import files_under
from ...base.urls import is_url
from ...bundle.manifest import MANIFEST, Manifest
from ..workspace import Workspace
from .versions import Versions

_NOTICE = b"cellmill freed this file's space after publishing. See the version's folder.\n"
_SMALLEST_BYTES = 256 << 10


def is_trimmed(file: Path) -> bool:
    return file.stat().st_size == len(_NOTICE) and file.read_bytes() == _NOTICE


def _is_worth_trimming(name: str, file: Path) -> bool:
    # A stage's own JSON is read even when nothing runs, and so is the manifest.
    is_read = name.endswith(".json") and not name.startswith("bundle/")
    return not is_read and name != f"bundle/{MANIFEST}" and file.stat().st_size >= _SMALLEST_BYTES


def _big_files(workspace: Workspace, keys: dict[str, str]) -> list[Path]:
    return [
        file
        for stage, key in keys.items()
        if stage not in COMPILERS  # their stages outlive any one version
        for name, file in files_under(workspace.stages / stage / key).items()
        if _is_worth_trimming(name, file)
    ]


def trim(output: str, *, only_current: bool) -> None:
    """Trims the stages of the intact versions, unless a conversion is running and may read them.

    It writes nothing if nothing is big. A remote output's stages are no part of that output.
    """
    if is_url(output):
        return
    versions, workspace = Versions(output), Workspace(Path(output))
    current = versions.current()
    for number, record in versions.state().records.items():
        if only_current and number != current:
            continue
        if _big_files(workspace, record.stages) and versions.is_intact(number):
            with workspace.locked():
                if workspace.running():
                    return
                for file in _big_files(workspace, record.stages):
                    workspace.replace_file(file, _NOTICE)


def versions_from(stage: Path) -> Iterator[Path]:
    """The intact versions that were made from a stage's directory, `OUTPUT/stages/NAME/KEY`."""
    versions = Versions(str(stage.parents[2]))
    current, records = versions.current(), versions.state().records
    for number in sorted(records, key=lambda n: (n == current, n), reverse=True):
        made_from = records[number].stages.get(stage.parent.name)
        if made_from == stage.name and versions.is_intact(number):
            yield versions.store.local_copy(number)


def find_copies(stage: Path, digests: Iterable[str]) -> dict[str, Path] | None:
    """A version's file for each digest, or None if a version has not got them all.

    It need not: a graph's constants, for instance, reach it only as part of its weights.
    """
    wanted = set(digests)
    for version in versions_from(stage):
        copies = {digest: version / name for name, digest in Manifest.read(version).files.items()}
        if wanted <= copies.keys():
            return copies
    return None


def restore(stage: Path, trimmed: dict[str, str]) -> bool:
    """Copies back the files with these names and digests, and says whether it could."""
    with contextlib.suppress(FileNotFoundError, FormatError):  # the version has just been pruned
        if (copies := find_copies(stage, trimmed.values())) is None:
            return False
        with Workspace(stage.parents[2]).scratch("stage") as scratch:
            for name, digest in trimmed.items():
                copy = shutil.copyfile(copies[digest], scratch / "copy")
                if remembered_digest(copy) != digest:
                    return False
                copy.replace(stage / name)
        return True
    return False
