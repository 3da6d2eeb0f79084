"""Lowers a graph node by node, control flow included."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ....graph import primitives, sizes
from ....graph.ir import Graph, Node, Value
from ...interface import CannotCompile
from ..weights import VIEWS
from . import attention, contractions, fourier, operations, trees
from . import expressions as ex
from .context import Context
from .expressions import Buffer, Expr, Load
from .steps import Block, Branch, Check, Loop, While, walk

_RULES = {
    **dict.fromkeys(primitives.ELEMENTWISE, operations.elementwise),
    **operations.RULES,
    **contractions.RULES,
    "composite": attention.lower,  # `passes` has inlined all others
    "tree_leaves": trees.lower,
}


def lower(graph: Graph, narrow: str, slim: bool = False) -> Block:
    """The steps that compute the graph's outputs, not yet fused."""
    context = Context(graph, narrow, slim)
    results = _lower_graph(context, graph, _arguments("input", graph.inputs))
    _store_all(context, _arguments("output", graph.outputs), results, graph.outputs)
    return context.block


def _arguments(kind: Literal["input", "output"], values: Sequence[Value]) -> list[Load]:
    return [
        ex.whole(Buffer(kind, value.dtype, sizes.product(value.shape), place), value.shape)
        for place, value in enumerate(values)
    ]


def _lower_graph(context: Context, graph: Graph, inputs: Sequence[Expr]) -> list[Expr]:
    for value, expr in zip(graph.inputs, inputs, strict=True):
        context.define(value, expr)
    for node in graph.nodes:
        start = len(context.block)
        for value, expr in zip(node.outputs, _lower_node(context, node), strict=True):
            if isinstance(expr, ex.Apply) and not expr.layer:
                expr = replace(expr, layer=node.origin)
            context.define(value, expr)
        for step in walk(context.block[start:]):
            step.layer = step.layer or node.origin
    return [context[value] for value in graph.outputs]


def _lower_node(context: Context, node: Node) -> Sequence[Expr]:
    if node.op in _SEVERAL_RESULTS and not node.attrs.get("binds"):
        return _SEVERAL_RESULTS[node.op](context, node)
    if node.op not in _RULES:
        raise CannotCompile(f"Myelin cannot compile a `{node.op}` node that runs on the host")
    value = node.output
    # Elementwise work on constants alone is left to LLVM.
    worthwhile = context.weights.reads_variables(value) or node.op in contractions.RULES
    if node.inputs and node.op not in VIEWS and value in context.weights and worthwhile:
        return [ex.whole(context.packed(value), value.shape)]
    return [_RULES[node.op](context, node)]


def _store_all(
    context: Context, targets: Sequence[Load], exprs: Sequence[Expr], values: Sequence[Value]
) -> None:
    for target, expr, value in zip(targets, exprs, values, strict=True):
        context.store(target, expr, value.shape)


def _carries(context: Context, initial: Sequence[Value]) -> list[Load]:
    return [context.copy(context[value], value.shape) for value in initial]


def _advance(
    context: Context, carries: Sequence[Load], results: Sequence[Expr], values: Sequence[Value]
) -> None:
    """Assigns all carries at once: a result may still read another carry."""
    changed = [
        (carry, context.copy(result, value.shape), value.shape)
        for carry, result, value in zip(carries, results, values, strict=True)
        if result != carry
    ]
    for carry, result, shape in changed:
        context.store(carry, result, shape)


def _prelude(context: Context, loop: Loop, graph: Graph, xs: Sequence[Expr]) -> list[Expr]:
    """Lowers what `passes.projections` computes for a chunk, and gives one iteration's rows."""
    start = sizes.symbol(loop.chunk_start)
    results = [context.temporary(value.dtype, value.shape) for value in graph.outputs]
    windows = [
        ex.remap(x, ex.slicing([start, *[0] * (value.rank - 1)], value.shape))
        for x, value in zip(xs, graph.inputs, strict=True)
    ]
    with context.inside(loop.prelude):
        _store_all(context, results, _lower_graph(context, graph, windows), graph.outputs)
    return [ex.moved(x, ex.selecting(sizes.symbol(loop.index) - start)) for x in results]


def _scan(context: Context, node: Node) -> Sequence[Expr]:
    count, body, operands = node.attrs["carries"], node.attrs["body"], list(node.inputs)
    iterations = context.stored(context[operands.pop(0)], ()) if node.attrs["bounded"] else None
    carries = _carries(context, operands[:count])
    xs = [context.cheap(context[x], x.shape) for x in operands[count:]]
    ys = [context.room_for(y, y.dtype) for y in node.outputs[count:]]
    if iterations is not None:
        zeros = [ex.constant(0, y.dtype) for y in ys]
        _store_all(context, ys, zeros, node.outputs[count:])
    context.loops += 1
    loop = Loop(
        f"loop {context.loops}",
        node.attrs["length"],
        node.attrs["reverse"],
        iterations,
        node.attrs.get("chunk", 0),
    )
    index = sizes.symbol(loop.index)
    row = ex.selecting(index)
    inputs = [ex.Position(index, ()), *carries, *(ex.remap(x, row) for x in xs)]
    if node.op == "chunked_scan":
        inputs += _prelude(context, loop, node.attrs["prelude"], xs)
    with context.inside(loop.body):
        results = _lower_graph(context, body, inputs)
        _store_all(context, [ex.moved(y, row) for y in ys], results[count:], body.outputs[count:])
        _advance(context, carries, results[:count], operands[:count])
    context.block.append(loop)
    return [*carries, *ys]


def _while(context: Context, node: Node) -> Sequence[Expr]:
    carries = _carries(context, node.inputs)
    loop = While(context.temporary("bool", ()))
    with context.inside(loop.test):
        context.store(loop.flag, _lower_graph(context, node.attrs["test"], carries)[0], ())
    with context.inside(loop.body):
        _advance(context, carries, _lower_graph(context, node.attrs["body"], carries), node.inputs)
    context.block.append(loop)
    return carries


def _cond(context: Context, node: Node) -> Sequence[Expr]:
    branch = Branch(context.stored(context[node.inputs[0]], ()))
    results = [context.temporary(value.dtype, value.shape) for value in node.outputs]
    for block, name in ((branch.then, "then"), (branch.otherwise, "otherwise")):
        with context.inside(block):
            _store_all(context, results, _lower_graph(context, node.attrs[name], []), node.outputs)
    context.block.append(branch)
    return results


def _check(context: Context, node: Node) -> Sequence[Expr]:
    (condition,) = node.inputs
    flag = context.reduce("min", context[condition], (), condition.shape)
    context.block.append(Check(flag, node.attrs["message"]))
    return []


_SEVERAL_RESULTS = {
    "scan": _scan,
    "chunked_scan": _scan,
    "while": _while,
    "cond": _cond,
    "check": _check,
    "fft": fourier.lower,
}
