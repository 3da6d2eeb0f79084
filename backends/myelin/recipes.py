"""Evaluates the recipes of packed weights, a bounded piece at a time.

A recipe is a cell without inputs, and a layout for its one result. Most layouts see the result as a
matrix, whose columns are its last axis:

- `plain`: as it is.
- `columns`: transposed.
- `rows`: transposed too, and in int8 divided by its scales.
- `panels`: [groups, panels, depth, 16], each group's columns padded with zeros to whole panels.
  In int8, each column is divided by its scale first.
- `stack`: [*batch, panels, depth, 16], for a result that is a batch of matrices.
- `winograd`: [16, panels, depth, 16], the matrices of `schedule.winograd`, for 3 by 3 filters.
- `words`: [panels, depth / groups, 16], where an element holds that many integers of a column.
  It is flat, and ends with 16 more elements that are 1 if all the columns have headroom.
- `blocks`: [panels, depth / 32, 6, 16]: 32 levels of 4 bits in four words, their scale and their
  offset. The result stacks the levels, then a scale for each `groups` of them, then an offset.
- `scales`: for each column, its largest magnitude divided by 127.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product, takewhile
from operator import eq
from typing import TypeAlias

import numpy as np

from ...bundle.artifacts import PackedWeight
from ...formats.dtypes import boxes
from ...graph import dtypes, kernels, primitives
from ...graph.dtypes import Array
from ...graph.ir import Node, Value
from ...graph.serialize import cell_from_json
from ..interface import Variables
from .abi import BLOCK, BLOCK_WORDS, CHAIN, HEADROOM, PANEL

# The most elements that are computed at once.
CHUNK = 1 << 22
_INT8_LIMIT = 127
# How much of each of a filter's three taps goes into each of Winograd's four terms, along one side.
_WINOGRAD = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])

Window: TypeAlias = Sequence[range]


def _cut(array: Array, window: Window) -> Array:
    return array[(*(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in window), ...)]


def only_moves_ones(node: Node) -> bool:
    before, after = ([dim for dim in v.shape if dim != 1] for v in (node.inputs[0], node.output))
    return before == after


def _regrouped(node: Node) -> tuple[slice, slice]:
    """The axes of a reshape's operand and of its result, but for the equal ones at both ends."""
    before, after = node.inputs[0].fixed_shape, node.output.fixed_shape
    first = sum(takewhile(bool, map(eq, before, after)))
    last = sum(takewhile(bool, map(eq, before[first:][::-1], after[first:][::-1])))
    return slice(first, len(before) - last), slice(first, len(after) - last)


def is_windowed(node: Node, operands: Sequence[Node]) -> bool:
    """Whether part of the node's result can be had without computing all of it."""
    if node.op == "reshape":
        whole = math.prod(node.output.fixed_shape[_regrouped(node)[1]])
        return operands[0].op == "variable" or only_moves_ones(node) or whole <= CHUNK // PANEL
    moves = ("variable", "constant", "broadcast", "transpose", "slice", "concat")
    if node.op == "matmul":
        return node.output.rank == 2
    if node.op == "reduce":
        return math.prod(node.inputs[0].fixed_shape[axis] for axis in node.attrs["axes"]) <= CHUNK
    return node.op in moves or node.op in primitives.ELEMENTWISE


def shape_of(shape: tuple[int, ...], layout: str, groups: int) -> tuple[int, ...]:
    if layout == "plain":
        return shape
    if layout == "stack":
        return *shape[:-2], -(-shape[-1] // PANEL), shape[-2], PANEL
    if layout == "winograd":
        return shape_of((len(_WINOGRAD) ** 2, *shape[-2:]), "stack", 1)
    depth, columns = math.prod(shape[:-1]), shape[-1]
    if layout == "words":
        return ((-(-columns // PANEL) * (depth // groups) + 1) * PANEL,)
    if layout == "blocks":
        return -(-columns // PANEL), depth // (groups + 2) * groups // BLOCK, BLOCK_WORDS, PANEL
    if layout == "panels":
        return groups, -(-(columns // groups) // PANEL), depth, PANEL
    return (columns, depth) if layout in ("columns", "rows") else (columns,)


class _Recipe:
    def __init__(self, packed: PackedWeight, variables: Variables) -> None:
        graph = cell_from_json(packed.recipe["cell"]).graph
        self._makers = {node.output: node for node in graph.nodes}
        self._variables = variables
        self._result = graph.outputs[0]
        self.shape = self._result.fixed_shape
        self.batch: Window = ()  # of a stack: the one matrix that `matrix` reads

    def part(self, window: Window) -> Array:
        return self._part(self._result, window)

    def matrix(self, columns: range) -> Iterator[Array]:
        """Some columns, in consecutive blocks of rows."""
        *depth, _ = self.shape[len(self.batch) :]
        for window in _windows(depth, max(1, CHUNK // len(columns))):
            yield self.part([*self.batch, *window, columns]).reshape(-1, len(columns))

    def _whole(self, value: Value) -> Array:
        return self._part(value, [range(dim) for dim in value.fixed_shape])

    def _part(self, value: Value, window: Window) -> Array:
        node, shape = self._makers[value], tuple(map(len, window))
        if 0 in shape:
            return dtypes.zeros(shape, value.dtype)
        if node.op == "variable":
            return _cut(self._variables(node.attrs["name"]), window)
        if node.op in primitives.ELEMENTWISE:
            operands = [self._part(operand, window) for operand in node.inputs]
            return kernels.compute(node, operands, {})[0]
        if node.op == "concat":
            return self._joined(node, window)
        if node.op == "reduce" or (node.op == "matmul" and value.rank == 2):
            return self._contracted(node, window)
        if node.op == "transpose":
            perm = node.attrs["perm"]
            inner = [window[perm.index(axis)] for axis in range(len(perm))]
            return self._part(node.inputs[0], inner).transpose(perm)
        if node.op == "slice":
            axes = zip(window, node.attrs["starts"], node.attrs["steps"], strict=True)
            inner = [range(at + r.start * by, at + r.stop * by, r.step * by) for r, at, by in axes]
            return self._part(node.inputs[0], inner)
        if node.op == "broadcast":
            dims = node.inputs[0].shape
            inner = [range(1) if dim == 1 else r for dim, r in zip(dims, window, strict=True)]
            return np.broadcast_to(self._part(node.inputs[0], inner), shape)
        if node.op == "reshape" and only_moves_ones(node):
            kept = (r for dim, r in zip(value.shape, window, strict=True) if dim != 1)
            inner = [range(1) if dim == 1 else next(kept) for dim in node.inputs[0].shape]
            return self._part(node.inputs[0], inner).reshape(shape)
        if node.op == "reshape":
            (old, new), inner = _regrouped(node), list(window)
            inner[new] = map(range, node.inputs[0].fixed_shape[old])
            lengths, wanted = list(shape), list(map(range, shape))
            lengths[new], wanted[new] = value.fixed_shape[new], window[new]
            return _cut(self._part(node.inputs[0], inner).reshape(lengths), wanted)
        return _cut(kernels.compute(node, [self._whole(x) for x in node.inputs], {})[0], window)

    def _contracted(self, node: Node, window: Window) -> Array:
        """Each element needs whole axes of the operands, so it takes a smaller piece at a time."""
        x, result = node.inputs[0], dtypes.zeros(tuple(map(len, window)), node.output.dtype)
        gone = node.attrs.get("axes", (1,))
        limit = max(1, CHUNK // max(1, math.prod(x.fixed_shape[axis] for axis in gone)))
        pieces: Iterator[Window] = _windows(result.shape, limit)
        if node.op == "matmul":
            pieces = product(*(_blocks(0, count, limit) for count in result.shape))
        for piece in pieces:
            own = [whole[r.start : r.stop] for whole, r in zip(window, piece, strict=True)]
            kept = iter(own)
            inner = [range(n) if a in gone else next(kept) for a, n in enumerate(x.fixed_shape)]
            operands = [self._part(x, inner)]
            operands += [self._part(right, [inner[1], own[1]]) for right in node.inputs[1:]]
            _cut(result, piece)[...] = kernels.compute(node, operands, {})[0]
        return result

    def _joined(self, node: Node, window: Window) -> Array:
        axis, start, parts = node.attrs["axis"], 0, []
        wanted = window[axis] if window[axis].step > 0 else window[axis][::-1]
        for operand in node.inputs:
            stop = start + operand.fixed_shape[axis]
            first, last = (len(range(wanted.start, at, wanted.step)) for at in (start, stop))
            inside = wanted[first:last]
            own = range(inside.start - start, inside.stop - start, inside.step)
            parts.append(self._part(operand, [*window[:axis], own, *window[axis + 1 :]]))
            start = stop
        joined = np.concatenate(parts, axis)
        return joined if window[axis].step > 0 else np.flip(joined, axis)


def _blocks(start: int, stop: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, stop)) for first in range(start, stop, size))


def _windows(shape: Sequence[int], limit: int) -> Iterator[list[range]]:
    """Consecutive windows of at most `limit` elements, which cover the shape."""
    return ([range(axis.start, axis.stop) for axis in box] for box in boxes(tuple(shape), limit))


def _scales(recipe: _Recipe, columns: range) -> Array:
    largest = np.zeros(len(columns), np.float32)
    for rows in recipe.matrix(columns):
        np.maximum(largest, np.abs(rows, dtype=np.float32).max(0, initial=0), out=largest)
    # A weight that is not finite gives a scale that is not, so no result hides it.
    return np.where(largest == 0, 1, largest / _INT8_LIMIT).astype(np.float32)


def rounded(matrix: Array, dtype: str) -> Array:
    """Float32 weights as they are once packed in this type."""
    with np.errstate(all="ignore"):
        if dtype != "int8":
            return matrix.astype(dtypes.to_numpy(dtype)).astype(np.float32)
        step = np.abs(matrix).max(0) / _INT8_LIMIT
        return np.asarray(np.nan_to_num(np.rint(matrix / step)) * step)


def _in_panels(rows: Array) -> Array:
    if missing := -rows.shape[1] % PANEL:
        rows = np.pad(rows, [(0, 0), (0, missing)])
    return rows.reshape(len(rows), rows.shape[1] // PANEL, PANEL).swapaxes(0, 1)


def _narrowed(recipe: _Recipe, columns: range, dtype: str) -> Iterator[Array]:
    scales = _scales(recipe, columns) if dtype == "int8" else None
    for rows in recipe.matrix(columns):
        with np.errstate(all="ignore"):
            values = rows if scales is None else np.nan_to_num(np.rint(rows / scales))
            values = values.astype(dtypes.to_numpy(dtype), copy=False)
        yield values


def _winograd(recipe: _Recipe, shares: Array) -> Iterator[Array]:
    """The panels of the matrix that has these shares of the nine taps, rounded once."""
    *_, depth, columns = recipe.shape
    taps = [([range(i, i + 1) for i in tap], x) for tap, x in np.ndenumerate(shares) if x]
    for some in _blocks(0, columns, max(1, CHUNK // 4 // depth // PANEL) * PANEL):
        with np.errstate(all="ignore"):
            total = sum(share * recipe.part([*tap, range(depth), some]) for tap, share in taps)
            yield _in_panels(np.asarray(total, np.float32)[0, 0])


def _words(matrix: Array, group: int) -> Array:
    columns = np.ascontiguousarray(matrix.T)
    return columns.view(f"<i{group * matrix.itemsize}").T


def chains(matrix: Array) -> Array:
    """[depth, columns] as [chain, word, 2, byte, columns]. An int16 sums over words and bytes."""
    return matrix.reshape(-1, CHAIN, 2, 2, matrix.shape[1])


def has_headroom(matrix: Array) -> bool:
    """Whether no bytes can make these int8 weights overflow the int16 sum of a chain."""
    if len(matrix) % (4 * CHAIN):
        return False
    sides = (chains(side(matrix, 0)).sum((1, 3), np.int16) for side in (np.maximum, np.minimum))
    return all(np.abs(sums).max(initial=0) <= HEADROOM for sums in sides)


def _blocks_of_nibbles(stack: Array, block: int) -> Array:
    count, columns = len(stack) // (block + 2), stack.shape[1]
    levels = stack[: -2 * count].astype(np.uint8)
    words = _words(levels[::2] | levels[1::2] << 4, 4).reshape(-1, BLOCK // 8, columns)
    floats = stack[-2 * count :].reshape(2, count, columns).swapaxes(0, 1)
    both = [words, floats.repeat(block // BLOCK, 0).view(np.int32)]
    return np.concatenate(both, 1).reshape(-1, columns)


def _chunks(packed: PackedWeight, recipe: _Recipe) -> Iterator[Array]:
    layout, groups = packed.recipe["layout"], packed.recipe["groups"]
    if layout == "plain":
        yield from map(recipe.part, _windows(recipe.shape, CHUNK))
        return
    if layout == "winograd":
        for down, right in product(_WINOGRAD, repeat=2):
            yield from _winograd(recipe, np.outer(down, right))
        return
    if layout in ("words", "blocks"):
        pack, depth = _words if layout == "words" else _blocks_of_nibbles, recipe.shape[:-1]
        width = max(1, CHUNK // math.prod(depth) // PANEL) * PANEL
        has_room = layout == "words" and groups == 4
        for columns in _blocks(0, recipe.shape[-1], width):
            matrix = np.concatenate([*recipe.matrix(columns)])
            has_room = has_room and has_headroom(matrix)
            yield _in_panels(pack(matrix, groups))
        if layout == "words":
            yield np.full(PANEL, has_room, packed.dtype)
        return
    if layout != "stack":
        yield from _by_columns(packed, recipe, layout, groups)
        return
    for window in _windows(recipe.shape[:-2], 1):
        recipe.batch = window
        yield from _by_columns(packed, recipe, "panels", 1)


def _by_columns(packed: PackedWeight, recipe: _Recipe, layout: str, groups: int) -> Iterator[Array]:
    # Columns come in blocks that fit one chunk. A block that does not is one column or panel wide.
    unit = 1 if layout in ("columns", "rows") else PANEL
    width = max(1, CHUNK // max(1, math.prod(recipe.shape[:-1])) // unit) * unit
    each = recipe.shape[-1] // groups
    for group in range(groups):
        for columns in _blocks(group * each, (group + 1) * each, width):
            if layout == "columns":
                yield from (rows.T for rows in recipe.matrix(columns))
            elif layout == "rows":
                yield from (rows.T for rows in _narrowed(recipe, columns, packed.dtype))
            elif layout == "scales":
                yield _scales(recipe, columns)
            else:
                yield from map(_in_panels, _narrowed(recipe, columns, packed.dtype))


def evaluate(packed: PackedWeight, variables: Variables) -> Iterator[Array]:
    """The elements of the packed weight, as consecutive flat chunks."""
    for chunk in _chunks(packed, _Recipe(packed, variables)):
        yield np.ascontiguousarray(chunk).reshape(-1)
