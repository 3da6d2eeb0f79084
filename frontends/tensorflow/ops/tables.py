"""Reading lookup tables, and filling them from text files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....graph import dtypes, sizes
from ....graph.dtypes import Array
from ....graph.host.codecs import number_parser
from ....graph.ir import Value
from ....graph.nn import strings
from ..op import Op
from ..registry import Result, register_op

MAX_VOCABULARY_BYTES = 2**31
_LINE_NUMBER, _WHOLE_LINE = -1, -2


def _lines(op: Op) -> list[bytes]:
    """The lines as TensorFlow reads them: bytes, with every carriage return dropped."""
    path, wanted = op.file(1), op.attrs["vocab_size"]
    if path.stat().st_size > MAX_VOCABULARY_BYTES:
        op.refuse(f"{path.name} is larger than the limit of {MAX_VOCABULARY_BYTES:,} bytes")
    lines = path.read_bytes().replace(b"\r", b"").split(b"\n")
    lines = lines if lines[-1] else lines[:-1]
    if len(lines) < wanted:
        op.refuse(f"{path.name} has {len(lines)} lines, but vocab_size is {wanted}")
    lines = lines if wanted < 0 else lines[:wanted]
    if b"" in lines:
        op.refuse(f"line {lines.index(b'') + 1} of {path.name} is empty")
    return lines


def _column(op: Op, lines: list[bytes], attribute: str, dtype: str) -> Array:
    index, delimiter = op.attrs[attribute], op.raw("delimiter")
    if index == _LINE_NUMBER and dtype == "int64":
        return np.arange(op.attrs["offset"], op.attrs["offset"] + len(lines), dtype=np.int64)
    if index < 0 and index != _WHOLE_LINE:
        op.refuse(f"{attribute} cannot be {index} for a table of {dtype}")
    if len(delimiter) != 1:
        op.refuse("the delimiter must be one byte")
    parse: Callable[[bytes], Any] = bytes if dtype == "string" else number_parser(dtype)
    items = []
    try:
        for line in lines:
            items.append(parse(line if index == _WHOLE_LINE else line.split(delimiter)[index]))
    except (ValueError, IndexError):
        place = "" if index == _WHOLE_LINE else f" in column {index}"
        op.refuse(f"line {len(items) + 1} of {op.file(1).name} must have a {dtype}{place}")
    column: Array = np.array(items, dtypes.to_numpy(dtype))
    # TensorFlow adds the offset to int32 fields too, but not to int64 ones.
    return column + op.attrs["offset"] if dtype == "int32" else column


@register_op(
    "InitializeTableFromTextFile InitializeTableFromTextFileV2",
    "key_index value_index",
    vocab_size=-1,
    delimiter="\t",
    offset=0,
)
def _from_text_file(op: Op) -> None:
    table, lines = op.table(0), _lines(op)
    keys = _column(op, lines, "key_index", table.key_dtype)
    values = _column(op, lines, "value_index", table.value_dtype)
    first: dict[Any, int] = {}
    for line, key in enumerate(keys.tolist()):
        if values[first.setdefault(key, line)] != values[line] and first[key] != line:
            op.refuse(f"lines {first[key] + 1} and {line + 1} of {op.file(1).name} have one key")
    rows = list(first.values())
    table.fill(keys[rows], values[rows])


@register_op("LookupTableFind LookupTableFindV2", "Tin Tout")
def _find(op: Op) -> Value:
    b, (keys, values), x, default = op.b, op.contents(0), op.value(1), op.value(2)
    if (x.dtype, default.dtype, keys.rank) != (keys.dtype, values.dtype, 1):
        op.refuse(f"cannot look up {x}, with the default {default}, among {keys} and {values}")
    count, item = sizes.product(x.shape), values.shape[1:]
    if sizes.product(default.shape) == sizes.product(item):
        default = b.reshape(default, item)
    else:
        default = b.reshape(default, [count, *item])
    return strings.look_up(b, keys, values, x, default)


@register_op("LookupTableSize LookupTableSizeV2")
def _size(op: Op) -> Value:
    return op.b.size(op.contents(0)[0].shape[0])


# TensorFlow promises no order.
@register_op("LookupTableExport LookupTableExportV2", "Tkeys Tvalues")
def _export(op: Op) -> Result:
    return dict(zip(("keys", "values"), op.contents(0), strict=True))
