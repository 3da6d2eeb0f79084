"""Names the first layer that differs in a failed trial.

Compiled code keeps its inner values to itself, so the cell is compiled again with the results of
its layers as further outputs. That build reads the bundle's own packed weights.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...backends.interface import Compiler, LoadOptions
from ...backends.reference.interpreter import Interpreter
from ...base.errors import CellmillError, printable
from ...bundle.reader import Bundle
from ...graph import dtypes
from ...graph.ir import Cell, Node, Value
from ...runtime.comparison import compare
from ...runtime.executables import recompile
from ..options import VerifyOptions
from .strength.tape import Dependence
from .truth import Trial

_MOST_PROBES = 400


def _layer_results(cell: Cell) -> dict[Value, Node]:
    """The floats that leave a layer, in the order in which they are computed."""
    graph, fixed = cell.graph, Dependence(cell).fixed
    makers = {value: node for node in graph.nodes for value in node.outputs}
    leaving = set(graph.outputs)
    for node in graph.nodes:
        leaving |= {v for v in node.operands if v in makers and makers[v].origin != node.origin}
    found = {
        value: node
        for value, node in makers.items()
        if value in leaving and value not in fixed and value.dtype in dtypes.FLOATS and node.origin
    }
    return dict(list(found.items())[:_MOST_PROBES])


def first_difference(
    path: Path, compiler: Compiler[Any], trial: Trial, options: VerifyOptions
) -> str | None:
    """A line for the message. None if layers have no names, or the new build shows no fault."""
    bundle = Bundle(path, check=False)
    cell = bundle.cell_with_origins(trial.cell)
    results = _layer_results(cell)
    if not results:
        return None
    probe = Cell(replace(cell.graph, outputs=(*cell.graph.outputs, *results)), cell.constraints)
    arguments = trial.call.inputs, trial.call.sizes
    try:
        actual = recompile(bundle, compiler, probe, LoadOptions()).run(*arguments)
    except CellmillError:
        return None  # the mismatch itself is still reported
    expected = Interpreter(probe, bundle.variable).run(*arguments)
    count = len(cell.graph.outputs)
    for node, ours, theirs in zip(results.values(), actual[count:], expected[count:], strict=True):
        if problem := compare(ours, theirs, options.rtol, options.atol).problem:
            return f"the first layer that differs is {printable(node.origin)}: its result {problem}"
    return None
