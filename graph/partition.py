"""Cuts a cell into segments that run on the host and segments that compile.

Segments alternate, and there are as few as the dependencies allow. They pass values through
numbered slots, of which the cell's inputs are the first.
"""

from __future__ import annotations

from dataclasses import dataclass

from . import dtypes, sizes
from .ir import Cell, Constraint, Graph, Node, Value, symbols_of

# These have no operands, so each segment that needs one gets a copy.
_SOURCES = ("constant", "variable", "size", "iota")


@dataclass(frozen=True)
class Segment:
    cell: Cell
    on_host: bool
    inputs: tuple[int, ...]  # its outputs take the next free slots


@dataclass(frozen=True)
class Plan:
    segments: tuple[Segment, ...]
    results: tuple[int, ...]
    constraints: tuple[Constraint, ...]  # on the inputs' sizes; host segments check the others


def needs_host(node: Node) -> bool:
    return (
        node.op == "host"
        or bool(node.attrs.get("binds"))
        or any(value.dtype not in dtypes.COMPILED for value in (*node.operands, *node.outputs))
        or any(needs_host(inner) for graph in node.graphs for inner in graph.nodes)
    )


def _with_computed_outputs(graph: Graph) -> Graph:
    """Gives each output a node and a value of its own, so that results share no memory."""
    computed = {value for node in graph.nodes if node.op not in _SOURCES for value in node.outputs}
    origins = {value: node.origin for node in graph.nodes for value in node.outputs}
    nodes, outputs = list(graph.nodes), []
    for value in graph.outputs:
        if value in computed:
            computed.remove(value)
            outputs.append(value)
        else:
            outputs.append(Value(value.dtype, value.shape))
            nodes.append(Node("reshape", (value,), (outputs[-1],), {}, origins.get(value, "")))
    return Graph(graph.inputs, tuple(nodes), tuple(outputs))


def _dependencies(nodes: list[Node], sources: dict[Value, Node]) -> dict[Node, list[Node]]:
    producers = {value: node for node in nodes for value in node.outputs}
    binders = {name: node for node in nodes for name in node.attrs.get("binds", ())}
    found = {}
    for node in nodes:
        operands = node.operands
        dims = [dim for value in operands if value in sources for dim in sources[value].dims()]
        found[node] = [producers[value] for value in operands if value in producers]
        for name in sizes.symbols([*dims, *node.dims()]):
            if binders.get(name, node) is not node:
                found[node].append(binders[name])
    return found


def _levels(needs: dict[Node, list[Node]], host: set[Node]) -> dict[Node, int]:
    """Even levels run on the host, as early as they can. Compiled nodes wait, to be fused."""
    levels: dict[Node, int] = {}
    for node, earlier in needs.items():
        level = max((levels[other] for other in earlier), default=0)
        levels[node] = level + (level % 2 == (node in host))
    last = max((level for level in levels.values() if level % 2), default=1)
    deadlines: dict[Node, int] = {}
    for node in reversed(needs):
        if node not in host and node.op != "check":
            latest = min(deadlines.get(node, last), last)
            levels[node] = latest - (latest % 2 == 0)
        for other in needs[node]:
            deadlines[other] = min(deadlines.get(other, levels[node]), levels[node])
    return levels


def _groups(nodes: list[Node], sources: dict[Value, Node]) -> list[tuple[bool, list[Node]]]:
    host = set(filter(needs_host, nodes))
    levels = _levels(_dependencies(nodes, sources), host)
    by_level: dict[int, list[Node]] = {}
    for node in nodes:
        by_level.setdefault(levels[node], []).append(node)
    groups: list[tuple[bool, list[Node]]] = []
    for level, members in sorted(by_level.items()):
        # Reshapes compute nothing, so between host work they are not worth a call.
        on_host = level % 2 == 0 or (bool(host) and all(n.op == "reshape" for n in members))
        if groups and groups[-1][0] == on_host:
            groups[-1][1].extend(members)
        else:
            groups.append((on_host, members))
    return groups


def _with_sources(members: list[Node], sources: dict[Value, Node]) -> tuple[Node, ...]:
    """Each source comes just before its first use: an earlier member may bind its size."""
    nodes: dict[Node, None] = {}
    for member in members:
        nodes.update((sources[value], None) for value in member.operands if value in sources)
        nodes[member] = None
    return tuple(nodes)


def on_host(cell: Cell) -> Plan:
    """The plan that compiles nothing."""
    count, given = len(cell.graph.inputs), set(symbols_of(cell.graph.inputs))
    return Plan(
        (Segment(cell, True, tuple(range(count))),),
        tuple(range(count, count + len(cell.graph.outputs))),
        tuple(c for c in cell.constraints if given.issuperset(c.symbols)),
    )


def partition(cell: Cell) -> Plan:
    graph = _with_computed_outputs(cell.graph)
    sources = {node.output: node for node in graph.nodes if node.op in _SOURCES}
    groups = _groups([node for node in graph.nodes if node.op not in _SOURCES], sources)
    last_use = {v: i for i, (_, nodes) in enumerate(groups) for n in nodes for v in n.operands}
    last_use.update(dict.fromkeys(graph.outputs, len(groups)))
    slots = {value: slot for slot, value in enumerate(graph.inputs)}
    segments = []
    for index, (on_host, members) in enumerate(groups):
        operands = dict.fromkeys(value for node in members for value in node.operands)
        inputs = tuple(value for value in operands if value in slots)
        outputs = tuple(v for n in members for v in n.outputs if last_use.get(v, index) > index)
        part = Graph(inputs, _with_sources(members, sources), outputs)
        if on_host:
            constraints = [c for c in cell.constraints if part.binds.intersection(c.symbols)]
        else:
            used = set(sizes.symbols(part.dims()))
            constraints = [c for c in cell.constraints if used.issuperset(c.symbols)]
        segment_cell = Cell(part, tuple(constraints))
        segments.append(Segment(segment_cell, on_host, tuple(slots[value] for value in inputs)))
        for value in outputs:
            slots[value] = len(slots)
    given = set(symbols_of(graph.inputs))
    return Plan(
        tuple(segments),
        tuple(slots[value] for value in graph.outputs),
        tuple(c for c in cell.constraints if given.issuperset(c.symbols)),
    )
