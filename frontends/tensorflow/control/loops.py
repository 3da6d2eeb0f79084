"""Converts loops to `scan` nodes if their iterations can be counted, or else to `while` nodes.

TensorFlow carries everything through a loop and declares little. So the body is converted on trial,
first as if nothing changed, and again with whatever did change as a carry, until the types settle.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ....graph import sizes
from ....graph.constraints import Mark
from ....graph.emitter import Type
from ....graph.induction import Linear
from ....graph.ir import Graph, Value
from ....graph.loops import caches, growing, scans
from ....graph.loops.counting import Counter, find_count, find_counters
from ....graph.nn.complex_numbers import Complex
from ....graph.rewrite import prune
from ....graph.sizes import Dim, Size
from ...op_table import Refusal
from .. import lists
from ..items import Item, Missing, TensorList, leaves, with_leaves
from ..tracer import UNUSED, Tracer
from .branches import branch, misfit_among

# From the loop's values to whether it goes on, or to the next values.
LoopFunction = Callable[[Sequence[Item]], Sequence[Item]]
# The length, during trials, of a loop whose iterations only the data limits. It stays a `while`.
_UNBOUNDED = 1 << 62
# The most iterations for which a loop that may end early gets room beforehand.
_MAX_RESERVED_ITERATIONS = 4096


@dataclass(frozen=True)
class _Counted:
    """A loop as a scan: its counters by their place, its length, and a count from the data."""

    counters: Mapping[int, Counter]
    length: Dim
    iterations: Value | None
    ends_early: bool  # whether the test may end it before the counters do


@dataclass(frozen=True)
class _Trial:
    """One conversion of the test or the body. The variables follow the loop's own values."""

    graph: Graph
    before: list[Item]
    after: list[Item]
    binds: list[Size]  # the sizes that change from iteration to iteration
    mark: Mark
    failures: int


class Loop:
    def __init__(
        self, tracer: Tracer, first: Sequence[Item], test: LoopFunction, body: LoopFunction
    ) -> None:
        self._tracer, self._b = tracer, tracer.b
        self._test, self._body = test, body
        self._count = len(first)
        self._handles = list(tracer.state)
        self._first = [*first, *tracer.state.values()]
        # The items that change, by their place, each with the axes along which its size does.
        self._changing: dict[int, set[int]] = {}

    def run(self) -> list[Item]:
        last = self._as_counted() or self._as_while()
        self._tracer.state = dict(zip(self._handles, last[self._count :], strict=True))
        return last[: self._count]

    # Trials

    def _carried(self, counted: _Counted | None) -> list[int]:
        return sorted(self._changing.keys() - (counted.counters.keys() if counted else ()))

    def _around(
        self,
        carries: Sequence[Value],
        counted: _Counted | None = None,
        iteration: Value | None = None,
    ) -> list[Item]:
        """All of the loop's items, given the values of those that are carried."""
        places = self._carried(counted)
        found = dict(
            zip(places, with_leaves([self._first[p] for p in places], carries), strict=True)
        )
        if counted and iteration:
            found.update(
                {p: counter.at(self._b, iteration) for p, counter in counted.counters.items()}
            )
        return [found.get(place, item) for place, item in enumerate(self._first)]

    def _try(
        self, function: LoopFunction, counted: _Counted | None = None, binds: Sequence[Size] = ()
    ) -> _Trial:
        """Converts the test or the body. `binds` are the symbols of an earlier trial, to reuse."""
        b, tracer = self._b, self._tracer
        mark, failures = b.mark(), len(tracer.failures)
        axes = [(p, axis) for p in self._carried(counted) for axis in sorted(self._changing[p])]
        symbols = dict(zip(axes, binds or [b.new_symbol() for _ in axes], strict=True))
        types: list[Type] = [
            (value.dtype, [symbols.get((place, a), dim) for a, dim in enumerate(value.shape)])
            for place in self._carried(counted)
            for value in leaves([self._first[place]])
        ]
        before: list[Item] = []
        after: list[Item] = []

        def convert(*inputs: Value) -> Sequence[Value]:
            if counted:
                b.count_up(inputs[0], counted.length)
                for (place, _), symbol in symbols.items():
                    # A guess, which `_appends` verifies: each iteration adds one element.
                    if isinstance(first := self._first[place], TensorList):
                        b.equate(symbol, Linear(inputs[0], 1, first.length))
                before.extend(self._around(inputs[1:], counted, inputs[0]))
            else:
                before.extend(self._around(inputs))
            with tracer.apart():
                tracer.state = dict(zip(self._handles, before[self._count :], strict=True))
                after.extend(function(before[: self._count]))
                after.extend(tracer.state[handle] for handle in self._handles)
            return ()

        graph = b.subgraph([("int64", ()), *types] if counted else types, convert)
        return _Trial(graph, before, after, list(symbols.values()), mark, failures)

    def _discard(self, trial: _Trial) -> None:
        self._b.roll_back(trial.mark)
        del self._tracer.failures[trial.failures :]

    def _settle(self, counted: _Counted | None = None, *, shapes: bool = True) -> _Trial:
        """Converts the body until the carried types stop changing. Sizes count if `shapes`."""
        while True:
            trial = self._try(self._body, counted)
            changed = {
                place: (old, new)
                for place, (old, new) in enumerate(zip(trial.before, trial.after, strict=True))
                if new is not old and not isinstance(old, Missing)
            }
            fresh = [place for place in changed if place not in self._changing]
            self._changing.update({place: set() for place in fresh})
            # While some value is wrongly taken for constant, so may the shapes be.
            repairs, grew = self._compare(trial, changed, shapes and not fresh)
            if not (fresh or repairs or grew):
                return trial
            self._discard(trial)
            for place, repair in repairs.items():
                self._first[place] = repair()

    def _compare(
        self, trial: _Trial, changed: Mapping[int, tuple[Item, Item]], shapes: bool
    ) -> tuple[dict[int, Callable[[], Item]], bool]:
        """Compares an iteration's results with its inputs: repairs, and whether more sizes vary."""
        bound = trial.graph.binds | set(map(str, trial.binds))
        repairs, grew = {}, False
        for place, (old, new) in changed.items():
            if isinstance(new, Missing):
                continue
            if type(old) is not type(new) or not isinstance(old, Value | Complex | TensorList):
                raise Refusal("the loop exchanges a variable or a table for another")
            if repair := self._repair(place, new, bound, shapes):
                repairs[place] = repair
            elif shapes:
                grew |= self._widen(place, old, new)
        return repairs, grew

    def _repair(
        self, place: int, new: Item, bound: frozenset[str], may_box: bool
    ) -> Callable[[], Item] | None:
        """A function that gives a list, before the loop, the form that the body gives it."""
        b, first = self._b, self._first[place]
        if not isinstance(first, TensorList) or not isinstance(new, TensorList):
            return None
        if new.rows is None or first.is_boxed:
            return None
        element = new.rows.shape[1:]
        if not new.is_boxed and bound.isdisjoint(sizes.symbols(element)):
            if first.rows is None:
                return lambda: lists.allocated(b, first, element)
            if all(map(b.same, first.rows.shape[1:], element)):
                return None
        return (lambda: lists.boxed(b, first, new)) if may_box else None

    def _widen(self, place: int, old: Item, new: Item) -> bool:
        axes, before = self._changing[place], len(self._changing[place])
        if len({x.length for x in (old, new) if isinstance(x, TensorList) and not x.rows}) > 1:
            raise Refusal("the loop resizes a list that it never writes")
        for now, following in zip(leaves([old]), leaves([new]), strict=True):
            if (now.dtype, now.rank) != (following.dtype, following.rank):
                raise Refusal(f"the loop turns a value of {now} into {following}")
            pairs = enumerate(zip(now.shape, following.shape, strict=True))
            axes.update(axis for axis, pair in pairs if not self._b.same(*pair))
        return len(axes) > before

    def _verdict(self, test: _Trial) -> Item:
        if any(x is not y for x, y in zip(test.after[1:], test.before[self._count :], strict=True)):
            raise Refusal("the loop's condition assigns a variable")
        return test.after[0]

    # The two forms

    def _as_while(self) -> list[Item]:
        b, body = self._b, self._settle()
        step = growing.with_own_checks(b, body.graph, body.mark) if body.binds else body.graph
        test = self._try(self._test, binds=body.binds)
        if causes := _missing([*body.after, self._verdict(test)]):
            self._tracer.failures.append(Missing(causes=causes))
            return [self._tracer.failures[-1]] * len(self._first)
        places = self._carried(None)
        step = replace(step, outputs=tuple(leaves(body.after[place] for place in places)))
        verdict = replace(test.graph, outputs=tuple(leaves(test.after[:1])))
        first = leaves(self._first[place] for place in places)
        return self._around(growing.emit_while(b, first, verdict, step, body.binds))

    def _find_count(self) -> _Counted | None:
        b, body = self._b, self._settle(shapes=False)
        counters = find_counters(b, self._first, body.before, body.after)
        self._discard(body)
        test = self._try(self._test)
        verdict, count = self._verdict(test), None
        if isinstance(verdict, Value):
            graph = Graph(test.graph.inputs, test.graph.nodes, (verdict,))
            counting = {leaves([test.before[p]])[0]: counter for p, counter in counters.items()}
            count = find_count(b, graph, counting)
        if count is None:
            self._discard(test)
            return None
        length = count.length(b)
        length = _UNBOUNDED if length is None else length
        return _Counted(counters, length, count.iterations(b, length), count.ends_early)

    def _as_counted(self) -> list[Item] | None:
        b, counted = self._b, self._find_count()
        if counted is None:
            return None
        known = set(self._changing)
        body = self._settle(counted)
        if counted.iterations is not None and body.binds:
            # What grows needs a length, so the host counts the iterations first.
            self._discard(body)
            counted = replace(counted, length=b.bind_size(counted.iterations), iterations=None)
            body = self._settle(counted)
        is_vast = isinstance(counted.length, int) and counted.length > _MAX_RESERVED_ITERATIONS
        is_plain_while = counted.ends_early and (is_vast or not body.binds)
        last = None
        if known == set(self._changing) and counted.length != _UNBOUNDED and not is_plain_while:
            last = None if _missing(body.after) else self._emit_counted(body, counted)
        if last is None:
            self._discard(body)
        return last

    def _emit_counted(self, body: _Trial, counted: _Counted) -> list[Item] | None:
        b, places = self._b, self._carried(counted)
        first = leaves(self._first[place] for place in places)
        following = leaves(body.after[place] for place in places)
        step = Graph(body.graph.inputs, body.graph.nodes, tuple(following))
        appends: dict[int, scans.Append] = {}
        if body.binds:
            # The test also runs once after the last iteration.
            trial = self._try(self._test, replace(counted, length=counted.length + 1), body.binds)
            verdict = tuple(leaves(trial.after[:1]))
            test = prune(Graph(trial.graph.inputs, trial.graph.nodes, verdict))
            found = self._appends(body, counted) if verdict else None
            if found is None or _uses_any(Graph((), test.nodes, test.outputs), body.binds):
                return None
            appends = found
            if self._reads_what_grows(body, counted, appends):
                return self._emit_buffered(body, counted, appends, test)
        if counted.ends_early:
            last, iterations = scans.emit_until(b, test, step, first, appends, counted.length)
            return self._around(last, counted, iterations)
        last = scans.emit_scan(b, step, first, appends, counted.length, counted.iterations)
        return self._around(last, counted, counted.iterations or b.size(counted.length))

    def _emit_buffered(
        self, body: _Trial, counted: _Counted, appends: Mapping[int, scans.Append], test: Graph
    ) -> list[Item] | None:
        b, places, length = self._b, self._carried(counted), counted.length
        first = leaves(self._first[place] for place in places)
        step = replace(body.graph, outputs=tuple(leaves(body.after[place] for place in places)))
        fixed = caches.buffered(b, step, first, appends, length, b.constraints_since(body.mark))
        if fixed is None:
            return None
        if not counted.ends_early:
            last = scans.emit_scan(b, fixed.body, fixed.first, {}, length, None)
            return self._around(fixed.results(b, last, length), counted, b.size(length))
        inputs = list(test.inputs)
        for place in appends:
            inputs[1 + place] = Value(fixed.first[place].dtype, fixed.first[place].shape)
        test = replace(test, inputs=tuple(inputs))
        last, iterations = scans.emit_until(b, test, fixed.body, fixed.first, {}, length)
        made = sizes.minimum(b.bind_size(iterations), length)
        return self._around(fixed.results(b, last, made), counted, iterations)

    def _appends(self, body: _Trial, counted: _Counted) -> dict[int, scans.Append] | None:
        """The carries that grow, if each does so only at its end, and alike on every iteration."""
        b, places = self._b, self._carried(counted)
        owners = [place for place in places for _ in leaves([self._first[place]])]
        following = leaves(body.after[place] for place in places)
        appends = {}
        for index, (now, new) in enumerate(zip(body.graph.inputs[1:], following, strict=True)):
            if self._changing[owners[index]]:
                is_list = isinstance(self._first[owners[index]], TensorList)
                append = scans.find_append(b, now, new)
                if append is None or (is_list and append.part.shape[0] != 1):
                    return None
                appends[index] = append
        parts = sizes.symbols(dim for append in appends.values() for dim in append.part.shape)
        return appends if body.graph.binds.union(map(str, body.binds)).isdisjoint(parts) else None

    def _reads_what_grows(
        self, body: _Trial, counted: _Counted, appends: Mapping[int, scans.Append]
    ) -> bool:
        following = leaves(body.after[place] for place in self._carried(counted))
        kept = [appends[i].part if i in appends else value for i, value in enumerate(following)]
        counters = leaves(body.after[place] for place in counted.counters)
        rest = prune(Graph((), body.graph.nodes, (*kept, *counters)))
        used = {name for each in self._b.constraints_since(body.mark) for name in each.symbols}
        return _uses_any(rest, body.binds) or not used.isdisjoint(map(str, body.binds))


def _uses_any(graph: Graph, symbols: Sequence[Size]) -> bool:
    captured = [dim for value in graph.captures for dim in value.shape]
    return not set(sizes.symbols([*graph.dims(), *captured])).isdisjoint(map(str, symbols))


def loop(
    tracer: Tracer, first: Sequence[Item], test: LoopFunction, body: LoopFunction
) -> Sequence[Item]:
    """Runs a loop. What its body needs of the sizes is a guess, since it may make no iteration."""
    b, state, failures = tracer.b, dict(tracer.state), len(tracer.failures)
    mark, last = b.mark(), list[Item]()

    def run() -> Sequence[Item]:
        return Loop(tracer, first, test, body).run()

    def trial() -> Sequence[Value]:
        last.extend(run())
        return ()

    graph = b.subgraph([], trial)
    needs = [each for each in b.constraints_since(mark) if graph.binds.isdisjoint(each.symbols)]
    if not (needs and b.choices.general) and not misfit_among(tracer.failures[failures:]):
        b.guesses += needs
        for node in graph.nodes:
            b.append(node)
        return last
    b.roll_back(mark)
    tracer.state = state
    del tracer.failures[failures:]
    (begins,) = test(first)
    if not isinstance(begins, Value):
        return run()
    return branch(tracer, begins, run, lambda: first, is_guess=True)


def _missing(items: Sequence[Item]) -> tuple[Missing, ...]:
    return tuple(item for item in items if isinstance(item, Missing) and item is not UNUSED)
