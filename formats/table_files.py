"""Tells a table from an .npz file, and the formats of tables apart."""

from __future__ import annotations

from pathlib import Path, PurePath

from ..base.errors import ConfigError
from .recognise import is_zip

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_VAGUE = (".txt", ".json")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")


def codec_of(name: str) -> str | None:
    """Arrow's name for the compression that a file's name shows."""
    return _CODECS.get(PurePath(name).suffix.lower())


def suffix_of(name: str) -> str:
    """The extension in lower case, before that of any compression."""
    return PurePath(PurePath(name).stem if codec_of(name) else name).suffix.lower()


def format_of(name: str) -> str | None:
    """`csv`, `parquet` or `jsonl`, or None if the name is not a table's."""
    kind = _FORMATS.get(suffix_of(name))
    return None if kind == "parquet" and codec_of(name) else kind


def holds_table(path: Path) -> bool:
    """Whether a file or folder is read as a table. An .npz file may have any name, even `x.csv`."""
    return path.is_dir() or (format_of(path.name) is not None and not is_zip(path))


def takes_table(name: str, *, from_table: bool) -> bool:
    """Whether to write a table to a file. Arrays become one only if the name plainly says so."""
    if from_table and not format_of(name) and not name.lower().endswith(".npz"):
        refuse_spreadsheet(PurePath(name))
        raise ConfigError(f"{name}: end the name in .csv, .parquet, .jsonl or .npz")
    return format_of(name) is not None and (from_table or not is_misleading(name))


def is_misleading(name: str) -> bool:
    """Whether people would take an .npz file of this name for text or for a spreadsheet."""
    return name.lower().endswith(_VAGUE + _SPREADSHEETS)


def refuse_spreadsheet(path: PurePath) -> None:
    if path.suffix.lower() in _SPREADSHEETS:
        raise ConfigError(f"{path}: is a spreadsheet's own format. Use CSV")
