"""Tree ensembles beside ONNX Runtime, which is spared the dicts that a ZipMap makes."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import onnx

from cellmill.runtime import load

from .contestants import CELLMILL, ONNX, onnx_session, run_onnx
from .harness import Bench, check_outputs, figure, micros, print_table
from .large import chosen
from .onnx_models import onnx_model
from .zoo import read_case

MODELS = ("forest", "lightgbm", "xgboost")
_TARGET = 1.5


def _without_zip_map(path: Path) -> bytes:
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    for output in model.graph.output:
        output.ClearField("type")
    data: bytes = model.SerializeToString()
    return data


def run(bench: Bench) -> None:
    rows = []
    for name in chosen(bench, MODELS):
        model = onnx_model(bench, name)
        loaded = load(model.bundle(bench), backend="myelin", threads=1)
        session = onnx_session(_without_zip_map(model.source))
        for case in sorted((model.folder / "cases").iterdir()):
            inputs, expected = read_case(case)
            ours, (theirs, outputs) = partial(loaded.run, inputs), run_onnx(session, inputs)
            check_outputs(f"{CELLMILL} on {name}", ours(), expected)
            check_outputs(f"{ONNX} on {name}", outputs, expected)
            times, count = bench.race({CELLMILL: ours, ONNX: theirs}), len(inputs["X"])
            ratio = times[ONNX] / times[CELLMILL]
            rows.append([f"`{name}`", str(count), *map(micros, times.values()), figure(ratio)])
            work = f"`{name}`, batch {count}"
            bench.judge(work, f"{_TARGET} times {ONNX}", figure(ratio), ratio >= _TARGET)
    header = ["Model", "Rows", f"{CELLMILL}, µs", f"{ONNX}, µs", "Speed-up"]
    print_table("Tree ensembles, 1 thread", header, rows)
