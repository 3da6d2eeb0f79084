"""Makes a bundle's cells callable on a back end, compiling again where this machine needs it."""

from __future__ import annotations

import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.interface import CannotLoad, Executable, Variables
from ..base.errors import ConfigError, ModelError
from ..bundle.artifacts import Artifact
from ..bundle.reader import Bundle
from ..graph.dtypes import Array, to_numpy
from .function import FunctionRunner

BACKENDS = ("myelin", "xla", "reference")


def load_stored(bundle: Bundle, backend: str, cell: str, **options: Any) -> Executable:
    """The stored code of a cell, or CannotLoad. `options` go to the back end's loader."""
    artifact = bundle.artifact(backend, cell)
    return _load(bundle, backend, cell, artifact, bundle.folder / backend, bundle.variable, options)


def _load(
    bundle: Bundle,
    backend: str,
    cell: str,
    artifact: Artifact,
    folder: Path,
    variables: Variables,
    options: dict[str, Any],
) -> Executable:
    if backend == "myelin":
        from ..backends.myelin import loader as native

        return native.load(artifact, folder, variables, **options)
    if find_spec("jax") is None:
        raise ConfigError("the xla back end needs jax: run 'pip install jax flatbuffers'")
    from ..backends.xla import loader as xla

    return xla.load(artifact, folder, variables, cell=lambda: bundle.cell(cell), **options)


def recompile(bundle: Bundle, backend: str, cell: str, **options: Any) -> Executable:
    """Compiles a stored cell for this machine. The caller checks the result."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        folder = Path(scratch)
        if backend == "myelin":
            artifact = _compile_native(bundle, cell, folder)
        else:
            artifact = _export_here(bundle, cell, folder)
        variables = with_requests(bundle, artifact)
        return _load(bundle, backend, cell, artifact, folder, variables, options)


def _compile_native(bundle: Bundle, cell: str, folder: Path) -> Artifact:
    if find_spec("llvmlite") is None:
        raise ConfigError("compiling for this machine needs llvmlite: run 'pip install llvmlite'")
    from ..backends.myelin import compiler, targets

    weights = bundle.manifest.myelin_weights
    here = [targets.default_target()]
    return compiler.compile_cell(bundle.cell(cell), folder, cell, targets=here, weights=weights)


def _export_here(bundle: Bundle, cell: str, folder: Path) -> Artifact:
    from ..backends.xla import compiler, loader

    return compiler.compile_cell(bundle.cell(cell), folder, cell, [loader.platform()])


def with_requests(bundle: Bundle, artifact: Artifact) -> Variables:
    """The bundle's variables, and in memory any layout that a newer compiler asks for."""
    made: dict[str, Array] = {}
    for request in artifact.requests:
        if request.name not in bundle.manifest.variables:
            from ..backends.myelin import loader, recipes

            array = made[request.name] = loader.allocate(request.shape, to_numpy(request.dtype))
            if array.size:
                np.concatenate([*recipes.evaluate(request, bundle.variable)], out=array.reshape(-1))
    return lambda name: made[name] if name in made else bundle.variable(name)


def _compiled(bundle: Bundle, backend: str, cell: str, compile: bool, threads: int) -> Executable:
    options = {"threads": threads} if backend == "myelin" else {"compile": compile}
    try:
        executable = load_stored(bundle, backend, cell, **options)
        executed = bundle.manifest.verification["artifacts"][backend]
        if executed.get(executable.target) == "executed":
            return executable
    except CannotLoad as error:
        if not compile:
            raise CannotLoad(
                f"{bundle.folder}: {error}. Load it with compile=True, or convert it here"
            ) from error
        warnings.warn(f"{bundle.folder}: {error}; compiling {cell} again", RuntimeWarning, 2)
        executable = recompile(bundle, backend, cell, **options)
    from .vectors import check_vector

    check_vector(bundle.folder, cell, executable, backend)
    return executable


def _backend_of(bundle: Bundle, component: str, wanted: str | None) -> str:
    entry = bundle.manifest.components[component]
    available = [*entry.backends, "reference"]
    if wanted is None:
        return str(available[0])
    if wanted not in available:
        reason = entry.refused.get(wanted, "it was not selected when the model was converted")
        raise ModelError(
            f"{bundle.folder}: the component {component!r} has no {wanted} back end: {reason}. "
            f"It has {', '.join(available)}"
        )
    return wanted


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
    loaded: dict[tuple[str, str], Executable] = {}

    def executable(chosen: str, cell: str) -> Executable:
        if (chosen, cell) not in loaded:
            if chosen == "reference":
                from ..backends.reference import Interpreter

                loaded[chosen, cell] = Interpreter(bundle.cell(cell), bundle.variable)
            else:
                loaded[chosen, cell] = _compiled(bundle, chosen, cell, compile, threads)
        return loaded[chosen, cell]

    runners = {}
    for name in bundle.functions if functions is None else functions:
        plan = bundle.functions[name]
        chosen = _backend_of(bundle, plan.component, backend)
        cells = [executable("reference" if s.on_host else chosen, s.cell) for s in plan.segments]
        runners[name] = FunctionRunner(plan, cells, chosen)
    return runners
