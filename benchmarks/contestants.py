"""Converts a SavedModel with each tool, and makes each runtime's call for it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .harness import Bench, Call, Command, Failure, check_outputs, progress

Arrays = Mapping[str, Any]
CELLMILL, ONNX, OPENVINO, TENSORFLOW = "cellmill", "ONNX Runtime", "OpenVINO", "TensorFlow"


def cellmill_command(source: Path, output: Path, *options: str) -> Command:
    program = "from cellmill.cli.main import main; main()"
    return [sys.executable, "-c", program, "convert", source, "--output", output, *options]


def remove_output(output: Path) -> None:
    for folder in output.rglob("*"):
        folder.chmod(0o700)  # Bundles are read-only.
    shutil.rmtree(output)


def tf2onnx_command(
    source: Path, output: Path, signature: str, tags: str, module: str = "tf2onnx.convert"
) -> Command:
    return [
        *(sys.executable, "-m", module, "--opset", "18", "--saved-model", source),
        *("--signature_def", signature, "--tag", tags, "--output", output),
    ]


def bundle_of(bench: Bench, name: str, source: Path, **sections: Any) -> str:
    """Converts again only what has changed since the last run."""
    from cellmill.pipeline import convert

    output = bench.cache / "bundles" / name
    versions = sorted((output / "versions").glob("[0-9]*"), key=lambda path: int(path.name))
    if versions and not bench.converts:
        return str(versions[-1])
    config = {
        "source": {"model": str(source)},
        "xla": {"components": "none"},
        "output": str(output),
    }
    return str(convert(config | sections, publish=False)["bundle"])


def onnx_of(bench: Bench, name: str, source: Path, signature: str, tags: str) -> Path:
    """tf2onnx's conversion. It is kept between runs, and so is its failure."""
    path = bench.cache / "onnx" / f"{name}.onnx"
    refusal = path.with_suffix(".failed")
    if not path.exists() and not refusal.exists():
        if not bench.tf2onnx:
            raise Failure("tf2onnx was not run")
        progress(f"tf2onnx: {name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        is_large = source.is_relative_to(bench.cache / "large")
        module = f"{__package__}.to_onnx" if is_large else "tf2onnx.convert"
        try:
            bench.cost(tf2onnx_command(source, path, signature, tags, module), installed=False)
        except Failure as failure:
            refusal.write_text(str(failure))
    if refusal.exists():
        raise Failure(f"tf2onnx fails (see {refusal.name} in the cache)")
    return path


def onnx_session(model: Path | bytes, threads: int = 1) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions share no base.
        raise Failure(f"ONNX Runtime cannot load the conversion: {error}") from error


def onnx_feeds(session: Any, inputs: Arrays) -> Arrays:
    """tf2onnx drops the inputs that nothing reads, and may respell the others."""
    spelled = {name.replace("$", "_").lower(): array for name, array in inputs.items()}
    return {each.name: spelled[each.name.lower()] for each in session.get_inputs()}


def run_onnx(session: Any, inputs: Arrays) -> tuple[Call, Arrays]:
    """The call, and its outputs."""
    names = [each.name for each in session.get_outputs()]
    call = partial(session.run, names, onnx_feeds(session, inputs))
    try:
        return call, dict(zip(names, call(), strict=True))
    except Exception as error:
        raise Failure(f"ONNX Runtime cannot run the conversion: {error}") from error


def openvino_of(bench: Bench, name: str, source: Path) -> Path:
    """OpenVINO's own form of a SavedModel, in float32. It is kept between runs."""
    import openvino

    path = bench.cache / "openvino" / f"{name}.xml"
    if not path.exists():
        progress(f"OpenVINO: {name}")
        try:
            openvino.save_model(openvino.Core().read_model(source), path, compress_to_fp16=False)
        except RuntimeError as error:
            raise Failure(f"OpenVINO cannot read the model: {error}") from error
    return path


def run_openvino(model: Path, inputs: Arrays, threads: int) -> tuple[Call, Arrays]:
    """The call, and its outputs. OpenVINO is told the shapes, which makes it faster."""
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    try:
        read = core.read_model(model)
        read.reshape({name: list(array.shape) for name, array in inputs.items()})
        request = core.compile_model(read, "CPU", settings).create_infer_request()
        call = partial(request.infer, dict(inputs), share_inputs=True)
        return call, {name: array for port, array in call().items() for name in port.names}
    except RuntimeError as error:
        raise Failure(f"OpenVINO cannot run the model: {error}") from error


@cache
def _tensorflow() -> Any:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


@cache
def _saved_model(source: Path, tags: str) -> Any:
    return _tensorflow().saved_model.load(str(source), tags=tags.split())


def tensorflow_call(
    source: Path, signature: str, tags: str, inputs: Arrays, expected: Arrays
) -> Call:
    function = _saved_model(source, tags).signatures[signature]
    tensors = {name: _tensorflow().constant(array) for name, array in inputs.items()}
    call = partial(function, **tensors)
    check_outputs(TENSORFLOW, {name: np.asarray(x) for name, x in call().items()}, expected)
    return call
