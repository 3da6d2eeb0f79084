"""The ops that parse tf.Example and tf.SequenceExample records, in all their versions, and CSV."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....graph import sizes
from ....graph.builder import HostTypes
from ....graph.ir import Value
from ....graph.sizes import Dim, Size
from ..op import Op
from ..registry import Result, register_op

_SPARSE = ("sparse_indices", "sparse_values", "sparse_shapes")
_CONTEXT = (*_SPARSE, "dense_values", "ragged_values", "ragged_row_splits")
_LISTS = (
    *(*_SPARSE, "dense_values", "dense_lengths"),
    *("ragged_values", "ragged_outer_splits", "ragged_inner_splits"),
)


@dataclass(frozen=True)
class _Feature:
    layout: str  # as in `host.examples`
    key: str
    dtype: str
    shape: tuple[int, ...] = ()
    split_dtype: str = "int64"

    @property
    def setting(self) -> tuple[Any, ...]:
        return (self.layout, self.key, self.dtype, self.shape)


def _keys(op: Op, *indices: int) -> list[str]:
    keys = [key for index in indices for key in op.constant(index).flat]
    return [key.decode(errors="surrogateescape") for key in keys]


def _features(op: Op, layout: str, keys: Sequence[str], *attributes: str) -> list[_Feature]:
    """The attributes name each feature's type, and then its shape or the type of its splits."""
    columns = [op.attrs.get(name, ()) for name in attributes]
    if any(len(column) != len(keys) for column in columns):
        op.refuse(f"{' and '.join(attributes)} must describe {len(keys)} {layout} features")
    features = []
    for key, dtype, *detail in zip(keys, *columns, strict=True):
        if dtype not in ("float32", "int64", "string") or not key.isprintable():
            op.refuse(f"the {dtype} feature {key!r} must have a text key and a type of tf.Example")
        if layout != "dense":
            features.append(_Feature(layout, key, dtype, (), *detail))
            continue
        (shape,) = detail
        if shape is None or None in shape[1:]:
            op.refuse(f"only the first size of the feature {key!r} may be unknown")
        if shape[:1] == (None,):
            features.append(_Feature("padded", key, dtype, shape[1:]))
        else:
            features.append(_Feature("dense", key, dtype, shape))
    return features


class _Parser:
    """Declares the host function's results, and files them under TensorFlow's output names."""

    def __init__(self, op: Op) -> None:
        self.op, self.b = op, op.b
        self.is_single = op.ranked(0, 0, 1).rank == 0
        self.batch: Dim = 1 if self.is_single else op.value(0).shape[0]
        self.binds: list[Size] = []
        self.outputs: dict[str, list[Value]] = defaultdict(list)

    def _new_size(self) -> Size:
        self.binds.append(self.b.new_symbol())
        return self.binds[-1]

    def _types(self, feature: _Feature, *, is_list: bool) -> HostTypes:
        dtype, batch = feature.dtype, self.batch
        if feature.layout in ("dense", "padded"):
            steps = [self._new_size()] if is_list or feature.layout == "padded" else []
            lengths: HostTypes = [("int64", [batch])] if is_list else []
            return [(dtype, [batch, *steps, *feature.shape]), *lengths]
        count = self._new_size()
        if feature.layout == "ragged":
            splits = [batch + 1, *([self._new_size()] if is_list else [])]
            return [(dtype, [count]), *((feature.split_dtype, [size]) for size in splits)]
        extents: HostTypes = [("bool", [self._new_size(), 0]) for _ in range(1 + is_list)]
        return [("int64", [count, 2 + is_list]), (dtype, [count]), *extents]

    def _file(self, feature: _Feature, found: Sequence[Value], prefix: str) -> None:
        b, dropped = self.b, int(self.is_single)
        names = _LISTS if prefix == "feature_list_" else _CONTEXT
        layout = "dense" if feature.layout == "padded" else feature.layout
        if layout == "sparse":
            indices, values, *extents = found
            shape = [self.batch, *(extent.shape[0] for extent in extents)][dropped:]
            found = [b.slice_axis(indices, 1, dropped, len(shape)), values, b.size_vector(shape)]
        elif layout == "dense":
            found = [b.reshape(x, x.shape[dropped:]) for x in found]
        for name, value in zip([n for n in names if n.startswith(layout)], found, strict=True):
            self.outputs[prefix + name].append(value)

    def _check_defaults(self, features: Sequence[_Feature], defaults: Sequence[Value]) -> None:
        dense = [feature for feature in features if feature.layout in ("dense", "padded")]
        if len(dense) != len(defaults):
            self.op.refuse(f"{len(dense)} dense features have {len(defaults)} defaults")
        for feature, default in zip(dense, defaults, strict=True):
            allowed = (1,) if feature.layout == "padded" else (0, math.prod(feature.shape))
            if sizes.product(default.shape) not in allowed:
                self.op.refuse(f"the default of the feature {feature.key!r} cannot be {default}")

    def parse(
        self,
        features: Sequence[_Feature],
        defaults: Sequence[Value],
        lists: Sequence[_Feature] | None = None,
        optional_lists: Sequence[str] = (),
    ) -> dict[str, list[Value]]:
        self._check_defaults(features, defaults)
        if any(feature.layout == "padded" for feature in lists or ()):
            self.op.refuse("the steps of a dense feature list must have a fixed shape")
        context = "" if lists is None else "context_"
        plan = [(f, context, self._types(f, is_list=False)) for f in features]
        plan += [(f, "feature_list_", self._types(f, is_list=True)) for f in lists or ()]
        settings = {
            "features": tuple(feature.setting for feature in features),
            "lists": None if lists is None else tuple(feature.setting for feature in lists),
            "optional_lists": tuple(optional_lists),
        }
        inputs = [self.b.reshape(self.op.value(0), [self.batch]), *defaults]
        types = [each for _, _, own in plan for each in own]
        results: Iterator[Value] = iter(
            self.b.host("examples.parse", inputs, types, settings, self.binds)
        )
        for feature, prefix, own in plan:
            self._file(feature, [next(results) for _ in own], prefix)
        names = [context + name for name in _CONTEXT]
        names += [] if lists is None else [f"feature_list_{name}" for name in _LISTS]
        return {name: self.outputs[name] for name in names}


def _example_features(op: Op, sparse: Sequence[str], dense: Sequence[str]) -> list[_Feature]:
    return [
        *_features(op, "sparse", sparse, "sparse_types"),
        *_features(op, "dense", dense, "Tdense", "dense_shapes"),
    ]


def _sequence_features(
    op: Op, sparse: Sequence[str], dense: Sequence[str], ragged: Sequence[str], prefix: str
) -> list[_Feature]:
    dense_types = "Tcontext_dense" if prefix == "context" else "feature_list_dense_types"
    ragged_types = (f"{prefix}_ragged_value_types", f"{prefix}_ragged_split_types")
    return [
        *_features(op, "sparse", sparse, f"{prefix}_sparse_types"),
        *_features(op, "dense", dense, dense_types, f"{prefix}_dense_shapes"),
        *_features(op, "ragged", ragged, *ragged_types),
    ]


_EXAMPLE_TYPES = "sparse_types Tdense dense_shapes"
_SEQUENCE_TYPES = (
    "Tcontext_dense context_sparse_types context_dense_shapes "
    "feature_list_dense_types feature_list_sparse_types feature_list_dense_shapes"
)
_GROUPS = ("context_sparse", "context_dense", "feature_list_sparse", "feature_list_dense")
_COUNTS = {f"N{group}": 0 for group in _GROUPS}


@register_op("ParseExample", f"{_EXAMPLE_TYPES} Nsparse Ndense")
def _parse_example(op: Op) -> Result:
    sparse, dense = op.attrs["Nsparse"], op.attrs["Ndense"]
    keys = _keys(op, *range(2, 2 + sparse + dense))
    features = _example_features(op, keys[:sparse], keys[sparse:])
    return _Parser(op).parse(features, op.values[2 + sparse + dense :])


@register_op("ParseExampleV2", f"{_EXAMPLE_TYPES} num_sparse ragged_value_types ragged_split_types")
def _parse_example_v2(op: Op) -> Result:
    features = _example_features(op, _keys(op, 2), _keys(op, 3))
    features += _features(op, "ragged", _keys(op, 4), "ragged_value_types", "ragged_split_types")
    return _Parser(op).parse(features, op.values[5:])


@register_op("ParseSingleExample", f"{_EXAMPLE_TYPES} num_sparse sparse_keys dense_keys")
def _parse_single_example(op: Op) -> Result:
    features = _example_features(op, op.attrs["sparse_keys"], op.attrs["dense_keys"])
    return _Parser(op).parse(features, op.values[1:])


def _parse_sequences(
    op: Op, keys: Sequence[Sequence[str]], defaults: Sequence[Value], optional: Sequence[str]
) -> dict[str, list[Value]]:
    """For the versions without ragged features, whose keys come in the order of `_GROUPS`."""
    context = _sequence_features(op, keys[0], keys[1], (), "context")
    lists = _sequence_features(op, keys[2], keys[3], (), "feature_list")
    return _Parser(op).parse(context, defaults, lists, optional)


@register_op("ParseSingleSequenceExample", _SEQUENCE_TYPES, **_COUNTS)
def _parse_single_sequence(op: Op) -> Result:
    keys, start = [], 2
    for name in _COUNTS:
        keys.append(_keys(op, *range(start, start + op.attrs[name])))
        start += op.attrs[name]
    return _parse_sequences(op, keys, op.values[start:-1], _keys(op, 1))


@register_op(
    "ParseSequenceExample",
    " ".join([_SEQUENCE_TYPES, *(f"{group}_keys" for group in _GROUPS)]),
    feature_list_dense_missing_assumed_empty=(),
    **_COUNTS,
)
def _parse_sequence(op: Op) -> Result:
    keys = [op.attrs[f"{group}_keys"] for group in _GROUPS]
    optional = op.attrs["feature_list_dense_missing_assumed_empty"]
    return _parse_sequences(op, keys, op.values[2:], optional)


@register_op(
    "ParseSequenceExampleV2",
    f"{_SEQUENCE_TYPES} Ncontext_sparse Nfeature_list_sparse Nfeature_list_dense "
    "context_ragged_value_types context_ragged_split_types "
    "feature_list_ragged_value_types feature_list_ragged_split_types",
)
def _parse_sequence_v2(op: Op) -> Result:
    context = _sequence_features(op, _keys(op, 2), _keys(op, 3), _keys(op, 4), "context")
    lists = _sequence_features(op, _keys(op, 5), _keys(op, 6), _keys(op, 7), "feature_list")
    optional = [key for key, flag in zip(_keys(op, 6), op.integers(8), strict=True) if flag]
    return _Parser(op).parse(context, op.values[9:], lists, optional)


@register_op(
    "DecodeCSV", "OUT_TYPE", field_delim=",", use_quote_delim=True, na_value="", select_cols=()
)
def _decode_csv(op: Op) -> Result:
    records, *defaults = op.values
    if len(op.raw("field_delim")) != 1 or any(x.shape not in ((), (0,), (1,)) for x in defaults):
        op.refuse("the delimiter must be one byte, and each default must hold at most one value")
    settings = {
        "types": op.attrs["OUT_TYPE"],
        "delimiter": op.raw("field_delim"),
        "quotes": op.attrs["use_quote_delim"],
        "missing": op.raw("na_value"),
        "columns": op.attrs["select_cols"],
    }
    types = [(dtype, records.shape) for dtype in op.attrs["OUT_TYPE"]]
    return list(op.b.host("csv.parse", op.values, types, settings))
