"""Wrong versions of a bundle's cells, and whether verification with no cases notices them."""

from dataclasses import replace
from functools import partial

import numpy as np

from cellmill.backends.interface import LoadOptions, StoredCell
from cellmill.backends.reference.interpreter import Interpreter
from cellmill.backends.table import MYELIN
from cellmill.base.errors import InputError
from cellmill.graph.ir import Cell
from cellmill.runtime.callers import AssignedVariables
from cellmill.runtime.comparison import compare
from cellmill.runtime.function import FunctionRunner
from cellmill.stages.options import VerifyOptions
from cellmill.stages.verification.execution import ExamResult, compiled_cells, run_trials
from cellmill.stages.verification.findings import Findings
from cellmill.stages.verification.inputs.search import Search
from cellmill.stages.verification.samples import alike_functions, case_samples
from cellmill.stages.verification.truth import Truth

OPTIONS = VerifyOptions()
_PAIRS = (
    "add sub, mul div, max min, lt le, eq ne, and or, tanh sigmoid, exp expm1, log log1p, "
    "sin cos, erf erfc, neg abs, floor ceil"
)
SWAPS = {a: b for pair in _PAIRS.split(", ") for a, b in (pair.split(), pair.split()[::-1])}
SWAPS |= {"sqrt": "abs", "pow": "mul", "atan2": "div"}
_KINDS = {"add": "max", "max": "min", "min": "max", "mul": "add"}
CORRUPTIONS = {
    "scaled by 1.05": lambda x, random: x * 1.05,
    "with 10% noise": lambda x, random: x * (1 + 0.1 * random.standard_normal(x.shape)),
    "shifted by one": lambda x, random: np.roll(x, 1),
    "with its last quarter zero": lambda x, random: np.where(
        np.arange(x.size).reshape(x.shape) < 0.75 * x.size, x, 0
    ),
}


def _swapped(node):
    if node.op in SWAPS:
        return replace(node, op=SWAPS[node.op])
    if node.op in ("reduce", "arg", "cumulate", "pool"):
        kind = "add" if (node.op, node.attrs["kind"]) == ("pool", "max") else None
        return replace(node, attrs={**node.attrs, "kind": kind or _KINDS[node.attrs["kind"]]})
    return None


def _with_node(graph, old, new):
    inner = partial(_with_node, old=old, new=new)
    nodes = (new if n is old else n.with_graphs(inner) if n.graphs else n for n in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


class Subject:
    """A bundle, with the trials that verification generates for it and the user's cases."""

    def __init__(self, bundle, cases):
        self.bundle, self.cells = bundle, compiled_cells(bundle)
        truth = Truth(bundle, OPTIONS)
        search = Search(truth, screened=False)
        search.add_calls()
        search.cover(self.cells)
        self._trials = truth.trials
        distinct = {names[0] for names in alike_functions(bundle)}
        self._cases = [s for s in case_samples(bundle, cases, {}) if s.function in distinct]
        segments = [s for plan in bundle.functions.values() for s in plan.all_segments]
        self.right = {
            s.cell: Interpreter(bundle.cell(s.cell), bundle.variable)
            if s.on_host
            else self._native(s.cell, bundle.variable)
            for s in segments
        }

    def _native(self, cell, variables):
        bundle = self.bundle
        files = partial(bundle.cell, cell), partial(bundle.artifact, MYELIN.name, cell)
        stored = StoredCell(*files, bundle.folder / MYELIN.name, variables)
        return MYELIN.load(stored, LoadOptions())

    def _corrupted(self, name, corruption, random):
        right = self.bundle.variable(name)
        room = np.zeros(right.nbytes + 64, np.uint8)
        wrong = room[-room.ctypes.data % 64 :][: right.nbytes].view(right.dtype)
        wrong[:] = np.ravel(corruption(right, random))
        wrong = wrong.reshape(right.shape)
        return lambda each: wrong if each == name else self.bundle.variable(each)

    def weight_mutants(self, random):
        """Each tensor that native code reads, corrupted in each way: a label, and its cells."""
        readers = {}
        for cell in self.cells:
            for name in self.bundle.artifact(MYELIN.name, cell).info["variables"]:
                if self.bundle.manifest.variables[name].dtype == "float32":
                    readers.setdefault(name, []).append(cell)

        def make(name, corruption):
            variables = self._corrupted(name, corruption, random)
            return {cell: self._native(cell, variables) for cell in readers[name]}

        return [
            (f"{name} {how}", partial(make, name, corruption))
            for name in readers
            for how, corruption in CORRUPTIONS.items()
        ]

    def primitive_mutants(self):
        """Each node swapped for a similar one. They are interpreted, as compiling takes long."""

        def make(name, node):
            cell = cells[name]
            wrong = Cell(_with_node(cell.graph, node, _swapped(node)), cell.constraints)
            return {name: Interpreter(wrong, self.bundle.variable)}

        cells = {name: self.bundle.cell_with_origins(name) for name in self.cells}
        return [
            (f"{node.op} {node.output} in {name}, {node.origin}", partial(make, name, node))
            for name, cell in cells.items()
            for node in cell.graph.walk()
            if _swapped(node)
        ]

    def changes_cases(self, wrong):
        """Whether some output is no longer TensorFlow's."""
        state, cells = AssignedVariables(self.bundle.variable), self.right | wrong
        for case in self._cases:
            plan = self.bundle.functions[case.function]
            runner = FunctionRunner(plan, [cells[s.cell] for s in plan.all_segments], "mutant")
            try:
                outputs = dict(zip(plan.outputs, state.call(runner, case.inputs), strict=True))
            except (InputError, IndexError, ValueError):  # the host may get nonsense from it
                return True
            tolerance = OPTIONS.rtol, OPTIONS.atol
            if any(compare(outputs[n], x, *tolerance).problem for n, x in case.expected.items()):
                return True
        return False

    def is_caught(self, wrong):
        outcome = ExamResult(Findings(OPTIONS.rtol, OPTIONS.atol))
        for trial in self._trials:
            if not outcome.findings.problems:
                run_trials(self.bundle, "mutant", wrong, [trial], outcome)
        return bool(outcome.findings.problems)
