"""Parsing of serialized tf.Example and tf.SequenceExample records.

A feature is described as (layout, key, dtype, shape). The layout is dense, padded (dense, with a
first axis as long as the longest record's), sparse or ragged. Results have a leading batch axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ...base.errors import InputError
from ...protos.example_pb2 import BytesList, Example, SequenceExample
from .. import dtypes
from ..dtypes import Array
from ..ir import Node
from . import Kernel, host_function
from ._arrays import extent, row_indices, splits_of

PARSE = "examples.parse"
# The field of a Feature message that holds each type.
LIST_KINDS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


class _Feature(NamedTuple):
    layout: str
    key: str
    dtype: str
    shape: tuple[int, ...]

    def values(self, message: Any) -> Sequence[Any] | None:
        """What a Feature message holds, or None if it is absent or has no kind."""
        kind = None if message is None else message.WhichOneof("kind")
        if kind is None:
            return None
        if kind != LIST_KINDS[self.dtype]:
            raise InputError(
                f"the feature {self.key!r} must be of kind {LIST_KINDS[self.dtype]}, but is {kind}"
            )
        values: Sequence[Any] = getattr(message, kind).value[:]
        return values

    def joined(self, rows: Iterable[Sequence[Any] | None]) -> Array:
        items = itertools.chain.from_iterable(filter(None, rows))
        return np.fromiter(items, dtypes.to_numpy(self.dtype))

    def wrong_count(self, row: Sequence[Any] | None, record: int) -> InputError:
        if row is None:
            return InputError(f"record {record} lacks the feature {self.key!r}, which is required")
        multiple = "a multiple of " if self.layout == "padded" else ""
        return InputError(
            f"the feature {self.key!r} must have {multiple}{math.prod(self.shape)} values, but "
            f"has {len(row)} in record {record}"
        )


def _lengths(rows: Sequence[Sequence[Any] | None]) -> Array:
    return np.array([len(row) if row else 0 for row in rows], np.int64)


def _padded(items: Array, lengths: Array, fill: Any) -> Array:
    dense = np.full((len(lengths), lengths.max(initial=0), *items.shape[1:]), fill, items.dtype)
    dense[np.arange(dense.shape[1]) < lengths[:, None]] = items
    return dense


def _dense(feature: _Feature, rows: list[Sequence[Any] | None], default: Array) -> Array:
    count = math.prod(feature.shape)
    for record, row in enumerate(rows):
        if row is None and default.size == count:
            rows[record] = default.ravel().tolist()
        elif row is None or len(row) != count:
            raise feature.wrong_count(row, record)
    return feature.joined(rows).reshape(len(rows), *feature.shape)


def _context(feature: _Feature, maps: Sequence[Any], defaults: Iterator[Array]) -> list[Array]:
    rows = [feature.values(each.get(feature.key)) for each in maps]
    if feature.layout == "dense":
        return [_dense(feature, rows, next(defaults))]
    values, lengths = feature.joined(rows), _lengths(rows)
    if feature.layout == "sparse":
        return [row_indices(lengths), values, extent(lengths.max(initial=0))]
    if feature.layout == "ragged":
        return [values, splits_of(lengths)]
    steps, rest = np.divmod(lengths, math.prod(feature.shape))
    if rest.any():
        record = int(rest.argmax())
        raise feature.wrong_count(rows[record], record)
    return [_padded(values.reshape(-1, *feature.shape), steps, next(defaults).item())]


def _sequence(feature: _Feature, maps: Sequence[Any], *, required: bool) -> list[Array]:
    found = [each.get(feature.key) for each in maps]
    if required and None in found:
        raise feature.wrong_count(None, found.index(None))
    messages = [() if each is None else each.feature for each in found]
    rows = [feature.values(message) for message in itertools.chain.from_iterable(messages)]
    values, lengths, steps = feature.joined(rows), _lengths(rows), _lengths(messages)
    if feature.layout == "ragged":
        return [values, splits_of(steps), splits_of(lengths)]
    places = row_indices(steps)
    if feature.layout == "sparse":
        owners, columns = row_indices(lengths).T
        indices = np.column_stack([places[owners], columns])
        return [indices, values, extent(steps.max(initial=0)), extent(lengths.max(initial=0))]
    wrong = np.flatnonzero(lengths != math.prod(feature.shape))
    if len(wrong):
        raise feature.wrong_count(rows[wrong[0]] or (), int(places[wrong[0], 0]))
    fill = dtypes.zero(feature.dtype)
    return [_padded(values.reshape(len(rows), *feature.shape), steps, fill), steps]


def _is_text(key: bytes) -> bool:
    return key.decode(errors="ignore").encode() == key


def _without_binary_keys(kind: Any, data: bytes) -> Any:
    """A record less the features whose keys are not UTF-8, which no op can ask for.

    TensorFlow passes over them, but protobuf refuses the whole record. The entries of a map, and
    the key of an entry, are both field 1, so `BytesList` reads them as they are.
    """
    record = kind()
    fields: Any = UnknownFieldSet(Empty.FromString(data))
    for field in fields:
        known = kind.DESCRIPTOR.fields_by_number.get(field.field_number)
        if known is not None and isinstance(field.data, bytes):
            entries = BytesList.FromString(field.data).value
            kept = [
                each for each in entries if all(map(_is_text, BytesList.FromString(each).value))
            ]
            getattr(record, known.name).MergeFromString(BytesList(value=kept).SerializeToString())
    return record


def _records(kind: Any, serialized: Array) -> list[Any]:
    records = []
    try:
        for data in serialized.tolist():
            try:
                records.append(kind.FromString(data))
            except DecodeError:
                records.append(_without_binary_keys(kind, data))
    except DecodeError as error:
        raise InputError(f"record {len(records)} is not a serialized tf.{kind.__name__}") from error
    return records


def parser_settings(nodes: Iterable[Node]) -> list[dict[str, Any]]:
    """The settings of each of these nodes that parses records."""
    return [dict(node.attrs["settings"]) for node in nodes if node.attrs.get("function") == PARSE]


@host_function(PARSE)
def _parse(
    features: Sequence[Any], lists: Sequence[Any] | None, optional_lists: Sequence[str]
) -> Kernel:
    """Parses SequenceExamples if `lists` is given. Takes a default for each dense feature."""
    context = [_Feature(*each) for each in features]
    sequences = [_Feature(*each) for each in lists or ()]

    def parse(serialized: Array, *defaults: Array) -> Sequence[Array]:
        if lists is None:
            maps = [record.features.feature for record in _records(Example, serialized)]
        else:
            records = _records(SequenceExample, serialized)
            maps = [record.context.feature for record in records]
            list_maps = [record.feature_lists.feature_list for record in records]
        rest = iter(defaults)
        results = [array for feature in context for array in _context(feature, maps, rest)]
        for feature in sequences:
            required = feature.layout == "dense" and feature.key not in optional_lists
            results += _sequence(feature, list_maps, required=required)
        return results

    return parse
