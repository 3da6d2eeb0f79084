"""Lays out a cell's graph, in rows from its inputs down to its outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

WIDTH, HEIGHT, _COLUMN, _ROW, _MARGIN = 150, 34, 164, 56, 8
_LETTERS = 23
_HEAVY = {"matmul", "conv", "scan", "while", "cond", "fft"}

Nodes = Sequence[Mapping[str, Any]]


def _rows(nodes: Nodes) -> list[int]:
    """Each node's row: just above its first user, so that weights sit beside their use."""
    rows: list[int] = []
    for node in nodes:
        rows.append(1 + max((rows[source] for source in node["inputs"]), default=-1))
    lowest: dict[int, int] = {}
    for index in reversed(range(len(nodes))):
        rows[index] = lowest.get(index, rows[index])
        for source in nodes[index]["inputs"]:
            lowest[source] = min(lowest.get(source, rows[index] - 1), rows[index] - 1)
    return rows


def _places(nodes: Nodes) -> list[tuple[int, int]]:
    """Each node's corner. From the bottom up, a node takes the first free column by its users."""
    rows, columns = _rows(nodes), [0] * len(nodes)
    users: dict[int, list[int]] = defaultdict(list)
    members: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        members[rows[index]].append(index)
        for source in node["inputs"]:
            users[source].append(index)
    for row in sorted(members, reverse=True):
        wishes = {i: fmean([columns[user] for user in users[i]] or [0]) for i in members[row]}
        free = 0
        for index in sorted(wishes, key=lambda i: (wishes[i], not nodes[i]["inputs"])):
            columns[index] = max(free, int(wishes[index]))
            free = columns[index] + 1
        # Crowding pushed the row to the right, so it is moved back to centre on its users.
        drift = round(fmean(columns[index] - wish for index, wish in wishes.items()))
        shift = max(0, min(drift, *(columns[index] for index in members[row])))
        for index in members[row]:
            columns[index] -= shift
    return [(_MARGIN + c * _COLUMN, _MARGIN + r * _ROW) for c, r in zip(columns, rows, strict=True)]


def _edge(start: tuple[int, int], end: tuple[int, int]) -> str:
    x1, y1, x2, y2 = start[0] + WIDTH // 2, start[1] + HEIGHT, end[0] + WIDTH // 2, end[1]
    if x1 == x2 and y2 - y1 > _ROW:  # round the nodes between
        side = x1 + WIDTH // 2
        y1, y2 = y1 - HEIGHT // 2, y2 + HEIGHT // 2
        return f"M{side} {y1}C{side + 14} {y1} {side + 14} {y2} {side} {y2}"
    middle = (y1 + y2) // 2
    return f"M{x1} {y1}C{x1} {middle} {x2} {middle} {x2} {y2}"


def shortened(text: str) -> str:
    """Text that fits a box. The middle goes, as layer names tend to differ at their ends."""
    return text if len(text) <= _LETTERS else f"{text[: _LETTERS // 2]}…{text[-(_LETTERS // 2) :]}"


def _classes(node: Mapping[str, Any], is_output: bool) -> str:
    classes = {
        "port": is_output or (node["op"] == "input" and not node["depth"]),
        "heavy": node["op"] in _HEAVY,
        "leaf": not node["inputs"],
        "inner": node["depth"] > 0,
    }
    return " ".join(name for name, applies in classes.items() if applies)


def lay_out(nodes: Nodes, outputs: Sequence[int]) -> dict[str, Any]:
    """What `graph.svg` draws. Every node must come after its inputs."""
    places = _places(nodes)
    return {
        "width": max(x for x, _ in places) + _COLUMN + _MARGIN,
        "height": max(y for _, y in places) + HEIGHT + _MARGIN,
        "boxes": [(node, places[i], _classes(node, i in outputs)) for i, node in enumerate(nodes)],
        "edges": "".join(
            _edge(places[source], places[index])
            for index, node in enumerate(nodes)
            for source in dict.fromkeys(node["inputs"])
        ),
    }
