"""A bundle as plain data, for `cellmill inspect` and the run's report."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from ..graph.ir import Cell, Graph, Node, Value
from .program import second_names
from .reader import Bundle


def _label(node: Node) -> str:
    detail = next(
        (node.attrs[key] for key in ("name", "function", "kind") if key in node.attrs), ""
    )
    layer = node.origin.rpartition("/")[2]  # a box in the report has no room for the scopes
    return f"{layer}{': ' if layer else ''}{node.op} {detail}".strip()


def _flatten(graph: Graph, depth: int, nodes: list[Any], places: dict[Value, int]) -> None:
    for node in (*(Node("input", (), (value,)) for value in graph.inputs), *graph.nodes):
        for inner in node.graphs:
            _flatten(inner, depth + 1, nodes, places)
        results = [value for inner in node.graphs for value in inner.outputs]
        edges = [places[value] for value in (*node.inputs, *results)]
        places.update(dict.fromkeys(node.outputs, len(nodes)))
        names = {"op": node.op, "label": _label(node), "layer": node.origin}
        kinds = ", ".join(map(repr, node.outputs))
        nodes.append({**names, "type": kinds, "inputs": edges, "depth": depth})


def _describe_cell(cell: Cell) -> dict[str, Any]:
    nodes: list[Any] = []
    places: dict[Value, int] = {}
    _flatten(cell.graph, 0, nodes, places)
    return {
        "inputs": [repr(value) for value in cell.graph.inputs],
        "outputs": [places[value] for value in cell.graph.outputs],
        "ops": dict(Counter(node.op for node in cell.graph.walk()).most_common()),
        "nodes": nodes,
    }


def same_as(bundle: Bundle) -> dict[str, str]:
    """Its signatures that are another one under a second name. A DRAGNN model has none."""
    return {} if bundle.manifest.takes_sentences else second_names(bundle.functions)


def describe_bundle(path: Path, *, check: bool = False) -> dict[str, Any]:
    bundle = Bundle(path, check=check)
    manifest, stored = bundle.manifest, bundle.manifest.to_json()
    sizes: Counter[str] = Counter()
    for name in manifest.files:
        sizes[name.split("/")[0]] += (bundle.folder / name).stat().st_size
    cells: dict[str, dict[str, Any]] = {}
    for function, plan in bundle.functions.items():
        for segment in plan.segments:
            if segment.cell not in cells:
                cells[segment.cell] = {
                    "name": segment.cell,
                    "functions": [],
                    "on_host": segment.on_host,
                    **_describe_cell(bundle.cell_with_origins(segment.cell)),
                }
            cells[segment.cell]["functions"].append(function)
    copied = ("kind", "format_version", "signatures", "components", "source", "libraries")
    return {
        **{key: stored[key] for key in (*copied, "verification")},
        "version": bundle.version,
        "same_as": same_as(bundle),
        "sizes": dict(sizes),
        "variables": [
            {"name": v["source"] or name, **{k: v[k] for k in ("dtype", "shape", "size", "origin")}}
            for name, v in stored["variables"].items()
        ],
        "cells": list(cells.values()),
    }
