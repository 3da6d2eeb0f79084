"""TensorFlow's and DRAGNN's files and messages, read and written without TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from .checkpoint.reader import CheckpointReader
    from .checkpoint.writer import CheckpointWriter
    from .response import TensorResponse
    from .saved_model.fingerprint import Fingerprint, compute_fingerprint, read_fingerprint
    from .tensors import encode_tensor, parse_tensor
    from .variables.store import ArrayVariableStore

__all__ = [
    "ArrayVariableStore",
    "CheckpointReader",
    "CheckpointWriter",
    "Fingerprint",
    "TensorResponse",
    "compute_fingerprint",
    "encode_tensor",
    "parse_tensor",
    "read_fingerprint",
]

# Each name is imported on first use, so that serving a bundle loads no protobuf.
_HOMES = {
    "ArrayVariableStore": ".variables.store",
    "CheckpointReader": ".checkpoint.reader",
    "CheckpointWriter": ".checkpoint.writer",
    "Fingerprint": ".saved_model.fingerprint",
    "TensorResponse": ".response",
    "compute_fingerprint": ".saved_model.fingerprint",
    "encode_tensor": ".tensors",
    "parse_tensor": ".tensors",
    "read_fingerprint": ".saved_model.fingerprint",
}


__getattr__ = lazy_names(__name__, _HOMES)
