"""Generates inputs at the scale that a model expects, by inverting its preprocessing.

Layers expect numbers near 1, and a normalisation, a rescaling or a logarithm brings real inputs
there. So the first layers' inputs get target values near 1, and each step before them is inverted.
NaN stands for an element that has no target.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ....backends.interface import Variables
from ....graph import dtypes, kernels
from ....graph.dtypes import Array
from ....graph.ir import Cell, Graph, Node, Value
from ....graph.sizes import evaluate_shape
from ..strength.pullbacks import gathered_places, slice_window
from ..strength.tape import Dependence
from .first_layer import Scaling, scaling_of

Noise = Callable[[tuple[int, ...]], Array]

_MOST_DISTINCT_ITERATIONS = 16
_LOUDNESS = 0.2  # sound stays well inside [-1, 1]
_USUAL_FACTOR = 16  # such as attention puts after a product, whatever the inputs

_UNARY: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("cast", "abs", "floor", "ceil", "round"), lambda y: y),
    "neg": np.negative,
    "log": np.exp,
    "log1p": np.expm1,
    "sqrt": np.square,
    "exp": lambda y: np.log(np.abs(y)),
    "expm1": lambda y: np.log1p(np.abs(y)),
    "tanh": lambda y: np.arctanh(0.9 * np.tanh(y)),
    "sigmoid": lambda y: 2 * np.arctanh(0.9 * np.tanh(y)),
}
# From the result and the fixed operand to the other one, when that comes first or second.
_BINARY: dict[str, tuple[Callable[[Any, Any], Any], ...]] = {
    "add": (lambda y, c: y - c,) * 2,
    "sub": (lambda y, c: y + c, lambda y, c: c - y),
    "mul": (lambda y, c: y / c,) * 2,
    "div": (lambda y, c: y * c, lambda y, c: c / y),
    "max": (lambda y, c: np.where(y < c, 2 * c - y, y),) * 2,
    "min": (lambda y, c: np.where(y > c, 2 * c - y, y),) * 2,
    "pow": (lambda y, c: np.abs(y) ** (1 / c), lambda y, c: np.log(np.abs(y)) / np.log(c)),
}
_MOVES = {"reshape", "transpose", "broadcast", "slice", "concat", "pad", "gather", "select"}


class Calibration:
    """Works backwards from a cell's first layers to its inputs.

    With `by_feature`, a first layer's weights may give each feature a scale of its own.
    """

    def __init__(self, cell: Cell, variables: Variables, by_feature: bool) -> None:
        self._graph, self._variables, self._by_feature = cell.graph, variables, by_feature
        self._fixed = Dependence(cell).fixed
        self._makers = {value: node for node in cell.graph.walk() for value in node.outputs}
        self._users: dict[Value, list[Node]] = defaultdict(list)
        self._early = {value for value in cell.graph.inputs if value.dtype != "bool"}
        self._inverted: set[Node] = set()
        self._scalings: dict[Node, Scaling | None] = {}
        self._sizes: Mapping[str, int] = {}
        self._constants: dict[Value, Array] = {}
        for node in cell.graph.walk():
            for value in node.inputs:
                self._users[value].append(node)
            self._early.update(row for row, stack in _rows(node) if stack in self._early)
            if not self._early.isdisjoint(node.inputs) and self._is_invertible(node):
                self._inverted.add(node)
                self._early.add(node.output)

    def _is_invertible(self, node: Node) -> bool:
        if node.op in _BINARY:
            return any(value in self._fixed for value in node.inputs)
        if node.op == "gather":
            return node.inputs[1] in self._fixed
        if node.op == "cast":
            return node.output.dtype in dtypes.FLOATS
        return node.op in _UNARY or node.op in _MOVES

    def inputs(
        self, sizes: Mapping[str, int], noise: Noise, products_only: bool
    ) -> list[Array | None]:
        """A float64 target for each input, or None where there is none.

        With `products_only`, only matrix products and convolutions count as first layers.
        """
        self._sizes, self._constants = sizes, {}
        targets: dict[Value, Array] = {}
        with np.errstate(all="ignore"):
            self._walk(self._graph, targets, noise, products_only)
        return [targets.get(value) for value in self._graph.inputs]

    def _shape(self, value: Value) -> tuple[int, ...]:
        return evaluate_shape(value.shape, self._sizes)

    def _constant(self, wanted: Value) -> Array:
        pending = [wanted]
        while wanted not in self._constants:
            node = self._makers[pending[-1]]
            if missing := [value for value in node.inputs if value not in self._constants]:
                pending.append(missing[0])
                continue
            operands = [self._constants[value] for value in node.inputs]
            results = (
                [self._variables(node.attrs["name"])]
                if node.op == "variable"
                else kernels.compute(node, operands, self._sizes)
            )
            self._constants.update(zip(node.outputs, results, strict=True))
            pending.pop()
        return self._constants[wanted]

    def _walk(
        self, graph: Graph, targets: dict[Value, Array], noise: Noise, products_only: bool
    ) -> None:
        def aim(value: Value, array: Array) -> None:
            earlier = targets.get(value, np.nan)
            usable = np.where(np.isfinite(array), array, np.nan)
            targets[value] = np.where(np.isnan(earlier), usable, earlier)

        for node in reversed(graph.nodes):
            early = [(i, value) for i, value in enumerate(node.inputs) if value in self._early]
            if node.graphs:
                for stack, wanted in self._walk_inside(node, targets, noise, products_only):
                    aim(stack, wanted)
            elif node in self._inverted:
                if (
                    node.output not in targets
                    and not products_only
                    and node.output in graph.outputs
                ):
                    aim(node.output, noise(self._shape(node.output)))
                if node.output in targets and (wanted := targets.pop(node.output)).size:
                    for index, value in early:
                        aim(value, self._undo(node, index, wanted))
            elif node.op in ("matmul", "conv") or not products_only:
                for index, value in early:
                    if value.dtype in dtypes.FLOATS and node.op != "cast":
                        aim(value, self._wanted_by(node, index, noise(self._shape(value))))

    def _walk_inside(
        self, node: Node, targets: dict[Value, Array], noise: Noise, products_only: bool
    ) -> list[tuple[Value, Array]]:
        """Walks a node's sub-graphs, and gives the targets for the sequences of a scan."""
        rows = [(row, stack) for row, stack in _rows(node) if stack in self._early]
        iterations: dict[Value, list[Array]] = defaultdict(list)
        for _ in range(min(self._shape(rows[0][1])[0] if rows else 1, _MOST_DISTINCT_ITERATIONS)):
            for inner in node.graphs:
                # The sizes may rule this branch out, and then its shapes do not add up.
                with suppress(ValueError, IndexError):
                    self._walk(inner, targets, noise, products_only)
            for row, stack in rows:
                if row in targets:
                    iterations[stack].append(targets.pop(row))
        return [(x, np.resize(np.stack(found), self._shape(x))) for x, found in iterations.items()]

    def _wanted_by(self, node: Node, index: int, noise: Array) -> Any:
        if node.op == "fft":
            return noise * _LOUDNESS
        other = node.inputs[1 - index] if len(node.inputs) == 2 else None
        if other not in self._fixed:
            return noise
        if node.op in ("lt", "le"):  # both sides of a threshold
            threshold = self._constant(other).astype(np.float64)
            return threshold + noise * np.maximum(1, np.abs(threshold) / 2)
        if index or node.op not in ("matmul", "conv"):
            return noise
        if node not in self._scalings:
            self._scalings[node] = self._scaling(node)
        scaling = self._scalings[node]
        return scaling.centre + scaling.spread * noise if scaling else noise

    def _scaling(self, product: Node) -> Scaling | None:
        weights, value = self._constant(product.inputs[1]), product.output
        if product.attrs.get("groups", 1) > 1 or (product.op == "matmul" and weights.ndim > 2):
            return None
        # The bias and the batch normalisation that follow are a part of the layer.
        gain, bias = np.ones(weights.shape[-1]), np.zeros(weights.shape[-1])
        while len(self._users[value]) == 1 and 0 not in self._shape(value):
            (node,) = self._users[value]
            if node.op == "reshape" and node.output.shape[-1:] == value.shape[-1:]:
                value = node.output
                continue
            if node.op not in ("add", "sub", "mul", "div") or node.inputs[1] not in self._fixed:
                break
            row = self._constant(node.inputs[1])[(0,) * (value.rank - 1)].astype(np.float64)
            if node.op in ("add", "sub"):
                bias = bias + (row if node.op == "add" else -row)
            elif np.ptp(row) or not 1 / _USUAL_FACTOR <= abs(row[0]) <= _USUAL_FACTOR:
                gain, bias = (x * (row if node.op == "mul" else 1 / row) for x in (gain, bias))
            value = node.output
        return scaling_of(weights, gain, bias, self._by_feature)

    def _undo(self, node: Node, index: int, wanted: Array) -> Any:
        if node.op in _UNARY:
            return _UNARY[node.op](wanted)
        if node.op in _BINARY:
            other = self._constant(node.inputs[1 - index]).astype(np.float64)
            return _BINARY[node.op][index](wanted, other)
        shape = self._shape(node.inputs[index])
        if node.op == "select":
            return wanted
        if node.op == "reshape":
            return wanted.reshape(shape)
        if node.op == "transpose":
            return wanted.transpose(np.argsort(node.attrs["perm"]))
        if node.op == "concat":
            axis = node.attrs["axis"]
            start = sum(self._shape(value)[axis] for value in node.inputs[:index])
            return wanted.take(range(start, start + shape[axis]), axis)
        if node.op == "pad" and not index:
            low = evaluate_shape(node.attrs["low"], self._sizes)
            return wanted[tuple(slice(at, at + n) for at, n in zip(low, shape, strict=True))]
        whole = np.full(shape, np.nan)
        if node.op == "slice":
            whole[slice_window(node, self._sizes)] = wanted
        elif node.op == "gather" and whole.size:
            whole[gathered_places(node, shape, self._constant(node.inputs[1]))] = wanted
        elif node.op == "broadcast":  # neighbours follow different copies, as of bucket edges
            places = np.indices(shape)
            axes = zip(places, shape, wanted.shape, strict=True)
            turn = np.arange(whole.size).reshape(shape)
            whole[...] = wanted[tuple(at if n == m else turn % m for at, n, m in axes)]
        return whole


def _rows(node: Node) -> list[tuple[Value, Value]]:
    """For each sequence of a scan: the body's input for one row, and the whole sequence."""
    if node.op != "scan":
        return []
    rows = node.attrs["body"].inputs[1 + node.attrs["carries"] :]
    return list(zip(rows, node.inputs[len(node.inputs) - len(rows) :], strict=True))
