"""Chooses and names the inputs and outputs of an ONNX graph, and imports it as one function."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import onnx
from onnx import ValueInfoProto, shape_inference

from ...base.errors import ConfigError, FormatError, ModelError, printable
from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.model import Function, ImportedModel, Variable
from ...graph.passes import prune_cell
from ...graph.sizes import Dim
from ...graph.variants import with_variants
from ..interface import DEFAULT_SIGNATURE
from ..naming import Naming
from ..options import SourceOptions
from .op import Item
from .ordering import needed_nodes, operands
from .reader import OnnxFile, dtype_of
from .table import check_supported
from .tracer import MAX_NODES, Tracer

Axis = int | str | None  # a size, the name of a free one, or a free one without a name
# Exporters use these for any free size, so two axes with one of them need not be equal.
_NO_NAME = re.compile(r"(?i)\W*|-1|none|null|unk|unknown|dynamic|any")


def axes_of(info: ValueInfoProto) -> list[Axis] | None:
    """A tensor's declared shape, or None if not even its rank is."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if _NO_NAME.fullmatch(dim.dim_param) else dim.dim_param)
        for dim in info.type.tensor_type.shape.dim
    ]


def fed_inputs(graph: onnx.GraphProto) -> list[ValueInfoProto]:
    """The inputs without the weights, which older files list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs by the bundle's names, and the nodes between them."""

    inputs: Mapping[str, ValueInfoProto]
    outputs: Mapping[str, ValueInfoProto]
    shapes: Mapping[str, list[Axis]]
    nodes: list[onnx.NodeProto]


def _cut(
    model: onnx.ModelProto, options: SourceOptions
) -> tuple[list[ValueInfoProto], list[ValueInfoProto], list[onnx.NodeProto]]:
    graph = model.graph
    inputs, outputs, fed = fed_inputs(graph), list(graph.output), options.inputs or ()
    names = {*(x.name for x in graph.input), *(name for n in graph.node for name in n.output)}
    if absent := [name for name in (*fed, *(options.outputs or ())) if name not in names]:
        problem = f"source.inputs and source.outputs: no tensor is named {absent}"
        raise ConfigError(printable(problem))
    if options.outputs:
        declared = {each.name: each for each in outputs}
        outputs = [declared.get(name, ValueInfoProto(name=name)) for name in options.outputs]
    nodes = needed_nodes(graph.node, [each.name for each in outputs], fed)
    if fed or options.outputs:
        used = {*(x.name for x in outputs), *(name for node in nodes for name in operands(node))}
        if idle := [name for name in fed if name not in used]:
            raise ConfigError(printable(f"source.inputs: the outputs do not depend on {idle}"))
        try:
            inner = shape_inference.infer_shapes(model, data_prop=True).graph if fed else graph
        except shape_inference.InferenceError as cause:
            raise ModelError(printable(f"source.inputs: have unknown types: {cause}")) from cause
        typed = {each.name: each for each in (*inner.value_info, *graph.output, *graph.input)}
        inputs = [x for x in inputs if x.name in used and x.name not in fed]
        inputs = [*(typed.get(name, ValueInfoProto(name=name)) for name in fed), *inputs]
    return inputs, outputs, nodes


def signature_of(model: onnx.ModelProto, options: SourceOptions) -> Signature:
    inputs, outputs, nodes = _cut(model, options)
    outputs = list({each.name: each for each in outputs}.values())
    naming = Naming(options.shapes, options.aliases)
    named = [
        dict(zip(naming.renamed(each.name for each in infos), infos, strict=True))
        for infos in (inputs, outputs)
    ]
    shapes: dict[str, list[Axis]] = {}
    fixed: dict[Axis, int] = {}  # the free sizes that the config fixes, wherever they are named
    for name, info in named[0].items():
        if not info.type.tensor_type.elem_type:
            raise ModelError(printable(f"the input {name!r} must be a tensor of a known type"))
        axes = axes_of(info)
        declared = None if axes is None else tuple(a if isinstance(a, int) else None for a in axes)
        given = naming.shape(info.name, name, declared)
        if axes is None and given is None:
            problem = f"the input {name!r} has no declared rank. Give its shape in source.shapes"
            raise ModelError(printable(problem))
        shapes[name] = list(given or ()) if axes is None else axes
        for place, (axis, size) in enumerate(zip(shapes[name], given or (), strict=False)):
            if size is not None:
                shapes[name][place] = size
                fixed.setdefault(axis, size)
    naming.check()
    for shape in shapes.values():
        shape[:] = [fixed.get(axis, axis) if isinstance(axis, str) else axis for axis in shape]
    return Signature(named[0], named[1], shapes, nodes)


def _output(name: str, info: ValueInfoProto, item: Item) -> Value:
    if not isinstance(item, Value):
        problem = f"the output {name!r} is no tensor of a supported type"
        raise ModelError(printable(f"{problem}. Name other tensors in source.outputs"))
    declared = info.type.tensor_type.elem_type
    if declared and dtype_of(declared) != item.dtype:
        problem = f"the output {name!r} is declared as {dtype_of(declared)}, but is {item.dtype}"
        raise FormatError(printable(problem))
    return item


def import_model(file: OnnxFile, options: SourceOptions) -> ImportedModel:
    signature, variables = signature_of(file.model, options), dict[str, Variable]()

    def trace(b: Builder) -> Function:
        tracer, inputs = Tracer(b, file, variables), {}
        named: dict[Axis, Dim] = defaultdict(b.new_symbol)
        for name, info in signature.inputs.items():
            shape = [
                b.new_symbol() if axis is None else named[axis] if isinstance(axis, str) else axis
                for axis in signature.shapes[name]
            ]
            inputs[info.name] = b.input(dtype_of(info.type.tensor_type.elem_type), shape)
            tracer.check_size(inputs[info.name])
        names = [info.name for info in signature.outputs.values()]
        items = tracer.run(signature.nodes, inputs, names)
        pairs = zip(signature.outputs.items(), items, strict=True)
        cell = prune_cell(b.finish([_output(*declared, item) for declared, item in pairs]))
        return Function(DEFAULT_SIGNATURE, cell, tuple(signature.inputs), tuple(signature.outputs))

    try:
        if check_supported(file.model, signature.nodes) > MAX_NODES:
            raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")
        function: Function = with_variants(trace)
    except RecursionError:
        raise ModelError("the model's functions are nested too deeply") from None
    return ImportedModel({DEFAULT_SIGNATURE: function}, variables)
