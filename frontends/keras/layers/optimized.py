"""The wrappers of TensorFlow Model Optimization: pruning, and quantization-aware training."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ....graph.ir import Value
from ....graph.nn.arithmetic import fake_quantize
from ..activations import activate, activation_name
from ..architecture import Spec
from ..instances import LayerInstance
from ..layer import Layer
from ..registry import register_layer

_PRUNED = ("kernel", "recurrent_kernel", "pointwise_kernel", "embeddings")
_QUANTIZERS = ("LastValueQuantizer", "MovingAverageQuantizer", "AllValuesQuantizer")
# The schemes of `quantize_model`, and whether each has a range for each channel of a kernel.
_SCHEMES = {
    "Default8BitActivationQuantizeConfig": False,
    "Default8BitConvQuantizeConfig": True,
    "Default8BitConvTransposeQuantizeConfig": False,
    "Default8BitOutputQuantizeConfig": False,
    "Default8BitQuantizeConfig": False,
    "NoOpQuantizeConfig": False,
}
# The activations whose input is quantized, whose result is, and whose result is in a layer.
_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_AFTER = ("linear", "relu", "swish", "gelu")
_AFTER_LAYER = ("relu", "relu6", "swish", "gelu")


def _call_inner(
    layer: Layer,
    spec: Spec,
    change: Callable[[LayerInstance, str, Value], Value],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Calls the wrapped layer with each of its weights changed. The results have no mask."""
    if layer.training:
        layer.refuse("it is called with training=True, and then changes its weights")
    outer, layer.tracer.change_weight = layer.tracer.change_weight, change
    try:
        return layer.sublayer("layer", spec)(*args, **kwargs)
    finally:
        layer.tracer.change_weight = outer


def _own(layer: Layer, name: str, shape: Any = (), dtype: str | None = None) -> Value:
    return layer.tracer.weight(layer.instance, name, dtype or layer.dtype, shape, trainable=False)


@register_layer("PruneLowMagnitude", "layer pruning_schedule block_size block_pooling_type")
def _pruned(layer: Layer, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    def masked(owner: LayerInstance, name: str, weight: Value) -> Value:
        if name not in _PRUNED:
            return weight
        mask = _own(layer, f"mask of {owner.place}/{name}", weight.shape)
        _own(layer, f"threshold of {owner.place}/{name}")
        return layer.b.mul(weight, mask)

    results = _call_inner(layer, layer.config["layer"], masked, inputs, *args, **kwargs)
    _own(layer, "pruning_step", dtype="int64")
    return results


def _rounded(layer: Layer, x: Value, name: str, shape: Any = (), **grid: Any) -> Value:
    low, high = (_own(layer, f"{name}_{end}", shape) for end in ("min", "max"))
    return fake_quantize(layer.b, x, low, high, **grid)


@register_layer("QuantizeLayer", "quantizer")
def _quantized_input(layer: Layer, inputs: Value) -> Value:
    if (quantizer := layer.config["quantizer"]) is not None:
        settings = quantizer["config"]
        if layer.training or quantizer["class_name"] not in _QUANTIZERS or settings["per_axis"]:
            layer.refuse(f"its {quantizer['class_name']} is not supported. Use model.export(...)")
        grid = {"bits": settings["num_bits"], "narrow_range": settings["narrow_range"]}
        inputs = _rounded(layer, inputs, layer.instance.spec.name, **grid)
    _own(layer, "optimizer_step", dtype="int32")
    return inputs


@register_layer("QuantizeWrapper QuantizeWrapperV2", "layer quantize_config name_prefix")
def _quantization_aware(layer: Layer, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    spec, scheme = layer.config["layer"], layer.config["quantize_config"]
    kind, settings = scheme["class_name"], scheme["config"]
    if kind not in _SCHEMES or settings.get("activation_attrs", []) not in ([], ["activation"]):
        layer.refuse(f"its {kind} is not one of quantize_model's own. Use model.export(...)")
    _own(layer, "optimizer_step", dtype="int32")

    def rounded(_: LayerInstance, name: str, weight: Value) -> Value:
        if name not in settings.get("weight_attrs", ()):
            return weight
        shape = weight.shape[-1:] if _SCHEMES[kind] else ()
        return _rounded(layer, weight, name, shape, narrow_range=True)

    given = spec.config.get("activation")
    if isinstance(given, Spec) and given.class_name == "QuantizeAwareActivation":
        given = given.config["activation"]
    name, is_apart = activation_name(given), bool(settings.get("activation_attrs"))
    spec = replace(spec, config={**spec.config, "activation": None}) if is_apart else spec
    y = _call_inner(layer, spec, rounded, inputs, *args, **kwargs)
    if is_apart and name != "NoOpActivation":
        y = _rounded(layer, y, "pre_activation") if name in _BEFORE else y
        y = activate(replace(layer, config={"activation": given}), y)
        y = _rounded(layer, y, "post_activation") if name in _AFTER else y
    is_exempt = kind == "Default8BitActivationQuantizeConfig" and name not in _AFTER_LAYER
    if settings.get("quantize_output", kind != "NoOpQuantizeConfig") and not is_exempt:
        y = _rounded(layer, y, "output")
    return y


@register_layer("NoOpActivation")
def _no_activation(layer: Layer, inputs: Value) -> Value:
    return inputs


@register_layer("QuantizeAwareActivation", "activation")
def _wrapped_activation(layer: Layer, inputs: Value) -> Value:
    layer.refuse("it has its ranges only in a QuantizeWrapper")
