"""The StableHLO text of a fixed-shape bundle, run by IREE: a consumer that shares no code."""

import sys

import iree.compiler
import numpy as np
from commands import run
from shared_data import ZOO, needs_shared, read_case

from cellmill.bundle.reader import Bundle
from cellmill.pipeline import convert

LSTM = ZOO / "k3_bilstm_tagger"

# IREE's bindings report leaks at exit, so they get a process of their own.
CALL = """
import iree.runtime, numpy

module = iree.runtime.load_vm_flatbuffer_file("module.vmfb", driver="local-sync")
results = module.main(*numpy.load("arguments.npz").values())
numpy.savez("results.npz", *(result.to_host() for result in results))
"""


def call(folder, *arguments):
    np.savez(folder / "arguments.npz", *arguments)
    run(sys.executable, "-c", CALL, cwd=folder)
    with np.load(folder / "results.npz") as results:
        return list(results.values())


@needs_shared
def test_an_lstm_matches_tensorflow_in_iree(tmp_path, out):
    inputs, outputs = read_case(LSTM / "cases" / "serving_default.1.npz")
    tokens = inputs["tokens"]
    source = {
        "saved_model": str(LSTM / "model"),
        "signatures": ["serving_default"],
        "shapes": {"tokens": list(tokens.shape)},
    }
    config = {"source": source, "myelin": {"components": "none"}, "output": str(out)}
    bundle = Bundle(convert(config)["bundle"])
    (text,) = (bundle.folder / "xla").glob("*.mlir")
    info = bundle.artifact("xla", text.stem).info
    assert not info["hidden_sizes"]

    iree.compiler.compile_file(
        str(text),
        output_file=str(tmp_path / "module.vmfb"),
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=generic"],
    )
    weights = [bundle.variable(name) for name in info["variables"]]
    output, status = call(tmp_path, tokens, *weights)
    assert status == 0
    np.testing.assert_allclose(output, outputs["output_0"], rtol=1e-4, atol=1e-4)

    _, status = call(tmp_path, np.full_like(tokens, 10**6), *weights)
    assert "out of range" in info["checks"][status - 1]
