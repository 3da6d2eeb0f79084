"""Describes a frozen graph, for `cellmill inspect`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from ....formats.frozen_graph import WEIGHT_OP, FrozenGraph
from ....formats.saved_model.signatures import tensor_text
from ..signatures.cuts import default_outputs
from ..signatures.reader import placeholder_shape
from ..tf_graph import read_nodes


def describe_graph(path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
    graph = FrozenGraph(path)
    nodes, producer = read_nodes(graph.graph_def.node), graph.graph_def.versions.producer
    placeholders = {
        name: {"dtype": node.attrs.get("dtype"), "shape": placeholder_shape(node, producer)}
        for name, node in nodes.items()
        if node.op.startswith("Placeholder")
    }
    outputs = default_outputs({node.name: node for node in graph.graph_def.node})
    ops = Counter("Const" if node.op == WEIGHT_OP else node.op for node in nodes.values())
    weights = {name: {"dtype": t, "shape": list(s)} for name, (t, s) in graph.types.items()}
    description = {
        "kind": "frozen_graph",
        "path": shown_as,
        "producer": producer,
        "placeholders": placeholders,
        "outputs": outputs,
        "ops": dict(ops.most_common()),
        "weights": weights,
    }
    form = "text" if graph.is_text else "binary"
    elements = sum(each.size for each in graph.weights.values())
    lines = [
        f"Frozen graph {shown_as} ({form}, producer {producer})",
        "",
        *(f"  input  {name}: {tensor_text(each)}" for name, each in placeholders.items()),
        *(f"  output {name} ({nodes[name].op})" for name in outputs),
        "",
        f"Nodes: {len(nodes):,}",
        "  " + ", ".join(f"{op} {count:,}" for op, count in ops.most_common()),
        "",
        f"Weights: {len(weights):,}; elements: {elements:,}",
        *(f"  {name}  {tensor_text(each)}" for name, each in weights.items()),
    ]
    return description, lines
