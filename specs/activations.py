"""The nonlinearities of `tf.nn`, with their default arguments."""

from __future__ import annotations

from collections.abc import Callable

from ..base.errors import ModelError
from ..graph import activations
from ..graph.builder import Builder
from ..graph.ir import Value
from .faults import unknown

Activation = Callable[[Builder, Value], Value]


def _swish(b: Builder, x: Value) -> Value:
    return b.mul(x, b.unary("sigmoid", x))


def _gelu(b: Builder, x: Value) -> Value:
    return b.mul(b.mul(x, 0.5), b.add(b.unary("erf", b.mul(x, 0.5**0.5)), 1.0))


ACTIVATIONS: dict[str, Activation] = {
    "relu": activations.relu,
    "relu6": activations.relu6,
    "leaky_relu": lambda b, x: b.maximum(x, b.mul(x, 0.2)),
    "elu": activations.elu,
    "selu": activations.selu,
    "tanh": lambda b, x: b.unary("tanh", x),
    "sigmoid": lambda b, x: b.unary("sigmoid", x),
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "swish": _swish,
    "silu": _swish,
    "gelu": _gelu,
    "softmax": activations.softmax,
    "log_softmax": activations.log_softmax,
}


def activation_named(name: str) -> Activation:
    if name.lower() not in ACTIVATIONS:
        raise ModelError(unknown("nonlinearity", name, ACTIVATIONS))
    return ACTIVATIONS[name.lower()]
