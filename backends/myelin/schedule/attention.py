"""Joins a product, a softmax over its columns and a second product into one step.

The scores then never leave the cache, and the memory for them does not grow with their number.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ....graph import sizes
from ....graph.ir import join_origins
from ....graph.sizes import Shape
from . import expressions as ex
from .expressions import Apply, Buffer, Constant, Expr, Load
from .fusion import join
from .steps import Attention, Block, Map, Product, Reduce, Step, Store, buffers_written, walk

# With fewer rows, keys or features than this, the separate steps are as fast.
_FEWEST = 16
# The results of a block of rows are on the stack.
_MOST_FEATURES = 128


class _NoMatch(Exception):
    """The steps are not those of attention, or something else needs one of their results."""


def _require(condition: object) -> None:
    if not condition:
        raise _NoMatch


def _whole(expr: Expr, shape: Shape) -> Buffer:
    """The temporary that the expression reads in order."""
    if not isinstance(expr, Load) or expr != ex.whole(expr.buffer, shape):
        raise _NoMatch
    _require(expr.buffer.root.kind == "temporary" and expr.dtype == "float32")
    _require(expr.buffer.size == sizes.product(shape))
    return expr.buffer.root


def _per_row(expr: Expr, shape: Shape) -> Buffer:
    """The temporary that the expression reads one number of for each row."""
    if not isinstance(expr, Load) or expr.strides[-1] != 0:
        raise _NoMatch
    return _whole(replace(expr, strides=expr.strides[:-1]), shape[:-1])


def _operands(expr: Expr, op: str) -> tuple[Expr, ...]:
    if not isinstance(expr, Apply) or expr.op != op:
        raise _NoMatch
    return expr.operands


def _without_division(expr: Expr) -> Expr:
    """Scores are divided by a root of their depth, which takes as long as a dozen products."""
    if not isinstance(expr, Apply):
        return expr
    op, (*operands,) = expr.op, map(_without_division, expr.operands)
    if op == "div" and expr.dtype == "float32" and isinstance(operands[1], Constant):
        (divisor,) = np.frombuffer(operands[1].data, np.float32)
        if 1 <= divisor <= _MOST_FEATURES:
            op, operands[1] = "mul", ex.constant(1 / divisor, "float32")
    return replace(expr, op=op, operands=tuple(operands))


class _Matcher:
    def __init__(self, block: Block) -> None:
        self._readers: dict[Buffer, set[Step]] = defaultdict(set)
        self._writers: dict[Buffer, set[Step]] = defaultdict(set)
        for step in walk(block):
            for load in step.reads():
                self._readers[load.buffer.root].add(step)
            for load in step.writes():
                self._writers[load.buffer.root].add(step)

    def _maker(self, buffer: Buffer) -> Map:
        """The one step that fills the buffer. It does so in order, and writes nothing else."""
        _require(len(self._writers[buffer]) == 1)
        (step,) = self._writers[buffer]
        if not isinstance(step, Map) or list(step.writes()) != [step.stores[-1].target]:
            raise _NoMatch
        _require(_whole(step.stores[-1].target, step.shape) is buffer)
        return step

    def _elementwise(self, buffer: Buffer, keys: Shape) -> tuple[Map, Expr]:
        step = self._maker(buffer)
        _require(type(step) is Map and len(step.stores) == 1 and step.shape[-1:] == keys)
        return step, step.stores[0].value

    def _reduction(self, buffer: Buffer, kind: str, source: Buffer, keys: Shape) -> Map:
        step = self._maker(buffer)
        if not isinstance(step, Reduce) or (step.kind, step.extent) != (kind, keys):
            raise _NoMatch
        _require([store.value for store in step.stores] == [ex.Result("float32")])
        _require(_whole(step.value, (*step.shape, *keys)) is source)
        return step

    def _scores(self, buffer: Buffer) -> tuple[Product, list[Map]]:
        """The product that gives the scores, with any mask that had to wait for its own step."""
        last = self._maker(buffer)
        if isinstance(last, Product):
            return last, [last]
        makers = [step for load in last.reads() for step in self._writers[load.buffer.root]]
        first = next((step for step in makers if isinstance(step, Product)), None)
        if first is None or not join(joined := replace(first), last):
            raise _NoMatch
        return joined, [first, last]

    def _match(self, mixing: Product, block: Block) -> tuple[Attention, list[Map]]:
        keys, rows, features = mixing.depth, mixing.shape[mixing.batch_rank : -1], mixing.shape[-1]
        _require(len(keys) == 1 and mixing.right.buffer.kind != "request")
        _require(isinstance(features, int) and _FEWEST <= features <= _MOST_FEATURES)
        _require(all(sizes.bounds(n)[1] >= _FEWEST for n in (keys[0], sizes.product(rows))))
        dividing, value = self._elementwise(_whole(mixing.left, (*mixing.shape[:-1], *keys)), keys)
        above, below = _operands(value, "div")
        powers = _whole(above, dividing.shape)
        summing = self._reduction(_per_row(below, dividing.shape), "add", powers, keys)
        raising, value = self._elementwise(powers, keys)
        given, largest = _operands(_operands(value, "exp")[0], "sub")
        source = _whole(given, raising.shape)
        topping = self._reduction(_per_row(largest, raising.shape), "max", source, keys)
        scores, parts = self._scores(source)
        _require(scores.shape[-1:] == keys and len(scores.depth) == 1)
        _require(sizes.product(scores.shape[scores.batch_rank : -1]) == sizes.product(rows))
        _require(isinstance(scores.depth[0], int) and scores.depth[0] > 0)

        parts += [topping, raising, summing, dividing]
        _require(all(part in block for part in parts))
        for buffer in (load.buffer.root for part in parts for load in part.writes()):
            _require(buffer.kind == "temporary" and self._readers[buffer] <= {*parts, mixing})
            _require(len(self._writers[buffer]) == 1)
        stores = [Store(s.target, _without_division(s.value), kept=False) for s in scores.stores]
        scores = replace(scores, stores=stores)
        joined = Attention(mixing.shape, mixing.stores, scores, mixing)
        joined.layer = join_origins(part.layer for part in (*parts, mixing))
        # The scores are computed later now, so what they are made from must still be there.
        for part in parts[:-4]:
            later = block[block.index(part) + 1 : block.index(mixing) + 1]
            changed = {buffer for step in later for buffer in buffers_written(step)}
            _require(changed.isdisjoint(load.buffer.root for load in part.reads()))
        inner = {load.buffer.root for part in parts for load in part.writes()}
        _require(inner.isdisjoint(load.buffer.root for load in joined.reads()))
        written = set(buffers_written(mixing))
        _require(written.isdisjoint(load.buffer.root for load in joined.operands()))
        return joined, parts

    def visit(self, block: Block) -> None:
        for step in list(block):
            for inner in step.blocks():
                self.visit(inner)
            if not isinstance(step, Product):
                continue
            try:
                joined, parts = self._match(step, block)
            except _NoMatch:
                continue
            block[:] = [joined if each is step else each for each in block if each not in parts]
            for load in joined.reads():
                self._readers[load.buffer.root].add(joined)
            for load in joined.writes():
                self._writers[load.buffer.root] -= {step}
                self._writers[load.buffer.root].add(joined)


def join_attention(block: Block) -> None:
    _Matcher(block).visit(block)
