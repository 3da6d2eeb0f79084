"""What the stages and the runtime need of a back end.

`myelin` and `xla` each have two modules, so that running a bundle imports no compiler:

- `compiler.compile_cell(cell, folder, name, ...) -> Artifact` writes files whose names begin with
  `name` into `folder`. The same cell and options give the same bytes. It raises `CannotCompile`
  for a cell that the back end does not take.
- `loader.load(artifact, folder, variables, ...) -> Executable` raises `CannotLoad` where this
  machine cannot run the stored files, and the caller may then compile again.

Compilers never see a host node or a host-only dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from ..base.errors import ModelError
from ..graph.dtypes import Array, to_numpy
from ..graph.ir import Cell
from ..graph.sizes import evaluate_shape

# A raw or requested variable by name: read-only, contiguous and aligned to 64 bytes.
Variables = Callable[[str], Array]
Sizes = Mapping[str, int]


class CannotCompile(ModelError):
    """The cell is valid, but this back end does not take it."""


class CannotLoad(ModelError):
    """The artifact is intact, but not for this processor, system or library version."""


class Instance(Protocol):
    """Preallocated inputs and outputs for fixed sizes. One thread uses it at a time."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]

    def compute(self) -> None:
        """Overwrites the outputs and leaves the inputs. A failed `check` raises InputError."""


class Executable(Protocol):
    """A cell ready to run. It is safe to share among threads.

    Callers give arrays of the cell's dtypes and shapes, in any memory order, and a value for each
    of `Cell.symbols`. They have checked the cell's constraints.
    """

    @property
    def target(self) -> str:
        """The processor level or platform that it runs on."""

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        """The outputs, in arrays that the caller owns."""

    def bind(self, sizes: Sizes) -> Instance: ...


class BufferedInstance:
    """An `Instance` for back ends that allocate their own results."""

    def __init__(self, executable: Executable, cell: Cell, sizes: Sizes) -> None:
        self._executable, self._sizes = executable, dict(sizes)
        self.inputs: Sequence[Array]
        self.outputs: Sequence[Array]
        self.inputs, self.outputs = (
            [np.zeros(evaluate_shape(v.shape, sizes), to_numpy(v.dtype)) for v in values]
            for values in (cell.graph.inputs, cell.graph.outputs)
        )

    def compute(self) -> None:
        results = self._executable.run(self.inputs, self._sizes)
        for buffer, result in zip(self.outputs, results, strict=True):
            buffer[...] = result
