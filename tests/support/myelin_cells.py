"""Compiles cells with Myelin and compares them with the reference interpreter."""

import tempfile
from pathlib import Path

import numpy as np
from assertions import assert_close

from cellmill.backends.myelin import compiler, loader, recipes
from cellmill.backends.reference.interpreter import Interpreter
from cellmill.graph import dtypes, sizes
from cellmill.graph.builder import Builder


def packed(artifact, variables):
    """The raw variables and the requested ones."""
    store = dict(variables)
    for packed in artifact.packed_weights:
        chunks = list(recipes.evaluate(packed, variables.__getitem__))
        assert {chunk.dtype.name for chunk in chunks} <= {packed.dtype}
        empty = np.zeros(0, dtypes.to_numpy(packed.dtype))
        store[packed.name] = np.concatenate([empty, *chunks]).reshape(packed.shape)
    return store


def compiled(cell, variables, *, threads=1, **options):
    with tempfile.TemporaryDirectory() as folder:
        artifact = compiler.compile_cell(cell, Path(folder), "cell", **options)
        store = packed(artifact, variables)
        return loader.load(artifact, Path(folder), store.__getitem__, threads=threads)


def arena_bytes(executable, **values):
    return executable.measure(executable.bind(values)._words)


class Sketch(Builder):
    """A builder that makes up its weights and inputs."""

    def __init__(self):
        super().__init__()
        self.values = {}
        self.random = np.random.default_rng(0)

    def array(self, dtype, shape):
        if dtype in dtypes.FLOATS:
            return np.asarray(self.random.standard_normal(shape), dtypes.to_numpy(dtype))
        return np.asarray(self.random.integers(0, 2 if dtype == "bool" else 7, shape), dtype)

    def x(self, *shape, dtype="float32"):
        """An input. Strings are size symbols."""
        return self.input(dtype, [sizes.symbol(d) if isinstance(d, str) else d for d in shape])

    def w(self, *shape, dtype="float32"):
        name = f"w{len(self.values)}"
        self.values[name] = self.array(dtype, shape)
        if dtype in dtypes.FLOATS:
            self.values[name] /= self.values[name].dtype.type(max(1, np.prod(shape[:-1])) ** 0.5)
        return self.variable(name, dtype, shape)

    def inputs(self, cell, values):
        return [
            self.array(x.dtype, sizes.evaluate_shape(x.shape, values)) for x in cell.graph.inputs
        ]

    def lowered(self, outputs, level="x86-64-v3", **options):
        target = compiler.resolve(level)
        return compiler.lower(self.finish(outputs), target, prefix="cell", **options)

    def steps(self, *outputs):
        """The descriptions of the fused steps."""
        return self.lowered(outputs, profile=True).info["steps"]

    def agrees(self, outputs, *calls, tolerance=2e-5, **options):
        """Each call is a mapping of size symbols."""
        cell = self.finish(outputs)
        native = compiled(cell, self.values, **options)
        reference = Interpreter(cell, self.values.__getitem__)
        for values in calls or [{}]:
            inputs = self.inputs(cell, values)
            results = zip(native.run(inputs, values), reference.run(inputs, values), strict=True)
            for place, (actual, expected) in enumerate(results):
                assert_close(actual, expected, tolerance, f"output {place} with {values}")
        return native
