"""Runs a cell node by node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from ...base.errors import InputError
from ...graph import dtypes, host, kernels
from ...graph.denormals import Flushing
from ...graph.dtypes import Array
from ...graph.ir import Cell, Constraint, Graph, Node, PartError, Value, failed_check
from ...graph.primitives import PRODUCTS
from ...graph.sizes import Size, evaluate, evaluate_shape
from ..buffered import BufferedInstance
from ..cancellation import stop_if_cancelled
from ..interface import Buffers, Sizes, Variables
from .blas import blas_threads

Values = dict[Value, Array]
# Is told of each node that has run, with its operands and results. Inner nodes come first.
Watch = Callable[[Node, list[Array], list[Array]], None]


class Interpreter:
    target = "numpy"

    def __init__(
        self, cell: Cell, variables: Variables, watch: Watch | None = None, threads: int = 0
    ) -> None:
        """`threads` limits those of its matrix products. With 0, NumPy decides."""
        self.cell, self._watch = cell, watch
        self._threads = threads if any(node.op in PRODUCTS for node in cell.graph.walk()) else 0
        self._variables = {name: variables(name) for name in cell.variables}
        self._host = {
            node: host.factory_of(node.attrs["function"])(**dict(node.attrs["settings"]))
            for node in cell.graph.walk()
            if node.op == "host"
        }
        self._kernels = {
            node: kernels.prepare(node)
            for node in cell.graph.walk()
            if node.op in kernels.COMPUTABLE
        }
        self._constraints: dict[str, list[tuple[Constraint, list[str]]]] = {}
        for constraint in cell.constraints:
            for name in constraint.symbols:
                self._constraints.setdefault(name, []).append((constraint, constraint.symbols))
        self._last_uses = _last_uses(cell.graph)

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        return self.run_binding(inputs, dict(sizes))

    def run_binding(self, inputs: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
        """Like `run`, and adds to `sizes` the symbols that the cell's nodes bind."""
        limit = blas_threads(self._threads) if self._threads else nullcontext()
        with np.errstate(all="ignore"), Flushing(), limit:
            results = self._graph(self.cell.graph, inputs, {}, sizes)
        return [np.array(result, order="C") for result in results]

    def bind(self, sizes: Sizes) -> Buffers:
        return BufferedInstance(self, self.cell, sizes)

    def _graph(
        self, graph: Graph, inputs: Sequence[Array], values: Values, sizes: dict[str, int]
    ) -> list[Array]:
        values.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            operands = [values[value] for value in node.inputs]
            if node in self._kernels:
                results = self._kernels[node](operands, sizes)
            else:
                results = getattr(self, f"_run_{node.op}")(node, operands, values, sizes)
            if self._watch:
                self._watch(node, [values[value] for value in node.inputs], results)
            values.update(zip(node.outputs, results, strict=True))
            for value in self._last_uses.get(node, ()):
                del values[value]
        return [values[value] for value in graph.outputs]

    def _bind(
        self, node: Node, types: Sequence[Value], arrays: Sequence[Array], sizes: dict[str, int]
    ) -> None:
        if not (names := node.attrs["binds"]):
            return
        for name in names:
            # What an earlier iteration of a loop bound after this node is out of date now.
            if name in sizes:
                for stale in list(sizes)[list(sizes).index(name) :]:
                    del sizes[stale]
        for value, array in zip(types, arrays, strict=True):
            for dim, actual in zip(value.shape, array.shape, strict=True):
                if isinstance(dim, Size) and dim.name is not None and dim.name in names:
                    sizes[dim.name] = actual
        for name in names:
            for constraint, needed in self._constraints.get(name, ()):
                if all(symbol in sizes for symbol in needed):
                    constraint.check(sizes)

    def _run_variable(self, node: Node, *_: object) -> list[Array]:
        return [self._variables[node.attrs["name"]]]

    def _run_check(self, node: Node, operands: list[Array], *_: object) -> list[Array]:
        if not operands[0].all():
            raise failed_check(node.attrs["message"], node)
        return []

    def _run_host(
        self, node: Node, operands: list[Array], values: Values, sizes: dict[str, int]
    ) -> list[Array]:
        try:
            given = self._host[node](*operands)
        except InputError as error:
            raise PartError(str(error), node) from error
        results = [
            np.asarray(array, dtypes.to_numpy(value.dtype))
            for array, value in zip(given, node.outputs, strict=True)
        ]
        self._bind(node, node.outputs, results, sizes)
        for array, value in zip(results, node.outputs, strict=True):
            # Compiled segments trust the declared shapes.
            if array.shape != evaluate_shape(value.shape, sizes):
                raise PartError(
                    f"{node.attrs['function']} gave the shape {list(array.shape)} for these "
                    f"inputs, but the model needs {list(evaluate_shape(value.shape, sizes))}",
                    node,
                )
        return results

    def _run_scan(
        self, node: Node, operands: list[Array], values: Values, sizes: dict[str, int]
    ) -> list[Array]:
        count, length = node.attrs["carries"], evaluate(node.attrs["length"], sizes)
        steps = range(length)[:: -1 if node.attrs["reverse"] else 1]
        if node.attrs["bounded"]:
            steps = steps[: max(0, int(operands.pop(0)))]
        carries, xs = operands[:count], operands[count:]
        ys = [dtypes.zeros(evaluate_shape(y.shape, sizes), y.dtype) for y in node.outputs[count:]]
        for step in steps:
            stop_if_cancelled()
            arguments = [np.array(step, np.int64), *carries, *(x[step, ...] for x in xs)]
            results = self._graph(node.attrs["body"], arguments, values, sizes)
            carries = results[:count]
            for y, row in zip(ys, results[count:], strict=True):
                y[step, ...] = row
        return [*carries, *ys]

    def _run_while(
        self, node: Node, carries: list[Array], values: Values, sizes: dict[str, int]
    ) -> list[Array]:
        while True:
            stop_if_cancelled()
            self._bind(node, node.outputs, carries, sizes)
            if not self._graph(node.attrs["test"], carries, values, sizes)[0]:
                return carries
            carries = self._graph(node.attrs["body"], carries, values, sizes)

    def _run_cond(
        self, node: Node, operands: list[Array], values: Values, sizes: dict[str, int]
    ) -> list[Array]:
        results = self._graph(node.attrs["then" if operands[0] else "otherwise"], [], values, sizes)
        self._bind(node, node.outputs, results, sizes)
        return results


def _last_uses(graph: Graph) -> dict[Node, list[Value]]:
    """For each top-level node, the values that can be freed after it."""
    last = {value: node for node in graph.nodes for value in node.operands}
    kept = set(graph.outputs)
    freed: dict[Node, list[Value]] = {}
    for value, node in last.items():
        if value not in kept:
            freed.setdefault(node, []).append(value)
    return freed
