"""Runs Myelin's graph passes in order, and validates the graph that each one gives."""

from __future__ import annotations

from collections.abc import Callable

from ....base.errors import CellmillError
from ....graph import sizes
from ....graph.ir import Graph
from ....graph.recognise import NearMiss
from ....graph.rewrite import prune
from ....graph.simplify import simplify
from ....graph.validate import validate
from . import attention
from .broadcasts import sink_broadcasts
from .cropping import crop
from .folding import fold_into_weights
from .hoisting import hoist_invariants
from .merging import merge_products
from .narrowing import narrow_products
from .projections import batch_projections
from .selection import select_first

_NARROW = ("int8", "uint8", "int16")


@sizes.unlimited()
def optimise(graph: Graph, slim: bool = False, misses: list[NearMiss] | None = None) -> Graph:
    """`slim` leaves out the pass that may enlarge the weights. `misses` gets what is not fused."""

    def fuse_attention(graph: Graph) -> Graph:
        return attention.fuse(graph, [] if misses is None else misses)

    ops = {node.op for node in graph.walk()}
    loops, products = ops & {"scan", "while"}, ops & {"matmul", "conv"}
    passes: list[Callable[[Graph], Graph]] = [simplify]
    if {"variable", "broadcast"} <= ops:
        passes += [sink_broadcasts, prune]
    if products:
        passes += [crop]
    if "argsort" in ops:
        passes += [select_first, prune]
    if loops:
        passes += [hoist_invariants, prune]
    if products:
        passes += [merge_products] if slim else [fold_into_weights, prune, merge_products]
    if loops and products:
        # Folding and merging wrote their weights inside the loops.
        passes += [hoist_invariants, batch_projections]
    if products and any(
        node.output.dtype in _NARROW for node in graph.walk() if node.op == "variable"
    ):
        passes += [narrow_products]
    if {"matmul", "exp"} <= ops:
        passes += [fuse_attention]
    for each in passes:
        before, graph = graph, each(graph)
        try:
            if each is not prune and graph.nodes != before.nodes:
                validate(graph, optimised=True)
        except CellmillError as fault:
            raise CellmillError(f"after the pass {each.__name__}: {fault}") from fault
    return graph
