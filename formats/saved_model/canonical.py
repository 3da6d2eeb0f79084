"""Messages serialized as C++ protobuf does in its deterministic mode.

Python's own deterministic mode orders map keys differently: a key follows those that extend it.
So the message is parsed again under a schema in which maps are plain lists, and these are sorted.
"""

from __future__ import annotations

from functools import cache
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.message import Message

from ...base.graphs import reachable
from ..messages import parse_binary

_POOL = descriptor_pool.DescriptorPool()


def canonical_bytes(message: Message) -> bytes:
    descriptor = message.DESCRIPTOR
    _add_without_maps(descriptor.file)
    kind = message_factory.GetMessageClass(_POOL.FindMessageTypeByName(descriptor.full_name))
    listed = parse_binary(kind, message.SerializeToString(), f"the {descriptor.name}")
    pending: list[tuple[Any, Any]] = [(listed, descriptor)]
    while pending:
        current, schema = pending.pop()
        for name, child, is_map in _fields_leading_to_maps(schema):
            value = getattr(current, name)
            if is_map and len(value) > 1:
                # Python orders text by code point, which is the order of its UTF-8 bytes.
                value.sort(key=attrgetter("key"))
            if not isinstance(value, Message):
                pending += [(item, child) for item in value]
            elif current.HasField(name):
                pending.append((value, child))
    return listed.SerializeToString()


@cache
def _add_without_maps(file: Any) -> None:
    for dependency in file.dependencies:
        _add_without_maps(dependency)
    schema = FileDescriptorProto.FromString(file.serialized_pb)
    pending = list(schema.message_type)
    while pending:
        message = pending.pop()
        pending += message.nested_type
        if message.options.map_entry:
            _make_plain(message)
    _POOL.Add(schema)


def _make_plain(entry: DescriptorProto) -> None:
    """C++ writes the key and value of a map entry even when empty, so they need presence."""
    entry.ClearField("options")
    for index, field in enumerate(entry.field):
        entry.oneof_decl.add(name=f"has_{field.name}")
        field.oneof_index = index


@cache
def _fields_leading_to_maps(schema: Any) -> list[tuple[str, Any, bool]]:
    return [
        (field.name, field.message_type, field.message_type.GetOptions().map_entry)
        for field in schema.fields
        if field.message_type and _reaches_map(field.message_type)
    ]


def _reaches_map(schema: Any) -> bool:
    inner = reachable([schema], lambda each: filter(None, (f.message_type for f in each.fields)))
    return any(each.GetOptions().map_entry for each in inner)
