"""Makes up valid inputs for a function or a cell."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ....backends.interface import Variables
from ....graph import dtypes, primitives, sizes
from ....graph.dtypes import Array
from ....graph.ir import Cell, Graph, Value
from ....graph.sizes import Dim
from .examples import example_maker
from .styles import Style
from .terms import Key, Terms

_PADDING = 0.15  # the share of ids that are 0, which most models mask

_KEEPS_VALUES = primitives.ELEMENTWISE | {
    "reshape",
    "broadcast",
    "transpose",
    "slice",
    "concat",
    "pad",
}


def _index_uses(graph: Graph, fed_by: dict[Value, frozenset[int]]) -> Iterator[tuple[int, Dim]]:
    for node in graph.nodes:
        if node.op in ("gather", "scatter"):
            limit = node.inputs[0].shape[node.attrs.get("axis", 0)]
            yield from ((slot, limit) for slot in fed_by.get(node.inputs[1], ()))
        sources = node.inputs[:1] if node.op == "gather" else node.inputs
        if (node.op in _KEEPS_VALUES or node.op == "gather") and node.output.dtype != "bool":
            fed_by[node.output] = frozenset().union(*(fed_by.get(v, ()) for v in sources))
        if node.op == "scan":
            rows = zip(reversed(node.attrs["body"].inputs[1:]), reversed(node.inputs), strict=False)
            fed_by.update((row, fed_by.get(stack, frozenset())) for row, stack in rows)
        for inner in node.graphs:
            yield from _index_uses(inner, fed_by)


def index_limits(cell: Cell, slots: Sequence[int], values: Mapping[str, int]) -> dict[int, int]:
    """For each input that is used as an index, by its slot, the size of the smallest table."""
    fed_by = {v: frozenset([slot]) for v, slot in zip(cell.graph.inputs, slots, strict=True)}
    limits: dict[int, int] = {}
    for slot, dim in _index_uses(cell.graph, fed_by):
        limit = sizes.substitute(dim, values)
        if isinstance(limit, int):
            limits[slot] = min(limit, limits.get(slot, limit))
    return limits


class Generator:
    """One attempt at inputs, in one style."""

    def __init__(
        self,
        style: Style,
        cells: Sequence[Cell],
        variables: Variables,
        terms: Mapping[Key, Terms],
    ) -> None:
        self._random, self._style = np.random.default_rng(style.seed), style
        self._cells, self._variables, self._terms = cells, variables, terms
        self._kinds: set[str] = set()

    @property
    def is_plain(self) -> bool:
        """Whether the arrays so far repeat one number. Zeros, say, may test no weight at all."""
        if "float" in self._kinds:
            return not self._style.spread
        return self._style.fill is not None and "string" not in self._kinds

    def noise(self, shape: tuple[int, ...]) -> Array:
        style = self._style
        return np.asarray(style.centre + style.spread * self._random.uniform(-1, 1, shape))

    def array(self, slot: int, value: Value, values: Mapping[str, int], limit: int | None) -> Array:
        shape, dtype = sizes.evaluate_shape(value.shape, values), dtypes.to_numpy(value.dtype)
        share, fill = self._style.share, self._style.fill
        if value.dtype == "string":
            self._kinds.add("string")
            return self._strings(slot, shape)
        if value.dtype == "bool":
            return np.asarray(self._random.random(shape) < (0.7 if fill is None else fill))
        if limit is None and value.dtype not in dtypes.INTEGERS:
            self._kinds.add("float")
            imaginary = 1j * self.noise(shape) if dtype.kind == "c" else 0
            return np.asarray(self.noise(shape) + imaginary, dtype)
        if fill is not None:
            return np.full(shape, fill, dtype)
        is_padded = limit is not None and len(shape) > 1 and math.prod(shape[1:]) > 1
        if limit is None:
            # An integer that indexes no table is a pixel, or else often a length.
            limit = 256 if dtype.itemsize == 1 else min(values.values(), default=4) + 1
        if value.dtype in dtypes.INTEGERS:
            limit = min(limit, int(np.iinfo(dtype).max))
        numbers = self._random.integers(0, max(1, min(limit, 2), int(limit * share)), shape)
        if is_padded:
            numbers *= self._random.random(shape) > _PADDING
        if slot in self._terms and share:
            known, chance = self._terms[slot]
            is_known = self._random.random(shape) < chance
            numbers = np.where(is_known, self._random.choice(known, shape), numbers)
        return np.asarray(numbers).astype(dtype)

    @cached_property
    def _words(self) -> list[bytes]:
        tables = [n for c in self._cells for n, v in c.variables.items() if v.dtype == "string"]
        words = [word for name in tables for word in self._variables(name).reshape(-1)[:200]]
        return [*words, b"unknown", b"42"]

    def _term(self, key: Key, others: Sequence[Any]) -> Any:
        """Most often one of the key's own terms, if it has some."""
        is_known = key in self._terms and self._random.random() < self._terms[key].share
        terms = self._terms[key].values if is_known else others
        return terms[int(self._random.integers(len(terms)))]

    def _strings(self, slot: int, shape: tuple[int, ...]) -> Array:
        def word() -> bytes:
            return bytes(self._term(slot, self._words))

        makers: list[Callable[[], bytes]] = [
            lambda: b" ".join(word() for _ in range(self._random.choice([1, 1, 5]))),
            word,
            lambda: str(self._random.integers(10)).encode(),
            bytes,
        ]
        seed = self._style.seed
        if slot in self._terms and self._terms[slot].share == 1:
            makers = [word]
        elif example := example_maker(self._cells, self._random, self._term, self._words, seed):
            makers = [example]
        make = makers[seed % len(makers)]
        return np.array([make() for _ in range(math.prod(shape))], object).reshape(shape)
