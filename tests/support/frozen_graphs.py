"""Writes small frozen graphs without TensorFlow, and runs what they convert to."""

import numpy as np
from flat_models import FlatModel
from google.protobuf import text_format
from uncut import reference_runner

from cellmill.frontends.options import SourceOptions
from cellmill.frontends.table import locate


class Frozen(FlatModel):
    def __init__(self, producer=2000):
        super().__init__()
        self.graph = self.meta.graph_def
        self.graph.versions.producer = producer

    def unranked(self, name, dtype=np.float32):
        self.input(name, [], dtype)
        self.graph.node[-1].attr["shape"].shape.unknown_rank = True
        return name

    def named(self, name, op, *inputs):
        return self.op(op, *inputs, name=name, T=np.float32)

    def write(self, path):
        is_text = path.suffix == ".pbtxt"
        data = text_format.MessageToString(self.graph) if is_text else None
        path.write_bytes(data.encode() if is_text else self.graph.SerializeToString())
        return path


def dense_graph(weights, producer=2000):
    """y = tanh(hidden), where hidden = x @ kernel + bias."""
    graph = Frozen(producer)
    x = graph.input("x", [None, len(weights["kernel"])] if producer > 21 else [])
    product = graph.math("MatMul", x, graph.constant(weights["kernel"], "kernel"))
    graph.named("hidden", "BiasAdd", product, graph.constant(weights["bias"], "bias"))
    graph.named("y", "Tanh", "hidden")
    return graph


class Imported:
    """A source of any kind, loaded, on the reference back end."""

    def __init__(self, path, **options):
        self.source = locate(SourceOptions(path, **options))
        self.loaded = self.source.load()
        self.model = self.loaded.model

    def shapes(self, signature="serving_default"):
        function = self.model.functions[signature]
        return {
            name: [size if isinstance(size, int) else None for size in value.shape]
            for name, value in zip(function.inputs, function.cell.graph.inputs, strict=False)
        }

    def _variable(self, name):
        variable = self.model.variables[name]
        if variable.key is None:
            return variable.value
        chunks = self.source.open_weights().iter_chunks(variable.key)
        return np.concatenate(list(chunks)).reshape(variable.shape)

    def run(self, inputs):
        function = self.model.functions["serving_default"]
        arrays = [(function.defaults | inputs)[name] for name in function.inputs]
        results = reference_runner(function, self._variable).call(arrays)
        return dict(zip(function.outputs, results, strict=True))
