"""Times the fused steps of a cell compiled with `profile`, and the nodes of a host cell."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph.dtypes import Array
from ...graph.ir import Cell, Node
from ..interface import Buffers, Executable, Sizes, Variables
from ..reference.interpreter import Interpreter
from .loader import NativeExecutable

_FEWEST_CALLS = 5


class Profile(NamedTuple):
    seconds: float  # of one call
    steps: list[tuple[str, str, float]]  # each one's layers, description and share of the time


def _fill(instance: Buffers, inputs: Sequence[Array]) -> None:
    for buffer, array in zip(instance.inputs, inputs, strict=True):
        buffer[...] = array


def _timed(instance: Buffers) -> float:
    start = time.perf_counter()
    instance.compute()
    return time.perf_counter() - start


def profile(
    plain: Executable,
    counting: NativeExecutable,
    inputs: Sequence[Array],
    sizes: Sizes,
    seconds: float,
) -> Profile:
    """Medians over about `seconds` of calls. The total is that of the code without counters."""
    timed, counted = plain.bind(sizes), counting.bind(sizes)
    _fill(timed, inputs)
    _fill(counted, inputs)
    totals: list[float] = []
    samples: list[Array] = []
    end = time.perf_counter() + seconds
    while len(totals) < _FEWEST_CALLS or time.perf_counter() < end:
        totals.append(_timed(timed))
        counted.ticks[:] = 0
        counted.compute()
        samples.append(counted.ticks.copy())
    ticks = np.median(samples, axis=0)
    shares = ticks / max(ticks.sum(), 1)
    steps = zip(counting.layers, counting.steps, shares.tolist(), strict=True)
    return Profile(float(np.median(totals)), list(steps))


def _label(node: Node) -> str:
    shapes = " ".join(f"[{', '.join(map(str, value.shape))}]" for value in node.outputs[:1])
    return f"{node.attrs['function'] if node.op == 'host' else node.op} {shapes}".strip()


def profile_host(
    cell: Cell, variables: Variables, inputs: Sequence[Array], sizes: Sizes, seconds: float
) -> Profile:
    """Like `profile`, for a cell that runs in Python. Each node is a step."""
    spent: dict[Node, float] = defaultdict(float)
    last = 0.0

    def watch(node: Node, *_: object) -> None:
        nonlocal last
        spent[node] += time.perf_counter() - last
        last = time.perf_counter()

    interpreter, samples = Interpreter(cell, variables, watch), list[list[float]]()
    nodes = [node for node in cell.graph.walk() if node.op not in ("variable", "constant")]
    end = time.perf_counter() + seconds
    while len(samples) < _FEWEST_CALLS or time.perf_counter() < end:
        spent.clear()
        last = time.perf_counter()
        interpreter.run(inputs, sizes)
        samples.append([spent[node] for node in nodes])
    times = np.median(samples, axis=0).tolist()
    total = sum(times)
    steps = zip(nodes, times, strict=True)
    return Profile(total, [(node.origin, _label(node), t / (total or 1)) for node, t in steps])
