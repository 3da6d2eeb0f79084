"""Imports a JAX function's export, and compares its results with those of JAX itself."""

import json

import jax
import numpy as np
import pytest
from assertions import difference
from myelin_cells import compiled
from xla_cells import exported

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.bundle.planning import ProgramWriter
from cellmill.frontends.options import SourceOptions
from cellmill.frontends.table import locate
from cellmill.graph.serialize import cell_from_json
from cellmill.runtime.function import FunctionRunner

# Unoptimised code takes a third of the time to compile.
_QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def specs(*shapes, dtype="float32"):
    scope = jax.export.SymbolicScope()
    return [jax.ShapeDtypeStruct(jax.export.symbolic_shape(s, scope=scope), dtype) for s in shapes]


def write(path, function, *arguments, keywords=None, **options):
    export = jax.export.export(jax.jit(function), **options)(*arguments, **keywords or {})
    path.write_bytes(export.serialize())
    return path


class Imported:
    """The one signature of a file."""

    def __init__(self, path, **options):
        program = ProgramWriter(locate(SourceOptions(path, **options)).load().model)
        self.plan, self.texts = program.functions["serving_default"], list(program.cells)
        self.cells = {name: cell_from_json(json.loads(t)) for t, name in program.cells.items()}
        self.variables = {name: each.value for name, each in program.reached.items()}
        self.nodes = [node for uses in program.uses.values() for node in uses[0].graph.walk()]

    def _executable(self, backend, cell):
        if backend == "reference":
            return Interpreter(cell, self.variables.__getitem__)
        return {"myelin": compiled, "xla": exported}[backend](cell, self.variables)

    def runner(self, backend="reference"):
        steps = [
            self._executable("reference" if segment.on_host else backend, self.cells[segment.cell])
            for segment in self.plan.segments
        ]
        return FunctionRunner(self.plan, steps, backend)

    def agrees(self, calls, backends=("reference",)):
        """Each call is the flat inputs and the flat results."""
        problems = []
        for backend in backends:
            runner = self.runner(backend)
            for inputs, expected in calls:
                actual = runner.call(inputs)
                for name, got, wanted in zip(self.plan.outputs, actual, expected, strict=True):
                    limit = 1e-4 if wanted.dtype.kind in "fc" else None
                    if problem := difference(got, wanted, limit):
                        problems.append(f"{name} on {backend}: {problem}")
        if problems:
            pytest.fail("\n".join(problems), pytrace=False)
        return self


def answer(function, *inputs):
    """A call of `Imported.agrees`, with JAX's results."""
    results = jax.jit(function, compiler_options=_QUICKLY)(*inputs)
    return jax.tree.leaves(inputs), [np.asarray(x) for x in jax.tree.leaves(results)]
