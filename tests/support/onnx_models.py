"""Builds ONNX models, runs them on each back end, and compares them with ONNX Runtime."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
from assertions import assert_close
from myelin_cells import compiled
from onnx import numpy_helper
from xla_cells import exported

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.bundle.planning import ProgramWriter
from cellmill.frontends.onnx.source import OnnxSource
from cellmill.frontends.options import SourceOptions
from cellmill.graph import dtypes
from cellmill.graph.serialize import cell_from_json
from cellmill.runtime.function import FunctionRunner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

BACKENDS = ("reference", "myelin", "xla")


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def model(text, opset=21, /, **weights):
    """From a graph in the syntax of `onnx.parser`, which functions may follow, and its weights."""
    domains = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> {text}")
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()]
    proto.graph.initializer.extend(tensors)
    return proto


def save(proto, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


class Converted:
    """A model, given as a proto or a path, loaded as a conversion would load it."""

    def __init__(self, given, **options):
        with tempfile.TemporaryDirectory() as folder:
            path = given if isinstance(given, Path) else save(given, Path(folder, "model.onnx"))
            source = OnnxSource(SourceOptions(path, **options))
            program, weights = ProgramWriter(source.load().model), source.open_weights()
            self.variables = {
                name: np.array(x.value) if x.key is None else _read(weights, x)
                for name, x in program.reached.items()
            }
        self.plan = program.functions["serving_default"]
        self.host_work, self.texts = program.host_work["serving_default"], list(program.cells)
        self.cells = {name: cell_from_json(json.loads(t)) for t, name in program.cells.items()}
        self._runners = {}

    def _executable(self, segment, backend):
        cell = self.cells[segment.cell]
        if segment.on_host or backend == "reference":
            return Interpreter(cell, self.variables.__getitem__)
        return {"myelin": compiled, "xla": exported}[backend](cell, self.variables)

    def run(self, inputs, backend="reference"):
        if backend not in self._runners:
            steps = [self._executable(segment, backend) for segment in self.plan.all_segments]
            self._runners[backend] = FunctionRunner(self.plan, steps, backend)
        results = self._runners[backend].call([np.asarray(inputs[n]) for n in self.plan.inputs])
        return dict(zip(self.plan.outputs, results, strict=True))


def _read(weights, variable):
    empty = np.empty(0, dtypes.to_numpy(variable.dtype))
    return np.concatenate([empty, *weights.iter_chunks(variable.key)]).reshape(variable.shape)


def run(given, inputs, backend="reference"):
    return Converted(given).run(inputs, backend)


def runtime(given, inputs):
    """ONNX Runtime's outputs, by name, with none of its rewrites."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = given if isinstance(given, Path) else given.SerializeToString()
    session = onnxruntime.InferenceSession(data, options)
    results = session.run(None, {name: np.asarray(x) for name, x in inputs.items()})
    return dict(zip((each.name for each in session.get_outputs()), results, strict=True))


def agrees(given, *calls, backends=("reference",), limit=1e-4, native=True):
    """Checks each call against ONNX Runtime, and whether all of the work compiles."""
    converted = Converted(given)
    assert (not converted.host_work) == native, converted.host_work
    for number, inputs in enumerate(calls):
        expected = runtime(given, inputs)
        for backend in backends:
            for name, actual in converted.run(inputs, backend).items():
                assert_close(actual, expected[name], limit, f"{name} on {backend}, call {number},")
    return converted
