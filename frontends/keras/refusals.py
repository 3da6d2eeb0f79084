"""Finds all that a model's config asks for and cellmill lacks, before any layer is converted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...base.errors import ModelError, listed, printable
from .activations import activation_name, is_known
from .architecture import Spec
from .policies import policy_of
from .registry import built_in, entry_of, is_function, table_name

_MAX_LISTED, _MAX_NAMES = 200, 5
# Keys of any layer, which the tracer reads or which matter only in training.
_COMMON_KEYS = frozenset(
    {"name", "trainable", "dtype", "seed", "rng_type", "dynamic"}
    | {"batch_input_shape", "input_shape", "input_dtype", "build_input_shape"}
)
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_TAKE_INT8 = ("Dense", "EinsumDense", "Embedding")
_CUSTOM_KINDS = ("a Lambda layer", "a custom layer", "a custom function")
_ADVICE = (
    "A Keras file does not hold the code of a custom layer or activation, and cellmill never runs "
    "the bytecode of a Lambda. Write each with cellmill.graph.register_layer, under the name shown "
    "here, and list your module in source.plugins (see docs/layers.md)."
)
_WRAPS_CODE = "it wraps a program that the file does not hold as layers"
REASONS = {
    **dict.fromkeys(["TFSMLayer", "JaxLayer", "FlaxLayer", "TorchModuleWrapper"], _WRAPS_CODE),
    "DenseFeatures": "feature columns are not supported. Export the model as a SavedModel",
    "MaxNumBoundingBoxes": "it prepares the labels of training data",
}


def _why_absent(spec: Spec, name: str) -> str:
    if name.startswith("Lambda:"):
        return "it is a Lambda layer"
    if is_function(name):
        return "this function is not supported"
    if spec.is_foreign or (spec.module is None and name not in REASONS):
        return "it is a custom layer"
    return REASONS.get(name, "this layer is not supported")


def problems_of(spec: Spec) -> list[str]:
    entry, name = entry_of(spec), table_name(spec)
    if entry is None:
        return [_why_absent(spec, name)]
    if is_function(name):
        return []  # their arguments are checked as they are called
    problems = [
        f"the config key {key} = {value!r:.60} is not supported"
        for key, value in spec.config.items()
        if key not in _COMMON_KEYS and not key.endswith(_TRAINING_SUFFIXES)
        if not entry.accepts(key, value)
    ]
    mode = policy_of(spec.config).quantization
    if mode and (mode != "int8" or name not in _TAKE_INT8 or entry is not built_in().get(name)):
        problems = [
            f"it is quantized to {mode}, which is not supported for it. Save it unquantized"
        ]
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
        message = listed("the model cannot be converted:", lines, _MAX_LISTED)
        has_custom = any(problem.endswith(_CUSTOM_KINDS) for _, problem in found)
        raise ModelError(f"{message}\n{_ADVICE}" if has_custom else message)
