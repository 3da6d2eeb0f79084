"""Writes small TF1-style SavedModels without TensorFlow, and converts them."""

from pathlib import Path

import numpy as np
from checkpoint_files import write_checkpoint

from cellmill.formats import encode_tensor
from cellmill.formats.dtypes import type_of
from cellmill.pipeline import convert
from cellmill.protos import tensorflow_pb2


def _set_shape(proto, shape):
    proto.SetInParent()
    for size in shape:
        proto.dim.add(size=-1 if size is None else size)


def _number(dtype):
    return type_of(np.dtype(dtype)).number


class FlatModel:
    def __init__(self):
        self.proto = tensorflow_pb2.SavedModel(saved_model_schema_version=1)
        self.meta = self.proto.meta_graphs.add()
        self.meta.meta_info_def.tags.append("serve")
        self.weights, self._inputs = {}, {}

    def op(self, op, *inputs, name=None, **attrs):
        """Attributes are dtypes, bools, integers, arrays (tensors) or tuples (shapes)."""
        nodes = self.meta.graph_def.node
        node = nodes.add(name=name or f"{op}_{len(nodes)}", op=op, input=inputs)
        for key, value in attrs.items():
            if isinstance(value, type):
                node.attr[key].type = _number(value)
            elif isinstance(value, np.ndarray):
                node.attr[key].tensor.ParseFromString(encode_tensor(value))
            elif isinstance(value, tuple):
                _set_shape(node.attr[key].shape, value)
            else:
                setattr(node.attr[key], "b" if isinstance(value, bool) else "i", value)
        return node.name

    def math(self, op, *inputs):
        return self.op(op, *inputs, T=np.float32)

    def input(self, name, shape, dtype=np.float32, default=None):
        self._inputs[name] = (dtype, shape)
        op = (
            ["Placeholder"]
            if default is None
            else ["PlaceholderWithDefault", self.constant(default)]
        )
        return self.op(*op, name=name, dtype=dtype, shape=tuple(shape))

    def constant(self, value, name=None):
        value = np.asarray(value)
        return self.op("Const", name=name, dtype=value.dtype.type, value=value)

    def variable(self, name, value):
        self.weights[name] = value
        return self.op("VariableV2", name=name, dtype=value.dtype.type, shape=value.shape)

    def signature(self, inputs, outputs, name="serving_default"):
        signature = self.meta.signature_def[name]
        for key in inputs:
            dtype, shape = self._inputs[key]
            signature.inputs[key].name = f"{key}:0"
            signature.inputs[key].dtype = _number(dtype)
            _set_shape(signature.inputs[key].tensor_shape, shape)
        for key, node in outputs.items():
            signature.outputs[key].name = f"{node}:0"
            signature.outputs[key].dtype = _number(np.float32)
            signature.outputs[key].tensor_shape.unknown_rank = True

    def save(self, folder):
        write_checkpoint(folder / "variables" / "variables", self.weights)
        (folder / "saved_model.pb").write_bytes(self.proto.SerializeToString(deterministic=True))
        return folder


def dense_weights(seed=0, inputs=6, outputs=20):
    random = np.random.default_rng(seed)
    return {
        "kernel": random.normal(size=(inputs, outputs)).astype(np.float32),
        "bias": random.normal(size=outputs).astype(np.float32),
    }


def dense_formula(weights, x):
    return np.tanh(np.asarray(x, np.float64) @ weights["kernel"] + weights["bias"])


def dense_model(folder, weights, *, x="x", y="y", batch=None, mean=None):
    """y = tanh((x - mean) @ kernel + bias), with `mean` a constant of the graph."""
    model = FlatModel()
    value = model.input(x, [batch, len(weights["kernel"])])
    if mean is not None:
        value = model.math("Sub", value, model.constant(np.float32(mean), name="mean"))
    value = model.math("MatMul", value, model.variable("kernel", weights["kernel"]))
    value = model.math("AddV2", value, model.variable("bias", weights["bias"]))
    model.signature([x], {y: model.math("Tanh", value)})
    return model.save(folder)


def convert_model(folder, output, source=(), **sections):
    """Converts for `myelin` alone unless `sections` say otherwise: XLA takes seconds to start."""
    config = {"source": {"saved_model": str(folder), **dict(source)}, "output": str(output)}
    return convert({"xla": {"components": "none"}, **config, **sections})


def bundle_of(model, output, **sections):
    return Path(convert_model(model, output, **sections)["bundle"])


def dense_bundle(folder, weights, **options):
    """Converts `folder / "model"` into `folder / "out"`."""
    return bundle_of(dense_model(folder / "model", weights, **options), folder / "out")
