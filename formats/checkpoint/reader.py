"""Reads V1 and V2 checkpoints."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from difflib import get_close_matches
from typing import Any

import numpy as np

from ...base.errors import FormatError
from ..dtypes import Array, Box, Shape, TensorType, TensorTypes, boxes, view_box, without_spare_bits
from ..files import MappedFiles, PathLike, located
from ..recognise import explain_pointer
from ..tensors import readable_type
from .location import Location, find_checkpoint
from .slices import StoredTensor, box_shape, check_tiling, overlap, whole_box
from .v1 import V1Index
from .v2 import V2Index

CHUNK_BYTES = 16 * 2**20

_Parts = list[tuple[Box, Array]]


class MissingTensorError(FormatError, KeyError):
    """A checkpoint has no tensor of some name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class CheckpointReader:
    """The tensors of a TensorFlow checkpoint.

    `path` is a prefix, any file of the checkpoint, a `checkpoint` file, a folder or a SavedModel.
    Opening reads only the index. The files must not be changed in place while arrays are in use.
    """

    def __init__(self, path: PathLike | Location) -> None:
        self.location = path if isinstance(path, Location) else find_checkpoint(path)
        self.version = self.location.version
        self._files = MappedFiles()
        for file in self.location.files:
            if foreign := explain_pointer(file):
                raise FormatError(foreign)
        if self.version == 1:
            self._tensors = V1Index(self.location.files, self._files).tensors
        else:
            self._tensors = V2Index(self.location.prefix, self._files).tensors
        stored = sorted(self._tensors.items())
        self.shapes: dict[str, Shape] = {name: tensor.shape for name, tensor in stored}
        self.dtypes: dict[str, np.dtype[Any]] = {name: tensor.kind.dtype for name, tensor in stored}
        """The type of each array; `object` for strings and variants."""
        self.type_names: dict[str, str] = {name: tensor.kind.name for name, tensor in stored}
        """TensorFlow's name for each type, such as "float32", "qint8", "string" or "variant"."""

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def get_tensor(self, name: str) -> Array:
        """A tensor, with its checksums verified. Strings are an object array of bytes.

        Numbers that are stored whole come back as a read-only view of the file, which may be
        unaligned.
        """
        tensor = self._stored(name)
        with self._reading(name):
            return _assemble(self._verified_parts(tensor), whole_box(tensor.shape), tensor.kind)

    def iter_chunks(self, name: str, max_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        """A tensor as consecutive flat arrays, all verified before the first is given.

        Only a chunk at a time is held in memory, except for what must be decoded first: strings,
        big-endian numbers, and the integers of V1.
        """
        tensor = self._stored(name)
        with self._reading(name):
            parts = self._verified_parts(tensor)
        for box in boxes(tensor.shape, max(1, max_bytes // tensor.kind.dtype.itemsize)):
            yield _assemble(parts, box, tensor.kind).reshape(-1)
            self._files.release()

    def check_complete(self) -> None:
        """Raises if a shard is missing or shorter than the index says. Reads no values."""
        for name, tensor in self._tensors.items():
            with self._reading(name):
                tensor.pieces()

    def _stored(self, name: str) -> StoredTensor:
        if name not in self._tensors:
            near = " or ".join(map(repr, get_close_matches(name, self._tensors)))
            hint = f"did you mean {near}?" if near else "`cellmill inspect` lists its tensors"
            raise MissingTensorError(f"{self.location.prefix}: has no tensor {name!r}; {hint}")
        return self._tensors[name]

    def _reading(self, name: str) -> AbstractContextManager[None]:
        return located(f"{self.location.prefix}: tensor {name!r}")

    def _verified_parts(self, tensor: StoredTensor) -> _Parts:
        readable_type(tensor.kind.number)
        pieces = tensor.pieces()
        if [piece.box for piece in pieces] != [whole_box(tensor.shape)]:
            check_tiling([piece.box for piece in pieces], tensor.shape)
        parts: _Parts = []
        for piece in pieces:
            if parts:
                self._files.release()
            parts.append((piece.box, piece.read().reshape(box_shape(piece.box))))
        return parts


def tensor_types(reader: CheckpointReader | None) -> TensorTypes:
    return (
        {name: (reader.type_names[name], reader.shapes[name]) for name in reader} if reader else {}
    )


def _assemble(parts: _Parts, wanted: Box, kind: TensorType) -> Array:
    """One box of a tensor: a view if a single part holds it, and otherwise a copy."""
    found = [
        (view_box(values, shared[0]), shared[1])
        for box, values in parts
        if (shared := overlap(box, wanted)) is not None
    ]
    if len(found) == 1:
        return without_spare_bits(found[0][0], kind)
    whole = np.empty(box_shape(wanted), kind.dtype)
    for values, place in found:
        whole[place] = values
    return without_spare_bits(whole, kind)
