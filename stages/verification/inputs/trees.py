"""Generates tables of features for a model that has decision trees.

Noise would take the same few paths in every row, and hold no category that an encoder knows. So
each column of an input is followed through the selections and scalings that it meets, and gets
values from the thresholds that it is compared with, or from the categories that it is looked up in.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....backends.interface import Variables
from ....graph import dtypes, kernels
from ....graph.dtypes import Array
from ....graph.ir import Cell, Node, Value, symbols_of
from ....graph.nn.trees import UNKNOWN_CATEGORY
from ..strength.tape import Dependence

Outputs = dict[str, Array]

_MOVES = {"reshape", "transpose", "broadcast", "slice", "concat", "gather", "select", "cast"}
# The scale and offset of the result, from those of the first operand and a fixed second one.
_SCALINGS: dict[str, Any] = {
    "add": lambda scale, offset, c: (scale, offset + c),
    "sub": lambda scale, offset, c: (scale, offset - c),
    "mul": lambda scale, offset, c: (scale * c, offset * c),
    "div": lambda scale, offset, c: (scale / c, offset / c),
}
_LEVEL = 1e-5  # the most by which rounding parts equal sums of votes
_MISSING = 0.1  # the share of NaN, in the columns of which the model expects some


def has_trees(cells: Iterable[Cell]) -> bool:
    return any(node.op == "tree_leaves" for cell in cells for node in cell.graph.walk())


def takes_features(cells: Sequence[Cell]) -> bool:
    """Whether there are trees, or an encoder that refuses what it does not know."""
    messages = (node.attrs.get("message") for cell in cells for node in cell.graph.nodes)
    return has_trees(cells) or UNKNOWN_CATEGORY in messages


def without_ties(wanted: Outputs, given: Outputs) -> Outputs:
    """The `wanted` outputs, but with the `given` label in rows where two classes are level.

    Votes are often tied. ONNX Runtime then picks by its rounding, and scikit-learn the first class.
    """
    kinds = {name: (x.ndim, x.dtype.kind == "f") for name, x in wanted.items()}
    scores = [wanted[name] for name, kind in kinds.items() if kind == (2, True)]
    if len(scores) != 1 or scores[0].shape[1] < 2:
        return wanted
    second, best = np.sort(scores[0])[:, -2:].T
    labels = [
        n for n, kind in kinds.items() if kind == (1, False) and wanted[n].shape == best.shape
    ]
    alike = [name for name in labels if given[name].shape == best.shape]
    return wanted | {n: np.where(best - second <= _LEVEL, given[n], wanted[n]) for n in alike}


@dataclass
class _Column:
    """What the model does with one element of a row of an input."""

    scale: float = 1.0  # the model makes `scale * x + offset` of it
    offset: float = 0.0
    thresholds: list[Array] = field(default_factory=list)  # in the input's own units
    categories: list[Any] = field(default_factory=list)
    may_be_missing: bool = False

    def values(self, noise: Array, random: np.random.Generator) -> Any:
        if self.categories:
            return random.choice(np.array(self.categories, noise.dtype), noise.shape)
        if not self.thresholds:
            return (noise - self.offset) / self.scale if noise.dtype.kind == "f" else noise
        limits = np.concatenate(self.thresholds)
        chosen = random.choice(limits, noise.shape)
        near = chosen + random.normal(0, 0.1, noise.shape) * max(
            limits.std(), 1e-3 * abs(limits[0])
        )
        # After a scaling, the side that a tie falls on would depend on how that is rounded.
        is_tied = random.random(noise.shape) < 0.5 * ((self.scale, self.offset) == (1, 0))
        return np.where(is_tied, chosen, near if noise.dtype.kind == "f" else np.rint(near))


class Features:
    """The columns of a whole function's inputs. It follows one row."""

    def __init__(self, cell: Cell, variables: Variables) -> None:
        self._columns: dict[int, _Column] = defaultdict(_Column)
        self._firsts: list[int] = []  # the number of each input's first column
        self._sizes = dict.fromkeys(symbols_of(cell.graph.inputs), 1)
        self._fixed, self._known = Dependence(cell).fixed, dict[Value, Array]()
        # For each element: the number of its column or -1, its scale and its offset.
        self._traces: dict[Value, list[Array]] = {}
        first = 0
        for value in cell.graph.inputs:
            shape = tuple(dim if isinstance(dim, int) else 1 for dim in value.shape)
            numbers = first + np.arange(np.prod(shape, dtype=int)).reshape(shape)
            self._traces[value] = [numbers, np.ones(shape), np.zeros(shape)]
            self._firsts.append(first)
            first += numbers.size
        for node in cell.graph.nodes:
            if node.op == "variable":
                self._known[node.output] = variables(node.attrs["name"])
            elif not set(symbols_of((*node.inputs, *node.outputs))) <= self._sizes.keys():
                continue
            elif node.outputs and node.outputs[0] in self._fixed:
                if self._known.keys() >= set(node.inputs):
                    operands = [self._known[x] for x in node.inputs]
                    self._known[node.outputs[0]] = kernels.compute(node, operands, self._sizes)[0]
            elif not self._traces.keys().isdisjoint(node.inputs):
                with np.errstate(all="ignore"):
                    self._follow(node)

    def _met(self, trace: list[Array]) -> list[_Column]:
        """The column of each element, after noting its scaling. A stand-in where there is none."""
        numbers, scales, offsets = (part.reshape(-1).tolist() for part in trace)
        columns = [self._columns[number] for number in numbers]
        for column, scale, offset in zip(columns, scales, offsets, strict=True):
            if scale and np.isfinite([scale, offset]).all():
                column.scale, column.offset = scale, offset
        return columns

    def _follow(self, node: Node) -> None:
        traces = [self._traces.get(x) for x in node.inputs]
        known: list[Any] = [self._known.get(x) for x in node.inputs]
        first: Any = traces[0]
        if node.op == "select":
            if chosen := traces[2] or traces[1]:
                self._traces[node.output] = chosen
        elif node.op == "cast":
            self._traces[node.output] = first
        elif node.op == "concat":
            shapes = ([d if isinstance(d, int) else 1 for d in x.shape] for x in node.inputs)
            whole = [t or [np.full(shape, -1)] * 3 for t, shape in zip(traces, shapes, strict=True)]
            parts = zip(*whole, strict=True)
            self._traces[node.output] = [np.concatenate(x, node.attrs["axis"]) for x in parts]
        elif node.attrs.get("function") == "tables.find" and traces[2] and known[0] is not None:
            for column in self._met(traces[2]):
                column.categories += known[0].tolist()
        elif node.op == "ne" and node.inputs[0] is node.inputs[1]:
            for column in self._met(first):
                column.may_be_missing = True
        elif first is None or any(x is None for x in known[1:]):
            return
        elif node.op in _MOVES:
            moved = (kernels.compute(node, [x, *known[1:]], self._sizes, cast=False) for x in first)
            self._traces[node.output] = [results[0] for results in moved]
        elif node.op in _SCALINGS:
            self._traces[node.output] = [first[0], *_SCALINGS[node.op](*first[1:], known[1])]
            self._met(self._traces[node.output])
        elif node.op == "eq" and self._fixed[node.inputs[1]]:  # with weights, not with a constant
            for column, key in zip(self._met(first), np.ravel(known[1]).tolist(), strict=True):
                column.categories.append(key)
        elif node.op == "tree_leaves":
            self._note_thresholds(self._met(first), np.asarray(known[1]))

    def _note_thresholds(self, columns: list[_Column], nodes: Array) -> None:
        splits = nodes[nodes[:, 2] != np.arange(len(nodes))]
        # A key and the next, since `< t` is stored as the key before that of t.
        keys, features = np.append(splits[:, 0], splits[:, 0] + 1), np.tile(splits[:, 1], 2)
        limits = np.sign(keys) * np.abs(keys).view(f"f{nodes.itemsize}")
        limits[np.abs(limits) < np.finfo(np.float32).tiny] = 0
        for feature, column in enumerate(columns):
            own = limits[(features % len(columns) == feature) & (np.abs(limits) < 1e30)]
            column.thresholds += [(own - column.offset) / column.scale] if len(own) else []
            column.may_be_missing = True

    def fill(self, slot: int, array: Array, seed: int) -> bool:
        """Rewrites the columns of a generated input, and says whether the model showed how."""
        random, is_known = np.random.default_rng([seed, slot]), False
        table = array.reshape(len(array), -1) if array.ndim and array.size else np.zeros((0, 0))
        for place in range(table.shape[1]):
            if (column := self._columns.get(self._firsts[slot] + place)) is not None:
                table[:, place], is_known = column.values(table[:, place], random), True
                is_float = dtypes.name_of(array.dtype) in dtypes.FLOATS
                # Some other part of the model may answer NaN, so every other attempt does without.
                if column.may_be_missing and is_float and not column.categories and seed % 2 == 0:
                    table[random.random(len(table)) < _MISSING, place] = np.nan
        return is_known
