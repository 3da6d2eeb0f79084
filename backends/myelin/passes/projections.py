"""Computes the input projections of many iterations of a scan in one matrix product.

The scan becomes a `chunked_scan` (see `graph/primitives.py`). Chunks keep the projections small
and in the cache, however long the sequence is.
"""

from __future__ import annotations

from ....graph import primitives, sizes
from ....graph.ir import Graph, Node, Value
from ....graph.sizes import Dim
from .editing import broadcast_to, from_layer

_MOVES = {"reshape", "broadcast", "transpose", "slice", "concat"}
# For these, only the operand at this place may change from row to row.
_ROW_OPERAND = {"matmul": 0, "gather": 1}
# About this many matrix rows make up for reading the weights once more.
_ROWS_PER_CHUNK = 144


def rows_of(scan: Node) -> tuple[Value, ...]:
    rows: tuple[Value, ...] = scan.attrs["body"].inputs[1 + scan.attrs["carries"] :]
    return rows


def _can_batch(node: Node, varying: list[int]) -> bool:
    if node.op in _ROW_OPERAND:
        simple = node.inputs[1].rank == 2 if node.op == "matmul" else node.attrs["axis"] == 0
        return simple and varying == [_ROW_OPERAND[node.op]]
    return bool(varying) and (node.op in _MOVES or node.op in primitives.ELEMENTWISE)


def row_values(scan: Node) -> set[Value]:
    """The values of the body that could be computed for all rows at once."""
    rowwise, inner = set(rows_of(scan)), set(scan.attrs["body"].inputs)
    for node in scan.attrs["body"].nodes:
        varying = [place for place, value in enumerate(node.inputs) if value in inner]
        if all(node.inputs[place] in rowwise for place in varying) and _can_batch(node, varying):
            rowwise.add(node.output)
        inner.update(node.outputs)
    return rowwise


def _chosen(body: Graph, rowwise: set[Value]) -> list[Node]:
    """The products, what they are made from, and the elementwise work on their results."""
    needed: set[Value] = set()
    for node in body.nodes:
        follows = node.op in primitives.ELEMENTWISE and not needed.isdisjoint(node.inputs)
        if (node.op == "matmul" or follows) and node.output in rowwise:
            needed.add(node.output)
    for node in reversed(body.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    return [node for node in body.nodes if not needed.isdisjoint(node.outputs)]


def _batched(node: Node, chunk: Dim, stacked: dict[Value, Value]) -> list[Node]:
    inputs, attrs, nodes = [], dict(node.attrs), list[Node]()
    for value in node.inputs:
        if value in stacked or node.op in _ROW_OPERAND:
            inputs.append(stacked.get(value, value))
        else:
            inputs.append(broadcast_to(nodes, value, (chunk, *value.shape)))
    if node.op == "transpose":
        attrs["perm"] = (0, *(axis + 1 for axis in attrs["perm"]))
    elif node.op == "slice":
        attrs.update(starts=(0, *attrs["starts"]), steps=(1, *attrs["steps"]))
    elif node.op == "concat":
        attrs["axis"] += 1
    stacked[node.output] = Value(node.output.dtype, (chunk, *node.output.shape))
    nodes.append(Node(node.op, tuple(inputs), (stacked[node.output],), attrs))
    return from_layer(node.origin, nodes)


def _with_prelude(scan: Node) -> Node:
    body, length = scan.attrs["body"], scan.attrs["length"]
    chosen = _chosen(body, row_values(scan))
    if not chosen or length in (0, 1):
        return scan
    rows = next(sizes.product(node.output.shape[:-1]) for node in chosen if node.op == "matmul")
    # The last chunk overlaps the one before, so all get about the same length.
    most = sizes.maximum(_ROWS_PER_CHUNK // sizes.maximum(rows, 1), 1)
    chunk = sizes.ceildiv(length, sizes.maximum(sizes.ceildiv(length, most), 1))
    stacked = {row: Value(row.dtype, (chunk, *row.shape)) for row in rows_of(scan)}
    windows = tuple(stacked.values())
    nodes = [new for node in chosen for new in _batched(node, chunk, stacked)]
    kept = tuple(node for node in body.nodes if stacked.keys().isdisjoint(node.outputs))
    used = {*body.outputs, *(value for node in kept for value in node.operands)}
    results = [node.output for node in chosen if node.output in used]
    attrs = {
        **scan.attrs,
        "chunk": chunk,
        "prelude": Graph(windows, tuple(nodes), tuple(stacked[value] for value in results)),
        "body": Graph((*body.inputs, *results), kept, body.outputs),
    }
    return Node("chunked_scan", scan.inputs, scan.outputs, attrs, scan.origin)


def batch_projections(graph: Graph) -> Graph:
    nodes = [node.with_graphs(batch_projections) if node.graphs else node for node in graph.nodes]
    nodes = [_with_prelude(node) if node.op == "scan" else node for node in nodes]
    return Graph(graph.inputs, tuple(nodes), graph.outputs)
