"""Myelin's maths library, as LLVM IR for any number of lanes. It stands in for libm.

Results are within a few units in the last place over the whole range, denormals included unless
the processor flushes them, and treat NaN, infinities and signed zeros as C does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..writer import Function, Module, Vector
from . import exp, half, trig
from .terms import Term

UNARY = frozenset(
    {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc", "sin", "cos"}
    | {"floor", "ceil", "round"}
)
BINARY = frozenset({"pow", "atan2", "rem"})


def _each_lane(name: str, *operands: Term) -> Term:
    """Applies a scalar function of the library to one lane after another."""
    code, lanes = operands[0].code, range(operands[0].value.lanes)
    symbol = function(code.module, name, "float64", 1)
    results = [code.call(symbol, *(code.lane(x.value, lane) for x in operands)) for lane in lanes]
    return Term(code, code.assemble(results))


_FORMULAS: dict[str, Callable[..., Term]] = {
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("roundeven"),
    "exp": exp.exp,
    "expm1": exp.expm1,
    "log": exp.log,
    "log1p": exp.log1p,
    "tanh": exp.tanh,
    "sigmoid": exp.sigmoid,
    "erf": exp.erf,
    "erfc": exp.erfc,
    "pow": exp.power,
    "sin": partial(trig.sin, far=partial(_each_lane, "far_sin")),
    "cos": partial(trig.cos, far=partial(_each_lane, "far_cos")),
    "atan2": trig.atan2,
    "rem": partial(_each_lane, "scalar_rem"),
    "from_float16": half.from_float16,
    "from_bfloat16": half.from_bfloat16,
    "to_float16": half.to_float16,
    "to_bfloat16": half.to_bfloat16,
    # The library's own scalar helpers.
    "far_sin": partial(trig.far_sine, shift=0),
    "far_cos": partial(trig.far_sine, shift=1),
    "scalar_rem": trig.scalar_rem,
}
_THROUGH_DOUBLE = {"sin", "cos", "atan2", "rem"}
# A call costs the caller its vector registers, which only a long function makes up for.
_LONGEST_INLINED = 45


def function(module: Module, name: str, dtype: str, lanes: int) -> str:
    """Adds a function to the module if it is new, and gives its symbol.

    One lane is a scalar. For a conversion, `dtype` is the wider type.
    """
    symbol = f"@math.{name}.{f'v{lanes}' * (lanes > 1)}f{dtype.removeprefix('float')}"
    if symbol in module.library:
        return symbol
    code, given = Function(module), "uint16" if name.startswith("from_") else dtype
    count = 2 if name.removeprefix("scalar_") in BINARY else 1
    operands = [Term(code, Vector(f"%x{index}", given, lanes)) for index in range(count)]
    if dtype == "float32" and name in _THROUGH_DOUBLE:
        wide = [x.convert("fpext", "float64") for x in operands]
        result = _FORMULAS[name](*wide).convert("fptrunc", "float32").value
    else:
        result = _FORMULAS[name](*operands).value
    header = f"{result.type} {symbol}({', '.join(str(x.value) for x in operands)})"
    inlining = "alwaysinline" if code.length < _LONGEST_INLINED else "noinline"
    body = code.body(f"ret {result}")
    module.library[symbol] = f"define internal {header} nounwind {inlining} {body}"
    return symbol
