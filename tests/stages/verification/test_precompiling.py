"""XLA compiles for verification's shapes while other stages run."""

from concurrent.futures import ThreadPoolExecutor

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


def test_verifying_compiles_nothing_more_also_after_a_retraining(tmp_path):
    def callers():
        call_isolated(exec, LISTEN, {})
        for weight in (1, 2):
            model = model_of(tmp_path / f"model{weight}", weight)
            result = convert_model(model, tmp_path / "out", xla="all")
        assert [each["reused"] for each in result["stages"] if each["name"] == "xla"] == [True]
        return call_isolated(eval, "__import__('jax').callers")

    with ThreadPoolExecutor(1) as thread:  # which has a JAX process of its own
        assert thread.submit(callers).result() == ["precompile"] * 4
