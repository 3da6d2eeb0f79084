"""Finds the lookup tables that each input, or each feature of a tf.Example, is looked up in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ....bundle.program import FunctionPlan
from ....bundle.reader import Bundle
from ....graph import dtypes
from ....graph.ir import Node, Value

Key = int | str  # an input's place, or a feature's name

_MOST_TERMS = 200  # of each table
# For each layout of a feature: the place of its values among its results, and how many those are.
_FEATURES = {"dense": (0, 1), "padded": (0, 1), "sparse": (1, 3), "ragged": (0, 2)}
_FEATURE_LISTS = {"dense": (0, 2), "sparse": (1, 4), "ragged": (0, 3)}


def _parsed(node: Node) -> Iterator[tuple[Value, str]]:
    settings, first = dict(node.attrs["settings"]), 0
    for group, layouts in (("features", _FEATURES), ("lists", _FEATURE_LISTS)):
        for layout, key, *_ in settings[group] or ():
            place, count = layouts[layout]
            yield node.outputs[first + place], key
            first += count


def _kind(value: Value) -> str:
    return "integer" if value.dtype in dtypes.INTEGERS else value.dtype


def vocabularies(bundle: Bundle, plan: FunctionPlan) -> dict[Key, list[Any]]:
    """Terms from all over each table. Strings and integers are followed while they stay so."""
    terms: dict[Key, list[Any]] = defaultdict(list)
    slots = [frozenset[Key]([i]) for i in range(len(plan.inputs) + len(plan.states))]
    for segment in plan.segments if any(s.on_host for s in plan.segments) else ():
        cell = bundle.cell(segment.cell)
        names = {n.output: n.attrs["name"] for n in cell.graph.walk() if n.op == "variable"}
        keys = dict(zip(cell.graph.inputs, (slots[i] for i in segment.inputs), strict=True))
        for node in cell.graph.walk():
            function = node.attrs.get("function")
            if function == "examples.parse":
                keys.update((value, frozenset([key])) for value, key in _parsed(node))
            elif function == "tables.find" and node.inputs[0] in names:
                table = bundle.variable(names[node.inputs[0]])
                for key in keys.get(node.inputs[2], ()):
                    terms[key] += table[:: len(table) // _MOST_TERMS + 1].tolist()
            else:
                for output in node.outputs:
                    alike = (v for v in node.operands if _kind(v) == _kind(output))
                    keys[output] = frozenset().union(*(keys.get(v, ()) for v in alike))
        slots += [keys.get(value, frozenset()) for value in cell.graph.outputs]
    return {key: found for key, found in terms.items() if found}
