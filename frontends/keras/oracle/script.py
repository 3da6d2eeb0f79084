"""Runs a Keras file in Keras. It runs in a Python that may lack cellmill."""

import importlib
import os
from importlib.util import find_spec
from typing import Any

import numpy as np

_HALVES = ("float16", "bfloat16")


def warm_up(release: str | None) -> Any:
    """The Keras of the file's generation, since the two differ in what some layers mean."""
    os.environ["KERAS_BACKEND"] = next(filter(find_spec, ("tensorflow", "torch")), "jax")
    is_legacy = not (release or "").startswith("3.")
    name = "tf_keras" if is_legacy and find_spec("tf_keras") else "keras"
    keras = importlib.import_module(name)
    if is_legacy != keras.__version__.startswith("2."):
        raise ModuleNotFoundError(name="tf_keras" if is_legacy else "keras")
    return keras


def _widen(layer: Any) -> None:
    """Makes layers of 16 bits compute in float32, as they do in a bundle."""
    for inner in layer._flatten_layers():
        if inner.dtype_policy.name.removeprefix("mixed_") in _HALVES:
            if hasattr(inner, "_set_dtype_policy"):  # Keras 2
                inner._set_dtype_policy("float32")
            else:
                inner.dtype_policy = "float32"


def open_model(settings: Any) -> Any:
    keras = warm_up(settings["release"])
    on_tensorflow = os.environ["KERAS_BACKEND"] == "tensorflow"
    to_array: Any
    if on_tensorflow:
        tf = importlib.import_module("tensorflow")
        trees, to_tensor, to_array = tf.nest, tf.constant, lambda y: y.numpy()
    else:
        trees, to_tensor, to_array = keras.tree, np.array, keras.ops.convert_to_numpy
    if settings["model"].endswith(".json"):
        with open(settings["model"], encoding="utf-8") as file:
            model = keras.models.model_from_json(file.read())
    else:
        model = keras.models.load_model(settings["model"], compile=False)
    if settings["weights"]:
        model.load_weights(settings["weights"])
    _widen(model)
    run = model
    # `fit` and `predict` run a graph, in which Keras 3's preprocessing layers cast their inputs.
    # Other layers give the same in an eager call, which needs no tracing for each new shape.
    if on_tensorflow and any(hasattr(layer, "backend") for layer in model._flatten_layers()):
        run = tf.function(lambda nest, **flags: model(nest, **flags))

    def as_result(tensor: Any, dtype: str) -> Any:
        array = np.asarray(to_array(tensor), object if dtype == "string" else None)
        # JAX has no 64-bit types by default.
        is_narrow = array.dtype.name in _HALVES or (not on_tensorflow and dtype.endswith("64"))
        return array.astype(dtype) if is_narrow else array

    def call(signature: str, inputs: Any) -> Any:
        given = [to_tensor(inputs[name]) for name in settings["inputs"]]
        nest, flags = given[0] if len(given) == 1 else given, {"training": False}
        if type(model).__name__ == "FeatureSpace":
            nest, flags = dict(zip(sorted(model.features), given, strict=True)), {}
        elif not isinstance(model, keras.Sequential) and hasattr(model, "inputs"):
            nest = trees.pack_sequence_as(model.input, given)
        results = zip(settings["outputs"].items(), trees.flatten(run(nest, **flags)), strict=True)
        return {name: as_result(tensor, dtype) for (name, dtype), tensor in results}

    return f"Keras {keras.__version__}", call
