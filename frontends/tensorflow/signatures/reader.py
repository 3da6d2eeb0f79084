"""A graph's signatures, under the names and shapes that the config gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....base.errors import ConfigError, listed, printable
from ....base.names import alias_of, matching_patterns, natural_order
from ....formats.saved_model.signatures import flatten_tensors
from ....formats.tensors import dtype_name, shape_from_proto
from ....protos import tensorflow_pb2 as pb
from ..tf_graph import TfNode, parse_ref
from .records import GraphSignature, Input, Sizes

# Up to this version of GraphDef, a Placeholder wrote any shape with an unknown size as [].
_LAST_AMBIGUOUS_PRODUCER = 21


def recorded_shape(node: TfNode, place: int) -> Sizes | None:
    """The shape that the exporter noted for one output of a node."""
    noted = node.proto.attr.get("_output_shapes") if node.proto else None
    shapes = noted.list.shape if noted else ()
    return shape_from_proto(shapes[place]) if place < len(shapes) else None


def is_ambiguous(node: TfNode, producer: int) -> bool:
    """Whether a node is a placeholder that may be a scalar, or of any shape."""
    is_old = node.op == "Placeholder" and producer <= _LAST_AMBIGUOUS_PRODUCER
    return is_old and not node.attrs.get("shape") and recorded_shape(node, 0) is None


def placeholder_shape(node: TfNode, producer: int) -> Sizes | None:
    shape: Sizes | None = node.attrs.get("shape")
    if shape is None or (not shape and producer <= _LAST_AMBIGUOUS_PRODUCER):
        return recorded_shape(node, 0) if node.op == "Placeholder" else shape
    return shape


class SignatureReader:
    """Reads signatures, and collects what is wrong with the options that refer to them."""

    def __init__(
        self,
        nodes: Mapping[str, TfNode],
        producer: int,
        shapes: Mapping[str, Sequence[int | None]],
        aliases: Mapping[str, str],
    ) -> None:
        self._nodes, self._producer, self._shapes, self._aliases = nodes, producer, shapes, aliases
        self._unused = {f"shapes: {name!r}" for name in shapes}
        self._unused |= {f"aliases: {pattern!r}" for pattern in aliases}
        self._seen: dict[str, None] = {}
        self._problems: list[str] = []

    def read(self, defined: Mapping[str, pb.SignatureDef]) -> dict[str, GraphSignature]:
        found = {name: self._signature(proto) for name, proto in defined.items()}
        self._problems += [
            f"{option} matches none of {list(self._seen)}" for option in sorted(self._unused)
        ]
        if self._problems:
            problems = map(printable, dict.fromkeys(self._problems))
            raise ConfigError(listed("the source's options do not fit its signatures:", problems))
        return found

    def _signature(self, proto: pb.SignatureDef) -> GraphSignature:
        return GraphSignature(
            {
                new: replace(self._input(new, old, info), default=proto.defaults.get(old))
                for new, (old, info) in self._renamed(proto.inputs).items()
            },
            {new: parse_ref(info.name) for new, (_, info) in self._renamed(proto.outputs).items()},
        )

    def _renamed(self, infos: Mapping[str, pb.TensorInfo]) -> dict[str, tuple[str, pb.TensorInfo]]:
        renamed: dict[str, tuple[str, pb.TensorInfo]] = {}
        for old, info in flatten_tensors(infos).items():
            matches = matching_patterns(old, self._aliases)
            self._unused -= {f"aliases: {pattern!r}" for pattern in matches}
            self._seen[old] = None
            new = alias_of(old, self._aliases)
            if new in renamed:
                self._problems.append(
                    f"aliases: {renamed[new][0]!r} and {old!r} both become {new!r}"
                )
            renamed[new] = old, info
        # So that a rebuilt model, whose layers have other numbers, keeps its order.
        return {name: renamed[name] for name in sorted(renamed, key=natural_order)}

    def _input(self, name: str, original: str, info: pb.TensorInfo) -> Input:
        ref, dtype = parse_ref(info.name), dtype_name(info.dtype)
        shape = shape_from_proto(info.tensor_shape)
        likely_rank = None
        node = self._nodes.get(ref.node)
        is_placeholder = node is not None and node.op.startswith("Placeholder")
        # A signature that was written by hand may say less than its placeholder.
        if node and is_placeholder and (shape is None or not info.HasField("tensor_shape")):
            shape = placeholder_shape(node, self._producer)
        elif node and shape == () and is_ambiguous(node, self._producer):
            shape, likely_rank = None, 0
        key = name if name in self._shapes else original
        if key not in self._shapes:
            return Input(ref, dtype, shape, likely_rank=likely_rank)
        self._unused.discard(f"shapes: {key!r}")
        # An inner tensor's shape comes from the ops before it, which are cut off.
        declared = shape if is_placeholder else None
        return Input(ref, dtype, self._narrowed(name, declared, self._shapes[key]))

    def _narrowed(self, name: str, declared: Sizes | None, given: Sequence[int | None]) -> Sizes:
        shape = tuple(None if size == -1 else size for size in given)
        if declared is None:
            return shape
        if len(declared) != len(shape) or any(
            None not in pair and pair[0] != pair[1] for pair in zip(declared, shape, strict=True)
        ):
            self._problems.append(f"shapes: {name!r} is {list(declared)}, not {list(shape)}")
            return declared
        return tuple(old if new is None else new for old, new in zip(declared, shape, strict=True))
