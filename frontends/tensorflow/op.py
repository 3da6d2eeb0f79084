"""`Op`, the argument of each function that converts a TensorFlow node."""

from __future__ import annotations

import builtins
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.dtypes import Array
from ...graph.ir import Value
from ...graph.sizes import Dim
from .items import Complex, Item, Missing, Refusal, Table

if TYPE_CHECKING:
    from .registry import Handler, Result
    from .tracer import Tracer

_Kind = TypeVar("_Kind")


@dataclasses.dataclass(frozen=True)
class Op:
    """A node's type, attributes and converted inputs, and the builder to add primitives to."""

    type: str
    # Strings are `str`, types are names such as "float32", lists are tuples, and a shape is a
    # tuple with None for an unknown size, or None for an unknown rank.
    attrs: Mapping[str, Any]
    inputs: Sequence[Item]
    b: Builder
    tracer: Tracer

    def refuse(self, reason: str) -> NoReturn:
        """Says what is unsupported. The message will name the op and its node."""
        raise Refusal(reason)

    def unavailable(self, reason: str) -> Missing:
        """Stands for a result that is refused only if the model uses it."""
        return self.tracer.missing(reason)

    def raw(self, attribute: str) -> bytes:
        """A string attribute as the bytes that it was."""
        text: str = self.attrs[attribute]
        return text.encode(errors="surrogateescape")

    def item(self, index: int, kind: builtins.type[_Kind]) -> _Kind:
        item = self.inputs[index]
        if not isinstance(item, kind):
            found = "complex" if isinstance(item, Complex) else f"a {type(item).__name__}"
            self.refuse(f"input {index} is {found}, which is not supported here")
        return item

    def value(self, index: int) -> Value:
        """An input that is a real, integer, bool or string tensor."""
        return self.item(index, Value)

    @property
    def values(self) -> list[Value]:
        return [self.value(index) for index in range(len(self.inputs))]

    def complex(self, index: int) -> Complex:
        return self.item(index, Complex)

    def known(self, index: int) -> Array | None:
        """The contents of an input, if they follow from constants alone."""
        return self.b.evaluate(self.value(index))

    def constant(self, index: int) -> Array:
        array = self.known(index)
        if array is None:
            self.refuse(f"input {index} must be a constant")
        return array

    def integers(self, index: int) -> list[int]:
        """A constant integer input of any rank, flattened."""
        return [int(number) for number in self.constant(index).flat]

    def integer(self, index: int) -> int:
        return self._only(index, self.integers(index))

    def dims(self, index: int) -> list[Dim]:
        """An integer input as sizes, flattened. The host measures any that depend on the data."""
        value = self.value(index)
        known = self.b.known_sizes(value)
        if known is None or value.dtype not in dtypes.INTEGERS:
            self.refuse(f"input {index} must be a fixed number of integers, not {value}")
        return [
            self.b.bind_size(self.b.element(value, place)) if dim is None else dim
            for place, dim in enumerate(known.flat)
        ]

    def dim(self, index: int) -> Dim:
        return self._only(index, self.dims(index))

    def _only(self, index: int, items: Sequence[_Kind]) -> _Kind:
        if len(items) != 1:
            self.refuse(f"input {index} must hold one number, not {len(items)}")
        return items[0]

    def table(self, index: int) -> Table:
        """A table to fill. Only the model's initialisers may ask for one."""
        if not self.tracer.is_loading:
            self.refuse("a table cannot change during a call")
        return self.item(index, Table)

    def contents(self, index: int) -> tuple[Value, Value]:
        """The keys and values of an initialised table, as variables."""
        return self.tracer.table_contents(self.item(index, Table))

    def file(self, index: int) -> Path:
        """The asset that a constant input names. It lies inside the model's folder."""
        return self.tracer.resources.asset(self.constant(index).item())


def componentwise(handler: Callable[[Op], Result]) -> Handler:
    """Extends a linear op to complex inputs, by applying it to both parts."""

    @functools.wraps(handler)
    def convert(op: Op) -> Result:
        if not any(isinstance(item, Complex) for item in op.inputs):
            return handler(op)
        reals = [item.real if isinstance(item, Complex) else item for item in op.inputs]
        imags = [item.imag if isinstance(item, Complex) else item for item in op.inputs]
        real: Any = handler(dataclasses.replace(op, inputs=reals))
        imag: Any = handler(dataclasses.replace(op, inputs=imags))
        return Complex(real, imag) if isinstance(real, Value) else list(map(Complex, real, imag))

    return convert
