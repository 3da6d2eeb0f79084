"""Finds the signatures that treat each element alike, whatever shape their input is given.

TensorFlow Serving checks no shapes, and its first example sends `half_plus_two` another than it
declares. A cell cannot tell such a function from one that slices or sums an axis of size 1.
"""

from __future__ import annotations

from ....protos import tensorflow_pb2 as pb

_OPS = frozenset(
    {"Placeholder", "Const", "VariableV2", "VarHandleOp", "ReadVariableOp", "Identity", "NoOp"}
    | {"Add", "AddV2", "Sub", "Mul", "RealDiv", "Pow", "Maximum", "Minimum", "Cast", "Neg", "Abs"}
    | {"Square", "Sqrt", "Rsqrt", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Relu"}
    | {"PartitionedCall", "StatefulPartitionedCall"}
)


def elementwise_signatures(meta_graph: pb.MetaGraphDef) -> list[str]:
    graph = meta_graph.graph_def
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}

    def is_elementwise(signature: pb.SignatureDef) -> bool:
        seen = {each.name.partition(":")[0] for each in signature.inputs.values()}
        pending = [each.name for each in signature.outputs.values()]
        while pending:
            name = pending.pop().lstrip("^").partition(":")[0]
            if name in seen:
                continue
            seen.add(name)
            if name in nodes:
                parts = [nodes[name]]
                pending += nodes[name].input
            else:
                parts = list(functions[name].node_def) if name in functions else [pb.NodeDef()]
            if any(node.op not in _OPS for node in parts):
                return False
            pending += [node.attr["f"].func.name for node in parts if "f" in node.attr]
        return True

    signatures = meta_graph.signature_def.items()
    return sorted(
        name for name, each in signatures if len(each.inputs) == 1 and is_elementwise(each)
    )
