"""Appends nodes to a graph under construction, and folds what is known before any call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from . import dtypes, folding, host, kernels, sizes
from .constraints import Choices, Constraints
from .constraints import Mark as Mark
from .constraints import Misfit as Misfit
from .constraints import ShapeError as ShapeError
from .denormals import Flushing
from .dtypes import Array
from .ir import Cell, Graph, Node, Value
from .sizes import Dim, Size

Type = tuple[str, Sequence[Dim]]

# The most elements that are computed from constants for one cell. Others wait for a call.
MAX_EVALUATED_ELEMENTS = 1 << 25


def new_value(dtype: str, shape: Sequence[Dim]) -> Value:
    return Value(dtype, tuple(dim if isinstance(dim, Size) else int(dim) for dim in shape))


class Emitter(Constraints):
    """Appends nodes to the innermost open graph. `Builder` adds a method for each primitive."""

    def __init__(self, origin: str = "", choices: Choices | None = None) -> None:
        super().__init__(origin, choices)
        # What the random numbers of a call are drawn from, and how often they have been so far.
        self.seed: Value | None = None
        self.draws = 0
        self.is_in_loop = False
        self._inputs: list[Value] = []
        self._scopes: list[list[Node]] = [[]]
        self._variables: dict[str, Value] = {}
        self._producers: dict[Value, Node] = {}
        self._known: dict[Value, Array] = {}
        self._evaluable: set[Value] = set()
        self._evaluated = 0
        self._learned: list[Value] = []
        self._outer_symbols: set[str] = set()  # of the inputs, or bound in the outermost graph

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
        """The value that this one is a broadcast or a reshape of."""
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
