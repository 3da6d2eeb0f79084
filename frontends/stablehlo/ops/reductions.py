"""`reduce`: as a primitive reduction or an argmax where it is one, and otherwise as a loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ....graph.builder import Results, Step
from ....graph.ir import Value
from ....graph.nn.shapes import flatten
from ..op import HloOp, register
from .elementwise import combine
from .regions import combined, is_identity, probes, reduction_kind, tried

_COMPARING = frozenset({"compare", "select", "and", "or", "not"})


def _arg_kind(op: HloOp) -> str | None:
    """`max` or `min`, if the op finds the first such element and its place, with NaN winning."""
    region, counter = op.regions[0], op.maker(1)
    if len(op.inputs) != 4 or counter is None or not counter.kind.endswith("iota"):
        return None
    x, places, start, first = op.values
    known = {*region.arguments, *(name for each in region.instructions for name in each.results)}
    if (
        list(op.attrs["dimensions"]) != [counter.attrs["iota_dimension"]]
        or op.b.known_size(first) != 0
        or places.dtype not in ("int32", "int64")
        or not all(
            i.kind in _COMPARING and known.issuperset(i.operands) for i in region.instructions
        )
    ):
        return None
    pairs = np.array(list(itertools.product(probes(x.dtype), repeat=2)))
    zeros, ones = (np.full(len(pairs), n, places.dtype) for n in (0, 1))
    forward = tried(op, [pairs[:, 0], zeros, pairs[:, 1], ones])
    backward = tried(op, [pairs[:, 1], ones, pairs[:, 0], zeros])
    numbers = pairs.astype(np.float64)
    # Of two NaNs JAX keeps the one on the left, which is the first when they come in order.
    backward[1] = np.where(np.isnan(numbers).all(1), forward[1], backward[1])
    for kind, find in (("max", np.argmax), ("min", np.argmin)):
        best = find(numbers, 1)
        values = numbers[np.arange(len(pairs)), best]
        if is_identity(op, kind, start) and all(
            np.array_equal(found, best) and np.array_equal(value.astype(np.float64), values, True)
            for value, found in (forward, backward)
        ):
            return kind
    return None


def fold_rows(
    op: HloOp, rows: Sequence[Value], starts: Sequence[Value], *, reverse: bool = False
) -> tuple[Sequence[Value], Sequence[Value]]:
    """Applies the op's region down the first axis. Gives the last results, and all of them."""
    b = op.b
    rows = [b.coerce(x, rows[0].shape, "a reduction") for x in rows]

    def step(_: Value, carries: Results, row: Results) -> Step:
        results = combined(op, [*carries, *row])
        return results, results

    first = [b.broadcast(start, rows[0].shape[1:]) for start in starts]
    return b.scan(rows[0].shape[0], first, rows, step, reverse=reverse)


@register("reduce", "dimensions")
def _reduce(op: HloOp) -> Sequence[Value]:
    b, values, axes = op.b, op.values, sorted(op.attrs["dimensions"])
    xs, starts = values[: len(values) // 2], values[len(values) // 2 :]
    if kind := reduction_kind(op.regions[0]):
        result = b.reduce(kind, b.cast(xs[0], op.dtype), axes)
        start = b.cast(starts[0], op.dtype)
        return [result if is_identity(op, kind, start) else combine(b, kind, result, start)]
    if kind := _arg_kind(op):
        return [b.reduce(kind, xs[0], axes), b.cast(b.arg(kind, xs[0], axes[0]), xs[1].dtype)]
    order = [*axes, *(axis for axis in range(xs[0].rank) if axis not in axes)]
    return fold_rows(op, [flatten(b, b.transpose(x, order), len(axes)) for x in xs], starts)[0]
