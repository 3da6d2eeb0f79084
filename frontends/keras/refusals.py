"""Finds all that a model's config asks for and cellmill lacks, before any layer is converted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...base.errors import ModelError, listed, printable
from .activations import activation_name, is_known
from .architecture import Spec
from .registry import built_in, entry_of, is_function, table_name

_MAX_LISTED, _MAX_NAMES = 200, 5
_ADVICE = (
    "A Keras file does not hold the code of a custom layer or activation, and cellmill never runs "
    "the bytecode of a Lambda. Write each with cellmill.graph.register_layer, under the name shown "
    "here, and list your module in source.plugins (see docs/layers.md)."
)
_WRAPS_CODE = "it wraps a program that the file does not hold as layers"
REASONS = {
    **dict.fromkeys(["TFSMLayer", "JaxLayer", "FlaxLayer", "TorchModuleWrapper"], _WRAPS_CODE),
    "DenseFeatures": "feature columns are not supported. Export the model as a SavedModel",
    "FeatureSpace": "it is not supported. Export the model as a SavedModel",
    "MaxNumBoundingBoxes": "it prepares the labels of training data",
}


def _why_absent(spec: Spec, name: str) -> str:
    if name.startswith("Lambda:"):
        return "it is a Lambda layer"
    if is_function(name):
        return "this function is not supported"
    if spec.module is None or spec.is_foreign:
        return (
            "it is a custom layer" if spec.is_foreign else REASONS.get(name, "it is a custom layer")
        )
    return REASONS.get(name, "this layer is not supported")


def problems_of(spec: Spec) -> list[str]:
    entry, name = entry_of(spec), table_name(spec)
    if entry is None:
        return [_why_absent(spec, name)]
    if is_function(name):
        return []  # their arguments are checked as they are called
    problems = entry.unsupported(spec.config)
    if entry is built_in().get(name):
        given = (spec.config.get(key) for key in ("activation", "recurrent_activation"))
        problems += [
            f"its activation {activation_name(each)} is a custom function"
            for each in given
            if not is_known(each)
        ]
    return problems


def _walk(spec: Spec, path: str) -> Iterator[tuple[str, Spec]]:
    yield path or spec.name, spec
    for inner in spec.nested():
        yield from _walk(inner, f"{path}/{inner.name}".strip("/"))


def check_supported(model: Spec) -> None:
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, spec in _walk(model, ""):
        for problem in problems_of(spec):
            found[table_name(spec), problem].append(path)
    lines = []
    for (name, problem), paths in found.items():
        more = f" and {len(paths) - _MAX_NAMES} more" if len(paths) > _MAX_NAMES else ""
        lines.append(printable(f"{name} at {', '.join(paths[:_MAX_NAMES])}{more}: {problem}"))
    if lines:
        raise ModelError(
            f"{listed('the model cannot be converted:', lines, _MAX_LISTED)}\n{_ADVICE}"
        )
