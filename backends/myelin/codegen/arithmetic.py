"""The elementwise primitives on vectors. Nothing is contracted or reassociated."""

from __future__ import annotations

import math
import struct

import numpy as np

from ....graph import dtypes
from .. import mathlib
from ..schedule.expressions import Constant, constant
from .writer import SCALARS, Function, Vector, llvm_type

_LIBRARY = {*mathlib.UNARY, *mathlib.BINARY}
_FLOAT_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _bits(dtype: str) -> int:
    return 1 if dtype == "bool" else dtypes.to_numpy(dtype).itemsize * 8


def literal(value: Constant) -> Vector:
    bits = int.from_bytes(value.data, "little", signed=True)
    text = str(bits)
    if value.dtype == "bool":
        text = "true" if bits else "false"
    elif value.dtype in ("float32", "float64"):
        number = np.frombuffer(value.data, value.dtype).item()
        # A float is written as the double that equals it, and a NaN's payload would not survive.
        text = "0x" + struct.pack(">d", number).hex()
        if math.isnan(number):
            text = f"bitcast (i{_bits(value.dtype)} {bits} to {SCALARS[value.dtype]})"
    return Vector(text, value.dtype, 1)


class Arithmetic(Function):
    def __init__(self, library: mathlib.MathLibrary) -> None:
        super().__init__()
        self._library = library

    def number(self, value: float, like: Vector) -> Vector:
        return self.splat(literal(constant(value, like.dtype)), like.lanes)

    def instruction(self, name: str, a: Vector, b: Vector, dtype: str | None = None) -> Vector:
        return Vector(self.pure(f"{name} {a}, {b.name}"), dtype or a.dtype, a.lanes)

    def call(self, function: str, *operands: Vector, dtype: str | None = None) -> Vector:
        dtype, lanes = dtype or operands[0].dtype, operands[0].lanes
        arguments = ", ".join(map(str, operands))
        name = self.pure(f"call {llvm_type(dtype, lanes)} {function}({arguments})")
        return Vector(name, dtype, lanes)

    def convert(self, name: str, x: Vector, dtype: str) -> Vector:
        return Vector(self.pure(f"{name} {x} to {llvm_type(dtype, x.lanes)}"), dtype, x.lanes)

    def select(self, condition: Vector, a: Vector, b: Vector) -> Vector:
        return a._replace(name=self.pure(f"select {condition}, {a}, {b}"))

    def apply(self, op: str, *operands: Vector) -> Vector:
        lanes = max(x.lanes for x in operands)
        operands = tuple(self.splat(x, lanes) for x in operands)
        if op == "select":
            return self.select(*operands)
        if operands[0].dtype not in dtypes.FLOATS:
            return (self._integer_unary if len(operands) == 1 else self._integer)(op, *operands)
        if op in _LIBRARY:
            return self.call(self._library.function(op, operands[0].dtype, lanes), *operands)
        return (self._float_unary if len(operands) == 1 else self._float)(op, *operands)

    def _float_unary(self, op: str, x: Vector) -> Vector:
        if op == "neg":
            return x._replace(name=self.pure(f"fneg {x}"))
        if op == "sign":
            zero = self.number(0, x)
            rest = self.select(self.apply("lt", x, zero), self.number(-1, x), x)
            return self.select(self.apply("lt", zero, x), self.number(1, x), rest)
        return self.call({"abs": "@llvm.fabs", "sqrt": "@llvm.sqrt"}[op], x)

    def _float(self, op: str, a: Vector, b: Vector) -> Vector:
        if op in _FLOAT_COMPARISONS:
            return self.instruction(f"fcmp {_FLOAT_COMPARISONS[op]}", a, b, "bool")
        if op not in ("max", "min"):
            return self.instruction("f" + op, a, b)
        if b.is_literal:
            a, b = b, a
        # This is one instruction on x86, and gives `b` if either is NaN.
        beats = self.instruction("fcmp ogt" if op == "max" else "fcmp olt", a, b, "bool")
        return self.select(self.instruction("fcmp uno", a, a, "bool"), a, self.select(beats, a, b))

    def _integer_unary(self, op: str, x: Vector) -> Vector:
        if op == "not":
            return self.instruction("xor", x, self.splat(Vector("-1", x.dtype, 1), x.lanes))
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
            return self.instruction(f"icmp {'' if op in ('eq', 'ne') else sign}{op}", a, b, "bool")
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
            a, divisor = (
                self.select(negates, self.apply("neg", a), a),
                self.select(negates, one, divisor),
            )
        return self.select(by_zero, zero, self.instruction(sign + op, a, divisor))

    def cast(self, x: Vector, dtype: str) -> Vector:
        if x.dtype == dtype:
            return x
        if x.dtype in dtypes.HALVES:
            return self.call(
                self._library.function(f"from_{x.dtype}", dtype, x.lanes), x, dtype=dtype
            )
        if dtype in dtypes.HALVES:
            return self.call(
                self._library.function(f"to_{dtype}", x.dtype, x.lanes), x, dtype=dtype
            )
        if dtype == "bool":
            return self.apply("ne", x, self.number(0, x))
        grows = _bits(dtype) - _bits(x.dtype)
        if x.dtype in dtypes.FLOATS:
            if dtype in dtypes.FLOATS:
                return self.convert("fpext" if grows > 0 else "fptrunc", x, dtype)
            return self.call(
                f"@llvm.fpto{'s' if dtype in dtypes.SIGNED else 'u'}i.sat", x, dtype=dtype
            )
        signed = x.dtype in dtypes.SIGNED
        if dtype in dtypes.FLOATS:
            return self.convert("sitofp" if signed else "uitofp", x, dtype)
        if grows > 0:
            return self.convert("sext" if signed else "zext", x, dtype)
        return self.convert("trunc", x, dtype) if grows else x._replace(dtype=dtype)

    def bitcast(self, x: Vector, dtype: str) -> Vector:
        return (
            self.cast(x, dtype) if "bool" in (x.dtype, dtype) else self.convert("bitcast", x, dtype)
        )
