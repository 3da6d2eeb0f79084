"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ....graph import sizes
from ....graph.builder import Builder, Results, Step
from ....graph.emitter import Misfit
from ....graph.ir import SIZES_DO_NOT_FIT, Value
from ....graph.loops import branches
from ....graph.loops.growing import settle, while_loop
from ....graph.nn import arithmetic, shapes
from ....graph.sizes import Dim, Size
from ..op import Item, OnnxOp, Result, TensorSequence
from ..table import register
from .sequences import stacked

# A loop over a sequence is written out if it has at most this many iterations.
_MAX_UNROLLED = 256
# The most iterations for which a loop that may end early gets room beforehand.
_MAX_RESERVED = 4096
_MAX_ITERATIONS = 1 << 24  # of a loop that cannot end early


def _tensors(op: OnnxOp, items: Sequence[Item]) -> list[Value]:
    values = [item for item in items if isinstance(item, Value)]
    if len(values) < len(items):
        op.refuse("its graph gives a sequence or an optional where only a tensor is supported")
    return values


def _size_compared_with_one(b: Builder, condition: Value) -> Dim | None:
    """PyTorch squeezes a free axis with an If, whose branches give different ranks."""
    node = b.producer(condition)
    while node and node.op in ("reshape", "cast"):
        node = b.producer(node.inputs[0])
    known = [b.known_sizes(x) for x in node.inputs] if node and node.op == "eq" else []
    dims = [each.item() for each in known if each is not None]
    return next((dim for dim in dims if isinstance(dim, Size)), None) if 1 in dims else None


@register("If", "then_branch else_branch")
def _if(op: OnnxOp) -> Result:
    b, condition, sides = op.b, op.scalar(0), (op.attrs["else_branch"], op.attrs["then_branch"])
    known, dim = b.evaluate(condition), _size_compared_with_one(b, condition)
    if known is not None or dim is not None:
        taken = bool(known) if dim is None else b.is_one(dim, "a branch")
        return list(sides[taken]([]))
    mark, begun = b.mark(), []

    def run(side: bool) -> Results:
        begun.append(side)
        return _tensors(op, sides[side]([]))

    try:
        return branches.cond(b, condition, partial(run, True), partial(run, False))
    except Misfit as misfit:  # so only the calls that take the other branch can succeed
        guesses = list(b.guesses)  # one of them may be the cause
        b.roll_back(mark)
        b.guesses = guesses
        b.check(b.ne(condition, begun[-1]), f"{SIZES_DO_NOT_FIT}: {misfit.__cause__ or misfit}")
        return list(sides[not begun[-1]]([]))


class _Loop:
    """Carries the tensors. What the body appends to a sequence is collected as further rows."""

    def __init__(self, op: OnnxOp) -> None:
        self.op, self.b, self.first = op, op.b, op.inputs[2:]
        self.limit = op.b.maximum(op.scalar(0), 0) if op.has(0) else None
        self.count = op.b.known_size(self.limit) if self.limit else None
        self.begins = op.scalar(1) if op.has(1) else op.b.constant(True)
        self.lists = [p for p, item in enumerate(self.first) if isinstance(item, TensorSequence)]
        self.carries = _tensors(op, [x for p, x in enumerate(self.first) if p not in self.lists])

    def run(self) -> Result:
        b, count, most = self.b, self.count, 0 if self.count is None else self.count
        if self.lists and isinstance(count, int) and 0 < count <= _MAX_UNROLLED:
            return self._unrolled(count)
        # A trial shows whether the loop can end early, and what it gives.
        trial, binds, mark = settle(b, [b.size(0), self.begins, *self.carries], self._advance)
        goes_on = bool(b.evaluate(trial.outputs[1]))
        is_counted = self.limit is not None and not binds and goes_on
        if goes_on and (self.limit is None or sizes.at_most(_MAX_ITERATIONS + 1, most)):
            self.op.refuse(f"it does not end within {_MAX_ITERATIONS:,} iterations")
        b.roll_back(mark)
        rows = trial.outputs[len(trial.inputs) :]
        inner = trial.binds.union(map(str, binds))
        if inner.intersection(sizes.symbols(dim for row in rows for dim in row.shape)):
            self.op.refuse("it collects results whose sizes may differ between iterations")
        if is_counted and (rows or count is not None):
            last, collected = self._counted()
        else:
            last, collected = self._open_ended(rows, count)
        return self._results(last, collected)

    def _advance(self, now: Results) -> Results:
        """From the index, the condition and the carries, to the next ones and the rows."""
        b, carries = self.b, iter(now[2:])
        if self.count is not None:
            b.count_up(now[0], self.count)
        items = [
            TensorSequence(carried=place) if place in self.lists else next(carries)
            for place in range(len(self.first))
        ]
        goes_on, *results = self.op.attrs["body"]([now[0], b.constant(True), *items])
        appended = [results[place] for place in self.lists]
        if [getattr(x, "carried", None) for x in appended] != self.lists:
            self.op.refuse("a loop without a small, constant count may only append to a sequence")
        others = [x for place, x in enumerate(results) if place not in self.lists]
        goes_on, *values = _tensors(self.op, [goes_on, *others])
        added = [b.stack(x.items) if x.items else b.size_vector([]) for x in appended]
        return [b.add(now[0], 1), b.reshape(goes_on, []), *values, *added]

    def _counted(self) -> Step:
        b, count = self.b, len(self.carries)
        assert self.limit is not None
        length = b.bind_size(b.mul(self.limit, b.cast(self.begins, "int64")))

        def step(index: Value, now: Results, _: Results) -> Step:
            results = self._advance([index, self.begins, *now])[2:]
            return results[:count], results[count:]

        return b.scan(length, self.carries, [], step)

    def _open_ended(self, rows: Results, most: Dim | None) -> Step:
        b, limit, count = self.b, self.limit, 2 + len(self.carries)
        room = 0 if most is None or (isinstance(most, int) and most > _MAX_RESERVED) else most

        def test(now: Results) -> Value:
            return now[1] if limit is None else arithmetic.both(b, now[1], b.lt(now[0], limit))

        def body(now: Results) -> Results:
            results = self._advance(now[:count])
            added = (b.expand_dims(row, 0) for row in results[count:])
            grown = [
                b.concat([old, new], 0)
                if room == 0
                else b.dynamic_update(old, new, [now[0], *[0] * (old.rank - 1)], fits=True)
                for old, new in zip(now[count:], added, strict=True)
            ]
            return [*results[:count], *grown]

        empty = [b.full([room, *row.shape], 0, row.dtype) for row in rows]
        last = while_loop(b, [b.size(0), self.begins, *self.carries, *empty], test, body)
        if room == 0 or not rows:
            return last[2:count], last[count:]
        return last[2:count], [b.slice_axis(x, 0, 0, b.bind_size(last[0])) for x in last[count:]]

    def _results(self, last: Results, collected: Results) -> Result:
        b, cut = self.b, len(collected) - len(self.lists)
        results: list[Item] = list(last)
        for place, rows in zip(self.lists, collected[cut:], strict=True):
            before = self.first[place]
            if rows.shape[1] != 0:
                parts = [stacked(b, before)] if before.items or before.stacked else []
                before = TensorSequence(stacked=b.concat([*parts, shapes.flatten(b, rows, 2)], 0))
                if self.first[place].carried is not None:
                    self.op.refuse("nested loops must not append to one sequence")
            results.insert(place, before)
        return [*results, *collected[:cut]]

    def _unrolled(self, count: int) -> Result:
        b, items, rows, goes_on = self.b, self.first, [], self.begins
        for index in range(count):
            if not b.evaluate(goes_on):
                self.op.refuse("a loop over a sequence must not end early")
            goes_on, *results = self.op.attrs["body"]([b.size(index), b.constant(True), *items])
            items = results[: len(items)]
            rows.append(_tensors(self.op, results[len(items) :]))
        return [*items, *(b.stack(column) for column in zip(*rows, strict=True))]


@register("Loop", "body")
def _loop(op: OnnxOp) -> Result:
    return _Loop(op).run()


def _scanned(op: OnnxOp, values: Results) -> list[Value]:
    b, count = op.b, len(values) - op.attrs["num_scan_inputs"]

    def settings(name: str, tensors: Results) -> list[tuple[Value, int, int]]:
        """Each tensor with its axis, and whether it runs backwards."""
        zeros = [0] * len(tensors)
        older = op.attrs.get("directions", zeros) if name == "input" else zeros
        axes = op.attrs.get(f"scan_{name}_axes", zeros)
        return list(zip(tensors, axes, op.attrs.get(f"scan_{name}_directions", older), strict=True))

    def step(_: Value, now: Results, rows: Results) -> Step:
        results = _tensors(op, op.attrs["body"]([*now, *rows]))
        return results[:count], results[count:]

    xs = [
        shapes.move_axis(b, b.reverse(x, axis) if backwards else x, axis, 0)
        for x, axis, backwards in settings("input", values[count:])
    ]
    last, ys = b.scan(xs[0].shape[0], values[:count], xs, step)
    placed = [
        shapes.move_axis(b, b.reverse(y, 0) if backwards else y, 0, axis)
        for y, axis, backwards in settings("output", ys)
    ]
    return [*last, *placed]


@register(
    "Scan",
    "body num_scan_inputs directions scan_input_axes scan_input_directions "
    "scan_output_axes scan_output_directions",
)
def _scan(op: OnnxOp) -> Result:
    if op.version > 8:
        return _scanned(op, op.values)
    if op.has(0):
        op.refuse("sequence_lens is not supported")
    values = [op.value(index) for index in range(1, len(op.inputs))]  # each has a batch axis
    _, ys = op.b.scan(values[0].shape[0], [], values, lambda _, __, rows: ([], _scanned(op, rows)))
    return ys
