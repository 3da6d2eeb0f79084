"""Adds the dot products of small groups of integers to int32 sums, in each target's instructions.

A group fills a 32-bit word: four uint8 or two int16 of the left operand. No instruction here can
saturate, so every target gives the same sums. On x86 without VNNI, bytes are widened first, unless
`passes.narrowing` has proved that no weight exceeds 64. Where their packing has also found
`recipes.has_headroom`, several words share one int16 sum, which is a third faster.
"""

from __future__ import annotations

from ..writer import Function, Vector, llvm_type

_X86 = {4: "sse2", 8: "avx2", 16: "avx512"}


def _view(code: Function, x: Vector, dtype: str, lanes: int) -> Vector:
    kind = llvm_type(dtype, lanes)
    return x if x.type == kind else Vector(code.pure(f"bitcast {x} to {kind}"), dtype, lanes)


def _intrinsic(code: Function, name: str, result: Vector, *operands: Vector) -> Vector:
    """Declared, so that an LLVM in which its operands have other types upgrades the call."""
    types = ", ".join(x.type for x in operands)
    code.module.library[name] = f"declare {result.type} @llvm.{name}({types})"
    arguments = ", ".join(map(str, operands))
    return result._replace(name=code.pure(f"call {result.type} @llvm.{name}({arguments})"))


def _pairs_on_x86(code: Function, sums: Vector, a: Vector, b: Vector) -> Vector:
    name = "pmaddw.d.512" if sums.lanes == 16 else "pmadd.wd"
    products = _intrinsic(code, f"x86.{_X86[sums.lanes]}.{name}", sums, a, b)
    return code.instruction("add", sums, products)  # with VNNI, LLVM makes one instruction of both


def sums_in_int16(code: Function, group: int) -> bool:
    """Whether products of bytes pass through int16, so that a chain can save instructions."""
    target = code.module.target
    return group == 4 and not target.has_dot and target.machine != "aarch64"


def add_pairs(code: Function, total: Vector | None, left: Vector, right: Vector) -> Vector:
    """Adds the products of two words of bytes, two at a time, to sums in int16."""
    lanes = left.lanes
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[lanes]
    a, b = (_view(code, x, "int8", 4 * lanes) for x in (left, right))
    pairs = _intrinsic(code, f"x86.{name}", Vector("", "int16", 2 * lanes), a, b)
    return code.instruction("add", total, pairs) if total else pairs


def add_widened(code: Function, sums: Vector, pairs: Vector) -> Vector:
    return _pairs_on_x86(code, sums, pairs, code.number(1, pairs))


def add_split(code: Function, sums: Vector, left: Vector, right: Vector) -> Vector:
    """Adds the products of the even bytes of two words, and then of the odd ones, as int16."""
    a, b = (_view(code, x, "int16", 2 * sums.lanes) for x in (left, right))
    eight = code.number(8, a)
    for x, w in ([code.instruction("shl", each, eight) for each in (a, b)], (a, b)):
        x, w = code.instruction("lshr", x, eight), code.instruction("ashr", w, eight)
        sums = _pairs_on_x86(code, sums, x, w)
    return sums


def _on_x86(code: Function, group: int, sums: Vector, left: Vector, right: Vector) -> Vector:
    if group == 2:
        a, b = (_view(code, x, "int16", 2 * sums.lanes) for x in (left, right))
        return _pairs_on_x86(code, sums, a, b)
    if sums_in_int16(code, group):
        return add_widened(code, sums, add_pairs(code, None, left, right))
    return _intrinsic(code, f"x86.avx512.vpdpbusd.{32 * sums.lanes}", sums, sums, left, right)


def subtracts_128(code: Function, group: int) -> bool:
    """Whether `add_dots` takes 128 from each left byte, as NEON multiplies only like signs."""
    target = code.module.target
    return group == 4 and target.has_dot and target.machine == "aarch64"


def _on_arm(code: Function, group: int, sums: Vector, left: Vector, right: Vector) -> Vector:
    count = group * sums.lanes
    a, b = (_view(code, x, "int16" if group == 2 else "int8", count) for x in (left, right))
    if subtracts_128(code, group):
        signed = code.instruction("xor", a, code.number(-128, a))
        return _intrinsic(code, "aarch64.neon.sdot.v4i32.v16i8", sums, sums, signed, b)
    for place in range(group):
        x, w = (code.shuffle(each, each, range(place, count, group)) for each in (a, b))
        x = code.convert("sext" if group == 2 else "zext", x, "int32")
        product = code.instruction("mul", x, code.convert("sext", w, "int32"))
        sums = code.instruction("add", sums, product)
    return sums


def as_words(code: Function, weights: Vector) -> Vector:
    """Packed weights as groups of 32 bits. Those stored as pairs of bytes become pairs of int16."""
    if weights.dtype == "int32":
        return weights
    wide = code.convert("sext", _view(code, weights, "int8", 2 * weights.lanes), "int16")
    return _view(code, wide, "int32", weights.lanes)


def add_dots(code: Function, group: int, sums: Vector, left: Vector, right: Vector) -> Vector:
    """All three are int32 vectors of one register."""
    on_arm = code.module.target.machine == "aarch64"
    return (_on_arm if on_arm else _on_x86)(code, group, sums, left, right)
