"""Compiles cells into one object file, with a header and weights, for a C program."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ....base.errors import ConfigError
from ....bundle.artifacts import Artifact
from ....graph.dtypes import Array, to_numpy
from ....graph.ir import Cell
from ...interface import Variables
from .. import abi, compiler, loader, objects, recipes
from ..targets import Target
from ..writer import byte_array
from .header import TAG_BYTES, Code, Entry, Header, Weights

# Embedded weights pass through LLVM as text, which takes many times their size in memory.
MAX_EMBEDDED_BYTES = 64 << 20


class Export:
    """A model compiled for C. `name` begins every C name and file name, so is an identifier."""

    def __init__(
        self,
        name: str,
        entries: Sequence[Entry],
        cells: Mapping[str, Cell],
        variables: Variables,
        target: Target,
        weights: str,
    ) -> None:
        self._name, self._entries, self._raw, self._target = name, entries, variables, target
        self._lowered = {
            key: compiler.lower(cell, target, prefix=f"{name}__cell{index}", weights=weights)
            for index, (key, cell) in enumerate(cells.items())
        }
        self._packed = {r.name: r for each in self._lowered.values() for r in each.packed_weights}
        needed = [key for each in self._lowered.values() for key in each.info["variables"]]
        needed += [key for entry in entries for key in entry.states]
        self._offsets, self._size = {}, abi.ALIGNMENT
        for key in dict.fromkeys(needed):
            dtype, shape = self._type(key)
            self._offsets[key] = self._size
            self._size += abi.aligned(math.prod(shape) * dtype.itemsize)
        described = [each.ir for each in self._lowered.values()], self._offsets, self._size
        self._tag = hashlib.sha256(repr(described).encode()).digest()[:TAG_BYTES]

    def _type(self, key: str) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
        if key in self._packed:
            return to_numpy(self._packed[key].dtype), self._packed[key].shape
        return self._raw(key).dtype, self._raw(key).shape

    def _weights(self) -> Iterator[bytes | memoryview]:
        yield self._tag.ljust(abi.ALIGNMENT, b"\0")
        for key in self._offsets:
            packed, size = self._packed.get(key), 0
            for chunk in recipes.evaluate(packed, self._raw) if packed else [self._raw(key)]:
                yield np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data
                size += chunk.nbytes
            yield bytes(-size % abi.ALIGNMENT)

    def write(self, folder: Path, *, embed: bool) -> None:
        """Writes NAME.h, NAME.o and NAME.weights. With `embed`, the object has the weights too."""
        modules = [each.ir for each in self._lowered.values()]
        if embed and self._size > MAX_EMBEDDED_BYTES:
            raise ConfigError(
                f"the weights have {self._size >> 20} MiB, and at most {MAX_EMBEDDED_BYTES >> 20} "
                "MiB can go into the object file: pass --weights-file"
            )
        weights_file = folder / f"{self._name}.weights"
        with weights_file.open("wb") as file:
            file.writelines(self._weights())
        if embed:
            data = byte_array(weights_file.read_bytes())
            modules.append(f"@{self._name}_weights = constant {data}, align {abi.ALIGNMENT}")
        code = {
            key: Code(*(each.info[part] for part in ("prefix", "symbols", "variables", "checks")))
            for key, each in self._lowered.items()
        }
        weights = Weights(self._tag, self._size, self._offsets, embed)
        header = Header(self._name, self._target, self._entries, code, weights)
        (folder / f"{self._name}.h").write_text(header.text(), encoding="ascii")
        (folder / f"{self._name}.o").write_bytes(objects.compile_modules(modules, self._target))

    def load(self, folder: Path, cell: str) -> loader.NativeExecutable:
        """One cell of what `write` wrote, to test it from Python."""
        stored = np.memmap(folder / f"{self._name}.weights", np.uint8, "r")

        def variable(key: str) -> Array:
            dtype, shape = self._type(key)
            return np.ndarray(shape, dtype, stored, self._offsets[key])

        info = {**self._lowered[cell].info, "objects": {self._target.name: f"{self._name}.o"}}
        return loader.load(Artifact((), info), folder, variable)
