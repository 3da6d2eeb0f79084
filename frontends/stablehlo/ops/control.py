"""Loops and branches. A loop that counts becomes a `scan`, whatever JAX function it came from."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ....graph import sizes
from ....graph.ir import Value, types_of
from ....graph.loops.branches import by_halves
from ....graph.loops.scans import emit_scan
from ....graph.nn.complex_numbers import parts, with_parts
from ....graph.sizes import Dim
from ..module import HloBlock
from ..op import HloOp, Tensor, register


def _apply(op: HloOp, block: HloBlock, given: dict[int, Tensor]) -> list[Tensor]:
    """Runs a loop's test or body, with some arguments in place of the loop's first values."""
    return op.translator.run(block, [given.get(place, x) for place, x in enumerate(op.inputs)])


def _counter(op: HloOp, changing: Sequence[int]) -> tuple[int, Dim, Dim] | None:
    """The place, start and limit of a value that ends the loop by counting up to a size."""
    b, (test, body), makers = op.b, op.regions, op.translator.makers
    compare = makers.get(test.results[0])
    if compare is None or compare.attrs.get("comparison_direction") != "LT":
        return None
    place = next((p for p in changing if test.arguments[p] == compare.operands[0]), None)
    step = makers.get(body.results[place]) if place is not None else None
    if place is None or step is None or step.kind != "add":
        return None
    one = makers.get(step.operands[1])
    if step.operands[0] != body.arguments[place] or one is None or one.kind != "constant":
        return None
    first, limits = [op.inputs[p] for p in changing], list[Dim | None]()

    def trial(*now: Value) -> list[Value]:
        _apply(op, test, dict(zip(changing, with_parts(first, now), strict=True)))
        limits.append(b.known_size(*op.real([op.translator.tensors[compare.operands[1]]])))
        return []

    b.subgraph(types_of(parts(first)), trial)
    start = b.known_size(op.value(place))
    if one.attrs["value"] != 1 or start is None or limits[0] is None:
        return None
    return place, start, limits[0]


@register("while")
def _while(op: HloOp) -> Sequence[Tensor]:
    """What the body passes on untouched is used from outside, so weights stay weights."""
    b, (test, body), results = op.b, op.regions, list(op.inputs)
    changing = [p for p, name in enumerate(body.arguments) if body.results[p] != name]
    counter = _counter(op, changing)
    carried = [place for place in changing if not counter or place != counter[0]]
    first = [op.inputs[place] for place in carried]

    def named(now: Sequence[Value]) -> dict[int, Tensor]:
        return dict(zip(carried, with_parts(first, now), strict=True))

    def iterate(given: dict[int, Tensor]) -> list[Value]:
        following = _apply(op, body, given)
        return parts(following[place] for place in carried)

    last: Sequence[Value]
    if counter:
        place, start, limit = counter
        length, dtype = sizes.maximum(limit - start, 0), op.inputs[place].dtype

        def step(index: Value, *now: Value) -> list[Value]:
            b.count_up(index, length)
            count = b.cast(index if start == 0 else b.add(index, start), dtype)
            return iterate({place: count, **named(now)})

        graph = b.subgraph([("int64", ()), *types_of(parts(first))], step)
        last = emit_scan(b, graph, parts(first), {}, length, None)
        results[place] = b.size(start + length, dtype)
    else:
        last = b.while_loop(
            parts(first),
            lambda now: op.real(_apply(op, test, named(now)))[0],
            lambda now: iterate(named(now)),
        )
    for place, x in named(last).items():
        results[place] = x
    return results


def _branch(op: HloOp, place: int) -> list[Value]:
    return op.real(op.translator.run(op.regions[place], []))


@register("if")
def _if(op: HloOp) -> Sequence[Value]:
    return op.b.cond(op.value(0), *(functools.partial(_branch, op, place) for place in (0, 1)))


@register("case")
def _case(op: HloOp) -> Sequence[Tensor]:
    """An index that is out of range takes the last branch."""
    b, index, count = op.b, op.value(0), len(op.regions)
    if isinstance(known := b.known_size(index), int):
        return op.translator.run(op.regions[known if 0 <= known < count else -1], [])
    return by_halves(b, index, count, functools.partial(_branch, op), b.cond)
