"""Named tensors in any container: a checkpoint, an npz file or a safetensors file.

The last two lack some of TensorFlow's types. Such a tensor is stored as unsigned integers with its
bytes, and a note in the file gives its real type and shape, so a round trip loses nothing.
"""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..base.atomic import writing
from ..base.errors import FormatError, listed
from . import npz
from .checkpoint.reader import CheckpointReader
from .checkpoint.slices import is_unicode
from .checkpoint.writer import CheckpointWriter
from .dtypes import STRING, Array, TensorType, as_tensor, checked_shape, type_named
from .files import NotFoundError, located, map_file, reading
from .recognise import explain_pointer
from .strings import decode_strings, encode_strings
from .tensors import view_values

Tensor: TypeAlias = tuple[Array, TensorType]
Tensors: TypeAlias = Mapping[str, Callable[[], Tensor]]
"""Each tensor is read when its function is called."""

_NOTES = "__cellmill__"
_NUL_SYMBOL = "\N{SYMBOL FOR NULL}"
_METADATA = "__metadata__"
_PLAIN = {
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_NPZ_TYPES = {*_PLAIN.values(), "complex128"}
_SAFETENSORS_TYPES = _PLAIN | {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}


def format_by_suffix(path: Path) -> str | None:
    return {".npz": "npz", ".safetensors": "safetensors"}.get(path.suffix.lower())


def open_tensors(path: Path) -> Tensors:
    file_format = format_by_suffix(path)
    if file_format is None:
        return checkpoint_tensors(CheckpointReader(path))
    if not path.is_file():
        raise NotFoundError(f"{path}: is missing")
    if pointer := explain_pointer(path):
        raise FormatError(pointer)
    return _open_npz(path) if file_format == "npz" else _open_safetensors(path)


def checkpoint_tensors(reader: CheckpointReader) -> Tensors:
    def read(name: str) -> Tensor:
        return reader.get_tensor(name), type_named(reader.type_names[name])

    return {name: partial(read, name) for name in reader}


def write_tensors(tensors: Tensors, path: Path, file_format: str) -> list[str]:
    """Writes all the tensors or nothing. Returns the names of those that were stored as bytes."""
    if file_format == "npz":
        return _write_npz(tensors, path)
    if file_format == "safetensors":
        return _write_safetensors(tensors, path)
    with CheckpointWriter(path, version=1 if file_format == "v1" else 2) as writer:
        _add_each(tensors, path, lambda name, array, kind: writer.add(name, array, kind.name))
    return []


def _add_each(tensors: Tensors, path: Path, add: Callable[[str, Array, TensorType], None]) -> None:
    problems = []
    for name, read in tensors.items():
        try:
            if not is_unicode(name):
                raise FormatError(f"tensor {name!r}: its name is not valid Unicode")
            add(name, *read())
        except FormatError as error:
            problems.append(str(error))
    if problems:
        raise FormatError(listed(f"{path}: was not written, because of these tensors:", problems))


def _disguised(array: Array, kind: TensorType) -> tuple[Array, dict[str, Any]]:
    """A tensor as integers, and the note that turns it back."""
    note = {"type": kind.name, "shape": list(array.shape)}
    if kind is STRING:
        return np.frombuffer(encode_strings(list(array.flat)), np.uint8), note
    if kind.dtype.kind in "iu":
        return array, note
    if array.itemsize > 8:
        return np.ravel(array).view(np.uint8), note
    return array.view(f"u{array.itemsize}"), note


def _restored(array: Array, note: Any) -> Tensor:
    if note is None:
        return as_tensor(array)
    try:
        kind, shape = type_named(note["type"]), checked_shape(note["shape"])
        data = np.ravel(array).view(np.uint8)
        if kind is STRING:
            return decode_strings(data.data, math.prod(shape)).reshape(shape), kind
        return data.view(kind.dtype).reshape(shape), kind
    except (KeyError, TypeError, ValueError) as cause:
        raise FormatError(f"does not fit the note of its type and shape: {cause}") from cause


def _parse_notes(text: str | bytes, path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError, RecursionError) as cause:
        raise FormatError(f"{path}: its {_NOTES} notes are damaged: {cause}") from cause


def _open_npz(path: Path) -> Tensors:
    archive = npz.open_npz(path)
    members = archive.namelist()
    with reading(path, npz.DAMAGE):
        text = archive.read(_NOTES) if _NOTES in members else "{}"
    notes = _parse_notes(text, path)

    def read(name: str, member: str) -> Tensor:
        array = npz.read_member(archive, member)
        with located(f"{path}: tensor {name!r}"):
            return _restored(array, notes.get(name))

    names = {
        member.removesuffix(".npy").replace(_NUL_SYMBOL, "\0"): member
        for member in members
        if member != _NOTES
    }
    return {name: partial(read, name, member) for name, member in sorted(names.items())}


def _write_npz(tensors: Tensors, path: Path) -> list[str]:
    notes = {}

    def add(name: str, array: Array, kind: TensorType) -> None:
        # A zip member's name ends at a NUL.
        member = name.replace("\0", _NUL_SYMBOL)
        if _NUL_SYMBOL in name:
            raise FormatError(f"tensor {name!r}: in an npz file, {_NUL_SYMBOL} stands for NUL")
        # NumPy's own strings are handier than bytes, but they lose trailing NULs.
        if kind is STRING and not any(item.endswith(b"\0") for item in array.flat):
            array = array.astype(np.bytes_)
        elif kind.name not in _NPZ_TYPES:
            array, notes[name] = _disguised(array, kind)
        npz.write_member(archive, member, array)

    with npz.writing_npz(path) as archive:
        _add_each(tensors, path, add)
        if notes:
            archive.writestr(zipfile.ZipInfo(_NOTES), json.dumps(notes))
    return list(notes)


def _open_safetensors(path: Path) -> Tensors:
    from safetensors import SafetensorError, safe_open

    # The library checks the header. Its own reading copies, and lacks the 8-bit floats.
    with reading(path, (SafetensorError, OSError, ValueError, RecursionError)):
        safe_open(path, "numpy")
        data = map_file(path)
        start = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(bytes(data[8:start]))
    notes = _parse_notes((header.pop(_METADATA, None) or {}).get(_NOTES, "{}"), path)

    def read(name: str) -> Tensor:
        entry = header[name]
        with reading(f"{path}: tensor {name!r}", (KeyError, TypeError)):
            kind = type_named(_SAFETENSORS_TYPES.get(entry["dtype"], entry["dtype"]))
            shape, (first, last) = checked_shape(entry["shape"]), entry["data_offsets"]
            values = view_values(data[start + first : start + last], kind, math.prod(shape))
            return _restored(values.reshape(shape), notes.get(name))

    return {name: partial(read, name) for name in sorted(header)}


def _write_safetensors(tensors: Tensors, path: Path) -> list[str]:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    arrays, notes = {}, {}

    def add(name: str, array: Array, kind: TensorType) -> None:
        if name == _METADATA:
            raise FormatError(f"tensor {name!r}: safetensors keeps that name for itself")
        if kind.name not in _SAFETENSORS_TYPES.values():
            array, notes[name] = _disguised(array, kind)
        # The library writes an array's memory as it lies.
        arrays[name] = np.asarray(array, kind.dtype if name not in notes else None, order="C")

    _add_each(tensors, path, add)
    try:
        with writing(path) as file:
            save_file(arrays, file.name, {_NOTES: json.dumps(notes)} if notes else None)
    except SafetensorError as cause:
        raise FormatError(f"{path}: cannot be written: {cause}") from cause
    return list(notes)
