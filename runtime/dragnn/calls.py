"""Calls a DRAGNN model's functions through instances, which are kept for their shapes.

Finding the sizes and the addresses of a call costs more than a parser's step does, and XLA compiles
for each shape. So heights are rounded up, and few shapes arise.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...backends.table import BACKENDS

if TYPE_CHECKING:
    from ...backends.interface import Buffers
    from ..function import FunctionRunner, Shapes

_KEPT_ROWS = 8192  # in all of one function's idle instances


class InstancePool:
    """A function's idle instances, by shape. Between `take` and `put_back`, one thread owns one."""

    def __init__(self, function: FunctionRunner) -> None:
        self._function = function
        self._idle: dict[Shapes, Buffers] = {}
        self._rows = 0
        self.compiles_shapes = BACKENDS[function.backend].compiles_each_shape

    def height(self, rows: int) -> int:
        """Rounds a number of rows up to one of a few heights, for an input that may be padded."""
        if not self.compiles_shapes:
            return max(64, 1 << (rows - 1).bit_length())
        return next((height for height in (64, 256) if rows <= height), -(-rows // 1024) * 1024)

    def take(self, shapes: Shapes) -> Buffers:
        instance = self._idle.pop(shapes, None)
        if instance is None:
            instance = self._function.bind(shapes)
            self._rows += len(instance.outputs[0]) + max(shape[0] for shape in shapes) // 16
        return instance

    def put_back(self, shapes: Shapes, instance: Buffers) -> None:
        if self._rows > _KEPT_ROWS:
            self._idle, self._rows = {}, 0
        else:
            self._idle[shapes] = instance
