"""Runs a model in ONNX Runtime, or else in `onnx.reference`, in a Python that may lack cellmill."""

import importlib
import os
import runpy
from contextlib import suppress
from typing import Any

import numpy as np

# ONNX Runtime's results for these may differ from those in training, or are no tensors.
_EDITED = {"Attention", "ai.onnx.ml.Normalizer", "ai.onnx.ml.ZipMap", "com.microsoft.MatMulNBits"}
# On x86 without VNNI, its products saturate unless both operands are unsigned. For each op: the
# places of the operands with their zero points, and that of the result's zero point.
_INTEGER_PRODUCTS: dict[str, tuple[list[tuple[int, int]], int | None]] = {
    "MatMulInteger": ([(0, 2), (1, 3)], None),
    "ConvInteger": ([(0, 2), (1, 3)], None),
    "QLinearMatMul": ([(0, 2), (3, 5)], 7),
    "QLinearConv": ([(0, 2), (3, 5)], 7),
    "com.microsoft.QGemm": ([(0, 2), (3, 5)], 8),
    "com.microsoft.QAttention": ([(0, 6), (1, 7)], None),
    "com.microsoft.MatMulIntegerToFloat": ([(0, 4), (1, 5)], None),
    "com.microsoft.DynamicQuantizeMatMul": ([(1, 3)], None),
}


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


def _make_unsigned(onnx: Any, graph: Any) -> None:
    """Adds 128 to the int8 operands of products and to their zero points, which changes no sum."""
    signed = {each.name for each in graph.initializer if each.data_type == onnx.TensorProto.INT8}
    nodes: list[Any] = []

    def add(op: str, inputs: list[str], output: str = "", **attrs: Any) -> str:
        nodes.append(
            onnx.helper.make_node(
                op, inputs, [output or f"/unsigned/{id(nodes)}/{len(nodes)}"], **attrs
            )
        )
        return str(nodes[-1].output[0])

    def moved(name: str, by: int, to: int, output: str = "") -> str:
        step = add("Constant", [], value=onnx.numpy_helper.from_array(np.array(by, np.int32)))
        total = add("Add", [add("Cast", [name], to=onnx.TensorProto.INT32), step]) if name else step
        return add("Cast", [total], output, to=to)

    for node in graph.node:
        for each in node.attribute:
            if each.HasField("g"):
                _make_unsigned(onnx, each.g)
        pairs, result = _INTEGER_PRODUCTS.get(
            f"{node.domain}.{node.op_type}".lstrip("."), ([], None)
        )
        given = dict(enumerate(node.input))
        places = [i for pair in pairs if signed & {*map(given.get, pair)} for i in pair]
        places += [result] if result and given.get(result) in signed else []
        node.input.extend([""] * (max(places, default=-1) + 1 - len(node.input)))
        for place in places:
            node.input[place] = moved(node.input[place], 128, onnx.TensorProto.UINT8)
        nodes.append(node)
        if result in places:
            name, node.output[0] = node.output[0], f"/unsigned/{id(nodes)}/{len(nodes)}/result"
            moved(node.output[0], -128, onnx.TensorProto.INT8, name)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _finite_mask(onnx: Any, attention: Any) -> list[Any]:
    """The nodes that halve the lowest float in a mask. ONNX Runtime would take it for -inf.

    It then gives zeros where all keys are masked, while ONNX and PyTorch give the values' mean.
    """
    make, given, lowest = onnx.helper.make_node, attention.input[3], float(np.finfo("f").min)
    floats, low, half, is_low, raised, mask = (f"{attention.output[0]}/mask/{n}" for n in range(6))
    attention.input[3] = mask
    return [
        make("Cast", [given], [floats], to=onnx.TensorProto.FLOAT),
        make("Constant", [], [low], value_float=lowest),
        make("Constant", [], [half], value_float=lowest / 2),
        make("Equal", [floats, low], [is_low]),
        make("Where", [is_low, half, floats], [raised]),
        make("CastLike", [raised, given], [mask]),
    ]


def _by_magnitude(onnx: Any, normalizer: Any) -> list[Any]:
    """ONNX Runtime's Normalizer divides by the signed maximum, and scikit-learn's by magnitude.

    This makes the node a product with the signs, and gives the nodes that come before it.
    """
    make, (x,), (y,) = onnx.helper.make_node, normalizer.input, normalizer.output
    floats, sizes, signs, scaled = (f"{y}/normalizer/{n}" for n in range(4))
    normalizer.CopyFrom(make("Mul", [scaled, signs], [y]))
    return [
        make("Cast", [x], [floats], to=onnx.TensorProto.FLOAT),
        make("Abs", [floats], [sizes]),
        make("Sign", [floats], [signs]),
        make("Normalizer", [sizes], [scaled], domain="ai.onnx.ml", norm="MAX"),
    ]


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
            before = []
            if (node.domain, node.op_type) == ("", "Attention") and any(node.input[3:4]):
                before = _finite_mask(onnx, node)
            elif node.op_type == "Normalizer" and all(x.s == b"MAX" for x in node.attribute):
                before = _by_magnitude(onnx, node)
            for added in reversed(before):
                graph.node.insert(place, added)
    if not _INTEGER_PRODUCTS.keys().isdisjoint(settings["ops"]):
        _make_unsigned(onnx, graph)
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
    if settings["nodes"] is not None or {*_EDITED, *_INTEGER_PRODUCTS} & {*settings["ops"]}:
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
