"""`Buffers` for back ends that allocate their own results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..graph.dtypes import Array, to_numpy
from ..graph.ir import Cell
from ..graph.sizes import evaluate_shape
from .interface import Executable, Sizes


class BufferedInstance:
    """Keeps buffers, and copies the results of each `run` into them."""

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
