"""Converts TensorFlow's branches to `cond` nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....graph import dtypes, kernels, sizes
from ....graph.builder import Builder
from ....graph.ir import SIZES_DO_NOT_FIT, Constraint, Graph, Node, Value
from ....graph.rewrite import prune
from ....graph.sizes import Dim, Size
from .. import lists
from ..items import Complex, Item, Missing, TensorList
from ..tracer import Tracer
from ..values import leaves, with_leaves

_MAX_SEARCHED_NODES = 256
_MAX_SLIGHT_ELEMENTS = 16


def truth(b: Builder, x: Value) -> Value:
    """A condition as a bool. TensorFlow takes a nonzero scalar, or a nonempty tensor, as true."""
    if x.rank:
        return b.reduce("max", b.full(x.shape, True, "bool"), range(x.rank))
    return b.ne(x, b.constant(b"", "string")) if x.dtype == "string" else b.cast(x, "bool")


@dataclass
class _Side:
    """One converted branch, and its results."""

    graph: Graph
    items: list[Item]
    misfit: str  # why it can never run to its end, if so
    needs_host: bool = False

    def add(self, b: Builder, place: int, make: Callable[[], Item]) -> None:
        """Replaces an item with one that is made inside the branch."""

        def body() -> Sequence[Value]:
            self.items[place] = make()
            return ()

        self.graph = b.extend(self.graph, body)


def _tests_sizes(b: Builder, condition: Value) -> bool:
    pending, seen = [condition], {condition}
    while pending and len(seen) < _MAX_SEARCHED_NODES:
        node = b.producer(pending.pop())
        if node and node.op == "size":
            return True
        # Floats, and what the host returns, are data, though a size may have gone into them.
        if node and node.op != "host" and node.outputs[0].dtype not in dtypes.FLOATS:
            pending += [value for value in node.inputs if value not in seen]
            seen.update(node.inputs)
    return False


def checking(b: Builder, graph: Graph, constraints: Sequence[Constraint]) -> Graph:
    """The graph with these constraints as checks, so that they apply only if it runs."""

    def checks() -> Sequence[Value]:
        for each in constraints:
            compare = b.eq if each.relation == "==" else b.le
            message = f"{SIZES_DO_NOT_FIT}: {each.reason} needs other sizes"
            with b.origin(each.origin):
                b.check(compare(b.size(each.right), b.size(each.left)), message)
        return ()

    b.drop_constraints(constraints)
    return Graph(graph.inputs, (*b.subgraph([], checks).nodes, *graph.nodes), graph.outputs)


def misfit_among(items: Sequence[Item]) -> str:
    """Which sizes make these results fail in every call, if that is all that is wrong."""
    return Missing(causes=tuple(item for item in items if isinstance(item, Missing))).only_misfit()


def _trace(tracer: Tracer, body: Callable[[], Sequence[Item]], guards_sizes: bool) -> _Side:
    b, items = tracer.b, []
    mark, failures = b.mark(), len(tracer.failures)

    def run() -> Sequence[Value]:
        with tracer.apart():
            results = body()
            items.extend([*results, *(tracer.state[handle] for handle in handles)])
        return ()

    handles = list(tracer.state)
    graph = b.subgraph([], run)
    local = [each for each in b.constraints_since(mark) if graph.binds.isdisjoint(each.symbols)]
    misfit = misfit_among([*items, *tracer.failures[failures:]])
    if not guards_sizes:
        b.guesses += local
    b.seal(each for each in b.constraints_since(mark) if each not in local)
    if not guards_sizes and not b.choices.general:
        return _Side(graph, items, misfit)
    # The condition may be what makes this branch's sizes fit, so a call must not demand that they
    # do. Compiled code relies on constraints, but the host can check them as it goes.
    return _Side(checking(b, graph, local), items, misfit, bool(local))


def _align_lists(b: Builder, side: _Side, other: _Side, place: int) -> None:
    """Allocates or boxes one branch's list, so that it has the form of the other's."""
    this, that = side.items[place], other.items[place]
    assert isinstance(this, TensorList) and isinstance(that, TensorList)
    if that.rows is None or this.is_boxed:
        return
    element = that.rows.shape[1:]
    if that.is_boxed or (this.rows is None and other.graph.binds & {*sizes.symbols(element)}):
        side.add(b, place, lambda: lists.boxed(b, this, that))
    elif this.rows is None:
        side.add(b, place, lambda: lists.allocated(b, this, element))


def _joined(tracer: Tracer, sides: Sequence[_Side], place: int) -> Item | None:
    """A result that needs no `cond`, being the same on both sides or missing. Else None."""
    first, second = (side.items[place] for side in sides)
    if first is second:
        return first
    if causes := tuple(item for item in (first, second) if isinstance(item, Missing)):
        return Missing(causes=causes)
    if isinstance(first, TensorList) and isinstance(second, TensorList):
        if first.rows is None and second.rows is None and first.length == second.length:
            return first
        for side, other in (sides, sides[::-1], sides):
            _align_lists(tracer.b, side, other, place)
    if type(first) is not type(second) or not isinstance(first, Value | Complex | TensorList):
        return tracer.missing("its branches give different variables, tables or kinds of result")
    types = [[(v.dtype, v.rank) for v in leaves([side.items[place]])] for side in sides]
    if types[0] != types[1] or not types[0]:
        return tracer.missing("its branches give results of different types or ranks")
    return None


def _is_slight(node: Node) -> bool:
    """Whether a node costs less than a jump would."""
    return node.op in ("check", "size") or (
        node.op in kernels.COMPUTABLE
        and sizes.is_static(node.dims())
        and all(sizes.is_static(value.shape) for value in node.inputs[node.op == "slice" :])
        and all(value.fixed_size <= _MAX_SLIGHT_ELEMENTS for value in node.outputs)
    )


def _both(b: Builder, condition: Value, graphs: Sequence[Graph]) -> list[Value]:
    """Computes both branches and selects. So guarded assertions and Python's `and` need no jump."""
    for graph, skipped in zip(graphs, (b.unary("not", condition), condition), strict=True):
        for node in graph.nodes:
            if node.op == "check":
                with b.origin(node.origin):
                    b.check(b.binary("or", skipped, node.inputs[0]), node.attrs["message"])
            else:
                b.append(node)
    results = []
    for then, otherwise in zip(graphs[0].outputs, graphs[1].outputs, strict=True):
        known = b.constant_value(otherwise)
        is_false = otherwise is condition or (known is not None and not known.any())
        if then.dtype == "bool" and is_false:
            results.append(b.binary("and", condition, then))
        else:
            results.append(b.select(condition, then, otherwise))
    return results


def _emit(
    b: Builder, condition: Value, sides: Sequence[_Side], places: Sequence[int]
) -> list[Item]:
    values = [leaves(side.items[place] for place in places) for side in sides]
    binds: list[Size] = [b.new_symbol()] if any(side.needs_host for side in sides) else []
    inner = sides[0].graph.binds | sides[1].graph.binds
    symbols: dict[tuple[Dim, Dim], Size] = {}

    def joined(one: Dim, other: Dim) -> Dim:
        outer = [dim for dim in (one, other) if inner.isdisjoint(sizes.symbols([dim]))]
        if outer and b.same(one, other):
            return outer[0]
        if (one, other) not in symbols:
            symbols[one, other] = b.new_symbol()
        return symbols[one, other]

    shapes = [tuple(map(joined, x.shape, y.shape)) for x, y in zip(*values, strict=True)]
    binds += symbols.values()

    def results(found: Sequence[Value]) -> Callable[[], Sequence[Value]]:
        if binds:
            return lambda: found
        return lambda: [b.coerce(v, s, "branches") for v, s in zip(found, shapes, strict=True)]

    graphs = [b.extend(s.graph, results(found)) for s, found in zip(sides, values, strict=True)]
    graphs, template = [prune(g) for g in graphs], [sides[0].items[p] for p in places]
    if not binds and all(_is_slight(node) for graph in graphs for node in graph.nodes):
        return with_leaves(template, _both(b, condition, graphs))
    outputs = b.emit_many(
        "cond",
        [condition],
        [(value.dtype, shape) for value, shape in zip(values[0], shapes, strict=True)],
        then=graphs[0],
        otherwise=graphs[1],
        binds=tuple(map(str, binds)),
    )
    return with_leaves(template, outputs)


def _rule_out_animation(sides: Sequence[_Side]) -> None:
    """TensorFlow 1's decode_image has a branch for GIFs, whose frames add an axis."""
    ranks = [[value.rank for value in leaves(side.items)] for side in sides]
    for side in sides if ranks[0] != ranks[1] else ():
        decoders = (n for n in side.graph.nodes if n.attrs.get("function") == "images.decode")
        if any(node.output.rank == 4 for node in decoders):
            side.misfit = "a GIF has an axis more than other images"


def branch(
    tracer: Tracer,
    condition: Value,
    then: Callable[[], Sequence[Item]],
    otherwise: Callable[[], Sequence[Item]],
    *,
    is_guess: bool = False,
) -> Sequence[Item]:
    """Runs one of two functions, and carries out of it the variables that it assigns.

    With `is_guess`, the usual cell has no such branch, and demands what either side needs.
    """
    b = tracer.b
    known = b.evaluate(condition)
    if known is not None:
        return then() if known else otherwise()
    guards_sizes = not is_guess and _tests_sizes(b, condition)
    mark, failures = b.mark(), len(tracer.failures)
    sides = [_trace(tracer, body, guards_sizes) for body in (then, otherwise)]
    _rule_out_animation(sides)
    if bool(sides[0].misfit) != bool(sides[1].misfit):
        # Only the calls that take the other side can succeed.
        guesses = list(b.guesses)  # one of them may be the cause
        b.roll_back(mark)
        b.guesses = guesses
        del tracer.failures[failures:]
        avoids = b.unary("not", condition) if sides[0].misfit else condition
        b.check(avoids, f"{SIZES_DO_NOT_FIT}: {sides[0].misfit or sides[1].misfit}")
        return otherwise() if sides[0].misfit else then()
    settled = [_joined(tracer, sides, place) for place in range(len(sides[0].items))]
    places = [place for place, item in enumerate(settled) if item is None]
    computed = iter(_emit(b, condition, sides, places))
    items = [next(computed) if item is None else item for item in settled]
    count = len(items) - len(tracer.state)
    tracer.state = dict(zip(tracer.state, items[count:], strict=True))
    return items[:count]
