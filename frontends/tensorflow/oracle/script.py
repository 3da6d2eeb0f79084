"""Runs a SavedModel in TensorFlow. It is given, as text, to a Python that may lack cellmill."""

import importlib
from typing import Any


def open_model(settings: Any) -> Any:
    """As TensorFlow Serving does: the flat graph, fed and fetched by the signature's tensors."""
    tf = importlib.import_module("tensorflow")
    folder, tags, signatures = settings
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        tf.compat.v1.saved_model.load(session, tags, folder)

    def call(signature: str, inputs: Any) -> Any:
        feeds, fetches = signatures[signature]
        return session.run(fetches, {feeds[name]: array for name, array in inputs.items()})

    return call
