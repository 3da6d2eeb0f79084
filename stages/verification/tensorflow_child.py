"""Makes the calls of `verify.tensorflow`. It is given, as text, to a Python that may lack cellmill.

The exchange holds only built-in types, since the two NumPy versions may differ.
"""

import importlib
import pickle
import runpy
import sys
from typing import Any

import numpy as np


def _decode(packed: Any) -> Any:
    dtype, shape, data = packed
    if dtype == "string":
        return np.array(data, object).reshape(shape)
    return np.frombuffer(data, np.dtype(dtype)).reshape(shape)


def _encode(value: Any) -> Any:
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    if array.dtype == object:
        return ("string", array.shape, list(array.flat))
    return (array.dtype.name, array.shape, array.tobytes())


def _main(path: str) -> None:
    with open(path, "rb") as file:
        script, settings, module, groups = pickle.load(file)
    framework = importlib.import_module(module)  # it also teaches NumPy bfloat16
    open_model = runpy.run_path(script)["open_model"]
    results = []
    for calls in groups:
        call = open_model(settings)  # each group starts from the saved state
        for signature, inputs in calls:
            outputs = call(signature, {name: _decode(x) for name, x in inputs.items()})
            results.append({name: _encode(value) for name, value in outputs.items()})
    with open(path, "wb") as file:
        pickle.dump((framework.__version__, results), file, protocol=4)


if __name__ == "__main__":
    _main(sys.argv[1])
