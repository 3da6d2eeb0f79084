"""Makes a signature from tensors that the config names, or from the two ends of a frozen graph."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ....base.errors import ConfigError, ModelError, printable
from ....base.graphs import reachable
from ....formats.saved_model.reader import node_name
from ....formats.saved_model.signatures import flatten_tensors
from ....protos import tensorflow_pb2 as pb
from ..tf_graph import Ref, parse_ref
from .inlining import inline_calls

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_WITH_DEFAULT = "PlaceholderWithDefault"
# Nothing reads these, but they are no results: they have none, or are left over from control flow.
_NO_RESULTS = frozenset(
    {"NoOp", "Assert", "PrintV2", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"}
    | {"Assign", "AssignVariableOp", "Exit", "ControlTrigger", "TensorArrayCloseV3"}
    | {"ScalarSummary", "HistogramSummary", "ImageSummary", "MergeSummary"}
)
Nodes = Mapping[str, pb.NodeDef]


def cut(
    meta_graph: pb.MetaGraphDef,
    base: pb.SignatureDef | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
) -> pb.SignatureDef:
    """The signature between the named tensors. It may add nodes to the graph and drop edges.

    What is not named comes from `base`, or else from the graph's ends. An input that `base` does
    not have gets no type.
    """
    known_inputs = flatten_tensors(base.inputs) if base else {}
    known_outputs = flatten_tensors(base.outputs) if base else {}
    inline_calls(meta_graph, [info.name for info in known_outputs.values()])
    nodes = _by_name(meta_graph)

    feeds = _named(nodes, "inputs", inputs or (), known_inputs)
    fed = {parse_ref(info.name) for info in feeds.values()}
    if outputs or base:
        fetches = _named(nodes, "outputs", outputs or (), known_outputs) or known_outputs
    else:
        fetches = _named(nodes, "outputs", default_outputs(nodes, [r.node for r in fed]), {})
        if not fetches:
            raise _no_outputs(nodes, bool(inputs))
    ends = [info.name for info in fetches.values()]
    needed = _upstream(nodes, ends, fed, controls=not base and not inputs)
    if not inputs:
        ours = known_inputs if base else _named(nodes, "inputs", _placeholders(nodes, needed), {})
        feeds = {key: info for key, info in ours.items() if node_name(info.name) in needed}
    _drop_stale_controls(nodes, ends, {parse_ref(info.name) for info in feeds.values()})
    defaults = {key: x for key, x in base.defaults.items() if key in feeds} if base else {}
    return pb.SignatureDef(inputs=feeds, outputs=fetches, defaults=defaults)


def _by_name(meta_graph: pb.MetaGraphDef) -> dict[str, pb.NodeDef]:
    return {node.name: node for node in meta_graph.graph_def.node}


def _named(
    nodes: Nodes, option: str, names: Iterable[str], known: Mapping[str, pb.TensorInfo]
) -> dict[str, pb.TensorInfo]:
    found: dict[str, pb.TensorInfo] = {}
    for name in names:
        node, colon, place = name.partition(":")
        if name in known:
            info = known[name]
        elif node in nodes and (not colon or (place.isascii() and place.isdigit())):
            info = pb.TensorInfo(name=f"{node}:{int(place or 0)}")
            info.tensor_shape.unknown_rank = True
        else:
            near = [each for each in nodes if each.endswith(f"/{node}")][:5]
            near = near or difflib.get_close_matches(node, [*known, *nodes], 5)
            hint = f"; near matches: {', '.join(map(repr, near))}" if near else ""
            raise ConfigError(printable(f"source.{option}: the graph has no tensor {name!r}{hint}"))
        if option == "inputs" and any(other.name == info.name for other in found.values()):
            raise ConfigError(printable(f"source.inputs: names the tensor {info.name!r} twice"))
        found[name if name in known else name.removesuffix(":0")] = info
    return found


def placeholders_before(meta_graph: pb.MetaGraphDef, tensor: str) -> list[str]:
    nodes = _by_name(meta_graph)
    before = _upstream(nodes, [tensor], (), controls=False)
    return [name for name, node in nodes.items() if name in before and node.op in _PLACEHOLDERS]


def _upstream(
    nodes: Nodes, tensors: Iterable[str], fed: Collection[Ref], *, controls: bool
) -> set[str]:
    """The nodes that these tensors need."""
    found: set[str] = set()
    pending, cut_off = list(tensors), {ref.node for ref in fed}
    while pending:
        text = pending.pop()
        name = node_name(text)
        is_fed = name in cut_off if text.startswith("^") else parse_ref(text) in fed
        if name in nodes and name not in found and not is_fed:
            found.add(name)
            pending += [each for each in nodes[name].input if controls or not each.startswith("^")]
    return found


def _downstream(nodes: Nodes, names: Iterable[str], fed: Collection[Ref] = ()) -> set[str]:
    """These nodes, and those that need their values."""
    readers = defaultdict(list)
    for node in nodes.values():
        for text in node.input:
            if not text.startswith("^") and parse_ref(text) not in fed:
                readers[node_name(text)].append(node.name)
    return set(reachable(names, readers.__getitem__))


def _is_optional_input(nodes: Nodes, node: pb.NodeDef) -> bool:
    """Whether a placeholder has a constant default. Others only offer a place to cut."""
    if node.op != _WITH_DEFAULT or node.name.endswith("keras_learning_phase"):
        return False
    sources = _upstream(nodes, node.input, (), controls=False)
    return not any(nodes[name].op.startswith("Placeholder") for name in sources)


def _placeholders(nodes: Nodes, among: Collection[str]) -> list[str]:
    return [
        name
        for name, node in nodes.items()
        if name in among and (node.op in _PLACEHOLDERS or _is_optional_input(nodes, node))
    ]


def default_outputs(nodes: Nodes, fed: Sequence[str] = ()) -> list[str]:
    """The nodes that follow from the inputs, and that nothing reads."""
    plain = [name for name, node in nodes.items() if node.op in _PLACEHOLDERS]
    starts = fed or plain or _placeholders(nodes, nodes)
    live = _downstream(nodes, starts).difference(starts)
    read = {node_name(text) for node in nodes.values() for text in node.input}
    unread = [node for name, node in nodes.items() if name in live and name not in read]
    return [n.name for n in unread if n.op not in _NO_RESULTS and not _is_pivot(nodes, n)]


def _no_outputs(nodes: Nodes, has_inputs: bool) -> ModelError:
    if not has_inputs and not _placeholders(nodes, nodes):
        return ModelError(
            "the graph has no placeholders. Name the tensors to feed in the config, as in "
            "source.inputs: [NODE]"
        )
    return ModelError(
        "no node of the graph is plainly a result. Name the tensors to return in the config, "
        "as in source.outputs: [NODE]"
    )


def _drop_stale_controls(nodes: Nodes, ends: Sequence[str], fed: Collection[Ref]) -> None:
    """Lets go of assertions and other effects on inputs that the cut has left out."""
    given = {ref.node for ref in fed}
    absent = [n for n, node in nodes.items() if node.op in _PLACEHOLDERS and n not in given]
    stale = _downstream(nodes, absent, fed) - given
    stale -= _upstream(nodes, ends, fed, controls=False)  # an error, which the importer reports
    for name in _upstream(nodes, ends, fed, controls=True) - stale:
        node = nodes[name]
        node.input[:] = [
            text
            for text in node.input
            if not text.startswith("^")
            or text[1:] not in stale
            or _is_pivot(nodes, nodes[text[1:]])
        ]


def _is_pivot(nodes: Nodes, node: pb.NodeDef) -> bool:
    """Whether a node is one that others hang on, to say which branch they lie in."""
    if node.op == "Identity" and node.input:
        node = nodes.get(node_name(node.input[0]), node)
    return node.op == "Switch"
