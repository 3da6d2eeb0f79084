"""Implements `Model.run`: calls a signature with a dict of inputs, and keeps the state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..backends.interface import Variables
from ..backends.table import BACKENDS
from ..base.errors import InputError
from ..base.locks import fork_safe_lock
from ..graph.dtypes import Array
from .function import FunctionRunner, Shapes
from .signature import arguments, with_signature

# Above this, copying in and out of an instance costs more than the general path's bookkeeping.
_MAX_COPIED_BYTES = 1 << 17

# Each input's name, buffer, shape and dtype; the computation; each output's name and copier.
_Bound = tuple[
    list[tuple[str, Array, tuple[int, ...], Any]],
    Callable[[], None],
    list[tuple[str, Callable[[], Array]]],
]


class AssignedVariables:
    """The variables that calls assign. All of a model's signatures share them."""

    def __init__(self, initial: Variables) -> None:
        self._initial = initial
        self._current: dict[str, Array] = {}
        self._lock = fork_safe_lock()

    def reset(self) -> None:
        with self._lock:
            self._current.clear()

    def call(self, runner: FunctionRunner, inputs: list[Array]) -> list[Array]:
        """Calls with the state and keeps the new one. A call that fails changes nothing."""
        names, count = runner.plan.states, len(runner.output_names)
        with self._lock:
            results = runner.call(inputs + self.values(names))
            self.update(names, results[count:])
        return results[:count]

    def update(self, names: Iterable[str], values: list[Array]) -> None:
        self._current.update(zip(names, values, strict=True))

    def values(self, names: Iterable[str]) -> list[Array]:
        current = self._current
        return [current[name] if name in current else self._initial(name) for name in names]


class Caller:
    """Calls one signature. Small native calls that repeat a shape reuse a bound instance."""

    def __init__(self, name: str, runner: FunctionRunner, state: AssignedVariables) -> None:
        self._name, self._runner, self._state = name, runner, state
        self._count = len(runner.input_names)
        is_native = BACKENDS[runner.backend].is_native
        self._binds = runner.is_one_cell and is_native and not runner.plan.states
        # A thread takes an instance out while it uses it; pop and append are atomic.
        self._idle: list[_Bound] = []
        self._last_shapes: Shapes | None = None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        if not self._idle:
            return self._run_checked(inputs)
        try:
            bound = self._idle.pop()
        except IndexError:
            return self._run_checked(inputs)
        buffers, compute, outputs = bound
        try:
            fits = len(inputs) == self._count
            for name, buffer, shape, dtype in buffers:
                array = inputs[name]
                if array.shape != shape or array.dtype is not dtype:
                    fits = False
                    break
                buffer[...] = array
        except (AttributeError, LookupError, TypeError):
            fits = False
        if not fits:
            return self._run_checked(inputs, bound)
        compute()
        results = {}
        for name, copy in outputs:
            results[name] = copy()
        self._idle.append(bound)
        return results

    def _run_checked(
        self, inputs: Mapping[str, Any], spare: _Bound | None = None
    ) -> dict[str, Array]:
        runner = self._runner
        try:
            arrays = arguments(runner.plan, inputs)
            results = (
                self._state.call(runner, arrays) if runner.plan.states else runner.call(arrays)
            )
        except InputError as error:
            raise InputError(with_signature(error, self._name, runner.plan)) from error
        except MemoryError as error:
            raise InputError(f"inputs of these sizes need too much memory: {error}") from error
        if self._binds:
            self._keep_instance(arrays, results, spare)
        return dict(zip(runner.output_names, results, strict=True))

    def _keep_instance(
        self, arrays: list[Array], results: list[Array], spare: _Bound | None
    ) -> None:
        shapes = tuple([array.shape for array in arrays])
        repeated, self._last_shapes = shapes == self._last_shapes, shapes
        if (
            repeated
            and (spare is None or shapes != tuple(shape for _, _, shape, _ in spare[0]))
            and self._runner.is_one_cell_for(shapes)
            and sum(array.nbytes for array in (*arrays, *results)) <= _MAX_COPIED_BYTES
        ):
            instance = self._runner.bind(shapes)
            buffers = zip(self._runner.input_names, instance.inputs, strict=True)
            outputs = zip(self._runner.output_names, instance.outputs, strict=True)
            spare = (
                [(name, buffer, buffer.shape, buffer.dtype) for name, buffer in buffers],
                instance.compute,
                [(name, buffer.copy) for name, buffer in outputs],
            )
        if spare is not None:
            self._idle.append(spare)
