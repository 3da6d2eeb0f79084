"""Runs compiled cells on the reference, and logs each call with its cost and its strength."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....backends.buffered import BufferedInstance
from ....backends.interface import Instance, Sizes, Variables
from ....backends.reference.interpreter import Interpreter
from ....base.errors import InputError
from ....graph.dtypes import Array
from ....graph.ir import Cell, Node
from ....runtime.vectors import Call
from .pullbacks import Scrutiny
from .tape import Dependence, Tape

# Work is counted and not timed, so that every machine makes the same trials. A unit is an element.
_NODE_WORK = 10_000
_PRODUCTS_PER_UNIT = 25
_MAX_TRIPS = 20_000


class Seen(NamedTuple):
    """One call of a cell."""

    cell: str
    call: Call
    effects: Mapping[str, float]  # by variable; empty if it was not measured
    work: int


class Conditions(NamedTuple):
    """How the next calls are made. The functions take a cell's name."""

    scrutiny: Callable[[str], Scrutiny | None]  # None: do not measure
    adjust: Callable[[str, Sequence[Array], Sizes], Sequence[Array]] | None = None
    is_speculative: bool = False  # the inputs may be ones on which a loop never ends


class Log:
    """What all of a model's witnesses share."""

    def __init__(self) -> None:
        self.start(Conditions(lambda _: None))

    def start(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self.calls: list[Seen] = []


class Witness:
    """Stands in for a cell's executable."""

    target = Interpreter.target

    def __init__(self, name: str, cell: Cell, variables: Variables, log: Log) -> None:
        self._name, self.cell, self._log = name, cell, log
        self._interpreter = Interpreter(cell, variables, self._watch)
        loops = (node for node in cell.graph.walk() if node.op == "while")
        self._tests = {first for loop in loops for first in loop.attrs["test"].nodes[:1]}
        self._tape: Tape | None = None
        self._trips: Counter[Node] = Counter()
        self._work = 0

    @cached_property
    def _dependence(self) -> Dependence:
        return Dependence(self.cell)

    def _watch(self, node: Node, operands: list[Array], results: list[Array]) -> None:
        self._work += _NODE_WORK + (results[0].size if results and results[0].base is None else 0)
        if node.op in ("matmul", "conv"):
            left, right = (operand.shape for operand in operands)
            terms = left[-1] if node.op == "matmul" else math.prod(right[:-1])
            self._work += results[0].size * terms // _PRODUCTS_PER_UNIT + operands[1].size
        if node in self._tests and self._log.conditions.is_speculative:
            self._trips[node] += 1
            if self._trips[node] > _MAX_TRIPS:
                raise InputError("a loop does not end on these inputs")
        if self._tape:
            self._tape.watch(node, operands, results)

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        conditions, given = self._log.conditions, {name: sizes[name] for name in self.cell.symbols}
        if conditions.adjust:
            inputs = conditions.adjust(self._name, inputs, given)
        scrutiny = conditions.scrutiny(self._name)
        self._tape = Tape(self.cell, self._dependence, given, scrutiny) if scrutiny else None
        self._work, self._trips = 0, Counter()
        try:
            outputs = self._interpreter.run(inputs, sizes)
            effects = self._tape.effects(outputs) if self._tape else {}
        finally:
            self._tape = None
        call = Call([np.array(x) for x in inputs], given, outputs)
        self._log.calls.append(Seen(self._name, call, effects, self._work))
        return outputs

    def bind(self, sizes: Sizes) -> Instance:
        return BufferedInstance(self, self.cell, sizes)
