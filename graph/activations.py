"""The nonlinearities that TensorFlow's ops and DRAGNN's units share, in primitives."""

from __future__ import annotations

from .builder import Builder
from .ir import Value

_SELU_SCALE = 1.0507009873554805
_SELU_SCALE_ALPHA = 1.7580993408473768


def relu(b: Builder, x: Value) -> Value:
    return b.maximum(x, 0)


def relu6(b: Builder, x: Value) -> Value:
    return b.minimum(relu(b, x), 6)


def elu(b: Builder, x: Value) -> Value:
    return b.select(b.lt(x, 0), b.unary("expm1", x), x)


def selu(b: Builder, x: Value) -> Value:
    negative = b.mul(b.unary("expm1", x), _SELU_SCALE_ALPHA)
    return b.select(b.lt(x, 0), negative, b.mul(x, _SELU_SCALE))


def softplus(b: Builder, x: Value) -> Value:
    small = b.unary("exp", b.unary("neg", b.unary("abs", x)))
    return b.add(relu(b, x), b.unary("log1p", small))


def softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.unary("abs", x), 1))


def _below_peak(b: Builder, x: Value) -> Value:
    return b.sub(x, b.reduce("max", x, [-1], keepdims=True))


def softmax(b: Builder, x: Value) -> Value:
    powers = b.unary("exp", _below_peak(b, x))
    return b.div(powers, b.reduce("add", powers, [-1], keepdims=True))


def log_softmax(b: Builder, x: Value) -> Value:
    shifted = _below_peak(b, x)
    total = b.reduce("add", b.unary("exp", shifted), [-1], keepdims=True)
    return b.sub(shifted, b.unary("log", total))
