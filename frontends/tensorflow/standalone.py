"""Converts one TensorFlow op outside any graph, for the ops that a Keras 2 file can hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...graph.builder import Builder
from ...graph.ir import Value
from ...protos.tensorflow_pb2 import GraphDef
from ..op_table import Refusal
from .library import Library
from .op import Op
from .registry import OPS
from .resources import Resources
from .tracer import Tracer


def draws_random(name: str) -> bool:
    return name in OPS.built_in and OPS.built_in[name].handler.__module__.endswith(".random")


def convert_op(b: Builder, name: str, *inputs: Any, **attrs: Any) -> Any:
    """An input is a value, an array, a size, or a list of sizes."""

    def value(x: Any) -> Value:
        if isinstance(x, list | tuple):
            return b.size_vector(x)
        return b.constant(x) if isinstance(x, np.ndarray) else b.operand(x, "int64")

    entry, problems = OPS.get(name), OPS.objections(name, attrs)
    if entry is None or problems:
        raise Refusal(f"{name}: {'; '.join(problems)}")
    tracer = Tracer(Library(GraphDef()), Resources({}), b)  # of a graph with nothing else in it
    return entry.handler(Op(name, {**entry.defaults, **attrs}, [*map(value, inputs)], b, tracer))
