"""Small tools for passes that write nodes whose types they already know."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....graph.builder import replaced
from ....graph.ir import Graph, Node, Value
from ....graph.sizes import Dim


def emit(
    nodes: list[Node], op: str, inputs: Sequence[Value], shape: Sequence[Dim], **attrs: Any
) -> Value:
    """Appends a node whose result has the dtype of its first operand."""
    result = Value(inputs[0].dtype, tuple(shape))
    nodes.append(Node(op, tuple(inputs), (result,), attrs))
    return result


def cut(nodes: list[Node], x: Value, axis: int, start: Dim, count: Dim) -> Value:
    starts, shape = replaced([0] * x.rank, axis, start), replaced(x.shape, axis, count)
    return emit(nodes, "slice", [x], shape, starts=starts, steps=(1,) * x.rank)


def broadcast_to(nodes: list[Node], x: Value, shape: Sequence[Dim]) -> Value:
    """Broadcasts `x` along new leading axes."""
    padded = emit(nodes, "reshape", [x], (1,) * (len(shape) - x.rank) + x.shape)
    return emit(nodes, "broadcast", [padded], shape)


def from_layer(origin: str, nodes: Sequence[Node]) -> list[Node]:
    """The nodes, with this origin for those that have none yet."""
    return [node if node.origin else replace(node, origin=origin) for node in nodes]


def count_uses(graph: Graph) -> Counter[Value]:
    uses = Counter(graph.outputs)
    for node in graph.walk():
        uses.update(node.inputs)
        uses.update(value for inner in node.graphs for value in inner.outputs)
    return uses
