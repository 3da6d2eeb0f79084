"""Myelin's maths library, as LLVM IR for any number of lanes. It stands in for libm.

Results are within a few units in the last place over the whole range, denormals included, and
treat NaN, infinities and signed zeros as C does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..targets import Target
from . import exp, half, trig
from .ir import Body, Term, suffix, type_text

UNARY = frozenset(
    {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc", "sin", "cos"}
    | {"floor", "ceil", "round"}
)
BINARY = frozenset({"pow", "atan2", "rem"})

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
    "sin": trig.sin,
    "cos": trig.cos,
    "atan2": trig.atan2,
    "rem": trig.rem,
    "from_float16": half.from_float16,
    "from_bfloat16": half.from_bfloat16,
    "to_float16": half.to_float16,
    "to_bfloat16": half.to_bfloat16,
    # The library's own scalar helpers.
    "far_sin": partial(trig.far_sine, shift=0),
    "far_cos": partial(trig.far_sine, shift=1),
    "scalar_rem": trig.scalar_rem,
}
_ELEMENTS = {"float32": "float", "float64": "double"}
_THROUGH_DOUBLE = {"sin", "cos", "atan2", "rem"}
# A call costs the caller its vector registers, which only a long function makes up for.
_LONGEST_INLINED = 45


class MathLibrary:
    """Collects the functions that one module calls."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._definitions: dict[str, str] = {}

    def function(self, name: str, dtype: str, lanes: int) -> str:
        """The symbol to call. One lane is a scalar. Conversions name their wider type."""
        element = _ELEMENTS[dtype]
        symbol = f"@math.{name}.{suffix(element, lanes)}"
        if symbol not in self._definitions:
            self._definitions[symbol] = self._define(symbol, name, element, lanes)
        return symbol

    def text(self) -> str:
        return "".join(self._definitions[symbol] for symbol in sorted(self._definitions))

    def _in_double(self, name: str, lanes: int) -> str:
        return self.function(name, "float64", lanes)

    def _define(self, symbol: str, name: str, element: str, lanes: int) -> str:
        body = Body(self._target, lanes, symbol, self._in_double)
        given = "i16" if name.startswith("from_") else element
        count = 2 if name.removeprefix("scalar_") in BINARY else 1
        operands = [Term(body, given, f"%x{index}") for index in range(count)]
        if element == "float" and name in _THROUGH_DOUBLE:
            wide = [x.convert("fpext", "double") for x in operands]
            result = _FORMULAS[name](*wide).convert("fptrunc", "float")
        else:
            result = _FORMULAS[name](*operands)
        inlining = "alwaysinline" if len(body.lines) <= _LONGEST_INLINED else "noinline"
        header = f"{type_text(result.element, lanes)} {symbol}({', '.join(map(str, operands))})"
        lines = [f"define internal {header} nounwind {inlining} {{", *body.lines]
        return "\n".join(["", *body.tables, *lines, f"  ret {result}", "}", ""])
