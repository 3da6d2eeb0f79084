"""`TensorFlowOpLayer`: one node of a graph, as TensorFlow 1.14 to 2.3 put it between layers.

This is the only module of the Keras front end that uses TensorFlow's.
"""

from __future__ import annotations

import base64
from typing import Any

from ....formats.tensors import dtype_name
from ....graph.ir import Value
from ....protos import tensorflow_pb2 as pb
from ...tensorflow.standalone import convert_op, draws_random
from ..layer import Layer
from ..nests import leaves
from ..registry import register_layer
from ..releases import Rule
from .table import tensor

# The kinds of attribute, in the JSON form of a protocol buffer.
_DECODERS: dict[str, Any] = {
    "b": bool,
    "i": int,
    "f": float,
    "s": lambda text: base64.b64decode(text).decode(errors="surrogateescape"),
    "type": lambda name: dtype_name(pb.DataType.Value(name)),
}


def _attribute(layer: Layer, name: str, given: dict[str, Any]) -> Any:
    ((kind, value),) = given.items()
    if kind == "list":
        return tuple(_attribute(layer, name, {k: x}) for k, items in value.items() for x in items)
    if kind not in _DECODERS:
        layer.refuse(f"the attribute {name} is a {kind}, which is not supported")
    return _DECODERS[kind](value)


@register_layer("TensorFlowOpLayer", "node_def", constants=None)
def _node(layer: Layer, inputs: Any) -> Any:
    node, operands = layer.config["node_def"], leaves(inputs)
    if draws_random(node["op"]):
        layer.refuse(f"{node['op']} draws random numbers, so its results cannot be verified")
    given = {name: x for name, x in node.get("attr", {}).items() if not name.startswith("_")}
    attrs = {name: _attribute(layer, name, x) for name, x in given.items()}
    # The constants are plain numbers. In an op with one type, they have that type.
    dtype = attrs["T"] if attrs.keys() == {"T"} and not node["op"].startswith("Select") else None
    for place, constant in sorted(
        (int(k), x) for k, x in (layer.config["constants"] or {}).items()
    ):
        operands.insert(place, tensor(layer.b, constant, dtype))
    if node["op"] == "Mean" and operands[0].dtype in ("int8", "uint8", "int16", "uint16"):
        layer.depends_on(Rule.MEAN_WRAPS)
    result = convert_op(layer.b, node["op"], *operands, **attrs)
    results = leaves(list(result.values()) if isinstance(result, dict) else result)
    if not isinstance(results[0], Value):
        layer.refuse(f"{node['op']} gives no real tensor")
    results = [y for y in results if isinstance(y, Value)]
    return results if len(results) > 1 else results[0]
