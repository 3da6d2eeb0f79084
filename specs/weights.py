"""Which tensor of the checkpoint stands for a variable: the raw one, or its moving average."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from ..formats.dtypes import TensorTypes
from ..formats.saved_model.reader import node_name
from ..graph.model import Variable

if TYPE_CHECKING:
    from ..protos.tensorflow_pb2 import GraphDef, NodeDef

AVERAGE = "/ExponentialMovingAverage"


class WeightFinder:
    """A checkpoint's dtypes and shapes, the source's graph, and the variables used so far."""

    def __init__(self, variables: TensorTypes, graph: GraphDef | None) -> None:
        self.types, self.graph = variables, graph
        self.used: dict[str, Variable] = {}
        self.raw: set[str] = set()  # variables whose averages are known to go unread
        self.nodes: dict[str, NodeDef] = {node.name: node for node in graph.node} if graph else {}

    @cached_property
    def inference(self) -> dict[str, NodeDef]:
        """The nodes that annotations depend on. A graph may hold training too, or that alone."""
        pending = [node.name for node in self.nodes.values() if node.op == "EmitAnnotations"]
        reached = {}
        while pending:
            name = pending.pop()
            if name in self.nodes and name not in reached:
                reached[name] = self.nodes[name]
                pending += map(node_name, self.nodes[name].input)
        return reached

    def key(self, name: str) -> str:
        """What the inference graph reads, or else the average if the checkpoint has it."""
        for key in (name + AVERAGE, name):
            if key in self.inference:
                return key
        return name + AVERAGE if name + AVERAGE in self.types and name not in self.raw else name

    def shape(self, name: str) -> tuple[int, ...] | None:
        found = self.types.get(self.key(name))
        return found[1] if found else None

    def names(self) -> set[str]:
        return {key.removesuffix(AVERAGE) for key in self.types}
