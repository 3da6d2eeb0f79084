"""Finds the exports in a trainer's folder, and tells a finished one from one being written."""

from __future__ import annotations

import re
from pathlib import Path

from ...base.errors import ConfigError
from ...formats.archive import SUFFIXES
from ...frontends.table import front_end_of

# 42, v3, 1767225600, 2026-01-02, export_20260102T0300Z.tar.gz
_EXPORT = re.compile(
    r"(?P<prefix>[^\W\d](?:[^\W\d]|[-.=])*)?(?P<number>\d+(?:[-_.:T ]+\d+)*)Z?"
    f"(?:{'|'.join(map(re.escape, SUFFIXES))})?"
)
_TEMPORARY = re.compile(r"te?mp(?![a-z])|_", re.IGNORECASE)
_DATE = re.compile(r"\d{4}[-_.]\d\d?[-_.]\d\d?(?!\d)")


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
    """What an export still lacks, judging by the names of its files."""
    if (front_end := front_end_of(export)) is None:
        return "has no saved_model.pb yet"
    return front_end.missing_part(export, needs_weights=needs_weights)


def check_complete(export: Path) -> None:
    """Raises `FormatError` if a file of an export is only partly there. This reads no weights."""
    if front_end := front_end_of(export):
        front_end.check_complete(export)
