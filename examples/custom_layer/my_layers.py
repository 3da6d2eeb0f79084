"""Teaches cellmill the code that a Keras file does not hold: layers, an activation and a Lambda.

With this folder on PYTHONPATH: MODEL=/path/to/model.keras cellmill convert custom_layer.yaml
"""

from __future__ import annotations

from typing import Any

from cellmill.graph import Layer, register_layer


# "length" has no default. A file may leave out `scale` where it is 1.0. Any other key is refused.
@register_layer("Positions", "length", scale=1.0)
def positions(layer: Layer, x: Any) -> Any:
    """Adds a learnt vector to each step of a sequence, and passes the mask on."""
    b, steps, width = layer.b, x.shape[1], x.shape[2]
    table = layer.weight("table", [layer.config["length"], width])
    y = b.add(b.mul(x, layer.config["scale"]), b.slice_axis(table, 0, 0, steps))
    return layer.masked(y, layer.mask(x))


@register_layer("EncoderBlock", "heads width")
def encoder_block(layer: Layer, x: Any) -> Any:
    """A layer made of built-in ones. Each is named by the attribute that holds it in the class."""
    heads, width = layer.config["heads"], layer.config["width"]
    attend = layer.sublayer("attention", "MultiHeadAttention", num_heads=heads, key_dim=width)
    normalise = layer.sublayer("norm", "LayerNormalization", epsilon=1e-6)
    return normalise(layer.b.add(x, attend(x, x)))


@register_layer("snake")
def snake(layer: Layer, x: Any) -> Any:
    """The function in Dense(..., activation=snake)."""
    wave = layer.b.unary("sin", x)
    return layer.b.add(x, layer.b.mul(wave, wave))


@register_layer("Lambda:last_step")
def last_step(layer: Layer, x: Any) -> Any:
    """Lambda(lambda x: x[:, -1], name="last_step")."""
    return layer.b.index(x, 1, x.shape[1] - 1)
