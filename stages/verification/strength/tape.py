"""Records one run of a cell, and goes back over it to find each weight's effect on the outputs.

The outputs get random signs, in units of the tolerance, and their gradient is carried back. So one
pass tells, for every tensor at once, how far noise of the tensor's own size would move an output.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....graph import dtypes, kernels
from ....graph.dtypes import Array
from ....graph.ir import Cell, Graph, Node, Value
from ....graph.sizes import evaluate, evaluate_shape
from .pullbacks import NOTICED, NodeRun, Pullback, Scrutiny, pullback_of, real

# Effects are in units of the default tolerance, so that loosening it hides no weak input.
_RESOLUTION = 1e-4
_LEAST_NOISE = 0.1  # a bias of zeros can be wrong too
_PEAK = 3  # the largest of many changes, over their root mean square
# A longer run is not measured, as its record would take gigabytes.
_MAX_STEPS = 400_000
_MAX_ELEMENTS = 1 << 30

Gradients = list[Array | None]


def holds_weights(dtype: str, shape: Sequence[object]) -> bool:
    """Whether a variable has floats, or is a quantised matrix."""
    return dtype in dtypes.FLOATS or (dtype in dtypes.SMALL and len(shape) > 1)


class Dependence:
    """Which of a cell's values are independent of its inputs, and which depend on weights."""

    def __init__(self, cell: Cell) -> None:
        self.fixed: dict[Value, frozenset[str]] = {}  # on no input, and on these variables
        self.weighted: set[Value] = set()  # on some weights, perhaps
        for node in cell.graph.walk():
            is_variable = node.op == "variable"
            if is_variable or (
                node.op in kernels.COMPUTABLE and all(v in self.fixed for v in node.inputs)
            ):
                own = [node.attrs["name"]] if is_variable else []
                names = frozenset(own).union(*(self.fixed[v] for v in node.inputs))
                self.fixed.update(dict.fromkeys(node.outputs, names))
            is_weight = is_variable and holds_weights(node.output.dtype, node.output.shape)
            if is_weight or node.graphs or not self.weighted.isdisjoint(node.inputs):
                self.weighted.update(node.outputs, *(graph.inputs for graph in node.graphs))


def _squares(array: Array) -> float:
    """The sum of the squares of the finite elements."""
    total = float(np.vdot(array, array))
    if not math.isfinite(total):
        total = float(np.square(array[np.isfinite(array)], dtype=np.float64).sum())
    return total


def _sample(array: Any) -> Any:
    """Some elements from all over an array, which may be a huge view."""
    return real(array[(*(slice(None, None, -(-size // 61)) for size in array.shape), ...)])


def _mean_square(array: Array) -> float:
    some = _sample(array)
    return _squares(some) / some.size or _squares(real(array)) / array.size


def _noise_effect(step: NodeRun, index: int) -> Pullback | None:
    """From the result's gradient to the squared effect of noise in a fixed operand."""
    op, weights = step.node.op, step.operands[index]
    if not all(array.size for array in (*step.operands, step.result)):
        return None
    if op in ("matmul", "conv"):  # without the weights' gradient, which is a product as large
        terms = (
            math.prod(step.operands[1].shape[:-1]) if op == "conv" else step.operands[0].shape[-1]
        )
        noise = _mean_square(weights) or _LEAST_NOISE**2
        power = terms * noise * _mean_square(step.operands[1 - index])
        return lambda g: power * _squares(g)
    is_table = op in ("gather", "dynamic_slice") and index == 0
    pullback: Pullback | None = (lambda g: g) if is_table else pullback_of(step, index)
    if pullback is None:
        return None
    noise = max(_mean_square(step.result if is_table else weights), _LEAST_NOISE**2)
    return lambda *g: noise * _squares(pullback(*g))


class Tape:
    """Reverse-mode differentiation. Give `watch` to an interpreter, then ask for `effects`."""

    def __init__(
        self, cell: Cell, dependence: Dependence, sizes: Mapping[str, int], scrutiny: Scrutiny
    ) -> None:
        self._graph, self._sizes, self._scrutiny = cell.graph, sizes, scrutiny
        self._fixed, self._weighted = dependence.fixed, dependence.weighted
        self._steps: dict[Node, list[Any]] = defaultdict(list)
        self._runs: Counter[Node] = Counter()
        self._steps_left, self._elements_left = _MAX_STEPS, _MAX_ELEMENTS
        self._gradients: dict[Value, Array] = {}
        self._squared: dict[str, float] = defaultdict(float)

    @property
    def _is_full(self) -> bool:
        return min(self._steps_left, self._elements_left) < 0

    def watch(self, node: Node, operands: list[Array], results: list[Array]) -> None:
        self._runs[node] += 1
        if not self._is_recorded(node) or self._is_full:
            return
        self._steps_left -= 1
        self._elements_left -= results[0].size
        if node.graphs:
            self._steps[node].append(self._course(node, operands))
            return
        step = NodeRun(node, operands, results[0], self._sizes, self._scrutiny)
        self._steps[node].append(
            [
                (value, (self.weight_effect if value in self._fixed else pullback_of)(step, index))
                for index, value in enumerate(node.inputs)
                if value in self._weighted
            ]
        )

    def weight_effect(self, step: NodeRun, index: int) -> Pullback | None:
        return _noise_effect(step, index)

    def _is_recorded(self, node: Node) -> bool:
        return any(v in self._weighted and v not in self._fixed for v in node.outputs[:1])

    def _course(self, node: Node, operands: list[Array]) -> Any:
        """The branch that a `cond` took, or the iterations that a loop made."""
        if node.op == "cond":
            return node.attrs["then" if operands[0] else "otherwise"]
        if node.op == "while":
            return range(sum(self._runs.pop(first, 0) for first in node.attrs["body"].nodes[:1]))
        iterations = range(evaluate(node.attrs["length"], self._sizes))
        iterations = iterations[::-1] if node.attrs["reverse"] else iterations
        return iterations[: max(0, int(operands[0]))] if node.attrs["bounded"] else iterations

    def effects(self, outputs: Sequence[Array]) -> dict[str, float]:
        """Each variable's effect on the outputs, in tolerances. Those without one are absent."""
        random = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            self.go_back([self._seed(output, random) for output in outputs])
        return {name: math.sqrt(total) for name, total in self._squared.items()}

    def go_back(self, seeds: Gradients) -> None:
        """Carries these gradients of the outputs to every `weight_effect`."""
        if not self._is_full:
            with np.errstate(all="ignore"):
                self._back(self._graph, seeds)

    def _seed(self, output: Array, random: np.random.Generator) -> Array | None:
        signs = random.integers(0, 2, output.shape, np.int8).astype(np.float32) * 2 - 1
        if dtypes.name_of(output.dtype) not in dtypes.FLOATS:
            return np.asarray(signs * NOTICED) if self._scrutiny.decisions else None
        share = max(1, math.sqrt(output.size) / _PEAK)
        return np.asarray(np.nan_to_num(signs / (_RESOLUTION * share * (1 + np.abs(real(output))))))

    def _add(self, values: Sequence[Value], gradients: Gradients) -> None:
        for value, gradient in zip(values, gradients, strict=True):
            if gradient is None or value not in self._weighted:
                continue
            if value in self._fixed:
                self._credit(value, _LEAST_NOISE**2 * _squares(gradient))
                continue
            if not math.isfinite(gradient.sum()):
                gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
            earlier = self._gradients.get(value)
            self._gradients[value] = np.asarray(gradient if earlier is None else earlier + gradient)

    def _credit(self, value: Value, squared: float) -> None:
        for name in self._fixed[value]:
            self._squared[name] += squared

    def _zeros(self, value: Value) -> Array:
        return np.zeros(evaluate_shape(value.shape, self._sizes), np.float32)

    def _back(self, graph: Graph, seeds: Gradients) -> Gradients:
        """Back-propagates through the graph's latest run, and gives its inputs' gradients."""
        self._add(graph.outputs, seeds)
        for node in filter(self._is_recorded, reversed(graph.nodes)):
            step = self._steps[node].pop()
            given = [self._gradients.pop(value, None) for value in node.outputs]
            if node.op == "cond":
                self._back(step, given)
            elif node.graphs:
                self._back_loop(node, step, given)
            elif any(g is not None for g in given):
                pairs = zip(node.outputs, given, strict=True)
                filled = [self._zeros(value) if g is None else g for value, g in pairs]
                for value, pullback in step:
                    if pullback and value in self._fixed:
                        self._credit(value, pullback(*filled))
                    elif pullback:
                        self._add([value], [pullback(*filled)])
        return [self._gradients.pop(value, None) for value in graph.inputs]

    def _back_loop(self, node: Node, iterations: range, given: Gradients) -> None:
        count, is_scan = node.attrs.get("carries", len(given)), node.op == "scan"
        operands = node.inputs[node.attrs.get("bounded", 0) :]
        carries, ys = given[:count], given[count:]
        xs = [self._zeros(x) if x in self._weighted else None for x in operands[count:]]
        for iteration in reversed(iterations):
            rows = [None if y is None else y[iteration, ...] for y in ys]
            found = self._back(node.attrs["body"], [*carries, *rows])[is_scan:]
            carries = found[:count]
            for x, row in zip(xs, found[count:], strict=True):
                if x is not None and row is not None:
                    x[iteration, ...] = row
        self._add(operands, [*carries, *xs])
