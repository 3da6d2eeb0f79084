"""Layers that merge a list of tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ....graph.builder import axis_of
from ....graph.ir import Value
from ....graph.nn.arithmetic import both, either
from ....graph.nn.contraction import einsum
from ....graph.nn.norms import unit_length
from ...op_table import OneOf
from ..formulas import EPSILON, floats, per_axis, promoted, truth
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule

_PRIMITIVES = {
    "Add": "add",
    "Average": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Maximum": "max",
    "Minimum": "min",
}
_LEGACY_MODES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}


def _masks(layer: Layer, inputs: Sequence[Value]) -> list[Value | None]:
    return [mask and truth(layer.b, mask) for mask in map(layer.mask, inputs)]


def _skipping_masked(
    layer: Layer, op: str, parts: Sequence[Value], masks: Sequence[Value | None]
) -> Value:
    """A product, maximum or minimum to which a masked step does not contribute."""
    b = layer.b
    lives = [mask and b.expand_dims(mask, -1) for mask in masks]
    if op == "mul":
        kept = [
            x if live is None else b.select(live, x, 1)
            for x, live in zip(parts, lives, strict=True)
        ]
        y = functools.reduce(b.mul, kept)
        return b.select(either(b, *filter(None, lives)), y, 0) if all(lives) else y
    y, so_far = parts[0], lives[0]
    for x, live in zip(parts[1:], lives[1:], strict=True):
        x = x if live is None else b.select(live, x, y)
        y = b.binary(op, y if so_far is None else b.select(so_far, y, x), x)
        so_far = so_far and live and either(b, so_far, live)
    return y


def _merged(layer: Layer, kind: str, inputs: Sequence[Value]) -> Value:
    b, op, masks = layer.b, _PRIMITIVES[kind], _masks(layer, inputs)
    rank = max(x.rank for x in inputs)
    parts = [
        b.reshape(x, [*x.shape[:1], *[1] * (rank - x.rank), *x.shape[1:]])
        for x in promoted(b, inputs)
    ]
    present = list(filter(None, masks))
    if present and op in ("mul", "max", "min") and layer.follows(Rule.MERGE_SKIPS_MASKED):
        y = _skipping_masked(layer, op, parts, masks)
    else:
        y = functools.reduce(functools.partial(b.binary, op), parts)
    y = b.div(floats(layer, y), len(parts)) if kind == "Average" else y
    if not present or layer.follows(Rule.LIST_DROPS_MASKS):
        return y
    if layer.follows(Rule.MERGE_KEEPS_ANY_STEP):
        return layer.masked(y, either(b, *present) if all(masks) else None)
    return layer.masked(y, both(b, *present))


@register_layer(" ".join(_PRIMITIVES))
def _elementwise(layer: Layer, inputs: Sequence[Value]) -> Value:
    return _merged(layer, layer.instance.spec.class_name, inputs)


def _concatenated(layer: Layer, inputs: Sequence[Value], axis: int) -> Value:
    b, masks = layer.b, _masks(layer, inputs)
    y = b.concat(promoted(b, inputs), axis)
    if not any(masks) or layer.follows(Rule.LIST_DROPS_MASKS):
        return y
    kind = "max" if layer.follows(Rule.MERGE_KEEPS_ANY_STEP) else "min"
    steps = [
        b.full(x.shape[:-1], True, "bool")
        if mask is None
        else b.reduce(kind, mask, range(x.rank - 1, mask.rank))
        for x, mask in zip(inputs, masks, strict=True)
    ]
    if axis_of(axis, y.rank) < y.rank - 1:
        return layer.masked(y, b.concat(steps, axis_of(axis, y.rank)))
    return layer.masked(y, either(b, *steps) if kind == "max" else both(b, *steps))


@register_layer("Concatenate TFDConcat", axis=-1)
def _concatenate(layer: Layer, inputs: Sequence[Value]) -> Value:
    return _concatenated(layer, inputs, layer.config["axis"])


@register_layer("Dot", "axes", normalize=False)
def _dot(layer: Layer, inputs: Sequence[Value]) -> Value:
    b, parts = layer.b, promoted(layer.b, inputs)
    axes = [
        axis_of(a, x.rank) for a, x in zip(per_axis(layer.config["axes"], 2), parts, strict=True)
    ]
    if 0 in axes:
        layer.refuse("it cannot multiply along the batch")
    if layer.config["normalize"]:
        least = 1e-12 if layer.follows(Rule.DOT_BOUNDS_SQUARE) else EPSILON**2
        parts = [unit_length(b, x, [axis], least) for x, axis in zip(parts, axes, strict=True)]
    left, right = (
        "".join("z" if a == axis else letters[a] for a in range(x.rank))
        for x, axis, letters in zip(parts, axes, ("abcdefgh", "aijklmno"), strict=True)
    )
    y = einsum(b, f"{left},{right}->{(left + right[1:]).replace('z', '')}", *parts)
    return y if y.rank > 1 else b.expand_dims(y, 1)


# Keras 1's layer for all of these, which lasted until 2.1.
@register_layer(
    "Merge",
    "dot_axes output_shape output_shape_type output_mask_type",
    mode=OneOf(*_LEGACY_MODES, "concat"),
    mode_type=OneOf("raw"),
    concat_axis=-1,
    output_mask=OneOf(None),
    arguments=OneOf({}, None),
)
def _legacy_merge(layer: Layer, inputs: Sequence[Value]) -> Value:
    if layer.config["mode"] == "concat":
        return _concatenated(layer, inputs, layer.config["concat_axis"])
    return _merged(layer, _LEGACY_MODES[layer.config["mode"]], inputs)
