"""The table of Keras layers: what converts each, and the config keys that it knows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeAlias, TypeVar

from ..entries import Entry, import_modules
from . import functions, layers
from .architecture import Spec

# It takes a `Layer`, and then what the layer's `call` takes in Keras.
Handler: TypeAlias = Callable[..., Any]
_Decorated = TypeVar("_Decorated", bound=Handler)

_BUILT_IN: dict[str, Entry[Any]] = {}
_USERS: dict[str, Entry[Any]] = {}


def register_layer(
    names: str, keys: str = "", /, **defaults: Any
) -> Callable[[_Decorated], _Decorated]:
    """Registers a function that converts the layer classes in `names`, which spaces separate.

    `keys` lists the config keys without a default. The others are given as keywords, each with its
    default or a `OneOf`. A layer with any other key is refused. The name of a custom activation
    may stand among `names`, and so may `Lambda:NAME` for the Lambda layer called NAME.
    """

    def register(handler: _Decorated) -> _Decorated:
        is_built_in = getattr(handler, "__module__", "").startswith(f"{__package__}.")
        table = _BUILT_IN if is_built_in else _USERS
        for name in names.split():
            if name in table:
                raise ValueError(f"the layer {name!r} is already registered")
            table[name] = Entry.declared(handler, keys, defaults)
        return handler

    return register


@cache
def built_in() -> Mapping[str, Entry[Any]]:
    """Layers by class, and functions as `tf.NAME` or `ops.CLASS`."""
    import_modules(layers)
    import_modules(functions)
    return _BUILT_IN


def users_entry(name: str) -> Entry[Any] | None:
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


def entry_of(spec: Spec) -> Entry[Any] | None:
    """A user's class may be named like one of Keras's. Only `.keras` files tell them apart."""
    name = table_name(spec)
    if spec.is_foreign:
        return _USERS.get(name)
    if spec.module is None and name in _USERS:
        return _USERS[name]
    return built_in().get(name) or _USERS.get(name)
