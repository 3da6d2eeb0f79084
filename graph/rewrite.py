"""Rebuilds graphs node by node: the common part of every pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import sizes
from .ir import Graph, Node, Value, symbols_of
from .sizes import Dim, Size

# Gets a node whose operands are already rewritten, and the list to append replacements to.
# Returns the values that stand for its outputs, or None to keep the node.
Rule = Callable[[Node, list[Node]], Sequence[Value] | None]


def rewrite(
    graph: Graph,
    rule: Rule = lambda node, nodes: None,
    symbols: Mapping[str, Dim] | None = None,
    values: dict[Value, Value] | None = None,
) -> Graph:
    """A copy of `graph` with `rule` applied, inner graphs first, and `symbols` substituted.

    `values` maps outer values to their replacements, and receives those of the graph's own.
    """
    mapping = {} if values is None else values
    replaced = symbols or {}

    def fresh(value: Value) -> Value:
        if not replaced:
            return Value(value.dtype, value.shape)
        return Value(value.dtype, tuple(sizes.substitute(dim, replaced) for dim in value.shape))

    def attribute(name: str, item: Any) -> Any:
        if isinstance(item, Graph):
            return rewrite(item, rule, symbols, mapping)
        if name == "binds":
            return tuple(str(replaced.get(bound, bound)) for bound in item)
        if isinstance(item, tuple):
            return tuple(attribute("", each) for each in item)
        return sizes.substitute(item, replaced) if isinstance(item, Size) else item

    inputs = tuple(map(fresh, graph.inputs))
    mapping.update(zip(graph.inputs, inputs, strict=True))
    nodes: list[Node] = []
    for old in graph.nodes:
        node = Node(
            old.op,
            tuple(mapping.get(value, value) for value in old.inputs),
            tuple(map(fresh, old.outputs)),
            {name: attribute(name, item) for name, item in old.attrs.items()},
            old.origin,
        )
        results = rule(node, nodes)
        if results is None:
            nodes.append(node)
        mapping.update(zip(old.outputs, node.outputs if results is None else results, strict=True))
    return Graph(inputs, tuple(nodes), tuple(mapping.get(value, value) for value in graph.outputs))


def prune(graph: Graph, symbols: Sequence[str] = ()) -> Graph:
    """Drops the nodes that no output, check or size depends on, `symbols` included."""
    live = set(graph.outputs)
    needed = {*symbols, *symbols_of(graph.outputs)}
    kept = []
    for node in reversed(graph.nodes):
        if not (
            live.intersection(node.outputs)
            or needed.intersection(node.attrs.get("binds", ()))
            or node.op == "check"
            or any(inner.op == "check" for nested in node.graphs for inner in nested.walk())
        ):
            continue
        if node.graphs:
            node = node.with_graphs(lambda inner: prune(inner, symbols))
        kept.append(node)
        live.update(node.operands)
        needed.update(sizes.symbols(node.dims()))
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)
