"""The graph language, its passes and the TensorFlow importer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from .host import host_function
    from .importer.op import Op
    from .importer.registry import OneOf, register_op

__all__ = ["OneOf", "Op", "host_function", "register_op"]

_HOMES = {
    "OneOf": ".importer.registry",
    "Op": ".importer.op",
    "host_function": ".host",
    "register_op": ".importer.registry",
}


# Serving imports this package, and must not pay for the importer.
__getattr__ = lazy_names(__name__, _HOMES)
