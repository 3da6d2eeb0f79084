"""Myelin's flow files, in version 4 and without connectors or blobs, as DRAGNN writes them.

All is little-endian and unaligned. A string is an int32 length and its bytes, a list is an int32
count and its items, and data is a uint64 length and its bytes.
"""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...base.errors import FormatError, listed

_Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
_Item = TypeVar("_Item")

_HEADER = b"flow" + struct.pack("<i", 4)
# TensorFlow's spellings, which DRAGNN's flows use, and the dtype of each.
TYPES = {"float": "<f4", "int32": "<i4"}


@dataclass(frozen=True)
class FlowVariable:
    name: str
    type: str
    shape: tuple[int, ...]
    data: _Array | None = None
    aliases: tuple[str, ...] = ()
    is_reference: bool = False  # the caller supplies its memory


@dataclass(frozen=True)
class FlowOperation:
    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Flow:
    """A graph of operations, with the data of its constants."""

    variables: Sequence[FlowVariable]
    operations: Sequence[FlowOperation]
    functions: Mapping[str, Sequence[str]]  # the names of each one's operations


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _strings(*texts: str) -> bytes:
    return b"".join(_integers(len(data)) + data for data in map(str.encode, texts))


def _names(names: Sequence[str]) -> bytes:
    return _integers(len(names)) + _strings(*names)


def _pieces(flow: Flow) -> Iterator[bytes | memoryview]:
    yield _HEADER + _integers(len(flow.variables))
    for variable in flow.variables:
        yield _strings(variable.name) + _names(variable.aliases)
        yield _strings("&" * variable.is_reference + variable.type)
        yield _integers(len(variable.shape), *variable.shape)
        data = np.ascontiguousarray(
            () if variable.data is None else variable.data, TYPES[variable.type]
        )
        yield struct.pack("<Q", data.nbytes)
        yield data.data
    yield _integers(len(flow.operations))
    for operation in flow.operations:
        yield _strings(operation.name, operation.type)
        yield _names(operation.inputs) + _names(operation.outputs)
        yield _integers(len(operation.attrs))
        yield from (_strings(*item) for item in sorted(operation.attrs.items()))
    yield _integers(len(flow.functions))
    for name, operations in flow.functions.items():
        yield _strings(name) + _names(operations)
    yield _integers(0, 0)


def write_flow(path: Path, flow: Flow) -> None:
    with path.open("wb") as file:
        file.writelines(_pieces(flow))


class _FlowReader:
    def __init__(self, path: Path) -> None:
        self._path, self._data, self._offset = path, memoryview(path.read_bytes()), 0

    def fault(self, problem: str) -> FormatError:
        return FormatError(f"{self._path}: at byte {self._offset:,}: {problem}")

    @property
    def left(self) -> int:
        return len(self._data) - self._offset

    def take(self, count: int) -> memoryview:
        if count > self.left:
            raise self.fault(f"needs {count:,} more bytes, but {self.left:,} are left")
        self._offset += count
        return self._data[self._offset - count : self._offset]

    def count(self) -> int:
        value = int.from_bytes(self.take(4), "little", signed=True)
        if value < 0:
            raise self.fault(f"expected a count or size, but found {value}")
        return value

    def text(self) -> str:
        try:
            return str(self.take(self.count()), "utf-8")
        except UnicodeDecodeError as cause:
            raise self.fault("a name is not valid UTF-8") from cause

    def items(self, item: Callable[[], _Item]) -> tuple[_Item, ...]:
        return tuple(item() for _ in range(self.count()))

    def variable(self) -> FlowVariable:
        name, aliases, spelling = self.text(), self.items(self.text), self.text()
        kind, shape = spelling.removeprefix("&"), self.items(self.count)
        if kind not in TYPES:
            raise self.fault(f"{name!r} has the type {kind!r}; expected one of {list(TYPES)}")
        data = self.take(int.from_bytes(self.take(8), "little"))
        if data and len(data) != math.prod(shape) * np.dtype(TYPES[kind]).itemsize:
            raise self.fault(f"{name!r} has {len(data):,} bytes for the shape {list(shape)}")
        array = np.frombuffer(data, TYPES[kind]).reshape(shape) if data else None
        return FlowVariable(name, kind, shape, array, aliases, kind != spelling)

    def operation(self) -> FlowOperation:
        head = self.text(), self.text(), self.items(self.text), self.items(self.text)
        return FlowOperation(*head, dict(self.items(lambda: (self.text(), self.text()))))


def _bad_names(flow: Flow) -> Iterator[str]:
    variables = Counter(name for each in flow.variables for name in (each.name, *each.aliases))
    operations = Counter(operation.name for operation in flow.operations)
    for counts in (variables, operations):
        yield from (f"{name!r} is defined twice" for name in counts if counts[name] > 1)
    for operation in flow.operations:
        for name in (*operation.inputs, *operation.outputs):
            if name not in variables:
                yield f"{operation.name!r} uses the unknown variable {name!r}"
    for function, names in flow.functions.items():
        for name in names:
            if name not in operations:
                yield f"{function!r} lists the unknown operation {name!r}"


def read_flow(path: Path) -> Flow:
    """Reads what `write_flow` writes, and refuses all else."""
    parser = _FlowReader(path)
    if parser.take(len(_HEADER)) != _HEADER:
        raise parser.fault("is not a flow file of version 4")
    variables, operations = parser.items(parser.variable), parser.items(parser.operation)
    functions = parser.items(lambda: (parser.text(), parser.items(parser.text)))
    if parser.count() or parser.count():
        raise parser.fault("has connectors or blobs, which are not supported")
    if parser.left:
        raise parser.fault(f"{parser.left:,} bytes follow the end of the flow")
    flow = Flow(variables, operations, dict(functions))
    if problems := list(_bad_names(flow)):
        raise FormatError(listed(f"{path}: is not a valid flow:", problems))
    return flow
