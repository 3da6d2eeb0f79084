"""Evaluates symbolic sizes in native code."""

from __future__ import annotations

from abc import ABC, abstractmethod

from ....graph.sizes import Atom, Dim
from ..writer import Function, Index


class Sized(Function, ABC):
    """A function of a cell's frame, which can compute sizes from the values of their symbols."""

    def frame(self, place: int, kind: str = "ptr") -> str:
        """A word of the frame, which does not change while the function runs."""
        return self.pure(f"load {kind}, ptr {self.address('%frame', place)}")

    @abstractmethod
    def symbol(self, name: str) -> str:
        """The register that holds a symbol's value."""

    def size(self, dim: Dim, *, saturating: bool = False) -> Index:
        if isinstance(dim, int):
            return dim
        total: Index = 0
        for monomial, coefficient in dim.terms:
            term: Index = coefficient
            for atom in monomial:
                factor = self._atom(atom, saturating)
                if saturating:
                    term = self.pure(
                        f"call i64 @llvm.smul.fix.sat(i64 {term}, i64 {factor}, i32 0)"
                    )
                else:
                    term = self.mul(term, factor)
            if saturating:
                total = self.pure(f"call i64 @llvm.sadd.sat(i64 {total}, i64 {term})")
            else:
                total = self.add(total, term)
        return total

    def _atom(self, atom: Atom, saturating: bool) -> Index:
        if isinstance(atom, str):
            return self.symbol(atom)
        left, right = (self.size(side, saturating=saturating) for side in (atom.left, atom.right))
        if atom.function != "floordiv":
            return (self.maximum if atom.function == "max" else self.minimum)(left, right)
        if isinstance(right, int) and right > 0 and right.bit_count() == 1:
            return self.pure(f"ashr i64 {left}, {right.bit_length() - 1}")
        by_zero = self.compare("eq", right, 0)
        divisor = self.choose(by_zero, 1, right)
        quotient, rest = (self.pure(f"{op} i64 {left}, {divisor}") for op in ("sdiv", "srem"))
        # The quotient was rounded up if the remainder and the divisor differ in sign.
        differ = self.compare("slt", self.pure(f"xor i64 {rest}, {divisor}"), 0)
        rounded_up = self.pure(f"and i1 {differ}, {self.compare('ne', rest, 0)}")
        return self.choose(by_zero, 0, self.sub(quotient, self.choose(rounded_up, 1, 0)))
