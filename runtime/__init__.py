"""Opens a bundle and runs it, without TensorFlow or Luigi."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from ..specs.sentences import Token
    from .jax_function import as_jax
    from .model import Model, load

__all__ = ["Model", "Token", "as_jax", "load"]


# The pipeline reaches remote storage through this package, and should not pay for NumPy.
__getattr__ = lazy_names(
    __name__,
    {"Model": ".model", "as_jax": ".jax_function", "load": ".model", "Token": "..specs.sentences"},
)
