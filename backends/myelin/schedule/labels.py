"""Describes steps for profiles: what each computes, and for which layers."""

from __future__ import annotations

from collections.abc import Container, Iterator

from ....graph.ir import join_origins
from ....graph.sizes import Dim, Shape, Size
from .expressions import Apply, Expr, Load
from .steps import (
    Attention,
    Block,
    Cumulate,
    Guarded,
    Loop,
    Map,
    Product,
    Reduce,
    Scatter,
    Sort,
    Step,
    walk,
)


def _ops(expr: Expr) -> Iterator[tuple[str, str]]:
    """Each operation in the expression, with its layer."""
    if isinstance(expr, Apply):
        for operand in expr.operands:
            yield from _ops(operand)
        yield expr.op, expr.layer
    elif isinstance(expr, Load) and expr.lookups:
        yield "gather", expr.lookups[0].layer


def _layers(step: Step) -> str:
    if not isinstance(step, Map):
        return step.layer
    before = [layer for _, layer in _ops(step.value)] if isinstance(step, Reduce) else []
    after = [layer for store in step.stores for _, layer in _ops(store.value)]
    if type(step) is Map:
        # It stores the work of earlier nodes, so its own node counts only for a plain copy.
        return join_origins(after) or step.layer
    return join_origins([*before, step.layer, *after])


def layers(block: Block) -> list[str]:
    """The layers that each kernel works for, in the order in which the kernels are labelled."""
    return [_layers(step) for step in walk(block) if not isinstance(step, Guarded | Loop)]


def label(step: Step, chunks: Container[Dim]) -> str:
    """What a step computes. The loops' `chunks` show as "chunk": their formulas are long."""

    def text(shape: Shape) -> str:
        names = ("chunk" if isinstance(dim, Size) and dim in chunks else str(dim) for dim in shape)
        return f"[{', '.join(names)}]"

    if isinstance(step, Cumulate | Scatter | Sort):
        return f"{type(step).__name__.lower()} {text(step.shape)}"
    if not isinstance(step, Map):
        return type(step).__name__.lower()
    fused = " ".join(dict.fromkeys(op for store in step.stores for op, _ in _ops(store.value)))
    if isinstance(step, Product):
        kind = f"{32 // step.group}-bit " * (step.group > 1)
        head = f"{kind}product {text(step.shape)} over {text(step.depth)}"
    elif isinstance(step, Attention):
        head = f"attention {text(step.shape)} over {text(step.scores.shape[-1:])}"
    elif isinstance(step, Reduce):
        inner = (
            "" if step.kind == "dot" else " ".join(dict.fromkeys(op for op, _ in _ops(step.value)))
        )
        head = f"{step.kind}{f' of {inner}' if inner else ''} {text(step.shape)}"
        head += f" over {text(step.extent)}"
    else:
        return f"{fused or 'copy'} {text(step.shape)}"
    return f"{head}, then {fused}" if fused else head
