"""Production-size models beside OpenVINO and ONNX Runtime. The faster of those two is the peer.

`make_large.py` in the shared folder builds the models, with TensorFlow's outputs. Each runtime
must give those before it is timed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from cellmill.backends.myelin.compiler import schedule
from cellmill.backends.myelin.schedule.audit import steps_on_weights_alone
from cellmill.bundle.reader import Bundle
from cellmill.runtime import load

from .contestants import (
    CELLMILL,
    ONNX,
    OPENVINO,
    Arrays,
    bundle_of,
    onnx_of,
    onnx_session,
    openvino_of,
    run_onnx,
    run_openvino,
)
from .harness import Bench, Call, Failure, check_outputs, figure, print_table, progress
from .zoo import ZooModel, read_model

STEP, GENERATE = "distilgpt2_step", "distilgpt2_generate"
MODELS = (
    *("mobilenet_v2", "efficientnet_b0", "resnet50", "convnext_tiny", "minilm", "vit_base"),
    *("whisper_tiny_encoder", STEP, "dlrm"),
)
_NEW_TOKENS = 32
# Sums over thousands of terms differ among all runtimes, by this share of the largest output.
ROUNDING = 2e-4
_INT8_ROUNDING = 2e-2


class Work(NamedTuple):
    batched: bool
    threads: int
    mean: float  # the targets, as speeds over the peer's
    least: float

    @property
    def label(self) -> str:
        batch = "8 (256 for dlrm)" if self.batched else "1"
        return f"Large models, batch {batch}, {self.threads} thread{'s' * (self.threads > 1)}"


WORKS = {
    "single": Work(False, 1, 1.25, 0.95),
    "threads": Work(False, 2, 1.1, 0.85),
    "batch": Work(True, 1, 1.1, 0.85),
    "batch-threads": Work(True, 2, 1.1, 0.85),
}


def chosen(bench: Bench, names: Sequence[str] = MODELS) -> list[str]:
    return [name for name in names if any(fnmatch(name, each) for each in bench.models or ["*"])]


def large_model(bench: Bench, name: str) -> ZooModel:
    folder = bench.cache / "large" / name
    if not (folder / "cases" / "serving_default.1.npz").exists():
        progress(f"building {name}")
        maker = bench.shared / "models" / "make_large.py"
        bench.cost([sys.executable, maker, folder.parent, name], installed=False)
    return read_model(folder)


def _batched(bundle: Bundle, model: ZooModel) -> tuple[Arrays, Arrays]:
    """The timed case and its outputs, repeated along the batch."""
    plan, count = bundle.functions[model.signature], 256 if model.name == "dlrm" else 8

    def repeated(arrays: Arrays, values: Arrays) -> Arrays:
        free = {
            name: [isinstance(d, int) for d in values[name].shape].index(False) for name in arrays
        }
        return {name: np.repeat(array, count, free[name]) for name, array in arrays.items()}

    return repeated(model.inputs, plan.inputs), repeated(model.outputs, plan.outputs)


def _ours(bundle: Bundle, inputs: Arrays, expected: Arrays, threads: int, rounding: float) -> Call:
    call = partial(load(bundle.folder, backend="myelin", threads=threads).run, inputs)
    check_outputs(f"{CELLMILL} on {bundle.folder}", call(), expected, rounding)
    return call


def _peers(
    bench: Bench, model: ZooModel, inputs: Arrays, expected: Arrays, threads: int
) -> Iterator[tuple[str, Call]]:
    """A peer that fails on a model has no figure for it, and the reason is printed."""
    for name in (OPENVINO, ONNX):
        try:
            if name == OPENVINO:
                path = openvino_of(bench, model.name, model.source)
                call, outputs = run_openvino(path, inputs, threads)
            else:
                path = onnx_of(bench, model.name, model.source, model.signature, model.tags)
                call, outputs = run_onnx(onnx_session(path, threads), inputs)
            check_outputs(name, outputs, expected, ROUNDING)
        except Failure as failure:
            print(f"No figure for {name} on `{model.name}`: {str(failure).splitlines()[0]}\n")
        else:
            yield name, call


def _race(bench: Bench, name: str, work: Work) -> dict[str, float]:
    model = large_model(bench, name)
    bundle = Bundle(Path(model.bundle(bench)), check=False)
    cells = bundle.functions[model.signature].compiled_cells
    if any(steps_on_weights_alone(schedule(bundle.cell(cell))) for cell in cells):
        raise Failure(f"each call of {name} does work that depends on weights alone")
    case = _batched(bundle, model) if work.batched else (model.inputs, model.outputs)
    calls = {CELLMILL: _ours(bundle, *case, work.threads, ROUNDING)}
    calls.update(_peers(bench, model, *case, work.threads))
    return bench.race(calls, threads=work.threads)


def compare(
    bench: Bench,
    label: str,
    names: Sequence[str],
    race: Callable[[str], dict[str, float]],
    *,
    mean: float,
    least: float,
) -> None:
    """Prints the times that `race` gives for each model, and judges the speeds over the peer's."""
    rows, ratios = [], {}
    for name in names:
        progress(f"{label}: {name}")
        times = race(name)
        if peers := [times[peer] for peer in (ONNX, OPENVINO) if peer in times]:
            ratios[name] = min(peers) / times[CELLMILL]
        shown = (times.get(each) for each in (CELLMILL, ONNX, OPENVINO))
        rows.append(
            [f"`{name}`", *(figure(t and t * 1e3) for t in shown), figure(ratios.get(name))]
        )
    header = ["Model", *(f"{name}, ms" for name in (CELLMILL, ONNX, OPENVINO)), "Speed-up"]
    print_table(label, header, rows)
    if ratios:
        found, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        bench.judge(label, f"mean {mean} times the peer", figure(found), found >= mean)
        measured, met = f"{figure(ratios[worst])} (`{worst}`)", ratios[worst] >= least
        bench.judge(f"{label}, the slowest", f"{least} times", measured, met)


def run(bench: Bench, kind: str) -> None:
    work = WORKS[kind]
    race = partial(_race, bench, work=work)
    compare(bench, work.label, chosen(bench), race, mean=work.mean, least=work.least)


def int8_bundle(bench: Bench, step: ZooModel) -> Path:
    # The logits are about 100, so this accepts an error of a few per cent. The cases are needed:
    # a generated cache of keys is unlike any real one, and moves the logits several times as far.
    verify = {"rtol": 0.05, "atol": 2.0, "cases": str(step.source.parent / "cases")}
    narrow = {"myelin": {"weights": "int8", "slim": True}, "verify": verify}
    return Path(bundle_of(bench, f"{STEP}-int8", step.source, **narrow))


def _in_int8(bench: Bench, step: ZooModel) -> Call:
    bundle = Bundle(int8_bundle(bench, step), check=False)
    return _ours(bundle, step.inputs, {"logits": step.outputs["logits"]}, 1, _INT8_ROUNDING)


def run_int8(bench: Bench) -> None:
    """A step of GPT-2 with int8 weights, beside the peer in float32."""
    step = large_model(bench, STEP)
    peers = dict(_peers(bench, step, step.inputs, step.outputs, 1))
    times = bench.race({"cellmill, int8": _in_int8(bench, step), **peers})
    rows = [[name, figure(seconds * 1e3)] for name, seconds in times.items()]
    print_table("One step of distilgpt2", ["Runtime", "ms"], rows)
    if peers:
        ratio = min(times[name] for name in peers) / times["cellmill, int8"]
        bench.judge("A step in int8", "2.5 times the peer's float32", figure(ratio), ratio >= 2.5)


def run_generation(bench: Bench) -> None:
    """One token of GPT-2: as a step, and in the loop of `generate`."""
    step, loop = large_model(bench, STEP), large_model(bench, GENERATE)
    plain, whole = (Bundle(Path(each.bundle(bench)), check=False) for each in (step, loop))
    calls = {
        "A step": _ours(plain, step.inputs, step.outputs, 1, ROUNDING),
        "`generate`": _ours(whole, loop.inputs, loop.outputs, 1, 0),
    }
    times = bench.race(calls)
    times["`generate`"] /= _NEW_TOKENS
    rows = [[name, figure(seconds * 1e3)] for name, seconds in times.items()]
    print_table("One token of distilgpt2; `generate` includes its prompt", ["Form", "ms"], rows)
    ratio = times["`generate`"] / times["A step"]
    native = not any(each.on_host for each in whole.functions[loop.signature].segments)
    target = "all native, and 1.1 times a step"
    bench.judge("A token of `generate`", target, figure(ratio), native and ratio <= 1.1)
