"""A signature with preallocated inputs and outputs, for the shortest path to native code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from ..backends.interface import Variables
from ..base.errors import InputError
from ..graph.dtypes import Array
from ..graph.ir import symbols_of
from ..graph.sizes import Size, evaluate_shape
from .function import FunctionRunner
from .signature import as_array, check_names, describe, with_signature


def _shape(name: str, given: Sequence[int]) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise InputError(f"the shape of {name!r} must list whole numbers, not {given!r}") from None
    if min(shape, default=0) < 0:
        raise InputError(f"the shape of {name!r} has a negative size: {list(shape)}")
    return shape


def _argument_shapes(
    runner: FunctionRunner, given: Mapping[str, Sequence[int]]
) -> list[tuple[int, ...]]:
    """The given shapes, those of the defaults, and those that follow. A free size is 1."""
    check_names(runner.plan, given, partial=True)
    sizes = dict.fromkeys(symbols_of(value for _, value in runner.arguments), 1)
    shapes = {name: array.shape for name, array in runner.plan.defaults.items()}
    shapes |= {name: _shape(name, shape) for name, shape in given.items()}
    for name, shape in sorted(shapes.items(), key=lambda item: item[0] in given):
        for dim, size in zip(runner.plan.inputs[name].shape, shape, strict=False):
            if isinstance(dim, Size) and dim.name is not None:
                sizes[dim.name] = size
    return [shapes.get(name, evaluate_shape(v.shape, sizes)) for name, v in runner.arguments]


class Instance(dict[str, Array]):
    """Buffers by name: write the inputs in place, call `compute()`, and read the outputs.

    `compute` overwrites the outputs. Where an input and an output share a name, use `inputs` and
    `outputs`. An input with a default starts with it. An instance has its own state, and is for
    one thread at a time.
    """

    compute: Callable[[], None]

    def __init__(
        self,
        name: str,
        runner: FunctionRunner,
        shapes: Mapping[str, Sequence[int]],
        initial: Variables,
    ) -> None:
        self._runner, self._initial = runner, initial
        self._signature = describe(name, runner.plan)
        try:
            whole = tuple(_argument_shapes(runner, shapes))
            self._bound, self._is_one_cell = runner.bind(whole), runner.is_one_cell_for(whole)
        except InputError as error:
            raise InputError(with_signature(error, name, runner.plan)) from error
        self.inputs = dict(zip(runner.input_names, self._bound.inputs, strict=False))
        self.outputs: dict[str, Array] = {}
        self._states = self._bound.inputs[len(self.inputs) :]
        self._name_buffers()
        self._strings = [key for key, v in runner.plan.inputs.items() if v.dtype == "string"]
        direct = self._is_one_cell and not self._states and not self._strings
        self.compute = self._bound.compute if direct else self._compute_and_carry
        self.reset()
        for key, default in runner.plan.defaults.items():
            if default.shape == self.inputs[key].shape:
                self[key] = default

    def _name_buffers(self) -> None:
        self.outputs.update(zip(self._runner.output_names, self._bound.outputs, strict=False))
        for name in self.inputs.keys() ^ self.outputs.keys():
            super().__setitem__(name, (self.inputs if name in self.inputs else self.outputs)[name])

    def _compute_and_carry(self) -> None:
        for name in self._strings:  # the buffer takes any object, such as a str
            self[name] = self.inputs[name]
        self._bound.compute()
        following = self._bound.outputs[len(self.outputs) :]
        for buffer, value in zip(self._states, following, strict=True):
            buffer[...] = value
        if not self._is_one_cell:
            self._name_buffers()

    def reset(self) -> None:
        """Puts the state back to the values that the model was saved with."""
        for name, buffer in zip(self._runner.plan.states, self._states, strict=True):
            buffer[...] = self._initial(name)

    def __missing__(self, name: str) -> NoReturn:
        if name in self.inputs:
            raise InputError(f"{name!r} is an input and an output: use .inputs or .outputs")
        raise InputError(f"there is no input or output {name!r} in {self._signature}")

    def __setitem__(self, name: str, value: Any) -> None:
        """Copies into an input's buffer. Replacing the buffer would hide it from the code."""
        if name not in self.inputs:
            raise InputError(f"there is no input {name!r} in {self._signature}")
        try:
            self.inputs[name][...] = as_array(value, self._runner.plan.inputs[name].dtype)
        except (ValueError, TypeError) as error:
            raise InputError(f"the input {name!r}: {error}") from error
