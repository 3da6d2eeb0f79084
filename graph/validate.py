"""Checks that a graph is legal. Compilers trust these rules, so each cell and pass is checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..base.errors import CellmillError
from . import primitives
from .ir import Graph, Node, Value, types_of


def _elementwise(node: Node) -> bool:
    operands = node.inputs[1:] if node.op == "select" else node.inputs
    changes_dtype = node.op in primitives.COMPARE or node.op in ("cast", "bitcast")
    return (
        all(value.shape == node.output.shape for value in node.inputs)
        and len({value.dtype for value in operands}) == 1
        and (changes_dtype or operands[0].dtype == node.output.dtype)
        and (node.op != "select" or node.inputs[0].dtype == "bool")
    )


def _broadcast(node: Node) -> bool:
    before, after = node.inputs[0].shape, node.output.shape
    return len(before) == len(after) and all(
        a in (1, b) for a, b in zip(before, after, strict=True)
    )


def _transpose(node: Node) -> bool:
    return node.output.shape == tuple(node.inputs[0].shape[axis] for axis in node.attrs["perm"])


def _gather(node: Node) -> bool:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return node.output.shape == shape and "int" in indices.dtype


def _scatter(node: Node) -> bool:
    x, indices, updates = node.inputs
    return indices.rank == 1 and updates.shape == (*indices.shape, *x.shape[1:])


def _matmul(node: Node) -> bool:
    a, b = node.inputs
    return (
        a.dtype == b.dtype
        and a.shape[-1] == b.shape[-2]
        and b.shape[:-2] in ((), a.shape[:-2])
        and node.output.shape == (*a.shape[:-1], b.shape[-1])
    )


def _tree_leaves(node: Node) -> bool:
    (x, nodes), (rows, trees) = node.inputs, node.output.shape
    count, fields = nodes.fixed_shape
    return (
        (x.dtype, nodes.dtype) in (("float32", "int32"), ("float64", "int64"))
        and (x.shape[0], fields, count.bit_count()) == (rows, 3, 1)
        and isinstance(trees, int)
        and trees <= count
    )


def _scan(node: Node) -> bool:
    body, count, length = node.attrs["body"], node.attrs["carries"], node.attrs["length"]
    operands = node.inputs[1:] if node.attrs["bounded"] else node.inputs
    carries = types_of(operands[:count])
    given = body.inputs[1 + count :]
    if prelude := node.attrs.get("prelude"):
        chunks = [(row.dtype, (node.attrs["chunk"], *row.shape)) for row in given]
        if chunks != types_of((*prelude.inputs, *prelude.outputs)):
            return False
        given = given[: len(prelude.inputs)]
    rows = (*given, *body.outputs[count:])
    stacks = [(row.dtype, (length, *row.shape)) for row in rows]
    return (
        carries == types_of(body.inputs[1 : 1 + count])
        and carries == types_of(body.outputs[:count]) == types_of(node.outputs[:count])
        and stacks == types_of((*operands[count:], *node.outputs[count:]))
    )


def _while(node: Node) -> bool:
    body, test = node.attrs["body"], node.attrs["test"]
    carried = (node.inputs, body.inputs, body.outputs, test.inputs)
    return types_of(test.outputs) == [("bool", ())] and (
        bool(node.attrs["binds"]) or all(types_of(v) == types_of(node.outputs) for v in carried)
    )


def _cond(node: Node) -> bool:
    return types_of(node.inputs) == [("bool", ())] and (
        bool(node.attrs["binds"])
        or all(types_of(branch.outputs) == types_of(node.outputs) for branch in node.graphs)
    )


def _composite(node: Node) -> bool:
    body = node.attrs["body"]
    own, outer = (types_of((*each.inputs, *each.outputs)) for each in (body, node))
    return own == outer and not body.captures


_RULES: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(primitives.ELEMENTWISE, _elementwise),
    "broadcast": _broadcast,
    "transpose": _transpose,
    "gather": _gather,
    "scatter": _scatter,
    "matmul": _matmul,
    "tree_leaves": _tree_leaves,
    "scan": _scan,
    "chunked_scan": _scan,
    "argsort": lambda node: node.output.shape == node.inputs[0].shape,
    "while": _while,
    "cond": _cond,
    "composite": _composite,
    "check": lambda node: node.inputs[0].dtype == "bool",
}


def _fault(node: Node, scope: set[Value], ops: Mapping[str, tuple[str, ...]]) -> str | None:
    if node.op not in ops:
        return "is no primitive"
    if set(node.attrs) != set(ops[node.op]):
        return f"has the attributes {sorted(node.attrs)}"
    if not scope.issuperset(node.inputs):
        return "uses a value that is not in scope"
    if not scope.isdisjoint(node.outputs):
        return "defines a value again"
    if node.op in _RULES and not _RULES[node.op](node):
        return "has operands that do not fit"
    return None


def validate(graph: Graph, outer: set[Value] | None = None, *, optimised: bool = False) -> None:
    """Raises an internal fault that names the first illegal node."""
    scope = set() if outer is None else outer
    ops = primitives.ATTRIBUTES | (primitives.OPTIMISED if optimised else {})
    own = list(graph.inputs)
    scope.update(own)
    for node in graph.nodes:
        if fault := _fault(node, scope, ops):
            raise CellmillError(
                f"illegal graph: {node.op}{list(node.inputs)} -> {list(node.outputs)} {fault}"
            )
        for inner in node.graphs:
            validate(inner, scope, optimised=optimised)
        scope.update(node.outputs)
        own += node.outputs
    if not scope.issuperset(graph.outputs):
        raise CellmillError("illegal graph: an output is not in scope")
    scope.difference_update(own)
