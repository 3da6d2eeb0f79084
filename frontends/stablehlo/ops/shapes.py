"""Constants, and the ops that move elements without looking at them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ....graph import dtypes, sizes
from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn import shapes
from ....graph.nn.complex_numbers import Complex
from ....graph.nn.shapes import along, inverse
from ..op import HloOp, Tensor, register, register_elementwise

# A float constant that repeats one number may be a bias that has yet to be trained. Up to this
# size it is stored whole, so that the program stays the same once it is.
_MAX_REPEATED_WEIGHT = 1 << 16


def _may_be_learned(scalar: Array) -> bool:
    """A module does not tell a trained scalar from a literal, but literals have few digits."""
    return bool(scalar.dtype.type(float(f"{float(scalar):.3g}")) != scalar)


@register_elementwise("constant", "value")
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
@register_elementwise("optimization_barrier")
def _identity(op: HloOp) -> Sequence[Tensor]:
    return op.inputs


@register("transpose", "permutation")
def _transpose(op: HloOp) -> Value:
    return op.b.transpose(op.value(0), op.attrs["permutation"])


@register("reshape dynamic_reshape")
def _reshape(op: HloOp) -> Value:
    return op.b.reshape(op.value(0), op.result_shape())


# The other attributes are hints.
@register(
    "broadcast_in_dim dynamic_broadcast_in_dim",
    "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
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


@register("concatenate", "dimension")
def _concatenate(op: HloOp) -> Value:
    return op.b.concat(op.values, op.attrs["dimension"])


@register("reverse", "dimensions")
def _reverse(op: HloOp) -> Value:
    return functools.reduce(op.b.reverse, op.attrs["dimensions"], op.value(0))


@register("pad dynamic_pad", "edge_padding_low edge_padding_high interior_padding")
def _pad(op: HloOp) -> Value:
    b, x, fill = op.b, op.value(0), op.value(1)
    if op.type == "pad":
        low, high = op.attrs["edge_padding_low"], op.attrs["edge_padding_high"]
        gaps = op.attrs["interior_padding"]
    else:
        low, high, gaps = op.dims(2), op.dims(3), op.integers(4)
    return shapes.pad(
        b, shapes.dilate(b, x, gaps, fill), list(zip(low, high, strict=True)), fill=fill
    )
