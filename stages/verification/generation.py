"""Makes up valid inputs for a function or a cell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.interface import Variables
from ...graph import dtypes, primitives, sizes
from ...graph.dtypes import Array
from ...graph.ir import Cell, Graph, Value
from ...graph.sizes import Dim
from .examples import example_maker


class _Style(NamedTuple):
    centre: float  # of floats
    spread: float
    share: float = 0.0  # of an integer's range that is used
    fill: int | None = None  # every integer, index and boolean


_VARIED = (
    _Style(0, 1, 1.0),
    _Style(0.55, 0.45, 0.5),
    _Style(0, 0.1),
    _Style(0.05, 0.04),
    _Style(0.55, 0.45, fill=1),
    _Style(0, 1, fill=0),
)
_STYLES = (*_VARIED * 3, *(_Style(1, 0, fill=1), _Style(0, 0, fill=0)) * 2)
ATTEMPTS = len(_STYLES)

_KEEPS_VALUES = primitives.ELEMENTWISE | {
    "reshape",
    "broadcast",
    "transpose",
    "slice",
    "concat",
    "pad",
}


def _index_uses(graph: Graph, origins: dict[Value, frozenset[int]]) -> Iterator[tuple[int, Dim]]:
    for node in graph.nodes:
        if node.op in ("gather", "scatter"):
            limit = node.inputs[0].shape[node.attrs.get("axis", 0)]
            yield from ((slot, limit) for slot in origins.get(node.inputs[1], ()))
        sources = node.inputs[:1] if node.op == "gather" else node.inputs
        if (node.op in _KEEPS_VALUES or node.op == "gather") and node.output.dtype != "bool":
            origins[node.output] = frozenset().union(*(origins.get(v, ()) for v in sources))
        if node.op == "scan":
            rows = zip(reversed(node.attrs["body"].inputs[1:]), reversed(node.inputs), strict=False)
            origins.update((row, origins.get(stack, frozenset())) for row, stack in rows)
        for inner in node.graphs:
            yield from _index_uses(inner, origins)


def index_limits(cell: Cell, slots: Sequence[int], values: Mapping[str, int]) -> dict[int, int]:
    """For each input that is used as an index, by its slot, the size of the smallest table."""
    origins = {v: frozenset([slot]) for v, slot in zip(cell.graph.inputs, slots, strict=True)}
    limits: dict[int, int] = {}
    for slot, dim in _index_uses(cell.graph, origins):
        limit = sizes.substitute(dim, values)
        if isinstance(limit, int):
            limits[slot] = min(limit, limits.get(slot, limit))
    return limits


class Generator:
    """One attempt at inputs. Later attempts are tamer, for models that refuse the first."""

    def __init__(self, attempt: int, cells: Sequence[Cell], variables: Variables) -> None:
        self._random = np.random.default_rng(attempt)
        self._attempt = attempt
        self._cells, self._variables = cells, variables
        self._kinds: set[str] = set()

    @property
    def is_plain(self) -> bool:
        """Whether the arrays so far repeat one number. Zeros, say, may test no weight at all."""
        style = _STYLES[self._attempt]
        if "float" in self._kinds:
            return not style.spread
        return style.fill is not None and "string" not in self._kinds

    def array(self, value: Value, values: Mapping[str, int], limit: int | None) -> Array:
        shape, dtype = sizes.evaluate_shape(value.shape, values), dtypes.to_numpy(value.dtype)
        centre, spread, share, fill = _STYLES[self._attempt]
        if value.dtype == "string":
            self._kinds.add("string")
            return self._strings(shape)
        if value.dtype == "bool":
            return np.asarray(self._random.random(shape) < (0.7 if fill is None else fill))
        if limit is None and value.dtype not in dtypes.INTEGERS:
            self._kinds.add("float")
            numbers = centre + spread * self._random.uniform(-1, 1, (2, *shape))
            return np.asarray(
                numbers[0] + 1j * numbers[1] if dtype.kind == "c" else numbers[0], dtype
            )
        if fill is not None:
            return np.full(shape, fill, dtype)
        if limit is None:
            # An integer that indexes no table is a pixel, or else often a length.
            limit = 128 if dtype.itemsize == 1 else min(values.values(), default=4) + 1
        if value.dtype in dtypes.INTEGERS:
            limit = min(limit, int(np.iinfo(dtype).max))
        high = max(1, min(limit, 2), int(limit * share))
        return np.asarray(self._random.integers(0, high, shape)).astype(dtype)

    def _words(self) -> list[bytes]:
        tables = [n for c in self._cells for n, v in c.variables.items() if v.dtype == "string"]
        return [word for name in tables for word in self._variables(name).reshape(-1)[:200]]

    def _strings(self, shape: tuple[int, ...]) -> Array:
        words = [*self._words(), b"unknown", b"42"]

        def word() -> bytes:
            return words[self._random.integers(len(words))]

        makers: list[Callable[[], bytes]] = [
            lambda: b" ".join(word() for _ in range(self._random.choice([1, 1, 5]))),
            word,
            lambda: str(self._random.integers(10)).encode(),
            bytes,
        ]
        if example := example_maker(self._cells, self._random, word, self._attempt):
            makers = [example]
        make = makers[self._attempt % len(makers)]
        return np.array([make() for _ in range(int(np.prod(shape)))], object).reshape(shape)
