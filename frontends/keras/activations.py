"""Keras's activations. Layers, `keras.ops` and `tf.nn` all use these."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...graph import activations
from ...graph.builder import Builder
from ...graph.ir import Value
from ..tensorflow.ops.formulas import clamp, move_axis, square, take_along_last
from .architecture import Spec
from .registry import users_entry

if TYPE_CHECKING:
    from .layer import Layer

Axes = int | Sequence[int] | None


def axes_of(axis: Axes, rank: int) -> list[int]:
    """One axis, several or all, as a list."""
    if axis is None:
        return list(range(rank))
    return [int(each) for each in axis] if isinstance(axis, list | tuple) else [int(axis)]  # type: ignore[arg-type]


def relu(
    b: Builder,
    x: Value,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> Value:
    y = b.select(b.lt(threshold, x), x, 0) if threshold else activations.relu(b, x)
    if max_value is not None:
        y = clamp(b, y, 0, max_value) if threshold < 0 else b.minimum(y, max_value)
    if negative_slope:
        y = b.add(y, b.mul(b.minimum(b.sub(x, threshold), 0), negative_slope))
    return y


def leaky_relu(b: Builder, x: Value, negative_slope: float = 0.2) -> Value:
    return b.select(b.lt(0, x), x, b.mul(x, negative_slope))


def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    y = activations.elu(b, x)
    return y if alpha == 1 else b.select(b.lt(0, x), y, b.mul(y, alpha))


def gelu(b: Builder, x: Value, approximate: bool = False) -> Value:
    if not approximate:
        return b.mul(b.mul(x, 0.5), b.unary("erfc", b.mul(x, -math.sqrt(0.5))))
    inner = b.mul(b.add(x, b.mul(b.mul(square(b, x), x), 0.044715)), math.sqrt(2 / math.pi))
    return b.mul(b.mul(x, 0.5), b.add(b.unary("tanh", inner), 1))


def softmax(b: Builder, x: Value, axis: Axes = -1) -> Value:
    axes = axes_of(axis, x.rank)
    if axes in ([-1], [x.rank - 1]):
        return activations.softmax(b, x)
    powers = b.unary("exp", b.sub(x, b.reduce("max", x, axes, keepdims=True)))
    return b.div(powers, b.reduce("add", powers, axes, keepdims=True))


def log_softmax(b: Builder, x: Value, axis: int = -1) -> Value:
    return move_axis(b, activations.log_softmax(b, move_axis(b, x, axis, -1)), -1, axis)


def sparsemax(b: Builder, x: Value, axis: int = -1) -> Value:
    x = move_axis(b, x, axis, -1)
    ordered = take_along_last(b, x, b.argsort(x, descending=True))
    counts = b.add(b.iota(x.shape[-1], x.dtype), 1)
    # Of the shifts that would make the k largest sum to 1, the right one is the highest.
    shifts = b.div(b.sub(b.cumulate("add", ordered, -1), 1), counts)
    y = activations.relu(b, b.sub(x, b.reduce("max", shifts, [-1], keepdims=True)))
    return move_axis(b, y, -1, axis)


def glu(b: Builder, x: Value, axis: int = -1) -> Value:
    half = x.shape[axis] // 2
    b.require(x.shape[axis], "==", 2 * half, "a gated linear unit")
    gate = b.unary("sigmoid", b.slice_axis(x, axis, half, half))
    return b.mul(b.slice_axis(x, axis, 0, half), gate)


def hard_sigmoid(b: Builder, x: Value) -> Value:
    return b.div(activations.relu6(b, b.add(x, 3)), 6)


def _sparse_plus(b: Builder, x: Value) -> Value:
    return b.select(b.lt(x, 1), b.mul(square(b, activations.relu(b, b.add(x, 1))), 0.25), x)


def _silu(b: Builder, x: Value) -> Value:
    return b.mul(x, b.unary("sigmoid", x))


def _hard_silu(b: Builder, x: Value) -> Value:
    return b.mul(x, hard_sigmoid(b, x))


def _hard_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return b.select(b.lt(threshold, b.unary("abs", x)), x, 0)


def _threshold(b: Builder, x: Value, threshold: float, default_value: float) -> Value:
    return b.select(b.lt(threshold, x), x, default_value)


FORMULAS: dict[str, Callable[..., Value]] = {
    "celu": lambda b, x, alpha=1.0: b.mul(activations.elu(b, b.div(x, alpha)), alpha),
    "elu": elu,
    "exponential": lambda b, x: b.unary("exp", x),
    "gelu": gelu,
    "glu": glu,
    "hard_shrink": _hard_shrink,
    "hard_sigmoid": hard_sigmoid,
    "hard_silu": _hard_silu,
    "hard_swish": _hard_silu,
    "hard_tanh": lambda b, x: clamp(b, x, -1, 1),
    "leaky_relu": leaky_relu,
    "linear": lambda b, x: x,
    "log_sigmoid": lambda b, x: b.unary("neg", activations.softplus(b, b.unary("neg", x))),
    "log_softmax": log_softmax,
    "mish": lambda b, x: b.mul(x, b.unary("tanh", activations.softplus(b, x))),
    "relu": relu,
    "relu6": activations.relu6,
    "selu": activations.selu,
    "sigmoid": lambda b, x: b.unary("sigmoid", x),
    "silu": _silu,
    "soft_shrink": lambda b, x, threshold=0.5: b.sub(x, clamp(b, x, -threshold, threshold)),
    "softmax": softmax,
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "sparse_plus": _sparse_plus,
    "sparse_sigmoid": lambda b, x: clamp(b, b.mul(b.add(x, 1), 0.5), 0, 1),
    "sparsemax": sparsemax,
    "squareplus": lambda g, x, b=4: g.mul(g.add(x, g.unary("sqrt", g.add(square(g, x), b))), 0.5),
    "swish": _silu,
    "tanh": lambda b, x: b.unary("tanh", x),
    "tanh_shrink": lambda b, x: b.sub(x, b.unary("tanh", x)),
    "threshold": _threshold,
}
_BEFORE_GELU = re.compile(r"2\.[0-3]\.")
# The names under which Keras 2 writes functions of `tf.nn`.
_TENSORFLOW_NAMES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "exp": "exponential"}


def activation_name(given: Any) -> str:
    if isinstance(given, Spec):
        return given.class_name
    if isinstance(given, dict):
        given = given.get("config") if given.get("class_name") == "function" else "<lambda>"
    name = "linear" if given is None else str(given).rpartition(">")[2]
    return _TENSORFLOW_NAMES.get(name, name)


def _is_users(given: Any) -> bool:
    """Whether the file says that a function is not Keras's own, whatever its name."""
    if not isinstance(given, dict):
        return ">" in str(given)
    module = given.get("module")
    is_foreign = module not in (None, "builtins") and Spec("", "", {}, module).is_foreign
    return is_foreign or _is_users(str(given.get("config")))


def is_known(given: Any) -> bool:
    if isinstance(given, Spec) or users_entry(name := activation_name(given)):
        return True
    return name in FORMULAS and not _is_users(given)


def activate(layer: Layer, x: Value, key: str = "activation") -> Value:
    """Applies the activation that a key of the layer's config names. It may be a layer itself."""
    b, given = layer.b, layer.config.get(key)
    name = activation_name(given)
    if not isinstance(given, Spec) and users_entry(name):
        given = Spec(name, "", {"dtype": layer.dtype}, "")
    if isinstance(given, Spec):
        y: Value = layer.sublayer(key, given)(x)
        return y
    if name == "gelu" and _BEFORE_GELU.match(layer.tracer.model.version or ""):
        layer.refuse(
            "its gelu is a custom function, since this Keras had none, and may be the exact or the "
            "approximate one. Write it with cellmill.graph.register_layer (see docs/layers.md)"
        )
    if name == "hard_sigmoid" and layer.tracer.generation == 2:
        return clamp(b, b.add(b.mul(x, 0.2), 0.5), 0, 1)  # Keras 3 changed the slope
    return FORMULAS[name](b, x)
