"""Runs a function that is in no bundle on the reference back end, as one uncut cell."""

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.bundle.program import FunctionPlan, SegmentPlan
from cellmill.graph.ir import symbols_of
from cellmill.runtime.function import FunctionRunner


def reference_runner(function, variables):
    graph, count = function.cell.graph, len(function.inputs)
    given, slots = set(symbols_of(graph.inputs)), range(len(graph.inputs) + len(graph.outputs))
    plan = FunctionPlan(
        function.component,
        dict(zip(function.inputs, graph.inputs, strict=False)),
        dict(zip(function.outputs, graph.outputs, strict=False)),
        dict(zip(function.states, graph.inputs[count:], strict=True)),
        tuple(c for c in function.cell.constraints if given.issuperset(c.symbols)),
        (SegmentPlan("", True, tuple(slots[: len(graph.inputs)])),),
        tuple(slots[len(graph.inputs) :]),
    )
    return FunctionRunner(plan, [Interpreter(function.cell, variables)], "reference")
