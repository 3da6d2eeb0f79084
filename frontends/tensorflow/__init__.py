"""The front end for TensorFlow graphs: turns them into cells, without TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...base.lazy import lazy_names

if TYPE_CHECKING:
    from .cells import UnsupportedModelError, import_saved_model, import_subgraph

__all__ = ["UnsupportedModelError", "import_saved_model", "import_subgraph"]
__getattr__ = lazy_names(__name__, dict.fromkeys(__all__, ".cells"))
