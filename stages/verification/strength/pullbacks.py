"""Carries a gradient from a primitive's result back to one of its operands.

A rule is called as the node runs, and keeps only what it will need. The gradient of an integer or
a boolean is the effect of its being another one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....graph import dtypes, primitives
from ....graph.dtypes import Array
from ....graph.ir import Node
from ....graph.sizes import evaluate_shape
from ....graph.tree_walk import tree_leaves
from .slopes import SLOPES, unsaturated

Pullback = Callable[..., Any]  # from the gradient of each result

# A tensor is exercised if noise of its own size moves an output by this many tolerances.
NOTICED = 10.0


class Scrutiny(NamedTuple):
    """Which paths from a weight to an output count towards the weight's effect."""

    saturated: bool  # through a sigmoid, tanh or softmax that is saturated
    decisions: bool  # through a close comparison, an argmax or an order


class NodeRun(NamedTuple):
    """One run of a node."""

    node: Node
    operands: Sequence[Array]
    result: Array
    sizes: Mapping[str, int]
    scrutiny: Scrutiny

    def ints(self, attribute: str) -> tuple[int, ...]:
        return evaluate_shape(self.node.attrs[attribute], self.sizes)


def real(array: Array) -> Any:
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)


def _unrepeated(array: Array) -> Array:
    """A broadcast array without its repetitions."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _slope(op: str, index: int, arrays: Sequence[Array | None], saturated: bool) -> Any:
    slope = SLOPES[op][index](*(x if x is None else real(x) for x in arrays))
    return slope if saturated else unsaturated(op, slope)


def _elementwise(step: NodeRun, index: int) -> Pullback | None:
    op, result = step.node.op, step.node.output
    is_exact = op == "cast" and step.node.inputs[0].dtype in dtypes.SMALL
    decides = op == "cast" and result.dtype not in dtypes.FLOATS | dtypes.SMALL and not is_exact
    if decides and not step.scrutiny.decisions:
        return None
    saturated = step.scrutiny.saturated
    arrays: list[Array | None] = [step.result, *map(_unrepeated, step.operands)]
    if op == "exp" or (op, index) == ("div", 1):
        # In attention these slopes would be the largest arrays on the tape, so they wait until
        # the backward pass. Neither reads the first operand.
        arrays[1] = None
        return lambda g: g * _slope(op, index, arrays, saturated)
    slope = _slope(op, index, arrays, saturated)
    if isinstance(slope, float) and slope == 1:
        return lambda g: g
    return lambda g: g * slope


def _per_margin(margin: Any, spread: Any) -> Any:
    """A stand-in gradient for a comparison: 1 / margin if it is close, and otherwise 0."""
    return (margin <= spread) / np.maximum(margin, 1e-3 * spread)


def _flip(g: Array) -> Any:
    return np.clip(g, -NOTICED, NOTICED)


def _threshold(step: NodeRun, index: int) -> Pullback:
    first, *second = map(real, step.operands)
    gap = first - second[0] if second else first
    slope = _per_margin(np.abs(gap), gap.std())
    return lambda g: _flip(g) * slope


def _arg(step: NodeRun, _: int) -> Pullback:
    x, axis = real(step.operands[0]), step.node.attrs["axis"]
    margin = np.abs(x - np.take_along_axis(x, np.expand_dims(step.result, axis), axis))
    slope = np.where(margin > 0, _per_margin(margin, x.std()), 0)
    slope = slope - (margin == 0) * slope.sum(axis, keepdims=True)
    return lambda g: np.expand_dims(_flip(g), axis) * slope


def _argsort(step: NodeRun, _: int) -> Pullback:
    x, order = real(step.operands[0]), step.result
    gaps = np.abs(np.diff(np.take_along_axis(x, order, -1), append=np.inf))
    slope, ranks = _per_margin(gaps, x.std()), np.argsort(order)
    return lambda g: np.take_along_axis(_flip(g) * slope, ranks, -1)


def _tree_leaves(step: NodeRun, _: int) -> Pullback:
    """A walk is close to going another way if it does so when the features move a little."""
    x, nodes = step.operands
    spread = np.where(np.isfinite(x), x, 0).std(0) / 2
    moved = tree_leaves(x + spread, nodes, step.result.shape[1]) != step.result
    slope = np.divide(1, spread, np.zeros_like(spread), where=spread > 0)
    return lambda g: (_flip(g) * moved).sum(1, keepdims=True) * slope


def _placed(shape: tuple[int, ...], window: Any) -> Pullback:
    def pullback(g: Array) -> Array:
        whole = np.zeros(shape, g.dtype)
        whole[window] = g
        return whole

    return pullback


def _box(starts: Sequence[Any], inner: Sequence[int], outer: Sequence[int]) -> Any:
    first = [max(0, min(int(s), o - i)) for s, i, o in zip(starts, inner, outer, strict=True)]
    return (*(slice(s, s + i) for s, i in zip(first, inner, strict=True)), ...)


def _reshape(step: NodeRun, _: int) -> Pullback:
    shape = step.operands[0].shape
    return lambda g: g.reshape(shape)


def _broadcast(step: NodeRun, _: int) -> Pullback:
    axes = tuple(axis for axis, size in enumerate(step.operands[0].shape) if size == 1)
    return lambda g: g.sum(axes, keepdims=True)


def _transpose(step: NodeRun, _: int) -> Pullback:
    inverse = np.argsort(step.node.attrs["perm"])
    return lambda g: g.transpose(inverse)


def slice_window(node: Node, sizes: Mapping[str, int]) -> tuple[slice, ...]:
    """The part of its operand that a `slice` takes."""
    starts, counts = (evaluate_shape(x, sizes) for x in (node.attrs["starts"], node.output.shape))
    axes = zip(starts, node.attrs["steps"], counts, strict=True)
    return tuple(slice(at, at + by * n if at + by * n >= 0 else None, by) for at, by, n in axes)


def _concat(step: NodeRun, index: int) -> Pullback:
    axis = step.node.attrs["axis"]
    start = sum(x.shape[axis] for x in step.operands[:index])
    window = (*[slice(None)] * axis, slice(start, start + step.operands[index].shape[axis]))
    return lambda g: g[window]


def _pad(step: NodeRun, index: int) -> Pullback:
    window = _box(step.ints("low"), step.operands[0].shape, step.result.shape)
    return (lambda g: g.sum() - g[window].sum()) if index else lambda g: g[window]


def _dynamic_slice(step: NodeRun, index: int) -> Pullback:
    (x, *starts), y = step.operands, step.result
    if index:
        return lambda g: (g * real(y)).sum()
    return _placed(x.shape, _box(starts, y.shape, x.shape))


def _without(window: Any) -> Pullback:
    def pullback(g: Array) -> Array:
        rest = np.array(g)
        rest[window] = 0
        return rest

    return pullback


def _dynamic_update(step: NodeRun, index: int) -> Pullback | None:
    x, update, *starts = step.operands
    window = _box(starts, update.shape, x.shape)
    return (_without(window), lambda g: g[window])[index] if index < 2 else None


def gathered_places(node: Node, shape: Sequence[int], indices: Array) -> Any:
    """The part of its operand that a `gather` takes."""
    axis = node.attrs["axis"]
    return (*[slice(None)] * axis, np.clip(indices.astype(np.int64), 0, shape[axis] - 1))


def _gather(step: NodeRun, index: int) -> Pullback:
    (x, indices), y, axis = step.operands, step.result, step.node.attrs["axis"]
    if index:
        others = (*range(axis), *range(axis + indices.ndim, y.ndim))
        return lambda g: (g * real(y)).sum(others)
    shape, places = x.shape, gathered_places(step.node, x.shape, indices)

    def pullback(g: Array) -> Array:
        whole = np.zeros(shape, g.dtype)
        np.add.at(whole, places, g)
        return whole

    return pullback


def _scatter(step: NodeRun, index: int) -> Pullback:
    (x, indices, updates), mode = step.operands, step.node.attrs["mode"]
    valid = (indices >= 0) & (indices < len(x))
    if index == 0:
        return _without(indices[valid]) if mode == "set" else lambda g: g
    rows, kept = np.where(valid, indices, 0), valid.reshape(-1, *[1] * (x.ndim - 1))
    if mode in ("set", "max", "min"):
        kept = kept & (updates == step.result[rows])
    if index == 1:
        return lambda g: (g[rows] * kept * real(updates)).reshape(len(rows), -1).sum(1)
    return lambda g: g[rows] * kept


def _reduce(step: NodeRun, _: int) -> Pullback:
    kind, axes, x = step.node.attrs["kind"], step.node.attrs["axes"], step.operands[0]
    if kind == "add":
        shape = x.shape
        return lambda g: np.broadcast_to(np.expand_dims(g, axes), shape)
    y = np.expand_dims(step.result, axes)
    slope = real(y) / real(x) if kind == "mul" else x == y
    ties = 1 if kind == "mul" else real(slope.sum(axes, keepdims=True))
    return lambda g: np.expand_dims(g, axes) / ties * slope


def _cumulate(step: NodeRun, _: int) -> Pullback:
    kind, axis = step.node.attrs["kind"], step.node.attrs["axis"]
    x, y = real(step.operands[0]), real(step.result)
    before, after = (y, 1 / x) if kind == "mul" else (1.0, 1.0 if kind == "add" else x == y)
    return lambda g: np.flip(np.flip(g * before, axis).cumsum(axis), axis) * after


def _matmul(step: NodeRun, index: int) -> Pullback:
    other, is_shared = step.operands[1 - index], step.operands[1].ndim == 2
    if index == 0 and is_shared:  # NumPy would make a product of each matrix
        return lambda g: (g.reshape(-1, g.shape[-1]) @ real(other).T).reshape(*g.shape[:-1], -1)
    if index == 0:
        return lambda g: g @ real(other).swapaxes(-1, -2)
    if is_shared:
        return lambda g: real(other).reshape(-1, other.shape[-1]).T @ g.reshape(-1, g.shape[-1])
    return lambda g: real(other).swapaxes(-1, -2) @ g


class Windows:
    """The places in a padded input that each tap of a convolution or a pool reads."""

    def __init__(self, step: NodeRun, window: Sequence[int]) -> None:
        self._window, self._strides = window, step.node.attrs["strides"]
        self._dilations = step.node.attrs.get("dilations", [1] * len(window))
        self._places, (batch, *space, depth) = step.result.shape[1:-1], step.operands[0].shape
        low, spans = step.ints("low"), primitives.spans(window, self._dilations)
        axes = zip(low, space, self._places, self._strides, spans, strict=True)
        self.shape = (batch, *(max(a + n, (m - 1) * by + w) for a, n, m, by, w in axes), depth)
        self.inner = (slice(None), *(slice(a, a + n) for a, n in zip(low, space, strict=True)))

    def padded(self, x: Array, fill: float) -> Array:
        whole = np.full(self.shape, fill, real(x).dtype)
        whole[self.inner] = x
        return whole

    def taps(self) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        for tap in itertools.product(*map(range, self._window)):
            axes = zip(tap, self._dilations, self._places, self._strides, strict=True)
            yield tap, (slice(None), *(slice(t * d, t * d + n * by, by) for t, d, n, by in axes))


def _conv(step: NodeRun, index: int) -> Pullback:
    other, groups = step.operands[1 - index], step.node.attrs["groups"]
    *window, depth, width = step.operands[1].shape
    windows, each = Windows(step, window), width // groups

    def grouped(array: Array) -> Array:
        return array.reshape(-1, groups, array.shape[-1] // groups).swapaxes(0, 1)

    def to_input(g: Array) -> Array:
        whole, rows = np.zeros(windows.shape, g.dtype), grouped(g)
        for tap, places in windows.taps():
            if depth == each == 1:
                whole[places] += g * real(other[tap][0])
            else:
                part = rows @ grouped(real(other[tap])).swapaxes(1, 2)
                whole[places] += part.swapaxes(0, 1).reshape(*g.shape[:-1], -1)
        return whole[windows.inner]

    def to_filter(g: Array) -> Array:
        x, rows = windows.padded(other, 0), grouped(g)
        parts = [grouped(x[places]).swapaxes(1, 2) @ rows for _, places in windows.taps()]
        return np.stack(parts).swapaxes(1, 2).reshape(*window, depth, width)

    return to_filter if index else to_input


def _pool(step: NodeRun, _: int) -> Pullback:
    windows, x, y = Windows(step, step.node.attrs["window"]), step.operands[0], step.result
    is_sum = step.node.attrs["kind"] == "add"

    def pullback(g: Array) -> Array:
        whole, padded = np.zeros(windows.shape, g.dtype), windows.padded(x, np.nan)
        for _, places in windows.taps():
            whole[places] += g if is_sum else g * (padded[places] == y)
        return whole[windows.inner]

    return pullback


def _fft(step: NodeRun, index: int) -> Pullback:
    adjoint = np.fft.fft if step.node.attrs["inverse"] else np.fft.ifft
    part = np.imag if index else np.real
    return lambda a, b: part(adjoint(a + 1j * b, norm="forward")).astype(a.dtype)


_DECISIONS = {
    **dict.fromkeys(("lt", "le", "sign"), _threshold),
    "arg": _arg,
    "argsort": _argsort,
    "tree_leaves": _tree_leaves,
}
RULES: dict[str, Callable[[NodeRun, int], Pullback | None]] = {
    **dict.fromkeys(SLOPES, _elementwise),
    **_DECISIONS,
    "reshape": _reshape,
    "broadcast": _broadcast,
    "transpose": _transpose,
    "slice": lambda step, _: _placed(step.operands[0].shape, slice_window(step.node, step.sizes)),
    "concat": _concat,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update": _dynamic_update,
    "gather": _gather,
    "scatter": _scatter,
    "reduce": _reduce,
    "cumulate": _cumulate,
    "matmul": _matmul,
    "conv": _conv,
    "pool": _pool,
    "fft": _fft,
}


def pullback_of(step: NodeRun, index: int) -> Pullback | None:
    """The gradient rule for one operand, or None if it has no effect that counts."""
    op = step.node.op
    if op not in RULES or not step.result.size or not step.operands[index].size:
        return None
    return None if op in _DECISIONS and not step.scrutiny.decisions else RULES[op](step, index)
