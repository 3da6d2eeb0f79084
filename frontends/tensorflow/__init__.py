"""Turns TensorFlow graphs into cells, without TensorFlow."""

from .cells import UnsupportedModelError, import_saved_model, import_subgraph

__all__ = ["UnsupportedModelError", "import_saved_model", "import_subgraph"]
