"""Where tables lie: local files and URLs, and the parts of a folder."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..base.errors import ConfigError, InputError, SourceNotReadyError
from ..base.names import natural_order
from ..base.urls import is_url
from ..formats.table_files import format_of
from .remote import RemotePath

Place = Path | RemotePath

_NULL = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    file: Place
    keys: dict[str, str | None]  # the columns that folders such as `region=Bern` give


def place_of(location: str) -> Place:
    location = location.removeprefix("file://")
    return RemotePath(location.rstrip("/")) if is_url(location) else Path(location).expanduser()


def lies_in(inner: Place, outer: Place) -> bool:
    """Whether one place is the other, or lies below it."""
    if isinstance(inner, Path) and isinstance(outer, Path):
        is_same = inner.exists() and outer.exists() and inner.samefile(outer)
        return is_same or inner.resolve().is_relative_to(outer.resolve())
    return f"{inner}/".startswith(f"{outer}/")


@contextmanager
def readable(place: Place) -> Iterator[Path]:
    """The file itself, or a copy of a remote one for the length of the block."""
    if isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        place.download(Path(scratch, place.name))
        yield Path(scratch, place.name)


@contextmanager
def writable(place: Place) -> Iterator[Path]:
    """The path itself, or one whose file is uploaded if the block ends without an error."""
    if isinstance(place, Path):
        if place.is_dir():
            raise ConfigError(f"{place}: is a folder. Name the file to write")
        yield place
        return
    if place.is_web:
        raise ConfigError(f"{place}: a web server cannot be written to. Use a store such as S3")
    place.file_system()  # a missing package is found before the work
    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        yield Path(scratch, place.name)
        place.upload(Path(scratch, place.name))


def _sizes(folder: Path) -> dict[str, int]:
    def fail(error: OSError) -> None:
        raise error

    walk = os.walk(folder, onerror=fail, followlinks=True)
    files = [Path(home, name) for home, _, names in walk for name in names]
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def parts_of(place: Place) -> list[Part]:
    """A file, or the files of a folder in the order of their names, as Spark and Dask write it."""
    if not place.is_dir():
        return [Part(place, {})]
    sizes = _sizes(place) if isinstance(place, Path) else place.sizes()
    parts: list[Part] = []
    for name in sorted(sizes, key=natural_order):
        *folders, _ = steps = name.split("/")
        if "_temporary" in folders:
            raise SourceNotReadyError(f"{place}: is still being written: it has _temporary")
        if {"_delta_log", ".hoodie"} & {*folders}:
            raise InputError(f"{place}: is a Delta or Hudi table, whose files also hold old rows")
        pairs = [each.split("=", 1) for each in folders if "=" in each]
        keys = {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}
        is_hidden = any(step.startswith((".", "_")) and "=" not in step for step in steps)
        # Spark writes an empty file for a partition with no rows, but never as Parquet.
        if is_hidden or (not sizes[name] and format_of(name) != "parquet"):
            continue
        if not format_of(name) or (parts and format_of(name) != format_of(parts[0].file.name)):
            raise InputError(f"{place}: must hold only tables of one format, and has {name}")
        parts.append(Part(place / name, keys))
    if not parts:
        raise InputError(f"{place}: holds no table")
    return parts
