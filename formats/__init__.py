"""TensorFlow's and DRAGNN's files and messages, read and written without TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.errors import FormatError
from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from .checkpoint_reader import CheckpointReader
    from .checkpoint_writer import CheckpointWriter
    from .fingerprint import Fingerprint, compute_fingerprint, read_fingerprint
    from .response import TensorResponse
    from .tensors import encode_tensor, parse_tensor
    from .variable_store import ArrayVariableStore

__all__ = [
    "ArrayVariableStore",
    "CheckpointReader",
    "CheckpointWriter",
    "Fingerprint",
    "FormatError",
    "TensorResponse",
    "compute_fingerprint",
    "encode_tensor",
    "parse_tensor",
    "read_fingerprint",
]

# Each name is imported on first use, so that serving a bundle loads no protobuf.
_HOMES = {
    "ArrayVariableStore": ".variable_store",
    "CheckpointReader": ".checkpoint_reader",
    "CheckpointWriter": ".checkpoint_writer",
    "Fingerprint": ".fingerprint",
    "TensorResponse": ".response",
    "compute_fingerprint": ".fingerprint",
    "encode_tensor": ".tensors",
    "parse_tensor": ".tensors",
    "read_fingerprint": ".fingerprint",
}


__getattr__ = lazy_names(__name__, _HOMES)
