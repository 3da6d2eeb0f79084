"""Finds known blocks in a graph, however they are spelt, and makes each a `composite` node.

A composite has a body in primitives, in one standard spelling. A back end with a kernel for it uses
that, and `inline` puts the body in its place for any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..ir import Graph, Node, Value
from ..rewrite import Editor, prune, rewrite
from .attention import AttentionFinder
from .views import NoMatch


class NearMiss(NamedTuple):
    """Nodes that look like a block, and why they stay apart."""

    block: str
    origin: str
    reason: str


def recognise(graph: Graph, misses: list[NearMiss]) -> Graph:
    """The graph with its composites. Near misses are appended to `misses`."""
    everything = Editor()
    for node in graph.walk():
        everything.append(node)
    return _recognised(graph, misses, everything)


def _recognised(graph: Graph, misses: list[NearMiss], everything: Editor) -> Graph:
    finder, nodes, found = AttentionFinder(graph, everything.number), list[Node](), False
    for node in graph.nodes:
        if node.graphs:
            node = node.with_graphs(lambda inner: _recognised(inner, misses, everything))
        try:
            new = finder.replacing(node)
        except NoMatch as reason:
            new = None
            misses.append(NearMiss("attention", node.origin, str(reason)))
        nodes += new or [node]
        found |= bool(new)
    result = Graph(graph.inputs, tuple(nodes), graph.outputs)
    return prune(result) if found else result


def inline(graph: Graph, chosen: Callable[[Node], bool] = lambda node: True) -> Graph:
    """The graph with the body of each chosen composite in its place, and of those inside that."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op != "composite":
            nodes.append(node.with_graphs(lambda g: inline(g, chosen)) if node.graphs else node)
        elif chosen(node):
            nodes += _body_of(node)
        else:
            nodes.append(node)
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


def _body_of(node: Node) -> Sequence[Node]:
    body = inline(node.attrs["body"])
    given: dict[Value, Value] = dict(zip(body.inputs, node.inputs, strict=True))
    copy = rewrite(Graph((), body.nodes, body.outputs), values=given)
    return [*copy.nodes, Node("reshape", copy.outputs, node.outputs, {}, node.origin)]
