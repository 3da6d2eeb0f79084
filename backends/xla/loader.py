"""Runs an exported cell. XLA compiles it once for each combination of sizes."""

# mypy: allow-untyped-calls
from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...base.files import file_digest
from ...bundle.artifacts import Artifact
from ...graph import sizes as algebra
from ...graph.dtypes import Array, to_numpy
from ...graph.ir import Cell, failed_check
from ..buffered import BufferedInstance
from ..interface import Buffers, CannotLoad, Executable, LoadOptions, Sizes, Variables
from .dims import FixedDims
from .tracing import as_function

# How many combinations of sizes keep their compiled code, for each cell.
MAX_COMPILED_SHAPES = 256

_Function = jax.stages.Wrapped


def _jit(function: Callable[..., Any]) -> _Function:
    # Left to itself, XLA skips the rounding of 16-bit floats between operations.
    return jax.jit(function, compiler_options={"xla_allow_excess_precision": False})


def platform() -> str:
    """The platform of jax's default device."""
    return jax.export.default_export_platform()


def _choose(platforms: Sequence[str]) -> str | None:
    """One of the platforms that has a device here, jax's own choice first."""
    for name in sorted(platforms, key=platform().__ne__):
        try:
            jax.local_devices(backend=name)
        except RuntimeError:
            continue
        return name
    return None


class _Export:
    """A stored module, opened for a device here. It holds no weights."""

    def __init__(self, path: Path, info: Mapping[str, Any]) -> None:
        if (target := _choose(info["platforms"])) is None:
            raise CannotLoad(
                f"{path}: was exported for {', '.join(info['platforms'])}, "
                "and jax finds no such device here"
            )
        self.target, self.device = target, jax.local_devices(backend=target)[0]
        self._positive, self._hidden = (
            tuple(map(algebra.from_json, info[key])) for key in ("positive_sizes", "hidden_sizes")
        )
        self.symbols = algebra.symbols(self._positive)
        self._precompiled: dict[tuple[int, ...], _Function] = {}  # by the symbols' values
        serialized = bytearray(path.read_bytes())
        try:
            with jax.enable_x64(True):
                self._exported = jax.export.deserialize(serialized)
                self._exported.mlir_module()  # one that is too new fails only when it is parsed
        except Exception as cause:  # jax has no exception of its own for this
            raise CannotLoad(
                f"{path}: was written by jax {info['jax']}, and jax {jax.__version__} cannot "
                "read it"
            ) from cause

    def takes(self, sizes: Sizes) -> bool:
        """Whether no tensor is empty."""
        return all(size >= 1 for size in algebra.evaluate_shape(self._positive, sizes))

    def values(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(int(sizes[name]) for name in self.symbols)

    def function(self, sizes: Sizes) -> _Function:
        """A function of the inputs and weights."""
        hidden = algebra.evaluate_shape(self._hidden, sizes)

        def stored(*arguments: jax.Array) -> Any:
            return self._exported.call(*arguments, *(np.zeros((0, n), bool) for n in hidden))

        return self._precompiled.pop(self.values(sizes), None) or _jit(stored)

    def precompile(self, cell: Cell, sizes: Sizes) -> None:
        function = self._precompiled[self.values(sizes)] = self.function(sizes)
        # jax finds the code again only for arguments that are placed alike.
        placed = jax.sharding.SingleDeviceSharding(self.device)
        arguments = [
            jax.ShapeDtypeStruct(
                algebra.evaluate_shape(value.shape, sizes), to_numpy(value.dtype), sharding=place
            )
            for values, place in ((cell.graph.inputs, None), (cell.variables.values(), placed))
            for value in values
        ]
        with jax.enable_x64(True), jax.default_device(self.device):
            function.lower(*arguments).compile()


_opened: dict[str, _Export] = {}  # by the file's digest, from `precompile` until `load`


def precompile(cell: Cell, artifact: Artifact, folder: Path, sizes: Sizes) -> None:
    if platform() in artifact.info["platforms"]:
        path = folder / artifact.files[0]
        export = _opened[file_digest(path)] = _Export(path, artifact.info)
        if export.takes(sizes):
            export.precompile(cell, sizes)


def load(
    artifact: Artifact,
    folder: Path,
    variables: Variables,
    *,
    cell: Callable[[], Cell],
    options: LoadOptions = LoadOptions(),  # noqa: B008
) -> Executable:
    """Opens an export. It refuses a size of zero, so such calls trace `cell` if they may."""
    path = folder / artifact.files[0]
    ready = _opened.pop(file_digest(path), None) if _opened else None
    export = ready or _Export(path, artifact.info)
    return _LoadedExport(export, artifact, variables, cache(cell), options)


class _LoadedExport:
    def __init__(
        self,
        export: _Export,
        artifact: Artifact,
        variables: Variables,
        cell: Callable[[], Cell],
        options: LoadOptions,
    ) -> None:
        self._export, self._info, self.target = export, artifact.info, export.target
        with jax.enable_x64(True):
            # On the CPU this shares memory that is aligned to 64 bytes.
            arrays = [variables(name) for name in self._info["variables"]]
            self.weights = jax.device_put(arrays, export.device)
        self._cell, self._may_trace = cell, options.compile
        self._function = lru_cache(MAX_COMPILED_SHAPES)(self._specialise)

    def _specialise(self, *values: int) -> _Function:
        """A function of the inputs and weights, for these values of the symbols."""
        sizes = dict(zip(self._export.symbols, values, strict=True))
        if self._export.takes(sizes):
            return self._export.function(sizes)
        if not self._may_trace:
            raise CannotLoad(
                "these inputs make a tensor empty, which the stored XLA module does not allow; "
                "load the model with compile=True, or use another back end"
            )
        return _jit(as_function(self._cell(), FixedDims(sizes)))

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        function = self._function(*self._export.values(sizes))
        with jax.enable_x64(True), jax.default_device(self._export.device):
            results = [np.array(result) for result in function(*inputs, *self.weights)]
        if self._info["checks"] and (status := int(results.pop())):
            raise failed_check(self._info["checks"][status - 1])
        return results

    def bind(self, sizes: Sizes) -> Buffers:
        return BufferedInstance(self, self._cell(), sizes)
