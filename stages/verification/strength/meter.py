"""Counts the reference's work, and stops a generated call that is too slow or too large.

Work is counted and not timed, so that every machine makes the same trials. A unit is about one
operation on one element.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

from ....base.errors import InputError
from ....graph import sizes
from ....graph.dtypes import Array
from ....graph.ir import Cell, Node

_NODE_WORK = 20_000
_PRODUCTS_PER_UNIT = 25
_USUAL_ITERATIONS = 200
_MAX_ELEMENTS = 1 << 25  # of a value whose size follows from the numbers in an input


class Meter:
    """Counts the work of one call. `patience` limits that of a call with a very long loop."""

    def __init__(self, patience: float | None) -> None:
        self.work, self._patience, self._iterations = 0, patience, 0
        self._bound: dict[str, int] = {}

    def watch(self, cell: Metered, node: Node, operands: list[Array], results: list[Array]) -> None:
        self.work += _NODE_WORK + (results[0].size if results and results[0].base is None else 0)
        if node.op in ("matmul", "conv"):
            left, right = (operand.shape for operand in operands)
            terms = left[-1] if node.op == "matmul" else math.prod(right[:-1])
            self.work += results[0].size * terms // _PRODUCTS_PER_UNIT + operands[1].size
        if self._patience is None:
            return
        self._iterations += node in cell.loop_starts
        if self._iterations > _USUAL_ITERATIONS and self.work > self._patience:
            raise InputError("a loop does not end on these inputs")
        if names := node.attrs.get("binds"):
            for value, result in zip(node.outputs, results, strict=True):
                axes = zip(map(str, value.shape), result.shape, strict=True)
                self._bound.update((name, size) for name, size in axes if name in names)
            self.check_sizes(cell, names)

    def check_sizes(self, cell: Metered, names: Iterable[str]) -> None:
        """Refuses sizes, computed from the inputs' values, that would make a huge tensor."""
        for name in self._bound.keys() & names:
            for count, symbols in cell.counts.get(name, ()):
                values = {symbol: self._bound.get(symbol, 1) for symbol in symbols}
                if sizes.evaluate(count, values) > _MAX_ELEMENTS:
                    raise InputError("these inputs ask for too large a size")


class Metered:
    """A cell's loops and tensor sizes, which the `Meter` watches."""

    def __init__(self, cell: Cell) -> None:
        self._graph = cell.graph
        loops = (node for node in cell.graph.walk() if node.op == "while")
        self.loop_starts = {node for loop in loops for node in loop.attrs["body"].nodes[:1]}

    @cached_property
    def counts(self) -> dict[str, list[tuple[sizes.Dim, list[str]]]]:
        """For each size symbol, the element counts that depend on it, with their symbols."""
        counts: dict[str, list[tuple[sizes.Dim, list[str]]]] = {}
        for shape in {value.shape for node in self._graph.walk() for value in node.outputs}:
            symbols = sizes.symbols(shape)
            for symbol in symbols:
                counts.setdefault(symbol, []).append((sizes.product(shape), symbols))
        return counts
