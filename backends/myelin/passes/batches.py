"""Finds out whether a cell treats the samples of a batch apart from one another.

Such a cell can run on a few samples at a time. Its intermediate results then stay in the cache and
take little memory, and threads need not meet until the end.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ....graph import sizes
from ....graph.ir import Cell, Graph, Node, Value
from ....graph.sizes import Dim, Shape, Size

# Smaller matrices stay in the cache however few rows they meet.
_LARGE_MATRIX = 8192


class Batches(NamedTuple):
    """A batch that may be cut into parts. It is the first axis of the cell's inputs and outputs."""

    symbol: str
    work: Dim  # scalar operations for one sample, roughly
    weights: Dim  # elements of large matrices that a part of the batch reads, whatever its size
    products: Dim  # the multiplications by those, for one sample


class _Mixes(Exception):
    """A result may depend on another sample, or on their number."""


class _Analysis:
    """Follows the batch axis through a graph. Its size may be a multiple of the batch size."""

    def __init__(self, symbol: str) -> None:
        self._symbol = symbol
        self._axes: dict[Shape, int | None] = {}
        # The terms of the sums in `Batches`, each as its factors.
        self.work, self.weights, self.products = (Counter[Shape]() for _ in range(3))

    def total(self, terms: Counter[Shape]) -> Dim:
        return sum(self._of_one(factors) * count for factors, count in terms.items())

    def _of_one(self, dims: Iterable[Dim]) -> Dim:
        return sizes.substitute(sizes.product(dims), {self._symbol: 1})

    def axis(self, value: Value) -> int | None:
        if value.shape not in self._axes:
            self._axes[value.shape] = self._find_axis(value)
        return self._axes[value.shape]

    def _find_axis(self, value: Value) -> int | None:
        found = [a for a, dim in enumerate(value.shape) if self._symbol in sizes.symbols([dim])]
        if not found:
            return None
        dim = value.shape[found[0]]
        if len(found) > 1 or dim != self._of_one([dim]) * sizes.symbol(self._symbol):
            raise _Mixes
        return found[0]

    def _keeps(self, node: Node, place: int, axis: int) -> bool:
        """Whether the node leaves the samples of one operand, along `axis`, apart and in order."""
        x, op, attrs = node.inputs[place], node.op, node.attrs
        if op in ("check", "while"):
            return True
        if op == "scan":
            return axis > 0 or place < attrs["bounded"] + attrs["carries"]
        result = node.outputs[0]
        moved = self.axis(result)
        if moved is None:
            return False
        if op == "reshape":
            return sizes.product(x.shape[:axis]) == sizes.product(result.shape[:moved])
        if result.shape[moved] != x.shape[axis] or op == "scatter":
            return False
        if op == "slice":
            return (moved, attrs["starts"][axis], attrs["steps"][axis]) == (axis, 0, 1)
        if op in ("conv", "pool"):
            return (place, axis) == (0, 0)
        if op == "matmul":
            return axis != x.rank - 1 - place
        if op in ("argsort", "fft"):
            return axis != x.rank - 1
        if op == "dynamic_update":
            return node.inputs[0].shape[axis] == node.inputs[1].shape[axis]
        along = attrs.get("axes", [attrs.get("axis")])
        return (op, place) == ("gather", 1) or axis not in along

    def _count(self, node: Node, iterations: Dim) -> None:
        depth: Dim = 1
        if node.op in ("matmul", "conv"):
            right = node.inputs[1].shape
            depth = sizes.product(right[:-1]) if node.op == "conv" else right[-2]
            large = sizes.bounds(depth * right[-1])[1] > _LARGE_MATRIX
            if large and self.axis(node.inputs[1]) is None:
                self.weights[iterations, *right] += 1
                self.products[iterations, depth, *node.output.shape] += 1
        if node.op not in ("broadcast", "reshape"):
            self.work[iterations, depth, *node.outputs[0].shape] += 1

    def visit(self, graph: Graph, iterations: Dim) -> None:
        for node in graph.nodes:
            plain = {name: x for name, x in node.attrs.items() if not isinstance(x, Graph)}
            if plain and self._symbol in sizes.symbols(Node("", (), (), plain).dims()):
                raise _Mixes
            axes = [self.axis(value) for value in node.inputs]
            if not all(a is None or self._keeps(node, place, a) for place, a in enumerate(axes)):
                raise _Mixes
            gives = [self.axis(value) is not None for value in node.outputs]
            if any(gives) and not node.graphs:
                # Only a broadcast brings the batch in, as it gives all samples the same.
                if node.op != "broadcast" and all(axis is None for axis in axes):
                    raise _Mixes
                self._count(node, iterations)
            for inner in node.graphs:
                self.visit(inner, iterations * node.attrs.get("length", 1))


@lru_cache(maxsize=1)  # the code for each target asks
def find_batches(cell: Cell) -> Batches | None:
    graph = cell.graph
    leading = [value.shape[0] for value in graph.outputs if value.rank]
    if not leading or not isinstance(leading[0], Size) or leading[0].name is None:
        return None
    symbol = leading[0].name
    for constraint in cell.constraints:
        # A part of the batch has to meet the constraints too.
        harmless = constraint.relation == ">=" and constraint.right in (0, 1)
        if symbol in constraint.symbols and not (harmless and constraint.left == leading[0]):
            return None
    analysis = _Analysis(symbol)
    try:
        if any(analysis.axis(value) != 0 for value in graph.outputs):
            return None
        if any(analysis.axis(value) not in (0, None) for value in graph.inputs):
            return None
        analysis.visit(graph, 1)
    except _Mixes:
        return None
    return Batches(
        symbol, *map(analysis.total, (analysis.work, analysis.weights, analysis.products))
    )
