"""Checks a schedule after each rewrite that lets buffers share memory or moves steps.

A view still names the buffer that it was made for, even after that has been merged into another.
So the steps can be followed in order, noting whose values each piece of memory holds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import NoReturn

from ....base.errors import CellmillError
from .copies import copied
from .expressions import Buffer, Load
from .labels import label
from .steps import Block, Branch, Map, Step, walk

# For each piece of memory that has been written, the buffers whose values it holds.
_Contents = dict[Buffer, frozenset[Buffer]]


class _Check:
    def __init__(self, rewrite: str, own: Callable[[Load], Buffer]) -> None:
        self._rewrite, self._own, self._is_repeating = rewrite, own, False

    def _fail(self, step: Step, fault: str) -> NoReturn:
        raise CellmillError(f"after {self._rewrite}: illegal schedule: `{label(step, ())}` {fault}")

    def _read(self, step: Step, contents: _Contents) -> None:
        is_idle = isinstance(step, Map) and 0 in step.shape
        for load in step.reads():
            memory = load.buffer.root
            if memory in contents and self._own(load) not in contents[memory]:
                self._fail(step, "reads a value that has been overwritten")
            is_unset = memory not in contents and memory.kind == "temporary" and memory.size != 0
            if is_unset and not is_idle:
                self._fail(step, "reads a value before it is written")

    def _overlap(self, step: Step) -> None:
        """A step may write over another buffer only position by position."""
        for target, load in product(step.writes(), step.reads()):
            if load.buffer.root is not target.buffer.root or self._own(load) is self._own(target):
                continue
            if load.place != target.place or not isinstance(step, Map) or load in step.operands():
                self._fail(step, "writes over an operand that it still reads")

    def run(self, block: Block, contents: _Contents) -> None:
        for step in block:
            if isinstance(step, Branch):
                other = dict(contents)
                self.run(step.then, contents)
                self.run(step.otherwise, other)
                contents.update({x: own & contents.get(x, own) for x, own in other.items()})
            elif step.blocks():
                for inner in step.blocks():
                    self.run(inner, contents)
                if not self._is_repeating:  # a second iteration sees what the first has left
                    self._is_repeating = True
                    self.run([step], contents)
                    self._is_repeating = False
            if not step.blocks():
                self._read(step, contents)
                self._overlap(step)
            pair = copied(step)
            for load in step.writes():
                kept = contents.get(pair[0], ()) if pair and pair[0] is pair[1] else ()
                contents[load.buffer.root] = frozenset({self._own(load), *kept})


@contextmanager
def validated(block: Block, rewrite: str) -> Iterator[None]:
    """Raises an internal fault if the rewrite inside it makes a step read the wrong values."""
    before = {
        load.buffer: load.buffer.root
        for step in walk(block)
        for load in (*step.reads(), *step.writes())
    }
    yield
    _Check(rewrite, lambda load: before.get(load.buffer, load.buffer)).run(block, {})
