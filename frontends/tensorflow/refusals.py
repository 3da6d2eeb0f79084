"""Error messages for ops that will never be converted: the reason, and what to do."""

from __future__ import annotations

import re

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


def why_unsupported(op: str) -> str:
    for pattern, reason in _REASONS.items():
        if re.fullmatch(pattern, op):
            return reason
    return "this op is not supported"
