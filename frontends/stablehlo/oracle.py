"""Runs a serialized export in JAX. It runs in a Python that may lack cellmill."""

import importlib
from typing import Any


def warm_up(release: None = None) -> Any:
    return importlib.import_module("jax")


def open_model(settings: Any) -> Any:
    jax = warm_up()
    jax.config.update("jax_enable_x64", True)  # or 64-bit inputs would be narrowed
    path, input_names, output_names = settings
    with open(path, "rb") as file:
        exported = jax.export.deserialize(bytearray(file.read()))

    def call(signature: str, inputs: Any) -> Any:
        args, kwargs = exported.in_tree.unflatten([inputs[name] for name in input_names])
        results = jax.tree.leaves(exported.call(*args, **kwargs))
        return dict(zip(output_names, results, strict=True))

    return f"JAX {jax.__version__}", call
