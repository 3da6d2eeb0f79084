"""Ops that read shapes, make tensors from them, or rearrange whole tensors."""

from __future__ import annotations

import math

from ....graph import sizes
from ....graph.builder import axis_of
from ....graph.dtypes import zero
from ....graph.nn import shapes
from ....graph.nn.complex_numbers import Complex
from ....graph.nn.shapes import inverse, move_axis
from ....graph.sizes import Dim
from ...op_table import OneOf, componentwise
from ..items import TensorList
from ..op import Op
from ..registry import Result, register_op

MAX_PARTS = 65_536


@register_op("Shape", "T", out_type="int32")
@register_op("ShapeN", "T N", out_type="int32")
def _shape(op: Op) -> Result:
    return [
        op.b.size_vector(op.tensor(i).shape, op.attrs["out_type"]) for i in range(len(op.inputs))
    ]


@register_op("Size", "T", out_type="int32")
def _size(op: Op) -> Result:
    return op.b.size(sizes.product(op.tensor(0).shape), op.attrs["out_type"])


@register_op("Rank", "T")
def _rank(op: Op) -> Result:
    return op.b.constant(len(op.tensor(0).shape), "int32")


@register_op("Reshape", "T", Tshape="int32")
@componentwise
def _reshape(op: Op) -> Result:
    b, x, shape = op.b, op.value(0), op.value(1)
    known = b.known_sizes(shape)
    if known is None or None not in known.flat or -1 in known.flat:
        return b.reshape(x, op.dims(1))
    # Of sizes that come from the data, any one may turn out to be -1.
    given = b.cast(b.reshape(shape, [-1]), "int64")
    rest = b.reduce("mul", b.maximum(given, 1), [0])
    # Where a given size is 0, TensorFlow leaves the empty axes of both shapes out of the count.
    filled = b.size(sizes.product(sizes.maximum(dim, 1) for dim in x.shape))
    has_zero = b.reduce("max", b.eq(given, 0), [0])
    total = b.select(has_zero, filled, b.size(sizes.product(x.shape)))
    full = b.select(b.eq(given, -1), b.div(total, rest), given)
    dims = [b.bind_size(b.element(full, i)) if d is None else d for i, d in enumerate(known.flat)]
    return b.reshape(x, dims)


@register_op("ExpandDims", "T", Tdim="int32")
@componentwise
def _expand_dims(op: Op) -> Result:
    return op.b.expand_dims(op.value(0), op.integer(1))


@register_op("Squeeze", "T", squeeze_dims=())
@componentwise
def _squeeze(op: Op) -> Result:
    return shapes.squeeze(op.b, op.value(0), op.attrs["squeeze_dims"] or None)


@register_op("Transpose ConjugateTranspose", "T", Tperm="int32")
def _transpose(op: Op) -> Result:
    b, x, order = op.b, op.inputs[0], op.integers(1)
    if not isinstance(x, Complex):
        return b.transpose(op.value(0), order)
    imag = x.imag if op.type == "Transpose" else b.unary("neg", x.imag)
    return Complex(b.transpose(x.real, order), b.transpose(imag, order))


@register_op("InvertPermutation", T="int32")
def _invert_permutation(op: Op) -> Result:
    b, x = op.b, op.value(0)
    order = b.argsort(x)
    is_valid = b.eq(b.gather(x, order, checked=False), b.iota(x.shape[0], x.dtype))
    b.check(is_valid, "tf.math.invert_permutation was given no permutation")
    return b.cast(order, x.dtype)


@register_op("BroadcastTo", "T", Tidx="int32")
@componentwise
def _broadcast_to(op: Op) -> Result:
    return op.b.broadcast(op.value(0), op.dims(1))


@register_op("BroadcastArgs", T="int32")
def _broadcast_args(op: Op) -> Result:
    return op.b.size_vector(op.b.common_shape(op.dims(0), op.dims(1)), op.value(0).dtype)


@register_op("Fill", "T", index_type="int32")
@componentwise
def _fill(op: Op) -> Result:
    return op.b.broadcast(op.b.reshape(op.value(1), ()), op.dims(0))


@register_op("ZerosLike OnesLike", "T")
def _filled_like(op: Op) -> Result:
    b, x, is_one = op.b, op.inputs[0], op.type == "OnesLike"
    if isinstance(x, TensorList):
        op.refuse("lists are not supported")
    if isinstance(x, Complex):
        return Complex(b.full(x.shape, is_one, x.real.dtype), b.full(x.shape, 0, x.real.dtype))
    x = op.value(0)
    return b.full(x.shape, 1 if is_one else zero(x.dtype), x.dtype)


@register_op("Empty", "dtype", init=False)
def _empty(op: Op) -> Result:
    return op.b.full(op.dims(0), zero(op.attrs["dtype"]), op.attrs["dtype"])


@register_op("Range", Tidx="int32")
def _range(op: Op) -> Result:
    return shapes.arange(op.b, *map(op.scalar, range(3)), strict=True)


@register_op("LinSpace", "T", Tidx="int32")
def _linspace(op: Op) -> Result:
    b, start, stop, count = op.b, op.value(0), op.value(1), op.dim(2)
    last = sizes.maximum(count - 1, 1)
    points = b.add(start, b.mul(b.iota(count, start.dtype), b.div(b.sub(stop, start), last)))
    return b.select(b.eq(b.iota(count), last), stop, points)


@register_op("Pack", "T N", axis=0)
@componentwise
def _pack(op: Op) -> Result:
    return op.b.stack(op.values, op.attrs["axis"])


def _parts(op: Op, attribute: str) -> int:
    count: int = op.attrs[attribute]
    if count > MAX_PARTS:
        op.refuse(f"it has {count:,} results, and the limit is {MAX_PARTS:,}")
    return count


@register_op("Unpack", "T num", axis=0)
@componentwise
def _unpack(op: Op) -> Result:
    return shapes.unstack(op.b, op.value(0), op.attrs["axis"], _parts(op, "num"))


@register_op("Concat", "T N")
@register_op("ConcatV2", "T N", Tidx="int32")
@componentwise
def _concat(op: Op) -> Result:
    is_first = op.type == "Concat"
    parts = op.values[1:] if is_first else op.values[:-1]
    # The kernel takes scalars as vectors of one element.
    parts = [part if part.rank else op.b.expand_dims(part, 0) for part in parts]
    return op.b.concat(parts, op.integer(0 if is_first else len(parts)))


@register_op("Split", "T num_split")
@componentwise
def _split(op: Op) -> Result:
    return shapes.split(op.b, op.value(1), op.integer(0), _parts(op, "num_split"))


@register_op("SplitV", "T num_split", Tlen="int64")
@componentwise
def _split_unevenly(op: Op) -> Result:
    b, x, given = op.b, op.value(0), op.value(1)
    axis, known = axis_of(op.integer(2), x.rank), b.known_sizes(given)
    if known is not None and None in known.flat and -1 not in known.flat:
        # Of sizes that come from the data, any one may turn out to be -1.
        is_free = b.eq(given, -1)
        frees = b.reduce("add", b.cast(is_free, "int64"), [0])
        b.check(b.le(frees, 1), "tf.split was given more than one size of -1")
        taken = b.reduce("add", b.maximum(given, 0), [0])
        full = b.select(is_free, b.sub(b.size(x.shape[axis], given.dtype), taken), given)
        parts = [b.bind_size(b.element(full, i)) if d is None else d for i, d in enumerate(known)]
        return shapes.split(b, x, axis, parts)
    return shapes.split(b, x, axis, op.dims(1))


@register_op("Tile", "T", Tmultiples="int32")
@componentwise
def _tile(op: Op) -> Result:
    return shapes.tile(op.b, op.value(0), op.dims(1))


@register_op("SpaceToDepth DepthToSpace", "T block_size", data_format=OneOf("NHWC", "NCHW"))
def _move_depth(op: Op) -> Result:
    b, channels = op.b, op.attrs["data_format"].index("C")
    move = shapes.space_to_depth if op.type == "SpaceToDepth" else shapes.depth_to_space
    y = move(b, move_axis(b, op.value(0), channels, -1), op.attrs["block_size"])
    return move_axis(b, y, -1, channels)


def _blocks(op: Op) -> tuple[list[int], list[Dim], list[Dim]]:
    """The block's sizes, and the margins before and after each axis of the tensor."""
    is_general = op.type.endswith("ND")
    block = op.integers(1) if is_general else [op.attrs["block_size"]] * 2
    margins = op.dims(2 if is_general else 1)
    rest = [0] * (op.value(0).rank - 1 - len(block))
    return block, [0, *margins[::2], *rest], [0, *margins[1::2], *rest]


def _space_to_batch_order(spatial: int, rank: int) -> list[int]:
    """From (batch, count, block, ..., rest) to (block, ..., batch, count, ..., rest)."""
    end = 2 * spatial + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank + spatial)]


@register_op("SpaceToBatch", "T block_size", Tpaddings="int32")
@register_op("SpaceToBatchND", "T", Tblock_shape="int32", Tpaddings="int32")
def _space_to_batch(op: Op) -> Result:
    b, (block, low, high) = op.b, _blocks(op)
    x = b.pad(op.value(0), low, high)
    space, rest = x.shape[1 : 1 + len(block)], x.shape[1 + len(block) :]
    pairs = [(dim // size, size) for dim, size in zip(space, block, strict=True)]
    split = b.reshape(x, (x.shape[0], *(dim for pair in pairs for dim in pair), *rest))
    moved = b.transpose(split, _space_to_batch_order(len(block), x.rank))
    return b.reshape(moved, (x.shape[0] * math.prod(block), *(dim for dim, _ in pairs), *rest))


@register_op("BatchToSpace", "T block_size", Tidx="int32")
@register_op("BatchToSpaceND", "T", Tblock_shape="int32", Tcrops="int32")
def _batch_to_space(op: Op) -> Result:
    b, x, (block, low, high) = op.b, op.value(0), _blocks(op)
    batch = x.shape[0] // math.prod(block)
    split = b.reshape(x, (*block, batch, *x.shape[1:]))
    moved = b.transpose(split, inverse(_space_to_batch_order(len(block), x.rank)))
    space = [dim * size for dim, size in zip(x.shape[1:], block, strict=False)]
    x = b.reshape(moved, (batch, *space, *x.shape[1 + len(block) :]))
    return b.slice(x, low, [dim - a - z for dim, a, z in zip(x.shape, low, high, strict=True)])
