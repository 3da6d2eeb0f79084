"""Runs one function of a bundle: its segments in order, on arrays of the right types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, cast

from ..backends.interface import Buffers, Executable
from ..base.errors import InputError, printable
from ..bundle.program import FunctionPlan, SegmentPlan
from ..graph.dtypes import Array, zeros
from ..graph.ir import Cell, PartError, SizeError, symbols_of
from ..graph.sizes import Size, evaluate, evaluate_shape
from .text import run_in_groups

if TYPE_CHECKING:
    from ..backends.reference.interpreter import Interpreter

Shapes = tuple[tuple[int, ...], ...]

_MAX_REMEMBERED_SHAPES = 4096


def _in_layer(error: InputError, layer: str) -> InputError:
    kind = SizeError if isinstance(error, SizeError) else InputError
    return kind(f"{error} (in {printable(layer)})" if layer else str(error))


class FunctionRunner:
    """Calls a function with its inputs and then its states. Gives outputs and then new states.

    `executables` has one for each of `plan.all_segments`. With only those of `plan.segments`, the
    runner has no variants, and refuses the calls that need one.
    """

    def __init__(self, plan: FunctionPlan, executables: Sequence[Executable], backend: str) -> None:
        self.plan, self.backend = plan, backend
        self.input_names, self.output_names = tuple(plan.inputs), tuple(plan.outputs)
        self.arguments = [*plan.inputs.items(), *plan.states.items()]
        self.is_one_cell = plan.is_one_cell
        rest = iter(executables)
        self.steps = list(zip(plan.segments, islice(rest, len(plan.segments)), strict=True))
        self.variants = [
            FunctionRunner(variant, list(islice(rest, len(variant.segments))), backend)
            for variant in (plan.variants if len(executables) > len(plan.segments) else ())
        ]
        # None stands for this runner, which must not hold itself: its memory would outlast it.
        self._choices: dict[Shapes, list[tuple[FunctionRunner | None, dict[str, int]]]] = {}

    def _choose(self, shapes: Shapes) -> list[tuple[FunctionRunner | None, dict[str, int]]]:
        """The variants that take these shapes, each with the values of its symbols."""
        found = self._choices.get(shapes)
        if found is None:
            found, refusal = [], ""
            for variant in (None, *self.variants):
                try:
                    found.append((variant, (variant or self)._derive_sizes(shapes)))
                except InputError as error:
                    refusal = refusal or str(error)
            if not found:
                raise InputError(refusal)
            if len(self._choices) >= _MAX_REMEMBERED_SHAPES:
                self._choices.clear()
            self._choices[shapes] = found
        return found

    def is_one_cell_for(self, shapes: Shapes) -> bool:
        """Whether a call with these shapes runs one compiled cell and nothing else."""
        return (self._choose(shapes)[0][0] or self).is_one_cell

    def _sizes_shown(self, shapes: Shapes) -> dict[str, int]:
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
        return sizes

    def _derive_sizes(self, shapes: Shapes) -> dict[str, int]:
        sizes = self._sizes_shown(shapes)
        for place, constraint in enumerate(self.plan.constraints):
            try:
                constraint.check(sizes)
            except InputError as error:
                origins = self.plan.origins
                layer = origins.of_constraint(self.plan.name, place) if origins else ""
                raise _in_layer(error, layer) from error
        return sizes

    def explain(self, error: InputError, cell: str, executable: Executable) -> InputError:
        """The error of a cell, with the layer that it came from."""
        origins = self.plan.origins
        if origins is None:
            return error
        # Only an interpreter of the stored cell knows the very node. Others give just a message.
        source = getattr(executable, "cell", None)
        parts = source.parts if isinstance(source, Cell) else []
        layers = dict(zip(parts, origins.of_cell(cell), strict=False))
        exact = layers.get(error.part) if isinstance(error, PartError) and error.part else None
        return _in_layer(error, exact or origins.of_check(cell, str(error)))

    def call(self, arrays: Sequence[Array]) -> list[Array]:
        refusal, shapes = "", tuple([array.shape for array in arrays])
        for variant, sizes in self._choose(shapes):
            try:
                return (variant or self)._run(arrays, sizes)
            except SizeError as error:
                # A size that depends on the data is met only on the way.
                if not self.variants:
                    raise
                refusal = refusal or str(error)
        self._sizes_shown(shapes)  # where the inputs' shapes disagree, that says it most plainly
        raise InputError(refusal)

    def _run(self, arrays: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
        if not self.is_one_cell:
            sizes = dict(sizes)
        if self.plan.grouping:
            return run_in_groups(self, arrays, sizes)
        slots = self.run_steps(self.steps, arrays, sizes)
        return [slots[index] for index in self.plan.results]

    def run_steps(
        self,
        steps: Sequence[tuple[SegmentPlan, Executable]],
        arrays: Sequence[Array],
        sizes: dict[str, int],
    ) -> list[Array]:
        """The slots after some of the steps, given those before. Adds what they bind to `sizes`."""
        slots = list(arrays)
        for segment, executable in steps:
            operands = [slots[index] for index in segment.inputs]
            try:
                if segment.on_host:
                    slots += cast("Interpreter", executable).run_binding(operands, sizes)
                else:
                    slots += executable.run(operands, sizes)
            except InputError as error:
                raise self.explain(error, segment.cell, executable) from error
        return slots

    def bind(self, shapes: Sequence[Sequence[int]]) -> Buffers:
        """Preallocated arguments and results for these shapes."""
        variant, sizes = self._choose(tuple(map(tuple, shapes)))[0]
        first = variant or self
        if first.is_one_cell:
            return _CellInstance(first, sizes)
        return _SegmentedInstance(self, first.plan, sizes)


class _CellInstance:
    """An instance of a one-cell function: the back end's own buffers, in the function's order."""

    def __init__(self, runner: FunctionRunner, sizes: dict[str, int]) -> None:
        ((segment, executable),) = runner.steps
        cell = executable.bind(sizes)
        used = dict(zip(segment.inputs, cell.inputs, strict=True))
        self.inputs: Sequence[Array] = [
            used[slot] if slot in used else zeros(evaluate_shape(value.shape, sizes), value.dtype)
            for slot, (_, value) in enumerate(runner.arguments)
        ]
        first = len(self.inputs)
        self.outputs: Sequence[Array] = [cell.outputs[s - first] for s in runner.plan.results]
        self._compute = cell.compute
        self._explain = partial(runner.explain, cell=segment.cell, executable=executable)
        if not getattr(cell, "can_fail", True):
            self.compute = cell.compute  # type: ignore[method-assign]  # saves a Python frame

    def compute(self) -> None:
        try:
            self._compute()
        except InputError as error:
            raise self._explain(error) from error


class _SegmentedInstance:
    """An instance of any other function. An output is replaced when the data changes its size."""

    def __init__(self, runner: FunctionRunner, plan: FunctionPlan, sizes: dict[str, int]) -> None:
        self._runner = runner
        results = [*plan.outputs.values(), *plan.states.values()]
        unbound = dict.fromkeys(symbols_of(results), 0)
        self.inputs: Sequence[Array] = [
            zeros(evaluate_shape(value.shape, sizes), value.dtype)
            for value in (*plan.inputs.values(), *plan.states.values())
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
