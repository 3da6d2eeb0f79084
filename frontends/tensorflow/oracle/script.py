"""Runs a SavedModel in TensorFlow. It runs in a Python that may lack cellmill."""

import importlib
import os
from typing import Any


def warm_up(release: None = None) -> Any:
    # On further threads, a sampling op starts elsewhere in its stream of random numbers.
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
    return importlib.import_module("tensorflow")


def open_model(settings: Any) -> Any:
    """As TensorFlow Serving does: the flat graph, fed and fetched by the signature's tensors."""
    tf = warm_up()
    folder, tags, signatures = settings
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        tf.compat.v1.saved_model.load(session, tags, folder)

    def call(signature: str, inputs: Any) -> Any:
        feeds, fetches = signatures[signature]
        return session.run(fetches, {feeds[name]: array for name, array in inputs.items()})

    return f"TensorFlow {tf.__version__}", call
