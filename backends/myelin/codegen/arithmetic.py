"""The elementwise primitives on vectors. Nothing is contracted or reassociated."""

from __future__ import annotations

from ....graph import dtypes
from .. import mathlib
from ..writer import Function, Vector

_LIBRARY = {*mathlib.UNARY, *mathlib.BINARY}
_FLOAT_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _bits(dtype: str) -> int:
    return 1 if dtype == "bool" else dtypes.to_numpy(dtype).itemsize * 8


class Arithmetic(Function):
    """A function that can apply the graph language's elementwise primitives, by their names."""

    def apply(self, op: str, *operands: Vector) -> Vector:
        lanes = max(x.lanes for x in operands)
        operands = tuple(self.splat(x, lanes) for x in operands)
        if op == "select":
            return self.select(*operands)
        if operands[0].dtype not in dtypes.FLOATS:
            return (self._integer_unary if len(operands) == 1 else self._integer)(op, *operands)
        if op in _LIBRARY:
            return self.call(mathlib.function(self.module, op, operands[0].dtype, lanes), *operands)
        return (self._float_unary if len(operands) == 1 else self._float)(op, *operands)

    def _float_unary(self, op: str, x: Vector) -> Vector:
        if op == "neg":
            return self.negate(x)
        if op == "sign":
            zero = self.number(0, x)
            rest = self.select(self.apply("lt", x, zero), self.number(-1, x), x)
            return self.select(self.apply("lt", zero, x), self.number(1, x), rest)
        return self.call({"abs": "@llvm.fabs", "sqrt": "@llvm.sqrt"}[op], x)

    def _float(self, op: str, a: Vector, b: Vector) -> Vector:
        if op in _FLOAT_COMPARISONS:
            return self.instruction(f"fcmp {_FLOAT_COMPARISONS[op]}", a, b)
        if op not in ("max", "min"):
            return self.instruction("f" + op, a, b)
        if b.is_literal:
            a, b = b, a
        # This is one instruction on x86, and gives `b` if either is NaN.
        beats = self.instruction("fcmp ogt" if op == "max" else "fcmp olt", a, b)
        return self.select(self.instruction("fcmp uno", a, a), a, self.select(beats, a, b))

    def _integer_unary(self, op: str, x: Vector) -> Vector:
        if op == "not":
            return self.instruction("xor", x, self.number(-1, x))
        negated = self.instruction("sub", self.number(0, x), x)
        if op == "neg":
            return negated
        if op == "abs":
            return self.apply("max", x, negated) if x.dtype in dtypes.SIGNED else x
        capped = self.apply("min", x, self.number(1, x))
        return self.apply("max", capped, self.number(-1, x)) if x.dtype in dtypes.SIGNED else capped

    def _integer(self, op: str, a: Vector, b: Vector) -> Vector:
        sign = "s" if a.dtype in dtypes.SIGNED else "u"
        op = _ON_BOOLS.get(op, op) if a.dtype == "bool" else op
        if op in _FLOAT_COMPARISONS:
            return self.instruction(f"icmp {'' if op in ('eq', 'ne') else sign}{op}", a, b)
        if op in ("max", "min"):
            return self.call(f"@llvm.{sign}{op}", a, b)
        if op in ("shl", "shr"):
            count = self.apply("max", b, self.number(0, b))
            count = self.apply("min", count, self.number(_bits(b.dtype) - 1, b))
            shift = "shl" if op == "shl" else {"s": "ashr", "u": "lshr"}[sign]
            return self.instruction(shift, a, count)
        if op in ("div", "rem"):
            return self._divide(op, sign, a, b)
        return self.instruction(op, a, b)

    def _divide(self, op: str, sign: str, a: Vector, b: Vector) -> Vector:
        """The processor traps on a divisor of 0, and on -1 under the lowest integer."""
        zero, one = self.number(0, b), self.number(1, b)
        by_zero = self.apply("eq", b, zero)
        divisor = self.select(by_zero, one, b)
        if sign == "s":
            negates = self.apply("eq", b, self.number(-1, b))
            a = self.select(negates, self.apply("neg", a), a)
            divisor = self.select(negates, one, divisor)
        return self.select(by_zero, zero, self.instruction(sign + op, a, divisor))

    def cast(self, x: Vector, dtype: str) -> Vector:
        if x.dtype == dtype:
            return x
        if x.dtype in dtypes.HALVES or dtype in dtypes.HALVES:
            widens = x.dtype in dtypes.HALVES
            name, wider = (f"from_{x.dtype}", dtype) if widens else (f"to_{dtype}", x.dtype)
            return self.call(mathlib.function(self.module, name, wider, x.lanes), x, dtype=dtype)
        if dtype == "bool":
            return self.apply("ne", x, self.number(0, x))
        grows = _bits(dtype) - _bits(x.dtype)
        if x.dtype in dtypes.FLOATS:
            if dtype in dtypes.FLOATS:
                return self.convert("fpext" if grows > 0 else "fptrunc", x, dtype)
            if _bits(dtype) <= 16:
                return self._saturated(x, dtype)
            sign = "s" if dtype in dtypes.SIGNED else "u"
            return self.call(f"@llvm.fpto{sign}i.sat", x, dtype=dtype)
        signed = x.dtype in dtypes.SIGNED
        if dtype in dtypes.FLOATS:
            return self.convert("sitofp" if signed else "uitofp", x, dtype)
        if grows > 0:
            return self.convert("sext" if signed else "zext", x, dtype)
        return self.convert("trunc", x, dtype) if grows else x._replace(dtype=dtype)

    def _saturated(self, x: Vector, dtype: str) -> Vector:
        """A float as a small integer. On x86, LLVM's intrinsic would take one lane at a time."""
        low = -(1 << _bits(dtype) - 1) if dtype in dtypes.SIGNED else 0
        if low:
            x = self.select(self.instruction("fcmp ord", x, x), x, self.number(0, x))
        for test, limit in (("ogt", low), ("olt", low + (1 << _bits(dtype)) - 1)):
            bound = self.number(limit, x)
            x = self.select(self.instruction(f"fcmp {test}", x, bound), x, bound)
        return self.convert("trunc", self.convert("fptosi", x, "int32"), dtype)

    def bitcast(self, x: Vector, dtype: str) -> Vector:
        return (
            self.cast(x, dtype) if "bool" in (x.dtype, dtype) else self.convert("bitcast", x, dtype)
        )
