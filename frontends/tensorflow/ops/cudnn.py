"""cuDNN's recurrent layers, which Keras writes when it exports on a machine with a GPU.

The parameters are one vector: for each gate a matrix [units, inputs], then for each a matrix
[units, units], and then two biases for each in the same order. An LSTM's gates are input, forget,
cell and output, and a GRU's are reset, update and candidate.
"""

from __future__ import annotations

from ....graph.builder import Results
from ....graph.ir import Value
from ....graph.nn import activations, recurrent, shapes
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import Op
from ..registry import Result, register_op

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
# Dropout acts only between layers, so with one layer it does nothing, also in training.
_ATTRIBUTES = {
    "rnn_mode": OneOf(*_GATES),
    "input_mode": OneOf("linear_input"),
    "direction": OneOf("unidirectional"),
    "dropout": 0.0,
    "seed": 0,
    "seed2": 0,
    "is_training": True,
}


def _parameters(op: Op, inputs: Dim, units: Dim) -> list[Value]:
    """The two matrices, each with a column for every gate of every unit, and the two biases."""
    b, flat, width = op.b, op.ranked(3, 1), _GATES[op.attrs["rnn_mode"]] * units
    b.require(flat.shape[0], "==", width * (inputs + units + 2), "the parameters of one layer")
    parts = shapes.split(b, flat, 0, [width * inputs, width * units, width, width])
    return [b.transpose(b.reshape(part, [width, -1]), [1, 0]) for part in parts]


def _mask(op: Op, steps: Dim, batch: Dim) -> Value | None:
    """Which steps of each sequence are real, unless all plainly are."""
    if len(op.inputs) < 5:
        return None
    b, source = op.b, op.b.unbroadcast(op.value(4))
    if not source.rank and b.equals(source, steps):
        return None
    return recurrent.length_mask(b, op.value(4), steps, batch)


@register_op("CudnnRNN CudnnRNNV2", "T", **_ATTRIBUTES)
@register_op("CudnnRNNV3", "T", num_proj=OneOf(0), time_major=True, **_ATTRIBUTES)
def _recurrent_layer(op: Op) -> Result:
    b, mode = op.b, op.attrs["rnn_mode"]
    order = [0, 1, 2] if op.attrs.get("time_major", True) else [1, 0, 2]
    x, *first = (b.transpose(op.ranked(i, 3), order) for i in range(3 if mode == "lstm" else 2))
    (steps, batch, inputs), (layers, _, units) = x.shape, first[0].shape
    if isinstance(layers, int) and layers != 1:
        op.refuse(f"only one layer is supported, as Keras writes it, not {layers}")
    first = [b.index(b.coerce(h, [1, batch, units], "a first state"), 0, 0) for h in first]
    kernel, looped, bias, looped_bias = _parameters(op, inputs, units)

    def step(row: Value, states: Results) -> Results:
        fed = b.add(b.matmul(row, kernel), bias)
        if mode == "gru":
            return recurrent.gru_step(
                b, fed, states[0], looped, looped_bias, order="rzh", reset_after=True
            )[:1]
        total = b.add(fed, b.add(b.matmul(states[0], looped), looped_bias))
        if mode == "lstm":
            return recurrent.lstm_step(b, total, states[1])[:2]
        return [activations.relu(b, total) if mode == "rnn_relu" else b.unary("tanh", total)]

    outputs, last = recurrent.run_steps(b, step, x, first, mask=_mask(op, steps, batch))
    hidden, *cell = (b.transpose(b.expand_dims(state, 0), order) for state in last)
    return {
        "output": b.transpose(outputs, order),
        "output_h": hidden,
        "output_c": cell[0] if cell else op.unavailable("only an LSTM has a cell state"),
    }


@register_op("DeviceIndex", "device_names")
def _device_index(op: Op) -> Value:
    """Keras 2 chooses between a layer's plain and cuDNN forms by this."""
    names = [*op.attrs["device_names"], "CPU"]
    return op.b.constant(names.index("CPU"), "int32")
