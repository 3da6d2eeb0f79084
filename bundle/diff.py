"""Compares two checkpoints, models or bundles: program, signatures, files and weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.array_files import Tensor
from ..formats.dtypes import STRING, Array, flat_chunks
from ..formats.saved_model.signatures import tensor_text
from .contents import Contents, file_contents

_CHUNK_BYTES = 2**20


def compare(
    first: Path,
    second: Path,
    tags: Sequence[str] | None = None,
    read: Callable[[Path, Sequence[str] | None], Contents] = file_contents,
) -> dict[str, Any]:
    """How `second` differs from `first`, as JSON. An aspect is null unless both have it."""
    old, new = read(first, tags), read(second, tags)
    report: dict[str, Any] = {
        "a": {"path": str(first), "kind": old.kind},
        "b": {"path": str(second), "kind": new.kind},
        "program": None,
        "signatures": None,
        "assets": None,
    }
    if old.kind == new.kind and old.program is not None and new.program is not None:
        report["program"] = _compare_programs(old.program, new.program)
        comparable = report["program"]["changed"] and old.layers and new.layers
        names = sorted({*old.layers, *new.layers}) if comparable else []
        report["program"]["layers"] = [n for n in names if old.layers.get(n) != new.layers.get(n)]
        report["signatures"] = _changes(_flat(old.signatures), _flat(new.signatures), True)
        report["assets"] = _changes(old.assets or {}, new.assets or {}, False)
    report["weights"] = _compare_weights(old, new)
    aspects = [report[name] for name in ("program", "signatures", "assets", "weights")]
    return {"changed": any(aspect["changed"] for aspect in aspects if aspect), **report}


def _compare_programs(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, Any]:
    """A signature under a new name is the same program."""
    differing = {name for name in old.keys() & new.keys() if old[name] != new[name]}
    differing |= {name for name in old.keys() - new.keys() if old[name] not in new.values()}
    differing |= {name for name in new.keys() - old.keys() if new[name] not in old.values()}
    return {"changed": bool(differing), "signatures": sorted(filter(None, differing))}


def _flat(signatures: Mapping[str, Any] | None) -> dict[str, str]:
    return {
        f"{name}: {role} {tensor}": tensor_text(described)
        for name, signature in (signatures or {}).items()
        for role in ("input", "output")
        for tensor, described in signature[f"{role}s"].items()
    }


def _changes(old: Mapping[str, str], new: Mapping[str, str], with_values: bool) -> dict[str, Any]:
    changes = []
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            status = "added" if name not in old else "removed" if name not in new else "changed"
            values = {"a": old.get(name), "b": new.get(name)} if with_values else {}
            changes.append({"name": name, "status": status, **values})
    return {"changed": bool(changes), "changes": changes}


def _pairs(old: Contents, new: Contents) -> list[tuple[str | None, str | None]]:
    """Which tensor of one side goes with which of the other.

    Equal programs pair their weights by use, since keys and the names of constants can change
    from one export to the next. All else goes by name.
    """
    pairs: list[tuple[str | None, str | None]] = []
    left, right = set(old.tensors), set(new.tensors)
    if old.kind == new.kind:
        is_same_program = old.program == new.program and len(old.uses) == len(new.uses)
        uses = [side.uses if is_same_program else _constants(side) for side in (old, new)]
        if len(uses[0]) == len(uses[1]):
            pairs += zip(*uses, strict=True)
            left, right = left - set(uses[0]), right - set(uses[1])
    else:
        # Only the checkpoint is common ground, and a bundle has only the part that it uses.
        left, right = left - set(_constants(old)), right - set(_constants(new))
        left = left & right if new.kind == "bundle" else left
        right = right & left if old.kind == "bundle" else right
    for name in sorted(left | right):
        pairs.append((name if name in left else None, name if name in right else None))
    return pairs


def _constants(side: Contents) -> list[str]:
    return [name for name in side.uses if name.startswith("constant ")]


def _compare_weights(old: Contents, new: Contents) -> dict[str, Any]:
    changes, skipped = [], []
    pairs = _pairs(old, new)
    for before, after in pairs:
        if before in old.opaque or after in new.opaque:
            skipped.append(after or before)
            continue
        first = None if before is None else old.tensors[before]()
        second = None if after is None else new.tensors[after]()
        if change := _compare_tensors(first, second):
            changes.append({"name": after or before, **change})
            if layer := new.readers.get(after or "") or old.readers.get(before or ""):
                changes[-1]["layer"] = layer
    count = len(pairs) - len(skipped)
    return {"changed": bool(changes), "tensors": count, "changes": changes, "skipped": skipped}


def _compare_tensors(first: Tensor | None, second: Tensor | None) -> dict[str, Any] | None:
    old, new = (
        tensor and tensor_text({"dtype": tensor[1].name, "shape": tensor[0].shape})
        for tensor in (first, second)
    )
    if first is None or second is None:
        return {"status": "added" if first is None else "removed", "a": old, "b": new}
    if old != new:
        return {"status": "retyped" if first[1] != second[1] else "reshaped", "a": old, "b": new}
    if first[1] is STRING:
        measures: dict[str, Any] = {"differing": int(np.count_nonzero(first[0] != second[0]))}
    else:
        measures = _measure(first[0], second[0])
    if not measures["differing"]:
        return None
    return {"status": "changed", "a": old, "b": new, "elements": first[0].size, **measures}


def _measure(old: Array, new: Array) -> dict[str, Any]:
    """Elements differ if their bits do. A measure that is not finite is null."""
    differing, largest, squared_change, squared_size = 0, 0.0, 0.0, 0.0
    wide = np.dtype("complex128" if old.dtype.kind == "c" else "float64")
    chunks = zip(flat_chunks(old, _CHUNK_BYTES), flat_chunks(new, _CHUNK_BYTES), strict=True)
    with np.errstate(all="ignore"):
        for before, after in chunks:
            bits = f"u{before.itemsize}" if before.itemsize <= 8 else f"V{before.itemsize}"
            differs = before.view(bits) != after.view(bits)
            size = np.abs(before.astype(wide))
            squared_size += float(np.square(size[np.isfinite(size)]).sum())
            if differs.any():
                change = _distance(before[differs], after[differs], wide)
                differing += change.size
                largest = float(np.maximum(largest, change.max()))
                squared_change += float(np.square(change).sum())
    relative = math.sqrt(squared_change / squared_size) if squared_size else math.inf
    return {
        "differing": differing,
        "max_difference": largest if math.isfinite(largest) else None,
        "relative_difference": relative if math.isfinite(relative) else None,
    }


def _distance(before: Array, after: Array, wide: np.dtype[Any]) -> Array:
    if before.dtype.kind in "iu":
        # Converting first would round large integers to equal floats.
        gap = np.maximum(before, after) - np.minimum(before, after)
        return np.asarray(gap.view(f"u{gap.itemsize}"), wide)
    return np.asarray(np.abs(after.astype(wide) - before.astype(wide)))
