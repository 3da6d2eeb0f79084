"""The most that one core can do: its peak of multiply-adds, and how fast it reads memory."""

from __future__ import annotations

import ctypes
from functools import partial

import numpy as np

from cellmill.backends.myelin import linker, objects, targets

from .harness import Bench, Call, figure, print_table

_ACCUMULATORS = 12
_PASSES = 20_000
_READ_BYTES = 16 << 20


def _loop(name: str, vector: str, step: str) -> str:
    """`name(data, count, passes)`. In `step`, `#` is the number of an accumulator."""

    def each(text: str) -> str:
        return "\n".join(text.replace("#", str(index)) for index in range(_ACCUMULATORS))

    return f"""
define void @{name}(ptr %data, i64 %count, i64 %passes) nounwind {{
entry:
  %factor = load {vector}, ptr %data
  {each(f"%start# = load volatile {vector}, ptr %data")}
  br label %loop
loop:
  %left = phi i64 [%passes, %entry], [%fewer, %loop]
  %at = phi i64 [0, %entry], [%wrapped, %loop]
  {each(f"%sum# = phi {vector} [%start#, %entry], [%next#, %loop]")}
  %row = getelementptr {vector}, ptr %data, i64 %at
  {each(step)}
  %ahead = add i64 %at, {_ACCUMULATORS}
  %ended = icmp uge i64 %ahead, %count
  %wrapped = select i1 %ended, i64 0, i64 %ahead
  %fewer = sub i64 %left, 1
  %more = icmp ne i64 %fewer, 0
  br i1 %more, label %loop, label %done
done:
  {each(f"store volatile {vector} %next#, ptr %data")}
  ret void
}}"""


class Roofline:
    """Its probes race beside the contestants, so all see the same clock speed."""

    def __init__(self) -> None:
        self.target = targets.resolve(targets.best_level())
        lanes = self.target.vector_bytes // 4
        vector = f"<{lanes} x float>"
        fused = f"@llvm.fmuladd.v{lanes}f32({vector} %factor, {vector} %factor, {vector} %sum#)"
        read = f"""%at# = getelementptr {vector}, ptr %row, i64 #
          %value# = load {vector}, ptr %at#
          %next# = fadd {vector} %sum#, %value#"""
        ir = _loop("multiply", vector, f"%next# = call {vector} {fused}")
        ir += _loop("read", vector, read)
        self._code = linker.link(objects.compile_object(ir, self.target), self.target)
        self._row = _ACCUMULATORS * self.target.vector_bytes

    def _probe(self, name: str, size: int, passes: int) -> Call:
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        # Written, or all its pages would be the system's one page of zeros.
        memory = np.full(size + self._row + 64, 0, np.uint8)
        data = memory[-memory.ctypes.data % 64 :].ctypes.data_as(ctypes.c_void_p)
        count = size // self.target.vector_bytes
        return partial(signature(self._code.address(name)), data, count, passes)

    def probes(self, weight_bytes: int) -> dict[str, Call]:
        passes = max(_READ_BYTES, weight_bytes) // self._row
        return {
            "multiply": self._probe("multiply", self._row, _PASSES),
            "read": self._probe("read", max(weight_bytes, self._row), passes),
        }

    def peak(self, times: dict[str, float]) -> float:
        """Operations a second, from a race that included the probes."""
        return _PASSES * self._row / 2 / times["multiply"]

    def bandwidth(self, times: dict[str, float], weight_bytes: int) -> float:
        return max(_READ_BYTES, weight_bytes) / times["read"]

    def least_time(
        self, times: dict[str, float], operations: float, weight_bytes: int, reads: int = 1
    ) -> float:
        """For work that has to read `weight_bytes` of weights `reads` times."""
        reading = weight_bytes * reads / self.bandwidth(times, weight_bytes)
        return max(operations / self.peak(times), reading)


def run(bench: Bench) -> None:
    roofline, rows = Roofline(), []
    for kibibytes in (16, 96, 256, 576, 2048, 65536):
        times = bench.race(roofline.probes(kibibytes << 10))
        peak, bandwidth = roofline.peak(times), roofline.bandwidth(times, kibibytes << 10)
        rows.append([f"{kibibytes:,}", figure(bandwidth / 1e9), figure(peak / 1e9)])
    title = f"Roofline of one core, {roofline.target.level}"
    print_table(title, ["Working set, KiB", "Reading, GB/s", "Peak, GFLOP/s"], rows)
