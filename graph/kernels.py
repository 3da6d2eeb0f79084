"""The primitives without sub-graphs, in plain NumPy: for folding and the reference back end."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from . import dtypes, primitives
from .denormals import Flushing
from .dtypes import Array
from .error_function import erf, erfc
from .ir import Node
from .sizes import evaluate, evaluate_shape, is_static
from .tree_walk import tree_leaves

_UFUNCS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_MAX_PATCH_ELEMENTS = 1 << 22
# Arithmetic on 16-bit floats is done in float32 and rounded once.
_EXACT = {"bitcast", "constant", "broadcast", "reshape", "transpose", "slice", "gather"}


# From operands and the values of the symbols to results.
Kernel = Callable[[Sequence[Array], Mapping[str, int]], list[Array]]


class _Call(NamedTuple):
    attrs: Mapping[str, Any]
    dtype: str
    shape: tuple[int, ...]
    sizes: Mapping[str, int]

    def ints(self, name: str) -> tuple[int, ...]:
        return evaluate_shape(self.attrs[name], self.sizes)


def identity(kind: str, dtype: str) -> Any:
    """The value that a reduction of this kind starts from."""
    if kind in ("add", "mul"):
        return int(kind == "mul")
    if dtype == "bool":
        return kind == "min"
    if dtype in dtypes.FLOATS:
        return math.inf if kind == "min" else -math.inf
    limits = np.iinfo(dtypes.to_numpy(dtype))
    return limits.max if kind == "min" else limits.min


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind not in "iu" else (a - np.fmod(a, b)) // b


def _count(x: Array, count: Array) -> Any:
    return np.clip(count, 0, x.dtype.itemsize * 8 - 1)


def _in_float64(function: Callable[..., Any], x: Array) -> Any:
    """For a function whose float32 form NumPy computes less exactly on processors with AVX-512."""
    return function(x, dtype=np.float64).astype(x.dtype)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{n: getattr(np, n) for n in ("floor", "ceil", "sqrt", "exp", "log")},
    **{n: partial(_in_float64, getattr(np, n)) for n in ("expm1", "log1p")},
    **{n: getattr(np, n) for n in ("tanh", "sin", "cos", "abs", "sign")},
    **_UFUNCS,
    "round": np.rint,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": erf,
    "erfc": erfc,
    "neg": np.negative,
    "not": np.invert,
    "sub": np.subtract,
    "div": _divide,
    "rem": np.fmod,
    "pow": np.power,
    "atan2": np.arctan2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": lambda a, b: a << _count(a, b),
    "shr": lambda a, b: a >> _count(a, b),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
}


def _cast(call: _Call, x: Array) -> Any:
    target = dtypes.to_numpy(call.dtype)
    if x.dtype.kind != "f" or call.dtype not in dtypes.INTEGERS:
        return x.astype(target)
    limits, wide = np.iinfo(target), x.astype(np.float64)
    high, low = wide >= float(limits.max), wide <= float(limits.min)
    result = np.where(high | low | np.isnan(wide), 0, wide).astype(target)
    return np.where(high, target.type(limits.max), np.where(low, target.type(limits.min), result))


def _slice(call: _Call, x: Any) -> Any:
    if 0 in call.shape:
        return np.empty(call.shape, x.dtype)
    window = zip(call.ints("starts"), call.attrs["steps"], strict=True)
    rest = x[(*(slice(start, None, step) for start, step in window), ...)]
    return rest[(*map(slice, call.shape), ...)]


def _window(starts: Sequence[Any], inner: Sequence[int], outer: Sequence[int]) -> tuple[Any, ...]:
    first = [max(0, min(int(s), o - i)) for s, i, o in zip(starts, inner, outer, strict=True)]
    return (*(slice(s, s + i) for s, i in zip(first, inner, strict=True)), ...)


def _pad(call: _Call, x: Array, value: Array) -> Any:
    result = np.full(call.shape, value, x.dtype)
    result[_window(call.ints("low"), x.shape, call.shape)] = x
    return result


def _gather(call: _Call, x: Any, indices: Array) -> Any:
    axis = call.attrs["axis"]
    if not x.shape[axis]:
        return dtypes.zeros(call.shape, call.dtype)
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, x.shape[axis])
    # Indexing, unlike `take`, does not first copy an operand that is strided or unaligned.
    rows = np.minimum(np.maximum(indices.astype(np.int64).reshape(-1), 0), x.shape[axis] - 1)
    return x[(*[slice(None)] * axis, rows)].reshape(call.shape)


def _dynamic_update(call: _Call, x: Array, update: Array, *starts: Array) -> Any:
    result = x.copy()
    result[_window(starts, update.shape, x.shape)] = update
    return result


def _scatter(call: _Call, x: Array, indices: Array, updates: Array) -> Any:
    result, valid = x.copy(), (indices >= 0) & (indices < len(x))
    if call.attrs["mode"] == "set":
        result[indices[valid]] = updates[valid]
    else:
        _UFUNCS[call.attrs["mode"]].at(result, indices[valid], updates[valid])
    return result


def _reduce(call: _Call, x: Array) -> Any:
    kind = call.attrs["kind"]
    # NumPy adds along outer axes one by one, which loses digits in float32.
    dtype = np.float64 if x.dtype.kind == "f" else x.dtype
    return _UFUNCS[kind].reduce(x, call.attrs["axes"], dtype, initial=identity(kind, call.dtype))


def _arg(call: _Call, x: Array) -> Any:
    if not x.size:
        return dtypes.zeros(call.shape, "int64")
    return (np.argmax if call.attrs["kind"] == "max" else np.argmin)(x, call.attrs["axis"])


def _argsort(call: _Call, x: Array) -> Any:
    if not call.attrs["descending"]:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


def _through_floats(product: Callable[..., Array], depth: int, a: Array, b: Array) -> Array | None:
    """A product of small integers, by BLAS in a float type that holds every partial sum."""
    if a.dtype != np.int32 or not a.size or not b.size:
        return None
    most = depth * math.prod(max(-int(x.min()), int(x.max())) for x in (a, b))
    if most > 2**53:
        return None
    exact = np.float32 if most <= 2**24 else np.float64
    sums = product(a.astype(exact), b.astype(exact))
    return (sums if most < 2**31 else sums.astype(np.int64)).astype(np.int32)


def _product(a: Array, b: Array) -> Any:
    if a.ndim > 2 and b.ndim == 2:  # NumPy would make a product of each matrix, and pack b for each
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return _product(rows, b).reshape(*a.shape[:-1], b.shape[1])
    if (sums := _through_floats(np.matmul, a.shape[-1], a, b)) is not None:
        return sums
    # The threads of a BLAS library keep their own mode, so the result is flushed by this one.
    result = a @ b
    return np.multiply(result, 1, out=result) if result.dtype.kind == "f" else result


def _windows(
    call: _Call, x: Array, window: Sequence[int], dilations: Sequence[int], fill: Any
) -> Any:
    """A view [batch, *output positions, *window, channels] of the padded input."""
    strides, space = call.attrs["strides"], call.shape[1:-1]
    spans = primitives.spans(window, dilations)
    padding = [
        (low, max(0, (out - 1) * stride + span - size - low))
        for low, out, stride, span, size in zip(
            call.ints("low"), space, strides, spans, x.shape[1:-1], strict=True
        )
    ]
    if any(map(any, padding)):
        x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    view = sliding_window_view(x, tuple(spans), tuple(range(1, x.ndim - 1)))
    positions = (slice(0, out * stride, stride) for out, stride in zip(space, strides, strict=True))
    taps = (slice(None, None, dilation) for dilation in dilations)
    return np.moveaxis(view, x.ndim - 1, -1)[:, *positions, *taps]


def _conv(call: _Call, x: Array, weights: Array) -> Any:
    groups, (*window, depth, width) = call.attrs["groups"], weights.shape
    sums = _through_floats(partial(_conv, call), math.prod(window) * depth, x, weights)
    if sums is not None:
        return sums
    rows, each = math.prod(call.shape[:-1]), width // groups
    result = np.zeros((groups, rows, each), x.dtype)
    if not result.size or not depth:
        return result.reshape(call.shape)
    windows = _windows(call, x, window, call.attrs["dilations"], 0)
    if depth == each == 1:  # depthwise
        axes = "xyz"[: len(window)]
        return np.einsum(f"...{axes}c,{axes}c->...c", windows, weights[..., 0, :])
    # One product takes as many taps of the last axis as fit a copy of bounded size.
    count = max(1, _MAX_PATCH_ELEMENTS // (rows * groups * depth))
    for *outer, first in itertools.product(*map(range, window[:-1]), range(0, window[-1], count)):
        taps: Any = (*outer, slice(first, first + count))
        patches = windows[..., *taps, :].reshape(rows, -1, groups, depth).transpose(2, 0, 1, 3)
        filters = weights[taps].reshape(-1, groups, each).swapaxes(0, 1)
        result += patches.reshape(groups, rows, -1) @ filters
    return result.swapaxes(0, 1).reshape(call.shape)


def _pool(call: _Call, x: Array) -> Any:
    kind, window = call.attrs["kind"], call.attrs["window"]
    result = np.full(call.shape, identity(kind, call.dtype), x.dtype)
    if result.size:
        windows = _windows(call, x, window, [1] * len(window), identity(kind, call.dtype))
        for tap in itertools.product(*map(range, window)):
            _UFUNCS[kind](result, windows[..., *tap, :], out=result)
    return result


def _fft(call: _Call, real: Array, imaginary: Array) -> Any:
    x = np.empty(real.shape, np.complex128)
    x.real, x.imag = real, imaginary
    if x.size:
        x = np.fft.ifft(x) if call.attrs["inverse"] else np.fft.fft(x)
    return x.real, x.imag


_STRUCTURED: dict[str, Callable[..., Any]] = {
    "constant": lambda call: call.attrs["value"],
    "size": lambda call: evaluate(call.attrs["dim"], call.sizes),
    "iota": lambda call: np.arange(call.shape[0]),
    "cast": _cast,
    "bitcast": lambda call, x: x.view(dtypes.to_numpy(call.dtype)),
    "broadcast": lambda call, x: np.broadcast_to(x, call.shape),
    "reshape": lambda call, x: x.reshape(call.shape),
    "transpose": lambda call, x: x.transpose(call.attrs["perm"]),
    "slice": _slice,
    "concat": lambda call, *xs: np.concatenate(xs, call.attrs["axis"]),
    "pad": _pad,
    "gather": _gather,
    "dynamic_slice": lambda call, x, *starts: x[_window(starts, call.shape, x.shape)],
    "dynamic_update": _dynamic_update,
    "scatter": _scatter,
    "reduce": _reduce,
    "arg": _arg,
    "cumulate": lambda call, x: _UFUNCS[call.attrs["kind"]].accumulate(
        x, call.attrs["axis"], x.dtype
    ),
    "argsort": _argsort,
    "tree_leaves": lambda call, x, nodes: tree_leaves(x, nodes, call.shape[1]),
    "matmul": lambda call, a, b: _product(a, b),
    "conv": _conv,
    "pool": _pool,
    "fft": _fft,
}

COMPUTABLE = frozenset(_ELEMENTWISE) | frozenset(_STRUCTURED)


def prepare(node: Node, *, cast: bool = True) -> Kernel:
    """The function of a node in `COMPUTABLE`. Its results may be views of the operands.

    Without `cast` they keep the dtype that NumPy gave them, so arrays of sizes can be moved. The
    caller silences NumPy's warnings, since overflow and NaN are results like any other, and
    flushes denormals.
    """
    first, is_single = node.outputs[0], len(node.outputs) == 1
    dtype = dtypes.to_numpy(first.dtype) if cast else None
    widened = [] if node.op in _EXACT else [value.dtype in dtypes.HALVES for value in node.inputs]
    widens = any(widened)
    elementwise, structured = _ELEMENTWISE.get(node.op), _STRUCTURED.get(node.op)
    fixed = (
        _Call(node.attrs, first.dtype, first.fixed_shape, {}) if is_static(node.dims()) else None
    )

    def kernel(operands: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        if widens:
            operands = [
                x.astype(np.float32) if w else x for x, w in zip(operands, widened, strict=True)
            ]
        if elementwise:
            return [np.asarray(elementwise(*operands), dtype)]
        assert structured
        call = fixed or _Call(node.attrs, first.dtype, evaluate_shape(first.shape, sizes), sizes)
        result = structured(call, *operands)
        return [np.asarray(array, dtype) for array in ([result] if is_single else result)]

    return kernel


def compute(
    node: Node, operands: Sequence[Array], sizes: Mapping[str, int], *, cast: bool = True
) -> list[Array]:
    """The results of a node that is computed only once."""
    with np.errstate(all="ignore"), Flushing():
        return prepare(node, cast=cast)(operands, sizes)
