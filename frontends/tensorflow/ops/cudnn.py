"""cuDNN's recurrent layers, which Keras writes when it exports on a machine with a GPU.

The parameters are one vector: for each gate a matrix [units, inputs], then for each a matrix
[units, units], and then two biases for each in the same order. An LSTM's gates are input, forget,
cell and output, and a GRU's are reset, update and candidate.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..op import Op
from ..registry import OneOf, Result, register_op
from .formulas import ranked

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
    b, flat, width = op.b, ranked(op, 3, 1), _GATES[op.attrs["rnn_mode"]] * units
    b.require(flat.shape[0], "==", width * (inputs + units + 2), "the parameters of one layer")
    parts = []
    start: Dim = 0
    for depth in (inputs, units, 1, 1):
        part = b.reshape(b.slice_axis(flat, 0, start, width * depth), [width, depth])
        parts.append(b.transpose(part, [1, 0]))
        start += width * depth
    return parts


def _step(b: Builder, mode: str, fed: Value, looped: Value, states: Sequence[Value]) -> list[Value]:
    """The next states, from the products of the input and of the hidden state."""
    units, total = states[0].shape[1], b.add(fed, looped)

    def gate(x: Value, place: int) -> Value:
        return b.slice_axis(x, 1, place * units, units)

    if mode.startswith("rnn"):
        return [b.maximum(total, 0) if mode == "rnn_relu" else b.unary("tanh", total)]
    if mode == "gru":
        reset, update = (b.unary("sigmoid", gate(total, place)) for place in (0, 1))
        candidate = b.unary("tanh", b.add(gate(fed, 2), b.mul(reset, gate(looped, 2))))
        return [b.add(b.mul(update, b.sub(states[0], candidate)), candidate)]
    write, forget, read = (b.unary("sigmoid", gate(total, place)) for place in (0, 1, 3))
    cell = b.add(b.mul(forget, states[1]), b.mul(write, b.unary("tanh", gate(total, 2))))
    return [b.mul(read, b.unary("tanh", cell)), cell]


def _lengths(op: Op, steps: Dim, batch: Dim) -> Value | None:
    """The length of each sequence, as a column, unless all are plainly whole."""
    if len(op.inputs) < 5:
        return None
    b, source = op.b, op.value(4)
    while (node := b.producer(source)) and node.op in ("broadcast", "reshape"):
        source = node.inputs[0]
    if not source.rank and b.equals(source, steps):
        return None
    lengths = b.cast(b.coerce(op.value(4), [batch], "the sequence lengths"), "int64")
    b.check_range(lengths, steps + 1, "a sequence length")
    return b.expand_dims(lengths, 1)


@register_op("CudnnRNN CudnnRNNV2", "T", **_ATTRIBUTES)
@register_op("CudnnRNNV3", "T", num_proj=OneOf(0), time_major=True, **_ATTRIBUTES)
def _recurrent_layer(op: Op) -> Result:
    b, mode = op.b, op.attrs["rnn_mode"]
    order = [0, 1, 2] if op.attrs.get("time_major", True) else [1, 0, 2]
    x, *first = (b.transpose(ranked(op, i, 3), order) for i in range(3 if mode == "lstm" else 2))
    (steps, batch, inputs), (layers, _, units) = x.shape, first[0].shape
    if isinstance(layers, int) and layers != 1:
        op.refuse(f"only one layer is supported, as Keras writes it, not {layers}")
    first = [b.index(b.coerce(h, [1, batch, units], "a first state"), 0, 0) for h in first]
    kernel, recurrent, bias, recurrent_bias = _parameters(op, inputs, units)
    lengths = _lengths(op, steps, batch)

    def step(
        index: Value, states: Sequence[Value], rows: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        fed = b.add(b.matmul(rows[0], kernel), bias)
        following = _step(
            b, mode, fed, b.add(b.matmul(states[0], recurrent), recurrent_bias), states
        )
        if lengths is None:
            return following, following[:1]
        live = b.lt(index, lengths)
        kept = [b.select(live, new, old) for new, old in zip(following, states, strict=True)]
        return kept, [b.select(live, following[0], 0)]

    last, (outputs,) = b.scan(steps, first, [x], step)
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
