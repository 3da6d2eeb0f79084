"""Python's operators over the LLVM writer, so that the maths library reads as formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..writer import Function, Vector

# The integer that holds the bits of each float.
_BITS = {"half": "uint16", "float32": "uint32", "float64": "uint64"}
_FLOATS = {bits: dtype for dtype, bits in _BITS.items()}


def _operator(on_floats: str, on_integers: str) -> Callable[[Term, Term | float], Term]:
    def apply(left: Term, right: Term | float) -> Term:
        opcode = on_floats if left.value.dtype in _BITS else on_integers
        return left.beside(left.code.instruction(opcode, left.value, left.like(right).value))

    return apply


@dataclass(frozen=True, eq=False)
class Term:
    """A vector of a function. Integers compare and shift as unsigned. NaN only `differs`."""

    code: Function
    value: Vector

    @property
    def is_double(self) -> bool:
        return self.value.dtype == "float64"

    def beside(self, value: Vector) -> Term:
        """Another vector of the same function."""
        return Term(self.code, value)

    def like(self, other: Term | float) -> Term:
        """`other` as a term. A number takes this one's dtype and lanes."""
        return (
            other if isinstance(other, Term) else self.beside(self.code.number(other, self.value))
        )

    __add__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "udiv")
    __mod__ = _operator("", "urem")
    __and__ = _operator("", "and")
    __or__ = _operator("", "or")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "lshr")
    __lt__ = _operator("fcmp olt", "icmp ult")
    __gt__ = _operator("fcmp ogt", "icmp ugt")
    equals = _operator("fcmp oeq", "icmp eq")
    differs = _operator("fcmp une", "icmp ne")

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __neg__(self) -> Term:
        return self.beside(self.code.negate(self.value))

    def __abs__(self) -> Term:
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: Term | float) -> Term:
        operands = (self.like(other).value for other in others)
        return self.beside(self.code.call(f"@llvm.{name}", self.value, *operands))

    def mul_add(self, factor: Term | float, addend: Term | float) -> Term:
        """One rounding where the target has FMA, and two elsewhere."""
        return self.intrinsic("fmuladd", factor, addend)

    def with_sign_of(self, other: Term) -> Term:
        return self.intrinsic("copysign", other)

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """The polynomial in this term, whose first coefficient is the constant."""
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.mul_add(self, coefficient)
        return result

    def select(self, then: Term | float, otherwise: Term | float) -> Term:
        model = next(x for x in (then, otherwise) if isinstance(x, Term))
        choices = model.like(then).value, model.like(otherwise).value
        return self.beside(self.code.select(self.value, *choices))

    # Both keep NaN, and are one instruction: x86's min and max are these selections exactly.

    def at_most(self, limit: float) -> Term:
        if self.code.module.target.machine == "aarch64":
            return self.intrinsic("minimum", limit)
        return (self > limit).select(limit, self)

    def at_least(self, limit: float) -> Term:
        if self.code.module.target.machine == "aarch64":
            return self.intrinsic("maximum", limit)
        return (self < limit).select(limit, self)

    def is_nan(self) -> Term:
        return self.differs(self)

    def convert(self, opcode: str, dtype: str) -> Term:
        return self.beside(self.code.convert(opcode, self.value, dtype))

    def bits(self) -> Term:
        return self.convert("bitcast", _BITS[self.value.dtype])

    def as_float(self) -> Term:
        return self.convert("bitcast", _FLOATS[self.value.dtype])


# A number as the sum of two floats, the second far smaller: twice the precision.
Pair = tuple[Term, Term]


def exact_sum(a: Term, b: Term) -> Pair:
    """Knuth's two-sum."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(x: Term) -> Pair:
    scaled = x * (2**27 + 1 if x.is_double else 2**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def exact_product(a: Term, b: Term) -> Pair:
    """Dekker's product. The factors must be far from overflow."""
    product = a * b
    if a.code.module.target.has_fma:
        return product, a.intrinsic("fma", b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def pair_sum(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def pair_product(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, a[0].mul_add(b[1], a[1].mul_add(b[0], low))
