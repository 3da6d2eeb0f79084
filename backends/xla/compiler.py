"""Exports cells with `jax.export`: serialized for the loader, and as StableHLO text for others.

A module takes the cell's inputs, the variables of `info["variables"]`, and an empty `bool[0, n]`
for each size n of `info["hidden_sizes"]`, which no input axis shows. It gives the cell's outputs,
and then an int32 status if `info["checks"]` lists any messages.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import jax
from jax.errors import InconclusiveDimensionOperation

from ...bundle.artifacts import Artifact
from ...graph import dtypes, sizes
from ...graph.ir import Cell
from ..interface import CannotCompile
from .dims import SymbolicDims
from .platforms import check_platforms
from .tracing import as_function, check_messages

_TRACEBACK_LIMIT = "jax_traceback_in_locations_limit"
_CONFIG_LOCK = threading.Lock()


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """Keeps this machine's paths out of an export. jax has no such option for one thread."""
    with _CONFIG_LOCK:
        before = getattr(jax.config, _TRACEBACK_LIMIT)
        jax.config.update(_TRACEBACK_LIMIT, 0)
        try:
            yield
        finally:
            jax.config.update(_TRACEBACK_LIMIT, before)


@sizes.unlimited()
def compile_cell(cell: Cell, folder: Path, name: str, platforms: Sequence[str]) -> Artifact:
    check_platforms(platforms)
    dims = SymbolicDims(cell.graph)
    try:
        with jax.enable_x64(True), _without_source_paths():
            arguments = [
                jax.ShapeDtypeStruct(dims.shape(value.shape), dtypes.to_numpy(value.dtype))
                for value in (*cell.graph.inputs, *cell.variables.values())
            ]
            arguments += [jax.ShapeDtypeStruct((0, n), bool) for n in dims.shape(dims.hidden)]
            function = jax.jit(as_function(cell, dims), keep_unused=True)
            exported = jax.export.export(function, platforms=platforms)(*arguments)
    except (InconclusiveDimensionOperation, NotImplementedError) as cause:
        reason = str(cause).partition("\n")[0]
        raise CannotCompile(
            f"jax {jax.__version__} cannot export {name}: {reason}. "
            "Fix its input sizes with source.shapes, or leave it out of xla.components"
        ) from cause
    text = str(exported.mlir_module())
    files = {f"{name}.jaxexport": bytes(exported.serialize()), f"{name}.mlir": text.encode()}
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        (folder / file).write_bytes(content)
    info = {
        "jax": jax.__version__,
        "platforms": list(platforms),
        "variables": list(cell.variables),
        "hidden_sizes": list(map(sizes.to_json, dims.hidden)),
        "positive_sizes": list(map(sizes.to_json, dims.positive)),
        "checks": check_messages(cell),
    }
    return Artifact(tuple(files), info)
