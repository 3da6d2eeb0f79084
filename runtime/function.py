"""Runs one function of a bundle: its segments in order, on arrays of the right types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from ..backends.interface import Executable, Instance
from ..base.errors import InputError
from ..bundle.program import FunctionPlan, SegmentPlan
from ..graph.dtypes import Array, zeros
from ..graph.ir import symbols_of
from ..graph.sizes import Size, evaluate, evaluate_shape

if TYPE_CHECKING:
    from ..backends.reference import Interpreter

Shapes = tuple[tuple[int, ...], ...]

_MAX_REMEMBERED_SHAPES = 4096


class FunctionRunner:
    """Arguments are the inputs and then the states; results, the outputs and the new states."""

    def __init__(self, plan: FunctionPlan, executables: Sequence[Executable], backend: str) -> None:
        self.plan, self.backend = plan, backend
        self.input_names, self.output_names = tuple(plan.inputs), tuple(plan.outputs)
        self.arguments = [*plan.inputs.items(), *plan.states.items()]
        self.is_one_cell = plan.is_one_cell
        self.steps = list(zip(plan.segments, executables, strict=True))
        self._sizes: dict[Shapes, dict[str, int]] = {}

    def sizes_of(self, shapes: Shapes) -> dict[str, int]:
        """The value of each symbol for arguments of these shapes, or InputError."""
        sizes = self._sizes.get(shapes)
        if sizes is None:
            sizes = self._derive_sizes(shapes)
            if len(self._sizes) >= _MAX_REMEMBERED_SHAPES:
                self._sizes.clear()
            self._sizes[shapes] = sizes
        return sizes

    def _derive_sizes(self, shapes: Shapes) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for (name, value), shape in zip(self.arguments, shapes, strict=True):
            if len(shape) != value.rank:
                raise InputError(
                    f"the input {name!r} has rank {len(shape)} (shape {list(shape)}), "
                    f"but must have rank {value.rank}"
                )
            for dim, actual in zip(value.shape, shape, strict=True):
                if isinstance(dim, Size) and dim.name is not None:
                    sizes.setdefault(dim.name, actual)
        for (name, value), shape in zip(self.arguments, shapes, strict=True):
            for axis, (dim, actual) in enumerate(zip(value.shape, shape, strict=True)):
                wanted = evaluate(dim, sizes)
                if wanted != actual:
                    why = (
                        f" ({dim}, to agree with the other sizes)" if isinstance(dim, Size) else ""
                    )
                    raise InputError(
                        f"the input {name!r} has the shape {list(shape)}, "
                        f"but axis {axis} must have size {wanted}{why}"
                    )
        for constraint in self.plan.constraints:
            constraint.check(sizes)
        return sizes

    def call(self, arrays: Sequence[Array]) -> list[Array]:
        sizes = self.sizes_of(tuple([array.shape for array in arrays]))
        if not self.is_one_cell:
            sizes = dict(sizes)
        slots = list(arrays)
        for segment, executable in self.steps:
            operands = [slots[index] for index in segment.inputs]
            if segment.on_host:
                slots += cast("Interpreter", executable).run_binding(operands, sizes)
            else:
                slots += executable.run(operands, sizes)
        return [slots[index] for index in self.plan.results]

    def bind(self, shapes: Sequence[Sequence[int]]) -> Instance:
        """Preallocated arguments and results for these shapes."""
        sizes = self.sizes_of(tuple(map(tuple, shapes)))
        if not self.is_one_cell:
            return _SegmentedInstance(self, sizes)
        ((segment, executable),) = self.steps
        return _CellInstance(self, segment, executable.bind(sizes), sizes)


class _CellInstance:
    """The back end's own buffers, in the function's order."""

    def __init__(
        self, runner: FunctionRunner, segment: SegmentPlan, cell: Instance, sizes: dict[str, int]
    ) -> None:
        used = dict(zip(segment.inputs, cell.inputs, strict=True))
        self.inputs: Sequence[Array] = [
            used[slot] if slot in used else zeros(evaluate_shape(value.shape, sizes), value.dtype)
            for slot, (_, value) in enumerate(runner.arguments)
        ]
        first = len(self.inputs)
        self.outputs: Sequence[Array] = [cell.outputs[s - first] for s in runner.plan.results]
        self._cell = cell
        self.compute = cell.compute  # type: ignore[method-assign]  # saves a Python frame a call

    def compute(self) -> None:
        self._cell.compute()


class _SegmentedInstance:
    """An output whose size depends on the data is replaced, not overwritten, when that changes."""

    def __init__(self, runner: FunctionRunner, sizes: dict[str, int]) -> None:
        self._runner = runner
        results = [*runner.plan.outputs.values(), *runner.plan.states.values()]
        unbound = dict.fromkeys(symbols_of(results), 0)
        self.inputs: Sequence[Array] = [
            zeros(evaluate_shape(value.shape, sizes), value.dtype) for _, value in runner.arguments
        ]
        self._results = [
            zeros([max(0, n) for n in evaluate_shape(v.shape, {**unbound, **sizes})], v.dtype)
            for v in results
        ]
        self.outputs: Sequence[Array] = self._results

    def compute(self) -> None:
        for index, result in enumerate(self._runner.call(self.inputs)):
            if self._results[index].shape == result.shape:
                self._results[index][...] = result
            else:
                self._results[index] = result
