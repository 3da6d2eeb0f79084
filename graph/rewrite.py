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
# These only rearrange or repeat the elements of their one operand.
MOVES = frozenset({"reshape", "transpose", "broadcast"})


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
        if graph.binds:
            needed.update(sizes.symbols(node.dims()))
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


class Editor:
    """Writes nodes whose types a pass already knows. It merges moves, and leaves out idle ones."""

    def __init__(self, origin: str = "") -> None:
        self.nodes: list[Node] = []
        self.origin = origin
        self.producers: dict[Value, Node] = {}

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def emit(
        self, op: str, inputs: Sequence[Value], shape: Sequence[Dim], dtype: str = "", **attrs: Any
    ) -> Value:
        """The result has the dtype of the first operand, unless `dtype` is given."""
        result = Value(dtype or inputs[0].dtype, tuple(shape))
        self.append(Node(op, tuple(inputs), (result,), attrs, self.origin))
        return result

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        if x.shape != tuple(shape) and (node := self.producers.get(x)) and node.op == "reshape":
            (x,) = node.inputs
        return x if x.shape == tuple(shape) else self.emit("reshape", [x], shape)

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if x.shape == tuple(shape) else self.emit("broadcast", [x], shape)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        if (
            list(perm) != sorted(perm)
            and (node := self.producers.get(x))
            and node.op == "transpose"
        ):
            (x,), perm = node.inputs, [node.attrs["perm"][axis] for axis in perm]
        if list(perm) == sorted(perm):
            return x
        return self.emit("transpose", [x], [x.shape[axis] for axis in perm], perm=tuple(perm))

    def number(self, x: Value) -> Any:
        """The number that all of a value's elements are, if it is a constant. Otherwise None."""
        node = self.producers.get(x)
        if node and node.op == "cast":  # every type holds these exactly
            return number if (number := self.number(node.inputs[0])) in (0, 1) else None
        if node and node.op in MOVES:
            return self.number(node.inputs[0])
        if node is None or node.op != "constant" or not (array := node.attrs["value"]).size:
            return None
        return array.flat[0] if (array == array.flat[0]).all() else None

    def replacement(self, node: Node) -> Value | None:
        """For `edit`: a value that takes the place of the node's result, or None to keep it."""
        raise NotImplementedError

    def edit(self, graph: Graph) -> Graph:
        def rule(node: Node, nodes: list[Node]) -> Sequence[Value]:
            self.nodes, self.origin = nodes, node.origin
            if len(node.outputs) == 1 and (result := self.replacement(node)) is not None:
                return [result]
            self.append(node)
            return node.outputs

        return rewrite(graph, rule)
