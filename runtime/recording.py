"""Logs the calls of a cell, to learn what the host passes to it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..backends.buffered import BufferedInstance
from ..backends.interface import Executable, Instance, Sizes
from ..graph.dtypes import Array
from ..graph.ir import Cell
from .vectors import Call

Log = list[tuple[str, Call]]  # each call with the name of its cell


class Recorder:
    """Stands in for an executable."""

    def __init__(self, name: str, cell: Cell, executable: Executable, log: Log) -> None:
        self._name, self._cell, self._executable, self._log = name, cell, executable, log
        self.target = executable.target

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        outputs = self._executable.run(inputs, sizes)
        given = {name: sizes[name] for name in self._cell.symbols}
        self._log.append((self._name, Call([np.array(x) for x in inputs], given, outputs)))
        return outputs

    def bind(self, sizes: Sizes) -> Instance:
        return BufferedInstance(self, self._cell, sizes)
