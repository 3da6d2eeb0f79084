"""Registers one Python function for a function of `tf` and the class of `keras.ops` like it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ....graph import dtypes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..formulas import promoted
from ..layer import Layer
from ..nests import leaves
from ..registry import Handler, register_layer

# For each of our names of an argument, those that `tf` and `keras.ops` use.
_SYNONYMS = {
    "x": "x1 a input inputs input_tensor tensor tensors value values xs params t features logits "
    "images self",
    "y": "x2 b bias other",
    "axis": "dim dimension squeeze_dims reduction_indices axes perm",
    "keepdims": "keep_dims",
    "shape": "newshape",
    "low": "x_min clip_value_min",
    "high": "x_max clip_value_max",
    "dtype": "output_type out_type",
    "negative_slope": "alpha",
    "repeats": "multiples",
    "paddings": "pad_width",
    "sections": "indices_or_sections num_or_size_splits",
    "depth": "num_classes",
    "interpolation": "method",
    "order": "ord",
    "equation": "subscripts",
}


def function(tf: str = "", ops: str = "") -> Callable[[Handler], Handler]:
    """`tf` has names without `tf.` and `compat.v1.`, and `ops` has classes, with spaces between."""

    def register(formula: Handler) -> Handler:
        own = list(inspect.signature(formula).parameters)[1:]
        takes_any = "settings" in own
        ours = {
            theirs: name for name in reversed(own) for theirs in _SYNONYMS.get(name, "").split()
        }

        def convert(layer: Layer, *args: Any, **kwargs: Any) -> Any:
            # An argument that we lack is harmless if it is unset, as most are.
            renamed = {key: item for key, item in kwargs.items() if key in own}
            renamed |= {
                ours.get(key, key): item
                for key, item in kwargs.items()
                if key not in own and item is not None
                if item is not False or key in ours or takes_any
            }
            return formula(layer, *args, **renamed)

        names = [f"tf.{prefix}{name}" for name in tf.split() for prefix in ("", "compat.v1.")]
        names = [name for name in names if name != "tf.compat.v1.where"]  # it broadcasts otherwise
        register_layer(" ".join([*names, *(f"ops.{name}" for name in ops.split())]))(convert)
        return formula

    return register


def is_tensorflows(layer: Layer) -> bool:
    return "function" in layer.config


def tensor(b: Builder, x: Any, dtype: str | None = None) -> Value:
    """An argument as a value. `dtype` is for plain numbers, which have no type of their own."""
    if isinstance(x, Value):
        return x
    if isinstance(x, np.ndarray):
        return b.parameter(x) if x.dtype.kind == "f" else b.constant(x)
    if values := [leaf for leaf in leaves(x) if isinstance(leaf, Value)]:
        return b.stack([tensor(b, item, values[0].dtype) for item in x])
    array = np.asarray(x)
    if array.dtype.kind in "OSU":
        return b.constant(np.char.encode(array.astype(str)).astype(object), "string")
    if dtype is None or (array.dtype.kind == "f" and dtype not in dtypes.FLOATS):
        dtype = {"f": "float32", "i": "int32", "b": "bool"}[array.dtype.kind]
    if dtype in dtypes.FLOATS:
        return b.parameter(array, dtype)
    return b.constant(array, "int32" if dtype == "bool" and array.dtype.kind == "i" else dtype)


def alike(b: Builder, *items: Any) -> list[Value]:
    """Arguments as values of one type."""
    dtype = next((x.dtype for x in items if isinstance(x, Value)), None)
    values = [tensor(b, x, dtype) for x in items]
    if dtype in dtypes.FLOATS:  # an array of NumPy's float64 does not widen a tensor
        values = [
            y if x is y else b.cast(y, str(dtype)) for x, y in zip(items, values, strict=True)
        ]
    return promoted(b, values)


def real(b: Builder, x: Any) -> Value:
    value = tensor(b, x)
    return value if value.dtype in dtypes.FLOATS else b.cast(value, "float32")


def dims(b: Builder, items: Any) -> list[Dim]:
    """A shape, which may be a tensor or hold some, as sizes."""
    if isinstance(items, Value):
        return [b.bind_size(b.element(items, place)) for place in range(items.fixed_size)]
    flat = items.reshape(-1).tolist() if isinstance(items, np.ndarray) else leaves(items)
    return [b.bind_size(x) if isinstance(x, Value) else -1 if x is None else int(x) for x in flat]
