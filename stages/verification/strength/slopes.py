"""How far each elementwise primitive's result moves when one operand does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

# Each takes the result and then the operands. There is one for each operand.
Slope = Callable[..., Any]


def _one(*_: Any) -> float:
    return 1.0


def _minus_one(*_: Any) -> float:
    return -1.0


def _bell(x: Any) -> Any:
    return np.exp(-x * x) * (2 / math.sqrt(math.pi))


SLOPES: dict[str, tuple[Slope, ...]] = {
    # Steps that are many and small act as a ramp does.
    **dict.fromkeys(("floor", "ceil", "round", "cast", "not"), (_one,)),
    **dict.fromkeys(("add", "or", "xor", "eq", "ne"), (_one, _one)),
    **dict.fromkeys(("rem", "shl", "shr"), (_one, lambda *_: 0.0)),
    "neg": (_minus_one,),
    "sub": (_one, _minus_one),
    "abs": (lambda y, x: np.sign(x),),
    "sqrt": (lambda y, x: 0.5 / y,),
    "exp": (lambda y, x: y,),
    "expm1": (lambda y, x: y + 1,),
    "log": (lambda y, x: 1 / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "tanh": (lambda y, x: 1 - y * y,),
    "sigmoid": (lambda y, x: y * (1 - y),),
    "erf": (lambda y, x: _bell(x),),
    "erfc": (lambda y, x: -_bell(x),),
    "sin": (lambda y, x: np.cos(x),),
    "cos": (lambda y, x: -np.sin(x),),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "and": (lambda y, a, b: b != 0, lambda y, a, b: a != 0),
    "div": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "max": (lambda y, a, b: a >= b, lambda y, a, b: a < b),
    "min": (lambda y, a, b: a <= b, lambda y, a, b: a > b),
    "pow": (lambda y, a, b: b * y / a, lambda y, a, b: y * np.log(np.abs(a))),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "select": (lambda y, c, a, b: a - b, lambda y, c, a, b: c, lambda y, c, a, b: 1 - c),
}

_FLAT = 0.01  # a sigmoid is this flat beyond 4.6


def unsaturated(op: str, slope: Any) -> Any:
    """The slope, with zero where the unit is saturated and so makes any error look small."""
    if op in ("sigmoid", "tanh"):
        return slope * (slope >= _FLAT)
    if op == "exp" and slope.ndim:  # the losers of a softmax
        return slope * (slope >= _FLAT * slope.max(-1, keepdims=True))
    return slope
