"""Passes that bring an imported cell into its stored form. None of them changes a result."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..base.errors import ModelError
from . import dtypes, sizes
from .dtypes import Array
from .ir import Cell, Constraint, Graph, Node, Value, symbols_of, types_of
from .rewrite import prune, rewrite
from .simplify.selections import compile_selections
from .sizes import Dim, Size

# Larger integer constants are tables of data, not shapes or axes.
_MAX_INLINE_ELEMENTS = 1024


# Names the variable that a constant becomes. Equal ones share it, if the numbers are equal too.
Lift = Callable[[Array, int], str]


def simplify(cell: Cell, lift: Lift) -> Cell:
    """Runs every pass."""
    cell = compile_selections(prune_cell(unify_sizes(cell)))
    cell = lift_constants(cell, lift)
    return renumber_symbols(prune_cell(Cell(merge_duplicates(cell.graph), cell.constraints)))


def prune_cell(cell: Cell) -> Cell:
    """Drops dead nodes, and the constraints on symbols that nothing defines any more."""
    graph = prune(cell.graph, [name for c in cell.constraints for name in c.symbols])
    defined = graph.binds.union(sizes.symbols(graph.dims()))
    return Cell(graph, tuple(c for c in cell.constraints if defined.issuperset(c.symbols)))


def _substituted(cell: Cell, values: dict[str, Dim]) -> Cell:
    constraints: dict[tuple[Dim, str], Constraint] = {}
    for old in cell.constraints:
        left, right = sizes.substitute(old.left, values), sizes.substitute(old.right, values)
        low, high = sizes.bounds(left - right)
        if high < 0 or (old.relation == "==" and low > 0):
            raise ModelError(f"no input fits the model: {old.reason} needs {left} = {right}")
        if low < 0 or (old.relation == "==" and high > 0):
            new = replace(old, left=left, right=right)
            constraints.setdefault((left - right, old.relation), new)
    return Cell(rewrite(cell.graph, symbols=values), tuple(constraints.values()))


def unify_sizes(cell: Cell) -> Cell:
    """Replaces each input size that must equal an expression of the others."""
    free = symbols_of(cell.graph.inputs)
    solved: dict[str, Dim] = {}
    for constraint in cell.constraints:
        if constraint.relation != "==":
            continue
        difference = sizes.substitute(constraint.left - constraint.right, solved)
        names = sizes.symbols([difference])
        if not set(names) <= set(free):
            continue
        for name in sorted(names, key=free.index, reverse=True):
            value = _solve(difference, name)
            if value is not None:
                solved = {n: sizes.substitute(dim, {name: value}) for n, dim in solved.items()}
                solved[name] = value
                break
    return _substituted(cell, solved) if solved else cell


def _solve(difference: Dim, name: str) -> Dim | None:
    """The size that `name` must have for `difference` to be zero, if that is plain to see."""
    factor = dict(sizes.terms(difference)).get((name,), 0)
    rest = sizes.symbol(name) * factor - difference
    if not factor or name in sizes.symbols([rest]):
        return None
    if any(coefficient % factor for _, coefficient in sizes.terms(rest)):
        return None
    value = sizes.floordiv(rest, factor)
    return value if sizes.is_nonnegative(value) else None


def renumber_symbols(cell: Cell) -> Cell:
    """Names symbols in order of use, which does not depend on the names of the inputs."""
    graph = cell.graph
    used = [
        dim
        for node in graph.nodes
        for dim in (*(d for value in node.operands for d in value.shape), *node.dims())
    ]
    names = [*sizes.symbols([*used, *graph.dims()])]
    names += [name for node in graph.walk() for name in node.attrs.get("binds", ())]
    numbered = enumerate(dict.fromkeys(names))
    values: dict[str, Dim] = {name: sizes.symbol(f"n{i}") for i, name in numbered}
    return _substituted(cell, values) if values else cell


def _is_structural(scalar: Array) -> bool:
    """Whether compilers can simplify with a number, which no training is likely to arrive at."""
    return abs(number := float(scalar.flat[0])) in (0, 1) or not math.isfinite(number)


def lift_constants(cell: Cell, lift: Lift) -> Cell:
    """Turns constants that may have been learned into variables, so that they are in no key.

    Shapes and axes were consumed on import, so what is left of a float constant is only data.
    A scalar counts if the model gave it (`Builder.parameter`), but not if it is part of a formula.
    """
    lifted: list[Node] = []
    scalars: Counter[tuple[str, bytes]] = Counter()

    def rule(node: Node, nodes: list[Node]) -> Sequence[Value] | None:
        if node.op != "constant":
            return None
        value, dtype = node.attrs["value"], node.output.dtype
        is_float, copy = dtype in dtypes.FLOATS and value.size > 0, 0
        is_structural = is_float and value.size == 1 and _is_structural(value)
        if is_float and not value.ndim and "learned" in node.attrs and not is_structural:
            # Scalars are often equal by chance, and the next training may part them.
            scalars[dtype, value.tobytes()] += 1
            copy = scalars[dtype, value.tobytes()]
        elif (is_structural or not (is_float and value.ndim)) and (
            dtype == "object" or value.size <= _MAX_INLINE_ELEMENTS
        ):
            nodes.append(replace(node, attrs={"value": value}))
            return node.outputs
        lifted.append(replace(node, op="variable", attrs={"name": lift(value, copy)}))
        return node.outputs

    graph = rewrite(cell.graph, rule)
    return Cell(Graph(graph.inputs, (*lifted, *graph.nodes), graph.outputs), cell.constraints)


def _hashable(item: Any) -> Hashable:
    if isinstance(item, np.ndarray):
        content = tuple(item.flat) if item.dtype == object else item.tobytes()
        return (item.shape, content)
    if isinstance(item, tuple | list):
        return tuple(map(_hashable, item))
    return item if isinstance(item, str | Size | Graph) else repr(item)


def merge_duplicates(graph: Graph) -> Graph:
    """Computes equal nodes once in each graph, and shortens chains of reshapes."""
    # Keyed by the identity of each graph's node list. Holding the list keeps that identity unique.
    scopes: dict[int, tuple[list[Node], dict[Hashable, Node]]] = {}
    reshaped: dict[Value, Value] = {}

    def rule(node: Node, nodes: list[Node]) -> Sequence[Value] | None:
        if node.graphs or node.op == "host":
            return None
        if node.op == "reshape":
            source = reshaped.get(node.inputs[0], node.inputs[0])
            node = replace(node, inputs=(source,))
            reshaped[node.output] = source
        if node.op in ("reshape", "broadcast") and node.inputs[0].shape == node.output.shape:
            return node.inputs
        _, seen = scopes.setdefault(id(nodes), (nodes, {}))
        types = tuple(types_of(node.outputs))
        key = (node.op, node.inputs, types, _hashable(sorted(node.attrs.items())))
        if seen.setdefault(key, node) is node:
            nodes.append(node)
        return seen[key].outputs

    return rewrite(graph, rule)


def widen(cell: Cell) -> Cell:
    """The cell computed in float64, from the same inputs and variables.

    It shows how much of a difference between two results is rounding.
    """
    top = cell.graph
    wide: dict[Value, Value] = {}

    def value_of(value: Value) -> Value:
        if value not in wide:
            wide[value] = Value("float64", value.shape) if value.dtype in dtypes.FLOATS else value
        return wide[value]

    def cast(source: Value, target: Value) -> list[Node]:
        return [] if source is target else [Node("cast", (source,), (target,))]

    def convert(graph: Graph) -> Graph:
        nodes: list[Node] = []
        for node in graph.nodes:
            if node.op in ("constant", "variable", "bitcast", "host"):
                narrow = tuple(
                    v if v is value_of(v) else Value(v.dtype, v.shape) for v in node.inputs
                )
                for value, operand in zip(node.inputs, narrow, strict=True):
                    nodes += cast(value_of(value), operand)
                nodes.append(replace(node, inputs=narrow))
                for value in node.outputs:
                    nodes += cast(value, value_of(value))
                continue
            inputs, outputs = tuple(map(value_of, node.inputs)), tuple(map(value_of, node.outputs))
            nodes.append(replace(node.with_graphs(convert), inputs=inputs, outputs=outputs))
        return Graph(
            tuple(map(value_of, graph.inputs)), tuple(nodes), tuple(map(value_of, graph.outputs))
        )

    body = convert(top)
    entry = [node for value in top.inputs for node in cast(value, value_of(value))]
    return Cell(Graph(top.inputs, (*entry, *body.nodes), body.outputs), cell.constraints)
