"""Tells a table from an .npz file, and the formats of tables apart."""

from __future__ import annotations

from pathlib import Path

from ..base.errors import ConfigError
from .recognise import is_zip

TABLE_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}
_VAGUE = (".txt", ".json")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")


def holds_table(path: Path) -> bool:
    """Whether a file is to be read as a table. An .npz file may have any name, even `x.csv`."""
    return path.suffix.lower() in TABLE_FORMATS and not is_zip(path)


def takes_table(path: Path, *, from_table: bool) -> bool:
    """Whether to write a table to a path. Arrays become one only if the name plainly says so."""
    suffix = path.suffix.lower()
    if from_table and suffix not in (*TABLE_FORMATS, ".npz"):
        refuse_spreadsheet(path)
        raise ConfigError(f"{path}: end the name in .csv, .parquet, .jsonl or .npz")
    return suffix in TABLE_FORMATS and (from_table or not is_misleading(path))


def is_misleading(path: Path) -> bool:
    """Whether people would take an .npz file of this name for text or for a spreadsheet."""
    return path.suffix.lower() in _VAGUE + _SPREADSHEETS


def refuse_spreadsheet(path: Path) -> None:
    if path.suffix.lower() in _SPREADSHEETS:
        raise ConfigError(f"{path}: is a spreadsheet's own format. Use CSV")
