"""Lends TensorFlow's ops to the other front ends, so that each formula is written once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph.builder import Builder
from ..graph.ir import Value
from ..protos.tensorflow_pb2 import GraphDef
from .tensorflow.library import Library
from .tensorflow.op import Op
from .tensorflow.registry import registered_ops
from .tensorflow.resources import Resources
from .tensorflow.tracer import Tracer


def tf_op(b: Builder, name: str, *inputs: Any, **attrs: Any) -> Any:
    """Converts a TensorFlow op. An input is a value, an array, a size, or a list of sizes."""

    def value(x: Any) -> Value:
        if isinstance(x, list | tuple):
            return b.size_vector(x)
        return b.constant(x) if isinstance(x, np.ndarray) else b.operand(x, "int64")

    entry = registered_ops()[name]
    tracer = Tracer(Library(GraphDef()), Resources({}), b)  # of a graph with nothing else in it
    return entry.handler(Op(name, {**entry.defaults, **attrs}, [*map(value, inputs)], b, tracer))
