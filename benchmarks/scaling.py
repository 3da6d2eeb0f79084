"""Gigabytes of weights, and how time grows with nodes, weights and steps."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path

import numpy as np

from cellmill.runtime import load

from .contestants import bundle_of, cellmill_command, remove_output
from .harness import Bench, Cost, figure, mebibytes, print_table, progress
from .models import generated


def _convert(bench: Bench, source: Path, *options: str, private: bool = False) -> Cost:
    progress(f"converting {source.name}")
    output = bench.scratch / "output"
    cost = bench.cost(cellmill_command(source, output, *options), private=private)
    remove_output(output)
    return cost


def run_heavy(bench: Bench) -> None:
    (source,) = generated(bench, "heavy-3072")
    files = sorted(path for path in source.rglob("*") if path.is_file())
    hasher = ["sha256sum"] if shutil.which("sha256sum") else ["shasum", "-a", "256"]
    bench.cost(["cksum", *files])  # Both contestants find the files in the page cache.
    peer = bench.seconds(bench.cost([*hasher, *files]))
    rows = [[f"`{hasher[0]}`", figure(peer), "-"]]
    alone = ["--set", "verify.tensorflow=false"]
    ways = {"no XLA": ["--xla", "none", *alone], "both back ends": alone, "with TensorFlow": []}
    for label, options in ways.items():
        cost = _convert(bench, source, *options, private=True)
        ratio, memory, work = bench.seconds(cost) / peer, cost.private, f"3 GiB of weights, {label}"
        rows.append([f"cellmill, {label}", figure(bench.seconds(cost)), mebibytes(memory)])
        bench.judge(work, "5 times the time of `sha256sum`", figure(ratio), ratio <= 5)
        if memory:  # It is sampled only on Linux.
            bench.judge(work, "512 MiB of private memory", mebibytes(memory), memory < 512 << 20)
    title = "A model with 3 GiB of weights, 2.25 GiB of them in one tensor"
    print_table(title, ["Program", "Seconds", "Private memory, MiB"], rows)


def run_growth(bench: Bench) -> None:
    pairs = {
        "Converting 500 and 5,000 nodes": generated(bench, "chain-100-32", "chain-1000-32"),
        "Converting 32 and 320 MiB of weights": generated(bench, "heavy-32", "heavy-320"),
    }
    times = {
        work: [_convert(bench, source, "--xla", "none").cpu for source in sources]
        for work, sources in pairs.items()
    }
    (source,) = generated(bench, "sequence-32-64")
    model, generator = load(bundle_of(bench, source.name, source)), np.random.default_rng(0)
    calls = {
        str(steps): partial(model.run, {"x": generator.random((1, steps, 32), np.float32)})
        for steps in (1000, 10_000)
    }
    times["Running 1,000 and 10,000 LSTM steps"] = list(bench.race(calls).values())
    rows = []
    for work, (small, large) in times.items():
        rows.append([work, figure(small * 1e3), figure(large * 1e3), figure(large / small)])
        bench.judge(work, "12 times the time", figure(large / small), large <= 12 * small)
    print_table("Ten times the work", ["Work", "Smaller, ms", "Larger, ms", "Ratio"], rows)
