"""Imports a TensorFlow graph as cells: one for each signature, or one between given tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...base.errors import ModelError, listed, printable
from ...formats.checkpoint.reader import CheckpointReader, tensor_types
from ...formats.dtypes import TensorTypes
from ...formats.tensors import tensor_from_proto
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.ir import Cell, Graph, Value
from ...graph.model import Function, ImportedModel, Variable
from ...graph.passes import prune_cell
from ...protos import tensorflow_pb2 as pb
from . import loading
from .control.frames import structured
from .items import Complex, Handle, Item, Missing, Refusal, Saved
from .library import Library
from .resources import Resources
from .signatures import Input, Signature, SignatureReader
from .tf_graph import Body, Call, Ref, parse_ref, read_nodes
from .tracer import Tracer
from .values import from_value, to_value

if TYPE_CHECKING:
    from ...formats.saved_model.reader import SavedModel

_MAX_LISTED = 200


class UnsupportedModelError(ModelError):
    """The error that lists everything in a model that cannot be converted."""

    def __init__(self, problems: Sequence[str]) -> None:
        self.problems = list(problems)
        advice = "Choose other signatures, or register the missing ops (see docs/extending.md)."
        message = listed("the model cannot be converted:", problems, _MAX_LISTED)
        super().__init__(f"{message}\n{advice}")

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return type(self), (self.problems,)


class _Cutter:
    def __init__(
        self,
        nodes: Mapping[str, Call],
        library: Library,
        resources: Resources,
        assets: Mapping[Ref, bytes],
    ) -> None:
        self._nodes, self._library, self._resources = nodes, library, resources
        self._assets = assets

    def functions(self, signatures: Mapping[str, Signature]) -> dict[str, Function]:
        """Converts the signatures, and again if one assigns a variable: it is state in all."""
        while True:
            states = list(self._resources.assigned)
            self._resources.forget_names()
            found: dict[str, Function | Missing] = {}
            for name, signature in signatures.items():
                twin = next(
                    (found[other] for other in found if signatures[other] == signature), None
                )
                found[name] = twin or self._function(signature, states)
            if len(self._resources.assigned) == len(states):
                break
        if failed := [each for each in found.values() if isinstance(each, Missing)]:
            raise UnsupportedModelError(Missing(causes=tuple(reversed(failed))).problems())
        return {
            name: dataclasses.replace(each, component=name)
            for name, each in found.items()
            if isinstance(each, Function)
        }

    def variables(self, functions: Mapping[str, Function]) -> dict[str, Variable]:
        used = {name for f in functions.values() for name in (*f.cell.variables, *f.states)}
        return {name: v for name, v in self._resources.variables.items() if name in used}

    def _first_state(self, handle: Handle) -> Variable | Missing:
        if handle in self._resources.spoiled:
            return self._resources.spoiled[handle]
        try:
            variable, saved = self._resources.source(handle)
        except Refusal as refusal:
            return Missing(printable(str(refusal)))
        if saved and saved.part:
            return Missing(printable(f"the partitioned variable {handle.name!r} is assigned"))
        return variable

    def _function(self, signature: Signature, handles: Sequence[Handle]) -> Function | Missing:
        tracer = Tracer(self._library, self._resources)
        b = tracer.b
        feeds: dict[Ref, Item] = {r: b.constant(path, "string") for r, path in self._assets.items()}
        for input_name, each in signature.inputs.items():
            if each.dtype not in dtypes.TENSORS:
                return Missing(printable(f"the input {input_name!r} has the type {each.dtype}"))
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

    def _defaults(self, signature: Signature) -> dict[str, Array]:
        defaults = {}
        for name, each in signature.inputs.items():
            node = self._nodes.get(each.ref.node)
            if each.default is not None:
                array: Array | None = tensor_from_proto(each.default)
            elif node is not None and node.op == "PlaceholderWithDefault":
                array = self._constant(each.ref, [x.ref for x in signature.inputs.values()])
            else:
                continue
            if array is not None and each.admits(array):
                defaults[name] = array
            else:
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


def import_saved_model(
    saved_model: SavedModel,
    checkpoint: CheckpointReader | None,
    *,
    signatures: Sequence[str] | None = None,
    tags: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    aliases: Mapping[str, str] | None = None,
) -> ImportedModel:
    """One function for each signature. The checkpoint gives types and shapes, but no values."""
    meta_graph = saved_model.meta_graph(tags)
    nodes, library = read_nodes(meta_graph.graph_def.node), Library(meta_graph.graph_def)
    reader = SignatureReader(nodes, shapes or {}, aliases or {})
    chosen = reader.read(meta_graph, signatures)
    is_flat = not meta_graph.HasField("object_graph_def")
    resources = Resources(
        tensor_types(checkpoint), folder=saved_model.folder, shares_by_name=is_flat
    )
    loading.load(meta_graph, nodes, library, resources)
    cutter = _Cutter(nodes, library, resources, loading.asset_feeds(meta_graph))
    functions = cutter.functions(chosen)
    warnings = list(dict.fromkeys([*reader.warnings, *resources.warnings]))
    return ImportedModel(functions, cutter.variables(functions), warnings=warnings)


def import_subgraph(
    graph_def: pb.GraphDef,
    feeds: Mapping[str, tuple[str, Sequence[int | None]]],
    fetches: Sequence[str],
    variables: TensorTypes,
) -> tuple[Cell, dict[str, Variable]]:
    """The cell between tensors of a flat graph. Variables are named by their checkpoint keys."""
    resources = Resources(variables, names_by_key=True)
    resources.find_saved = Saved
    signature = Signature(
        {name: Input(parse_ref(name), dtype, tuple(s)) for name, (dtype, s) in feeds.items()},
        {f"{name} ({place})": parse_ref(name) for place, name in enumerate(fetches)},
    )
    cutter = _Cutter(read_nodes(graph_def.node), Library(graph_def), resources, {})
    functions = cutter.functions({"": signature})
    if states := functions[""].states:
        raise ModelError(printable(f"a cell must not assign variables, but assigns {list(states)}"))
    return functions[""].cell, cutter.variables(functions)
