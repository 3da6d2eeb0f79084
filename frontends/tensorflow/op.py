"""`Op`, the argument of each function that converts a TensorFlow node."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...graph import dtypes
from ...graph.ir import Value
from ...graph.nn.arithmetic import wide
from ...graph.nn.complex_numbers import Complex
from .. import op_table
from .items import Item, Missing, Table
from .registry import OPS

if TYPE_CHECKING:
    from .tracer import Tracer


@dataclasses.dataclass(frozen=True)
class Op(op_table.Op):
    """A TensorFlow node.

    Among its attributes, strings are `str`, types are names such as "float32", lists are tuples,
    and a shape is a tuple with None for an unknown size, or None for an unknown rank.
    """

    inputs: Sequence[Item]
    tracer: Tracer

    def unavailable(self, reason: str) -> Missing:
        """Stands for a result that is refused only if the model uses it."""
        return self.tracer.missing(reason)

    def tensor(self, index: int) -> Value | Complex:
        item = self.inputs[index]
        return item if isinstance(item, Complex) else self.value(index)

    def complex(self, index: int) -> Complex:
        return self.item(index, Complex)

    def table(self, index: int) -> Table:
        """A table to fill. Only the model's initialisers may ask for one."""
        if not self.tracer.is_loading:
            self.refuse("a table cannot change during a call")
        return self.item(index, Table)

    def contents(self, index: int) -> tuple[Value, Value]:
        """The keys and values of an initialised table, as variables."""
        return self.tracer.table_contents(self.item(index, Table))

    def file(self, index: int) -> Path:
        return self.tracer.resources.asset(self.constant(index).item())

    def convert_as(self, name: str, *inputs: Item, **attrs: Any) -> Any:
        """Converts the node as another op."""
        entry = OPS.built_in[name]
        attrs = {**entry.defaults, **attrs}
        return entry.handler(dataclasses.replace(self, type=name, inputs=inputs, attrs=attrs))


def widened(handler: Callable[[Op], Value]) -> Callable[[Op], Value]:
    """Computes an op on 16-bit floats in float32, so that its steps round only once."""

    @functools.wraps(handler)
    def convert(op: Op) -> Value:
        dtype, inputs = op.value(0).dtype, [wide(op.b, x) for x in op.values]
        y = handler(dataclasses.replace(op, inputs=inputs))
        return op.b.cast(y, dtype) if dtype in dtypes.HALVES else y

    return convert
