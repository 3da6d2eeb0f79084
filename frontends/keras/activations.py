"""Keras's activations. Layers, `keras.ops` and `tf.nn` all use these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.nn import activations
from ...graph.nn.arithmetic import clamp, square
from ...graph.nn.reductions import top_k
from ...graph.nn.shapes import move_axis
from .architecture import Spec
from .registry import users_entry
from .releases import Release, Rule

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
    return activations.leaky_relu(b, x, negative_slope)


def softmax(b: Builder, x: Value, axis: Axes = -1) -> Value:
    return activations.softmax(b, x, axes_of(axis, x.rank))


def log_softmax(b: Builder, x: Value, axis: Axes = -1) -> Value:
    return activations.log_softmax(b, x, axes_of(axis, x.rank))


def _sparse_plus(b: Builder, x: Value) -> Value:
    return b.select(b.lt(x, 1), b.mul(square(b, activations.relu(b, b.add(x, 1))), 0.25), x)


def _early_sparsemax(b: Builder, x: Value, axis: int = -1) -> Value:
    """Its threshold adds up the running totals of the largest values, and not those values."""
    x = move_axis(b, x, axis, -1)
    ordered, _ = top_k(b, x, x.shape[-1])
    totals, ranks = b.cumulate("add", ordered, -1), b.add(b.iota(x.shape[-1], x.dtype), 1)
    is_kept = b.lt(b.div(b.sub(totals, 1), ranks), ordered)
    total, count = (
        b.reduce("add", each, [-1], keepdims=True)
        for each in (b.select(is_kept, totals, 0), b.cast(is_kept, x.dtype))
    )
    return move_axis(b, activations.relu(b, b.sub(x, b.div(b.sub(total, 1), count))), -1, axis)


_BLOCKS = (
    "celu elu gelu glu hard_shrink hard_sigmoid hard_silu log_sigmoid mish relu6 selu sigmoid silu "
    "soft_shrink softplus softsign sparsemax tanh threshold"
)
# Their arguments have Keras's names.
FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: getattr(activations, name) for name in _BLOCKS.split()},
    "exponential": lambda b, x: b.unary("exp", x),
    "hard_swish": activations.hard_silu,
    "hard_tanh": lambda b, x: clamp(b, x, -1, 1),
    "leaky_relu": leaky_relu,
    "linear": lambda b, x: x,
    "log_softmax": log_softmax,
    "relu": relu,
    "softmax": softmax,
    "sparse_plus": _sparse_plus,
    "sparse_sigmoid": lambda b, x: activations.hard_sigmoid(b, x, 0.5),
    "squareplus": lambda g, x, b=4: g.mul(g.add(x, g.unary("sqrt", g.add(square(g, x), b))), 0.5),
    "swish": activations.silu,
    "tanh_shrink": lambda b, x: b.sub(x, b.unary("tanh", x)),
}
# The releases in which Keras or `tf.nn` has a function. In any other, the name is a user's.
_RELEASES = {
    "gelu": "2.4..",
    "mish": "2.12..",
    **dict.fromkeys(("hard_silu", "hard_swish"), "3"),
    **dict.fromkeys(("celu", "glu", "hard_shrink", "hard_tanh", "tanh_shrink"), "3.7.."),
    **dict.fromkeys(("soft_shrink", "sparse_plus", "sparsemax", "squareplus"), "3.7.."),
    **dict.fromkeys(("sparse_sigmoid", "threshold"), "3.8.."),
}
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


def is_known(given: Any, release: Release) -> bool:
    if isinstance(given, Spec) or users_entry(name := activation_name(given)):
        return True
    return (
        name in FORMULAS and not _is_users(given) and release.is_among(_RELEASES.get(name, "2.."))
    )


def formula_of(layer: Layer, name: str) -> Callable[..., Value]:
    """What an activation computes in the release that saved the file."""
    if name == "hard_sigmoid" and layer.follows(Rule.GENTLE_HARD_SIGMOID):
        return lambda b, x: activations.hard_sigmoid(b, x, 0.2)
    if name == "sparsemax" and layer.follows(Rule.SPARSEMAX_ADDS_TOTALS):
        return _early_sparsemax
    return FORMULAS[name]


def activate(layer: Layer, x: Value, key: str = "activation") -> Value:
    """Applies the activation that a key of the layer's config names. It may be a layer itself."""
    b, given = layer.b, layer.config.get(key)
    name = activation_name(given)
    if not isinstance(given, Spec) and users_entry(name):
        given = Spec(name, "", {"dtype": layer.dtype}, "")
    if isinstance(given, Spec):
        y: Value = layer.sublayer(key, given)(x)
        return y
    if name == "gelu" and isinstance(given, dict) and ".ops" in str(given.get("module")):
        return activations.gelu(b, x, approximate=str(given["module"]).startswith("keras"))
    return formula_of(layer, name)(b, x)
