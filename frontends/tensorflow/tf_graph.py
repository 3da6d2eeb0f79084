"""TensorFlow's graphs and functions as plain records, with their attributes decoded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ...base.errors import ModelError, printable
from ...formats.tensors import dtype_name, shape_from_proto
from ...protos import tensorflow_pb2 as pb

MAX_GRAPH_NODES = 1_000_000


class LimitError(ModelError):
    """A model that is too large or too deep to be real. It stops the import at once."""


class Ref(NamedTuple):
    """A node's output. In a function, `place` counts within the output that is named `output`."""

    node: str
    place: int = 0
    output: str = ""


def parse_ref(text: str) -> Ref:
    node, *rest = text.split(":")
    if len(rest) > 2 or (rest and not (rest[-1].isascii() and rest[-1].isdigit())):
        raise ModelError(f"{printable(text)!r} is not the name of a tensor")
    return Ref(node, int(rest[-1]) if rest else 0, rest[0] if len(rest) == 2 else "")


def _decode(kind: str, value: Any) -> Any:
    if kind == "s":
        return value.decode(errors="surrogateescape")
    if kind == "type":
        return dtype_name(value)
    if kind == "shape":
        return shape_from_proto(value)
    return value.name if kind == "func" else value


def _attribute(attribute: pb.AttrValue) -> Any:
    kind = attribute.WhichOneof("value")
    if kind is None or kind == "list":
        return tuple(_decode(f.name, x) for f, items in attribute.list.ListFields() for x in items)
    return _decode(kind, getattr(attribute, kind))


@dataclass(eq=False)
class TfNode:
    """One node of a TensorFlow graph."""

    name: str
    op: str
    inputs: list[Ref]
    controls: list[str] = field(default_factory=list)
    proto: pb.NodeDef | None = None
    # Of a node that stands for TensorFlow 1 control flow: its functions, by attribute.
    bodies: Mapping[str, Body] = field(default_factory=dict)

    @cached_property
    def attrs(self) -> Mapping[str, Any]:
        """All but TensorFlow's own annotations, whose names begin with an underscore."""
        if self.proto is None:
            return self.bodies
        raw = self.proto.attr
        return {name: _attribute(raw[name]) for name in sorted(raw) if not name.startswith("_")}


@dataclass(eq=False)
class Body:
    """Nodes to run. `arguments` cut the graph, and `targets` run for their effects."""

    name: str  # of the function; empty for the main graph
    nodes: Mapping[str, TfNode]
    arguments: list[Ref]
    results: list[Ref]
    targets: list[str] = field(default_factory=list)

    @cached_property
    def scopes(self) -> frozenset[str]:
        """The name scopes that hold work of their own: more than reads of variables."""
        parts = (name.rpartition("/") for name in self.nodes)
        return frozenset(scope for scope, _, last in parts if not last.startswith("ReadVariableOp"))

    def place(self, node: str) -> str:
        inside = f" of function {self.name!r}" if self.name else ""
        return printable(f"node {node!r}{inside}")


def read_nodes(protos: Iterable[pb.NodeDef]) -> dict[str, TfNode]:
    nodes: dict[str, TfNode] = {}
    for proto in protos:
        inputs = [parse_ref(text) for text in proto.input if not text.startswith("^")]
        controls = [text[1:] for text in proto.input if text.startswith("^")]
        if proto.name in nodes:
            raise ModelError(f"the graph has two nodes named {printable(proto.name)!r}")
        if len(nodes) == MAX_GRAPH_NODES:
            raise LimitError(f"a graph has more than {MAX_GRAPH_NODES:,} nodes, which is the limit")
        nodes[proto.name] = TfNode(proto.name, proto.op, inputs, controls, proto)
    # Exporters order control inputs by name, and names hold counters. Positions do not.
    positions = {name: position for position, name in enumerate(nodes)}
    for node in nodes.values():
        node.controls.sort(key=lambda name: positions.get(name, -1))
    return nodes


def read_function(proto: pb.FunctionDef) -> Body:
    signature, nodes = proto.signature, read_nodes(proto.node_def)
    if absent := [arg.name for arg in signature.output_arg if arg.name not in proto.ret]:
        raise ModelError(printable(f"function {signature.name!r} never gives {absent[0]!r}"))
    targets = set(proto.control_ret.values())
    return Body(
        signature.name,
        nodes,
        [Ref(arg.name) for arg in signature.input_arg],
        [parse_ref(proto.ret[arg.name]) for arg in signature.output_arg],
        [name for name in nodes if name in targets],
    )


def in_order(body: Body, roots: Iterable[str], *, through_loops: bool = False) -> list[TfNode]:
    """The nodes that `roots` need, each after its inputs, in an order that no name affects.

    With `through_loops`, the edges that close TensorFlow 1 loops are followed last.
    """
    cut = set(body.arguments)
    fed = {ref.node for ref in cut}
    done: dict[str, TfNode] = {}
    entered: set[str] = set()
    closing: list[str] = []
    pending = [(name, False) for name in roots][::-1]
    while pending or closing:
        name, is_ready = pending.pop() if pending else (closing.pop(), False)
        if is_ready:
            done[name] = body.nodes[name]
        if name in done:
            continue
        if name in entered:
            raise ModelError(f"{body.place(name)} depends on itself")
        if name not in body.nodes:
            raise ModelError(f"the graph refers to {body.place(name)}, which does not exist")
        entered.add(name)
        node = body.nodes[name]
        needs = [ref.node for ref in node.inputs if ref not in cut]
        needs += [other for other in node.controls if other not in fed]
        if through_loops:
            back = [n for n in needs if n in body.nodes and "NextIteration" in body.nodes[n].op]
            closing += back
            needs = [other for other in needs if other not in back]
        pending += [(name, True), *((other, False) for other in reversed(needs))]
    return list(done.values())
