"""Moves the nodes of called functions into the main graph, where a cut can name them.

TensorFlow 2 exports a signature as one call, so all of its inner tensors lie in functions.
"""

from __future__ import annotations

from collections.abc import Iterable

from ....base.errors import ModelError, printable
from ....base.graphs import reachable
from ....formats.saved_model.reader import node_name
from ....protos import tensorflow_pb2 as pb
from ..library import CALLS, MAX_INLINED_NODES
from ..tf_graph import LimitError, parse_ref


def inline_calls(meta_graph: pb.MetaGraphDef, tensors: Iterable[str]) -> None:
    """Inlines the calls that these tensors need. Inner nodes join the scope of their call."""
    _Inliner(meta_graph).run(tensors)


class _Inliner:
    def __init__(self, meta_graph: pb.MetaGraphDef) -> None:
        self._graph = meta_graph.graph_def
        self._nodes = {node.name: node for node in self._graph.node}
        self._functions = {f.signature.name: f for f in self._graph.library.function}
        self._ops = {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op}
        self._ops |= {name: function.signature for name, function in self._functions.items()}

    def run(self, tensors: Iterable[str]) -> None:
        def inputs(name: str) -> Iterable[str]:
            return map(node_name, self._nodes[name].input) if name in self._nodes else ()

        for name in reachable(sorted(map(node_name, tensors)), inputs):
            if (node := self._nodes.get(name)) and node.op in CALLS:
                function = self._functions.get(node.attr["f"].func.name)
                # Some ops mean something else under jit_compile, so such a call stays a call.
                if function and not any(_is_jit_compiled(each) for each in (node, function)):
                    self._inline(node, function)

    def _free_name(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self._nodes:
            count += 1
            name = f"{wanted}__{count}"
        return name

    def _inline(self, call: pb.NodeDef, function: pb.FunctionDef) -> None:
        if len(self._nodes) + len(function.node_def) > MAX_INLINED_NODES:
            raise LimitError("with its functions inlined, the model has too many nodes to cut")
        controls = [text for text in call.input if text.startswith("^")]
        given = [text for text in call.input if not text.startswith("^")]
        if len(given) != len(function.signature.input_arg):
            raise ModelError(printable(f"node {call.name!r} does not fit its function's arguments"))
        arguments = dict(zip((a.name for a in function.signature.input_arg), given, strict=True))
        copies, scope = {}, call.name[: call.name.rfind("/") + 1]
        for inner in function.node_def:
            copy = copies[inner.name] = self._graph.node.add()
            copy.CopyFrom(inner)
            copy.name = self._free_name(scope + inner.name.removeprefix(scope))
            copy.attr.pop("_class", None)  # placement beside a node, by its old name
            self._nodes[copy.name] = copy

        def outer(text: str) -> str:
            name = node_name(text)
            if name not in arguments and name not in copies:
                raise ModelError(printable(f"{function.signature.name!r} has no node {name!r}"))
            if text.startswith("^"):
                return f"^{node_name(arguments[name]) if name in arguments else copies[name].name}"
            if name in arguments:
                return arguments[name]
            ref = parse_ref(text)
            return f"{copies[name].name}:{self._offset(copies[name], ref.output) + ref.place}"

        for copy in copies.values():
            copy.input[:] = [*map(outer, copy.input), *controls]
        results = [outer(function.ret[arg.name]) for arg in function.signature.output_arg]
        effects = [outer(f"^{name}") for name in sorted(function.control_ret.values())]
        call.op, call.input[:] = "IdentityN" if results else "NoOp", [*results, *effects]
        call.attr.clear()
        if results:
            call.attr["T"].list.type.extend(arg.type for arg in function.signature.output_arg)

    def _offset(self, node: pb.NodeDef, output: str) -> int:
        """Where the output of this name starts among all of a node's."""
        if node.op not in self._ops and _is_first(node, output):
            return 0
        offset = 0
        for argument in self._ops[node.op].output_arg if node.op in self._ops else ():
            if argument.name == output:
                return offset
            if argument.type_list_attr:
                offset += len(node.attr.get(argument.type_list_attr, pb.AttrValue()).list.type)
            elif argument.number_attr:
                offset += node.attr.get(argument.number_attr, pb.AttrValue()).i
            else:
                offset += 1
        raise ModelError(
            printable(f"cannot cut inside a function: the model does not define its op {node.op}")
        )


def _is_first(node: pb.NodeDef, output: str) -> bool:
    """Whether an output is plainly a node's first. A model defines only its signatures' ops."""
    count = len(node.attr.get("_output_shapes", pb.AttrValue()).list.shape)
    return count == 1 or output in ("output", "y")


def _is_jit_compiled(proto: pb.NodeDef | pb.FunctionDef) -> bool:
    return "_XlaMustCompile" in proto.attr and proto.attr["_XlaMustCompile"].b
