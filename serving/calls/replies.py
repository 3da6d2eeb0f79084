"""Works out the size of a reply before it is computed, so that a huge one takes no memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence

from ...backends.interface import Executable
from ...bundle.program import FunctionPlan, SegmentPlan
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.sizes import Size, evaluate
from ...runtime.function import FunctionRunner
from ..errors import reply_too_large


def _known_bytes(plan: FunctionPlan, sizes: Mapping[str, int]) -> int:
    total = 0
    for value in plan.outputs.values():
        with contextlib.suppress(KeyError, ArithmeticError):
            count = math.prod([max(evaluate(dim, sizes), 1) for dim in value.shape])
            total += count * dtypes.to_numpy(value.dtype).itemsize
    return total


def expected_bytes(plan: FunctionPlan, inputs: Mapping[str, Array]) -> int:
    """The size of those outputs whose shapes follow from the inputs' shapes."""
    sizes = {
        dim.name: actual
        for name, value in plan.inputs.items()
        if name in inputs
        for dim, actual in zip(value.shape, inputs[name].shape, strict=False)
        if isinstance(dim, Size) and dim.name is not None
    }
    return _known_bytes(plan, sizes)


class LimitedRunner(FunctionRunner):
    """Ends a call as soon as a size that depends on the data makes its reply too large."""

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
        slots = list(arrays)
        for step in steps:
            known, slots = len(sizes), super().run_steps([step], slots, sizes)
            if len(sizes) > known and _known_bytes(self.plan, sizes) > self._limit:
                raise reply_too_large(self._limit)
        return slots
