"""What a SavedModel computes, as digests that survive retraining.

TensorFlow's fingerprint ignores function bodies, and the file's bytes change with every export.
These digests cover the ops that a signature reaches, numbered in the order found, so that no name
or counter enters them. Weights count only by their type and shape.
"""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ...protos.graph_pb2 import AttrValue, FunctionDef, NameAttrList, NodeDef
from ...protos.tensor_pb2 import DT_BFLOAT16, DT_DOUBLE, DT_FLOAT, DT_HALF, TensorProto
from ...protos.tensorflow_pb2 import MetaGraphDef
from .reader import asset_files, init_ops, node_name
from .signatures import callable_signatures, flatten_tensors

SET_UP = "(set-up)"

_FLOATS = (DT_FLOAT, DT_DOUBLE, DT_HALF, DT_BFLOAT16)
_VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
# These name things or say where they run. So does any attribute that begins with an underscore.
_INCIDENTAL = frozenset({"config_proto", "container", "debug_name", "shared_name"})


@dataclass
class Structure:
    """What a SavedModel computes, apart from the values of its weights."""

    digests: dict[str, str] = field(default_factory=dict)
    """For each signature, and under SET_UP for the ops that fill tables."""
    weights: list[str] = field(default_factory=list)
    """The checkpoint keys and constants that it reads, in the order of first use."""
    constants: dict[str, TensorProto] = field(default_factory=dict)
    """Weights that the graph holds itself: arrays of floats, and the contents of tables."""


def read_program(graph: MetaGraphDef, keys: Mapping[int, str]) -> Structure:
    """Digests each signature. `keys` has the checkpoint key of each variable, by node id."""
    reader = _Reader(graph, keys)
    for name, signature in callable_signatures(graph).items():
        sides = (flatten_tensors(side).values() for side in (signature.inputs, signature.outputs))
        reader.add(name, *([info.name for info in side] for side in sides))
    reader.add(SET_UP, [], init_ops(graph))
    reader.program.weights = list(dict.fromkeys(reader.program.weights))
    return reader.program


def _variable_keys(graph: MetaGraphDef, keys: Mapping[int, str]) -> dict[str, str]:
    """Checkpoint keys by the name of the graph's node. In TF1 the name is the key."""
    objects = graph.object_graph_def
    captures = {
        name: function.bound_inputs for name, function in objects.concrete_functions.items()
    }
    found: dict[str, str] = {}
    for node in graph.graph_def.node:
        if "f" in node.attr and (bound := captures.get(node.attr["f"].func.name)):
            inputs = [name for name in node.input if not name.startswith("^")]
            pairs = zip(reversed(inputs), reversed(bound), strict=False)
            found |= {node_name(name): keys[item] for name, item in pairs if item in keys}
    return found


class _Reader:
    def __init__(self, graph: MetaGraphDef, keys: Mapping[int, str]) -> None:
        self.program = Structure()
        self._nodes = {node.name: node for node in graph.graph_def.node}
        self._functions = {f.signature.name: f for f in graph.graph_def.library.function}
        self._assets = {node_name(tensor): file for tensor, file in asset_files(graph).items()}
        self._keys = _variable_keys(graph, keys)
        self._defaults = {
            (op.name, attr.name): attr.default_value
            for op in graph.meta_info_def.stripped_op_list.op
            for attr in op.attr
            if attr.HasField("default_value")
        }
        # These three last for one digest.
        self._is_set_up = False
        self._called: dict[str, int] = {}
        self._waiting: deque[FunctionDef] = deque()

    def add(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._is_set_up, self._called = name == SET_UP, {}
        digest = hashlib.sha256(self._body(self._nodes, inputs, outputs, ""))
        while self._waiting:
            function = self._waiting.popleft()
            signature = function.signature
            results = [function.ret.get(result.name, "") for result in signature.output_arg]
            results += [f"^{node}" for node in sorted(function.control_ret.values())]
            nodes = {node.name: node for node in function.node_def}
            arguments = [argument.name for argument in signature.input_arg]
            digest.update(self._body(nodes, arguments, results, f"{signature.name}/"))
        self.program.digests[name] = digest.hexdigest()

    def _body(
        self,
        nodes: Mapping[str, NodeDef],
        inputs: Sequence[str],
        outputs: Sequence[str],
        scope: str,
    ) -> bytes:
        """A digest of the nodes between the inputs and the outputs."""
        fed = {name.removesuffix(":0"): index for index, name in enumerate(inputs)}
        numbers: dict[str, int] = {}
        pending: deque[NodeDef] = deque()

        def edges(tensors: Iterable[str]) -> list[object]:
            found: list[object] = []
            for tensor in tensors:
                name = node_name(tensor)
                if tensor.removesuffix(":0") in fed:
                    found.append(("input", fed[tensor.removesuffix(":0")]))
                elif name not in nodes:
                    found.append(("absent", tensor))
                else:
                    if name not in numbers:
                        numbers[name] = len(numbers)
                        pending.append(nodes[name])
                    port = "^" if tensor.startswith("^") else tensor.partition(":")[2] or "0"
                    found.append((numbers[name], port))
            return found

        digest = hashlib.sha256(repr((len(inputs), edges(outputs))).encode())
        while pending:
            node = pending.popleft()
            data = [name for name in node.input if not name.startswith("^")]
            control = sorted(name for name in node.input if name.startswith("^"))
            # The other inputs of an assertion are its message, which quotes names.
            data = data[:1] if node.op == "Assert" else data
            digest.update(repr((self._operation(node, scope), edges(data + control))).encode())
        return digest.digest()

    def _operation(self, node: NodeDef, scope: str) -> object:
        if not scope and node.name in self._assets:
            return "asset", self._assets[node.name]
        if node.op in _VARIABLE_OPS:
            self.program.weights.append(self._keys.get(node.name, node.name))
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            shape = [dim.size for dim in tensor.tensor_shape.dim]
            if shape and (self._is_set_up or tensor.dtype in _FLOATS):
                return self._constant(scope + node.name, tensor, shape)
        attrs = {
            name: value
            for name, value in node.attr.items()
            if (node.op, name) not in self._defaults or value != self._defaults[node.op, name]
        }
        return self._callee(node.op), self._attributes(attrs)

    def _constant(self, name: str, tensor: TensorProto, shape: list[int]) -> object:
        name = f"constant {name}"
        self.program.weights.append(name)
        self.program.constants[name] = tensor
        # A vocabulary may grow without the program changing.
        return "constant", tensor.dtype, len(shape) if self._is_set_up else shape

    def _attributes(self, attrs: Mapping[str, AttrValue]) -> list[object]:
        return [
            (name, self._value(attrs[name]))
            for name in sorted(attrs)
            if not name.startswith("_") and name not in _INCIDENTAL
        ]

    def _value(self, value: AttrValue) -> object:
        calls: Sequence[NameAttrList] = [value.func] if value.HasField("func") else value.list.func
        if calls:
            return [(self._callee(call.name), self._attributes(call.attr)) for call in calls]
        return value.SerializeToString()

    def _callee(self, name: str) -> int | str:
        """A function by the order of its first call, and any other op by its name."""
        if name not in self._functions:
            return name
        if name not in self._called:
            self._called[name] = len(self._called)
            self._waiting.append(self._functions[name])
        return self._called[name]
