"""Finds the values that an input, or a feature of a tf.Example, is meant to hold.

They are the keys of the tables that it is looked up in, or files for the decoder that it reaches.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....bundle.program import FunctionPlan
from ....bundle.reader import Bundle
from ....graph import dtypes, sizes
from ....graph.host.examples import PARSE
from ....graph.host.sample_files import DECODERS, sample_file
from ....graph.ir import Constraint, Graph, Node, Value
from .sizing import sizes_near

Key = int | str  # an input's place, or a feature's name

_MOST_TERMS = 200  # of each table
_KNOWN = 0.85  # the rest of the words are unknown ones
_FILES = 4
# For each layout of a feature: the place of its values among its results, and how many those are.
_FEATURES = {"dense": (0, 1), "padded": (0, 1), "sparse": (1, 3), "ragged": (0, 2)}
_FEATURE_LISTS = {"dense": (0, 2), "sparse": (1, 4), "ragged": (0, 3)}


class Terms(NamedTuple):
    values: list[Any]
    share: float  # of the generated values that are taken from these


class _TermSource(NamedTuple):
    key: Key
    is_base64: bool = False


def _parsed(node: Node) -> Iterator[tuple[Value, str]]:
    settings, first = dict(node.attrs["settings"]), 0
    for group, layouts in (("features", _FEATURES), ("lists", _FEATURE_LISTS)):
        for layout, key, *_ in settings[group] or ():
            place, count = layouts[layout]
            yield node.outputs[first + place], key
            first += count


def _kind(value: Value) -> str:
    return "integer" if value.dtype in dtypes.INTEGERS else value.dtype


def _files(node: Node, constraints: Sequence[Constraint], is_base64: bool) -> list[bytes]:
    function, shape = node.attrs["function"], node.outputs[0].shape
    usual = (16_000, 1) if function.startswith("audio") else (1, 48, 64, 3)[-len(shape) :]
    free = {str(dim): n for dim, n in zip(shape, usual, strict=False) if not isinstance(dim, int)}
    found = sizes_near(list(free), list(free.values()), constraints) or free
    wanted = sizes.evaluate_shape(shape, found) if len(shape) > 1 else ()
    random, settings = np.random.default_rng(0), dict(node.attrs["settings"])
    files = [sample_file(function, settings, random, wanted) for _ in range(_FILES)]
    return [*map(base64.urlsafe_b64encode, files)] if is_base64 else files


def _uses(graph: Graph) -> Iterator[tuple[_TermSource, Node]]:
    """Each lookup and decoder, with each source of its strings or integers."""
    sources = {value: {_TermSource(place)} for place, value in enumerate(graph.inputs)}
    for node in graph.walk():
        function = node.attrs.get("function")
        if function == PARSE:
            sources.update((value, {_TermSource(key)}) for value, key in _parsed(node))
        elif function == "tables.find" or function in DECODERS:
            operand = node.inputs[2 if function == "tables.find" else 0]
            yield from ((each, node) for each in sorted(sources.get(operand, ()), key=str))
        else:
            for value in (*node.outputs, *(v for inner in node.graphs for v in inner.inputs)):
                alike = (v for v in node.operands if _kind(v) == _kind(value))
                found = {each for v in alike for each in sources.get(v, ())}
                is_decoded = function == "codecs.from_base64"
                sources[value] = {_TermSource(s.key, s.is_base64 or is_decoded) for s in found}


def terms_of(bundle: Bundle, plan: FunctionPlan) -> dict[Key, Terms]:
    if not any(segment.on_host for segment in plan.segments):
        return {}
    cell = bundle.whole_cell(plan)
    names = {n.output: n.attrs["name"] for n in cell.graph.walk() if n.op == "variable"}
    words: dict[Key, Terms] = {}
    files: dict[Key, Terms] = {}
    for (key, is_base64), node in _uses(cell.graph):
        if node.attrs["function"] in DECODERS:
            files[key] = Terms(_files(node, cell.constraints, is_base64), 1.0)
        elif node.inputs[0] in names and len(table := bundle.variable(names[node.inputs[0]])):
            some = table[:: len(table) // _MOST_TERMS + 1].tolist()
            words.setdefault(key, Terms([], _KNOWN)).values.extend(some)
    return words | files
