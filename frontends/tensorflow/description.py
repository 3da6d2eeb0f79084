"""Describes a checkpoint or a SavedModel, for `cellmill inspect`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...base.errors import printable
from ...formats.checkpoint.reader import CheckpointReader
from ...formats.recognise import saved_model_file
from ...formats.saved_model.fingerprint import (
    FINGERPRINT_FILE,
    compute_fingerprint,
    fingerprint_disagreements,
)
from ...formats.saved_model.reader import SavedModel, read_saved_model
from ...formats.saved_model.signatures import describe_signatures, tensor_text
from ...protos.tensorflow_pb2 import MetaGraphDef

_MAX_NAME_COLUMN = 72


def describe_files(path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
    """The description and its lines, with `shown_as` in place of the path."""
    description = describe(path)
    for part in filter(None, [description, description.get("checkpoint")]):
        part["path"] = part["path"].replace(str(path), shown_as)
    return description, render(description).split("\n")


def describe(path: Path) -> dict[str, Any]:
    """What a checkpoint or SavedModel holds, as JSON. It reads no weights."""
    if saved_model_file(path) is None:
        return {"kind": "checkpoint", **_describe_checkpoint(path)}
    model = read_saved_model(path)
    return {
        "kind": "saved_model",
        "path": str(model.folder),
        "graphs": [_describe_graph(graph) for graph in model.proto.meta_graphs],
        "fingerprint": _describe_fingerprint(model),
        "checkpoint": _describe_checkpoint(model.checkpoint) if model.checkpoint else None,
    }


def _describe_checkpoint(path: Path) -> dict[str, Any]:
    reader = CheckpointReader(path)
    reader.check_complete()
    return {
        "path": str(reader.location.prefix),
        "version": reader.version,
        "files": [file.name for file in reader.location.files],
        "bytes": sum(file.stat().st_size for file in reader.location.files),
        "tensors": {
            name: {"dtype": reader.type_names[name], "shape": list(reader.shapes[name])}
            for name in reader
        },
    }


def _describe_graph(graph: MetaGraphDef) -> dict[str, Any]:
    return {
        "tags": sorted(graph.meta_info_def.tags),
        "tensorflow_version": graph.meta_info_def.tensorflow_version,
        "signatures": describe_signatures(graph),
    }


def _describe_fingerprint(model: SavedModel) -> dict[str, Any]:
    computed = compute_fingerprint(model)
    return computed.to_json() | {
        "stored": (model.folder / FINGERPRINT_FILE).exists(),
        "disagreements": fingerprint_disagreements(model, computed),
    }


def render(description: Mapping[str, Any]) -> str:
    """A description as text that is safe for a terminal."""
    is_checkpoint = description["kind"] == "checkpoint"
    lines = _checkpoint_lines(description) if is_checkpoint else _model_lines(description)
    return join_lines(lines)


def join_lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def _model_lines(model: Mapping[str, Any]) -> Iterator[str]:
    yield f"SavedModel {model['path']}"
    for graph in model["graphs"]:
        version = graph["tensorflow_version"] or "of unknown version"
        yield from ("", f"Signatures with the tags {graph['tags']}, from TensorFlow {version}")
        signatures = graph["signatures"]
        for name, signature in signatures.items():
            # Those with the same inputs and outputs share an entry.
            names = [other for other in signatures if signatures[other] == signature]
            if name != names[0]:
                continue
            yield f"  {', '.join(names)}"
            for role in ("input", "output"):
                for tensor, described in signature[f"{role}s"].items():
                    yield f"    {role:6} {tensor}: {tensor_text(described)}"
    fingerprint = dict(model["fingerprint"])
    is_stored, wrong = fingerprint.pop("stored"), fingerprint.pop("disagreements")
    if wrong:
        state = f"{FINGERPRINT_FILE} DISAGREES with the files on {', '.join(wrong)}"
    else:
        state = f"{FINGERPRINT_FILE} agrees" if is_stored else f"there is no {FINGERPRINT_FILE}"
    yield from ("", f"Fingerprint, computed from the files ({state})")
    yield from (f"  {name}: {value}" for name, value in fingerprint.items() if value is not None)
    yield ""
    yield from _checkpoint_lines(model["checkpoint"]) if model["checkpoint"] else ["No checkpoint"]


def _checkpoint_lines(checkpoint: Mapping[str, Any]) -> Iterator[str]:
    tensors = checkpoint["tensors"]
    elements = sum(math.prod(tensor["shape"]) for tensor in tensors.values())
    yield f"V{checkpoint['version']} checkpoint {checkpoint['path']}"
    yield f"  tensors: {len(tensors):,}; elements: {elements:,}; bytes: {checkpoint['bytes']:,}"
    width = min(max(map(len, tensors), default=0), _MAX_NAME_COLUMN)
    for name, tensor in tensors.items():
        yield f"  {name:{width}}  {tensor_text(tensor)}"
