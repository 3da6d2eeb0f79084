"""A signature as the importer takes it: tensors of one graph, by the names that callers use."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....graph import dtypes
from ....graph.dtypes import Array
from ....protos import tensorflow_pb2 as pb
from ..tf_graph import Ref

Sizes = tuple[int | None, ...]


@dataclass(frozen=True)
class Input:
    ref: Ref
    dtype: str
    shape: Sizes | None  # None until its rank is known
    default: pb.TensorProto | None = None  # as the signature stores it
    likely_rank: int | None = None  # to take if the rank is unknown and the ops allow it

    def admits(self, array: Array) -> bool:
        shape = self.shape or ()
        if dtypes.name_of(array.dtype) != self.dtype or array.ndim != len(shape):
            return False
        return all(want in (None, have) for want, have in zip(shape, array.shape, strict=True))


@dataclass(frozen=True)
class GraphSignature:
    inputs: dict[str, Input]
    outputs: dict[str, Ref]

    def with_rank(self, name: str, rank: int) -> GraphSignature:
        """A copy in which one input has this many free sizes."""
        ranked = replace(self.inputs[name], shape=(None,) * rank)
        return GraphSignature(self.inputs | {name: ranked}, self.outputs)
