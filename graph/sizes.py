"""Symbolic sizes: integer polynomials over symbols, floor divisions, maxima and minima.

A `Dim` is a plain `int` whenever it is constant. Expressions are kept in one normal form, so `==`
compares them as written. Symbols stand for sizes, so they are never negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

from ..base.errors import ModelError

# How many calls a proof may take apart. Its cost doubles with each.
_PROOF_DEPTH = 4
# The most symbols and calls in one size. Each squaring would double them.
MAX_ATOMS = 200
# A product that would have more terms than this is not multiplied out.
_MAX_EXPANDED_TERMS = 256
_IS_LIMITED = ContextVar("sizes are limited", default=True)


@contextmanager
def unlimited() -> Iterator[None]:
    """Lifts `MAX_ATOMS` for a compiler, so that it refuses no cell that a front end could build.

    Its strides and offsets are products of a few of the cell's sizes, so they stay bounded.
    """
    token = _IS_LIMITED.set(False)
    try:
        yield
    finally:
        _IS_LIMITED.reset(token)


@dataclass(frozen=True)
class Operation:
    """A factor that is no polynomial. Division by zero gives zero."""

    function: Literal["floordiv", "max", "min"]
    left: Dim
    right: Dim

    @cached_property
    def _text(self) -> str:
        return f"{self.function}({self.left}, {self.right})"

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)


Atom: TypeAlias = str | Operation
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True, repr=False)
class Size:
    """A sum of (product of atoms, coefficient) terms that is not constant."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def atoms(self) -> int:
        factors = [atom for monomial, _ in self.terms for atom in monomial]
        sides = [side for f in factors if isinstance(f, Operation) for side in (f.left, f.right)]
        return len(factors) + sum(side.atoms for side in sides if isinstance(side, Size))

    @cached_property
    def name(self) -> str | None:
        """The symbol, if this is nothing but one symbol."""
        (monomial, coefficient), *rest = self.terms
        if rest or coefficient != 1 or len(monomial) != 1 or not isinstance(monomial[0], str):
            return None
        return monomial[0]

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """In order of first appearance."""
        atoms = (atom for monomial, _ in self.terms for atom in monomial)
        found = ([a] if isinstance(a, str) else symbols([a.left, a.right]) for a in atoms)
        return tuple(dict.fromkeys(name for names in found for name in names))

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _collect((*self.terms, *terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        if len(self.terms) * len(terms(other)) > _MAX_EXPANDED_TERMS:
            # Division by 1 keeps each sum in brackets.
            return _collect([(tuple(Operation("floordiv", x, 1) for x in (self, other)), 1)])
        return _collect((m + n, c * d) for m, c in self.terms for n, d in terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floordiv(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - floordiv(other, self) * self

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} is not known until the model is called")

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in reversed(self.terms):
            factor = [] if abs(coefficient) == 1 and monomial else [str(abs(coefficient))]
            sign = " - " if coefficient < 0 else " + "
            parts.append(sign + "*".join([*factor, *map(str, monomial)]))
        text = "".join(parts)
        return text[3:] if text.startswith(" + ") else "-" + text[3:]


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Size:
    return Size((((name,), 1),))


def terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    """The terms of any size. The constant one has an empty monomial."""
    return dim.terms if isinstance(dim, Size) else (((), int(dim)),)


def _collect(raw: Iterable[tuple[Monomial, int]]) -> Dim:
    dim = _normal_form(tuple(raw))
    if isinstance(dim, Size) and _IS_LIMITED.get() and dim.atoms > MAX_ATOMS:
        raise ModelError(
            f"a size is a formula of more than {MAX_ATOMS} parts, which is the limit. "
            "Fix the inputs' sizes with source.shapes"
        )
    return dim


@lru_cache(maxsize=4096)  # a model's layers repeat the same few sizes
def _normal_form(raw: tuple[tuple[Monomial, int], ...]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in raw:
        key = tuple(sorted(monomial, key=str))
        sums[key] = sums.get(key, 0) + coefficient
    kept = sorted(((m, c) for m, c in sums.items() if c), key=lambda t: [str(a) for a in t[0]])
    if all(not monomial for monomial, _ in kept):
        return sum(coefficient for _, coefficient in kept)
    return Size(tuple(kept))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _lone_call(dim: Dim) -> tuple[Operation | None, int]:
    """The call and the number, if `dim` is nothing but their sum."""
    found = dict(terms(dim))
    number = found.pop((), 0)
    if len(found) == 1:
        (((call, *others), factor),) = found.items()
        if isinstance(call, Operation) and not others and factor == 1:
            return call, number
    return None, number


def _are_positive_numbers(*dims: Dim) -> bool:
    return all(isinstance(dim, int) and dim > 0 for dim in dims)


def floordiv(left: Dim, right: Dim) -> Dim:
    """Floor division. Terms that divide exactly are taken out, so `(a*b) // a` is `b`.

    That holds even where `a` is 0, as it does when TensorFlow works out the -1 of a reshape.
    """
    if right == 0:
        return 0
    if not isinstance(left, Size) and not isinstance(right, Size):
        return left // right
    if left == right:
        return 1
    whole: Dim = 0
    if len(terms(right)) == 1:
        ((factors, divisor),) = terms(right)
        exact = []
        for monomial, coefficient in terms(left):
            rest = _without(monomial, factors)
            if rest is not None and (coefficient % divisor == 0 or not monomial):
                exact.append((rest, coefficient // divisor))
        whole = _collect(exact)
        left = left - whole * right
    if left == 0 or (is_nonnegative(left) and is_nonnegative(right - left - 1)):
        return whole
    inner, number = _lone_call(left)
    if inner and inner.function == "floordiv" and _are_positive_numbers(inner.right, right):
        return whole + floordiv(inner.left + number * inner.right, inner.right * right)
    return whole + _collect([((Operation("floordiv", left, right),), 1)])


def ceildiv(left: Dim, right: Dim) -> Dim:
    """Division rounded up, by a positive divisor."""
    return floordiv(left + right - 1, right)


def exact_quotient(left: Dim, right: Dim) -> Dim | None:
    """The size that times `right` is `left`, if it is one term or `right` is."""
    last = _collect(terms(right)[-1:])
    for part in [left] if last == right else (_collect([term]) for term in terms(left)):
        if (quotient := floordiv(part, last)) * right == left:
            return quotient
    return None


def split_shape(shape: Shape, inner: Dim) -> tuple[Shape, Shape] | None:
    """The axes before and those within the last `inner` elements. One axis may be split in two."""
    for at in reversed(range(len(shape) + 1)):
        if product(shape[at:]) == inner:
            return shape[:at], shape[at:]
    for at in reversed(range(len(shape))):
        low = exact_quotient(inner, product(shape[at + 1 :]))
        if low is not None and (high := exact_quotient(shape[at], low)) is not None:
            return (*shape[:at], high), (low, *shape[at + 1 :])
    return None


def _extreme(function: Literal["max", "min"], left: Dim, right: Dim) -> Dim:
    if at_most(right, left):
        return left if function == "max" else right
    if at_most(left, right):
        return right if function == "max" else left
    for one, other in ((left, right), (right, left)):
        # Keeps repeated clamping flat: max(max(n - 1, 0) - 1, 0) is max(n - 2, 0).
        inner, rest = _lone_call(one)
        if inner and inner.function == function and isinstance(other, int):
            for fixed, free in ((inner.left, inner.right), (inner.right, inner.left)):
                if isinstance(fixed, int):
                    return _extreme(function, free + rest, _extreme(function, fixed + rest, other))
    first, second = sorted((left, right), key=str)
    return _collect([((Operation(function, first, second),), 1)])


def maximum(left: Dim, right: Dim) -> Dim:
    return _extreme("max", left, right)


def minimum(left: Dim, right: Dim) -> Dim:
    return _extreme("min", left, right)


def are_one_together(left: Dim, right: Dim) -> bool:
    """Whether neither is 1 unless the other is, as with n and min(n, 512). They never broadcast."""
    for whole, capped in ((left, right), (right, left)):
        call, rest = _lone_call(capped)
        if call and call.function == "min" and not rest and whole in (call.left, call.right):
            return at_most(2, call.left + call.right - whole)
    return False


def if_positive(dim: Dim) -> Dim:
    """A simpler size that equals `dim` wherever that is above zero."""
    call, rest = _lone_call(dim)
    if call and rest == 0 and call.function == "min":
        return minimum(if_positive(call.left), if_positive(call.right))
    if call and rest == 0 and call.function == "max" and 0 in (call.left, call.right):
        return if_positive(call.left + call.right)
    return dim


@lru_cache(maxsize=4096)
def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, str):
        return 0, math.inf
    (a, b), (c, d) = bounds(atom.left), bounds(atom.right)
    if atom.function == "max":
        return max(a, c), max(b, d)
    if atom.function == "min":
        return min(a, c), min(b, d)
    if c == d and c > 0:
        return (a if math.isinf(a) else a // c), (b if math.isinf(b) else b // c)
    return (0, b) if a >= 0 and c >= 0 else (-math.inf, math.inf)


def bounds(dim: Dim) -> tuple[float, float]:
    """An interval that holds every value of `dim`. It need not be tight."""
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms(dim):
        ends: list[float] = [coefficient]
        for atom in monomial:
            products = [x * y if x and y else 0 for x in ends for y in _atom_bounds(atom)]
            ends = [min(products), max(products)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` is certain."""
    return _proves(dim, _PROOF_DEPTH)


def at_most(left: Dim, right: Dim) -> bool:
    """Whether `left <= right` is certain."""
    return is_nonnegative(right - left)


@lru_cache(maxsize=4096)
def _proves(dim: Dim, depth: int) -> bool:
    """Proves `dim >= 0` by intervals, or else by cases on one call that stands alone in it."""
    if not isinstance(dim, Size):
        return dim >= 0
    low, high = bounds(dim)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    for monomial, factor in dim.terms:
        if len(monomial) != 1 or not isinstance(call := monomial[0], Operation):
            continue
        rest = dim - Size(((monomial, factor),))
        if call.function != "floordiv":
            cases = (_proves(rest + side * factor, depth - 1) for side in (call.left, call.right))
            # A maximum is at least each side, so one side is enough where it is added.
            return any(cases) if (call.function == "max") == (factor > 0) else all(cases)
        if isinstance(call.right, int) and call.right > 0:
            # left - (right - 1) <= right * (left // right) <= left, and `dim` is an integer.
            end = call.left - (call.right - 1) if factor > 0 else call.left
            return _proves(rest * call.right + end * factor + call.right - 1, depth - 1)
    return False


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replaces the symbols that `values` names, and leaves the others."""
    if not isinstance(dim, Size) or not values:
        return dim
    if dim.name is not None:
        return values.get(dim.name, dim)
    total: Dim = 0
    for monomial, coefficient in dim.terms:
        term: Dim = coefficient
        for atom in monomial:
            if isinstance(atom, str):
                term = term * (values[atom] if atom in values else symbol(atom))
            else:
                left, right = substitute(atom.left, values), substitute(atom.right, values)
                term = term * _FUNCTIONS[atom.function](left, right)
        total = total + term
    return total


_FUNCTIONS = {"floordiv": floordiv, "max": maximum, "min": minimum}
_OF_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda left, right: left // right if right else 0,
    "max": max,
    "min": min,
}


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value of `dim`. `sizes` must hold all its symbols."""
    if not isinstance(dim, Size):
        return dim
    if dim.name is not None:
        return sizes[dim.name]
    total = 0
    for monomial, term in dim.terms:
        for atom in monomial:
            if isinstance(atom, str):
                term *= sizes[atom]
            else:
                left, right = evaluate(atom.left, sizes), evaluate(atom.right, sizes)
                term *= _OF_INTEGERS[atom.function](left, right)
        total += term
    return total


def evaluate_shape(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(dim, sizes) if isinstance(dim, Size) else dim for dim in shape])


def symbols(dims: Iterable[Dim]) -> list[str]:
    """The symbols in `dims`, in order of first appearance."""
    return list({name: None for dim in dims if isinstance(dim, Size) for name in dim.symbols})


def is_static(dims: Iterable[Dim]) -> bool:
    return Size not in map(type, dims)


def to_json(dim: Dim) -> Any:
    """An integer, a symbol's name, or a list of `[coefficient, atom...]` terms."""
    if not isinstance(dim, Size):
        return int(dim)
    return dim.name or [[c, *map(_atom_to_json, monomial)] for monomial, c in dim.terms]


def _atom_to_json(atom: Atom) -> Any:
    if isinstance(atom, str):
        return atom
    return [atom.function, to_json(atom.left), to_json(atom.right)]


def from_json(data: Any) -> Dim:
    if isinstance(data, int):
        return data
    if isinstance(data, str):
        return symbol(data)
    return _collect((tuple(map(_atom_from_json, atoms)), c) for c, *atoms in data)


def _atom_from_json(data: Any) -> Atom:
    return (
        data
        if isinstance(data, str)
        else Operation(data[0], from_json(data[1]), from_json(data[2]))
    )
