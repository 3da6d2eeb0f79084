"""MasterSpec files."""

from __future__ import annotations

import re
from pathlib import Path

from google.protobuf import text_format

from ..base.errors import FormatError
from ..base.text import read_text
from ..formats.messages import parse_binary, parse_text
from ..formats.recognise import explain_pointer
from ..protos import dragnn_pb2
from ..protos.dragnn_pb2 import MasterSpec
from .faults import unknown

MAX_BYTES = 16 << 20

# A binary spec begins with a component's tag, which is a line feed. It has the tag 0x12 of a
# transition system soon after, which no text has.
_BINARY = re.compile(rb"\n[^\0]{1,300}?\x12")
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_BLOCKS = re.compile(
    rf"#.*|\bkey\s*:\s*(?P<key>{_STRING})|{_STRING}|(?P<open>[{{<])|(?P<close>[}}>])"
)


def _is_binary(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_BINARY.match(file.read(512))) and path.stat().st_size <= MAX_BYTES
    except OSError:
        return False  # reading it as text says why


def _read_binary(path: Path) -> MasterSpec:
    spec = parse_binary(MasterSpec, path.read_bytes(), path)
    size = spec.ByteSize()
    spec.DiscardUnknownFields()
    if spec.ByteSize() != size:
        raise FormatError(f"{path}: has fields that are not a MasterSpec's; save it as text")
    return spec


def _refuse_repeated_parameters(text: str, path: Path) -> None:
    """Protobuf lets the last entry of a map win. The text is valid, so each entry is a block."""
    keys: list[set[str]] = [set(), set()]  # of the entries in each open block
    for match in _BLOCKS.finditer(text):
        if match["open"]:
            keys.append(set())
        elif match["close"]:
            keys.pop()
        elif key := match["key"]:
            if key[1:-1] in keys[-2]:
                line = text.count("\n", 0, match.start()) + 1
                raise FormatError(f"{path}:{line}: the parameter {key} is given twice; keep one")
            keys[-2].add(key[1:-1])


def read_master_spec(path: Path) -> MasterSpec:
    """Reads protobuf's text form or its binary one."""
    if _is_binary(path):
        return _read_binary(path)
    text = read_text(path, MAX_BYTES)
    if pointer := explain_pointer(path):
        raise FormatError(pointer)
    try:
        spec = parse_text(MasterSpec, text, path)
    except FormatError as error:
        pattern = r'(\d+):\d+ : .*Message type "[\w.]*\.(\w+)" has no field named "(.*?)"'
        misspelt = re.search(pattern, str(error.__cause__))
        if not misspelt:
            raise
        line, message, field = misspelt.groups()
        kind = getattr(dragnn_pb2, message, None)
        known = kind.DESCRIPTOR.fields_by_name if kind else ("key", "value")
        raise FormatError(f"{path}:{line}: {unknown(f'{message} field', field, known)}") from error
    _refuse_repeated_parameters(text, path)
    return spec


def format_master_spec(spec: MasterSpec) -> str:
    """The text that Google's tools would write."""
    return text_format.MessageToString(spec, as_utf8=False)
