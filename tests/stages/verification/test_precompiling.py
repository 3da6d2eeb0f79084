"""XLA compiles for verification's shapes while other stages run."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from flat_models import FlatModel, convert_model

from cellmill.base.isolation import call_isolated

LISTEN = """
import traceback, jax.monitoring
jax.callers = []
def note(event, *_, **__):
    if event.endswith("backend_compile_duration"):
        names = {frame.name for frame in traceback.extract_stack()}
        jax.callers += names & {"precompile", "run_trials"}
jax.monitoring.register_event_duration_secs_listener(note)
"""


def model_of(folder, weight):
    """Its variant is for sizes that broadcast, and begins with work for the host."""
    flat = FlatModel()
    x, scale = flat.input("x", [None, 2]), flat.input("scale", [None, 2])
    weights = flat.variable("w", np.full((2, 3), weight, np.float32))
    flat.signature([x, scale], {"y": flat.math("MatMul", flat.math("Mul", x, scale), weights)})
    return flat.save(folder)


def compilers(*conversions):
    """What made XLA compile during these calls, in a JAX process of their own."""

    def run():
        call_isolated(exec, LISTEN, {})
        for conversion in conversions:
            conversion()
        return call_isolated(eval, "__import__('jax').callers")

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def test_verifying_compiles_only_for_given_shapes_also_after_a_retraining(tmp_path):
    x = np.ones((50, 2), np.float32)
    np.savez(
        tmp_path / "case.npz", **{"in/x": x, "in/scale": x, "out/y": np.float32([[4] * 3] * 50)}
    )
    convert = partial(convert_model, output=tmp_path / "out", xla="all")
    first = partial(convert, model_of(tmp_path / "first", 1))
    cases = {"cases": [str(tmp_path / "case.npz")]}
    second = partial(convert, model_of(tmp_path / "second", 2), verify=cases)
    assert compilers(first, second) == [*["precompile"] * 4, "run_trials"]
