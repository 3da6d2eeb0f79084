"""What a signature's program says about the columns that feed it."""

from __future__ import annotations

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...bundle.reader import Bundle
from ...graph import kernels
from ...graph.dtypes import Array
from ...graph.ir import Graph, Value
from ..analysis import has_independent_rows

# The primitives that hand cells on unchanged.
_MOVES = ("reshape", "transpose", "slice", "broadcast", "concat", "gather", "cast")


def _tidy(word: Any) -> str:
    return unicodedata.normalize("NFC", word.decode(errors="replace")).strip()


def _loose(word: Any) -> str:
    return unicodedata.normalize("NFKC", _tidy(word)).casefold().strip(".").lstrip("0")


class Vocabulary:
    """The categories that a model knows for one column."""

    def __init__(self, keys: Iterable[Any]) -> None:
        self._keys = set(keys)

    def lacks(self, values: Array) -> Array:
        return ~np.fromiter(map(self._keys.__contains__, values.tolist()), bool, len(values))

    @cached_property
    def _by_tidy(self) -> dict[str, bytes]:
        return {_tidy(key): key for key in sorted(self._keys, key=lambda x: (-len(x), x))}

    @cached_property
    def _loose(self) -> set[str]:
        return set(map(_loose, self._keys))

    def respelt(self, word: bytes) -> bytes:
        """The category that differs only by spaces around it or by its Unicode form, if any."""
        return self._by_tidy.get(_tidy(word), word)

    @cached_property
    def has_leading_zeros(self) -> bool:
        """Whether some category, such as a postcode, would not survive being read as a number."""
        return any(key[:1] == b"0" and key[1:].isdigit() for key in self._keys)

    def resembles(self, word: Any) -> bool:
        return isinstance(word, bytes) and _loose(word) in self._loose


class Traits(NamedTuple):
    is_row_wise: bool  # proved: no row affects another
    features: dict[str, dict[str, str]]  # of each input that takes tf.Example records, with types
    vocabularies: dict[tuple[str, int], Vocabulary]  # by input, and place in its row


def _example_features(graph: Graph, records: Value) -> dict[str, str]:
    from ...graph.host.examples import parser_settings

    reached, readers = {records}, []
    for node in graph.walk():
        if not reached.isdisjoint(node.operands):
            readers.append(node)
            reached.update(node.outputs, *(inner.inputs for inner in node.graphs))
    return {
        key: dtype for each in parser_settings(readers) for _, key, dtype, _ in each["features"]
    }


def _lookups(bundle: Bundle, graph: Graph, names: Iterable[str]) -> Iterator[tuple[Any, Array]]:
    """Each cell of a row that reaches a lookup table unchanged, with the table's keys."""
    if not any(node.attrs.get("function") == "tables.find" for node in graph.nodes):
        return
    traced: dict[Value, Array] = {}  # with (input, place) for each cell
    for name, value in zip(names, graph.inputs, strict=False):
        shape = [size if isinstance(size, int) else 1 for size in value.shape]
        row = np.fromiter(((name, at) for at in range(math.prod(shape[1:]))), object)
        traced[value] = np.broadcast_to(row.reshape(shape[1:]), shape)
    makers = {n.output: n.attrs for n in graph.nodes if n.op in ("constant", "variable")}

    def known(value: Value) -> Any:
        if value in traced:
            return traced[value]
        attrs = makers[value]
        return attrs["value"] if "value" in attrs else bundle.variable(attrs["name"])

    for node in graph.nodes:
        if node.attrs.get("function") == "tables.find":
            if node.inputs[2] in traced and node.inputs[0] in makers:
                cells = {x for x in traced[node.inputs[2]].flat if isinstance(x, tuple)}
                yield from ((cell, known(node.inputs[0])) for cell in cells)
        elif node.op in _MOVES and node.inputs[0] in traced:
            others = traced if node.op == "concat" else makers
            if node.op == "cast":
                traced[node.output] = traced[node.inputs[0]]
            elif all(value in others for value in node.inputs[1:]):
                operands = [known(value) for value in node.inputs]
                ones = defaultdict[str, int](lambda: 1)
                (traced[node.output],) = kernels.compute(node, operands, ones, cast=False)


_TRAITS: WeakKeyDictionary[Bundle, dict[str, Traits]] = WeakKeyDictionary()


def traits_of(bundle: Bundle, signature: str) -> Traits:
    found = _TRAITS.setdefault(bundle, {})
    if signature not in found:
        plan = bundle.functions[signature]
        cell = bundle.whole_cell(plan)
        inputs = zip(plan.inputs, cell.graph.inputs, strict=False)
        texts = {n: _example_features(cell.graph, x) for n, x in inputs if x.dtype == "string"}
        keys: dict[tuple[str, int], list[Any]] = {}
        for place, table in _lookups(bundle, cell.graph, plan.inputs):
            keys.setdefault(place, []).extend(table.tolist())
        found[signature] = Traits(
            has_independent_rows(cell) and not plan.variants,
            {name: features for name, features in texts.items() if features},
            {place: Vocabulary(each) for place, each in keys.items()},
        )
    return found[signature]
