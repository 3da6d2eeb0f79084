"""Recurrent cells: one step of a recurrent layer. With no states, a cell starts from zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....graph.ir import Value
from ....graph.nn.recurrent import Activation, gru_step, lstm_step
from ....graph.nn.shapes import split
from ....graph.nn.windows import convolve
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..activations import activate
from ..formulas import DATA_FORMAT, as_configured, channels_last, floats, spatial_rank
from ..layer import Layer
from ..nests import leaves
from ..registry import register_layer
from ..releases import Rule
from .convolution import geometry
from .noise import refuse_random

Step = tuple[Value, list[Any]]

TRAINING_KEYS = "dropout recurrent_dropout unit_forget_bias implementation"
SIMPLE: dict[str, Any] = {"activation": "tanh", "use_bias": True}
LSTM: dict[str, Any] = {**SIMPLE, "recurrent_activation": "sigmoid"}
GRU: dict[str, Any] = {**LSTM, "reset_after": False}  # files without the key predate the choice
CONV_LSTM: dict[str, Any] = {
    **LSTM,
    "strides": 1,
    "padding": OneOf("valid", "same"),
    "data_format": DATA_FORMAT,
    "dilation_rate": 1,
}


def _states(layer: Layer, given: Any, shape: Sequence[Dim], count: int) -> list[Value]:
    if layer.training and (layer.config.get("dropout") or layer.config.get("recurrent_dropout")):
        refuse_random(layer)
    if given is None:
        return [layer.b.full(shape, 0, layer.dtype)] * count
    if len(leaves(given)) != count:
        layer.refuse(f"it needs {count} states, but is given {len(leaves(given))}")
    return [layer.b.coerce(state, shape, "a recurrent state") for state in leaves(given)]


def _activation(layer: Layer, key: str = "activation") -> Activation:
    return lambda _, x: activate(layer, x, key)


def _kernels(layer: Layer, x: Value, gates: int) -> tuple[Value, Value]:
    b, units, depth = layer.b, layer.config["units"], x.shape[-1]
    kernels = [
        layer.weight("kernel", [depth, gates * units]),
        layer.weight("recurrent_kernel", [units, gates * units]),
    ]
    if layer.instance.spec.class_name.startswith("CuDNN"):
        # The elements of each gate's matrix lie in column-major order.
        kernels = [
            b.concat(
                [b.transpose(b.reshape(g, g.shape[::-1]), [1, 0]) for g in split(b, k, -1, gates)],
                1,
            )
            for k in kernels
        ]
    return kernels[0], kernels[1]


def _total(layer: Layer, x: Value, hidden: Value, gates: int) -> Value:
    """Two products, so that a loop can hoist the first."""
    b, (kernel, recurrent) = layer.b, _kernels(layer, x, gates)
    total = b.matmul(floats(layer, x), kernel)
    if layer.instance.spec.class_name.startswith("CuDNN"):
        halves = b.reshape(layer.weight("bias", [2 * total.shape[-1]]), [2, -1])
        total = b.add(total, b.reduce("add", halves, [0]))
    elif layer.config["use_bias"]:
        total = b.add(total, layer.weight("bias", total.shape[-1:]))
    return b.add(total, b.matmul(hidden, recurrent))


@register_layer("SimpleRNNCell", f"units {TRAINING_KEYS}", **SIMPLE)
def _simple_cell(layer: Layer, inputs: Value, states: Any) -> Step:
    (hidden,) = _states(layer, states, [inputs.shape[0], layer.config["units"]], 1)
    hidden = activate(layer, _total(layer, inputs, hidden, 1))
    return hidden, [hidden]


def _lstm_update(layer: Layer, gates: Value | Sequence[Value], cell: Value) -> Step:
    gate, squash = _activation(layer, "recurrent_activation"), _activation(layer)
    step = lstm_step(layer.b, gates, cell, gate=gate, candidate=squash, output=squash)
    return step.hidden, [step.hidden, step.cell]


@register_layer("LSTMCell CuDNNLSTMCell", f"units {TRAINING_KEYS}", **LSTM)
def _lstm_cell(layer: Layer, inputs: Value, states: Any) -> Step:
    hidden, cell = _states(layer, states, [inputs.shape[0], layer.config["units"]], 2)
    return _lstm_update(layer, _total(layer, inputs, hidden, 4), cell)


@register_layer("GRUCell", f"units {TRAINING_KEYS}", **GRU)
@register_layer("CuDNNGRUCell", "units", **GRU | {"reset_after": True})
def _gru_cell(layer: Layer, inputs: Value, states: Any) -> Step:
    b, units, resets_after = layer.b, layer.config["units"], layer.config["reset_after"]
    (hidden,) = _states(layer, states, [inputs.shape[0], units], 1)
    kernel, recurrent = _kernels(layer, inputs, 3)
    from_input, state_bias = b.matmul(floats(layer, inputs), kernel), None
    if layer.config["use_bias"] and resets_after:
        is_flat = layer.instance.spec.class_name.startswith("CuDNN")
        bias = b.reshape(layer.weight("bias", [6 * units] if is_flat else [2, 3 * units]), [2, -1])
        from_input, state_bias = b.add(from_input, b.index(bias, 0, 0)), b.index(bias, 0, 1)
    elif layer.config["use_bias"]:
        from_input = b.add(from_input, layer.weight("bias", [3 * units]))
    gate, squash = _activation(layer, "recurrent_activation"), _activation(layer)
    hidden, _ = gru_step(
        b,
        from_input,
        hidden,
        recurrent,
        state_bias,
        reset_after=resets_after,
        gate=gate,
        candidate=squash,
    )
    return hidden, [hidden]


@register_layer(
    "ConvLSTM1DCell ConvLSTM2DCell ConvLSTM3DCell",
    f"filters kernel_size {TRAINING_KEYS}",
    **CONV_LSTM,
)
def _conv_lstm_cell(layer: Layer, inputs: Value, states: Any) -> Step:
    b, config, rank = layer.b, layer.config, spatial_rank(layer)
    x, filters = channels_last(layer, floats(layer, inputs), rank), config["filters"]
    window, sliding = geometry(layer)
    kernel = layer.weight("kernel", [*window, x.shape[-1], 4 * filters])
    recurrent = layer.weight("recurrent_kernel", [*window, filters, 4 * filters])
    total = convolve(b, x, kernel, **sliding)
    total = b.add(total, layer.weight("bias", [4 * filters])) if config["use_bias"] else total
    shape = as_configured(layer, split(b, total, -1, 4)[0], rank).shape
    hidden, cell = _states(layer, states, shape, 2)
    total = b.add(total, convolve(b, channels_last(layer, hidden, rank), recurrent, padding="same"))
    return _lstm_update(
        layer, [as_configured(layer, g, rank) for g in split(b, total, -1, 4)], cell
    )


@register_layer("StackedRNNCells", "cells")
def _stacked_cells(layer: Layer, inputs: Value, states: Any) -> Step:
    remaining, following = leaves(states), []
    order = -1 if layer.follows(Rule.STACKED_STATES_ARE_REVERSED) else 1
    for place, spec in enumerate(layer.config["cells"]):
        cell = layer.sublayer(f"cells/{place}", spec)
        output, own = cell(inputs, None)
        if states is not None:
            count = len(leaves(own))
            if order == 1:
                given, remaining = remaining[:count], remaining[count:]
            else:
                given, remaining = remaining[-count:], remaining[:-count]
            output, own = cell(inputs, given)
        inputs = output
        following.append(own)
    return inputs, following[::order]
