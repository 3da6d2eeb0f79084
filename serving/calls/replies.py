"""Works out the size of a reply before it is computed, so that a huge one takes no memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence

from ...backends.interface import Executable
from ...bundle.program import SegmentPlan
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.sizes import evaluate
from ...runtime.function import FunctionRunner
from ..errors import reply_too_large


class LimitedRunner(FunctionRunner):
    """Ends a call once its sizes, from the shapes or from the data, make its reply too large."""

    def __init__(self, runner: FunctionRunner, limit: int, *, with_variants: bool = True) -> None:
        super().__init__(runner.plan, [each for _, each in runner.steps], runner.backend)
        self.variants = [LimitedRunner(each, limit) for each in runner.variants if with_variants]
        self._limit = limit

    def run_steps(
        self,
        steps: Sequence[tuple[SegmentPlan, Executable]],
        arrays: Sequence[Array],
        sizes: dict[str, int],
    ) -> list[Array]:
        slots, checked = list(arrays), 0
        for step in (*steps, None):  # the caller may allocate by what the last step finds
            if checked < len(sizes) and self._reply_bytes(sizes) > self._limit:
                raise reply_too_large(self._limit)
            checked = len(sizes)
            if step:
                slots = super().run_steps([step], slots, sizes)
        return slots

    def _reply_bytes(self, sizes: Mapping[str, int]) -> int:
        """Of the outputs whose sizes are known so far."""
        total = 0
        for value in self.plan.outputs.values():
            with contextlib.suppress(KeyError, ArithmeticError):
                count = math.prod([max(evaluate(dim, sizes), 1) for dim in value.shape])
                total += count * dtypes.to_numpy(value.dtype).itemsize
        return total
