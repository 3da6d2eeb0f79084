"""Imports a network unit that cellmill lacks from the graph, as its CellSubgraphSpec marks it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...base.errors import ModelError
from ...base.graphs import reachable
from ...formats.messages import parse_binary
from ...formats.saved_model.reader import node_name
from ...formats.tensors import dtype_name, shape_from_proto, tensor_from_proto
from ...graph.builder import Builder
from ...graph.ir import Cell, Value, types_of
from ...graph.rewrite import rewrite
from ...graph.sizes import is_static
from ...protos.dragnn_pb2 import CellSubgraphSpec, ComponentSpec
from ...protos.tensorflow_pb2 import GraphDef
from ...specs.network import Unit
from ...specs.weights import WeightFinder
from .bridge import import_subgraph

_MAX_IDENTITIES = 16


def find_cell_spec(component: ComponentSpec, weights: WeightFinder) -> CellSubgraphSpec | None:
    place = f"{component.name}/EXPORT/CellSubgraphSpec"
    node = weights.nodes.get(place)
    if node is None:
        return None
    for _ in range(_MAX_IDENTITIES):
        if node is not None and node.op != "Const" and node.input:
            node = weights.nodes.get(node_name(node.input[0]))
    value = tensor_from_proto(node.attr["value"].tensor) if node and node.op == "Const" else None
    if value is None or value.size != 1 or value.dtype != object:
        raise ModelError(f"the graph's node {place!r} does not lead to one constant string")
    return parse_binary(CellSubgraphSpec, value.item(), place)


class SubgraphUnit(Unit):
    """A unit imported from the graph. It takes Google's inputs, and embeds its features itself."""

    def __init__(self, spec: CellSubgraphSpec, weights: WeightFinder) -> None:
        self._inputs = [each.name for each in spec.input]
        self._outputs = [each.name for each in spec.output]
        feeds = {each.tensor: _placeholder(each.tensor, weights) for each in spec.input}
        if len(feeds) != len(spec.input) or len(set(self._inputs)) != len(spec.input):
            raise ModelError("its CellSubgraphSpec lists an input twice")
        if not self._outputs or len(set(self._outputs)) != len(self._outputs):
            raise ModelError("its CellSubgraphSpec must list each output once, and at least one")
        fetches = [each.tensor for each in spec.output]
        graph = _outside_its_loop(feeds, fetches, weights)
        self._cell, variables = import_subgraph(graph, feeds, fetches, weights.types)
        if self._cell.symbols or self._cell.constraints:
            raise ModelError("its exported cell has sizes that are not fixed")
        weights.used.update(variables)
        self.widths = dict(zip(self._outputs, map(_count, self._cell.graph.outputs), strict=True))
        self.state = [each.name for each in spec.input if each.type == each.TYPE_RECURRENT]
        if missing := [name for name in self.state if name not in self.widths]:
            raise ModelError(f"its recurrent input {missing[0]!r} has no output of that name")

    def step(self, b: Builder, given: Mapping[str, Value]) -> dict[str, Value]:
        arguments = []
        for name, wanted in zip(self._inputs, self._cell.graph.inputs, strict=True):
            if name not in given or _count(given[name]) != _count(wanted):
                raise ModelError(
                    f"its exported cell takes {name!r} as {wanted}, but the spec gives "
                    f"{given.get(name, 'no such input')}"
                )
            arguments.append(b.reshape(b.cast(given[name], wanted.dtype), wanted.shape))
        rows = [b.reshape(result, [1, -1]) for result in _inline(b, self._cell, arguments)]
        return {name: b.cast(row, "float32") for name, row in zip(self._outputs, rows, strict=True)}


def _outside_its_loop(
    feeds: Collection[str], fetches: list[str], weights: WeightFinder
) -> GraphDef:
    """The cell's nodes alone. They lie in the loop over steps, which variables enter."""
    graph, fed = GraphDef(), set(map(node_name, feeds))

    def inputs(name: str) -> list[str]:
        given = weights.nodes[name].input if name in weights.nodes and name not in fed else ()
        return [each for each in given if not each.startswith("^")]

    for name in reachable(map(node_name, [*fetches, *feeds]), lambda n: map(node_name, inputs(n))):
        if source := weights.nodes.get(name):  # the importer reports a node that is missing
            is_entry = source.op == "Enter"
            attr = {"T": source.attr["T"]} if is_entry else source.attr
            op = "Identity" if is_entry else source.op
            graph.node.add(name=name, op=op, input=inputs(name), attr=attr)
    return graph


def _count(value: Value) -> int:
    if not is_static(value.shape):
        raise ModelError("its exported cell has sizes that are not fixed")
    return value.fixed_size


def _placeholder(tensor: str, weights: WeightFinder) -> tuple[str, tuple[int | None, ...]]:
    node = weights.nodes.get(node_name(tensor))
    shape = shape_from_proto(node.attr["shape"].shape) if node else None
    if node is None or shape is None or "dtype" not in node.attr:
        raise ModelError(f"its CellSubgraphSpec names {tensor!r}, which is no shaped placeholder")
    return dtype_name(node.attr["dtype"].type), tuple(1 if dim is None else dim for dim in shape)


def _inline(b: Builder, cell: Cell, arguments: list[Value]) -> list[Value]:
    values = dict(zip(cell.graph.inputs, arguments, strict=True))
    for node in cell.graph.nodes:
        attrs = node.with_graphs(lambda inner: rewrite(inner, values=values)).attrs
        types = types_of(node.outputs)
        with b.origin(node.origin):
            results = b.emit_many(node.op, [values[x] for x in node.inputs], types, **attrs)
        values.update(zip(node.outputs, results, strict=True))
    return [values[value] for value in cell.graph.outputs]
