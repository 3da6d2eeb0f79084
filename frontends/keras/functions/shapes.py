"""Functions that reshape, join, slice, pad and resize tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ....graph import dtypes
from ....graph.builder import Builder, axis_of
from ....graph.ir import Value
from ....graph.nn import indexing, shapes
from ....graph.nn.indexing import Range
from ....graph.nn.resize import resize_images
from ....graph.nn.shapes import flatten, move_axis, repeat
from ..activations import Axes, axes_of
from ..formulas import in_range
from ..layer import Layer
from ..layers.images import INTERPOLATION, resized_like
from .table import alike, dims, function, is_tensorflows, tensor


def _dtype(layer: Layer, name: Any) -> str:
    if name not in dtypes.COMPILED:
        layer.refuse(f"the type {name} is not supported")
    return str(name)


@function("identity stop_gradient", "Copy StopGradient")
def _copy(layer: Layer, x: Any) -> Value:
    return tensor(layer.b, x)


@function("convert_to_tensor cast", "Cast ConvertToTensor")
def _cast(layer: Layer, x: Any, dtype: str | None = None) -> Value:
    """A cast that changes nothing gives the same tensor, with its mask."""
    value = tensor(layer.b, x, dtype)
    if dtype in dtypes.HALVES:
        layer.refuse(f"a cast to {dtype} is not supported")
    if dtype in (None, value.dtype):
        return layer.masked(value, layer.mask(value))
    return layer.b.cast(value, _dtype(layer, dtype))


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
    steps = shapes.arange(layer.b, *bounds, strict=True)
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
    return shapes.squeeze(layer.b, x, axes)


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
    shifts, axes = np.broadcast_arrays(np.ravel(shift), np.ravel(axis))
    for amount, each in zip(shifts.tolist(), axes.tolist(), strict=True):
        x = shapes.roll(layer.b, x, each, amount)
    return x


@function("concat", "Concatenate")
def _concat(layer: Layer, x: list[Any], axis: int = 0) -> Value:
    return layer.b.concat(alike(layer.b, *x), axis)


@function("stack", "Stack")
def _stack(layer: Layer, x: list[Any], axis: int = 0) -> Value:
    return layer.b.stack(alike(layer.b, *x), axis)


@function("unstack", "Unstack")
def _unstack(layer: Layer, x: Value, num: int | None = None, axis: int = 0) -> Any:
    return shapes.unstack(
        layer.b, x, axis, num or layer.tracer.fixed([x.shape[axis]], "its axis")[0]
    )


@function("split", "Split")
def _split(layer: Layer, x: Value, sections: Any, axis: int = 0) -> Any:
    if isinstance(sections, int):
        return shapes.split(layer.b, x, axis, sections)
    if not is_tensorflows(layer):  # the places to cut at, and not the lengths
        return [
            indexing.index(layer.b, x, [*[Range()] * axis_of(axis, x.rank), Range(*ends)])
            for ends in itertools.pairwise([0, *dims(layer.b, sections), None])
        ]
    return shapes.split(layer.b, x, axis, dims(layer.b, sections))


@function("tile", "Tile")
def _tile(layer: Layer, x: Any, repeats: Any) -> Any:
    b, x, counts = layer.b, tensor(layer.b, x), dims(layer.b, repeats)
    x = b.reshape(x, [*[1] * (len(counts) - x.rank), *x.shape])
    return shapes.tile(b, x, [*[1] * (x.rank - len(counts)), *counts])


@function("repeat", "Repeat")
def _repeat(layer: Layer, x: Value, repeats: Any, axis: int | None = None) -> Value:
    (count,) = dims(layer.b, repeats)
    return repeat(layer.b, flatten(layer.b, x) if axis is None else x, axis or 0, count)


@function("pad", "Pad")
def _pad(
    layer: Layer, x: Value, constant_values: Any = 0, *, paddings: Any, mode: str = "constant"
) -> Any:
    b, amounts = layer.b, np.broadcast_to(np.asarray(paddings, "int64"), (x.rank, 2))
    if mode.lower() not in ("constant", "reflect", "symmetric"):
        layer.refuse(f"the mode {mode} is not supported")
    fill = b.cast(tensor(b, constant_values or 0, x.dtype), x.dtype)
    return shapes.pad(b, x, [(low, high) for low, high in amounts.tolist()], mode.lower(), fill)


@function("__operators__.getitem", "GetItem")
def _get_item(layer: Layer, x: Any, key: Any = None, slice_spec: Any = None) -> Value:
    """Keras reads a list as a tuple, which is also how an .h5 file writes one."""
    b, key = layer.b, slice_spec if is_tensorflows(layer) else key

    def place(given: Any) -> Any:
        if given is None or given is ... or isinstance(given, int):
            return given
        value = tensor(b, given, "int64")
        if value.rank or value.dtype not in dtypes.INTEGERS:
            layer.refuse("an index must be an integer or a slice")
        return value if (size := b.known_size(value)) is None else size

    def subscript(part: Any) -> Any:
        if not isinstance(part, dict):
            return place(part)
        if not isinstance(step := place(part["step"]), int | None):
            layer.refuse("the step of a slice must be a constant")
        return Range(place(part["start"]), place(part["stop"]), step or 1)

    parts = key if isinstance(key, list | tuple) else [key]
    return indexing.index(b, tensor(b, x), [subscript(part) for part in parts])


@function("gather", "Take")
def _gather(
    layer: Layer, x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0
) -> Any:
    b, x, indices = layer.b, tensor(layer.b, x), tensor(layer.b, indices)
    if not is_tensorflows(layer):
        x = flatten(b, x) if axis is None else x
        indices = in_range(layer, indices, x.shape[axis or 0])
    return indexing.gather(b, x, indices, batch_dims if axis is None else axis, batch_dims)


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
    hits = indexing.one_hot(b, x, depth, -1 if axis is None else axis)
    return b.cast(hits, _dtype(layer, dtype or "float32"))


def _blocks(move: Callable[[Builder, Value, int], Value], name: str) -> None:
    @function(name)
    def convert(layer: Layer, x: Value, block_size: int, data_format: str = "NHWC") -> Any:
        if data_format not in ("NHWC", "NCHW"):
            layer.refuse(f"the data format {data_format} is not supported")
        b, axis = layer.b, data_format.index("C")
        return move_axis(b, move(b, move_axis(b, x, axis, 3), block_size), 3, axis)


_blocks(shapes.depth_to_space, "nn.depth_to_space depth_to_space")
_blocks(shapes.space_to_depth, "nn.space_to_depth space_to_depth")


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
    y = resize_images(layer.b, x, dims(layer.b, size), interpolation, antialias=antialias)
    return y if is_tensorflows(layer) else resized_like(layer, y, x)
