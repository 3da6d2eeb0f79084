"""Decides how sizes meet in an elementwise operation, where a free one may be 1 in some calls."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from . import sizes
from .constraints import Choices
from .induction import Induction
from .ir import Node
from .sizes import Dim, Size

_REASON = "broadcasting"


def _is_short(dim: Dim) -> bool:
    """Whether an axis is like that of `x[:1]`: 1, unless x is empty."""
    return isinstance(dim, Size) and sizes.at_most(dim, 1)


class Broadcaster(Induction):
    """The usual cell guesses that free sizes are equal. In a general one, the host joins them."""

    def __init__(self, origin: str = "", choices: Choices | None = None) -> None:
        super().__init__(origin, choices)
        self._members: dict[Dim, tuple[Dim, ...]] = {}  # the sizes that each joint one stands for
        # Each joint size, and the nodes of the graph in which it is bound.
        self._joints: dict[frozenset[Dim], tuple[Size, list[Node]]] = {}

    def common_shape(self, *shapes: Sequence[Dim]) -> list[Dim]:
        result: list[Dim] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, dim in enumerate(shape, len(result) - len(shape)):
                result[axis] = self._common_size(result[axis], dim)
        return result

    def size_to_broadcast(self, have: Dim, want: Dim) -> Dim | None:
        """The size of an axis that is broadcast: 1 or `want`, or None if the call decides."""
        if have == 1:
            return 1
        if have == want or want == 1 or isinstance(have, int):
            return want
        if not self.choices.general and _is_short(have) and not _is_short(want):
            self.guess(have, "==", 1, _REASON)
            return 1
        if self.same(have, want) or sizes.are_one_together(have, want):
            return want
        self._guess_equal(have, want)
        if not self.choices.general:
            return want
        self.require((have - 1) * (have - want), "==", 0, _REASON)
        return None

    def _common_size(self, one: Dim, other: Dim) -> Dim:
        if one == 1 or one == other:
            return other
        if other == 1:
            return one
        if (
            sizes.is_static([one, other])
            or self.same(one, other)
            or sizes.are_one_together(one, other)
        ):
            return self.unify(one, other, _REASON)
        if self.choices.general:
            joint = self._joint(one, other)
            self.size_to_broadcast(one, joint)
            self.size_to_broadcast(other, joint)
            return joint
        if _is_short(one) != _is_short(other):
            short, long = (one, other) if _is_short(one) else (other, one)
            self.guess(short, "==", 1, _REASON)
            return long
        self._guess_equal(one, other)
        return self.unify(one, other, _REASON)

    def _members_of(self, *dims: Dim) -> tuple[Dim, ...]:
        return tuple(dict.fromkeys(each for dim in dims for each in self._members.get(dim, [dim])))

    def _guess_equal(self, one: Dim, other: Dim) -> None:
        first, *rest = self._members_of(one, other)
        for dim in rest:
            self.guess(first, "==", dim, _REASON)

    def _joint(self, one: Dim, other: Dim) -> Dim:
        """The size that two give together: whichever of them is not 1."""
        members = self._members_of(one, other)
        for dim in (one, other):
            if sizes.at_most(2, dim) or dim == 0 or len(self._members_of(dim)) == len(members):
                return dim
        joint, scope = self._joints.get(frozenset(members), (None, []))
        if joint is not None and any(scope is each for each in self._scopes):
            return joint
        # Not numbered with other symbols: a trial that is rolled back may leave this node behind.
        joint = sizes.symbol(f"j{len(self._members)}")
        self._members[joint] = members
        is_outer = self._outer_symbols.issuperset(sizes.symbols(members))
        with self.outermost() if is_outer else nullcontext():
            counts = [self.emit("size", [], "int64", (), dim=dim) for dim in members]
            attrs = {"function": "broadcast_extent", "settings": (), "binds": (str(joint),)}
            self.emit_many("host", counts, [("bool", [joint, 0])], **attrs)
            self._joints[frozenset(members)] = joint, self._scopes[-1]
        return joint
