"""Describes a Keras file, for `cellmill inspect`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...base.errors import ModelError
from ...formats.saved_model.signatures import tensor_text
from .architecture import Spec
from .files.hdf5 import Stored
from .files.reader import KerasFile
from .importer import read_model, reading_architecture
from .registry import table_name
from .signature import inputs_of, output_names

_MAX_NAME_COLUMN = 72


def model_weights(file: KerasFile) -> list[Stored]:
    """The arrays of the layers, without those of the optimizer and the metrics."""
    if file.lists is not None:
        return [stored for arrays in file.lists.values() for stored in arrays]
    training = ("optimizer", "metrics")
    places = [place for place in sorted(file.places) if place.split("/")[0] not in training]
    return [stored for place in places for stored in file.places[place].values()]


def _classes(spec: Spec) -> Iterator[str]:
    for inner in spec.nested():
        yield table_name(inner).partition(":")[0]
        yield from _classes(inner)


def _describe_model(spec: Spec) -> dict[str, Any]:
    try:
        inputs = inputs_of(spec)
    except ModelError:  # the verdict on the conversion gives the reason
        inputs = []
    return {
        "class": spec.class_name,
        "name": spec.name,
        "inputs": {
            each.name: {"dtype": each.dtype, "shape": each.shape and list(each.shape)}
            for each in inputs
        },
        "outputs": output_names(spec, None),
        "layers": dict(Counter(_classes(spec)).most_common()),
    }


def describe(path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
    file, model = KerasFile(path), None
    if file.architecture is None:
        file.check_has_weights()
    else:
        with reading_architecture(path):
            model = _describe_model(read_model(file))
    tensors = {x.key: {"dtype": x.dtype, "shape": list(x.shape)} for x in model_weights(file)}
    description = {
        "kind": "keras",
        "path": shown_as,
        "keras_version": file.version,
        "model": model,
        "tensors": tensors,
    }
    return description, list(_lines(description))


def _lines(description: dict[str, Any]) -> Iterator[str]:
    model, tensors = description["model"], description["tensors"]
    version = description["keras_version"] or "of unknown version"
    yield f"Keras {'model' if model else 'weights'} {description['path']}, from Keras {version}"
    if model:
        yield from ("", f"{model['class']} {model['name']}".rstrip())
        yield from (f"  input  {name}: {tensor_text(x)}" for name, x in model["inputs"].items())
        yield from (f"  output {name}" for name in model["outputs"])
        yield from ("", "Layers")
        yield from (f"  {name}: {count}" for name, count in model["layers"].items())
    elements = sum(math.prod(tensor["shape"]) for tensor in tensors.values())
    yield from ("", "Weights", f"  tensors: {len(tensors):,}; elements: {elements:,}")
    width = min(max(map(len, tensors), default=0), _MAX_NAME_COLUMN)
    yield from (f"  {name:{width}}  {tensor_text(tensor)}" for name, tensor in tensors.items())
