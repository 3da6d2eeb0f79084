"""The convert stage: streams the raw weights, then the compilers' layouts, into the store."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..backends.interface import Compiler
from ..backends.table import COMPILERS
from ..base.files import read_json, write_json
from ..bundle.artifacts import PackedWeight
from ..formats.variables.store import ArrayVariableStoreWriter
from ..frontends.interface import Source
from ..frontends.weights import RawWeights
from .catalog import Done
from .options import Options


def read_packed_weights(done: Done) -> list[tuple[Compiler[Any], PackedWeight]]:
    """The variables that the compiled code needs besides the raw ones, and who can make each."""
    return [
        (compiler, PackedWeight.from_json(entry))
        for name, compiler in COMPILERS.items()
        for entry in read_json(done[name] / "packed_weights.json")
    ]


def write_store(
    weights: RawWeights, packed_weights: Sequence[tuple[Compiler[Any], PackedWeight]], out: Path
) -> dict[str, Any]:
    """Gives the manifest's entry for each variable."""
    with ArrayVariableStoreWriter(out, align=64) as writer:
        for name, entry in weights.entries.items():
            writer.add(name, weights.chunks(name), entry["dtype"], tuple(entry["shape"]))
        if packed_weights:
            # Recipes read the store itself: there a tensor is whole and aligned, and takes no
            # memory, however the checkpoint sliced or encoded it.
            raw = writer.written()
            for compiler, packed in packed_weights:
                chunks = compiler.evaluate(packed, raw.__getitem__)
                writer.add(packed.name, chunks, packed.dtype, packed.shape)
    table = {}
    for name, entry in writer.table.items():
        key = weights.entries[name]["key"] if name in weights.entries else None
        origin = "packed" if name not in weights.entries else "checkpoint" if key else "constant"
        table[name] = {**entry, "origin": origin, "source": key}
    return table


def convert(options: Options, source: Source, done: Done, out: Path) -> None:
    weights = RawWeights(source, done[options.model_stage])
    write_json(out / "variables.json", write_store(weights, read_packed_weights(done), out))
