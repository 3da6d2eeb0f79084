"""Moves broadcasts of weights after the work on them, which conversion can then do once."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import primitives
from ....graph.ir import Graph, Node, Value
from ....graph.rewrite import rewrite
from ..weights import Weights
from .editing import emit, from_layer


class _Sinker:
    def __init__(self) -> None:
        self._weights = Weights()
        self._sources: dict[Value, Value] = {}  # of each broadcast of weights or constants

    def _on_sources(self, node: Node, nodes: list[Node]) -> Value | None:
        """The node's result before broadcasting, if all its operands are broadcast weights."""
        if not node.inputs or not all(x in self._sources for x in node.inputs):
            return None
        sources = [self._sources[x] for x in node.inputs]
        if not any(map(self._weights.reads_variables, sources)):
            return None
        if node.op == "broadcast":
            return sources[0]
        if node.op == "transpose":
            shape = [sources[0].shape[axis] for axis in node.attrs["perm"]]
            return emit(nodes, "transpose", sources, shape, **node.attrs)
        if node.op not in primitives.ELEMENTWISE:
            return None
        axes = zip(*(source.shape for source in sources), strict=True)
        common = tuple(next((dim for dim in dims if dim != 1), 1) for dims in axes)
        # An outer product may be far larger than the weights.
        if all(source.shape != common for source in sources):
            return None
        operands = [
            x if x.shape == common else emit(nodes, "broadcast", [x], common) for x in sources
        ]
        nodes.append(Node(node.op, tuple(operands), (Value(node.output.dtype, common),)))
        return nodes[-1].output

    def _shared_matrix(self, node: Node, nodes: list[Node]) -> Value | None:
        """The right operand of a batch of products, if it is the same weights for all."""
        if node.op != "matmul" or node.inputs[1].rank == 2:
            return None
        right = node.inputs[1]
        source = self._sources.get(right, right)
        if (
            source not in self._weights
            or source.shape != (1,) * (right.rank - 2) + right.shape[-2:]
        ):
            return None
        return emit(nodes, "reshape", [source], source.shape[-2:])

    def __call__(self, node: Node, nodes: list[Node]) -> Sequence[Value]:
        new: list[Node] = []
        if (small := self._on_sources(node, new)) is not None:
            new.append(Node("broadcast", (small,), node.outputs))
        elif (matrix := self._shared_matrix(node, new)) is not None:
            new.append(Node("matmul", (node.inputs[0], matrix), node.outputs))
        else:
            new.append(node)
        for each in from_layer(node.origin, new):
            nodes.append(each)
            self._weights.add(each)
            if each.op == "broadcast" and each.inputs[0] in self._weights:
                self._sources[each.output] = each.inputs[0]
        return node.outputs


def sink_broadcasts(graph: Graph) -> Graph:
    return rewrite(graph, _Sinker())
