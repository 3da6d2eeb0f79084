"""Constants, shapes, and ops that move elements without looking at them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import axis_of
from ....graph.ir import Value
from ....graph.nn import indexing, random, shapes
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import Item, OnnxOp, Result
from ..reader import dtype_of
from ..symbolic import float_sizes
from ..table import register

# Exporters write "to the end" as the largest int32 or int64.
_FAR = 2**31 - 1
_MAX_RANK = 32
_LITERALS = {"float": "float32", "int": "int64", "string": "string"}


@register("Constant", "value " + " ".join(f"value_{k} value_{k}s" for k in _LITERALS))
def _constant(op: OnnxOp) -> Item:
    ((name, value),) = op.attrs.items()
    if name == "value":
        return op.tracer.tensor(value, is_learned=False)
    dtype = _LITERALS[name.removeprefix("value_").removesuffix("s")]
    if dtype == "string":
        value = np.frompyfunc(lambda text: text.encode(errors="surrogateescape"), 1, 1)(value)
    return op.b.constant(value, dtype)


@register("Identity Optional OptionalGetElement", "type")
def _identity(op: OnnxOp) -> Item:
    return op.inputs[0] if op.inputs else None


@register("OptionalHasElement")
def _has_element(op: OnnxOp) -> Value:
    return op.b.constant(op.has(0))


@register("ConstantOfShape", "value")
def _full(op: OnnxOp) -> Value:
    fill = op.b.constant(op.attrs.get("value", np.float32(0)).reshape(()))
    return op.b.broadcast(fill, _shape(op, 0))


def _shape(op: OnnxOp, index: int) -> list[Dim]:
    if not sizes.at_most(sizes.product(op.value(index).shape), _MAX_RANK):
        op.refuse(f"input {index} must have a fixed length of at most {_MAX_RANK}")
    return op.dims(index)


@register("RandomUniform RandomUniformLike", "shape dtype seed low high")
@register("RandomNormal RandomNormalLike", "shape dtype seed mean scale")
def _random(op: OnnxOp) -> Value:
    b, attrs = op.b, op.attrs
    shape = attrs["shape"] if "shape" in attrs else op.value(0).shape
    dtype = dtype_of(attrs["dtype"]) if "dtype" in attrs else op.value(0).dtype
    if "mean" in attrs:
        return b.add(b.mul(random.normal(b, shape, dtype), attrs["scale"]), attrs["mean"])
    return b.add(b.mul(random.uniform(b, shape, dtype), attrs["high"] - attrs["low"]), attrs["low"])


@register("Shape", "start end")
def _shape_of(op: OnnxOp) -> Value:
    return op.b.size_vector(op.value(0).shape[op.attrs.get("start") : op.attrs.get("end")])


@register("Size")
def _size(op: OnnxOp) -> Value:
    return op.b.size(sizes.product(op.value(0).shape))


@register("Range", "stash_type")
def _range(op: OnnxOp) -> Value:
    b, dtype = op.b, op.value(0).dtype
    bounds = [op.scalar(index) for index in range(3)]
    if dtype in dtypes.FLOATS:
        whole = [dims for x in bounds if (dims := float_sizes(b, x, whole=True)) is not None]
        if len(whole) == 3:
            bounds = [b.size(dims.item()) for dims in whole]
        elif dtype in dtypes.HALVES:
            bounds = [b.cast(x, dtype_of(op.attrs["stash_type"])) for x in bounds]
    return b.cast(shapes.arange(b, *bounds), dtype)


@register("Reshape", allowzero=0)
def _reshape(op: OnnxOp) -> Value:
    b, x, target = op.b, op.value(0), op.ranked(1, 1)
    known, copies = b.known_sizes(target), not op.attrs["allowzero"]
    if known is None or len(known) > _MAX_RANK:
        op.refuse(f"the shape must have a fixed length of at most {_MAX_RANK}, but is {target}")
    dims = [x.shape[a] if copies and dim == 0 else dim for a, dim in enumerate(known)]
    if None not in dims:
        return b.reshape(x, dims)
    if copies:
        own = b.size_vector([*x.shape, *[0] * len(dims)][: len(dims)])
        target = b.select(b.eq(target, 0), own, target)
    rest = b.div(b.size(sizes.product(x.shape)), b.unary("abs", b.reduce("mul", target, [0])))
    target = b.select(b.eq(target, -1), rest, target)
    found = [b.bind_size(b.index(target, 0, a)) if d is None else d for a, d in enumerate(dims)]
    return b.reshape(x, found)


@register("Flatten", "axis")
def _flatten(op: OnnxOp) -> Value:
    x, axis = op.value(0), op.attrs["axis"]
    axis = axis if axis == x.rank else op.axis()
    return op.b.reshape(x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@register("Squeeze", "axes")
def _squeeze(op: OnnxOp) -> Value:
    return shapes.squeeze(op.b, op.value(0), op.listed("axes", 1) or None)


@register("Unsqueeze", "axes")
def _unsqueeze(op: OnnxOp) -> Value:
    x, axes = op.value(0), op.listed("axes", 1) or []
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return op.b.reshape(x, shape)


@register("Transpose", "perm")
def _transpose(op: OnnxOp) -> Value:
    x = op.value(0)
    return op.b.transpose(x, op.attrs.get("perm", range(x.rank)[::-1]))


@register("Concat", "axis")
def _concat(op: OnnxOp) -> Value:
    # PyTorch lets an empty vector stand for an empty tensor of any rank.
    return op.b.concat([x for x in op.values if x.shape != (0,)] or op.values, op.attrs["axis"])


@register("Split", "axis split num_outputs")
def _split(op: OnnxOp) -> Result:
    x, axis, count = op.value(0), op.axis(), op.attrs.get("num_outputs", op.outputs)
    lengths = op.dims(1) if op.has(1) else op.attrs.get("split")
    if not lengths:
        if count != op.outputs:
            op.refuse(f"num_outputs is {count}, but it has {op.outputs}")
        each = sizes.ceildiv(x.shape[axis], count)
        lengths = [*[each] * (count - 1), x.shape[axis] - each * (count - 1)]
    return shapes.split(op.b, x, axis, lengths)


@register("Expand")
def _expand(op: OnnxOp) -> Value:
    x = op.value(0)
    return op.b.broadcast(x, op.b.common_shape(x.shape, _shape(op, 1)))


@register("Tile")
def _tile(op: OnnxOp) -> Value:
    return shapes.tile(op.b, op.value(0), op.dims(1))


def _bounds(op: OnnxOp, name: str, index: int) -> Sequence[Dim | Value]:
    """A vector's elements: sizes where they are known, and otherwise scalars."""
    if name in op.attrs:
        return tuple(op.attrs[name])
    b, vector = op.b, op.ranked(index, 1)
    if not sizes.is_static(vector.shape):  # it is itself a slice, at places that the data sets
        vector = b.coerce(vector, op.value(3).shape if op.has(3) else [1], f"a slice's {name}")
    known = b.known_sizes(vector)
    if known is None:
        op.refuse(f"its {name} must have a fixed length")
    return [b.element(vector, place) if dim is None else dim for place, dim in enumerate(known)]


@register("Slice", "starts ends axes")
def _slice(op: OnnxOp) -> Value:
    x, starts, ends = op.value(0), _bounds(op, "starts", 1), _bounds(op, "ends", 2)
    axes, steps = op.listed("axes", 3) or range(len(starts)), op.listed("steps", 4)
    parts = [indexing.Range()] * x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(ends), strict=True):
        length, sign = x.shape[axis_of(axis, x.rank)], 1 if step > 0 else -1
        if step < 0 and isinstance(start, int) and start < -1:  # ONNX clamps it to the first place
            start = sizes.maximum(start + length, 0)
        is_open = isinstance(end, int) and end * sign >= _FAR
        is_whole = isinstance(start, int) and start * -sign >= _FAR
        parts[axis] = indexing.Range(None if is_whole else start, None if is_open else end, step)
    return indexing.index(op.b, x, parts)


@register("Pad", "pads value", mode=OneOf("constant", "reflect", "edge", "wrap"))
def _pad(op: OnnxOp) -> Value:
    x = op.value(0)
    amounts = op.attrs["pads"] if "pads" in op.attrs else op.dims(1)
    axes = op.listed("axes", 3) if op.has(3) else list(range(x.rank))
    margins: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    half = len(amounts) // 2
    for axis, low, high in zip(axes or (), amounts[:half], amounts[half:], strict=True):
        margins[axis_of(axis, x.rank)] = low, high
    fill = op.scalar(2) if op.has(2) and op.value(2).shape != (0,) else op.attrs.get("value")
    return shapes.pad(op.b, x, margins, op.attrs["mode"], fill)


@register("Trilu", "upper")
def _triangle(op: OnnxOp) -> Value:
    b, diagonal = op.b, op.scalar(1) if op.has(1) else op.b.size(0)
    if op.attrs["upper"]:
        return shapes.band(b, op.value(0), b.unary("neg", diagonal), None)
    return shapes.band(b, op.value(0), None, diagonal)


@register("EyeLike", "dtype k")
def _eye(op: OnnxOp) -> Value:
    b, x = op.b, op.ranked(0, 2)
    ones = indexing.one_hot(b, b.add(b.iota(x.shape[0]), op.attrs["k"]), x.shape[1])
    return b.cast(ones, dtype_of(op.attrs["dtype"]) if "dtype" in op.attrs else x.dtype)


@register("DepthToSpace", "blocksize", mode=OneOf("DCR", "CRD"))
def _depth_to_space(op: OnnxOp) -> Value:
    b, is_shuffle = op.b, op.attrs["mode"] == "CRD"
    x = shapes.move_axis(b, op.ranked(0, 4), 1, -1)
    y = shapes.depth_to_space(b, x, op.attrs["blocksize"], depth_major=is_shuffle)
    return shapes.move_axis(b, y, -1, 1)


@register("SpaceToDepth", "blocksize", mode=OneOf("DCR", "CRD"))
def _space_to_depth(op: OnnxOp) -> Value:
    b, x, block = op.b, op.ranked(0, 4), op.attrs["blocksize"]
    y = shapes.space_to_depth(b, shapes.move_axis(b, x, 1, -1), block)
    if op.attrs["mode"] == "CRD":
        parts = b.reshape(y, [*y.shape[:3], block * block, x.shape[1]])
        y = b.reshape(shapes.move_axis(b, parts, -1, -2), y.shape)
    return shapes.move_axis(b, y, -1, 1)


@register("ReverseSequence", batch_axis=OneOf(1, 0), time_axis=OneOf(0, 1))
def _reverse_sequences(op: OnnxOp) -> Value:
    axes = op.attrs["batch_axis"], op.attrs["time_axis"]
    return shapes.reverse_sequences(op.b, op.value(0), op.value(1), *axes)
