"""Emits a `scan`. Rows that its body reads or writes at the loop's index become its xs and ys.

Compilers then see whole sequences, and can take work on them out of the loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..builder import Builder, replaced
from ..dtypes import zero
from ..induction import Linear
from ..ir import Graph, Node, Value, types_of
from ..rewrite import prune
from ..sizes import Dim, maximum


def _sequence(b: Builder, source: Value, axis: int, line: Linear, length: Dim, safe: bool) -> Value:
    """The rows of `source` along an axis, in the order in which the loop reads them."""
    source = b.transpose(source, [axis, *replaced(range(source.rank), axis)])
    if not safe:
        # The body still checks each index when its turn comes.
        indices = b.add(b.mul(b.iota(length), line.scale), line.offset)
        return b.gather(source, indices, checked=False)
    if line.offset == 0 and line.scale == 1 and b.same(source.shape[0], length):
        return b.coerce(source, (length, *source.shape[1:]), "a loop's length")
    rest = [0] * (source.rank - 1)
    steps = [line.scale, *[1] * len(rest)]
    return b.slice(source, [line.offset, *rest], [length, *source.shape[1:]], steps, in_bounds=True)


def _reads(b: Builder, body: Graph, length: Dim, is_bounded: bool) -> dict[Node, Value]:
    """The nodes that read one row of an outer value per iteration, each with all of its rows."""
    outer, found = set(body.captures), {}
    for node in body.nodes:
        if node.op == "gather" and node.inputs[0] in outer and not node.inputs[1].rank:
            (source, index), axis = node.inputs, node.attrs["axis"]
            line, safe = b.linear(index), b.lies_within(index, source.shape[axis])
            # The length of a bounded loop may be a huge number that is never reached.
            if line.base is body.inputs[0] and line.scale and (safe or not is_bounded):
                found[node] = _sequence(b, source, axis, line, length, safe)
    return found


def _is_zeros(b: Builder, value: Value) -> bool:
    known = b.constant_value(b.unbroadcast(value))
    return known is not None and not known.any()


def _writes(
    b: Builder, body: Graph, first: Sequence[Value], length: Dim, is_bounded: bool
) -> dict[int, tuple[Node, int]]:
    """The carries that are only filled, one row per iteration, each with its direction."""
    uses = Counter([*(value for node in body.nodes for value in node.operands), *body.outputs])
    makers = {value: node for node in body.nodes for value in node.outputs}
    found = {}
    for place, initial in enumerate(first):
        now, following = body.inputs[1 + place], body.outputs[place]
        node = makers.get(following)
        if node is None or node.op != "dynamic_update" or node.inputs[0] is not now:
            continue
        line = b.linear(node.inputs[2])
        in_turn = (line.scale == 1 and line.offset == 0) or (
            line.scale == -1 and b.same(line.offset, length - 1)
        )
        if (
            uses[now] == uses[following] == 1
            and node.inputs[1].shape == (1, *now.shape[1:])
            and line.base is body.inputs[0]
            and in_turn
            and b.same(now.shape[0], length)
            and (not is_bounded or _is_zeros(b, initial))
        ):
            found[place] = node, line.scale
    return found


@dataclass(frozen=True)
class Append:
    """The tensor that each iteration joins to the end of a carried value, and the axis."""

    part: Value
    axis: int


def find_append(b: Builder, now: Value, following: Value) -> Append | None:
    node = b.producer(following)
    if node and node.op == "concat" and len(node.inputs) == 2 and node.inputs[0] is now:
        return Append(node.inputs[1], node.attrs["axis"])
    return None


def emit_scan(
    b: Builder,
    body: Graph,
    first: Sequence[Value],
    appends: Mapping[int, Append],
    length: Dim,
    iterations: Value | None,
) -> list[Value]:
    """The last carries of `body(index, *carries) -> carries`. Those in `appends` only grow."""
    fixed = [place for place in range(len(first)) if place not in appends]
    inputs = [body.inputs[1 + place] for place in fixed]

    def outputs() -> list[Value]:
        carries = b.like([body.outputs[place] for place in fixed], inputs, "a loop's values")
        return [*carries, *(append.part for append in appends.values())]

    graph = b.extend(Graph((body.inputs[0], *inputs), body.nodes, ()), outputs)
    results = _emit(b, prune(graph), [first[place] for place in fixed], length, iterations)
    return _completed(b, first, appends, results)


def emit_until(
    b: Builder,
    test: Graph,
    body: Graph,
    first: Sequence[Value],
    appends: Mapping[int, Append],
    length: Dim,
) -> tuple[list[Value], Value]:
    """As `emit_scan`, for a loop that `test` may end early. Also gives the number of iterations.

    A `while` has room for all `length` iterations, so it compiles. The host cuts off the rest.
    """
    fixed = [place for place in range(len(first)) if place not in appends]
    parts, room = [append.part for append in appends.values()], maximum(length, 1)
    blanks = [b.full((room, *part.shape), zero(part.dtype), part.dtype) for part in parts]

    def opened(graph: Graph) -> Graph:
        buffers = [Value(blank.dtype, blank.shape) for blank in blanks]
        return Graph(
            (graph.inputs[0], *(graph.inputs[1 + p] for p in fixed), *buffers),
            graph.nodes,
            graph.outputs,
        )

    step = opened(body)
    index, *carries = step.inputs

    def outputs() -> list[Value]:
        kept = b.like([body.outputs[p] for p in fixed], carries[: len(fixed)], "a loop's values")
        filled = [
            b.dynamic_update(buffer, b.expand_dims(part, 0), [index, *[0] * part.rank])
            for buffer, part in zip(carries[len(fixed) :], parts, strict=True)
        ]
        return [b.add(index, 1), *kept, *filled]

    start = [b.constant(0, "int64"), *(first[place] for place in fixed), *blanks]
    types = types_of(start)
    step = prune(b.extend(step, outputs))
    _require_windows(b, step)
    iterations, *results = b.emit_many(
        "while", start, types, test=opened(test), body=step, binds=()
    )
    count = b.bind_size(iterations)
    results[len(fixed) :] = [b.slice_axis(rows, 0, 0, count) for rows in results[len(fixed) :]]
    return _completed(b, first, appends, results), iterations


def _completed(
    b: Builder, first: Sequence[Value], appends: Mapping[int, Append], results: Sequence[Value]
) -> list[Value]:
    """All carries, from those of fixed shape followed by the stacked parts of the others."""
    fixed = [place for place in range(len(first)) if place not in appends]
    last = dict(zip(fixed, results, strict=False))
    for (place, append), rows in zip(appends.items(), results[len(fixed) :], strict=True):
        axis, shape = append.axis, append.part.shape
        moved = b.transpose(rows, [*range(1, axis + 1), 0, *range(axis + 1, rows.rank)])
        joined = b.reshape(moved, replaced(shape, axis, rows.shape[0] * shape[axis]))
        last[place] = b.concat([first[place], joined], axis)
    return [last[place] for place in range(len(first))]


def _require_windows(b: Builder, body: Graph) -> None:
    """Requires each update in place to fit. It waits until now, as ys may be empty."""
    for node in body.walk():
        if node.op == "dynamic_update":
            b.require_window(node.inputs[0], node.inputs[1].shape)


def _emit(
    b: Builder, body: Graph, first: Sequence[Value], length: Dim, iterations: Value | None
) -> list[Value]:
    """Runs `body(index, *carries) -> (*carries, *rows)`, and gives the carries and stacked rows."""
    reads = _reads(b, body, length, iterations is not None)
    writes = _writes(b, body, first, length, iterations is not None)
    kept = [place for place in range(len(first)) if place not in writes]
    gone = {*reads, *(node for node, _ in writes.values())}
    inputs = (body.inputs[0], *(body.inputs[1 + p] for p in kept), *(n.output for n in reads))

    def outputs() -> list[Value]:
        rows = [_only_row(b, node.inputs[1]) for node, _ in writes.values()]
        return [*(body.outputs[place] for place in kept), *rows, *body.outputs[len(first) :]]

    graph = b.extend(Graph(inputs, tuple(n for n in body.nodes if n not in gone), ()), outputs)
    _require_windows(b, graph)
    carries = [first[place] for place in kept]
    stacks = [(row.dtype, (length, *row.shape)) for row in graph.outputs[len(kept) :]]
    results = b.emit_many(
        "scan",
        [*([] if iterations is None else [iterations]), *carries, *reads.values()],
        [*types_of(carries), *stacks],
        body=graph,
        length=length,
        carries=len(kept),
        reverse=False,
        bounded=iterations is not None,
    )
    final = dict(zip(kept, results, strict=False))
    for (place, (_, step)), rows in zip(writes.items(), results[len(kept) :], strict=False):
        ordered = rows if step > 0 else b.reverse(rows, 0)
        final[place] = b.coerce(ordered, first[place].shape, "a loop's length")
    return [*(final[place] for place in range(len(first))), *results[len(first) :]]


def _only_row(b: Builder, rows: Value) -> Value:
    node = b.producer(rows)
    if node and node.op == "reshape" and node.inputs[0].shape == rows.shape[1:]:
        return node.inputs[0]
    return b.reshape(rows, rows.shape[1:])
