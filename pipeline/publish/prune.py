"""Removes old versions, and the stage directories and reports that only they needed."""

from __future__ import annotations

import itertools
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


def prune(output: str, keep: int, work: Path | None = None, *, dry_run: bool = False) -> Pruned:
    """Removes all but `keep` versions, sparing the current one and those a conversion is using.

    It frees space before it writes anything, so that it works on a full disk.
    """
    versions, workspace = Versions(output), Workspace(work_folder(output, work))
    versions.require()
    if dry_run:
        old = _surplus(versions, workspace, keep)
        return Pruned(old, len(_unused_stages(versions, workspace, old)), bool(workspace.running()))
    with versions.store.locked():
        _remove_versions(versions, old := _surplus(versions, workspace, keep))
    with workspace.locked():
        busy, unused = bool(workspace.running()), _unused_stages(versions, workspace, old)
        for folder in unused:
            workspace.discard(folder)
    workspace.sweep()
    _forget_removed(versions)
    workspace.sweep()
    return Pruned(old, len(unused), busy)


def _surplus(versions: Versions, workspace: Workspace, keep: int) -> list[int]:
    """The versions to remove.

    The current one and those that rollbacks would reach come first in the count. Newer ones that
    wait to be promoted are counted apart, and those that were rolled back come last.
    """
    state, current, in_use = versions.state(), versions.current(), workspace.running()
    numbers = [n for n in versions.numbers() if n in state.records or versions.provenance(n)]
    newest = versions.oldest_first(numbers, state)[::-1]
    way_back = filter(versions.is_intact, reversed(state.way_back(current, numbers)))
    line = [current] * (current in numbers) + list(itertools.islice(way_back, keep))
    unheld = [n for n in newest if versions.provenance(n).get("source_digest") not in state.held]
    waiting = [n for n in itertools.takewhile(lambda n: n != current, newest) if n in unheld]
    kept = {current, *waiting[:keep], *list(dict.fromkeys([*line, *unheld, *newest]))[:keep]}
    return [n for n in reversed(newest) if n not in kept and using_version(n) not in in_use]


def _unused_stages(versions: Versions, workspace: Workspace, removed: list[int]) -> list[Path]:
    if workspace.running():
        return []
    records = versions.state().records
    kept = [records[n] for n in versions.taken() if n in records and n not in removed]
    needed = {key for record in kept for key in record.stages.values()}
    folders = workspace.stages.glob("*/*")
    return [each for each in folders if _STAGE_KEY.fullmatch(each.name) and each.name not in needed]


def _remove_versions(versions: Versions, old: list[int]) -> None:
    """Removes these, and uploads that were given up. The caller has the lock."""
    state, store = versions.state(), versions.store
    abandoned = [n for n in versions.taken() if not versions.exists(n) and store.is_abandoned(n)]
    if old and max(old) > state.last:  # its run was killed before it could note the number
        state.last = max(old)
        versions.save(state)
    for number in old + abandoned:
        store.remove(f"versions/{number}")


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
