"""Removes old versions, and the stage directories and reports that only they needed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ..workspace import Workspace
from .storage import work_folder
from .versions import Versions

# Only names that cellmill gives are removed: the folder may hold other people's files.
_STAGE_KEY = re.compile(r"[0-9a-f]{64}")
_REPORT = re.compile(r"\d{8}T\d{6}\.\d{6}Z\.(html|json)")


@dataclass(frozen=True)
class Pruned:
    versions: list[int]
    stages: int
    busy: bool  # a conversion was running, so every stage directory was kept


def using_version(number: int) -> str:
    """The purpose of a scratch folder that keeps a version from being pruned."""
    return f"version-{number}"


def prune(output: str, keep: int, work: Path | None = None) -> Pruned:
    """Keeps the newest `keep` versions, the current one, and all that a conversion is using.

    It frees space before it writes anything, so that it works on a full disk.
    """
    versions, workspace = Versions(output), Workspace(work_folder(output, work))
    versions.require()
    removed = _remove_versions(versions, workspace, keep)
    with workspace.locked():
        busy, records = bool(workspace.running()), versions.state().records
        kept = [records[number] for number in versions.taken() if number in records]
        needed = {key for record in kept for key in record.stages.values()}
        unused = [
            folder
            for folder in workspace.stages.glob("*/*")
            if not busy and _STAGE_KEY.fullmatch(folder.name) and folder.name not in needed
        ]
        for folder in unused:
            workspace.discard(folder)
    workspace.sweep()
    _forget_removed(versions)
    workspace.sweep()
    return Pruned(removed, len(unused), busy)


def _remove_versions(versions: Versions, workspace: Workspace, keep: int) -> list[int]:
    store = versions.store
    with store.locked():
        state, current, in_use = versions.state(), versions.current(), workspace.running()
        numbers = [n for n in versions.numbers() if n in state.records or versions.provenance(n)]
        numbers = versions.oldest_first(numbers, state)
        old = [
            number
            for number in numbers[: max(0, len(numbers) - keep)]
            if number != current and using_version(number) not in in_use
        ]
        abandoned = [n for n in versions.taken() if n not in numbers and store.is_abandoned(n)]
        if old and max(old) > state.last:  # its run was killed before it could note the number
            state.last = max(old)
            versions.save(state)
        for number in old + abandoned:
            store.remove(f"versions/{number}")
    return old


def _forget_removed(versions: Versions) -> None:
    """Drops the records of removed versions, and the unused reports up to the newest of theirs."""
    with versions.store.locked():
        state = versions.state()
        gone = [state.records.pop(number) for number in state.records.keys() - versions.taken()]
        if not gone:
            return
        newest = max(Path(record.report).stem for record in gone)
        needed = {Path(record.report).stem for record in state.records.values()}
        for name in versions.names_in("reports"):
            stem = Path(name).stem
            if _REPORT.fullmatch(name) and stem <= newest and stem not in needed:
                versions.store.remove(f"reports/{name}")
        versions.save(state)
