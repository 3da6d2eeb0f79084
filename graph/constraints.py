"""The size symbols of a graph under construction, and the constraints that calls must meet."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from ..base.errors import ModelError
from . import sizes
from .ir import Constraint
from .sizes import Dim, Size


class ShapeError(ModelError):
    """Operands whose types or sizes can never fit together."""


class Misfit(ShapeError):
    """Sizes that no call can make fit. The model itself would fail, if it came this far."""


@dataclass(frozen=True)
class Mark:
    """A point to roll back to: how many of each there were."""

    constraints: int
    symbols: int
    guesses: int
    open_axes: int


@dataclass(frozen=True)
class Choices:
    """What a cell assumes of sizes that only a call knows. `variants.py` builds one for each."""

    general: bool = False  # whether to do without guesses, at some cost in speed
    unusual: frozenset[Dim] = frozenset()  # the sizes for which `is_one` gives the rarer answer


class Constraints:
    """Collects constraints, and answers what follows from them."""

    def __init__(self, origin: str = "", choices: Choices | None = None) -> None:
        self.choices = choices or Choices()
        # What the model does not demand, but the usual cell does. A general one only lists them.
        self.guesses: list[Constraint] = []
        self.open_axes: list[Dim] = []  # the sizes that `is_one` could not decide
        self._origin = origin
        self._constraints: dict[tuple[Dim, str], Constraint] = {}
        self._sealed: set[tuple[Dim, str]] = set()
        self._symbols = 0
        # The symbols that equalities define in terms of others, and how many constraints that took.
        self._solved: dict[str, Dim] = {}
        self._solved_count = 0

    @contextmanager
    def origin(self, layer: str) -> Iterator[None]:
        """Names the layer that new nodes and constraints come from. The innermost name counts."""
        outer, self._origin = self._origin, layer or self._origin
        try:
            yield
        finally:
            self._origin = outer

    def new_symbol(self) -> Size:
        self._symbols += 1
        return sizes.symbol(f"s{self._symbols}")

    def require(self, left: Dim, relation: Literal["==", ">="], right: Dim, reason: str) -> None:
        """Records a constraint that is not certain, and refuses one that cannot hold."""
        if left == right or (relation == ">=" and sizes.at_most(right, left)):
            return
        if relation == "==" and (right - left, relation) in self._constraints:
            return
        low, high = sizes.bounds(left - right)
        if high < 0 or (relation == "==" and low > 0):
            raise Misfit(f"{reason} needs {left} {relation} {right}")
        constraint = Constraint(left, relation, right, reason, self._origin)
        self._constraints.setdefault((left - right, relation), constraint)

    def guess(self, left: Dim, relation: Literal["==", ">="], right: Dim, reason: str) -> None:
        """Requires what most calls meet, though the model does not need it. See `Choices`."""
        self.guesses.append(Constraint(left, relation, right, reason))
        if not self.choices.general:
            self.require(left, relation, right, reason)

    def is_implied(self, constraint: Constraint) -> bool:
        """Whether it plainly follows from the constraints so far."""
        if constraint.relation == "==":
            return self.same(constraint.left, constraint.right)
        gap = self.resolve(constraint.left - constraint.right)
        known = [self.resolve(d) for d, kind in self._constraints if kind == ">="]
        return any(sizes.at_most(other, gap) for other in (0, *known))

    def is_one(self, dim: Dim, reason: str) -> bool:
        """Whether a size is 1, where a rank depends on that. Calls must then agree with it."""
        simplest = self.resolve(dim)
        answer = simplest != 0 and sizes.at_most(simplest, 1)
        if isinstance(simplest, Size) and not sizes.at_most(2, simplest):
            self.open_axes += [] if simplest in self.open_axes else [simplest]
            answer ^= simplest in self.choices.unusual
        if answer:
            self.require(dim, "==", 1, reason)
        else:
            self.require(sizes.maximum(dim - 1, 1 - dim), ">=", 1, reason)
        return answer

    def unify(self, left: Dim, right: Dim, reason: str) -> Dim:
        """Requires two sizes to be equal, and gives the simpler one."""
        self.require(left, "==", right, reason)
        if not isinstance(left, Size) or not isinstance(right, Size):
            return right if isinstance(left, Size) else left
        return right if len(str(right)) < len(str(left)) else left

    def simplest(self, dim: Dim, others: Iterable[Dim]) -> Dim:
        """A symbol among `others` that must equal a formula such as min(n, 512), or else `dim`."""
        if not isinstance(dim, Size) or dim.name:
            return dim
        symbols = (each for each in others if isinstance(each, Size) and each.name)
        return next((each for each in symbols if self.same(each, dim)), dim)

    def resolve(self, dim: Dim) -> Dim:
        """A size without the symbols that the constraints so far define in terms of others."""
        if not isinstance(dim, Size):
            return dim
        solved = self._solved
        for key, constraint in itertools.islice(
            self._constraints.items(), self._solved_count, None
        ):
            if constraint.relation != "==" or key in self._sealed:
                continue
            left, right = (sizes.substitute(s, solved) for s in (constraint.left, constraint.right))
            for one, other in ((right, left), (left, right)):
                name = one.name if isinstance(one, Size) else None
                if name is not None and name not in sizes.symbols([other]):
                    solved = {n: sizes.substitute(d, {name: other}) for n, d in solved.items()}
                    solved[name] = other
                    break
        self._solved, self._solved_count = solved, len(self._constraints)
        return sizes.substitute(dim, solved)

    def same(self, left: Dim, right: Dim) -> bool:
        """Whether two sizes are certainly equal."""
        return (
            left == right
            or any((gap, "==") in self._constraints for gap in (left - right, right - left))
            or self.resolve(left) == self.resolve(right)
        )

    def mark(self) -> Mark:
        return Mark(len(self._constraints), self._symbols, len(self.guesses), len(self.open_axes))

    def constraints_since(self, mark: Mark) -> list[Constraint]:
        return list(self._constraints.values())[mark.constraints :]

    def drop_constraints(self, which: Iterable[Constraint]) -> None:
        for each in which:
            key = each.left - each.right, each.relation
            del self._constraints[key]
            self._sealed.discard(key)
            self._solved, self._solved_count = {}, 0

    def seal(self, which: Iterable[Constraint]) -> None:
        """Draws no more conclusions from constraints that are checked only if a branch runs."""
        for each in which:
            self._sealed.add((each.left - each.right, each.relation))
            self._solved, self._solved_count = {}, 0

    def roll_back(self, to: Mark) -> None:
        """Forgets the symbols and constraints of graphs that were built only as a trial."""
        self.drop_constraints(self.constraints_since(to))
        self._symbols = to.symbols
        del self.guesses[to.guesses :], self.open_axes[to.open_axes :]
