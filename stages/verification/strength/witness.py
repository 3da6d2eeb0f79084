"""Runs compiled cells on the reference, and logs each call with the effects of its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....backends.buffered import BufferedInstance
from ....backends.interface import Buffers, Sizes, Variables
from ....backends.reference.interpreter import Interpreter
from ....graph.dtypes import Array
from ....graph.ir import Cell, Node
from ....runtime.vectors import CellCall
from .meter import Meter, Metered
from .pullbacks import Scrutiny
from .tape import Dependence, Tape


class Seen(NamedTuple):
    """One logged call of a cell."""

    cell: str
    call: CellCall
    effects: Mapping[str, float]  # by variable; empty if it was not measured


class Conditions(NamedTuple):
    """What to measure and change in the next calls. The functions take a cell's name."""

    scrutiny: Callable[[str], Scrutiny | None]  # None: do not measure
    adjust: Callable[[str, Sequence[Array], Sizes], Sequence[Array]] | None = None
    patience: float | None = None  # see `Meter`


class Log:
    """The calls of all a model's cells since `start`, and the work that they took."""

    def __init__(self) -> None:
        self.start(Conditions(lambda _: None))

    def start(self, conditions: Conditions) -> None:
        self.conditions, self.meter = conditions, Meter(conditions.patience)
        self.calls: list[Seen] = []

    def on_host(self, cell: Cell, variables: Variables) -> Interpreter:
        """An interpreter whose calls are metered, and not logged."""
        metered = Metered(cell)
        return Interpreter(cell, variables, lambda *step: self.meter.watch(metered, *step))


class Witness:
    """An executable that runs its cell on the reference interpreter, and logs every call."""

    target = Interpreter.target

    def __init__(self, name: str, cell: Cell, variables: Variables, log: Log) -> None:
        self._name, self.cell, self._log = name, cell, log
        self._interpreter = Interpreter(cell, variables, self._watch)
        self._metered = Metered(cell)
        self._tape: Tape | None = None

    @cached_property
    def _dependence(self) -> Dependence:
        return Dependence(self.cell)

    def _watch(self, node: Node, operands: list[Array], results: list[Array]) -> None:
        self._log.meter.watch(self._metered, node, operands, results)
        if self._tape:
            self._tape.watch(node, operands, results)

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        conditions, given = self._log.conditions, {name: sizes[name] for name in self.cell.symbols}
        self._log.meter.check_sizes(self._metered, given)
        if conditions.adjust:
            inputs = conditions.adjust(self._name, inputs, given)
        scrutiny = conditions.scrutiny(self._name)
        self._tape = Tape(self.cell, self._dependence, given, scrutiny) if scrutiny else None
        try:
            outputs = self._interpreter.run(inputs, sizes)
            effects = self._tape.effects(outputs) if self._tape else {}
        finally:
            self._tape = None
        call = CellCall([np.array(x) for x in inputs], given, outputs)
        self._log.calls.append(Seen(self._name, call, effects))
        return outputs

    def bind(self, sizes: Sizes) -> Buffers:
        return BufferedInstance(self, self.cell, sizes)
