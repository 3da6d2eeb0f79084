"""The table of Keras layers: what converts each, and the config keys that it knows."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, TypeVar

from ..tensorflow.registry import OneOf
from . import functions, layers
from .architecture import Spec

# It takes a `Layer`, and then what the layer's `call` takes in Keras.
Handler: TypeAlias = Callable[..., Any]
_Decorated = TypeVar("_Decorated", bound=Handler)

# Keys of any layer, which the tracer reads or which matter only in training.
_COMMON_KEYS = frozenset(
    {"name", "trainable", "dtype", "seed", "rng_type", "dynamic"}
    | {"batch_input_shape", "input_shape", "input_dtype", "build_input_shape"}
)
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")


@dataclass(frozen=True)
class Entry:
    handler: Handler
    keys: frozenset[str]
    defaults: Mapping[str, Any]
    choices: Mapping[str, tuple[Any, ...]]

    def unsupported(self, config: Mapping[str, Any]) -> list[str]:
        return [
            f"the config key {key} = {value!r:.60} is not supported"
            for key, value in config.items()
            if key not in _COMMON_KEYS and not key.endswith(_TRAINING_SUFFIXES)
            if key not in self.keys or (key in self.choices and value not in self.choices[key])
        ]


_BUILT_IN: dict[str, Entry] = {}
_USERS: dict[str, Entry] = {}


def register_layer(
    names: str, keys: str = "", /, **defaults: Any
) -> Callable[[_Decorated], _Decorated]:
    """Registers a function that converts the layer classes in `names`, which spaces separate.

    `keys` lists the config keys without a default. The others are given as keywords, each with its
    default or a `OneOf`. A layer with any other key is refused. The name of a custom activation
    may stand among `names`, and so may `Lambda:NAME` for the Lambda layer called NAME.
    """
    choices = {key: v.choices for key, v in defaults.items() if isinstance(v, OneOf)}
    values = defaults | {key: allowed[0] for key, allowed in choices.items()}
    known = frozenset([*keys.split(), *defaults])

    def register(handler: _Decorated) -> _Decorated:
        is_built_in = getattr(handler, "__module__", "").startswith(f"{__package__}.")
        table = _BUILT_IN if is_built_in else _USERS
        for name in names.split():
            if name in table:
                raise ValueError(f"the layer {name!r} is already registered")
            table[name] = Entry(handler, known, values, choices)
        return handler

    return register


@cache
def built_in() -> Mapping[str, Entry]:
    """Layers by class, and functions as `tf.NAME` or `ops.CLASS`."""
    for package in (layers, functions):
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    return _BUILT_IN


def users_entry(name: str) -> Entry | None:
    return _USERS.get(name)


def table_name(spec: Spec) -> str:
    """The name under which a layer, or the function that it stands for, is registered."""
    if spec.is_foreign:
        return spec.class_name
    if spec.class_name == "Lambda":
        return f"Lambda:{spec.name}"
    if spec.class_name in ("TFOpLambda", "SlicingOpLambda"):
        return f"tf.{spec.config.get('function')}"
    if spec.module is None:
        is_op = bool(spec.calls) and "trainable" not in spec.config
        is_op = is_op and f"ops.{spec.class_name}" in built_in()
    else:
        is_op = ".ops" in spec.module or spec.module.endswith((".activations", ".keras_tensor"))
    return f"ops.{spec.class_name}" if is_op else spec.class_name


def is_function(name: str) -> bool:
    return name.startswith(("tf.", "ops.", "Lambda:"))


def entry_of(spec: Spec) -> Entry | None:
    """A user's class may be named like one of Keras's. Only `.keras` files tell them apart."""
    name = table_name(spec)
    if spec.is_foreign:
        return _USERS.get(name)
    if spec.module is None and name in _USERS:
        return _USERS[name]
    return built_in().get(name) or _USERS.get(name)
