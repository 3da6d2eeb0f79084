"""Finds the exports in a trainer's folder, and tells a finished one from one being written."""

from __future__ import annotations

import re
from pathlib import Path

from ...base.errors import ConfigError, FormatError
from ...formats.archive import SUFFIXES
from ...formats.recognise import saved_model_file
from ...frontends.dragnn.discovery import find_dragnn_checkpoint, find_master_spec

# 42, v3, 1767225600, 2026-01-02, export_20260102T0300Z.tar.gz
_EXPORT = re.compile(
    r"(?P<prefix>[^\W\d](?:[^\W\d]|[-.=])*)?(?P<number>\d+(?:[-_.:T ]+\d+)*)Z?"
    f"(?:{'|'.join(map(re.escape, SUFFIXES))})?"
)
_TEMPORARY = re.compile(r"te?mp(?![a-z])|_", re.IGNORECASE)
_DATE = re.compile(r"\d{4}[-_.]\d\d?[-_.]\d\d?(?!\d)")
_VARIABLE_OPS = (b"VarHandleOp", b"VariableV2")


def is_export_name(name: str) -> bool:
    return bool(_EXPORT.fullmatch(name)) and not _TEMPORARY.match(name)


def newest_first(names: list[str], folder: str) -> list[str]:
    """Exports by the number or date in their names. File times are lost in copying."""
    matches = [match for name in names if (match := _EXPORT.fullmatch(name))]
    kinds = {(match["prefix"], bool(_DATE.match(match["number"]))): match[0] for match in matches}
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        raise ConfigError(
            f"{folder}: cannot tell whether {first!r} or {second!r} is newer. "
            "Name all exports in one way, or give one export as the source"
        )
    order = {match[0]: [*map(int, re.findall(r"\d+", match["number"]))] for match in matches}
    return sorted(order, key=order.__getitem__, reverse=True)


def missing_part(export: Path, *, needs_weights: bool) -> str | None:
    """What a folder still lacks, judging by the names of its files."""
    graph = saved_model_file(export)
    if graph is None:
        if find_master_spec(export) is None:
            return "has no saved_model.pb yet"
        return None if not needs_weights or find_dragnn_checkpoint(export) else "has no checkpoint"
    variables = graph.parent / "variables"
    if graph.stat().st_size == 0:
        return f"has an empty {graph.name}"
    if not needs_weights or (variables / "variables.index").is_file():
        return None
    if any(variables.glob("variables*")):
        return None if (variables / "variables").is_file() else "has no variables.index yet"
    program = graph.read_bytes()
    return "has no variables yet" if any(op in program for op in _VARIABLE_OPS) else None


def cut_short(export: Path) -> str | None:
    """Which file of a SavedModel is only partly there. This reads no weights."""
    from ...formats.checkpoint.reader import CheckpointReader
    from ...formats.saved_model.reader import read_saved_model

    if saved_model_file(export) is None:
        return None
    try:
        if prefix := read_saved_model(export).checkpoint:
            CheckpointReader(prefix).check_complete()
    except FormatError as error:
        return f"is incomplete or damaged ({error})"
    return None
