"""Layers that hold other layers: models, pipelines and wrappers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....graph.ir import Value
from ....graph.nn.shapes import flatten
from ..architecture import LayerOutput, Spec, schedule
from ..layer import Layer
from ..nests import leaves, mapped
from ..registry import register_layer
from ..releases import Rule
from ..signature import declared_input


def _conformed(layer: Layer, x: Value, input_layer: Spec) -> Value:
    """A model casts each input, and adds or drops a last axis of size 1."""
    b, declared, mask = layer.b, declared_input(input_layer, input_layer.name), layer.mask(x)
    shape = x.shape if declared.shape is None else declared.shape
    if x.rank == len(shape) + 1 and x.shape[-1] == 1:
        x = b.reshape(x, x.shape[:-1])
    elif x.rank == len(shape) - 1 and shape[-1] == 1:
        x = b.expand_dims(x, -1)
    if (x.dtype == "string") != (declared.dtype == "string"):
        layer.refuse(f"its input {declared.name!r} must be {declared.dtype}, but is {x}")
    return layer.tracer.with_mask(b.cast(x, declared.dtype), mask)


def _with_masks(layer: Layer, results: Any) -> Any:
    return mapped(lambda y: layer.masked(y, layer.mask(y)), results)


def _model_results(layer: Layer, results: Any) -> Any:
    if layer.instance.place and any(map(layer.mask, leaves(results))):
        layer.depends_on(Rule.MODEL_DROPS_MASK)
    return _with_masks(layer, results)


@register_layer("Functional Model", "layers input_layers output_layers")
def _functional(layer: Layer, inputs: Any) -> Any:
    config = layer.config
    places = {spec.name: (place, spec) for place, spec in enumerate(config["layers"])}
    refs = leaves(config["input_layers"])
    if isinstance(inputs, Mapping) and not isinstance(config["input_layers"], Mapping):
        inputs = [inputs[ref.layer] for ref in refs]
    elif isinstance(inputs, Mapping):
        inputs = {key: inputs[key] for key in config["input_layers"]}
    results = {
        (ref.layer, 0): [_conformed(layer, x, places[ref.layer][1])]
        for ref, x in zip(refs, leaves(inputs), strict=True)
    }

    def fetch(ref: Any) -> Any:
        return results[ref.layer, ref.call][ref.result] if isinstance(ref, LayerOutput) else ref

    for spec, index in schedule(config):
        args, kwargs = mapped(fetch, [spec.calls[index].args, spec.calls[index].kwargs])
        call = layer.sublayer(f"layers/{places[spec.name][0]}", spec)
        results[spec.name, index] = leaves(call(*args, **kwargs))
    outputs = mapped(fetch, config["output_layers"])
    is_single = isinstance(outputs, list | tuple) and len(outputs) == 1
    return _model_results(layer, outputs[0] if is_single else outputs)


@register_layer("Sequential Pipeline", "layers")
def _sequential(layer: Layer, inputs: Any) -> Any:
    for place, spec in enumerate(layer.config["layers"]):
        inputs = layer.sublayer(f"layers/{place}", spec)(inputs)
    return _model_results(layer, inputs)


@register_layer("InputLayer", "batch_shape", sparse=False, ragged=False, optional=False)
def _input(layer: Layer, inputs: Any) -> Any:
    (x,) = leaves(inputs)
    return _with_masks(layer, _conformed(layer, x, layer.instance.spec))


@register_layer("TimeDistributed", "layer")
def _time_distributed(layer: Layer, inputs: Any) -> Any:
    b, first = layer.b, leaves(inputs)[0]
    outer, given = first.shape[:2], layer.mask(first)
    if given and given.rank > 2:
        layer.depends_on(Rule.TIME_DISTRIBUTED_HIDES_MASK)

    def merged(x: Value) -> Value:
        mask = layer.mask(x)
        rows = flatten(b, b.coerce(x, (*outer, *x.shape[2:]), "distributing over time"), 2)
        return layer.tracer.with_mask(rows, mask and flatten(b, mask, 2))

    def apart(y: Value) -> Value:
        mask = layer.mask(y)
        if not (mask or given) or layer.follows(Rule.TIME_DISTRIBUTED_DROPS_MASK):
            mask = None
        elif not layer.follows(Rule.TIME_DISTRIBUTED_TAKES_INNER_MASK):
            mask = given
        elif mask is not None:
            mask = b.reshape(mask, [*outer, *mask.shape[1:]])
        elif given is not None:
            mask = b.reduce("max", given, range(2, given.rank))
        return layer.masked(b.reshape(y, [*outer, *y.shape[1:]]), mask)

    return mapped(apart, layer.sublayer("layer", layer.config["layer"])(mapped(merged, inputs)))


@register_layer("SpectralNormalization", "layer power_iterations")
def _spectral(layer: Layer, inputs: Value) -> Any:
    """Training has already divided the kernel by its norm."""
    if layer.training:
        layer.refuse("it is called with training=True, and then changes its kernel")
    y = layer.sublayer("layer", layer.config["layer"])(inputs)
    kernel, *_ = layer.instance.children["layer"].weights.values()
    layer.weight("vector_u", [1, kernel.shape[-1]], trainable=False)
    return _with_masks(layer, y)
