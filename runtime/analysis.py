"""What a signature's program says about the ways in which it may be called."""

from __future__ import annotations

from dataclasses import replace

from ..backends.myelin.passes.batches import find_batches
from ..graph import sizes
from ..graph.ir import Cell, Constraint, Node, symbols_of
from ..graph.partition import needs_host
from ..graph.primitives import ELEMENTWISE
from ..graph.rewrite import rewrite
from ..graph.sizes import Dim, Size

# The host functions that treat the rows of one operand apart, each with the place of that operand.
_ROW_WISE = {
    "tables.find": 2,
    **dict.fromkeys(["examples.parse", "hashing.bucket", "regex.replace", "regex.full_match"], 0),
    **dict.fromkeys(["strings.case", "strings.strip", "strings.length", "strings.join"], 0),
    **dict.fromkeys(["codecs.format", "codecs.to_number"], 0),
    **dict.fromkeys(["codecs.to_base64", "codecs.from_base64"], 0),
}


def _substituted(constraint: Constraint, names: dict[str, Dim]) -> Constraint:
    left, right = (sizes.substitute(side, names) for side in (constraint.left, constraint.right))
    return replace(constraint, left=left, right=right)


def _is_row_wise(node: Node, batch: str) -> bool:
    place = _ROW_WISE.get(node.attrs["function"])
    others = [value for index, value in enumerate(node.inputs) if index != place]
    if place is None or batch in symbols_of(others):
        return False
    return batch not in sizes.symbols(node.inputs[place].shape[1:])


def has_independent_rows(cell: Cell) -> bool:
    """Whether, given inputs with equally many rows, each output row needs only its input rows."""
    leading = [value.shape[0] if value.rank else 0 for value in cell.graph.inputs]
    names = [dim.name for dim in leading if isinstance(dim, Size) and dim.name is not None]
    # A size that depends on the data, such as that of the longest text, is shared by the rows.
    if not names or len(names) < len(leading) or cell.graph.binds:
        return False
    batch = sizes.symbol(names[0])
    same: dict[str, Dim] = dict.fromkeys(names, batch)
    graph = rewrite(cell.graph, symbols=same)
    if any(value.shape[:1] != (batch,) for value in graph.outputs):
        return False
    if not all(_is_row_wise(node, names[0]) for node in graph.walk() if node.op == "host"):
        return False
    constraints = (_substituted(constraint, same) for constraint in cell.constraints)
    return find_batches(Cell(graph, tuple(c for c in constraints if c.left != c.right))) is not None


def has_steady_cost(cell: Cell) -> bool:
    """Whether the time of a call follows from the shapes, whatever the values."""
    return not any(
        needs_host(node) or node.op in ("while", "cond") or node.attrs.get("bounded")
        for node in cell.graph.walk()
    )


def is_pointwise(cell: Cell) -> bool:
    """Whether it is a function of one number, applied to one number or to one in each row."""
    if len(cell.graph.inputs) != 1 or cell.constraints:
        return False
    shape = cell.graph.inputs[0].shape
    if any(dim != 1 for dim in shape if isinstance(dim, int)) or not sizes.is_static(shape[1:]):
        return False
    if any(value.shape != shape for value in cell.graph.outputs):
        return False
    return all(
        node.op in ELEMENTWISE
        or (node.op in ("constant", "variable") and node.output.fixed_size == 1)
        or (node.op in ("reshape", "broadcast") and node.output.shape == shape)
        or (node.op == "reshape" and sizes.product(node.output.shape) == 1)
        for node in cell.graph.nodes
    )
