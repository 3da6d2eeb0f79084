"""The primitives without sub-graphs in jax, each with the meaning that `graph.kernels` gives it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from ...graph import dtypes, primitives
from ...graph.builder import replaced
from ...graph.ir import Node
from ...graph.kernels import identity
from . import elementwise
from .dims import Dims, JaxDim, JaxShape, covering, jax_dtype, relabel, scalar
from .elementwise import cast
from .trees import tree_leaves

_COMBINE: dict[str, Any] = {"add": lax.add, "mul": lax.mul, "max": lax.max, "min": lax.min}
_CUMULATE = {"add": lax.cumsum, "mul": lax.cumprod, "max": lax.cummax, "min": lax.cummin}
_SCATTER: dict[str, Any] = {
    "set": lax.scatter,
    "add": lax.scatter_add,
    "mul": lax.scatter_mul,
    "max": lax.scatter_max,
    "min": lax.scatter_min,
}
# These take their operands as they are. The others round 16-bit floats once, from float32.
_MOVES = frozenset(
    {"bitcast", "broadcast", "reshape", "transpose", "slice", "concat", "pad", "gather"}
    | {"select", "dynamic_slice", "dynamic_update"}
)
_LOGICAL = frozenset({"not", "and", "or", "xor", "eq", "ne", "cast"})
_WIDER = {"float16": "float32", "bfloat16": "float32", "bool": "int32"}


@dataclass(frozen=True)
class _Lowering:
    """What a kernel knows of its node: the attributes, and the result's type and shape."""

    attrs: Mapping[str, Any]
    dtype: str
    shape: JaxShape
    dims: Dims

    def offsets(self, name: str) -> list[JaxDim]:
        return [self.dims.offset(dim) for dim in self.attrs[name]]

    def combiner(self, name: str) -> str:
        """The kind of a reduction. On bool, add is "or" and mul is "and"."""
        kind: str = self.attrs[name]
        return {"add": "max", "mul": "min"}.get(kind, kind) if self.dtype == "bool" else kind


def zeros(shape: JaxShape, dtype: str) -> jax.Array:
    return lax.full(shape, 0, jax_dtype(dtype))


def _reshape(call: _Lowering, x: jax.Array) -> jax.Array:
    have, want = math.prod(x.shape), math.prod(call.shape)
    if have != want:
        x = relabel(lax.reshape(x, (have,)), (want,))
    return lax.reshape(x, call.shape)


def _slice(call: _Lowering, x: jax.Array) -> jax.Array:
    steps = call.attrs["steps"]
    starts, limits = [], []
    for start, count, step in zip(call.offsets("starts"), call.shape, steps, strict=True):
        lowest = max_dim(start if step > 0 else start + (count - 1) * step, 0)
        starts.append(lowest)
        limits.append(lowest + (count - 1) * abs(step) + 1)
    forward = lax.slice(covering(x, limits), starts, limits, [abs(step) for step in steps])
    backward = [axis for axis, step in enumerate(steps) if step < 0]
    return lax.rev(forward, backward) if backward else forward


def _pad(call: _Lowering, x: jax.Array, fill: jax.Array) -> jax.Array:
    axes = zip(call.offsets("low"), x.shape, call.shape, strict=True)
    return lax.pad(x, fill, [(low, total - size - low, 0) for low, size, total in axes])


def _gather(call: _Lowering, x: jax.Array, indices: jax.Array) -> jax.Array:
    axis = call.attrs["axis"]
    if x.shape[axis] == 0:
        return zeros(call.shape, call.dtype)
    rows = lax.clamp(np.int64(0), cast(indices, "int64"), scalar(x.shape[axis] - 1))
    kept = (*range(axis), *range(axis + rows.ndim, len(call.shape)))
    return lax.gather(
        x,
        lax.expand_dims(rows, [rows.ndim]),
        lax.GatherDimensionNumbers(kept, (axis,), (axis,)),
        replaced(x.shape, axis, 1),
        mode=lax.GatherScatterMode.PROMISE_IN_BOUNDS,
    )


def _fitted(starts: Sequence[jax.Array], x: jax.Array, window: JaxShape) -> list[jax.Array]:
    """The starts, clamped so that the window fits. XLA may first cut them to 32 bits."""
    axes = zip(starts, x.shape, window, strict=True)
    return [lax.clamp(np.int64(0), start, scalar(outer - inner)) for start, outer, inner in axes]


def _dynamic_slice(call: _Lowering, x: jax.Array, *starts: jax.Array) -> jax.Array:
    whole, first = covering(x, call.shape), _fitted(starts, x, call.shape)
    return lax.dynamic_slice(whole, first, call.shape, allow_negative_indices=False)


def _dynamic_update(
    call: _Lowering, x: jax.Array, update: jax.Array, *starts: jax.Array
) -> jax.Array:
    whole, first = covering(x, update.shape), _fitted(starts, x, update.shape)
    return lax.dynamic_update_slice(whole, update, first, allow_negative_indices=False)


def _scatter_rows(mode: str, x: jax.Array, rows: jax.Array, updates: jax.Array) -> jax.Array:
    layout = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
    drop = lax.GatherScatterMode.FILL_OR_DROP
    result: jax.Array = _SCATTER[mode](x, lax.expand_dims(rows, [1]), updates, layout, mode=drop)
    return result


def _scatter(call: _Lowering, x: jax.Array, indices: jax.Array, updates: jax.Array) -> jax.Array:
    mode = call.combiner("mode")
    rows = lax.clamp(np.int64(-1), cast(indices, "int64"), scalar(x.shape[0]))
    if mode == "set" and rows.shape != (1,):
        # XLA applies updates in any order, so all but the last one to each row are dropped.
        order = lax.iota(jax_dtype("int64"), rows.shape[0])
        last = _scatter_rows("max", zeros(x.shape[:1], "int64"), rows, order)
        is_last = lax.eq(jnp.take(last, rows, mode="clip"), order)
        rows = lax.select(is_last, rows, lax.full_like(rows, -1))
    return _scatter_rows(mode, x, rows, updates)


def _combined(call: _Lowering, x: jax.Array, reduce: Callable[..., jax.Array]) -> jax.Array:
    """Applies `reduce(operand, identity, function)` for the node's kind."""
    kind = call.combiner("kind")
    result = reduce(x, x.dtype.type(identity(kind, jax_dtype(call.dtype).name)), _COMBINE[kind])
    if kind in ("max", "min") and call.dtype in dtypes.FLOATS:
        # XLA's CPU kernels for large tensors skip NaN.
        has_nan = reduce(lax.ne(x, x), np.False_, lax.max)
        return lax.select(has_nan, lax.full_like(result, np.nan), result)
    return result


def _reduce(call: _Lowering, x: jax.Array) -> jax.Array:
    return _combined(call, x, partial(lax.reduce, dimensions=call.attrs["axes"]))


def _arg(call: _Lowering, x: jax.Array) -> jax.Array:
    if 0 in x.shape:
        return zeros(call.shape, "int64")
    find = lax.argmax if call.attrs["kind"] == "max" else lax.argmin
    return find(x, call.attrs["axis"], jax_dtype("int64"))


def _cumulate(call: _Lowering, x: jax.Array) -> jax.Array:
    return _CUMULATE[call.combiner("kind")](x, call.attrs["axis"])


def _argsort(call: _Lowering, x: jax.Array) -> jax.Array:
    return jnp.argsort(x, stable=True, descending=call.attrs["descending"])


def _matmul(call: _Lowering, a: jax.Array, b: jax.Array) -> jax.Array:
    batch = tuple(range(b.ndim - 2))
    contracted = ((a.ndim - 1,), (b.ndim - 2,))
    return lax.dot_general(a, b, (contracted, (batch, batch)), lax.Precision.HIGHEST)


def _padded(call: _Lowering, x: jax.Array, spans: Sequence[int], fill: Any) -> jax.Array:
    """`x[batch, *space, c]` with all that the windows reach."""
    padding = [
        (low, max_dim((count - 1) * stride + span - size - low, 0), 0)
        for low, count, stride, span, size in zip(
            call.offsets("low"),
            call.shape[1:-1],
            call.attrs["strides"],
            spans,
            x.shape[1:-1],
            strict=True,
        )
    ]
    if all(amounts == (0, 0, 0) for amounts in padding):
        return x
    return lax.pad(x, fill, [(0, 0, 0), *padding, (0, 0, 0)])


def _conv_by_taps(call: _Lowering, x: jax.Array, weights: jax.Array) -> jax.Array:
    """A convolution as one product for each position in the window.

    XLA convolves integers very slowly on a CPU, and not at all on a GPU. In float64 it joins
    groups by weights of zero, so that one group's infinity gives NaN in all.
    """
    groups = call.attrs["groups"]
    steps, total = (1, *call.attrs["strides"], 1), zeros(call.shape, call.dtype)
    counts = (*call.shape[:-1], x.shape[-1])
    for tap in np.ndindex(*weights.shape[:-2]):
        starts = (0, *(at * by for at, by in zip(tap, call.attrs["dilations"], strict=True)), 0)
        axes = zip(starts, counts, steps, strict=True)
        ends = [start + max_dim((count - 1) * by + 1, 0) for start, count, by in axes]
        part = lax.slice(x, starts, ends, steps)
        if groups == 1:
            total += _matmul(call, part, weights[tap])
        else:
            part = part.reshape(*part.shape[:-1], groups, weights.shape[-2])
            kernel = weights[tap].reshape(weights.shape[-2], groups, -1)
            total += jnp.einsum("...gi,igo->...go", part, kernel).reshape(call.shape)
    return total


def _conv(call: _Lowering, x: jax.Array, weights: jax.Array) -> jax.Array:
    if 0 in weights.shape:
        return zeros(call.shape, call.dtype)
    window, dilations = weights.shape[:-2], call.attrs["dilations"]
    spans = primitives.spans(window, dilations)
    if x.dtype.kind in "iu" or (x.dtype == np.float64 and call.attrs["groups"] > 1):
        return _conv_by_taps(call, _padded(call, x, spans, x.dtype.type(0)), weights)
    space = "XYZ"[: len(window)]
    return lax.conv_general_dilated(
        _padded(call, x, spans, x.dtype.type(0)),
        weights,
        call.attrs["strides"],
        "VALID",
        rhs_dilation=dilations,
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        feature_group_count=call.attrs["groups"],
        precision=lax.Precision.HIGHEST,
    )


def _pool(call: _Lowering, x: jax.Array) -> jax.Array:
    window, strides = call.attrs["window"], (1, *call.attrs["strides"], 1)

    def slide(operand: jax.Array, start: Any, function: Any) -> Any:
        padded = _padded(call, operand, window, start)
        return lax.reduce_window(padded, start, function, (1, *window, 1), strides, "VALID")

    return _combined(call, x, slide)


def _fft(call: _Lowering, real: jax.Array, imaginary: jax.Array) -> tuple[jax.Array, jax.Array]:
    direction = lax.FftType.IFFT if call.attrs["inverse"] else lax.FftType.FFT
    result = lax.fft(lax.complex(real, imaginary), direction, real.shape[-1:])
    return lax.real(result), lax.imag(result)


_STRUCTURED: dict[str, Callable[..., Any]] = {
    "constant": lambda call: jnp.asarray(call.attrs["value"]),
    "size": lambda call: call.dims.scalar(call.attrs["dim"]),
    "iota": lambda call: lax.iota(jax_dtype("int64"), call.shape[0]),
    "cast": lambda call, x: cast(x, call.dtype),
    "bitcast": lambda call, x: elementwise.bitcast(x, call.dtype),
    "broadcast": lambda call, x: lax.broadcast_in_dim(x, call.shape, range(x.ndim)),
    "reshape": _reshape,
    "transpose": lambda call, x: lax.transpose(x, call.attrs["perm"]),
    "slice": _slice,
    "concat": lambda call, *parts: lax.concatenate(parts, call.attrs["axis"]),
    "pad": _pad,
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update": _dynamic_update,
    "scatter": _scatter,
    "reduce": _reduce,
    "arg": _arg,
    "cumulate": _cumulate,
    "argsort": _argsort,
    "tree_leaves": tree_leaves,
    "matmul": _matmul,
    "conv": _conv,
    "pool": _pool,
    "fft": _fft,
}

COMPUTABLE = frozenset(elementwise.FUNCTIONS) | frozenset(_STRUCTURED)


def _widened(op: str, x: jax.Array) -> jax.Array:
    if op in _MOVES or x.dtype.name not in _WIDER or (x.dtype == np.bool_ and op in _LOGICAL):
        return x
    return cast(x, _WIDER[x.dtype.name])


def compute(node: Node, operands: Sequence[jax.Array], dims: Dims) -> list[jax.Array]:
    """The results of a node in `COMPUTABLE`, in the dtype and shape that the node declares."""
    dtype, shape = node.outputs[0].dtype, dims.shape(node.outputs[0].shape)
    if 0 in shape:
        return [zeros(shape, dtype)] * len(node.outputs)
    operands = [_widened(node.op, x) for x in operands]
    if node.op in elementwise.FUNCTIONS:
        result = elementwise.FUNCTIONS[node.op](*operands)
    else:
        result = _STRUCTURED[node.op](_Lowering(node.attrs, dtype, shape, dims), *operands)
    results: Any = result if len(node.outputs) > 1 else [result]
    return [relabel(x if x.dtype.name == dtype else cast(x, dtype), shape) for x in results]
