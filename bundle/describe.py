"""A bundle as plain data, for `cellmill inspect` and the run's report."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..graph import sizes
from ..graph.ir import Cell, Graph, Node, Value
from ..graph.primitives import FLOAT_UNARY
from .program import second_names
from .reader import Bundle

FREE_SIZE = 64  # what an estimate takes for any free size but the batch, which is 1
# Nanoseconds on one core with AVX2. Only their ratios show.
_MULTIPLY_ADD, _WEIGHT, _ELEMENT, _FUNCTION = 0.025, 0.15, 0.08, 0.5
_FREE = {"constant", "variable", "size", "iota", "broadcast", "reshape", "slice", "check"}


def _elements(value: Value, at: Mapping[str, int]) -> int:
    return math.prod(max(0, size) for size in sizes.evaluate_shape(value.shape, at))


def _cost(node: Node, at: Mapping[str, int]) -> float:
    results = sum(_elements(value, at) for value in node.outputs)
    if node.op in ("matmul", "conv"):
        left, right = node.inputs
        depth = right.shape[:-1] if node.op == "conv" else left.shape[-1:]
        products = results * math.prod(sizes.evaluate_shape(depth, at))
        return max(products * _MULTIPLY_ADD, _elements(right, at) * _WEIGHT)
    if node.op in ("reduce", "arg", "pool"):
        results = _elements(node.inputs[0], at)
    return results * (_FUNCTION if node.op in FLOAT_UNARY else _ELEMENT)


def _add_costs(graph: Graph, at: Mapping[str, int], repeats: int, costs: dict[str, float]) -> None:
    for node in graph.nodes:
        iterations = sizes.evaluate(node.attrs["length"], at) if node.op == "scan" else 1
        for inner in node.graphs:
            _add_costs(inner, at, repeats * iterations, costs)
        if not node.graphs and node.op not in _FREE:
            costs[node.origin] += repeats * _cost(node, at)


def _describe_cell(cell: Cell) -> dict[str, Any]:
    """`layers` estimates each layer's share of the time from its arithmetic and its weights."""
    graph, costs = cell.graph, defaultdict[str, float](float)
    batches = sizes.symbols(value.shape[0] for value in graph.inputs if value.shape)[:1]
    at = dict.fromkeys(sizes.symbols(graph.dims()), FREE_SIZE) | dict.fromkeys(batches, 1)
    _add_costs(graph, at, 1, costs)
    total = sum(costs.values()) or 1
    return {
        "inputs": [repr(value) for value in graph.inputs],
        "ops": dict(Counter(node.op for node in graph.walk()).most_common()),
        "layers": {name: costs[name] / total for name in sorted(costs, key=lambda n: -costs[n])},
    }


def same_as(bundle: Bundle) -> dict[str, str]:
    """Its signatures that are another one under a second name. A DRAGNN model has none."""
    return {} if bundle.manifest.takes_sentences else second_names(bundle.functions)


def describe_bundle(path: Path, *, check: bool = False) -> dict[str, Any]:
    bundle = Bundle(path, check=check)
    manifest, stored = bundle.manifest, bundle.manifest.to_json()
    parts: Counter[str] = Counter()
    for name in manifest.files:
        parts[name.split("/")[0]] += (bundle.folder / name).stat().st_size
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
        "sizes": dict(parts),
        "variables": [
            {"name": v["source"] or name, **{k: v[k] for k in ("dtype", "shape", "size", "origin")}}
            for name, v in stored["variables"].items()
        ],
        "cells": list(cells.values()),
    }
