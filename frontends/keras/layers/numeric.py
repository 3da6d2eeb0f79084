"""Preprocessing of numbers: scaling, standardising and binning."""

from __future__ import annotations

import numpy as np

from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn.reductions import bucketize
from ...op_table import OneOf
from ..formulas import EPSILON, floats
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule
from .categorical import MODES, encoded, keeps_column, output_type
from .normalization import broadcastable, kept_axes

MAX_SUMMARY = 1 << 20


def _with_mask_of(layer: Layer, y: Value, x: Value) -> Value:
    return layer.masked(
        y, layer.mask(x) if layer.mask(x) and layer.follows(Rule.SCALING_KEEPS_MASK) else None
    )


@register_layer("Rescaling", "scale", offset=0.0)
def _rescaling(layer: Layer, inputs: Value) -> Value:
    b = layer.b
    scale, offset = (b.parameter(layer.config[key], layer.dtype) for key in ("scale", "offset"))
    if scale.rank and inputs.rank > 2:
        # With channels first, Keras goes by a global setting that the file does not hold.
        scale = b.broadcast(scale, inputs.shape[-scale.rank :])
    y = b.mul(floats(layer, inputs), scale)
    return _with_mask_of(layer, b.add(y, offset) if np.any(layer.config["offset"]) else y, inputs)


@register_layer("Normalization", axis=-1, mean=None, variance=None, invert=False)
def _normalization(layer: Layer, inputs: Value) -> Value:
    b, config, x = layer.b, layer.config, floats(layer, inputs)
    axes = [] if config["axis"] is None else kept_axes(layer, x)
    shape = [x.shape[axis] for axis in axes]
    if config["mean"] is None:
        moments = [layer.weight(name, shape, trainable=False) for name in ("mean", "variance")]
        layer.tracer.weight(layer.instance, "count", "int64", [], trainable=False)
    else:
        given = {key: np.asarray(config[key], layer.dtype) for key in ("mean", "variance")}
        moments = [layer.tracer.table(layer.instance, *pair) for pair in given.items()]
        moments = [b.reshape(m, m.shape[-len(axes) :] if axes else []) for m in moments]
    centre, variance = (broadcastable(b, b.broadcast(m, shape), x, axes) for m in moments)
    deviation = b.maximum(b.unary("sqrt", variance), EPSILON)
    y = (
        b.add(b.mul(x, deviation), centre)
        if config["invert"]
        else b.div(b.sub(x, centre), deviation)
    )
    return _with_mask_of(layer, y, inputs)


def _learnt(layer: Layer) -> Array:
    """The quantiles of the summary that Keras 2's `adapt` leaves: values, and their weights."""
    file = layer.tracer.weights
    stored = file.places.get(layer.instance.place, {}).get("0")
    if stored is None or len(stored.shape) != 2 or not 0 < stored.shape[1] <= MAX_SUMMARY:
        layer.refuse("the file has no boundaries for it. Give it bin_boundaries")
    layer.weight("summary", stored.shape, trainable=False)
    values, weights = np.concatenate([*file.iter_chunks(stored.key)]).reshape(stored.shape)
    step = 1 / layer.config["num_bins"]
    if len(values) * step >= 1:
        totals = weights.cumsum()
        values = np.interp(step + np.arange(0, 1, step), totals / totals[-1], values)
    return np.asarray(values[:-1])


@register_layer(
    "Discretization",
    "num_bins epsilon",
    bin_boundaries=None,
    output_mode=MODES,
    sparse=OneOf(False),
)
def _discretization(layer: Layer, inputs: Value) -> Value:
    given = layer.config["bin_boundaries"]
    boundaries = np.asarray(_learnt(layer) if given is None else given, "float32").tolist()
    b, x, dtype = layer.b, inputs, output_type(layer)
    if layer.config["output_mode"] == "int":
        x = b.cast(x, dtype) if layer.follows(Rule.BINS_OF_INTEGERS) else x
        dtype = "int32" if layer.follows(Rule.BINS_ARE_INT32) else dtype
    bins = bucketize(b, x, boundaries)
    return encoded(layer, bins, len(boundaries) + 1, dtype, keeps_column=keeps_column(layer, x))
