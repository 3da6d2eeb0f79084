"""Exports cells with XLA and compares them with the reference interpreter."""

import tempfile
from pathlib import Path

import numpy as np
from assertions import assert_close

from cellmill.backends.interface import LoadOptions
from cellmill.backends.reference.interpreter import Interpreter
from cellmill.backends.xla import compiler, loader
from cellmill.graph import dtypes, sizes

N, M = sizes.symbol("n"), sizes.symbol("m")
TOLERANCE = {"bfloat16": 1e-2, "float16": 1e-3, "float32": 1e-5, "float64": 1e-12}


def sample(dtype, *shape):
    random = np.random.default_rng(shape)
    values = random.normal(size=shape) if dtype in dtypes.FLOATS else random.integers(-2, 3, shape)
    return values.astype(dtypes.to_numpy(dtype))


def exported(cell, variables):
    with tempfile.TemporaryDirectory() as folder:
        artifact = compiler.compile_cell(cell, Path(folder), "cell", ["cpu"])
        return loader.load(artifact, Path(folder), variables.__getitem__, cell=lambda: cell)


class Twins:
    def __init__(self, builder, outputs, folder, variables=None, platforms=("cpu",)):
        self.outputs = outputs if isinstance(outputs, dict) else dict(enumerate(outputs))
        self.cell = builder.finish(list(self.outputs.values()))
        self.folder, self.variables = folder, (variables or {}).__getitem__
        self.artifact = compiler.compile_cell(self.cell, folder, "cell", platforms)
        self.reference = Interpreter(self.cell, self.variables)
        self.xla = self.load()

    def load(self, **options):
        files = self.artifact, self.folder, self.variables
        return loader.load(*files, cell=lambda: self.cell, options=LoadOptions(**options))

    def agree(self, inputs, **symbols):
        for constraint in self.cell.constraints:
            constraint.check(symbols)
        results = (side.run(inputs, symbols) for side in (self.xla, self.reference))
        for name, actual, expected in zip(self.outputs, *results, strict=True):
            limit = TOLERANCE.get(expected.dtype.name)
            assert_close(actual, expected, limit, f"output {name} at {symbols}")
