"""Converts the part of a graph between a signature's inputs and its outputs to a function."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...base.errors import ModelError, printable
from ...formats.tensors import tensor_from_proto
from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.dtypes import Array
from ...graph.ir import Cell, Graph, Value
from ...graph.model import Function, Variable
from ...graph.nn.complex_numbers import Complex, from_value, to_value
from ...graph.passes import prune_cell
from ...graph.variants import with_variants
from ..op_table import Refusal, UnsupportedModelError
from .control.frames import structured
from .items import Handle, Item, Missing
from .library import Library
from .resources import Resources
from .signatures.ranks import Trial
from .signatures.records import GraphSignature, Input
from .tf_graph import Body, LimitError, Ref, TfNode
from .tracer import Tracer

_ADVICE = "Choose other signatures, or register the missing ops (see docs/extending.md)."


class _Traced(NamedTuple):
    b: Builder
    states: dict[Handle, tuple[str, Value]]  # the name and the input of each
    results: list[Value | Missing]
    following: dict[Handle, Value | Missing]  # the new values of the states that change
    failed: list[Missing]


class FunctionBuilder:
    def __init__(
        self,
        nodes: Mapping[str, TfNode],
        library: Library,
        resources: Resources,
        assets: Mapping[Ref, bytes],
    ) -> None:
        self._nodes, self._library, self._resources = nodes, library, resources
        self._assets = assets

    def functions(
        self, signatures: Mapping[str, GraphSignature], optional: Collection[str] = ()
    ) -> tuple[dict[str, Function], dict[str, list[str]]]:
        """The functions, and the problems of each `optional` signature that was left out."""
        found = self._with_states(signatures, optional)
        failed = {name: each for name, each in found.items() if isinstance(each, Missing)}
        left_out = {name: each.problems() for name, each in failed.items() if name in optional}
        if left_out and len(failed) < len(found):
            self._resources.assigned.clear()  # what only they assign is no state
            rest = {name: each for name, each in signatures.items() if name not in left_out}
            functions, more = self.functions(rest, optional)
            return functions, left_out | more
        if failed:
            problems = Missing(causes=tuple(reversed(failed.values()))).problems()
            raise UnsupportedModelError(problems, _ADVICE)
        return {
            name: dataclasses.replace(each, component=name)
            for name, each in found.items()
            if isinstance(each, Function)
        }, {}

    def _with_states(
        self, signatures: Mapping[str, GraphSignature], optional: Collection[str]
    ) -> dict[str, Function | Missing]:
        """Converts the signatures, and again if one assigns a variable: it is state in all."""
        while True:
            states = list(self._resources.assigned)
            self._resources.forget_names()
            found: dict[str, Function | Missing] = {}
            for name, signature in signatures.items():
                twin = next(
                    (found[other] for other in found if signatures[other] == signature), None
                )
                try:
                    found[name] = twin or with_variants(partial(self._function, signature, states))
                except ModelError as error:
                    if name not in optional or isinstance(error, LimitError):
                        raise
                    found[name] = Missing(str(error))
            if len(self._resources.assigned) == len(states):
                return found

    def trial(self, signature: GraphSignature) -> Trial:
        """Converts a signature as far as it goes, and keeps nothing."""
        resources = self._resources
        assigned, warnings = dict(resources.assigned), dict(resources.warnings)
        try:
            while True:
                states = list(resources.assigned)
                traced = self._trace(signature, states, Builder())
                if len(resources.assigned) == len(states):
                    break
        finally:
            resources.assigned, resources.warnings = assigned, warnings
        types = [
            (x.dtype, tuple(d if isinstance(d, int) else None for d in x.shape))
            if isinstance(x, Value)
            else None
            for x in traced.results
        ]
        problems = Missing(causes=tuple(reversed(traced.failed))).problems()
        return Trial(tuple(problems), tuple(types), len(traced.b.finish([]).graph.nodes))

    def variables(self, functions: Mapping[str, Function]) -> dict[str, Variable]:
        used = {name for f in functions.values() for name in f.variables}
        return {name: v for name, v in self._resources.variables.items() if name in used}

    def _first_state(self, handle: Handle) -> Variable | Missing:
        if handle in self._resources.failed:
            return self._resources.failed[handle]
        try:
            variable, saved = self._resources.source(handle)
        except Refusal as refusal:
            return Missing(printable(str(refusal)))
        if saved and saved.part:
            return Missing(printable(f"the partitioned variable {handle.name!r} is assigned"))
        return variable

    def _trace(self, signature: GraphSignature, handles: Sequence[Handle], b: Builder) -> _Traced:
        tracer = Tracer(self._library, self._resources, b)
        feeds: dict[Ref, Item] = {r: b.constant(path, "string") for r, path in self._assets.items()}
        for input_name, each in signature.inputs.items():
            if each.dtype not in dtypes.TENSORS:
                problem = printable(f"the input {input_name!r} has the type {each.dtype}")
                tracer.failures.append(Missing(problem))
            if each.dtype not in dtypes.TENSORS or each.shape is None:
                feeds[each.ref] = Missing()
                continue
            shape = [b.new_symbol() if size is None else size for size in each.shape]
            feeds[each.ref] = from_value(b, b.input(each.dtype, shape))
        states: dict[Handle, tuple[str, Value]] = {}
        for handle in handles:
            first = self._first_state(handle)
            if isinstance(first, Missing):
                tracer.state[handle] = first
                continue
            states[handle] = self._resources.name(handle, first), b.input(first.dtype, first.shape)
            tracer.state[handle] = from_value(b, states[handle][1])
        before = dict(tracer.state)

        body = structured(Body("", self._nodes, list(feeds), list(signature.outputs.values())))
        items = tracer.run(body, list(feeds.values()), tuple(range(len(body.results))))
        results = [_result(tracer, *pair) for pair in zip(signature.outputs, items, strict=True)]
        changed = {h: item for h, item in tracer.state.items() if item is not before[h]}
        following = {h: _result(tracer, h.name, item) for h, item in changed.items()}
        everything = [*tracer.failures, *results, *following.values()]
        failed = [item for item in everything if isinstance(item, Missing)]
        failed += [item for h, item in before.items() if h in changed and isinstance(item, Missing)]
        return _Traced(b, states, results, following, failed)

    def _function(
        self, signature: GraphSignature, handles: Sequence[Handle], b: Builder
    ) -> Function | Missing:
        _, states, results, following, failed = self._trace(signature, handles, b)
        if failed:
            return Missing(causes=tuple(reversed(failed)))
        updates = {h: value for h, value in following.items() if isinstance(value, Value)}
        outputs = [value for value in results if isinstance(value, Value)]
        cell = prune_cell(b.finish([*outputs, *updates.values()]))
        used = set(Graph((), cell.graph.nodes, cell.graph.outputs).captures)
        states = {h: state for h, state in states.items() if h in updates or state[1] in used}
        graph = Graph(
            (*cell.graph.inputs[: len(signature.inputs)], *(v for _, v in states.values())),
            cell.graph.nodes,
            (*outputs, *(updates.get(h, value) for h, (_, value) in states.items())),
        )
        return Function(
            "",
            Cell(graph, cell.constraints),
            tuple(signature.inputs),
            tuple(signature.outputs),
            tuple(state for state, _ in states.values()),
            self._defaults(signature),
        )

    def default(self, signature: GraphSignature, name: str) -> Array | None:
        """The value of an input that a call leaves out, if that is a constant."""
        each = signature.inputs[name]
        if each.default is not None:
            return tensor_from_proto(each.default)
        if not self._has_default(each):
            return None
        return self._constant(each.ref, [other.ref for other in signature.inputs.values()])

    def _has_default(self, each: Input) -> bool:
        node = self._nodes.get(each.ref.node)
        return each.default is not None or (
            node is not None and node.op == "PlaceholderWithDefault"
        )

    def _defaults(self, signature: GraphSignature) -> dict[str, Array]:
        defaults = {}
        for name, each in signature.inputs.items():
            array = self.default(signature, name)
            if array is not None and each.admits(array):
                defaults[name] = array
            elif self._has_default(each):
                why = "is not a constant" if array is None else "does not fit its type and shape"
                note = f"the input {name!r} must be given in every call, as its default {why}"
                self._resources.warnings[printable(note)] = None
        return defaults

    def _constant(self, ref: Ref, inputs: Sequence[Ref]) -> Array | None:
        """A tensor's value, if neither a variable nor another of these inputs affects it."""
        tracer = Tracer(self._library, Resources({}))
        others = [other for other in inputs if other != ref]
        body = structured(Body("", self._nodes, others, [ref]))
        value = _result(tracer, "", tracer.run(body, [Missing()] * len(others), (0,))[0])
        return tracer.b.evaluate(value) if isinstance(value, Value) else None


def _result(tracer: Tracer, name: str, item: Item) -> Value | Missing:
    try:
        item = tracer.dereferenced(item)
    except Refusal as refusal:
        return Missing(printable(str(refusal)))
    if isinstance(item, Value | Complex):
        return to_value(tracer.b, item)
    if isinstance(item, Missing):
        return item
    return Missing(printable(f"the result {name!r} is a {type(item).__name__}, not a tensor"))
