"""Scores a file into another, where at least one of the two is a table."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ...base.errors import InputError
from ...graph.dtypes import Array
from ..cases import TABLE_FORMATS, is_table, read_inputs, take_kept, write_arrays
from ..model import Version
from .reading import Progress, read_rows
from .scoring import score_rows
from .writing import Batch, write_table


def score_file(
    version: Version,
    signature: str | None,
    source: Path,
    target: Path,
    keep: Sequence[str],
    progress: Progress,
) -> int:
    """Writes the kept columns and the outputs of each row, and gives the number of rows."""
    count = 0

    def batches() -> Iterator[Batch]:
        nonlocal count
        for rows, outputs in score_rows(version, signature, read_rows(source, progress), keep):
            count += len(rows)
            names = [rows.require(name, "to keep") for name in keep]
            yield {name: rows.table[name] for name in names}, outputs

    if not is_table(source):
        arrays = _score_arrays(version, version.resolve(signature), source, keep)
        write_table(target, [({}, arrays)], kept_from_csv=False)
        return len(next(iter(arrays.values())))
    if is_table(target):
        write_table(target, batches(), kept_from_csv=TABLE_FORMATS[source.suffix.lower()] == "csv")
    else:
        _write_npz(target, batches())
    return count


def _score_arrays(
    version: Version, name: str, source: Path, keep: Sequence[str]
) -> dict[str, Array]:
    inputs = read_inputs(source)
    kept = take_kept(source, inputs, keep, version.bundle.functions[name].inputs)
    outputs = version.callers[name].run(inputs)
    arrays = {
        key: x.astype(object) if x.dtype.kind in "SU" else x for key, x in kept.items()
    } | outputs
    if len(arrays) < len(kept) + len(outputs):
        raise InputError("a kept array has the name of an output. Do not keep it, or rename it")
    if len({x.shape[:1] for x in arrays.values()}) > 1 or not all(x.ndim for x in arrays.values()):
        shapes = ", ".join(f"{key} {list(x.shape)}" for key, x in arrays.items())
        raise InputError(f"these have no first axis in common, so they make no table: {shapes}")
    return arrays


def _as_array(name: str, cells: Any) -> Array:
    if cells.null_count or pa.types.is_nested(cells.type):
        raise InputError(f"the column {name!r} has gaps or lists, so it cannot be kept in .npz")
    array: Array = cells.to_numpy()
    return cells.cast(pa.large_binary()).to_numpy() if array.dtype == object else array


def _write_npz(target: Path, batches: Iterator[Batch]) -> None:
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
        write_arrays(target, arrays)
