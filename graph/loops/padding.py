"""Gives fixed sizes to a loop's body whose sizes grow with each iteration, so that it compiles.

Each such value gets the shape that it has on the last iteration. Its real elements come first along
each axis, and the rest may hold anything, so whatever combines elements masks that rest first.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from .. import primitives, sizes
from ..builder import Builder, replaced
from ..ir import Graph, Node, Value
from ..kernels import identity
from ..sizes import Atom, Dim, Shape

# The symbol for the number of iterations so far.
ITERATION = "iteration"
# In the real part of their results, these read only the real parts of their operands.
_NEEDS_NO_MASK = primitives.ELEMENTWISE | {"broadcast", "transpose", "iota", "cumulate"}


def grows(*dims: Dim) -> bool:
    return ITERATION in sizes.symbols(dims)


def never_shrinks(dim: Dim) -> bool:
    """Whether it is plain that a size is no smaller on a later iteration."""

    def holds(atoms: Sequence[Atom], factor: int) -> bool:
        calls = [atom for atom in atoms if not isinstance(atom, str)]
        if ITERATION not in atoms and not any(grows(call.left, call.right) for call in calls):
            return True
        if factor < 0 or not calls:
            return factor > 0
        call, is_alone = calls[0], len(atoms) == 1
        is_plain = call.function != "floordiv" or (isinstance(call.right, int) and call.right > 0)
        return is_alone and is_plain and never_shrinks(call.left) and never_shrinks(call.right)

    return all(holds(*term) for term in sizes.terms(dim))


def _growing_axes(shape: Shape) -> list[tuple[Dim, Dim]]:
    """Each with the number of rows before it. A reshape that keeps these keeps the padding."""
    return [(sizes.product(shape[:axis]), dim) for axis, dim in enumerate(shape) if grows(dim)]


def _is_affected(node: Node) -> bool:
    return grows(*node.dims(), *(dim for value in node.operands for dim in value.shape))


def _can_pad(node: Node) -> bool:
    if not all(never_shrinks(dim) for value in node.outputs for dim in value.shape):
        return False
    if node.op == "reshape":
        return _growing_axes(node.inputs[0].shape) == _growing_axes(node.output.shape)
    if node.op == "slice":
        starts, steps = node.attrs["starts"], node.attrs["steps"]
        axes = zip(starts, node.output.shape, node.inputs[0].shape, steps, strict=True)
        # A window that grows must fit also on iterations that are never made.
        return (not grows(*starts) or set(steps) == {1}) and all(
            step == 1 and not grows(start) and sizes.at_most(start + count, length)
            for start, count, length, step in axes
            if grows(count)
        )
    return node.op in _NEEDS_NO_MASK | {
        "size",
        "reduce",
        "arg",
        "matmul",
        "concat",
        "gather",
        "check",
    }


def can_pad(graph: Graph) -> bool:
    return all(_can_pad(node) for node in graph.nodes if _is_affected(node))


class Padder:
    """Adds the nodes of a body that `can_pad` to the open graph. `last` is the last iteration."""

    def __init__(self, b: Builder, iteration: Value, last: Dim) -> None:
        self._b, self._iteration, self._last = b, iteration, last
        self.values: dict[Value, Value] = {}  # the padded one for each that grows
        # For some values, a longer one that begins with them, and that may be overwritten.
        self.buffers: dict[Value, Value] = {}

    def room(self, shape: Iterable[Dim]) -> Shape:
        return tuple(sizes.substitute(dim, {ITERATION: self._last}) for dim in shape)

    def add(self, nodes: Iterable[Node]) -> None:
        b = self._b
        for node in nodes:
            if not _is_affected(node):
                b.append(node)
                continue
            with b.origin(node.origin):
                operands = [self.values.get(value, value) for value in node.inputs]
                rule = getattr(self, f"_pad_{node.op}", self._copy)
                for value, result in zip(node.outputs, rule(node, *operands), strict=True):
                    if grows(*value.shape):
                        self.values[value] = result
                    else:
                        b.append(Node("reshape", (result,), (value,), {}, node.origin))

    def _copy(self, node: Node, *operands: Value) -> Sequence[Value]:
        outputs = tuple(Value(value.dtype, self.room(value.shape)) for value in node.outputs)
        self._b.append(replace(node, inputs=operands, outputs=outputs))
        return outputs

    def now(self, dim: Dim) -> Value:
        """A size on this iteration, as an int64 scalar."""
        b = self._b
        if not grows(dim):
            return b.size(dim)
        terms = [
            reduce(b.mul, map(self._factor, atoms), b.constant(factor, "int64"))
            for atoms, factor in sizes.terms(dim)
        ]
        return reduce(b.add, terms)

    def _factor(self, atom: Atom) -> Value:
        b = self._b
        if isinstance(atom, str):
            return self._iteration if atom == ITERATION else b.size(sizes.symbol(atom))
        left, right = self.now(atom.left), self.now(atom.right)
        if atom.function != "floordiv":
            return b.binary(atom.function, left, right)
        is_rounded_up = b.lt(b.mul(b.binary("rem", left, right), right), 0)
        return b.sub(b.div(left, right), b.cast(is_rounded_up, "int64"))

    def _masked(self, value: Value, axes: Iterable[int], fill: Any) -> Value:
        """The padded form of a value, with `fill` in the padding along these axes."""
        b, x = self._b, self.values.get(value, value)
        for axis in axes:
            if grows(value.shape[axis]):
                is_real = b.lt(b.iota(x.shape[axis]), self.now(value.shape[axis]))
                is_real = b.reshape(is_real, replaced([1] * x.rank, axis, x.shape[axis]))
                x = b.select(is_real, x, b.constant(fill, x.dtype))
        return x

    def _pad_size(self, node: Node) -> Sequence[Value]:
        return [self.now(node.attrs["dim"])]

    def _pad_check(self, node: Node, x: Value) -> Sequence[Value]:
        return self._copy(node, self._masked(node.inputs[0], range(x.rank), True))

    def _pad_reduce(self, node: Node, x: Value) -> Sequence[Value]:
        axes = node.attrs["axes"] if node.op == "reduce" else [node.attrs["axis"]]
        fill = identity(node.attrs["kind"], x.dtype)
        return self._copy(node, self._masked(node.inputs[0], axes, fill))

    _pad_arg = _pad_reduce

    def _pad_matmul(self, node: Node, left: Value, right: Value) -> Sequence[Value]:
        axes = zip(node.inputs, (left.rank - 1, right.rank - 2), strict=True)
        return self._copy(node, *(self._masked(value, [axis], 0) for value, axis in axes))

    def _pad_gather(self, node: Node, x: Value, indices: Value) -> Sequence[Value]:
        b, axis = self._b, node.attrs["axis"]
        if grows(length := node.inputs[0].shape[axis]):
            indices = b.minimum(b.cast(indices, "int64"), self.now(length - 1))
        return self._copy(node, x, indices)

    def _pad_slice(self, node: Node, x: Value) -> Sequence[Value]:
        if not grows(*node.attrs["starts"]):
            return self._copy(node, x)
        starts = [self.now(start) for start in node.attrs["starts"]]
        return [self._b.dynamic_slice(x, starts, self.room(node.output.shape))]

    def _pad_concat(self, node: Node, *parts: Value) -> Sequence[Value]:
        b, axis, shape = self._b, node.attrs["axis"], self.room(node.output.shape)
        if not grows(*(value.shape[axis] for value in node.inputs[:-1])):
            return self._copy(node, *parts)
        whole, nothing = self.buffers.get(node.inputs[0]), [0] * len(shape)
        if whole is None or whole.shape != shape:
            rest = replaced(nothing, axis, shape[axis] - parts[0].shape[axis])
            whole = b.pad(parts[0], nothing, rest)
        start = node.inputs[0].shape[axis]
        for value, part in zip(node.inputs[1:], parts[1:], strict=True):
            whole = b.dynamic_update(whole, part, replaced(nothing, axis, self.now(start)))
            start = start + value.shape[axis]
        return [whole]
