"""`OnnxOp`, the argument of each function that converts a node, and what nodes pass on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ...graph.builder import axis_of
from ...graph.dtypes import Array
from ...graph.ir import Value
from ..op_table import Op

if TYPE_CHECKING:
    from .tracer import Tracer


@dataclass(frozen=True)
class Narrow:
    """Integers of 2 or 4 bits, each in a byte. Only casts and quantisation take them."""

    value: Value
    bits: int


@dataclass(frozen=True)
class TensorSequence:
    """ONNX's sequence: the rows of `stacked`, if there is one, and then the `items`."""

    items: tuple[Value, ...] = ()
    stacked: Value | None = None
    # Its place among a loop's values. The body sees only what it appends, not what came before.
    carried: int | None = None


# None is an input that is left out, or an optional that is empty.
Item: TypeAlias = Value | Narrow | TensorSequence | None
Result: TypeAlias = Item | Sequence[Item]


@dataclass(frozen=True)
class OnnxOp(Op):
    """A node. Its `attrs` include the defaults of the op's schema.

    Strings are `str`, lists are tuples, tensors are arrays, and a graph is a function from a list
    of inputs to a list of outputs.
    """

    version: int  # the opset that last changed the op; without a schema, that of its domain
    outputs: int  # how many the node has
    tracer: Tracer

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def optional(self, index: int) -> Value | None:
        return self.value(index) if self.has(index) else None

    def refuse_inputs_from(self, first: int) -> None:
        """For an op without a schema, to which ONNX Runtime may add inputs."""
        if given := [index for index in range(first, len(self.inputs)) if self.has(index)]:
            self.refuse(f"input {given[0]} is not supported")

    def known(self, index: int) -> Array | None:
        """The contents of an input, if it is a weight or follows from constants alone."""
        stored = self.tracer.weights.get(self.value(index))
        return super().known(index) if stored is None else stored.read()

    def axis(self, name: str = "axis") -> int:
        """An attribute that is an axis of the first input, counted from the start."""
        return axis_of(self.attrs[name], self.value(0).rank)

    def listed(self, name: str, index: int) -> list[Any] | None:
        """Constants that older opsets give as an attribute, and newer ones as an input."""
        if name in self.attrs:
            return list(self.attrs[name])
        return self.constant(index).reshape(-1).tolist() if self.has(index) else None

    def weight(self, array: Array) -> Value:
        """A variable with these contents. No compiled code depends on them."""
        return self.tracer.weight(array)
