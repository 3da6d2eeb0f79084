"""The graph language, its passes and its host functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from ..frontends.tensorflow.op import Op
    from ..frontends.tensorflow.registry import OneOf, register_op
    from .host import host_function

__all__ = ["OneOf", "Op", "host_function", "register_op"]

_HOMES = {
    "OneOf": "..frontends.tensorflow.registry",
    "Op": "..frontends.tensorflow.op",
    "host_function": ".host",
    "register_op": "..frontends.tensorflow.registry",
}


# The names for writing an op are public here, though they belong to the TensorFlow front end.
# They are imported on first use, so this package does not depend on it.
__getattr__ = lazy_names(__name__, _HOMES)
