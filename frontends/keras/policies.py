"""A layer's dtype policy: the type that it computes in, and how its weights are quantized."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Policy(NamedTuple):
    name: str | None  # a dtype, or `mixed_` and one. None if the layer follows its inputs
    quantization: str | None  # such as `int8`


def policy_of(config: Mapping[str, Any]) -> Policy:
    """Reads a config's `dtype`, in any of the ways that Keras writes it."""
    given = config.get("dtype")
    if given is None:
        return Policy(None, None)
    if isinstance(given, dict):
        inner = given["config"]
        if "mode" in inner:
            return Policy(str(inner["source_name"]), str(inner["mode"]))
        given = inner.get("name") or given["class_name"]
    quantization, _, name = str(given).rpartition("_from_")
    return Policy(name, quantization or None)
