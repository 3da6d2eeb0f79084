"""Finds all that a model's config asks for and cellmill lacks, before any layer is converted."""

from __future__ import annotations

from collections.abc import Iterator

from ..op_table import Unsupported
from .activations import activation_name, is_known
from .architecture import Spec
from .policies import policy_of
from .registry import LAYERS, entry_of, is_function, table_name
from .releases import Release

# Keys of any layer, which the tracer reads or which matter only in training.
_COMMON_KEYS = frozenset(
    {"name", "trainable", "dtype", "seed", "rng_type", "dynamic"}
    | {"batch_input_shape", "input_shape", "input_dtype", "build_input_shape"}
)
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_TAKE_INT8 = ("Dense", "EinsumDense", "Embedding")
_CUSTOM_KINDS = ("a Lambda layer", "a custom layer", "a custom function")
_ADVICE = (
    "A Keras file does not hold the code of a custom layer, model or activation, and cellmill "
    "never runs the bytecode of a Lambda. Load the model in Keras, call "
    'model.export("exported"), and convert that folder, which holds every layer as ops. Or else '
    "write each with cellmill.graph.register_layer, under the name shown here, and list your "
    "module in source.plugins (see docs/layers.md)."
)
# An .h5 file does not say whose a class is. For the names that users give to layers of their own,
# these are the releases that have such a layer, and keys that it always writes.
_GENUINE = {
    "AdditiveAttention": ("2.2.4-tf..", "use_scale"),
    "Attention": ("2.2.4-tf..", "use_scale"),
    "BatchNormalization": ("2..", "axis momentum epsilon center scale"),
    "CenterCrop": ("2.2.4-tf..", "height width"),
    "GroupNormalization": ("2.11..", "groups axis epsilon center scale gamma_initializer"),
    "GroupQueryAttention": ("3", "dropout use_bias"),
    "GroupedQueryAttention": ("3", "dropout use_bias"),
    "Identity": ("2.12..", ""),
    "LayerNormalization": ("2.2.4-tf..", "axis epsilon center scale gamma_initializer"),
    "LayerScale": ("2.10..", "init_values projection_dim"),
    "Masking": ("2..", "mask_value"),
    "MelSpectrogram": ("3", "window fft_length"),
    "MultiHeadAttention": ("2.4..", "num_heads key_dim value_dim use_bias attention_axes"),
    "Normalization": ("2.2.4-tf..", "axis"),
    "PReLU": ("2..", "shared_axes"),
    "RMSNormalization": ("3.9..", "axis epsilon"),
    "ReLU": ("2..", "max_value"),
    "Rescaling": ("2.2.4-tf..", "scale"),
    "Resizing": ("2.2.4-tf..", "height width interpolation"),
    "ReversibleEmbedding": ("3", "tie_weights"),
    "Softmax": ("2..", "axis"),
    "SpectralNormalization": ("2.12..", "power_iterations"),
    "StochasticDepth": ("2.10..", "drop_path_rate"),
    "UnitNormalization": ("2.9..", "axis"),
}
_WRAPS_CODE = "it wraps a program that the file does not hold. Use model.export(...)"
REASONS = {
    **dict.fromkeys(["TFSMLayer", "JaxLayer", "FlaxLayer", "TorchModuleWrapper"], _WRAPS_CODE),
    "DenseFeatures": "feature columns are not supported. Use model.export(...)",
    "tf.einsum": "Keras 2 does not save its operands. Use model.export(...)",
    "MaxNumBoundingBoxes": "it prepares the labels of training data",
}


def _why_absent(spec: Spec, name: str) -> str:
    if name.startswith("Lambda:"):
        return "it is a Lambda layer"
    if is_function(name):
        return REASONS.get(name, "this function is not supported")
    if spec.is_foreign or (spec.module is None and name not in REASONS):
        return "it is a custom layer"
    return REASONS.get(name, "this layer is not supported")


def _why_not_genuine(spec: Spec, release: Release) -> str | None:
    releases, keys = _GENUINE.get(spec.class_name, ("2..", ""))
    if not release.is_among(releases):
        return "this Keras had no such class"
    absent = [key for key in keys.split() if key not in spec.config]
    return f"its config lacks {', '.join(absent)}, which Keras's own has" if absent else None


def problems_of(spec: Spec, release: Release) -> list[str]:
    entry, name = entry_of(spec), table_name(spec)
    if entry is None:
        return [_why_absent(spec, name)]
    if is_function(name):
        return []  # their arguments are checked as they are called
    is_built_in = entry is LAYERS.built_in.get(name)
    if is_built_in and spec.module is None and (why := _why_not_genuine(spec, release)):
        return [f"{why}, so it is a custom layer"]
    problems = [
        f"the config key {key} = {value!r:.60} is not supported"
        for key, value in spec.config.items()
        if key not in _COMMON_KEYS and not key.endswith(_TRAINING_SUFFIXES)
        if not entry.accepts(key, value)
    ]
    mode = policy_of(spec.config).quantization
    if mode and (mode != "int8" or name not in _TAKE_INT8 or not is_built_in):
        problems = [
            f"it is quantized to {mode}, which is not supported for it. Save it unquantized"
        ]
    if is_built_in:
        given = (spec.config.get(key) for key in ("activation", "recurrent_activation"))
        problems += [
            f"its activation {activation_name(each)} is a custom function"
            for each in given
            if not is_known(each, release)
        ]
    return problems


def _walk(spec: Spec, path: str) -> Iterator[tuple[str, Spec]]:
    yield path or spec.name, spec
    for inner in spec.nested():
        yield from _walk(inner, f"{path}/{inner.name}".strip("/"))


def check_supported(model: Spec, release: Release) -> None:
    unsupported = Unsupported()
    for path, spec in _walk(model, ""):
        for problem in problems_of(spec, release):
            unsupported.add(table_name(spec), path, problem)
    if unsupported:
        has_custom = any(problem.endswith(_CUSTOM_KINDS) for _, problem in unsupported.places)
        raise unsupported.error(_ADVICE if has_custom else "")
