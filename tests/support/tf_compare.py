"""Exports a function with real TensorFlow, and compares all three back ends with TensorFlow.

Exporting and compiling cost far more than running, so a function gives many named outputs, and a
failure lists those that differ.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from assertions import difference
from myelin_cells import compiled
from xla_cells import exported

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.base.errors import InputError
from cellmill.bundle.planning import ProgramWriter
from cellmill.formats import CheckpointReader
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.frontends.tensorflow.cells import import_saved_model
from cellmill.graph.serialize import cell_from_json
from cellmill.runtime.function import FunctionRunner

BACKENDS = ["reference", "myelin", "xla"]
TOLERANCE = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 1e-4, "float64": 1e-9}


def floats(*shape, seed=0, dtype="float32"):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), dtype)


def integers(low, high, *shape, seed=0, dtype="int32"):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape), dtype)


def strings(items):
    """An array of bytes from nested lists of text or bytes."""
    encode = np.frompyfunc(lambda item: item.encode() if isinstance(item, str) else item, 1, 1)
    return np.asarray(encode(np.array(items, object)), object)


def specs_of(calls):
    """The signature that fits all calls: an axis on which they differ is symbolic."""
    specs = {}
    for name, first in calls[0].items():
        axes = zip(*(call[name].shape for call in calls), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
        specs[name] = tf.TensorSpec(shape, tf.as_dtype(first.dtype), name)
    return specs


class Converted:
    """The default signature of a SavedModel, on each back end."""

    def __init__(self, folder, backends=BACKENDS):
        signature, saved = "serving_default", read_saved_model(Path(folder))
        checkpoint = CheckpointReader(saved.checkpoint) if saved.checkpoint else None
        program = ProgramWriter(import_saved_model(saved, checkpoint, signatures=[signature]))
        self.plan, self.host_work = program.functions[signature], program.host_work[signature]
        self.texts = list(program.cells)
        self._cells = {name: cell_from_json(json.loads(t)) for t, name in program.cells.items()}
        self._variables = {
            name: np.array(each.value if each.key is None else checkpoint.get_tensor(each.key))
            for name, each in program.reached.items()
        }
        self._runners = {backend: self._runner(backend) for backend in backends}
        self._states = {b: [self._variables[name] for name in self.plan.states] for b in backends}

    def _runner(self, backend):
        steps = [
            self._executable("reference" if segment.on_host else backend, self._cells[segment.cell])
            for segment in self.plan.all_segments
        ]
        return FunctionRunner(self.plan, steps, backend)

    def _executable(self, backend, cell):
        if backend == "reference":
            return Interpreter(cell, self._variables.__getitem__)
        return {"myelin": compiled, "xla": exported}[backend](cell, self._variables)

    @classmethod
    def of(cls, function, calls, *, keep=None, oracle=None, backends=BACKENDS, specs=None):
        """Exports `function(**inputs) -> dict`. `keep` holds its variables, tables and layers.

        `oracle` stands in for a function that TensorFlow exports, but cannot run on a CPU.
        """
        traced = tf.function(lambda **inputs: _flattened(function(**inputs)), autograph=False)
        signature = traced.get_concrete_function(**(specs or specs_of(calls)))
        root = tf.Module()
        root.kept = keep
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(root, folder, signature)
            converted = cls(folder, backends=backends)
        converted.oracle = oracle or signature
        return converted

    def run(self, backend, inputs):
        arguments = [inputs[name] for name in self.plan.inputs]
        results = self._runners[backend].call([*arguments, *self._states[backend]])
        self._states[backend] = results[len(self.plan.outputs) :]
        return dict(zip(self.plan.outputs, results, strict=False))

    def expected(self, inputs):
        tensors = {name: tf.constant(x, tf.as_dtype(x.dtype)) for name, x in inputs.items()}
        return {
            name: np.asarray(y.numpy(), y.dtype.as_numpy_dtype)
            for name, y in _flattened(self.oracle(**tensors)).items()
        }

    def agrees(self, *calls, without=None):
        problems = []
        for number, inputs in enumerate(calls):
            expected = self.expected(inputs)
            for backend in sorted(self._runners.keys() - {without}):
                actual = self.run(backend, inputs)
                assert sorted(actual) == sorted(expected)
                for name, wanted in expected.items():
                    limit = TOLERANCE.get(wanted.dtype.name)
                    if problem := difference(actual[name], wanted, limit):
                        problems.append(f"{name} on {backend}, call {number}: {problem}")
        if problems:
            pytest.fail("\n".join(sorted(problems)), pytrace=False)
        return self

    def rejects(self, inputs, message):
        """Inputs on which TensorFlow fails must be an InputError on every back end."""
        with pytest.raises(tf.errors.OpError):
            self.expected(inputs)
        for backend in self._runners:
            with pytest.raises(InputError, match=message):
                self.run(backend, inputs)


def compare(function, *calls, **options):
    """Each call is a dict of input arrays. An axis on which calls differ is exported as unknown."""
    return Converted.of(function, calls, **options).agrees(*calls)


def applied(module, names, *arguments, suffix="", **options):
    """The results of several functions of a module on the same arguments, by name."""
    return {name + suffix: getattr(module, name)(*arguments, **options) for name in names.split()}


def _flattened(results):
    """Each tensor of a tuple, or of a sparse or ragged tensor, as an output of its own."""
    outputs = {}
    for name, result in results.items():
        tensors = tf.nest.flatten(result, expand_composites=True)
        outputs |= {name + (f"_{i}" if len(tensors) > 1 else ""): x for i, x in enumerate(tensors)}
    return outputs
