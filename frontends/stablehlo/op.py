"""The table of StableHLO ops, and `HloOp`, the argument of each function that converts one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from ...base.errors import ModelError
from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.nn.complex_numbers import Complex
from ...graph.sizes import Dim
from .module import HloBlock, Instruction

if TYPE_CHECKING:
    from .translation import Translator

Tensor: TypeAlias = Value | Complex
Handler: TypeAlias = Callable[["HloOp"], Tensor | Sequence[Tensor]]
_Decorated = TypeVar("_Decorated", bound=Handler)


@dataclasses.dataclass(frozen=True)
class HloOp:
    """An instruction with its converted operands, and the builder to add primitives to."""

    instruction: Instruction
    inputs: Sequence[Tensor]
    b: Builder
    translator: Translator

    @property
    def kind(self) -> str:
        return self.instruction.kind

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.instruction.attrs

    @property
    def regions(self) -> Sequence[HloBlock]:
        return self.instruction.regions

    @property
    def dtype(self) -> str:
        """That of the first result."""
        return self.instruction.types[0].dtype

    def refuse(self, reason: str) -> NoReturn:
        raise ModelError(reason)

    def value(self, index: int) -> Value:
        return self.real([self.inputs[index]])[0]

    @property
    def values(self) -> list[Value]:
        return self.real(self.inputs)

    def real(self, tensors: Sequence[Tensor]) -> list[Value]:
        values = [x for x in tensors if isinstance(x, Value)]
        if len(values) < len(tensors):
            self.refuse("complex numbers are not supported here")
        return values

    def maker(self, index: int) -> Instruction | None:
        """The instruction that gives an operand."""
        return self.translator.makers.get(self.instruction.operands[index])

    def sizes_in(self, value: Value) -> list[Dim] | None:
        """The elements of a small integer tensor, if they follow from the inputs' shapes."""
        known = self.b.known_sizes(value)
        return None if known is None or None in list(known.flat) else list(known.flat)

    def dims(self, index: int) -> list[Dim]:
        dims = self.sizes_in(self.value(index))
        if dims is None:
            self.refuse(f"operand {index} is a size that does not follow from the inputs' shapes")
        return dims

    def integers(self, index: int) -> list[int]:
        dims = self.dims(index)
        numbers = [dim for dim in dims if isinstance(dim, int)]
        if len(numbers) < len(dims):
            self.refuse(f"operand {index} must be a constant, but is {dims}")
        return numbers

    def result_shape(self) -> list[Dim]:
        """As declared, or for an op with a dynamic twin, as its last operand says."""
        if self.kind.startswith("dynamic_"):
            return self.dims(len(self.inputs) - 1)
        declared = self.instruction.types[0].shape
        if None in declared:
            self.refuse("its result must have a fixed shape")
        return [size for size in declared if size is not None]


@dataclasses.dataclass(frozen=True)
class HloEntry:
    handler: Handler
    attributes: frozenset[str]
    # Each element of the result needs only that of the operands, so it runs on any shape.
    is_elementwise: bool
    # It is applied to the real and the imaginary parts of complex operands in turn.
    is_linear: bool


ENTRIES: dict[str, HloEntry] = {}
# What converts an op with a complex operand or result, unless the op is linear.
ON_COMPLEX: dict[str, Handler] = {}


def register(
    kinds: str, attributes: str = "", *, elementwise: bool = False, linear: bool = False
) -> Callable[[_Decorated], _Decorated]:
    """Registers what converts some ops. One with an attribute that is not listed is refused."""

    def add(handler: _Decorated) -> _Decorated:
        entry = HloEntry(handler, frozenset(attributes.split()), elementwise, linear)
        for kind in kinds.split():
            if ENTRIES.setdefault(kind, entry) is not entry:
                raise ValueError(f"the op {kind!r} is already registered")
        return handler

    return add
