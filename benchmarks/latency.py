"""`model.run` on the zoo models that tf2onnx converts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from cellmill.bundle.program import FunctionPlan
from cellmill.bundle.reader import Bundle
from cellmill.graph.ir import Graph
from cellmill.graph.sizes import Size, evaluate, evaluate_shape
from cellmill.runtime import load

from .contestants import (
    CELLMILL,
    ONNX,
    TENSORFLOW,
    Arrays,
    onnx_session,
    run_onnx,
    tensorflow_call,
)
from .harness import Bench, Call, check_outputs, figure, micros, print_table, progress
from .roofline import Roofline
from .zoo import ZooModel, convertible

_LARGE_OPERATIONS = 1e6


def batched(plan: FunctionPlan, inputs: Arrays, batch: int) -> Arrays | None:
    """The inputs with their rows cut or repeated, if the model takes that many."""
    leading = [name for name, value in plan.inputs.items() if value.rank]
    free = [name for name in leading if isinstance(plan.inputs[name].shape[0], Size)]
    if not free and batch > 1:
        return None
    return {n: np.resize(x, (batch, *x.shape[1:])) if n in free else x for n, x in inputs.items()}


def _operations(graph: Graph, sizes: Mapping[str, int]) -> int:
    """Those of matrix products and convolutions. A loop of unknown length counts once."""
    total = 0
    for node in graph.nodes:
        if node.op in ("matmul", "conv"):
            kernel = evaluate_shape(node.inputs[1].shape, sizes)
            depth = kernel[-2] if node.op == "matmul" else math.prod(kernel[:-1])
            total += 2 * depth * math.prod(evaluate_shape(node.output.shape, sizes))
        trips = evaluate(node.attrs.get("length", 1), sizes)
        total += trips * sum(_operations(inner, sizes) for inner in node.graphs)
    return total


def _work(bundle: Bundle, plan: FunctionPlan, inputs: Arrays) -> int:
    sizes = {
        str(dim): actual
        for name, value in plan.inputs.items()
        for dim, actual in zip(value.shape, inputs[name].shape, strict=True)
    }
    cells = [bundle.cell(name) for name in plan.compiled_cells]
    return sum(_operations(cell.graph, sizes) for cell in cells if set(cell.symbols) <= set(sizes))


def _measure(
    bench: Bench, roofline: Roofline, entry: ZooModel, batch: int, threads: int
) -> tuple[dict[str, float], int] | None:
    bundle = Bundle(Path(entry.bundle(bench)))
    plan = bundle.functions[entry.signature]
    inputs = batched(plan, entry.inputs, batch)
    if inputs is None:
        return None
    model = load(bundle.folder, backend="myelin", threads=threads)
    run = partial(model.run, signature=entry.signature)
    check_outputs(f"{CELLMILL} on {entry.name}", run(entry.inputs), entry.outputs)
    model.reset()
    peer, expected = run_onnx(onnx_session(entry.onnx(bench), threads), inputs)
    check_outputs(f"{CELLMILL} on {entry.name}", run(inputs), expected)
    calls: dict[str, Call] = {CELLMILL: partial(model.run, inputs, entry.signature), ONNX: peer}
    if threads == 1:
        calls["multiply"] = roofline.probes(0)["multiply"]
        if bench.tensorflow:
            calls[TENSORFLOW] = tensorflow_call(
                entry.source, entry.signature, entry.tags, inputs, expected
            )
    return bench.race(calls, threads=threads), _work(bundle, plan, inputs)


def _judge_single(bench: Bench, ratios: dict[str, float], work: dict[str, int]) -> None:
    mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    bench.judge("Zoo, batch 1", "mean 2.5 times ONNX Runtime", figure(mean), mean >= 2.5)
    if large := [ratio for name, ratio in ratios.items() if work[name] > _LARGE_OPERATIONS]:
        mean = geometric_mean(large)
        bench.judge("Zoo, batch 1, above 1 MFLOP", "mean 1.0 times", figure(mean), mean >= 1)
    measured = f"{figure(ratios[worst])} (`{worst}`)"
    bench.judge("Zoo, batch 1, the slowest", "0.7 times", measured, ratios[worst] >= 0.7)


def run(bench: Bench, batch: int, threads: int) -> None:
    (entries, refused), roofline = convertible(bench), Roofline()
    rows, ratios, work = [], {}, {}
    peers = [CELLMILL, ONNX] + [TENSORFLOW] * (threads == 1)
    for entry in entries:
        progress(f"batch {batch}: {entry.name}")
        if measured := _measure(bench, roofline, entry, batch, threads):
            times, work[entry.name] = measured
            ratios[entry.name] = times[ONNX] / times[CELLMILL]
            row = [f"`{entry.name}`", figure(work[entry.name] / 1e6)]
            row += [*(micros(times.get(name)) for name in peers), figure(ratios[entry.name])]
            if threads == 1:
                row.append(f"{work[entry.name] / roofline.peak(times) / times[CELLMILL]:.0%}")
            rows.append(row)
    label = f"Zoo, batch {batch}, {threads} thread{'s' * (threads > 1)}"
    header = ["Model", "MFLOP", *(f"{name}, µs" for name in peers), "Speed-up"]
    print_table(label, header + ["Of FMA peak"] * (threads == 1), rows)
    if batch == 1 and refused:
        names = ", ".join(f"`{name}`" for name in refused)
        print(f"tf2onnx gives no working model for {names}.\n")
    if ratios and batch == 1:
        _judge_single(bench, ratios, work)
    elif ratios:
        mean = geometric_mean(ratios.values())
        bench.judge(label, "mean 1.2 times ONNX Runtime", figure(mean), mean >= 1.2)
