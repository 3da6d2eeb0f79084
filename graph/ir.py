"""The graph language: typed values, primitive nodes, graphs and cells.

`primitives.py` says what each primitive means, and `builder.py` makes graphs. A sub-graph (a loop's
body, a branch) may use any value of the graphs around it. Values have no names, so equal programs
serialise to equal bytes. The `origin` of a node or constraint names the layer that it came from. It
is only for people: it is stored apart, and no compiled code depends on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from ..base.errors import InputError
from . import sizes
from .sizes import Dim, Shape, Size

# How every refusal of a size begins. In a stored cell, it marks a `check` that raises `SizeError`.
SIZES_DO_NOT_FIT = "the input sizes do not fit the model"


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A tensor, assigned once. Values compare by identity."""

    dtype: str
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape of a value that is known to have no symbols."""
        return sizes.evaluate_shape(self.shape, {})

    @property
    def fixed_size(self) -> int:
        return math.prod(self.fixed_shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def symbols_of(values: Iterable[Value]) -> list[str]:
    """The symbols in the shapes of some values, in order of first appearance."""
    return sizes.symbols(dim for value in values for dim in value.shape)


def types_of(values: Iterable[Value]) -> list[tuple[str, Shape]]:
    return [(value.dtype, value.shape) for value in values]


def join_origins(origins: Iterable[str]) -> str:
    """The origin of something that several layers share."""
    return ", ".join(dict.fromkeys(name for each in origins if each for name in each.split(", ")))


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One primitive. Attributes are scalars, bytes, sizes, arrays, graphs, or tuples of them."""

    op: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    origin: str = ""

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def graphs(self) -> list[Graph]:
        return [x for x in self.attrs.values() if type(x) is Graph] if self.attrs else []

    @property
    def operands(self) -> list[Value]:
        """The inputs, and the outer values that its sub-graphs use."""
        found = list(self.inputs)
        for graph in self.graphs:
            found += graph.captures
        return found

    def with_graphs(self, change: Callable[[Graph], Graph]) -> Node:
        """The node with each of its sub-graphs changed."""
        attrs = {name: change(x) if isinstance(x, Graph) else x for name, x in self.attrs.items()}
        return replace(self, attrs=attrs)

    def dims(self) -> Iterator[Dim]:
        """The sizes in its outputs and attributes, sub-graphs included."""
        for value in self.outputs:
            yield from value.shape
        yield from _attribute_dims(self.attrs.values())


def _attribute_dims(values: Iterable[Any]) -> Iterator[Dim]:
    for value in values:
        if isinstance(value, Size):
            yield value
        elif isinstance(value, tuple):
            yield from _attribute_dims(value)
        elif isinstance(value, Graph):
            yield from value.dims()


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that can be run. An output may be any value in scope, even twice."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values of outer graphs that this one uses."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        used = [*(value for node in self.nodes for value in node.operands), *self.outputs]
        return tuple(dict.fromkeys(value for value in used if value not in own))

    @cached_property
    def binds(self) -> frozenset[str]:
        """The symbols that its nodes bind, those of sub-graphs too."""
        return frozenset(name for node in self.walk() for name in node.attrs.get("binds", ()))

    def walk(self) -> Iterator[Node]:
        """Every node, those of sub-graphs too."""
        for node in self.nodes:
            yield node
            for graph in node.graphs:
                yield from graph.walk()

    def dims(self) -> Iterator[Dim]:
        for value in self.inputs:
            yield from value.shape
        for node in self.nodes:
            yield from node.dims()


@dataclass(frozen=True)
class Constraint:
    """`left == right` or `left >= right`. Compiled code relies on it, so each call checks it."""

    left: Dim
    relation: Literal["==", ">="]
    right: Dim
    reason: str  # never holds a TensorFlow node name: those change from export to export
    origin: str = field(default="", compare=False)

    @property
    def symbols(self) -> list[str]:
        return sizes.symbols([self.left, self.right])

    def check(self, values: Mapping[str, int]) -> None:
        left, right = sizes.evaluate(self.left, values), sizes.evaluate(self.right, values)
        if left != right if self.relation == "==" else left < right:
            raise SizeError(
                f"{SIZES_DO_NOT_FIT}: {self.reason} needs "
                f"{self.left} {self.relation} {self.right}, but these are {left} and {right}",
                self,
            )


class PartError(InputError):
    """Input that one node or constraint refuses. The runtime looks up the layer of that `part`."""

    def __init__(self, message: str, part: Node | Constraint | None = None) -> None:
        super().__init__(message)
        self.part = part

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)  # the part means nothing in another process


class SizeError(PartError):
    """Sizes that a cell does not take. Another variant of its function may."""


def failed_check(message: str, node: Node | None = None) -> PartError:
    """The error that every back end raises for the `check` with this message."""
    return (SizeError if message.startswith(SIZES_DO_NOT_FIT) else PartError)(message, node)


@dataclass(frozen=True, eq=False)
class Cell:
    """A closed, weight-free graph, with the constraints on its sizes.

    A size need not follow from the inputs' shapes: the caller gives the value of every symbol.
    """

    graph: Graph
    constraints: tuple[Constraint, ...] = ()

    @property
    def parts(self) -> list[Node | Constraint]:
        """All that has an origin, in the order in which origins are stored."""
        return [*self.graph.walk(), *self.constraints]

    def with_origins(self, origins: Iterable[str]) -> Cell:
        """The cell with a new origin for each of its `parts`."""
        new = dict(zip(self.parts, origins, strict=True))

        def named(graph: Graph) -> Graph:
            nodes = tuple(replace(n.with_graphs(named), origin=new[n]) for n in graph.nodes)
            return replace(graph, nodes=nodes)

        return Cell(named(self.graph), tuple(replace(c, origin=new[c]) for c in self.constraints))

    @cached_property
    def variables(self) -> dict[str, Value]:
        """The variables that it reads, in order of first use."""
        return {n.attrs["name"]: n.output for n in self.graph.walk() if n.op == "variable"}

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The symbols that a caller must give: all but those that its own nodes bind."""
        bound = self.graph.binds
        sides = [side for c in self.constraints for side in (c.left, c.right)]
        return tuple(s for s in sizes.symbols([*self.graph.dims(), *sides]) if s not in bound)
