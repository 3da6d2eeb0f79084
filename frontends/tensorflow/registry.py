"""The table of TensorFlow ops: what converts each, and the attributes that it knows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ...graph.extensions import TENSORFLOW_OPS
from ..op_table import Entry, OpTable
from .items import Item

# An op with several named outputs gives a dict, under TensorFlow's names and in its order.
Result: TypeAlias = Item | Sequence[Item] | Mapping[str, Item | Sequence[Item]] | None

_REASONS = {
    r".*CandidateSampler": (
        "it samples classes for a training loss. Export a signature that scores all classes"
    ),
    r"(Eager)?PyFunc(Stateless)?": (
        "it calls Python code, which a SavedModel does not hold. Use TensorFlow ops instead"
    ),
    r"(Read|Write)File|MatchingFiles|ImmutableConst|Save(V2|Slices)?|MergeV2Checkpoints"
    r"|.*Reader(V2)?|ReaderRead.*|LoadAndRemapMatrix|GenerateVocabRemapping": (
        "it uses files while the model runs. Pass their contents as an input"
    ),
    r"TPU.*|.*DistributedTPU": "it runs only on a TPU. Choose the CPU graph with tags: [serve]",
    r".*Dataset(V\d)?|.*Iterator.*|.*Queue(V2)?|Queue.*": (
        "it belongs to an input pipeline. Export a signature that takes the tensors as inputs"
    ),
}

OPS = OpTable("op", [f"{__package__}.ops"], plugins=TENSORFLOW_OPS, reasons=_REASONS)
register_op = OPS.register


def registered_ops() -> Mapping[str, Entry]:
    return OPS.built_in
