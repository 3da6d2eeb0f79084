"""Finds steps that depend on weights alone, which should have been done when converting."""

from __future__ import annotations

from . import expressions as ex
from .expressions import Buffer
from .steps import Block, Map, Step, walk

_WEIGHTS = ("variable", "packed")


def _has_positions(step: Map) -> bool:
    views = (view for store in step.stores for view in ex.views(store.value))
    return any(isinstance(view, ex.Position) for view in views)


def steps_on_weights_alone(block: Block) -> list[Step]:
    """The steps that fill a temporary from weights, where nothing else is ever written to it."""
    found: list[Step] = []
    varying: set[Buffer] = set()
    for step in walk(block):
        kinds = {load.buffer.root.kind for load in step.reads()}
        if isinstance(step, Map) and kinds <= {*_WEIGHTS, "constant"} and not _has_positions(step):
            if kinds.intersection(_WEIGHTS):
                found.append(step)
        else:
            varying.update(load.buffer.root for load in step.writes())
    return [
        step
        for step in found
        if all(
            load.buffer.root.kind == "temporary" and load.buffer.root not in varying
            for load in step.writes()
        )
    ]
