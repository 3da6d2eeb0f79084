"""Finds out what the scalar function of a reduction, scatter or sort does. It registers no op.

JAX has written its comparisons in several ways over the years. So they are not matched but tried:
a function that only compares and selects shows all that it does on a few numbers.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph import dtypes, kernels
from ....graph.dtypes import Array
from ....graph.ir import Value
from ..module import HloBlock
from ..op import HloOp

_KINDS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_BOOL_KINDS = {"or": "max", "add": "max", "and": "min", "multiply": "min"}


def lone_op(region: HloBlock) -> str | None:
    """The op, if the region is nothing but one op on its two arguments."""
    if len(region.instructions) != 1 or len(region.arguments) != 2:
        return None
    (only,) = region.instructions
    in_order = only.operands == region.arguments
    swapped = only.operands[::-1] == region.arguments and only.kind != "subtract"
    return only.kind if only.results == region.results and (in_order or swapped) else None


def reduction_kind(region: HloBlock) -> str | None:
    """The kind of the primitive reduction that does what the region does."""
    kinds = _KINDS | _BOOL_KINDS if region.types[0].dtype == "bool" else _KINDS
    return kinds.get(lone_op(region) or "")


def is_identity(op: HloOp, kind: str, start: Value) -> bool:
    known = op.b.evaluate(start)
    return known is not None and bool(known == kernels.identity(kind, start.dtype))


def combined(op: HloOp, arguments: Sequence[Value]) -> list[Value]:
    """The results of the op's region, for whole tensors of one shape."""
    results = op.real(op.translator.run(op.regions[0], arguments, lifted=True))
    return [op.b.broadcast(result, arguments[0].shape) for result in results]


def probes(dtype: str) -> Array:
    """A few numbers of a type, with all that order in a special way."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in dtypes.FLOATS:
        numbers = [-np.nan, -np.inf, -2.5, -1, -0.0, 0.0, 0.5, 1, 3, np.inf, np.nan]
        return np.array(numbers, np.float32).astype(dtypes.to_numpy(dtype))
    limits = np.iinfo(dtype)
    return np.array([limits.min, max(limits.min, -1), 0, 1, 2, limits.max], dtype)


def tried(op: HloOp, arguments: Sequence[Array]) -> list[Array]:
    """What the op's region gives for vectors of numbers."""
    b, found = op.b, list[Array | None]()

    def trial() -> list[Value]:
        found.extend(map(b.evaluate, combined(op, [b.constant(array) for array in arguments])))
        return []

    b.subgraph([], trial)
    arrays = [array for array in found if array is not None]
    if len(arrays) < len(found):
        op.refuse("its function depends on other values than its arguments")
    return arrays
