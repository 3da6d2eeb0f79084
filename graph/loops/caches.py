"""Compiles a counted loop that reads a value which it also lengthens, such as a KV cache.

The value lives in a buffer with room for all iterations, and `padding.py` rewrites what reads it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import dtypes, sizes
from ..builder import Builder, replaced
from ..ir import SIZES_DO_NOT_FIT, Constraint, Graph, Value
from ..partition import needs_host
from ..rewrite import prune, rewrite
from ..sizes import Dim
from . import padding
from .padding import ITERATION
from .scans import Append


@dataclass(frozen=True)
class Buffered:
    """A loop whose carries keep their shapes."""

    body: Graph
    first: list[Value]
    shapes: list[sizes.Shape]  # those that the carries would have, in terms of `ITERATION`

    def results(self, b: Builder, last: Sequence[Value], iterations: Dim) -> list[Value]:
        """The last carries, without the room that these iterations have left empty."""
        shapes = [
            [sizes.substitute(dim, {ITERATION: iterations}) for dim in each] for each in self.shapes
        ]
        pairs = zip(last, shapes, strict=True)
        return [b.slice(x, [0] * x.rank, shape, in_bounds=True) for x, shape in pairs]


def buffered(
    b: Builder,
    body: Graph,
    first: Sequence[Value],
    appends: Mapping[int, Append],
    length: Dim,
    constraints: Sequence[Constraint],
) -> Buffered | None:
    """The loop `body(index, *carries) -> carries`, if all that its body does can be padded."""
    growth: dict[str, Dim] = {}
    for place, append in appends.items():
        name, axis = str(body.inputs[1 + place].shape[append.axis]), append.axis
        growth[name] = first[place].shape[axis] + append.part.shape[axis] * sizes.symbol(ITERATION)
    if not growth.keys().isdisjoint(sizes.symbols(growth.values())):
        return None
    body, last = rewrite(prune(body), symbols=growth), sizes.maximum(length, 1) - 1
    gaps = {
        each: sizes.substitute(each.left - each.right, growth)
        for each in constraints
        if not growth.keys().isdisjoint(each.symbols)
    }
    is_compiled = all(x.dtype in dtypes.COMPILED for x in first)
    if not is_compiled or any(map(needs_host, body.nodes)):
        return None
    # Each of these is hardest to meet on the first iteration, or else on the last that is made.
    later = {each: gap for each, gap in gaps.items() if not padding.never_shrinks(gap)}
    if any(each.relation == "==" and padding.grows(gap) for each, gap in gaps.items()):
        return None
    if not padding.can_pad(body) or not all(padding.never_shrinks(-gap) for gap in later.values()):
        return None
    b.drop_constraints(gaps)
    for each, gap in gaps.items():
        with b.origin(each.origin):
            b.require(sizes.substitute(gap, {ITERATION: 0}), each.relation, 0, each.reason)

    index, *carries = body.inputs
    padder, start, inputs = padding.Padder(b, index, last), list(first), list(carries)
    for place, append in appends.items():
        nothing, more = [0] * first[place].rank, append.part.shape[append.axis] * (last + 1)
        start[place] = b.pad(first[place], nothing, replaced(nothing, append.axis, more))
        inputs[place] = Value(start[place].dtype, start[place].shape)

    def padded() -> list[Value]:
        b.count_up(index, length)
        for place in appends:
            now, buffer = carries[place], inputs[place]
            shape = padder.room(now.shape)
            padder.buffers[now] = buffer
            padder.values[now] = b.slice(buffer, [0] * now.rank, shape, in_bounds=True)
        for each, gap in later.items():
            with b.origin(each.origin):
                message = f"{SIZES_DO_NOT_FIT}: {each.reason} needs other sizes"
                b.check(b.le(0, padder.now(gap)), message)
        padder.add(body.nodes)
        return [padder.values.get(value, value) for value in body.outputs]

    graph = b.extend(Graph((index, *inputs), (), ()), padded)
    return Buffered(graph, start, [value.shape for value in carries])
