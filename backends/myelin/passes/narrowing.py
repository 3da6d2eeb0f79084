"""Finds the products whose weights are small integers, and gives them kernels that keep them so.

The stored graph writes such a product in int32 or, dequantised, in float32. The bounds of its
operands follow from their types and clamps, and decide on the operands of a `narrow_matmul` or a
`narrow_conv`:

    uint8 by int8, where no weight exceeds 64    four products to an instruction
    the same, up to 127 (`full_bytes`)           four with a dot-product instruction, else under two
    int16 by int8 or int16                       two
    float32 by int8                              one, with a quarter of the weights to read

Weights of 4 bits, with a scale for each block of the depth, go to `block_matmul`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....graph import dtypes, primitives, sizes
from ....graph.builder import replaced
from ....graph.ir import Graph, Node, Value
from ....graph.passes import merge_duplicates
from ....graph.recognise.views import Axis, View, Walker, arranged, finest, new_axis
from ....graph.rewrite import MOVES, Editor, prune
from ..abi import BLOCK, BYTE_WEIGHT, FULL_BYTE_WEIGHT, PANEL
from ..weights import Weights

_FEWEST_COLUMNS = PANEL // 2


class _Bounds(NamedTuple):
    low: int
    high: int

    @classmethod
    def of(cls, dtype: str) -> _Bounds:
        limits = np.iinfo(dtypes.to_numpy(dtype))
        return cls(int(limits.min), int(limits.max))

    @property
    def size(self) -> int:
        return max(-self.low, self.high)

    def fit(self, dtype: str) -> bool:
        low, high = _Bounds.of(dtype)
        return low <= self.low and self.high <= high


class _Scaled(NamedTuple):
    """A float operand that is `integers` times `scale`."""

    integers: View
    scale: View | None


class _Narrowing(Editor):
    def __init__(self) -> None:
        super().__init__()
        self._weights, self._walker = Weights(), Walker(self.producers)
        self._known: dict[Value, _Bounds] = {}

    def append(self, node: Node) -> None:
        super().append(node)
        self._weights.add(node)
        if len(node.outputs) == 1 and node.output.dtype in dtypes.INTEGERS:
            found = self._derived_bounds(node)
            if found and found.fit(node.output.dtype):
                self._known[node.output] = found

    def _bounds(self, x: Value) -> _Bounds:
        return self._known.get(x) or _Bounds.of(x.dtype)

    def _derived_bounds(self, node: Node) -> _Bounds | None:
        if node.op == "constant" and (value := node.attrs["value"]).size:
            return _Bounds(int(value.min()), int(value.max()))
        if not node.inputs or any(x.dtype not in dtypes.INTEGERS for x in node.inputs):
            return None
        lows, highs = zip(*map(self._bounds, node.inputs), strict=True)
        if node.op in (*MOVES, "slice", "cast", "concat", "pad"):
            return _Bounds(min(lows), max(highs))
        if node.op in ("min", "max", "add"):
            combine = {"min": min, "max": max, "add": sum}[node.op]
            return _Bounds(combine(lows), combine(highs))  # type: ignore[operator]
        if node.op == "sub":
            return _Bounds(lows[0] - highs[1], highs[0] - lows[1])
        if node.op in ("and", "xor") and min(lows) >= 0:
            return _Bounds(0, min(highs) if node.op == "and" else 2 ** max(highs).bit_length() - 1)
        return None

    def _cast(self, x: Value, dtype: str) -> Value:
        """For a value that the type holds exactly."""
        node = self.producers.get(x)
        if node and node.op == "cast" and node.output in self._known:
            (x,) = node.inputs
        return x if x.dtype == dtype else self.emit("cast", [x], x.shape, dtype)

    def _number(self, number: int, dtype: str) -> Value:
        return self.emit("constant", [], (), dtype, value=np.array(number, dtypes.to_numpy(dtype)))

    def _apply(self, op: str, x: Value, y: Value) -> Value:
        """`y` is broadcast along new leading axes."""
        y = self.reshape(y, (1,) * (x.rank - y.rank) + y.shape)
        return self.emit(op, [x, self.broadcast(y, x.shape)], x.shape)

    def _padded(self, x: Value, axis: int, multiple: int) -> Value:
        size = sizes.ceildiv(x.shape[axis], multiple) * multiple
        if size == x.shape[axis]:
            return x
        shape = replaced(x.shape, axis % x.rank, size)
        return self.emit("pad", [x, self._number(0, x.dtype)], shape, low=(0,) * x.rank)

    def _narrow(self, node: Node, left: Value, right: Value, group: int, **attrs: object) -> Value:
        operands = [self._padded(left, -1, group), self._padded(right, -2, group)]
        dtype = "float32" if group == 1 else "int32"
        attrs = {**node.attrs, "full_bytes": False, **attrs}
        return self.emit(f"narrow_{node.op}", operands, node.output.shape, dtype, **attrs)

    def _as_bytes(self, left: Value) -> tuple[Value, Value | None] | None:
        """A left operand as uint8, and a scalar zero point if one must be taken from that."""
        axes = [new_axis(dim) for dim in left.shape]
        view, zero = self._walker.source(View(left, axes)), None
        if (parts := self._walker.operands(view, "sub")) and not parts[1].indices:
            view, zero = parts[0], parts[1].value
        bounds = [self._bounds(x) for x in (view.value, zero) if x]
        shift = 0 if all(each.fit("uint8") for each in bounds) else 128
        if shift and not all(each.fit("int8") for each in bounds):
            return None
        x = view.value
        if shift:
            x = self.emit("bitcast", [self._cast(x, "int8")], x.shape, "uint8")
            x, middle = (
                self._apply("xor", x, self._number(shift, "uint8")),
                self._number(shift, "int32"),
            )
            zero = self._apply("add", self.reshape(zero, ()), middle) if zero else middle
        levels = arranged(self, view._replace(value=self._cast(x, "uint8")), axes)
        return levels, zero and self.reshape(zero, ())

    def _with_border(self, node: Node, x: Value, fill: Value) -> Value:
        """A convolution's input with all the padding that its windows reach."""
        attrs, window = node.attrs, node.inputs[1].fixed_shape[:-2]
        spans, low = primitives.spans(window, attrs["dilations"]), (0, *attrs["low"], 0)
        shape = list(x.shape)
        for axis, (span, stride) in enumerate(zip(spans, attrs["strides"], strict=True), 1):
            reach = (node.output.shape[axis] - 1) * stride + span
            shape[axis] = sizes.maximum(low[axis] + shape[axis], reach)
        return x if tuple(shape) == x.shape else self.emit("pad", [x, fill], shape, low=low)

    def _in_bytes(self, node: Node, left: Value, zero: Value | None, right: Value) -> Value:
        """(a - z) w is a w - z sum(w), so the kernel needs no zero point."""
        weights = self._cast(right, "int8")
        attrs: dict[str, object] = {"full_bytes": self._bounds(right).size > BYTE_WEIGHT}
        if zero is None:
            return self._narrow(node, left, weights, 4, **attrs)
        if node.op == "conv":
            left = self._with_border(node, left, self._cast(zero, "uint8"))
            attrs["low"] = (0,) * len(node.attrs["low"])
        depth = tuple(range(right.rank - 1))
        totals = self.emit("reduce", [right], right.shape[-1:], kind="add", axes=depth)
        sums = self._narrow(node, left, weights, 4, **attrs)
        return self._apply("sub", sums, self._apply("mul", totals, self._cast(zero, "int32")))

    def _in_integers(self, node: Node, left: Value, right: Value) -> Value | None:
        """The int32 product of two int32 operands."""
        weights = self._bounds(right)
        if weights.size <= FULL_BYTE_WEIGHT and (found := self._as_bytes(left)):
            return self._in_bytes(node, *found, right)
        if not (self._bounds(left).fit("int16") and weights.fit("int16")):
            return None
        stored = self._cast(right, "int8" if weights.fit("int8") else "int16")
        return self._narrow(node, self._cast(left, "int16"), stored, 2)

    def _integers(self, view: View) -> View | None:
        """What a float view is a cast of, if that is integers."""
        found = self._walker.operands(view, "cast")
        return found[0] if found and found[0].value.dtype in dtypes.INTEGERS else None

    def _scaled(self, x: Value, axes: Sequence[Axis], free: Sequence[Axis]) -> _Scaled | None:
        """A dequantised operand, whose scale varies along the `free` axes alone."""
        view = self._walker.source(View(x, axes))
        if integers := self._integers(view):
            return _Scaled(integers, None)
        factors = self._walker.operands(view, "mul")
        for levels, scale in (factors, factors[::-1]) if factors else ():
            if (integers := self._integers(levels)) and set(scale.indices) <= set(finest(*free)):
                return _Scaled(integers, scale)
        return None

    def _dequantised(self, node: Node) -> Value | None:
        (left, right), outer = node.inputs, [new_axis(dim) for dim in node.output.shape]
        right_axes = [*map(new_axis, right.shape[:-1]), outer[-1]]
        if not (weights := self._scaled(right, right_axes, outer[-1:])):
            return None
        rows = outer[:-1] if node.op == "matmul" else []
        left_axes = [*rows, *map(new_axis, left.shape[len(rows) :])]
        w, result, scales = self._bounds(weights.integers.value), None, [weights.scale]
        right = self._cast(arranged(self, weights.integers, right_axes), "int32")
        if right not in self._weights:
            return None
        if inputs := self._scaled(left, left_axes, rows):
            most = self._bounds(inputs.integers.value).size * w.size
            if most * math.prod(right.fixed_shape[:-1]) < 2**31:
                levels = self._cast(arranged(self, inputs.integers, left_axes), "int32")
                if sums := self._in_integers(node, levels, right):
                    result, scales = self._cast(sums, "float32"), [*scales, inputs.scale]
        if result is None and w.fit("int8"):
            result = self._narrow(node, left, self._cast(right, "int8"), 1)
        for scale in filter(None, scales if result else ()):
            assert result
            result = self.emit("mul", [result, arranged(self, scale, outer)], result.shape)
        return result

    def _levels(self, view: View) -> tuple[View, View | None] | None:
        """The integers of 4 bits in a float view, and their zero points."""
        view = self._integers(view) or view
        parts = [self._integers(x) or x for x in self._walker.operands(view, "sub") or [view]]
        for levels, zero in ((view, None), (parts[0], parts[-1])):
            if levels.value.dtype in dtypes.INTEGERS:
                low, high = self._bounds(levels.value)
                if high - low < 16:
                    return levels, zero
        return None

    def _in_blocks(self, node: Node) -> Value | None:
        """Stacks the levels, the blocks' scales and their offsets, as the layout `blocks` wants."""
        left, right = node.inputs
        depth, columns = axes = [new_axis(dim) for dim in right.shape]
        factors = self._walker.operands(self._walker.source(View(right, axes)), "mul")
        if not factors or not (found := self._levels(factors[0])):
            return None
        (levels, zero), scale, inner = found, factors[1], finest(depth)
        varying = {*scale.indices, *(zero.indices if zero else ())}
        count = max((place + 1 for place, i in enumerate(inner) if i in varying), default=0)
        block = sizes.evaluate(sizes.product(index.size for index in inner[count:]), {})
        if block % BLOCK:
            return None

        def floats(view: View, rows: Axis) -> Value:
            x = arranged(self, view, [rows, columns])
            return x if x.dtype == "float32" else self.emit("cast", [x], x.shape, "float32")

        low = self._number(self._bounds(levels.value).low, "float32")
        steps, scales = self._apply("sub", floats(levels, depth), low), floats(scale, inner[:count])
        offsets = self._apply("mul", scales, low)
        if zero:
            offsets = self._apply(
                "sub", offsets, self._apply("mul", scales, floats(zero, inner[:count]))
            )
        shape = (right.shape[0] + 2 * scales.shape[0], right.shape[1])
        stack = self.emit("concat", [steps, scales, offsets], shape, axis=0)
        if stack not in self._weights:
            return None
        return self.emit("block_matmul", [left, stack], node.output.shape, block=block)

    def replacement(self, node: Node) -> Value | None:
        if node.op not in primitives.PRODUCTS or node.attrs.get("groups", 1) != 1:
            return None
        left, right = node.inputs
        if right not in self._weights or left in self._weights or 0 in right.shape:
            return None
        if (node.op == "matmul" and right.rank > 2) or right.fixed_shape[-1] < _FEWEST_COLUMNS:
            return None
        if right.dtype == "int32":
            return self._in_integers(node, left, right)
        if right.dtype != "float32":
            return None
        return (node.op == "matmul" and self._in_blocks(node)) or self._dequantised(node)


def narrow_products(graph: Graph) -> Graph:
    return prune(merge_duplicates(_Narrowing().edit(graph)))
