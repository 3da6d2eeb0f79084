"""The state of a graph under construction: scopes, knowledge, symbols and constraints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..base.errors import ModelError
from . import dtypes, folding, host, kernels, sizes
from .denormals import Flushing
from .dtypes import Array
from .ir import Cell, Constraint, Graph, Node, Value
from .sizes import Dim, Size

Type = tuple[str, Sequence[Dim]]

# The most elements that are computed from constants for one cell. Others wait for a call.
MAX_EVALUATED_ELEMENTS = 1 << 25
_MAX_LINEAR_STEPS = 32


class ShapeError(ModelError):
    """Operands whose types or sizes can never fit together."""


class Misfit(ShapeError):
    """Sizes that no call can make fit. The model itself would fail, if it came this far."""


@dataclass(frozen=True)
class Linear:
    """The integer `scale * base + offset`."""

    base: Value
    scale: int
    offset: Dim


@dataclass(frozen=True)
class Mark:
    """How many of each there were at some time."""

    constraints: int
    symbols: int
    guesses: int
    open_axes: int


@dataclass(frozen=True)
class Choices:
    """How to decide what only a call can tell. `variants.py` builds a cell for each way."""

    general: bool = False  # whether to do without guesses, at some cost in speed
    unusual: frozenset[Dim] = frozenset()  # the sizes for which `is_one` gives the rarer answer


def new_value(dtype: str, shape: Sequence[Dim]) -> Value:
    return Value(dtype, tuple(dim if isinstance(dim, Size) else int(dim) for dim in shape))


class Emitter:
    """Appends nodes to the innermost open graph. `Builder` adds the primitives."""

    def __init__(self, origin: str = "", choices: Choices | None = None) -> None:
        self.choices = choices or Choices()
        # What the model does not demand, but the usual cell does. A general one only lists them.
        self.guesses: list[Constraint] = []
        self.open_axes: list[Dim] = []  # the sizes that `is_one` could not decide
        # What the random numbers of a call are drawn from, and how often they have been so far.
        self.seed: Value | None = None
        self.draws = 0
        self.is_in_loop = False
        self._origin = origin
        self._inputs: list[Value] = []
        self._scopes: list[list[Node]] = [[]]
        self._variables: dict[str, Value] = {}
        self._producers: dict[Value, Node] = {}
        self._known: dict[Value, Array] = {}
        self._evaluable: set[Value] = set()
        self._evaluated = 0
        self._learned: list[Value] = []
        self._counters: dict[Value, Dim] = {}
        self._followers: dict[Value, list[tuple[Size, Linear]]] = {}
        self._constraints: dict[tuple[Dim, str], Constraint] = {}
        self._sealed: set[tuple[Dim, str]] = set()
        self._symbols = 0
        self._outer_symbols: set[str] = set()  # of the inputs, or bound in the outermost graph

    @contextmanager
    def origin(self, layer: str) -> Iterator[None]:
        """Names the layer that new nodes and constraints come from. The innermost name counts."""
        outer, self._origin = self._origin, layer or self._origin
        try:
            yield
        finally:
            self._origin = outer

    @contextmanager
    def outermost(self) -> Iterator[None]:
        """Adds nodes to the outermost graph, before the loops and branches that are open."""
        scopes, self._scopes = self._scopes, self._scopes[:1]
        try:
            yield
        finally:
            self._scopes = scopes

    def input(self, dtype: str, shape: Sequence[Dim]) -> Value:
        self._outer_symbols.update(sizes.symbols(shape))
        self._inputs.append(new_value(dtype, shape))
        return self._inputs[-1]

    def variable(self, name: str, dtype: str, shape: Sequence[int]) -> Value:
        if name not in self._variables:
            value = self._variables[name] = new_value(dtype, shape)
            self._scopes[0].append(Node("variable", (), (value,), {"name": name}, self._origin))
        return self._variables[name]

    def constant(self, value: Any, dtype: str | None = None) -> Value:
        array = np.asarray(value, dtypes.to_numpy(dtype) if dtype else None)
        result = Value(dtypes.name_of(array.dtype), array.shape)
        self.append(Node("constant", (), (result,), {"value": array}, self._origin))
        self._known[result] = array
        return result

    def parameter(self, value: Any, dtype: str | None = None) -> Value:
        """A constant that the model gives, and that a retraining may change, even as a scalar."""
        result = self.constant(value, dtype)
        self._producers[result].attrs["learned"] = True  # type: ignore[index]  # `passes` reads it
        return result

    def append(self, node: Node) -> None:
        self._scopes[-1].append(node)
        if len(self._scopes) == 1:
            self._outer_symbols.update(node.attrs.get("binds", ()))
        self._producers.update(dict.fromkeys(node.outputs, node))
        if node.op == "constant" or (
            (node.op in kernels.COMPUTABLE or node.op == "host")
            and node.attrs.get("function") != host.SEED
            and self._evaluable.issuperset(node.inputs)
            and sizes.is_static(node.dims())
        ):
            self._evaluable.update(node.outputs)

    def emit_many(
        self, op: str, inputs: Sequence[Value], types: Sequence[Type], **attrs: Any
    ) -> tuple[Value, ...]:
        outputs = tuple(new_value(*each) for each in types)
        self.append(Node(op, tuple(inputs), outputs, attrs, self._origin))
        return outputs

    def emit(
        self, op: str, inputs: Sequence[Value], dtype: str, shape: Sequence[Dim], **attrs: Any
    ) -> Value:
        """Adds a node with one result, and works out what is known of it.

        Only integers and bools are replaced by constants. Float constants may be weights, which
        must reach the variable store as they were found.
        """
        node = Node(op, tuple(inputs), (new_value(dtype, shape),), attrs, self._origin)
        known = folding.fold(node, [self._known.get(value) for value in inputs])
        if known is not None and folding.sees_wrapping(node) and self.may_have_wrapped(*inputs):
            known = None
        if known is not None:
            if known.dtype.kind in "iub":
                return self.constant(known)
            if not known.shape and isinstance(known.item(), Size) and op not in ("size", "cast"):
                # This lets go of the shape tensor that the size was taken from.
                size = self.emit("size", [], "int64", (), dim=known.item())
                return size if dtype == "int64" else self.emit("cast", [size], dtype, ())
            self._known[node.output] = known
        self.append(node)
        return node.output

    # Knowledge of values

    def producer(self, value: Value) -> Node | None:
        """The node that makes a value, unless it is an input or a variable."""
        return self._producers.get(value)

    def unbroadcast(self, value: Value) -> Value:
        """What a value repeats, or is a reshape of."""
        while (node := self.producer(value)) and node.op in ("broadcast", "reshape"):
            value = node.inputs[0]
        return value

    def constant_value(self, value: Value) -> Array | None:
        """The contents of a value, if they are constant and cheap to know."""
        known = self._known.get(value)
        return known if folding.is_constant(value, known) else None

    def evaluate(self, value: Value) -> Array | None:
        """The contents of a value that follows from constants alone, computed now if need be."""
        pending = [value] if value in self._evaluable else []
        while pending:
            if self.constant_value(pending[-1]) is not None:
                pending.pop()
                continue
            node = self._producers[pending[-1]]
            if unknown := [each for each in node.inputs if self.constant_value(each) is None]:
                pending += unknown
                continue
            elements = self._evaluated + sum(each.fixed_size for each in node.outputs)
            if elements > MAX_EVALUATED_ELEMENTS:
                return None
            self._evaluated = elements
            operands = [self._known[each] for each in node.inputs]
            results: Sequence[Array]
            if node.op != "host":
                results = kernels.compute(node, operands, {})
            elif any(output.dtype == "object" for output in node.outputs):
                return None
            else:
                factory = host.factory_of(node.attrs["function"])
                function = factory(**dict(node.attrs["settings"]))
                with Flushing():
                    results = function(*operands)
            for output, array in zip(node.outputs, results, strict=True):
                self._known[output] = np.asarray(array, dtypes.to_numpy(output.dtype))
        return self.constant_value(value)

    def known_sizes(self, value: Value) -> Array | None:
        """A small integer tensor as an object array of `int`, `Size` or None (data-dependent)."""
        if value in self._evaluable and value.fixed_size <= folding.MAX_ELEMENTS:
            self.evaluate(value)
        return folding.as_sizes(value, self._known.get(value))

    def known_size(self, scalar: Value) -> Dim | None:
        """An integer scalar as a size, unless it depends on the data."""
        if scalar.rank or scalar.dtype not in dtypes.INTEGERS or scalar not in self._known:
            return None
        dim: Dim | None = self._known[scalar].item()
        return dim

    def may_have_wrapped(self, *values: Value) -> bool:
        """Whether an int32 may differ from the size that it is known as, which never overflows."""
        known = [self._known[v] for v in values if v.dtype == "int32" and v in self._known]
        large = [d for x in known if x.dtype == object for d in x.flat if folding.is_large(d)]
        for dim in large:
            for left, right in ((2**31 - 1, dim), (dim, -(2**31))):
                if not sizes.at_most(right, left):
                    self.guess(left, ">=", right, "arithmetic on sizes in int32")
        return bool(large) and self.choices.general

    def learn(self, scalar: Value, dim: Dim) -> None:
        """Records that an integer equals a size, until the innermost open graph ends."""
        self._known[scalar] = np.full(scalar.fixed_shape, dim, object)
        self._learned.append(scalar)

    def linear(self, scalar: Value) -> Linear:
        """An integer scalar in terms of the earliest value that it is a linear function of."""
        base, scale = scalar, 1
        offset: Dim = 0
        for _ in range(_MAX_LINEAR_STEPS):
            node = self._producers.get(base)
            if node is None or not node.inputs or node.inputs[0].rank:
                break
            if not {base.dtype, node.inputs[0].dtype} <= {"int32", "int64"}:
                break
            left, right = self.known_size(node.inputs[0]), self.known_size(node.inputs[-1])
            known, other = (left, node.inputs[-1]) if right is None else (right, node.inputs[0])
            if node.op in ("cast", "neg"):
                scale = -scale if node.op == "neg" else scale
                other = node.inputs[0]
            elif known is not None and node.op in ("add", "sub"):
                subtracted = node.op == "sub" and right is not None
                offset = offset + (-known if subtracted else known) * scale
                scale = -scale if node.op == "sub" and right is None else scale
            elif isinstance(known, int) and node.op == "mul":
                scale *= known
            else:
                break
            base = other
        return Linear(base, scale, offset)

    def count_up(self, index: Value, length: Dim) -> None:
        """Records that a loop's index lies in [0, length)."""
        self._counters[index] = sizes.if_positive(length)

    def equate(self, symbol: Size, line: Linear) -> None:
        """Records that a size which changes in a loop follows the loop's index."""
        self._followers.setdefault(line.base, []).append((symbol, line))

    def equals(self, scalar: Value, dim: Dim) -> bool:
        """Whether an integer certainly equals a size."""
        known, line = self.known_size(scalar), self.linear(scalar)
        if known is not None:
            return self.same(known, dim)
        return any(
            line.scale == other.scale and self.same(line.offset - other.offset, dim - symbol)
            for symbol, other in self._followers.get(line.base, ())
        )

    def span(self, scalar: Value) -> tuple[Dim, Dim] | None:
        """The lowest and highest value of an integer that is a size or follows a loop's index."""
        dim = self.known_size(scalar)
        if dim is not None:
            return dim, dim
        line = self.linear(scalar)
        if line.base not in self._counters:
            return None
        last = line.offset + (self._counters[line.base] - 1) * line.scale
        return (line.offset, last) if line.scale > 0 else (last, line.offset)

    def lies_within(self, scalar: Value, limit: Dim) -> bool:
        """Whether an index certainly lies in [0, limit), on every trip of its loop."""
        span = self.span(scalar)
        if span is None:
            return False
        low, high = map(self.resolve, span)
        return sizes.at_most(0, low) and sizes.at_most(high + 1, self.resolve(limit))

    # Symbols and constraints

    def new_symbol(self) -> Size:
        self._symbols += 1
        return sizes.symbol(f"s{self._symbols}")

    def require(self, left: Dim, relation: Literal["==", ">="], right: Dim, reason: str) -> None:
        """Records a constraint that is not certain, and refuses one that cannot hold."""
        if left == right or (relation == ">=" and sizes.at_most(right, left)):
            return
        if relation == "==" and (right - left, relation) in self._constraints:
            return
        low, high = sizes.bounds(left - right)
        if high < 0 or (relation == "==" and low > 0):
            raise Misfit(f"{reason} needs {left} {relation} {right}")
        constraint = Constraint(left, relation, right, reason, self._origin)
        self._constraints.setdefault((left - right, relation), constraint)

    def guess(self, left: Dim, relation: Literal["==", ">="], right: Dim, reason: str) -> None:
        """Requires what most calls meet, though the model does not need it. See `Choices`."""
        self.guesses.append(Constraint(left, relation, right, reason))
        if not self.choices.general:
            self.require(left, relation, right, reason)

    def is_implied(self, constraint: Constraint) -> bool:
        """Whether it plainly follows from the constraints so far."""
        if constraint.relation == "==":
            return self.same(constraint.left, constraint.right)
        gap = self.resolve(constraint.left - constraint.right)
        known = [self.resolve(d) for d, kind in self._constraints if kind == ">="]
        return any(sizes.at_most(other, gap) for other in (0, *known))

    def is_one(self, dim: Dim, reason: str) -> bool:
        """Whether a size is 1, where a rank depends on that. Calls must then agree with it."""
        simplest = self.resolve(dim)
        answer = simplest != 0 and sizes.at_most(simplest, 1)
        if isinstance(simplest, Size) and not sizes.at_most(2, simplest):
            self.open_axes += [] if simplest in self.open_axes else [simplest]
            answer ^= simplest in self.choices.unusual
        if answer:
            self.require(dim, "==", 1, reason)
        else:
            self.require(sizes.maximum(dim - 1, 1 - dim), ">=", 1, reason)
        return answer

    def unify(self, left: Dim, right: Dim, reason: str) -> Dim:
        """Requires two sizes to be equal, and gives the simpler one."""
        self.require(left, "==", right, reason)
        if not isinstance(left, Size) or not isinstance(right, Size):
            return right if isinstance(left, Size) else left
        return right if len(str(right)) < len(str(left)) else left

    def resolve(self, dim: Dim) -> Dim:
        """A size without the symbols that the constraints so far define in terms of others."""
        if not isinstance(dim, Size):
            return dim
        solved: dict[str, Dim] = {}
        for key, constraint in self._constraints.items():
            if constraint.relation != "==" or key in self._sealed:
                continue
            left, right = (sizes.substitute(s, solved) for s in (constraint.left, constraint.right))
            for one, other in ((right, left), (left, right)):
                name = one.name if isinstance(one, Size) else None
                if name is not None and name not in sizes.symbols([other]):
                    solved = {n: sizes.substitute(d, {name: other}) for n, d in solved.items()}
                    solved[name] = other
                    break
        return sizes.substitute(dim, solved)

    def same(self, left: Dim, right: Dim) -> bool:
        """Whether two sizes are certainly equal."""
        return (
            left == right
            or any((gap, "==") in self._constraints for gap in (left - right, right - left))
            or self.resolve(left) == self.resolve(right)
        )

    def mark(self) -> Mark:
        return Mark(len(self._constraints), self._symbols, len(self.guesses), len(self.open_axes))

    def constraints_since(self, mark: Mark) -> list[Constraint]:
        return list(self._constraints.values())[mark.constraints :]

    def drop_constraints(self, which: Iterable[Constraint]) -> None:
        for each in which:
            key = each.left - each.right, each.relation
            del self._constraints[key]
            self._sealed.discard(key)

    def seal(self, which: Iterable[Constraint]) -> None:
        """Draws no more conclusions from constraints that are checked only if a branch runs."""
        self._sealed.update((each.left - each.right, each.relation) for each in which)

    def roll_back(self, to: Mark) -> None:
        """Forgets the symbols and constraints of graphs that were built only as a trial."""
        self.drop_constraints(self.constraints_since(to))
        self._symbols = to.symbols
        del self.guesses[to.guesses :], self.open_axes[to.open_axes :]

    # Graphs

    def subgraph(self, types: Sequence[Type], body: Callable[..., Iterable[Value]]) -> Graph:
        """Builds a nested graph by calling `body` on fresh inputs."""
        inputs = tuple(new_value(*each) for each in types)
        return self.extend(Graph(inputs, (), ()), lambda: body(*inputs))

    def extend(self, graph: Graph, body: Callable[[], Iterable[Value]]) -> Graph:
        """A nested graph with the nodes that `body` adds, and the outputs that it gives."""
        self._scopes.append(list(graph.nodes))
        learned, was_in_loop = len(self._learned), self.is_in_loop
        self.is_in_loop |= bool(graph.inputs)  # a branch takes none
        try:
            outputs = tuple(body())
        finally:
            nodes, self.is_in_loop = self._scopes.pop(), was_in_loop
            while len(self._learned) > learned:
                self._known.pop(self._learned.pop(), None)
        return Graph(graph.inputs, tuple(nodes), outputs)

    def finish(self, outputs: Sequence[Value]) -> Cell:
        """The cell built so far, dead nodes included: `passes.simplify` removes them."""
        graph = Graph(tuple(self._inputs), tuple(self._scopes[0]), tuple(outputs))
        return Cell(graph, tuple(self._constraints.values()))
