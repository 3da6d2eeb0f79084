"""What all parts share: settings, timing, the cost of a process, and tables."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
Call = Callable[[], object]
Command = Sequence[str | Path]

_ROUND_SECONDS = 0.01
# Idle workers spin for a while, and would take a core from the next contestant.
_SETTLE_SECONDS = 0.2


class Failure(Exception):
    """A contestant failed or gave a wrong result, so it has no figure."""


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float  # peak resident bytes of the largest process
    private: float  # peak anonymous bytes of all processes, if sampled


@dataclass
class Bench:
    shared: Path
    cache: Path  # generated models and conversions, kept between runs
    scratch: Path  # emptied after the run
    models: Sequence[str]  # patterns; none means each part's own choice
    rounds: int
    cpu_time: bool
    tensorflow: bool
    tf2onnx: bool  # whether it may run
    converts: bool  # whether a cached bundle is brought up to date with the code
    verdicts: list[list[str]] = field(default_factory=list)

    def judge(self, work: str, target: str, measured: str, met: bool) -> None:
        self.verdicts.append([work, target, measured, "met" if met else "**missed**"])

    def race(self, calls: Mapping[str, Call], *, threads: int = 1) -> dict[str, float]:
        """Median seconds a call. The contestants take turns, so they meet the same noise."""
        clock = time.process_time if self.cpu_time and threads == 1 else time.perf_counter

        def timed(call: Call, count: int) -> float:
            start = clock()
            for _ in range(count):
                call()
            return (clock() - start) / count

        counts, slowest = {}, 0.0
        for name, call in calls.items():
            once = timed(call, 1)
            if once < _ROUND_SECONDS:
                once = timed(call, 5)
            counts[name], slowest = max(1, int(_ROUND_SECONDS / once)), max(slowest, once)
        samples: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(self.rounds if slowest < 0.1 else min(self.rounds, 5 if slowest < 1 else 3)):
            for name, call in calls.items():
                if threads > 1:
                    time.sleep(_SETTLE_SECONDS)
                if counts[name] > 1:
                    call()  # brings its weights back into the cache, and wakes its workers
                samples[name].append(timed(call, counts[name]))
        return {name: statistics.median(times) for name, times in samples.items()}

    def seconds(self, cost: Cost) -> float:
        return cost.cpu if self.cpu_time else cost.wall

    @cached_property
    def _installed(self) -> Path:
        """cellmill as its wheel installs it, with bytecode."""
        source, site = self.scratch / "source", self.scratch / "site"
        unwanted = shutil.ignore_patterns(".*", "build", "dist", "tests", "*.egg-info")
        shutil.copytree(ROOT, source, ignore=unwanted)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        self.cost([*pip, site, source], installed=False)
        return site

    def cost(self, command: Command, *, installed: bool = True, private: bool = False) -> Cost:
        environment = dict(os.environ)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment["PYTHONPATH"] = str(self._installed if installed else ROOT)
        launcher: Command = [sys.executable, "-IS", Path(__file__).with_name("launcher.py")]
        done = subprocess.run(
            [*launcher, *["--private"] * private, *command],
            env=environment,
            cwd=self.scratch,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise Failure(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
        return Cost(**json.loads(done.stdout))


def median_cost(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def check_outputs(
    what: str, actual: Mapping[str, Any], expected: Mapping[str, Any], rounding: float = 0
) -> None:
    """A value may be off by 1e-3 and by 1e-3 of itself, or by `rounding` of the largest."""
    for name, wanted in expected.items():
        given = np.asarray(actual[name])
        if given.shape != wanted.shape:
            raise Failure(f"{what}: {name} has the shape {given.shape}, not {wanted.shape}")
        if wanted.dtype.kind in "OSiub":
            right = given.tolist() == wanted.tolist()
        else:
            atol = max(1e-3, rounding * np.abs(wanted).max()) if rounding else 1e-3
            right = np.allclose(given, wanted, rtol=1e-3, atol=atol)
        if not right:
            raise Failure(f"{what}: {name} has wrong values")


def figure(number: float | None) -> str:
    """Three digits, with no exponent."""
    if number is None:
        return "-"
    return f"{number:,.0f}" if number >= 100 else f"{number:.{1 if number >= 10 else 2}f}"


def micros(seconds: float | None) -> str:
    return figure(None if seconds is None else seconds * 1e6)


def mebibytes(size: float) -> str:
    return figure(size / 2**20)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(
        f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True
    )


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
