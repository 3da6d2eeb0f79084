"""A graph's signatures, under the names and shapes that the config gives them."""

from __future__ import annotations

from collections.abc import Mapping

from ....base.errors import ModelError, printable
from ....base.names import natural_order
from ....formats.saved_model.signatures import flatten_tensors
from ....formats.tensors import dtype_name, shape_from_proto
from ....protos import tensorflow_pb2 as pb
from ...naming import Naming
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


def read_signature(
    proto: pb.SignatureDef, nodes: Mapping[str, TfNode], producer: int, naming: Naming
) -> GraphSignature:
    def renamed(infos: Mapping[str, pb.TensorInfo]) -> list[tuple[str, str, pb.TensorInfo]]:
        flat = flatten_tensors(infos)
        named = zip(naming.renamed(flat), flat, flat.values(), strict=True)
        # So that a rebuilt model, whose layers have other numbers, keeps its order.
        return sorted(named, key=lambda each: natural_order(each[0]))

    def read_input(new: str, old: str, info: pb.TensorInfo) -> Input:
        ref, shape, likely_rank = parse_ref(info.name), shape_from_proto(info.tensor_shape), None
        node = nodes.get(ref.node)
        is_placeholder = node is not None and node.op.startswith("Placeholder")
        # A signature that was written by hand may say less than its placeholder.
        if node and is_placeholder and (shape is None or not info.HasField("tensor_shape")):
            shape = placeholder_shape(node, producer)
        elif node and not info.HasField("tensor_shape"):
            shape, likely_rank = recorded_shape(node, ref.place), 0
        elif node and shape == () and is_ambiguous(node, producer):
            shape, likely_rank = None, 0
        # An inner tensor's shape comes from the ops before it, which are cut off.
        if (given := naming.shape(old, new, shape if is_placeholder else None)) is not None:
            shape, likely_rank = given, None
        return Input(ref, dtype_name(info.dtype), shape, proto.defaults.get(old), likely_rank)

    return GraphSignature(
        {each[0]: read_input(*each) for each in renamed(proto.inputs)},
        {new: parse_ref(info.name) for new, _, info in renamed(proto.outputs)},
    )


def check_types(signature: GraphSignature, nodes: Mapping[str, TfNode]) -> None:
    """Refuses a signature that TensorFlow could never feed, as one written by hand may be."""
    for name, each in signature.inputs.items():
        node = nodes.get(each.ref.node)
        if node is None or not node.op.startswith(("Placeholder", "Const", "Identity")):
            continue
        actual = node.attrs.get("dtype", node.attrs.get("T"))
        if isinstance(actual, str) and actual != each.dtype:
            problem = (
                f"the input {name!r} is declared as {each.dtype}, but the graph takes {actual}"
            )
            raise ModelError(printable(problem))
