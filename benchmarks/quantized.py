"""Quantised models beside the int8 of ONNX Runtime and OpenVINO. The faster one is the peer.

`int8_peers.py` in the shared folder quantises for the peers as their users do, and defines the
error. It is measured on the holdout, which no conversion sees.
"""

from __future__ import annotations

import json
import runpy
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from cellmill.runtime import load

from .contestants import (
    CELLMILL,
    ONNX,
    OPENVINO,
    Arrays,
    onnx_session,
    remove_output,
    run_onnx,
    run_openvino,
)
from .harness import Bench, Call, check_outputs, figure, print_table, progress
from .large import ROUNDING, chosen, compare
from .onnx_models import MODELS, OnnxModel, onnx_model
from .zoo import read_case

FILES = {ONNX: "peers/ort.onnx", OPENVINO: "peers/openvino.xml"}
FLOAT = "cellmill in float32"
DEFAULT_BUDGET = 0.02


@cache
def _script(shared: Path) -> dict[str, Any]:
    return runpy.run_path(str(shared / "models" / "int8_peers.py"))


def _error(bench: Bench, model: OnnxModel, run: Callable[[Arrays], Any]) -> float:
    return float(_script(bench.shared)["error"](run, model.folder)[0])


def _our_error(bench: Bench, model: OnnxModel, bundle: str) -> float:
    ours = load(bundle, backend="myelin")
    return _error(bench, model, lambda row: next(iter(ours.run(row, "serving_default").values())))


def _peer_errors(bench: Bench, model: OnnxModel) -> dict[str, float]:
    """Quantises for the peers first, unless the cache has that."""
    script, path = _script(bench.shared), model.folder / "peers" / "errors.json"
    if not (model.folder / FILES[OPENVINO]).exists():
        progress(f"the peers quantise {model.folder.name}")
        with redirect_stdout(sys.stderr):  # NNCF draws progress bars
            script["quantise"](model.folder)
    if not path.exists():
        makers = {ONNX: script["onnx_runtime"], OPENVINO: script["open_vino"]}
        runs = {name: makers[name](model.folder / file) for name, file in FILES.items()}
        path.write_text(json.dumps({n: _error(bench, model, run) for n, run in runs.items()}))
    return dict(json.loads(path.read_text()))


def _peers(model: OnnxModel, inputs: Arrays, threads: int) -> dict[str, Call]:
    return {
        ONNX: run_onnx(onnx_session(model.folder / FILES[ONNX], threads), inputs)[0],
        OPENVINO: run_openvino(model.folder / FILES[OPENVINO], inputs, threads)[0],
    }


def _quantized(bench: Bench, model: OnnxModel, variant: str, budget: float) -> tuple[str, float]:
    """A slim bundle, and the seconds that converting took."""
    quantize = {"data": str(model.folder / "sample.npz"), "max_error": budget}
    start = time.perf_counter()
    bundle = model.bundle(bench, variant, quantize=quantize, myelin={"slim": True})
    return bundle, time.perf_counter() - start


def _ours(bundle: str, inputs: Arrays, threads: int = 1) -> Call:
    return partial(load(bundle, backend="myelin", threads=threads).run, inputs, "serving_default")


def _judge_size(bench: Bench, name: str, bundle: str) -> None:
    found = json.loads(Path(bundle, "manifest.json").read_text())["quantization"]
    if all(x["precision"] == "int8" or x["work_share"] < 0.001 for x in found["layers"]):
        size = Path(bundle, "ArrayVariableStoreData").stat().st_size / found["float_bytes"]
        bench.judge(
            f"`{name}`, slim and all in 8 bits", "0.3 of float32", figure(size), size <= 0.3
        )


def run(bench: Bench) -> None:
    """At half the error of the faster peer, or at all of it for a convolutional network."""
    names, bundles, rows, speeds = chosen(bench, MODELS), {}, [], {}
    for name in names:
        progress(f"quantised: {name}")
        model = onnx_model(bench, name)
        errors, peers = _peer_errors(bench, model), _peers(model, model.inputs, 1)
        times = bench.race(peers)
        budget = round(errors[min(times, key=times.__getitem__)] / (2 - (name == "resnet50")), 3)
        is_timed = name == "bert_ner" and bench.converts
        if is_timed and (cached := bench.cache / "bundles" / "onnx-bert_ner-quantized").exists():
            remove_output(cached)
        bundles[name], seconds = _quantized(bench, model, "quantized", budget)
        error = _our_error(bench, model, bundles[name])
        times = speeds[name] = bench.race({CELLMILL: _ours(bundles[name], model.inputs), **peers})
        errors[CELLMILL] = error
        cells = (f"{figure(times[each] * 1e3)} ({errors[each]:.3f})" for each in times)
        rows.append([f"`{name}`", f"{budget:g}", *cells])
        bench.judge(f"`{name}`: the error", f"{budget:g}", f"{error:.3f}", error <= budget)
        _judge_size(bench, name, bundles[name])
        if is_timed:
            bench.judge("Quantising `bert_ner`", "180 s", figure(seconds), seconds < 180)
    sides = (f"{each}, ms (error)" for each in (CELLMILL, ONNX, OPENVINO))
    print_table("Quantised: errors", ["Model", "Budget", *sides], rows)
    compare(bench, "Quantised, 1 thread", names, speeds.__getitem__, mean=1.1, least=0.95)

    def race(name: str, rows: int = 1, tokens: int | None = None, threads: int = 1) -> Any:
        model = onnx_model(bench, name)
        cut = (x[:, :tokens] if x.ndim == 2 else x for x in model.inputs.values())
        inputs = {key: np.repeat(x, rows, 0) for key, x in zip(model.inputs, cut, strict=True)}
        calls = {CELLMILL: _ours(bundles[name], inputs, threads), **_peers(model, inputs, threads)}
        return bench.race(calls, threads=threads)

    texts = [name for name in names if "input_ids" in onnx_model(bench, name).inputs]
    for label, some, how in (
        ("16 tokens", texts, partial(race, tokens=16)),
        ("16 images, or 16 texts of 64 tokens", names, partial(race, rows=16, tokens=64)),
        ("2 threads", names, partial(race, threads=2)),
    ):
        compare(bench, f"Quantised, {label}", some, how, mean=1.0, least=0.95)


def run_default(bench: Bench) -> None:
    rows, ratios = [], []
    for name in chosen(bench, MODELS):
        progress(f"the default budget: {name}")
        model = onnx_model(bench, name)
        bundle, _ = _quantized(bench, model, "default", DEFAULT_BUDGET)
        calls = {CELLMILL: _ours(bundle, model.inputs), FLOAT: model.ours(model.bundle(bench), 1)}
        error, times = _our_error(bench, model, bundle), bench.race(calls)
        ratios.append(times[FLOAT] / times[CELLMILL])
        shown = (figure(seconds * 1e3) for seconds in times.values())
        rows.append([f"`{name}`", *shown, figure(ratios[-1]), f"{error:.4f}"])
        met = error <= DEFAULT_BUDGET
        bench.judge(f"`{name}`: the error by default", f"{DEFAULT_BUDGET}", f"{error:.4f}", met)
    header = ["Model", "Quantised, ms", "float32, ms", "Speed-up", "Error"]
    print_table("Quantised at the default budget", header, rows)
    mean = geometric_mean(ratios)
    bench.judge("The default budget", "mean 1.3 times float32", figure(mean), mean >= 1.3)


def _four_bit_step(bench: Bench) -> OnnxModel:
    folder = bench.cache / "trained" / "smollm2_step_4bit"
    if not (folder / "case.npz").exists():
        shutil.rmtree(folder, ignore_errors=True)
        bench.cost([sys.executable, "-m", "benchmarks.four_bits", folder], installed=False)
    return OnnxModel(folder, *read_case(folder / "case.npz"))


def run_files(bench: Bench) -> None:
    """Files that arrive quantised, beside ONNX Runtime on the same file."""
    rows, exact = [], onnx_model(bench, "minilm")
    for model in (onnx_model(bench, "minilm_quantised"), _four_bit_step(bench)):
        name, bundle, session = model.folder.name, model.bundle(bench), onnx_session(model.source)
        ours, errors = _ours(bundle, model.inputs), ["-", "-"]
        times = bench.race({CELLMILL: ours, ONNX: run_onnx(session, model.inputs)[0]})
        ratio = times[ONNX] / times[CELLMILL]
        bench.judge(f"`{name}`", "no slower than ONNX Runtime", figure(ratio), ratio >= 1)
        if name == "minilm_quantised":
            own = _our_error(bench, exact, bundle)
            theirs = _error(bench, exact, lambda row, session=session: session.run(None, row)[0])
            errors = [f"{own:.3f}", f"{theirs:.3f}"]
            met = float(errors[0]) <= float(errors[1])
            bench.judge(f"`{name}`: the error", f"{theirs:.3f}, as ONNX Runtime", errors[0], met)
        else:
            check_outputs(f"{CELLMILL} on {name}", ours(), model.outputs, ROUNDING)
        rows.append(
            [f"`{name}`", *(figure(t * 1e3) for t in times.values()), figure(ratio), *errors]
        )
    header = ["File", "cellmill, ms", "ONNX Runtime, ms", "Speed-up", "Our error", "Its error"]
    print_table("Files that arrive quantised", header, rows)
