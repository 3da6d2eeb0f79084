"""Converts the nodes of a graph in turn, and inlines functions."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, defs, helper

from ...base.errors import FormatError, ModelError, printable
from ...base.plugins import blame
from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.dtypes import Array
from ...graph.emitter import Misfit
from ...graph.ir import Value
from ...graph.model import Variable
from ..op_table import Refusal
from . import table
from .op import Item, Narrow, OnnxOp, TensorSequence
from .ops.quantised import unpack
from .ordering import needed_nodes
from .reader import MAX_ELEMENTS, PACKED, OnnxFile, StoredTensor
from .table import Definition

# The most nodes that one model may have, with its functions inlined and its loops unrolled.
MAX_NODES = 500_000
_MAX_COMPUTED = 1 << 30  # elements of one tensor
# Tensors up to these sizes may be shapes, axes or scales, which a conversion must know.
_CONSTANT_SIZES = {"int64": 1024, "bool": 1024, "string": math.inf, "int8": 0, "uint8": 0}
_CONSTANT_SIZE = 16
# What Python raises where a node's inputs or attributes have lengths or values that cannot be.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, StopIteration, AssertionError)


class NodeError(ModelError):
    """A failure whose message already names its node."""


class NodeMisfit(NodeError, Misfit):
    """The same, for sizes that no call can make fit."""


@dataclass(frozen=True)
class _Scope:
    """What the names in a graph or a function stand for."""

    opsets: table.Opsets
    items: ChainMap[str, Item | TensorProto]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the calling node


class Tracer:
    """Builds one cell. `variables` is filled on the way, and shared by a model's cells."""

    def __init__(self, b: Builder, file: OnnxFile, variables: dict[str, Variable]) -> None:
        self.b, self.file, self._variables = b, file, variables
        self.weights: dict[Value, StoredTensor] = {}
        self.exponentials: dict[Value, Value] = {}  # the softmax for each log-softmax
        self._names = {each.key: name for name, each in variables.items()}
        self._tensors: dict[str, Item] = {}
        self._functions = table.functions_of(file.model)
        self._nodes = 0
        # A weight may be larger, and unpacking it may make four elements of each.
        largest = max((math.prod(each.dims) for each in file.tensors.values()), default=0)
        self._most_elements = min(max(_MAX_COMPUTED, 4 * largest), MAX_ELEMENTS)

    def run(
        self, nodes: Iterable[onnx.NodeProto], inputs: Mapping[str, Item], outputs: Sequence[str]
    ) -> list[Item]:
        """The outputs of these nodes of the main graph, which are in order."""
        model = self.file.model
        items = ChainMap[str, Any](dict(inputs), _initializers(model.graph))
        return self._run(nodes, outputs, _Scope(table.opsets_of(model.opset_import), items))

    def _run(
        self, nodes: Iterable[onnx.NodeProto], outputs: Iterable[str], scope: _Scope
    ) -> list[Item]:
        for node in nodes:
            self._nodes += 1
            if self._nodes > MAX_NODES:
                raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")
            try:
                with self.b.origin(_layer_of(node)):
                    results = self._convert(node, scope)
            except NodeError:
                raise
            except (ModelError, *_MALFORMED) as cause:
                raise blame(cause) or _failure(node, cause) from cause
            for name, item in zip(node.output, results, strict=False):
                scope.items.maps[0].setdefault(name, item)  # an input of a cut stays one
        return [self._item(name, scope) for name in outputs]

    def _item(self, name: str, scope: _Scope) -> Item:
        if not name:
            return None
        if name not in scope.items:
            raise FormatError(printable(f"nothing gives the tensor {name!r}"))
        item = scope.items[name]
        return self.tensor(item, is_learned=True) if isinstance(item, TensorProto) else item

    def _convert(self, node: onnx.NodeProto, scope: _Scope) -> Sequence[Item]:
        inputs = [self._item(name, scope) for name in node.input]
        attributes = {
            each.name: scope.attributes[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in scope.attributes
        }
        if function := table.local_function(node, self._functions):
            return self._inline(function, node, inputs, attributes, scope)
        definition = table.definition_of(node, scope.opsets)
        definition.check(attributes)
        if definition.schema:
            _check_inputs(definition.schema, inputs)
        attributes = {**definition.defaults, **attributes}
        if definition.entry is None:
            function = _body_of(definition, node, inputs, attributes)
            return self._inline(function, node, inputs, attributes, scope)
        attrs = {name: self._attribute(node, each, scope) for name, each in attributes.items()}
        count = max((place + 1 for place, name in enumerate(node.output) if name), default=0)
        attrs = {**definition.entry.defaults, **attrs}
        op = OnnxOp(node.op_type, attrs, inputs, self.b, definition.version, count, self)
        result = definition.entry.handler(op)
        results = list(result) if isinstance(result, Sequence) else [result]
        if len(results) < count:
            raise Refusal(f"only its first {len(results)} outputs are supported, not {count}")
        for item in results:
            self.check_size(item)
        return results

    def _attribute(self, node: onnx.NodeProto, attribute: AttributeProto, scope: _Scope) -> Any:
        value = table.plain(attribute)
        if isinstance(value, onnx.GraphProto):
            return partial(self._call, value, scope)
        if isinstance(value, TensorProto) and node.op_type != "Constant":
            if value.data_type in PACKED:
                raise Refusal(f"its attribute {attribute.name} must not hold packed integers")
            return self.file.stored(value).read()
        return value

    def _call(self, graph: onnx.GraphProto, outer: _Scope, inputs: Sequence[Item]) -> list[Item]:
        weights = _initializers(graph)
        names = [each.name for each in graph.input if each.name not in weights]
        if len(names) != len(inputs):
            raise Refusal(f"its graph takes {len(names)} inputs, but is given {len(inputs)}")
        items = outer.items.new_child({**weights, **dict(zip(names, inputs, strict=True))})
        outputs = [each.name for each in graph.output]
        return self._run(needed_nodes(graph.node, outputs), outputs, replace(outer, items=items))

    def _inline(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[Item],
        attributes: Mapping[str, AttributeProto],
        outer: _Scope,
    ) -> list[Item]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise Refusal("it has more inputs or outputs than its function")
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**outer.opsets, **table.opsets_of(function.opset_import)}
        defaults = {each.name: each for each in function.attribute_proto}
        scope = _Scope(opsets, ChainMap(given), {**defaults, **attributes})
        outputs = [own and name for own, name in zip(node.output, function.output, strict=False)]
        return self._run(needed_nodes(function.node, outputs), outputs, scope)

    def tensor(self, proto: TensorProto, *, is_learned: bool) -> Item:
        """A tensor of the model: a constant if it is small, and otherwise a variable."""
        b, key = self.b, self.file.key_of(proto)
        if key in self._tensors:
            return self._tensors[key]
        stored = self.file.stored(proto)
        with b.outermost():
            if key is None or stored.size <= _CONSTANT_SIZES.get(stored.dtype, _CONSTANT_SIZE):
                value = (b.parameter if is_learned else b.constant)(stored.read())
            else:
                # Numbered, since exporters name weights after their places in the graph.
                name = self._names.setdefault(key, f"weight/{len(self._variables)}")
                self._variables[name] = Variable(stored.dtype, stored.shape, key)
                value = b.variable(name, stored.dtype, stored.shape)
                self.weights[value] = stored
            item: Item = value
            if proto.data_type in PACKED:
                bits, dtype = PACKED[proto.data_type]
                elements = unpack(b, value, bits, math.prod(proto.dims), dtype)
                item = Narrow(b.reshape(elements, list(proto.dims)), bits)
        return item if key is None else self._tensors.setdefault(key, item)

    def weight(self, array: Array) -> Value:
        name, dtype = f"weight/{len(self._variables)}", dtypes.name_of(array.dtype)
        self._variables[name] = Variable(dtype, array.shape, value=array)
        return self.b.variable(name, dtype, array.shape)

    def check_size(self, item: Item) -> None:
        shape = item.shape if isinstance(item, Value) else ()
        if math.prod(dim or 1 for dim in shape if isinstance(dim, int)) > self._most_elements:
            raise ModelError(f"{item} is too large: the limit is {self._most_elements:,} elements")


def _initializers(graph: onnx.GraphProto) -> dict[str, Any]:
    if graph.sparse_initializer:
        raise ModelError("sparse initializers are not supported. Store the weights as dense ones")
    return {tensor.name: tensor for tensor in graph.initializer}


def _layer_of(node: onnx.NodeProto) -> str:
    """The module that PyTorch's exporters say a node is from, or else the node's name."""
    scopes = [x.value for x in node.metadata_props if x.key == "pkg.torch.onnx.name_scopes"]
    modules = scopes[0].split("'")[1:-2:2] if scopes else []  # a list of strings, as Python's text
    path = node.name.rpartition("/")[0][1:] if node.name.startswith("/") else ""
    return printable(path or "".join(modules[-1:]) or node.name)


def _failure(node: onnx.NodeProto, cause: Exception) -> NodeError:
    reason = str(cause)
    if not isinstance(cause, ModelError):
        reason = f"its inputs and attributes do not fit together ({cause!r})"
    kind = NodeMisfit if isinstance(cause, Misfit) else NodeError
    return kind(printable(f"{table.full_name(node)} (node {table.place_of(node)!r}): {reason}"))


def _type_of(item: Item) -> onnx.TypeProto:
    if isinstance(item, TensorSequence):
        return helper.make_sequence_type_proto(_type_of(next(iter(item.items), None)))
    if not isinstance(item, Value):
        return onnx.TypeProto()
    number = helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(item.dtype))
    shape = [dim if isinstance(dim, int) else None for dim in item.shape]
    return helper.make_tensor_type_proto(number, shape)


def _check_inputs(schema: defs.OpSchema, inputs: Sequence[Item]) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise Refusal(f"it cannot have {len(inputs)} inputs")
    formals = schema.inputs
    for place, item in enumerate(inputs):
        if isinstance(item, Value):
            name = {"float32": "float", "float64": "double"}.get(item.dtype, item.dtype)
            if f"tensor({name})" not in formals[min(place, len(formals) - 1)].types:
                raise Refusal(f"input {place} cannot be of {item.dtype}")


def _body_of(
    definition: Definition,
    node: onnx.NodeProto,
    inputs: Sequence[Item],
    attributes: Mapping[str, AttributeProto],
) -> onnx.FunctionProto:
    """The function by which ONNX defines an op in terms of others."""
    schema: Any = definition.schema
    if not schema.has_context_dependent_function:
        opset = min(schema.function_opset_versions)
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(opset))
    names = ["" if item is None else name for name, item in zip(node.input, inputs, strict=True)]
    call = helper.make_node(node.op_type, names, node.output, domain=node.domain)
    for name, each in attributes.items():
        call.attribute.append(each)
        call.attribute[-1].name = name
    body = schema.get_context_dependent_function_with_opset_version(
        min(schema.context_dependent_function_opset_versions),
        call.SerializeToString(),
        [_type_of(item).SerializeToString() for item in inputs],
    )
    if not body:
        raise Refusal("ONNX does not define it for these inputs and attributes")
    return onnx.FunctionProto.FromString(body)
