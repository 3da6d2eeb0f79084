"""Tests a cell that rounds its values to a few levels, as a quantised model does.

A value that is almost midway between two levels goes either way, by the last bit of the floats
before it. So two right programs differ, and in a deep model by as much as quantising costs. Whole
calls therefore get a leeway, which is measured by tipping such values on the reference. The tight
test is of a probe: the cell cut before each rounding, with the reference's values put in there.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ...backends.interface import Sizes, Variables
from ...backends.reference.interpreter import Interpreter
from ...backends.table import REFERENCE
from ...base.errors import InputError
from ...bundle.program import FunctionPlan
from ...graph import dtypes, primitives
from ...graph.dtypes import Array
from ...graph.host.random import fixed_draws
from ...graph.ir import Cell, Graph, Node, Value
from ...graph.kernels import Kernel
from ...graph.passes import widen
from ...graph.rewrite import MOVES, rewrite
from ...runtime.callers import AssignedVariables
from ...runtime.comparison import UNBOUNDED, Leeway, compare
from ...runtime.function import FunctionRunner
from ...runtime.vectors import CellCall
from .execution import compiled_cells, output_names
from .findings import Findings, Leeways
from .probes import Probe, compare_probe
from .samples import Sample
from .strength.tape import Dependence
from .truth import ROUNDING_SHARE, Truth

# Values are moved by these shares of their range, which is some hundred times their rounding error.
NUDGES = (2e-5, -2e-5, 5e-5, -5e-5)
_FINE_NUDGES = (2e-6, -2e-6)  # about ten times that error
_ENOUGH_ELEMENTS = 256  # after two nudges, if each output has had this many
_SAFETY = 4
_MOST_INEXACT = 0.01  # of a tensor's range: the most that float32's rounding excuses


def _feeding(cell: Cell, values: Iterable[Value]) -> list[Node]:
    """The nodes whose results reach these values by elementwise work and moves alone."""
    wanted, found = set(values), []
    for node in reversed(list(cell.graph.walk())):
        if not wanted.isdisjoint(node.outputs):
            found.append(node)
            if node.op in (*primitives.ELEMENTWISE, *MOVES, "pad"):
                wanted.update(node.inputs)
    return found


def roundings(cell: Cell) -> set[Node]:
    """The nodes that round computed floats, for a product or a small integer type."""
    dependence = Dependence(cell)

    def rounds(node: Node) -> bool:
        is_learned = node.op == "floor" and node.output in dependence.weighted
        return (is_learned or node.op == "round") and node.output not in dependence.fixed

    uses = [
        node.inputs[0]
        for node in cell.graph.walk()
        if node.op in primitives.PRODUCTS
        or (node.op == "cast" and node.output.dtype in dtypes.SMALL)
    ]
    if not any(map(rounds, _feeding(cell, uses))):
        return set()
    return set(filter(rounds, _feeding(cell, [*uses, *cell.graph.outputs])))


def _largest(x: Array) -> float:
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))


def _tipped(kernel: Kernel, by: float, xs: Sequence[Array], sizes: Sizes) -> list[Array]:
    nudge = np.clip(by * max(255, _largest(xs[0])), -0.25, 0.25)
    return kernel([xs[0] + xs[0].dtype.type(nudge)], sizes)


class Nudged(Interpreter):
    """Rounds as if the values were a little larger or smaller. It remembers its results."""

    def __init__(self, cell: Cell, variables: Variables, nodes: Iterable[Node], by: float) -> None:
        super().__init__(cell, variables)
        self._known: dict[tuple[bytes, ...], list[Array]] = {}
        self._kernels |= {node: partial(_tipped, self._kernels[node], by) for node in nodes}

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        key = tuple(repr(x.shape).encode() + x.tobytes() for x in inputs)
        if key not in self._known:
            self._known[key] = super().run(inputs, sizes)
        return self._known[key]


def leeways(
    expected: Sequence[Sequence[Array]],
    nudged: Callable[[float], Iterable[Sequence[Array]]],
    rtol: float,
    atol: float,
) -> list[Leeway]:
    """For each output. `expected` has the results of some calls, and `nudged` repeats them."""
    outputs = list(zip(*expected, strict=True))
    absolute, share = [0.0] * len(outputs), [0.0] * len(outputs)
    are_many = all(sum(x.size for x in each) >= _ENOUGH_ELEMENTS for each in outputs)
    for by in NUDGES[:2] if are_many else NUDGES:
        try:
            pairs = list(zip(nudged(by), expected, strict=True))
        except InputError:
            continue
        for results, wanted in pairs:
            for place, (x, y) in enumerate(zip(results, wanted, strict=True)):
                if (found := compare(x, y, rtol, atol)).wrong and found.absolute < UNBOUNDED:
                    absolute[place] = max(absolute[place], _SAFETY * found.absolute)
                    share[place] = max(share[place], _SAFETY * found.wrong / y.size)
    are_amounts = [dtypes.name_of(x[0].dtype) in dtypes.FLOATS | dtypes.SMALL for x in outputs]
    return [
        Leeway(most, min(1, some)) if is_amount else Leeway(UNBOUNDED, min(0.5, some))
        for is_amount, most, some in zip(are_amounts, absolute, share, strict=True)
    ]


def _tied_shares(
    expected: Sequence[Sequence[Array]],
    nudged: Callable[[float], Iterable[Sequence[Array]]],
) -> list[list[float]]:
    """For each call and output, at least the share of its elements that a close tie can change."""
    shares = np.zeros((len(expected), len(expected[0]) if expected else 0))
    for by in _FINE_NUDGES:
        if (shares < 1).any():
            try:
                for row, results, wanted in zip(shares, nudged(by), expected, strict=True):
                    pairs = zip(results, wanted, strict=True)
                    row += [_share_changed(x, y) for x, y in pairs]
            except InputError:
                shares += 1
    return [[*row] for row in np.minimum(shares, 1).tolist()]


def _share_changed(x: Array, y: Array) -> float:
    """Without a tie the nudge changes nothing at all, so the least change counts."""
    return compare(x, y, 0, 0).wrong / y.size if x.shape == y.shape and y.size else 1


def call_leeways(
    cell: Cell,
    variables: Variables,
    nodes: Collection[Node],
    calls: Sequence[CellCall],
    rtol: float,
    atol: float,
) -> list[Leeway | None]:
    """Those of a probe's outputs, if any of its `nodes` round."""

    def nudged(by: float) -> Iterable[Sequence[Array]]:
        interpreter = Nudged(cell, variables, nodes, by)
        return (interpreter.run(call.inputs, call.sizes) for call in calls)

    if not nodes:
        return [None] * len(cell.graph.outputs)
    return [*leeways([call.outputs for call in calls], nudged, rtol, atol)]


def _cut_values(cell: Cell) -> list[Value]:
    """What goes into each rounding outside a loop, and the ends of the range that scaled it.

    Levels mean something only with their own range. Beside another, errors grow with each layer.
    """
    rounded = [node.inputs[0] for node in filter(roundings(cell).__contains__, cell.graph.nodes)]
    ends = [
        node.output
        for node in _feeding(cell, rounded)
        if node.op == "reduce" and node.attrs["kind"] in ("max", "min")
    ]
    return list(dict.fromkeys([*rounded, *ends]))


def cut_probe(cell: Cell) -> Cell:
    """Each of the `_cut_values` is a further output, and its users take it from a further input."""
    graph, given = cell.graph, {x: Value(x.dtype, x.shape) for x in _cut_values(cell)}
    nodes = [replace(n, inputs=tuple(given.get(x, x) for x in n.inputs)) for n in graph.nodes]
    probe = Graph((*graph.inputs, *given.values()), tuple(nodes), (*graph.outputs, *given))
    return Cell(rewrite(probe), cell.constraints)


def _cut_call(cell: Cell, variables: Variables, call: CellCall) -> CellCall:
    """A call of the cell as one of its `cut_probe`."""
    cut = dict.fromkeys(_cut_values(cell), np.empty(0))

    def watch(node: Node, operands: list[Array], _: list[Array]) -> None:
        for value, x in zip(node.inputs, operands, strict=True):
            if value in cut:
                cut[value] = np.array(x, order="C")

    Interpreter(cell, variables, watch).run(call.inputs, call.sizes)
    return CellCall([*call.inputs, *cut.values()], call.sizes, [*call.outputs, *cut.values()])


def _rounding_error(result: Array, exact: Array) -> float:
    """How far float32 may put a right program from the reference, whose own error shows that."""
    with np.errstate(invalid="ignore"):
        return min(_largest(result - exact) / ROUNDING_SHARE, _MOST_INEXACT * _largest(result))


class Ties:
    """The roundings in a model's compiled cells, and the tests that they need."""

    def __init__(self, truth: Truth) -> None:
        self._truth, self._bundle = truth, truth.bundle
        self._tolerance = truth.options.rtol, truth.options.atol
        found = {name: roundings(self._bundle.cell(name)) for name in truth.witnesses}
        self._nodes = {name: nodes for name, nodes in found.items() if nodes}
        self._nudged = cache(self._interpreter)
        self.by_cell: dict[str, list[Leeway]] = {}

    def _interpreter(self, name: str, by: float) -> Interpreter:
        nodes = self._nodes.get(name)
        kind = partial(Nudged, nodes=nodes, by=by) if nodes else Interpreter
        return kind(self._bundle.cell(name), self._bundle.variable)

    def _calls(self, name: str) -> list[CellCall]:
        return [trial.call for trial in self._truth.trials if trial.cell == name]

    def _of_cell(self, name: str) -> list[Leeway]:
        def nudged(by: float) -> Iterable[Sequence[Array]]:
            return (self._nudged(name, by).run(x.inputs, x.sizes) for x in self._calls(name))

        return leeways([call.outputs for call in self._calls(name)], nudged, *self._tolerance)

    def _repeated(
        self, plan: FunctionPlan, samples: Sequence[Sample], by: float
    ) -> Iterable[Sequence[Array]]:
        cells = [self._nudged(each.cell, by) for each in plan.all_segments]
        runner = FunctionRunner(plan, cells, REFERENCE.name)
        for _, group in itertools.groupby(samples, lambda each: each.kind):
            state = AssignedVariables(self._bundle.variable)
            with fixed_draws(0):
                yield from [state.call(runner, each.inputs) for each in group]

    def _of_function(self, plan: FunctionPlan) -> Leeways:
        """Of the results that no close tie reaches, a call must get at least half right.

        A misreading by one level is no larger than a few ties are, but it reaches every result.
        """
        samples = [each for each in self._truth.samples if each.function == plan.name]
        expected = [[*each.results.values()] for each in samples]
        nudged = partial(self._repeated, plan, samples)
        whole = dict(zip(plan.outputs, leeways(expected, nudged, *self._tolerance), strict=False))
        subject = f"signature {plan.name!r}"
        found: Leeways = {(subject, output): leeway for output, leeway in whole.items()}
        shares = _tied_shares(expected, nudged)
        for sample, of_call in zip(samples, shares, strict=True):
            for (output, leeway), tied in zip(whole.items(), of_call, strict=True):
                key = subject, output, sample.label
                own = leeway._replace(share=min(leeway.share, (1 + tied) / 2))
                found[key] = max(own, found.get(key) or own)  # calls may share a label
        return found

    def measure(self) -> Leeways:
        found: Leeways = {}
        for name in filter(self._calls, self._nodes):
            self.by_cell[name] = self._of_cell(name)
            subject, outputs = output_names(self._bundle, name)
            found |= {(subject, n): x for n, x in zip(outputs, self.by_cell[name], strict=True)}
        for plan in self._bundle.functions.values():
            if any(each.cell in self._nodes for each in plan.all_segments):
                found |= self._of_function(plan)
        self._nudged.cache_clear()
        return found

    def compare_cut(self, findings: Findings) -> None:
        """The tight test, on each cell's largest generated call."""
        for name in filter(self._nodes.get, compiled_cells(self._bundle)):
            cell, variables = self._bundle.cell(name), self._bundle.variable
            trials = [trial for trial in self._truth.trials if trial.cell == name]
            trial = max(trials, key=lambda x: (x.generated, math.prod(x.call.sizes.values())))
            call, probe = _cut_call(cell, variables, trial.call), cut_probe(cell)
            inner = roundings(probe) - {*probe.graph.nodes}
            found = call_leeways(probe, variables, inner, [call], *self._tolerance)
            if len(found) == len(cell.graph.outputs):
                continue
            exact = Interpreter(widen(probe), variables).run(call.inputs, call.sizes)
            for place, wanted in enumerate(call.outputs):
                if wanted.dtype.kind == "f":
                    most, tied = _rounding_error(wanted, exact[place]), found[place] or Leeway(0, 0)
                    if place >= len(cell.graph.outputs):  # it counts levels, or ends a range
                        most = max(most, findings.atol * _largest(wanted), tied.absolute)
                    found[place] = max(Leeway(most, 1), tied)
            compare_probe(
                self._bundle, Probe("unrounded values", name, cut_probe, [call], found), findings
            )
