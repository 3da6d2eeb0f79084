"""Finds the exports in a trainer's folder, and tells a finished one from one being written."""

from __future__ import annotations

import re
from pathlib import Path

from ...base.errors import ConfigError
from ...formats import archive
from ...frontends import table
from ...frontends.table import front_end_of

CHECKPOINT_PART = re.compile(r"(\.index|\.meta|(\.data)?-\d+-of-\d+)$")
# 42, v3, 1767225600, 2026-01-02, export_20260102T0300Z
_EXPORT = re.compile(r"(?P<prefix>[^\W\d](?:[^\W\d]|[-.=])*)?(?P<number>\d+(?:[-_.:T ]+\d+)*)Z?")
_TEMPORARY = re.compile(r"te?mp(?![a-z])|_", re.IGNORECASE)
_DATE = re.compile(r"\d{4}[-_.]\d\d?[-_.]\d\d?(?!\d)")


def is_model_name(name: str) -> bool:
    """Whether a file of this name would be a whole model, of any kind."""
    return name.lower().endswith(table.SUFFIXES) and not CHECKPOINT_PART.search(name)


def has_suffix(name: str) -> bool:
    """Whether the name is that of a model's file or of an archive."""
    return is_model_name(name) or name.lower().endswith(archive.SUFFIXES)


def _parse(name: str) -> re.Match[str] | None:
    suffixes = (*archive.SUFFIXES, *table.SUFFIXES) if has_suffix(name) else ()
    length = max((len(each) for each in suffixes if name.lower().endswith(each)), default=0)
    return _EXPORT.fullmatch(name[: len(name) - length])


def is_export_name(name: str) -> bool:
    return bool(_parse(name)) and not _TEMPORARY.match(name)


def newest_first(names: list[str], folder: str) -> list[str]:
    """Exports by the number or date in their names. File times are lost in copying."""
    matches = {name: match for name in sorted(names) if (match := _parse(name))}
    kinds = {(m["prefix"], bool(_DATE.match(m["number"]))): name for name, m in matches.items()}
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        raise ConfigError(
            f"{folder}: cannot tell whether {first!r} or {second!r} is newer. "
            "Name all exports in one way, or give one export as the source"
        )
    order = {name: [*map(int, re.findall(r"\d+", m["number"]))] for name, m in matches.items()}
    return sorted(order, key=order.__getitem__, reverse=True)


def model_in(export: Path) -> Path:
    """The export itself, or its model's file if it is a folder that only holds one."""
    if not export.is_dir() or was_begun(export) or front_end_of(export):
        return export
    files = [
        path
        for path in sorted(export.glob("[!.]*"))
        if is_model_name(path.name) and not _TEMPORARY.match(path.name) and front_end_of(path)
    ]
    if len(files) > 1:
        raise ConfigError(
            f"{export}: cannot tell whether {files[0].name!r} or {files[1].name!r} is the model. "
            "Keep one in the folder, or give one as the source"
        )
    return files[0] if files else export


def was_begun(export: Path) -> bool:
    """Whether it looks like a model, or like the empty start of one."""
    if not export.is_dir():
        return export.stat().st_size == 0 or front_end_of(export) is not None
    return any((export / name).exists() for name in table.MARKERS) or not any(export.iterdir())


def missing_part(export: Path, *, needs_weights: bool) -> str | None:
    """What an export still lacks, judging by the names of its files."""
    if (front_end := front_end_of(export)) is None:
        return "holds no model yet"
    return front_end.missing_part(export, needs_weights=needs_weights)


def check_complete(export: Path) -> None:
    """Raises `FormatError` if a file of an export is only partly there. This reads no weights."""
    if front_end := front_end_of(export):
        front_end.check_complete(export)
