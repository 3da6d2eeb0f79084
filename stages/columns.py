"""Names the table columns of a bundle's inputs, by `source.columns` or by the gate's data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..bundle.manifest import SignatureTypes
from ..bundle.program import FunctionPlan
from .options import Examples


def add_columns(
    signatures: dict[str, SignatureTypes],
    functions: Mapping[str, FunctionPlan],
    configured: Mapping[str, Sequence[str]],
    examples: Sequence[Examples],
) -> None:
    """Puts the names into a manifest's signatures."""
    for signature in signatures.values():
        for name in configured.keys() & signature["inputs"].keys():
            signature["inputs"][name]["columns"] = list(configured[name])
