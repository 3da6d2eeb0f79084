"""Tests a cell that ends in classes or tokens on the scores that it chooses them from.

A wrong weight seldom changes an argmax, so such outputs exercise few weights. The cell is compiled
again as a probe, whose outputs are the floats that go into each argmax or sort.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...base.errors import InputError
from ...graph import dtypes
from ...graph.ir import Cell, Graph, Node, Value
from ...graph.rewrite import prune, rewrite
from ...runtime.vectors import CellCall
from .execution import compiled_cells
from .findings import Findings
from .probes import Probe, compare_probe
from .strength.pullbacks import Scrutiny
from .strength.tape import Dependence
from .strength.witness import Conditions, Log, Witness
from .ties import call_leeways, roundings
from .truth import Truth

# A probe's `while` loops end after this many iterations. Later ones use the same weights.
_ITERATIONS = 3
_MOST_CALLS = 3


def _add(nodes: list[Node], op: str, inputs: Iterable[Value], like: Value, **attrs: Any) -> Value:
    nodes.append(Node(op, tuple(inputs), (Value(like.dtype, like.shape),), attrs))
    return nodes[-1].output


def _full(nodes: list[Node], like: Value, number: int) -> Value:
    one = Value(like.dtype, (1,) * like.rank)
    value = np.full(one.fixed_shape, number, dtypes.to_numpy(like.dtype))
    constant = _add(nodes, "constant", [], one, value=value)
    return _add(nodes, "broadcast", [constant], like) if one.shape != like.shape else constant


def _fresh(values: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(Value(value.dtype, value.shape) for value in values)


def _out_of_cond(node: Node, nodes: list[Node], weighted: Collection[Value]) -> Sequence[Value]:
    """Each branch gives its own scores, and zeros for those of the other."""
    branches = {name: _with_scores(node.attrs[name], weighted) for name in ("then", "otherwise")}
    every, graphs = [s for _, scores in branches.values() for s in scores], {}
    for name, (graph, own) in branches.items():
        inner = list(graph.nodes)
        given = [score if score in own else _full(inner, score, 0) for score in every]
        graphs[name] = Graph((), tuple(inner), (*graph.outputs, *given))
    results = _fresh(every)
    nodes.append(replace(node, outputs=(*node.outputs, *results), attrs={**node.attrs, **graphs}))
    return results


def _out_of_scan(node: Node, nodes: list[Node], weighted: Collection[Value]) -> Sequence[Value]:
    """The scores of every iteration become further rows."""
    body, scores = _with_scores(node.attrs["body"], weighted)
    rows = tuple(Value(each.dtype, (node.attrs["length"], *each.shape)) for each in scores)
    attrs = {**node.attrs, "body": replace(body, outputs=(*body.outputs, *scores))}
    nodes.append(replace(node, outputs=(*node.outputs, *rows), attrs=attrs))
    return rows


def _out_of_while(node: Node, nodes: list[Node], weighted: Collection[Value]) -> Sequence[Value]:
    """The loop also carries its latest scores, and a count of its iterations."""
    (body, scores), test = _with_scores(node.attrs["body"], weighted), node.attrs["test"]
    if not scores:
        nodes.append(node)
        return []
    added = (*scores, Value("int64", ()))
    seen, tested, results = _fresh(added), _fresh(added), _fresh(added)
    steps, tests, flag = list(body.nodes), list(test.nodes), test.outputs[0]
    count = _add(steps, "add", [seen[-1], _full(steps, seen[-1], 1)], seen[-1])
    early = _add(tests, "lt", [tested[-1], _full(tests, count, _ITERATIONS)], flag)
    goes_on = _add(tests, "and", [flag, early], flag)
    graphs = {
        "body": Graph((*body.inputs, *seen), tuple(steps), (*body.outputs, *scores, count)),
        "test": Graph((*test.inputs, *tested), tuple(tests), (goes_on,)),
    }
    inputs = (*node.inputs, *(_full(nodes, value, 0) for value in added))
    nodes.append(Node("while", inputs, (*node.outputs, *results), {**node.attrs, **graphs}))
    return results[:-1]


_OUT_OF = {"cond": _out_of_cond, "scan": _out_of_scan, "while": _out_of_while}


def _with_scores(graph: Graph, weighted: Collection[Value]) -> tuple[Graph, list[Value]]:
    """A graph in which the scores of inner graphs are values too, and all its scores."""
    nodes: list[Node] = []
    scores: list[Value] = []
    for node in graph.nodes:
        if node.op in _OUT_OF:
            scores += _OUT_OF[node.op](node, nodes, weighted)
            continue
        nodes.append(node)
        if node.op in ("arg", "argsort") and node.inputs[0].dtype in dtypes.FLOATS:
            scores += [value for value in node.inputs if value in weighted]
    return replace(graph, nodes=tuple(nodes)), list(dict.fromkeys(scores))


def probe_of(cell: Cell) -> Cell | None:
    """The cell with its scores for outputs, or None if it has none."""
    graph, scores = _with_scores(cell.graph, Dependence(cell).weighted)
    if not scores:
        return None
    return Cell(rewrite(prune(replace(graph, outputs=tuple(scores)))), cell.constraints)


def _telling_calls(truth: Truth, name: str, probe: Cell) -> list[CellCall]:
    """Calls of the probe on the reference, each of which exercises further weights."""
    log, calls = Log(), []
    witness = Witness(name, probe, truth.bundle.variable, log)
    trials = [trial for trial in truth.trials if trial.cell == name]
    trials.sort(key=lambda trial: (trial.generated, -math.prod(trial.call.sizes.values())))
    for trial in trials[:_MOST_CALLS]:
        log.start(Conditions(lambda _: Scrutiny(saturated=False, decisions=False)))
        try:
            witness.run(trial.call.inputs, trial.call.sizes)
        except InputError:  # a check that expects the loop to have run to its end
            continue
        ((_, call, effects),) = log.calls
        if truth.coverage.gain(name, effects) and (
            roundings(probe) or truth.is_stable(probe, call)
        ):
            truth.coverage.add(name, effects, is_real=False)
            calls.append(call)
        if not truth.coverage.untested[name]:
            break
    return calls


def compare_scores(truth: Truth, findings: Findings) -> None:
    """Holds every compiler to the reference's scores, where the outputs left weights untested."""
    bundle = truth.bundle
    for name in compiled_cells(bundle):
        probe = probe_of(bundle.cell(name)) if truth.coverage.untested[name] else None
        if probe and (calls := _telling_calls(truth, name, probe)):
            tolerance = findings.rtol, findings.atol
            leeways = call_leeways(probe, bundle.variable, roundings(probe), calls, *tolerance)
            compare_probe(bundle, Probe("scores", name, probe_of, calls, leeways), findings)
