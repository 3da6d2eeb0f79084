"""The table of StableHLO ops, and `HloOp`, the argument of each function that converts one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ...graph.ir import Value
from ...graph.nn.complex_numbers import Complex
from ...graph.sizes import Dim
from ..op_table import Op, OpTable
from .module import HloBlock, Instruction

if TYPE_CHECKING:
    from .translation import Translator

Tensor: TypeAlias = Value | Complex
Handler: TypeAlias = Callable[["HloOp"], Tensor | Sequence[Tensor]]
_Decorated = TypeVar("_Decorated", bound=Handler)


@dataclasses.dataclass(frozen=True)
class HloOp(Op):
    """An instruction with its converted operands, and the builder to add primitives to."""

    inputs: Sequence[Tensor]
    instruction: Instruction
    translator: Translator

    @property
    def regions(self) -> Sequence[HloBlock]:
        return self.instruction.regions

    @property
    def dtype(self) -> str:
        """That of the first result."""
        return self.instruction.types[0].dtype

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

    def result_shape(self) -> list[Dim]:
        """As declared, or for an op with a dynamic twin, as its last operand says."""
        if self.type.startswith("dynamic_"):
            return self.dims(len(self.inputs) - 1)
        declared = self.instruction.types[0].shape
        if None in declared:
            self.refuse("its result must have a fixed shape")
        return [size for size in declared if size is not None]


_REASONS = {
    r"rng.*|@.*rng_bit_generator": "its random numbers differ from one platform to another",
    r"@.*callback.*|@tf\.call_tf_function|send|recv|infeed|outfeed": (
        "it calls code that is not in the module"
    ),
    r"all_.*|collective_.*|reduce_scatter|(replica|partition)_id|sdy\.manual.*|@SPMD.*": (
        "it needs several devices. Export the function for one"
    ),
    r"@(lapack|blas|cu|hip).*|@(Eigh|Qr|LuDecomposition)|cholesky|triangular_solve": (
        "matrix decompositions and solvers are not supported"
    ),
    r"@(tpu_custom_call|mosaic.*|.*triton.*)": "it is a kernel for one accelerator",
}
OPS = OpTable("op", [f"{__package__}.ops"], reasons=_REASONS)
register = OPS.register
# Each element of these ops' results needs only that of the operands, so they run on any shape.
ELEMENTWISE: set[str] = set()
# These are applied to the real and the imaginary parts of complex operands in turn.
LINEAR = frozenset(
    {"add", "subtract", "negate", "select", "transpose", "concatenate", "reverse"}
    | {"real_dynamic_slice", "dynamic_update_slice"}
    | {
        prefix + name
        for name in ("slice", "gather", "reshape", "pad", "broadcast_in_dim")
        for prefix in ("", "dynamic_")
    }
)
# What converts any other op that has a complex operand or result.
ON_COMPLEX: dict[str, Handler] = {}


def register_elementwise(kinds: str, attributes: str = "") -> Callable[[_Decorated], _Decorated]:
    ELEMENTWISE.update(kinds.split())
    return register(kinds, attributes)
