"""Scores a table file into another file."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ...base.errors import ConfigError, InputError
from ...formats.table_files import TABLE_FORMATS, takes_table
from ...graph.dtypes import Array
from ..model import Version
from ..npz import write_npz
from .reading import Progress, read_rows
from .scoring import score_rows
from .writing import Batch, write_table


def score_table(
    version: Version,
    signature: str | None,
    source: Path,
    target: Path,
    keep: Sequence[str],
    progress: Progress,
) -> int:
    """Writes the kept columns and the outputs of each row, and gives the number of rows."""
    if source.exists() and target.exists() and target.samefile(source):
        raise ConfigError(f"{target}: is the input, which the scores would replace")
    count = 0

    def batches() -> Iterator[Batch]:
        nonlocal count
        for rows, outputs in score_rows(version, signature, read_rows(source, progress), keep):
            count += len(rows)
            names = [rows.require(name, "to keep") for name in keep]
            yield {name: rows.table[name] for name in names}, outputs

    if takes_table(target, from_table=True):
        write_table(target, batches(), kept_from_csv=TABLE_FORMATS[source.suffix.lower()] == "csv")
    else:
        _gather_npz(target, batches())
    return count


def _as_array(name: str, cells: Any) -> Array:
    if cells.null_count or pa.types.is_nested(cells.type):
        raise InputError(f"the column {name!r} has gaps or lists, so it cannot be kept in .npz")
    array: Array = cells.to_numpy()
    return cells.cast(pa.large_binary()).to_numpy() if array.dtype == object else array


def _gather_npz(target: Path, batches: Iterator[Batch]) -> None:
    """A member of an .npz file is written in one go, so numeric outputs wait in scratch files."""
    target.parent.mkdir(parents=True, exist_ok=True)
    parts: dict[str, list[Array]] = {}
    files: dict[str, IO[bytes]] = {}
    with contextlib.ExitStack() as stack:
        for kept, outputs in batches:
            if kept.keys() & outputs.keys():
                raise InputError("a kept column has the name of an output. Rename it")
            for name, array in {**{n: _as_array(n, x) for n, x in kept.items()}, **outputs}.items():
                if parts.setdefault(name, [array[:0]])[0].shape[1:] != array.shape[1:]:
                    raise InputError(f"the size of the output {name!r} varies between rows")
                if name in kept or array.dtype == object or not array.size:
                    parts[name].append(array)
                    continue
                if name not in files:
                    files[name] = stack.enter_context(tempfile.TemporaryFile(dir=target.parent))
                files[name].write(array.tobytes())
                files[name].flush()
        arrays = {name: np.concatenate(pieces) for name, pieces in parts.items()}
        for name, file in files.items():
            empty = arrays[name]
            arrays[name] = np.memmap(file, empty.dtype, "r").reshape(-1, *empty.shape[1:])
        write_npz(target, arrays)
