"""Writes LLVM IR with Python's operators, so that the maths library reads as formulas.

No instruction carries a fast-math flag: the formulas depend on each rounding as written.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..targets import Target

WIDTHS = {"half": 16, "float": 32, "double": 64}


def type_text(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix(element: str, lanes: int) -> str:
    """A type as the names of LLVM's intrinsics spell it."""
    scalar = f"f{WIDTHS[element]}" if element in WIDTHS else element
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def byte_array(data: bytes) -> str:
    """The type and contents of a constant."""
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'


def rounded(number: float, element: str) -> float:
    return struct.unpack("f", struct.pack("f", number))[0] if element == "float" else number


class Body:
    """The instructions of one function. All its values have the same number of lanes."""

    def __init__(
        self, target: Target, lanes: int, symbol: str, request: Callable[[str, int], str]
    ) -> None:
        """`request(name, lanes)` gives the symbol of another float64 function of the library."""
        self.target, self.lanes, self.request = target, lanes, request
        self._symbol = symbol
        self.lines: list[str] = []
        self.tables: list[str] = []
        self.block = self.label("entry")

    def label(self, name: str) -> str:
        self.lines.append(f"{name}:")
        self.block = name
        return name

    def emit(self, element: str, instruction: str) -> Term:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return Term(self, element, name)

    def constant(self, element: str, number: float) -> Term:
        if element in WIDTHS:
            text = "0x" + struct.pack(">d", rounded(number, element)).hex()
        else:
            text = str(int(number))
        return Term(self, element, text if self.lanes == 1 else f"splat ({element} {text})")

    def table(self, data: bytes) -> str:
        name = f"{self._symbol}.table{len(self.tables)}"
        self.tables.append(f"{name} = private constant {byte_array(data)}")
        return name

    def call(self, symbol: str, *operands: Term) -> Term:
        first = operands[0]
        return self.emit(
            first.element, f"call {first.type} {symbol}({', '.join(map(str, operands))})"
        )

    def each_lane(self, symbol: str, *operands: Term) -> Term:
        """Applies a scalar function to one lane after another."""
        if self.lanes == 1:
            return self.call(symbol, *operands)
        element = operands[0].element
        result = Term(self, element, "poison")
        for lane in range(self.lanes):
            scalars = [self.emit(element, f"extractelement {x}, i32 {lane}") for x in operands]
            arguments = ", ".join(f"{element} {scalar.name}" for scalar in scalars)
            value = self.emit(element, f"call {element} {symbol}({arguments})")
            inserted = f"insertelement {result}, {element} {value.name}, i32 {lane}"
            result = self.emit(element, inserted)
        return result

    def rarely(self, condition: Term, special: Callable[[], Term], usual: Term) -> Term:
        """`special()` in the lanes that need it. It runs only if one does."""
        start, name = self.block, f"rare{len(self.lines)}"
        mask = self.emit("i1", f"bitcast {condition} to i{self.lanes}")
        needed = self.emit("i1", f"icmp ne i{self.lanes} {mask.name}, 0")
        self.lines.append(f"  br i1 {needed.name}, label %{name}, label %{name}.end")
        self.label(name)
        mended, end = condition.select(special(), usual), self.block
        self.lines.append(f"  br label %{name}.end")
        self.label(f"{name}.end")
        choices = f"[{usual.name}, %{start}], [{mended.name}, %{end}]"
        return self.emit(usual.element, f"phi {usual.type} {choices}")


def _operator(on_floats: str, on_integers: str) -> Callable[[Term, Term | float], Term]:
    def apply(left: Term, right: Term | float) -> Term:
        opcode = on_floats if left.element in WIDTHS else on_integers
        element = "i1" if "cmp" in opcode else left.element
        return left.body.emit(element, f"{opcode} {left}, {left.like(right).name}")

    return apply


@dataclass(frozen=True, eq=False)
class Term:
    """A value. Integers compare and shift as unsigned. With NaN, only `differs` is true."""

    body: Body
    element: str
    name: str

    @property
    def type(self) -> str:
        return type_text(self.element, self.body.lanes)

    @property
    def is_double(self) -> bool:
        return self.element == "double"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else self.body.constant(self.element, other)

    __add__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "udiv")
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
        return self.body.emit(self.element, f"fneg {self}")

    def __abs__(self) -> Term:
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: Term | float) -> Term:
        symbol = f"@llvm.{name}.{suffix(self.element, self.body.lanes)}"
        return self.body.call(symbol, self, *map(self.like, others))

    def mul_add(self, factor: Term | float, addend: Term | float) -> Term:
        """One rounding where the target has FMA, and two elsewhere."""
        return self.intrinsic("fmuladd", factor, addend)

    def with_sign_of(self, other: Term) -> Term:
        return self.intrinsic("copysign", other)

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """The constant comes first."""
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.mul_add(self, coefficient)
        return result

    def select(self, then: Term | float, otherwise: Term | float) -> Term:
        model = next(x for x in (then, otherwise) if isinstance(x, Term))
        choices = f"{model.like(then)}, {model.like(otherwise)}"
        return self.body.emit(model.element, f"select {self}, {choices}")

    # Both keep NaN, and are one instruction: x86's min and max are these selections exactly.

    def at_most(self, limit: float) -> Term:
        if self.body.target.machine == "aarch64":
            return self.intrinsic("minimum", limit)
        return (self > limit).select(limit, self)

    def at_least(self, limit: float) -> Term:
        if self.body.target.machine == "aarch64":
            return self.intrinsic("maximum", limit)
        return (self < limit).select(limit, self)

    def is_nan(self) -> Term:
        return self.differs(self)

    def has_sign_bit(self) -> Term:
        return self.bits() > (1 << WIDTHS[self.element] - 1) - 1

    def convert(self, opcode: str, element: str) -> Term:
        return self.body.emit(element, f"{opcode} {self} to {type_text(element, self.body.lanes)}")

    def bits(self) -> Term:
        return self.convert("bitcast", f"i{WIDTHS[self.element]}")

    def as_float(self) -> Term:
        return self.convert(
            "bitcast", {"i16": "half", "i32": "float", "i64": "double"}[self.element]
        )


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
    if a.body.target.has_fma:
        return product, a.intrinsic("fma", b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def pair_sum(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def pair_product(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, a[0].mul_add(b[1], a[1].mul_add(b[0], low))
