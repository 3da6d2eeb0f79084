"""What PyTorch's exporters and ONNX Runtime's optimiser write, against PyTorch's own results."""

import numpy as np
import onnx
import pytest
import torch_models
from assertions import assert_close
from onnx_models import Converted

from cellmill.pipeline import convert
from cellmill.runtime import load

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore")]

EXPORTERS = {"script-11": (False, 11), "script-17": (False, 17), "dynamo": (True, None)}
EXPORTERS["dynamo-23"] = True, 23  # which has Attention and RotaryEmbedding


def exported(name, exporter, folder):
    dynamo, opset = EXPORTERS[exporter]
    path = folder / "model.onnx"
    return path, torch_models.export(getattr(torch_models, name), path, dynamo=dynamo, opset=opset)


def assert_calls(run, calls):
    for inputs, expected in calls:
        for (name, found), wanted in zip(run(inputs).items(), expected, strict=True):
            assert_close(found, wanted, 1e-4, name)


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        *((name, "script-11") for name in ("unet", "recurrent", "detector")),
        *((name, "script-17") for name in ("packed", "embedding_bag", "vit", "t5", "wav2vec2")),
        *((name, "dynamo") for name in ("unet", "detector", "embedding_bag", "wav2vec2")),
    ],
)
def test_a_model_gives_pytorchs_results(name, exporter, tmp_path):
    path, calls = exported(name, exporter, tmp_path)
    converted = Converted(path)
    assert_calls(lambda inputs: converted.run(inputs, "myelin"), calls)
    assert bool(converted.host_work) == (name == "embedding_bag")


@pytest.mark.parametrize(
    ("name", "exporter"),
    [("whisper_encoder", "dynamo"), ("llama_step", "script-17"), ("llama_step", "dynamo-23")],
)
def test_whisper_and_a_step_with_a_kv_cache_convert_by_default(name, exporter, tmp_path, out):
    path, calls = exported(name, exporter, tmp_path)
    result = convert({"source": str(path), "output": str(out)})
    assert result["verified"]["original"].startswith("matches ONNX Runtime")
    assert_calls(load(out, "myelin").run, calls)
    assert_calls(load(out, "xla").run, calls[1:2])


def test_bert_as_onnx_runtime_optimises_it(tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    path, calls = exported("bert", "script-17", tmp_path)
    optimize_model(str(path), "bert", 4, 32, opt_level=0).save_model_to_file(str(path))
    ops = {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}
    assert ops >= {"Attention", "SkipLayerNormalization", "BiasGelu"}
    converted = Converted(path)

    def run(inputs):
        specs = converted.plan.inputs
        return converted.run(
            {n: np.asarray(x, specs[n].dtype) for n, x in inputs.items()}, "myelin"
        )

    assert_calls(run, calls)
