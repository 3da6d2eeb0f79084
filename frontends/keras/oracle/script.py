"""Runs a Keras file in Keras. It is given, as text, to a Python that may lack cellmill."""

import importlib
import importlib.util
import os
from typing import Any


def _keras(generation: int) -> Any:
    """The Keras of the file's generation, since the two differ in what some layers mean."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    has_legacy = generation == 2 and importlib.util.find_spec("tf_keras")
    keras = importlib.import_module("tf_keras" if has_legacy else "keras")
    if not has_legacy and not keras.__version__.startswith(f"{generation}."):
        package = "tf-keras" if generation == 2 else "keras>=3"
        raise SystemExit(f"The file is from Keras {generation}. Install {package} to run it")
    return keras


def open_model(settings: Any) -> Any:
    tf, keras = importlib.import_module("tensorflow"), _keras(settings["generation"])
    if settings["model"].endswith(".json"):
        with open(settings["model"], encoding="utf-8") as file:
            model = keras.models.model_from_json(file.read())
    else:
        model = keras.models.load_model(settings["model"], compile=False)
    if settings["weights"]:
        model.load_weights(settings["weights"])

    def call(signature: str, inputs: Any) -> Any:
        given = [tf.constant(inputs[name]) for name in settings["inputs"]]
        nest = given[0] if len(given) == 1 else given
        if type(model).__name__ == "FeatureSpace":
            nest = dict(zip(sorted(model.features), given, strict=True))
        elif not isinstance(model, keras.Sequential):
            nest = tf.nest.pack_sequence_as(model.input, given)
        flags = {} if type(model).__name__ == "FeatureSpace" else {"training": False}
        results = tf.nest.flatten(model(nest, **flags))
        # cellmill computes layers of 16 bits in float32.
        halves = (tf.float16, tf.bfloat16)
        results = [tf.cast(y, tf.float32) if y.dtype in halves else y for y in results]
        return {name: results[place].numpy() for place, name in enumerate(settings["outputs"])}

    return call
