"""The type and shape of a tensor that a cut feeds. A graph declares them only for placeholders."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

from ....base.errors import ModelError, printable
from ....formats.dtypes import type_named
from ....protos import tensorflow_pb2 as pb
from ..tf_graph import Ref, TfNode, parse_ref
from .cuts import placeholders_before
from .ranks import RankFinder, Trial
from .reader import placeholder_shape, recorded_shape
from .records import GraphSignature, Input, Sizes

# The attributes that give the type of an op's outputs, the more particular ones first.
_OUTPUT_TYPES = ("component_types", "output_types", "Tout", "dtype", "DstT", "out_type", "T")
_OUTPUT_SHAPES = ("output_shapes", "shapes")


def fill_types(
    signature: pb.SignatureDef,
    meta_graph: pb.MetaGraphDef,
    nodes: Mapping[str, TfNode],
    attempt: Callable[[GraphSignature], Trial],
) -> None:
    """Completes the inputs that have no type."""
    for name, info in signature.inputs.items():
        if info.dtype:
            continue
        ref = parse_ref(info.name)
        node = nodes[ref.node]
        traced = None
        if not node.op.startswith("Placeholder"):
            traced = _traced(ref, meta_graph, nodes, attempt)
        elif ref.place:
            raise ModelError(printable(f"source.inputs: the graph has no tensor {name!r}"))
        dtype, shape = traced or (_declared_type(ref, nodes), _declared_shape(node, ref.place))
        if dtype is None:
            problem = f"source.inputs: the type of {name!r} is unknown. Feed a tensor that reads it"
            raise ModelError(printable(problem))
        info.dtype = type_named(dtype).number  # type: ignore[assignment]  # enums are ints
        if shape is not None:
            dims = [pb.TensorShapeProto.Dim(size=-1 if size is None else size) for size in shape]
            info.tensor_shape.CopyFrom(pb.TensorShapeProto(dim=dims))


def _traced(
    ref: Ref,
    meta_graph: pb.MetaGraphDef,
    nodes: Mapping[str, TfNode],
    attempt: Callable[[GraphSignature], Trial],
) -> tuple[str, Sizes] | None:
    """What the ops before the cut would give, if they convert."""
    producer = meta_graph.graph_def.versions.producer
    inputs = {
        name: Input(Ref(name), node.attrs.get("dtype", ""), placeholder_shape(node, producer))
        for name in placeholders_before(meta_graph, f"{ref.node}:{ref.place}")
        if (node := nodes[name])
    }
    with contextlib.suppress(ModelError):
        return attempt(RankFinder(GraphSignature(inputs, {"": ref}), attempt).settled({})).outputs[
            0
        ]
    return None


def _declared_type(ref: Ref, nodes: Mapping[str, TfNode]) -> str | None:
    """The type that a tensor's readers take, or else that its own node names."""
    for node in nodes.values():
        # T is not the type of the first input of these.
        is_plain = not node.op.startswith(("Select", "Concat", "Split", "Fill", "OneHot", "Tensor"))
        found = node.attrs.get("SrcT", node.attrs.get("T")) if node.inputs[:1] == [ref] else None
        if is_plain and isinstance(found, str):
            return found
    attrs = nodes[ref.node].attrs
    found = next((attrs[name] for name in _OUTPUT_TYPES if name in attrs), None)
    if isinstance(found, tuple):
        found = found[ref.place] if ref.place < len(found) else None
    return found if isinstance(found, str) else None


def _declared_shape(node: TfNode, place: int) -> Sizes | None:
    if node.op.startswith("Placeholder"):
        return None  # the reader of signatures knows how to take theirs
    shapes = next((node.attrs[name] for name in _OUTPUT_SHAPES if name in node.attrs), ())
    declared: Sizes | None = shapes[place] if place < len(shapes) else None
    return recorded_shape(node, place) if declared is None else declared
