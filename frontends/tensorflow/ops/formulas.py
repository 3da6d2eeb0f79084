"""Arithmetic that several op families share. This module registers no op."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from ....graph import dtypes, sizes
from ....graph.builder import Builder, Operand
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..items import Complex
from ..op import Op

# The results of a host function. A size of None depends on the data.
Types = list[tuple[str, Sequence[Dim | None]]]


def wide(b: Builder, x: Value) -> Value:
    return b.cast(x, "float32") if x.dtype in dtypes.HALVES else x


def widened(handler: Callable[[Op], Value]) -> Callable[[Op], Value]:
    """Computes an op on 16-bit floats in float32, so that its steps round only once."""

    @functools.wraps(handler)
    def convert(op: Op) -> Value:
        dtype = op.value(0).dtype
        if dtype not in dtypes.HALVES:
            return handler(op)
        inputs = [wide(op.b, x) for x in op.values]
        return op.b.cast(handler(dataclasses.replace(op, inputs=inputs)), dtype)

    return convert


def both(b: Builder, *conditions: Value) -> Value:
    return functools.reduce(functools.partial(b.binary, "and"), conditions)


def either(b: Builder, *conditions: Value) -> Value:
    return functools.reduce(functools.partial(b.binary, "or"), conditions)


def clamp(b: Builder, x: Value, low: Operand, high: Operand) -> Value:
    return b.minimum(b.maximum(x, low), high)


def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


def rsqrt(b: Builder, x: Value) -> Value:
    return b.div(1, b.unary("sqrt", x))


def polynomial(b: Builder, x: Value, *coefficients: float) -> Value:
    """Horner's rule. The highest power comes first."""
    total = b.add(b.mul(x, coefficients[0]), coefficients[1])
    for coefficient in coefficients[2:]:
        total = b.add(b.mul(total, x), coefficient)
    return total


def mean(b: Builder, x: Value, axes: Sequence[int], *, keepdims: bool = False) -> Value:
    terms = b.cast(x, "int64") if x.dtype in dtypes.SIGNED else wide(b, x)
    terms = b.cast(terms, "uint64") if x.dtype in dtypes.UNSIGNED else terms
    total = b.reduce("add", terms, axes, keepdims=keepdims)
    count = sizes.product(x.shape[axis] for axis in {axis % x.rank for axis in axes})
    return b.cast(b.div(total, count), x.dtype)


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Adds axes of size 1, so that a tensor's first axis meets this axis of one of that rank."""
    return b.reshape(vector, [*vector.shape, *[1] * (rank - axis % rank - vector.rank)])


def flatten(b: Builder, x: Value, count: int | None = None) -> Value:
    """Merges the first `count` axes, or all of them."""
    count = x.rank if count is None else count
    return b.reshape(x, [sizes.product(x.shape[:count]), *x.shape[count:]])


def move_axis(b: Builder, x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(target % x.rank, order.pop(source))
    return b.transpose(x, order)


def take_along_last(b: Builder, x: Value, places: Value) -> Value:
    """x[..., places[..., j]] for int64 places that are in range."""
    rows = b.reshape(b.iota(sizes.product(x.shape[:-1])), [*x.shape[:-1], 1])
    return b.gather(flatten(b, x), b.add(b.mul(rows, x.shape[-1]), places), checked=False)


def pad_axis(b: Builder, x: Value, axis: int, low: Dim, high: Dim, fill: Operand = 0) -> Value:
    before: list[Dim] = [0] * x.rank
    after = before.copy()
    before[axis], after[axis] = low, high
    return b.pad(x, before, after, fill)


def bilinear(
    b: Builder, product: Callable[[Value, Value], Value], x: Complex, y: Complex
) -> Complex:
    """A product of complex tensors, from the same product of real ones."""
    return Complex(
        b.sub(product(x.real, y.real), product(x.imag, y.imag)),
        b.add(product(x.real, y.imag), product(x.imag, y.real)),
    )


def conjugate(b: Builder, z: Complex) -> Complex:
    return Complex(z.real, b.unary("neg", z.imag))


def ranked(op: Op, index: int, *ranks: int) -> Value:
    """An input that must have one of these ranks."""
    x = op.value(index)
    if x.rank not in ranks:
        op.refuse(f"input {index} must have rank {' or '.join(map(str, ranks))}, but is {x}")
    return x


def scalar(op: Op, index: int) -> Value:
    """An input that must hold one element."""
    return op.b.reshape(op.value(index), [])
