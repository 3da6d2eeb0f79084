"""The graph language, its passes and its host functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from .extensions import Layer, OneOf, Op, register_layer, register_onnx_op, register_op
    from .host import host_function

__all__ = [
    "Layer",
    "OneOf",
    "Op",
    "host_function",
    "register_layer",
    "register_onnx_op",
    "register_op",
]

_HOMES = {
    "Layer": ".extensions",
    "OneOf": ".extensions",
    "Op": ".extensions",
    "host_function": ".host",
    "register_layer": ".extensions",
    "register_onnx_op": ".extensions",
    "register_op": ".extensions",
}


# The names for writing an op or a layer are public here, though they belong to front ends.
# They are imported on first use, so this package does not depend on those.
__getattr__ = lazy_names(__name__, _HOMES)
