"""The main program of an oracle's process, whose Python may lack cellmill.

Requests and replies are pickles on the standard streams. They hold only built-in types, since the
two NumPy versions may differ.
"""

import os
import pickle
import runpy
import sys
from typing import Any


def pack(value: Any) -> Any:
    import numpy as np

    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    if array.dtype == object:
        return ("object", array.shape, list(array.flat))
    return (array.dtype.name, array.shape, array.tobytes())


def unpack(dtype: str, shape: tuple[int, ...], data: Any) -> Any:
    import numpy as np

    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return (np.array(data, object) if dtype == "object" else np.frombuffer(data, dtype)).reshape(
        shape
    )


def _answers(script: Any, settings: Any, groups: Any) -> tuple[str, list[Any]]:
    """The framework's name, and for each call its outputs or the text of its error."""
    title, results = "", list[Any]()
    for calls in groups:
        title, call = script["open_model"](settings)  # each group starts from the saved state
        for signature, inputs in calls:
            try:
                outputs = call(signature, {name: unpack(*x) for name, x in inputs.items()})
                results.append({name: pack(value) for name, value in outputs.items()})
            except Exception as error:
                results.append(f"{type(error).__name__}: {error}")
    return title, results


def _main(path: str, release: str) -> None:
    with open(0, "rb") as requests, open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # frameworks print
        script = runpy.run_path(path)
        script["warm_up"](release or None)
        while requests.peek(1):
            pickle.dump(_answers(script, *pickle.load(requests)), replies, protocol=4)
            replies.flush()
    os._exit(0)  # frameworks take a noticeable time to shut down


if __name__ == "__main__":
    _main(*sys.argv[1:])
