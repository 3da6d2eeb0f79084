"""Lets a step write a large result over an operand that nothing needs afterwards.

A residual connection then touches one array and not two, and its stores find their lines cached.
"""

from __future__ import annotations

from collections import Counter

from ....graph import sizes
from .expressions import Buffer, Load
from .steps import Block, Map, Product, Step, buffers_read, buffers_written

# A smaller array is in the cache anyway, and its kernel does better if it may repeat a position.
_FEWEST_ELEMENTS = 1 << 15


def _dead_operand(step: Map, target: Load, last: dict[Buffer, Step], block: Block) -> Buffer | None:
    """Finds an operand whose buffer the result may overwrite.

    It is a temporary of the same size, is read elementwise, and is not used again.
    """
    unsuited = {load.buffer.root for load in (*step.operands(), *step.writes())}
    unsuited.update(x.buffer.root for x in step.reads() if x.place[1:] != target.place[1:])
    for buffer in (load.buffer.root for load in step.reads()):
        alike = (buffer.dtype, buffer.size) == (target.dtype, target.buffer.root.size)
        if alike and buffer.source is block and last[buffer] is step and buffer not in unsuited:
            return buffer
    return None


def overwrite_operands(block: Block) -> None:
    last = {b: step for step in block for b in (*buffers_read(step), *buffers_written(step))}
    writers = Counter(buffer for step in block for buffer in buffers_written(step))
    for step in block:
        for inner in step.blocks():
            overwrite_operands(inner)
        if not isinstance(step, Map) or type(step) not in (Map, Product):
            continue
        target = step.stores[-1].target
        result = target.buffer.root
        each = sizes.substitute(result.size, dict.fromkeys(sizes.symbols([result.size]), 1))
        if (
            result.source is block
            and writers[result] == 1
            and step.stores[-1].kept
            and not target.lookups
            and result not in buffers_read(step)
            and sizes.at_most(_FEWEST_ELEMENTS, each)
            and (dead := _dead_operand(step, target, last, block))
        ):
            result.merged, last[dead] = dead, last[result]
