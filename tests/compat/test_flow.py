"""Flow files, against bytes laid out by hand from the format's description."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from cellmill.base.errors import FormatError
from cellmill.compat.flow.file import Flow, FlowOperation, FlowVariable, read_flow, write_flow

FLOW = Flow(
    [
        FlowVariable("w", "float", (2,), np.array([1, -2], np.float32)),
        FlowVariable("y", "int32", (), aliases=("OUTPUT/y",), is_reference=True),
    ],
    [FlowOperation("op", "Cast", ("w",), ("y",), {"b": "2", "a": "1"})],
    {"f": ("op",)},
)


def encoded(*items):
    def encode(item):
        if isinstance(item, int):
            return struct.pack("<i", item)
        return encode(len(item)) + item.encode() if isinstance(item, str) else item

    return b"".join(map(encode, items))


BYTES = b"".join(
    [
        encoded(b"flow", 4, 2),
        encoded("w", 0, "float", 1, 2, struct.pack("<Q2f", 8, 1, -2)),
        encoded("y", 1, "OUTPUT/y", "&int32", 0, bytes(8)),
        encoded(1, "op", "Cast", 1, "w", 1, "y", 2, "a", "1", "b", "2"),
        encoded(1, "f", 1, "op", 0, 0),
    ]
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cell.flow"


def test_layout(path):
    write_flow(path, FLOW)
    assert path.read_bytes() == BYTES
    flow = read_flow(path)
    assert flow.variables[0].data.tolist() == [1, -2]
    assert flow.variables[1] == FLOW.variables[1]
    assert (list(flow.operations), flow.functions) == (FLOW.operations, FLOW.functions)


def test_every_truncation_is_refused(path):
    for size in range(len(BYTES)):
        path.write_bytes(BYTES[:size])
        with pytest.raises(FormatError, match="more bytes"):
            read_flow(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (BYTES + b"\0", "follow the end"),
        (BYTES[:-4] + encoded(1), "blobs"),
        (BYTES.replace(encoded(b"flow", 4), encoded(b"flow", 6)), "version 4"),
        (BYTES.replace(b"float", b"fl\xffat"), "UTF-8"),
        (BYTES.replace(b"float", b"int64"), "type 'int64'"),
        (BYTES.replace(encoded("float", 1, 2), encoded("float", 1, 3)), "8 bytes for the shape"),
        (BYTES.replace(encoded("float", 1, 2), encoded("float", -1, 2)), "found -1"),
    ],
)
def test_damage_is_refused(path, data, message):
    path.write_bytes(data)
    with pytest.raises(FormatError, match=message):
        read_flow(path)


def test_bad_names_are_listed_together(path):
    write_flow(path, replace(FLOW, variables=[FLOW.variables[0]] * 2, functions={"f": ["other"]}))
    with pytest.raises(FormatError, match=r"(?s)'w' is defined twice.*variable 'y'.*'other'"):
        read_flow(path)
