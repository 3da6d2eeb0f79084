"""What is known of a value before any call: constants, and arithmetic on sizes.

Knowledge is an array of the value's shape. It has the value's dtype where all of it is constant.
Otherwise it is an object array, each element an `int`, a `Size`, or None for one that depends on
the data.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import dtypes, kernels, sizes
from .dtypes import Array
from .ir import Node, Value
from .sizes import Dim

MAX_ELEMENTS = 4096
_MAX_SYMBOLIC = 64
_MOVES = {"broadcast", "reshape", "transpose", "slice", "concat", "gather"}
_COUNTS = {"int32", "int64", "bool"}


# These give the same low bits whether or not their operands have overflowed.
_WRAPS_ALIKE = _MOVES | {"add", "sub", "mul", "neg", "select", "size"}
# Times a count of a million, this factor leaves int32.
_LARGE_FACTOR = 1 << 11
# A size with such a factor is a hash, and no longer a size.
_HASH_FACTORS = {"int32": 1 << 30, "int64": 1 << 44}


def sees_wrapping(node: Node) -> bool:
    """Whether a node's result would show that an operand has overflowed."""
    return node.op not in _WRAPS_ALIKE and node.attrs.get("kind") not in ("add", "mul")


def is_large(dim: Dim | None) -> bool:
    """Whether a size can leave int32 though no tensor has more than a million elements."""
    return isinstance(dim, sizes.Size) and any(
        abs(factor) >= (_LARGE_FACTOR if atoms else 1 << 30) or len(set(atoms)) < len(atoms)
        for atoms, factor in dim.terms
    )


def _is_hash(dim: Dim | None, dtype: str) -> bool:
    terms = dim.terms if isinstance(dim, sizes.Size) else ()
    return any(abs(factor) >= _HASH_FACTORS[dtype] for atoms, factor in terms if atoms)


def _at_most(left: Dim, right: Dim) -> bool | None:
    if sizes.at_most(left, right):
        return True
    return False if sizes.at_most(right + 1, left) else None


def _equal(left: Dim, right: Dim) -> bool | None:
    if left == right:
        return True
    return False if False in (_at_most(left, right), _at_most(right, left)) else None


def _differ(left: Dim, right: Dim) -> bool | None:
    equal = _equal(left, right)
    return None if equal is None else not equal


def _of_naturals(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    # Truncating and flooring agree only where nothing is negative.
    return lambda a, b: (
        function(a, b) if sizes.is_nonnegative(a) and sizes.is_nonnegative(b) and b != 0 else None
    )


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda a: sizes.maximum(a, -a),
    "div": _of_naturals(sizes.floordiv),
    "rem": _of_naturals(operator.mod),
    "max": sizes.maximum,
    "min": sizes.minimum,
    "eq": _equal,
    "ne": _differ,
    "le": _at_most,
    "lt": lambda a, b: _at_most(a + 1, b),
}


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    result = np.empty(arrays[0].shape, object)
    for index in np.ndindex(result.shape):
        items = [array[index] for array in arrays]
        result[index] = None if any(item is None for item in items) else function(*items)
    return result


def as_sizes(value: Value, known: Array | None) -> Array | None:
    """Knowledge of a small integer tensor as an object array, even if nothing is known."""
    if value.dtype not in dtypes.INTEGERS | {"bool"} or not sizes.is_static(value.shape):
        return None
    if value.fixed_size > (_MAX_SYMBOLIC if known is None else MAX_ELEMENTS):
        return None
    if known is not None:
        return known.astype(object)
    return np.full(value.fixed_shape, None, object)


def is_constant(value: Value, known: Array | None) -> bool:
    return known is not None and (known.dtype != object or value.dtype == "string")


def _symbolic(node: Node, known: Sequence[Array | None]) -> Array | None:
    found = [as_sizes(value, k) for value, k in zip(node.inputs, known, strict=True)]
    operands = [array for array in found if array is not None]
    if len(operands) < len(found):
        return None
    if node.op == "cast" and "bool" not in (node.output.dtype, node.inputs[0].dtype):
        return operands[0] if node.inputs[0].dtype in _COUNTS else None
    if node.op == "gather":
        if known[1] is None or known[1].dtype == object:
            return None
        operands[1] = known[1]
    if node.op in _MOVES:
        return kernels.compute(node, operands, {}, cast=False)[0].astype(object)
    if node.op == "select" and is_constant(node.inputs[0], known[0]):
        return np.where(operands[0].astype(bool), operands[1], operands[2])
    if node.op == "reduce" and node.inputs[0].dtype != "bool" and operands[0].size:
        axes = node.attrs["axes"]
        rows = np.moveaxis(operands[0], axes, range(len(axes)))
        rows = rows.reshape(-1, *rows.shape[len(axes) :])
        total = rows[0, ...]
        for index in range(1, len(rows)):
            total = _each(_ARITHMETIC[node.attrs["kind"]], total, rows[index, ...])
        return total
    if node.op in _ARITHMETIC and node.inputs[0].dtype in _COUNTS - {"bool"}:
        return _each(_ARITHMETIC[node.op], *operands)
    return None


def fold(node: Node, known: Sequence[Array | None]) -> Array | None:
    """What is known of the node's result, given what is known of its inputs."""
    if node.op not in kernels.COMPUTABLE or len(node.outputs) != 1:
        return None
    if node.op == "size":
        dim = node.attrs["dim"]
        return np.array(dim, object if isinstance(dim, sizes.Size) else np.int64)
    if node.inputs and all(each is None for each in known):
        return None
    if not sizes.is_static(node.dims()):
        return None
    if node.output.fixed_size > MAX_ELEMENTS:
        return None
    if all(map(is_constant, node.inputs, known)):
        return kernels.compute(node, [k for k in known if k is not None], {})[0]
    if node.output.dtype not in _COUNTS:
        return None
    result = _symbolic(node, known)
    if result is None or (result.size and all(item is None for item in result.flat)):
        return None
    if node.op == "mul" and any(_is_hash(item, node.output.dtype) for item in result.flat):
        return None
    if all(isinstance(item, int) for item in result.flat):
        return result.astype(np.int64).astype(dtypes.to_numpy(node.output.dtype))
    return result
