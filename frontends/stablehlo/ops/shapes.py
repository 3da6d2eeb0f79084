"""Constants, and the ops that move elements without looking at them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder, Operand, replaced
from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn.complex_numbers import Complex
from ....graph.nn.shapes import along, pad_axis
from ....graph.sizes import Dim
from ..op import HloOp, Tensor, register

# A float constant that repeats one number may be a bias that has yet to be trained. Up to this
# size it is stored whole, so that the program stays the same once it is.
_MAX_REPEATED_WEIGHT = 1 << 16


def _may_be_learned(scalar: Array) -> bool:
    """A module does not tell a trained scalar from a literal, but literals have few digits."""
    return bool(scalar.dtype.type(float(f"{float(scalar):.3g}")) != scalar)


@register("constant", "value", elementwise=True)
def _constant(op: HloOp) -> Tensor:
    b, array, shape = op.b, op.attrs["value"], op.result_shape()
    if array is None:
        op.refuse("its elements are not stored in the module")
    count = math.prod(sizes.evaluate_shape(tuple(shape), {}))
    if array.ndim < len(shape) and op.dtype in dtypes.FLOATS and count <= _MAX_REPEATED_WEIGHT:
        array = np.full(sizes.evaluate_shape(tuple(shape), {}), array)
    if op.dtype.startswith("complex"):
        return Complex(
            *(b.broadcast(b.constant(p.copy()), shape) for p in (array.real, array.imag))
        )
    if not array.ndim and op.dtype in dtypes.FLOATS and _may_be_learned(array):
        return b.broadcast(b.parameter(array), shape)
    return b.broadcast(b.constant(array), shape)


@register("iota dynamic_iota", "iota_dimension")
def _iota(op: HloOp) -> Value:
    b, shape, axis = op.b, op.result_shape(), op.attrs["iota_dimension"]
    return b.broadcast(along(b, b.iota(shape[axis], op.dtype), axis, len(shape)), shape)


@register("@AllocateBuffer", "indices_of_shape_operands mhlo.backend_config")
def _empty(op: HloOp) -> Value:
    return op.b.full(op.dims(0) if op.inputs else op.result_shape(), 0, op.dtype)


@register("sdy.sharding_constraint sdy.reshard", "sharding")
@register("@Sharding @annotate_device_placement @LayoutConstraint @xla.sdy.FuncResultSharding")
@register("optimization_barrier", elementwise=True)
def _identity(op: HloOp) -> Sequence[Tensor]:
    return op.inputs


def transposed(b: Builder, x: Value, order: Sequence[int]) -> Value:
    """A transpose, merged with one that comes just before it."""
    node = b.producer(x)
    if node and node.op == "transpose":
        return b.transpose(node.inputs[0], [node.attrs["perm"][axis] for axis in order])
    return b.transpose(x, order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@register("transpose", "permutation", linear=True)
def _transpose(op: HloOp) -> Value:
    return transposed(op.b, op.value(0), op.attrs["permutation"])


@register("reshape dynamic_reshape", linear=True)
def _reshape(op: HloOp) -> Value:
    return op.b.reshape(op.value(0), op.result_shape())


# The other attributes are hints.
@register(
    "broadcast_in_dim dynamic_broadcast_in_dim",
    "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
    linear=True,
)
def _broadcast(op: HloOp) -> Value:
    b, x, shape, targets = op.b, op.value(0), op.result_shape(), op.attrs["broadcast_dimensions"]
    placed = dict(zip(targets, x.shape, strict=True))
    x = b.transpose(x, inverse(targets))
    x = b.reshape(x, [placed.get(axis, 1) for axis in range(len(shape))])
    for have, want in zip(x.shape, shape, strict=True):
        if have != 1:
            b.require(have, "==", want, "broadcasting")
    return b.broadcast(
        x, [want if have == 1 else have for have, want in zip(x.shape, shape, strict=True)]
    )


@register("concatenate", "dimension", linear=True)
def _concatenate(op: HloOp) -> Value:
    return op.b.concat(op.values, op.attrs["dimension"])


@register("reverse", "dimensions", linear=True)
def _reverse(op: HloOp) -> Value:
    x = op.value(0)
    for axis in op.attrs["dimensions"]:
        x = op.b.reverse(x, axis)
    return x


def spread(b: Builder, x: Value, gaps: Sequence[int], fill: Operand) -> Value:
    """Puts a number of fill values between the neighbours along each axis."""
    for axis, gap in enumerate(gaps):
        if gap and x.shape[axis] != 0:
            shape = replaced(x.shape, axis, x.shape[axis] * (gap + 1))
            x = b.reshape(pad_axis(b, b.expand_dims(x, axis + 1), axis + 1, 0, gap, fill), shape)
            x = b.slice_axis(x, axis, 0, shape[axis] - gap)
    return x


def split_padding(
    padding: Sequence[Sequence[Dim]],
) -> tuple[list[tuple[Dim, Dim]], list[tuple[Dim, Dim]]]:
    """What padding adds at each end of each axis, and what negative padding cuts off."""
    added = [(sizes.maximum(low, 0), sizes.maximum(high, 0)) for low, high in padding]
    cut = [(a - low, z - high) for (a, z), (low, high) in zip(added, padding, strict=True)]
    return added, cut


def padded(b: Builder, x: Value, padding: Sequence[Sequence[Dim]], fill: Operand) -> Value:
    """Pads each axis by (low, high), which may be negative."""
    added, cut = split_padding(padding)
    x = b.pad(x, [low for low, _ in added], [high for _, high in added], fill)
    counts = [dim - low - high for dim, (low, high) in zip(x.shape, cut, strict=True)]
    return b.slice(x, [low for low, _ in cut], counts)


@register("pad dynamic_pad", "edge_padding_low edge_padding_high interior_padding", linear=True)
def _pad(op: HloOp) -> Value:
    b, x, fill = op.b, op.value(0), op.value(1)
    if op.kind == "pad":
        low, high = op.attrs["edge_padding_low"], op.attrs["edge_padding_high"]
        gaps = op.attrs["interior_padding"]
    else:
        low, high, gaps = op.dims(2), op.dims(3), op.integers(4)
    return padded(b, spread(b, x, gaps, fill), list(zip(low, high, strict=True)), fill)
