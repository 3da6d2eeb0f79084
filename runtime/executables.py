"""Makes a bundle's cells callable on a back end, compiling again where this machine needs it."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.interface import (
    Backend,
    CannotLoad,
    Compiler,
    Executable,
    LoadOptions,
    StoredCell,
    Variables,
)
from ..backends.table import BACKENDS, MYELIN, REFERENCE
from ..base.errors import ConfigError, ModelError
from ..bundle.artifacts import Artifact
from ..bundle.reader import Bundle
from ..graph.dtypes import Array, to_numpy
from ..graph.ir import Cell
from .function import FunctionRunner


def load_stored(bundle: Bundle, backend: Backend, cell: str, options: LoadOptions) -> Executable:
    """The stored code of a cell, or CannotLoad."""
    sources = partial(bundle.cell, cell), partial(bundle.artifact, backend.name, cell)
    stored = StoredCell(*sources, bundle.folder / backend.name, bundle.variable)
    return backend.load(stored, options)


def recompile(
    bundle: Bundle, compiler: Compiler[Any], cell: Cell, options: LoadOptions
) -> Executable:
    """Compiles a cell that reads the bundle's variables for this machine. Callers check it."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        folder, here = Path(scratch), compiler.options_for_here(bundle.manifest)
        artifact = compiler.compile(cell, folder, "cell", here)
        variables = with_packed_weights(bundle, artifact, compiler)
        return compiler.load(StoredCell(lambda: cell, lambda: artifact, folder, variables), options)


def with_packed_weights(
    bundle: Bundle, artifact: Artifact, compiler: Compiler[Any] = MYELIN
) -> Variables:
    """The bundle's variables, and in memory any layout that a newer compiler asks for."""
    from ..backends.myelin.loader import allocate

    made: dict[str, Array] = {}
    for packed in artifact.packed_weights:
        if packed.name not in bundle.manifest.variables:
            array = made[packed.name] = allocate(packed.shape, to_numpy(packed.dtype))
            if array.size:
                np.concatenate([*compiler.evaluate(packed, bundle.variable)], out=array.reshape(-1))
    return lambda name: made[name] if name in made else bundle.variable(name)


def _checked(bundle: Bundle, backend: Backend, cell: str, options: LoadOptions) -> Executable:
    """A cell's code. What verification did not execute must first pass its test vector."""
    if not isinstance(backend, Compiler):
        return load_stored(bundle, backend, cell, options)
    try:
        executable = load_stored(bundle, backend, cell, options)
        executed = bundle.manifest.verification["artifacts"][backend.name]
        if executed.get(executable.target) == "executed":
            return executable
    except CannotLoad as error:
        if not options.compile:
            raise CannotLoad(
                f"{bundle.folder}: {error}. Load it with compile=True, or convert it here"
            ) from error
        warnings.warn(f"{bundle.folder}: {error}; compiling {cell} again", RuntimeWarning, 2)
        executable = recompile(bundle, backend, bundle.cell(cell), options)
    from .vectors import check_vector

    check_vector(bundle.folder, cell, executable, backend.name)
    return executable


def backend_of(bundle: Bundle, component: str, wanted: str | None = None) -> Backend:
    """The back end that runs a component: the wanted one, or else the best that it has."""
    entry = bundle.manifest.components[component]
    available = [name for name in (*entry.backends, REFERENCE.name) if name not in entry.refused]
    if wanted is not None and wanted not in available:
        reason = entry.refused.get(wanted, "it was not selected when the model was converted")
        raise ModelError(
            f"{bundle.folder}: the component {component!r} has no {wanted} back end: {reason}. "
            f"It has {', '.join(available)}"
        )
    return BACKENDS[wanted or available[0]]


def open_runners(
    bundle: Bundle,
    backend: str | None,
    *,
    compile: bool = True,
    threads: int = 1,
    functions: list[str] | None = None,
) -> dict[str, FunctionRunner]:
    """A runner per function. With no `backend`, each component uses the best one that it has."""
    if backend is not None and backend not in BACKENDS:
        raise ConfigError(f"unknown back end {backend!r}: choose one of {', '.join(BACKENDS)}")
    loaded: dict[tuple[Backend, str], Executable] = {}

    def executable(chosen: Backend, cell: str) -> Executable:
        if (chosen, cell) not in loaded:
            loaded[chosen, cell] = _checked(bundle, chosen, cell, LoadOptions(threads, compile))
        return loaded[chosen, cell]

    runners = {}
    for name in bundle.functions if functions is None else functions:
        plan = bundle.functions[name]
        chosen = backend_of(bundle, plan.component, backend)
        cells = [executable(REFERENCE if s.on_host else chosen, s.cell) for s in plan.all_segments]
        runners[name] = FunctionRunner(plan, cells, chosen.name)
    return runners
