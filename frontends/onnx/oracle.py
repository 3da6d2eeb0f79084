"""Runs a model in ONNX Runtime, or else in `onnx.reference`, in a Python that may lack cellmill."""

import importlib
import os
import runpy
from contextlib import suppress
from typing import Any

import numpy as np

# ONNX Runtime's fast paths for these are less exact than the ops' definitions, or give no tensor.
_EDITED = {"ai.onnx.ml.ZipMap", "com.microsoft.MatMulNBits"}


def warm_up(release: None = None) -> Any:
    """ONNX Runtime, if it is installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        runtime = importlib.import_module("onnxruntime")
    except ImportError:
        importlib.import_module("onnx.reference")
        return None
    runtime.disable_telemetry_events()
    return runtime


def _edited(settings: Any) -> Any:
    """The model between the bundle's inputs and outputs, with a matrix for each ZipMap."""
    onnx = importlib.import_module("onnx")
    model = onnx.load(settings["path"], "protobuf", load_external_data=False)
    graph, fed = model.graph, set(settings["inputs"].values())
    kept = None if settings["nodes"] is None else set(settings["nodes"])
    for place, node in reversed(list(enumerate(graph.node))):
        if kept is not None and tuple(node.output) not in kept:
            del graph.node[place]
        elif node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
        else:
            node.output[:] = [f"{name}/unused" if name in fed else name for name in node.output]
            for each in node.attribute if node.op_type == "MatMulNBits" else ():
                each.i = 0 if each.name == "accuracy_level" else each.i
    if not any(each.domain in ("", "ai.onnx") for each in model.opset_import):
        model.opset_import.add(version=13)
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.extend(map(onnx.ValueInfoProto.FromString, settings["types"]))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in settings["outputs"].values())
    return model


def _session(runtime: Any, settings: Any) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "1")  # a copy of the weights
    model = settings["path"]
    if settings["nodes"] is not None or not _EDITED.isdisjoint(settings["ops"]):
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, os.path.dirname(model))
        model = _edited(settings).SerializeToString()
    return runtime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _evaluator(settings: Any) -> Any:
    onnx, model = importlib.import_module("onnx"), _edited(settings)
    # The package's own loader refuses links, of which the Hub's cache is made.
    for tensor in onnx.external_data_helper._get_all_tensors(model):
        if onnx.external_data_helper.uses_external_data(tensor):
            place = onnx.external_data_helper.ExternalDataInfo(tensor)
            with open(settings["data"][place.location], "rb") as file:
                file.seek(place.offset or 0)
                tensor.raw_data = file.read(place.length)
            tensor.ClearField("data_location")
    fixes = runpy.run_path(os.path.join(os.path.dirname(__file__), "reference_fixes.py"))["FIXES"]
    return importlib.import_module("onnx.reference").ReferenceEvaluator(model, new_ops=fixes)


def _strings(array: Any, change: Any) -> Any:
    array = np.asarray(array)
    if array.dtype.kind not in "OU":
        return array
    return np.array([change(item) for item in array.flat], object).reshape(array.shape)


def open_model(settings: Any) -> Any:
    runtime, session = warm_up(), None
    if runtime:
        with suppress(Exception):  # it may lack the opset, or an op for these types
            title, session = f"ONNX Runtime {runtime.__version__}", _session(runtime, settings)
    if session is None:
        title = f"onnx.reference {importlib.import_module('onnx').__version__}"
        session = _evaluator(settings)

    def call(signature: str, inputs: Any) -> Any:
        feeds = {own: _strings(inputs[n], bytes.decode) for n, own in settings["inputs"].items()}
        results = session.run(list(settings["outputs"].values()), feeds)
        pairs = zip(settings["outputs"], results, strict=True)
        return {name: _strings(x, str.encode) for name, x in pairs}

    return title, call
