"""Runs Myelin's graph passes in order, and validates the graph that each one gives."""

from __future__ import annotations

from collections.abc import Callable

from ....base.errors import CellmillError
from ....graph.ir import Graph
from ....graph.rewrite import prune
from ....graph.validate import validate
from .cropping import crop
from .folding import fold_into_weights
from .hoisting import hoist_invariants
from .merging import merge_products
from .projections import batch_projections
from .repeats import repeat_last
from .selection import select_first


def optimise(graph: Graph, slim: bool = False) -> Graph:
    """`slim` leaves out the pass that may enlarge the weights."""
    ops = {node.op for node in graph.walk()}
    loops, products = ops & {"scan", "while"}, ops & {"matmul", "conv"}
    passes: list[Callable[[Graph], Graph]] = [prune]
    if {"variable", "broadcast"} <= ops:
        passes += [repeat_last, prune]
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
    for each in passes:
        graph = each(graph)
        try:
            validate(graph, optimised=True)
        except CellmillError as fault:
            raise CellmillError(f"after the pass {each.__name__}: {fault}") from fault
    return graph
