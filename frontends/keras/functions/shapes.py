"""Functions that reshape, join, slice, pad and resize tensors."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

import numpy as np

from ....graph import dtypes
from ....graph.builder import axis_of
from ....graph.ir import Value
from ...tensorflow.ops.formulas import flatten, move_axis
from ...tf_ops import tf_op
from ..activations import Axes, axes_of
from ..formulas import repeat
from ..layer import Layer
from ..layers.images import INTERPOLATION, resize
from .table import alike, dims, function, is_tensorflows, tensor


def _dtype(layer: Layer, name: Any) -> str:
    if name not in dtypes.COMPILED:
        layer.refuse(f"the type {name} is not supported")
    return str(name)


@function("identity stop_gradient convert_to_tensor cast", "Cast ConvertToTensor Copy StopGradient")
def _cast(layer: Layer, x: Any, dtype: str | None = None) -> Value:
    value = tensor(layer.b, x, dtype)
    if dtype in dtypes.HALVES:
        layer.refuse(f"a cast to {dtype} is not supported")
    return value if dtype in (None, value.dtype) else layer.b.cast(value, _dtype(layer, dtype))


@function("zeros_like", "ZerosLike")
def _zeros_like(layer: Layer, x: Value, dtype: str | None = None) -> Value:
    return layer.b.full(x.shape, 0, _dtype(layer, dtype or x.dtype))


@function("ones_like", "OnesLike")
def _ones_like(layer: Layer, x: Value, dtype: str | None = None) -> Value:
    return layer.b.full(x.shape, 1, _dtype(layer, dtype or x.dtype))


@function("zeros")
def _zeros(layer: Layer, shape: Any, dtype: str = "float32") -> Value:
    return layer.b.full(dims(layer.b, shape), 0, _dtype(layer, dtype))


@function("ones")
def _ones(layer: Layer, shape: Any, dtype: str = "float32") -> Value:
    return layer.b.full(dims(layer.b, shape), 1, _dtype(layer, dtype))


@function("range")
def _range(
    layer: Layer, start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None
) -> Value:
    bounds = alike(layer.b, *((0, start) if limit is None else (start, limit)), delta)
    steps = tf_op(layer.b, "Range", *bounds, Tidx=bounds[0].dtype)
    return layer.b.cast(steps, _dtype(layer, dtype or steps.dtype))


@function("shape")
def _shape(layer: Layer, x: Value, dtype: str | None = None) -> Value:
    return layer.b.size_vector(x.shape, _dtype(layer, dtype or "int32"))


@function("reshape", "Reshape")
def _reshape(layer: Layer, x: Any, shape: Any) -> Value:
    return layer.b.reshape(tensor(layer.b, x), dims(layer.b, shape))


@function("broadcast_to", "BroadcastTo")
def _broadcast(layer: Layer, x: Any, shape: Any) -> Value:
    b, x = layer.b, tensor(layer.b, x)
    wanted = dims(b, shape)  # Keras 3 writes None for a free size
    have = [*[1] * (len(wanted) - x.rank), *x.shape]
    return b.broadcast(
        x, [old if new == -1 else new for old, new in zip(have, wanted, strict=True)]
    )


@function("expand_dims", "ExpandDims")
def _expand_dims(layer: Layer, x: Value, axis: Axes) -> Value:
    axes = axes_of(axis, 0)
    for each in sorted(axis_of(a, x.rank + len(axes)) for a in axes):
        x = layer.b.expand_dims(x, each)
    return x


@function("squeeze", "Squeeze")
def _squeeze(layer: Layer, x: Value, axis: Axes = None) -> Value:
    """With no axis, it keeps those of free size, as Keras does when it builds the model."""
    axes = [a for a, dim in enumerate(x.shape) if dim == 1] if axis is None else axes_of(axis, 0)
    y: Value = tf_op(layer.b, "Squeeze", x, squeeze_dims=tuple(axes)) if axes else x
    return y


@function("transpose", "Transpose")
def _transpose(layer: Layer, x: Value, axis: Axes = None, conjugate: bool = False) -> Value:
    return layer.b.transpose(x, range(x.rank)[::-1] if axis is None else axes_of(axis, 0))


@function(ops="Swapaxes")
def _swap_axes(layer: Layer, x: Value, axis1: int, axis2: int) -> Value:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return layer.b.transpose(x, order)


@function(ops="Moveaxis")
def _move_axis(layer: Layer, x: Value, source: Axes, destination: Axes) -> Value:
    (old,), (new,) = axes_of(source, 0), axes_of(destination, 0)
    return move_axis(layer.b, x, old, new)


@function("reverse", "Flip")
def _reverse(layer: Layer, x: Value, axis: Axes = None) -> Value:
    for each in axes_of(axis, x.rank):
        x = layer.b.reverse(x, each)
    return x


@function("roll", "Roll")
def _roll(layer: Layer, x: Value, shift: Any, axis: Any) -> Any:
    return tf_op(layer.b, "Roll", x, shift, axis)


@function("concat", "Concatenate")
def _concat(layer: Layer, x: list[Any], axis: int = 0) -> Value:
    return layer.b.concat(alike(layer.b, *x), axis)


@function("stack", "Stack")
def _stack(layer: Layer, x: list[Any], axis: int = 0) -> Value:
    return layer.b.stack(alike(layer.b, *x), axis)


@function("unstack", "Unstack")
def _unstack(layer: Layer, x: Value, num: int | None = None, axis: int = 0) -> Any:
    return list(tf_op(layer.b, "Unpack", x, num=num or x.shape[axis], axis=axis))


@function("split", "Split")
def _split(layer: Layer, x: Value, sections: Any, axis: int = 0) -> Any:
    if isinstance(sections, int):
        return list(tf_op(layer.b, "Split", axis, x, num_split=sections))
    if not is_tensorflows(layer):  # the places to cut at, and not the lengths
        return [
            _item(layer, x, [*[_ALL] * axis_of(axis, x.rank), {**_ALL, "start": a, "stop": z}])
            for a, z in itertools.pairwise([0, *sections, None])
        ]
    return list(tf_op(layer.b, "SplitV", x, dims(layer.b, sections), axis, num_split=len(sections)))


@function("tile", "Tile")
def _tile(layer: Layer, x: Any, repeats: Any) -> Any:
    b, x, counts = layer.b, tensor(layer.b, x), dims(layer.b, repeats)
    x = b.reshape(x, [*[1] * (len(counts) - x.rank), *x.shape])
    return tf_op(b, "Tile", x, [*[1] * (x.rank - len(counts)), *counts])


@function("repeat", "Repeat")
def _repeat(layer: Layer, x: Value, repeats: Any, axis: int | None = None) -> Value:
    (count,) = dims(layer.b, repeats)
    return repeat(layer.b, flatten(layer.b, x) if axis is None else x, axis or 0, count)


@function("pad", "Pad")
def _pad(
    layer: Layer, x: Value, constant_values: Any = 0, *, paddings: Any, mode: str = "constant"
) -> Any:
    b, amounts = layer.b, np.broadcast_to(np.asarray(paddings, "int64"), (x.rank, 2))
    if mode.upper() in ("REFLECT", "SYMMETRIC"):
        return tf_op(b, "MirrorPad", x, amounts, mode=mode.upper())
    if mode.upper() != "CONSTANT":
        layer.refuse(f"the mode {mode} is not supported")
    low, high = amounts.T.tolist()
    return b.pad(x, low, high, b.cast(tensor(b, constant_values or 0, x.dtype), x.dtype))


_ALL = {"start": None, "stop": None, "step": None}


@function("__operators__.getitem", "GetItem")
def _get_item(layer: Layer, x: Any, key: Any = None, slice_spec: Any = None) -> Value:
    key = slice_spec if is_tensorflows(layer) else key
    # An .h5 file writes a tuple as a list. Only a list of integers can have been one.
    is_list = isinstance(key, list) and all(isinstance(part, int) for part in key)
    if is_list and not is_tensorflows(layer):
        layer.refuse("indexing with a list is not supported")
    return _item(layer, tensor(layer.b, x), list(key) if isinstance(key, list | tuple) else [key])


def _item(layer: Layer, x: Value, parts: list[Any]) -> Value:
    b, bounds = layer.b, []
    masks: Counter[str] = Counter()
    for place, part in enumerate(parts):
        flags = {"ellipsis_mask": part is ..., "new_axis_mask": part is None}
        if isinstance(part, dict):
            flags |= {"begin_mask": part["start"] is None, "end_mask": part["stop"] is None}
            bounds.append([part["start"] or 0, part["stop"] or 0, part["step"] or 1])
        elif any(flags.values()):
            bounds.append([0, 0, 1])
        else:
            flags["shrink_axis_mask"] = True
            bounds.append([part, part, 1])
        masks.update({name: 1 << place for name, is_set in flags.items() if is_set})
    scalars = [[tensor(b, each, "int64") for each in side] for side in zip(*bounds, strict=True)]
    if any(each.rank or each.dtype not in dtypes.INTEGERS for side in scalars for each in side):
        layer.refuse("an index must be an integer or a slice")
    vectors = [b.stack([b.cast(each, "int64") for each in side]) for side in scalars]
    y: Value = tf_op(b, "StridedSlice", x, *vectors, **masks)
    return y


@function("gather", "Take")
def _gather(
    layer: Layer, x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0
) -> Any:
    b, x, indices = layer.b, tensor(layer.b, x), tensor(layer.b, indices)
    if not is_tensorflows(layer):
        x = flatten(b, x) if axis is None else x
        indices = b.select(b.lt(indices, 0), b.add(indices, x.shape[axis or 0]), indices)
    return tf_op(
        b, "GatherV2", x, indices, batch_dims if axis is None else axis, batch_dims=batch_dims
    )


@function("one_hot", "OneHot")
def _one_hot(
    layer: Layer,
    x: Value,
    depth: int,
    axis: int | None = -1,
    dtype: str | None = None,
    sparse: bool = False,
) -> Value:
    b = layer.b
    if sparse:
        layer.refuse("a sparse result is not supported")
    hits = b.eq(b.expand_dims(b.cast(x, "int64"), -1), b.iota(depth))
    return move_axis(
        b, b.cast(hits, _dtype(layer, dtype or "float32")), -1, -1 if axis is None else axis
    )


def _blocks(op: str, name: str) -> None:
    @function(name)
    def convert(layer: Layer, x: Value, block_size: int, data_format: str = "NHWC") -> Any:
        if data_format not in ("NHWC", "NCHW"):
            layer.refuse(f"the data format {data_format} is not supported")
        return tf_op(layer.b, op, x, block_size=block_size, data_format=data_format)


_blocks("DepthToSpace", "nn.depth_to_space depth_to_space")
_blocks("SpaceToDepth", "nn.space_to_depth space_to_depth")


@function("image.resize", "Resize")
def _resize(
    layer: Layer,
    x: Value,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    is_old = "compat.v1" in layer.config.get("function", "")  # its pixels have other centres
    if is_old or interpolation not in INTERPOLATION.choices or data_format == "channels_first":
        layer.refuse("only tf.image.resize's methods are supported, with the channels last")
    return resize(layer.b, x, dims(layer.b, size), interpolation, antialias)
