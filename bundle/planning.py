"""Simplifies an imported model, cuts it into segments and writes its `cells/` folder."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..base.files import json_digest, write_json
from ..graph import dtypes, host
from ..graph.dtypes import Array
from ..graph.ir import Cell, Constraint, Graph, Node, Value, symbols_of
from ..graph.model import Function, ImportedModel, Variable
from ..graph.partition import Plan, Segment, on_host, partition
from ..graph.passes import simplify
from ..graph.primitives import PRODUCTS
from ..graph.serialize import array_to_json, cell_to_json
from ..graph.sizes import Dim, substitute, symbol
from ..graph.validate import validate
from .origins import write_origins
from .program import FunctionPlan, SegmentPlan

_PLAIN_NAMES = {
    "extent": "a size that depends on the data",
    "measure": "a size that depends on the data",
    "broadcast_extent": "the size that broadcasting gives",
}


def _work_name(node: Node) -> str:
    name: str = node.attrs["function"] if node.op == "host" else node.op
    return _PLAIN_NAMES.get(name, name)


def heavy_host_work(cells: Iterable[Cell]) -> str | None:
    """For cells that run on the host: the products that NumPy has to do, if any, and why."""
    count, causes = 0, dict[str, str]()
    for node in (node for cell in cells for node in cell.graph.nodes):
        inner = [node, *(each for graph in node.graphs for each in graph.walk())]
        if products := sum(each.op in PRODUCTS for each in inner):
            count += products
            for each in (each for each in inner if each.op == "host"):
                name = _work_name(each)
                causes.setdefault(name, f"{name} (in {each.origin})" if each.origin else name)
    if not count:
        return None
    cause = ", ".join(list(causes.values())[:3]) or "a size or a type that cannot be compiled"
    return (
        f"{count} matrix product{'s run' if count > 1 else ' runs'} in NumPy, not as native code, "
        f"because the loop or branch around {'them' if count > 1 else 'it'} needs {cause}"
    )


def _takes_the_same_shapes(main: FunctionPlan, graph: Graph, plan: Plan) -> bool:
    """Whether a variant's inputs are as free as the main plan's, and no more."""

    def freedom(inputs: Iterable[Value], constraints: Iterable[Constraint]) -> object:
        inputs = list(inputs)
        names: dict[str, Dim] = {n: symbol(f"n{i}") for i, n in enumerate(symbols_of(inputs))}
        shapes = [[substitute(dim, names) for dim in value.shape] for value in inputs]
        return shapes, {(substitute(c.left - c.right, names), c.relation) for c in constraints}

    own = freedom(graph.inputs[: len(main.inputs)], plan.constraints)
    return own == freedom(main.inputs.values(), main.constraints)


class ProgramWriter:
    """Plans a model's functions. Equal cells and constants are stored once, and shared."""

    def __init__(self, model: ImportedModel) -> None:
        self._variables = dict(model.variables)
        self._constants: dict[tuple[str, int], str] = {}
        self._counts = {"cell": 0, "host": 0}
        self.cells: dict[str, str] = {}  # JSON text: name
        self.uses: dict[str, list[Cell]] = {}  # by name; they differ only in their origins
        self.reached: dict[str, Variable] = {}
        self.host_work: dict[str, set[str]] = {}
        self.notes: list[str] = []
        plans = {name: self._plan(each, each.cell) for name, each in model.functions.items()}
        self.functions = {
            name: self._completed(plans[name], each) for name, each in model.functions.items()
        }

    def _lift(self, array: Array, copy: int) -> str:
        dtype = dtypes.name_of(array.dtype)
        if dtype == "string":
            digest = json_digest(array_to_json(array))
        else:
            digest = f"{dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
        name = self._constants.setdefault((digest, copy), f"constant/{len(self._constants)}")
        self._variables[name] = Variable(dtype, array.shape, value=array)
        return name

    def store(self, segment: Segment) -> SegmentPlan:
        """Names a segment's cell, and keeps it for writing."""
        validate(segment.cell.graph)
        text = json.dumps(cell_to_json(segment.cell), separators=(",", ":"))
        if text not in self.cells:
            # Counted apart, so that a change on the host renames nothing that is compiled.
            kind = "host" if segment.on_host else "cell"
            self.cells[text] = f"{kind}{self._counts[kind]}"
            self._counts[kind] += 1
        self.uses.setdefault(self.cells[text], []).append(segment.cell)
        return SegmentPlan(self.cells[text], segment.on_host, segment.inputs)

    def _completed(self, plan: FunctionPlan, function: Function) -> FunctionPlan:
        variants = tuple(self._plan(function, cell, plan) for cell in function.variants)
        draws = any(each.draws for each in (plan, *variants))
        return replace(plan, defaults=function.defaults, draws=draws, variants=variants)

    def _plan(
        self, function: Function, source: Cell, main: FunctionPlan | None = None
    ) -> FunctionPlan:
        cell = simplify(source, self._lift)
        plan, graph = partition(cell), cell.graph
        if main is not None and _takes_the_same_shapes(main, graph, plan):
            plan = on_host(cell)  # only rare data leads here, so compiling it would not pay
        for name in (*cell.variables, *function.states):
            self.reached[name] = self._variables[name]
        if main is None and (work := heavy_host_work(s.cell for s in plan.segments if s.on_host)):
            self.notes.append(f"in {function.component!r}, {work}")
        self.host_work.setdefault(function.component, set()).update(
            _work_name(node)
            for segment in plan.segments
            if segment.on_host and main is None
            for node in segment.cell.graph.walk()
            if node.op not in ("constant", "variable", "size")
        )
        return FunctionPlan(
            function.component,
            dict(zip(function.inputs, graph.inputs, strict=False)),
            dict(zip(function.outputs, graph.outputs, strict=False)),
            dict(zip(function.states, graph.inputs[len(function.inputs) :], strict=True)),
            plan.constraints,
            tuple(map(self.store, plan.segments)),
            plan.results,
            draws=any(node.attrs.get("function") == host.SEED for node in graph.walk()),
        )


def write_program(writer: ProgramWriter, kind: str, components: list[str], out: Path) -> None:
    program = {
        "kind": kind,
        "components": components,
        "host": {name: sorted(writer.host_work.get(name, ())) for name in components},
        "functions": {name: plan.to_json() for name, plan in writer.functions.items()},
    }
    write_json(out / "cells" / "program.json", program)
    for text, name in writer.cells.items():
        (out / "cells" / f"{name}.json").write_text(text, encoding="ascii")
    constraints = {n: [c.origin for c in f.constraints] for n, f in writer.functions.items()}
    write_origins(out, writer.uses, constraints)
