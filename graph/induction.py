"""Induction variables: integers that are linear in a loop's index, and so have known bounds."""

from __future__ import annotations

from dataclasses import dataclass

from . import sizes
from .constraints import Choices
from .emitter import Emitter
from .ir import Value
from .sizes import Dim, Size

_MAX_LINEAR_STEPS = 32


@dataclass(frozen=True)
class Linear:
    """The integer `scale * base + offset`."""

    base: Value
    scale: int
    offset: Dim


class Induction(Emitter):
    """Follows integers back to loop indices, so that reads in a loop need no range check."""

    def __init__(self, origin: str = "", choices: Choices | None = None) -> None:
        super().__init__(origin, choices)
        self._counters: dict[Value, Dim] = {}
        self._followers: dict[Value, list[tuple[Size, Linear]]] = {}

    def linear(self, scalar: Value) -> Linear:
        """An integer scalar in terms of the earliest value that it is a linear function of."""
        base, scale = scalar, 1
        offset: Dim = 0
        for _ in range(_MAX_LINEAR_STEPS):
            node = self._producers.get(base)
            if node is None or not node.inputs or node.inputs[0].rank:
                break
            if not {base.dtype, node.inputs[0].dtype} <= {"int32", "int64"}:
                break
            left, right = self.known_size(node.inputs[0]), self.known_size(node.inputs[-1])
            known, other = (left, node.inputs[-1]) if right is None else (right, node.inputs[0])
            if node.op in ("cast", "neg"):
                scale = -scale if node.op == "neg" else scale
                other = node.inputs[0]
            elif known is not None and node.op in ("add", "sub"):
                subtracted = node.op == "sub" and right is not None
                offset = offset + (-known if subtracted else known) * scale
                scale = -scale if node.op == "sub" and right is None else scale
            elif isinstance(known, int) and node.op == "mul":
                scale *= known
            else:
                break
            base = other
        return Linear(base, scale, offset)

    def count_up(self, index: Value, length: Dim) -> None:
        """Records that a loop's index lies in [0, length)."""
        self._counters[index] = sizes.if_positive(length)

    def equate(self, symbol: Size, line: Linear) -> None:
        """Records that a size which changes in a loop follows the loop's index."""
        self._followers.setdefault(line.base, []).append((symbol, line))

    def equals(self, scalar: Value, dim: Dim) -> bool:
        """Whether an integer certainly equals a size."""
        known, line = self.known_size(scalar), self.linear(scalar)
        if known is not None:
            return self.same(known, dim)
        return any(
            line.scale == other.scale and self.same(line.offset - other.offset, dim - symbol)
            for symbol, other in self._followers.get(line.base, ())
        )

    def span(self, scalar: Value) -> tuple[Dim, Dim] | None:
        """The lowest and highest value of an integer that is a size or follows a loop's index."""
        dim = self.known_size(scalar)
        if dim is not None:
            return dim, dim
        line = self.linear(scalar)
        if line.base not in self._counters:
            return None
        last = line.offset + (self._counters[line.base] - 1) * line.scale
        return (line.offset, last) if line.scale > 0 else (last, line.offset)

    def lies_within(self, scalar: Value, limit: Dim) -> bool:
        """Whether an index certainly lies in [0, limit), on every iteration of its loop."""
        span = self.span(scalar)
        if span is None:
            return False
        low, high = map(self.resolve, span)
        return sizes.at_most(0, low) and sizes.at_most(high + 1, self.resolve(limit))
