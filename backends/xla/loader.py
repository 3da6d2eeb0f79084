"""Runs an exported cell. XLA compiles it once for each combination of sizes."""

# mypy: allow-untyped-calls
from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...bundle.artifacts import Artifact
from ...graph import sizes as algebra
from ...graph.dtypes import Array
from ...graph.ir import Cell, failed_check
from ..buffered import BufferedInstance
from ..interface import Buffers, CannotLoad, Executable, LoadOptions, Sizes, Variables
from .dims import FixedDims
from .tracing import as_function

# How many combinations of sizes keep their compiled code, for each cell.
MAX_COMPILED_SHAPES = 256
# Left to itself, XLA skips the rounding of 16-bit floats between operations.
_COMPILER_OPTIONS: dict[str, Any] = {"xla_allow_excess_precision": False}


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


def load(
    artifact: Artifact,
    folder: Path,
    variables: Variables,
    *,
    cell: Callable[[], Cell],
    options: LoadOptions = LoadOptions(),  # noqa: B008
) -> Executable:
    """Opens an export. It refuses a size of zero, so such calls trace `cell` if they may."""
    path, info = folder / artifact.files[0], artifact.info
    target = _choose(info["platforms"])
    if target is None:
        raise CannotLoad(
            f"{path}: was exported for {', '.join(info['platforms'])}, "
            "and jax finds no such device here"
        )
    serialized = bytearray(path.read_bytes())
    try:
        with jax.enable_x64(True):
            exported = jax.export.deserialize(serialized)
            exported.mlir_module()  # an export that is too new fails only when it is parsed
    except Exception as cause:  # jax has no exception of its own for this
        raise CannotLoad(
            f"{path}: was written by jax {info['jax']}, and jax {jax.__version__} cannot read it"
        ) from cause
    return _LoadedExport(exported, artifact, variables, target, cache(cell), options)


class _LoadedExport:
    def __init__(
        self,
        exported: jax.export.Exported,
        artifact: Artifact,
        variables: Variables,
        target: str,
        cell: Callable[[], Cell],
        options: LoadOptions,
    ) -> None:
        self._exported, self._info = exported, artifact.info
        self.target, self._device = target, jax.local_devices(backend=target)[0]
        with jax.enable_x64(True):
            # On the CPU this shares memory that is aligned to 64 bytes.
            arrays = [variables(name) for name in self._info["variables"]]
            self.weights = jax.device_put(arrays, self._device)
        self._cell, self._may_trace = cell, options.compile
        self._positive, self._hidden = (
            tuple(map(algebra.from_json, self._info[key]))
            for key in ("positive_sizes", "hidden_sizes")
        )
        self._symbols = algebra.symbols(self._positive)
        self._function = lru_cache(MAX_COMPILED_SHAPES)(self._specialise)

    def _specialise(self, *values: int) -> Callable[..., Sequence[jax.Array]]:
        """A function of the inputs and weights, for these values of the symbols."""
        sizes = dict(zip(self._symbols, values, strict=True))
        exported, hidden = self._exported, algebra.evaluate_shape(self._hidden, sizes)

        def stored(*arguments: jax.Array) -> Any:
            return exported.call(*arguments, *(np.zeros((0, size), bool) for size in hidden))

        is_empty = any(size < 1 for size in algebra.evaluate_shape(self._positive, sizes))
        if is_empty and not self._may_trace:
            raise CannotLoad(
                "these inputs make a tensor empty, which the stored XLA module does not allow; "
                "load the model with compile=True, or use another back end"
            )
        function = as_function(self._cell(), FixedDims(sizes)) if is_empty else stored
        return jax.jit(function, compiler_options=_COMPILER_OPTIONS)

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        function = self._function(*(int(sizes[name]) for name in self._symbols))
        with jax.enable_x64(True), jax.default_device(self._device):
            results = [np.array(result) for result in function(*inputs, *self.weights)]
        if self._info["checks"] and (status := int(results.pop())):
            raise failed_check(self._info["checks"][status - 1])
        return results

    def bind(self, sizes: Sizes) -> Buffers:
        return BufferedInstance(self, self._cell(), sizes)
