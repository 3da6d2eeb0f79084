"""Makes a signature for a SavedModel that has only `__call__`, as those of TensorFlow Hub do.

The object graph says which traces `__call__` has, and which objects fill their last arguments.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....base.errors import ModelError, listed, printable
from ....formats.saved_model.signatures import tensor_text
from ....formats.tensors import dtype_name, encode_tensor, shape_from_proto
from ....graph.dtypes import to_numpy
from ....protos import tensorflow_pb2 as pb

_PREFIX = "bare_call"
_EXPORT = "Export it with tf.saved_model.save(..., signatures=...), or with model.export(path)"
_PLAIN = ("float64_value", "int64_value", "string_value", "bool_value")


@dataclass(frozen=True)
class _Trace:
    function: str
    inputs: list[tuple[str, pb.TensorSpecProto]]
    fixed: dict[str, Any]  # the arguments that were Python values

    def __str__(self) -> str:
        parts = [f"{name}: {_spec_text(spec)}" for name, spec in self.inputs]
        return f"({', '.join([*parts, *(f'{k}={v!r}' for k, v in self.fixed.items())])})"

    def covers(self, other: _Trace) -> bool:
        """Whether it takes all the tensors that the other takes."""
        pairs = zip(self.inputs, other.inputs, strict=False)
        return len(self.inputs) == len(other.inputs) and all(_covers(a[1], b[1]) for a, b in pairs)


def _spec_text(spec: pb.TensorSpecProto) -> str:
    return tensor_text({"dtype": dtype_name(spec.dtype), "shape": shape_from_proto(spec.shape)})


def _covers(wide: pb.TensorSpecProto, narrow: pb.TensorSpecProto) -> bool:
    first, second = shape_from_proto(wide.shape), shape_from_proto(narrow.shape)
    if wide.dtype != narrow.dtype or first is None:
        return wide.dtype == narrow.dtype
    if second is None or len(first) != len(second):
        return False
    return all(a in (None, b) for a, b in zip(first, second, strict=True))


def _child(parent: pb.SavedObject, name: str) -> int | None:
    return next((each.node_id for each in parent.children if each.local_name == name), None)


def _items(value: pb.StructuredValue) -> list[pb.StructuredValue]:
    return [*value.list_value.values, *value.tuple_value.values]


def _leaves(value: pb.StructuredValue, keys: str = "") -> Iterator[tuple[str, pb.StructuredValue]]:
    """The parts of a nested value in tf.nest's order, each with the keys that lead to it."""
    kind = value.WhichOneof("kind")
    if kind in ("list_value", "tuple_value"):
        for place, item in enumerate(_items(value)):
            yield from _leaves(item, keys and f"{keys}/{place}")
    elif kind in ("dict_value", "named_tuple_value"):
        pairs = [(each.key, each.value) for each in value.named_tuple_value.values]
        for key, item in pairs or sorted(value.dict_value.fields.items()):
            yield from _leaves(item, f"{keys}/{key}" if keys else key)
    elif kind == "type_spec_value":
        raise ModelError(f"__call__ takes or gives a sparse or ragged tensor. {_EXPORT}")
    else:
        yield keys, value


def _plain(value: pb.StructuredValue) -> Any:
    kind = value.WhichOneof("kind")
    return getattr(value, kind) if kind in _PLAIN else None


def _parameters(spec: pb.FunctionSpec) -> tuple[list[str], dict[str, Any]]:
    """The names of a function's positional parameters, and the defaults of all."""
    parts = {each.key: each.value for each in spec.fullargspec.named_tuple_value.values}
    names, values = (_items(parts.get(key, pb.StructuredValue())) for key in ("args", "defaults"))
    positional = [each.string_value for each in names[int(spec.is_method) :]]
    defaults = dict(zip(reversed(positional), reversed(values), strict=False))
    defaults |= parts.get("kwonlydefaults", pb.StructuredValue()).dict_value.fields
    return positional, {name: _plain(value) for name, value in defaults.items()}


def _trace(name: str, function: pb.SavedConcreteFunction, positional: list[str]) -> _Trace:
    args, keywords = _items(function.canonicalized_input_signature)
    values = _items(args)
    names = [*positional, *(f"args_{place}" for place in range(len(values)))]
    inputs, fixed = [], {}
    for argument, value in (
        *zip(names, values, strict=False),
        *sorted(keywords.dict_value.fields.items()),
    ):
        leaves = list(_leaves(value))
        for place, (keys, leaf) in enumerate(leaves):
            whole = argument if len(leaves) == 1 else f"{argument}_{place}"
            if leaf.HasField("tensor_spec_value"):
                inputs.append(
                    (keys or leaf.tensor_spec_value.name or whole, leaf.tensor_spec_value)
                )
            else:
                fixed[keys or whole] = _plain(leaf)
    return _Trace(name, inputs, fixed)


def _chosen(traces: list[_Trace], defaults: Mapping[str, Any]) -> _Trace:
    """The trace that a call with tensors alone would run, in inference."""
    serving = [trace for trace in traces if not trace.fixed.get("training")]
    plain = [t for t in serving if all(defaults.get(k) == v for k, v in t.fixed.items())]
    candidates = plain or serving
    widest = [
        trace
        for trace in candidates
        if all(trace.covers(other) and _agree(trace, other) for other in candidates)
    ]
    if not widest:
        heading = (
            f"the model has no signatures, and no trace of __call__ serves all calls. {_EXPORT}:"
        )
        raise ModelError(listed(heading, (printable(str(trace)) for trace in traces), 20))
    # Keras may trace a call twice: under its argument's name, and under its input layer's.
    return min(widest, key=lambda trace: any(name == "inputs" for name, _ in trace.inputs))


def _agree(first: _Trace, second: _Trace) -> bool:
    return {**first.fixed, "training": False} == {**second.fixed, "training": False}


class _Caller:
    """Adds calls of the object graph's functions to the main graph."""

    def __init__(self, meta_graph: pb.MetaGraphDef, variables: Mapping[int, str]) -> None:
        self._meta_graph, self._tensors = meta_graph, dict(variables)
        self._objects = meta_graph.object_graph_def
        self._functions = {f.signature.name: f for f in meta_graph.graph_def.library.function}

    def add(self, op: str) -> pb.NodeDef:
        nodes = self._meta_graph.graph_def.node
        return nodes.add(name=f"{_PREFIX}_{len(nodes)}", op=op)

    def call(self, function: str, arguments: list[str]) -> pb.NodeDef:
        if function not in self._functions:
            raise ModelError(printable(f"the model does not hold its function {function!r}"))
        bound = [self._tensor(n) for n in self._objects.concrete_functions[function].bound_inputs]
        node, signature = self.add("StatefulPartitionedCall"), self._functions[function].signature
        node.input.extend([*arguments, *bound])
        node.attr["f"].func.name = function
        for name, side in (("Tin", signature.input_arg), ("Tout", signature.output_arg)):
            node.attr[name].list.SetInParent()
            node.attr[name].list.type.extend(each.type for each in side)
        return node

    def _tensor(self, number: int) -> str:
        if number not in self._tensors:
            self._tensors[number] = ""  # so that an object that needs itself is an error
            self._tensors[number] = self._find(self._objects.nodes[number])
        return self._tensors[number]

    def _find(self, item: pb.SavedObject) -> str:
        kind = item.WhichOneof("kind")
        if kind == "constant":
            return item.constant.operation
        if kind == "asset":
            return self._meta_graph.asset_file_def[item.asset.asset_file_def_index].tensor_info.name
        if kind == "resource" and (maker := _child(item, "_create_resource")) is not None:
            # Tables are shared by name, so this gives the one that the init op fills.
            return self.call(_traces_of(self._objects.nodes[maker])[0], []).name
        raise ModelError(f"__call__ uses a {kind} that cannot be found in the graph. {_EXPORT}")


def _traces_of(item: pb.SavedObject) -> list[str]:
    bare = item.bare_concrete_function.concrete_function_name
    return [bare] if bare else list(item.function.concrete_functions)


def add_call(meta_graph: pb.MetaGraphDef, variables: Mapping[int, str]) -> pb.SignatureDef | None:
    """Calls `__call__` from the main graph. `variables` has the node of each, by its object."""
    objects = meta_graph.object_graph_def
    try:
        place = _child(objects.nodes[0], "__call__") if objects.nodes else None
        if place is None or not _traces_of(objects.nodes[place]):
            return None
        return _signature(meta_graph, objects.nodes[place], _Caller(meta_graph, variables))
    except (IndexError, ValueError, TypeError) as cause:
        raise ModelError(f"the model's record of __call__ is damaged: {cause}") from cause


def _signature(
    meta_graph: pb.MetaGraphDef, item: pb.SavedObject, caller: _Caller
) -> pb.SignatureDef:
    functions = meta_graph.object_graph_def.concrete_functions
    owner = item.function if item.HasField("function") else item.bare_concrete_function
    positional, defaults = _parameters(owner.function_spec)
    trace = _chosen([_trace(n, functions[n], positional) for n in _traces_of(item)], defaults)
    signature, fed = pb.SignatureDef(), []
    for place, (name, spec) in enumerate(trace.inputs):
        key = f"{name}_{place}" if name in signature.inputs else name
        node = caller.add("Placeholder")
        node.attr["dtype"].type = spec.dtype
        node.attr["shape"].shape.CopyFrom(spec.shape)
        fed.append(node.name)
        info = pb.TensorInfo(name=f"{node.name}:0", dtype=spec.dtype, tensor_shape=spec.shape)
        signature.inputs[key].CopyFrom(info)
        if (default := defaults.get(name)) is not None:
            signature.defaults[key].ParseFromString(_encoded(default, dtype_name(spec.dtype)))
    call = caller.call(trace.function, fed)
    results = _leaves(functions[trace.function].output_signature)
    tensors = [keys for keys, leaf in results if leaf.HasField("tensor_spec_value")]
    for place, keys in enumerate(tensors):
        key = keys if keys and keys not in signature.outputs else f"output_{place}"
        signature.outputs[key].name = f"{call.name}:{place}"
    return signature


def _encoded(value: Any, dtype: str) -> bytes:
    return encode_tensor(np.array(value.encode() if dtype == "string" else value, to_numpy(dtype)))
