"""The table of Keras layers: what converts each, and the config keys that it knows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ...graph.extensions import KERAS_LAYERS
from ..op_table import Entry, OpTable
from .architecture import Spec

# It takes a `Layer`, and then what the layer's `call` takes in Keras.
Handler: TypeAlias = Callable[..., Any]

# Layers by class, and functions as `tf.NAME` or `ops.CLASS`.
LAYERS = OpTable(
    "layer", [f"{__package__}.layers", f"{__package__}.functions"], plugins=KERAS_LAYERS
)
register_layer = LAYERS.register


def users_entry(name: str) -> Entry | None:
    return LAYERS.plugins.entries.get(name)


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
        is_op = is_op and f"ops.{spec.class_name}" in LAYERS.built_in
    else:
        is_op = ".ops" in spec.module or spec.module.endswith((".activations", ".keras_tensor"))
    return f"ops.{spec.class_name}" if is_op else spec.class_name


def is_function(name: str) -> bool:
    return name.startswith(("tf.", "ops.", "Lambda:"))


def entry_of(spec: Spec) -> Entry | None:
    """A user's class may be named like one of Keras's. A `.keras` file says which it means."""
    name = table_name(spec)
    if spec.is_foreign:
        return users_entry(name)
    return (
        LAYERS.get(name) if spec.module is None else LAYERS.built_in.get(name) or users_entry(name)
    )
