"""Rewrites that give the same results with less work, whichever front end wrote the graph."""

from __future__ import annotations

from ..ir import Graph
from ..rewrite import prune
from .algebra import Algebra
from .transposes import ChannelsLast


def simplify(graph: Graph) -> Graph:
    """A compiler runs this, so that verification compares its result with the cell as written."""
    graph = Algebra().edit(graph)
    if any(map(ChannelsLast.begins_at, graph.walk())) and any(
        node.op in ("conv", "pool") for node in graph.walk()
    ):
        graph = ChannelsLast().edit(graph)
    return prune(graph)
