"""Finds the nodes that some outputs need, in an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from ...base.errors import FormatError, printable
from .reader import subgraphs
from .table import place_of


def operands(node: onnx.NodeProto) -> list[str]:
    """The names that a node reads, with those that its sub-graphs take from around them."""
    names = list(filter(None, node.input))
    for graph in subgraphs(node):
        own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in operands(inner)]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in own]
    return names


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], given: Container[str] = ()
) -> list[onnx.NodeProto]:
    """The file's order is kept where it is valid. Nothing is computed for the `given` names."""
    makers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise FormatError(printable(f"two nodes give the tensor {name!r}"))
            if name not in given:
                makers[name] = place
    needs: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (place := pending.pop()) not in needs:
            needs[place] = [makers[name] for name in operands(nodes[place]) if name in makers]
            pending += needs[place]
    sorter, ordered, ready = TopologicalSorter(needs), [], list[int]()
    try:
        sorter.prepare()
    except CycleError as cycle:
        name = place_of(nodes[cycle.args[1][0]])
        raise FormatError(printable(f"the graph has a cycle, through the node {name!r}")) from None
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        ordered.append(heapq.heappop(ready))
        sorter.done(ordered[-1])
    return [nodes[place] for place in ordered]
