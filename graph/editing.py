"""Tools for passes, which write nodes whose types they already know. Front ends use `Builder`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .ir import Graph, Node, Value
from .rewrite import rewrite
from .sizes import Dim

# These only rearrange or repeat the elements of their one operand.
MOVES = frozenset({"reshape", "transpose", "broadcast"})


class Editor:
    """Appends nodes to `nodes`. It leaves out idle moves, and merges consecutive ones."""

    def __init__(self, origin: str = "") -> None:
        self.nodes: list[Node] = []
        self.origin = origin
        self.producers: dict[Value, Node] = {}

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def emit(
        self, op: str, inputs: Sequence[Value], shape: Sequence[Dim], dtype: str = "", **attrs: Any
    ) -> Value:
        """The result has the dtype of the first operand, unless `dtype` is given."""
        result = Value(dtype or inputs[0].dtype, tuple(shape))
        self.append(Node(op, tuple(inputs), (result,), attrs, self.origin))
        return result

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        if x.shape != tuple(shape) and (node := self.producers.get(x)) and node.op == "reshape":
            (x,) = node.inputs
        return x if x.shape == tuple(shape) else self.emit("reshape", [x], shape)

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if x.shape == tuple(shape) else self.emit("broadcast", [x], shape)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        if (
            list(perm) != sorted(perm)
            and (node := self.producers.get(x))
            and node.op == "transpose"
        ):
            (x,), perm = node.inputs, [node.attrs["perm"][axis] for axis in perm]
        if list(perm) == sorted(perm):
            return x
        return self.emit("transpose", [x], [x.shape[axis] for axis in perm], perm=tuple(perm))

    def number(self, x: Value) -> Any:
        """The number that all of a value's elements are, if it is a constant. Otherwise None."""
        node = self.producers.get(x)
        while node and node.op in MOVES:
            node = self.producers.get(node.inputs[0])
        if node is None or node.op != "constant" or not (array := node.attrs["value"]).size:
            return None
        return array.flat[0] if (array == array.flat[0]).all() else None

    def replacement(self, node: Node) -> Value | None:
        """For `edit`: a value that takes the place of the node's result, or None to keep it."""
        raise NotImplementedError

    def edit(self, graph: Graph) -> Graph:
        def rule(node: Node, nodes: list[Node]) -> Sequence[Value]:
            self.nodes, self.origin = nodes, node.origin
            if len(node.outputs) == 1 and (result := self.replacement(node)) is not None:
                return [result]
            self.append(node)
            return node.outputs

        return rewrite(graph, rule)
