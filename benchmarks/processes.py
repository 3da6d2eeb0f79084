"""Whole processes, from the installed wheel: starting up, and converting."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from statistics import median

import numpy as np

from .contestants import cellmill_command, onnx_feeds, onnx_session, tf2onnx_command
from .harness import Bench, Cost, figure, mebibytes, median_cost, print_table, progress
from .large import large_model
from .zoo import ZooModel, convertible

_SERVE = """
import sys, numpy
from cellmill.runtime import load
load(sys.argv[1], backend="myelin").run(dict(numpy.load(sys.argv[2])), sys.argv[3])
"""
_SERVE_ONNX = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
session.run(None, dict(numpy.load(sys.argv[2])))
"""


def _sample(bench: Bench, every: int) -> list[ZooModel]:
    """These parts are slow, so unless models are named they take every few by name."""
    models = convertible(bench)[0]
    return models if bench.models else models[::every]


def _start_up(bench: Bench, models: Iterable[ZooModel]) -> tuple[float, float]:
    """Prints the table. Returns the worst ratios of time and of memory to ONNX Runtime's."""
    rows, times, memories = [], [], []
    for model in models:
        if any(array.dtype == object for array in model.inputs.values()):
            continue
        inputs, feeds = bench.scratch / "inputs.npz", bench.scratch / "feeds.npz"
        np.savez(inputs, **model.inputs)
        np.savez(feeds, **onnx_feeds(onnx_session(model.onnx(bench)), model.inputs))
        commands = [
            [sys.executable, "-c", _SERVE, model.bundle(bench), str(inputs), model.signature],
            [sys.executable, "-c", _SERVE_ONNX, str(model.onnx(bench)), str(feeds)],
        ]
        rounds = [[bench.cost(command) for command in commands] for _ in range(6)]
        # The first round writes the bytecode of the libraries.
        ours, theirs = map(median_cost, zip(*rounds[1:], strict=True))
        times.append(bench.seconds(ours) / bench.seconds(theirs))
        memories.append(ours.memory / theirs.memory)
        rows.append(
            [
                f"`{model.name}`",
                *(figure(bench.seconds(cost) * 1e3) for cost in (ours, theirs)),
                *(mebibytes(cost.memory) for cost in (ours, theirs)),
            ]
        )
    header = ["Model", "cellmill, ms", "ONNX Runtime, ms", "cellmill, MiB", "ONNX Runtime, MiB"]
    print_table("Process start to first result", header, rows)
    return max(times), max(memories)


def run_large_startup(bench: Bench) -> None:
    time, _ = _start_up(bench, [large_model(bench, "resnet50")])
    bench.judge("Start-up time, `resnet50`", "level with ONNX Runtime", figure(time), time <= 1)


def run_startup(bench: Bench) -> None:
    time, memory = _start_up(bench, _sample(bench, 4))
    bench.judge("Start-up time, worst", "1.5 times ONNX Runtime's", figure(time), time <= 1.5)
    bench.judge("Start-up memory, worst", "2 times ONNX Runtime's", figure(memory), memory <= 2)


def _conversions(bench: Bench, model: ZooModel) -> dict[str, Cost]:
    folder = bench.scratch / "conversions" / model.name
    folder.mkdir(parents=True)
    alone = "--set", "verify.tensorflow=false"  # tf2onnx does not ask the original either
    myelin = cellmill_command(model.source, folder / "myelin", "--xla", "none", *alone)
    both = cellmill_command(model.source, folder / "both", *alone)
    peer = tf2onnx_command(model.source, folder / "model.onnx", model.signature, model.tags)
    commands = {"No XLA": myelin, "Both": both, "Unchanged": both, "tf2onnx": peer}
    return {name: bench.cost(command) for name, command in commands.items()}


def run_conversion(bench: Bench) -> None:
    models, costs = _sample(bench, 3), {}
    # This writes the bytecode of the libraries. For tf2onnx's, the cached conversions did.
    bench.cost(cellmill_command(models[-1].source, bench.scratch / "warm-up"))
    for model in models:
        progress(f"converting {model.name}")
        costs[model.name] = _conversions(bench, model)
    rows = [
        [f"`{name}`", *(f"{figure(c.cpu)} s, {mebibytes(c.memory)} MiB" for c in row.values())]
        for name, row in costs.items()
    ]
    header = ["Model", *costs[models[0].name]]
    print_table("Converting: CPU time and peak memory", header, rows)
    for work, column, goal in [
        ("Converting, no XLA", "No XLA", 6),
        ("Converting, both back ends", "Both", 1.3),
        ("A run on unchanged input", "Unchanged", 12),
    ]:
        ratio = median(row["tf2onnx"].cpu / row[column].cpu for row in costs.values())
        bench.judge(work, f"median {goal} times tf2onnx's speed", figure(ratio), ratio >= goal)
    share = median(row["No XLA"].memory / row["tf2onnx"].memory for row in costs.values())
    bench.judge("Converting, no XLA", "median 25% of its memory", f"{share:.0%}", share <= 0.25)
