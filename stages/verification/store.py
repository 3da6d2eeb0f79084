"""Checks the bundle's variable store against the source, byte for byte and in pieces."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...backends.interface import Compiler
from ...bundle.artifacts import PackedWeight
from ...bundle.reader import Bundle
from ...frontends.weights import RawWeights
from ...graph.dtypes import Array


def _same_bits(left: Array, right: Array) -> bool:
    if left.dtype != right.dtype or left.size != right.size:
        return False
    if left.dtype != object:
        word = f"u{min(left.itemsize, 8)}"
        left, right = (np.ascontiguousarray(x).view(word) for x in (left, right))
    return bool(np.array_equal(left, right))


def _holds(stored: Array, chunks: Iterable[Array]) -> bool:
    flat, start = stored.reshape(-1), 0
    for chunk in chunks:
        if not _same_bits(flat[start : start + chunk.size], chunk.reshape(-1)):
            return False
        start += chunk.size
    return start == flat.size


def store_faults(
    bundle: Bundle,
    weights: RawWeights,
    packed_weights: Sequence[tuple[Compiler[Any], PackedWeight]],
) -> list[str]:
    """The stored variables that differ from the source's, or from their recipes.

    Test inputs reach few rows of an embedding, so running the cells cannot replace this.
    """
    faults = [
        f"the stored variable {entry['key'] or name!r} differs from the source's"
        for name, entry in weights.entries.items()
        if not _holds(bundle.variable(name), weights.chunks(name))
    ]
    for compiler, packed in packed_weights:
        if not _holds(bundle.variable(packed.name), compiler.evaluate(packed, bundle.variable)):
            faults.append(f"the packed variable {packed.name!r} differs from its recipe")
    return faults
